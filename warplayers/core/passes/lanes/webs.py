"""Splits each variable into its *webs*: the groups of assignments that reach a common use.

Warp keeps one variable for a name that two loops both count with. If either counter varied, so would the other.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable

from warplayers.core import ir
from warplayers.core.passes.lanes.effects import Liveness, Point

_State = dict[ir.Variable, Hashable]
"""For each variable: the instruction that last assigned it, the point where ways last met, or None at the start."""


def split(function: ir.Function, results: Iterable[ir.Variable]) -> ir.Block:
    """Also drops the copies that nothing reads, which would tie webs together."""
    return _Webs(function, Liveness(function, results)).renamed(function.body)


class _Webs:
    def __init__(self, function: ir.Function, live: Liveness) -> None:
        self.live = live
        steps = (step for step in function.instructions if step not in live.dead)
        kills = collections.Counter(variable for step in steps for variable in live.effect(step).kills)
        fixed = {v for v in kills if v in function.parameters or v.type.is_local_array}
        self.reassigned = [variable for variable, count in kills.items() if count > 1 and variable not in fixed]
        self._parent: dict[tuple[ir.Variable, Hashable], tuple[ir.Variable, Hashable]] = {}
        self._read: dict[ir.Node, _State] = {}
        self._names: dict[Hashable, ir.Variable] = {}
        self._webs: dict[ir.Variable, list[ir.Variable]] = collections.defaultdict(list)
        self._block(function.body, dict.fromkeys(self.reassigned))

    def _root(self, variable: ir.Variable, origin: Hashable) -> tuple[ir.Variable, Hashable]:
        """The find of union-find. It shortens the path as it goes."""
        key = variable, origin
        while (parent := self._parent.get(key, key)) != key:
            self._parent[key] = self._parent.get(parent, parent)
            key = parent
        return key

    def _meet(self, point: Point, state: _State | None) -> _State:
        """Joins a way to the point, if it can be taken, and returns the state there."""
        live = self.live.at[point]
        for variable, origin in (state or {}).items():
            if live & self.live.bit[variable]:
                self._parent[self._root(variable, origin)] = self._root(variable, point)
        return dict.fromkeys(self.reassigned, point)

    def _block(self, block: ir.Block, state: _State) -> _State | None:
        """None if it ends in a jump."""
        for position, node in enumerate(block):
            self._read[node] = {variable: state[variable] for variable in ir.variables(node) if variable in state}
            if isinstance(node, ir.Instruction):
                state.update((variable, node) for variable in self.live.effect(node).kills if variable in state)
            elif isinstance(node, ir.Jump):
                self._meet((node.target, node.keyword), state)
                self._block(block[position + 1 :], state)
                return None
            elif isinstance(node, ir.Branch):
                self._meet((node, "end"), self._block(node.body, dict(state)))
                state = self._meet((node, "end"), self._block(node.otherwise, state))
            elif isinstance(node, ir.Scope):
                state.update((variable, None) for variable in node.fresh if variable in state)
                state = self._meet((node.label, "break"), self._block(node.body, state))
            else:
                head = (node.label, "continue")
                self._meet(head, self._block(node.body, self._meet(head, state)))
                state = self._meet((node.label, "break"), None)
        return state

    def _name(self, variable: ir.Variable, origin: Hashable) -> ir.Variable:
        if (root := self._root(variable, origin)) not in self._names:
            self._names[root] = ir.Variable(variable.type, variable.name)
            self._webs[variable].append(self._names[root])
        return self._names[root]

    def renamed(self, block: ir.Block) -> ir.Block:
        return tuple(self._node(node) for node in block if node not in self.live.dead)

    def _node(self, node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Instruction):
            return self._instruction(node)
        if isinstance(node, ir.Branch):
            is_split = node.condition in self._read[node]
            condition = self._name(node.condition, self._read[node][node.condition]) if is_split else node.condition
            return ir.Branch(condition, self.renamed(node.body), self.renamed(node.otherwise), node.location)
        if isinstance(node, ir.Scope):
            body = self.renamed(node.body)
            fresh = tuple(web for variable in node.fresh for web in self._webs.get(variable, (variable,)))
            return dataclasses.replace(node, body=body, fresh=fresh)
        return dataclasses.replace(node, body=self.renamed(node.body)) if isinstance(node, ir.Loop) else node

    def _instruction(self, step: ir.Instruction) -> ir.Node:
        origins, effect = self._read[step], self.live.effect(step)
        if not origins:
            return step
        after = {variable: self._name(variable, step) for variable in effect.kills if variable in origins}
        before = {variable: self._name(variable, origins[variable]) for variable in effect.reads if variable in origins}
        renamed = step.renamed(after | before)
        return dataclasses.replace(renamed, results=tuple(after.get(result, result) for result in step.results))
