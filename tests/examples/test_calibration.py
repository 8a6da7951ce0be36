import pytest

from examples.calibration import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_calibration_comes_down_to_the_noise(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert min(metrics["before_mm"], metrics["reach_before_mm"]) > 5
    assert max(metrics["after_mm"], metrics["reach_after_mm"]) < 0.15
    assert (tmp_path / "picture.png").stat().st_size > 5000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets", "points"}
