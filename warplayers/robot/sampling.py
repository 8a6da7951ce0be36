"""Random configurations."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from warplayers._support.checks import brief
from warplayers.robot.parts import QUATERNION_JOINTS, Joint, neutral_value

# How far from neutral each entry of a joint is drawn where it has no limit. Quaternions are drawn apart.
_REACH = {
    "revolute": (math.pi,),
    "continuous": (math.pi,),
    "prismatic": (1.0,),
    "planar": (1.0, 1.0, math.pi),
    "floating": (1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0),
    "spherical": (0.0, 0.0, 0.0, 0.0),
}


def _sampling_bounds(joints: Sequence[Joint]) -> tuple[Float[np.ndarray, " nq"], Float[np.ndarray, " nq"]]:
    """Finite lower and upper bounds for the entries of q, given the independent joints in order."""
    rows = []
    for joint in joints:
        for neutral, reach in zip(neutral_value(joint), _REACH[joint.type], strict=True):
            lower, upper = joint.limits
            centre = min(max(neutral, lower), upper)
            rows.append((lower if lower > -math.inf else centre - reach, upper if upper < math.inf else centre + reach))
    lowers, uppers = np.reshape(rows, (-1, 2)).T
    return lowers, uppers


def random_configuration(joints: Sequence[Joint], key: Any, shape: int | Sequence[int]) -> Float[Any, "*shape nq"]:
    batch = np.atleast_1d(shape)
    if batch.size and (batch.ndim != 1 or batch.dtype.kind not in "iu" or batch.min() < 0):
        raise ValueError(f"'shape' must be a count or a tuple of counts, but is {brief(shape)}.")
    lower, upper = _sampling_bounds(joints)
    ends = np.cumsum([len(_REACH[joint.type]) for joint in joints], dtype=int)
    has_quaternion = np.array([joint.type in QUATERNION_JOINTS for joint in joints], bool)
    quaternions = ends[has_quaternion, None] + np.arange(-4, 0)  # Their indices in q.
    q_shape, quaternion_shape = (*batch.tolist(), len(lower)), (*batch.tolist(), *quaternions.shape)

    if isinstance(key, jax.Array):
        first, second = jax.random.split(key)
        drawn = jax.random.uniform(first, q_shape, minval=lower, maxval=upper)
        return drawn.at[..., quaternions].set(_unit(jax.random.normal(second, quaternion_shape)))
    generator = np.random.default_rng(key)
    q = generator.uniform(lower, upper, q_shape)
    q[..., quaternions] = _unit(generator.standard_normal(quaternion_shape))
    return q


def _unit(vectors: Float[Any, "*batch 4"]) -> Float[Any, "*batch 4"]:
    return vectors / (vectors * vectors).sum(-1, keepdims=True) ** 0.5
