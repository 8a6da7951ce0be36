import numpy as np
import pytest

from examples.cloth_stiffness import hanging_cloth, main


def test_the_stiffness_is_found(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png")])
    assert metrics["before_percent"] > 100
    assert metrics["stiffness_percent"] < 6
    assert metrics["motion_mm"] < 1.5
    assert (tmp_path / "picture.png").stat().st_size > 10_000


def test_a_users_mesh_is_scaled_and_hung_by_its_top(tmp_path):
    pytest.importorskip("trimesh")
    (tmp_path / "flag.obj").write_text("v 0 0 0\nv 4 0 0\nv 4 0 2\nv 0 0 2\nf 1 2 3\nf 1 3 4\n")
    cloth = hanging_cloth(0, tmp_path / "flag.obj")
    np.testing.assert_allclose(np.ptp(cloth.positions, axis=0), [1.0, 0.0, 0.5])
    np.testing.assert_array_equal(cloth.pinned, cloth.positions[:, 2] > 0)
