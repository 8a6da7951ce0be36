"""Reads from an SRDF file which links are not to be checked against each other."""

import difflib
from collections.abc import Sequence

from warplayers._support.arguments import warn
from warplayers._support.checks import brief, listed
from warplayers.robot import xmlfile
from warplayers.robot.urdf import refuse_xacro
from warplayers.robot.urdf_values import read_string
from warplayers.robot.xmlfile import Element, children, prefixed

_LINK_ATTRIBUTES = {
    "disable_collisions": ("link1", "link2"),
    "disable_default_collisions": ("link",),
    "enable_collisions": ("link1", "link2"),
}


def read_srdf(source: xmlfile.Source, link_names: Sequence[str]) -> list[tuple[str, ...]]:
    """The excluded pairs. As in MoveIt, `enable_collisions` overrides a link's default, and not a disabled pair."""
    root = xmlfile.parse(xmlfile.read_text(source))
    _check_is_srdf(root)
    _warn_of_misspellings(source, root)
    entries = {tag: [_links(element) for element in children(root, tag)] for tag in _LINK_ATTRIBUTES}
    known = set(link_names)
    named = dict.fromkeys(name for found in entries.values() for names in found for name in names)
    if unknown := [name for name in named if name not in known]:
        warn(
            f"{xmlfile.label(source)}: the robot has no link {listed(unknown)}, so the SRDF's entries for them are "
            "ignored. Check that the SRDF and the URDF belong together."
        )
    by_default = {frozenset((name, other)) for (name,) in entries["disable_default_collisions"] for other in known}
    enabled, disabled = (set(map(frozenset, entries[tag])) for tag in ("enable_collisions", "disable_collisions"))
    excluded = (by_default - enabled) | disabled
    return [tuple(pair) for pair in excluded if len(pair) == 2 and pair <= known]  # A link with itself is a set of one.


def _check_is_srdf(root: Element) -> None:
    if root.tag != "robot":
        raise ValueError(f"An SRDF's top tag is <robot>, but this file's is {brief(root.tag)}.")
    refuse_xacro(root)
    if children(root, "link") and not any(children(root, tag) for tag in _LINK_ATTRIBUTES):
        raise ValueError(
            "The file defines links, so it is a URDF. Pass the SRDF, which has <disable_collisions> tags, "
            "or leave 'srdf' out."
        )


def _warn_of_misspellings(source: xmlfile.Source, root: Element) -> None:
    """Tools add tags of their own, so only one that is near ours counts, or one of ours inside another."""
    faults: dict[str, str] = {}
    for child in children(root, "*"):
        if child.tag in _LINK_ATTRIBUTES:
            continue
        if near := difflib.get_close_matches(child.tag.lower()[:100], _LINK_ATTRIBUTES, n=1, cutoff=0.8):
            faults.setdefault(child.tag, f"line {child.line}: <{child.tag}> is ignored. Did you mean {near[0]!r}?")
        for tag in _LINK_ATTRIBUTES:
            if child.find(f".//{tag}") is not None:
                faults.setdefault(tag, f"line {child.line}: <{tag}> in <{child.tag}> is ignored. Put it in <robot>.")
    if faults:
        warn("\n".join(f"{xmlfile.label(source)}: {fault}" for fault in faults.values()))


def _links(element: Element) -> tuple[str, ...]:
    with prefixed(f"line {element.line}"):
        return tuple(read_string(element, key).strip() for key in _LINK_ATTRIBUTES[element.tag])
