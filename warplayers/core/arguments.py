"""Turns the values of a call into JAX arrays of the types that the kernel declares, or says why it cannot."""

import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers.core import handles
from warplayers.core.frontend import types as warp_types
from warplayers.core.grids.table import HashGrid, altered
from warplayers.core.ir import Path
from warplayers.core.leaves import Leaf, Shape, check_size
from warplayers.core.options import Roles, unknown_name


def by_name(
    roles: Roles, args: Sequence[Any], kwargs: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    name, inputs = roles.name, roles.inputs
    usage = f"Call it as {name}({', '.join(inputs)})"
    if len(args) > len(inputs):
        raise TypeError(
            f"{name}: takes {len(inputs)} inputs, but got {len(args)}. {usage}: outputs are returned, not passed."
            + _about_outputs(roles)
        )
    values = dict(zip(inputs, args, strict=False))
    for key in kwargs:
        if key in values:
            raise TypeError(f"{name}: got {key!r} both by position and by name. {usage}.")
        if key not in inputs:
            is_output = key in roles.arguments
            fix = "To pass its first contents, list it in inout=." if is_output else unknown_name(key, inputs)
            raise TypeError(f"{name}: {key!r} is {'an output' if is_output else 'no argument'}. {fix}")
    values = {**defaults, **values, **kwargs}
    if missing := [key for key in inputs if key not in values]:
        raise TypeError(f"{name}: missing {', '.join(map(repr, missing))}. {usage}.")
    return values


def _about_outputs(roles: Roles) -> str:
    """Whoever passes an output may have meant the kernel to update it, or never meant it to be one."""
    if not roles.outputs:
        return ""
    return (
        f"\nIts outputs, which start at zero, are {', '.join(map(repr, roles.outputs))}. List an array that it updates "
        "in inout=, and one that it only fills in outputs=."
    )


def field_at(op_name: str, values: Mapping[str, Any], path: Path) -> Any:
    """A struct is a mapping, or anything with an attribute for each field."""
    value = values[path[0]]
    for depth, name in enumerate(path[1:], 1):
        if not (name in value if isinstance(value, Mapping) else hasattr(value, name)):
            raise TypeError(
                f"{op_name}: {'.'.join(path[:depth])!r} is a struct with a field {name!r}, but the "
                f"{type(value).__name__} given has none. Pass a dict, named tuple or dataclass with every field."
            )
        value = value[name] if isinstance(value, Mapping) else getattr(value, name)
    return value


def with_field(op_name: str, struct: Any, path: Path, value: Any) -> Any:
    """A copy of `struct`, of its own type, with the field at `path` replaced. An output starts as None."""
    if not path:
        return value
    if struct is None or (isinstance(struct, dict) and path[0] not in struct):
        return {**(struct or {}), path[0]: with_field(op_name, None, path[1:], value)}
    value = with_field(op_name, field_at(op_name, {"": struct}, ("", path[0])), path[1:], value)
    if isinstance(struct, Mapping):
        return {**struct, path[0]: value}
    if hasattr(struct, "_replace"):
        return struct._replace(**{path[0]: value})
    if dataclasses.is_dataclass(struct) and not isinstance(struct, type):
        return dataclasses.replace(struct, **{path[0]: value})
    raise TypeError(
        f"{op_name}: cannot return a {type(struct).__name__}. Pass a dict, named tuple or dataclass as inout."
    )


def as_array(op_name: str, leaf: Leaf, value: Any) -> tuple[jax.Array, Shape]:
    """The value as an array of the leaf's type, and its shape without the element's axes."""
    if leaf.is_grid and (getattr(value, "dtype", None) != leaf.dtype or not value.ndim):
        raise TypeError(altered(op_name, leaf.name))
    array = _with_dtype(op_name, leaf, as_array_like(op_name, leaf.name, value, leaf))
    shape, axes, element = array.shape, leaf.type.ndim, leaf.element.shape
    if not all(isinstance(length, int) for length in shape):
        raise TypeError(f"{op_name}: {leaf.name!r} has the symbolic shape {shape}. Export with fixed shapes.")
    if len(shape) != axes + len(element):
        count = axes + len(element)
        takes = _expected_shape(axes, element)
        fix = "To run a batch, use jax.vmap(op)." if len(shape) > count else "Reshape it, or change the annotation."
        raise ValueError(f"{op_name}: {leaf.name!r} has shape {shape}, but {leaf.annotation} takes {takes}.\n{fix}")
    if shape[axes:] != element:
        raise ValueError(
            f"{op_name}: {leaf.name!r} has shape {shape}, but for {leaf.annotation} it must end in {element}.\n"
            "Put the components last, or change the annotation."
        )
    check_size(op_name, leaf, shape[:axes])
    return array, shape[:axes]


def _expected_shape(axes: int, element: Shape) -> str:
    if not element:
        return {0: "one number", 1: "1 axis"}.get(axes, f"{axes} axes")
    lengths = [*"nmkl"[:axes], *map(str, element)]
    return f"shape ({lengths[0]},)" if len(lengths) == 1 else f"shape ({', '.join(lengths)})"


def as_array_like(op_name: str, name: str, value: Any, leaf: Leaf | None = None) -> Any:
    """A JAX or NumPy array, or Python numbers, whose width the kernel is free to choose."""
    is_raw_key = isinstance(value, jax.Array) and value.dtype == np.uint32 and value.shape == (2,)
    if is_raw_key and leaf is not None and leaf.annotation == "int":
        value = jax.random.wrap_key_data(value)
    if isinstance(value, jax.Array):
        if not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return value
        if leaf is None or leaf.type.scalar not in ("int32", "uint32"):
            raise TypeError(f"{op_name}: {name!r} is a random key, which can only seed an int or a wp.uint32.")
        draw = jnp.vectorize(lambda key: jax.random.bits(key, dtype=jnp.uint32))
        return jax.lax.bitcast_convert_type(draw(value), leaf.dtype)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if warp_types.composite_form(value) is not None:
        return np.array(value, copy=True).reshape(value._shape_).tolist()
    if type(value) in warp_types.SCALAR_TYPES:
        return value.value
    if isinstance(value, list | tuple) and any(isinstance(item, jax.Array) for item in jax.tree.leaves(value)):
        return jnp.asarray(value)
    if isinstance(value, bool | int | float | list | tuple):
        return value
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    if isinstance(value, HashGrid):
        raise TypeError(
            f"{op_name}: {name!r} is a grid from wl.hash_grid, so its annotation must be wp.uint64. "
            "Check that, and the order of the arguments."
        )
    kind, fix = type(value).__name__, "Pass a JAX or NumPy array, or a number."
    if isinstance(value, wp.array):
        kind, fix = "wp.array", "Convert it with wp.to_jax(array)."
    elif value is None and leaf is not None and leaf.is_array:
        fix = "Pass a JAX or NumPy array. An empty one is false in the kernel, as None is."
    elif isinstance(value, handles.TYPES):
        fix = f"List it in static=({name!r},)."
    raise TypeError(f"{op_name}: {name!r} is a {kind}, which JAX cannot trace. {fix}")


def kind_of(dtype: Any) -> str:
    kinds = {"bool": jnp.bool_, "integer": jnp.integer, "float": jnp.floating}
    return next((name for name, kind in kinds.items() if jnp.issubdtype(dtype, kind)), "other")


def check_width(op_name: str, leaf: Leaf) -> None:
    if leaf.role != "scratch" and jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype:
        hint = "\nFor a wp.Mesh or the like, pass the object and not its id"
        hint += f", and list it in static=({leaf.name!r},)." if len(leaf.path) == 1 else "."
        hint += " For a grid of traced points, pass wl.hash_grid(points, cell_size)."
        raise TypeError(
            f"{op_name}: {leaf.name!r} is a {leaf.annotation}, but JAX has no {leaf.dtype} unless its x64 mode is on.\n"
            'Call jax.config.update("jax_enable_x64", True) at start-up, or use a 32-bit type.'
            + (hint if leaf.annotation == "wp.uint64" else "")
        )


def _with_dtype(op_name: str, leaf: Leaf, value: Any) -> jax.Array:
    """Python's numbers and weakly typed arrays take the kernel's width. Any other conversion could hide a mistake."""
    dtype, wanted = leaf.dtype, kind_of(leaf.dtype)
    if isinstance(value, jax.Array):
        if value.dtype == dtype:
            return value
        is_weak = jax.typeof(value).weak_type
        # A traced integer could overflow a narrower type unseen, unless it has JAX's default width for want of another.
        is_weak &= wanted == "float" or dtype.itemsize >= 4
    else:
        is_weak = not isinstance(value, np.ndarray)
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{op_name}: {leaf.name!r} is ragged. Give all its rows one length.") from error
        if (kind_of(value.dtype) == "integer" or (is_weak and not value.size)) and wanted == "integer":
            limits = np.iinfo(dtype)
            if value.size and not limits.min <= int(value.min()) <= int(value.max()) <= limits.max:
                raise ValueError(
                    f"{op_name}: {leaf.name!r} holds values from {value.min()} to {value.max()}, but {dtype} holds "
                    f"{limits.min} to {limits.max}. Use a wider type in the kernel."
                )
            return jnp.asarray(value.astype(dtype))
        if kind_of(value.dtype) != "other" and jax.dtypes.canonicalize_dtype(value.dtype) == dtype:
            return jnp.asarray(value, dtype)
    if is_weak and (kind_of(value.dtype) == wanted or (kind_of(value.dtype), wanted) == ("integer", "float")):
        return jnp.asarray(value, dtype)
    raise TypeError(
        f"{op_name}: {leaf.name!r} has dtype {value.dtype}, but {leaf.annotation} takes {dtype}.\n"
        f"Convert it with jnp.asarray({leaf.path[-1]}, jnp.{dtype}), or change the annotation."
    )


def check_columns(op_name: str, shapes: Mapping[Leaf, Shape]) -> None:
    """The fields of one array of structs must all have one shape."""
    firsts: dict[Path, Leaf] = {}
    for leaf in (leaf for leaf in shapes if leaf.table):
        first = firsts.setdefault(leaf.table, leaf)
        if shapes[leaf] != shapes[first]:
            raise ValueError(
                f"{op_name}: {'.'.join(leaf.table)!r} is an array of structs, but its field {first.path[-1]!r} has "
                f"shape {shapes[first]} and {leaf.path[-1]!r} has {shapes[leaf]}. Give each an entry for every struct."
            )


def for_shape_rules(leaves: Sequence[Leaf], shapes: Sequence[Shape], statics: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs as a shape's function sees them: static values, and arrays as the kernel sees them, without data."""
    root = types.SimpleNamespace(**statics)
    for leaf, shape in zip(leaves, shapes, strict=True):
        owner = root
        for name in leaf.path[:-1]:
            owner = vars(owner).setdefault(name, types.SimpleNamespace())
        setattr(owner, leaf.path[-1], jax.ShapeDtypeStruct(() if leaf.is_grid else shape, leaf.dtype))
    for table, shape in {leaf.table: shape for leaf, shape in zip(leaves, shapes, strict=True) if leaf.table}.items():
        functools.reduce(getattr, table, root).shape = shape
    return vars(root)
