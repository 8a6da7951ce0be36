"""The JAX primitive behind every op, and its rules. step.py has the idea that they rest on."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from warplayers.core import programs, sharding
from warplayers.core.leaves import Leaf, Shape
from warplayers.core.lowering import rule
from warplayers.core.step import Operands, Step
from warplayers.core.variant import Call, FunctionVariant

warp_p = Primitive("warp_kernel")
warp_p.multiple_results = True


def apply(call: Call, inputs: Sequence[jax.Array]) -> list[tuple[Leaf, jax.Array]]:
    """The results of one example."""
    operands = Operands(dict(zip(call.variant.inputs, map(sharding.unsplit, inputs), strict=True)), {})
    results = _bind(call, (), operands, dict.fromkeys(call.variant.results, ()))
    return [(call.variant.leaves[leaf], array) for leaf, array in results.items()]


def _bind(call: Call, batch: Shape, operands: Operands, results: Mapping[int, Shape]) -> dict[int, Any]:
    cotangent = None if operands.cotangent is None else tuple(operands.cotangent)
    step = Step(call, batch, tuple(map(tuple, operands.directions)), cotangent, tuple(results.items()))
    return dict(zip(results, warp_p.bind(*sharding.aligned(operands.flat(), batch), step=step), strict=True))


def _abstract_eval(*operands: Any, step: Step) -> list[Any]:
    leaves = step.call.variant.leaves
    return [
        sharding.result_type(operands, step.batch, levels + step.call.full_shape(leaf), leaves[leaf].dtype)
        for leaf, levels in step.results
    ]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, step: Step) -> tuple[list[Any], list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    (size,) = {operand.shape[axis] for operand, axis in pairs if axis is not None}
    moved = [jnp.expand_dims(operand, 0) if axis is None else jnp.moveaxis(operand, axis, 0) for operand, axis in pairs]
    results = {leaf: (size, *levels) for leaf, levels in step.results}
    return list(_bind(step.call, (size, *step.batch), step.split(moved), results).values()), [0] * len(results)


def _nonzero(tangents: Mapping[int, Any]) -> dict[int, Any]:
    return {leaf: tangent for leaf, tangent in tangents.items() if type(tangent) is not ad.Zero}


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, step: Step) -> tuple[list[Any], list[Any]]:
    variant = step.call.variant
    operands, changes = step.split(primals), step.split(tangents)
    values = _bind(step.call, step.batch, operands, dict(step.results))
    results = {leaf: levels for leaf, levels in step.results if variant.leaves[leaf].is_float}

    terms = []
    direction = {leaf: dx for leaf, dx in _nonzero(changes.inputs).items() if variant.leaves[leaf].is_differentiable}
    if direction and results:
        if step.order == 2:
            raise NotImplementedError(
                f"{variant.name}: third derivatives are not supported. Use finite differences of the second."
            )
        residuals = operands.residuals if step.order else {leaf: values[leaf] for leaf in variant.residuals}
        terms.append(operands._replace(residuals=residuals, directions=(*operands.directions, direction)))
    for place, change in enumerate(map(_nonzero, changes.directions)):
        if change:
            terms.append(operands._replace(directions=(*_without(operands.directions, place), change)))
    if change := _nonzero(changes.cotangent or {}):
        terms.append(operands._replace(cotangent=change))

    sums: dict[int, Any] = {}
    for term in terms:
        for leaf, part in _bind(step.call, step.batch, term, results).items():
            sums[leaf] = sums[leaf] + part if leaf in sums else part
    zeros = {leaf: ad.Zero(jax.typeof(value).to_tangent_aval()) for leaf, value in values.items()}
    return list(values.values()), list((zeros | sums).values())


def _without(directions: tuple[dict[int, Any], ...], place: int) -> tuple[dict[int, Any], ...]:
    return directions[:place] + directions[place + 1 :]


def _transpose(cotangents: Sequence[Any], *flat: Any, step: Step) -> list[Any]:
    variant, operands = step.call.variant, step.split(flat)
    unknown = [{leaf: x.aval for leaf, x in group.items() if ad.is_undefined_primal(x)} for group in operands.linear]
    if sum(map(bool, unknown)) != 1 or any(map(ad.is_undefined_primal, operands.inputs.values())):
        raise NotImplementedError(
            f"{variant.name}: JAX cannot tell that a kernel is linear. Use jax.vjp to transpose it."
        )
    place = next(place for place, group in enumerate(unknown) if group)
    results = {leaf: aval.shape[: len(step.batch)] for leaf, aval in unknown[place].items()}
    given = _nonzero({leaf: cotangent for (leaf, _), cotangent in zip(step.results, cotangents, strict=True)})

    found: dict[int, Any] = {}
    if given:
        others = _without(operands.directions, place)
        if operands.cotangent is None:
            swapped = operands._replace(directions=others, cotangent=given)
        elif place == len(operands.directions):
            swapped = operands._replace(directions=(*others, given), cotangent=None)
        else:
            swapped = operands._replace(directions=(*others, given))
        # Now, so that a refusal points at the user's call of jax.grad.
        if isinstance(variant, FunctionVariant):
            variant.check_differentiable(tuple(results))
        elif swapped.cotangent is not None:
            programs.adjoint(step.call, tuple(results), tuple(swapped.cotangent), 0)
        found = _bind(step.call, step.batch, swapped, results)
    groups = [dict.fromkeys(group) for group in (operands.inputs, operands.residuals, *operands.linear)]
    groups[2 + place] |= found
    return [cotangent for group in groups for cotangent in group.values()]


warp_p.def_impl(functools.partial(xla.apply_primitive, warp_p))
warp_p.def_abstract_eval(_abstract_eval)
batching.primitive_batchers[warp_p] = _batch
ad.primitive_jvps[warp_p] = _jvp
ad.primitive_transposes[warp_p] = _transpose
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(warp_p, functools.partial(rule.lower, _platform), platform=_platform)
