"""Hessians, through every kernel that a scene with moving vertices uses."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.raycast import twin
from warplayers.equinox import RayCast

SCENE = wl.Scene([wl.Mesh.sphere(0.75, subdivisions=0), wl.Mesh.box()])
ORIGINS, DIRECTIONS = twin.rays(count=24)
POSES = wl.Pose(np.float32([[0.5, 0, 0], [-0.5, 0.2, 0]]), np.float32([[0.1, 0.2, 0.3, 1], [-0.4, 0.1, 0, 0.9]]))
INPUTS = (np.zeros(SCENE.vertices.shape, np.float32), POSES, ORIGINS, DIRECTIONS)
_rng = np.random.default_rng(0)
MOVES = jax.tree.map(lambda x: _rng.normal(size=(*x.shape, 3)).astype(np.float32), INPUTS)


def moved(amounts):
    """Three numbers that each move every input."""
    return jax.tree.map(lambda x, moves: x + moves @ amounts, INPUTS, MOVES)


def ours(amounts):
    offsets, poses, origins, directions = moved(amounts)
    layer = eqx.tree_at(lambda layer: layer.params["vertices"], RayCast(SCENE, learn="vertices"), offsets)
    return twin.score(layer(origins, directions, poses))


@pytest.fixture(scope="module")
def expected():
    def theirs(amounts):
        offsets, *rest = moved(amounts)
        return twin.score(twin.cast_scene(SCENE, SCENE.vertices + offsets, *rest))

    gradients = twin.in_float64(jax.vmap(jax.grad(theirs)), 1e-6 * np.concatenate([np.eye(3), -np.eye(3)]))
    return (gradients[:3] - gradients[3:]) / 2e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outer", "inner"), [(jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacrev), (jax.jacfwd, jax.jacfwd)]
)
def test_hessian_of_a_layer(outer, inner, expected):
    twin.assert_close(twin.quick_jit(outer(inner(ours)))(jnp.zeros(3)), expected, 1e-4)


@pytest.mark.slow
def test_a_hessian_through_a_scan_is_the_one_without():
    """The ray goes down to the top of a box, so the square of its distance is `(z - 0.5) ** 2`."""
    square = lambda z: wl.ray_cast(wl.Mesh.box(), z * np.float32([0, 0, 1]) + 0.1, np.float32([0, 0, -1])).distance ** 2
    assert jax.hessian(lambda z: jax.lax.map(square, z[None])[0])(np.float32(2)) == pytest.approx(2)
