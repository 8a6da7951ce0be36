# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, empty-body, attr-defined, operator"
"""The kernels that find which face each ray hits. None of them is differentiated."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import warp as wp

from warplayers.core import kernel_op
from warplayers.raycast.native import WIDTH, snippet
from warplayers.raycast.surface_kernels import ray_in_frame


class SearchOps(NamedTuple):
    mesh: Callable[..., Any]
    scene: Callable[..., Any]


@functools.cache
def search_ops(real: type, word: type, one_lane: bool = False) -> SearchOps:
    """The searches of one precision. `one_lane` makes a CPU run the form that a GPU runs, so that it can be tested.

    `origins`, `near` and `far` hold one element for each ray, or one for all.
    """
    vec3 = wp.types.vector(3, real)
    mat33 = wp.types.matrix((3, 3), real)
    options = "#define WARPLAYERS_ONE_LANE\n" if one_lane else ""

    @wp.func_native(options + snippet("ray.h", "traverse.h"))
    def closest_hit(
        children: wp.array2d[int],
        leaf_faces: wp.array2d[int],
        boxes: wp.array3d[word],
        corners: wp.array3d[word],
        root: int,
        origin: vec3,
        direction: vec3,
        nearest: real,
        farthest: wp.float64,
    ) -> wp.vec2d:
        """The distance and the face, or `farthest` and -1."""

    @wp.func_native(options + snippet("ray.h", "cull.h"))
    def boxes_entered(
        boxes: wp.array3d[real], group: int, origin: vec3, direction: vec3, nearest: real, farthest: wp.float64
    ) -> int:
        """One bit for each slot."""

    @wp.kernel
    def search_mesh(
        directions: wp.array[vec3],
        origins: wp.array[vec3],
        near: wp.array[real],
        far: wp.array[real],
        children: wp.array2d[int],
        leaf_faces: wp.array2d[int],
        boxes: wp.array3d[word],
        corners: wp.array3d[word],
        distance: wp.array[real],
        face: wp.array[int],
    ) -> None:
        ray = wp.tid()
        origin = origins[wp.min(ray, origins.shape[0] - 1)]
        nearest = near[wp.min(ray, near.shape[0] - 1)]
        farthest = wp.float64(far[wp.min(ray, far.shape[0] - 1)])
        found = closest_hit(children, leaf_faces, boxes, corners, 0, origin, directions[ray], nearest, farthest)
        distance[ray] = real(found[0])
        face[ray] = int(found[1])

    @wp.kernel
    def search_scene(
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
        distance: wp.array[real],
        face: wp.array[int],
        mesh: wp.array[int],
    ) -> None:
        ray = wp.tid()
        origin = origins[wp.min(ray, origins.shape[0] - 1)]
        direction = directions[ray]
        nearest = near[wp.min(ray, near.shape[0] - 1)]
        best = wp.float64(far[wp.min(ray, far.shape[0] - 1)])
        best_face = int(-1)
        best_mesh = int(-1)
        for group in range(world_boxes.shape[0]):
            entered = boxes_entered(world_boxes, group, origin, direction, nearest, best)
            index = group * WIDTH
            while entered != 0 and index < roots.shape[0]:
                if (entered & 1) != 0:
                    position, rotation = wp.vec3d(positions[index]), wp.mat33d(rotations[index])
                    start, along = ray_in_frame(position, rotation, wp.vec3d(origin), wp.vec3d(direction))
                    found = closest_hit(
                        children, leaf_faces, boxes, corners, roots[index], vec3(start), vec3(along), nearest, best
                    )
                    if int(found[1]) >= 0 and (found[0] < best or best_mesh < 0):
                        best = found[0]
                        best_face = int(found[1])
                        best_mesh = index
                entered = entered >> 1
                index += 1
        distance[ray] = real(best)
        face[ray] = best_face
        mesh[ray] = best_mesh

    return SearchOps(
        mesh=kernel_op(search_mesh, outputs=("distance", "face"), check_bounds=False),
        scene=kernel_op(search_scene, outputs=("distance", "face", "mesh"), check_bounds=False),
    )
