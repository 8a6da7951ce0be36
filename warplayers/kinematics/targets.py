"""What both solvers of inverse kinematics do with their targets and their start."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support.arrays import replaced
from warplayers.geometry import Pose, normalised, quaternion_multiply
from warplayers.kinematics.chain import Chain, Columns, quaternion_entries
from warplayers.kinematics.error import pose_error
from warplayers.kinematics.forward import node_poses
from warplayers.robot import Robot
from warplayers.robot.tables import Motion


def link_errors(
    chain: Chain,
    q: Float[jax.Array, " nq"],
    position: Float[jax.Array, "L 3"],
    quaternion: Float[jax.Array, "L 4"] | None,
    *geometry: jax.Array | None,
) -> Float[jax.Array, "L 6"]:
    """The errors of the chain's first L links, with zero for rotations that were not asked for."""
    poses = Pose(*(part[: len(position)] for part in node_poses(chain, q, *geometry)))
    if quaternion is None:
        return jnp.pad(poses.position - position, ((0, 0), (0, 3)))
    return pose_error(poses, Pose(position, quaternion))


def rate_of_q(
    columns: Columns, q: Float[jax.Array, " nq"], velocity: Float[jax.Array, " columns"]
) -> Float[jax.Array, " nq"]:
    """How fast each entry of q changes at these velocities."""
    motion, q_index = columns.motion, columns.q_index
    scalars = np.flatnonzero(np.isin(motion, (Motion.REVOLUTE, Motion.PRISMATIC)))
    balls = np.flatnonzero(motion == Motion.SPHERICAL)
    rate = jnp.zeros_like(q).at[q_index[scalars]].set(velocity[scalars], unique_indices=True)
    if len(balls):
        entries = q_index[balls, None] + np.arange(4)
        spin = jnp.pad(velocity[balls[:, None] + np.arange(3)] / 2, ((0, 0), (0, 1)))
        rate = rate.at[entries].set(quaternion_multiply(q[entries], spin), unique_indices=True)
    return rate


def inner_limits(robot: Robot, dtype: np.dtype) -> tuple[Float[np.ndarray, " nq"], Float[np.ndarray, " nq"]]:
    """The limits, rounded inwards, so that a result is within them in any precision."""
    with np.errstate(over="ignore"):
        lower, upper = robot.lower_limits.astype(dtype), robot.upper_limits.astype(dtype)
    return (
        np.where(lower < robot.lower_limits, np.nextafter(lower, upper), lower),
        np.where(upper > robot.upper_limits, np.nextafter(upper, lower), upper),
    )


def usable_start(robot: Robot, initial: Float[jax.Array, " nq"] | None, dtype: np.dtype) -> Float[jax.Array, " nq"]:
    """`initial` within the limits and with unit quaternions, and neutral where it cannot be used."""
    neutral = robot.neutral.astype(dtype)
    q = jnp.asarray(neutral) if initial is None else jnp.where(jnp.isfinite(initial), initial, neutral)
    return within_limits(robot, usable_rotations(robot, q))


def usable_rotations(robot: Robot, q: Float[jax.Array, " nq"]) -> Float[jax.Array, " nq"]:
    """`q` with unit quaternions, and with the neutral one in place of any that is zero or not finite."""
    entries = quaternion_entries(robot)
    if not len(entries):
        return q
    neutral = robot.neutral[entries].astype(q.dtype)
    rotations = normalised(jnp.where(is_rotation(q[entries])[:, None], q[entries], neutral))
    return replaced(q, entries.ravel(), rotations.ravel())


def within_limits(robot: Robot, q: Float[jax.Array, " nq"]) -> Float[jax.Array, " nq"]:
    """Unlike `jnp.clip`, it keeps the whole derivative at a limit."""
    lower, upper = inner_limits(robot, q.dtype)
    return jnp.where(q < lower, lower, jnp.where(q > upper, upper, q))


def length(vector: jax.Array) -> jax.Array:
    """The norm along the last axis, with a gradient of zero at zero."""
    square = jnp.sum(vector * vector, axis=-1)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def is_rotation(quaternion: jax.Array) -> jax.Array:
    square = jnp.sum(quaternion * quaternion, axis=-1)
    return jnp.isfinite(square) & (square > 0)
