"""Checks of the arguments that the kinematics functions share."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._support.arrays import is_traced, precision, shaped
from warplayers.kinematics.chain import quaternion_entries
from warplayers.robot import Robot

Configuration = Real[ArrayLike, " nq"]
JointOrigins = Real[ArrayLike, "J 7"]


def checked_vector(owner: str, name: str, robot: Robot, value: Any) -> Real[jax.Array, " nq"]:
    """A value for each entry of q."""
    if isinstance(value, Mapping):
        raise TypeError(
            f"{owner}: '{name}' must be an array of shape {(robot.nq,)}, but is a {type(value).__name__}.\n"
            "Make one from joint names with robot.configuration({...})."
        )
    return shaped(owner, name, value, (robot.nq,), f"the coordinates of robot {robot.name!r}")


def checked_configuration(owner: str, name: str, robot: Robot, value: Any) -> Real[jax.Array, " nq"]:
    q = checked_vector(owner, name, robot, value)
    entries = quaternion_entries(robot)
    if len(entries) and not is_traced(value):
        is_zero = ~np.asarray(value)[entries].any(axis=1)
        if is_zero.any():
            start = entries[is_zero][0, 0]
            raise ValueError(
                f"{owner}: {name}[{start}:{start + 4}] is a quaternion, but is zero.\n"
                "Start from robot.neutral or robot.configuration({...}), not from zeros."
            )
    return q


def checked_geometry(
    owner: str, robot: Robot, joint_origins: Any, joint_offsets: Any
) -> tuple[Real[jax.Array, "J 7"] | None, Real[jax.Array, " nq"] | None]:
    if joint_origins is not None:
        meaning = "a position and an xyzw quaternion for each of robot.joints"
        joint_origins = shaped(owner, "joint_origins", joint_origins, (len(robot.joints), 7), meaning)
    if joint_offsets is not None:
        joint_offsets = shaped(owner, "joint_offsets", joint_offsets, (robot.nq,), "one for each entry of q")
    return joint_origins, joint_offsets


def check_has_mass(owner: str, robot: Robot) -> None:
    if not robot._tables.links.mass.any():
        raise ValueError(
            f"{owner}: robot {robot.name!r} has no mass, so it has no centre of mass.\n"
            "Give a link a mass: in a URDF with an <inertial> element, or as wl.Link(name, mass=...)."
        )


def in_one_precision(*arrays: Any) -> tuple[Any, ...]:
    """The arrays in float64 if one of them is, and else in float32. Integers follow the rest. None stays None."""
    dtype = precision(arrays)
    return tuple(None if array is None else array.astype(dtype) for array in arrays)


def effective_offsets(robot: Robot, joint_offsets: Float[jax.Array, " nq"]) -> Float[jax.Array, " nq"]:
    """The offsets without those of quaternions, whose part the joints' origins play."""
    entries = quaternion_entries(robot)
    return jnp.where(np.isin(np.arange(robot.nq), entries), 0, joint_offsets) if len(entries) else joint_offsets
