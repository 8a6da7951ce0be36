"""Warns where float32 is too coarse for coordinates that lie far from the origin, as those of a map do."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from warplayers._support.arguments import warn

# Rounding counts as large from a centimetre on, but the threshold always lies between two shares of the geometry's
# *detail*: the size of what must be told apart, such as an edge or a cell.
_METRES = 0.01
_LEAST_SHARE, _MOST_SHARE = 1e-5, 1e-3


def warn_if_far(subject: str, points: Float[np.ndarray, "N 3"], detail: float) -> None:
    """For the points of a model. Even if float32 holds them exactly, it cannot hold what happens between them."""
    points = _sample(points)
    if len(points):
        reach = min(np.abs(points).max(), np.finfo(np.float32).max / 2)
        _warn_if_large(subject, points, detail, float(np.spacing(np.float32(reach))) / 2)


def warn_if_rounded(owner: str, name: str, value: Any, detail: float | None = np.inf) -> None:
    """For an argument of `(..., 3)` points, which JAX is about to narrow if its x64 mode is off.

    With no `detail`, it is the points' own spread.
    """
    is_from_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
    if is_from_jax or jax.dtypes.canonicalize_dtype(float) == np.float64:
        return
    points = np.asarray(value)
    if points.dtype.itemsize < 8 or not points.size:
        return
    points = _sample(points.reshape(-1, points.shape[-1])).astype(np.float64)
    points = points[(np.abs(points) < np.finfo(np.float32).max).all(axis=1)]
    if len(points):
        _warn_if_large(f"{owner}: '{name}'", points, detail, np.abs(points.astype(np.float32) - points).max())


def _sample(points: Float[np.ndarray, "N 3"]) -> Float[np.ndarray, "sampled 3"]:
    """At most 1,000 of them. That is enough, since a warning needs most of the points to be far."""
    return points[:: len(points) // 1000 + 1]


def _threshold(detail: float) -> float:
    """The rounding above which a warning is due."""
    return min(max(_METRES, _LEAST_SHARE * detail), _MOST_SHARE * detail) if np.isfinite(detail) else _METRES


def _warn_if_large(subject: str, points: Float[np.ndarray, "N 3"], detail: float | None, error: float) -> None:
    if detail is not None and error <= _threshold(detail):  # This spares most calls the quantiles.
        return
    # Quantiles, since a few points may lie anywhere: a lidar's invalid returns are at the origin.
    lower, middle, upper = np.quantile(points, [0.1, 0.5, 0.9], axis=0, method="nearest")
    reach, spread = np.abs(middle).max(), (upper - lower).max()
    detail = (spread or np.inf) if detail is None else detail
    if error > _threshold(detail) and reach > 10 * spread:  # Otherwise no other origin would help.
        centre = ", ".join(f"{x:.0f}" for x in middle)
        warn(
            f"{subject} lie {reach:.3g} m from the origin, where float32 rounds by up to {error:.2g} m.\n"
            f"Subtract a nearby point, such as ({centre}), from all coordinates in NumPy first. Or use float64, with "
            'jax.config.update("jax_enable_x64", True).'
        )
