"""Spells the IR's types and constants in C++, for one number type."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

from warplayers.core import ir


@dataclasses.dataclass(frozen=True)
class Numbers:
    """What a float becomes: itself at depth 0, a dual number at depth 1, and a dual of duals at depth 2."""

    depth: int = 0
    in_lanes: bool = False
    """Every number, integers and bools too, is a vector with one for each lane."""

    def scalar(self, kind: ir.Type) -> str:
        """The type of one component."""
        depth = self.depth if kind.holds_floats and not kind.is_plain else 0
        number = f"wp::lanes<{plain_scalar(kind)}>" if self.in_lanes else plain_scalar(kind)
        return "wp::dual<" * depth + number + ">" * depth

    def type(self, kind: ir.Type) -> str:
        match kind.kind:
            case "scalar":
                return self.scalar(kind)
            case "vector" | "matrix":
                family = "vec_t" if kind.kind == "vector" else "mat_t"
                return f"wp::{family}<{', '.join(map(str, kind.shape))}, {self.scalar(kind)}>"
            case "quaternion" | "transform":
                return f"wp::{'quat_t' if kind.kind == 'quaternion' else 'transform_t'}<{self.scalar(kind)}>"
            case "tuple":
                return f"wp::tuple_t<{', '.join(self.type(field) for _, field in kind.fields)}>"
        if kind.element is None or kind.kind == "tile":
            return kind.name
        if kind.kind == "copies":
            return f"wl::Copies<{self.type(kind.element)}, {kind.shape[0]}>"
        if kind.is_local_array:
            return f"wp::fixedarray_t<{math.prod(kind.shape)}, {self.type(kind.element)}>"
        return f"wp::array_t<{self.type(kind.element)}>"

    def literal(self, kind: ir.Type, value: Any) -> str:
        if kind.kind == "struct":
            fields = (self.literal(field, item) for (_, field), item in zip(kind.fields, value, strict=True))
            return f"{kind.name} {{ {', '.join(fields)} }}"
        if kind.is_composite:
            items = ", ".join(f"{self.scalar(kind)}({_number(item)})" for item in value)
            return f"{self.type(kind)}(wp::initializer_array<{len(value)}, {self.scalar(kind)}> {{ {items} }})"
        return f"{self.scalar(kind)}({_number(value)})" if kind.kind == "scalar" else value

    def structs(self, unit: ir.Unit, kinds: Iterable[ir.Type]) -> list[str]:
        """The definition of each struct in these types, after those of its fields."""
        found = {kind.name: kind for outer in kinds for kind in _inside_out(outer) if kind.kind == "struct"}
        return [unit.tile_structs.get(name) or self._struct(kind) for name, kind in found.items()]

    def _struct(self, kind: ir.Type) -> str:
        fields = "".join(f"    {self.type(field)} {name};\n" for name, field in kind.fields)
        # For snippets. The generated code adds field by field.
        sums = "".join(f" this->{name} += other.{name};" for name, field in kind.fields if _can_add(field))
        adds = f"    CUDA_CALLABLE void operator+=(const {kind.name}& other) {{{sums} }}\n"
        return f"struct {kind.name} {{\n{fields}{adds}}};\n"


def plain_scalar(kind: ir.Type) -> str:
    return "bool" if kind.scalar == "bool" else f"wp::{kind.scalar}"


def _can_add(kind: ir.Type) -> bool:
    return kind.holds_floats and (kind.is_number or kind.kind == "struct")


def _inside_out(kind: ir.Type) -> Iterator[ir.Type]:
    for inner in (*(field for _, field in kind.fields), *filter(None, [kind.element])):
        yield from _inside_out(inner)
    yield kind


def _number(value: bool | int | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value) if abs(value) < 2**31 else f"{value % 2**64}ull"
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return repr(value)
