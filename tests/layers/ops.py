"""The op that the tests of users' layers share, and its twin."""

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl


@wp.kernel
def wave(x: wp.array[float], weight: wp.array[float], gain: float, shift: int, y: wp.array[float]):
    i = wp.tid()
    y[i] = gain * wp.sin(weight[i] * x[(i + shift) % x.shape[0]])


WAVE = wl.kernel_op(wave, static="shift")
X = jnp.linspace(-1.0, 2.0, 5)
WEIGHT = jnp.linspace(0.5, 1.5, 5)


def twin(x, weight, gain, shift=1):
    return gain * jnp.sin(weight * jnp.roll(x, -shift))


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6), actual, expected)
