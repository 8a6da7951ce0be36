"""Makes the body of a function from what the listener recorded. This is the one place that parses Warp's C++."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

import warp as wp

from warplayers.core import builtins, ir
from warplayers.core.frontend import listener, types
from warplayers.core.frontend.operands import Operands, field_of
from warplayers.core.frontend.tree import Tree

_NAME = r"(?:var|adj)_[\w.]+"
_CASTS = {"int", "float", *(scalar.__name__ for scalar in types.SCALAR_TYPES)}
_COMPARISONS = {sign: name for name, sign in builtins.COMPARISONS.items()}
_TILE_FORMS = {"copy": "tile_copy", "where": "tile_where", "assign": "tile_rebind"}


class Reader:
    """`name_of` gives the unit's name for a `wp.func`."""

    def __init__(self, translator: listener.Listener, name_of: Callable[[wp.Function], str], is_rule: bool) -> None:
        self.operands = Operands(translator, self._result_of, has_adjoints=is_rule)
        self._events, self._name_of = translator.events, name_of
        self._location = translator.definition
        self._tree = Tree(self._location)
        self._tested: dict[ir.Variable, ir.Variable] = {}
        """What each branch's condition was before it became a bool."""
        self._ranges: dict[ir.Variable, tuple[ir.Variable, ...]] = {}
        """The start, stop and step of each `range`."""
        self._counting: tuple[ir.Variable, ...] = ()
        """The counter and step of the loop that has just begun."""
        self._position = 0

    def body(self) -> ir.Block:
        for position, (event, location) in enumerate(self._events):
            self._position, self._location = position, location
            match event:
                case listener.Line():
                    self._line(event.code)
                case listener.Call():
                    self._call(event)
                case listener.GradCall():
                    self._grad_call(event)
                case listener.Attribute():
                    self._attribute(event)
                case listener.Slot():
                    self._slot(event)
                case listener.ArrayGradient():
                    self._add("gradient_of", [self.operands.value(event.array)], self.operands.values([event.result]))
                case listener.Return():
                    self._tree.add(ir.Jump("return", location, values=self.operands.values(event.values)))
        return _without_unused(self._tree.finished())

    def _add(
        self, operation: str, operands: Iterable[ir.Operand], results: Iterable[ir.Variable] = (), **more: Any
    ) -> None:
        self._tree.add(ir.Instruction(operation, tuple(operands), tuple(results), self._location, **more))

    def _result_of(self, operation: str, operands: Iterable[ir.Operand], kind: ir.Type) -> ir.Variable:
        result = ir.Variable(kind)
        self._add(operation, operands, [result])
        return result

    def _truth(self, source: Any) -> ir.Variable:
        value = self.operands.value(source)
        truth = value if value.type == ir.BOOL else self._result_of("truth", [value], ir.BOOL)
        self._tested[truth] = value
        return truth

    def _set(self, place: ir.Place, value: ir.Variable) -> None:
        if place.is_whole:
            self._add("copy", [value], [place.root])
        else:
            self._add("store", [place, value])

    # Lines of text.

    def _line(self, code: str) -> None:
        if not self._control_flow(code) and not self._assignment(code):
            raise ValueError(f"Warp emits a line that warplayers does not know: {code}\n  {self._location}")

    def _control_flow(self, code: str) -> bool:
        tree, where = self._tree, self._location
        if match := re.fullmatch(rf"if \((!?)({_NAME})\) \{{", code):
            tree.begin("if not" if match[1] else "if", where, self._truth(match[2]))
        elif code == "else {":
            tree.begin("else", where)
        elif match := re.fullmatch(r"start_(for|while)\w*:;", code):
            tree.begin("for" if match[1] == "for" else "while", where)
        elif code == "}" or re.fullmatch(r"end_\w+:;", code):
            tree.end()
        elif match := re.fullmatch(r"goto (start|end)_\w+;", code):
            tree.add(tree.jump("continue" if match[1] == "start" else "break", where))
        elif match := re.fullmatch(rf"if \(\(({_NAME})\) == false\) goto \w+;", code):
            tree.break_unless(self._truth(match[1]), where)
        elif match := re.fullmatch(rf"if \(iter_cmp\(({_NAME})\) == 0\) goto \w+;", code):
            tree.break_unless(self._has_more(self.operands.value(match[1])), where)
        elif match := re.fullmatch(rf"if \(({_NAME}) [<>]= (-?\d+)\) goto \w+;", code):
            # A constant range that is too long to unroll. Its step stands two lines on.
            advance = self._events[self._position + 2][0]
            assert isinstance(advance, listener.Line)
            limits = ir.constant(int(match[2])), ir.constant(int(advance.code.split()[-1].rstrip(";")))
            tree.break_unless(self._result_of("in_range", [self.operands.value(match[1]), *limits], ir.BOOL), where)
        else:
            return code == "return {};"
        return True

    def _has_more(self, iterator: ir.Variable) -> ir.Variable:
        if iterator.type.name != "wp::range_t":
            return self._result_of("iter_cmp", [iterator], ir.BOOL)
        # Copies, since the body may change what the range was made of.
        counter = ir.Variable(ir.INT)
        start, stop, step = self._ranges.get(iterator, (None, None, None))
        self._copy_before_loop(counter, start, iterator, "i")
        stop, step = self._limit(stop, iterator, "end"), self._limit(step, iterator, "step")
        self._counting = counter, step
        return self._result_of("in_range", [counter, stop, step], ir.BOOL)

    def _limit(self, known: ir.Variable | None, iterator: ir.Variable, field: str) -> ir.Variable:
        if known is not None and known.constant is not None:
            return known
        copy = ir.Variable(ir.INT)
        self._copy_before_loop(copy, known, iterator, field)
        return copy

    def _copy_before_loop(
        self, copy: ir.Variable, known: ir.Variable | None, iterator: ir.Variable, field: str
    ) -> None:
        """Of what the range was made of, or of its field if that is not known."""
        source = known or ir.Place(iterator, parts=(ir.Field(field, ir.INT),))
        self._tree.add_before_loop(ir.Instruction("copy" if known else "load", (source,), (copy,), self._location))

    def _assignment(self, code: str) -> bool:
        operands = self.operands
        if match := re.fullmatch(rf'assert\(\(\(void\)".*",({_NAME})\)\);', code, re.DOTALL):
            self._add("assert", [self._truth(match[1])])
            return True
        match = re.fullmatch(rf"\*?({_NAME}) (\+?)= (.*);", code)
        if not match:
            return False
        place, right = operands.place(match[1]), match[3]
        target, names = place.root, re.findall(rf"(?<![\w:]){_NAME}", right)
        if match[2]:
            self._add("advance", [target, ir.constant(int(right))], [target])
        elif names == [right]:
            self._set(place, self._truth(right) if place.type == ir.BOOL else operands.value(right))
        elif re.fullmatch(rf"{match[1]} (&&|\|\|) {_NAME}", right):
            # This line runs only if the left side has not decided.
            self._set(place, self._truth(names[1]))
        elif comparisons := re.findall(rf"({_NAME}) ([<>=!]=?) ({_NAME})", right):
            self._compare(comparisons, target)
        elif re.fullmatch(r"-?[\w.+-]+", right):
            digits = right if target.type.holds_floats else right.rstrip("ul")
            number = int(digits) if digits.lstrip("-").isdigit() else float(digits)
            self._set(place, ir.Variable(target.type, constant=types.constant_value(target.type, number)))
        elif match := re.fullmatch(r"\(wp::uint64\)\((.*)\)", right):
            self._add("pointer", [operands.place(match[1])], [target])
        elif target.type.kind == "tuple":
            self._add("construct", operands.values(names), [target])
        elif names:
            native = ir.Native(target.type.name, braces="operands")
            self._add(target.type.name, operands.values(names), [target], native=native)
        else:
            self._add("one" if right.endswith("(1)") else "zero", [], [target])
        return True

    def _compare(self, comparisons: list[tuple[str, str, str]], result: ir.Variable) -> None:
        if len(comparisons) == 1:
            ((left, sign, right),) = comparisons
            self._add(_COMPARISONS[sign], self.operands.values([left, right]), [result])
            return
        first, rest = ir.Variable(ir.BOOL), ir.Variable(ir.BOOL)
        self._compare(comparisons[:1], first)
        self._compare(comparisons[1:], rest)
        self._add("and", [first, rest], [result])

    # Memory.

    def _attribute(self, event: listener.Attribute) -> None:
        owner, kind = self.operands.place(event.owner), types.describe(event.result.type)
        if owner.type.kind != "array":
            self.operands.point(event.result, owner.part(ir.Field(event.name, kind)))
            return
        array = self.operands.loaded(owner)
        if event.name == "grad":
            array = self._result_of("gradient_of", [array], array.type)
        operation = event.name if event.name in ("shape", "ndim") else "pointer"
        self.operands.point(event.result, ir.Place(self._result_of(operation, [array], kind)))

    def _slot(self, event: listener.Slot) -> None:
        slot = event.slot
        place = ir.Place(self.operands.value(slot.root), self.operands.values(slot.indices))
        for name, indices in re.findall(r"\.(\w+)(?:\(([^)]*)\))?", slot.access):
            part = ir.Component(self.operands.values(indices.split(", "))) if indices else field_of(place.type, name)
            place = place.part(part)
        if event.pointer is not None:
            self.operands.point(event.pointer, place)
        else:
            operation = f"atomic_{event.operation}" if event.operation else "store"
            self._add(operation, [place, self.operands.value(event.value)])

    def _access(self, key: str, arguments: list[Any], results: Any) -> bool:
        """Reads a call of a built-in that takes or follows a pointer. False if it is none of them."""
        operands = self.operands
        if key == "load":
            place = operands.place(arguments[0])
            if place.is_whole:
                self._add("copy", [place.root], operands.values(results))
            else:
                self._add("load", [place], operands.values(results))
        elif key == "store":
            self._set(operands.place(arguments[0]), operands.value(arguments[1]))
        elif key in ("index", "indexref"):
            operands.point(results[0], operands.place(arguments[0]).part(ir.Component(operands.values(arguments[1:]))))
        elif key in ("address", "array_store") or key.startswith("atomic_"):
            array, *rest = operands.values(arguments)
            place, values = ir.Place(array, tuple(rest[: array.type.ndim])), rest[array.type.ndim :]
            if key == "address":
                operands.point(results[0], place)
            else:
                self._add("store" if key == "array_store" else key, [place, *values], operands.values(results))
        else:
            return False
        return True

    # Calls.

    def _call(self, call: listener.Call) -> None:
        function, key = call.function, call.function.key
        arguments = call.arguments or []
        if len(call.results) > 1:
            arguments = arguments[: -len(call.results)]  # C++ is handed several results to fill in.
        if function.is_builtin() and self._access(key, arguments, call.results):
            return
        results = self.operands.values(call.results)
        if not function.is_builtin():
            self._add("call", map(self._operand, arguments), results, callee=self._name_of(function))
            return
        changes = builtins.named(key).changes
        changed = range(len(arguments))[changes] if isinstance(changes, slice) else ()
        operands = [self._operand(argument, position in changed) for position, argument in enumerate(arguments)]
        kinds = [value.type.kind for value in (*operands, *results) if isinstance(value, ir.Variable)]
        if "tile" in kinds:
            key = "tile_set" if key == "assign" and len(operands) > 2 else _TILE_FORMS.get(key, key)
        elif self._own_operation(call, operands, results):
            return
        self._add(key, operands, results, native=_native(call))

    def _operand(self, argument: Any, is_changed: bool = False) -> ir.Operand:
        if isinstance(argument, wp.Function):
            if not argument.is_builtin():
                return ir.FunctionName(self._name_of(argument))
            namespace, name = argument.namespace, argument.native_func
            return ir.FunctionName(f"{namespace}{name}", argument.key, f"{namespace}adj_{name}")
        if isinstance(argument, str) or self.operands.is_cpp_text(argument):
            return str(argument)
        place = self.operands.place(argument)
        if self.operands.is_reference(argument) or (is_changed and place.parts):
            return place
        return self.operands.loaded(place)

    def _own_operation(self, call: listener.Call, operands: list[Any], results: tuple[ir.Variable, ...]) -> bool:
        """Reads a call of a built-in for which the IR has an operation of its own. False if it has none."""
        key = call.function.key
        if key == "assign":
            self._ranges.pop(operands[0], None)
            self._add("copy", operands[1:], operands[:1])
        elif key in ("copy", "view", "tid", "block_dim"):
            self._add(key, operands, results)
        elif key == "where":
            self._choose(call, operands[1:], results[0])
        elif key == "tuple" or (results and results[0].type.kind == "struct" and key == results[0].type.name):
            self._add("construct" if operands else "zero", operands, results)
        elif key == "extract" and operands[0].type.kind == "tuple":
            number = int(call.templates[0]) % len(operands[0].type.fields)
            self._add("load", [ir.Place(operands[0]).fields((str(number),))], results)
        elif key in _CASTS:
            self._add("truth" if key == "bool" else "convert", operands, results)
        elif key == "unot":
            self._add("not", [self._truth((call.arguments or [])[0])], results)
        elif key == "iter_next" and operands[0].type.name == "wp::range_t":
            counter, step = self._counting
            self._add("copy", [counter], results)
            self._add("advance", [counter, step], [counter])
        else:
            if key == "range":
                start_and_stop = [ir.constant(0), *operands] if len(operands) == 1 else operands
                self._ranges[results[0]] = (*start_and_stop, ir.constant(1))[:3]
            return False
        return True

    def _choose(self, call: listener.Call, choices: list[ir.Variable], result: ir.Variable) -> None:
        condition, branch = (call.arguments or [])[0], self._tree.last
        # A `wp.where(a or b, ...)` follows a branch too, but one that changes the condition.
        tested = self._tested.get(branch.condition) if isinstance(branch, ir.Branch) else None
        if not call.is_written_out and tested is self.operands.value(condition):
            # This is how Warp merges what two branches have set. It would read the side that did not run, which in
            # a loop would look like a value from an earlier trip.
            self._tree.extend_branch(*(ir.Instruction("copy", (c,), (result,), self._location) for c in choices))
        else:
            self._add("where", [self._truth(condition), *choices], [result])

    def _grad_call(self, event: listener.GradCall) -> None:
        function, names = event.function, re.findall(r"(?<![\w:])var_[\w.]+", event.code)
        values, namespace = self.operands.values(names), function.namespace
        is_adjoint = not event.code.startswith("var_") and "adj_" + function.native_func + "(" in event.code
        if not is_adjoint:
            # Only a built-in's rule needs the value.
            if function.is_builtin():
                self._add(function.key, values[1:], values[:1], native=ir.Native(f"{namespace}{function.native_func}"))
        elif function.is_builtin():
            count = len(function.input_types) + 1
            operands: list[ir.Operand] = [*values[:-count], *map(ir.Place, values[-count:])]
            native = ir.Native(f"{namespace}adj_{function.native_func}")
            self._add("grad", operands, callee=function.key, native=native)
        else:
            inputs = len(types.value_parameters(function.adj))
            adjoints = values[-(inputs + len(function.adj.return_var)) :]
            self._add("grad", [*values[:inputs], *map(ir.Place, adjoints)], callee=self._name_of(function))


def _native(call: listener.Call) -> ir.Native:
    function = call.function
    templates = tuple(map(_template, call.templates))
    adjoint = None
    if call.has_adjoint:
        keeps_templates = function.lto_dispatch_func is not None or function.adjoint_uses_template_args
        adjoint = ir.Native(
            f"{function.namespace}adj_{function.native_func}",
            templates if keeps_templates else (),
            "operands and adjoints" if call.in_braces else "",
            takes_results=call.adjoint_takes_results,
        )
    name = f"{function.namespace}{function.native_func}"
    return ir.Native(name, templates, "operands" if call.in_braces else "", adjoint)


def _template(argument: Any) -> ir.Type | str:
    if isinstance(argument, bool):
        return "true" if argument else "false"
    return str(argument) if isinstance(argument, int | str) else types.describe(argument)


def _without_unused(body: ir.Block) -> ir.Block:
    """Drops what an atomic returns if nothing reads it, and the ranges that have become counters."""
    read = {variable for node in ir.nodes(body) for variable in ir.variables(node, results=False)}

    def rewrite(instruction: ir.Instruction) -> ir.Block:
        if not read.isdisjoint(instruction.results):
            return (instruction,)
        if instruction.operation.startswith("atomic_"):
            return (dataclasses.replace(instruction, results=()),)
        return () if instruction.operation == "range" else (instruction,)

    return ir.rewritten(body, rewrite)
