# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The normal of two convex shapes, and the features at which they are nearest. It is not differentiated.

Resting shapes always overlap a little, where the general search is slow. So closed forms go first, and then the
faces of a box.
"""

import warp as wp

from warplayers.collision.contacts.face_kernels import box_corners, extreme_point
from warplayers.collision.contacts.point_kernels import (
    ANGLE_SHIFT,
    ANGLE_STEP,
    ANGLE_STEPS,
    HELD,
    ON_RIM,
    TOP,
    Feature,
    corner_points,
    feature_of,
    point_between,
    rolled_part,
)
from warplayers.collision.convex_kernels import (
    HULL,
    ONE,
    TINY,
    ZERO,
    Hulls,
    Shape,
    axis_of,
    perpendicular,
    side_of,
    unit,
    unit_or,
)
from warplayers.collision.feature_kernels import nearest_convex
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, SPHERE

MOST_ROUNDS = 4
"""Of trying the edges and corners of a box. One or two are the rule."""

SHALLOW = wp.float64(0.2)
"""A depth, over an ellipsoid's least semi-axis, up to which a normal that is best nearby counts as the best."""


@wp.struct
class Nearest:
    distance: wp.float64  # Signed. Beyond the limit, or without a feature, it is only a lower bound.
    normal: wp.vec3d  # From a to b.
    feature: Feature  # Its count is 0 if it was not looked for.


@wp.func
def corner_number(shape: Shape, corner: wp.vec3f) -> int:
    """For a corner as `convex_kernels.py` has it."""
    if shape.kind == HULL:
        return int(corner[0])
    end = wp.where(corner[2] > 0.0, TOP, 0)
    if shape.kind == BOX:
        return int(corner[0] > 0.0) + 2 * int(corner[1] > 0.0) + end
    if shape.kind == CYLINDER and (corner[0] != 0.0 or corner[1] != 0.0):
        angle = int(wp.round(wp.atan2(wp.float64(corner[1]), wp.float64(corner[0])) / ANGLE_STEP))
        return ((angle & (ANGLE_STEPS - 1)) << ANGLE_SHIFT) | end | ON_RIM
    return wp.where(shape.kind == CAPSULE or shape.kind == CYLINDER, end, 0)


@wp.func
def corner_numbers(shape: Shape, corners: wp.mat33f, count: int) -> wp.vec3i:
    numbers = wp.vec3i(corner_number(shape, corners[0]))
    for row in range(1, count):
        numbers[row] = corner_number(shape, corners[row])
    return numbers


@wp.func(inline=False)
def nearest_of_any(a: Shape, b: Shape, hulls: Hulls, guess: wp.vec3d, limit: wp.float64) -> Nearest:
    found, distance = nearest_convex(a, b, hulls, guess, limit)
    if found.count <= 0:
        return Nearest(wp.float64(wp.inf), guess, Feature())
    # An ellipsoid's corner always rolls here, so the normal is held where rolling has failed.
    is_a_stuck = a.kind == ELLIPSOID and not found.a[0] == wp.vec3f()
    is_b_stuck = b.kind == ELLIPSOID and not found.b[0] == wp.vec3f()
    rules = wp.where(found.is_held != 0 or is_a_stuck or is_b_stuck, HELD, 0)
    normal = unit(wp.vec3d(found.guess))
    corners_a, corners_b = corner_numbers(a, found.a, found.count), corner_numbers(b, found.b, found.count)
    return Nearest(distance, normal, feature_of(found.count, corners_a, corners_b, normal, rules, 1.0))


@wp.func
def nearest_on_segments(gap: wp.vec3d, first: wp.vec3d, second: wp.vec3d) -> wp.vec2d:
    """Where two segments are nearest, each from 0 to 1. `gap` leads from the first one's start to the second's."""
    aa, ab, bb = wp.dot(first, first) + TINY, wp.dot(first, second), wp.dot(second, second) + TINY
    ag, bg = wp.dot(first, gap), wp.dot(second, gap)
    s = wp.clamp((ag * bb - bg * ab) / wp.max(aa * bb - ab * ab, wp.float64(1e-14) * aa * bb), ZERO, ONE)
    t = wp.clamp((s * ab - bg) / bb, ZERO, ONE)
    return wp.vec2d(wp.clamp((t * ab + ag) / aa, ZERO, ONE), t)


@wp.func
def on_segments(along: wp.vec2d, ends_a: wp.vec2i, ends_b: wp.vec2i, normal: wp.vec3d) -> Feature:
    """The feature at these shares of two segments, whose ends are these corners."""
    a = wp.vec3i(wp.where(along[0] >= ONE, ends_a[1], ends_a[0]))
    b = wp.vec3i(wp.where(along[1] >= ONE, ends_b[1], ends_b[0]))
    count = int(1)
    if along[0] > ZERO and along[0] < ONE:
        a[count] = ends_a[1]
        count += 1
    if along[1] > ZERO and along[1] < ONE:
        b[count] = ends_b[1]
        count += 1
    return feature_of(count, a, b, normal, 0, 1.0)


@wp.func
def nearest_of_capsules(a: Shape, b: Shape) -> Nearest:
    """A sphere is a capsule of no length."""
    half_a, half_b = a.half[2] * axis_of(a, 2), b.half[2] * axis_of(b, 2)
    gap = b.position - half_b - a.position + half_a
    along = nearest_on_segments(gap, half_a + half_a, half_b + half_b)
    offset = gap + along[1] * (half_b + half_b) - along[0] * (half_a + half_a)
    length = wp.length(offset)
    is_held = length <= wp.float64(1e-12) * (a.reach + b.reach)
    normal = offset / wp.max(length, TINY)
    if is_held:
        normal = unit_or(wp.cross(half_a, half_b), perpendicular(axis_of(b, 2)))
    feature = on_segments(along, wp.vec2i(0, TOP), wp.vec2i(0, TOP), normal)
    feature.rules = wp.where(is_held, HELD, 0)
    return Nearest(length - a.radius - b.radius, normal, feature)


@wp.func
def parting_of_boxes(a: Shape, b: Shape, limit: wp.float64) -> Nearest:
    """The separating axis test: the best of the 15 axes that can part two boxes."""
    turn = wp.transpose(a.rotation) * b.rotation
    offset = (b.position - a.position) * a.rotation
    spread = wp.matrix_from_rows(wp.abs(turn[0]), wp.abs(turn[1]), wp.abs(turn[2]))
    gaps_a = wp.abs(offset) - a.half - spread * b.half
    gaps_b = wp.abs(offset * turn) - b.half - a.half * spread
    best, normal = wp.max(wp.max(gaps_a), wp.max(gaps_b)), wp.vec3d()
    if best > limit:
        return Nearest(best, normal, Feature())
    axes_b = wp.transpose(turn)
    if wp.max(gaps_a) >= best:
        normal[int(wp.argmax(gaps_a))] = ONE
    else:
        normal = axes_b[int(wp.argmax(gaps_b))]
    # Rounding must not make two edges win over a face that they lie in.
    slack = wp.float64(1e-6) * (a.reach + b.reach)
    pair = int(0)
    while pair < 9:
        edge = wp.vec3d()
        edge[pair // 3] = ONE
        axis = wp.cross(edge, axes_b[pair % 3])
        pair += 1
        length = wp.length(axis)
        gap = wp.abs(wp.dot(axis, offset)) - wp.dot(wp.abs(axis), a.half) - wp.dot(wp.abs(axis * turn), b.half)
        if length > wp.float64(1e-3) and gap > (best + slack) * length:
            best = gap / length
            normal = axis / length
    return Nearest(best, a.rotation * normal * side_of(wp.dot(normal, offset)), Feature())


@wp.func
def over_box_face(a: Shape, box: Shape, hulls: Hulls, limit: wp.float64) -> Nearest:
    """The best of the box's faces. It has a feature only if no other normal can be better."""
    offset = (a.centre - box.position) * box.rotation
    best, best_axis, best_corner, best_local = wp.float64(-wp.inf), int(0), int(0), wp.vec3d()
    axis = int(0)
    while axis < 3 and best <= limit:
        side = side_of(offset[axis])
        corner, point = extreme_point(a, hulls, -side * axis_of(box, axis))
        local = (point - box.position) * box.rotation
        gap = side * local[axis] - box.half[axis] - a.radius
        if gap > best:
            best = gap
            best_axis = axis
            best_corner = corner
            best_local = local
        axis += 1
    nearest = Nearest(best, -side_of(offset[best_axis]) * axis_of(box, best_axis), Feature())
    # A corner that has sunk in must be nearest to this face too. A round surface need only be over it.
    excess, sunk = wp.abs(best_local) - box.half, wp.min(best + a.radius, ZERO)
    if a.kind == ELLIPSOID and best > -SHALLOW * wp.min(a.half):
        sunk = ZERO
    if best <= limit and wp.max(excess[(best_axis + 1) % 3], excess[(best_axis + 2) % 3]) <= sunk:
        if best + a.radius > -box.half[best_axis]:
            face = box_corners(best_axis, offset[best_axis] >= ZERO)
            on_box = wp.vec3i(face[0], face[1], face[2])
            nearest.feature = feature_of(3, wp.vec3i(best_corner), on_box, nearest.normal, 0, 1.0)
    return nearest


@wp.func
def gap_from_box(point: wp.vec3d, normal: wp.vec3d, box: Shape) -> wp.float64:
    """Along a normal that points towards the box."""
    return wp.dot(normal, box.position - point) - wp.dot(wp.abs(normal * box.rotation), box.half)


@wp.func
def on_box_border(a: Shape, box: Shape, hulls: Hulls, over_face: Nearest, limit: wp.float64) -> Nearest:
    """For an ellipsoid whose nearest point is not over the face. It has a feature only if that has proved right.

    `sides` has 1 or -1 for each axis along which the box's point is at its end. Each round frees an axis on which the
    normal pulls, or fixes one on which the point has gone past the end.
    """
    normal, sides = wp.vec3d(over_face.normal), wp.vec3d()
    local = (a.position + rolled_part(a, 0, normal) - box.position) * box.rotation
    pushes = -normal * box.rotation
    sides[int(wp.argmax(wp.abs(pushes)))] = side_of(pushes[int(wp.argmax(wp.abs(pushes)))])
    slack = wp.float64(1e-9) * (a.reach + box.reach)
    axes, centre = wp.transpose(box.rotation) * a.rotation * wp.diag(a.half), (a.position - box.position) * box.rotation
    spread, rounds = axes * wp.transpose(axes), int(0)
    while rounds < MOST_ROUNDS:
        rounds += 1
        corner, free, free_count = int(0), int(0), int(0)
        for axis in range(3):
            if sides[axis] == ZERO and wp.abs(local[axis]) > box.half[axis]:
                sides[axis] = side_of(local[axis])
            elif sides[axis] * pushes[axis] < wp.float64(-1e-9):
                sides[axis] = ZERO
            corner |= int(sides[axis] > ZERO) << axis
            free |= int(sides[axis] == ZERO) << axis
            free_count += int(sides[axis] == ZERO)
        if free_count > 1:
            break
        # At exact touching this is the normal, as squeezing the ellipsoid into a ball shows.
        fixed = wp.diag(wp.abs(sides))
        pull = wp.inverse(fixed * spread * fixed + wp.identity(3, wp.float64) - fixed) * fixed
        normal = unit(box.rotation * (pull * (wp.cw_mul(sides, box.half) - centre)))
        gap = gap_from_box(a.position + rolled_part(a, 0, normal), normal, box)
        if gap > limit:
            return Nearest(gap, normal, Feature())
        feature = feature_of(1 + free_count, wp.vec3i(), wp.vec3i(corner, corner | free, corner), normal, 0, 1.0)
        point = point_between(a, box, feature, wp.mat33d(), corner_points(box, hulls, feature.b))
        normal = point.normal
        pushes = -normal * box.rotation
        local = (point.on_a + point.distance * normal - box.position) * box.rotation
        gap = gap_from_box(point.on_a, normal, box)
        if gap > limit:
            return Nearest(gap, normal, Feature())
        is_best = gap >= wp.max(point.distance, over_face.distance) - slack and gap > -SHALLOW * wp.min(a.half)
        if is_best and wp.max(wp.abs(local) - box.half) <= slack:
            feature.guess = wp.vec3f(normal)
            return Nearest(gap, normal, feature)
    return over_face


@wp.func(inline=False)
def nearest_features(a: Shape, b: Shape, hulls: Hulls, hint: wp.vec3d, limit: wp.float64) -> Nearest:
    """It has a feature, unless the shapes are farther apart than `limit`. `hint` is a guess of the normal, or zero."""
    if (a.kind == SPHERE or a.kind == CAPSULE) and (b.kind == SPHERE or b.kind == CAPSULE):
        return nearest_of_capsules(a, b)
    guess = unit(wp.where(hint == wp.vec3d(), b.centre - a.centre, hint))
    if b.kind == BOX and a.kind != SPHERE:
        nearest = over_box_face(a, b, hulls, limit)
        if a.kind == ELLIPSOID and nearest.distance <= limit and nearest.feature.count == 0:
            nearest = on_box_border(a, b, hulls, nearest, limit)
        if nearest.distance > limit or nearest.feature.count > 0:
            return nearest
        guess = nearest.normal
    return nearest_of_any(a, b, hulls, guess, limit)
