"""Kernels that overwrite what their gradient needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda, programs_of
from tests.forward_mode.checks import assert_close, forward_over_reverse
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats, Rows, Ints = wp.array[float], wp.array2d[float], wp.array[int]
PARENTS = np.array([0, 0, 1, 1, 0, 4], np.int32)
CASES = {}


def case(twin, *args, **options):
    def register(body):
        CASES[body.__name__] = wl.kernel_op(wp.kernel(body), **options), twin, args

    return register


def tree_twin(x, parent):
    y = jnp.zeros_like(x).at[0].set(x[0])
    for j in range(1, len(x)):
        y = y.at[j].set(y[parent[j]] * x[j])
    for j in range(len(x) - 1, 0, -1):
        y = y.at[parent[j]].add(0.2 * y[j] ** 2)
    return y


@case(tree_twin, numbers(6), PARENTS, dim=1, outputs={"y": 6})
def tree_sweep(x: Floats, parent: Ints, y: Floats):
    y[0] = x[0]
    for j in range(1, x.shape[0]):
        y[j] = y[parent[j]] * x[j]
    for j in range(x.shape[0] - 1, 0, -1):
        y[parent[j]] += 0.2 * y[j] * y[j]


@case(jax.nn.softmax, numbers(3, 5), inout="x")
def softmax(x: Rows):
    i = wp.tid()
    total = float(0.0)
    for j in range(x.shape[1]):
        x[i, j] = wp.exp(x[i, j])
        total += x[i, j]
    for j in range(x.shape[1]):
        x[i, j] = x[i, j] / total


@case(lambda x: jnp.cumprod(x, 1), numbers(2, 5), inout="x")
def product_scan(x: Rows):
    i = wp.tid()
    for j in range(1, x.shape[1]):
        x[i, j] *= x[i, j - 1]


@wp.func
def substitute(factor: Rows, b: Floats):
    for r in range(b.shape[0]):
        for c in range(r):
            b[r] -= factor[r, c] * b[c]
        b[r] = b[r] / factor[r, r]
    for r in range(b.shape[0] - 1, -1, -1):
        for c in range(r + 1, b.shape[0]):
            b[r] -= factor[c, r] * b[c]
        b[r] = b[r] / factor[r, r]


def solve_twin(a, b):
    symmetric = jnp.tril(a) + jnp.tril(a, -1).T
    return jnp.linalg.cholesky(symmetric) + jnp.triu(a, 1), jnp.linalg.solve(symmetric, b)


@case(solve_twin, numbers(4, 4) + 4 * np.eye(4, dtype=np.float32), numbers(4), inout=("a", "b"), dim=1)
def cholesky_solve(a: Rows, b: Floats):
    for c in range(a.shape[0]):
        for k in range(c):
            for r in range(c, a.shape[0]):
                a[r, c] -= a[r, k] * a[c, k]
        a[c, c] = wp.sqrt(a[c, c])
        for r in range(c + 1, a.shape[0]):
            a[r, c] = a[r, c] / a[c, c]
    substitute(a, b)


def slices_twin(x):
    x = x.at[:, ::2].set(jnp.sin(x[:, ::2]) * x[:, 1::2])
    return x.at[:, 1::2].multiply(x[:, ::2])


@case(slices_twin, numbers(2, 4), inout="x")
def slices(x: Rows):
    row = x[wp.tid()]
    even, odd = row[::2], row[1::2]
    for j in range(even.shape[0]):
        even[j] = wp.sin(even[j]) * odd[j]
    for j in range(odd.shape[0]):
        odd[j] *= row[2 * j]


@case(lambda x: jnp.sin(jnp.sin(x * x))[:, ::-1].cumprod(1)[:, -1], numbers(2, 4), scratch={"work": 4})
def scratch_of_all_threads(x: Rows, work: Floats, y: Floats):
    i = wp.tid()
    wp.atomic_exch(work, 0, 0.0)
    for j in range(x.shape[1]):
        work[j] = x[i, j] * x[i, j]
    for _ in range(x.shape[0]):
        for j in range(x.shape[1]):
            work[j] = wp.sin(work[j])
    for j in range(x.shape[1] - 2, -1, -1):
        work[j] *= work[j + 1]
    y[i] = work[0]


def compact_twin(x):
    return (x > 0.7).sum()[None], jnp.where(x > 0.7, x**3, 0)[jnp.argsort(x <= 0.7, stable=True)]


@case(compact_twin, numbers(7), outputs={"count": 1, "kept": None})
def compact(x: Floats, count: Ints, kept: Floats):
    i = wp.tid()
    if x[i] > 0.7:
        kept[wp.atomic_add(count, 0, 1)] = x[i] * x[i] * x[i]


@case(lambda x: (x.sum()[None], (jnp.cumsum(x) - x) * x), numbers(5), outputs={"total": 1, "y": None})
def running_total(x: Floats, total: Floats, y: Floats):
    i = wp.tid()
    y[i] = wp.atomic_add(total, 0, x[i]) * x[i]


def box_twin(p, box):
    return jnp.stack([jnp.minimum(box[0], (p * p).min(0)), jnp.maximum(box[1], (p * p).max(0))])


@case(box_twin, numbers(5, 3), np.float32([[9, 0.1, 9], [0.1, 0.1, 9]]), inout="box")
def bounding_box(p: wp.array[wp.vec3], box: wp.array[wp.vec3]):
    square = wp.cw_mul(p[wp.tid()], p[wp.tid()])
    wp.atomic_min(box, 0, square)
    wp.atomic_max(box, 1, square)


def one_by_one(update):
    def twin(x):
        x = jnp.asarray(x)
        for i in range(3):
            x = update(x, i)
        return x

    return twin


@case(one_by_one(lambda x, i: x.at[i].multiply(x[(i + 2) % 3])), numbers(3), inout="x")
def neighbours(x: Floats):
    i = wp.tid()
    x[i] = x[i] * x[(i + 2) % 3]


@case(one_by_one(lambda x, i: x.at[0].set(jnp.sin(x[0] * x[i]))), numbers(3), inout="x")
def shared_element(x: Floats):
    x[0] = wp.sin(x[0] * x[wp.tid()])


def pair_twin(x, i):
    x = x.at[i, i].set(jnp.sin(x[i, i]))
    return x.at[i, 2].set(jnp.sin(x[i, 2]) * x[i, i])


@case(one_by_one(pair_twin), numbers(3, 3), inout="x")
def items_of_a_tuple(x: Rows):
    i = wp.tid()
    pair = (i, x.shape[1] - 1)
    x[i, pair[0]] = wp.sin(x[i, pair[0]])
    first = x[i, pair[0]]
    x[i, pair[1]] = wp.sin(x[i, pair[1]]) * first


@case(lambda x: jnp.stack([jnp.sin(jnp.sin(x[:, 0])), jnp.sin(x[:, 0])], 1), numbers(3, 2), inout="x")
def wraps_around(x: Rows):
    i = wp.tid()
    for j in range(x.shape[1]):
        x[i, j - 1] = wp.sin(x[i, j])


@case(lambda x, at: x.at[at[:2]].power(2).at[at[2]].power(2), numbers(3), np.int32([2, 0, 2]), inout="x")
def indirect(x: Floats, at: Ints):
    i = wp.tid()
    x[at[i]] = x[at[i]] * x[at[i]]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_hessians(name, lowering):
    op, twin, (x, *rest) = CASES[name]
    assert_same_gradient(op, twin, x, *rest)
    if jax.default_backend() != "cpu" and name in ("neighbours", "shared_element", "indirect"):
        pytest.skip("on a GPU the threads race, so there is no one value")
    ours, theirs = (lambda x, f=f: jax.tree.leaves(f(x, *rest))[-1] for f in (op, twin))
    # Only a derivative keeps the order of a GPU's atomics.
    assert_close(jax.vjp(ours, x)[0], jax.jit(theirs)(x))
    assert_close(*(jax.jit(forward_over_reverse(f))(x) for f in (ours, theirs)), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tree_sweep", "scratch_of_all_threads", "compact"])
def test_examples_have_logs_and_copies_of_their_own(name, lowering):
    op, twin, (x, *rest) = CASES[name]
    ours, theirs = (jax.vmap(lambda x, f=f: f(x, *rest)) for f in (op, twin))
    assert_same_gradient(ours, theirs, numbers(3000, *x.shape))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cholesky_solve", "compact"])
def test_compiles_for_cuda(name):
    op, _, (x, *rest) = CASES[name]
    compile_for_cuda(forward_over_reverse(lambda x: op(x, *rest)[-1]), x)


def test_only_kernels_that_need_a_log_have_one():
    def has_log(name):
        op, _, (x, *rest) = CASES[name]
        return any(program.code.log for program in programs_of(jax.grad(lambda x: op(x, *rest).sum()), x))

    assert [has_log(name) for name in ("tree_sweep", "bounding_box")] == [True, False]


@wp.kernel
def relax(x: Rows, sweeps: int):
    i = wp.tid()
    for _ in range(sweeps):
        for j in range(x.shape[1]):
            x[i, j] += 0.001 * wp.sin(x[i, j - 1] * x[i, j])


def relax_twin(x, sweeps):
    def sweep(_, x):
        for j in range(x.shape[1]):
            x = x.at[:, j].add(0.001 * jnp.sin(x[:, j - 1] * x[:, j]))
        return x

    return jax.lax.fori_loop(0, sweeps, sweep, x)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's log has a fixed size")
@pytest.mark.parametrize("lowering", ["native"], indirect=True)
def test_the_log_grows_on_the_cpu(lowering):
    op = wl.kernel_op(relax, inout="x")
    assert_same_gradient(lambda x: op(x, 3000), lambda x: relax_twin(x, 3000), numbers(2, 3), tolerance=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("lowering", ["portable"], indirect=True)
def test_a_full_log_gives_nan_for_its_example_alone_and_an_option_enlarges_it(lowering):
    x, sweeps = numbers(2, 2, 3), np.int32([20, 400])
    expected = np.stack([jax.grad(lambda x, n=n: relax_twin(x, n).sum())(x[k]) for k, n in enumerate(sweeps)])
    default, larger = (
        jax.vmap(jax.grad(lambda x, n, size=size: wl.kernel_op(relax, inout="x", log_size=size)(x, n).sum()))(x, sweeps)
        for size in (None, 1200)
    )
    assert np.isnan(default[1]).all()
    assert_close([default[0], larger], [expected[0], expected], tolerance=1e-4)


def test_threads_that_may_meet_take_turns_on_cuda_unless_they_are_said_not_to():
    def is_ordered(**options):
        op = wl.kernel_op(CASES["indirect"][0]._settings.kernel, inout="x", **options)
        gradient = jax.grad(lambda x: op(x, jnp.arange(2000)).sum())
        return any(program.way.is_ordered for program in programs_of(gradient, numbers(2000)))

    with pytest.warns(UserWarning, match="2,000 threads of an example one after another.*trust_adjoint=True"):
        assert is_ordered()
    assert not is_ordered(trust_adjoint=True)


def test_what_the_log_cannot_reach_is_refused_for_that_reason():
    @wl.kernel_op(inout="x", dim=1)
    @wp.kernel
    def twice(x: Floats):
        for _ in range(x.shape[0]):
            wp.tile_store(x, wp.tile_map(wp.sin, wp.tile_load(x, 2)))

    with pytest.raises(NotImplementedError) as refusal:
        jax.grad(lambda x: twice(x).sum())(numbers(2))
    parts = ("twice:", "read of 'x'", __file__, "wp.tile_store(x", "cannot see what wp.tile_store writes", "backward=")
    assert all(part in str(refusal.value) for part in parts) and "thread" not in str(refusal.value)


@wp.func
def sum_up(x: Floats, room: Floats, y: Floats):
    y[0] = x[0]
    for j in range(1, x.shape[0]):
        y[j] = y[j - 1] + x[j]
    for j in range(x.shape[0]):
        y[j] = wp.exp(y[j])


@wp.func_grad(sum_up)
def sum_up_rule(x: Floats, room: Floats, y: Floats):
    for j in range(x.shape[0] - 1, -1, -1):
        room[0] = wp.where(j == x.shape[0] - 1, 0.0, room[0]) + y[j] * wp.adjoint[y][j]
        wp.adjoint[x][j] += room[0]
        wp.adjoint[y][j] = 0.0


@pytest.mark.slow
def test_a_rule_sees_what_its_function_wrote_and_may_overwrite_an_input(lowering):
    @wl.kernel_op(dim=1, outputs={"y": lambda x: x.shape})
    @wp.kernel
    def ruled(x: Floats, room: Floats, y: Floats):
        sum_up(x, room, y)
        for j in range(x.shape[0]):
            y[j] = wp.sin(y[j])

    room = jnp.ones(1)
    twin = lambda x: jnp.sin(jnp.exp(jnp.cumsum(x, 1)))
    assert_same_gradient(lambda x: jax.vmap(ruled, (0, None))(x, room), twin, 0.3 * numbers(2, 4))
    jax.block_until_ready(jax.grad(lambda x: ruled(x, room).sum())(numbers(4)))
    assert room == 1
