"""Decides whether a launch on the CPU runs in lanes, and what its lanes are.

Threads in lanes run in step, and not one after another. That must change nothing but the order of a sum. Whether they
are threads depends on one example's shapes alone, and examples in lanes do just what they would do one at a time. So
an example has the same bits in a batch of any size.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplayers.core import builtins, ir, recipes
from warplayers.core.analysis import cost
from warplayers.core.analysis.aliases import in_order, memories
from warplayers.core.leaves import Shape
from warplayers.core.lowering.plan import Buffer
from warplayers.core.passes import lanes
from warplayers.core.passes.lanes import flatten
from warplayers.core.program import Lanes, buffer_name, vectorised_of
from warplayers.core.recipes import Recipe, Slot

MOST_EXAMPLES = 16
"""In lanes at once."""

_LEAST_THREADS, _LEAST_EXAMPLES = 8, 4
_LEAST_SPEEDUP = 1.0
_MOST_INSTRUCTIONS = 15_000
_MOST_BYTES = 2**30
"""Of an array. A lane's offset into it has 32 bits, and doubles if the array is wide."""
_MOST_INTERLEAVED_BYTES = 2**19
"""Of one example's array."""
_MOST_FRAME = 2**17
_SMALL, _MOST_BULK = 2000, 14_000
"""In the units of `Vectorised.bulk`. Past the second, lanes take over three times as long to compile as scalar code."""
_SHORT = 200
"""Instructions. So few compile quickly at any width, unless they gather, which is written out for each lane."""
_TOO_LARGE = "with its functions inlined it would take too long to compile"


class Refusal(NamedTuple):
    reason: str
    location: ir.Location | None = None


class Choice(NamedTuple):
    lanes: Lanes | None
    refusals: list[Refusal]
    """Why each kind of lanes that was passed over was."""


def choose(
    recipe: Recipe, depth: int, stored: frozenset[Slot], dim: Shape, batch: Shape, buffers: Sequence[Buffer]
) -> Choice:
    refusal = _refusal_of_any_lanes(recipe)
    for buffer in (buffer for buffer in buffers if buffer.shared().bytes >= _MOST_BYTES):
        refusal = refusal or Refusal(f"{'.'.join(buffer.slot.path)!r} takes over 1 GiB")
    if refusal:
        return Choice(None, [refusal])
    refusals: list[Refusal] = []
    for layout in (_of_threads(recipe, dim), _of_examples(recipe, dim, batch, buffers)):
        if isinstance(layout, Refusal):
            refusals.append(layout)
            continue
        code = vectorised_of(recipe, depth, stored, layout)
        if refusal := _unprofitable(code, depth):
            if refusal not in refusals:
                refusals.append(refusal)
        else:
            count = math.prod(batch) if layout.axis is None else dim[layout.axis]
            is_small = code.bulk * 2**depth <= _SMALL
            return Choice(Lanes(layout, _width(code, depth, count), is_small), refusals)
    return Choice(None, refusals)


def _instructions(unit: ir.Unit) -> Iterator[ir.Instruction]:
    """Those that the kernel can reach."""
    return (instruction for function in unit.reached_from([unit.kernel]) for instruction in function.instructions)


@functools.cache
def _refusal_of_any_lanes(recipe: Recipe) -> Refusal | None:
    options, unit = recipe.translation.options, recipe.translation.unit
    if not recipe.variant.settings.vectorize:
        return Refusal("the op was made with vectorize=False")
    if options.is_debug or options.verify_fp or options.module["optimization_level"] < 2:
        return Refusal("its module is built for debugging, with verify_fp, or at an optimization_level below 2")
    if unit.uses_tiles:
        tiled = (step for step in _instructions(unit) if any(v.type.kind == "tile" for v in ir.variables(step)))
        return Refusal("it uses tiles", next((step.location for step in tiled), unit.kernel.location))
    code = recipe.own_code
    for step in _instructions(code.unit):
        if builtins.of(step).is_output:
            return Refusal("it prints, and its threads must do so one after another", step.location)
        callee = code.unit.callee(step)
        if callee and callee.is_adjoint and any(isinstance(o, ir.Place) and o.parts for o in step.operands):
            return Refusal("the rule of this function takes a reference to a part of a variable", step.location)
    if code.rehearsal:
        logged = (step for step in code.unit.functions[code.rehearsal].instructions if step.operation == "remember")
        where = next((step.location for step in logged), unit.kernel.location)
        return Refusal("a thread may read what another one overwrites, so they are undone one after another", where)
    if flatten.inlined_size(code.unit) > _MOST_INSTRUCTIONS:
        return Refusal(_TOO_LARGE, unit.kernel.location)
    return None


def _of_threads(recipe: Recipe, dim: Shape) -> lanes.Layout | Refusal:
    """Along the last axis that fills its groups well, or else along the longest."""
    if max(dim) < _LEAST_THREADS:
        return Refusal(f"no axis of its launch has {_LEAST_THREADS} threads")
    filling = [axis for axis, length in enumerate(dim) if length == _LEAST_THREADS or length >= 2 * _LEAST_THREADS - 2]
    axis = max(filling, default=dim.index(max(dim)))
    own_rows = frozenset(buffer_name(recipe, slot) for slot in recipe.slots if slot.use != "read" and slot.reach == 0)
    sums = frozenset(buffer_name(recipe, slot) for slot in recipe.slots if _has_room_for_zeros(recipe, slot))
    layout = lanes.Layout(axis, own_rows=own_rows, sums=sums, grids=frozenset(recipe.variant.grids))
    return _refusal_for_order(recipe, axis, math.prod(dim[axis + 1 :]) == 1) or layout


def _has_room_for_zeros(recipe: Recipe, slot: Slot) -> bool:
    """Whether a thread may also add zero to the neighbours of its element, as a vector addition does.

    Cores that own their elements may be at work side by side, unless they own whole rows. See schedule.py.
    """
    leaf = recipe.variant.leaves[slot.leaf]
    is_apart = not slot.is_owned or (slot.reach is not None and leaf.is_array and leaf.type.ndim > 1)
    return slot.use == "fill" and slot.is_additive and leaf.is_float and is_apart


@functools.cache
def _refusal_for_order(recipe: Recipe, axis: int, is_last: bool) -> Refusal | None:
    """Where threads that would share a vector may depend on their order."""
    indices = recipe.translation.indices
    unit, aliases = indices.unit, indices.aliases
    for step in _instructions(unit):
        if builtins.of(step).writes_handle:
            return Refusal("a thread may read what another has stored in the volume", step.location)
    if recipe.request is not None and (paths := recipes.changed_by_rules(indices)):
        rule = next(unit.functions[name] for function in unit for name in function.rules)
        return Refusal(f"a hand-written rule does more than add into {'.'.join(min(paths))!r}", rule.location)
    for memory in in_order(memories(aliases.effect(unit.kernel).changes)):
        accesses = indices.to(memory)
        is_summed = all(access.kind == "add" for access in accesses)
        # One instruction serves its lanes in the order of their threads.
        keeps_order = is_last and len(accesses) == 1 and not accesses[0].position.loops
        if aliases.is_local(memory) or is_summed or keeps_order:
            continue
        if pair := indices.meeting(memory, indices.threads[axis]):
            name = repr(".".join(memory.path)) if memory.root else "an array of a Warp object"
            read = next((access for access in pair if access.kind == "read"), pair[1])
            return Refusal(
                f"a thread may touch an element of {name} that another one writes", read.instruction.location
            )
    return None


def _of_examples(recipe: Recipe, dim: Shape, batch: Shape, buffers: Sequence[Buffer]) -> lanes.Layout | Refusal:
    if math.prod(batch) < _LEAST_EXAMPLES:
        return Refusal(f"it is not under a jax.vmap of {_LEAST_EXAMPLES} or more examples")
    work, own, apart = math.prod(dim) * cost.work(recipe.translation.unit), set(), set()
    for buffer in buffers:
        slot, size = buffer.slot, buffer.shared().bytes
        if math.prod(buffer.levels) == 1 or slot.use == "absent":
            continue
        own.add(buffer_name(recipe, slot))
        is_wide = buffer.dtype != recipe.variant.leaves[slot.leaf].dtype
        if slot.use == "scratch" and is_wide:
            return Refusal(f"many threads add into its scratch array {'.'.join(slot.path)!r}")
        if slot.use == "scratch" and size > _MOST_INTERLEAVED_BYTES:
            return Refusal(f"its scratch array {'.'.join(slot.path)!r} is too large to keep one for each lane")
        # Copying an array in and out pays only if the kernel goes through much of it.
        is_large = size > _MOST_INTERLEAVED_BYTES or (slot.use != "scratch" and size > 16 * work)
        if is_large or is_wide or (slot.use != "read" and buffer.levels != batch):
            apart.add(buffer_name(recipe, slot))
    return lanes.Layout(None, frozenset(own), frozenset(apart))


def _unprofitable(code: lanes.Vectorised, depth: int) -> Refusal | None:
    if lanes.frame_bytes(code.unit.kernel, code.forms, 2**depth, 16) > _MOST_FRAME:
        largest = max(code.unit.kernel.instructions, key=lambda step: sum(v.type.size() for v in ir.variables(step)))
        return Refusal("its variables are too large to keep one for each lane", largest.location)
    if code.bulk * 2**depth > _MOST_BULK:
        return Refusal(_TOO_LARGE, code.unit.kernel.location)
    if lanes.speedup(code.unit, code.forms) < _LEAST_SPEEDUP:
        slow = lanes.lane_by_lane(code.unit.kernel, code.forms)
        what = "has no vector form" if slow else "loads and stores elements that lie apart"
        return Refusal(f"most of its work {what}, so lanes would be slower", slow[0].location if slow else None)
    return None


def _width(code: lanes.Vectorised, depth: int, count: int) -> int:
    """The same on every processor, since the order of a sum follows it.

    More lanes than a register holds still pay: they share the work on uniform values, and their chains overlap.
    """
    kernel = code.unit.kernel
    if any(v.type.scalar == "float64" and not code.divergence.is_uniform(v) for v in kernel.variables):
        return 8
    if "sweep" in code.unit.operations:
        return 8  # More threads would span more cells, and each would sit out more trips.
    gathers, is_uneven = lanes.gathers(kernel, code.forms), bool(lanes.uneven_loops(kernel, code.forms))
    if code.layout.axis is None:
        # Neighbouring threads tend to take about as many trips. Examples do not.
        return 16 if count > 8 and not is_uneven else 8
    # Lanes that each walk along a row of their own can all land in one set of the cache, which holds eight lines.
    looped = {
        step for node in ir.nodes(kernel.body) if isinstance(node, ir.Loop) for step in ir.instructions(node.body)
    }
    if count < 32 or not looped.isdisjoint(gathers):
        return 8
    is_short = len(kernel.instructions) * 2**depth <= _SHORT and not lanes.lane_by_lane(kernel, code.forms)
    is_short &= sum(math.prod(gather.place.type.shape) for gather in gathers) <= 2
    return 32 if is_short and count >= 128 and not is_uneven else 16
