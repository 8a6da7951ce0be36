"""The value of each variable as a kernel runs on symbols, and what one instruction makes of those values.

An integer is a polynomial in symbols. Whatever cannot be followed becomes a new symbol, which equals only itself.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.aliases import Aliases, Memory, Storage, in_order
from warplayers.core.analysis.polynomials import ZERO, Index, Polynomial, Symbol

_PURE = {"floordiv", "div", "mod", "min", "max", "clamp", "abs", "convert", "extract", "lshift", "rshift"}
_PURE |= {"bit_and", "bit_or", "bit_xor"}


@dataclasses.dataclass(frozen=True)
class Array:
    """What is known about the value of an array variable."""

    lengths: Index
    memory: Memory | None = None
    start: Index = ()
    """The indices at which a view of `memory` starts."""
    is_exact: bool = False
    """Its own axes are those of `memory` that follow `start`. After a slice they are not."""


@dataclasses.dataclass(frozen=True)
class _Shape:
    lengths: Index


_Value: TypeAlias = Polynomial | Array | _Shape | dict
"""A dict holds the fields of a struct. Any other value that is not an integer is a lone symbol."""


class Values:
    """Starts from the kernel's parameters."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases, kernel = aliases, aliases.unit.kernel
        self._numbers = itertools.count()
        self.loops: tuple[ir.Label, ...] = ()
        """Those that the run is in. A new symbol may change from one of their trips to the next."""
        self.threads = [self._size(is_uniform=False) for _ in range(4)]
        self.permutations: dict[tuple[Symbol, Polynomial], Symbol] = {}
        """What `wp.hash_grid_point_id` makes of a thread's index, by that index and the grid."""
        self.lengths: dict[Memory, Index] = {}
        self.equalities: dict[Polynomial, tuple[Symbol, Polynomial]] = {}
        """By the value of a test such as `i == 0`: the thread's index, and the uniform value that it is tested for."""
        self._expressions: dict[Hashable, Polynomial] = {}
        self._written = aliases.effect(kernel).changes
        self.known = {parameter: self._argument(parameter.type, Memory(parameter)) for parameter in kernel.parameters}

    def _size(self, *, is_uniform: bool = True, highest: Polynomial | None = None) -> Symbol:
        loops = frozenset(() if is_uniform else self.loops)
        return Symbol(next(self._numbers), loops, is_uniform, ZERO, highest, is_size=True)

    def unknown(self, **facts: Any) -> Symbol:
        return Symbol(next(self._numbers), frozenset(self.loops), **facts)

    def _argument(self, kind: ir.Type, memory: Memory, lengths: Index = ()) -> _Value:
        # The columns of an array of structs all have its lengths.
        lengths = lengths or tuple(Polynomial.of(self._size()) for _ in range(kind.ndim))
        if kind.kind == "array":
            self.lengths[memory] = lengths
            return Array(lengths, memory, is_exact=True)
        if kind.fields:
            within = {name: Memory(memory.root, (*memory.fields, name)) for name, _ in kind.fields}
            return {name: self._argument(field, within[name], lengths) for name, field in kind.fields}
        return Polynomial.of(Symbol(next(self._numbers), is_uniform=True))

    def _anything(self, kind: ir.Type) -> _Value:
        if kind.kind == "array":
            return Array(tuple(Polynomial.of(self._size(is_uniform=False)) for _ in range(kind.ndim)))
        return {} if kind.fields else Polynomial.of(self.unknown())

    def of(self, variable: ir.Variable) -> Any:
        if variable not in self.known:
            if type(variable.constant) is int:
                self.known[variable] = Polynomial.of(variable.constant)
            elif variable.constant is not None:
                self.known[variable] = Polynomial.of(Symbol(next(self._numbers), is_uniform=True))
            elif variable.type.is_local_array and self.aliases.is_local(memory := Memory(variable)):
                self.lengths[memory] = tuple(map(Polynomial.of, variable.type.shape))
                self.known[variable] = Array(self.lengths[memory], memory, is_exact=True)
            else:
                self.known[variable] = self._anything(variable.type)
        return self.known[variable]

    def forget(self, storages: Iterable[Storage]) -> None:
        variables = [storage for storage in storages if isinstance(storage, ir.Variable)]
        for variable in variables:
            self.known.pop(variable, None)
        # Now, since an integer that first got its symbol in a deeper loop would seem to change with that loop.
        for variable in in_order(variable for variable in variables if variable.type.is_integer):
            self.of(variable)

    def _pure(self, key: Hashable, operands: Iterable[Any]) -> Polynomial | None:
        """One symbol for all instructions that compute the same from the same."""
        operands = tuple(operands)
        if not all(isinstance(operand, Polynomial) for operand in operands):
            return None
        if (key, operands) not in self._expressions:
            symbols = {symbol for operand in operands for symbol in operand.symbols}
            loops = frozenset(loop for symbol in symbols for loop in symbol.loops)
            symbol = Symbol(next(self._numbers), loops, all(symbol.is_uniform for symbol in symbols))
            self._expressions[key, operands] = Polynomial.of(symbol)
        return self._expressions[key, operands]

    # Instructions.

    def evaluate(self, instruction: ir.Instruction) -> dict[ir.Variable, Any]:
        """The new values of what it writes, as far as they can be followed. It is anything but a call."""
        operation, results = instruction.operation, instruction.results
        if operation == "tid":
            return dict(zip(results, map(Polynomial.of, self.threads), strict=False))
        if operation == "store" and not instruction.place.indices:
            place = instruction.place
            return {place.root: _with_part(self.of(place.root), place.parts, self.of(instruction.inputs[0]))}
        if len(results) != 1 or (results[0].type.holds_floats and results[0].type.is_number):
            return {}
        if operation == "load":
            return {results[0]: self._loaded(instruction.place)}
        return {results[0]: self._computed(instruction, [self.of(operand) for operand in instruction.inputs])}

    def _computed(self, instruction: ir.Instruction, values: list[Any]) -> _Value | None:
        operation, (result,) = instruction.operation, instruction.results
        kinds = [variable.type for variable in (result, *instruction.inputs)]
        is_int32_or_64 = all(kind.is_integer and kind.scalar in ("int32", "int64") for kind in kinds)
        if (operation == "copy" and not instruction.guards) or (operation == "convert" and is_int32_or_64):
            return values[0]
        if operation == "tile_offset":
            return values[0]  # A bad offset is replaced with one at which the tile touches nothing.
        if is_int32_or_64 and operation in ("add", "sub", "mul", "neg", "advance"):
            first, second = values if len(values) == 2 else (ZERO, *values)
            if operation == "mul":
                return first * second
            return first - second if operation in ("sub", "neg") else first + second
        if operation == "construct":
            return dict(zip(dict(result.type.fields), values, strict=False))
        if operation == "view":
            return self._view(instruction, values[0], values[1:])
        if operation == "shape":
            return _Shape(values[0].lengths)
        if operation == "len" and isinstance(values[0], Array):
            return values[0].lengths[0]
        if operation == "extract" and isinstance(values[0], _Shape):
            axis = values[1].constant
            return values[0].lengths[axis] if axis is not None and 0 <= axis < len(values[0].lengths) else None
        # Warp adds the length to a tile's index if it is negative.
        if operation == "less" and values[1] == ZERO and values[0] in map(Polynomial.of, self.threads):
            return ZERO
        if operation == "where" and values[0] == ZERO and result.type.is_integer:
            return values[2]
        if operation == "equal":
            return self._equality(*values)
        if operation == "hash_grid_point_id":
            return self._permuted(*values)
        return self._pure((operation, result.type), values) if operation in _PURE else None

    def _permuted(self, grid: Polynomial, index: Polynomial) -> Polynomial | None:
        """A grid's order has each point once, so threads that differ in their index differ in this too."""
        axis = next((axis for axis in self.threads if index == Polynomial.of(axis)), None)
        if axis is None or not all(symbol.is_uniform for symbol in grid.symbols):
            return None
        return Polynomial.of(self.permutations.setdefault((axis, grid), Symbol(next(self._numbers), lowest=ZERO)))

    def _equality(self, first: Any, second: Any) -> Polynomial:
        test = Polynomial.of(self.unknown())
        for axis, (index, fixed) in itertools.product(self.threads, ((first, second), (second, first))):
            if index == Polynomial.of(axis) and all(symbol.is_uniform for symbol in fixed.symbols):
                self.equalities[test] = axis, fixed
        return test

    def _view(self, view: ir.Instruction, array: Array, subscripts: list[Any]) -> Array:
        is_index = [operand.type.is_integer for operand in view.inputs[1:]]
        kept = [length for length, flag in itertools.zip_longest(array.lengths, is_index) if not flag]
        # A view whose index is out of range is empty, so its lengths are only bounded by the array's.
        lengths = tuple(Polynomial.of(self._size(is_uniform=False, highest=length)) for length in kept)
        count = is_index.index(False) if False in is_index else len(is_index)
        start = array.start + tuple(subscripts[:count]) if array.is_exact else array.start
        return Array(lengths, array.memory, start, array.is_exact and all(is_index))

    def _loaded(self, place: ir.Place) -> _Value | None:
        value = self.of(place.root)
        if place.indices:
            if not value.is_exact or value.memory in self._written or self.aliases.is_local(value.memory):
                return None
            value = self._pure(value.memory, (*value.start, *map(self.of, place.indices)))
        for number, part in enumerate(place.parts):
            if isinstance(value, dict) and isinstance(part, ir.Field):
                value = value.setdefault(part.name, self._anything(part.type))
            elif isinstance(part, ir.Field):
                value = self._pure(part.name, [value]) if not part.type.holds_arrays else None
            else:
                value = self._pure(("component", number), [value, *map(self.of, part.indices)])
        return value if not isinstance(value, Polynomial) or not place.type.fields else None


def _with_part(whole: Any, parts: tuple[ir.Field | ir.Component, ...], value: _Value) -> _Value | None:
    """A struct's value after a store into one of its parts."""
    if not parts:
        return value
    if not isinstance(whole, dict) or not isinstance(parts[0], ir.Field):
        return None
    rest = {name: field for name, field in whole.items() if name != parts[0].name}
    part = _with_part(whole.get(parts[0].name, {}), parts[1:], value)
    return rest if part is None else rest | {parts[0].name: part}
