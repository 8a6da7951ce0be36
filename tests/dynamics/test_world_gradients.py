"""Derivatives through contacts between bodies, and with a scene."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.dynamics.models import at_rest
from tests.dynamics.oracles import assert_close, check_first_derivatives, check_second_derivatives

pytest.importorskip("mujoco")

# A finger on a cart presses a box that lies on a slab, a ball spins on a mesh, and a cylinder leans on the ground.
ROBOT = wl.Robot.from_mjcf(
    io.StringIO("""<mujoco><worldbody>
  <body name="cart" pos="-0.3 0 0.3"><joint type="slide" axis="1 0.2 0"/><geom size="0.05"/>
    <body name="finger"><joint name="bend" axis="0 1 0"/>
      <geom type="capsule" fromto="0.1 0 0 0.3 0.01 -0.0705" size="0.03" friction="0.6"/>
    </body>
  </body>
  <body name="box" pos="0 0 0.1495" euler="0.1 0.05 20"><freejoint/>
    <geom type="box" size="0.1 0.08 0.05" friction="0.4"/>
  </body>
  <body name="ball" pos="2.1 0.3 0.305"><freejoint/><geom size="0.1" condim="6" friction="0.8 0.02 0.01"/></body>
  <body name="can" pos="0 2 0.1115" euler="30 0 0"><freejoint/><geom type="cylinder" size="0.05 0.1"/></body>
</worldbody><actuator><position joint="bend" kp="20" kv="1"/></actuator></mujoco>""")
)
RAMP = wl.Mesh([[1, -1, 0.1], [3, -1, 0.3], [3, 1, 0.3], [1, 1, 0.1]], [[0, 1, 2], [0, 2, 3]])
SCENE = wl.Scene([wl.Collider("box", (1, 1, 0.2)), RAMP])


def everything(speed):
    generator = np.random.default_rng(0)
    return {
        "state": at_rest(ROBOT)._replace(v=speed * generator.standard_normal(ROBOT.nv)),
        "dt": np.array(0.006),
        "control": np.array([0.2]),
        "poses": jax.tree.map(np.array, SCENE.poses),
        "sizes": np.array(SCENE.sizes),
        "vertices": np.array(SCENE.vertices),
        "collider_sizes": np.array(ROBOT.collider_sizes),
        "actuator_gain": np.array([20.0]),
        "mass": np.array([link.mass for link in ROBOT.links]),
        "friction": generator.uniform(0.3, 0.9, 5),
        "contact_stiffness": generator.uniform(1e4, 3e4, 5),
    }


def run(inputs, dissipation=2.0):
    ground = wl.Ground(dissipation=dissipation, slip=0.01)
    return wl.rigid_body_step(ROBOT, scene=SCENE, ground=ground, substeps=2, with_contacts=True, **inputs)


def loss(inputs):
    (q, v), contacts = run(inputs)
    parts = (q, v, *(0.01 * part.ravel() for part in contacts))
    return sum(jnp.sin(part + np.arange(len(part))).sum() for part in parts)


POINTS = {"sliding": (everything(0.1),), "sticking": (everything(1e-4),)}


@pytest.mark.slow
def test_both_modes_match_finite_differences(x64):
    for (inputs,) in POINTS.values():
        assert (np.linalg.norm(run(inputs)[1].force[1:], axis=1) > 0.1).all()
    for slopes in check_first_derivatives(jax.jit(loss), POINTS, 2e-8, 1e-5).values():
        assert min(map(abs, slopes.values())) > 1e-4


@pytest.mark.slow
def test_second_derivatives_match_finite_differences(x64):
    check_second_derivatives(
        lambda *args: loss(POINTS["sliding"][0] | dict(zip(("state", "poses"), args, strict=True))),
        {"sliding": (POINTS["sliding"][0]["state"], POINTS["sliding"][0]["poses"])},
        1e-8,
        1e-4,
    )


@pytest.mark.slow
def test_a_batch_in_float32_follows_float64(x64):
    batch = jax.tree.map(lambda *parts: np.float32(parts), *(everything(speed) for speed in (1, 0.3, 0.1, 0.01)))
    found = jax.vmap(jax.grad(loss))(batch)
    for example in range(4):
        expected = jax.grad(loss)(jax.tree.map(lambda x, example=example: np.float64(x[example]), batch))
        for name in expected:
            for left, right in zip(jax.tree.leaves(found[name]), jax.tree.leaves(expected[name]), strict=True):
                assert_close(left[example], right, 0.01, name)


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    compile_for_cuda(jax.vmap(jax.grad(loss)), jax.tree.map(lambda x: np.float32([x, x]), everything(0.1)))
