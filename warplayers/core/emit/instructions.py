"""Writes one instruction as C++."""

from collections.abc import Callable, Collection, Iterator

from warplayers.core import builtins, ir
from warplayers.core.emit.types import Numbers, plain_scalar

_COMPONENT = {(1, 1): "component_ref", (2, 1): "row_ref", (2, 2): "element_ref"}
"""By the axes of the composite, and the number of indices."""


class Statements:
    """`name` spells a variable. The functions in `fault_takers` take the thread's `fault` first."""

    def __init__(self, numbers: Numbers, name: Callable[[ir.Variable], str], fault_takers: Collection[str]) -> None:
        self.numbers, self.name, self.fault_takers = numbers, name, fault_takers

    def of(self, instruction: ir.Instruction) -> str:
        code = self._unguarded(instruction)
        if not instruction.guards:
            return code
        code = f"if ({' && '.join(map(self.test, instruction.guards))}) {{ {code} }}"
        is_silent = not instruction.guards[0].message
        skipped = [line for result in instruction.results for line in self._skipped(result, is_silent)]
        return f"{code} else {{ {' '.join(skipped)} }}" if skipped else code

    # Operands.

    def operand(self, operand: ir.Operand) -> str:
        if isinstance(operand, ir.Variable):
            return self.name(operand)
        if isinstance(operand, ir.Place):
            return self.place(operand)
        return operand if isinstance(operand, str) else operand.name

    def listed(self, operands: Collection[ir.Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def place(self, place: ir.Place) -> str:
        code = self.name(place.root)
        if place.of_gradient:
            code = f"wl::gradient_at({code}, {self.listed(place.indices)})"
        elif place.indices:
            code = f"(*wp::address({code}, {self.listed(place.indices)}))"
        for part, owner in zip(place.parts, place.types(), strict=False):
            if isinstance(part, ir.Component):
                code += f".{_COMPONENT[len(owner.shape), len(part.indices)]}({self.listed(part.indices)})"
            else:
                code = f"wl::item<{part.name}>({code})" if owner.kind == "tuple" else f"{code}.{part.name}"
        return code

    # Guards.

    def test(self, guard: ir.Guard) -> str:
        first, *rest = map(self.name, guard.operands)
        if guard.test in ("element", "boundary"):
            rest = [f"{rest[0]}.shape.dims[{guard.axis}]"]
        function = {"element": "within", "component": "within", "true": "holds"}.get(guard.test, guard.test)
        if guard.test == "divisor":
            function += f"<{plain_scalar(guard.operands[1].type)}>"
        return f"wl::{function}({{ fault, {guard.message}, {guard.axis} }}, {', '.join([first, *rest])})"

    def _missing(self, instruction: ir.Instruction) -> str:
        return " ".join(self._skipped(instruction.results[0], is_silent=True))

    def _skipped(self, result: ir.Variable, is_silent: bool) -> Iterator[str]:
        yield f"wl::clear({self.name(result)});"
        if not is_silent:
            return
        for fields, leaf in result.type.leaves():
            if leaf.is_number and leaf.holds_floats:
                yield f"wl::fill_with_nan<{self.numbers.scalar(leaf)}>({self.place(ir.Place(result).fields(fields))});"

    # Operations.

    def _unguarded(self, instruction: ir.Instruction) -> str:
        operation, row = instruction.operation, builtins.of(instruction)
        if instruction.native is not None:
            return self._native(instruction, instruction.native)
        if row.code:
            operands = [self.operand(operand) for operand in instruction.operands]
            return self._assigned(instruction, row.code.format(*operands, all=", ".join(operands)))
        if operation.startswith("atomic_"):
            return self._atomic(instruction)
        if operation in ("accumulate", "deduct", "move_gradient"):
            return self._gradient_transfer(instruction)
        # Each of the IR's remaining operations has a method of its name.
        return getattr(self, f"_{operation}")(instruction)

    def _assigned(self, instruction: ir.Instruction, expression: str) -> str:
        return (
            f"{self.name(instruction.results[0])} = {expression};"
            if len(instruction.results) == 1
            else f"{expression};"
        )

    def _called(self, instruction: ir.Instruction, function: str, arguments: list[str]) -> str:
        """C++ is handed several results to fill in."""
        several = list(map(self.name, instruction.results)) if len(instruction.results) > 1 else []
        return self._assigned(instruction, f"{function}({', '.join(arguments + several)})")

    def _call(self, call: ir.Instruction) -> str:
        fault = ["fault"] if call.callee in self.fault_takers else []
        return self._called(call, call.callee, fault + [self.operand(operand) for operand in call.operands])

    def _native(self, instruction: ir.Instruction, native: ir.Native) -> str:
        arguments, row = [self.operand(operand) for operand in instruction.operands], builtins.of(instruction)
        kinds = [variable.type for variable in (*instruction.results, *instruction.inputs)]
        if kinds and all(kind.is_number and "int" in kind.scalar for kind in kinds):
            if row.on_integers:
                return self._called(instruction, row.on_integers, arguments)
            if row.wraps and kinds[0].scalar in ("int32", "int64", "uint16"):
                return self._wrapping(instruction, native, arguments)
        return self._warps(instruction, native)

    def _warps(self, instruction: ir.Instruction, native: ir.Native) -> str:
        arguments = [self.operand(operand) for operand in instruction.operands]
        if native.braces == "operands":
            arguments = [f"{{ {', '.join(arguments)} }}"]
        elif native.braces:
            count = len(arguments) // 2
            adjoints = (f"&{adjoint}" for adjoint in arguments[count:-1])
            arguments = [f"{{ {', '.join(arguments[:count])} }}", f"{{ {', '.join(adjoints)} }}", arguments[-1]]
        templates = ", ".join(item if isinstance(item, str) else self.numbers.type(item) for item in native.templates)
        return self._called(instruction, f"{native.name}<{templates}>" if templates else native.name, arguments)

    def _wrapping(self, instruction: ir.Instruction, native: ir.Native, arguments: list[str]) -> str:
        if instruction.results:
            unsigned = ", ".join(f"wl::as_unsigned({argument})" for argument in arguments)
            return f"wl::set_bits({self.name(instruction.results[0])}, {native.name}({unsigned}));"
        target, *subscripts, value = arguments
        changed = f"{native.name}(bits, {', '.join(subscripts)}, wl::as_unsigned({value}));"
        return f"{{ auto bits = wl::as_unsigned({target}); {changed} wl::set_bits({target}, bits); }}"

    def _tid(self, instruction: ir.Instruction) -> str:
        return " ".join(
            f"{self.name(result)} = thread.index[{axis}];" for axis, result in enumerate(instruction.results)
        )

    def _zero(self, instruction: ir.Instruction) -> str:
        return f"wl::clear({self.name(instruction.results[0])});"

    def _one(self, instruction: ir.Instruction) -> str:
        return self._assigned(instruction, f"{self.numbers.type(instruction.results[0].type)}(1)")

    def _assert(self, instruction: ir.Instruction) -> str:
        return ";"  # In debug mode it has a guard.

    def _construct(self, instruction: ir.Instruction) -> str:
        whole = ir.Place(instruction.results[0])
        pairs = zip(whole.type.fields, instruction.operands, strict=True)
        return " ".join(f"{self.place(whole.fields((name,)))} = {self.operand(value)};" for (name, _), value in pairs)

    def _convert(self, instruction: ir.Instruction) -> str:
        (source,), kind = instruction.inputs, instruction.results[0].type
        value = self.name(source)
        if not kind.is_integer or not source.type.holds_floats:
            return self._assigned(instruction, f"{self.numbers.type(kind)}({value})")
        value = f"wp::primal({value})" if self.numbers.depth else value
        return self._assigned(instruction, f"wl::saturated<{plain_scalar(kind)}>({value})")

    def _from_plain(self, instruction: ir.Instruction) -> str:
        return f"wp::lift({self.listed((*instruction.results, *instruction.operands))});"

    def _pointer(self, instruction: ir.Instruction) -> str:
        (operand,) = instruction.operands
        address = f"&{self.place(operand)}" if isinstance(operand, ir.Place) else f"{self.operand(operand)}.data"
        return self._assigned(instruction, f"reinterpret_cast<wp::uint64>({address})")

    # Memory. Warp's own functions for a whole element use wide loads and stores on CUDA.

    def _load(self, load: ir.Instruction) -> str:
        place = load.place
        if not place.indices or place.parts:
            return self._assigned(load, self.place(place))
        array = self.name(place.root)
        return self._assigned(
            load, f"wp::load(wp::address({array}, {self.listed(place.indices)}), {array}, {len(place.indices)})"
        )

    def _store(self, store: ir.Instruction) -> str:
        place, value = store.place, self.operand(store.operands[1])
        if not place.indices or place.parts or place.of_gradient:
            return f"{self.place(place)} = {value};"
        return f"wp::array_store({self.listed((place.root, *place.indices))}, {value});"

    def _atomic(self, atomic: ir.Instruction) -> str:
        place, values = atomic.place, self.listed(atomic.operands[1:])
        if atomic.operation in ("atomic_add", "atomic_sub") and not atomic.results:
            return self._added(place, values, is_deducted=atomic.operation == "atomic_sub")
        return self._assigned(
            atomic, f"wl::{atomic.operation}<{self.numbers.scalar(place.type)}>(&{self.place(place)}, {values})"
        )

    def flags(self, place: ir.Place) -> str:
        """An array's flags say how its sums are kept."""
        if place.of_gradient:
            return f"wl::gradient_flags({self.name(place.root)})"
        return f"{self.name(place.root)}.flags" if place.indices else "0"

    def _added(self, target: ir.Place, value: str, *, is_deducted: bool = False) -> str:
        kind, value = target.type, f"wl::negated({value})" if is_deducted else value
        if (target.indices and kind.is_number) or not kind.holds_floats:
            return f"wl::add_at<{plain_scalar(kind)}>({self.flags(target)}, &{self.place(target)}, {value});"
        return f"wl::add_to({self.place(target)}, {value});"

    def _gradient_transfer(self, instruction: ir.Instruction) -> str:
        target, source = instruction.operands
        assert isinstance(target, ir.Place) and isinstance(source, ir.Place)
        is_moved = instruction.operation == "move_gradient"
        if target.type.kind == "tile":
            first, second = self.place(target), self.place(source)
            return f"{first}.grad_add({second}); {second}.grad_zero();" if is_moved else f"{first} += {second};"
        lines = []
        for fields, leaf in target.type.leaves():
            if leaf.has_adjoint or leaf.is_local_float_array:
                part = source.fields(fields)
                value = self.place(part)
                if is_moved or part.indices:
                    value = f"wl::{'take' if is_moved else 'read'}<{plain_scalar(leaf)}>({self.flags(part)}, &{value})"
                lines.append(self._added(target.fields(fields), value, is_deducted=instruction.operation == "deduct"))
        return self._if_it_has_a_gradient(instruction, " ".join(lines))

    def _read_gradient(self, instruction: ir.Instruction) -> str:
        place, function = instruction.place, instruction.operation.removesuffix("_gradient")
        arguments = f"{self.flags(place)}, &{self.place(place)}"
        return self._assigned(instruction, f"wl::{function}<{plain_scalar(place.type)}>({arguments})")

    _take_gradient = _read_gradient

    def _claim(self, instruction: ir.Instruction) -> str:
        adjoint, gradient, winner, value = instruction.operands
        assert isinstance(gradient, ir.Place)
        kinds = f"{self.numbers.scalar(gradient.type)}, {plain_scalar(gradient.type)}"
        values = self.listed((winner, value, adjoint))
        code = f"wl::claim<{kinds}>({self.flags(gradient)}, &{self.place(gradient)}, {values});"
        return self._if_it_has_a_gradient(instruction, code)

    def _if_it_has_a_gradient(self, instruction: ir.Instruction, code: str) -> str:
        """A function's adjoint serves all its calls, and in some of them an array may not be differentiated."""
        arrays = [place.root for place in instruction.places if place.of_gradient]
        return f"if ({self.name(arrays[0])}.grad) {{ {code} }}" if arrays else code

    def _clear(self, instruction: ir.Instruction) -> str:
        place = instruction.place
        return f"{self.place(place)}.grad_zero();" if place.type.kind == "tile" else f"wl::clear({self.place(place)});"
