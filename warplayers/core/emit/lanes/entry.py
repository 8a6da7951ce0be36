"""Writes `wl_example` for a vectorised kernel, whose lanes are the threads of one example or several examples."""

from collections.abc import Iterator

from warplayers.core import ir
from warplayers.core.emit.entry import Binding, Bound, Entry
from warplayers.core.emit.functions import indented
from warplayers.core.emit.lanes.control import Kernel
from warplayers.core.emit.types import plain_scalar
from warplayers.core.passes.lanes import Argument, BufferName, Kind

_MOST_DOUBLED = 400
"""A kernel of at most so many instructions is compiled a second time, for groups in which every lane is on."""


def example(kernel: Kernel, entry: Entry) -> str:
    return "\n".join(_Example(kernel, entry).lines())


def _taking(binding: Binding) -> str:
    return "take" if binding.is_uninitialized else "zeros"


class _Example(Bound):
    def __init__(self, kernel: Kernel, entry: Entry) -> None:
        super().__init__(kernel.lanes.unit, entry, kernel.numbers)
        self.kernel, self.lanes, self.axis = kernel, kernel.lanes, kernel.lanes.layout.axis
        self.setup, self.before_thread, self.after_thread, self.finish = [list[str]() for _ in range(4)]
        found = entry.numbered("value", "gradient", "handle", "grid")
        self.bindings = {BufferName(b.path, b.role == "gradient"): (number, b) for number, b in found}
        for number, _ in entry.numbered("workspace"):
            self.setup.append(f"wl::Workspace workspace = {{ launch.slots[{number}].data }};")
        for parameter, argument in self.lanes.arguments.items():
            self.bind(parameter, argument)

    def lines(self) -> Iterator[str]:
        which = "wl::Examples examples" if self.axis is None else "wp::int64 example"
        yield f"WL_INLINE void wl_example(const wl::Launch<WL_SLOTS>& launch, {which}, wl::Rows threads,"
        yield "    wl::Fault& fault, wl::Log& log)\n{"
        of_ids = list(self.checks())
        if self.axis is None:
            of_ids = ["const wp::int64 example = examples.first;", *(self.each_example(*of_ids) if of_ids else ())]
        checks = [f"if (log.is_full) {self.failure(len(self.entry.messages) - 1)}"] if self.entry.has_log else []
        yield from indented([*of_ids, *self.setup, *self.runs(), *checks, *self.finish])
        yield "}"

    def each_example(self, *lines: str) -> list[str]:
        head = [
            "for (int lane = 0; lane < examples.count; ++lane) {",
            "    const wp::int64 example = examples.at(lane);",
        ]
        return [*head, *indented(lines), "}"]

    def runs(self) -> Iterator[str]:
        function, names = self.lanes.unit.kernel, self.kernel.names
        order = f"{max(self.unit.thread_axes, 1)}, {'true' if self.entry.runs_backwards else 'false'}"
        if self.axis is None:
            yield "const wl::mask on = wl::first_lanes(examples.count);"
            yield f"threads.each<{order}>(launch.grid, [&](wl::Thread thread) WL_INLINE_LAMBDA {{"
        else:
            is_small = "true" if len(function.instructions) * 2**self.numbers.depth <= _MOST_DOUBLED else "false"
            yield f"wl::each_group<{order}, {self.axis}, {is_small}>(threads, launch.grid,"
            yield "    [&](wl::Thread thread, wl::mask on) WL_INLINE_LAMBDA {"
        taken, before = ["thread", "on", "fault", *map(names.__getitem__, self.lanes.arguments)], self.before_thread
        if self.entry.has_log:
            taken, before = [*taken, "log"], ["if (log.is_full) return;", "log.forget();", *before]
        yield from indented([*before, f"{function.name}({', '.join(taken)});", *self.after_thread])
        yield "});"

    # Arguments.

    def bind(self, parameter: ir.Variable, argument: Argument) -> None:
        name, spelled, kind = self.kernel.names[parameter], self.kernel.statements.type(parameter), parameter.type
        bound = [self.bindings[buffer] for buffer in argument.buffers if buffer in self.bindings]
        if argument.holds == "gradient" and kind.kind != "array":
            self.before_thread.append(f"{spelled} {name} = {{}};")
            self.sum(parameter, *bound[0])
            return
        self.setup.append(f"{spelled} {name} = {{}};")
        if self.lanes.divergence.kind(parameter) is Kind.UNIFORM:
            self.setup += self.assigned(name, kind, bound)
        elif not self.lanes.forms.is_vector(parameter):
            self.setup += self.each_example(*self.assigned(f"{name}.at[lane]", kind, bound))
        elif kind.kind == "array":
            self.interleave(name, kind, *bound[0])
        elif bound[0][1].role == "grid":
            self.setup += self.each_example(*self.assigned(f"{name}.v[lane]", kind, bound))
        else:
            element = self.numbers.type(kind)
            values = f"examples.arrays<{element}>(launch.slots[{bound[0][0]}])"
            self.setup.append(f"{name} = wl::gathered<{element}>([at = {values}](int lane) {{ return at.at[lane]; }});")

    def assigned(self, target: str, kind: ir.Type, bound: list[tuple[int, Binding]]) -> Iterator[str]:
        """Binds it to one example's buffers as they lie."""
        for number, binding in bound:
            element, slot = self.numbers.type(kind.element or kind), f"launch.slots[{number}]"
            data = self.data(number, binding, kind)
            if binding.use == "scratch" and self.axis is None:
                data = f"workspace.{_taking(binding)}<{element}>(wl::elements({slot}))"
            if binding.role == "gradient" and len(bound) == 1:
                yield f"{target} = wl::array<{element}, {kind.ndim}>(nullptr, {slot});"
            yield from self.bound(target, kind, number, binding, data)
            if binding.role == "gradient" and len(bound) == 1:
                yield f"{target} = wl::gradient_of({target});"

    def interleave(self, name: str, kind: ir.Type, number: int, binding: Binding) -> None:
        assert kind.element is not None
        element, slot = self.numbers.type(kind.element), f"launch.slots[{number}]"
        data = f"workspace.{_taking(binding)}<wl::in_lanes<{element}>>(wl::elements({slot}))"
        if binding.use in ("read", "update"):
            data = f"workspace.interleaved<{element}>(examples, {slot})"
        self.setup.append(f"{name} = wl::array<wl::in_lanes<{element}>, {kind.ndim}>({data}, {slot});")
        if binding.use in ("update", "fill"):
            self.finish.append(f"wl::hand_back<{element}>({name}.data, examples, {slot});")

    def sum(self, parameter: ir.Variable, number: int, binding: Binding) -> None:
        """Of the gradient of an argument that is passed by value."""
        name, kind, is_vector = self.kernel.names[parameter], parameter.type, self.lanes.forms.is_vector(parameter)
        element, total = self.numbers.type(kind), f"sum{number}"
        done = f"add_to({' | '.join(self.flags(binding, kind)) or 0}, {self.data(number, binding, kind)});"
        share = f"wl::lane_of<{element}>({name}, lane)" if is_vector else f"{name}.at[lane]"
        scalar_sum = f"wl::Sum<{element}, {plain_scalar(kind)}>"
        if self.axis is None:
            self.setup.append(f"wl::Each<{scalar_sum}> {total};")
            self.after_thread.append(f"for (int lane : wl::On(on)) {total}.at[lane].add({share});")
            self.finish += self.each_example(f"{total}.at[lane].{done}")
        elif is_vector:
            self.setup.append(f"wl::SumOfLanes<{element}> {total};")
            self.after_thread.append(f"{total}.add(on, {name});")
            self.finish.append(f"{total}.{done}")
        else:
            self.setup.append(f"{scalar_sum} {total};")
            self.after_thread.append(f"for (int lane : wl::On(on)) {total}.add({share});")
            self.finish.append(f"{total}.{done}")
