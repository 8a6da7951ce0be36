# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined"
"""The kernel that builds the k-d tree of tree.py. It is not differentiated."""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op

NO_INDEX = 2**31 - 1
"""Above that of any point, so that it loses every tie."""


@functools.cache
def types_of(dtype: np.dtype) -> tuple[Any, Any, Any]:
    """The scalar, the vector and the tree, in one precision."""
    real = wp.dtype_from_numpy(dtype)
    vec3 = wp.types.vector(3, real)

    @wp.struct
    class Tree:
        points: wp.array[vec3]  # Sorted, so that each node has a run of them.
        index: wp.array[int]  # Where each of them came from.
        lower: wp.array[vec3]  # The corners of each node's box.
        upper: wp.array[vec3]
        first: wp.array[int]  # The lowest index under each node.

    return real, vec3, Tree


@functools.cache
def _build_kernel(dtype: np.dtype) -> wp.Kernel:
    real, vec3, Tree = types_of(dtype)

    @wp.func
    def fit(tree: Tree, node: int, begin: int, end: int) -> None:
        lower = vec3(real(wp.inf))
        upper = -lower
        first = int(NO_INDEX)
        for slot in range(begin, end):
            point = tree.points[slot]
            if point[0] < real(wp.inf):
                for axis in range(3):
                    lower[axis] = wp.where(point[axis] < lower[axis], point[axis], lower[axis])
                    upper[axis] = wp.where(point[axis] > upper[axis], point[axis], upper[axis])
                first = wp.min(first, tree.index[slot])
        tree.lower[node] = lower
        tree.upper[node] = upper
        tree.first[node] = first

    @wp.func
    def partition(tree: Tree, begin: int, end: int, axis: int, pivot: real, takes_equal: bool) -> int:
        """Moves the points below the pivot to the front, and returns their end. A branch here would be a coin toss."""
        split = begin
        for slot in range(begin, end):
            key = tree.points[slot][axis]
            point = tree.points[slot]
            index = tree.index[slot]
            tree.points[slot] = tree.points[split]
            tree.index[slot] = tree.index[split]
            tree.points[split] = point
            tree.index[split] = index
            split += int(wp.where(takes_equal, key <= pivot, key < pivot))
        return split

    @wp.func
    def halve(tree: Tree, begin: int, end: int, axis: int) -> None:
        """Quickselect: afterwards no point of the first half lies further along the axis than one of the second."""
        middle = begin + (end - begin) // 2
        state = wp.rand_init(middle)
        while begin < middle and middle < end:
            a = tree.points[wp.randi(state, begin, end)][axis]
            b = tree.points[wp.randi(state, begin, end)][axis]
            c = tree.points[middle][axis]
            pivot = wp.clamp(c, wp.min(a, b), wp.max(a, b))
            split = partition(tree, begin, end, axis, pivot, False)
            if split == begin:
                begin = partition(tree, begin, end, axis, pivot, True)
            elif split <= middle:
                begin = split
            else:
                end = split

    @wp.kernel
    def build_point_tree(points: wp.array[vec3], tree: Tree) -> None:
        for slot in range(points.shape[0]):
            tree.points[slot] = points[slot]
            tree.index[slot] = slot
        leaves = tree.first.shape[0] // 2
        level = int(1)  # Its first node, and how many it has.
        while level <= leaves:
            size = points.shape[0] // level
            for node in range(level, 2 * level):
                begin = (node - level) * size
                fit(tree, node, begin, begin + size)
                if level < leaves:
                    halve(tree, begin, begin + size, int(wp.argmax(tree.upper[node] - tree.lower[node])))
            level *= 2

    return build_point_tree


@functools.cache
def build_op(dtype: np.dtype, leaves: int) -> Op:
    slots = lambda points: points.shape[0]
    shapes = {"tree": 2 * leaves, "tree.points": slots, "tree.index": slots}
    return kernel_op(_build_kernel(dtype), outputs=shapes, dim=1, check_bounds=False, vectorize=False)
