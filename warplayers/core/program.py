"""One launchable piece of C++: a recipe over one number type, for one way to launch."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import warp as wp

from warplayers.core import collector, emit, ir, warp_internals
from warplayers.core.analysis import cost
from warplayers.core.leaves import BUILDS
from warplayers.core.passes import first_additions, forward, index_arithmetic, lanes, reverse
from warplayers.core.recipes import Recipe, Slot

LOG, STATUS = Slot(-1, ("<log>",), "scratch"), Slot(-1, ("<status>",), "fill")
"""A GPU may need these besides the op's own buffers: the undo log, and a flag for each example that has failed."""
WORKSPACE = Slot(-1, ("<workspace>",), "scratch")
"""Where examples in lanes keep their interleaved arrays."""

_LONG_WAIT = 10.0
"""Seconds of compiling, after which a silent program seems to hang."""

Launcher: TypeAlias = Literal["cpu", "cuda", "callback"]
"""One of our two handlers, or `wp.launch` from Python. Only the CPU's can grow a log and raise a fault as an error."""


@dataclasses.dataclass(frozen=True)
class Lanes:
    layout: lanes.Layout
    width: int
    is_small: bool
    """It compiles quickly even with every access to memory inlined."""


@dataclasses.dataclass(frozen=True)
class Way:
    """How a program is launched."""

    launcher: Launcher
    runs_blocks: bool = False
    """The CPU runs every thread of each block, and not one in place of them all."""
    is_ordered: bool = False
    """One of a GPU's threads runs all those of an example, in order. The CPU's handler always keeps the order."""
    wide: frozenset[Slot] = frozenset()
    """The slots whose sums are kept in float64."""
    stored: frozenset[Slot] = frozenset()
    """The gradients that get a store in place of their one addition, and so need no zeroing."""
    lanes: Lanes | None = None
    crowded: frozenset[Slot] = frozenset()
    """The slots into which the lanes of a warp add as one."""
    interleaved: frozenset[tuple[Slot, int]] = frozenset()
    """The scratch arrays that have the elements of several examples side by side on CUDA, each with how many."""
    shares_partly: bool = False
    """On CUDA: some array is shared along one level of the batch, and not along another."""
    has_long_arrays: bool = False
    """Off the CPU's handler: no array is too short for a constant index, or for a thread's own."""


def buffer_name(recipe: Recipe, slot: Slot) -> lanes.BufferName:
    """What code in lanes calls it. To a hand-written `backward`, a gradient is an argument like any other."""
    return lanes.BufferName(slot.path, slot.is_gradient and recipe.request is not None)


def _finished(unit: ir.Unit, depth: int, stored: frozenset[Slot]) -> ir.Unit:
    """After the passes that depend on how it is launched."""
    unit = index_arithmetic.unwrapped(first_additions.as_stores(unit, [slot.path for slot in stored]))
    return forward.over_duals(unit, depth) if depth else unit


@functools.cache
@collector.paused()
def vectorised_of(recipe: Recipe, depth: int, stored: frozenset[Slot], layout: lanes.Layout) -> lanes.Vectorised:
    is_adjoint = recipe.request is not None
    gradients = {slot.path for slot in recipe.slots if slot.is_gradient and is_adjoint}
    unit = _finished(recipe.own_code.unit, depth, stored)
    return lanes.vectorised(unit, layout, gradients, is_adjoint=is_adjoint)


@contextlib.contextmanager
def _telling_of_a_long_wait(activity: str) -> Iterator[None]:
    message = f"{activity}. It is large, so this takes a while. Warp's cache keeps it for later runs."
    timer = threading.Timer(_LONG_WAIT, logging.getLogger("warplayers").warning, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Program:
    """`depth` is how deeply its dual numbers nest. Two programs with one `key` compile to the same code."""

    def __init__(self, recipe: Recipe, depth: int, way: Way) -> None:
        self.recipe, self.depth, self.way = recipe, depth, way
        self.variant, self.translation = recipe.variant, recipe.translation
        self.uses_tiles, self.is_adjoint = self.translation.unit.uses_tiles, recipe.request is not None
        runs_blocks = way.runs_blocks or (way.launcher == "cuda" and self.uses_tiles)
        self.cpu_block_dim = self.translation.tile_block_dim if runs_blocks else 1
        self.code = self._code(None, self.cpu_block_dim)
        self.vectorised = vectorised_of(recipe, depth, way.stored, way.lanes.layout) if way.lanes else None
        self.has_examples_in_lanes = way.lanes is not None and way.lanes.layout.axis is None
        self.slots = (*recipe.slots, *self._own_slots())
        # An adjoint takes about three times the work, and so does each level of dual numbers.
        self.cost = cost.work(self.translation.unit) * 3**depth * (3 if self.is_adjoint else 1)
        self._cpu_source = self._source(self.code)
        identity = (self._cpu_source, self.translation.options.identity, wp.__version__, self.variant.block_dim)
        self.key = hashlib.sha256(repr(identity).encode()).hexdigest()

    def _own_slots(self) -> Iterator[Slot]:
        if self.has_examples_in_lanes:
            yield WORKSPACE
        if self.way.launcher == "cpu":
            return
        if self.code.log:
            yield LOG
        ruled_out = self.translation.faults_of_short_arrays if self.way.has_long_arrays else frozenset()
        has_guards = not ruled_out.issuperset(self.code.unit.messages)
        can_be_stale = self.variant.handles and self.recipe.is_derivative
        if self.code.log or has_guards or can_be_stale or self.variant.grids:
            yield STATUS

    @property
    def symbol(self) -> str:
        """What a GPU's profiler calls it."""
        label = re.sub(r"\W", "", self.translation.unit.kernel.label, flags=re.ASCII)
        adjoint = "_adjoint" if self.is_adjoint else ""
        return f"wl_{label[:40]}{adjoint}{'_dual' * self.depth}_kernel"

    @property
    def name(self) -> str:
        label = self.translation.unit.kernel.label.encode("ascii", "ignore").decode()
        return f"warplayers_{label[:40]}_{self.key[:16]}"

    def frame_bytes(self, block_dim: int) -> int:
        """The stack that one thread's variables take."""
        unit = self.code.unit
        roots = [unit.kernel]
        if self.code.rehearsal:
            roots.append(unit.functions[self.code.rehearsal])
        return sum(cost.frame_bytes(unit, root, 2**self.depth, block_dim) for root in roots)

    def too_large(self, frame: int, limit: int, where: str) -> str:
        """The message for a frame that is over the limit."""
        what = "its adjoint" if self.is_adjoint else "it"
        over = " over dual numbers" if self.depth else ""
        return (
            f"{self.variant.name}: a thread of {what}{over} needs {frame:,} bytes of stack, but has {limit:,} on "
            f"{where}.\n  {self.translation.unit.kernel.location}\nKeep its large arrays and matrices in scratch=."
        )

    def source(self, cuda_arch: int | None) -> tuple[str, ir.LinkInputs]:
        """Only tiles are translated differently for CUDA."""
        if not cuda_arch or not self.uses_tiles:
            return self._cpu_source, self.code.unit.link
        code = self._code(cuda_arch, self.variant.block_dim)
        return self._source(code), code.unit.link

    def _code(self, cuda_arch: int | None, block_dim: int) -> reverse.Adjoint:
        if not self.uses_tiles:
            return self.recipe.own_code
        if self.translation.makes_tiles_of_threads:
            block_dim = self.translation.tile_block_dim
        return self.recipe.code(
            self.translation.for_tiles(cuda_arch=cuda_arch, block_dim=block_dim, reverse=self.is_adjoint)
        )

    def _source(self, code: reverse.Adjoint) -> str:
        bindings, has_log = tuple(self._bindings()), code.log is not None
        runs_backwards = self.recipe.runs_backwards or bool(code.rehearsal)
        entry = emit.Entry(
            self.variant.name,
            bindings,
            self.is_adjoint,
            runs_backwards,
            has_log,
            code.rehearsal,
            self.way.runs_blocks,
        )
        macros: dict[str, int | str] = {
            "WL_FOR_CPU_HANDLER": self.way.launcher == "cpu",
            "WL_FOR_CUDA_HANDLER": self.way.launcher == "cuda",
            "WL_IS_ORDERED": self.way.is_ordered,
            "WL_USES_TILES": self.uses_tiles,
            "WL_RUNS_BLOCKS": self.way.runs_blocks,
            "WL_BLOCK_DIM": self.variant.block_dim,
            "WL_EXAMPLES_IN_LANES": self.has_examples_in_lanes,
        }
        if self.way.launcher == "cuda":
            macros |= {"WL_KERNEL": self.symbol, "WL_SHARES_PARTLY": self.way.shares_partly}
            macros |= self.translation.options.cuda_attributes(uses_tiles=self.uses_tiles)
        if self.way.lanes is not None:
            macros |= {"WL_WIDTH": self.way.lanes.width, "WL_LANES_RUN_BACKWARDS": runs_backwards}
            macros |= {"WL_FORCES_INLINING": self.way.lanes.is_small}
        finished = self.vectorised or _finished(code.unit, self.depth, self.way.stored)
        return emit.source(finished, entry, emit.Numbers(self.depth), macros)

    def _bindings(self) -> Iterator[emit.Binding]:
        for slot in self.slots:
            if slot in (LOG, STATUS):
                yield emit.Binding("log" if slot == LOG else "status")
            elif slot == WORKSPACE:
                yield emit.Binding("workspace")
            elif slot.path == BUILDS.path:
                yield emit.Binding("notes builds" if slot.use == "fill" else "checks builds")
            elif slot.path in self.variant.grids:
                yield emit.Binding("grid", slot.path)
            else:
                yield emit.Binding(
                    "gradient" if slot.is_gradient and self.is_adjoint else "value",
                    slot.path,
                    is_wide=slot in self.way.wide,
                    use=slot.use,
                    is_uninitialized=slot.is_uninitialized,
                    is_crowded=slot in self.way.crowded,
                    interleaved=dict(self.way.interleaved).get(slot, 1),
                )
        yield from (emit.Binding("handle", handle.path) for handle in self.variant.handles)

    def is_interleaved(self, slot: Slot) -> bool:
        """Whether the examples in lanes work on a copy of it, in the workspace."""
        code = self.vectorised
        if code is None:
            return False
        copied = (argument.buffers for array, argument in code.arguments.items() if array in code.forms.interleaved)
        return [buffer_name(self.recipe, slot)] in copied

    def module(self) -> Any:
        return warp_internals.SourceModule(self.name, self.source, self.translation.options.module)

    def compiled(self, build: Callable[[], Any]) -> Any:
        """The result of `build`, which compiles this program. Warp's own error would name only our module."""
        what = "the kernel's adjoint" if self.is_adjoint else "the kernel"
        try:
            with _telling_of_a_long_wait(f"{self.variant.name}: compiling {what}"):
                return build()
        except warp_internals.CudaLoadError as error:
            raise RuntimeError(
                f"{self.variant.name}: {error}. Warp has printed the driver's reason. If the GPU is out of memory, "
                "have XLA take less of it with XLA_PYTHON_CLIENT_MEM_FRACTION."
            ) from error
        except Exception as error:
            unit = self.translation.unit
            snippets = {function.location: None for function in unit.functions.values() if function.snippet}
            locations = "".join(f"\n  {location}" for location in snippets or [unit.kernel.location])
            over = " over dual numbers, which forward mode needs" if self.depth else ""
            hint = "Look first at its native snippets" if snippets else "It is defined at"
            raise ValueError(
                f"{self.variant.name}: {what} does not compile{over} ({error}). {hint}:{locations}"
            ) from error


program_of = functools.cache(Program)
