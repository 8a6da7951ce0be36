import copy
import pickle

import jax
import numpy as np
import pytest

import warplayers as wl

ROPE = wl.ParticleSystem.rope((0, 0, 0), (3, 0, 0), 4, pinned=[0, -1])


def pairs(springs):
    return sorted(tuple(sorted(pair)) for pair in springs.tolist())


def test_rope():
    assert pairs(ROPE.springs) == [(0, 1), (1, 2), (2, 3)]
    np.testing.assert_array_equal(ROPE.rest_length, 1.0)
    np.testing.assert_array_equal(ROPE.pinned, [True, False, False, True])


def test_cloth():
    cloth = wl.ParticleSystem.cloth(3, 4, size=(9, 8), center=(0, 0, 1), stiffness=10, damping=1, shear=0.5, bend=0.2)
    np.testing.assert_allclose(cloth.positions[[0, 1, 4]], [(-4.5, -4, 1), (-1.5, -4, 1), (-4.5, 0, 1)])
    np.testing.assert_allclose(cloth.rest_length, np.repeat([3, 4, 5, 6, 8], [9, 8, 12, 6, 4]))
    np.testing.assert_allclose(cloth.stiffness, np.repeat([10, 5, 2], [17, 12, 10]))
    np.testing.assert_allclose(cloth.damping, cloth.stiffness / 10)
    a, b, c = cloth.positions[cloth.faces.T]
    np.testing.assert_allclose(np.cross(b - a, c - a), np.tile([0, 0, 12], (12, 1)))
    assert len(wl.ParticleSystem.cloth(3, 4, shear=0, bend=0).springs) == 17


def test_mesh_springs_are_never_doubled():
    corners = np.concatenate([np.eye(3), -np.eye(3)])
    octahedron = wl.ParticleSystem.from_mesh(corners, [(x, y, z) for x in (0, 3) for y in (1, 4) for z in (2, 5)])
    np.testing.assert_allclose(octahedron.rest_length[:12], np.sqrt(2))
    assert pairs(octahedron.springs[12:]) == [(0, 3), (1, 4), (2, 5)]
    # Here the far corners are already joined by an edge, and one triangle is degenerate.
    tetrahedron = wl.ParticleSystem.from_mesh(corners[:4], [(0, 1, 2), (0, 1, 3), (0, 2, 3), (1, 2, 3), (0, 0, 1)])
    assert pairs(tetrahedron.springs) == [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]


def test_a_system_is_immutable_and_compares_by_content():
    positions = np.array(ROPE.positions)
    same = wl.ParticleSystem(positions, ROPE.springs.tolist(), pinned=ROPE.pinned)
    positions[0] = 9.0
    for other in (same, copy.deepcopy(ROPE), pickle.loads(pickle.dumps(ROPE))):
        assert other == ROPE
        assert hash(other) == hash(ROPE)
        with pytest.raises(ValueError, match="read-only"):
            other.mass[0] = 1.0
    assert ROPE.replace(drag=1.0) != ROPE
    assert ROPE.replace(planes=[(0, 0, 1, 1)]) != ROPE.replace(spheres=[(0, 0, 1, 1)])
    assert jax.tree.leaves(ROPE) == []
    with pytest.raises(AttributeError, match="replace"):
        ROPE.mass = 2.0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": np.zeros((4, 2))}, r"'positions' needs the shape \(count, 3\)"),
        ({"positions": []}, "at least one particle"),
        ({"springs": [(0, 1), (1, 4), (2, 3)]}, "row 1 of 'springs' holds 4"),
        ({"springs": [(0, -1)]}, "holds -1"),
        ({"springs": [(0, 1.5)]}, "holds 1.5"),
        ({"springs": [(2, 2)]}, "to itself"),
        ({"mass": 0.0}, "must be positive.*\n.*pinned"),
        ({"mass": np.ones(3)}, r"one for each particle: \(4,\)"),
        ({"stiffness": np.nan}, "finite"),
        ({"damping": -1.0}, "not be negative"),
        ({"pinned": [4]}, "indices below 4"),
        ({"pinned": [True]}, "mask"),
        ({"gravity": -9.81}, r"shape \(3,\)"),
        ({"planes": (0, 0, 1, 0)}, "in a list"),
        ({"planes": [(0, 0, 0, 1)]}, "zero normal"),
        ({"spheres": [(0, 0, 0, -1)]}, "radius must be positive"),
        ({"stifness": 1.0}, "Did you mean 'stiffness'"),
    ],
)
def test_bad_systems(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ROPE.replace(**changes)


def test_a_system_cannot_hold_a_tracer():
    with pytest.raises(TypeError, match="'stiffness' is traced"):
        jax.grad(lambda stiffness: ROPE.replace(stiffness=stiffness))(1.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": np.zeros((4, 3))}, "must be a wl.ParticleState"),
        ({"state": (np.zeros((3, 3)),) * 2}, r"'state.x' has the shape \(3, 3\).*takes \(4, 3\)"),
        ({"state": (np.zeros((2, 4, 3)),) * 2}, "jax.vmap"),
        ({"force": np.zeros(4)}, "'force' has the shape"),
        ({"actuation": np.zeros(4)}, "'actuation' has the shape"),
        ({"mass": -1.0}, "'mass' must be positive"),
        ({"dt": 0.0}, "'dt' must be one positive number"),
        ({"substeps": 2.5}, "'substeps' must be a Python integer"),
    ],
)
def test_bad_steps(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wl.particle_step(ROPE, **{"state": ROPE.initial_state(), "dt": 1e-3} | changes)


def test_a_traced_array_of_the_wrong_size_never_reaches_a_kernel():
    with pytest.raises(ValueError, match=r"'stiffness' has the shape \(2,\)"):
        jax.jit(lambda k: wl.particle_step(ROPE, ROPE.initial_state(), dt=1e-3, stiffness=k))(np.ones(2))
