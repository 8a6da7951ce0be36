"""`robot_scene`: what a sensor sees of a robot, against MuJoCo's own rays."""

import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.test_util import check_grads

import warplayers as wl

MODEL = """
<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0  .4 0 0  0 .3 0  0 0 .3  .3 .3 .1" scale="1 1 1.5"/></asset>
  <worldbody>
    <body name="base" pos="0 0 .3">
      <joint axis="0 0 1"/><geom type="cylinder" size=".2 .15"/>
      <body name="arm" pos="0 0 .2">
        <joint axis="0 1 0"/><geom type="capsule" size=".08" fromto="0 0 0 .5 0 .2"/>
        <geom type="box" size=".1 .2 .05" pos=".2 0 .1" euler="20 0 30"/>
        <geom type="sphere" size=".3" group="3"/>
        <body name="hand" pos=".5 0 .2">
          <joint type="slide" axis="1 0 1"/><geom type="mesh" mesh="wedge" euler="0 40 10"/>
          <geom type="ellipsoid" size=".1 .15 .2" pos="0 -.1 0" contype="0" conaffinity="0"/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
"""
ROBOT = wl.Robot.from_mjcf(io.StringIO(MODEL))
CAMERA = wl.DepthCamera(24, 24, fov=0.8)
EYE = [1.2, -1.1, 1.5], [0.2, 0, 0.6]
Q = np.array([[0.3, -0.4, 0.1], [-1.0, 0.2, -0.05]])


def mujoco_view(model, q, origins, directions, groups):
    """Each ray's distance, and the name of the body that it meets."""
    data, geom = mujoco.MjData(model), np.zeros(1, np.int32)
    data.qpos = q
    mujoco.mj_kinematics(model, data)
    distances, bodies = [], []
    for origin, direction in zip(*(np.float64(x).reshape(-1, 3) for x in (origins, directions)), strict=True):
        distance = mujoco.mj_ray(model, data, origin, direction / np.linalg.norm(direction), groups, True, -1, geom)
        distances.append(np.inf if distance < 0 else distance)
        bodies.append(None if distance < 0 else model.body(model.geom_bodyid[geom[0]]).name)
    return distances, bodies


@pytest.mark.slow
def test_a_camera_sees_the_visuals_in_any_configuration():
    pose = CAMERA.look_at(*EYE)

    def view(q):
        seen = wl.robot_scene(ROBOT, q)
        hits = CAMERA.cast(seen, pose)
        return hits.distance.ravel(), jnp.where(hits.hit, seen.link[hits.mesh], -1).ravel()

    model, drawn = mujoco.MjModel.from_xml_string(MODEL), np.uint8([1, 1, 1, 0, 0, 0])
    for q, distances, links in zip(Q, *jax.jit(jax.vmap(view))(Q), strict=True):
        expected, bodies = mujoco_view(model, q, *CAMERA.rays(pose), drawn)
        np.testing.assert_allclose(distances, expected, atol=1e-5)
        assert [ROBOT.link_names[link] if link >= 0 else None for link in links.tolist()] == bodies
        assert len(set(bodies)) == 4


@pytest.mark.slow
def test_a_real_robot_that_has_only_colliders(shared):
    path = shared / "scenes" / "panda" / "scene.xml"
    model = mujoco.MjModel.from_xml_path(str(path))
    robot, pose = wl.Robot.from_mjcf(path), CAMERA.look_at([0.9, 0.9, 0.9], [0, 0, 0.5])
    model.geom_group[:] = np.where(model.geom_bodyid > 0, 0, 5)
    seen = wl.robot_scene(robot, robot.neutral, colliders=True)
    expected, _ = mujoco_view(model, model.qpos0, *CAMERA.rays(pose), np.uint8([1, 0, 0, 0, 0, 0]))
    np.testing.assert_allclose(CAMERA.cast(seen.scene, pose, poses=seen.poses).distance.ravel(), expected, atol=1e-5)
    assert np.isfinite(expected).sum() > 30


@pytest.mark.slow
def test_gradients_reach_q_and_the_surroundings(x64):
    floor, pose = wl.Scene([wl.Collider("plane")]), CAMERA.look_at(*EYE)

    @jax.jit
    def depths(q, position):
        seen = wl.robot_scene(ROBOT, q, floor, wl.Pose(position, jnp.array([0, 0, 0, 1.0])))
        return CAMERA.depth(seen, pose)

    inputs = jnp.asarray(Q[0]), jnp.zeros((1, 3))
    check_grads(depths, inputs, order=1, eps=1e-7, atol=1e-5, rtol=1e-5)
    slopes = jax.grad(lambda *x: depths(*x).sum(), (0, 1))(*inputs)
    assert np.abs(slopes[0]).min() > 0.1 and slopes[1][0, 2] < -100


def test_colliders_and_surroundings():
    seen = wl.robot_scene(ROBOT, Q[0], wl.Mesh.box(), colliders=True)
    assert [shape.shape for shape in seen.scene.meshes[:-1]] == ["cylinder", "capsule", "box", "sphere", "mesh"]
    assert [ROBOT.link_names[link] for link in seen.link[:-1]] == ["base", "arm", "arm", "arm", "hand"]
    assert seen.link[-1] == -1 and seen.poses.quaternion[-1].tolist() == [0, 0, 0, 1]
    assert seen.scene is wl.robot_scene(ROBOT, Q[1], wl.Mesh.box(), colliders=True).scene


def test_a_links_mesh_is_never_a_terrain_and_a_bad_configuration_gives_nan():
    label = wl.Mesh.terrain(np.zeros((2, 2)))
    link = wl.Link("a", visuals=[wl.Visual("mesh", mesh=label)])
    robot = wl.Robot([link], [wl.Joint("lift", "prismatic", None, "a", axis=(0, 0, 1))])
    assert wl.closest_point(wl.robot_scene(robot, [1.0]), [0, 0, -4]).distance == 5
    assert wl.closest_point(wl.robot_scene(robot, [1.0], label), [0, 0, -4]).distance == -4
    assert np.isnan(wl.closest_point(wl.robot_scene(robot, [np.nan], label), [0, 0, -4]).distance)


def test_a_missing_mesh_is_named():
    visual = '<visual><geometry><mesh filename="gone.stl"/></geometry></visual>'
    text = f'<robot name="r"><link name="a">{visual}</link></robot>'
    with pytest.raises(FileNotFoundError, match=r"(?s)link 'a'.*gone\.stl"):
        wl.robot_scene(wl.Robot.from_urdf(io.StringIO(text)), [])


def test_bad_arguments():
    with pytest.raises(ValueError, match="has no visuals or colliders"):
        wl.robot_scene(wl.Robot([wl.Link("a")]), [])
    with pytest.raises(ValueError, match="robot_scene: 'q' has shape"):
        wl.robot_scene(ROBOT, Q)
    with pytest.raises(ValueError, match="'poses' places the shapes of 'scene'"):
        wl.robot_scene(ROBOT, Q[0], poses=CAMERA.look_at(*EYE))
    with pytest.raises(TypeError, match=r"(?s)'scene' must be a Mesh or a Scene.*not its arrays"):
        wl.robot_scene(ROBOT, Q[0], wl.Mesh.box().arrays())
