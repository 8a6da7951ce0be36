"""A robot with every kind of joint, and kinematics in float64 that share nothing with the package's."""

import functools

import numpy as np
from scipy.spatial.transform import Rotation

import warplayers as wl


@functools.cache
def menagerie():
    random = np.random.default_rng(0)

    def joint(name, kind, parent, child, **options):
        origin = {"position": random.uniform(-0.3, 0.3, 3), "quaternion": random.normal(size=4)}
        return wl.Joint(name, kind, parent, child, **origin | {"axis": random.normal(size=3)} | options)

    joints = [
        joint("free", "floating", None, "trunk"),
        joint("bracket", "fixed", "trunk", "mount"),
        joint("shoulder", "spherical", "mount", "upper", anchor=(0.05, 0.0, 0.1)),
        joint("elbow", "revolute", "upper", "fore", limits=(-2, 2), anchor=(0.1, -0.05, 0.0), reference=0.3),
        joint("twist", "continuous", "upper", "fore", anchor=(0.0, 0.02, 0.03)),
        joint("reach", "prismatic", "fore", "hand", limits=(-0.2, 0.3)),
        joint("knuckle", "revolute", "hand", "finger", mimic="elbow", multiplier=-0.7, offset=0.2),
        joint("table", "planar", "trunk", "cart", axis=(0, 0, 1)),
        joint("lift", "prismatic", "cart", "fork", mimic="reach", multiplier=2.0, offset=0.1),
    ]
    links = [wl.Link(name) for name in dict.fromkeys(joint.child for joint in joints)]
    site = wl.Site("tip", "finger", position=(0.1, 0.0, 0.05), quaternion=(0.5, 0.1, 0.2, 0.8))
    return wl.Robot(links, joints, name="menagerie", sites=[site])


def nominal_origins(robot):
    return np.array([(*joint.position, *joint.quaternion) for joint in robot.joints])


def _matrix(position=(0, 0, 0), rotation=None):
    matrix = np.eye(4)
    matrix[:3, 3] = position
    matrix[:3, :3] = np.eye(3) if rotation is None else rotation.as_matrix()
    return matrix


def _motion(joint, value):
    axis = np.array(joint.axis)
    if joint.type == "floating":
        return _matrix(value[:3], Rotation.from_quat(value[3:]))
    if joint.type == "spherical":
        return _matrix(rotation=Rotation.from_quat(value))
    if joint.type == "planar":
        return _matrix((value[0], value[1], 0), Rotation.from_rotvec(axis * value[2]))
    moved = axis * (value[0] - joint.reference)
    return _matrix(moved) if joint.type == "prismatic" else _matrix(rotation=Rotation.from_rotvec(moved))


def poses(robot, q, links, origins=None):
    """Positions (L, 3) and rotation matrices (L, 3, 3). The robot's joints must list parents first."""
    world = {None: np.eye(4)}
    for joint, origin in zip(robot.joints, nominal_origins(robot) if origins is None else origins, strict=True):
        start = world.get(joint.child, world.setdefault(joint.parent, np.eye(4)))
        matrix = start @ _matrix(origin[:3], Rotation.from_quat(origin[3:]))
        if joint.type != "fixed":
            value = np.array(q, float)[robot.q_slice(joint.mimic or joint.name)] * joint.multiplier + joint.offset
            matrix = matrix @ _matrix(joint.anchor) @ _motion(joint, value) @ _matrix(np.negative(joint.anchor))
        world[joint.child] = matrix
    for site in robot.sites:
        world[site.name] = world[site.link] @ _matrix(site.position, Rotation.from_quat(site.quaternion))
    matrices = np.array([world[name] for name in links])
    return matrices[:, :3, 3], matrices[:, :3, :3]


def advance(robot, q, step):
    """`q` after moving at the velocity `step` for one second."""
    q = np.array(q, float)
    for joint in robot.joints:
        if joint.name in robot.joint_names:
            value, change = q[robot.q_slice(joint.name)], step[robot.v_slice(joint.name)]
            if joint.type in ("floating", "spherical"):
                value[-4:] = (Rotation.from_quat(value[-4:]) * Rotation.from_rotvec(change[-3:])).as_quat()
                value, change = value[:-4], change[:-3]
            value += change
    return q


def differences(function, x, step=1e-6):
    """The Jacobian by central differences, with the axes of `x` last."""
    x = np.asarray(x, float)
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([(np.asarray(function(x + dx)) - np.asarray(function(x - dx))) / (2 * step) for dx in steps], -1)
    return columns.reshape(*columns.shape[:-1], *x.shape)
