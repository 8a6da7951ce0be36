"""The difference between poses."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from warplayers._support.arrays import checked_pose
from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import Pose, quaternion_conjugate, quaternion_multiply, quaternion_to_rotation_vector


def pose_error(pose: Pose, target: Pose) -> Float[jax.Array, "... 6"]:
    """How far `pose` is from `target`, `(..., 6)`. Leading axes broadcast.

    The first three entries are `pose.position - target.position`, in metres. The last three are the rotation vector,
    in radians and at most pi long, that turns `target` into `pose`. Both are along the world's axes.
    A quaternion's sign and length make no difference, and every derivative is finite at zero error, so the sum of
    the squares is a safe loss.
    """
    pose, target = checked_pose("pose_error", "pose", pose), checked_pose("pose_error", "target", target)
    pose, target = on_common_mesh((pose, target))
    try:
        positions = jnp.broadcast_arrays(pose.position, target.position)
    except (TypeError, ValueError):
        raise ValueError(
            f"pose_error: 'pose' has positions of the shape {pose.position.shape} and 'target' of "
            f"{target.position.shape}, which do not broadcast."
        ) from None
    rotations = jnp.broadcast_arrays(pose.quaternion, quaternion_conjugate(target.quaternion))
    turn = quaternion_to_rotation_vector(quaternion_multiply(*rotations))
    return jnp.concatenate([positions[0] - positions[1], turn], axis=-1)
