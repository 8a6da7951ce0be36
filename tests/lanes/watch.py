"""Shows a test how its launches ran, so that a comparison with scalar code cannot pass by being one."""

import contextlib

import jax
import numpy as np
import pytest

from warplayers.core.lowering import cpu, lanes, schedule


@contextlib.contextmanager
def launches(*, forced=False, of_threads=True):
    """Gathers each launch that is lowered, with its schedule.

    `forced` takes lanes even where they would be slower, or slow to compile. Without `of_threads`, only examples go
    in lanes.
    """
    seen = []

    def noted(launch):
        seen.append((launch, schedule.schedule(launch)))
        return seen[-1][1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "schedule", noted)
        if forced:
            patch.setattr(lanes, "_LEAST_SPEEDUP", 0)
            patch.setattr(lanes, "_MOST_BULK", 10**6)
        if not of_threads:
            patch.setattr(lanes, "_LEAST_THREADS", 2**31)
        yield seen


def kinds_of_lanes(seen):
    """For each launch: the axis of its lanes, "examples", or None."""
    chosen = [launch.program.way.lanes for launch, _ in seen]
    return [way and ("examples" if way.layout.axis is None else way.layout.axis) for way in chosen]


def assert_same_bits(first, second):
    """But for the sign of a zero, and the payload of a NaN."""
    jax.tree.map(np.testing.assert_array_equal, first, second)
