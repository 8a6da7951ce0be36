"""Reverse mode: writes the adjoint of a kernel. docs/gradients.md says what it covers.

Warp supplies the derivative of each built-in. What holds them together is ours, since that is where Warp's own adjoint
goes wrong: loops, values that are overwritten, and results that are read back. In the order of their work:

- read_back, undo_log: where to find the values that the kernel read from the arrays that it writes.
- rules, reversals: how to run one instruction again, and how to undo it.
- liveness, loops, sweep: which instructions to run again, in which order, and the code that does so.
"""

import dataclasses
import functools
from collections.abc import Callable

from warplayers.core import builtins, ir
from warplayers.core.analysis.activity import Activity, Flow
from warplayers.core.analysis.aliases import FOREIGN, Aliases, Memory, memories
from warplayers.core.analysis.indices import Indices
from warplayers.core.passes import inline, unset
from warplayers.core.passes.reverse import rules, undo_log
from warplayers.core.passes.reverse.read_back import ReadBack
from warplayers.core.passes.reverse.request import Lost, Obstacle, Request
from warplayers.core.passes.reverse.reversals import Reversals, Surroundings
from warplayers.core.passes.reverse.sweep import Writer

__all__ = ["Adjoint", "Request", "adjoint", "reads_result", "with_grad_calls"]

_SMALL = 32
"""With so few instructions, passing an adjoint its many arguments costs as much as its work. Clang would call it."""


@dataclasses.dataclass(frozen=True)
class Adjoint:
    unit: ir.Unit
    """Its kernel takes the parameters, their adjoints, and then the undo log if there is one."""
    log: undo_log.Sizer | None = None
    logged: frozenset[ir.Path] = frozenset()
    """The arrays of which it needs a working copy, as they were before the launch."""
    rehearsal: str = ""
    """The function that every thread must run before any is undone. It takes the parameters and the log."""


def reads_result(indices: Indices, path: ir.Path, *, is_inout: bool) -> bool:
    """Whether the adjoint can use an array's values from after the launch. For an `inout` they replace the first."""
    accesses = indices.to(path)
    if is_inout:
        # What an update returns can only be found from the first values.
        return bool(accesses) and all(
            a.instruction.operation in rules.EXTREMES and not a.instruction.results for a in accesses
        )
    aliases = indices.aliases
    ruled = (function for function in indices.unit if function.rules and not function.snippet)
    handed = aliases.all_origins(memory for function in ruled for memory in aliases.parameter_memories(function))
    return aliases.arguments.get(path) in handed or bool(indices.kinds(path) - {"store", "add"})


def adjoint(unit: ir.Unit, request: Request) -> Adjoint:
    indices = Indices(Aliases(_normal_form(unit, request), request.inputs))
    aliases, kernel = indices.aliases, indices.unit.kernel
    for instruction in unit.instructions:
        if builtins.of(instruction).writes_handle:
            request.refuse(rules.foreign_write(instruction))
    if write := indices.first_write(FOREIGN):
        request.refuse(rules.foreign_write(write.instruction))

    activity = Activity(Flow(aliases), request.wanted, request.given)
    large = [Memory(v) for v in kernel.variables if request.logs_local_arrays and undo_log.is_large(v)]
    logged = frozenset(
        m for m in large if not undo_log.obstacle(indices, request, Lost(frozenset({m}), kernel.location))
    )
    # Logging an array means making its writes, whose values may come from further arrays that have been overwritten.
    while True:
        attempt = _Attempt(indices, activity, request, undo_log.with_neighbours(aliases, logged))
        found = attempt.adjoint()
        if not attempt.lost:
            return found
        logged |= attempt.lost


def with_grad_calls(unit: ir.Unit, name: str) -> ir.Unit:
    """For a kernel that runs forward: adds the adjoints that `wp.grad` calls."""
    if "grad" not in unit.operations:
        return unit
    request = Request(name)
    indices = Indices(Aliases(_normal_form(unit, request)))
    attempt = _Attempt(indices, Activity(Flow(indices.aliases), ()), request, frozenset())
    return attempt.unit_of(indices.unit.kernel)


def _normal_form(unit: ir.Unit, request: Request) -> ir.Unit:
    """Inlines the calls that reach storage which changes: references, local arrays, and results that are read back."""
    aliases = Aliases(unit, request.inputs)
    whole = aliases.effect(unit.kernel)
    read_back = memories(whole.reads & whole.changes)

    @functools.cache
    def should_inline(callee: ir.Function) -> bool:
        effect = aliases.effect(callee)
        touched = aliases.all_origins(memories(effect.reads | effect.changes))
        handed = aliases.all_origins(aliases.parameter_memories(callee))
        variables = (variable for function in unit.reached_from([callee]) for variable in function.variables)
        return (
            bool(callee.references)
            or any(kind.holds_arrays for kind in callee.returns)
            or any(map(aliases.is_local, handed))
            or not read_back.isdisjoint(touched & handed)
            or (request.logs_local_arrays and any(map(undo_log.is_large, variables)))
        )

    return inline.inlined(unit, should_inline).rewritten(inline.with_own_parameters).rewritten(unset.with_zeros)


class _Attempt:
    """Writes the adjoint with some arrays logged, and notes in `lost` which others it would need logged too."""

    def __init__(self, indices: Indices, activity: Activity, request: Request, logged: frozenset[Memory]) -> None:
        self.indices, self.aliases, self.unit = indices, indices.aliases, indices.unit
        self.activity, self.request, self.logged = activity, request, logged
        self.log = ir.Variable(undo_log.TYPE, "log") if logged else None
        self.lost: set[Memory] = set()
        self._makers: dict[str, Callable[[], ir.Function]] = {}
        self._writer = functools.cache(self._new_writer)
        self._needs = functools.cache(lambda function: self._writer(function, True).needs())
        self._size = functools.cache(self._count_instructions)

    def adjoint(self) -> Adjoint:
        kernel, log = self.unit.kernel, self.log
        own = self._adjoint(kernel)
        if log is None:
            return Adjoint(self.unit_of(own))
        own = dataclasses.replace(own, parameters=(*own.parameters, log), references=own.references | {log})
        paths = frozenset(path for path, memory in self.aliases.arguments.items() if memory in self.logged)
        sizer = undo_log.Sizer(self.indices, self.logged)
        if self.request.threads_are_apart or not undo_log.is_shared(self.indices, self.logged):
            return Adjoint(self.unit_of(own), sizer, paths)
        body, parameters = self._writer(kernel, False).replay(), (*kernel.parameters, log)
        rehearsal = dataclasses.replace(
            kernel, name="rehearsal", parameters=parameters, body=body, references=frozenset({log})
        )
        return Adjoint(self.unit_of(own, rehearsal), sizer, paths, rehearsal.name)

    def unit_of(self, kernel: ir.Function, *roots: ir.Function) -> ir.Unit:
        """With all that these functions need."""
        known = {**self.unit.functions, **{function.name: function for function in (kernel, *roots)}}
        functions, pending = {}, [function.name for function in (kernel, *roots)]
        while pending:
            name = pending.pop()
            if name not in functions:
                function = known[name] if name in known else self._makers[name]()
                functions[name] = function = function.rewritten(self._resolved)
                pending += [*function.callees, *function.applied, *function.rules]
        return dataclasses.replace(self.unit, kernel=functions.pop(kernel.name), functions=functions)

    def _resolved(self, instruction: ir.Instruction) -> ir.Block:
        """`wp.grad` of a function becomes a call of that function's adjoint."""
        if instruction.operation != "grad" or instruction.native is not None:
            return (instruction,)
        callee = self._adjoint_of(self.unit.functions[instruction.callee])
        return (dataclasses.replace(instruction, operation="call", callee=callee),)

    def _adjoint_of(self, function: ir.Function) -> str:
        name = function.adjoint_rule or f"{function.name}_adjoint"
        self._makers[name] = functools.partial(self._adjoint, function)
        return name

    def _replay_of(self, function: ir.Function) -> str:
        name = function.replay_rule or (function.name if function.snippet else f"{function.name}_replay")
        self._makers[name] = functools.partial(self._replay, function)
        return name

    def _logging_of(self, function: ir.Function) -> str:
        derived = self._derived(function, "logging")
        self._makers[derived.name] = lambda: undo_log.logging(self.aliases, derived, self._logging_of)
        return derived.name

    def _new_writer(self, function: ir.Function, is_adjoint: bool) -> Writer:
        activity, adjoints = self.activity if is_adjoint else None, rules.Adjoints(function)
        around = Surroundings(self.aliases, activity, self._adjoint_of, self._replay_of, self._logging_of, self._needs)
        if function is self.unit.kernel:
            # A rehearsal outlives its local arrays, so their addresses must stay out of the log.
            logged = frozenset(memory for memory in self.logged if is_adjoint or not self.aliases.is_local(memory))
            read_back = ReadBack(self.indices, self.request, adjoints, logged)
            around = dataclasses.replace(around, read_back=read_back, log=self.log, logged=logged)
        return Writer(Reversals(function, adjoints, around), self._report)

    def _report(self, problem: Obstacle | Lost) -> None:
        if isinstance(problem, Obstacle):
            self.request.refuse(problem)
        elif problem.memories <= self.lost:
            return
        elif obstacle := undo_log.obstacle(self.indices, self.request, problem):
            self.request.refuse(obstacle)
        else:
            self.lost |= problem.memories

    def _count_instructions(self, function: ir.Function) -> int:
        callees = map(self.unit.callee, function.instructions)
        return sum(1 if callee is None else self._size(callee) for callee in callees)

    def _derived(self, function: ir.Function, suffix: str) -> ir.Function:
        inline = function.inline or ("always" if self._size(function) <= _SMALL else "")
        return dataclasses.replace(function, name=f"{function.name}_{suffix}", inline=inline, replay_rule="")

    def _replay(self, function: ir.Function) -> ir.Function:
        return dataclasses.replace(self._derived(function, "replay"), body=self._writer(function, False).replay())

    def _adjoint(self, function: ir.Function) -> ir.Function:
        writer = self._writer(function, True)
        adjoints = writer.reversals.adjoints
        added = (*map(adjoints.of, function.parameters), *adjoints.of_results)
        has_local_entries = function is self.unit.kernel and any(map(self.aliases.is_local, self.logged))
        return dataclasses.replace(
            self._derived(function, "adjoint"),
            parameters=(*function.parameters, *added),
            returns=(),
            body=writer.adjoint(restores_log=has_local_entries),
            references=function.references | set(added),
            snippet=None,
            is_adjoint=True,
        )
