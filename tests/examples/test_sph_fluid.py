import pytest

from examples.sph_fluid import TRUE_VISCOSITY, main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_viscosity_is_found(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["viscosity"] == pytest.approx(TRUE_VISCOSITY, rel=0.1)
    assert metrics["before_mm"] > 15 and metrics["after_mm"] < 2.3
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"scene", "points"}
