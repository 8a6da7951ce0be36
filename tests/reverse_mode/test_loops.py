"""Dynamic loops in all their forms, against the same loops in Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats, Rows = wp.array[float], wp.array2d[float]
per_row = wl.kernel_op(dim=lambda x: x.shape[0])


@per_row
@wp.kernel
def recurrence(x: Rows, gain: float, y: Floats):
    i = wp.tid()
    h = x[i, 0]
    for j in range(x.shape[1]):
        h = h + 0.01 * wp.sin(gain * h + x[i, j])
    y[i] = h


def recurrence_twin(x, gain):
    return jax.lax.scan(lambda h, column: (h + 0.01 * jnp.sin(gain * h + column), None), x[:, 0], x.T)[0]


# The loop's last test counts as a trip, so these lie on both sides of each step in the number of repeats.
@pytest.mark.slow
@pytest.mark.parametrize("trips", [1, 63, 64, 65, 2144, 2145])
def test_checkpoints_serve_any_number_of_trips(trips):
    assert_same_gradient(recurrence, recurrence_twin, numbers(2, trips), 0.05, tolerance=2e-4)


def test_a_million_trips_do_not_take_quadratic_time():
    @wl.kernel_op(dim=1)
    @wp.kernel
    def decay(rate: wp.float64, trips: int, y: wp.array[wp.float64]):
        p = wp.float64(1.0)
        for _ in range(trips):
            p *= rate
        y[0] = p

    with jax.enable_x64(True):
        for trips in (0, 1_000_000):
            gradient = jax.grad(lambda rate: decay(rate, trips)[0])(1 - 1e-6)  # noqa: B023
            np.testing.assert_allclose(gradient, trips * (1 - 1e-6) ** (trips - 1), rtol=1e-9)


@pytest.mark.slow
def test_loop_on_both_lowerings_and_for_cuda(lowering):
    x = numbers(3, 2, 70)
    assert_same_gradient(jax.vmap(recurrence, (0, None)), jax.vmap(recurrence_twin, (0, None)), x, 0.5)
    compile_for_cuda(jax.grad(lambda *args: recurrence(*args).sum(), (0, 1)), x[0], 0.5)


@pytest.mark.slow
def test_hessian_through_checkpoints():
    x = numbers(2, 70)
    got, expected = (jax.hessian(lambda gain, f=f: f(x, gain).sum())(0.5) for f in (recurrence, recurrence_twin))
    np.testing.assert_allclose(got, expected, rtol=1e-4)


@wp.func
def first_product_above(x: Floats, limit: float):
    p = float(1.0)
    for j in range(x.shape[0]):
        for k in range(j + 1):
            p *= x[k] + 0.2
            if p > limit:
                return p * x[j]
    return -p


@per_row
@wp.kernel
def jumps(x: Rows, y: Floats):
    i = wp.tid()
    a = first_product_above(x[i], float(i * i))
    j = int(0)
    while True:
        j += 1
        if j % 3 == 0:
            a = a * 0.5
            continue
        if j >= x.shape[1]:
            break
        for k in range(x.shape[1] - 1, j, -2):
            a = wp.sin(a) + x[i, k] * x[i, j]
            if k == i:
                y[i] = a * a
                return
    y[i] = a * x[i, 0]


@pytest.mark.slow
def test_break_continue_and_return():
    x = numbers(7, 5)

    def twin(values):
        def start(i):
            p, plain = 1.0, 1.0
            for j, k in zip(*np.tril_indices(5), strict=True):
                p, plain = p * (values[i, k] + 0.2), plain * (x[i, k] + 0.2)
                if plain > i * i:
                    return p * values[i, j]
            return -p

        def row(i):
            a = start(i)
            for j in (1, 2, 3, 4):
                if j == 3:
                    a = a * 0.5
                    continue
                for k in range(4, j, -2):
                    a = jnp.sin(a) + values[i, k] * values[i, j]
                    if k == i:
                        return a * a
            return a * values[i, 0]

        return jnp.stack([row(i) for i in range(7)])

    assert_same_gradient(jumps, twin, x)


@wl.kernel_op(outputs={"y": None, "z": lambda x: x.shape}, dim=lambda x: x.shape[0])
@wp.kernel
def leftovers(x: Rows, y: Floats, z: Rows):
    i = wp.tid()
    s = float(0.0)
    before = float(0.0)
    for j in range(x.shape[1]):
        if j % 3 == 0:
            held = x[i, j] * x[i, j]
        last = held * x[i, j]
        before = s
        s += last
    for j in range(x.shape[1]):
        z[i, j] = s * x[i, j]
        z[i, 0] = wp.sin(x[i, j])
    y[i] = before * last + held


def test_values_that_outlive_their_trip():
    def twin(x):
        held = jnp.repeat(x[:, ::3] ** 2, 3, axis=1)[:, :5]
        terms = held * x
        z = (terms.sum(1, keepdims=True) * x).at[:, 0].set(jnp.sin(x[:, -1]))
        return terms[:, :-1].sum(1) * terms[:, -1] + held[:, -1], z

    assert_same_gradient(leftovers, twin, numbers(2, 5))


@wl.kernel_op(dim=1)
@wp.kernel
def noisy(x: Floats, y: wp.array[wp.vec2]):
    state = wp.rand_init(7)
    s = float(0.0)
    p = float(1.0)
    for j in range(x.shape[0]):
        s += x[j] * wp.randf(state)
    for j in range(x.shape[0]):
        p *= x[j] + wp.randf(state)
    y[0] = wp.vec2(s, p * wp.randf(state, x[0], x[1]))


def test_random_numbers_are_drawn_again():
    x = numbers(4)
    np.testing.assert_allclose(jax.jacrev(noisy)(x), jax.jacfwd(noisy)(x), rtol=1e-5)


@pytest.mark.slow
def test_neighbour_queries():
    points = numbers(30, 3) * 2
    grid, tree = wp.HashGrid(4, 4, 4, device=None), wp.Bvh(*(wp.array(points + d, dtype=wp.vec3) for d in (-0.4, 0.4)))
    grid.build(wp.array(points, dtype=wp.vec3), 0.8)

    @wl.kernel_op(static=("grid", "tree"))
    @wp.kernel
    def neighbours(x: wp.array[wp.vec3], grid: wp.uint64, tree: wp.uint64, y: wp.array[wp.vec2]):
        i = wp.tid()
        density = float(0.0)
        for j in wp.hash_grid_query(grid, x[i], 0.8):
            if wp.length_sq(x[i] - x[j]) < 0.64:
                density += 0.64 - wp.length_sq(x[i] - x[j])
        query = wp.bvh_query_aabb(tree, x[i], x[i])
        k = int(0)
        product = float(1.0)
        while wp.bvh_query_next(query, k):
            product *= 0.3 * x[k][0]
        y[i] = wp.vec2(density * density, product)

    def twin(x):
        density = jnp.maximum(0.64 - jnp.sum((x[:, None] - x) ** 2, -1), 0).sum(1)
        is_inside = np.abs(points[:, None] - points).max(-1) <= 0.4
        return jnp.stack([density**2, jnp.where(is_inside, 0.3 * x[:, 0], 1).prod(1)], -1)

    op = lambda x: neighbours(x, grid, tree)
    assert_same_gradient(op, twin, points)
    compile_for_cuda(jax.grad(lambda x: op(x).sum()), points)
