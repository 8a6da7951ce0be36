"""The lowering of `function_op` on every platform: a callback that runs the function, on a tape for gradients."""

import functools
import math
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import warp as wp

from warplayers.core import statics, warp_internals
from warplayers.core.compiler.access import Path
from warplayers.core.leaves import Shape
from warplayers.core.lowering import callback, differences
from warplayers.core.lowering.evaluate import summed
from warplayers.core.step import Step
from warplayers.core.variant import Call, FunctionVariant

_COMPARISONS = 4
"""How many gradients are compared with finite differences at most, while those are too rough to judge by."""

Arrays = Mapping[int, wp.array]


def evaluate(step: Step, *flat: jax.Array) -> list[jax.Array]:
    call = step.call
    if step.directions:
        raise NotImplementedError(
            f"{call.variant.name}: a function_op has first derivatives in reverse mode only. Use jax.grad or "
            "jax.jacrev, or wrap each of its kernels with kernel_op."
        )
    levels = tuple(operand.shape[: len(step.batch)] for operand in flat)
    outputs = [
        jax.ShapeDtypeStruct(_rows(step.batch, step.batch + call.full_shape(leaf)), call.variant.leaves[leaf].dtype)
        for leaf, _ in step.results
    ]
    runner = _runner(step, levels)
    rows = [operand.reshape(_rows(own, operand.shape)) for operand, own in zip(flat, levels, strict=True)]
    found = callback.call(runner.name, runner, rows, updated=0, outputs=outputs, can_capture=False)
    return [
        summed(array.reshape(step.batch + call.full_shape(leaf)), own)
        for array, (leaf, own) in zip(found, step.results, strict=True)
    ]


def _rows(levels: Shape, shape: Shape) -> Shape:
    return math.prod(levels), math.prod(shape[len(levels) :])


class _Runner:
    """Takes a row for each example of the step's operands and then of its results."""

    def __init__(self, step: Step, levels: Sequence[Shape]) -> None:
        self.step, self.levels = step, levels
        self.call: Call[FunctionVariant] = step.call
        self.variant = self.call.variant
        # What a Python function does cannot be hashed, so no other process may ever find this name.
        label = re.sub(r"\W", "", self.variant.name, flags=re.ASCII)
        self.name = f"warplayers_{label}_of_one_process_{uuid.uuid4().hex}"
        self.comparisons_left = 0 if self.variant.trust_adjoint else _COMPARISONS

    def __call__(self, *buffers: wp.array) -> None:
        step, count = self.step, len(self.levels)
        operands, results = step.split(list(zip(buffers[:count], self.levels, strict=True))), buffers[count:]
        wanted = [leaf for leaf, _ in step.results]
        for handle in self.variant.handles:
            statics.check_device(self.variant.name, handle, wp.get_device())
        for example, index in enumerate(np.ndindex(step.batch)):
            inputs, cotangents = (
                {leaf: self.view(leaf, buffer, _row(index, own)) for leaf, (buffer, own) in group.items()}
                for group in (operands.inputs, operands.cotangent or {})
            )
            if operands.cotangent is None:
                found = self.run(inputs)
            else:
                self.compare(inputs, wanted, list(cotangents))
                found = self.pull_back(inputs, wanted, cotangents)
            for leaf, buffer in zip(wanted, results, strict=True):
                wp.copy(self.view(leaf, buffer, example), found[leaf])

    def view(self, leaf: int, buffer: wp.array, row: int) -> wp.array:
        start = (buffer.ptr or 0) + row * buffer.strides[0]
        return wp.array(ptr=start, dtype=self.variant.element_type(leaf), shape=self.call.shapes[leaf] or (1,))

    def private(self, inputs: Arrays, differentiated: Sequence[int] = ()) -> dict[int, wp.array]:
        arrays = {}
        for i, shape in enumerate(self.call.shapes):
            arrays[i] = wp.zeros(shape or (1,), self.variant.element_type(i), requires_grad=i in differentiated)
            if i in inputs:
                wp.copy(arrays[i], inputs[i])
        return arrays

    def invoke(self, arrays: Arrays) -> None:
        variant = self.variant
        numbers = {leaf.path: i for i, leaf in enumerate(variant.leaves)}

        def argument(path: Path, annotation: Any) -> Any:
            if (fields := warp_internals.struct_fields(annotation)) is not None:
                struct = annotation()
                for name, field in fields.items():
                    setattr(struct, name, argument((*path, name), field))
                return struct
            leaf, array = variant.leaves[numbers[path]], arrays[numbers[path]]
            if leaf.is_array:
                return array
            return annotation(*array.numpy().ravel().tolist()) if leaf.type.shape else array.numpy().item()

        values = {name: argument((name,), annotation) for name, annotation in variant.types.items()}
        values |= {
            s.name: s.value.id if s.is_handle and s.annotation is wp.uint64 else s.value for s in variant.statics
        }
        if variant.function(**values) is not None:
            raise TypeError(f"{variant.name}: the function returns a value. Write results into its output arrays.")

    def run(self, inputs: Arrays) -> Arrays:
        arrays = self.private(inputs)
        self.invoke(arrays)
        return arrays

    def pull_back(self, inputs: Arrays, wanted: Sequence[int], cotangents: Arrays) -> Arrays:
        leaves = self.variant.leaves
        arrays = self.private(inputs, [*wanted, *(i for i in self.variant.results if leaves[i].is_float)])
        with wp.Tape() as tape:
            self.invoke(arrays)
        for leaf, cotangent in cotangents.items():
            wp.copy(arrays[leaf].grad, cotangent)
        try:
            tape.backward()
            return {leaf: wp.clone(arrays[leaf].grad) for leaf in wanted}
        finally:
            # Arrays that outlive the call, such as a model's, would carry their gradients into the next.
            tape.zero()

    def compare(self, inputs: Arrays, wanted: Sequence[int], given: Sequence[int]) -> None:
        if not self.comparisons_left:
            return
        random, leaves = np.random.default_rng(self.comparisons_left), self.variant.leaves

        def on_device(leaf: int, values: np.ndarray) -> wp.array:
            return wp.array(values.astype(leaves[leaf].dtype), self.variant.element_type(leaf))

        def results(leaf: int, values: np.ndarray) -> list[np.ndarray]:
            found = self.run({**inputs, leaf: on_device(leaf, values)})
            return [found[i].numpy() for i in given]

        weights = {i: on_device(i, random.standard_normal(self.call.full_shape(i))) for i in given}
        gradients, is_settled = self.pull_back(inputs, wanted, weights), True
        for leaf in wanted:
            slopes = differences.slopes(
                functools.partial(results, leaf),
                inputs[leaf].numpy(),
                gradients[leaf].numpy(),
                [weight.numpy() for weight in weights.values()],
                random,
            )
            if slopes.disagree:
                raise ValueError(
                    f"{self.variant.name}: wp.Tape's gradient for {leaves[leaf].name!r} is wrong: along a random "
                    f"direction it gives {slopes.claimed:.4g}, and finite differences {slopes.measured:.4g}.\n"
                    "Look for a temporary array without requires_grad=True, an array that is overwritten after it was "
                    "read, or a loop of dynamic length in a kernel. Mend it, wrap each kernel with kernel_op, or pass "
                    "trust_adjoint=True."
                )
            is_settled &= slopes.are_telling
        self.comparisons_left = 0 if is_settled else self.comparisons_left - 1


_runner = functools.cache(_Runner)


def _row(index: Shape, levels: Shape) -> int:
    row = 0
    for position, size in zip(index, levels, strict=True):
        row = row * size + position % size
    return row
