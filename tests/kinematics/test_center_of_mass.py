import dataclasses

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.dynamics.oracles import MuJoCo, Pinocchio
from tests.kinematics import reference
from warplayers.kinematics import center_of_mass


def weighted(robot):
    """One link stays massless."""
    random = np.random.default_rng(0)
    links = [
        dataclasses.replace(link, mass=random.uniform(0.5, 3), center_of_mass=random.normal(0, 0.1, 3))
        for link in robot.links
    ]
    return robot.replace(links=[*links[:2], robot.links[2], *links[3:]])


ROBOT = weighted(reference.menagerie())
Q = np.array(ROBOT.random_configuration(1))
ORIGINS = reference.nominal_origins(ROBOT) + np.random.default_rng(2).normal(0, 0.05, (len(ROBOT.joints), 7))
OFFSETS = np.linspace(-0.2, 0.2, ROBOT.nq)


def ours(q, origins, offsets):
    return center_of_mass(ROBOT, q, joint_origins=origins, joint_offsets=offsets)


def expected(q, origins=None, offsets=0 * OFFSETS):
    moved = q + offsets
    moved[3:11] = q[3:11]
    positions, rotations = reference.poses(ROBOT, moved, ROBOT.link_names, origins)
    centers = positions + np.einsum("lij,lj->li", rotations, [link.center_of_mass for link in ROBOT.links])
    return np.average(centers, axis=0, weights=[link.mass for link in ROBOT.links])


def test_a_batch_in_float32(lowering):
    qs = np.array(ROBOT.random_configuration(0, 19))
    found = jax.vmap(lambda q: center_of_mass(ROBOT, q))(qs)
    np.testing.assert_allclose(found, np.float32([expected(q) for q in qs]), atol=2e-6, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_for_q_and_the_geometry(x64, mode):
    point = [Q, ORIGINS, OFFSETS]
    np.testing.assert_allclose(ours(*point), expected(*point), atol=1e-12, strict=True)
    for i, found in enumerate(jax.jit(mode(ours, (0, 1, 2)))(*point)):
        slopes = reference.differences(lambda x, i=i: expected(*point[:i], x, *point[i + 1 :]), point[i])
        np.testing.assert_allclose(found, slopes, atol=1e-8)


@pytest.mark.slow
def test_the_hessian(x64):
    slope = jax.jit(jax.grad(lambda q: center_of_mass(ROBOT, q)[2]))
    np.testing.assert_allclose(jax.jit(jax.jacfwd(slope))(Q), reference.differences(slope, Q), atol=1e-8)


def test_it_compiles_for_cuda():
    compile_for_cuda(jax.vmap(jax.value_and_grad(lambda q: center_of_mass(ROBOT, q)[2])), np.float32([Q, Q]))


@pytest.mark.parametrize(("name", "floating"), [("g1_29dof", True), ("g1_29dof", False), ("pr2", False)])
def test_against_pinocchio(shared, x64, name, floating):
    path = shared / "robots" / f"{name}.urdf"
    robot = wl.Robot.from_urdf(path, floating_base=floating)
    oracle, q = Pinocchio(robot, path.read_text(), floating), np.array(robot.random_configuration(0))
    moving = oracle.pin.centerOfMass(oracle.model, oracle.data, oracle._convert(q, np.zeros(robot.nv))[0])
    # Pinocchio merges the links that are fixed to the world into its universe, and leaves that out.
    fixed = oracle.model.inertias[0]
    assert (fixed.mass == 0) == floating
    whole = np.average([moving, fixed.lever], axis=0, weights=[oracle.data.mass[0], fixed.mass])
    np.testing.assert_allclose(center_of_mass(robot, q), whole, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["humanoid", "cassie", "xarm7_gripper"])
def test_against_mujoco(shared, x64, name):
    pytest.importorskip("mujoco")
    path = shared / "robots" / f"{name}.xml"
    oracle = MuJoCo(wl.Robot.from_mjcf(path), path.read_text())
    q = np.array(oracle.robot.random_configuration(0))
    oracle.set_state(q, np.zeros(oracle.robot.nv))
    oracle.mujoco.mj_kinematics(oracle.model, oracle.data)
    oracle.mujoco.mj_comPos(oracle.model, oracle.data)
    np.testing.assert_allclose(center_of_mass(oracle.robot, q), oracle.data.subtree_com[0], rtol=0, atol=1e-12)


def test_a_robot_with_no_joints():
    robot = wl.Robot([wl.Link("rock", mass=2.0, center_of_mass=(1, 2, 3))], [])
    np.testing.assert_array_equal(center_of_mass(robot, np.zeros(0)), [1, 2, 3])


def test_errors():
    with pytest.raises(ValueError, match="center_of_mass: robot 'menagerie' has no mass"):
        center_of_mass(reference.menagerie(), Q)
    with pytest.raises(ValueError, match="center_of_mass: 'q'"):
        center_of_mass(ROBOT, Q[:-1])
    with pytest.raises(TypeError, match="center_of_mass: 'robot' must be a wl.Robot"):
        center_of_mass("arm.urdf", Q)
