"""Says in words how the CPU would run a call. It plans the launches as they would be planned, and compiles nothing."""

import math
from collections.abc import Iterable, Iterator

import jax

from warplayers.core import ir, recipes
from warplayers.core.derivative import Derivative
from warplayers.core.leaves import Shape
from warplayers.core.lowering import evaluate, lanes, schedule
from warplayers.core.lowering.plan import Launch
from warplayers.core.passes.lanes import lane_by_lane, uneven_loops
from warplayers.core.recipes import Recipe
from warplayers.core.variant import Call, KernelVariant

_BATCH = 256
_MOST_LINES = 5


class Explanation(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def explained(call: Call[KernelVariant]) -> Explanation:
    variant, threads = call.variant, math.prod(call.dim)
    if not threads:
        return Explanation(f"{variant.name}: its launch has the shape {call.dim}, so nothing runs.")
    lines = [f"{variant.name} on the CPU, with a launch of shape {call.dim}:"]
    lines += _call_and_gradient(call, ())
    if _launch(call, (), recipes.forward(variant, False)).program.way.lanes is None:
        lines.append(f"Under a jax.vmap of {_BATCH} examples, over its floating-point inputs:")
        lines += _call_and_gradient(call, (_BATCH,))
    return Explanation("\n".join(lines))


def _call_and_gradient(call: Call[KernelVariant], batch: Shape) -> Iterator[str]:
    variant = call.variant
    yield from _paragraph("The call", _launch(call, batch, recipes.forward(variant, False)))
    wanted = tuple(i for i in variant.inputs if variant.leaves[i].is_differentiable)
    given = tuple(i for i in variant.results if variant.leaves[i].is_float)
    if not wanted or not given:
        return
    try:
        adjoint = recipes.adjoint(call, wanted, given, for_gpu=False)
    except (NotImplementedError, ValueError):
        yield "- Its gradient for all inputs is refused. jax.grad says why."
    else:
        yield from _paragraph("Its gradient", _launch(call, batch, adjoint))


def _launch(call: Call[KernelVariant], batch: Shape, recipe: Recipe) -> Launch:
    leaves = call.variant.leaves
    derivative = Derivative(call, batch, (), None, tuple((i, batch) for i in range(len(leaves))))
    buffers = []
    for slot in recipe.slots:
        leaf = leaves[slot.leaf]
        levels = batch if leaf.is_float or not leaf.is_given else (1,) * len(batch)
        buffers.append(evaluate.buffer_of(derivative, slot, jax.ShapeDtypeStruct(levels, leaf.dtype)))
    return evaluate.planned(evaluate.Target("cpu", 1), derivative, recipe, buffers)


def _paragraph(subject: str, launch: Launch) -> Iterator[str]:
    if launch.program.way.launcher == "callback":
        yield f"- {subject} is neither vectorised nor threaded, since WARPLAYERS_BACKEND is 'portable'."
        return
    for topic in (_lanes(launch), _threads(launch)):
        first, *rest = topic
        yield f"- {subject} {first}"
        yield from (f"    {line}" for line in rest)


def _source_lines(locations: Iterable[ir.Location | None]) -> Iterator[str]:
    distinct = [location for location in dict.fromkeys(locations) if location]
    yield from map(str, distinct[:_MOST_LINES])
    if len(distinct) > _MOST_LINES:
        yield f"and {len(distinct) - _MOST_LINES} more"


def _lanes(launch: Launch) -> Iterator[str]:
    program, chosen, code = launch.program, launch.program.way.lanes, launch.program.vectorised
    if chosen is None or code is None:
        _, refusals = lanes.choose(program.recipe, 0, program.way.stored, launch.dim, launch.batch, launch.buffers)
        yield f"is not vectorised: {', and '.join(refusal.reason for refusal in refusals)}."
        yield from _source_lines(refusal.location for refusal in refusals)
        return
    what = "examples at once" if chosen.layout.axis is None else f"threads at once, along axis {chosen.layout.axis}"
    yield f"is vectorised: it runs {chosen.width} {what}."
    if slow := lane_by_lane(code.unit.kernel, code.forms):
        yield "Parts of these lines have no vector form, and run lane by lane:"
        yield from _source_lines(instruction.location for instruction in slow)
    if loops := uneven_loops(code.unit.kernel, code.forms):
        yield "These loops go on until the last lane has left. If some take far more trips, try vectorize=False:"
        yield from _source_lines(loop.location for loop in loops)


def _threads(launch: Launch) -> Iterator[str]:
    split, indices = schedule.schedule(launch), launch.program.translation.indices
    of = "the gradient of " if launch.program.is_adjoint else ""
    if split.chunks > 1:
        names = " and ".join(sorted(repr(".".join(buffer.slot.path)) for buffer in split.copies))
        copies = f" Each adds into a copy of {of}{names}, and the copies are summed in order." if names else ""
        yield f"is threaded: the cores share {split.chunks} chunks of it.{copies}"
    elif isinstance(split.obstacle, str):
        yield f"is not threaded: {split.obstacle}."
    else:
        slot = split.obstacle.slot
        name, accesses = repr(".".join(slot.path)), indices.to(slot.path)
        if slot.use == "scratch":
            yield f"is not threaded: the threads of an example share the scratch array {name}."
        elif slot.is_additive and slot.use == "fill":
            yield f"is not threaded: a copy of {of}{name} for each core to add into would cost more than it gains."
        else:
            yield f"is not threaded: threads that differ in their first index may meet at an element of {name}."
        writes = [access for access in accesses if access.kind != "read"]
        yield from _source_lines(access.instruction.location for access in (writes or accesses)[:1])
