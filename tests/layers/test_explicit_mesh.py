"""Each function takes `vmap(grad)` along an Explicit mesh axis, with one argument split and the rest on no mesh."""

import contextlib

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.collision.robots import with_shapes

MESH = wl.Mesh.sphere(subdivisions=1)
SCENE = wl.Scene([MESH, wl.Collider("box", (1, 2, 3))])
ARM, ROPE = wl.Robot.sample("arm"), wl.ParticleSystem.rope((0, 0, 0), (1, 0, 0), 3)
CAMERA, LIDAR, SCAN = wl.DepthCamera(4, 3), wl.Lidar([0, 0.1], 4), wl.HeightScan(2, 3)
VERTICES = MESH.vertices.shape
BOX, BALLS = SCENE.meshes[1], with_shapes(ARM, ["sphere"])


def near_the_robot(q, position, quaternion, points):
    world = wl.robot_scene(ARM, q, SCENE, wl.Pose(position, quaternion))
    return wl.closest_point(world.scene, points, poses=world.poses)


def clear_of_the_scene(q, position, quaternion, vertices, sizes, own):
    poses = wl.Pose(position, quaternion)
    return wl.scene_distance(ARM, q, SCENE, poses, vertices, sizes, collider_sizes=own, with_witnesses=True)


def spheres_and_a_box(q, sizes, own):
    to_scene = wl.scene_distance(BALLS, q, wl.Scene([BOX]), sizes=sizes, collider_sizes=own)
    return to_scene, wl.self_distance(BALLS, q, collider_sizes=own)


def best_fit(target, quaternion, rest, weight, com, position, turn, margin, origins):
    preferences = {"rest": rest, "position_weight": weight, "com_target": com, "joint_origins": origins}
    shapes = {"scene": wl.Scene([BOX, BOX]), "poses": wl.Pose(position, turn), "self_collision": True, "margin": margin}
    return wl.inverse_kinematics(ARM, "tool", target, quaternion, **preferences, **shapes)


def relative(a, b, c, d, points):
    return (wl.Pose(a, b).inverse() @ wl.Pose(c, d)).apply(points)


def rope(x, v, forces):
    return wl.rollout(
        lambda state, force: wl.particle_step(ROPE, state, force, dt=1e-4), wl.ParticleState(x, v), forces
    )


# Each function, and the shapes of its arguments.
CALLS = {
    "ray_cast": (lambda o, d, sizes: wl.ray_cast(SCENE, o, d, sizes=sizes), 3, (6, 3), (2, 3)),
    "closest_point": (lambda x, v, sizes: wl.closest_point(SCENE, x, v, sizes=sizes), (6, 3), VERTICES, (2, 3)),
    "camera": (lambda at, target, v: CAMERA.depth(MESH, CAMERA.look_at(at, target), v), 3, 3, VERTICES),
    "lidar": (lambda a, b, v: LIDAR.ranges(MESH, wl.Pose(a, b), v), 3, 4, VERTICES),
    "height scan": (lambda a, b, v: SCAN.heights(MESH, wl.Pose(a, b), v), 3, 4, VERTICES),
    "nearest_neighbors": (wl.nearest_neighbors, (20, 3), (5, 3)),
    "one pose and many": (relative, 3, 4, (5, 3), (5, 4), (5, 3)),
    "many poses and one": (relative, (5, 3), (5, 4), 3, 4, 3),
    "pose_error": (lambda a, b, c, d: wl.pose_error(wl.Pose(a, b), wl.Pose(c, d)), 3, 4, (5, 3), (5, 4)),
    "robot_scene": (near_the_robot, 7, (2, 3), (2, 4), (5, 3)),
    "scene_distance": (clear_of_the_scene, 7, (2, 3), (2, 4), VERTICES, (2, 3), ARM.collider_sizes.shape),
    "scene_distance of spheres": (spheres_and_a_box, 7, (1, 3), BALLS.collider_sizes.shape),
    "self_distance": (lambda q, sizes: wl.self_distance(ARM, q, collider_sizes=sizes), 7, ARM.collider_sizes.shape),
    "shape_distance": (lambda a, b, sizes: wl.shape_distance(BOX, BOX, wl.Pose(a, b), sizes), (2, 3), (2, 4), (2, 3)),
    "inverse_kinematics": (lambda target, q: wl.inverse_kinematics(ARM, "tool", target, None, q), 3, 7),
    "best fit": (best_fit, 3, 4, 7, (), 3, (2, 3), (2, 4), (), (8, 7)),
    "step": (lambda q, v, u: wl.rigid_body_step(ARM, wl.RigidBodyState(q, v), u, dt=0.002, substeps=2), 7, 7, 7),
    "rollout": (rope, (3, 3), (3, 3), (4, 3, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_set", [True, False], ids=["set_mesh", "no set_mesh"])
@pytest.mark.parametrize("name", CALLS)
def test_the_gradients_are_split_as_the_batch_is(name, is_set):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    function, *shapes = CALLS[name]
    grid, shared = jax.make_mesh((2,), ("x",), devices=jax.devices()[:2]), [np.ones(x, np.float32) for x in shapes]

    def total(arguments):
        return sum(leaf.sum() for leaf in jax.tree.leaves(function(*arguments)) if leaf.dtype == np.float32)

    for index, argument in enumerate(shared):
        gradient = jax.vmap(lambda own, i=index: jax.grad(total)([*shared[:i], own, *shared[i + 1 :]]))
        batch = jax.device_put(np.stack([argument] * 2), NamedSharding(grid, P("x")))
        with jax.set_mesh(grid) if is_set else contextlib.nullcontext():
            found = jax.make_jaxpr(gradient)(batch).out_avals
        assert [aval.shape for aval in found] == [(2, *each.shape) for each in shared]
        assert found[index].sharding.spec[0] == "x"


def test_each_device_has_a_scene_of_its_own():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    scenes = [wl.Scene([wl.Collider("sphere", 1)]), wl.Scene([wl.Collider("box", (1, 1, 1))])]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *(scene.arrays() for scene in scenes))
    distance = lambda sizes, arrays: wl.closest_point(arrays, [3, 0, 0], sizes=sizes).distance
    function = jax.jit(jax.vmap(jax.value_and_grad(distance), (None, 0)))
    grid = jax.make_mesh((2,), ("x",), devices=jax.devices()[:2])
    with jax.set_mesh(grid):
        values, slopes = function(np.ones((1, 3), np.float32), jax.device_put(batch, NamedSharding(grid, P("x"))))
    assert values.tolist() == [2, 2.5] and slopes.tolist() == [[[-1, 0, 0]], [[-0.5, 0, 0]]]
