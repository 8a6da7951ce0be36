"""`ray_cast`: find each ray's face without gradients, then differentiate the hit on that face."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Real

from warplayers._support.arrays import as_jax, precision, vectors
from warplayers._support.custom_rules import keeping_rule
from warplayers._support.sharding import on_common_mesh, unsplit
from warplayers.geometry import Pose, normalised
from warplayers.raycast import arguments
from warplayers.raycast.cast_kernels import search_op
from warplayers.raycast.primitive_kernels import primitive_ops
from warplayers.raycast.surface_kernels import surface_ops
from warplayers.shapes import Mesh, MeshArrays, Scene, placed
from warplayers.shapes.kernel_types import PRECISIONS
from warplayers.shapes.native import WIDTH
from warplayers.shapes.placed import Changes, Placed, RobotScene
from warplayers.shapes.tree_kernels import face_in_mesh_op

Struct = dict[str, jax.Array]
"""The fields of a kernel's struct."""


class RayHits(NamedTuple):
    """Where rays first meet a surface. `...` is the shape of the rays. No gradient flows through a miss.

    Attributes:
        hit: `(...)`, bool.
        distance: `(...)`, in metres from the ray's origin. `far` for a miss.
        position: `(..., 3)`, in metres, in the frame of the rays. Zero for a miss.
        normal: `(..., 3)`, the face's unit normal by the right-hand rule, or a primitive's outward one, whichever side
            was hit. Zero for a miss.
        face: `(...)`, int32, an index into the faces of the mesh that was hit. -1 for a miss or a primitive.
        barycentric: `(..., 3)`, the weights of the face's three vertices, which sum to one. Zero where `face` is -1.
        mesh: `(...)`, int32, an index into `scene.meshes`, and 0 for a lone mesh. -1 for a miss.
    """

    hit: Bool[jax.Array, "*rays"]
    distance: Float[jax.Array, "*rays"]
    position: Float[jax.Array, "*rays 3"]
    normal: Float[jax.Array, "*rays 3"]
    face: Int[jax.Array, "*rays"]
    barycentric: Float[jax.Array, "*rays 3"]
    mesh: Int[jax.Array, "*rays"]


def ray_cast(
    mesh: Mesh | Scene | MeshArrays | RobotScene,
    origins: Real[ArrayLike, "*#rays 3"],
    directions: Real[ArrayLike, "*#rays 3"],
    vertices: Real[ArrayLike, "V 3"] | None = None,
    near: ArrayLike = 0.0,
    far: ArrayLike = math.inf,
    *,
    poses: Pose | None = None,
    sizes: Real[ArrayLike, "M 3"] | None = None,
) -> RayHits:
    """The first hit of each ray on either side of a surface, at a distance from `near` to `far`.

    Gradients reach `origins`, `directions`, `vertices`, `poses` and `sizes`, with each ray kept on the face that it
    hit. So silhouettes carry no gradient. Under `jax.jit`, a field of the result that is not used is not computed.

    Args:
        mesh: a `Mesh`, a `Scene`, the `arrays()` of either, or a `RobotScene`.
        origins: `(R, 3)`, in metres. Any leading axes will do that broadcast with those of `directions`.
        directions: `(R, 3)`, of any length. A ray with a zero direction, or with a non-finite number, is a miss.
        vertices: `(V, 3)`, in metres, to use in place of `mesh.vertices`. The tree is fitted to them in the same
            computation. A triangle with a non-finite corner is never hit.
        near: in metres, at least 0. One number, or one for each ray.
        far: in metres, likewise.
        poses: where each shape is, in place of `scene.poses`: `(M, 3)` and `(M, 4)` for a scene, `(3,)` and `(4,)` for
            a lone mesh. Quaternions are normalised. A shape whose pose is not finite is left out.
        sizes: `(M, 3)`, in metres, in place of `scene.sizes`. The entries that a shape does not have are ignored.

    Returns:
        The hits, in float64 if the rays, `vertices`, `poses` or `sizes` are, and otherwise in float32.
    """
    mesh, poses = placed.with_poses(mesh, poses)
    changes = placed.checked_changes("ray_cast", "mesh", mesh, vertices, poses, sizes)
    origins = placed.checked_points("ray_cast", "origins", origins, mesh)
    directions = vectors("ray_cast", "directions", directions)
    arguments.check_range("ray_cast", near, far)
    dtype = precision(origins, directions, changes)
    near, far = as_jax(near, dtype), as_jax(far, dtype)
    _check_shapes(origins, directions, near, far)
    return _cast(placed.arrays_of(mesh, changes, dtype), origins, directions, near, far, changes)


def _check_shapes(origins: jax.Array, directions: jax.Array, near: jax.Array, far: jax.Array) -> None:
    try:
        rays = np.broadcast_shapes(origins.shape, directions.shape)[:-1]
    except ValueError:
        raise ValueError(
            f"ray_cast: 'origins' has the shape {origins.shape} and 'directions' {directions.shape}, which do not "
            "broadcast.\nGive one origin for each direction, or one for all."
        ) from None
    for name, limit in (("near", near), ("far", far)):
        last_axes = zip(reversed(limit.shape), reversed(rays), strict=False)
        if limit.ndim > len(rays) or any(length not in (1, wanted) for length, wanted in last_axes):
            raise ValueError(f"ray_cast: '{name}' has the shape {limit.shape}, but must be a number or fit {rays}.")


@jax.jit
def _cast(
    arrays: MeshArrays, origins: jax.Array, directions: jax.Array, near: jax.Array, far: jax.Array, changes: Changes
) -> RayHits:
    dtype, shape = near.dtype, jnp.broadcast_shapes(origins.shape, directions.shape)[:-1]
    origins, directions, near, far, changes = on_common_mesh((origins, directions, near, far, changes), arrays)
    scene = placed.place(arrays, changes, dtype)

    def flat(array: jax.Array, *element: int) -> jax.Array:
        """One row for each ray, or a single one that all share."""
        array = unsplit(array).astype(dtype)
        if array.size != math.prod(element):
            array = jnp.broadcast_to(array, (*shape, *element))
        return array.reshape(-1, *element)

    directions = jnp.broadcast_to(flat(directions, 3), (math.prod(shape), 3))
    rays = {"directions": directions, "origins": flat(origins, 3), "near": flat(near), "far": flat(far)}
    if scene.has_triangles:
        hits = _on_meshes(scene, rays, has_poses=changes.poses is not None or arrays.is_scene)
    else:
        hits = _misses(rays)
    if scene.primitives is not None:
        hits = _with_primitives(scene, rays, hits)
    hits = hits._replace(position=_position(hits.hit, rays["origins"], directions, hits.distance))
    return jax.tree.map(lambda field: field.reshape(shape + field.shape[1:]), hits)


def _misses(rays: Struct) -> RayHits:
    count = len(rays["directions"])
    zeros, no_index = jnp.zeros((count, 3), rays["far"].dtype), jnp.full(count, -1, jnp.int32)
    return RayHits(
        hit=jnp.zeros(count, bool),
        distance=jnp.broadcast_to(lax.stop_gradient(rays["far"]), count),
        position=zeros,
        normal=zeros,
        face=no_index,
        barycentric=zeros,
        mesh=no_index,
    )


def _on_meshes(scene: Placed, rays: Struct, *, has_poses: bool) -> RayHits:
    """The hits, with zeros for their positions."""
    surface, topology = surface_ops(PRECISIONS[scene.arrays.dtype].real), scene.arrays.topology
    found = _search(scene, rays, has_poses=has_poses)
    face, mesh = found["face"], found["mesh"]
    local_rays = jnp.broadcast_arrays(rays["origins"], rays["directions"])
    face_in_mesh, normal = face, surface.normal(face, topology.faces, scene.vertices)
    if has_poses:
        positions, rotations = scene.frames["positions"], scene.frames["rotations"]
        face_in_mesh = face_in_mesh_op()(mesh, topology.first_faces, face)
        local_rays = surface.rays_in_mesh(mesh, positions, rotations, *local_rays)
        normal = surface.vectors_in_world(mesh, rotations, normal)
    return RayHits(
        hit=face >= 0,
        distance=_differentiable(found["distance"], face, topology.faces, scene.vertices, *local_rays),
        position=jnp.zeros_like(normal),
        normal=normal,
        face=face_in_mesh,
        barycentric=surface.barycentric(face, topology.faces, scene.vertices, *local_rays),
        mesh=mesh,
    )


def _search(scene: Placed, rays: Struct, *, has_poses: bool) -> Struct:
    """Each ray's distance, face and mesh, with no gradient."""
    rays, frames = lax.stop_gradient((rays, scene.frames))
    real, count = PRECISIONS[scene.arrays.dtype].real, len(rays["directions"])
    if has_poses:
        world_boxes = _world_boxes(scene.arrays, frames["positions"], frames["rotations"])
    else:
        world_boxes = jnp.zeros((0, 6, WIDTH), scene.arrays.dtype)

    def search(for_cpu: bool) -> Struct:
        found = search_op(real, for_cpu)(rays, scene.tree, frames, world_boxes)
        return {name: rows.ravel()[:count] for name, rows in found.items()}

    return lax.platform_dependent(cpu=lambda: search(True), default=lambda: search(False))


def _with_primitives(scene: Placed, rays: Struct, hits: RayHits) -> RayHits:
    """Where a ray meets a primitive before it ends in `hits`, that takes their place."""
    ops = primitive_ops(PRECISIONS[scene.arrays.dtype].real)
    found = ops.search(*lax.stop_gradient((rays | {"far": hits.distance}, scene.primitives, scene.frames)))
    origins, directions = jnp.broadcast_arrays(rays["origins"], rays["directions"])
    own = ops.hit(origins, directions, found, scene.primitives, scene.frames)
    is_first = found["shape"] >= 0
    return hits._replace(
        hit=hits.hit | is_first,
        distance=jnp.where(is_first, own["distance"], hits.distance),
        normal=jnp.where(is_first[:, None], own["normal"], hits.normal),
        face=jnp.where(is_first, -1, hits.face),
        barycentric=jnp.where(is_first[:, None], 0, hits.barycentric),
        mesh=jnp.where(is_first, found["shape"], hits.mesh),
    )


@jax.custom_jvp
def _differentiable(distance: jax.Array, *inputs: jax.Array) -> jax.Array:
    """The distance that the search found, with the derivatives of the op that would compute it again from `inputs`."""
    return distance


@functools.partial(_differentiable.defjvp, symbolic_zeros=True)
def _differentiable_jvp(primals: tuple[jax.Array, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
    distance, *inputs = primals
    moving = {index: tangent for index, tangent in enumerate(tangents[1:]) if not isinstance(tangent, SymbolicZero)}

    def again(moved: dict[int, jax.Array]) -> jax.Array:
        op = surface_ops(PRECISIONS[distance.dtype].real).distance
        return op(*(moved.get(index, value) for index, value in enumerate(inputs)))

    _, tangent = jax.jvp(again, ({index: inputs[index] for index in moving},), (moving,))
    return keeping_rule(_differentiable, *primals), tangent


def _position(
    hit: Bool[jax.Array, " R"],
    origins: Float[jax.Array, "#R 3"],
    directions: Float[jax.Array, "R 3"],
    distance: Float[jax.Array, " R"],
) -> Float[jax.Array, "R 3"]:
    # Misses are masked before any product, where an infinity or a NaN would reach the gradient.
    hit = hit[:, None]
    unit = jnp.where(hit, normalised(directions), 0)
    return jnp.where(hit, origins + jnp.where(hit, distance[:, None], 0) * unit, 0)


def _world_boxes(
    arrays: MeshArrays, positions: Float[jax.Array, "M 3"], rotations: Float[jax.Array, "M 3 3"]
) -> Float[jax.Array, "groups 6 WIDTH"]:
    """A box round each posed mesh, along the world's axes, in groups that are laid out like the tree's nodes."""
    root_boxes = lax.bitcast_convert_type(arrays.box_bits[arrays.topology.roots], arrays.dtype)
    lower, upper = root_boxes[:, None, :3].min(axis=-1), root_boxes[:, None, 3:].max(axis=-1)  # (M, 1, 3)
    centre = positions + jnp.sum(rotations * (lower + upper) / 2, axis=-1)
    magnitude = jnp.abs(positions) + jnp.sum(jnp.abs(lower) + jnp.abs(upper), axis=-1)
    rounding = 16 * jnp.finfo(arrays.dtype).eps * magnitude
    half = jnp.sum(jnp.abs(rotations) * (upper - lower) / 2, axis=-1) + rounding
    # Empty boxes fill up the last group.
    padding = (0, -len(positions) % WIDTH), (0, 0)
    corners = (
        jnp.pad(centre - half, padding, constant_values=np.inf),
        jnp.pad(centre + half, padding, constant_values=-np.inf),
    )
    return jnp.concatenate(corners, axis=-1).reshape(-1, WIDTH, 6).swapaxes(1, 2)
