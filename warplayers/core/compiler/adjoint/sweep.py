"""Writes the C++ of a sweep: a block run again as far as needed, and then undone from its last statement to its first.

Whatever a statement overwrites is saved first, if the reverse of an earlier one needs it, and is put back on the way.
A jump out of the block leads to the place in the reverse that belongs to it.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from warplayers.core.compiler import emit, ir
from warplayers.core.compiler.adjoint import builtins, liveness
from warplayers.core.compiler.adjoint.effects import CALLERS, NOWHERE, Places, named
from warplayers.core.compiler.adjoint.loops import Plan, Planner
from warplayers.core.compiler.adjoint.request import Request
from warplayers.core.compiler.adjoint.steps import Steps

_Leave: TypeAlias = Callable[[ir.Jump], list[str]]


def _braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *emit.indented(lines), "}"]


class Writer:
    """Of one function's body. `extra` has the declarations of the variables that are not the function's own."""

    def __init__(self, steps: Steps, request: Request, extra: Mapping[str, str]) -> None:
        self.steps, self.function, self.request, self.extra = steps, steps.function, request, extra
        self.planner, self.numbers = Planner(steps), itertools.count()
        tiles = {name for name in self.function.parameters if self.function.variables[name].type.kind == "tile"}
        self.lent = frozenset({CALLERS, *tiles})
        """The caller's storage."""

    def replay(self) -> list[str]:
        """The function without its writes to the kernel's arrays."""
        needed = liveness.Slice(self.steps)
        needed.block(self.function.body, self.lent, {("return", ""): self.lent})
        lines = self.run(self.function.body, needed.kept, emit.jump)
        declarations = [self.declaration(name, is_adjoint=False) for name in self.mentioned(lines, "var")]
        return [*filter(None, declarations), *lines, *["return {};"] * (len(self.function.returns) == 1)]

    def needs(self) -> Places:
        return frozenset(self.planner.new_slice().block(self.function.body, NOWHERE, {}))

    def adjoint(self) -> list[str]:
        needed = self.planner.new_slice()
        needed.block(self.function.body, NOWHERE, {})
        sweep = _Sweep(self, needed.kept, self.function.body, required=self.lent - {CALLERS})
        return self.declared(sweep.lines(lambda jump: []), None)

    def mentioned(self, lines: list[str], prefix: str) -> list[str]:
        """The variables whose values (`var`) or adjoints (`adj`) the lines mention, in the order of declaration."""
        found = {f"var_{name}" for name in re.findall(rf"\b{prefix}_(\w+)", " ".join(lines))}
        return [name for name in (*self.steps.variables, *self.extra) if name in found]

    def declared(self, lines: list[str], only: Places | None) -> list[str]:
        """`lines` after the declarations that they need. Shared memory is set aside once, by the function."""
        adjoints = self.mentioned(lines, "adj")
        tiles = [name for name in adjoints if self.is_tile(name)]

        def is_due(name: str) -> bool:
            return only is None or (name in only and not self.is_allocated(name))

        values = [self.declaration(name) for name in self.mentioned([*lines, *tiles], "var") if is_due(name)]
        return [*filter(None, [*values, *map(self.adjoint_declaration, filter(is_due, adjoints))]), *lines]

    def is_tile(self, name: str) -> bool:
        return name in self.steps.variables and self.steps.variables[name].type.kind == "tile"

    def is_allocated(self, name: str) -> bool:
        return self.is_tile(name) or self.steps.effects.is_local_array(name)

    def declaration(self, name: str, *, is_adjoint: bool = True) -> str:
        if name in self.extra:
            return self.extra[name]
        variable = self.steps.variables[name]
        text = variable.replay_declaration if is_adjoint else variable.declaration
        # A reverse may be handed a value that was not worth computing, and C++ wants it to be some value.
        return f"{text[:-1]} = {{}};" if text.endswith(f" {name};") and variable.type.kind != "tile" else text

    def adjoint_declaration(self, name: str) -> str:
        variable = self.steps.variables[name]
        if variable.adjoint_declaration and variable.type.code.startswith("wp::tuple_t"):
            return f"{variable.adjoint_declaration} wl::clear({emit.adjoint_name(name)});"
        return variable.adjoint_declaration

    def variables_of(self, places: Iterable[str]) -> list[str]:
        """What to save, so as to save these places. A local array's descriptor never changes."""
        return sorted(place.lstrip("*") for place in places if not self.steps.effects.is_local_array(place))

    def replayed(self, statement: ir.Statement) -> list[str]:
        step = self.steps[statement]
        if step.replay_obstacle is not None:
            self.request.refuse(step.replay_obstacle)
        return [step.replay]

    def run(self, block: ir.Block, kept: Collection[ir.Node], leave: _Leave) -> list[str]:
        """The kept nodes of a block, with nothing saved."""
        lines: list[str] = []
        for node in (node for node in block if node in kept):
            if isinstance(node, ir.Statement):
                lines += self.replayed(node)
            elif isinstance(node, ir.Jump):
                lines += leave(node)
            elif isinstance(node, ir.Loop):
                lines += self.run_loop(node, kept, leave)
            else:
                lines += _branch(node.condition, *(self.run(side, kept, leave) for side in (node.body, node.otherwise)))
        return lines

    def run_loop(self, loop: ir.Loop, kept: Collection[ir.Node], leave: _Leave, each: Iterable[str] = ()) -> list[str]:
        number = next(self.numbers)

        def jump(node: ir.Jump) -> list[str]:
            return [f"goto {node.keyword}_{number};"] if node.label == loop.label else leave(node)

        body = [*each, *self.run(loop.body, kept, jump), f"continue_{number}:;"]
        return [*_braced("for (;;)", body), f"break_{number}:;"]


def _branch(condition: str, body: list[str], otherwise: list[str]) -> list[str]:
    lines = _braced(f"if ({condition})", body)
    return [*lines[:-1], *_braced("} else", otherwise)] if otherwise else lines


@dataclasses.dataclass
class _Code:
    forward: list[str] = dataclasses.field(default_factory=list)
    reverse: list[str] = dataclasses.field(default_factory=list)


class _Sweep:
    """`required` are the places that the reverses so far will need as they are now. `private` is None outside loops."""

    def __init__(
        self,
        writer: Writer,
        kept: Collection[ir.Node],
        block: ir.Block,
        required: Places = NOWHERE,
        private: Places | None = None,
    ) -> None:
        self.writer, self.steps, self.kept, self.block = writer, writer.steps, kept, block
        self.required, self.private = set(required), private
        self.declarations: list[str] = []
        self.rewound: set[str] = set()
        """What the reverse leaves otherwise than the forward part did."""
        self.before_leaving: _Leave = lambda jump: []

    def lines(self, before_leaving: _Leave, at_end: Iterable[str] = ()) -> list[str]:
        self.before_leaving = before_leaving
        code = self.nodes(self.block)
        return [*self.declarations, *code.forward, *at_end, *code.reverse]

    def nodes(self, block: ir.Block) -> _Code:
        parts = [self.node(node) for node in block if node in self.kept or self.writer.planner.is_active(node)]
        return _Code([x for part in parts for x in part.forward], [x for part in reversed(parts) for x in part.reverse])

    def node(self, node: ir.Node) -> _Code:
        if isinstance(node, ir.Statement):
            return self.statement(node)
        if isinstance(node, ir.Branch):
            return self.branch(node)
        if isinstance(node, ir.Loop):
            return self.loop(node)
        label, results = f"undo_{next(self.writer.numbers)}", result_adjoints(self.writer.function)
        active = self.steps.active(named(*node.values))
        pairs = zip(node.values, results, strict=False)
        seeds = [self.seed(value, result) for value, result in pairs if value in active]
        return _Code([*self.before_leaving(node), f"goto {label};"], [f"{label}:;", *seeds])

    def seed(self, value: str, result: str) -> str:
        adjoint = emit.adjoint_name(value)
        return f"{adjoint} += {result};" if self.writer.is_tile(value) else f"wl::add_to({adjoint}, {result});"

    def copies(self, places: Iterable[str]) -> _Code:
        """Saves the places, and puts them back."""
        code = _Code()
        for name in self.writer.variables_of(places):
            copy = f"saved_{next(self.writer.numbers)}"
            self.declarations.append(f"wl::Saved<decltype({name})> {copy};")
            code.forward.append(f"{copy}.save({name});")
            code.reverse.append(f"{copy}.restore({name});")
        return code

    def overwrite(self, places: Iterable[str]) -> _Code:
        lost = self.required.intersection(places) - {CALLERS}
        self.required -= lost
        self.rewound |= lost
        return self.copies(lost)

    def statement(self, statement: ir.Statement) -> _Code:
        step, is_kept = self.steps[statement], statement in self.kept
        if step.reverse_obstacle is not None and step.is_active:
            self.writer.request.refuse(step.reverse_obstacle)
        self.required |= step.needs
        written = step.writes if is_kept else NOWHERE
        early, late = self.overwrite(written - step.needs_after), self.overwrite(written & step.needs_after)
        self.required |= step.needs_after
        forward = [*early.forward, *late.forward, *(self.writer.replayed(statement) if is_kept else ())]
        cleared = self.cleared(statement) if step.is_active else []
        return _Code(forward, [*early.reverse, *step.reverse, *cleared, *late.reverse])

    def cleared(self, statement: ir.Statement) -> list[str]:
        """In a loop, the adjoint of a result must not be handed on again by the next trip."""
        lines = []
        for name in statement.results if self.private is not None else ():
            kind, adjoint = self.steps.variables[name].type, emit.adjoint_name(name)
            if kind.kind == "tile":
                lines.append(f"{adjoint}.grad_zero();")
            elif kind.is_local_array or (builtins.is_differentiable(kind) and name not in (self.private or ())):
                lines.append(f"wl::clear({adjoint});")
        return lines

    def branch(self, branch: ir.Branch) -> _Code:
        required = set(self.required)
        body = self.nodes(branch.body)
        required, self.required = self.required, required
        otherwise = self.nodes(branch.otherwise)
        self.required |= required
        if not body.reverse and not otherwise.reverse:
            return _Code(_branch(branch.condition, body.forward, otherwise.forward))
        taken = f"taken_{next(self.writer.numbers)}"
        self.declarations.append(f"bool {taken} = false;")
        forward = _branch(branch.condition, [f"{taken} = true;", *body.forward], otherwise.forward)
        return _Code(forward, _branch(taken, body.reverse, otherwise.reverse))

    def loop(self, loop: ir.Loop) -> _Code:
        writer, number = self.writer, next(self.writer.numbers)
        written = liveness.writes_of(self.steps, loop)
        outer = self.overwrite(written)
        each: list[str] = []
        own = _Code()
        if writer.planner.is_active(loop):
            plan = writer.planner.plan(loop)
            self.required |= plan.needs - written
            self.rewound |= written
            method = {"in order": self.in_order, "by index": self.by_index, "checkpoints": self.checkpoints}
            own, each = method[plan.method](loop, plan, number)

        def leave(jump: ir.Jump) -> list[str]:
            return [*self.before_leaving(jump), f"goto undo_{number};"]

        first_run = writer.run_loop(loop, self.kept, leave, each) if loop in self.kept else []
        label = [f"undo_{number}:;"] * any(liveness.exits_of(loop))
        return _Code([*outer.forward, *own.forward, *first_run], [*label, *own.reverse, *outer.reverse])

    def trip(self, loop: ir.Loop, plan: Plan) -> list[str]:
        sweep = _Sweep(self.writer, plan.trip, loop.body, private=plan.private)
        return self.writer.declared(sweep.lines(lambda jump: []), plan.private)

    def in_order(self, loop: ir.Loop, plan: Plan, number: int) -> tuple[_Code, list[str]]:
        # A dry run tells which of the state the reverse of a trip disturbs.
        trial = _Sweep(self.writer, plan.trip, loop.body, private=plan.private)
        trial.lines(lambda jump: [])
        entry, onward = self.copies(plan.state), self.copies(plan.state & trial.rewound)

        def leave(jump: ir.Jump) -> list[str]:
            return (
                onward.forward
                if (jump.keyword, jump.label) == ("continue", loop.label)
                else [f"more_{number} = false;"]
            )

        sweep = _Sweep(self.writer, plan.trip, loop.body, private=plan.private)
        trip = self.writer.declared(sweep.lines(leave, onward.forward), plan.private)
        body = [*_braced("", trip), *(_braced(f"if (more_{number})", onward.reverse) if onward.reverse else ())]
        trips = _braced(f"for (bool more_{number} = true; more_{number};)", body)
        return _Code(entry.forward, [*entry.reverse, *trips]), []

    def by_index(self, loop: ir.Loop, plan: Plan, number: int) -> tuple[_Code, list[str]]:
        entry, trip = self.copies(plan.state), f"trip_{number}"
        self.declarations.append(f"int {trip} = 0;")
        body = [*entry.reverse, plan.seek.format(trip=trip), *self.trip(loop, plan)]
        return _Code(entry.forward, _braced(f"while ({trip}-- > 0)", body)), [f"++{trip};"]

    def checkpoints(self, loop: ir.Loop, plan: Plan, number: int) -> tuple[_Code, list[str]]:
        names, kind, points = self.writer.variables_of(plan.state), f"State_{number}", f"points_{number}"
        fields = " ".join(f"wl::Saved<decltype({name})> s{i};" for i, name in enumerate(names))
        self.declarations += [
            f"struct {kind} {{ {fields} }};",
            f"typename wl::Checkpoints<{kind}>::Room room_{number};",
            f"wl::Checkpoints<{kind}> {points} {{ room_{number} }};",
        ]
        save, restore = (
            " ".join(f"state->s{i}.{verb}({x});" for i, x in enumerate(names)) for verb in ("save", "restore")
        )
        again = self.writer.run(loop.body, plan.advance, lambda jump: [f"goto advanced_{number};"])
        again += [f"advanced_{number}:;", f"if ({kind}* state = {points}.advance()) {{ {save} }}"]
        body = [restore, *_braced(f"while ({points}.is_early())", again), *_braced("", self.trip(loop, plan))]
        reverse = _braced(f"while (const {kind}* state = {points}.rewind())", body)
        return _Code([], reverse), [f"if ({kind}* state = {points}.record()) {{ {save} }}"]


def result_adjoints(function: ir.Function) -> list[str]:
    return ["adj_ret"] if len(function.returns) == 1 else [f"adj_ret_{i}" for i in range(len(function.returns))]
