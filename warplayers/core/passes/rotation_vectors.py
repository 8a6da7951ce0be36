"""Gives `axis * angle`, from `wp.quat_to_axis_angle`, its derivative at the identity.

There Warp's axis and angle are both zero, so by the product rule their product is flat, whatever their own derivatives
are. Yet it is the rotation vector, which moves at twice the rate of the quaternion. So in a derivative, and only there,
the angle at the identity is a tiny constant, and the axis is the rotation vector divided by it. A comparison still sees
that angle as zero, so that the kernel takes the branches that it took for its value.
include/dual_geometry.h has the C++.
"""

import dataclasses
from collections.abc import Iterator

from warplayers.core import builtins, ir


def smoothed(unit: ir.Unit) -> ir.Unit:
    if "quat_to_axis_angle" not in unit.operations:
        return unit
    return unit.with_instructions(_rewrite)


def _rewrite(instruction: ir.Instruction) -> Iterator[ir.Node]:
    if instruction.operation == "quat_to_axis_angle":
        instruction = dataclasses.replace(
            instruction, operation="axis_and_angle", native=ir.Native("wp::axis_and_angle")
        )
    elif instruction.operation in (*builtins.COMPARISONS, "truth"):
        floats = (
            v for v in instruction.inputs if v.type.kind == "scalar" and v.type.holds_floats and v.constant is None
        )
        seen = {value: ir.Variable(value.type) for value in floats}
        for value, result in seen.items():
            yield ir.Instruction("without_tiny_angle", (value,), (result,), instruction.location)
        instruction = dataclasses.replace(instruction, operands=tuple(seen.get(v, v) for v in instruction.inputs))
    yield instruction
