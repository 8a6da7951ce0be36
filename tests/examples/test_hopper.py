import pytest

from examples.hopper import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_hopper_learns_to_move_forward(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["before_m"] < 1.0
    assert metrics["distance_m"] > 4.0
    assert metrics["upright"] > 0.5
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene"}
