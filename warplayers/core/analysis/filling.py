"""Proves that a kernel overwrites a whole array before it reads any of it, so that nothing need zero it first."""

from typing import Literal, TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.indices import Indices

_Outcome: TypeAlias = Literal["stored", "untouched", "unknown"]
"""Of a thread's own element: stored on every path; not yet on some, which go on to what follows; or neither."""


def fills(indices: Indices, path: ir.Path) -> bool:
    """Whether each thread touches only the element at its own index, and on every path starts by storing it."""
    if not indices.is_touched_in_place(path):
        return False
    accesses = indices.to(path)
    sites = {access.site for access in accesses}
    stores = {a.site for a in accesses if a.site.operation == "store" and not a.site.place.parts}

    def of_block(block: ir.Block) -> _Outcome:
        return next((outcome for outcome in map(of_node, block) if outcome != "untouched"), "untouched")

    def of_node(node: ir.Node) -> _Outcome:
        if node in stores:
            return "stored"
        if isinstance(node, ir.Branch):
            outcomes = {of_block(node.body), of_block(node.otherwise)}
            if "unknown" in outcomes:
                return "unknown"
            return "stored" if outcomes == {"stored"} else "untouched"
        if isinstance(node, ir.Scope):
            return of_block(node.body)
        is_touched = not sites.isdisjoint(ir.instructions((node,)))
        return "unknown" if is_touched or ir.jumps_out(node) else "untouched"

    return of_block(indices.unit.kernel.body) == "stored"
