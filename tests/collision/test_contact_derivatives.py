"""The derivatives of contact points, against finite differences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision import convex
from tests.collision.contact_worlds import FLOOR, World, turned
from tests.cuda import compile_for_cuda

pytestmark = pytest.mark.usefixtures("x64")

EXAMPLES, STEP = 48, 1e-7


@functools.cache
def heap():
    """Every kind of collider, among every kind of shape. The margin makes for many points of every kind."""
    heights = 0.03 * np.random.default_rng(0).normal(size=(5, 5))
    shapes = [wl.Mesh.terrain(heights, 0.3), *map(convex.collider, ("box", "cylinder", "capsule", "ellipsoid"))]
    world = World([convex.collider(kind) for kind in convex.KINDS], shapes, FLOOR, margin=0.1, capacity=200)
    rng = np.random.default_rng(1)

    def turns(count):
        # Half of the examples lie nearly flat on each other.
        upright = Rotation.create_group("O")[rng.integers(24, size=EXAMPLES * count)]
        tilt = rng.normal(size=(EXAMPLES, count, 3)) * np.resize([1.0, 0.02], EXAMPLES)[:, None, None]
        return Rotation.from_rotvec(tilt.reshape(-1, 3)) * upright

    scene_turns = turns(5).as_quat().reshape(EXAMPLES, 5, 4)
    scene_turns[:, 0] = (0.01, 0.02, 0.1, 1.0)
    scene_places = rng.uniform(-0.5, 0.5, (EXAMPLES, 5, 3)) * np.array([0.0, 1, 1, 1, 1])[:, None]
    inputs = {
        "position": rng.uniform((-0.4, -0.4, 0.05), (0.4, 0.4, 0.4), (EXAMPLES, 6, 3)),
        "rotation": turns(6).as_matrix().reshape(EXAMPLES, 6, 3, 3),
        "sizes": rng.uniform(0.05, 0.2, (EXAMPLES, 6, 3)),
        "vertices": np.tile(world.scene.vertices, (EXAMPLES, 1, 1)),
        "poses": wl.Pose(scene_places, scene_turns),
        "scene_sizes": rng.uniform(0.1, 0.3, (EXAMPLES, 5, 3)),
    }

    def one(inputs):
        changes = inputs["vertices"], inputs["poses"], inputs["scene_sizes"]
        found = world.find(inputs["position"], inputs["rotation"], sizes=inputs["sizes"], changes=changes)
        return jnp.column_stack([found.point, found.normal, found.depth, found.weight])

    return jax.jit(jax.vmap(one)), inputs, jax.tree.map(lambda array: rng.normal(size=array.shape), inputs)


def difference(function, inputs, direction, step=STEP):
    moved = lambda sign: function(jax.tree.map(lambda x, dx: x + sign * step * dx, inputs, direction))
    return jax.tree.map(lambda up, down: (up - down) / (2 * step), moved(1), moved(-1))


def dot_of_each(first, second):
    products = jax.tree.map(lambda x, y: (x * y).reshape(EXAMPLES, -1).sum(axis=1), first, second)
    return sum(jax.tree.leaves(products))


@pytest.mark.slow
def test_forward_mode_matches_finite_differences():
    points, inputs, direction = heap()
    values, tangents = jax.jvp(points, (inputs,), (direction,))
    weights = np.asarray(values[..., 7])
    assert (weights > 0).sum() > 1500 and (np.asarray(tangents[..., 7]) != 0).sum() > 200
    np.testing.assert_allclose(tangents, difference(points, inputs, direction), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_reverse_mode_and_its_derivative_match_finite_differences():
    points, inputs, direction = heap()
    cotangent = np.random.default_rng(2).normal(size=(EXAMPLES, 200, 8))
    gradient = jax.jit(jax.grad(lambda inputs: (points(inputs) * cotangent).sum()))
    first, second = jax.jvp(gradient, (inputs,), (direction,))
    expected = dot_of_each(difference(points, inputs, direction), cotangent)
    np.testing.assert_allclose(dot_of_each(first, direction), expected, rtol=1e-4)
    expected = dot_of_each(difference(gradient, inputs, direction), direction)
    np.testing.assert_allclose(dot_of_each(second, direction), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", convex.KINDS)
def test_the_gradient_is_finite_where_shapes_are_exactly_aligned(kind):
    world = World([convex.collider(kind)] * 2, ground=FLOOR)
    position, rotation = np.array([[0, 0, 0.5], [0, 0, 1.5]]), np.tile(np.eye(3), (2, 1, 1))
    total = lambda *pose: sum(part.sum() for part in world.find(*pose)[2:])
    cases = [(position, rotation), (position, turned(0, np.full(2, np.pi / 2), 0)), (0 * position, rotation)]
    gradients = jax.vmap(jax.grad(total, (0, 1)))(*map(np.stack, zip(*cases, strict=True)))
    assert all(np.isfinite(gradient).all() and np.abs(gradient[:2]).max() < 1e3 for gradient in gradients)


@pytest.mark.slow
def test_the_kernels_compile_for_cuda():
    points, inputs, _ = heap()
    names = compile_for_cuda(jax.grad(lambda inputs: (points(inputs) ** 2).sum()), inputs)
    assert sum("contacts" in name for name in names) == 3
