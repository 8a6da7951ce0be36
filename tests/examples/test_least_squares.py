import pytest

from examples.least_squares import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_both_fits_find_the_truth(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["pendulum_relative_error"] < 0.02
    assert metrics["offset_error_rad"] < 5e-4
    assert (tmp_path / "picture.png").stat().st_size > 5000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets"}
