"""Derivatives of hits, beside the twin's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.raycast import twin

BLOB = twin.blob()
INPUTS = (BLOB.vertices.astype(np.float32), *twin.rays())


def ours(inputs):
    vertices, origins, directions = inputs
    return twin.score(wl.ray_cast(BLOB, origins, directions, vertices))


def theirs(inputs):
    vertices, origins, directions = inputs
    return twin.score(twin.cast(vertices, BLOB.faces, origins, directions))


value_and_gradient, twins_value_and_gradient = twin.quick_jit(jax.value_and_grad(ours)), jax.value_and_grad(theirs)


def test_reverse_mode():
    twin.assert_close(value_and_gradient(INPUTS), twin.in_float64(twins_value_and_gradient, INPUTS), 1e-5)


@pytest.mark.slow
def test_reverse_mode_matches_finite_differences_in_float64(x64):
    inputs = [x.astype(np.float64) for x in INPUTS]
    for index, gradient in enumerate(value_and_gradient(inputs)[1]):
        step = 1e-7 * np.random.default_rng(index).normal(size=gradient.shape)
        above, below = (
            value_and_gradient([x + sign * step if i == index else x for i, x in enumerate(inputs)])[0]
            for sign in (1, -1)
        )
        np.testing.assert_allclose(np.sum(gradient * step), (above - below) / 2, rtol=1e-6)


def test_misses_have_gradients_of_exactly_zero():
    vertices, origins, directions = (x.copy() for x in INPUTS)
    directions[0], directions[1, 0], directions[2, 1], origins[3, 2], origins[4, 0] = 0, np.nan, np.inf, np.nan, -np.inf
    miss = ~np.asarray(wl.ray_cast(BLOB, origins, directions).hit)
    assert miss[:5].all() and miss[5:].any()
    _, gradients = value_and_gradient((vertices, origins, directions))
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not np.asarray(gradients[1:])[:, miss].any()

    # Without a mask, the cotangent of an infinite distance is infinite too.
    unmasked = jax.grad(lambda *x: jnp.sum(wl.ray_cast(BLOB, *x).distance ** 2), argnums=(0, 1, 2))
    gradients = unmasked(origins, directions, vertices)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not np.asarray(gradients[:2])[:, miss].any()


def test_gradients_hold_at_any_scale():
    @twin.quick_jit
    @jax.grad
    def gradient(inputs, scale):
        vertices, origins, directions = (x * scale for x in inputs)
        hits = wl.ray_cast(BLOB, origins, directions, vertices)
        return twin.score(hits._replace(distance=hits.distance / scale, position=hits.position / scale))

    _, expected = twin.in_float64(twins_value_and_gradient, INPUTS)
    for scale in (2.0**-20, 2.0**20):
        twin.assert_close(gradient(INPUTS, scale), expected, 1e-5)


def test_an_empty_mesh_has_zero_gradients():
    total = lambda origins: twin.score(wl.ray_cast(wl.Mesh([], []), origins, INPUTS[2]))
    assert not jax.jit(jax.grad(total))(INPUTS[1]).any()


TANGENTS = tuple(np.random.default_rng(4).normal(size=x.shape).astype(np.float32) for x in INPUTS)


@pytest.mark.slow
def test_forward_mode():
    def tangents(cast, inputs, along):
        fields = lambda x: [getattr(cast(*x), name) for name in ("distance", "position", "normal", "barycentric")]
        return jax.jvp(fields, (inputs,), (along,))[1]

    found = twin.quick_jit(lambda *x: tangents(lambda v, o, d: wl.ray_cast(BLOB, o, d, v), *x))(INPUTS, TANGENTS)
    expected = twin.in_float64(lambda *x: tangents(lambda v, *r: twin.cast(v, BLOB.faces, *r), *x), INPUTS, TANGENTS)
    twin.assert_close(found, expected, 1e-5)
