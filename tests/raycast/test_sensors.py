"""The sensors' axes and gradients, against planes, for which the answers are known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.raycast.twin import quick_jit

NORMAL = np.array([-0.25, 0.125, 1.0])
_x, _y = np.meshgrid([-32.0, 32.0], [-32.0, 32.0], indexing="ij")
SLOPE = wl.Mesh.terrain(0.25 * _x - 0.125 * _y, spacing=64.0)  # the plane NORMAL . p = 0
ROOM = wl.Mesh(wl.Mesh.box([4, 6, 8]).vertices + np.array([1, 1, 1]), wl.Mesh.box().faces)
IDENTITY = wl.Pose(np.zeros(3), np.array([0, 0, 0, 1.0]))


def test_camera_axes_are_opencvs():
    camera = wl.DepthCamera(4, 3, focal=(2.0, 4.0), center=(1.0, 0.5))
    origins, directions = camera.rays(IDENTITY)
    assert origins.shape == directions.shape == (3, 4, 3) and not origins.any()
    np.testing.assert_array_equal(directions[2, 3], [(3 - 1) / 2, (2 - 0.5) / 4, 1])
    assert wl.DepthCamera(4, 3, np.pi / 2).focal == pytest.approx((2, 2)) and wl.DepthCamera(4, 3).center == (1.5, 1)


@pytest.mark.parametrize("target", [[4, 6, 3], [1, 2, -5], [1, 2, 7], [-3, 1, 0]])
def test_look_at(target):
    right, down, forward = np.asarray(wl.DepthCamera.look_at([1, 2, 3], target).rotation).T
    offset = np.subtract(target, [1, 2, 3])
    np.testing.assert_allclose(forward, offset / np.linalg.norm(offset), atol=1e-6)
    assert abs(right[2]) < 1e-6 and down[2] < 1e-6


def test_depth_and_its_limits_are_along_z():
    depth = lambda **limits: wl.DepthCamera(4, 3, 0.6, **limits).depth(ROOM, IDENTITY._replace(position=[1, 1, 2]))
    np.testing.assert_allclose(depth(near=2.999, far=3.001), np.full((3, 4), 3), rtol=1e-6)
    assert (depth(far=2.999) == 2.999).all() and (depth(near=3.001) == np.inf).all()


def test_lidar_axes():
    lidar = wl.Lidar(elevations=[-np.pi / 2, 0, np.pi / 2], columns=4)
    np.testing.assert_allclose(lidar.ranges(ROOM, IDENTITY), [[3] * 4, [3, 4, 1, 2], [5] * 4], rtol=1e-6)
    moving = IDENTITY._replace(position=np.outer([0, 0.25, 0.5, 0.75], [1, 0, 0]))
    np.testing.assert_allclose(lidar.ranges(ROOM, moving)[1], [3, 4, 1.5, 2], rtol=1e-6)


def test_height_scan_follows_the_heading_alone():
    scan = wl.HeightScan(3, 2, spacing=(1.0, 0.5), lift=2.0)
    pose = wl.Pose(np.array([1.0, 2, -1]), Rotation.from_euler("ZYX", [np.pi / 2, 0.3, -0.4]).as_quat())
    x, y = np.array([[1.25, 0.75]]), np.array([[1], [2], [3]])
    np.testing.assert_allclose(scan.heights(SLOPE, pose), 0.25 * x - 0.125 * y, atol=1e-6)
    assert (wl.HeightScan(3, 2, far=5.0).heights(SLOPE, pose) == -6).all()


def to_plane(position, directions):
    return -jnp.dot(position, NORMAL) / jnp.dot(directions, NORMAL)


def depth_twin(position, rotation):
    x, y = np.meshgrid((np.arange(4) - 1.5) / 8, (np.arange(3) - 1) / 8)
    return to_plane(position, np.stack([x, y, np.ones_like(x)], -1) @ rotation.T)


def lidar_twin(position, rotation):
    azimuth, elevation = np.meshgrid(np.arange(4) * np.pi / 2, [1.0, 1.2, 1.4])
    local = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], -1)
    return to_plane(position, local @ rotation.T)


def height_twin(position, rotation):
    yaw = jnp.arctan2(rotation[1, 0], rotation[0, 0])
    left, ahead = np.meshgrid(np.arange(4) - 1.5, np.arange(3) - 1)
    x = position[0] + jnp.cos(yaw) * ahead - jnp.sin(yaw) * left
    y = position[1] + jnp.sin(yaw) * ahead + jnp.cos(yaw) * left
    return 0.25 * x - 0.125 * y


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "twin"),
    [
        (wl.DepthCamera(4, 3, focal=8.0).depth, depth_twin),
        (wl.Lidar([1.0, 1.2, 1.4], 4).ranges, lidar_twin),
        (wl.HeightScan(3, 4, 1.0).heights, height_twin),
    ],
)
def test_gradients_reach_the_pose(measure, twin):
    pose = wl.Pose(jnp.array([0.3, -0.2, 3.0]), jnp.array([1.1, 0.4, 0.1, -0.1]))

    def closed_form(pose):
        return twin(
            pose.position, pose._replace(quaternion=pose.quaternion / jnp.linalg.norm(pose.quaternion)).rotation
        )

    found, expected = quick_jit(
        lambda pose: [(f(pose), *jax.jacrev(f)(pose)) for f in (lambda pose: measure(SLOPE, pose), closed_form)]
    )(pose)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wl.DepthCamera(0, 3), "'width' must be a positive integer"),
        (lambda: wl.DepthCamera(4, 3, 60), "in radians"),
        (lambda: wl.DepthCamera(4, 3, 1.0, focal=2.0), "not both"),
        (lambda: wl.DepthCamera(4, 3, focal=(1, -1)), "'focal' must be one positive number or two"),
        (lambda: wl.Lidar([-15, 15]), "in radians"),
        (lambda: wl.Lidar(near=3.0, far=2.0), "near <= far"),
        (lambda: wl.HeightScan(3, 3, spacing=0.0), "'spacing'"),
        (lambda: wl.HeightScan(3, 3).rays(IDENTITY._replace(position=np.zeros((5, 3)))), "jax.vmap"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.slow
def test_looking_at_ones_own_position():
    for target in ([1.0, 2, 3], [[0, 0, 0], [1, 2, 3 + 1e-12]]):
        with pytest.raises(ValueError, match="'target' is at 'position'"):
            wl.DepthCamera.look_at([1.0, 2, 3], target)
    point = jnp.array([1.0, 2, 3])
    pose = jax.jit(wl.DepthCamera.look_at)(point, point)
    np.testing.assert_allclose(pose.rotation[:, 2], [0, 0, -1], atol=1e-6)
    assert np.isfinite(jax.jacobian(lambda target: wl.DepthCamera.look_at(point, target).quaternion)(point)).all()
