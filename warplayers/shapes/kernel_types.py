# mypy: disable-error-code="valid-type, type-arg"
"""The structs in which kernels take a scene, for each precision."""

import functools
from typing import NamedTuple

import numpy as np
import warp as wp

from warplayers.shapes.native import WIDTH


class Precision(NamedTuple):
    real: type  # Warp's float.
    word: type  # Warp's unsigned integer of as many bits.
    word_dtype: np.dtype


PRECISIONS = {
    np.dtype(np.float32): Precision(wp.float32, wp.uint32, np.dtype(np.uint32)),
    np.dtype(np.float64): Precision(wp.float64, wp.uint64, np.dtype(np.uint64)),
}

KINDS = ("mesh", "plane", "sphere", "capsule", "cylinder", "box", "ellipsoid")
MESH, PLANE, SPHERE, CAPSULE, CYLINDER, BOX, ELLIPSOID = range(len(KINDS))


def _word_of(real: type) -> type:
    return next(precision.word for precision in PRECISIONS.values() if precision.real is real)


@functools.cache
def tree_struct(real: type) -> type:
    """The trees of a scene's shapes, as in `MeshArrays`. A node's or a leaf's rows are read in one piece."""
    word = _word_of(real)

    @wp.struct
    class Tree:
        roots: wp.array[int]
        children: wp.array[wp.types.vector(WIDTH, wp.int32)]
        leaf_faces: wp.array2d[int]
        box_bits: wp.array[wp.types.matrix((6, WIDTH), word)]
        corner_bits: wp.array[wp.types.matrix((9, WIDTH), word)]

    return Tree


@functools.cache
def solids_struct(real: type) -> type:
    """What decides which points are inside each mesh."""
    words3 = wp.types.vector(3, _word_of(real))

    @wp.struct
    class Solids:
        lower_bits: wp.array[words3]
        upper_bits: wp.array[words3]
        up: wp.array[wp.vec3i]
        orientation: wp.array[int]
        is_watertight: wp.array[int]
        rims: wp.array[wp.vec2i]
        rim_edges: wp.array[wp.vec2i]
        vertex_bits: wp.array[words3]

    return Solids


@functools.cache
def frames_struct(real: type) -> type:
    """Where each shape is in the world."""

    @wp.struct
    class Frames:
        positions: wp.array[wp.types.vector(3, real)]
        rotations: wp.array[wp.types.matrix((3, 3), real)]

    return Frames


@functools.cache
def primitives_struct(real: type) -> type:
    """The shapes that are no meshes. `shapes` lists them, and indexes the other arrays."""

    @wp.struct
    class Primitives:
        shapes: wp.array[int]
        kinds: wp.array[int]
        sizes: wp.array[wp.types.vector(3, real)]

    return Primitives
