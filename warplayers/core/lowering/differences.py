"""Judges a gradient by finite differences, in the function's own precision.

No one step suits every function: its features may be far smaller than its inputs, as for a body that is far from the
origin. So steps are tried from large to small, and a verdict needs two in a row that tell the same.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

Point = Float[np.ndarray, "*input"]
"""The value of one input; or a gradient or a direction there."""
Terms = Callable[[Point], Float[np.ndarray, " terms"]]
"""Gives the terms of a sum, in float64. The gradient is that of the sum."""

_ALLOWED = 0.02
"""How far apart two slopes may be, as a share."""
_STEPS = 12


class Verdict(NamedTuple):
    outcome: Literal["right", "wrong", "flat", "unclear"]
    """`flat`: the gradient and the differences are both zero, which says nothing of any other point."""
    claimed: float = 0.0
    measured: float = 0.0


class _Slopes(NamedTuple):
    """Along one direction: what the gradient claims, and what a central difference with one step measures."""

    claimed: float
    measured: float
    size: float
    """Of a slope along such a direction, as this one's may be small by chance."""
    kink: float
    """How far the slopes on the two sides differ."""
    rounding: float

    @property
    def agree(self) -> bool:
        return abs(self.claimed - self.measured) <= _ALLOWED * self.size and self.rounding < 0.1 * self.size

    @property
    def disagree(self) -> bool:
        return abs(self.claimed - self.measured) > _ALLOWED * self.size + self.kink + self.rounding


def judged(terms: Terms, point: Point, gradient: Point, random: np.random.Generator) -> Verdict:
    sizes = np.abs(np.nan_to_num(point.astype(np.float64), nan=0.0, posinf=0.0, neginf=0.0))
    direction = random.standard_normal(point.shape) * np.where(sizes > 0, sizes, sizes.max(initial=0.0) or 1.0)
    # Along the gradient's signs, the slopes of many inputs add up and rise above the rounding.
    uphill = np.where(gradient == 0, direction, np.abs(direction) * np.sign(gradient))
    with np.errstate(all="ignore"):
        verdict = _along(terms, point, gradient, direction)
        return _along(terms, point, gradient, uphill) if verdict.outcome == "unclear" else verdict


def _along(terms: Terms, point: Point, gradient: Point, direction: Point) -> Verdict:
    verdict, is_flat = Verdict("unclear"), not gradient.any()
    for larger, smaller in itertools.pairwise(_at_shrinking_steps(terms, point, gradient, direction)):
        if larger.agree and smaller.agree:
            return Verdict("right")
        is_flat &= not smaller.disagree
        # A mismatch counts only if the measured slope has settled, and changes far less than the mismatch itself.
        is_steady = abs(larger.measured - smaller.measured) <= 0.25 * abs(smaller.claimed - smaller.measured)
        is_steady &= abs(larger.measured - smaller.measured) <= 0.1 * abs(smaller.measured)
        if larger.disagree and smaller.disagree and is_steady:
            verdict = Verdict("wrong", smaller.claimed, smaller.measured)
    return Verdict("flat") if is_flat and verdict.outcome == "unclear" else verdict


def _at_shrinking_steps(terms: Terms, point: Point, gradient: Point, direction: Point) -> Iterator[_Slopes]:
    x, precision, here = point.astype(np.float64), float(jnp.finfo(point.dtype).eps), terms(point)
    rounding = 8 * precision * float(np.linalg.norm(here) + np.linalg.norm(np.nan_to_num(gradient * x)))
    for step in (4 * precision ** (1 / 3) / 3**number for number in range(_STEPS)):
        if step < 4 * precision:
            return
        # The gradient is asked about the points as they are after rounding.
        ends = [(x + sign * step * direction).astype(point.dtype) for sign in (1, -1)]
        up, down = (float(np.sum(terms(end) - here)) / step for end in ends)
        shares = gradient * np.nan_to_num(ends[0].astype(np.float64) - ends[1].astype(np.float64)) / (2 * step)
        size = max(abs(up - down) / 2, float(np.linalg.norm(shares)))
        yield _Slopes(float(shares.sum()), (up - down) / 2, size, abs(up + down), rounding / step)


def is_linear(terms: Terms, zero: Point, gradient: Point, random: np.random.Generator) -> bool:
    """Whether the gradient at zero foretells the sum far from there."""
    here = terms(zero)
    for scale in (1, -3):
        point = (scale * random.standard_normal(zero.shape)).astype(zero.dtype)
        there, shares = terms(point), gradient * point.astype(np.float64)
        size = np.linalg.norm(there) + np.linalg.norm(here) + np.linalg.norm(shares)
        if not abs(np.sum(there - here) - shares.sum()) <= float(jnp.finfo(zero.dtype).eps) ** 0.5 * size:
            return False
    return True
