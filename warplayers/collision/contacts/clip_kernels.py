# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""Where a face, a segment or a vertex of one shape lies over a face of another, as seen along their normal."""

import warp as wp

from warplayers.collision.contacts.candidate_kernels import (
    LEAST_COSINE,
    MOST_POINTS,
    Candidate,
    Pair,
    added,
    crossing,
    edge_of,
    vertex_on,
)
from warplayers.collision.contacts.face_kernels import (
    Face,
    Faces,
    core_point,
    extreme_point,
    following,
    neighbours_of,
    spanning_corners,
)
from warplayers.collision.contacts.faces import MOST_CORNERS
from warplayers.collision.contacts.point_kernels import LEVEL, TILTED, TURNS, Point
from warplayers.collision.convex_kernels import ONE, ZERO, Hulls, Shape, perpendicular

SLACK = wp.float64(1e-9)
"""What rounding may amount to, as a share of an edge."""

ROLLING_SLACK = wp.float64(1e-3)
"""How far a point may lie outside its face or its edge, as a share of an edge, once it has its own normal."""

outline = wp.types.matrix((MOST_CORNERS, 2), wp.float64)


@wp.struct
class View:
    """A plane on to which the faces are projected."""

    origin: wp.vec3d
    first: wp.vec3d  # Its two axes.
    second: wp.vec3d


@wp.struct
class Polygon:
    """A face, as seen from outside."""

    face: Face
    view: View
    points: outline


@wp.func
def view_against(pair: Pair, outward: wp.vec3d) -> View:
    """In it, a face with this normal runs anticlockwise."""
    first = perpendicular(outward)
    return View(pair.a.position, first, wp.cross(outward, first))


@wp.func
def flattened(view: View, point: wp.vec3d) -> wp.vec2d:
    return wp.vec2d(wp.dot(point - view.origin, view.first), wp.dot(point - view.origin, view.second))


@wp.func(inline=False)
def outline_of(shape: Shape, hulls: Hulls, face: Face, direction: wp.vec3d, view: View) -> outline:
    """Of the face that is farthest along `direction`."""
    points = outline()
    for index in range(face.count):
        points[index] = flattened(view, core_point(shape, hulls, face.corners[index], direction))
    return points


@wp.func
def polygon_of(pair: Pair, shape: Shape, hulls: Hulls, face: Face, outward: wp.vec3d) -> Polygon:
    view = view_against(pair, outward)
    return Polygon(face, view, outline_of(shape, hulls, face, outward, view))


@wp.func
def leftness(start: wp.vec2d, end: wp.vec2d, point: wp.vec2d) -> wp.float64:
    """Positive on the inner side of a polygon's edge."""
    edge = end - start
    return edge[0] * (point[1] - start[1]) - edge[1] * (point[0] - start[0])


@wp.func
def is_within(polygon: Polygon, point: wp.vec3d, slack: wp.float64) -> bool:
    seen = flattened(polygon.view, point)
    for index in range(polygon.face.count):
        tail, head = polygon.points[index], polygon.points[following(index, polygon.face.count)]
        if leftness(tail, head, seen) < -slack * wp.length_sq(head - tail):
            return False
    return True


@wp.func
def is_on_edges(point: Point, slack: wp.float64) -> bool:
    return wp.min(point.along) >= -slack and wp.max(point.along) <= ONE + slack


@wp.func
def with_overlap(pair: Pair, hulls: Hulls, polygon_a: Polygon, face_b: Face, patch: wp.array[Candidate]) -> int:
    """Cuts a's polygon by each edge of b's, as Sutherland and Hodgman do.

    Each corner of what is left knows the edge that leaves it: an edge of a, or the complement of one of b. Rounding can
    move the corners between edges that coincide, but the exterior angles still add up.
    """
    # Each cut reads one half of these arrays, and writes the other.
    room = 2 * MOST_CORNERS
    points = wp.zeros(wp.static(4 * MOST_CORNERS), dtype=wp.vec2d)
    edges = wp.zeros(wp.static(4 * MOST_CORNERS), dtype=int)
    face_a, other = polygon_a.face, outline_of(pair.b, hulls, face_b, -pair.normal, polygon_a.view)
    for index in range(face_a.count):
        points[index] = polygon_a.points[index]
        edges[index] = index
    start, size = int(0), int(face_a.count)
    for cut in range(face_b.count):
        # From here, b's face runs clockwise.
        tail, head = other[following(cut, face_b.count)], other[cut]
        target, kept = room - start, int(0)
        for index in range(size):
            here, there = points[start + index], points[start + following(index, size)]
            height, next_height = leftness(tail, head, here), leftness(tail, head, there)
            if height >= ZERO and kept < room:
                points[target + kept] = here
                edges[target + kept] = edges[start + index]
                kept += 1
            if (height >= ZERO) != (next_height >= ZERO) and kept < room:
                points[target + kept] = here + (there - here) * (height / (height - next_height))
                edges[target + kept] = wp.where(height >= ZERO, ~cut, edges[start + index])
                kept += 1
        start = target
        size = kept

    count = int(0)
    for index in range(size):
        arriving, leaving = edges[start + index], edges[start + following(index, size)]
        if arriving >= 0 and leaving >= 0:
            corner, weight = face_a.corners[leaving], face_a.weights[leaving]
            feature = vertex_on(pair, True, corner, spanning_corners(face_b), face_a.rules, weight)
        elif arriving < 0 and leaving < 0:
            corner, weight = face_b.corners[~arriving], face_b.weights[~arriving]
            feature = vertex_on(pair, False, corner, spanning_corners(face_a), face_b.rules, weight)
        else:
            edge_a, back = edge_of(face_a, wp.max(arriving, leaving)), edge_of(face_b, ~wp.min(arriving, leaving))
            feature = crossing(pair, edge_a, wp.vec3i(back[1], back[0], back[1]), TURNS)
        if added(pair, hulls, feature, LEAST_COSINE, patch, count) > count:
            count += int(feature.rules != TURNS or is_on_edges(patch[count].point, wp.float64(0.02)))
    return count


@wp.func(inline=False)
def with_segment_on_face(
    pair: Pair, hulls: Hulls, is_of_a: bool, segment: Face, polygon: Polygon, patch: wp.array[Candidate], start: int
) -> int:
    """Adds the ends of the part of one shape's segment that lies over the other's face. The segment may be a point."""
    if is_of_a:
        ends = outline_of(pair.a, hulls, segment, pair.normal, polygon.view)
    else:
        ends = outline_of(pair.b, hulls, segment, -pair.normal, polygon.view)
    face, points = polygon.face, polygon.points
    # What is left of the segment, from 0 to 1, and the face's edge that has cut off each of its ends.
    span, cuts = wp.vec2d(ZERO, ONE), wp.vec2i(-1, -1)
    for index in range(face.count):
        tail, head = points[index], points[following(index, face.count)]
        slack = SLACK * wp.length_sq(head - tail)
        first, last = leftness(tail, head, ends[0]) + slack, leftness(tail, head, ends[segment.count - 1]) + slack
        if first < ZERO and last < ZERO:
            return start
        if first < ZERO and first / (first - last) > span[0]:
            span[0] = first / (first - last)
            cuts[0] = index
        if last < ZERO and first / (first - last) < span[1]:
            span[1] = first / (first - last)
            cuts[1] = index
    count = int(start)
    for end in range(wp.where(span[0] <= span[1], segment.count, 0)):
        corner, weight = segment.corners[end], segment.weights[end]
        feature = vertex_on(pair, is_of_a, corner, spanning_corners(face), segment.rules, weight)
        if cuts[end] >= 0:
            own, other = edge_of(segment, 0), edge_of(face, cuts[end])
            feature = crossing(pair, wp.where(is_of_a, own, other), wp.where(is_of_a, other, own), 0)
        # A point that rolls has gone where its own normal leads, which may be off the other's face.
        if added(pair, hulls, feature, LEAST_COSINE, patch, count) > count:
            point = patch[count].point
            on_face = point.on_a + wp.where(is_of_a, point.distance, ZERO) * point.normal
            if cuts[end] >= 0:
                count += int(is_on_edges(point, ROLLING_SLACK))
            else:
                count += int(is_within(polygon, on_face, ROLLING_SLACK))
    return count


@wp.func
def as_face(corner: int, rules: int, weight: float) -> Face:
    face = Face()
    face.count = 1
    face.corners[0] = corner
    face.weights[0] = weight
    face.rules = rules
    return face


@wp.func(inline=False)
def with_points_off_face(
    pair: Pair,
    hulls: Hulls,
    faces: Faces,
    shape: Shape,
    is_of_a: bool,
    own: Face,
    other: Polygon,
    gap: wp.float64,
    patch: wp.array[Candidate],
    start: int,
) -> int:
    """Adds what else of one shape lies over the other's face: the lowest point of a cap, or more vertices of a hull."""
    direction = wp.where(is_of_a, pair.normal, -pair.normal)
    corner, point = extreme_point(shape, hulls, direction)
    if own.rules == LEVEL:
        return with_segment_on_face(pair, hulls, is_of_a, as_face(corner, TILTED, 1.0), other, patch, start)
    near = neighbours_of(shape, hulls, faces, own, direction, wp.dot(direction, point) + gap - pair.likely)
    count = int(start)
    for index in range(near.count):
        is_over = is_within(other, core_point(shape, hulls, near.vertices[index], direction), SLACK)
        if is_over and count < MOST_POINTS - 1:
            vertex = as_face(near.vertices[index], 0, faces.vertex_weights[near.vertices[index]])
            count = with_segment_on_face(pair, hulls, is_of_a, vertex, other, patch, count)
    return count
