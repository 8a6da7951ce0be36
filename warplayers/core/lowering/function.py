"""The lowering of `function_op` on every platform: a callback that runs the function, or its gradient."""

import functools
import math
import re
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers.core import handles
from warplayers.core.derivative import Derivative
from warplayers.core.leaves import BUILDS, Shape
from warplayers.core.lowering import callback, differences
from warplayers.core.lowering.evaluate import summed
from warplayers.core.lowering.warp_arrays import Arguments, annotation_at, shape_in_warp
from warplayers.core.options import advice_to_return
from warplayers.core.variant import Call, FunctionVariant

Arrays = Mapping[int, wp.array]

_BUILDS_ITSELF = -1
"""In place of the count of an object's builds: the function builds it, and so will again for its gradient."""


def evaluate(derivative: Derivative, *flat: jax.Array) -> list[jax.Array]:
    call, batch = derivative.call, derivative.batch
    if derivative.directions:
        raise NotImplementedError(
            f"{call.variant.name}: a function_op has first derivatives in reverse mode only. Use jax.grad or "
            "jax.jacrev, or wrap each of its kernels with kernel_op."
        )
    if call.variant.settings.batched:
        _check_numbers_are_shared(derivative, flat)
        flat = tuple(jnp.broadcast_to(operand, batch + operand.shape[len(batch) :]) for operand in flat)
    levels = tuple(operand.shape[: len(batch)] for operand in flat)
    outputs = [
        jax.ShapeDtypeStruct(_rows(batch, batch + call.full_shape(leaf)), call.variant.leaves[leaf].dtype)
        for leaf, _ in derivative.results
    ]
    runner = _runner(derivative, levels)
    rows = [operand.reshape(_rows(own, operand.shape)) for operand, own in zip(flat, levels, strict=True)]
    found = callback.call(runner.name, runner, rows, updated=0, outputs=outputs, can_capture=False)
    return [
        summed(array.reshape(batch + call.full_shape(leaf)), own)
        for array, (leaf, own) in zip(found, derivative.results, strict=True)
    ]


def _check_numbers_are_shared(derivative: Derivative, flat: Sequence[jax.Array]) -> None:
    variant = derivative.call.variant
    for leaf, operand in derivative.split(flat).inputs.items():
        if not variant.leaves[leaf].is_array and math.prod(operand.shape[: len(derivative.batch)]) > 1:
            raise ValueError(
                f"{variant.name}: jax.vmap maps {variant.leaves[leaf].name!r}, but with batched=True one call serves "
                "all examples, and that is passed by value. Make it an array with an entry for each example."
            )


def _rows(levels: Shape, shape: Shape) -> Shape:
    """The shape with one flat row for each example."""
    return math.prod(levels), math.prod(shape[len(levels) :])


def _row(index: Shape, levels: Shape) -> int:
    """An example's row in an operand with these leading axes. Along one of length 1, all have the same."""
    row = 0
    for position, size in zip(index, levels, strict=True):
        row = row * size + position % size
    return row


def _is_due(count: int) -> bool:
    """For a costly check that may never be settled: at the first calls, and then ever more rarely."""
    return count <= 4 or count.bit_count() == 1


class _Runner:
    """Takes a row for each example of the derivative's operands and then of its results."""

    def __init__(self, derivative: Derivative, levels: Sequence[Shape]) -> None:
        self.derivative, self.levels = derivative, levels
        self.call: Call[FunctionVariant] = derivative.call
        self.variant, self.settings = self.call.variant, self.call.variant.settings
        # What a Python function does cannot be hashed, so no other process may ever find this name.
        label = re.sub(r"\W", "", self.variant.name, flags=re.ASCII)
        self.name = f"warplayers_{label}_of_one_process_{uuid.uuid4().hex}"
        self.examples: Shape = (math.prod(derivative.batch),) if self.settings.batched else ()
        self.builds = next((i for i, leaf in enumerate(self.variant.leaves) if leaf is BUILDS), None)
        self.unchecked = set() if self.settings.trust_adjoint else {leaf for leaf, _ in derivative.results}
        """The inputs whose gradients have not been seen to be right."""
        self.run_number = 1

    def __call__(self, *buffers: wp.array) -> None:
        derivative, count = self.derivative, len(self.levels)
        operands, results = derivative.split(list(zip(buffers[:count], self.levels, strict=True))), buffers[count:]
        wanted = [leaf for leaf, _ in derivative.results]
        for handle in self.variant.handles:
            handles.check_device(self.variant.name, handle.name, handle.value, wp.get_device())
        indices = list(np.ndindex(derivative.batch))
        for example, index in enumerate(indices[:1] if self.settings.batched else indices):
            inputs, residuals, cotangents = (
                {leaf: self.view(leaf, buffer, _row(index, own)) for leaf, (buffer, own) in group.items()}
                for group in (operands.inputs, operands.residuals, operands.cotangent or {})
            )
            if operands.cotangent is None:
                found = self.value(inputs)
            else:
                found = self.gradient(inputs, residuals, wanted, cotangents)
            # A run that raises does not count, so a check that has failed is due again.
            self.run_number += 1
            for leaf, buffer in zip(wanted, results, strict=True):
                wp.copy(self.view(leaf, buffer, example), found[leaf])

    def view(self, leaf: int, buffer: wp.array, row: int) -> wp.array:
        """A row of XLA's buffer, with the leaf's own type and shape."""
        dtype = wp.int32 if leaf == self.builds else annotation_at(self.variant, self.variant.leaves[leaf].path)
        start = (buffer.ptr or 0) + row * buffer.strides[0]
        return wp.array(ptr=start, dtype=dtype, shape=shape_in_warp(self.call, self.examples, leaf))

    def invoke(self, function: Callable[..., Any], values: Mapping[str, Any]) -> None:
        if function(**values) is not None:
            is_forward = function is self.settings.function
            which, arrays = ("function", "output") if is_forward else ("backward function", "adj_")
            raise TypeError(
                f"{self.variant.name}: the {which} returns a value. Write results into its {arrays} arrays."
            )

    def run(self, inputs: Arrays) -> Arguments:
        arguments = Arguments(self.call, self.examples, inputs)
        self.invoke(self.settings.function, arguments.by_name())
        return arguments

    def build_counts(self) -> list[int]:
        return [handles.builds(handle.value).value for handle in self.variant.handles]

    def value(self, inputs: Arrays) -> Arrays:
        before, arguments = self.build_counts(), self.run(inputs)
        self.warn_of_writes(inputs, arguments)
        found = {leaf: arguments[leaf] for leaf in self.variant.results if leaf != self.builds}
        if self.builds is not None:
            counts = np.where(np.equal(before, self.build_counts()), before, _BUILDS_ITSELF)
            found[self.builds] = wp.array(np.broadcast_to(counts, self.examples + counts.shape).copy(), wp.int32)
        # A column is only a view, and must outlive the array that holds it.
        return {leaf: wp.clone(array) if self.variant.leaves[leaf].table else array for leaf, array in found.items()}

    def warn_of_writes(self, inputs: Arrays, arguments: Arguments) -> None:
        """Comparing waits for a GPU, so there it is not done at every call."""
        if not wp.get_device().is_cpu and not _is_due(self.run_number):
            return
        for number, array in inputs.items():
            leaf = self.variant.leaves[number]
            is_input_array = leaf.role == "input" and leaf.is_array
            if is_input_array and array.numpy().tobytes() != arguments[number].numpy().tobytes():
                _warn_once(
                    self.variant,
                    f"the function writes to {leaf.name!r}. That is an input, so it gets a copy, and the write is "
                    f"lost. {advice_to_return(self.variant.roles, leaf.path[:1])}",
                )

    # Gradients.

    def gradient(self, inputs: Arrays, residuals: Arrays, wanted: Sequence[int], cotangents: Arrays) -> Arrays:
        residuals = dict(residuals)
        if self.builds is not None:
            self.check_builds(residuals.pop(self.builds).numpy().reshape(-1, len(self.variant.handles))[0])
        if self.settings.backward is not None:
            pull_back = functools.partial(self.by_hand, {**inputs, **residuals}, wanted)
        else:
            pull_back = functools.partial(self.by_tape, inputs, wanted)
        needs_check = self.call.is_transposed or self.settings.backward is None
        if needs_check and self.unchecked and _is_due(self.run_number):
            self.compare(inputs, pull_back, list(cotangents))
        return pull_back(cotangents)

    def check_builds(self, noted: Sequence[int]) -> None:
        for handle, then, now in zip(self.variant.handles, noted, self.build_counts(), strict=True):
            if then not in (now, _BUILDS_ITSELF):
                raise ValueError(handles.rebuilt(self.variant.name, handle.name))

    def by_hand(self, values: Arrays, wanted: Sequence[int], cotangents: Arrays) -> Arrays:
        primals, adjoints = Arguments(self.call, self.examples, values), Arguments(self.call, self.examples, cotangents)
        known = primals.by_name()
        taken = {
            name: known[name] if name in known else adjoints.as_adjoint(name.removeprefix("adj_"))
            for name in self.variant.backward_names
        }
        assert self.settings.backward is not None
        self.invoke(self.settings.backward, taken)
        return {leaf: wp.clone(adjoints[leaf]) for leaf in wanted}

    def by_tape(self, inputs: Arrays, wanted: Sequence[int], cotangents: Arrays) -> Arrays:
        floats = [i for i in self.variant.results if self.variant.leaves[i].is_float]
        arguments = Arguments(self.call, self.examples, inputs, [*wanted, *floats])
        with wp.Tape() as tape:
            self.invoke(self.settings.function, arguments.by_name())
        for leaf, cotangent in cotangents.items():
            wp.copy(arguments.gradient(leaf), cotangent)
        try:
            tape.backward()
            return {leaf: wp.clone(arguments.gradient(leaf)) for leaf in wanted}
        finally:
            # Arrays that outlive the call, such as a model's, would carry their gradients into the next.
            tape.zero()

    def compare(self, inputs: Arrays, pull_back: Callable[[Arrays], Arrays], given: Sequence[int]) -> None:
        """Tests each unchecked gradient, for a random cotangent, against runs of the function."""
        random, leaves = np.random.default_rng(self.run_number), self.variant.leaves

        def on_device(leaf: int, values: np.ndarray) -> wp.array:
            shape = shape_in_warp(self.call, self.examples, leaf)
            return wp.array(values.astype(leaves[leaf].dtype), annotation_at(self.variant, leaves[leaf].path), shape)

        def on_host(leaf: int, array: wp.array) -> np.ndarray:
            return np.ascontiguousarray(array.numpy()).view(leaves[leaf].dtype)

        def terms(leaf: int, values: np.ndarray) -> np.ndarray:
            found = self.run({**inputs, leaf: on_device(leaf, values)})
            pairs = ((on_host(i, found[i]), on_host(i, weights[i])) for i in given)
            return np.concatenate([(y.astype(np.float64) * weight.astype(np.float64)).ravel() for y, weight in pairs])

        weights = {i: on_device(i, random.standard_normal(self.examples + self.call.full_shape(i))) for i in given}
        gradients = pull_back(weights)
        for leaf in sorted(self.unchecked):
            point, gradient = on_host(leaf, inputs[leaf]), on_host(leaf, gradients[leaf]).astype(np.float64)
            check = self.check_transpose if self.call.is_transposed else self.check_tape
            if check(leaves[leaf].name, functools.partial(terms, leaf), point, gradient, random):
                self.unchecked.discard(leaf)

    def check_transpose(self, name: str, *problem: Any) -> bool:
        if differences.is_linear(*problem):
            return True
        raise ValueError(
            f"{self.variant.name}: it cannot be transposed: either it is not linear in {name!r}, or its gradient is "
            "wrong. Use jax.vjp for the transpose of its derivative."
        )

    def check_tape(self, name: str, *problem: Any) -> bool:
        verdict = differences.judged(*problem)
        if verdict.outcome == "wrong":
            raise ValueError(
                f"{self.variant.name}: wp.Tape's gradient for {name!r} is wrong: along a random direction it gives "
                f"{verdict.claimed:.4g}, and finite differences {verdict.measured:.4g}.\n"
                "Look for a temporary array without requires_grad=True, an array that is overwritten after it was "
                "read, or a loop of dynamic length in a kernel. Mend it, wrap each kernel with kernel_op, write the "
                "gradient as backward=, or pass trust_adjoint=True."
            )
        if verdict.outcome == "unclear":
            _warn_once(
                self.variant,
                f"wp.Tape's gradient for {name!r} could not be checked, and may be wrong: at this point finite "
                "differences settle at no step size. Test it in float64 with check_gradients, and then pass "
                "trust_adjoint=True. Or wrap each kernel with kernel_op, or write the gradient as backward=.",
            )
        return verdict.outcome == "right"


_runner = functools.cache(_Runner)


@functools.cache
def _warn_once(variant: FunctionVariant, message: str) -> None:
    warnings.warn(f"{variant.name}: {message}", stacklevel=1)
