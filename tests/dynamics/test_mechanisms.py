"""Small MJCF files beside MuJoCo: actuators, tendons, equalities, dry friction and the rest of what drives a joint."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics.models import at_rest, simulate
from tests.dynamics.oracles import assert_close, check_first_derivatives, check_second_derivatives

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# MuJoCo's limits and equalities are made as firm as it can, and its step is short, as it treats springs explicitly.
FILE = """<mujoco><compiler angle="radian"/><option timestep="0.0001" integrator="implicitfast" {option}/>
  <default>
    <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0" contype="0" conaffinity="0"/>
    <joint damping="0.1" solreflimit="0.002 1" solimpfriction="0.999 0.999 0.001" solreffriction="0.0003 1"/>
    <tendon solreflimit="0.002 1" solimpfriction="0.999 0.999 0.001" solreffriction="0.0003 1"/>
    <equality solref="0.001 1"/>
  </default>
  <worldbody>
    <site name="post" pos="0.2 0.1 1.5" euler="0.1 0.2 0.3"/>
    <body name="upper" pos="0 0 1" {upper}><joint name="a" axis="0 1 0" {a}/><geom/><site name="mark" euler="3 0 0.2"/>
      <body name="lower" pos="0.3 0 0"><joint name="b" axis="0 1 0.2" ref="0.1" {b}/><geom/>
        <body name="hand" pos="0.3 0 0"><joint name="ball" type="ball" {ball}/><geom/>
          <site name="tip" pos="0.3 0 0.05" euler="0.3 0.1 0"/>
        </body>
      </body>
    </body>
    <body name="cart" pos="0 1 1"><joint name="c" type="slide" axis="1 0 0.2" {c}/><geom/></body>
    <body name="load" pos="0.9 0 0.8" euler="0 0.3 0"><freejoint name="free"/><geom/><site name="hook"/></body>
  </worldbody>
  <tendon>{tendon}</tendon><equality>{equality}</equality><actuator>{actuator}</actuator>
</mujoco>"""
BELT = '<fixed name="t" {}><joint joint="a" coef="0.7"/><joint joint="b" coef="-1.2"/></fixed>'
ROPE = '<spatial name="t" {}><site site="post"/><site site="tip"/><site site="hook"/></spatial>'
CASES = {
    "position servos": {"actuator": '<position joint="a" kp="60" kv="4"/><position joint="b" kp="9" gear="2"/>'},
    "a velocity servo": {"actuator": '<velocity joint="c" kv="8" gear="-1.5" ctrlrange="-0.1 0.1"/>'},
    "affine gain and bias": {
        "actuator": '<general joint="a" gaintype="affine" biastype="affine" gainprm="9 3 2" biasprm="-4 -30 -1"/>'
    },
    "a bias that pushes away": {"actuator": '<general joint="c" biastype="affine" biasprm="1 3 0.5"/>'},
    "a force range": {"actuator": '<position joint="a" kp="300" kv="5" gear="-2" forcerange="-1 4"/>'},
    "a joint's effort limit": {
        "a": 'actuatorfrcrange="-9 9"',
        "actuator": '<position joint="a" kp="90" forcerange="-8 8"/><velocity joint="a" kv="9"/><motor joint="a"/>',
    },
    "a servo on a tendon": {
        "tendon": BELT.format('actuatorfrclimited="true" actuatorfrcrange="-2 3"'),
        "actuator": '<position tendon="t" kp="40" kv="2" gear="1.3"/>',
    },
    "a thruster": {"actuator": '<motor site="hook" gear="1 2 9 0.001 0.02 0.03"/>'},
    "a servo on a site": {"actuator": '<velocity site="tip" kv="20" gear="0 0.3 1 0 0.1 0"/>'},
    "a site and its reference": {"actuator": '<position site="tip" refsite="mark" kp="30" gear="0.3 0 1 0 0 0"/>'},
    "a turn from a reference": {
        "actuator": '<position site="tip" refsite="post" kp="3" gear="0 0 0 0 1 0" ctrlrange="-1 1"/>'
    },
    "a ball and a free joint": {
        "actuator": '<position joint="ball" kp="3" gear="0 1 0.3" ctrlrange="-1 1"/>'
        '<motor joint="free" gear="1 2 3 0.001 0.02 0.03"/>'
    },
    "a tendon's spring and damper": {"tendon": BELT.format('stiffness="20" damping="1" springlength="0.2"')},
    "a spring with slack": {"tendon": BELT.format('stiffness="20" springlength="-0.2 0.1"')},
    "a tendon's limit": {"tendon": BELT.format('range="-0.3 0.2" margin="0.05" damping="2"')},
    "a tendon's friction": {"tendon": BELT.format('frictionloss="2"')},
    "a rope": {"tendon": ROPE.format('range="0 1.12" damping="10"')},
    "an elastic rope": {"tendon": ROPE.format('stiffness="200"')},
    "joints in proportion": {"equality": '<joint joint1="b" joint2="c" polycoef="0 -1.5 0 0 0"/>'},
    "joints on a curve": {"equality": '<joint joint1="c" joint2="a" polycoef="0 0.2 0.3 -0.1 0.05"/>'},
    "a tendon that is held": {"tendon": BELT.format(""), "equality": '<tendon tendon1="t"/>'},
    "connect": {"equality": '<connect body1="load" body2="hand" anchor="0.1 0 0.2"/>'},
    "connect to the world": {"equality": '<connect body1="hand" anchor="0.3 0 0.1"/>'},
    "weld": {"equality": '<weld body1="load" body2="lower"/>'},
    "dry friction": {
        "a": 'frictionloss="3"',
        "b": 'frictionloss="30"',
        "c": 'frictionloss="1"',
        "ball": 'frictionloss="0.3"',
    },
    "a joint's margin": {"c": 'range="-0.15 1" margin="0.1"'},
    "a soft limit": {"c": 'range="0 1" solreflimit="0.05 1" solimplimit="0.5 0.5 0.001" damping="12"'},
    "a ball's limit": {
        "a": 'stiffness="900" damping="30"',
        "b": 'stiffness="900" damping="30"',
        "ball": 'range="0 0.4" damping="0.6"',
    },
    "a negative spring": {"c": 'stiffness="-20"'},
    "gravity compensation": {"upper": 'gravcomp="3"'},
    "the file's gravity": {"option": 'gravity="1 0 -3"'},
}


def text_of(**parts):
    return FILE.format(
        **dict.fromkeys(("option", "upper", "a", "b", "c", "ball", "tendon", "equality", "actuator"), "") | parts
    )


def load(**parts):
    return wl.Robot.from_mjcf(io.StringIO(text_of(**parts)))


def control_for(robot):
    return np.array([0.4, -0.3, 0.5])[: len(robot.actuators)]


def in_mujoco(text, control, steps):
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    data.ctrl = control
    mujoco.mj_step(model, data, steps)
    return data


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_moves_as_in_mujoco(x64, name):
    robot = load(**CASES[name])
    control = control_for(robot)
    state, contacts = wl.rigid_body_step(robot, at_rest(robot), control=control, substeps=3999, with_contacts=True)
    state, contacts = wl.rigid_body_step(robot, state, control=control, with_contacts=True)
    theirs, plain = in_mujoco(text_of(**CASES[name]), control, 4000), in_mujoco(text_of(), [], 4000)
    assert np.abs(theirs.qpos - plain.qpos).max() > 0.03
    np.testing.assert_allclose(robot.to_qpos(state.q), theirs.qpos, atol=0.004)
    np.testing.assert_allclose(contacts.effort, theirs.qfrc_actuator, atol=0.02 * np.abs(theirs.qfrc_actuator).max())


EVERYTHING = {
    "a": 'frictionloss="0.3"',
    "c": 'range="-0.001 1" actuatorfrcrange="-0.1 0.1"',
    "ball": 'range="0 0.001"',
    "tendon": ROPE.format('range="0 1.1" stiffness="20" frictionloss="0.2"'),
    "equality": '<weld body1="load" body2="lower"/><joint joint1="b" joint2="a" polycoef="0 0.2 0.3 0 0"/>',
    "actuator": '<general joint="a" gaintype="affine" biastype="affine" gainprm="9 3 2" biasprm="-4 -30 3"/>'
    '<position joint="c" kp="9"/><position site="tip" refsite="post" kp="30" kv="1" gear="0.3 0 1 0 0 0"/>',
}


def everything():
    robot = load(**EVERYTHING)
    state = wl.rigid_body_step(robot, at_rest(robot), dt=0.1, substeps=20, control=control_for(robot))
    inputs = {
        "state": jax.tree.map(np.asarray, state),
        "dt": np.array(0.01),
        "control": control_for(robot),
        "torque": np.linspace(-0.1, 0.1, robot.nv),
        "actuator_gain": np.array([actuator.gain for actuator in robot.actuators]),
        "actuator_bias": np.array([actuator.bias for actuator in robot.actuators]),
        "joint_friction": np.full(robot.nv, 0.01),
        "mass": np.array([link.mass for link in robot.links]),
    }

    def loss(inputs):
        (q, v), contacts = wl.rigid_body_step(robot, saturate=True, with_contacts=True, **inputs)
        return sum(jnp.sin(x + np.arange(len(x))).sum() for x in (q, v, contacts.effort))

    return loss, {"all at once": (inputs,)}


@pytest.mark.slow
def test_both_modes_match_finite_differences(x64):
    slopes = check_first_derivatives(*everything(), 1e-6, 1e-6)["all at once"]
    assert min(map(abs, slopes.values())) > 1e-5


@pytest.mark.slow
def test_second_derivatives_match_finite_differences(x64):
    loss, points = everything()
    (inputs,) = points["all at once"]
    check_second_derivatives(lambda state: loss(inputs | {"state": state}), {"all": (inputs["state"],)}, 1e-7, 1e-5)


SERVO_AND_MOTOR = '<position joint="a" kp="60"/><motor joint="c" gear="2"/>'


@pytest.mark.slow
def test_a_control_for_the_motors_leaves_the_other_actuators_off():
    robot, plain = load(actuator=SERVO_AND_MOTOR), load(actuator='<motor joint="c" gear="2"/>')
    step = lambda robot, **drive: wl.rigid_body_step(robot, at_rest(robot), dt=0.1, substeps=10, **drive).v
    np.testing.assert_array_equal(step(robot, control=[0.5]), step(plain, control=[0.5]))
    np.testing.assert_array_equal(step(robot), step(plain))
    assert abs(step(robot, control=[0.0, 0.5]) - step(plain, control=[0.5]))[0] > 0.1


TWO_MOTORS = '<motor joint="c" gear="9" group="1"/><motor joint="a" gear="9" ctrlrange="-0.1 0.1"/>'


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["", 'actuation="disable"', 'clampctrl="disable"'])
def test_a_files_flags_hold_for_its_motors(flag):
    option = f"<option><flag {flag}/></option>" if flag else '<option actuatorgroupdisable="1"/>'
    text = text_of(actuator=TWO_MOTORS).replace("<default>", option + "<default>")
    robot = wl.Robot.from_mjcf(io.StringIO(text))
    _, contacts = wl.rigid_body_step(robot, at_rest(robot), control=[0.4, -0.3], with_contacts=True)
    np.testing.assert_allclose(contacts.effort, in_mujoco(text, [0.4, -0.3], 1).qfrc_actuator, atol=1e-6)


def test_a_control_for_the_motors_alone_warns_of_one_that_is_switched_off():
    robot = load(actuator=TWO_MOTORS + '<position joint="b"/>', option='actuatorgroupdisable="1"')
    with pytest.warns(UserWarning, match="(?s)switches off motor '#actuator0' or.*robot.actuators"):
        jax.eval_shape(lambda: wl.rigid_body_step(robot, at_rest(robot), control=[0.4, -0.3]))


def test_gains_take_the_place_of_the_files():
    robot, other = (
        load(actuator=SERVO_AND_MOTOR),
        load(actuator='<position joint="a" kp="20" kv="3"/><motor joint="c" gear="8"/>'),
    )
    step = lambda robot, **gains: (
        wl.rigid_body_step(robot, at_rest(robot), dt=0.1, substeps=10, control=[0.3, 0.5], **gains).v
    )
    assert_close(step(robot, actuator_gain=[20, 4], actuator_bias=[[0, -20, -3], [0, 0, 0]]), step(other), 1e-6)


def test_a_servo_of_any_gain_is_stable_at_a_long_step():
    robot = load(actuator='<position joint="a" kp="1e7" kv="1e4"/><position joint="b" kp="1e7" forcerange="-50 50"/>')
    q = simulate(robot, at_rest(robot), 200, dt=0.02, control=[0.4, -0.3]).q
    np.testing.assert_allclose(q[-20:, :2], np.tile([0.4, -0.3], (20, 1)), atol=1e-4)


def rail(**options):
    return wl.Robot([wl.Link("block", mass=2.0)], [wl.Joint("rail", "prismatic", None, "block", **options)])


@pytest.mark.slow
@pytest.mark.parametrize(("saturate", "effort"), [(False, 107.0), (True, 5.0)])
def test_saturation_clips_the_torque_and_the_drive_together(saturate, effort):
    robot, drive = rail(effort_limit=5.0), {"kp": 100.0, "target": [1.0], "saturate": saturate}
    state, contacts = wl.rigid_body_step(robot, at_rest(robot), [7.0], dt=1e-4, with_contacts=True, **drive)
    np.testing.assert_allclose([2.0 * state.v[0] / 1e-4, contacts.effort[0]], effort, rtol=1e-5)


@pytest.mark.slow
def test_a_drive_within_its_limit_is_not_changed_by_saturation(x64):
    robot, drive = rail(effort_limit=500.0), {"kp": 100.0, "kd": 9.0, "target": [1.0], "target_velocity": [0.2]}
    free, clipped = (simulate(robot, at_rest(robot), 9, dt=0.05, saturate=each, **drive).v for each in (False, True))
    assert_close(clipped, free, 1e-12)


@pytest.mark.parametrize(("given", "friction"), [(None, 0.0), (False, 0.0), (True, 3.0), (1.0, 1.0), ([9.0], 4.0)])
def test_a_joints_own_friction_must_be_switched_on(given, friction):
    robot = rail(friction=3.0)
    state = wl.rigid_body_step(robot, at_rest(robot), [4.0], dt=1.0, substeps=100, joint_friction=given)
    assert state.v[0] == pytest.approx((4.0 - friction) / 2.0, abs=1e-3)


def test_a_files_friction_and_gravity_can_be_overruled():
    robot, plain = load(c='frictionloss="9"', option='gravity="0 0 -1"'), load()
    step = lambda robot, **options: wl.rigid_body_step(robot, at_rest(robot), dt=0.01, **options).v
    np.testing.assert_array_equal(step(robot, joint_friction=False, gravity=(0.0, 0.0, -9.81)), step(plain))


@pytest.mark.slow
def test_the_equations_of_motion_follow_a_files_gravity():
    text = """<mujoco><option gravity="2 0 -1"/><worldbody><body>
      <joint axis="0 1 0"/><geom size="0.1" pos="0.3 0 0.2"/></body></worldbody></mujoco>"""
    robot, model = wl.Robot.from_mjcf(io.StringIO(text)), mujoco.MjModel.from_xml_string(text)
    data, zero = mujoco.MjData(model), np.zeros(1)
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(wl.forward_dynamics(robot, zero, zero, zero), data.qacc, rtol=1e-5)
    np.testing.assert_allclose(wl.inverse_dynamics(robot, zero, zero, zero), data.qfrc_bias, rtol=1e-5)
    np.testing.assert_array_equal(wl.inverse_dynamics(robot, zero, zero, zero, gravity=(0, 0, 0)), zero)


SERVO = """<mujoco><option integrator="implicitfast"/>
  <worldbody><body><joint name="hinge" axis="0 1 0" damping="0.5"/><geom size="0.1" pos="0 0 -0.3"/></body></worldbody>
  <actuator><position joint="hinge" kp="25" gear="2"/></actuator>
</mujoco>"""


def test_the_warning_names_the_damping_that_a_servo_adds_beside_mujoco():
    robot, model = wl.Robot.from_mjcf(io.StringIO(SERVO)), mujoco.MjModel.from_xml_string(SERVO)
    data, state, control = mujoco.MjData(model), wl.RigidBodyState(jnp.array([0.3]), jnp.array([2.0])), jnp.ones(1)
    data.qpos, data.qvel, data.ctrl = *state, control
    mujoco.mj_step(model, data)

    def speed(damping, **settings):
        return wl.rigid_body_step(robot, state, damping=damping, **settings).v[0]

    np.testing.assert_allclose(jax.jit(speed)(0.5 - 0.2, control=control), data.qvel[0], rtol=1e-6)
    jax.eval_shape(jax.grad(speed), 0.5)
    jax.eval_shape(jax.grad(lambda damping: speed(damping, control=control, dt=0.002, substeps=10)), 0.5)
    with pytest.warns(UserWarning, match=r"damping: 0.2 to the 0.5 of 'hinge'"):
        jax.eval_shape(jax.grad(lambda damping: speed(damping, control=control)), 0.5)
    layer = wl.equinox.RigidBodyStep(robot, learn="damping", kp=50.0, damping=0.25)
    with pytest.warns(UserWarning, match=r"RigidBodyStep: .*damping: 0.1 to the 0.25 of 'hinge'"):
        jax.eval_shape(jax.grad(lambda layer: layer(state, target=control).v[0]), layer)
