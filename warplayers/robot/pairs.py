"""Which of a robot's colliders can touch each other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from warplayers._support.checks import brief, suggestion
from warplayers.robot.contact_filter import FilterTable
from warplayers.robot.parts import Joint, Link
from warplayers.robot.tables import frozen
from warplayers.robot.topology import depth_first

LinkPairs = tuple[tuple[str, str], ...]
_NO_BODY = -1


class _Body(NamedTuple):
    """Links that fixed joints hold together.

    The world joins nothing, so that an arm's first link can still hit the base of the arm beside it.
    """

    number: int
    parent: int  # The body across its joint. A floating joint holds nothing, so it has none.
    is_static: bool


def checked_link_pairs(pairs: Any, link_names: Sequence[str], what: str) -> LinkPairs:
    """The pairs without repeats, each sorted and all sorted, so that equal sets give equal robots."""
    expected = f"{what} must be a sequence of pairs of link names, such as [('hand', 'forearm')]"
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise TypeError(f"{expected}, but is {brief(pairs)}.")
    known, result = set(link_names), set()
    for pair in pairs:
        names = tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        if len(names) != 2 or not all(isinstance(name, str) for name in names):
            raise TypeError(f"{expected}, but holds {brief(pair)}.")
        first, second = sorted(map(str, names))
        for name in (first, second):
            if name not in known:
                hint = suggestion(name, link_names)
                raise ValueError(f"{what} names the link {brief(name)}, which does not exist. {hint}")
        if first == second:
            raise ValueError(f"{what} pairs the link {brief(first)} with itself. Name two different links.")
        result.add((first, second))
    return tuple(sorted(result))


def collider_links(links: Sequence[Link]) -> Int[np.ndarray, " C"]:
    return frozen([index for index, link in enumerate(links) for _ in link.colliders], np.int32)


def collision_pairs(links: Sequence[Link], joints: Sequence[Joint], excluded: LinkPairs) -> Int[np.ndarray, "P 2"]:
    """Indices among all links' colliders, in order."""
    owners, bodies = collider_links(links), _rigid_bodies(links, joints)
    body, parent, is_static = np.array([bodies[link.name] for link in links])[owners].T
    is_static = is_static.astype(bool)
    filters = FilterTable([collider for link in links for collider in link.colliders])
    index_of = {link.name: index for index, link in enumerate(links)}
    excluded_with = defaultdict(list)
    for names in excluded:
        earlier, later = sorted(index_of[name] for name in names)
        excluded_with[earlier].append(later)

    pairs = [np.empty((0, 2), np.int32)]
    for first in range(len(owners)):
        is_rigid = (body == body[first]) | (is_static & is_static[first])
        is_adjacent = (parent == body[first]) | (body == parent[first])
        can_touch = filters.passes(first, is_adjacent) & ~is_rigid & ~np.isin(owners, excluded_with[owners[first]])
        seconds = first + 1 + np.flatnonzero(can_touch[first + 1 :])
        pairs.append(np.column_stack([np.full_like(seconds, first), seconds]).astype(np.int32))
    return frozen(np.concatenate(pairs), np.int32, (2,))


def static_links(links: Sequence[Link], joints: Sequence[Joint]) -> set[str]:
    """The names of those that no joint moves."""
    return {name for name, body in _rigid_bodies(links, joints).items() if body.is_static}


def lone_links(links: Sequence[Link], joints: Sequence[Joint]) -> set[str]:
    """The names of those of rigid bodies that move, and that no joint holds to another: the objects of a scene."""
    bodies = _rigid_bodies(links, joints)
    parents = {body.parent for body in bodies.values()}
    roots = {name: body for name, body in bodies.items() if body.parent == _NO_BODY and not body.is_static}
    return {name for name, body in roots.items() if body.number not in parents}


def _rigid_bodies(links: Sequence[Link], joints: Sequence[Joint]) -> dict[str, _Body]:
    """Each link's body."""
    bodies: dict[str, _Body] = {}
    for number, (name, series) in enumerate(depth_first(links, joints)):
        parent = joints[series[0]].parent if series else None
        motions = {joints[index].type for index in series} - {"fixed"}
        if parent is None or "floating" in motions:
            bodies[name] = _Body(number, _NO_BODY, is_static=not motions)
        elif motions:
            bodies[name] = _Body(number, bodies[parent].number, is_static=False)
        else:
            bodies[name] = bodies[parent]
    return bodies
