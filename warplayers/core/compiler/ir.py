"""A kernel as Warp's front end translates it: a tree of typed C++ statements.

By this stage overloads are resolved, `wp.static` is evaluated and short loops are unrolled, so an analysis sees what a
kernel does and not how it was spelled. A variable is assigned once, unless a statement changes it in place: that is
how loops carry values (`assign`) and how components are set.
"""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypeAlias

VARIABLE = re.compile(r"\bvar_\w+")

Kind: TypeAlias = Literal["scalar", "composite", "array", "struct", "tile", "other"]


@dataclasses.dataclass(frozen=True)
class Location:
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}: {self.text}'

    @property
    def brief(self) -> str:
        """Free of directories, for text that becomes part of a program's identity."""
        return f"{os.path.basename(self.file)}:{self.line}: {self.text}"


@dataclasses.dataclass(frozen=True)
class Type:
    code: str
    """The C++ type; for a pointer, that of its target."""
    kind: Kind
    scalar: str = ""
    """The name of the scalar type (`float32`, `bool`) of a scalar or composite, or of an array's or tile's elements."""
    shape: tuple[int, ...] = ()
    """The axes of a vector, matrix, quaternion or transform."""
    ndim: int = 0
    element: "Type | None" = None
    fields: tuple[tuple[str, "Type"], ...] = ()
    is_pointer: bool = False
    is_local_array: bool = False

    @property
    def is_integer(self) -> bool:
        return self.kind == "scalar" and "int" in self.scalar

    @property
    def bytes(self) -> int:
        """Of a scalar, composite or struct, without padding."""
        width = int(re.sub(r"\D", "", self.scalar) or 8) // 8
        return sum(field.bytes for _, field in self.fields) or width * math.prod(self.shape)

    @property
    def holds_floats(self) -> bool:
        if self.element is not None:
            return self.element.holds_floats
        return "float" in self.scalar or any(field.holds_floats for _, field in self.fields)

    @property
    def holds_arrays(self) -> bool:
        return self.kind == "array" or any(field.holds_arrays for _, field in self.fields)


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    type: Type
    declaration: str = ""
    """Empty for a parameter, as are the two below."""
    replay_declaration: str = ""
    adjoint_declaration: str = ""
    constant: object = None


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    """One C++ statement without control flow.

    `operation` is the name of a Warp built-in, or one of:

    - `call`: calls `function`.
    - `grad`: calls the adjoint of `function`, for `wp.grad`.
    - `field`: takes the address of `field` in `arguments[0]`.
    - `set_field`: sets `field` of `arguments[0]` to `arguments[1]`.
    - `part_address`, `part_store`, `part_add`, `part_atomic`: act on a part of an array element, as in `y[i].x = 1.0`.
      The arguments are the array, its indices and (but for the first) the value.
    - `expression`: anything else, such as a comparison. The arguments are the variables that it reads.
    """

    code: str
    operation: str
    location: Location
    arguments: tuple[str, ...] = ()
    """C++ expressions, nearly always the name of a variable."""
    results: tuple[str, ...] = ()
    replay: str | None = None
    """What Warp runs in its place ahead of the reverse sweep: nothing, if it writes to an array."""
    reverse: tuple[str, ...] = ()
    """Warp's adjoint of it, in the order of execution."""
    function: str = ""
    field: str = ""
    components: tuple[tuple[str, int], ...] = ()
    """For the `part_` operations, each index into a vector or matrix, with that axis' length."""


@dataclasses.dataclass(frozen=True, eq=False)
class Branch:
    condition: str
    body: "Block"
    otherwise: "Block"
    location: Location


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` until a `Jump` leaves it. The loop's own test is a `Branch` in the body that holds only a `break`.

    A `for` loop's body starts with that test, and then advances its iterator.
    """

    keyword: Literal["for", "while"]
    label: str
    body: "Block"
    location: Location


@dataclasses.dataclass(frozen=True, eq=False)
class Jump:
    keyword: Literal["break", "continue", "return"]
    location: Location
    label: str = ""
    """The loop that it leaves or continues."""
    values: tuple[str, ...] = ()
    """The variables that it returns."""


Node: TypeAlias = Statement | Branch | Loop | Jump
Block: TypeAlias = tuple[Node, ...]


@dataclasses.dataclass(frozen=True)
class Snippet:
    """The C++ of a `wp.func_native`."""

    body: str
    definition: str
    replay_definition: str
    """Empty without a `replay_snippet`."""
    adjoint_definition: str
    has_adjoint: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    name: str
    """In C++. Its adjoint is `adj_<name>`, and its form without side effects `replay_<name>`."""
    label: str
    """In Python."""
    location: Location
    parameters: tuple[str, ...]
    returns: tuple[Type, ...]
    variables: Mapping[str, Variable]
    """Parameters and locals."""
    body: Block
    attributes: str = ""
    snippet: Snippet | None = None
    custom_adjoint: "Function | None" = None
    """The `wp.func_grad` rule, whose parameters are this function's and then the results' adjoints."""
    custom_replay: "Function | None" = None
    takes_fault: bool = False
    """Whether its first C++ parameter is `_fault`, in which a failed bounds check is recorded."""

    def type_of(self, expression: str) -> Type | None:
        variable = self.variables.get(expression)
        return None if variable is None else variable.type


@dataclasses.dataclass(frozen=True)
class LinkInputs:
    """What the tile operations of a kernel need on CUDA."""

    declarations: str = ""
    ltoirs: tuple[bytes, ...] = ()
    fatbins: tuple[bytes, ...] = ()
    shared_bytes: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Unit:
    """A kernel with all that it calls."""

    kernel: Function
    functions: Mapping[str, Function]
    structs: str
    """The C++ definitions of the structs that it uses."""
    thread_axes: int
    """How many indices `wp.tid()` yields."""
    link: LinkInputs = LinkInputs()

    def all_functions(self) -> Iterator[Function]:
        for function in (*self.functions.values(), self.kernel):
            yield from filter(None, (function, function.custom_adjoint, function.custom_replay))

    def operations(self) -> set[str]:
        return {statement.operation for function in self.all_functions() for statement in statements(function.body)}

    @property
    def uses_tiles(self) -> bool:
        return any(variable.type.kind == "tile" for f in self.all_functions() for variable in f.variables.values())

    @property
    def local_array_bytes(self) -> int:
        total = 0
        for variable in (v for f in self.all_functions() for v in f.variables.values() if v.declaration):
            if (match := re.match(r"wp::fixedarray_t<(\d+)", variable.type.code)) and variable.type.element:
                total += int(match[1]) * variable.type.element.bytes
        return total

    @property
    def float_constants(self) -> set[str]:
        variables = (variable for function in self.all_functions() for variable in function.variables.values())
        return {str(v.constant) for v in variables if v.constant is not None and v.type.holds_floats}

    def rewritten(self, rewrite: Callable[[Function], Function]) -> "Unit":
        """Applies `rewrite` to the kernel, to each function and to their custom rules."""

        def with_rules(function: Function) -> Function:
            adjoint, replay = (rule and rewrite(rule) for rule in (function.custom_adjoint, function.custom_replay))
            return dataclasses.replace(rewrite(function), custom_adjoint=adjoint, custom_replay=replay)

        functions = {name: with_rules(function) for name, function in self.functions.items()}
        return dataclasses.replace(self, kernel=rewrite(self.kernel), functions=functions)


def nodes(block: Block) -> Iterator[Node]:
    """Every node under `block`, in the order of the source."""
    for node in block:
        yield node
        if isinstance(node, Branch | Loop):
            yield from nodes(node.body)
        if isinstance(node, Branch):
            yield from nodes(node.otherwise)


def statements(block: Block) -> Iterator[Statement]:
    return (node for node in nodes(block) if isinstance(node, Statement))


def transformed(block: Block, transform: Callable[[Node], Block]) -> Block:
    """Replaces each node, innermost first, with the nodes that `transform` gives for it."""
    result: list[Node] = []
    for node in block:
        if isinstance(node, Branch):
            node = dataclasses.replace(node, otherwise=transformed(node.otherwise, transform))
        if isinstance(node, Branch | Loop):
            node = dataclasses.replace(node, body=transformed(node.body, transform))
        result.extend(transform(node))
    return tuple(result)


def variables_read(node: Node) -> list[str]:
    """The variables that the node itself reads, those of its children aside."""
    match node:
        case Statement():
            return VARIABLE.findall(" ".join(node.arguments))
        case Branch():
            return VARIABLE.findall(node.condition)
        case Jump():
            return list(node.values)
    return []
