"""Cuts a large kernel into C++ lambdas, and says where each variable is declared.

The time that Clang takes to put a function's variables in registers grows with their number times its length. It
simplifies a lambda on its own, and only then inlines it.
"""

import collections
from typing import TypeAlias

from warplayers.core import ir
from warplayers.core.passes.lanes import Vectorised

Home: TypeAlias = ir.Node | ir.Label | None
"""Where a variable is declared: in the lambda around a node, in a scope, or with None in the kernel."""
_MOST_WHOLE = 4000
"""The bulk of a kernel that is left in one piece."""
_NODES = range(30, 200)
"""Of a lambda. Clang would leave a longer one out of line, with all that it captures in memory."""


class Outline:
    def __init__(self, lanes: Vectorised) -> None:
        kernel, self._divergence = lanes.unit.kernel, lanes.divergence
        self.lambdas: set[ir.Node] = set()
        self.homes: dict[Home, list[ir.Variable]] = collections.defaultdict(list)
        self._is_cut = lanes.bulk > _MOST_WHOLE
        self._around: dict[ir.Variable, tuple[Home, ...]] = {}
        """The lambdas, scopes and loops around all its mentions."""
        self._scopes: dict[ir.Variable, ir.Label] = {}
        self._loops: set[ir.Label] = set()
        self._visit(kernel.body, ())
        for variable in kernel.variables[len(kernel.parameters) :]:
            self.homes[self._home(variable)].append(variable)

    def _visit(self, block: ir.Block, outside: tuple[Home, ...]) -> None:
        for node in block:
            path = outside
            if self._is_cut and sum(1 for _ in ir.nodes(ir.children(node))) in _NODES and not ir.jumps_out(node):
                self.lambdas.add(node)
                path += (node,)
            for variable in ir.variables(node):
                self._around[variable] = _common_start(self._around.get(variable, path), path)
            if isinstance(node, ir.Scope):
                self._scopes |= dict.fromkeys(node.fresh, node.label)
            elif isinstance(node, ir.Loop):
                self._loops.add(node.label)
            self._visit(ir.children(node), (*path, node.label) if isinstance(node, ir.Loop | ir.Scope) else path)

    def _home(self, variable: ir.Variable) -> Home:
        """As far in as it can be, short of a loop that hands it from one trip to the next."""
        home: Home = self._scopes.get(variable)
        path = self._around[variable]
        for step in path[path.index(home) + 1 :] if home else path:
            if variable.type.is_local_array or (step in self._loops and self._divergence.is_carried(variable, step)):
                break
            home = step if step in self.lambdas else home
        return home


def _common_start(first: tuple[Home, ...], second: tuple[Home, ...]) -> tuple[Home, ...]:
    for count, (one, other) in enumerate(zip(first, second, strict=False)):
        if one is not other:
            return first[:count]
    return first[: len(second)]
