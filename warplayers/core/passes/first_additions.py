"""Turns the only addition into a gradient's element into a store, so that nothing need zero the gradient first."""

import dataclasses
from collections.abc import Collection, Iterator

from warplayers.core import ir


def only_additions(kernel: ir.Function) -> dict[ir.Path, ir.Instruction]:
    """For the arrays whose gradients an adjoint touches in one instruction of its own, which every thread runs once."""
    certain, found = set(_certain(kernel.body)), dict[ir.Path, ir.Instruction]()
    for parameter in (parameter for parameter in kernel.parameters if parameter.type.kind == "array"):
        uses = [step for step in kernel.instructions if parameter in ir.variables(step) and not _only_reads(step)]
        if len(uses) == 1 and uses[0] in certain and uses[0].operation == "accumulate" and not uses[0].guards:
            _, source = uses[0].operands
            if isinstance(source, ir.Place) and not source.indices and not uses[0].place.parts:
                found[(parameter.name,)] = uses[0]
    return found


def _only_reads(step: ir.Instruction) -> bool:
    return step.operation in ("shape", "len") or (step.operation == "load" and not step.place.of_gradient)


def _certain(block: ir.Block) -> Iterator[ir.Instruction]:
    """The instructions that every thread runs once."""
    for node in block:
        if isinstance(node, ir.Instruction):
            yield node
        elif isinstance(node, ir.Scope):
            yield from _certain(node.body)
        if ir.jumps_out(node):
            return


def as_stores(unit: ir.Unit, paths: Collection[ir.Path]) -> ir.Unit:
    if not paths:
        return unit
    additions = {step for path, step in only_additions(unit.kernel).items() if path in paths}

    def rewrite(step: ir.Instruction) -> ir.Block:
        if step not in additions:
            return (step,)
        target, source = step.operands
        value = ir.Variable(step.place.type)
        load = ir.Instruction("load", (source,), (value,), step.location)
        return load, ir.Instruction("store", (target, value), (), step.location)

    return dataclasses.replace(unit, kernel=unit.kernel.rewritten(rewrite))
