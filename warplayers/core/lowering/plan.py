"""What every lowering knows about a launch: its buffers, and the structs of include/launch.h that describe them."""

import ctypes
import dataclasses
import math

import jax
import numpy as np

from warplayers.core.leaves import INT32_MAX, Shape
from warplayers.core.program import LOG, WORKSPACE, Program
from warplayers.core.recipes import Slot
from warplayers.core.variant import Call, KernelVariant

MAX_LEVELS = 8
MESSAGE_BYTES = 1024
_NOWHERE = 256
"""The address of an absent array. In a kernel `if array:` tests the address, which is null only for an empty one."""


class GridStruct(ctypes.Structure):
    _fields_ = (
        ("message", ctypes.c_uint64),
        ("batch", ctypes.c_int * MAX_LEVELS),
        ("dim", ctypes.c_int * 4),
        ("levels", ctypes.c_int),
        ("threads_per_index", ctypes.c_int),
        ("is_batched", ctypes.c_int64),
    )


class SlotStruct(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("shape", ctypes.c_int * 4),
        ("levels", ctypes.c_uint),
        ("clear", ctypes.c_int),
    )


@dataclasses.dataclass(frozen=True)
class Buffer:
    slot: Slot
    levels: Shape
    """Its leading axes."""
    shape: Shape
    """As the kernel sees it."""
    element: Shape
    dtype: np.dtype
    interleaved: int = 1
    """How many examples have their elements side by side. The last such group is padded."""

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        if self.interleaved == 1:
            return jax.ShapeDtypeStruct(self.levels + self.shape + self.element, self.dtype)
        groups = (math.prod(self.levels) + self.interleaved - 1) // self.interleaved
        return jax.ShapeDtypeStruct((groups, *self.shape, self.interleaved, *self.element), self.dtype)

    @property
    def bytes(self) -> int:
        return self.type.size * self.dtype.itemsize

    @property
    def is_operand(self) -> bool:
        """Whether XLA hands it to the launch. One that is updated in place is a result too."""
        return self.slot.use in ("read", "update")

    @property
    def is_result(self) -> bool:
        """Whether the launch writes it. Scratch counts, though nobody reads it afterwards."""
        return self.slot.use in ("update", "fill", "scratch")

    def shared(self) -> "Buffer":
        """As it would be if all examples shared it, which is the size of one example's."""
        return dataclasses.replace(self, levels=(1,) * len(self.levels))


@dataclasses.dataclass(frozen=True)
class Launch:
    """A program with the shapes of its buffers. A *level* of its batch is one `jax.vmap`."""

    program: Program
    call: Call[KernelVariant]
    batch: Shape
    buffers: tuple[Buffer, ...]
    """One for each of the program's slots."""

    @property
    def examples(self) -> int:
        return math.prod(self.batch)

    @property
    def threads(self) -> int:
        return math.prod(self.call.dim)

    @property
    def dim(self) -> Shape:
        return self.program.translation.seen_dim(self.call.dim)

    def needs_zeroing(self, buffer: Buffer) -> bool:
        slot = buffer.slot
        if slot.use not in ("fill", "scratch") or not buffer.bytes:
            return False
        if slot in (LOG, WORKSPACE) or slot in self.program.way.stored or self.is_in_workspace(buffer):
            return False
        # With verify_fp, Warp looks at an element before it stores there.
        if self.program.translation.options.verify_fp:
            return True
        is_filled = slot.is_overwritten and buffer.shape == self.call.dim
        return not is_filled and not slot.is_uninitialized

    def is_in_workspace(self, buffer: Buffer) -> bool:
        is_scratch = buffer.slot.use == "scratch" and buffer.slot != WORKSPACE
        return self.program.has_examples_in_lanes and (is_scratch or self.program.is_interleaved(buffer.slot))

    def grid(self, threads_per_index: int = 1) -> GridStruct:
        batch = [size for size in self.batch if size != 1]
        if len(batch) > MAX_LEVELS or self.examples > INT32_MAX:
            raise ValueError(
                f"{self.call.variant.name}: the batch {self.batch} has over {MAX_LEVELS} axes or {INT32_MAX:,} "
                "examples. Merge some axes before jax.vmap, or split it with jax.lax.map."
            )
        dim = self.dim
        if self.program.translation.has_index_in_block(dim):
            dim, threads_per_index = (*dim, threads_per_index), 1
        return GridStruct(
            0, _padded(batch, MAX_LEVELS), _padded(dim, 4), len(batch), threads_per_index, bool(self.batch)
        )

    def slot(self, buffer: Buffer, *, clear: int = 0) -> SlotStruct:
        levels = [size for size, full in zip(buffer.levels, self.batch, strict=True) if full != 1]
        # A bit for each level of the grid along which the examples do not share it.
        mask = sum(1 << level for level, size in enumerate(levels) if size != 1)
        address = _NOWHERE if buffer.slot.use == "absent" and buffer.bytes else 0
        return SlotStruct(address, _padded(buffer.shape, 4), mask, clear)


def _padded(lengths: Shape | list[int], size: int) -> Shape:
    return (*lengths, *[1] * (size - len(lengths)))
