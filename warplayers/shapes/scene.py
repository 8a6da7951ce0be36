"""`Scene`: meshes and primitives, each with a pose."""

import dataclasses
import functools
import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from warplayers._support import rounding
from warplayers._support.transforms import NO_ROTATION, ZERO
from warplayers.geometry import Pose
from warplayers.shapes import tree
from warplayers.shapes.collider import Collider, size_table
from warplayers.shapes.kernel_types import KINDS, MESH, PRECISIONS
from warplayers.shapes.mesh import Mesh, StaticGeometry, read_only
from warplayers.shapes.tree import Colliders, FileShape, FileShapes, MeshArrays

EMPTY_MESH = Mesh([], [])


@jax.tree_util.register_static
class Scene(StaticGeometry):
    """Meshes and primitives, each with a pose. It is immutable, compares by content, and is static to JAX.

    Args:
        meshes: its shapes. Each is a `Mesh`, which sits at the origin, or a `Collider`. One of the shape "mesh" counts
            with all its triangles. Equal meshes share one tree, so a repeated mesh costs no memory.

    Attributes:
        meshes: the shapes as given, in a tuple. The field `mesh` of a result indexes it.
    """

    meshes: tuple[Mesh | Collider, ...]
    _shares_trees: bool

    def __init__(self, meshes: Iterable[Mesh | Collider]) -> None:
        given = tuple(meshes) if isinstance(meshes, Iterable) else None
        if given is None or not all(isinstance(shape, Mesh | Collider) for shape in given):
            raise TypeError(f"Scene: 'meshes' must be a sequence of Mesh and Collider, but is {given or meshes!r}.")
        if not given:
            raise ValueError("Scene: 'meshes' is empty. For a scene with nothing in it, give it Mesh([], []).")
        for index, shape in enumerate(given):
            if isinstance(shape, Collider) and shape.shape not in KINDS:
                raise ValueError(
                    f"Scene: shape {index} is a collider of the shape {shape.shape!r}, which has no geometry.\n"
                    f"Leave it out, or give one of {KINDS}."
                )
        vars(self).update(meshes=given, _shares_trees=True)

    @functools.cached_property
    def vertices(self) -> Float[np.ndarray, "V 3"]:
        """The vertices of all meshes, one mesh after another and each in its own frame: `(V, 3)`, in metres."""
        return read_only(np.concatenate([mesh.vertices for mesh in self._triangles]))

    @functools.cached_property
    def poses(self) -> Pose:
        """Where the shapes are, unless `poses=` replaces it: `(M, 3)` in metres, and `(M, 4)`."""
        placed = [
            (shape.position, shape.quaternion) if isinstance(shape, Collider) else (ZERO, NO_ROTATION)
            for shape in self.meshes
        ]
        positions, quaternions = zip(*placed, strict=True)
        return Pose(read_only(np.array(positions)), read_only(np.array(quaternions)))  # type: ignore[arg-type]

    @functools.cached_property
    def sizes(self) -> Float[np.ndarray, "M 3"]:
        """Each shape's `Collider.size`, filled up with zeros, unless `sizes=` replaces it: `(M, 3)`, in metres."""
        return size_table(self.meshes)

    def __len__(self) -> int:
        return len(self.meshes)

    def __repr__(self) -> str:
        counts = Counter(KINDS[kind] for kind in self._kinds)
        if all(isinstance(shape, Mesh) for shape in self.meshes):
            return f"Scene({len(self)} meshes, {sum(len(mesh.faces) for mesh in self._triangles)} faces)"
        return f"Scene({len(self)} shapes: {', '.join(f'{count} {kind}' for kind, count in counts.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.meshes,)

    @functools.cached_property
    def _digest(self) -> bytes:  # type: ignore[override]
        return hashlib.sha256(b"".join(shape._digest for shape in self.meshes)).digest()

    @functools.cached_property
    def _kinds(self) -> Int[np.ndarray, " M"]:
        kinds = [KINDS.index(shape.shape) if isinstance(shape, Collider) else MESH for shape in self.meshes]
        return np.array(kinds, np.int32)

    @functools.cached_property
    def _triangles(self) -> tuple[Mesh, ...]:
        """A mesh for each shape. Colliders' files are read here."""

        def mesh_of(shape: Mesh | Collider) -> Mesh:
            if isinstance(shape, Mesh):
                return shape
            return shape._required_mesh("Scene") if shape.shape == "mesh" else EMPTY_MESH

        return tuple(map(mesh_of, self.meshes))

    @functools.cached_property
    def _detail(self) -> float:
        lengths = [mesh._detail for mesh in self._triangles if len(mesh.faces)]
        lengths += [size for size in self.sizes.max(axis=1) if size > 0]
        return float(np.median(lengths)) if lengths else math.inf

    @functools.cached_property
    def _fault_of_sides(self) -> str | None:
        faults = [(index, mesh._fault_of_sides) for index, mesh in enumerate(self._triangles)]
        return next((f"in shape {index}, {fault}" for index, fault in faults if fault), None)

    @functools.cached_property
    def _deformable(self) -> "Scene":
        """The scene with a tree for each mesh, so that equal meshes can take different vertices."""
        scene = Scene(self.meshes)
        vars(scene).update(_shares_trees=False)
        return scene

    def _build_arrays(self, precision: np.dtype) -> MeshArrays:
        meshes, members = self._triangles, list(range(len(self)))
        if self._shares_trees:
            numbers = {mesh: number for number, mesh in enumerate(dict.fromkeys(meshes))}
            meshes, members = tuple(numbers), [numbers[mesh] for mesh in meshes]
        for mesh in meshes:
            mesh._check_precision(precision)
        topology = tree.merge([mesh._topology for mesh in meshes], [len(mesh.vertices) for mesh in meshes], members)
        arrays = tree.fit_now(topology, np.concatenate([mesh.vertices for mesh in meshes]), precision, is_scene=True)
        if all(isinstance(shape, Mesh) for shape in self.meshes):
            return arrays
        return dataclasses.replace(arrays, colliders=self._colliders(precision))

    def _colliders(self, precision: np.dtype) -> Colliders:
        positions, quaternions = map(np.asarray, self.poses)
        if max(np.abs(positions).max(), self.sizes.max()) > np.finfo(precision).max:
            raise ValueError(f"{self!r} has positions or sizes too large for {precision}. Rescale it, or use float64.")
        if precision == np.float32:
            # A floor, or a mesh that has yet to be placed, may sit at the origin however far away the rest is.
            rounding.warn_if_far(f"The shapes of {self!r}", positions[positions[:, :2].any(axis=1)], self._detail)
        frictions, from_files = self._contact_laws()
        numbers = self.sizes, positions, quaternions, frictions
        bits = (x.astype(precision).view(PRECISIONS[precision].word_dtype) for x in numbers)
        leaves = (np.flatnonzero(self._kinds != MESH).astype(np.int32), self._kinds, *bits)
        colliders = Colliders._make((*leaves, from_files))
        return tree.outside_any_trace(lambda: jax.device_put(colliders), x64=precision == np.float64)

    def _contact_laws(self) -> tuple[Float[np.ndarray, " M"], FileShapes]:
        """The frictions and `from_files`, as `Colliders` describes them."""
        frictions, from_files = np.full(len(self), np.inf), []
        for index, shape in enumerate(self.meshes):
            if isinstance(shape, Collider) and shape._filter is not None:
                from_files.append(FileShape(index, shape.shape == "plane", shape.friction, shape._filter))
            elif isinstance(shape, Collider) and shape.friction is not None:
                frictions[index] = shape.friction
        return frictions, FileShapes(tuple(from_files))
