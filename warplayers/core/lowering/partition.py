"""Keeps a batch that is split over a mesh on the devices that hold it."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AbstractMesh, NamedSharding

from warplayers.core import sharding
from warplayers.core.derivative import Derivative

Evaluator: TypeAlias = Callable[..., list[jax.Array]]
"""Takes a derivative and its operands."""
Types: TypeAlias = Sequence[jax.core.ShapedArray]


def _mesh_axes(entry: Any) -> tuple[Any, ...]:
    """An entry of a `PartitionSpec` is None, one axis, or a tuple of axes."""
    if entry is None:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def _on_shards(
    evaluator: Evaluator, derivative: Derivative, axes: Sequence[Any], sizes: Mapping[Any, int]
) -> Callable[..., list[jax.Array]]:
    """The derivative for one device's examples. A result that they share is summed over the devices."""
    batch = list(derivative.batch)
    for level, entry in enumerate(axes):
        for axis in _mesh_axes(entry):
            batch[level] //= sizes[axis]
    results = tuple((leaf, tuple(map(min, levels, batch))) for leaf, levels in derivative.results)
    local = dataclasses.replace(derivative, batch=tuple(batch), results=results)

    def run(*operands: jax.Array) -> list[jax.Array]:
        found = []
        for array, (_, levels) in zip(evaluator(local, *operands), derivative.results, strict=True):
            shared = [entry for entry, size, full in zip(axes, levels, derivative.batch, strict=True) if size != full]
            names = tuple(axis for entry in shared for axis in _mesh_axes(entry))
            found.append(jax.lax.psum(array, names) if names else array)
        return found

    return run


def on_explicit_mesh(
    evaluator: Evaluator, derivative: Derivative, axes: Sequence[Any], inputs: Types, outputs: Types
) -> Callable[..., list[jax.Array]]:
    """`axes` has the mesh axes that split each level of the batch."""
    mesh = sharding.mesh_of(inputs)
    in_specs, out_specs = (
        [sharding.spec_along(axes, derivative.batch, a.shape) for a in avals] for avals in (inputs, outputs)
    )
    run = _on_shards(evaluator, derivative, axes, mesh.shape)
    names = frozenset(mesh.axis_names) - frozenset(mesh.manual_axes)
    # jax 0.11 crashes on compiling a shard_map with an empty operand, so those are made again inside.
    passed = [i for i, aval in enumerate(inputs) if aval.size]

    def on_shard(*arrays: jax.Array) -> list[jax.Array]:
        given = dict(zip(passed, arrays, strict=True))
        shapes = [
            NamedSharding(mesh, spec).shard_shape(aval.shape) for spec, aval in zip(in_specs, inputs, strict=True)
        ]
        return run(*(given[i] if i in given else jnp.zeros(shape, inputs[i].dtype) for i, shape in enumerate(shapes)))

    specs = tuple(in_specs[i] for i in passed)
    mapped = jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=out_specs, axis_names=names, check_vma=False)
    return lambda *operands: mapped(*(operands[i] for i in passed))


def for_partitioner(module: Any, derivative: Derivative, mesh: Any) -> Any:
    """The module's context as `custom_partitioning` needs it, or None if XLA has no batch to split."""
    count = getattr(module.axis_context, "num_devices", 1)
    if count == 1 or max(derivative.batch, default=0) <= 1 or module.lowering_parameters.for_export:
        return None
    devices = jax.devices()[:count]
    if len(devices) < count or (not mesh.empty and not mesh.auto_axes):
        return None
    # The mesh only serves to spell out XLA's shardings. One of prime factors can spell those of every other.
    prime = next(factor for factor in range(2, count + 1) if count % factor == 0)
    power = round(math.log(count, prime))
    if prime**power == count:
        mesh = AbstractMesh((prime,) * power, tuple(f"factor{i}" for i in range(power)))
    elif mesh.empty:
        return None
    # JAX tells only its own primitives which devices a program is for. Here their number is all that matters.
    axis_context = dataclasses.replace(module.axis_context, device_assignment=tuple(devices), abstract_mesh=mesh)
    return module.replace(axis_context=axis_context)


def on_auto_mesh(
    evaluator: Evaluator, derivative: Derivative, inputs: Types, outputs: Types
) -> Callable[..., list[jax.Array]]:
    """Tells the partitioner that examples are independent. Otherwise it would gather the batch on every device."""
    levels = range(len(derivative.batch))

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        # Each level follows the first operand that is split along it, if that is even and takes no mesh axis twice.
        specs = [(*a.sharding.spec, *[None] * a.ndim) for a in operands if isinstance(a.sharding, NamedSharding)]
        axes: list[Any] = []
        for level in levels:
            entry = next((spec[level] for spec in specs if spec[level]), None)
            taken = {axis for earlier in axes for axis in _mesh_axes(earlier)}
            count = math.prod(mesh.shape[axis] for axis in _mesh_axes(entry))
            is_usable = derivative.batch[level] % count == 0 and taken.isdisjoint(_mesh_axes(entry))
            axes.append(entry if is_usable else None)

        def placed(arrays: Any) -> list[NamedSharding]:
            return [NamedSharding(mesh, sharding.spec_along(axes, derivative.batch, a.shape)) for a in arrays]

        run = _on_shards(evaluator, derivative, axes, mesh.shape)
        # The last operand is the nonce.
        return mesh, lambda *operands: run(*operands[:-1]), placed(results), tuple(placed(operands))

    def factors(number: int, shape: Sequence[int]) -> str:
        """An array's term in the sharding rule, which is written as for `einsum`. Only levels have common names."""
        return " ".join(
            f"level{axis}" if axis in levels and size == derivative.batch[axis] else f"own{number}_{axis}"
            for axis, size in enumerate(shape)
        )

    # The program shows nothing of the kernel until it is partitioned, so a persistent cache could take it for another.
    nonce = np.frombuffer(os.urandom(16), np.uint32).reshape((1,) * len(levels) + (4,))
    shapes = [*(aval.shape for aval in inputs), nonce.shape, *(aval.shape for aval in outputs)]
    terms = [factors(number, shape) for number, shape in enumerate(shapes)]
    whole = tuple(factor for term in terms for factor in term.split() if factor.startswith("own"))
    function = custom_partitioning(lambda *operands: evaluator(derivative, *operands[:-1]))
    rule = f"{', '.join(terms[: len(inputs) + 1])} -> {', '.join(terms[len(inputs) + 1 :])}"
    function.def_partition(partition=partition, sharding_rule=rule, need_replication_factors=whole)
    return lambda *operands: function(*operands, nonce)
