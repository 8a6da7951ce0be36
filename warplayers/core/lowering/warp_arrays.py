"""The arguments of a `function_op`'s function: Warp arrays of its own, and the structs and numbers made from them."""

from collections.abc import Collection, Mapping
from typing import Any

import warp as wp

from warplayers.core import ir
from warplayers.core.frontend import types as warp_types
from warplayers.core.leaves import BUILDS, Shape
from warplayers.core.variant import Call, FunctionVariant


def annotation_at(variant: FunctionVariant, path: ir.Path) -> Any:
    """Of an argument or a field. For an array, that of its elements."""
    annotation = warp_types.element_of(variant.types[path[0]])
    for name in path[1:]:
        annotation = warp_types.element_of((warp_types.struct_fields(annotation) or {})[name])
    return annotation


def shape_in_warp(call: Call[FunctionVariant], examples: Shape, leaf: int) -> Shape:
    """Warp has no array without axes, so a lone number is one of length 1."""
    return (examples + call.shapes[leaf]) or (1,)


class Arguments:
    """An array for each leaf, which starts at zero or as a copy of `contents`. `examples` is any leading axis.

    Those that are `differentiated` have a gradient.
    """

    def __init__(
        self,
        call: Call[FunctionVariant],
        examples: Shape,
        contents: Mapping[int, wp.array],
        differentiated: Collection[int] = (),
    ) -> None:
        self.variant = variant = call.variant
        self._numbers = {leaf.path: i for i, leaf in enumerate(variant.leaves) if leaf is not BUILDS}
        self._owners: dict[ir.Path, wp.array] = {}
        """By the path of each array or number. An array of structs holds several leaves."""
        with_gradient = {variant.leaves[i].table or variant.leaves[i].path for i in differentiated}
        for path, i in self._numbers.items():
            owner = variant.leaves[i].table or path
            if owner not in self._owners:
                shape, dtype = shape_in_warp(call, examples, i), annotation_at(variant, owner)
                self._owners[owner] = wp.zeros(shape, dtype, requires_grad=owner in with_gradient)
        for i, array in contents.items():
            wp.copy(self[i], array)

    def __getitem__(self, leaf: int) -> wp.array:
        return self._part(leaf, is_gradient=False)

    def gradient(self, leaf: int) -> wp.array:
        return self._part(leaf, is_gradient=True)

    def _part(self, number: int, *, is_gradient: bool) -> wp.array:
        leaf = self.variant.leaves[number]
        owner = self._owners[leaf.table or leaf.path]
        array = owner.grad if is_gradient else owner
        if not leaf.table:
            return array
        # A column of an array of structs is a view with the array's strides.
        offset = 0
        for length in range(len(leaf.table), len(leaf.path)):
            offset += getattr(annotation_at(self.variant, leaf.path[:length]).ctype, leaf.path[length]).offset
        dtype = annotation_at(self.variant, leaf.path)
        return wp.array(ptr=(array.ptr or 0) + offset, dtype=dtype, shape=array.shape, strides=array.strides)

    def as_declared(self, path: ir.Path, annotation: Any) -> Any:
        """The struct, id, array or number that the function takes at this path."""
        if (fields := warp_types.struct_fields(annotation)) is not None:
            struct = annotation()
            for name, field in fields.items():
                setattr(struct, name, self.as_declared((*path, name), field))
            return struct
        if path not in self._owners:
            return next(handle.value.id for handle in self.variant.handles if handle.path == path)
        if warp_types.is_plain_array(annotation):
            return self._owners[path]
        first = self._owners[path].numpy()[0]
        return annotation(*first.ravel().tolist()) if first.shape else first.item()

    def by_name(self) -> dict[str, Any]:
        """What the function takes, its static arguments included."""
        values = {name: self.as_declared((name,), annotation) for name, annotation in self.variant.types.items()}
        for static in (static for static in self.variant.statics if len(static.path) == 1):
            is_id = static.is_handle and static.annotation is wp.uint64
            values[static.name] = static.value.id if is_id else static.value
        return values

    def as_adjoint(self, name: str) -> Any:
        """That of a number is an array."""
        annotation = self.variant.types[name]
        return self._owners[name,] if (name,) in self._owners else self.as_declared((name,), annotation)
