# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined"
"""The first half of a substep: the springs' forces, with a thread for each slot of a `SpringLayout`.

With d the span from a spring's first end to its second, the first end feels `pull * d`, where

    pull = stiffness * (1 - rest_length / |d|) + damping * rate,    rate = d . d' / |d|^2.

Written so, a spring of zero rest length is exactly linear, also where its ends meet.

Along a band, neighbouring threads reach neighbouring particles, which the CPU loads and adds into a vector at a time.
Those additions would overlap, and wait for each other, if both ends of the springs were in one array. Springs
that are only listed use the arrays of first ends for both, and an empty slot of theirs joins a particle to itself.
"""

import functools

import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.particles.motion_kernels import TINY_SQUARED


@wp.struct
class Slots:
    is_used: wp.array3d[wp.bool]
    ends: wp.array3d[wp.vec2i]


@functools.cache
def spring_force_op(real: type, is_banded: bool) -> Op:
    """The op that sums the forces on first and on second ends."""
    vec3 = wp.types.vector(3, real)

    @wp.struct
    class State:
        x: wp.array[vec3]
        v: wp.array[vec3]

    @wp.struct
    class Inputs:
        first: State  # The particles, as first ends.
        second: State
        stiffness: wp.array3d[real]
        damping: wp.array3d[real]
        rest_length: wp.array3d[real]

    @wp.struct
    class Forces:
        on_first: wp.array[vec3]
        on_second: wp.array[vec3]

    @wp.func
    def across(is_used: bool, at_first: wp.array[vec3], at_second: wp.array[vec3], first: int, second: int) -> vec3:
        """The second end's value less the first's."""
        if wp.static(is_banded):
            # A product with zero would let an empty slot carry NaN between particles that no spring joins.
            return wp.where(is_used, at_second[second] - at_first[first], vec3())
        else:
            return at_first[second] - at_first[first]

    @wp.func
    def add_at_ends(
        value: vec3, to_first: wp.array[vec3], from_second: wp.array[vec3], first: int, second: int
    ) -> None:
        """Adds `value` at the first end, and subtracts it at the second."""
        to_first[first] += value
        if wp.static(is_banded):
            from_second[second] -= value
        else:
            to_first[second] -= value

    @wp.func
    def inverse_length(span: vec3) -> real:
        """Zero for a span that has no direction."""
        squared = wp.dot(span, span)
        has_direction = squared > real(TINY_SQUARED)
        return wp.where(has_direction, real(1.0), real(0.0)) / wp.sqrt(wp.where(has_direction, squared, real(1.0)))

    @wp.func
    def ends_of(ends: wp.array3d[wp.vec2i], part: int, row: int, column: int) -> tuple[int, int]:
        if wp.static(is_banded):
            return column, column + ends[part, row, 0][1]
        else:
            return ends[part, row, column][0], ends[part, row, column][1]

    @wp.kernel
    def spring_force(slots: Slots, inputs: Inputs, forces: Forces) -> None:
        part, row, column = wp.tid()
        first, second = ends_of(slots.ends, part, row, column)
        is_used = wp.static(not is_banded) or slots.is_used[part, row, column]
        span = across(is_used, inputs.first.x, inputs.second.x, first, second)
        span_rate = across(is_used, inputs.first.v, inputs.second.v, first, second)
        inverse = inverse_length(span)
        rate = wp.dot(span, span_rate) * inverse * inverse
        rest_ratio = inputs.rest_length[part, row, column] * inverse
        pull = inputs.stiffness[part, row, column] * (real(1.0) - rest_ratio) + inputs.damping[part, row, column] * rate
        add_at_ends(pull * span, forces.on_first, forces.on_second, first, second)

    @wp.kernel
    def spring_force_backward(slots: Slots, inputs: Inputs, adj_forces: Forces, adj_inputs: Inputs) -> None:
        part, row, column = wp.tid()
        first, second = ends_of(slots.ends, part, row, column)
        is_used = wp.static(not is_banded) or slots.is_used[part, row, column]
        span = across(is_used, inputs.first.x, inputs.second.x, first, second)
        span_rate = across(is_used, inputs.first.v, inputs.second.v, first, second)
        inverse = inverse_length(span)
        k = inputs.stiffness[part, row, column]
        c = inputs.damping[part, row, column]
        rate = wp.dot(span, span_rate) * inverse * inverse
        rest_ratio = inputs.rest_length[part, row, column] * inverse
        pull = k * (real(1.0) - rest_ratio) + c * rate

        adj_force = -across(is_used, adj_forces.on_first, adj_forces.on_second, first, second)
        adj_pull = wp.dot(adj_force, span)
        scaled = adj_pull * inverse * inverse
        adj_span_rate = (scaled * c) * span
        adj_span = (
            pull * adj_force + (scaled * (k * rest_ratio - real(2.0) * c * rate)) * span + (scaled * c) * span_rate
        )
        add_at_ends(-adj_span, adj_inputs.first.x, adj_inputs.second.x, first, second)
        add_at_ends(-adj_span_rate, adj_inputs.first.v, adj_inputs.second.v, first, second)
        adj_inputs.stiffness[part, row, column] += adj_pull * (real(1.0) - rest_ratio)
        adj_inputs.damping[part, row, column] += adj_pull * rate
        adj_inputs.rest_length[part, row, column] += -adj_pull * k * inverse

    return kernel_op(
        spring_force,
        outputs={
            "forces.on_first": lambda inputs: inputs.first.x.shape,
            "forces.on_second": lambda inputs: inputs.second.x.shape,
        },
        dim=lambda slots: slots.is_used.shape,
        backward=spring_force_backward,
        check_bounds=False,
    )
