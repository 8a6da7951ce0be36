"""What the two handlers share, as include/xla.h has it: how one is built, and how it finds a kernel and its buffers."""

import ctypes
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import jax

from warplayers.core import handles, warp_internals
from warplayers.core.emit.headers import header
from warplayers.core.lowering.plan import SlotStruct
from warplayers.core.program import Program

OPERAND, RESULT, HANDLE, PLAN = range(4)


class Handle(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("builds", ctypes.POINTER(ctypes.c_int)))


class Source(ctypes.Structure):
    _fields_ = (("slot", SlotStruct), ("origin", ctypes.c_int64), ("number", ctypes.c_int64))


@functools.cache
def module_of(code: str) -> warp_internals.SourceModule:
    """C++ for the host, with XLA's header ahead of it. It stays loaded, since XLA may call it at any time."""
    # Warp's Clang has no system headers, and builtin.h defines what XLA's header takes from them.
    api = (Path(jax.ffi.include_dir()) / "xla" / "ffi" / "api" / "c_api.h").read_text(encoding="utf-8")
    source = (
        "#ifndef offsetof\n#define offsetof __builtin_offsetof\n#endif\n" + re.sub(r"#include <.*>", "", api) + code
    )
    # With the level that kernels have, it shares their precompiled header, which takes a second to make.
    return warp_internals.SourceModule.of_text("warplayers_handler", source, optimization_level=3)


@functools.cache
def target_of(handler: str) -> str:
    """The name for the handler in this header. It changes with the layout of a plan, so that none is ever misread."""
    return f"warplayers_{hashlib.sha256(header(handler).encode()).hexdigest()[:8]}"


def register(target: str, execute: int, platform: str, **other_stages: int) -> None:
    """Takes the address of the function for each of XLA's stages."""
    stages = {"execute": execute, **other_stages}
    capsules = {stage: jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address)) for stage, address in stages.items()}
    jax.ffi.register_ffi_target(target, capsules, platform=platform)


def key_of(program: Program) -> int:
    """Under which a handler finds the program, with the Warp objects that it takes."""
    identity = " ".join([program.key, *(handles.token(handle.value) for handle in program.variant.handles)])
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8]) >> 1


def handles_of(program: Program) -> Any:
    objects = [handle.value for handle in program.variant.handles]
    return (Handle * len(objects))(*(Handle(each.id, ctypes.pointer(handles.builds(each))) for each in objects))
