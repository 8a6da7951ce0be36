"""The JAX primitive behind every op, and its rules. derivative.py has the idea that they rest on."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, Var
from jax.interpreters import ad, batching, mlir, partial_eval, xla

from warplayers._support.sharding import unsplit
from warplayers.core import recipes, sharding
from warplayers.core.analysis.linearity import first_nonlinear
from warplayers.core.derivative import Derivative, Operands
from warplayers.core.leaves import BUILDS, Leaf, Shape
from warplayers.core.lowering import rule
from warplayers.core.variant import Call, FunctionVariant, KernelVariant

warp_p = Primitive("warp_kernel")
with_handles_p = Primitive("warp_kernel_with_handles")
"""The same, for an op that takes Warp's own objects. It also has a rule for `jax.checkpoint`."""


def apply(call: Call, inputs: Sequence[jax.Array]) -> list[tuple[Leaf, jax.Array]]:
    """The results of one example."""
    operands = Operands(dict(zip(call.variant.inputs, map(unsplit, inputs), strict=True)), {})
    results = _bind(call, (), operands, dict.fromkeys(call.variant.results, ()))
    leaves = call.variant.leaves
    return [(leaves[leaf], array) for leaf, array in results.items() if leaves[leaf] is not BUILDS]


def _bind(call: Call, batch: Shape, operands: Operands, results: Mapping[int, Shape]) -> dict[int, Any]:
    """The derivative that these operands ask for. `results` has the leading axes of each leaf that is wanted."""
    cotangent = None if operands.cotangent is None else tuple(operands.cotangent)
    derivative = Derivative(call, batch, tuple(map(tuple, operands.directions)), cotangent, tuple(results.items()))
    primitive = with_handles_p if call.variant.handles else warp_p
    found = primitive.bind(*sharding.aligned(operands.flat(), batch), derivative=derivative)
    return dict(zip(results, found, strict=True))


def _abstract_eval(*operands: Any, derivative: Derivative) -> list[Any]:
    leaves = derivative.call.variant.leaves
    return [
        sharding.result_type(operands, derivative.batch, levels + derivative.call.full_shape(leaf), leaves[leaf].dtype)
        for leaf, levels in derivative.results
    ]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, derivative: Derivative
) -> tuple[list[Any], list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    (size,) = {operand.shape[axis] for operand, axis in pairs if axis is not None}
    moved = [jnp.expand_dims(operand, 0) if axis is None else jnp.moveaxis(operand, axis, 0) for operand, axis in pairs]
    results = {leaf: (size, *levels) for leaf, levels in derivative.results}
    found = _bind(derivative.call, (size, *derivative.batch), derivative.split(moved), results)
    return list(found.values()), [0] * len(found)


def _nonzero(tangents: Mapping[int, Any]) -> dict[int, Any]:
    return {leaf: tangent for leaf, tangent in tangents.items() if type(tangent) is not ad.Zero}


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, derivative: Derivative) -> tuple[list[Any], list[Any]]:
    call, variant = dataclasses.replace(derivative.call, is_differentiated=True), derivative.call.variant
    operands, changes = derivative.split(primals), derivative.split(tangents)
    values = _bind(call, derivative.batch, operands, dict(derivative.results))
    results = {leaf: levels for leaf, levels in derivative.results if variant.leaves[leaf].is_float}

    # The product rule. A change of the point adds a direction, and a change in a linear place is put into that place.
    terms = []
    direction = {leaf: dx for leaf, dx in _nonzero(changes.inputs).items() if variant.leaves[leaf].is_differentiable}
    if direction and results:
        if derivative.order == 2:
            raise NotImplementedError(
                f"{variant.name}: third derivatives are not supported. Use finite differences of the second."
            )
        residuals = operands.residuals if derivative.order else {leaf: values[leaf] for leaf in variant.residuals}
        terms.append(operands._replace(residuals=residuals, directions=(*operands.directions, direction)))
    for place, change in enumerate(map(_nonzero, changes.directions)):
        if change:
            terms.append(operands._replace(directions=(*_without(operands.directions, place), change)))
    if change := _nonzero(changes.cotangent or {}):
        terms.append(operands._replace(cotangent=change))

    sums: dict[int, Any] = {}
    for term in terms:
        for leaf, part in _bind(call, derivative.batch, term, results).items():
            sums[leaf] = sums[leaf] + part if leaf in sums else part
    zeros = {leaf: ad.Zero(jax.typeof(value).to_tangent_aval()) for leaf, value in values.items()}
    return list(values.values()), list((zeros | sums).values())


def _without(directions: tuple[dict[int, Any], ...], place: int) -> tuple[dict[int, Any], ...]:
    return directions[:place] + directions[place + 1 :]


def _transpose(cotangents: Sequence[Any], *flat: Any, derivative: Derivative) -> list[Any]:
    """The cotangents fill the place that was open, and the place whose operands are unknown becomes the open one."""
    variant, operands = derivative.call.variant, derivative.split(flat)
    given = _nonzero({leaf: cotangent for (leaf, _), cotangent in zip(derivative.results, cotangents, strict=True)})
    if not derivative.order:
        gradients = _transposed_call(derivative, operands, given)
        return [gradients.get(leaf) for leaf in operands.inputs]
    unknown = [{leaf: x.aval for leaf, x in group.items() if ad.is_undefined_primal(x)} for group in operands.linear]
    unknown_places = [place for place, group in enumerate(unknown) if group]
    if len(unknown_places) != 1 or any(map(ad.is_undefined_primal, operands.inputs.values())):
        raise NotImplementedError(
            f"{variant.name}: JAX asks for the transpose of its derivative with respect to the point at which that is "
            "taken. Use jax.vjp to transpose it."
        )
    (place,) = unknown_places
    results = {leaf: aval.shape[: len(derivative.batch)] for leaf, aval in unknown[place].items()}

    found: dict[int, Any] = {}
    if given:
        others = _without(operands.directions, place)
        if operands.cotangent is None:
            swapped = operands._replace(directions=others, cotangent=given)
        elif place == len(operands.directions):  # It is the cotangent's.
            swapped = operands._replace(directions=(*others, given), cotangent=None)
        else:
            swapped = operands._replace(directions=(*others, given))
        if swapped.cotangent is not None:
            _check_adjoint(derivative.call, tuple(results), tuple(swapped.cotangent))
        found = _bind(derivative.call, derivative.batch, swapped, results)
    linear = [dict.fromkeys(group) for group in operands.linear]
    linear[place] |= found
    groups = (dict.fromkeys(operands.inputs), dict.fromkeys(operands.residuals), *linear)
    return [cotangent for group in groups for cotangent in group.values()]


def _check_adjoint(call: Call, wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
    """Now and not when it is lowered, so that a refusal points at the user's call of jax.grad."""
    if isinstance(call.variant, FunctionVariant):
        call.variant.check_differentiable(wanted, given)
    else:
        recipes.adjoint(call, wanted, given, for_gpu=False)


def _transposed_call(derivative: Derivative, operands: Operands, given: dict[int, Any]) -> dict[int, Any]:
    """The adjoint of a linear op is the same at every point, so it is taken at zero."""
    call, variant = derivative.call, derivative.call.variant
    call = dataclasses.replace(call, is_differentiated=True, is_transposed=True)
    unknown = {leaf: x.aval for leaf, x in operands.inputs.items() if ad.is_undefined_primal(x)}
    _check_linear(variant, [variant.leaves[leaf] for leaf in unknown])
    if not given:
        return {}
    _check_adjoint(call, tuple(unknown), tuple(given))
    inputs = operands.inputs | {leaf: ad.instantiate_zeros(ad.Zero(aval)) for leaf, aval in unknown.items()}
    values = _bind(call, derivative.batch, Operands(inputs, {}), dict(derivative.results)) if variant.residuals else {}
    residuals = {leaf: values[leaf] for leaf in variant.residuals}
    results = {leaf: aval.shape[: len(derivative.batch)] for leaf, aval in unknown.items()}
    return _bind(call, derivative.batch, Operands(inputs, residuals, cotangent=given), results)


def _check_linear(variant: KernelVariant | FunctionVariant, leaves: Sequence[Leaf]) -> None:
    names = " and ".join(repr(leaf.name) for leaf in leaves)
    if not all(leaf.is_differentiable for leaf in leaves):
        raise NotImplementedError(f"{variant.name}: it cannot be transposed in {names}, as that has no derivative.")
    # A function is tested when it runs.
    if isinstance(variant, FunctionVariant) or variant.settings.trust_adjoint:
        return
    if step := first_nonlinear(variant.forward.flow, [leaf.path for leaf in leaves]):
        raise NotImplementedError(
            f"{variant.name}: it cannot be transposed, as it is not seen to be linear in {names} here:\n"
            f"  {step.location}\nUse jax.vjp for the transpose of its derivative. If it is linear all the same, "
            "pass trust_adjoint=True."
        )


def _under_checkpoint(policy: Any, unknown: Sequence[bool], at_hand: Sequence[bool], equation: Any) -> tuple[Any, ...]:
    """What runs forward and what backward, which results are unknown and at hand there, and what must be saved.

    A Warp object may have been rebuilt by the time that `jax.checkpoint` runs an op again. So an op that is
    differentiated keeps the counts of its first run, for its derivative to check. Any other is not run again.
    """
    derivative, count = equation.params["derivative"], len(equation.outvars)
    needed = [v for v, is_there in zip(equation.invars, at_hand, strict=True) if isinstance(v, Var) and not is_there]
    if any(unknown):
        return None, equation, [True] * count, [True] * count, needed
    if not derivative.call.is_differentiated:
        return equation, None, [False] * count, [False] * count, []
    is_redone = [derivative.call.variant.leaves[leaf] is not BUILDS for leaf, _ in derivative.results]
    again = [v if flag else Var(v.aval) for v, flag in zip(equation.outvars, is_redone, strict=True)]
    return equation, equation.replace(outvars=again), [False] * count, is_redone, needed


for _primitive in (warp_p, with_handles_p):
    _primitive.multiple_results = True
    _primitive.def_impl(functools.partial(xla.apply_primitive, _primitive))
    _primitive.def_abstract_eval(_abstract_eval)
    batching.primitive_batchers[_primitive] = _batch
    ad.primitive_jvps[_primitive] = _jvp
    ad.primitive_transposes[_primitive] = _transpose
    for _platform in ("cpu", "cuda"):
        mlir.register_lowering(_primitive, functools.partial(rule.lower, _platform), platform=_platform)
partial_eval.partial_eval_jaxpr_custom_rules[with_handles_p] = _under_checkpoint
