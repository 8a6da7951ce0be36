import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.layers.frameworks import NAMES, layers, split
from tests.particles import twin
from warplayers.equinox import ParticleStep

SYSTEM, INPUTS = twin.scene(banded=True)
ARGUMENTS = INPUTS["state"], INPUTS["force"], INPUTS["actuation"]
LEARN = ("stiffness", "damping", "rest_length", "mass", "friction")


def loss(state):
    return jnp.sum(jnp.sin(7.0 * state.x)) + jnp.sum(jnp.cos(state.v))


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_a_layer_and_its_gradient_are_those_of_the_plain_function(framework):
    layer = split(layers(framework).ParticleStep(SYSTEM, 0.03, 2, learn=LEARN), method="physical")
    logs = {name: jnp.log(INPUTS[name] / getattr(SYSTEM, name)) for name in LEARN}
    value, gradient = jax.jit(jax.value_and_grad(lambda params: loss(layer(params, *ARGUMENTS))))(
        layer.with_values(logs)
    )
    expected, by_value = plain_function({name: INPUTS[name] for name in LEARN})
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    for name, found in layer.named(gradient).items():
        wanted = by_value[name] * INPUTS[name]
        assert wanted.any()
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max(), rtol=0, err_msg=name)


@jax.jit
@jax.value_and_grad
def plain_function(values):
    return loss(wl.particle_step(SYSTEM, *ARGUMENTS, dt=0.03, substeps=2, **values))


@pytest.mark.slow
def test_the_hessian_of_a_layer_equals_differences_of_its_gradient(x64):
    layer = split(ParticleStep(SYSTEM, 0.01, learn=LEARN))

    def of_factors(logs):
        params = {name: layer.named()[name] + log for name, log in zip(LEARN, logs, strict=True)}
        return loss(layer(layer.with_values(params), *jax.tree.map(np.copy, ARGUMENTS)))

    gradient = jax.jit(jax.grad(of_factors))
    differences = [(gradient(step) - gradient(-step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(jax.jit(jax.hessian(of_factors))(jnp.zeros(5)), differences, rtol=1e-5, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("sets_mesh", [False, True])
def test_a_batch_of_rollouts_on_an_explicit_mesh_may_share_its_first_state(sets_mesh):
    step = ParticleStep(SYSTEM, 0.01, 2, learn="stiffness")
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Explicit,))
    forces = np.random.default_rng(0).normal(size=(2 * mesh.size, 4, 3)).astype(np.float32)

    def one(step, forces):
        return loss(wl.rollout(step, SYSTEM.initial_state(), forces).final) + loss(step(INPUTS["state"], forces[0]))

    gradient = jax.jit(jax.grad(lambda step, forces: jnp.sum(jax.vmap(one, (None, 0))(step, forces))))
    expected = np.asarray(gradient(step, forces).params["stiffness"])
    with jax.set_mesh(mesh) if sets_mesh else contextlib.nullcontext():
        found = gradient(
            *jax.device_put((step, forces), tuple(jax.NamedSharding(mesh, p) for p in (jax.P(), jax.P("batch"))))
        )
    np.testing.assert_allclose(found.params["stiffness"], expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_the_gradient_of_10000_steps_takes_the_memory_of_a_few_hundred_states():
    cloth = wl.ParticleSystem.cloth(8, 8, pinned=[0], damping=0.1)

    def memory(length):
        final = lambda step: wl.rollout(step, cloth.initial_state(), length=length).final.x.sum()
        lowered = jax.jit(jax.grad(final)).lower(ParticleStep(cloth, 1e-3, learn="stiffness"))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    state_bytes = 2 * 64 * 3 * 4
    assert memory(10_000) < min(11 * memory(100), 600 * state_bytes)


@pytest.mark.parametrize("framework", NAMES)
def test_a_layer_warns_of_an_unstable_dt(framework):
    with pytest.warns(UserWarning, match=r"ParticleStep: .*stability limit.*\nUse substeps=\d+") as caught:
        layers(framework).ParticleStep(SYSTEM, dt=1.0)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 3)), 0.01), "must be a wl.ParticleSystem"),
        ((SYSTEM, 0.01, 1, "masses"), "Did you mean 'mass'"),
        ((SYSTEM.replace(damping=0.0), 0.01, 1, "damping"), "first guess"),
        ((SYSTEM, -0.01), "'dt' must be one positive number"),
    ],
)
def test_bad_layers(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ParticleStep(*arguments)
