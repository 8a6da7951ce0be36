"""Attempts side by side, as they run off the CPU, must give the bits of attempts one after another."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda, launches_of
from tests.kinematics import reference
from warplayers.kinematics import restarts

ARM = wl.Robot.sample("arm")
COLLECTIVES = re.compile("all-gather|all-to-all|collective-permute")


@contextlib.contextmanager
def branch(name):
    """Every platform takes this branch."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", lambda **branches: branches[name]())
        yield
    jax.clear_caches()


@pytest.fixture
def off_the_cpu(monkeypatch):
    """The CPU takes the default branch of the real `platform_dependent`."""
    choose = jax.lax.platform_dependent
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: choose(tpu=cpu, default=default))
    jax.clear_caches()
    yield
    jax.clear_caches()


def assert_same_bits(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


def same_both_ways(function, *args):
    with branch("cpu"):
        expected = jax.jit(function)(*args)
    with branch("default"):
        assert_same_bits(jax.jit(function)(*args), expected)
    return expected


def targets(count, robot=ARM, links="tool"):
    """Every fourth is out of reach."""
    poses = jax.vmap(lambda q: wl.forward_kinematics(robot, q, links))(robot.random_configuration(0, count))
    position = np.array(poses.position)
    position[3::4] += 5
    return position, np.array(poses.quaternion)


def solve(position, quaternion=None, initial=None, **options):
    result = wl.inverse_kinematics(ARM, "tool", position, quaternion, initial, **options)
    return result.q, result.converged, result.iterations


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"restarts": 0}, {"max_iterations": 0}, {"max_iterations": 5, "restarts": 700}]
)
def test_good_and_bad_targets_and_starts(lowering, options):
    position, quaternion = targets(24)
    initial = np.zeros((24, 7), np.float32)
    position[:3, 0], quaternion[4], initial[5, :3] = (np.nan, np.inf, 1e19), 0, (np.nan, np.inf, 100)
    _, converged, _ = same_both_ways(jax.vmap(lambda *args: solve(*args, **options)), position, quaternion, initial)
    assert not converged[:5].any() and converged.any() == (options.get("max_iterations") != 0)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2, 7, 32])
def test_any_number_of_threads(monkeypatch, threads):
    monkeypatch.setattr(restarts, "MOST_THREADS_OF_AN_EXAMPLE", threads)
    _, converged, iterations = same_both_ways(jax.vmap(lambda *t: solve(*t, max_iterations=5)), *targets(60))
    assert (iterations[converged] > 5 * 64).any(), "no target was reached late enough for threads to run ahead"


@pytest.mark.slow
def test_the_first_of_equally_near_attempts_wins(monkeypatch):
    """From so far away, rounding leaves every configuration with the same error."""
    monkeypatch.setattr(restarts, "MOST_THREADS_OF_AN_EXAMPLE", 4)
    initial = np.float32(ARM.random_configuration(1))
    q, _, iterations = same_both_ways(solve, np.full(3, 1e12, np.float32), None, initial)
    assert iterations > 100
    np.testing.assert_array_equal(q, initial)


@pytest.mark.slow
@pytest.mark.parametrize("with_rotation", [False, True])
def test_every_kind_of_joint_in_float64(lowering, x64, with_rotation):
    robot, links = reference.menagerie(), ("tip", "fork")
    solve = lambda *target: wl.inverse_kinematics(robot, links, *target[: 1 + with_rotation], max_iterations=6)
    result = same_both_ways(jax.vmap(solve), *targets(8, robot, links))
    assert result.q.dtype == np.float64 and (result.iterations > 6).any()


@pytest.mark.slow
def test_a_link_that_nothing_moves():
    solve = jax.vmap(lambda position: wl.inverse_kinematics(ARM, ARM.link_names[0], position))
    np.testing.assert_array_equal(same_both_ways(solve, np.float32([[0, 0, 0], [0, 0, 1]])).converged, [True, False])


def test_the_most_restarts_take_little_memory_and_stop_at_the_first_success():
    position, quaternion = (part[:3] for part in targets(4))
    solve_all = jax.vmap(lambda *target: solve(*target, restarts=2**30))
    assert same_both_ways(solve_all, position, quaternion)[1].all()
    for threads in (2, 101, 128):
        starts = restarts._run_starts(2**30 + 1, threads)
        assert starts[-1] == 2**30 + 1 and (np.diff(starts) > 0).all() and len(starts) <= 32 * threads


@pytest.mark.slow
def test_no_attempt_is_made_once_an_earlier_one_has_converged(monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("needs the native lowering, which runs threads in order")
    monkeypatch.setenv("WARPLAYERS_BACKEND", "native")
    results, op = [], restarts.solver_op(np.dtype(np.float32), has_thread_axis=True)

    def record(*operands):
        results.append(op(*operands))
        return results[-1]

    def solver_op(dtype, has_thread_axis, usual=restarts.solver_op):
        return record if has_thread_axis else usual(dtype, has_thread_axis=False)

    monkeypatch.setattr(restarts, "solver_op", solver_op)
    initial = np.float32(ARM.random_configuration(1))
    target = wl.forward_kinematics(ARM, initial + 0.01, "tool")
    with branch("default"), jax.disable_jit():
        _, converged, iterations = solve(*target, initial)
    (result,) = results
    assert converged and iterations > 0
    np.testing.assert_array_equal(result["iterations"], [iterations] + [0] * 100)


def loss(position, quaternion):
    return jnp.sum(solve(position, quaternion)[0] ** 2)


def under_cond(position, quaternion):
    return jax.lax.cond(position[2] > 0.5, solve, lambda *target: solve(*target, restarts=3), position, quaternion)


TRANSFORMED = {
    "nested vmap": jax.vmap(jax.vmap(solve, (0, None)), (None, 0)),
    "vmap along another axis": lambda position, quaternion: jax.vmap(solve, (1, 0))(position.T, quaternion),
    "vmap of nothing it takes": lambda p, q: jax.vmap(lambda _: solve(p[0], q[0]))(p),
    "vmap of no examples": lambda position, quaternion: jax.vmap(solve)(position[:0], quaternion[:0]),
    "vmap of scan": jax.vmap(
        lambda p, q: jax.lax.scan(lambda start, _: (solve(p, q, start)[0],) * 2, q[0] * jnp.ones(7), length=2)
    ),
    "vmap of cond": jax.vmap(under_cond),
    "grad of checkpoint": jax.grad(lambda *target: jax.vmap(jax.checkpoint(loss))(*target).sum()),
    "second order": jax.vmap(jax.hessian(loss)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMED)
def test_transformations(request, name):
    expected = jax.jit(TRANSFORMED[name])(*targets(4))
    request.getfixturevalue("off_the_cpu")
    assert_same_bits(jax.jit(TRANSFORMED[name])(*targets(4)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["pmap", "shard_map", "Auto", "Explicit"])
def test_a_batch_split_over_devices_stays_there(request, lowering, how):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    position, quaternion = (part.reshape(2, 4, -1) for part in targets(8))
    solve_row = jax.vmap(solve)
    expected = jax.vmap(solve_row)(position, quaternion)
    request.getfixturevalue("off_the_cpu")
    if how == "pmap":
        assert_same_bits(jax.pmap(solve_row)(position, quaternion), expected)
        return
    kind = jax.sharding.AxisType.Auto if how == "Auto" else jax.sharding.AxisType.Explicit
    spec, solve_all = jax.P("batch"), jax.vmap(solve_row)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (kind,))):
        split = jax.shard_map(solve_all, in_specs=spec, out_specs=spec) if how == "shard_map" else solve_all
        batch = jax.device_put((position, quaternion), spec)
        compiled = jax.jit(split).lower(*batch).compile()
        found = compiled(*batch)
    assert not COLLECTIVES.search(compiled.as_text()) and not found[0].is_fully_replicated
    assert_same_bits(found, expected)


def solver_launch(function, *args):
    (found,) = (launch for launch in launches_of(function, *args) if launch.call.variant.name == "inverse_kinematics")
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "threads"), [((), 101), ((100,), 101), ((1000,), 32), ((10, 10, 10), 32), ((4096,), 8), ((200, 200), 1)]
)
def test_cuda_takes_fewer_threads_as_the_batch_grows(batch, threads):
    function = jax.grad(loss)
    for _ in batch:
        function = jax.vmap(function, (0, None))
    launch = solver_launch(function, np.zeros((*batch, 3), np.float32), np.ones(4, np.float32))
    assert launch.threads == threads and launch.examples == np.prod(batch) and not launch.program.way.is_ordered
    batched = {b.slot.path for b in launch.buffers if b.slot.use == "read" and np.prod(b.levels) > 1}
    assert batched <= {("goal", "position"), ("goal", "quaternion"), ("goal", "is_valid")}


def test_cuda_takes_fewer_threads_where_their_matrices_are_large():
    links = ARM.link_names
    function = jax.vmap(lambda *target: wl.inverse_kinematics(ARM, links, *target).q)
    launch = solver_launch(function, np.zeros((256, len(links), 3)), np.ones((256, len(links), 4)))
    assert launch.threads == 64


def test_cuda_in_a_deterministic_mode(monkeypatch):
    monkeypatch.setattr(wp.config, "deterministic", wp.DeterministicMode.RUN_TO_RUN)
    jax.clear_caches()
    assert solver_launch(solve, np.zeros(3, np.float32)).threads == 101


def test_the_cpu_never_translates_the_kernel_of_other_platforms(monkeypatch):
    asked, solver_op = set(), restarts.solver_op

    def record(dtype, has_thread_axis):
        asked.add(has_thread_axis)
        return solver_op(dtype, has_thread_axis=has_thread_axis)

    monkeypatch.setattr(restarts, "solver_op", record)
    jax.clear_caches()
    with jax.default_device(jax.devices("cpu")[0]):
        jax.jit(jax.vmap(solve)).trace(*targets(4)).lower(lowering_platforms=("cpu",))
    assert asked == {False}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_after_x64_mode_has_ended(dtype):
    with jax.enable_x64(True):
        position = jnp.zeros((2, 3), dtype)
        compile_for_cuda(jax.vmap(solve), position)
        traced = jax.jit(jax.vmap(solve)).trace(position)
    assert f"2x7x101x{'f32' if dtype == np.float32 else 'f64'}" in traced.lower(lowering_platforms=("cuda",)).as_text()
