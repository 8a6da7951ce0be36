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
