"""Splits polygons and strips into triangles. One of `n` corners gives `n - 2` triangles, together and in order."""

import numpy as np
from jaxtyping import Float, Int

Corners = Int[np.ndarray, " corners"]
"""The vertices of one polygon after another."""
Sizes = Int[np.ndarray, " polygons"]
"""How many corners each polygon has."""
Triangles = Int[np.ndarray, "F 3"]


def without_points_and_lines(corners: Corners, sizes: Sizes) -> tuple[Corners, Sizes]:
    has_area = sizes >= 3
    return corners[np.repeat(has_area, sizes)], sizes[has_area]


def split(vertices: Float[np.ndarray, "V 3"], corners: Corners, sizes: Sizes) -> Triangles:
    """Triangles that tile each polygon."""
    return _without_overhangs(vertices, fans(corners, sizes), sizes)


def strips(corners: Corners, sizes: Sizes) -> Triangles:
    """The triangles of every three corners in a row. Each second one is reversed, so that all face the same way."""
    strip = np.repeat(np.arange(len(sizes)), sizes - 2)
    first = np.arange(len(strip)) + 2 * strip
    triangles = corners[first[:, None] + np.arange(3)].astype(np.int64)
    is_reversed = (first - (np.cumsum(sizes) - sizes)[strip]) % 2 == 1
    triangles[is_reversed] = triangles[is_reversed, ::-1]
    return triangles


def fans(corners: Corners, sizes: Sizes) -> Triangles:
    """The triangles that spread from each polygon's first corner."""
    polygon = np.repeat(np.arange(len(sizes)), sizes - 2)
    second = np.arange(len(polygon)) + 2 * polygon + 1
    return corners[np.stack([(np.cumsum(sizes) - sizes)[polygon], second, second + 1], axis=1)].astype(np.int64)


def _without_overhangs(vertices: Float[np.ndarray, "V 3"], triangles: Triangles, sizes: Sizes) -> Triangles:
    """The fans `triangles`, with those split anew that reach outside their polygon, as one that is concave may."""
    counts = sizes - 2
    if counts.max(initial=1) == 1 or not np.isfinite(vertices).all():
        return triangles
    starts = np.cumsum(counts) - counts
    a, b, c = vertices[triangles.T]
    areas = np.cross(b - a, c - a)
    normals = np.add.reduceat(areas, starts)
    is_flipped = np.sum(areas * np.repeat(normals, counts, axis=0), axis=1) < 0
    triangles = triangles.copy()
    for polygon in np.flatnonzero(np.logical_or.reduceat(is_flipped, starts)):
        fan = triangles[starts[polygon] : starts[polygon] + counts[polygon]]
        outline = np.concatenate([fan[0, :2], fan[:, 2]])
        # Seen along the axis nearest to its normal, and counter-clockwise.
        axis = np.abs(normals[polygon]).argmax()
        x, y = vertices[outline, axis - 2], vertices[outline, axis - 1] * np.sign(normals[polygon, axis])
        fan[:] = outline[_clip_ears(x + 1j * y)]
    return triangles


def _clip_ears(points: np.ndarray) -> np.ndarray:
    """Triangles that tile a counter-clockwise outline in the complex plane."""
    left, triangles = list(range(len(points))), []
    place = tries = 0
    while len(left) > 3:
        place %= len(left)
        ear = [left[place - 1], left[place], left[(place + 1) % len(left)]]
        # An outline that crosses itself may have no ear, and then any corner must do.
        if tries == len(left) or _is_ear(points[ear], points[left]):
            triangles.append(ear)
            del left[place]
            tries = 0
        else:
            place, tries = place + 1, tries + 1
    return np.array([*triangles, left])


def _is_ear(corners: np.ndarray, points: np.ndarray) -> bool:
    """Whether the triangle turns left and holds no other point. `(a.conj() * b).imag` is the cross product."""
    edges = (np.roll(corners, -1) - corners).conj()
    turn = (edges[0] * edges[1].conj()).imag
    if turn <= 0:
        return bool(turn == 0 and (edges[0] * edges[1].conj()).real <= 0)  # a spike of no width
    # An outline that is joined to a hole passes some places twice.
    offsets = points[(points[:, None] != corners).all(axis=1), None] - corners
    return not ((edges * offsets).imag >= 0).all(axis=1).any()
