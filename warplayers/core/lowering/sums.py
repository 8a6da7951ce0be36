"""Decides which sums are kept in float64 during a launch. include/sums.h has the other half.

Adding one share after another loses a little each time, and mostly in one direction: 2^24 tenths come out 15% too
large in float32, and in bfloat16 a sum of ones stops at 256.
"""

import math

import numpy as np

from warplayers.core.leaves import Shape
from warplayers.core.lowering.plan import Buffer
from warplayers.core.lowering.schedule import MOST_PARTS
from warplayers.core.recipes import Recipe
from warplayers.core.variant import Call, KernelVariant

_MOST_SHARES = 256
"""That a float32 takes while staying right to 1e-5."""
_MOST_ELEMENTS_PER_THREAD = 8
"""Of a float32 array that is updated in place. Widening a larger one would cost more than the launch."""


def needs_width(recipe: Recipe, call: Call[KernelVariant], batch: Shape, buffer: Buffer, *, on_cpu: bool) -> bool:
    """It estimates the *shares*: how many additions one element takes in the launch."""
    slot, leaf = buffer.slot, call.variant.leaves[buffer.slot.leaf]
    if not slot.can_be_wide or not buffer.is_result or not leaf.is_float or leaf.dtype == np.float64:
        return False
    indices, threads = recipe.translation.indices, math.prod(call.dim)
    if recipe.request is not None and not leaf.is_array:
        # The generated code sums the threads of each part in float64 itself.
        parts = min(call.dim[0], MOST_PARTS) if call.dim else 1
        shares = parts if on_cpu else threads * recipe.translation.threads_per_index
    elif recipe.request is not None and slot.use == "fill" and not slot.is_additive:
        shares = threads  # A hand-written rule may add anywhere.
    elif recipe.request is not None or leaf.dtype.itemsize == 2:
        shares = indices.sharers(slot.path, call.dim)
    else:
        # The kernel's own scatter is like jax.numpy's, which adds in float32 wherever the data may lead.
        shares = indices.sharers(slot.path, call.dim, spread_over=math.prod(buffer.shape) or 1)
    shares *= math.prod(batch) // math.prod(buffer.levels)
    if leaf.dtype.itemsize == 2:
        return shares > 1 or (slot.is_gradient and any(access.position.loops for access in indices.to(slot.path)))
    is_costly = slot.use == "update" and math.prod(buffer.shape) > _MOST_ELEMENTS_PER_THREAD * threads
    return shares > _MOST_SHARES and not is_costly
