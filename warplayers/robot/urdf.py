"""The URDF reader."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from warplayers._support.arguments import warn
from warplayers._support.checks import brief, listed
from warplayers._support.transforms import rotate_inertia
from warplayers.robot import xmlfile
from warplayers.robot.locking import lock
from warplayers.robot.parts import Arguments, Joint, Link
from warplayers.robot.topology import check_counts, check_unique, unused_name
from warplayers.robot.urdf_shapes import ShapeReader
from warplayers.robot.urdf_spelling import misspellings
from warplayers.robot.urdf_values import RUN_XACRO, first_child, read_number, read_numbers, read_origin, read_string
from warplayers.robot.xmlfile import Element, children, prefixed

# Gazebo writes this, or the largest double, where there is no limit.
_NO_LIMIT = 1e16
_MOST_FAULTS = 20
_LOOP_TAGS = ("loop_joint", "loop", "constraint", "drake:ball_constraint")


def read_urdf(source: xmlfile.Source, floating_base: bool, package_dirs: list[Path]) -> Arguments:
    robot = xmlfile.parse(xmlfile.read_text(source))
    if robot.tag != "robot":
        hint = " This is MJCF: use Robot.from_mjcf." if robot.tag == "mujoco" else ""
        raise ValueError(f"A URDF's top tag is <robot>, but this file's is {brief(robot.tag)}.{hint}")
    refuse_xacro(robot)
    link_elements, joint_elements = children(robot, "link"), children(robot, "joint")
    if not link_elements and children(robot, "disable_collisions"):
        raise ValueError("The robot has no links. This is an SRDF: pass it as srdf=, after the URDF.")
    check_counts(joints=len(joint_elements))
    # This comes first, since a misspelling may be the cause of an error below.
    _warn_of(source, misspellings(robot))
    shapes = ShapeReader(robot, xmlfile.location(source), package_dirs)
    links = [_link(element, shapes) for element in link_elements]
    _warn_of(source, shapes.faults)
    joints = [_joint(element) for element in joint_elements]
    check_unique("link", links)
    check_unique("joint", joints)

    incoming: dict[str, str] = {}
    for joint in joints:
        if incoming.setdefault(joint.child, joint.name) != joint.name:
            raise ValueError(
                f"link {brief(joint.child)} is the child of both joint {brief(incoming[joint.child])} and "
                f"joint {brief(joint.name)}. The links must form a tree."
            )
    roots = [link.name for link in links if link.name not in incoming]
    if floating_base and roots:
        name = unused_name("floating_base", {joint.name for joint in joints})
        # `Robot` refuses any further roots.
        joints.insert(0, Joint(name, "floating", None, roots[0]))

    loops = [element.get("name") or element.tag for tag in _LOOP_TAGS for element in children(robot, tag)]
    return {
        "links": links,
        # People lock a gripper by making its leading joint fixed, which holds the followers too.
        "joints": lock(joints, {joint.name: (0.0,) for joint in joints if joint.type == "fixed"}),
        "name": robot.get("name") or "robot",
        "unsupported": [f"loop closures ({listed(loops)})"] if loops else [],
    }


def _warn_of(source: xmlfile.Source, faults: list[str]) -> None:
    lines = [f"{xmlfile.label(source)}: {fault}" for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        lines.append(f"There are {len(faults) - _MOST_FAULTS} more.")
    if lines:
        warn("\n".join(lines))


def refuse_xacro(robot: Element) -> None:
    namespaces = [key for key, value in robot.items() if key.startswith("xmlns:") and "xacro" in value]
    prefixes = {"xacro", *(key.removeprefix("xmlns:") for key in namespaces)}
    tags = [element.tag for element in robot.iter() if element.tag.rpartition(":")[0] in prefixes]
    # Early xacro had no prefix. Passing over its tags would load only a part of the robot.
    tags += [element.tag for element in robot if element.tag in ("include", "macro")]
    if tags:
        raise ValueError(f"The file holds the unexpanded xacro tag {brief(tags[0])}. {RUN_XACRO}")


def _link(element: Element, shapes: ShapeReader) -> Link:
    with prefixed(f"line {element.line}"):
        name = read_string(element, "name")
        with prefixed(f"link {brief(name)}"):
            lateral = first_child(first_child(element, "contact"), "lateral_friction")
            friction = read_number(lateral, "value") if lateral.attrib else None
            colliders = [shapes.collider(collision, friction) for collision in children(element, "collision")]
            inertial = _inertial(first_child(element, "inertial"))
        return Link(name, colliders=colliders, visuals=shapes.visuals(element), **inertial)


def _inertial(inertial: Element) -> dict[str, Any]:
    if len(inertial) == 0:
        return {}
    origin, inertia = read_origin(inertial), first_child(inertial, "inertia")
    default = None if inertia.attrib else 0.0  # An <inertia> that gives anything must give its diagonal.
    xx, yy, zz = (read_number(inertia, key, default) for key in ("ixx", "iyy", "izz"))
    xy, xz, yz = (read_number(inertia, key, 0.0) for key in ("ixy", "ixz", "iyz"))
    return {
        "mass": read_number(first_child(inertial, "mass"), "value"),
        "center_of_mass": origin["position"],
        "inertia": rotate_inertia(origin["quaternion"], np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])),
    }


def _joint(element: Element) -> Joint:
    with prefixed(f"line {element.line}"):
        name = read_string(element, "name")
        with prefixed(f"joint {brief(name)}"):
            kind = read_string(element, "type")
            parent, child = (read_string(first_child(element, end), "link") for end in ("parent", "child"))
            options = read_origin(element)
            options["axis"] = read_numbers(first_child(element, "axis"), "xyz", 3, (1.0, 0.0, 0.0))
            if kind != "fixed":
                options |= _motion(element, kind)
        return Joint(name, kind, parent, child, **options)


def _motion(joint: Element, kind: str) -> dict[str, Any]:
    limit, dynamics = first_child(joint, "limit"), first_child(joint, "dynamics")
    options: dict[str, Any] = {key: read_number(dynamics, key, 0.0) for key in ("damping", "friction", "armature")}
    for key in ("effort", "velocity"):
        # URDF requires both, so exporters fill in 0 or -1 when they do not know.
        value = read_number(limit, key, 0.0)
        options[f"{key}_limit"] = value if 0 < value < _NO_LIMIT else math.inf
    if children(joint, "mimic"):
        mimic = first_child(joint, "mimic")
        options["mimic"] = read_string(mimic, "joint")
        options["multiplier"] = read_number(mimic, "multiplier", 1.0)
        options["offset"] = read_number(mimic, "offset", 0.0)

    lower, upper = read_number(limit, "lower", 0.0), read_number(limit, "upper", 0.0)
    if kind in ("revolute", "prismatic") and {"lower", "upper"} & limit.attrib.keys():
        if lower <= upper:
            options["limits"] = (lower if lower > -_NO_LIMIT else -math.inf, upper if upper < _NO_LIMIT else math.inf)
        elif "mimic" not in options:
            raise ValueError(
                f"<limit> has lower={lower} above upper={upper}. Swap them, or remove both if there is no limit."
            )
    return options
