"""The bounding volume hierarchy, as plain arrays.

A tree's *topology* says which triangles lie under which node, and is built once, on the host. Its boxes are *fitted*
to the vertices, which can happen inside a computation. Any topology gives right results for any vertices.

A node has `WIDTH` *slots* for children, and a leaf as many for triangles. A *span* is a range `(start, end)`. An array
whose name ends in `_bits` holds floats as unsigned integers of the same bits, its *words*.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt

from warplayers.shapes import rim
from warplayers.shapes.kernel_types import PRECISIONS
from warplayers.shapes.native import WIDTH
from warplayers.shapes.solid_kernels import solid_ops
from warplayers.shapes.tree_kernels import build_op, fit_ops

T = TypeVar("T")


class Topology(NamedTuple):
    """The trees of one mesh or of several, which then share their numbering."""

    faces: Int[np.ndarray, "faces 3"]
    children: Int[np.ndarray, "nodes WIDTH"]  # A node's index, or the complement of a leaf's.
    spans: Int[np.ndarray, "nodes WIDTH 2"]  # The leaves under each slot: none for an unused one.
    leaf_faces: Int[np.ndarray, "leaves WIDTH"]  # -1 for an unused slot.
    roots: Int[np.ndarray, " meshes"]
    first_faces: Int[np.ndarray, " meshes"]
    rims: rim.Rims | None = None  # None in a pickle of version 0.1.0
    up: Int[np.ndarray, "meshes 3"] | None = None  # The axis that a terrain faces, or zero. Likewise.


class Solids(NamedTuple):
    """What each mesh bounds, as `solid_kernels.py` finds it."""

    lower_bits: UInt[jax.Array, "meshes 3"]  # The corners of its box.
    upper_bits: UInt[jax.Array, "meshes 3"]
    up: Int[jax.Array, "meshes 3"]  # As in the topology, unless the vertices have turned the terrain away.
    orientation: Int[jax.Array, " meshes"]  # -1 for a mesh whose faces point inward, or else 1.


class FileShape(NamedTuple):
    """What a step needs to know of a shape from an MJCF file, before it sees any array."""

    place: int  # Its index in its scene.
    is_plane: bool
    friction: float | None
    contact_filter: Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FileShapes:
    """A file's masks decide which pairs a step is compiled for, so they cannot be leaves."""

    shapes: tuple[FileShape, ...] | None = ()  # None for a stack of scenes that differ in them.


class Colliders(NamedTuple):
    """What a scene has besides triangles. A primitive has an empty tree."""

    primitives: Int[jax.Array, " primitives"]  # Which shapes are no meshes.
    kinds: Int[jax.Array, " shapes"]  # Indices into KINDS.
    size_bits: UInt[jax.Array, "shapes 3"]
    position_bits: UInt[jax.Array, "shapes 3"]
    quaternion_bits: UInt[jax.Array, "shapes 4"]
    friction_bits: UInt[jax.Array, " shapes"]  # Infinite for a shape that has none, or is in `from_files`.
    from_files: FileShapes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MeshArrays:
    """A mesh or a scene with its tree, as a pytree. Get it from `arrays()`, and give it wherever a scene is taken.

    Its leaves are opaque, and all are integers: the coordinates are stored as bits. So no optimiser or mixed-precision
    cast moves the vertices behind the tree's back. To move them, pass `vertices=`.
    """

    topology: Topology
    vertex_bits: UInt[jax.Array, "vertices 3"]
    box_bits: UInt[jax.Array, "nodes 6 WIDTH"]  # The slots' lower corners, then their upper ones.
    corner_bits: UInt[jax.Array, "leaves 9 WIDTH"]  # NaN for an unused slot.
    dtype: np.dtype = dataclasses.field(metadata={"static": True})
    is_scene: bool = dataclasses.field(metadata={"static": True})
    solids: Solids | None = None
    colliders: Colliders | None = None  # None if there are only bare meshes

    @property
    def vertices(self) -> Float[jax.Array, "V 3"]:
        """The vertices, `(V, 3)`, in metres."""
        return lax.bitcast_convert_type(self.vertex_bits, self.dtype)

    def __repr__(self) -> str:
        return f"MeshArrays({self.dtype}, is_scene={self.is_scene})"


def check_arrays(owner: str, name: str, arrays: MeshArrays) -> None:
    """Refuses leaves whose shapes or types have changed: the traversal reads them without further checks."""
    topology, word, index = arrays.topology, PRECISIONS[arrays.dtype].word_dtype, np.dtype(np.int32)
    # Each is a tuple of one length, or is empty if its array has lost all its axes.
    nodes, leaves, meshes = (np.shape(array)[:1] for array in (topology.children, topology.leaf_faces, topology.roots))
    expected: list[tuple[Any, tuple[int, ...], np.dtype]] = [
        (topology.faces, (*np.shape(topology.faces)[:1], 3), index),
        (topology.children, (*nodes, WIDTH), index),
        (topology.spans, (*nodes, WIDTH, 2), index),
        (topology.leaf_faces, (*leaves, WIDTH), index),
        (topology.roots, (max((*meshes, 1)) if arrays.is_scene else 1,), index),
        (topology.first_faces, meshes, index),
        (arrays.vertex_bits, (*np.shape(arrays.vertex_bits)[:1], 3), word),
        (arrays.box_bits, (*nodes, 6, WIDTH), word),
        (arrays.corner_bits, (*leaves, 9, WIDTH), word),
    ]
    if (rims := topology.rims) is not None:
        expected += [(rims.edges, (*np.shape(rims.edges)[:1], 2), index)]
        for runs in (rims.at_rest, rims.when_moved):
            expected += [(runs.span, (*meshes, 2), index), (runs.is_watertight, meshes, index)]
        expected += [(topology.up, (*meshes, 3), index)]
    if (solids := arrays.solids) is not None:
        expected += [(corner, (*meshes, 3), word) for corner in (solids.lower_bits, solids.upper_bits)]
        expected += [(solids.up, (*meshes, 3), index), (solids.orientation, meshes, index)]
    if (colliders := arrays.colliders) is not None:
        expected += [
            (colliders.primitives, np.shape(colliders.primitives)[:1], index),
            (colliders.kinds, meshes, index),
        ]
        expected += [(bits, (*meshes, 3), word) for bits in (colliders.size_bits, colliders.position_bits)]
        expected += [(colliders.quaternion_bits, (*meshes, 4), word), (colliders.friction_bits, meshes, word)]
    for leaf, shape, dtype in expected:
        found = np.shape(leaf), getattr(leaf, "dtype", None)
        if found != (shape, dtype):
            raise ValueError(
                f"{owner}: '{name}' is no longer what arrays() returned: a leaf has the shape {found[0]} and the "
                f"type {found[1]}, where {shape} and {dtype} belong.\nPass it on unchanged, in the same x64 mode. "
                "To move the vertices, use vertices=. To run a batch, use jax.vmap."
            )


def with_file_shapes(arrays: MeshArrays, from_files: FileShapes) -> MeshArrays:
    if arrays.colliders is None or arrays.colliders.from_files == from_files:
        return arrays
    return dataclasses.replace(arrays, colliders=arrays.colliders._replace(from_files=from_files))


def outside_any_trace(work: Callable[[], T], *, x64: bool = False) -> T:
    """Runs JAX code at once, whatever trace, device mesh or mode the caller is in. All of those belong to a thread."""

    def run() -> T:
        with jax.enable_x64(x64):
            return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def build(
    vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"], find_up: Callable[[], np.ndarray]
) -> Topology:
    """The topology for a validated mesh."""
    # The tree's build takes one core, so the rest is found on another.
    with ThreadPoolExecutor(1) as pool:
        rims, up = pool.submit(rim.find, vertices, faces), pool.submit(find_up)
        return _tree_of(vertices, faces)._replace(rims=rims.result(), up=up.result()[None])


def _tree_of(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]) -> Topology:
    if len(faces) <= WIDTH:  # A root with one leaf.
        order = np.arange(len(faces), dtype=np.int32)
        children, face_spans = np.zeros((1, WIDTH), np.int32), np.zeros((1, WIDTH, 2), np.int32)
        face_spans[0, 0, 1] = len(faces)
    else:
        order, children, face_spans = outside_any_trace(lambda: _split(_normalised(vertices), faces))

    # The leaves cut `order` into consecutive spans. Counting the cuts before a face gives the number of its leaf.
    is_leaf = (children == 0) & (face_spans[..., 1] > face_spans[..., 0])
    is_cut = np.zeros(len(faces) + 1, bool)
    is_cut[face_spans[is_leaf]] = True
    spans = (np.cumsum(is_cut, dtype=np.int32) - is_cut)[face_spans]

    cuts = np.flatnonzero(is_cut)
    slots = cuts[:-1, None] + np.arange(WIDTH)
    leaf_faces = np.where(slots < cuts[1:, None], order.take(slots, mode="clip"), np.int32(-1))
    children, zero = np.where(is_leaf, ~spans[..., 0], children), np.zeros(1, np.int32)
    return Topology(faces, children, spans, leaf_faces, roots=zero, first_faces=zero)


def _normalised(vertices: np.ndarray) -> np.ndarray:
    """The vertices moved and scaled to where float32 tells most of them apart, and no area overflows."""
    sample = vertices[:: len(vertices) // 1000 + 1] / 4  # Quarters have differences that cannot overflow.
    centre = np.median(sample, axis=0)
    size = np.median(np.abs(sample - centre).max(axis=1)) or 1.0
    with np.errstate(over="ignore"):
        return np.clip((vertices / 4 - centre) / size, -1e12, 1e12).astype(np.float32)


def _split(
    vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]
) -> tuple[Int[np.ndarray, " F"], Int[np.ndarray, "nodes WIDTH"], Int[np.ndarray, "nodes WIDTH 2"]]:
    """The faces in the tree's order; each slot's child node, or 0 for a leaf; and each slot's span of that order."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        tree = jax.device_get(build_op()(vertices, faces))
    count = tree.node_count[0]
    return tree.order, tree.children[:count], tree.spans[:count]


def merge(topologies: Sequence[Topology], vertex_counts: Sequence[int], members: Sequence[int]) -> Topology:
    """One numbering for several trees. `members` picks the tree of each mesh, so that equal meshes can share one."""
    parts, first_vertices = [], []
    vertex = face = node = leaf = 0
    for tree, vertex_count in zip(topologies, vertex_counts, strict=True):
        first_vertices.append(vertex)
        parts.append(
            Topology(
                faces=tree.faces + vertex,
                children=np.where(tree.children < 0, tree.children - leaf, tree.children + node),
                spans=tree.spans + leaf,
                leaf_faces=np.where(tree.leaf_faces < 0, tree.leaf_faces, tree.leaf_faces + face),
                roots=tree.roots + node,
                first_faces=tree.first_faces + face,
                up=tree.up,
            )
        )
        vertex, face = vertex + vertex_count, face + len(tree.faces)
        node, leaf = node + len(tree.children), leaf + len(tree.leaf_faces)
    columns = [name for name in Topology._fields if name != "rims"]
    merged = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    merged |= {name: merged[name][list(members)] for name in ("roots", "first_faces", "up")}
    rims = [tree.rims for tree in topologies if tree.rims is not None]
    return Topology(**merged, rims=rim.merge(rims, first_vertices, list(members)))


def fit(topology: Topology, vertices: Float[jax.Array, "V 3"], is_scene: bool) -> MeshArrays:
    """The tree with its boxes round `vertices`. A triangle with a non-finite corner is left out."""
    real, word, word_dtype = PRECISIONS[vertices.dtype]
    ops = fit_ops(real, word)
    vertices = lax.stop_gradient(vertices)
    corner_bits, leaf_bounds = ops.leaves(vertices, topology.faces, topology.leaf_faces)
    box_bits = ops.nodes(topology.spans, leaf_bounds, ops.groups(leaf_bounds))
    vertex_bits = lax.bitcast_convert_type(vertices, word_dtype)
    return MeshArrays(topology, vertex_bits, box_bits, corner_bits, vertices.dtype, is_scene)


def solids_of(arrays: MeshArrays, rim_edges: ArrayLike, runs: rim.Runs) -> Solids:
    real, word, _ = PRECISIONS[arrays.dtype]
    ops = solid_ops(real, word)
    meshes = {
        "roots": arrays.topology.roots,
        "spans": arrays.topology.spans,
        "box_bits": arrays.box_bits,
        "corner_bits": arrays.corner_bits,
        "vertex_bits": arrays.vertex_bits,
        "rim_edges": rim_edges,
        "rims": runs.span,
        "up": arrays.topology.up,
    }
    return Solids(**ops.describe(meshes, ops.sums(meshes)))


def fit_now(topology: Topology, vertices: Float[np.ndarray, "V 3"], dtype: np.dtype, is_scene: bool) -> MeshArrays:
    """`fit` for host data, with its solids, and with concrete results even inside a trace."""

    def work() -> MeshArrays:
        arrays = _fit_with_solids(topology, jnp.asarray(vertices.astype(dtype)), is_scene)
        return jax.block_until_ready(arrays)

    return outside_any_trace(work, x64=dtype == np.float64)


@functools.partial(jax.jit, static_argnames="is_scene")
def _fit_with_solids(topology: Topology, vertices: jax.Array, is_scene: bool) -> MeshArrays:
    arrays = fit(topology, vertices, is_scene)
    if topology.rims is None or not len(topology.faces):
        return arrays
    return dataclasses.replace(arrays, solids=solids_of(arrays, topology.rims.edges, topology.rims.at_rest))
