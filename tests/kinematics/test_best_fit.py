import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares

import warplayers as wl
from tests.kinematics import reference
from tests.kinematics.optimum import assert_derivatives, center_of_mass, residuals, with_masses, xarm

ARM, MENAGERIE = wl.Robot.sample("arm"), with_masses(reference.menagerie())
Q = np.array([0.3, 0.6, -0.4, 1.1, 0.5, 0.8, -0.2])
LINKS = ["tool", "link4"]


def conflicting(robot, links, seed, spread=0.15):
    rng = np.random.default_rng(seed)
    q = robot.random_configuration(seed)
    position, quaternion = map(np.asarray, wl.forward_kinematics(robot, q, links))
    return q, position + rng.normal(0, spread, position.shape), quaternion + rng.normal(0, spread, quaternion.shape)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_answer_is_scipys_optimum_within_the_limits(x64, seed):
    start, position, quaternion = conflicting(ARM, LINKS, seed, spread=0.3)
    terms = {"position_weight": np.array([1.0, 2.0]), "rotation_weight": np.array([0.3, 0.1])}
    terms |= {"rest": Q, "rest_weight": 0.05, "com_target": np.array([0.0, 0.0, 0.5]), "com_weight": 0.5}
    found = wl.inverse_kinematics(ARM, LINKS, position, quaternion, start, restarts=0, **terms)
    assert isinstance(found, wl.IKSolution) and found.converged and found.clearance == np.inf
    limits = ARM.lower_limits, ARM.upper_limits
    nearby = np.clip(found.q + 0.02, limits[0] + 1e-3, limits[1] - 1e-3)
    cost = lambda q: residuals(ARM, LINKS, q, position, quaternion, **terms)
    expected = least_squares(cost, nearby, "3-point", limits, ftol=None, xtol=1e-12, gtol=1e-13, max_nfev=500)
    np.testing.assert_allclose(found.q, expected.x, atol=2e-6)
    unweighted = residuals(ARM, LINKS, found.q, position, quaternion).reshape(2, 2, 3)
    np.testing.assert_allclose([found.position_error, found.rotation_error], np.linalg.norm(unweighted, axis=2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_cost_is_stationary_for_every_kind_of_joint(x64, seed):
    robot, links = MENAGERIE, ["tip", "fork", "trunk"]
    start, position, quaternion = conflicting(robot, links, seed)
    terms = {"rotation_weight": 0.4, "rest": robot.random_configuration(9), "rest_weight": np.linspace(0.05, 0.2, 6)}
    terms |= {"com_target": center_of_mass(robot, start) + 0.2, "com_weight": np.array([2.0, 1.0, 0.0])}
    found = wl.inverse_kinematics(robot, links, position, quaternion, start, restarts=0, **terms)
    cost = lambda v: np.sum(
        residuals(robot, links, reference.advance(robot, found.q, v), position, quaternion, **terms) ** 2
    )
    slope = reference.differences(cost, np.zeros(robot.nv))
    for name in ("elbow", "reach"):  # At a limit, the cost may only fall outwards.
        entry, own = robot.q_slice(name).start, robot.v_slice(name).start
        if found.q[entry] == robot.lower_limits[entry]:
            slope[own] = min(slope[own], 0)
        if found.q[entry] == robot.upper_limits[entry]:
            slope[own] = max(slope[own], 0)
    assert found.converged and cost(np.zeros(robot.nv)) > 1e-3
    np.testing.assert_allclose(slope, 0, atol=2e-7)


@pytest.mark.slow
def test_derivatives_where_the_targets_conflict_and_a_limit_is_active(x64):
    target = wl.forward_kinematics(ARM, np.where(np.arange(7) == 5, 3.0, Q), LINKS)
    arguments = {
        "position": 1.1 * target.position,
        "quaternion": target.quaternion,
        "rest": 0.5 * Q,
        "rest_weight": 0.1,
    }
    arguments |= {"position_weight": [1.0, 2.0], "rotation_weight": [0.5, 0.2], "com_target": [0, 0, 0.5]}
    arguments |= {
        "com_weight": [0.5, 1.0, 0.3],
        "joint_origins": reference.nominal_origins(ARM),
        "joint_offsets": 0.1 * Q,
    }
    arguments = {name: np.asarray(value, float) for name, value in arguments.items()}
    solve = lambda arguments: wl.inverse_kinematics(ARM, LINKS, initial=Q, restarts=0, **arguments)
    assert solve(arguments).q[5] == ARM.upper_limits[5] and (solve(arguments).position_error > 0.01).all()
    assert_derivatives(solve, arguments)


@pytest.mark.slow
def test_derivatives_for_every_kind_of_joint(x64):
    robot, links = MENAGERIE, ["tip", "fork"]
    start, position, quaternion = conflicting(robot, links, 1)
    arguments = {"position": position, "quaternion": quaternion, "rest": robot.random_configuration(2)}
    arguments |= {"rest_weight": np.full(6, 0.2), "com_target": center_of_mass(robot, start), "position_weight": 2.0}
    arguments |= {"joint_origins": reference.nominal_origins(robot)}
    assert_derivatives(lambda given: wl.inverse_kinematics(robot, links, initial=start, restarts=0, **given), arguments)


@pytest.mark.slow
@pytest.mark.parametrize("reach", [1.0, 2.0], ids=["reachable", "out of reach"])
def test_a_tie_goes_to_the_optimum_nearest_to_initial(x64, reach):
    position = reach * reference.poses(ARM, Q, ["tool"])[0][0]
    solve = lambda given: wl.inverse_kinematics(ARM, "tool", position_weight=1.0, restarts=0, **given)
    arguments = {"position": position, "initial": Q + 0.3}
    q = np.asarray(solve(arguments).q)
    assert abs(q[6] - Q[6] - 0.3) < 1e-6  # The last joint does not move the tool's origin.
    if reach == 1:
        jacobian = reference.differences(lambda q: reference.poses(ARM, q, ["tool"])[0][0], q)
        away = q - arguments["initial"]
        np.testing.assert_allclose(np.linalg.pinv(jacobian) @ jacobian @ away, away, atol=1e-6)
    assert_derivatives(solve, arguments, step=1e-3)


@pytest.mark.slow
def test_a_floating_base_that_is_free_to_turn_about_conflicting_targets(x64):
    robot, links = MENAGERIE, ["finger", "fork"]
    start = robot.random_configuration(0)
    middle = np.tile(reference.poses(robot, start, links)[0].mean(axis=0), (2, 1))
    options = {"rest": start, "rest_weight": 1.0, "restarts": 0}
    solve = lambda given: wl.inverse_kinematics(robot, links, middle, **options, **given)
    assert_derivatives(solve, {"initial": start, "joint_origins": reference.nominal_origins(robot)}, step=1e-3)


@pytest.mark.slow
def test_float32_has_the_derivatives_of_float64_where_ties_meet_forces():
    """The elbow's swivel is free, while two points on the tool ask for more than its length."""
    robot = ARM.replace(
        sites=[wl.Site("side", "tool", position=(0.1, 0, 0)), wl.Site("back", "tool", position=(0, 0.1, 0))]
    )
    links = ["tool", "side", "back"]
    position = reference.poses(robot, Q, links)[0] + [[0, 0, 0], [0.05, 0, 0.02], [0, 0.04, -0.03]]

    def derivatives(dtype):
        solve = lambda x, w: wl.inverse_kinematics(robot, links, x, None, (Q + 0.1).astype(dtype), position_weight=w).q
        return jax.jacrev(solve, (0, 1))(position.astype(dtype), np.array([1, 2, 1.5], dtype))

    narrow = derivatives(np.float32)
    with jax.enable_x64(True):
        for ours, expected in zip(narrow, derivatives(np.float64), strict=True):
            np.testing.assert_allclose(ours, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.slow
@pytest.mark.parametrize("rest_weight", [0.1, 0.0], ids=["one optimum", "a tie"])
def test_a_warm_start_in_float32_ends_at_the_optimum_of_float64(rest_weight):
    """It is not refined if its last step was short, unless there is a tie, as in the elbow's swivel."""
    links = ["tool", "link2"]
    position = reference.poses(ARM, Q, links)[0] + [[0, 0, 0], [0.05, 0.1, 0]]
    solve = lambda x, q: wl.inverse_kinematics(
        ARM, links, x, initial=q, rest=Q.astype(q.dtype), rest_weight=rest_weight
    )
    start = np.asarray(solve(position.astype(np.float32), Q.astype(np.float32)).q)
    moved = position + np.random.default_rng(0).normal(size=(40, 2, 3)) * np.geomspace(1e-4, 0.03, 40)[:, None, None]
    moved = moved.astype(np.float32)
    narrow = jax.vmap(solve, (0, None))(moved, start)
    with jax.enable_x64(True):
        wide = jax.vmap(solve, (0, None))(moved.astype(np.float64), start.astype(np.float64))
        assert narrow.converged.all() and wide.converged.all()
        np.testing.assert_allclose(narrow.q, wide.q, atol=5e-6)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [10.0, 100.0, 1000.0])
def test_a_heavy_target_out_of_reach_leaves_another_arm_alone(weight):
    robot, links = ARM.attach(ARM, None, position=(0, 1, 0), prefix="other_"), ["tool", "other_tool"]
    start = np.float32([*Q, *Q])
    position = np.float32(reference.poses(robot, start + 0.2, links)[0] * [[2], [1]])
    solve = lambda x: wl.inverse_kinematics(robot, links, x, initial=start, position_weight=np.float32([weight, 1]))
    found = solve(position)
    assert found.converged and found.position_error[0] > 0.3 and found.position_error[1] < 1e-4
    follows = jax.jacfwd(lambda x: wl.forward_kinematics(robot, solve(x).q, links[1]).position)(position)
    np.testing.assert_allclose(follows[:, 1], np.eye(3), atol=2e-3)


@pytest.mark.slow
def test_ties_that_a_files_rounded_angles_tilt(x64):
    """The arm stretches towards targets out of reach, and could then turn about its length at almost no cost."""
    robot, rng = xarm(), np.random.default_rng(0)
    starts = robot.random_configuration(rng, 40)
    reached = np.array([reference.poses(robot, q, ["link7"])[0][0] for q in starts]) - (0, 0, 0.267)
    targets = reached * 0.9 / np.linalg.norm(reached, axis=1, keepdims=True) + (0, 0, 0.267)
    solve = jax.vmap(lambda x, q: wl.inverse_kinematics(robot, "link7", x, initial=q, position_weight=1.0, restarts=0))
    assert solve(targets, starts).converged.all()
    change = rng.normal(size=targets.shape)
    expected = reference.differences(lambda t: solve(targets + t * change, starts).q, 0.0, 1e-4)
    _, ours = jax.jvp(lambda x: solve(x, starts).q, (targets,), (change,))
    np.testing.assert_allclose(ours, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.slow
def test_a_cold_start_reaches_what_can_be_reached():
    targets = jax.vmap(lambda q: wl.forward_kinematics(ARM, q, "tool"))(ARM.random_configuration(0, 200))
    solve = lambda **options: jax.vmap(lambda t: wl.inverse_kinematics(ARM, "tool", *t, rotation_weight=0.3, **options))
    assert (solve(restarts=0)(targets).position_error > 1e-3).any()
    found = solve()(targets)
    assert found.converged.all() and found.position_error.max() < 1e-5 and found.rotation_error.max() < 1e-5


@pytest.mark.slow
def test_a_straight_arm_bends_for_a_target_on_its_line():
    height = reference.poses(ARM, ARM.neutral, ["tool"])[0][0]
    assert not height[:2].any()
    found = wl.inverse_kinematics(ARM, "tool", 0.7 * height, position_weight=1.0, restarts=0)
    assert found.converged and found.position_error < 1e-5


@pytest.mark.slow
def test_a_floating_base_goes_far_and_rest_does_not_hold_it(shared):
    robot = wl.Robot.from_urdf(shared / "robots" / "g1_29dof.urdf", floating_base=True)
    links = ["pelvis", "left_rubber_hand", "right_rubber_hand", "left_ankle_roll_link", "right_ankle_roll_link"]
    rest = robot.configuration({"left_knee_joint": 0.5, "right_knee_joint": 0.5})
    moved = np.concatenate([[40, -25, 0.8], [0, 0, np.sin(1), np.cos(1)], rest[7:]])
    found = wl.inverse_kinematics(robot, links, *wl.forward_kinematics(robot, moved, links), rest=rest, rest_weight=1.0)
    assert found.converged and found.iterations < 30
    np.testing.assert_allclose(found.q, moved, atol=1e-4)


@pytest.mark.slow
def test_joints_that_move_no_target_go_to_rest_or_stay():
    position = reference.poses(ARM, Q, ["link4"])[0][0]
    solve = lambda **terms: wl.inverse_kinematics(ARM, "link4", position, initial=-Q, **terms).q[4:]
    np.testing.assert_array_equal(solve(position_weight=2.0), np.float32(-Q[4:]))
    np.testing.assert_allclose(
        solve(rest=np.array([0, 0, 0, 0, 0.5, 9, 0.2])), [0.5, ARM.upper_limits[5], 0.2], atol=1e-6
    )
    weights = np.array([0.01] * 6 + [0])
    np.testing.assert_allclose(solve(rest=Q, rest_weight=weights), [*Q[4:6], -Q[6]], atol=1e-6)


@pytest.mark.slow
def test_a_link_that_nothing_moves():
    solve = lambda position: wl.inverse_kinematics(ARM, ARM.link_names[0], position, position_weight=1.0)
    found = solve(np.float32([0, 0, 1]))
    assert found.converged and found.position_error == 1
    assert not jax.grad(lambda position: solve(position).q.sum())(np.float32([0, 0, 1])).any()


@pytest.mark.slow
def test_a_missing_keypoint_has_no_weight():
    position = np.array([reference.poses(ARM, Q, ["tool"])[0][0], [np.nan] * 3], np.float32)

    def loss(position, weights):
        found = wl.inverse_kinematics(ARM, LINKS, position, initial=Q + 0.1, position_weight=weights)
        return found.q.sum(), found

    gradients, found = jax.grad(loss, (0, 1), has_aux=True)(position, np.float32([1, 0]))
    assert found.converged and found.position_error[0] < 1e-5 and found.position_error[1] == np.inf
    assert all(np.isfinite(gradient).all() for gradient in gradients) and gradients[0][0].all()


GOOD = {"position": [0.3, 0.2, 0.5], "quaternion": [0, 1, 0, 0], "initial": Q, "rest": Q, "rest_weight": 0.1}
GOOD |= {
    "position_weight": 1,
    "rotation_weight": 0.2,
    "com_target": [0, 0, 0.4],
    "com_weight": 1,
    "joint_offsets": 0 * Q,
}
GOOD = {name: np.asarray(value, np.float32) for name, value in GOOD.items()}


@jax.jit
def with_gradients(arguments):
    def loss(arguments):
        found = wl.inverse_kinematics(ARM, "tool", **arguments)
        return found.q.sum(), found

    return jax.grad(loss, has_aux=True)(arguments)


@pytest.mark.slow
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", GOOD)
def test_a_number_that_is_not_finite_does_not_converge(name, bad):
    assert with_gradients(GOOD)[1].converged
    value = GOOD[name].copy()
    value.flat[0] = bad
    gradients, found = with_gradients(GOOD | {name: value})
    assert not found.converged and (ARM.lower_limits <= found.q).all() and (found.q <= ARM.upper_limits).all()
    assert name == "joint_offsets" or all(np.isfinite(gradient).all() for gradient in gradients.values())


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_only_the_ratios_of_the_weights_matter(scale):
    scaled = {name: value * np.float32(scale) for name, value in GOOD.items() if name.endswith("weight")}
    found = with_gradients(GOOD | scaled)[1]
    assert found.converged
    np.testing.assert_allclose(found.q, with_gradients(GOOD)[1].q, atol=1e-5)


@pytest.mark.slow
def test_the_result_follows_the_arguments(x64):
    position = np.float32([0.3, 0.2, 0.5])
    assert (
        type(wl.inverse_kinematics(ARM, "tool", position, scene=None, margin=0.0, self_collision=False)) is wl.IKResult
    )
    assert wl.IKSolution._fields == (*wl.IKResult._fields, "clearance")
    found = wl.inverse_kinematics(ARM, "tool", position, position_weight=2.0)
    assert found.q.dtype == found.clearance.dtype == np.float32 and found.position_error.shape == ()
    assert wl.inverse_kinematics(ARM, "tool", position, rest=Q).q.dtype == np.float64


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint, lambda f: lambda x: jax.lax.map(f, x[None])[0]])
def test_a_second_derivative_is_refused(wrap):
    loss = wrap(lambda position: wl.inverse_kinematics(ARM, "tool", position, rest=np.float32(Q)).q.sum())
    assert jax.grad(loss)(GOOD["position"]).any()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(loss)(GOOD["position"])
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.grad(lambda x: jax.grad(loss)(x).sum())(GOOD["position"])


@pytest.mark.slow
def test_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        arguments = {name: jnp.asarray(value) for name, value in GOOD.items()}
        assert with_gradients(arguments)[1].converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position_weight": np.ones(2)}, "'position_weight' has shape"),
        ({"position_weight": -1.0}, "'position_weight' must be finite and not negative"),
        ({"position_weight": np.inf}, "'position_weight' must be finite"),
        ({"rotation_weight": 1.0}, "'rotation_weight' weighs the targets in 'quaternion'"),
        ({"rest": np.zeros(3)}, "'rest' has shape"),
        ({"rest": Q, "rest_weight": np.ones(3)}, "one for each of robot.joint_names"),
        ({"rest_weight": 0.1}, "'rest_weight' weighs 'rest'"),
        ({"com_weight": 2.0}, "'com_weight' weighs 'com_target'"),
        ({"com_target": np.zeros(2)}, "'com_target' has shape"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        wl.inverse_kinematics(ARM, "tool", np.zeros(3), **options)


def test_a_robot_without_mass_has_no_centre_of_mass():
    with pytest.raises(ValueError, match="inverse_kinematics: robot 'menagerie' has no mass"):
        wl.inverse_kinematics(reference.menagerie(), "tip", np.zeros(3), com_target=np.zeros(3))
