"""An index out of range at run time is an error on the CPU, and NaN on CUDA, for which see tests/gpu."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import gather
from tests.cuda import compile_for_cuda, programs_of

on_the_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="CUDA gives NaN")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@wp.func
def look_up(row: wp.array[float], j: int):
    return row[j]


@wl.kernel_op(outputs={"out": 4, "vectors": 1}, dim=1)
@wp.kernel
def reach(x: wp.array2d[float], way: int, j: int, out: wp.array[float], vectors: wp.array[wp.vec3]):
    v = wp.vec3(x[0, 0], x[0, 1], x[0, 2])
    local = wp.zeros(2, dtype=float)
    if way == 0:
        out[0] = x[0, j]
    elif way == 1:
        out[j] = x[1, 1]
    elif way == 2:
        wp.atomic_add(out, j, x[1, 1])
    elif way == 3:
        out[0] = look_up(x[1], j)
    elif way == 4:
        out[0] = look_up(x[j], 0)
    elif way == 5:
        out[0] = v[j]
    elif way == 6:
        vectors[0][j] = x[1, 1]
    elif way == 7:
        local[j] = x[1, 1]
    elif way == 8:
        out[0] = float(7 // (j - 4))  # Any text may stand on a guarded line: "\u0001" é 🎉
    elif way == 9:
        out[0] = float(wp.cw_div(wp.vec2i(7), wp.vec2i(1, j - 4))[1])
    elif way == 10:
        state = wp.rand_init(0)
        out[0] = float(wp.randi(state, 4, j))
    elif way == 11:
        out[0] = float(wp.lower_bound(x[0], 0, j, 9.0))
    elif way == 12:
        out[0] = x[:1, j::-1][0, 0]
    elif way == 13:
        out[0] = float(x.shape[j])


FAULTS = [
    r"axis 1 of 'x', which has length 3.*\n.*test_bounds.py:\d+: out\[0\] = x\[0, j\]",
    "axis 0 of 'out', which has length 4",
    "axis 0 of 'out', which has length 4",
    r"axis 0 of a view of 'x', which has length 3.*\n.*return row\[j\]",
    "axis 0 of .*'x', which has length 2",
    "axis 0 of a vector or matrix, of length 3",
    "axis 0 of a vector or matrix, of length 3",
    "axis 0 of an array, which has length 2",
]


@on_the_cpu
def test_every_way_out_of_range_is_named_and_later_calls_work(lowering):
    for way, fault in enumerate(FAULTS):
        for j in (4, -5, 2**31 - 1, -(2**31)):
            with pytest.raises(Exception, match=f"reach: index {j} is out of range for {fault}"):
                jax.block_until_ready(reach(X, way, j))
    traps = ["divided by 0(?s:.*)é 🎉", "divided by 0", "nothing to draw from 4 up to 4", "search from or to 4"]
    for way, fault in enumerate(traps, len(FAULTS)):
        with pytest.raises(Exception, match=f"reach: .*{fault}"):
            jax.block_until_ready(reach(X, way, 4))
    with pytest.raises(Exception, match="reach: a shape has no axis -1"):
        jax.block_until_ready(reach(X, 13, -1))
    calls = [(9, 6), (10, 5), (11, 3), (12, 1), (12, 3), (13, 1)]
    assert [reach(X, way, j).out[0] for way, j in calls] == [3, 4, 2, 1, 2, 3]
    assert [reach(X, way, -1).out[0] for way in (0, 3, 4, 5)] == [2, 5, 3, 2]


@pytest.mark.slow
@on_the_cpu
@pytest.mark.parametrize("size", [3, 200_000])
def test_an_example_cannot_reach_the_next(lowering, size):
    index = jnp.zeros((2, size), int).at[0, -1].set(3)
    batched = jax.vmap(gather, (0, 0, None))
    # The gradient alone runs only the adjoint.
    for function in (batched, jax.jit(jax.grad(lambda *args: batched(*args).sum(), (0, 2)))):
        with pytest.raises(Exception, match="gather: index 3 is out of range for axis 0 of 'x'"):
            jax.block_until_ready(function(X, index, 1.0))
    assert batched(X, index % 3, 1.0)[:, -1].tolist() == [0, 9]


@on_the_cpu
def test_an_index_that_only_a_gradient_rule_passes_is_checked():
    @wp.func
    def scaled(value: float, table: wp.array[float], i: int):
        return value * look_up(table, i)

    @wp.func_grad(scaled)
    def rule(value: float, table: wp.array[float], i: int, adj_ret: float):
        wp.adjoint[value] += adj_ret * look_up(table, i + 1)

    @wl.kernel_op
    @wp.kernel
    def product(x: wp.array[float], table: wp.array[float], out: wp.array[float]):
        out[wp.tid()] = scaled(x[wp.tid()], table, wp.tid())

    with pytest.raises(Exception, match="product: index 3 is out of range for axis 0 of 'table'"):
        jax.block_until_ready(jax.grad(lambda x: product(x, X[1]).sum())(X[0]))


def test_the_checks_compile_for_cuda(lowering):
    compile_for_cuda(lambda x: reach(x, 0, 0), X)


@wp.kernel
def row_sums(x: wp.array2d[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = x[i, 0]
    for j in range(1, x.shape[1]):
        out[i] += x[i, j]


@wp.kernel
def shifted(x: wp.array2d[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = x[i, i + 1]


@pytest.mark.parametrize(
    ("kernel", "check_bounds", "checks"), [(row_sums, True, False), (shifted, True, True), (shifted, False, False)]
)
def test_only_doubtful_indices_are_checked(kernel, check_bounds, checks):
    programs = programs_of(wl.kernel_op(kernel, check_bounds=check_bounds), X)
    assert ("wl::within(" in programs[0].source(None)[0]) == checks


@wp.kernel
def move(x: wp.array[wp.vec2], counts: wp.array[int], at: int, y: wp.array[wp.vec2], n: wp.array[int]):
    y[0] = x[at]
    n[0] = counts[at]
    y[at + 1] += x[0] * x[0][0]


@pytest.mark.slow
def test_with_nan_a_bad_read_gives_nan_or_zero_and_a_bad_write_is_skipped(lowering):
    op = wl.kernel_op(move, dim=1, outputs={"y": 3, "n": 1}, check_bounds="nan")
    x, counts = np.float32([[2, 3], [4, 5]]), np.int32([7, 8])
    y, n = jax.vmap(op, (None, None, 0))(x, counts, jnp.array([1, 2]))
    np.testing.assert_array_equal(y, [[[4, 5], [0, 0], [4, 6]], [[np.nan, np.nan], [0, 0], [0, 0]]])
    assert n.tolist() == [[8], [0]]
    assert jax.grad(lambda x: op(x, counts, 2).y[1:].sum())(x).tolist() == [[0, 0], [0, 0]]
    compile_for_cuda(lambda x: jax.jvp(lambda x: op(x, counts, 2).y, (x,), (x,)), x)


def test_with_nan_an_array_may_be_shorter_than_the_launch():
    op = wl.kernel_op(row_sums, dim=3, check_bounds="nan")
    np.testing.assert_array_equal(op(X), [3, 12, np.nan])


@wp.kernel
def pick(x: wp.array[float], at: int, y: wp.array[float]):
    y[0] = x[at] * x[at]


def in_a_branch(op, x, at):
    return jax.lax.cond(at < 3, lambda: op(x, at)[0], lambda: 0.0)


def in_a_loop(op, x, at):
    return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + op(x, s[0])[0]), (at, 0.0))[1]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "expected"), [(in_a_branch, [16, 0]), (in_a_loop, [41, 0])])
def test_what_only_vmap_runs_is_named_and_nan_is_the_way_out(function, expected, lowering):
    def batched(**options):
        return jax.vmap(lambda at: function(wl.kernel_op(pick, dim=1, **options), X[1], at))(jnp.array([1, 3]))

    assert batched(check_bounds="nan").tolist() == expected
    if jax.default_backend() == "cpu":
        with pytest.raises(Exception, match=r'(?s)pick: index . is .*vmap .* cond.* while_loop.*check_bounds="nan"'):
            jax.block_until_ready(batched())
        with pytest.raises(Exception, match="pick: index 3") as unbatched:
            jax.block_until_ready(wl.kernel_op(pick, dim=1)(X[1], 3))
        assert "vmap" not in str(unbatched.value)


@pytest.mark.slow
def test_a_nan_from_an_untaken_branch_stays_out_of_the_gradient(lowering):
    op = wl.kernel_op(pick, dim=1, check_bounds="nan")
    total = lambda x: jax.vmap(lambda at: in_a_branch(op, x, at))(jnp.array([1, 3])).sum()
    assert jax.grad(total)(X[1]).tolist() == jax.jacfwd(total)(X[1]).tolist() == [0, 8, 0]


@wp.func
def look_up_any(row: wp.array[Any], j: int):
    return row[j + 1]


@on_the_cpu
def test_a_fault_in_a_generic_function_has_its_line_in_the_file():
    @wl.kernel_op
    @wp.kernel
    def generic(x: wp.array[float], j: int, out: wp.array[float]):
        out[wp.tid()] = look_up_any(x, j)

    line = Path(__file__).read_text().splitlines().index("    return row[j + 1]") + 1
    with pytest.raises(Exception, match=f"test_bounds.py:{line}: return"):
        generic(X[0], 2).block_until_ready()
