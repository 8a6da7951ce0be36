"""The CPU lowering: a call of include/cpu_handler.h, which runs compiled kernels with no Python in between."""

import ctypes
import dataclasses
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

from warplayers.core import handles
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
_THREAD_FUNCTIONS = ("attr_init", "attr_setstacksize", "attr_destroy", "create", "join")

_lock = threading.Lock()
_entries: dict[int, Any] = {}
"""What the handler's registry points to, and so must stay."""


# The structs of include/cpu_handler.h.


class _SlotPlan(ctypes.Structure):
    _fields_ = (
        ("source", xla.Source),
        *((n, ctypes.c_int64) for n in ("clear_bytes", "chunk_bytes", "piece_bytes", "is_scratch")),
    )


class _PlanHead(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("key", "examples", "parts", "rows_per_part", "alternates")),
        *((name, ctypes.c_int64) for name in ("pieces", "chunks", "workers", "slot_count", "devices")),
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
        if sys.platform == "win32":
            functions = [ctypes.CDLL("kernel32").SwitchToThread, ctypes.CDLL("ucrtbase")["_timespec64_get"]]
        else:
            names = ("sched_yield", "timespec_get", *(f"pthread_{name}" for name in _THREAD_FUNCTIONS))
            names += ("nanosleep", "clock")
            functions = [ctypes.CDLL(None)[name] for name in names]
        self._system = (ctypes.c_void_p * 9)(*(ctypes.cast(function, ctypes.c_void_p) for function in functions))

    def register(self, entry: _Entry) -> None:
        self._register(ctypes.addressof(entry), self._system)


_handler = functools.cache(_Handler)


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
    return (4 * frame // 2**20 + 2) * 2**20


def _registered(program: Program) -> int:
    """The key under which the handler finds the program."""
    key = xla.key_of(program)
    with _lock:
        stack_bytes, build = _own_stack(program), cpu_build.started(program)
        if key not in _entries:
            entry = _Entry(key, ctypes.pointer(build), program.uses_tiles, xla.handles_of(program), stack_bytes)
            _handler().register(entry)
            _entries[key] = entry, [handle.value for handle in program.variant.handles]
    return key


def launch(launch: Launch, arrays: Mapping[Slot, jax.Array], devices: int) -> dict[Slot, jax.Array]:
    """Takes an array for each `read` and `update` slot, and returns one for each `update` and `fill` slot."""
    program, variant, split = launch.program, launch.call.variant, schedule(launch)
    for handle in variant.handles:
        handles.check_device(variant.name, handle.name, handle.value, wp.get_device("cpu"))
    if (count := len(launch.buffers) + len(variant.handles)) > _MAX_SLOTS:
        raise ValueError(f"{variant.name}: a launch takes at most {_MAX_SLOTS} arrays, gradients included. Merge some.")
    target, key = xla.target_of(_HEADER), _registered(program)

    operands: list[jax.Array] = []
    types: list[jax.ShapeDtypeStruct] = []
    aliases: dict[int, int] = {}
    results: dict[Slot, int] = {}
    grid = launch.grid(program.translation.threads_per_index if program.way.runs_blocks else 1)
    copies, can_fail = split.copies, bool(program.code.unit.messages)
    parts = split.examples, split.parts, split.rows_per_part, split.alternates, split.pieces
    plan = bytes(_PlanHead(key, *parts, split.chunks, split.workers, count, devices if can_fail else 1, grid))
    for buffer in launch.buffers:
        slot, origin, number = buffer.slot, xla.RESULT, len(types)
        clear_each = _cleared_by_parts(launch, split, buffer) if launch.needs_zeroing(buffer) else 0
        clear_bytes = buffer.bytes if launch.needs_zeroing(buffer) and not clear_each else 0
        chunk_bytes, piece_bytes, kind = 0, 0, buffer.type
        if slot.use == "scratch" and launch.is_in_workspace(buffer):
            slot = dataclasses.replace(slot, use="absent")
        elif slot.use == "scratch":
            # One example's worth serves a worker. The padding keeps workers out of each other's cache lines.
            buffer = buffer.shared()
            chunk_bytes = buffer.bytes + 128 - buffer.bytes % 64
            kind = jax.ShapeDtypeStruct((split.workers * chunk_bytes,), np.uint8)
        elif buffer in copies:
            kind = jax.ShapeDtypeStruct((copies[buffer], *kind.shape), kind.dtype)
            chunk_bytes, piece_bytes = (0, buffer.bytes) if buffer in split.copied_by_piece else (buffer.bytes, 0)
        if slot.use == "read":
            origin, number = xla.OPERAND, len(operands)
        elif slot.use != "absent":
            results |= {} if slot.use == "scratch" else {slot: len(types)}
            aliases |= {len(operands): len(types)} if slot.use == "update" else {}
            types.append(kind)
        if slot.use == "absent" or not buffer.bytes:
            origin, chunk_bytes, piece_bytes = xla.PLAN, 0, 0
        operands += [arrays[slot]] if slot in arrays else []
        source = xla.Source(launch.slot(buffer, clear=clear_each), origin, number)
        plan += bytes(_SlotPlan(source, clear_bytes, chunk_bytes, piece_bytes, slot.use == "scratch"))
    for number in range(len(variant.handles)):
        plan += bytes(_SlotPlan(xla.Source(SlotStruct(), xla.HANDLE, number), 0, 0, 0, 0))

    found = jax.ffi.ffi_call(target, types, input_output_aliases=aliases)(*operands, plan=np.frombuffer(plan, np.int64))
    copied = {buffer.slot for buffer in copies}
    return {slot: _sum_of_copies(found[i]) if slot in copied else found[i] for slot, i in results.items()}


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
