"""Integer arithmetic on static arguments, worked out early so that `range(-radius, radius + 1)` can unroll."""

import ast
import operator
from collections.abc import Mapping, Sequence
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
