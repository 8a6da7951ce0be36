import pytest

from examples.cartpole import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_policy_learns_to_swing_up_and_balance(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["balanced_before"] == 0
    assert metrics["balanced"] > 0.9
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene"}
