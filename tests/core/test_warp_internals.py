"""What warplayers assumes about Warp's private code. When one of these fails, start at core/warp_internals.py."""

import inspect
import re
from pathlib import Path

import pytest
import warp as wp

from warplayers.core import warp_internals
from warplayers.core.compiler import ir

SOURCE = Path(warp_internals.__file__).read_text()
CHANGED = f"Warp {wp.__version__} has changed what warplayers/core/warp_internals.py relies on"


def test_every_private_name_exists():
    used = set(re.findall(r"(?<![\w.])(codegen|context|types)\.(\w+)", SOURCE))
    assert len(used) > 20
    assert not [f"{a}.{b}" for a, b in used if not hasattr(getattr(warp_internals, a), b)], CHANGED


@pytest.mark.parametrize("subclass", [warp_internals._Listener, warp_internals._Builder, warp_internals.SourceModule])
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


def test_the_front_end_emits_what_the_parser_expects():
    unit = warp_internals.translate(sample, warp_internals.parameter_types(sample), {})
    nodes = list(ir.nodes(unit.kernel.body))
    assert [node.keyword for node in nodes if isinstance(node, ir.Loop)] == ["for", "while"], CHANGED
    assert {"tid", "address", "load", "call", "assign", "part_store"} <= unit.operations(), CHANGED
    assert not [s.code for s in ir.statements(unit.kernel.body) if re.search(r"goto|^if|^\}", s.code)], CHANGED
    (call,) = (statement for statement in ir.statements(unit.kernel.body) if statement.operation == "call")
    assert call.location.text == "total += halve(x[j])", CHANGED
    assert call.reverse[0].startswith(f"adj_{call.function}("), CHANGED


def test_the_users_kernel_still_runs_in_warp_afterwards():
    warp_internals.translate(sample, warp_internals.parameter_types(sample), {})
    out = wp.zeros(1, wp.vec2)
    wp.launch(sample, 1, [wp.array([1.0, 2.0, -1.0], float), out])
    assert out.numpy().tolist() == [[0, 0.5]]
