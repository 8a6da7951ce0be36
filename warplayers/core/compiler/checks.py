"""Guards what would touch other memory or stop the process: indices out of range, and integer division by zero."""

import dataclasses
import re
from collections.abc import Callable

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import ELEMENT_OPERATIONS, FOREIGN, LOCAL, Access, Accesses, Below, Length

_COMPONENT_OPERATIONS = re.compile(r"extract|index|indexref|\w+_inplace")
_TILE_TRANSFERS = re.compile(r"tile_(load|store|atomic_add)")
_TILE_PARTS = re.compile(r"assign|tile_(extract|view|assign|\w+_inplace|scatter_\w+)")
# include/fault.h puts numbers in place of these bytes.
_INDEX, _AXIS, _LENGTH = "\1", "\2", "\3"
_FROM_THE_FRONT = "Warp counts its axes from the front only, 0 to 3."


def check_axes(unit: ir.Unit, name: str) -> None:
    """Refuses `x.shape[-1]`, for which Warp reads the memory ahead of the shape."""
    for function in unit.all_functions():
        for statement in ir.statements(function.body):
            owner = function.type_of(statement.arguments[0]) if statement.operation == "extract" else None
            if owner is not None and owner.code == "wp::shape_t":
                axis = function.variables[statement.arguments[1]].constant
                if type(axis) is int and not 0 <= axis < 4:
                    raise ValueError(f"{name}: a shape has no axis {axis}.\n  {statement.location}\n{_FROM_THE_FRONT}")


def with_checks(unit: ir.Unit, accesses: Accesses, name: str) -> tuple[ir.Unit, list[str]]:
    """The guarded unit, and the message of each guard. The caller must check `accesses.certain_indices()` itself."""
    guards = _Guards(unit, accesses, name)
    unit = unit.rewritten(guards.function)
    return (_passing_fault(unit) if guards.messages else unit), guards.messages


def _edited(statement: ir.Statement, edit: Callable[[str], str]) -> ir.Statement:
    replay = statement.replay and edit(statement.replay)
    reverse = tuple(map(edit, statement.reverse))
    return dataclasses.replace(statement, code=edit(statement.code), replay=replay, reverse=reverse)


def _substituted(statement: ir.Statement, variable: str, expression: str) -> ir.Statement:
    return _edited(statement, lambda code: re.sub(rf"\b{variable}\b", expression, code))


def _with_argument(statement: ir.Statement, position: int, expression: str) -> ir.Statement:
    """Replaces one argument of a built-in, and no other use of its variable. Those ahead of it must be plain."""
    argument = re.compile(rf"(\bwp::{statement.operation}\((?:[^,]*, ){{{position}}})var_\w+")
    return _edited(statement, lambda code: argument.sub(lambda match: match[1] + expression, code))


def _callees(function: ir.Function) -> set[str]:
    rules = filter(None, (function, function.custom_adjoint, function.custom_replay))
    return {statement.function for rule in rules for statement in ir.statements(rule.body) if statement.function}


def _reached(unit: ir.Unit, names: set[str]) -> set[str]:
    """The functions among `names`, and all that they call."""
    found = names & set(unit.functions)
    while more := {callee for name in found for callee in _callees(unit.functions[name])} & set(unit.functions) - found:
        found |= more
    return found


def _tile_shape(kind: ir.Type | None) -> tuple[int, ...]:
    match = re.search(r"tile_shape_t<([\d, ]+)>", kind.code) if kind and kind.kind == "tile" else None
    return tuple(map(int, match[1].split(","))) if match else ()


class _Guards:
    def __init__(self, unit: ir.Unit, accesses: Accesses, name: str) -> None:
        self.accesses, self.name = accesses, name
        self.messages: list[str] = []
        self.certain = {(access.path, axis, index) for access, axis, index in accesses.certain_indices()}
        # A function that a tile operation applies keeps its signature, so it has no way to report a fault.
        arguments = {a for f in unit.all_functions() for s in ir.statements(f.body) for a in s.arguments}
        self.unguarded = _reached(unit, arguments)
        # `accesses` knows nothing of the indices that a hand-written rule passes.
        rules = (rule for f in unit.functions.values() for rule in (f.custom_adjoint, f.custom_replay) if rule)
        self.unproven = _reached(unit, {callee for rule in rules for callee in _callees(rule)})

    def function(self, function: ir.Function) -> ir.Function:
        if re.sub(r"^(adj|replay)_", "", function.name) in self.unguarded or function.name in self.unguarded:
            return function
        spares: dict[str, ir.Variable] = {}

        def guard(node: ir.Node) -> ir.Block:
            if not isinstance(node, ir.Statement):
                return (node,)
            if node.operation in ELEMENT_OPERATIONS or node.operation == "view":
                return (self.subscript(node, function, spares),)
            if node.operation == "load" and f"{node.arguments[0]}_spare" in spares:
                # The other form may take the element's alignment from the array.
                code = f"{node.results[0]} = wp::load({node.arguments[0]});"
                return (dataclasses.replace(node, code=code, replay=code),)
            if _TILE_TRANSFERS.fullmatch(node.operation) or _TILE_PARTS.fullmatch(node.operation):
                node = self.tile(node, function)
            if _COMPONENT_OPERATIONS.fullmatch(node.operation):
                owner = function.type_of(node.arguments[0])
                indices = node.arguments[1 : -1 if node.operation.endswith("_inplace") else None]
                if owner is not None and owner.code == "wp::shape_t":
                    return (self.axis(node, function),)
                shape = () if owner is None else owner.shape
                return (self.components(node, function, tuple(zip(indices, shape, strict=False))),)
            if node.operation in ("div", "floordiv", "mod", "cw_div"):
                return (self.division(node, function),)
            if node.operation in ("randi", "randu") and len(node.arguments) == 3:
                return (self.draw(node),)
            if node.operation == "lower_bound" and len(node.arguments) == 4:
                return (self.search(node),)
            return (node,)

        body = ir.transformed(function.body, guard)
        return dataclasses.replace(function, body=body, variables={**function.variables, **spares})

    def site(self, statement: ir.Statement, problem: str) -> str:
        self.messages.append(f"{self.name}: {problem}\n  {statement.location.brief}")
        return f"_fault, {len(self.messages)}"

    def is_in_range(self, access: Access) -> bool:
        return access.is_element and all(
            index == Below(Length(access.path, axis)) or (access.path, axis, index) in self.certain
            for axis, index in enumerate(access.indices)
        )

    def subscript(self, statement: ir.Statement, function: ir.Function, spares: dict[str, ir.Variable]) -> ir.Statement:
        accesses, array = self.accesses.by(statement), statement.arguments[0]
        kind = function.type_of(array.replace("adj_", "var_", 1) if array.startswith("adj_") else array)
        is_proven = accesses and function.name not in self.unproven and all(map(self.is_in_range, accesses))
        if kind is None or kind.kind != "array" or is_proven:
            return self.components(statement, function, statement.components)
        paths = sorted({access.path for access in accesses} - {LOCAL, FOREIGN})
        label = " or ".join(repr(".".join(path)) for path in paths)
        label = label or ("an array" if array[4:].isdigit() else repr(array[4:]))
        if any(len(access.indices) != kind.ndim for access in accesses if access.path in paths):
            label = f"a view of {label}"
        problem = f"index {_INDEX} is out of range for axis {_AXIS} of {label}, which has length {_LENGTH}."
        site = self.site(statement, f"{problem} Mend the index, or test it in the kernel.")
        shape = f"{array}->shape" if kind.is_pointer else f"{array}.shape"
        tests = [
            f"wl::within({site}, {index}, {axis}, {shape}.dims[{axis}])"
            for axis, index in enumerate(statement.arguments[1 : 1 + kind.ndim])
            if (index_kind := function.type_of(index)) is None or index_kind.is_integer
        ]
        for axis, index in reversed([*enumerate(statement.arguments[1 : 1 + kind.ndim])]):
            if (index_kind := function.type_of(index)) is not None and "slice_t" in index_kind.code:
                statement = _with_argument(statement, 1 + axis, f"wl::clamped({index}, {shape}.dims[{axis}])")
        if not tests:
            return statement
        otherwise = ""
        for name in statement.results:
            result = function.variables[name].type
            if result.is_pointer:
                declaration = f"{result.code} {name}_spare;"
                spares[f"{name}_spare"] = ir.Variable(f"{name}_spare", result, declaration, declaration)
                otherwise = f" else {{ {name}_spare = {{}}; {name} = &{name}_spare; }}"
            else:
                otherwise = f" else {{ {name} = {{}}; }}"
        statement, test = self.components(statement, function, statement.components), f"if ({' && '.join(tests)})"
        return dataclasses.replace(
            statement,
            code=f"{test} {{ {statement.code} }}{otherwise}",
            replay=statement.replay and f"{test} {{ {statement.replay} }}{otherwise}",
            reverse=tuple(f"{test} {{ {code} }}" for code in statement.reverse),
        )

    def components(
        self, statement: ir.Statement, function: ir.Function, indices: tuple[tuple[str, int], ...]
    ) -> ir.Statement:
        # One variable may serve as both indices of a matrix, and then the shorter axis counts.
        limits = {index: (axis, length) for axis, (index, length) in sorted(enumerate(indices), key=lambda i: -i[1][1])}
        for index, (axis, length) in limits.items():
            variable = function.variables.get(index)
            if variable is None or not variable.type.is_integer:
                continue
            if type(variable.constant) is int and -length <= variable.constant < length:
                continue
            problem = f"index {_INDEX} is out of range for axis {_AXIS} of a vector or matrix, of length {_LENGTH}."
            checked = f"wl::component({self.site(statement, problem)}, {index}, {axis}, {length})"
            # Only where it indexes the components: it may index the array too.
            if statement.components:
                pattern = re.compile(rf"(?<=_ref\()[^)]*\b{index}\b[^)]*")
                edit = lambda code, p=pattern, i=index, c=checked: p.sub(lambda m: re.sub(rf"\b{i}\b", c, m[0]), code)
                statement = _edited(statement, edit)
            else:
                statement = _substituted(statement, index, f"{function.variables[index].type.code}({checked})")
        return statement

    def axis(self, statement: ir.Statement, function: ir.Function) -> ir.Statement:
        axis = function.variables[statement.arguments[1]]
        if type(axis.constant) is int:
            return statement
        site = self.site(statement, f"a shape has no axis {_INDEX}. {_FROM_THE_FRONT}")
        return _with_argument(statement, 1, f"wl::below({site}, {axis.name}, 0, 4)")

    def tile(self, statement: ir.Statement, function: ir.Function) -> ir.Statement:
        """Warp tests where a tile ends in its array, but not where it starts, nor an index into it."""
        first, *rest = (function.variables.get(name) for name in statement.arguments)
        indices = [variable for variable in rest if variable is not None and variable.type.is_integer]
        if _TILE_TRANSFERS.fullmatch(statement.operation):
            for index in dict.fromkeys(i.name for i in indices if type(i.constant) is not int or i.constant < 0):
                site = self.site(statement, f"a tile cannot start at {_INDEX}, ahead of its array. Mend the offset.")
                statement = _substituted(statement, index, f"wl::tile_start({site}, {index})")
            return statement
        limits = _tile_shape(None if first is None else first.type)
        if statement.operation in ("tile_view", "tile_assign"):
            part = _tile_shape(function.type_of([*statement.results, *statement.arguments[1:]][0]))
            part = (1,) * (len(limits) - len(part)) + part
            limits = tuple(whole - size + 1 for whole, size in zip(limits, part, strict=False))
        for axis, (variable, limit) in enumerate(zip(indices, limits, strict=False)):
            if type(variable.constant) is not int or not 0 <= variable.constant < limit:
                problem = f"index {_INDEX} is out of range for axis {_AXIS} of a tile. It must be below {_LENGTH}."
                checked = f"wl::below({self.site(statement, problem)}, {variable.name}, {axis}, {limit})"
                statement = _substituted(statement, variable.name, checked)
        return statement

    def division(self, statement: ir.Statement, function: ir.Function) -> ir.Statement:
        dividend, divisor = (function.variables.get(name) for name in statement.arguments)
        if divisor is None or divisor.type.kind == "tile" or "int" not in divisor.type.scalar:
            return statement
        if type(divisor.constant) is int and divisor.constant not in (0, -1):
            return statement
        site = self.site(statement, f"an integer cannot be divided by {_INDEX} here. Test the divisor in the kernel.")
        scalar = f"wp::{divisor.type.scalar}"
        top = dividend.name if dividend is not None and dividend.type.kind != "tile" else f"{scalar}(0)"
        return _substituted(statement, divisor.name, f"wl::divisor<{scalar}>({site}, {top}, {divisor.name})")

    def draw(self, statement: ir.Statement) -> ir.Statement:
        problem = f"wp.{statement.operation} has nothing to draw from {_INDEX} up to {_INDEX}. Test the range first."
        start, end = statement.arguments[1:]
        return _with_argument(statement, 2, f"wl::range_end({self.site(statement, problem)}, {start}, {end})")

    def search(self, statement: ir.Statement) -> ir.Statement:
        site = self.site(statement, f"wp.lower_bound cannot search from or to {_INDEX}, which is outside its array.")
        array = statement.arguments[0]
        for position in (2, 1):
            checked = f"wl::below({site}, {statement.arguments[position]}, 0, wp::len({array}) + 1)"
            statement = _with_argument(statement, position, checked)
        return statement


def _passing_fault(unit: ir.Unit) -> ir.Unit:
    """Hands `_fault` to the functions that need it, and ends the `while` loops that a skipped access could prolong."""

    def has_guard(function: ir.Function) -> bool:
        rules = filter(None, (function, function.custom_adjoint, function.custom_replay))
        return any("_fault" in statement.code for rule in rules for statement in ir.statements(rule.body))

    takers = {name for name, function in unit.functions.items() if has_guard(function)}
    while more := {name for name, function in unit.functions.items() if _callees(function) & takers} - takers:
        takers |= more
    call = re.compile(rf"\b((?:adj_|replay_)?(?:{'|'.join(sorted(takers))})\()(\)?)")
    names = {prefix + name for name in takers for prefix in ("", "adj_", "replay_")} | {unit.kernel.name}

    def rewrite(node: ir.Node) -> ir.Block:
        if isinstance(node, ir.Statement) and takers:
            return (_edited(node, lambda code: call.sub(lambda m: f"{m[1]}_fault{m[2] or ', '}", code)),)
        if isinstance(node, ir.Loop) and node.keyword == "while":
            stop = ir.Branch("_fault.site", (ir.Jump("break", node.location, node.label),), (), node.location)
            return (dataclasses.replace(node, body=(stop, *node.body)),)
        return (node,)

    def function(function: ir.Function) -> ir.Function:
        if function.name not in names:
            return function
        return dataclasses.replace(function, body=ir.transformed(function.body, rewrite), takes_fault=True)

    return unit.rewritten(function)
