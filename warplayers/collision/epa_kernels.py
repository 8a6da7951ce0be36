# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The direction in which two overlapping cores part soonest, by the expanding polytope algorithm (EPA).

A polytope grows inside the differences of `gjk_kernels.py`, each time at its face that is nearest to the origin. That
face's distance is no more than the depth, and the overlap along any normal is no less. It is not differentiated.
"""

import warp as wp

from warplayers.collision.convex_kernels import (
    INFINITY,
    ONE,
    ZERO,
    Difference,
    Hulls,
    Shape,
    area_vector,
    is_curved,
    lowest_difference,
    perpendicular,
    scale_of,
    unit,
)
from warplayers.collision.gjk_kernels import TOUCHING, Simplex, tolerance_of

MOST_POINTS = 128
MOST_FACES = 2 * MOST_POINTS
MOST_EDGES = 96
"""Of the hole that the faces which see a new point leave."""

LEAST_VOLUME = wp.float64(1e-12)
"""Of a parallelepiped on the first tetrahedron, over the cube of the scale."""


@wp.struct
class Parting:
    """What EPA has found of the direction in which to part the cores."""

    normal: wp.vec3d  # The best that was tried.
    separation: wp.float64  # Along it.
    rival: wp.vec3d  # The normal of the nearest face, which might have led to a better one.
    is_settled: bool  # Whether no normal can be better by more than a trace.
    face: Simplex  # The nearest face, if that is settled and has the origin straight behind it. Or else it is empty.


@wp.func
def plane_through(first: wp.vec3d, second: wp.vec3d, third: wp.vec3d) -> wp.vec4d:
    """The normal into the polytope, and the plane's height along it."""
    normal = unit(area_vector(second - first, third - first))
    return wp.vec4d(normal[0], normal[1], normal[2], wp.dot(normal, first))


@wp.func
def normal_of(plane: wp.vec4d) -> wp.vec3d:
    return wp.vec3d(plane[0], plane[1], plane[2])


@wp.func
def as_simplex(first: Difference, second: Difference, third: Difference, plane: wp.vec4d) -> Simplex:
    """Empty, unless the point of the plane that is nearest to the origin lies well inside the triangle."""
    normal = normal_of(plane)
    shares = wp.vec3d(
        wp.dot(wp.cross(second.point, third.point), normal),
        wp.dot(wp.cross(third.point, first.point), normal),
        wp.dot(wp.cross(first.point, second.point), normal),
    )
    return Simplex(
        wp.where(wp.min(shares) > wp.float64(1e-6) * wp.max(shares), 3, 0),
        wp.matrix_from_rows(first.point, second.point, third.point),
        wp.matrix_from_rows(first.a, second.a, third.a),
        wp.matrix_from_rows(first.b, second.b, third.b),
        normal,
        ZERO,
        plane[3],
    )


@wp.func(inline=False)
def parting_direction(a: Shape, b: Shape, hulls: Hulls, last: Simplex, limit: wp.float64) -> Parting:
    """It starts from GJK's last simplex, and stops once the separation is over `limit`."""
    tolerance, scale = tolerance_of(a, b), scale_of(a, b)
    enough = wp.where(is_curved(a) or is_curved(b), wp.float64(1e-7) * scale, tolerance)
    best = Parting(last.normal, -INFINITY, last.normal, True, Simplex())
    points = wp.zeros(MOST_POINTS, dtype=Difference)

    # The first tetrahedron is GJK's triangle and the lowest difference, if those have a volume. It need not hold the
    # origin: a face that has it outside is the first to grow.
    normal, dimension = wp.vec3d(last.normal), int(0)
    if last.count == 3:
        for row in range(3):
            points[row] = Difference(last.points[row], last.a[row], last.b[row])
        points[3] = lowest_difference(a, b, hulls, normal)
        area = area_vector(last.points[1] - last.points[0], last.points[2] - last.points[0])
        if wp.abs(wp.dot(area, points[3].point - last.points[0])) > LEAST_VOLUME * scale * scale * scale:
            normal = area
            dimension = 3
    # Or else it gains a dimension at a time: of the two extremes across what it has, it takes the farther.
    while dimension < 3:
        dimension += 1
        low, high = lowest_difference(a, b, hulls, normal), lowest_difference(a, b, hulls, -normal)
        bottom, top = wp.dot(normal, low.point), wp.dot(normal, high.point)
        if top - bottom <= TOUCHING * scale:  # The differences are flat, so this is the normal.
            sign = wp.where(bottom + top < ZERO, -ONE, ONE)
            return Parting(sign * normal, wp.max(bottom, -top), normal, True, Simplex())
        if dimension == 1:
            points[0] = low
        origin = wp.vec3d(points[0].point)
        points[dimension] = wp.where(wp.dot(normal, low.point + high.point - origin - origin) < ZERO, low, high)
        if dimension == 1:
            normal = perpendicular(unit(points[1].point - origin))
        elif dimension == 2:
            normal = unit(area_vector(points[1].point - origin, points[2].point - origin))
    # The normal of the first face must point inward.
    if wp.dot(normal, points[3].point - points[0].point) < ZERO:
        second = points[1]
        points[1] = points[2]
        points[2] = second

    faces, planes = wp.zeros(MOST_FACES, dtype=wp.vec3ub), wp.zeros(MOST_FACES, dtype=wp.vec4d)
    edges = wp.zeros(MOST_EDGES, dtype=wp.vec2i)
    faces[0] = wp.vec3ub(wp.uint8(0), wp.uint8(1), wp.uint8(2))
    planes[0] = plane_through(points[0].point, points[1].point, points[2].point)
    edges[0] = wp.vec2i(1, 0)
    edges[1] = wp.vec2i(2, 1)
    edges[2] = wp.vec2i(0, 2)
    face_count, edge_count = int(1), int(3)
    # Each round joins the newest point to the edges round the hole, and finds the next beyond the nearest face.
    for newest in range(3, MOST_POINTS):
        if face_count + edge_count > MOST_FACES or edge_count < 3:
            break
        for index in range(edge_count):
            edge = edges[index]
            faces[face_count] = wp.vec3ub(wp.uint8(edge[0]), wp.uint8(edge[1]), wp.uint8(newest))
            planes[face_count] = plane_through(points[edge[0]].point, points[edge[1]].point, points[newest].point)
            face_count += 1
        nearest, height = int(0), wp.float64(-wp.inf)
        for index in range(face_count):
            nearest = wp.where(planes[index][3] > height, index, nearest)
            height = wp.max(planes[index][3], height)

        best.rival = normal_of(planes[nearest])
        lowest = lowest_difference(a, b, hulls, best.rival)
        new = lowest.point
        if wp.dot(best.rival, new) > best.separation:
            best.normal = best.rival
            best.separation = wp.dot(best.rival, new)
        if best.separation > limit or not height - best.separation > enough:
            if height - wp.dot(best.rival, new) <= enough:
                rows = wp.vec3i(faces[nearest])
                best.face = as_simplex(points[rows[0]], points[rows[1]], points[rows[2]], planes[nearest])
            return best
        if newest + 1 == MOST_POINTS:
            break
        points[newest + 1] = lowest

        # The faces that see the new point go. Their edges cancel in pairs, but for those round the hole.
        edge_count = int(0)
        at = int(0)
        while at < face_count and edge_count <= MOST_EDGES - 3:
            if wp.dot(normal_of(planes[at]), new) >= planes[at][3] - wp.float64(0.25) * tolerance:
                at += 1
                continue
            face = wp.vec3i(faces[at])
            face_count -= 1
            faces[at] = faces[face_count]
            planes[at] = planes[face_count]
            side = int(0)
            while side < 3:
                start, end = face[side], face[wp.where(side == 2, 0, side + 1)]
                side += 1
                twin = int(0)
                while twin < edge_count and not edges[twin] == wp.vec2i(end, start):
                    twin += 1
                if twin < edge_count:
                    edge_count -= 1
                    edges[twin] = edges[edge_count]
                else:
                    edges[edge_count] = wp.vec2i(start, end)
                    edge_count += 1
        if at < face_count:  # There was no room for the edges.
            break
    best.is_settled = False
    return best
