"""All of a step that can be worked out before it runs: the solver's model, and how its contacts are found."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from warplayers.collision.contacts import ContactTables, contact_tables
from warplayers.dynamics.aligned_tree import AlignedTree, Z, align_tree
from warplayers.dynamics.blocks import count_blocks, group_velocities, lay_out_blocks, path_blocks
from warplayers.dynamics.ground import Ground
from warplayers.dynamics.inertia import typical_diagonal
from warplayers.dynamics.rows import Choices, Rows, build_rows
from warplayers.dynamics.solver_kernels import FREE, LISTED, ON_PLANE
from warplayers.dynamics.sparsity import build_sparsity
from warplayers.dynamics.world import Candidates, Surroundings, collider_mounts, find_candidates, lone_plane, spheres_of
from warplayers.robot import Robot
from warplayers.robot.pairs import lone_links
from warplayers.robot.tables import Motion, in_precision

STICKING = 0.1
"""The kernels' slip, as a share of `Ground.slip`."""

ELASTIC, NO_REBOUND = 1.0, 3.0
"""In s/m. A law that dissipates less than the first has all its memory, and one beyond the second has none."""


class Plan(NamedTuple):
    kind: int  # Of the solver's kernel.
    up: Any  # The tree's world has this direction for its z.
    tree: AlignedTree
    rows: Rows
    model: dict[str, Any]  # The struct `Model`, in float64 and without its `load_points`.
    links: Int[np.ndarray, "pairs 2"]  # The links of the model's pairs, with -1 for scenery.
    tables: ContactTables | None  # For a list of contacts.
    capacity: int

    def model_in(self, dtype: np.dtype, load_frames: tuple[int, ...]) -> dict[str, Any]:
        nodes, _, positions = self.tree.stacked_mounts(load_frames)
        return in_precision(self.model | {"load_points": {"node": nodes, "position": positions}}, dtype)


@functools.lru_cache(maxsize=64)
def build_plan(owner: str, robot: Robot, around: Surroundings, choices: Choices, max_contacts: int | None) -> Plan:
    rows, candidates, plane = build_rows(robot, choices), find_candidates(robot, around), lone_plane(robot, around)
    tree = align_tree(robot) if plane in (None, (Z, 0.0)) else align_tree(robot, *plane)
    nodes, rotations, positions = collider_mounts(robot, tree)
    count = candidates.pair_count
    first_nodes = nodes[candidates.first]
    second_nodes = np.where(np.arange(len(first_nodes)) < count, nodes[candidates.second], 0).astype(np.int32)
    block_counts, spin_block_counts = count_blocks(robot, first_nodes, second_nodes).T

    on_plane = np.arange(0) if plane is None else np.flatnonzero(candidates.touches)
    kept, spheres = _spheres(robot, candidates, on_plane, rotations, positions)
    sphere_blocks = np.zeros((len(kept), block_counts[candidates.touches].max(initial=0)), np.int32)
    paths = path_blocks(robot)
    for blocks, row in zip(sphere_blocks, kept, strict=True):
        blocks[: block_counts[row]] = paths[first_nodes[row]]

    tables, capacity = None, 0
    if plane is None:
        kept = np.arange(len(first_nodes))
        pairs = np.column_stack([candidates.first, candidates.second])[:count]
        by_shape = (column[count:].reshape(len(nodes), -1) for column in (candidates.touches, candidates.margin))
        mounts = nodes, positions, rotations
        tables = contact_tables(owner, robot.colliders, *mounts, pairs, candidates.margin[:count], *by_shape)
        capacity = min(tables.most_contacts, max_contacts or _usual_capacity(robot, candidates))

    coupled = group_velocities(robot).last_blocks[np.column_stack([first_nodes, second_nodes])[:count]]
    columns = {name: getattr(candidates, name) for name in ("first", "second", "friction", "spin")}
    columns |= {"first_node": first_nodes, "second_node": second_nodes}
    columns |= {"block_count": block_counts, "spin_block_count": spin_block_counts}
    model = _contact_law(around.ground) | {
        "tree": tree.nodes,
        "sparsity": build_sparsity(robot),
        "blocks": lay_out_blocks(robot, [*rows.couplings, *np.unique(coupled, axis=0).tolist()]),
        "joints": _joints(robot),
        "rows": rows.table,
        "row_blocks": rows.entry_blocks,
        "term_bounds": rows.terms.bounds,
        "pairs": {name: column[kept] for name, column in columns.items()},
        "spheres": spheres,
        "sphere_blocks": sphere_blocks,
        "is_spin": np.array([False, True] if candidates.spin[candidates.touches].any() else [False]),
    }
    links = robot.collider_links[np.column_stack([candidates.first, candidates.second])]
    links[count:, 1] = -1
    if plane is None:
        kind = LISTED
    elif len(kept) or len(rows.table["kind"]):
        kind = ON_PLANE
    else:
        kind = FREE
    up = Z if plane is None else plane.normal
    return Plan(kind, up, tree, rows, model, links[kept], tables, capacity)


def _usual_capacity(robot: Robot, candidates: Candidates) -> int:
    """A limb's collider seldom has a face that touches, while an object may stand on one of each of its colliders.

    A free body has several more, and in the midst of a pile it meets its neighbours' edges and corners too.
    """
    colliders, lone = candidates.colliders, lone_links(robot.links, robot.joints)
    of_objects = [robot.colliders[i].shape for i in colliders if robot.link_names[robot.collider_links[i]] in lone]
    on_faces = sum({"box": 2, "cylinder": 6, "mesh": 6}.get(shape, 0) for shape in of_objects)
    moving = [joint for joint in robot.joints if joint.type != "fixed"]
    free = len({joint.child for joint in moving if joint.type == "floating" or joint.child in lone})
    return 32 + 3 * len(colliders) + on_faces + 16 * free + 16 * max(free - 4, 0)


def _spheres(
    robot: Robot,
    candidates: Candidates,
    rows: np.ndarray,
    rotations: Float[np.ndarray, "C 3 3"],
    positions: Float[np.ndarray, "C 3"],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The spheres that these rows' colliders come down to: the row of each, and an array of `Sphere`."""
    owners, centres, radii = [], [], []
    for row in rows:
        index = candidates.first[row]
        own, radius = spheres_of(robot.colliders[index])
        owners += [row] * len(own)
        centres += list(own @ rotations[index].T + positions[index])
        radii += [radius] * len(own)
    kept = np.array(owners, int)
    return kept, {"centre": np.reshape(centres, (-1, 3)), "radius": np.array(radii), "margin": candidates.margin[kept]}


def _contact_law(ground: Ground) -> dict[str, Any]:
    memory = float(np.interp(ground.dissipation, (ELASTIC, NO_REBOUND), (1.0, 0.0)))
    return {
        "width": ground.smoothing,
        "dissipation": ground.dissipation,
        "memory": memory,
        "slip": STICKING * ground.slip,
    }


def _joints(robot: Robot) -> dict[str, np.ndarray]:
    """An array of the struct `Joint`. A *lone body* is a free one that carries no other."""
    nodes = align_tree(robot).nodes
    turns, roots = np.zeros(robot.nv, bool), np.zeros(len(nodes.parent), np.int32)
    for node in range(1, len(roots)):
        parent = nodes.parent[node]
        roots[node] = roots[parent] if parent else node
        turns[nodes.v_index[node]] |= nodes.motion[node] != Motion.PRISMATIC
    tree_sizes, lone_bodies = np.zeros(robot.nv, int), np.full(robot.nv, -1, np.int32)
    np.maximum.at(tree_sizes, nodes.v_index[1:], np.bincount(roots)[roots[1:]])
    for dofs in (robot.v_slice(joint.name) for joint in robot.joints if joint.type == "floating"):
        if tree_sizes[dofs.start] == 6:
            lone_bodies[dofs][3:] = dofs.start + 3
    # A hinge that is all of its tree feels no Coriolis force.
    braked_inertia = np.where(turns & (tree_sizes > 1), typical_diagonal(robot), 0.0)
    return {"turns": turns, "lone_body": lone_bodies, "braked_inertia": braked_inertia}
