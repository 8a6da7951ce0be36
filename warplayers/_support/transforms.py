"""Rigid transforms on plain tuples, which beat NumPy at this size. Quaternions are xyzw."""

import math

import numpy as np
from jaxtyping import Float

Vector = tuple[float, ...]
Transform = tuple[Vector, Vector]

ZERO: Vector = (0.0, 0.0, 0.0)
NO_ROTATION: Vector = (0.0, 0.0, 0.0, 1.0)
IDENTITY: Transform = (ZERO, NO_ROTATION)


def scaled(vector: Vector, factor: float) -> Vector:
    return tuple(factor * x for x in vector)


def added(a: Vector, b: Vector) -> Vector:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def cross(a: Vector, b: Vector) -> Vector:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def rotate(quaternion: Vector, vector: Vector) -> Vector:
    twice = scaled(cross(quaternion, vector), 2.0)
    return added(vector, added(scaled(twice, quaternion[3]), cross(quaternion, twice)))


def multiply(a: Vector, b: Vector) -> Vector:
    x, y, z = cross(a, b)
    return (
        a[3] * b[0] + b[3] * a[0] + x,
        a[3] * b[1] + b[3] * a[1] + y,
        a[3] * b[2] + b[3] * a[2] + z,
        a[3] * b[3] - a[0] * b[0] - a[1] * b[1] - a[2] * b[2],
    )


def compose(first: Transform, *rest: Transform) -> Transform:
    position, quaternion = first
    for step in rest:
        if step != IDENTITY:
            position, quaternion = added(position, rotate(quaternion, step[0])), multiply(quaternion, step[1])
    return position, quaternion


def inverse(transform: Transform) -> Transform:
    position, (x, y, z, w) = transform
    quaternion = (-x, -y, -z, w)
    return rotate(quaternion, scaled(position, -1.0)), quaternion


def from_axis_angle(axis: Vector, angle: float) -> Vector:
    return (*scaled(axis, math.sin(angle / 2)), math.cos(angle / 2))


def from_rpy(roll: float, pitch: float, yaw: float) -> Vector:
    """Turns about the fixed x, y and z axes, in that order."""
    x, y, z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    return multiply(from_axis_angle(z, yaw), multiply(from_axis_angle(y, pitch), from_axis_angle(x, roll)))


def from_wxyz(wxyz: Float[np.ndarray, "4"]) -> Vector:
    w, x, y, z = wxyz.tolist()
    return x, y, z, w


def rotation_matrix(quaternion: Vector) -> Float[np.ndarray, "3 3"]:
    return np.array([rotate(quaternion, tuple(axis)) for axis in np.eye(3).tolist()]).T


def rotate_inertia(quaternion: Vector, inertia: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3 3"]:
    """Expresses an inertia matrix given in a rotated frame in that frame's parent."""
    if quaternion == NO_ROTATION:
        return inertia
    rotation = rotation_matrix(quaternion)
    return rotation @ inertia @ rotation.T


def plane_axes(normal: Vector) -> tuple[Vector, Vector]:
    """Two axes that make a right-handed frame with `normal`: (x, y) for z, (y, z) for x and (z, x) for y."""
    following = (max(range(3), key=lambda i: abs(normal[i])) + 1) % 3
    first = tuple(float(i == following) - normal[following] * normal[i] for i in range(3))
    first = scaled(first, 1 / math.hypot(*first))
    return first, cross(normal, first)
