"""Loads an element of an input once, where a kernel loads it several times or in every trip of a loop.

This is value numbering and loop-invariant code motion, for loads alone. Clang cannot do it, for want of knowing that
no store reaches the array. It matters most to the adjoint, which then sums the element's gradient in a register, and
adds it into the array once.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from warplayers.core import ir
from warplayers.core.analysis.aliases import Aliases

_MOST_HOISTED_BYTES = 64


class _Value(NamedTuple):
    key: Hashable
    """Equal for equal values."""
    depth: int
    """How many of the loops around it it may change with."""
    source: ir.Instruction | None = None
    """What makes it from other values, and could do so anywhere."""


@dataclasses.dataclass
class _Loop:
    known: dict[ir.Variable, _Value]
    loaded: dict[Hashable, ir.Variable]
    """These two as they are ahead of it."""
    ahead: list[ir.Node] = dataclasses.field(default_factory=list)
    is_sealed: bool = False
    """What is met now must not move out of it."""


def loaded_once(unit: ir.Unit) -> ir.Unit:
    aliases = Aliases(unit)
    # A rule may be handed anything, and tiles need their threads to stay in step.
    ruled = {f.name for f in unit.reached_from(unit.functions[rule] for function in unit for rule in function.rules)}

    def rewrite(function: ir.Function) -> ir.Function:
        if function.name in ruled or function.has_rule or unit.uses_tiles:
            return function
        return dataclasses.replace(function, body=_Loads(function, aliases).block(function.body))

    return unit.rewritten(rewrite)


class _Loads:
    def __init__(self, function: ir.Function, aliases: Aliases) -> None:
        self.aliases, self.written = aliases, aliases.effect(aliases.unit.kernel).changes
        writes = (storage for step in function.instructions for storage in aliases.effect(step).writes)
        self.assignments = collections.Counter(writes)
        self.assignments.update(function.parameters)
        fixed = (v for v in function.parameters if self.assignments[v] == 1 and v not in function.references)
        self.known = {variable: _Value(variable, 0) for variable in fixed}
        self.known |= {v: _Value((v.type, v.constant), 0) for v in function.variables if isinstance(v.constant, int)}
        self.loaded: dict[Hashable, ir.Variable] = {}
        self.loops: list[_Loop] = []

    def block(self, block: ir.Block) -> ir.Block:
        """What it learns holds only up to its end."""
        outside = self.known, self.loaded
        self.known, self.loaded = dict(self.known), dict(self.loaded)
        found = tuple(new for node in block for new in self.node(node))
        self.known, self.loaded = outside
        return found

    def node(self, node: ir.Node) -> Iterator[ir.Node]:
        if isinstance(node, ir.Instruction):
            yield self.instruction(node)
        elif isinstance(node, ir.Branch):
            yield self.branch(node)
        elif isinstance(node, ir.Scope):
            yield dataclasses.replace(node, body=self.block(node.body))
        elif isinstance(node, ir.Loop):
            self.loops.append(_Loop(self.known, self.loaded))
            body = self.block(node.body)
            yield from (*self.loops.pop().ahead, dataclasses.replace(node, body=body))
        else:
            yield node

    def branch(self, branch: ir.Branch) -> ir.Branch:
        # Threads are known to keep apart under `if i == 0`. Outside it, each would add its zero into the gradient.
        key = self.known.get(branch.condition, _Value(None, 0)).key
        may_single_out = not isinstance(key, tuple) or key[0] != "test"
        were_sealed = [loop.is_sealed for loop in self.loops]
        for loop in self.loops:
            loop.is_sealed |= may_single_out
        found = ir.Branch(branch.condition, self.block(branch.body), self.block(branch.otherwise), branch.location)
        for loop, was_sealed in zip(self.loops, were_sealed, strict=True):
            loop.is_sealed = was_sealed
        return found

    def instruction(self, step: ir.Instruction) -> ir.Instruction:
        results = [result for result in step.results if self.assignments[result] == 1]
        self.known |= {result: _Value(result, len(self.loops)) for result in results}
        if len(results) != 1 or len(step.results) != 1:
            return step
        if step.operation in ("unequal", "less", "at_most", "greater", "at_least"):
            self.known[results[0]] = _Value(("test", results[0]), len(self.loops))
        if not all(variable in self.known for variable in ir.variables(step, results=False)):
            return step
        if step.operation == "load" and step.place.indices and self.is_input(step.place):
            return self.load(step)
        values, is_index = [self.known[v] for v in step.inputs], results[0].type == ir.INT and not step.guards
        if is_index and step.operation in ("copy", "add", "sub"):
            key = values[0].key if step.operation == "copy" else (step.operation, *(value.key for value in values))
            self.known[results[0]] = _Value(key, max(value.depth for value in values), step)
        return step

    def is_input(self, place: ir.Place) -> bool:
        origins = self.aliases.all_origins(self.aliases.of(place.root))
        is_argument = bool(origins) and origins <= set(self.aliases.arguments.values())
        # A register would soon drop the shares of a 16-bit gradient, which the array sums in float64.
        is_number = place.type.is_number and place.type.scalar not in ("float16", "bfloat16") and not place.parts
        return is_argument and origins.isdisjoint(self.written) and is_number

    def load(self, load: ir.Instruction) -> ir.Instruction:
        place, where = load.place, load.location
        values = [self.known[variable] for variable in (place.root, *place.indices)]
        key, depth = tuple(value.key for value in values), max(value.depth for value in values)
        loop = next((loop for loop in self.loops[depth:] if not loop.is_sealed), None)
        if key in self.loaded:
            return ir.Instruction("copy", (self.loaded[key],), load.results, where)
        self.loaded[key] = load.results[0]
        if loop is None or place.type.size() > _MOST_HOISTED_BYTES:
            return load
        if (key, "hoisted") not in loop.loaded:
            # The loop might never have got here, so a bad index is reported only where the load stood.
            indices = tuple(self.ahead_of(loop, index) for index in place.indices)
            guards = tuple(ir.Guard("element", (index, place.root), axis) for axis, index in enumerate(indices))
            loop.loaded[key, "hoisted"] = held = ir.Variable(place.type)
            loop.ahead.append(ir.Instruction("load", (ir.Place(place.root, indices),), (held,), where, guards=guards))
        return ir.Instruction("copy", (loop.loaded[key, "hoisted"],), load.results, where, guards=load.guards)

    def ahead_of(self, loop: _Loop, index: ir.Variable) -> ir.Variable:
        """A variable with the same value."""
        if index in loop.known:
            return index
        source = self.known[index].source
        assert source is not None
        operands, same = tuple(self.ahead_of(loop, operand) for operand in source.inputs), ir.Variable(index.type)
        loop.ahead.append(dataclasses.replace(source, operands=operands, results=(same,)))
        return same
