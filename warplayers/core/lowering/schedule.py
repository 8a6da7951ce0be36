"""Splits a launch into chunks for the CPU's threads.

An example's threads are cut into *parts* along their first index. A chunk is one *piece* of those parts, for one
*group* of the examples. Warp's CPU atomics are plain loads and stores, so no two chunks may meet at an element while
both run. There are three ways to keep them apart:

- They own different examples, or different rows of an example.
- They add only into rows near their own, as a stencil's gradient does. Then every other part runs first, and the parts
  between them afterwards.
- Each adds into a copy of the array, and the copies are summed in order.

Parts and copies decide the order of a sum. So they never depend on timing or on the number of cores, and for an array
of one example's own not on the batch either.
"""

import dataclasses
import math
import os

from warplayers.core.lowering.lanes import MOST_EXAMPLES
from warplayers.core.lowering.plan import Buffer, Launch

_LEAST_WORK = 60_000
"""For a chunk, in the units of `analysis.cost`. Waking a thread costs about as much."""
_CHUNKS_PER_CORE = 8
"""Several, so that a late or slow thread holds nobody up."""
MOST_PARTS = 256
"""Of one example."""
_MOST_COPIES = 64
_SPARE_BYTES, _SPARE_BYTES_PER_THREAD = 2**18, 8
"""What the copies of one example's own arrays may take, if there are more than two. A batch multiplies it."""
_TOO_LITTLE = "it is too little work to wake another core"


@dataclasses.dataclass(frozen=True)
class Schedule:
    examples: int
    """Or, if they are in lanes, runs of `MOST_EXAMPLES` of them."""
    groups: int = 1
    parts: int = 1
    rows_per_part: int = 0
    """The last part takes the rest too."""
    pieces: int = 1
    alternates: bool = False
    """The even parts of every example end before its odd ones begin."""
    copied_by_piece: frozenset[Buffer] = frozenset()
    copied_by_chunk: frozenset[Buffer] = frozenset()
    obstacle: str | Buffer = _TOO_LITTLE
    """Why it is one chunk, if it is."""

    @property
    def chunks(self) -> int:
        return self.groups * self.pieces

    @property
    def parts_at_once(self) -> int:
        """How many of an example's parts may run at the same time."""
        return self.parts // 2 if self.alternates else self.parts

    @property
    def workers(self) -> int:
        """The most threads that take its chunks."""
        return min(self.chunks, _cores())

    @property
    def copies(self) -> dict[Buffer, int]:
        counts = dict.fromkeys(self.copied_by_piece, self.pieces) | dict.fromkeys(self.copied_by_chunk, self.chunks)
        return {buffer: count for buffer, count in counts.items() if count > 1}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def schedule(launch: Launch) -> Schedule:
    program = launch.program
    whole = Schedule(launch.examples)
    if program.has_examples_in_lanes:
        whole = Schedule(math.ceil(launch.examples / MOST_EXAMPLES))
    written = [buffer for buffer in launch.buffers if buffer.is_result]
    shared = [buffer for buffer in written if buffer.levels != launch.batch]
    if program.uses_tiles:
        return dataclasses.replace(whole, obstacle="Warp keeps the tiles of all blocks in one place")
    if obstacle := _not_to_be_copied(shared):
        return dataclasses.replace(whole, obstacle=obstacle)
    split = whole if program.has_examples_in_lanes else _of_one_example(launch, whole, written)
    own = frozenset(buffer for buffer in split.copied_by_piece if buffer not in shared)
    split = dataclasses.replace(split, copied_by_piece=own, copied_by_chunk=frozenset(shared))

    work = launch.examples * launch.threads * program.cost
    worthwhile_chunks = work // _LEAST_WORK
    if shared:
        chunks = _affordable_copies(work, sum(buffer.bytes for buffer in shared))
    else:
        chunks = _cores() * _CHUNKS_PER_CORE if _cores() > 1 else 1
    chunks = _power_of_two(min(chunks, worthwhile_chunks))
    if not own:
        # Whole examples first, but not so few of them that a core is left with twice another's share.
        has_few_examples = split.examples < 4 * chunks and not shared
        pieces = chunks if has_few_examples else chunks // _power_of_two(split.examples)
        split = dataclasses.replace(split, pieces=max(min(pieces, split.parts_at_once), 1))
    split = dataclasses.replace(split, groups=max(min(split.examples, chunks // split.pieces), 1))
    if worthwhile_chunks < 2:
        return dataclasses.replace(split, obstacle=_TOO_LITTLE)
    if chunks < 2:
        return dataclasses.replace(split, obstacle=_largest(shared) or "this process may use only one core")
    return split


def _of_one_example(launch: Launch, whole: Schedule, written: list[Buffer]) -> Schedule:
    """Its parts, and if it needs copies, its pieces too.

    A buffer is *crossed* if two parts may meet in it. Alternating parts keep apart in the *near* ones among those, and
    the *far* ones must be copied.
    """
    crossed = [buffer for buffer in written if buffer.slot.use == "scratch" or not buffer.slot.is_owned]
    near = [buffer for buffer in crossed if _is_near(launch, buffer)]
    split = _in_parts(launch, whole, max((buffer.slot.reach or 0 for buffer in near), default=0))
    if split.alternates and split.parts < 4:
        near, split = [], _in_parts(launch, whole, 0)
    far = [buffer for buffer in crossed if buffer not in near]
    if split.parts == 1:
        return dataclasses.replace(whole, obstacle="the first axis of its launch is too short to split")
    if obstacle := _not_to_be_copied(far):
        return dataclasses.replace(whole, obstacle=obstacle)
    if not far:
        return split
    size = sum(buffer.shared().bytes for buffer in far)
    spare = max(_SPARE_BYTES, _SPARE_BYTES_PER_THREAD * launch.threads) // max(size, 1)
    most = min(split.parts_at_once, max(spare, 2))
    pieces = _power_of_two(min(_affordable_copies(launch.threads * launch.program.cost, size), most))
    if pieces == 1:
        return dataclasses.replace(whole, obstacle=_largest(far) or _TOO_LITTLE)
    return dataclasses.replace(split, pieces=pieces, copied_by_piece=frozenset(far))


def _in_parts(launch: Launch, whole: Schedule, reach: int) -> Schedule:
    """Parts are short, so that what one zeroes is still in the cache when it is written."""
    rows, lanes = launch.dim[0], launch.program.way.lanes
    unit = lanes.width if lanes and lanes.layout.axis == 0 else 1
    margins = 0
    if reach:
        # Both neighbours reach into a part, and lanes may round that up to a whole group.
        margins = 2 * (reach + unit) if unit > 1 else 2 * reach
    worthwhile_rows = _LEAST_WORK * rows // (launch.threads * launch.program.cost)
    least_rows = math.ceil(max(unit, margins, worthwhile_rows) / unit) * unit
    most_parts = MOST_PARTS // 4 if reach else MOST_PARTS
    # A negative index reaches from the first part into the last, so the last must be odd.
    parts = _power_of_two(min(rows // least_rows, most_parts))
    return dataclasses.replace(whole, parts=parts, rows_per_part=rows // parts // unit * unit, alternates=reach > 0)


def _not_to_be_copied(buffers: list[Buffer]) -> Buffer | None:
    return next((buffer for buffer in buffers if buffer.slot.use != "fill" or not buffer.slot.is_additive), None)


def _is_near(launch: Launch, buffer: Buffer) -> bool:
    slot = buffer.slot
    return slot.is_additive and slot.use != "scratch" and slot.reach is not None and buffer.shape[0] >= launch.dim[0]


def _affordable_copies(work: int, size: int) -> int:
    """How many copies of so many bytes. Zeroing and summing one costs about one unit of work for each byte."""
    break_even = work // (size + 1)  # So many copies cost as much as the work itself.
    least = 2 if break_even else 1
    return min(max(break_even // 16, math.isqrt(break_even // 2), least), _MOST_COPIES)


def _largest(buffers: list[Buffer]) -> Buffer | None:
    return max(buffers, key=lambda buffer: buffer.bytes, default=None)


def _power_of_two(most: int) -> int:
    """The greatest that is no more than `most`, but at least 1."""
    return 1 << max(most.bit_length() - 1, 0)
