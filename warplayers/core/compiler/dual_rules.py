"""Makes forward mode follow `wp.func_grad` rules, to agree with reverse mode where a rule is not the derivative.

A rule gives one row of its function's Jacobian for each seed, and a result's tangent is that row times the arguments'
tangents. The rule is itself differentiated for a second derivative, and may call its own function. So a function has a
copy for each lower order: that of order n takes its value from order 0, and runs the rule of order n - 1.
"""

import dataclasses
import re
from collections.abc import Iterator

from warplayers.core.compiler import ir


def can_follow(function: ir.Function) -> bool:
    """What a rule does to the gradient of an array or through a reference has no row to read."""
    kinds = [*(function.variables[name].type for name in function.parameters), *function.returns]
    return all(map(_is_value, kinds))


def _is_value(kind: ir.Type) -> bool:
    if kind.kind == "struct" and not kind.is_pointer:
        return all(_is_value(field) for _, field in kind.fields)
    return not kind.holds_floats or (kind.kind in ("scalar", "composite") and not kind.is_pointer)


def following_rules(unit: ir.Unit, depth: int) -> ir.Unit:
    ruled = {name for name, f in unit.functions.items() if f.custom_adjoint and not f.snippet and can_follow(f)}
    if not ruled:
        return unit
    copied = {name for name, function in unit.functions.items() if function.snippet is None}
    pattern = re.compile(rf"\b((?:adj_|replay_)?(?:{'|'.join(sorted(copied))}))\b")
    functions = {name: function for name, function in unit.functions.items() if name not in copied}
    for order in range(depth + 1):
        suffix = f"_order{order}" * (order < depth)
        for name, function in unit.functions.items():
            if name in copied:
                copy = _renamed(function, pattern, suffix)
                functions[copy.name] = _from_rule(copy, name, order) if name in ruled and order else copy
    return dataclasses.replace(unit, functions=functions)


def _renamed(function: ir.Function, pattern: re.Pattern[str], suffix: str) -> ir.Function:
    def rename(code: str) -> str:
        return pattern.sub(rf"\g<1>{suffix}", code)

    def rewrite(node: ir.Node) -> ir.Block:
        if isinstance(node, ir.Statement):
            node = dataclasses.replace(
                node,
                code=rename(node.code),
                replay=node.replay and rename(node.replay),
                reverse=tuple(map(rename, node.reverse)),
                function=rename(node.function),
            )
        return (node,)

    adjoint, replay = (
        rule and _renamed(rule, pattern, suffix) for rule in (function.custom_adjoint, function.custom_replay)
    )
    body = ir.transformed(function.body, rewrite)
    return dataclasses.replace(
        function, name=rename(function.name), body=body, custom_adjoint=adjoint, custom_replay=replay
    )


def _float_parts(kind: ir.Type, path: str = "") -> Iterator[str]:
    if kind.kind == "struct":
        for name, field in kind.fields:
            yield from _float_parts(field, f"{path}.{name}")
    elif kind.holds_floats:
        yield path


def _from_rule(function: ir.Function, name: str, order: int) -> ir.Function:
    parameters = {parameter: function.variables[parameter] for parameter in function.parameters}
    results = {}
    for number, kind in enumerate(function.returns):
        declaration = f"{kind.code} var_{number};"
        results[f"var_{number}"] = ir.Variable(f"var_{number}", kind, declaration, declaration)
    operands = parameters | results
    leading = [*parameters, *(results if len(results) > 1 else ())]

    def statement(code: str, operation: str, callee: str) -> ir.Statement:
        return ir.Statement(code, operation, function.location, function.parameters, tuple(results), code, (), callee)

    value, rule = f"{name}_order0", f"{name}_order{order - 1}"
    body: list[ir.Node] = [
        statement(f"{'var_0 = ' * (len(results) == 1)}{value}({', '.join(leading)});", "call", value)
    ]
    zeros = " ".join(f"{v.type.code} row_{v.name} = {{}};" for v in operands.values())
    pull = f"adj_{rule}({', '.join([*parameters, *(f'row_{operand}' for operand in operands)])});"
    changes = " ".join(
        f"wp::add_change(y, {v.name}{part}, row_{v.name}{part});"
        for v in parameters.values()
        for part in _float_parts(v.type)
    )
    for result in (f"{v.name}{part}" for v in results.values() for part in _float_parts(v.type)):
        row = f"{zeros} wp::component(row_{result}, k) = 1.0f; {pull} {changes}"
        body.append(statement(f"wp::follow_rule({result}, [&](int k, auto& y) {{ {row} }});", "grad", rule))
    body.append(ir.Jump("return", function.location, values=tuple(results)))
    return dataclasses.replace(function, variables=operands, body=tuple(body), custom_replay=None)
