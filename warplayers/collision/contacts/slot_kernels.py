# mypy: disable-error-code="valid-type, empty-body, call-overload, operator, return-value"
"""Tests a block of boxes or triangles at once, and gives the slots that pass as the bits of an integer."""

import functools

import warp as wp

from warplayers.shapes.native import snippet


@functools.cache
def slots_function(real: type, size: int, points: int) -> wp.Function:
    """A block has a column for each of `size` slots, and three rows for each of a box's 2 points or a triangle's 3.

    A slot passes if its box is within `radius` of the box between `lower` and `upper`, and if it reaches
    above `height` along `normal`. One with a NaN does not.
    """
    vec3, rows = wp.types.vector(3, real), wp.types.matrix((3 * points, size), real)

    @wp.func_native(snippet(__package__, "slots.h", SIZE=size, POINTS=points))
    def slots_in(block: rows, lower: vec3, upper: vec3, radius: real, normal: vec3, height: real) -> int: ...

    return slots_in


@wp.func
def lowest_bit(bits: int) -> int:
    """Its number. `bits & -bits` is that power of two alone, and as a float32 it has the number in its exponent."""
    return (wp.cast(float(bits & -bits), wp.int32) >> 23) - 127
