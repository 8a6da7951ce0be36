"""`function_op`: a Python function of Warp launches as a JAX function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from warplayers.core import options, primitive, statics, warp_internals
from warplayers.core.leaves import Leaf
from warplayers.core.op import Op
from warplayers.core.options import Names, Outputs, Roles, ShapeRule
from warplayers.core.variant import Call, FunctionVariant


class _FunctionOp(Op):
    def __init__(self, function: Callable[..., None], roles: Roles, dim: ShapeRule | None, trust_adjoint: bool) -> None:
        super().__init__(roles, function, (function, roles, dim, trust_adjoint))
        self._function, self._dim, self._trust_adjoint = function, dim, trust_adjoint
        self._annotations = warp_internals.parameter_types(function)
        self._variants: dict[tuple[statics.Static, ...], FunctionVariant] = {}
        for name in roles.arguments:
            if name not in roles.static and warp_internals.is_generic(self._annotations.get(name, Any)):
                raise TypeError(
                    f"{self.name}: {name!r} needs a concrete Warp type, such as wp.array[float]. "
                    "Annotate it, or list it in static=."
                )

    def _ingredients(self) -> tuple[Any, ...]:
        return self._function, self._roles, self._dim, self._trust_adjoint

    def _run(self, values: Mapping[str, Any]) -> Sequence[tuple[Leaf, Any]]:
        constants = tuple(
            statics.python_object(self.name, key, self._annotations.get(key), values[key]) for key in self.static_names
        )
        if constants not in self._variants:
            types = {key: self._annotations[key] for key in self._roles.arguments if key not in self.static_names}
            self._variants[constants] = FunctionVariant(
                self._roles, types, constants, self._function, self._trust_adjoint
            )
        variant = self._variants[constants]
        arrays, shapes = self._convert(variant.leaves, values)
        first = next((shape for leaf, shape in shapes.items() if leaf.is_array), ())
        for leaf in variant.leaves:
            if not leaf.is_given:
                rule = dict(self._roles.shapes).get(
                    leaf.name, first[: leaf.type.ndim] if self._dim is None else self._dim
                )
                shapes[leaf] = self._evaluate(repr(leaf.name), rule, shapes, values)
                self._check_made(leaf, shapes[leaf])
        call = Call(variant, (), tuple(shapes[leaf] for leaf in variant.leaves), portable=True)
        return primitive.apply(call, arrays)


@overload
def function_op(function: Callable[..., None], **options: Any) -> Op: ...
@overload
def function_op(function: None = None, **options: Any) -> Callable[[Callable[..., None]], Op]: ...
def function_op(  # type: ignore[misc]
    function: Callable[..., None] | None = None,
    *,
    outputs: Outputs | None = None,
    inout: Names = (),
    dim: ShapeRule | None = None,
    static: Names = (),
    nondiff: Names = (),
    trust_adjoint: bool = False,
) -> Op | Callable[[Callable[..., None]], Op]:
    """Makes a Python function that launches Warp kernels a JAX function. Also works as a decorator.

    The function is annotated like a kernel, and writes its results into arrays that it is given. It runs once for each
    example, on private arrays on Warp's current device, and again under a `wp.Tape` for a gradient. So it must have no
    other effect, must not call JAX, and must make its temporary arrays with `requires_grad=True`.

    A tape can be silently wrong, so the first gradient is compared with finite differences, and refused if they clearly
    disagree. There is no forward mode, no second derivative and no check of bounds.

    Args:
        function: The function. Its arguments passed by value are read on the host, and cannot be differentiated.
        outputs: As for `kernel_op`.
        inout: As for `kernel_op`.
        dim: The shape of the outputs that are given none. By default the first array input's, cut to their axes.
        static: Arguments that are any hashable Python objects. They need no annotation. A `wp.Mesh`, `wp.Volume` or
            `wp.HashGrid` arrives as its id if it is annotated `wp.uint64`.
        nondiff: Traced inputs that get no gradient.
        trust_adjoint: Take the tape's gradient without the comparison.

    Returns:
        The op, which is called like that of a kernel.
    """

    def make(function: Callable[..., None]) -> Op:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise TypeError(
                f"function_op: its first argument must be a Python function, but is {function!r}. "
                "For a Warp kernel, use kernel_op."
            )
        names = list(inspect.signature(function).parameters)
        roles = options.roles(function.__name__, names, outputs=outputs, inout=inout, static=static, nondiff=nondiff)
        shape = None if dim is None else options.shape_rule(roles, "the outputs", dim)
        return _FunctionOp(function, roles, shape, bool(trust_adjoint))

    return make if function is None else make(function)
