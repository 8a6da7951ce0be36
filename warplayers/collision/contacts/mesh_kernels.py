# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a convex shape with a scene's mesh, from those of its balls, its corners and the mesh's ridges."""

import functools

import warp as wp

from warplayers.collision.contacts.ball_kernels import ball_function
from warplayers.collision.contacts.candidate_kernels import Candidate, Pair
from warplayers.collision.contacts.corner_kernels import MOST_OFFERS, Offer, corner_function, with_offer
from warplayers.collision.contacts.face_kernels import Faces, extreme_point
from warplayers.collision.contacts.list_kernels import Encounter, listed
from warplayers.collision.contacts.patch_kernels import patch_on_plane
from warplayers.collision.contacts.point_kernels import DEEPEST, TOP, excess_share, words
from warplayers.collision.contacts.ridge_kernels import MOST_MARKS, Mark, ridge_function, ridge_patch
from warplayers.collision.contacts.triangle_kernels import (
    ORIENTED,
    Triangle,
    quantised,
    region_round,
    triangle_functions,
)
from warplayers.collision.convex_kernels import INFINITY, ONE, ZERO, Hulls, Shape, axis_of, sphere_at
from warplayers.shapes.kernel_types import CAPSULE, ELLIPSOID, SPHERE
from warplayers.shapes.search_kernels import CAPACITY


@wp.func
def misses(bound: Shape, first: wp.vec3d, second: wp.vec3d, third: wp.vec3d, limit: wp.float64) -> bool:
    """Whether three points in a box's frame all lie beyond one of its faces."""
    lower, upper = wp.min(first, wp.min(second, third)), wp.max(first, wp.max(second, third))
    return wp.max(wp.max(lower, -upper) - bound.half) > bound.radius + limit


@wp.func
def with_offers(
    pair: Pair,
    hulls: Hulls,
    faces: Faces,
    triangle: Triangle,
    face: int,
    patch: wp.array[Candidate],
    offers: wp.array[Offer],
    start: int,
) -> int:
    """Adds the corners' contacts with the triangle's plane to `offers`. `patch` is room to work in."""
    count, height = int(start), wp.dot(pair.normal, triangle.points[0])
    for index in range(patch_on_plane(pair, hulls, faces, triangle.corners, height, patch)):
        candidate = patch[index]
        if candidate.feature.rules == DEEPEST:  # Its rival may not be taken.
            excess = excess_share(pair.a, pair.a, candidate.point.distance, patch[index - 1].point.distance)
            candidate.feature.factor = quantised(excess)
            candidate.feature.rules = 0
            candidate.feature.rivals = wp.vec2i()
        count = with_offer(pair.a, triangle, face, candidate, offers, count)
    return count


@functools.cache
def mesh_function(real: type, has_corners: bool) -> wp.Function:
    """Without `has_corners` it compiles sooner, and serves only spheres and ellipsoids."""
    functions = triangle_functions(real)
    Meshes, triangle_at, facing = functions.Meshes, functions.triangle_at, functions.facing
    start_walk, walked, nearest_to = functions.start_walk, functions.walked, functions.nearest_to
    is_sunk = functions.is_sunk
    ball_patch, corner_patch, with_ridge = ball_function(real), corner_function(real), ridge_function(real)

    @wp.func
    def way_out(
        shape: Shape,
        mesh: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        limit: wp.float64,
        patch: wp.array[Candidate],
    ) -> int:
        """For a shape whose centre is inside, the plane of the nearest triangle stands in for the mesh."""
        triangle = triangle_at(meshes, mesh, nearest_to(meshes, mesh, shape.centre, INFINITY))
        if triangle.normal == wp.vec3d():
            return 0
        sign = wp.where(meshes.sides[mesh.index] == ORIENTED, -ONE, ONE)
        inward = facing(meshes, mesh, triangle, shape.centre) * sign
        height = wp.dot(inward, triangle.points[0])
        return patch_on_plane(Pair(shape, mesh, inward, limit, limit), hulls, faces, triangle.corners, height, patch)

    @wp.func(inline=False)
    def with_triangles(
        encounter: Encounter,
        shape: Shape,
        bound: Shape,
        mesh: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        limit: wp.float64,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Lists the contacts of the shape's corners, and then those of the mesh's ridges."""
        offers, marks = wp.zeros(MOST_OFFERS, dtype=Offer), wp.zeros(wp.static(MOST_MARKS + 1), dtype=Mark)
        offer_count, mark_count = int(0), int(0)
        region, stack = region_round(bound, mesh, limit), wp.zeros(CAPACITY, dtype=int)
        walk = start_walk(meshes, mesh, stack)
        while True:
            walk = walked(meshes, region, stack, walk)
            if walk.face < 0:
                break
            triangle = triangle_at(meshes, mesh, walk.face)
            outward = facing(meshes, mesh, triangle, shape.centre)
            offsets = triangle.points - wp.matrix_from_rows(bound.position, bound.position, bound.position)
            local = offsets * bound.rotation
            is_behind = wp.dot(outward, shape.centre - triangle.points[0]) < ZERO
            if is_behind or outward == wp.vec3d() or misses(bound, local[0], local[1], local[2], limit):
                continue
            _corner, lowest = extreme_point(shape, hulls, -outward)
            if wp.dot(outward, lowest - triangle.points[0]) - shape.radius > limit:
                continue
            if shape.kind != CAPSULE:
                pair = Pair(shape, mesh, -outward, limit, limit)
                offer_count = with_offers(pair, hulls, faces, triangle, walk.face, patch, offers, offer_count)
            side = int(0)
            while side < 3:
                if not misses(bound, local[side], local[side], local[(side + 1) % 3], limit):
                    mark_count = with_ridge(
                        shape, mesh, meshes, hulls, faces, triangle, outward, side, limit, patch, marks, mark_count
                    )
                side += 1
        corner_count = corner_patch(shape, mesh, meshes, offers, offer_count, patch)
        total = listed(encounter, patch, corner_count, records, start)
        return listed(encounter, patch, ridge_patch(shape, marks, mark_count, patch, corner_count), records, total)

    @wp.func
    def with_mesh(
        encounter: Encounter,
        shape: Shape,
        bound: Shape,
        mesh: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        limit: wp.float64,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Lists the contacts, and gives the list's new count. `bound` is a box, with a radius, that holds the shape."""
        total = int(start)
        if shape.kind == SPHERE or shape.kind == ELLIPSOID:
            return listed(encounter, patch, ball_patch(shape, mesh, meshes, limit, patch), records, total)
        if wp.static(has_corners):
            if is_sunk(meshes, mesh, shape.centre):
                found = way_out(shape, mesh, meshes, hulls, faces, limit, patch)
                return listed(encounter, patch, found, records, total)
            for end in range(wp.where(shape.kind == CAPSULE, 2, 0)):
                centre = shape.position + axis_of(shape, 2) * wp.where(end == 0, -shape.half[2], shape.half[2])
                ball = sphere_at(centre, shape.radius, shape.rotation)
                count = ball_patch(ball, mesh, meshes, limit, patch)
                for index in range(count):
                    patch[index].feature.a = wp.vec3i(end * TOP)
                total = listed(encounter, patch, count, records, total)
            total = with_triangles(encounter, shape, bound, mesh, meshes, hulls, faces, limit, patch, records, total)
        return total

    return with_mesh
