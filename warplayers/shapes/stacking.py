"""`stack_scenes`: scenes of different counts as one batch of arrays."""

import dataclasses
from collections.abc import Iterable

import jax
import numpy as np
from jax.typing import DTypeLike

from warplayers.shapes import placed, tree
from warplayers.shapes.collider import Collider
from warplayers.shapes.kernel_types import MESH
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.scene import EMPTY_MESH, Scene
from warplayers.shapes.tree import FileShapes, MeshArrays, Solids

_NO_PRIMITIVE = Collider("sphere", 0.0, position=(0, 0, -1e9))
"""A point so far away that it is never the nearest, on an axis where no rounding is warned of."""


def stack_scenes(scenes: Iterable[Scene | Mesh], dtype: DTypeLike | None = None) -> MeshArrays:
    """The `arrays()` of several scenes, with a leading axis to `jax.vmap` over. One trace then serves them all.

    Each scene keeps its shapes and their numbers. After them come fillers, up to the greatest counts of primitives and
    of meshes: points a million kilometres away, and meshes without faces. Each scene's vertices are followed by zeros.

    Args:
        scenes: `Scene`s, or `Mesh`es, each of which counts as a scene of one shape.
        dtype: As for `Scene.arrays`.
    """
    if isinstance(scenes, Scene | Mesh) or not isinstance(scenes, Iterable):
        raise TypeError(f"stack_scenes: 'scenes' must be a sequence of scenes, but is a {type(scenes).__name__}.")
    given = []
    for index, scene in enumerate(scenes):
        if not isinstance(scene, Scene | Mesh):
            raise placed.not_a_scene("stack_scenes", f"scenes[{index}]", scene)
        placed.check_sides("stack_scenes", f"scenes[{index}]", scene)
        given.append(scene if isinstance(scene, Scene) else Scene([scene]))
    if not given:
        raise ValueError("stack_scenes: 'scenes' is empty. Give it at least one scene.")

    mesh_counts = [np.count_nonzero(scene._kinds == MESH) for scene in given]
    primitive_counts = [np.count_nonzero(scene._kinds != MESH) for scene in given]
    most_meshes, most_primitives = max(mesh_counts), max(primitive_counts)
    has_poses = any(isinstance(shape, Collider) for scene in given for shape in scene.meshes)
    parts = []
    for scene, meshes, primitives in zip(given, mesh_counts, primitive_counts, strict=True):
        shapes = list(scene.meshes)
        shapes += [EMPTY_MESH] * (most_meshes - meshes)
        shapes += [_NO_PRIMITIVE] * (most_primitives - primitives)
        if has_poses:  # Bare meshes alone would have no arrays for them.
            shapes = [Collider("mesh", mesh=shape) if isinstance(shape, Mesh) else shape for shape in shapes]
        parts.append(Scene(shapes).arrays(dtype))
    return _stacked(parts)


def _stacked(parts: list[MeshArrays]) -> MeshArrays:
    """Pads each array to the longest of its kind. No tree leads to the rows of padding."""
    parts = jax.device_get(parts)
    if len({part.colliders.from_files for part in parts if part.colliders}) > 1:
        parts = [tree.with_file_shapes(part, FileShapes(None)) for part in parts]
    if any(len(part.topology.faces) for part in parts):
        parts = [part if part.solids else _with_empty_solids(part) for part in parts]

    def stack(path: tuple[object, ...], *leaves: np.ndarray) -> np.ndarray:
        is_faces = jax.tree_util.keystr(path).endswith("leaf_faces")
        rows = max(map(len, leaves))
        result = np.full((len(leaves), rows, *leaves[0].shape[1:]), -1 if is_faces else 0, leaves[0].dtype)
        for row, leaf in zip(result, leaves, strict=True):
            row[: len(leaf)] = leaf
        return result

    stacked = jax.tree.map_with_path(stack, *parts)
    return tree.outside_any_trace(lambda: jax.device_put(stacked), x64=stacked.dtype == np.float64)


def _with_empty_solids(arrays: MeshArrays) -> MeshArrays:
    """A scene without triangles has no `solids`, so it gets empty boxes, whose lower corner is above the upper."""
    count, word = len(arrays.topology.roots), arrays.vertex_bits.dtype
    lower, upper = (np.full((count, 3), end, arrays.dtype).view(word) for end in (np.inf, -np.inf))
    solids = Solids(lower, upper, np.zeros((count, 3), np.int32), np.ones(count, np.int32))  # type: ignore[arg-type]
    return dataclasses.replace(arrays, solids=solids)
