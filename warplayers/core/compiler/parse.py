"""Builds the tree of `ir` from the flat lines of C++ that Warp's front end emits."""

import dataclasses
import re
from collections.abc import Callable, Iterable

from warplayers.core.compiler import ir


@dataclasses.dataclass
class Line:
    """A line of C++, with what the front end knew when it emitted it. The fields are those of `ir.Statement`."""

    code: str
    location: ir.Location
    replay: str | None = None
    reverse: list[str] = dataclasses.field(default_factory=list)
    operation: str = ""
    arguments: tuple[str, ...] | None = None
    results: tuple[str, ...] = ()
    function: str = ""
    field: str = ""
    components: tuple[tuple[str, int], ...] = ()

    def mark_part_of_grad_call(self) -> None:
        """`wp.grad` emits its calls as plain text."""
        match = re.match(r"(?:var_\w+ = )?(wp::)?(adj_)?(\w+)\(", self.code)
        if match and not self.operation and (match[2] or not match[1]):
            self.operation, self.function = "grad" if match[2] else "call", match[3]
            self.results = tuple(re.findall(r"^(var_\w+) =", self.code))


def components_of(element: ir.Type, access: str) -> tuple[tuple[str, int], ...]:
    """Each index into a vector or matrix in `access`, the C++ that leads from an element to a part, with its limit."""
    found: list[tuple[str, int]] = []
    shape = element.shape
    for member, indices in re.findall(r"\.(\w+)(?:\(([^)]*)\))?", access):
        if indices:
            found += zip(indices.split(", "), shape, strict=False)
            shape = shape[len(indices.split(", ")) :]
        elif element.kind == "struct":
            element = dict(element.fields)[member]
            shape = element.shape
        else:
            shape = (3,) if member == "p" else (4,)
    return tuple(found)


@dataclasses.dataclass
class _Open:
    """A branch or loop whose end has not come yet."""

    opener: Line | None
    nodes: list[ir.Node] = dataclasses.field(default_factory=list)


def is_control_flow(code: str) -> bool:
    return re.fullmatch(r"\}|if \(.*\) \{|label\d+:;", code) is not None


def parse(lines: Iterable[Line], rename: Callable[[str], str]) -> ir.Block:
    """`rename` replaces the names of functions in a piece of C++."""
    stack = [_Open(None)]
    for line in lines:
        code, where, nodes = line.code, line.location, stack[-1].nodes
        if re.fullmatch(r"if \(.*\) \{|else \{|start_\w+:;", code):
            stack.append(_Open(line))
        elif code == "}" or re.fullmatch(r"end_\w+:;", code):
            _close(stack.pop(), stack[-1].nodes)
        elif match := re.fullmatch(r"if \((.*)\) goto end_(\w+);", code):
            nodes.append(ir.Branch(match[1], (ir.Jump("break", where, match[2]),), (), where))
        elif match := re.fullmatch(r"goto (start|end)_(\w+);", code):
            nodes.append(ir.Jump("break" if match[1] == "end" else "continue", where, match[2]))
        elif line.operation == "return":
            nodes.append(ir.Jump("return", where, values=line.arguments or ()))
        elif code != "return {};":
            nodes.append(_statement(line, rename))
    (outermost,) = stack
    return tuple(outermost.nodes)


def _close(opened: _Open, siblings: list[ir.Node]) -> None:
    assert opened.opener is not None
    code, where, body = opened.opener.code, opened.opener.location, tuple(opened.nodes)
    if code == "else {":
        branch = siblings.pop()
        assert isinstance(branch, ir.Branch)
        siblings.append(dataclasses.replace(branch, otherwise=body))
    elif code.startswith("if"):
        siblings.append(ir.Branch(code.removeprefix("if (").removesuffix(") {"), body, (), where))
    else:
        label = code.removeprefix("start_").removesuffix(":;")
        if label.startswith("for"):
            # The last node is the jump back to the start.
            siblings.append(ir.Loop("for", label, body[:-1], where))
        else:
            siblings.append(ir.Loop("while", label, body, where))


def _statement(line: Line, rename: Callable[[str], str]) -> ir.Statement:
    code, replay, operation = line.code, line.replay, line.operation
    arguments, results, field = line.arguments, line.results, line.field
    if operation == "tid":
        replay = code = " ".join(f"{name} = _thread.index[{axis}];" for axis, name in enumerate(results))
        arguments = ()
    elif operation and arguments is None:
        arguments = tuple(argument for argument in _call_arguments(code) if argument not in results)
    elif match := None if operation else re.fullmatch(r"(var_\w+)\.([\w.]+) = (var_\w+);", code):
        operation, field, arguments = "set_field", match[2], (match[1], match[3])
    elif match := None if operation else re.fullmatch(r"\*(var_\w+) = (var_\w+);", code):
        operation, arguments = "store", (match[1], match[2])
    elif not operation:
        match = re.fullmatch(r"(var_\w+) ([-+]?)= (.*);", code)
        operation, results = "expression", (match[1],) if match else ()
        arguments = tuple(ir.VARIABLE.findall(match[3] if match and not match[2] else code))
    return ir.Statement(
        code=rename(code),
        operation=operation,
        location=line.location,
        arguments=tuple(map(rename, arguments or ())),
        results=results,
        replay=replay and rename(replay),
        reverse=tuple(map(rename, reversed(line.reverse))),
        function=rename(line.function),
        field=field,
        components=line.components,
    )


def _call_arguments(code: str) -> list[str]:
    inside = code[code.index("(") + 1 : code.rindex(")")].removeprefix("{").removesuffix("}")
    arguments, depth, start = [], 0, 0
    for position, character in enumerate(inside + ","):
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            arguments.append(inside[start:position].strip())
            start = position + 1
    return [argument for argument in arguments if argument]
