"""A step as launches, with the JAX code around them that packs dual numbers and sums shared results."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from warplayers.core import programs
from warplayers.core.compiler import duals
from warplayers.core.leaves import Shape, check_size
from warplayers.core.lowering.plan import Buffer, Launch
from warplayers.core.program import Program, Slot
from warplayers.core.step import Step

Launcher: TypeAlias = Callable[[Launch, Mapping[Slot, jax.Array]], Mapping[Slot, jax.Array]]
"""Takes an array for each `read` and `update` slot, and returns one for each `update` and `fill` slot."""


def evaluate(launcher: Launcher, step: Step, *flat: jax.Array) -> list[jax.Array]:
    call, operands, depth = step.call, step.split(flat), len(step.directions)
    leaves = call.variant.leaves

    def dual(leaf: int, value: jax.Array, *tangents: jax.Array | None) -> jax.Array:
        """Interleaved, as (value, u) or as (value, u, v, 0)."""
        if not depth or not leaves[leaf].is_float:
            return value
        parts = [value, *tangents, *[None] * (2**depth - 1 - len(tangents))]
        return jnp.stack(jnp.broadcast_arrays(*(jnp.zeros_like(value) if p is None else p for p in parts)), axis=-1)

    values = {
        i: dual(i, x, *(direction.get(i) for direction in operands.directions)) for i, x in operands.inputs.items()
    }
    if operands.cotangent is None:
        found = _run(launcher, step, programs.forward(call, depth), values, {})
    else:
        if depth and operands.residuals:
            outputs = _run(launcher, step, programs.forward(call, depth), values, {})
            values |= {leaf: outputs[leaf] for leaf in operands.residuals}
        else:
            values |= operands.residuals
        program = programs.adjoint(call, tuple(dict(step.results)), tuple(operands.cotangent), depth)
        found = _run(launcher, step, program, values, {i: dual(i, x) for i, x in operands.cotangent.items()})
    return [summed(found[leaf][..., -1] if depth else found[leaf], levels) for leaf, levels in step.results]


def summed(array: jax.Array, levels: Shape) -> jax.Array:
    axes = [axis for axis, size in enumerate(levels) if size != array.shape[axis]]
    return jnp.sum(array, axis=axes, keepdims=True) if axes else array


def _run(
    launcher: Launcher, step: Step, program: Program, values: Mapping[int, Any], cotangents: Mapping[int, Any]
) -> dict[int, jax.Array]:
    call, batch, shared = step.call, step.batch, (1,) * len(step.batch)
    if program.depth:
        varying = {leaf for direction in step.directions for leaf in direction} | set(program.wanted or ())
        varying |= set(call.variant.residuals if program.translation is not call.variant.forward else ())
        names = frozenset(call.variant.leaves[leaf].path[0] for leaf in varying)
        duals.check(program.translation.unit, call.variant.name, names)
    buffers, arrays = [], {}
    for slot in program.slots:
        leaf, shape = call.variant.leaves[slot.leaf], call.shapes[slot.leaf]
        numbers: Sequence[int] = (2**program.depth,) * (program.depth > 0 and leaf.is_float)
        check_size(call.variant.name, leaf, shape, math.prod(numbers))
        given, levels = (cotangents if slot.is_gradient else values).get(slot.leaf), batch
        if slot.use in ("read", "absent"):
            levels = shared if given is None or slot.use == "absent" else given.shape[: len(batch)]
        elif slot.use == "fill" and slot.is_gradient and slot.is_additive:
            levels = dict(step.results).get(slot.leaf, shared)
        buffer = Buffer(slot, levels, shape, (*leaf.element.shape, *numbers), leaf.dtype)
        if slot.use in ("read", "update"):
            arrays[slot] = jnp.broadcast_to(jnp.zeros((), leaf.dtype) if given is None else given, buffer.type.shape)
        buffers.append(buffer)

    launch = Launch(program, call, batch, tuple(buffers))
    if launch.examples and launch.threads:
        found = launcher(launch, arrays)
    else:
        found = {b.slot: jnp.zeros(b.type.shape, b.dtype) for b in buffers if b.slot.use == "fill"} | arrays
    return {slot.leaf: array for slot, array in found.items() if slot.use in ("update", "fill")}
