# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a shape's corners with the faces of a scene's mesh. They are not differentiated.

Each triangle offers its plane to the corners that the shape turns towards it. A corner takes one of those with much the
same normal, so that inner edges make no difference, and several where faces meet steeply, as a floor and a wall do.
"""

import functools

import warp as wp

from warplayers.collision.contacts.patch_kernels import MOST_POINTS, Candidate
from warplayers.collision.contacts.point_kernels import ALIKE, is_rolling
from warplayers.collision.contacts.triangle_kernels import SHARP, Triangle, foot_on, triangle_functions
from warplayers.collision.convex_kernels import ZERO, Shape, across, unit

MOST_OFFERS = 40

SAME = wp.float64(1.0 - 1e-6)
"""The cosine between the normals of one plane. A corner that rolls touches each other plane at another place."""

SHALLOW = wp.float64(0.1)
"""A depth, over the shape's reach, up to which a corner may be behind a face that is not its nearest."""


@wp.struct
class Offer:
    candidate: Candidate
    face: int
    is_over: bool  # Whether the corner is straight over or under the triangle.
    foot: wp.vec3d  # Its closest point on that.
    distance: wp.float64  # From that, and never negative.


@wp.func
def is_rival(offer: Offer, other: Offer, cosine: wp.float64) -> bool:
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
    place, farthest = int(count), int(0)
    for index in range(count):
        farthest = wp.where(offers[index].distance > offers[farthest].distance, index, farthest)
        if offers[index].is_over == new.is_over and is_rival(new, offers[index], cosine):
            place = index
    place = wp.where(place == MOST_OFFERS, farthest, place)
    if place < count:
        lead = offers[place].distance - new.distance
        is_tie = wp.abs(lead) <= wp.float64(1e-6) * triangle.noise
        if wp.where(is_tie, candidate.point.distance >= offers[place].candidate.point.distance, lead < ZERO):
            return count
    offers[place] = new
    return wp.max(count, place + 1)


@functools.cache
def corner_function(real: type) -> wp.Function:
    Meshes, triangle_at, _, _, _, _, _, _, bend_at = triangle_functions(real)

    @wp.func
    def is_taken(shape: Shape, mesh: Shape, meshes: Meshes, offers: wp.array[Offer], count: int, index: int) -> bool:
        offer = offers[index]
        point = offer.candidate.point
        noise = wp.float64(1e-9) * shape.reach
        for each in range(count):
            other = offers[each]
            if each == index or not is_rival(offer, other, wp.float64(-2.0)):
                continue
            is_nearer = other.distance <= offer.distance + noise or other.candidate.point.distance < ZERO
            if not offer.is_over and other.is_over and is_nearer and is_rival(offer, other, ALIKE):
                return False
            # A corner that is nearer to another face has not come through this one, unless that stands in front of it.
            if other.distance < -point.distance - noise:
                points = triangle_at(meshes, mesh, other.face).points
                lead = wp.dot(offer.foot, point.normal) - wp.min(points * point.normal)
                if -point.distance > SHALLOW * shape.reach or lead < wp.float64(1e-4) * shape.reach:
                    return False
        if offer.is_over:
            return True
        # The plane goes on behind a face that rises from it. For a rim that rolls, it also bridges a gentle ridge.
        aside = across(point.on_a - offer.foot, point.normal)
        bend = bend_at(
            meshes, mesh, triangle_at(meshes, mesh, offer.face), -point.normal, offer.foot, unit(aside), shape.reach
        )
        if bend >= ZERO and bend < SHARP and is_rolling(shape, offer.candidate.feature.a[0]):
            return wp.length(aside) <= bend * shape.half[0] + noise
        return bend < ZERO and wp.length(aside) <= shape.reach

    @wp.func(inline=False)
    def corner_patch(
        shape: Shape, mesh: Shape, meshes: Meshes, offers: wp.array[Offer], count: int, patch: wp.array[Candidate]
    ) -> int:
        """Fills `patch` with the offers that are taken, and gives its count."""
        taken = int(0)
        for index in range(count):
            if is_taken(shape, mesh, meshes, offers, count, index):
                place = int(taken)
                if taken == MOST_POINTS:
                    place = int(0)
                    for each in range(1, taken):
                        place = wp.where(patch[each].point.distance > patch[place].point.distance, each, place)
                if place == taken or offers[index].candidate.point.distance < patch[place].point.distance:
                    patch[place] = offers[index].candidate
                taken = wp.max(taken, place + 1)
        return taken

    return corner_patch
