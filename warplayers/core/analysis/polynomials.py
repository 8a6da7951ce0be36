"""Integer expressions as polynomials, to show that an index is in range, or that two never meet at an element."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from warplayers.core import ir

LARGEST = 2**31 - 1
_LARGEST_SIZE = LARGEST - 2**16
"""Taken as the most that a length or a thread's index can be, so that adding a small constant cannot overflow."""


@dataclasses.dataclass(eq=False)
class Symbol:
    """An integer whose value is not known, and all that is known about it."""

    number: int
    """Bounds mention only symbols with lower numbers."""
    loops: frozenset[ir.Label] = frozenset()
    """Those from one trip of which to the next it may change."""
    is_uniform: bool = False
    """It is the same in every thread."""
    lowest: "Polynomial | None" = None
    highest: "Polynomial | None" = None
    counts: tuple[ir.Label, int] | None = None
    """The loop with each trip of which it moves, and by at least how much."""
    is_size: bool = False
    """It is a length, or a thread's index."""


@dataclasses.dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[tuple[Symbol, ...], int]]
    """Each term's symbols, which are multiplied, and its coefficient."""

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

    @functools.cached_property
    def split(self) -> "tuple[Polynomial, int]":
        """Its terms with symbols, and its constant."""
        return _collected(term for term in self.terms if term[0]), dict(self.terms).get((), 0)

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
        slope = _collected(
            (tuple(symbol for symbol in factors if symbol is not last), coefficient)
            for factors, coefficient in self.terms
            if last in factors
        )
        # It is `rest + slope * last`: least at the lowest `last` if it rises, and at the highest if it falls.
        lowest = ONE if last in positive else last.lowest
        for bound, sign in ((lowest, slope), (last.highest, ZERO - slope)):
            if bound is not None and sign.is_never_negative(positive):
                return (rest + slope * bound).is_never_negative(positive)
        return False

    def interval(self, known: Mapping[Symbol, tuple[int, int]]) -> tuple[int, int]:
        """The least and the most that it can be, given those of the symbols that are `known`."""
        least = most = 0
        for factors, coefficient in self.terms:
            ends = [coefficient]
            for symbol in factors:
                products = [end * bound for end in ends for bound in _interval(symbol, known)]
                ends = [min(products), max(products)]
            least, most = least + ends[0], most + ends[-1]
        return least, most

    @property
    def has_exact_bounds(self) -> bool:
        """Whether no bound of its symbols can have wrapped around, and so be other than its polynomial says."""
        bounds = [bound for symbol in self.symbols for bound in (symbol.lowest, symbol.highest) if bound is not None]
        return all(_fits(*bound.interval({})) and bound.has_exact_bounds for bound in bounds)


def _fits(least: int, most: int) -> bool:
    return least >= -LARGEST - 2 and most <= LARGEST + 1


def _interval(symbol: Symbol, known: Mapping[Symbol, tuple[int, int]]) -> tuple[int, int]:
    if symbol in known:
        return known[symbol]
    largest = _LARGEST_SIZE if symbol.is_size else LARGEST
    least = -LARGEST - 1 if symbol.lowest is None else symbol.lowest.interval(known)[0]
    most = largest if symbol.highest is None else symbol.highest.interval(known)[1]
    return max(least, -LARGEST - 1), min(most, largest)


def _collected(terms: Iterable[tuple[tuple[Symbol, ...], int]]) -> Polynomial:
    sums: dict[tuple[Symbol, ...], int] = collections.defaultdict(int)
    for factors, coefficient in terms:
        sums[tuple(sorted(factors, key=lambda symbol: (symbol.number, id(symbol))))] += coefficient
    return Polynomial(frozenset(term for term in sums.items() if term[1]))


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)
_LAST = 1 << 60
"""Above the number of any symbol of the kernel's. The symbols that a comparison makes up are numbered from here."""

Index: TypeAlias = tuple[Polynomial, ...]
"""One for each axis of an array, from the first on, as far as they are known."""


class Comparison:
    """Compares indices here with indices there, which is in another trip or thread, or by default in the same one.

    There, the symbols for which `differs` holds may be anything within their bounds. `moved` gives how far one has gone
    at least.
    """

    def __init__(
        self,
        differs: Callable[[Symbol], bool] = lambda symbol: False,
        moved: Callable[[Symbol], int] = lambda symbol: 0,
    ) -> None:
        self._differs, self._moved = differs, moved
        # An unrolled loop has thousands of pairs of accesses, which differ in their constants alone.
        self._there, self._sign = functools.cache(self._symbol_there), functools.cache(_sign)
        self._anywhere = functools.cache(self._symbol_anywhere)
        self._are_apart = functools.cache(self._find_apart)

    def may_meet(self, there: Index, here: Index, positive: frozenset[Symbol]) -> bool:
        """`positive` are symbols that are known to be at least one."""
        for first, second in zip(there, here, strict=False):
            # Warp counts a negative index from the end, so only indices of one sign are sure to differ.
            if self._sign(first, positive) * self._sign(second, positive) == 1:
                (first, one), (second, other) = first.split, second.split
                if self._are_apart(first, second, one - other, positive):
                    return False
        return True

    def _find_apart(self, there: Polynomial, here: Polynomial, offset: int, positive: frozenset[Symbol]) -> bool:
        # How far a symbol has moved tells x[j] from an earlier x[j]. Only its bounds tell it from x[0].
        indices = (there.substituted(value) for value in (self._there, self._anywhere))
        differences = (index - here + Polynomial.of(offset) for index in indices)
        return any(-1 in (_sign(gap, positive), _sign(ZERO - gap, positive)) for gap in differences)

    def _symbol_there(self, symbol: Symbol) -> Polynomial:
        if distance := self._moved(symbol):
            further = Polynomial.of(Symbol(_LAST, lowest=ZERO)) * Polynomial.of(1 if distance > 0 else -1)
            return Polynomial.of(symbol) + Polynomial.of(distance) + further
        return self._anywhere(symbol)

    def _symbol_anywhere(self, symbol: Symbol) -> Polynomial:
        if not self._differs(symbol) and not self._moved(symbol):
            return Polynomial.of(symbol)
        lowest, highest = (bound and bound.substituted(self._there) for bound in (symbol.lowest, symbol.highest))
        return Polynomial.of(Symbol(_LAST + 1 + symbol.number, lowest=lowest, highest=highest))


def in_another_thread(axis: Symbol, side: int) -> Comparison:
    """There is a thread whose index along `axis` is lower (-1) or higher (1)."""
    return Comparison(lambda symbol: not symbol.is_uniform, lambda symbol: side if symbol is axis else 0)


def in_an_earlier_trip(loop: ir.Label) -> Comparison:
    def moved(symbol: Symbol) -> int:
        return -symbol.counts[1] if symbol.counts and symbol.counts[0] is loop else 0

    return Comparison(lambda symbol: loop in symbol.loops, moved)


def _sign(value: Polynomial, positive: frozenset[Symbol]) -> int:
    """1 if it is never negative, -1 if it always is, and otherwise 0."""
    if value.is_never_negative(positive):
        return 1
    return -1 if (ZERO - value - ONE).is_never_negative(positive) else 0
