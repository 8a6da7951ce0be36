import functools
import io

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import models
from tests.dynamics.oracles import MuJoCo, Pinocchio, assert_close, directional_derivative, random_like

FIXED = "allegro_right baxter cartpole kinova_gen3_2f85 kinova_jaco kuka_iiwa leap_right panda pr2 robotiq_85 ur10e ur5"
FLOATING = "anymal_c g1_29dof g1_inspire_hands go2"
MJCF = "ant cassie half_cheetah hopper humanoid shadow_right xarm7_gripper"


def equations(robot, q, v, a, torque):
    return wl.inverse_dynamics(robot, q, v, a), wl.forward_dynamics(robot, q, v, torque), wl.mass_matrix(robot, q)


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


@pytest.mark.parametrize("name", [*FIXED.split(), *FLOATING.split()])
def test_urdf_robots_match_pinocchio(shared, x64, name):
    path, floating = shared / "robots" / f"{name}.urdf", name in FLOATING.split()
    robot = wl.Robot.from_urdf(path, floating_base=floating)
    check_against(Pinocchio(robot, path.read_text(), floating), robot)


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
