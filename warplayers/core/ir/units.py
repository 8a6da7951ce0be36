"""Functions, and the unit that holds a kernel with all that it calls."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

from warplayers.core.ir import walk
from warplayers.core.ir.nodes import Block, FunctionName, Instruction, Location, Node, Variable
from warplayers.core.ir.types import Type

Path: TypeAlias = tuple[str, ...]
"""An argument's name, and then the struct fields that lead to a part of it."""


@dataclasses.dataclass(frozen=True)
class Snippet:
    """The C++ of a `wp.func_native`, with the little that the front end can tell from it."""

    code: str
    assigned: frozenset[str] = frozenset()
    """The names of the arrays that it is seen to write."""
    is_long: bool = False
    """It has a loop, or calls a library."""
    uses_block: bool = False
    """It waits for the threads of its block, or asks which of them it is."""
    knows_cuda_block: bool = False
    """It names what CUDA has for each block, and so may count on a block's size."""


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    name: str
    """Unique in its unit, and fit for C++."""
    label: str
    """What Python calls it."""
    location: Location
    parameters: tuple[Variable, ...]
    returns: tuple[Type, ...]
    body: Block
    references: frozenset[Variable] = frozenset()
    """The parameters that are the caller's own storage, and not copies."""
    inline: Literal["", "always", "never"] = ""
    snippet: Snippet | None = None
    adjoint_rule: str = ""
    """The function that its author wrote as its adjoint. An adjoint takes the parameters, then their adjoints, and
    then those of the results."""
    replay_rule: str = ""
    """The function that its author wrote to run in its place, which returns the same and writes nothing."""
    is_adjoint: bool = False
    """Its tiles need room for their gradients."""

    @property
    def has_rule(self) -> bool:
        """Whether its author, and not we, says how it is replayed or undone."""
        return bool(self.snippet or self.adjoint_rule or self.replay_rule)

    @functools.cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(walk.instructions(self.body))

    @functools.cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Its parameters, and then the others as they first appear."""
        mentioned = (variable for node in walk.nodes(self.body) for variable in walk.variables(node))
        return tuple(dict.fromkeys((*self.parameters, *mentioned)))

    @functools.cached_property
    def uses_tiles(self) -> bool:
        """A snippet that uses the shared storage or the barriers of tiles counts too."""
        return any(v.type.kind == "tile" for v in self.variables) or bool(self.snippet and self.snippet.uses_block)

    @functools.cached_property
    def callees(self) -> tuple[str, ...]:
        """The functions that its body calls."""
        return tuple(dict.fromkeys(step.callee for step in self.instructions if step.callee and step.native is None))

    @functools.cached_property
    def applied(self) -> tuple[str, ...]:
        """The functions that it hands to a tile operation."""
        operands = (operand for instruction in self.instructions for operand in instruction.operands)
        return tuple(dict.fromkeys(f.name for f in operands if isinstance(f, FunctionName) and not f.builtin))

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.adjoint_rule, self.replay_rule)))

    def rewritten(self, rewrite: Callable[[Instruction], Iterable[Node]]) -> "Function":
        """With each instruction replaced by the nodes that `rewrite` gives for it."""
        return dataclasses.replace(self, body=walk.rewritten(self.body, rewrite))


@dataclasses.dataclass(frozen=True)
class LinkInputs:
    """What the tile operations of a kernel need on CUDA."""

    declarations: str = ""
    ltoirs: tuple[bytes, ...] = ()
    fatbins: tuple[bytes, ...] = ()
    shared_bytes: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Unit:
    kernel: Function
    functions: Mapping[str, Function]
    """All but the kernel, by name."""
    thread_axes: int
    """How many indices `wp.tid()` yields."""
    link: LinkInputs = LinkInputs()
    tile_structs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Warp's own definition of each struct that is the element of a tile, by name."""
    messages: tuple[str, ...] = ()
    """What its guards report."""

    def __iter__(self) -> Iterator[Function]:
        return iter((*self.functions.values(), self.kernel))

    def callee(self, instruction: Instruction) -> Function | None:
        return self.functions[instruction.callee] if instruction.operation == "call" else None

    @functools.cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(instruction for function in self for instruction in function.instructions)

    @functools.cached_property
    def operations(self) -> frozenset[str]:
        return frozenset(instruction.operation for instruction in self.instructions)

    @functools.cached_property
    def uses_tiles(self) -> bool:
        return any(function.uses_tiles for function in self)

    def reached_from(self, roots: Iterable[Function]) -> list[Function]:
        """The roots and all that their bodies call or apply, each after those that it needs."""
        found: dict[str, Function] = {}

        def visit(function: Function) -> None:
            if function.name not in found:
                for name in (*function.callees, *function.applied):
                    visit(self.functions[name])
                found[function.name] = function

        for root in roots:
            visit(root)
        return list(found.values())

    def rewritten(self, rewrite: Callable[[Function], Function]) -> "Unit":
        functions = {name: rewrite(function) for name, function in self.functions.items()}
        return dataclasses.replace(self, kernel=rewrite(self.kernel), functions=functions)

    def with_instructions(self, rewrite: Callable[[Instruction], Iterable[Node]]) -> "Unit":
        """With each instruction of each function replaced by the nodes that `rewrite` gives for it."""
        return self.rewritten(lambda function: function.rewritten(rewrite))
