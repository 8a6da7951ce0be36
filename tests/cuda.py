"""Checks the CUDA path as far as a machine without a GPU can."""

import tempfile
from pathlib import Path

import jax

from warplayers.core.lowering import cuda as cuda_lowering

_compiled = set()


def _lowered(function, *args):
    programs = []
    cuda_lowering.observers.append(programs.append)
    try:
        # A new function, since JAX would not lower one again that it has seen.
        text = jax.jit(lambda *a: function(*a)).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    finally:
        cuda_lowering.observers.remove(programs.append)
    assert programs, "the function launches no Warp kernel"
    return text, programs


def programs_of(function, *args):
    """Those that `function(*args)` would launch on CUDA."""
    return _lowered(function, *args)[1]


def compile_for_cuda(function, *args):
    """Lowers `function(*args)` for CUDA, and compiles each kernel that it launches to PTX. Returns the lowered text."""
    text, programs = _lowered(function, *args)
    for program in programs:
        assert program.name in text
        if program.key not in _compiled:
            with tempfile.TemporaryDirectory() as folder:
                cuda_lowering.kernel_of(program).module.compile_ptx(90, program.variant.block_dim, folder)
                (ptx,) = Path(folder).rglob("*.ptx")
                assert ".entry run_" in ptx.read_text()
            _compiled.add(program.key)
    return text
