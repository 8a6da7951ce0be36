"""Lanes that are off touch nothing, and those that are on are checked."""

import ctypes
import mmap
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.watch import kinds_of_lanes, launches

Floats, Ints = wp.array[float], wp.array[int]


def between_forbidden_pages(values):
    """A JAX array that fills whole pages, so that reading one byte outside it ends the process."""
    page = mmap.PAGESIZE
    assert values.nbytes % page == 0
    memory = np.frombuffer(mmap.mmap(-1, values.nbytes + 2 * page), np.uint8)
    for start in (0, page + values.nbytes):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    inside = memory[page:-page].view(values.dtype).reshape(values.shape)
    inside[...] = values
    array = jax.device_put(inside, may_alias=True)
    assert array.unsafe_buffer_pointer() == inside.ctypes.data
    return array


@wp.kernel
def guarded_reads(index: Ints, x: Floats, v: wp.array[wp.vec3], out: Floats):
    i = wp.tid()
    total = float(0.0)
    if i >= 3 and i - 3 < x.shape[0]:
        total += x[i - 3] + v[i - 3][2]
    if i + 5 < x.shape[0]:
        total += x[i + 5] + v[i + 5][0]
    j = index[i]
    if j >= 0 and j < x.shape[0]:
        total += x[j] + v[j][1]
    if i < 0:
        total += x[1000000000]
    out[i] = total


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize("check_bounds", [True, False])
def test_a_lane_that_is_off_reads_nothing_outside_its_array(check_bounds):
    random, size = np.random.default_rng(0), mmap.PAGESIZE // 4
    x, v = random.normal(size=size).astype(np.float32), random.normal(size=(size, 3)).astype(np.float32)
    index = random.choice([-(2**31), -1, 0, 1, size - 1, size, 2**31 - 1], size + 21).astype(np.int32)
    with launches(forced=True) as seen:
        op = wl.kernel_op(guarded_reads, check_bounds=check_bounds)
        found = op(index, between_forbidden_pages(x), between_forbidden_pages(v))
    assert kinds_of_lanes(seen) == [0]
    inside = (index >= 0) & (index < size)
    expected = np.pad(x + v[:, 2], (3, 18)) + np.pad((x + v[:, 0])[5:], (0, 26))
    np.testing.assert_allclose(found, expected + np.where(inside, (x + v[:, 1])[index * inside], 0), atol=1e-5)


@wp.kernel
def some_columns(x: wp.array2d[float], kept: wp.array2d[float], sums: wp.array2d[wp.vec3]):
    i, j = wp.tid()
    if x[i, j] > 0.0 and j > 0:
        kept[i, j - 1] = x[i, j]
        sums[i, j] += wp.vec3(x[i, j])


def test_a_lane_that_is_off_changes_nothing():
    """Not even a zero's sign, a denormal or a NaN, beside it or in the next row."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 37)).astype(np.float32)
    kept, sums = (random.choice([-0.0, 1e-42, np.nan, 2.0], s).astype(np.float32) for s in ((3, 40), (3, 40, 3)))
    with launches(forced=True) as seen:
        found = wl.kernel_op(some_columns, inout=("kept", "sums"), dim=x.shape)(x, kept, sums)
    assert kinds_of_lanes(seen) == [1]
    i, j = np.nonzero((x > 0) & (np.arange(37) > 0))
    kept[i, j - 1], sums[i, j] = x[i, j], sums[i, j] + x[i, j, None]
    assert np.asarray(found.kept).tobytes() == kept.tobytes()
    assert np.asarray(found.sums).tobytes() == sums.tobytes()


@wp.kernel
def reaching(index: Ints, x: Floats, shift: int, by: Ints, out: Floats):
    i = wp.tid()
    out[i] = x[index[i]] + x[i + shift] + float(100 // by[i])


def arguments(count=45):
    return {"index": np.arange(count), "x": np.arange(50.0), "shift": 0, "by": np.ones(count, np.int32)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"index": np.where(np.arange(45) % 20 == 19, 50 + np.arange(45), 0)}, "index 69 is out of range .* 'x'"),
        ({"index": np.where(np.arange(45) == 44, -51, -50)}, "index -51 is out of range"),
        ({"shift": 6}, "index 50 is out of range"),
        ({"shift": -51}, "index -51 is out of range"),
        ({"shift": 2**31 - 5}, "index 2147483643 is out of range"),
        ({"by": np.arange(45) - 33}, "cannot be divided by 0"),
    ],
)
def test_the_first_thread_at_fault_is_reported(change, message):
    with launches(forced=True), pytest.raises(Exception, match=f"reaching: .*{message}"):
        wl.kernel_op(reaching)(**(arguments() | change)).block_until_ready()


def test_with_nan_only_the_lanes_at_fault_are_spoiled():
    given = arguments() | {"index": np.arange(45) * 3 - 60, "shift": 9}
    op = wl.kernel_op(reaching, check_bounds="nan")
    with launches(forced=True) as seen:
        found, pull = jax.vjp(lambda x: op(**(given | {"x": x})), given["x"])
        (gradient,) = pull(jnp.ones(45))
    assert set(kinds_of_lanes(seen)) == {0}
    take = lambda x, index: x.at[index].get(mode="fill", fill_value=jnp.nan)
    twin = lambda x: take(x, given["index"]) + take(x, np.arange(45) + 9) + 100
    expected, pull = jax.vjp(twin, jnp.asarray(given["x"]))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(gradient, pull(jnp.ones(45))[0])
