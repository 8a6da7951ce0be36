"""Writes functions of the IR as C++."""

import re
from collections.abc import Callable, Iterable, Sequence

from warplayers.core.compiler import ir

THREAD_PARAMETERS = ("wl::Thread _thread", "wl::Fault& _fault")


def adjoint_name(variable: str) -> str:
    return "adj_" + variable.removeprefix("var_")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def parameter(function: ir.Function, name: str, *, as_adjoint: bool = False, by_reference: bool = False) -> str:
    kind, declared = function.variables[name].type, adjoint_name(name) if as_adjoint else name
    if kind.kind == "tile":
        # One function serves tiles in registers and in shared memory.
        return f"tile_{name}& {declared}"
    return f"{kind.code}{'*' if kind.is_pointer else '&' if as_adjoint or by_reference else ''} {declared}"


def leading_parameters(unit: ir.Unit, function: ir.Function) -> list[str]:
    """What both a function and its adjoint take first."""
    context = THREAD_PARAMETERS if function.name == unit.kernel.name else THREAD_PARAMETERS[1:] * function.takes_fault
    results = [f"{kind.code}& ret_{i}" for i, kind in enumerate(function.returns) if len(function.returns) > 1]
    return [*context, *(parameter(function, name) for name in function.parameters), *results]


def definition(
    unit: ir.Unit,
    function: ir.Function,
    name: str,
    parameters: Sequence[str],
    body: Iterable[str],
    result: str = "void",
) -> str:
    tiles = dict.fromkeys(re.findall(r"\btile_var_\w+", " ".join(parameters)))
    template = f"template <{', '.join(f'typename {tile}' for tile in tiles)}>\n" if tiles else ""
    attributes = "WP_FORCEINLINE " if function.name == unit.kernel.name else function.attributes
    head = f"{template}static {attributes}CUDA_CALLABLE {result} {name}({', '.join(parameters)})"
    return "\n".join([head, "{", *indented(body), "}\n"])


def block(nodes: ir.Block, leaf: Callable[[ir.Statement | ir.Jump], Iterable[str]]) -> list[str]:
    """The control flow of `nodes`, around the lines that `leaf` gives for statements and jumps."""
    lines: list[str] = []
    for node in nodes:
        if isinstance(node, ir.Branch):
            lines += [f"if ({node.condition}) {{", *indented(block(node.body, leaf))]
            lines += ["} else {", *indented(block(node.otherwise, leaf)), "}"] if node.otherwise else ["}"]
        elif isinstance(node, ir.Loop):
            lines += ["for (;;) {", *indented(block(node.body, leaf)), "}"]
        else:
            lines += leaf(node)
    return lines


def jump(node: ir.Jump) -> list[str]:
    if node.keyword != "return" or len(node.values) <= 1:
        return [f"{' '.join((node.keyword, *node.values))};"]
    return [*(f"ret_{i} = {value};" for i, value in enumerate(node.values)), "return;"]


def body(
    function: ir.Function, code: Callable[[ir.Statement], str | None] = lambda statement: statement.code
) -> list[str]:
    lines = [variable.declaration for variable in function.variables.values() if variable.declaration]
    lines += block(function.body, lambda node: jump(node) if isinstance(node, ir.Jump) else filter(None, [code(node)]))
    return lines + ["return {};"] * (len(function.returns) == 1)


def result_type(function: ir.Function) -> str:
    return function.returns[0].code if len(function.returns) == 1 else "void"


def forward(unit: ir.Unit, function: ir.Function) -> str:
    if function.snippet is not None:
        return function.snippet.definition
    parameters = leading_parameters(unit, function)
    return definition(unit, function, function.name, parameters, body(function), result_type(function))


def reachable(unit: ir.Unit, root: str, define: Callable[[str, ir.Function], str]) -> str:
    """The definition of `root` after those of all that it calls. `define` takes a prefix and the function."""
    functions = {**unit.functions, unit.kernel.name: unit.kernel}
    names = re.compile(rf"\b(adj_|replay_|)({'|'.join(functions)})\b")
    seen: set[tuple[str, str]] = set()
    definitions: list[str] = []

    def visit(code: str) -> None:
        for prefix, name in names.findall(code):
            if (prefix, name) not in seen:
                seen.add((prefix, name))
                text = define(prefix, functions[name])
                visit(text)
                definitions.append(text)

    visit(root)
    return "\n".join(definitions)
