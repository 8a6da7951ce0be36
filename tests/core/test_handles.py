"""Warp's own meshes, volumes and hash grids as static arguments."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close
from tests.cuda import compile_for_cuda

pytestmark = pytest.mark.usefixtures("lowering")


@pytest.fixture(autouse=True)
def on_the_default_device():
    with wp.ScopedDevice(wp.device_from_jax(jax.devices()[0])):
        yield


@wl.kernel_op(static="mesh")
@wp.kernel
def height_above(mesh: wp.handle, points: wp.array[wp.vec3], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.mesh_query_ray(mesh, points[i], wp.vec3(0.0, 0.0, -1.0), 100.0).t


def floor_at(height):
    corners = wp.array([[-9, -9, height], [9, -9, height], [0, 9, height]], wp.vec3)
    return wp.Mesh(corners, wp.array([0, 1, 2], int))


POINTS = np.array([[0, 0, 5], [1, 1, 7]], np.float32)


@pytest.mark.slow
def test_each_mesh_reaches_the_kernel_and_outlives_its_last_name():
    meshes = [floor_at(1.0), floor_at(2.0)]
    compiled = jax.jit(lambda points: [height_above(mesh, points) for mesh in meshes]).lower(POINTS).compile()
    alive, address = weakref.ref(meshes[0]), meshes[0].id
    assert str(address) not in compiled.as_text()
    meshes.clear()
    gc.collect()
    others = [floor_at(-5.0) for _ in range(4)]
    assert alive() is not None and address not in [mesh.id for mesh in others]
    assert_close(compiled(POINTS), [POINTS[:, 2] - 1, POINTS[:, 2] - 2])


@pytest.mark.slow
def test_gradients_reach_the_points_and_the_kernel_compiles_for_cuda():
    mesh = floor_at(1.0)
    gradient = jax.value_and_grad(lambda points: height_above(mesh, points).sum())
    assert_close(gradient(POINTS)[1], jnp.array([[0.0, 0, 1], [0, 0, 1]]))
    compile_for_cuda(gradient, POINTS)


def test_a_hash_grid():
    @wl.kernel_op(static="grid")
    @wp.kernel
    def neighbours(points: wp.array[wp.vec3], grid: wp.uint64, out: wp.array[int]):
        i = wp.tid()
        for j in wp.hash_grid_query(grid, points[i], 0.3):
            if wp.length(points[i] - points[j]) < 0.3:
                out[i] += 1

    points, grid = np.random.default_rng(0).random((50, 3), np.float32), wp.HashGrid(8, 8, 8)
    grid.build(wp.array(points, wp.vec3), 0.3)
    expected = (np.linalg.norm(points[:, None] - points, axis=2) < 0.3).sum(axis=1)
    assert neighbours(points, grid).tolist() == expected.tolist()


def test_a_volume():
    @wl.kernel_op(static="volume")
    @wp.kernel
    def sample(points: wp.array[wp.vec3], volume: wp.uint64, out: wp.array[float]):
        i = wp.tid()
        out[i] = wp.volume_sample_f(volume, points[i], wp.Volume.LINEAR)

    ramp = np.broadcast_to(np.arange(8, dtype=np.float32), (8, 8, 8)).copy()
    volume = wp.Volume.load_from_numpy(ramp)
    assert sample(np.array([[1, 2, 3.5]], np.float32), volume).tolist() == [3.5]


def test_an_object_on_another_device_is_an_error(monkeypatch):
    mesh = floor_at(1.0)
    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"height_above: .*'mesh' lives on cuda:7"):
        patch.setattr(mesh, "device", "cuda:7")
        jax.block_until_ready(height_above(mesh, POINTS))


def test_a_mesh_that_is_not_static_or_a_bare_id_is_an_error():
    mesh = floor_at(1.0)
    with pytest.raises(TypeError, match="height_above: 'mesh' is a bare id"):
        height_above(mesh.id, POINTS)
    with pytest.raises(TypeError, match=r"static=\('mesh',\)"):
        wl.kernel_op(height_above._settings.kernel)(mesh, POINTS)


@wp.struct
class Terrain:
    mesh: wp.uint64
    gain: float


@pytest.mark.slow
def test_a_mesh_inside_a_struct():
    @wl.kernel_op
    @wp.kernel
    def clearance(points: wp.array[wp.vec3], terrain: Terrain, out: wp.array[float]):
        i = wp.tid()
        out[i] = terrain.gain * wp.mesh_query_ray(terrain.mesh, points[i], wp.vec3(0.0, 0.0, -1.0), 100.0).t

    for height in (1.0, 2.0):
        mesh = floor_at(height)
        total = lambda gain, mesh=mesh: clearance(POINTS, {"mesh": mesh, "gain": gain}).sum()
        np.testing.assert_allclose(jax.jit(jax.value_and_grad(total))(3.0), np.array([3, 1]) * (12 - 2 * height), 1e-6)


@wp.kernel(module="unique")
def near_a_grid(handle: wp.uint64, x: wp.array[wp.vec3], out: wp.array[float]):
    i = wp.tid()
    for j in wp.hash_grid_query(handle, x[i], 9.0):
        out[i] += wp.length_sq(x[i] - x[j])


@wp.kernel(module="unique")
def near_boxes(handle: wp.uint64, x: wp.array[wp.vec3], out: wp.array[float]):
    i = wp.tid()
    query, j = wp.bvh_query_aabb(handle, x[i] - wp.vec3(9.0), x[i] + wp.vec3(9.0)), int(0)
    while wp.bvh_query_next(query, j):
        out[i] += wp.length_sq(x[i] - x[j])


@wp.kernel(module="unique")
def above_a_mesh(handle: wp.uint64, x: wp.array[wp.vec3], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.mesh_query_ray(handle, x[i], wp.vec3(0.0, 0.0, -1.0), 100.0).t ** 2.0


def rebuildable(kernel):
    """An object for the kernel, and what changes it in place."""
    points = wp.array(POINTS, wp.vec3)
    if kernel is near_a_grid:
        grid = wp.HashGrid(4, 4, 4)
        grid.build(points, 9.0)
        return grid, lambda: grid.build(points, 9.0)
    handle = wp.Bvh(points, points) if kernel is near_boxes else floor_at(1.0)
    return handle, handle.refit


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [near_a_grid, near_boxes, above_a_mesh], ids=["grid", "bvh", "mesh"])
@pytest.mark.parametrize("kind", ["kernel", "function"])
def test_an_object_that_is_rebuilt_before_the_gradient_is_named(kernel, kind, lowering):
    def launches(handle: wp.uint64, x: wp.array[wp.vec3], out: wp.array[float]):
        wp.launch(kernel, len(x), [handle, x, out])

    op = wl.kernel_op(kernel, static="handle") if kind == "kernel" else wl.function_op(launches, static="handle")
    handle, rebuild = rebuildable(kernel)
    expected = [[0, 0, 8], [0, 0, 12]] if kernel is above_a_mesh else [[-4, -4, -8], [4, 4, 8]]
    forward = lambda: jax.block_until_ready(jax.vjp(lambda x: op(handle, x).sum(), POINTS))[1]
    stale = forward()
    rebuild()
    assert_close(forward()(1.0)[0], np.float32(expected))
    if kind == "kernel" and (lowering == "portable" or jax.default_backend() != "cpu"):
        # Nothing may wait for a GPU, so there is no error to raise.
        assert np.isnan(stale(1.0)[0]).all()
    else:
        with pytest.raises(Exception, match="'handle' was rebuilt between"):
            jax.block_until_ready(stale(1.0))


@wp.func
def mesh_of(terrain: Terrain):
    copy = Terrain()
    if terrain.gain > 0.0:
        copy.mesh = terrain.mesh
    return copy.mesh


@wp.func
def depth_below(terrain: Terrain, point: wp.vec3):
    mesh = mesh_of(terrain)
    return wp.mesh_query_ray(mesh, point, wp.vec3(0.0, 0.0, -1.0), 100.0).t


def test_an_object_of_the_wrong_kind_is_named():
    @wl.kernel_op(static="grid")
    @wp.kernel
    def both(points: wp.array[wp.vec3], grid: wp.uint64, terrain: Terrain, out: wp.array[float]):
        out[wp.tid()] = depth_below(terrain, points[wp.hash_grid_point_id(grid, wp.tid())])

    grid, mesh = rebuildable(near_a_grid)[0], floor_at(1.0)
    assert sorted(both(POINTS, grid, {"mesh": mesh, "gain": 1.0}).tolist()) == [4, 6]
    with pytest.raises(TypeError, match=r"both: 'grid' is a wp.Mesh, .* as a wp.HashGrid.\n.*hash_grid_point_id"):
        both(POINTS, mesh, {"mesh": grid, "gain": 1.0})
    with pytest.raises(TypeError, match=r"both: 'terrain.mesh' is a wp.HashGrid, .* as a wp.Mesh.\n.*mesh_query_ray"):
        both(POINTS, grid, {"mesh": grid, "gain": 1.0})


def test_jax_checkpoint_does_not_hide_a_rebuild(lowering):
    op, points = wl.kernel_op(above_a_mesh, static="handle"), jnp.asarray(POINTS)
    mesh = floor_at(1.0)
    pull_backs = [
        jax.block_until_ready(jax.vjp(jax.checkpoint(function), points))[1]
        for function in (lambda x: jnp.sin(op(mesh, x)).sum(), lambda x: op(mesh, jax.lax.stop_gradient(x)) @ x[:, 0])
    ]
    assert_close(pull_backs[0](1.0)[0][:, 2], jnp.cos(jnp.float32([16, 36])) * jnp.float32([8, 12]), 1e-4)
    mesh.points.assign(mesh.points.numpy() + np.float32([0, 0, 1]))
    mesh.refit()
    assert_close(pull_backs[1](1.0)[0][:, 0], np.float32([16, 36]))
    if lowering == "portable" or jax.default_backend() != "cpu":
        assert np.isnan(pull_backs[0](1.0)[0]).all()
    else:
        with pytest.raises(Exception, match="'handle' was rebuilt between"):
            jax.block_until_ready(pull_backs[0](1.0))


def test_a_rollout_over_a_mesh():
    mesh = floor_at(1.0)
    ours, twin = lambda x: height_above(mesh, x), lambda x: x[:, 2] - 1
    final = lambda f: lambda x: wl.rollout(lambda x: x * (1 - 0.01 * f(x)[:, None]), x, length=30).final.sum()
    assert_close(*(jax.jit(jax.grad(final(f)))(POINTS) for f in (ours, twin)))
