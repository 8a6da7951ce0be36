"""Finds the storage that each statement reads and writes, through pointers, views, structs and calls.

A place is named by a string: `var_3` is a variable, `*var_3` the elements of a local array, and `@x` those of the
kernel's array `x`. A pointer or an array variable is a place of its own, apart from what it leads to.
"""

import collections
import dataclasses
import functools
import graphlib
import re
from collections.abc import Iterable
from typing import TypeAlias

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import ELEMENT_OPERATIONS, FOREIGN, Path, array_paths
from warplayers.core.compiler.adjoint import builtins, normal_form

Places: TypeAlias = frozenset[str]
NOWHERE: Places = frozenset()

CALLERS = "@<caller's>"
"""Stands in a function for the local storage that it is handed."""

_Held: TypeAlias = tuple[str, tuple[str, ...] | None]
"""An array's elements, and the fields that lead to it from a value, if known."""

_ADDS = re.compile(r"atomic_(add|sub)|part_add|tile_atomic_add\w*")
_STORES = re.compile(r"array_store|part_store|tile_store\w*")
_IGNORES_ELEMENTS = re.compile(r"len|unot|expression|print|assign|set_field|store|field|extract|load|reference")


def place_of(path: Path) -> str:
    return "@" + ".".join(path)


def is_global(place: str) -> bool:
    return place.startswith("@") and place != CALLERS


def named(*texts: str) -> Places:
    return frozenset(ir.VARIABLE.findall(" ".join(texts)))


def union(groups: Iterable[Iterable[str]]) -> Places:
    return NOWHERE.union(*groups)


@dataclasses.dataclass(frozen=True)
class Effect:
    uses: Places = NOWHERE
    """The variables that it reads."""
    loads: Places = NOWHERE
    """What it reads through them."""
    kills: Places = NOWHERE
    """What it overwrites in full."""
    changes: Places = NOWHERE
    """What it writes a part of, or may write."""
    adds: Places = NOWHERE
    """The arrays in `changes` that it only adds into."""

    @property
    def writes(self) -> Places:
        return self.kills | self.changes


class Effects:
    """Of one function's statements, for all of its calls together."""

    def __init__(self, function: ir.Function, others: dict[str, "Effects"], results: Places) -> None:
        self.function, self._others, self.results = function, others, results
        self.statements = list(ir.statements(function.body))
        self._held: dict[str, set[_Held]] = collections.defaultdict(set)
        self._targets: dict[str, set[str]] = collections.defaultdict(set)
        for name, variable in function.variables.items():
            if self.is_local_array(name):
                self._held[name].add((f"*{name}", ()))
            elif variable.type.is_pointer and name in function.parameters:
                self._targets[name].add(CALLERS)

    def is_local_array(self, name: str) -> bool:
        kind = self.function.type_of(name)
        return kind is not None and kind.is_local_array and not kind.is_pointer

    def is_pointer(self, name: str) -> bool:
        kind = self.function.type_of(name)
        return kind is not None and kind.is_pointer

    def is_tile_view(self, name: str) -> bool:
        kind = self.function.type_of(name)
        return kind is not None and builtins.is_tile_view(kind) and name not in self.function.parameters

    def elements(self, *arguments: str) -> Places:
        """Of the arrays that the arguments hold."""
        return frozenset(place for name in named(*arguments) for place, _ in self._held.get(name, ()))

    def targets(self, *arguments: str) -> Places:
        """Of the pointers and tile views among the arguments."""
        return union(self._targets.get(name, ()) for name in named(*arguments))

    def storage(self, argument: str) -> Places:
        """What changes when the argument is changed in place."""
        names = ir.VARIABLE.findall(argument)[:1]
        if "wp::address(" in argument:
            return self.elements(*names)
        return self.targets(*names) if names and self._leads_on(names[0]) else frozenset(names)

    def _leads_on(self, name: str) -> bool:
        return self.is_pointer(name) or self.is_tile_view(name)

    def callee(self, statement: ir.Statement) -> "Effects | None":
        return self._others.get(statement.function) if statement.operation == "call" else None

    def __getitem__(self, statement: ir.Statement) -> Effect:
        return self._effects[statement]

    @functools.cached_property
    def _effects(self) -> dict[ir.Statement, Effect]:
        return {statement: self._effect(statement) for statement in self.statements}

    def of_block(self, block: ir.Block) -> Effect:
        effects = [self[statement] for statement in ir.statements(block)]
        uses, loads, kills, changes = (
            union(getattr(effect, part) for effect in effects) for part in ("uses", "loads", "kills", "changes")
        )
        return Effect(uses, loads, kills, changes, changes - union(e.writes - e.adds for e in effects))

    @functools.cached_property
    def whole(self) -> Effect:
        return self.of_block(self.function.body)

    def follow_aliases(self) -> None:
        """Runs after that of every caller."""
        size = -1
        while size != (size := sum(map(len, self._held.values())) + sum(map(len, self._targets.values()))):
            for statement in self.statements:
                self._follow(statement)
        for statement in self.statements:
            if callee := self.callee(statement):
                for name, argument in zip(callee.function.parameters, statement.arguments, strict=False):
                    if not callee.is_local_array(name):
                        held = self._held.get(argument, ())
                        callee._held[name] |= {(p if is_global(p) else CALLERS, fields) for p, fields in held}

    def _follow(self, statement: ir.Statement) -> None:
        operation, arguments = statement.operation, statement.arguments
        held = {item for name in named(*arguments) for item in self._held.get(name, ())}
        receivers = set(statement.results)
        if operation in ("assign", "set_field", "store"):
            receivers = set(self.storage(arguments[0]))
            held = set(self._held.get(arguments[-1], ()))
        if operation == "set_field":
            held = {(p, None if fields is None else (*statement.field.split("."), *fields)) for p, fields in held}
        elif operation == "field" and arguments[0] in self.function.variables:
            held = {(p, fields and fields[1:]) for p, fields in held if not fields or fields[0] == statement.field}
        elif operation not in ("copy", "load", "view", "where", "assign"):
            held = {(place, None) for place, _ in held}
        for name in receivers:
            kind = self.function.type_of(name)
            if kind is not None and kind.holds_arrays and not self.is_local_array(name):
                self._held[name] |= held
            if operation in ("address", "part_address"):
                self._targets[name] |= self.elements(arguments[0])
            elif self.is_pointer(name) and name in statement.results:
                self._targets[name] |= self.storage(arguments[0])
                if kind is not None and kind.holds_arrays:
                    self._held[name] |= held
        for name in (*statement.results, *arguments[: operation == "assign"]):
            if self.is_tile_view(name):
                tiles = [a for a in arguments if (kind := self.function.type_of(a)) and kind.kind == "tile"]
                self._targets[name] |= union(map(self.storage, tiles))

    def _effect(self, statement: ir.Statement) -> Effect:
        operation, arguments, results = statement.operation, statement.arguments, statement.results
        uses = (named(statement.code) - named(*results, *(f"{name}_spare" for name in results))) | named(*arguments)
        kills = frozenset(results) | {f"*{name}" for name in results if self.is_local_array(name)}
        uses |= kills if operation == "grad" else NOWHERE
        if any(map(self._leads_on, results)) and operation != "call":
            return Effect(uses, self.targets(arguments[0]) if operation == "part_address" else NOWHERE, kills)
        loads = self.targets(*arguments)
        if callee := self.callee(statement):
            return self._call(statement, callee, Effect(uses, loads, kills))
        if operation in ("copy", "where", "assign") and self.is_local_array(target := (*results, *arguments)[0]):
            sources = arguments[operation == "assign" :]
            return Effect(named(*sources), self.elements(*sources), frozenset({target, f"*{target}"}))
        if operation == "assign" and len(arguments) == 2 and arguments[0] in self.function.variables:
            is_view = self.is_tile_view(arguments[0])
            if is_view and "tile_register_t" in self.function.variables[arguments[1]].type.code:
                return Effect(uses, changes=self.targets(arguments[0]))
            return Effect(named(arguments[1]), NOWHERE if is_view else loads, frozenset(arguments[:1]))
        if operation == "store":
            return Effect(uses, changes=self.targets(arguments[0]))
        if operation in ELEMENT_OPERATIONS or _STORES.fullmatch(operation) or _ADDS.fullmatch(operation):
            elements = self.elements(arguments[0]) or frozenset({place_of(FOREIGN)})
            adds = _ADDS.fullmatch(operation) is not None
            is_blind = (
                adds or _STORES.fullmatch(operation) or re.fullmatch(r"atomic_(and|or|xor|exch)|part_atomic", operation)
            )
            reads = not is_blind or not named(*results).isdisjoint(self.read)
            return Effect(uses, loads | elements if reads else loads, kills, elements, elements if adds else NOWHERE)
        if operation.startswith("dense_"):
            return Effect(uses, self.elements(*arguments), kills, self._writable(self.elements(*arguments)))
        makes_arrays = any((kind := self.function.type_of(name)) and kind.holds_arrays for name in results)
        if not makes_arrays and not _IGNORES_ELEMENTS.fullmatch(operation):
            loads |= self.elements(*arguments)
        changes = union(map(self.storage, builtins.changed_arguments(statement)))
        return Effect(uses, loads, kills, frozenset(place for place in changes if not self._is_constant(place)))

    @functools.cached_property
    def read(self) -> Places:
        """The variables that anything reads."""
        return union(map(ir.variables_read, ir.nodes(self.function.body)))

    def _is_constant(self, place: str) -> bool:
        return place in self.function.variables and self.function.variables[place].constant is not None

    def _writable(self, places: Places) -> Places:
        return frozenset(place for place in places if not is_global(place) or place in self.results)

    def _call(self, statement: ir.Statement, callee: "Effects", effect: Effect) -> Effect:
        function, handed = callee.function, self.elements(*statement.arguments)
        is_opaque, inside = function.snippet is not None, callee.whole
        pairs = [
            (p, function.variables[p].type, a) for p, a in zip(function.parameters, statement.arguments, strict=False)
        ]
        referred = union(self.storage(argument) for _, kind, argument in pairs if kind.is_pointer)
        tiles = union(
            self.storage(a) for p, kind, a in pairs if kind.kind == "tile" and (is_opaque or p in inside.writes)
        )
        if is_opaque:
            changes = self._writable(handed | referred)
            return Effect(effect.uses, effect.loads | handed | referred, effect.kills, changes | tiles)
        lent = referred | {place for place in handed if not is_global(place)}
        reads = handed if normal_form.has_rule(function) else (handed & inside.loads) | lent
        changes = (handed & inside.changes) | tiles | (self._writable(lent) if CALLERS in inside.changes else NOWHERE)
        changes = frozenset(place for place in changes if place in tiles | lent or is_global(place))
        return Effect(effect.uses, effect.loads | reads | referred, effect.kills, changes, changes & inside.adds)


def of_unit(unit: ir.Unit, results: Iterable[Path]) -> dict[str, Effects]:
    """By the name of the function. Callers come before what they call."""
    functions = {**unit.functions, unit.kernel.name: unit.kernel}
    calls = {name: {s.function for s in ir.statements(f.body)} & set(functions) for name, f in functions.items()}
    found: dict[str, Effects] = {}
    for name in reversed(list(graphlib.TopologicalSorter(calls).static_order())):
        found[name] = Effects(functions[name], found, frozenset(map(place_of, results)))
    kernel = found[unit.kernel.name]
    for name in unit.kernel.parameters:
        for path in array_paths((normal_form.argument_name(name),), unit.kernel.variables[name].type):
            kernel._held[name].add((place_of(path), path[1:]))
    for effects in found.values():
        effects.follow_aliases()
    return found
