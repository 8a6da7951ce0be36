"""A *chain* is the part of a robot's tree that some links depend on, laid out for the kinematics kernels.

Its *nodes* are those of `robot/tree.py`. In a *folded* chain, fixed joints are merged into their neighbours, which
cannot be done where `joint_origins` may move them.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers._support.arrays import replaced
from warplayers._support.transforms import IDENTITY, NO_ROTATION, ZERO, rotate
from warplayers.geometry import normalised, quaternion_rotate
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.robot.tables import Frame, Motion, stacked, unstacked
from warplayers.robot.tree import AXES, WORLD, build_tree

Links = str | Iterable[str] | None


class Nodes(NamedTuple):
    """An array of the kernels' `Node`, with parents first."""

    motion: Int[np.ndarray, " N"]
    row: Int[np.ndarray, " N"]
    parent_row: Int[np.ndarray, " N"]
    q_index: Int[np.ndarray, " N"]
    v_index: Int[np.ndarray, " N"]
    is_tilted: Bool[np.ndarray, " N"]
    axis: Float[np.ndarray, "N 3"]
    multiplier: Float[np.ndarray, " N"]
    offset: Float[np.ndarray, " N"]


class Terms(NamedTuple):
    """An array of the kernels' `Term`."""

    slides: Bool[np.ndarray, " terms"]
    node_row: Int[np.ndarray, " terms"]
    link_row: Int[np.ndarray, " terms"]
    column: Int[np.ndarray, " terms"]
    axis: Float[np.ndarray, "terms 3"]


class Columns(NamedTuple):
    """The velocities that move a chain, numbered from zero. Each is a column of a solver's Jacobian."""

    v_index: Int[np.ndarray, " columns"]  # In rising order.
    q_index: Int[np.ndarray, " columns"]  # For a ball's three, the first entry of its quaternion.
    motion: Int[np.ndarray, " columns"]  # Of a ball's three, the first is SPHERICAL and the others are FIXED.
    is_solved: Bool[np.ndarray, " nq"]  # Whether an entry of q has a column.


@dataclasses.dataclass(frozen=True)
class Chain:
    """Its results have a row for each of its N nodes. Those of `links` come first, in order."""

    robot: Robot
    links: str | tuple[str, ...]
    is_folded: bool
    nodes: Nodes = dataclasses.field(compare=False, repr=False)
    nominal_origins: Float[np.ndarray, "N 7"] = dataclasses.field(compare=False, repr=False)
    joints: Int[np.ndarray, " N"] = dataclasses.field(compare=False, repr=False)  # Whose origin each holds, or -1.

    @property
    def link_count(self) -> int:
        return 1 if isinstance(self.links, str) else len(self.links)

    @property
    def link_axis(self) -> tuple[int, ...]:
        """The leading shape of results and targets: a bare name has none."""
        return () if isinstance(self.links, str) else (len(self.links),)

    @property
    def moves(self) -> bool:
        return bool((self.nodes.motion != Motion.FIXED).any())

    def select(self, rows: jax.Array) -> jax.Array:
        """The rows that belong to `links`."""
        return rows[0] if isinstance(self.links, str) else rows[: len(self.links)]

    def origins(self, joint_origins: Float[jax.Array, "J 7"] | None, dtype: np.dtype) -> Float[jax.Array, "N 7"]:
        """The nodes' origins, given the joints'."""
        nominal = jnp.asarray(self.nominal_origins, dtype)
        held = np.flatnonzero(self.joints >= 0)
        if joint_origins is None or not len(held):
            return nominal
        assert not self.is_folded
        joints = [self.robot.joints[index] for index in self.joints[held]]
        given = joint_origins[self.joints[held]]
        quaternion = normalised(given[:, 3:])
        # A node lies at its joint's anchor, and its parent may lie at the anchor of the joint before.
        anchors = np.array([ZERO if joint.type in ("fixed", "prismatic") else joint.anchor for joint in joints])
        turned = [rotate(joint.quaternion, tuple(anchor)) for joint, anchor in zip(joints, anchors, strict=True)]
        shift = self.nominal_origins[held, :3] - [joint.position for joint in joints] - turned
        position = given[:, :3] + shift.astype(dtype)
        if anchors.any():
            position += quaternion_rotate(quaternion, anchors.astype(dtype))
        return replaced(nominal, held, jnp.concatenate([position, quaternion], axis=1))

    @functools.cached_property
    def columns(self) -> Columns:
        nodes, is_solved = self.nodes, np.zeros(self.robot.nq, bool)
        motions: dict[int, int] = {}
        q_indices: dict[int, int] = {}
        for node in np.flatnonzero(nodes.motion != Motion.FIXED):
            motion, q_index, v_index = nodes.motion[node], nodes.q_index[node], nodes.v_index[node]
            # A column that turns anything is revolute, whatever else mimics it.
            if v_index not in motions or motion == Motion.REVOLUTE:
                motions[v_index], q_indices[v_index] = motion, q_index
            is_solved[q_index] = True
            if motion == Motion.SPHERICAL:
                is_solved[q_index : q_index + 4] = True
                for later in (v_index + 1, v_index + 2):
                    motions[later], q_indices[later] = Motion.FIXED, q_index
        v_indices = sorted(motions)
        return Columns(
            v_index=np.array(v_indices, np.int32),
            q_index=np.array([q_indices[index] for index in v_indices], np.int32),
            motion=np.array([motions[index] for index in v_indices], np.int32),
            is_solved=is_solved,
        )

    @functools.cached_property
    def terms(self) -> Terms:
        """The terms of the links' Jacobians."""
        # Each node's own terms are listed once. Only NumPy repeats them, as all a chain's links have N^2 / 2 terms.
        nodes = self.nodes
        is_ball = nodes.motion == Motion.SPHERICAL
        counts = np.select([is_ball, nodes.motion == Motion.FIXED], [3, 0], default=1)
        starts = np.cumsum(counts) - counts
        node = np.repeat(np.arange(len(counts)), counts)
        within = np.arange(len(node), dtype=np.int32) - starts[node].astype(np.int32)
        axis = np.where(is_ball[node, None], np.array(AXES)[within], nodes.axis[node] * nodes.multiplier[node, None])
        own = {row: np.arange(start, start + n) for row, start, n in zip(nodes.row, starts, counts, strict=True)}
        parents = dict(zip(nodes.row.tolist(), nodes.parent_row.tolist(), strict=True))

        paths = {WORLD: np.arange(0)}  # For each row, the own terms from there up to the root.
        for link in range(self.link_count):
            climbed, row = [], link
            while row not in paths:
                climbed.append(row)
                row = parents[row]
            path = np.concatenate([*(own[lower] for lower in climbed), paths[row]])
            for row in climbed:
                paths[row], path = path, path[len(own[row]) :]
        by_link = [paths[link] for link in range(self.link_count)]
        taken = np.concatenate(by_link)
        return Terms(
            slides=(nodes.motion[node] == Motion.PRISMATIC)[taken],
            node_row=nodes.row[node][taken],
            link_row=np.repeat(np.arange(self.link_count, dtype=np.int32), [len(path) for path in by_link]),
            column=(nodes.v_index[node] + within)[taken],
            axis=axis.take(taken, axis=0),
        )


def normalise_links(owner: str, robot: Robot, links: Links) -> str | tuple[str, ...]:
    """Checks `robot` and `links`, and returns a bare name or a tuple of names."""
    check_robot(owner, robot)
    if links is None:
        return robot.link_names
    if not isinstance(links, Iterable) or isinstance(links, set | frozenset):
        raise TypeError(f"{owner}: 'links' takes a link's name or an ordered sequence of names, but got {links!r}.")
    names = (links,) if isinstance(links, str) else tuple(links)
    if not names:
        raise ValueError(f"{owner}: 'links' is empty. Name at least one link, or pass None for all.")
    for name in names:
        robot._frame(name)  # It raises for a name that is unknown.
    return str(links) if isinstance(links, str) else tuple(map(str, names))


@functools.lru_cache(maxsize=256)
def build_chain(robot: Robot, links: str | tuple[str, ...], is_folded: bool) -> Chain:
    wanted = tuple(robot._frame(name) for name in ((links,) if isinstance(links, str) else links))
    tree = build_tree(robot, wanted, is_folded)
    listed = unstacked(tree.nodes)

    row_of: dict[int, int] = {}
    for node in (tree.mounts[frame].node for frame in wanted):
        if node in row_of:  # A link that is named twice needs a second row.
            listed.append(Frame(node, Motion.FIXED, *IDENTITY))
            node = len(listed) - 1
        row_of[node] = len(row_of)
    for node in range(len(listed)):
        row_of.setdefault(node, len(row_of))

    # In order of depth, neighbouring nodes seldom wait for each other's results, so a CPU overlaps them.
    depths = {WORLD: 0}
    for node, frame in enumerate(listed):
        depths[node] = depths[frame.parent] + 1
    order = sorted(range(len(listed)), key=depths.__getitem__)
    table = stacked([listed[node] for node in order])
    nodes = Nodes(
        motion=table.motion,
        row=np.array([row_of[node] for node in order], np.int32),
        parent_row=np.array([row_of.get(parent, WORLD) for parent in table.parent.tolist()], np.int32),
        q_index=table.q_index,
        v_index=table.v_index,
        is_tilted=(table.quaternion != NO_ROTATION).any(axis=1) | (not is_folded),
        axis=table.axis,
        multiplier=table.multiplier,
        offset=table.offset,
    )
    return Chain(robot, links, is_folded, nodes, np.hstack([table.position, table.quaternion]), table.joint)


@functools.lru_cache(maxsize=256)
def quaternion_entries(robot: Robot) -> Int[np.ndarray, "quaternions 4"]:
    """Where the quaternions of the spherical and floating joints lie in q."""
    frames = robot._tables.frames
    starts = [frames.q_index[frames.motion == Motion.SPHERICAL], frames.q_index[frames.motion == Motion.FLOATING] + 3]
    return np.concatenate(starts)[:, None] + np.arange(4)


@functools.lru_cache(maxsize=256)
def periodic_entries(robot: Robot) -> Bool[np.ndarray, " nq"]:
    """Whether a whole turn of an entry of q moves nothing, not even through a joint that mimics it."""
    frames, entries = robot._tables.frames, np.arange(robot.nq)
    repeats = (frames.motion == Motion.REVOLUTE) & (frames.multiplier == np.round(frames.multiplier))
    return np.isin(entries, frames.q_index[repeats]) & ~np.isin(entries, frames.q_index[~repeats])
