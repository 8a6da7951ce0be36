"""Checks that a robot's parts refer to each other properly and form a tree.

A link's *series* is the joints between it and its parent, in the order in which they act. A mimic joint is a
*follower*, and its *leader* is the independent joint at the end of its chain of `mimic`s.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from warplayers._support.checks import brief, listed, suggestion
from warplayers.robot.parts import SCALAR_JOINTS, Joint, Link, Motor, Site

MAX_LINKS = 20_000


class Drive(NamedTuple):
    """A moving joint's value is `multiplier * leader + offset`. An independent joint is its own leader."""

    leader: str
    multiplier: float
    offset: float


def check_counts(**counts: int) -> None:
    for kind, count in counts.items():
        if count > MAX_LINKS:
            raise ValueError(f"The robot has {count:,} {kind}, and the limit is {MAX_LINKS:,}.")


def check_unique(kind: str, parts: Sequence[Any]) -> None:
    if repeated := [name for name, count in Counter(part.name for part in parts).items() if count > 1]:
        raise ValueError(f"More than one {kind} has the name {listed(repeated)}. Names must be unique.")


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def check_names(links: Sequence[Link], joints: Sequence[Joint], sites: Sequence[Site], motors: Sequence[Motor]) -> None:
    if not links:
        raise ValueError("The robot has no links.")
    check_counts(links=len(links), joints=len(joints), sites=len(sites), motors=len(motors))
    check_unique("link or site" if sites else "link", (*links, *sites))
    check_unique("joint", joints)
    check_unique("motor", motors)

    link_names = dict.fromkeys(link.name for link in links)
    uses = [("joint", joint.name, link) for joint in joints for link in (joint.parent, joint.child)]
    for kind, user, link in uses + [("site", site.name, site.link) for site in sites]:
        if link is not None and link not in link_names:
            hint = suggestion(link, [*link_names])
            raise ValueError(f"{kind} {brief(user)} refers to the link {brief(link)}, which does not exist. {hint}")

    types = {joint.name: joint.type for joint in joints}
    uses = [(f"joint {brief(joint.name)}", "mimics", joint.mimic) for joint in joints if joint.mimic]
    for user, verb, joint in uses + [(f"motor {brief(motor.name)}", "drives", motor.joint) for motor in motors]:
        if joint not in types:
            hint = suggestion(joint, [*types])
            raise ValueError(f"{user} {verb} the joint {brief(joint)}, which does not exist. {hint}")
        if types[joint] not in SCALAR_JOINTS:
            raise ValueError(
                f"{user} {verb} the {types[joint]} joint {brief(joint)}, "
                "but needs a revolute, continuous or prismatic one."
            )


def depth_first(links: Sequence[Link], joints: Sequence[Joint]) -> list[tuple[str, list[int]]]:
    """Every link's name with its series, as indices into `joints`. Parents come first."""
    incoming: dict[str, list[int]] = {link.name: [] for link in links}
    children = defaultdict(list)
    for index, joint in enumerate(joints):
        series = incoming[joint.child]
        if not series:
            children[joint.parent].append(joint.child)
        elif (first := joints[series[0]]).parent != joint.parent:
            raise ValueError(
                f"link {brief(joint.child)} has two parents: {brief(first.parent)} through joint {brief(first.name)} "
                f"and {brief(joint.parent)} through joint {brief(joint.name)}. The links must form a tree."
            )
        series.append(index)

    roots = [name for name, series in incoming.items() if not series]
    if len(roots) > 1 or (roots and children[None]):
        raise ValueError(
            f"No joint connects the links {listed(roots + children[None])} to each other. "
            "The links must form one tree: add a joint, or remove the stray links."
        )
    order = []
    stack = roots + children[None][::-1]
    while stack:
        name = stack.pop()
        order.append((name, incoming.pop(name)))
        stack += children[name][::-1]
    if incoming:
        loop = _find_loop({name: joints[series[0]] for name, series in incoming.items()})
        raise ValueError(
            f"The links {listed(joint.child for joint in loop)} form a loop through the joints "
            f"{listed(joint.name for joint in loop)}. The links must form a tree."
        )
    return order


def _find_loop(joint_above: dict[str, Joint]) -> list[Joint]:
    """Links that no root reaches are in a loop or hang from one, so walking up from any of them finds it."""
    walked: dict[str, Joint] = {}
    link = next(iter(joint_above))
    while link not in walked:
        walked[link] = joint_above[link]
        link = str(joint_above[link].parent)
    start = list(walked).index(link)
    return list(walked.values())[start:]


def resolve_mimics(joints: Sequence[Joint]) -> dict[str, Drive]:
    """For each moving joint, the independent joint that drives it."""
    by_name = {joint.name: joint for joint in joints}
    drives = {joint.name: Drive(joint.name, 1.0, 0.0) for joint in joints if joint.type != "fixed" and not joint.mimic}
    for joint in joints:
        chain: dict[str, Joint] = {}
        while joint.mimic and joint.name not in drives:
            if joint.name in chain:
                raise ValueError(f"The joints {listed(chain)} mimic each other in a loop, so none of them leads.")
            chain[joint.name] = joint
            joint = by_name[joint.mimic]
        for follower in reversed(chain.values()):
            leader, multiplier, offset = drives[str(follower.mimic)]
            scale = follower.multiplier
            drives[follower.name] = Drive(leader, scale * multiplier, scale * offset + follower.offset)
    return drives
