"""Finds what each instruction reads and writes, given the memory that its arrays may refer to."""

import dataclasses
import functools
from collections.abc import Collection, Iterable

from warplayers.core import builtins, ir
from warplayers.core.analysis.points_to import PointsTo
from warplayers.core.analysis.storage import (
    FOREIGN,
    NOTHING,
    Effect,
    Memory,
    Storage,
    Storages,
    in_order,
    memories,
    union,
)

__all__ = ["FOREIGN", "NOTHING", "Aliases", "Memory", "Storage", "Storages", "in_order", "memories", "union"]


class Aliases(PointsTo):
    """`inputs` are the kernel's arrays that nothing may write, not even a snippet that is handed them."""

    def __init__(self, unit: ir.Unit, inputs: Collection[ir.Path] = ()) -> None:
        super().__init__(unit)
        self._inputs = {memory for path, memory in self.arguments.items() if path in inputs}
        self._effects: dict[ir.Node | ir.Function, Effect] = {}

    def effect(self, node: ir.Node | ir.Function) -> Effect:
        """Of an instruction, or of all that lies within any other node or a function."""
        if node not in self._effects:
            if isinstance(node, ir.Instruction):
                self._effects[node] = self._of_instruction(node)
            elif isinstance(node, ir.Function):
                self._effects[node] = self.of_block(node.body)
            else:
                inside = self.of_block(ir.children(node))
                self._effects[node] = dataclasses.replace(inside, reads=inside.reads.union(ir.variables(node)))
        return self._effects[node]

    def of_block(self, block: Iterable[ir.Node]) -> Effect:
        effects = [self.effect(node) for node in block]
        changes = union(effect.changes for effect in effects)
        adds = union(effect.adds for effect in effects)
        if adds:
            adds -= union(effect.writes - effect.adds for effect in effects)
        return Effect(union(e.reads for e in effects), union(e.kills for e in effects), changes, adds)

    def _of_instruction(self, instruction: ir.Instruction) -> Effect:
        operation, row = instruction.operation, builtins.of(instruction)
        reads: set[Storage] = {v for v in ir.variables(instruction, results=False) if v.constant is None}
        kills: set[Storage] = {*instruction.results}
        kills |= {Memory(result) for result in instruction.results if result.type.is_local_array}
        if instruction.native is not None:
            reads -= kills  # A tile routine may be handed its own result to fill in.
        if operation != "call" and any(map(self.is_tile_view, instruction.results)):
            return Effect(frozenset(reads), frozenset(kills))
        if operation == "tile_rebind":
            return self._of_rebind(*instruction.inputs)
        reads.update(*(self.viewed(operand) for operand in instruction.inputs if self.is_tile_view(operand)))
        if operation == "call":
            return self._of_call(instruction, reads, frozenset(kills))

        # A local array that is handed on as a value is copied, elements and all.
        if operation in ("copy", "where", "construct", "store"):
            reads |= self.of(*(operand for operand in instruction.inputs if operand.type.is_local_array))
        changes: set[Storage] = set().union(*map(self.viewed, builtins.changed(instruction)))
        if operation == "load":
            return Effect(frozenset(reads | self.at(instruction.place)), frozenset(kills))
        if row.memory in ("store", "add", "update"):
            return self._of_write(instruction, reads, frozenset(kills))
        for place in instruction.places:
            reads |= self.at(place)
            changes |= self.at(place)
        if row.memory != "none" and operation != "pointer":
            handed = self.of(*instruction.inputs)
            reads |= handed
            if row.memory == "opaque":
                changes |= self._writable(handed)
        return Effect(frozenset(reads), frozenset(kills), frozenset(changes))

    def _of_write(self, instruction: ir.Instruction, reads: set[Storage], kills: Storages) -> Effect:
        target, kind = instruction.operands[0], builtins.of(instruction).memory
        if isinstance(target, ir.Place):
            written = self.at(target)
            if not target.indices and target.root not in (*instruction.inputs, *target.selectors):
                reads.discard(target.root)
        else:
            written = self.of(*instruction.inputs[:1]) or frozenset({FOREIGN})
        # A tile's atomic always returns the old values, though few kernels look at them.
        is_returned = not self._ever_read.isdisjoint(instruction.results)
        if is_returned or instruction.operation in ("atomic_min", "atomic_max", "atomic_cas"):
            reads |= written
        return Effect(frozenset(reads), kills, written, written if kind == "add" else NOTHING)

    @functools.cached_property
    def _ever_read(self) -> set[ir.Variable]:
        nodes = (node for function in self.unit for node in ir.nodes(function.body))
        return {variable for node in nodes for variable in ir.variables(node, results=False)}

    def _of_rebind(self, target: ir.Variable, source: ir.Variable) -> Effect:
        if not self.is_tile_view(target):
            return Effect(self.viewed(source) | {source}, frozenset({target}))
        if source.type.storage == "register":
            return Effect(frozenset({target, source}), changes=self.viewed(target))
        return Effect(frozenset({source}), frozenset({target}))

    def _of_call(self, call: ir.Instruction, reads: set[Storage], kills: Storages) -> Effect:
        callee = self.unit.functions[call.callee]
        handed = frozenset(self.parameter_memories(callee))
        if callee.snippet is not None:
            inside = Effect(handed | callee.references, changes=handed | callee.references)
        else:
            inside = self.effect(callee)

        def outside(storages: Storages) -> Storages:
            shared = (storage for storage in storages if isinstance(storage, Memory) or storage in callee.references)
            return union(self.passed(call, storage) for storage in shared)

        changes = outside(inside.writes)
        adds = outside(inside.adds) - outside(inside.writes - inside.adds)
        # What a hand-written rule reads is not known from the function's own body.
        reads |= outside(inside.reads | callee.references | (handed if callee.has_rule else NOTHING))
        return Effect(frozenset(reads), kills, self._writable(changes) if callee.snippet else changes, adds)

    def _writable(self, storages: Iterable[Storage]) -> Storages:
        def is_input(storage: Storage) -> bool:
            origins = self.origins(storage) if isinstance(storage, Memory) else NOTHING
            return bool(origins) and origins <= self._inputs

        return frozenset(storage for storage in storages if not is_input(storage))
