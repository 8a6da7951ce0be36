"""What follows from a kernel's indices: which are in range, which accesses can meet, and how often they happen.

Bounds checks, the adjoint and the scheduler all ask here. A "no" to "may they meet?" or a "yes" to "is it in range?" is
a proof. The other answer only means that none was found.
"""

import collections
import functools
import itertools
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from warplayers.core import ir
from warplayers.core.analysis import polynomials
from warplayers.core.analysis.accesses import Access, Kind
from warplayers.core.analysis.aliases import Aliases, Memory
from warplayers.core.analysis.polynomials import LARGEST, ONE, Comparison, Polynomial, Symbol
from warplayers.core.analysis.symbolic import Run
from warplayers.core.analysis.symbolic_values import Array

__all__ = ["Access", "Indices", "Subscript"]

Subscript: TypeAlias = tuple[Memory, int, Polynomial]
"""An array, one of its axes, and an index on that."""

_MOST_COMPARED = 48
"""Different indices into one array. Comparing each with each would take longer than it could save."""
_WRITES = ("store", "add", "update")


class Indices:
    """Every access of a kernel, in the order of its source. A function's accesses appear for each call of it."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases, self.unit = aliases, aliases.unit
        self._run = run = Run(aliases)
        self._values = run.values
        self.all: Sequence[Access] = run.accesses
        self.positions = run.positions
        self.threads = run.values.threads[: max(self.unit.thread_axes, 1)]
        """Threads that do not ask for their index all do the same, and differ along one axis."""
        self._by_memory: dict[Memory, list[Access]] = collections.defaultdict(list)
        self._by_instruction: dict[ir.Instruction, list[Access]] = collections.defaultdict(list)
        for access in self.all:
            self._by_memory[access.memory].append(access)
            self._by_instruction[access.instruction].append(access)
        self._in_another_thread = functools.cache(polynomials.in_another_thread)
        self._in_an_earlier_trip = functools.cache(polynomials.in_an_earlier_trip)
        self._in_this_trip = Comparison()
        self.is_owned = functools.cache(self._is_owned)

    def to(self, memory: Memory | ir.Path) -> Sequence[Access]:
        found = memory if isinstance(memory, Memory) else self.aliases.arguments.get(memory)
        return self._by_memory.get(found, ()) if found else ()

    def by(self, instruction: ir.Instruction) -> Sequence[Access]:
        return self._by_instruction.get(instruction, ())

    def kinds(self, memory: Memory | ir.Path) -> set[Kind]:
        return {access.kind for access in self.to(memory)}

    def first_write(self, memory: Memory | ir.Path) -> Access | None:
        return next((access for access in self.to(memory) if access.kind in _WRITES), None)

    def thread_axis(self, index: Polynomial) -> int | None:
        """Which of the thread's indices it is, if it is one."""
        return next((axis for axis, symbol in enumerate(self._values.threads) if index == Polynomial.of(symbol)), None)

    def follows_thread(self, index: Polynomial) -> bool:
        """Whether it is worked out from one of the thread's indices by sums and products."""
        return any(symbol in self.threads for symbol in index.symbols)

    def values(self, instruction: ir.Instruction, integer: ir.Variable) -> list[Polynomial]:
        """Of one of its operands, at each visit."""
        return [visit[integer] for visit in self._run.seen.get(instruction, ())]

    def length_bounding(self, index: Polynomial) -> tuple[ir.Path, int] | None:
        """The array and the axis, if the index counts through all of one as in `for j in range(x.shape[0])`."""
        for symbol in index.symbols:
            if index == Polynomial.of(symbol) and symbol.counts and symbol.highest is not None:
                return self._axes.get(symbol.highest + ONE)
        return None

    @functools.cached_property
    def _axes(self) -> dict[Polynomial, tuple[ir.Path, int]]:
        arguments = self.aliases.arguments.items()
        return {n: (path, axis) for path, memory in arguments for axis, n in enumerate(self._values.lengths[memory])}

    # Whether an index is in range.

    @functools.cached_property
    def plain(self) -> dict[Subscript, Access]:
        """Each axis that is indexed by a constant or by the thread's own index. Shapes alone decide these."""
        return self._plain_among(self.all)

    @functools.cached_property
    def certain(self) -> dict[Subscript, Access]:
        """Those of `plain` that every thread uses, so that an array too short for one can be refused."""
        return self._plain_among(access for access in self.all if access.position.is_certain)

    def _plain_among(self, accesses: Iterable[Access]) -> dict[Subscript, Access]:
        found: dict[Subscript, Access] = {}
        for access in accesses:
            if access.is_element and access.memory.path in self.aliases.arguments:
                for axis, index in enumerate(access.index):
                    if index.constant is not None or self.thread_axis(index) is not None:
                        found.setdefault((access.memory, axis, index), access)
        return found

    def is_below(self, instruction: ir.Instruction, index: ir.Variable, limit: int) -> bool:
        """Whether 0 <= index < limit, whenever the instruction runs."""
        visits = self._run.seen.get(instruction, ())
        return bool(visits) and all(_is_below(visit[index], Polynomial.of(limit)) for visit in visits)

    def is_in_array(
        self,
        instruction: ir.Instruction,
        array: ir.Variable,
        axis: int,
        index: ir.Variable,
        trusted: Container[Subscript],
    ) -> bool:
        """The caller answers for checking the `trusted` against the shapes."""

        def holds(view: Array, value: Polynomial) -> bool:
            if _is_below(value, view.lengths[axis]):
                return True
            if view.memory is None or not view.is_exact:
                return False
            lengths = self._values.lengths[view.memory]
            # A view that starts out of range is empty, so its start counts too.
            return all(
                _is_below(at, lengths[number]) or (view.memory, number, at) in trusted
                for number, at in (*enumerate(view.start), (len(view.start) + axis, value))
            )

        visits = self._run.seen.get(instruction, ())
        return bool(visits) and all(holds(visit[array], visit[index]) for visit in visits)

    # Whether two accesses meet at an element.

    def may_cross_threads(self, first: Access, second: Access, axes: Iterable[Symbol] | None = None) -> bool:
        """Whether they may meet from threads that differ along one of `axes`, or by default along any."""
        pinned = {axis for axis, _ in first.position.pinned & second.position.pinned}

        def may_meet(index: Symbol) -> bool:
            return any(_may_meet(first, second, self._in_another_thread(index, side)) for side in (-1, 1))

        axes = self.threads if axes is None else axes
        return any(all(map(may_meet, self._permutations_of(axis))) for axis in axes if axis not in pinned)

    def _permutations_of(self, axis: Symbol) -> list[Symbol]:
        """The thread's index itself comes first. Threads that differ along the axis differ in each of them."""
        return [axis, *(symbol for (permuted, _), symbol in self._values.permutations.items() if permuted is axis)]

    def _lies_along(self, accesses: Sequence[Access], axis: Symbol) -> bool:
        """Whether on some axis of the array all use the thread's index, or the same permutation of it."""
        return any(
            all(number < len(access.index) and access.index[number] == own for access in accesses)
            for own in map(Polynomial.of, self._permutations_of(axis))
            for number in range(4)
        )

    def carriers(self, earlier: Access, later: Access) -> Iterator[ir.Label | None]:
        """The loops across whose trips the two may meet in one thread. None stands for meeting within a trip."""
        is_ahead = earlier.position.order < later.position.order and not _exclude_each_other(earlier, later)
        if is_ahead and _may_meet(earlier, later, self._in_this_trip):
            yield None
        for loop in earlier.position.loops:
            if loop in later.position.loops and _may_meet(earlier, later, self._in_an_earlier_trip(loop)):
                yield loop

    def may_precede(self, earlier: Access, later: Access) -> bool:
        return any(True for _ in self.carriers(earlier, later))

    def _is_owned(self, memory: Memory | ir.Path) -> bool:
        """Whether threads that differ in their first index never meet at an element."""
        accesses = _distinct(self.to(memory))
        if self._lies_along(accesses, self.threads[0]):
            return True
        pairs = itertools.combinations_with_replacement(accesses, 2)
        return len(accesses) <= _MOST_COMPARED and not any(self.may_cross_threads(*p, self.threads[:1]) for p in pairs)

    def meeting(self, memory: Memory, axis: Symbol) -> tuple[Access, Access] | None:
        """A write and another access that may meet at an element, from threads that differ along this axis."""
        accesses = self.to(memory)
        if self._lies_along(accesses, axis):
            return None
        writes, accesses = _distinct(access for access in accesses if access.kind != "read"), _distinct(accesses)
        pairs = itertools.product(writes, accesses)
        if len(accesses) > _MOST_COMPARED:
            return next(pairs, None)
        return next((pair for pair in pairs if self.may_cross_threads(*pair, [axis])), None)

    def reach(self, memory: Memory | ir.Path) -> int | None:
        """How far the first index of any access lies from the thread's first index, if that is bounded."""
        own = Polynomial.of(self.threads[0])
        offsets = [(access.index[0] - own).constant if access.index else None for access in self.to(memory)]
        return None if None in offsets else max((abs(offset or 0) for offset in offsets), default=0)

    def is_private(self, memory: Memory | ir.Path) -> bool:
        """Whether no two threads ever meet at an element."""
        pairs = itertools.combinations_with_replacement(_distinct(self.to(memory)), 2)
        return not any(self.may_cross_threads(*pair) for pair in pairs)

    def is_touched_in_place(self, memory: Memory | ir.Path) -> bool:
        """Whether the array is used, and each thread uses only the element at its own index."""
        accesses, own = self.to(memory), tuple(map(Polynomial.of, self._values.threads[: self.unit.thread_axes]))
        # On CUDA a whole block of a tile kernel has the same index.
        return not self.unit.uses_tiles and bool(accesses) and all(a.is_element and a.index == own for a in accesses)

    def is_stored_once(self, memory: Memory | ir.Path) -> bool:
        """Whether all that happens to the array is that each thread may store the element at its own index."""
        if not self.is_touched_in_place(memory):
            return False
        first, *rest = self.to(memory)
        is_store = first.instruction.operation == "store" and not first.instruction.place.parts
        return is_store and not rest and not first.position.loops

    def is_read_in_place(self, memory: Memory | ir.Path) -> bool:
        """Whether all that happens to the array is that each thread loads the element at its own index."""
        return self.is_touched_in_place(memory) and all(a.instruction.operation == "load" for a in self.to(memory))

    # How often something happens.

    def sharers(self, memory: Memory | ir.Path, dim: Sequence[int], spread_over: int = 1) -> int:
        """About the most threads of one example that reach one element.

        Indices that come from data are taken to be spread evenly over so many elements.
        """
        lengths = dim if self.unit.thread_axes else (math.prod(dim),)
        total = 0
        for access, axes in self._shared_axes(memory):
            pinned = {axis for axis, _ in access.position.pinned}
            count = math.prod(n for axis, n in zip(self.threads, lengths, strict=False) if axis in axes - pinned)
            varying = {symbol for index in access.index for symbol in index.symbols if not symbol.is_uniform}
            is_from_data = not access.is_element or any(not s.counts for s in varying.difference(self.threads))
            total += _divided_up(count, spread_over) if is_from_data else count
        return min(total, math.prod(dim))

    @functools.cache  # noqa: B019
    def _shared_axes(self, memory: Memory | ir.Path) -> list[tuple[Access, set[Symbol]]]:
        """Each access, with the axes along which threads may share its element."""
        return [(access, set(self.threads) - self._distinguished_axes(access)) for access in _distinct(self.to(memory))]

    def _distinguished_axes(self, access: Access) -> set[Symbol]:
        """The axes along which threads reach different elements, by a proof or by a good guess."""
        found = {axis for axis in self.threads if not self.may_cross_threads(access, access, [axis])}
        for index in access.index:
            # The prover cannot show that `j - 1` is never negative, but at worst one thread wraps around.
            found.update(axis for axis in self.threads if (index - Polynomial.of(axis)).constant is not None)
            found.update(self._flattened_axes(index))
        return found

    def _flattened_axes(self, index: Polynomial) -> list[Symbol]:
        """`i` and `j` of `i * width + j`. The prover has no bound for `j`, but that is how a grid lies flat."""
        axes, strides = [], set()
        for factors, coefficient in index.terms:
            varying = [symbol for symbol in factors if not symbol.is_uniform]
            if not varying:
                continue
            if len(varying) > 1 or varying[0] not in self.threads:
                return []
            axes.append(varying[0])
            strides.add((abs(coefficient), tuple(symbol for symbol in factors if symbol.is_uniform)))
        return axes if len(strides) == len(axes) > 1 else []

    def most_visits(
        self, instruction: ir.Instruction, dim: Sequence[int], shapes: Mapping[ir.Path, Sequence[int]]
    ) -> int | None:
        """How often one thread can run an instruction of the kernel's own, if shapes decide that."""
        known = {axis: (0, max(length - 1, 0)) for axis, length in zip(self.threads, dim, strict=False)}
        for path, memory in self.aliases.arguments.items():
            for length, size in zip(self._values.lengths[memory], shapes.get(path, ()), strict=False):
                known |= dict.fromkeys(length.symbols, (size, size))
        count = 1
        for loop in self._run.loops_around.get(instruction, ()):
            if loop not in self._run.spans:
                return None
            span, step = self._run.spans[loop]
            _, most = span.interval(known)
            if most > LARGEST // 2:
                return None
            count *= _divided_up(max(most, 0), step)
        return count


def _divided_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _is_below(index: Polynomial, length: Polynomial) -> bool:
    return index.is_never_negative(()) and (length - ONE - index).is_never_negative(()) and index.has_exact_bounds


def _may_meet(there: Access, here: Access, comparison: Comparison) -> bool:
    positive = here.position.positive | {symbol for symbol in there.position.positive if symbol.is_uniform}
    return comparison.may_meet(there.index, here.index, positive)


def _exclude_each_other(first: Access, second: Access) -> bool:
    """Whether they are on the two sides of one branch."""
    for one, other in zip(first.position.within, second.position.within, strict=False):
        if one != other:
            return isinstance(one, tuple) and isinstance(other, tuple) and one[0] is other[0]
    return False


def _distinct(accesses: Iterable[Access]) -> list[Access]:
    """One of each group that `may_cross_threads` cannot tell apart."""
    return list({(a.index, a.position.positive, a.position.pinned): a for a in accesses}.values())
