"""The statements that cannot take dual numbers: queries, native snippets, and whatever else Warp has in floats alone.

They run on copies of the plain values, and what they give is a constant. That is right unless a derivative reaches
them, and it means that no dual number is ever laid over memory that Warp owns.
"""

import dataclasses
import re

from warplayers.core.compiler import ir
from warplayers.core.compiler.dual_builtins import CARRIED, DISCRETE

_OWN_OPERATIONS = re.compile(r"call|expression|field|set_field|part_\w+")


def feature(unit: ir.Unit, statement: ir.Statement) -> str:
    """What a user would call it."""
    if callee := unit.functions.get(statement.function):
        return (
            f"the native snippet {callee.label!r}" if callee.snippet else f"the wp.func_grad rule of {callee.label!r}"
        )
    if statement.field:
        return f"the field {statement.field!r}"
    name = statement.function or statement.operation
    kinds = {"mesh": "the mesh query ", "volume": "the volume query ", "tile": "the tile operation "}
    return f"{kinds.get(name.split('_')[0], '')}wp.{name}"


def _float_operands(function: ir.Function, statement: ir.Statement) -> dict[str, ir.Type]:
    names = (*ir.variables_read(statement), *statement.results)
    return {name: kind for name in names if (kind := function.type_of(name)) and kind.holds_floats}


def is_plain(unit: ir.Unit, function: ir.Function, statement: ir.Statement) -> bool:
    """Whether it touches floats, and they cannot be duals."""
    operation, floats = statement.operation, _float_operands(function, statement)
    if not floats:
        return False
    if callee := unit.functions.get(statement.function):
        return callee.snippet is not None
    if operation in ("field", "set_field"):
        owner = function.type_of(statement.arguments[0])
        exposes_memory = owner is not None and owner.kind == "array" and statement.field not in ("shape", "ndim")
        return exposes_memory or (owner is not None and owner.kind == "other")
    if any(kind.kind == "struct" and f" = {kind.code}(" in statement.code for kind in floats.values()):
        return False  # A struct's constructor.
    return (statement.function or operation) not in CARRIED and not _OWN_OPERATIONS.fullmatch(operation)


def shares_memory(function: ir.Function, statement: ir.Statement) -> bool:
    """Whether a plain statement's floats lie where no copy of them would do."""
    if statement.operation in ("grad", "set_field"):
        return True
    return any(
        kind.kind not in ("scalar", "composite") or (kind.is_pointer and statement.operation != "field")
        for kind in _float_operands(function, statement).values()
    )


def drops_derivative(function: ir.Function, statement: ir.Statement) -> bool:
    """Whether a plain statement would lose a derivative that reached it."""
    gives_floats = not _float_operands(function, statement).keys().isdisjoint(statement.results)
    return statement.operation not in DISCRETE or gives_floats


def kept_plain(code: str) -> str:
    """Float types that start with `::` are not replaced."""
    return re.sub(r"(?<!::)\bwp::(?=b?float\d)", "::wp::", code)


def on_plain_values(unit: ir.Unit, function: ir.Function) -> ir.Function:
    if (snippet := function.snippet) is not None:
        texts = {name: kept_plain(text) for name, text in vars(snippet).items() if name.endswith("definition")}
        return dataclasses.replace(function, snippet=dataclasses.replace(snippet, **texts))  # type: ignore[arg-type]
    added: dict[str, ir.Variable] = {}

    def copy_field(statement: ir.Statement, code: str) -> str:
        (pointer,) = statement.results
        kind = dataclasses.replace(function.variables[pointer].type, is_pointer=False)
        declaration = f"{kind.code} {pointer}_copy;"
        added[f"{pointer}_copy"] = ir.Variable(f"{pointer}_copy", kind, declaration, declaration)
        return f"wp::lift({pointer}_copy, {code.partition('&')[2].rstrip(';')}); {pointer} = &{pointer}_copy;"

    def call_on_copies(statement: ir.Statement, code: str) -> str:
        floats = _float_operands(function, statement)
        code = ir.VARIABLE.sub(lambda match: f"plain_{match[0]}" if match[0] in floats else match[0], kept_plain(code))
        before = [
            f"decltype(wp::plain({name})) plain_{name};"
            if name in statement.results
            else f"auto plain_{name} = wp::plain({name});"
            for name in floats
        ]
        # Any argument may be a place for a result. It has no tangent to lose, or the kernel would have been refused.
        filled = statement.results if statement.operation in DISCRETE else floats
        changed = [name for name in filled if name in floats and function.variables[name].constant is None]
        return " ".join(["{", *before, code, *(f"wp::lift({name}, plain_{name});" for name in changed), "}"])

    def rewrite(node: ir.Node) -> ir.Block:
        if not isinstance(node, ir.Statement) or not is_plain(unit, function, node) or shares_memory(function, node):
            return (node,)
        edit = copy_field if node.operation == "field" else call_on_copies
        replay = node.replay and edit(node, node.replay)
        return (dataclasses.replace(node, code=edit(node, node.code), replay=replay, reverse=()),)

    body = ir.transformed(function.body, rewrite)
    return dataclasses.replace(function, body=body, variables={**function.variables, **added})
