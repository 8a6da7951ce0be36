# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The search for the triangle of a scene's mesh that is nearest to a convex shape. It is not differentiated.

The signed distance is the least of two. One is the least signed distance to any triangle, which is exact while the
shape is clear. The other is that of the ball inscribed at the shape's centre, as `closest_point` gives it, which is
negative for a shape that is inside and meets no triangle. It can be the lesser only while the centre is inside.
"""

import functools
from typing import NamedTuple

import numpy as np
import warp as wp

from warplayers.collision.convex_kernels import (
    HALF,
    INFINITY,
    ZERO,
    Features,
    Hulls,
    Shape,
    area_vector,
    axis_of,
    farthest_point,
    inner_ball,
    triangle,
    unit,
)
from warplayers.collision.feature_kernels import nearest_convex
from warplayers.collision.inside_kernels import ASIDE, inside_function
from warplayers.collision.pair_types import obstacles_struct
from warplayers.shapes.kernel_types import PLANE, SPHERE
from warplayers.shapes.native import WIDTH
from warplayers.shapes.search_kernels import CAPACITY, search_functions


class MeshFunctions(NamedTuple):
    triangle_of: wp.Function
    mesh_bound: wp.Function
    nearest_in_mesh: wp.Function


@wp.func
def seen_from(shape: Shape, frame: Shape) -> Shape:
    """The shape, with its pose in the frame of another."""
    local = shape
    local.position = (shape.position - frame.position) * frame.rotation
    local.centre = (shape.centre - frame.position) * frame.rotation
    local.rotation = wp.transpose(frame.rotation) * shape.rotation
    return local


@wp.func
def height_of(shape: Shape, hulls: Hulls, direction: wp.vec3d) -> wp.float64:
    """How far the shape reaches along a unit vector, which for a plane must be its normal."""
    return wp.dot(direction, shape.position + farthest_point(shape, hulls, direction)) + shape.radius


@wp.func
def lowest_of_box(lower: wp.vec3d, upper: wp.vec3d, direction: wp.vec3d) -> wp.float64:
    """The least height of the box's points along `direction`."""
    return HALF * (wp.dot(direction, lower + upper) - wp.dot(wp.abs(direction), upper - lower))


@wp.func
def box_bound(shape: Shape, hulls: Hulls, lower: wp.vec3d, upper: wp.vec3d, limit: wp.float64) -> wp.float64:
    """No more than the signed distance from the shape to anything in the box."""
    if shape.kind == PLANE:
        normal = axis_of(shape, 2)
        return lowest_of_box(lower, upper, normal) - wp.dot(normal, shape.position)
    towards = wp.min(wp.max(shape.centre, lower), upper) - shape.centre
    bound = wp.length(towards) - shape.reach
    if bound < limit and wp.dot(towards, towards) > ZERO:
        bound = lowest_of_box(lower, upper, unit(towards)) - height_of(shape, hulls, unit(towards))
    return bound


@functools.cache
def mesh_functions(real: type) -> MeshFunctions:
    vec3 = wp.types.vector(3, real)
    boxes = wp.types.matrix((6, WIDTH), real)
    Obstacles = obstacles_struct(real)
    is_inside, nearest_face = inside_function(real), search_functions(real).nearest_face
    epsilon = float(np.finfo(wp.dtype_to_numpy(real)).eps)

    @wp.func
    def local_triangle(scene: Obstacles, face: int) -> Shape:
        corners = scene.faces[face]
        first = wp.vec3d(scene.vertices[corners[0]])
        second, third = wp.vec3d(scene.vertices[corners[1]]), wp.vec3d(scene.vertices[corners[2]])
        return triangle(first, second - first, third - first)

    @wp.func
    def triangle_of(scene: Obstacles, mesh: Shape, face: int) -> Shape:
        placed = local_triangle(scene, face)
        placed.position = mesh.position + mesh.rotation * placed.position
        placed.centre = placed.position
        placed.rotation = mesh.rotation * placed.rotation
        return placed

    @wp.func
    def is_face(scene: Obstacles, face: int) -> bool:
        """A tree can come through `jit` as plain arrays, so nothing in it is trusted."""
        if face < 0 or face >= scene.faces.shape[0]:
            return False
        return wp.min(scene.faces[face]) >= 0 and wp.max(scene.faces[face]) < scene.vertices.shape[0]

    @wp.func
    def mesh_bound(scene: Obstacles, mesh: int, point: wp.vec3d) -> wp.float64:
        """No more than the signed distance of a point in the mesh's frame: -infinity wherever it may be inside."""
        lower = wp.vec3d(wp.cast(scene.solids.lower_bits[mesh], vec3))
        upper = wp.vec3d(wp.cast(scene.solids.upper_bits[mesh], vec3))
        if lower[0] > upper[0]:
            return INFINITY
        up = scene.solids.up[mesh]
        for axis in range(3):  # A terrain's box has no bottom.
            lower[axis] = wp.where(up[axis] > 0, -INFINITY, lower[axis])
            upper[axis] = wp.where(up[axis] < 0, INFINITY, upper[axis])
        gap = wp.length(wp.max(wp.max(lower - point, point - upper), wp.vec3d()))
        return wp.where(gap > ZERO, gap, -INFINITY)

    @wp.func
    def nearest_to_ball(ball: Shape, mesh: int, hulls: Hulls, scene: Obstacles) -> tuple[Features, wp.float64]:
        """All in the mesh's frame."""
        face, _square = nearest_face(scene.tree, scene.tree.roots[mesh], vec3(ball.centre), real(wp.inf))
        if not is_face(scene, face):
            return Features(), INFINITY
        size = wp.max(wp.cast(scene.solids.upper_bits[mesh], vec3) - wp.cast(scene.solids.lower_bits[mesh], vec3))
        step = wp.float64(ASIDE) * wp.float64(size)
        inside = bool(False)
        if mesh_bound(scene, mesh, ball.centre) < ZERO:
            inside = is_inside(scene.tree, scene.solids, mesh, ball.centre, step)
        near = local_triangle(scene, face)
        edges = wp.transpose(near.rotation)
        inward = unit(area_vector(edges[2], edges[1])) * wp.float64(scene.solids.orientation[mesh])
        features, distance = nearest_convex(ball, near, hulls, inward, INFINITY)
        features.face = face
        distance += ball.radius
        # Within the search's rounding of the surface, only the face can say which way is out.
        if distance <= wp.float64(4.0 * epsilon) * near.reach + step + step and features.count == 3:
            features.guess = wp.vec3f(inward)
            distance = wp.dot(inward, near.position - ball.centre)
        elif inside:
            features.guess = -features.guess
            distance = -distance
        features.is_inside = int(inside)
        return features, distance - ball.radius

    @wp.func
    def nearest_triangle(
        shape: Shape, mesh: int, hulls: Hulls, scene: Obstacles, guess: wp.vec3d, limit: wp.float64
    ) -> tuple[Features, wp.float64]:
        """All in the mesh's frame. It finds NOTHING unless a triangle is nearer than `limit`."""
        best, best_distance = Features(), wp.float64(limit)
        # Most of what is left lies beyond a plane with the best normal so far.
        normal = wp.where(shape.kind == PLANE, axis_of(shape, 2), guess)
        height = height_of(shape, hulls, normal)
        # What can be nearer only by rounding is passed over, or a flat floor would have all its triangles tried.
        rounding = wp.float64(1e-13) * wp.max(wp.abs(shape.centre))
        waiting, bounds = wp.zeros(CAPACITY, dtype=int), wp.zeros(CAPACITY, dtype=wp.float64)
        waiting[0] = scene.tree.roots[mesh]
        bounds[0] = -INFINITY
        top = int(1)
        for _visit in range(scene.tree.children.shape[0] + scene.tree.leaf_faces.shape[0]):
            top -= 1
            while top >= 0 and bounds[top] >= best_distance - rounding:
                top -= 1
            if top < 0:
                break
            child = waiting[top]
            if child < 0 and ~child < scene.tree.leaf_faces.shape[0]:
                for slot in range(wp.min(scene.tree.leaf_faces.shape[1], WIDTH)):
                    face = scene.tree.leaf_faces[~child, slot]
                    if not is_face(scene, face):
                        continue
                    near = local_triangle(scene, face)
                    if -height_of(near, hulls, -normal) - height >= best_distance - rounding:
                        continue
                    features, distance = nearest_convex(shape, near, hulls, normal, best_distance)
                    if features.count > 0 and distance < best_distance:
                        best = features
                        best.face = face
                        best_distance = distance
                        if shape.kind != PLANE:
                            normal = unit(wp.vec3d(features.guess))
                            height = height_of(shape, hulls, normal)
            elif child >= 0 and child < scene.tree.children.shape[0] and top <= CAPACITY - WIDTH:
                node, children = wp.cast(scene.tree.box_bits[child], boxes), scene.tree.children[child]
                first = int(top)
                slot = int(0)
                while slot < WIDTH:
                    lower = wp.vec3d(vec3(node[0, slot], node[1, slot], node[2, slot]))
                    upper = wp.vec3d(vec3(node[3, slot], node[4, slot], node[5, slot]))
                    bound = lowest_of_box(lower, upper, normal) - height
                    if lower[0] <= upper[0] and bound < best_distance - rounding:
                        bound = wp.max(bound, box_bound(shape, hulls, lower, upper, best_distance))
                        # An insertion sort of this node's children, with the nearest on top.
                        at = int(top)
                        while at > first and bounds[at - 1] < bound:
                            waiting[at] = waiting[at - 1]
                            bounds[at] = bounds[at - 1]
                            at -= 1
                        waiting[at] = children[slot]
                        bounds[at] = bound
                        top += 1
                    slot += 1
        return best, best_distance

    @wp.func
    def nearest_in_mesh(
        a: Shape, mesh: Shape, hulls: Hulls, scene: Obstacles, limit: wp.float64
    ) -> tuple[Features, wp.float64]:
        local = seen_from(a, mesh)
        bound = mesh_bound(scene, mesh.index, local.centre) - a.reach
        if bound > limit or not wp.isfinite(local.centre):
            return Features(), bound
        # The ball is no nearer than the shape, so it also gives the search a good start.
        best, best_distance = Features(), wp.float64(wp.inf)
        if a.kind != PLANE:
            best, best_distance = nearest_to_ball(inner_ball(local, hulls), mesh.index, hulls, scene)
        if a.kind != SPHERE:
            to_beat = wp.min(limit, best_distance)
            if best.is_inside == 0:  # Then the shape's own features must take the place of the ball's.
                to_beat = wp.min(limit, best_distance + wp.float64(1e-6) * (a.reach + wp.max(wp.abs(local.centre))))
            features, distance = nearest_triangle(local, mesh.index, hulls, scene, unit(wp.vec3d(best.guess)), to_beat)
            if features.count > 0 or best.is_inside == 0:
                best = features
                best_distance = distance
        if best_distance > limit:
            return Features(), limit
        best.guess = wp.vec3f(mesh.rotation * wp.vec3d(best.guess))
        return best, best_distance

    return MeshFunctions(triangle_of, mesh_bound, nearest_in_mesh)
