"""Lays out a robot for the fitting kernels."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from warplayers.collision.tables import ColliderTable, collider_table
from warplayers.kinematics.chain import Chain, build_chain, periodic_entries
from warplayers.kinematics.fitting.structs import NO_AXIS
from warplayers.robot import Robot
from warplayers.robot.tables import Motion
from warplayers.robot.tree import WORLD


@dataclasses.dataclass(frozen=True)
class Task:
    """Which kinds of terms and constraints there are."""

    robot: Robot
    links: str | tuple[str, ...]
    is_folded: bool
    has_center_of_mass: bool
    has_scene: bool
    has_self_collision: bool
    ignore_base: bool

    @property
    def can_collide(self) -> bool:
        return self.has_scene or self.has_self_collision

    @property
    def link_names(self) -> tuple[str, ...]:
        return (self.links,) if isinstance(self.links, str) else self.links


@dataclasses.dataclass(frozen=True)
class Tables:
    """The dicts are the structs of the same names."""

    chain: Chain  # The targets' links, and then those with mass or colliders that matter.
    layout: dict[str, Any]
    bodies: dict[str, np.ndarray]
    colliders: ColliderTable
    mass_shares: Float[np.ndarray, " masses"]
    mass_centers: Float[np.ndarray, "masses 3"]


@functools.lru_cache(maxsize=64)
def build_tables(task: Task) -> Tables:
    robot, links = task.robot, task.robot._tables.links
    massive = np.flatnonzero(links.mass > 0) if task.has_center_of_mass else np.zeros(0, int)
    collider_links = robot.collider_links if task.can_collide else np.zeros(0, int)
    others = [robot.link_names[link] for link in np.union1d(massive, collider_links)]
    names = (*task.link_names, *(name for name in others if name not in task.link_names))
    chain = build_chain(robot, names, task.is_folded)

    def rows_of(link_indices: np.ndarray) -> np.ndarray:
        return np.array([names.index(robot.link_names[link]) for link in link_indices], np.int32)

    axes, last_axis = _axes(chain)
    target_rows = [*range(len(task.link_names)), *rows_of(massive)]
    columns = _columns(chain, _moving(axes, last_axis[target_rows]))
    colliders = robot.colliders if task.can_collide else ()
    collider_rows = rows_of(collider_links)
    mounts = [(row, each.position, each.quaternion) for row, each in zip(collider_rows, colliders, strict=True)]
    pairs = robot.collision_pairs if task.has_self_collision else np.zeros((0, 2), np.int32)
    return Tables(
        chain=chain,
        layout={"axes": axes, "columns": columns, "last_axis": last_axis, "mass_rows": rows_of(massive)},
        bodies=_bodies(collider_links, last_axis[collider_rows], pairs),
        colliders=collider_table("inverse_kinematics", colliders, mounts),
        mass_shares=links.mass[massive] / (links.mass[massive].sum() or 1.0),
        mass_centers=links.center_of_mass[massive],
    )


def _axes(chain: Chain) -> tuple[dict[str, np.ndarray], Int[np.ndarray, " N"]]:
    """An array of the struct `Axis`, and each row's last axis."""
    nodes, listed = chain.nodes, []
    last_of = {WORLD: NO_AXIS}
    for node, motion in enumerate(nodes.motion):
        previous = last_of[nodes.parent_row[node]]
        for component in range({Motion.FIXED: 0, Motion.SPHERICAL: 3}.get(motion, 1)):
            listed.append((node, component, nodes.v_index[node] + component, previous))
            previous = len(listed) - 1
        last_of[nodes.row[node]] = previous
    node_of, component_of, v_index_of, previous_of = np.array(listed, np.int32).reshape(-1, 4).T
    column_of = np.searchsorted(chain.columns.v_index, v_index_of).astype(np.int32)
    axes = {"node": node_of, "component": component_of, "column": column_of, "previous": previous_of}
    return axes, np.array([last_of[row] for row in range(len(nodes.row))], np.int32)


def _moving(axes: dict[str, np.ndarray], ends: np.ndarray) -> set[int]:
    """The columns of these axes and of those above them."""
    found = set()
    for axis in ends:
        while axis != NO_AXIS and axis not in found:
            found.add(axis)
            axis = axes["previous"][axis]
    return {int(axes["column"][axis]) for axis in found}


def _columns(chain: Chain, moving_targets: set[int]) -> dict[str, np.ndarray]:
    """An array of the struct `Column`."""
    robot, motion, q_index = chain.robot, chain.columns.motion, chain.columns.q_index
    is_unlimited = np.isinf(robot.lower_limits) & np.isinf(robot.upper_limits)
    return {
        "motion": motion,
        "q_index": q_index,
        "is_periodic": periodic_entries(robot)[q_index],
        "is_free_shift": (motion == Motion.PRISMATIC) & is_unlimited[q_index],
        "is_bystander": ~np.isin(np.arange(len(motion)), list(moving_targets)),
    }


def _bodies(
    collider_links: Int[np.ndarray, " C"], last_axes: Int[np.ndarray, " C"], pairs: Int[np.ndarray, "P 2"]
) -> dict[str, np.ndarray]:
    """The struct `Bodies`. Two colliders with the same last axis cannot move apart."""
    pairs = pairs[last_axes[pairs[:, 0]] != last_axes[pairs[:, 1]]]
    _, starts, link_of = np.unique(collider_links, return_index=True, return_inverse=True)
    pairs = pairs[np.lexsort(link_of[pairs].T[::-1])]
    pair_links, pair_starts = np.unique(link_of[pairs], axis=0, return_index=True)
    bodies = {
        "starts": np.append(starts, len(collider_links)),
        "moving": np.flatnonzero(last_axes[starts] != NO_AXIS),
        "pairs": pairs,
        "pair_links": pair_links,
        "pair_starts": np.append(pair_starts, len(pairs)),
    }
    return {name: array.astype(np.int32) for name, array in bodies.items()}
