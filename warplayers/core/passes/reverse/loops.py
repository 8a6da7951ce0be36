"""Chooses how to undo a loop.

Each trip is run again from the state in which it began, and then undone. What differs is where that state comes from:

- `in order`: if the trips' adjoints commute, as in a sum, they are taken from first to last, each from the one before.
- `by index`: if the only state is the counter of a `range`, it is computed.
- `checkpoints`: otherwise states are kept, or recomputed from the nearest one that was (see include/reverse.h).
"""

import collections
import dataclasses
import functools
from typing import Literal

from warplayers.core import ir
from warplayers.core.analysis.aliases import NOTHING, Storage, Storages, memories, union
from warplayers.core.passes.reverse import liveness
from warplayers.core.passes.reverse.reversals import Reversals


@dataclasses.dataclass(frozen=True)
class Plan:
    method: Literal["in order", "by index", "checkpoints"]
    state: Storages
    """What a trip takes over from earlier ones, as far as its undoing needs it."""
    needs: Storages
    """The state, and what is read from outside the loop."""
    trip: set[ir.Node]
    """What runs again before a trip is undone."""
    private: Storages
    """What lives and dies within one trip."""
    advance: set[ir.Node] = dataclasses.field(default_factory=set)
    """With checkpoints: what takes the state from one trip to the next."""


class Planner:
    def __init__(self, reversals: Reversals) -> None:
        self.reversals, self.aliases = reversals, reversals.aliases
        self.plan = functools.cache(self._plan)
        self.is_active = functools.cache(self._is_active)

    def _is_active(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Instruction):
            return self.reversals[node].is_active
        if isinstance(node, ir.Jump):
            return any(self.reversals.active(self.aliases.viewed(value)) for value in node.values)
        return any(map(self.is_active, ir.children(node)))

    def new_slice(self) -> liveness.SweepSlice:
        def loop_needs(loop: ir.Loop) -> tuple[Storages, Storages | None]:
            plan = self.plan(loop)
            return plan.needs, {"in order": None, "by index": NOTHING, "checkpoints": plan.state}[plan.method]

        return liveness.SweepSlice(self.reversals, self.is_active, loop_needs)

    def _plan(self, loop: ir.Loop) -> Plan:
        written = liveness.writes_of(self.reversals, loop)
        carried = liveness.Everything(self.reversals).trips(loop, NOTHING, {})
        outside = self._mentions - self._count_mentions(loop.body)
        lasting = frozenset(storage for storage in written if storage in carried or storage in outside)
        private = written - lasting

        if self._commutes(loop, lasting):
            trip = self.new_slice()
            needs = trip.trips(loop, NOTHING, {})
            # The log can only be taken back, so a trip cannot go on from where the last one ended.
            if self.reversals.log not in needs & written:
                return Plan("in order", needs & written, needs, trip.kept, private)
        trip = self.new_slice()
        needs = frozenset(trip.block(loop.body, NOTHING, {}))
        if loop.range is not None and needs & written <= {loop.range[0]}:
            return Plan("by index", needs & written, needs, trip.kept, private)
        advance = liveness.Running(self.reversals)
        needs = advance.trips(loop, needs, {})
        return Plan("checkpoints", needs & written, needs, trip.kept, private, advance.kept)

    @functools.cached_property
    def _mentions(self) -> collections.Counter[Storage]:
        function = self.reversals.function
        return self._count_mentions(function.body) + collections.Counter(function.parameters)

    def _count_mentions(self, block: ir.Block) -> collections.Counter[Storage]:
        counts: collections.Counter[Storage] = collections.Counter()
        for node in ir.nodes(block):
            counts.update(ir.variables(node))
            if isinstance(node, ir.Instruction):
                reversal = self.reversals[node]
                counts.update(reversal.reads | reversal.writes | reversal.needs)
        return counts

    def _commutes(self, loop: ir.Loop, lasting: Storages) -> bool:
        """Whether all that is active and outlives a trip is only added to."""
        if any(map(self.is_active, ir.jumps_out(loop))):
            return False
        effect = self.aliases.effect(loop)
        # A local array that is made anew in the loop may still outlive the trip, and then it is in `lasting` or logged.
        arrays = {m for m in memories(effect.writes) if m not in effect.kills or self.reversals.own([m]) != {m}}
        for storage in self.reversals.active(lasting | arrays):
            if storage in effect.adds and storage not in effect.reads:
                continue
            if not isinstance(storage, ir.Variable) or not self._is_sum(loop, storage, lasting):
                return False
        return True

    def _is_sum(self, loop: ir.Loop, total: ir.Variable, lasting: Storages) -> bool:
        """Whether `total` and its partial sums feed no active storage but each other, each with a factor of one."""
        effects = {
            step: self.aliases.effect(step) for step in ir.instructions(loop.body) if self.reversals[step].is_active
        }
        sums: set[Storage] = {total}
        while True:
            fed = union(effect.writes for effect in effects.values() if not sums.isdisjoint(effect.reads))
            if fed <= sums:
                break
            sums |= fed
        touching = [instruction for instruction, effect in effects.items() if not sums.isdisjoint(effect.writes)]
        return sums & lasting == {total} and all(_passes_on(instruction, sums) for instruction in touching)


def _passes_on(instruction: ir.Instruction, sums: set[Storage]) -> bool:
    """Whether its result is one of the partial sums, with a factor of one, plus something else."""
    among = [operand in sums for operand in instruction.operands]
    match instruction.operation:
        case "add":
            return sum(among) == 1
        case "sub" | "add_inplace" | "sub_inplace":
            return among[0] and sum(among) == 1
        case "copy" | "tile_copy" | "tile_rebind":
            return all(among)
        case "where":
            return among == [False, True, True]
    return False
