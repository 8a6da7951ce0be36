"""Guards what would touch other memory or stop the process: indices out of range, and integer division by zero."""

import dataclasses
from collections.abc import Container, Iterator
from typing import Any

from warplayers.core import ir
from warplayers.core.analysis.aliases import FOREIGN
from warplayers.core.analysis.indices import Indices, Subscript

# include/faults.h puts numbers in place of these bytes, and a note about `vmap` in place of the last.
_INDEX, _AXIS, _LENGTH, _NOTE = "\1", "\2", "\3", "\4"
_FROM_THE_FRONT = "Warp counts its axes from the front only, 0 to 3."
_SHAPE = "wp::shape_t"

_OF_COMPONENTS = {"extract", "assign_copy", "assign_inplace", "add_inplace", "sub_inplace"}
_OF_COMPONENTS |= {"bit_and_inplace", "bit_or_inplace", "bit_xor_inplace"}
_TILE_TRANSFERS = {"tile_load", "tile_store", "tile_atomic_add"}
_SCATTERS = {"tile_scatter_add", "tile_scatter_masked"}
_OF_TILE_ELEMENTS = {"tile_set", "tile_extract", *_SCATTERS, "tile_add_inplace"}
_OF_TILE_ELEMENTS |= {"tile_sub_inplace", "tile_bit_and_inplace", "tile_bit_or_inplace", "tile_bit_xor_inplace"}


def check_axes(unit: ir.Unit, name: str) -> None:
    """Refuses `x.shape[-1]`, for which Warp reads the memory ahead of the shape."""
    for instruction in unit.instructions:
        if instruction.operation == "extract" and instruction.inputs[0].type.name == _SHAPE:
            axis = instruction.inputs[1].constant
            if isinstance(axis, int) and not 0 <= axis < 4:
                raise ValueError(f"{name}: a shape has no axis {axis}.\n  {instruction.location}\n{_FROM_THE_FRONT}")


def guarded(indices: Indices, name: str, *, reports: bool, asserts: bool) -> ir.Unit:
    """The unit with a guard on all that is in doubt.

    If it `reports`, the caller must check `indices.certain` against the shapes. With `asserts`, an `assert` is a guard.
    """
    guards = _Guards(indices, name, reports, asserts, indices.certain if reports else ())
    unit = indices.unit.rewritten(guards.function)
    unit = dataclasses.replace(unit, messages=tuple(guards.messages))
    return unit.rewritten(guards.ending_loops) if guards.messages else unit


def faults_of_short_arrays(indices: Indices, name: str, *, asserts: bool) -> frozenset[str]:
    """The messages that cannot come once all of `indices.plain` have been checked against the shapes."""

    def messages(trusted: Container[Subscript]) -> frozenset[str]:
        guards = _Guards(indices, name, True, asserts, trusted)
        indices.unit.rewritten(guards.function)
        return frozenset(guards.messages)

    return messages(indices.certain) - messages(indices.plain)


def in_place_of(instruction: ir.Instruction, body: ir.Block) -> ir.Block:
    """Puts code that stands for an instruction under that instruction's guards."""
    guards, where = instruction.guards, instruction.location
    if not guards:
        return body
    runs = ir.Variable(ir.BOOL)
    test = ir.Instruction("copy", (ir.constant(True),), (runs,), where, guards=guards)
    skipped = tuple(ir.Instruction("zero", (), (result,), where, guards=guards) for result in instruction.results)
    return test, ir.Branch(runs, body, skipped, where)


class _Guards:
    def __init__(
        self, indices: Indices, name: str, reports: bool, asserts: bool, trusted: Container[Subscript]
    ) -> None:
        self.indices, self.name, self.reports, self.asserts, self.trusted = indices, name, reports, asserts, trusted
        self.messages: dict[str, int] = {}
        unit = indices.unit
        # A function that a tile operation applies keeps its signature, so it has no way to report a fault.
        applied = unit.reached_from(unit.functions[name] for function in unit for name in function.applied)
        rules = unit.reached_from(unit.functions[rule] for function in applied for rule in function.rules)
        self.unguarded = {function.name for function in (*applied, *rules)}

    def function(self, function: ir.Function) -> ir.Function:
        if function.name in self.unguarded:
            return function
        return function.rewritten(self.instruction)

    def ending_loops(self, function: ir.Function) -> ir.Function:
        """After a fault, a `while` loop that waits for what was skipped would never end."""

        def rewrite(node: ir.Node) -> ir.Block:
            if not isinstance(node, ir.Loop) or node.range is not None or _ends_with_a_grid_query(node):
                return (node,)
            faulted, where = ir.Variable(ir.BOOL), node.location
            test = ir.Instruction("faulted", (), (faulted,), where)
            stop = ir.Branch(faulted, (ir.Jump("break", where, node.label),), (), where)
            return (dataclasses.replace(node, body=(test, stop, *node.body)),)

        if function.name in self.unguarded:
            return function
        return dataclasses.replace(function, body=ir.transformed(function.body, rewrite))

    def guard(self, at: ir.Instruction, test: Any, operands: Any, problem: str, axis: int = 0) -> ir.Guard:
        # A tile operation cannot be skipped, nor can an assertion give NaN. So these are always reported.
        is_always = at.operation == "assert" or any(variable.type.kind == "tile" for variable in ir.variables(at))
        text = f"{self.name}: {problem}\n  {at.location.brief}{'' if is_always else _NOTE}"
        message = self.messages.setdefault(text, len(self.messages) + 1) if self.reports or is_always else 0
        return ir.Guard(test, tuple(operands), axis, message)

    def instruction(self, instruction: ir.Instruction) -> Iterator[ir.Node]:
        operation = instruction.operation
        if any(variable.type.kind == "tile" for variable in ir.variables(instruction)) and operation != "call":
            yield from self.tile(instruction)
            return
        guards = [guard for place in instruction.places for guard in self.place(instruction, place)]
        guards += self.operands(instruction)
        if operation == "hash_grid_point_id":
            (grid, index), count = instruction.inputs, ir.Variable(ir.INT)
            yield ir.Instruction("grid_points", (grid,), (count,), instruction.location)
            problem = f"wp.hash_grid_point_id got {_INDEX}, but the grid has {_LENGTH} points. Pass a dim= that fits."
            guards.append(self.guard(instruction, "below", (index, count), problem))
        operands = list(instruction.operands)
        for axis, subscript in enumerate(instruction.inputs[1:] if operation == "view" else ()):
            if not subscript.type.is_integer:
                operands[1 + axis] = clamped = ir.Variable(subscript.type)
                taken = subscript, instruction.inputs[0], ir.constant(axis)
                yield ir.Instruction("clamp_slice", taken, (clamped,), instruction.location)
        yield dataclasses.replace(instruction, operands=tuple(operands), guards=tuple(guards))

    def place(self, at: ir.Instruction, place: ir.Place) -> Iterator[ir.Guard]:
        yield from self.elements(at, place.root, place.indices)
        for part, owner in zip(place.parts, place.types(), strict=False):
            if isinstance(part, ir.Component):
                yield from self.components(at, part.indices, owner)

    def elements(
        self, at: ir.Instruction, array: ir.Variable, subscripts: tuple[ir.Variable, ...]
    ) -> Iterator[ir.Guard]:
        for axis, index in enumerate(subscripts):
            if index.type.is_integer and not self.indices.is_in_array(at, array, axis, index, self.trusted):
                problem = f"index {_INDEX} is out of range for axis {_AXIS} of {self.label(array)}, which has length "
                problem += f"{_LENGTH}. Mend the index, or test it in the kernel."
                yield self.guard(at, "element", (index, array), problem, axis)

    def label(self, array: ir.Variable) -> str:
        aliases = self.indices.aliases
        origins = aliases.all_origins(aliases.of(array)) - {FOREIGN}
        arguments = {path: memory for path, memory in aliases.arguments.items() if memory in origins}
        if not arguments:
            return repr(array.name) if array.name else "an array"
        label = " or ".join(repr(".".join(path)) for path in sorted(arguments))
        axes = {ir.Place(m.root).fields(m.fields).type.ndim for m in arguments.values() if m.root is not None}
        return label if axes == {array.type.ndim} else f"a view of {label}"

    def components(self, at: ir.Instruction, subscripts: Any, owner: ir.Type) -> Iterator[ir.Guard]:
        for axis, (index, length) in enumerate(zip(subscripts, owner.shape, strict=False)):
            if isinstance(index.constant, int) and -length <= index.constant < length:
                continue
            if index.type.is_integer and not self.indices.is_below(at, index, length):
                problem = f"index {_INDEX} is out of range for axis {_AXIS} of a vector or matrix, of length {_LENGTH}."
                yield self.guard(at, "component", (index, ir.constant(length)), problem, axis)

    def operands(self, at: ir.Instruction) -> Iterator[ir.Guard]:
        operation, inputs = at.operation, at.inputs
        if operation == "view":
            yield from self.elements(at, inputs[0], inputs[1:])
        elif operation == "extract" and inputs[0].type.name == _SHAPE:
            if not self.indices.is_below(at, inputs[1], 4):
                yield self.guard(
                    at, "below", (inputs[1], ir.constant(4)), f"a shape has no axis {_INDEX}. {_FROM_THE_FRONT}"
                )
        elif operation in _OF_COMPONENTS:
            owner, *subscripts = at.operands if operation == "extract" else at.operands[:-1]
            assert isinstance(owner, ir.Variable | ir.Place)
            yield from self.components(at, subscripts, owner.type)
        elif _divides_integers(at):
            yield self.divisor(at, *inputs)
        elif operation == "slice" and inputs[2].constant in (None, 0):
            yield self.guard(at, "differ", (inputs[2], ir.constant(0)), "a slice cannot have the step 0.")
        elif operation in ("randi", "randu") and len(inputs) == 3:
            problem = f"wp.{operation} has nothing to draw from {_INDEX} up to {_INDEX}. Test the range first."
            yield self.guard(at, "differ", inputs[1:], problem)
        elif operation == "lower_bound" and len(inputs) == 4:
            problem = f"wp.lower_bound cannot search from or to {_INDEX}, which is outside its array."
            yield from (self.guard(at, "boundary", (index, inputs[0]), problem) for index in inputs[1:3])
        elif operation == "assert" and self.asserts:
            yield self.guard(at, "true", inputs, "an assertion failed.")

    def divisor(self, at: ir.Instruction, dividend: ir.Variable, divisor: ir.Variable) -> ir.Guard:
        problem = f"an integer cannot be divided by {_INDEX} here. Test the divisor in the kernel."
        if dividend.type.kind == "tile" or not (dividend.type.is_composite or divisor.type.is_composite):
            # The emitter wraps the one other case that a processor traps on.
            return self.guard(at, "differ", (divisor, ir.constant(0)), problem)
        return self.guard(at, "divisor", (dividend, divisor), problem)

    def tile(self, instruction: ir.Instruction) -> Iterator[ir.Node]:
        """All threads of a block must run a tile operation, so a bad operand is replaced with a harmless one."""
        operands, where = list(instruction.operands), instruction.location
        for position, guard, harmless in self.tile_guards(instruction):
            bad = operands[position]
            assert isinstance(bad, ir.Variable)
            if instruction.operation in _SCATTERS:
                # A thread that has no value may pass any index.
                has_value, zero = instruction.inputs[-1], ir.Variable(bad.type, constant=0)
                given, bad = bad, ir.Variable(bad.type)
                yield ir.Instruction("where", (has_value, given, zero), (bad,), where)
                guard = dataclasses.replace(guard, operands=(bad, *guard.operands[1:]))
            is_good, good = ir.Variable(ir.BOOL), ir.Variable(bad.type)
            operands[position] = good
            yield ir.Instruction("copy", (ir.constant(True),), (is_good,), where, guards=(guard,))
            if harmless is None:
                yield ir.Instruction("tile_offset", (bad, is_good), (good,), where)
            else:
                yield ir.Instruction("where", (is_good, bad, ir.Variable(bad.type, constant=harmless)), (good,), where)
        guards = (self.gather(instruction),) if instruction.operation == "tile_slice_indexed" else ()
        yield dataclasses.replace(instruction, operands=tuple(operands), guards=guards)

    def gather(self, at: ir.Instruction) -> ir.Guard:
        """The indices are in shared memory, so all threads of the block skip it together."""
        tile, indices, axis = at.inputs
        assert isinstance(axis.constant, int)
        problem = f"index {_INDEX} is out of range for axis {_AXIS} of a tile, which has length {_LENGTH}."
        return self.guard(
            at, "all_within", (indices, ir.constant(tile.type.shape[axis.constant])), problem, axis.constant
        )

    def tile_guards(self, at: ir.Instruction) -> Iterator[tuple[int, ir.Guard, int | None]]:
        """Each operand's position, its guard, and a harmless value for it, which for an offset is None.

        Warp tests where a tile ends in its array, but not where it starts, nor an index into it.
        """
        operation, first = at.operation, at.inputs[0] if at.inputs else None
        integers = [(k, v) for k, v in enumerate(at.operands) if isinstance(v, ir.Variable) and v.type.is_integer]
        if first is None:
            return
        if _divides_integers(at) and at.inputs[1].type.is_integer:
            yield 1, self.divisor(at, *at.inputs), 1
        if operation in _TILE_TRANSFERS:
            for position, offset in integers:
                if not isinstance(offset.constant, int) or offset.constant < 0:
                    problem = f"a tile cannot start at {_INDEX}, ahead of its array. Mend the offset."
                    yield position, self.guard(at, "not_negative", (offset,), problem), None
        limits = first.type.shape if operation in _OF_TILE_ELEMENTS else ()
        if operation == "tile_view":
            limits = _view_limits(first.type, at.results[0].type)
        elif operation == "tile_assign":
            part = at.inputs[1].type.shape
            limits = tuple(whole - size + 1 for whole, size in zip(first.type.shape, part, strict=True))
        for axis, ((position, index), limit) in enumerate(zip(integers, limits, strict=False)):
            if not self.indices.is_below(at, index, limit):
                problem = f"index {_INDEX} is out of range for axis {_AXIS} of a tile. It must be below {_LENGTH}."
                yield position, self.guard(at, "below", (index, ir.constant(limit)), problem, axis), 0


def _ends_with_a_grid_query(loop: ir.Loop) -> bool:
    """Whether each trip starts by taking a candidate from one query, and leaves the loop if there is none."""
    match loop.body[:2]:
        case ir.Instruction(operation="iter_cmp" | "hash_grid_query_next") as step, ir.Branch() as test:
            query, others = step.operands[0], (v for inner in ir.instructions(loop.body) for v in inner.results)
            leaves = any(
                isinstance(jump, ir.Jump) and (jump.keyword, jump.target) == ("break", loop.label)
                for jump in test.otherwise[:1]
            )
            is_one_query = isinstance(query, ir.Variable) and "hash_grid" in query.type.name and query not in others
            return is_one_query and step.results == (test.condition,) and leaves
    return False


def _view_limits(tile: ir.Type, view: ir.Type) -> tuple[int, ...]:
    """What each of the indices at which a tile's view starts must stay below. Warp has clamped the slices."""
    if len(view.shape) < len(tile.shape):
        return tile.shape
    axes = zip(tile.shape, tile.strides, view.shape, view.strides, strict=True)
    # An axis that is reversed or broadcast reaches no further than its start.
    return tuple(whole - size + 1 if stride * own > 0 else whole for whole, stride, size, own in axes)


def _divides_integers(instruction: ir.Instruction) -> bool:
    if instruction.operation not in ("div", "floordiv", "mod", "cw_div"):
        return False
    dividend, divisor = instruction.inputs
    known = divisor.constant if isinstance(divisor.constant, int) else 0
    # The emitter wraps a scalar's division by -1, but not that of a vector.
    is_safe = known > 0 or (known < 0 and dividend.type.is_integer)
    return "int" in divisor.type.scalar and not is_safe
