"""`function_op`: a Python function of Warp launches as a JAX function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from warplayers.core import options, primitive, statics
from warplayers.core.frontend import types as warp_types
from warplayers.core.grids.table import HashGrid
from warplayers.core.leaves import BUILDS, Leaf
from warplayers.core.op import Op
from warplayers.core.options import Names, Outputs, Roles, ShapeRule
from warplayers.core.variant import Call, FunctionSettings, FunctionVariant


class _FunctionOp(Op):
    def __init__(
        self,
        function: Callable[..., None],
        roles: Roles,
        dim: ShapeRule | None,
        trust_adjoint: bool,
        batched: bool = False,
        backward: Callable[..., None] | None = None,
    ) -> None:
        self._settings = FunctionSettings(function, roles, dim, trust_adjoint, batched, backward)
        super().__init__(roles, function, self._settings)
        self._annotations = warp_types.parameter_types(function)
        self._variants: dict[tuple[statics.Static, ...], FunctionVariant] = {}
        for name in roles.arguments:
            if name not in roles.static and warp_types.is_generic(self._annotations.get(name, Any)):
                raise TypeError(
                    f"{self.name}: {name!r} needs a concrete Warp type, such as wp.array[float]. "
                    "Annotate it, or list it in static=."
                )

    def _constructor_arguments(self) -> tuple[Any, ...]:
        return tuple(vars(self._settings).values())

    def _run(self, values: Mapping[str, Any]) -> Sequence[tuple[Leaf, Any]]:
        types = {key: self._annotations[key] for key in self._roles.arguments if key not in self.static_names}
        ids = self._ids(types, values)
        if grids := [".".join(path) for path, value in ids.items() if isinstance(value, HashGrid)]:
            raise TypeError(
                f"{self.name}: {grids[0]!r} is a grid from wl.hash_grid, which Warp's own launches cannot query. "
                "Make the kernel a kernel_op, or build a wp.HashGrid inside the function."
            )
        constants = tuple(
            statics.python_object(self.name, key, self._annotations.get(key), values[key]) for key in self.static_names
        )
        constants += tuple(self._handles_in_structs(ids))
        if constants not in self._variants:
            self._variants[constants] = FunctionVariant(self._settings, types, constants)
        variant, dim = self._variants[constants], self._settings.dim
        arrays, shapes = self._convert(variant.leaves, values)
        first = next((shape for leaf, shape in shapes.items() if leaf.is_array), ())
        shapes[BUILDS] = (len(variant.handles),)
        rules = options.shape_rules(self._roles, variant.leaves)
        for leaf in (leaf for leaf in variant.leaves if leaf not in shapes):
            name, rule = rules.get(leaf, (leaf.name, first[: leaf.type.ndim] if dim is None else dim))
            shapes[leaf] = self._shape_by_rule(repr(name), rule, shapes, values)
            self._check_allocated(leaf, shapes[leaf])
        call = Call(variant, (), tuple(shapes[leaf] for leaf in variant.leaves), portable=True)
        return primitive.apply(call, arrays)


def _as_function(subject: str, function: Any) -> Callable[..., None]:
    if inspect.isfunction(function) or inspect.ismethod(function):
        return function
    raise TypeError(
        f"function_op: {subject} must be a Python function, but is {function!r}. For a Warp kernel, use kernel_op."
    )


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
    batched: bool = False,
    backward: Callable[..., None] | None = None,
) -> Op | Callable[[Callable[..., None]], Op]:
    """Makes a Python function that launches Warp kernels a JAX function. Also works as a decorator.

    The function is annotated like a kernel, and writes its results into arrays that it is given. It runs once for each
    example, on private arrays on Warp's current device, and again under a `wp.Tape` for a gradient. So it must have no
    other effect, must not call JAX, and must make its temporary arrays with `requires_grad=True`.

    A tape can be silently wrong, so the first gradient is compared with finite differences, and refused if they clearly
    disagree. If they cannot tell, there is a warning. There is no forward mode, no second derivative and no check of
    bounds.

    Args:
        function: The function. Its arguments passed by value are read on the host, and only a `backward` can
            differentiate them.
        outputs: As for `kernel_op`.
        inout: As for `kernel_op`.
        dim: The shape of the outputs that are given none. By default the first array input's, cut to their axes.
        static: Arguments that are any hashable Python objects. They need no annotation. A `wp.Mesh`, `wp.Volume` or
            `wp.HashGrid` arrives as its id if it is annotated `wp.uint64`.
        nondiff: Traced inputs that get no gradient.
        trust_adjoint: Take the tape's gradient without the comparison.
        batched: The function takes a whole batch, so that `jax.vmap` calls it once. Each of its arrays has a leading
            axis of examples, in its annotation too. The op still takes one example, and shapes leave that axis out.
        backward: A function that takes the place of the tape. Its parameters are matched by name, like those of a
            kernel's `backward`.

    Returns:
        The op, which is called like that of a kernel.
    """

    def make(function: Callable[..., None]) -> Op:
        names = warp_types.parameter_names(_as_function("its first argument", function))
        roles = options.roles(function.__name__, names, outputs=outputs, inout=inout, static=static, nondiff=nondiff)
        if backward is not None:
            options.check_backward(roles, warp_types.parameter_names(_as_function("backward=", backward)), "function")
        shape = None if dim is None else options.shape_rule(roles, "the outputs", dim)
        return _FunctionOp(function, roles, shape, bool(trust_adjoint), bool(batched), backward)

    return make if function is None else make(function)
