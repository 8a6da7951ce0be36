"""Warp's types and constants as those of the IR."""

import ctypes
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from warplayers.core import ir
from warplayers.core.warp_internals import codegen, types

SCALAR_TYPES = tuple(types.scalar_and_bool_types)

_COMPOSITES: dict[str, Any] = {"vec_t": "vector", "mat_t": "matrix", "quat_t": "quaternion", "transform_t": "transform"}


def canonical(annotation: Any) -> Any:
    return wp.uint64 if annotation is wp.handle else codegen.Var("", annotation).type


def parameter_types(kernel: wp.Kernel | Callable[..., None]) -> dict[str, Any]:
    if isinstance(kernel, wp.Kernel):
        annotations = kernel.adj.arg_types
    else:
        annotations = codegen.get_full_arg_spec(kernel).annotations
    return {name: canonical(annotation) for name, annotation in annotations.items() if name != "return"}


def parameter_names(function: Callable[..., None]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def value_parameters(translator: Any) -> list[Any]:
    """Those that reach C++. Warp makes a copy of a function for each function that is passed to it."""
    return [parameter for parameter in translator.args if not types.is_warp_function_annotation(parameter.type)]


def overloads(kernel: wp.Kernel) -> list[dict[str, Any]]:
    return [parameter_types(overload) for overload in kernel.overloads.values()]


def is_generic(annotation: Any) -> bool:
    return bool(types.type_is_generic(annotation))


def matches(concrete: Any, annotation: Any) -> bool:
    return bool(types.type_matches_template(concrete, annotation))


def is_plain_array(annotation: Any) -> bool:
    return bool(types.matches_array_class(annotation, wp.array))


def element_of(annotation: Any) -> Any:
    """An array's element type, or any other type as it is."""
    return annotation.dtype if is_plain_array(annotation) else annotation


def array_type(element: Any, ndim: int) -> Any:
    return canonical((wp.array, wp.array2d, wp.array3d, wp.array4d)[ndim - 1][element])


def struct_fields(annotation: Any) -> dict[str, Any] | None:
    if not isinstance(annotation, codegen.Struct):
        return None
    return {name: canonical(field.type) for name, field in annotation.vars.items()}


class CompositeForm(NamedTuple):
    family: str
    """`vec_t`, `mat_t`, `quat_t` or `transform_t`."""
    scalar: Any
    shape: tuple[int, ...]


def composite_form(annotation: Any) -> CompositeForm | None:
    """Of a composite type, or of a value of one."""
    if not hasattr(annotation, "_wp_generic_type_str_"):
        return None
    return CompositeForm(annotation._wp_generic_type_str_, annotation._wp_scalar_type_, tuple(annotation._shape_))


def _described(fields: Mapping[str, Any]) -> tuple[tuple[str, ir.Type], ...]:
    return tuple((name, describe(field)) for name, field in fields.items())


def describe(annotation: Any) -> ir.Type:
    annotation = canonical(codegen.strip_reference(annotation))
    if isinstance(annotation, type) and issubclass(annotation, codegen.StructInstance):
        annotation = annotation._cls  # type: ignore[attr-defined]
    if form := composite_form(annotation):
        return ir.Type(_COMPOSITES[form.family], canonical(form.scalar).__name__, form.shape)
    if annotation in SCALAR_TYPES:
        return ir.scalar(annotation.__name__)
    if (fields := struct_fields(annotation)) is not None:
        return ir.Type("struct", fields=_described(fields), name=annotation.native_name)
    if isinstance(annotation, types.fixedarray):
        element = describe(annotation.dtype)
        return ir.Type("array", element.scalar, tuple(annotation.shape), annotation.ndim, element, storage="local")
    if types.is_array(annotation):
        element = describe(annotation.dtype)
        return ir.Type("array", element.scalar, ndim=annotation.ndim, element=element)
    if types.is_tile(annotation) or types.is_tile_stack(annotation):
        return _tile(annotation)
    if types.is_tuple(annotation) or getattr(annotation, "__origin__", None) is tuple:
        items = annotation.types if types.is_tuple(annotation) else annotation.__args__
        return ir.Type("tuple", fields=_described({str(number): item for number, item in enumerate(items)}))
    name = codegen.Var.type_to_ctype(annotation)
    return ir.Type("opaque", name=name, is_query_result=annotation in (wp.MeshQueryPoint, wp.MeshQueryRay))


def _tile(tile: Any) -> ir.Type:
    element = describe(tile.dtype)
    storage: Any
    if types.is_tile_stack(tile):
        shape, storage, initializers = (tile.capacity,), "stack", (tile.cinit(), tile.cinit())
    else:
        shape, storage = tuple(tile.shape), "view" if tile.storage == "shared" and not tile.owner else tile.storage
        initializers = tile.cinit(requires_grad=False), tile.cinit(requires_grad=True)
    kind = ir.Type(
        "tile", element.scalar, shape, element=element, name=tile.ctype(), storage=storage, initializers=initializers
    )
    return dataclasses.replace(kind, strides=tuple(tile.strides)) if storage in ("shared", "view") else kind


def constant_value(kind: ir.Type, value: Any) -> object:
    """As `ir.Variable.constant` holds it."""
    if kind.kind == "struct":
        return tuple(constant_value(field, getattr(value, name)) for name, field in kind.fields)
    if kind.is_composite:
        flat = np.array(value, dtype=object).ravel() if not isinstance(value, ctypes.Array) else _components(value)
        return tuple(constant_value(ir.scalar(kind.scalar), item) for item in flat)
    if kind.kind != "scalar":
        return codegen.constant_str(value)
    value = value.value if type(value) in SCALAR_TYPES else value
    if kind.scalar == "bool":
        return bool(value)
    if kind.holds_floats:
        return float(value)
    # Warp gives a Python integer 32 bits, however large it is.
    limits = np.iinfo(kind.scalar)
    return (int(value) - int(limits.min)) % 2**limits.bits + int(limits.min)


def _components(value: Any) -> list[Any]:
    if len(value._shape_) == 2:
        return [value[row, column] for row in range(value._shape_[0]) for column in range(value._shape_[1])]
    return [value[number] for number in range(value._length_)]
