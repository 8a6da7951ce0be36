"""Listens to Warp as it translates a function, and records what it emits.

Warp writes C++ as it goes. For a call or an access to memory, the record is made from Warp's own typed variables,
before they become text. The few other lines, such as jumps and comparisons, are kept as text for `reader` to parse.
"""

import ast
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import warp as wp

from warplayers.core import ir
from warplayers.core.frontend import folding
from warplayers.core.warp_internals import codegen, types

STATIC_UNROLL_LIMIT = 256
"""The most trips that loops over static arguments unroll to, nested ones multiplied."""


@dataclasses.dataclass
class Line:
    code: str


@dataclasses.dataclass
class Call:
    """Of a built-in, a `wp.func` or a struct's constructor."""

    function: Any = None
    arguments: list[Any] | None = None
    results: Sequence[Any] = ()
    templates: Sequence[Any] = ()
    in_braces: bool = False
    has_adjoint: bool = False
    adjoint_takes_results: bool = False
    is_recorded: bool = False
    is_written_out: bool = True
    """False for one that Warp makes up, as when it merges what two branches have set."""


@dataclasses.dataclass
class GradCall:
    """Of `wp.grad(function)`: the function's adjoint, on the variables that `code` names."""

    function: Any
    code: str


@dataclasses.dataclass
class Attribute:
    """`result` points at a field of `owner`."""

    owner: Any
    name: str
    result: Any


@dataclasses.dataclass
class Slot:
    """An access to a part of an array's element, as in `y[i].x += value`. With a `pointer`, it only points there."""

    slot: Any
    operation: str | None = None
    value: Any = None
    pointer: Any = None


@dataclasses.dataclass
class ArrayGradient:
    """`result` is `wp.adjoint[array]`."""

    array: Any
    result: Any


@dataclasses.dataclass
class Return:
    values: Sequence[Any]


Event: TypeAlias = Line | Call | GradCall | Attribute | Slot | ArrayGradient | Return


def _kept_values(function: ast.AST) -> Iterator[ast.expr]:
    """The expressions that must be read at once if they are an element or a field.

    Warp would read a condition, or the right side of `a, b = c, d`, again at each use, and so see the writes in
    between. And its `wp.tile` fails on a value that has not been read yet.
    """
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.IfExp):
            yield node.test
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple):
            yield from node.value.elts
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "tile":
            yield from (*node.args, *(keyword.value for keyword in node.keywords))


class Listener(codegen.Adjoint):
    """Warp's translator of one function, which keeps `events` in place of the C++."""

    events: list[tuple[Event, ir.Location]]
    references: dict[str, Any]
    """Where each expression that is passed by reference leads."""
    symbols: dict[str, Any]
    statics: Mapping[str, tuple[Any, Any]] = {}
    static_variables: tuple[codegen.Var, ...] = ()
    unrolled = 1
    _calls: list[Call]
    """Those under way. Warp loads a call's arguments by further calls."""
    _read_at_once: set[ast.AST]

    @staticmethod
    def has_manual_ref_adjoint(func: wp.Function) -> Any:
        """Warp's own adjoint cannot pass a `wp.ref`. Ours can."""
        return True

    def where(self, line: int | None = None) -> ir.Location:
        line = (self.lineno or 0) if line is None else line
        # Warp builds the instance of a generic function from its text, which it numbers from zero.
        first = self.fun_lineno or self.func.__code__.co_firstlineno
        return ir.Location(self.filename, first + line, self.source_lines[line].strip())

    @property
    def definition(self) -> ir.Location:
        return self.where(self.tree.body[0].lineno - 1)

    def record(self, event: Event) -> None:
        self.events.append((event, self.where()))

    def build(self, *args: Any, **kwargs: Any) -> None:
        self.events, self.references, self._calls = [], {}, []
        self._read_at_once = set(_kept_values(self.tree.body[0]))
        super().build(*args, **kwargs)

    def emit_FunctionDef(self, node: ast.FunctionDef) -> None:
        for name, (annotation, value) in self.statics.items():
            self.symbols[name] = value if isinstance(value, wp.Function) else self.add_var(annotation, constant=value)
            if folding.is_assigned(name, node):
                self.symbols[name] = self.add_builtin_call("copy", [self.symbols[name]])
        self.static_variables = tuple(self.symbols[name] for name in self.statics)
        super().emit_FunctionDef(node)

    def eval(self, node: ast.AST) -> Any:
        value = super().eval(node)
        return self.load(value) if node in self._read_at_once and isinstance(value, codegen.Var) else value

    def materialize_redefinitions(self, symbols: Mapping[str, Any]) -> None:
        # Warp hands a loop's variables to the next trip one by one, so `a, b = b, a` would lose one of them.
        moved = {name: first for name, first in symbols.items() if self.symbols[name] is not first}
        for name in moved:
            value = self.symbols[name]
            if any(value is first for first in moved.values()) and not types.is_tile(value.type):
                self.symbols[name] = self.add_builtin_call("copy", [value])
        super().materialize_redefinitions(symbols)

    def add_forward(self, statement: str, replay: str | None = None, skip_replay: bool = False) -> None:
        call = self._calls[-1] if self._calls else None
        if call is not None and call.arguments is not None and not call.is_recorded:
            call.is_recorded = True
            self.record(call)
        elif not statement.startswith("//"):
            self.record(Line(statement))

    def add_reverse(self, statement: str) -> None:
        if self._calls and self._calls[-1].is_recorded:
            self._calls[-1].has_adjoint = True

    def end_while(self) -> None:
        self.add_forward(f"end_{self.loop_blocks[-1].label}:;")
        super().end_while()

    def add_return(self, var: Sequence[codegen.Var] | None) -> None:
        self.record(Return(tuple(var or ())))

    def add_call(self, *args: Any, return_resolved: bool = False, **kwargs: Any) -> Any:
        self._calls.append(call := Call())
        try:
            output, call.function, bound = super().add_call(*args, **kwargs | {"return_resolved": True})
        finally:
            self._calls.pop()
        call.results = () if output is None else tuple(output) if isinstance(output, Sequence) else (output,)
        return (output, call.function, bound) if return_resolved else output

    def add_builtin_call(self, *args: Any, **kwargs: Any) -> Any:
        count = len(self.events)
        output = super().add_builtin_call(*args, **kwargs)
        for event, _ in self.events[count:]:
            if isinstance(event, Call):
                event.is_written_out = False
        return output

    def resolve_call(self, *args: Any, **kwargs: Any) -> Any:
        function, *rest = super().resolve_call(*args, **kwargs)
        if function.is_builtin() and function.dispatch_func is not None:
            function = copy.copy(function)
            function.dispatch_func = self._noting_templates(function.dispatch_func)
        return function, *rest

    def lto_dispatch(self, *args: Any) -> Any:
        return self._noting_templates(super().lto_dispatch)(*args)

    def _noting_templates(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any) -> Any:
            found = dispatch(*args)
            if self._calls:
                # A later line may move a tile to shared memory, and its type changes in place.
                self._calls[-1].templates = [item.ctype() if types.is_tile(item) else item for item in found[1]]
            return found

        return noting

    def format_forward_call_args(self, args: Any, use_initializer_list: bool, *, replay: bool = False) -> str:
        if not replay:
            self._calls[-1].arguments, self._calls[-1].in_braces = list(args), use_initializer_list
        return super().format_forward_call_args(args, use_initializer_list, replay=replay)

    def format_reverse_call_args(self, *args: Any, **kwargs: Any) -> Any:
        self._calls[-1].adjoint_takes_results = kwargs["has_output_args"]
        return super().format_reverse_call_args(*args, **kwargs)

    def add_grad_call(self, func: wp.Function, args: Any, kwargs: Any) -> Any:
        count = len(self.events)
        output = super().add_grad_call(func, args, kwargs)
        function = self.resolve_call(func, args, kwargs)[0]
        call = f"{function.namespace}{function.native_func}("
        adjoint = f"{function.namespace}adj_{function.native_func}("
        for number, (event, location) in enumerate(self.events[count:], count):
            if isinstance(event, Line) and (call in event.code or event.code.startswith(adjoint)):
                self.events[number] = GradCall(function, event.code), location
        return output

    def emit_addressable_reference(self, *args: Any, **kwargs: Any) -> Any:
        reference = super().emit_addressable_reference(*args, **kwargs)
        if reference.ref_origin.root is not reference:  # A parameter that is handed on leads to itself.
            self.references[reference.emit()] = reference.ref_origin
        return reference

    def emit_Attribute(self, node: ast.Attribute, aggregate: Any = None, *, as_target: bool = False) -> Any:
        if aggregate is None and not hasattr(node, "is_adjoint"):
            aggregate = self.eval(node.value)
        count = len(self.events)
        output = super().emit_Attribute(node, aggregate, as_target=as_target)
        if len(self.events) > count and isinstance(self.events[-1][0], Line):
            self._replace_line(Attribute(aggregate, node.attr, output))
        return output

    def array_slot_reference(self, slot: Any, origin: Any) -> codegen.Var:
        reference = super().array_slot_reference(slot, origin)
        self._replace_line(Slot(slot, pointer=reference))
        return reference

    def emit_array_slot(self, slot: Any, rhs: codegen.Var, operation: str | None = None) -> Any:
        if codegen.is_reference(rhs.type):
            rhs = self.add_builtin_call("copy", [rhs])
        super().emit_array_slot(slot, rhs, operation)
        self._replace_line(Slot(slot, operation, rhs))
        return True

    def _replace_line(self, event: Event) -> None:
        self.events.pop()
        self.record(event)

    def make_adjoint_target_var(self, source_var: Any) -> Any:
        if not isinstance(source_var, codegen.Var) or not types.is_array(codegen.strip_reference(source_var.type)):
            return super().make_adjoint_target_var(source_var)
        result = self.add_var(codegen.strip_reference(source_var.type))
        self.record(ArrayGradient(source_var, result))
        return result

    def eval_num(self, a: ast.expr) -> tuple[bool, Any]:
        value = folding.integer_value(a, self.symbols, self.static_variables)
        return super().eval_num(a) if value is None else (True, value)

    def get_unroll_range(self, loop: ast.For) -> Any:
        options = self.builder_options
        if folding.mentions(loop.iter, self.symbols, self.static_variables):
            self.builder_options = options | {"max_unroll": STATIC_UNROLL_LIMIT // self.unrolled}
        iterations = super().get_unroll_range(loop)
        self.builder_options = options
        if isinstance(iterations, range):
            self.unrolled *= max(len(iterations), 1)
        return iterations

    def emit_For(self, node: ast.For) -> None:
        outer = self.unrolled
        super().emit_For(node)
        self.unrolled = outer


# Warp dispatches on a table of plain functions, which would pass the overrides by.
Listener.node_visitors = {
    kind: getattr(Listener, visit.__name__) for kind, visit in codegen.Adjoint.node_visitors.items()
}
