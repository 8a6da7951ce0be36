"""A batch that is spread over an Explicit mesh gives what it gives on one device."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics.oracles import assert_close

# It has each kind of row whose Jacobian depends on the posture, beside some whose Jacobian is constant.
MECHANISM = """
<mujoco>
  <worldbody>
    <site name="anchor" pos="0 0 1.5"/>
    <body name="arm" pos="0 0 1">
      <joint name="shoulder" frictionloss=".1"/><geom size=".1" pos=".1 0 0"/><site name="tip" pos=".3 0 0"/>
      <body name="hand" pos="0 .3 0"><joint name="wrist" axis="1 0 0"/><geom size=".1"/></body>
    </body>
    <body name="ball" pos="2 0 1"><joint name="socket" type="ball" range="0 30"/><geom size=".1"/></body>
    <body name="load" pos="4 0 1"><freejoint/><geom size=".1"/></body>
  </worldbody>
  <tendon><spatial stiffness="20"><site site="tip"/><site site="anchor"/></spatial></tendon>
  <equality>
    <weld body1="load"/>
    <connect body1="ball" anchor="1 0 0"/>
    <joint joint1="shoulder" joint2="wrist" polycoef="0 1 1"/>
  </equality>
  <actuator>
    <position joint="shoulder"/>
    <position joint="socket" gear="1 0 0"/>
    <motor site="tip" gear="0 1 0 0 0 1"/>
    <position site="tip" refsite="anchor" gear="0 1 0 0 0 0"/>
  </actuator>
</mujoco>
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not simulate")
def test_tendons_equalities_and_site_actuators_run_on_an_explicit_mesh():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    robot = wl.Robot.from_mjcf(io.StringIO(MECHANISM))

    def effect(v):
        state = wl.RigidBodyState(jnp.asarray(robot.neutral), v)
        return wl.rigid_body_step(robot, state, control=jnp.ones(4), ground=False, substeps=2).v.sum()

    batched = jax.jit(jax.vmap(jax.value_and_grad(effect)))
    v = np.random.default_rng(0).normal(size=(2, robot.nv)).astype(np.float32)
    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        found = batched(jax.device_put(v, jax.NamedSharding(mesh, jax.P("batch"))))
    for left, right in zip(found, batched(v), strict=True):
        assert_close(np.asarray(left), np.asarray(right), 1e-4)
