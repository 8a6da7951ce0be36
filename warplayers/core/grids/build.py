"""`hash_grid`: sorts traced points into the table that table.py describes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real

from warplayers._support import checks, rounding
from warplayers._support.arrays import is_traced, precision, real_array, shaped
from warplayers.core.grids import kernels
from warplayers.core.grids.table import HashGrid

_LEAST_BUCKETS, _MOST_POINTS = 64, 2**29
_HASH_MULTIPLIERS = np.array([2654435761, 2246822519])
"""As shares of 2**32, their multiples fall evenly over the unit square, which gives varied strides to try."""


def hash_grid(points: Real[ArrayLike, "N 3"], cell_size: Real[ArrayLike, ""]) -> HashGrid:
    """Sorts points into cells, for kernels that call `wp.hash_grid_query`. Both arguments may be traced.

    Pass the result to an op for a parameter, or a struct's field, of the type `wp.uint64`. As in Warp, a query yields
    *candidates*: each point within its radius once, and some that are further away. A point that is not finite is
    nobody's candidate. The further ones are not those of a `wp.HashGrid`, so the kernel must test the distance.
    Gradients flow through the arrays that the kernel reads, and none through the grid.

    Args:
        points: `(N, 3)`, in float32 or float64. They may lie anywhere.
        cell_size: The side of a cell. Any size finds the same points within a radius, and that radius is the fastest.

    Returns:
        The grid, which takes at most 20 bytes for each point.
    """
    owner, given = "hash_grid", points
    points = real_array(owner, "points", given)
    if points.ndim != 2 or points.shape[1] != 3:
        fix = "To run a batch, use jax.vmap." if points.ndim > 2 else "Give points in a plane a third coordinate of 0."
        raise ValueError(f"{owner}: 'points' has shape {points.shape}, but must have shape (N, 3).\n{fix}")
    if len(points) > _MOST_POINTS:
        raise ValueError(f"{owner}: 'points' has {len(points):,} rows, but a grid holds at most {_MOST_POINTS:,}.")
    size = shaped(owner, "cell_size", cell_size, (), "it is one number")
    known_size = np.inf if is_traced(cell_size) else checks.number(cell_size, f"{owner}: 'cell_size'")
    if known_size <= 0:
        raise ValueError(f"{owner}: 'cell_size' must be positive, but is {cell_size}. Pass the queries' radius.")
    rounding.warn_if_rounded(owner, "points", given, known_size)
    dtype = precision(points)
    return HashGrid(_table(*lax.stop_gradient((points.astype(dtype), size.astype(dtype)))))


@jax.jit
def _table(points: Float[jax.Array, "N 3"], cell_size: Float[jax.Array, ""]) -> Int[jax.Array, " words"]:
    # A power of two, and at least twice the points.
    count = max(_LEAST_BUCKETS, 1 << (2 * len(points) - 1).bit_length())
    header, buckets = header_and_buckets(points, cell_size, count)
    return lax.platform_dependent(
        cpu=lambda: sorted_by_counting(header, buckets, count),
        default=lambda: sorted_in_parallel(header, buckets, count),
    )


def header_and_buckets(
    points: Float[jax.Array, "N 3"], cell_size: Float[jax.Array, ""], count: int
) -> tuple[Int[jax.Array, " header"], Int[jax.Array, " N"]]:
    """With `count` buckets."""
    ops = kernels.layout_ops(points.dtype)
    corners = ops.bounds(points)
    lower, upper = corners.lower.min(axis=0), corners.upper.max(axis=0)
    header, scale = ops.header(lower, upper, cell_size, len(points), count, _scattering_layout(count))
    return header, ops.buckets(points, header, scale)


@functools.cache
def _scattering_layout(count: int) -> np.ndarray:
    """Two strides that spread any shape over all buckets, and the widest cube in which no two cells share a bucket.

    The offsets between cells that share a bucket form a lattice. The cube is as wide as its shortest vector is long, in
    the maximum norm, and by Minkowski's theorem that is at most the cube root of `count`.
    """
    reach = int(count ** (1 / 3)) + 1
    y, z = np.ogrid[-reach : reach + 1, : reach + 1]
    across = np.maximum(abs(y), z)

    def widest(strides: np.ndarray) -> int:
        x = (strides[0] * y + strides[1] * z) % count
        return int(np.maximum(np.minimum(x, count - x), across)[across > 0].min())

    # With odd strides, a line of cells along any axis takes every bucket once before it repeats.
    fractions = np.arange(1, 33)[:, None] * _HASH_MULTIPLIERS % 2**32
    best = max((fractions * count // 2**32) | 1, key=widest)
    return np.array([*best, widest(best)], np.int32)


def sorted_by_counting(
    header: Int[jax.Array, " header"], buckets: Int[jax.Array, " N"], count: int
) -> Int[jax.Array, " words"]:
    """The table, by one thread. On a CPU that takes a small part of the time of XLA's sort."""
    return kernels.counting_sort_op(count)(header, buckets)


def sorted_in_parallel(
    header: Int[jax.Array, " header"], buckets: Int[jax.Array, " N"], count: int
) -> Int[jax.Array, " words"]:
    """The same table."""
    sizes = kernels.histogram_op(count)(buckets)
    order = jnp.argsort(buckets, stable=True).astype(jnp.int32)
    return jnp.concatenate([header, jnp.cumsum(sizes, dtype=jnp.int32) - sizes, order])
