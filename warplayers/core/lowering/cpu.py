"""The CPU lowering: a call of include/cpu_handler.h, which runs compiled kernels with no Python in between."""

import contextlib
import ctypes
import functools
import math
import sys
import threading
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers.core import handles, warp_internals
from warplayers.core.emit.headers import header
from warplayers.core.lowering import cpu_build, xla
from warplayers.core.lowering.plan import Buffer, GridStruct, Launch, SlotStruct
from warplayers.core.lowering.schedule import Schedule, schedule
from warplayers.core.program import Program
from warplayers.core.recipes import Slot

_MAX_SLOTS = 250
_HEADER = "cpu_handler.h"

_SAFE_STACK = 2**18
"""What a kernel's variables may take of a thread's or a fiber's stack. Clang's temporaries come on top."""
_MOST_TILE_BYTES = 2**18
"""What Warp sets aside on the CPU for a block's shared tiles."""
_CACHE_LINE = 64
_SYSTEM_FUNCTIONS = (
    "sched_yield",
    "timespec_get",
    "pthread_attr_init",
    "pthread_attr_setstacksize",
    "pthread_attr_destroy",
    "pthread_create",
    "pthread_join",
    "nanosleep",
    "clock",
    "sched_getcpu",
)
"""The fields of `System` in include/host.h. Windows has only the first two, under other names. Null stands for none."""

_lock = threading.Lock()
_entries: dict[int, Any] = {}
"""What the handler's registry points to, and so must stay."""


# The structs of include/cpu_handler.h.


def _integers(*names: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, ctypes.c_int64) for name in names)


class _SlotPlan(ctypes.Structure):
    _fields_ = (("source", xla.Source), *_integers("clear_bytes", "chunk_bytes", "piece_bytes", "is_scratch"))


class _PlanHead(ctypes.Structure):
    _fields_ = (
        *_integers("key", "examples", "parts", "rows_per_part", "alternates"),
        *_integers("pieces", "chunks", "workers", "slot_count", "devices"),
        ("grid", GridStruct),
    )


class _Entry(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_int64),
        ("build", ctypes.POINTER(cpu_build.BuildStruct)),
        ("uses_tiles", ctypes.c_int64),
        ("handles", ctypes.POINTER(xla.Handle)),
        ("stack_bytes", ctypes.c_int64),
        ("next", ctypes.c_void_p),
    )


class _Handler:
    def __init__(self) -> None:
        module = xla.module_of(header(_HEADER))
        execute, instantiate = module.address("wl_handler"), module.address("wl_instantiate")
        xla.register(xla.target_of(_HEADER), execute, "cpu", instantiate=instantiate)
        self._register = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(module.address("wl_register"))
        functions: list[Any]
        if sys.platform == "win32":
            functions = [ctypes.CDLL("kernel32").SwitchToThread, ctypes.CDLL("ucrtbase")["_timespec64_get"]]
        else:
            functions = [getattr(ctypes.CDLL(None), name, None) for name in _SYSTEM_FUNCTIONS]
        addresses = [ctypes.cast(function, ctypes.c_void_p) for function in functions]
        self._system = (ctypes.c_void_p * len(_SYSTEM_FUNCTIONS))(*addresses)

    def register(self, entry: _Entry) -> None:
        self._register(ctypes.addressof(entry), self._system)


_handler = functools.cache(_Handler)


@functools.cache
def build_handler_ahead() -> None:
    """On another thread, while the first kernel is translated. With a cold cache that saves over a second."""

    def build() -> None:
        # The first lowering tries again, and raises the error where the caller sees it.
        with _lock, contextlib.suppress(Exception):
            _handler()

    warp_internals.initialize()  # Two threads must not start Warp at once.
    threading.Thread(target=build, name="warplayers_handler", daemon=False).start()


def _own_stack(program: Program) -> int:
    """The size of the stack that the program needs to itself, or 0 if any will do."""
    name, where = program.variant.name, program.translation.unit.kernel.location
    if (shared := program.code.unit.link.shared_bytes) > _MOST_TILE_BYTES:
        raise ValueError(
            f"{name}: its shared tiles take {shared:,} bytes, but a block on the CPU has {_MOST_TILE_BYTES:,}.\n"
            f"  {where}\nUse smaller tiles. A gradient takes twice the room."
        )
    if (frame := program.frame_bytes(program.cpu_block_dim)) <= _SAFE_STACK:
        return 0
    if program.way.runs_blocks or sys.platform == "win32":
        raise ValueError(program.too_large(frame, _SAFE_STACK, "the CPU"))
    megabytes = 4 * frame // 2**20 + 2  # Generous, since Clang's temporaries are not counted in the frame.
    return megabytes * 2**20


def _registered(program: Program) -> int:
    """The key under which the handler finds the program."""
    key = xla.key_of(program)
    with _lock:
        if key in _entries:
            cpu_build.started(program)  # It tries a failed build again.
        else:
            stack_bytes, build = _own_stack(program), cpu_build.started(program)
            entry = _Entry(key, ctypes.pointer(build), program.uses_tiles, xla.handles_of(program), stack_bytes)
            _handler().register(entry)
            _entries[key] = entry, [handle.value for handle in program.variant.handles]
    return key


class _Call:
    """The operands and results of one call of the handler, which grow as the launch's buffers are bound."""

    def __init__(self, launch: Launch, split: Schedule, arrays: Mapping[Slot, jax.Array]) -> None:
        self.launch, self.split, self.arrays = launch, split, arrays
        self.operands: list[jax.Array] = []
        self.result_types: list[jax.ShapeDtypeStruct] = []
        self.aliases: dict[int, int] = {}  # From an operand's index to that of the result that updates it.
        self.returned: dict[Slot, int] = {}  # The index of each result but the scratch.

    def bind(self, buffer: Buffer) -> _SlotPlan:
        launch, split, slot = self.launch, self.split, buffer.slot
        use, result_type = slot.use, buffer.type
        plan = _SlotPlan()
        clear_each = 0
        if launch.needs_zeroing(buffer):
            clear_each = _cleared_by_parts(launch, split, buffer)
            if not clear_each:
                plan.clear_bytes = buffer.bytes

        if use == "scratch" and launch.is_in_workspace(buffer):
            use = "absent"
        elif use == "scratch":
            # One example's worth serves a worker. The padding keeps workers out of each other's cache lines.
            buffer = buffer.shared()
            plan.is_scratch = True
            plan.chunk_bytes = (buffer.bytes // _CACHE_LINE + 2) * _CACHE_LINE
            result_type = jax.ShapeDtypeStruct((split.workers * plan.chunk_bytes,), np.uint8)
        elif buffer in split.copies:
            result_type = jax.ShapeDtypeStruct((split.copies[buffer], *result_type.shape), result_type.dtype)
            if buffer in split.copied_by_piece:
                plan.piece_bytes = buffer.bytes
            else:
                plan.chunk_bytes = buffer.bytes

        origin, number = xla.RESULT, len(self.result_types)
        if use == "read":
            origin, number = xla.OPERAND, len(self.operands)
        if use == "update":
            self.aliases[len(self.operands)] = number
        if use in ("read", "update"):
            self.operands.append(self.arrays[slot])
        if use in ("update", "fill"):
            self.returned[slot] = number
        if use in ("update", "fill", "scratch"):
            self.result_types.append(result_type)
        if use == "absent" or not buffer.bytes:
            origin = xla.PLAN
            plan.chunk_bytes = plan.piece_bytes = 0
        plan.source = xla.Source(launch.slot(buffer, clear=clear_each), origin, number)
        return plan


def launch(launch: Launch, arrays: Mapping[Slot, jax.Array], devices: int) -> dict[Slot, jax.Array]:
    """Takes an array for each `read` and `update` slot, and returns one for each `update` and `fill` slot."""
    program, variant, split = launch.program, launch.call.variant, schedule(launch)
    for handle in variant.handles:
        handles.check_device(variant.name, handle.name, handle.value, wp.get_device("cpu"))
    slot_count = len(launch.buffers) + len(variant.handles)
    if slot_count > _MAX_SLOTS:
        raise ValueError(f"{variant.name}: a launch takes at most {_MAX_SLOTS} arrays, gradients included. Merge some.")

    can_fail = bool(program.code.unit.messages)
    head = _PlanHead(
        key=_registered(program),
        examples=split.examples,
        parts=split.parts,
        rows_per_part=split.rows_per_part,
        alternates=split.alternates,
        pieces=split.pieces,
        chunks=split.chunks,
        workers=split.workers,
        slot_count=slot_count,
        devices=devices if can_fail else 1,
        grid=launch.grid(program.translation.threads_per_index if program.way.runs_blocks else 1),
    )
    call = _Call(launch, split, arrays)
    slots = [call.bind(buffer) for buffer in launch.buffers]
    slots += [_SlotPlan(xla.Source(SlotStruct(), xla.HANDLE, number)) for number in range(len(variant.handles))]
    plan = np.frombuffer(bytes(head) + b"".join(map(bytes, slots)), np.int64)

    handler = jax.ffi.ffi_call(xla.target_of(_HEADER), call.result_types, input_output_aliases=call.aliases)
    results = handler(*call.operands, plan=plan)
    copied = {buffer.slot for buffer in split.copies}
    return {slot: _sum_of_copies(results[i]) if slot in copied else results[i] for slot, i in call.returned.items()}


def _cleared_by_parts(launch: Launch, split: Schedule, buffer: Buffer) -> int:
    """The `clear` of its slot: see include/launch.h."""
    size = math.prod(buffer.element) * buffer.dtype.itemsize
    if buffer.levels != launch.batch:
        return 0
    if split.parts > 1 and buffer.slot.reach == 0 and buffer.shape:
        return -size
    return size if split.pieces == 1 or buffer in split.copied_by_piece else 0


def _sum_of_copies(copies: jax.Array) -> jax.Array:
    # XLA reduces slowly along a short leading axis, and in an order that follows the other axes.
    while len(copies) > 8:
        copies = functools.reduce(jnp.add, jnp.split(copies, 8 if len(copies) % 8 == 0 else len(copies)))
    return functools.reduce(jnp.add, copies)
