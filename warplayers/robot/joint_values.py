"""Values that are given by the names of their joints, and the `q` that they make."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support import checks
from warplayers._support.arrays import is_traced, replaced
from warplayers._support.transforms import Vector
from warplayers.robot.joint_order import find_independent
from warplayers.robot.parts import JOINT_SIZES, QUATERNION_JOINTS, Joint, joint_value
from warplayers.robot.tables import Tables


def checked_joint_values(joints: Mapping[str, Joint], values: Mapping[str, Any]) -> dict[str, Vector]:
    return {
        name: joint_value(find_independent(joints, name), value, f"The value of joint {name!r}")
        for name, value in values.items()
    }


def configuration(joints: Mapping[str, Joint], tables: Tables, values: Mapping[str, Any]) -> Float[Any, " nq"]:
    if not isinstance(values, Mapping):
        raise TypeError(f"'values' must map joint names to values, but is {checks.brief(values)}.")
    traced = {name: value for name, value in values.items() if is_traced(value)}
    known = {name: value for name, value in values.items() if name not in traced}
    q: Any = tables.coordinates.neutral.copy()
    for name, value in checked_joint_values(joints, known).items():
        q[tables.q_slices[name]] = value
    for name, value in traced.items():
        q = jnp.asarray(q)
        entries = _traced_joint_value(find_independent(joints, name), value).astype(q.dtype)
        q = replaced(q, np.arange(len(q))[tables.q_slices[name]], entries)
    return q


def _traced_joint_value(joint: Joint, value: Any) -> Float[jax.Array, " entries"]:
    entries, count = jnp.atleast_1d(jnp.asarray(value)), JOINT_SIZES[joint.type].nq
    if entries.shape != (count,):
        raise ValueError(
            f"The value of joint {joint.name!r} must be {checks.amount(count)}, but has shape {entries.shape}. "
            "To make a batch, use jax.vmap."
        )
    if joint.type in QUATERNION_JOINTS:
        return jnp.concatenate([entries[:-4], entries[-4:] / jnp.linalg.norm(entries[-4:])])
    return entries
