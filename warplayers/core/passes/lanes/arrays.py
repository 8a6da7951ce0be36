"""Traces array variables back to the arrays that they stand for, so that `row = a[i]; row[j]` becomes `a[i, j]`.

An array that is then only ever indexed is *direct*. Its layout is ours to choose, and its gradient can be an array of
its own.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from warplayers.core import ir
from warplayers.core.passes.lanes import effects

_OF_A_LOCAL_ARRAY = {"zeros", "empty", "attach", "save", "restore", "clear", "remember"}


class _Origin(NamedTuple):
    array: ir.Variable
    depth: int
    """How many of its indices a view has fixed."""


def _origins(body: ir.Block, arguments: Collection[ir.Variable]) -> dict[ir.Variable, _Origin]:
    """Of each array variable that has the same one wherever it is assigned."""
    steps = [(step, written) for step in ir.instructions(body) for written in effects.of(step).writes]
    steps = [(step, written) for step, written in steps if written.type.kind == "array"]
    roots = {*arguments, *(written for _, written in steps if written.type.is_local_array)}
    found: dict[ir.Variable, _Origin | None] = {root: _Origin(root, 0) for root in roots}
    has_changed = True
    while has_changed:
        has_changed = False
        for step, written in steps:
            origin = None
            if step.operation in ("copy", "view") and all(index.type.is_integer for index in step.inputs[1:]):
                if step.inputs[0] not in found:
                    continue
                source = found[step.inputs[0]]
                origin = source and _Origin(source.array, source.depth + len(step.inputs) - 1)
            origin = origin if found.get(written, origin) == origin else None
            if written not in roots and (written not in found or found[written] != origin):
                found[written], has_changed = origin, True
    return {variable: origin for variable, origin in found.items() if origin and variable not in roots}


def without_views(body: ir.Block, arguments: Collection[ir.Variable]) -> ir.Block:
    origins = _origins(body, arguments)

    @functools.cache
    def fixed(view: ir.Variable) -> tuple[ir.Variable, ...]:
        return tuple(ir.Variable(ir.INT) for _ in range(origins[view].depth)) if view in origins else ()

    def located(operand: ir.Operand) -> ir.Operand:
        if not isinstance(operand, ir.Place) or not operand.indices or operand.root not in origins:
            return operand
        indices = fixed(operand.root) + operand.indices
        return dataclasses.replace(operand, root=origins[operand.root].array, indices=indices)

    def rewrite(step: ir.Instruction) -> Iterator[ir.Node]:
        operation, inputs, results, where = step.operation, step.inputs, step.results, step.location
        if results and results[0] in origins:
            for index, value in zip(fixed(results[0]), (*fixed(inputs[0]), *inputs[1:]), strict=True):
                yield ir.Instruction("copy" if value.type == ir.INT else "convert", (value,), (index,), where)
        elif operation in ("axis_length", "len", "shape", "has_gradient") and inputs[0] in origins:
            array, depth = origins[inputs[0]]
            if operation == "has_gradient":
                yield ir.Instruction(operation, (array,), results, where)
            elif operation == "shape":
                yield ir.Instruction("shape_from", (array, ir.constant(depth)), results, where)
            else:
                axis = inputs[1].constant if operation == "axis_length" else 0
                assert isinstance(axis, int)
                yield ir.Instruction("axis_length", (array, ir.constant(depth + axis)), results, where)
        else:
            step = dataclasses.replace(step, operands=tuple(map(located, step.operands)))
            for view in dict.fromkeys(variable for variable in ir.variables(step) if variable in origins):
                taken = (origins[view].array, *fixed(view))
                yield ir.Instruction("view" if fixed(view) else "copy", taken, (view,), where)
            yield step

    def with_fresh_indices(node: ir.Node) -> ir.Block:
        if not isinstance(node, ir.Scope):
            return (node,)
        return (dataclasses.replace(node, fresh=(*node.fresh, *(i for view in node.fresh for i in fixed(view)))),)

    return ir.transformed(ir.rewritten(body, rewrite), with_fresh_indices)


def indirect(body: ir.Block) -> set[ir.Variable]:
    """The arrays that something takes whole, or holds an address into."""
    found: set[ir.Variable] = set()
    attached: list[tuple[ir.Variable, ...]] = []
    for step in ir.instructions(body):
        whole = [*step.inputs, *step.results, *(operand for guard in step.guards for operand in guard.operands)]
        whole += [place.root for place in step.places if not place.indices or step.operation in ("call", "pointer")]
        if step.operation in _OF_A_LOCAL_ARRAY:
            whole = [variable for variable in whole if not variable.type.is_local_array]
        if step.operation not in effects.OF_THE_SHAPE:
            found.update(variable for variable in whole if variable.type.kind == "array")
        if step.operation == "attach":
            attached.append(step.inputs)
    # A local array and its gradient have one layout.
    return found.union(*(pair for pair in attached if not found.isdisjoint(pair)))


def with_gradients_apart(body: ir.Block, gradients: Mapping[ir.Variable, ir.Variable | None]) -> ir.Block:
    """`gradients` has the array that stands for the gradient of each direct argument, or None if it has none."""
    known = {
        step.results[0]: gradients[step.inputs[0]] is not None
        for step in ir.instructions(body)
        if step.operation == "has_gradient" and step.inputs[0] in gradients
    }

    def located(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.Place) and operand.of_gradient and (gradient := gradients.get(operand.root)):
            return dataclasses.replace(operand, root=gradient, of_gradient=False)
        return operand

    def rewrite(node: ir.Node) -> ir.Block:
        if isinstance(node, ir.Branch) and node.condition in known:
            return node.body if known[node.condition] else ()
        if not isinstance(node, ir.Instruction):
            return (node,)
        if node.operation == "has_gradient" and node.results[0] in known:
            return ()
        return (dataclasses.replace(node, operands=tuple(map(located, node.operands))),)

    return ir.transformed(body, rewrite)
