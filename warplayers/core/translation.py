"""A kernel, or its hand-written `backward`, as IR, with what the analyses say of it."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import warp as wp

from warplayers.core import builtins, collector, frontend, ir
from warplayers.core.analysis import cost
from warplayers.core.analysis.activity import Flow
from warplayers.core.analysis.aliases import Aliases
from warplayers.core.analysis.indices import Indices
from warplayers.core.analysis.polynomials import Polynomial
from warplayers.core.build_options import BuildOptions
from warplayers.core.leaves import Shape
from warplayers.core.passes import arguments, bounds, loads
from warplayers.core.statics import Static

TILE_BLOCK_DIM, BLOCK_DIM = 64, 256
_MOST_LOCAL_BYTES = 2**17
"""A second derivative takes several times as much, and CUDA allows a thread 512 KiB."""


@dataclasses.dataclass(frozen=True)
class Source:
    """What is translated."""

    op_name: str
    kernel: wp.Kernel
    options: BuildOptions
    types: Mapping[str, Any]
    """Of the parameters that are not compiled in."""
    statics: Sequence[Static]
    same: Mapping[str, str]
    """Each parameter that is an alias, with the one that it stands for."""
    inputs: Collection[ir.Path]
    """The arrays that it must not write."""
    check_bounds: bool | str
    block_dim: int | None


class Translation:
    @collector.paused()
    def __init__(self, source: Source) -> None:
        self.source, self.op_name, self.options = source, source.op_name, source.options
        self.tile_block_dim = source.block_dim or min(TILE_BLOCK_DIM, self.options.most_threads or TILE_BLOCK_DIM)
        self.unit = self._first_translation()
        bounds.check_axes(self.unit, self.op_name)
        if (size := cost.local_array_bytes(self.unit)) > _MOST_LOCAL_BYTES:
            raise ValueError(
                f"{self.op_name}: its local arrays take {size:,} bytes, but a thread's stack has room for "
                f"{_MOST_LOCAL_BYTES:,}.\n  {self.unit.kernel.location}\nPass working arrays in, with scratch=."
            )
        self.indices = Indices(Aliases(self.unit, source.inputs))
        self.makes_tiles_of_threads = _makes_tiles_of_threads(self.unit)
        """Then `dim` counts threads, as in `wp.launch`. For other tile kernels it counts blocks."""
        self.counts_blocks = self.unit.uses_tiles and not self.makes_tiles_of_threads
        self.threads_per_index = self.tile_block_dim if self.counts_blocks else 1
        """The threads of a block for each index of `dim`."""

    def _first_translation(self) -> ir.Unit:
        """Only the shape of a tile of threads depends on the size of a block."""
        try:
            unit = self._translate()
        except ValueError:
            return self._translate(block_dim=self.tile_block_dim)
        return self._translate(block_dim=self.tile_block_dim) if _makes_tiles_of_threads(unit) else unit

    def _translate(self, **target: Any) -> ir.Unit:
        source = self.source
        constants = {
            static.name: (static.annotation, static.value) for static in source.statics if not static.is_handle
        }
        try:
            unit = frontend.translate(source.kernel, source.types, constants, **target)
        except Exception as error:
            # Warp's message has the user's file and line. Its traceback has only Warp's own.
            raise ValueError(f"{self.op_name}: the kernel does not compile.\n{error}") from None
        return arguments.with_columns(arguments.merged(unit, source.same), self.op_name)

    def for_tiles(self, **target: Any) -> ir.Unit:
        """Tile operations are translated differently for each size of block, for CUDA, and for an adjoint."""
        unit = self._translate(**target)
        if not _float_constants(self.unit) <= _float_constants(unit):
            raise ValueError(
                f"{self.op_name}: a Python value that the kernel reads has changed since its first call. "
                "Make it an argument, or define the kernel again."
            )
        return unit

    @functools.cached_property
    def flow(self) -> Flow:
        return Flow(self.indices.aliases)

    @property
    def parameters(self) -> set[str]:
        return {parameter.name for parameter in self.unit.kernel.parameters}

    def prepared(self, unit: ir.Unit) -> ir.Unit:
        """After the passes that every program starts with."""
        return loads.loaded_once(self._guarded(unit))

    def _guarded(self, unit: ir.Unit) -> ir.Unit:
        mode, is_debug = self.source.check_bounds, self.options.is_debug
        if not mode and not is_debug:
            return unit
        indices = self.indices if unit is self.unit else Indices(Aliases(unit, self.source.inputs))
        return bounds.guarded(indices, self.op_name, reports=mode != "nan", asserts=is_debug)

    @functools.cached_property
    def faults_of_short_arrays(self) -> frozenset[str]:
        """The messages of the guards that a launch which `has_long_arrays` cannot fail."""
        return bounds.faults_of_short_arrays(self.indices, self.op_name, asserts=self.options.is_debug)

    def has_long_arrays(self, dim: Shape, shapes: Mapping[ir.Path, Shape]) -> bool:
        """Whether each is long enough for the constants and the threads' own indices, on any path that uses them."""
        if self.source.check_bounds is not True or self.unit.uses_tiles or not self.faults_of_short_arrays:
            return False
        for memory, axis, index in self.indices.plain:
            shape = shapes.get(memory.path, ())
            if axis >= len(shape) or not self._is_in_range(index, shape[axis], dim):
                return False
        return True

    def _is_in_range(self, index: Polynomial, length: int, dim: Shape) -> bool | None:
        """For a constant or a thread's own index. None if `dim` does not say."""
        if index.constant is not None:
            return -length <= index.constant < length
        thread = self.indices.thread_axis(index)
        return dim[thread] <= length if thread is not None and thread < len(dim) else None

    def seen_dim(self, dim: Shape) -> Shape:
        """A kernel that never asks for its index sees one axis."""
        return dim if self.unit.thread_axes else (math.prod(dim),)

    def has_index_in_block(self, dim: Shape) -> bool:
        """Whether the last index of `wp.tid()` is the thread's place in its block."""
        return self.counts_blocks and bool(dim) and self.unit.thread_axes == len(dim) + 1

    def needs_blocks(self, dim: Shape) -> bool:
        """Whether one thread in place of a whole block could give another result."""
        return (
            self.unit.uses_tiles and self.tile_block_dim > 1 and (self.has_index_in_block(dim) or self._counts_threads)
        )

    @functools.cached_property
    def _counts_threads(self) -> bool:
        # Every thread of a block makes each atomic, and a snippet may ask which thread it is.
        steps = self.unit.instructions
        has_atomics = any(
            step.operation.startswith("atomic_") and not step.place.root.type.is_local_array for step in steps
        )
        has_snippets = any(function.snippet for function in self.unit)
        return has_atomics or has_snippets or any(builtins.of(step).needs_block for step in steps)

    @functools.cached_property
    def order_dependence(self) -> ir.Location | None:
        """Where the kernel uses what an atomic returns from an element that threads may share."""
        for access in self.indices.all:
            is_returned = access.instruction.operation.startswith("atomic_") and access.instruction.results
            if is_returned and not self.indices.aliases.is_local(access.memory):
                writes = (other for other in self.indices.to(access.memory) if other.kind != "read")
                if any(self.indices.may_cross_threads(write, access) for write in writes):
                    return access.instruction.location
        return None

    def check_unwritten(self, path: ir.Path, fix: str) -> None:
        if write := self.indices.first_write(path):
            where = write.instruction.location
            raise ValueError(
                f"{self.op_name}: {self.unit.kernel.label} writes to {'.'.join(path)!r}.\n  {where}\n{fix}"
            )

    def check_lengths(self, dim: Shape, shapes: Mapping[ir.Path, Shape]) -> None:
        """Rules out what the guards leave out: an index that every thread uses, and that the shapes decide."""
        dim = (*dim, self.threads_per_index) if self.has_index_in_block(dim) else dim
        if not all(dim) or self.source.check_bounds == "nan":
            return
        for (memory, axis, index), access in self.indices.certain.items():
            if memory.path not in shapes or self._is_in_range(index, shapes[memory.path][axis], dim) is not False:
                continue
            shape, name, where = shapes[memory.path], ".".join(memory.path), access.instruction.location
            if (thread := self.indices.thread_axis(index)) is not None:
                raise ValueError(
                    f"{self.op_name}: {name!r} has shape {shape}, but the launch has shape {dim} and every thread "
                    f"indexes its axis {axis}.\n  {where}\nMake it at least {dim[thread]} long, or pass another dim=."
                )
            raise ValueError(
                f"{self.op_name}: {name!r} has shape {shape}, but every thread uses index {index.constant} on its "
                f"axis {axis}.\n  {where}\nMake it longer, or mend the index."
            )


def _makes_tiles_of_threads(unit: ir.Unit) -> bool:
    has_tiles = any(variable.type.kind == "tile" for function in unit for variable in function.variables)
    return not unit.operations.isdisjoint({"tile", "untile"}) or (unit.uses_tiles and not has_tiles)


def _float_constants(unit: ir.Unit) -> set[str]:
    variables = (variable for function in unit for variable in function.variables)
    return {
        str(variable.constant) for variable in variables if variable.constant is not None and variable.type.holds_floats
    }
