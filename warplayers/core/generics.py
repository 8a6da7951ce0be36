"""Chooses concrete types for a generic kernel's parameters, from the values of a call."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import warp as wp

from warplayers.core import arguments, handles, ir
from warplayers.core.frontend import types as warp_types
from warplayers.core.grids.table import HashGrid
from warplayers.core.leaves import leaves_of


def resolve(
    op_name: str, kernel: wp.Kernel, annotations: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """`values` holds the traced inputs. A declared overload that fits them wins, and gives the outputs' types too."""
    generic = {name: annotation for name, annotation in annotations.items() if warp_types.is_generic(annotation)}
    inputs = [name for name in generic if name in values]
    candidates = [
        (overload, {name: _fitting_fields(overload, name, values) for name in inputs})
        for overload in warp_types.overloads(kernel)
    ]
    structs = [name for name in inputs if any(fields[name] for _, fields in candidates)]
    given = {name: _describe(op_name, name, values[name]) for name in inputs if name not in structs}
    # A value may have more fields than its struct, so the overload that takes the most comes first.
    for overload, fields in sorted(candidates, key=lambda candidate: -sum(candidate[1].values())):
        has_structs = all(fields[name] for name in structs)
        if has_structs and all(_fits(warp_types.describe(overload[name]), *given[name]) for name in given):
            annotations = {name: overload.get(name, annotation) for name, annotation in annotations.items()}
            pairs = [(generic[name], annotations[name]) for name in given]
            rest = {
                name: _like_inputs(op_name, name, generic[name], pairs) for name in generic.keys() - overload.keys()
            }
            return annotations | rest

    if structs:
        raise TypeError(f"{op_name}: no overload takes {structs[0]!r} with the other inputs. Add one with wp.overload.")

    # A Python number takes the width of the arrays beside it, as it does in JAX.
    strong = [dtype for _, dtype, is_weak in given.values() if not is_weak]
    found = {}
    for name, (shape, dtype, is_weak) in given.items():
        if is_weak:
            dtype = next((other for other in strong if arguments.kind_of(other) == arguments.kind_of(dtype)), dtype)
        found[name] = _concrete(op_name, name, generic[name], shape, getattr(wp, dtype.name))
    for name in generic.keys() - given.keys():
        found[name] = _like_inputs(op_name, name, generic[name], [(generic[key], found[key]) for key in given])
    return {**annotations, **found}


def _describe(op_name: str, name: str, value: Any) -> tuple[tuple[int, ...], np.dtype, bool]:
    value = arguments.as_array_like(op_name, name, value)
    is_weak = jax.typeof(value).weak_type if isinstance(value, jax.Array) else not isinstance(value, np.ndarray)
    value = value if isinstance(value, jax.Array) else np.asarray(value)
    if value.dtype.name not in {scalar.__name__ for scalar in warp_types.SCALAR_TYPES}:
        raise TypeError(f"{op_name}: {name!r} has dtype {value.dtype}, which Warp lacks. Use a real or integer type.")
    return value.shape, jax.dtypes.canonicalize_dtype(value.dtype), is_weak


def _fits(kind: ir.Type, shape: tuple[int, ...], dtype: np.dtype, is_weak: bool) -> bool:
    element = (kind.element or kind).shape
    same_type = kind.scalar == dtype.name or (is_weak and dtype.name.rstrip("0123456789") in kind.scalar)
    return same_type and len(shape) == kind.ndim + len(element) and shape[kind.ndim :] == element


def _fitting_fields(overload: Mapping[str, Any], name: str, values: Mapping[str, Any]) -> int:
    """The number of leaves of a struct, or of an array of structs, if the value fits them all. Otherwise 0."""
    if warp_types.struct_fields(warp_types.element_of(overload[name])) is None or isinstance(
        values[name], jax.Array | np.ndarray
    ):
        return 0
    try:
        fields = [
            (leaf, arguments.field_at("", values, leaf.path))
            for leaf in leaves_of("", name, overload[name], "input", set())
        ]
        fits = all(
            isinstance(value, (*handles.TYPES, HashGrid)) or _fits(leaf.type, *_describe("", name, value))
            for leaf, value in fields
        )
    except TypeError:
        return 0
    return len(fields) if fits else 0


def _concrete(op_name: str, name: str, annotation: Any, shape: tuple[int, ...], scalar: Any) -> Any:
    is_array = warp_types.is_plain_array(annotation)
    axes = 0
    if is_array:
        axes = annotation.ndim if isinstance(annotation.ndim, int) else len(shape)
    concrete = _element_type(warp_types.element_of(annotation), shape, axes, scalar)
    if concrete is not None and is_array:
        concrete = warp_types.array_type(concrete, axes)
    if concrete is None or not warp_types.matches(concrete, annotation):
        raise TypeError(
            f"{op_name}: {name!r} has shape {shape} and dtype {scalar.__name__}, which does not fit {annotation}.\n"
            "To run a batch, use jax.vmap(op). For other types, declare them with wp.overload."
        )
    return concrete


def _element_type(generic: Any, shape: tuple[int, ...], axes: int, scalar: Any) -> Any:
    """The Warp type for what follows the first `axes` of `shape`, or None if there is none."""
    form = warp_types.composite_form(generic)
    if form and form.family == "quat_t":
        return wp.types.quaternion(scalar)
    if form and form.family == "transform_t":
        return wp.types.transformation(scalar)
    inner = shape[axes:]
    if len(shape) < axes or len(inner) > 2 or not all(inner):
        return None
    if len(inner) == 2:
        return wp.types.matrix(inner, scalar)
    return wp.types.vector(inner[0], scalar) if inner else scalar


def _like_inputs(op_name: str, name: str, annotation: Any, inputs: list[tuple[Any, Any]]) -> Any:
    """An output takes the element type of the first input that is annotated alike, or else that input's scalar."""
    arrays_first = sorted(inputs, key=lambda pair: not warp_types.is_plain_array(pair[0]))
    if warp_types.is_plain_array(annotation) and isinstance(annotation.ndim, int) and inputs:
        for generic, concrete in arrays_first:
            if warp_types.element_of(generic) == annotation.dtype:
                return warp_types.array_type(warp_types.element_of(concrete), annotation.ndim)
        form = warp_types.composite_form(annotation.dtype)
        scalar = getattr(wp, warp_types.describe(arrays_first[0][1]).scalar)
        return _concrete(op_name, name, annotation, (1,) * annotation.ndim + (form.shape if form else ()), scalar)
    raise TypeError(f"{op_name}: no input settles the type of {name!r}. Annotate it, or declare it with wp.overload.")
