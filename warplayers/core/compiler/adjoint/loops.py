"""Chooses how to undo a loop.

Each trip is run again from the state in which it began, and then undone. What differs is where that state comes from:

- `in order`: if the trips' adjoints commute, as in a sum, they are taken from first to last, each from the one before.
- `by index`: if the only state is the counter of a `range`, it is computed.
- `checkpoints`: otherwise states are kept, or recomputed from the nearest one that was (see include/reverse.h).
"""

import collections
import dataclasses
import functools
import re
from typing import Literal

from warplayers.core.compiler import ir
from warplayers.core.compiler.adjoint import liveness
from warplayers.core.compiler.adjoint.effects import NOWHERE, Places, named, union
from warplayers.core.compiler.adjoint.steps import Steps


@dataclasses.dataclass(frozen=True)
class Plan:
    method: Literal["in order", "by index", "checkpoints"]
    state: Places
    """What a trip takes over from earlier ones, as far as the reverse needs it."""
    needs: Places
    """The state, and what is read from outside the loop."""
    trip: set[ir.Node]
    """What runs again ahead of a trip's reverse."""
    private: Places
    """The variables that live and die within one trip."""
    advance: set[ir.Node] = dataclasses.field(default_factory=set)
    """With checkpoints: what takes the state from one trip to the next."""
    seek: str = ""
    """By index: C++ that takes the counter from the first trip to the one numbered `{trip}`."""


class Planner:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.function = steps, steps.function
        self.plan = functools.cache(self._plan)
        self.is_active = functools.cache(self._is_active)

    def _is_active(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Statement):
            return self.steps[node].is_active
        if isinstance(node, ir.Jump):
            return bool(self.steps.active(named(*node.values)))
        return any(map(self.is_active, node.body + (node.otherwise if isinstance(node, ir.Branch) else ())))

    def new_slice(self) -> liveness.SweepSlice:
        def loop_needs(loop: ir.Loop) -> tuple[Places, Places | None]:
            plan = self.plan(loop)
            return plan.needs, {"in order": None, "by index": NOWHERE, "checkpoints": plan.state}[plan.method]

        return liveness.SweepSlice(self.steps, self.is_active, loop_needs)

    def _plan(self, loop: ir.Loop) -> Plan:
        written = liveness.writes_of(self.steps, loop)
        carried = liveness.Everything(self.steps).trips(loop, NOWHERE, {})
        outside = self._mentions - self._count_mentions(loop.body)
        lasting = frozenset(place for place in written if place in carried or place in outside)
        constants = {name for name, variable in self.function.variables.items() if variable.constant is not None}
        private = written - lasting - constants

        trip = self.new_slice()
        if self._commutes(loop, lasting):
            needs = trip.trips(loop, NOWHERE, {})
            return Plan("in order", needs & written, needs, trip.kept, private)
        needs = frozenset(trip.block(loop.body, NOWHERE, {}))
        counter, seek = self._counter(loop)
        if needs & written <= {counter} and seek:
            return Plan("by index", needs & written, needs, trip.kept, private, seek=seek * (counter in needs))
        advance = liveness.Running(self.steps)
        needs = advance.trips(loop, needs, {})
        return Plan("checkpoints", needs & written, needs, trip.kept, private, advance.kept)

    @functools.cached_property
    def _mentions(self) -> collections.Counter[str]:
        return self._count_mentions(self.function.body) + collections.Counter(self.function.parameters)

    def _count_mentions(self, block: ir.Block) -> collections.Counter[str]:
        counts: collections.Counter[str] = collections.Counter()
        for node in ir.nodes(block):
            counts.update(ir.variables_read(node))
            if isinstance(node, ir.Statement):
                step, effect = self.steps[node], self.steps.effects[node]
                counts.update(step.reads | step.writes | step.needs | effect.loads | effect.writes)
        return counts

    def _counter(self, loop: ir.Loop) -> tuple[str, str]:
        test = next((node for node in loop.body if isinstance(node, ir.Branch)), None)
        if loop.keyword != "for" or test is None:
            return "", ""
        (counter,) = named(test.condition)
        movers = [s for s in ir.statements(loop.body) if counter in self.steps[s].writes]
        if len(movers) == 1 and self.function.variables[counter].type.code == "wp::range_t":
            return counter, f"{counter}.i += {{trip}} * {counter}.step;"
        if len(movers) == 1 and (step := re.fullmatch(rf"{counter} \+= (-?\d+);", movers[0].code)):
            return counter, f"{counter} += {{trip}} * {step[1]};"
        return "", ""

    def _commutes(self, loop: ir.Loop, lasting: Places) -> bool:
        """Whether all that is active and outlives a trip is only added to."""
        if any(map(self.is_active, liveness.exits_of(loop))):
            return False
        effect = self.steps.effects.of_block(loop.body)
        arrays = {place for place in effect.writes if not place.startswith("var_") and place not in effect.kills}
        for place in self.steps.active(lasting | arrays):
            if place in effect.adds and place not in effect.loads:
                continue
            if not place.startswith("var_") or not self._is_sum(loop, place, lasting):
                return False
        return True

    def _is_sum(self, loop: ir.Loop, total: str, lasting: Places) -> bool:
        """Whether `total` and its partial sums feed no active place but each other, each with a factor of one."""
        statements = [s for s in ir.statements(loop.body) if self.steps[s].is_active]
        effects, sums, size = self.steps.effects, {total}, 0
        while size != (size := len(sums)):
            for statement in statements:
                if not sums.isdisjoint(effects[statement].uses | effects[statement].loads):
                    sums |= effects[statement].writes
        touching = [s for s in statements if not sums.isdisjoint(effects[s].writes)]
        if sums & lasting != {total} or any(total in statement.results for statement in touching):
            return False
        return union(effects[s].writes for s in touching) <= sums and all(_passes_on(s, sums) for s in touching)


def _passes_on(statement: ir.Statement, sums: set[str]) -> bool:
    among = [argument in sums for argument in statement.arguments]
    match statement.operation:
        case "add":
            return sum(among) == 1
        case "sub" | "add_inplace" | "sub_inplace":
            return among[0] and sum(among) == 1
        case "copy" | "assign":
            return all(among)
        case "where":
            return among == [False, True, True]
    return False
