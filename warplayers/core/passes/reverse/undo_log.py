"""The undo log: how the adjoint finds an array's element that has been overwritten, when nothing simpler does.

The adjoint gets a working copy of each *logged* array, as it was before the launch, and really makes the kernel's
writes to it. Ahead of each write it notes the address and the old value in the log. To the rest of reverse mode, all
logged arrays are then one variable, the log: saving it notes its length, and restoring it takes back the writes since.

If one thread can read what another wrote, all threads first run forward, one after another, and are then undone from
the last to the first. So each finds the arrays as it did in the launch.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from warplayers.core import ir
from warplayers.core.analysis import graphs
from warplayers.core.analysis.aliases import Aliases, Memory, memories
from warplayers.core.analysis.indices import Indices
from warplayers.core.passes.reverse.read_back import kernel_accesses
from warplayers.core.passes.reverse.request import Lost, Obstacle, Request

TYPE = ir.opaque("wl::Log")
_LARGE_BYTES = 4096
"""Above this, logging the elements that a loop writes beats copying the whole array for each trip."""
_ENTRY_BYTES = 12
"""For the address and the size. The old value comes on top."""


def is_large(variable: ir.Variable) -> bool:
    return variable.type.is_local_array and variable.type.size() > _LARGE_BYTES


def with_neighbours(aliases: Aliases, logged: Iterable[Memory]) -> frozenset[Memory]:
    """A write that may go to either of two arrays must be made, and so logged, for both or for neither."""
    written_together: dict[Memory, set[Memory]] = collections.defaultdict(set)
    for instruction in aliases.unit.kernel.instructions:
        written = memories(aliases.effect(instruction).changes)
        for memory in written:
            written_together[memory] |= written
    return frozenset(graphs.reached(logged, written_together))


def obstacle(indices: Indices, request: Request, lost: Lost) -> Obstacle | None:
    """Why the log cannot bring these values back."""
    aliases = indices.aliases
    logged = with_neighbours(aliases, lost.memories)
    kernel, names = aliases.unit.kernel, " or ".join(sorted(repr(".".join(memory.path)) for memory in lost.memories))
    is_local = all(map(aliases.is_local, logged))
    for write in (step for step in kernel.instructions if not logged.isdisjoint(aliases.effect(step).changes)):
        if writer := _hidden_writer(aliases, write):
            cause = f"the undo log cannot see what {writer} writes"
        elif request.blocks_share_indices and not is_local:
            cause = "the undo log cannot take back a write that every thread of a block makes"
        elif aliases.unit.uses_tiles and not request.threads_are_apart and is_shared(indices, logged):
            cause = "a block's threads cannot be undone one by one, as they must if two may reach one element"
        else:
            continue
        return Obstacle(
            f"this read of {names}, which the kernel also writes",
            lost.location,
            f"The gradient depends on the value. It may be overwritten here, and {cause}:\n  {write.location}",
            ("Read from one array and write to another, or keep the value in a variable.",),
            has_forward_mode=False,
        )
    return None


def _hidden_writer(aliases: Aliases, write: ir.Instruction) -> str:
    """Names the built-in or function, in this instruction or below it, whose writes cannot be logged; or nothing."""
    callee = aliases.unit.callee(write)
    if callee is None:
        return f"wp.{write.operation}" if write.native is not None else ""
    if callee.uses_tiles and not callee.snippet:
        return f"{callee.label}, a function with tiles,"
    if callee.snippet or callee.replay_rule:
        return f"the {'native snippet' if callee.snippet else 'wp.func_replay of'} {callee.label}"
    inside = [step for step in callee.instructions if _writes_arguments(aliases, step)]
    # The address of a local array must not outlive its function.
    if any(aliases.is_local(origin) for step in (write, *inside) for origin in _written_origins(aliases, step)):
        return f"{callee.label}, which is also handed local arrays,"
    return next(filter(None, (_hidden_writer(aliases, step) for step in inside)), "")


def _written_origins(aliases: Aliases, instruction: ir.Instruction) -> set[Memory]:
    return aliases.all_origins(memories(aliases.effect(instruction).changes))


def _writes_arguments(aliases: Aliases, instruction: ir.Instruction) -> bool:
    return not all(map(aliases.is_local, _written_origins(aliases, instruction)))


def logging(aliases: Aliases, function: ir.Function, logging_of: Callable[[ir.Function], str]) -> ir.Function:
    """A copy of the function that takes the log, and notes its writes there. One with a rule cannot be inlined."""
    log = ir.Variable(TYPE, "log")

    def rewrite(step: ir.Instruction) -> ir.Block:
        return logged_write(aliases, step, log, logging_of) if _writes_arguments(aliases, step) else (step,)

    body, parameters = ir.rewritten(function.body, rewrite), (*function.parameters, log)
    return dataclasses.replace(function, parameters=parameters, body=body, references=function.references | {log})


def logged_write(
    aliases: Aliases, write: ir.Instruction, log: ir.Variable, logging_of: Callable[[ir.Function], str]
) -> ir.Block:
    if callee := aliases.unit.callee(write):
        return (dataclasses.replace(write, callee=logging_of(callee), operands=(*write.operands, log)),)
    return ir.Instruction("remember", (log, write.place), (), write.location, guards=write.guards), write


def is_shared(indices: Indices, logged: Collection[Memory]) -> bool:
    """Whether one thread may read an element of these arrays that another writes."""
    aliases = indices.aliases
    accesses = kernel_accesses(indices, [memory for memory in logged if not aliases.is_local(memory)])
    reads = [access for access in accesses if access.memory in aliases.effect(access.site).reads]
    writes = [access for access in accesses if access.memory in aliases.effect(access.site).changes]
    return any(
        indices.may_cross_threads(write, read) for write in writes for read in reads if write.memory == read.memory
    )


@dataclasses.dataclass(frozen=True)
class Sizer:
    """Works out how much room the log needs on a GPU, where it cannot grow."""

    indices: Indices
    logged: frozenset[Memory]

    @property
    def local_elements(self) -> int:
        return sum(math.prod(m.root.type.shape) for m in self.logged if m.root and self.indices.aliases.is_local(m))

    def bytes_for(self, writes: int, parts: int) -> int:
        """For so many writes of elements, and for making each local array once."""
        made = [self._entry_bytes(write, parts) for write in self._writes() if self._makes_array(write)]
        each = [self._entry_bytes(write, parts) for write in self._writes() if not self._makes_array(write)]
        return _ENTRY_BYTES + sum(made) + writes * max(each, default=0)

    def thread_bytes(self, dim: Sequence[int], shapes: Mapping[ir.Path, Sequence[int]], parts: int) -> int | None:
        """The most that one thread logs, if the shapes bound its loops."""
        total = _ENTRY_BYTES
        for write in self._writes():
            visits = self.indices.most_visits(write, dim, shapes)
            if visits is None or (write.operation == "call" and not self._makes_array(write)):
                return None
            total += visits * self._entry_bytes(write, parts)
        return total

    def _writes(self) -> list[ir.Instruction]:
        steps = self.indices.unit.kernel.instructions
        return [step for step in steps if not self.logged.isdisjoint(self.indices.aliases.effect(step).writes)]

    def _makes_array(self, write: ir.Instruction) -> bool:
        return not self.logged.isdisjoint(self.indices.aliases.effect(write).kills)

    def _entry_bytes(self, write: ir.Instruction, parts: int) -> int:
        changed = memories(self.indices.aliases.effect(write).changes)
        arrays = [ir.Place(memory.root).fields(memory.fields).type for memory in changed if memory.root]
        kinds = [write.results[0].type] if self._makes_array(write) else [array.element or array for array in arrays]
        # A struct may have as much padding as data.
        size = max(kind.size(parts) * (1 if (kind.element or kind).is_number else 2) for kind in kinds)
        return _ENTRY_BYTES + math.ceil(size / 4) * 4
