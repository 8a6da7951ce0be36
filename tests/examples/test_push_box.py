import pytest

from examples.push_box import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_arm_learns_to_push_the_box_to_new_goals(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["untrained_miss_m"] > 0.1
    assert metrics["trained_miss_m"] < 0.03
    assert metrics["trained_success"] > 0.6
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets"}


@pytest.mark.slow
def test_an_arm_that_cannot_reach_the_table_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["--link", "link1"])
    assert "cannot point" in capsys.readouterr().err
