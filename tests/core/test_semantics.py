"""The cases in which `wp.jax_kernel` is wrong, with their right values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import CASES, INDEX, assert_close, gather, gradient_of

pytestmark = pytest.mark.usefixtures("lowering")

ROWS = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


@wl.kernel_op(outputs={"rolled": None, "total": 1, "index": None, "partial": None})
@wp.kernel
def assorted(
    x: wp.array[float], rolled: wp.array[float], total: wp.array[float], index: wp.array[int], partial: wp.array[float]
):
    i = wp.tid()
    rolled[i] = x[(i + 2) % 3]
    wp.atomic_add(total, 0, x[i])
    index[i] = i
    if i == 1:
        partial[i] += x[i]


def test_each_example_of_a_batch_has_its_own_arrays_and_indices():
    # Memory that held other values is handed out again.
    for _ in range(3):
        result = jax.vmap(assorted)(ROWS)
        assert result.rolled.tolist() == [[3, 1, 2], [6, 4, 5]]
        assert result.total.tolist() == [[6], [15]]
        assert result.index.tolist() == [[0, 1, 2], [0, 1, 2]]
        assert result.partial.tolist() == [[0, 2, 0], [0, 5, 0]]


def test_integer_outputs_and_outputs_of_other_shapes_pass_through_grad():
    def loss(x):
        result = assorted(x)
        return result.total[0] ** 2 + jnp.sum(result.rolled * result.index), result.index

    gradient, index = jax.grad(loss, has_aux=True)(ROWS[0])
    assert (gradient.tolist(), index.tolist()) == ([13, 14, 12], [0, 1, 2])


@wp.kernel
def weigh(x: wp.array[float], weight: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = x[i] * weight[0]


weighted = wl.kernel_op(weigh)


def test_a_shared_weight_gets_a_gradient_for_each_example():
    x, weight = ROWS[0], jnp.ones(1)
    assert jax.jacrev(weighted, 1)(x, weight).ravel().tolist() == [1, 2, 3]
    per_example = jax.vmap(jax.grad(lambda x, w: weighted(x, w)[0], 1), (0, None))
    assert per_example(x[:, None], weight).ravel().tolist() == [1, 2, 3]


@wl.kernel_op
@wp.kernel
def row_norms(x: wp.array2d[float], out: wp.array[float]):
    i = wp.tid()
    row = x[i]
    out[i] = row[0] * row[0] + row[1] * row[1] + row[2] * row[2]


def test_gradients_pass_through_views():
    assert_close(jax.grad(lambda x: row_norms(x).sum())(ROWS), 2 * ROWS)


@wl.kernel_op(outputs=("first", "second"))
@wp.kernel
def reads_back(x: wp.array[float], first: wp.array[float], second: wp.array[float]):
    i = wp.tid()
    first[i] = x[i] * x[i]
    second[i] = first[i] * x[i]


def test_the_callers_cotangent_does_not_change():
    result, pull_back = jax.vjp(reads_back, ROWS[0])
    cotangent = jax.tree.map(jnp.ones_like, result)
    for _ in range(2):
        assert pull_back(cotangent)[0].tolist() == [5, 16, 33]
        assert cotangent.first.tolist() == cotangent.second.tolist() == [1, 1, 1]


@wp.kernel
def double_in_place(x: wp.array[float], copy: wp.array[float]):
    i = wp.tid()
    copy[i] = x[i]
    x[i] = 2.0 * x[i]


def test_writing_to_an_input_needs_inout_and_leaves_the_callers_array_alone():
    x, host = jnp.asarray(ROWS[0]), ROWS[0].copy()
    with pytest.raises(ValueError, match=r"(?s)double_in_place writes to 'x'.*x\[i\] = 2.0 \* x\[i\].*inout=\('x',\)"):
        wl.kernel_op(double_in_place)(x)
    op = wl.kernel_op(double_in_place, inout="x", outputs="copy")
    for given in (x, host):
        for call in (op, jax.jit(op)):
            assert [array.tolist() for array in call(given)] == [[2, 4, 6], [1, 2, 3]]
            assert given.tolist() == [1, 2, 3]


def test_a_shared_operand_is_not_copied_and_its_gradient_has_one_buffer():
    table, indices = jnp.ones(2**20), jnp.tile(INDEX, (256, 1))

    def loss(table):
        return jax.vmap(gather, (None, 0, None))(table, indices, 1.0).sum()

    compiled = jax.jit(jax.value_and_grad(loss)).lower(table).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * table.nbytes
    assert compiled(table)[1][:5].tolist() == [512, 1024, 512, 0, 512]


def test_eager_calls_with_changing_values_compile_once(caplog):
    x = jnp.ones(17)
    with jax.log_compiles():
        values = [gather(x, INDEX, float(gain)).tolist()[0] for gain in range(633)]
    assert values == list(range(633))
    assert sum("Compiling jit(warp_kernel)" in message for message in caplog.messages) == 1


@wp.kernel
def last_wins(x: wp.array[float], out: wp.array[float]):
    out[0] = x[wp.tid()] * 3.0


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU keeps no order among threads")
def test_an_overwritten_value_gets_no_gradient():
    value, gradient = jax.value_and_grad(lambda x: wl.kernel_op(last_wins, outputs={"out": 1})(x)[0])(ROWS[0])
    assert (value, gradient.tolist()) == (9, [0, 0, 3])


def test_nondiff_inputs_get_no_gradient():
    op = wl.kernel_op(weigh, nondiff="weight")
    gradients = jax.grad(lambda x, w: op(x, w).sum(), (0, 1))(ROWS[0], jnp.full(1, 2.0))
    assert [gradient.tolist() for gradient in gradients] == [[2, 2, 2], [0]]


def test_a_backward_kernel_gives_only_the_gradients_that_are_asked_for():
    case = CASES["backward"]
    x, rate = case.arguments()
    assert_close(*(gradient_of(lambda rate, f=f: f(x, rate))(rate) for f in (case.op, case.twin)))


@wp.kernel
def product_backward(
    x: wp.array2d[float],
    work: wp.array2d[float],
    own: wp.array[float],
    adj_out: wp.array[float],
    adj_x: wp.array2d[float],
):
    i = wp.tid()
    work[i, 0] += x[i, 1]
    work[i, 1] += x[i, 0]
    own[i] += adj_out[i]
    for j in range(2):
        adj_x[i, j] += work[i, j] * own[i]


@wl.kernel_op(scratch={"work": lambda x: x.shape, "own": None}, backward=product_backward)
@wp.kernel
def product(x: wp.array2d[float], out: wp.array[float], work: wp.array2d[float]):
    i = wp.tid()
    for j in range(2):
        work[i, j] += x[i, j]
    out[i] = work[i, 0] * work[i, 1]


@pytest.mark.slow
def test_scratch_starts_at_zero_for_each_example():
    x = jax.random.uniform(jax.random.key(0), (5000, 7, 2))
    assert_close(*(gradient_of(jax.vmap(f))(x)[1] for f in (product, lambda x: x.prod(axis=1))))
    assert_close(jax.vmap(product)(x), x.prod(axis=2))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [0, 5])
def test_scratch_may_be_float64_without_x64_mode(lowering, length):
    @wl.kernel_op(scratch={"wide": lambda x: x.shape})
    @wp.kernel
    def square(x: wp.array[float], wide: wp.array[wp.float64], out: wp.array[float]):
        i = wp.tid()
        wide[i] = wp.float64(x[i]) + wp.float64(1e6)
        wide[i] = wide[i] - wp.float64(1e6)
        wide[i] = wide[i] * wide[i]
        out[i] = float(wide[i])

    x = jnp.linspace(0.1, 0.9, length)
    assert_close(square(x), x**2)
    assert_close(jax.grad(lambda x: square(x).sum())(x), 2 * x)
    assert_close(jax.jvp(square, (x,), (x,))[1], 2 * x**2)


def test_an_output_is_zero_after_a_return_that_a_static_value_decides():
    @wl.kernel_op(static="skip")
    @wp.kernel
    def copy(x: wp.array[float], skip: bool, out: wp.array[float]):
        if skip:
            return
        out[wp.tid()] = x[wp.tid()]

    # XLA gives the second result the buffer of the first.
    assert jax.jit(lambda x: copy(jnp.sin(copy(x + 7, False)), True) + 1)(ROWS[0]).tolist() == [1, 1, 1]


@pytest.mark.slow
def test_an_array_is_true_unless_it_is_empty():
    @wl.kernel_op
    @wp.kernel
    def weighted(x: wp.array[float], weights: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        square = x[i] * x[i]
        if weights:
            square *= weights[i]
        if out:
            out[i] = square

    for weights, factors in [(ROWS[1], ROWS[1]), (np.zeros(0), 1.0)]:
        ours, twin = lambda x, w=weights: jax.vmap(weighted, (0, None))(x, w), lambda x, f=factors: f * x * x
        assert_close(gradient_of(ours)(ROWS), gradient_of(twin)(ROWS))


def test_ops_of_one_kernel_with_other_roles_stay_apart():
    @wp.kernel
    def count(a: wp.array[float], b: wp.array[float]):
        a[wp.tid()] += 1.0
        b[wp.tid()] += 2.0

    first, second = wl.kernel_op(count, inout="a", outputs="b"), wl.kernel_op(count, inout="b", outputs="a")
    assert np.array([first(ROWS[0]), second(ROWS[0])]).tolist() == [[[2, 3, 4], [2, 2, 2]], [[1, 1, 1], [3, 4, 5]]]


def test_a_store_through_a_view_leaves_a_shared_cotangent_alone():
    @wl.kernel_op
    @wp.kernel
    def doubled(x: wp.array2d[float], out: wp.array2d[float]):
        i, j = wp.tid()
        row = out[i]
        row[j] = 2.0 * x[i, j]

    cotangent = jnp.array(ROWS)
    gradients = jax.vmap(lambda x: jax.vjp(doubled, x)[1](cotangent)[0])(jnp.ones((2, 2, 3)))
    assert_close((gradients, cotangent), (np.stack([2 * ROWS] * 2), ROWS))
