"""Goes through the tree of a function's body, and makes changed copies of it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping

from warplayers.core.ir.nodes import (
    Block,
    Branch,
    Instruction,
    Jump,
    Loop,
    Node,
    Place,
    Scope,
    Variable,
    all_renamed,
)


def children(node: Node) -> Block:
    if isinstance(node, Branch):
        return node.body + node.otherwise
    return node.body if isinstance(node, Loop | Scope) else ()


def nodes(block: Iterable[Node]) -> Iterator[Node]:
    """Every node under `block`, in the order of the source."""
    for node in block:
        yield node
        if not isinstance(node, Instruction):
            yield from nodes(children(node))


def instructions(block: Iterable[Node]) -> Iterator[Instruction]:
    return (node for node in nodes(block) if isinstance(node, Instruction))


def jumps_out(node: Node) -> list[Jump]:
    """The jumps in a node that lead neither to a place within it nor to its end."""
    inside = list(nodes((node,)))
    labels = {inner.label for inner in inside if isinstance(inner, Loop | Scope)}
    return [inner for inner in inside if isinstance(inner, Jump) and inner.target not in labels]


def variables(node: Node, *, results: bool = True) -> list[Variable]:
    """Those that the node itself mentions, its children aside."""
    if isinstance(node, Branch):
        return [node.condition]
    if isinstance(node, Jump):
        return list(node.values)
    if not isinstance(node, Instruction):
        return []
    found = []
    for operand in node.operands:
        if isinstance(operand, Variable):
            found.append(operand)
        elif isinstance(operand, Place):
            found += (operand.root, *operand.selectors)
    for guard in node.guards:
        found += guard.operands
    return [*found, *node.results] if results else found


def transformed(block: Block, transform: Callable[[Node], Iterable[Node]]) -> Block:
    """Replaces each node, innermost first, with the nodes that `transform` gives for it."""
    result: list[Node] = []
    for node in block:
        if isinstance(node, Branch):
            body, otherwise = transformed(node.body, transform), transformed(node.otherwise, transform)
            node = Branch(node.condition, body, otherwise, node.location)
        elif isinstance(node, Loop | Scope):
            node = dataclasses.replace(node, body=transformed(node.body, transform))
        result.extend(transform(node))
    return tuple(result)


def rewritten(block: Block, rewrite: Callable[[Instruction], Iterable[Node]]) -> Block:
    """Replaces each instruction with the nodes that `rewrite` gives for it."""
    return transformed(block, lambda node: rewrite(node) if isinstance(node, Instruction) else (node,))


def renamed(block: Block, names: Mapping[Variable, Variable]) -> Block:
    """Replaces each variable that is listed, wherever it stands."""

    def transform(node: Node) -> Block:
        if isinstance(node, Instruction):
            node = node.renamed(names)
        elif isinstance(node, Branch):
            node = dataclasses.replace(node, condition=names.get(node.condition, node.condition))
        elif isinstance(node, Jump):
            node = dataclasses.replace(node, values=all_renamed(node.values, names))
        elif isinstance(node, Scope):
            node = dataclasses.replace(node, fresh=all_renamed(node.fresh, names))
        return (node,)

    return transformed(block, transform)
