# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
"""The kernels that find each point's closest shape and face, and its side. They are not differentiated."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp

from warplayers.collision.inside_kernels import ASIDE, inside_function
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import ELLIPSOID, frames_struct, primitives_struct, solids_struct, tree_struct
from warplayers.shapes.primitive_kernels import primitive_functions
from warplayers.shapes.search_kernels import search_functions


@functools.cache
def found_struct(real: type) -> type:
    @wp.struct
    class Found:
        shape: wp.array[int]  # -1 if there is none
        face: wp.array[int]  # in the scene's numbering, and -1 for a primitive
        distance: wp.array[real]  # signed
        blur: wp.array[real]  # how far the point that was searched for may lie from the one given

    return Found


@functools.cache
def primitive_search_op(real: type) -> Callable[..., Any]:
    """Gives the primitive of least signed distance, that distance, and the normal in the primitive's frame."""
    vec3 = wp.types.vector(3, real)
    Frames, Primitives = frames_struct(real), primitives_struct(real)
    functions = primitive_functions(real)
    half_extents, is_sound, support = functions.half_extents, functions.is_sound, functions.support
    simple_normal, ellipsoid_normal = functions.simple_normal, functions.ellipsoid_normal

    @wp.kernel
    def search_primitives(
        points: wp.array[vec3],
        primitives: Primitives,
        frames: Frames,
        shape: wp.array[int],
        distance: wp.array[real],
        normal: wp.array[vec3],
    ) -> None:
        query = wp.tid()
        best, best_shape, best_normal = real(wp.inf), int(-1), vec3()
        for index in range(primitives.shapes.shape[0]):
            each = primitives.shapes[index]
            kind = primitives.kinds[each]
            half = half_extents(kind, primitives.sizes[each])
            local = (points[query] - frames.positions[each]) * frames.rotations[each]
            if not is_sound(half):
                continue
            if kind == ELLIPSOID:
                if wp.max(wp.abs(local) - half) >= best:  # Not even its box is nearer.
                    continue
                outward = ellipsoid_normal(half, local)
            else:
                outward = simple_normal(kind, half, local)
            signed = wp.dot(outward, local) - support(kind, half, outward)
            if signed < best and wp.isfinite(signed):
                best = signed
                best_shape = each
                best_normal = outward
        shape[query] = best_shape
        distance[query] = best
        normal[query] = best_normal

    return kernel_op(search_primitives, outputs=("shape", "distance", "normal"))


@functools.cache
def mesh_search_op(real: type) -> Callable[..., Any]:
    """Gives the mesh of least signed distance, where that is under `limit`, which has an entry for each point."""
    vec3 = wp.types.vector(3, real)
    Tree, Frames, Found = tree_struct(real), frames_struct(real), found_struct(real)
    Solids, is_inside = solids_struct(real), inside_function(real)
    nearest_face = search_functions(real).nearest_face
    farthest = float(np.finfo(wp.dtype_to_numpy(real)).max) ** 0.5 / 16

    @wp.kernel
    def search_meshes(
        points: wp.array[vec3], limit: wp.array[real], tree: Tree, solids: Solids, frames: Frames, found: Found
    ) -> None:
        query = wp.tid()
        best, best_shape, best_face, blur = real(limit[query]), int(-1), int(-1), real(0.0)
        for mesh in range(tree.roots.shape[0]):
            lower, upper = wp.cast(solids.lower_bits[mesh], vec3), wp.cast(solids.upper_bits[mesh], vec3)
            exact = (wp.vec3d(points[query]) - wp.vec3d(frames.positions[mesh])) * wp.mat33d(frames.rotations[mesh])
            if lower[0] > upper[0] or not wp.isfinite(exact):
                continue
            # From so far away that a square would overflow, every face is as near as any other.
            point = vec3(exact * wp.min(wp.float64(1.0), wp.float64(farthest) / wp.max(wp.abs(exact))))
            gap = wp.length(wp.max(wp.max(lower - point, point - upper), vec3()))
            step = wp.float64(ASIDE) * wp.float64(wp.max(upper - lower))
            is_terrain = wp.dot(solids.up[mesh], solids.up[mesh]) != 0
            inside = bool(False)
            if gap == real(0.0) or is_terrain:
                inside = is_inside(tree, solids, mesh, exact, step)
            if inside or gap < best:
                face, square = nearest_face(tree, tree.roots[mesh], point, wp.where(inside, real(wp.inf), best * best))
                signed = wp.where(inside, -wp.sqrt(square), wp.sqrt(square))
                if face >= 0 and signed < best:
                    best = signed
                    best_shape = mesh
                    best_face = face
                    blur = real(wp.min(wp.length(wp.vec3d(vec3(exact)) - exact), wp.float64(farthest)) + step)
        found.shape[query] = best_shape
        found.face[query] = best_face
        found.distance[query] = best
        found.blur[query] = blur

    return kernel_op(search_meshes, check_bounds=False, vectorize=False)
