"""Forward mode: the same C++ over dual numbers, whose arrays interleave values and tangents."""

import re

from warplayers.core.compiler import ir
from warplayers.core.compiler.headers import header

_FLOAT = re.compile(r"\bwp::(b?float\d+)\b")
_CAST_ADJOINT = re.compile(r"\bwp::adj_b?float\d*\(")


def prepare(unit: ir.Unit, name: str, depth: int) -> ir.Unit:
    """The unit as it is to run over duals nested `depth` deep. Raises, naming the op, if it cannot."""
    if unit.uses_tiles or any(function.snippet or function.custom_adjoint for function in unit.functions.values()):
        raise NotImplementedError(f"{name}: forward mode does not cover tiles, native snippets and wp.func_grad.")
    return unit


def over_duals(source: str, depth: int) -> str:
    """`source` holds the structs, the functions and the binding of the arguments."""
    source = _CAST_ADJOINT.sub("wp::adj_dual_cast(", source.replace("wp::float(", "wp::float32("))
    return _FLOAT.sub(lambda match: "wp::dual<" * depth + match[0] + ">" * depth, source)


def preamble(source: str, depth: int) -> str:
    """What `over_duals(source, depth)` needs. It goes ahead of Warp's cast macros."""
    scalars = sorted(set(_FLOAT.findall(source)))
    types = [f"{'dual<' * level}{scalar}{'>' * level}" for level in range(1, depth + 1) for scalar in scalars]
    return "\n".join([header("dual.h"), *(f"WL_DECLARE_DUAL({kind})" for kind in types)])
