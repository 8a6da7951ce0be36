"""The C++ that undoes one active statement: Warp's where that is right, and otherwise ours or an obstacle."""

import dataclasses
import re
from collections.abc import Callable
from typing import TypeAlias

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import snippet_assigns
from warplayers.core.compiler.adjoint import builtins
from warplayers.core.compiler.adjoint.effects import CALLERS, Effects, Places, is_global, named, union
from warplayers.core.compiler.adjoint.request import Obstacle
from warplayers.core.compiler.emit import adjoint_name

Reverse: TypeAlias = tuple[tuple[str, ...], Obstacle | None]

_STOP_GRADIENT = "Keep the gradient away from it: use jax.lax.stop_gradient on what leads to it, or from it."


@dataclasses.dataclass(frozen=True)
class Context:
    effects: Effects
    varied: Places
    """Of what the statement reads."""
    active: Places
    """Of what it writes."""
    has_shadow: Callable[[str], bool]


def shadow(pointer: str) -> str:
    return f"{pointer}_grad"


def winner(statement: ir.Statement) -> str:
    """The variable for what an atomic minimum or maximum leaves in the element."""
    return f"{statement.results[0]}_winner"


def element(statement: ir.Statement, *, gradient: bool = False) -> str:
    """A pointer to the element that a statement with one value stores to or updates."""
    array, *indices = statement.arguments[: -2 if statement.operation == "atomic_cas" else -1]
    array = f"*({array})" if f"*({array})" in statement.code else array
    return f"wp::address({f'wl::gradient_of({array})' if gradient else array}, {', '.join(indices)})"


def guarded(statement: ir.Statement, code: str) -> str:
    """`code` under the statement's bounds check."""
    test = re.match(r"if \([^{]*\) (?=\{)", statement.code)
    return f"{test[0]}{{ {code} }}" if test else code


def shadow_definition(statement: ir.Statement, is_pointer: Callable[[str], bool], may_be_absent: bool) -> str:
    """Takes a pointer's steps again, through the adjoints."""
    pointer, root = statement.results[0], ir.VARIABLE.findall(statement.arguments[0])[0]
    code = statement.code
    if statement.operation == "field":
        code = f"{pointer} = &({statement.arguments[0]}{'->' if is_pointer(root) else '.'}{statement.field});"
    code = re.sub(rf"\b{pointer}\b", shadow(pointer), code).replace(f"&{pointer}_spare", f"&{adjoint_name(pointer)}")
    call = "index" if statement.operation == "part_address" else "address"
    if statement.operation != "field" and (array := re.search(rf"wp::{call}\(([^,]*),", code)):
        code = code.replace(array[0], f"wp::{call}(wl::gradient_of({array[1]}),")
        absent = f"if (!({array[1]}).grad) {shadow(pointer)} = &{adjoint_name(pointer)}; else "
        return f"{absent * may_be_absent}{{ {code} }}"
    return re.sub(rf"\b{root}\b", shadow(root) if is_pointer(root) else adjoint_name(root), code)


def reverse(statement: ir.Statement, context: Context) -> Reverse:
    operation, arguments, function = statement.operation, statement.arguments, context.effects.function
    kinds = [kind for name in named(*arguments, *statement.results) if (kind := function.type_of(name))]
    if any(field.is_local_array for kind in kinds for _, field in kind.fields):
        reason = "The gradient of such a field has nowhere to go."
        ways = ("Keep the local array in a variable of its own.",)
        return statement.reverse, Obstacle("a local array inside a struct", statement.location, reason, ways)
    if callee := context.effects.callee(statement):
        return _call(statement, callee, context)
    if any(kind.kind == "tile" for kind in kinds):
        return _tile(statement, context)
    if operation.startswith("atomic_") and operation != "atomic_cas":
        return _atomic(statement, context), None
    if (ours := _plain(statement, context)) is not None:
        return ours, None
    cleared = tuple(f"wl::clear({adjoint_name(name)});" for name in builtins.filled_arguments(statement))
    lines = () if builtins.FLAT.fullmatch(operation) else statement.reverse
    if operation.startswith("mesh_query_"):
        # Warp's rule takes a miss for a hit on face 0, which can give NaN.
        found = statement.results[0] + ("" if cleared else ".result")
        lines = tuple(f"if ({found}) {line}" for line in lines)
    return (*lines, *cleared), _missing(statement, context)


def _plain(statement: ir.Statement, context: Context) -> tuple[str, ...] | None:
    """Our own rule, if there is one."""
    operation, arguments, function = statement.operation, statement.arguments, context.effects.function
    adjoints = [adjoint_name(argument) for argument in arguments]
    result = adjoint_name(statement.results[0]) if statement.results else ""
    if operation == "load":
        if context.has_shadow(arguments[0]):
            is_shared = any(map(is_global, context.effects.targets(arguments[0])))
            target = shadow(arguments[0])
            return (f"wl::add_at({target}, {result});" if is_shared else f"wl::add_to(*{target}, {result});",)
        return (f"wl::add_to({adjoints[0]}, {result});",)
    if operation == "store":
        return f"wl::add_to({adjoints[1]}, *{shadow(arguments[0])});", f"wl::clear(*{shadow(arguments[0])});"
    if operation in ("array_store", "part_store") and all(map(is_global, context.effects.elements(arguments[0]))):
        return tuple(map(_taken_once, statement.reverse))
    if operation in ("copy", "frac"):
        return (f"wl::add_to({adjoints[0]}, {result});",)
    if operation == "assign":
        return f"wl::add_to({adjoints[1]}, {adjoints[0]});", f"wl::clear({adjoints[0]});"
    if operation == "where":
        return (f"if ({arguments[0]}) wl::add_to({adjoints[1]}, {result}); else wl::add_to({adjoints[2]}, {result});",)
    if operation == "tuple":
        varied = [number for number, argument in enumerate(arguments) if argument in context.varied]
        return tuple(f"wl::add_to({adjoints[number]}, wl::item<{number}>({result}));" for number in varied)
    if operation == "extract" and (kind := function.type_of(arguments[0])) and kind.code.startswith("wp::tuple_t"):
        number = re.search(r"extract<(-?\d+)>", statement.code)
        return number and (f"wl::add_to(wl::item<{int(number[1]) % len(kind.fields)}>({adjoints[0]}), {result});",)
    if operation == "mod":
        return (f"wl::adj_mod({', '.join([*arguments, *adjoints, result])});",)
    if builtins.COMPONENT_STORES.fullmatch(operation):
        # Warp leaves the overwritten part its gradient.
        head, _, tail = re.sub(rf"\b{arguments[0]}\b", adjoints[0], statement.code, count=1).rpartition(arguments[-1])
        return *statement.reverse, f"{{ {function.variables[arguments[-1]].type.code} zero = {{}}; {head}zero{tail} }}"
    if operation == "randf" and len(arguments) == 3:
        low, high = arguments[1:]
        part = f"auto part = ({statement.results[0]} - {low}) / ({high} - {low}) * {result};"
        shares = f"{adjoints[2]} += part; {adjoints[1]} += -part;"
        return f"if ({low} != {high}) {{ {part} {shares} }}", f"{adjoints[1]} += {result};"
    return None


def _taken_once(reverse: str) -> str:
    """Warp's reverse of a store, made safe for threads that store to one element at the same time."""

    def of_whole(call: re.Match[str]) -> str:
        arguments = call[1].split(", ")
        half = len(arguments) // 2
        array, *indices, _ = arguments[:half]
        return f"wl::undo_store({', '.join([array, arguments[half], arguments[-1], 'wl::Whole {}', *indices])});"

    reverse = reverse.replace("wp::adj_array_store_slot(", "wl::undo_store(")
    return re.sub(r"wp::adj_array_store\(([^;]*)\);", of_whole, reverse)


def _atomic(statement: ir.Statement, context: Context) -> tuple[str, ...]:
    operation, value, result = statement.operation, statement.arguments[-1], statement.results[0]
    gradient = element(statement, gradient=True)
    lines: tuple[str, ...] = statement.reverse
    if operation in builtins.EXTREMES:
        scalar = f"wp::{context.effects.function.variables[result].type.scalar}"
        claim = f"wl::claim<{scalar}>({winner(statement)}, {value}, {gradient}, {adjoint_name(value)});"
        lines = (guarded(statement, claim),)
    elif operation == "atomic_exch":
        lines = (guarded(statement, f"wl::add_to({adjoint_name(value)}, wl::take(*{gradient}));"),)
    if result in context.active:
        lines += (guarded(statement, f"wl::add_at({gradient}, {adjoint_name(result)});"),)
    return lines


def _tile(statement: ir.Statement, context: Context) -> Reverse:
    operation, arguments, function = statement.operation, statement.arguments, context.effects.function
    kinds = [function.variables[name].type.code for name in arguments if name in function.variables]
    if operation == "assign" and len(arguments) == 2 and all("tile_register_t" in code for code in kinds):
        # Warp's rule overwrites what the source has gathered.
        target, source = map(adjoint_name, arguments)
        return (f"{source}.grad_add({target});", f"{target}.grad_zero();"), None
    if operation == "tile_matmul" and not context.varied.isdisjoint(arguments[-2:]):
        reason = "Warp's adjoint of tile_matmul leaves out alpha and beta."
        ways = ("Multiply the product by the factor in a statement of its own.",)
        return statement.reverse, Obstacle("a factor of wp.tile_matmul", statement.location, reason, ways, False)
    if operation.startswith("tile_atomic_add") and not context.active.isdisjoint(statement.results):
        return statement.reverse, unreplayable_write(statement)
    if operation == "untile" and "tile_shared_t" in kinds[0]:
        reason = "Warp's adjoint of untile is right only for a tile in registers."
        return statement.reverse, Obstacle("wp.untile of a shared tile", statement.location, reason, (), False)
    if "wp::mod" in arguments:
        return statement.reverse, _without_adjoint("mod", statement, has_forward_mode=False)
    return statement.reverse, _missing(statement, context, has_forward_mode=False)


def _missing(statement: ir.Statement, context: Context, *, has_forward_mode: bool = True) -> Obstacle | None:
    operation = statement.operation
    if operation.startswith("dense_"):
        return dataclasses.replace(_without_adjoint(operation, statement, False), can_be_trusted=False)
    ignored = statement.arguments[builtins.IGNORED_BY_ADJOINT.get(operation, slice(0))]
    if not context.varied.isdisjoint(ignored):
        reason = f"Warp's adjoint of {operation} leaves out one of the arguments that are differentiated here."
        return Obstacle(f"wp.{operation}", statement.location, reason, (_STOP_GRADIENT,), has_forward_mode)
    if statement.reverse or not context.varied or builtins.FLAT.fullmatch(operation):
        return None
    return _without_adjoint(operation, statement, has_forward_mode and operation != "cast")


def _without_adjoint(operation: str, statement: ir.Statement, has_forward_mode: bool) -> Obstacle:
    reason = "Warp has no adjoint for it, so the gradient would be zero."
    return Obstacle(f"wp.{operation}", statement.location, reason, (_STOP_GRADIENT,), has_forward_mode)


def _call(statement: ir.Statement, callee: Effects, context: Context) -> Reverse:
    function = callee.function

    def refused(construct: str, reason: str, *ways: str, **options: bool) -> Reverse:
        return (), Obstacle(f"{construct} {function.label}", statement.location, reason, ways, **options)

    lacks_snippet = function.snippet is not None and not function.snippet.has_adjoint
    if (lacks_snippet or not statement.reverse) and not context.varied:
        return (), None
    if lacks_snippet:
        reason = "It has no adj_snippet, so the gradient would be zero."
        return refused("the native snippet", reason, "Give it an adj_snippet.", _STOP_GRADIENT, has_forward_mode=False)
    if not statement.reverse:
        return refused("the call of", "Warp makes no adjoint for a function that calls wp.grad.", _STOP_GRADIENT)
    has_rule = function.snippet is not None or function.custom_adjoint is not None
    pairs = zip(function.parameters, statement.arguments, strict=False)
    referred = union(context.effects.storage(a) for p, a in pairs if function.variables[p].type.is_pointer)
    if any(not has_rule or not place.startswith("var_") for place in referred):
        reason = "Its adjoint has no way to the gradient of what the wp.ref refers to."
        return refused("this call of", reason, "Pass the value, and return the new one.", can_be_trusted=False)
    if CALLERS in callee.whole.changes and not has_rule:
        reason = "It changes a local array of its caller, and cannot be inlined as it uses tiles or wp.func_replay."
        return refused("this call of", reason, "Move the writes into the caller.", can_be_trusted=False)
    return statement.reverse, None


def unreplayable_snippet(statement: ir.Statement, function: ir.Function) -> Obstacle:
    snippet = function.snippet
    assert snippet is not None
    return Obstacle(
        f"past the native snippet {function.label}",
        statement.location,
        "The gradient depends on what it returns, but running it again might write to a result a second time.",
        ("Give it a replay_snippet, which returns the same and writes nothing.",),
        has_forward_mode=False,
        can_be_trusted=not any(snippet_assigns(snippet, name[4:]) for name in function.parameters),
    )


def unreplayable_write(statement: ir.Statement) -> Obstacle:
    return Obstacle(
        f"the use of what wp.{statement.operation} returns or leaves behind",
        statement.location,
        "The gradient depends on that value. It depends on the order of the threads, so it cannot be found again.",
        ("Record it in an array, and read it from there in a wp.func_replay or in a second op.",),
    )


def foreign_write(statement: ir.Statement) -> Obstacle:
    reason = "What it stores there gets no gradient, and what it replaces cannot be found again."
    ways = ("Write to an output instead.",)
    return Obstacle("a write to memory that is not the op's", statement.location, reason, ways, False)


def scratch_array(name: str, location: ir.Location) -> Obstacle:
    reason = "Its values are gone when the launch ends, and it has no gradient."
    ways = ("Name it in outputs=, or make it a local array (wp.zeros).",)
    return Obstacle(f"through the scratch array {name!r}", location, reason, ways, can_be_trusted=False)


def raw_pointer(statement: ir.Statement) -> Obstacle:
    reason = "What is read or written through an array's address gets no gradient."
    ways = ("Index the array, or take a view of it.",)
    return Obstacle("an array's raw pointer", statement.location, reason, ways, False, can_be_trusted=False)
