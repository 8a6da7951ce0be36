"""Where arrays live on an Explicit device mesh."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


def unsplit(array: jax.Array) -> jax.Array:
    """`array`, whole on every device of an Explicit mesh. A kernel may touch any element of one example."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, NamedSharding(sharding.mesh, PartitionSpec()))


def on_common_mesh(values: Any, others: Any = None) -> Any:
    """`values`, with every array on the Explicit mesh that is set, or that an array of either pytree is on.

    Under a `vmap` along an axis of that mesh, JAX cannot batch a loop whose first state is on no mesh, nor the gradient
    of a broadcast of such an array.
    """
    mesh = _explicit_mesh((values, others))
    if mesh is None:
        return values

    def moved(leaf: Any) -> Any:
        if not jax.typeof(leaf).sharding.mesh.empty:
            return leaf
        replicated = NamedSharding(mesh, PartitionSpec())
        if not jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating):
            return jax.sharding.reshard(leaf, replicated)
        # The gradient of a reshard would go back to no mesh, and fail in the same way.
        return leaf * jax.sharding.reshard(jnp.ones_like(leaf), replicated)

    return jax.tree.map(moved, values)


def setting_mesh_of(values: Any) -> contextlib.AbstractContextManager[Any]:
    """Sets the Explicit mesh that an array is on, if none is set. jax 0.12.1 needs it to batch a scan's gradient."""
    mesh = _explicit_mesh(values)
    if mesh is None or not jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    return jax.sharding.use_abstract_mesh(mesh)


def _explicit_mesh(values: Any) -> AbstractMesh | None:
    arrays = [leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, jax.Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(array).sharding.mesh for array in arrays)]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)
