"""Tile kernels, whose storage changes in place and is shared by a block."""

import jax
import jax.numpy as jnp
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats, Rows = wp.array[float], wp.array2d[float]


def test_matmul_that_accumulates_in_a_loop():
    @wl.kernel_op(outputs={"y": lambda a, b: (a.shape[0], b.shape[1])}, dim=(2, 2))
    @wp.kernel
    def dense(a: Rows, b: Rows, y: Rows):
        i, j = wp.tid()
        total = wp.tile_zeros(shape=(2, 2), dtype=float)
        for k in range(a.shape[1] // 2):
            left = wp.tile_load(a, shape=(2, 2), offset=(2 * i, 2 * k))
            right = wp.tile_load(b, shape=(2, 2), offset=(2 * k, 2 * j))
            wp.tile_matmul(left, right, total)
        wp.tile_store(y, wp.tile_map(wp.sin, total), offset=(2 * i, 2 * j))

    assert_same_gradient(dense, lambda a, b: jnp.sin(a @ b), numbers(4, 6), numbers(6, 4))


@wp.func
def softened(x: float):
    return x / (1.0 + x * x)


@pytest.mark.parametrize("storage", ["register", "shared"])
def test_recurrence_and_overwrite(storage):
    @wl.kernel_op(outputs={"y": 4}, dim=1)
    @wp.kernel
    def recurrence(x: Rows, y: Floats):
        h = wp.tile_load(x[0], shape=4, storage=wp.static(storage))
        for j in range(1, x.shape[0]):
            h = wp.tile_map(softened, h) + wp.tile_load(x[j], shape=4)
        before = wp.tile_map(wp.sin, h)
        h += before
        wp.tile_store(y, h)

    def twin(x):
        h = x[0]
        for row in x[1:]:
            h = h / (1 + h * h) + row
        return h + jnp.sin(h)

    assert_same_gradient(recurrence, twin, numbers(4, 4))
    compile_for_cuda(jax.grad(lambda x: recurrence(x).sum()), numbers(4, 4))


def test_views_and_an_inout():
    @wl.kernel_op(inout="x", dim=2)
    @wp.kernel
    def gram(x: Rows):
        i = wp.tid()
        t = wp.tile_load(x, shape=(2, 2), offset=(2 * i, 0), storage="shared")
        waves = wp.tile_map(wp.sin, t)
        product = wp.tile_matmul(t, wp.tile_transpose(t))
        t[0, 1] = t[1, 1] * t[0, 1]
        wp.tile_axpy(0.5, waves, product)
        wp.tile_store(x, product + t, offset=(2 * i, 0))

    def twin(x):
        t = x.reshape(2, 2, 2)
        return (t @ t.mT + 0.5 * jnp.sin(t) + t.at[:, 0, 1].set(t[:, 1, 1] * t[:, 0, 1])).reshape(4, 2)

    assert_same_gradient(gram, twin, numbers(4, 2))


@wp.func
def twisted(t: wp.tile[float, 4]):
    waves = wp.tile_map(wp.sin, t)
    t += waves
    return wp.tile_map(wp.cos, t)


def test_function_that_changes_its_tile():
    @wl.kernel_op(outputs={"y": 4}, dim=1)
    @wp.kernel
    def twist(x: Floats, y: Floats):
        t = wp.tile_load(x, shape=4)
        squares = wp.tile_map(wp.mul, t, t)
        result = twisted(t)
        wp.tile_store(y, wp.tile_map(wp.mul, result, t) + squares)

    assert_same_gradient(twist, lambda x: jnp.cos(x + jnp.sin(x)) * (x + jnp.sin(x)) + x * x, numbers(4))


def test_reduction_without_an_adjoint_is_refused():
    @wl.kernel_op(outputs={"y": 1}, dim=1)
    @wp.kernel
    def largest(x: Floats, y: Floats):
        wp.tile_store(y, wp.tile_max(wp.tile_load(x, shape=4)))

    with pytest.raises(NotImplementedError, match=r"largest: .*wp\.tile_max"):
        jax.grad(lambda x: largest(x)[0])(numbers(4))


def lower_of(a):
    return jnp.linalg.cholesky(jnp.tril(a) + jnp.tril(a, -1).T)


@wp.kernel(module="unique")
def solves(a: Rows, b: Rows, shift: float, y: Rows):
    _block, _lane = wp.tid()
    factor = wp.tile_diag_add(wp.tile_load(a, (3, 3)), wp.tile_full(3, shift, float))
    x = wp.tile_load(b, (3, 2))
    wp.tile_cholesky_inplace(factor)
    wp.tile_store(y, wp.tile_cholesky_solve(factor, x) + wp.tile_upper_solve(wp.tile_transpose(factor), x))
    wp.tile_lower_solve_inplace(factor, x)
    wp.tile_upper_solve_inplace(wp.tile_transpose(factor), x)
    wp.tile_cholesky_solve_inplace(factor, x)
    wp.tile_store(y, x, (3, 0))


def solves_twin(a, b, shift):
    factor = lower_of(a + shift * jnp.eye(3))
    solve = lambda b: jnp.linalg.solve(factor @ factor.T, b)
    return jnp.concatenate([solve(b) + jnp.linalg.solve(factor.T, b), solve(solve(b))])


@pytest.mark.slow
@pytest.mark.parametrize("block_dim", [1, 32])
def test_factorisations_and_solves(block_dim):
    op, args = (
        wl.kernel_op(solves, dim=1, outputs={"y": (6, 2)}, block_dim=block_dim),
        (numbers(3, 3), numbers(3, 2), 3.0),
    )
    assert_same_gradient(op, solves_twin, *args)
    if block_dim > 1:
        compile_for_cuda(jax.grad(lambda *args: op(*args).sum()), *args)
