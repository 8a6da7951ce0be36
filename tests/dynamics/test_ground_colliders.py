"""MJCF geoms that pass through the floor are colliders, but the step and its checkpoints have no rows for them."""

import io
import pickle

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.layers.frameworks import NAMES, dump, layers, load, split

pytest.importorskip("mujoco")

FILE = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.099"><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="0.1 0.1 0.1"/>
    {0}<geom size="0.1" pos="0.2 0 0"/>{1}<geom size="0.1" pos="-0.2 0.1 0"/>
  </body></worldbody></mujoco>"""
GHOSTS = [
    '<geom type="box" size="1 1 1" contype="2" conaffinity="2"/>',
    '<geom type="cylinder" size="1 1" contype="2" conaffinity="2"/>',
]
ROBOT, WITHOUT = (wl.Robot.from_mjcf(io.StringIO(FILE.format(*geoms))) for geoms in (GHOSTS, ["", ""]))
STATE = wl.RigidBodyState(np.float32(ROBOT.neutral), np.float32([1, 0, 0, 0, 0, 0]))
ROWS = {"friction": [0.2, 0.9], "contact_stiffness": [1e4, 3e4]}
ALL_ROWS = {"friction": [5, 0.2, 6, 0.9], "contact_stiffness": [1, 1e4, 2, 3e4]}


def velocity(robot, **model):
    return wl.rigid_body_step(robot, STATE, dt=0.01, **model).v


@pytest.mark.filterwarnings("error")
def test_the_step_leaves_them_out():
    assert [collider.shape for collider in ROBOT.colliders] == ["box", "sphere", "cylinder", "sphere"]
    np.testing.assert_array_equal(velocity(ROBOT), velocity(WITHOUT))
    np.testing.assert_array_equal(velocity(pickle.loads(pickle.dumps(ROBOT))), velocity(WITHOUT))
    expected = velocity(WITHOUT, **ROWS)
    assert not np.allclose(expected, velocity(WITHOUT, **{name: rows[::-1] for name, rows in ROWS.items()}))
    for rows in (ROWS, ALL_ROWS):
        np.testing.assert_array_equal(velocity(ROBOT, **rows), expected)


@pytest.mark.slow
def test_their_rows_have_no_gradient():
    def gradient(robot, friction):
        return jax.grad(lambda friction: velocity(robot, friction=friction)[0])(np.float32(friction))

    first, second = gradient(WITHOUT, ROWS["friction"])
    assert first != 0
    np.testing.assert_array_equal(gradient(ROBOT, ALL_ROWS["friction"]), [0, first, 0, second])


def test_an_error_gives_both_lengths():
    with pytest.raises(ValueError, match=r"'friction' has shape \(3,\), but must have shape \(2,\).*all 4"):
        velocity(ROBOT, friction=[1, 1, 1])


@pytest.mark.parametrize("rows", [ROWS, ALL_ROWS])
@pytest.mark.parametrize("framework", NAMES)
def test_a_checkpoint_without_their_rows_opens(framework, rows):
    old, new = (
        split(layers(framework).RigidBodyStep(robot, dt=0.01, learn=tuple(ROWS), **model), STATE)
        for robot, model in ((WITHOUT, ROWS), (ROBOT, rows))
    )
    params = jax.tree.map(lambda x: x + np.float32([0.3, -0.5]), old.params)
    restored = load(framework, dump(framework, params), new.params)
    np.testing.assert_array_equal(new(restored, STATE).v, old(params, STATE).v)
