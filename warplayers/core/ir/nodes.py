"""What the body of a function is made of: instructions on variables, and the control flow around them."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from warplayers.core.ir.types import BOOL, INT, Type, scalar

_serial_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Location:
    """A line of the user's Python."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}: {self.text}'

    @property
    def brief(self) -> str:
        """Free of directories, for text that becomes part of a program's identity."""
        return f"{os.path.basename(self.file)}:{self.line}: {self.text}"


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """It is known by its identity and never by its name, so no two can be mistaken for each other."""

    type: Type
    name: str = ""
    """For people to read. A parameter has the user's own."""
    constant: object = None
    """A number, a tuple with the components or fields of a larger value, or Warp's C++ for a string."""
    serial: int = dataclasses.field(default_factory=lambda: next(_serial_numbers))
    """Sets of variables are sorted by it, so that one kernel always gives the same C++."""


def constant(value: bool | int) -> Variable:
    return Variable(BOOL if isinstance(value, bool) else INT, constant=value)


def all_renamed(variables: tuple[Variable, ...], names: Mapping[Variable, Variable]) -> tuple[Variable, ...]:
    return tuple(names.get(variable, variable) for variable in variables)


@dataclasses.dataclass(frozen=True)
class Field:
    """A field of a struct or tuple, or `p` or `q` of a transform."""

    name: str
    type: Type


@dataclasses.dataclass(frozen=True)
class Component:
    """A component of a vector, matrix, quaternion or transform. One index into a matrix gives a row."""

    indices: tuple[Variable, ...]


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a value is kept: a variable or an element of an array, or a part of either, as in `bodies[i].position[2]`.

    The IR has no pointers. A place is the operand of a load, a store or an atomic, or is passed by reference.
    """

    root: Variable
    indices: tuple[Variable, ...] = ()
    """Of an element, if `root` is an array."""
    parts: tuple[Field | Component, ...] = ()
    of_gradient: bool = False
    """It lies in the array's gradient, and not among its values."""

    def part(self, part: Field | Component) -> "Place":
        return dataclasses.replace(self, parts=(*self.parts, part))

    def fields(self, names: tuple[str, ...]) -> "Place":
        """The part of a struct or tuple that these fields lead to."""
        place = self
        for name in names:
            place = place.part(Field(name, dict(place.type.fields)[name]))
        return place

    def renamed(self, names: Mapping[Variable, Variable]) -> "Place":
        parts = tuple(
            Component(all_renamed(part.indices, names)) if isinstance(part, Component) else part for part in self.parts
        )
        return Place(names.get(self.root, self.root), all_renamed(self.indices, names), parts, self.of_gradient)

    def types(self) -> Iterator[Type]:
        """That of the variable or element, and then that of each part."""
        kind = self.root.type.element if self.indices else self.root.type
        assert kind is not None
        yield kind
        for part in self.parts:
            if isinstance(part, Field):
                kind = part.type
            elif len(part.indices) < len(kind.shape):
                kind = Type("vector", kind.scalar, kind.shape[1:])
            else:
                kind = scalar(kind.scalar)
            yield kind

    @property
    def type(self) -> Type:
        *_, last = self.types()
        return last

    @property
    def is_whole(self) -> bool:
        """Whether it is a variable, and no element or part of one."""
        return not self.indices and not self.parts

    @property
    def component_indices(self) -> tuple[Variable, ...]:
        return tuple(index for part in self.parts if isinstance(part, Component) for index in part.indices)

    @property
    def selectors(self) -> tuple[Variable, ...]:
        """Its indices, and those of its components."""
        return self.indices + self.component_indices


@dataclasses.dataclass(frozen=True)
class FunctionName:
    """A function as the operand of `wp.tile_map` and the like."""

    name: str
    """In the unit, or in C++ if it is a built-in."""
    builtin: str = ""
    """Its name in the table of built-ins, if it is one."""
    adjoint: str = ""
    """What C++ calls the adjoint of a built-in."""


Operand: TypeAlias = Variable | Place | FunctionName | str
"""A string is a piece of C++ that Warp passes to one of its tile routines. We emit it unchanged."""


@dataclasses.dataclass(frozen=True)
class Native:
    """How to call the C++ function behind one of Warp's built-ins."""

    name: str
    templates: tuple[Type | str, ...] = ()
    braces: Literal["", "operands", "operands and adjoints"] = ""
    """What it takes as lists, which Warp does for long constructors."""
    adjoint: "Native | None" = None
    """Warp's reverse rule. It takes the operands, perhaps the results, and then the adjoints of both."""
    takes_results: bool = False
    first_adjoint: int = 0
    """Of a reverse rule: where among its operands the adjoints start."""


@dataclasses.dataclass(frozen=True)
class Guard:
    """A test that an instruction must pass to run.

    | test | operands | holds if |
    |---|---|---|
    | `element` | index, array | the index lies within `axis` of the array, counted from either end |
    | `component` | index, length | the same, for a composite |
    | `all_within` | tile of indices, length | the same, for each of them |
    | `below` | index, limit | 0 <= index < limit |
    | `boundary` | index, array | 0 <= index <= the length of the array |
    | `not_negative` | offset | |
    | `divisor` | dividend, divisor | the integer division does not trap |
    | `differ` | two integers | |
    | `true` | condition | |
    """

    test: Literal[
        "element", "component", "all_within", "below", "boundary", "not_negative", "divisor", "differ", "true"
    ]
    operands: tuple[Variable, ...]
    axis: int = 0
    message: int = 0
    """Which of the unit's messages a failure reports, counted from 1. With 0 it reports none."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    """`results = operation(operands)`. core/builtins.py describes each operation."""

    operation: str
    operands: tuple[Operand, ...]
    results: tuple[Variable, ...]
    location: Location
    callee: str = ""
    """The function of a `call`. For `grad` and `adjoint`, the function or the built-in whose derivative it is."""
    native: Native | None = None
    guards: tuple[Guard, ...] = ()
    """If one fails, nothing happens, and the results are zero. Where that goes unreported, their floats are NaN."""

    @property
    def place(self) -> Place:
        """Of a load, a store or an atomic."""
        place = self.operands[0]
        assert isinstance(place, Place)
        return place

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The operands that are variables."""
        return tuple(operand for operand in self.operands if isinstance(operand, Variable))

    @property
    def places(self) -> tuple[Place, ...]:
        """The operands that are places."""
        return tuple(operand for operand in self.operands if isinstance(operand, Place))

    def renamed(self, names: Mapping[Variable, Variable]) -> "Instruction":
        def operand(old: Operand) -> Operand:
            if isinstance(old, Place):
                return old.renamed(names)
            return names.get(old, old) if isinstance(old, Variable) else old

        operands, results = tuple(map(operand, self.operands)), all_renamed(self.results, names)
        guards = tuple(dataclasses.replace(guard, operands=all_renamed(guard.operands, names)) for guard in self.guards)
        return Instruction(self.operation, operands, results, self.location, self.callee, self.native, guards)


class Label:
    """The identity of a loop or a scope, which outlives the rewriting of its body."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Branch:
    condition: Variable
    body: "Block"
    otherwise: "Block"
    location: Location


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """Runs `body` until a jump leaves it. Each run is a *trip*."""

    label: Label
    body: "Block"
    location: Location

    @property
    def range(self) -> tuple[Variable, Variable, Variable] | None:
        """The counter, stop and step of a loop over a `range`, whose body starts with the test of these."""
        first = self.body[0] if self.body else None
        if isinstance(first, Instruction) and first.operation == "in_range":
            counter, stop, step = first.inputs
            return counter, stop, step
        return None


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Scope:
    """Runs `body` once, unless a `break` leaves it early."""

    label: Label
    body: "Block"
    location: Location
    fresh: tuple[Variable, ...] = ()
    """The variables that exist only within it, and start at zero each time that it is entered."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Jump:
    keyword: Literal["break", "continue", "return"]
    location: Location
    target: Label | None = None
    """Any loop or scope around it. A `return` has none."""
    values: tuple[Variable, ...] = ()


Node: TypeAlias = Instruction | Branch | Loop | Scope | Jump
Block: TypeAlias = tuple[Node, ...]
