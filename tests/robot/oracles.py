"""Comparisons of a robot with what Pinocchio and MuJoCo make of the same file."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.robot.twin import assert_same_poses, matrix, poses


def mass_properties(robot, q, names):
    """The mass, first moment and inertia of these links together, about the world's origin."""
    world, mass, moment, inertia = poses(robot, q), 0.0, np.zeros(3), np.zeros((3, 3))
    for link in robot.links:
        if link.name in names:
            rotation, centre = world[link.name][:3, :3], (world[link.name] @ [*link.center_of_mass, 1])[:3]
            mass, moment = mass + link.mass, moment + link.mass * centre
            inertia += rotation @ link.inertia @ rotation.T + link.mass * _point_inertia(centre)
    return np.concatenate([[mass], moment, inertia.ravel()])


def _point_inertia(point):
    return point @ point * np.eye(3) - np.outer(point, point)


def assert_matches_pinocchio(robot, path):
    """Compares poses, limits, and the inertia that each joint carries. The robot must have a floating base."""
    pin = pytest.importorskip("pinocchio")
    model = pin.buildModelFromUrdf(str(path), pin.JointModelFreeFlyer())
    data, q, their_q = model.createData(), robot.random_configuration(0), pin.neutral(model)
    joints = {joint.name: joint for joint in robot.joints}

    def value(joint):
        return (
            joint.multiplier * value(joints[joint.mimic]) + joint.offset
            if joint.mimic
            else q[robot.q_slice(joint.name)]
        )

    for name, theirs in list(zip(model.names, model.joints, strict=True))[1:]:
        joint = joints["floating_base" if name == "root_joint" else name]
        x, i, v = value(joint), theirs.idx_q, theirs.idx_v
        their_q[i : i + theirs.nq] = [np.cos(x[0]), np.sin(x[0])] if joint.type == "continuous" else x
        if joint.type in ("revolute", "prismatic") and not joint.mimic:
            assert joint.limits == (model.lowerPositionLimit[i], model.upperPositionLimit[i])
            assert joint.effort_limit == (model.effortLimit[v] or np.inf)
            assert joint.velocity_limit == (model.velocityLimit[v] or np.inf)
            assert (joint.damping, joint.friction) == (model.damping[v], model.friction[v])

    pin.framesForwardKinematics(model, data, their_q)
    frames = {name: model.getFrameId(name, pin.FrameType.BODY) for name in robot.link_names}
    assert_same_poses(poses(robot, q), {name: data.oMf[frame].homogeneous for name, frame in frames.items()})
    # Pinocchio merges the links that fixed joints hold together.
    for index in range(1, model.njoints):
        names = {name for name, frame in frames.items() if model.frames[frame].parentJoint == index}
        body = data.oMi[index].act(model.inertias[index])
        inertia = body.inertia + body.mass * _point_inertia(body.lever)
        expected = np.concatenate([[body.mass], body.mass * body.lever, inertia.ravel()])
        np.testing.assert_allclose(mass_properties(robot, q, names), expected, rtol=1e-9, atol=1e-10)


def assert_matches_mujoco(robot, model):
    """Compares the layout of q and v, poses, inertias, limits and passive terms."""
    mujoco = pytest.importorskip("mujoco")
    order = np.arange(model.nq)
    for kind, start in zip(model.jnt_type, model.jnt_qposadr, strict=True):
        if kind in (mujoco.mjtJoint.mjJNT_FREE.value, mujoco.mjtJoint.mjJNT_BALL.value):
            turn = start + 3 * (kind == mujoco.mjtJoint.mjJNT_FREE.value)
            order[turn : turn + 4] = turn + np.array([1, 2, 3, 0])
    assert (robot.nq, robot.nv) == (model.nq, model.nv)
    np.testing.assert_allclose(robot.neutral, model.qpos0[order], atol=1e-12)
    np.testing.assert_allclose(robot._tables.coordinates.spring_reference, model.qpos_spring[order], atol=1e-12)
    velocities = robot._tables.velocities
    np.testing.assert_array_equal(velocities.armature, model.dof_armature)
    np.testing.assert_array_equal(velocities.damping, model.dof_damping)
    np.testing.assert_array_equal(velocities.friction, model.dof_frictionloss)
    np.testing.assert_array_equal(velocities.stiffness, model.jnt_stiffness[model.dof_jntid])
    for index, name in enumerate(robot.joint_names):
        entries = robot.q_slice(name)
        assert (entries.start, robot.v_slice(name).start) == (model.jnt_qposadr[index], model.jnt_dofadr[index])
        is_limited = model.jnt_limited[index] and entries.stop - entries.start == 1
        limits = [robot.lower_limits[entries.start], robot.upper_limits[entries.start]]
        np.testing.assert_array_equal(limits, model.jnt_range[index] if is_limited else [-np.inf, np.inf])

    data, q = mujoco.MjData(model), robot.random_configuration(0)
    data.qpos[order] = q
    mujoco.mj_kinematics(model, data)
    positions = np.concatenate([data.xpos[1:], data.site_xpos])
    quaternions = Rotation.from_matrix(np.concatenate([data.xmat[1:], data.site_xmat]).reshape(-1, 3, 3)).as_quat()
    expected = dict(zip(robot.link_names + robot.site_names, map(matrix, positions, quaternions), strict=True))
    assert_same_poses(poses(robot, q), expected)
    for body, name in enumerate(robot.link_names, 1):
        mass, centre, axes = model.body_mass[body], data.xipos[body], data.ximat[body].reshape(3, 3)
        inertia = axes * model.body_inertia[body] @ axes.T + mass * _point_inertia(centre)
        expected = np.concatenate([[mass], mass * centre, inertia.ravel()])
        np.testing.assert_allclose(mass_properties(robot, q, {name}), expected, rtol=1e-9, atol=1e-10)
