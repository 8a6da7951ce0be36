"""The CPU lowering: a call of include/handler.h, which runs compiled kernels with no Python in between."""

import ctypes
import functools
import hashlib
import re
import struct
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers.core import statics, warp_internals
from warplayers.core.compiler import ir
from warplayers.core.compiler.headers import header
from warplayers.core.lowering.plan import Launch
from warplayers.core.lowering.schedule import schedule
from warplayers.core.program import Program, Slot

_MAX_SLOTS = 250
_OPERAND, _RESULT, _HANDLE, _PLAN = range(4)

_lock = threading.Lock()
# An executable may call a kernel at any time, and JAX does not say when the last one is gone. So nothing leaves these.
_modules: dict[str, tuple[Any, int, ctypes.c_int]] = {}
_entries: dict[int, Any] = {}


class _Entry(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_int64),
        ("run", ctypes.c_void_p),
        ("lock", ctypes.POINTER(ctypes.c_int)),
        ("handles", ctypes.POINTER(ctypes.c_uint64)),
        ("next", ctypes.c_void_p),
    )


class _Handler:
    def __init__(self) -> None:
        # Warp's Clang has no system headers, and builtin.h defines what XLA's header takes from them.
        api = (Path(jax.ffi.include_dir()) / "xla" / "ffi" / "api" / "c_api.h").read_text(encoding="utf-8")
        own = header("handler.h")
        source = (
            "#ifndef offsetof\n#define offsetof __builtin_offsetof\n#endif\n" + re.sub(r"#include <.*>", "", api) + own
        )
        name = f"warplayers_handler_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
        self.module = warp_internals.SourceModule(name, lambda *_: (source, ir.LinkInputs()), {})
        # The name changes with the layout of a plan, so that an exported program is never misread.
        self.target = f"warplayers_{hashlib.sha256(own.encode()).hexdigest()[:8]}"
        handler = ctypes.CFUNCTYPE(None)(self.module.address("wl_handler"))
        jax.ffi.register_ffi_target(self.target, jax.ffi.pycapsule(handler), platform="cpu")
        self._register = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.module.address("wl_register"))
        if sys.platform == "win32":
            functions = ctypes.CDLL("kernel32").SwitchToThread, ctypes.CDLL("ucrtbase")["_timespec64_get"]
        else:
            functions = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
        self._system = (ctypes.c_void_p * 2)(*(ctypes.cast(function, ctypes.c_void_p) for function in functions))

    def register(self, entry: _Entry) -> None:
        self._register(ctypes.addressof(entry), self._system)


_handler = functools.cache(_Handler)


def _registered(program: Program) -> tuple[str, int]:
    """The name of the handler, and the key under which it finds the program."""
    handles = program.variant.handles
    identity = " ".join([program.key, *(handle.identity for handle in handles)])
    key = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8]) >> 1
    with _lock:
        if program.key not in _modules:
            module = program.module("native", "#define WL_NATIVE")
            _modules[program.key] = module, program.compiled(lambda: module.address("wl_run")), ctypes.c_int()
        if key not in _entries:
            _, run, tile_lock = _modules[program.key]
            ids = (ctypes.c_uint64 * len(handles))(*(handle.value.id for handle in handles))
            entry = _Entry(key, run, ctypes.pointer(tile_lock) if program.uses_tiles else None, ids)
            _handler().register(entry)
            _entries[key] = entry, handles
        return _handler().target, key


def launch(launch: Launch, arrays: Mapping[Slot, jax.Array]) -> dict[Slot, jax.Array]:
    variant, split = launch.call.variant, schedule(launch)
    for handle in variant.handles:
        statics.check_device(variant.name, handle, wp.get_device("cpu"))
    if len(launch.buffers) + len(variant.handles) > _MAX_SLOTS:
        raise ValueError(f"{variant.name}: a launch takes at most {_MAX_SLOTS} arrays, gradients included. Merge some.")
    target, key = _registered(launch.program)

    operands: list[jax.Array] = []
    types: list[jax.ShapeDtypeStruct] = []
    aliases: dict[int, int] = {}
    results: dict[Slot, int] = {}
    plan = struct.pack("5q", key, split.parts, split.by_rows, split.chunks, len(launch.buffers) + len(variant.handles))
    plan += launch.packed_grid()
    for buffer in launch.buffers:
        slot, origin, number = buffer.slot, _RESULT, len(types)
        is_own = buffer.levels == launch.batch and not split.by_rows
        clear_each = launch.needs_zeroing(buffer) and is_own
        clear_bytes = buffer.bytes if launch.needs_zeroing(buffer) and not is_own else 0
        chunk_bytes, kind = 0, buffer.type
        if slot.use == "scratch":
            # One example's worth serves a whole chunk. The padding keeps chunks out of each other's cache lines.
            buffer = buffer.shared()
            chunk_bytes = buffer.bytes + 128 - buffer.bytes % 64
            kind = jax.ShapeDtypeStruct((split.chunks * chunk_bytes,), np.uint8)
        elif buffer in split.copied:
            chunk_bytes, kind = buffer.bytes, jax.ShapeDtypeStruct((split.chunks, *kind.shape), kind.dtype)
        if slot.use == "read":
            origin, number = _OPERAND, len(operands)
        elif slot.use != "absent":
            results |= {} if slot.use == "scratch" else {slot: len(types)}
            aliases |= {len(operands): len(types)} if slot.use == "update" else {}
            types.append(kind)
        if slot.use == "absent" or not buffer.bytes:
            origin, chunk_bytes = _PLAN, 0
        operands += [arrays[slot]] if slot in arrays else []
        plan += launch.packed_slot(buffer, clear_each) + struct.pack("4q", origin, number, clear_bytes, chunk_bytes)
    for number in range(len(variant.handles)):
        plan += launch.packed_slot(None) + struct.pack("4q", _HANDLE, number, 0, 0)

    found = jax.ffi.ffi_call(target, types, input_output_aliases=aliases)(*operands, plan=np.frombuffer(plan, np.int64))
    copied = {buffer.slot for buffer in split.copied}
    return {slot: _sum_of_copies(found[i]) if slot in copied else found[i] for slot, i in results.items()}


def _sum_of_copies(copies: jax.Array) -> jax.Array:
    # XLA reduces slowly along a short leading axis.
    return functools.reduce(jnp.add, copies) if len(copies) <= 16 else jnp.sum(copies, axis=0, dtype=copies.dtype)
