"""Integers give what jax.numpy gives, also where C++ leaves the result undefined."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@wl.kernel_op(outputs={"y": lambda a: (a.shape[0], 14)})
@wp.kernel
def arithmetic(a: wp.array[Any], b: wp.array[Any], y: wp.array2d[Any]):
    i = wp.tid()
    p, q, one = a[i], b[i], a.dtype(1)
    y[i, 0] = p + q
    y[i, 1] = p - q
    y[i, 2] = p * q
    y[i, 3] = -p
    y[i, 4] = wp.abs(p)
    y[i, 5] = p << q
    y[i, 6] = p >> q
    # An optimiser that takes overflow to be impossible folds these two.
    y[i, 7] = a.dtype(p + one > p)
    y[i, 8] = wp.abs(p * q) % a.dtype(100)
    v = wp.vector(p, q)
    v[1] += p
    y[i, 9] = wp.dot(v, v)
    y[i, 10] = a.dtype((v * p)[0] < a.dtype(0))
    y[i, 11] = p
    y[i, 11] += q
    if q != a.dtype(0):
        y[i, 12] = p / q
        y[i, 13] = p % q


def arithmetic_twin(p, q):
    divisor, shift = jnp.where(q == 0, 1, q), jax.lax.shift_right_arithmetic if p.dtype.kind == "i" else jnp.right_shift
    columns = [p + q, p - q, p * q, -p, jnp.abs(p), p << q, shift(p, q), np.array(p) + p.dtype.type(1) > np.array(p)]
    columns += [jax.lax.rem(jnp.abs(p * q), jnp.full_like(p, 100)), p * p + (p + q) * (p + q), np.array(p * p) < 0]
    columns += [p + q, jnp.where(q == 0, 0, jax.lax.div(p, divisor)), jnp.where(q == 0, 0, jax.lax.rem(p, divisor))]
    return jnp.stack([jnp.asarray(column).astype(p.dtype) for column in columns], 1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic_wraps(dtype, x64):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, limits.max // 3, limits.bits, limits.bits - 1, 0, 1, 7, max(-1, limits.min)]
    p, q = jnp.asarray(np.array(list(itertools.product(edges, edges)), dtype).T)
    np.testing.assert_array_equal(arithmetic(p, q), arithmetic_twin(p, q), strict=True)


def test_the_spatial_hash_of_a_threads_index():
    @wl.kernel_op(dim=4096)
    @wp.kernel
    def hashes(y: wp.array[int]):
        i = wp.tid()
        y[i] = wp.abs(i * 73856093 ^ (i + 1) * 19349663) % 1000

    i = jnp.arange(4096)
    np.testing.assert_array_equal(hashes(), jnp.abs(i * 73856093 ^ (i + 1) * 19349663) % 1000)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
def test_a_float_that_does_not_fit_gives_the_nearest_integer(dtype, x64):
    integer = getattr(wp, dtype)

    @wl.kernel_op
    @wp.kernel(module="unique")
    def convert(x: wp.array[float], y: wp.array[integer]):
        y[wp.tid()] = integer(x[wp.tid()])

    x = jnp.float32([-np.inf, -1e30, -(2.0**31), -129, -0.9, 0.9, 127.9, 256, 2.0**31, 2.0**63, np.inf, np.nan])
    np.testing.assert_array_equal(convert(x), x.astype(dtype), strict=True)


def test_compiles_for_cuda():
    compile_for_cuda(arithmetic, jnp.arange(3), jnp.arange(3))


def test_an_integer_made_from_a_float_literal():
    @wl.kernel_op(dim=1, outputs={"y": 3})
    @wp.kernel
    def literals(y: wp.array[int]):
        y[0] = int(wp.int8(2.0))
        y[1] = int(wp.int64(-2.7))
        y[2] = int(wp.uint16(1e3))

    assert literals().tolist() == [2, -2, 1000]
