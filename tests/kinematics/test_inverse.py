import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.kinematics import reference

ARM = wl.Robot.sample("arm")
Q = np.array([0.3, 0.6, -0.4, 1.1, 0.5, 0.8, -0.2])
EXACT = {"position_tolerance": 1e-10, "rotation_tolerance": 1e-9}


def reachable(robot, links, count):
    return jax.vmap(lambda q: wl.forward_kinematics(robot, q, links))(robot.random_configuration(0, count))


def within_limits(robot, q):
    q = np.asarray(q, float)
    return np.isfinite(q).all() and (robot.lower_limits <= q).all() and (q <= robot.upper_limits).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("panda", "panda_hand"),
        ("ur5", "tool0"),
        ("ur10e", "tool0"),
        ("kuka_iiwa", "lbr_iiwa_link_7"),
        ("kinova_gen3_2f85", "gen3_end_effector_link"),
    ],
)
def test_999_of_1000_reachable_poses(shared, name, link):
    robot = wl.Robot.from_urdf(shared / "robots" / f"{name}.urdf")
    targets = reachable(robot, link, 5000)
    result = jax.vmap(lambda target: wl.inverse_kinematics(robot, link, *target))(targets)
    reached = jax.vmap(lambda q: wl.forward_kinematics(robot, q, link))(result.q)
    distances = np.linalg.norm(reached.position - targets.position, axis=1)
    angles = (Rotation.from_quat(reached.quaternion) * Rotation.from_quat(targets.quaternion).inv()).magnitude()
    assert np.mean((distances < 1e-3) & (angles < 0.01) & result.converged) >= 0.999
    assert within_limits(robot, result.q)
    np.testing.assert_allclose([result.position_error, result.rotation_error], [distances, angles], atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("with_rotation", [False, True])
def test_several_links_and_every_kind_of_joint(lowering, with_rotation):
    robot, links = reference.menagerie(), ("tip", "fork")
    targets = reachable(robot, links, 20)
    results = jax.vmap(lambda target: wl.inverse_kinematics(robot, links, *target[: 1 + with_rotation]))(targets)
    assert results.converged.all() and within_limits(robot, results.q)
    for q, position, rotation in zip(*map(np.asarray, (results.q, targets.position, targets.rotation)), strict=True):
        reached = reference.poses(robot, q, links)
        np.testing.assert_allclose(reached[0], position, atol=1e-4)
        assert np.allclose(reached[1], rotation, atol=1e-3) == with_rotation


@pytest.mark.slow
def test_four_limbs_of_a_humanoid(shared):
    robot = wl.Robot.from_urdf(shared / "robots" / "g1_29dof.urdf")
    links = ("left_rubber_hand", "right_rubber_hand", "left_ankle_roll_link", "right_ankle_roll_link")
    targets = jax.vmap(lambda q: wl.forward_kinematics(robot, q / 2, links))(robot.random_configuration(0, 100))
    results = jax.vmap(lambda target: wl.inverse_kinematics(robot, links, *target))(targets)
    assert results.converged.mean() >= 0.98 and within_limits(robot, results.q)


@pytest.mark.slow
def test_a_warm_start_stays_near_and_a_batch_changes_nothing():
    target = wl.forward_kinematics(ARM, Q, "tool")
    solve = lambda initial: wl.inverse_kinematics(ARM, "tool", *target, initial)
    starts = np.stack([Q, Q + 0.02, -Q])
    results = jax.vmap(solve)(starts)
    assert results.converged.all() and results.iterations[0] == 0 and results.iterations[1] <= 4
    np.testing.assert_allclose(results.q[1], Q, atol=0.05)
    np.testing.assert_allclose(solve(starts[2]).q, results.q[2], atol=1e-5)


def test_restarts_rescue_failed_attempts():
    targets = reachable(ARM, "tool", 200)
    rate = lambda **options: jax.vmap(lambda t: wl.inverse_kinematics(ARM, "tool", *t, **options))(targets).converged
    assert rate(restarts=0).mean() < 0.99 and rate().all()


def test_other_joints_keep_their_initial_values():
    position = wl.forward_kinematics(ARM, Q, "link4").position
    solve = lambda initial: (wl.inverse_kinematics(ARM, "link4", position, initial=initial).q,) * 2
    by_initial, q = jax.jit(jax.jacfwd(solve, has_aux=True))(np.float32(-Q))
    np.testing.assert_array_equal(q[4:], np.float32(-Q[4:]))
    np.testing.assert_array_equal(by_initial, np.diag([0, 0, 0, 0, 1, 1, 1]))


def test_a_link_that_nothing_moves():
    solve = jax.vmap(lambda position: wl.inverse_kinematics(ARM, ARM.link_names[0], position))
    np.testing.assert_array_equal(solve(np.float32([[0, 0, 0], [0, 0, 1]])).converged, [True, False])


@pytest.mark.slow
def test_bad_targets_give_finite_results_and_gradients():
    good = np.concatenate(wl.forward_kinematics(ARM, Q, "tool"))
    targets, starts = np.tile(good, (10, 1)), np.zeros((10, 7))
    targets[1:7, 0] = 5.0, 1e15, 1e30, np.inf, -np.inf, np.nan
    targets[7, 3], targets[8, 3:], starts[9, :3] = np.nan, 0, (np.nan, np.inf, 100)

    def loss(target, origins, offsets, start):
        geometry = {"joint_origins": origins, "joint_offsets": offsets}
        result = wl.inverse_kinematics(ARM, "tool", target[:3], target[3:], start, **geometry)
        return result.q.sum() + result.position_error + result.rotation_error, result

    differentiate = jax.jit(jax.vmap(jax.grad(loss, (0, 1, 2, 3), has_aux=True), (0, None, None, 0)))
    gradients, results = differentiate(targets, reference.nominal_origins(ARM), np.zeros(7), starts)
    np.testing.assert_array_equal(results.converged, [True] + [False] * 8 + [True])
    assert within_limits(ARM, results.q)
    assert all(np.isfinite(gradient).all() for gradient in gradients) and np.any(gradients[0][0])
    assert 3.9 < results.position_error[1] < 4.4 and np.isinf(results.position_error[3:9]).all()


@pytest.mark.slow
def test_first_and_second_derivatives_of_a_unique_solution(x64):
    arm = ARM.lock_joints({"joint3": 0.3})
    start = np.delete(Q, 2)
    target, origins = wl.forward_kinematics(arm, start, "tool"), reference.nominal_origins(arm)

    @jax.jit
    def solve(x):
        position, quaternion, offsets, origins = jnp.split(x, (3, 7, 13))
        geometry = {"joint_origins": origins.reshape(-1, 7), "joint_offsets": offsets}
        return wl.inverse_kinematics(arm, "tool", position, quaternion, start, **EXACT, **geometry).q

    x = np.concatenate([*target, np.zeros(6), origins.ravel()])
    x += np.random.default_rng(0).normal(0, 0.002, x.shape)
    jacobian, expected = jax.jit(jax.jacrev(solve)), reference.differences(solve, x, 1e-5)
    np.testing.assert_allclose(jacobian(x), expected, atol=1e-5)
    direction = np.random.default_rng(1).normal(size=x.shape) / 10
    change = jax.jit(lambda x: jax.jvp(jacobian, (x,), (direction,))[1])(x)
    expected = reference.differences(lambda t: jacobian(x + t * direction), 0.0, 1e-5)
    np.testing.assert_allclose(change, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_redundant_arm_takes_the_least_norm_step_and_holds_a_joint_at_its_limit(mode):
    starts = np.stack([Q, np.where(np.arange(7) == 3, 10.0, Q)])
    clipped = np.minimum(starts, ARM.upper_limits)
    positions = np.array([reference.poses(ARM, q, ["tool"])[0][0] for q in clipped])
    solve = lambda position, start: wl.inverse_kinematics(ARM, "tool", position, initial=start).q
    derivatives = jax.jit(jax.vmap(mode(solve)))(positions, starts)
    for derivative, q in zip(derivatives, clipped, strict=True):
        jacobian = reference.differences(lambda q: reference.poses(ARM, q, ["tool"])[0][0], q)
        np.testing.assert_allclose(derivative, np.linalg.pinv(jacobian * (q < ARM.upper_limits)), atol=1e-4)


def test_the_derivative_keeps_quaternion_joints_on_target():
    robot, links = reference.menagerie(), ("tip", "fork")
    q = robot.random_configuration(4)
    target = wl.forward_kinematics(robot, q, links)

    def there_and_back(position):
        solution = wl.inverse_kinematics(robot, links, position, target.quaternion, q).q
        return wl.pose_error(wl.forward_kinematics(robot, solution, links), target)

    derivative = jax.jit(jax.jacrev(there_and_back))(target.position)
    np.testing.assert_allclose(derivative[:, :3].reshape(6, 6), np.eye(6), atol=1e-4)
    np.testing.assert_allclose(derivative[:, 3:], 0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["shard_map", "explicit"])
def test_gradients_of_a_batch_split_over_devices(how):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    robot, mesh, spec = reference.menagerie(), jax.make_mesh((2,), ("batch",)), jax.P("batch")
    origins = np.stack([reference.nominal_origins(robot)] * 2)
    batch = reachable(robot, "tip", 2).position, np.array([0.0, 0.5]), origins, np.zeros((2, robot.nq))

    def there_and_back(position, elbow, origins, offsets):
        geometry = {"joint_origins": origins, "joint_offsets": offsets}
        q = wl.inverse_kinematics(robot, "tip", position, initial=robot.configuration({"elbow": elbow}), **geometry).q
        return wl.forward_kinematics(robot, q, "tip", **geometry).position @ np.array([1.0, 2.0, 3.0])

    gradient = jax.vmap(jax.grad(there_and_back, (0, 1, 2, 3)))
    with jax.set_mesh(mesh):
        split = jax.shard_map(gradient, in_specs=spec, out_specs=spec) if how == "shard_map" else gradient
        by_position, *by_others = jax.jit(split)(*jax.device_put(batch, spec))
    np.testing.assert_allclose(by_position, [[1, 2, 3]] * 2, atol=1e-4)
    for found in by_others:
        np.testing.assert_allclose(found, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position": np.zeros((1, 3))}, "one bare link name"),
        ({"quaternion": np.eye(3)}, "an xyzw quaternion"),
        ({"initial": np.zeros(3)}, "'initial' has shape"),
        ({"restarts": -1}, "'restarts' must be an integer"),
        ({"position_tolerance": 0.0}, "'position_tolerance' must be a positive number"),
        ({"joint_origins": np.zeros((8, 6))}, "'joint_origins' has shape"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        wl.inverse_kinematics(ARM, "tool", **{"position": np.zeros(3)} | options)


@pytest.mark.slow
def test_cuda():
    solve = jax.vmap(jax.grad(lambda target: wl.inverse_kinematics(ARM, "tool", *target).q.sum()))
    compile_for_cuda(solve, reachable(ARM, "tool", 2))


@pytest.mark.slow
def test_a_hessian_through_a_scan_is_the_one_without(x64):
    arm, start = ARM.lock_joints(["joint3", "joint5", "joint6", "joint7"]), Q[[0, 1, 3]]
    position = wl.forward_kinematics(arm, start, "tool").position
    total = lambda x: wl.inverse_kinematics(arm, "tool", x, None, start, **EXACT).q.sum()
    found = jax.hessian(lambda x: jax.lax.map(total, x[None])[0])(position)
    np.testing.assert_allclose(found, reference.differences(jax.jit(jax.grad(total)), position), rtol=1e-5)
