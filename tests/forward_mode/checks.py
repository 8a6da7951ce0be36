"""Holds every forward and second derivative of a function to that of its jax.numpy twin."""

import jax
import jax.numpy as jnp
import numpy as np


def random_like(tree, seed):
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.asarray(random.uniform(-1, 1, np.shape(x)), jnp.result_type(x)), tree)


def assert_close(found, expected, tolerance=2e-5):
    def compare(a, b):
        assert a.dtype == b.dtype
        assert np.isfinite(np.float64(b)).all()
        np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, jax.tree.leaves(found), jax.tree.leaves(expected))
    assert any(np.any(leaf) for leaf in jax.tree.leaves(expected)), "a zero would pass"


def along(function, seed=0):
    """The derivative along a random direction."""
    return lambda *args: jax.jvp(function, args, random_like(args, seed))[1]


def loss(function):
    return lambda *args: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(function(*args)))


def twice_forward(function):
    return along(along(function), seed=1)


def forward_over_reverse(function):
    return along(lambda *args: jax.grad(loss(function), range(len(args)))(*args))


def check(function, twin, *args, derivatives=(along, twice_forward, forward_over_reverse), tolerance=2e-5):
    for derivative in derivatives:
        assert_close(jax.jit(derivative(function))(*args), jax.jit(derivative(twin))(*args), tolerance)
