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
            return isinstance(operand, ir.Variable) and not varied.isdisjoint(
                {*aliases.viewed(operand), *aliases.of(operand)}
            )

        for instruction in function.instructions:
            if varied.isdisjoint(aliases.effect(instruction).reads) or builtins.of(instruction).is_output:
                continue
            callee = flow.unit.callee(instruction)
            if callee is not None and callee.snippet is None:
                inner = frozenset(
                    e for e in flow.entries(callee) if not varied.isdisjoint(flow.outside(instruction, e))
                )
                if found := within(callee, inner):
                    return found
            elif (
                builtins.linear_group(instruction, [k for k, x in enumerate(instruction.operands) if is_varied(x)])
                is None
            ):
                return instruction
        return None

    return within(flow.unit.kernel, flow.sources(inputs))
