"""The warning for coordinates that float32 cannot hold, such as those of a map in UTM."""

import warnings

import jax
import numpy as np
import pytest

import warplayers as wl

UTM = np.array([500_123.4, 5_400_567.8, 0.0])
HILLS = wl.Mesh.terrain(np.random.default_rng(0).normal(size=(20, 20)), spacing=10.0)
DOWN, UPRIGHT = [0, 0, -1], [0, 0, 0, 1]
ABOVE = np.array([0.3, 0.45, 30.3])
BALL = wl.Collider("sphere", 0.1)
far = lambda offset=UTM: wl.Mesh(HILLS.vertices + offset, HILLS.faces)
CALLS = {
    "a mesh": lambda: far().arrays(),
    "a mesh that float32 holds exactly": lambda: far(UTM.round()).arrays(),
    "a mesh under jit": lambda: jax.jit(lambda origin: wl.ray_cast(far(), origin, DOWN))(UTM + ABOVE),
    "a mesh in a scene": lambda: wl.Scene([wl.Mesh.box(), far()]).arrays(),
    "primitives": lambda: wl.Scene([wl.Collider("plane"), wl.Collider("box", (9, 9, 9), position=UTM)]).arrays(),
    "origins": lambda: wl.ray_cast(wl.Scene([wl.Collider("plane")]), UTM + ABOVE, DOWN),
    "points": lambda: wl.closest_point(HILLS.arrays(), [(UTM + ABOVE).tolist()]),
    "poses": lambda: wl.ray_cast(HILLS, ABOVE, DOWN, poses=wl.Pose(UTM, UPRIGHT)),
    "vertices": lambda: wl.ray_cast(HILLS, ABOVE, DOWN, HILLS.vertices + UTM),
    "a stray vertex": lambda: wl.Mesh([*far().vertices, (0, 0, 0)], HILLS.faces).arrays(),
    "a pose": lambda: wl.Pose(UTM, UPRIGHT).inverse(),
    "points for a pose": lambda: wl.Pose(ABOVE, UPRIGHT).apply(UTM),
    "two shapes": lambda: wl.shape_distance(*(wl.Collider("sphere", 0.1, position=at) for at in (UTM, UTM + 0.3))),
    "two poses": lambda: wl.shape_distance(BALL, BALL, wl.Pose([UTM, UTM + 0.3], UPRIGHT)),
    "look_at": lambda: wl.DepthCamera.look_at(UTM + ABOVE, UTM),
    "a sensor": lambda: wl.Lidar().rays(wl.Pose(UTM, UPRIGHT)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_it_names_the_loss_and_both_fixes(name):
    with pytest.warns(UserWarning, match=r"(?s)5.4e\+06 m from the origin.* 0.2\d* m.*Subtract.*5400.*jax_enable_x64"):
        CALLS[name]()


def test_a_cloud_is_judged_by_its_own_spread():
    cloud = np.random.default_rng(0).uniform(0, 0.05, (50, 3))
    with pytest.warns(UserWarning, match=r"'points' lie 1e\+05 m from the origin"):
        wl.nearest_neighbors(cloud + np.array([1e5, 0, 0]), np.zeros(3))
    with warnings.catch_warnings(action="error"):
        wl.nearest_neighbors(cloud + 3, cloud + 3)
        wl.closest_point(wl.Mesh.sphere(0.001, 4), np.array([3.1, 0, 0]))


def test_both_fixes_give_the_right_result_in_silence():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nearby = wl.ray_cast(wl.Mesh(far().vertices - UTM, HILLS.faces), ABOVE, DOWN).distance
        with jax.enable_x64(True):
            wide = float(wl.ray_cast(far(), UTM + ABOVE, DOWN).distance)
    np.testing.assert_allclose(nearby, wide, rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_ordinary_geometry_gets_none():
    for mesh in (far([300.0, -200, 50]), wl.Mesh(HILLS.vertices * 1e7, HILLS.faces), wl.Mesh.sphere(1e-6)):
        assert wl.ray_cast(mesh, mesh.vertices.mean(axis=0) + np.ptp(mesh.vertices) * np.array([0, 0, 3.1]), DOWN).hit
    assert wl.ray_cast(wl.Scene([wl.Collider("sphere", 0.01, position=(20.1, 0, 0))]), [20.1, 0, 50.3], DOWN).hit
