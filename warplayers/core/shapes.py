"""The shape of a kernel's launch, and the warnings where a default shape is likely not what the kernel needs."""

import functools
import math
from collections.abc import Mapping

from warplayers._support.arguments import warn
from warplayers.core import ir
from warplayers.core.leaves import INT32_MAX, Leaf, Shape
from warplayers.core.variant import KernelVariant


def launch_shape(variant: KernelVariant, shapes: Mapping[Leaf, Shape], given: Shape | None) -> Shape:
    """`shapes` holds those of the inputs, and of the outputs that were given one."""
    name, axes = variant.name, variant.forward.unit.thread_axes
    if given is not None:
        dim, origin = given, "dim= gives"
        if variant.forward.makes_tiles_of_threads and dim and axes == len(dim) + 1:
            dim += (variant.block_dim,)  # As in wp.launch_tiled.
    elif variant.forward.counts_blocks and axes:
        raise ValueError(f"{name}: the kernel uses tiles. Pass dim=, the number of blocks as in wp.launch_tiled.")
    elif first := _first_array(shapes):
        dim, origin = shapes[first][:axes], f"by default it follows {first.name!r}, and has"
    elif axes:
        raise ValueError(f"{name}: no input is an array, so the launch has no shape. Pass dim=.")
    else:
        dim, origin = (), ""
    for kernel in variant.translations:
        axes, is_backward = kernel.unit.thread_axes, kernel is variant.backward
        seen = (1,) if is_backward and not dim else dim
        if axes and axes != len(seen) and not kernel.has_index_in_block(dim):
            indices = "1 index" if axes == 1 else f"{axes} indices"
            if is_backward:
                raise ValueError(
                    f"{name}: wp.tid() yields {indices} in the backward kernel, but it is launched like the kernel, "
                    f"with the shape {seen}. Give it an index for each axis."
                )
            raise ValueError(
                f"{name}: wp.tid() yields {indices}, so the launch needs as many axes, but {origin} the shape {dim}. "
                "Pass a dim= that fits."
            )
        if math.prod(dim) * kernel.threads_per_index > INT32_MAX:
            raise ValueError(f"{name}: the launch {dim} has over {INT32_MAX:,} threads. Split it, or use jax.vmap.")
        if kernel.makes_tiles_of_threads and math.prod(dim) % kernel.tile_block_dim:
            raise ValueError(
                f"{name}: wp.tile needs whole blocks, but the launch {dim} is no multiple of "
                f"block_dim={kernel.tile_block_dim}. Change either."
            )
    return dim or (1,)


def _first_array(shapes: Mapping[Leaf, Shape]) -> Leaf | None:
    return next((leaf for leaf in shapes if leaf.is_array), None)


def warn_of_default_dim(variant: KernelVariant, dim: Shape, shapes: Mapping[Leaf, Shape]) -> None:
    """The launch follows the first array. If the thread indexes a longer one, the rest of that is never reached."""
    first = _first_array(shapes)
    for leaf, shape in shapes.items():
        for axis, (thread, reach) in _indexed_by_threads(variant, leaf).items():
            if first is not None and thread < len(dim) and shape[axis] > dim[thread] + reach:
                warn_once(
                    variant,
                    f"the launch has shape {dim}, as by default it follows {first.name!r}. But the thread indexes "
                    f"{leaf.name!r}, which has shape {shape}. Pass dim= to say which is meant.",
                )


@functools.cache
def _indexed_by_threads(variant: KernelVariant, leaf: Leaf) -> dict[int, tuple[int, int]]:
    """The axes that are indexed by one of the thread's indices plus a constant, each with the two.

    An index such as `2 * i` or `i + n` shows that an axis is meant to be longer than the launch.
    """
    indices, found = variant.forward.indices, {}
    for axis in range(leaf.type.ndim):
        used = (access.index[axis] for access in indices.to(leaf.path) if axis < len(access.index))
        parts = [index.split for index in used if indices.follows_thread(index)]
        threads = {indices.thread_axis(varying) for varying, _ in parts}
        thread = threads.pop() if len(threads) == 1 else None
        if thread is not None:
            found[axis] = thread, max(0, *(constant for _, constant in parts))
    return found


def warn_of_default_output(variant: KernelVariant, output: Leaf, shapes: Mapping[Leaf, Shape]) -> None:
    """An output has the launch's shape. If a loop over another array's length fills it, it should have that length."""
    by_path = {leaf.path: shape for leaf, shape in shapes.items()}
    for axis, (path, its_axis) in _filled_along(variant, output):
        if by_path[path][its_axis] != shapes[output][axis]:
            warn_once(
                variant,
                f"{output.name!r} has shape {shapes[output]}, as by default it follows the launch. But its axis {axis} "
                f"is indexed along {'.'.join(path)!r}, which has shape {by_path[path]}. "
                f"Pass outputs={{{'.'.join(output.whole)!r}: ...}} to say which is meant.",
            )


@functools.cache
def _filled_along(variant: KernelVariant, output: Leaf) -> list[tuple[int, tuple[ir.Path, int]]]:
    """Each axis that a loop over another array's length indexes, with that array and its axis."""
    indices = variant.forward.indices
    found = ((axis, indices.length_bounding(at)) for a in indices.to(output.path) for axis, at in enumerate(a.index))
    return list({(axis, length): None for axis, length in found if length is not None})


_warned: set[object] = set()


def warn_once(variant: KernelVariant, message: str) -> None:
    if variant.settings not in _warned:
        _warned.add(variant.settings)
        warn(f"{variant.name}: {message}")
