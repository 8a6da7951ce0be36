"""Turns moving joints into fixed ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from warplayers._support.transforms import (
    NO_ROTATION,
    ZERO,
    Transform,
    Vector,
    added,
    compose,
    from_axis_angle,
    plane_axes,
    scaled,
)
from warplayers.robot.parts import SCALAR_JOINTS, Joint


def lock(joints: Sequence[Joint], values: Mapping[str, Vector]) -> list[Joint]:
    """`joints`, with those in `values` fixed at these entries of q, and their followers fixed with them."""
    locked = with_followers(joints, values)
    return [_fixed(joint, locked[joint.name]) if joint.name in locked else joint for joint in joints]


def with_followers(joints: Sequence[Joint], values: Mapping[str, Vector]) -> dict[str, Vector]:
    followers = defaultdict(list)
    for joint in joints:
        followers[joint.mimic].append(joint)
    locked = dict(values)
    leaders = list(values)
    while leaders:
        leader = leaders.pop()
        for follower in followers.pop(leader, ()):
            locked[follower.name] = (follower.multiplier * locked[leader][0] + follower.offset,)
            leaders.append(follower.name)
    return locked


def _fixed(joint: Joint, value: Vector) -> Joint:
    if joint.type == "fixed":
        return joint
    position, quaternion = compose(
        (joint.position, joint.quaternion),
        (joint.anchor, NO_ROTATION),
        _motion(joint, value),
        (scaled(joint.anchor, -1.0), NO_ROTATION),
    )
    return Joint(
        joint.name,
        "fixed",
        joint.parent,
        joint.child,
        position=position,
        quaternion=quaternion,
        _is_from_mjcf=joint._is_from_mjcf,
    )


def _motion(joint: Joint, value: Vector) -> Transform:
    if joint.type == "prismatic":
        return scaled(joint.axis, value[0] - joint.reference), NO_ROTATION
    if joint.type in SCALAR_JOINTS:
        return ZERO, from_axis_angle(joint.axis, value[0] - joint.reference)
    if joint.type == "planar":
        first, second = plane_axes(joint.axis)
        return added(scaled(first, value[0]), scaled(second, value[1])), from_axis_angle(joint.axis, value[2])
    if joint.type == "spherical":
        return ZERO, value
    return value[:3], value[3:]
