"""How Warp's argument types map to JAX arrays."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers.core import ir
from warplayers.core.frontend import types as warp_types
from warplayers.core.passes.arguments import columns

Shape: TypeAlias = tuple[int, ...]
Role: TypeAlias = Literal["input", "inout", "output", "scratch"]

INT32_MAX = 2**31 - 1
_INTEGERS = ir.Type("array", "int32", ndim=1, element=ir.INT)


@dataclasses.dataclass(frozen=True)
class Leaf:
    """What one JAX array stands for: an argument, or a field of a struct."""

    path: ir.Path
    type: ir.Type
    role: Role
    nondiff: bool = False
    table: ir.Path = ()
    """The array of structs of which it is a column."""
    is_row: bool = False
    """The function takes a whole batch of these, so its annotation has one more axis."""
    is_grid: bool = False
    """JAX has the table of a hash grid, and the kernel an id."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def whole(self) -> ir.Path:
        """The array that the kernel sees, which for a column is its array of structs."""
        return self.table or self.path

    @property
    def is_array(self) -> bool:
        return self.type.kind == "array" and not self.is_grid

    @property
    def element(self) -> ir.Type:
        return self.type.element or self.type

    @functools.cached_property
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
        if self.is_grid:
            return "one hash grid"
        if self.is_row:
            return f"one example of a {dataclasses.replace(self.type, ndim=self.type.ndim + 1)}"
        return str(self.type)

    def as_grid(self) -> "Leaf":
        return dataclasses.replace(self, type=_INTEGERS, is_grid=True)

    def as_row(self) -> "Leaf":
        if not self.is_array or self is BUILDS:
            return self
        return dataclasses.replace(self, type=dataclasses.replace(self.type, ndim=self.type.ndim - 1), is_row=True)


BUILDS = Leaf(("<builds>",), _INTEGERS, "output")
"""A result that the caller never sees: how often each of the op's Warp objects had been built when it ran."""


def is_named_in(path: ir.Path, names: Collection[str]) -> bool:
    """Whether `names` has this argument or field, or a struct that holds it. A field is named `argument.field`."""
    return any(".".join(path[:length]) in names for length in range(1, len(path) + 1))


def leaves_of(op_name: str, argument: str, annotation: Any, role: Role, nondiff: Collection[str]) -> Iterator[Leaf]:
    for path, kind, table in _parts(op_name, (argument,), annotation):
        if len(path) > 1 and kind.kind != "array" and role in ("output", "scratch"):
            raise TypeError(
                f"{op_name}: the struct {argument!r} cannot be {'an output' if role == 'output' else role}, as its "
                f"field {'.'.join(path[1:])!r} is no array. Pass that field apart, or list the struct in inout=."
            )
        # A struct's numbers are passed by value, so the kernel cannot change them.
        own_role = role if kind.kind == "array" or len(path) == 1 else "input"
        leaf = Leaf(path, kind, own_role, is_named_in(path, nondiff), table)
        if table and not leaf.element.is_number:
            raise TypeError(
                f"{op_name}: {'.'.join(table)!r} is an array of structs whose field {path[-1]!r} is a {leaf.element}, "
                "which no JAX array can stand for. Pass that field as an argument of its own."
            )
        if not leaf.element.is_number:
            raise TypeError(
                f"{op_name}: {leaf.name!r} has the type {kind}, which no JAX array can stand for. "
                "Pass numbers, vectors, matrices, arrays or structs, or make it static."
            )
        if not leaf.is_array and leaf.role != "input":
            raise TypeError(
                f"{op_name}: {leaf.name!r} is a {leaf.annotation} passed by value, so the kernel cannot return it. "
                "Name the arrays that it writes in outputs= or inout=."
            )
        yield leaf


def _parts(op_name: str, path: ir.Path, annotation: Any) -> Iterator[tuple[ir.Path, ir.Type, ir.Path]]:
    """The path, the type and the `table` of each leaf."""
    if (fields := warp_types.struct_fields(annotation)) is not None:
        for name, field in fields.items():
            yield from _parts(op_name, (*path, name), field)
        return
    kind = warp_types.describe(annotation)
    if kind.kind == "array" and not warp_types.is_plain_array(annotation):
        raise TypeError(
            f"{op_name}: {'.'.join(path)!r} is an indexed or fabric array. Use a wp.array, and pass indices in another."
        )
    if kind.kind == "array" and kind.element is not None and kind.element.fields:
        yield from (((*path, *names), column, path) for names, column in columns(kind).leaves())
    else:
        yield path, kind, ()


def id_fields(argument: str, annotation: Any) -> list[ir.Path]:
    """The argument itself, or the fields of a struct, that may hold the id of a Warp object or of a hash grid."""
    if warp_types.struct_fields(annotation) is None:
        return [(argument,)] if annotation is wp.uint64 else []
    leaves = warp_types.describe(annotation).leaves()
    return [(argument, *names) for names, leaf in leaves if leaf == ir.scalar("uint64")]


def check_size(op_name: str, leaf: Leaf, shape: Shape, numbers_each: int = 1) -> None:
    """Warp keeps lengths, and strides in bytes, in 32 bits. `numbers_each` counts the parts of a dual number."""
    stride = math.prod(shape[1:] + leaf.element.shape) * leaf.dtype.itemsize * numbers_each
    if max(shape, default=0) > INT32_MAX or stride > INT32_MAX:
        raise ValueError(
            f"{op_name}: {leaf.name!r} has shape {shape}, but Warp's arrays hold at most {INT32_MAX:,} elements along "
            "an axis, and as many bytes from one row to the next. Split the array, or put its longest axis first."
        )
