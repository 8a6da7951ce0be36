import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.kinematics import reference

ROBOT = reference.menagerie()
LINKS = ("tip", "fork", "upper", "trunk")
Q = ROBOT.random_configuration(1)
V = np.random.default_rng(2).normal(size=ROBOT.nv)
ORIGINS = reference.nominal_origins(ROBOT) + np.random.default_rng(2).normal(0, 0.05, (len(ROBOT.joints), 7))


def expected_jacobians(q, origins=None):
    start = reference.poses(ROBOT, q, LINKS, origins)[1]

    def displacement(step):
        position, rotation = reference.poses(ROBOT, reference.advance(ROBOT, q, step), LINKS, origins)
        turn = rotation @ start.transpose(0, 2, 1)
        return np.concatenate([position, turn[:, [2, 0, 1], [1, 2, 0]]], axis=1)

    return reference.differences(displacement, np.zeros(ROBOT.nv))


def both(q, v, origins):
    twist = wl.link_velocity(ROBOT, q, v, LINKS, joint_origins=origins)
    return jnp.concatenate([wl.link_jacobian(ROBOT, q, LINKS, joint_origins=origins) @ v, *twist], axis=1)


def test_every_kind_of_joint(lowering):
    expected = expected_jacobians(Q)
    np.testing.assert_allclose(wl.link_jacobian(ROBOT, Q, LINKS), expected, atol=3e-6)
    np.testing.assert_allclose(wl.link_jacobian(ROBOT, Q, "tip"), expected[0], atol=3e-6)
    twists = jax.vmap(lambda v: wl.link_velocity(ROBOT, Q, v, LINKS))(np.stack([V, -2 * V]))
    np.testing.assert_allclose(np.concatenate(twists, -1), [expected @ V, -2 * expected @ V], atol=2e-5)


@pytest.mark.parametrize("name", ["panda", "ur5", "g1_29dof", "anymal_c"])
def test_against_pinocchio(shared, name):
    pinocchio = pytest.importorskip("pinocchio")
    path = shared / "robots" / f"{name}.urdf"
    robot, model = wl.Robot.from_urdf(path), pinocchio.buildModelFromUrdf(str(path), mimic=True)
    data, aligned = model.createData(), pinocchio.LOCAL_WORLD_ALIGNED
    columns = [model.joints[model.getJointId(joint)].idx_v for joint in robot.joint_names]
    q, v = robot.random_configuration(0), np.random.default_rng(0).normal(size=robot.nv)
    their_q, their_v = q[np.argsort(columns)], v[np.argsort(columns)]
    jacobians, twists = np.asarray(wl.link_jacobian(robot, q)), np.concatenate(wl.link_velocity(robot, q, v), axis=1)
    for link, jacobian, twist in zip(robot.link_names, jacobians, twists, strict=True):
        frame = model.getFrameId(link, pinocchio.BODY)
        expected = pinocchio.computeFrameJacobian(model, data, their_q, frame, aligned)
        np.testing.assert_allclose(jacobian, expected[:, columns], atol=3e-6, err_msg=link)
        pinocchio.forwardKinematics(model, data, their_q, their_v)
        np.testing.assert_allclose(twist, pinocchio.getFrameVelocity(model, data, frame, aligned).vector, atol=1e-5)


def test_the_jacobian_at_zero(shared):
    path = shared / "urdf-quirks" / "zero_rotation.urdf"
    robot = wl.Robot.from_urdf(path)
    links, q = json.loads(path.with_suffix(".json").read_text())["link_names"], np.zeros(robot.nq)
    expected = reference.differences(lambda q: reference.poses(robot, q, links)[0], q)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(wl.link_jacobian(robot, q, links)[:, :3], expected, atol=1e-6)
    by_gradient = jax.jacrev(lambda q: wl.forward_kinematics(robot, q, links).position)(q)
    np.testing.assert_allclose(by_gradient, expected, atol=1e-6)


@pytest.mark.slow
def test_first_and_second_derivatives(x64):
    np.testing.assert_allclose(both(Q, V, ORIGINS), np.tile(expected_jacobians(Q, ORIGINS) @ V, 2), atol=1e-7)

    @jax.jit
    def score(x):
        q, v, origins = jnp.split(x, (ROBOT.nq, ROBOT.nq + ROBOT.nv))
        return jnp.sum(both(q, v, origins.reshape(-1, 7)) * np.random.default_rng(0).normal(size=(len(LINKS), 12)))

    x = np.concatenate([Q, V, ORIGINS.ravel()])
    gradient, expected = jax.jit(jax.grad(score)), reference.differences(score, x)
    np.testing.assert_allclose(gradient(x), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.jacfwd(score))(x), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.hessian(score))(x), reference.differences(gradient, x), atol=1e-6)


def test_a_velocity_of_the_wrong_length():
    with pytest.raises(ValueError, match=r"'v' has shape \(17,\), but must have shape \(15,\)"):
        wl.link_velocity(ROBOT, Q, Q)


def test_cuda():
    compile_for_cuda(jax.value_and_grad(lambda *arrays: both(*arrays).sum(), (0, 1, 2)), Q, V, ORIGINS)
