import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from warplayers import geometry


@pytest.fixture
def vectors():
    directions = np.random.default_rng(0).normal(size=(9, 3))
    angles = np.array([0, 1e-9, 1e-3, 0.19, 0.1999, 0.2001, 1, 2, 3.1])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * angles[:, None]


def test_agrees_with_scipy(x64, vectors):
    a, b = Rotation.from_rotvec(vectors), Rotation.from_rotvec(vectors[::-1])
    qa, qb = a.as_quat(), b.as_quat()
    for ours, expected in [
        (geometry.quaternion_from_rotation_vector(vectors), qa),
        (geometry.quaternion_to_rotation_vector(qa), vectors),
        (geometry.quaternion_to_rotation_vector(-3 * qa), vectors),
        (geometry.quaternion_multiply(qa, qb), (a * b).as_quat()),
        (geometry.quaternion_conjugate(qa), a.inv().as_quat()),
        (geometry.quaternion_rotate(qa, vectors[-1]), a.apply(vectors[-1])),
        (wl.Pose(vectors, qa).rotation, a.as_matrix()),
    ]:
        np.testing.assert_allclose(ours, expected, atol=1e-14, rtol=0)


def test_derivatives_at_the_identity():
    def round_trip(vector):
        return geometry.quaternion_to_rotation_vector(geometry.quaternion_from_rotation_vector(vector))

    first = jax.jacrev(round_trip)
    np.testing.assert_allclose(jax.jit(first)(jnp.zeros(3)), np.eye(3), atol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.jacfwd(first))(jnp.zeros(3)), 0, atol=1e-6)
