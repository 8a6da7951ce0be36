"""`closest_point`: find each point's shape and face without gradients, then differentiate the closest point there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real

from warplayers._support.arrays import precision
from warplayers._support.sharding import on_common_mesh, unsplit
from warplayers.collision.closest_kernels import mesh_search_op, primitive_search_op
from warplayers.collision.surface_kernels import on_faces_op, on_primitives_op
from warplayers.geometry import Pose
from warplayers.shapes import Mesh, MeshArrays, Scene, placed
from warplayers.shapes.kernel_types import PRECISIONS
from warplayers.shapes.placed import Changes, Placed, RobotScene
from warplayers.shapes.tree_kernels import face_in_mesh_op


class ClosestPoints(NamedTuple):
    """The closest points of a surface. `...` is the shape of the points that were asked about.

    Attributes:
        distance: `(...)`, in metres, and negative inside. Infinite if there is no surface.
        position: `(..., 3)`, in metres, in the frame of the points.
        normal: `(..., 3)`, the unit vector out of the shape there. It is the gradient of `distance`, so each point is
            at `position + distance * normal`.
        face: `(...)`, int32, an index into the faces of the closest mesh. -1 for a primitive.
        mesh: `(...)`, int32, an index into `scene.meshes`, and 0 for a lone mesh. -1 if there is no surface.
    """

    distance: Float[jax.Array, "*points"]
    position: Float[jax.Array, "*points 3"]
    normal: Float[jax.Array, "*points 3"]
    face: Int[jax.Array, "*points"]
    mesh: Int[jax.Array, "*points"]


def closest_point(
    mesh_or_scene: Mesh | Scene | MeshArrays | RobotScene,
    points: Real[ArrayLike, "*points 3"],
    vertices: Real[ArrayLike, "V 3"] | None = None,
    poses: Pose | None = None,
    sizes: Real[ArrayLike, "M 3"] | None = None,
) -> ClosestPoints:
    """The signed distance from each point to a surface, with the closest point, the normal there and its face.

    A point is inside a mesh where the mesh's winding number is beyond a half, which is also sensible if it has holes or
    parts that overlap. The inside of a terrain (see `Mesh.is_terrain`) is what lies under it. A scene gives the least
    signed distance of its shapes. Gradients and Hessians reach `points`, `vertices`, `poses` and `sizes`. If one of the
    last three has a number that is not finite, a zero quaternion or a negative size, every result is NaN.

    Args:
        mesh_or_scene: a `Mesh`, a `Scene`, the `arrays()` of either, or a `RobotScene`.
        points: `(..., 3)`, in metres. One that is not finite gives NaN.
        vertices: `(V, 3)`, in metres, to use in place of the meshes' own.
        poses: where each shape is, as for `ray_cast`.
        sizes: the sizes of a scene's primitives, as for `ray_cast`.

    Returns:
        The closest points, in float64 if an argument is, and otherwise in float32.
    """
    mesh_or_scene, poses = placed.with_poses(mesh_or_scene, poses)
    changes = placed.checked_changes("closest_point", "mesh_or_scene", mesh_or_scene, vertices, poses, sizes)
    points = placed.checked_points("closest_point", "points", points, mesh_or_scene)
    dtype = precision(points, changes)
    arrays = placed.arrays_of(mesh_or_scene, changes, dtype)
    placed.check_sides("closest_point", "mesh_or_scene", mesh_or_scene)
    return _closest(arrays, points.astype(dtype), changes)


@jax.jit
def _closest(arrays: MeshArrays, points: jax.Array, changes: Changes) -> ClosestPoints:
    shape, dtype = points.shape[:-1], points.dtype
    real = PRECISIONS[dtype].real
    points, changes = on_common_mesh((points, changes), arrays)
    scene = placed.place(arrays, changes, dtype)
    points = unsplit(points).reshape(-1, 3)
    is_finite = jnp.isfinite(points).all(axis=1) & scene.is_sound
    points = jnp.where(is_finite[:, None], points, 0)

    # Each op gives zeros for the points whose closest shape is not of its kind, so their results add up.
    parts = [{"distance": jnp.zeros(len(points), dtype), "position": 0 * points, "normal": 0 * points}]
    primitive = face = mesh = jnp.full(len(points), -1, jnp.int32)
    limit = jnp.full(len(points), jnp.inf, dtype)
    if scene.primitives is not None:
        searched = lax.stop_gradient((points, scene.primitives, scene.frames))
        primitive, limit, guess = primitive_search_op(real)(*searched)
    if scene.has_triangles:  # A mesh is found only where it is nearer than the nearest primitive.
        found, meshes = _search_meshes(scene, points, limit)
        parts.append(on_faces_op(real)(points, found, meshes, scene.frames))
        mesh = found["shape"]
        face = face_in_mesh_op()(mesh, arrays.topology.first_faces, found["face"])
        primitive = jnp.where(mesh >= 0, -1, primitive)
    if scene.primitives is not None:
        parts.append(on_primitives_op(real)(points, primitive, guess, scene.primitives, scene.frames))

    closest = jax.tree.map(lambda *fields: sum(fields[1:], fields[0]), *parts)
    member = jnp.maximum(mesh, primitive)
    result = ClosestPoints(
        distance=jnp.where(is_finite, jnp.where(member >= 0, closest["distance"], jnp.inf), jnp.nan),
        position=jnp.where(is_finite[:, None], closest["position"], jnp.nan),
        normal=jnp.where(is_finite[:, None], closest["normal"], jnp.nan),
        face=jnp.where(is_finite, face, -1),
        mesh=jnp.where(is_finite, member, -1),
    )
    return jax.tree.map(lambda field: field.reshape(shape + field.shape[1:]), result)


def _search_meshes(
    scene: Placed, points: Float[jax.Array, "N 3"], limit: Float[jax.Array, " N"]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The structs `Found` and `Meshes`."""
    solids, faces = scene.solids, scene.arrays.topology.faces
    points, frames = lax.stop_gradient((points, scene.frames))
    found = mesh_search_op(PRECISIONS[scene.arrays.dtype].real)(points, limit, scene.tree, solids, frames)
    return found, {"vertices": scene.vertices, "faces": faces, "orientation": solids["orientation"]}
