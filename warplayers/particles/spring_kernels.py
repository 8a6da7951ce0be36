# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined, no-untyped-def"
"""The first half of a substep: the springs' forces, with a thread for each slot of a `SpringLayout`.

With d the span from a spring's first end to its second, the first end feels `pull * d`, where

    pull = stiffness * (1 - rest_length / |d|) + damping * rate,    rate = d . d' / |d|^2.

Written so, a spring of zero rest length is exactly linear, also where its ends meet.

Along a band, neighbouring threads reach neighbouring particles, which the CPU loads and adds into a vector at a time.
Those additions would overlap, and wait for each other, if both ends of the springs were in one array.
"""

import functools

import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.particles.motion_kernels import TINY_SQUARED


@functools.cache
def spring_force_op(real: type, is_banded: bool) -> Op:
    """The op that sums the forces on first and on second ends."""
    vec3 = wp.vec3d if real is wp.float64 else wp.vec3f

    @wp.func
    def if_used(is_used: bool, value: vec3):
        """A product with zero would let an empty slot carry NaN between particles that no spring joins."""
        return wp.where(is_used, value, vec3())

    @wp.func
    def inverse_length(span: vec3):
        squared = wp.dot(span, span)
        has_direction = squared > real(TINY_SQUARED)
        return wp.where(has_direction, real(1.0), real(0.0)) / wp.sqrt(wp.where(has_direction, squared, real(1.0)))

    @wp.func
    def ends_of(ends: wp.array3d[wp.vec2i], part: int, row: int, column: int):
        if wp.static(is_banded):
            return column, column + ends[part, row, 0][1]
        else:
            return ends[part, row, column][0], ends[part, row, column][1]

    @wp.kernel
    def spring_force(
        used: wp.array3d[wp.bool],
        ends: wp.array3d[wp.vec2i],
        x_first: wp.array[vec3],
        v_first: wp.array[vec3],
        x_second: wp.array[vec3],
        v_second: wp.array[vec3],
        stiffness: wp.array3d[real],
        damping: wp.array3d[real],
        rest_length: wp.array3d[real],
        on_first: wp.array[vec3],
        on_second: wp.array[vec3],
    ):
        part, row, column = wp.tid()
        first, second = ends_of(ends, part, row, column)
        span = if_used(used[part, row, column], x_second[second] - x_first[first])
        span_rate = if_used(used[part, row, column], v_second[second] - v_first[first])
        inverse = inverse_length(span)
        rate = wp.dot(span, span_rate) * inverse * inverse
        slack = rest_length[part, row, column] * inverse
        pull = stiffness[part, row, column] * (real(1.0) - slack) + damping[part, row, column] * rate
        on_first[first] += pull * span
        on_second[second] -= pull * span

    @wp.kernel
    def spring_force_backward(
        used: wp.array3d[wp.bool],
        ends: wp.array3d[wp.vec2i],
        x_first: wp.array[vec3],
        v_first: wp.array[vec3],
        x_second: wp.array[vec3],
        v_second: wp.array[vec3],
        stiffness: wp.array3d[real],
        damping: wp.array3d[real],
        rest_length: wp.array3d[real],
        adj_on_first: wp.array[vec3],
        adj_on_second: wp.array[vec3],
        adj_x_first: wp.array[vec3],
        adj_v_first: wp.array[vec3],
        adj_x_second: wp.array[vec3],
        adj_v_second: wp.array[vec3],
        adj_stiffness: wp.array3d[real],
        adj_damping: wp.array3d[real],
        adj_rest_length: wp.array3d[real],
    ):
        part, row, column = wp.tid()
        first, second = ends_of(ends, part, row, column)
        span = if_used(used[part, row, column], x_second[second] - x_first[first])
        span_rate = if_used(used[part, row, column], v_second[second] - v_first[first])
        inverse = inverse_length(span)
        k = stiffness[part, row, column]
        c = damping[part, row, column]
        rate = wp.dot(span, span_rate) * inverse * inverse
        slack = rest_length[part, row, column] * inverse
        pull = k * (real(1.0) - slack) + c * rate

        adj_force = if_used(used[part, row, column], adj_on_first[first] - adj_on_second[second])
        adj_pull = wp.dot(adj_force, span)
        scaled = adj_pull * inverse * inverse
        adj_span_rate = (scaled * c) * span
        adj_span = pull * adj_force + (scaled * (k * slack - real(2.0) * c * rate)) * span + (scaled * c) * span_rate
        adj_x_first[first] -= adj_span
        adj_x_second[second] += adj_span
        adj_v_first[first] -= adj_span_rate
        adj_v_second[second] += adj_span_rate
        adj_stiffness[part, row, column] += adj_pull * (real(1.0) - slack)
        adj_damping[part, row, column] += adj_pull * rate
        adj_rest_length[part, row, column] += -adj_pull * k * inverse

    return kernel_op(
        spring_force,
        outputs={"on_first": lambda x_first: x_first.shape, "on_second": lambda x_second: x_second.shape},
        backward=spring_force_backward,
        check_bounds=False,
    )
