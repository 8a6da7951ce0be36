"""Judges a gradient by finite differences in the function's own precision, so that only a clear fault counts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Slopes(NamedTuple):
    claimed: float
    measured: float
    doubt: float
    """How far `measured` may be off, through rounding, curvature or a kink."""

    @property
    def disagree(self) -> bool:
        return abs(self.claimed - self.measured) > self.doubt + 0.02 * abs(self.measured)

    @property
    def are_telling(self) -> bool:
        return self.doubt < 0.1 * abs(self.measured)


def slopes(
    function: Callable[[np.ndarray], Sequence[np.ndarray]],
    point: np.ndarray,
    gradient: np.ndarray,
    weights: Sequence[np.ndarray],
    random: np.random.Generator,
) -> Slopes:
    """The slope of the results' sum with `weights` along a random direction, by `gradient` and by differences."""
    x, precision = point.astype(np.float64), float(np.finfo(point.dtype).eps)
    sizes = np.where(np.isfinite(x), np.abs(x), 0.0)
    direction = random.standard_normal(x.shape) * np.where(sizes > 0, sizes, sizes.max(initial=0.0) or 1.0)

    def terms(step: float) -> np.ndarray:
        results = function(x + step * direction)
        return np.concatenate([(y.astype(np.float64) * w).ravel() for y, w in zip(results, weights, strict=True)])

    with np.errstate(all="ignore"):
        here, least = terms(0.0), 0.1 * precision ** (1 / 3)
        # One-sided, so that they part at a kink.
        estimates = [float(np.sum(terms(step) - here)) / step for step in (least, -least, 4 * least, -4 * least)]
        rounding = 8 * precision * float(np.linalg.norm(here) + np.linalg.norm(gradient * x)) / least
        claimed = float(np.sum(gradient * direction))
    return Slopes(claimed, (estimates[0] + estimates[1]) / 2, 3 * float(np.ptp(estimates)) + rounding)
