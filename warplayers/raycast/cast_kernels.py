# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, empty-body, attr-defined, operator"
"""The kernel that finds which face each ray hits. It is not differentiated."""

import functools
from typing import Any

import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.raycast.native import snippet

CPU_BLOCK = 64
"""The rays that take turns in one thread of a CPU. Their state must fit in its first cache."""


@functools.cache
def search_op(real: type, word: type, for_cpu: bool) -> Op:
    """The search of one precision, in the form that suits a CPU or a GPU. A CPU can run either.

    `origins`, `near` and `far` hold one element for each ray, or one for all. With no `world_boxes`, the rays meet the
    first mesh where it is. The results come in rows, one for each thread, and may end in a few spare entries.
    """
    vec3 = wp.types.vector(3, real)
    mat33 = wp.types.matrix((3, 3), real)
    most = CPU_BLOCK if for_cpu else 1
    rows = wp.types.matrix((most, 3), wp.float64)

    @wp.func_native(snippet("ray.h", "stack.h", "traverse.h", BLOCK=most, VECTORISED=int(for_cpu)))
    def first_hits(
        first: int,
        count: int,
        directions: wp.array[vec3],
        origins: wp.array[vec3],
        near: wp.array[real],
        far: wp.array[real],
        children: wp.array2d[int],
        leaf_faces: wp.array2d[int],
        boxes: wp.array3d[word],
        corners: wp.array3d[word],
        roots: wp.array[int],
        positions: wp.array[vec3],
        rotations: wp.array[mat33],
        world_boxes: wp.array3d[real],
    ) -> rows:
        """The distance, face and mesh for each of `count` rays from `first` on."""

    @wp.kernel
    def search_faces(
        directions: wp.array[vec3],
        origins: wp.array[vec3],
        near: wp.array[real],
        far: wp.array[real],
        children: wp.array2d[int],
        leaf_faces: wp.array2d[int],
        boxes: wp.array3d[word],
        corners: wp.array3d[word],
        roots: wp.array[int],
        positions: wp.array[vec3],
        rotations: wp.array[mat33],
        world_boxes: wp.array3d[real],
        distance: wp.array2d[real],
        face: wp.array2d[int],
        mesh: wp.array2d[int],
    ) -> None:
        block = wp.tid()
        first = block * distance.shape[1]
        count = wp.min(wp.min(directions.shape[0] - first, distance.shape[1]), most)
        found = first_hits(
            first, count, directions, origins, near, far, children, leaf_faces, boxes, corners, roots, positions,
            rotations, world_boxes,
        )  # fmt: skip
        for ray in range(count):
            distance[block, ray] = real(found[ray, 0])
            face[block, ray] = int(found[ray, 1])
            mesh[block, ray] = int(found[ray, 2])

    def block_count(directions: Any) -> int:
        return -(-directions.shape[0] // most)

    def blocks(directions: Any) -> tuple[int, int]:
        return block_count(directions), min(directions.shape[0], most)

    outputs = dict.fromkeys(("distance", "face", "mesh"), blocks)
    return kernel_op(search_faces, outputs=outputs, dim=block_count, check_bounds=False)
