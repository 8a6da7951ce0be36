"""The one parameter of the primitive: which derivative of which call it computes, over which batch.

Write the kernel as y = f(x), with a cotangent ȳ and directions u and v. The scalars ȳ·Df(x)[u] and ȳ·D²f(x)[u, v] are
linear in ȳ, in u and in v: call these their *places*. Each derivative is given all places but one, and returns the
coefficients of the one that is left open. The value counts as the derivative of order 0:

    directions  cotangent  result            computed by
    ()          no         f(x)              the kernel
    (u)         no         Df[u]             the kernel over dual numbers
    (u, v)      no         D²f[u, v]         the kernel over nested duals
    ()          yes        ȳ·Df[·]           the adjoint
    (u)         yes        ȳ·D²f[u, ·]       the adjoint over dual numbers

So transposing swaps the open place with a filled one, and differentiating by x adds a direction.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from warplayers.core.leaves import Shape
from warplayers.core.variant import Call


class Operands(NamedTuple):
    """The operands by what they are, each keyed by its leaf. A leaf that is left out of a linear place is zero."""

    inputs: dict[int, Any]
    residuals: dict[int, Any]
    """Outputs that the adjoint reads. They are a function of the inputs, so they carry no derivative of their own."""
    directions: tuple[dict[int, Any], ...] = ()
    cotangent: dict[int, Any] | None = None

    @property
    def linear(self) -> tuple[dict[int, Any], ...]:
        return self.directions if self.cotangent is None else (*self.directions, self.cotangent)

    def flat(self) -> list[Any]:
        return [value for group in (self.inputs, self.residuals, *self.linear) for value in group.values()]


@dataclasses.dataclass(frozen=True, repr=False)
class Derivative:
    """Every operand and result has a leading axis for each level of `batch`: as long, or of length 1 if shared."""

    call: Call
    batch: Shape
    directions: tuple[tuple[int, ...], ...]
    cotangent: tuple[int, ...] | None
    results: tuple[tuple[int, Shape], ...]
    """Each one's leaf and leading axes. A result is summed along the levels that it shares."""

    @property
    def order(self) -> int:
        return len(self.directions) + (0 if self.cotangent is None else 1)

    def split(self, operands: Sequence[Any]) -> Operands:
        rest, variant = iter(operands), self.call.variant

        def take(leaves: Sequence[int]) -> dict[int, Any]:
            return {leaf: next(rest) for leaf in leaves}

        inputs, residuals = take(variant.inputs), take(variant.residuals if self.order else ())
        directions = tuple(map(take, self.directions))
        return Operands(inputs, residuals, directions, None if self.cotangent is None else take(self.cotangent))

    def __repr__(self) -> str:
        words = ["jvp" for _ in self.directions]
        if self.cotangent is not None:
            words.append("vjp")
        name = " ".join([*words, self.call.variant.name])
        return f"{name}{list(self.batch)}" if self.batch else name
