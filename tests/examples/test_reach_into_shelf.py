import pytest

from examples.reach_into_shelf import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_distances_teach_the_network_to_keep_clear(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    careless, careful = metrics["on the miss alone"], metrics["with distances"]
    assert min(careless["reached"], careful["reached"]) > 0.9
    assert careless["clear"] < 0.7 and careful["clear"] > 0.9
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets"}


@pytest.mark.parametrize(("options", "message"), [(["--link", "tol"], "'tool'"), (["--srdf", "a.srdf"], "--urdf")])
def test_bad_options(capsys, options, message):
    with pytest.raises(SystemExit):
        main(options)
    assert message in capsys.readouterr().err.splitlines()[-1]
