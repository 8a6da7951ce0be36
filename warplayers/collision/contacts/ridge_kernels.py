# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a shape with the *ridges* of a scene's mesh: the edges at which that falls away, and their ends.

A ridge meets the shape as a capsule of no radius would. Its points count by how sharp it is, so that a flat mesh has
none, and only if their normal is one of the whole mesh, so that nothing catches on it. They are not differentiated.
"""

import functools

import warp as wp

from warplayers.collision.contacts.candidate_kernels import Candidate, Pair, added
from warplayers.collision.contacts.face_kernels import Faces, extreme_face
from warplayers.collision.contacts.normal_kernels import Nearest, nearest_features
from warplayers.collision.contacts.patch_kernels import patch_of_faces, with_shaft
from warplayers.collision.contacts.point_kernels import (
    ALIKE,
    CROSSES,
    DEEPEST,
    INSIDE_FIRST,
    TURNS,
    Feature,
    excess_share,
    feature_of,
)
from warplayers.collision.contacts.triangle_kernels import Triangle, quantised, triangle_functions
from warplayers.collision.convex_kernels import (
    HALF,
    ONE,
    ZERO,
    Hulls,
    Shape,
    across,
    axis_of,
    perpendicular,
    side_of,
    unit,
)
from warplayers.shapes.kernel_types import BOX, CAPSULE

MOST_MARKS = 16
"""Of one shape with one mesh. Beyond that, the two that are nearest to each other become one."""

SHARP = wp.float64(0.2)
"""The bend, in radians, from which a ridge's points have their whole weight."""

EXTENSION = wp.float64(0.1)
"""How much longer a ridge is made at each end, over the shape's reach, to find a normal across it."""

FACING = wp.float64(0.8)
"""The cosine between the normals of a triangle and of a point, above which the shape lies on that triangle."""


@wp.struct
class Mark:
    """A point on a ridge. Each triangle beside it finds it, and what they know is merged."""

    candidate: Candidate
    is_corner: bool  # Whether it is a corner of the overlap with a flat face of the shape.
    direction: wp.vec3d  # Of the ridge; away from the point, if that is its end.
    sides: int  # At a crossing: 1 for a triangle that the shape lies on to the left of the ridge, and -1 to the right.
    widest: wp.float64  # At an end: the greatest sine between this ridge and another,
    goes_on: bool  # and whether one goes on from it.


@wp.func
def as_capsule(start: wp.vec3d, end: wp.vec3d) -> Shape:
    axis, middle, half = unit(end - start), HALF * (start + end), HALF * wp.length(end - start)
    first = perpendicular(axis)
    rotation = wp.matrix_from_cols(first, wp.cross(axis, first), axis)
    return Shape(CAPSULE, 0, wp.vec3d(ZERO, ZERO, half), ZERO, middle, rotation, middle, half)


@wp.func
def nearest_to_ridge(shape: Shape, ridge: Shape, hulls: Hulls, limit: wp.float64) -> Nearest:
    if shape.kind != BOX:
        return nearest_features(shape, ridge, hulls, wp.vec3d(), limit)
    # The short cuts are for a box that comes second.
    back = nearest_features(ridge, shape, hulls, wp.vec3d(), limit)
    feature = feature_of(back.feature.count, back.feature.b, back.feature.a, -back.normal, back.feature.rules, 1.0)
    return Nearest(back.distance, -back.normal, feature)


@wp.func
def is_at_end(feature: Feature) -> bool:
    """Whether it has only one vertex of the ridge."""
    return feature.b[1] == feature.b[0] and feature.b[2] == feature.b[0]


@wp.func
def coincides(shape: Shape, first: Candidate, second: Candidate) -> bool:
    near = wp.float64(1e-5) * shape.reach
    is_alike = wp.dot(first.point.normal, second.point.normal) > ALIKE
    return is_alike and wp.length_sq(first.point.on_a - second.point.on_a) <= near * near


@wp.func
def merged(old: Mark, new: Mark) -> Mark:
    mark = old
    cosine = wp.dot(old.direction, new.direction)
    if is_at_end(old.candidate.feature) and is_at_end(new.candidate.feature):
        mark.widest = wp.max(old.widest, wp.length(wp.cross(old.direction, new.direction)))
        mark.goes_on = old.goes_on or cosine < -HALF
    elif cosine > ALIKE:
        mark.sides = wp.clamp(old.sides + new.sides, -1, 1)
    mark.candidate.feature.factor = wp.max(old.candidate.feature.factor, new.candidate.feature.factor)
    return mark


@wp.func
def factor_of(mark: Mark) -> float:
    """A vertex in the middle of a straight ridge is no corner of the overlap."""
    return mark.candidate.feature.factor * wp.where(mark.is_corner and mark.goes_on, quantised(mark.widest), 1.0)


@wp.func(inline=False)
def with_mark(shape: Shape, new: Mark, marks: wp.array[Mark], count: int) -> int:
    """`marks` has room for one more than MOST_MARKS."""
    for index in range(count):
        if coincides(shape, marks[index].candidate, new.candidate):
            marks[index] = merged(marks[index], new)
            return count
    marks[count] = new
    if count < MOST_MARKS:
        return count + 1
    kept, dropped, least = int(0), int(1), wp.float64(wp.inf)
    for first in range(count):
        for second in range(first + 1, count + 1):
            one, other = marks[first].candidate.point, marks[second].candidate.point
            turned = wp.length_sq(one.normal - other.normal) * shape.reach * shape.reach
            apart = wp.length_sq(one.on_a - other.on_a) + turned
            if apart < least:
                least = apart
                kept = wp.where(one.distance <= other.distance, first, second)
                dropped = first + second - kept
    marks[kept].candidate.feature.factor = wp.min(factor_of(marks[kept]) + factor_of(marks[dropped]), 1.0)
    marks[kept].goes_on = False
    marks[dropped] = marks[count]
    return count


@wp.func(inline=False)
def ridge_patch(shape: Shape, marks: wp.array[Mark], count: int, patch: wp.array[Candidate], corner_count: int) -> int:
    """Replaces the corners' points in `patch` with the marks that are not among those, and gives their count."""
    for index in range(count):
        for corner in range(corner_count):
            if coincides(shape, marks[index].candidate, patch[corner]):
                marks[index].candidate.feature.factor = 0.0
    kept = int(0)
    for index in range(count):
        mark = marks[index]
        feature = mark.candidate.feature
        feature.factor = factor_of(mark)
        if mark.is_corner and not is_at_end(feature):
            feature.rules = wp.where(mark.sides == 0, CROSSES, TURNS)
            if mark.sides < 0:
                feature.b = wp.vec3i(feature.b[2], feature.b[2], feature.b[0])
        if feature.factor > 0.0:
            patch[kept] = Candidate(feature, mark.candidate.point)
            kept += 1
    return kept


@wp.func
def mark_of(
    pair: Pair,
    vertices: wp.vec2i,
    outward: wp.vec3d,
    onward: wp.vec3d,
    sharpness: float,
    patch: wp.array[Candidate],
    index: int,
) -> Mark:
    """For a point of the patch with a ridge between these vertices. Its triangle lies against `onward` from that."""
    feature, point, direction = patch[index].feature, patch[index].point, axis_of(pair.b, 2)
    is_crossing = feature.a[2] == feature.a[0] and feature.b[1] == feature.b[0] and feature.b[2] != feature.b[0]
    is_corner = pair.a.kind != CAPSULE and feature.count == 3 and feature.rules == 0
    mark = Mark(patch[index], is_corner and (is_crossing or is_at_end(feature)), direction, 0, ZERO, False)
    if is_at_end(feature):
        mark.direction = wp.where(feature.b[0] == 0, direction, -direction)
    elif -wp.dot(point.normal, outward) > FACING:
        mark.sides = int(side_of(wp.dot(wp.cross(direction, point.normal), onward)))
    feature.factor = sharpness
    if (feature.rules & DEEPEST) != 0:  # Its rival may not be kept.
        excess = excess_share(pair.a, pair.b, point.distance, patch[index - 1].point.distance)
        feature.factor = sharpness * quantised(excess)
        feature.rules = feature.rules & ~DEEPEST
        feature.rivals = wp.vec2i()
    for row in range(3):
        feature.b[row] = wp.where(feature.b[row] == 0, vertices[0], vertices[1])
    mark.candidate.feature = feature
    return mark


@wp.func
def comes_first(first: wp.vec3d, second: wp.vec3d) -> bool:
    """An order of points, by which the triangles on both sides give a ridge the same direction."""
    return wp.dot(second - first, wp.vec3d(wp.float64(0.8191725), wp.float64(0.6710436), wp.float64(0.5497005))) > ZERO


@functools.cache
def ridge_function(real: type) -> wp.Function:
    functions = triangle_functions(real)
    Meshes, is_sunk, is_exposed, bend_at = functions.Meshes, functions.is_sunk, functions.is_exposed, functions.bend_at

    @wp.func
    def beside_capsule(
        pair: Pair,
        mesh: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        nearest: Nearest,
        outward: wp.vec3d,
        patch: wp.array[Candidate],
    ) -> int:
        """The points of the capsule's shaft; or the crossing alone, turned round, if its axis has sunk in there."""
        feature = nearest.feature
        if feature.count == 3 and wp.dot(pair.normal, outward) > ZERO:
            feature.rules = CROSSES | INSIDE_FIRST
            feature.guess = -feature.guess
            if added(pair, hulls, feature, -ONE, patch, 0) > 0:
                if is_sunk(meshes, mesh, patch[0].point.on_a + pair.a.radius * pair.normal):
                    return 1
        return with_shaft(pair, hulls, extreme_face(pair.b, hulls, faces, -pair.normal), patch, 0)

    @wp.func(inline=False)
    def with_ridge(
        shape: Shape,
        mesh: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        triangle: Triangle,
        outward: wp.vec3d,
        side: int,
        limit: wp.float64,
        patch: wp.array[Candidate],
        marks: wp.array[Mark],
        start: int,
    ) -> int:
        """Adds the marks on one side of a triangle whose normal is `outward`. `patch` is room to work in."""
        ends = wp.vec2i(side, (side + 1) % 3)
        if not comes_first(triangle.points[ends[0]], triangle.points[ends[1]]):
            ends = wp.vec2i(ends[1], ends[0])
        ridge = as_capsule(triangle.points[ends[0]], triangle.points[ends[1]])
        direction = axis_of(ridge, 2)
        onward = unit(across(ridge.position - triangle.points[(side + 2) % 3], direction))
        sharpness = quantised(bend_at(meshes, mesh, triangle, outward, ridge.position, onward, shape.reach) / SHARP)
        if sharpness == 0.0:
            return start
        nearest = nearest_to_ridge(shape, ridge, hulls, limit)
        if not nearest.distance <= limit:
            return start

        count, has_marks = int(start), bool(False)
        for attempt in range(wp.where(shape.kind != CAPSULE and nearest.distance < ZERO, 2, 1)):
            if has_marks:
                break
            if attempt == 1:
                # The ridge alone would leave the shape soonest by its end, which the rest of the mesh forbids.
                longer = EXTENSION * shape.reach * direction
                line = as_capsule(triangle.points[ends[0]] - longer, triangle.points[ends[1]] + longer)
                nearest = nearest_to_ridge(shape, line, hulls, limit)
                nearest.feature.count = 0
            pair = Pair(shape, ridge, nearest.normal, limit, limit)
            if shape.kind == CAPSULE:
                found = beside_capsule(pair, mesh, meshes, hulls, faces, nearest, outward, patch)
            else:
                if wp.dot(nearest.normal, onward) > HALF:
                    # It is nearest to a flank of a shape that lies on the triangle, but may be under its face too.
                    pair.normal = -outward
                    nearest.feature.count = 0
                found = patch_of_faces(pair, hulls, faces, nearest, patch)
            vertices = wp.vec2i(triangle.corners[ends[0]], triangle.corners[ends[1]])
            for index in range(found):
                point = patch[index].point
                on_ridge = point.on_a + point.distance * point.normal
                is_in_front = wp.dot(point.normal, outward) < HALF
                # A point inside a capsule is real whatever its normal, and dropping it would make the force jump.
                is_real = shape.kind == CAPSULE and point.distance < ZERO and point.distance > -shape.radius
                if is_in_front and (
                    is_real or is_exposed(meshes, mesh, triangle, on_ridge, -point.normal, shape.reach)
                ):
                    mark = mark_of(pair, vertices, outward, onward, sharpness, patch, index)
                    count = with_mark(shape, mark, marks, count)
                    has_marks = True
        return count

    return with_ridge
