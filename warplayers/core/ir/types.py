"""The types of the IR's variables."""

import dataclasses
import functools
import math
import string
from collections.abc import Iterator
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal[
    "scalar", "vector", "matrix", "quaternion", "transform", "array", "struct", "tuple", "tile", "copies", "opaque"
]

_COMPOSITES = ("vector", "matrix", "quaternion", "transform")
_ARRAY_BYTES = 56
"""Of the addresses, lengths and strides by which Warp describes an array."""
_OPAQUE_BYTES = 256
"""More than any of Warp's queries takes."""


@dataclasses.dataclass(frozen=True)
class Type:
    """`copies` is room for `shape[0]` saved values of an `element`. `opaque` is a C++ type that we only hand on."""

    kind: Kind
    scalar: str = ""
    """Of a number, or of the elements of an array or tile: `float32`, `int8`, `bool` and so on."""
    shape: tuple[int, ...] = ()
    """Of a composite, a tile or a local array."""
    ndim: int = 0
    """Of an array, or of the struct that holds the columns of an array of structs."""
    element: "Type | None" = None
    fields: tuple[tuple[str, "Type"], ...] = ()
    """Of a struct, or of a tuple, whose fields are named `0`, `1` and so on."""
    name: str = ""
    """What C++ calls a struct, a tile or an opaque type."""
    storage: Literal["", "local", "register", "shared", "view", "stack"] = ""
    """Where a tile lives. A `local` array holds its elements itself, whereas any other only refers to them."""
    strides: tuple[int, ...] = ()
    """Of a tile in shared memory, or of a view of one."""
    initializers: tuple[str, str] = ("", "")
    """Warp's C++ that sets a tile up: without room for its gradient, and with it."""
    is_plain: bool = False
    """Its floats stay plain in a program over dual numbers."""
    is_query_result: bool = False
    """It is what a mesh query returns, the one opaque type that has an adjoint."""

    @property
    def is_composite(self) -> bool:
        return self.kind in _COMPOSITES

    @property
    def is_number(self) -> bool:
        """Whether it is a scalar, or a *composite*: a vector, matrix, quaternion or transform."""
        return self.kind == "scalar" or self.is_composite

    @property
    def is_integer(self) -> bool:
        return self.kind == "scalar" and "int" in self.scalar

    @property
    def is_local_array(self) -> bool:
        return self.storage == "local"

    @property
    def is_local_float_array(self) -> bool:
        return self.is_local_array and self.holds_floats

    @functools.cached_property
    def holds_floats(self) -> bool:
        if self.element is not None:
            return self.element.holds_floats
        return "float" in self.scalar or any(field.holds_floats for _, field in self.fields)

    @functools.cached_property
    def holds_arrays(self) -> bool:
        return self.kind == "array" or any(field.holds_arrays for _, field in self.fields)

    @functools.cached_property
    def has_adjoint(self) -> bool:
        """Whether a variable of this type carries a derivative. That of an array's elements is not the variable's."""
        if self.fields:
            return any(field.has_adjoint or field.is_local_float_array for _, field in self.fields)
        return self.is_query_result or (self.kind != "array" and self.holds_floats)

    def leaves(self) -> Iterator[tuple[tuple[str, ...], "Type"]]:
        """What a struct or tuple comes down to, each with the fields that lead to it. Anything else is its own leaf."""
        if self.kind not in ("struct", "tuple"):
            yield (), self
        for name, field in self.fields:
            for path, leaf in field.leaves():
                yield (name, *path), leaf

    def size(self, parts: int = 1) -> int:
        """In bytes, without padding. A float has 2 `parts` as a dual number, and 4 as a dual of duals."""
        if self.is_number:
            bits = 8 if self.scalar == "bool" else int(self.scalar.lstrip(string.ascii_lowercase))
            return bits // 8 * math.prod(self.shape) * (parts if self.holds_floats and not self.is_plain else 1)
        if self.kind == "opaque":
            return _OPAQUE_BYTES
        if self.element is None:
            return sum(field.size(parts) for _, field in self.fields)
        if self.kind == "copies" and self.element.kind == "tile":
            # Even a shared tile is saved in registers.
            return self.shape[0] * dataclasses.replace(self.element, storage="register").size(parts)
        holds_elements = self.kind == "copies" or self.storage in ("local", "register")
        elements = math.prod(self.shape) * self.element.size(parts) if holds_elements else 0
        return elements + (_ARRAY_BYTES if self.kind == "array" else 0)

    def __str__(self) -> str:
        """As a user would write it."""
        if self.kind == "array" and not self.is_local_array:
            return f"wp.array{self.ndim}d[{self.element}]" if self.ndim > 1 else f"wp.array[{self.element}]"
        if self.element is not None:
            return f"{self.storage or 'saved'} {self.element}{list(self.shape)}"
        if self.kind == "scalar":
            return {"float32": "float", "int32": "int", "bool": "bool"}.get(self.scalar, f"wp.{self.scalar}")
        if self.kind == "tuple":
            return f"tuple[{', '.join(str(field) for _, field in self.fields)}]"
        if self.kind == "struct":
            return self.name.rpartition("_")[0] or self.name  # Without Warp's hash.
        if self.kind == "opaque":
            return self.name
        size = "".join(map(str, self.shape))
        family = {"vector": f"vec{size}", "matrix": f"mat{size}", "quaternion": "quat"}.get(self.kind, self.kind)
        suffix = {"float32": "", "float64": "d", "float16": "h", "int32": "i"}.get(self.scalar, f" of {self.scalar}")
        return f"wp.{family}{suffix}"


def scalar(name: str) -> Type:
    return Type("scalar", name)


def opaque(name: str) -> Type:
    return Type("opaque", name=name)


BOOL, INT = scalar("bool"), scalar("int32")
