"""Forward kinematics over a robot's tables in plain NumPy, and small helpers for the readers' tests."""

import io

import numpy as np
from scipy.spatial.transform import Rotation

import warplayers as wl
from warplayers.robot.tables import Motion


def matrix(position=(0, 0, 0), quaternion=(0, 0, 0, 1)):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(np.array(quaternion)).as_matrix(), position
    return result


def poses(robot, q):
    """The 4 by 4 world pose of every link and site, by name."""
    frames, world = robot._tables.frames, []
    for f, (motion, i) in enumerate(zip(frames.motion, frames.q_index, strict=True)):
        local = matrix(frames.position[f], frames.quaternion[f])
        if motion in (Motion.REVOLUTE, Motion.PRISMATIC):
            step = (frames.multiplier[f] * q[i] + frames.offset[f]) * frames.axis[f]
            is_turn = motion == Motion.REVOLUTE
            local = local @ (matrix(quaternion=Rotation.from_rotvec(step).as_quat()) if is_turn else matrix(step))
        elif motion == Motion.SPHERICAL:
            local = local @ matrix(quaternion=q[i : i + 4])
        elif motion == Motion.FLOATING:
            local = local @ matrix(q[i : i + 3], q[i + 3 : i + 7])
        world.append(local if frames.parent[f] < 0 else world[frames.parent[f]] @ local)
    return {name: world[robot._frame(name)] for name in robot.link_names + robot.site_names}


def assert_same_poses(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=1e-9, err_msg=name)


def by_name(parts):
    return {part.name: part for part in parts}


def joint_xml(name="j", kind="revolute", parent="a", child="b", inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def urdf_text(*elements, links="ab"):
    return "\n".join(['<robot name="test">', *(f'<link name="{name}"/>' for name in links), *elements, "</robot>"])


def urdf(*elements, links="ab", **options):
    return wl.Robot.from_urdf(io.StringIO(urdf_text(*elements, links=links)), **options)
