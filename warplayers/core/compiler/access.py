"""Finds which of its arrays a kernel reads and writes, and at which indices, through views, structs and calls."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from warplayers.core.compiler import ir

Path: TypeAlias = tuple[str, ...]
"""An argument's name, and then the struct fields that lead to an array."""

LOCAL: Path = ("<local>",)
"""Any array that the kernel makes itself."""
FOREIGN: Path = ("<foreign>",)
"""Any array from elsewhere, such as the points of a `wp.Mesh`."""


@dataclasses.dataclass(frozen=True)
class ThreadIndex:
    axis: int


@dataclasses.dataclass(frozen=True)
class Length:
    path: Path
    axis: int


@dataclasses.dataclass(frozen=True)
class Below:
    """Not negative, and less than `length`."""

    length: Length


Index: TypeAlias = int | ThreadIndex | Length | Below | None
"""What is known about an integer."""

Kind: TypeAlias = Literal["read", "store", "add", "update", "opaque"]
"""`add` adds to an element and ignores what it held. `update` is any other change that depends on what it held, or that
leaves a part of it. `opaque` hands the array to a native snippet, which may do anything."""


@dataclasses.dataclass(frozen=True)
class Access:
    path: Path
    kind: Kind
    indices: tuple[Index, ...]
    """From the array's first axis on, as far as they are known."""
    statement: ir.Statement
    is_certain: bool
    """Every thread gets here, once."""
    is_in_loop: bool
    is_element: bool
    """`indices` has an entry for each axis."""


@dataclasses.dataclass(frozen=True)
class _Reference:
    """An argument, a part of one, or a pointer to either."""

    path: Path
    indices: tuple[Index, ...] = ()
    is_exact: bool = True
    """False once it has been sliced, or has been through something that is not followed."""
    is_element: bool = False
    is_shape: bool = False
    holder: Path = ()
    """In a struct that the kernel has built, the fields that lead to it, as far as they are known."""


@dataclasses.dataclass(frozen=True)
class _Range:
    item: Index


_Value: TypeAlias = Index | _Range | frozenset[_Reference]

IN_PLACE = re.compile(r"assign|store|set_field|\w+_inplace|transform_set_\w+")
"""The operations that change their first argument."""

_ELEMENT_KINDS: dict[str, Kind] = {
    "address": "read",
    "array_store": "store",
    "atomic_add": "add",
    "atomic_sub": "add",
    "part_store": "update",
    "part_add": "add",
    "part_atomic": "update",
    **{f"atomic_{name}": "update" for name in ("and", "or", "xor", "min", "max", "cas", "exch")},
}

ELEMENT_OPERATIONS = {*_ELEMENT_KINDS, "part_address"}
"""Their arguments are an array, an index for each of its axes, and then any values."""

_PASS_ON = {"load", "copy", "assign_copy", "where", "select", "int", "int32"}
_IGNORE_CONTENTS = {"len", "unot", "expression", "tuple", "extract", "array", "print"}


class Accesses:
    """Every access of a kernel, in the order of its source. A function's accesses appear for each call of it."""

    def __init__(self, unit: ir.Unit) -> None:
        self.all: list[Access] = []
        self.unit = unit
        self._arrays = [
            path
            for name in unit.kernel.parameters
            for path in array_paths((name[4:],), unit.kernel.variables[name].type)
        ]
        arguments = [
            frozenset({_Reference((name[4:],))}) if unit.kernel.variables[name].type.holds_arrays else None
            for name in unit.kernel.parameters
        ]
        _Frame(self, unit.kernel, arguments, is_certain=True, is_in_loop=False).run()
        self._by_path: dict[Path, list[Access]] = collections.defaultdict(list)
        self._by_statement: dict[ir.Statement, list[Access]] = collections.defaultdict(list)
        for access in self.all:
            self._by_path[access.path].append(access)
            self._by_statement[access.statement].append(access)

    def to(self, path: Path) -> Sequence[Access]:
        return self._by_path.get(path, ())

    def by(self, statement: ir.Statement) -> Sequence[Access]:
        return self._by_statement.get(statement, ())

    def kinds(self, path: Path) -> set[Kind]:
        return {access.kind for access in self.to(path)}

    def first_write(self, path: Path) -> Access | None:
        return next((access for access in self.to(path) if access.kind in ("store", "add", "update")), None)

    def is_owned(self, path: Path) -> bool:
        """Whether threads that differ in their first index never meet at an element."""
        return any(all(a.indices[axis : axis + 1] == (ThreadIndex(0),) for a in self.to(path)) for axis in range(4))

    def is_stored_once(self, path: Path) -> bool:
        """Whether all that happens to the array is that each thread may store the element at its own index."""
        if self.unit.uses_tiles:
            return False  # On CUDA a whole block of threads has the same index.
        own = tuple(map(ThreadIndex, range(self.unit.thread_axes)))
        return [(a.kind, a.indices, a.is_in_loop, a.is_element) for a in self.to(path)] == [("store", own, False, True)]

    def certain_indices(self) -> Iterator[tuple[Access, int, int | ThreadIndex]]:
        """Each axis that every thread indexes by a constant or by its own index. A shape can rule these out."""
        for access in self.all:
            if access.is_certain and access.path not in (LOCAL, FOREIGN):
                for axis, index in enumerate(access.indices):
                    if isinstance(index, int | ThreadIndex):
                        yield access, axis, index


def array_paths(path: Path, kind: ir.Type) -> Iterator[Path]:
    if kind.kind == "array":
        yield path
    for name, field in kind.fields:
        yield from array_paths((*path, name), field)


def _references(values: Iterable[_Value]) -> frozenset[_Reference]:
    return frozenset().union(*(value for value in values if isinstance(value, frozenset)))


def snippet_assigns(snippet: ir.Snippet, name: str) -> bool:
    element = rf"\b{name}(\.data)?\s*\[[^;=]*\]|\bindex\(\s*{name}\b[^;=]*\)"
    return bool(re.search(rf"({element})\s*[-+*/|&^]?=(?!=)|(atomic_\w+|array_store)\(\s*{name}\b", snippet.body))


class _Frame:
    """One call of a function, run on what is known about its arguments."""

    def __init__(
        self, found: Accesses, function: ir.Function, arguments: Sequence[_Value], is_certain: bool, is_in_loop: bool
    ) -> None:
        self.found, self.function = found, function
        self.is_certain, self.is_in_loop = is_certain, is_in_loop
        self.returned: frozenset[_Reference] = frozenset()
        self.has_grown = False
        statements = list(ir.statements(function.body))
        self.read = {name for node in ir.nodes(function.body) for name in ir.variables_read(node)}
        assigned = collections.Counter(name for statement in statements for name in statement.results)
        assigned.update(function.parameters)
        self.mutable = {name for name, count in assigned.items() if count > 1}
        for statement in statements:
            if IN_PLACE.fullmatch(statement.operation):
                self.mutable.add(statement.arguments[0])
            self.mutable.update(re.findall(r"&\(?(var_\w+)", statement.code) if statement.operation != "field" else ())
        self.values: dict[str, _Value] = {
            name: variable.constant for name, variable in function.variables.items() if type(variable.constant) is int
        }
        for name, value in zip(function.parameters, arguments, strict=False):
            self.set(name, value)

    def run(self) -> frozenset[_Reference]:
        start, is_certain = len(self.found.all), self.is_certain
        self.block(self.function.body)
        # A variable that a loop binds to another array changes what the lines above it touch.
        while self.has_grown:
            del self.found.all[start:]
            self.has_grown, self.is_certain = False, is_certain
            self.block(self.function.body)
        return self.returned

    def set(self, name: str, value: _Value) -> None:
        if name not in self.mutable:
            self.values[name] = value
        elif isinstance(value, frozenset):
            before = _references([self.values.get(name)])
            self.values[name] = after = before | self.held(value)
            self.has_grown |= after != before

    def blurred(self, references: Iterable[_Reference]) -> frozenset[_Reference]:
        """The arrays that `references` lead to, at unknown indices."""
        return frozenset(
            _Reference(path, is_exact=False, is_element=reference.is_element)
            for reference in references
            for path in (*self.found._arrays, LOCAL, FOREIGN)
            if path[: len(reference.path)] == reference.path and not reference.is_shape
        )

    def held(self, references: Iterable[_Reference], fields: Path = ()) -> frozenset[_Reference]:
        """Like `blurred`, for a value that keeps its form, and may go into the `fields` of a struct."""
        return frozenset(
            dataclasses.replace(array, holder=fields + reference.holder)
            for reference in references
            for array in self.blurred([reference])
        )

    def block(self, block: ir.Block) -> None:
        for node in block:
            if isinstance(node, ir.Statement):
                self.statement(node)
            elif isinstance(node, ir.Jump):
                self.returned |= self.held(_references(map(self.values.get, node.values)))
                # Warp drops a constant test, and keeps the lines after the return that it guarded.
                self.is_certain = False
            else:
                outer = self.is_certain, self.is_in_loop
                self.is_certain, self.is_in_loop = False, self.is_in_loop or isinstance(node, ir.Loop)
                self.block(node.body + (node.otherwise if isinstance(node, ir.Branch) else ()))
                returns = any(isinstance(n, ir.Jump) and n.keyword == "return" for n in ir.nodes((node,)))
                self.is_certain, self.is_in_loop = outer[0] and not returns, outer[1]

    def record(self, references: frozenset[_Reference], kind: Kind, statement: ir.Statement) -> None:
        for reference in sorted(references, key=repr):
            is_certain = self.is_certain and len(references) == 1
            is_element = reference.is_element and reference.is_exact
            access = Access(reference.path, kind, reference.indices, statement, is_certain, self.is_in_loop, is_element)
            self.found.all.append(access)

    def statement(self, statement: ir.Statement) -> None:
        arguments = [self.values.get(argument) for argument in statement.arguments]
        if statement.operation == "tid":
            for axis, name in enumerate(statement.results):
                self.set(name, ThreadIndex(axis))
            return
        value = self.evaluate(statement, arguments)
        for name in statement.results:
            kind = self.function.type_of(name)
            is_blank_struct = kind and kind.kind == "struct" and not statement.arguments and not statement.function
            if kind is not None and kind.holds_arrays and not value and not is_blank_struct:
                value = frozenset({_Reference(LOCAL if kind.is_local_array else FOREIGN, is_exact=False)})
            self.set(name, value)

    def evaluate(self, statement: ir.Statement, arguments: list[_Value]) -> _Value:
        operation, first = statement.operation, _references(arguments[:1])
        if operation in ELEMENT_OPERATIONS or operation == "view":
            return self.subscript(statement, arguments)
        if operation in ("call", "grad") and statement.function in self.found.unit.functions:
            return self.call(statement, arguments)
        if operation == "field":
            return self.field(statement, first)
        if IN_PLACE.fullmatch(operation):
            self.record(frozenset(r for r in first if r.is_element), "update", statement)
            if held := frozenset(r for r in _references(arguments[1:]) if not r.is_element):
                # Where a pointer leads is not followed, so every struct that can hold an array may now hold these.
                is_pointer = operation == "store" or statement.arguments[0] not in self.function.variables
                variables = self.function.variables.values()
                holders = [v.name for v in variables if v.type.kind == "struct" and v.type.holds_arrays and is_pointer]
                self.mutable.update(holders)
                if operation == "set_field" and not is_pointer:
                    held = self.held(held, tuple(statement.field.split(".")))
                elif is_pointer or operation != "assign":
                    held = self.blurred(held)
                for name in (statement.arguments[0], *holders):
                    self.set(name, held)
            return None
        if operation == "load" and any(reference.is_element for reference in first):
            # An `address` has counted as a read already.
            if not any(access.kind == "read" and access.path in {r.path for r in first} for access in self.found.all):
                self.record(first, "read", statement)
            return None
        if operation in ("extract", "len") and len(first) == 1 and (reference := next(iter(first))).is_exact:
            axis = 0 if operation == "len" else arguments[1] if reference.is_shape else None
            if isinstance(axis, int) and axis >= 0:
                return Length(reference.path, len(reference.indices) + axis)
        if operation == "range":
            start, stop, step = [0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1][:3]
            counts_up = isinstance(start, int) and start >= 0 and step == 1
            return _Range(Below(stop) if counts_up and isinstance(stop, Length) else None)
        if operation == "iter_next":
            return arguments[0].item if isinstance(arguments[0], _Range) else None
        if operation in _PASS_ON:
            choices = arguments[1:] if operation in ("where", "select") else arguments[:1]
            return _references(choices) or (choices[0] if len(choices) == 1 else None)
        return self.other(statement, arguments)

    def subscript(self, statement: ir.Statement, arguments: list[_Value]) -> _Value:
        operation, array = statement.operation, self.function.type_of(statement.arguments[0])
        count = len(arguments) - 1 if array is None or operation == "view" else array.ndim
        kinds = [self.function.type_of(name) for name in statement.arguments[1 : 1 + count]]
        count_exact = next((i for i, kind in enumerate(kinds) if kind is not None and not kind.is_integer), count)
        indices = tuple(None if isinstance(i, frozenset | _Range) else i for i in arguments[1 : 1 + count_exact])
        references = frozenset(
            _Reference(
                r.path, r.indices + indices * r.is_exact, r.is_exact and count_exact == count, operation != "view"
            )
            for r in _references(arguments[:1]) or {_Reference(FOREIGN, is_exact=False)}
        )
        if kind := _ELEMENT_KINDS.get(operation):
            uses_result = any(name in self.read for name in statement.results)
            self.record(references, "update" if kind == "add" and uses_result else kind, statement)
        return references if operation in ("address", "part_address", "view") else None

    def field(self, statement: ir.Statement, owners: frozenset[_Reference]) -> _Value:
        owner, result = (self.function.type_of(name) for name in (statement.arguments[0], statement.results[0]))
        if owner is not None and owner.kind == "array":
            if statement.field == "shape":
                return frozenset(dataclasses.replace(reference, is_shape=True) for reference in owners)
            if statement.field in ("ptr", "data", "grad"):
                self.record(owners, "opaque", statement)
                return self.blurred(owners)
            return None
        holds_arrays = result is not None and result.holds_arrays
        return frozenset(
            dataclasses.replace(r, path=(*r.path, statement.field))
            if r.is_exact and not r.is_element
            else dataclasses.replace(r, holder=r.holder[1:])
            for r in owners
            if (holds_arrays or r.is_element) and r.holder[:1] in ((), (statement.field,))
        )

    def call(self, statement: ir.Statement, arguments: list[_Value]) -> _Value:
        callee = self.found.unit.functions[statement.function]
        kinds = [callee.variables[name].type for name in callee.parameters]
        if not any(kind.holds_arrays or kind.is_pointer for kind in kinds) and not _references(arguments):
            return None
        if callee.snippet is None:
            return _Frame(self.found, callee, arguments, self.is_certain, self.is_in_loop).run()
        for name, argument in zip(callee.parameters, arguments, strict=False):
            references = self.blurred(_references([argument]))
            self.record(references, "opaque", statement)
            if snippet_assigns(callee.snippet, name[4:]):
                self.record(references, "update", statement)
        return self.blurred(_references(arguments)) if any(kind.holds_arrays for kind in callee.returns) else None

    def other(self, statement: ir.Statement, arguments: list[_Value]) -> _Value:
        operation, references = statement.operation, _references(arguments)
        results = list(filter(None, map(self.function.type_of, statement.results)))
        if elements := frozenset(reference for reference in references if reference.is_element):
            if any(kind.is_pointer for kind in results):
                return elements
            self.record(elements, "read", statement)
            references -= elements
        if results and results[0].kind == "struct" and f" = {results[0].code}(" in statement.code:
            given = zip(results[0].fields, arguments, strict=False)
            return _references(self.held(_references([value]) & references, (name,)) for (name, _), value in given)
        if any(kind.holds_arrays or kind.scalar == "uint64" for kind in results):
            return self.blurred(references)
        if operation not in _IGNORE_CONTENTS:
            kind: Kind = "read"
            if operation.startswith(("tile_store", "tile_atomic_add")):
                kind = "store" if operation.startswith("tile_store") else "add"
            elif operation.startswith("dense_"):
                kind = "opaque"
            self.record(self.blurred(_references(arguments[:1]) & references), kind, statement)
            others = self.blurred(_references(arguments[1:]) & references)
            self.record(others, "opaque" if kind == "opaque" else "read", statement)
        return None
