"""Integer expressions as polynomials, to show that two accesses never meet at an element."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from warplayers.core.compiler import ir


@dataclasses.dataclass(eq=False)
class Symbol:
    """An integer whose value is not known, and all that is known about it."""

    number: int
    """Bounds mention only symbols with lower numbers."""
    loops: frozenset[ir.Loop] = frozenset()
    """Those from one trip of which to the next it may change."""
    is_uniform: bool = False
    """It is the same in every thread."""
    lowest: "Polynomial | None" = None
    highest: "Polynomial | None" = None
    counts: tuple[ir.Loop, int] | None = None
    """The loop with each trip of which it moves, and by at least how much."""


@dataclasses.dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[tuple[Symbol, ...], int]]

    @staticmethod
    def of(value: "int | Symbol") -> "Polynomial":
        return _collected([((), value) if isinstance(value, int) else ((value,), 1)])

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return _collected([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * Polynomial.of(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return _collected((left + right, a * b) for left, a in self.terms for right, b in other.terms)

    @property
    def symbols(self) -> set[Symbol]:
        return {symbol for factors, _ in self.terms for symbol in factors}

    @property
    def constant(self) -> int | None:
        return None if self.symbols else sum(coefficient for _, coefficient in self.terms)

    def substituted(self, value: Callable[[Symbol], "Polynomial"]) -> "Polynomial":
        total = ZERO
        for factors, coefficient in self.terms:
            product = Polynomial.of(coefficient)
            for symbol in factors:
                product *= value(symbol)
            total += product
        return total

    def is_never_negative(self, positive: Collection[Symbol]) -> bool:
        """Puts the worst bound in place of each symbol, from the innermost outwards. False means "not shown"."""
        if self.constant is not None:
            return self.constant >= 0
        last = max(self.symbols, key=lambda symbol: symbol.number)
        if any(factors.count(last) > 1 for factors, _ in self.terms):
            return False
        rest = _collected(term for term in self.terms if last not in term[0])
        slope = _collected((tuple(s for s in f if s is not last), c) for f, c in self.terms if last in f)
        for bound, sign in ((ONE if last in positive else last.lowest, slope), (last.highest, ZERO - slope)):
            if bound is not None and sign.is_never_negative(positive):
                return (rest + slope * bound).is_never_negative(positive)
        return False


def _collected(terms: Iterable[tuple[tuple[Symbol, ...], int]]) -> Polynomial:
    sums: dict[tuple[Symbol, ...], int] = collections.defaultdict(int)
    for factors, coefficient in terms:
        sums[tuple(sorted(factors, key=lambda symbol: (symbol.number, id(symbol))))] += coefficient
    return Polynomial(frozenset(term for term in sums.items() if term[1]))


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)
_LAST = 1 << 60

Indices: TypeAlias = tuple[Polynomial, ...]


class Elsewhere:
    """The symbols as they are in another trip or thread.

    Those for which `differs` holds may be anything within their bounds. `moved` gives how far one has gone at least.
    """

    def __init__(self, differs: Callable[[Symbol], bool], moved: Callable[[Symbol], int] = lambda symbol: 0) -> None:
        self._differs, self._moved = differs, moved
        self._found: dict[Symbol, Polynomial] = {}

    def __call__(self, symbol: Symbol) -> Polynomial:
        if symbol not in self._found:
            self._found[symbol] = self._value(symbol)
        return self._found[symbol]

    def _value(self, symbol: Symbol) -> Polynomial:
        if distance := self._moved(symbol):
            further = Polynomial.of(Symbol(_LAST, lowest=ZERO))
            return Polynomial.of(symbol) + Polynomial.of(distance) + Polynomial.of(distance // abs(distance)) * further
        if not self._differs(symbol):
            return Polynomial.of(symbol)
        lowest, highest = (bound and bound.substituted(self) for bound in (symbol.lowest, symbol.highest))
        return Polynomial.of(Symbol(_LAST + 1 + symbol.number, lowest=lowest, highest=highest))


def may_meet(there: Indices, here: Indices, positive: Collection[Symbol], elsewhere: Elsewhere | None = None) -> bool:
    def are_negative(*values: Polynomial) -> bool:
        return all((ZERO - value - ONE).is_never_negative(positive) for value in values)

    for first, second in zip(there, here, strict=False):
        difference = (first if elsewhere is None else first.substituted(elsewhere)) - second
        # Warp counts a negative index from the end, so only indices of one sign are sure to differ.
        if (are_negative(difference) or are_negative(ZERO - difference)) and (
            are_negative(first, second) or (first.is_never_negative(positive) and second.is_never_negative(positive))
        ):
            return False
    return True
