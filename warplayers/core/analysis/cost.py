"""What a thread takes: a rough count of its work, and the size of its stack frame."""

import functools
import math

from warplayers.core import builtins, ir
from warplayers.core.analysis.borrowing import borrowed

_TRIPS = 24
"""The guess for a loop whose length is not known."""
_LONG_SNIPPET, _SHORT_SNIPPET = 200 * _TRIPS, 10


def trips(loop: ir.Loop) -> int | None:
    """The constant that the loop counts up to, if it has one."""
    if loop.range is None:
        return None
    _, stop, step = (variable.constant for variable in loop.range)
    return stop if isinstance(stop, int) and isinstance(step, int) and min(stop, step) > 0 else None


def guessed_trips(loop: ir.Loop) -> int:
    return trips(loop) or _TRIPS


def of_instruction(unit: ir.Unit, instruction: ir.Instruction) -> int:
    """Of anything but the call of a function that is written in Warp."""
    if (callee := unit.callee(instruction)) and callee.snippet:
        return _LONG_SNIPPET if callee.snippet.is_long else _SHORT_SNIPPET
    if instruction.operation == "load" and instruction.place.indices:
        return math.prod(instruction.place.type.shape)
    is_rule = instruction.operation == "adjoint"
    cost = builtins.named(instruction.callee if is_rule else instruction.operation).cost
    values = instruction.results or (instruction.inputs if is_rule else ())
    size = max((math.prod(value.type.shape) for value in values), default=1)
    return (size if cost is None else cost) * (2 if is_rule else 1)


def work(unit: ir.Unit) -> int:
    """In simple operations, of which a core does a few in a nanosecond. It decides whether to wake other cores."""

    @functools.cache
    def of_function(function: ir.Function) -> int:
        return of_block(function.body)

    def of_block(block: ir.Block) -> int:
        return sum(map(of_node, block))

    def of_node(node: ir.Node) -> int:
        if isinstance(node, ir.Loop):
            return guessed_trips(node) * of_block(node.body)
        if isinstance(node, ir.Branch):
            return 1 + max(of_block(node.body), of_block(node.otherwise))
        if not isinstance(node, ir.Instruction):
            return of_block(ir.children(node))
        callee = unit.callee(node)
        return of_function(callee) if callee and not callee.snippet else of_instruction(unit, node)

    return max(of_function(unit.kernel), 1)


def frame_bytes(unit: ir.Unit, root: ir.Function, parts: int, block_dim: int = 1) -> int:
    """The most stack that the variables of `root` and of its callees take, when each float has so many parts.

    Clang keeps many of them in registers, but adds temporaries of its own.
    """

    def size(variable: ir.Variable) -> int:
        kind = variable.type
        in_registers = kind.storage == "register" or (kind.element is not None and kind.element.storage == "register")
        # The threads of a block share out a tile in registers.
        return kind.size(parts) // (block_dim if in_registers else 1)

    @functools.cache
    def of_function(function: ir.Function) -> tuple[int, int]:
        """Its own frame, into which Clang may inline all that it can, and the deepest stack of the other calls."""
        elsewhere = {*function.references, *borrowed(function)}
        frame = sum(size(variable) for variable in function.variables if variable not in elsewhere)
        below = 0
        for callee in (unit.functions[name] for name in (*function.callees, *function.applied)):
            its_frame, its_below = of_function(callee)
            if callee.inline == "never":
                below = max(below, its_frame + its_below)
            else:
                frame, below = frame + its_frame, max(below, its_below)
        return frame, below

    return sum(of_function(root))


def local_array_bytes(unit: ir.Unit) -> int:
    arrays = (v for function in unit for v in function.variables if v not in function.parameters)
    return sum(
        math.prod(v.type.shape) * v.type.element.size() for v in arrays if v.type.is_local_array and v.type.element
    )
