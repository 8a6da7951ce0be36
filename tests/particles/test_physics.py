import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.particles import twin

GROUND = [(0.0, 0.0, 1.0, 0.0)]
WEIGHTLESS = (0.0, 0.0, 0.0)


def test_the_damped_oscillator_converges_to_the_analytic_one(x64):
    mass, stiffness, damping = 2.0, 50.0, 1.5
    system = wl.ParticleSystem.rope(
        (0, 0, 0), (0, 0, -1), 2, mass=mass, stiffness=stiffness, damping=damping, pinned=[0]
    )
    time = np.arange(1, 101) * 0.02
    decay = damping / (2 * mass)
    frequency = np.sqrt(stiffness / mass - decay**2)
    swing = np.exp(-decay * time) * (np.cos(frequency * time) + decay / frequency * np.sin(frequency * time))
    expected = -1.0 - mass * 9.81 / stiffness * (1.0 - swing)

    def error(substeps):
        step = lambda state: wl.particle_step(system, state, dt=0.02, substeps=substeps)
        x = wl.rollout(step, system.initial_state(), length=100).trajectory.x
        np.testing.assert_array_equal(x[:, 0], 0.0)
        return np.abs(x[:, 1, 2] - expected).max()

    assert error(200) < 1e-4
    assert error(20) / error(200) == pytest.approx(10.0, rel=0.02)


def test_springs_conserve_linear_and_angular_momentum(x64):
    system, inputs = twin.scene(banded=False)
    system = system.replace(planes=(), spheres=(), pinned=(), gravity=WEIGHTLESS, drag=0.0)

    def momenta(state):
        linear = system.mass[:, None] * state.v
        return np.concatenate([linear.sum(0), np.cross(state.x, linear).sum(0)])

    final = wl.particle_step(system, inputs["state"], actuation=inputs["actuation"], dt=2.0, substeps=1000)
    assert np.abs(final.v - inputs["state"].v).max() > 1.0
    np.testing.assert_allclose(momenta(final), momenta(inputs["state"]), atol=1e-10)


def test_drag_gives_a_terminal_velocity():
    system = wl.ParticleSystem([(0, 0, 0)], mass=2.0, drag=4.0)
    final = wl.particle_step(system, system.initial_state(), jnp.array([8.0, 0.0, 0.0]), dt=5.0, substeps=100)
    np.testing.assert_allclose(final.v[0], [1.0, 0.0, -9.81 / 4.0], rtol=1e-5)


def test_actuation_sets_the_length_at_rest():
    system = wl.ParticleSystem.rope((0, 0, 0), (2, 0, 0), 3, damping=1.0, gravity=WEIGHTLESS)
    final = wl.particle_step(system, system.initial_state(), actuation=np.array([-0.2, 0.5]), dt=1.0, substeps=400)
    np.testing.assert_allclose(np.diff(final.x[:, 0]), [0.8, 1.5], atol=1e-5)


def test_friction_on_a_slope_is_coulombs(x64):
    angle = 0.4
    friction = np.array([0.0, 0.2, 0.99 * np.tan(angle), 1.01 * np.tan(angle)])
    normal, downhill = np.array([np.sin(angle), 0, np.cos(angle)]), np.array([np.cos(angle), 0, -np.sin(angle)])
    system = wl.ParticleSystem(np.zeros((4, 3)), planes=[(*normal, 0.0)], friction=friction)
    final = wl.particle_step(system, system.initial_state(), dt=1.0, substeps=100)
    speed = 9.81 * np.maximum(np.sin(angle) - friction * np.cos(angle), 0.0)
    np.testing.assert_allclose(final.v, speed[:, None] * downhill, atol=1e-9)
    np.testing.assert_allclose(final.x @ normal, 0.0, atol=1e-12)


def test_a_particle_leaves_a_smooth_sphere_at_two_thirds_of_its_height(x64):
    system = wl.ParticleSystem([(np.sin(0.02), 0, np.cos(0.02))], spheres=[(0, 0, 0, 1)], friction=0.0)
    step = lambda state: wl.particle_step(system, state, dt=1e-4)
    x, v = map(np.asarray, wl.rollout(step, system.initial_state(), length=20_000).trajectory)
    last_push = np.flatnonzero(np.diff(v[:, 0, 0]))[-1]
    assert x[last_push, 0, 2] == pytest.approx(2 / 3, abs=1e-3)


def test_fast_particles_do_not_tunnel_and_buried_ones_gain_no_speed():
    system = wl.ParticleSystem([(0, 0, 2), (5, 0, -1)], planes=GROUND, spheres=[(0, 0, 1, 0.01)], radius=0.1)
    state = system.initial_state()._replace(v=jnp.array([(0, 0, -1000.0), (0, 0, 0)]))
    final = wl.particle_step(system, state, dt=0.02, substeps=2)
    np.testing.assert_allclose(final.x, [(0, 0, 1.11), (5, 0, 0.1)], atol=1e-5)
    np.testing.assert_allclose(final.v, 0.0, atol=1e-3)


def test_a_cloth_comes_to_rest_over_a_sphere():
    system = wl.ParticleSystem.cloth(
        12, 12, center=(0, 0, 0.45), damping=0.05, drag=2.0, planes=GROUND, spheres=[(0, 0, 0.2, 0.2)], friction=0.8
    )
    final = wl.particle_step(system, system.initial_state(), dt=8.0, substeps=4000)
    assert np.abs(final.v).max() < 1e-3
    assert final.x[:, 2].min() == pytest.approx(0.0, abs=1e-6)
    assert np.linalg.norm(final.x - np.array([0, 0, 0.2]), axis=1).min() == pytest.approx(0.2, abs=1e-6)
    assert final.x[:, 2].max() > 0.35


@pytest.mark.parametrize(
    "system",
    [
        wl.ParticleSystem.rope((0, 0, 0), (1, 0, 0), 2, pinned=[0], gravity=WEIGHTLESS),
        wl.ParticleSystem.cloth(8, 8, gravity=WEIGHTLESS),
        wl.ParticleSystem.cloth(8, 8, damping=2.0, pinned=[0], gravity=WEIGHTLESS),
    ],
    ids=["one spring", "cloth", "damped cloth"],
)
def test_the_warning_comes_where_the_step_blows_up(x64, system):
    state = system.initial_state()
    state = state._replace(v=1e-6 * np.random.default_rng(0).normal(size=state.v.shape))

    @jax.jit
    def growth(substep):
        final = wl.particle_step(system, state, dt=300 * substep, substeps=300)
        return jnp.abs(final.v).max() / 1e-6

    with pytest.warns(UserWarning, match="stability limit") as caught:
        wl.particle_step(system, state, dt=0.1)
    assert caught[0].filename == __file__
    limit, substeps = re.search(r"limit of (\S+) s.*\nUse substeps=(\d+)", str(caught[0].message)).groups()
    limit, substeps = float(limit), int(substeps)

    assert not growth(1.02 * limit) < 1e3
    assert growth(0.98 * limit) < 100
    assert 0.4 * limit < 0.1 / substeps < system.stable_dt < 1.01 * limit
    with warnings.catch_warnings(action="error"):
        wl.particle_step(system, state, dt=0.98 * limit)
    with pytest.warns(UserWarning, match="stability limit"):
        wl.particle_step(system, state, dt=0.98 * limit, mass=0.008)


def test_the_state_decides_the_precision(x64):
    system = wl.ParticleSystem.rope((0, 0, 0), (1, 0, 0), 3)
    state = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), system.initial_state())
    assert wl.particle_step(system, state, np.ones(3), dt=1e-3, mass=np.ones(3)).x.dtype == jnp.float32
    assert wl.particle_step(system, system.initial_state(), dt=1e-3).x.dtype == jnp.float64
