"""The primitive's lowering rule: it picks a launcher, and keeps a split batch on the devices that hold it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import NamedSharding

from warplayers.core import sharding
from warplayers.core.lowering import native, portable, taped
from warplayers.core.lowering.evaluate import evaluate
from warplayers.core.step import Step
from warplayers.core.variant import Call, FunctionVariant

Evaluator: TypeAlias = Callable[..., list[jax.Array]]
"""Takes a step and its operands."""


def _evaluator(platform: str, call: Call) -> Evaluator:
    variant = call.variant
    if isinstance(variant, FunctionVariant):
        return taped.evaluate
    if platform == "cpu" and variant.depends_on_lanes(call.dim) and variant.settings.block_dim != 1:
        raise NotImplementedError(
            f"{variant.name}: the kernel depends on the threads within a block, but a block on the CPU has only one. "
            "Pass block_dim=1 if it is right with that, or run it on CUDA."
        )
    is_native = platform == "cpu" and not call.portable
    return functools.partial(evaluate, native.launch if is_native else functools.partial(portable.launch, platform))


def lower(platform: str, context: Any, *operands: Any, step: Step) -> Any:
    evaluator = _evaluator(platform, step.call)
    function: Callable[..., Any] = functools.partial(evaluator, step)
    axes = sharding.level_axes(context.avals_in, step.batch)
    if any(axes):
        function = _on_explicit_mesh(evaluator, step, axes, context.avals_in, context.avals_out)
    elif _may_be_split(context, step):
        function = _on_auto_mesh(evaluator, step, context.avals_in, context.avals_out)
    else:
        # From here on there is one device's data, so the axes that it varies over no longer matter.
        plain = [
            [jax.core.ShapedArray(a.shape, a.dtype) for a in avals] for avals in (context.avals_in, context.avals_out)
        ]
        context = context.replace(avals_in=plain[0], avals_out=plain[1])
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _mesh_axes(entry: Any) -> tuple[Any, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _on_shards(evaluator: Evaluator, step: Step, axes: Sequence[Any], sizes: Any) -> Callable[..., list[jax.Array]]:
    """The step for one device's examples. A result that they share is summed over the devices."""
    batch = list(step.batch)
    for level, entry in enumerate(axes):
        for axis in _mesh_axes(entry):
            batch[level] //= sizes[axis]
    results = tuple((leaf, tuple(map(min, levels, batch))) for leaf, levels in step.results)
    local = dataclasses.replace(step, batch=tuple(batch), results=results)

    def run(*operands: jax.Array) -> list[jax.Array]:
        found = []
        for array, (_, levels) in zip(evaluator(local, *operands), step.results, strict=True):
            shared = [entry for entry, size, full in zip(axes, levels, step.batch, strict=True) if size != full]
            names = tuple(axis for entry in shared for axis in _mesh_axes(entry))
            found.append(jax.lax.psum(array, names) if names else array)
        return found

    return run


def _on_explicit_mesh(evaluator: Evaluator, step: Step, axes: Sequence[Any], inputs: Any, outputs: Any) -> Any:
    mesh = sharding.mesh_of(inputs)
    in_specs, out_specs = (
        [sharding.spec_along(axes, step.batch, a.shape) for a in avals] for avals in (inputs, outputs)
    )
    run = _on_shards(evaluator, step, axes, mesh.shape)
    names = frozenset(mesh.axis_names) - frozenset(mesh.manual_axes)
    return jax.shard_map(
        run, mesh=mesh, in_specs=tuple(in_specs), out_specs=out_specs, axis_names=names, check_vma=False
    )


def _may_be_split(context: Any, step: Step) -> bool:
    """Whether XLA's partitioner has the program to split over several devices."""
    module = context.module_context
    devices = getattr(module.axis_context, "num_devices", 1)
    return devices > 1 and max(step.batch, default=0) > 1 and not module.lowering_parameters.for_export


def _on_auto_mesh(evaluator: Evaluator, step: Step, inputs: Any, outputs: Any) -> Any:
    """Tells the partitioner that examples are independent. Otherwise it would gather the batch on every device."""
    levels = range(len(step.batch))

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        axes: list[Any] = []
        for level in levels:
            specs = [(*a.sharding.spec, *[None] * a.ndim) for a in operands if isinstance(a.sharding, NamedSharding)]
            entry = next((spec[level] for spec in specs if spec[level]), None)
            taken = {axis for earlier in axes for axis in _mesh_axes(earlier)}
            count = functools.reduce(lambda product, axis: product * mesh.shape[axis], _mesh_axes(entry), 1)
            axes.append(None if step.batch[level] % count or taken & set(_mesh_axes(entry)) else entry)
        placed = [
            [NamedSharding(mesh, sharding.spec_along(axes, step.batch, a.shape)) for a in g]
            for g in (results, operands)
        ]
        return mesh, _on_shards(evaluator, step, axes, mesh.shape), placed[0], tuple(placed[1])

    def factors(number: int, shape: Sequence[int]) -> str:
        return " ".join(
            f"level{axis}" if axis in levels and size == step.batch[axis] else f"own{number}_{axis}"
            for axis, size in enumerate(shape)
        )

    terms = [factors(number, aval.shape) for number, aval in enumerate((*inputs, *outputs))]
    whole = tuple(factor for term in terms for factor in term.split() if factor.startswith("own"))
    function = custom_partitioning(lambda *operands: evaluator(step, *operands))
    rule = f"{', '.join(terms[: len(inputs)])} -> {', '.join(terms[len(inputs) :])}"
    function.def_partition(partition=partition, sharding_rule=rule, need_replication_factors=whole)
    return function
