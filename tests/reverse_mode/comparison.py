"""Compares an op's gradient with its twin's."""

import jax
import jax.numpy as jnp
import numpy as np


def pulled_back(function, *args):
    """The gradients of a fixed, uneven weighting of all results, for all float arguments."""
    floats = tuple(
        i for i, arg in enumerate(args) if jnp.issubdtype(jnp.result_type(*jax.tree.leaves(arg)), jnp.floating)
    )

    def loss(*args):
        results = [y for y in jax.tree.leaves(function(*args)) if jnp.issubdtype(y.dtype, jnp.floating)]
        return sum(
            jnp.sum(y * np.cos(k + np.arange(y.size)).reshape(y.shape).astype(y.dtype)) for k, y in enumerate(results)
        )

    return jax.jit(jax.grad(loss, floats))(*args)


def assert_same_gradient(op, twin, *args, tolerance=2e-5):
    expected = jax.tree.leaves(pulled_back(twin, *args))
    assert any(np.any(leaf) for leaf in expected)
    for got, wanted in zip(jax.tree.leaves(pulled_back(op, *args)), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * np.abs(wanted).max(), equal_nan=False)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)
