# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""A *candidate* is a contact point with its features, before it is listed. These functions make one for two shapes."""

import warp as wp

from warplayers.collision.contacts.face_kernels import Face, following
from warplayers.collision.contacts.faces import MOST_CORNERS
from warplayers.collision.contacts.point_kernels import Feature, Point, corner_points, feature_of, point_between
from warplayers.collision.convex_kernels import Hulls, Shape

MOST_POINTS = 2 * MOST_CORNERS + 4
"""Of a patch. It has room for the corners of any overlap, and for the deepest point."""

LEAST_COSINE = wp.float64(0.9)
"""Between the normals of a pair and of one of its points. A point that is more askew belongs to other faces."""

LEAST_WEIGHT = wp.float64(1e-5)
"""A point that has less is not worth the solver's time."""


@wp.struct
class Candidate:
    feature: Feature
    point: Point


@wp.struct
class Pair:
    a: Shape
    b: Shape
    normal: wp.vec3d  # From a to b.
    limit: wp.float64  # The greatest distance that is of interest.
    likely: wp.float64  # Beyond this one, points meet only if something else knocks them together.


@wp.func(inline=False)
def added(
    pair: Pair, hulls: Hulls, feature: Feature, least_cosine: wp.float64, patch: wp.array[Candidate], count: int
) -> int:
    """Adds the feature's point if that counts, and gives the new count."""
    on_a, on_b = corner_points(pair.a, hulls, feature.a), corner_points(pair.b, hulls, feature.b)
    point = point_between(pair.a, pair.b, feature, on_a, on_b)
    is_askew = wp.dot(point.normal, pair.normal) < least_cosine
    if is_askew or count == MOST_POINTS or not (point.distance <= pair.limit and point.weight > LEAST_WEIGHT):
        return count
    candidate = Candidate(feature, point)
    candidate.feature.guess = wp.vec3f(point.normal)
    patch[count] = candidate
    return count + 1


@wp.func(inline=True)
def move_to_end(patch: wp.array[Candidate], index: int, count: int) -> None:
    """Swaps a point with the last, so that it can be the rival of the one that is added next."""
    last = patch[count - 1]
    patch[count - 1] = patch[index]
    patch[index] = last


@wp.func
def vertex_on(pair: Pair, is_of_a: bool, vertex: int, others: wp.vec3i, rules: int, factor: float) -> Feature:
    """A vertex of one shape, and an edge or a face of the other. An edge has its first corner last too."""
    count = wp.where(others[2] == others[0], 2, 3)
    if is_of_a:
        return feature_of(count, wp.vec3i(vertex), others, pair.normal, rules, factor)
    return feature_of(count, others, wp.vec3i(vertex), pair.normal, rules, factor)


@wp.func
def edge_of(face: Face, index: int) -> wp.vec3i:
    """The edge that leaves this corner, as `vertex_on` and `crossing` take it."""
    return wp.vec3i(face.corners[index], face.corners[following(index, face.count)], face.corners[index])


@wp.func
def crossing(pair: Pair, edge_a: wp.vec3i, edge_b: wp.vec3i, rules: int) -> Feature:
    """An edge of each shape. The feature's first edge is a's, and its second is b's."""
    return feature_of(3, edge_a, wp.vec3i(edge_b[0], edge_b[0], edge_b[1]), pair.normal, rules, 1.0)
