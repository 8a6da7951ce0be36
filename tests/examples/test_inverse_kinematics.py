import pytest

from examples.inverse_kinematics import main
from tests.viewer.recording import Recording


def check_learns(folder, *options):
    metrics = main(["--quick", "--output", str(folder / "picture.png"), *options])
    assert metrics["mean_mm"] < metrics["before_mm"] / 8
    assert (folder / "picture.png").stat().st_size > 10_000


def test_the_sample_arm(tmp_path):
    check_learns(tmp_path, "--view", str(tmp_path / "view.html"))
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets"}


@pytest.mark.slow
def test_a_real_robot(tmp_path, shared):
    check_learns(tmp_path, "--urdf", str(shared / "robots" / "g1_29dof.urdf"), "--link", "left_rubber_hand")


@pytest.mark.parametrize(("link", "message"), [("tol", "'tool'"), ("link1", "no joint moves")])
def test_a_bad_link(capsys, link, message):
    with pytest.raises(SystemExit):
        main(["--link", link])
    assert message in capsys.readouterr().err
