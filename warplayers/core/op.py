"""`kernel_op`: a Warp kernel as a JAX function."""

import collections
import dataclasses
import functools
import inspect
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, overload

import jax
import warp as wp

from warplayers.core import arguments, blocks, build_options, generics, handles, ir, options, primitive, shapes, statics
from warplayers.core.frontend import types as warp_types
from warplayers.core.grids.table import HashGrid
from warplayers.core.leaves import BUILDS, Leaf, Shape, check_size, id_fields
from warplayers.core.lowering import cpu, explain
from warplayers.core.options import Names, Outputs, Roles, ShapeRule
from warplayers.core.variant import Call, KernelVariant, Settings


class Op:
    """What `kernel_op` and `function_op` return: a function of one example, for `jit`, `grad`, `vmap` and the rest.

    Ops are immutable and hashable, so one can be a static field of a layer.
    """

    def __init__(self, roles: Roles, function: Callable[..., None], identity: Any) -> None:
        self._roles, self._identity = roles, identity
        parameters = inspect.signature(function).parameters
        self._defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        self.__name__, self.__doc__ = roles.name, function.__doc__
        self._home = function.__module__
        # JAX matches `static_argnames` to positions by it.
        inputs = [parameters[name] for name in roles.inputs]
        self.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in inputs])

    @property
    def name(self) -> str:
        """The name of the kernel."""
        return self._roles.name

    @property
    def input_names(self) -> tuple[str, ...]:
        """The arguments of a call, in order, static ones included."""
        return self._roles.inputs

    @property
    def static_names(self) -> tuple[str, ...]:
        """The inputs that are compiled in."""
        return self._roles.static

    @property
    def output_names(self) -> tuple[str, ...]:
        """The arguments that are returned, in order."""
        return self._roles.results

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs by position or by name. Returns one array, or a named tuple of several."""
        values = arguments.by_name(self._roles, args, kwargs, self._defaults)
        results = dict(values)
        for leaf, array in self._run(values):
            results[leaf.path[0]] = arguments.with_field(self.name, results.get(leaf.path[0]), leaf.path[1:], array)
        names = self.output_names
        found = [results[self._roles.passed_as.get(name, name)] for name in names]
        return found[0] if len(names) == 1 else _result_type(names)(*found)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says whether the CPU vectorises and threads a call with these inputs, and its gradient.

        Where it does not, the text gives the reason and the line. Nothing is compiled or run.
        """
        return self._explain(arguments.by_name(self._roles, args, kwargs, self._defaults))

    def _run(self, values: Mapping[str, Any]) -> Sequence[tuple[Leaf, Any]]:
        raise NotImplementedError

    def _explain(self, values: Mapping[str, Any]) -> str:
        return explain.Explanation(
            f"{self.name} is a Python function, which launches its kernels through Warp. On the CPU they are neither "
            "vectorised nor threaded. For that, make each a kernel_op."
        )

    def _convert(self, leaves: Sequence[Leaf], values: Mapping[str, Any]) -> tuple[list[Any], dict[Leaf, Shape]]:
        """The arrays of the leaves that are given, and their shapes."""
        arrays, shapes = [], {}
        for leaf in leaves:
            arguments.check_width(self.name, leaf)
            if leaf.is_given:
                value = arguments.field_at(self.name, values, leaf.path)
                array, shapes[leaf] = arguments.as_array(self.name, leaf, value.table if leaf.is_grid else value)
                arrays.append(array)
        arguments.check_columns(self.name, shapes)
        return arrays, shapes

    def _ids(self, types: Mapping[str, Any], values: Mapping[str, Any]) -> dict[ir.Path, Any]:
        """What is given for each argument or field that may be an id."""
        paths = (path for name, annotation in types.items() if name in values for path in id_fields(name, annotation))
        return {path: arguments.field_at(self.name, values, path) for path in paths}

    def _handles_in_structs(self, ids: Mapping[ir.Path, Any]) -> list[statics.Static]:
        found = {path: value for path, value in ids.items() if len(path) > 1 and isinstance(value, handles.TYPES)}
        return [statics.static(self.name, ".".join(path), wp.uint64, value) for path, value in found.items()]

    def _shape_by_rule(
        self, subject: str, rule: ShapeRule, shapes: Mapping[Leaf, Shape], values: Mapping[str, Any]
    ) -> Shape:
        constants = {name: values[name] for name in self.static_names}
        given = [leaf for leaf in shapes if leaf.is_given]
        inputs = arguments.for_shape_rules(given, [shapes[leaf] for leaf in given], constants) if callable(rule) else {}
        return options.evaluate_shape(self.name, subject, rule, inputs)

    def _check_allocated(self, leaf: Leaf, shape: Shape) -> None:
        if len(shape) != leaf.type.ndim:
            option = "outputs" if leaf.role == "output" else leaf.role
            raise ValueError(
                f"{self.name}: {leaf.name!r} would have shape {shape}, but is a {leaf.annotation}. Give its shape, "
                f"without the axes of its elements, as {option}={{{'.'.join(leaf.whole)!r}: ...}}."
            )
        check_size(self.name, leaf, shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __copy__(self) -> "Op":
        return self

    def __deepcopy__(self, memo: Any) -> "Op":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """By name if it is a global of its kernel's module, and otherwise by what it was made of."""
        found = _Global.holding(self, self._home)
        return (type(self), self._constructor_arguments()) if found is None else found.__reduce__()

    def _constructor_arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Op {self.name}({', '.join(self.input_names)}) -> {', '.join(self.output_names)}>"


@dataclasses.dataclass(frozen=True)
class _Global:
    """Stands in a pickle for a global of a module, and is unpickled as that global."""

    module: str
    name: str

    @classmethod
    def holding(cls, value: Any, module: str) -> "_Global | None":
        attributes = getattr(sys.modules.get(module), "__dict__", {})
        return next((cls(module, name) for name, held in attributes.items() if held is value), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.module}:{self.name}",)


@functools.cache
def _result_type(names: tuple[str, ...]) -> Any:
    """One class for each set of names, so that the results of two ops can meet in `lax.cond`."""
    return collections.namedtuple("Result", names, rename=True)


@functools.cache
def _variant(
    settings: Settings,
    types: tuple[tuple[str, Any], ...],
    constants: tuple[statics.Static, ...],
    options: tuple[build_options.BuildOptions, ...],
    grids: frozenset[ir.Path],
) -> KernelVariant:
    if not _wants_portable() and jax.default_backend() == "cpu":
        cpu.build_handler_ahead()
    return KernelVariant(settings, dict(types), constants, options, grids)


def _wants_portable() -> bool:
    backend = os.environ.get("WARPLAYERS_BACKEND") or "native"
    if backend not in ("native", "portable"):
        raise ValueError(f"WARPLAYERS_BACKEND is {backend!r}. Set it to 'native' or 'portable', or leave it out.")
    return backend == "portable"


class _KernelOp(Op):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.roles, settings.kernel.func, settings)
        self._settings = settings
        declared = warp_types.parameter_types(settings.backward or settings.kernel)
        declared |= warp_types.parameter_types(settings.kernel)
        self._annotations = {name: declared[name] for name in settings.roles.arguments}
        untraced = (*self.static_names, *settings.roles.same)
        self._traced = {name: kind for name, kind in self._annotations.items() if name not in untraced}
        self._is_generic = any(map(warp_types.is_generic, self._traced.values()))

    def _constructor_arguments(self) -> tuple[Any, ...]:
        kernels: dict[str, Any] = {}
        for role in ("kernel", "backward"):
            if (kernel := getattr(self._settings, role)) is not None:
                kernels[role] = _Global.holding(kernel, kernel.func.__module__)
        if None in kernels.values():
            raise pickle.PicklingError(f"{self.name}: to be pickled, an op or its kernels must be globals of a module.")
        return (dataclasses.replace(self._settings, **kernels),)

    def _run(self, values: Mapping[str, Any]) -> Sequence[tuple[Leaf, Any]]:
        return primitive.apply(*self._call(values))

    def _explain(self, values: Mapping[str, Any]) -> str:
        return explain.explained(self._call(values)[0])

    def _call(self, values: Mapping[str, Any]) -> tuple[Call, list[Any]]:
        """The call with its types and shapes settled, and the arrays that it takes."""
        types = self._traced
        if self._is_generic:
            types = generics.resolve(self.name, self._settings.kernel, types, values)
        constants = tuple(
            statics.static(self.name, key, self._annotations[key], values[key]) for key in self.static_names
        )
        ids = self._ids(types, values)
        constants += tuple(self._handles_in_structs(ids))
        grids = frozenset(path for path, value in ids.items() if isinstance(value, HashGrid))
        kernels = filter(None, (self._settings.kernel, self._settings.backward))
        builds = tuple(build_options.of(self.name, kernel) for kernel in kernels)
        variant = _variant(self._settings, tuple(types.items()), constants, builds, grids)
        arrays, known = self._convert(variant.leaves, values)
        dim = self._settle_shapes(variant, known, values)
        return Call(variant, dim, tuple(known[leaf] for leaf in variant.leaves), _wants_portable()), arrays

    def _settle_shapes(self, variant: KernelVariant, known: dict[Leaf, Shape], values: Mapping[str, Any]) -> Shape:
        """Adds the shapes of the other leaves to those of the inputs, and returns that of the launch."""
        rules = options.shape_rules(self._roles, variant.leaves)
        by_name = dict(rules.values())
        found = {name: self._shape_by_rule(repr(name), rule, known, values) for name, rule in by_name.items()}
        for leaf, (name, _) in rules.items():
            if known.setdefault(leaf, found[name]) != found[name]:
                raise ValueError(
                    f"{self.name}: {name!r} is given the shape {found[name]}, but is one array with {leaf.name!r}, "
                    f"which has {known[leaf]}. Leave its shape out."
                )
        launch = self._settings.dim
        given = None if launch is None else self._shape_by_rule("the launch", launch, known, values)
        dim = shapes.launch_shape(variant, known, given)
        told = dict(known)
        defaults = [leaf for leaf in variant.leaves if leaf not in known and leaf is not BUILDS]
        known |= dict.fromkeys(defaults, dim) | {BUILDS: (len(variant.handles),)}
        for leaf in (leaf for leaf in variant.leaves if not leaf.is_given):
            self._check_allocated(leaf, known[leaf])
        variant.forward.check_lengths(dim, {leaf.path: shape for leaf, shape in known.items()})
        blocks.warn_of_threads_in_step(variant, dim)
        if given is None:
            shapes.warn_of_default_dim(variant, dim, told)
        for leaf in defaults:
            shapes.warn_of_default_output(variant, leaf, known)
        return dim


def _as_kernel(subject: str, kernel: Any) -> wp.Kernel:
    if isinstance(kernel, wp.Kernel):
        return kernel
    raise TypeError(f"kernel_op: {subject} must be a Warp kernel, but is {kernel!r}. Decorate it with @wp.kernel.")


@overload
def kernel_op(kernel: wp.Kernel, **options: Any) -> Op: ...
@overload
def kernel_op(kernel: None = None, **options: Any) -> Callable[[wp.Kernel], Op]: ...
def kernel_op(  # type: ignore[misc]
    kernel: wp.Kernel | None = None,
    *,
    outputs: Outputs | None = None,
    inout: Names = (),
    dim: ShapeRule | None = None,
    static: Names = (),
    nondiff: Names = (),
    backward: wp.Kernel | None = None,
    block_dim: int | None = None,
    check_bounds: bool | Literal["nan"] = True,
    scratch: Outputs = (),
    trust_adjoint: bool = False,
    alias: Mapping[str, str] | None = None,
    log_size: int | None = None,
    vectorize: bool = True,
    uninitialized: Names = (),
) -> Op | Callable[[wp.Kernel], Op]:
    """Makes a Warp kernel a JAX function. Also works as a decorator, above `@wp.kernel`.

    A shape is an int, a tuple, or a function whose parameters are named after inputs, such as
    `lambda a, b: (a.shape[0], b.shape[1])`. Shapes leave out the axes of `vec3`, `mat33` and the like, as they do
    inside the kernel.

    Args:
        kernel: The Warp kernel.
        outputs: A name, names, or a mapping from name to shape. Outputs start at zero, and have the shape `dim` unless
            given another. By default the last argument, or none if `inout` is given. A struct of arrays is returned as
            a dict. Its shape goes for every field that has none of its own, under `"argument.field"`.
        inout: Arrays that are passed in and returned updated. The caller's array never changes.
        dim: The launch shape. By default the first array input's shape, cut to as many axes as `wp.tid()` yields.
            For a tile kernel it counts blocks, as in `wp.launch_tiled`.
        static: Arguments that are hashable Python values, compiled in as constants, or a `wp.Mesh`, `wp.Volume` or
            `wp.HashGrid`, which reaches the kernel as its id. Such an object in a struct needs no listing. A grid from
            `wl.hash_grid` is traced, and is not listed.
        nondiff: Traced inputs that get no gradient. A struct's field is named `"argument.field"`.
        backward: A hand-written adjoint kernel, launched with the same `dim`. It takes any of the kernel's arguments,
            and their adjoints as `adj_<name>`, and adds into those of the inputs.
        block_dim: Threads in a block. By default CUDA chooses for each launch, unless the kernel has tiles. The CPU
            runs whole blocks where the result depends on them.
        check_bounds: With True, an index out of range is an error on the CPU. On CUDA it makes the example's results
            NaN, and is printed once. With "nan" it is not reported: a bad read gives NaN, or 0 for an integer, and a
            bad write is skipped. With False, it touches other memory.
        scratch: Working arrays, as a mapping from name to shape. They start at zero for each example, and are not
            returned. A `backward` gets fresh ones, and may take some of its own. Structs are as in `outputs`.
        trust_adjoint: Differentiate in reverse even what cannot be shown to come out right. On CUDA it also says that
            no thread reads an element which another writes, so that the threads of a derivative run side by side.
        alias: Arguments that are one array, as in `{"v_in": "v_out"}`. It is passed in under the first name, and
            returned updated under the second.
        log_size: On CUDA, how many writes of each thread the adjoint's undo log has room for. It is needed only if the
            shapes do not bound the kernel's loops.
        vectorize: With False, the CPU runs one thread at a time on each core. That compiles sooner, and gives the same
            results but for the order of sums that threads share.
        uninitialized: Scratch arrays, or fields of them, that the kernel and its `backward` write before they read.
            They are not zeroed, which pays where an example uses little of a large one.

    Returns:
        The op. It takes the other arguments by position or by name, and returns one array, or a named tuple of the
        `inout` and output arrays in the kernel's order.
    """

    def make(kernel: wp.Kernel) -> Op:
        name = _as_kernel("its first argument", kernel).func.__name__
        names = list(warp_types.parameter_types(kernel))
        taken = [] if backward is None else list(warp_types.parameter_types(_as_kernel("backward=", backward)))
        shaped = {str(key).partition(".")[0] for key in scratch} if isinstance(scratch, Mapping) else set()
        names += [key for key in taken if key not in names and key in shaped]
        roles = options.roles(
            name, names, outputs=outputs, inout=inout, static=static, nondiff=nondiff, scratch=scratch, alias=alias,
            uninitialized=uninitialized,
        )  # fmt: skip
        options.check_backward(roles, taken, "kernel")
        if isinstance(check_bounds, str) and check_bounds != "nan":
            raise ValueError(f'{name}: check_bounds is {check_bounds!r}, but must be True, False or "nan".')
        if log_size is not None and not (isinstance(log_size, int) and log_size >= 1):
            raise ValueError(f"{name}: log_size is {log_size!r}, but must be a positive int.")
        if block_dim is not None and not (isinstance(block_dim, int) and 1 <= block_dim <= 1024):
            raise ValueError(f"{name}: block_dim is {block_dim!r}, but must be an int from 1 to 1024.")
        launch = None if dim is None else options.shape_rule(roles, "the launch", dim)
        checks = "nan" if isinstance(check_bounds, str) else bool(check_bounds)
        return _KernelOp(
            Settings(kernel, roles, launch, backward, block_dim, checks, bool(trust_adjoint), log_size, bool(vectorize))
        )

    return make if kernel is None else make(kernel)
