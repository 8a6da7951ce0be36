"""Finds where derivatives flow.

A storage is *varied* if it depends on an input that is differentiated, and *active* if it also bears on a result that
has a cotangent. Forward mode must carry a derivative through all that is varied. Only what is active has an adjoint.

Each function is a graph, with an edge from what an instruction reads to what it writes. The order of instructions is
ignored, which can only add storages. A call has the edges that lead through its callee, so calls are kept apart.
"""

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

from warplayers.core import builtins, ir
from warplayers.core.analysis import graphs
from warplayers.core.analysis.aliases import Aliases, Memory, Storage, Storages

_Vertex: TypeAlias = Storage | int
"""A number stands for one of the values that the function returns."""
_Edges: TypeAlias = dict[_Vertex, list[_Vertex]]


def can_vary(storage: Storage) -> bool:
    return storage.holds_floats if isinstance(storage, Memory) else storage.type.has_adjoint


class Flow:
    """The graphs of a unit's functions, whatever is differentiated."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases, self.unit = aliases, aliases.unit
        self._graph = functools.cache(self._make_graph)
        self._through = functools.cache(self._find_through)

    def sources(self, paths: Iterable[ir.Path]) -> Storages:
        """Where the kernel holds these arguments, or fields of arguments."""
        by_name = {parameter.name: parameter for parameter in self.unit.kernel.parameters}
        return frozenset(self.aliases.arguments.get(path) or by_name[path[0]] for path in paths if path[0] in by_name)

    def entries(self, function: ir.Function) -> list[Storage]:
        """The storages through which a derivative can come in."""
        storages: list[Storage] = [*function.parameters, *self.aliases.parameter_memories(function)]
        return [storage for storage in storages if can_vary(storage)]

    def exits(self, function: ir.Function) -> list[_Vertex]:
        shared = [
            entry for entry in self.entries(function) if isinstance(entry, Memory) or entry in function.references
        ]
        return [*range(len(function.returns)), *shared]

    def outside(self, call: ir.Instruction, vertex: _Vertex) -> Storages:
        """What a callee's entry or exit is to its caller."""
        return frozenset({call.results[vertex]}) if isinstance(vertex, int) else self.aliases.passed(call, vertex)

    def downstream(self, function: ir.Function, starts: Iterable[_Vertex]) -> set:
        return graphs.reached(starts, self._graph(function)[0])

    def upstream(self, function: ir.Function, ends: Iterable[_Vertex]) -> set:
        return graphs.reached(ends, self._graph(function)[1])

    def _make_graph(self, function: ir.Function) -> tuple[_Edges, _Edges]:
        successors: _Edges = collections.defaultdict(list)
        predecessors: _Edges = collections.defaultdict(list)
        for node in ir.nodes(function.body):
            for sources, targets in self._flows(node):
                targets = [target for target in targets if isinstance(target, int) or can_vary(target)]
                if not targets:
                    continue
                for source in filter(can_vary, sources):
                    successors[source] += targets
                    for target in targets:
                        predecessors[target].append(source)
        return successors, predecessors

    def _flows(self, node: ir.Node) -> Iterator[tuple[Iterable[Storage], Iterable[_Vertex]]]:
        if isinstance(node, ir.Jump):
            for number, value in enumerate(node.values):
                elements = self.aliases.of(value) if value.type.is_local_array else ()
                yield (value, *elements, *self.aliases.viewed(value)), [number]
        if not isinstance(node, ir.Instruction) or builtins.of(node).is_flat:
            return
        callee, effect = self.unit.callee(node), self.aliases.effect(node)
        if callee is not None and not callee.snippet and not callee.adjoint_rule:
            for entry, exits in self._through(callee):
                reached = {outer for inner in exits for outer in self.outside(node, inner)}
                reached |= {Memory(v) for v in node.results if v in reached and v.type.is_local_array}
                yield self.outside(node, entry), reached
            return
        # What an atomic returns comes from its element, and a tile's view stands for the tile.
        viewed = (tile for result in node.results for tile in self.aliases.viewed(result) if tile is not result)
        yield (*effect.reads, *viewed), effect.writes

    def _find_through(self, function: ir.Function) -> list[tuple[Storage, list[_Vertex]]]:
        """Each entry, with the other exits that it leads to."""
        exits, found = self.exits(function), []
        for entry in self.entries(function):
            reached = self.downstream(function, [entry])
            found.append((entry, [vertex for vertex in exits if vertex in reached and vertex != entry]))
        return found


class Activity:
    """For all calls of each function together, since one adjoint serves them all."""

    def __init__(self, flow: Flow, wanted: Collection[ir.Path], given: Collection[ir.Path] = ()) -> None:
        self.flow, kernel = flow, flow.unit.kernel
        self._starts: dict[str, set] = collections.defaultdict(set, {kernel.name: set(flow.sources(wanted))})
        self._ends: dict[str, set] = collections.defaultdict(set, {kernel.name: set(flow.sources(given))})
        self._varied: dict[str, set] = {}
        self._active: dict[str, set] = {}
        # A rule is not among the callees of its function, and it may call that function. So this may take two rounds.
        has_grown = True
        while has_grown:
            before = self._count_seeds()
            for function in reversed(flow.aliases.callees_first):
                self._settle(function)
            has_grown = self._count_seeds() > before

    def _count_seeds(self) -> int:
        return sum(map(len, (*self._starts.values(), *self._ends.values())))

    def varied(self, function: ir.Function, storages: Iterable[Storage]) -> Storages:
        return frozenset(self._varied[function.name].intersection(storages))

    def active(self, function: ir.Function, storages: Iterable[Storage]) -> Storages:
        return frozenset(self._active[function.name].intersection(storages))

    def is_reached(self, function: ir.Function, instruction: ir.Instruction) -> bool:
        """Whether it reads anything that is varied."""
        return not self._varied[function.name].isdisjoint(self.flow.aliases.effect(instruction).reads)

    def _settle(self, function: ir.Function) -> None:
        flow, functions = self.flow, self.flow.unit.functions
        varied = self._varied[function.name] = flow.downstream(function, self._starts[function.name])
        useful = flow.upstream(function, self._ends[function.name])
        self._active[function.name] = varied & useful
        if function.adjoint_rule and varied:
            self._starts[function.adjoint_rule].update(flow.entries(functions[function.adjoint_rule]))
        # wp.grad and tile operations call a function's adjoint for all its parameters, whatever we differentiate.
        differentiated = [step.callee for step in function.instructions if step.operation == "grad" and not step.native]
        for name in (*differentiated, *function.applied):
            self._starts[name].update(flow.entries(functions[name]))
            self._ends[name].update(flow.exits(functions[name]))
        for call in (instruction for instruction in function.instructions if instruction.operation == "call"):
            callee = functions[call.callee]
            self._starts[callee.name].update(filter(self._is_among(call, varied), flow.entries(callee)))
            if not callee.adjoint_rule:
                self._ends[callee.name].update(filter(self._is_among(call, useful), flow.exits(callee)))

    def _is_among(self, call: ir.Instruction, found: set) -> Callable[[_Vertex], bool]:
        """Tests whether a callee's entry or exit is, to the caller, one of `found`."""
        return lambda vertex: not found.isdisjoint(self.flow.outside(call, vertex))
