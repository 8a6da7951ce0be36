import pytest

from examples.cloth_stiffness import main
from tests.viewer.recording import Recording


@pytest.mark.slow
def test_the_stiffness_is_found(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["before_percent"] > 100
    assert metrics["stiffness_percent"] < 6
    assert metrics["motion_mm"] < 1.5
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"cloth", "points"}


@pytest.mark.slow
def test_a_users_mesh(tmp_path):
    pytest.importorskip("trimesh").creation.icosphere(2, radius=7.0).export(tmp_path / "ball.obj")
    metrics = main(["--quick", "--mesh", str(tmp_path / "ball.obj"), "--output", str(tmp_path / "picture.png")])
    assert metrics["stiffness_percent"] < 6
