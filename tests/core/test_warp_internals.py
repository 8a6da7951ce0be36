"""What warplayers assumes about Warp's private code. When one of these fails, start at core/warp_internals.py."""

import concurrent.futures
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import warp as wp

from warplayers.core import builtins, frontend, handles, ir, warp_internals
from warplayers.core.frontend.listener import Listener
from warplayers.core.frontend.translate import Builder
from warplayers.core.frontend.types import parameter_types

CHANGED = f"Warp {wp.__version__} has changed what warplayers takes through core/warp_internals.py"


def test_every_private_name_exists():
    used = set()
    for path in Path(warp_internals.__file__).parent.rglob("*.py"):
        source = path.read_text()
        for taken in re.findall(r"^from \S*(?:warp_internals|warp._src) import (.*)", source, re.MULTILINE):
            used.update(re.findall(rf"(?<![\w.])({taken.replace(', ', '|')})\.(\w+)", source))
    assert len(used) > 20
    assert not [f"{a}.{b}" for a, b in used if not hasattr(getattr(warp_internals, a), b)], CHANGED


@pytest.mark.parametrize("subclass", [Listener, Builder, warp_internals.SourceModule])
def test_every_override_still_overrides(subclass):
    for name, method in vars(subclass).items():
        if inspect.isfunction(method) and f"super().{name}(" in inspect.getsource(method) and name != "__init__":
            original = getattr(subclass.__base__, name, None)
            assert original is not None, f"{CHANGED}: {name} is gone"
            ours, theirs = (list(inspect.signature(f).parameters)[1:] for f in (method, original))
            assert "args" in ours or ours == theirs, f"{CHANGED}: {name} takes {theirs}"


@wp.func
def halve(x: float):
    return 0.5 * x


@wp.kernel
def sample(x: wp.array[float], out: wp.array[wp.vec2]):
    i = wp.tid()
    total = float(0.0)
    for j in range(x.shape[0]):
        if x[j] < 0.0:
            break
        total += halve(x[j])
    while total > 1.0:
        total -= 1.0
    out[i][1] = total


def test_the_front_end_emits_what_the_reader_expects():
    unit = frontend.translate(sample, parameter_types(sample), {})
    loops = [node for node in ir.nodes(unit.kernel.body) if isinstance(node, ir.Loop)]
    assert [loop.range is not None for loop in loops] == [True, False], CHANGED
    assert {"tid", "load", "call", "copy", "store"} <= unit.operations, CHANGED
    (call,) = (instruction for instruction in unit.kernel.instructions if instruction.operation == "call")
    assert call.location.text == "total += halve(x[j])", CHANGED
    (store,) = (instruction for instruction in unit.kernel.instructions if instruction.operation == "store")
    assert (store.place.root.name, len(store.place.parts), str(store.place.type)) == ("out", 1, "float"), CHANGED


def test_threads_share_one_precompiled_header(monkeypatch):
    monkeypatch.setattr(wp.config, "cache_kernels", False)

    def headers_after_compiling(name):
        warp_internals.SourceModule.of_text(name, f'extern "C" WP_API void {name}() {{}}').address(name)
        folder = Path(warp_internals.context.runtime.get_clang_pch_dir())
        return folder, {path.stat().st_ino for path in folder.glob("*.pch")}

    own_folder, own = headers_after_compiling("first")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        other_folder, other = pool.submit(headers_after_compiling, "second").result()
    assert own_folder != other_folder and own and own <= other, CHANGED


def test_every_built_in_has_a_row():
    """Until a new one has, forward mode refuses it, and reverse mode takes it to change none of its arguments."""
    names = {name for name, function in warp_internals.context.builtin_functions.items() if function.is_builtin()}
    read_as_others = {"address", "array_store", "assign", "index", "indexref", "unot", "tuple", "static", "select"}
    casts = {"int", "float", *(scalar.__name__ for scalar in frontend.types.SCALAR_TYPES)}
    assert names - read_as_others - casts - set(builtins.TABLE) == set(), CHANGED


def test_every_function_that_rebuilds_an_object_is_counted():
    names = {name for name in vars(warp_internals.native_library()) if re.search("refit|rebuild|_update|_set_", name)}
    of_objects = {name for name in names if re.match("wp_(bvh|mesh|hash_grid|volume)_", name)}
    assert {re.sub("^wp_|_host$|_device$", "", name) for name in of_objects} == set(handles._BUILDERS), CHANGED


def test_the_users_kernel_still_runs_in_warp_afterwards():
    frontend.translate(sample, parameter_types(sample), {})
    out = wp.zeros(1, wp.vec2)
    wp.launch(sample, 1, [wp.array([1.0, 2.0, -1.0], float), out])
    assert out.numpy().tolist() == [[0, 0.5]]


@pytest.mark.slow
def test_compiling_for_cuda_leaves_no_precompiled_header(tmp_path):
    """NVRTC would write 80 MB of one for each module, and keep them all until the process ends, or for good."""
    script = """
import pathlib, tempfile
from warplayers.core.warp_internals import SourceModule
module = SourceModule.of_text("probe", 'extern "C" __global__ void probe(int* x) { *x = 1; }')
assert ".entry probe(" in module.ptx(90, 1)
print(list(pathlib.Path(tempfile.gettempdir()).rglob("*.pch")))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.splitlines()[-1] == "[]"
