"""A rough count of the work in a kernel, to decide whether other threads are worth waking."""

import functools
import math
import re

from warplayers.core.compiler import ir

_TRIPS = 24
"""The guess for a loop whose length is not known."""
_SLOW = re.compile(
    r"a?(sin|cos|tan)h?2?|exp|log\w*|pow|cbrt|erf\w*|rand\w*|sample_\w+|quat_(slerp|rpy|from_\w+|to_\w+)"
)
_VERY_SLOW = re.compile(r"(mesh|bvh|volume|hash_grid)_\w+|p?noise|curlnoise|svd\d|qr3|eig3")
_FREE = {"load", "field", "tid", "assign", "copy", "float", "int", "extract", "where", "expression"}


def trips(loop: ir.Loop) -> int | None:
    """The constant that the loop counts up to, if it has one."""
    first = loop.body[0] if loop.body else None
    bound = re.fullmatch(r"var_\w+ >= (\d+)", first.condition) if isinstance(first, ir.Branch) else None
    return int(bound[1]) if bound else None


def per_thread(unit: ir.Unit) -> int:
    """In simple operations, of which a core does a few in a nanosecond."""

    @functools.cache
    def of_function(function: ir.Function) -> int:
        if function.snippet is not None:
            return 200 * _TRIPS if re.search(r"\b(for|while)\b|::\w+\(", function.snippet.body) else 10
        return of_block(function.body, function)

    def of_block(block: ir.Block, function: ir.Function) -> int:
        return sum(of_node(node, function) for node in block)

    def of_node(node: ir.Node, function: ir.Function) -> int:
        if isinstance(node, ir.Loop):
            return (trips(node) or _TRIPS) * of_block(node.body, function)
        if isinstance(node, ir.Branch):
            return 1 + max(of_block(node.body, function), of_block(node.otherwise, function))
        if isinstance(node, ir.Jump) or node.operation in _FREE:
            return 0
        if node.function in unit.functions:
            return of_function(unit.functions[node.function])
        width = max((math.prod(kind.shape) for name in node.results if (kind := function.type_of(name))), default=1)
        return 500 if _VERY_SLOW.fullmatch(node.operation) else 30 if _SLOW.fullmatch(node.operation) else width

    return max(of_function(unit.kernel), 1)
