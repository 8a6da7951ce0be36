"""Checks and conversions of arguments, shared by `ray_cast`, the sensors and the layer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from warplayers.geometry import Pose


def not_a_mesh(owner: str, value: object) -> TypeError:
    return TypeError(
        f"{owner}: 'mesh' must be a Mesh or a Scene, but is a {type(value).__name__}.\n"
        "Make one with wl.Mesh(vertices, faces), wl.Mesh.load(path) or wl.Scene(meshes)."
    )


def vectors(owner: str, name: str, value: ArrayLike, size: int = 3) -> jax.Array:
    """`value` as an array of real numbers whose last axis has `size` entries."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{owner}: '{name}' must be an array of numbers, but is a {type(value).__name__}.") from error
    if not jnp.isdtype(array.dtype, ("real floating", "integral")):
        raise TypeError(f"{owner}: '{name}' must hold real numbers, but has the type {array.dtype}.")
    if array.shape[-1:] != (size,):
        raise ValueError(f"{owner}: '{name}' has the shape {array.shape}, but its last axis must have {size} entries.")
    return array


def pose(owner: str, name: str, value: Any) -> Pose:
    """`value` as a `Pose` whose two arrays have the same leading axes."""
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"{owner}: '{name}' must be a wl.Pose(position, quaternion), but is a {type(value).__name__}.")
    position = vectors(owner, f"{name}.position", value[0])
    quaternion = vectors(owner, f"{name}.quaternion", value[1], 4)
    try:
        shape = np.broadcast_shapes(position.shape[:-1], quaternion.shape[:-1])
    except ValueError:
        raise ValueError(
            f"{owner}: '{name}' has positions of the shape {position.shape}, but quaternions of {quaternion.shape}."
        ) from None
    return Pose(jnp.broadcast_to(position, (*shape, 3)), jnp.broadcast_to(quaternion, (*shape, 4)))


def check_range(owner: str, near: ArrayLike, far: ArrayLike) -> None:
    """Checks whichever of the two limits is concrete."""
    try:
        lowest = 0.0 if isinstance(near, jax.core.Tracer) else np.asarray(near, float)
        highest = np.inf if isinstance(far, jax.core.Tracer) else np.asarray(far, float)
        ordered = np.all((lowest >= 0) & (lowest < np.inf) & (lowest <= highest))
    except (TypeError, ValueError):
        ordered = np.False_
    if not ordered:
        raise ValueError(f"{owner}: needs 0 <= near <= far and a finite near, but got near={near!r} and far={far!r}.")


def fixed_range(owner: str, near: float, far: float) -> tuple[float, float]:
    """The two limits as Python numbers, for config."""
    check_range(owner, near, far)
    if any(isinstance(limit, jax.core.Tracer) or np.ndim(limit) for limit in (near, far)):
        raise TypeError(f"{owner}: 'near' and 'far' must be plain numbers. For arrays or traced values, use ray_cast.")
    return float(near), float(far)


def precision(*values: Any) -> np.dtype:
    """float64 if an array in the pytrees is, or if none is floating and that is JAX's default; otherwise float32."""
    floats = [leaf for leaf in jax.tree.leaves(values) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    if not floats:
        return np.dtype(jax.dtypes.canonicalize_dtype(float))
    return np.dtype(np.float64 if any(leaf.dtype == np.float64 for leaf in floats) else np.float32)


def normalised(vector: jax.Array) -> jax.Array:
    """`vector` over its length along the last axis, even where the square of that length is out of range."""
    vector = vector / lax.stop_gradient(jnp.abs(vector).max(axis=-1, keepdims=True))
    return vector / jnp.sqrt(jnp.sum(vector * vector, axis=-1, keepdims=True))
