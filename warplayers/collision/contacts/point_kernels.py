# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""One contact point: the features that it lies between, and its position, normal and weight, which are differentiable.

A point lies between a vertex and a face, two edges, a vertex and an edge, or two vertices, and has the normal of those
features. As in `collision/touch_kernels.py`, they are up to three pairs of corners. Here a *corner* is one integer:

| shape | its corner |
|---|---|
| Hull, mesh | The number of a vertex. |
| Box, capsule, plane | The bits 1, 2 and 4, for the upper side along x, y and z. |
| Cylinder | TOP or 0 for a point that rolls round that rim. With ON_RIM it is fixed, at the angle in the higher bits. |
| Sphere, ellipsoid | 0. |

The solver pushes with the weight times the depth, so a point that came or went while it was deep would make the force
jump. The *rules* fade a point's weight out wherever other points take over from it.
"""

import math

import warp as wp

from warplayers.collision.convex_kernels import (
    HULL,
    ONE,
    TINY,
    ZERO,
    Features,
    Hulls,
    Shape,
    across,
    area_vector,
    axis_of,
    hull_vertex,
    side_of,
    unit,
)
from warplayers.collision.touch_kernels import bulge, rolled_normal
from warplayers.shapes.kernel_types import CYLINDER, ELLIPSOID

TOP, ON_RIM = 4, 1
ANGLE_SHIFT, ANGLE_STEPS = 3, 2**27
ANGLE_STEP = wp.float64(2 * math.pi / ANGLE_STEPS)

# The rules, which are the bits of `Feature.rules`.
HELD = 1
"""The normal is the guess, because the features do not settle it."""
SWAPPED = 2
"""Shape `a` is the second of its row."""
TURNS = 4
"""A corner of the overlap of two faces. It counts by its exterior angle, and those add up to four right angles."""
CROSSES = 8
"""It fades as its two edges become parallel, where it would race along them."""
INSIDE_FIRST, INSIDE_SECOND = 16, 32
"""It fades towards the ends of its first edge, or of its second."""
LEVEL, TILTED = 64, 128
"""It counts while a cylinder stands level on the other shape, or once that tilts."""
DEEPEST = 256
"""It counts by how much deeper it is than its rival."""
SHARES = 512
"""It shares one unit of weight with those of its rivals that have much the same normal."""

PARALLEL = wp.float64(0.05)
"""The sine of the angle below which edges count as parallel, and a cylinder as level."""
END_ZONE = wp.float64(0.1)
"""How far from an edge's end a point starts to fade, over the shapes' radii."""
EXCESS_ZONE = wp.float64(2e-3)
"""How much deeper than its rival a point counts in full, over the smaller shape's reach."""
ALIKE = wp.float64(math.cos(math.radians(20)))
"""The cosine between normals beyond which points share no weight."""

words = wp.types.vector(12, wp.int32)
"""A listed point: its row, the small fields of its feature in one integer, and then the bits of the other fields."""


@wp.struct
class Feature:
    count: int  # How many entries of `a` and `b` count. The first stands in for the others.
    rules: int
    a: wp.vec3i
    b: wp.vec3i
    guess: wp.vec3f  # The normal, from a to b.
    factor: float  # The part of the weight that is constant.
    rivals: wp.vec2i  # How many points before this one in the list, and how many after, its rules compare it with.


@wp.struct
class Point:
    distance: wp.float64
    normal: wp.vec3d  # From a to b.
    on_a: wp.vec3d
    along: wp.vec2d  # How far it lies along the features' two edges, from 0 to 1.
    weight: wp.float64  # Before the rules that need rivals.


@wp.func
def packed(row: int, feature: Feature) -> words:
    a, b, guess = feature.a, feature.b, wp.cast(feature.guess, wp.vec3i)
    small = feature.count | (feature.rules << 2) | (feature.rivals[0] << 16) | (feature.rivals[1] << 24)
    factor = wp.cast(feature.factor, wp.int32)
    return words(row, small, a[0], a[1], a[2], b[0], b[1], b[2], guess[0], guess[1], guess[2], factor)


@wp.func
def unpacked(record: words) -> Feature:
    small = record[1]
    return Feature(
        small & 3,
        (small & 0xFFFF) >> 2,
        wp.vec3i(record[2], record[3], record[4]),
        wp.vec3i(record[5], record[6], record[7]),
        wp.cast(wp.vec3i(record[8], record[9], record[10]), wp.vec3f),
        wp.cast(record[11], wp.float32),
        wp.vec2i((small >> 16) & 0xFF, small >> 24),
    )


@wp.func
def feature_of(count: int, a: wp.vec3i, b: wp.vec3i, guess: wp.vec3d, rules: int, factor: float) -> Feature:
    return Feature(count, rules, a, b, wp.vec3f(guess), factor, wp.vec2i())


@wp.func
def sign_of_bit(corner: int, bit: int) -> wp.float64:
    return wp.where((corner & bit) != 0, ONE, -ONE)


@wp.func
def corner_point(shape: Shape, hulls: Hulls, corner: int) -> wp.vec3d:
    """From the shape's position, along the world's axes, and without what rolling adds. It is not for meshes."""
    if shape.kind == HULL:
        return shape.rotation * hull_vertex(hulls, corner)
    on_unit_shape = wp.vec3d(sign_of_bit(corner, 1), sign_of_bit(corner, 2), sign_of_bit(corner, TOP))
    if shape.kind == ELLIPSOID:
        on_unit_shape = wp.vec3d()
    elif shape.kind == CYLINDER and (corner & ON_RIM) == 0:
        on_unit_shape = wp.vec3d(ZERO, ZERO, on_unit_shape[2])
    elif shape.kind == CYLINDER:
        angle = ANGLE_STEP * wp.float64(corner >> ANGLE_SHIFT)
        on_unit_shape = wp.vec3d(wp.cos(angle), wp.sin(angle), on_unit_shape[2])
    return shape.rotation * wp.cw_mul(shape.half, on_unit_shape)


@wp.func(inline=False)
def corner_points(shape: Shape, hulls: Hulls, corners: wp.vec3i) -> wp.mat33d:
    first = corner_point(shape, hulls, corners[0])
    second, third = wp.vec3d(first), wp.vec3d(first)
    if corners[1] != corners[0]:
        second = corner_point(shape, hulls, corners[1])
    if corners[2] != corners[0]:
        third = corner_point(shape, hulls, corners[2])
    return wp.matrix_from_rows(first, second, third)


@wp.func
def is_rolling(shape: Shape, corner: int) -> bool:
    return shape.kind == ELLIPSOID or (shape.kind == CYLINDER and (corner & ON_RIM) == 0)


@wp.func
def rolling_flag(shape: Shape, corner: int) -> wp.vec3f:
    """A corner for `bulge` and `rolled_normal`, which only ask whether it rolls."""
    return wp.vec3f(wp.where(is_rolling(shape, corner), 0.0, 1.0), 0.0, 0.0)


@wp.func
def rolled_part(shape: Shape, corner: int, direction: wp.vec3d) -> wp.vec3d:
    """What a corner gains by rolling as far as it can along `direction`."""
    if not is_rolling(shape, corner):
        return wp.vec3d()
    gain, _radii = bulge(shape, wp.vec3f(), direction)
    return gain


@wp.func
def ramp(x: wp.float64) -> wp.float64:
    """Rises smoothly from 0 at 0 to 1 at 1."""
    if x <= ZERO:
        return ZERO
    if x >= ONE:
        return ONE
    return x * x * (wp.float64(3.0) - x - x)


@wp.func
def round_radius(shape: Shape) -> wp.float64:
    """Of a sphere, a capsule or a cylinder. The others have none."""
    return wp.where(shape.kind == CYLINDER, shape.half[0], shape.radius)


@wp.func
def inside_share(along: wp.float64, edge: wp.vec3d, zone: wp.float64) -> wp.float64:
    """The rules INSIDE_FIRST and INSIDE_SECOND."""
    return ramp(wp.min(along, ONE - along) * wp.length(edge) / zone)


@wp.func
def faded(a: Shape, b: Shape, feature: Feature, point: Point, first: wp.vec3d, second: wp.vec3d) -> wp.float64:
    """What the rules leave of a weight of 1. `first` and `second` are the features' edges."""
    rules, weight = feature.rules, wp.float64(1.0)
    if (rules & (TURNS | CROSSES)) != 0:
        area = wp.length(wp.cross(first, second))
        weight = ramp(area / (PARALLEL * wp.length(first) * wp.length(second) + TINY))
        if (rules & TURNS) != 0 and weight > ZERO:
            weight *= wp.atan2(area, -wp.dot(first, second)) * wp.float64(2.0 / math.pi)
    zone = END_ZONE * (round_radius(a) + round_radius(b)) + wp.float64(1e-12)
    if (rules & INSIDE_FIRST) != 0:
        weight *= inside_share(point.along[0], first, zone)
    if (rules & INSIDE_SECOND) != 0:
        weight *= inside_share(point.along[1], second, zone)
    if (rules & (LEVEL | TILTED)) != 0:
        local = point.normal * wp.where(feature.a[0] == feature.a[1], a.rotation, b.rotation)
        tilted = ramp((local[0] * local[0] + local[1] * local[1]) / (PARALLEL * PARALLEL))
        weight *= wp.where((rules & TILTED) != 0, tilted, ONE - tilted)
    return weight


@wp.func(inline=False)
def point_between(a: Shape, b: Shape, feature: Feature, on_a: wp.mat33d, on_b: wp.mat33d) -> Point:
    """`on_a` and `on_b` have a row for each corner, as `corner_points` gives them."""
    gap = b.position - a.position + on_b[0] - on_a[0]
    first = on_b[1] - on_b[0] - (on_a[1] - on_a[0])
    second = on_b[2] - on_b[0] - (on_a[2] - on_a[0])
    area, guess = area_vector(first, second), wp.vec3d(feature.guess)
    is_plane = wp.dot(area, area) > wp.float64(1e-24) * wp.dot(first, first) * wp.dot(second, second) + TINY

    # Two edges settle the normal. With fewer it lies along the offset, across the edge that there may be.
    normal = wp.vec3d()
    if is_plane:
        normal = area * (side_of(wp.dot(area, guess)) / wp.length(area))
    else:
        normal = unit(across(guess, first))
        if (feature.rules & HELD) == 0:
            if is_rolling(a, feature.a[0]) or is_rolling(b, feature.b[0]):
                flags = Features()
                flags.a[0] = rolling_flag(a, feature.a[0])
                flags.b[0] = rolling_flag(b, feature.b[0])
                normal, _has_converged = rolled_normal(a, b, flags, gap, first, normal)
            else:
                aside = across(across(gap, first), first)
                if wp.dot(aside, aside) > wp.float64(1e-24) * wp.dot(gap, gap) + TINY:
                    normal = aside * (side_of(wp.dot(aside, guess)) / wp.length(aside))

    rolled_a = rolled_part(a, feature.a[0], normal)
    offset = gap - rolled_a - rolled_part(b, feature.b[0], normal)
    along_second = ZERO
    if is_plane:
        along_second = wp.dot(wp.cross(offset, first), area) / wp.dot(area, area)
    along_first = -wp.dot(offset + along_second * second, first) / (wp.dot(first, first) + TINY)
    along = wp.vec2d(along_first, along_second)

    position = on_a[0] + along_first * (on_a[1] - on_a[0]) + along_second * (on_a[2] - on_a[0])
    position += a.position + rolled_a + a.radius * normal
    point = Point(wp.dot(normal, offset) - a.radius - b.radius, normal, position, along, wp.float64(feature.factor))
    if (feature.rules & (TURNS | CROSSES | INSIDE_FIRST | INSIDE_SECOND | LEVEL | TILTED)) != 0:
        point.weight = point.weight * faded(a, b, feature, point, first, second)
    return point


@wp.func(inline=True)
def point_on_plane(a: Shape, plane: Shape, hulls: Hulls, feature: Feature) -> Point:
    """`point_between` for the most common case, which has no rule that fades."""
    normal = -unit(wp.cross(axis_of(plane, 0), axis_of(plane, 1)))
    on_a = a.position + corner_point(a, hulls, feature.a[0]) + rolled_part(a, feature.a[0], normal) + a.radius * normal
    return Point(wp.dot(normal, plane.position - on_a), normal, on_a, wp.vec2d(), wp.float64(feature.factor))


@wp.func
def excess_share(a: Shape, b: Shape, distance: wp.float64, rival_distance: wp.float64) -> wp.float64:
    """The rule DEEPEST."""
    return ramp((rival_distance - distance) / (EXCESS_ZONE * wp.min(a.reach, b.reach) + TINY))


@wp.func
def height_over(point: Point, other: Point) -> wp.float64:
    """How far one point on b stands out of the plane that touches b at another."""
    offset = point.on_a + point.distance * point.normal - other.on_a - other.distance * other.normal
    return -wp.dot(offset, other.normal)


@wp.func
def likeness(first: wp.vec3d, second: wp.vec3d) -> wp.float64:
    """1 for equal normals, and 0 for those that are not ALIKE."""
    return ramp((wp.dot(first, second) - ALIKE) / (ONE - ALIKE))


@wp.func
def claim_against(point: Point, rival: Point) -> wp.float64:
    """The rule SHARES makes the weight 1 / (1 + the rivals' claims).

    Where a ball enters a valley, the far side's point rises out of the near side's plane. So it starts with no weight,
    has half at the bottom, and has all when the other sinks into its own plane.
    """
    own, other = wp.max(height_over(point, rival), ZERO), wp.max(height_over(rival, point), ZERO)
    return likeness(point.normal, rival.normal) * other / (own + wp.float64(1e-9) * other + wp.float64(1e-30))
