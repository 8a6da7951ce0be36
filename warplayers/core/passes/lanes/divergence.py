"""Finds which values are the same in every lane, and where lanes part ways.

The lanes run in step. At a branch on which they disagree, both sides run, each with some lanes *on* while the others
*wait*. A lane that jumps ahead waits too, at the jump's target. An instruction must leave alone what a waiting lane
will read. That is decided by liveness at the point where the lane waits, so most results need no blending, and the
counter of a loop stays uniform even if some lanes have left the loop.
"""

import collections
import enum
from collections.abc import Collection, Mapping

from warplayers.core import builtins, ir
from warplayers.core.passes.lanes import effects
from warplayers.core.passes.lanes.effects import Liveness, Point
from warplayers.core.passes.reverse import undo_log

_OF_ALL_LANES = ("record_trip", "rewind_trip", "advance_trip", "save")
"""The lanes share one schedule of checkpoints, as if each took as many trips as the longest."""
_KEEPS_COUNTING = ("copy", "save", "restore")


class Kind(enum.Enum):
    UNIFORM = "the same in every lane"
    COUNTING = "an int that is one more in each lane than in the one before"
    VARYING = "anything else"


class Divergence:
    """`known` has the kinds of the parameters, of which `results` are read afterwards.

    The lanes count along `axis` of the launch. With None they are examples, and have the same thread indices.
    """

    def __init__(
        self,
        function: ir.Function,
        known: Mapping[ir.Variable, Kind],
        results: Collection[ir.Variable],
        interleaved: Collection[ir.Variable],
        axis: int | None,
    ) -> None:
        self.interleaved, self._axis = interleaved, axis
        self._live = Liveness(function, results)
        self.effect = self._live.effect
        self._kinds = dict(known) | {v: Kind.VARYING for v in function.variables if v.type.is_local_array}
        self._kept_for_undoing = _kept_for_undoing(function)
        self.parting: set[ir.Branch | ir.Jump] = set()
        """The branches and jumps that some lanes may take and others not."""
        self.waits: dict[ir.Node, set[Point]] = collections.defaultdict(set)
        """Where the jumps in a branch, loop or scope may leave lanes waiting, its own label included."""
        self.blended: dict[ir.Instruction, tuple[ir.Variable, ...]] = {}
        """For each instruction that runs while lanes wait: what it writes that they will read."""
        self._has_changed = True
        while self._has_changed:
            self._has_changed = False
            self._block(function.body, frozenset(), ())

    def kind(self, variable: ir.Variable) -> Kind:
        return self._kinds.get(variable, Kind.UNIFORM)

    def is_uniform(self, *variables: ir.Variable) -> bool:
        return all(self._kinds.get(variable, Kind.UNIFORM) is Kind.UNIFORM for variable in variables)

    def is_carried(self, variable: ir.Variable, loop: object) -> bool:
        """Whether a trip of the loop with this label may read what was there before it."""
        return bool(self._live.at[loop, "continue"] & self._live.bit[variable])

    def computed(self, instruction: ir.Instruction) -> Kind:
        """The kind of what it gives. The variable that takes that may be of a more general one."""
        operation, effect = instruction.operation, self.effect(instruction)
        if operation in effects.OF_THE_SHAPE and instruction.inputs[0] in self.interleaved:
            return Kind.UNIFORM
        if _is_for_each_thread(instruction):
            return Kind.VARYING
        reads = instruction.inputs[2:] if operation == "save" else effect.reads
        if operation == "address_of" and instruction.place.root in self.interleaved:
            reads = instruction.place.selectors
        kinds = [self.kind(variable) for variable in reads]
        if Kind.VARYING in kinds:
            return Kind.VARYING
        if Kind.COUNTING not in kinds:
            return Kind.UNIFORM
        if operation in _KEEPS_COUNTING:
            return Kind.COUNTING
        if all(variable.type == ir.INT for variable in (*reads, *effect.writes)):
            if operation in ("add", "advance") and Kind.UNIFORM in kinds:
                return Kind.COUNTING
            if operation in ("sub", "index_sub") and kinds[0] is Kind.COUNTING:
                return Kind.COUNTING if kinds[1] is Kind.UNIFORM else Kind.UNIFORM
        return Kind.VARYING

    def _assign(self, variable: ir.Variable, kind: Kind) -> None:
        before = self._kinds.get(variable)
        after = kind if before in (None, kind) else Kind.VARYING
        if after is not before:
            self._kinds[variable], self._has_changed = after, True

    def _block(self, block: ir.Block, waiting: frozenset[Point], around: tuple[object, ...]) -> set[Point]:
        """Returns where its jumps leave lanes waiting. `around` has the labels and branches around it."""
        left: set[Point] = set()
        live = self._live_at(waiting)
        for node in block:
            if isinstance(node, ir.Instruction):
                self._instruction(node, live if waiting else None)
            elif added := self._control(node, waiting, around):
                left |= added
                waiting |= added
                live = self._live_at(waiting)
        return left

    def _live_at(self, points: Collection[Point]) -> int:
        live = 0
        for point in points:
            live |= self._live.at[point]
        return live

    def _instruction(self, instruction: ir.Instruction, awaited: int | None) -> None:
        # The lanes share one undo log too. An adjoint undoes its instructions in just the reverse of their order.
        written = tuple(variable for variable in self.effect(instruction).writes if variable.type != undo_log.TYPE)
        if instruction.operation == "tid":
            for axis, result in enumerate(written):
                self._assign(result, Kind.COUNTING if axis == self._axis else Kind.UNIFORM)
        elif instruction.operation == "sweep":
            (query, begin, end, *_), (takes_part, *_) = instruction.inputs, instruction.results
            for variable in written:
                self._assign(variable, Kind.VARYING if variable in (query, begin, end, takes_part) else Kind.UNIFORM)
        elif written:
            kind = self.computed(instruction)
            for variable in written:
                self._assign(variable, kind)
        if awaited is not None and instruction.operation not in (*_OF_ALL_LANES, "attach"):
            blended = tuple(v for v in written if awaited & self._live.bit[v] or v.type.is_local_array)
            blended = tuple(variable for variable in blended if variable not in self._kept_for_undoing)
            self.blended[instruction] = blended
            for variable in blended:
                self._assign(variable, Kind.VARYING)

    def _control(self, node: ir.Node, waiting: frozenset[Point], around: tuple[object, ...]) -> set[Point]:
        if isinstance(node, ir.Jump):
            passed = around[around.index(node.target) + 1 :]
            is_ahead_of_others = any(owner in passed for owner, _ in waiting)
            if is_ahead_of_others or (node.keyword == "break" and (node.target, "continue") in waiting):
                self.parting.add(node)
                return {(node.target, node.keyword)}
            return set()
        if isinstance(node, ir.Branch):
            if self.is_uniform(node.condition):
                left = self._block(node.body, waiting, around) | self._block(node.otherwise, waiting, around)
            else:
                self.parting.add(node)
                left = self._block(node.body, waiting | {(node, "otherwise")}, (*around, node))
                left |= self._block(node.otherwise, waiting | left | {(node, "end")}, (*around, node))
            self.waits[node] = left
            return left
        assert isinstance(node, ir.Loop | ir.Scope)
        # A lane that has left a loop waits through all of the later trips.
        earlier = self.waits[node] - {(node.label, "continue")} if isinstance(node, ir.Loop) else set()
        left = self._block(node.body, waiting | earlier, (*around, node.label))
        if not left <= self.waits[node]:
            self.waits[node] |= left
            self._has_changed = True
        return {point for point in self.waits[node] if point[0] is not node.label}


def _kept_for_undoing(function: ir.Function) -> set[ir.Variable]:
    """The values that an adjoint computes once. Only lanes that have computed one come back to undo it.

    Liveness cannot tell, as it does not see that the flags of the way back repeat the tests of the way out. A variable
    that the kernel reads where it may not have been set is written twice: see passes/unset.py.
    """
    writes, once = collections.Counter[ir.Variable](), set[ir.Variable]()

    def visit(block: ir.Block, renewed: frozenset[ir.Variable] | None) -> None:
        """In a loop, `renewed` has the variables that start afresh within it."""
        for node in block:
            if isinstance(node, ir.Instruction):
                writes.update(effects.of(node).writes)
                once.update(result for result in node.results if renewed is None or result in renewed)
            elif isinstance(node, ir.Loop):
                visit(node.body, frozenset())
            elif isinstance(node, ir.Scope) and renewed is not None:
                visit(node.body, renewed.union(node.fresh))
            else:
                visit(ir.children(node), renewed)

    visit(function.body if function.is_adjoint else (), None)
    # The flags themselves, and the addresses by which shadows are known, say "no" by still being zero.
    values = (v for v in once if v.type.scalar not in ("bool", "uint64") and not v.type.is_local_array)
    return {variable for variable in values if writes[variable] == 1}


def _is_for_each_thread(instruction: ir.Instruction) -> bool:
    """Whether doing it once for all lanes would be wrong, even if they all do the same."""
    row, operation = builtins.of(instruction), instruction.operation
    updates = row.memory in ("add", "update") or operation in ("take_gradient", "claim")
    if updates and effects.element_of(instruction) is not None:
        return True
    if operation == "adjoint":
        # It adds into the gradient of an array, or of what an id stands for.
        return any(variable.type.holds_arrays or variable.type.scalar == "uint64" for variable in instruction.inputs)
    return operation == "call" or row.memory == "opaque" or row.writes_handle
