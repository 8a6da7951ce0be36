"""Shows that a kernel is linear in some of its inputs, so that its adjoint is its transpose.

As with JAX's own operations, a term that does not depend on those inputs counts as zero.
"""

import functools
from collections.abc import Collection

from warplayers.core import builtins, ir
from warplayers.core.analysis.activity import Flow


def first_nonlinear(flow: Flow, inputs: Collection[ir.Path]) -> ir.Instruction | None:
    """An instruction that is not linear in what it gets from `inputs`."""
    aliases = flow.aliases

    @functools.cache
    def within(function: ir.Function, entries: frozenset) -> ir.Instruction | None:
        varied = flow.downstream(function, entries)

        def is_varied(operand: ir.Operand) -> bool:
            if isinstance(operand, ir.Place):
                return operand.type.holds_floats and not varied.isdisjoint(aliases.at(operand))
            if isinstance(operand, ir.Variable):
                return not varied.isdisjoint({*aliases.viewed(operand), *aliases.of(operand)})
            return False

        for instruction in function.instructions:
            if varied.isdisjoint(aliases.effect(instruction).reads) or builtins.of(instruction).is_output:
                continue
            callee = flow.unit.callee(instruction)
            if callee is None or callee.snippet is not None:
                positions = [position for position, operand in enumerate(instruction.operands) if is_varied(operand)]
                if builtins.linear_group(instruction, positions) is None:
                    return instruction
                continue
            inner = (entry for entry in flow.entries(callee) if not varied.isdisjoint(flow.outside(instruction, entry)))
            if found := within(callee, frozenset(inner)):
                return found
        return None

    return within(flow.unit.kernel, flow.sources(inputs))
