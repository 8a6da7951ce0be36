"""The lanes of a warp that add into one element make one atomic addition between them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from benchmarks.cuda_report import ptx_of
from tests.core.cases import CASES, assert_close, gradient_of
from tests.cuda import launches_of, programs_of

Floats = wp.array[float]
RANDOM = np.random.default_rng(0)


@wl.kernel_op(dim=lambda x: x.shape)
@wp.kernel
def affine(x: Floats, kind: wp.array[int], gain: float, shift: wp.array[wp.vec2], y: Floats):
    i = wp.tid()
    if x[i] > -1.0:
        y[i] = gain * x[i] + shift[kind[i]][0] + x[i] * shift[kind[i]][1]


def affine_twin(x, kind, gain, shift):
    return jnp.where(x > -1, gain * x + shift[kind, 0] + x * shift[kind, 1], 0)


def gradients(function):
    return jax.jit(jax.grad(lambda x, kind, *shared: (function(x, kind, *shared) * x).sum(), (2, 3)))


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def test_one_addition_for_each_warp_and_element(stand_in):
    stand_in.splits_warps = False
    args = np.ones(320, np.float32), np.arange(320, dtype=np.int32) % 2, 2.0, whole_numbers(2, 2)
    assert_close(gradients(affine)(*args), gradients(affine_twin)(*args), 0)
    # Ten warps. Each adds to the gain, and for each of two loads to the two components of both rows.
    assert stand_in.launches()[-1].atomics == 10 * (1 + 2 * 2 * 2)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 3, 40, 256])
@pytest.mark.parametrize("threads", [2, 45, 1000])
def test_any_pattern_of_lanes_and_elements(threads, rows):
    args = whole_numbers(threads), RANDOM.integers(rows, size=threads, dtype=np.int32), 2.0, whole_numbers(rows, 2)
    assert_close(gradients(affine)(*args), gradients(affine_twin)(*args), 0)


@pytest.mark.parametrize("threads", [1, 5])
def test_examples_that_share_an_operand_and_those_that_do_not(threads, stand_in):
    x, kind = whole_numbers(100, threads), RANDOM.integers(3, size=(100, threads), dtype=np.int32)
    for axis in (None, 0):
        lead = () if axis is None else (100,)
        args = x, kind, whole_numbers(*lead), whole_numbers(*lead, 3, 2)
        ours, twin = (gradients(jax.vmap(f, (0, 0, axis, axis))) for f in (affine, affine_twin))
        assert_close(ours(*args), twin(*args), 0)
        assert (stand_in.launches()[-1].atomics > 0) == (axis is None or threads > 1)


@pytest.mark.slow
def test_second_derivatives():
    x, kind, shift = whole_numbers(70), RANDOM.integers(3, size=70, dtype=np.int32), whole_numbers(3, 2)
    hessian = lambda f: jax.hessian(lambda gain, shift: (f(x, kind, gain, shift) ** 2).sum(), (0, 1))(2.0, shift)
    assert_close(hessian(affine), hessian(affine_twin), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_a_kernels_own_sum_in_each_precision(name, x64):
    real = getattr(wp, name)

    @wl.kernel_op(outputs={"total": 1})
    @wp.kernel(module="unique")
    def summed(x: wp.array[real], total: wp.array[real]):
        total[0] += x[wp.tid()]

    # One after another, a bfloat16 would stop at 256. Only a float64 holds the small part.
    x = np.full(512, 1 + 2.0**-40).astype(getattr(jnp, name))
    assert summed(x).tolist() == [512 * float(x[0])]
    assert "match.any.sync" in ptx_of(*programs_of(summed, x))


def test_a_hand_written_adjoint(stand_in):
    case, x = CASES["backward"], RANDOM.uniform(size=300).astype(np.float32)
    assert_close(gradient_of(case.op)(x, 0.5), gradient_of(case.twin)(x, 0.5))
    assert 0 < stand_in.launches()[-1].atomics < 30


def test_a_large_array_that_lanes_seldom_share_is_spared_the_search():
    def crowded(rows):
        args = whole_numbers(5000), np.zeros(5000, np.int32), 2.0, whole_numbers(rows, 2)
        return {slot.path for slot in launches_of(gradients(affine), *args)[-1].program.way.crowded}

    assert crowded(10) == {("gain",), ("shift",)} and crowded(5000) == {("gain",)}
