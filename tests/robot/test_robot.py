import copy
import dataclasses
import math
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.robot.twin import assert_same_poses, by_name, matrix, poses


def build(**changes):
    """Has every kind of joint, a chain of mimic joints, a site and motors."""
    origin = {"position": (0.1, 0.2, 0.3), "quaternion": (1, 2, 3, 4), "axis": (1, -2, 3), "anchor": (0.3, 0, 0.1)}
    joints = [
        wl.Joint("free", "floating", None, "trunk", **origin),
        wl.Joint("shoulder", "spherical", "trunk", "upper_arm", **origin),
        wl.Joint("elbow", "revolute", "upper_arm", "forearm", limits=(0.5, 2), reference=0.2, **origin),
        wl.Joint("wrist", "continuous", "forearm", "palm", **origin),
        wl.Joint("grip", "prismatic", "palm", "finger", limits=(0, math.inf), damping=1, stiffness=2, **origin),
        wl.Joint("grip2", "revolute", "palm", "thumb", mimic="grip", multiplier=-2, offset=0.1, **origin),
        wl.Joint("grip3", "revolute", "thumb", "nail", mimic="grip2", multiplier=0.5, reference=0.3, **origin),
        wl.Joint("tray", "planar", "trunk", "plate", **origin),
        wl.Joint("mount", "fixed", "plate", "cup", **origin),
    ]
    arguments = {
        "links": [wl.Link(joint.child, mass=0.5, inertia=(1, 2, 3)) for joint in joints],
        "joints": joints,
        "name": "waiter",
        "sites": [wl.Site("tip", "nail", position=(0, 0, 1))],
        "motors": [wl.Motor("bend", "elbow", gear=3), wl.Motor("pinch", "grip2", gear=5, control_range=(-1, 1))],
    }
    return wl.Robot(**arguments | changes)


ROBOT = build()


def values_of(robot, q):
    return {name: q[robot.q_slice(name)] for name in robot.joint_names}


def with_changed_joint(name, **changes):
    joints = [dataclasses.replace(joint, **changes) if joint.name == name else joint for joint in ROBOT.joints]
    return ROBOT.replace(joints=joints)


def test_layout():
    assert ROBOT.joint_names == ("free", "shoulder", "elbow", "wrist", "grip", "tray")
    assert (ROBOT.nq, ROBOT.nv) == (17, 15)
    assert (ROBOT.q_slice("tray"), ROBOT.v_slice("tray")) == (slice(14, 17), slice(12, 15))
    assert ROBOT.neutral.tolist() == [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0.2, 0, 0, 0, 0, 0]
    assert ROBOT.lower_limits.tolist() == [-math.inf] * 11 + [0.5, -math.inf, 0] + [-math.inf] * 3
    assert ROBOT.upper_limits.tolist() == [math.inf] * 11 + [2] + [math.inf] * 5


def test_a_robot_built_in_code_moves_as_described():
    hinge = wl.Joint("hinge", "revolute", "wall", "door", axis=(0, 0, 1), anchor=(1, 0, 0), reference=0.5)
    robot = wl.Robot([wl.Link("wall"), wl.Link("door")], [hinge], sites=[wl.Site("knob", "door", position=(3, 0, 0))])
    np.testing.assert_allclose(poses(robot, [0.5 + math.pi / 2])["knob"], matrix((1, 2, 0), (0, 0, 1, 1)), atol=1e-12)


def test_a_robot_may_have_no_joints():
    robot = wl.Robot([wl.Link("rock")])
    assert robot.configuration().shape == robot.lower_limits.shape == (0,)
    assert robot.random_configuration(0, 3).shape == robot.random_configuration(jax.random.key(0), 3).shape == (3, 0)
    assert repr(robot) == "Robot('robot', 1 link, 0 joints: [], nq=0, nv=0, 0 kg)"


def test_repr():
    joints = "['free', 'shoulder', 'elbow', 'wrist', 'grip', 'tray']"
    assert repr(ROBOT) == f"Robot('waiter', 9 links, 6 joints: {joints}, nq=17, nv=15, 4.5 kg)"


def test_followers_act_on_their_leader():
    passive = {"armature": 1, "damping": 2, "friction": 3, "stiffness": 4, "spring_reference": 0.7}
    tables, v, q = with_changed_joint("grip2", **passive)._tables, 11, 13
    assert [column[v] for column in tables.velocities[:3]] == [4, 1 + 8, 6]
    for x in (0.0, 1.0):
        force = -2 * x + -2 * -4 * (-2 * x + 0.1 - 0.7)
        assert -tables.velocities.stiffness[v] * (x - tables.coordinates.spring_reference[q]) == pytest.approx(force)
    assert (tables.motors.v_index.tolist(), tables.motors.gear.tolist()) == ([9, v], [3, -10])


def test_configuration():
    q = ROBOT.configuration({"elbow": jnp.float32(1.5), "shoulder": [0, 3, 0, 4], "tray": np.arange(3)})
    assert q.tolist() == [0, 0, 0, 0, 0, 0, 1, 0, 0.6, 0, 0.8, 1.5, 0, 0, 0, 1, 2]
    q[:] = 9
    np.testing.assert_array_equal(ROBOT.configuration(), build().neutral)


def test_configuration_takes_traced_values():
    make = lambda x: ROBOT.configuration({"elbow": x, "shoulder": [0, x, 0, 4], "wrist": 0.5, "tray": [x, 1, 2]})
    np.testing.assert_allclose(jax.jit(jax.vmap(make))(jnp.array([1.0, 3.0])), [make(1.0), make(3.0)], rtol=1e-6)
    slope = (make(3 + 1e-6) - make(3 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacrev(make))(3.0), slope, atol=1e-6)
    with pytest.raises(ValueError, match=r"'tray' must be 3 numbers, but has shape \(1,\)"):
        jax.jit(lambda x: ROBOT.configuration({"tray": x}))(1.0)


@pytest.mark.slow
@pytest.mark.parametrize("make_key", [int, np.random.default_rng, jax.random.key, jax.random.PRNGKey])
def test_random_configurations_fill_the_limits(make_key):
    q = ROBOT.random_configuration(make_key(0), (40, 100))
    assert q.shape == (40, 100, 17)
    assert isinstance(q, jax.Array) == isinstance(make_key(0), jax.Array)
    np.testing.assert_array_equal(q, ROBOT.random_configuration(make_key(0), (40, 100)))
    q = np.reshape(np.asarray(q), (-1, 17))
    scalars = q[:, [0, 1, 2, 11, 12, 13, 14, 15, 16]]
    lower = np.array([-1, -1, -1, 0.5, -math.pi, 0, -1, -1, -math.pi])
    upper = np.array([1, 1, 1, 2, math.pi, 1, 1, 1, math.pi])
    assert ((lower <= scalars) & (scalars <= upper)).all()
    quantiles = np.quantile((scalars - lower) / (upper - lower), [0.01, 0.5, 0.99], axis=0)
    np.testing.assert_allclose(quantiles.T, [[0.01, 0.5, 0.99]] * 9, atol=0.03)
    for quaternions in (q[:, 3:7], q[:, 7:11]):
        np.testing.assert_allclose(np.linalg.norm(quaternions, axis=1), 1, atol=1e-6)
        # Normalising points of a cube instead would give 0.107.
        assert (quaternions**4).mean() == pytest.approx(1 / 8, abs=0.003)


def test_random_configuration_under_jit():
    key = jax.random.key(1)
    np.testing.assert_allclose(jax.jit(ROBOT.random_configuration)(key), ROBOT.random_configuration(key), atol=1e-6)
    assert not np.array_equal(ROBOT.random_configuration(), ROBOT.random_configuration())


@pytest.mark.parametrize("names", [*((name,) for name in ROBOT.joint_names), ROBOT.joint_names, ()])
def test_a_locked_robot_has_the_poses_of_the_whole_one(names):
    q = ROBOT.random_configuration(0)
    values = values_of(ROBOT, q)
    locked = ROBOT.lock_joints({name: values.pop(name) for name in names})
    assert locked.joint_names == tuple(values)
    assert_same_poses(poses(locked, locked.configuration(values)), poses(ROBOT, q))


def test_locking_by_name_is_at_neutral_and_drops_the_motors():
    assert ROBOT.lock_joints("elbow") == ROBOT.lock_joints(["elbow"]) == ROBOT.lock_joints({"elbow": 0.2})
    assert ROBOT.lock_joints(["grip3", "grip"]) == ROBOT.lock_joints("grip")
    assert [motor.name for motor in ROBOT.lock_joints("grip").motors] == ["bend"]


def test_reordering():
    order = ROBOT.joint_names[::-1]
    reordered, q = ROBOT.reorder_joints(order), ROBOT.random_configuration(0)
    assert reordered == build(joint_order=order) != ROBOT
    assert reordered.lock_joints("wrist").joint_names == ("tray", "grip", "elbow", "shoulder", "free")
    assert (reordered.lower_limits[5], reordered._tables.motors.v_index.tolist()) == (0.5, [5, 3])
    values = values_of(ROBOT, q)
    assert_same_poses(poses(reordered, np.concatenate([values[name] for name in order])), poses(ROBOT, q))


def test_replace_keeps_the_order_and_appends_new_joints():
    robot = ROBOT.reorder_joints(ROBOT.joint_names[::-1])
    lid = wl.Joint("lid", "revolute", "cup", "lid")
    larger = robot.replace(links=[*robot.links, wl.Link("lid")], joints=iter([lid, *robot.joints]))
    assert larger.joint_names == (*robot.joint_names, "lid")
    assert (larger.name, larger.sites, larger.motors) == (robot.name, robot.sites, robot.motors)
    assert robot.replace(joint_order=None) == ROBOT


def test_equal_content_is_equal_however_it_was_written():
    plain = wl.Robot([wl.Link("a", mass=1.0, center_of_mass=(0.0, 0.5, 2.0), inertia=(1.0, 2.0, 3.0))])
    link = wl.Link(np.str_("a"), mass=np.int8(1), center_of_mass=jnp.array([-0.0, 0.5, 2]), inertia=np.diag([1, 2, 3]))
    assert len({plain, wl.Robot((link,), [])}) == len({ROBOT, build()}) == 1
    assert ROBOT != "waiter"


def test_any_difference_in_content_is_unequal():
    heavier = [dataclasses.replace(ROBOT.links[0], mass=math.nextafter(0.5, 1)), *ROBOT.links[1:]]
    changes = {"name": "cook", "links": heavier, "sites": (), "motors": (), "unsupported": ["tendons"]}
    robots = [ROBOT, with_changed_joint("elbow", limits=(0.5, 3)), *(build(**{k: v}) for k, v in changes.items())]
    assert len(set(robots)) == len(set(map(hash, robots))) == len(robots)


def test_it_is_static_to_jax():
    traced = []

    @jax.jit
    def count(robot):
        traced.append(robot)
        return robot.nq

    assert jax.tree.leaves(ROBOT) == []
    assert [int(count(robot)) for robot in (ROBOT, build(), ROBOT.lock_joints("tray"))] == [17, 17, 14]
    assert len(traced) == 2


def test_it_is_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        ROBOT.name = "cook"
    with pytest.raises(AttributeError, match="immutable"):
        del ROBOT.links
    with pytest.raises(dataclasses.FrozenInstanceError):
        ROBOT.links[0].mass = 2
    for array in (ROBOT.neutral, ROBOT.lower_limits, ROBOT.upper_limits, ROBOT.effort_limits, ROBOT.velocity_limits):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_it_does_not_share_the_callers_data():
    centre, colliders = np.ones(3), []
    links = [wl.Link("a", center_of_mass=centre, colliders=colliders)]
    robot = wl.Robot(links)
    centre[:] = 2
    colliders.append(wl.Collider("sphere", 1))
    links.clear()
    assert robot.links == (wl.Link("a", center_of_mass=(1, 1, 1)),)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda robot: pickle.loads(pickle.dumps(robot))])
def test_copies_are_equal_and_usable(duplicate):
    robot = ROBOT.reorder_joints(ROBOT.joint_names[::-1])
    other, q = duplicate(robot), robot.random_configuration(0)
    assert (other, hash(other)) == (robot, hash(robot))
    assert not other.neutral.flags.writeable
    assert_same_poses(poses(other, q), poses(robot, q))


def test_rebuilding_a_part_changes_no_bit():
    assert ROBOT.replace(joints=[dataclasses.replace(joint) for joint in ROBOT.joints]) == ROBOT


@pytest.mark.parametrize(
    ("name", "joints", "motors"),
    [
        ("arm", [f"joint{i}" for i in range(1, 8)], [f"joint{i}" for i in range(1, 8)]),
        ("cartpole", ["slide", "hinge"], ["slide"]),
        ("hopper", ["root", "hip", "knee", "ankle"], ["hip", "knee", "ankle"]),
    ],
)
def test_samples_are_physical(name, joints, motors):
    robot = wl.Robot.sample(name)
    assert (list(robot.joint_names), [motor.joint for motor in robot.motors]) == (joints, motors)
    assert ((robot.lower_limits <= robot.neutral) & (robot.neutral <= robot.upper_limits)).all()
    for joint in joints:
        link = by_name(robot.links)[by_name(robot.joints)[joint].child]
        least, middle, most = np.linalg.eigvalsh(link.inertia)
        assert link.mass > 0 and least > 0 and least + middle >= most


def test_the_sample_hopper_stands_on_the_ground():
    robot = wl.Robot.sample("hopper")
    (sole,) = by_name(robot.links)["foot"].colliders
    assert poses(robot, robot.neutral)["foot"][2, 3] == pytest.approx(sole.size[0])


def joint(kind="revolute", **options):
    return wl.Joint("j", kind, "a", "b", **options)


def overflowing_mimics():
    joints = [
        wl.Joint(c, "revolute", "a", c, mimic=m, multiplier=1e300) for c, m in zip("bcd", (None, *"bc"), strict=True)
    ]
    return wl.Robot(list(map(wl.Link, "abcd")), joints)


WRONG_VALUES = [
    (lambda: ROBOT.configuration({"elbw": 1}), "no joint 'elbw'. Did you mean 'elbow'?"),
    (lambda: ROBOT.q_slice("WRIST"), "Did you mean 'wrist'"),
    (lambda: ROBOT.lock_joints("zzz"), "The choices are 'free', 'shoulder'"),
    (lambda: ROBOT._frame("forarm"), "no link 'forarm'. Did you mean 'forearm'"),
    (lambda: ROBOT._frame("tpi"), "Did you mean 'tip'"),
    (lambda: ROBOT._frame(3), "no link 3"),
    (lambda: wl.Robot.sample("arms"), "The choices are 'arm', 'cartpole', 'hopper'"),
    (lambda: ROBOT.v_slice("mount"), "'mount' is fixed"),
    (lambda: ROBOT.lock_joints("grip2"), "'grip2' mimics 'grip'"),
    (lambda: ROBOT.configuration({"elbow": [1, 2]}), "joint 'elbow' must be a number"),
    (lambda: ROBOT.configuration({"elbow": "1"}), "joint 'elbow' must be a number"),
    (lambda: ROBOT.configuration({"tray": 1}), "joint 'tray' must be 3 numbers"),
    (lambda: ROBOT.lock_joints({"elbow": math.nan}), "joint 'elbow' must be finite"),
    (lambda: ROBOT.configuration({"shoulder": [0, 0, 0, 0]}), "the quaternion is zero"),
    (lambda: ROBOT.reorder_joints(ROBOT.joint_names[1:]), "leaves out 'free'"),
    (lambda: ROBOT.reorder_joints([*ROBOT.joint_names, "tray"]), "names 'tray' more than once"),
    (lambda: ROBOT.random_configuration(0, -1), "'shape' must be a count"),
    (lambda: ROBOT.random_configuration(0, 2.5), "'shape' must be a count"),
    (lambda: build(sites=[wl.Site("palm", None)]), "link or site has the name 'palm'"),
    (lambda: build(sites=[wl.Site("tip", "pam")]), "site 'tip' refers to the link 'pam'"),
    (lambda: build(motors=[wl.Motor("m", "tray")]), "motor 'm' drives the planar joint 'tray'"),
    (lambda: build(links=[*ROBOT.links, wl.Link("stray")]), "links 'stray', 'trunk'"),
    (lambda: build(joints=[*ROBOT.joints, wl.Joint("rod", "fixed", "cup", "palm")]), "link 'palm' has two parents"),
    (lambda: wl.Robot([wl.Link("a")] * 20_001), "the limit is 20,000"),
    (overflowing_mimics, "joint 'd': its chain of mimic joints overflows"),
    (lambda: wl.Link(""), "non-empty string"),
    (lambda: wl.Link("a", inertia=[1, 2]), "'inertia' must have shape (3, 3)"),
    (lambda: wl.Link("a", inertia=np.triu(np.ones((3, 3)))), "'inertia' must be symmetric"),
    (lambda: wl.Collider("spere", 1), "Did you mean 'sphere'"),
    (lambda: wl.Collider("capsule", 1), "'size' must be 2 numbers"),
    (lambda: wl.Collider("sphere", -1), "'size' must not be negative"),
    (lambda: joint(limits=(1, 0)), "'limits' must be (lower, upper)"),
    (lambda: joint(limits=(0, math.nan)), "'limits' must not be NaN"),
    (lambda: joint("continuous", limits=(0, 1)), "only revolute and prismatic joints take 'limits'"),
    (lambda: joint("planar", reference=1), "only joints with one coordinate take 'reference'"),
    (lambda: joint(quaternion=(0, 0, 0)), "'quaternion' must be 4 numbers"),
    (lambda: joint(position=[1, [2, 3], 4]), "'position' must be 3 numbers"),
    (lambda: joint(damping=-1), "'damping' must not be negative"),
]
WRONG_TYPES = [
    (lambda: ROBOT.configuration([0.3]), "'values' must map joint names"),
    (lambda: ROBOT.reorder_joints(None), "'joint_names' must be a sequence of str"),
    (lambda: ROBOT.lock_joints([0]), "'joints' must hold only str"),
    (lambda: ROBOT.replace(site=[]), "'site'"),
    (lambda: wl.Robot("robot.urdf"), "'links' must be a sequence of Link"),
    (lambda: wl.Robot(["a"]), "'links' must hold only Link"),
]


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [pytest.param(ValueError, *case, id=case[1]) for case in WRONG_VALUES]
    + [pytest.param(TypeError, *case, id=case[1]) for case in WRONG_TYPES],
)
def test_errors(kind, call, message):
    with pytest.raises(kind, match=re.escape(message)):
        call()
