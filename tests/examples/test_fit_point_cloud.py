import pytest

from examples.fit_point_cloud import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_fit_is_nearer_to_the_surface_than_the_cloud_is(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["error"] < min(metrics["before"] / 10, metrics["noise"] / 2)
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"scene", "points"}
