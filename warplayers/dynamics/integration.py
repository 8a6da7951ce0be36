"""Moves and compares configurations, whose quaternions have fewer velocities than coordinates."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from warplayers._support.arrays import replaced
from warplayers.geometry import (
    quaternion_conjugate,
    quaternion_from_rotation_vector,
    quaternion_multiply,
    quaternion_to_rotation_vector,
)
from warplayers.robot import Robot
from warplayers.robot.parts import QUATERNION_JOINTS

_MOST_SLICES = 4


class _Layout(NamedTuple):
    """Where the P plain coordinates and the B quaternions lie in q and in v, so that each kind is handled at once."""

    plain_q: Int[np.ndarray, " P"]
    plain_v: Int[np.ndarray, " P"]
    turning_q: Int[np.ndarray, "B 4"]
    turning_v: Int[np.ndarray, "B 3"]


@functools.lru_cache(maxsize=256)
def _layout(robot: Robot) -> _Layout:
    turning = [joint.name for joint in robot.joints if joint.type in QUATERNION_JOINTS]
    q = np.array([robot.q_slice(name).stop for name in turning], int)[:, None] + np.arange(-4, 0)
    v = np.array([robot.v_slice(name).stop for name in turning], int)[:, None] + np.arange(-3, 0)
    return _Layout(np.setdiff1d(np.arange(robot.nq), q), np.setdiff1d(np.arange(robot.nv), v), q, v)


def taken(array: Any, indices: np.ndarray) -> Any:
    """`array[indices]`. A few slices run faster than a gather, whose gradient is a scatter, but many compile slowly."""
    flat = indices.ravel()
    runs = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
    if isinstance(array, np.ndarray) or not len(flat) or len(runs) > _MOST_SLICES:
        return array[indices]
    return jnp.concatenate([array[run[0] : run[-1] + 1] for run in runs]).reshape(indices.shape)


def _merged(plain: jax.Array, plain_indices: np.ndarray, turning: jax.Array, turning_indices: np.ndarray) -> jax.Array:
    """The vector that has these two parts at these indices."""
    if not len(plain):
        return taken(turning.ravel(), np.argsort(turning_indices.ravel()))
    order = np.argsort(np.concatenate([plain_indices, turning_indices.ravel()]))
    return taken(jnp.concatenate([plain, turning.ravel()]), order)


def driven_target(
    robot: Robot, kp: Float[jax.Array, " nv"], target: Float[jax.Array, " nq"]
) -> Float[jax.Array, " nq"]:
    """A target may hold zeros for the quaternion of a joint with no gain, such as a free base."""
    _, _, turning_q, turning_v = _layout(robot)
    if not len(turning_q):
        return target
    is_missing = ~(taken(kp, turning_v).any(axis=1) | taken(target, turning_q).any(axis=1))
    return replaced(target, turning_q[:, 3], jnp.where(is_missing, 1, taken(target, turning_q[:, 3])))


def displaced(robot: Robot, q: Float[jax.Array, " nq"], change: Float[jax.Array, " nv"]) -> Float[jax.Array, " nq"]:
    """`q` after moving at the velocity `change` for unit time."""
    plain_q, plain_v, turning_q, turning_v = _layout(robot)
    if not len(turning_q):
        return q + change
    turned = quaternion_multiply(taken(q, turning_q), quaternion_from_rotation_vector(taken(change, turning_v)))
    turned *= lax.rsqrt(jnp.sum(turned * turned, axis=1, keepdims=True))
    return _merged(taken(q, plain_q) + taken(change, plain_v), plain_q, turned, turning_q)


def displacement(robot: Robot, q: Float[jax.Array, " nq"], rest: Float[jax.Array, " nq"]) -> Float[jax.Array, " nv"]:
    """The velocity that leads from `rest` to `q` in unit time."""
    plain_q, plain_v, turning_q, turning_v = _layout(robot)
    if not len(turning_q):
        return q - rest
    turn = quaternion_multiply(quaternion_conjugate(taken(rest, turning_q)), taken(q, turning_q))
    return _merged(taken(q - rest, plain_q), plain_v, quaternion_to_rotation_vector(turn), turning_v)
