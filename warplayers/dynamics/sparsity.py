"""The layout of the mass matrix, which `matrix_kernels` describes. Its size is quadratic in a chain's length."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from warplayers.dynamics.aligned_tree import align_tree
from warplayers.robot import Robot


class Entries(NamedTuple):
    """An array of the kernels' `Entry`."""

    column: Int[np.ndarray, " E"]
    diagonal: Int[np.ndarray, " E"]


class Sparsity(NamedTuple):
    rows: Int[np.ndarray, " nv+1"]  # Where each row begins in `entries`.
    entries: Entries  # Those that are stored.
    address: Int[np.ndarray, "nv nv"]  # Each one's index in `entries`.


@functools.lru_cache(maxsize=256)
def build_sparsity(robot: Robot) -> Sparsity:
    nodes = align_tree(robot).nodes
    dofs = list(dict.fromkeys(nodes.v_index[1:].tolist()))
    row_of = {dof: row for row, dof in enumerate(dofs)}
    _, couplings = tree_couplings(nodes.parent, [row_of[dof] for dof in nodes.v_index[1:].tolist()])
    return lay_out(dofs, couplings)


def tree_couplings(
    parents: Int[np.ndarray, " N"], rows: Sequence[int]
) -> tuple[Int[np.ndarray, " N"], list[tuple[int, int]]]:
    """Given the row of each node but the world: each node's last row of all that move it, and the tree's couplings.

    A node is coupled to all its ancestors. They share their last row already, so the coupling to that implies the rest.
    """
    last_rows, couplings = [-1], []
    for parent, row in zip(parents[1:].tolist(), rows, strict=True):
        couplings.append((last_rows[parent], row))
        last_rows.append(max(last_rows[parent], row))
    return np.array(last_rows), couplings


def lay_out(names: Sequence[int], couplings: Iterable[Sequence[int]]) -> Sparsity:
    """A row is that of its parent in the elimination tree, and then its own diagonal.

    `names` has the column that each row stands for. A coupling is two rows, and means nothing if either is -1.
    """
    later: list[list[int]] = [[] for _ in names]
    for first, last in map(sorted, couplings):
        if 0 <= first < last:
            later[first].append(last)
    parents = _elimination_tree(later)

    lengths = {-1: 0}
    for row, parent in enumerate(parents):
        lengths[row] = lengths[parent] + 1
    rows = np.cumsum([*lengths.values()], dtype=np.int32)
    columns, address = np.empty(rows[-1], np.int32), np.zeros((len(names), len(names)), np.int32)
    for row, name in enumerate(names):
        start, end, parent = rows[row], rows[row + 1], parents[row]
        if parent >= 0:
            columns[start : end - 1] = columns[rows[parent] : rows[parent + 1]]
        columns[end - 1] = name
        address[name, columns[start:end]] = address[columns[start:end], name] = np.arange(start, end)
    return Sparsity(rows, Entries(columns, address.diagonal()[columns]), address)


def _elimination_tree(later: list[list[int]]) -> list[int]:
    """Each row's parent or -1, given the later rows that each is coupled to. The last row is eliminated first.

    This is Liu's algorithm: a row adopts the subtrees that it is coupled to. `above` holds short cuts to their roots.
    """
    parents, above = [-1] * len(later), [-1] * len(later)
    for row in reversed(range(len(later))):
        for other in later[row]:
            while above[other] not in (-1, row):
                above[other], other = row, above[other]
            if above[other] == -1:
                parents[other] = above[other] = row
    return parents
