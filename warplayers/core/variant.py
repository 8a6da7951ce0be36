"""A kernel or function with its types and static values settled, and one call of it with its shapes settled too."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import warp as wp

from warplayers.core import warp_internals
from warplayers.core.compiler import adjoint, checks, ir
from warplayers.core.compiler.access import LOCAL, Accesses, Path, ThreadIndex
from warplayers.core.leaves import Shape, leaves_of, spelled
from warplayers.core.options import Roles, ShapeRule
from warplayers.core.statics import Static

_LANE_OPERATIONS = {"tile", "untile", "tile_from_thread", "block_dim"}
_ADDITIONS = {"atomic_add", "atomic_sub", "part_add"}
_TILE_BLOCK_DIM = 64
_QUERIES = ("mesh_", "volume_", "hash_grid_", "bvh_")
_MOST_LOCAL_BYTES = 2**17
"""A second derivative takes several times as much, and CUDA allows a thread 512 KiB."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that `kernel_op` was told."""

    kernel: wp.Kernel
    roles: Roles
    dim: ShapeRule | None
    backward: wp.Kernel | None
    block_dim: int | None
    check_bounds: bool
    trust_adjoint: bool


class Translation:
    """A kernel, or its hand-written `backward`, as the compiler's IR."""

    def __init__(
        self, settings: Settings, kernel: wp.Kernel, types: Mapping[str, Any], statics: Sequence[Static]
    ) -> None:
        op_name = settings.roles.name
        self.op_name, self.kernel, self.types = op_name, kernel, types
        self.constants = {s.name: (s.annotation, s.value) for s in statics if not s.is_handle}
        self.unit = self._translate()
        self.accesses = Accesses(self.unit)
        checks.check_axes(self.unit, op_name)
        if (size := self.unit.local_array_bytes) > _MOST_LOCAL_BYTES:
            raise ValueError(
                f"{op_name}: its local arrays take {size:,} bytes, but a thread's stack has room for "
                f"{_MOST_LOCAL_BYTES:,}.\n  {self.unit.kernel.location}\nPass working arrays in, with scratch=."
            )
        self.makes_tiles_of_threads = bool(self.unit.operations() & {"tile", "untile"})
        """Then `dim` counts threads, as in `wp.launch`. For other tile kernels it counts blocks."""
        self.counts_blocks = self.unit.uses_tiles and not self.makes_tiles_of_threads
        self.lanes = (settings.block_dim or _TILE_BLOCK_DIM) if self.counts_blocks else 1
        """The CUDA threads for each index of `dim`."""

    def has_lane_index(self, dim: Shape) -> bool:
        """Whether the last index of `wp.tid()` is the thread's place in its block."""
        return self.counts_blocks and bool(dim) and self.unit.thread_axes == len(dim) + 1

    def depends_on_lanes(self, dim: Shape) -> bool:
        if not self.unit.uses_tiles:
            return False
        # Every thread of a block makes each addition.
        adds = any(a.statement.operation in _ADDITIONS and a.path != LOCAL for a in self.accesses.all)
        return adds or self.has_lane_index(dim) or bool(self.unit.operations() & _LANE_OPERATIONS)

    def for_tiles(self, **target: Any) -> ir.Unit:
        """Tile operations are translated differently for CUDA, and for an adjoint."""
        unit = self._translate(**target)
        if not self.unit.float_constants <= unit.float_constants:
            raise ValueError(
                f"{self.op_name}: a Python value that the kernel reads has changed since its first call. "
                "Make it an argument, or define the kernel again."
            )
        return unit

    def _translate(self, **target: Any) -> ir.Unit:
        try:
            return warp_internals.translate(self.kernel, self.types, self.constants, **target)
        except Exception as error:
            # Warp's message has the user's file and line. Its traceback has only Warp's own.
            raise ValueError(f"{self.op_name}: the kernel does not compile.\n{error}") from None

    def check_unwritten(self, path: Path, fix: str) -> None:
        if write := self.accesses.first_write(path):
            where = write.statement.location
            raise ValueError(
                f"{self.op_name}: {self.unit.kernel.label} writes to {'.'.join(path)!r}.\n  {where}\n{fix}"
            )

    def check_lengths(self, dim: Shape, shapes: Mapping[Path, Shape]) -> None:
        """Rules out what the bounds checks leave out: an index that every thread uses, and that the shapes decide."""
        dim = (*dim, self.lanes) if self.has_lane_index(dim) else dim
        for access, axis, index in self._certain_indices if all(dim) else ():
            if access.path not in shapes:
                continue
            shape, name, where = shapes[access.path], ".".join(access.path), access.statement.location
            if isinstance(index, ThreadIndex) and index.axis < len(dim) and shape[axis] < dim[index.axis]:
                raise ValueError(
                    f"{self.op_name}: {name!r} has shape {shape}, but the launch has shape {dim} and every thread "
                    f"indexes its axis {axis}.\n  {where}\n"
                    f"Make it at least {dim[index.axis]} long, or pass another dim=."
                )
            if isinstance(index, int) and not -shape[axis] <= index < shape[axis]:
                raise ValueError(
                    f"{self.op_name}: {name!r} has shape {shape}, but every thread uses index {index} on its axis "
                    f"{axis}.\n  {where}\nMake it longer, or mend the index."
                )

    @functools.cached_property
    def _certain_indices(self) -> list[Any]:
        found = {
            (a.path, axis, index): (a, axis, index) for a, axis, index in reversed([*self.accesses.certain_indices()])
        }
        return list(reversed(found.values()))


class Variant:
    """`types` are those of the traced arguments. `inputs`, `results` and `residuals` are positions in `leaves`."""

    def __init__(self, roles: Roles, types: Mapping[str, Any], statics: Sequence[Static]) -> None:
        self.name, self.types, self.statics = roles.name, dict(types), statics
        self.handles = tuple(static for static in statics if static.is_handle)
        self.leaves = tuple(
            leaf
            for name, annotation in types.items()
            for leaf in leaves_of(self.name, (name,), annotation, roles.of(name), set(roles.nondiff))
        )
        for leaf in self.leaves:
            if len(leaf.path) > 1 and not leaf.is_given:
                raise TypeError(f"{self.name}: the struct {leaf.path[0]!r} cannot be an output. List it in inout=.")
        for name in roles.nondiff:
            if "." in name and not any(f"{leaf.name}.".startswith(f"{name}.") for leaf in self.leaves):
                raise ValueError(f"{self.name}: nondiff= names {name!r}, which is no field. Check its spelling.")
        self.inputs = tuple(i for i, leaf in enumerate(self.leaves) if leaf.is_given)
        self.results = tuple(i for i, leaf in enumerate(self.leaves) if leaf.is_returned)

    @functools.cached_property
    def residuals(self) -> tuple[int, ...]:
        """The results whose values the adjoint reads."""
        return ()


class FunctionVariant(Variant):
    def __init__(
        self,
        roles: Roles,
        types: Mapping[str, Any],
        statics: Sequence[Static],
        function: Callable[..., None],
        trust_adjoint: bool,
    ) -> None:
        super().__init__(roles, types, statics)
        self.function, self.trust_adjoint = function, trust_adjoint

    def element_type(self, leaf: int) -> Any:
        """The Warp type of a leaf, or of its elements."""
        path = self.leaves[leaf].path
        annotation = self.types[path[0]]
        for name in path[1:]:
            annotation = (warp_internals.struct_fields(annotation) or {})[name]
        return annotation.dtype if self.leaves[leaf].is_array else annotation

    def check_differentiable(self, wanted: Sequence[int]) -> None:
        for leaf in (self.leaves[i] for i in wanted):
            if not leaf.is_array:
                raise ValueError(
                    f"{self.name}: {leaf.name!r} is differentiated, but wp.Tape gives no gradient to what is passed by "
                    f"value. Make it an array of one element, or list it in nondiff=({leaf.name!r},)."
                )


class KernelVariant(Variant):
    def __init__(self, settings: Settings, types: Mapping[str, Any], statics: Sequence[Static]) -> None:
        super().__init__(settings.roles, types, statics)
        self.settings = settings
        self.types |= {handle.name: wp.uint64 for handle in self.handles}
        own = warp_internals.parameter_types(settings.kernel)
        self.forward = Translation(
            settings, settings.kernel, {k: t for k, t in self.types.items() if k in own}, statics
        )
        for leaf in self.leaves:
            if leaf.role == "input":
                fix = f"Inputs never change. Pass inout=({leaf.path[0]!r},) to get it back, or name it in outputs=."
                self.forward.check_unwritten(leaf.path, fix)
        # Now, so that both kernels see the same values of Python's globals.
        self.backward = None if settings.backward is None else self._translate_backward(settings.backward)
        self.translations = [self.forward] if self.backward is None else [self.forward, self.backward]
        uses_tiles = any(translation.unit.uses_tiles for translation in self.translations)
        self.block_dim = settings.block_dim or (_TILE_BLOCK_DIM if uses_tiles else 256)
        self._check_no_bare_id()

    def _check_no_bare_id(self) -> None:
        """An id is an address. Compiled in, it would outlive its object."""
        if self.handles or any(leaf.type.scalar == "uint64" for leaf in self.leaves):
            return
        numbers = [static.name for static in self.statics if static.annotation is wp.uint64 and static.value]
        if numbers and any(operation.startswith(_QUERIES) for operation in self.forward.unit.operations()):
            raise TypeError(
                f"{self.name}: {numbers[0]!r} is a bare id, which keeps nothing alive. "
                "Pass the wp.Mesh, wp.Volume, wp.HashGrid or wp.Bvh itself."
            )

    def _translate_backward(self, kernel: wp.Kernel) -> Translation:
        annotations = warp_internals.parameter_types(kernel)
        types = dict(self._backward_types(annotations))
        translation = Translation(self.settings, kernel, types, [s for s in self.statics if s.name in annotations])
        for leaf in self.leaves:
            if leaf.role != "scratch":
                translation.check_unwritten(leaf.path, "A backward kernel writes only to adj_ arrays and to scratch.")
        return translation

    def _backward_types(self, annotations: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, annotation in annotations.items():
            expected = self.types.get(name if name in self.settings.roles.arguments else name.removeprefix("adj_"))
            if expected is None:
                continue
            if name not in self.types and warp_internals.describe(expected).kind in ("scalar", "composite"):
                expected = warp_internals.array_type(expected, 1)
            if not warp_internals.matches(expected, annotation):
                spelling = spelled(warp_internals.describe(expected))
                raise TypeError(
                    f"{self.name}: the backward kernel's {name!r} must be a {spelling}. "
                    "An adjoint has its argument's type, or is an array of one element if that is passed by value."
                )
            yield name, expected

    @functools.cached_property
    def residuals(self) -> tuple[int, ...]:
        results = [(i, self.leaves[i].path, self.leaves[i].role == "inout") for i in self.results]
        if self.backward is not None:
            return tuple(i for i, path, is_inout in results if not is_inout and self.backward.accesses.to(path))
        accesses = self.forward.accesses
        return tuple(i for i, path, is_inout in results if adjoint.reads_result(accesses, path, is_inout=is_inout))


VariantT = TypeVar("VariantT", bound=Variant)


@dataclasses.dataclass(frozen=True)
class Call(Generic[VariantT]):
    variant: VariantT
    dim: Shape
    shapes: tuple[Shape, ...]
    """Of each leaf in one example, without the axes of its elements."""
    portable: bool
    """Whether the CPU takes the lowering that serves CUDA."""

    def full_shape(self, leaf: int) -> Shape:
        return self.shapes[leaf] + self.variant.leaves[leaf].element.shape
