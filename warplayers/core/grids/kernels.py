# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator"
"""The kernels that build a hash grid. None of them is differentiated."""

import functools
from typing import NamedTuple

import numpy as np
import warp as wp

from warplayers.core.grids.table import HEADER_WORDS
from warplayers.core.op import Op, kernel_op

# The offsets, in words, of the fields of `GridHeader`, in include/hash_grid.h.
POINTS, LAST_BUCKET, IS_DOUBLE, STRIDE_Y, STRIDE_Z, WIDEST, REALS = range(7)

_POINTS_IN_A_BOX = 64


class LayoutOps(NamedTuple):
    bounds: Op
    header: Op
    buckets: Op


@functools.cache
def layout_ops(dtype: np.dtype) -> LayoutOps:
    """The three steps from points to their buckets, in one precision."""
    real, word = (wp.float64, wp.int64) if dtype == np.float64 else (wp.float32, wp.int32)
    vec3, whole = wp.types.vector(3, real), 2.0 ** (np.finfo(dtype).nmant + 1)
    words = dtype.itemsize // 4
    bits = wp.types.vector(words, wp.int32)

    @wp.kernel
    def grid_bounds(points: wp.array[vec3], lower: wp.array[vec3], upper: wp.array[vec3]) -> None:
        """A box round the finite ones among some points."""
        box = wp.tid()
        least = vec3(real(wp.inf))
        most = -least
        for i in range(box * _POINTS_IN_A_BOX, wp.min((box + 1) * _POINTS_IN_A_BOX, points.shape[0])):
            if wp.isfinite(points[i]):
                least = wp.min(least, points[i])
                most = wp.max(most, points[i])
        lower[box] = least
        upper[box] = most

    @wp.func
    def put_real(header: wp.array[int], number: int, value: real) -> None:
        for part in range(words):
            header[REALS + number * words + part] = wp.cast(value, bits)[part]

    @wp.kernel
    def grid_header(
        lower: vec3,
        upper: vec3,
        cell_size: real,
        points: int,
        buckets: int,
        scattering: wp.vec3i,
        header: wp.array[int],
        scale: wp.array[real],
    ) -> None:
        # Any scale gives right results, so a traced size that makes no sense needs no error.
        inverse = real(1.0) / cell_size
        scale[0] = wp.where(inverse > real(0.0) and wp.isfinite(inverse), inverse, real(1.0))
        put_real(header, 0, scale[0])
        cells = vec3()
        for axis in range(3):
            first = wp.floor(lower[axis] * scale[0])
            last = wp.floor(upper[axis] * scale[0])
            put_real(header, 1 + axis, first)
            put_real(header, 4 + axis, last)
            cells[axis] = last - first + real(1.0)
        # If there are enough, each cell of the bounding box gets a bucket of its own. The product is rounded.
        layout = scattering
        if cells[0] >= real(1.0) and cells[0] * cells[1] * cells[2] <= real(0.999) * real(buckets):
            layout = wp.vec3i(int(cells[0]), int(cells[0]) * int(cells[1]), buckets)
        header[POINTS] = points
        header[LAST_BUCKET] = buckets - 1
        header[IS_DOUBLE] = words - 1
        header[STRIDE_Y] = layout[0]
        header[STRIDE_Z] = layout[1]
        header[WIDEST] = layout[2]

    @wp.func
    def cell_of(scaled: real) -> wp.uint32:
        """The low bits of what `cell_of` in include/hash_grid.h makes of the floor."""
        size = wp.abs(scaled)
        if size < real(whole):
            return wp.uint32(word(wp.floor(scaled)))
        cell = word(real(whole)) + wp.cast(size, word) - wp.cast(real(whole), word)
        return wp.uint32(wp.where(scaled < real(0.0), -cell, cell))

    @wp.kernel
    def grid_buckets(points: wp.array[vec3], header: wp.array[int], scale: wp.array[real], out: wp.array[int]) -> None:
        i = wp.tid()
        bucket = header[LAST_BUCKET] + 1
        if wp.isfinite(points[i]):
            scaled = points[i] * scale[0]
            total = cell_of(scaled[0])
            total += cell_of(scaled[1]) * wp.uint32(header[STRIDE_Y])
            total += cell_of(scaled[2]) * wp.uint32(header[STRIDE_Z])
            bucket = int(total & wp.uint32(header[LAST_BUCKET]))
        out[i] = bucket

    boxes = lambda points: points.shape[0] // _POINTS_IN_A_BOX + 1
    return LayoutOps(
        kernel_op(grid_bounds, outputs=("lower", "upper"), dim=boxes, check_bounds=False, vectorize=False),
        kernel_op(grid_header, outputs={"header": HEADER_WORDS, "scale": 1}, check_bounds=False, vectorize=False),
        kernel_op(grid_buckets, check_bounds=False, vectorize=False),
    )


@wp.kernel
def counting_sort(header: wp.array[int], buckets: wp.array[int], table: wp.array[int]) -> None:
    starts = header.shape[0]
    order = table.shape[0] - buckets.shape[0]
    for word in range(starts):
        table[word] = header[word]
    for point in range(buckets.shape[0]):
        table[starts + buckets[point]] = table[starts + buckets[point]] + 1
    # Each start begins at its bucket's end, and moves down as the bucket is filled.
    total = int(0)
    for word in range(starts, order):
        total += table[word]
        table[word] = total
    for point in range(buckets.shape[0] - 1, -1, -1):
        start = starts + buckets[point]
        place = table[start] - 1
        table[start] = place
        table[order + place] = point


@functools.cache
def counting_sort_op(count: int) -> Op:
    """For so many buckets, and the one after them."""
    table = lambda buckets: HEADER_WORDS + count + 1 + buckets.shape[0]
    return kernel_op(counting_sort, outputs={"table": table}, dim=1, check_bounds=False, vectorize=False)


@wp.kernel
def histogram(buckets: wp.array[int], sizes: wp.array[int]) -> None:
    wp.atomic_add(sizes, buckets[wp.tid()], 1)


@functools.cache
def histogram_op(count: int) -> Op:
    return kernel_op(histogram, outputs={"sizes": count + 1}, check_bounds=False, vectorize=False)
