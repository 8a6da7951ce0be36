"""A robot's signed distances to a scene and to itself."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Real

from warplayers._support import checks
from warplayers._support.arrays import precision
from warplayers._support.sharding import on_common_mesh, unsplit
from warplayers.collision import distances
from warplayers.collision.tables import ColliderTable, checked_collider_sizes, collider_table
from warplayers.geometry import Pose
from warplayers.kinematics.arguments import (
    Configuration,
    JointOrigins,
    checked_configuration,
    checked_geometry,
)
from warplayers.kinematics.chain import build_chain
from warplayers.kinematics.forward import node_poses
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.robot.tree import WORLD, build_tree
from warplayers.shapes import MeshArrays, placed
from warplayers.shapes.placed import AnyScene, Changes


class _RobotArrays(NamedTuple):
    q: Real[jax.Array, " nq"]
    joint_origins: Real[jax.Array, "J 7"] | None
    joint_offsets: Real[jax.Array, " nq"] | None
    collider_sizes: Real[jax.Array, "C 3"] | None


def scene_distance(
    robot: Robot,
    q: Configuration,
    scene: AnyScene,
    poses: Pose | None = None,
    vertices: Real[ArrayLike, "V 3"] | None = None,
    sizes: Real[ArrayLike, "M 3"] | None = None,
    *,
    collider_sizes: Real[ArrayLike, "C 3"] | None = None,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
    with_witnesses: bool = False,
    ignore_base: bool = False,
) -> Any:
    """The signed distance from each of `robot.colliders` to the nearest of a scene's shapes: `(C,)`, in metres.

    Negative is the depth of penetration. A robot's mesh counts as its convex hull, and a scene's with its triangles
    and the inside that `closest_point` gives it. Gradients and Hessians reach every array. If one has a number that is
    not finite, a zero quaternion or a negative size, every result is NaN.

    Args:
        robot: The robot.
        q: `(nq,)` its configuration.
        scene: A `Mesh`, a `Scene`, the `arrays()` of either, or a `RobotScene`. See `stack_scenes` for a batch.
        poses: Where the scene's shapes are, as for `ray_cast`.
        vertices: `(V, 3)`, in metres, to use in place of its meshes' own.
        sizes: The sizes of its primitives, as for `ray_cast`.
        collider_sizes: `(C, 3)`, in metres, in place of `robot.collider_sizes`.
        joint_origins: As for `forward_kinematics`.
        joint_offsets: Likewise.
        with_witnesses: Whether to return `Witnesses`, in which `a` is the collider, in place of the distances alone.
        ignore_base: Whether the colliders that no joint moves get infinity, as for a robot that stands on a table.
    """
    owner = "scene_distance"
    own = _checked(owner, robot, q, joint_origins, joint_offsets, collider_sizes)
    ignore_base = checks.flag(ignore_base, f"{owner}: 'ignore_base'")
    scene, poses = placed.with_poses(scene, poses)
    changes = placed.checked_changes(owner, "scene", scene, vertices, poses, sizes)
    placed.check_sides(owner, "scene", scene)
    arrays = placed.arrays_of(scene, changes, precision(own, changes))
    return _to_scene(robot, bool(with_witnesses), ignore_base, own, arrays, changes)


def self_distance(
    robot: Robot,
    q: Configuration,
    *,
    collider_sizes: Real[ArrayLike, "C 3"] | None = None,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
    with_witnesses: bool = False,
) -> Any:
    """The signed distance between the colliders of each of `robot.collision_pairs`: `(P,)`, in metres.

    Each argument is as for `scene_distance`. In `Witnesses`, `a` is a pair's first collider and `b` its second.
    """
    own = _checked("self_distance", robot, q, joint_origins, joint_offsets, collider_sizes)
    return _to_itself(robot, bool(with_witnesses), own)


def _checked(owner: str, robot: Robot, q: Any, joint_origins: Any, joint_offsets: Any, sizes: Any) -> _RobotArrays:
    check_robot(owner, robot)
    sizes = checked_collider_sizes(owner, robot_colliders(owner, robot).kinds, sizes)
    geometry = checked_geometry(owner, robot, joint_origins, joint_offsets)
    return _RobotArrays(checked_configuration(owner, "q", robot, q), *geometry, sizes)


@functools.lru_cache(maxsize=64)
def robot_colliders(owner: str, robot: Robot) -> ColliderTable:
    """Its rows count the links that have colliders."""
    _, rows = np.unique(robot.collider_links, return_inverse=True)
    mounts = [(row, each.position, each.quaternion) for row, each in zip(rows, robot.colliders, strict=True)]
    return collider_table(owner, robot.colliders, mounts)


@functools.lru_cache(maxsize=64)
def base_colliders(robot: Robot) -> Bool[np.ndarray, " C"]:
    """Whether no joint moves a collider."""
    mounts, frames = build_tree(robot).mounts, robot._tables.links.frame[robot.collider_links]
    return np.array([mounts[frame].node == WORLD for frame in frames], bool)


def _placed_links(robot: Robot, own: _RobotArrays, dtype: np.dtype) -> Pose:
    q, joint_origins, joint_offsets, _ = jax.tree.map(lambda array: unsplit(array).astype(dtype), own)
    links = tuple(robot.link_names[link] for link in np.unique(robot.collider_links))
    return node_poses(build_chain(robot, links, joint_origins is None), q, joint_origins, joint_offsets)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _to_scene(
    robot: Robot, with_witnesses: bool, ignore_base: bool, own: _RobotArrays, arrays: MeshArrays, changes: Changes
) -> Any:
    dtype = precision(own, changes)
    if not robot.colliders:
        return distances.of_nothing(dtype, with_witnesses=with_witnesses)
    own, changes = on_common_mesh((own, changes), arrays)
    table, nodes = robot_colliders("scene_distance", robot), _placed_links(robot, own, dtype)
    scene = placed.place(arrays, changes, dtype)
    found = distances.to_scene(table, nodes, own.collider_sizes, scene, with_witnesses=with_witnesses)
    return distances.leaving_out(base_colliders(robot), found) if ignore_base else found


@functools.partial(jax.jit, static_argnums=(0, 1))
def _to_itself(robot: Robot, with_witnesses: bool, own: _RobotArrays) -> Any:
    dtype, pairs = precision(own), robot.collision_pairs.astype(np.int32)
    if not len(pairs):
        return distances.of_nothing(dtype, with_witnesses=with_witnesses)
    own = on_common_mesh(own)
    table, nodes = robot_colliders("self_distance", robot), _placed_links(robot, own, dtype)
    return distances.between(table, nodes, own.collider_sizes, pairs, with_witnesses=with_witnesses)
