"""Points-to analysis: finds the memory that each array variable may refer to, through views, structs and calls.

Within a function, memory is named after the parameter that brings it in. A call renames it, so a helper that is called
on an input and on an output mixes neither up with the other. The order of instructions is ignored: a variable that ever
refers to an array always may.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.storage import FOREIGN, NOTHING, Memory, Storage, Storages, memories

_Held: TypeAlias = tuple[Memory, tuple[str, ...] | None]
"""What a value refers to, and by which of its fields, if that is known."""


class PointsTo:
    def __init__(self, unit: ir.Unit) -> None:
        self.unit = unit
        self._held: dict[ir.Variable, set[_Held]] = collections.defaultdict(set)
        self._viewed: dict[ir.Variable, set[ir.Variable]] = collections.defaultdict(set)
        self._origins: dict[Memory, set[Memory]] = collections.defaultdict(set)
        self._parameters = {parameter for function in unit for parameter in function.parameters}
        self.arguments = {memory.path: memory for memory in self.parameter_memories(unit.kernel)}
        """The memory of each of the kernel's arrays."""
        self.callees_first = unit.reached_from(unit)
        for function in self.callees_first:
            self._follow(function)
        for function in reversed(self.callees_first):
            self._pass_origins_to_callees(function)

    def of(self, *values: ir.Variable) -> frozenset[Memory]:
        """The memory that these arrays, or the arrays in these structs, may refer to."""
        return frozenset(memory for value in values for memory, _ in self._held.get(value, ()))

    def at(self, place: ir.Place) -> Storages:
        """What holds the place."""
        return (self.of(place.root) or frozenset({FOREIGN})) if place.indices else frozenset({place.root})

    def viewed(self, variable: ir.Variable) -> frozenset[ir.Variable]:
        """The tiles that hold the elements of a tile's view. Anything else holds itself."""
        return frozenset(self._viewed[variable]) if self.is_tile_view(variable) else frozenset({variable})

    def is_tile_view(self, variable: ir.Variable) -> bool:
        return variable.type.storage == "view" and variable not in self._parameters

    def is_local(self, memory: Memory) -> bool:
        return memory.root is not None and memory.root not in self._parameters

    def origins(self, memory: Memory) -> frozenset[Memory]:
        """The kernel's arrays, local arrays and foreign memory that a function's memory may be, over all its calls."""
        if memory.root not in self._parameters or memory.root in self.unit.kernel.parameters:
            return frozenset({memory})
        found = self._origins.get(memory._replace(is_gradient=False), ())
        return frozenset(_as_gradient(origin, memory.is_gradient) for origin in found)

    def all_origins(self, found: Iterable[Memory]) -> set[Memory]:
        return {origin for memory in found for origin in self.origins(memory)}

    def parameter_memories(self, function: ir.Function) -> Iterator[Memory]:
        for parameter in function.parameters:
            yield from (Memory(parameter, fields) for fields, kind in parameter.type.leaves() if kind.kind == "array")

    def passed(self, call: ir.Instruction, storage: Storage) -> Storages:
        """What a callee's parameter, or the memory named after one, is to the caller."""
        callee = self.unit.functions[call.callee]
        parameter = storage.root if isinstance(storage, Memory) else storage
        if parameter not in callee.parameters:
            return frozenset({FOREIGN}) if parameter is None else NOTHING
        operand = call.operands[callee.parameters.index(parameter)]
        if isinstance(storage, Memory):
            held = _taken_from(self._held_by(operand), storage.fields)
            return frozenset(_as_gradient(memory, storage.is_gradient) for memory, _ in held)
        if isinstance(operand, ir.Place):
            return self.at(operand)
        return self.viewed(operand) if isinstance(operand, ir.Variable) else NOTHING

    # What each value refers to.

    def holds_memory(self, kind: ir.Type) -> bool:
        """queries.py overrides this and `parameter_memories`, to follow ids in place of arrays."""
        return kind.holds_arrays

    def _can_refer(self, variable: ir.Variable) -> bool:
        kind = variable.type
        return self.holds_memory(kind) or kind.storage == "view" or kind.scalar == "uint64"

    def _held_by(self, operand: ir.Operand) -> set[_Held]:
        if isinstance(operand, ir.Variable):
            return self._held.get(operand, set())
        if not isinstance(operand, ir.Place) or not self.holds_memory(operand.type):
            return set()
        if operand.indices or operand.root.type.kind == "opaque":
            return _in_any_field(self._held.get(operand.root, ())) | {(FOREIGN, None)}
        return _taken_from(self._held.get(operand.root, set()), _fields(operand))

    def _follow(self, function: ir.Function) -> None:
        for memory in self.parameter_memories(function):
            assert memory.root is not None
            self._held[memory.root].add((memory, memory.fields))
        relevant = [step for step in function.instructions if any(map(self._can_refer, ir.variables(step)))]
        for variable in (variable for step in relevant for variable in ir.variables(step)):
            if variable.type.is_local_array and variable not in self._parameters:
                self._held[variable].add((Memory(variable), ()))
        has_grown = True
        while has_grown:
            has_grown = False
            for instruction in relevant:
                for receiver, held in self._transfers(instruction):
                    # Assigning to a local array copies the elements, and it goes on referring to its own.
                    can_receive = self._can_refer(receiver) and not receiver.type.is_local_array
                    if can_receive and not held <= self._held[receiver]:
                        self._held[receiver] |= held
                        has_grown = True
                has_grown |= self._follow_tile_views(instruction)

    def _transfers(self, instruction: ir.Instruction) -> Iterator[tuple[ir.Variable, set[_Held]]]:
        """Each variable that it assigns, with what that may then refer to."""
        operation, operands, results = instruction.operation, instruction.operands, instruction.results
        if operation == "store":
            place, held = instruction.place, self._held_by(operands[1])
            yield place.root, _in_any_field(held) if place.indices else _put_into(held, _fields(place))
        elif operation == "construct":
            for (name, _), operand in zip(results[0].type.fields, operands, strict=False):
                yield results[0], _put_into(self._held_by(operand), (name,))
        elif operation in ("copy", "load", "view", "where"):
            sources = operands[1:] if operation == "where" else operands[:1]
            yield results[0], set().union(*map(self._held_by, sources))
        elif operation == "gradient_of":
            yield results[0], {(_as_gradient(memory, True), ()) for memory in self.of(*instruction.inputs)}
        elif operation == "call" and not self.unit.functions[instruction.callee].snippet:
            yield from self._returned(instruction)
        elif operation != "zero":
            # An address that has been through anything else may still lead to the same memory.
            roots = [operand.root if isinstance(operand, ir.Place) else operand for operand in operands]
            held = _in_any_field(item for root in roots for item in self._held_by(root))
            for result in results:
                is_foreign = result.type.holds_arrays and not held
                yield result, {(FOREIGN, None)} if is_foreign else held

    def _returned(self, call: ir.Instruction) -> Iterator[tuple[ir.Variable, set[_Held]]]:
        callee = self.unit.functions[call.callee]

        def outside(value: ir.Variable) -> set[_Held]:
            held = self._held.get(value, ())
            return {(outer, fields) for memory, fields in held for outer in memories(self.passed(call, memory))}

        if any(map(self._can_refer, call.results)):
            for jump in (node for node in ir.nodes(callee.body) if isinstance(node, ir.Jump)):
                yield from zip(call.results, map(outside, jump.values), strict=False)
        for parameter, operand in zip(callee.parameters, call.operands, strict=True):
            if isinstance(operand, ir.Place) and not operand.indices:
                yield operand.root, _put_into(outside(parameter), _fields(operand))

    def _follow_tile_views(self, instruction: ir.Instruction) -> bool:
        has_grown = False
        rebound = instruction.inputs[:1] if instruction.operation == "tile_rebind" else ()
        for view in filter(self.is_tile_view, (*instruction.results, *rebound)):
            tiles = [operand for operand in instruction.inputs if operand.type.kind == "tile"]
            viewed = set().union(*map(self.viewed, tiles))
            if not viewed <= self._viewed[view]:
                self._viewed[view] |= viewed
                has_grown = True
        return has_grown

    def _pass_origins_to_callees(self, function: ir.Function) -> None:
        """Runs after that of every caller."""
        for call in (instruction for instruction in function.instructions if instruction.operation == "call"):
            for memory in self.parameter_memories(self.unit.functions[call.callee]):
                for outer in memories(self.passed(call, memory)):
                    self._origins[memory] |= self.origins(outer)


def _fields(place: ir.Place) -> tuple[str, ...]:
    return tuple(part.name for part in place.parts if isinstance(part, ir.Field))


def _as_gradient(memory: Memory, is_gradient: bool) -> Memory:
    return memory._replace(is_gradient=True) if is_gradient and memory.root is not None else memory


def _in_any_field(held: Iterable[_Held]) -> set[_Held]:
    """The same memory, when it is no longer known which field refers to it."""
    return {(memory, None) for memory, _ in held}


def _put_into(held: Iterable[_Held], fields: tuple[str, ...]) -> set[_Held]:
    """Once the value has been put into these fields of a struct."""
    return {(memory, None if own is None else fields + own) for memory, own in held}


def _taken_from(held: Iterable[_Held], fields: tuple[str, ...]) -> set[_Held]:
    """What these fields of the value refer to."""
    count = len(fields)
    return {(memory, own and own[count:]) for memory, own in held if own is None or own[:count] == fields}
