"""What the adjoint must know about Warp's built-ins. tests/reverse_mode/test_builtins.py holds it against Warp."""

import re

from warplayers.core.compiler import ir

EXTREMES = ("atomic_min", "atomic_max")
COMPONENT_STORES = re.compile(r"assign_inplace|transform_set_(translation|rotation)")

FLAT = re.compile(
    r"sign|step|nonzero|round|rint|trunc|floor|ceil|floordiv|expression|len|print|printf|zeros|empty|expect_\w+"
    r"|tile_(zeros|ones|empty)|mesh_query_furthest_point_no_sign"
)
"""Their derivative is zero wherever they have one. A mesh's furthest point is a vertex, whatever Warp's rule says."""

LINEAR = re.compile(
    r"add|sub|neg|pos|copy|where|assign|assign_copy|extract|tuple|transpose|trace|diag|get_diag|skew|b?float\d*|frac"
    r"|vector|matrix_from_(cols|rows)|quaternion|transformation|spatial_(vector|top|bottom)|degrees|radians"
    r"|transform_[gs]et_\w+|(transform_|tile_)?(assign|add|sub)_inplace"
    r"|address|load|store|field|set_field|array_store|atomic_(add|sub|exch)|part_\w+"
    r"|tile|untile|tile_(load|store|atomic_add)(_indexed)?|tile_(sum|assign|extract|astype|scatter_\w+)"
)
"""Their adjoints need no value that is differentiated."""

IGNORED_BY_ADJOINT = {"curlnoise": slice(3, 5)}
"""The arguments to which Warp's adjoint gives no gradient, though they have one."""

_CHANGED = {
    r"assign|set_field|transform_set_(translation|rotation)": slice(1),
    r"(transform_|tile_)?(assign|add|sub|bit_\w+)_inplace": slice(1),
    r"rand[fiun]|poisson|sample_\w+|iter_(next|cmp)|tile_(assign|scatter_\w+|stack_(push|pop|clear))": slice(1),
    r"\w+_next(_tiled)?|tile_sort": slice(2),
    r"volume_sample_grad(_f|_index)?": slice(-1, None),
}


def changed_arguments(statement: ir.Statement) -> tuple[str, ...]:
    """The variables that a built-in may change, of those that it takes."""
    operation, arguments = statement.operation, statement.arguments
    for pattern, which in _CHANGED.items():
        if re.fullmatch(pattern, operation):
            return arguments[which]
    if operation == "grad":
        return arguments[len(arguments) // 2 :]
    if operation == "tile_matmul" and not statement.results:
        return arguments[-3:-2]
    if re.fullmatch(r"tile_(\w+_inplace|i?fft|axpy)", operation):
        variables = tuple(filter(ir.VARIABLE.fullmatch, arguments))
        return variables[-1:]
    return filled_arguments(statement)


def filled_arguments(statement: ir.Statement) -> tuple[str, ...]:
    """Those among them that stand for further results."""
    operation, arguments = statement.operation, statement.arguments
    if re.fullmatch(r"svd\d|qr3|eig3|quat_to_axis_angle", operation):
        return arguments[1:]
    if re.fullmatch(r"volume_sample_grad(_f|_index)?", operation):
        return arguments[-1:]
    if operation == "mesh_query_ray":
        return arguments[4:10] if len(arguments) >= 10 else ()
    if re.fullmatch(r"mesh_query_(furthest_)?point\w*", operation) and len(arguments) >= 6:
        return arguments[3 : 6 if operation.endswith("no_sign") else 7]
    return ()


def is_differentiable(kind: ir.Type | None) -> bool:
    """Whether a value of this type has an adjoint of its own. That of an array's elements is not the array's."""
    if kind is None or kind.kind == "array":
        return False
    if kind.fields:
        return any(is_differentiable(field) for _, field in kind.fields)
    return kind.holds_floats or re.fullmatch(r"wp::mesh_query_(point|ray)_t", kind.code) is not None


def is_transform(kind: ir.Type) -> bool:
    return kind.code.startswith("wp::transform_t")


def is_tile_view(kind: ir.Type) -> bool:
    return kind.kind == "tile" and kind.code.replace(" ", "").endswith(",false>")
