"""The undo log: how the adjoint finds an array's element that has been overwritten, when nothing simpler does.

The adjoint gets a working copy of each *logged* array, as it was before the launch, and really makes the kernel's
writes to it. Ahead of each write it notes the address and the old value in the log. To the rest of reverse mode, all
logged arrays are then one variable, the log: saving it notes its length, and restoring it takes back the writes since.

If one thread can read what another wrote, all threads first run forward, one after another, and are then undone from
the last to the first. So each finds the arrays as it did in the launch.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from warplayers.core import ir
from warplayers.core.analysis.aliases import Aliases, Memory, memories
from warplayers.core.analysis.indices import Indices
from warplayers.core.passes.reverse.read_back import kernel_accesses
from warplayers.core.passes.reverse.request import Lost, Obstacle

TYPE = ir.opaque("wl::Log")
_LARGE_BYTES = 4096
"""Above this, logging the elements that a loop writes beats copying the whole array for each trip."""
_ENTRY_BYTES = 12
"""For the address and the size. The old value comes on top."""
_MAKERS = ("zeros", "empty", "zero", "copy", "where", "load", "call")
"""The operations that can give a whole local array as their result."""


def is_large(variable: ir.Variable) -> bool:
    return variable.type.is_local_array and variable.type.size() > _LARGE_BYTES


def with_neighbours(aliases: Aliases, logged: Iterable[Memory]) -> frozenset[Memory]:
    """A write that may go to either of two arrays must be made, and so logged, for both or for neither."""
    found, count = set(logged), -1
    written = [memories(aliases.effect(instruction).changes) for instruction in aliases.unit.kernel.instructions]
    while count != (count := len(found)):
        found.update(*(group for group in written if not group.isdisjoint(found)))
    return frozenset(found)


def obstacle(aliases: Aliases, lost: Lost) -> Obstacle | None:
    """Why the log cannot bring these values back."""
    logged = with_neighbours(aliases, lost.memories)
    kernel, names = aliases.unit.kernel, " or ".join(sorted(repr(".".join(memory.path)) for memory in lost.memories))
    for write in (step for step in kernel.instructions if not logged.isdisjoint(aliases.effect(step).changes)):
        if aliases.unit.uses_tiles:
            cause, has_forward_mode = "a kernel with tiles has no undo log", False
        elif callee := aliases.unit.callee(write):
            cause, has_forward_mode = f"{callee.label} is a native snippet or has a rule, so we cannot log it", False
        elif write.native is not None:
            cause, has_forward_mode = f"we cannot log what wp.{write.operation} writes", False
        else:
            continue
        return Obstacle(
            f"this read of {names}, which the kernel also writes",
            lost.location,
            f"The gradient depends on the value. It may be overwritten here, and {cause}:\n  {write.location}",
            ("Read from one array and write to another, or keep the value in a variable.",),
            has_forward_mode,
        )
    return None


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
    """For a GPU, where the log cannot grow."""

    indices: Indices
    logged: frozenset[Memory]

    @property
    def local_elements(self) -> int:
        return sum(math.prod(m.root.type.shape) for m in self.logged if m.root and self.indices.aliases.is_local(m))

    def bytes_for(self, writes: int, parts: int) -> int:
        """For so many writes of elements, and for making each local array once."""
        sizes = {write: _entry_bytes(write, parts) for write in self._writes()}
        whole = sum(size for write, size in sizes.items() if write.operation in _MAKERS)
        return (
            _ENTRY_BYTES
            + whole
            + writes * max((size for write, size in sizes.items() if write.operation not in _MAKERS), default=0)
        )

    def thread_bytes(self, dim: Sequence[int], shapes: Mapping[ir.Path, Sequence[int]], parts: int) -> int | None:
        """The most that one thread logs, if the shapes bound its loops."""
        total = _ENTRY_BYTES
        for write in self._writes():
            if (visits := self.indices.most_visits(write, dim, shapes)) is None:
                return None
            total += visits * _entry_bytes(write, parts)
        return total

    def _writes(self) -> list[ir.Instruction]:
        effect = self.indices.aliases.effect
        return [
            step for step in self.indices.unit.kernel.instructions if not self.logged.isdisjoint(effect(step).writes)
        ]


def _entry_bytes(write: ir.Instruction, parts: int) -> int:
    written = write.results[0].type if write.operation in _MAKERS else write.place.type
    # A struct may have as much padding as data.
    size = written.size(parts) * (1 if (written.element or written).is_number else 2)
    return _ENTRY_BYTES + math.ceil(size / 4) * 4
