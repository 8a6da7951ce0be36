"""Finds the names in a URDF that the reader passes over, where their author is unlikely to have meant that.

URDF is open: tools add tags and attributes of their own to robots, links, joints, visuals and colliders. There, only
a near miss of a name that is read counts as a mistake, or a name that is read elsewhere. In the small elements that
hold numbers, any unknown name does.
"""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

from warplayers._support.checks import brief, suggestion
from warplayers.robot.xmlfile import Element, children


class _Names(NamedTuple):
    """What an element may hold, with spaces between the names."""

    attributes: str = ""
    children: str = ""
    extensions: str = ""  # Not read, and known to be no mistake.
    is_open: bool = False  # Whether tools add names of their own to it.


_ELEMENTS = {
    "robot": _Names("name", "link joint material", is_open=True),
    "link": _Names("name", "inertial visual collision contact", is_open=True),
    "joint": _Names("name type", "origin parent child axis limit dynamics mimic", is_open=True),
    "visual": _Names("", "origin geometry material", is_open=True),
    "collision": _Names("", "origin geometry", is_open=True),
    "material": _Names("name", "color", is_open=True),
    "contact": _Names("", "lateral_friction", "rolling_friction spinning_friction", is_open=True),
    "origin": _Names("xyz rpy quat_xyzw"),
    "axis": _Names("xyz"),
    "limit": _Names(
        "lower upper effort velocity",
        extensions="acceleration deceleration jerk command_effort current gear_velocity",
    ),
    "dynamics": _Names(
        "damping friction armature",
        extensions="D K mu_coulomb mu_viscous spring_reference spring_stiffness stiffness rotor_inertia",
    ),
    "mimic": _Names("joint multiplier offset"),
    "inertial": _Names("", "origin mass inertia", "name"),
    "mass": _Names("value"),
    "inertia": _Names("ixx ixy ixz iyy iyz izz"),
    "geometry": _Names("", "box cylinder sphere capsule mesh", "name plane ellipsoid cone sdf"),
    "box": _Names("size"),
    "sphere": _Names("radius"),
    "cylinder": _Names("radius length"),
    "capsule": _Names("radius length"),
    "mesh": _Names("filename scale", extensions="convex"),
    "color": _Names("rgba"),
    "lateral_friction": _Names("value"),
}
_REPEATED = ("link", "joint", "material", "visual", "collision")
# Where the names that change a robot belong. Tools put materials and contact parameters in many places.
_HOMES = {
    name: home
    for home, names in {
        "<origin>": "xyz rpy",
        "<limit>": "lower upper effort velocity",
        "<dynamics>": "damping friction armature",
        "<inertial>": "mass inertia",
        "<geometry>": "box cylinder sphere capsule mesh",
        "<visual> or <collision>": "geometry",
        "<link>": "inertial visual collision",
        "<joint>": "axis limit dynamics mimic",
        "<joint>, <inertial>, <visual> or <collision>": "origin",
    }.items()
    for name in names.split()
}
# The similarity of "axes" to "axis".
_NEAR = 0.75


def misspellings(robot: Element) -> list[str]:
    """A sentence for each mistake, at the first line that makes it."""
    lines: dict[str, list[int]] = {}
    for line, fault in _faults(robot):
        lines.setdefault(fault, []).append(line)
    sentences = []
    for fault, (first, *others) in lines.items():
        more = f" and {len(others)} more" if others else ""
        sentences.append(f"line {first}{more}: {fault}")
    return sentences


def _faults(element: Element) -> Iterator[tuple[int, str]]:
    names = _ELEMENTS[element.tag]
    attributes, tags = names.attributes.split(), names.children.split()
    for key in element.attrib:
        if key not in attributes and (advice := _advice(element, key, is_attribute=True)):
            yield element.line, f"the attribute {brief(key)} of <{element.tag}> is ignored. {advice}"
    if element.text and not names.is_open and attributes and not element.attrib:
        yield element.line, f"the text in <{element.tag}> is ignored. Write <{element.tag} {attributes[0]}=...>."
    first_of: dict[str, Element] = {}
    for child in children(element, "*"):
        if child.tag not in tags:
            if not _is_zero_origin(child) and (advice := _advice(element, child.tag, is_attribute=False)):
                yield child.line, f"<{child.tag}> in <{element.tag}> is ignored. {advice}"
            continue
        first = child if child.tag in _REPEATED else first_of.setdefault(child.tag, child)
        if first is not child and _content(first) != _content(child):
            yield child.line, f"a second <{child.tag}> in <{element.tag}> is ignored. Keep one."
        elif element.tag == "geometry" and child.tag != next(iter(first_of)):
            yield child.line, f"a second shape, <{child.tag}>, in <geometry> is ignored. Keep one."
        elif child.tag in _ELEMENTS:
            yield from _faults(child)


def _is_zero_origin(element: Element) -> bool:
    """Exporters put one in links, and nothing is lost with it."""
    return element.tag == "origin" and not any(value.strip("0.+- ") for value in element.attrib.values())


def _content(element: Element) -> list[tuple[str, dict[str, str]]]:
    return [(part.tag, part.attrib) for part in element.iter()]


def _advice(element: Element, name: str, is_attribute: bool) -> str | None:
    """What to write in place of a name that is not read, or None if it passes for an extension."""
    names = _ELEMENTS[element.tag]
    attributes, tags = names.attributes.split(), names.children.split()
    if ":" in name or name == "xmlns" or name in names.extensions.split():
        return None
    if name in attributes:
        return f"Write it as an attribute: <{element.tag} {name}=...>."
    if name in tags:
        return f"Write it as an element: <{name} .../>."
    if name in _HOMES and element.tag not in ("robot", "contact", "material"):
        return f"It belongs in {_HOMES[name]}."
    if name == "pose" and "origin" in tags:
        return "That is SDF's name. Write <origin xyz=... rpy=...>."
    known = attributes if is_attribute else tags
    shuffled = [each for each in known if sorted(each) == sorted(name.lower())]
    if near := shuffled or difflib.get_close_matches(name.lower()[:100], known, n=1, cutoff=_NEAR):
        return f"Did you mean {near[0]!r}?"
    absent = [key for key in attributes if key not in element.attrib]
    # Tools add to these two as well, which does no harm where nothing falls back on a default.
    if names.is_open or (element.tag in ("limit", "dynamics") and set(absent) <= {"armature"}):
        return None
    if not known:
        return f"<{element.tag}> takes no {'attributes' if is_attribute else 'elements'}."
    return suggestion(name, absent if is_attribute and absent else known)
