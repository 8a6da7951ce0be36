"""Checks the CUDA path as far as a machine without a GPU can."""

import tempfile
from pathlib import Path

import jax

from warplayers.core.lowering import portable

_compiled = set()


def compile_for_cuda(function, *args):
    """Lowers `function(*args)` for CUDA, and compiles each kernel that it launches to PTX. Returns the lowered text."""
    programs = []
    portable.observers.append(programs.append)
    try:
        # A new function, since JAX would not lower one again that it has seen.
        text = jax.jit(lambda *a: function(*a)).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    finally:
        portable.observers.remove(programs.append)
    assert programs, "the function launches no Warp kernel"
    for program in programs:
        assert program.name in text
        if program.key not in _compiled:
            with tempfile.TemporaryDirectory() as folder:
                portable.kernel_of(program).module.compile_ptx(90, program.variant.block_dim, folder)
                (ptx,) = Path(folder).rglob("*.ptx")
                assert ".entry run_" in ptx.read_text()
            _compiled.add(program.key)
    return text
