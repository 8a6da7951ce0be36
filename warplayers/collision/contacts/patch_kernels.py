# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The *patch* of two convex shapes: the few points that carry the force between them. It is not differentiated.

Each shape offers the face that it turns towards the other. Seen along the pair's normal, two faces overlap in a
polygon, whose corners are the points. Where a shape is round, the points are its ends and the nearest places between.
"""

import warp as wp

from warplayers.collision.contacts.face_kernels import (
    Face,
    Faces,
    Neighbours,
    core_point,
    extreme_corner,
    extreme_face,
    extreme_point,
    following,
    neighbours_of,
    spanning_corners,
)
from warplayers.collision.contacts.faces import MOST_CORNERS
from warplayers.collision.contacts.normal_kernels import Nearest, nearest_features, parting_of_boxes
from warplayers.collision.contacts.point_kernels import (
    CROSSES,
    DEEPEST,
    INSIDE_FIRST,
    INSIDE_SECOND,
    LEVEL,
    TILTED,
    TOP,
    TURNS,
    Feature,
    Point,
    axis_of,
    corner_points,
    excess_share,
    feature_of,
    point_between,
)
from warplayers.collision.convex_kernels import HULL, ONE, ZERO, Hulls, Shape, perpendicular
from warplayers.shapes.kernel_types import BOX, CAPSULE, ELLIPSOID, PLANE, SPHERE

MOST_POINTS = 2 * MOST_CORNERS + 4
"""Of a patch. It has room for the corners of any overlap, and for the deepest point."""

LEAST_COSINE = wp.float64(0.9)
"""Between the normals of a pair and of one of its points. A point that is more askew belongs to other faces."""

LEAST_WEIGHT = wp.float64(1e-5)
"""A point that has less is not worth the solver's time."""

SLACK = wp.float64(1e-9)
"""What rounding may amount to, as a share of an edge."""

ROLLING_SLACK = wp.float64(1e-3)
"""How far a point may lie outside its face or its edge, as a share of an edge, once it has its own normal."""

outline = wp.types.matrix((MOST_CORNERS, 2), wp.float64)


@wp.struct
class Candidate:
    feature: Feature
    point: Point


@wp.struct
class Pair:
    a: Shape
    b: Shape
    normal: wp.vec3d  # From a to b.
    limit: wp.float64  # The greatest distance that is of interest.
    likely: wp.float64  # Beyond this one, points meet only if something else knocks them together.


@wp.func(inline=False)
def added(
    pair: Pair, hulls: Hulls, feature: Feature, least_cosine: wp.float64, patch: wp.array[Candidate], count: int
) -> int:
    """Adds the feature's point if that counts, and gives the new count."""
    on_a, on_b = corner_points(pair.a, hulls, feature.a), corner_points(pair.b, hulls, feature.b)
    point = point_between(pair.a, pair.b, feature, on_a, on_b)
    is_askew = wp.dot(point.normal, pair.normal) < least_cosine
    if is_askew or count == MOST_POINTS or not (point.distance <= pair.limit and point.weight > LEAST_WEIGHT):
        return count
    candidate = Candidate(feature, point)
    candidate.feature.guess = wp.vec3f(point.normal)
    patch[count] = candidate
    return count + 1


@wp.func
def vertex_on(pair: Pair, is_of_a: bool, vertex: int, others: wp.vec3i, rules: int, factor: float) -> Feature:
    """A vertex of one shape, and an edge or a face of the other. An edge has its first corner last too."""
    count = wp.where(others[2] == others[0], 2, 3)
    if is_of_a:
        return feature_of(count, wp.vec3i(vertex), others, pair.normal, rules, factor)
    return feature_of(count, others, wp.vec3i(vertex), pair.normal, rules, factor)


@wp.func
def edge_of(face: Face, index: int) -> wp.vec3i:
    return wp.vec3i(face.corners[index], face.corners[following(index, face.count)], face.corners[index])


@wp.func
def crossing(pair: Pair, edge_a: wp.vec3i, edge_b: wp.vec3i, rules: int) -> Feature:
    return feature_of(3, edge_a, wp.vec3i(edge_b[0], edge_b[0], edge_b[1]), pair.normal, rules, 1.0)


@wp.func
def flattened(pair: Pair, outward: wp.vec3d, point: wp.vec3d) -> wp.vec2d:
    """As seen against `outward`, so that a face with that normal runs anticlockwise."""
    first = perpendicular(outward)
    offset = point - pair.a.position
    return wp.vec2d(wp.dot(offset, first), wp.dot(offset, wp.cross(outward, first)))


@wp.func(inline=False)
def outline_of(pair: Pair, hulls: Hulls, is_of_a: bool, face: Face, outward: wp.vec3d) -> outline:
    shape, direction = wp.where(is_of_a, pair.a, pair.b), wp.where(is_of_a, pair.normal, -pair.normal)
    places = outline()
    for index in range(face.count):
        places[index] = flattened(pair, outward, core_point(shape, hulls, face.corners[index], direction))
    return places


@wp.func
def leftness(start: wp.vec2d, end: wp.vec2d, place: wp.vec2d) -> wp.float64:
    """Positive on the inner side of a polygon's edge."""
    edge = end - start
    return edge[0] * (place[1] - start[1]) - edge[1] * (place[0] - start[0])


@wp.func
def is_within(polygon: outline, count: int, place: wp.vec2d) -> bool:
    for index in range(count):
        tail, head = polygon[index], polygon[following(index, count)]
        if leftness(tail, head, place) < -ROLLING_SLACK * wp.length_sq(head - tail):
            return False
    return True


@wp.func
def is_on_edges(point: Point, slack: wp.float64) -> bool:
    return wp.min(point.along) >= -slack and wp.max(point.along) <= ONE + slack


@wp.func
def with_overlap(pair: Pair, hulls: Hulls, face_a: Face, face_b: Face, patch: wp.array[Candidate]) -> int:
    """Cuts a's polygon by each edge of b's.

    Each corner of what is left knows the edge that leaves it: an edge of a, or the complement of one of b. Rounding can
    move the corners between edges that coincide, but the exterior angles still add up.
    """
    room = 2 * MOST_CORNERS
    places, edges = (
        wp.zeros(wp.static(4 * MOST_CORNERS), dtype=wp.vec2d),
        wp.zeros(wp.static(4 * MOST_CORNERS), dtype=int),
    )
    own, other = outline_of(pair, hulls, True, face_a, pair.normal), outline_of(pair, hulls, False, face_b, pair.normal)
    for index in range(face_a.count):
        places[index] = own[index]
        edges[index] = index
    start, size = int(0), int(face_a.count)
    for cut in range(face_b.count):
        # From here, b's face runs clockwise.
        tail, head = other[following(cut, face_b.count)], other[cut]
        target, kept = room - start, int(0)
        for index in range(size):
            here, there = places[start + index], places[start + following(index, size)]
            height, next_height = leftness(tail, head, here), leftness(tail, head, there)
            if height >= ZERO and kept < room:
                places[target + kept] = here
                edges[target + kept] = edges[start + index]
                kept += 1
            if (height >= ZERO) != (next_height >= ZERO) and kept < room:
                places[target + kept] = here + (there - here) * (height / (height - next_height))
                edges[target + kept] = wp.where(height >= ZERO, ~cut, edges[start + index])
                kept += 1
        start = target
        size = kept

    count = int(0)
    for index in range(size):
        arriving, leaving = edges[start + index], edges[start + following(index, size)]
        if arriving >= 0 and leaving >= 0:
            feature = vertex_on(
                pair, True, face_a.corners[leaving], spanning_corners(face_b), face_a.rules, face_a.weights[leaving]
            )
        elif arriving < 0 and leaving < 0:
            feature = vertex_on(
                pair,
                False,
                face_b.corners[~arriving],
                spanning_corners(face_a),
                face_b.rules,
                face_b.weights[~arriving],
            )
        else:
            back = edge_of(face_b, ~wp.min(arriving, leaving))
            feature = crossing(
                pair, edge_of(face_a, wp.max(arriving, leaving)), wp.vec3i(back[1], back[0], back[1]), TURNS
            )
        if added(pair, hulls, feature, LEAST_COSINE, patch, count) > count:
            count += int(feature.rules != TURNS or is_on_edges(patch[count].point, wp.float64(0.02)))
    return count


@wp.func(inline=False)
def with_segment_on_face(
    pair: Pair, hulls: Hulls, is_of_a: bool, segment: Face, face: Face, patch: wp.array[Candidate], start: int
) -> int:
    """Adds the ends of the part of one shape's segment that lies over the other's face. The segment may be a point."""
    outward = wp.where(is_of_a, -pair.normal, pair.normal)
    ends, places = (
        outline_of(pair, hulls, is_of_a, segment, outward),
        outline_of(pair, hulls, not is_of_a, face, outward),
    )
    span, cuts = wp.vec2d(ZERO, ONE), wp.vec2i(-1, -1)
    for index in range(face.count):
        tail, head = places[index], places[following(index, face.count)]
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
        feature = vertex_on(
            pair, is_of_a, segment.corners[end], spanning_corners(face), segment.rules, segment.weights[end]
        )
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
                count += int(is_within(places, face.count, flattened(pair, outward, on_face)))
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
    is_of_a: bool,
    own: Face,
    other: Face,
    gap: wp.float64,
    patch: wp.array[Candidate],
    start: int,
) -> int:
    """Adds what else of one shape lies over the other's face: the lowest point of a cap, or more vertices of a hull."""
    shape, direction = wp.where(is_of_a, pair.a, pair.b), wp.where(is_of_a, pair.normal, -pair.normal)
    corner, point = extreme_point(shape, hulls, direction)
    if own.rules == LEVEL:
        return with_segment_on_face(pair, hulls, is_of_a, as_face(corner, TILTED, 1.0), other, patch, start)
    near = neighbours_of(shape, hulls, faces, own, direction, wp.dot(direction, point) + gap - pair.likely)
    count = int(start)
    for index in range(near.count):
        if count < MOST_POINTS - 1:
            vertex = as_face(near.vertices[index], 0, faces.vertex_weights[near.vertices[index]])
            count = with_segment_on_face(pair, hulls, is_of_a, vertex, other, patch, count)
    return count


@wp.func
def with_two_segments(pair: Pair, hulls: Hulls, side_a: Face, side_b: Face, patch: wp.array[Candidate]) -> int:
    """For a cylinder's side, and another or a bare edge: where they cross, and each end that lies beside the other."""
    feature = crossing(pair, edge_of(side_a, 0), edge_of(side_b, 0), CROSSES | INSIDE_FIRST | INSIDE_SECOND)
    count = added(pair, hulls, feature, LEAST_COSINE, patch, 0)
    end = int(0)
    while end < 4:
        is_of_a = end < 2
        own, other = wp.where(is_of_a, side_a, side_b), wp.where(is_of_a, side_b, side_a)
        feature = vertex_on(pair, is_of_a, own.corners[end % 2], edge_of(other, 0), 0, 1.0)
        if added(pair, hulls, feature, LEAST_COSINE, patch, count) > count:
            # Of two ends that are level with each other, a's counts.
            along = patch[count].point.along[0]
            count += int(wp.min(along, ONE - along) > wp.float64(1e-6) * wp.where(is_of_a, -ONE, ONE))
        end += 1
    return count


@wp.func(inline=False)
def with_shaft(pair: Pair, hulls: Hulls, face: Face, patch: wp.array[Candidate], start: int) -> int:
    """Adds the corners and edges of b's face that lie beside a capsule's *shaft*, between the balls at its ends."""
    count, axis = int(start), wp.vec3i(0, TOP, 0)
    for index in range(face.count):
        beside = vertex_on(pair, False, face.corners[index], axis, INSIDE_FIRST, face.weights[index])
        count = added(pair, hulls, beside, ZERO, patch, count)
        if face.count > 2 or index == 1:
            over = crossing(pair, axis, edge_of(face, index), CROSSES | INSIDE_FIRST | INSIDE_SECOND)
            count = added(pair, hulls, over, ZERO, patch, count)
    return count


@wp.func
def with_capsule(pair: Pair, hulls: Hulls, face: Face, gap: wp.float64, patch: wp.array[Candidate]) -> int:
    """The balls at the ends of a, and then its shaft."""
    count = int(0)
    half = pair.a.half[2] * axis_of(pair.a, 2)
    end = int(0)
    while end < 2:
        offset = wp.where(end == 0, -half, half)
        if gap + wp.abs(wp.dot(half, pair.normal)) - wp.dot(offset, pair.normal) <= pair.limit:
            centre = pair.a.position + offset
            ball = Shape(SPHERE, 0, wp.vec3d(), pair.a.radius, centre, pair.a.rotation, centre, pair.a.radius)
            nearest = nearest_features(ball, pair.b, hulls, pair.limit)
            if nearest.distance <= pair.limit:
                nearest.feature.a = wp.vec3i(end * TOP)
                count = added(pair, hulls, nearest.feature, -ONE, patch, count)
        end += 1
    return with_shaft(pair, hulls, face, patch, count)


@wp.func
def with_deepest(pair: Pair, hulls: Hulls, nearest: Nearest, patch: wp.array[Candidate], count: int) -> int:
    """Adds the pair's deepest point, unless the patch has it. Its rival is then moved to just before it."""
    if count == 0:
        return added(pair, hulls, nearest.feature, -ONE, patch, 0)
    rival = int(0)
    for index in range(1, count):
        rival = wp.where(patch[index].point.distance < patch[rival].point.distance, index, rival)
    if excess_share(pair.a, pair.b, nearest.distance, patch[rival].point.distance) < LEAST_WEIGHT:
        return count
    last = patch[count - 1]
    patch[count - 1] = patch[rival]
    patch[rival] = last
    feature = nearest.feature
    feature.rules = feature.rules | DEEPEST
    feature.rivals = wp.vec2i(1, 0)
    return added(pair, hulls, feature, -ONE, patch, count)


@wp.func(inline=False)
def patch_of_faces(pair: Pair, hulls: Hulls, faces: Faces, nearest: Nearest, patch: wp.array[Candidate]) -> int:
    count = int(0)
    is_smooth = pair.a.kind == SPHERE or pair.a.kind == ELLIPSOID or pair.b.kind == ELLIPSOID
    # A vertex that is nearest to an edge across a gap is seen right on that, so rounding would decide their overlap.
    is_flat = pair.a.kind == BOX or pair.a.kind == HULL
    is_grazing = is_flat and nearest.distance > ZERO and nearest.feature.count > 0 and nearest.feature.count < 3
    if not is_smooth and not is_grazing:
        face_a = extreme_face(pair.a, hulls, faces, pair.normal)
        face_b = extreme_face(pair.b, hulls, faces, -pair.normal)
        if pair.a.kind == CAPSULE:
            count = with_capsule(pair, hulls, face_b, nearest.distance, patch)
        elif face_a.count > 2 and face_b.count > 2:
            count = with_overlap(pair, hulls, face_a, face_b, patch)
            if pair.a.kind != BOX:
                count = with_points_off_face(pair, hulls, faces, True, face_a, face_b, nearest.distance, patch, count)
            if pair.b.kind != BOX:
                count = with_points_off_face(pair, hulls, faces, False, face_b, face_a, nearest.distance, patch, count)
        elif face_b.count > 2:
            count = with_segment_on_face(pair, hulls, True, face_a, face_b, patch, 0)
        elif face_a.count > 2:
            count = with_segment_on_face(pair, hulls, False, face_b, face_a, patch, 0)
        elif face_a.count == 2 and face_b.count == 2:
            count = with_two_segments(pair, hulls, face_a, face_b, patch)
    if nearest.feature.count > 0:
        count = with_deepest(pair, hulls, nearest, patch, count)
    return count


@wp.func(inline=False)
def patch_on_plane(
    pair: Pair, hulls: Hulls, faces: Faces, corners_b: wp.vec3i, height: wp.float64, patch: wp.array[Candidate]
) -> int:
    """For the plane through these corners of b, which lies at `height` along the normal. It calculates no `along`."""
    a = pair.a
    face = extreme_face(a, hulls, faces, pair.normal)
    lowest = extreme_corner(a, hulls, pair.normal)
    count, rival = int(0), int(-1)
    # A cap that is quite level has no lowest point.
    has_lowest = face.rules == LEVEL and wp.length_sq(wp.cross(pair.normal, axis_of(a, 2))) < wp.float64(1e-8)
    near = Neighbours()
    if a.kind == HULL:
        near = neighbours_of(a, hulls, faces, face, pair.normal, height - pair.likely)
    last_index = face.count + near.count
    for index in range(last_index + 1):
        feature = vertex_on(pair, True, lowest, corners_b, wp.where(face.rules == LEVEL, TILTED, 0), 1.0)
        if index < face.count:
            feature = vertex_on(pair, True, face.corners[index], corners_b, face.rules, face.weights[index])
        elif index < last_index:
            vertex = near.vertices[index - face.count]
            feature = vertex_on(pair, True, vertex, corners_b, 0, faces.vertex_weights[vertex])
        elif has_lowest:
            break
        has_lowest = has_lowest or feature.a[0] == lowest
        on_a = core_point(a, hulls, feature.a[0], pair.normal) + a.radius * pair.normal
        point = Point(height - wp.dot(pair.normal, on_a), pair.normal, on_a, wp.vec2d(), ONE)
        if not point.distance <= pair.limit:
            continue
        if index == last_index and face.rules != LEVEL and count > 0:
            if excess_share(a, a, point.distance, patch[rival].point.distance) < LEAST_WEIGHT:
                break
            last = patch[count - 1]
            patch[count - 1] = patch[rival]
            patch[rival] = last
            feature.rules = DEEPEST
            feature.rivals = wp.vec2i(1, 0)
        if rival < 0 or point.distance < patch[wp.max(rival, 0)].point.distance:
            rival = count
        patch[count] = Candidate(feature, point)
        count += 1
    return count


@wp.func
def convex_patch(
    a: Shape,
    b: Shape,
    hulls: Hulls,
    faces: Faces,
    likely: wp.float64,
    limit: wp.float64,
    patch: wp.array[Candidate],
) -> int:
    """Fills `patch`, and gives its count. The shapes must be in the order of `rank_of`."""
    if b.kind == PLANE:
        normal = -axis_of(b, 2)
        return patch_on_plane(
            Pair(a, b, normal, limit, likely), hulls, faces, wp.vec3i(0, 1, 2), wp.dot(normal, b.position), patch
        )
    if a.kind == BOX:
        parting = parting_of_boxes(a, b, limit)
        if parting.distance > limit:
            return 0
        count = patch_of_faces(Pair(a, b, parting.normal, limit, likely), hulls, faces, parting, patch)
        if count > 0:
            return count
    nearest = nearest_features(a, b, hulls, limit)
    if not nearest.distance <= limit:
        return 0
    if a.kind == SPHERE or a.kind == ELLIPSOID:
        on_a = core_point(a, hulls, 0, nearest.normal) + a.radius * nearest.normal
        patch[0] = Candidate(nearest.feature, Point(nearest.distance, nearest.normal, on_a, wp.vec2d(), ONE))
        return 1
    pair = Pair(a, b, nearest.normal, limit, likely)
    if nearest.distance > likely:  # Then one point will do.
        return added(pair, hulls, nearest.feature, -ONE, patch, 0)
    return patch_of_faces(pair, hulls, faces, nearest, patch)
