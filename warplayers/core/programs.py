"""The launches that a call can need: its kernel or its adjoint, over plain or dual numbers, each with its buffers."""

import dataclasses
import functools
import math
from collections.abc import Iterator

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import Access, Accesses, Path
from warplayers.core.compiler.adjoint import Request
from warplayers.core.compiler.adjoint.rules import scratch_array
from warplayers.core.program import Program, Slot
from warplayers.core.variant import Call, KernelVariant, Translation


def forward(call: Call[KernelVariant], depth: int) -> Program:
    return _forward(call.variant, depth)


def adjoint(call: Call[KernelVariant], wanted: tuple[int, ...], given: tuple[int, ...], depth: int) -> Program:
    """Gives the gradients of the inputs in `wanted`, from the cotangents of the results in `given`."""
    variant = call.variant
    if variant.backward is None:
        return _generated(variant, wanted, given, depth, math.prod(call.dim) == 1)
    for leaf in (variant.leaves[i] for i in wanted + given):
        if f"adj_{leaf.path[0]}" not in variant.backward.types or (len(leaf.path) > 1 and not leaf.is_array):
            fix = (
                f"list it in nondiff=({leaf.name!r},)" if leaf.is_given else "use jax.lax.stop_gradient on that result"
            )
            add = f"Add 'adj_{leaf.path[0]}' to it" if len(leaf.path) == 1 or leaf.is_array else "Make it an array"
            raise ValueError(
                f"{variant.name}: {leaf.name!r} is differentiated, but the backward kernel has no adjoint for it. "
                f"{add}, or {fix}."
            )
    shapes = {leaf.path: shape for leaf, shape in zip(variant.leaves, call.shapes, strict=True)}
    variant.backward.check_lengths(call.dim, shapes | {_adjoint_path(path): s or (1,) for path, s in shapes.items()})
    return _handwritten(variant, wanted, depth)


def _adjoint_path(path: Path) -> Path:
    return (f"adj_{path[0]}", *path[1:])


def _written(slot: Slot, accesses: Accesses, path: Path) -> Slot:
    return dataclasses.replace(slot, is_owned=accesses.is_owned(path), is_additive=accesses.kinds(path) <= {"add"})


@functools.cache
def _forward(variant: KernelVariant, depth: int) -> Program:
    accesses, slots = variant.forward.accesses, []
    for i, leaf in enumerate(variant.leaves):
        slot = Slot(i, leaf.path, "read")
        if leaf.path[0] not in variant.forward.types:
            continue
        if leaf.role != "input":
            use = "update" if leaf.role == "inout" else "fill" if leaf.role == "output" else "scratch"
            is_overwritten = accesses.is_stored_once(leaf.path) and accesses.to(leaf.path)[0].is_certain
            slot = _written(dataclasses.replace(slot, use=use, is_overwritten=is_overwritten), accesses, leaf.path)  # type: ignore[arg-type]
        slots.append(slot)
    return Program(variant, variant.forward, tuple(slots), depth)


def _primal_slots(variant: KernelVariant, translation: Translation) -> Iterator[Slot]:
    for i, leaf in enumerate(variant.leaves):
        if leaf.path[0] in translation.types:
            if leaf.role == "scratch":
                yield _written(Slot(i, leaf.path, "scratch"), translation.accesses, leaf.path)
            else:
                yield Slot(i, leaf.path, "read" if leaf.is_given or i in variant.residuals else "absent")


@functools.cache
def _generated(
    variant: KernelVariant, wanted: tuple[int, ...], given: tuple[int, ...], depth: int, is_one_thread: bool
) -> Program:
    unit, accesses = variant.forward.unit, variant.forward.accesses
    # A hand-written rule may do anything with the gradient of an array, and needs one to be there.
    # So do Warp's own rules for the data of an index volume.
    has_rules = bool(unit.operations() & {"volume_sample_index", "volume_sample_grad_index"}) or any(
        (function.custom_adjoint or (function.snippet and function.snippet.has_adjoint))
        and any(function.variables[name].type.holds_arrays for name in function.parameters)
        for function in unit.functions.values()
    )
    slots = list(_primal_slots(variant, variant.forward))
    for i, leaf in enumerate(variant.leaves):
        is_owned = leaf.is_array and accesses.is_owned(leaf.path) and not has_rules
        slot = Slot(i, leaf.path, "fill", is_gradient=True, is_owned=is_owned)
        if leaf.is_float and leaf.is_returned:
            # Undoing a store clears the element's gradient, which matters only if something else touches it.
            is_untouched = accesses.kinds(leaf.path) <= {"add"} or accesses.is_stored_once(leaf.path)
            is_kept = leaf.role == "output" and is_untouched and not has_rules
            slots.append(dataclasses.replace(slot, use="read" if is_kept else "update"))
        elif leaf.is_float and (i in wanted or (has_rules and leaf.is_array)):
            slots.append(dataclasses.replace(slot, is_additive=not (has_rules and leaf.is_array)))
    paths = {role: [leaf.path for leaf in variant.leaves if leaf.role == role] for role in ("inout", "output")}
    request = Request(
        variant.name,
        wanted=[variant.leaves[i].path for i in wanted],
        given=[variant.leaves[i].path for i in given],
        inout=paths["inout"],
        outputs=paths["output"],
        trusted=variant.settings.trust_adjoint,
        final=[variant.leaves[i].path for i in variant.residuals],
        is_one_thread=is_one_thread,
    )
    for name in variant.settings.roles.scratch:
        write = accesses.first_write((name,))
        request.refuse(scratch_array(name, write.statement.location if write else unit.kernel.location))
    return Program(variant, variant.forward, tuple(slots), depth, wanted=wanted, request=request)


@functools.cache
def _handwritten(variant: KernelVariant, wanted: tuple[int, ...], depth: int) -> Program:
    backward = variant.backward
    assert backward is not None
    accesses = backward.accesses
    inputs = {_adjoint_path(leaf.path): i for i, leaf in enumerate(variant.leaves) if leaf.role == "input"}
    dropped = _droppable(accesses, {path for path, i in inputs.items() if i not in wanted})
    slots = list(_primal_slots(variant, backward))
    for i, leaf in enumerate(variant.leaves):
        path = _adjoint_path(leaf.path)
        if path[0] not in backward.types or (len(path) > 1 and not leaf.is_array):
            continue
        slot = _written(Slot(i, path, "fill", is_gradient=True), accesses, path)
        if leaf.is_returned:
            is_kept = leaf.role == "output" and accesses.kinds(path) <= {"read"}
            slot = dataclasses.replace(slot, use="read" if is_kept else "update")
        slots.append(dataclasses.replace(slot, use="absent") if path in dropped else slot)
    return Program(variant, backward, tuple(slots), depth, dropped=frozenset(dropped))


def _droppable(accesses: Accesses, unwanted: set[Path]) -> set[Path]:
    """The unwanted adjoints that are only added into, by statements that add into nothing else."""

    def can_go(access: Access) -> bool:
        statement: ir.Statement = access.statement
        return access.kind == "add" and all(other.path in unwanted for other in accesses.by(statement))

    while kept := {path for path in unwanted if not all(map(can_go, accesses.to(path)))}:
        unwanted = unwanted - kept
    return unwanted
