"""Finds the IR's variable or place for each of Warp's variables.

Warp reaches memory through pointers, which it takes in one line and follows in another. None outlives its Python
statement, so here a pointer is only a note of the place that it leads to.
"""

from collections.abc import Callable, Iterable
from typing import Any

from warplayers.core import ir
from warplayers.core.frontend import types
from warplayers.core.frontend.listener import Listener
from warplayers.core.warp_internals import codegen

Emit = Callable[[str, Iterable[ir.Operand], ir.Type], ir.Variable]
"""Adds an instruction with one result of that type, and returns the result."""


class Operands:
    """Of one function. A hand-written adjoint `has_adjoints`, which Warp names `adj_<label>`."""

    def __init__(self, translator: Listener, emit: Emit, has_adjoints: bool) -> None:
        self._emit, self._has_adjoints, self._references = emit, has_adjoints, translator.references
        self._declared = {var.label: var for var in (*translator.args, *translator.variables)}
        self._parameters = {var.label for var in translator.args}
        self._variables: dict[str, ir.Variable] = {}
        self._pointers: dict[str, ir.Place] = {}

    def variable(self, name: str) -> ir.Variable:
        """`name` is as in Warp's C++."""
        if name not in self._variables:
            prefix, _, label = name.partition("_")
            if prefix == "adj" and not self._has_adjoints:
                raise ValueError("wp.adjoint has a meaning only in a wp.func_grad.")
            var = self._declared[label]
            kind = types.describe(var.type)
            constant = None if var.constant is None or prefix == "adj" else types.constant_value(kind, var.constant)
            own_name = label if label in self._parameters else ""
            if prefix == "adj":
                own_name = name
            self._variables[name] = ir.Variable(kind, own_name, constant)
        return self._variables[name]

    def point(self, pointer: Any, place: ir.Place) -> None:
        self._pointers[pointer.emit()] = place

    def place(self, source: Any) -> ir.Place:
        """Where a variable of Warp's is kept, or where it points. `source` may also be its name."""
        name = source if isinstance(source, str) else source.emit()
        if name.startswith("*("):
            name = name[2:-1]
        if name in self._pointers:
            return self._pointers[name]
        if name in self._references:
            return self._followed(self._references[name])
        root, *fields = name.split(".")
        return ir.Place(self.variable(root)).fields(tuple(fields))

    def value(self, source: Any) -> ir.Variable:
        return self.loaded(self.place(source))

    def values(self, sources: Iterable[Any]) -> tuple[ir.Variable, ...]:
        return tuple(map(self.value, sources))

    def loaded(self, place: ir.Place) -> ir.Variable:
        return place.root if place.is_whole else self._emit("load", [place], place.type)

    def is_reference(self, source: Any) -> bool:
        return bool(codegen.is_reference(source.type)) or source.emit().startswith("*(")

    def is_cpp_text(self, source: Any) -> bool:
        """Whether it is only a piece of C++, such as the name of a routine that a tile operation links."""
        return not source.prefix and not source.label.startswith(("adj_", "&", "*")) and source.type is str

    def _followed(self, origin: Any) -> ir.Place:
        place = self.place(origin.root)
        for step in origin.steps:
            if step.kind == "field":
                place = place.part(field_of(place.type, step.payload))
            elif step.kind == "index":
                place = place.part(ir.Component(self.values(step.payload)))
            elif step.kind == "array":
                place = ir.Place(self.loaded(place), self.values(step.payload))
            else:
                array, indices = self.loaded(place), self.values(step.payload)
                axes = array.type.ndim - sum(index.type.is_integer for index in indices)
                kind = ir.Type("array", array.type.scalar, ndim=axes, element=array.type.element)
                place = ir.Place(self._emit("view", [array, *indices], kind))
        return place


def field_of(owner: ir.Type, name: str) -> ir.Field:
    if owner.kind != "transform":
        return ir.Field(name, dict(owner.fields)[name])
    kind = ir.Type("vector", owner.scalar, (3,)) if name == "p" else ir.Type("quaternion", owner.scalar, (4,))
    return ir.Field(name, kind)
