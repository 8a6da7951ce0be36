"""Forward mode: the same instructions over dual numbers, which the emitter writes in place of each float.

Two things need more than that. An instruction that cannot take duals runs on the plain values, and gives constants. And
a function with a `wp.func_grad` takes its tangents from that rule, so that both modes agree where the rule is not the
derivative.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator

from warplayers.core import builtins, ir
from warplayers.core.analysis.activity import Activity, Flow


def check(flow: Flow, name: str, varied: Collection[ir.Path]) -> None:
    """Raises, naming the op, if the kernel cannot carry derivatives along these arguments."""
    unit = flow.unit

    def refuse(what: str, where: ir.Location, fix: str = "") -> None:
        raise NotImplementedError(
            f"{name}: forward mode and second derivatives do not cover {what}.\n  {where}\n"
            f"Use first-order reverse mode (jax.grad, jax.vjp, jax.jacrev){fix}."
        )

    # A snippet's rule is never followed.
    roots = [
        unit.kernel,
        *(unit.functions[rule] for function in unit if not function.snippet for rule in function.rules),
    ]
    steps = [(function, instruction) for function in unit.reached_from(roots) for instruction in function.instructions]
    if unit.uses_tiles:
        for _, instruction in steps:
            if any(result.type.kind == "tile" for result in instruction.results):
                refuse(f"tiles, and so not wp.{instruction.operation}", instruction.location)
        refuse("tiles", unit.kernel.location)
    activity = functools.cache(lambda: Activity(flow, varied))
    for function, instruction in steps:
        callee, where = _function_of(unit, instruction), instruction.location
        if _shares_memory(unit, instruction):
            refuse(
                f"{_feature(unit, instruction)}, which shares floats in memory with code that knows no tangents", where
            )
        if _is_plain(unit, instruction):
            if _drops_derivative(instruction) and activity().is_reached(function, instruction):
                refuse(
                    _feature(unit, instruction),
                    where,
                    ", or apply jax.lax.stop_gradient to the inputs that reach this line",
                )
        elif (
            callee and callee.adjoint_rule and not _can_follow(callee) and activity().is_reached(function, instruction)
        ):
            what = f"{_feature(unit, instruction)}, as that takes an array or a reference"
            refuse(what, where, ", or pass the function its floats by value")


def over_duals(unit: ir.Unit, depth: int) -> ir.Unit:
    """The unit as it is to run over duals nested `depth` deep, along any arguments that pass `check`."""
    return _following_rules(unit.rewritten(functools.partial(_on_plain_values, unit)), depth)


# What cannot take dual numbers: queries, native snippets, and whatever else Warp has in floats alone.


def _function_of(unit: ir.Unit, instruction: ir.Instruction) -> ir.Function | None:
    return unit.functions[instruction.callee] if instruction.callee and instruction.native is None else None


def _feature(unit: ir.Unit, instruction: ir.Instruction) -> str:
    """What a user would call it."""
    if callee := _function_of(unit, instruction):
        return (
            f"the native snippet {callee.label!r}" if callee.snippet else f"the wp.func_grad rule of {callee.label!r}"
        )
    if instruction.operation == "pointer":
        return "the field 'ptr', or any raw pointer"
    if instruction.native is None:
        return f"the field {next(p.name for p in instruction.place.parts if isinstance(p, ir.Field))!r}"
    name = instruction.callee or instruction.operation
    kinds = {"mesh": "the mesh query ", "volume": "the volume query "}
    return f"{kinds.get(name.split('_')[0], '')}wp.{name}"


def _floats(instruction: ir.Instruction) -> list[ir.Variable | ir.Place]:
    values = (*instruction.operands, *instruction.results)
    return [value for value in values if isinstance(value, ir.Variable | ir.Place) and value.type.holds_floats]


def _is_plain(unit: ir.Unit, instruction: ir.Instruction) -> bool:
    """Whether it touches floats, and they cannot be duals."""
    if not _floats(instruction):
        return False
    if callee := _function_of(unit, instruction):
        return callee.snippet is not None
    if instruction.operation in ("load", "store"):
        place = instruction.place
        return any(kind.kind == "opaque" for kind in place.types())
    return builtins.named(instruction.callee or instruction.operation).duals != "carries"


def _shares_memory(unit: ir.Unit, instruction: ir.Instruction) -> bool:
    """Whether it is plain, and its floats lie where no copy of them would do."""
    if not _is_plain(unit, instruction):
        return False
    if instruction.operation == "load":
        return not instruction.place.type.is_number
    return any(isinstance(value, ir.Place) or not value.type.is_number for value in _floats(instruction))


def _drops_derivative(instruction: ir.Instruction) -> bool:
    """Whether a plain instruction would lose a derivative that reached it."""
    gives_floats = any(result.type.holds_floats for result in instruction.results)
    return builtins.of(instruction).duals != "ignores" or gives_floats


def _plain(kind: ir.Type) -> ir.Type:
    return dataclasses.replace(kind, is_plain=True) if kind.is_number else kind


def _on_plain_values(unit: ir.Unit, function: ir.Function) -> ir.Function:
    if function.snippet is not None:
        plain = {parameter: ir.Variable(_plain(parameter.type), parameter.name) for parameter in function.parameters}
        references = frozenset(plain[parameter] for parameter in function.references)
        returns = tuple(map(_plain, function.returns))
        return dataclasses.replace(function, parameters=tuple(plain.values()), references=references, returns=returns)

    def rewrite(instruction: ir.Instruction) -> Iterator[ir.Node]:
        if not _is_plain(unit, instruction):
            yield instruction
        elif instruction.operation != "adjoint" and not _shares_memory(unit, instruction):
            yield from _on_copies(instruction)
        # What is left is the undoing of a plain instruction, which no derivative reaches.

    return function.rewritten(rewrite)


def _on_copies(instruction: ir.Instruction) -> Iterator[ir.Node]:
    where, floats = instruction.location, [value for value in _floats(instruction) if isinstance(value, ir.Variable)]
    copies = {variable: ir.Variable(_plain(variable.type)) for variable in floats}
    for variable, copy in copies.items():
        if variable not in instruction.results:
            yield ir.Instruction("to_plain", (variable,), (copy,), where)
    if (native := instruction.native) is not None:
        templates = tuple(item if isinstance(item, str) else _plain(item) for item in native.templates)
        instruction = dataclasses.replace(instruction, native=dataclasses.replace(native, templates=templates))
    yield instruction.renamed(copies)
    for variable in (*instruction.results, *builtins.changed(instruction)):
        if variable in copies:
            yield ir.Instruction("from_plain", (copies[variable],), (variable,), where)


# A rule gives one row of its function's Jacobian for each seed, and a result's tangent is that row times the arguments'
# tangents. The rule is itself differentiated for a second derivative, and may call its own function. So each function
# has a copy for each lower order: that of order n takes its value from order 0, and runs the rule of order n - 1.


def _can_follow(function: ir.Function) -> bool:
    """What a rule does to the gradient of an array or through a reference has no row to read."""
    kinds = [*(parameter.type for parameter in function.parameters), *function.returns]
    leaves = (leaf for kind in kinds for _, leaf in kind.leaves() if leaf.holds_floats)
    return all(leaf.is_number for leaf in leaves) and not any(p.type.holds_floats for p in function.references)


def _following_rules(unit: ir.Unit, depth: int) -> ir.Unit:
    ruled = {f.name for f in unit.functions.values() if f.adjoint_rule and not f.snippet and _can_follow(f)}
    if not ruled:
        return unit

    def at_order(name: str, order: int) -> str:
        return name if order == depth or unit.functions[name].snippet else f"{name}_order{order}"

    def copy(function: ir.Function, order: int) -> ir.Function:
        def rewrite(step: ir.Instruction) -> ir.Block:
            if step.operation == "call":
                step = dataclasses.replace(step, callee=at_order(step.callee, order))
            return (step,)

        if function.name in ruled and order:
            body = _from_rule(function, at_order(function.name, 0), at_order(function.adjoint_rule, order - 1))
        else:
            body = ir.rewritten(function.body, rewrite)
        return dataclasses.replace(function, name=at_order(function.name, order), body=body)

    copies = (copy(function, order) for order in range(depth + 1) for function in unit.functions.values())
    return dataclasses.replace(unit, functions={function.name: function for function in copies})


def _float_places(variable: ir.Variable) -> list[ir.Place]:
    return [ir.Place(variable).fields(fields) for fields, leaf in variable.type.leaves() if leaf.holds_floats]


def _from_rule(function: ir.Function, value: str, rule: str) -> ir.Block:
    where, parameters = function.location, function.parameters
    results = tuple(ir.Variable(kind) for kind in function.returns)

    def step(
        operation: str, *operands: ir.Operand, results: tuple[ir.Variable, ...] = (), callee: str = ""
    ) -> ir.Instruction:
        return ir.Instruction(operation, operands, results, where, callee)

    body: list[ir.Node] = [step("call", *parameters, results=results, callee=value)]
    floats = [(number, place) for number, result in enumerate(results) for place in _float_places(result)]
    for number, place in floats:
        plain, constant = ir.Variable(_plain(place.type)), ir.Variable(place.type)
        body += [step("to_plain", place, results=(plain,)), step("from_plain", plain, results=(constant,))]
        body.append(step("store", place, constant))

        # One trip for each component of the result.
        rows = tuple(ir.Variable(variable.type) for variable in (*parameters, *results))
        counter, has_more, label = ir.Variable(ir.INT), ir.Variable(ir.BOOL), ir.Label()
        trip = [step("seed", dataclasses.replace(place, root=rows[len(parameters) + number]), counter)]
        trip.append(step("call", *parameters, *rows, callee=rule))
        for parameter, row in zip(parameters, rows, strict=False):
            trip += [
                step("add_change", place, counter, *pair)
                for pair in zip(_float_places(parameter), _float_places(row), strict=True)
            ]
        count = ir.constant(place.type.size() // ir.scalar(place.type.scalar).size())
        loop = (
            step("in_range", counter, count, ir.constant(1), results=(has_more,)),
            ir.Branch(has_more, (), (ir.Jump("break", where, label),), where),
            ir.Scope(ir.Label(), tuple(trip), where, rows),
            step("advance", counter, ir.constant(1), results=(counter,)),
        )
        body.append(ir.Scope(ir.Label(), (ir.Loop(label, loop, where),), where, (counter,)))
    return (*body, ir.Jump("return", where, values=results))
