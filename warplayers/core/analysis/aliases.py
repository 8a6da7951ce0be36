"""Finds the memory that each array variable may refer to, and so what each instruction reads and writes.

Within a function, memory is named after the parameter that brings it in. A call renames it, so a helper that is called
on an input and on an output mixes neither up with the other. The order of instructions is ignored: a variable that ever
refers to an array always may.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from warplayers.core import builtins, ir


class Memory(NamedTuple):
    """The elements of an array: a parameter, one in a struct that is a parameter, or a local array."""

    root: ir.Variable | None
    fields: tuple[str, ...] = ()
    is_gradient: bool = False
    """It is that array's gradient, which a hand-written rule sees as an array."""

    @property
    def path(self) -> ir.Path:
        return ("" if self.root is None else self.root.name, *self.fields)

    @property
    def holds_floats(self) -> bool:
        return self.root is not None and ir.Place(self.root).fields(self.fields).type.holds_floats


FOREIGN = Memory(None)
"""Any array from elsewhere, such as the points of a `wp.Mesh`."""

Storage: TypeAlias = ir.Variable | Memory
"""Whatever an instruction can read or write. An array variable is apart from the memory that it refers to."""
Storages: TypeAlias = frozenset[Storage]
NOTHING: frozenset = frozenset()

_Held: TypeAlias = tuple[Memory, tuple[str, ...] | None]
"""What a value refers to, and by which of its fields, if that is known."""


def union(groups: Iterable[Iterable[Storage]]) -> Storages:
    return NOTHING.union(*groups)


def memories(storages: Iterable[Storage]) -> frozenset[Memory]:
    return frozenset(storage for storage in storages if isinstance(storage, Memory))


def in_order(storages: Iterable[Storage]) -> list:
    def key(storage: Storage) -> tuple:
        if isinstance(storage, ir.Variable):
            return storage.serial, False, ()
        return -1 if storage.root is None else storage.root.serial, True, storage.fields, storage.is_gradient

    return sorted(storages, key=key)


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    reads: Storages = NOTHING
    kills: Storages = NOTHING
    """What it overwrites in full."""
    changes: Storages = NOTHING
    """What it writes a part of, or may write."""
    adds: Storages = NOTHING
    """The memory in `changes` that it only adds into."""

    @property
    def writes(self) -> Storages:
        return self.kills | self.changes


class Aliases:
    """`inputs` are the kernel's arrays that nothing may write, not even a snippet that is handed them."""

    def __init__(self, unit: ir.Unit, inputs: Collection[ir.Path] = ()) -> None:
        self.unit = unit
        self._held: dict[ir.Variable, set[_Held]] = collections.defaultdict(set)
        self._viewed: dict[ir.Variable, set[ir.Variable]] = collections.defaultdict(set)
        self._origins: dict[Memory, set[Memory]] = collections.defaultdict(set)
        self._effects: dict[ir.Node | ir.Function, Effect] = {}
        self._parameters = {parameter for function in unit for parameter in function.parameters}
        self.arguments = {memory.path: memory for memory in self.parameter_memories(unit.kernel)}
        """The memory of each of the kernel's arrays."""
        self._inputs = {memory for path, memory in self.arguments.items() if path in inputs}
        self.callees_first = unit.reached_from(unit)
        for function in self.callees_first:
            self._follow(function)
        for function in reversed(self.callees_first):
            self._hand_down(function)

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
            held = _within(self._held_by(operand), storage.fields)
            return frozenset(_as_gradient(memory, storage.is_gradient) for memory, _ in held)
        if isinstance(operand, ir.Place):
            return self.at(operand)
        return self.viewed(operand) if isinstance(operand, ir.Variable) else NOTHING

    # What each value refers to.

    def holds_memory(self, kind: ir.Type) -> bool:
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
            return _blurred(self._held.get(operand.root, ())) | {(FOREIGN, None)}
        return _within(self._held.get(operand.root, set()), _fields(operand))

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
                    if (
                        self._can_refer(receiver)
                        and not receiver.type.is_local_array
                        and not held <= self._held[receiver]
                    ):
                        self._held[receiver] |= held
                        has_grown = True
                has_grown |= self._follow_tile_views(instruction)

    def _transfers(self, instruction: ir.Instruction) -> Iterator[tuple[ir.Variable, set[_Held]]]:
        operation, operands, results = instruction.operation, instruction.operands, instruction.results
        if operation == "store":
            place, held = instruction.place, self._held_by(operands[1])
            yield place.root, _blurred(held) if place.indices else _under(held, _fields(place))
        elif operation == "construct":
            for (name, _), operand in zip(results[0].type.fields, operands, strict=False):
                yield results[0], _under(self._held_by(operand), (name,))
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
            held = _blurred(item for root in roots for item in self._held_by(root))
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
                yield operand.root, _under(outside(parameter), _fields(operand))

    def _follow_tile_views(self, instruction: ir.Instruction) -> bool:
        has_grown = False
        rebound = instruction.inputs[:1] if instruction.operation == "tile_rebind" else ()
        for view in filter(self.is_tile_view, (*instruction.results, *rebound)):
            tiles = [operand for operand in instruction.inputs if operand.type.kind == "tile"]
            if not (viewed := set().union(*map(self.viewed, tiles))) <= self._viewed[view]:
                self._viewed[view] |= viewed
                has_grown = True
        return has_grown

    def _hand_down(self, function: ir.Function) -> None:
        """Runs after that of every caller."""
        for call in (instruction for instruction in function.instructions if instruction.operation == "call"):
            for memory in self.parameter_memories(self.unit.functions[call.callee]):
                for outer in memories(self.passed(call, memory)):
                    self._origins[memory] |= self.origins(outer)

    # What each node reads and writes.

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
        adds -= union(effect.writes - effect.adds for effect in effects) if adds else NOTHING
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
        for place in (operand for operand in instruction.operands if isinstance(operand, ir.Place)):
            reads |= self.at(place)
            changes |= self.at(place)
        if row.memory != "none" and operation != "pointer":
            handed = self.of(*instruction.inputs)
            reads |= handed
            changes |= self._writable(handed) if row.memory == "opaque" else NOTHING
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
        is_returned = not self._read.isdisjoint(instruction.results)
        if is_returned or instruction.operation in ("atomic_min", "atomic_max", "atomic_cas"):
            reads |= written
        return Effect(frozenset(reads), kills, written, written if kind == "add" else NOTHING)

    @functools.cached_property
    def _read(self) -> set[ir.Variable]:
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
            return isinstance(storage, Memory) and bool(origins := self.origins(storage)) and origins <= self._inputs

        return frozenset(storage for storage in storages if not is_input(storage))


def _fields(place: ir.Place) -> tuple[str, ...]:
    return tuple(part.name for part in place.parts if isinstance(part, ir.Field))


def _as_gradient(memory: Memory, is_gradient: bool) -> Memory:
    return memory._replace(is_gradient=True) if is_gradient and memory.root is not None else memory


def _blurred(held: Iterable[_Held]) -> set[_Held]:
    return {(memory, None) for memory, _ in held}


def _under(held: Iterable[_Held], fields: tuple[str, ...]) -> set[_Held]:
    """Once the value has been put into these fields of a struct."""
    return {(memory, None if own is None else fields + own) for memory, own in held}


def _within(held: Iterable[_Held], fields: tuple[str, ...]) -> set[_Held]:
    """What these fields of the value refer to."""
    count = len(fields)
    return {(memory, own and own[count:]) for memory, own in held if own is None or own[:count] == fields}
