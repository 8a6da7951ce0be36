# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""Convex shapes as values in kernels, in float64 for either precision.

A shape is a *core* grown by a radius. A sphere's core is a point and a capsule's a segment; the others have no radius.
A *corner* names a point of a core's surface in three float32, so that it stays on the shape when that moves or grows.
It is where the point lies on the shape of unit half extents; on a hull it is the vertex's number, and on a triangle the
weights of its vertices.

A curved core is a flat part plus a *round part*: a segment plus a disc, or a point plus an ellipsoid. A corner of the
flat part alone *rolls*: the round part adds its farthest point along the normal, wherever that turns.

The *farthest* point along a direction is what is elsewhere called the support point. A *difference* is a point of the
Minkowski difference of two cores, `b` less `a`.
"""

import warp as wp

from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, KINDS, PLANE, SPHERE

HULL, TRIANGLE = len(KINDS), len(KINDS) + 1

ZERO, HALF, ONE, INFINITY = wp.float64(0.0), wp.float64(0.5), wp.float64(1.0), wp.float64(wp.inf)
TINY = wp.float64(1e-100)
"""Below this, a squared length counts as zero."""

vec5d = wp.types.vector(5, wp.float64)


@wp.struct
class Shape:
    kind: int  # An index into KINDS, or HULL or TRIANGLE.
    index: int  # Which hull, or which of the scene's shapes.
    half: wp.vec3d  # The core's half extents.
    radius: wp.float64
    position: wp.vec3d
    rotation: wp.mat33d  # A triangle has its vertices, less the first, as the columns.
    centre: wp.vec3d  # A point inside, in the world.
    reach: wp.float64  # The radius of a ball round the centre that holds the shape. Infinite for a plane.


@wp.struct
class Hulls:
    """See hulls.py."""

    vertex_bits: wp.array[wp.types.vector(6, wp.uint32)]
    ball_bits: wp.array[wp.types.vector(10, wp.uint32)]  # Each hull's centre, inner radius and outer radius.
    grids: wp.array[wp.vec2i]  # Each hull's first cell, and its cells along an edge.
    cells: wp.array[wp.vec4i]  # Four candidates. Or three, and the complement of the next row in `further`.
    further: wp.array[wp.vec4i]  # Likewise.


@wp.struct
class Features:
    """Where two shapes are nearest: a point, a segment or a triangle of differences between their corners."""

    count: int  # How many rows of `a` and `b` count. Or NOTHING, or ENDLESS.
    face: int  # The triangle of a scene's mesh, in the scene's numbering.
    is_held: int  # Whether the normal is the guess, because the shapes do not settle it.
    is_inside: int  # Whether the corners are those of the ball in `a`, whose centre is inside the mesh `b`.
    a: wp.mat33f
    b: wp.mat33f
    guess: wp.vec3f  # The normal, in the world.


NOTHING, ENDLESS = 0, -1
"""Features of shapes that are farther apart than the limit, and of two planes that overlap without end."""


@wp.struct
class Difference:
    point: wp.vec3d  # One of b's core less one of a's.
    a: wp.vec3f  # Their corners.
    b: wp.vec3f


@wp.struct
class Contact:
    distance: wp.float64
    normal: wp.vec3d  # From a to b.
    point_a: wp.vec3d
    point_b: wp.vec3d  # point_a + distance * normal
    is_valid: bool


@wp.func
def side_of(x: wp.float64) -> wp.float64:
    return wp.where(x < ZERO, -ONE, ONE)


@wp.func
def unit_or(vector: wp.vec3d, default: wp.vec3d) -> wp.vec3d:
    square = wp.dot(vector, vector)
    if square > TINY:
        return vector * (ONE / wp.sqrt(square))
    return default


@wp.func
def unit(vector: wp.vec3d) -> wp.vec3d:
    return unit_or(vector, wp.vec3d(ONE, ZERO, ZERO))


@wp.func
def perpendicular(normal: wp.vec3d) -> wp.vec3d:
    """A unit vector at a right angle to a unit vector."""
    if wp.abs(normal[0]) > HALF:
        return unit(wp.vec3d(-normal[1], normal[0], ZERO))
    return unit(wp.vec3d(ZERO, -normal[2], normal[1]))


@wp.func
def across(vector: wp.vec3d, edge: wp.vec3d) -> wp.vec3d:
    """`vector` less its part along `edge`, which may be zero."""
    return vector - edge * (wp.dot(vector, edge) / (wp.dot(edge, edge) + TINY))


@wp.func
def area_vector(first: wp.vec3d, second: wp.vec3d) -> wp.vec3d:
    """The cross product, which stays at a right angle to both edges of a sliver."""
    return wp.cross(first, across(second, first))


@wp.func
def primitive(kind: int, size: wp.vec3d, position: wp.vec3d, rotation: wp.mat33d) -> Shape:
    shape = Shape()
    shape.kind = kind
    shape.position = position
    shape.rotation = rotation
    shape.centre = position
    if kind == SPHERE:
        shape.radius = size[0]
        shape.reach = size[0]
    elif kind == CAPSULE:
        shape.radius = size[0]
        shape.half = wp.vec3d(ZERO, ZERO, HALF * size[1])
        shape.reach = size[0] + HALF * size[1]
    elif kind == CYLINDER:
        shape.half = wp.vec3d(size[0], size[0], HALF * size[1])
        shape.reach = wp.length(wp.vec2d(size[0], HALF * size[1]))
    elif kind == BOX:
        shape.half = HALF * size
        shape.reach = HALF * wp.length(size)
    elif kind == ELLIPSOID:
        shape.half = HALF * size
        shape.reach = HALF * wp.max(size)
    else:
        shape.half = wp.vec3d(ONE, ONE, ZERO)
        shape.reach = INFINITY
    return shape


@wp.func
def hull(hulls: Hulls, index: int, position: wp.vec3d, rotation: wp.mat33d) -> Shape:
    ball = wp.cast(hulls.ball_bits[index], vec5d)
    centre = position + rotation * wp.vec3d(ball[0], ball[1], ball[2])
    return Shape(HULL, index, wp.vec3d(ONE), ZERO, position, rotation, centre, ball[4])


@wp.func
def triangle(first: wp.vec3d, to_second: wp.vec3d, to_third: wp.vec3d) -> Shape:
    columns = wp.matrix_from_cols(wp.vec3d(), to_second, to_third)
    reach = wp.max(wp.length(to_second), wp.length(to_third))
    return Shape(TRIANGLE, 0, wp.vec3d(ONE), ZERO, first, columns, first, reach)


@wp.func
def axis_of(shape: Shape, axis: int) -> wp.vec3d:
    return wp.vec3d(shape.rotation[0, axis], shape.rotation[1, axis], shape.rotation[2, axis])


@wp.func(inline=True)
def sphere_at(centre: wp.vec3d, radius: wp.float64, rotation: wp.mat33d) -> Shape:
    return Shape(SPHERE, 0, wp.vec3d(), radius, centre, rotation, centre, radius)


@wp.func
def inner_ball(shape: Shape, hulls: Hulls) -> Shape:
    """The largest ball round the shape's centre that lies inside it."""
    radius = shape.radius + wp.min(shape.half)
    if shape.kind == HULL:
        radius = wp.cast(hulls.ball_bits[shape.index], vec5d)[3]
    return sphere_at(shape.centre, radius, shape.rotation)


@wp.func
def hull_vertex(hulls: Hulls, vertex: int) -> wp.vec3d:
    return wp.cast(hulls.vertex_bits[vertex], wp.vec3d)


@wp.func
def farthest_of(hulls: Hulls, row: wp.vec4i, direction: wp.vec3d) -> tuple[wp.float64, int]:
    """The greatest height in a row of candidates, and its vertex. A fixed count spares the processor a wrong guess."""
    last = wp.where(row[3] < 0, row[2], row[3])
    first, second = wp.dot(hull_vertex(hulls, row[0]), direction), wp.dot(hull_vertex(hulls, row[1]), direction)
    third, fourth = wp.dot(hull_vertex(hulls, row[2]), direction), wp.dot(hull_vertex(hulls, last), direction)
    early, late = wp.where(second > first, row[1], row[0]), wp.where(fourth > third, last, row[2])
    first, third = wp.max(first, second), wp.max(third, fourth)
    return wp.max(first, third), wp.where(third > first, late, early)


@wp.func
def farthest_vertex(hulls: Hulls, index: int, direction: wp.vec3d) -> int:
    """Finds the direction's cell, as `hulls.py` numbers them, and the farthest of that cell's candidates."""
    x, y, z = direction[0], direction[1], direction[2]
    is_x = wp.abs(x) >= wp.max(wp.abs(y), wp.abs(z))
    is_y = wp.abs(y) >= wp.abs(z)
    on_face = wp.where(is_x, wp.vec3d(y, z, x), wp.where(is_y, wp.vec3d(z, x, y), direction))
    face = wp.where(is_x, 0, wp.where(is_y, 2, 4)) + int(on_face[2] < ZERO)
    grid = hulls.grids[index]
    side = grid[1]
    middle = HALF * wp.float64(side)
    stretch = middle / wp.abs(on_face[2])
    i = wp.clamp(int(on_face[0] * stretch + middle), 0, side - 1)
    j = wp.clamp(int(on_face[1] * stretch + middle), 0, side - 1)
    row = hulls.cells[grid[0] + (face * side + i) * side + j]
    best, best_vertex = farthest_of(hulls, row, direction)
    while row[3] < 0:
        row = hulls.further[~row[3]]
        height, vertex = farthest_of(hulls, row, direction)
        best_vertex = wp.where(height > best, vertex, best_vertex)
        best = wp.max(height, best)
    return best_vertex


@wp.func
def farthest_corner(shape: Shape, hulls: Hulls, direction: wp.vec3d) -> wp.vec3f:
    local = direction * shape.rotation
    if shape.kind == HULL:
        return wp.vec3f(float(farthest_vertex(hulls, shape.index, local)), 0.0, 0.0)
    end = float(side_of(local[2]))
    if shape.kind == BOX:
        return wp.vec3f(float(side_of(local[0])), float(side_of(local[1])), end)
    if shape.kind == CAPSULE:
        return wp.vec3f(0.0, 0.0, end)
    if shape.kind == CYLINDER:
        outward = unit(wp.vec3d(local[0], local[1], ZERO))
        return wp.vec3f(float(outward[0]), float(outward[1]), end)
    if shape.kind == ELLIPSOID:
        return wp.vec3f(unit_or(wp.cw_mul(shape.half, local), unit(local)))
    corner = wp.vec3f()
    if shape.kind == TRIANGLE:
        corner[int(wp.argmax(local))] = 1.0
    return corner


@wp.func
def on_unit_shape(kind: int, corner: wp.vec3f) -> wp.vec3d:
    """A primitive's corner, back on the surface from which float32 has rounded it."""
    point = wp.vec3d(corner)
    if kind == CYLINDER:
        return unit_or(wp.vec3d(point[0], point[1], ZERO), wp.vec3d()) + wp.vec3d(ZERO, ZERO, point[2])
    if kind == ELLIPSOID:
        return unit_or(point, wp.vec3d())
    return point


@wp.func
def point_at(shape: Shape, hulls: Hulls, corner: wp.vec3f) -> wp.vec3d:
    """From the shape's position, along the world's axes."""
    if shape.kind == HULL:
        return shape.rotation * hull_vertex(hulls, int(corner[0]))
    return shape.rotation * wp.cw_mul(shape.half, on_unit_shape(shape.kind, corner))


@wp.func
def farthest_point(shape: Shape, hulls: Hulls, direction: wp.vec3d) -> wp.vec3d:
    return point_at(shape, hulls, farthest_corner(shape, hulls, direction))


@wp.func(inline=True)
def difference_at(a: Shape, b: Shape, hulls: Hulls, corner_a: wp.vec3f, corner_b: wp.vec3f) -> wp.vec3d:
    return b.position - a.position + point_at(b, hulls, corner_b) - point_at(a, hulls, corner_a)


@wp.func(inline=False)
def lowest_difference(a: Shape, b: Shape, hulls: Hulls, normal: wp.vec3d) -> Difference:
    """Of all the points of b's core less points of a's, the lowest along `normal`.

    Its height is the cores' *separation* along the normal. Their signed distance is the greatest separation.
    """
    corner_a, corner_b = farthest_corner(a, hulls, normal), farthest_corner(b, hulls, -normal)
    return Difference(difference_at(a, b, hulls, corner_a, corner_b), corner_a, corner_b)


@wp.func
def scale_of(a: Shape, b: Shape) -> wp.float64:
    """The length beside which rounding is judged."""
    sizes = wp.where(a.kind == PLANE, ZERO, a.reach) + wp.where(b.kind == PLANE, ZERO, b.reach)
    return sizes + wp.max(wp.abs(b.position - a.position)) + wp.float64(1e-20)


@wp.func
def is_curved(shape: Shape) -> bool:
    return shape.kind == CYLINDER or shape.kind == ELLIPSOID


@wp.func
def round_axes(shape: Shape) -> wp.vec3d:
    """The semi-axes of a curved shape's round part."""
    return wp.vec3d(shape.half[0], shape.half[1], wp.where(shape.kind == ELLIPSOID, shape.half[2], ZERO))


@wp.func
def flat_corner(shape: Shape, corner: wp.vec3f) -> wp.vec3f:
    """A curved shape's corner, made to roll."""
    return wp.vec3f(0.0, 0.0, wp.where(shape.kind == CYLINDER, corner[2], 0.0))


@wp.func
def rolls(shape: Shape, corner: wp.vec3f) -> bool:
    return is_curved(shape) and corner == flat_corner(shape, corner)


@wp.func
def leeway(shape: Shape, normal: wp.vec3d) -> wp.float64:
    """About how far the normal can turn, in radians, before the farthest point of the round part is somewhere else."""
    axes = round_axes(shape)
    return wp.length(wp.cw_mul(axes, normal * shape.rotation)) / (wp.max(axes) + TINY)
