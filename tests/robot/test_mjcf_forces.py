"""The actuators, tendons, equalities and keyframes of a description mean what they do in MuJoCo."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.robot.mjcf_texts import BALL, body, both, flags, mjcf, mujoco
from tests.robot.twin import by_name, matrix, poses

SITE = '<site name="{}" pos="0.1 0.2 0.3" euler="10 20 30"/>'
CHAIN = '<site name="roof" pos="0 0 2" euler="0 40 0"/>' + body(
    "a",
    BALL
    + SITE.format("a")
    + body("b", BALL + body("c", BALL + SITE.format("tip"), 'ref="30"', 'pos="0 1 0"'), 'type="slide" ref="0.2"'),
    'axis="1 0 0" ref="-10"',
    'pos="1 0 0" euler="0 0 50"',
)
TENDONS = """<tendon>
  <fixed name="sum" stiffness="3" damping="0.5" springlength="-0.1 0.2">
    <joint joint="a" coef="0.5"/><joint joint="b" coef="-2"/></fixed>
  <fixed name="other" stiffness="-1"><joint joint="c" coef="3"/><joint joint="b" coef="1"/></fixed>
  <spatial name="rope" stiffness="2" damping="0.3"><site site="roof"/><site site="a"/><site site="tip"/></spatial>
</tendon>"""
ACTUATORS = """<actuator>
  <motor joint="c" gear="3" ctrlrange="-1 2" forcerange="-0.5 9"/>
  <position joint="b" kp="7" kv="2" gear="-2" ctrlrange="-1 1" forcerange="-3 4" group="2"/>
  <velocity jointinparent="a" kv="3"/>
  <damper joint="a" kv="2" ctrlrange="0 1"/>
  <general tendon="sum" gaintype="affine" gainprm="1 2 3" biastype="affine" biasprm="4 5 6" gear="1.5" damping="0.1"/>
  <general joint="c" gainprm="2 7 7" biasprm="7 7 7" forcerange="1 2" group="2"/>
  <position tendon="rope" kp="2"/>
  <pid name="pid" joint="c" kp="3" kv="0.5" input="pos vel ff" velrange="-1 1"/>
  <pid joint="b" kp="3" kv="0.5" input="vel" forcerange="-1 1"/>
</actuator>"""


def value_of(robot, kind, name, q):
    if kind == "joint":
        return q[robot.q_slice(name)][0]
    tendon, frames = by_name(robot.tendons)[name], poses(robot, q)
    points = [frames[site][:3, 3] for site in tendon.sites]
    path = sum(np.linalg.norm(end - start) for start, end in itertools.pairwise(points))
    return path + sum(coefficient * value_of(robot, "joint", joint, q) for joint, coefficient in tendon.joints)


def slope_of(robot, kind, name, q):
    steps = 1e-6 * np.eye(robot.nq)
    return np.array([value_of(robot, kind, name, q + h) - value_of(robot, kind, name, q - h) for h in steps]) / 2e-6


def actuators_effort(robot, q, v, control):
    effort = np.zeros(robot.nv)
    for actuator, command in zip(robot.actuators, control, strict=True):
        target = ("joint", actuator.joint) if actuator.joint else ("tendon", actuator.tendon)
        arm = actuator.gear[0] * slope_of(robot, *target, q)
        terms = np.array([1, actuator.gear[0] * value_of(robot, *target, q), arm @ v])
        force = terms @ actuator.gain * np.clip(command, *actuator.control_range) + terms @ actuator.bias
        effort += arm * np.clip(force, *actuator.force_range)
    return effort


def passive_effort(robot, q, v):
    joints, rest = robot._tables.velocities, robot._tables.coordinates.spring_reference
    effort = -joints.damping * v - joints.stiffness * (q - rest)
    for tendon in robot.tendons:
        length, arm = value_of(robot, "tendon", tendon.name, q), slope_of(robot, "tendon", tendon.name, q)
        effort -= arm * (tendon.stiffness * (length - np.clip(length, *tendon.spring_range)) + tendon.damping * arm @ v)
    return effort


def random_states(model, data, count=10):
    rng = np.random.default_rng(0)
    for _ in range(count):
        data.qpos, data.qvel, data.ctrl = (rng.uniform(-1.5, 1.5, size) for size in (model.nq, model.nv, model.nu))
        mujoco.mj_forward(model, data)
        yield data.qpos.copy(), data.qvel.copy(), data.ctrl.copy()


@pytest.mark.parametrize("option", ["", flags("clampctrl"), flags("actuation"), '<option actuatorgroupdisable="2"/>'])
def test_actuators_give_mujocos_efforts(option):
    robot, model, data = both(CHAIN, option + TENDONS + ACTUATORS)
    assert robot.unsupported == ()
    for q, v, control in random_states(model, data):
        np.testing.assert_allclose(actuators_effort(robot, q, v, control), data.qfrc_actuator, atol=1e-6)
    assert robot.motors == mjcf(CHAIN, TENDONS + ACTUATORS).motors


@pytest.mark.parametrize("disabled", [(), ("spring",), ("damper",), ("spring", "damper")])
def test_springs_and_dampers_give_mujocos_efforts(disabled):
    default = '<default><joint stiffness="-0.7" damping="0.4" springref="0.3"/></default>'
    robot, model, data = both(CHAIN, flags(*disabled) + default + TENDONS + ACTUATORS)
    for q, v, _ in random_states(model, data):
        np.testing.assert_allclose(passive_effort(robot, q, v), data.qfrc_passive, atol=1e-6)


@pytest.mark.parametrize("disabled", [(), ("spring",), ("spring", "damper"), ("gravity",)])
def test_gravity_and_its_compensation(disabled):
    option = flags(*disabled) + '<option gravity="0 0 -3" timestep="0.004"/>'
    robot, model, data = both(body(joint='type="slide"', attributes='gravcomp="0.25"'), option)
    mujoco.mj_forward(model, data)
    assert robot.gravity[2] * (1 - robot.links[0].gravity_compensation) == pytest.approx(data.qacc[0])
    assert robot.timestep == 0.004


def test_actuators_on_sites_and_on_ball_and_free_joints():
    world = CHAIN + body("ball", joint='type="ball"') + body("free", joint='type="free"')
    actuators = """<actuator><motor name="thrust" site="a" gear="0 0 1 0 0 0.1"/>
      <position name="reach" site="tip" refsite="roof" gear="0 1 0" kp="5"/>
      <motor name="turn" joint="ball" gear="0 2 0"/><motor name="push" joint="free" gear="1 2 3 4 5 6"/></actuator>"""
    robot = mjcf(world, actuators)
    assert robot.actuators == (
        wl.Actuator("thrust", site="site:a", gear=(0, 0, 1, 0, 0, 0.1)),
        wl.Actuator("reach", site="tip", reference_site="roof", gear=(0, 1), gain=5, bias=(0, -5)),
        wl.Actuator("turn", joint="ball", gear=(0, 2)),
        wl.Actuator("push", joint="free", gear=(1, 2, 3, 4, 5, 6)),
    )
    assert (robot.motors, robot.unsupported) == ((), ())


def test_every_control_has_an_actuator():
    actuators = """<actuator><orientation name="aim" joint="ball"/><intvelocity name="sum" joint="a" actrange="-1 1"/>
      <general name="lag" joint="a" dyntype="filter" gainprm="2" actrange="-1 3" ctrlrange="-2 2"/>
      <motor name="last" joint="a"/></actuator>"""
    robot, model, _ = both(body() + body("ball", joint='type="ball"'), actuators)
    assert len(robot.actuators) == model.nu
    assert robot.actuators == (
        *(wl.Actuator(name, gain=0) for name in ("aim:rx", "aim:ry", "aim:rz", "sum")),
        wl.Actuator("lag", joint="a", gain=2, control_range=(-1, 2)),
        wl.Actuator("last", joint="a"),
    )


@pytest.mark.parametrize("solref", ["0.05 1", "0.03 2", "0.001 1", "-900 -70"])
@pytest.mark.parametrize("on_tendon", [False, True])
def test_a_limit_is_as_stiff_as_in_mujoco(solref, on_tendon):
    limit = f'range="0 1" solreflimit="{solref}" solimplimit="0.6 0.8 1e-7"'
    tendon = f'<tendon><fixed {limit}><joint joint="a" coef="2"/></fixed></tendon>' if on_tendon else ""
    robot, model, data = both(body(joint=f'type="slide" {"" if on_tendon else limit}'), tendon)
    mujoco.mj_step(model, data, 3000)
    stiffness = 4 * robot.tendons[0].limit_stiffness if on_tendon else robot.joints[0].limit_stiffness
    assert -data.qpos[0] * stiffness == pytest.approx(9.81 * robot.links[0].mass, rel=1e-6)


def test_limits_margins_and_friction():
    world = body(joint='type="slide" range="-1 2" margin="0.1" frictionloss="3"')
    world += body("b", joint='type="ball" range="0 90" margin="0.2"')
    tendon = """<tendon><fixed name="t" range="-3 4" margin="0.3" frictionloss="5" actuatorfrcrange="-6 7"
      actuatorfrclimited="true"><joint joint="a" coef="2"/></fixed></tendon>"""
    robot = mjcf(world, tendon)
    slide, ball = robot.joints
    assert (slide.margin, slide.friction, ball.margin, ball.angle_limit) == (0.1, 3, 0.2, pytest.approx(np.pi / 2))
    loose = {"joints": [("a", 2)], "margin": 0.3, "effort_range": (-6, 7)}
    loose["limit_stiffness"] = robot.tendons[0].limit_stiffness
    assert robot.tendons == (wl.Tendon("t", **loose, limits=(-3, 4), friction=5),)
    for option in (flags("limit", "frictionloss"), flags("constraint")):
        robot = mjcf(world, tendon + option)
        slide, ball = robot.joints
        assert (slide.limits, slide.friction, ball.angle_limit) == ((-1, 2), 0, np.inf)
        assert robot.tendons == (wl.Tendon("t", **loose),)


@pytest.mark.parametrize(
    "equality",
    [
        '<joint joint1="c" joint2="b" polycoef="0.1 2 -0.5 0.3 0.2"/>',
        '<joint joint1="b" joint2="a"/>',
        '<joint joint1="c" polycoef="0.4 2"/>',
        '<tendon tendon1="sum" tendon2="other" polycoef="0.1 2 -0.5 0.3 0.2"/>',
        '<tendon tendon1="rope" polycoef="0.3"/>',
    ],
)
def test_polynomials_have_mujocos_residuals(equality):
    robot, model, data = both(CHAIN, f"{TENDONS}<equality>{equality}</equality>")
    (ours,) = robot.equalities
    for q, _, _ in random_states(model, data):
        second = 0.0 if ours.second is None else value_of(robot, ours.type, ours.second, q)
        residual = value_of(robot, ours.type, ours.first, q) - polyval(second, ours.coefficients)
        assert residual == pytest.approx(data.efc_pos[0])


def closure_frames(robot, equality, q):
    frames = poses(robot, q) | {None: np.eye(4)}
    return (
        frames[equality.first] @ matrix(equality.first_position, equality.first_quaternion),
        frames[equality.second] @ matrix(equality.second_position, equality.second_quaternion),
    )


@pytest.mark.parametrize(
    ("equality", "kind"),
    [
        ('<connect body1="c" body2="a" anchor="0.1 0.2 0.3"/>', "connect"),
        ('<connect body1="c" anchor="0.1 0.2 0.3"/>', "connect"),
        ('<connect site1="roof" site2="tip"/>', "connect"),
        ('<weld body1="c" body2="a" anchor="0.1 0.2 0.3"/>', "weld"),
        ('<weld body1="c" anchor="0.1 0.2 0.3" relpose="1 2 3 0.9 0.1 0.2 0.3"/>', "weld"),
        ('<weld site1="tip" site2="roof"/>', "weld"),
        ('<weld body1="c" body2="a" anchor="0.1 0.2 0.3" torquescale="0"/>', "connect"),
        ('<weld site1="tip" site2="a" torquescale="0"/>', "connect"),
    ],
)
def test_loop_closures_have_mujocos_residuals(equality, kind):
    robot, model, data = both(CHAIN, f'<option jacobian="dense"/><equality>{equality}</equality>')
    (ours,) = robot.equalities
    assert ours.type == kind
    for q, _, _ in random_states(model, data):
        first, second = closure_frames(robot, ours, q)
        np.testing.assert_allclose((first - second)[:3, 3], data.efc_pos[:3], atol=1e-12)
        if kind == "weld":
            angle = Rotation.from_matrix(second[:3, :3].T @ first[:3, :3]).magnitude()
            assert np.sin(angle / 2) == pytest.approx(np.linalg.norm(data.efc_pos[3:6]))


@pytest.mark.parametrize(("option", "names"), [("", ["on"]), (flags("equality"), []), (flags("constraint"), [])])
def test_only_active_equalities_are_read(option, names):
    equalities = '<equality><joint name="off" joint1="a" active="false"/><joint name="on" joint1="b"/></equality>'
    assert [equality.name for equality in mjcf(CHAIN, option + equalities).equalities] == names


TUMBLER = body("free", BALL + body("ball", BALL + body("hinge"), 'type="ball"'), 'type="free"')
QPOS = np.array([1, 2, 3, 0.5, 0.1, 0.7, -0.5, 0.8, 0, 0.6, 0, 0.3])
Q = np.array([1, 2, 3, 0.1, 0.7, -0.5, 0.5, 0, 0.6, 0, 0.8, 0.3])


def test_keyframes():
    qpos, qvel = " ".join(map(str, QPOS)), " ".join(map(str, range(10)))
    keys = f'<keyframe><key name="up" qpos="{qpos}" qvel="{qvel}" ctrl="4"/><key/></keyframe>'
    robot = mjcf(TUMBLER, f'<actuator><position joint="hinge"/></actuator>{keys}')
    assert list(robot.keyframes) == ["up", "#key1"]
    up = robot.keyframes["up"]
    np.testing.assert_allclose([*up.q, *up.v, *up.control], [*Q, *range(10), 4], atol=1e-15)
    assert robot.keyframes["#key1"] == wl.Keyframe(robot.neutral, np.zeros(10), [0])


def test_qpos_keeps_the_files_order():
    robot = mjcf(TUMBLER)
    backwards, q = robot.reorder_joints(["hinge", "ball", "free"]), np.r_[Q[11:], Q[7:11], Q[:7]]
    for each, expected in ((robot, Q), (backwards, q)):
        np.testing.assert_array_equal(each.from_qpos(QPOS), expected)
        np.testing.assert_array_equal(each.to_qpos(list(expected)), QPOS)
    np.testing.assert_array_equal(
        backwards.lock_joints("ball").from_qpos(QPOS[[*range(7), 11]]), np.delete(q, range(1, 5))
    )


def test_qpos_in_batches_and_under_jit():
    robot, batch = mjcf(TUMBLER), np.arange(6).reshape(2, 3, 1)
    assert isinstance(robot.from_qpos(QPOS), np.ndarray) and isinstance(robot.from_qpos(jnp.array(QPOS)), jax.Array)
    np.testing.assert_array_equal(robot.from_qpos(QPOS * batch), Q * batch)
    np.testing.assert_array_equal(jax.jit(robot.to_qpos)(np.float32(Q * batch)), np.float32(QPOS * batch))
    with pytest.raises(ValueError, match=r"from_qpos: 'qpos' has the shape \(11,\).*robot.nq = 12"):
        robot.from_qpos(QPOS[1:])
    with pytest.raises(TypeError, match="to_qpos: 'q' must be an array of real numbers"):
        robot.to_qpos("home")


def test_locked_joints_become_constants():
    """With the joints held in MuJoCo, the others feel the same efforts."""
    robot, model, data = both(CHAIN, TENDONS + ACTUATORS)
    for locked in (["a"], ["b"], ["a", "b"], ["c"]):
        is_free = ~np.isin(robot.joint_names, locked)
        for q, v, control in random_states(model, data, 3):
            data.qvel = v = v * is_free
            mujoco.mj_forward(model, data)
            rest = robot.lock_joints({name: q[robot.q_slice(name)] for name in locked})
            control = control[[name in by_name(rest.actuators) for name in by_name(robot.actuators)]]
            effort = actuators_effort(rest, q[is_free], v[is_free], control)
            np.testing.assert_allclose(effort, data.qfrc_actuator[is_free], atol=1e-6)
            effort = passive_effort(rest, q[is_free], v[is_free])
            np.testing.assert_allclose(effort, data.qfrc_passive[is_free], atol=1e-6)


def test_an_attached_robots_loop_is_closed_on_its_mount():
    other = mjcf(CHAIN, '<equality><weld body1="c"/><connect site1="roof" site2="tip"/></equality>')
    arm, q = wl.Robot.sample("arm"), np.array([0.1, 0.2, 0.3])
    for parent in (None, "tool"):
        joined = arm.attach(other, parent, "x", position=(1, 2, 3), quaternion=(1, 2, 3, 4))
        for alone, mounted in zip(other.equalities, joined.equalities, strict=True):
            first, second = closure_frames(joined, mounted, np.r_[arm.random_configuration(0), q])
            expected = np.linalg.solve(*closure_frames(other, alone, q))
            np.testing.assert_allclose(np.linalg.solve(first, second), expected, atol=1e-12)
