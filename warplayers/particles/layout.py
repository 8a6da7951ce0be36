"""The order in which the kernels visit the springs.

In a rope or a grid, the indices of most springs' ends differ by one of a few offsets. The springs of one offset form a
*band*, with a slot for each particle, in which neighbouring slots read and write neighbouring memory. The springs of
any other graph are visited as they are listed.
"""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

if TYPE_CHECKING:
    from warplayers.particles.system import ParticleSystem

_MOST_SLOTS_PER_SPRING = 3
"""With more, the empty slots of the bands cost what the bands save."""
_SLOTS_PER_PART = 32_768
"""The CPU gives whole parts to its threads, and less work than this is over before a thread is awake."""


@dataclasses.dataclass(frozen=True, eq=False)
class SpringLayout:
    """Slots of the shape `(parts, rows, columns)`, each empty or holding a spring."""

    spring: Int[np.ndarray, "parts rows columns"]
    """The index of each slot's spring, or -1."""
    ends: Int[np.ndarray, "parts rows #columns 2"]
    """The particles of each slot, along a last axis. For bands, only those of the first column."""
    is_banded: bool
    overhang: int
    """How far the second ends of empty slots reach past the last particle."""

    def arrange(self, values: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
        """A value for each slot, from one for each spring. NumPy arrays stay constants."""
        slots = self.spring.ravel()
        if np.array_equal(slots, np.arange(len(slots))):
            return values.reshape(self.spring.shape)
        pad = np.pad if isinstance(values, np.ndarray) else jnp.pad
        return pad(values, (1, 0))[self.spring + 1]  # An empty slot takes the zero in front.


@functools.lru_cache(maxsize=16)
def spring_layout(system: "ParticleSystem") -> SpringLayout:
    return _bands(system.springs, len(system.positions)) or _listed(system.springs)


def _bands(springs: Int[np.ndarray, "S 2"], particles: int) -> SpringLayout | None:
    """None if too many slots would be empty."""
    first, second = np.sort(springs, axis=1).T
    offset = second - first
    # Springs that join the same two particles go into different bands. `repeat` counts such springs before each.
    pair = first.astype(np.int64) * particles + second
    order = np.argsort(pair, kind="stable")
    repeat = np.empty_like(offset)
    repeat[order] = np.arange(len(pair)) - np.searchsorted(pair[order], pair[order])
    bands, band = np.unique(np.stack([offset, repeat], axis=1), axis=0, return_inverse=True)
    if not 0 < len(bands) * particles <= _MOST_SLOTS_PER_SPRING * len(springs):
        return None
    spring = np.full((len(bands), particles), -1, np.int32)
    spring[band, first] = np.arange(len(springs))
    ends = np.stack([np.zeros(len(bands), np.int32), bands[:, 0]], axis=1)
    shape = (len(bands), 1) if particles >= _SLOTS_PER_PART else (1, len(bands))
    return SpringLayout(
        spring.reshape(*shape, particles), ends.reshape(*shape, 1, 2), is_banded=True, overhang=int(offset.max())
    )


def _listed(springs: Int[np.ndarray, "S 2"]) -> SpringLayout:
    parts = max(len(springs) // _SLOTS_PER_PART, 1)
    columns = math.ceil(len(springs) / parts)
    empty = parts * columns - len(springs)
    spring = np.pad(np.arange(len(springs), dtype=np.int32), (0, empty), constant_values=-1)
    ends = np.pad(springs, ((0, empty), (0, 0)))
    shape = (parts, 1, columns)
    return SpringLayout(spring.reshape(shape), ends.reshape(*shape, 2), is_banded=False, overhang=0)
