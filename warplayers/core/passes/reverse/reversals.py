"""Gives each instruction its *reversal*: how to run it again with no effect on the caller, and how to undo it."""

import dataclasses
from collections.abc import Callable, Iterable

from warplayers.core import builtins, ir
from warplayers.core.analysis.activity import Activity
from warplayers.core.analysis.aliases import NOTHING, Aliases, Memory, Storage, Storages, in_order, memories
from warplayers.core.passes.reverse import rules, undo_log
from warplayers.core.passes.reverse.read_back import ReadBack
from warplayers.core.passes.reverse.request import Lost, Obstacle


@dataclasses.dataclass(frozen=True)
class Reversal:
    """Its storages are the thread's own. An array of the kernel's is either never written, or stands for the log."""

    replay: ir.Block = ()
    reads: Storages = NOTHING
    kills: Storages = NOTHING
    changes: Storages = NOTHING
    is_essential: bool = False
    """It is replayed even if nothing reads what it writes."""
    replay_obstacle: Obstacle | Lost | None = None
    undo: ir.Block = ()
    needs: Storages = NOTHING
    """What `undo` must find as it was before the instruction."""
    needs_after: Storages = NOTHING
    """What it must find as the instruction left it."""
    undo_obstacle: Obstacle | Lost | None = None
    is_active: bool = False

    @property
    def writes(self) -> Storages:
        return self.kills | self.changes


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What the reversals of a function rest on."""

    aliases: Aliases
    activity: Activity | None
    """Without it, instructions can only be replayed."""
    adjoint_of: Callable[[ir.Function], str]
    replay_of: Callable[[ir.Function], str]
    logging_of: Callable[[ir.Function], str]
    needed_by: Callable[[ir.Function], Storages]
    """The parameters whose values a function's adjoint needs."""
    read_back: ReadBack | None = None
    log: ir.Variable | None = None
    logged: frozenset[Memory] = frozenset()


class Reversals:
    def __init__(self, function: ir.Function, adjoints: rules.Adjoints, around: Surroundings) -> None:
        self.function, self.adjoints, self.aliases, self.log = function, adjoints, around.aliases, around.log
        self._around = around
        self._reversals = {instruction: self._reversal(instruction) for instruction in function.instructions}

    def __getitem__(self, instruction: ir.Instruction) -> Reversal:
        return self._reversals[instruction]

    def active(self, storages: Iterable[Storage]) -> Storages:
        activity = self._around.activity
        return NOTHING if activity is None else activity.active(self.function, storages)

    def own(self, storages: Iterable[Storage]) -> Storages:
        """Those that the thread can save and restore: variables, local arrays, and the log for a logged array."""
        found: set[Storage] = set()
        for storage in storages:
            if self.log is not None and storage in self._around.logged:
                found.add(self.log)
            elif isinstance(storage, ir.Variable) or not self._is_shared(storage):
                found.add(storage)
        return frozenset(found)

    def _is_shared(self, memory: Memory) -> bool:
        """Whether it is never a local array, of this function or of a caller."""
        return not any(map(self.aliases.is_local, self.aliases.origins(memory)))

    def _reversal(self, instruction: ir.Instruction) -> Reversal:
        reversal, activity = self._replay(instruction), self._around.activity
        if activity is None:
            return reversal
        effect = self.aliases.effect(instruction)
        for array in (result for result in instruction.results if result.type.is_local_float_array):
            attach = ir.Instruction("attach", (array, self.adjoints.of(array)), (), instruction.location)
            reversal = dataclasses.replace(reversal, replay=(*reversal.replay, attach))
        if instruction.operation == "pointer":
            return self._with_raw_pointer(instruction, reversal, activity)
        # A view of a tile shares the tile's adjoint, so there is nothing to hand on.
        is_view = instruction.operation != "call" and any(map(self.aliases.is_tile_view, instruction.results))
        if instruction.operation == "tile_rebind":
            is_view |= any(isinstance(tile, ir.Variable) and self.aliases.is_tile_view(tile) for tile in effect.kills)
        if is_view or not self.active(effect.writes):
            return reversal
        return self._with_undo(instruction, reversal, activity.varied(self.function, effect.reads))

    # Running it again.

    def _replay(self, instruction: ir.Instruction) -> Reversal:
        effect, read_back, where = self.aliases.effect(instruction), self._around.read_back, instruction.location
        logged = self._around.logged.intersection(effect.writes)
        kills = self.own(effect.kills - logged)
        if instruction.operation in rules.EXTREMES:
            kills |= {self.adjoints.winner(instruction)}
        reversal = Reversal((), self.own(effect.reads), kills, self.own(effect.changes | logged))
        lost = read_back.lost.get(instruction) if read_back else None
        if lost is not None:
            # The rule of anything but a load may read the array too.
            rule_ignores_values = instruction.native is None and instruction.operation != "call"
            rule_ignores_values |= instruction.operation in ("tile_load", "tile_load_indexed")
            undo_obstacle = None if rule_ignores_values else lost
            reversal = dataclasses.replace(reversal, replay_obstacle=lost, undo_obstacle=undo_obstacle)
        stand_in = read_back.stand_ins.get(instruction) if read_back else None
        if stand_in is not None:
            reads, kills = reversal.reads | stand_in.reads, reversal.kills | stand_in.kills
            return dataclasses.replace(reversal, replay=stand_in.body, reads=reads, kills=kills)

        writes_arguments = any(self._is_shared(memory) for memory in memories(effect.changes) - logged)
        if logged - effect.kills and self.log is not None:
            replay = list(undo_log.logged_write(self.aliases, instruction, self.log, self._around.logging_of))
        elif callee := self.aliases.unit.callee(instruction):
            reversal = self._replayed_call(instruction, callee, reversal, writes_arguments)
            replay = list(reversal.replay)
        elif writes_arguments:
            results = (result for result in instruction.results if result.type.kind != "tile")
            zeros = tuple(ir.Instruction("zero", (), (result,), where) for result in results)
            obstacle = lost or rules.unreplayable_write(instruction)
            return dataclasses.replace(reversal, replay=zeros, replay_obstacle=obstacle)
        else:
            operands = rules.replayed_operands(instruction, self.aliases.unit, self._around.replay_of)
            replay = [dataclasses.replace(instruction, operands=operands)]
            if any(tile.type.storage in ("shared", "view") for tile in builtins.changed(instruction)):
                # In the kernel, what is not replayed may have been all that made it wait for the tile's readers.
                replay.insert(0, ir.Instruction("barrier", (), (), where))
        if self.log is not None:
            made = (ir.Place(result) for result in instruction.results if Memory(result) in logged)
            replay[:0] = [ir.Instruction("remember", (self.log, array), (), where) for array in made]
        if instruction.operation in rules.EXTREMES:
            winner = (self.adjoints.winner(instruction),)
            replay.append(ir.Instruction("load", (instruction.place,), winner, where, guards=instruction.guards))
        return dataclasses.replace(reversal, replay=tuple(replay))

    def _replayed_call(
        self, call: ir.Instruction, callee: ir.Function, reversal: Reversal, writes_arguments: bool
    ) -> Reversal:
        replay = (dataclasses.replace(call, callee=self._around.replay_of(callee)),)
        if callee.snippet and writes_arguments and not callee.replay_rule:
            return dataclasses.replace(
                reversal, replay=replay, replay_obstacle=rules.unreplayable_snippet(call, callee)
            )
        # A snippet that seems to do nothing may be a barrier.
        is_barrier = callee.snippet is not None and not self.aliases.effect(call).writes
        return dataclasses.replace(reversal, replay=replay, is_essential=is_barrier)

    # Undoing it.

    def _with_raw_pointer(self, instruction: ir.Instruction, reversal: Reversal, activity: Activity) -> Reversal:
        (operand,) = instruction.operands
        assert isinstance(operand, ir.Variable | ir.Place)
        reached = self.aliases.at(operand) if isinstance(operand, ir.Place) else self.aliases.of(operand)
        written = self.aliases.effect(self.aliases.unit.kernel).changes
        is_written = not written.isdisjoint(self.aliases.all_origins(memories(reached)))
        if not activity.varied(self.function, reached) and not is_written:
            return reversal
        return dataclasses.replace(reversal, is_active=True, undo_obstacle=rules.raw_pointer(instruction))

    def _with_undo(self, instruction: ir.Instruction, reversal: Reversal, varied: Storages) -> Reversal:
        around, effect = self._around, self.aliases.effect(instruction)
        active = self.active(effect.writes)
        context = rules.Context(self.aliases, self.adjoints, varied, active, around.adjoint_of, around.replay_of)
        undo, obstacle = rules.undo(instruction, context)
        mentioned: set[Storage] = {variable for node in ir.nodes(undo) for variable in ir.variables(node)}
        needed = self._needed(instruction, context, mentioned & {*effect.reads, *reversal.kills})
        # Warp shows a rule what the instruction has left behind. Our own adjoints start from before it.
        callee = self.aliases.unit.callee(instruction)
        if callee is not None and not callee.adjoint_rule:
            before, after = (needed | reversal.changes) - reversal.kills, NOTHING
        else:
            before, after = needed - reversal.writes, needed & reversal.writes
        problem = reversal.undo_obstacle or obstacle
        return dataclasses.replace(
            reversal, undo=undo, needs=before, needs_after=after, undo_obstacle=problem, is_active=True
        )

    def _needed(self, instruction: ir.Instruction, context: rules.Context, mentioned: set[Storage]) -> Storages:
        """The values that reach an active adjoint. A rule is handed more, since it serves every operand."""
        aliases, operands, callee = self.aliases, instruction.operands, self.aliases.unit.callee(instruction)
        if instruction.native is None and callee is None:
            return self.own(mentioned)
        unneeded: Iterable[ir.Operand] = ()
        if callee is not None and not callee.adjoint_rule:
            used = self._around.needed_by(callee)
            unneeded = [
                operand for parameter, operand in zip(callee.parameters, operands, strict=True) if parameter not in used
            ]
        elif callee is None:
            group = builtins.linear_group(
                instruction, [k for k, value in enumerate(operands) if context.is_varied(value)]
            )
            if group is not None:
                others = [operand for position, operand in enumerate(operands) if position not in group]
                linear = (operands[position] for position in group if operands[position] not in others)
                unneeded = [
                    *(v for v in linear if isinstance(v, ir.Variable) and v.type.holds_floats),
                    *instruction.results,
                ]
            if instruction.operation == "tile_matmul":
                unneeded = [*unneeded, operands[-3]]
        values = [operand for operand in instruction.inputs if operand not in unneeded]
        contents: set[Storage] = {*aliases.of(*values), *(tile for value in values for tile in aliases.viewed(value))}
        # An array or a tile's view says where the gradient is, so it is needed even if its elements are not.
        skipped = {
            v for v in unneeded if isinstance(v, ir.Variable) and v not in values and not aliases.is_tile_view(v)
        }
        skipped -= {variable for variable in skipped if variable.type.kind == "array" and callee is None}
        guarded = {variable for guard in instruction.guards for variable in guard.operands if variable.constant is None}
        return self.own((mentioned - skipped) | guarded | (contents & aliases.effect(instruction).reads))

    def savable(self, storages: Iterable[Storage]) -> list[ir.Variable]:
        """The variables to save, so as to save these storages. A local array always refers to its own elements."""
        found = []
        for storage in in_order(storages):
            if isinstance(storage, Memory):
                if storage.root is not None and self.aliases.is_local(storage):
                    found.append(storage.root)
            elif not storage.type.is_local_array:
                found.append(storage)
        return found
