"""A kernel or function with its types and static values settled, and one call of it with its shapes settled too."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import warp as wp

from warplayers.core import ir
from warplayers.core.analysis import queries
from warplayers.core.build_options import BuildOptions
from warplayers.core.frontend import types as warp_types
from warplayers.core.leaves import BUILDS, Shape, is_named_in, leaves_of
from warplayers.core.options import Roles, ShapeRule, advice_to_return
from warplayers.core.passes import reverse
from warplayers.core.statics import Static
from warplayers.core.translation import BLOCK_DIM, Source, Translation


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that `kernel_op` was told. It is part of a pickled op, so a new field needs a default."""

    kernel: wp.Kernel
    roles: Roles
    dim: ShapeRule | None
    backward: wp.Kernel | None
    block_dim: int | None
    check_bounds: bool | str
    trust_adjoint: bool
    log_size: int | None = None
    vectorize: bool = True


class Variant:
    """`types` are those of the traced arguments. `inputs`, `results` and `residuals` are positions in `leaves`."""

    def __init__(self, roles: Roles, types: Mapping[str, Any], statics: Sequence[Static]) -> None:
        self.name, self.roles, self.types, self.statics = roles.name, roles, dict(types), statics
        self.handles = tuple(static for static in statics if static.is_handle)
        found = (leaves_of(self.name, name, kind, roles.of(name), roles.nondiff) for name, kind in types.items())
        ids = {handle.path for handle in self.handles}
        self.leaves = tuple(leaf for leaves in found for leaf in leaves if leaf.path not in ids)
        self.leaves += (BUILDS,) if self.handles else ()
        fields = [name for name in roles.nondiff if "." in name]
        for option, names in (("nondiff", fields), ("uninitialized", roles.uninitialized)):
            for name in names:
                if not any(is_named_in(leaf.path, [name]) for leaf in self.leaves):
                    raise ValueError(f"{self.name}: {option}= names {name!r}, which is no field. Check its spelling.")
        self.inputs = tuple(i for i, leaf in enumerate(self.leaves) if leaf.is_given)
        self.results = tuple(i for i, leaf in enumerate(self.leaves) if leaf.is_returned)

    @functools.cached_property
    def residuals(self) -> tuple[int, ...]:
        """The results whose values a derivative reads."""
        return tuple(i for i in self.results if self.leaves[i] is BUILDS or self._is_read_by_adjoint(i))

    def _is_read_by_adjoint(self, result: int) -> bool:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class FunctionSettings:
    """All that `function_op` was told."""

    function: Callable[..., None]
    roles: Roles
    dim: ShapeRule | None
    trust_adjoint: bool
    batched: bool
    backward: Callable[..., None] | None


class FunctionVariant(Variant):
    def __init__(self, settings: FunctionSettings, types: Mapping[str, Any], statics: Sequence[Static]) -> None:
        super().__init__(settings.roles, types, statics)
        self.settings = settings
        if settings.batched:
            self.leaves = tuple(leaf.as_row() for leaf in self.leaves)
        self.backward_names = () if settings.backward is None else warp_types.parameter_names(settings.backward)

    def _is_read_by_adjoint(self, result: int) -> bool:
        leaf = self.leaves[result]
        return leaf.role == "output" and leaf.path[0] in self.backward_names

    def check_differentiable(self, wanted: Sequence[int], given: Sequence[int]) -> None:
        if self.settings.backward is not None:
            check_adjoints(self, self.backward_names, (*wanted, *given))
            return
        for leaf in (self.leaves[i] for i in wanted):
            if not leaf.is_array:
                raise ValueError(
                    f"{self.name}: {leaf.name!r} is differentiated, but wp.Tape gives no gradient to what is passed by "
                    f"value. Make it an array of one element, or list it in nondiff=({leaf.name!r},)."
                )


def check_adjoints(variant: Variant, taken: Collection[str], differentiated: Sequence[int]) -> None:
    """`taken` has the names of the parameters of a hand-written `backward`."""
    for leaf in (variant.leaves[i] for i in differentiated):
        can_have_one = len(leaf.path) == 1 or leaf.is_array
        if f"adj_{leaf.path[0]}" not in taken or not can_have_one:
            fix = (
                f"list it in nondiff=({leaf.name!r},)" if leaf.is_given else "use jax.lax.stop_gradient on that result"
            )
            add = f"Add 'adj_{leaf.path[0]}' to it" if can_have_one else "Make it an array"
            kind = "kernel" if isinstance(variant, KernelVariant) else "function"
            raise ValueError(
                f"{variant.name}: {leaf.name!r} is differentiated, but the backward {kind} has no adjoint for it. "
                f"{add}, or {fix}."
            )


class KernelVariant(Variant):
    """`options` are those of the kernel, and then those of its `backward`. `grids` are the ids of traced grids."""

    def __init__(
        self,
        settings: Settings,
        types: Mapping[str, Any],
        statics: Sequence[Static],
        options: Sequence[BuildOptions],
        grids: Collection[ir.Path] = (),
    ) -> None:
        super().__init__(settings.roles, types, statics)
        self.settings, self.grids = settings, grids
        self.leaves = tuple(leaf.as_grid() if leaf.path in grids else leaf for leaf in self.leaves)
        self.types |= {handle.name: wp.uint64 for handle in self.handles if len(handle.path) == 1}
        same, own = self.roles.same, warp_types.parameter_types(settings.kernel)
        for alias, kept in same.items():
            if not warp_types.matches(self.types[kept], own[alias]):
                raise TypeError(f"{self.name}: {kept!r} and {alias!r} cannot be one array, as their types differ.")
        kinds = {name: self.types[same.get(name, name)] for name in own if same.get(name, name) in self.types}
        inputs = {leaf.path for leaf in self.leaves if leaf.role == "input"}
        self.forward = self._translation(settings.kernel, options[0], kinds, same, inputs)
        if written := [path for path in sorted(inputs) if self.forward.indices.first_write(path)]:
            advice = advice_to_return(self.roles, [path[0] for path in written])
            fix = f"Inputs never change. {advice} An array that the kernel only fills belongs in outputs=."
            self.forward.check_unwritten(written[0], fix)
        # Now, so that both kernels see the same values of Python's globals.
        self.backward = None if settings.backward is None else self._translate_backward(settings.backward, options[1])
        self.translations = [self.forward] if self.backward is None else [self.forward, self.backward]
        self.block_dim = self._block_dim()
        self._check_no_bare_id()
        for translation in self.translations:
            self._check_handle_types(translation)

    def _translation(
        self,
        kernel: wp.Kernel,
        options: BuildOptions,
        types: Mapping[str, Any],
        same: Mapping[str, str],
        inputs: Collection[ir.Path],
    ) -> Translation:
        settings, names = self.settings, warp_types.parameter_types(kernel)
        statics = [static for static in self.statics if static.name in names]
        return Translation(
            Source(self.name, kernel, options, types, statics, same, inputs, settings.check_bounds, settings.block_dim)
        )

    def _block_dim(self) -> int:
        limit = min(translation.options.most_threads or 1024 for translation in self.translations)
        tiled = [translation.tile_block_dim for translation in self.translations if translation.unit.uses_tiles]
        block_dim = self.settings.block_dim or (tiled[0] if tiled else min(BLOCK_DIM, limit))
        if block_dim > limit:
            raise ValueError(
                f"{self.name}: a block has {block_dim} threads, but the kernel's launch_bounds allow {limit}. "
                "Pass a smaller block_dim=."
            )
        return block_dim

    def _check_no_bare_id(self) -> None:
        """An id is an address. Compiled in, it would outlive its object."""
        if self.handles or any(leaf.type.scalar == "uint64" for leaf in self.leaves):
            return
        numbers = [static.name for static in self.statics if static.annotation is wp.uint64 and static.value]
        if numbers and any(map(queries.queried_type, self.forward.unit.operations)):
            raise TypeError(
                f"{self.name}: {numbers[0]!r} is a bare id, which keeps nothing alive. "
                "Pass the wp.Mesh, wp.Volume, wp.HashGrid or wp.Bvh itself."
            )

    def _check_handle_types(self, translation: Translation) -> None:
        """A query would take any address for its own kind of object."""
        uses = queries.by_argument(translation.unit) if self.handles or self.grids else {}
        given = [(handle.path, type(handle.value), f"wp.{type(handle.value).__name__}") for handle in self.handles]
        given += [(path, wp.HashGrid, "grid from wl.hash_grid") for path in sorted(self.grids)]
        for path, own, label in given:
            kinds = uses.get(path, {})
            if kinds and not issubclass(own, tuple(getattr(wp, kind) for kind in kinds)):
                kind, where = next(iter(kinds.items()))
                raise TypeError(
                    f"{self.name}: {'.'.join(path)!r} is a {label}, but the kernel uses it as a "
                    f"wp.{kind}.\n  {where}\nPass a wp.{kind}, or check the order of the arguments."
                )

    def _translate_backward(self, kernel: wp.Kernel, options: BuildOptions) -> Translation:
        types = dict(self._backward_types(warp_types.parameter_types(kernel)))
        unwritten = {leaf.path for leaf in self.leaves if leaf.role != "scratch"}
        translation = self._translation(kernel, options, types, {}, unwritten)
        for path in sorted(unwritten):
            translation.check_unwritten(path, "A backward kernel writes only to adj_ arrays and to scratch.")
        return translation

    def _backward_types(self, annotations: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, annotation in annotations.items():
            expected = self.types.get(name if name in self.roles.arguments else name.removeprefix("adj_"))
            if expected is None:
                continue
            if name not in self.types and warp_types.describe(expected).is_number:
                expected = warp_types.array_type(expected, 1)
            if not warp_types.matches(expected, annotation):
                raise TypeError(
                    f"{self.name}: the backward kernel's {name!r} must be a {warp_types.describe(expected)}. "
                    "An adjoint has its argument's type, or is an array of one element if that is passed by value."
                )
            yield name, expected

    def _is_read_by_adjoint(self, result: int) -> bool:
        leaf = self.leaves[result]
        if self.backward is not None:
            return leaf.role == "output" and bool(self.backward.indices.to(leaf.path))
        return reverse.reads_result(self.forward.indices, leaf.path, is_inout=leaf.role == "inout")


VariantT = TypeVar("VariantT", bound=Variant)


@dataclasses.dataclass(frozen=True)
class Call(Generic[VariantT]):
    variant: VariantT
    dim: Shape
    shapes: tuple[Shape, ...]
    """Of each leaf in one example, without the axes of its elements."""
    portable: bool
    """Whether it is launched from a Python callback, in place of our handlers."""
    is_differentiated: bool = False
    """Its derivative will run the kernel again, and must see the threads in the same order."""
    is_transposed: bool = False
    """It is taken to be linear in the inputs whose gradient is asked for."""

    def full_shape(self, leaf: int) -> Shape:
        return self.shapes[leaf] + self.variant.leaves[leaf].element.shape

    @property
    def shapes_by_path(self) -> dict[ir.Path, Shape]:
        return {leaf.path: shape for leaf, shape in zip(self.variant.leaves, self.shapes, strict=True)}
