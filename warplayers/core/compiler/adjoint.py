"""Writes the adjoint of a kernel: it replays the kernel without its writes, then undoes it statement by statement."""

import dataclasses
import re
from collections.abc import Callable, Collection

from warplayers.core.compiler import emit, ir
from warplayers.core.compiler.access import Accesses, Path


@dataclasses.dataclass(frozen=True)
class Request:
    name: str
    """The op's, for messages."""
    wanted: Collection[Path]
    """The inputs that get a gradient."""
    inout: Collection[Path]
    """The adjoint sees these as they were before the launch."""
    outputs: Collection[Path]
    """They start at zero. The adjoint sees those that `reads_result` names, as they are after the launch."""
    trusted: bool


def reads_result(accesses: Accesses, output: Path) -> bool:
    """Whether the adjoint needs the values of an output."""
    return bool(accesses.kinds(output) - {"store", "add"})


def source(unit: ir.Unit, request: Request, guard: Callable[[ir.Unit], ir.Unit]) -> str:
    """The C++ of `adj_<kernel>`, with all that it calls. `guard` adds the bounds checks to a unit."""
    unit = guard(unit)
    return emit.reachable(unit, f"adj_{unit.kernel.name}", lambda prefix, function: define(unit, prefix, function))


def define(unit: ir.Unit, prefix: str, function: ir.Function) -> str:
    """A function's C++ as it is, as `replay_` or as `adj_`."""
    if not prefix:
        return emit.forward(unit, function)
    return _replay(unit, function) if prefix == "replay_" else _adjoint(unit, function)


def _replayed(unit: ir.Unit, statement: ir.Statement) -> str | None:
    if statement.operation == "call" and statement.function in unit.functions:
        return re.sub(rf"\b{statement.function}\(", f"replay_{statement.function}(", statement.code)
    return statement.replay


def _replay(unit: ir.Unit, function: ir.Function) -> str:
    if function.snippet is not None:
        renamed = function.snippet.definition.replace(f" {function.name}(", f" replay_{function.name}(", 1)
        return function.snippet.replay_definition or renamed
    if function.custom_replay is not None:
        return emit.forward(unit, function.custom_replay)
    body = emit.body(function, lambda statement: _replayed(unit, statement))
    parameters = emit.leading_parameters(unit, function)
    return emit.definition(unit, function, f"replay_{function.name}", parameters, body, emit.result_type(function))


def _adjoint(unit: ir.Unit, function: ir.Function) -> str:
    arrays = [name for name in function.parameters if function.variables[name].type.kind == "array"]
    if function.snippet is not None:
        attached = "".join(f"{emit.adjoint_name(name)} = wl::gradient_of({name[4:]});\n" for name in arrays)
        return function.snippet.adjoint_definition.replace("{\n", "{\n" + attached, 1)
    parameters = emit.leading_parameters(unit, function)
    if (rule := function.custom_adjoint) is not None:
        count = len(function.parameters)
        parameters = parameters[: function.takes_fault] + [
            emit.parameter(rule, name) for name in rule.parameters[:count]
        ]
        parameters += emit.leading_parameters(unit, function)[len(parameters) :]
        parameters += [emit.parameter(rule, name, as_adjoint=True) for name in rule.parameters[:count]]
        parameters += [emit.parameter(rule, name, by_reference=True) for name in rule.parameters[count:]]
        arrays = [name for name in rule.parameters[:count] if rule.variables[name].type.kind == "array"]
        body = [f"{emit.adjoint_name(name)} = wl::gradient_of({name});" for name in arrays] + emit.body(rule)
        return emit.definition(unit, function, f"adj_{function.name}", parameters, body)
    results = ["adj_ret"] if len(function.returns) == 1 else [f"adj_ret_{i}" for i in range(len(function.returns))]
    parameters += [emit.parameter(function, name, as_adjoint=True) for name in function.parameters]
    parameters += [f"{kind.code}& {name}" for kind, name in zip(function.returns, results, strict=True)]
    labels = {node: f"return_{i}" for i, node in enumerate(ir.nodes(function.body))}

    def replay(node: ir.Statement | ir.Jump) -> list[str]:
        if isinstance(node, ir.Jump):
            return [f"goto {labels[node]};"] if node.keyword == "return" else emit.jump(node)
        return list(filter(None, [_replayed(unit, node)]))

    def reverse(block: ir.Block) -> list[str]:
        lines: list[str] = []
        for node in reversed(block):
            if isinstance(node, ir.Statement):
                lines += node.reverse
            elif isinstance(node, ir.Branch):
                lines += [f"if ({node.condition}) {{", *emit.indented(reverse(node.body)), "} else {"]
                lines += [*emit.indented(reverse(node.otherwise)), "}"]
            elif isinstance(node, ir.Loop):
                raise NotImplementedError(f"Reverse mode cannot pass this loop.\n  {node.location}")
            else:
                lines.append(f"{labels[node]}:;")
                lines += [f"{emit.adjoint_name(v)} += {r};" for v, r in zip(node.values, results, strict=False)]
        return lines

    body = [variable.replay_declaration for variable in function.variables.values()]
    body += [variable.adjoint_declaration for variable in function.variables.values()]
    body = [*filter(None, body), *emit.block(function.body, replay), *reverse(function.body)]
    return emit.definition(unit, function, f"adj_{function.name}", parameters, body)
