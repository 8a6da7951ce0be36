"""Splits a launch into chunks for the CPU's threads.

Warp's CPU atomics are plain loads and stores, so no two chunks may meet at an element. An array that they would share
is copied for each chunk, and the copies are summed in a fixed order. The split depends on shapes and on the number of
cores alone, never on timing, so every repeat gives the same bits.
"""

import dataclasses
import os

import warp as wp

from warplayers.core.lowering.plan import Buffer, Launch

_LEAST_WORK = 60_000
"""For a chunk, in the units of `analysis.cost`. Waking a thread costs about as much."""
_CHUNKS_PER_CORE = 8
"""Several, so that a late or slow thread holds nobody up."""


@dataclasses.dataclass(frozen=True)
class Schedule:
    parts: int
    by_rows: bool
    """Whether a part is one value of an example's first thread index, and not a whole example."""
    chunks: int
    copied: frozenset[Buffer]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def schedule(launch: Launch) -> Schedule:
    whole = Schedule(launch.examples, False, 1, frozenset())
    cores = _cores()
    if launch.program.uses_tiles or cores == 1:
        return whole
    written = [buffer for buffer in launch.buffers if buffer.slot.use in ("update", "fill", "scratch")]
    work = launch.examples * launch.threads * launch.program.cost
    most = min(cores * _CHUNKS_PER_CORE, work // _LEAST_WORK)

    def split(by_rows: bool) -> Schedule:
        parts = launch.examples * (launch.dim[0] if by_rows else 1)
        copied = [b for b in written if b.levels != launch.batch or (by_rows and not b.slot.is_owned)]
        if by_rows and any(b.slot.use == "scratch" for b in written):
            return whole
        if not all(b.slot.use == "fill" and b.slot.is_additive for b in copied):
            return whole
        if copied and launch.program.translation.options.deterministic == wp.DeterministicMode.GPU_TO_GPU:
            return whole  # The number of copies would depend on the machine.
        # Zeroing and summing a copy costs about one unit for each byte.
        affordable = work // (2 * sum(buffer.bytes for buffer in copied) + 1)
        chunks = min(parts, most, max(affordable // 8, min(affordable, cores)))
        chunks -= chunks % cores if chunks > cores else 0
        return Schedule(parts, by_rows, chunks, frozenset(copied)) if chunks > 1 else whole

    by_examples = split(False)
    if launch.examples >= cores * _CHUNKS_PER_CORE:
        return by_examples
    return max(by_examples, split(True), key=lambda candidate: candidate.chunks)
