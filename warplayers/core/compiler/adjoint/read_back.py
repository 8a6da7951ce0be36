"""Finds again what a kernel read from the arrays that it writes.

The adjoint sees an `inout` array as it was before the launch, and an output as it is after it. Such a value is the
right one if no write lies between it and the read. Otherwise the thread repeats its writes to the element in a copy of
its own. Gradients need none of this: they flow through the array's own, whatever the order.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator

from warplayers.core.compiler import ir
from warplayers.core.compiler.adjoint import builtins, normal_form, rules
from warplayers.core.compiler.adjoint.effects import Effects, is_global, named, place_of
from warplayers.core.compiler.adjoint.indices import Comparison, Indices, Symbol
from warplayers.core.compiler.adjoint.request import Obstacle, Request
from warplayers.core.compiler.adjoint.steps import Step, own
from warplayers.core.compiler.adjoint.touches import Touch, Touches

_UPDATES = {
    "array_store": "{value}",
    "atomic_exch": "{value}",
    "atomic_cas": "{old} == {compared} ? {value} : {old}",
    **{f"atomic_{name}": f"wp::{name}({{old}}, {{value}})" for name in ("add", "sub", "min", "max")},
    **{f"atomic_{name}": f"wp::bit_{name}({{old}}, {{value}})" for name in ("and", "or", "xor")},
}


class Replays:
    """The steps that replay a kernel's reads of its results, and the writes that those depend on."""

    def __init__(self, effects: Effects, request: Request) -> None:
        self.steps: dict[ir.Statement, Step | Obstacle] = {}
        self.declarations: dict[str, str] = {}
        self._effects, self._request = effects, request
        self._outputs = frozenset(map(place_of, request.outputs))
        self._final = frozenset(map(place_of, request.final))
        places = frozenset(filter(is_global, effects.whole.changes & effects.whole.loads))
        if not places:
            return
        touches = Touches(effects, places)
        self._all, self._copies = touches.all, dict[tuple[str, Indices], str]()
        self._writes = [touch for touch in touches.all if touch.is_write]
        axes = max((len(s.results) for s in effects.statements if s.operation == "tid"), default=0)
        # Threads that do not ask for their index all do the same.
        threads = [] if request.is_one_thread else touches.threads[: max(axes, 1)]
        self._other_threads = [(axis, _other_thread(axis, side)) for axis in threads for side in (-1, 1)]
        self._same_trip, self._earlier_trip = Comparison(), functools.cache(_earlier_trip)
        reads = [touch for touch in touches.all if touch.is_read]
        sources = {read: self._source(read) for read in reads}
        for read in (read for read in reads if sources[read] == "copy"):
            self._add_copy(read)
        for touch in touches.all:
            if step := self._step(touch, sources.get(touch, "")):
                self.steps[touch.statement] = step

    def _others(self, touch: Touch, among: list[Touch]) -> list[Touch]:
        return [other for other in among if not other.places.isdisjoint(touch.places)]

    def _crosses_threads(self, first: Touch, second: Touch) -> bool:
        pinned = {axis for axis, _ in first.pinned & second.pinned}
        return any(first.may_meet(second, other) for axis, other in self._other_threads if axis not in pinned)

    def _carriers(self, earlier: Touch, later: Touch) -> Iterator[ir.Loop | None]:
        """The loops from one trip of which to a later one the two may meet. None stands for a single trip."""
        if earlier.order < later.order and not _excludes(earlier, later) and earlier.may_meet(later, self._same_trip):
            yield None
        for loop in earlier.loops:
            if loop in later.loops and earlier.may_meet(later, self._earlier_trip(loop)):
                yield loop

    def _precedes(self, earlier: Touch, later: Touch) -> bool:
        return any(True for _ in self._carriers(earlier, later))

    def _source(self, read: Touch) -> str | Obstacle:
        """`memory`, `zero` or `copy`."""
        operation, writes = read.statement.operation, self._others(read, self._writes)
        callee = self._effects.callee(read.statement)
        if callee is not None and normal_form.has_rule(callee.function):
            if callee.function.custom_replay is not None and read.places <= self._final:
                return "memory"
            # Its author answers for what a rule makes of its own function's writes, unless that is seen to read them.
            if all(write is read for write in writes) and read.places.isdisjoint(callee.whole.loads):
                return "memory"
        if operation in builtins.EXTREMES and read.places <= self._final and self._has_final_winner(read):
            return "memory"
        racer = next((write for write in writes if self._crosses_threads(write, read)), None)
        if racer is None and not any(self._precedes(write, read) for write in writes) and not read.is_write:
            if read.places.isdisjoint(self._final | self._outputs):
                return "memory"
            if operation == "load" and self._effects[read.statement].loads <= self._outputs:
                return "zero"
        is_last = not read.is_write and not any(self._precedes(read, write) for write in writes)
        if racer is None and is_last and read.places <= self._final:
            return "memory"
        store = next((write for write in reversed(writes) if _covers(write, read)), None)
        stray = next((write for write in writes if not self._is_copied(write, read, store)), None)
        has_start = racer is None and (read.places <= self._outputs or read.places.isdisjoint(self._final))
        if read.is_element and stray is None and (store is not None or has_start):
            return "copy"
        return _obstacle(read, racer, stray or writes[0])

    def _has_final_winner(self, update: Touch) -> bool:
        """Whether the element's last value tells which of the values won."""
        statement = update.statement
        return statement.results[0] not in self._effects.read and all(
            other.statement.operation == statement.operation
            for other in self._others(update, self._all)
            if self._crosses_threads(other, update) or self._precedes(update, other)
        )

    def _is_copied(self, write: Touch, read: Touch, store: Touch | None) -> bool:
        """Whether the copy of the read's element shows all that the write does to it after `store`."""
        is_same = write.is_element and (write.places, write.indices) == (read.places, read.indices)
        is_same &= write.statement.operation in (*_UPDATES, "store", "part_store", "part_add")
        loops = {loop for index in read.indices for s in index.symbols for loop in s.loops}
        for loop in self._carriers(write, read):
            if store is not None and (write.order < store.order if loop is None else loop in store.loops):
                continue
            # There is one copy for all trips, which moves on with the index.
            if not is_same or (loop is not None and _varies(frozenset(loops), loop)):
                return False
        return True

    def _add_copy(self, read: Touch) -> None:
        (place,) = read.places
        if (place, read.indices) not in self._copies:
            name = self._copies[place, read.indices] = f"var_0copy_{len(self._copies)}"
            kind = self._effects.function.variables[read.element or read.statement.arguments[0]].type
            element = kind if read.element or kind.element is None else kind.element
            self.declarations[name] = f"wl::Element<{element.code}, {str(place in self._outputs).lower()}> {name};"

    def _step(self, touch: Touch, source: str | Obstacle) -> Step | Obstacle | None:
        statement, effect = touch.statement, self._effects[touch.statement]
        operation = statement.operation
        step = Step(statement.code, own(effect.uses | effect.loads), effect.kills, own(effect.changes))
        obstacle = source if isinstance(source, Obstacle) else None
        copy = self._copies.get((min(touch.places), touch.indices)) if touch.is_element else None
        if operation in builtins.EXTREMES:
            step = dataclasses.replace(step, kills=step.kills | {rules.winner(statement)})
        if source == "zero":
            return Step(f"{statement.results[0]} = {{}};", kills=effect.kills)
        if copy is not None and (source == "copy" or touch.is_write) and (code := _in_copy(touch, copy)):
            is_whole = operation == "array_store"
            reads = step.reads | named(touch.element) | (frozenset() if is_whole else {copy})
            kills = step.kills | ({copy} if touch.is_write else frozenset())
            return Step(code, reads, kills, replay_obstacle=obstacle)
        if operation in builtins.EXTREMES or (operation in _UPDATES and obstacle):
            names = [*statement.results, *[rules.winner(statement)] * (operation in builtins.EXTREMES)]
            code = rules.guarded(statement, f"{' = '.join(names)} = *{rules.element(statement)};")
            return dataclasses.replace(step, replay=code, replay_obstacle=obstacle)
        return obstacle


def _other_thread(axis: Symbol, side: int) -> Comparison:
    return Comparison(lambda symbol: not symbol.is_uniform, lambda symbol: side if symbol is axis else 0)


def _earlier_trip(loop: ir.Loop) -> Comparison:
    def moved(symbol: Symbol) -> int:
        return -symbol.counts[1] if symbol.counts and symbol.counts[0] is loop else 0

    return Comparison(lambda symbol: _varies(symbol.loops, loop), moved)


def _varies(loops: frozenset[ir.Loop], loop: ir.Loop) -> bool:
    """Whether what changes with `loops` may differ between two trips of `loop`."""
    return any(node in loops for node in ir.nodes((loop,)))


def _excludes(first: Touch, second: Touch) -> bool:
    """Whether they are on the two sides of one branch."""
    return any(
        isinstance(a, tuple) and isinstance(b, tuple) and a[0] is b[0] and a[1] != b[1]
        for a, b in zip(first.within, second.within, strict=False)
    )


def _covers(store: Touch, read: Touch) -> bool:
    """Whether the thread stores the whole element on every way to the read."""
    is_same = store.is_element and read.is_element and (store.places, store.indices) == (read.places, read.indices)
    is_on_the_way = store.order < read.order and read.within[: len(store.within)] == store.within
    return store.statement.operation == "array_store" and is_same and is_on_the_way


def _in_copy(touch: Touch, copy: str) -> str:
    """The statement's C++, acting on the thread's copy of the element."""
    statement = touch.statement
    operation, arguments = statement.operation, statement.arguments
    if operation == "load":
        return f"{statement.results[0]} = {copy}.load({touch.element}, {arguments[0]});"
    if operation == "store":
        return f"{copy}.part({touch.element}, {arguments[0]}) = {arguments[1]};"
    element, value = rules.element(statement), arguments[-1]
    if operation == "array_store":
        return rules.guarded(statement, f"{copy}.store({element}, {value});")
    if operation == "part_store":
        return re.sub(r"wp::index\((\*\(\w+\)|\w+), [^()]*\)", f"{copy}.open({element})", statement.code)
    if operation == "part_add" and (part := re.search(r"atomic_(add|sub)_slot.*return _e([^;]*);", statement.code)):
        code = f"auto& part = {copy}.open({element}){part[2]}; part = wp::{part[1]}(part, {value});"
        return rules.guarded(statement, f"{{ {code} }}")
    if operation not in _UPDATES:
        return ""
    old = statement.results[0]
    new = _UPDATES[operation].format(old=old, value=value, compared=arguments[-2])
    winner = f"{rules.winner(statement)} = " * (operation in builtins.EXTREMES)
    return rules.guarded(statement, f"{old} = {copy}.open({element}); {winner}{copy}.value = {new};")


def _obstacle(read: Touch, racer: Touch | None, write: Touch) -> Obstacle:
    name, operation = " or ".join(repr(place[1:]) for place in sorted(read.places)), read.statement.operation
    if racer is not None and operation in _UPDATES:
        return rules.unreplayable_write(read.statement)
    who = "Another thread may write the same element" if racer else "The thread may write the same element"
    ways = ["Read from one array and write to another, or keep the value in a variable."]
    loop = next(iter(write.loops + read.loops), None) if racer is None else None
    if loop is not None:
        ways.append(f"Give this loop a static bound (static=), so that it unrolls.\n    {loop.location}")
    return Obstacle(
        f"this read of {name}, which the kernel also writes" + ", in a loop" * bool(read.loops),
        read.statement.location,
        f"The gradient depends on the value, which cannot be found again. {who} here:\n"
        f"  {(racer or write).statement.location}",
        tuple(ways),
    )
