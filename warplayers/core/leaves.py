"""How Warp's argument types map to JAX arrays."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np

from warplayers.core import warp_internals
from warplayers.core.compiler import ir
from warplayers.core.compiler.access import Path

Shape: TypeAlias = tuple[int, ...]
Role: TypeAlias = Literal["input", "inout", "output", "scratch"]

INT32_MAX = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Leaf:
    """What one JAX array stands for: an argument, or a field of a struct."""

    path: Path
    type: ir.Type
    role: Role
    nondiff: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_array(self) -> bool:
        return self.type.kind == "array"

    @property
    def element(self) -> ir.Type:
        return self.type.element or self.type

    @property
    def dtype(self) -> np.dtype:
        return jnp.dtype(self.type.scalar)

    @property
    def is_float(self) -> bool:
        return "float" in self.type.scalar

    @property
    def is_differentiable(self) -> bool:
        return self.is_float and not self.nondiff

    @property
    def is_given(self) -> bool:
        return self.role in ("input", "inout")

    @property
    def is_returned(self) -> bool:
        return self.role in ("inout", "output")

    @property
    def annotation(self) -> str:
        return spelled(self.type)


def spelled(kind: ir.Type) -> str:
    """The type as a user would write it."""
    if kind.element is not None:
        return f"wp.array{f'{kind.ndim}d' * (kind.ndim > 1)}[{spelled(kind.element)}]"
    if kind.kind == "scalar":
        return {"float32": "float", "int32": "int", "bool": "bool"}.get(kind.scalar, f"wp.{kind.scalar}")
    if kind.kind != "composite":
        return kind.code.rpartition("_")[0] or kind.code
    family = kind.code.removeprefix("wp::").partition("_t")[0]
    size = "".join(map(str, kind.shape)) if family in ("vec", "mat") else ""
    suffix = {"float32": "", "float64": "d", "float16": "h", "int32": "i"}.get(kind.scalar, f" of {kind.scalar}")
    return f"wp.{family}{size}{suffix}"


def leaves_of(op_name: str, path: Path, annotation: Any, role: Role, nondiff: set[str]) -> Iterator[Leaf]:
    """`nondiff` holds the names of arguments, or of fields as `argument.field`."""
    if (fields := warp_internals.struct_fields(annotation)) is not None:
        for name, field in fields.items():
            yield from leaves_of(op_name, (*path, name), field, role, nondiff)
        return
    kind, name = warp_internals.describe(annotation), ".".join(path)
    is_nondiff = any(".".join(path[:length]) in nondiff for length in range(1, len(path) + 1))
    # A struct's numbers are passed by value, so the kernel cannot change them.
    leaf = Leaf(path, kind, role if kind.kind == "array" or len(path) == 1 else "input", is_nondiff)
    if leaf.is_array and not warp_internals.is_plain_array(annotation):
        raise TypeError(
            f"{op_name}: {name!r} is an indexed or fabric array. Use a wp.array, and pass indices in another."
        )
    if leaf.element.kind == "struct":
        raise TypeError(
            f"{op_name}: {name!r} is an array of structs, which no JAX array can stand for. "
            "Use a struct of arrays, or an array for each field."
        )
    if leaf.element.kind not in ("scalar", "composite"):
        raise TypeError(
            f"{op_name}: {name!r} has the type {annotation}, which no JAX array can stand for. "
            "Pass numbers, vectors, matrices, arrays or structs, or make it static."
        )
    if not leaf.is_array and leaf.role != "input":
        raise TypeError(
            f"{op_name}: {name!r} is a {leaf.annotation} passed by value, so the kernel cannot return it. "
            "Name the arrays that it writes in outputs= or inout=."
        )
    yield leaf


def check_size(op_name: str, leaf: Leaf, shape: Shape, numbers_each: int = 1) -> None:
    """Warp keeps lengths, and strides in bytes, in 32 bits. `numbers_each` counts the parts of a dual number."""
    stride = int(np.prod(shape[1:] + leaf.element.shape, dtype=object)) * leaf.dtype.itemsize * numbers_each
    if max(shape, default=0) > INT32_MAX or stride > INT32_MAX:
        raise ValueError(
            f"{op_name}: {leaf.name!r} has shape {shape}, but Warp's arrays hold at most {INT32_MAX:,} elements along "
            "an axis, and as many bytes from one row to the next. Split the array, or put its longest axis first."
        )
