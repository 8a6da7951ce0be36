# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined, return-value"
# mypy: disable-error-code="type-var"
"""The kernels that find the nearest points in a tree, and measure their distances. Only the second is differentiated.

Neighbours are ranked by their squared distance, and then by their index. Squares are taken in float64, where those of
float32 coordinates neither overflow nor vanish.
"""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.shapes.neighbors.tree import BRANCHES, MOST_IN_A_LEAF
from warplayers.shapes.neighbors.tree_kernels import NO_INDEX, types_of
from warplayers.shapes.search_kernels import nearest_slot_function

# A box must never seem further than a point in it, so both are rounded alike.
wp.set_module_options({"fuse_fp": False})

_LARGEST = float(np.finfo(np.float64).max)

_CAPACITY = 80
"""Of the stack of nodes that are yet to be visited: seven for each of nine steps down, and room for the last eight."""

LONGEST_SORTED = 64
"""Up to here, shifting a sorted row costs less than a heap."""

# A CPU indexes a vector faster than a local array, whose stride it must load.
node_stack, square_stack = wp.types.vector(_CAPACITY, wp.int32), wp.types.vector(_CAPACITY, wp.float64)
node_row, leaf_row = wp.types.vector(BRANCHES, wp.float64), wp.types.vector(MOST_IN_A_LEAF, wp.float64)


@wp.struct
class Found:
    """A row for each query. A short one is kept sorted. A long one is a heap, with the last in rank at its top."""

    index: wp.array2d[int]
    square: wp.array2d[wp.vec2i]  # The bits of a float64, a type that JAX may lack.


@wp.func
def precedes(square: wp.float64, index: int, other_square: wp.float64, other_index: int) -> bool:
    if square == other_square:
        return index < other_index
    return square < other_square


@wp.func
def square_at(found: Found, query: int, slot: int) -> wp.float64:
    return wp.cast(found.square[query, slot], wp.float64)


@wp.func
def put(found: Found, query: int, slot: int, square: wp.float64, index: int) -> None:
    found.square[query, slot] = wp.cast(square, wp.vec2i)
    found.index[query, slot] = index


@wp.func
def replace_top(found: Found, query: int, size: int, square: wp.float64, index: int) -> None:
    """Puts a point in place of the top of the heap in the first `size` slots, and sifts it down."""
    slot = int(0)
    while 2 * slot + 1 < size:
        left = 2 * slot + 1
        right = wp.min(left + 1, size - 1)
        left_square = square_at(found, query, left)
        right_square = square_at(found, query, right)
        child = left + int(precedes(left_square, found.index[query, left], right_square, found.index[query, right]))
        child_square = square_at(found, query, child)
        child_index = found.index[query, child]
        if not precedes(square, index, child_square, child_index):
            break
        put(found, query, slot, child_square, child_index)
        slot = child
    put(found, query, slot, square, index)


@wp.func
def replace_last(found: Found, query: int, square: wp.float64, index: int) -> None:
    """Drops the last point of a sorted row, and inserts this one."""
    slot = found.index.shape[1] - 1
    while slot > 0 and square_at(found, query, slot - 1) > square:
        put(found, query, slot, square_at(found, query, slot - 1), found.index[query, slot - 1])
        slot -= 1
    while slot > 0 and square_at(found, query, slot - 1) == square and found.index[query, slot - 1] > index:
        put(found, query, slot, square, found.index[query, slot - 1])
        slot -= 1
    put(found, query, slot, square, index)


@wp.func
def sort_heap(found: Found, query: int) -> None:
    for size in range(found.index.shape[1] - 1, 0, -1):
        square = square_at(found, query, size)
        index = found.index[query, size]
        put(found, query, size, square_at(found, query, 0), found.index[query, 0])
        replace_top(found, query, size, square, index)


@wp.func
def widened(point: Any) -> wp.vec3d:
    return wp.vec3d(wp.float64(point[0]), wp.float64(point[1]), wp.float64(point[2]))


@functools.cache
def _search_kernel(dtype: np.dtype) -> wp.Kernel:
    real, vec3, _ = types_of(dtype)
    nearest_slot = nearest_slot_function(wp.float64)
    corners, leaf = wp.types.matrix((6, BRANCHES), real), wp.types.matrix((3, MOST_IN_A_LEAF), real)
    # The distances are rounded before they are held against the radius, so the search looks a little further.
    margin = 1 + 4 * float(np.finfo(dtype).eps)

    @wp.struct
    class WideTree:
        """`tree.in_blocks` makes it."""

        boxes: wp.array[corners]
        first: wp.array[int]
        points: wp.array[leaf]
        index: wp.array2d[int]

    @wp.func
    def squares_to_boxes(block: corners, point: wp.vec3d) -> node_row:
        """Infinite for an empty one."""
        total = node_row()
        for axis in range(3):
            own = node_row(point[axis])
            gap = wp.max(wp.max(node_row(block[axis]) - own, own - node_row(block[3 + axis])), node_row())
            total += wp.cw_mul(gap, gap)
        return total

    @wp.func
    def squares_to_points(block: leaf, point: wp.vec3d) -> leaf_row:
        total = leaf_row()
        for axis in range(3):
            gap = leaf_row(block[axis]) - leaf_row(point[axis])
            total += wp.cw_mul(gap, gap)
        return total

    @wp.kernel
    def search_point_tree(queries: wp.array[vec3], radius: real, tree: WideTree, found: Found) -> None:
        query = wp.tid()
        point = widened(queries[query])
        k = found.index.shape[1]
        last_slot = wp.where(k <= LONGEST_SORTED, k - 1, 0)
        leaves = tree.points.shape[0]

        # What a point, or the best that a node may hold, has to beat.
        reach = wp.float64(radius) * wp.float64(margin)
        last_square = wp.min(reach * reach, wp.float64(_LARGEST))
        last_index = int(NO_INDEX)
        for slot in range(k):
            put(found, query, slot, last_square, last_index)

        waiting, waiting_squares = node_stack(), square_stack()
        # The stack starts with node 0, or else empty.
        top = int(wp.isfinite(point) and radius >= real(0.0))
        while top > 0:
            top -= 1
            node = waiting[top]
            if waiting_squares[top] > last_square:
                continue
            if waiting_squares[top] == last_square and tree.first[node] >= last_index:
                continue
            if node < leaves:
                to_boxes = squares_to_boxes(tree.boxes[node], point)
                nearest = nearest_slot(to_boxes)
                for slot in range(BRANCHES - 1, -1, -1):
                    waiting[top] = BRANCHES * node + slot
                    waiting_squares[top] = to_boxes[slot]
                    top += int(to_boxes[slot] <= last_square) & int(slot != nearest)
                waiting[top] = BRANCHES * node + nearest
                waiting_squares[top] = to_boxes[nearest]
                top += 1
            else:
                squares = squares_to_points(tree.points[node - leaves], point)
                within = int(0)  # A bit for each point that may count.
                for slot in range(MOST_IN_A_LEAF):
                    within |= int(squares[slot] <= last_square) << slot
                while within != 0:
                    # The number of the lowest bit that is set, which is then cleared.
                    lowest = wp.bit_count((within & -within) - 1)
                    within &= within - 1
                    index = tree.index[node - leaves, lowest]
                    if precedes(squares[lowest], index, last_square, last_index):
                        if k <= LONGEST_SORTED:
                            replace_last(found, query, squares[lowest], index)
                        else:
                            replace_top(found, query, k, squares[lowest], index)
                        last_square = square_at(found, query, last_slot)
                        last_index = found.index[query, last_slot]
        if k > LONGEST_SORTED:
            sort_heap(found, query)

    return search_point_tree


@functools.cache
def search_op(dtype: np.dtype, k: int) -> Op:
    """A slot for which there is no neighbour gets `NO_INDEX`."""
    rows = lambda queries: (queries.shape[0], k)
    return kernel_op(_search_kernel(dtype), outputs={"found": rows}, check_bounds=False, vectorize=False)


@functools.cache
def distance_op(dtype: np.dtype) -> Op:
    real, vec3, _ = types_of(dtype)

    @wp.kernel
    def neighbor_distances(
        index: wp.array2d[int], points: wp.array[vec3], queries: wp.array[vec3], radius: real, out: wp.array2d[real]
    ) -> None:
        query, slot = wp.tid()
        neighbor = index[query, slot]
        distance = real(wp.inf)
        if neighbor < points.shape[0]:
            square = wp.length_sq(widened(points[neighbor]) - widened(queries[query]))
            # The root has no slope at zero.
            within = real(0.0)
            if square > wp.float64(0.0):
                within = real(wp.sqrt(square))
            if within <= radius:
                distance = within
        out[query, slot] = distance

    return kernel_op(neighbor_distances, nondiff="radius", check_bounds=False, vectorize=False)
