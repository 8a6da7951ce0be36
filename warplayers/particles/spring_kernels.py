# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined, no-untyped-def"
"""The first half of a substep: the springs' forces, with a thread for each slot of a `SpringLayout`.

With d the span from a spring's first end to its second, the first end feels `pull * d`, where

    pull = stiffness * (1 - rest_length / |d|) + damping * rate,    rate = d . d' / |d|^2.

Written so, a spring of zero rest length is exactly linear, also where its ends meet.

Along a band the CPU's compiler turns these kernels into vector instructions, which makes them several times faster. It
does so only while they have no branches, read plain numbers, and keep the two ends of the springs in different arrays.
"""

import functools

import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.particles.motion_kernels import TINY_SQUARED

# Tells the compiler that an index is not negative, so that it drops Warp's wrap-around.
_INDEX_BITS = 2**30 - 1


@functools.cache
def spring_force_op(real: type, is_banded: bool) -> Op:
    """The op that sums the forces on first and on second ends. Vectors come flattened, three numbers a particle."""
    vec3 = wp.vec3d if real is wp.float64 else wp.vec3f

    @wp.func
    def read(vectors: wp.array[real], particle: int):
        return vec3(vectors[3 * particle], vectors[3 * particle + 1], vectors[3 * particle + 2])

    @wp.func
    def add(vectors: wp.array[real], particle: int, value: vec3):
        for axis in range(3):
            wp.atomic_add(vectors, 3 * particle + axis, value[axis])

    @wp.func
    def if_used(is_used: bool, value: vec3):
        """A product with zero would let an empty slot carry NaN between particles that no spring joins."""
        zero = real(0.0)
        return vec3(
            wp.where(is_used, value[0], zero), wp.where(is_used, value[1], zero), wp.where(is_used, value[2], zero)
        )

    @wp.func
    def inverse_length(span: vec3):
        squared = wp.dot(span, span)
        has_direction = squared > real(TINY_SQUARED)
        return wp.where(has_direction, real(1.0), real(0.0)) / wp.sqrt(wp.where(has_direction, squared, real(1.0)))

    @wp.func
    def ends_of(ends: wp.array4d[int], part: int, row: int, column: int):
        if wp.static(is_banded):
            return column, column + (ends[part, row, 0, 1] & _INDEX_BITS)
        else:
            return ends[part, row, column, 0] & _INDEX_BITS, ends[part, row, column, 1] & _INDEX_BITS

    @wp.kernel
    def spring_force(
        used: wp.array3d[wp.bool],
        ends: wp.array4d[int],
        x_first: wp.array[real],
        v_first: wp.array[real],
        x_second: wp.array[real],
        v_second: wp.array[real],
        stiffness: wp.array3d[real],
        damping: wp.array3d[real],
        rest_length: wp.array3d[real],
        on_first: wp.array[real],
        on_second: wp.array[real],
    ):
        part, row, column = wp.tid()
        first, second = ends_of(ends, part, row, column)
        span = if_used(used[part, row, column], read(x_second, second) - read(x_first, first))
        span_rate = if_used(used[part, row, column], read(v_second, second) - read(v_first, first))
        inverse = inverse_length(span)
        rate = wp.dot(span, span_rate) * inverse * inverse
        slack = rest_length[part, row, column] * inverse
        pull = stiffness[part, row, column] * (real(1.0) - slack) + damping[part, row, column] * rate
        add(on_first, first, pull * span)
        add(on_second, second, -pull * span)

    @wp.kernel
    def spring_force_backward(
        used: wp.array3d[wp.bool],
        ends: wp.array4d[int],
        x_first: wp.array[real],
        v_first: wp.array[real],
        x_second: wp.array[real],
        v_second: wp.array[real],
        stiffness: wp.array3d[real],
        damping: wp.array3d[real],
        rest_length: wp.array3d[real],
        adj_on_first: wp.array[real],
        adj_on_second: wp.array[real],
        adj_x_first: wp.array[real],
        adj_v_first: wp.array[real],
        adj_x_second: wp.array[real],
        adj_v_second: wp.array[real],
        adj_stiffness: wp.array3d[real],
        adj_damping: wp.array3d[real],
        adj_rest_length: wp.array3d[real],
    ):
        part, row, column = wp.tid()
        first, second = ends_of(ends, part, row, column)
        span = if_used(used[part, row, column], read(x_second, second) - read(x_first, first))
        span_rate = if_used(used[part, row, column], read(v_second, second) - read(v_first, first))
        inverse = inverse_length(span)
        k = stiffness[part, row, column]
        c = damping[part, row, column]
        rate = wp.dot(span, span_rate) * inverse * inverse
        slack = rest_length[part, row, column] * inverse
        pull = k * (real(1.0) - slack) + c * rate

        adj_force = if_used(used[part, row, column], read(adj_on_first, first) - read(adj_on_second, second))
        adj_pull = wp.dot(adj_force, span)
        scaled = adj_pull * inverse * inverse
        adj_span_rate = (scaled * c) * span
        adj_span = pull * adj_force + (scaled * (k * slack - real(2.0) * c * rate)) * span + (scaled * c) * span_rate
        add(adj_x_first, first, -adj_span)
        add(adj_x_second, second, adj_span)
        add(adj_v_first, first, -adj_span_rate)
        add(adj_v_second, second, adj_span_rate)
        adj_stiffness[part, row, column] += adj_pull * (real(1.0) - slack)
        adj_damping[part, row, column] += adj_pull * rate
        adj_rest_length[part, row, column] += -adj_pull * k * inverse

    return kernel_op(
        spring_force,
        outputs={"on_first": lambda x_first: x_first.shape, "on_second": lambda x_second: x_second.shape},
        backward=spring_force_backward,
        check_bounds=False,
    )
