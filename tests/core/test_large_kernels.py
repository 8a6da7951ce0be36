"""A large kernel compiles on another thread, while JAX goes on lowering."""

import concurrent.futures
import threading

import jax
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from warplayers.core import warp_internals
from warplayers.core.lowering import cpu_build

X = np.array([1.0, 2.0, 3.0], np.float32)


@pytest.fixture(autouse=True)
def native_on_cpu(monkeypatch):
    monkeypatch.setenv("WARPLAYERS_BACKEND", "native")
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def large(statement):
    @wp.func_native(f"// {'x' * cpu_build._LARGE_SOURCE}\n{statement}")
    def snippet(x: float) -> float: ...

    @wp.kernel(module="unique", enable_backward=False)
    def caller(x: wp.array[float], out: wp.array[float]):
        out[wp.tid()] = snippet(x[wp.tid()])

    return wl.kernel_op(caller)


def test_lowering_does_not_wait_for_clang_but_compiling_does(monkeypatch):
    turns = threading.Semaphore(0)
    monkeypatch.setattr(cpu_build, "_compiler_slots", turns)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        try:
            compiling = pool.submit(jax.jit(large("return 2.0f * x;")).lower(X).compile)
            assert concurrent.futures.wait([compiling], timeout=0.5).not_done
        finally:
            turns.release()
        np.testing.assert_array_equal(compiling.result()(X), 2 * X)


def test_several_compile_at_once():
    ops = [large(f"return x + {number}.0f;") for number in range(6)]
    np.testing.assert_array_equal(jax.jit(lambda x: [op(x) for op in ops])(X), X + np.arange(6)[:, None])


def test_one_that_does_not_compile_is_named_each_time():
    op = large("return undeclared;")
    for gain in (1.0, 2.0):
        with pytest.raises(Exception, match=r"(?s)caller: the kernel does not compile.*test_large_kernels.py"):
            jax.jit(lambda x, gain=gain: gain * op(x)).lower(X).compile()


def test_a_build_that_failed_is_tried_again(monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    op = large("return 3.0f * x;")
    large("return 4.0f * x;")(X).block_until_ready()  # The handler must be built before the disk is full.
    with monkeypatch.context() as patch, pytest.raises(Exception, match="No space left on device"):
        patch.setattr(warp_internals.SourceModule, "_built", fail)
        jax.jit(lambda x: -op(x)).lower(X).compile()
    np.testing.assert_array_equal(jax.jit(lambda x: 2 * op(x))(X), 6 * X)
