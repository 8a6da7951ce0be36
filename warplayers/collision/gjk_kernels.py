# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The distance between two cores, by the method of Gilbert, Johnson and Keerthi (GJK). It is not differentiated.

The *differences*, each a point of b less a point of a, form a convex set. The cores are as far apart as that is from
the origin. A *simplex* of up to three differences closes in on its nearest point: each step adds the lowest difference
along the present normal, and keeps those that the new nearest point needs.
"""

import warp as wp

from warplayers.collision.convex_kernels import (
    INFINITY,
    ONE,
    ZERO,
    Hulls,
    Shape,
    across,
    area_vector,
    farthest_corner,
    is_curved,
    point_at,
    scale_of,
)

MOST_STEPS = 96
"""Flat shapes take under ten, and curved ones up to about forty."""

TOUCHING = wp.float64(1e-10)
"""Cores that are nearer than this, over their scale, may overlap."""


@wp.struct
class Simplex:
    count: int
    points: wp.mat33d  # A difference in each row.
    a: wp.mat33f  # Their corners.
    b: wp.mat33f
    normal: wp.vec3d  # Towards its nearest point.
    distance: wp.float64  # To that point, and so no less than the cores' distance. Zero if they touch or overlap.
    separation: wp.float64  # The greatest that was seen, and so no more than their signed distance.


@wp.func
def tolerance_of(a: Shape, b: Shape) -> wp.float64:
    """How near a search comes. Newton's method does the rest for a curved shape."""
    return scale_of(a, b) * wp.where(is_curved(a) or is_curved(b), wp.float64(1e-10), wp.float64(1e-12))


@wp.func
def on_segment(new: wp.vec3d, old: wp.vec3d) -> tuple[bool, wp.vec3d]:
    """Whether the segment's nearest point to the origin needs `old`, and that point. It always needs `new`."""
    edge = old - new
    if wp.dot(new, edge) >= ZERO:
        return False, new
    # The second projection removes the first's rounding, which would tilt the normal of shapes that nearly touch.
    return True, across(across(new, edge), edge)


@wp.func
def on_triangle(new: wp.vec3d, first: wp.vec3d, second: wp.vec3d) -> tuple[bool, bool, wp.vec3d]:
    """Whether the triangle's nearest point to the origin needs `first` and `second`, and that point."""
    to_first, to_second = first - new, second - new
    area = area_vector(to_first, to_second)
    # Whether the origin lies outside the edge from `new` to `first`, and outside that to `second`.
    is_past_first = wp.dot(wp.cross(to_first, area), new) <= ZERO
    is_past_second = wp.dot(wp.cross(area, to_second), new) <= ZERO
    if not is_past_first and not is_past_second:
        return True, True, area * (wp.dot(area, new) / wp.dot(area, area))
    takes_first = is_past_first and wp.dot(new, to_first) < ZERO
    if not is_past_second and wp.dot(new, to_second) >= ZERO:
        takes_first = True
    is_needed, nearest = on_segment(new, wp.where(takes_first, first, second))
    return is_needed and takes_first, is_needed and not takes_first, nearest


@wp.func
def kept_with(simplex: Simplex, new: wp.vec3d) -> tuple[int, int, wp.vec3d]:
    """The two rows, or -1, that the nearest point needs beside `new`, and that point."""
    if simplex.count == 0:
        return -1, -1, new
    if simplex.count == 1:
        is_needed, on_edge = on_segment(new, simplex.points[0])
        return wp.where(is_needed, 0, -1), -1, on_edge
    first, second, nearest, best = int(-1), int(-1), wp.vec3d(), wp.float64(-wp.inf)
    # Two rows make one triangle with `new`. Three make a tetrahedron, whose three faces at `new` are tried. If the
    # origin is inside them all, `nearest` stays zero.
    for i in range(wp.where(simplex.count == 3, 3, 1)):
        j = wp.where(i == 2, 0, i + 1)
        dropped = simplex.points[3 - i - j]
        if simplex.count == 3:
            area = wp.cross(simplex.points[i] - new, simplex.points[j] - new)
            if wp.dot(area, new) * wp.dot(area, dropped - new) < ZERO:  # The origin is inside this face.
                continue
        needs_i, needs_j, point = on_triangle(new, simplex.points[i], simplex.points[j])
        # The right face has the dropped point behind it. The faces' distances differ by too little to tell.
        behind = wp.dot(point, dropped - point)
        if behind > best:
            best = behind
            first = wp.where(needs_i, i, -1)
            second = wp.where(needs_j, j, -1)
            nearest = point
        if behind >= ZERO:
            break
    return first, second, nearest


@wp.func
def with_difference(simplex: Simplex, point: wp.vec3d, corner_a: wp.vec3f, corner_b: wp.vec3f) -> Simplex:
    result = simplex
    result.points[simplex.count] = point
    result.a[simplex.count] = corner_a
    result.b[simplex.count] = corner_b
    result.count = simplex.count + 1
    return result


@wp.func(inline=False)
def nearest_simplex(a: Shape, b: Shape, hulls: Hulls, shift: wp.vec3d, normal: wp.vec3d, limit: wp.float64) -> Simplex:
    """For b moved by `shift`, from a guess of the normal. It stops once the separation is over `limit`."""
    offset = b.position - a.position + shift
    tolerance, touching = tolerance_of(a, b), TOUCHING * scale_of(a, b)
    simplex = Simplex()
    simplex.normal = normal
    simplex.distance = INFINITY
    simplex.separation = -INFINITY
    for _step in range(MOST_STEPS):
        corner_a, corner_b = farthest_corner(a, hulls, simplex.normal), farthest_corner(b, hulls, -simplex.normal)
        new = offset + point_at(b, hulls, corner_b) - point_at(a, hulls, corner_a)
        height = wp.dot(simplex.normal, new)
        simplex.separation = wp.max(simplex.separation, height)
        if height > limit or not simplex.distance - height > tolerance:
            break
        first, second, nearest = kept_with(simplex, new)
        distance = wp.length(nearest)
        if distance <= touching and simplex.separation <= touching:
            simplex.distance = ZERO
            break
        # Only rounding leads outside the bounds.
        if distance > simplex.distance + tolerance or distance < simplex.separation - tolerance:
            break
        # The rows that are kept move up behind `new`. Those beyond `count` mean nothing.
        i, j = wp.max(wp.where(first < 0, second, first), 0), wp.max(second, 0)
        simplex.points = wp.matrix_from_rows(new, simplex.points[i], simplex.points[j])
        simplex.a = wp.matrix_from_rows(corner_a, simplex.a[i], simplex.a[j])
        simplex.b = wp.matrix_from_rows(corner_b, simplex.b[i], simplex.b[j])
        simplex.count = 1 + int(first >= 0) + int(second >= 0)
        simplex.normal = nearest * (ONE / distance)
        simplex.distance = distance
    return simplex
