"""The launches that a call can need: its kernel, a generated adjoint or a hand-written one, each with its buffers."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from warplayers.core import builtins, ir
from warplayers.core.analysis import cost, filling
from warplayers.core.analysis.aliases import Aliases, memories
from warplayers.core.analysis.indices import Access, Indices
from warplayers.core.leaves import BUILDS
from warplayers.core.passes import first_additions, reverse, rotation_vectors
from warplayers.core.passes.reverse import undo_log
from warplayers.core.translation import Translation
from warplayers.core.variant import Call, KernelVariant, check_adjoints

MOST_CUDA_STACK = 480 * 2**10
"""CUDA allows a thread 512 KiB."""

Use: TypeAlias = Literal["read", "update", "fill", "scratch", "absent"]


@dataclasses.dataclass(frozen=True)
class Slot:
    """One buffer of a launch."""

    leaf: int
    path: ir.Path
    """Of the argument that it is bound to."""
    use: Use
    """`update` starts as a copy of an operand, `fill` and `scratch` start at zero, and `absent` has only a shape."""
    is_gradient: bool = False
    is_initial: bool = False
    """It is an `inout` array as it was before the launch, even if the values after it are at hand."""
    is_owned: bool = False
    """Threads that differ in their first index never meet at an element."""
    reach: int | None = None
    """The most by which the first index of an access differs from the thread's."""
    is_additive: bool = False
    """It is only added into, so that examples can share it and threads can have copies."""
    is_overwritten: bool = False
    """Every thread stores the element at its own index, before anything reads that."""
    is_added_once: bool = False
    """Every thread adds once to the gradient at its own index, and nothing else touches that."""
    is_uninitialized: bool = False
    """It is scratch that need not start at zero."""
    can_be_wide: bool = False
    """Threads add into it, and nothing else touches it that could not follow if its sums were kept in float64."""


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """What a launch computes, whatever the number type and the processor."""

    variant: KernelVariant
    translation: Translation
    slots: tuple[Slot, ...]
    is_derivative: bool
    request: reverse.Request | None = None
    """For a generated adjoint."""
    dropped: frozenset[ir.Path] = frozenset()
    """The adjoints that nobody wants of a hand-written `backward`. Additions into them are left out."""

    @functools.cached_property
    def own_code(self) -> reverse.Adjoint:
        return self.code(self.translation.unit)

    @functools.cached_property
    def runs_backwards(self) -> bool:
        """Where threads store to the same element, the last one wins, and so must be the first to be undone."""
        changed = (slot.path for slot in self.slots if slot.is_gradient and slot.use in ("update", "scratch"))
        return self.request is not None and not all(map(self.translation.indices.is_stored_once, changed))

    def code(self, unit: ir.Unit) -> reverse.Adjoint:
        """The passes, from a translation of the kernel up to what the emitter takes."""
        if self.request is not None:
            return _adjoint_of(self.translation, unit, self.request)
        unit = self.translation.prepared(self._without_dropped(unit))
        unit = rotation_vectors.smoothed(unit) if self.is_derivative else unit
        return reverse.Adjoint(reverse.with_grad_calls(unit, self.variant.name))

    def _without_dropped(self, unit: ir.Unit) -> ir.Unit:
        if not self.dropped:
            return unit
        indices = self.translation.indices if unit is self.translation.unit else Indices(Aliases(unit))
        gone = {access.instruction for path in self.dropped for access in indices.to(path)}
        return unit.with_instructions(lambda instruction: () if instruction in gone else (instruction,))


@functools.cache
def _adjoint_of(translation: Translation, unit: ir.Unit, request: reverse.Request) -> reverse.Adjoint:
    return reverse.adjoint(rotation_vectors.smoothed(translation.prepared(unit)), request)


class _Threads(NamedTuple):
    """All that an adjoint needs to know of its launch."""

    is_one: bool
    share_indices: bool
    for_gpu: bool


def adjoint(call: Call[KernelVariant], wanted: tuple[int, ...], given: tuple[int, ...], *, for_gpu: bool) -> Recipe:
    """Gives the gradients of the inputs in `wanted`, from the cotangents of the results in `given`."""
    variant = call.variant
    if variant.backward is None:
        forward = variant.forward
        is_one_thread = math.prod(call.dim) == 1 and not forward.needs_blocks(call.dim)
        share_indices = forward.threads_per_index > 1 and not forward.has_index_in_block(call.dim)
        return _generated(variant, wanted, given, _Threads(is_one_thread, share_indices, for_gpu))
    check_adjoints(variant, variant.backward.parameters, wanted + given)
    shapes = call.shapes_by_path
    variant.backward.check_lengths(call.dim, shapes | {_adjoint_path(path): s or (1,) for path, s in shapes.items()})
    return _handwritten(variant, wanted)


def _adjoint_path(path: ir.Path) -> ir.Path:
    return (f"adj_{path[0]}", *path[1:])


def _written(slot: Slot, indices: Indices) -> Slot:
    accesses = indices.to(slot.path)
    is_additive = all(access.kind == "add" for access in accesses)
    is_ours = is_additive and all(access.instruction.native is None for access in accesses)
    is_owned, reach = indices.is_owned(slot.path), indices.reach(slot.path)
    return dataclasses.replace(slot, is_owned=is_owned, reach=reach, is_additive=is_additive, can_be_wide=is_ours)


def _builds(variant: KernelVariant, use: Literal["read", "fill"]) -> list[Slot]:
    """Every chunk of a launch notes the same counts."""
    return [Slot(len(variant.leaves) - 1, BUILDS.path, use, is_owned=True)] if variant.handles else []


def _as_scratch(variant: KernelVariant, slot: Slot) -> Slot:
    return dataclasses.replace(slot, use="scratch", is_uninitialized=variant.roles.is_uninitialized(slot.path))


@functools.cache
def forward(variant: KernelVariant, is_derivative: bool) -> Recipe:
    indices, slots = variant.forward.indices, []
    for i, leaf in enumerate(variant.leaves):
        if leaf.path[0] not in variant.forward.parameters:
            continue
        if leaf.role == "input":
            slots.append(Slot(i, leaf.path, "read"))
            continue
        is_overwritten = filling.fills(indices, leaf.path)
        slot = Slot(i, leaf.path, "update" if leaf.role == "inout" else "fill", is_overwritten=is_overwritten)
        slots.append(_written(_as_scratch(variant, slot) if leaf.role == "scratch" else slot, indices))
    return Recipe(
        variant, variant.forward, (*slots, *_builds(variant, "read" if is_derivative else "fill")), is_derivative
    )


def _primal_slots(variant: KernelVariant, translation: Translation) -> Iterator[Slot]:
    for i, leaf in enumerate(variant.leaves):
        if leaf.path[0] in translation.parameters:
            yield Slot(i, leaf.path, "read" if leaf.is_given or i in variant.residuals else "absent")


@functools.cache
def _generated(variant: KernelVariant, wanted: tuple[int, ...], given: tuple[int, ...], threads: _Threads) -> Recipe:
    translation, request = variant.forward, _request(variant, wanted, given, threads)
    code = _adjoint_of(translation, translation.unit, request)
    slots = (*_value_slots(variant, code.logged, threads), *_gradient_slots(variant, code.unit.kernel, wanted))
    return Recipe(variant, translation, (*slots, *_builds(variant, "read")), True, request)


def _value_slots(variant: KernelVariant, logged: frozenset[ir.Path], threads: _Threads) -> Iterator[Slot]:
    """The kernel's own arguments, as a generated adjoint uses them."""
    leaves, indices = variant.leaves, variant.forward.indices
    handed, overwritten = _handed_to_rules(indices).handed, _overwritten_by_rules(indices)
    for slot in _primal_slots(variant, variant.forward):
        if slot.path in logged:
            # On the CPU one example's worth of scratch serves a worker, but no chunk can have a part of it.
            blank: Use = "scratch" if threads.is_one or threads.for_gpu else "fill"
            use = "update" if leaves[slot.leaf].role == "inout" else blank
            is_owned = indices.is_owned(slot.path) and slot.path not in overwritten
            slot = dataclasses.replace(slot, use=use, is_initial=True, is_owned=is_owned)
        elif slot.use == "read" and slot.path in overwritten:
            slot = dataclasses.replace(slot, use="update")
        elif leaves[slot.leaf].role == "scratch":
            # Otherwise the adjoint finds what the kernel read there without it.
            is_read = slot.path in handed or variant.settings.trust_adjoint or indices.kinds(slot.path) == {"read"}
            slot = dataclasses.replace(slot, use="scratch" if is_read else "absent")
        yield slot


def _gradient_slots(variant: KernelVariant, adjoint: ir.Function, wanted: tuple[int, ...]) -> Iterator[Slot]:
    translation, indices = variant.forward, variant.forward.indices
    handed, untyped = _handed_to_rules(indices)
    added_once = first_additions.only_additions(adjoint)
    for i, leaf in enumerate(variant.leaves):
        if not leaf.is_float or leaf.path[0] not in translation.parameters:
            continue
        is_handed = leaf.path in handed
        is_owned = leaf.is_array and indices.is_owned(leaf.path) and not is_handed
        reach = indices.reach(leaf.path) if leaf.is_array and not is_handed else None
        can_be_wide = leaf.path not in untyped
        slot = Slot(i, leaf.path, "fill", is_gradient=True, is_owned=is_owned, reach=reach, can_be_wide=can_be_wide)
        if leaf.role == "scratch":
            yield dataclasses.replace(slot, use="scratch")
        elif leaf.is_returned:
            # Undoing a store clears the element's gradient, which matters only if something else touches it.
            is_untouched = indices.kinds(leaf.path) <= {"add"} or indices.is_stored_once(leaf.path)
            is_kept = leaf.role == "output" and is_untouched and not is_handed
            is_summed = slot.can_be_wide and not is_kept and bool(indices.kinds(leaf.path) - {"store", "add"})
            yield dataclasses.replace(slot, use="read" if is_kept else "update", can_be_wide=is_summed)
        elif i in wanted or is_handed:
            # A hand-written rule needs a gradient to be there, and may do anything with it.
            is_once = leaf.path in added_once and not is_handed and indices.is_read_in_place(leaf.path)
            yield dataclasses.replace(slot, is_additive=not is_handed, is_added_once=is_once)


def _request(
    variant: KernelVariant, wanted: tuple[int, ...], given: tuple[int, ...], threads: _Threads
) -> reverse.Request:
    translation, leaves, is_trusted = variant.forward, variant.leaves, variant.settings.trust_adjoint
    request = reverse.Request(
        variant.name,
        wanted=tuple(leaves[i].path for i in wanted),
        given=tuple(leaves[i].path for i in given),
        inputs=tuple(leaf.path for leaf in leaves if leaf.role == "input"),
        blank=tuple(leaf.path for leaf in leaves if not leaf.is_given),
        final=tuple(leaves[i].path for i in variant.residuals),
        trusted=is_trusted,
        threads_are_apart=threads.is_one or (threads.for_gpu and is_trusted),
        blocks_share_indices=threads.share_indices,
    )
    if not any(undo_log.is_large(variable) for function in translation.unit for variable in function.variables):
        return request
    if threads.for_gpu:
        # Its log cannot grow, so whole copies are the safer way for as long as they fit, even over duals.
        unit = _adjoint_of(translation, translation.unit, request).unit
        if cost.frame_bytes(unit, unit.kernel, 2) <= MOST_CUDA_STACK:
            return request
    return dataclasses.replace(request, logs_local_arrays=True)


def changed_by_rules(indices: Indices) -> set[ir.Path]:
    """The arrays of which a hand-written rule may do more than add into the gradient."""
    handed, untyped = _handed_to_rules(indices)
    return handed & untyped | _overwritten_by_rules(indices)


class _OtherGradients(NamedTuple):
    """The arrays whose gradients are reached by code that we have not generated."""

    handed: set[ir.Path]
    """A hand-written rule gets the gradient whole."""
    untyped: set[ir.Path]
    """C++ other than ours adds into it, so it must keep the array's own type."""


def _handed_to_rules(indices: Indices) -> _OtherGradients:
    aliases, unit = indices.aliases, indices.unit
    handed, untyped = set(), set()
    for function in (function for function in unit if function.adjoint_rule):
        paths = {origin.path for origin in aliases.all_origins(aliases.parameter_memories(function))}
        effect = aliases.effect(unit.functions[function.adjoint_rule])
        touched = memories(effect.reads | (effect.changes - effect.adds))
        handed |= paths
        if function.snippet or any(memory.is_gradient for memory in touched):
            untyped |= paths
    for access in indices.all:
        instruction = access.instruction
        if instruction.native is not None and not builtins.of(instruction).is_flat:
            if instruction.operation.startswith("volume_"):
                handed.add(access.memory.path)
            if instruction.operation != "tile_load":
                untyped.add(access.memory.path)
    return _OtherGradients(handed, untyped)


def _overwritten_by_rules(indices: Indices) -> set[ir.Path]:
    """The arrays whose values a rule changes, as one that needs room to work in may. It gets copies of them."""
    aliases, unit, found = indices.aliases, indices.unit, set()
    for function in unit:
        own = list(aliases.parameter_memories(function))
        for rule in (unit.functions[name] for name in function.rules):
            if function.snippet:
                snippets = (reached.snippet for reached in unit.reached_from([rule]) if reached.snippet)
                assigned = {name for snippet in snippets for name in snippet.assigned}
                changed = [memory for memory in own if memory.path[0] in assigned]
            else:
                pairs = zip(own, aliases.parameter_memories(rule), strict=False)
                changed = [memory for memory, in_rule in pairs if in_rule in aliases.effect(rule).changes]
            found |= {origin.path for origin in aliases.all_origins(changed)}
    return found


@functools.cache
def _handwritten(variant: KernelVariant, wanted: tuple[int, ...]) -> Recipe:
    backward = variant.backward
    assert backward is not None
    indices = backward.indices
    inputs = {_adjoint_path(leaf.path): i for i, leaf in enumerate(variant.leaves) if leaf.role == "input"}
    dropped = _droppable(indices, {path for path, i in inputs.items() if i not in wanted})
    slots = []
    for slot in _primal_slots(variant, backward):
        is_scratch = variant.leaves[slot.leaf].role == "scratch"
        slots.append(_written(_as_scratch(variant, slot), indices) if is_scratch else slot)
    for i, leaf in enumerate(variant.leaves):
        path = _adjoint_path(leaf.path)
        if path[0] not in backward.parameters or (len(path) > 1 and not leaf.is_array):
            continue
        slot = _written(Slot(i, path, "fill", is_gradient=True), indices)
        if leaf.is_returned:
            is_kept = leaf.role == "output" and indices.kinds(path) <= {"read"}
            slot = dataclasses.replace(slot, use="read" if is_kept else "update")
        slots.append(dataclasses.replace(slot, use="absent") if path in dropped else slot)
    return Recipe(variant, backward, (*slots, *_builds(variant, "read")), True, dropped=frozenset(dropped))


def _droppable(indices: Indices, unwanted: set[ir.Path]) -> set[ir.Path]:
    """The unwanted adjoints that are only added into, by instructions that add into nothing else."""

    def can_go(access: Access) -> bool:
        return access.kind == "add" and all(other.memory.path in unwanted for other in indices.by(access.instruction))

    while True:
        kept = {path for path in unwanted if not all(map(can_go, indices.to(path)))}
        if not kept:
            return unwanted
        unwanted = unwanted - kept
