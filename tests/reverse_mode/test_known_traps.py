"""The kernels whose adjoint Warp gets silently wrong, and their neighbours that it gets right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda

Floats = wp.array[float]
X = np.array([2.0, 4.0, 3.0], np.float32)


def product(x: Floats, y: Floats):
    p = float(1.0)
    for j in range(x.shape[0]):
        p *= x[j]
    y[0] = p


def product_too_long_to_unroll(x: Floats, y: Floats):
    p = float(1.0)
    for j in range(17):
        if j < 3:
            p *= x[j]
    y[0] = p


def squared_sum(x: Floats, y: Floats):
    s = float(0.0)
    for j in range(x.shape[0]):
        s += x[j]
    y[0] = s * s


def while_loop(x: Floats, y: Floats):
    s = float(0.0)
    j = int(0)
    while j < x.shape[0]:
        s += x[j] * x[j]
        j += 1
    y[0] = s


def running_maximum(x: Floats, y: Floats):
    m = float(0.0)
    for j in range(x.shape[0]):
        m = wp.max(m, x[j])
    y[0] = m


def sum_that_breaks(x: Floats, y: Floats):
    s = float(0.0)
    for j in range(x.shape[0]):
        s += x[j]
        if s > 1.0:
            break
    y[0] = s


def output_multiplied(x: Floats, y: Floats):
    y[0] = x[0]
    y[0] *= x[1]


def output_divided(x: Floats, y: Floats):
    y[0] = x[0]
    y[0] /= x[1]


def output_squared(x: Floats, y: Floats):
    y[0] = x[0]
    y[0] = y[0] * y[0]


def component_overwritten(x: Floats, y: Floats):
    v = wp.vec2()
    v[0] = x[0]
    v[0] = x[1]
    y[0] = wp.dot(v, v)


def component_multiplied(x: Floats, y: Floats):
    v = wp.vec2()
    v[0] = x[0]
    v[0] *= x[1]
    y[0] = v[0]


def atomic_result_as_number(x: Floats, y: Floats):
    wp.atomic_add(y, 0, x[0])
    before = wp.atomic_add(y, 0, x[1])
    wp.atomic_add(y, 0, before * before * x[2])


def stored_sum(x: Floats, y: Floats):
    s = float(0.0)
    for j in range(x.shape[0]):
        s += x[j] * x[j]
    y[0] = s


@wp.func
def total(x: Floats):
    s = float(0.0)
    for j in range(x.shape[0]):
        s += x[j]
    return s


def sum_from_function(x: Floats, y: Floats):
    s = total(x)
    y[0] = s * s


def local_multiplied(x: Floats, y: Floats):
    a = x[0]
    a *= x[1]
    y[0] = a


def loop_without_gradient(x: Floats, y: Floats):
    n = int(1)
    while n < 100:
        n *= 3
    y[0] = x[0] * float(n)


@pytest.mark.parametrize(
    ("body", "gradient"),
    [
        (product, [12, 6, 8]),
        (product_too_long_to_unroll, [12, 6, 8]),
        (squared_sum, [18, 18, 18]),
        (while_loop, [4, 8, 6]),
        (running_maximum, [0, 1, 0]),
        (sum_that_breaks, [1, 0, 0]),
        (output_multiplied, [4, 2, 0]),
        (output_divided, [0.25, -0.125, 0]),
        (output_squared, [4, 0, 0]),
        (component_overwritten, [0, 8, 0]),
        (component_multiplied, [4, 2, 0]),
        (atomic_result_as_number, [13, 1, 4]),
        (stored_sum, [4, 8, 6]),
        (sum_from_function, [18, 18, 18]),
        (local_multiplied, [4, 2, 0]),
        (loop_without_gradient, [243, 0, 0]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_gradient(body, gradient):
    op = wl.kernel_op(wp.kernel(body), dim=1)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: op(x)[0]))(X), gradient, rtol=1e-6)


@wl.kernel_op(inout=("x", "v"))
@wp.kernel
def drag(x: Floats, v: Floats):
    i = wp.tid()
    v[i] -= 0.1 * v[i] * v[i]
    x[i] += wp.sin(v[i])


def test_inout_read_after_it_is_written(lowering):
    gradient = jax.grad(lambda v: drag(X, v).x.sum())
    np.testing.assert_allclose(gradient(X), np.cos(X - 0.1 * X * X) * (1 - 0.2 * X), rtol=1e-5)
    compile_for_cuda(gradient, X)


@wl.kernel_op(outputs={"total": 1, "largest": 1})
@wp.kernel
def reduce(x: Floats, total: Floats, largest: Floats):
    i = wp.tid()
    wp.atomic_add(total, 0, x[i] * x[i])
    wp.atomic_max(largest, 0, x[i])


@pytest.mark.slow
def test_atomics_as_statements(lowering):
    jacobian = jax.jacrev(lambda x: jnp.concatenate(reduce(x)))
    np.testing.assert_array_equal(jacobian(X), [[4, 8, 6], [0, 1, 0]])
    compile_for_cuda(jacobian, X)


def test_tied_values_share_one_gradient():
    gradient = jax.grad(lambda x: reduce(x).largest[0])(np.array([4.0, 1.0, 4.0], np.float32))
    assert sorted(gradient) == [0, 0, 1] and gradient[1] == 0
