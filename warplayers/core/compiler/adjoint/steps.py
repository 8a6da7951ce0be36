"""Turns each statement into a step: how to run it again without touching the kernel's arrays, and how to undo it."""

import dataclasses
import re
from collections.abc import Callable, Mapping

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import ELEMENT_OPERATIONS
from warplayers.core.compiler.adjoint import builtins, normal_form, rules
from warplayers.core.compiler.adjoint.activity import Activity
from warplayers.core.compiler.adjoint.effects import CALLERS, NOWHERE, Effects, Places, is_global, named, union
from warplayers.core.compiler.adjoint.request import Obstacle
from warplayers.core.compiler.emit import adjoint_name


@dataclasses.dataclass(frozen=True)
class Step:
    """Its places are the thread's own: the kernel's arrays are never written, so nothing needs saving from them."""

    replay: str = ""
    reads: Places = NOWHERE
    kills: Places = NOWHERE
    changes: Places = NOWHERE
    is_essential: bool = False
    """It is replayed even if nothing reads what it writes."""
    replay_obstacle: Obstacle | None = None
    reverse: tuple[str, ...] = ()
    needs: Places = NOWHERE
    """What `reverse` must find as it was before the statement."""
    needs_after: Places = NOWHERE
    """What it must find as the statement left it."""
    reverse_obstacle: Obstacle | None = None
    is_active: bool = False

    @property
    def writes(self) -> Places:
        return self.kills | self.changes


def own(places: Places) -> Places:
    return frozenset(place for place in places if not is_global(place))


class Steps:
    """The steps of one function. Without `activity` they can only be replayed.

    `read_back` has the replays, or the obstacles, of statements that touch a result which the kernel also reads.
    `needed_by` gives the parameters whose values a function's adjoint needs.
    """

    def __init__(
        self,
        effects: Effects,
        activity: Activity | None,
        read_back: Mapping[ir.Statement, Step | Obstacle],
        needed_by: Callable[[ir.Function], Places],
    ) -> None:
        self.effects, self.function = effects, effects.function
        self._activity, self._read_back, self._needed_by = activity, read_back, needed_by
        self.variables = dict(self.function.variables)
        statements = effects.statements
        self._loaded_from = {s.results[0]: s.arguments[0] for s in statements if s.operation == "load"}
        self._unstable = effects.whole.changes.union(
            [CALLERS, *(f"*{name}" for name in self.variables)],
            (s.arguments[0] for s in statements if s.operation == "assign"),
            effects.targets(*(s.results[0] for s in statements if s.operation == "reference")),
        )
        self._steps = {statement: self._step(statement) for statement in statements}

    def __getitem__(self, statement: ir.Statement) -> Step:
        return self._steps[statement]

    def active(self, places: Places) -> Places:
        return NOWHERE if self._activity is None else self._activity.active(self.function, places)

    def _varied(self, places: Places) -> Places:
        return NOWHERE if self._activity is None else self._activity.varied(self.function, places)

    def _has_shadow(self, pointer: str) -> bool:
        """Warp sums a pointer's adjoint and hands it on where the pointer was taken, which is too late if its target
        changes in between. Such a pointer gets a second one, to the target's adjoint."""
        return self.effects.is_pointer(pointer) and not self.effects.targets(pointer).isdisjoint(self._unstable)

    def _step(self, statement: ir.Statement) -> Step:
        step = self._replay(statement)
        if isinstance(found := self._read_back.get(statement), Obstacle):
            # The reverse of anything but a load may read the array too.
            is_load = statement.operation in ("load", "tile_load", "tile_load_indexed")
            step = dataclasses.replace(
                step, replay_obstacle=step.replay_obstacle or found, reverse_obstacle=None if is_load else found
            )
        elif found is not None:
            step = found
        if self._activity is None:
            return step
        effect = self.effects[statement]
        for name in effect.kills:
            if self.effects.is_local_array(name):
                step = dataclasses.replace(step, replay=f"{step.replay} wl::attach({name}, {adjoint_name(name)});")
        if statement.operation == "view":
            # A view forgets that its array's gradient is read-only, and a store's reverse would clear it.
            flags = f"{statement.results[0]}.flags = {statement.arguments[0]}.flags;"
            step = dataclasses.replace(step, replay=f"{step.replay} {flags}")
        pointer = next(filter(self._has_shadow, statement.results), None)
        if pointer is not None and builtins.is_differentiable(self.variables[pointer].type):
            return self._with_shadow(statement, step, pointer)
        if statement.operation == "field" and statement.field in ("ptr", "data", "grad"):
            return self._with_raw_pointer(statement, step)
        # A view of a tile shares the tile's adjoint, so there is nothing to hand on.
        is_view = statement.operation != "call" and any(map(self.effects.is_tile_view, effect.kills))
        if is_view or not self.active(effect.writes):
            return step
        return self._with_reverse(statement, step)

    def _replay(self, statement: ir.Statement) -> Step:
        effect, callee = self.effects[statement], self.effects.callee(statement)
        step = Step(statement.code, own(effect.uses | effect.loads), effect.kills, own(effect.changes))
        writes_result = effect.changes != step.changes
        if callee is not None:
            name, snippet = callee.function.name, callee.function.snippet
            step = dataclasses.replace(step, replay=re.sub(rf"\b{name}\(", f"replay_{name}(", statement.code))
            if snippet is not None and writes_result and not snippet.replay_definition:
                return dataclasses.replace(step, replay_obstacle=rules.unreplayable_snippet(statement, callee.function))
            # Such a snippet may be a barrier.
            return dataclasses.replace(step, is_essential=snippet is not None and not effect.writes)
        if statement.operation in builtins.EXTREMES:
            step = dataclasses.replace(step, kills=step.kills | {rules.winner(statement)})
        if writes_result:
            stand_in = " ".join(f"{name} = {{}};" for name in statement.results if name not in self._tiles(statement))
            return dataclasses.replace(step, replay=stand_in, replay_obstacle=rules.unreplayable_write(statement))
        if statement.operation in builtins.EXTREMES:
            noted = rules.guarded(statement, f"{rules.winner(statement)} = *{rules.element(statement)};")
            return dataclasses.replace(step, replay=f"{statement.code} {noted}")
        if statement.replay and re.search(r"\breplay_", statement.replay):
            # A tile operation applies a function that has a replay of its own.
            return dataclasses.replace(step, replay=statement.replay)
        return step

    def _tiles(self, statement: ir.Statement) -> set[str]:
        names = named(*statement.arguments, *statement.results)
        return {name for name in names if name in self.variables and self.variables[name].type.kind == "tile"}

    def _with_shadow(self, statement: ir.Statement, step: Step, pointer: str) -> Step:
        shadow = rules.shadow(pointer)
        self.variables[shadow] = normal_form.local(shadow, self.variables[pointer].type)
        may_be_absent = any(map(is_global, self.effects.targets(pointer) - self.effects.results))
        code = rules.shadow_definition(statement, self.effects.is_pointer, may_be_absent)
        reads = step.reads | (named(code) - {shadow, f"{pointer}_spare"})
        return dataclasses.replace(step, replay=f"{step.replay} {code}", reads=reads, kills=step.kills | {shadow})

    def _with_raw_pointer(self, statement: ir.Statement, step: Step) -> Step:
        elements = self.effects.elements(statement.arguments[0])
        if not self._varied(elements) and elements.isdisjoint(self.effects.results):
            return step
        return dataclasses.replace(step, is_active=True, reverse_obstacle=rules.raw_pointer(statement))

    def _with_reverse(self, statement: ir.Statement, step: Step) -> Step:
        effect, callee = self.effects[statement], self.effects.callee(statement)
        varied = self._varied(effect.uses | effect.loads)
        context = rules.Context(self.effects, varied, self.active(effect.writes), self._has_shadow)
        reverse, obstacle = rules.reverse(statement, context)
        for name in statement.arguments:
            # Warp credits the pointer that a value was loaded through. Here the load does that.
            if (pointer := self._loaded_from.get(name)) and builtins.is_differentiable(self.function.type_of(name)):
                pattern = re.compile(rf"\b{adjoint_name(pointer)}\b")
                reverse = tuple(pattern.sub(adjoint_name(name), line) for line in reverse)
        needed = named(*reverse) - self._not_needed(statement, varied)
        if callee is not None or not builtins.LINEAR.fullmatch(statement.operation):
            needed |= own(effect.loads)
        # Warp shows a hand-written rule what a call has left behind. Our own adjoints start from before it.
        is_ours = callee is not None and callee.function.snippet is None and callee.function.custom_adjoint is None
        after = NOWHERE if is_ours else needed & step.writes
        before = (needed | step.changes) - step.kills if is_ours else needed - after
        return dataclasses.replace(
            step,
            reverse=reverse,
            needs=before,
            needs_after=after,
            reverse_obstacle=step.reverse_obstacle or obstacle,
            is_active=True,
        )

    def _not_needed(self, statement: ir.Statement, varied: Places) -> Places:
        """The variables that the reverse mentions, but whose values reach no active adjoint."""
        operation, arguments = statement.operation, statement.arguments
        if callee := self.effects.callee(statement):
            if callee.function.snippet is not None or callee.function.custom_adjoint is not None:
                return NOWHERE
            needed = self._needed_by(callee.function)
            pairs = zip(callee.function.parameters, arguments, strict=False)
            used = [a for p, a in pairs if p in needed or self.effects.is_tile_view(a)]
            return named(*arguments, *statement.results) - named(*used)
        if builtins.LINEAR.fullmatch(operation):
            names = named(*arguments[operation == "where" :], *statement.results)
            values = {name for name in names if builtins.is_differentiable(self.function.type_of(name))}
            values |= set(statement.results) if operation in ELEMENT_OPERATIONS else set()
            views = {name for name in names if self.effects.is_tile_view(name)}
            return frozenset(values - views - named(*arguments[: operation == "where"]))
        if operation == "tile_matmul":
            accumulators = union([statement.results, builtins.changed_arguments(statement)])
            return frozenset(name for name in accumulators if not self.effects.is_tile_view(name))
        if operation in ("mul", "cw_mul", "dot", "cross", "div") and arguments[0] != arguments[1]:
            if all((kind := self.function.type_of(name)) and builtins.is_transform(kind) for name in arguments):
                # The first one's rotation acts twice on the second's translation.
                return NOWHERE
            # Each factor matters only to the other's adjoint.
            first, second = arguments
            unneeded = [first, *statement.results] * (second not in varied)
            unneeded += [second] * (first not in varied and operation != "div")
            return frozenset(name for name in unneeded if not self.effects.is_tile_view(name))
        return NOWHERE
