"""The instructions that undo one active instruction: Warp's rule where that is right, else ours, else an obstacle."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

from warplayers.core import builtins, ir
from warplayers.core.analysis.aliases import Aliases, Storages, memories
from warplayers.core.passes.reverse.request import Obstacle

Undoing: TypeAlias = tuple[ir.Block, Obstacle | None]

EXTREMES = ("atomic_min", "atomic_max")
_FULL_FLOATS = (ir.scalar("float32"), ir.scalar("float64"))
_STOP_GRADIENT = "Keep the gradient away from it: use jax.lax.stop_gradient on what leads to it, or from it."


class Adjoints:
    """The adjoint of each of a function's variables: where the gradient with respect to it is summed."""

    def __init__(self, function: ir.Function) -> None:
        self._parameters = function.parameters
        self.made: dict[ir.Variable, ir.Variable] = {}
        self.of_results = tuple(ir.Variable(kind, "adj_result") for kind in function.returns)
        self._winners: dict[ir.Instruction, ir.Variable] = {}

    def of(self, variable: ir.Variable) -> ir.Variable:
        if variable.type.storage in ("shared", "view") and variable not in self._parameters:
            return variable  # A shared tile holds its own adjoint.
        if variable not in self.made:
            self.made[variable] = ir.Variable(variable.type, f"adj_{variable.name}" if variable.name else "adj")
        return self.made[variable]

    def at(self, place: ir.Place | ir.Variable) -> ir.Place:
        """That of an array's element lies in the array's gradient."""
        if isinstance(place, ir.Variable):
            return ir.Place(self.of(place))
        if place.indices:
            return dataclasses.replace(place, of_gradient=True)
        return dataclasses.replace(place, root=self.of(place.root))

    def winner(self, extreme: ir.Instruction) -> ir.Variable:
        """What an atomic minimum or maximum leaves in its element."""
        return self._winners.setdefault(extreme, ir.Variable(extreme.place.type, "winner"))


@dataclasses.dataclass(frozen=True)
class Context:
    aliases: Aliases
    adjoints: Adjoints
    varied: Storages
    """Of what the instruction reads."""
    active: Storages
    """Of what it writes."""
    adjoint_of: Callable[[ir.Function], str]
    replay_of: Callable[[ir.Function], str]

    def is_varied(self, operand: ir.Operand) -> bool:
        if not isinstance(operand, ir.Variable):
            return False
        return not self.varied.isdisjoint({*self.aliases.viewed(operand), *self.aliases.of(operand)})


def undo(instruction: ir.Instruction, context: Context) -> Undoing:
    kinds = [variable.type for variable in ir.variables(instruction)]
    if any(fields and leaf.is_local_array for kind in kinds for fields, leaf in kind.leaves()):
        reason = "The gradient of such a field has nowhere to go."
        way = "Keep the local array in a variable of its own."
        return (), Obstacle("a local array inside a struct", instruction.location, reason, (way,))
    if callee := context.aliases.unit.callee(instruction):
        steps, obstacle = _call(instruction, callee, context)
    elif instruction.native is None:
        steps, obstacle = _own(instruction, context)
    elif any(kind.kind == "tile" for kind in kinds):
        steps, obstacle = _tile(instruction, context)
    else:
        steps, obstacle = _builtin(instruction, context), _missing(instruction, context)
    # Other threads may still be undoing their reads of a shared tile: see include/reverse_tiles.h.
    is_of_the_block = bool(callee.adjoint_rule) if callee else instruction.operation != "tile_extract"
    if is_of_the_block and any(kind.kind == "tile" for kind in kinds):
        steps = (ir.Instruction("barrier", (), (), instruction.location), *steps)
    return steps, obstacle


def _own(instruction: ir.Instruction, context: Context) -> Undoing:
    """The rules of the IR's own operations."""
    operation, inputs, results, at = instruction.operation, instruction.inputs, instruction.results, context.adjoints.at

    def step(name: str, *operands: ir.Operand) -> ir.Instruction:
        return ir.Instruction(name, operands, (), instruction.location, guards=instruction.guards)

    steps: list[ir.Node] = []
    if operation == "copy":
        steps = [step("accumulate", at(inputs[0]), at(results[0]))]
    elif operation == "load":
        steps = [step("accumulate", at(instruction.place), at(results[0]))]
    elif operation == "construct":
        for (name, _), value in zip(results[0].type.fields, inputs, strict=False):
            if value in context.varied:
                steps.append(step("accumulate", at(value), at(results[0]).fields((name,))))
    elif operation == "where":
        first, second = ((step("accumulate", at(choice), at(results[0])),) for choice in inputs[1:])
        steps = [ir.Branch(inputs[0], first, second, instruction.location)]
    elif operation == "convert" and inputs[0].type.has_adjoint:
        back = ir.Variable(inputs[0].type)
        steps = [ir.Instruction("convert", (at(results[0]).root,), (back,), instruction.location)]
        steps.append(step("accumulate", at(inputs[0]), ir.Place(back)))
    elif operation in ("atomic_cas", "grad") and context.varied:
        return (), _without_adjoint(instruction, has_forward_mode=True)
    elif builtins.of(instruction).memory != "none" and inputs and inputs[0].type.has_adjoint:
        adjoint, gradient = at(inputs[0]), at(instruction.place)
        if operation in ("store", "atomic_exch"):
            steps = [step("move_gradient", adjoint, gradient)]
        elif operation in EXTREMES:
            steps = [step("claim", adjoint, gradient, context.adjoints.winner(instruction), inputs[0])]
        elif operation in ("atomic_add", "atomic_sub"):
            steps = [step("accumulate" if operation == "atomic_add" else "deduct", adjoint, gradient)]
        steps += [step("accumulate", gradient, at(old)) for old in results if old in context.active]
    return tuple(steps), None


def _builtin(instruction: ir.Instruction, context: Context) -> ir.Block:
    row, adjoints, where = builtins.of(instruction), context.adjoints, instruction.location
    steps: list[ir.Node] = [] if row.is_flat else list(_rule_call(instruction, context))
    if steps and instruction.operation.startswith("mesh_query_"):
        # Warp's rule takes a miss for a hit on face 0, which can give NaN.
        (result,), found = instruction.results, ir.Variable(ir.BOOL)
        place = ir.Place(result) if result.type == ir.BOOL else ir.Place(result, parts=(ir.Field("result", ir.BOOL),))
        steps = [ir.Instruction("load", (place,), (found,), where), ir.Branch(found, tuple(steps), (), where)]
    if row.overwrites:
        target, *subscripts, value = instruction.inputs
        zero = ir.Variable(value.type)
        steps.append(ir.Instruction("zero", (), (zero,), where))
        steps.append(dataclasses.replace(instruction, operands=(adjoints.of(target), *subscripts, zero)))
    steps += [ir.Instruction("clear", (adjoints.at(filled),), (), where) for filled in builtins.filled(instruction)]
    return tuple(steps)


def _rule_of(instruction: ir.Instruction) -> ir.Native | None:
    row, native = builtins.of(instruction), instruction.native
    assert native is not None
    is_plain_draw = instruction.operation == "randf" and len(instruction.operands) == 1
    if row.like_warps:
        return ir.Native(row.adjoint, native.templates)
    if row.scalar_adjoint and all(operand.type in _FULL_FLOATS for operand in instruction.inputs):
        return ir.Native(row.scalar_adjoint, takes_results=True)
    if row.adjoint and not is_plain_draw:
        return ir.Native(row.adjoint, takes_results=True)
    return native.adjoint


def replayed_operands(
    instruction: ir.Instruction, unit: ir.Unit, replay_of: Callable[[ir.Function], str]
) -> tuple[ir.Operand, ...]:
    """With each function that it applies replaced by that function's replay."""

    def replayed(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.FunctionName) and not operand.builtin:
            return ir.FunctionName(replay_of(unit.functions[operand.name]))
        return operand

    return tuple(map(replayed, instruction.operands))


def _rule_call(instruction: ir.Instruction, context: Context) -> ir.Block:
    """Calls the C++ rule of a built-in, if it has one."""
    if (rule := _rule_of(instruction)) is None:
        return ()
    functions = context.aliases.unit.functions

    def adjoint(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.FunctionName) and operand.builtin:
            return dataclasses.replace(operand, name=builtins.named(operand.builtin).adjoint or operand.adjoint)
        if isinstance(operand, ir.FunctionName):
            return ir.FunctionName(context.adjoint_of(functions[operand.name]))
        if isinstance(operand, ir.Variable):
            return context.adjoints.of(operand)
        return operand if isinstance(operand, str) else context.adjoints.at(operand)

    results = instruction.results if rule.takes_results else ()
    operands = replayed_operands(instruction, context.aliases.unit, context.replay_of)
    taken = (*operands, *results, *map(adjoint, (*instruction.operands, *instruction.results)))
    rule = dataclasses.replace(rule, first_adjoint=len(instruction.operands) + len(results))
    return (
        ir.Instruction("adjoint", taken, (), instruction.location, instruction.operation, rule, instruction.guards),
    )


def _tile(instruction: ir.Instruction, context: Context) -> Undoing:
    operation, inputs, where = instruction.operation, instruction.inputs, instruction.location
    if operation == "tile_rebind" and all(tile.type.storage == "register" for tile in inputs):
        # Warp's rule overwrites what the source has gathered.
        return (ir.Instruction("move_gradient", tuple(map(context.adjoints.at, inputs[::-1])), (), where),), None
    if operation == "tile_reduce" and _is_whole_sum(instruction):
        native = ir.Native("wp::tile_sum", adjoint=ir.Native("wp::adj_tile_sum"))
        instruction = dataclasses.replace(instruction, operation="tile_sum", operands=inputs, native=native)
    steps = () if builtins.of(instruction).is_flat else _rule_call(instruction, context)
    if operation == "tile_matmul" and any(map(context.is_varied, instruction.operands[-2:])):
        reason = "Warp's adjoint of tile_matmul leaves out alpha and beta."
        ways = ("Multiply the product by the factor in a statement of its own.",)
        return steps, Obstacle("a factor of wp.tile_matmul", where, reason, ways, has_forward_mode=False)
    if builtins.of(instruction).memory == "add" and not context.active.isdisjoint(instruction.results):
        return steps, unreplayable_write(instruction)
    return steps, _missing(instruction, context, has_forward_mode=False)


def _is_whole_sum(reduction: ir.Instruction) -> bool:
    function, *rest = reduction.operands
    return isinstance(function, ir.FunctionName) and function.builtin == "add" and len(rest) == 1


def _missing(instruction: ir.Instruction, context: Context, *, has_forward_mode: bool = True) -> Obstacle | None:
    row, name = builtins.of(instruction), instruction.operation
    if row.memory == "opaque":
        return dataclasses.replace(_without_adjoint(instruction, has_forward_mode=False), can_be_trusted=False)
    if any(map(context.is_varied, instruction.operands[row.no_adjoint_for])):
        reason = f"Warp's adjoint of {name} leaves out one of the arguments that are differentiated here."
        return Obstacle(f"wp.{name}", instruction.location, reason, (_STOP_GRADIENT,), has_forward_mode)
    if _rule_of(instruction) or not context.varied or row.is_flat:
        return None
    return _without_adjoint(instruction, has_forward_mode=has_forward_mode and row.duals == "carries")


def _without_adjoint(instruction: ir.Instruction, *, has_forward_mode: bool) -> Obstacle:
    reason = "Warp has no adjoint for it, so the gradient would be zero."
    return Obstacle(f"wp.{instruction.operation}", instruction.location, reason, (_STOP_GRADIENT,), has_forward_mode)


def _call(call: ir.Instruction, callee: ir.Function, context: Context) -> Undoing:
    aliases, adjoints = context.aliases, context.adjoints

    def refused(construct: str, reason: str, *ways: str, **options: bool) -> Undoing:
        return (), Obstacle(f"{construct} {callee.label}", call.location, reason, ways, **options)

    if callee.snippet and not callee.adjoint_rule:
        if not context.varied:
            return (), None
        reason = "It has no adj_snippet, so the gradient would be zero."
        return refused("the native snippet", reason, "Give it an adj_snippet.", _STOP_GRADIENT, has_forward_mode=False)
    if any(place.indices or not callee.adjoint_rule for place in call.places):
        reason = "Its adjoint has no way to the gradient of what the wp.ref refers to."
        return refused("this call of", reason, "Pass the value, and return the new one.", can_be_trusted=False)
    changed = aliases.all_origins(memories(aliases.effect(call).changes))
    if not callee.adjoint_rule and any(map(aliases.is_local, changed)):
        reason = "It changes a local array of its caller, and cannot be inlined as it uses tiles or wp.func_replay."
        return refused("this call of", reason, "Move the writes into the caller.", can_be_trusted=False)
    taken = (operand for operand in (*call.operands, *call.results) if isinstance(operand, ir.Variable | ir.Place))
    operands = (*call.operands, *map(adjoints.at, taken))
    return (ir.Instruction("call", operands, (), call.location, context.adjoint_of(callee), guards=call.guards),), None


def unreplayable_snippet(call: ir.Instruction, callee: ir.Function) -> Obstacle:
    assert callee.snippet is not None
    return Obstacle(
        f"past the native snippet {callee.label}",
        call.location,
        "The gradient depends on what it returns, but running it again might write to a result a second time.",
        ("Give it a replay_snippet, which returns the same and writes nothing.",),
        has_forward_mode=False,
        can_be_trusted=not callee.snippet.assigned,
    )


def unreplayable_write(instruction: ir.Instruction) -> Obstacle:
    return Obstacle(
        f"the use of what wp.{instruction.operation} returns",
        instruction.location,
        "The gradient depends on that value, and the undo log does not reach into tiles or hand-written rules.",
        ("Record it in an array, and read it from there in a wp.func_replay or in a second op.",),
        has_forward_mode=instruction.native is None,
    )


def foreign_write(instruction: ir.Instruction) -> Obstacle:
    reason = "What it stores there gets no gradient, and what it replaces cannot be found again."
    ways = ("Write to an output instead.",)
    return Obstacle(
        "a write to memory that is not the op's", instruction.location, reason, ways, has_forward_mode=False
    )


def raw_pointer(instruction: ir.Instruction) -> Obstacle:
    reason = "What is read or written through an address gets no gradient."
    ways = ("Index the array, or take a view of it.",)
    return Obstacle("a raw pointer", instruction.location, reason, ways, has_forward_mode=False, can_be_trusted=False)
