"""Which variables each instruction reads and writes, and which are live where control flow meets.

analysis/aliases.py answers this for a kernel as it was written. Here every call has been inlined and only variables
matter, but the instructions of adjoints and of dual numbers are there too.
"""

import functools
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from warplayers.core import builtins, ir

Point: TypeAlias = tuple[Hashable, str]
"""Where lanes can wait: `(label, "break")`, `(label, "continue")`, `(branch, "otherwise")` or `(branch, "end")`."""

READS_ITS_PLACES = ("load", "read_gradient", "to_plain", "extract", "remember", "address_of")
OF_THE_SHAPE = ("axis_length", "shape", "shape_from", "len", "ndim", "truth", "has_gradient")
"""What takes an array and touches none of its elements."""


class Effect(NamedTuple):
    reads: tuple[ir.Variable, ...]
    kills: tuple[ir.Variable, ...]
    changes: tuple[ir.Variable, ...]
    """An array counts as changed only as a whole, and not by a write to one of its elements."""

    @property
    def writes(self) -> tuple[ir.Variable, ...]:
        return self.kills + self.changes


def of(instruction: ir.Instruction) -> Effect:
    operation, operands = instruction.operation, instruction.operands
    reads, kills = ir.variables(instruction, results=False), instruction.results
    if operation == "restore" or (operation in ("store", "clear") and instruction.place.is_whole):
        target, *others = reads
        return Effect(tuple(others), (target,), ())
    changed: Iterable[ir.Operand]
    if operation == "adjoint":
        assert instruction.native is not None
        adjoints = operands[instruction.native.first_adjoint :]
        changed = (o for o in adjoints if isinstance(o, ir.Variable | ir.Place) and o.type.has_adjoint)
    elif operation in ("accumulate", "deduct", "add_change"):
        changed = operands[:1]
    else:
        places = () if operation in READS_ITS_PLACES else instruction.places
        changed = (*places, *builtins.changed(instruction))
    roots = (place.root for place in map(as_place, changed) if not place.indices)
    return Effect(tuple(reads), kills, tuple(root for root in dict.fromkeys(roots) if root.constant is None))


def as_place(operand: ir.Operand) -> ir.Place:
    assert isinstance(operand, ir.Variable | ir.Place)
    return operand if isinstance(operand, ir.Place) else ir.Place(operand)


def element_of(instruction: ir.Instruction) -> ir.Place | None:
    """The first of its operands that lies in an array."""
    return next((place for place in instruction.places if place.indices), None)


class Liveness:
    """A set of variables is an integer with a bit for each."""

    def __init__(self, function: ir.Function, results: Iterable[ir.Variable]) -> None:
        self.bit = {variable: 1 << number for number, variable in enumerate(function.variables)}
        self.effect = functools.cache(of)
        self.at: dict[Point, int] = {}
        self.dead: set[ir.Instruction] = set()
        """The copies whose results nothing reads. What only they read is not live."""
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            self.dead.clear()
            self._before(function.body, self._bits(results))

    def _bits(self, variables: Iterable[ir.Variable]) -> int:
        bits = 0
        for variable in variables:
            bits |= self.bit.get(variable, 0)
        return bits

    def _before(self, block: ir.Block, live: int) -> int:
        for node in reversed(block):
            if isinstance(node, ir.Instruction):
                effect = self.effect(node)
                is_copy = node.operation in ("copy", "where") and not node.results[0].type.is_local_array
                if is_copy and not live & self.bit[node.results[0]]:
                    self.dead.add(node)
                else:
                    live = live & ~self._bits(effect.kills) | self._bits(effect.reads)
            elif isinstance(node, ir.Jump):
                live = self.at.get((node.target, node.keyword), 0)
            elif isinstance(node, ir.Branch):
                self.at[node, "end"] = live
                self.at[node, "otherwise"] = otherwise = self._before(node.otherwise, live)
                live = self._before(node.body, live) | otherwise | self.bit[node.condition]
            elif isinstance(node, ir.Scope):
                self.at[node.label, "break"] = live
                live = self._before(node.body, live) & ~self._bits(node.fresh)
            else:
                self.at[node.label, "break"] = live
                head = self.at.get((node.label, "continue"), 0)
                self.at[node.label, "continue"] = live = head | self._before(node.body, head)
                self._has_grown |= live != head
        return live
