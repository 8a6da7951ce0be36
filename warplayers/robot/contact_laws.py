"""The friction and the margin of each pair of shapes that may touch.

Two geoms of one MJCF file mix their coefficients as MuJoCo does. Any other two shapes each offer their
`Collider.friction`, and the lesser holds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers.robot.contact_filter import NO_FILE, ContactFilter, Law, masks_match, mixed
from warplayers.robot.model import Robot
from warplayers.robot.pairs import static_links
from warplayers.shapes.collider import Collider
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.scene import Scene

DEFAULT_FRICTION = 1.0


class Laws(NamedTuple):
    """Arrays of one shape, with an entry for each pair."""

    touches: Bool[np.ndarray, "*pairs"]  # Whether the simulation gives the pair contacts at all.
    sliding: Float[np.ndarray, "*pairs"]
    torsional: Float[np.ndarray, "*pairs"]  # In metres, as is the rolling friction.
    rolling: Float[np.ndarray, "*pairs"]
    margin: Float[np.ndarray, "*pairs"]  # The distance at which the force begins.
    is_from_file: Bool[np.ndarray, "*pairs"]  # Both are geoms of one MJCF file.
    # What each side offers. `sliding` is the greater of them for geoms of one file, and else the lesser.
    first_sliding: Float[np.ndarray, "*pairs"]
    second_sliding: Float[np.ndarray, "*pairs"]


def pair_laws(robot: Robot) -> Laws:
    """(P,) for `robot.collision_pairs`."""
    shapes = _Shapes(robot.colliders, DEFAULT_FRICTION)
    first, second = robot.collision_pairs.T
    # Two copies of a robot that are attached to each other have one fingerprint, but count as two files.
    file = shapes.column(lambda geom: geom.file, int)
    is_from_file = shapes.are_of_one_file(first, second, shapes) & (file[first] == file[second])
    own = shapes.column(lambda geom: geom.surface.law, float, len(Law._fields))
    touches = shapes.is_simulated[first] & shapes.is_simulated[second]
    return _laws(shapes, first, shapes, second, touches, is_from_file, np.maximum(own[first], own[second]))


def scenery_laws(robot: Robot, scene: Scene) -> Laws:
    """(C, M) for `robot.colliders` against the scene's shapes."""
    own, scenery = _Shapes(robot.colliders, DEFAULT_FRICTION), _Shapes(scene.meshes, np.inf)
    shape = len(robot.colliders), len(scene)
    first, second = np.indices(shape).reshape(2, -1)
    is_from_file = own.are_of_one_file(first, second, scenery)
    can_move = _can_move(robot) & own.is_simulated
    touches = can_move[first] & np.where(is_from_file, _pass_masks(own, scenery).ravel(), own.touches_ground[first])
    laws = _laws(own, first, scenery, second, touches, is_from_file, own.ground_law[first])
    return Laws(*(field.reshape(shape) for field in laws))


def ground_laws(robot: Robot) -> Laws:
    """(C,) for `robot.colliders` against a ground that takes the place of their file's planes."""
    own = _Shapes(robot.colliders, DEFAULT_FRICTION)
    touches = _can_move(robot) & own.is_simulated & own.touches_ground
    _, torsional, rolling, margin = own.ground_law.T
    is_from_file, offered = np.zeros(len(touches), bool), np.full(len(touches), np.inf)
    return Laws(touches, own.friction, torsional, rolling, margin, is_from_file, own.friction, offered)


def _can_move(robot: Robot) -> Bool[np.ndarray, " C"]:
    static = static_links(robot.links, robot.joints)
    return np.array([name not in static for name in robot.link_names])[robot.collider_links]


class _Shapes:
    """Shapes' contact parameters, as columns."""

    def __init__(self, shapes: Sequence[Collider | Mesh], default_friction: float) -> None:
        frictions = [getattr(shape, "friction", None) for shape in shapes]
        self.geoms: list[ContactFilter] = [getattr(shape, "_filter", None) or NO_FILE for shape in shapes]
        self.friction = np.array([default_friction if friction is None else friction for friction in frictions], float)
        self.fingerprint = self.column(lambda geom: geom.fingerprint, np.int64)
        self.contype = self.column(lambda geom: geom.contype, np.int64)
        self.conaffinity = self.column(lambda geom: geom.conaffinity, np.int64)
        self.surface = self.column(lambda geom: geom.surface, float, len(NO_FILE.surface))
        self.ground_law = self.column(lambda geom: geom.ground_law, float, len(Law._fields))
        self.is_simulated = self.column(lambda geom: geom.is_simulated, bool)
        self.touches_ground = self.column(lambda geom: geom.meets_ground and not geom.is_ground_excluded, bool)
        # Whether its friction was set after loading. A scene's shape that offers none cannot overrule its file.
        self.is_edited = (self.friction != self.ground_law[:, 0]) & np.isfinite(self.friction)
        self.rows_of: dict[tuple[int, int], list[int]] = defaultdict(list)
        for row, geom in enumerate(self.geoms):
            for number in geom.geoms:
                self.rows_of[geom.fingerprint, number].append(row)

    def column(self, value_of: Callable[[ContactFilter], Any], dtype: type, *row: int) -> np.ndarray:
        return np.array([value_of(geom) for geom in self.geoms], dtype).reshape(-1, *row)

    def are_of_one_file(
        self, rows: Int[np.ndarray, " N"], other_rows: Int[np.ndarray, " N"], others: "_Shapes"
    ) -> Bool[np.ndarray, " N"]:
        fingerprint = self.fingerprint[rows]
        return (fingerprint != NO_FILE.fingerprint) & (fingerprint == others.fingerprint[other_rows])

    def explicit_pairs(self, others: "_Shapes") -> Iterator[tuple[int, int, Law]]:
        """The row among these, the row among the others, and the law of each <pair>."""
        for row, geom in enumerate(self.geoms):
            for number, law in geom.paired_laws:
                for other_row in others.rows_of.get((geom.fingerprint, number), ()):
                    yield row, other_row, law


def _pass_masks(own: _Shapes, scenery: _Shapes) -> Bool[np.ndarray, "C M"]:
    """What the masks, the exclusions and the pairs let through. It means nothing between two files."""
    passes = masks_match((own.contype[:, None], own.conaffinity[:, None]), (scenery.contype, scenery.conaffinity))
    for row, geom in enumerate(own.geoms):
        for number in geom.excluded:
            passes[row, scenery.rows_of.get((geom.fingerprint, number), [])] = False
    for row, other_row, _ in own.explicit_pairs(scenery):
        passes[row, other_row] = True
    return passes


def _laws(
    firsts: _Shapes,
    first: Int[np.ndarray, " N"],
    seconds: _Shapes,
    second: Int[np.ndarray, " N"],
    touches: Bool[np.ndarray, " N"],
    is_from_file: Bool[np.ndarray, " N"],
    between_files: Float[np.ndarray, "N 4"],
) -> Laws:
    """For these rows of each, which are in sorted order. `between_files` is the `Law` of those not of one file."""
    rule = firsts.column(lambda geom: geom.mixing, int)[first]
    law, offers = mixed(firsts.surface[first], seconds.surface[second], rule)
    keys = first.astype(np.int64) * len(seconds.geoms) + second
    for row, other_row, explicit in firsts.explicit_pairs(seconds):
        key = row * len(seconds.geoms) + other_row
        index = np.searchsorted(keys, key)
        if index < len(keys) and keys[index] == key:
            law[index], offers[index] = explicit, explicit.sliding

    frictions = np.column_stack([firsts.friction[first], seconds.friction[second]])
    # A friction that was set after loading overrules the file, as the highest priority would.
    is_edited = np.column_stack([firsts.is_edited[first], seconds.is_edited[second]])
    edited_offers = np.where(is_edited, frictions, 0.0)
    offers = np.where(is_edited.any(axis=1, keepdims=True), edited_offers, offers)

    offers = np.where(is_from_file[:, None], offers, frictions)
    sliding = np.where(is_from_file, offers.max(axis=1), offers.min(axis=1))
    _, torsional, rolling, margin = np.where(is_from_file[:, None], law, between_files).T
    return Laws(touches, sliding, torsional, rolling, margin, is_from_file, offers[:, 0], offers[:, 1])
