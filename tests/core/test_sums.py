"""Sums that many threads add into lose no more than jax.numpy's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import along

Numbers = wp.array[Any]


@wp.kernel
def bias_from_an_array(x: Numbers, b: Numbers, y: Numbers):
    i = wp.tid()
    y[i] = x[i] * b[0]


@wp.kernel
def bias_by_value(x: Numbers, b: Any, y: Numbers):
    i = wp.tid()
    y[i] = x[i] * b


@wp.func
def first_of(values: Numbers):
    return values[0]


@wp.kernel
def bias_through_a_view(x: Numbers, b: Numbers, y: Numbers):
    i = wp.tid()
    y[i] = x[i] * first_of(b[x.shape[0] % 1 :])


@wp.kernel
def total(x: Numbers, y: Numbers):
    y[0] += x[wp.tid()]


WAYS = {
    "array": lambda x, b: wl.kernel_op(bias_from_an_array)(x, b),
    "value": lambda x, b: wl.kernel_op(bias_by_value)(x, b[0]),
    "view": lambda x, b: wl.kernel_op(bias_through_a_view)(x, b),
    "examples": lambda x, b: jax.vmap(wl.kernel_op(bias_from_an_array), (0, None))(x.reshape(-1, 1), b),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gradients(way, dtype, lowering):
    x = jnp.ones(8192, dtype)
    gradient = jax.grad(lambda b: WAYS[way](x, b).astype("float32").sum())(x[:1])
    assert gradient.dtype == dtype and gradient.tolist() == [8192]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_gradient_of_sixteen_million_tenths(way):
    x = jnp.full(2**24, 0.1)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda b, x: WAYS[way](x, b).sum()))(x[:1], x), 2**24 / 10, rtol=1e-6)


@pytest.mark.slow
def test_a_second_derivative_of_many_tenths(lowering):
    x = jnp.full(2**20, 0.1)
    gradient = jax.grad(lambda b: jnp.sum(WAYS["array"](x, b) ** 2))
    np.testing.assert_allclose(jax.jvp(gradient, (x[:1],), (jnp.ones(1),))[1], 2**21 / 100, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_output_that_threads_add_into(dtype, lowering):
    x, op = jnp.full(2**20, 0.1, dtype), wl.kernel_op(total, outputs={"y": 1})
    assert op(x).tolist() == [2**20 * float(x[0])]
    assert wl.kernel_op(total, inout="y")(x, 2**20 * x[:1]).tolist() == [2**21 * float(x[0])]
    assert jax.jvp(op, (x,), (2 * x,))[1].tolist() == [2**21 * float(x[0])]


def test_a_half_precision_element_that_one_thread_reads_many_times():
    @wl.kernel_op(dim=1)
    @wp.kernel
    def dot(x: Numbers, b: Numbers, y: wp.array[float]):
        for j in range(x.shape[0]):
            y[0] += float(x[j] * b[0])

    x = jnp.ones(1024, "bfloat16")
    assert jax.grad(lambda b: dot(x, b)[0])(x[:1]).tolist() == [1024]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-5)])
def test_an_array_that_the_undo_log_adds_into_and_whose_gradient_many_share(dtype, tolerance, lowering):
    @wl.kernel_op(inout="x")
    @wp.kernel
    def from_parents(parent: wp.array[int], x: Numbers):
        i = wp.tid()
        x[i + 1] += wp.sin(x[parent[i]])

    x, parent = np.linspace(0.5, 1.5, 301).astype(dtype), np.zeros(300, np.int32)
    gradient = jax.grad(lambda x: from_parents(parent, x).sum())(x)
    np.testing.assert_allclose(gradient, [1 + 300 * np.cos(0.5), *[1] * 300], tolerance)


@wp.func
def add_if(test: bool, x: Numbers, y: Numbers):
    if test:
        y[0] += x[0]


def test_a_function_that_one_call_runs_for_one_thread_and_another_for_all():
    @wl.kernel_op(dim=1024, outputs={"first": 1, "every": 1})
    @wp.kernel
    def count(x: Numbers, w: Numbers, first: Numbers, every: Numbers):
        i = wp.tid()
        add_if(i == 0, x, first)
        add_if(i >= 0, w, every)

    one = jnp.ones(1, "bfloat16")
    assert [y.tolist() for y in count(one, one)] == [[1], [1024]]
    assert jax.grad(lambda w: count(one, w).every[0])(one).tolist() == [1024]


def test_weights_that_every_block_loads():
    @wl.kernel_op(dim=lambda x: x.shape[0], outputs={"y": lambda x: x.shape})
    @wp.kernel
    def weighted(x: wp.array2d[wp.float16], w: wp.array[wp.float16], y: wp.array2d[wp.float16]):
        i = wp.tid()
        wp.tile_store(y[i], wp.tile_map(wp.mul, wp.tile_load(x[i], 2), wp.tile_load(w, 2)))

    x = jnp.ones((4096, 2), "float16")
    assert jax.grad(lambda w: weighted(x, w).astype("float32").sum())(x[0]).tolist() == [4096, 4096]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["array", "value"])
def test_compiles_for_cuda(way):
    x = jnp.ones(1024, "bfloat16")
    compile_for_cuda(along(jax.grad(lambda b: jnp.sum(WAYS[way](x, b) ** 2))), x[:1])
