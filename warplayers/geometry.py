"""Poses, and vector and quaternion algebra in `jax.numpy`. Quaternions are `xyzw`; leading axes broadcast."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._support import rounding
from warplayers._support.sharding import on_common_mesh

# Below this squared size a series replaces a closed form that is 0/0 at the identity. The series are exact to
# float64 rounding up to here, and beyond it the closed forms' derivatives no longer cancel badly in float32.
_SERIES_BELOW = 1e-2


class Pose(NamedTuple):
    """The position and orientation of one frame or of many, as a pytree.

    Attributes:
        position: `(..., 3)`, in metres.
        quaternion: `(..., 4)`, unit length, `xyzw`.
    """

    position: Float[jax.Array, "*batch 3"]
    quaternion: Float[jax.Array, "*batch 4"]

    @property
    def rotation(self) -> Float[jax.Array, "*batch 3 3"]:
        """The rotation matrices, `(..., 3, 3)`. Their columns are the frame's axes."""
        return quaternion_to_matrix(self.quaternion)

    def inverse(self) -> "Pose":
        """The pose that undoes this one: `pose.inverse() @ pose` is the identity."""
        return _inverse(on_common_mesh(_checked(self)))

    def apply(self, points: Real[ArrayLike, "... 3"]) -> Float[jax.Array, "... 3"]:
        """`points` `(..., 3)`, given in this pose's frame, in the frame that the pose is given in.

        Leading axes broadcast. The quaternion is normalised, as it is by `inverse` and `@`.
        """
        pose, given, points = _checked(self), points, jnp.asarray(points)
        if points.shape[-1:] != (3,):
            raise ValueError(
                f"Pose.apply: 'points' has the shape {points.shape}, but its last axis must have 3 entries."
            )
        rounding.warn_if_rounded("Pose.apply", "points", given)
        _check_broadcast("Pose.apply", "points", pose, points)
        return _apply(*on_common_mesh((pose, points)))

    def __matmul__(self, other: "Pose") -> "Pose":
        """`world_from_link @ link_from_tool` is `world_from_tool`. Leading axes broadcast."""
        if not isinstance(other, Pose):
            raise TypeError(
                f"Pose: '@' composes two poses, but the second is a {type(other).__name__}.\n"
                "To move points, use pose.apply(points)."
            )
        first, second = _checked(self), _checked(other)
        _check_broadcast("Pose: '@'", "other poses", first, *second)
        return _compose(*on_common_mesh((first, second)))


@jax.jit
def _inverse(pose: Pose) -> Pose:
    quaternion = quaternion_conjugate(normalised(pose.quaternion))
    return _broadcast(-quaternion_rotate(quaternion, pose.position), quaternion)


@jax.jit
def _apply(pose: Pose, points: Float[jax.Array, "... 3"]) -> Float[jax.Array, "... 3"]:
    return jnp.add(*jnp.broadcast_arrays(pose.position, quaternion_rotate(normalised(pose.quaternion), points)))


@jax.jit
def _compose(first: Pose, second: Pose) -> Pose:
    quaternions = jnp.broadcast_arrays(normalised(first.quaternion), normalised(second.quaternion))
    return _broadcast(_apply(first, second.position), quaternion_multiply(*quaternions))


def _checked(pose: Pose) -> Pose:
    position, quaternion = map(jnp.asarray, pose)
    if position.shape[-1:] != (3,) or quaternion.shape[-1:] != (4,):
        raise ValueError(
            f"Pose: 'position' has the shape {position.shape} and 'quaternion' {quaternion.shape}, but they must end "
            "in 3 and 4 entries."
        )
    try:
        jnp.broadcast_shapes(position.shape[:-1], quaternion.shape[:-1])
    except ValueError:
        raise ValueError(
            f"Pose: it has positions of the shape {position.shape}, but quaternions of {quaternion.shape}."
        ) from None
    rounding.warn_if_rounded("Pose", "position", pose.position)
    return Pose(position, quaternion.astype(jnp.result_type(quaternion, 1.0)))


def _check_broadcast(owner: str, others: str, pose: Pose, *arrays: jax.Array) -> None:
    shapes = [array.shape[:-1] for array in (*pose, *arrays)]
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{owner}: poses of the shape {shapes[0]} do not broadcast with {others} of the shape {shapes[2]}.\n"
            "To pair each with every one, use jax.vmap."
        ) from None


def _broadcast(position: Float[jax.Array, "... 3"], quaternion: Float[jax.Array, "... 4"]) -> Pose:
    shape = jnp.broadcast_shapes(position.shape[:-1], quaternion.shape[:-1])
    return Pose(jnp.broadcast_to(position, (*shape, 3)), jnp.broadcast_to(quaternion, (*shape, 4)))


def normalised(vector: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch n"]:
    """`vector` over its length along the last axis, even where the square of that length is out of range.

    A zero or non-finite vector gives NaN, but a gradient of zero.
    """
    size = jax.lax.stop_gradient(jnp.abs(vector).max(axis=-1, keepdims=True))
    valid = (size > 0) & (size < jnp.inf)
    vector = jnp.where(valid, vector, 1) / jnp.where(valid, size, 1)
    return jnp.where(valid, vector / jnp.sqrt(jnp.sum(vector * vector, axis=-1, keepdims=True)), jnp.nan)


def quaternion_multiply(a: Real[ArrayLike, "... 4"], b: Real[ArrayLike, "... 4"]) -> Float[jax.Array, "... 4"]:
    """The rotation `b` followed by `a`: `(..., 4)`."""
    ax, ay, az, aw = jnp.unstack(jnp.asarray(a), axis=-1)
    bx, by, bz, bw = jnp.unstack(jnp.asarray(b), axis=-1)
    x = aw * bx + ax * bw + ay * bz - az * by
    y = aw * by - ax * bz + ay * bw + az * bx
    z = aw * bz + ax * by - ay * bx + az * bw
    w = aw * bw - ax * bx - ay * by - az * bz
    return jnp.stack([x, y, z, w], axis=-1)


def quaternion_conjugate(quaternion: Real[ArrayLike, "*batch 4"]) -> Float[jax.Array, "*batch 4"]:
    """The inverse of a unit quaternion: `(..., 4)`."""
    quaternion = jnp.asarray(quaternion)
    return jnp.concatenate([-quaternion[..., :3], quaternion[..., 3:]], axis=-1)


def quaternion_rotate(
    quaternion: Real[ArrayLike, "... 4"], vector: Real[ArrayLike, "... 3"]
) -> Float[jax.Array, "... 3"]:
    """`vector` `(..., 3)` turned by a unit quaternion `(..., 4)`."""
    quaternion = jnp.asarray(quaternion)
    axis, w, vector = jnp.broadcast_arrays(quaternion[..., :3], quaternion[..., 3:], jnp.asarray(vector))
    twice = 2 * jnp.cross(axis, vector)
    return vector + w * twice + jnp.cross(axis, twice)


@functools.partial(jax.jit, inline=True)  # An eager `pose.rotation` is then one call, and not thirty.
def quaternion_to_matrix(quaternion: Real[ArrayLike, "*batch 4"]) -> Float[jax.Array, "*batch 3 3"]:
    """The rotation matrix `(..., 3, 3)` of a unit quaternion `(..., 4)`."""
    x, y, z, w = jnp.unstack(jnp.asarray(quaternion), axis=-1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )
    return jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2)


def quaternion_from_rotation_vector(vector: Real[ArrayLike, "*batch 3"]) -> Float[jax.Array, "*batch 4"]:
    """The quaternion `(..., 4)` of axis times angle `(..., 3)`. Every derivative is finite at zero."""
    vector = jnp.asarray(vector)
    square = jnp.sum(vector * vector, axis=-1, keepdims=True) / 4  # of the half angle
    small = square < _SERIES_BELOW
    half = jnp.sqrt(jnp.where(small, 1, square))
    s = jnp.where(small, square, 0)
    sinc = jnp.where(small, 1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72))), jnp.sin(half) / half)
    cos = jnp.where(small, 1 - s / 2 * (1 - s / 12 * (1 - s / 30 * (1 - s / 56 * (1 - s / 90)))), jnp.cos(half))
    return jnp.concatenate([vector * sinc / 2, cos], axis=-1)


def quaternion_to_rotation_vector(quaternion: Real[ArrayLike, "*batch 4"]) -> Float[jax.Array, "*batch 3"]:
    """Axis times angle `(..., 3)` of a quaternion `(..., 4)` of any length, with the angle at most pi.

    A quaternion and its negative give the same vector. Every derivative is finite at the identity.
    """
    quaternion = jnp.asarray(quaternion)
    x, y, z, w = jnp.split(quaternion, 4, axis=-1)
    leading = jnp.where(w != 0, w, jnp.where(z != 0, z, jnp.where(y != 0, y, x)))  # w is zero at half a turn.
    quaternion = jnp.where(leading < 0, -quaternion, quaternion)
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    square = jnp.sum(axis * axis, axis=-1, keepdims=True)
    small = square < _SERIES_BELOW * w * w
    sine = jnp.sqrt(jnp.where(small, 1, square))
    cosine = jnp.where(small, w, 1)
    t = jnp.where(small, square, 0) / (cosine * cosine)  # the half angle's tangent, squared
    series = 1 - t * (1 / 3 - t * (1 / 5 - t * (1 / 7 - t * (1 / 9 - t * (1 / 11 - t * (1 / 13 - t / 15))))))
    return 2 * axis * jnp.where(small, series / cosine, jnp.arctan2(sine, w) / sine)
