# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg, empty-body"
"""The broad phase, which rules out pairs of colliders before they are placed. It is not differentiated.

Each collider has a *bound*: a box with a radius, which turns with it. Round that and the way that it goes in this step
and the last lies a box along the world's axes. Both are kept in *blocks*, with a column for each of BLOCK slots, so
that one vector instruction places or compares a whole block.

| block | its rows |
|---|---|
| Bounds on their nodes | 0 three axes, 9 the centre, 12 the half extents, 15 the radius, 16 the margin |
| Those nodes | 0 three axes, 9 the position, 12 its velocity, 15 the spin |
| Placed bounds | 0 the box's lower corner, 3 its upper corner, 6 the fields of `Bound` |
"""

import functools
from typing import NamedTuple

import warp as wp

from warplayers.collision.contacts.list_kernels import SPARE_SPEED
from warplayers.collision.contacts.shape_kernels import shape_functions
from warplayers.collision.convex_kernels import Shape, farthest_vertex, hull_vertex
from warplayers.shapes.kernel_types import BOX, CYLINDER, ELLIPSOID, MESH
from warplayers.shapes.native import snippet

BLOCK = 16


class BoundFunctions(NamedTuple):
    Bounds: type
    Bound: type
    box_rows: type
    placed_rows: type
    place_bounds: wp.Function
    bound_at: wp.Function
    near_in_block: wp.Function
    near_in_scene: wp.Function
    are_apart: wp.Function
    as_box: wp.Function


def _meeting_function(real: type, rows: type) -> wp.Function:
    vec3 = wp.types.vector(3, real)

    @wp.func_native(snippet(__package__, "meeting.h", SIZE=BLOCK))
    def meeting(blocks: wp.array[rows], index: int, lower: vec3, upper: vec3) -> int:
        """A bit for each of the block's boxes that meets this one. A NaN meets none."""

    return meeting


@functools.cache
def bound_functions(real: type) -> BoundFunctions:
    vec3, mat33 = wp.types.vector(3, real), wp.types.matrix((3, 3), real)
    box_rows, bound_rows, node_rows, placed_rows = (wp.types.matrix((rows, BLOCK), real) for rows in (6, 17, 18, 26))
    Shapes, Nodes, Velocities, _, _ = shape_functions(real)
    meeting_placed, meeting_boxes = _meeting_function(real, placed_rows), _meeting_function(real, box_rows)
    rounding = 1e-6 if real is wp.float32 else 1e-14

    @wp.struct
    class Bounds:
        colliders: wp.array[int]  # One for each slot.
        nodes: wp.array[int]
        blocks: wp.array[bound_rows]

    @wp.struct
    class Bound:
        """In the world."""

        axes: mat33  # As rows.
        centre: vec3
        half: vec3
        radius: real
        travel: vec3  # How far the centre goes in the step,
        swing: real  # and how much farther turning takes any other point.

    @wp.func_native(snippet(__package__, "bounds.h", SIZE=BLOCK))
    def place_block(
        all_bounds: wp.array[bound_rows],
        nodes: node_rows,
        dt: real,
        spare: real,
        rounding: real,
        all_placed: wp.array[placed_rows],
        block: int,
    ) -> None: ...

    @wp.func_native(f"return placed.data[unsigned(slot) / {BLOCK}].data[row][unsigned(slot) % {BLOCK}];")
    def number_at(placed: wp.array[placed_rows], slot: int, row: int) -> real:
        """Warp's own indexing would copy the whole block."""

    @wp.func
    def place_bounds(
        bounds: Bounds, nodes: Nodes, velocities: Velocities, dt: real, placed: wp.array[placed_rows]
    ) -> None:
        rows = node_rows()
        for block in range(placed.shape[0]):
            for column in range(wp.min(BLOCK, bounds.nodes.shape[0] - block * BLOCK)):
                node = bounds.nodes[block * BLOCK + column]
                axes, position = nodes.axes[node], nodes.position[node]
                linear, angular = velocities.linear[node], velocities.angular[node]
                for axis in range(3):
                    for own in range(3):
                        rows[3 * own + axis, column] = axes[own, axis]
                    rows[9 + axis, column] = position[axis]
                    rows[12 + axis, column] = linear[axis]
                    rows[15 + axis, column] = angular[axis]
            place_block(bounds.blocks, rows, dt, dt * real(SPARE_SPEED), real(rounding), placed, block)

    @wp.func(inline=True)
    def vector_at(placed: wp.array[placed_rows], slot: int, row: int) -> vec3:
        return vec3(number_at(placed, slot, row), number_at(placed, slot, row + 1), number_at(placed, slot, row + 2))

    @wp.func(inline=True)
    def bound_at(placed: wp.array[placed_rows], slot: int) -> Bound:
        return Bound(
            wp.matrix_from_rows(vector_at(placed, slot, 6), vector_at(placed, slot, 9), vector_at(placed, slot, 12)),
            vector_at(placed, slot, 15),
            vector_at(placed, slot, 18),
            number_at(placed, slot, 21),
            vector_at(placed, slot, 22),
            number_at(placed, slot, 25),
        )

    @wp.func(inline=True)
    def near_in_block(placed: wp.array[placed_rows], slot: int, block: int) -> int:
        return meeting_placed(placed, block, vector_at(placed, slot, 0), vector_at(placed, slot, 3))

    @wp.func(inline=True)
    def near_in_scene(placed: wp.array[placed_rows], slot: int, boxes: wp.array[box_rows], block: int) -> int:
        return meeting_boxes(boxes, block, vector_at(placed, slot, 0), vector_at(placed, slot, 3))

    @wp.func
    def as_box(bound: Bound, reach: wp.float64) -> Shape:
        centre, rotation = wp.vec3d(bound.centre), wp.mat33d(wp.transpose(bound.axes))
        return Shape(BOX, 0, wp.vec3d(bound.half), wp.float64(bound.radius), centre, rotation, centre, reach)

    @wp.func
    def gap_between(first: Bound, second: Bound) -> real:
        """No more than the distance of two bounds."""
        offset, turn = second.centre - first.centre, first.axes * wp.transpose(second.axes)
        spread = wp.matrix_from_rows(wp.abs(turn[0]), wp.abs(turn[1]), wp.abs(turn[2]))
        gaps_first = wp.abs(first.axes * offset) - first.half - spread * second.half
        gaps_second = wp.abs(second.axes * offset) - second.half - first.half * spread
        square = wp.max(wp.length_sq(wp.max(gaps_first, vec3())), wp.length_sq(wp.max(gaps_second, vec3())))
        return wp.sqrt(square) - first.radius - second.radius

    @wp.func
    def spread_of(bound: Bound) -> mat33:
        """The matrix of an ellipsoid of much the bound's shape."""
        half = bound.half + vec3(bound.radius)
        scaled = wp.matrix_from_rows(half[0] * bound.axes[0], half[1] * bound.axes[1], half[2] * bound.axes[2])
        return wp.transpose(scaled) * scaled

    @wp.func
    def likely_normal(first: Bound, second: Bound) -> vec3:
        """Nearly that of the bounds' ellipsoids, or zero. For long or flat shapes it beats the line of centres."""
        spread, offset = spread_of(first) + spread_of(second), second.centre - first.centre
        spread = spread * (real(1.0) / wp.trace(spread))
        solved = wp.cross(spread[1], spread[2]) * offset[0] + wp.cross(spread[2], spread[0]) * offset[1]
        solved += wp.cross(spread[0], spread[1]) * offset[2]
        square = wp.length_sq(solved)
        return wp.where(square > real(1e-30), solved * (real(1.0) / wp.sqrt(square)), vec3())

    @wp.func(inline=True)
    def height_of(shapes: Shapes, nodes: Nodes, number: int, bound: Bound, normal: vec3) -> real:
        """A collider's greatest height along `normal`."""
        kind = shapes.colliders.kinds[number]
        if kind == MESH:
            node = shapes.nodes[number]
            on_node = nodes.axes[node] * normal
            local = wp.vec3d(on_node * shapes.colliders.rotations[number])
            vertex = hull_vertex(shapes.hulls, farthest_vertex(shapes.hulls, shapes.hull_indices[number], local))
            height = wp.dot(nodes.position[node], normal) + wp.dot(shapes.colliders.positions[number], on_node)
            return height + real(wp.dot(vertex, local))
        parts = wp.cw_mul(wp.abs(bound.axes * normal), bound.half)
        extent = parts[0] + parts[1] + parts[2]
        if kind == CYLINDER:
            extent = wp.sqrt(parts[0] * parts[0] + parts[1] * parts[1]) + parts[2]
        elif kind == ELLIPSOID:
            extent = wp.length(parts)
        return wp.dot(bound.centre, normal) + extent + bound.radius

    @wp.func(inline=True)
    def are_apart(
        shapes: Shapes, nodes: Nodes, numbers: wp.vec2i, first: Bound, second: Bound, margin: real, dt: real
    ) -> tuple[bool, vec3]:
        """Whether two colliders surely stay apart in this step. If not, also a guess of their normal, or zero."""
        travel, limit = first.travel - second.travel, margin + first.swing + second.swing + dt * real(SPARE_SPEED)
        if gap_between(first, second) > limit + wp.length(travel):
            return True, vec3()
        normal = likely_normal(first, second)
        if normal == vec3():
            return False, normal
        top = height_of(shapes, nodes, numbers[0], first, normal)
        bottom = -height_of(shapes, nodes, numbers[1], second, -normal)
        return bottom - top > limit + wp.abs(wp.dot(travel, normal)), normal

    return BoundFunctions(
        Bounds, Bound, box_rows, placed_rows, place_bounds, bound_at, near_in_block, near_in_scene, are_apart, as_box
    )
