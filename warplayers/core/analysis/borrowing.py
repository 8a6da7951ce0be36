"""Spares the copies of structs of arrays, which Warp passes by value. A large one takes kilobytes.

A function *borrows* a struct that it never changes: it takes a constant reference, and reaches the structs inside it
through that. Clang removes such copies only where it inlines, and is slow to.
"""

import collections

from warplayers.core import ir


def borrowed(function: ir.Function) -> dict[ir.Variable, ir.Place]:
    """The parameters that it borrows, and the variables that stand for parts of those, each with its place."""
    handed_back = (*(reference.type for reference in function.references), *function.returns)
    # Through those it could change its caller's struct while it reads it.
    if function.snippet is not None or any(kind.holds_arrays for kind in handed_back):
        return {}
    changes = collections.Counter(variable for step in function.instructions for variable in _changed_by(step))
    places = {p: ir.Place(p) for p in function.parameters if _is_struct_of_arrays(p) and not changes[p]}
    for step in function.instructions:
        if step.operation in ("copy", "load") and not step.guards:
            (source,), (result,) = step.operands, step.results
            place = ir.Place(source) if isinstance(source, ir.Variable) else source
            is_part = isinstance(place, ir.Place) and place.root in places and not place.selectors
            is_set_once = changes[result] == 1 and result not in function.parameters
            if is_part and is_set_once and _is_struct_of_arrays(result):
                assert isinstance(place, ir.Place)
                places[result] = ir.Place(places[place.root].root, parts=(*places[place.root].parts, *place.parts))
    return places


def _is_struct_of_arrays(variable: ir.Variable) -> bool:
    return variable.type.kind == "struct" and variable.type.holds_arrays


def _changed_by(step: ir.Instruction) -> list[ir.Variable]:
    """The variables that it may change. An element of an array is no part of the struct that holds the array."""
    changed = list(step.results)
    for operand in step.operands:
        if isinstance(operand, ir.Place) and step.operation != "load" and not operand.indices:
            changed.append(operand.root)
        elif isinstance(operand, ir.Variable) and step.operation not in ("copy", "call", "construct", "store"):
            changed.append(operand)
    return changed
