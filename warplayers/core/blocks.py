"""Warns where all threads of a block do the same, and the kernel seems to expect otherwise."""

import functools

from warplayers.core import ir
from warplayers.core.analysis.indices import Access, Indices
from warplayers.core.leaves import Shape
from warplayers.core.shapes import warn_once
from warplayers.core.variant import KernelVariant

_OF_EACH_THREAD = {"tile_from_thread", "tile_stack_push"}
_ELEMENT_WRITES = {"tile_set", "tile_scatter_add", "tile_scatter_masked", "tile_add_inplace", "tile_sub_inplace"}


def warn_of_threads_in_step(variant: KernelVariant, dim: Shape) -> None:
    translation = variant.forward
    indices, has_index_in_block = translation.indices, translation.has_index_in_block(dim)
    if translation.threads_per_index == 1:
        return
    if any(function.snippet and function.snippet.uses_block for function in translation.unit):
        return
    if not has_index_in_block and (where := _meant_for_each_thread(indices)):
        warn_once(
            variant,
            "with tiles, dim= counts blocks as in wp.launch_tiled, so wp.tid() is the same in all threads of a block. "
            f"This line seems to expect one for each thread:\n  {where}\n"
            "If so, take one more index from wp.tid(): it is the thread's place in its block.",
        )
    elif where := _raced_update(indices, has_index_in_block):
        warn_once(
            variant,
            f"each of a block's {translation.threads_per_index} threads reads this element and overwrites it, so it "
            f"may be updated up to that many times.\n  {where}\nLet only thread 0 of the block do it. With one more "
            "index than dim= has axes, wp.tid() says which thread it is.",
        )


@functools.cache
def _meant_for_each_thread(indices: Indices) -> ir.Location | None:
    for step in indices.unit.instructions:
        if step.operation in _OF_EACH_THREAD:
            return step.location
        if step.operation in _ELEMENT_WRITES:
            tile, *rest = step.inputs
            subscripts = (subscript for subscript in rest[: len(tile.type.shape)] if subscript.type.is_integer)
            if any(indices.follows_thread(at) for subscript in subscripts for at in indices.values(step, subscript)):
                return step.location
    return None


@functools.cache
def _raced_update(indices: Indices, has_index_in_block: bool) -> ir.Location | None:
    def is_of_every_thread(store: Access) -> bool:
        symbols = (symbol for index in store.index for symbol in index.symbols)
        is_of_the_block = all(symbol.is_uniform or symbol in indices.threads[:-1] for symbol in symbols)
        return not has_index_in_block or (store.position.is_certain and is_of_the_block)

    def is_updated(store: Access) -> bool:
        loads = (other for other in indices.to(store.memory) if other.instruction.operation == "load")
        return any(load.index == store.index and load.position.order < store.position.order for load in loads)

    stores = (a for a in indices.all if a.instruction.operation == "store" and not indices.aliases.is_local(a.memory))
    raced = (store for store in stores if store.is_element and is_of_every_thread(store) and is_updated(store))
    return next((store.instruction.location for store in raced), None)
