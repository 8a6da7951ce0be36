"""The same C++ serves every processor, and a cache keeps their binaries apart."""

import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import jax
import pytest
import warp as wp

from tests.lanes.kernels import CASES
from tests.lanes.test_divergence import assert_close, with_derivatives
from tests.lanes.watch import assert_same_bits, launches
from warplayers.core import warp_internals

NAMES = ["gather and scatter", "wrapping stencil", "without a vector form"]
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="Warp's Clang has one target")


def run(name):
    case = CASES[name]
    with launches(forced=True) as seen:
        found = jax.jit(functools.partial(with_derivatives, case, case.op(45)))(case.inputs(45))
    assert all(launch.program.way.lanes for launch, _ in seen)
    return found, [launch.program for launch, _ in seen]


def has(*features):
    warp_internals.initialize()
    return set(features) <= {feature.lstrip("+") for feature in warp_internals.context._get_cpu_feature_set()}


def binary_of(program, flags):
    module = warp_internals.SourceModule(program.name, program.source, {"cpu_compiler_flags": flags})
    return module._built(wp.get_device("cpu"), 1)[0]


@pytest.mark.slow
@on_x86
@pytest.mark.parametrize("name", NAMES)
def test_with_avx2_alone_the_bits_are_the_same(name, monkeypatch):
    if not has("avx2", "fma"):
        pytest.skip("this processor could not run it")
    native, _ = run(name)
    monkeypatch.setattr(wp.config, "cpu_compiler_flags", "-target-cpu x86-64-v3")
    found, programs = run(name)
    assert all("x86-64-v3" in program.translation.options.identity for program in programs)
    assert_same_bits(found, native)


@pytest.mark.slow
@on_x86
def test_with_no_more_than_sse2(monkeypatch):
    native, _ = run(NAMES[2])
    monkeypatch.setattr(wp.config, "cpu_compiler_flags", "")
    # Without fused multiplication and addition, the elementary functions round otherwise.
    assert_close(run(NAMES[2])[0], native)


@pytest.mark.slow
@on_x86
def test_it_compiles_for_avx512_and_takes_whole_registers():
    if not shutil.which("objdump"):
        pytest.skip("it needs objdump")
    for program in run(NAMES[1])[1]:
        binary = binary_of(program, "-target-cpu skylake-avx512")
        listing = subprocess.run(["objdump", "-d", binary], capture_output=True, text=True, check=True).stdout
        assert re.search(r"vmulps.*zmm", listing)


def other_clang():
    """Warp's own has no AArch64 on another processor."""
    found = os.environ.get("WARPLAYERS_TEST_CLANG") or shutil.which("clang++")
    version = found and subprocess.run([found, "-dumpversion"], capture_output=True, text=True, check=True).stdout
    if not version or int(version.split(".")[0]) < 22:
        pytest.skip("it needs Clang 22: put clang++ on the PATH, or set WARPLAYERS_TEST_CLANG")
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_compiles_for_neon(name):
    clang = other_clang()
    for program in run(name)[1]:
        (source,) = binary_of(program, "-march=native").parent.glob("*.cpp")
        flags = ["--target=aarch64-linux-gnu", "-std=c++17", "-O2", "-DNDEBUG", "-nostdinc", "-fms-extensions", "-w"]
        command = [clang, *flags, "-I", Path(wp.__file__).parent / "native", "-S", "-o", "-", source]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        assert re.search(r"fmul\s+v\d+\.4s", result.stdout)


@pytest.mark.slow
def test_a_shared_cache_never_serves_the_code_of_another_processor(monkeypatch):
    program = run(NAMES[1])[1][0]
    own = binary_of(program, "-march=native")
    features = warp_internals.context._get_cpu_feature_set()
    monkeypatch.setattr(warp_internals.context, "_cpu_feature_set_cache", frozenset(sorted(features)[1:]))
    assert binary_of(program, "-march=native") != own
    assert binary_of(program, "") != binary_of(program, "-target-feature +avx2")
