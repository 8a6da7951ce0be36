import pytest

from examples.sensor_pose import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_pose_is_recovered(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["before_mm"] > 300 and metrics["error_mm"] < 3
    assert metrics["before_degrees"] > 5 and metrics["error_degrees"] < 0.1
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"scene", "points"}
