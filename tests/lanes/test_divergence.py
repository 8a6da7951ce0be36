"""Threads and examples in lanes give what they give one at a time, however they part ways."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.kernels import CASES
from tests.lanes.watch import assert_same_bits, kinds_of_lanes, launches


def with_derivatives(case, op, inputs):
    floats = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}
    if not floats:
        return op(**inputs)
    function = lambda floats: op(**(inputs | floats))
    value, pull = jax.vjp(function, floats)
    tangent = jax.jvp(function, (floats,), (floats,))[1] if case.has_forward_mode else None
    # The cotangent must not depend on the order of a sum.
    return value, pull(jnp.cos(jnp.arange(value.size, dtype=value.dtype)).reshape(value.shape)), tangent


def assert_close(first, second):
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 2e-6 * np.abs(theirs).max(), equal_nan=False)


# One count for each width of lanes, and a multiple of none.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"),
    [*((name, 45) for name in CASES), ("uneven loops", 13), ("branches", 141), ("wrapping stencil", 141)],
)
def test_threads(name, count):
    case = CASES[name]
    inputs = case.inputs(count)
    with launches(forced=True) as seen:
        found = jax.jit(functools.partial(with_derivatives, case, case.op(count)))(inputs)
    assert set(kinds_of_lanes(seen)) == {0}
    expected = jax.jit(functools.partial(with_derivatives, case, case.op(count, vectorize=False)))(inputs)
    (assert_close if case.shares_sums else assert_same_bits)(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_examples(name):
    case, count = CASES[name], 5
    examples = [case.inputs(count, seed) for seed in range(21)]
    run = functools.partial(with_derivatives, case, case.op(count))
    with launches(forced=True) as seen:
        found = jax.jit(jax.vmap(run))(jax.tree.map(lambda *each: np.stack(each), *examples))
    assert set(kinds_of_lanes(seen)) == {"examples"}
    with launches() as seen:
        expected = list(map(jax.jit(run), examples))
    assert set(kinds_of_lanes(seen)) == {None}
    assert_same_bits(found, jax.tree.map(lambda *each: np.stack(each), *expected))


# Warp leaves an unset variable undefined.
@pytest.mark.parametrize("name", [name for name in CASES if not CASES[name].options(1) and name != "reads back"])
def test_values_are_those_of_warps_own_launch(name):
    case, count = CASES[name], 45
    inputs, parameters = case.inputs(count), case.kernel.adj.args
    taken = [
        wp.array(inputs[p.label], p.type.dtype, device="cpu") if inputs[p.label].ndim else inputs[p.label]
        for p in parameters[:-1]
    ]
    out = wp.zeros(count, parameters[-1].type.dtype, device="cpu")
    wp.launch(case.kernel, count, [*taken, out], device="cpu")
    with launches(forced=True):
        assert_close(case.op(count)(**inputs), out.numpy())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["branches", "gather and scatter", "views, structs and local arrays"])
def test_operands_that_some_examples_share(name):
    """Of two levels of `vmap`, each input is mapped along one, both or neither."""
    case, count = CASES[name], 5
    single = case.inputs(count)
    outer = {key: [0, None, None][n] for n, key in enumerate(reversed(single))}
    inner = {key: [0, None, 0][n] if len(single) == 3 else [None, 0][n] for n, key in enumerate(reversed(single))}

    def stacked(key):
        levels = [size for size, axes in ((3, outer), (7, inner)) if axes[key] == 0]
        each = [case.inputs(count, seed)[key] for seed in range(int(np.prod(levels)))]
        return np.reshape(each, (*levels, *single[key].shape))

    def run(op):
        mapped = jax.vmap(jax.vmap(lambda inputs: op(**inputs), (inner,)), (outer,))
        return with_derivatives(case, lambda **inputs: mapped(inputs), {key: stacked(key) for key in single})

    with launches(forced=True) as seen:
        found = run(case.op(count))
    assert set(kinds_of_lanes(seen)) == {"examples"}
    assert_close(found, run(case.op(count, vectorize=False)))


@wp.func_native("return work[0] * work[2];")
def product(work: wp.array[float]) -> float: ...


@wp.kernel
def with_scratch_for_a_snippet(
    x: wp.array[float], first: wp.array[float], second: wp.array[float], out: wp.array[float]
):
    for k in range(3):
        first[k] += wp.exp(x[k])
        second[k] += wp.sin(x[k])
    out[0] = product(first) + product(second)


@wp.kernel
def with_wide_scratch(x: wp.array[wp.float16], total: wp.array[wp.float16], out: wp.array[wp.float16]):
    i = wp.tid()
    total[0] += x[i]
    out[i] = x[i]


def test_scratch_that_cannot_be_interleaved():
    x = np.random.default_rng(0).normal(size=(4000, 3)).astype(np.float32)
    with launches(forced=True) as seen:
        op = wl.kernel_op(with_scratch_for_a_snippet, dim=1, scratch={"first": 3, "second": 3})
        found = jax.vmap(op)(x)[:, 0]
        halves = jax.vmap(wl.kernel_op(with_wide_scratch, scratch={"total": 1}))(x.astype(np.float16))
    assert kinds_of_lanes(seen) == ["examples", None]
    assert_close(found, np.exp(x[:, 0] + x[:, 2]) + np.sin(x[:, 0]) * np.sin(x[:, 2]))
    np.testing.assert_array_equal(halves, x.astype(np.float16))
