"""Finds again, without a log, what a kernel read from the arrays that it writes.

The adjoint sees an `inout` array as it was before the launch, and an output as it is after it. Such a value is the
right one if no write lies between it and the read. Otherwise the thread may repeat its writes to the element in a
*shadow*, a copy of its own. What is left is lost, and needs the undo log. Gradients need none of this: they flow
through the array's own, whatever the order.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from warplayers.core import ir
from warplayers.core.analysis.aliases import Memory, Storage, Storages
from warplayers.core.analysis.indices import Access, Indices
from warplayers.core.analysis.polynomials import Index
from warplayers.core.passes.bounds import in_place_of
from warplayers.core.passes.reverse.request import Lost, Request
from warplayers.core.passes.reverse.rules import EXTREMES, Adjoints

_Source = Literal["memory", "zero", "shadow", "lost"]


@dataclasses.dataclass(frozen=True)
class StandIn:
    """What runs in place of an instruction, and the variables that this reads and overwrites besides its own."""

    body: ir.Block
    reads: Storages = frozenset()
    kills: Storages = frozenset()


class _Shadow(NamedTuple):
    address: ir.Variable
    """Of the element that it stands for at the moment."""
    value: ir.Variable


def kernel_accesses(indices: Indices, among: Collection[Memory]) -> list[Access]:
    """Those of the kernel's own instructions. Of a call, nothing is known but which arrays it touches."""
    found = [a for a in indices.all if a.memory in among and a.site is a.instruction and a.site.operation != "call"]
    for call, position in indices.positions.items():
        effect = indices.aliases.effect(call)
        touched = (memory for memory in among if memory in effect.reads or memory in effect.changes)
        found += [Access(call, call, memory, "opaque", (), False, position) for memory in touched]
    return sorted(found, key=lambda access: access.position.order)


class ReadBack:
    """Of the kernel's arrays, all but the `logged` ones."""

    def __init__(self, indices: Indices, request: Request, adjoints: Adjoints, logged: Collection[Memory]) -> None:
        self.stand_ins: dict[ir.Instruction, StandIn] = {}
        self.lost: dict[ir.Instruction, Lost] = {}
        self._indices, self._aliases, self._request, self._adjoints = indices, indices.aliases, request, adjoints
        self._shadows: dict[tuple[Memory, Index], _Shadow] = {}
        whole = self._aliases.effect(indices.unit.kernel)
        arrays = [m for m in self._aliases.arguments.values() if m in whole.reads and m in whole.changes]
        accesses = kernel_accesses(indices, [memory for memory in arrays if memory not in logged])
        self._all: dict[Memory, list[Access]] = collections.defaultdict(list)
        self._writes: dict[Memory, list[Access]] = collections.defaultdict(list)
        for access in accesses:
            self._all[access.memory].append(access)
            if self._is_write(access):
                self._writes[access.memory].append(access)
        sources = {access: self._source(access) for access in accesses if self._is_read(access)}
        for read in (read for read, source in sources.items() if source == "shadow"):
            element = next(read.instruction.place.types())
            shadow = _Shadow(ir.Variable(ir.scalar("uint64"), "address"), ir.Variable(element, "shadow"))
            self._shadows.setdefault((read.memory, read.index), shadow)
        for access in accesses:
            self._settle(access, sources.get(access))

    def _is_read(self, access: Access) -> bool:
        return access.memory in self._aliases.effect(access.instruction).reads

    def _is_write(self, access: Access) -> bool:
        return access.memory in self._aliases.effect(access.instruction).changes

    def _crosses_threads(self, first: Access, second: Access) -> bool:
        return not self._request.threads_are_apart and self._indices.may_cross_threads(first, second)

    def _source(self, read: Access) -> _Source:
        instruction, writes, precedes = read.instruction, self._writes[read.memory], self._indices.may_precede
        is_final, is_blank = read.memory.path in self._request.final, read.memory.path in self._request.blank
        callee = self._aliases.unit.callee(instruction)
        if callee is not None and callee.has_rule and self._is_up_to_its_author(read, callee):
            return "memory"
        if instruction.operation in EXTREMES and is_final and self._has_final_winner(read):
            return "memory"
        is_raced = any(self._crosses_threads(write, read) for write in writes)
        if not is_raced and not self._is_write(read):
            if not any(precedes(write, read) for write in writes):
                if not is_final and not is_blank:
                    return "memory"
                if is_blank and instruction.operation == "load" and len(self._aliases.at(instruction.place)) == 1:
                    return "zero"
            if is_final and not any(precedes(read, write) for write in writes):
                return "memory"
        store = next((write for write in reversed(writes) if _covers(write, read)), None)
        has_start = not is_raced and (is_blank or not is_final)
        if read.is_element and (store is not None or has_start):
            return "shadow" if all(self._is_shadowed(write, read, store) for write in writes) else "lost"
        return "lost"

    def _is_up_to_its_author(self, read: Access, callee: ir.Function) -> bool:
        """A rule's author answers for what it makes of its own function's writes, unless that function reads them."""
        if callee.replay_rule and not callee.snippet and read.memory.path in self._request.final:
            return True
        # Only a snippet's writes cannot be logged. The adjoint has no other way to those that it does not find final.
        if not callee.snippet and read.memory.path not in self._request.final:
            return False
        if self._is_among(read, self._aliases.effect(callee).reads) or self._rule_needs_earlier_trips(read, callee):
            return False
        return all(write is read for write in self._writes[read.memory])

    def _is_among(self, call: Access, inside: Iterable[Storage]) -> bool:
        """Whether the array is one of these storages of the callee's."""
        return any(call.memory in self._aliases.passed(call.instruction, storage) for storage in inside)

    def _rule_needs_earlier_trips(self, call: Access, callee: ir.Function) -> bool:
        """Whether the rule reads the array, and a later trip of a loop may overwrite what the call has left there."""
        aliases, indices = self._aliases, self._indices
        if callee.snippet or not callee.adjoint_rule:
            return False
        rule = aliases.unit.functions[callee.adjoint_rule]
        pairs = zip(aliases.parameter_memories(callee), aliases.parameter_memories(rule), strict=False)
        if not self._is_among(call, (own for own, in_rule in pairs if in_rule in aliases.effect(rule).reads)):
            return False
        writes = [a for a in indices.to(call.memory) if a.site is call.instruction and a.kind != "read"]
        carriers = (loop for earlier in writes for later in writes for loop in indices.carriers(earlier, later))
        return any(loop in call.position.loops for loop in carriers)

    def _has_final_winner(self, update: Access) -> bool:
        """Whether the element's last value tells which of the values won."""
        return not update.instruction.results and all(
            other.instruction.operation == update.instruction.operation
            for other in self._all[update.memory]
            if self._crosses_threads(other, update) or self._indices.may_precede(update, other)
        )

    def _is_shadowed(self, write: Access, read: Access, store: Access | None) -> bool:
        """Whether the shadow of the read's element shows all that the write does to it after `store`."""
        is_same = write.is_element and write.index == read.index
        moving = {loop for index in read.index for symbol in index.symbols for loop in symbol.loops}
        for loop in self._indices.carriers(write, read):
            if store is not None and _is_hidden_by(store, write, loop):
                continue
            # There is one shadow for all trips, which moves on with the index.
            if not is_same or loop in moving:
                return False
        return True

    def _settle(self, access: Access, source: _Source | None) -> None:
        instruction = access.instruction
        shadow = self._shadows.get((access.memory, access.index)) if access.is_element else None
        if source == "lost":
            earlier = self.lost[instruction].memories if instruction in self.lost else frozenset()
            self.lost[instruction] = Lost(earlier | {access.memory}, instruction.location)
        elif source == "zero":
            zero = ir.Instruction("zero", (), instruction.results, instruction.location, guards=instruction.guards)
            self.stand_ins[instruction] = StandIn((zero,))
        elif shadow is not None and (source == "shadow" or self._is_write(access)):
            self.stand_ins[instruction] = self._in_shadow(access, shadow)
        elif instruction.operation in EXTREMES:
            winner = (self._adjoints.winner(instruction),)
            final = dataclasses.replace(instruction, operation="load", operands=(instruction.place,), results=winner)
            self.stand_ins[instruction] = StandIn((final,))

    def _in_shadow(self, access: Access, shadow: _Shadow) -> StandIn:
        instruction = access.instruction
        place, where = instruction.place, instruction.location
        element, address = ir.Place(place.root, place.indices), ir.Variable(shadow.address.type)

        def step(operation: str, *operands: ir.Operand, result: ir.Variable) -> ir.Instruction:
            return ir.Instruction(operation, operands, (result,), where)

        body: list[ir.Node] = [step("address_of", element, result=address)]
        # A load leaves the shadow as it is, so that it does not become part of a loop's state.
        value = shadow.value if self._is_write(access) else ir.Variable(shadow.value.type)
        is_whole = instruction.operation == "store" and not place.parts
        if not is_whole:
            is_blank, has_moved = access.memory.path in self._request.blank, ir.Variable(ir.BOOL)
            start = step("zero", result=value) if is_blank else step("load", element, result=value)
            kept = () if value is shadow.value else (step("copy", shadow.value, result=value),)
            body += [
                step("unequal", address, shadow.address, result=has_moved),
                ir.Branch(has_moved, (start,), kept, where),
            ]
        inside = ir.Place(value, parts=place.parts)
        body.append(dataclasses.replace(instruction, operands=(inside, *instruction.operands[1:]), guards=()))
        if not self._is_write(access):
            return StandIn(in_place_of(instruction, tuple(body)), frozenset(shadow))
        body.append(step("copy", address, result=shadow.address))
        if instruction.operation in EXTREMES:
            body.append(step("load", inside, result=self._adjoints.winner(instruction)))
        return StandIn(in_place_of(instruction, tuple(body)), frozenset(() if is_whole else shadow), frozenset(shadow))


def _is_hidden_by(store: Access, write: Access, carrier: ir.Label | None) -> bool:
    """Whether the store comes between the write and the read: later in the same trip, or anywhere in a later one."""
    return write.position.order < store.position.order if carrier is None else carrier in store.position.loops


def _covers(store: Access, read: Access) -> bool:
    """Whether the thread stores the whole element on every way to the read."""
    if store.instruction.operation != "store" or store.instruction.place.parts:
        return False
    before, after = store.position, read.position
    is_on_the_way = before.order < after.order and after.within[: len(before.within)] == before.within
    return store.is_element and read.is_element and store.index == read.index and is_on_the_way
