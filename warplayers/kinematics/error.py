"""The difference between poses."""

import jax
import jax.numpy as jnp

from warplayers.geometry import Pose, quaternion_conjugate, quaternion_multiply, quaternion_to_rotation_vector


def pose_error(pose: Pose, target: Pose) -> jax.Array:
    """How far `pose` is from `target`, `(..., 6)`. Leading axes broadcast.

    The first three entries are `pose.position - target.position`, in metres. The last three are the rotation vector,
    in radians and at most pi long, that turns `target` into `pose`. Both are along the world's axes.
    A quaternion's sign and length make no difference, and every derivative is finite at zero error, so the sum of
    the squares is a safe loss.
    """
    pose, target = _checked_pose("pose", pose), _checked_pose("target", target)
    turn = quaternion_multiply(pose.quaternion, quaternion_conjugate(target.quaternion))
    parts = jnp.broadcast_arrays(pose.position, target.position, quaternion_to_rotation_vector(turn))
    return jnp.concatenate([parts[0] - parts[1], parts[2]], axis=-1)


def _checked_pose(name: str, value: Pose) -> Pose:
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"pose_error: '{name}' must be a wl.Pose(position, quaternion), not a {type(value).__name__}.")
    pose = Pose(*map(jnp.asarray, value))
    if pose.position.shape[-1:] != (3,) or pose.quaternion.shape[-1:] != (4,):
        raise ValueError(
            f"pose_error: '{name}' has a position of shape {pose.position.shape} and a quaternion of shape "
            f"{pose.quaternion.shape}, but they must have the shapes (..., 3) and (..., 4)."
        )
    return pose
