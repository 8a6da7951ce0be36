"""The step away from the ground: integration, drives, springs, limits and external forces."""

import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import models
from tests.dynamics.models import at_rest, simulate
from tests.dynamics.oracles import MuJoCo, assert_close, coriolis_rule

pytestmark = pytest.mark.filterwarnings("ignore:.*does not simulate", "ignore:.*has no floor")


def slider(**options):
    """A block of 2 kg on a level rail."""
    return wl.Robot([wl.Link("block", mass=2.0)], [wl.Joint("rail", "prismatic", None, "block", **options)])


def test_a_trajectory_with_motors_damping_and_external_forces_matches_mujoco(x64):
    # MuJoCo integrates springs explicitly, and has its own law for limits.
    text = models.CREATURE.replace('stiffness="', 'margin="').replace('gear="3"', 'gear="5"')
    text = text.replace('name="nod"', 'name="nod" actuatorfrcrange="-4 4"')
    robot = models.creature(text)
    oracle, generator = MuJoCo(robot, text), np.random.default_rng(0)
    mujoco, model, data = oracle.mujoco, oracle.model, oracle.data
    model.opt.timestep, model.opt.gravity = 0.002, (1.0, 0.0, -5.0)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    state = wl.RigidBodyState(robot.random_configuration(0), generator.standard_normal(robot.nv))
    damping, rest = model.dof_damping.copy(), np.zeros(robot.nv)

    def their_step(q, v, control, torque, on_tail, on_nose, coriolis, brakes):
        """MuJoCo takes the Coriolis forces at the step's start, so `torque` cancels those."""
        data.ctrl, data.qfrc_applied, model.dof_damping = control, torque - coriolis, damping + brakes
        oracle.set_state(q, v)
        mujoco.mj_forward(model, data)
        tail, head, nose = data.body("tail"), data.body("head"), data.site("nose")
        mujoco.mj_applyFT(model, data, on_tail[:3], on_tail[3:], tail.xpos, tail.id, data.qfrc_applied)
        mujoco.mj_applyFT(model, data, on_nose[:3], np.zeros(3), nose.xpos, head.id, data.qfrc_applied)
        mujoco.mj_step(model, data)
        return data.qvel.copy()

    oracle.set_state(*state)
    for control in 2 * generator.standard_normal((30, 2)):
        torque, (on_tail, on_nose) = generator.standard_normal(robot.nv), generator.standard_normal((2, 6))
        q, v = oracle.configuration(), data.qvel.copy()
        bias = lambda v, q=q: oracle.torque(q, v, rest) - oracle.torque(q, rest, rest)
        solve = functools.partial(their_step, q, v, control, torque + bias(v), on_tail, on_nose)
        solve(*coriolis_rule(robot, bias, solve, v, 0.002, [0, 0, 0, *[1] * 7, 0, 1])[:2])
        state = wl.rigid_body_step(
            robot, state, torque, dt=0.002, control=control, external={"tail": on_tail, "nose": on_nose[:3]},
            gravity=(1.0, 0.0, -5.0), ground=wl.Ground(-50.0, (0.3, 0.4, 1.0)), limits=False,
        )  # fmt: skip
    assert_close(state.q, oracle.configuration(), 1e-10)
    assert_close(state.v, data.qvel, 1e-10)


def test_springs_pull_as_mujocos_do(x64):
    robot = models.creature()
    oracle, state = MuJoCo(robot, models.CREATURE), at_rest(robot, robot.random_configuration(3))
    oracle.set_state(*state)
    oracle.model.opt.disableflags |= oracle.mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    oracle.mujoco.mj_forward(oracle.model, oracle.data)
    assert_close(wl.rigid_body_step(robot, state, dt=1e-11, ground=False).v / 1e-11, oracle.data.qacc, 1e-8)


@pytest.mark.slow
def test_springs_dampers_and_the_drive_act_at_the_end_of_the_step(x64):
    robot, dt = slider(stiffness=300.0, spring_reference=0.1, damping=4.0, armature=0.5), 0.1
    drive = {"kp": 5000.0, "kd": {"rail": 70.0}, "target": [0.4], "target_velocity": [-0.2]}
    (q,), (v,) = wl.rigid_body_step(robot, wl.RigidBodyState([0.3], [1.0]), [7.0], dt=dt, **drive)
    force = 7.0 + 300.0 * (0.1 - q) - 4.0 * v + 5000.0 * (0.4 - q) + 70.0 * (-0.2 - v)
    np.testing.assert_allclose([q, 2.5 * (v - 1.0) / dt], [0.3 + dt * v, force], rtol=1e-11)


def test_substeps_are_shorter_steps(x64):
    robot = models.creature()
    state, control = at_rest(robot), np.array([0.5, 1.0])
    stepped = simulate(robot, state, 8, dt=0.005, control=control)
    together = wl.rigid_body_step(robot, state, dt=0.04, substeps=8, control=control)
    assert_close(together.q, stepped.q[-1], 1e-12)
    assert_close(together.v, stepped.v[-1], 1e-12)


def test_a_drive_turns_a_ball_joint_to_its_target_and_leaves_the_base_free():
    robot = models.creature()
    target = robot.configuration({"ball": [0.5, -0.5, 0.1, -0.7], "nod": 0.4})
    q = simulate(robot, at_rest(robot), 100, dt=0.01, ground=False, kp=1e4, kd=300.0, target=target).q[-1]
    ball = robot.q_slice("ball")
    assert abs(q[ball] @ target[ball]) > 1 - 1e-5
    assert q[robot.q_slice("nod")] == pytest.approx(0.4, abs=1e-3)
    assert q[2] < -4.0


@pytest.mark.parametrize("name", ["panda", "kinova_gen3_2f85", "allegro_right"])
def test_light_wrists_and_fingers_follow_stiff_gains_at_2_ms(shared, name):
    robot = wl.Robot.from_urdf(shared / "robots" / f"{name}.urdf")
    start, target = robot.random_configuration(0, 2)
    states = simulate(robot, at_rest(robot, start), 1500, dt=0.002, kp=5000.0, kd=500.0, target=target)
    np.testing.assert_allclose(states.q[-1], target, atol=0.02)
    assert np.abs(states.v[-100:]).max() < 1e-3


@pytest.mark.parametrize("push", [-200.0, 200.0])
def test_a_limit_holds_against_a_push(push):
    robot = slider(limits=(-0.2, 0.3))
    run = functools.partial(simulate, robot, at_rest(robot), 100, dt=0.01, torque=[push])
    states, bound = run(), -0.2 if push < 0 else 0.3
    assert np.abs(states.q).max() < abs(bound) + 0.005
    assert states.q[-1, 0] == pytest.approx(bound, abs=2e-3)
    assert abs(states.v[-1, 0]) < 1e-4
    assert abs(run(limits=False).q[-1, 0]) > 40.0


@pytest.mark.parametrize(("start", "time", "within"), [(-0.5, 0.02, 0.15), (-1.5, 0.02, 0.15), (-1.5, 0.2, 0.3)])
def test_a_joint_that_starts_far_past_its_limit_returns_as_mujocos_does(start, time, within):
    text = f"""<mujoco><compiler angle="radian"/><option gravity="0 0 0"/><worldbody><body>
        <joint range="0 9" damping="1" armature="1" solreflimit="{time} 1"/><geom size=".1"/>
        </body></worldbody></mujoco>"""
    robot = wl.Robot.from_mjcf(io.StringIO(text))
    oracle = MuJoCo(robot, text)
    oracle.set_state(np.array([start]), np.zeros(1))
    oracle.mujoco.mj_step(oracle.model, oracle.data, 100)
    travel = simulate(robot, at_rest(robot, [start]), 100).q[-1, 0] - start
    assert travel == pytest.approx(oracle.data.qpos[0] - start, rel=within)


@pytest.mark.slow
def test_a_control_on_its_bound_keeps_its_gradient():
    robot = wl.Robot.sample("cartpole")
    slope = jax.jacfwd(lambda control: wl.rigid_body_step(robot, at_rest(robot), dt=0.01, control=control).v[0])
    inside, on, beyond = jax.vmap(slope)(jnp.array([[0.9999], [1.0], [1.5]]))
    assert inside > 0.1
    assert (on, beyond) == (pytest.approx(inside), 0.0)


def test_the_state_decides_the_precision(x64):
    robot = wl.Robot.sample("hopper")
    for dtype in (np.float32, np.float64):
        state = jax.tree.map(lambda x, dtype=dtype: x.astype(dtype), at_rest(robot))
        result = wl.rigid_body_step(robot, state, np.ones(6), dt=0.01, mass=np.ones(5))
        assert result.q.dtype == result.v.dtype == dtype


def test_a_target_needs_no_quaternion_for_a_joint_without_gain():
    robot = models.creature()
    target = robot.configuration({"nod": 0.4})
    step = functools.partial(wl.rigid_body_step, robot, at_rest(robot), dt=0.01, kp=10.0)
    np.testing.assert_array_equal(step(target=np.r_[np.zeros(7), target[7:]]).v, step(target=target).v)


def test_the_one_warning_names_a_mesh_that_is_missing(tmp_path):
    path = tmp_path / "rock.urdf"
    path.write_text(
        '<robot name="rock"><link name="rock"><inertial><mass value="1"/>'
        '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
        '<collision><geometry><mesh filename="gone.stl"/></geometry></collision></link></robot>'
    )
    robot = wl.Robot.from_urdf(path, floating_base=True)
    with pytest.warns(UserWarning, match="files were not found.*gone.stl") as caught:
        states = [wl.rigid_body_step(robot, at_rest(robot), dt=0.01) for _ in range(2)]
    assert len(caught) == 1 and states[1].v[2] == pytest.approx(-0.0981)
