"""What an MJCF file says that each geom touches, and with what friction.

A collider carries its own filter, so the filter follows it through any edit of the robot's links. A geom's *masks* are
its contype and conaffinity. A *ground* is a plane or a height field, and a geom *meets* one that its masks or a <pair>
let it touch, whether or not an <exclude> then forbids that.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers.robot.parts import Link
from warplayers.shapes.collider import Collider

# The values of mujoco.mjtFricMix.
_GREATER, _GEOMETRIC_MEAN = 0, 1
# The least condim that has sliding, torsional and rolling friction.
_LEAST_CONDIM = (3, 4, 6)


class Law(NamedTuple):
    """The coefficients of a contact, which are zero where its condim leaves them out. Pickles name this class."""

    sliding: float = 0.0
    torsional: float = 0.0
    rolling: float = 0.0
    margin: float = 0.0


class Surface(NamedTuple):
    """A geom's own contact parameters. Pickles name this class."""

    priority: int = 0
    condim: int = 3
    sliding: float = 0.0
    torsional: float = 0.0
    rolling: float = 0.0
    margin: float = 0.0

    @property
    def law(self) -> Law:
        frictions = zip((self.sliding, self.torsional, self.rolling), _LEAST_CONDIM, strict=True)
        sliding, torsional, rolling = (friction if self.condim >= least else 0.0 for friction, least in frictions)
        return Law(sliding, torsional, rolling, self.margin)


# The columns of an array of `Surface`s.
_PRIORITY, _CONDIM, _FRICTIONS, _MARGIN = 0, 1, slice(2, 5), 5


def mixed(
    first: Float[np.ndarray, "N 6"], second: Float[np.ndarray, "N 6"], rule: Int[np.ndarray, " N"]
) -> tuple[Float[np.ndarray, "N 4"], Float[np.ndarray, "N 2"]]:
    """Mixes rows of `Surface`s as MuJoCo does, by the `rule` of each row's file.

    Returns rows of `Law`s, and the sliding friction that each side offers, of which the greater holds.
    """
    priority = np.column_stack([first[:, _PRIORITY], second[:, _PRIORITY]])
    has_priority = priority == priority.max(axis=1, keepdims=True)
    # The side with the higher priority stands in for the other, and every rule gives it back when mixed with itself.
    a, b = np.where(has_priority[:, :1], first, second), np.where(has_priority[:, 1:], second, first)
    condim = np.maximum(a[:, _CONDIM], b[:, _CONDIM])
    is_used = condim[:, None] >= np.array(_LEAST_CONDIM)
    a, b = np.where(is_used, a[:, _FRICTIONS], 0.0), np.where(is_used, b[:, _FRICTIONS], 0.0)
    takes_greater, takes_mean = rule[:, None] == _GREATER, rule[:, None] == _GEOMETRIC_MEAN
    frictions = np.select([takes_greater, takes_mean], [np.maximum(a, b), np.sqrt(a * b)], default=np.minimum(a, b))
    offers = np.where(takes_greater, np.column_stack([a[:, 0], b[:, 0]]), frictions[:, :1])
    margin = first[:, _MARGIN] + second[:, _MARGIN]
    return np.column_stack([frictions, margin]), np.where(has_priority, offers, 0.0)


class ContactFilter(NamedTuple):
    """Pickles name this class and hold its fields in this order."""

    file: int  # Tells attached robots apart. Masks and geoms' ids mean nothing to the colliders of another file.
    contype: int
    conaffinity: int
    geoms: tuple[int, ...]  # MuJoCo's id of the geom, or of each that a covering sphere stands for.
    paired: tuple[int, ...]  # The geoms that a <pair> gives it. They touch it whatever the other fields say.
    excluded: tuple[int, ...]  # What it may not touch, where the robot's `excluded_pairs` cannot say so.
    meets_children: bool  # MuJoCo lets a static body touch its children, and any body if filterparent is off.
    meets_ground: bool  # One of its file's, or the file has none.
    fingerprint: int = 0  # Of all its file's contact parameters. A scene's shape with the same one is of that file.
    surface: Surface = Surface()
    mixing: int = _GREATER  # The file's fricmix.
    paired_laws: tuple[tuple[int, Law], ...] = ()  # For each of `paired`.
    ground_law: Law = Law()  # Against the file's floor, or else its own. `sliding` is `Collider.friction` as loaded.
    is_ground_excluded: bool = False  # By an <exclude>.
    is_simulated: bool = True  # False if the file disables all constraints.


# Stands in for the filter of a shape that has none.
NO_FILE = ContactFilter(-1, 0, 0, geoms=(), paired=(), excluded=(), meets_children=False, meets_ground=True)


def masks_match(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """Whether two geoms' masks let them touch. The masks may be integers, or arrays that broadcast."""
    (contype, conaffinity), (other_contype, other_conaffinity) = first, second
    return ((contype & other_conaffinity) | (conaffinity & other_contype)) != 0


def meets_ground(collider: Collider) -> bool:
    return collider._filter is None or collider._filter.meets_ground


def merged(filters: Sequence[ContactFilter | None]) -> ContactFilter | None:
    """A filter that lets through whatever any of these colliders of one link can touch."""
    known = [each for each in filters if each is not None]
    if len(known) < len(filters) or len({each.file for each in known}) > 1:
        return None
    paired_laws = {geom: law for each in reversed(known) for geom, law in each.paired_laws}
    return known[0]._replace(
        paired_laws=tuple(sorted(paired_laws.items())),
        is_ground_excluded=all(each.is_ground_excluded or not each.meets_ground for each in known),
        contype=int(np.bitwise_or.reduce([each.contype for each in known])),
        conaffinity=int(np.bitwise_or.reduce([each.conaffinity for each in known])),
        geoms=tuple(sorted({geom for each in known for geom in each.geoms})),
        paired=tuple(sorted({geom for each in known for geom in each.paired})),
        meets_ground=any(each.meets_ground for each in known),
    )


def as_other_files(links: Sequence[Link], beside: Sequence[Link]) -> list[Link]:
    """`links`, with their filters' files numbered after those of `beside`."""
    taken = [collider._filter.file for link in beside for collider in link.colliders if collider._filter]
    shift = max(taken, default=-1) + 1

    def renumbered(collider: Collider) -> Collider:
        if collider._filter is None:
            return collider
        return replace(collider, _filter=collider._filter._replace(file=collider._filter.file + shift))

    return [replace(link, colliders=[renumbered(collider) for collider in link.colliders]) for link in links]


class FilterTable:
    """The filters of many colliders, to test one of them against all."""

    def __init__(self, colliders: Sequence[Collider]) -> None:
        self.filters: list[ContactFilter | None] = [collider._filter for collider in colliders]
        rows = [each or NO_FILE for each in self.filters]
        self.file = np.array([row.file for row in rows], np.int64)
        self.contype = np.array([row.contype for row in rows], np.int64)
        self.conaffinity = np.array([row.conaffinity for row in rows], np.int64)
        self.meets_children = np.array([row.meets_children for row in rows], bool)
        self.colliders_of: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            for geom in row.geoms:
                self.colliders_of[row.file, geom].append(index)

    def passes(self, index: int, is_adjacent: Bool[np.ndarray, " C"]) -> Bool[np.ndarray, " C"]:
        """Marks what this collider may touch, given which colliders lie across one joint from it."""
        own = self.filters[index]
        if own is None:
            return ~is_adjacent
        is_unmasked = masks_match((self.contype, self.conaffinity), (own.contype, own.conaffinity))
        by_file = is_unmasked & (~is_adjacent | self.meets_children | own.meets_children)
        for geom in own.excluded:
            by_file[self.colliders_of[own.file, geom]] = False
        for geom in own.paired:
            by_file[self.colliders_of[own.file, geom]] = True
        return np.where(self.file == own.file, by_file, ~is_adjacent)
