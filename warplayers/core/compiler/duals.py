"""Forward mode: the same C++ over dual numbers, whose arrays interleave values and tangents."""

import functools
import re
from collections.abc import Collection

from warplayers.core.compiler import dual_plain, dual_rules, ir
from warplayers.core.compiler.dual_activity import active_statements
from warplayers.core.compiler.headers import header

_FLOAT = re.compile(r"(?<!::)\bwp::(b?float\d+)\b")
_CAST_ADJOINT = re.compile(r"\bwp::adj_b?float\d*\(")


@functools.cache
def check(unit: ir.Unit, name: str, varying: Collection[str]) -> None:
    """Raises, naming the op, if the kernel cannot carry derivatives along the arguments in `varying`."""

    def refuse(what: str, where: ir.Location, fix: str = "") -> None:
        raise NotImplementedError(
            f"{name}: forward mode and second derivatives do not cover {what}.\n  {where}\n"
            f"Use first-order reverse mode (jax.grad, jax.vjp, jax.jacrev){fix}."
        )

    statements = [(f, statement) for f in unit.all_functions() for statement in ir.statements(f.body)]
    if unit.uses_tiles:
        for function, statement in statements:
            if any((kind := function.type_of(result)) and kind.kind == "tile" for result in statement.results):
                refuse(f"tiles, and so not wp.{statement.operation}", statement.location)
        refuse("tiles", unit.kernel.location)
    active = functools.cache(lambda: active_statements(unit, varying))
    constant = ", or apply jax.lax.stop_gradient to the inputs that reach this line"
    for function, statement in statements:
        callee = unit.functions.get(statement.function)
        if dual_plain.is_plain(unit, function, statement):
            what = dual_plain.feature(unit, statement)
            if dual_plain.shares_memory(function, statement):
                refuse(f"{what}, which shares floats in memory with code that knows no tangents", statement.location)
            if dual_plain.drops_derivative(function, statement) and statement in active():
                refuse(what, statement.location, constant)
        elif callee and callee.custom_adjoint and not dual_rules.can_follow(callee) and statement in active():
            what = f"{dual_plain.feature(unit, statement)}, as that takes an array or a reference"
            refuse(what, statement.location, ", or pass the function its floats by value")


def prepare(unit: ir.Unit, depth: int) -> ir.Unit:
    """The unit as it is to run over duals nested `depth` deep, along any arguments that pass `check`."""
    return dual_rules.following_rules(unit.rewritten(functools.partial(dual_plain.on_plain_values, unit)), depth)


def over_duals(source: str, depth: int) -> str:
    """`source` holds the structs, the functions and the binding of the arguments."""
    source = _CAST_ADJOINT.sub("wp::adj_dual_cast(", source.replace("wp::float(", "wp::float32("))
    return _FLOAT.sub(lambda match: "wp::dual<" * depth + match[0] + ">" * depth, source)


def preamble(source: str, depth: int) -> str:
    """What `over_duals(source, depth)` needs. It goes ahead of Warp's cast macros."""
    scalars = sorted(set(_FLOAT.findall(source)))
    types = [f"{'dual<' * level}{scalar}{'>' * level}" for level in range(1, depth + 2) for scalar in scalars]
    return "\n".join([header("dual.h"), *(f"WL_DECLARE_DUAL({kind})" for kind in types)])
