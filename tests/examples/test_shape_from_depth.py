import pytest

from examples.shape_from_depth import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_sphere_takes_the_shape(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["error"] < metrics["before"] / 20 and metrics["overlap"] > 0.95
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"scene", "points"}
