"""Chooses how each instruction runs, once it is known which of its operands vary."""

import enum
import functools
import math

from warplayers.core import builtins, ir
from warplayers.core.passes.lanes import effects
from warplayers.core.passes.lanes.divergence import Divergence, Kind

_OF_COMPONENTS = {"extract", "assign_copy", "assign_inplace", "add_inplace", "sub_inplace"}
_ACCESSES = {"load", "store", "atomic_add", "atomic_sub", "read_gradient", "take_gradient"}
_OF_ANY_VALUE = {"copy", "where", "load", "store", "clear", "accumulate", "deduct", "move_gradient", "save", "restore"}
_OF_ANY_VALUE |= {"zeros", "empty", "attach", "remember", *_ACCESSES}
_MOST_COMPONENTS = 36
"""A larger matrix is all loads and stores either way, and its vector form would take long to compile."""
_KEEPS_MOST_COUNTING = {"copy", "where", "add", "advance", "sub", "index_sub", "min", "max", "clamp", "mod", "abs"}


class Form(enum.Enum):
    ONCE = "on scalars, once for all lanes"
    VECTOR = "in vector instructions"
    ACCESS = "as a vector's load, store or addition in an array that is not interleaved"
    TURNS = "in vector instructions, once for each element of an interleaved array that some lanes want"
    EACH = "lane by lane"


def fits_lanes(kind: ir.Type) -> bool:
    """Whether a varying value of this type is kept in vectors. Any other is kept as one value for each lane."""
    if kind.kind == "copies" or kind.is_local_array:
        return kind.element is not None and fits_lanes(kind.element)
    is_flags = kind.scalar == "bool" and kind.is_composite
    return (
        kind.is_number
        and kind.scalar not in ("float16", "bfloat16")
        and not is_flags
        and 0 < math.prod(kind.shape) <= _MOST_COMPONENTS
    )


def selectors(instruction: ir.Instruction) -> list[int]:
    """The positions of the operands that stay scalar in its vector form."""
    name, operands = instruction.callee or instruction.operation, instruction.operands
    integers = [k for k, operand in enumerate(operands) if isinstance(operand, ir.Variable) and operand.type.is_integer]
    if name in ("remember", "save", "restore"):
        return [{"remember": 0, "save": 1, "restore": 2}[name]]
    if name in ("zeros", "empty", "seed", "add_change") or (name in _OF_COMPONENTS and instruction.callee):
        return integers
    if name in _OF_COMPONENTS:
        return [k for k in integers if name == "extract" or k < len(operands) - 1]
    return []


class Forms:
    def __init__(self, kernel: ir.Function, divergence: Divergence) -> None:
        self.divergence, self.interleaved = divergence, divergence.interleaved
        self._saved = {step.inputs[0]: step.inputs[2] for step in kernel.instructions if step.operation == "save"}
        self.mostly_counting = _mostly_counting(kernel, divergence)
        """The ints that count in most groups of threads, as an index does that is clamped or wraps around."""
        self.of = functools.cache(self._of)

    def is_vector(self, variable: ir.Variable) -> bool:
        """If it varies, whether it is kept in vectors."""
        if variable.type.kind == "array":
            return variable in self.interleaved
        return self.is_vector(self._saved[variable]) if variable in self._saved else fits_lanes(variable.type)

    def _of(self, instruction: ir.Instruction) -> Form:
        divergence, effect = self.divergence, self.divergence.effect(instruction)
        if instruction.operation == "tid":
            return Form.ONCE
        if instruction.operation == "sweep":
            return Form.VECTOR
        is_scalar = divergence.computed(instruction) is not Kind.VARYING
        in_place = (*effect.changes, *(variable for variable in effect.kills if variable.type.is_local_array))
        if is_scalar and not any(divergence.kind(variable) is Kind.VARYING for variable in in_place):
            return Form.ONCE
        element = effects.element_of(instruction)
        if element is not None and element.root not in self.interleaved:
            return Form.ACCESS if self._is_access(instruction, element) else Form.EACH
        if self._has_vector_form(instruction):
            return Form.VECTOR
        return Form.TURNS if element is not None and self._can_take_turns(instruction, element) else Form.EACH

    def _can_take_turns(self, instruction: ir.Instruction, element: ir.Place) -> bool:
        """Examples mostly want the same few elements. A single number costs no more lane by lane."""
        is_plain = instruction.operation in ("load", "store", "atomic_add", "atomic_sub")
        is_plain &= bool(instruction.results) == (instruction.operation == "load")
        values = (*instruction.inputs, *instruction.results)
        has_vectors = all(value.type == element.type and self.is_vector(value) for value in values)
        are_ints = all(index.type == ir.INT for index in element.selectors)
        return is_plain and has_vectors and are_ints and element.type.is_composite

    def _is_access(self, instruction: ir.Instruction, element: ir.Place) -> bool:
        operation, is_uniform = instruction.operation, self.divergence.is_uniform
        is_addition = operation in ("atomic_add", "atomic_sub")
        if operation not in _ACCESSES or (is_addition and instruction.results) or not fits_lanes(element.type):
            return False
        if not is_uniform(element.root, *element.component_indices):
            return False
        if any(value.type != element.type for value in instruction.inputs):
            return False
        return is_addition or not is_uniform(*element.indices)

    def lies_along_a_row(self, element: ir.Place) -> bool:
        """Whether the lanes' elements follow each other, at least in most groups."""
        *leading, last = element.indices
        counts = self.divergence.kind(last) is Kind.COUNTING or last in self.mostly_counting
        return counts and self.divergence.is_uniform(*leading) and not element.parts

    def _has_vector_form(self, instruction: ir.Instruction) -> bool:
        operation, operands, is_uniform = instruction.operation, instruction.operands, self.divergence.is_uniform
        if operation == "check":
            (guard,) = instruction.guards
            if guard.test == "component":
                return is_uniform(guard.operands[1])
            return guard.test == "differ" and all(operand.type.is_integer for operand in guard.operands)
        scalars = [operands[position] for position in selectors(instruction)]
        scalars += [index for place in instruction.places for index in place.selectors]
        if not all(isinstance(scalar, ir.Variable) and is_uniform(scalar) for scalar in scalars):
            return False
        others = [operand for position, operand in enumerate(operands) if position not in selectors(instruction)]
        values = [operand.root if isinstance(operand, ir.Place) else operand for operand in others]
        if not all(
            isinstance(value, ir.Variable) and self.is_vector(value) for value in (*values, *instruction.results)
        ):
            return False
        if operation in _OF_ANY_VALUE:
            return not (operation.startswith("atomic_") and instruction.results)
        kinds = [operand.type for operand in others if isinstance(operand, ir.Variable | ir.Place)]
        return _serves(instruction, [*kinds, *(result.type for result in instruction.results)])


def _mostly_counting(kernel: ir.Function, divergence: Divergence) -> set[ir.Variable]:
    """A guess, which each access tests."""
    found: set[ir.Variable] = set()
    for step in kernel.instructions:
        counting = [v for v in step.inputs if v in found or divergence.kind(v) is Kind.COUNTING]
        if step.operation in _KEEPS_MOST_COUNTING and counting and step.results[0].type == ir.INT:
            is_subtracted = step.operation in ("sub", "index_sub", "mod") and step.inputs[1] in counting
            others = (v for v in step.inputs if v not in counting and v.type == ir.INT)
            counts_once = len(counting) == 1 or step.operation == "where"
            if counts_once and not is_subtracted and divergence.is_uniform(*others):
                found.add(step.results[0])
    return {variable for variable in found if divergence.kind(variable) is Kind.VARYING}


def _serves(instruction: ir.Instruction, kinds: list[ir.Type]) -> bool:
    """Whether lanes.h has the built-in, or its reverse rule, for operands and results of these types."""
    name, is_adjoint = instruction.callee or instruction.operation, instruction.operation == "adjoint"
    row = builtins.named(name)
    if not all(kind.is_number for kind in kinds) or (is_adjoint and not all(kind.holds_floats for kind in kinds)):
        return False
    has_floats, first = any(kind.holds_floats for kind in kinds), kinds[0]
    if row.in_lanes not in ("floats" if has_floats else "integers", "numbers"):
        return False
    if name in ("div", "floordiv", "mod", "cw_div") and not has_floats:
        return first.scalar in ("int8", "uint8", "int16", "uint16", "int32", "uint32")
    if name in ("inverse", "determinant"):
        return first.shape != (4, 4)
    if name in ("min", "max"):
        # Of a single vector, the derivative goes by the index of the winner.
        return len({kind.shape for kind in kinds}) == 1
    if name in ("sign", "isnan", "isinf", "isfinite", "lshift", "rshift", "convert", "truth", *builtins.COMPARISONS):
        return not any(kind.is_composite for kind in kinds)
    return not (is_adjoint and name in ("mod", "pow") and first.is_composite)
