"""Fills the structs of `pair_types.py`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Real
from numpy.typing import ArrayLike

from warplayers._support.arrays import shaped
from warplayers._support.sharding import unsplit
from warplayers._support.transforms import Vector
from warplayers.collision.hulls import hull_of, hull_tables
from warplayers.shapes import Collider, Mesh
from warplayers.shapes.collider import size_table
from warplayers.shapes.kernel_types import KINDS, MESH, PRECISIONS
from warplayers.shapes.native import WIDTH
from warplayers.shapes.placed import Placed, refuse_negative_sizes


class ColliderTable(NamedTuple):
    """The struct `Colliders` on the host."""

    kinds: Int[np.ndarray, " C"]
    rows: Int[np.ndarray, " C"]
    positions: Float[np.ndarray, "C 3"]
    quaternions: Float[np.ndarray, "C 4"]
    sizes: Float[np.ndarray, "C 3"]
    hull_indices: Int[np.ndarray, " C"]
    hulls: dict[str, np.ndarray]

    def astype(self, dtype: np.dtype) -> "ColliderTable":
        floats = {name: getattr(self, name).astype(dtype) for name in ("positions", "quaternions", "sizes")}
        return self._replace(**floats)

    def struct(self, dtype: np.dtype, sizes: Real[jax.Array, "C 3"] | None = None) -> dict[str, Any]:
        """For a kernel, with `sizes` in place of the colliders' own."""
        struct = self.astype(dtype)._asdict()
        return struct if sizes is None else struct | {"sizes": unsplit(sizes).astype(dtype)}


def collider_table(
    owner: str, colliders: Sequence[Collider], mounts: Sequence[tuple[int, Vector, Vector]]
) -> ColliderTable:
    """Reads the colliders' mesh files and builds their hulls, so keep the result.

    `mounts` has, for each collider, the row of its node, and its position and its quaternion on that node.
    """
    meshes: dict[Mesh, int] = {}
    hull_indices = np.full(len(colliders), -1, np.int32)
    for index, collider in enumerate(colliders):
        if collider.shape not in KINDS:
            raise ValueError(
                f"{owner}: collider {index} has a shape of a kind that cannot be read, such as a height field.\n"
                f"Remove it from its link, or replace it with one of {KINDS}."
            )
        if collider.shape == "mesh":
            mesh = collider._required_mesh(owner)
            if not len(mesh.vertices):
                raise ValueError(f"{owner}: collider {index} is a mesh with no vertices, so it has no hull. Remove it.")
            hull_indices[index] = meshes.setdefault(mesh, len(meshes))
    return ColliderTable(
        kinds=np.array([KINDS.index(collider.shape) for collider in colliders], np.int32),
        rows=np.array([mount[0] for mount in mounts], np.int32),
        positions=np.array([mount[1] for mount in mounts], np.float64).reshape(-1, 3),
        quaternions=np.array([mount[2] for mount in mounts], np.float64).reshape(-1, 4),
        sizes=size_table(colliders),
        hull_indices=hull_indices,
        hulls=hull_tables([hull_of(mesh) for mesh in meshes]),
    )


def checked_sizes(
    owner: str, name: str, kinds: Int[np.ndarray, " C"], value: ArrayLike | None, meaning: str
) -> jax.Array | None:
    if value is None:
        return None
    sizes = shaped(owner, name, value, (len(kinds), 3), meaning)
    refuse_negative_sizes(owner, name, kinds, value, f"Give it {meaning}.")
    return sizes


def checked_collider_sizes(owner: str, kinds: Int[np.ndarray, " C"], value: ArrayLike | None) -> jax.Array | None:
    meaning = "a row for each of robot.colliders, as in robot.collider_sizes"
    return checked_sizes(owner, "collider_sizes", kinds, value, meaning)


def obstacles(scene: Placed | None, dtype: np.dtype) -> dict[str, Any]:
    """The struct `Obstacles`. None gives a scene of no shapes."""
    struct = _no_obstacles(dtype)
    if scene is None:
        return struct
    # A scene of meshes alone has no table of kinds or of sizes.
    count = len(scene.arrays.topology.roots)
    struct |= {"kinds": np.full(count, MESH, np.int32), "sizes": np.zeros((count, 3), dtype), "frames": scene.frames}
    if scene.primitives is not None:
        struct |= {"kinds": scene.primitives["kinds"], "sizes": scene.primitives["sizes"]}
    if scene.has_triangles:
        faces = scene.arrays.topology.faces
        struct |= {"vertices": scene.vertices, "faces": faces, "tree": scene.tree, "solids": scene.solids}
    return struct


def _no_obstacles(dtype: np.dtype) -> dict[str, Any]:
    def ints(*row: int) -> np.ndarray:
        return np.zeros((0, *row), np.int32)

    def words(*row: int) -> np.ndarray:
        return np.zeros((0, *row), PRECISIONS[dtype].word_dtype)

    points = np.zeros((0, 3), dtype)
    tree = {"roots": ints(), "children": ints(WIDTH), "leaf_faces": ints(WIDTH)}
    solids = {"up": ints(3), "orientation": ints(), "is_watertight": ints(), "rims": ints(2), "rim_edges": ints(2)}
    return {
        "kinds": ints(),
        "sizes": points,
        "frames": {"positions": points, "rotations": np.zeros((0, 3, 3), dtype)},
        "vertices": points,
        "faces": ints(3),
        "tree": tree | {"box_bits": words(6, WIDTH), "corner_bits": words(9, WIDTH)},
        "solids": solids | {"lower_bits": words(3), "upper_bits": words(3), "vertex_bits": words(3)},
    }
