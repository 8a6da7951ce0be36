import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.particles import twin

SYSTEM, INPUTS = twin.scene()


def loss(step, inputs):
    x, v = step(SYSTEM, **inputs, substeps=2)
    return jnp.sum(jnp.sin(7.0 * x)) + jnp.sum(jnp.cos(v))


ours, expected = functools.partial(loss, wl.particle_step), functools.partial(loss, twin.step)


def inputs():
    return jax.tree.map(jnp.asarray, INPUTS)


def assert_close(actual, expected, tolerance):
    for (path, left), right in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        scale = np.abs(right).max()
        assert scale > 0.0, f"the scene does not exercise {path}"
        np.testing.assert_allclose(left, right, rtol=0, atol=tolerance * scale, err_msg=str(path), strict=True)


@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-4), (True, 1e-11)])
def test_values_and_gradients_equal_the_twin(lowering, double, tolerance):
    with jax.enable_x64(double):
        assert_close(wl.particle_step(SYSTEM, **inputs()), jax.jit(twin.step)(SYSTEM, **inputs()), tolerance)
        assert_close(*(jax.jit(jax.value_and_grad(fn))(inputs()) for fn in (ours, expected)), tolerance)


def test_gradients_equal_finite_differences(x64):
    random = np.random.default_rng(1)
    gradient = jax.jit(jax.grad(ours))(inputs())
    value = jax.jit(ours)
    for name, point in inputs().items():
        direction = jax.tree.map(lambda leaf: leaf * random.normal(size=leaf.shape), point)
        ahead, behind = (
            value(inputs() | {name: jax.tree.map(lambda leaf, d, h=h: leaf + h * d, point, direction)})
            for h in (1e-6, -1e-6)
        )
        slope = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient[name], direction)))
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, err_msg=name)


def test_batches_in_both_orders(x64):
    forces = np.random.default_rng(2).normal(size=(3, *SYSTEM.positions.shape))

    def results(fn):
        def one(shared, force):
            return fn(shared | {"force": force})

        shared = {name: value for name, value in inputs().items() if name != "force"}
        summed = jax.grad(lambda *args: jnp.sum(jax.vmap(one, (None, 0))(*args)), (0, 1))
        return jax.jit(summed)(shared, forces), jax.jit(jax.vmap(jax.grad(one), (None, 0)))(shared, forces)

    assert_close(results(ours), results(expected), 1e-11)


def test_devices_may_share_the_state(x64):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
    forces = np.random.default_rng(3).normal(size=(mesh.size, *SYSTEM.positions.shape))
    shared = {name: value for name, value in inputs().items() if name != "force"}

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P())
    def sharded(shared, force):
        return jax.lax.psum(ours(shared | {"force": force[0]}), "batch")

    def plain(shared, forces):
        return jnp.sum(jax.lax.map(lambda force: ours(shared | {"force": force}), forces))

    assert_close(*(jax.jit(jax.value_and_grad(fn))(shared, forces) for fn in (sharded, plain)), 1e-11)


@pytest.mark.parametrize("distance", [0.0, 1e-30, 1e-12, 2e-9])
def test_degenerate_states_have_finite_gradients(distance):
    """Two particles meet, one rests on the ground, and one sits at the centre of a sphere."""
    system = wl.ParticleSystem(
        [(0, 0, 1), (distance, 0, 1), (1, 0, 0), (distance, 5, 5)],
        [(0, 1)],
        rest_length=0.1,
        damping=0.1,
        planes=[(0, 0, 1, 0)],
        spheres=[(0, 5, 5, 0.5)],
    )
    names = ("force", "actuation", "stiffness", "damping", "rest_length", "mass", "friction")
    values = dict(zip(names, (np.zeros(3), 0.0, 100.0, 0.1, 0.1, 0.01, 0.5), strict=True))

    def total(values):
        return sum(jnp.sum(leaf**2) for leaf in wl.particle_step(system, **values, substeps=10))

    value, gradient = jax.jit(jax.value_and_grad(total))(values | {"state": system.initial_state(), "dt": 0.01})
    assert np.isfinite(value)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_a_spring_of_zero_length_is_linear_where_its_ends_meet():
    system = wl.ParticleSystem(np.zeros((2, 3)), [(0, 1)], mass=1.0, stiffness=3.0)

    def velocity(x):
        return wl.particle_step(system, wl.ParticleState(x, jnp.zeros((2, 3))), dt=0.5).v[0]

    np.testing.assert_allclose(jax.jacrev(velocity)(jnp.zeros((2, 3)))[:, 1], 1.5 * np.eye(3))
