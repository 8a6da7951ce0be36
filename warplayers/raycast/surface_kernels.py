# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
"""The differentiable part of a ray cast: where each ray meets the plane of the face that was found for it.

With corners `a`, `b`, `c` and a unit direction `d`, a hit solves

    a + u (b - a) + v (c - a) = origin + t d.

Let `r = d(origin) + t d(d) - sum(weight * d(corner))` be how far the ray's point and the surface's point drift apart
at fixed `u`, `v` and `t`. Then `du (b - a) + dv (c - a) - dt d = r`, so each of `du`, `dv` and `dt` is the product of
`r` with one vector of the dual basis. So every adjoint finds the gradient for `r`, the *pull*, and spreads that over
the inputs.

The arithmetic is in float64 for either precision, as in the search. So a face that was hit never has a zero
determinant here, however thin, small or distant it is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import warp as wp

from warplayers.core import kernel_op


@wp.func
def unit_and_length(direction: wp.vec3d) -> tuple[wp.vec3d, wp.float64]:
    """It is scaled first, so that its square neither overflows nor vanishes."""
    size = wp.max(wp.abs(direction[0]), wp.max(wp.abs(direction[1]), wp.abs(direction[2])))
    scaled = direction * (wp.float64(1.0) / size)
    length = wp.length(scaled)
    return scaled * (wp.float64(1.0) / length), size * length


@wp.func
def solve_hit(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, origin: wp.vec3d, unit: wp.vec3d) -> tuple[wp.vec3d, wp.mat33d]:
    """`(u, v, t)`, and as rows their derivatives by the origin."""
    normal = wp.cross(b - a, c - a)
    dual = wp.matrix_from_rows(wp.cross(c - a, unit), wp.cross(unit, b - a), -normal)
    facing = wp.dot(normal, unit)
    # The search rules out zero, but a ray that is moved into a mesh's frame again may round in another way.
    dual = dual * (wp.float64(1.0) / wp.where(facing == wp.float64(0.0), wp.float64(1.0), facing))
    return dual * (origin - a), dual


@wp.func
def pull_on_direction(pull: wp.vec3d, unit: wp.vec3d, length: wp.float64, distance: wp.float64) -> wp.vec3d:
    """The gradient for a direction of this length, given that for the point at `distance` along its unit vector."""
    return (pull - unit * wp.dot(unit, pull)) * (distance / length)


class SurfaceOps(NamedTuple):
    distance: Callable[..., Any]
    barycentric: Callable[..., Any]
    normal: Callable[..., Any]
    rays_in_mesh: Callable[..., Any]
    vectors_in_world: Callable[..., Any]


@functools.cache
def surface_ops(real: type) -> SurfaceOps:
    """The ops of one precision. Where `face` or `mesh` is -1 they give a miss's values, and pass no gradient on."""
    vec3 = wp.types.vector(3, real)
    mat33 = wp.types.matrix((3, 3), real)

    @wp.func
    def corners_of(vertices: wp.array[vec3], indices: wp.vec3i) -> tuple[wp.vec3d, wp.vec3d, wp.vec3d]:
        return wp.vec3d(vertices[indices[0]]), wp.vec3d(vertices[indices[1]]), wp.vec3d(vertices[indices[2]])

    @wp.func
    def pull_on_corners(pull: wp.vec3d, hit: wp.vec3d, indices: wp.vec3i, adj_vertices: wp.array[vec3]) -> None:
        """Each corner takes the opposite of the pull, times its barycentric weight."""
        wp.atomic_add(adj_vertices, indices[0], vec3(pull * (hit[0] + hit[1] - wp.float64(1.0))))
        wp.atomic_add(adj_vertices, indices[1], vec3(-pull * hit[0]))
        wp.atomic_add(adj_vertices, indices[2], vec3(-pull * hit[1]))

    @wp.kernel
    def hit_distance(
        face: wp.array[int],
        faces: wp.array[wp.vec3i],
        vertices: wp.array[vec3],
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        distance: wp.array[real],
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            a, b, c = corners_of(vertices, faces[face[ray]])
            unit, _length = unit_and_length(wp.vec3d(directions[ray]))
            hit, _dual = solve_hit(a, b, c, wp.vec3d(origins[ray]), unit)
            distance[ray] = real(hit[2])

    @wp.kernel
    def hit_distance_backward(
        face: wp.array[int],
        faces: wp.array[wp.vec3i],
        vertices: wp.array[vec3],
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        adj_distance: wp.array[real],
        adj_vertices: wp.array[vec3],
        adj_origins: wp.array[vec3],
        adj_directions: wp.array[vec3],
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            indices = faces[face[ray]]
            a, b, c = corners_of(vertices, indices)
            unit, length = unit_and_length(wp.vec3d(directions[ray]))
            hit, dual = solve_hit(a, b, c, wp.vec3d(origins[ray]), unit)
            pull = dual[2] * wp.float64(adj_distance[ray])
            adj_origins[ray] += vec3(pull)
            adj_directions[ray] += vec3(pull_on_direction(pull, unit, length, hit[2]))
            pull_on_corners(pull, hit, indices, adj_vertices)

    @wp.kernel
    def hit_barycentric(
        face: wp.array[int],
        faces: wp.array[wp.vec3i],
        vertices: wp.array[vec3],
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        weights: wp.array[vec3],
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            a, b, c = corners_of(vertices, faces[face[ray]])
            unit, _length = unit_and_length(wp.vec3d(directions[ray]))
            hit, _dual = solve_hit(a, b, c, wp.vec3d(origins[ray]), unit)
            weights[ray] = vec3(wp.vec3d(wp.float64(1.0) - hit[0] - hit[1], hit[0], hit[1]))

    @wp.kernel
    def hit_barycentric_backward(
        face: wp.array[int],
        faces: wp.array[wp.vec3i],
        vertices: wp.array[vec3],
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        adj_weights: wp.array[vec3],
        adj_vertices: wp.array[vec3],
        adj_origins: wp.array[vec3],
        adj_directions: wp.array[vec3],
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            indices = faces[face[ray]]
            a, b, c = corners_of(vertices, indices)
            unit, length = unit_and_length(wp.vec3d(directions[ray]))
            hit, dual = solve_hit(a, b, c, wp.vec3d(origins[ray]), unit)
            seed = wp.vec3d(adj_weights[ray])
            pull = dual[0] * (seed[1] - seed[0]) + dual[1] * (seed[2] - seed[0])
            adj_origins[ray] += vec3(pull)
            adj_directions[ray] += vec3(pull_on_direction(pull, unit, length, hit[2]))
            pull_on_corners(pull, hit, indices, adj_vertices)

    @wp.kernel
    def hit_normal(
        face: wp.array[int], faces: wp.array[wp.vec3i], vertices: wp.array[vec3], normal: wp.array[vec3]
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            a, b, c = corners_of(vertices, faces[face[ray]])
            unit, _length = unit_and_length(wp.cross(b - a, c - a))
            normal[ray] = vec3(unit)

    @wp.kernel
    def hit_normal_backward(
        face: wp.array[int],
        faces: wp.array[wp.vec3i],
        vertices: wp.array[vec3],
        adj_normal: wp.array[vec3],
        adj_vertices: wp.array[vec3],
    ) -> None:
        ray = wp.tid()
        if face[ray] >= 0:
            indices = faces[face[ray]]
            a, b, c = corners_of(vertices, indices)
            unit, length = unit_and_length(wp.cross(b - a, c - a))
            pull = pull_on_direction(wp.vec3d(adj_normal[ray]), unit, length, wp.float64(1.0))
            wp.atomic_add(adj_vertices, indices[0], vec3(wp.cross(b - c, pull)))
            wp.atomic_add(adj_vertices, indices[1], vec3(wp.cross(c - a, pull)))
            wp.atomic_add(adj_vertices, indices[2], vec3(wp.cross(a - b, pull)))

    @wp.kernel
    def rays_in_mesh(
        mesh: wp.array[int],
        positions: wp.array[vec3],
        rotations: wp.array[mat33],
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        local_origins: wp.array[vec3],
        local_directions: wp.array[vec3],
    ) -> None:
        ray = wp.tid()
        index = mesh[ray]
        if index >= 0:
            rotation = wp.mat33d(rotations[index])
            local_origins[ray] = vec3((wp.vec3d(origins[ray]) - wp.vec3d(positions[index])) * rotation)
            local_directions[ray] = vec3(wp.vec3d(directions[ray]) * rotation)

    @wp.kernel
    def vectors_in_world(
        mesh: wp.array[int], rotations: wp.array[mat33], local: wp.array[vec3], world: wp.array[vec3]
    ) -> None:
        ray = wp.tid()
        if mesh[ray] >= 0:
            world[ray] = rotations[mesh[ray]] * local[ray]

    # `faces` can come through `jit` in `mesh.arrays()`, where nothing can validate it, so bounds are checked.
    return SurfaceOps(
        distance=kernel_op(hit_distance, backward=hit_distance_backward),
        barycentric=kernel_op(hit_barycentric, backward=hit_barycentric_backward),
        normal=kernel_op(hit_normal, backward=hit_normal_backward),
        rays_in_mesh=kernel_op(rays_in_mesh, outputs=("local_origins", "local_directions"), check_bounds=False),
        vectors_in_world=kernel_op(vectors_in_world, check_bounds=False),
    )
