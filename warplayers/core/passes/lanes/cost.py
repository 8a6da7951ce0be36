"""Guesses whether lanes pay, and finds what they could not vectorise."""

import math
from collections.abc import Iterator

from warplayers.core import ir
from warplayers.core.analysis import cost
from warplayers.core.passes.lanes import effects
from warplayers.core.passes.lanes.divergence import Kind
from warplayers.core.passes.lanes.forms import Form, Forms

_VECTOR_GAIN = 6
"""How many scalar operations take as long as one on eight lanes, with the masks and the lanes that idle."""
_MOST_IN_REGISTERS = 64
"""In bytes. Smaller variables share their room on the stack with others that are not live at the same time."""


def speedup(unit: ir.Unit, forms: Forms) -> float:
    """Over the same code without lanes."""
    scalar = in_lanes = 0.0
    for instruction, runs in _weighted(unit.kernel.body, 1):
        work = max(cost.of_instruction(unit, instruction), 0.5)
        scalar += runs * work
        in_lanes += runs * _in_lanes(instruction, work, forms)
    return scalar / in_lanes if in_lanes else 1.0


def _weighted(block: ir.Block, runs: int) -> Iterator[tuple[ir.Instruction, int]]:
    for node in block:
        if isinstance(node, ir.Instruction):
            yield node, runs
        else:
            yield from _weighted(
                ir.children(node), runs * (cost.guessed_trips(node) if isinstance(node, ir.Loop) else 1)
            )


def _in_lanes(instruction: ir.Instruction, work: float, forms: Forms) -> float:
    """For one thread."""
    form, element = forms.of(instruction), effects.element_of(instruction)
    if form is Form.ONCE:
        return work / 8
    if form is Form.VECTOR:
        return work / _VECTOR_GAIN
    if form is Form.ACCESS:
        assert element is not None
        return math.prod(element.type.shape) / 2 + (1 if _is_gather(instruction, forms) else 0)
    varying = (v for v in set(ir.variables(instruction)) if forms.divergence.kind(v) is Kind.VARYING)
    return work + 1 + sum(math.prod(v.type.shape) for v in varying if v.type.is_number and forms.is_vector(v))


def _is_gather(instruction: ir.Instruction, forms: Forms) -> bool:
    element = effects.element_of(instruction)
    if element is None or forms.of(instruction) is not Form.ACCESS:
        return False
    return not forms.lies_along_a_row(element) and not forms.divergence.is_uniform(*element.indices)


def gathers(kernel: ir.Function, forms: Forms) -> list[ir.Instruction]:
    """And scatters."""
    return [instruction for instruction in kernel.instructions if _is_gather(instruction, forms)]


def frame_bytes(kernel: ir.Function, forms: Forms, parts: int, width: int) -> int:
    """Of the variables that cannot live in registers."""
    sizes = (v.type.size(parts) for v in kernel.variables if forms.divergence.kind(v) is Kind.VARYING)
    return width * sum(size for size in sizes if size > _MOST_IN_REGISTERS)


def uneven_loops(kernel: ir.Function, forms: Forms) -> list[ir.Loop]:
    """Those that some lanes may leave before the others, to idle until the last is done."""
    loops = (node for node in ir.nodes(kernel.body) if isinstance(node, ir.Loop))
    return [loop for loop in loops if forms.divergence.waits[loop] - {(loop.label, "continue")}]


def lane_by_lane(kernel: ir.Function, forms: Forms) -> list[ir.Instruction]:
    return [instruction for instruction in kernel.instructions if forms.of(instruction) is Form.EACH]
