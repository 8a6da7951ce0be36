"""Calls a Python function of Warp arrays from a JAX program, under a name of our choosing."""

import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import warp as wp

from warplayers.core import warp_internals
from warplayers.core.frontend import types as warp_types

_lock = threading.Lock()
_callables: dict[tuple[str, bool], Any] = {}


def call(
    name: str,
    function: Callable[..., None],
    operands: Sequence[jax.Array],
    *,
    updated: int,
    outputs: Sequence[jax.ShapeDtypeStruct],
    can_capture: bool = True,
) -> Sequence[jax.Array]:
    """`function` gets the operands, then the outputs, as arrays of scalars. It may change the last `updated` operands.

    Returns those and the outputs. `name` must identify the function and the arrays' types: it is all that a cached or
    exported program knows of them. With `can_capture`, XLA may record the function once in a CUDA graph.
    """
    names = [f"array_{i}" for i in range(len(operands) + len(outputs))]
    with _lock:
        if (name, can_capture) not in _callables:
            arrays: list[Any] = [*operands, *outputs]
            types = [warp_types.array_type(getattr(wp, array.dtype.name), array.ndim) for array in arrays]

            def target(*arrays: Any) -> None:
                function(*arrays)

            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter(key, kind, annotation=t) for key, t in zip(names, types, strict=True)]
            target.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            target.__annotations__ = dict(zip(names, types, strict=True))
            target.__name__ = target.__qualname__ = name
            target.__module__ = warp_internals.module_of_callbacks()
            _callables[name, can_capture] = wp.jax_callable(
                target,
                num_outputs=updated + len(outputs),
                in_out_argnames=names[len(operands) - updated : len(operands)],
                graph_mode=wp.JaxCallableGraphMode.JAX if can_capture else wp.JaxCallableGraphMode.NONE,
                module_preload_mode=wp.JaxModulePreloadMode.NONE,
            )
    shapes = {key: output.shape for key, output in zip(names[len(operands) :], outputs, strict=True)}
    return warp_internals.call_without_counter(_callables[name, can_capture], *operands, output_dims=shapes)
