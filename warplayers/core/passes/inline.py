"""Inlining. Reverse mode and lanes need all that happens to a piece of storage to lie within one function."""

import dataclasses
from collections.abc import Callable, Iterator

from warplayers.core import builtins, ir
from warplayers.core.passes.bounds import in_place_of


def inlined(unit: ir.Unit, should_inline: Callable[[ir.Function], bool]) -> ir.Unit:
    """Replaces each call for which `should_inline(callee)` holds with the callee's body."""

    def expand(instruction: ir.Instruction) -> ir.Block:
        callee = unit.callee(instruction)
        # Shared memory is sized for the calls as they stand.
        if callee is None or callee.has_rule or callee.uses_tiles or not should_inline(callee):
            return (instruction,)
        return ir.rewritten(expanded(instruction, callee), expand)

    return unit.with_instructions(expand)


def expanded(call: ir.Instruction, callee: ir.Function, *, afresh: bool = False) -> ir.Block:
    """With `afresh` the callee's variables start at zero in each call, as the sums of an adjoint must."""
    where = call.location
    fresh = {v: v if v.constant is not None else ir.Variable(v.type) for v in callee.variables}
    places: dict[ir.Variable, ir.Place] = {}
    body: list[ir.Node] = []
    for parameter, operand in zip(callee.parameters, call.operands, strict=True):
        if parameter not in callee.references:
            body.append(ir.Instruction("copy", (operand,), (fresh[parameter],), where))
        elif isinstance(operand, ir.Place) and not operand.is_whole:
            # The reference stays where it is, even if the callee changes an index through another one.
            copies = {index: ir.Variable(index.type) for index in operand.selectors}
            body += [ir.Instruction("copy", (index,), (copy,), where) for index, copy in copies.items()]
            places[fresh[parameter]] = operand.renamed(copies)
        else:
            assert isinstance(operand, ir.Variable | ir.Place)
            fresh[parameter] = operand if isinstance(operand, ir.Variable) else operand.root
    body += _returning_to(call, _with_places(ir.renamed(callee.body, fresh), places))
    if afresh:
        scoped = {v for node in ir.nodes(callee.body) if isinstance(node, ir.Scope) for v in node.fresh}
        own = (v for v in callee.variables if v not in scoped and v not in callee.references and v.constant is None)
        body = [ir.Scope(ir.Label(), tuple(body), where, tuple(fresh[v] for v in own if not v.type.is_local_array))]
    return in_place_of(call, tuple(body))


def _returning_to(call: ir.Instruction, body: ir.Block) -> ir.Block:
    returns = [node for node in ir.nodes(body) if isinstance(node, ir.Jump) and node.keyword == "return"]
    end = ir.Label() if any(jump is not body[-1] for jump in returns) else None
    # Each copy of the body needs labels of its own.
    labels = {node.label: ir.Label() for node in ir.nodes(body) if isinstance(node, ir.Loop | ir.Scope)}

    def move(node: ir.Node) -> Iterator[ir.Node]:
        if isinstance(node, ir.Loop | ir.Scope):
            yield dataclasses.replace(node, label=labels[node.label])
        elif not isinstance(node, ir.Jump):
            yield node
        elif node.target is not None:
            yield dataclasses.replace(node, target=labels[node.target])
        else:
            for result, value in zip(call.results, node.values, strict=False):
                yield ir.Instruction("copy", (value,), (result,), node.location)
            if end is not None:
                yield ir.Jump("break", node.location, end)

    moved = ir.transformed(body, move)
    return moved if end is None else (ir.Scope(end, moved, call.location),)


def _with_places(body: ir.Block, places: dict[ir.Variable, ir.Place]) -> ir.Block:
    """Makes each of the variables stand for its place. Only loads, copies, stores and calls ever take a reference."""

    def located(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.Place) and operand.root in places:
            place = places[operand.root]
            return dataclasses.replace(place, parts=place.parts + operand.parts)
        return operand

    def rewrite(instruction: ir.Instruction) -> Iterator[ir.Node]:
        operands, results, where = tuple(map(located, instruction.operands)), instruction.results, instruction.location
        if instruction.operation != "copy":
            yield dataclasses.replace(instruction, operands=operands)
            return
        (value,) = instruction.inputs
        if value in places:
            source = places[value]
            value = ir.Variable(value.type) if results[0] in places else results[0]
            yield ir.Instruction("load", (source,), (value,), where)
        if results[0] in places:
            yield ir.Instruction("store", (places[results[0]], value), (), where)
        elif value is not results[0]:
            yield instruction

    return ir.rewritten(body, rewrite) if places else body


def with_own_parameters(function: ir.Function) -> ir.Function:
    """Copies the parameters that it changes. Their adjoints are the caller's, and must only be added to."""
    changed: set[ir.Variable] = set()
    for instruction in function.instructions:
        changed.update(instruction.results, builtins.changed(instruction))
        if instruction.operation != "load":
            changed.update(place.root for place in instruction.places if not place.indices)
    own = {p: ir.Variable(p.type) for p in function.parameters if p in changed and p not in function.references}
    if not own:
        return function
    copies = (ir.Instruction("copy", (parameter,), (copy,), function.location) for parameter, copy in own.items())
    return dataclasses.replace(function, body=(*copies, *ir.renamed(function.body, own)))
