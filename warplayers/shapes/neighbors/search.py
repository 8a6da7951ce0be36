"""`nearest_neighbors`."""

import functools
import math
import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real

from warplayers._support import checks, rounding
from warplayers._support.arrays import is_traced, precision, real_array, shaped, vectors
from warplayers._support.sharding import unsplit
from warplayers.shapes.neighbors import tree
from warplayers.shapes.neighbors.search_kernels import distance_op, search_op

_MOST_POINTS = 2**30


class Neighbors(NamedTuple):
    """What `nearest_neighbors` returns. Both arrays have the leading axes of the queries, and then one of length `k`.

    Attributes:
        index: Of each neighbour among the points, nearest first. -1 where there is none.
        distance: To each of them. Infinite where there is none.
    """

    index: Int[jax.Array, "*queries k"]  # type: ignore[assignment]
    distance: Float[jax.Array, "*queries k"]


def nearest_neighbors(
    points: Real[ArrayLike, "N D"], queries: Real[ArrayLike, "*queries D"], k: int = 1, radius: ArrayLike = math.inf
) -> Neighbors:
    """Finds the `k` points that are nearest to each query, exactly. Of two that are as near, the lower index is first.

    The distances are differentiable in both modes and twice, to the points and the queries. One that is zero or
    infinite has a zero gradient. A point that is not finite is nobody's neighbour, and such a query has none.

    Args:
        points: `(N, D)`, where `D` is 1, 2 or 3. They may be traced, and may lie anywhere.
        queries: `(..., D)`. If these are the points themselves, each finds itself too.
        k: How many neighbours each query gets, as a Python integer. It may exceed `N`.
        radius: Points that are further away than this are left out. It may be traced.

    Returns:
        Their indices and distances, `(..., k)`.
    """
    owner, given = "nearest_neighbors", {"points": points, "queries": queries}
    points = real_array(owner, "points", points)
    if points.ndim != 2 or not 1 <= points.shape[1] <= 3:
        fix = "To run a batch, use jax.vmap." if points.ndim > 2 else "Give each point a row of 1, 2 or 3 coordinates."
        raise ValueError(f"{owner}: 'points' has shape {points.shape}, but must be (N, 1), (N, 2) or (N, 3).\n{fix}")
    if len(points) > _MOST_POINTS:
        raise ValueError(f"{owner}: 'points' has {len(points):,} rows, but may have at most {_MOST_POINTS:,}.")
    queries = vectors(owner, "queries", queries, points.shape[1])
    if not isinstance(k, numbers.Integral) or isinstance(k, bool) or k < 1:
        raise ValueError(
            f"{owner}: 'k' must be a Python integer of at least 1, but got {k!r}.\nUnder jax.jit, make it static."
        )
    limit = shaped(owner, "radius", radius, (), "it is one number")
    known_radius = math.inf if is_traced(radius) else checks.non_negative(radius, f"{owner}: 'radius'", infinite=True)
    for name, value in given.items():
        rounding.warn_if_rounded(owner, name, value, known_radius if 0 < known_radius < math.inf else None)
    dtype = precision(points, queries)
    return _nearest(points.astype(dtype), queries.astype(dtype), int(k), lax.stop_gradient(limit.astype(dtype)))


@functools.partial(jax.jit, static_argnames="k")
def _nearest(points: jax.Array, queries: jax.Array, k: int, radius: jax.Array) -> Neighbors:
    shape = (*queries.shape[:-1], k)
    points, queries = _in_space(points), _in_space(queries)
    built = tree.in_blocks(tree.build(lax.stop_gradient(points)))
    index = search_op(points.dtype, k)(lax.stop_gradient(queries), radius, built)["index"]
    distance = distance_op(points.dtype)(index, points, queries, radius)
    return Neighbors(jnp.where(distance < jnp.inf, index, -1).reshape(shape), distance.reshape(shape))


def _in_space(points: Float[jax.Array, "... D"]) -> Float[jax.Array, "N 3"]:
    """As rows of three coordinates."""
    size = points.shape[-1]
    return jnp.pad(unsplit(points).reshape(-1, size), ((0, 0), (0, 3 - size)))
