"""Guesses whether lanes pay, and finds what they could not vectorise."""

import math
from collections.abc import Iterator

from warplayers.core import builtins, ir
from warplayers.core.analysis import cost
from warplayers.core.passes.lanes import effects
from warplayers.core.passes.lanes.divergence import Kind
from warplayers.core.passes.lanes.forms import Form, Forms

_VECTOR_GAIN = 6
"""How many scalar operations take as long as one on eight lanes."""
_BUSY_SHARE = 0.4
"""A guess at the share of the lanes that are on, in a loop that only some of them may be in."""
_GUESSED_TURNS = 4
"""How many different elements the lanes want."""
_MOST_IN_REGISTERS = 64
"""In bytes. Smaller variables share their room on the stack with others that are not live at the same time."""


def speedup(unit: ir.Unit, forms: Forms) -> float:
    """Over the same code without lanes."""
    scalar = in_lanes = 0.0
    uneven = set(uneven_loops(unit.kernel, forms))
    for instruction, loops in _in_loops(unit.kernel.body, ()):
        runs, work = math.prod(map(cost.guessed_trips, loops)), cost.of_instruction(unit, instruction)
        scalar += runs * work
        if forms.of(instruction) is Form.EACH:
            varying = (v for v in set(ir.variables(instruction)) if forms.divergence.kind(v) is Kind.VARYING)
            moved = sum(math.prod(v.type.shape) for v in varying if v.type.is_number and forms.is_vector(v))
            in_lanes += runs * (work + 4 + 2 * moved)
        else:
            share = 1 if uneven.isdisjoint(loops) else _BUSY_SHARE
            in_lanes += runs * _for_one_thread(instruction, work, forms, is_in_loop=bool(loops)) / share
    return scalar / in_lanes if in_lanes else 1.0


def _in_loops(block: ir.Block, loops: tuple[ir.Loop, ...]) -> Iterator[tuple[ir.Instruction, tuple[ir.Loop, ...]]]:
    for node in block:
        if isinstance(node, ir.Instruction):
            yield node, loops
        else:
            yield from _in_loops(ir.children(node), (*loops, node) if isinstance(node, ir.Loop) else loops)


def _for_one_thread(instruction: ir.Instruction, work: float, forms: Forms, *, is_in_loop: bool) -> float:
    form = forms.of(instruction)
    if form is Form.TURNS:
        return _GUESSED_TURNS * (4 + math.prod(instruction.place.type.shape)) / _VECTOR_GAIN
    if form is not Form.ACCESS:
        return work / (8 if form is Form.ONCE else _VECTOR_GAIN)
    size = math.prod(instruction.place.type.shape)
    if not _is_gather(instruction, forms):
        return size / (4 if size == 1 else 2)
    each = 1 + size if instruction.operation in ("load", "read_gradient") else 2 + 1.5 * size
    # A lone thread that walks along a row of its own has it in the cache, and Clang may vectorise that walk instead.
    walks_a_row = is_in_loop and forms.divergence.is_uniform(instruction.place.indices[-1])
    return 1.7 * each if walks_a_row else each


def bulk(kernel: ir.Function, forms: Forms) -> int:
    """About how many instructions Clang has to compile."""
    total = 0
    for instruction in kernel.instructions:
        form, size = forms.of(instruction), max((math.prod(v.type.shape) for v in ir.variables(instruction)), default=1)
        row = builtins.named(instruction.callee or instruction.operation)
        if form is Form.VECTOR:
            # A product of matrices takes a row's worth of operations for each of its entries.
            is_product = (instruction.callee or instruction.operation) == "mul" and size > 8
            total += (row.cost or size) * (math.isqrt(size) if is_product else 1)
        elif form is Form.TURNS:
            total += 10 + 3 * size
        elif form is not Form.ONCE:
            total += 30 + 10 * size
    return total


def _is_gather(instruction: ir.Instruction, forms: Forms) -> bool:
    element = effects.element_of(instruction)
    if element is None or forms.of(instruction) is not Form.ACCESS:
        return False
    return not forms.lies_along_a_row(element) and not forms.divergence.is_uniform(*element.indices)


def gathers(kernel: ir.Function, forms: Forms) -> list[ir.Instruction]:
    """The accesses whose lanes reach elements that are not neighbours. Scatters count too."""
    return [instruction for instruction in kernel.instructions if _is_gather(instruction, forms)]


def frame_bytes(kernel: ir.Function, forms: Forms, parts: int, width: int) -> int:
    """Of the variables that cannot live in registers."""
    sizes = (v.type.size(parts) for v in kernel.variables if forms.divergence.kind(v) is Kind.VARYING)
    return width * sum(size for size in sizes if size > _MOST_IN_REGISTERS)


def uneven_loops(kernel: ir.Function, forms: Forms) -> list[ir.Loop]:
    """Those that some lanes may leave before the others, or never enter, to idle until the last is done."""
    divergence, nodes = forms.divergence, list(ir.nodes(kernel.body))
    skipped = {inner for node in nodes if node in divergence.parting for inner in ir.nodes(ir.children(node))}
    loops = (node for node in nodes if isinstance(node, ir.Loop))
    return [loop for loop in loops if loop in skipped or divergence.waits[loop] - {(loop.label, "continue")}]


def lane_by_lane(kernel: ir.Function, forms: Forms) -> list[ir.Instruction]:
    return [instruction for instruction in kernel.instructions if forms.of(instruction) is Form.EACH]
