"""Writes one instruction of a vectorised kernel, in the form that was chosen for it."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping

from warplayers.core import ir
from warplayers.core.emit.instructions import Statements
from warplayers.core.emit.types import Numbers, plain_scalar
from warplayers.core.passes.lanes import Form, Kind, Vectorised, effects, forms

_OURS = {f"wp::{name}": f"wl::{name}" for name in ("normalize", "inverse", "adj_normalize", "adj_length", "adj_abs")}
_OURS["wl::adj_pow"] = "wl::adj_pow_in_lanes"
"""What has another name in lanes, since an overload would tie with the template for scalars."""


class _Vectors(Statements):
    """For operands that are all in lanes. An element of an interleaved array is as plain as a variable."""

    def _unguarded(self, instruction: ir.Instruction) -> str:
        operation, operands = instruction.operation, instruction.operands
        if operation == "where":
            return self._assigned(instruction, f"wl::chosen({self.listed(operands)})")
        if operation == "truth":
            (number,) = instruction.inputs
            return self._assigned(instruction, f"{self.name(number)} != {self.numbers.type(number.type)}(0)")
        if operation in ("load", "read_gradient", "take_gradient"):
            cleared = f" wl::clear({self.place(instruction.place)});" if operation == "take_gradient" else ""
            return self._assigned(instruction, self.place(instruction.place)) + cleared
        if operation in ("store", "atomic_add", "atomic_sub", "accumulate", "deduct", "move_gradient"):
            target, value = map(self.operand, operands)
            if operation == "store":
                return f"{target} = {value};"
            sign = "-" if operation in ("atomic_sub", "deduct") else ""
            cleared = f" wl::clear({value});" if operation == "move_gradient" else ""
            return f"{target} = {target} + {sign}{value};{cleared}"
        return super()._unguarded(instruction)

    def _native(self, instruction: ir.Instruction, native: ir.Native) -> str:
        return self._warps(instruction, dataclasses.replace(native, name=_OURS.get(native.name, native.name)))


class LaneStatements:
    """In the C++, `on` is the mask of the lanes that run."""

    def __init__(self, lanes: Vectorised, numbers: Numbers, names: Mapping[ir.Variable, str]) -> None:
        self.lanes, self.divergence, self.forms = lanes, lanes.divergence, lanes.forms
        self.numbers, self.in_lanes = numbers, dataclasses.replace(numbers, in_lanes=True)
        self._names, self._spelled = names, dict[ir.Variable, str]()
        self._serials = itertools.count()
        self.scalars, self.vectors = Statements(numbers, self.name, ()), _Vectors(self.in_lanes, self.name, ())
        self._rooms = _rooms(lanes)

    def name(self, variable: ir.Variable) -> str:
        return self._spelled.get(variable) or self._names[variable]

    def type(self, variable: ir.Variable) -> str:
        if self.divergence.kind(variable) is not Kind.VARYING:
            return self.numbers.type(variable.type)
        if self.forms.is_vector(variable):
            return self.in_lanes.type(variable.type)
        return f"wl::Each<{self.numbers.type(variable.type)}>"

    def in_vector(self, variable: ir.Variable) -> str:
        """Its value in lanes, whatever its kind."""
        function = {Kind.UNIFORM: "wl::broadcast", Kind.COUNTING: "wl::counting_from", Kind.VARYING: ""}
        return f"{function[self.divergence.kind(variable)]}({self._names[variable]})"

    def of(self, instruction: ir.Instruction) -> str:
        write = {Form.ONCE: self._once, Form.VECTOR: self._vector, Form.ACCESS: self._access}
        write |= {Form.TURNS: self._turns, Form.EACH: self._each}
        form = self.forms.of(instruction)
        lines = list(write[form](instruction))
        if form not in (Form.TURNS, Form.EACH):
            lines = self._blended(instruction, lines)
        return lines[0] if len(lines) == 1 else f"{{ {' '.join(lines)} }}"

    def _stand_in(self, kind: ir.Type, spelled: str = "") -> ir.Variable:
        variable = ir.Variable(kind)
        self._spelled[variable] = spelled or f"t{next(self._serials)}"
        return variable

    def _blended(self, instruction: ir.Instruction, lines: list[str]) -> list[str]:
        """Gives the lanes that wait their values back."""
        if instruction not in self.divergence.blended:
            return lines
        targets = [self._names[v] for v in self.divergence.blended[instruction] if self.forms.is_vector(v)]
        before = [f"const auto before{number} = {target};" for number, target in enumerate(targets)]
        element = effects.element_of(instruction)
        is_read = instruction.operation in effects.READS_ITS_PLACES
        if element is not None and element.root in self.divergence.interleaved and not is_read:
            before.append(f"const auto before{len(targets)} = wl::to_rewrite({self.vectors.place(element)});")
            targets.append(self.vectors.place(element))
        after = [f"wl::assign(!on, {target}, before{number});" for number, target in enumerate(targets)]
        return [*before, *lines, *after]

    # Once for all lanes.

    def _once(self, instruction: ir.Instruction) -> Iterator[str]:
        if instruction.operation == "check":
            yield self._checked(instruction, self.scalars.test(instruction.guards[0]), Kind.UNIFORM)
            return
        killed = self.divergence.effect(instruction).kills
        widened = {v: self._stand_in(v.type) for v in killed if self.divergence.kind(v) is Kind.VARYING}
        for stand_in in widened.values():
            yield f"{self.numbers.type(stand_in.type)} {self.name(stand_in)} = {{}};"
        # What it kills it does not read, or that would vary too.
        yield self.scalars.of(instruction.renamed(widened))
        for axis, variable in enumerate(killed):
            if variable in widened:
                is_lanes_axis = instruction.operation == "tid" and axis == self.lanes.layout.axis
                kind = Kind.COUNTING if is_lanes_axis else self.divergence.computed(instruction)
                yield self._spread(variable, self.name(widened[variable]), kind)

    def _spread(self, variable: ir.Variable, value: str, kind: Kind) -> str:
        name = self._names[variable]
        if self.divergence.kind(variable) is not Kind.VARYING or kind is Kind.VARYING:
            return f"{name} = {value};"
        if not self.forms.is_vector(variable):
            return f"for (int lane : wl::On(on)) {name}.at[lane] = {value};"
        return f"{name} = {'wl::counting_from' if kind is Kind.COUNTING else 'wl::broadcast'}({value});"

    def _checked(self, check: ir.Instruction, passes: str, kind: Kind) -> str:
        return self._spread(check.results[0], passes, kind) if check.results else f"if (!{passes}) return false;"

    # In vector instructions.

    def _vector(self, instruction: ir.Instruction) -> Iterator[str]:
        if instruction.operation == "check":
            yield self._vector_check(instruction)
            return
        if instruction.operation == "sweep":
            yield f"wl::sweep(on, {self.scalars.listed((*instruction.operands, *instruction.results))});"
            return
        scalar, operands = forms.selectors(instruction), list(instruction.operands)
        for position, operand in enumerate(operands):
            assert isinstance(operand, ir.Variable | ir.Place)
            root = operand.root if isinstance(operand, ir.Place) else operand
            if position not in scalar and self.divergence.kind(root) is not Kind.VARYING:
                # Some of Warp's rules take a reference to what they only read.
                stand_in = self._stand_in(root.type)
                yield f"auto {self.name(stand_in)} = {self.in_vector(root)};"
                operands[position] = (
                    ir.Place(stand_in, parts=operand.parts) if isinstance(operand, ir.Place) else stand_in
                )
        yield self.vectors.of(dataclasses.replace(instruction, operands=tuple(operands)))

    def _vector_check(self, check: ir.Instruction) -> str:
        (guard,) = check.guards
        first, second = guard.operands
        if check.results and guard.test == "differ":
            return self._checked(check, f"{self.in_vector(first)} != {self.in_vector(second)}", Kind.VARYING)
        if check.results:
            return self._checked(check, f"!wl::outside({self.in_vector(first)}, {self.name(second)})", Kind.VARYING)
        report = f"{{ fault, {guard.message}, {guard.axis} }}, on"
        if guard.test == "differ":
            passes = f"wl::all_differ({report}, {self.in_vector(first)}, {self.in_vector(second)})"
        else:
            passes = f"wl::all_within({report}, {self._index(first)}, {self.name(second)})"
        return self._checked(check, passes, Kind.UNIFORM)

    # Arrays as Warp lays them out.

    def _index(self, index: ir.Variable, *, may_guess: bool = True) -> str:
        if self.divergence.kind(index) is Kind.COUNTING:
            return f"wl::Counting {{ {self.name(index)} }}"
        is_guess = may_guess and index in self.forms.mostly_counting
        return f"wl::MostlyCounting {{ {self.name(index)} }}" if is_guess else self.name(index)

    def _access(self, instruction: ir.Instruction) -> Iterator[str]:
        operation, place = instruction.operation, instruction.place
        flags, kind = self.scalars.flags(place), self.numbers.type(place.type)
        if operation in ("atomic_add", "atomic_sub"):
            value = f"{'-' if operation == 'atomic_sub' else ''}{self.in_vector(instruction.inputs[0])}"
            if self.divergence.is_uniform(*place.indices):
                total = f"wl::sum_of<{kind}>(on, {value})"
                yield f"wl::add_at<{plain_scalar(place.type)}>({flags}, &{self.scalars.place(place)}, {total});"
            else:
                yield f"wl::add<{kind}>(on, {flags}, {self._location(place)}, {value});"
        elif operation == "store":
            yield f"wl::store<{kind}>(on, {self._location(place)}, {self.in_vector(instruction.inputs[0])});"
        else:
            value = f"wl::load(on, {self._location(place)})"
            if operation == "load" and self._gathers_threes(place):
                value = f"wl::load_threes(on, {self.name(place.root)}, {self._location(place)})"
            elif operation != "load":
                clears = "true" if operation == "take_gradient" else "false"
                value = f"wl::gradient<{kind}, {clears}>(on, {flags}, {self._location(place)})"
            yield f"{self.name(instruction.results[0])} = {value};"

    def _gathers_threes(self, place: ir.Place) -> bool:
        is_vec3 = place.type.shape == (3,) and not place.parts and not (self.numbers.depth and place.type.holds_floats)
        return is_vec3 and place.root in self.lanes.arguments and not self.forms.lies_along_a_row(place)

    def _location(self, place: ir.Place) -> str:
        array = self.name(place.root)
        assert place.root.type.element is not None
        first = self._stand_in(place.root.type.element, f"(*{array}.{'grad' if place.of_gradient else 'data'})")
        origin = self.scalars.place(ir.Place(first, parts=place.parts))
        if not self.forms.lies_along_a_row(place):
            indices = ", ".join(self._index(index, may_guess=False) for index in place.indices)
            return f"wl::scattered({origin}, {array}, {indices})"
        *leading, last = place.indices
        room = "NO_ROOM" if place.of_gradient else self._rooms.get(place.root, "NO_ROOM")
        return f"wl::along<wl::{room}>({', '.join([origin, array, self._index(last), *map(self.name, leading)])})"

    # In turns.

    def _turns(self, instruction: ir.Instruction) -> Iterator[str]:
        """The first lane that is left names an element, and all that want the same are served with it."""
        varying = [
            index for index in dict.fromkeys(instruction.place.selectors) if not self.divergence.is_uniform(index)
        ]
        chosen = {index: self._stand_in(ir.INT) for index in varying}
        yield "for (wl::mask left = on; wp::any_of(left);) { const int lane = *wl::On(left);"
        for index, stand_in in chosen.items():
            yield f"const int {self.name(stand_in)} = {self.in_vector(index)}.v[lane];"
        matches = (f"{self.in_vector(index)} == wl::lanes<int>({self.name(chosen[index])})" for index in varying)
        yield f"const wl::mask same = left && {' && '.join(matches)};"
        element = self.vectors.place(instruction.place.renamed(chosen))
        if instruction.operation == "load":
            yield f"wl::assign(same, {self.name(instruction.results[0])}, {element});"
        else:
            sign = {"store": "", "atomic_add": "held + ", "atomic_sub": "held + -"}[instruction.operation]
            yield f"const auto held = wl::to_rewrite({element});"
            yield f"{element} = wl::chosen(same, {sign}{self.in_vector(instruction.inputs[0])}, held);"
        yield "left = left && !same; }"

    # Lane by lane.

    def _each(self, instruction: ir.Instruction) -> Iterator[str]:
        effect, blended = self.divergence.effect(instruction), self.divergence.blended.get(instruction, ())
        instruction, first, last = self._on_copies_of_elements(instruction)
        stand_ins, after = {}, []
        for variable in dict.fromkeys(ir.variables(instruction)):
            kind, name = self.divergence.kind(variable), self.name(variable)
            if kind is Kind.UNIFORM:
                continue
            if kind is Kind.COUNTING:
                stand_ins[variable] = stand_in = self._stand_in(ir.INT)
                first.insert(0, f"int {self.name(stand_in)} = wl::plus({name}, lane);")
                continue
            if self.forms.is_vector(variable):
                scalar, name = self.numbers.type(variable.type), f"each{next(self._serials)}"
                is_needed = variable in effect.reads or variable in blended
                start = f"wl::apart<{scalar}>({self.name(variable)})" if is_needed else "{}"
                yield f"wl::Each<{scalar}> {name} = {start};"
                if variable in effect.writes:
                    after.append(f"{self.name(variable)} = wl::together({name});")
            stand_ins[variable] = self._stand_in(variable.type, f"{name}.at[lane]")
        renamed = instruction.renamed(stand_ins)
        if renamed.operation == "check":
            passes = self.scalars.test(renamed.guards[0])
            code = (
                f"{self.name(renamed.results[0])} = {passes};" if renamed.results else f"if (!{passes}) return false;"
            )
        else:
            code = self.scalars.of(renamed)
        yield f"for (int lane : wl::On(on)) {{ {' '.join([*first, code, *last])} }}"
        yield from after

    def _on_copies_of_elements(self, instruction: ir.Instruction) -> tuple[ir.Instruction, list[str], list[str]]:
        """One lane's part of an interleaved element does not lie together, so it is copied out and back."""
        operands, first, last = list(instruction.operands), [], []
        for position, place in enumerate(operands):
            if isinstance(place, ir.Place) and place.indices and place.root in self.divergence.interleaved:
                indices = tuple(self._stand_in(index.type, self._in_this_lane(index)) for index in place.indices)
                whole = ir.Place(place.root, indices, of_gradient=place.of_gradient)
                if instruction.operation in ("remember", "address_of"):
                    operands[position] = self._stand_in(whole.type, self.vectors.place(whole))
                    continue
                copy, kind = self._stand_in(whole.type), self.numbers.type(whole.type)
                element, name = f"element{position}", self.name(copy)
                first.append(f"auto& {element} = {self.vectors.place(whole)};")
                first.append(f"{kind} {name} = wl::lane_of<{kind}>({element}, lane);")
                if instruction.operation not in effects.READS_ITS_PLACES:
                    last.append(f"wl::set_lane({element}, lane, {name});")
                operands[position] = ir.Place(copy, parts=place.parts)
        return dataclasses.replace(instruction, operands=tuple(operands)), first, last

    def _in_this_lane(self, index: ir.Variable) -> str:
        return self.name(index) if self.divergence.is_uniform(index) else f"{self.in_vector(index)}.v[lane]"


def _rooms(lanes: Vectorised) -> dict[ir.Variable, str]:
    """The `Room` of include/lanes_memory.h for each argument that has any."""
    columns: dict[ir.Variable, set[ir.Variable]] = collections.defaultdict(set)
    for step in lanes.unit.kernel.instructions:
        if step.operation in ("atomic_add", "atomic_sub") and step.place.indices:
            columns[step.place.root].add(step.place.indices[-1])
    found = {}
    for array, argument in lanes.arguments.items():
        # Blocks pay only where it is added into at several places along a row, as a stencil's gradient is.
        if lanes.layout.sums.issuperset(argument.buffers) and len(columns[array]) > 1:
            found[array] = "ADDS_ZERO_NEARBY"
        elif lanes.layout.own_rows.issuperset(argument.buffers):
            found[array] = "REWRITES_ITS_GROUP"
    return found
