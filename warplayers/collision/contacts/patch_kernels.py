# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The *patch* of two convex shapes: the few points that carry the force between them. It is not differentiated.

Each shape offers the face that it turns towards the other. Seen along the pair's normal, two faces overlap in a
polygon, whose corners are the points. Where a shape is round, the points are its ends and the nearest points between.
"""

import warp as wp

from warplayers.collision.contacts.candidate_kernels import (
    LEAST_COSINE,
    LEAST_WEIGHT,
    Candidate,
    Pair,
    added,
    crossing,
    edge_of,
    move_to_end,
    vertex_on,
)
from warplayers.collision.contacts.clip_kernels import (
    polygon_of,
    with_overlap,
    with_points_off_face,
    with_segment_on_face,
)
from warplayers.collision.contacts.face_kernels import (
    Face,
    Faces,
    Neighbours,
    core_point,
    extreme_corner,
    extreme_face,
    neighbours_of,
)
from warplayers.collision.contacts.normal_kernels import Nearest, nearest_features, parting_of_boxes
from warplayers.collision.contacts.point_kernels import (
    CROSSES,
    DEEPEST,
    INSIDE_FIRST,
    INSIDE_SECOND,
    LEVEL,
    TILTED,
    TOP,
    Point,
    excess_share,
)
from warplayers.collision.convex_kernels import HULL, ONE, ZERO, Hulls, Shape, axis_of, sphere_at
from warplayers.shapes.kernel_types import BOX, CAPSULE, ELLIPSOID, PLANE, SPHERE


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
            ball = sphere_at(pair.a.position + offset, pair.a.radius, pair.a.rotation)
            nearest = nearest_features(ball, pair.b, hulls, wp.vec3d(), pair.limit)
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
    move_to_end(patch, rival, count)
    feature = nearest.feature
    feature.rules = feature.rules | DEEPEST
    feature.rivals = wp.vec2i(1, 0)
    return added(pair, hulls, feature, -ONE, patch, count)


@wp.func(inline=False)
def patch_of_faces(pair: Pair, hulls: Hulls, faces: Faces, nearest: Nearest, patch: wp.array[Candidate]) -> int:
    """Fills `patch` from the faces that the shapes turn towards each other, and gives its count."""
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
            polygon_a = polygon_of(pair, pair.a, hulls, face_a, pair.normal)
            count = with_overlap(pair, hulls, polygon_a, face_b, patch)
            if pair.a.kind != BOX:
                polygon_b = polygon_of(pair, pair.b, hulls, face_b, -pair.normal)
                count = with_points_off_face(
                    pair, hulls, faces, pair.a, True, face_a, polygon_b, nearest.distance, patch, count
                )
            if pair.b.kind != BOX:
                count = with_points_off_face(
                    pair, hulls, faces, pair.b, False, face_b, polygon_a, nearest.distance, patch, count
                )
        elif face_b.count > 2:
            polygon_b = polygon_of(pair, pair.b, hulls, face_b, -pair.normal)
            count = with_segment_on_face(pair, hulls, True, face_a, polygon_b, patch, 0)
        elif face_a.count > 2:
            polygon_a = polygon_of(pair, pair.a, hulls, face_a, pair.normal)
            count = with_segment_on_face(pair, hulls, False, face_b, polygon_a, patch, 0)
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
    lowest = extreme_corner(a, hulls, pair.normal)
    on_a = core_point(a, hulls, lowest, pair.normal) + a.radius * pair.normal
    point = Point(height - wp.dot(pair.normal, on_a), pair.normal, on_a, wp.vec2d(), ONE)
    if not point.distance <= pair.limit:
        return 0
    if a.kind == SPHERE or a.kind == ELLIPSOID:
        patch[0] = Candidate(vertex_on(pair, True, lowest, corners_b, 0, 1.0), point)
        return 1
    face = extreme_face(a, hulls, faces, pair.normal)
    count, rival = int(0), int(-1)
    # A cap that is quite level has no lowest point.
    has_lowest = face.rules == LEVEL and wp.length_sq(wp.cross(pair.normal, axis_of(a, 2))) < wp.float64(1e-8)
    near = Neighbours()
    if a.kind == HULL:
        near = neighbours_of(a, hulls, faces, face, pair.normal, height - pair.likely)
    # First come the face's corners, then a hull's vertices beside them, and last the lowest point if it was not met.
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
            move_to_end(patch, rival, count)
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
    hint: wp.vec3d,
    likely: wp.float64,
    limit: wp.float64,
    patch: wp.array[Candidate],
) -> int:
    """Fills `patch`, and gives its count. The shapes must be in the order of `rank_of`.

    `hint` is a guess of the normal, or zero.
    """
    if b.kind == PLANE:
        normal = -axis_of(b, 2)
        height = wp.dot(normal, b.position)
        return patch_on_plane(Pair(a, b, normal, limit, likely), hulls, faces, wp.vec3i(0, 1, 2), height, patch)
    if a.kind == BOX:
        parting = parting_of_boxes(a, b, limit)
        if parting.distance > limit:
            return 0
        count = patch_of_faces(Pair(a, b, parting.normal, limit, likely), hulls, faces, parting, patch)
        if count > 0:
            return count
    nearest = nearest_features(a, b, hulls, hint, limit)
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
