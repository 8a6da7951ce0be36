"""Symbolic execution: runs a kernel on symbols in place of numbers, and notes each access to memory with its indices.

It goes through each loop once, and into each call that takes an array or returns an integer. What a branch or a loop
may have changed becomes a new symbol. indices.py draws the conclusions.
"""

import collections
import dataclasses
import itertools
from typing import Any

from warplayers.core import builtins, ir
from warplayers.core.analysis.accesses import Access, Kind, Position
from warplayers.core.analysis.aliases import FOREIGN, Aliases, in_order, memories
from warplayers.core.analysis.polynomials import ONE, ZERO, Index, Polynomial, Symbol
from warplayers.core.analysis.symbolic_values import Array, Values


class Run:
    def __init__(self, aliases: Aliases) -> None:
        self.aliases, self.unit, self.values = aliases, aliases.unit, Values(aliases)
        self.accesses: list[Access] = []
        self.positions: dict[ir.Instruction, Position] = {}
        """Of the kernel's calls."""
        self.seen: dict[ir.Instruction, list[dict[ir.Variable, Any]]] = collections.defaultdict(list)
        """The integers and arrays that an instruction takes, at each visit."""
        self.loops_around: dict[ir.Instruction, tuple[ir.Label, ...]] = {}
        self.spans: dict[ir.Label, tuple[Polynomial, int]] = {}
        """For a loop over a range: how far its counter has to go, and by how much it goes in a trip."""
        self._orders = itertools.count()
        self._within: tuple[object, ...] = ()
        self._loop_lengths: dict[object, Symbol] = {}
        self._pins: dict[object, tuple[Symbol, Polynomial]] = {}
        """By the side of a branch: the thread's index that has only one value there, and that value."""
        self._calls: tuple[ir.Instruction, ...] = ()
        self._is_certain = self._is_in_kernel = True
        self._block(self.unit.kernel.body)
        self._visit_the_rest()

    def _visit_the_rest(self) -> None:
        """Rules, and the functions that the run has not entered, run on arguments of which nothing is known."""
        self._is_certain = self._is_in_kernel = False
        called_blindly = {name for function in self.unit for name in (*function.rules, *function.applied)}
        called_blindly |= {step.callee for step in self.unit.instructions if step.operation == "grad"}
        for function in self.unit.functions.values():
            if function.name in called_blindly or self.seen.keys().isdisjoint(function.instructions):
                self.values.forget(function.parameters)
                self._block(function.body)

    # Control flow.

    def _block(self, block: ir.Block) -> None:
        for node in block:
            if isinstance(node, ir.Instruction):
                self._instruction(node)
            elif isinstance(node, ir.Jump):
                # Warp drops a constant test, and keeps the lines after the return that it guarded.
                self._is_certain = False
            else:
                was_certain = self._is_certain
                self._is_certain &= isinstance(node, ir.Scope)
                self._compound(node)
                self.values.forget(self.aliases.effect(node).writes)
                self._is_certain = was_certain and not ir.jumps_out(node)

    def _compound(self, node: ir.Branch | ir.Loop | ir.Scope) -> None:
        if isinstance(node, ir.Loop):
            self._loop(node)
        elif isinstance(node, ir.Scope):
            self._inside(node.label, node.body)
        else:
            # An earlier call of this function may have passed it another test.
            self._pins.pop((node, True), None)
            if pin := self.values.equalities.get(self.values.of(node.condition)):
                self._pins[node, True] = pin
            self._inside((node, True), node.body)
            if node.otherwise:
                self.values.forget(self.aliases.of_block(node.body).writes)
                self._inside((node, False), node.otherwise)

    def _inside(self, scope: object, block: ir.Block) -> None:
        self._within += (scope,)
        self._block(block)
        self._within = self._within[:-1]

    def _loop(self, loop: ir.Loop) -> None:
        written = self.aliases.effect(loop).writes
        known = self.values.known
        starts = {v: known[v] for v in written if isinstance(v, ir.Variable) and v in known}
        # Each visit has a label of its own, since a function's loop may be reached by several calls.
        label = ir.Label()
        self.values.loops += (label,)
        self.values.forget(written)
        if loop.range is not None and loop.range[0] in starts:
            counter, stop, step = loop.range
            self._count(label, counter, starts.pop(counter), self.values.of(stop), self.values.of(step).constant)
        heads = {variable: self.values.of(variable) for variable in starts if variable.type == ir.INT}
        self._inside(label, loop.body)
        for variable, head in heads.items():
            self._find_counter(loop, label, variable, starts[variable], head)
        self.values.loops = self.values.loops[:-1]

    def _count(self, label: ir.Label, counter: ir.Variable, start: Any, stop: Polynomial, step: int | None) -> None:
        if not step:
            return
        lowest, highest = (start, stop - ONE) if step > 0 else (stop + ONE, start)
        self.values.known[counter] = Polynomial.of(
            self.values.unknown(lowest=lowest, highest=highest, counts=(label, step))
        )
        self.spans[label] = highest - lowest + ONE, abs(step)
        for symbol in stop.symbols:
            if step > 0 and start == ZERO and stop == Polynomial.of(symbol):
                self._loop_lengths[label] = symbol

    def _find_counter(self, loop: ir.Loop, label: ir.Label, variable: ir.Variable, start: Any, head: Any) -> None:
        """A variable counts if it is changed once in every trip, and always in one direction."""
        step = (self.values.of(variable) - head).constant
        if not step or any(isinstance(n, ir.Jump) and n.keyword == "continue" for n in ir.nodes(loop.body)):
            return
        movers = [node for node in loop.body if variable in self.aliases.effect(node).writes]
        if len(movers) == 1 and isinstance(movers[0], ir.Instruction):
            (symbol,) = head.symbols
            symbol.counts = label, step
            symbol.lowest, symbol.highest = (start, None) if step > 0 else (None, start)

    # Instructions.

    def _instruction(self, instruction: ir.Instruction) -> None:
        taken = [v for v in ir.variables(instruction, results=False) if v.type.is_integer or v.type.kind == "array"]
        self.seen[instruction].append({variable: self.values.of(variable) for variable in taken})
        self.loops_around[instruction] = self.values.loops
        if instruction.operation == "call":
            found = self._call(instruction)
        else:
            if instruction.places or taken:
                self._note_accesses(instruction)
            found = self.values.evaluate(instruction)
        self.values.forget(self.aliases.effect(instruction).writes - found.keys())
        for variable, value in found.items():
            if value is None or variable.type.is_local_array:
                self.values.forget([variable])
            else:
                self.values.known[variable] = value

    def _call(self, call: ir.Instruction) -> dict[ir.Variable, Any]:
        callee = self.unit.functions[call.callee]
        if not self._calls and self._is_in_kernel:
            self.positions[call] = self._position()
        for place in (place for place in call.places if place.indices):
            parameter = callee.parameters[call.operands.index(place)]
            is_written = callee.snippet is not None or parameter in self.aliases.effect(callee).writes
            self._note(call, place.root, "update" if is_written else "read", place.indices)
        if callee.snippet is not None:
            for parameter, operand in zip(callee.parameters, call.operands, strict=True):
                value = operand.root if isinstance(operand, ir.Place) else operand
                if isinstance(value, ir.Variable) and parameter.type.holds_arrays:
                    self._note(call, value, "update" if parameter.name in callee.snippet.assigned else "opaque")
            return {}
        takes_arrays = any(parameter.type.holds_arrays for parameter in callee.parameters)
        touches_memory = FOREIGN in self.aliases.effect(callee).changes
        if not takes_arrays and not touches_memory and not any(kind.is_integer for kind in callee.returns):
            return {}
        return self._enter(call, callee)

    def _enter(self, call: ir.Instruction, callee: ir.Function) -> dict[ir.Variable, Any]:
        for parameter, operand in zip(callee.parameters, call.operands, strict=True):
            if isinstance(operand, ir.Variable):
                self.values.known[parameter] = self.values.of(operand)
            else:
                self.values.forget([parameter])
        was_certain, self._calls = self._is_certain, (*self._calls, call)
        self._inside(ir.Label(), callee.body)
        self._is_certain, self._calls = was_certain, self._calls[:-1]
        returns = [node for node in ir.nodes(callee.body) if isinstance(node, ir.Jump) and node.keyword == "return"]
        if len(returns) != 1 or returns[0] not in callee.body or call.guards:
            return {}
        return dict(zip(call.results, map(self.values.of, returns[0].values), strict=True))

    # Accesses.

    def _position(self) -> Position:
        positive = frozenset(self._loop_lengths[scope] for scope in self.values.loops if scope in self._loop_lengths)
        pinned = frozenset(self._pins[scope] for scope in self._within if scope in self._pins)
        return Position(next(self._orders), self._within, self.values.loops, self._is_certain, positive, pinned)

    def _note_accesses(self, instruction: ir.Instruction) -> None:
        operation, kind = instruction.operation, builtins.of(instruction).memory
        if kind == "none":
            return
        effect = self.aliases.effect(instruction)
        if kind == "add" and not effect.reads.isdisjoint(effect.adds):
            kind = "update"
        for place in instruction.places:
            if place.indices:
                is_by_reference = kind == "read" and operation != "load"
                self._note(instruction, place.root, "update" if is_by_reference else kind, place.indices)
        arrays = [operand for operand in instruction.inputs if operand.type.holds_arrays]
        if arrays and operation not in ("load", "store"):
            self._note(instruction, arrays[0], kind, tile=self._tile_index(instruction))
            for array in arrays[1:]:
                self._note(instruction, array, "opaque" if kind == "opaque" else "read")

    def _tile_index(self, instruction: ir.Instruction) -> Index:
        """Any element of the tile that is loaded or stored."""
        if instruction.operation not in ("tile_load", "tile_store", "tile_atomic_add"):
            return ()
        array, *rest = instruction.inputs
        tile = instruction.results[0] if instruction.operation == "tile_load" else rest[-1]
        offsets = [self.values.of(operand) for operand in rest if operand.type.is_integer]
        if not len(offsets) == len(tile.type.shape) == array.type.ndim:
            return ()
        inside = (self.values.unknown(lowest=ZERO, highest=Polynomial.of(length - 1)) for length in tile.type.shape)
        return tuple(offset + Polynomial.of(index) for offset, index in zip(offsets, inside, strict=True))

    def _note(
        self,
        instruction: ir.Instruction,
        root: ir.Variable,
        kind: Kind,
        indices: tuple[ir.Variable, ...] = (),
        tile: Index = (),
    ) -> None:
        if not self._is_in_kernel:
            return
        array, site, position = self.values.of(root), (*self._calls, instruction)[0], self._position()
        if isinstance(array, Array) and array.memory is not None:
            index = array.start + (tile or tuple(map(self.values.of, indices))) if array.is_exact else array.start
            is_element = array.is_exact and bool(indices)
            self.accesses.append(Access(instruction, site, array.memory, kind, index, is_element, position))
            return
        found = self.aliases.of(root) or frozenset({FOREIGN} if indices else ())
        for call in reversed(self._calls):
            outer = (self.aliases.passed(call, memory) or {memory} for memory in found)
            found = memories(itertools.chain.from_iterable(outer))
        position = dataclasses.replace(position, is_certain=False)
        self.accesses += [Access(instruction, site, memory, kind, (), False, position) for memory in in_order(found)]
