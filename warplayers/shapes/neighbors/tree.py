"""A balanced k-d tree, as plain arrays.

Each node splits its points into two halves along the axis on which they spread widest. So the tree's shape follows from
the number of points alone, wherever they lie, and needs no links: the root is node 1, the children of node `n` are `2n`
and `2n + 1`, and the nodes of a level have equal runs of the sorted points. Points at infinity fill up the leaves, and
take the place of those that are not finite. They are in no box.

A search takes three levels in one step, from node `n` to the eight from `8n` on, and a CPU tests their boxes at once.
It starts at a node 0, which leads to the level from which such steps end at the leaves.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from warplayers.shapes.neighbors.tree_kernels import NO_INDEX, build_op

MOST_IN_A_LEAF, BRANCHES = 16, 8

Tree = dict[str, jax.Array]
"""The fields of the struct in tree_kernels.py."""


def build(points: Float[jax.Array, "N 3"]) -> Tree:
    """The CPU and other devices build it in different ways. A search gives the same results in either tree."""
    points, leaves = padded(points)
    return lax.platform_dependent(
        cpu=lambda: build_by_selection(points, leaves), default=lambda: build_by_sorting(points, leaves)
    )


def in_blocks(tree: Tree) -> Tree:
    """The struct of search_kernels.py, which has a row for each coordinate of eight boxes, or of a leaf's points."""
    leaves = len(tree["first"]) // 2
    nodes = np.arange(max(2 * leaves, BRANCHES))[:, None]
    # The first block, that of node 0, keeps the boxes of only one level: the one from `first_node` on.
    depth = leaves.bit_length() - 1
    first_node = 2 ** (depth % 3)
    is_used = (nodes >= BRANCHES) | ((first_node <= nodes) & (nodes < 2 * first_node))
    corners = jnp.pad(jnp.concatenate([tree["lower"], tree["upper"]], axis=1), ((0, len(nodes) - 2 * leaves), (0, 0)))
    empty_box = np.repeat([[np.inf, -np.inf]], 3, axis=1).astype(corners.dtype)
    boxes = jnp.where(is_used, corners, empty_box)
    spare = (0, 0), (0, MOST_IN_A_LEAF - len(tree["index"]) // leaves)
    points = jnp.pad(tree["points"].reshape(leaves, -1, 3), (*spare, (0, 0)), constant_values=jnp.inf)
    return {
        "boxes": boxes.reshape(-1, BRANCHES, 6).swapaxes(1, 2),
        "first": tree["first"],
        "points": points.swapaxes(1, 2),
        "index": jnp.pad(tree["index"].reshape(leaves, -1), spare),
    }


def padded(points: Float[jax.Array, "N 3"]) -> tuple[Float[jax.Array, "slots 3"], int]:
    """The points, with as many at infinity as give each leaf the same number; and the number of leaves."""
    leaves = 1
    while leaves * MOST_IN_A_LEAF < len(points):
        leaves *= 2
    slots = leaves * max(math.ceil(len(points) / leaves), 1)
    points = jnp.where(jnp.isfinite(points).all(axis=1, keepdims=True), points, jnp.inf)
    return jnp.pad(points, ((0, slots - len(points)), (0, 0)), constant_values=jnp.inf), leaves


def build_by_selection(points: Float[jax.Array, "slots 3"], leaves: int) -> Tree:
    """By one thread, which finds each median without a sort. On a CPU that takes a small part of XLA's time."""
    return build_op(points.dtype, leaves)(points)


def build_by_sorting(points: Float[jax.Array, "slots 3"], leaves: int) -> Tree:
    """One level after another, each in parallel."""
    columns = [*points.T, jnp.where(points[:, 0] < jnp.inf, jnp.arange(len(points), dtype=jnp.int32), NO_INDEX)]
    levels = []
    for nodes in (2**level for level in range(leaves.bit_length())):
        columns = [column.reshape(nodes, -1) for column in columns]
        *coordinates, index = columns
        runs = jnp.stack(coordinates, axis=-1)
        lower, upper = runs.min(axis=1), jnp.where(runs < jnp.inf, runs, -jnp.inf).max(axis=1)
        levels.append((lower, upper, index.min(axis=1)))
        if nodes < leaves:
            axis = jnp.argmax(upper - lower, axis=1, keepdims=True)
            key = jnp.where(axis == 0, coordinates[0], jnp.where(axis == 1, coordinates[1], coordinates[2]))
            order = jnp.argsort(key, axis=1, stable=False)
            # Flat, since JAX cannot merge and split axes in one reshape under a vmap along an Explicit mesh axis.
            columns = [jnp.take_along_axis(column, order, axis=1).reshape(-1) for column in columns]
    # There is no node 0, so the root is there twice.
    lower, upper, first = (jnp.concatenate(arrays) for arrays in zip(levels[0], *levels, strict=True))
    return {"points": runs.reshape(-1, 3), "index": index.reshape(-1), "lower": lower, "upper": upper, "first": first}
