"""Writes the vectorised kernel: its variables, and the masks by which its lanes branch and jump.

`on` holds the lanes that run, and code runs only while some lane is on. So what all lanes share, such as a load at a
uniform index, happens only if some thread would have done it.
"""

import itertools
import math
from collections.abc import Iterator

from warplayers.core import builtins, ir
from warplayers.core.emit.functions import indented, names_of
from warplayers.core.emit.lanes import outlining
from warplayers.core.emit.lanes.instructions import LaneStatements
from warplayers.core.emit.types import Numbers
from warplayers.core.passes.lanes import Form, Kind, Vectorised, effects, forms

_UNTESTED_COST = 12
"""In simple operations. A side of a branch that costs no more runs even if no lane takes it, which spares a test."""


class Kernel:
    def __init__(self, lanes: Vectorised, numbers: Numbers) -> None:
        self.lanes, self.divergence, self.function, self.numbers = lanes, lanes.divergence, lanes.unit.kernel, numbers
        self.names = names_of(self.function)
        self.statements = LaneStatements(lanes, numbers, self.names)
        self._serials = itertools.count()
        self._labels: dict[ir.Label | None, int] = {}
        self._masks: list[str] = []
        self._outline = outlining.Outline(lanes)

    def text(self) -> str:
        function = self.function
        parameters = [
            "wl::Thread thread",
            "wl::mask on",
            "wl::Fault& fault",
            *map(self._parameter, function.parameters),
        ]
        head = f"WL_INLINE bool {function.name}({', '.join(parameters)})"
        return "\n".join([head, "{", *indented(self._function_body(self._block(function.body, ""), None)), "}\n"])

    def _function_body(self, lines: Iterator[str], home: outlining.Home) -> list[str]:
        """The body of a C++ function, which returns false after a fault. It owns the masks that `lines` asks for."""
        outer, self._masks = self._masks, []
        body = list(lines)
        declarations = [self._declaration(variable, is_zeroed=False) for variable in self._outline.homes[home]]
        masks, self._masks = [f"wl::mask {name} = false;" for name in self._masks], outer
        return [*declarations, *masks, *body, "return true;"]

    def _block(self, block: ir.Block, skip: str) -> Iterator[str]:
        """`skip` goes to the next place where lanes may be waiting."""
        for node in block:
            if node in self._outline.lambdas:
                yield from (
                    "if (![&] {",
                    *indented(self._function_body(self._node(node, ""), node)),
                    "}()) return false;",
                )
            else:
                yield from self._node(node, skip)

    def _parameter(self, parameter: ir.Variable) -> str:
        is_large = self.divergence.kind(parameter) is Kind.VARYING and not self.lanes.forms.is_vector(parameter)
        by = "&" if parameter in self.function.references or is_large else ""
        return f"{self.statements.type(parameter)}{by} {self.names[parameter]}"

    def _declaration(self, variable: ir.Variable, *, is_zeroed: bool) -> str:
        kind, name, spelled = variable.type, self.names[variable], self.statements.type(variable)
        is_each = spelled.startswith("wl::Each")
        if variable.constant is not None:
            return f"const {spelled} {name} = {self.numbers.literal(kind, variable.constant)};"
        if kind.kind == "copies":
            return f"{spelled} {name};"
        if kind.is_local_array and not is_zeroed and not is_each:
            return f"{spelled} {name} {{ wp::no_init_t {{}} }};"
        if kind.kind == "tuple" and not is_each:
            return f"{spelled} {name}; wl::clear({name});"
        if self.function.is_adjoint and kind.is_number and kind.holds_floats:
            return f"{spelled} {name}; wl::start_sum({name});"
        return f"{spelled} {name} = {{}};"

    def _mask(self, name: str) -> str:
        self._masks.append(name)
        return name

    def _node(self, node: ir.Node, skip: str) -> Iterator[str]:
        if isinstance(node, ir.Instruction):
            yield self.statements.of(node)
        elif isinstance(node, ir.Jump):
            yield self._jump(node, skip)
        elif isinstance(node, ir.Branch) and node not in self.divergence.parting:
            yield from (f"if ({self.names[node.condition]}) {{", *indented(self._block(node.body, skip)))
            if node.otherwise:
                yield from ("} else {", *indented(self._block(node.otherwise, skip)))
            yield "}"
        else:
            yield from self._parting_branch(node) if isinstance(node, ir.Branch) else self._labelled(node)
            if self._loses_lanes(node):
                yield f"if (!wp::any_of(on)) {skip}"

    def _loses_lanes(self, node: ir.Branch | ir.Loop | ir.Scope) -> bool:
        return any(label is not getattr(node, "label", None) for label, _ in self.divergence.waits[node])

    def _jump(self, jump: ir.Jump, skip: str) -> str:
        target = f"{jump.keyword}{self._labels[jump.target]}"
        if jump not in self.divergence.parting:
            return f"goto {target};"
        return f"at_{target} = at_{target} || on; on = false; {skip}"

    def _parting_branch(self, branch: ir.Branch) -> Iterator[str]:
        number, condition = next(self._serials), self.statements.in_vector(branch.condition)
        before, others = self._mask(f"before_branch{number}"), self._mask(f"others{number}")
        yield f"{before} = on; {others} = on && !{condition}; on = on && {condition};"
        yield from self._side(branch.body, f"otherwise{number}")
        if branch.otherwise:
            yield f"{{ const wl::mask done = on; on = {others}; {others} = done; }}"
            yield from self._side(branch.otherwise, f"end{number}")
        yield f"on = on || {others};" if self._loses_lanes(branch) else f"on = {before};"

    def _side(self, block: ir.Block, end: str) -> Iterator[str]:
        opening = "{" if sum(map(self._untested_cost, block)) <= _UNTESTED_COST else "if (wp::any_of(on)) {"
        yield from (opening, *indented(self._block(block, f"goto {end};")), "}", f"{end}:;")

    def _untested_cost(self, node: ir.Node) -> float:
        """Infinite unless it does no harm with every lane off."""
        if isinstance(node, ir.Jump):
            return 0
        if not isinstance(node, ir.Instruction) or self.lanes.forms.of(node) not in (Form.ONCE, Form.VECTOR):
            return math.inf
        name, row = node.callee or node.operation, builtins.named(node.callee or node.operation)
        subscripts = [node.operands[position] for position in forms.selectors(node)]
        subscripts += [index for place in node.places for index in place.selectors]
        is_arithmetic = row.in_lanes or name in ("copy", "where", "zero", "missing", "clear", "accumulate", "deduct")
        is_safe = all(getattr(subscript, "constant", None) is not None for subscript in subscripts)
        if name in ("shape", "shape_from", "axis_length") or (is_arithmetic and is_safe and not row.on_integers):
            is_free = self.lanes.forms.of(node) is Form.ONCE
            sizes = [math.prod(variable.type.shape) for variable in effects.of(node).writes]
            return 0 if is_free else max(row.cost or 0, sum(sizes))
        return math.inf

    def _labelled(self, node: ir.Loop | ir.Scope) -> Iterator[str]:
        self._labels[node.label] = number = next(self._serials)
        waits = self.divergence.waits[node]
        keywords = [keyword for keyword in ("break", "continue") if (node.label, keyword) in waits]
        masks = {keyword: self._mask(f"at_{keyword}{number}") for keyword in keywords}
        yield from (f"{mask} = false;" for mask in masks.values())
        if waits and not self._loses_lanes(node):
            yield f"{self._mask(f'before_label{number}')} = on;"
        if isinstance(node, ir.Scope):
            fresh = [self._declaration(variable, is_zeroed=True) for variable in self._outline.homes[node.label]]
            yield from ("{", *indented([*fresh, *self._block(node.body, f"goto break{number};")]), "}")
        else:
            is_rejoined = "continue" in masks
            body = [*self._block(node.body, f"goto {'continue' if is_rejoined else 'break'}{number};")]
            body.append(f"continue{number}:;")
            if is_rejoined:
                body.append(f"on = on || {masks['continue']}; {masks['continue']} = false;")
                body.append(f"if (!wp::any_of(on)) goto break{number};")
            yield from ("for (;;) {", *indented(body), "}")
        yield f"break{number}:;"
        if waits and not self._loses_lanes(node):
            yield f"on = before_label{number};"
        elif "break" in masks:
            yield f"on = on || {masks['break']};"
