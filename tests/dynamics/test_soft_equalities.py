"""An MJCF file's equalities give way as far as in MuJoCo, and about as fast."""

import numpy as np
import pytest

import warplayers as wl
from tests.dynamics.models import at_rest, simulate
from tests.robot.mjcf_texts import both, mjcf, mujoco

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORLD = """
<body name="a"><freejoint/><geom type="box" size=".1 .2 .15" pos="{} 0 0"/><site name="a"/></body><site name="hook"/>
<body pos="0 2 0"><joint name="b" type="slide"/><geom size=".1"/></body>
<body pos="0 4 0"><joint name="c" type="slide" axis="1 0 0" stiffness="3000" damping="200"/><geom size=".15"/></body>
"""
REST = """<default><geom contype="0"/><equality solref="{}" solimp=".9 .9 .001"/></default>
<tendon><fixed name="t"><joint joint="b" coef="-2"/></fixed></tendon><equality>{}</equality>"""
CASES = {  # The equality, its solref, and how far the free body's weight is off its anchor.
    "a joint": ('<joint joint1="b"/>', "0.2 1", 0),
    "overdamped": ('<joint joint1="b"/>', "0.1 2", 0),
    "a stiffness and a damping": ('<joint joint1="b"/>', "-30 -12", 0),
    "two joints": ('<joint joint1="c" joint2="b" polycoef="0 2"/>', "0.2 1", 0),
    "a tendon": ('<tendon tendon1="t"/>', "0.2 1", 0),
    "connect": ('<connect body1="a" anchor="0 0 0"/>', "0.2 1", 0),
    "weld": ('<weld body1="a"/>', "0.2 1", 0.01),
    "a weld of sites, with a torque scale": ('<weld site1="a" site2="hook" torquescale="3"/>', "0.2 1", 0.05),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_sags_as_in_mujoco(x64, name):
    equality, solref, offset = CASES[name]
    robot, model, data = both(WORLD.format(offset), REST.format(solref, equality))
    held = slice(0, 7) if "connect" in name or "weld" in name else slice(7, 9)
    ours = robot.to_qpos(simulate(robot, at_rest(robot), 8, substeps=250, ground=False).q)[:, held]
    theirs = []
    for _ in range(8):
        mujoco.mj_step(model, data, 250)
        theirs.append(data.qpos[held].copy())
    ours, theirs = ours - model.qpos0[held], np.array(theirs) - model.qpos0[held]
    assert np.abs(theirs[-1]).max() > 0.015
    np.testing.assert_allclose(ours[-1], theirs[-1], rtol=0.01, atol=1e-5)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=0.1, atol=2e-3)


def test_one_without_stiffness_is_a_damper(x64):
    robot, model, data = both(WORLD.format(0), REST.format("0 -20", '<joint joint1="b"/>'))
    mujoco.mj_step(model, data, 500)
    v = wl.rigid_body_step(robot, at_rest(robot), substeps=500, ground=False).v
    assert v[6] == pytest.approx(data.qvel[6], rel=1e-3) and v[6] < -0.01


def test_locking_the_first_joint_keeps_the_spring_on_the_second(x64):
    robot = mjcf(WORLD.format(0), REST.format("0.2 1", CASES["two joints"][0]))
    locked = robot.lock_joints("c")
    q = wl.rigid_body_step(locked, at_rest(locked), substeps=2000, ground=False).q
    assert -q[7] * 2**2 * robot.equalities[0].stiffness == pytest.approx(9.81 * robot.links[1].mass, rel=1e-3)


def test_one_that_is_set_to_bounce_is_named():
    robot = mjcf(WORLD.format(0), REST.format("0.2 0.1", '<joint name="loose" joint1="b"/>'))
    assert robot.unsupported == ("solref set to bounce ('loose')",)
