"""The handler proves itself once on each device. If it cannot, ops warn and take the callback."""

import ctypes
import os
import subprocess
import sys
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
import warp as wp
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from tests.core.cases import CASES, assert_close, gradient_of
from tests.cuda import compile_for_cuda, launches_of
from tests.gpu.stand_in import WARPS_STREAMS, XLAS_STREAMS
from tests.project.test_docs import ROOT
from warplayers.core.lowering import driver, self_test

CASE = CASES["gather"]


@pytest.fixture
def unproved(stand_in, monkeypatch):
    monkeypatch.setattr(self_test, "_verdicts", {})
    jax.clear_caches()
    yield stand_in
    jax.clear_caches()


def streams_of_the_self_test(stand_in):
    return {work.stream for work in stand_in.launches() if "self_test" in work.name}


def check_a_gradient():
    assert_close(jax.jit(gradient_of(CASE.op))(*CASE.arguments()), gradient_of(CASE.twin)(*CASE.arguments()))


def test_it_runs_once_on_every_device_and_through_xla_on_one(unproved):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_a_gradient()
    assert streams_of_the_self_test(unproved) == {XLAS_STREAMS, *range(WARPS_STREAMS, WARPS_STREAMS + 4)}
    unproved.reset()
    jax.clear_caches()
    check_a_gradient()
    assert unproved.launches() and not streams_of_the_self_test(unproved)


def test_the_known_launches_have_what_is_particular_to_the_handler():
    first, second, *_ = launches_of(self_test._rounds, *self_test._operands())
    assert first.program.way.interleaved and first.program.way.crowded and first.examples * first.threads % 32
    assert [sum(map(launch.needs_zeroing, launch.buffers)) for launch in (first, second)] == [2, 1]


def test_xla_gets_a_gpu_that_it_uses_or_else_the_default_one():
    def gpus(*bytes_used):
        devices = [mock.Mock(memory_stats=lambda used=used: {"peak_bytes_in_use": used}) for used in bytes_used]
        return [mock.Mock(in_jax=device) for device in devices]

    idle, busy = gpus(0, 0, 0), gpus(0, 0, 5)
    assert self_test._in_use(idle, None) is idle[0] and self_test._in_use(idle, idle[1].in_jax) is idle[1]
    assert self_test._in_use(busy, busy[1].in_jax) is busy[2]


def test_it_passes_in_a_deterministic_mode(unproved, monkeypatch):
    monkeypatch.setattr(wp.config, "deterministic", wp.DeterministicMode.RUN_TO_RUN)
    self_test._known_launch.cache_clear()
    assert self_test.passes()


@pytest.mark.slow
def test_it_passes_in_a_thread_that_outlives_the_main_one():
    script = """
import threading
from tests.gpu.stand_in import standing_in
from warplayers.core.lowering import self_test

def late():
    threading.main_thread().join()
    with standing_in():
        print(self_test.passes())

threading.Thread(target=late).start()
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.stdout.endswith("True\n"), result.stderr


@pytest.mark.parametrize("backend", ["native", "portable"])
def test_a_gpu_that_warp_cannot_see_is_an_error_that_names_the_driver(backend, unproved, monkeypatch):
    monkeypatch.setenv("WARPLAYERS_BACKEND", backend)
    monkeypatch.setattr(driver, "local_gpus", jax.devices)
    with pytest.raises(RuntimeError, match=r"JAX sees a GPU, but Warp does not.*580 or later"):
        check_a_gradient()


def test_it_is_untouched_by_the_settings_of_the_first_call(unproved):
    mesh, x = jax.make_mesh((4,), ("data",), (AxisType.Explicit,)), CASE.arguments(4)[0]
    mapped = jax.shard_map(lambda x: CASE.op(x[0], jnp.float32(2))[None], in_specs=P("data"), out_specs=P("data"))
    with warnings.catch_warnings(), jax.set_mesh(mesh), jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        warnings.simplefilter("error")
        found = jax.jit(mapped)(jax.device_put(x, P("data")))
    assert_close(found, jax.vmap(CASE.twin, (0, None))(x, 2))
    assert streams_of_the_self_test(unproved)


def on_stream(number, result):
    return lambda *arguments: result if arguments[8] == number else None


def without_clearing(function, x, y, *_):
    return 0 if y > 1 else None


def one_thread_short(*arguments):
    _, _, rows, *_, parameters, _ = arguments
    if rows == 1:
        ctypes.c_int64.from_address(parameters[1]).value -= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (on_stream(WARPS_STREAMS + 3, 2), "self_test: CUDA could not launch it.*OUT_OF_MEMORY"),
        (on_stream(XLAS_STREAMS, 1), "self_test: CUDA could not launch it.*INVALID_VALUE"),
        (on_stream(WARPS_STREAMS + 2, 0), "wrong results on .*2"),
        (without_clearing, "wrong results"),
        (one_thread_short, "wrong results"),
    ],
    ids=["the last device", "only under XLA", "nothing runs", "nothing is zeroed", "a thread is lost"],
)
def test_a_failure_warns_once_and_the_callback_takes_over(fault, reason, unproved):
    unproved.faults["cuLaunchKernel"] = fault
    with pytest.warns(UserWarning, match=f"(?s)failed a self-test.*callback.*{reason}") as caught:
        check_a_gradient()
        jax.clear_caches()
        check_a_gradient()
    assert len(caught) == 1
    assert all("self_test" in work.name for work in unproved.launches())


@pytest.mark.parametrize(("result", "reason"), [(1, "cuMemsetD8Async gave"), (0, "wrong results")])
def test_a_memset_that_fails_or_does_nothing_is_found(result, reason, unproved):
    unproved.faults["cuMemsetD8Async"] = lambda *_: result
    with pytest.warns(UserWarning, match=reason):
        check_a_gradient()


def test_the_callback_can_be_chosen_by_hand(unproved, monkeypatch):
    monkeypatch.setenv("WARPLAYERS_BACKEND", "portable")
    check_a_gradient()
    assert not unproved.log


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_callbacks_kernels_compile_for_cuda(name, monkeypatch):
    monkeypatch.setenv("WARPLAYERS_BACKEND", "portable")
    function, args = gradient_of(jax.vmap(CASES[name].op)), CASES[name].arguments(3)
    assert {launch.program.way.launcher for launch in launches_of(function, *args)} == {"callback"}
    compile_for_cuda(function, *args)
    jax.clear_caches()
