"""Derivatives of the contact between two shapes, and the functions that a solver's kernel calls."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision.convex import KINDS, aligned_cases, collider, measured, random_cases
from warplayers._support.transforms import NO_ROTATION, ZERO
from warplayers.collision.convex_kernels import INFINITY
from warplayers.collision.pair_types import colliders_struct, obstacles_struct
from warplayers.collision.pairs_kernels import pair_functions
from warplayers.collision.tables import collider_table, obstacles
from warplayers.collision.touch_kernels import mat66d

pytestmark = pytest.mark.usefixtures("x64")

PAIRS = [*itertools.combinations_with_replacement(KINDS, 2), *(("plane", kind) for kind in KINDS)]
for_each_pair = pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
COUNT, STEP = 48, 1e-6


def contacts(kinds):
    """For a batch, rows of the distance, the points and the normal."""

    def one(position, quaternion, sizes):
        found = wl.shape_distance(*map(collider, kinds), wl.Pose(position, quaternion), sizes, with_witnesses=True)
        return jnp.hstack(found[:4])

    return lambda arrays: jax.vmap(one)(*arrays)


def gradient_of(kinds):
    return jax.grad(lambda arrays: contacts(kinds)(arrays)[:, 0].sum())


def rows(arrays):
    return np.hstack([np.reshape(array, (len(array), -1)) for array in arrays])


def differences(function, arrays, direction):
    ahead, behind = (function(jax.tree.map(lambda x, d, h=h: x + h * d, arrays, direction)) for h in (STEP, -STEP))
    return (ahead - behind) / (2 * STEP)


@pytest.mark.slow
@for_each_pair
def test_both_modes_and_second_derivatives_match_finite_differences(kinds):
    arrays, rng = random_cases(kinds, COUNT, 5, spread=0.15)[1:], np.random.default_rng(0)
    direction, weights = tuple(rng.normal(size=array.shape) for array in arrays), rng.normal(size=(COUNT, 10))
    function = contacts(kinds)
    forward = jax.jvp(function, (arrays,), (direction,))[1]
    np.testing.assert_allclose(forward, differences(function, arrays, direction), rtol=1e-5, atol=1e-6)
    (reverse,) = jax.vjp(function, arrays)[1](weights)
    np.testing.assert_allclose((rows(reverse) * rows(direction)).sum(1), (forward * weights).sum(1), atol=1e-8)

    second = rows(jax.jvp(gradient_of(kinds), (arrays,), (direction,))[1])
    expected = differences(lambda arrays: rows(gradient_of(kinds)(arrays)), arrays, direction)
    np.testing.assert_allclose(second, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@for_each_pair
def test_derivatives_are_finite_in_the_hard_cases(kinds):
    cases, rng = aligned_cases(kinds, COUNT, 0), np.random.default_rng(0)
    cases.sizes[: COUNT // 2] *= rng.choice([1, 1, 1e-7, 0], (COUNT // 2, 2, 3))
    arrays = cases[1:]
    direction = tuple(rng.normal(size=array.shape) for array in arrays)
    gradient, second = jax.jvp(gradient_of(kinds), (arrays,), (direction,))
    forward = jax.jvp(contacts(kinds), (arrays,), (direction,))[1]
    (reverse,) = jax.vjp(contacts(kinds), arrays)[1](np.ones((COUNT, 10)))
    assert all(np.isfinite(array).all() for array in (*gradient, *second, forward, *reverse))
    # At a kink it is the gradient of one side, which is still the normal.
    np.testing.assert_allclose(gradient[0][:, 1], measured(cases).normal, atol=2e-6)


@pytest.mark.slow
@for_each_pair
def test_the_gradient_at_exact_touching_is_that_of_either_side(kinds):
    cases = random_cases(kinds, COUNT, 6, spread=0.15)
    found = measured(cases)
    # Shapes that are not round can meet at two edges or vertices, where the normal is then not unique.
    is_smooth = (found.distance < 0) | bool({"sphere", "capsule", "ellipsoid", "plane"} & {*kinds})
    assert is_smooth.sum() > 5
    before = gradient_of(kinds)(cases[1:])
    cases.position[:, 1] -= found.distance[:, None] * found.normal
    assert np.abs(measured(cases).distance).max() < 1e-9
    after = gradient_of(kinds)(cases[1:])
    np.testing.assert_allclose(rows(after)[is_smooth], rows(before)[is_smooth], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(after[0][:, 1], axis=1), 1, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("below", ["box", "cylinder", wl.Mesh.box(1.0)], ids=["box", "cylinder", "mesh"])
@pytest.mark.parametrize("above", ["sphere", "ellipsoid", "box"])
@pytest.mark.parametrize("height", [1.5, 0.9])
def test_sliding_over_the_middle_of_a_face_has_no_curvature(below, above, height):
    """The nearest point lies on a diagonal of the face, which is no edge."""

    def distance(position):
        poses = wl.Pose(jnp.stack([jnp.zeros(3), position]), np.array([NO_ROTATION] * 2))
        sizes = np.array([(1, 1, 1), (0.5, 0.5, 1.0) if above != "box" else (1, 1, 1)])
        return wl.shape_distance(collider(below), collider(above), poses, sizes)

    position = jnp.array([0, 0, height])
    assert distance(position) == pytest.approx(height - 1, abs=1e-12)
    np.testing.assert_allclose(jax.jvp(jax.grad(distance), (position,), (jnp.array([1.0, 2, 3]),))[1], 0, atol=1e-9)


Colliders, Obstacles = colliders_struct(wp.float64), obstacles_struct(wp.float64)
collider_shape, _, _, nearest, touch, curvature = pair_functions(wp.float64, False)


@wl.kernel_op(dim=1, outputs={"distance": 2, "is_valid": 1, "hessian": 1}, vectorize=False)
@wp.kernel
def continued(
    colliders: Colliders,
    scene: Obstacles,
    position: wp.array[wp.vec3d],
    quaternion: wp.array[wp.quatd],
    distance: wp.array[wp.float64],
    is_valid: wp.array[bool],
    hessian: wp.array[mat66d],
):
    """Finds the features with b at the second pose, and touches them with b at the third."""
    a = collider_shape(colliders, 0, position[0], quaternion[0])
    b = collider_shape(colliders, 1, position[1], quaternion[1])
    features, searched = nearest(a, b, colliders, scene, INFINITY)
    b = collider_shape(colliders, 1, position[2], quaternion[2])
    contact = touch(a, b, features, colliders, scene)
    distance[0] = searched
    distance[1] = contact.distance
    is_valid[0] = contact.is_valid
    hessian[0] = curvature(a, b, features, contact, colliders, scene)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _continued(table, position, quaternion, sizes):
    dtype = np.dtype(np.float64)
    return continued(table.struct(dtype, sizes), obstacles(None, dtype), position, quaternion)


def continued_to(cases, later):
    table = collider_table("test", [*map(collider, cases.kinds)], [(0, ZERO, NO_ROTATION)] * 2)
    poses = (np.hstack([old, new[:, 1:]]) for old, new in zip(cases[1:3], later[1:3], strict=True))
    return jax.tree.map(np.asarray, _continued(table, *poses, cases.sizes))


def moved(cases, pivot, twist):
    """With b's point at `pivot` shifted by the first three entries, and b turned about it by the last three."""
    turn = Rotation.from_rotvec(twist[:, 3:])
    position, quaternion = cases.position.copy(), cases.quaternion.copy()
    position[:, 1] = pivot + twist[:, :3] + turn.apply(position[:, 1] - pivot)
    quaternion[:, 1] = (turn * Rotation.from_quat(quaternion[:, 1])).as_quat()
    return cases._replace(position=position, quaternion=quaternion)


@pytest.mark.slow
@for_each_pair
def test_the_curvature_is_that_of_the_continued_distance(kinds):
    cases = random_cases(kinds, COUNT, 7, spread=0.15)
    found, here = measured(cases), continued_to(cases, cases)
    assert here.is_valid.all()
    np.testing.assert_allclose(here.distance, np.stack([found.distance] * 2, axis=1), atol=1e-9)
    twist, step = np.random.default_rng(0).normal(size=(COUNT, 6)), 1e-5
    ahead, behind = (continued_to(cases, moved(cases, found.point_b, h * twist)).distance[:, 1] for h in (step, -step))
    np.testing.assert_allclose((ahead - behind) / (2 * step), (twist[:, :3] * found.normal).sum(1), atol=1e-5)
    expected = (ahead + behind - 2 * here.distance[:, 1]) / step**2
    np.testing.assert_allclose(np.einsum("ni,nij,nj->n", twist, here.hessian[:, 0], twist), expected, 1e-3, 1e-4)


@for_each_pair
def test_old_features_are_valid_while_their_witnesses_stay_on_the_shapes(kinds):
    cases = random_cases(kinds, COUNT, 8, spread=0.6)
    later = moved(cases, cases.position[:, 1], 0.02 * np.random.default_rng(0).normal(size=(COUNT, 6)))
    old, true = continued_to(cases, later), measured(later).distance
    is_apart, is_valid, distance = true > 0.1, old.is_valid[:, 0], old.distance[:, 1]
    # Two points of the shapes are never nearer than the shapes are.
    assert (distance > true - 1e-9)[is_valid & is_apart].all()
    assert np.mean((is_valid & (np.abs(distance - true) < 1e-11))[is_apart]) > 0.5


def test_old_features_are_not_valid_past_an_edge():
    cases = aligned_cases(("box", "sphere"), COUNT, 0)
    cases.sizes[:], cases.position[:] = [(1, 1, 1), (0.1, 0, 0)], [(0, 0, 0), (0.1, 0.2, 1)]
    later = cases._replace(position=cases.position.copy())
    later.position[:, 1, 0] = np.linspace(-1, 1, COUNT)
    old = continued_to(cases, later)
    np.testing.assert_allclose(old.distance, 0.4, atol=1e-12)
    assert old.is_valid[:, 0].tolist() == (np.abs(later.position[:, 1, 0]) < 0.5).tolist()


@pytest.mark.slow
def test_second_derivatives_of_nearly_parallel_shapes_in_deep_overlap():
    """The best normal is only just better than its neighbours, and GJK's simplex lacks an end of the capsule."""
    kinds = ("capsule", "cylinder")
    arrays = aligned_cases(kinds, 4000, 1, 1e-4).take(np.resize([935, 2581], COUNT))[1:]
    direction = tuple(1e-3 * np.random.default_rng(0).normal(size=array.shape) for array in arrays)
    second = rows(jax.jvp(gradient_of(kinds), (arrays,), (direction,))[1])
    expected = differences(lambda arrays: rows(gradient_of(kinds)(arrays)), arrays, direction)
    np.testing.assert_allclose(second, expected, rtol=1e-3, atol=1e-2)
