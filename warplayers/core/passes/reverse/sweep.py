"""Writes a *sweep*: a block run again as far as needed, and then undone from its last instruction to its first.

Whatever an instruction overwrites is saved first, if the undoing of an earlier one needs it, and is put back later.
Flags note which side of each branch ran, and how far the block got before a jump left it.
"""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.aliases import NOTHING, Storage, Storages
from warplayers.core.passes.reverse import liveness
from warplayers.core.passes.reverse.loops import Plan, Planner
from warplayers.core.passes.reverse.request import Lost, Obstacle
from warplayers.core.passes.reverse.reversals import Reversals

_Leave: TypeAlias = Callable[[ir.Jump], list[ir.Node]]
"""Gives what stands in place of a jump that leaves the code being written."""


class Writer:
    """Of one function's replay or adjoint. It calls `report` with each obstacle that turns out to matter."""

    def __init__(self, reversals: Reversals, report: Callable[[Obstacle | Lost], None]) -> None:
        self.reversals, self.function, self.report = reversals, reversals.function, report
        self.planner = Planner(reversals)
        assignments = collections.Counter(result for step in self.function.instructions for result in step.results)
        self.reassigned = {variable for variable, count in assignments.items() if count > 1}

    def replay(self) -> ir.Block:
        """The function without its writes to the kernel's arrays, but for those that are logged."""
        reversals, needed = self.reversals, liveness.Slice(self.reversals)
        lent = reversals.own({*reversals.aliases.parameter_memories(self.function), *self.function.references})
        needed.block(self.function.body, lent, {("return", None): lent})
        return tuple(self.run(self.function.body, needed.kept, lambda jump: [jump]))

    def needs(self) -> Storages:
        return frozenset(self.planner.new_slice().block(self.function.body, NOTHING, {}))

    def adjoint(self, *, restores_log: bool = False) -> ir.Block:
        needed, log, where = self.planner.new_slice(), self.reversals.log, self.function.location
        needed.block(self.function.body, NOTHING, {})
        required: set[Storage] = {parameter for parameter in self.function.references if parameter.type.kind == "tile"}
        between: list[ir.Node] = []
        if log is not None:
            if restores_log:
                required.add(log)
            # Only the first run can fill the log. After that, what it gave back would be wrong.
            is_full = ir.Variable(ir.BOOL)
            between = [
                _step("log_is_full", where, log, result=is_full),
                _when(is_full, where, ir.Jump("return", where)),
            ]
        sweep = _Sweep(self, needed.kept, where, frozenset(required))
        body = sweep.body(self.function.body, lambda jump: [], between=between)
        arrays = (
            adjoint for own, adjoint in self.reversals.adjoints.made.items() if own not in self.function.parameters
        )
        return (ir.Scope(ir.Label(), body, where, (*sweep.fresh, *(a for a in arrays if a.type.is_local_array))),)

    def replayed(self, instruction: ir.Instruction) -> ir.Block:
        reversal = self.reversals[instruction]
        if reversal.replay_obstacle is not None:
            self.report(reversal.replay_obstacle)
        return reversal.replay

    def run(self, block: ir.Block, kept: Collection[ir.Node], leave: _Leave) -> list[ir.Node]:
        """The kept nodes of a block, with nothing saved."""
        found: list[ir.Node] = []
        for node in (node for node in block if node in kept):
            if isinstance(node, ir.Instruction):
                found += self.replayed(node)
            elif isinstance(node, ir.Jump):
                found += leave(node)
            elif isinstance(node, ir.Branch):
                body, otherwise = (tuple(self.run(side, kept, leave)) for side in (node.body, node.otherwise))
                found.append(ir.Branch(node.condition, body, otherwise, node.location))
            else:
                found.append(self.run_within(node, kept, leave))
        return found

    def run_within(
        self, node: ir.Loop | ir.Scope, kept: Collection[ir.Node], leave: _Leave, each: Iterable[ir.Node] = ()
    ) -> ir.Node:
        body = self.run(node.body, kept, lambda jump: [jump] if jump.target is node.label else leave(jump))
        return dataclasses.replace(node, body=(*each, *body))


def _step(
    operation: str, where: ir.Location, *operands: ir.Operand, result: ir.Variable | None = None
) -> ir.Instruction:
    return ir.Instruction(operation, operands, () if result is None else (result,), where)


def _when(condition: ir.Variable, where: ir.Location, *body: ir.Node) -> ir.Branch:
    return ir.Branch(condition, body, (), where)


def _while(test: list[ir.Instruction], where: ir.Location, body: Iterable[ir.Node]) -> ir.Loop:
    """Goes on for as long as the last result of `test` is true."""
    label = ir.Label()
    stop = ir.Branch(test[-1].results[0], (), (ir.Jump("break", where, label),), where)
    return ir.Loop(label, (*test, stop, *body), where)


@dataclasses.dataclass
class _Code:
    forward: list[ir.Node] = dataclasses.field(default_factory=list)
    reverse: list[ir.Node] = dataclasses.field(default_factory=list)


class _Sweep:
    """`required` is what the undoing of the code so far will need as it is now. `private` is None outside loops."""

    def __init__(
        self,
        writer: Writer,
        kept: Collection[ir.Node],
        where: ir.Location,
        required: Storages = NOTHING,
        private: Storages | None = None,
    ) -> None:
        self.writer, self.reversals, self.adjoints = writer, writer.reversals, writer.reversals.adjoints
        self.kept, self.where, self.required, self.private = kept, where, set(required), private
        self.fresh: list[ir.Variable] = []
        """Its flags and copies."""
        self.rewound: set[Storage] = set()
        """What the reverse part leaves otherwise than the forward part did."""
        self._end = ir.Label()
        self._before_leaving: _Leave = lambda jump: []
        self._required_after: dict[ir.Label | None, set[Storage]] = {}
        """For each scope that is open, what was required at the jumps to its end."""

    def body(
        self, block: ir.Block, before_leaving: _Leave, at_end: Iterable[ir.Node] = (), between: Iterable[ir.Node] = ()
    ) -> ir.Block:
        self._before_leaving = before_leaving
        code = self.nodes(block)
        return ir.Scope(self._end, (*code.forward, *at_end), self.where), *between, *code.reverse

    def variable(self, kind: ir.Type, name: str) -> ir.Variable:
        self.fresh.append(ir.Variable(kind, name))
        return self.fresh[-1]

    def flag(self, name: str, where: ir.Location) -> tuple[ir.Variable, ir.Instruction]:
        """A variable that starts as false, and the instruction that sets it."""
        flag = self.variable(ir.BOOL, name)
        return flag, _step("copy", where, ir.constant(True), result=flag)

    def nodes(self, block: ir.Block) -> _Code:
        # A stretch ends with each node that may jump away, and is undone only if it was reached.
        stretches = [_Code()]
        for node in (node for node in block if node in self.kept or self.writer.planner.is_active(node)):
            part = self.node(node)
            stretches[-1].forward += part.forward
            stretches[-1].reverse[:0] = part.reverse
            if isinstance(node, ir.Jump):
                break
            if not isinstance(node, ir.Instruction) and ir.jumps_out(node):
                stretches.append(_Code())
        code = stretches[0]
        for stretch in stretches[1:]:
            if stretch.reverse:
                reached, mark = self.flag("reached", self.where)
                code.forward.append(mark)
                code.reverse.insert(0, _when(reached, self.where, *stretch.reverse))
            code.forward += stretch.forward
        return code

    def node(self, node: ir.Node) -> _Code:
        if isinstance(node, ir.Instruction):
            return self.instruction(node)
        if isinstance(node, ir.Branch):
            return self.branch(node)
        if isinstance(node, ir.Loop):
            return self.loop(node)
        if isinstance(node, ir.Scope):
            self._required_after[node.label] = set()
            code = self.nodes(node.body)
            self.required |= self._required_after.pop(node.label)
            return _Code([dataclasses.replace(node, body=tuple(code.forward))], code.reverse)
        pairs = zip(node.values, self.adjoints.of_results, strict=False)
        active = [
            (value, result) for value, result in pairs if self.reversals.active(self.reversals.aliases.viewed(value))
        ]
        seeds = [
            _step("accumulate", node.location, self.adjoints.at(value), ir.Place(result)) for value, result in active
        ]
        return _Code(self.leave(node), list(seeds))

    def leave(self, jump: ir.Jump) -> list[ir.Node]:
        if jump.target in self._required_after:
            self._required_after[jump.target] |= self.required
            return [jump]
        return [*self._before_leaving(jump), ir.Jump("break", jump.location, self._end)]

    def copies(self, storages: Iterable[Storage], slots: int = 1, slot: ir.Variable | None = None) -> _Code:
        """Saves the storages, and puts them back. With several `slots`, it does so in the one that `slot` names."""
        code, where = _Code(), self.where
        for variable in self.reversals.savable(storages):
            kind = variable.type
            if slot is None and not kind.is_local_array and kind.kind not in ("tile", "opaque"):
                copy = self.variable(kind, "saved")
                code.forward.append(_step("copy", where, variable, result=copy))
                code.reverse.append(_step("copy", where, copy, result=variable))
            else:
                room = self.variable(ir.Type("copies", shape=(slots,), element=kind), "saved")
                code.forward.append(_step("save", where, room, slot or ir.constant(0), variable))
                code.reverse.append(_step("restore", where, variable, room, slot or ir.constant(0)))
        return code

    def overwrite(self, storages: Iterable[Storage]) -> _Code:
        lost = self.required.intersection(storages)
        self.required -= lost
        self.rewound |= lost
        return self.copies(lost)

    def instruction(self, instruction: ir.Instruction) -> _Code:
        reversal, is_kept = self.reversals[instruction], instruction in self.kept
        if reversal.undo_obstacle is not None and reversal.is_active:
            self.writer.report(reversal.undo_obstacle)
        self.required |= reversal.needs
        written = reversal.writes if is_kept else NOTHING
        early, late = self.overwrite(written - reversal.needs_after), self.overwrite(written & reversal.needs_after)
        self.required |= reversal.needs_after
        forward = [*early.forward, *late.forward, *(self.writer.replayed(instruction) if is_kept else ())]
        cleared = self.cleared(instruction) if reversal.is_active else []
        return _Code(forward, [*early.reverse, *reversal.undo, *cleared, *late.reverse])

    def cleared(self, instruction: ir.Instruction) -> list[ir.Node]:
        """The adjoint of a result must not be handed on again, by another trip or by an earlier assignment."""

        def is_used_again(result: ir.Variable) -> bool:
            is_renewed = self.private is None or (result in self.private and not _is_allocated(result))
            return result in self.writer.reassigned or not is_renewed

        results = (r for r in instruction.results if r.type.has_adjoint or r.type.is_local_float_array)
        return [_step("clear", instruction.location, self.adjoints.at(r)) for r in results if is_used_again(r)]

    def branch(self, branch: ir.Branch) -> _Code:
        required = set(self.required)
        body = self.nodes(branch.body)
        required, self.required = self.required, required
        otherwise = self.nodes(branch.otherwise)
        self.required |= required
        where, code = branch.location, _Code()
        if body.reverse and otherwise.reverse and self.reversals.log is not None:
            # Lanes run both sides, one after the other, and share the log. So the second must be undone first.
            skipped, mark = self.flag("skipped", where)
            otherwise.forward.insert(0, mark)
            code.reverse.append(ir.Branch(skipped, tuple(otherwise.reverse), tuple(body.reverse), where))
        elif body.reverse or otherwise.reverse:
            taken, mark = self.flag("taken", where)
            body.forward.insert(0, mark)
            code.reverse.append(ir.Branch(taken, tuple(body.reverse), tuple(otherwise.reverse), where))
        code.forward.append(ir.Branch(branch.condition, tuple(body.forward), tuple(otherwise.forward), where))
        return code

    # Loops. Each method gives the code that undoes one, and what its first run must do at the start of each trip.

    def loop(self, loop: ir.Loop) -> _Code:
        writer, written = self.writer, liveness.writes_of(self.reversals, loop)
        outer = self.overwrite(written)
        own, each = _Code(), list[ir.Node]()
        if writer.planner.is_active(loop):
            plan = writer.planner.plan(loop)
            self.required |= plan.needs - written
            self.rewound |= written
            method = {"in order": self.in_order, "by index": self.by_index, "checkpoints": self.checkpoints}
            own, each = method[plan.method](loop, plan)
        first_run = [writer.run_within(loop, self.kept, self.leave, each)] if loop in self.kept else []
        return _Code([*outer.forward, *own.forward, *first_run], [*own.reverse, *outer.reverse])

    def trip(
        self, loop: ir.Loop, plan: Plan, leave: _Leave = lambda jump: [], at_end: Iterable[ir.Node] = ()
    ) -> ir.Node:
        """The sweep of one trip, in which all that is private to the trip starts afresh."""
        sweep = _Sweep(self.writer, plan.trip, loop.location, private=plan.private)
        body = sweep.body(loop.body, leave, at_end)
        private = [variable for variable in self.reversals.savable(plan.private) if not _is_allocated(variable)]
        private += [self.adjoints.made[variable] for variable in private if variable in self.adjoints.made]
        renewed = {variable: ir.Variable(variable.type, variable.name) for variable in private}
        return ir.Scope(ir.Label(), ir.renamed(body, renewed), loop.location, (*renewed.values(), *sweep.fresh))

    def in_order(self, loop: ir.Loop, plan: Plan) -> tuple[_Code, list[ir.Node]]:
        # A dry run tells which of the state the undoing of a trip disturbs.
        trial, where = _Sweep(self.writer, plan.trip, loop.location, private=plan.private), loop.location
        trial.nodes(loop.body)
        entry, onward = self.copies(plan.state), self.copies(plan.state & trial.rewound)
        goes_on, label = self.variable(ir.BOOL, "goes_on"), ir.Label()

        def leave(jump: ir.Jump) -> list[ir.Node]:
            if (jump.keyword, jump.target) == ("continue", loop.label):
                return onward.forward
            return [_step("copy", where, ir.constant(False), result=goes_on)]

        start = _step("copy", where, ir.constant(True), result=goes_on)
        ending = ir.Branch(goes_on, tuple(onward.reverse), (ir.Jump("break", where, label),), where)
        trips = ir.Loop(label, (start, self.trip(loop, plan, leave, onward.forward), ending), where)
        return _Code(entry.forward, [*entry.reverse, trips]), []

    def by_index(self, loop: ir.Loop, plan: Plan) -> tuple[_Code, list[ir.Node]]:
        assert loop.range is not None
        counter, _, step = loop.range
        entry, trips, where = self.copies(plan.state), self.variable(ir.INT, "trips"), loop.location
        body = [_step("advance", where, trips, ir.constant(-1), result=trips), *entry.reverse]
        body += [_step("seek", where, counter, trips, step, result=counter), self.trip(loop, plan)]
        test = _step("greater", where, trips, ir.constant(0), result=ir.Variable(ir.BOOL))
        count = _step("advance", where, trips, ir.constant(1), result=trips)
        return _Code(entry.forward, [_while([test], where, body)]), [count]

    def checkpoints(self, loop: ir.Loop, plan: Plan) -> tuple[_Code, list[ir.Node]]:
        size = sum(8 if v is self.reversals.log else v.type.size() for v in self.reversals.savable(plan.state))
        slots, where = _checkpoint_count(size), loop.location
        # The trip that each slot holds is kept apart from the schedule's counters, so that those can live in registers.
        schedule = self.variable(ir.opaque(f"wl::Schedule<{slots}>"), "schedule")
        held = self.variable(ir.Type("copies", shape=(slots,), element=ir.INT), "held")
        slot = self.variable(ir.INT, "slot")
        state = self.copies(plan.state, slots, slot)

        def ask(operation: str) -> list[ir.Instruction]:
            """Has the schedule name a slot, or none."""
            has_slot = _step("at_least", where, slot, ir.constant(0), result=ir.Variable(ir.BOOL))
            return [_step(operation, where, schedule, held, result=slot), has_slot]

        def save(operation: str) -> list[ir.Node]:
            test = ask(operation)
            return [*test, _when(test[-1].results[0], where, *state.forward)]

        # Threads in lanes share the schedule of the one that took the most trips. The others sit some trips out.
        trips, end, out = self.variable(ir.INT, "trips"), ir.Label(), ir.Label()

        def unless_taken(operation: str) -> list[ir.Node]:
            number = _step(operation, where, schedule, result=ir.Variable(ir.INT))
            test = _step("less", where, number.results[0], trips, result=ir.Variable(ir.BOOL))
            return [number, test, ir.Branch(test.results[0], (), (ir.Jump("break", where, out),), where)]

        def leave(jump: ir.Jump) -> list[ir.Node]:
            goes_on = (jump.keyword, jump.target) == ("continue", loop.label)
            return [ir.Jump("break", jump.location, end if goes_on else out)]

        again = ir.Scope(end, tuple(self.writer.run(loop.body, plan.advance, leave)), where)
        is_early = _step("is_early", where, schedule, result=ir.Variable(ir.BOOL))
        advance = _while([is_early], where, [*unless_taken("next_trip"), again, *save("advance_trip")])
        one_trip = ir.Scope(out, (advance, *unless_taken("target_trip"), self.trip(loop, plan)), where)
        count = _step("advance", where, trips, ir.constant(1), result=trips)
        return _Code([], [_while(ask("rewind_trip"), where, [*state.reverse, one_trip])]), [count, *save("record_trip")]


def _checkpoint_count(state_bytes: int) -> int:
    """The checkpoints lie on the stack, so a larger state gets fewer, and more trips run again."""
    for most_bytes, count in ((64, 64), (256, 32), (8192, 16)):
        if state_bytes <= most_bytes:
            return count
    return 4


def _is_allocated(variable: ir.Variable) -> bool:
    """Shared memory and local arrays are set aside once, by the function."""
    return variable.type.kind == "tile" or variable.type.is_local_array
