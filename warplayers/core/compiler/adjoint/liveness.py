"""Finds the statements that must run again, because the reverse sweep needs what they compute."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from warplayers.core.compiler import ir
from warplayers.core.compiler.adjoint.effects import NOWHERE, Places, named, union
from warplayers.core.compiler.adjoint.steps import Steps

Exits: TypeAlias = Mapping[tuple[str, str], Places]
"""What is live where a jump leads, by its keyword and label. Nothing is, if it is not listed."""


def exits_of(loop: ir.Loop) -> Iterator[ir.Jump]:
    """The jumps in a loop that leave more than it."""
    labels = {node.label for node in ir.nodes((loop,)) if isinstance(node, ir.Loop)}
    return (node for node in ir.nodes(loop.body) if isinstance(node, ir.Jump) and node.label not in labels)


def writes_of(steps: Steps, loop: ir.Loop) -> Places:
    return union(steps[statement].writes for statement in ir.statements(loop.body))


class Slice:
    """The nodes of a block that compute what is live after it."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.kept: set[ir.Node] = set()

    def block(self, block: ir.Block, after: Places, exits: Exits) -> set[str]:
        """What is live before the block."""
        live = set(after)
        for node in reversed(block):
            if isinstance(node, ir.Statement):
                self.statement(node, live)
            elif isinstance(node, ir.Jump):
                self.kept.add(node)
                live = set(exits.get((node.keyword, node.label), NOWHERE) | self.returned(node))
            elif isinstance(node, ir.Loop):
                live = self.loop(node, frozenset(live), exits)
            else:
                later = frozenset(live)
                live = self.block(node.body, later, exits) | self.block(node.otherwise, later, exits)
                if any(map(self.matters, node.body + node.otherwise)):
                    self.kept.add(node)
                    live |= named(node.condition)
        return live

    def matters(self, node: ir.Node) -> bool:
        return node in self.kept

    def returned(self, jump: ir.Jump) -> Places:
        return named(*jump.values)

    def statement(self, statement: ir.Statement, live: set[str]) -> None:
        step = self.steps[statement]
        if step.is_essential or not live.isdisjoint(step.writes):
            self.kept.add(statement)
            live -= step.kills
            live |= step.reads

    def loop(self, loop: ir.Loop, after: Places, exits: Exits) -> set[str]:
        is_essential = any(exits_of(loop)) or any(self.steps[s].is_essential for s in ir.statements(loop.body))
        if not is_essential and after.isdisjoint(writes_of(self.steps, loop)):
            return set(after)
        return set(self.trips(loop, NOWHERE, {**exits, ("break", loop.label): after}))

    def trips(self, loop: ir.Loop, each: Places, exits: Exits) -> Places:
        """What is live as a trip begins, given that `each` is."""
        self.kept.add(loop)
        while not (live := self.block(loop.body, each, {**exits, ("continue", loop.label): each})) <= each:
            each |= live
        return each


class Running(Slice):
    """For a block inside an adjoint, where what the function returns is of no use."""

    def returned(self, jump: ir.Jump) -> Places:
        return NOWHERE


class Everything(Running):
    """Plain liveness, as if every statement were needed."""

    def statement(self, statement: ir.Statement, live: set[str]) -> None:
        self.kept.add(statement)
        step, effect = self.steps[statement], self.steps.effects[statement]
        live -= step.kills
        live |= step.reads | step.changes | effect.uses | effect.loads

    def loop(self, loop: ir.Loop, after: Places, exits: Exits) -> set[str]:
        return set(self.trips(loop, NOWHERE, {**exits, ("break", loop.label): after}))


class SweepSlice(Running):
    """Also keeps what the reverses of the block's nodes need.

    `loop_needs` gives what an active loop needs as it begins, and what its first run must compute at each trip: None
    if it can do without a first run.
    """

    def __init__(
        self,
        steps: Steps,
        is_active: Callable[[ir.Node], bool],
        loop_needs: Callable[[ir.Loop], tuple[Places, Places | None]],
    ) -> None:
        super().__init__(steps)
        self._is_active, self._loop_needs = is_active, loop_needs
        self._inner = Running(steps)
        self._inner.kept = self.kept

    def matters(self, node: ir.Node) -> bool:
        return node in self.kept or self._is_active(node)

    def statement(self, statement: ir.Statement, live: set[str]) -> None:
        step = self.steps[statement]
        live |= step.needs_after
        super().statement(statement, live)
        live |= step.needs

    def loop(self, loop: ir.Loop, after: Places, exits: Exits) -> set[str]:
        needs, each = self._loop_needs(loop) if self._is_active(loop) else (NOWHERE, None)
        if each is None:
            return self._inner.loop(loop, after, exits) | needs
        return set(self._inner.trips(loop, each, {**exits, ("break", loop.label): after}) | needs)
