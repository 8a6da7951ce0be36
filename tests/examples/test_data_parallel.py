import numpy as np
import pytest

from examples.data_parallel import load_picture, main, run_on_loopback


@pytest.mark.slow
def test_two_processes_learn_the_whole_picture(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png")])
    # The first model paints black, so this is the mean over both strips.
    assert metrics["first_loss"] == pytest.approx(np.mean(load_picture(None, 32)[1] ** 2), rel=1e-5)
    assert metrics["loss"] < metrics["first_loss"] / 30
    assert metrics["drift"] == 0.0
    assert (tmp_path / "picture.png").stat().st_size > 10_000


def test_one_failure_ends_every_process():
    program = "import sys, time; sys.exit(3) if sys.argv[-1] == '1' else time.sleep(3600)"
    with pytest.raises(RuntimeError, match=r"\[None, 3\]"):
        run_on_loopback(["-c", program], 2)


def test_a_missing_picture(capsys, tmp_path):
    with pytest.raises(SystemExit):
        main(["--image", str(tmp_path / "absent.png")])
    assert "absent.png" in capsys.readouterr().err
