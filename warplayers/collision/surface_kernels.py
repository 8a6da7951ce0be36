# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
"""The differentiable part of a closest point: where it lies on the face or the primitive that was found for it.

Each kernel works out the unit normal, and the signed distance as a product with it. That has the right derivatives on
the surface too, where those of a length would be 0/0. The arithmetic is in float64 for either precision.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp

from warplayers.collision.closest_kernels import found_struct
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import ELLIPSOID, frames_struct, primitives_struct
from warplayers.shapes.primitive_kernels import primitive_functions


@functools.cache
def _closest_struct(real: type) -> type:
    @wp.struct
    class Closest:
        distance: wp.array[real]
        position: wp.array[wp.types.vector(3, real)]
        normal: wp.array[wp.types.vector(3, real)]

    return Closest


@wp.func
def on_edge(a: wp.vec3d, b: wp.vec3d, point: wp.vec3d) -> wp.vec3d:
    edge = b - a
    along = wp.dot(point - a, edge)
    if along <= wp.float64(0.0):
        return a
    if along >= wp.dot(edge, edge):
        return b
    return a + edge * (along / wp.dot(edge, edge))


@wp.func
def nearer(first: wp.vec3d, second: wp.vec3d, point: wp.vec3d) -> wp.vec3d:
    # A difference of squared distances would cancel for a point that is far away.
    return wp.where(wp.dot(second - first, first + second - point - point) < wp.float64(0.0), second, first)


@wp.func
def face_normal(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> wp.vec3d:
    """Zero for a triangle with no area."""
    area = wp.cross(b - a, c - a)
    if wp.dot(area, area) <= wp.float64(1e-28) * wp.length_sq(b - a) * wp.length_sq(c - a):
        return wp.vec3d()
    return area / wp.length(area)


@wp.func
def is_over(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, normal: wp.vec3d, point: wp.vec3d) -> bool:
    first = wp.dot(wp.cross(normal, b - a), point - a)
    second = wp.dot(wp.cross(normal, c - b), point - b)
    third = wp.dot(wp.cross(normal, a - c), point - c)
    return wp.min(first, wp.min(second, third)) >= wp.float64(0.0) and wp.dot(normal, normal) > wp.float64(0.0)


@functools.cache
def on_faces_op(real: type) -> Callable[..., Any]:
    """Gives zeros for a point that has no face."""
    vec3 = wp.types.vector(3, real)
    Frames, Found, Closest = frames_struct(real), found_struct(real), _closest_struct(real)
    epsilon = float(np.finfo(wp.dtype_to_numpy(real)).eps)

    @wp.struct
    class Meshes:
        vertices: wp.array[vec3]
        faces: wp.array[wp.vec3i]
        orientation: wp.array[int]

    @wp.kernel
    def closest_on_faces(
        points: wp.array[vec3], found: Found, meshes: Meshes, frames: Frames, closest: Closest
    ) -> None:
        query = wp.tid()
        if found.face[query] >= 0:
            mesh = found.shape[query]
            origin, rotation = wp.vec3d(frames.positions[mesh]), wp.mat33d(frames.rotations[mesh])
            point = (wp.vec3d(points[query]) - origin) * rotation
            indices = meshes.faces[found.face[query]]
            a = wp.vec3d(meshes.vertices[indices[0]])
            b = wp.vec3d(meshes.vertices[indices[1]])
            c = wp.vec3d(meshes.vertices[indices[2]])

            normal = face_normal(a, b, c) * wp.float64(meshes.orientation[mesh])
            over_face = is_over(a, b, c, normal * wp.float64(meshes.orientation[mesh]), point)
            if over_face:
                position = point - normal * wp.dot(point - a, normal)
            else:
                position = nearer(
                    nearer(on_edge(a, b, point), on_edge(b, c, point), point), on_edge(c, a, point), point
                )
            offset = point - position

            # Within the search's rounding of the surface, only the face can say which way is out.
            size = wp.max(wp.max(wp.abs(b - a)), wp.max(wp.abs(c - a)))
            doubt = wp.float64(4.0 * epsilon) * size + wp.float64(2.0) * wp.float64(found.blur[query])
            side = wp.where(found.distance[query] < real(0.0), wp.float64(-1.0), wp.float64(1.0))
            if wp.max(wp.abs(offset)) > doubt:
                if over_face:
                    normal *= side * wp.sign(wp.dot(offset, normal))
                else:
                    scaled = offset / wp.max(wp.abs(offset))
                    normal = scaled * (side / wp.length(scaled))
            closest.distance[query] = real(wp.dot(offset, normal))
            closest.position[query] = vec3(origin + rotation * position)
            closest.normal[query] = vec3(rotation * normal)

    return kernel_op(closest_on_faces, nondiff="found")


@wp.func
def refined_normal(half: wp.vec3d, point: wp.vec3d, normal: wp.vec3d) -> wp.vec3d:
    """A step of Newton's method, over the unit sphere, towards the greatest `n . p - h(n)` of an ellipsoid.

    Each step from the answer doubles the number of its derivatives that are right, counting the value.
    """
    reach = wp.length(wp.cw_mul(half, normal))
    squares = wp.cw_mul(half, half) / reach
    position = wp.cw_mul(squares, normal)
    distance = wp.dot(normal, point) - reach
    # The Hessian has no part along the normal, so one is made up, which the residual never meets.
    curvature = wp.diag(squares + wp.vec3d(distance)) - wp.outer(position, position) / reach
    curvature += wp.outer(normal, normal) * (wp.max(half) - distance)
    size = wp.trace(curvature)
    # At a centre of curvature the closest point is not unique, and has no derivative.
    if wp.determinant(curvature / size) < wp.float64(1e-14):
        return normal
    moved = normal + wp.inverse(curvature / size) * ((point - position - distance * normal) / size)
    return moved / wp.length(moved)


@functools.cache
def on_primitives_op(real: type) -> Callable[..., Any]:
    """Gives zeros where `shape` is -1. `guess` is the normal that the search found."""
    vec3 = wp.types.vector(3, real)
    Frames, Primitives, Closest = frames_struct(real), primitives_struct(real), _closest_struct(real)
    functions = primitive_functions(wp.float64)
    half_extents, support, simple_normal = functions.half_extents, functions.support, functions.simple_normal

    @wp.kernel
    def closest_on_primitives(
        points: wp.array[vec3],
        shape: wp.array[int],
        guess: wp.array[vec3],
        primitives: Primitives,
        frames: Frames,
        closest: Closest,
    ) -> None:
        query = wp.tid()
        own = shape[query]
        if own >= 0:
            origin, rotation = wp.vec3d(frames.positions[own]), wp.mat33d(frames.rotations[own])
            point = (wp.vec3d(points[query]) - origin) * rotation
            kind = primitives.kinds[own]
            half = half_extents(kind, wp.vec3d(primitives.sizes[own]))
            if kind == ELLIPSOID:
                normal = refined_normal(half, point, refined_normal(half, point, wp.normalize(wp.vec3d(guess[query]))))
            else:
                normal = simple_normal(kind, half, point)
            distance = wp.dot(normal, point) - support(kind, half, normal)
            closest.distance[query] = real(distance)
            closest.position[query] = vec3(origin + rotation * (point - distance * normal))
            closest.normal[query] = vec3(rotation * normal)

    return kernel_op(closest_on_primitives, nondiff="guess", vectorize=False)
