"""Rays at a scene's primitives, against MuJoCo's."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.raycast import twin
from tests.shapes import primitives

BLOB = twin.blob()
SCENE = primitives.mixed(wl.Collider("mesh", mesh=BLOB, position=(0, 1, 0), quaternion=(1, 2, 3, 4)))


def rays_at(collider, dtype):
    """Some start inside. Those for a plane start above it, and do not graze it, which magnifies any rounding."""
    origins, directions = twin.rays(count=400, dtype=dtype)
    origins = origins * np.repeat([1, 0.2], 200)[:, None].astype(dtype) + np.array(collider.position, dtype)
    if collider.shape != "plane":
        return origins, directions
    heights = primitives.signed_distance(collider, origins)
    slopes = (primitives.signed_distance(collider, origins + directions) - heights) / np.linalg.norm(directions, axis=1)
    is_kept = (heights > 0) & (np.abs(slopes) > 0.02)
    return origins[is_kept], directions[is_kept]


@pytest.mark.parametrize("shape", primitives.SIZES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
def test_each_primitive_is_hit_as_in_mujoco(shape, dtype, tolerance):
    collider = primitives.posed(shape)
    origins, directions = rays_at(collider, dtype)
    with jax.enable_x64(dtype == np.float64):
        hits = jax.device_get(wl.ray_cast(wl.Scene([collider]), origins, directions))
    distances, normals = primitives.mujoco_hits(collider, origins, directions)
    assert 0.3 < hits.hit.mean() < 0.95 and hits.distance.dtype == dtype
    np.testing.assert_allclose(hits.distance, distances, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(hits.normal, np.where(hits.hit[:, None], normals, 0), atol=tolerance)
    np.testing.assert_array_equal(hits.mesh, np.where(hits.hit, 0, -1))
    assert (hits.face == -1).all() and not hits.barycentric.any()


@pytest.mark.parametrize("shape", list(primitives.SIZES)[1:])
def test_rays_along_the_axes(shape):
    collider = wl.Collider(shape, primitives.SIZES[shape])
    pairs = itertools.product(itertools.product([-2, 0, 0.15, 0.75], repeat=3), [*np.eye(3), *-np.eye(3)])
    origins, directions = np.float32(list(pairs)).swapaxes(0, 1)
    scene = wl.Scene([collider])
    found = wl.ray_cast(scene, origins, directions).distance
    np.testing.assert_allclose(found, primitives.mujoco_hits(collider, origins, directions)[0], atol=1e-6)
    gradients = _gradients(scene.arrays(), origins, directions, jnp.asarray(scene.sizes))
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@jax.jit
def _gradients(arrays, *inputs):
    return jax.grad(lambda *x: twin.score(wl.ray_cast(arrays, x[0], x[1], sizes=x[2])), (0, 1, 2))(*inputs)


def test_a_plane_is_hit_from_either_side_but_not_along_it():
    hits = wl.ray_cast(
        wl.Scene([wl.Collider("plane")]), [[0, 0, 2], [0, 0, -3], [0, 0, 0]], [[0, 0, -1], [0, 0, 1], [1, 0, 0]]
    )
    assert hits.distance.tolist() == [2, 3, np.inf] and hits.normal[:, 2].tolist() == [1, 1, 0]


def test_near_and_far_choose_between_the_two_sides():
    near, far = np.float32([[0, 2, 2.5, 4, 4.5, 0, 2.5], [9, 2, 9, 4, 9, 1.5, 3.5]])
    hits = wl.ray_cast(wl.Scene([wl.Collider("sphere", 1)]), [3, 0, 0], np.tile([-1, 0, 0], (7, 1)), None, near, far)
    assert hits.distance.tolist() == [2, 2, 4, 4, 9, 1.5, 3.5] and hits.normal[:, 0].tolist() == [1, 1, -1, -1, 0, 0, 0]


def test_a_small_sphere_far_away_and_a_tangent():
    scene = wl.Scene([wl.Collider("sphere", 0.25)])
    origins, directions = np.float32([[[1e4, 0.15, 0], [1e4, 0.26, 0], [2, 0.25, 0]], [[-1, 0, 0]] * 3])
    np.testing.assert_allclose(wl.ray_cast(scene, origins, directions).distance, [1e4 - 0.2, np.inf, 2], rtol=2e-7)
    assert all(np.isfinite(x).all() for x in _gradients(scene.arrays(), origins, directions, jnp.asarray(scene.sizes)))


@pytest.mark.slow
def test_bad_rays_and_shapes_are_misses_with_no_gradient():
    origins = np.float32([[np.nan, 0, 3], [np.inf, 0, 3], [0, 0, 3], [0, 0, 3], [0, 0, 3]])
    directions = np.float32([[0, 0, -1], [0, 0, -1], [0, 0, 0], [0, np.nan, -1], [0, 0, -np.inf]])
    assert not wl.ray_cast(SCENE, origins, directions).hit.any()
    assert not any(x.any() for x in _gradients(SCENE.arrays(), origins, directions, jnp.asarray(SCENE.sizes)))
    hit = jax.jit(lambda poses, sizes: wl.ray_cast(SCENE, *twin.rays(), poses=poses, sizes=sizes).mesh)
    position, quaternion = SCENE.poses
    assert (hit(wl.Pose(position * np.nan, quaternion), SCENE.sizes) == -1).all()
    assert (hit(wl.Pose(position, quaternion * 0), SCENE.sizes) == -1).all()
    assert set(hit(SCENE.poses, -SCENE.sizes).tolist()) == {-1, 0, 6}


@pytest.mark.usefixtures("search_form")
def test_a_mixed_scene_gives_the_first_hit_of_its_shapes():
    origins, directions = twin.rays(count=500)
    origins[:, 2] = np.abs(origins[:, 2])
    directions[:70] = np.repeat(SCENE.poses.position, 10, axis=0) + 0.1 * directions[:70] - origins[:70]
    on_mesh = wl.ray_cast(BLOB, origins, directions, poses=jax.tree.map(lambda x: x[-1], SCENE.poses))
    each = [*(primitives.mujoco_hits(shape, origins, directions)[0] for shape in SCENE.meshes[:-1]), on_mesh.distance]
    for geometry in (SCENE, SCENE.arrays(), pickle.loads(pickle.dumps(SCENE))):
        hits = jax.device_get(wl.ray_cast(geometry, origins, directions))
        np.testing.assert_allclose(hits.distance, np.min(each, axis=0), rtol=2e-5, atol=2e-5)
        np.testing.assert_array_equal(hits.mesh, np.where(hits.hit, np.argmin(each, axis=0), -1))
        np.testing.assert_array_equal(hits.face, np.where(hits.mesh == 6, on_mesh.face, -1))
        np.testing.assert_array_equal(hits.barycentric.any(axis=1), hits.mesh == 6)
        assert len(np.unique(hits.mesh)) == 8


@pytest.mark.slow
def test_both_modes_to_second_order_equal_finite_differences(x64):
    origins, directions = twin.rays(4, count=500, dtype=np.float64)
    hits = wl.ray_cast(SCENE, origins, directions)
    is_steep = np.abs(np.sum(hits.normal * directions, axis=1)) > 0.3 * np.linalg.norm(directions, axis=1)
    assert len(np.unique(hits.mesh[is_steep])) == len(SCENE)

    @jax.jit
    def score(origins, directions, position, quaternion, sizes):
        return twin.score(wl.ray_cast(SCENE, origins, directions, poses=wl.Pose(position, quaternion), sizes=sizes))

    inputs = tuple(map(jnp.asarray, (origins[is_steep], directions[is_steep], *SCENE.poses, SCENE.sizes)))
    check_grads(score, inputs, order=1, eps=1e-7, atol=1e-6, rtol=1e-6)
    gradient = jax.jit(jax.grad(score, range(5)))
    check_grads(gradient, inputs, order=1, modes=["fwd"], eps=1e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_scenes_of_as_many_primitives_share_one_trace_and_make_a_batch():
    scenes = [
        wl.Scene([primitives.posed(a), primitives.posed(b, seed=1)]) for a, b in itertools.pairwise(primitives.SIZES)
    ]
    traces = []

    @jax.jit
    def distances(arrays):
        traces.append(None)
        return wl.ray_cast(arrays, *twin.rays()).distance, wl.closest_point(arrays, twin.rays()[0]).distance

    each = jax.tree.map(lambda *x: np.stack(x), *(distances(scene.arrays()) for scene in scenes))
    assert len(traces) == 1 and len(np.unique(each[1], axis=0)) == len(scenes)
    batch = jax.tree.map(lambda *x: jnp.stack(x), *(scene.arrays() for scene in scenes))
    twin.assert_close(jax.vmap(distances)(batch), each, 1e-6)


@pytest.mark.slow
def test_a_sensor_takes_sizes():
    camera, scene = wl.DepthCamera(3, 3), wl.Scene([wl.Collider("sphere", 1)])
    depth = lambda sizes: camera.depth(scene, camera.look_at([4, 0, 0], [0, 0, 0]), sizes=sizes)[1, 1]
    value, gradient = jax.value_and_grad(depth)(jnp.array([[1.5, 0, 0]]))
    twin.assert_close((value, gradient), (2.5, np.array([[-1.0, 0, 0]])), 1e-6)


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    score = lambda origins, directions, sizes: twin.score(wl.ray_cast(SCENE, origins, directions, sizes=sizes))
    text = " ".join(compile_for_cuda(jax.value_and_grad(score, (0, 1, 2)), *twin.rays(), np.float32(SCENE.sizes)))
    assert "search_primitives" in text and "hit_primitives_adjoint" in text


def test_bad_scenes_and_sizes():
    with pytest.raises(ValueError, match="shape 1 is a collider of the shape 'other'"):
        wl.Scene([BLOB, wl.Collider("other")])
    with pytest.raises(ValueError, match="Scene: a mesh collider has no mesh"):
        wl.ray_cast(wl.Scene([wl.Collider("mesh")]), *twin.rays())
    with pytest.raises(ValueError, match=r"'sizes' has shape \(7,\), but must have shape \(7, 3\)"):
        wl.ray_cast(SCENE, *twin.rays(), sizes=np.ones(7))
    with_a_nan = np.where(SCENE.sizes == SCENE.sizes.max(), np.nan, -SCENE.sizes)
    for geometry, sizes in itertools.product((SCENE, SCENE.arrays()), (-SCENE.sizes, with_a_nan)):
        with pytest.raises(ValueError, match="'sizes' must not be negative"):
            wl.ray_cast(geometry, *twin.rays(), sizes=sizes)
