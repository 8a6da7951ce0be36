"""No result depends on the lane, the batch or the cores, and threads that depend on their order keep it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.watch import assert_same_bits, kinds_of_lanes, launches
from warplayers.core.lowering import schedule

Floats, Ints, Image = wp.array[float], wp.array[int], wp.array2d[float]
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@wl.kernel_op
@wp.kernel
def curve(x: Floats, out: Floats):
    i = wp.tid()
    out[i] = wp.tanh(x[i]) * wp.exp(wp.sin(x[i])) + wp.pow(wp.abs(x[i]), 0.3) / wp.cos(x[i])


def with_gradient(op):
    def run(x):
        value, pull = jax.vjp(op, x)
        return value, pull(value)[0]

    return run


@pytest.mark.slow
def test_a_threads_bits_are_the_same_in_any_lane_and_beside_any_others():
    x, run = floats(300), jax.jit(with_gradient(curve))
    x[::7] = RANDOM.choice([1e30, np.nan, 3e5, 0, -np.inf], 43)
    whole = run(x)
    for start, count in ((0, 1), (5, 3), (1, 9), (2, 40), (11, 289)):
        some = slice(start, start + count)
        assert_same_bits(run(x[some]), (whole[0][some], whole[1][some]))


def test_a_robots_bits_are_the_same_in_a_batch_of_any_size():
    robot = wl.Robot.sample("arm")
    q = robot.random_configuration(0, 37).astype(np.float32)
    poses = with_gradient(lambda q: wl.forward_kinematics(robot, q))
    with launches() as seen:
        whole = jax.jit(jax.vmap(poses))(q)
    assert set(kinds_of_lanes(seen)) == {"examples"}
    assert_same_bits(jax.jit(poses)(q[20]), jax.tree.map(lambda x: x[20], whole))
    assert_same_bits(jax.jit(jax.vmap(poses))(q[30:]), jax.tree.map(lambda x: x[30:], whole))


@wl.kernel_op
@wp.kernel
def stencil(u: Image, out: Image):
    i, j = wp.tid()
    if i < u.shape[0] - 2 and j < u.shape[1] - 1:
        out[i, j] = u[i - 1, j] * u[i + 2, j] + u[i, j - 1] * u[i, j + 1] + u[i, j]


def stencil_twin(u):
    full = jnp.roll(u, 1, 0) * jnp.roll(u, -2, 0) + jnp.roll(u, 1, 1) * jnp.roll(u, -1, 1) + u
    return jnp.pad(full[:-2, :-1], ((0, 2), (0, 1)))


@wl.kernel_op
@wp.kernel
def line_stencil(x: Floats, out: Floats):
    i = wp.tid()
    if i < x.shape[0] - 1:
        out[i] = x[i - 2] * x[i + 1] + x[i]


def line_stencil_twin(x):
    return (jnp.roll(x, 2) * jnp.roll(x, -1) + x).at[-1].set(0)


@wl.kernel_op
@wp.kernel
def gather(index: Ints, x: Floats, out: Floats):
    i = wp.tid()
    out[i] = x[index[i]] * x[index[i]]


INDEX = RANDOM.integers(0, 50_000, 200_000, np.int32)
LARGE = {
    "stencil": (stencil, stencil_twin, (403, 259)),
    "stencil along a line": (line_stencil, line_stencil_twin, (200_003,)),
    "gather": (lambda x: gather(INDEX, x), lambda x: x[INDEX] ** 2, (200_000,)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_gradients_use_lanes_and_cores_and_have_the_same_bits_on_any_number_of_them(name, monkeypatch):
    op, twin, shape = LARGE[name]
    x, results = floats(*shape), []
    for cores in (1, 2, 7):
        monkeypatch.setattr(schedule, "_cores", lambda cores=cores: cores)
        jax.clear_caches()
        with launches() as seen:
            run = jax.jit(with_gradient(op))
            results += [run(x) for _ in range(5)]
    assert kinds_of_lanes(seen) == [len(shape) - 1] * 2
    assert all(split.chunks > 1 for _, split in seen)
    for result in results[1:]:
        assert_same_bits(result, results[0])
    for ours, theirs in zip(results[0], with_gradient(twin)(jnp.asarray(x)), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-6 * np.abs(theirs).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_an_examples_sums_have_the_same_bits_in_a_batch_on_any_number_of_cores(name, monkeypatch):
    op, _, shape = LARGE[name]
    x = floats(17, *shape)
    alone = jax.jit(with_gradient(op))(x[1])
    for cores, batch in ((1, 3), (2, 3), (7, 5), (2, 17)):
        monkeypatch.setattr(schedule, "_cores", lambda cores=cores: cores)
        jax.clear_caches()
        assert_same_bits(jax.tree.map(lambda y: y[1], jax.jit(jax.vmap(with_gradient(op)))(x[:batch])), alone)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [5, 12, 24, 33])
def test_the_gradient_of_a_stencil_with_few_rows_is_split_too(rows, monkeypatch):
    monkeypatch.setattr(schedule, "_cores", lambda: 2)
    u = floats(rows, 20_000)
    with launches() as seen:
        found = jax.jit(with_gradient(stencil))(u)
    assert all(split.chunks > 1 for _, split in seen)
    for ours, theirs in zip(found, with_gradient(stencil_twin)(jnp.asarray(u)), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-6 * np.abs(theirs).max())


@wp.kernel
def running_sum(x: Floats, out: Floats):
    i = wp.tid()
    out[i] = x[i] + 0.5 * out[i - 1]


def test_threads_that_read_each_others_results_run_in_order():
    x = floats(9, 40)
    with launches(forced=True) as seen:
        op = wl.kernel_op(running_sum)
        single, batched = op(x[0]), jax.vmap(op)(x)
    assert kinds_of_lanes(seen) == [None, "examples"]
    expected = jax.lax.scan(lambda total, x: (x + 0.5 * total,) * 2, jnp.zeros(9), x.T)[1].T
    np.testing.assert_allclose(batched, expected, atol=1e-6)
    assert_same_bits(single, batched[0])


@wp.kernel
def compact(x: Floats, count: Ints, out: Floats):
    i = wp.tid()
    if x[i] > 0.0:
        out[wp.atomic_add(count, 0, 1)] = wp.exp(x[i])


def test_slots_are_handed_out_in_the_order_of_the_threads():
    x = floats(77)
    with launches(forced=True) as seen:
        count, out = wl.kernel_op(compact, outputs={"count": 1, "out": 77})(x)
    assert kinds_of_lanes(seen) == [0]
    np.testing.assert_allclose(out[: count[0]], np.exp(x[x > 0]), rtol=1e-6)
