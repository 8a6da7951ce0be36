import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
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


@pytest.mark.slow
def test_derivatives_at_the_identity():
    def round_trip(vector):
        return geometry.quaternion_to_rotation_vector(geometry.quaternion_from_rotation_vector(vector))

    first = jax.jacrev(round_trip)
    np.testing.assert_allclose(jax.jit(first)(jnp.zeros(3)), np.eye(3), atol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.jacfwd(first))(jnp.zeros(3)), 0, atol=1e-6)


def random_poses(seed, *shape):
    """With quaternions of any length, and the same as matrices."""
    rng = np.random.default_rng(seed)
    pose = geometry.Pose(rng.normal(size=(*shape, 3)), rng.normal(size=(*shape, 4)))
    return pose, matrix_of(pose)


def matrix_of(pose):
    matrix = np.tile(np.eye(4), (*pose.position.shape[:-1], 1, 1))
    rotations = Rotation.from_quat(np.array(pose.quaternion).reshape(-1, 4)).as_matrix()
    matrix[..., :3, :3], matrix[..., :3, 3] = rotations.reshape(*matrix.shape[:-2], 3, 3), pose.position
    return matrix


@pytest.mark.slow
def test_poses_compose_invert_and_move_points_as_matrices_do(x64):
    (a, first), (b, second) = random_poses(0, 2, 1), random_poses(1, 5)
    with jax.numpy_rank_promotion("raise"):
        composed, inverse, moved = a @ b, jax.jit(geometry.Pose.inverse)(a), a.apply(b.position)
    np.testing.assert_allclose(matrix_of(composed), first @ second, atol=1e-14)
    np.testing.assert_allclose(matrix_of(inverse), np.linalg.inv(first), atol=1e-14)
    np.testing.assert_allclose(moved, (first @ second)[..., :3, 3], atol=1e-14)
    np.testing.assert_allclose(np.linalg.norm(composed.quaternion, axis=-1), 1, rtol=1e-14)
    moved = jax.jit(lambda a, b: (a.inverse() @ b).apply(b.position))
    check_grads(moved, jax.tree.map(jnp.asarray, (a, b)), order=2)


def test_a_pose_of_plain_lists():
    pose = geometry.Pose([1, 2, 3], [0, 0, 1, 0])
    assert pose.apply([1, 0, 0]).tolist() == [0, 2, 3] and (pose @ pose.inverse()).position.tolist() == [0, 0, 0]


def test_misused_poses():
    pose = random_poses(0, 5)[0]
    with pytest.raises(TypeError, match=r"use pose.apply\(points\)"):
        pose @ np.ones(3)
    with pytest.raises(ValueError, match=r"poses of the shape \(5,\) do not broadcast with points of the shape \(7,\)"):
        pose.apply(np.ones((7, 3)))
    with pytest.raises(ValueError, match="do not broadcast with other poses"):
        pose @ random_poses(0, 4)[0]
    with pytest.raises(ValueError, match="last axis must have 3 entries"):
        pose.apply(np.ones((5, 1)))
    with pytest.raises(ValueError, match=r"positions of the shape \(5, 3\), but quaternions of \(2, 4\)"):
        geometry.Pose(pose.position, pose.quaternion[:2]).inverse()
    with pytest.raises(ValueError, match="must end in 3 and 4"):
        geometry.Pose(*pose[::-1]).inverse()
