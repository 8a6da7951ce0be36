"""Lets the lanes share the candidates of a hash grid.

Threads that follow `wp.hash_grid_point_id` lie in one cell or in neighbouring ones, so their queries yield much the
same points. Then one *sweep* through each row of cells serves them all: a trip of the loop takes one point, and the
lanes whose queries do not yield it sit the trip out. The point's index is uniform, so nothing is gathered. Each lane
still gets its own candidates, in its own order.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterator

from warplayers.core import ir
from warplayers.core.passes.lanes import effects

_STEPS = ("iter_cmp", "hash_grid_query_next")
_SOURCE = {"copy": 0, "hash_grid_query": 0, "restore": 1, "save": 2}
"""The operand from which an operation takes the grid of what it writes."""


def shared(kernel: ir.Function, grids: Collection[ir.Variable], results: Collection[ir.Variable]) -> ir.Block:
    """`grids` are the parameters that are ids of our grids, and `results` those that are read afterwards."""
    origins = _Origins(kernel)
    followed = {origins.of(step.inputs[0]) for step in kernel.instructions if step.operation == "hash_grid_point_id"}
    if followed.isdisjoint(grids):
        return kernel.body
    live = effects.Liveness(kernel, results)

    def rewrite(node: ir.Node) -> ir.Block:
        if not isinstance(node, ir.Loop) or (step := _opening_step(node.body)) is None:
            return (node,)
        query = step.inputs[0]
        grid, uses = origins.of(query), (other for other in ir.instructions(node.body) if query in ir.variables(other))
        # A sweep takes a whole row from each query at once, so nothing else may look at that.
        is_private = all(other is step or other.operation == "iter_next" for other in uses)
        is_private &= not live.at[node.label, "break"] & live.bit[query]
        # Whether there is a next point is only written by the step, and read by its branch.
        is_private &= sum(step.results[0] in ir.variables(other) for other in ir.nodes(node.body)) == 2
        if grid is None or grid not in followed or grid not in grids or not is_private:
            return (node,)
        return _as_sweep(node, step, grid)

    return ir.transformed(kernel.body, rewrite)


class _Origins:
    def __init__(self, kernel: ir.Function) -> None:
        self._writers: dict[ir.Variable, list[ir.Instruction]] = collections.defaultdict(list)
        for step in kernel.instructions:
            for variable in effects.of(step).writes:
                self._writers[variable].append(step)

    def of(self, value: ir.Variable) -> ir.Variable | None:
        """The one variable that an id, or the id in a query, comes from."""
        seen, pending = {value}, [value]
        while pending:
            for step in self._writers[pending.pop()]:
                if step.operation in (*_STEPS, "iter_next"):
                    continue
                source = step.operands[_SOURCE[step.operation]] if step.operation in _SOURCE else None
                if not isinstance(source, ir.Variable):
                    return None
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
        roots = [variable for variable in seen if not self._writers[variable]]
        return roots[0] if len(roots) == 1 else None


def _opening_step(block: ir.Block) -> ir.Instruction | None:
    """The step of a query with which every run of the block begins, if it jumps away when there are no more points."""
    for node, following in zip(block, (*block[1:], None), strict=True):
        if isinstance(node, ir.Scope):
            return _opening_step(node.body)
        if not isinstance(node, ir.Instruction):
            return None
        if node.operation in _STEPS:
            match following:
                case ir.Branch(body=(), otherwise=(*_, ir.Jump())) if node.results == (following.condition,):
                    return node if node.inputs == node.operands else None
            return None
    return None


def _as_sweep(loop: ir.Loop, step: ir.Instruction, grid: ir.Variable) -> ir.Block:
    where, (query, *filled) = step.location, step.inputs
    state = begin, end, place = ir.Variable(ir.INT), ir.Variable(ir.INT), ir.Variable(ir.INT)
    takes_part, has_more, point = ir.Variable(ir.BOOL), ir.Variable(ir.BOOL), ir.Variable(ir.INT)

    def copy(source: ir.Variable, target: ir.Variable) -> ir.Instruction:
        return ir.Instruction("copy", (source,), (target,), where)

    def rewrite(node: ir.Node) -> Iterator[ir.Node]:
        if node is step:
            yield copy(has_more, step.results[0])
        elif isinstance(node, ir.Instruction) and node.operation == "iter_next" and node.inputs == (query,):
            yield copy(point, node.results[0])
        else:
            yield node
            if isinstance(node, ir.Branch) and node.condition is step.results[0]:
                yield from (copy(point, index) for index in filled)

    sweep = ir.Instruction("sweep", (query, begin, end, place, grid), (takes_part, has_more, point), where)
    sits_out = ir.Branch(takes_part, (), (ir.Jump("continue", where, loop.label),), where)
    body = (sweep, sits_out, *ir.transformed(loop.body, rewrite))
    return (*(copy(ir.constant(0), variable) for variable in state), dataclasses.replace(loop, body=body))
