"""Static arguments: constants that are compiled in, and Warp objects whose ids are looked up at launch."""

import dataclasses
from typing import Any

import numpy as np
import warp as wp

from warplayers._support.arrays import is_traced
from warplayers.core import handles, ir
from warplayers.core.frontend import types as warp_types
from warplayers.core.grids.table import HashGrid


@dataclasses.dataclass(frozen=True)
class Static:
    name: str
    identity: Any
    """Equal for values that compile alike. Unlike the value, it tells 0.0 from -0.0."""
    annotation: Any = dataclasses.field(compare=False)
    value: Any = dataclasses.field(compare=False)

    @property
    def path(self) -> ir.Path:
        """Only a Warp object can be a field of a struct."""
        return tuple(self.name.split("."))

    @property
    def is_handle(self) -> bool:
        return isinstance(self.value, handles.TYPES)


def python_object(op_name: str, name: str, annotation: Any, value: Any) -> Static:
    """A static argument of a Python function."""
    if isinstance(value, HashGrid):
        raise TypeError(
            f"{op_name}: {name!r} is static, but got a grid from wl.hash_grid, which is traced like an array. "
            f"Take {name!r} out of the static= of a kernel_op."
        )
    if is_traced(value):
        raise TypeError(
            f"{op_name}: {name!r} is static, but got a traced value. Pass a Python value (under jax.jit, use "
            f"static_argnames), or take {name!r} out of static=."
        )
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"{op_name}: {name!r} is static, but a {type(value).__name__} is not hashable. "
            f"Pass a number or a tuple, or take {name!r} out of static=."
        ) from None
    spelling = repr(value) if isinstance(value, float | tuple) else ""
    return Static(name, (type(value), value, spelling), annotation, value)


def static(op_name: str, name: str, annotation: Any, value: Any) -> Static:
    """A static argument of a kernel."""
    if warp_types.composite_form(value) is not None:
        value = tuple(np.array(value).ravel().tolist())
    elif type(value) in warp_types.SCALAR_TYPES:
        value = value.value
    plain = python_object(op_name, name, annotation, value)
    if isinstance(value, wp.Function):
        return plain
    if plain.is_handle:
        if annotation is not wp.uint64:
            raise TypeError(
                f"{op_name}: {name!r} got a wp.{type(value).__name__}, so its annotation must be wp.uint64."
            )
        return Static(name, handles.token(value), annotation, value)
    if warp_types.is_generic(annotation) and isinstance(value, bool | int | float):
        annotation = wp.bool if isinstance(value, bool) else wp.int32 if isinstance(value, int) else wp.float32
    constant = _constant(op_name, name, annotation, value)
    return Static(name, (annotation, repr(np.array(constant).tolist())), annotation, constant)


def _constant(op_name: str, name: str, annotation: Any, value: Any) -> Any:
    kind = None if warp_types.is_generic(annotation) else warp_types.describe(annotation)
    if kind is None or not kind.is_number:
        raise TypeError(
            f"{op_name}: {name!r} cannot be static: only numbers, vectors and matrices are. Pass it traced."
        )
    numbers = np.array(value, dtype=object).ravel().tolist()
    as_python: type
    accepted: Any
    if kind.scalar == "bool":
        as_python, accepted = bool, bool | np.bool_
    elif kind.holds_floats:
        as_python, accepted = float, int | float | np.integer | np.floating
    else:
        as_python, accepted = int, int | np.integer
    fits = len(numbers) == np.prod(kind.shape) and all(isinstance(number, accepted) for number in numbers)
    if fits and "int" in kind.scalar:
        limits = np.iinfo(kind.scalar)
        fits = all(limits.min <= number <= limits.max for number in numbers)
    if not fits or (kind.kind == "scalar" and isinstance(value, tuple)):
        raise TypeError(f"{op_name}: the static {name!r} is {value!r}, which is no {kind}. Pass one that is.")
    numbers = list(map(as_python, numbers))
    return numbers[0] if kind.kind == "scalar" else annotation(*numbers)
