# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""Writes a patch's points into the list, if they may be reached within the step."""

import warp as wp

from warplayers.collision.contacts.candidate_kernels import Candidate
from warplayers.collision.contacts.point_kernels import DEEPEST, SHARES, Point, packed, words
from warplayers.collision.convex_kernels import Shape

SPARE_SPEED = 0.3
"""What a step may add to a point's speed of approach, in m/s."""

LIKELY_SPEED = 0.15
"""What it may add with no impact."""

SIDEWAYS = wp.float64(0.5)
"""The cosine between the normals of a floor and of a point, below which that is on a side."""


@wp.struct
class Encounter:
    """Of the two shapes of a row."""

    row: int
    rules: int  # SWAPPED, or 0.
    margin: wp.float64
    dt: wp.float64
    linear: wp.vec3d  # The velocity of a relative to b, at the world's origin.
    angular: wp.vec3d
    buried_in: wp.vec3d  # The normal of a floor that hides the sides of the fixed shape, or zero.


@wp.func
def greatest_approach(encounter: Encounter, a: Shape, b: Shape) -> wp.float64:
    """A bound on the speed of approach of any contact point, which lies on the smaller shape as on the other."""
    centre, arm = (
        wp.where(a.reach < b.reach, a.centre, b.centre),
        wp.where(a.reach < b.reach, a.reach - a.radius, b.reach - b.radius),
    )
    return wp.length(encounter.linear + wp.cross(encounter.angular, centre)) + wp.length(encounter.angular) * arm


@wp.func
def is_in_reach(encounter: Encounter, point: Point) -> bool:
    """A point that has just left counts too, since the law of a bounce spans the last step."""
    if wp.abs(wp.dot(encounter.buried_in, point.normal)) < SIDEWAYS * wp.length_sq(encounter.buried_in):
        return False
    approach = wp.dot(encounter.linear + wp.cross(encounter.angular, point.on_a), point.normal)
    return point.distance - encounter.margin <= encounter.dt * (wp.abs(approach) + wp.float64(SPARE_SPEED))


@wp.func(inline=False)
def listed(encounter: Encounter, patch: wp.array[Candidate], count: int, records: wp.array[words], start: int) -> int:
    """Gives the list's new count, which goes on rising when that is full."""
    has_any = bool(False)
    for index in range(count):
        has_any = has_any or is_in_reach(encounter, patch[index].point)
    total, is_listed = int(start), bool(False)
    for index in range(wp.where(has_any, count, 0)):
        feature = patch[index].feature
        if feature.rules & DEEPEST != 0 and not is_listed:  # Its rival is far away.
            feature.rules = feature.rules & ~DEEPEST
            feature.rivals = wp.vec2i()
        is_listed = feature.rules & SHARES != 0 or is_in_reach(encounter, patch[index].point)
        if is_listed:
            feature.rules = feature.rules | encounter.rules
            if total < records.shape[0]:
                records[total] = packed(encounter.row, feature)
            total += 1
    return total
