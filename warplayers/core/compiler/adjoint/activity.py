"""Finds the active places: those that vary with a wanted input and bear on a result. Only they have an adjoint."""

import collections
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import array_paths
from warplayers.core.compiler.adjoint import builtins, normal_form
from warplayers.core.compiler.adjoint.effects import CALLERS, Effects, Places, is_global, named, place_of
from warplayers.core.compiler.adjoint.request import Request

_Vertex: TypeAlias = tuple[str, object]
"""A function's name (none for a kernel's array), and a place, a statement or the number of a returned value."""


class Activity:
    """The analysis ignores the order of statements, and merges the calls of a function. Both only add active places."""

    def __init__(self, unit: ir.Unit, effects: dict[str, Effects], request: Request) -> None:
        kernel = unit.kernel
        self._floats = {CALLERS}
        for name in kernel.parameters:
            kind = kernel.variables[name].type
            paths = array_paths((normal_form.argument_name(name),), kind)
            self._floats.update(place_of(path) for path in paths if _type_at(kind, path[1:]).holds_floats)
        sources: list[_Vertex] = [("", place_of(path)) for path in request.wanted]
        by_value = {path[0] for path in request.wanted if place_of(path) not in self._floats}
        sources += [(kernel.name, name) for name in kernel.parameters if normal_form.argument_name(name) in by_value]
        sinks: list[_Vertex] = [("", place_of(path)) for path in request.given]
        for function in _differentiated_by_warp(unit):
            sources += self._vertices(effects[function.name], function.parameters)
            sinks += [(function.name, number) for number in range(len(function.returns))]
        edges = [edge for found in effects.values() for edge in self._edges(found)]
        self._varied = _reachable(sources, edges)
        self._active = self._varied & _reachable(sinks, [(head, tail) for tail, head in edges])

    def varied(self, function: ir.Function, places: Iterable[str]) -> Places:
        return frozenset(place for place in places if _vertex(function, place) in self._varied)

    def active(self, function: ir.Function, places: Iterable[str]) -> Places:
        return frozenset(place for place in places if _vertex(function, place) in self._active)

    def _vertices(self, effects: Effects, places: Iterable[str]) -> list[_Vertex]:
        """Those of the places that can hold a derivative."""
        function = effects.function

        def can_vary(place: str) -> bool:
            if place.startswith("*"):
                return function.variables[place[1:]].type.holds_floats
            return place in self._floats or builtins.is_differentiable(function.type_of(place))

        return [_vertex(function, place) for place in places if can_vary(place)]

    def _edges(self, effects: Effects) -> Iterator[tuple[_Vertex, _Vertex]]:
        name = effects.function.name
        for node in ir.nodes(effects.function.body):
            if isinstance(node, ir.Jump):
                for number, value in enumerate(node.values):
                    yield from ((tail, (name, number)) for tail in self._vertices(effects, [value]))
            elif isinstance(node, ir.Statement) and not builtins.FLAT.fullmatch(node.operation):
                yield from self._flows(effects, node)

    def _flows(self, effects: Effects, statement: ir.Statement) -> Iterator[tuple[_Vertex, _Vertex]]:
        effect, callee = effects[statement], effects.callee(statement)
        if callee is not None and not normal_form.has_rule(callee.function):
            yield from self._call(effects, statement, callee)
            return
        arguments = statement.arguments[statement.operation == "where" :]
        sources = named(*arguments) | effect.loads | effects.targets(*statement.results)
        if statement.operation == "field" and statement.field in ("ptr", "data", "grad"):
            return
        middle = (effects.function.name, statement)
        yield from ((tail, middle) for tail in self._vertices(effects, sources))
        yield from ((middle, head) for head in self._vertices(effects, effect.writes))
        if callee is not None and callee.function.custom_adjoint is None and callee.function.snippet is None:
            yield from self._call(effects, statement, callee)

    def _call(self, effects: Effects, statement: ir.Statement, callee: Effects) -> Iterator[tuple[_Vertex, _Vertex]]:
        function = callee.function
        for parameter, argument in zip(function.parameters, statement.arguments, strict=False):
            outer = self._vertices(effects, named(argument) | effects.targets(argument))
            for inner in self._vertices(callee, [parameter]):
                yield from ((tail, inner) for tail in outer)
                if parameter in callee.whole.writes:
                    yield from ((inner, head) for head in outer)
            lent = self._vertices(effects, [place for place in effects.elements(argument) if not is_global(place)])
            for place in lent:
                yield from ((place, (function.name, CALLERS)), ((function.name, CALLERS), place))
        for number, result in enumerate(statement.results):
            yield from (((function.name, number), head) for head in self._vertices(effects, [result]))


def _vertex(function: ir.Function, place: str) -> _Vertex:
    return "" if is_global(place) else function.name, place


def _type_at(kind: ir.Type, fields: tuple[str, ...]) -> ir.Type:
    return _type_at(dict(kind.fields)[fields[0]], fields[1:]) if fields else kind


def _differentiated_by_warp(unit: ir.Unit) -> Iterator[ir.Function]:
    """The functions whose adjoints are called by `wp.grad` or from within a tile operation."""
    for function in unit.all_functions():
        for statement in ir.statements(function.body):
            names = (*statement.arguments, *[statement.function] * (statement.operation == "grad"))
            yield from (unit.functions[name] for name in names if name in unit.functions)


def _reachable(starts: Iterable[_Vertex], edges: Iterable[tuple[_Vertex, _Vertex]]) -> set[_Vertex]:
    heads = collections.defaultdict(list)
    for tail, head in edges:
        heads[tail].append(head)
    found, pending = set(), list(starts)
    while pending:
        if (vertex := pending.pop()) not in found:
            found.add(vertex)
            pending += heads[vertex]
    return found
