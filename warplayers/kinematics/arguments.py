"""Checks of the arguments that the kinematics functions share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warplayers.kinematics.chain import quaternion_entries
from warplayers.robot import Robot


def checked(owner: str, name: str, value: Any, shape: tuple[int, ...], meaning: str) -> jax.Array:
    """`value` as a real array of the given shape."""
    try:
        array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    except (TypeError, ValueError) as error:
        hint = "\nMake one from joint names with robot.configuration({...})." if isinstance(value, dict) else ""
        raise TypeError(
            f"{owner}: '{name}' must be an array of shape {shape}, but is a {type(value).__name__}.{hint}"
        ) from error
    if not jnp.isdtype(array.dtype, ("real floating", "integral")):
        raise TypeError(f"{owner}: '{name}' must hold real numbers, but has the dtype {array.dtype}.")
    if array.shape != shape:
        is_batch = array.ndim > len(shape) and array.shape[-len(shape) :] == shape
        hint = "\nTo run a batch, use jax.vmap." if is_batch else ""
        raise ValueError(f"{owner}: '{name}' has shape {array.shape}, but must have shape {shape}: {meaning}.{hint}")
    return array


def checked_configuration(owner: str, name: str, robot: Robot, value: Any) -> jax.Array:
    q = checked(owner, name, value, (robot.nq,), f"the coordinates of robot {robot.name!r}")
    entries = quaternion_entries(robot)
    if len(entries) and isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        for start in entries[~np.asarray(value)[entries].any(axis=1), 0]:
            raise ValueError(
                f"{owner}: {name}[{start}:{start + 4}] is a quaternion, but is zero.\n"
                "Start from robot.neutral or robot.configuration({...}), not from zeros."
            )
    return q


def checked_geometry(
    owner: str, robot: Robot, joint_origins: Any, joint_offsets: Any
) -> tuple[jax.Array | None, jax.Array | None]:
    if joint_origins is not None:
        meaning = "a position and an xyzw quaternion for each of robot.joints"
        joint_origins = checked(owner, "joint_origins", joint_origins, (len(robot.joints), 7), meaning)
    if joint_offsets is not None:
        joint_offsets = checked(owner, "joint_offsets", joint_offsets, (robot.nq,), "one for each entry of q")
    return joint_origins, joint_offsets


def in_one_precision(*arrays: Any) -> tuple[Any, ...]:
    """The arrays in float64 if one of them is, and else in float32. Integers follow the rest. None stays None."""
    floats = [array.dtype for array in arrays if array is not None and jnp.isdtype(array.dtype, "real floating")]
    wide = np.float64 in (floats or [jnp.result_type(float)])
    return tuple(None if array is None else array.astype(np.float64 if wide else np.float32) for array in arrays)


def effective_offsets(robot: Robot, joint_offsets: jax.Array) -> jax.Array:
    """The offsets without those of quaternions, whose part the joints' origins play."""
    entries = quaternion_entries(robot)
    return jnp.where(np.isin(np.arange(robot.nq), entries), 0, joint_offsets) if len(entries) else joint_offsets
