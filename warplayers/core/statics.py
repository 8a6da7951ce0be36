"""Static arguments: constants that are compiled in, and Warp objects whose ids are looked up at launch."""

import dataclasses
import uuid
import weakref
from typing import Any

import jax
import numpy as np
import warp as wp

from warplayers.core import warp_internals
from warplayers.core.leaves import spelled

_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Static:
    name: str
    identity: Any
    """Equal for values that compile alike. Unlike the value, it tells 0.0 from -0.0."""
    annotation: Any = dataclasses.field(compare=False)
    value: Any = dataclasses.field(compare=False)

    @property
    def is_handle(self) -> bool:
        return isinstance(self.value, warp_internals.HANDLE_TYPES)


def python_object(op_name: str, name: str, annotation: Any, value: Any) -> Static:
    """A static argument of a Python function."""
    if any(isinstance(item, jax.core.Tracer) for item in jax.tree.leaves(value)):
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
    if warp_internals.composite_form(value) is not None:
        value = tuple(np.array(value).ravel().tolist())
    elif type(value) in warp_internals.SCALAR_TYPES:
        value = value.value
    plain = python_object(op_name, name, annotation, value)
    if isinstance(value, wp.Function):
        return plain
    if plain.is_handle:
        if annotation is not wp.uint64:
            raise TypeError(
                f"{op_name}: {name!r} got a wp.{type(value).__name__}, so its annotation must be wp.uint64."
            )
        # Random, so that a program exported from another process can never find an object of this one.
        return Static(name, _tokens.setdefault(value, uuid.uuid4().hex), annotation, value)
    if warp_internals.is_generic(annotation) and isinstance(value, bool | int | float):
        annotation = wp.bool if isinstance(value, bool) else wp.int32 if isinstance(value, int) else wp.float32
    constant = _constant(op_name, name, annotation, value)
    return Static(name, (annotation, repr(np.array(constant).tolist())), annotation, constant)


def _constant(op_name: str, name: str, annotation: Any, value: Any) -> Any:
    kind = None if warp_internals.is_generic(annotation) else warp_internals.describe(annotation)
    if kind is None or kind.kind not in ("scalar", "composite"):
        raise TypeError(
            f"{op_name}: {name!r} cannot be static: only numbers, vectors and matrices are. Pass it traced."
        )
    numbers = np.array(value, dtype=object).ravel().tolist()
    accepted: Any = int | float | np.integer | np.floating if "float" in kind.scalar else int | np.integer
    accepted = bool | np.bool_ if kind.scalar == "bool" else accepted
    fits = len(numbers) == np.prod(kind.shape) and all(isinstance(number, accepted) for number in numbers)
    if fits and "int" in kind.scalar:
        limits = np.iinfo(kind.scalar)
        fits = all(limits.min <= number <= limits.max for number in numbers)
    if not fits or (kind.kind == "scalar" and isinstance(value, tuple)):
        raise TypeError(f"{op_name}: the static {name!r} is {value!r}, which is no {spelled(kind)}. Pass one that is.")
    numbers = list(map(float if "float" in kind.scalar else bool if kind.scalar == "bool" else int, numbers))
    return numbers[0] if kind.kind == "scalar" else annotation(*numbers)


def check_device(op_name: str, handle: Static, device: wp.Device) -> None:
    if handle.value.device != device:
        raise ValueError(
            f"{op_name}: the wp.{type(handle.value).__name__} in {handle.name!r} lives on {handle.value.device}, but "
            f"the op runs on {device}. Build it on that device, and use one object for each device."
        )
