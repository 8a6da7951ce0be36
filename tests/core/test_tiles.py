import jax
import jax.numpy as jnp
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda, launches_of
from warplayers.core.lowering import gpu

TILE = 4


@wl.kernel_op(
    dim=lambda a, b: (a.shape[0] // TILE, b.shape[1] // TILE), outputs={"out": lambda a, b: (a.shape[0], b.shape[1])}
)
@wp.kernel
def layer(a: wp.array2d[float], b: wp.array2d[float], out: wp.array2d[float]):
    i, j = wp.tid()
    total = wp.tile_zeros((TILE, TILE), dtype=float)
    for k in range(a.shape[1] // TILE):
        left = wp.tile_load(a, (TILE, TILE), (i * TILE, k * TILE))
        right = wp.tile_load(b, (TILE, TILE), (k * TILE, j * TILE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(out, wp.tile_map(wp.sin, total), (i * TILE, j * TILE))


@wl.kernel_op(dim=lambda x: x.shape[0], outputs={"out": lambda x: x.shape, "sums": None}, block_dim=32)
@wp.kernel
def rows(x: wp.array2d[float], out: wp.array2d[float], sums: wp.array[float]):
    i = wp.tid()
    row = wp.tile_load(x[i], TILE)
    wp.tile_store(out[i], wp.tile_map(wp.mul, row, row))
    wp.tile_store(sums, wp.tile_sum(row), i)


def rows_twin(x):
    return x * x, x.sum(axis=1)


X = jax.random.uniform(jax.random.key(0), (4, 8, TILE))


@pytest.mark.slow
def test_a_tiled_matrix_product(lowering):
    a, b = jax.random.uniform(jax.random.key(0), (3, 8, 8)), jax.random.uniform(jax.random.key(1), (8, 12))
    assert_close(*(gradient_of(jax.vmap(f, (0, None)))(a, b) for f in (layer, lambda a, b: jnp.sin(a @ b))))


@pytest.mark.slow
def test_tile_store_leaves_the_callers_cotangent_alone(lowering):
    result, pull_back = jax.vjp(rows, X[0])
    assert_close(result, rows_twin(X[0]))
    cotangent = jax.tree.map(jnp.ones_like, result)
    assert_close(pull_back(cotangent), 2 * X[0] + 1)
    assert (cotangent.out == 1).all() and (cotangent.sums == 1).all()


def test_devices_take_turns_at_a_tile_kernel():
    x = jax.random.uniform(jax.random.key(0), (jax.device_count(), 20_000, TILE))
    ours, twin = (jax.pmap(lambda x, f=f: (f(x), gradient_of(f)(x)[1])) for f in (rows, rows_twin))
    for _ in range(3):
        assert_close(ours(x), twin(x))


def test_compiles_for_cuda():
    compile_for_cuda(gradient_of(jax.vmap(rows)), X)


@pytest.fixture
def whole_blocks(lowering, pytestconfig):
    if lowering == "portable" and pytestconfig.getoption("--stand-in-gpu"):
        pytest.skip("the stand-in's callback runs on the host, where Warp gives a block one thread")


@wp.kernel
def block_sums(x: wp.array[float], total: wp.array[float]):
    i = wp.tid()
    wp.tile_atomic_add(total, wp.tile_sum(wp.tile(x[i] * x[i])))


@pytest.mark.slow
@pytest.mark.parametrize("block_dim", [1, 32])
def test_a_tile_of_threads(whole_blocks, block_dim):
    op, x = wl.kernel_op(block_sums, outputs={"total": 1}, block_dim=block_dim), jnp.linspace(0.0, 1.0, 64)
    assert_close(*(gradient_of(f)(x) for f in (op, lambda x: jnp.sum(x * x))))


def test_a_tile_of_threads_needs_whole_blocks():
    with pytest.raises(ValueError, match="no multiple of block_dim=32"):
        wl.kernel_op(block_sums, outputs={"total": 1}, block_dim=32)(jnp.ones(40))


@wp.kernel
def lane_numbers(x: wp.array2d[float], out: wp.array2d[float]):
    i, lane = wp.tid()
    out[i, lane] = wp.tile_load(x[i], TILE)[0] + float(lane)


def test_each_thread_of_a_block_gets_its_own_index(whole_blocks):
    op = wl.kernel_op(lane_numbers, dim=8, outputs={"out": (8, 3)}, block_dim=3)
    assert_close(jax.vmap(op)(X), X[..., :1] + jnp.arange(3))
    with pytest.raises(ValueError, match=r"'out' has shape \(8, 3\), but the launch has shape \(8, 4\)"):
        wl.kernel_op(lane_numbers, dim=8, outputs={"out": (8, 3)}, block_dim=4)(X[0])


@wp.kernel
def row_total(x: wp.array2d[float], out: wp.array[float]):
    i = wp.tid()
    wp.tile_store(out, wp.tile_sum(wp.tile_load(x[i], TILE)), i)


def test_a_backward_kernel_without_tiles_runs_once_for_each_block():
    @wp.kernel
    def backward(adj_out: wp.array[float], adj_x: wp.array2d[float]):
        i = wp.tid()
        for j in range(TILE):
            adj_x[i, j] += adj_out[i]

    launches = launches_of(gradient_of(wl.kernel_op(row_total, dim=8, backward=backward)), X[0])
    assert list(map(gpu.threads_per_example, launches)) == [8 * 64, 8]


@pytest.mark.slow
def test_every_thread_of_a_block_makes_an_addition():
    @wl.kernel_op(dim=8, outputs={"total": 1})
    @wp.kernel
    def grand_total(x: wp.array2d[float], total: wp.array[float]):
        total[0] += wp.tile_sum(wp.tile_load(x[wp.tid()], TILE))[0]

    assert_close(*(gradient_of(f)(X[0]) for f in (grand_total, lambda x: 64 * x.sum())))


def test_a_tile_kernel_needs_dim():
    @wl.kernel_op
    @wp.kernel
    def copy(x: wp.array2d[float], out: wp.array2d[float]):
        i = wp.tid()
        wp.tile_store(out[i], wp.tile_load(x[i], TILE))

    with pytest.raises(ValueError, match="copy: the kernel uses tiles. Pass dim="):
        copy(X[0])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="CUDA gives NaN")
def test_offsets_and_indices_are_checked():
    @wl.kernel_op(dim=1, outputs={"out": TILE})
    @wp.kernel
    def shuffle(x: wp.array[float], at: wp.vec4i, out: wp.array[float]):
        tile = wp.tile_load(x, TILE, at[0], storage="shared")
        tile[0] = tile[at[1]]
        wp.tile_store(out, wp.tile_view(tile, (at[2],), (2,)), at[3])

    x, batched = jnp.arange(8.0).reshape(2, TILE), jax.vmap(shuffle, (0, None))
    assert batched(x, (1, -2, 0, 1)).tolist() == [[0, 3, 2, 0], [0, 7, 6, 0]]
    assert not batched(x, (2**31 - 1, 0, 2, 0)).any()
    for at, message in [
        ((-1, 0, 0, 0), "a tile cannot start at -1"),
        ((0, 4, 0, 0), "index 4 is out of range for axis 0 of a tile"),
        ((0, 0, 3, 0), "index 3 is out of range for axis 0 of a tile. It must be below 3"),
        ((0, 0, 0, -9), "a tile cannot start at -9"),
    ]:
        with pytest.raises(Exception, match=f"shuffle: {message}"):
            jax.block_until_ready(batched(x, at))


def test_views_that_are_reversed_or_drop_an_inner_axis():
    @wl.kernel_op(dim=1, outputs={"flipped": (2, 2), "column": 2})
    @wp.kernel(module="unique")
    def views(x: wp.array2d[float], j: int, flipped: wp.array2d[float], column: wp.array[float]):
        tile = wp.tile_load(x, (2, 4))
        wp.tile_store(flipped, tile[::-1, ::-1][:, ::2])
        wp.tile_store(column, tile[:, j])

    x, twin = jnp.arange(8.0).reshape(2, 4), lambda x: (x[::-1, ::-2], x[:, 3])
    assert_close(tuple(views(x, 3)), twin(x))
    assert_close(gradient_of(lambda x: tuple(views(x, 3)))(x), gradient_of(twin)(x))


def test_a_gather_from_a_tile():
    @wl.kernel_op(dim=1, outputs={"out": TILE})
    @wp.kernel(module="unique")
    def gather(x: wp.array[float], at: wp.array[int], out: wp.array[float]):
        tile, indices = wp.tile_load(x, TILE), wp.tile_load(at, TILE)
        wp.tile_store(out, tile[indices])

    x, at = jnp.arange(4.0), jnp.array([0, -1, 3, 1])
    ours, twin = gradient_of(lambda x: gather(x, at) ** 2), gradient_of(lambda x: x[at] ** 2)
    assert_close(ours(x), twin(x))
    compile_for_cuda(ours, x)
    if jax.default_backend() == "cpu":
        with pytest.raises(Exception, match="gather: index 1000000000 is out of range for axis 0 of a tile"):
            jax.block_until_ready(gather(x, at.at[2].set(10**9)))


@pytest.mark.slow
def test_fourier_transforms():
    @wl.kernel_op(dim=1, outputs={"out": (1, 16)}, block_dim=8)
    @wp.kernel(module="unique")
    def filtered(x: wp.array2d[wp.vec2], gains: wp.array2d[wp.vec2], out: wp.array2d[wp.vec2]):
        signal = wp.tile_load(x, (1, 16))
        wp.tile_fft(signal)
        spectrum = wp.tile_map(wp.cw_mul, signal, wp.tile_load(gains, (1, 16)))
        wp.tile_ifft(spectrum)
        wp.tile_store(out, spectrum)

    def twin(x, gains):
        pairs, unit = lambda z: jnp.stack([z.real, z.imag], -1), jnp.array([1, 1j])
        return 16 * pairs(jnp.fft.ifft((pairs(jnp.fft.fft(x @ unit)) * gains) @ unit))

    args = jnp.sin(jnp.arange(64.0)).reshape(2, 1, 16, 2)
    assert_close(filtered(*args), twin(*args), 1e-4)
    assert_close(gradient_of(filtered)(*args), gradient_of(twin)(*args), 1e-4)
