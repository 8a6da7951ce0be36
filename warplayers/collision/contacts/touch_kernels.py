# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The differentiable op: each contact point from the features that the search has listed."""

import functools
from collections.abc import Callable
from typing import Any

import warp as wp

from warplayers.collision.contacts.point_kernels import (
    DEEPEST,
    LEVEL,
    SWAPPED,
    TILTED,
    Feature,
    Point,
    claim_against,
    corner_points,
    excess_share,
    point_between,
    point_on_plane,
    unpacked,
    words,
)
from warplayers.collision.contacts.shape_kernels import shape_functions
from warplayers.collision.contacts.triangle_kernels import mesh_points_function
from warplayers.collision.convex_kernels import HALF, ONE, ZERO, Hulls, Shape
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import MESH, PLANE


@functools.cache
def touch_op(real: type) -> Callable[..., Any]:
    vec3 = wp.types.vector(3, real)
    functions = shape_functions(real)
    Shapes, Nodes = functions.Shapes, functions.Nodes
    numbers_in, placed_shape = functions.numbers_in, functions.placed_shape
    mesh_points = mesh_points_function(real)

    @wp.struct
    class Contacts:
        point: wp.array[vec3]
        normal: wp.array[vec3]
        depth: wp.array[real]
        weight: wp.array[real]

    @wp.func(inline=False)
    def point_of(a: Shape, b: Shape, hulls: Hulls, vertices: wp.array[vec3], feature: Feature) -> Point:
        if b.kind == MESH:
            on_b = mesh_points(vertices, b, feature.b)
        else:
            on_b = corner_points(b, hulls, feature.b)
        return point_between(a, b, feature, corner_points(a, hulls, feature.a), on_b)

    @wp.kernel
    def touch_contacts(
        records: wp.array[words],
        count: wp.array[int],
        shapes: Shapes,
        nodes: Nodes,
        vertices: wp.array[vec3],
        contacts: Contacts,
    ) -> None:
        listed = wp.min(count[0], records.shape[0])
        for i in range(listed):
            row, feature = records[i][0], unpacked(records[i])
            numbers, is_swapped = numbers_in(shapes, row), (feature.rules & SWAPPED) != 0
            a = placed_shape(shapes, nodes, wp.where(is_swapped, numbers[1], numbers[0]))
            b = placed_shape(shapes, nodes, wp.where(is_swapped, numbers[0], numbers[1]))
            if b.kind == MESH:
                b.reach = a.reach
            if b.kind == PLANE and (feature.rules & (LEVEL | TILTED)) == 0:
                point = point_on_plane(a, b, shapes.hulls, feature)
            else:
                point = point_of(a, b, shapes.hulls, vertices, feature)

            claims = wp.float64(0.0)
            for j in range(i - feature.rivals[0], wp.min(i + feature.rivals[1] + 1, listed)):
                if j != i:
                    rival = point_of(a, b, shapes.hulls, vertices, unpacked(records[j]))
                    if (feature.rules & DEEPEST) != 0:
                        claims += excess_share(a, b, point.distance, rival.distance)
                    else:
                        claims += claim_against(point, rival)
            share = wp.where((feature.rules & DEEPEST) != 0, claims, ONE / (ONE + claims))

            # The point lies midway between two colliders, and on the collider where that meets the scene.
            towards_b = wp.where(row < shapes.pairs.shape[0], HALF, wp.where(is_swapped, ONE, ZERO))
            contacts.point[i] = vec3(point.on_a + towards_b * point.distance * point.normal)
            contacts.normal[i] = vec3(wp.where(is_swapped, point.normal, -point.normal))
            contacts.depth[i] = shapes.margins[row] - real(point.distance)
            contacts.weight[i] = real(point.weight * share)

    outputs = {"contacts": lambda records: records.shape}
    return kernel_op(touch_contacts, dim=1, outputs=outputs, check_bounds=False, vectorize=False)
