# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""What the contacts with a scene's mesh ask of its triangles. Only `mesh_points` is differentiated.

Nothing here needs to know which triangles share an edge. A *probe*, which is a search for the closest point from just
off the surface, tells what lies round a point, so an unwelded mesh is as smooth as a welded one.
"""

import functools
from typing import NamedTuple

import numpy as np
import warp as wp

from warplayers.collision.contacts.slot_kernels import lowest_bit, slots_function
from warplayers.collision.convex_kernels import ONE, TINY, ZERO, Shape, area_vector, side_of, unit_or
from warplayers.collision.inside_kernels import ASIDE, inside_function
from warplayers.collision.mesh_kernels import mesh_functions
from warplayers.collision.pair_types import obstacles_struct
from warplayers.shapes.native import WIDTH
from warplayers.shapes.search_kernels import CAPACITY, search_functions

SHEET, SOLID, ORIENTED = range(3)
"""A mesh has no inside; or it has one; or its faces also tell which side that is."""

PROBE_SHARE = wp.float64(0.01)
"""How far a probe starts from the surface, over the size of the triangle or of the shape."""

PROBE_SLACK = wp.float64(0.99)
"""A probe finds what is nearer than this share of where it started from, which leaves a cone of 8 degrees."""


@wp.struct
class Triangle:
    corners: wp.vec3i  # Its vertices.
    points: wp.mat33d  # Where they are in the world, as rows.
    normal: wp.vec3d  # Zero if it has no area.
    noise: wp.float64  # What rounding may have done to them.


@wp.struct
class Foot:
    """The closest point of a triangle."""

    point: wp.vec3d
    count: int  # 3 inside the triangle, 2 on an edge, and 1 at a vertex.
    corners: wp.vec3i  # Of that, filled up with the first.


@wp.struct
class Region:
    """In a mesh's frame: within `radius` of a box, and above a plane."""

    lower: wp.vec3d
    upper: wp.vec3d
    radius: wp.float64
    normal: wp.vec3d  # Zero, with a negative height, for no plane.
    height: wp.float64


@wp.struct
class Walk:
    """Through the triangles that may reach into a region."""

    face: int  # The present one, or -1 at the end.
    leaf: int
    slots: int  # A bit for each of the leaf's triangles that is yet to come.
    top: int  # Of the stack.
    visits: int


@wp.func
def foot_on(points: wp.mat33d, corners: wp.vec3i, point: wp.vec3d) -> Foot:
    area = area_vector(points[1] - points[0], points[2] - points[0])
    is_flat = not wp.dot(area, area) > TINY
    foot, least = Foot(point, 3, corners), wp.float64(wp.inf)
    for start in range(3):
        end = (start + 1) % 3
        edge, offset = points[end] - points[start], point - points[start]
        if is_flat or wp.dot(wp.cross(edge, offset), area) < wp.float64(-1e-12) * wp.dot(area, area):
            along = wp.clamp(wp.dot(offset, edge) / (wp.dot(edge, edge) + TINY), ZERO, ONE)
            square = wp.length_sq(offset - along * edge)
            if square < least:
                least = square
                corner = wp.where(along < ONE, corners[start], corners[end])
                foot = Foot(points[start] + along * edge, 1, wp.vec3i(corner))
                if along > ZERO and along < ONE:
                    foot.count = 2
                    foot.corners[1] = corners[end]
    if foot.count == 3:
        foot.point = point + area * (wp.dot(points[0] - point, area) / wp.dot(area, area))
    return foot


@wp.func
def in_frame(mesh: Shape, point: wp.vec3d) -> wp.vec3d:
    return (point - mesh.position) * mesh.rotation


@wp.func(inline=True)
def region_near(point: wp.vec3d, mesh: Shape, radius: wp.float64) -> Region:
    """All that is within `radius` of a point in the world."""
    local = in_frame(mesh, point)
    return Region(local, local, radius, wp.vec3d(), -ONE)


@wp.func
def region_round(bound: Shape, mesh: Shape, limit: wp.float64) -> Region:
    """All that is within `limit` of a box with a radius."""
    axes, centre = wp.transpose(mesh.rotation) * bound.rotation, in_frame(mesh, bound.position)
    extent = wp.matrix_from_rows(wp.abs(axes[0]), wp.abs(axes[1]), wp.abs(axes[2])) * bound.half
    return Region(centre - extent, centre + extent, bound.radius + limit, wp.vec3d(), -ONE)


@wp.func
def quantised(weight: wp.float64) -> float:
    """Rounded to one of a few values up to 1, so that it is a constant of the differentiable op."""
    if weight < wp.float64(1e-4):
        return 0.0
    return wp.min(wp.pow(2.0, 0.25 * wp.round(4.0 * wp.log2(float(weight)))), 1.0)


@functools.cache
def mesh_points_function(real: type) -> wp.Function:
    vec3 = wp.types.vector(3, real)

    @wp.func
    def mesh_points(vertices: wp.array[vec3], mesh: Shape, corners: wp.vec3i) -> wp.mat33d:
        """As `corner_points`, for a mesh."""
        first, second = wp.vec3d(vertices[corners[0]]), wp.vec3d(vertices[corners[1]])
        return wp.matrix_from_rows(first, second, wp.vec3d(vertices[corners[2]])) * wp.transpose(mesh.rotation)

    return mesh_points


class TriangleFunctions(NamedTuple):
    Meshes: type
    triangle_at: wp.Function
    facing: wp.Function
    start_walk: wp.Function
    walked: wp.Function
    nearest_to: wp.Function
    is_sunk: wp.Function
    is_exposed: wp.Function
    bend_at: wp.Function
    corners_of: wp.Function


@functools.cache
def meshes_struct(real: type) -> type:
    Obstacles = obstacles_struct(real)

    @wp.struct
    class Meshes:
        scene: Obstacles
        sides: wp.array[int]  # SHEET, SOLID or ORIENTED

    return Meshes


@functools.cache
def triangle_functions(real: type) -> TriangleFunctions:
    vec3 = wp.types.vector(3, real)
    boxes, triangles = wp.types.matrix((6, WIDTH), real), wp.types.matrix((9, WIDTH), real)
    Meshes, mesh_points = meshes_struct(real), mesh_points_function(real)
    is_inside, nearest_face = inside_function(real), search_functions(real).nearest_face
    mesh_bound = mesh_functions(real).mesh_bound
    node_slots, leaf_slots = slots_function(real, WIDTH, 2), slots_function(real, WIDTH, 3)
    epsilon = float(np.finfo(wp.dtype_to_numpy(real)).eps)
    # Vertices in float64 have mostly been through a file in float32.
    vertex_epsilon = float(np.finfo(np.float32).eps)

    @wp.func
    def corners_of(meshes: Meshes, face: int) -> tuple[bool, wp.vec3i]:
        """Whether it is a face, and its vertices. A tree can come through `jit` as plain arrays, with any numbers."""
        if face < 0 or face >= meshes.scene.faces.shape[0]:
            return False, wp.vec3i()
        corners = meshes.scene.faces[face]
        return wp.min(corners) >= 0 and wp.max(corners) < meshes.scene.vertices.shape[0], corners

    @wp.func(inline=False)
    def triangle_at(meshes: Meshes, mesh: Shape, face: int) -> Triangle:
        is_sound, corners = corners_of(meshes, face)
        if not is_sound:
            return Triangle()
        offsets = mesh_points(meshes.scene.vertices, mesh, corners)
        points = offsets + wp.matrix_from_rows(mesh.position, mesh.position, mesh.position)
        normal = unit_or(area_vector(offsets[1] - offsets[0], offsets[2] - offsets[0]), wp.vec3d())
        largest = wp.max(wp.max(wp.abs(offsets[0]), wp.max(wp.abs(offsets[1]), wp.abs(offsets[2]))))
        return Triangle(corners, points, normal, wp.float64(vertex_epsilon) * largest)

    @wp.func
    def facing(meshes: Meshes, mesh: Shape, triangle: Triangle, point: wp.vec3d) -> wp.vec3d:
        """The normal out of the mesh, or towards `point` where the faces do not tell."""
        if meshes.sides[mesh.index] == ORIENTED:
            return triangle.normal * wp.float64(meshes.scene.solids.orientation[mesh.index])
        return triangle.normal * side_of(wp.dot(triangle.normal, point - triangle.points[0]))

    @wp.func
    def start_walk(meshes: Meshes, mesh: Shape, stack: wp.array[int]) -> Walk:
        stack[0] = meshes.scene.tree.roots[mesh.index]
        return Walk(-1, 0, 0, 1, 0)

    @wp.func(inline=False)
    def walked(meshes: Meshes, region: Region, stack: wp.array[int], start: Walk) -> Walk:
        """On to the next triangle."""
        tree = meshes.scene.tree
        nodes, leaves = tree.children.shape[0], tree.leaf_faces.shape[0]
        leaf, slots, top, visits = int(start.leaf), int(start.slots), int(start.top), int(start.visits)
        lower, upper, normal, height = vec3(region.lower), vec3(region.upper), vec3(region.normal), real(region.height)
        radius = real(region.radius) + real(2.0 * epsilon) * (wp.length(lower) + wp.length(upper))
        while slots == 0:
            if top == 0 or visits > nodes + leaves:
                return Walk(-1, 0, 0, 0, visits)
            top -= 1
            visits += 1
            child = stack[top]
            if child < 0 and ~child < leaves:
                leaf = ~child
                slots = leaf_slots(wp.cast(tree.corner_bits[leaf], triangles), lower, upper, radius, normal, height)
            elif child >= 0 and child < nodes and top <= CAPACITY - WIDTH:
                near = node_slots(wp.cast(tree.box_bits[child], boxes), lower, upper, radius, normal, height)
                children = tree.children[child]
                # Every child is written to the stack, but only one that is near moves its top.
                for slot in range(WIDTH):
                    stack[top] = children[slot]
                    top += (near >> slot) & 1
        face = tree.leaf_faces[leaf, lowest_bit(slots)]
        # A negative face would end the walk. In its place comes one that `corners_of` refuses.
        return Walk(wp.where(face < 0, meshes.scene.faces.shape[0], face), leaf, slots & (slots - 1), top, visits)

    @wp.func(inline=False)
    def nearest_to(meshes: Meshes, mesh: Shape, point: wp.vec3d, limit: wp.float64) -> int:
        """The face that is nearest to a point in the world, if one is within `limit`, or -1."""
        root = meshes.scene.tree.roots[mesh.index]
        face, _square = nearest_face(meshes.scene.tree, root, vec3(in_frame(mesh, point)), real(limit * limit))
        return face

    @wp.func(inline=False)
    def is_sunk(meshes: Meshes, mesh: Shape, point: wp.vec3d) -> bool:
        """Whether a point in the world is inside the mesh."""
        local, solids = in_frame(mesh, point), meshes.scene.solids
        if meshes.sides[mesh.index] == SHEET or mesh_bound(meshes.scene, mesh.index, local) >= ZERO:
            return False
        size = wp.max(wp.cast(solids.upper_bits[mesh.index], vec3) - wp.cast(solids.lower_bits[mesh.index], vec3))
        return is_inside(meshes.scene.tree, solids, mesh.index, local, wp.float64(ASIDE) * wp.float64(size))

    @wp.func
    def probe_length(triangle: Triangle, size: wp.float64) -> wp.float64:
        """Small beside the triangle and beside a shape of this size, but well above the rounding."""
        points = triangle.points
        sides = wp.vec3d(
            wp.length_sq(points[1] - points[0]),
            wp.length_sq(points[2] - points[1]),
            wp.length_sq(points[0] - points[2]),
        )
        least = wp.float64(200.0 * epsilon / vertex_epsilon) * triangle.noise + wp.float64(10.0) * triangle.noise
        return wp.max(PROBE_SHARE * wp.min(wp.sqrt(wp.min(sides)), size), least)

    @wp.func
    def is_exposed(
        meshes: Meshes, mesh: Shape, triangle: Triangle, point: wp.vec3d, outward: wp.vec3d, size: wp.float64
    ) -> bool:
        """Whether `outward` is a normal of the whole mesh at this point of the triangle, and not of that alone."""
        length = probe_length(triangle, size)
        return nearest_to(meshes, mesh, point + length * outward, PROBE_SLACK * length) < 0

    @wp.func(inline=False)
    def bend_at(
        meshes: Meshes,
        mesh: Shape,
        triangle: Triangle,
        normal: wp.vec3d,
        point: wp.vec3d,
        onward: wp.vec3d,
        size: wp.float64,
    ) -> wp.float64:
        """The sine of the angle by which the mesh falls away, going `onward` from a point of the triangle's border.

        It is negative where the mesh rises, and 1 where that ends or falls steeply.
        """
        step = probe_length(triangle, size) * (onward + normal)
        face = nearest_to(meshes, mesh, point + step, PROBE_SLACK * wp.length(step))
        if face < 0:
            return ONE
        other = triangle_at(meshes, mesh, face)
        heights = other.points * normal - wp.vec3d(wp.dot(point, normal))
        if wp.max(wp.abs(heights)) <= wp.float64(8.0) * (triangle.noise + other.noise):
            return ZERO
        return wp.length(wp.cross(normal, other.normal)) * side_of(-wp.max(heights) - wp.min(heights))

    return TriangleFunctions(
        Meshes, triangle_at, facing, start_walk, walked, nearest_to, is_sunk, is_exposed, bend_at, corners_of
    )
