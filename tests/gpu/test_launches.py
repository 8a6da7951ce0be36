"""Blocks fill the chip, buffers are zeroed in one operation or none, and scratch is interleaved."""

import ctypes
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import CASES, assert_close, gradient_of
from tests.cuda import compile_for_cuda, launches_of
from warplayers.core.lowering import cuda, gpu
from warplayers.core.lowering.plan import GridStruct, SlotStruct

Floats = wp.array[float]


@wp.kernel
def double(x: Floats, y: Floats):
    y[wp.tid()] = 2.0 * x[wp.tid()]


@pytest.mark.slow
def test_a_batch_of_4096_reaches_128_multiprocessors(stand_in):
    x = jnp.arange(4096.0)[:, None]
    assert_close(jax.vmap(wl.kernel_op(double))(x), 2 * x, 0)
    assert [(work.blocks, work.block_size) for work in stand_in.log] == [(128, 32)]


@pytest.mark.parametrize(
    ("threads", "registers", "multiprocessors", "size"),
    [
        (1, 16, 132, 32),
        (40_000, 40, 132, 64),
        (40_000, 40, 20, 256),
        (2**20, 32, 132, 256),
        (2**20, 128, 132, 256),  # Two such blocks take all the registers.
        (2**20, 168, 132, 128),  # One of 256 would leave a third of them idle.
        (2**20, 255, 132, 256),
    ],
)
def test_the_size_of_a_block(threads, registers, multiprocessors, size):
    (launch,) = launches_of(wl.kernel_op(double), jax.ShapeDtypeStruct((threads,), np.float32))
    assert cuda.block_size(launch, registers, multiprocessors) == size


@wp.func_native("#if defined(__CUDA_ARCH__)\nreturn threadIdx.x;\n#endif\nreturn 0;")
def place_in_block() -> int: ...


def test_a_size_that_the_user_gave_or_that_the_kernel_may_count_on_is_kept(stand_in):
    def body(x: Floats, y: Floats):
        y[wp.tid()] = x[wp.tid()] + 1.0

    @wp.kernel
    def with_snippet(x: Floats, y: Floats):
        y[wp.tid()] = x[wp.tid()] + 1.0 + 0.0 * float(place_in_block())

    plain, bounded = wp.kernel(body, module="unique"), wp.kernel(body, module="unique", launch_bounds=24)
    for op in (wl.kernel_op(plain, block_dim=100), wl.kernel_op(with_snippet), wl.kernel_op(bounded)):
        assert op(jnp.zeros(1000)).tolist() == [1] * 1000
    assert [work.block_size for work in stand_in.log] == [100, 256, 24]


@pytest.mark.parametrize(
    ("code", "is_kept"),
    [
        ('asm("mov.u32 %0, %%tid.x;" : "=r"(size));', True),
        ('asm volatile("bar.sync 0;");', True),
        ("size = 7 % size;", False),
    ],
)
@pytest.mark.parametrize("is_told", [False, True])
def test_a_snippet_that_may_count_on_its_block_keeps_the_default_size(code, is_kept, is_told):
    @wp.func_native(f"#if defined(__CUDA_ARCH__)\n{code}\n#endif\nreturn size;")
    def snippet(size: int) -> int: ...

    @wp.kernel(module="unique")
    def call(x: Floats, y: Floats):
        if wp.static(is_told):
            y[wp.tid()] = float(snippet(wp.block_dim()))
        else:
            y[wp.tid()] = float(snippet(3))

    (launch,) = launches_of(wl.kernel_op(call), jnp.zeros(1000))
    assert cuda.block_size(launch, 32, 132) == (256 if is_kept or is_told else 32)


def test_more_threads_than_cuda_launches_are_refused():
    op = wl.kernel_op(double)
    with pytest.raises(ValueError, match="double: its batch has 1,099,511,627,776 threads.*lax.map"):
        launches_of(jax.vmap(op), jax.ShapeDtypeStruct((2**20, 2**20), np.float32))


@pytest.mark.parametrize(("threads", "batch"), [(1, 70), (3, 45), (33, 7), (100, 1)])
def test_every_thread_of_every_example_runs_once(threads, batch):
    @wl.kernel_op(dim=(threads, 2), outputs="seen")
    @wp.kernel
    def count(first: int, seen: wp.array2d[int]):
        i, j = wp.tid()
        wp.atomic_add(seen, i, j, first + 2 * i + j)

    numbers = np.arange(1, 1 + batch * threads * 2, dtype=np.int32).reshape(batch, threads, 2)
    np.testing.assert_array_equal(jax.vmap(count)(numbers[:, 0, 0]), numbers)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [64, 200], ids=["the default room", "more room"])
def test_tiles_get_whole_blocks_and_their_shared_memory(rows):
    @wl.kernel_op(dim=3, outputs={"y": (3, 64)})
    @wp.kernel(module="unique")
    def column_sums(x: wp.array3d[float], y: wp.array2d[float]):
        tile = wp.tile_load(x[wp.tid()], (wp.static(rows), 64), storage="shared")
        wp.tile_store(y[wp.tid()], wp.tile_sum(tile, axis=0))

    x = np.random.default_rng(0).integers(9, size=(2, 3, rows, 64)).astype(np.float32)
    assert_close(jax.vmap(column_sums)(x), x.sum(axis=2), 0)


# Zeroing.


@wp.kernel
def on_both_sides(x: Floats, y: Floats):
    i = wp.tid()
    if x[i] < 2.0:
        y[i] = 1.0
        return
    if x[i] < 4.0:
        y[i] = 2.0
    else:
        y[i] = 3.0


@wp.kernel
def stored_then_added(x: Floats, y: Floats):
    i = wp.tid()
    y[i] = 1.0
    for j in range(x.shape[0]):
        y[i] += x[j]


@wp.kernel
def on_one_side(x: Floats, y: Floats):
    i = wp.tid()
    if x[i] < 2.0:
        y[i] = 1.0


@wp.kernel
def after_a_return(x: Floats, y: Floats):
    i = wp.tid()
    if x[i] < 2.0:
        return
    y[i] = 1.0


@wp.kernel
def added_then_stored(x: Floats, y: Floats):
    i = wp.tid()
    if x[i] < 2.0:
        y[i] += 1.0
    y[i] = y[i] + 1.0


@wp.kernel
def in_a_loop(x: Floats, y: Floats):
    i = wp.tid()
    for j in range(int(x[i])):
        y[i] = float(j)


@wp.kernel
def one_component(x: Floats, y: wp.array[wp.vec2]):
    y[wp.tid()][0] = x[wp.tid()]


FILLS = {
    double: (True, [0, 2, 4, 6, 8]),
    on_both_sides: (True, [1, 1, 2, 2, 3]),
    stored_then_added: (True, [11] * 5),
    on_one_side: (False, [1, 1, 0, 0, 0]),
    after_a_return: (False, [0, 0, 1, 1, 1]),
    added_then_stored: (False, [2, 2, 1, 1, 1]),
    in_a_loop: (False, [0, 0, 1, 2, 3]),
    one_component: (False, [[i, 0] for i in range(5)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kernel", FILLS, ids=lambda kernel: kernel.key)
def test_an_output_is_zeroed_unless_the_kernel_is_proved_to_fill_it(kernel, stand_in, on_cpu):
    (is_proved, expected), op, x = FILLS[kernel], wl.kernel_op(kernel, check_bounds=False), np.arange(5.0)
    assert op(x).tolist() == on_cpu(op, x).tolist() == expected
    assert stand_in.kinds() == (["kernel"] if is_proved else ["memset", "kernel"])


def test_an_output_that_is_longer_than_the_launch_is_zeroed(stand_in):
    assert wl.kernel_op(double, dim=2, outputs={"y": 4})(jnp.ones(2)).tolist() == [2, 2, 0, 0]
    assert stand_in.kinds() == ["memset", "kernel"]


def test_buffers_of_any_size_and_type_are_zeroed_together(stand_in):
    @wl.kernel_op(dim=1, outputs={"few": 3, "odd": 1001, "many": 3_000_001})
    @wp.kernel
    def firsts(x: Floats, few: wp.array[wp.uint8], odd: wp.array[wp.float16], many: Floats):
        few[0] = wp.uint8(1)
        odd[0] = wp.float16(1.0)
        many[0] = x[0]

    for result in firsts(jnp.ones(1)):
        assert np.flatnonzero(result).tolist() == [0]
    assert stand_in.kinds() == ["clearing", "kernel"]
    assert ".entry warplayers_clear(" in cuda.clearing_module().ptx(90, 256)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_no_launch_has_more_than_one_zeroing(name, stand_in):
    jax.block_until_ready(jax.jit(gradient_of(jax.vmap(CASES[name].op)))(*CASES[name].arguments(3)))
    kinds = stand_in.kinds()
    assert kinds.count("kernel") == 2 and all("kernel" in pair for pair in itertools.pairwise(kinds))


# Scratch.


@wp.kernel
def running(x: wp.array2d[float], work: wp.array2d[wp.vec2], y: Floats):
    i = wp.tid()
    row = work[i]
    for j in range(1, x.shape[1]):
        row[j] = row[j - 1] + wp.vec2(x[i, j], wp.sin(x[i, j] + row[j - 1][0]))
    y[i] = row[-1][0] * row[-1][1]


def running_twin(x):
    sums = jnp.cumsum(x[:, 1:], axis=1)
    return sums[:, -1] * jnp.sin(sums).sum(axis=1)


RUNNING = wl.kernel_op(running, scratch={"work": lambda x: x.shape})


def widths(function, *args):
    return [{width for _, width in launch.program.way.interleaved} for launch in launches_of(function, *args)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "threads", "width"), [((70,), 1, 32), ((5, 9), 3, 8), ((3,), 16, 2), ((3,), 1, 1), ((40,), 17, 1)]
)
def test_the_examples_of_a_warp_share_their_scratch_with_the_same_results(batch, threads, width):
    x = np.random.default_rng(0).normal(size=(*batch, threads, 5)).astype(np.float32)
    ours, twin = (jnp.vectorize(f, signature="(t,n)->(t)") for f in (RUNNING, running_twin))
    assert widths(gradient_of(ours), x) == [{width} - {1}] * 2
    assert_close(jax.jit(gradient_of(ours))(x), gradient_of(twin)(x), 1e-4)
    assert_close(jax.jvp(ours, (x,), (x,)), jax.jvp(twin, (x,), (x,)), 1e-4)
    compile_for_cuda(ours, x)


def test_the_same_element_of_neighbouring_examples_lies_side_by_side(stand_in):
    def read_the_scratch(work):
        slot = SlotStruct.from_buffer(work.parameters[0], ctypes.sizeof(GridStruct) + ctypes.sizeof(SlotStruct))
        seen.append(np.frombuffer(ctypes.string_at(slot.data, 64 * 3 * 8), np.float32).reshape(2, 3, 32, 2))

    seen, x = [], np.zeros((64, 1, 3), np.float32)
    x[:, 0, 1] = np.arange(64)
    stand_in.after_kernel = read_the_scratch
    jax.block_until_ready(jax.vmap(RUNNING)(x))
    np.testing.assert_array_equal(seen[0][:, 1, :, 0].ravel(), np.arange(64))


@wp.func_native("return values.data[1];")
def second_of(values: Floats) -> float: ...


@wp.func
def second_in_row(values: wp.array2d[float]):
    return second_of(values[0])


@wp.kernel
def in_a_snippet(x: Floats, work: wp.array2d[float], other: Floats, y: Floats):
    work[0, 1] = x[0]
    other[1] = x[0]
    y[0] = second_in_row(work) + other[1]


@wp.kernel
def in_a_search(x: Floats, work: wp.array2d[float], other: Floats, y: Floats):
    for j in range(3):
        work[0, j] = float(j)
    other[1] = x[0]
    y[0] = float(wp.lower_bound(work[0], 1.5)) * other[1]


@pytest.mark.parametrize("kernel", [in_a_snippet, in_a_search], ids=lambda kernel: kernel.key)
def test_scratch_that_reaches_code_which_ignores_strides_stays_whole(kernel):
    batched, x = jax.vmap(wl.kernel_op(kernel, scratch={"work": (1, 3), "other": 2})), jnp.arange(40.0)[:, None]
    assert_close(batched(x), 2 * x, 0)
    (launch,) = launches_of(batched, x)
    assert [slot.path for slot, _ in launch.program.way.interleaved] == [("other",)]


def test_scratch_whose_strides_would_overflow_stays_whole():
    x = jax.ShapeDtypeStruct((gpu.WARP, 1, 2**23), np.float32)
    assert widths(jax.vmap(RUNNING), x) == [set()]
