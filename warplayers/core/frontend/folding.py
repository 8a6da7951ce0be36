"""How a kernel's source uses static arguments. Arithmetic on them is worked out early, so that loops can unroll."""

import ast
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def mentions(node: ast.expr, symbols: Mapping[str, Any], statics: Sequence[Any]) -> bool:
    """`symbols` gives the variable that each name stands for, and `statics` are those of the static arguments."""
    names = (child.id for child in ast.walk(node) if isinstance(child, ast.Name))
    return any(symbols.get(name) is static for name in names for static in statics)


def integer_value(node: ast.expr, symbols: Mapping[str, Any], statics: Sequence[Any]) -> int | None:
    match node:
        case ast.Constant(value=value):
            return value if type(value) is int else None
        case ast.Name(id=name):
            constant = getattr(symbols.get(name), "constant", None)
            return constant if type(constant) is int else None
        case ast.UnaryOp(op=ast.USub()):
            operand = integer_value(node.operand, symbols, statics)
            return None if operand is None else -operand
        case ast.BinOp() if type(node.op) in _OPERATORS and mentions(node, symbols, statics):
            left, right = (integer_value(side, symbols, statics) for side in (node.left, node.right))
            return None if left is None or right is None else _OPERATORS[type(node.op)](left, right)
    return None


def is_assigned(name: str, function: ast.AST) -> bool:
    """Whether the function assigns to the name, or to a part of it."""
    for node in ast.walk(function):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            if isinstance(node, ast.Name) and node.id == name:
                return True
    return False


def check_unshadowed(names: Collection[str], resolved: Iterable[str]) -> None:
    """`resolved` holds the source of each `wp.static` that Warp worked out when the kernel was defined."""
    for code in resolved:
        for node in ast.walk(ast.parse(code.strip())):
            if isinstance(node, ast.Name) and node.id in names:
                raise ValueError(
                    f"In wp.static({code}), Warp took {node.id!r} from outside the kernel, and not from the static "
                    "argument of that name. Rename one of them."
                )
