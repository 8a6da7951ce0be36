import dataclasses
import io
from importlib import resources

import numpy as np
import pytest

import warplayers as wl
from tests.robot.twin import assert_same_poses, joint_xml, matrix, poses, urdf
from warplayers.robot import Visual

MOUNT = {"position": (0.1, -0.2, 0.3), "quaternion": (0.1, 0.7, -0.5, 0.5)}
TURNED = {"position": (1, 2, 3), "quaternion": (0.5, 0.5, -0.5, 0.5)}


def arm():
    robot = wl.Robot.sample("arm")
    sites = [wl.Site("flange", "tool", **TURNED), wl.Site("table", None, **TURNED)]
    return robot.replace(sites=sites).reorder_joints(robot.joint_names[::-1])


def gripper(floating_base=True):
    fingers = [
        joint_xml("left", "prismatic", "palm", "x"),
        joint_xml("right", "prismatic", "palm", "y", '<mimic joint="left" multiplier="-1"/>'),
    ]
    return urdf(*fingers, links=("palm", "x", "y"), floating_base=floating_base)


def several_roots():
    """A free body, a fixed one, and one on joints in series, as an MJCF file has them."""
    shapes = {"colliders": [wl.Collider("mesh", mesh=wl.Mesh.box())], "visuals": [Visual("sphere", 1, color=(1, 0, 0))]}
    return wl.Robot(
        [wl.Link(name, mass=1, inertia=(1, 2, 3), **shapes) for name in ("ball", "post", "cart")],
        [
            wl.Joint("free", "floating", None, "ball", neutral=(0, 0, 1, 0, 0, 0, 1)),
            wl.Joint("#weld2", "fixed", None, "post", **TURNED),
            wl.Joint("slide", "prismatic", None, "cart", limits=(-1, 2), **TURNED),
            wl.Joint("turn", "continuous", None, "cart", axis=(0, 1, 1), anchor=(1, 0, 0)),
        ],
        sites=[wl.Site("goal", None, **TURNED), wl.Site("top", "post", **TURNED)],
        motors=[wl.Motor("push", "slide", gear=3)],
        unsupported=["tendons ('t')"],
    )


@pytest.mark.parametrize("make_other", [arm, gripper, several_roots])
@pytest.mark.parametrize(
    ("make", "parent"),
    [
        (arm, "tool"),
        (arm, "flange"),
        (arm, "table"),
        (arm, None),
        (gripper, "y"),
        (gripper, None),
        (several_roots, "top"),
    ],
)
def test_poses_compose(make, parent, make_other):
    robot, other = make(), make_other()
    both = robot.attach(other, parent, "new_", **MOUNT)
    q, other_q = robot.random_configuration(0), other.random_configuration(1)
    expected = poses(robot, q)
    mount = expected.get(parent, np.eye(4)) @ matrix(**MOUNT)
    expected |= {f"new_{name}": mount @ pose for name, pose in poses(other, other_q).items()}
    assert_same_poses(poses(both, np.concatenate([q, other_q])), expected)
    for field in ("neutral", "lower_limits", "upper_limits", "effort_limits"):
        np.testing.assert_array_equal(getattr(both, field), [*getattr(robot, field), *getattr(other, field)])


def test_every_part_carries_over():
    robot, other = arm(), several_roots()
    both = robot.attach(other, "tool", prefix="new_")
    assert both.links == robot.links + tuple(dataclasses.replace(link, name=f"new_{link.name}") for link in other.links)
    assert both.motors == (*robot.motors, wl.Motor("new_push", "new_slide", gear=3))
    assert (both.name, both.unsupported) == (robot.name, ("tendons ('t') under the prefix 'new_'",))
    assert robot.attach(other).unsupported == other.unsupported


def test_the_mass_matrix_matches_pinocchios_appended_model(x64):
    pin = pytest.importorskip("pinocchio")
    text = (resources.files("warplayers.robot") / "samples/arm.urdf").read_text()
    renamed = text.replace('name="', 'name="new_').replace('link="', 'link="new_')
    first, second = pin.buildModelFromXML(text), pin.buildModelFromXML(renamed)
    model = pin.appendModel(first, second, first.getFrameId("tool", pin.FrameType.BODY), pin.SE3(matrix(**MOUNT)))
    robot = wl.Robot.sample("arm")
    both = robot.attach(robot, "tool", "new_", **MOUNT)
    q = both.random_configuration(0)
    assert both.joint_names == tuple(model.names[1:])
    expected = pin.crba(model, model.createData(), q)
    np.testing.assert_allclose(wl.mass_matrix(both, q), expected, atol=1e-10)


@pytest.mark.slow
def test_a_free_body_falls_alike_from_a_fixed_or_a_moving_mount(x64):
    ball = wl.Robot([wl.Link("ball", mass=1, inertia=(1, 1, 1))], [wl.Joint("free", "floating", None, "ball")])
    for parent in (None, "flange"):
        both = arm().attach(ball, parent, **MOUNT)
        state = wl.RigidBodyState(both.neutral, np.zeros(both.nv))
        after = wl.rigid_body_step(both, state, dt=1e-4, ground=False)
        fall = poses(both, np.asarray(after.q))["ball"] - poses(both, both.neutral)["ball"]
        np.testing.assert_allclose(fall[:3, 3] / 1e-8, (0, 0, -9.81), atol=0.01)


def test_the_joints_that_no_file_names_need_no_prefix():
    pytest.importorskip("mujoco")
    text = '<mujoco><worldbody><body name="{}" pos="0 0 1"/></worldbody></mujoco>'
    a, b, c = (wl.Robot.from_mjcf(io.StringIO(text.format(name))) for name in "abc")
    np.testing.assert_allclose(poses(a.attach(b, "a").attach(c, "b"), [])["c"], matrix((0, 0, 3)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: arm().attach(arm()), ValueError, "(?s)links or sites .* joints 'joint1'.* motors 'joint1'.*prefix="),
        (lambda: arm().attach(arm(), prefix="a").attach(arm(), prefix="a"), ValueError, "prefix= other than 'a'"),
        (lambda: arm().attach(wl.Robot([wl.Link("flange")])), ValueError, "(?s)links or sites 'flange'.*prefix="),
        (lambda: arm().attach(gripper(), "flang"), ValueError, "'parent'.*Did you mean 'flange'"),
        (lambda: arm().attach("hand.urdf"), TypeError, "'other' must be a wl.Robot"),
        (lambda: arm().attach(gripper(), prefix=None), TypeError, "'prefix' must be a string"),
        (lambda: arm().attach(gripper(), position=(1, 2)), ValueError, "'position' must be 3 numbers"),
        (lambda: arm().attach(gripper(), quaternion=(0, 0, 0, 0)), ValueError, "'quaternion' is zero"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
