"""Compiles programs for the CPU's handler. Large ones go to other threads, while JAX lowers the rest of the function.

XLA waits for them when it compiles that function: see `wl_instantiate` in include/cpu_handler.h.
"""

import ctypes
import os
import threading

from warplayers.core.program import Program

_LARGE_SOURCE = 150_000
"""Characters. A smaller program takes Clang under a second, and its errors are raised where it is lowered."""

# Each Clang that runs takes memory of its own, and a function seldom has more large programs than this.
_compiler_slots = threading.Semaphore(min(os.cpu_count() or 1, 4))


class BuildStruct(ctypes.Structure):
    """`Build` in include/cpu_handler.h."""

    _fields_ = (("run", ctypes.c_void_p), ("failure", ctypes.c_char_p), ("tile_lock", ctypes.c_int))


class _Build:
    def __init__(self, program: Program) -> None:
        self.program, self.module, self.struct = program, program.module(), BuildStruct()
        # This reads Warp's configuration, which may have changed by the time that another thread gets to it.
        self.module.get_module_hash(program.cpu_block_dim)

    def compile(self) -> None:
        self.struct.run = self.program.compiled(lambda: self.module.address("wl_run", self.program.cpu_block_dim))

    def compile_or_record_failure(self) -> None:
        try:
            with _compiler_slots:
                self.compile()
        except Exception as error:
            self.struct.failure = str(error).encode()


# An executable may call a kernel at any time, and JAX does not say when the last one is gone. So nothing leaves this.
_builds: dict[str, _Build] = {}


def started(program: Program) -> BuildStruct:
    """The program's build, which may not have ended yet. One caller at a time."""
    build = _builds.get(program.key)
    if build is None:
        build = _Build(program)
        if len(program.source(None)[0]) < _LARGE_SOURCE:
            build.compile()
        else:
            threading.Thread(target=build.compile_or_record_failure, name=program.name, daemon=False).start()
        _builds[program.key] = build
    elif build.struct.failure and not build.struct.run:
        # The cause, such as a full disk, may have gone.
        build.compile()
    return build.struct
