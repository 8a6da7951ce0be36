import dataclasses
import re
import sys

import numpy as np
import pytest

import warplayers as wl
from tests.robot.mesh_files import saved
from tests.robot.mjcf_texts import BALL, FLOOR, body, mjcf, mjcf_text, mujoco
from tests.robot.oracles import assert_matches_mujoco
from tests.robot.twin import assert_same_poses, by_name, matrix, poses

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def random_world(seed):
    """Three trees of unnamed bodies: one free, one on a fixed root with a pose, and one on joints to the world."""
    rng = np.random.default_rng(seed)
    words = lambda count, low=-1.0, high=1.0: " ".join(map(str, rng.uniform(low, high, count)))
    pose = lambda: f'pos="{words(3)}" quat="{words(4)}"'

    def joint(kind):
        passive = " ".join(f'{key}="{words(1, 0)}"' for key in ("damping", "armature", "frictionloss", "stiffness"))
        limits = f'range="{words(1, -90, 0)} {words(1, 0, 90)}"' if rng.random() < 0.5 else ""
        scalar = f'axis="{words(3)}" ref="{words(1, -9, 9)}" springref="{words(1)}" {limits}'
        return f'<joint type="{kind}" pos="{words(3)}" {passive} {scalar if kind != "ball" else ""}/>'

    def subtree(joints, depth):
        series = [(), ("hinge",), ("slide",), ("ball",), ("hinge", "slide", "hinge"), ("slide", "hinge", "ball")]
        count = 2 if depth else 0
        children = "".join(subtree("".join(map(joint, series[i])), depth - 1) for i in rng.integers(6, size=count))
        geom = f'<geom type="box" size="{words(3, 0.1, 0.3)}" {pose()}/>'
        return f"<body {pose()}>{joints}{geom}<site {pose()}/><frame {pose()}>{children}</frame></body>"

    roots = ("<freejoint/>", "", joint("slide") + joint("hinge") + joint("hinge"))
    return f"<site {pose()}/>" + "".join(subtree(joints, 2) for joints in roots)


@pytest.mark.parametrize("seed", range(3))
def test_random_trees_match_mujoco(seed):
    world = random_world(seed)
    assert_matches_mujoco(mjcf(world), mujoco.MjModel.from_xml_string(mjcf_text(world)))


def test_locking_keeps_the_poses_of_anchored_joints_in_series():
    robot = mjcf(random_world(0))
    q = robot.random_configuration(1)
    values = {name: q[robot.q_slice(name)] for name in robot.joint_names}
    locked = robot.lock_joints({name: values[name] for name in robot.joint_names[::2]})
    rest = locked.configuration({name: values[name] for name in robot.joint_names[1::2]})
    assert_same_poses(poses(locked, rest), poses(robot, q))


def test_names():
    robot = mjcf(body("a", f'{BALL}<site name="a" pos="1 0 0"/><site name="tip"/><body><joint/>{BALL}<site/></body>'))
    assert robot.link_names == ("a", "#body2")
    assert robot.joint_names == ("a", "#joint1")
    assert robot.site_names == ("site:a", "tip", "#site2")
    np.testing.assert_allclose(poses(robot, robot.neutral)["site:a"], matrix((1, 0, 0)))


def test_static_bodies_are_kept():
    robot = mjcf(body("a", f'{BALL}<body name="tool"/>'), '<compiler fusestatic="true"/>')
    assert robot.link_names == ("a", "tool")


def test_includes_and_attached_models(tmp_path):
    attached = '<attach model="hand" body="h" prefix="left_"/><attach model="hand" body="h" prefix="right_"/>'
    files = {
        # All have one name, in different folders.
        "robot.xml": mjcf_text(
            '<include file="arm/robot.xml"/>', '<asset><model name="hand" file="hand/robot.xml"/></asset>'
        ),
        "arm/robot.xml": f"<mujocoinclude>{body('a', BALL + attached)}</mujocoinclude>",
        "hand/robot.xml": mjcf_text(body("h", attributes='pos="0 0 1"')),
    }
    robot = wl.Robot.from_mjcf(saved(tmp_path, files))
    assert robot.link_names == ("a", "left_h", "right_h")
    assert [joint.position for joint in robot.joints] == [(0, 0, 0), (0, 0, 1), (0, 0, 1)]


def test_a_model_split_over_files_matches_mujoco(tmp_path):
    files = {
        "scene.xml": mjcf_text(FLOOR, '<include file="parts/robot.xml"/>'),
        "parts/robot.xml": mjcf_text('<replicate count="2" offset="1 0 0"><include file="leg.xml"/></replicate>'),
        "parts/leg.xml": f"<mujocoinclude>{body()}</mujocoinclude>",
    }
    path = saved(tmp_path, files)
    robot = wl.Robot.from_mjcf(path)
    assert robot.link_names == ("a0", "a1")
    assert_matches_mujoco(robot, mujoco.MjModel.from_xml_path(str(path)))


@pytest.mark.filterwarnings("error")
def test_absent_assets_do_not_matter_when_inertias_are_stated():
    assets = (
        '<asset><mesh file="absent.stl"/><texture name="t" type="2d" file="absent.png"/>'
        '<material name="m" texture="t"/><hfield name="h" file="absent.png" size="1 1 1 1"/></asset>'
    )
    inside = '<inertial pos="0 0 1" mass="2" diaginertia="3 4 5"/><geom type="mesh" mesh="absent" material="m"/>'
    (link,) = mjcf('<geom type="hfield" hfield="h"/>' + body("a", inside), assets).links
    assert [dataclasses.replace(collider, mesh=None) for collider in link.colliders] == [
        wl.Collider("mesh", friction=1)
    ]
    bare = dataclasses.replace(link, colliders=(), visuals=())
    assert bare == wl.Link("a", mass=2, center_of_mass=(0, 0, 1), inertia=(3, 4, 5))


@pytest.mark.parametrize(
    ("compiler", "present", "absent"),
    [
        ("", "meshes/part.obj", "meshes/other.obj"),
        ("", "meshes/part.obj", "elsewhere/part.obj"),
        ('meshdir="meshes"', "part.obj", "../elsewhere/part.obj"),
        ('meshdir="meshes" strippath="true"', "old/part.obj", "old/other.obj"),
        ('discardvisual="true"', "meshes/part.obj", "other.stl"),
    ],
)
def test_inertia_from_a_mesh_is_right_or_reported(tmp_path, compiler, present, absent):
    assets = f'<compiler {compiler}/><asset><mesh name="a" file="{present}"/><mesh name="b" file="{absent}"/></asset>'
    geom = '<geom type="mesh" mesh="{}" contype="0" conaffinity="0"/>'
    world = body("a", geom.format("a")) + body("b", geom.format("b") + BALL, attributes='pos="1 2 3"')
    path = saved(tmp_path, {"robot.xml": mjcf_text(world, assets), "meshes/part.obj": TETRAHEDRON})
    with pytest.warns(UserWarning, match="inertia of 'b' comes from mesh files that are absent") as caught:
        robot = wl.Robot.from_mjcf(path)
    assert [warning.filename for warning in caught] == [__file__]
    assert [link.mass for link in robot.links] == pytest.approx([1000 / 6, 0])
    assert "inertias from absent mesh files ('b')" in robot.unsupported
    np.testing.assert_allclose(poses(robot, robot.neutral)["b"], matrix((1, 2, 3)))


@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_an_absent_mesh_taints_what_is_fitted_to_it_or_scaled_with_it():
    assets = '<compiler settotalmass="5"/><asset><mesh file="absent.stl"/></asset>'
    with pytest.warns(UserWarning, match="inertia of 'a', 'b' comes from"):
        robot = mjcf(body("a", '<geom type="box" mesh="absent"/>') + body("b"), assets)
    assert [(link.mass, link.colliders[0].shape) for link in robot.links] == [(0, "mesh"), (0, "sphere")]


def test_an_actuators_armature_and_damping_act_through_its_gear():
    world = body(joint='type="slide" armature="1" damping="2"')
    actuators = '<actuator><motor joint="a" gear="3" armature="0.5" damping="0.25"/></actuator>'
    robot, model = mjcf(world, actuators), mujoco.MjModel.from_xml_string(mjcf_text(world, actuators))
    data = mujoco.MjData(model)
    data.qvel = 1
    mujoco.mj_forward(model, data)
    assert robot.links[0].mass + robot.joints[0].armature == pytest.approx(data.M[0])
    assert robot.joints[0].damping == pytest.approx(-data.qfrc_passive[0])


def test_colliders_have_full_sizes():
    geoms = (
        '<geom size="1" pos="1 2 3" quat="0 1 0 0"/><geom type="capsule" size="1" fromto="0 0 3 0 0 0"/>'
        '<geom type="cylinder" size="1 2"/><geom type="box" size="1 2 3"/><geom type="ellipsoid" size="3 2 1"/>'
        '<geom size="9" contype="0" conaffinity="0"/>'
    )
    colliders = mjcf(body("a", geoms)).links[0].colliders
    assert [(collider.shape, *collider.size) for collider in colliders] == [
        *(("sphere", 1), ("capsule", 1, 3), ("cylinder", 1, 4), ("box", 2, 4, 6), ("ellipsoid", 6, 4, 2))
    ]
    assert (colliders[0].position, colliders[0].quaternion) == ((1, 2, 3), (1, 0, 0, 0))


@pytest.mark.parametrize(
    ("floor", "ball", "rest"),
    [
        ('friction="0.3"', 'friction="0.7"', ""),
        ('friction="0.3" priority="1"', 'friction="0.7"', ""),
        ('condim="1"', 'condim="1"', ""),
        ('contype="2" conaffinity="2"', "", ""),
        ("", 'contype="0" conaffinity="0"', '<contact><pair geom1="floor" geom2="ball" friction="0.2 0.2"/></contact>'),
        ("", "", '<option><flag contact="disable"/></option>'),
    ],
)
def test_friction_is_that_of_mujocos_contact_with_the_floor(floor, ball, rest):
    world = f'<geom name="floor" type="plane" size="1 1 1" {floor}/>'
    world += body("a", f'<geom name="ball" size="0.1" {ball}/>', 'type="slide"')
    model = mujoco.MjModel.from_xml_string(mjcf_text(world, rest))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    expected = [contact.friction[0] * (contact.dim > 1) for contact in data.contact]
    assert [collider.friction for collider in mjcf(world, rest).links[0].colliders] == expected


def test_motors_give_mujocos_torques():
    actuators = (
        '<actuator><motor joint="b" gear="3" ctrlrange="-1 2"/><motor joint="a" gear="-2" forcerange="-0.5 1"/>'
        '<general joint="b" gainprm="-4" gear="2" ctrlrange="-2 2" forcerange="-1 9"/></actuator>'
    )
    world = body("a", BALL + body("b", joint='type="slide"'))
    motors = mjcf(world, actuators)._tables.motors
    model = mujoco.MjModel.from_xml_string(mjcf_text(world, actuators))
    data = mujoco.MjData(model)
    for control in np.random.default_rng(0).uniform(-3, 3, (20, 3)):
        data.ctrl = control
        mujoco.mj_forward(model, data)
        torque = np.bincount(motors.v_index, motors.gear * np.clip(control, motors.lower, motors.upper))
        np.testing.assert_allclose(torque, data.qfrc_actuator)


def test_a_joint_equality_is_recorded_and_can_be_made_a_mimic_joint():
    world = body("a", BALL + body("b", BALL, 'type="slide"'))
    robot = mjcf(world, '<equality><joint name="gear" joint1="b" joint2="a" polycoef="0.1 2"/></equality>')
    assert (robot.joint_names, robot.unsupported) == (("a", "b"), ())
    (gear,) = robot.equalities
    spring = {"stiffness": gear.stiffness, "damping": gear.damping}
    assert gear == wl.Equality("gear", "joint", "b", "a", coefficients=(0.1, 2), **spring)
    follower = dataclasses.replace(by_name(robot.joints)["b"], mimic="a", multiplier=2, offset=0.1)
    coupled = robot.replace(joints=[robot.joints[0], follower], equalities=())
    assert_same_poses(poses(coupled, [0.3]), poses(robot, [0.3, 0.7]))


def nested_includes(depth):
    return {f"{i}.xml": f'<mujoco><include file="{i + 1}.xml"/></mujoco>' for i in range(depth)}


FAULTS = {
    "URDF": ({"a.xml": "<robot/>"}, "from_urdf"),
    "no bodies": ({"a.xml": mjcf_text(FLOOR)}, "no bodies"),
    "unknown attribute": ({"a.xml": mjcf_text(body(joint='axes="0 0 1"'))}, "MuJoCo refuses.*axes"),
    "zero axis": ({"a.xml": mjcf_text(body("elbow", joint='axis="0 0 0"'))}, "axis.*'elbow'"),
    "NaN": ({"a.xml": mjcf_text(body(attributes='pos="nan 0 0"'))}, "line 1: <body pos.*NaN"),
    "infinity": ({"a.xml": mjcf_text(body("elbow", attributes='pos="inf 0 0"'))}, "'elbow'.*finite"),
    "absent include": ({"a.xml": mjcf_text('<include file="leg.xml"/>')}, r"leg\.xml"),
    "damaged include": ({"a.xml": mjcf_text('<include file="b.xml"/>'), "b.xml": "<"}, r"b\.xml: line 1"),
    "include loop": ({"a.xml": mjcf_text('<include file="a.xml"/>')}, "includes itself"),
    "model loop": ({"a.xml": mjcf_text("", '<asset><model file="a.xml"/></asset>')}, "includes itself"),
    "deep includes": (nested_includes(40), "more than 32 includes deep"),
    "too many bodies": ({"a.xml": mjcf_text("<body><site/></body>" * 10_001)}, "20,002 bodies.*limit is 20,000"),
    "too many copies": (
        {"a.xml": mjcf_text('<replicate count="200"><replicate count="200"><body/></replicate></replicate>')},
        "40,000 copies.*limit is 20,000",
    ),
    "damaged mesh": (
        {
            "a.xml": mjcf_text(body("a", '<geom type="mesh" mesh="m"/>'), '<asset><mesh file="m.stl"/></asset>'),
            "m.stl": "?",
        },
        r"MuJoCo refuses.*m\.stl",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_names_the_file_and_the_fault(tmp_path, fault):
    files, cause = FAULTS[fault]
    path = saved(tmp_path, files)
    with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*{cause}"):
        wl.Robot.from_mjcf(path)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ImportError, match=re.escape('pip install "warplayers[mjcf]"')):
        mjcf(body())
