"""Finds the statements that a derivative reaches. It errs only towards finding too many."""

import functools
from collections.abc import Collection

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import ELEMENT_OPERATIONS, IN_PLACE


def active_statements(unit: ir.Unit, arguments: Collection[str]) -> set[ir.Statement]:
    """Those that read a float which varies with the kernel's `arguments`."""
    found: set[ir.Statement] = set()

    @functools.cache
    def varying_in(function: ir.Function, parameters: frozenset[str]) -> frozenset[str]:
        """The order of the statements is ignored, so a variable that ever varies always does."""
        varying, count = set(parameters), -1
        while count != (count := len(varying)):
            for statement in ir.statements(function.body):
                names = reached(statement, function, varying)
                varying.update(name for name in names if (kind := function.type_of(name)) and kind.holds_floats)
        if function.custom_adjoint is not None and parameters:
            varying_in(function.custom_adjoint, frozenset(function.custom_adjoint.parameters))
        return frozenset(varying)

    def reached(statement: ir.Statement, function: ir.Function, varying: set[str]) -> list[str]:
        read = ir.variables_read(statement)
        shared = [name for name in (*read, *statement.results) if _is_shared(function.type_of(name))]
        callee = unit.functions.get(statement.function)
        if callee is not None and statement.operation == "grad":
            # wp.grad takes a derivative of its own, whether or not the arguments vary.
            varying_in(callee, frozenset(callee.parameters))
        gives_reference = any(name in shared for name in statement.results)
        names = []
        if varying.intersection(shared) and (gives_reference or callee is None):
            # What is written through a pointer or a view is written to what it came from.
            names = shared + read[:1] * gives_reference
        if not varying.intersection(read):
            return names
        found.add(statement)
        if statement.operation in ELEMENT_OPERATIONS or IN_PLACE.fullmatch(statement.operation):
            return [*names, *statement.results, read[0]]
        if callee is None or callee.snippet is not None:
            # A statement without results, such as wp.svd3(A, U, S, V), has them among its arguments.
            return [*names, *(statement.results or read)]
        pairs = list(zip(callee.parameters, statement.arguments, strict=False))
        inner = varying_in(callee, frozenset(name for name, argument in pairs if argument in varying))
        names += [argument for name, argument in pairs if name in inner and argument in shared]
        returned = {name for node in ir.nodes(callee.body) if isinstance(node, ir.Jump) for name in node.values}
        if returned & inner or callee.custom_adjoint is not None:
            names += statement.results
        return names + read * (statement.operation == "grad")

    varying_in(unit.kernel, frozenset(f"var_{name}" for name in arguments))
    return found


def _is_shared(kind: ir.Type | None) -> bool:
    return kind is not None and (kind.is_pointer or kind.holds_arrays)
