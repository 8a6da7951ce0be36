"""Tells a terrain, whose inside is all that lies under it, from a mesh that encloses its inside."""

import numpy as np
from jaxtyping import Float, Int

_X, _Y, _Z = np.eye(3, dtype=np.int32)
_SLACK = 1e-6
"""A share of the mesh's size that rounding in a file may amount to."""
_LEAST_COVER, _MOST_OVERHANG = 0.9, 1e-3
"""Shares of the rectangle's area. A scan has a ragged border, but a dome covers only 0.79."""


def detected_up(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]) -> Int[np.ndarray, "3"]:
    """The axis along which the mesh is a height field over a rectangle, or zero.

    That is z, or y as in many files. But a flat sheet that faces y is more likely a wall than a floor.
    """
    if len(faces):
        coordinates = _normalised(vertices, faces)
        if _is_height_field(coordinates[0], coordinates[1], faces):
            return _Z
        if np.ptp(coordinates[1]) > _SLACK and _is_height_field(coordinates[2], coordinates[0], faces):
            return _Y
    return np.zeros(3, np.int32)


def facing(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]) -> Int[np.ndarray, "3"]:
    """The signed axis along which the faces' areas add up to the most."""
    if not len(faces):
        return _Z
    a, b, c = _normalised(vertices, faces).T[faces.T]
    area = np.cross(b - a, c - a).sum(axis=0)
    axis = np.argmax(np.abs(area))
    return (_X, _Y, _Z)[axis] * (-1 if area[axis] < 0 else 1)


def _normalised(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]) -> Float[np.ndarray, "3 V"]:
    """The coordinates, scaled alike to lie from 0 to at most 1. Vertices that no face has are put in that box."""
    is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    used = np.ascontiguousarray(vertices[is_used].T) / 2  # Halves, whose differences cannot overflow.
    lower, upper = used.min(axis=1, keepdims=True), used.max(axis=1, keepdims=True)
    return (np.clip(vertices.T / 2, lower, upper) - lower) / ((upper - lower).max() or 1.0)


def _is_height_field(x: Float[np.ndarray, " V"], y: Float[np.ndarray, " V"], faces: Int[np.ndarray, "F 3"]) -> bool:
    """Whether the faces cover their rectangle once. It may have steps, but no wall along its border as a lid has."""
    width, depth = x.max(), y.max()
    for some in (faces[:: len(faces) // 100 + 1], faces):  # A sample rules out most meshes.
        xs, ys = x[some.T], y[some.T]
        areas = ((xs[1] - xs[0]) * (ys[2] - ys[0]) - (xs[2] - xs[0]) * (ys[1] - ys[0])) / 2
        if -areas[areas < 0].sum() > _MOST_OVERHANG * width * depth:
            return False
    # Each vertex gets a bit for each border that it lies on. A wall's three corners share one.
    borders = (x < _SLACK, x > width - _SLACK, y < _SLACK, y > depth - _SLACK)
    sides = sum(border.astype(np.uint8) << bit for bit, border in enumerate(borders))
    has_wall = np.bitwise_and.reduce(np.take(sides, faces.T)).any()
    return bool(_LEAST_COVER * width * depth < areas.sum() < 1.001 * width * depth and not has_wall)
