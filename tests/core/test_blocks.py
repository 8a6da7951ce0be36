"""Kernels whose result depends on the threads of a block give on the CPU what they give on a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import numbers

Floats, Rows = wp.array[float], wp.array2d[float]
BLOCK = 32
CASES = {}


def case(twin, *args, **options):
    def register(body):
        CASES[body.__name__] = wl.kernel_op(wp.kernel(body, module="unique"), block_dim=BLOCK, **options), twin, args

    return register


@case(lambda x: x * (jnp.arange(80) % BLOCK), numbers(80))
def without_tiles(x: Floats, y: Floats):
    i = wp.tid()
    y[i] = x[i] * float(i % wp.block_dim())


@case(lambda x: jnp.sin(x * x) + 1, numbers(2 * BLOCK))
def there_and_back(x: Floats, y: Floats):
    i = wp.tid()
    y[i] = wp.untile(wp.tile_map(wp.sin, wp.tile(x[i] * x[i])) + wp.tile_ones(shape=BLOCK, dtype=float))


@case(lambda x: x / jnp.repeat((x * x).reshape(-1, BLOCK).sum(1), BLOCK), numbers(2 * BLOCK))
def normalized(x: Floats, y: Floats):
    i = wp.tid()
    y[i] = x[i] / wp.tile_sum(wp.tile(x[i] * x[i]))[0]


@case(lambda x, w: jnp.tanh(x @ w.T), numbers(2 * BLOCK, 3), numbers(2, 3) - 1)
def dense_layer(x: wp.array[wp.vec3], w: Rows, y: wp.array[wp.vec2]):
    i = wp.tid()
    y[i] = wp.untile(wp.tile_map(wp.tanh, wp.tile_matmul(wp.tile_load(w, (2, 3)), wp.tile(x[i]))))


@case(lambda x, w: x @ w.T, numbers(2 * BLOCK, 3), numbers(2, 3))
def out_of_a_shared_tile(x: wp.array[wp.vec3], w: Rows, y: wp.array[wp.vec2]):
    i = wp.tid()
    y[i] = wp.untile(wp.tile_matmul(wp.tile_load(w, (2, 3)), wp.tile(x[i])))


@case(lambda x: (x * x).reshape(2, -1, 4).sum(1), numbers(2, BLOCK), dim=2, outputs={"y": (2, 4)})
def every_thread_adds(x: Rows, y: Rows):
    i, lane = wp.tid()
    t = wp.tile_zeros(4, dtype=float, storage="shared")
    wp.tile_scatter_add(t, lane % 4, x[i, lane] * x[i, lane], True)
    wp.tile_store(y[i], t)


@case(lambda x: jnp.float32([BLOCK, 0]) * x[0] ** 2, numbers(1), dim=1, outputs={"y": 2})
def every_thread_adds_the_same(x: Floats, y: Floats):
    t = wp.tile_zeros(2, dtype=float, storage="shared")
    t[0] += x[0] * x[0]
    wp.tile_store(y, t)


@case(lambda x: jnp.sin(x)[:, ::-1] * x, numbers(2, BLOCK), dim=2, outputs={"y": (2, BLOCK)})
def each_thread_writes_its_own(x: Rows, y: Rows):
    i, lane = wp.tid()
    t = wp.tile_zeros(BLOCK, dtype=float, storage="shared")
    t[lane] = wp.sin(x[i, lane])
    y[i, lane] = t[BLOCK - 1 - lane] * x[i, lane]


@case(lambda x: x * x[:, 5:6] ** 2, numbers(2, BLOCK), dim=2, outputs={"y": (2, BLOCK)})
def from_one_thread(x: Rows, y: Rows):
    i, lane = wp.tid()
    t = wp.tile_zeros(1, dtype=float, storage="shared")
    wp.tile_scatter_masked(t, 0, x[i, lane] * x[i, lane], lane == 5)
    y[i, lane] = t[0] * x[i, lane]


@case(lambda x: jnp.sin(x) * x.sum(1, keepdims=True), numbers(2, BLOCK), dim=2, outputs={"y": (2, BLOCK)})
def every_thread_reads_one_element(x: Rows, y: Rows):
    i, lane = wp.tid()
    y[i, lane] = wp.sin(x[i, lane]) * wp.tile_sum(wp.tile_load(x[i], BLOCK))[0]


@case(lambda x: x * jnp.roll(x, -1, 1) * (jnp.arange(BLOCK) < 5), numbers(2, BLOCK), dim=2, outputs={"y": (2, BLOCK)})
def only_some_threads_read(x: Rows, y: Rows):
    i, lane = wp.tid()
    t, product = wp.tile_load(x[i], BLOCK), wp.tile_zeros(BLOCK, dtype=float, storage="shared")
    value = float(0.0)
    if lane < 5:
        value = t[lane] * t[lane + 1]
    wp.tile_scatter_add(product, wp.where(lane < 5, lane, 99), value, lane < 5)
    wp.tile_store(y[i], product)


@case(lambda x: x * x[:, 3:4] + (x * x).sum(1, keepdims=True), numbers(2, BLOCK), dim=2)
def launched_by_blocks(x: Rows, y: Rows):
    i, lane = wp.tid()
    squares = wp.tile_reduce(wp.add, wp.tile(x[i, lane] * x[i, lane]))
    y[i, lane] = x[i, lane] * wp.tile_from_thread(BLOCK, x[i, lane], 3)[lane] + squares[0]


@case(lambda x: x * x, numbers(2, BLOCK), dim=2, outputs={"y": (2, BLOCK)})
def the_gradient_needs_no_tile(x: Rows, y: Rows):
    i, lane = wp.tid()
    wp.tile_sum(wp.tile_load(x[i], BLOCK))
    y[i, lane] = x[i, lane] * x[i, lane]


@case(lambda x: jnp.sin(jnp.cumprod(x, 1) * x.sum(0) / BLOCK), numbers(BLOCK, 3), inout="x")
def with_an_undo_log(x: Rows):
    i = wp.tid()
    product = float(1.0)
    for j in range(x.shape[1]):
        product *= x[i, j]
        x[i, j] = product * wp.tile_sum(wp.tile(x[i, j]))[0] / float(BLOCK)
    for j in range(x.shape[1]):
        x[i, j] = wp.sin(x[i, j])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    op, twin, args = CASES[name]
    assert_close(op(*args), twin(*map(jnp.asarray, args)))
    batch = [np.stack([arg, 0.5 * arg]) for arg in args]
    assert_close(*(jax.jit(gradient_of(jax.vmap(f)))(*batch) for f in (op, twin)), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["there_and_back", "every_thread_adds", "with_an_undo_log"])
def test_compiles_for_cuda(name):
    op, _, args = CASES[name]
    compile_for_cuda(gradient_of(op), *args)


def test_a_kernel_that_takes_the_blocks_index_for_the_threads_gets_a_warning():
    @wl.kernel_op(dim=4, block_dim=4)
    @wp.kernel(module="unique")
    def filled(x: Floats, y: Floats):
        t = wp.tile_zeros(4, dtype=float)
        t[wp.tid()] = x[wp.tid()]
        wp.tile_store(y, t)

    with pytest.warns(UserWarning, match=r"(?s)filled: .*counts blocks.*t\[wp.tid\(\)\] = .*one more index"):
        filled(numbers(4))


def scaled(x: Floats, y: Floats):
    y[0] = y[0] * wp.tile_sum(wp.tile_load(x, 4))[0]


def scaled_by_every_lane(x: Floats, y: Floats):
    i, _lane = wp.tid()
    y[i] = y[i] * wp.tile_sum(wp.tile_load(x, 4))[0]


@pytest.mark.parametrize("body", [scaled, scaled_by_every_lane])
def test_an_update_that_every_thread_of_a_block_makes_gets_a_warning(body):
    op = wl.kernel_op(wp.kernel(body, module="unique"), dim=1, inout="y")
    with pytest.warns(UserWarning, match=r"(?s)scaled.*: each of a block's 64 threads .*y\[.\] = .*only thread 0"):
        op(numbers(4), numbers(1))


@pytest.mark.slow
@pytest.mark.parametrize("block_dim", [1, 2, 8])
def test_of_several_indexed_stores_to_one_element_the_one_that_stays_gets_the_gradient(block_dim):
    @wl.kernel_op(dim=1, outputs={"y": 3}, block_dim=block_dim)
    @wp.kernel(module="unique")
    def scattered(x: Floats, at: wp.array[int], y: Floats):
        _block, _lane = wp.tid()
        wp.tile_store_indexed(y, wp.tile_load(at, 6, storage="shared"), wp.tile_load(x, 6), axis=0)

    x, at = jnp.arange(1.0, 7.0), np.int32([2, 0, 0, -1, 1, 2])
    gradient = jax.grad(lambda x: scattered(x, at).sum())
    assert gradient(x).sum() == 3
    if jax.default_backend() == "cpu":
        np.testing.assert_array_equal(gradient(x), np.isin(x, scattered(x, at)))
    compile_for_cuda(gradient, x)


def test_a_snippet_that_asks_for_its_thread():
    @wp.func_native("WP_TILE_SYNC(); return WP_TILE_THREAD_IDX;")
    def lane() -> int: ...

    @wl.kernel_op(dim=8, block_dim=4)
    @wp.kernel(module="unique")
    def lanes(y: wp.array[int]):
        y[wp.tid()] = lane()

    assert lanes().tolist() == [0, 1, 2, 3] * 2


@wp.kernel(module="unique")
def stack_and_draws(counts: wp.array[int], draws: Rows):
    i, lane = wp.tid()
    stack = wp.tile_stack(BLOCK, dtype=int)
    wp.tile_stack_push(stack, lane, lane % 3 == 0)
    counts[i] = wp.tile_stack_count(stack)
    wp.tile_store(draws[i], wp.tile_randf(40, wp.rand_init(i, lane)))


@pytest.mark.slow
def test_stacks_and_random_tiles_equal_warps_own_blocks(monkeypatch):
    monkeypatch.setattr(wp.config, "enable_cpu_blocks", True)
    counts, draws = wp.zeros(2, int), wp.zeros((2, 40))
    wp.launch_tiled(stack_and_draws, dim=[2], inputs=[counts, draws], block_dim=BLOCK)
    monkeypatch.undo()
    found = wl.kernel_op(stack_and_draws, dim=2, block_dim=BLOCK, outputs={"counts": 2, "draws": (2, 40)})()
    assert found.counts.tolist() == counts.numpy().tolist() == [11, 11]
    np.testing.assert_array_equal(found.draws, draws.numpy())
