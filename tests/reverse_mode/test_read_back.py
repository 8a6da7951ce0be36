"""Kernels that read the arrays which they write."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats, Rows = wp.array[float], wp.array2d[float]


def test_scan_along_a_row(lowering):
    @wl.kernel_op(outputs={"y": lambda x: x.shape}, dim=lambda x: x.shape[0])
    @wp.kernel
    def running_product(x: Rows, y: Rows):
        i = wp.tid()
        row = y[i]
        row[0] = x[i, 0]
        for j in range(1, x.shape[1]):
            y[i, j] = row[j - 1] * x[i, j]

    assert_same_gradient(running_product, lambda x: jnp.cumprod(x, 1), numbers(3, 5))


@pytest.mark.slow
def test_sum_in_an_output_that_is_then_replaced():
    @wl.kernel_op(outputs={"y": lambda a, b: (a.shape[0], b.shape[1])}, dim=lambda a: a.shape[0])
    @wp.kernel
    def dense(a: Rows, b: Rows, y: Rows):
        i = wp.tid()
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                y[i, j] += a[i, k] * b[k, j]
            y[i, j] = wp.sin(y[i, j])

    a, b = numbers(2, 3), numbers(3, 4)
    twin = lambda a, b: jnp.sin(a @ b)
    assert_same_gradient(dense, twin, a, b)
    np.testing.assert_allclose(*(jax.hessian(lambda a, f=f: f(a, b).sum())(a) for f in (dense, twin)), atol=1e-5)
    compile_for_cuda(jax.grad(lambda a: dense(a, b).sum()), a)


@wp.func
def squash(values: Floats, index: int):
    values[index] = wp.tanh(values[index])


def test_inout_through_a_function_with_flat_indices():
    @wl.kernel_op(inout="x", dim=lambda x: x.shape[0] // 3)
    @wp.kernel
    def twice(x: Floats, width: int):
        i = wp.tid()
        alias = x
        for j in range(3):
            squash(x, 3 * i + j)
            squash(alias, i * 3 + j)
        for _ in range(width):
            x[3 * i] *= x[3 * i + 2]

    def twin(x, width):
        x = jnp.tanh(jnp.tanh(x)).reshape(-1, 3)
        return x.at[:, 0].set(x[:, 0] * x[:, 2] ** 2).ravel()

    assert_same_gradient(twice, twin, numbers(6), 2)


def test_inout_with_a_while_loop_and_a_width_that_is_traced():
    @wl.kernel_op(inout=("x", "rows"), dim=2)
    @wp.kernel
    def squares(x: Floats, rows: Rows, width: int):
        i = wp.tid()
        for j in range(width):
            x[i * width + j] *= x[i * width + j]
        k = int(0)
        while k < width:
            rows[i, k] = wp.sin(rows[i, k])
            k += 1

    assert_same_gradient(squares, lambda x, rows, width: (x * x, jnp.sin(rows)), numbers(6), numbers(2, 3), 3)


@wp.struct
class State:
    x: wp.array[wp.vec3]
    v: wp.array[wp.vec3]


def test_parts_of_elements_in_a_struct():
    @wl.kernel_op(inout="state")
    @wp.kernel
    def bounce(state: State, dt: float):
        i = wp.tid()
        state.v[i].z -= dt * state.x[i].x
        if state.v[i][2] < 0.5:
            state.v[i][1] = state.v[i][2] * state.v[i][0]
        state.x[i] += wp.normalize(state.v[i])
        state.x[i].y *= state.x[i].z

    def twin(state, dt):
        x, v = state["x"], state["v"]
        v = v.at[:, 2].add(-dt * x[:, 0])
        v = v.at[:, 1].set(jnp.where(v[:, 2] < 0.5, v[:, 2] * v[:, 0], v[:, 1]))
        x = x + v / jnp.linalg.norm(v, axis=1, keepdims=True)
        return {"x": x.at[:, 1].set(x[:, 1] * x[:, 2]), "v": v}

    assert_same_gradient(bounce, twin, {"x": numbers(8, 3), "v": numbers(8, 3, seed=1)}, 0.5)


def test_own_store_at_any_index():
    @wl.kernel_op
    @wp.kernel
    def scatter(x: Floats, where: wp.array[int], y: Floats):
        i = wp.tid()
        y[where[i]] = x[i]
        y[where[i]] *= y[where[i]]

    assert_same_gradient(
        scatter, lambda x, _: jnp.array([x[1], 0, x[2]]) ** 2, numbers(3), np.array([2, 0, 2], np.int32)
    )


def test_minimum_into_an_inout(lowering):
    @wl.kernel_op(inout="least")
    @wp.kernel
    def segment_minimum(x: Floats, segment: wp.array[int], least: Floats):
        i = wp.tid()
        wp.atomic_min(least, segment[i], x[i] * x[i])

    segments, start = np.array([0, 0, 1, 1, 0], np.int32), np.array([9, 0.1, 1], np.float32)
    assert_same_gradient(segment_minimum, lambda x, s, least: least.at[s].min(x * x), numbers(5), segments, start)


def test_maximum_that_is_read_on_the_way():
    @wl.kernel_op(outputs={"top": None, "y": lambda x: x.shape}, dim=lambda x: x.shape[0])
    @wp.kernel
    def running_maximum(x: Rows, top: Floats, y: Rows):
        i = wp.tid()
        for j in range(x.shape[1]):
            wp.atomic_max(top, i, x[i, j])
            y[i, j] = top[i] * x[i, j]

    assert_same_gradient(running_maximum, lambda x: (x.max(1), jax.lax.cummax(x, 1) * x), numbers(3, 6))


def test_values_that_the_gradient_does_not_need_are_never_missed():
    @wl.kernel_op(inout="x", dim=1)
    @wp.kernel
    def smooth(x: Floats):
        for _ in range(x.shape[0]):
            for j in range(1, x.shape[0]):
                x[j] += 0.5 * x[j - 1]

    def twin(x):
        for j in (1, 2) * 3:
            x = x.at[j].add(0.5 * x[j - 1])
        return x

    assert_same_gradient(smooth, twin, numbers(3))


def test_store_through_a_view_leaves_the_cotangent_alone():
    @wl.kernel_op
    @wp.kernel
    def squares(x: Rows, y: Rows):
        i, j = wp.tid()
        row = y[i]
        row[j] = x[i, j] * x[i, j]

    x, cotangent = numbers(2, 3), jnp.ones((2, 3))
    np.testing.assert_allclose(jax.vjp(squares, x)[1](cotangent)[0], 2 * x)
    np.testing.assert_array_equal(cotangent, 1)


@wp.func
def scale_if_large(x: Rows, i: int, j: int):
    if x[i, j] < 1.0:
        return
    x[i, j] *= x[i, 0]


def test_elements_that_bounds_and_tests_keep_apart():
    @wl.kernel_op(inout=("x", "corner", "least"), dim=3)
    @wp.kernel
    def apart(x: Rows, corner: Floats, least: Floats):
        i = wp.tid()
        for j in range(1, x.shape[1]):
            scale_if_large(x, i, j)
        before = wp.atomic_min(least, i, 1.0)
        if i == 1:
            corner[0] *= corner[1] * before

    def twin(x, corner, least):
        scaled = x.at[:, 1:].multiply(jnp.where(x[:, 1:] < 1, 1, x[:, :1]))
        return scaled, corner.at[0].multiply(corner[1] * least[1]), jnp.minimum(least, 1)

    assert_same_gradient(apart, twin, numbers(3, 4), numbers(2), numbers(3, seed=1))


def test_threads_that_store_to_one_element_share_its_gradient(lowering):
    @wl.kernel_op(outputs={"y": 2, "v": 2}, dim=(2, 64))
    @wp.kernel
    def repeated(x: Floats, y: Floats, v: wp.array[wp.vec2]):
        i, _ = wp.tid()
        y[i] = x[i] * x[i]
        v[i][1] = wp.sin(x[i])

    x = numbers(2)
    assert_same_gradient(repeated, lambda x: (x * x, jnp.stack([0 * x, jnp.sin(x)], 1)), x)
    if lowering == "portable":
        compile_for_cuda(jax.grad(lambda x: sum(y.sum() for y in repeated(x))), x)
