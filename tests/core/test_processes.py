"""What only a new process can show: silence, flat memory, caches, and exported programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import json, sys
import jax, jax.numpy as jnp, numpy as np, warp as wp

def settings():
    return [jax.config.values, {k: repr(v) for k, v in vars(wp.config).items() if not k.startswith("_")}]

before = settings()
import warplayers as wl

def make(power):
    @wp.kernel
    def raised(x: wp.array[float], gain: float, out: wp.array[float]):
        out[wp.tid()] = gain * wp.pow(x[wp.tid()], power)

    return wl.kernel_op(raised)

x = jnp.array([1.0, 2.0, 3.0])
"""


@pytest.fixture
def start(tmp_path):
    def start(program, *args, **environment):
        script = tmp_path / f"program_{abs(hash(program))}.py"
        if not script.exists():
            script.write_text(PRELUDE + program)
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | environment
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, script, *args], cwd=tmp_path, env=environment, text=True, **pipes)

    return start


def result_of(process):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    # Warp's native library says this by itself.
    assert [line for line in errors.splitlines() if "CUDA" not in line] == []
    return json.loads(output)


@pytest.mark.slow
def test_four_processes_share_an_empty_kernel_cache_print_nothing_and_need_no_compiler(start, tmp_path):
    program = """
gradient = jax.grad(lambda x: make(2.0)(x, 1.0).sum())(x)
changed = [k for now, old in zip(settings(), before) for k in old if now[k] != old[k] and k != "kernel_cache_dir"]
print(json.dumps([gradient.tolist(), changed]))
"""
    cache = str(tmp_path / "kernels")
    backends = ["native", "native", "native", "portable"]
    processes = [start(program, WARP_CACHE_PATH=cache, WARPLAYERS_BACKEND=name, PATH="") for name in backends]
    assert [result_of(process) for process in processes] == [[[2, 4, 6], []]] * 4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_eager_calls(start):
    program = """
op, sizes = make(2.0), []
for call in range(21_001):
    result = op(x, float(call)).block_until_ready()
    if call in (1000, 21_000):
        sizes.append(int(open("/proc/self/statm").read().split()[1]) * 4096)
print(json.dumps([sizes[1] - sizes[0], result.tolist()]))
"""
    growth, result = result_of(start(program))
    assert growth < 2**21
    assert result == [21_000, 84_000, 189_000]


@pytest.mark.slow
def test_a_second_process_hits_the_persistent_cache(start, lowering):
    program = """
jax.config.update("jax_compilation_cache_dir", "programs")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
ops = {power: make(float(power)) for power in sys.argv[1:]}
events, results = [], {}
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
for power, op in ops.items():
    results[power] = jax.jit(op)(x, 1.0).tolist()
print(json.dumps([results, events.count("cache_hits")]))
"""
    expected = {"2": [1, 4, 9], "3": [1, 8, 27]}
    assert result_of(start(program, "2", "3")) == [expected, 0]
    assert result_of(start(program, "3", "2")) == [expected, 2]


@pytest.mark.slow
def test_a_program_from_the_persistent_cache_waits_for_its_kernel(start):
    program = """
from warplayers.core.lowering import cpu_build
cpu_build._LARGE_SOURCE = 0
wp.config.cache_kernels = False
jax.config.update("jax_compilation_cache_dir", "programs")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
print(json.dumps([jax.jit(make(2.0))(x, 1.0).tolist(), events.count("cache_hits")]))
"""
    for hits in (0, 1):
        assert result_of(start(program, WARPLAYERS_BACKEND="native", JAX_PLATFORMS="cpu")) == [[1, 4, 9], hits]


@pytest.mark.slow
def test_an_exported_program_runs_its_own_kernel_or_none(start, lowering):
    save = """
from jax import export
function = jax.jit(make(2.0))
text = function.lower(x, 1.0).as_text()
targets = [line.split("custom_call @")[1].split("(")[0] for line in text.splitlines() if "custom_call @" in line]
checks = [export.DisabledSafetyCheck.custom_call(target) for target in targets]
open("exported", "wb").write(export.export(function, disabled_checks=checks)(x, 1.0).serialize())
print(json.dumps(len(targets)))
"""
    load = """
from jax import export
def attempt():
    try:
        return export.deserialize(bytearray(open("exported", "rb").read())).call(x, 1.0).tolist()
    except Exception as error:
        return str(error)
make(3.0)(x, 1.0).block_until_ready()
first = attempt()
jax.jit(make(2.0)).lower(x, 1.0)
print(json.dumps([first, attempt()]))
"""
    assert result_of(start(save)) == 1
    output, _ = start(load).communicate(timeout=600)
    refusal, values = json.loads(output)
    assert ("this process has not compiled" if lowering == "native" else "warplayers_raised_") in refusal
    assert values == [1, 4, 9]


@pytest.mark.slow
def test_a_damaged_file_in_the_kernel_cache_is_built_again(start, tmp_path):
    program = "print(json.dumps(jax.grad(lambda x: make(2.0)(x, 1.0).sum())(x).tolist()))"
    cache = tmp_path / "kernels"
    damages = [lambda data: data, lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(len(data) - 900)]
    for damage in damages:
        for path in cache.rglob("*.o"):
            path.write_bytes(damage(path.read_bytes()))
        assert result_of(start(program, WARP_CACHE_PATH=str(cache), JAX_PLATFORMS="cpu")) == [2, 4, 6]
    assert list(cache.rglob("*.o"))


@pytest.mark.slow
def test_a_bad_index_on_one_of_several_devices_is_an_error_and_later_calls_work(start):
    program = """
from jax.sharding import AxisType, PartitionSpec as P

@wl.kernel_op
@wp.kernel
def gather(index: wp.array[int], x: wp.array[float], y: wp.array[float]):
    y[wp.tid()] = x[index[wp.tid()]]

def mean(x, index):
    return jax.vmap(gather, (0, None))(index, x).mean()

def on_mesh(kind, function):
    mesh = jax.make_mesh((4,), ("data",), (kind,))
    step = jax.jit(jax.grad(function))

    def run(index):
        with jax.set_mesh(mesh):
            return step(x, jax.device_put(index, P("data")))

    return run

def manual(*args):
    return jax.shard_map(lambda *a: jax.lax.pmean(mean(*a), "data"), in_specs=(P(), P("data")), out_specs=P())(*args)

mapped = jax.pmap(lambda index: jax.lax.pmean(jax.grad(mean)(x, index[None]), "data"), "data")
ways = [on_mesh(AxisType.Explicit, mean), on_mesh(AxisType.Auto, mean), on_mesh(AxisType.Auto, manual), mapped]
found = []
for way in ways:
    for bad in (0, 2, 3):
        try:
            jax.block_until_ready(way(np.where(np.arange(4) == bad, 99, 0).astype(np.int32)[:, None]))
        except Exception as error:
            found.append("gather: index 99 is out of range" in str(error))
    found.append(np.ravel(way(np.int32([[0], [1], [1], [2]])))[:3].tolist())
print(json.dumps(found))
"""
    assert (
        result_of(start(program, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4"))
        == [True, True, True, [0.25, 0.5, 0.25]] * 4
    )


@pytest.mark.slow
def test_a_bad_index_on_a_device_that_is_seconds_late_is_an_error(start):
    program = """
import os, time

@wl.kernel_op(dim=1)
@wp.kernel
def pick(x: wp.array[float], at: int, y: wp.array[float]):
    y[0] = x[at]

def work(at):
    end = time.monotonic() + 4 * (at > 0)
    while time.monotonic() < end:
        pass
    return at

def total(at):
    return jax.lax.psum(pick(x, jax.pure_callback(lambda at: work(np.asarray(at)), at, at)), "data")

try:
    jax.block_until_ready(jax.pmap(total, "data")(np.int32([0, 99])))
except Exception as error:
    print(json.dumps("pick: index 99 is out of range" in str(error)), flush=True)
os._exit(0)  # At exit, JAX would raise the error again.
"""
    assert result_of(start(program, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2"))
