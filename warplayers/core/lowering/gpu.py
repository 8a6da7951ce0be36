"""What a GPU can launch, and how a launch is laid out for its warps. None of it needs a GPU."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import warp as wp

from warplayers.core import builtins, ir
from warplayers.core.analysis.aliases import Aliases
from warplayers.core.leaves import INT32_MAX, Shape
from warplayers.core.lowering.plan import Buffer, Launch
from warplayers.core.program import Program
from warplayers.core.recipes import MOST_CUDA_STACK, Recipe, Slot
from warplayers.core.variant import Call, KernelVariant

WARP = 32
_MAX_SLOTS = 256
"""As MAX_CUDA_SLOTS in launch.h."""
_SMALL_ARRAY = 256
"""Elements. In a larger array, indices that come from data seldom meet within a warp."""

observers: list[Callable[[Launch], None]] = []
"""Each is told of every launch that is lowered. Tests and reports use it to compile for a GPU that is not there."""


def title(program: Program) -> str:
    """For messages."""
    return f"the derivative of {program.variant.name}" if program.recipe.is_derivative else program.variant.name


def threads_per_example(launch: Launch) -> int:
    return 1 if launch.program.way.is_ordered else launch.threads * launch.program.translation.threads_per_index


def fixed_block_size(program: Program) -> int:
    """Zero if the handler may choose it."""
    translation = program.translation
    snippets = [function.snippet for function in translation.unit if function.snippet]
    # A snippet may also be told the size, or call C++ that is not in sight.
    may_be_told = "block_dim" in translation.unit.operations or bool(translation.options.module["extra_build_options"])
    matters = program.uses_tiles or any(snippet.knows_cuda_block or may_be_told for snippet in snippets)
    return program.variant.block_dim if matters or program.variant.settings.block_dim else 0


# What is refused.


def accept(launch: Launch, platform: str) -> None:
    """Raises if a GPU could not run it. The callback holds the CPU to the same limits."""
    program, variant = launch.program, launch.call.variant
    if (frame := program.frame_bytes(variant.block_dim if platform == "cuda" else 1)) > MOST_CUDA_STACK:
        raise ValueError(program.too_large(frame, MOST_CUDA_STACK, "CUDA"))
    if len(program.slots) + len(variant.handles) > _MAX_SLOTS:
        raise ValueError(f"{variant.name}: a launch takes at most {_MAX_SLOTS} arrays, gradients included. Merge some.")
    if platform == "cuda":
        _check_deterministic(launch)
        _check_blocks(launch)
    for observer in observers:
        observer(launch)


def _check_blocks(launch: Launch) -> None:
    threads = launch.examples * threads_per_example(launch)
    if threads > INT32_MAX * (fixed_block_size(launch.program) or min(WARP, launch.call.variant.block_dim)):
        raise ValueError(
            f"{launch.call.variant.name}: its batch has {threads:,} threads, which is more than CUDA launches at once. "
            "Split it with jax.lax.map."
        )


def _check_deterministic(launch: Launch) -> None:
    """Warp's deterministic modes sort a launch's atomics afterwards, which ours cannot."""
    translation = launch.program.translation
    if (mode := translation.options.deterministic) == wp.DeterministicMode.NOT_GUARANTEED:
        return
    for buffer in (b for b in launch.buffers if b.is_result and b.slot.leaf >= 0):
        leaf = launch.call.variant.leaves[buffer.slot.leaf]
        is_private = launch.threads == 1 or launch.program.way.is_ordered
        is_private = is_private or (leaf.is_array and translation.indices.is_private(buffer.slot.path))
        # Integers add up to the same in any order.
        if not (is_private and buffer.levels == launch.batch) and (leaf.is_float or not buffer.slot.is_additive):
            raise NotImplementedError(
                f"{launch.call.variant.name}: the option deterministic={mode.name} cannot be honoured on CUDA, as "
                f"threads may meet in {'the gradient of ' if buffer.slot.is_gradient else ''}{leaf.name!r}. Leave the "
                "option out, have each thread write an element of its own, or run it on the CPU."
            )


# Sums within a warp.


def crowded(
    recipe: Recipe, call: Call[KernelVariant], batch: Shape, buffers: Iterable[Buffer], threads: int
) -> frozenset[Slot]:
    """The slots into one element of which several lanes of a warp are likely to add. An example has so many threads."""

    def is_crowded(buffer: Buffer) -> bool:
        slot, leaf = buffer.slot, call.variant.leaves[buffer.slot.leaf]
        # One lane adds for the others, and later than they would, so nothing may read the sum during the launch.
        if not (leaf.is_float and slot.is_additive and slot.can_be_wide) or not buffer.is_result:
            return False
        if threads < WARP and buffer.levels != batch:
            return True
        if threads == 1:
            return False
        if recipe.request is not None and not leaf.is_array:
            return True
        spread_over = 1 if math.prod(buffer.shape) <= _SMALL_ARRAY else INT32_MAX
        return recipe.translation.indices.sharers(slot.path, call.dim, spread_over) >= min(threads, WARP)

    return frozenset(buffer.slot for buffer in buffers if is_crowded(buffer))


# Interleaved scratch.


def interleaved(
    recipe: Recipe, batch: Shape, buffers: Sequence[Buffer], wide: frozenset[Slot], threads: int
) -> frozenset[tuple[Slot, int]]:
    """The scratch arrays, each with the number of examples whose elements lie side by side: those of one warp."""
    width = WARP >> (threads - 1).bit_length()  # A warp over the threads, rounded up to a power of two.
    # A batch is padded to whole groups, which must not take many times the memory.
    if width < 2 or math.prod(batch) < max(2, width // 4):
        return frozenset()

    def can_be(buffer: Buffer) -> bool:
        has_room = 0 < buffer.shared().bytes * width <= INT32_MAX  # Warp's strides have 32 bits.
        return buffer.slot.use in ("scratch", "absent") and buffer.slot not in wide and has_room

    # An array and its gradient have the same strides.
    paths = {buffer.slot.path for buffer in buffers if buffer.slot.use == "scratch"}
    paths -= {buffer.slot.path for buffer in buffers if not can_be(buffer)}
    paths -= _taken_whole(recipe.translation.indices.aliases)
    return frozenset((buffer.slot, width) for buffer in buffers if buffer.slot.path in paths)


@functools.cache
def _taken_whole(aliases: Aliases) -> set[ir.Path]:
    """The arrays that reach C++ other than ours, or whose address is taken. Such code may ignore their strides."""
    unit, found = aliases.unit, set()
    for step in unit.instructions:
        is_snippet = step.operation == "call" and unit.functions[step.callee].snippet is not None
        is_warps = step.native is not None and builtins.of(step).memory != "none"
        if is_snippet or is_warps or step.operation == "pointer":
            taken = step.inputs if is_warps else ir.variables(step)
            found |= {origin.path for origin in aliases.all_origins(aliases.of(*taken))}
    return found
