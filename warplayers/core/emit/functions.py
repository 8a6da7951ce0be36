"""Writes the functions of a unit as C++: their signatures, variables and control flow."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from warplayers.core import ir
from warplayers.core.analysis import cost
from warplayers.core.analysis.borrowing import borrowed
from warplayers.core.emit.instructions import Statements
from warplayers.core.emit.types import Numbers

_ATTRIBUTES = {"": "", "always": "WP_FORCEINLINE ", "never": "WP_NOINLINE "}
_UNROLL_LIMIT = 400
"""In operations on scalars: a little more than LLVM unrolls of its own accord."""


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def definitions(functions: Sequence[ir.Function], roots: Collection[str], numbers: Numbers) -> list[str]:
    """`functions` has each after those that it calls. The `roots` take the thread and its fault first."""
    fault_takers = set(roots)
    for function in functions:
        can_fault = any(step.guards or step.operation == "faulted" for step in function.instructions)
        if can_fault or not fault_takers.isdisjoint(function.callees):
            fault_takers.add(function.name)
    return [_Definition(function, function.name in roots, fault_takers, numbers).text() for function in functions]


def names_of(function: ir.Function) -> dict[ir.Variable, str]:
    """The number makes each name unique. A snippet knows its parameters by the names that its author gave them."""
    return {
        variable: variable.name if function.snippet else f"v{number}{_suffix(variable)}"
        for number, variable in enumerate(function.variables)
    }


class _Definition:
    def __init__(self, function: ir.Function, is_root: bool, fault_takers: Collection[str], numbers: Numbers) -> None:
        self.function, self.is_root, self.fault_takers, self.numbers = function, is_root, fault_takers, numbers
        self.names = names_of(function)
        self.statements = Statements(numbers, self.names.__getitem__, fault_takers)
        self.borrowed = borrowed(function)
        self.names |= {variable: self.statements.place(place) for variable, place in self.borrowed.items()}
        self.saved_tiles = {
            step.inputs[0]: step.inputs[2] for step in function.instructions if step.operation == "save"
        }
        self.labels = itertools.count()
        self.open: list[tuple[ir.Loop | ir.Scope, int]] = []

    def text(self) -> str:
        function, spell = self.function, self.numbers.type
        parameters = ["wl::Thread thread"] if self.is_root else []
        parameters += ["wl::Fault& fault"] if function.name in self.fault_takers else []
        parameters += map(self.parameter, function.parameters)
        if len(function.returns) > 1:
            parameters += [f"{spell(kind)}& result{number}" for number, kind in enumerate(function.returns)]
        tiles = [f"typename tile_{self.names[p]}" for p in function.parameters if p.type.kind == "tile"]
        template = f"template <{', '.join(tiles)}>\n" if tiles else ""
        attributes = _ATTRIBUTES["always" if self.is_root else function.inline]
        result = spell(function.returns[0]) if len(function.returns) == 1 else "void"
        head = f"{template}static {attributes}CUDA_CALLABLE {result} {function.name}({', '.join(parameters)})"
        body = [function.snippet.code] if function.snippet else indented(self.body())
        return "\n".join([head, "{", *body, "}\n"])

    def parameter(self, parameter: ir.Variable) -> str:
        name = self.names[parameter]
        # One function serves tiles in registers and in shared memory.
        kind = f"tile_{name}" if parameter.type.kind == "tile" else self.numbers.type(parameter.type)
        if parameter in self.borrowed:
            return f"const {kind}& __restrict {name}"
        return f"{kind}& {name}" if parameter in self.function.references else f"{kind} {name}"

    def body(self) -> Iterator[str]:
        function = self.function
        scoped = {variable for node in ir.nodes(function.body) if isinstance(node, ir.Scope) for variable in node.fresh}
        for variable in function.variables[len(function.parameters) :]:
            if variable not in scoped and variable not in self.borrowed:
                yield self.declaration(variable, is_zeroed=False)
        yield from self.block(function.body)
        if len(function.returns) == 1:
            yield "return {};"

    def declaration(self, variable: ir.Variable, *, is_zeroed: bool) -> str:
        """All but a local array start at zero anyway: a rule may be handed a value that was not worth computing."""
        kind, name = variable.type, self.names[variable]
        spelled = self.numbers.type(kind)
        if variable.constant is not None:
            return f"const {spelled} {name} = {self.numbers.literal(kind, variable.constant)};"
        if kind.kind == "tile":
            plain, with_gradient = kind.initializers
            return f"{spelled} {name} = {with_gradient if self.function.is_adjoint else plain};"
        if kind.kind == "copies":
            tile = self.saved_tiles.get(variable)
            if tile is not None and tile.type.kind == "tile":
                return f"wl::Copies<decltype({self.names[tile]}), {kind.shape[0]}> {name};"
            return f"{spelled} {name};"
        if kind.is_local_array and not is_zeroed:
            return f"{spelled} {name} {{ wp::no_init_t {{}} }};"
        if self.function.is_adjoint and kind.is_number and kind.holds_floats:
            return f"{spelled} {name}; wl::start_sum({name});"
        # The constructor of Warp's tuple leaves numbers as they are.
        return f"{spelled} {name}; wl::clear({name});" if kind.kind == "tuple" else f"{spelled} {name} = {{}};"

    def block(self, block: ir.Block) -> Iterator[str]:
        for node in block:
            if isinstance(node, ir.Instruction):
                if self.borrowed.keys().isdisjoint(node.results):
                    yield self.statements.of(node)
            elif isinstance(node, ir.Jump):
                yield from self.jump(node)
            elif isinstance(node, ir.Branch):
                yield from (f"if ({self.names[node.condition]}) {{", *indented(self.block(node.body)))
                if node.otherwise:
                    yield from ("} else {", *indented(self.block(node.otherwise)))
                yield "}"
            else:
                yield from self.labelled(node)

    def labelled(self, node: ir.Loop | ir.Scope) -> Iterator[str]:
        number = next(self.labels)
        self.open.append((node, number))
        if isinstance(node, ir.Scope):
            own = (variable for variable in node.fresh if variable in self.names and variable not in self.borrowed)
            fresh = [self.declaration(variable, is_zeroed=True) for variable in own]
            yield from ("{", *indented([*fresh, *self.block(node.body)]), "}")
        else:
            if self.numbers.depth and not self.function.is_adjoint and _is_worth_unrolling(node):
                yield "WL_UNROLL"
            yield from ("for (;;) {", *indented([*self.block(node.body), f"continue{number}:;"]), "}")
        yield f"break{number}:;"
        self.open.pop()

    def jump(self, jump: ir.Jump) -> Iterator[str]:
        if jump.target is not None:
            number = next(number for node, number in reversed(self.open) if node.label is jump.target)
            yield f"goto {jump.keyword}{number};"
        elif len(jump.values) == 1:
            yield f"return {self.names[jump.values[0]]};"
        else:
            yield from (f"result{number} = {self.names[value]};" for number, value in enumerate(jump.values))
            yield "return;"


def _suffix(variable: ir.Variable) -> str:
    """Only for those who read the C++."""
    return "_" + re.sub(r"\W", "", variable.name, flags=re.ASCII) if variable.name else ""


def _is_worth_unrolling(loop: ir.Loop) -> bool:
    """LLVM unrolls a short loop, and can then run threads side by side. Over duals it would find the loop too long."""
    steps, trips = list(ir.instructions(loop.body)), cost.trips(loop)
    floats = [result.type for step in steps for result in step.results if result.type.holds_floats]
    has_more = any(isinstance(node, ir.Loop) for node in ir.nodes(loop.body)) or any(step.callee for step in steps)
    is_simple = all(kind.kind == "scalar" for kind in floats) and not has_more
    return trips is not None and is_simple and trips * len(floats) <= _UNROLL_LIMIT
