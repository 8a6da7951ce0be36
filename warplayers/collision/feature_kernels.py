# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The search for the features at which two convex shapes are nearest. It is not differentiated.

Cores that are apart get their features from GJK's last simplex, and cores that overlap from EPA's last face. Where that
does not serve, they are moved apart along EPA's normal, where GJK then finds the same features. If EPA ran out of room,
doing that again and again climbs to the best normal nearby. A curved shape's corners are made to roll, provided that
the contact on them proves to be the nearest.
"""

import warp as wp

from warplayers.collision.convex_kernels import (
    ENDLESS,
    HALF,
    INFINITY,
    NOTHING,
    ONE,
    ZERO,
    Features,
    Hulls,
    Shape,
    across,
    axis_of,
    difference_at,
    farthest_corner,
    flat_corner,
    is_curved,
    leeway,
    lowest_difference,
    perpendicular,
    point_at,
    rolls,
    scale_of,
    side_of,
    unit,
)
from warplayers.collision.epa_kernels import Parting, parting_direction
from warplayers.collision.gjk_kernels import Simplex, nearest_simplex, tolerance_of, with_difference
from warplayers.collision.touch_kernels import touch_convex
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, PLANE, SPHERE
from warplayers.shapes.primitive_kernels import primitive_functions

MOST_ROUNDS = 32
"""Of moving overlapping cores apart. One is the rule."""

APART = wp.float64(1e-4)
"""How far they are moved apart, over their scale."""

STARTS = 15
"""The normals to climb from, if EPA has not settled which is best."""

LEAST_LEEWAY = wp.float64(1e-6)
"""With less, the normal is that of a cylinder's cap or of a flat ellipsoid, on which nothing rolls."""

_primitives = primitive_functions(wp.float64)
simple_normal, support = _primitives.simple_normal, _primitives.support


@wp.func
def features_of(simplex: Simplex) -> Features:
    return Features(simplex.count, -1, 0, 0, simplex.a, simplex.b, wp.vec3f(simplex.normal))


@wp.func
def flat_part(shape: Shape, is_rolling: bool) -> Shape:
    """A cylinder's axis, or an ellipsoid's centre; or the whole shape, if it is not to roll."""
    part = shape
    if is_rolling:
        part.kind = wp.where(shape.kind == CYLINDER, CAPSULE, SPHERE)
    return part


@wp.func
def off_simplex(simplex: Simplex, point: wp.vec3d) -> wp.vec3d:
    """From a simplex of one or two points, or from its line, to `point`."""
    edge = wp.where(simplex.count == 2, simplex.points[1] - simplex.points[0], wp.vec3d())
    return across(point - simplex.points[0], edge)


@wp.func(inline=False)
def widened(a: Shape, b: Shape, hulls: Hulls, narrow: Simplex) -> Simplex:
    """With further differences that are just as low along the normal.

    A sphere over the middle of a box's face is nearest to its diagonal too, but only the face has the right curvature.
    """
    simplex, turn = narrow, int(0)
    noise = wp.float64(1e-15) * scale_of(a, b)
    aside = wp.vec3d()
    # The normal is tilted three ways round a point, and to both sides of a segment.
    while simplex.count < 3 and turn < 4 - simplex.count:
        if simplex.count == 2 and turn == 0:
            aside = unit(wp.cross(simplex.normal, simplex.points[1] - simplex.points[0]))
        elif simplex.count == 2:
            aside = -aside
        elif turn == 0:
            aside = perpendicular(simplex.normal)
        else:
            aside = wp.float64(0.866) * wp.cross(simplex.normal, aside) - HALF * aside  # A third of a turn.
        turn += 1
        tilted = simplex.normal + wp.float64(1e-6) * aside
        corner_a, corner_b = farthest_corner(a, hulls, tilted), farthest_corner(b, hulls, -tilted)
        if corner_a == simplex.a[0] and corner_b == simplex.b[0]:
            continue
        point = difference_at(a, b, hulls, corner_a, corner_b)
        step = off_simplex(simplex, point)
        if wp.abs(wp.dot(step, simplex.normal)) + noise < wp.float64(1e-8) * wp.length(step):
            simplex = with_difference(simplex, point, corner_a, corner_b)
            turn = int(0)
    return simplex


@wp.func(inline=False)
def with_corners(a: Shape, b: Shape, hulls: Hulls, simplex: Simplex, corner_a: wp.vec3f, corner_b: wp.vec3f) -> Simplex:
    """With their difference, unless it adds no dimension."""
    point = difference_at(a, b, hulls, corner_a, corner_b)
    if simplex.count == 0 or wp.length(off_simplex(simplex, point)) > wp.float64(1e-13) * scale_of(a, b):
        return with_difference(simplex, point, corner_a, corner_b)
    return simplex


@wp.func
def on_flat_parts(a: Shape, b: Shape, hulls: Hulls, found: Simplex, rolls_a: bool, rolls_b: bool) -> Simplex:
    """The simplex with these shapes' corners made to roll, which may leave fewer that differ."""
    simplex = Simplex()
    simplex.normal = found.normal
    for row in range(found.count):
        corner_a = wp.where(rolls_a, flat_corner(a, found.a[row]), found.a[row])
        corner_b = wp.where(rolls_b, flat_corner(b, found.b[row]), found.b[row])
        simplex = with_corners(a, b, hulls, simplex, corner_a, corner_b)
    return widened(flat_part(a, rolls_a), flat_part(b, rolls_b), hulls, simplex)


@wp.func
def separation_along(a: Shape, b: Shape, hulls: Hulls, normal: wp.vec3d) -> wp.float64:
    return wp.dot(normal, lowest_difference(a, b, hulls, normal).point)


@wp.func
def settled(
    a: Shape, b: Shape, hulls: Hulls, simplex: Simplex, least: wp.float64
) -> tuple[Features, wp.float64, wp.vec3d]:
    """The features; the cores' distance if they roll, or else -infinity; and the normal to which rolling led.

    `least` is a separation that is known.
    """
    can_roll_a = is_curved(a) and leeway(a, simplex.normal) > LEAST_LEEWAY
    can_roll_b = is_curved(b) and leeway(b, simplex.normal) > LEAST_LEEWAY
    tolerance = tolerance_of(a, b)
    features, rolled = Features(), wp.vec3d(simplex.normal)
    # The bits of `choice` say which shapes roll: both if they can, and at last neither.
    choices = int(can_roll_a) + 2 * int(can_roll_b)
    for choice in range(choices, -1, -1):
        if (choice & choices) != choice:
            continue
        rolls_a, rolls_b = (choice & 1) != 0, (choice & 2) != 0
        flat, tried = on_flat_parts(a, b, hulls, simplex, rolls_a, rolls_b), int(0)
        features = features_of(flat)
        while choice != 0 and flat.count > tried:
            features = features_of(flat)
            contact = touch_convex(a, b, hulls, features)
            distance = contact.distance + a.radius + b.radius
            rolled = wp.where(choice == choices and tried == 0, contact.normal, rolled)
            is_support = distance - separation_along(a, b, hulls, contact.normal) <= tolerance
            if contact.is_valid and is_support and distance >= least - tolerance:
                features.guess = wp.vec3f(contact.normal)
                return features, distance, rolled
            # Rolling may have brought another corner to the front, which then belongs to the features.
            tried = flat.count
            if flat.count < 3:
                corner_a = farthest_corner(flat_part(a, rolls_a), hulls, contact.normal)
                corner_b = farthest_corner(flat_part(b, rolls_b), hulls, -contact.normal)
                flat = with_corners(a, b, hulls, flat, corner_a, corner_b)
    return features, -INFINITY, rolled


@wp.func(inline=False)
def climbed(
    a: Shape, b: Shape, hulls: Hulls, start: wp.vec3d, overlaps: bool, found: Simplex
) -> tuple[Features, wp.float64]:
    """The features of the best normal near `start`; or those of `found`, if the cores do not overlap.

    If they do, `found` is EPA's face, which is tried first unless it is empty.
    """
    normal, simplex, least = wp.vec3d(start), found, wp.float64(found.separation)
    if overlaps:
        least = separation_along(a, b, hulls, normal)
    features, distance = Features(), wp.float64(0.0)
    # Turn -1 tries EPA's face. The others move the cores apart along the normal, and take GJK's simplex there.
    for turn in range(wp.where(overlaps and found.count > 0, -1, 0), MOST_ROUNDS):
        if overlaps and turn >= 0:
            simplex = nearest_simplex(a, b, hulls, (APART * scale_of(a, b) - least) * normal, normal, INFINITY)
        features, distance, rolled = settled(a, b, hulls, simplex, least)
        if distance > -INFINITY:
            break
        if not overlaps:
            return features, simplex.distance
        if turn < 0:
            continue
        features.is_held = int(features.count < 3)
        normal = simplex.normal
        distance = separation_along(a, b, hulls, normal)
        # Along a ridge of nearly equal normals the rounds would crawl. Rolling has gone along it, but too far.
        reached, stride = wp.float64(distance), rolled - normal
        while wp.length(stride) > wp.float64(1e-7) and reached == distance:
            further = separation_along(a, b, hulls, unit(normal + stride))
            if further > distance:
                reached = further
                normal = unit(normal + stride)
            stride *= HALF
        if not reached - least > tolerance_of(a, b):
            break
        least = reached
    return features, distance


@wp.func
def start_of(parting: Parting, frame: wp.mat33d, number: int) -> wp.vec3d:
    """Where to climb from. Normals that are nearly as good are mostly mirror images in a shape's frame, or its axes.

    0 and 1 are EPA's two normals, 2 to 8 the seven mirror images of its best, and 9 to 14 the six signed axes.
    """
    if number == 0:
        return parting.normal
    if number == 1:
        return parting.rival
    if number < 9:
        local = parting.normal * frame
        for axis in range(3):
            local[axis] = wp.where(((number - 1) & (1 << axis)) != 0, -local[axis], local[axis])
        return unit(frame * local)
    return unit(wp.transpose(frame)[number % 3] * wp.where(number < 12, ONE, -ONE))


@wp.func
def nearest_cores(a: Shape, b: Shape, hulls: Hulls, guess: wp.vec3d, limit: wp.float64) -> tuple[Features, wp.float64]:
    simplex = nearest_simplex(a, b, hulls, wp.vec3d(), guess, limit)
    overlaps = simplex.distance == ZERO
    if simplex.separation > limit or (simplex.count == 0 and not overlaps):
        return Features(), simplex.separation
    if not overlaps and not is_curved(a) and not is_curved(b):
        return features_of(widened(a, b, hulls, simplex)), simplex.distance
    parting = Parting(simplex.normal, simplex.separation, simplex.normal, True, Simplex())
    if overlaps:
        parting = parting_direction(a, b, hulls, simplex, limit)
        if parting.separation > limit:
            return Features(), parting.separation
        if parting.face.count > 0 and not is_curved(a) and not is_curved(b):
            return features_of(parting.face), parting.separation
        simplex = parting.face
    frame = wp.where(is_curved(b), b.rotation, a.rotation)
    best, best_distance = Features(), wp.float64(-wp.inf)
    for number in range(wp.where(parting.is_settled, 1, STARTS)):
        features, distance = climbed(a, b, hulls, start_of(parting, frame, number), overlaps, simplex)
        if distance > best_distance:
            best = features
            best_distance = distance
    return best, best_distance


@wp.func
def swapped(features: Features) -> Features:
    return Features(features.count, -1, features.is_held, 0, features.b, features.a, -features.guess)


@wp.func
def plane_and_core(plane: Shape, other: Shape, hulls: Hulls) -> tuple[Features, wp.float64]:
    normal = axis_of(plane, 2)
    corner = farthest_corner(other, hulls, -normal)
    distance = wp.dot(normal, other.position - plane.position + point_at(other, hulls, corner))
    if is_curved(other) and leeway(other, normal) > wp.float64(1e-10):
        corner = flat_corner(other, corner)
    on_plane = wp.mat33f(0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    features = Features(3, -1, 0, 0, on_plane, wp.matrix_from_rows(corner, corner, corner), wp.vec3f(normal))
    # Planes that face each other to within the rounding of a float32 count as parallel.
    if other.kind == PLANE and wp.length(normal + axis_of(other, 2)) > wp.float64(1e-6):
        features.count = ENDLESS
        distance = -INFINITY
    return features, distance


@wp.func
def core_and_point(shape: Shape, point: wp.vec3d) -> tuple[Features, wp.float64]:
    """For a sphere, a capsule, a box or a cylinder."""
    local = (point - shape.position) * shape.rotation
    normal = simple_normal(shape.kind, shape.half, local)
    distance = wp.dot(normal, local) - support(shape.kind, shape.half, normal)
    corner = wp.vec3f(float(side_of(normal[0])), float(side_of(normal[1])), float(side_of(normal[2])))
    if shape.kind != BOX:
        corner = wp.vec3f(0.0, 0.0, wp.where(shape.kind == SPHERE, 0.0, corner[2]))
    features = Features(1, -1, 0, 0, wp.matrix_from_rows(corner, corner, corner), wp.mat33f(), wp.vec3f())
    features.guess = wp.vec3f(shape.rotation * normal)
    if shape.kind == CYLINDER and shape.half[0] > ZERO and wp.length(wp.vec2d(normal[0], normal[1])) < LEAST_LEEWAY:
        features.count = 3  # Points of the rim stand for the cap.
        features.a = wp.mat33f(1.0, 0.0, corner[2], 0.0, 1.0, corner[2], -1.0, 0.0, corner[2])
        return features, distance
    if shape.kind == CYLINDER and shape.half[0] == ZERO:
        corner[0] = 1.0
        features.a = wp.matrix_from_rows(corner, corner, corner)
    # Along each axis across which the normal lies, the corner widens to an edge, and then to a face.
    for axis in range(3):
        if normal[axis] == ZERO and shape.half[axis] > ZERO and (shape.kind == BOX or axis == 2):
            opposite = wp.vec3f(corner)
            opposite[axis] = -corner[axis]
            features.a[wp.min(features.count, 2)] = opposite
            features.count += 1
    # On a corner or an edge itself, the offset is only rounding.
    noise = wp.float64(1e-12) * (shape.reach + wp.max(wp.abs(local)))
    features.is_held = int(distance <= noise and features.count < 3 and not rolls(shape, corner))
    return features, distance


@wp.func
def has_simple_normal(shape: Shape) -> bool:
    return shape.kind == SPHERE or shape.kind == CAPSULE or shape.kind == BOX or shape.kind == CYLINDER


@wp.func(inline=False)
def nearest_convex(a: Shape, b: Shape, hulls: Hulls, guess: wp.vec3d, limit: wp.float64) -> tuple[Features, wp.float64]:
    """The features and the signed distance, from a guess of the normal. Beyond `limit`: NOTHING, and a lower bound."""
    radii = a.radius + b.radius
    if a.kind == PLANE:
        features, distance = plane_and_core(a, b, hulls)
    elif b.kind == PLANE:
        features, distance = plane_and_core(b, a, hulls)
        features = swapped(features)
    elif b.kind == SPHERE and has_simple_normal(a):
        features, distance = core_and_point(a, b.position)
    elif a.kind == SPHERE and has_simple_normal(b):
        features, distance = core_and_point(b, a.position)
        features = swapped(features)
    else:
        features, distance = nearest_cores(a, b, hulls, guess, limit + radii)
    if not distance - radii <= limit:
        features.count = NOTHING
    return features, distance - radii
