"""Each way of asking JAX for a forward or second derivative, under each transformation that can surround it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.cuda import compile_for_cuda, programs_of
from tests.forward_mode.checks import along, assert_close, forward_over_reverse, loss, random_like, twice_forward


@wp.kernel
def wave(x: wp.array[Any], gain: Any, energy: wp.array[Any], y: wp.array[Any]):
    i = wp.tid()
    y[i] = wp.exp(gain * x[i] * x[(i + 1) % x.shape[0]])
    energy[0] += gain * wp.sin(x[i])


@wp.kernel
def wave_backward(
    x: wp.array[Any],
    gain: Any,
    y: wp.array[Any],
    adj_energy: wp.array[Any],
    adj_y: wp.array[Any],
    adj_x: wp.array[Any],
    adj_gain: wp.array[Any],
):
    """It reads an output, whose tangent a second derivative must bring along."""
    i = wp.tid()
    j = (i + 1) % x.shape[0]
    inner = y[i] * adj_y[i]
    adj_x[i] += gain * (inner * x[j] + adj_energy[0] * wp.cos(x[i]))
    adj_x[j] += gain * inner * x[i]
    adj_gain[0] += inner * x[i] * x[j] + adj_energy[0] * wp.sin(x[i])


OPS = {
    "generated": wl.kernel_op(wave, inout="energy", outputs="y"),
    "handwritten": wl.kernel_op(wave, inout="energy", outputs="y", backward=wave_backward),
}


def wave_twin(x, gain, energy):
    return energy + gain * jnp.sin(x).sum(), jnp.exp(gain * x * jnp.roll(x, -1))


def as_step(function):
    def step(x, gain):
        energy, y = function(x, gain, x[:1] * gain)
        return jnp.tanh(y * energy)

    return step


def linearized(f):
    def run(*args):
        _, linear = jax.linearize(f, *args)
        return linear(*random_like(args, 0)), jax.linear_transpose(linear, *args)(args[0])

    return run


def grad(f):
    return jax.grad(loss(f), (0, 1))


DERIVATIVES = {
    "jvp": along,
    "jacfwd": lambda f: jax.jacfwd(f, (0, 1)),
    "linearize": linearized,
    "hessian": lambda f: jax.hessian(loss(f), (0, 1)),
    "hvp": forward_over_reverse,
    "grad of grad": lambda f: grad(grad(f)),
    "grad of jvp": lambda f: grad(along(f)),
    "jacfwd of jacfwd": lambda f: jax.jacfwd(jax.jacfwd(f, (0, 1)), (0, 1)),
}


def scanned(f):
    return lambda x, gain: jax.lax.scan(lambda x, _: (jax.checkpoint(f)(x, gain), None), x, length=2)[0]


def sharded(f):
    def run(x, gain):
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), "batch")
        return jax.shard_map(jax.vmap(f, (0, None)), mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))(
            x, gain
        )

    return run


def compare(transform, kind, shape, dtype=np.float32, tolerance=3e-5):
    args = random_like((np.zeros(shape, dtype), dtype(0)), 2)
    found, expected = (jax.jit(transform(as_step(f)))(*args) for f in (OPS[kind], wave_twin))
    assert_close(found, expected, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPS)
@pytest.mark.parametrize("name", DERIVATIVES)
def test_under_jit(name, kind):
    compare(DERIVATIVES[name], kind, (3,))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jacfwd", "hessian", "grad of grad", "jacfwd of jacfwd"])
def test_in_float64(name, x64):
    compare(DERIVATIVES[name], "handwritten" if name == "grad of grad" else "generated", (3,), np.float64, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("hessian", "generated"), ("grad of grad", "handwritten")])
def test_a_batch_of_derivatives(name, kind, lowering):
    compare(lambda f: jax.vmap(DERIVATIVES[name](f), (0, None)), kind, (2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linearize", "hvp", "grad of grad", "jacfwd of jacfwd"])
def test_derivatives_through_scan_and_shard_map(name, lowering):
    kind = "handwritten" if name == "hvp" else "generated"
    compare(lambda f: DERIVATIVES[name](sharded(scanned(f))), kind, (4, 3))


@pytest.mark.slow
def test_derivatives_inside_scan_and_shard_map():
    def newton_like(f):
        return lambda x, gain: jnp.tanh(jax.hessian(loss(f))(x, gain) @ jax.jacfwd(f, 1)(x, gain))

    compare(lambda f: sharded(scanned(newton_like(f))), "generated", (4, 3))


@pytest.mark.slow
def test_eagerly():
    args = jnp.float32([0.3, -0.6, 0.8]), jnp.float32(0.7), jnp.ones(1)
    assert_close(jax.hessian(loss(OPS["generated"]))(*args), jax.jit(jax.hessian(loss(wave_twin)))(*args))


def test_dual_programs_are_made_only_when_needed():
    def depths(function):
        return {program.depth for program in programs_of(function, jnp.ones(3), 0.5)}

    step = as_step(OPS["generated"])
    assert depths(jax.value_and_grad(loss(step))) == {0}
    assert depths(along(step)) == {0, 1}
    assert depths(twice_forward(step)) == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPS)
def test_second_derivatives_compile_for_cuda(kind):
    compile_for_cuda(DERIVATIVES["hessian"](as_step(OPS[kind])), jnp.ones(3), jnp.float32(0.5))
