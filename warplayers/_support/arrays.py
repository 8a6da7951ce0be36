"""What the domains share to check, convert and edit arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Int, Real, Shaped

from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import Pose


def as_jax(value: Any, dtype: DTypeLike | None = None) -> jax.Array:
    """`jnp.asarray`, but right in either x64 mode.

    JAX remembers a NumPy array's conversion by its identity, so one that has met `jit` without x64 would stay in
    float32 with it. A view has an identity of its own.
    """
    return jnp.asarray(value.view() if isinstance(value, np.ndarray) else value, dtype)


def is_traced(value: Any) -> bool:
    """Whether `value`, or anything in it, is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def real_array(owner: str, name: str, value: Any) -> jax.Array:
    """`value` as an array of floats or integers."""
    try:
        array = value if isinstance(value, jax.Array) else as_jax(value)
    except (TypeError, ValueError) as error:
        is_warps = type(value).__module__.startswith("warp.")
        found = "Warp array. Convert it with wp.to_jax(array)" if is_warps else type(value).__name__
        raise TypeError(f"{owner}: '{name}' must be an array of numbers, but is a {found}.") from error
    if not jnp.isdtype(array.dtype, ("real floating", "integral")):
        raise TypeError(f"{owner}: '{name}' must hold real numbers, but has the dtype {array.dtype}.")
    return on_common_mesh(array) if isinstance(array, jax.core.Tracer) else array


def shaped(owner: str, name: str, value: Any, shape: tuple[int, ...], meaning: str) -> jax.Array:
    """`value` as a real array of exactly this shape."""
    return of_shape(owner, name, real_array(owner, name, value), shape, meaning)


def of_shape(owner: str, name: str, array: Any, shape: tuple[int, ...], meaning: str) -> Any:
    """`array` itself, if it has exactly this shape."""
    if array.shape != shape:
        is_batch = array.ndim > len(shape) and array.shape[array.ndim - len(shape) :] == shape
        hint = "\nTo run a batch, use jax.vmap." if is_batch else ""
        raise ValueError(f"{owner}: '{name}' has shape {array.shape}, but must have shape {shape}: {meaning}.{hint}")
    return array


def vectors(owner: str, name: str, value: Any, size: int = 3) -> Real[jax.Array, "... size"]:
    """`value` as a real array whose last axis has `size` entries."""
    array = real_array(owner, name, value)
    if array.shape[-1:] != (size,):
        raise ValueError(f"{owner}: '{name}' has the shape {array.shape}, but its last axis must have {size} entries.")
    return array


def checked_pose(owner: str, name: str, value: Any) -> Pose:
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


def precision(*values: Any) -> np.dtype:
    """float64 if an array in the pytrees is, or if none is floating and that is JAX's default; otherwise float32."""
    floats = [leaf.dtype for leaf in jax.tree.leaves(values) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    # Without x64 mode, JAX's canonical form of float64 is float32.
    return jax.dtypes.canonicalize_dtype(np.float64 if np.float64 in floats or not floats else np.float32)


def replaced(
    array: Shaped[ArrayLike, "N ..."], rows: Int[np.ndarray, " R"], values: Shaped[jax.Array, "R ..."]
) -> Shaped[jax.Array, "N ..."]:
    """`array.at[rows].set(values)`, which JAX cannot batch along an Explicit mesh axis when `array` is shared."""
    source = np.full(np.shape(array)[0], -1)
    source[rows] = np.arange(len(rows))
    return jnp.where(np.expand_dims(source >= 0, tuple(range(1, values.ndim))), values[source], array)


def one_or_nan(is_sound: jax.Array, dtype: Any) -> jax.Array:
    """A factor that spoils a result and its gradient. Of two numbers, jax 0.12.1 selects one that is on no mesh."""
    return on_common_mesh(jnp.where(is_sound, 1, jnp.nan).astype(dtype), is_sound)
