"""Lists a kernel's reads and writes of its own results, with their indices as polynomials."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Hashable

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import ELEMENT_OPERATIONS
from warplayers.core.compiler.adjoint import normal_form
from warplayers.core.compiler.adjoint.effects import Effects, Places
from warplayers.core.compiler.adjoint.indices import ONE, ZERO, Comparison, Indices, Polynomial, Symbol

_PURE = re.compile(r"floordiv|div|mod|min|max|clamp|abs|bit_\w+|[lr]shift|u?int\d*|field|load|extract|len|address|view")


@dataclasses.dataclass(frozen=True, eq=False)
class Touch:
    statement: ir.Statement
    places: Places
    indices: Indices
    """As far as they are known."""
    is_read: bool
    is_write: bool
    element: str
    """For a load or store through a pointer, the pointer to the whole element."""
    is_element: bool
    """It touches one element, or a part of one, of one array."""
    order: int
    within: tuple[object, ...]
    """The loops and the sides of branches around it, from the outside in."""
    positive: frozenset[Symbol]
    """The lengths of the loops around it, since it would not be reached otherwise."""
    pinned: frozenset[tuple[Symbol, Polynomial]]
    """The thread indices that a test around it, such as `if i == 0`, leaves one value, each with that value."""

    def may_meet(self, other: "Touch", comparison: Comparison) -> bool:
        """This one happens there, and `other` here."""
        positive = other.positive | {symbol for symbol in self.positive if symbol.is_uniform}
        return comparison.may_meet(self.indices, other.indices, positive)

    @functools.cached_property
    def loops(self) -> tuple[ir.Loop, ...]:
        return tuple(n for n in self.within if isinstance(n, ir.Loop) and not n.label.startswith(normal_form.INLINED))


@dataclasses.dataclass(frozen=True)
class _View:
    """Where in an array a view starts or a pointer points."""

    indices: Indices = ()
    element: str = ""


class Touches:
    def __init__(self, effects: Effects, places: Places) -> None:
        self.all: list[Touch] = []
        self._effects, self._function, self._places = effects, effects.function, places
        self._numbers = itertools.count()
        self.threads = [Symbol(next(self._numbers), lowest=ZERO) for _ in range(4)]
        self._within: tuple[object, ...] = ()
        self._lengths: dict[object, Symbol] = {}
        self._pins: dict[object, tuple[Symbol, Polynomial]] = {}
        """By the value of a test, and by the side of a branch on which that holds."""
        self._values: dict[str, Polynomial] = {}
        self._expressions: dict[Hashable, Polynomial] = {}
        self._ranges: dict[str, list[Polynomial]] = {}
        self._views: dict[str, _View] = {}
        self._assigned: dict[str, list[Polynomial]] = {}
        self._assigned_to = {s.arguments[0] for s in effects.statements if s.operation == "assign"}
        for name, variable in self._function.variables.items():
            if type(variable.constant) is int:
                self._values[name] = Polynomial.of(variable.constant)
            elif name in self._function.parameters or variable.constant is not None:
                self._values[name] = Polynomial.of(Symbol(next(self._numbers), is_uniform=True))
                self._views[name] = _View()
        self._block(self._function.body)

    def _unknown(self, **facts: object) -> Symbol:
        loops = frozenset(node for node in self._within if isinstance(node, ir.Loop))
        return Symbol(next(self._numbers), loops, **facts)  # type: ignore[arg-type]

    def _value(self, name: str) -> Polynomial:
        if name not in self._function.variables:
            return Polynomial.of(self._unknown())
        if name not in self._values:
            self._values[name] = Polynomial.of(self._unknown())
        return self._values[name]

    def _forget(self, places: Places) -> None:
        for name in places:
            self._values[name] = Polynomial.of(self._unknown())
            self._ranges.pop(name, None)
            self._views.pop(name, None)

    def _block(self, block: ir.Block) -> None:
        for node in block:
            if isinstance(node, ir.Statement):
                self._statement(node)
            elif isinstance(node, ir.Branch):
                if pin := self._pins.get(self._values.get(node.condition)):
                    self._pins[node, True] = pin
                for side in (node.body, node.otherwise):
                    self._inside((node, side is node.body), side)
            elif isinstance(node, ir.Loop):
                self._loop(node)

    def _inside(self, scope: object, block: ir.Block) -> None:
        self._within += (scope,)
        self._block(block)
        self._within = self._within[:-1]
        self._forget(self._effects.of_block(block).writes)

    def _loop(self, loop: ir.Loop) -> None:
        written = self._effects.of_block(loop.body).writes
        starts = {name: self._value(name) for name in written if name in self._values}
        ranges = {name: self._ranges[name] for name in written if name in self._ranges}
        self._within += (loop,)
        self._forget(written)
        self._within = self._within[:-1]
        self._ranges |= ranges
        heads = {name: self._values[name] for name in starts}
        self._assigned |= {name: [] for name in heads}
        self._inside(loop, loop.body)
        for name, head in heads.items():
            self._find_counter(loop, name, starts[name], head)

    def _find_counter(self, loop: ir.Loop, name: str, start: Polynomial, head: Polynomial) -> None:
        """A variable counts if it is changed at the end of every trip, and always in one direction."""
        (symbol,), steps = head.symbols, [(value - head).constant for value in self._assigned[name]]
        movers = [s for s in ir.statements(loop.body) if name in self._effects[s].writes]
        continues = [n for n in ir.nodes(loop.body) if isinstance(n, ir.Jump) and n.keyword == "continue"]
        if len(movers) != 1 or len(steps) != 1 or not steps[0] or movers[0] not in loop.body:
            return
        if continues and loop.body.index(movers[0]) > 2:
            return
        symbol.counts = loop, steps[0]
        symbol.lowest, symbol.highest = (start, None) if steps[0] > 0 else (None, start)
        test = loop.body[0]
        if isinstance(test, ir.Branch) and (stop := re.fullmatch(rf"{name} [<>]= (-?\d+)", test.condition)):
            limit = Polynomial.of(int(stop[1]))
            symbol.lowest, symbol.highest = (start, limit - ONE) if steps[0] > 0 else (limit + ONE, start)

    def _statement(self, statement: ir.Statement) -> None:
        operation, arguments, results = statement.operation, statement.arguments, statement.results
        self._record(statement)
        values, view = [self._value(argument) for argument in arguments], self._view(statement)
        value = self._evaluate(statement, values) if len(results) == 1 else None
        ranges = self._ranges.get(arguments[0]) if operation == "iter_next" else None
        self._forget(self._effects[statement].writes)
        if operation == "tid":
            self._values |= {name: Polynomial.of(axis) for name, axis in zip(results, self.threads, strict=False)}
        elif operation == "range":
            self._ranges[results[0]] = [ZERO, *values, ONE] if len(values) == 1 else [*values, ONE][:3]
        elif operation == "assign":
            self._assigned.setdefault(arguments[0], []).append(values[-1])
        elif ranges and (step := ranges[2].constant):
            self._values[results[0]] = Polynomial.of(self._counter(ranges[0], ranges[1], step))
        elif value is not None:
            self._values[results[0]] = value
            self._assigned.get(results[0], []).append(value)
        if view is not None:
            self._views[results[0]] = view
        if len(values) == 2 and re.fullmatch(r"var_\w+ = \(var_\w+ == var_\w+\);", statement.code):
            for axis, (index, fixed) in itertools.product(self.threads, (values, values[::-1])):
                if index == Polynomial.of(axis) and all(symbol.is_uniform for symbol in fixed.symbols):
                    self._pins[self._values[results[0]]] = axis, fixed

    def _counter(self, start: Polynomial, stop: Polynomial, step: int) -> Symbol:
        lowest, highest = (start, stop - ONE) if step > 0 else (stop + ONE, start)
        loop = next(node for node in reversed(self._within) if isinstance(node, ir.Loop))
        for symbol in stop.symbols:
            if step > 0 and start == ZERO and stop == Polynomial.of(symbol):
                self._lengths[loop] = symbol
        return self._unknown(lowest=lowest, highest=highest, counts=(loop, step))

    def _evaluate(self, statement: ir.Statement, values: list[Polynomial]) -> Polynomial | None:
        operation, kind = statement.operation, self._function.variables[statement.results[0]].type
        kinds = [self._function.type_of(argument) for argument in statement.arguments]
        is_integer = all(
            k is not None and k.scalar in ("int32", "int64") and k.kind == "scalar" for k in (kind, *kinds)
        )
        if operation == "copy" or (is_integer and operation in ("int", "int32", "int64")):
            return values[0]
        if is_integer and operation in ("add", "sub", "mul", "neg"):
            first, second = values if len(values) == 2 else (ZERO, *values)
            return first + second if operation == "add" else first * second if operation == "mul" else first - second
        if is_integer and (match := re.fullmatch(r"var_\w+ (\+?)= (-?\d+|var_\w+);", statement.code)):
            value = self._value(match[2]) if match[2].startswith("var_") else Polynomial.of(int(match[2]))
            return value + values[0] if match[1] else value
        effect = self._effects[statement]
        if not _PURE.fullmatch(operation) or not effect.loads.isdisjoint(
            self._effects.whole.changes | self._assigned_to
        ):
            return None
        # The index into a tuple is a template argument.
        templates = tuple(re.findall(rf"wp::{operation}<([^()]*)>\(", statement.code))
        key = (operation, templates, statement.field, kind.code, *values[: 1 if operation == "load" else None])
        if key not in self._expressions:
            symbols = {symbol for value in values for symbol in value.symbols}
            loops = frozenset(loop for symbol in symbols for loop in symbol.loops)
            symbol = Symbol(next(self._numbers), loops, all(symbol.is_uniform for symbol in symbols))
            is_length = operation == "len" or (kinds[0] is not None and kinds[0].code == "wp::shape_t")
            symbol.lowest = ZERO if is_length else None
            self._expressions[key] = Polynomial.of(symbol)
        return self._expressions[key]

    def _subscripted(self, statement: ir.Statement, count: int) -> Indices | None:
        """The indices of the array that is the first argument, followed by the next `count` arguments."""
        view, names = self._views.get(statement.arguments[0]), statement.arguments[1 : 1 + count]
        kinds = [self._function.type_of(name) for name in names]
        if view is None or not all(kind is not None and kind.is_integer for kind in kinds):
            return None
        return view.indices + tuple(map(self._value, names))

    def _view(self, statement: ir.Statement) -> _View | None:
        operation, arguments = statement.operation, statement.arguments
        if operation in ("view", "address", "part_address"):
            indices = self._subscripted(statement, len(arguments) - 1)
            return None if indices is None else _View(indices, "" if operation == "view" else statement.results[0])
        if operation in ("copy", "field", "indexref", "reference") or (
            operation == "load" and self._is_array(statement)
        ):
            view = self._views.get(arguments[0])
            return None if view is None or arguments[0] in self._effects.whole.changes else view
        return None

    def _is_array(self, statement: ir.Statement) -> bool:
        kind = self._function.variables[statement.results[0]].type
        return kind.holds_arrays and self._effects[statement].loads.isdisjoint(self._effects.whole.writes)

    def _record(self, statement: ir.Statement) -> None:
        effect, operation = self._effects[statement], statement.operation
        reads, writes = effect.loads & self._places, effect.changes & self._places
        if not reads | writes:
            return
        indices: Indices | None = None
        element = ""
        if operation in ("load", "store") and (view := self._views.get(statement.arguments[0])):
            indices, element = view.indices, view.element
        elif operation in ELEMENT_OPERATIONS:
            indices = self._subscripted(statement, self._function.variables[statement.arguments[0]].type.ndim)
        is_element = (
            indices is not None and sum(not place.startswith("var_") for place in effect.loads | effect.changes) == 1
        )
        if operation in ("tile_load", "tile_store", "tile_atomic_add"):
            indices = self._tile(statement)
        positive = frozenset(self._lengths[scope] for scope in self._within if scope in self._lengths)
        pinned = frozenset(self._pins[scope] for scope in self._within if scope in self._pins)
        what = (reads | writes, indices or (), bool(reads), bool(writes), element, is_element)
        self.all.append(Touch(statement, *what, len(self.all), self._within, positive, pinned))

    def _tile(self, statement: ir.Statement) -> Indices | None:
        tile = statement.results[0] if statement.operation == "tile_load" else statement.arguments[-1]
        shape = re.search(r"tile_shape_t<([\d, ]+)>", self._function.variables[tile].type.code)
        lengths = [int(length) for length in shape[1].split(",")] if shape else []
        offsets = self._subscripted(statement, len(lengths))
        if offsets is None or not lengths or self._function.variables[statement.arguments[0]].type.ndim != len(lengths):
            return None
        lanes = [Polynomial.of(self._unknown(lowest=ZERO, highest=Polynomial.of(n - 1))) for n in lengths]
        pairs = zip(offsets[-len(lanes) :], lanes, strict=True)
        return offsets[: -len(lanes)] + tuple(offset + lane for offset, lane in pairs)
