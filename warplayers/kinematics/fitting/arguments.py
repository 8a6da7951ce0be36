"""Checks the arguments that make inverse kinematics a best fit, or keep it clear."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Real

from warplayers._support import checks
from warplayers._support.arguments import warn
from warplayers._support.arrays import is_traced, real_array, shaped
from warplayers.collision.tables import checked_collider_sizes
from warplayers.kinematics.arguments import check_has_mass, checked_vector
from warplayers.kinematics.chain import Chain
from warplayers.kinematics.distances import base_colliders, robot_colliders, scene_distance
from warplayers.robot import Robot
from warplayers.shapes import placed
from warplayers.shapes.placed import Changes, Geometry
from warplayers.shapes.tree import outside_any_trace

OWNER = "inverse_kinematics"
REST_WEIGHT, COM_WEIGHT = 0.01, 1.0


class Preferences(NamedTuple):
    """What makes it a best fit. A weight has no axis, or one."""

    position_weight: Real[jax.Array, "*#L"]
    rotation_weight: Real[jax.Array, "*#L"]
    rest: Real[jax.Array, " nq"] | None
    rest_weight: Real[jax.Array, "*#joints"]
    com_target: Real[jax.Array, "3"] | None
    com_weight: Real[jax.Array, "*#xyz"]


@dataclasses.dataclass(frozen=True)
class Avoidance:
    """What it must keep clear of."""

    scene: Geometry | None
    self_collision: bool
    ignore_base: bool
    margin: Real[jax.Array, ""]
    changes: Changes
    collider_sizes: Real[jax.Array, "C 3"] | None


def checked_preferences(
    chain: Chain,
    has_rotations: bool,
    position_weight: Any,
    rotation_weight: Any,
    rest: Any,
    rest_weight: Any,
    com_target: Any,
    com_weight: Any,
) -> Preferences | None:
    """None if it is no best fit."""
    robot = chain.robot
    if rotation_weight is not None and not has_rotations:
        raise ValueError(
            f"{OWNER}: 'rotation_weight' weighs the targets in 'quaternion', but there are none. Give some."
        )
    if rest is None and not _is_default(rest_weight, REST_WEIGHT):
        raise ValueError(f"{OWNER}: 'rest_weight' weighs 'rest', but there is none. Give one, such as robot.neutral.")
    if com_target is None and not _is_default(com_weight, COM_WEIGHT):
        raise ValueError(f"{OWNER}: 'com_weight' weighs 'com_target', but there is none. Give one.")
    if all(value is None for value in (position_weight, rotation_weight, rest, com_target)):
        return None
    if com_target is not None:
        check_has_mass(OWNER, robot)
        com_target = shaped(OWNER, "com_target", com_target, (3,), "a position in the world")
    links, joints = chain.link_count, len(robot.joint_names)
    return Preferences(
        _weight("position_weight", 1.0 if position_weight is None else position_weight, links, "name in 'links'"),
        _weight("rotation_weight", 1.0 if rotation_weight is None else rotation_weight, links, "name in 'links'"),
        None if rest is None else checked_vector(OWNER, "rest", robot, rest),
        _weight("rest_weight", rest_weight, joints, "of robot.joint_names"),
        com_target,
        _weight("com_weight", com_weight, 3, "of x, y and z"),
    )


def checked_avoidance(
    robot: Robot, scene: Any, self_collision: Any, ignore_base: Any, margin: Any, changed: tuple, collider_sizes: Any
) -> Avoidance | None:
    """None if all are at their defaults. `changed` has `vertices`, `poses` and `sizes`."""
    changes = Changes(*changed)
    self_collision = checks.flag(self_collision, f"{OWNER}: 'self_collision'")
    ignore_base = checks.flag(ignore_base, f"{OWNER}: 'ignore_base'")
    if scene is None:
        for name, value in changes._asdict().items():
            if value is not None:
                raise ValueError(f"{OWNER}: '{name}' changes the shapes of 'scene', but there is none. Give one.")
        if not self_collision and not ignore_base and _is_default(margin, 0.0) and collider_sizes is None:
            return None
    else:
        scene, poses = placed.with_poses(scene, changes.poses)
        changes = placed.checked_changes(OWNER, "scene", scene, changes.vertices, poses, changes.sizes)
        placed.check_sides(OWNER, "scene", scene)
    if scene is not None or self_collision or collider_sizes is not None:
        if not robot.colliders:
            warn(f"{OWNER}: robot {robot.name!r} has no colliders, so it avoids nothing. Give its links some.")
        collider_sizes = checked_collider_sizes(OWNER, robot_colliders(OWNER, robot).kinds, collider_sizes)
    distance = shaped(OWNER, "margin", margin, (), "one distance in metres")
    is_known = not is_traced((scene, changes, margin, collider_sizes))
    if scene is not None and not ignore_base and is_known and base_colliders(robot).any():
        _warn_if_base_collides(robot, scene, float(margin), changes, collider_sizes)
    return Avoidance(scene, self_collision, ignore_base, distance, changes, collider_sizes)


def _warn_if_base_collides(
    robot: Robot, scene: Geometry, margin: float, changes: Changes, collider_sizes: jax.Array | None
) -> None:
    def find() -> np.ndarray:
        distances = scene_distance(robot, robot.neutral, scene, **changes._asdict(), collider_sizes=collider_sizes)
        return np.where(base_colliders(robot), np.asarray(distances), np.inf)

    distances = outside_any_trace(find, x64=jax.enable_x64.value)
    if distances.min() < margin:
        link = robot.link_names[robot.collider_links[distances.argmin()]]
        warn(
            f"{OWNER}: link {link!r}, which no joint moves, is {distances.min():.3g} m from the scene. That is less "
            f"than the margin of {margin:.3g} m, so nothing converges.\n"
            "If the robot stands there, pass ignore_base=True."
        )


def _is_default(value: Any, default: float) -> bool:
    return isinstance(value, numbers.Real) and value == default


def _weight(name: str, value: Any, count: int, each: str) -> jax.Array:
    weight = real_array(OWNER, name, value)
    if weight.shape not in ((), (count,)):
        raise ValueError(
            f"{OWNER}: '{name}' has shape {weight.shape}, but must be one number, or {count}: one for each {each}."
        )
    if not is_traced(value) and (np.isinf(np.asarray(value)) | (np.asarray(value) < 0)).any():
        raise ValueError(
            f"{OWNER}: '{name}' must be finite and not negative, but is {value}.\n"
            "Zero leaves a term out, and a hundred times the others' all but enforces it."
        )
    return weight
