# mypy: disable-error-code="valid-type, type-arg"
"""The structs in which kernels take a robot's colliders and a scene, for each precision. `tables.py` fills them."""

import functools

import warp as wp

from warplayers.collision.convex_kernels import Hulls
from warplayers.shapes.kernel_types import frames_struct, solids_struct, tree_struct


@functools.cache
def colliders_struct(real: type) -> type:
    vec3 = wp.types.vector(3, real)

    @wp.struct
    class Colliders:
        kinds: wp.array[int]  # Indices into KINDS.
        rows: wp.array[int]  # The caller's number for the node that each is on.
        positions: wp.array[vec3]  # On that node.
        quaternions: wp.array[wp.types.quaternion(real)]
        sizes: wp.array[vec3]
        hull_indices: wp.array[int]  # -1 for a primitive
        hulls: Hulls

    return Colliders


@functools.cache
def obstacles_struct(real: type) -> type:
    """A scene. Without triangles, the arrays that describe them may be empty."""
    vec3 = wp.types.vector(3, real)
    Frames, Tree, Solids = frames_struct(real), tree_struct(real), solids_struct(real)

    @wp.struct
    class Obstacles:
        kinds: wp.array[int]  # One for each shape.
        sizes: wp.array[vec3]
        frames: Frames
        vertices: wp.array[vec3]
        faces: wp.array[wp.vec3i]
        tree: Tree
        solids: Solids

    return Obstacles


@functools.cache
def nodes_struct(real: type) -> type:
    """Where the nodes that the colliders are on lie in the world."""

    @wp.struct
    class Nodes:
        position: wp.array[wp.types.vector(3, real)]
        quaternion: wp.array[wp.types.quaternion(real)]

    return Nodes
