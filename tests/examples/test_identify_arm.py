import pytest

from examples.identify_arm import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_masses_and_damping_are_recovered(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    for quantity in ("mass", "damping"):
        assert metrics[f"nominal_{quantity}"] > 0.1
        assert metrics[f"identified_{quantity}"] < 0.015
    assert metrics["identified_path"] < metrics["nominal_path"] / 100
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene"}
