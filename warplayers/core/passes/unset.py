"""Spells out the zero in a variable that may be read before it is set, as when only one side of a branch sets it."""

import dataclasses

from warplayers.core import ir


def with_zeros(function: ir.Function) -> ir.Function:
    unset: dict[ir.Variable, None] = {}

    def visit(block: ir.Block, known: set[ir.Variable]) -> set[ir.Variable] | None:
        """Returns those that are surely set at its end, or None if that is never reached."""
        known = set(known)
        for node in block:
            unset.update((variable, None) for variable in ir.variables(node, results=False) if variable not in known)
            if isinstance(node, ir.Instruction):
                known.update(node.results)
            elif isinstance(node, ir.Jump):
                return None
            elif isinstance(node, ir.Branch):
                ends = [end for end in (visit(node.body, known), visit(node.otherwise, known)) if end is not None]
                known = set.intersection(*ends) if ends else known
            else:
                visit(node.body, known)
        return known

    visit(function.body, set(function.parameters))
    assigned = {result for instruction in function.instructions for result in instruction.results}
    numbers = (v for v in unset if v in assigned and all(leaf.is_number for _, leaf in v.type.leaves()))
    zeros = tuple(ir.Instruction("zero", (), (variable,), function.location) for variable in numbers)
    return dataclasses.replace(function, body=zeros + function.body) if zeros else function
