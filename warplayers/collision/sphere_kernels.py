# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
"""The distances of colliders that are all spheres: closed forms in the working precision, which run in vector lanes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import warp as wp

from warplayers.collision.pair_types import nodes_struct
from warplayers.collision.surface_kernels import refined_normal
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import ELLIPSOID, MESH, frames_struct, primitives_struct
from warplayers.shapes.primitive_kernels import primitive_functions


class SphereOps(NamedTuple):
    centres: Callable[..., Any]
    pairs: Callable[..., Any]
    search: Callable[..., Any]
    touch: Callable[..., Any]


@functools.cache
def sphere_ops(real: type) -> SphereOps:
    vec3 = wp.types.vector(3, real)
    Nodes, Frames, Primitives = nodes_struct(real), frames_struct(real), primitives_struct(real)
    functions = primitive_functions(real)
    half_extents, support = functions.half_extents, functions.support
    ellipsoid_normal, simple_distance = functions.ellipsoid_normal, functions.simple_distance

    # In the next two, one thread serves an example. The lanes are then examples, which share the tables' indices.
    @wp.kernel
    def place_spheres(rows: wp.array[int], positions: wp.array[vec3], nodes: Nodes, centres: wp.array[vec3]) -> None:
        for i in range(rows.shape[0]):
            centres[i] = nodes.position[rows[i]] + wp.quat_rotate(nodes.quaternion[rows[i]], positions[i])

    @wp.kernel
    def between_spheres(
        pairs: wp.array[wp.vec2i], centres: wp.array[vec3], radii: wp.array[real], distance: wp.array[real]
    ) -> None:
        for i in range(pairs.shape[0]):
            first, second = pairs[i][0], pairs[i][1]
            distance[i] = wp.length(centres[second] - centres[first]) - (radii[first] + radii[second])

    # The generated adjoint would take a copy of the cotangent, which is by far the largest array.
    @wp.kernel
    def between_spheres_backward(
        pairs: wp.array[wp.vec2i],
        centres: wp.array[vec3],
        adj_distance: wp.array[real],
        adj_centres: wp.array[vec3],
        adj_radii: wp.array[real],
    ) -> None:
        for i in range(pairs.shape[0]):
            first, second = pairs[i][0], pairs[i][1]
            offset = centres[second] - centres[first]
            length = wp.length(offset)
            force = offset * (adj_distance[i] / wp.where(length == real(0.0), real(1.0), length))
            adj_centres[first] -= force
            adj_centres[second] += force
            adj_radii[first] -= adj_distance[i]
            adj_radii[second] -= adj_distance[i]

    @wp.kernel
    def search_for_spheres(
        centres: wp.array[vec3], primitives: Primitives, frames: Frames, shape: wp.array[int], guess: wp.array[vec3]
    ) -> None:
        """`guess` is the normal on an ellipsoid, in its frame."""
        i = wp.tid()
        centre = centres[i]
        best, best_shape, best_normal = real(wp.inf), int(0), vec3()
        for j in range(primitives.kinds.shape[0]):
            kind = primitives.kinds[j]
            if kind == MESH:
                continue
            local = (centre - frames.positions[j]) * frames.rotations[j]
            distance = simple_distance(kind, primitives.sizes[j], local)
            if kind == ELLIPSOID and distance < best:
                half = half_extents(kind, primitives.sizes[j])
                normal = ellipsoid_normal(half, local)
                distance = wp.dot(normal, local) - support(kind, half, normal)
                best_normal = wp.where(distance < best, normal, best_normal)
            best_shape = wp.where(distance < best, j, best_shape)
            best = wp.min(distance, best)
        shape[i] = wp.where(best < real(wp.inf), best_shape, -1)
        guess[i] = best_normal

    @wp.kernel
    def touch_with_spheres(
        centres: wp.array[vec3],
        shape: wp.array[int],
        guess: wp.array[vec3],
        primitives: Primitives,
        frames: Frames,
        distance: wp.array[real],
    ) -> None:
        """The distance of the centre."""
        i = wp.tid()
        j = wp.max(shape[i], 0)
        local = (centres[i] - frames.positions[j]) * frames.rotations[j]
        kind = primitives.kinds[j]
        signed = simple_distance(kind, primitives.sizes[j], local)
        if kind == ELLIPSOID:
            # The distance is stationary in the normal, so one step gives it three right derivatives.
            half = half_extents(kind, primitives.sizes[j])
            normal = vec3(refined_normal(wp.vec3d(half), wp.vec3d(local), wp.normalize(wp.vec3d(guess[i]))))
            signed = wp.dot(normal, local) - support(kind, half, normal)
        distance[i] = wp.where(shape[i] < 0, real(wp.inf), signed)

    return SphereOps(
        centres=kernel_op(place_spheres, dim=1, outputs={"centres": lambda rows: rows.shape}, check_bounds=False),
        pairs=kernel_op(
            between_spheres,
            dim=1,
            outputs={"distance": lambda pairs: pairs.shape},
            backward=between_spheres_backward,
            check_bounds=False,
        ),
        search=kernel_op(search_for_spheres, outputs=("shape", "guess"), check_bounds=False),
        touch=kernel_op(touch_with_spheres, nondiff="guess", check_bounds=False),
    )
