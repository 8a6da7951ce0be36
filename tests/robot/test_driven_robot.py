"""Actuators, tendons, equalities and keyframes in code, and through the edits of a robot."""

import copy
import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.robot.twin import by_name

LINKS = [wl.Link(name) for name in "abcd"]
JOINTS = [
    wl.Joint("a", "revolute", None, "a", neutral=0.5),
    wl.Joint("b", "prismatic", "a", "b"),
    wl.Joint("c", "spherical", "b", "c"),
    wl.Joint("d", "prismatic", "a", "d", mimic="b", multiplier=2, offset=1),
]
SERVO = wl.Actuator("servo", joint="a", gain=5, bias=(0, -5, -1))
ARGUMENTS = {
    "sites": [wl.Site("roof", None), wl.Site("tip", "c")],
    "motors": [wl.Motor("first", "a", gear=2), wl.Motor("second", "d", control_range=(0, 1))],
    "actuators": [
        wl.Actuator("first", joint="a", gear=2),
        SERVO,
        wl.Actuator("second", joint="d", force_range=(0, 1)),
        wl.Actuator("pull", tendon="sum"),
        wl.Actuator("jet", site="tip", reference_site="roof"),
    ],
    "tendons": [wl.Tendon("sum", joints=[("a", 1), ("d", 3)], limits=(0, 9)), wl.Tendon("rope", sites=["roof", "tip"])],
    "equalities": [
        wl.Equality("square", "joint", "a", "b", coefficients=(0, 0, 1)),
        wl.Equality("lengths", "tendon", "rope", "sum", coefficients=(1, 2)),
        wl.Equality("pin", "connect", "c"),
    ],
    "keyframes": {"home": wl.Keyframe((1, 2, 1, 0, 0, 0), (3, 4, 5, 6, 7), (8, 9, 10, 11, 12))},
    "scene": wl.Scene([wl.Collider("plane")]),
    "timestep": 0.01,
    "gravity": (0, 0, -1),
}
ROBOT = wl.Robot(LINKS, JOINTS, **ARGUMENTS)


def names(parts):
    return [part.name for part in parts]


def test_a_robot_without_actuators_has_its_motors():
    cartpole = wl.Robot.sample("cartpole")
    (motor,) = cartpole.motors
    assert cartpole.actuators == (wl.Actuator(motor.name, joint=motor.joint, gear=motor.gear, control_range=(-1, 1)),)
    assert (cartpole.tendons, cartpole.equalities, cartpole.keyframes) == ((), (), {})
    assert (cartpole.scene, cartpole.timestep, cartpole.gravity) == (None, None, None)


def test_numbers_are_filled_up():
    actuator = wl.Actuator("a", gear=np.int8(2), gain=jnp.array([3.0, 4.0]))
    assert (actuator.gear, actuator.gain, actuator.bias) == ((2, 0, 0, 0, 0, 0), (3, 4, 0), (0, 0, 0))
    assert wl.Equality("e", "joint", "a", "b") == wl.Equality("e", "joint", "a", "b", coefficients=[0, 1, 0])
    assert wl.Equality("e", "joint", "a").coefficients == (0,)
    rest = ROBOT.replace(keyframes={"rest": wl.Keyframe(jnp.asarray(ROBOT.neutral))}).keyframes["rest"]
    assert rest == wl.Keyframe(ROBOT.neutral, np.zeros(5), np.zeros(5))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda robot: pickle.loads(pickle.dumps(robot)), wl.Robot.replace]
)
def test_copies_are_equal_and_as_immutable(duplicate):
    robot = duplicate(ROBOT)
    assert robot == ROBOT and all(getattr(robot, name) == getattr(ROBOT, name) for name in ARGUMENTS)
    with pytest.raises(TypeError):
        robot.keyframes["other"] = robot.keyframes["home"]
    for array in (robot.keyframes["home"].q, robot.keyframes["home"].v, robot.keyframes["home"].control):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)


def test_any_difference_is_unequal():
    home = ROBOT.keyframes["home"]
    changes = [
        {"actuators": [dataclasses.replace(each, gain=6) if each == SERVO else each for each in ROBOT.actuators]},
        {"tendons": [dataclasses.replace(each, damping=1) for each in ROBOT.tendons]},
        {"equalities": ROBOT.equalities[1:]},
        {"keyframes": {"home": dataclasses.replace(home, v=np.nextafter(home.v, 0))}},
        {"keyframes": {"away": home}},
        {"scene": wl.Scene([wl.Collider("plane", position=(0, 0, 1))])},
        {"timestep": 0.02},
        {"gravity": None},
        {"links": [dataclasses.replace(link, gravity_compensation=1) for link in LINKS]},
        {"joints": [dataclasses.replace(joint, margin=1) for joint in JOINTS]},
        {"joints": [dataclasses.replace(joint, _is_from_mjcf=True) for joint in JOINTS]},
    ]
    assert len({ROBOT, *(ROBOT.replace(**change) for change in changes)}) == 1 + len(changes)


def test_new_motors_change_the_actuators():
    first, second = ROBOT.motors
    robot = ROBOT.replace(motors=[second, wl.Motor("new", "b"), dataclasses.replace(first, gear=7)])
    assert names(robot.actuators) == ["second", "servo", "new", "pull", "jet", "first"]
    assert robot.actuators[0] == ROBOT.actuators[2] and robot.actuators[-1].gear[0] == 7
    assert robot.keyframes["home"].control.tolist() == [10, 9, 0, 11, 12, 8]
    assert names(ROBOT.replace(motors=()).actuators) == ["servo", "pull", "jet"]
    in_place = ROBOT.replace(motors=[wl.Motor("servo", "a")])
    assert in_place.actuators == (wl.Actuator("servo", joint="a"), *ROBOT.actuators[3:])


def test_new_actuators_change_the_motors():
    first, _, second, *_ = ROBOT.actuators
    assert ROBOT.replace(actuators=[second, dataclasses.replace(first, gain=3)]).motors == (
        ROBOT.motors[1],
        wl.Motor("first", "a", gear=6),
    )
    assert ROBOT.replace(actuators=[dataclasses.replace(SERVO, name="first")]).motors == ()
    assert names(ROBOT.replace(actuators=None).actuators) == ["first", "second"]


def test_keyframes_follow_their_joints():
    assert ROBOT.reorder_joints(["c", "b", "a"]).keyframes["home"] == wl.Keyframe(
        (1, 0, 0, 0, 2, 1), (5, 6, 7, 4, 3), (8, 9, 10, 11, 12)
    )
    assert ROBOT.lock_joints("b").keyframes["home"] == wl.Keyframe((1, 1, 0, 0, 0), (3, 5, 6, 7), (8, 9, 11, 12))
    hinged = ROBOT.replace(joints=[*JOINTS[:2], wl.Joint("c", "revolute", "b", "c", neutral=0.25), JOINTS[3]])
    assert hinged.keyframes["home"] == wl.Keyframe((1, 2, 0.25), (3, 4, 0), (8, 9, 10, 11, 12))


def test_a_locked_leader_is_a_constant_through_its_follower():
    robot = ROBOT.lock_joints({"b": 3})
    assert robot.tendons[0] == wl.Tendon("sum", joints=[("a", 1)], limits=(-21, -12), spring_range=(-21, -21))
    assert robot.equalities == (
        wl.Equality("square", "joint", "a", coefficients=9),
        wl.Equality("lengths", "tendon", "rope", "sum", coefficients=(43, 2)),
        ROBOT.equalities[2],
    )


def test_locking_an_equalitys_first_joint_holds_the_second_at_the_nearest_root():
    for neutral, root in ((0.1, 2), (-0.1, -2)):
        robot = ROBOT.replace(joints=[JOINTS[0], dataclasses.replace(JOINTS[1], neutral=neutral), *JOINTS[2:]])
        held = robot.lock_joints({"a": 4}).equalities[0]
        assert (held.first, held.second, held.coefficients) == ("b", None, (pytest.approx(root),))
    assert ROBOT.lock_joints({"a": -4}).unsupported == (
        "an equality that cannot hold with its joint locked ('square')",
    )


def test_a_tendon_with_every_joint_locked_goes_with_its_actuators():
    robot = ROBOT.lock_joints({"a": 1, "b": 0})
    assert (names(robot.tendons), names(robot.actuators), robot.unsupported) == (["rope"], ["jet"], ())
    assert robot.equalities == (wl.Equality("lengths", "tendon", "rope", coefficients=9), ROBOT.equalities[2])


def test_what_an_edit_cuts_off_is_named():
    robot = ROBOT.replace(sites=())
    assert (names(robot.tendons), names(robot.equalities)) == (["sum"], ["square", "pin"])
    assert robot.actuators[-1] == wl.Actuator("jet")
    assert robot.unsupported == tuple(
        f"{kind} on parts that an edit removed ({name!r})"
        for kind, name in (("tendons", "rope"), ("actuators", "jet"), ("equalities", "lengths"))
    )


def test_attaching_prefixes_every_name():
    pair = ROBOT.attach(ROBOT, prefix="x")
    assert by_name(pair.actuators)["xjet"] == wl.Actuator("xjet", site="xtip", reference_site="xroof")
    assert (by_name(pair.actuators)["xpull"].tendon, by_name(pair.actuators)["xservo"].joint) == ("xsum", "xa")
    assert (pair.tendons[2].joints, pair.tendons[3].sites) == ((("xa", 1), ("xd", 3)), ("xroof", "xtip"))
    assert [(each.first, each.second) for each in pair.equalities[3:]] == [
        ("xa", "xb"),
        ("xrope", "xsum"),
        ("xc", None),
    ]
    home, still = ROBOT.keyframes["home"], np.zeros(5)
    assert pair.keyframes == {
        "home": wl.Keyframe([*home.q, *ROBOT.neutral], [*home.v, *still], [*home.control, *still]),
        "xhome": wl.Keyframe([*ROBOT.neutral, *home.q], [*still, *home.v], [*still, *home.control]),
    }
    with pytest.raises(ValueError, match="the actuators 'servo', 'pull', 'jet'; and the tendons 'sum', 'rope'"):
        ROBOT.attach(ROBOT)


def test_attaching_merges_keyframes_of_one_name():
    arm = wl.Robot.sample("arm").replace(keyframes={"home": wl.Keyframe(np.ones(7))})
    assert arm.attach(ROBOT).keyframes["home"].q.tolist() == [*np.ones(7), *ROBOT.keyframes["home"].q]


def test_only_the_friction_of_mjcf_joints_is_applied():
    from tests.robot.mjcf_texts import BALL, body, mjcf

    from_file = mjcf(body("p", BALL + body("q", joint='type="ball"')))
    joined = pickle.loads(pickle.dumps(ROBOT.attach(from_file, prefix="x").reorder_joints(["xq", "a", "b", "c", "xp"])))
    assert joined._applied_friction.tolist() == [True] * 3 + [False] * 5 + [True]
    assert joined._is_from_mjcf and from_file.lock_joints(["p", "q"])._is_from_mjcf and not ROBOT._is_from_mjcf


def rebuilt(**changes):
    return wl.Robot(LINKS, JOINTS, **ARGUMENTS | {"keyframes": None} | changes)


FAULTS = {
    "'joint', 'site', but acts on only one": lambda: wl.Actuator("x", joint="a", site="tip"),
    "'reference_site' but no 'site'": lambda: wl.Actuator("x", reference_site="tip"),
    "'gear' must be 1 to 6 numbers": lambda: wl.Actuator("x", gear=range(7)),
    "'gain' must be finite": lambda: wl.Actuator("x", gain=np.nan),
    "'force_range' must be .lower, upper": lambda: wl.Actuator("x", force_range=(1, 0)),
    "either 'joints' or 'sites', but has neither": lambda: wl.Tendon("x"),
    "a path needs two": lambda: wl.Tendon("x", sites=["tip"]),
    "'joints' must be pairs of a name and a coefficient": lambda: wl.Tendon("x", joints=["ab"]),
    "'damping' must not be negative": lambda: wl.Tendon("x", joints=[("a", 1)], damping=-1),
    "Did you mean 'weld'": lambda: wl.Equality("x", "welded", "a"),
    "'first' must be a non-empty string": lambda: wl.Equality("x", "joint", None, "a"),
    "both 'first' and 'second'": lambda: wl.Equality("x", "weld", None),
    "Give it a finite 'stiffness'": lambda: wl.Equality("x", "weld", "a", damping=1),
    "only a weld takes 'turning_stiffness'": lambda: wl.Equality("x", "connect", "a", turning_stiffness=1),
    "must be one constant": lambda: wl.Equality("x", "joint", "a", coefficients=(0, 1)),
    "only joints and tendons take 'coefficients'": lambda: wl.Equality("x", "weld", "a", coefficients=1),
    "only a connect or a weld takes positions": lambda: wl.Equality("x", "joint", "a", first_position=(1, 0, 0)),
    "'q' must be one flat vector": lambda: wl.Keyframe(np.zeros((2, 3))),
    "only spherical joints take 'angle_limit'": lambda: wl.Joint("x", "revolute", None, "a", angle_limit=1),
    "its spring cancels that of 'b'": lambda: wl.Robot(
        LINKS, [dataclasses.replace(joint, stiffness={"b": -4, "d": 1}.get(joint.name, 0)) for joint in JOINTS]
    ),
    "'home' has 2 entries in 'q', but needs 6": lambda: rebuilt(keyframes={"home": wl.Keyframe((1, 2))}),
    "'keyframes' must map names to wl.Keyframe": lambda: rebuilt(keyframes={"home": ROBOT.neutral}),
    "'scene' must be a wl.Scene": lambda: rebuilt(scene=wl.Mesh.box()),
    "'timestep' must be positive": lambda: rebuilt(timestep=0),
    "'gravity' must be 3 numbers": lambda: rebuilt(gravity=-9.81),
    "More than one actuator has the name 'servo'": lambda: rebuilt(motors=(), actuators=[SERVO, SERVO]),
    "motor 'servo' has no actuator of its name that does the same": lambda: rebuilt(motors=[wl.Motor("servo", "a")]),
    "differ in their order": lambda: rebuilt(motors=ROBOT.motors[::-1]),
    "actuator 'x' refers to the tendon 'summ', which does not exist. Did you mean 'sum'": lambda: ROBOT.replace(
        actuators=[wl.Actuator("x", tendon="summ")]
    ),
    "equality 'x' refers to the spherical joint 'c', but needs": lambda: ROBOT.replace(
        equalities=[wl.Equality("x", "joint", "c")]
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_error_names_the_fault(message):
    with pytest.raises((TypeError, ValueError), match=message):
        FAULTS[message]()
