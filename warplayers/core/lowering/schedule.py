"""Splits a launch into chunks for the CPU's threads.

Warp's CPU atomics are plain loads and stores, so no two chunks may meet at an element while both run. There are three
ways to keep them apart:

- They own different examples, or different rows of an example.
- They add only into rows near their own, as a stencil's gradient does. Then every other part runs first, and the parts
  between them afterwards.
- Each adds into a copy of the array, and the copies are summed in order.

Parts and copies decide the order of a sum, so they depend on shapes alone: never on timing or on the number of cores.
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
_MANY_EXAMPLES = 16


@dataclasses.dataclass(frozen=True)
class Schedule:
    parts: int
    """Of the whole launch: examples, groups of examples in lanes, or stretches of an example's first thread index."""
    chunks: int = 1
    copied: frozenset[Buffer] = frozenset()
    parts_per_example: int = 1
    rows_per_part: int = 0
    """The last part takes the rest too."""
    alternates: bool = False
    """The even parts of every example end before its odd ones begin."""
    obstacle: str | Buffer = "it is too little work to wake another core"
    """Why it is one chunk, if it is."""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def schedule(launch: Launch) -> Schedule:
    program = launch.program
    whole = Schedule(-(-launch.examples // MOST_EXAMPLES) if program.has_examples_in_lanes else launch.examples)
    written = [buffer for buffer in launch.buffers if buffer.slot.use in ("update", "fill", "scratch")]
    shared = [buffer for buffer in written if buffer.levels != launch.batch]
    if program.uses_tiles:
        return dataclasses.replace(whole, obstacle="Warp keeps the tiles of all blocks in one place")
    if obstacle := _not_to_be_copied(shared):
        return dataclasses.replace(whole, obstacle=obstacle)
    by_examples = _chunked(launch, whole, shared)
    if program.has_examples_in_lanes or launch.dim[0] == 1:
        return by_examples

    crossed = [b for b in written if b.slot.use == "scratch" or (b not in shared and not b.slot.is_owned)]
    near = [buffer for buffer in crossed if _is_near(launch, buffer)]
    by_rows = _by_rows(launch, max((buffer.slot.reach or 0 for buffer in near), default=0))
    if by_rows.parts_per_example == 1:
        near, by_rows = [], _by_rows(launch, 0)
    far = [buffer for buffer in crossed if buffer not in near]
    if obstacle := _not_to_be_copied(far):
        return dataclasses.replace(by_examples, obstacle=obstacle)
    if by_rows.parts_per_example == 1 or (far and launch.examples >= _MANY_EXAMPLES):
        return by_examples
    by_rows = _chunked(launch, by_rows, shared + far)
    if far and by_rows.chunks <= by_examples.chunks:
        return dataclasses.replace(by_examples, obstacle=by_rows.obstacle)
    return by_rows


def _not_to_be_copied(buffers: list[Buffer]) -> Buffer | None:
    return next((buffer for buffer in buffers if buffer.slot.use != "fill" or not buffer.slot.is_additive), None)


def _is_near(launch: Launch, buffer: Buffer) -> bool:
    slot = buffer.slot
    return slot.is_additive and slot.use != "scratch" and slot.reach is not None and buffer.shape[0] >= launch.dim[0]


def _by_rows(launch: Launch, reach: int) -> Schedule:
    """Parts are short, so that what one zeroes is still in the cache when it is written."""
    rows, lanes = launch.dim[0], launch.program.way.lanes
    unit = lanes.width if lanes and lanes.layout.axis == 0 else 1
    least_work = _LEAST_WORK * (4 if reach else 1)
    least_rows = max(
        unit, 4 * (reach + unit) if reach else 0, least_work * rows // (launch.threads * launch.program.cost)
    )
    count = min(rows // least_rows, MOST_PARTS // (4 if reach else 1))
    if count < 2:
        return Schedule(launch.examples)
    # A negative index reaches from the first part into the last, so the last must be odd.
    count = _power_of_two(count)
    return Schedule(launch.examples * count, 1, frozenset(), count, rows // count // unit * unit, reach > 0)


def _chunked(launch: Launch, split: Schedule, copied: list[Buffer]) -> Schedule:
    work = launch.examples * launch.threads * launch.program.cost
    most = min(split.parts // (2 if split.alternates else 1), work // _LEAST_WORK)
    if copied:
        # Zeroing and summing a copy costs about one unit for each byte.
        affordable = work // (sum(buffer.bytes for buffer in copied) + 1)
        chunks = max(affordable // 16, math.isqrt(affordable // 2), 2 if affordable else 1)
        chunks = _power_of_two(min(chunks, most, _MOST_COPIES))
    else:
        cores = _cores()
        chunks = min(most, cores * _CHUNKS_PER_CORE if cores > 1 else 1)
        chunks -= chunks % cores if chunks > cores else 0
    if chunks > 1:
        return dataclasses.replace(split, chunks=chunks, copied=frozenset(copied))
    if most > 1:
        obstacle = max(copied, key=lambda buffer: buffer.bytes) if copied else "this process may use only one core"
        return dataclasses.replace(split, obstacle=obstacle)
    is_long = work >= 2 * _LEAST_WORK
    return (
        dataclasses.replace(split, obstacle="the first axis of its launch is too short to split") if is_long else split
    )


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
