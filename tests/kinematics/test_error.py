import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl


def test_against_scipy_whatever_the_sign_and_length():
    random = np.random.default_rng(0)
    positions, quaternions = random.normal(size=(50, 3)), random.normal(size=(50, 4))
    target = wl.Pose(np.array([0.1, 0.2, 0.3]), np.array([0.5, -0.5, 0.5, 0.5]))
    turns = (Rotation.from_quat(quaternions) * Rotation.from_quat(target.quaternion).inv()).as_rotvec()
    for scale in (1, -1, 3):
        error = jax.jit(wl.pose_error)(wl.Pose(positions, scale * quaternions), target)
        np.testing.assert_allclose(error, np.concatenate([positions - target.position, turns], axis=1), atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_the_loss_is_smooth_at_zero(sign):
    quaternion = jnp.array([0.5, -0.5, 0.5, 0.5])
    loss = lambda x: jnp.sum(wl.pose_error(wl.Pose(jnp.ones(3), x), wl.Pose(jnp.ones(3), sign * quaternion)) ** 2)
    np.testing.assert_array_equal(jax.jit(jax.grad(loss))(quaternion), 0)
    expected = 8 * (np.eye(4) - np.outer(quaternion, quaternion))
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(quaternion), expected, atol=1e-5)


def test_bad_arguments():
    pose = wl.Pose(np.zeros(3), np.array([0, 0, 0, 1.0]))
    with pytest.raises(TypeError, match=r"'target' must be a wl\.Pose"):
        wl.pose_error(pose, np.zeros(7))
    with pytest.raises(ValueError, match=r"'pose.position' has the shape \(4,\)"):
        wl.pose_error(wl.Pose(*pose[::-1]), pose)
    with pytest.raises(TypeError, match=r"'target.quaternion' must be an array"):
        wl.pose_error(pose, pose._replace(quaternion=None))
    with pytest.raises(ValueError, match="do not broadcast"):
        wl.pose_error(pose._replace(position=np.zeros((2, 3))), pose._replace(position=np.zeros((4, 3))))
