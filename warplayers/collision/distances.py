"""Signed distances of colliders whose nodes have been placed: a search without gradients, then the contact."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, Real

from warplayers._support.arrays import one_or_nan
from warplayers.collision.distance_kernels import pair_ops, scene_ops
from warplayers.collision.sphere_kernels import sphere_ops
from warplayers.collision.tables import ColliderTable, obstacles
from warplayers.geometry import Pose
from warplayers.shapes.kernel_types import PRECISIONS, SPHERE
from warplayers.shapes.placed import Placed, are_sizes_sound


class Witnesses(NamedTuple):
    """Signed distances between shapes `a` and `b`, with the points at which they are measured.

    Where many pairs of points would do, as between parallel faces, it has one of them.

    Attributes:
        distance: `(...)`, in metres. Negative is the depth: the shortest move that parts the shapes.
        point_a: `(..., 3)`, on `a`, in the world, in metres.
        point_b: `(..., 3)`, on `b`. It is `point_a + distance * normal`.
        normal: `(..., 3)`, the unit vector along which moving `b` increases the distance fastest.
        shape: `(...)`, int32, which `b` is: an index into `scene.meshes` or `robot.colliders`. -1 if there is none.
    """

    distance: Float[jax.Array, "*pairs"]
    point_a: Float[jax.Array, "*pairs 3"]
    point_b: Float[jax.Array, "*pairs 3"]
    normal: Float[jax.Array, "*pairs 3"]
    shape: Int[jax.Array, "*pairs"]


def to_scene(
    table: ColliderTable, nodes: Pose, sizes: Real[jax.Array, "C 3"] | None, scene: Placed, *, with_witnesses: bool
) -> jax.Array | Witnesses:
    """From each collider to the nearest of the scene's shapes. `sizes` replaces the colliders' own."""
    dtype = nodes.position.dtype
    real, colliders = PRECISIONS[dtype].real, table.struct(dtype, sizes)
    is_sound = _is_sound(colliders, nodes, sizes) & scene.is_sound
    if _are_spheres(table) and not with_witnesses and scene.primitives is not None and not scene.has_triangles:
        ops, centres = sphere_ops(real), _centres(colliders, nodes)
        shape, guess = ops.search(*lax.stop_gradient((centres, scene.primitives, scene.frames)))
        distance = ops.touch(centres, shape, guess, scene.primitives, scene.frames) - colliders["sizes"][:, 0]
        return _or_nan(is_sound, distance)
    search, touch = scene_ops(real, scene.has_triangles)
    operands = colliders, nodes, obstacles(scene, dtype)
    shape, features = search(*lax.stop_gradient(operands))
    return _result(is_sound, touch(*operands, shape, features), shape, with_witnesses)


def between(
    table: ColliderTable,
    nodes: Pose,
    sizes: Real[jax.Array, "C 3"] | None,
    pairs: Int[np.ndarray, "P 2"],
    *,
    with_witnesses: bool,
) -> jax.Array | Witnesses:
    """For pairs of the colliders."""
    dtype = nodes.position.dtype
    real, colliders = PRECISIONS[dtype].real, table.struct(dtype, sizes)
    is_sound = _is_sound(colliders, nodes, sizes)
    if _are_spheres(table) and not with_witnesses:
        # Bad numbers go in with the centres, which spares a pass over the many more pairs.
        centres = _or_nan(is_sound, _centres(colliders, nodes))
        return sphere_ops(real).pairs(pairs, centres, colliders["sizes"][:, 0])
    search, touch = pair_ops(real)
    operands = pairs, colliders, nodes, obstacles(None, dtype)
    features = search(*lax.stop_gradient(operands))
    return _result(is_sound, touch(*operands, features), pairs[:, 1], with_witnesses)


def of_nothing(dtype: np.dtype, *, with_witnesses: bool) -> jax.Array | Witnesses:
    """For no colliders, or no pairs."""
    distance, points = jnp.zeros(0, dtype), jnp.zeros((0, 3), dtype)
    return Witnesses(distance, points, points, points, jnp.zeros(0, jnp.int32)) if with_witnesses else distance


def leaving_out(is_left_out: Bool[np.ndarray, " C"], found: jax.Array | Witnesses) -> jax.Array | Witnesses:
    """A result of `to_scene`, in which these colliders have what an empty scene would give them. NaN stays."""
    distance = found.distance if isinstance(found, Witnesses) else found
    is_replaced = is_left_out & ~jnp.isnan(distance)
    distance = jnp.where(is_replaced, jnp.inf, distance)
    if not isinstance(found, Witnesses):
        return distance
    vectors = (jnp.where(is_replaced[:, None], 0, each) for each in (found.point_a, found.point_b, found.normal))
    point_a, point_b, normal = vectors
    return Witnesses(distance, point_a, point_b, normal, jnp.where(is_replaced, -1, found.shape))


def _are_spheres(table: ColliderTable) -> bool:
    """A table that came through `jax.jit`, as that of `shape_distance` does, may hold any kinds."""
    return isinstance(table.kinds, np.ndarray) and bool((table.kinds == SPHERE).all())


def _centres(colliders: dict[str, Any], nodes: Pose) -> Float[jax.Array, "C 3"]:
    return sphere_ops(PRECISIONS[nodes.position.dtype].real).centres(colliders["rows"], colliders["positions"], nodes)


def _is_sound(colliders: dict[str, Any], nodes: Pose, sizes: Real[jax.Array, "C 3"] | None) -> jax.Array:
    is_sound = jnp.isfinite(nodes.position).all() & jnp.isfinite(nodes.quaternion).all()
    return is_sound if sizes is None else is_sound & are_sizes_sound(colliders["kinds"], colliders["sizes"])


def _or_nan(is_sound: jax.Array, values: jax.Array) -> jax.Array:
    """A product, so that the derivatives are NaN too."""
    return values * one_or_nan(is_sound, values.dtype)


def _result(is_sound: jax.Array, contacts: dict[str, Any], shape: Any, with_witnesses: bool) -> jax.Array | Witnesses:
    if not with_witnesses:
        return _or_nan(is_sound, contacts["distance"])
    contacts = jax.tree.map(functools.partial(_or_nan, is_sound), contacts)
    return Witnesses(**contacts, shape=jnp.where(is_sound, shape, -1))
