# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The differentiable part of a distance: the contact of two convex shapes on the features that were found for them.

To *touch* is to work that contact out, however far apart the shapes are: the distance, the normal and the witnesses.

The signed distance is the stationary value of `n . (b - a)`, over the unit normal `n` and the points of the features.
The normal is at a right angle to the features' edges. Two edges settle it. With fewer, it lies along the offset between
the features, and where a round part rolls, Newton's method finds it. The distance is then a product with the normal,
which has the right derivatives at exact touching too, where those of a length would be 0/0.
"""

import warp as wp

from warplayers.collision.convex_kernels import (
    ENDLESS,
    HALF,
    HULL,
    INFINITY,
    ONE,
    TINY,
    TRIANGLE,
    ZERO,
    Contact,
    Features,
    Hulls,
    Shape,
    across,
    area_vector,
    leeway,
    on_unit_shape,
    perpendicular,
    point_at,
    rolls,
    round_axes,
    scale_of,
    side_of,
    unit,
    unit_or,
)
from warplayers.shapes.kernel_types import CYLINDER, ELLIPSOID, PLANE

MOST_STEPS = 24
"""Of Newton's method, which takes two from features that were just found."""

SLACK = wp.float64(1e-6)
"""How far a valid witness may lie outside its shape, over that shape's size."""

mat36d, mat66d = wp.types.matrix((3, 6), wp.float64), wp.types.matrix((6, 6), wp.float64)


@wp.func
def bulge(shape: Shape, corner: wp.vec3f, normal: wp.vec3d) -> tuple[wp.vec3d, wp.mat33d]:
    """What a rolling corner gains along `normal`, and the derivative of that: the tensor of the radii of curvature."""
    if rolls(shape, corner):
        axes = shape.rotation * wp.diag(round_axes(shape))
        stretched = normal * axes
        square = wp.dot(stretched, stretched)
        if square > TINY:
            inverse = ONE / wp.sqrt(square)
            point = axes * stretched * inverse
            return point, (axes * wp.transpose(axes) - wp.outer(point, point)) * inverse
    return wp.vec3d(), wp.mat33d()


@wp.func
def compliance(stiffness: wp.mat33d, normal: wp.vec3d, edge: wp.vec3d, scale: wp.float64) -> wp.mat33d:
    """The inverse of `stiffness`, among the directions at a right angle to the normal and to `edge`, which may be zero.

    At a centre of curvature the normal is not unique, and past it a step would lead downhill, so the matrix is raised.
    """
    least = wp.float64(1e-9) * scale
    if wp.dot(edge, edge) > TINY:
        free = unit(wp.cross(edge, normal))
        return wp.outer(free, free) / wp.max(wp.abs(wp.dot(free, stiffness * free)), least)
    u = perpendicular(normal)
    v = wp.cross(normal, u)
    uu, uv, vv = wp.dot(u, stiffness * u), wp.dot(u, stiffness * v), wp.dot(v, stiffness * v)
    if wp.min(uu, vv) < least or (uu - least) * (vv - least) < uv * uv:
        lowest = HALF * (uu + vv - wp.sqrt((uu - vv) * (uu - vv) + wp.float64(4.0) * uv * uv + least * least))
        raised = wp.max(least, -lowest) - lowest
        uu += raised
        vv += raised
    return (wp.outer(u, vv * u - uv * v) + wp.outer(v, uu * v - uv * u)) / (uu * vv - uv * uv)


@wp.func
def rolled_normal(
    a: Shape, b: Shape, features: Features, gap: wp.vec3d, edge: wp.vec3d, guess: wp.vec3d
) -> tuple[wp.vec3d, bool]:
    """The normal, and whether it has converged.

    Each step from the answer doubles the number of its derivatives that are right, so it ends with two such.
    """
    normal, short_steps = wp.vec3d(guess), int(0)
    for _step in range(MOST_STEPS):
        on_a, radii_a = bulge(a, features.a[0], normal)
        on_b, radii_b = bulge(b, features.b[0], normal)
        offset = gap - on_a - on_b
        distance = wp.dot(normal, offset)
        stiffness = radii_a + radii_b + wp.diag(wp.vec3d(distance))
        step = compliance(stiffness, normal, edge, scale_of(a, b)) * (offset - distance * normal)
        longest = HALF * wp.min(
            wp.where(rolls(a, features.a[0]), leeway(a, normal), ONE),
            wp.where(rolls(b, features.b[0]), leeway(b, normal), ONE),
        )
        length = wp.length(step)
        if length > longest:
            step *= longest / length
        normal = unit(normal + step)
        short_steps = wp.where(length > wp.float64(1e-5) * longest, 0, short_steps + 1)
        if short_steps == 2:
            break
    return normal, short_steps == 2


@wp.func
def is_on(shape: Shape, corners: wp.mat33f, weights: wp.vec3d) -> bool:
    """Whether this mean of the corners lies in the shape; for a hull, whether it lies between them."""
    if shape.kind == HULL:
        least = ONE
        for i in range(3):
            total = ZERO
            for j in range(3):
                total += wp.where(corners[i, 0] == corners[j, 0], weights[j], ZERO)
            least = wp.min(least, total)
        return least >= -SLACK
    point = wp.vec3d()
    for row in range(3):
        point += weights[row] * on_unit_shape(shape.kind, corners[row])
    if shape.kind == TRIANGLE:
        return wp.min(point) >= -SLACK
    if shape.kind == CYLINDER:
        return wp.max(wp.length(wp.vec2d(point[0], point[1])), wp.abs(point[2])) <= ONE + SLACK
    if shape.kind == ELLIPSOID:
        return wp.length(point) <= ONE + SLACK
    return shape.kind == PLANE or wp.max(wp.abs(point)) <= ONE + SLACK


@wp.func
def points_of(shape: Shape, hulls: Hulls, corners: wp.mat33f, count: int) -> wp.mat33d:
    """A row for each corner. The first stands in for those beyond `count`."""
    first = point_at(shape, hulls, corners[0])
    second, third = wp.vec3d(first), wp.vec3d(first)
    if count > 1:
        second = point_at(shape, hulls, corners[1])
    if count > 2:
        third = point_at(shape, hulls, corners[2])
    return wp.matrix_from_rows(first, second, third)


@wp.func
def touch_convex(a: Shape, b: Shape, hulls: Hulls, features: Features) -> Contact:
    if features.count <= 0:
        distance = wp.where(features.count == ENDLESS, -INFINITY, INFINITY)
        return Contact(distance, wp.vec3d(), wp.vec3d(), wp.vec3d(), False)
    on_a, on_b = points_of(a, hulls, features.a, features.count), points_of(b, hulls, features.b, features.count)
    gap = b.position - a.position + on_b[0] - on_a[0]
    first = b.position - a.position + on_b[1] - on_a[1] - gap
    second = b.position - a.position + on_b[2] - on_a[2] - gap

    area = area_vector(first, second)
    normal = unit(across(wp.vec3d(features.guess), first))
    has_converged = bool(True)
    if features.count == 3:
        normal = unit_or(area * side_of(wp.dot(area, wp.vec3d(features.guess))), normal)
    elif rolls(a, features.a[0]) or rolls(b, features.b[0]):
        normal, has_converged = rolled_normal(a, b, features, gap, first, normal)
    elif features.is_held == 0:
        normal = unit_or(across(across(gap, first), first) * wp.where(features.is_inside != 0, -ONE, ONE), normal)

    bulge_a, _radii_a = bulge(a, features.a[0], normal)
    bulge_b, _radii_b = bulge(b, features.b[0], normal)
    offset = gap - bulge_a - bulge_b
    # The witnesses lie where a mean of the differences is straight along the normal.
    along_second = ZERO
    if wp.dot(area, area) > TINY:
        along_second = wp.dot(wp.cross(offset, first), area) / wp.dot(area, area)
    along_first = -wp.dot(offset + along_second * second, first) / (wp.dot(first, first) + TINY)
    weights = wp.vec3d(ONE - along_first - along_second, along_first, along_second)

    contact = Contact()
    contact.distance = wp.dot(normal, offset) - a.radius - b.radius
    contact.normal = normal
    contact.point_a = a.position + weights * on_a + bulge_a + a.radius * normal
    contact.point_b = contact.point_a + contact.distance * normal
    aside = wp.cross(normal, offset + along_first * first + along_second * second)
    is_aligned = has_converged and wp.length(aside) <= SLACK * scale_of(a, b)
    contact.is_valid = is_aligned and is_on(a, features.a, weights) and is_on(b, features.b, weights)
    return contact


@wp.func
def curvature_convex(a: Shape, b: Shape, hulls: Hulls, features: Features, contact: Contact) -> mat66d:
    """The Hessian of the distance, as b's point at `point_b` moves by `v` and b turns about it by `w`.

    Let `P` be the radii of curvature, `u = w x n`, and `e` the change of the normal. The second-order part of the
    distance `d` is the stationary value over `e` of `e.v - d |e|^2 / 2 - e' P_a e / 2 - (e - u)' P_b (e - u) / 2`. The
    normal stays at a right angle to each edge `t = t_b - t_a` of the features, so `e . t = u . t_b`. Below, `u`, `v`
    and `e` are matrices that take `(v, w)` to them.
    """
    if features.count <= 0:
        return mat66d()
    normal = contact.normal
    on_a, on_b = points_of(a, hulls, features.a, features.count), points_of(b, hulls, features.b, features.count)
    first_b, second_b = on_b[1] - on_b[0], on_b[2] - on_b[0]
    first, second = first_b - (on_a[1] - on_a[0]), second_b - (on_a[2] - on_a[0])
    _bulge_a, radii_a = bulge(a, features.a[0], normal)
    _bulge_b, radii_b = bulge(b, features.b[0], normal)
    radii_b += wp.diag(wp.vec3d(b.radius))
    stiffness = radii_a + radii_b + wp.diag(wp.vec3d(contact.distance + a.radius))

    turning = -wp.skew(normal)
    u, v = mat36d(), mat36d()
    for i in range(3):
        v[i, i] = ONE
        for j in range(3):
            u[i, 3 + j] = turning[i, j]
    pull = v + radii_b * u
    area = wp.dot(normal, area_vector(first, second))
    if area * area > TINY:
        e = (wp.outer(wp.cross(second, normal), first_b) + wp.outer(wp.cross(normal, first), second_b)) / area * u
    else:
        e = wp.outer(first, first_b) / (wp.dot(first, first) + TINY) * u
        if features.is_held == 0:
            sign = wp.where(features.is_inside != 0, -ONE, ONE)
            e += sign * compliance(sign * stiffness, normal, first, scale_of(a, b)) * (pull - stiffness * e)
    mixed = wp.transpose(e) * pull
    return mixed + wp.transpose(mixed) - wp.transpose(e) * (stiffness * e) - wp.transpose(u) * (radii_b * u)
