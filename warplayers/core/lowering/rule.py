"""The primitive's lowering rule: it picks the way to launch, and the way to spread a batch over devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir

from warplayers.core import sharding
from warplayers.core.lowering import native, partition, portable, taped
from warplayers.core.lowering.evaluate import evaluate
from warplayers.core.lowering.partition import Evaluator
from warplayers.core.step import Step
from warplayers.core.variant import FunctionVariant


def _evaluator(platform: str, step: Step) -> Evaluator:
    call, variant = step.call, step.call.variant
    if isinstance(variant, FunctionVariant):
        return taped.evaluate
    kernels = [variant.forward] if step.cotangent is None else variant.translations
    if platform == "cpu" and variant.settings.block_dim != 1 and any(k.depends_on_lanes(call.dim) for k in kernels):
        raise NotImplementedError(
            f"{variant.name}: the kernel depends on the threads within a block, but a block on the CPU has only one. "
            "Pass block_dim=1 if it is right with that, or run it on CUDA."
        )
    is_native = platform == "cpu" and not call.portable
    return functools.partial(evaluate, native.launch if is_native else functools.partial(portable.launch, platform))


def lower(platform: str, context: Any, *operands: Any, step: Step) -> Any:
    evaluator, inputs, outputs = _evaluator(platform, step), context.avals_in, context.avals_out
    function: Callable[..., Any] = functools.partial(evaluator, step)
    if any(axes := sharding.level_axes(inputs, step.batch)):
        function = partition.on_explicit_mesh(evaluator, step, axes, inputs, outputs)
    else:
        # From here on there is one device's data, so the axes that it varies over no longer matter.
        plain = [[jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals] for avals in (inputs, outputs)]
        context = context.replace(avals_in=plain[0], avals_out=plain[1])
        if module := partition.for_partitioner(context.module_context, step, sharding.mesh_of(inputs)):
            function = partition.on_auto_mesh(evaluator, step, inputs, outputs)
            context = context.replace(module_context=module)
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)
