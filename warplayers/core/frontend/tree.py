"""Builds the tree of a function's body from the flat lines, labels and `goto`s in which Warp writes it."""

import dataclasses
from typing import Literal

from warplayers.core import ir


@dataclasses.dataclass
class _Open:
    """A branch or loop whose end has not come yet."""

    kind: Literal["function", "if", "if not", "else", "for", "while"]
    location: ir.Location
    condition: ir.Variable | None = None
    label: ir.Label = dataclasses.field(default_factory=ir.Label)
    nodes: list[ir.Node] = dataclasses.field(default_factory=list)


class Tree:
    def __init__(self, location: ir.Location) -> None:
        self._open = [_Open("function", location)]

    def add(self, node: ir.Node) -> None:
        self._open[-1].nodes.append(node)

    def add_before_loop(self, node: ir.Node) -> None:
        self._open[-2].nodes.append(node)

    def begin(
        self,
        kind: Literal["if", "if not", "else", "for", "while"],
        location: ir.Location,
        condition: ir.Variable | None = None,
    ) -> None:
        self._open.append(_Open(kind, location, condition))

    def jump(self, keyword: Literal["break", "continue"], location: ir.Location) -> ir.Jump:
        """Python's jumps concern the innermost loop."""
        loop = next(opened for opened in reversed(self._open) if opened.kind in ("for", "while"))
        return ir.Jump(keyword, location, loop.label)

    def break_unless(self, condition: ir.Variable, location: ir.Location) -> None:
        self.add(ir.Branch(condition, (), (self.jump("break", location),), location))

    def end(self) -> None:
        opened = self._open.pop()
        body = tuple(opened.nodes)
        if opened.kind == "else":
            branch = self._open[-1].nodes.pop()
            assert isinstance(branch, ir.Branch)
            self.add(dataclasses.replace(branch, otherwise=body))
        elif opened.condition is not None:
            taken, otherwise = (body, ()) if opened.kind == "if" else ((), body)
            self.add(ir.Branch(opened.condition, taken, otherwise, opened.location))
        else:
            # A `for` loop ends in the jump back to its start.
            self.add(ir.Loop(opened.label, body[:-1] if opened.kind == "for" else body, opened.location))

    @property
    def last(self) -> ir.Node | None:
        return next(reversed(self._open[-1].nodes), None)

    def extend_branch(self, body: ir.Node, otherwise: ir.Node) -> None:
        """Adds a node to each side of the branch that has just ended."""
        branch = self._open[-1].nodes.pop()
        assert isinstance(branch, ir.Branch)
        self.add(dataclasses.replace(branch, body=(*branch.body, body), otherwise=(*branch.otherwise, otherwise)))

    def finished(self) -> ir.Block:
        (function,) = self._open
        return tuple(function.nodes)
