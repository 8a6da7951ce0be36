import functools
import io
from importlib import resources

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import models
from tests.dynamics.oracles import (
    MuJoCo,
    Pinocchio,
    assert_close,
    check_first_derivatives,
    check_second_derivatives,
    directional_derivative,
    random_like,
)

FIXED = "allegro_right baxter cartpole kinova_gen3_2f85 kinova_jaco kuka_iiwa leap_right panda pr2 robotiq_85 ur10e ur5"
FLOATING = "anymal_c g1_29dof g1_inspire_hands go2"
MJCF = "ant cassie half_cheetah hopper humanoid shadow_right xarm7_gripper"


def equations(robot, q, v, a, torque, **given):
    inverse, forward = wl.inverse_dynamics(robot, q, v, a, **given), wl.forward_dynamics(robot, q, v, torque, **given)
    return inverse, forward, wl.mass_matrix(robot, q, **given)


def check_against(oracle, robot):
    """Compares values, tangents and gradients to 1e-8."""
    generator = np.random.default_rng(1)
    q = robot.random_configuration(generator)
    v, a = generator.standard_normal((2, robot.nv))
    torque, matrix = oracle.torque(q, v, a), oracle.mass_matrix(q)
    point = (q, v, a, torque)
    dq, dv, da, _ = random_like(generator, point)
    direction = (dq, dv, da, matrix @ generator.standard_normal(robot.nv))
    change = functools.partial(directional_derivative, oracle.torque, (q, v, a), step=4e-3)
    expected = (
        change((dq, dv, da)),
        np.linalg.solve(matrix, direction[3] - change((dq, dv, 0 * da))),
        directional_derivative(oracle.mass_matrix, (q,), (dq,), 4e-3),
    )
    # A tangent can be zero, as that of a parallel gripper's mass matrix is.
    sizes = [max(np.abs(x).max(), np.abs(dx).max()) for x, dx in zip((torque, a, matrix), expected, strict=True)]
    weights = tuple(generator.standard_normal(dx.shape) / size for dx, size in zip(expected, sizes, strict=True))

    @jax.jit
    def run(point, direction, weights):
        values, linear = jax.linearize(functools.partial(equations, robot), *point)
        return values, linear(*direction), jax.linear_transpose(linear, *point)(weights)

    values, tangents, gradient = run(point, direction, weights)
    names = ("inverse dynamics", "forward dynamics", "mass matrix")
    for name, value, reference in zip(names, values, (torque, a, matrix), strict=True):
        assert_close(value, reference, 1e-8, name)
    for name, tangent, reference, size in zip(names, tangents, expected, sizes, strict=True):
        np.testing.assert_allclose(tangent, reference, rtol=0, atol=1e-8 * size, err_msg=f"tangent of {name}")
    slope = sum(map(np.vdot, gradient, direction))
    np.testing.assert_allclose(slope, sum(map(np.vdot, weights, expected)), rtol=1e-8, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FIXED.split(), *FLOATING.split()])
def test_urdf_robots_match_pinocchio(shared, x64, name):
    path, floating = shared / "robots" / f"{name}.urdf", name in FLOATING.split()
    robot = wl.Robot.from_urdf(path, floating_base=floating)
    check_against(Pinocchio(robot, path.read_text(), floating), robot)


@pytest.mark.slow
@pytest.mark.parametrize("file", [*(f"{name}.xml" for name in MJCF.split()), "bullet_humanoid.urdf"])
def test_other_robots_match_mujoco(shared, x64, file):
    pytest.importorskip("mujoco")
    path = shared / "robots" / file
    oracle = MuJoCo((wl.Robot.from_mjcf if path.suffix == ".xml" else wl.Robot.from_urdf)(path), path.read_text())
    check_against(oracle, oracle.robot)


def test_free_ball_and_serial_joints_match_mujoco(x64):
    robot = models.creature()
    check_against(MuJoCo(robot, models.CREATURE), robot)


def test_planar_floating_and_mimic_joints_match_pinocchio(x64):
    text = models.tangle(spell_out_planar=True)
    check_against(
        Pinocchio(wl.Robot.from_urdf(io.StringIO(text)), text), wl.Robot.from_urdf(io.StringIO(models.tangle()))
    )


@pytest.mark.slow
def test_derivatives_match_pinocchios_analytic_ones(x64):
    robot = wl.Robot.sample("arm")
    oracle = Pinocchio(robot, resources.files("warplayers.robot").joinpath("samples/arm.urdf").read_text())
    oracle.model.armature[:] = armature = np.linspace(0.2, 0.01, 7)
    point = tuple(np.random.default_rng(0).standard_normal((3, 7)))
    for function, derivatives in (
        (wl.inverse_dynamics, oracle.pin.computeRNEADerivatives),
        (wl.forward_dynamics, oracle.pin.computeABADerivatives),
    ):
        by_q, by_v, by_last = map(np.array, derivatives(oracle.model, oracle.data, *point))
        expected = by_q, by_v, np.triu(by_last) + np.triu(by_last, 1).T
        jacobians = jax.jacrev(functools.partial(function, robot, armature=armature), (0, 1, 2))(*point)
        for jacobian, reference in zip(jacobians, expected, strict=True):
            assert_close(jacobian, reference, 1e-11)


@pytest.mark.slow
def test_given_properties_act_as_the_links_own(x64):
    robot, generator = wl.Robot.from_urdf(io.StringIO(models.tangle())), np.random.default_rng(0)
    count = len(robot.links)
    roots = generator.standard_normal((count, 3, 3))
    given = {
        "mass": generator.uniform(1, 2, count),
        "center_of_mass": generator.standard_normal((count, 3)),
        "inertia": roots @ roots.mT,
    }
    links = [wl.Link(name, **{key: x[i] for key, x in given.items()}) for i, name in enumerate(robot.link_names)]
    point = robot.random_configuration(0), *generator.standard_normal((3, robot.nv))
    expected = equations(wl.Robot(links, robot.joints), *point)
    for value, reference in zip(equations(robot, *point, **given), expected, strict=True):
        assert_close(value, reference, 1e-11)

    def total(given, gravity, armature):
        q, v, a, torque = point
        inverse = wl.inverse_dynamics(robot, q, v, a, gravity=gravity, armature=armature, **given)
        forward = wl.forward_dynamics(robot, q, v, torque, gravity=gravity, armature=armature, **given)
        return v @ (inverse + forward + wl.mass_matrix(robot, q, armature=armature, **given) @ a)

    arrays = given, np.array([1.0, -2.0, -8.0]), np.full(robot.nv, 0.1)
    check_first_derivatives(total, {"tangled": arrays}, 1e-4, 1e-8)


@pytest.mark.slow
def test_second_derivatives_of_inverse_dynamics_and_the_mass_matrix(x64):
    robot, generator = models.creature(), np.random.default_rng(0)
    point = robot.random_configuration(0), *generator.standard_normal((3, robot.nv))
    total = lambda q, v, a, w: jnp.sum(wl.inverse_dynamics(robot, q, v, a) ** 2) + w @ wl.mass_matrix(robot, q) @ w
    check_second_derivatives(total, {"at random": point}, 1e-3, 1e-8)


def test_float32_keeps_a_light_finger_far_from_the_origin(shared):
    path = shared / "robots" / "g1_inspire_hands.urdf"
    robot, generator = wl.Robot.from_urdf(path, floating_base=True), np.random.default_rng(0)
    q, (v, a) = robot.random_configuration(0), generator.standard_normal((2, robot.nv))
    q[:3] = 1000.0
    acceleration = wl.forward_dynamics(robot, q, v, Pinocchio(robot, path.read_text(), True).torque(q, v, a))
    assert acceleration.dtype == np.float32
    assert_close(acceleration, a, 1e-3)


def test_the_robots_own_armature_is_opt_in():
    robot = wl.Robot.sample("arm")
    added = wl.mass_matrix(robot, robot.neutral, armature=True) - wl.mass_matrix(robot, robot.neutral)
    assert_close(added, np.diag([joint.armature for joint in robot.joints if joint.type != "fixed"]), 1e-6)


def test_a_robot_without_joints_has_empty_equations():
    found = equations(wl.Robot([wl.Link("rock", mass=1.0)]), [], [], [], [])
    assert [array.shape for array in found] == [(0,), (0,), (0, 0)]
