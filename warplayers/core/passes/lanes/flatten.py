"""Rewrites a kernel as one function of few kinds of instruction, in which each variable is one number or one array.

A helper may get a uniform value in one call and a varying one in the next, and a struct may hold both. With the calls
inlined and the structs split, each variable can have a kind of its own.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

from warplayers.core import ir
from warplayers.core.analysis import borrowing
from warplayers.core.passes import inline
from warplayers.core.passes.lanes.effects import as_place

Places = dict[ir.Variable, ir.Place]
_TRANSFERS = ("accumulate", "deduct", "move_gradient")


def inlined_size(unit: ir.Unit) -> int:
    @functools.cache
    def size(function: ir.Function) -> int:
        return sum(1 if callee is None else 1 + size(callee) for callee in map(unit.callee, function.instructions))

    return size(unit.kernel)


def inlined(unit: ir.Unit) -> ir.Block:
    """The kernel's body, with no call but those of snippets, no `return`, and no label that stands twice."""

    end, where = ir.Label(), unit.kernel.location
    lent = functools.cache(functools.partial(_without_copies, unit, functools.cache(borrowing.borrowed)))

    def expand(instruction: ir.Instruction) -> ir.Block:
        callee = unit.callee(instruction)
        if callee is None:
            return (instruction,)
        if callee.snippet:
            # Whatever it may change is to be seen as a place.
            pairs = zip(callee.parameters, instruction.operands, strict=True)
            operands = tuple(as_place(operand) if taken in callee.references else operand for taken, operand in pairs)
            return (dataclasses.replace(instruction, operands=operands),)
        body = inline.expanded(dataclasses.replace(instruction, guards=()), lent(callee), afresh=True)
        if not callee.body or not isinstance(callee.body[-1], ir.Jump):
            # A function that runs off its end returns zeros.
            body = (*(ir.Instruction("zero", (), (result,), where) for result in instruction.results), *body)
        return _checked(instruction, ir.rewritten(body, expand))

    def leave(node: ir.Node) -> ir.Block:
        is_return = isinstance(node, ir.Jump) and node.keyword == "return"
        return (ir.Jump("break", node.location, end) if is_return else node,)

    body = ir.transformed(ir.rewritten(lent(unit.kernel).body, expand), leave)
    return _relabelled((ir.Scope(end, body, where),), {})


def _without_copies(unit: ir.Unit, borrowed: Callable[[ir.Function], Places], function: ir.Function) -> ir.Function:
    """Takes the structs that it borrows by reference. A copy would become an instruction for each of their leaves."""
    places = borrowed(function)

    def rewrite(instruction: ir.Instruction) -> Iterator[ir.Node]:
        if not places.keys().isdisjoint(instruction.results):
            return
        callee, operands = unit.callee(instruction), list(instruction.operands)
        for position, operand in enumerate(operands):
            if isinstance(operand, ir.Place) and operand.root in places:
                whole = places[operand.root]
                operands[position] = dataclasses.replace(operand, root=whole.root, parts=whole.parts + operand.parts)
            elif isinstance(operand, ir.Variable) and operand in places:
                if callee is not None and callee.parameters[position] in borrowed(callee):
                    operands[position] = places[operand]
                else:
                    operands[position] = copy = ir.Variable(operand.type)
                    yield ir.Instruction("load", (places[operand],), (copy,), instruction.location)
        yield dataclasses.replace(instruction, operands=tuple(operands))

    references = function.references.union(parameter for parameter in function.parameters if parameter in places)
    return dataclasses.replace(function, references=references, body=ir.rewritten(function.body, rewrite))


def _relabelled(block: ir.Block, labels: dict[ir.Label | None, ir.Label]) -> ir.Block:
    """An adjoint has several copies of a loop, which share its label and its instructions."""
    found: list[ir.Node] = []
    for node in block:
        if isinstance(node, ir.Loop | ir.Scope):
            label = ir.Label()
            node = dataclasses.replace(node, label=label, body=_relabelled(node.body, labels | {node.label: label}))
        elif isinstance(node, ir.Branch):
            body, otherwise = _relabelled(node.body, labels), _relabelled(node.otherwise, labels)
            node = ir.Branch(node.condition, body, otherwise, node.location)
        elif isinstance(node, ir.Jump):
            node = dataclasses.replace(node, target=labels[node.target])
        else:
            node = dataclasses.replace(node)
        found.append(node)
    return tuple(found)


# Guards.


def with_checks(body: ir.Block) -> ir.Block:
    """Makes each guard an instruction of its own. One that reports a fault ends the run, as the launch has failed."""

    def rewrite(instruction: ir.Instruction) -> ir.Block:
        if instruction.operation == "faulted":
            return (dataclasses.replace(instruction, operation="zero"),)
        if instruction.operation == "check":
            return (instruction,)
        return _checked(instruction, (dataclasses.replace(instruction, guards=()),))

    return ir.rewritten(body, rewrite)


def _checked(instruction: ir.Instruction, body: ir.Block) -> ir.Block:
    where = instruction.location
    for guard in reversed(instruction.guards):
        before: ir.Block = ()
        if guard.test == "element":
            index, array = guard.operands
            length = ir.Variable(ir.INT)
            before = (ir.Instruction("axis_length", (array, ir.constant(guard.axis)), (length,), where),)
            guard = dataclasses.replace(guard, test="component", operands=(index, length))
        if guard.message:
            body = (*before, ir.Instruction("check", (), (), where, guards=(guard,)), *body)
        else:
            passes = ir.Variable(ir.BOOL)
            missing = tuple(ir.Instruction("missing", (), (result,), where) for result in instruction.results)
            test = ir.Instruction("check", (), (passes,), where, guards=(guard,))
            body = (*before, test, ir.Branch(passes, body, missing, where))
    return body


# Structs and tuples.


def _is_struct(kind: ir.Type) -> bool:
    return kind.kind in ("struct", "tuple")


def _moved(target: ir.Place, source: ir.Place, where: ir.Location) -> Iterator[ir.Instruction]:
    """Assigns leaf by leaf."""
    for fields, leaf in target.type.leaves():
        value = ir.Variable(leaf)
        yield ir.Instruction("load", (source.fields(fields),), (value,), where)
        yield ir.Instruction("store", (target.fields(fields), value), (), where)


def _leaf_by_leaf(instruction: ir.Instruction) -> Iterator[ir.Node]:
    operation, operands, where = instruction.operation, instruction.operands, instruction.location
    has_target = operation in ("store", "clear", *_TRANSFERS)
    target = next(map(as_place, operands[:1] if has_target else instruction.results), None)
    if target is None or not _is_struct(target.type) or any(leaf.is_local_array for _, leaf in target.type.leaves()):
        yield instruction
    elif operation in ("copy", "load", "store"):
        yield from _moved(target, as_place(operands[-1]), where)
    elif operation == "where":
        first, second = (tuple(_moved(target, as_place(choice), where)) for choice in operands[1:])
        yield ir.Branch(instruction.inputs[0], first, second, where)
    elif operation == "construct":
        for (name, _), value in zip(target.type.fields, operands, strict=True):
            yield from _moved(target.fields((name,)), as_place(value), where)
    elif operation in ("zero", "clear", "missing"):
        for fields, leaf in target.type.leaves():
            value = ir.Variable(leaf)
            yield ir.Instruction("missing" if operation == "missing" else "zero", (), (value,), where)
            yield ir.Instruction("store", (target.fields(fields), value), (), where)
    elif operation in _TRANSFERS:
        for fields in (fields for fields, leaf in target.type.leaves() if leaf.has_adjoint):
            yield dataclasses.replace(instruction, operands=tuple(as_place(o).fields(fields) for o in operands))
    else:
        yield instruction


def without_structs(body: ir.Block) -> ir.Block:
    """Each leaf of a struct becomes a variable, unless some instruction needs the struct whole."""
    body = ir.rewritten(body, _leaf_by_leaf)
    whole: set[ir.Variable] = set()
    for instruction in ir.instructions(body):
        whole.update(instruction.inputs, instruction.results)
        whole.update(place.root for place in instruction.places if _is_struct(place.type))

    @functools.cache
    def leaves(struct: ir.Variable) -> dict[tuple[str, ...], ir.Variable]:
        if not _is_struct(struct.type) or struct in whole or struct.constant is not None:
            return {}
        return {fields: ir.Variable(leaf, "_".join((struct.name, *fields))) for fields, leaf in struct.type.leaves()}

    def located(operand: ir.Operand) -> ir.Operand:
        if not isinstance(operand, ir.Place) or not leaves(operand.root):
            return operand
        depth = next(depth for depth, kind in enumerate(operand.types()) if not _is_struct(kind))
        fields = tuple(part.name for part in operand.parts[:depth] if isinstance(part, ir.Field))
        return ir.Place(leaves(operand.root)[fields], parts=operand.parts[depth:])

    def rewrite(node: ir.Node) -> ir.Block:
        if isinstance(node, ir.Scope):
            fresh = tuple(leaf for variable in node.fresh for leaf in leaves(variable).values() or (variable,))
            return (dataclasses.replace(node, fresh=fresh),)
        if not isinstance(node, ir.Instruction):
            return (node,)
        node = dataclasses.replace(node, operands=tuple(map(located, node.operands)))
        if node.operation == "load" and node.place.is_whole:
            return (ir.Instruction("copy", (node.place.root,), node.results, node.location),)
        if node.operation == "store" and node.place.is_whole:
            return (ir.Instruction("copy", node.operands[1:], (node.place.root,), node.location),)
        return (node,)

    return ir.transformed(body, rewrite)


# Gradients in arrays.


def with_plain_transfers(body: ir.Block) -> ir.Block:
    """Leaves each instruction one element of an array to load, store or add into."""

    def rewrite(instruction: ir.Instruction) -> ir.Block:
        operation, where = instruction.operation, instruction.location
        if operation not in _TRANSFERS:
            return (instruction,)
        target, source = map(as_place, instruction.operands)
        if not target.indices and not source.indices:
            return (instruction,)
        value, is_deducted = ir.Variable(source.type), operation == "deduct"
        read = "read_gradient" if source.indices else "load"
        if operation == "move_gradient":
            read = "take_gradient"
        steps = [ir.Instruction(read, (source,), (value,), where)]
        if target.indices:
            steps.append(ir.Instruction("atomic_sub" if is_deducted else "atomic_add", (target, value), (), where))
        else:
            steps.append(
                ir.Instruction("deduct" if is_deducted else "accumulate", (target, ir.Place(value)), (), where)
            )
        arrays = [place.root for place in (target, source) if place.of_gradient]
        if not arrays:
            return tuple(steps)
        is_there = ir.Variable(ir.BOOL)
        test = ir.Instruction("has_gradient", (arrays[0],), (is_there,), where)
        return test, ir.Branch(is_there, tuple(steps), (), where)

    return ir.rewritten(body, rewrite)
