"""Gives the kernel the arguments that JAX can pass: one for each pair of aliases, and no array of structs.

An array of structs becomes a struct of arrays, its *columns*, so that `balls[i].radius` is `balls.radius[i]`. Each
column is then an ordinary array to every later stage, and an ordinary JAX array to the caller.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

from warplayers.core import ir
from warplayers.core.analysis.aliases import Aliases
from warplayers.core.passes import inline


def merged(unit: ir.Unit, same: Mapping[str, str]) -> ir.Unit:
    """Drops each parameter that `same` lists, and puts the one that it names in its place."""
    by_name = {parameter.name: parameter for parameter in unit.kernel.parameters}
    names = {by_name[dropped]: by_name[kept] for dropped, kept in same.items()}
    if not names:
        return unit
    parameters = tuple(parameter for parameter in unit.kernel.parameters if parameter not in names)
    # The kernel may bind either name to another array, which must leave the other alone.
    copies = {dropped: ir.Variable(dropped.type) for dropped in names}
    start = tuple(
        ir.Instruction("copy", (names[dropped],), (copy,), unit.kernel.location) for dropped, copy in copies.items()
    )
    body = start + ir.renamed(unit.kernel.body, copies)
    return dataclasses.replace(unit, kernel=dataclasses.replace(unit.kernel, parameters=parameters, body=body))


def columns(array: ir.Type) -> ir.Type:
    """The struct of arrays that stands for an array of structs. Its `ndim` marks it as one."""
    element = array.element
    assert element is not None
    if element.kind != "struct":
        return array
    each = ((name, ir.Type("array", field.scalar, ndim=array.ndim, element=field)) for name, field in element.fields)
    fields = tuple((name, columns(column)) for name, column in each)
    return ir.Type("struct", ndim=array.ndim, fields=fields, name=f"{element.name}columns{array.ndim}")


def with_columns(unit: ir.Unit, name: str) -> ir.Unit:
    leaves = (leaf for parameter in unit.kernel.parameters for _, leaf in parameter.type.leaves())
    structs = {leaf.element for leaf in leaves if leaf.element is not None and leaf.element.kind == "struct"}
    if not structs:
        return unit
    # No reference can lead to a struct that lies in several columns.
    unit = inline.inlined(unit, lambda callee: any(reference.type.kind == "struct" for reference in callee.references))
    return unit.rewritten(_Splitter(unit, structs, name).function)


class _Splitter:
    def __init__(self, unit: ir.Unit, structs: set[ir.Type], name: str) -> None:
        self.unit, self.structs, self.name = unit, structs, name
        self.aliases, self.type = Aliases(unit), functools.cache(self._type)
        self._added: list[ir.Node] = []
        self._location = unit.kernel.location

    def _type(self, kind: ir.Type) -> ir.Type:
        if kind.kind == "array" and kind.element in self.structs and not kind.is_local_array:
            return columns(kind)
        return dataclasses.replace(kind, fields=tuple((name, self.type(field)) for name, field in kind.fields))

    def function(self, function: ir.Function) -> ir.Function:
        names = {v: ir.Variable(self.type(v.type), v.name) for v in function.variables if self.type(v.type) != v.type}
        if function.snippet is not None and names:
            self.refuse(f"the native snippet {function.label}", function.location)
        return dataclasses.replace(
            function,
            parameters=tuple(names.get(parameter, parameter) for parameter in function.parameters),
            references=frozenset(names.get(parameter, parameter) for parameter in function.references),
            returns=tuple(map(self.type, function.returns)),
            body=ir.rewritten(ir.renamed(function.body, names), self.instruction),
        )

    def refuse(self, user: str, where: ir.Location) -> None:
        raise NotImplementedError(
            f"{self.name}: an array of structs reaches the kernel as one array for each field, so {user} cannot take "
            f"it.\n  {where}\nHand it one element, or an array of numbers."
        )

    def instruction(self, instruction: ir.Instruction) -> list[ir.Node]:
        self._added, self._location = [], instruction.location
        instruction = dataclasses.replace(instruction, operands=tuple(map(self.retyped, instruction.operands)))
        operation, first = instruction.operation, next(iter(instruction.operands), None)
        callee = self.unit.callee(instruction)
        receivers = (*instruction.results, *(callee.parameters if callee else ()))
        takes_local_array = any(v.type.is_local_array and v.type.element in self.structs for v in instruction.inputs)
        if takes_local_array and any(_is_split(self.type(receiver.type)) for receiver in receivers):
            self.refuse("what also takes a local array of those structs", instruction.location)
        if isinstance(first, ir.Variable) and _is_split(first.type) and operation not in ("copy", "call", "construct"):
            self.whole_array(instruction, first)
        elif isinstance(first, ir.Place) and self.is_row(first) and operation != "call":
            self.row(instruction, first)
        else:
            self.by_reference(instruction)
        return self._added

    def retyped(self, operand: ir.Operand) -> ir.Operand:
        if not isinstance(operand, ir.Place):
            return operand
        parts = (ir.Field(p.name, self.type(p.type)) if isinstance(p, ir.Field) else p for p in operand.parts)
        return dataclasses.replace(operand, parts=tuple(parts))

    def add(self, operation: str, *operands: ir.Operand, kind: ir.Type | None = None) -> ir.Variable:
        result = ir.Variable(kind or ir.BOOL)
        self._added.append(ir.Instruction(operation, operands, (result,) if kind else (), self._location))
        return result

    def loaded(self, place: ir.Place) -> ir.Variable:
        return self.add("load", place, kind=place.type)

    def assembled(self, result: ir.Variable, leaf: Callable[[tuple[str, ...], ir.Type], ir.Variable]) -> None:
        """Builds a struct from its leaves."""

        def values(kind: ir.Type, path: tuple[str, ...]) -> Iterator[ir.Variable]:
            for name, field in kind.fields:
                if field.kind == "struct":
                    yield self.add("construct", *values(field, (*path, name)), kind=field)
                else:
                    yield leaf((*path, name), field)

        operands = tuple(values(result.type, ()))
        self._added.append(ir.Instruction("construct", operands, (result,), self._location))

    def whole_array(self, instruction: ir.Instruction, array: ir.Variable) -> None:
        operation, rest = instruction.operation, instruction.operands[1:]
        if operation in ("view", "gradient_of"):
            each = lambda path, kind: self.add(operation, self.loaded(ir.Place(array).fields(path)), *rest, kind=kind)
            self.assembled(instruction.results[0], each)
        elif operation in ("shape", "ndim", "len", "truth"):
            first = self.loaded(ir.Place(array).fields(next(array.type.leaves())[0]))
            self._added.append(dataclasses.replace(instruction, operands=(first,)))
        else:
            self.refuse("a raw pointer" if operation == "pointer" else f"wp.{operation}", instruction.location)

    # Elements.

    def is_row(self, place: ir.Place) -> bool:
        """Whether it is a struct in an array of structs, and so lies in several columns."""
        last = place.parts[-1] if place.parts else None
        is_struct = last is None or (isinstance(last, ir.Field) and last.type.kind == "struct")
        return bool(place.indices) and _is_split(place.root.type) and is_struct

    def in_column(self, place: ir.Place, fields: tuple[str, ...] = ()) -> ir.Place:
        """The place, or the leaf that `fields` lead to from it, as an element of one column."""
        column, parts = ir.Place(place.root), list(place.parts)
        while column.type.kind == "struct" and parts:
            part = parts.pop(0)
            assert isinstance(part, ir.Field)
            column = column.fields((part.name,))
        return ir.Place(self.loaded(column.fields(fields)), place.indices, tuple(parts))

    def row(self, instruction: ir.Instruction, place: ir.Place) -> None:
        if instruction.operation == "load":
            self.assembled(instruction.results[0], lambda path, _: self.loaded(self.in_column(place, path)))
        elif instruction.operation == "store":
            (value,) = instruction.inputs
            for path, _ in value.type.leaves():
                self.add("store", self.in_column(place, path), self.loaded(ir.Place(value).fields(path)))
        else:
            self.refuse(f"wp.{instruction.operation}", instruction.location)

    def by_reference(self, instruction: ir.Instruction) -> None:
        """A function that cannot be inlined gets a whole struct as a copy, which is stored back if it may change."""
        operands, copied = list(instruction.operands), []
        for position, place in enumerate(operands):
            if isinstance(place, ir.Place) and self.is_row(place):
                callee = self.unit.functions[instruction.callee]
                parameter = callee.parameters[position]
                copy = ir.Variable(parameter.type)
                self.row(ir.Instruction("load", (place,), (copy,), self._location), place)
                operands[position] = ir.Place(copy)
                if callee.snippet or parameter in self.aliases.effect(callee).writes:
                    copied.append((place, copy))
            elif isinstance(place, ir.Place) and place.indices and _is_split(place.root.type):
                operands[position] = self.in_column(place)
        self._added.append(dataclasses.replace(instruction, operands=tuple(operands)))
        for place, copy in copied:
            self.row(ir.Instruction("store", (place, copy), (), self._location), place)


def _is_split(kind: ir.Type) -> bool:
    return kind.kind == "struct" and kind.ndim > 0
