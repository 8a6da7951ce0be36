"""The primitive's lowering rule: it picks the way to launch, and the way to spread a batch over devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir

from warplayers.core import sharding
from warplayers.core.derivative import Derivative
from warplayers.core.lowering import driver, function, partition, self_test
from warplayers.core.lowering.evaluate import Target, evaluate
from warplayers.core.lowering.partition import Evaluator
from warplayers.core.variant import FunctionVariant


def _local_devices(axis_context: Any) -> int:
    """Inside a `shard_map` the context has the mesh, and outside it the number."""
    count = axis_context.mesh.size if hasattr(axis_context, "mesh") else getattr(axis_context, "num_devices", 1)
    return min(count, jax.local_device_count())


def lower(platform: str, context: Any, *operands: Any, derivative: Derivative) -> Any:
    if platform == "cuda":
        driver.check_warp_sees_gpus()
    evaluator: Evaluator = function.evaluate
    if not isinstance(derivative.call.variant, FunctionVariant):
        has_handler = platform == "cpu" or derivative.call.portable or self_test.passes()
        devices = _local_devices(context.module_context.axis_context)
        evaluator = functools.partial(evaluate, Target(platform, devices, has_handler))
    inputs, outputs = context.avals_in, context.avals_out
    lowered: Callable[..., Any] = functools.partial(evaluator, derivative)
    axes = sharding.level_axes(inputs, derivative.batch)
    if any(axes):
        lowered = partition.on_explicit_mesh(evaluator, derivative, axes, inputs, outputs)
    else:
        # From here on there is one device's data, so the axes that it varies over no longer matter.
        plain = [[jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals] for avals in (inputs, outputs)]
        context = context.replace(avals_in=plain[0], avals_out=plain[1])
        if module := partition.for_partitioner(context.module_context, derivative, sharding.mesh_of(inputs)):
            lowered = partition.on_auto_mesh(evaluator, derivative, inputs, outputs)
            context = context.replace(module_context=module)
    return mlir.lower_fun(lowered, multiple_results=True)(context, *operands)
