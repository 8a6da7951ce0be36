"""What a layer can learn of a mesh or a scene."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warplayers._layers.spec import Params, normalise_learn
from warplayers._support.arrays import as_jax, precision
from warplayers._support.transforms import NO_ROTATION, ZERO
from warplayers.geometry import Pose, quaternion_from_rotation_vector
from warplayers.shapes import Mesh, Scene, placed


def checked_learn(owner: str, name: str, geometry: Any, learn: str | Iterable[str]) -> tuple[str, ...]:
    """The names in `learn`, normalised. It also checks `geometry`, which is the layer's field `name`."""
    if not isinstance(geometry, Mesh | Scene):
        raise placed.not_a_scene(owner, name, geometry)
    names = normalise_learn(owner, learn, ("vertices", "poses", "sizes"))
    if "sizes" in names and not (isinstance(geometry, Scene) and geometry.sizes.any()):
        raise ValueError(f"{owner}: cannot learn 'sizes', as {geometry!r} has no primitive with one. Learn 'vertices'.")
    if "vertices" in names and isinstance(geometry, Scene) and geometry.sizes.any() and not len(geometry.vertices):
        raise ValueError(f"{owner}: cannot learn 'vertices', as {geometry!r} has no mesh. Learn 'sizes' or 'poses'.")
    return names


def initial_params(geometry: Mesh | Scene, learn: tuple[str, ...]) -> dict[str, jax.Array]:
    shapes = placed.shapes_axis(geometry)
    rows = {"poses": (*shapes, 6), "sizes": (*shapes, 3)}
    return {name: jnp.zeros(geometry.vertices.shape if name == "vertices" else rows[name]) for name in learn}


def physical(geometry: Mesh | Scene, learn: tuple[str, ...], params: Params) -> dict[str, jax.Array]:
    """The vertices, and what else is learned. A pose is a row of a position and a quaternion."""
    values = {"vertices": as_jax(geometry.vertices)} | changes("physical", geometry, learn, params, None)
    poses = values.pop("poses")
    return values if poses is None else values | {"poses": jnp.concatenate(poses, axis=-1)}


def changes(
    owner: str, geometry: Mesh | Scene, learn: tuple[str, ...], params: Params, poses: Pose | None
) -> dict[str, Any]:
    """The arguments for a query. A learned pose corrects the one that is given, or else the scene's own."""
    # Parameters in half precision must not round the nominal geometry.
    learned = {name: params[name].astype(precision(params[name])) for name in learn}
    values: dict[str, Any] = {"poses": poses}
    if "vertices" in learned:
        offsets = learned["vertices"]
        values["vertices"] = as_jax(geometry.vertices, offsets.dtype) + offsets
    if "poses" in learned:
        correction, nominal = learned["poses"], placed.checked_poses(owner, geometry, poses)
        if nominal is None:
            own = geometry.poses if isinstance(geometry, Scene) else (np.array(ZERO), np.array(NO_ROTATION))
            nominal = Pose(*(as_jax(part, correction.dtype) for part in own))
        values["poses"] = nominal @ Pose(correction[..., :3], quaternion_from_rotation_vector(correction[..., 3:]))
    if "sizes" in learned:
        assert isinstance(geometry, Scene)
        logarithms = learned["sizes"]
        values["sizes"] = as_jax(geometry.sizes, logarithms.dtype) * jnp.exp(logarithms)
    return values
