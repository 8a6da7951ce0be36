"""Forward mode: the same C++ over dual numbers, whose arrays interleave values and tangents."""

import dataclasses
import functools
import re
from collections.abc import Collection

from warplayers.core.compiler import cost, dual_plain, dual_rules, ir
from warplayers.core.compiler.dual_activity import active_statements
from warplayers.core.compiler.headers import header

_FLOAT = re.compile(r"(?<!::)\bwp::(b?float\d+)\b")
_CAST_ADJOINT = re.compile(r"\bwp::adj_b?float\d*\(")
_MENDED_ADJOINT = re.compile(r"\bwp::adj_(svd|eig|quat_slerp)\d?\(")
"""Warp's are wrong at some points, so even first-order reverse mode takes the transposes of the rules for duals."""
_HEADERS = {
    "dual_decompositions.h": r"svd2|svd3|qr3|eig3",
    "dual_geometry.h": r"quat_slerp|closest_point_edge_edge",
    "dual_noise.h": r"p?noise|curlnoise|randf|sample_cdf",
    "dual_rule.h": r"follow_rule",
}
"""Those that few kernels need, each with the C++ functions that call for it."""
_UNROLL_LIMIT = 400
"""In operations on scalars: a little more than LLVM unrolls of its own accord."""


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


def prepare(unit: ir.Unit, depth: int, is_adjoint: bool) -> ir.Unit:
    """The unit as it is to run over duals nested `depth` deep, along any arguments that pass `check`."""
    unit = dual_rules.following_rules(unit.rewritten(functools.partial(dual_plain.on_plain_values, unit)), depth)
    return unit if is_adjoint else unit.rewritten(_with_short_loops_unrolled)


def _with_short_loops_unrolled(function: ir.Function) -> ir.Function:
    """LLVM unrolls a short loop, and can then run threads side by side. Over duals it would find the loop too long."""

    def rewrite(node: ir.Node) -> ir.Block:
        if not isinstance(node, ir.Loop) or not (trips := cost.trips(node)):
            return (node,)
        kinds = [function.type_of(name) for statement in ir.statements(node.body) for name in statement.results]
        floats = [kind for kind in kinds if kind is not None and kind.holds_floats]
        is_simple = all(kind.kind == "scalar" for kind in floats) and not any(
            isinstance(inner, ir.Loop) or (isinstance(inner, ir.Statement) and inner.function)
            for inner in ir.nodes(node.body)
        )
        hint = ir.Statement("WL_UNROLL", "expression", node.location)
        return (hint, node) if is_simple and trips * len(floats) <= _UNROLL_LIMIT else (node,)

    return dataclasses.replace(function, body=ir.transformed(function.body, rewrite))


def over_duals(source: str, depth: int) -> str:
    """`source` holds the structs, the functions and the binding of the arguments. At depth 0 floats stay plain."""
    source = _MENDED_ADJOINT.sub(r"wp::mended_adj_\1(", source)
    if not depth:
        return source
    source = _CAST_ADJOINT.sub("wp::adj_dual_cast(", source.replace("wp::float(", "wp::float32("))
    return _FLOAT.sub(lambda match: "wp::dual<" * depth + match[0] + ">" * depth, source)


def preamble(source: str, depth: int) -> str:
    """What `over_duals(source, depth)` needs. It goes ahead of Warp's cast macros."""
    if not depth and not _MENDED_ADJOINT.search(source):
        return ""
    extras = [name for name, calls in _HEADERS.items() if re.search(rf"(?:\b|_)(?:{calls})\(", source)]
    # Warp computes some functions of half floats in float32, and `pull_back` takes one more level of duals.
    scalars = sorted({*_FLOAT.findall(source), *["float32"] * ("float16" in source)})
    levels = range(1, depth + 1 + bool(extras))
    types = [f"{'dual<' * level}{scalar}{'>' * level}" for level in levels for scalar in scalars]
    return "\n".join([*map(header, ["dual.h", *extras]), *(f"WL_DECLARE_DUAL({kind})" for kind in types)])
