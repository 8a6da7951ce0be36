"""A derivative as launches, with the JAX code around them that packs dual numbers and sums shared results."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warplayers.core import recipes
from warplayers.core.derivative import Derivative
from warplayers.core.leaves import INT32_MAX, Shape, check_size
from warplayers.core.lowering import cpu, cuda, gpu, lanes, portable, sums
from warplayers.core.lowering.plan import Buffer, Launch
from warplayers.core.passes import forward
from warplayers.core.program import LOG, STATUS, WORKSPACE, Launcher, Program, Way, program_of
from warplayers.core.recipes import Recipe, Slot
from warplayers.core.translation import Translation
from warplayers.core.variant import Call, KernelVariant

_MANY_THREADS = 1024
_LINE_BYTES = 128
"""What each array in the workspace is aligned to."""
_LEAST_LOG, _LOG_PER_ELEMENT = 256, 16
"""The writes of a thread that a log has room for by default: at least so many, and so many for each of its elements."""


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is being lowered for."""

    platform: str
    devices: int
    """Of this process, that run the program together."""
    has_handler: bool = True
    """False if ours has failed its self-test."""


def evaluate(target: Target, derivative: Derivative, *flat: jax.Array) -> list[jax.Array]:
    call, operands, depth = derivative.call, derivative.split(flat), len(derivative.directions)
    variant: KernelVariant = call.variant

    def dual(leaf: int, value: jax.Array, *tangents: jax.Array | None) -> jax.Array:
        """Interleaved, as (value, u) or as (value, u, v, 0)."""
        if not depth or not variant.leaves[leaf].is_float:
            return value
        parts: list[jax.Array | None] = [value, *tangents]
        parts += [None] * (2**depth - len(parts))
        return jnp.stack(jnp.broadcast_arrays(*(jnp.zeros_like(value) if p is None else p for p in parts)), axis=-1)

    inputs = {
        i: dual(i, x, *(direction.get(i) for direction in operands.directions)) for i, x in operands.inputs.items()
    }
    run = functools.partial(_run, target, derivative, inputs)
    if operands.cotangent is None:
        unreturned = {leaf: value for leaf, value in operands.residuals.items() if not variant.leaves[leaf].is_given}
        found = run(recipes.forward(variant, derivative.order > 0), unreturned, {})
    else:
        residuals = dict(operands.residuals)
        floats = [leaf for leaf in residuals if variant.leaves[leaf].is_float]
        if depth and floats:  # The adjoint needs their tangents too, which takes a forward launch over duals.
            results = run(recipes.forward(variant, True), {i: x for i, x in residuals.items() if i not in inputs}, {})
            residuals |= {leaf: results[leaf] for leaf in floats}
        wanted, given = tuple(dict(derivative.results)), tuple(operands.cotangent)
        recipe = recipes.adjoint(call, wanted, given, for_gpu=_launcher(target, call, variant.forward) != "cpu")
        found = run(recipe, residuals, {i: dual(i, x) for i, x in operands.cotangent.items()})
    # A dual number's last part is its derivative along all the directions.
    return [summed(found[leaf][..., -1] if depth else found[leaf], levels) for leaf, levels in derivative.results]


def summed(array: jax.Array, levels: Shape) -> jax.Array:
    """Over the levels of the batch along which a result is shared, so that its leading axes become `levels`."""
    axes = [axis for axis, size in enumerate(levels) if size != array.shape[axis]]
    return jnp.sum(array, axis=axes, keepdims=True) if axes else array


def _launcher(target: Target, call: Call[KernelVariant], translation: Translation) -> Launcher:
    if target.platform == "cuda":
        return "cuda" if target.has_handler and not call.portable else "callback"
    # Only our own handler runs whole blocks on the CPU.
    return "cpu" if not call.portable or translation.needs_blocks(call.dim) else "callback"


_check_duals = functools.cache(forward.check)


def _run(
    target: Target,
    derivative: Derivative,
    inputs: Mapping[int, Any],
    recipe: Recipe,
    residuals: Mapping[int, Any],
    cotangents: Mapping[int, Any],
) -> dict[int, jax.Array]:
    """The arrays that the launch writes, by leaf: the gradients if it computes any, and otherwise the results."""
    call, depth, leaves = derivative.call, len(derivative.directions), derivative.call.variant.leaves
    if depth:
        varied = {leaves[leaf].path for direction in derivative.directions for leaf in direction}
        varied |= set(recipe.request.wanted if recipe.request else ())
        varied |= {leaves[leaf].path for leaf in residuals if recipe.translation is not call.variant.forward}
        _check_duals(recipe.translation.flow, call.variant.name, frozenset(varied))

    def given(slot: Slot) -> jax.Array | None:
        if slot.is_gradient:
            return cotangents.get(slot.leaf)
        return inputs.get(slot.leaf) if slot.is_initial else residuals.get(slot.leaf, inputs.get(slot.leaf))

    buffers = [buffer_of(derivative, slot, given(slot)) for slot in recipe.slots]
    arrays = {}
    for buffer in (buffer for buffer in buffers if buffer.is_operand):
        value = given(buffer.slot)
        arrays[buffer.slot] = jnp.broadcast_to(
            jnp.zeros((), buffer.dtype) if value is None else value, buffer.type.shape
        )
    if math.prod(derivative.batch) and math.prod(call.dim):
        found = _launch(target, derivative, recipe, buffers, arrays)
    else:  # There is no thread to launch.
        filled = (b for b in buffers if b.slot.use == "fill" and not _is_scratch(derivative, b.slot))
        found = {b.slot: jnp.zeros(b.type.shape, b.dtype) for b in filled} | arrays
    has_gradients = any(slot.is_gradient for slot in recipe.slots)
    return {
        s.leaf: array for s, array in found.items() if s.use in ("update", "fill") and s.is_gradient == has_gradients
    }


def _is_scratch(derivative: Derivative, slot: Slot) -> bool:
    return derivative.call.variant.leaves[slot.leaf].role == "scratch"


def buffer_of(derivative: Derivative, slot: Slot, given: jax.Array | jax.ShapeDtypeStruct | None) -> Buffer:
    """Examples share it as they share the array that is `given`, or the gradient that they add into."""
    call, levels, depth = derivative.call, derivative.batch, len(derivative.directions)
    leaf, shape, shared = call.variant.leaves[slot.leaf], call.shapes[slot.leaf], (1,) * len(levels)
    parts = (2**depth,) if depth and leaf.is_float else ()
    check_size(call.variant.name, leaf, shape, math.prod(parts))
    if slot.use in ("read", "absent"):
        levels = shared if given is None or slot.use == "absent" else given.shape[: len(levels)]
    elif slot.use == "fill" and slot.is_gradient and slot.is_additive:
        levels = dict(derivative.results).get(slot.leaf, shared)
    return Buffer(slot, levels, shape, (*leaf.element.shape, *parts), leaf.dtype)


def planned(target: Target, derivative: Derivative, recipe: Recipe, buffers: list[Buffer]) -> Launch:
    """Chooses the way to launch, and writes the program for it."""
    call, batch, depth = derivative.call, derivative.batch, len(derivative.directions)
    launcher = _launcher(target, call, recipe.translation)
    on_cpu = launcher == "cpu"
    wide = frozenset(b.slot for b in buffers if sums.needs_width(recipe, call, batch, b, on_cpu=on_cpu))
    buffers = [dataclasses.replace(b, dtype=np.dtype(np.float64)) if b.slot in wide else b for b in buffers]
    runs_blocks = target.platform == "cpu" and recipe.translation.needs_blocks(call.dim)
    is_ordered = not on_cpu and _must_keep_order(target, call, recipe)
    has_one_per_thread = lambda b: b.shape == call.dim and b.levels == batch and b.slot not in wide
    stored = frozenset(buffer.slot for buffer in buffers if buffer.slot.is_added_once and has_one_per_thread(buffer))
    shapes = {buffer.slot.path: buffer.shape or (1,) for buffer in buffers}
    has_long_arrays = not on_cpu and recipe.translation.has_long_arrays(call.dim, shapes)
    way = Way(launcher, runs_blocks, is_ordered, wide, stored, has_long_arrays=has_long_arrays)
    if on_cpu:
        dim = recipe.translation.seen_dim(call.dim)
        way = dataclasses.replace(way, lanes=lanes.choose(recipe, depth, stored, dim, batch, buffers).lanes)
    elif launcher == "cuda":
        # The callback goes without these, so that it still serves a GPU on which they fail.
        threads = 1 if is_ordered else math.prod(call.dim) * recipe.translation.threads_per_index
        interleaved = gpu.interleaved(recipe, batch, buffers, wide, threads)
        crowded = gpu.crowded(recipe, call, batch, buffers, threads) - stored
        shares_partly = any(1 < math.prod(buffer.levels) < math.prod(batch) for buffer in buffers)
        way = dataclasses.replace(way, crowded=crowded, interleaved=interleaved, shares_partly=shares_partly)
        buffers = [dataclasses.replace(b, interleaved=dict(interleaved).get(b.slot, 1)) for b in buffers]
    program = program_of(recipe, depth, way)
    return Launch(program, call, batch, (*buffers, *_own_buffers(program, call, batch, buffers)))


def _launch(
    target: Target, derivative: Derivative, recipe: Recipe, buffers: list[Buffer], arrays: Mapping[Slot, jax.Array]
) -> dict[Slot, jax.Array]:
    launch = planned(target, derivative, recipe, buffers)
    wide = {buffer.slot: buffer.dtype for buffer in buffers if buffer.slot in launch.program.way.wide}
    # Sums and scratch may be 64 bits wide when nothing that the caller sees can be.
    has_wide_buffer = any(buffer.dtype.itemsize == 8 for buffer in launch.buffers)
    with jax.enable_x64(True) if has_wide_buffer else contextlib.nullcontext():
        arrays = {slot: array.astype(np.float64) if slot in wide else array for slot, array in arrays.items()}
        if launch.program.way.launcher == "cpu":
            found = cpu.launch(launch, arrays, target.devices)
        elif launch.program.way.launcher == "cuda":
            found = cuda.launch(launch, arrays)
        else:
            found = portable.launch(target.platform, launch, arrays)
        found = {slot: array.astype(wide[slot]) if slot in wide else array for slot, array in found.items()}
    if STATUS not in found:
        return found
    has_failed = found.pop(STATUS)[..., 0]
    results = {slot: array for slot, array in found.items() if not _is_scratch(derivative, slot)}
    return {slot: _with_nan_where_failed(array, has_failed) for slot, array in results.items()}


def _must_keep_order(target: Target, call: Call[KernelVariant], recipe: Recipe) -> bool:
    """A derivative runs the kernel again. Where threads meet, both runs must take them in the same order."""
    translation, threads = recipe.translation, math.prod(call.dim)
    if threads == 1 or translation.unit.uses_tiles or call.variant.settings.trust_adjoint:
        return False
    is_rerun = (
        call.is_differentiated and translation is call.variant.forward and translation.order_dependence is not None
    )
    if not is_rerun and not recipe.own_code.rehearsal:
        return False
    if target.platform == "cuda" and threads > _MANY_THREADS:
        warnings.warn(
            f"{call.variant.name}: one thread may see what another has written, so on CUDA its derivative runs the "
            f"{threads:,} threads of an example one after another. To run them side by side, make them examples of "
            "jax.vmap, or pass trust_adjoint=True if they never meet.",
            stacklevel=2,
        )
    return True


def _own_buffers(program: Program, call: Call[KernelVariant], batch: Shape, others: list[Buffer]) -> Iterator[Buffer]:
    """Those for the slots that the program has besides its recipe's."""
    if WORKSPACE in program.slots:
        held = (b for b in others if b.slot.use == "scratch" or program.is_interleaved(b.slot))
        # An array that is not interleaved is aligned anew for each lane.
        lines = 1 + lanes.MOST_EXAMPLES * sum(buffer.shared().bytes // _LINE_BYTES + 1 for buffer in held)
        yield Buffer(WORKSPACE, batch, (lines, _LINE_BYTES), (), np.dtype(np.uint8))
    if LOG in program.slots:
        threads, words = math.prod(call.dim) * program.translation.threads_per_index, _log_bytes(program, call) // 4
        shape = (1, words) if program.way.is_ordered else (threads, words)
        if program.code.rehearsal:  # One log holds the writes of all threads.
            shape = 1, threads * words
        if shape[1] > INT32_MAX // 4:
            raise ValueError(
                f"{call.variant.name}: on CUDA its undo log would take {4 * shape[1]:,} bytes in one piece. Pass "
                "log_size= if a thread makes fewer writes than its loops allow, or split the work with jax.vmap."
            )
        yield Buffer(LOG, batch, shape, (), np.dtype(np.uint32))
    if STATUS in program.slots:
        yield Buffer(STATUS, batch, (1,), (), np.dtype(np.int32))


def _log_bytes(program: Program, call: Call[KernelVariant]) -> int:
    """For one thread."""
    sizer, parts, writes = program.code.log, 2**program.depth, call.variant.settings.log_size
    assert sizer is not None
    if writes is None and (bound := sizer.thread_bytes(call.dim, call.shapes_by_path, parts)) is not None:
        return bound
    elements = sum(math.prod(call.shapes_by_path[path]) for path in program.code.logged) // math.prod(call.dim)
    return sizer.bytes_for(writes or max(_LEAST_LOG, _LOG_PER_ELEMENT * (elements + sizer.local_elements)), parts)


def _with_nan_where_failed(array: jax.Array, has_failed: jax.Array) -> jax.Array:
    """A result that examples share is NaN if any of them has failed."""
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    flags = summed(has_failed, array.shape[: has_failed.ndim]) > 0
    return jnp.where(jnp.expand_dims(flags, range(flags.ndim, array.ndim)), jnp.array(np.nan, array.dtype), array)
