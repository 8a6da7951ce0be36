"""One launchable piece of C++: a kernel or its adjoint, with the code that binds its arguments to buffers."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import warp as wp

from warplayers.core import warp_internals
from warplayers.core.compiler import adjoint, checks, cost, duals, emit, ir
from warplayers.core.compiler.access import Accesses, Path
from warplayers.core.compiler.headers import header
from warplayers.core.variant import KernelVariant, Translation

_SCALARS = {"float16": "wp::half", "bfloat16": "wp::wp_bfloat16", "float32": "float", "float64": "double"}
"""Spelled so that they stay plain in a program over dual numbers."""


@dataclasses.dataclass(frozen=True)
class Slot:
    """One buffer of a launch."""

    leaf: int
    path: Path
    """Of the argument that it is bound to."""
    use: Literal["read", "update", "fill", "scratch", "absent"]
    """`update` starts as a copy of an operand, `fill` and `scratch` start at zero, and `absent` has only a shape."""
    is_gradient: bool = False
    is_owned: bool = False
    """Threads that differ in their first index never meet at an element."""
    is_additive: bool = False
    """It is only added into, so that examples can share it and threads can have copies."""
    is_overwritten: bool = False
    """Every thread stores the element at its own index."""


class Program:
    """With `wanted`, it runs the kernel's generated adjoint. Additions into the `dropped` arrays are left out."""

    def __init__(
        self,
        variant: KernelVariant,
        translation: Translation,
        slots: tuple[Slot, ...],
        depth: int,
        *,
        wanted: tuple[int, ...] | None = None,
        request: adjoint.Request | None = None,
        dropped: frozenset[Path] = frozenset(),
    ) -> None:
        self.variant, self.translation, self.slots, self.depth = variant, translation, slots, depth
        self.wanted, self.request, self.dropped = wanted, request, dropped
        self.uses_tiles = translation.unit.uses_tiles
        self.cost = cost.per_thread(translation.unit) * 3**depth * (1 if wanted is None else 3)
        self._cpu_source = self._generate(None, 1)
        self.module_options = _compile_options(translation.kernel)
        identity = (self._cpu_source[0], _describe_options(self.module_options), wp.__version__)
        self.key = hashlib.sha256(repr((*identity, variant.block_dim)).encode()).hexdigest()

    @functools.cached_property
    def name(self) -> str:
        return (
            f"warplayers_{self.translation.unit.kernel.label.encode('ascii', 'ignore').decode()[:40]}_{self.key[:16]}"
        )

    def source(self, cuda_arch: int | None, block_dim: int) -> tuple[str, ir.LinkInputs]:
        """Only tiles are translated differently for CUDA."""
        return self._generate(cuda_arch, block_dim) if cuda_arch and self.uses_tiles else self._cpu_source

    def _generate(self, cuda_arch: int | None, block_dim: int) -> tuple[str, ir.LinkInputs]:
        variant, translation, is_adjoint = self.variant, self.translation, self.wanted is not None
        unit = translation.unit
        if self.uses_tiles and (is_adjoint or cuda_arch):
            unit = translation.for_tiles(cuda_arch=cuda_arch, block_dim=block_dim, reverse=is_adjoint)
        unit = self._without_dropped(unit)
        if self.depth:
            unit = duals.prepare(unit, self.depth, is_adjoint)
        messages: list[str] = []

        def guard(unit: ir.Unit) -> ir.Unit:
            if variant.settings.check_bounds:
                unit, messages[:] = checks.with_checks(unit, Accesses(unit), variant.name)
            return unit

        if self.request is None:
            guarded = guard(unit)
            functions = emit.reachable(guarded, unit.kernel.name, functools.partial(adjoint.define, guarded))
        else:
            functions = adjoint.source(unit, self.request, guard)

        code = "\n".join([unit.link.declarations, unit.structs, functions, *self._example(unit)])
        code = re.sub(r"(var_\w+) = wp::range\(", r"wl::set_range(\1, ", code)
        faults = ", ".join(map(_literal, ["", *messages]))
        parts = [
            f"#define WL_SLOTS {len(self.slots) + len(variant.handles)}",
            "#define WL_USES_TILES" * self.uses_tiles,
            header("fault.h"),
            duals.preamble(code, self.depth),
            warp_internals.CAST_MACROS,
            duals.over_duals(code, self.depth),
            f"#if !defined(__CUDACC__)\nstatic const char* const wl_faults[] = {{{faults}}};\n#endif",
            header("entry.h"),
        ]
        return "\n".join(parts), unit.link

    def _without_dropped(self, unit: ir.Unit) -> ir.Unit:
        if not self.dropped:
            return unit
        gone = {access.statement for access in Accesses(unit).all if access.path in self.dropped}

        def rewrite(function: ir.Function) -> ir.Function:
            return dataclasses.replace(
                function, body=ir.transformed(function.body, lambda n: () if n in gone else (n,))
            )

        return unit.rewritten(rewrite)

    def _example(self, unit: ir.Unit) -> Iterator[str]:
        """The function that binds one example's arguments and runs some of its threads."""
        kernel, is_adjoint = unit.kernel, self.wanted is not None
        setup = [f"{kernel.variables[name].type.code} {name} = {{}};" for name in kernel.parameters]
        before, after, finish = [], [], []
        if is_adjoint:
            before = [
                f"{kernel.variables[name].type.code} {emit.adjoint_name(name)} = {{}};" for name in kernel.parameters
            ]
        for number, slot in enumerate(self.slots):
            leaf, target, place = (
                self.variant.leaves[slot.leaf],
                "var_" + ".".join(slot.path),
                f"launch.slots[{number}]",
            )
            element = leaf.element.code
            data = f"wl::locate<{element}>(launch.grid, {place}, example)"
            if slot.is_gradient and is_adjoint and leaf.is_array:
                setup.append(f"{target}.grad = {data};")
                setup += [f"{target}.flags = wp::ARRAY_FLAG_RETAIN_GRAD;"] * (slot.use == "read")
            elif slot.is_gradient and is_adjoint:
                setup.append(f"wl::Sum<{element}, {_SCALARS[leaf.type.scalar]}> sum_{number};")
                after.append(f"sum_{number}.add({emit.adjoint_name(target)});")
                finish.append(f"sum_{number}.add_to({data});")
            elif leaf.is_array or slot.is_gradient:
                setup.append(f"{target} = wl::array<{element}, {leaf.type.ndim or 1}>({data}, {place});")
            else:
                setup.append(f"{target} = *{data};")
        for number, handle in enumerate(self.variant.handles, len(self.slots)):
            if f"var_{handle.name}" in kernel.parameters:
                setup.append(f"var_{handle.name} = reinterpret_cast<wp::uint64>(launch.slots[{number}].data);")
        arguments = ["_thread", "_fault", *kernel.parameters, *map(emit.adjoint_name, kernel.parameters * is_adjoint)]
        call = f"{'adj_' * is_adjoint}{kernel.name}({', '.join(arguments)});"
        yield "template <typename Threads> WL_INLINE void wl_example("
        yield "    const wl::Launch<WL_SLOTS>& launch, wp::int64 example, Threads threads, wl::Fault& _fault)\n{"
        yield from emit.indented(
            [*setup, "auto body = [&](wl::Thread _thread) WL_INLINE_LAMBDA {", *emit.indented([*before, call, *after])]
        )
        order = f"{max(unit.thread_axes, 1)}, {str(self._runs_backwards).lower()}"
        run = f"threads.template each<{order}>(launch.grid, body);"
        yield from emit.indented(["};", run, *finish])
        yield "}"

    @property
    def _runs_backwards(self) -> bool:
        """Where threads store to the same element, the last one wins, and so must be the first to be undone."""
        accesses = self.translation.accesses
        written = (slot.path for slot in self.slots if slot.is_gradient and slot.use == "update")
        return self.wanted is not None and any(not accesses.is_stored_once(path) for path in written)

    def module(self, kind: str, define: str = "") -> Any:
        def source(cuda_arch: int | None, block_dim: int) -> tuple[str, ir.LinkInputs]:
            code, link = self.source(cuda_arch, block_dim)
            return f"{define}\n{code}", link

        return warp_internals.SourceModule(f"{self.name}_{kind}", source, self.module_options)

    def compiled(self, build: Callable[[], Any]) -> Any:
        """The result of `build`, which compiles this program. Warp's own error would name only our module."""
        try:
            return build()
        except Exception as error:
            unit = self.translation.unit
            snippets = [function for function in unit.functions.values() if function.snippet]
            places = "".join(f"\n  {function.location}" for function in snippets or [unit.kernel])
            what = "the kernel" if self.wanted is None else "the kernel's adjoint"
            over = " over dual numbers, which forward mode needs" * bool(self.depth)
            hint = "Look first at its native snippets" if snippets else "It is defined at"
            raise ValueError(
                f"{self.variant.name}: {what} does not compile{over} ({error}). {hint}:{places}"
            ) from error


def _literal(text: str) -> str:
    """The text as a C++ string."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: rb"\%03o" % ord(match[0]), text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _compile_options(kernel: wp.Kernel) -> dict[str, Any]:
    """The options of the kernel's own module that bear on compiling it."""
    names = ("fast_math", "fuse_fp", "cpu_compiler_flags", "extra_build_options", "optimization_level")
    options = {name: kernel.module.options[name] for name in names}
    return options | {
        "optimization_level": 3 if options["optimization_level"] is None else options["optimization_level"]
    }


def _describe_options(options: Mapping[str, Any]) -> str:
    return repr({name: getattr(value, "__dict__", value) for name, value in options.items()})
