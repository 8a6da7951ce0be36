"""Writes `wl_example`, which binds one example's arguments to the launch's buffers and runs some of its threads."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from warplayers.core import handles, ir
from warplayers.core.emit.functions import indented
from warplayers.core.emit.types import Numbers, plain_scalar
from warplayers.core.grids import table


@dataclasses.dataclass(frozen=True)
class Binding:
    """What the generated code does with one of the launch's slots.

    | role | the slot holds |
    |---|---|
    | `value` | an argument, or a field of one |
    | `gradient` | the gradient of that, for a generated adjoint |
    | `handle` | the id of a Warp object, and how often it has been built |
    | `grid` | the table of a hash grid |
    | `notes builds`, `checks builds` | those counts, as the forward launch saw them |
    | `log` | room for the undo log, where it cannot grow |
    | `status` | a flag for each example, set where a fault cannot be reported |
    | `workspace` | room for the interleaved arrays of the examples that are in lanes |
    """

    role: Literal["value", "gradient", "handle", "grid", "notes builds", "checks builds", "log", "status", "workspace"]
    path: ir.Path = ()
    is_wide: bool = False
    """Its floats are summed in float64."""
    use: str = ""
    """As in `recipes.Slot`."""
    is_uninitialized: bool = False
    """As in `recipes.Slot`."""
    is_crowded: bool = False
    """The lanes of a warp sum their shares before they add into it."""
    interleaved: int = 1
    """How many examples have their elements side by side."""


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    """The op's, for messages."""
    bindings: tuple[Binding, ...]
    is_adjoint: bool = False
    runs_backwards: bool = False
    has_log: bool = False
    rehearsal: str = ""
    runs_blocks: bool = False

    def numbered(self, *roles: str) -> list[tuple[int, Binding]]:
        return [(number, binding) for number, binding in enumerate(self.bindings) if binding.role in roles]

    @property
    def messages(self) -> list[str]:
        """What `wl_example` itself can report: one for each handle, then for each grid, and then for the log."""
        stale = [handles.rebuilt(self.name, ".".join(handle.path)) for _, handle in self.numbered("handle")]
        altered = [table.altered(self.name, ".".join(grid.path)) for _, grid in self.numbered("grid")]
        is_fixed = bool(self.numbered("log"))
        full = (
            "its undo log is full. Pass kernel_op a larger log_size=."
            if is_fixed
            else "its undo log ran out of memory."
        )
        return [*stale, *altered, f"{self.name}: {full}"]


def example(unit: ir.Unit, entry: Entry, numbers: Numbers) -> str:
    return "\n".join(_Example(unit, entry, numbers).lines())


class Bound:
    """The C++ that finds the buffers of the example whose number is in `example`."""

    def __init__(self, unit: ir.Unit, entry: Entry, numbers: Numbers) -> None:
        self.unit, self.entry, self.numbers = unit, entry, numbers

    def located(self, number: int, element: str) -> str:
        return f"wl::locate<{element}>(launch.grid, launch.slots[{number}], example)"

    def data(self, number: int, binding: Binding, kind: ir.Type) -> str:
        element = "int" if binding.role == "grid" else self.numbers.type(kind.element or kind)
        if binding.interleaved > 1:
            return f"wl::locate_interleaved<{element}, {binding.interleaved}>(launch.slots[{number}], example)"
        if binding.is_wide:
            return f"wl::locate_wide<{element}, {plain_scalar(kind)}>(launch.grid, launch.slots[{number}], example)"
        return self.located(number, element)

    def flags(self, binding: Binding, kind: ir.Type) -> list[str]:
        # Undoing a store must not clear a cotangent that is the caller's own.
        flags = ["wp::ARRAY_FLAG_RETAIN_GRAD"] if binding.role == "gradient" and binding.use == "read" else []
        suffix = "_GRADIENT" if binding.role == "gradient" and kind.kind == "array" else ""
        if binding.is_wide:
            flags.append(f"wl::WIDE{suffix}")
        if binding.is_crowded:
            flags.append(f"wl::CROWDED{suffix}")
        return flags

    def bound(self, target: str, kind: ir.Type, number: int, binding: Binding, data: str) -> Iterator[str]:
        """Gives `target` a handle's or a grid's id, a value, or an array or its gradient."""
        slot = f"launch.slots[{number}]"
        if binding.role == "handle":
            yield f"{target} = reinterpret_cast<wp::uint64>({slot}.data);"
        elif binding.role == "grid":
            yield f"{target} = wl::grid_id({data});"
        elif kind.element is None:
            yield f"{target} = *{data};"
        else:
            if binding.role == "value":
                yield f"{target} = wl::array<{self.numbers.type(kind.element)}, {kind.ndim}>({data}, {slot});"
                if binding.interleaved > 1:
                    yield f"wl::interleave<{binding.interleaved}>({target});"
            else:
                yield f"{target}.grad = {data};"
            if flags := self.flags(binding, kind):
                yield f"{target}.flags |= {' | '.join(flags)};"

    def failure(self, which: int) -> str:
        """Gives up on the example, with one of the entry's own messages."""
        statuses = [self.located(number, "int") for number, _ in self.entry.numbered("status")]
        message = len(self.unit.messages) + 1 + which
        return f"return wl::give_up(fault, {message}, wl_message({message}), {statuses[0] if statuses else 'nullptr'});"

    def checks(self) -> Iterator[str]:
        """Of what the example's ids stand for."""
        yield from self._builds()
        for which, (number, _) in enumerate(self.entry.numbered("grid"), len(self.entry.numbered("handle"))):
            is_whole = f"wl::is_whole_grid({self.located(number, 'int')}, launch.slots[{number}].shape[0])"
            yield f"if (!{is_whole}) {self.failure(which)}"

    def _builds(self) -> Iterator[str]:
        for number, binding in self.entry.numbered("notes builds", "checks builds"):
            yield f"int* builds = {self.located(number, 'int')};"
            for which, (handle, _) in enumerate(self.entry.numbered("handle")):
                count = f"launch.slots[{handle}].shape[0]"
                if binding.role == "notes builds":
                    yield f"builds[{which}] = {count};"
                else:
                    yield f"if (builds[{which}] != {count}) {self.failure(which)}"


class _Example(Bound):
    def __init__(self, unit: ir.Unit, entry: Entry, numbers: Numbers) -> None:
        super().__init__(unit, entry, numbers)
        parameters = unit.kernel.parameters
        # An adjoint takes the kernel's parameters, as many adjoints, and perhaps the log.
        self.parameters = parameters[: len(parameters) // 2] if entry.is_adjoint else parameters
        self.positions = {parameter.name: position for position, parameter in enumerate(self.parameters)}
        self.setup, self.after_thread, self.finish = list[str](), list[str](), list[str]()
        for position, parameter in enumerate(self.parameters):
            self.setup.append(f"{numbers.type(parameter.type)} argument{position} = {{}};")
        for number, binding in entry.numbered("value", "gradient", "handle", "grid"):
            if binding.path[0] in self.positions:
                self.bind(number, binding)

    def lines(self) -> Iterator[str]:
        yield "template <typename Threads> WL_INLINE void wl_example(const wl::Launch<WL_SLOTS>& launch,"
        yield "    wp::int64 example, Threads threads, wl::Fault& fault, wl::Log& log)\n{"
        yield from indented([*self.setup, *self.checks(), *self.runs(), *self.finish])
        yield "}"

    def bind(self, number: int, binding: Binding) -> None:
        position, fields = self.positions[binding.path[0]], binding.path[1:]
        kind = ir.Place(self.parameters[position]).fields(fields).type
        data = self.data(number, binding, kind)
        if kind.kind == "array" or binding.role != "gradient":
            self.setup += self.bound(".".join([f"argument{position}", *fields]), kind, number, binding, data)
        else:
            self.setup.append(f"wl::Sum<{self.numbers.type(kind)}, {plain_scalar(kind)}> sum{number};")
            self.after_thread.append(f"sum{number}.add({'.'.join([f'adjoint{position}', *fields])});")
            self.finish.append(f"sum{number}.add_to({' | '.join(self.flags(binding, kind)) or 0}, {data});")

    def runs(self) -> Iterator[str]:
        entry, arguments = self.entry, [f"argument{position}" for position in range(len(self.parameters))]
        kinds = [self.numbers.type(parameter.type) for parameter in self.parameters if entry.is_adjoint]
        body = [f"{kind} adjoint{position} = {{}};" for position, kind in enumerate(kinds)]
        adjoints = [f"adjoint{position}" for position in range(len(kinds))]
        for number, _ in entry.numbered("log"):
            yield f"log.use({self.located(number, 'wp::uint32')}, launch.slots[{number}], threads.row());"
        if entry.rehearsal:
            yield "log.forget();"
            call = f"{entry.rehearsal}({', '.join(['thread', 'fault', *arguments, 'log'])});"
            yield from self.each(["log.begin_thread();", call], backwards=False)
        taken, after = ["thread", "fault", *arguments, *adjoints], self.after_thread
        if entry.has_log and entry.runs_blocks:
            # The threads of a block are under way together.
            body.append("wl::Log own_log;")
            taken, after = [*taken, "own_log"], [*after, "log.is_full |= own_log.is_full;"]
        elif entry.has_log:
            body += ["if (log.is_full) return;", "log.undo_thread();" if entry.rehearsal else "log.forget();"]
            taken.append("log")
        body += [f"{self.unit.kernel.name}({', '.join(taken)});", *after]
        yield from self.each(body, backwards=entry.runs_backwards)
        if entry.has_log:
            yield f"if (log.is_full) {self.failure(len(entry.messages) - 1)}"

    def each(self, body: list[str], *, backwards: bool) -> Iterator[str]:
        order = f"{max(self.unit.thread_axes, 1)}, {'true' if backwards else 'false'}"
        yield f"threads.template each<{order}>(launch.grid, [&](wl::Thread thread) WL_INLINE_LAMBDA {{"
        yield from indented(body)
        yield "});"
