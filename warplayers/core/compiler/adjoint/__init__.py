"""Writes the adjoint of a kernel. docs/gradients.md says what it covers.

Warp supplies the derivative of each built-in. What holds them together is ours, since that is where Warp's own adjoint
goes wrong: loops, values that are overwritten, and results that are read back. In the order of their work:

- normal_form: inlines the calls through which storage changes.
- effects, activity: what each statement reads and writes, and which of that is differentiated.
- read_back, indices: where to find the values that the kernel read from its own results.
- steps, rules, builtins: how to run one statement again, and how to undo it.
- liveness, loops, sweep: which statements to run again, in which order, and the C++ that does so.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

from warplayers.core.compiler import emit, ir
from warplayers.core.compiler.access import FOREIGN, Accesses, Path
from warplayers.core.compiler.adjoint import builtins, effects, normal_form, read_back, rules
from warplayers.core.compiler.adjoint.activity import Activity
from warplayers.core.compiler.adjoint.request import Request
from warplayers.core.compiler.adjoint.steps import Steps
from warplayers.core.compiler.adjoint.sweep import Writer, result_adjoints
from warplayers.core.compiler.headers import header

__all__ = ["Request", "define", "reads_result", "source"]

_SMALL = 32
"""With so few statements, passing an adjoint its many arguments costs as much as its work. Clang would call it."""


def reads_result(accesses: Accesses, path: Path, *, is_inout: bool = False) -> bool:
    """Whether the adjoint needs an array's values from after the launch. For an `inout` they replace the first ones."""
    if is_inout:
        updates = {access.statement for access in accesses.to(path)}
        if {update.operation for update in updates} not in ({"atomic_min"}, {"atomic_max"}):
            return False
        # What an update returns can only be found from the first values.
        return not any(
            update.results[0] in ir.variables_read(node)
            for function in accesses.unit.all_functions()
            for update in updates.intersection(ir.statements(function.body))
            for node in ir.nodes(function.body)
        )
    rules = [f for f in accesses.unit.functions.values() if f.custom_adjoint or f.custom_replay]
    may_be_read_by_rule = any(f.variables[name].type.holds_arrays for f in rules for name in f.parameters)
    return may_be_read_by_rule or bool(accesses.kinds(path) - {"store", "add"})


def source(unit: ir.Unit, request: Request, guard: Callable[[ir.Unit], ir.Unit]) -> str:
    """The C++ of `adj_<kernel>`, with all that it calls. `guard` adds the bounds checks to a unit."""
    for statement in _foreign_writes(unit):
        request.refuse(rules.foreign_write(statement))
    unit = guard(unit)
    return header("reverse.h") + emit.reachable(unit, f"adj_{unit.kernel.name}", _Adjoints(unit, request).define)


def _foreign_writes(unit: ir.Unit) -> Iterator[ir.Statement]:
    """Those to a volume or a mesh. Neither a gradient nor the values that they replace are kept anywhere."""
    for function in unit.all_functions():
        yield from (s for s in ir.statements(function.body) if s.operation.startswith("volume_store"))
    if write := Accesses(unit).first_write(FOREIGN):
        yield write.statement


def define(unit: ir.Unit, prefix: str, function: ir.Function) -> str:
    """For a kernel that runs forward: a function's C++ as it is, or as the `replay_` or `adj_` that `wp.grad` calls."""
    if not prefix:
        return emit.forward(unit, function)
    request = Request(unit.kernel.label, (), (), (), (), trusted=True)
    return header("reverse.h") + _Adjoints(unit, request).define(prefix, function)


class _Adjoints:
    def __init__(self, unit: ir.Unit, request: Request) -> None:
        self.unit, self.request = unit, request
        normal = normal_form.normalized(unit)
        self.effects = effects.of_unit(normal, (*request.inout, *request.outputs))
        self.activity = Activity(normal, self.effects, request)
        self.writer = functools.cache(self._writer)
        self.needs = functools.cache(lambda function: self.writer(function.name, True).needs())

    def _writer(self, name: str, is_adjoint: bool) -> Writer:
        found = self.effects[name]
        replays = read_back.Replays(found, self.request) if name == self.unit.kernel.name else None
        steps = Steps(found, self.activity if is_adjoint else None, replays.steps if replays else {}, self.needs)
        extra = dict(replays.declarations) if replays else {}
        for statement in found.statements:
            if statement.operation in builtins.EXTREMES:
                code = found.function.variables[statement.results[0]].type.code
                extra[rules.winner(statement)] = f"{code} {rules.winner(statement)} = {{}};"
        return Writer(steps, self.request, extra)

    def define(self, prefix: str, function: ir.Function) -> str:
        if not prefix:
            return emit.forward(self.unit, function)
        if not function.attributes and self._size(function) <= _SMALL:
            function = dataclasses.replace(function, attributes="WP_FORCEINLINE ")
        return self._replay(function) if prefix == "replay_" else self._adjoint(function)

    def _size(self, function: ir.Function) -> int:
        callees = (self.unit.functions.get(statement.function) for statement in ir.statements(function.body))
        return sum(1 if callee is None else self._size(callee) for callee in callees)

    def _replay(self, function: ir.Function) -> str:
        name = f"replay_{function.name}"
        if function.snippet is not None:
            renamed = function.snippet.definition.replace(f" {function.name}(", f" {name}(", 1)
            return function.snippet.replay_definition or renamed
        if function.custom_replay is not None:
            return emit.forward(self.unit, function.custom_replay)
        writer = self.writer(function.name, False)
        parameters = emit.leading_parameters(self.unit, writer.function)
        return emit.definition(self.unit, function, name, parameters, writer.replay(), emit.result_type(function))

    def _adjoint(self, function: ir.Function) -> str:
        if function.snippet is not None:
            arrays = [name for name in function.parameters if function.variables[name].type.kind == "array"]
            head, _, body = function.snippet.adjoint_definition.partition("{\n")
            return "\n".join([f"{head}{{", "{", *(_gradient_of(name[4:], name) for name in arrays), body, "}"])
        if function.custom_adjoint is not None:
            return self._custom_adjoint(function, function.custom_adjoint)
        writer = self.writer(function.name, True)
        parameters = emit.leading_parameters(self.unit, writer.function)
        parameters += [emit.parameter(writer.function, name, as_adjoint=True) for name in writer.function.parameters]
        parameters += [f"{t.code}& {name}" for t, name in zip(function.returns, result_adjoints(function), strict=True)]
        return emit.definition(self.unit, function, f"adj_{function.name}", parameters, writer.adjoint())

    def _custom_adjoint(self, function: ir.Function, rule: ir.Function) -> str:
        primals, results = rule.parameters[: len(function.parameters)], rule.parameters[len(function.parameters) :]
        parameters = [*emit.THREAD_PARAMETERS[1:] * function.takes_fault, *(emit.parameter(rule, x) for x in primals)]
        parameters += [emit.parameter(rule, name, as_adjoint=True) for name in primals]
        parameters += [emit.parameter(rule, name, by_reference=True) for name in results]
        arrays = [name for name in primals if rule.variables[name].type.kind == "array"]
        body = ["{", *emit.indented([*(_gradient_of(name, name) for name in arrays), *emit.body(rule)]), "}"]
        return emit.definition(self.unit, function, f"adj_{function.name}", parameters, body)


def _gradient_of(array: str, parameter: str) -> str:
    """Shows a hand-written rule an array's gradient as an array. It hides the parameter, which must stay empty."""
    return f"auto {emit.adjoint_name(parameter)} = wl::gradient_of({array});"
