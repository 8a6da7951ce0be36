"""Among equal answers, inverse kinematics takes the one nearest to `initial`."""

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.kinematics import reference

SOLVERS = {"targets alone": {}, "best fit": {"position_weight": 1.0}}
solvers = pytest.mark.parametrize("options", SOLVERS.values(), ids=SOLVERS)


@pytest.mark.slow
@solvers
def test_no_answer_for_a_ur5_holds_a_needless_turn(shared, options):
    robot = wl.Robot.from_urdf(shared / "robots" / "ur5.urdf")
    goals, starts = np.random.default_rng(0).uniform(-np.pi, np.pi, (2, 500, 6)).astype(np.float32)
    targets = jax.vmap(lambda q: wl.forward_kinematics(robot, q, "wrist_3_link"))(goals)
    found = jax.vmap(lambda target, q: wl.inverse_kinematics(robot, "wrist_3_link", *target, q, **options))(
        targets, starts
    )
    assert found.converged.all() and found.position_error.max() < 1e-4 and found.rotation_error.max() < 1e-3
    for turned in (found.q - 2 * np.pi, found.q + 2 * np.pi):
        is_allowed = (robot.lower_limits <= turned) & (turned <= robot.upper_limits)
        assert not (is_allowed & (np.abs(turned - starts) < np.abs(found.q - starts) - 1e-4)).any()


@pytest.mark.slow
def test_rest_does_not_spin_a_joint_that_passes_half_a_turn_from_it(shared):
    robot, rest = wl.Robot.from_urdf(shared / "robots" / "ur5.urdf"), np.float32([0, -1, 1.2, -1, -1.3, 0])
    last, goal = (np.float32([*rest[:5], wrist]) for wrist in (3.13, 3.15))
    target = wl.forward_kinematics(robot, goal, "wrist_3_link")
    found = wl.inverse_kinematics(robot, "wrist_3_link", *target, last, rest=rest)
    assert found.converged and abs(found.q[5] - 3.15) < 2e-3


def geared(multiplier):
    """A wheel, and a pointer on it that turns with it."""
    joints = [
        wl.Joint("wheel", "continuous", "base", "wheel", axis=(0, 0, 1)),
        wl.Joint("gear", "continuous", "wheel", "pointer", axis=(0, 0, 1), mimic="wheel", multiplier=multiplier),
    ]
    links = [wl.Link(name) for name in ("base", "wheel", "pointer")]
    return wl.Robot(links, joints, sites=[wl.Site("tip", "pointer", position=(1, 0, 0))])


@pytest.mark.slow
@solvers
def test_a_turn_that_a_mimic_joint_would_show_is_not_taken_back(options):
    robot = geared(-0.75)
    position = reference.poses(robot, [10.0], ["tip"])[0][0]
    found = wl.inverse_kinematics(robot, "tip", position, initial=np.zeros(1), **options)
    assert found.converged and abs(found.q[0] - 10) < 1e-3


@pytest.mark.slow
@solvers
def test_a_warm_start_follows_a_smooth_path(shared, options):
    """The wrist turns more than once, and the arm is redundant."""
    robot, link = wl.Robot.from_urdf(shared / "robots" / "kinova_gen3_2f85.urdf"), "gen3_end_effector_link"
    times = np.linspace(0, 1, 400)[:, None]
    path = np.tile(robot.neutral, (400, 1))
    path[:, :7] = [0, 0.6, 0, 1.3, 0, 0.9, 0] + 0.4 * np.sin(6 * times + np.arange(7)) + 9 * times * (np.arange(7) == 6)
    targets = jax.vmap(lambda q: wl.forward_kinematics(robot, q, link))(path)

    def step(q, target):
        found = wl.inverse_kinematics(robot, link, *target, q, **options)
        return found.q, found

    _, found = jax.lax.scan(step, np.float32(path[0]), targets)
    assert found.converged.all() and found.q[-1, 6] > 2 * np.pi
    assert np.abs(np.diff(found.q, axis=0)).max() < 0.04 and np.abs(np.diff(found.q, 2, axis=0)).max() < 1e-3


@pytest.mark.slow
def test_a_best_fit_stays_smooth_where_the_path_leaves_the_workspace():
    arm = wl.Robot.sample("arm")
    angles = np.linspace(0, 2 * np.pi, 600)
    targets = np.float32([0.75 + 0.3 * np.sin(angles), 0.4 * np.cos(angles), 0.5 + 0 * angles]).T
    rest = np.float32([0, 0.5, 0, 1, 0, 0.5, 0])

    def step(q, target):
        found = wl.inverse_kinematics(arm, "tool", target, None, q, rest=rest, rest_weight=0.03)
        return found.q, found

    _, found = jax.lax.scan(step, rest, targets)
    assert found.converged.all() and found.position_error.max() > 0.1 > 0.01 > found.position_error.min()
    assert np.abs(np.diff(found.q, axis=0)).max() < 0.04
