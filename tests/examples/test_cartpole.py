from examples.cartpole import main


def test_the_policy_learns_to_swing_up_and_balance(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png")])
    assert metrics["balanced_before"] == 0
    assert metrics["balanced"] > 0.9
    assert (tmp_path / "picture.png").stat().st_size > 10_000
