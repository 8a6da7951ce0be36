# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
"""A point's searches of one mesh's tree, as functions for kernels. They are not differentiated.

Each works on all the slots of a node or a leaf at once, in rows of `WIDTH` numbers and without a branch, so that a CPU
takes one instruction for a row. Bounds checks would undo that. But a tree can come through `jit` as plain arrays, so
the searches see for themselves that nothing in it leads outside them or round a loop.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import warp as wp

from warplayers.shapes.kernel_types import tree_struct
from warplayers.shapes.native import MAX_DEPTH, WIDTH

CAPACITY = WIDTH * MAX_DEPTH
"""Of the stack of children that are yet to be visited."""


class SearchFunctions(NamedTuple):
    nearest_face: wp.Function
    crossings: wp.Function


@functools.cache
def nearest_slot_function(real: type) -> Callable[..., int]:
    row = wp.types.vector(WIDTH, real)
    whole = wp.int32 if real is wp.float32 else wp.int64
    largest = int(np.iinfo(wp.dtype_to_numpy(whole)).max)
    all_bits, leading_bits = whole(largest), whole(largest - WIDTH + 1)

    @wp.func
    def nearest_slot(squares: row) -> int:
        """The slot with the least square, or with one within 8 units of its last digit; of equals, the first.

        Floats that are not negative sort as their bits do, NaN last. So the slot's number takes the place of the lowest
        bits, and one minimum of integers finds it.
        """
        key = whole(all_bits)
        for slot in range(WIDTH):
            key = wp.min(key, (wp.cast(squares[slot], whole) & leading_bits) | whole(slot))
        return int(key & whole(WIDTH - 1))

    return nearest_slot


@functools.cache
def search_functions(real: type) -> SearchFunctions:
    Tree = tree_struct(real)
    vec3 = wp.types.vector(3, real)
    row = wp.types.vector(WIDTH, real)
    points = wp.types.matrix((3, WIDTH), real)
    boxes = wp.types.matrix((6, WIDTH), real)
    triangles = wp.types.matrix((9, WIDTH), real)
    nearest_slot = nearest_slot_function(real)
    limits = np.finfo(wp.dtype_to_numpy(real))
    epsilon, tiny = float(limits.eps), float(limits.tiny)

    # A negative number is huge as an unsigned one, so one comparison checks both ends of the range.
    @wp.func
    def is_node(tree: Tree, child: int) -> bool:
        return wp.uint32(child) < wp.uint32(tree.children.shape[0])

    @wp.func
    def is_leaf(tree: Tree, child: int) -> bool:
        return wp.uint32(~child) < wp.uint32(tree.leaf_faces.shape[0])

    @wp.func
    def in_every_slot(point: vec3) -> points:
        return wp.matrix_from_rows(row(point[0]), row(point[1]), row(point[2]))

    @wp.func
    def corners_of(leaf: triangles) -> tuple[points, points, points]:
        a = wp.matrix_from_rows(leaf[0], leaf[1], leaf[2])
        return a, wp.matrix_from_rows(leaf[3], leaf[4], leaf[5]), wp.matrix_from_rows(leaf[6], leaf[7], leaf[8])

    @wp.func
    def dots(a: points, b: points) -> row:
        return wp.cw_mul(a[0], b[0]) + wp.cw_mul(a[1], b[1]) + wp.cw_mul(a[2], b[2])

    @wp.func
    def less_multiple(a: points, b: points, factor: row) -> points:
        return a - wp.matrix_from_rows(wp.cw_mul(b[0], factor), wp.cw_mul(b[1], factor), wp.cw_mul(b[2], factor))

    @wp.func
    def share_along(offset: points, edge: points) -> row:
        """The multiple of `edge` that is nearest to `offset`."""
        return wp.cw_div(dots(offset, edge), dots(edge, edge) + row(real(tiny)))

    @wp.func
    def clamped(share: row, most: row) -> row:
        return wp.min(wp.max(share, row()), most)

    @wp.func
    def squares_to_edges(offset: points, edge: points) -> row:
        rest = less_multiple(offset, edge, clamped(share_along(offset, edge), row(real(1.0))))
        return dots(rest, rest)

    @wp.func
    def squares_to_triangles(leaf: triangles, point: vec3) -> row:
        """Squared distances, and NaN for an unused slot.

        The point is projected along `ab` and then along the height over it, and clamped into the triangle. That is the
        closest point unless this lies on another edge. No normal is formed, so slivers lose no accuracy.
        """
        a, b, c = corners_of(leaf)
        ab, ac, ap = b - a, c - a, in_every_slot(point) - a
        along, foot = share_along(ap, ab), share_along(ac, ab)
        v = clamped(share_along(less_multiple(ap, ab, along), less_multiple(ac, ab, foot)), row(real(1.0)))
        u = clamped(along - wp.cw_mul(v, foot), row(real(1.0)) - v)
        rest = less_multiple(less_multiple(ap, ac, v), ab, u)
        return wp.min(
            dots(rest, rest), wp.min(squares_to_edges(ap, ac), squares_to_edges(in_every_slot(point) - b, c - b))
        )

    @wp.func
    def squares_to_boxes(node: boxes, lower: vec3, upper: vec3) -> row:
        """Squared distances from the box between `lower` and `upper`, and infinity for an unused slot."""
        total = row()
        for axis in range(3):
            gap = wp.max(wp.max(node[axis] - row(upper[axis]), row(lower[axis]) - node[3 + axis]), row())
            total += wp.cw_mul(gap, gap)
        return total

    @wp.func
    def boxes_round(leaf: triangles) -> boxes:
        node = boxes()
        for axis in range(3):
            node[axis] = wp.min(leaf[axis], wp.min(leaf[3 + axis], leaf[6 + axis]))
            node[3 + axis] = wp.max(leaf[axis], wp.max(leaf[3 + axis], leaf[6 + axis]))
        return node

    @wp.func
    def nearest_face(tree: Tree, root: int, point: vec3, limit: real) -> tuple[int, real]:
        """The nearest face whose squared distance is under `limit`, with that square; or -1."""
        waiting, waiting_squares = wp.zeros(CAPACITY, dtype=int), wp.zeros(CAPACITY, dtype=real)
        top, child, face, best = int(0), int(root), int(-1), real(limit)
        for _visit in range(tree.children.shape[0] + tree.leaf_faces.shape[0]):
            descends = bool(False)
            if is_leaf(tree, child):
                squares = squares_to_triangles(wp.cast(tree.corner_bits[~child], triangles), point)
                nearest = nearest_slot(squares)
                if squares[nearest] < best:
                    face = ~child * WIDTH + nearest
                    best = squares[nearest]
            elif is_node(tree, child) and top <= CAPACITY - WIDTH:
                squares = squares_to_boxes(wp.cast(tree.box_bits[child], boxes), point, point)
                children = tree.children[child]
                nearest = nearest_slot(squares)
                # Every child is written to the stack, but only one that is wanted moves its top.
                for slot in range(WIDTH):
                    waiting[top] = children[slot]
                    waiting_squares[top] = squares[slot]
                    top += int(squares[slot] < best) & int(slot != nearest)
                descends = squares[nearest] < best
                child = children[nearest]
            if not descends:
                top -= 1
                while top >= 0 and waiting_squares[top] >= best:
                    top -= 1
                if top < 0:
                    break
                child = waiting[top]
        if face >= 0:
            face = tree.leaf_faces[face // WIDTH, face % WIDTH]
        return face, best

    @wp.func
    def edge_crossing(a: wp.vec3d, b: wp.vec3d) -> int:
        """1 or -1 if, seen along z, the edge crosses the positive x axis. Its reverse gives exactly the opposite."""
        if (a[1] > wp.float64(0.0)) == (b[1] > wp.float64(0.0)):
            return 0
        rises = b[1] > wp.float64(0.0)
        low, high = wp.where(rises, a, b), wp.where(rises, b, a)
        return wp.where(low[0] * high[1] > high[0] * low[1], wp.where(rises, 1, -1), 0)

    @wp.func
    def triangle_crossing(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> int:
        """1 if the positive z axis leaves through the triangle's front, -1 if it enters there, and else 0."""
        turns = edge_crossing(a, b) + edge_crossing(b, c) + edge_crossing(c, a)
        if turns == 0 or wp.max(a[2], wp.max(b[2], c[2])) <= wp.float64(0.0):
            return 0
        if wp.min(a[2], wp.min(b[2], c[2])) > wp.float64(0.0):
            return turns
        return wp.where(wp.float64(turns) * wp.dot(wp.cross(b - a, c - a), a) > wp.float64(0.0), turns, 0)

    @wp.func
    def crossings(tree: Tree, root: int, point: wp.vec3d, aside: wp.vec3d, axes: wp.mat33d) -> int:
        """The sum of `triangle_crossing` for the ray from `point + aside` along the last row of `axes`.

        The rows are signed coordinate axes, and right-handed. `aside` may be too small to add to `point`.
        """
        slack = real(2.0 * epsilon) * wp.abs(vec3(point)) + real(2.0) * wp.abs(vec3(aside))
        lower, upper = vec3(point) - slack, vec3(point) + slack
        for axis in range(3):
            lower[axis] = wp.where(axes[2, axis] < wp.float64(0.0), real(-wp.inf), lower[axis])
            upper[axis] = wp.where(axes[2, axis] > wp.float64(0.0), real(wp.inf), upper[axis])

        waiting = wp.zeros(CAPACITY, dtype=int)
        top, child, total = int(0), int(root), int(0)
        for _visit in range(tree.children.shape[0] + tree.leaf_faces.shape[0]):
            if is_leaf(tree, child):
                leaf = wp.cast(tree.corner_bits[~child], triangles)
                squares = squares_to_boxes(boxes_round(leaf), lower, upper)
                slot = int(0)
                while slot < WIDTH:
                    if squares[slot] == real(0.0):
                        a = wp.vec3d(vec3(leaf[0, slot], leaf[1, slot], leaf[2, slot])) - point - aside
                        b = wp.vec3d(vec3(leaf[3, slot], leaf[4, slot], leaf[5, slot])) - point - aside
                        c = wp.vec3d(vec3(leaf[6, slot], leaf[7, slot], leaf[8, slot])) - point - aside
                        total += triangle_crossing(axes * a, axes * b, axes * c)
                    slot += 1
            elif is_node(tree, child) and top <= CAPACITY - WIDTH:
                squares = squares_to_boxes(wp.cast(tree.box_bits[child], boxes), lower, upper)
                children = tree.children[child]
                for each in range(WIDTH):
                    waiting[top] = children[each]
                    top += int(squares[each] == real(0.0))
            top -= 1
            if top < 0:
                break
            child = waiting[top]
        return total

    return SearchFunctions(nearest_face, crossings)
