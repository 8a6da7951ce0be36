"""Derivatives of `closest_point`, and JAX's other transformations of it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import warplayers as wl
from tests.collision import twin
from tests.cuda import compile_for_cuda
from tests.raycast.twin import assert_close, blob, in_float64, quick_jit
from tests.shapes import primitives

BLOB = blob()
POINTS = np.random.default_rng(0).normal(0, 0.9, (2, 24, 3)).astype(np.float32)
VERTICES = np.float32([BLOB.vertices * [1.5, 1, 0.7] + 0.2, BLOB.vertices[:, [1, 2, 0]]])
SCENE = primitives.mixed(wl.Collider("mesh", mesh=BLOB, position=(0, 1, 0), quaternion=(1, 2, 3, 4)))


def ours(vertices, points):
    return twin.score(wl.closest_point(BLOB, points, vertices))


def twins(vertices, points):
    signs = np.sign(twin.signed(wl.Mesh(vertices, BLOB.faces), points))
    return lambda vertices, points: twin.score(twin.closest(vertices, BLOB.faces, points, signs))


@functools.cache
def expected(vertices, points):
    inputs = VERTICES[vertices], POINTS[points]
    return in_float64(jax.value_and_grad(twins(*inputs), (0, 1)), *inputs)


def stacked(*results):
    return jax.tree.map(lambda *x: np.stack(x), *results)


@pytest.mark.slow
def test_gradients_equal_the_twins(lowering):
    assert_close(quick_jit(jax.value_and_grad(ours, (0, 1)))(VERTICES[0], POINTS[0]), expected(0, 0), 1e-5)


@pytest.mark.slow
def test_hessians_equal_the_twins(x64):
    inputs = np.float64(VERTICES[0]), np.float64(POINTS[0])
    tangents = tuple(np.random.default_rng(2).normal(size=x.shape) for x in inputs)
    product = lambda function: quick_jit(lambda *x: jax.jvp(jax.grad(function, (0, 1)), x, tangents))(*inputs)
    assert_close(product(ours), product(twins(*inputs)), 1e-9)


@pytest.mark.slow
def test_both_modes_to_second_order_in_a_scene_equal_finite_differences(x64):
    points = np.random.default_rng(3).normal(0, 1.3, (300, 3))
    near = wl.closest_point(SCENE, points)
    assert len(np.unique(near.mesh)) == len(np.unique(near.mesh[near.distance < 0])) == len(SCENE)

    @jax.jit
    def score(points, vertices, position, quaternion, sizes):
        return twin.score(wl.closest_point(SCENE, points, vertices, wl.Pose(position, quaternion), sizes))

    inputs = tuple(map(jnp.asarray, (points, SCENE.vertices, *SCENE.poses, SCENE.sizes)))
    check_grads(score, inputs, order=1, eps=1e-7, atol=1e-6, rtol=1e-6)
    check_grads(jax.jit(jax.grad(score, range(5))), inputs, order=1, modes=["fwd"], eps=1e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_the_hessian_of_a_distance_holds_the_curvatures_also_on_the_surface():
    scene = wl.Scene([wl.Collider("ellipsoid", (2, 4, 6))])
    hessian = quick_jit(jax.hessian(lambda point: wl.closest_point(scene, point).distance))
    for gap in (0.0, 0.5, -0.5):
        np.testing.assert_allclose(
            hessian(jnp.array([1 + gap, 0, 0])), np.diag([0, 1 / (4 + gap), 1 / (9 + gap)]), atol=1e-6
        )


@pytest.mark.slow
def test_vmap():
    function = jax.value_and_grad(ours, (0, 1))
    assert_close(quick_jit(jax.vmap(function))(VERTICES, POINTS), stacked(expected(0, 0), expected(1, 1)), 1e-5)
    found = quick_jit(jax.vmap(function, (0, None)))(VERTICES, POINTS[0])
    assert_close(found, stacked(expected(0, 0), expected(1, 0)), 1e-5)
    single = jax.vmap(lambda point: wl.closest_point(BLOB, point))(POINTS[0])
    assert_close(single, wl.closest_point(BLOB, POINTS[0]), 1e-7)


@pytest.mark.slow
def test_pmap():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    found = jax.pmap(jax.value_and_grad(ours, (0, 1)), devices=jax.devices()[:2])(VERTICES, POINTS)
    assert_close(found, stacked(expected(0, 0), expected(1, 1)), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("spec", [P("x"), P(None, "x")], ids=str)
def test_points_that_are_split_explicitly(spec):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    total = lambda poses, points: wl.closest_point(SCENE, points, poses=poses).distance.sum()
    function = quick_jit(jax.vmap(jax.value_and_grad(total, (0, 1)), (None, 0)))
    poses, grid = jax.tree.map(np.float32, SCENE.poses), jax.make_mesh((2,), ("x",), devices=jax.devices()[:2])
    whole = function(poses, POINTS)
    with jax.set_mesh(grid):
        assert_close(function(poses, jax.device_put(POINTS, NamedSharding(grid, spec))), whole, 1e-6)


def test_strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(functools.partial(wl.closest_point, SCENE), POINTS).normal.shape == POINTS.shape


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    score = lambda points, vertices: twin.score(wl.closest_point(SCENE, points, vertices))
    text = " ".join(compile_for_cuda(jax.value_and_grad(score, (0, 1)), POINTS[0], VERTICES[0]))
    assert all(name in text for name in ("search_meshes", "search_primitives", "describe_solids", "on_faces_adjoint"))
