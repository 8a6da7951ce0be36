"""Frees the arithmetic that serves only to index arrays, with no guard, from having to wrap.

Clang can turn a loop into vector instructions only if it may take `3 * i + 1` to grow with `i`. Such an index is in
range, by a proof or by the user's word, so it comes out the same either way.
"""

import collections
import dataclasses
from collections.abc import Iterator

from warplayers.core import ir
from warplayers.core.analysis import graphs

_UNWRAPPED = {"add": "advance", "sub": "index_sub", "mul": "index_mul"}


def unwrapped(unit: ir.Unit) -> ir.Unit:
    observed = _observed(unit)

    def rewrite(instruction: ir.Instruction) -> ir.Block:
        if _is_arithmetic(instruction) and observed.isdisjoint(instruction.results):
            return (dataclasses.replace(instruction, operation=_UNWRAPPED[instruction.operation], native=None),)
        return (instruction,)

    return unit.with_instructions(rewrite)


def _is_arithmetic(instruction: ir.Instruction) -> bool:
    return instruction.operation in _UNWRAPPED and all(v.type == ir.INT for v in ir.variables(instruction))


def _returned(function: ir.Function) -> Iterator[tuple[ir.Variable, ...]]:
    return (node.values for node in ir.nodes(function.body) if isinstance(node, ir.Jump) and node.values)


def _observed(unit: ir.Unit) -> set[ir.Variable]:
    """The variables whose values bear on anything but an unguarded index."""
    made_from: dict[ir.Variable, list[ir.Variable]] = collections.defaultdict(list)
    used: list[ir.Variable] = []
    for function in unit:
        used += function.parameters if function.snippet else function.references
        used += (value for name in function.applied for values in _returned(unit.functions[name]) for value in values)
        for step in function.instructions:
            used += (v for place in step.places for v in (place.root, *place.component_indices))
            used += (operand for guard in step.guards for operand in guard.operands)
            if callee := unit.callee(step):
                for parameter, operand in zip(callee.parameters, step.operands, strict=True):
                    if isinstance(operand, ir.Variable):
                        made_from[parameter].append(operand)
                for values in _returned(callee):
                    for result, value in zip(step.results, values, strict=True):
                        made_from[result].append(value)
            elif _is_arithmetic(step) or step.operation == "copy":
                made_from[step.results[0]] += step.inputs
            elif step.operation != "view":
                used += step.inputs
    return graphs.reached(used, made_from)
