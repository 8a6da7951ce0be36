"""Finds the instructions that must run again, because the undoing of others needs what they compute.

A storage is *live* at a point if something later reads the value that it has there.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.aliases import NOTHING, Storage, Storages, union
from warplayers.core.passes.reverse.reversals import Reversals

Exits: TypeAlias = Mapping[tuple[str, ir.Label | None], Storages]
"""What is live where a jump leads, by its keyword and target. Nothing is, if it is not listed."""


def writes_of(reversals: Reversals, node: ir.Node) -> Storages:
    return union(reversals[instruction].writes for instruction in ir.instructions((node,)))


class Slice:
    """A backward slice: `kept` gathers the nodes of a block that compute what is live after it."""

    def __init__(self, reversals: Reversals) -> None:
        self.reversals = reversals
        self.kept: set[ir.Node] = set()

    def block(self, block: ir.Block, after: Storages, exits: Exits) -> set[Storage]:
        """What is live before the block."""
        live = set(after)
        for node in reversed(block):
            if isinstance(node, ir.Instruction):
                self.instruction(node, live)
            elif isinstance(node, ir.Jump):
                self.kept.add(node)
                live = set(exits.get((node.keyword, node.target), NOTHING) | self.returned(node))
            elif isinstance(node, ir.Loop):
                live = self.loop(node, frozenset(live), exits)
            elif isinstance(node, ir.Scope):
                live = self.scope(node, frozenset(live), exits)
            else:
                later = frozenset(live)
                live = self.block(node.body, later, exits) | self.block(node.otherwise, later, exits)
                if any(map(self.matters, ir.children(node))):
                    self.kept.add(node)
                    live.add(node.condition)
        return live

    def matters(self, node: ir.Node) -> bool:
        return node in self.kept

    def returned(self, jump: ir.Jump) -> Storages:
        return frozenset(jump.values)

    def instruction(self, instruction: ir.Instruction, live: set[Storage]) -> None:
        reversal = self.reversals[instruction]
        if reversal.is_essential or not live.isdisjoint(reversal.writes):
            self.kept.add(instruction)
            live -= reversal.kills
            live |= reversal.reads

    def can_skip(self, node: ir.Loop | ir.Scope, after: Storages) -> bool:
        if ir.jumps_out(node) or any(self.reversals[step].is_essential for step in ir.instructions(node.body)):
            return False
        return after.isdisjoint(writes_of(self.reversals, node))

    def scope(self, scope: ir.Scope, after: Storages, exits: Exits) -> set[Storage]:
        if self.can_skip(scope, after):
            return set(after)
        self.kept.add(scope)
        return self.block(scope.body, after, {**exits, ("break", scope.label): after})

    def loop(self, loop: ir.Loop, after: Storages, exits: Exits) -> set[Storage]:
        if self.can_skip(loop, after):
            return set(after)
        return set(self.trips(loop, NOTHING, {**exits, ("break", loop.label): after}))

    def trips(self, loop: ir.Loop, each: Storages, exits: Exits) -> Storages:
        """What is live as a trip begins, given that `each` is."""
        self.kept.add(loop)
        while True:
            live = self.block(loop.body, each, {**exits, ("continue", loop.label): each})
            if live <= each:
                return each
            each |= live


class Running(Slice):
    """For a block inside an adjoint, where what the function returns is of no use."""

    def returned(self, jump: ir.Jump) -> Storages:
        return NOTHING


class Everything(Running):
    """Plain liveness, as if every instruction were needed."""

    def instruction(self, instruction: ir.Instruction, live: set[Storage]) -> None:
        self.kept.add(instruction)
        reversal = self.reversals[instruction]
        live -= reversal.kills
        live |= reversal.reads | reversal.changes

    def can_skip(self, node: ir.Loop | ir.Scope, after: Storages) -> bool:
        return False


class SweepSlice(Running):
    """Also keeps what the undoing of the block's nodes needs.

    `loop_needs` gives what an active loop needs as it begins, and what its first run must compute at each trip: None
    if it can do without a first run.
    """

    def __init__(
        self,
        reversals: Reversals,
        is_active: Callable[[ir.Node], bool],
        loop_needs: Callable[[ir.Loop], tuple[Storages, Storages | None]],
    ) -> None:
        super().__init__(reversals)
        self._is_active, self._loop_needs = is_active, loop_needs
        self._inner = Running(reversals)
        self._inner.kept = self.kept

    def matters(self, node: ir.Node) -> bool:
        return node in self.kept or self._is_active(node)

    def can_skip(self, node: ir.Loop | ir.Scope, after: Storages) -> bool:
        return not self._is_active(node) and super().can_skip(node, after)

    def instruction(self, instruction: ir.Instruction, live: set[Storage]) -> None:
        reversal = self.reversals[instruction]
        live |= reversal.needs_after
        super().instruction(instruction, live)
        live |= reversal.needs

    def loop(self, loop: ir.Loop, after: Storages, exits: Exits) -> set[Storage]:
        needs, each = self._loop_needs(loop) if self._is_active(loop) else (NOTHING, None)
        if each is None:
            return self._inner.loop(loop, after, exits) | needs
        return set(self._inner.trips(loop, each, {**exits, ("break", loop.label): after}) | needs)
