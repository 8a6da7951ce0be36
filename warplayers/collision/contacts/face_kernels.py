# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The corner and the face of a convex shape that lie farthest along a direction. They are not differentiated."""

import warp as wp

from warplayers.collision.contacts.faces import MOST_CORNERS
from warplayers.collision.contacts.point_kernels import (
    ANGLE_SHIFT,
    ANGLE_STEPS,
    LEVEL,
    ON_RIM,
    PARALLEL,
    TOP,
    corner_point,
    rolled_part,
)
from warplayers.collision.convex_kernels import HULL, TINY, ZERO, Hulls, Shape, farthest_vertex, hull_vertex
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER

TILT_COST = wp.float64(0.15)
"""What a face's tilt counts, beside the slope of its most level edge, in the choice among a hull's faces."""

MOST_NEIGHBOURS = 10
"""If more are near, the hull is so flat there that its face alone will do."""

neighbour_row = wp.types.vector(MOST_NEIGHBOURS, wp.int32)
corner_row, weight_row = wp.types.vector(MOST_CORNERS, wp.int32), wp.types.vector(MOST_CORNERS, wp.float32)


@wp.struct
class Faces:
    """The faces of all hulls. See faces.py."""

    vertex_starts: wp.array[int]  # Where each vertex's list in `at_vertices` starts, and then where the last ends.
    at_vertices: wp.array[int]
    edge_starts: wp.array[int]  # Likewise, for the vertices that each has an edge to.
    edge_ends: wp.array[int]
    normals: wp.array[wp.vec3f]
    starts: wp.array[int]  # Likewise, for each face's list in `corners` and `weights`.
    corners: wp.array[int]
    weights: wp.array[float]
    vertex_weights: wp.array[float]


@wp.struct
class Face:
    """A polygon, anticlockwise as seen from outside; or a segment, or a point."""

    count: int
    corners: corner_row
    weights: weight_row
    rules: int  # For its corners. With LEVEL it is a cylinder's cap, whose lowest point is not among them.
    number: int  # Of a hull's face, or -1.


@wp.struct
class Neighbours:
    """Vertices of a hull beside one of its faces."""

    count: int
    vertices: neighbour_row


@wp.func
def extreme_corner(shape: Shape, hulls: Hulls, direction: wp.vec3d) -> int:
    local = direction * shape.rotation
    if shape.kind == HULL:
        return farthest_vertex(hulls, shape.index, local)
    end = wp.where(local[2] >= ZERO, TOP, 0)
    if shape.kind == BOX:
        return int(local[0] >= ZERO) + 2 * int(local[1] >= ZERO) + end
    return wp.where(shape.kind == CAPSULE or shape.kind == CYLINDER, end, 0)


@wp.func
def core_point(shape: Shape, hulls: Hulls, corner: int, direction: wp.vec3d) -> wp.vec3d:
    """In the world, having rolled along `direction`."""
    return shape.position + corner_point(shape, hulls, corner) + rolled_part(shape, corner, direction)


@wp.func(inline=False)
def extreme_point(shape: Shape, hulls: Hulls, direction: wp.vec3d) -> tuple[int, wp.vec3d]:
    """The core's farthest corner, and where that is."""
    corner = extreme_corner(shape, hulls, direction)
    return corner, core_point(shape, hulls, corner, direction)


@wp.func
def box_corners(axis: int, is_upper: bool) -> wp.vec4i:
    """Of one face, anticlockwise as seen from outside."""
    first, second = 1 << ((axis + 1) % 3), 1 << ((axis + 2) % 3)
    if is_upper:
        return wp.vec4i(0, first, first + second, second) + wp.vec4i(1 << axis)
    return wp.vec4i(0, second, first + second, first)


@wp.func
def least_slope(hulls: Hulls, faces: Faces, face: int, vertex: int, direction: wp.vec3d) -> wp.float64:
    """Of the lines from the farthest vertex to the face's corners."""
    origin, least = hull_vertex(hulls, vertex), wp.float64(1.0)
    for entry in range(faces.starts[face], faces.starts[face + 1]):
        offset = hull_vertex(hulls, faces.corners[entry]) - origin
        drop = wp.dot(offset, direction)
        least = wp.min(least, (drop * drop + TINY) / (wp.length_sq(offset) + TINY))
    return wp.sqrt(least)


@wp.func
def hull_face(hulls: Hulls, faces: Faces, index: int, direction: wp.vec3d) -> Face:
    """A hull that lies on an edge needs a face with that edge, whichever of its ends is the farther."""
    vertex, best, least = farthest_vertex(hulls, index, direction), int(-1), wp.float64(wp.inf)
    for entry in range(faces.vertex_starts[vertex], faces.vertex_starts[vertex + 1]):
        each = faces.at_vertices[entry]
        normal = wp.vec3d(faces.normals[each])
        cost = TILT_COST * wp.length(normal - direction)
        if cost < least and wp.dot(normal, direction) > ZERO:
            cost += least_slope(hulls, faces, each, vertex, direction)
            best = wp.where(cost < least, each, best)
            least = wp.min(cost, least)
    face = Face(1, corner_row(vertex), weight_row(1.0), 0, -1)
    if best >= 0:
        start = faces.starts[best]
        face.number = best
        face.count = faces.starts[best + 1] - start
        for corner in range(face.count):
            face.corners[corner] = faces.corners[start + corner]
            face.weights[corner] = faces.weights[start + corner]
    return face


@wp.func(inline=False)
def extreme_face(shape: Shape, hulls: Hulls, faces: Faces, direction: wp.vec3d) -> Face:
    local = direction * shape.rotation
    if shape.kind == HULL:
        return hull_face(hulls, faces, shape.index, local)
    face = Face(1, corner_row(), weight_row(1.0), 0, -1)
    if shape.kind == BOX:
        axis = int(wp.argmax(wp.abs(local)))
        corners = box_corners(axis, local[axis] >= ZERO)
        face.count = 4
        for index in range(4):
            face.corners[index] = corners[index]
    elif shape.kind == CYLINDER and local[0] * local[0] + local[1] * local[1] < PARALLEL * PARALLEL:
        is_top = local[2] >= ZERO
        face = Face(MOST_CORNERS, corner_row(), weight_row(4.0 / float(MOST_CORNERS)), LEVEL, -1)
        for index in range(MOST_CORNERS):
            angle = wp.where(is_top, index, MOST_CORNERS - 1 - index) * (ANGLE_STEPS // MOST_CORNERS)
            face.corners[index] = (angle << ANGLE_SHIFT) | wp.where(is_top, TOP, 0) | ON_RIM
    elif shape.kind == CYLINDER or shape.kind == CAPSULE:
        face.count = 2
        face.corners[1] = TOP
    return face


@wp.func
def is_on_face(faces: Faces, vertex: int, face: int) -> bool:
    for entry in range(faces.vertex_starts[vertex], faces.vertex_starts[vertex + 1]):
        if faces.at_vertices[entry] == face:
            return True
    return False


@wp.func(inline=False)
def neighbours_of(
    shape: Shape, hulls: Hulls, faces: Faces, face: Face, direction: wp.vec3d, height: wp.float64
) -> Neighbours:
    """The vertices off a hull's face that reach beyond `height` along `direction`.

    They touch too. Without them the force would jump whenever the hull rocks on to its next face.
    """
    local, least = direction * shape.rotation, height - wp.dot(direction, shape.position)
    found, visited = Neighbours(0, neighbour_row(-1)), int(-face.count)
    # A breadth-first search along the edges. While `visited` is negative it counts through the face's own corners.
    while visited < found.count:
        vertex = wp.where(visited < 0, face.corners[wp.max(~visited, 0)], found.vertices[wp.max(visited, 0)])
        visited += 1
        if wp.dot(hull_vertex(hulls, vertex), local) < least:
            continue
        for entry in range(faces.edge_starts[vertex], faces.edge_starts[vertex + 1]):
            # The reasons to pass a vertex over share one branch, since the processor can foresee none of them.
            other = faces.edge_ends[entry]
            is_passed = int(wp.dot(hull_vertex(hulls, other), local) < least)
            for index in range(MOST_NEIGHBOURS):
                is_passed |= int(found.vertices[index] == other)
            for index in range(MOST_CORNERS):
                is_passed |= int(face.corners[index] == other)
            if is_passed == 0 and not is_on_face(faces, other, face.number):
                if found.count == MOST_NEIGHBOURS:
                    return Neighbours()
                found.vertices[found.count] = other
                found.count += 1
    return found


@wp.func
def spanning_corners(face: Face) -> wp.vec3i:
    """Three corners of a polygon that lie far apart."""
    return wp.vec3i(face.corners[0], face.corners[face.count // 3], face.corners[2 * face.count // 3])


@wp.func
def following(index: int, count: int) -> int:
    """The next index round a polygon."""
    return wp.where(index + 1 == count, 0, index + 1)
