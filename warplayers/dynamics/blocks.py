"""Groups a robot's velocities in threes, and lays out the step's matrix in such blocks for `block_kernels.py`."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from warplayers.dynamics.aligned_tree import align_tree
from warplayers.dynamics.sparsity import build_sparsity, lay_out, tree_couplings
from warplayers.robot import Robot
from warplayers.robot.tables import Motion


class Grouping(NamedTuple):
    dofs: Int[np.ndarray, "B 3"]  # Indices into v, or -1 for padding.
    places: Int[np.ndarray, "nv 2"]  # Each velocity's block, and its place in that.
    node_places: Int[np.ndarray, "N 2"]  # Likewise.
    last_blocks: Int[np.ndarray, " N"]  # The last of the blocks that move a node, or -1.
    couplings: list[tuple[int, int]]  # Those of the tree.


@functools.lru_cache(maxsize=256)
def group_velocities(robot: Robot) -> Grouping:
    """In the tree's order. A branch starts a block of its own, unless it fits whole into the one that is open."""
    nodes = align_tree(robot).nodes
    sizes = np.ones(len(nodes.parent), int)
    for node in range(len(sizes) - 1, 0, -1):
        sizes[nodes.parent[node]] += sizes[node]
    blocks: list[list[int]] = []
    places = np.full((robot.nv, 2), -1, np.int32)
    for node, dof in enumerate(nodes.v_index[1:].tolist(), start=1):
        if places[dof, 0] < 0:
            room = 3 - len(blocks[-1]) if blocks else 0
            if room == 0 or (nodes.parent[node] != node - 1 and sizes[node] > room):
                blocks.append([])
            places[dof] = len(blocks) - 1, len(blocks[-1])
            blocks[-1].append(dof)
    node_places = np.concatenate([[(-1, 0)], places[nodes.v_index[1:]]]).astype(np.int32)
    last_blocks, couplings = tree_couplings(nodes.parent, node_places[1:, 0].tolist())
    dofs = np.array([block + [-1] * (3 - len(block)) for block in blocks], np.int32)
    return Grouping(dofs, places, node_places, last_blocks, couplings)


def path_blocks(robot: Robot) -> list[tuple[int, ...]]:
    """For each node, the blocks that the way to it from the world enters, in turn."""
    parents, blocks = align_tree(robot).nodes.parent.tolist(), group_velocities(robot).node_places[:, 0].tolist()
    paths: list[tuple[int, ...]] = [()]
    for parent, block in zip(parents[1:], blocks[1:], strict=True):
        paths.append(paths[parent] if paths[parent][-1:] == (block,) else (*paths[parent], block))
    return paths


def count_blocks(robot: Robot, first: Int[np.ndarray, " P"], second: Int[np.ndarray, " P"]) -> Int[np.ndarray, "P 2"]:
    """For pairs of nodes, how often the walk of `build_jacobian` enters a block: for a point, and for a spin.

    A spin's walk ends with the last block that turns, and so leaves out a free base's translation.
    """
    nodes, node_blocks = align_tree(robot).nodes, group_velocities(robot).node_places[:, 0]
    counts, blocks = np.zeros((len(first), 2), np.int32), np.full(len(first), -1)
    while (first != second).any():
        walks = first != second
        first, second = np.maximum(first, second), np.minimum(first, second)
        enters_block = walks & (node_blocks[first] != blocks)
        counts[enters_block, 0] += 1
        turns = walks & (nodes.motion[first] != Motion.PRISMATIC)
        counts[turns, 1] = counts[turns, 0]
        blocks, first = node_blocks[first], np.where(walks, nodes.parent[first], first)
    return counts


def lay_out_blocks(robot: Robot, couplings: Iterable[Sequence[int]]) -> dict[str, Any]:
    """The struct `Blocks`, with room for these pairs of blocks to be coupled too."""
    grouping, scalar = group_velocities(robot), build_sparsity(robot)
    count = len(grouping.dofs)
    sparsity = lay_out(range(count), [*grouping.couplings, *couplings])

    dofs_of_rows = scalar.entries.column[scalar.rows[1:] - 1]
    row, i = grouping.places[np.repeat(dofs_of_rows, np.diff(scalar.rows))].T
    column, j = grouping.places[scalar.entries.column].T
    # Sorted by row, and then from the diagonal outwards.
    keys, block = np.unique(row.astype(np.int64) * count + (row - column), return_inverse=True)
    entries = np.arange(len(block))
    sources = np.full((len(keys), 3, 3), len(entries), np.int32)
    sources[block, i, j] = entries
    is_diagonal = row == column
    sources[block[is_diagonal], j[is_diagonal], i[is_diagonal]] = entries[is_diagonal]
    rows, columns = (keys // count).astype(np.int32), (keys // count - keys % count).astype(np.int32)
    entry_masses = np.full(len(sparsity.entries.column), -1, np.int32)
    entry_masses[sparsity.address[rows, columns]] = np.arange(len(rows))
    return {
        "dofs": grouping.dofs,
        "places": grouping.places,
        "node_places": grouping.node_places,
        "masses": {"row": rows, "column": columns, "sources": sources},
        "sparsity": sparsity,
        "entry_masses": entry_masses,
    }
