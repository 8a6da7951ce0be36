"""Rewrites a unit so that all that happens to a piece of storage happens within one function, and in plain sight."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from warplayers.core.compiler import emit, ir
from warplayers.core.compiler.access import FOREIGN, IN_PLACE, LOCAL, Accesses
from warplayers.core.compiler.adjoint import builtins

_NAME = re.compile(r"(?<!::)\b(var|adj)_(\w+)")
INLINED = "call"
"""Starts the label of a loop of one trip, which stands for a function that returns early."""


def normalized(unit: ir.Unit) -> ir.Unit:
    inliner = _Inliner(unit)

    def rewrite(function: ir.Function) -> ir.Function:
        if function.snippet is not None:
            return function
        return _with_own_parameters(_with_plain_tests(inliner.function(function)))

    functions = {name: rewrite(function) for name, function in unit.functions.items()}
    return dataclasses.replace(unit, kernel=rewrite(unit.kernel), functions=functions)


def has_rule(function: ir.Function) -> bool:
    """Whether its author, and not we, says how it is replayed or undone."""
    return any(rule is not None for rule in (function.snippet, function.custom_adjoint, function.custom_replay))


def local(name: str, kind: ir.Type) -> ir.Variable:
    start = "{wp::no_init_t{}}" if kind.is_local_array and not kind.is_pointer else ""
    declaration = f"{kind.code}{'*' * kind.is_pointer} {name}{start};"
    return ir.Variable(name, kind, declaration, declaration, f"{kind.code} {emit.adjoint_name(name)} = {{}};")


def _copy(target: str, source: str, location: ir.Location, operation: str = "copy") -> ir.Statement:
    code = f"{target} = {source};"
    return ir.Statement(code, operation, location, (source,), (target,), code)


class _Inliner:
    """Inlines the calls that reach storage which changes: references, local arrays, and results that are read back."""

    def __init__(self, unit: ir.Unit) -> None:
        self.unit, self.accesses, self.numbers = unit, Accesses(unit), itertools.count()
        paths = {access.path for access in self.accesses.all} - {LOCAL, FOREIGN}
        self.read_back = {
            path for path in paths if self.accesses.first_write(path) and self.accesses.kinds(path) - {"store", "add"}
        }

    def reads_back(self, function: ir.Function) -> bool:
        return any(
            any(access.path in self.read_back for access in self.accesses.by(statement))
            or (statement.function in self.unit.functions and self.reads_back(self.unit.functions[statement.function]))
            for statement in ir.statements(function.body)
        )

    def function(self, function: ir.Function) -> ir.Function:
        variables = dict(function.variables)

        def expand(node: ir.Node) -> ir.Block:
            if not isinstance(node, ir.Statement) or node.operation != "call":
                return (node,)
            callee = self.unit.functions.get(node.function)
            # Shared memory is sized for the calls as they stand.
            if callee is None or has_rule(callee) or any(v.type.kind == "tile" for v in callee.variables.values()):
                return (node,)
            kinds = [callee.variables[name].type for name in callee.parameters]
            takes_arrays = any(kind.holds_arrays for kind in kinds)
            if (
                any(kind.is_pointer for kind in kinds)
                or any(kind.holds_arrays for kind in callee.returns)
                or (takes_arrays and any(variable.type.is_local_array for variable in variables.values()))
                or (takes_arrays and self.reads_back(callee))
            ):
                return ir.transformed(tuple(self.inlined(node, callee, variables)), expand)
            return (node,)

        return dataclasses.replace(function, body=ir.transformed(function.body, expand), variables=variables)

    def inlined(self, call: ir.Statement, callee: ir.Function, variables: dict[str, ir.Variable]) -> Iterator[ir.Node]:
        number = next(self.numbers)

        def rename(code: str) -> str:
            return _NAME.sub(lambda m: f"{m[1]}_{number}in_{m[2]}" if f"var_{m[2]}" in callee.variables else m[0], code)

        for variable in callee.variables.values():
            name = rename(variable.name)
            texts = (variable.declaration, variable.replay_declaration, variable.adjoint_declaration)
            declared = ir.Variable(name, variable.type, *map(rename, texts), variable.constant)  # type: ignore[call-arg]
            variables[name] = declared if variable.declaration else local(name, variable.type)
        for name, argument in zip(callee.parameters, call.arguments, strict=True):
            is_pointer = callee.variables[name].type.is_pointer
            yield _copy(rename(name), argument, call.location, "reference" if is_pointer else "copy")

        label = f"{INLINED}_{number}"
        returns = [n for n in ir.nodes(callee.body) if isinstance(n, ir.Jump) and n.keyword == "return"]
        returns_early = any(jump is not callee.body[-1] for jump in returns)
        leave = (ir.Jump("break", call.location, label),) * returns_early

        def move(node: ir.Node) -> ir.Block:
            if isinstance(node, ir.Statement):
                arguments, results, reverse = (
                    tuple(map(rename, x)) for x in (node.arguments, node.results, node.reverse)
                )
                code, replay = rename(node.code), node.replay and rename(node.replay)
                changes = {"arguments": arguments, "results": results, "reverse": reverse}
                return (dataclasses.replace(node, code=code, replay=replay, **changes),)  # type: ignore[arg-type]
            if isinstance(node, ir.Branch):
                return (dataclasses.replace(node, condition=rename(node.condition)),)
            if isinstance(node, ir.Jump) and node.keyword == "return":
                pairs = zip(call.results, node.values, strict=False)
                return (*(_copy(result, rename(value), node.location) for result, value in pairs), *leave)
            return (dataclasses.replace(node, label=f"{node.label}_{number}"),)

        body = ir.transformed(callee.body, move)
        yield from (ir.Loop("while", label, (*body, *leave), call.location),) if returns_early else body


def _with_plain_tests(function: ir.Function) -> ir.Function:
    """Moves the `where`s that merge two branches into them, and what advances a query out of its loop's test.

    A `where` reads what the other branch set. In a loop, that would look like a value from an earlier trip.
    """
    variables = dict(function.variables)

    def merges(branch: ir.Node, node: ir.Node) -> bool:
        if not (isinstance(branch, ir.Branch) and isinstance(node, ir.Statement) and node.operation == "where"):
            return False
        return node.arguments[0] == branch.condition and variables[node.results[0]].type.kind != "tile"

    def rewrite(block: ir.Block) -> ir.Block:
        result: list[ir.Node] = []
        for node in block:
            if isinstance(node, ir.Loop):
                node = dataclasses.replace(node, body=rewrite(node.body))
            elif isinstance(node, ir.Branch):
                node = dataclasses.replace(node, body=rewrite(node.body), otherwise=rewrite(node.otherwise))
                test = re.fullmatch(r"iter_cmp\((var_\w+)\) == 0", node.condition)
                if test and variables[test[1]].type.code != "wp::range_t":
                    name = f"{test[1]}_ended"
                    variables[name] = local(name, ir.Type("bool", "scalar", "bool"))
                    code = f"{name} = {node.condition};"
                    result.append(ir.Statement(code, "iter_cmp", node.location, (test[1],), (name,), code))
                    node = dataclasses.replace(node, condition=name)
            elif result and merges(result[-1], node):
                branch = result.pop()
                assert isinstance(branch, ir.Branch) and isinstance(node, ir.Statement)
                first, second = (_copy(node.results[0], value, node.location) for value in node.arguments[1:])
                node = dataclasses.replace(branch, body=(*branch.body, first), otherwise=(*branch.otherwise, second))
            result.append(node)
        return tuple(result)

    return dataclasses.replace(function, body=rewrite(function.body), variables=variables)


def _with_own_parameters(function: ir.Function) -> ir.Function:
    """Copies the parameters that may change in place. Their adjoints are the caller's, and must only be added to."""
    statements = list(ir.statements(function.body))
    touched = [name for statement in statements for name in builtins.changed_arguments(statement)]
    for statement in statements:
        touched += re.findall(r"&\(var_\w+\)", statement.code) if statement.operation == "call" else ()
    if any(s.operation in ("store", "reference") or IN_PLACE.fullmatch(s.operation) for s in statements):
        touched += [s.arguments[0] for s in statements if s.operation in ("field", "reference")]
    changed = set(ir.VARIABLE.findall(" ".join(touched)))
    variables, parameters, copies = dict(function.variables), [], []
    for name in function.parameters:
        kind = variables[name].type
        if (name in changed or kind.is_local_array) and kind.kind != "tile" and not kind.is_pointer:
            # No name of the user's starts with a digit.
            given = f"var_0given_{name[4:]}"
            variables[given], variables[name] = ir.Variable(given, kind), local(name, kind)
            copies.append(_copy(name, given, function.location))
            name = given
        parameters.append(name)
    body = (*copies, *function.body)
    return dataclasses.replace(function, body=body, variables=variables, parameters=tuple(parameters))


def argument_name(parameter: str) -> str:
    """What a parameter is called in Python."""
    return parameter.removeprefix("var_").removeprefix("0given_")
