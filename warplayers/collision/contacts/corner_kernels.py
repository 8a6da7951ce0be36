# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a shape's corners with the faces of a scene's mesh. They are not differentiated.

Each triangle offers its plane to the corners that the shape turns towards it. A corner takes one of those with much the
same normal, so that inner edges make no difference, and several where faces meet steeply, as a floor and a wall do.
"""

import functools

import warp as wp

from warplayers.collision.contacts.candidate_kernels import MOST_POINTS, Candidate
from warplayers.collision.contacts.point_kernels import ALIKE, is_rolling
from warplayers.collision.contacts.triangle_kernels import SHEET, Triangle, foot_on, triangle_functions
from warplayers.collision.convex_kernels import ZERO, Shape, across, unit

MOST_OFFERS = 40

SAME = wp.float64(1.0 - 1e-6)
"""The cosine between the normals of one plane. A corner that rolls touches each other plane at another point."""

ANY_ANGLE = wp.float64(-2.0)
"""Below every cosine."""

GENTLE = wp.float64(0.05)
"""The bend, in radians, below which the planes go on over a ridge. A wheel is then out by `radius * bend**2 / 8`."""

SHALLOW = wp.float64(0.02)
"""A depth, over the shape's reach, up to which a corner may be behind a face that is not its nearest."""


@wp.struct
class Offer:
    """The contact of one corner with the plane of one triangle."""

    candidate: Candidate
    face: int
    is_over: bool  # Whether the corner is straight over or under the triangle.
    foot: wp.vec3d  # Its closest point on that.
    distance: wp.float64  # From that, and never negative.


@wp.func
def is_rival(offer: Offer, other: Offer, cosine: wp.float64) -> bool:
    """Whether they are for one corner, with normals that are closer than this."""
    is_same_corner = offer.candidate.feature.a[0] == other.candidate.feature.a[0]
    return is_same_corner and wp.dot(offer.candidate.point.normal, other.candidate.point.normal) > cosine


@wp.func
def with_offer(
    shape: Shape, triangle: Triangle, face: int, candidate: Candidate, offers: wp.array[Offer], count: int
) -> int:
    """Keeps the nearest of the offers that are alike, and of two that are as near, the deeper."""
    foot = foot_on(triangle.points, triangle.corners, candidate.point.on_a)
    new = Offer(candidate, face, foot.count == 3, foot.point, wp.length(foot.point - candidate.point.on_a))
    cosine = wp.where(new.is_over and is_rolling(shape, candidate.feature.a[0]), SAME, ALIKE)
    slot, farthest = int(count), int(0)
    for index in range(count):
        farthest = wp.where(offers[index].distance > offers[farthest].distance, index, farthest)
        if offers[index].is_over == new.is_over and is_rival(new, offers[index], cosine):
            slot = index
    slot = wp.where(slot == MOST_OFFERS, farthest, slot)
    if slot < count:
        lead = offers[slot].distance - new.distance
        is_tie = wp.abs(lead) <= wp.float64(1e-6) * triangle.noise
        if wp.where(is_tie, candidate.point.distance >= offers[slot].candidate.point.distance, lead < ZERO):
            return count
    offers[slot] = new
    return wp.max(count, slot + 1)


@functools.cache
def corner_function(real: type) -> wp.Function:
    functions = triangle_functions(real)
    Meshes, triangle_at, facing = functions.Meshes, functions.triangle_at, functions.facing
    nearest_to, is_sunk, bend_at = functions.nearest_to, functions.is_sunk, functions.bend_at

    @wp.func
    def is_outdone(shape: Shape, mesh: Shape, meshes: Meshes, offer: Offer, other: Offer) -> bool:
        """By another offer to the same corner."""
        point, noise = offer.candidate.point, wp.float64(1e-9) * shape.reach
        is_behind_other = other.candidate.point.distance < ZERO
        if not offer.is_over and other.is_over and is_rival(offer, other, ALIKE):
            return is_behind_other or other.distance <= offer.distance + noise
        if not is_behind_other or other.distance >= -point.distance - noise:
            return False
        # The corner has come through the nearer face, and through this too only if that stands in front of it.
        lead = wp.dot(offer.foot, point.normal) - wp.min(triangle_at(meshes, mesh, other.face).points * point.normal)
        return -point.distance > SHALLOW * shape.reach or lead < wp.float64(1e-4) * shape.reach

    @wp.func
    def is_taken(shape: Shape, mesh: Shape, meshes: Meshes, offer: Offer) -> bool:
        point = offer.candidate.point
        if offer.is_over and -point.distance <= SHALLOW * shape.reach:
            return True
        if not offer.is_over:
            aside = across(point.on_a - offer.foot, point.normal)
            triangle = triangle_at(meshes, mesh, offer.face)
            bend = bend_at(meshes, mesh, triangle, -point.normal, offer.foot, unit(aside), shape.reach)
            # Over a gentle ridge, a corner or a rim that rolls is over neither side.
            rolling_radius = wp.where(is_rolling(shape, offer.candidate.feature.a[0]), shape.half[0], ZERO)
            span = wp.max(point.distance, ZERO) + rolling_radius
            if bend >= ZERO and bend < GENTLE and wp.length(aside) <= bend * span + wp.float64(16.0) * triangle.noise:
                return True
            if bend > ZERO:
                return False

        # The plane goes on inside the mesh, as a floor does behind a wall, but the corner must be in there.
        within = point.on_a + wp.float64(1e-6) * (shape.centre - point.on_a)
        if meshes.sides[mesh.index] != SHEET and not is_sunk(meshes, mesh, within):
            return False
        nearest = triangle_at(meshes, mesh, nearest_to(meshes, mesh, point.on_a, wp.float64(0.999) * offer.distance))
        if nearest.normal == wp.vec3d():
            return point.distance < ZERO
        outward = facing(meshes, mesh, nearest, shape.centre)
        if wp.dot(outward, point.on_a - nearest.points[0]) > nearest.noise:
            return False
        is_turned_away = wp.dot(outward, shape.centre - nearest.points[0]) < ZERO
        distance = wp.length(foot_on(nearest.points, nearest.corners, point.on_a).point - point.on_a)
        return (offer.is_over and is_turned_away) or -point.distance <= wp.float64(1.001) * distance + nearest.noise

    @wp.func(inline=False)
    def corner_patch(
        shape: Shape, mesh: Shape, meshes: Meshes, offers: wp.array[Offer], count: int, patch: wp.array[Candidate]
    ) -> int:
        """Fills `patch` with the offers that are taken, and gives its count."""
        taken = int(0)
        for index in range(count):
            is_open = bool(True)
            for other in range(count):
                if is_open and other != index and is_rival(offers[index], offers[other], ANY_ANGLE):
                    is_open = not is_outdone(shape, mesh, meshes, offers[index], offers[other])
            if is_open and is_taken(shape, mesh, meshes, offers[index]):
                slot = int(taken)
                if taken == MOST_POINTS:  # A full patch gives up its farthest point for a nearer one.
                    slot = int(0)
                    for each in range(1, taken):
                        slot = wp.where(patch[each].point.distance > patch[slot].point.distance, each, slot)
                if slot == taken or offers[index].candidate.point.distance < patch[slot].point.distance:
                    patch[slot] = offers[index].candidate
                taken = wp.max(taken, slot + 1)
        return taken

    return corner_patch
