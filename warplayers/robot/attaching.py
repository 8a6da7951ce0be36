"""Joins one robot's parts to another's. The *mount* is where the other robot's world comes to lie."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from warplayers._support.checks import listed
from warplayers._support.transforms import IDENTITY, Transform, compose
from warplayers.robot.attaching_worlds import joined_worlds
from warplayers.robot.contact_filter import as_other_files
from warplayers.robot.couplings import LOOP_CLOSURES, Equality, Tendon
from warplayers.robot.keyframes import Layout, side_by_side
from warplayers.robot.parts import WELD, Arguments, Joint, Link, Site
from warplayers.robot.topology import unused_name

Placed = TypeVar("Placed", Joint, Site)

_LISTS = ("links", "sites", "motors", "actuators", "tendons", "equalities", "joint_order", "excluded_pairs")


def attach(robot: Arguments, other: Arguments, link: str | None, pose: Transform, prefix: str) -> Arguments:
    """Both robots as one, with the other's world at `pose` on a link of the first, or in the world for None."""
    other = _prefixed(other | {"links": as_other_files(other["links"], robot["links"])}, prefix)
    own_joints = _hung_from_world(robot) if link is None else robot["joints"]
    new_joints = _with_free_weld_names(_hung_from_world(other, prefix), own_joints, prefix)
    _check_clashes(robot | {"joints": own_joints}, other | {"joints": new_joints}, prefix)

    joints, mounted = list(own_joints), set()
    for joint in new_joints:
        if joint.parent is None:
            # Of joints in series, only the first starts from the parent.
            joint = _moved(joint, IDENTITY if joint.child in mounted else pose, parent=link)
            mounted.add(joint.child)
        joints.append(joint)
    sites = [_moved(site, pose, link=link) if site.link is None else site for site in other["sites"]]
    other = other | {"sites": sites, "equalities": [_on_mount(each, link, pose) for each in other["equalities"]]}
    joined: Arguments = {field: [*robot[field], *other[field]] for field in _LISTS}
    joined["keyframes"] = side_by_side(robot["keyframes"], Layout.of(robot), other["keyframes"], Layout.of(other))
    world, left_out = joined_worlds(robot, other, link, pose)
    unsupported = list(dict.fromkeys([*robot["unsupported"], *other["unsupported"], *left_out]))
    return robot | joined | world | {"joints": joints, "unsupported": unsupported}


def _on_mount(equality: Equality, link: str | None, pose: Transform) -> Equality:
    """What was held to the other's world is held to the mount."""
    if equality.type not in LOOP_CLOSURES:
        return equality
    if equality.first is None:
        position, quaternion = compose(pose, (equality.first_position, equality.first_quaternion))
        return replace(equality, first=link, first_position=position, first_quaternion=quaternion)
    if equality.second is None:
        position, quaternion = compose(pose, (equality.second_position, equality.second_quaternion))
        return replace(equality, second=link, second_position=position, second_quaternion=quaternion)
    return equality


def _prefixed(robot: Arguments, prefix: str) -> Arguments:
    def renamed(part: Any, *references: str) -> Any:
        names = {field: getattr(part, field) for field in ("name", *references)}
        return replace(part, **{field: prefix + name for field, name in names.items() if name is not None})

    def renamed_tendon(tendon: Tendon) -> Tendon:
        joints = [(prefix + name, coefficient) for name, coefficient in tendon.joints]
        return replace(renamed(tendon), joints=joints, sites=[prefix + name for name in tendon.sites])

    if not prefix:
        return robot
    return robot | {
        "links": [renamed(link) for link in robot["links"]],
        "joints": [renamed(joint, "parent", "child", "mimic") for joint in robot["joints"]],
        "sites": [renamed(site, "link") for site in robot["sites"]],
        "motors": [renamed(motor, "joint") for motor in robot["motors"]],
        "actuators": [renamed(each, "joint", "tendon", "site", "reference_site") for each in robot["actuators"]],
        "tendons": [renamed_tendon(tendon) for tendon in robot["tendons"]],
        "equalities": [renamed(equality, "first", "second") for equality in robot["equalities"]],
        "keyframes": {prefix + name: keyframe for name, keyframe in robot["keyframes"].items()},
        "joint_order": [prefix + name for name in robot["joint_order"]],
        "excluded_pairs": [(prefix + first, prefix + second) for first, second in robot["excluded_pairs"]],
        "unsupported": [f"{phrase} under the prefix {prefix!r}" for phrase in robot["unsupported"]],
    }


def _hung_from_world(robot: Arguments, prefix: str = "") -> list[Joint]:
    """The robot's joints, and a fixed one for a root link that has none."""
    children = {joint.child for joint in robot["joints"]}
    roots: list[Link] = [link for link in robot["links"] if link.name not in children]
    welds = [Joint(f"{prefix}{WELD}:{root.name.removeprefix(prefix)}", "fixed", None, root.name) for root in roots]
    return [*robot["joints"], *welds]


def _with_free_weld_names(joints: Sequence[Joint], others: Sequence[Joint], prefix: str) -> list[Joint]:
    """Two MJCF files both have a "#weld1", which is no reason to ask for a prefix."""
    clashing = {joint.name for joint in others}
    taken = clashing | {joint.name for joint in joints}
    result = []
    for joint in joints:
        if joint.name in clashing and joint.type == "fixed" and joint.name.startswith(prefix + WELD):
            joint = replace(joint, name=unused_name(joint.name, taken))
            taken.add(joint.name)
        result.append(joint)
    return result


def _check_clashes(robot: Arguments, other: Arguments, prefix: str) -> None:
    clashes = []
    kinds: dict[str, tuple[str, ...]] = {"links or sites": ("links", "sites")}
    kinds |= {field: (field,) for field in ("joints", "motors", "actuators", "tendons", "equalities")}
    for kind, fields in kinds.items():
        taken = {part.name for field in fields for part in robot[field]}
        if kind == "actuators":  # Those that are motors in both are named already.
            taken -= {motor.name for motor in robot["motors"]} & {motor.name for motor in other["motors"]}
        if names := [part.name for field in fields for part in other[field] if part.name in taken]:
            clashes.append(f"the {kind} {listed(names, 4)}")
    if clashes:
        fix = f"a prefix= other than {prefix!r}" if prefix else 'a prefix, as in robot.attach(other, prefix="left_")'
        raise ValueError(f"Robot.attach: both robots have {'; and '.join(clashes)}.\nGive the new names {fix}.")


def _moved(part: Placed, pose: Transform, **changes: Any) -> Placed:
    position, quaternion = compose(pose, (part.position, part.quaternion))
    return replace(part, position=position, quaternion=quaternion, **changes)
