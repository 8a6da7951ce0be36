"""Derivatives of the step, and the step under JAX's other transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.dynamics import models
from tests.dynamics.oracles import assert_close, check_first_derivatives, check_second_derivatives

GROUND = wl.Ground(0.01, (0.05, -0.03, 1.0))


def everything(robot, state):
    """A value for each array that the step takes."""
    generator = np.random.default_rng(0)
    return {
        "state": state,
        "dt": np.array(0.012),
        "torque": 0.1 * generator.standard_normal(robot.nv),
        "control": generator.uniform(-0.4, 0.4, len(robot.motors)),
        "target": robot.random_configuration(1),
        "target_velocity": generator.standard_normal(robot.nv),
        "external": {robot.link_names[-1]: generator.standard_normal(6)},
        "gravity": np.array([0.1, 0.2, -9.0]),
        **{
            name: np.array([getattr(link, name) for link in robot.links])
            for name in ("mass", "center_of_mass", "inertia")
        },
        **{name: generator.uniform(0.05, 0.1, robot.nv) for name in ("kp", "kd", "armature", "damping")},
        "friction": generator.uniform(0.3, 0.9, sum(len(link.colliders) for link in robot.links)),
        "contact_stiffness": np.array(5e4),
    }


def loss_of(robot, substeps=3):
    def loss(inputs):
        q, v = wl.rigid_body_step(robot, ground=GROUND, substeps=substeps, **inputs)
        return jnp.sin(q + np.arange(robot.nq)).sum() + jnp.sin(v + np.arange(robot.nv)).sum()

    return loss


@pytest.fixture(scope="module")
def creature_states():
    robot = models.creature()
    with jax.enable_x64(True):
        start = wl.RigidBodyState(robot.neutral, np.linspace(1.5, -1.0, robot.nv))
        states = models.simulate(robot, start, 400, dt=0.004, ground=GROUND, friction=0.3)
        step = lambda state, friction: wl.rigid_body_step(robot, state, dt=0.004, ground=GROUND, friction=friction).v
        rough, smooth = jax.vmap(jax.vmap(step, (0, None)), (None, 0))(states, np.array([0.3, 0.0]))
    touching = np.flatnonzero(np.abs(rough - smooth).max(axis=1) > 1e-3)
    moments = {"flying": 5, "landing": touching[0] - 1, "sliding": touching[30], "resting": touching[-1]}
    found = {name: wl.RigidBodyState(states.q[t], states.v[t]) for name, t in moments.items()}
    q = found["flying"].q.copy()
    q[robot.q_slice("curl")], q[robot.q_slice("neck")] = 0.603, -0.0501
    far = q.copy()
    far[robot.q_slice("curl")] = 0.9
    v = found["flying"].v
    beyond = {"at its limits": (q, v), "far past a limit": (far, v), "whirling": (found["flying"].q, 20 * v)}
    return found | {name: wl.RigidBodyState(*state) for name, state in beyond.items()}


@pytest.mark.slow
def test_both_modes_match_finite_differences_in_and_out_of_contact(x64, creature_states):
    robot = models.creature()
    points = {name: (everything(robot, state),) for name, state in creature_states.items()}
    for moment, slopes in check_first_derivatives(loss_of(robot), points, 1e-6, 1e-6).items():
        unreached = {name for name, slope in slopes.items() if abs(slope) < 1e-8}
        touches = moment in ("landing", "sliding", "resting")
        assert unreached == (set() if touches else {"0.friction", "0.contact_stiffness"})


@pytest.mark.slow
def test_gradients_through_mimic_joints_in_contact(x64):
    robot = models.tangle_with_spheres(radius=0.2)
    inputs = everything(robot, wl.RigidBodyState(robot.random_configuration(2), np.linspace(-1, 1, robot.nv)))
    inputs["mass"] += 0.1
    del inputs["control"]
    slopes = check_first_derivatives(loss_of(robot, 1), {"tangled": (inputs,)}, 1e-6, 1e-6)
    assert abs(slopes["tangled"]["0.friction"]) > 1e-4


@pytest.mark.slow
def test_second_derivatives_match_finite_differences_in_and_out_of_contact(x64):
    robot, v = wl.Robot.sample("hopper"), np.array([-0.3, 1.0, 0.2, 0.5, -0.4, 0.1])

    def loss(q, v, mass, friction):
        return jnp.sin(
            wl.rigid_body_step(robot, wl.RigidBodyState(q, v), dt=0.01, mass=mass, friction=friction).v
        ).sum()

    states = {
        "flying": ([0.3, 0, 0.01, -0.1, 0.2, -0.11], v),
        "at a limit": ([0.3, 0, 0.01, 0.601, 0.2, -0.11], v),
        "sliding": ([-0.003, 0, 0.01, -0.1, 0.2, -0.11], v),
        "sticking": ([-0.0007, 0, 0, 0, 0, 0], v / 1000),
        "exactly still": ([-0.0007, 0, 0, 0, 0, 0], 0 * v),
    }
    points = {name: (np.array(q, float), v, np.arange(5.0), np.full(4, 0.5)) for name, (q, v) in states.items()}
    check_second_derivatives(loss, points, 1e-7, 1e-6)


@pytest.mark.slow
def test_zero_friction_has_a_gradient(x64):
    robot = models.body(wl.Collider("sphere", 0.1))
    state = wl.RigidBodyState(np.array([0, 0, 0.098, 0, 0, 0, 1.0]), np.array([1.0, 0, 0, 0, 0, 0]))
    speed = lambda friction: wl.rigid_body_step(robot, state, dt=0.01, friction=friction, contact_stiffness=1e4).v[0]
    expected = -0.01 * 1e4 * (0.002 - 0.0005) / 2.0
    np.testing.assert_allclose([jax.grad(speed)(0.0), jax.jacfwd(speed)(0.0)], expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("height", [0.5, 0.05, 0.0495])
def test_gradients_are_finite_at_exact_rest(height):
    robot = models.body(wl.Collider("box", (0.4, 0.3, 0.1)))
    state = models.at_rest(robot, [0, 0, height, 0, 0, 0, 1])
    step = lambda state: wl.rigid_body_step(robot, state, dt=0.01, kp={"free": 1.0}, target=robot.neutral)
    forward, reverse = (jax.tree.leaves(mode(step)(state)) for mode in (jax.jacfwd, jax.jacrev))
    for left, right in zip(forward, reverse, strict=True):
        assert_close(left, right, 1e-3)


def hopper_loss(mass, state):
    robot = wl.Robot.sample("hopper")
    final = wl.rigid_body_step(robot, state, dt=0.02, substeps=2, mass=mass, external={"foot": jnp.ones(3)})
    return final.v @ wl.mass_matrix(robot, final.q) @ wl.inverse_dynamics(robot, *final, state.v)


def hopper_batch():
    generator = np.random.default_rng(0)
    states = wl.RigidBodyState(*jnp.asarray(generator.standard_normal((2, 4, 6)) * [[[0.01]], [[0.3]]], jnp.float32))
    return jnp.array([0.0, 5.0, 2.0, 1.5, 1.0], jnp.float32), states


@pytest.mark.slow
def test_batches_match_single_examples(lowering):
    mass, states = hopper_batch()
    gradient = jax.jit(jax.grad(hopper_loss, (0, 1)))
    singles = [gradient(mass, wl.RigidBodyState(*state)) for state in zip(*states, strict=True)]
    by_mass, by_state = jax.tree.map(lambda *parts: np.stack(parts), *singles)
    total = lambda mass, states: jax.vmap(hopper_loss, (None, 0))(mass, states).sum()
    together = jax.jit(jax.grad(total, (0, 1)))(mass, states)
    for left, right in zip(jax.tree.leaves(together), (by_mass.sum(0), *by_state), strict=True):
        assert_close(left, right, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["shard_map", "explicit mesh"])
def test_devices_share_a_first_state(way):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    mass, states = hopper_batch()
    masses, state = jnp.outer(jnp.arange(1.0, 5.0), mass), jax.tree.map(lambda x: x[0], states)
    total = lambda masses, state: jax.vmap(hopper_loss, (0, None))(masses, state).sum()
    expected = jax.jit(jax.grad(total, (0, 1)))(masses, state)
    kind = jax.sharding.AxisType.Auto if way == "shard_map" else jax.sharding.AxisType.Explicit
    mesh, specs = jax.make_mesh((2,), ("batch",), (kind,)), (jax.P("batch"), jax.P())
    summed = lambda *args: jax.lax.psum(total(*args), "batch")
    spread = jax.shard_map(summed, mesh=mesh, in_specs=specs, out_specs=jax.P()) if way == "shard_map" else total
    found = jax.jit(jax.grad(spread, (0, 1)))(
        *jax.device_put((masses, state), tuple(jax.NamedSharding(mesh, p) for p in specs))
    )
    for left, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_close(np.asarray(left), np.asarray(right), 1e-4)


@pytest.mark.parametrize("name", ["contact_stiffness", "external"])
def test_one_setting_may_be_spread_over_an_explicit_mesh(name):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    robot, state = wl.Robot.sample("hopper"), jax.tree.map(lambda x: x[0], hopper_batch()[1])

    def step(x):
        setting = {"foot": x * jnp.ones(3), "torso": np.ones(6)} if name == "external" else x
        return wl.rigid_body_step(robot, state, dt=0.01, ground=wl.Ground(0.02), **{name: setting}).v

    values, mesh = jnp.array([1e2, 1e3]), jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    found = jax.jit(jax.vmap(step))(jax.device_put(values, jax.NamedSharding(mesh, jax.P("batch"))))
    assert_close(np.asarray(found), np.stack([step(x) for x in values]), 1e-5)


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    mass, states = hopper_batch()
    compile_for_cuda(jax.vmap(jax.value_and_grad(hopper_loss, (0, 1)), (None, 0)), mass, states)
