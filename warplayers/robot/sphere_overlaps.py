"""Finds links that are apart, but whose covering spheres overlap.

Where they do in every configuration, nothing is ever free of collision, so the pair is excluded. Any other pair still
tells some configurations from others, and dropping it would let the links pass through each other.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from warplayers._support.arguments import warn
from warplayers._support.transforms import rotate, rotation_matrix
from warplayers.robot.convex import Polytope, enclosing_polytope
from warplayers.robot.spheres import OWNER
from warplayers.robot.tables import Motion, Tables, unstacked
from warplayers.shapes.collider import Collider

if TYPE_CHECKING:
    from warplayers.robot.model import Robot

_CONFIGURATIONS = 1000
# The original colliders take longer to test, and need be apart in only one of these.
_CONFIGURATIONS_OF_ORIGINALS = 20
_REST = 0  # The configuration with this index is the neutral one, within the limits.
# In metres. A plane counts as a sphere of this radius.
_PLANE_RADIUS = 1e6
_MOST_NAMED = 12

# Of the links, in each configuration.
Positions = Float[np.ndarray, "N L 3"]
Rotations = Float[np.ndarray, "N L 3 3"]


def pairs_to_exclude(original: "Robot", covered: "Robot") -> list[tuple[str, str]]:
    """Warns of these, and of the pairs that stay although they newly overlap at rest."""
    if covered == original or not len(covered.collision_pairs):
        return []
    q = original.random_configuration(0, _CONFIGURATIONS)
    q[_REST] = np.clip(original.neutral, original.lower_limits, original.upper_limits)
    positions, rotations = _link_poses(original._tables, q)
    at_rest, always = _overlapping_links(covered, positions, rotations)
    originals = _Originals(original, positions, rotations)
    tried = range(_CONFIGURATIONS_OF_ORIGINALS)
    excluded = [pair for pair in always if not all(originals.touch(pair, index) for index in tried)]
    kept = [pair for pair in at_rest if pair not in always and not originals.touch(pair, _REST)]

    def named(pairs: list[tuple[int, int]]) -> list[tuple[str, str]]:
        return [(original.link_names[first], original.link_names[second]) for first, second in pairs]

    if excluded or kept:
        _warn_of(named(excluded), named(kept), covered.sphere_overshoot)
    return named(excluded)


def _warn_of(excluded: list[tuple[str, str]], kept: list[tuple[str, str]], overshoot: float) -> None:
    def listed(pairs: list[tuple[str, str]]) -> str:
        text = ", ".join(map(repr, pairs[:_MOST_NAMED]))
        return f"{text} and {len(pairs) - _MOST_NAMED} more" if len(pairs) > _MOST_NAMED else text

    lines = [f"{OWNER}: the spheres overshoot by up to {overshoot:.2g} m, and overlap between links that are apart."]
    if excluded:
        lines.append(
            f"These overlap in all {_CONFIGURATIONS:,} configurations tried, so they are now in excluded_pairs and "
            f"are no longer checked: {listed(excluded)}."
        )
    if kept:
        lines.append(f"These are still checked, so the neutral configuration now counts as colliding: {listed(kept)}.")
    lines.append("More spheres overlap less. To choose the pairs yourself, use replace(excluded_pairs=...).")
    warn("\n".join(lines))


def _overlapping_links(
    covered: "Robot", positions: Positions, rotations: Rotations
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The pairs of links whose spheres overlap at rest, and those of them whose spheres always do."""
    links, pairs = covered.collider_links, covered.collision_pairs
    spheres = np.array([_as_sphere(collider) for collider in covered.colliders])
    count = len(covered.links)
    keys = links[pairs[:, 0]].astype(np.int64) * count + links[pairs[:, 1]]  # One number for each pair of links.
    overlapping = []  # The keys of those that have overlapped in every configuration so far, after each one.
    for position, rotation in zip(positions, rotations, strict=True):
        centers = position[links] + np.einsum("cij,cj->ci", rotation[links], spheres[:, :3])
        overlaps = np.linalg.norm(centers[pairs[:, 0]] - centers[pairs[:, 1]], axis=1) < spheres[pairs, 3].sum(axis=1)
        overlapping.append(np.unique(keys[overlaps]))
        is_left = np.isin(keys, overlapping[-1])
        pairs, keys = pairs[is_left], keys[is_left]
    at_rest = [divmod(key, count) for key in overlapping[_REST].tolist()]
    always = [divmod(key, count) for key in overlapping[-1].tolist()]
    return at_rest, always


def _as_sphere(collider: Collider) -> tuple[float, ...]:
    """Its centre and its radius."""
    if collider.shape == "plane":
        return *np.add(collider.position, rotate(collider.quaternion, (0, 0, -_PLANE_RADIUS))), _PLANE_RADIUS
    return *collider.position, collider.size[0]


class _Originals:
    """Tests the colliders that the spheres replace."""

    def __init__(self, robot: "Robot", positions: Positions, rotations: Rotations) -> None:
        self.robot, self.positions, self.rotations = robot, positions, rotations
        self.polytope = functools.cache(self._polytope)

    def touch(self, links: tuple[int, int], configuration: int) -> bool:
        robot = self.robot
        pairs = robot.collision_pairs[(robot.collider_links[robot.collision_pairs] == links).all(axis=1)]
        return any(self._colliders_touch(pair, configuration) for pair in pairs.tolist())

    def _polytope(self, index: int) -> Polytope:
        return enclosing_polytope(self.robot.colliders[index], OWNER)

    def _colliders_touch(self, pair: list[int], configuration: int) -> bool:
        first, second = sorted(pair, key=lambda index: self.robot.colliders[index].shape != "plane")  # Planes first.
        if self.robot.colliders[second].shape == "plane":
            return True
        links = self.robot.collider_links[[first, second]]
        positions, rotations = self.positions[configuration, links], self.rotations[configuration, links]
        # The second's vertices, in the frame of the first's link.
        points = (self.polytope(second).vertices @ rotations[1].T + positions[1] - positions[0]) @ rotations[0]
        if (plane := self.robot.colliders[first]).shape == "plane":
            return bool(((points - plane.position) @ rotate(plane.quaternion, (0, 0, 1))).min() <= 0)
        return self.polytope(first).touches(points)


def _link_poses(tables: Tables, q: Float[np.ndarray, "N nq"]) -> tuple[Positions, Rotations]:
    """Forward kinematics in NumPy, which compiles nothing."""
    poses = {-1: (np.zeros((len(q), 3)), np.tile(np.eye(3), (len(q), 1, 1)))}
    for index, frame in enumerate(unstacked(tables.frames)):
        position, rotation = poses[frame.parent]
        position, rotation = position + rotation @ frame.position, rotation @ rotation_matrix(frame.quaternion)
        entries = q[:, frame.q_index :]
        if frame.motion == Motion.REVOLUTE:
            turn = np.outer(frame.multiplier * entries[:, 0] + frame.offset, frame.axis)
            rotation = rotation @ Rotation.from_rotvec(turn).as_matrix()
        elif frame.motion == Motion.PRISMATIC:
            position = position + (frame.multiplier * entries[:, :1] + frame.offset) * (rotation @ frame.axis)
        elif frame.motion == Motion.SPHERICAL:
            rotation = rotation @ Rotation.from_quat(entries[:, :4]).as_matrix()
        elif frame.motion == Motion.FLOATING:
            position = position + np.einsum("nij,nj->ni", rotation, entries[:, :3])
            rotation = rotation @ Rotation.from_quat(entries[:, 3:7]).as_matrix()
        poses[index] = position, rotation
    positions, rotations = zip(*(poses[frame] for frame in tables.links.frame), strict=True)
    return np.stack(positions, axis=1), np.stack(rotations, axis=1)
