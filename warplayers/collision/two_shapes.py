"""`shape_distance`: the signed distance between two convex shapes, with no robot."""

import functools
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Real

from warplayers._support import rounding
from warplayers._support.arrays import as_jax, checked_pose, precision
from warplayers._support.sharding import on_common_mesh, unsplit
from warplayers._support.transforms import NO_ROTATION, ZERO
from warplayers.collision import distances
from warplayers.collision.tables import ColliderTable, checked_sizes, collider_table
from warplayers.geometry import Pose, normalised
from warplayers.shapes import Collider


def shape_distance(
    a: Collider,
    b: Collider,
    poses: Pose | None = None,
    sizes: Real[ArrayLike, "2 3"] | None = None,
    *,
    with_witnesses: bool = False,
) -> Any:
    """The signed distance between two convex shapes, in metres. Negative is the depth of their overlap.

    Gradients and Hessians reach `poses` and `sizes`. A number in them that is not finite, a zero quaternion or a
    negative size gives NaN.

    Args:
        a: A `Collider`. One of the shape "mesh" counts as its convex hull.
        b: Another.
        poses: `(2, 3)` and `(2, 4)`, where the two are, in place of their own poses.
        sizes: `(2, 3)`, each one's `size` filled up with zeros, in place of their own.
        with_witnesses: Whether to return `Witnesses`, whose `shape` is 1, in place of the distance alone.
    """
    owner = "shape_distance"
    for name, shape in (("a", a), ("b", b)):
        if not isinstance(shape, Collider):
            raise TypeError(
                f"{owner}: '{name}' must be a wl.Collider, but is a {type(shape).__name__}.\n"
                'For the convex hull of a mesh, use wl.Collider("mesh", mesh=mesh).'
            )
    table = _table(a, b)
    sizes = checked_sizes(owner, "sizes", table.kinds, sizes, "a row for a and a row for b")
    if poses is None:
        positions, quaternions = np.array([a.position, b.position]), np.array([a.quaternion, b.quaternion])
        poses = Pose(as_jax(positions, precision(sizes)), as_jax(quaternions, precision(sizes)))
        rounding.warn_if_rounded(owner, "position", positions)
    else:
        given, poses = poses, checked_pose(owner, "poses", poses)
        rounding.warn_if_rounded(owner, "poses.position", given[0])
    if poses.position.shape != (2, 3):
        raise ValueError(
            f"{owner}: 'poses' has the shapes {poses.position.shape} and {poses.quaternion.shape}, but a pose for a "
            "and a pose for b make (2, 3) and (2, 4).\nTo run a batch, use jax.vmap."
        )
    return _distance(table.astype(precision(poses, sizes)), poses, sizes, bool(with_witnesses))


@functools.lru_cache(maxsize=256)
def _table(a: Collider, b: Collider) -> ColliderTable:
    return collider_table("shape_distance", (a, b), [(row, ZERO, NO_ROTATION) for row in range(2)])


@functools.partial(jax.jit, static_argnums=3)
def _distance(table: ColliderTable, poses: Pose, sizes: jax.Array | None, with_witnesses: bool) -> Any:
    poses, sizes = on_common_mesh((poses, sizes))
    position, quaternion = (unsplit(part).astype(table.sizes.dtype) for part in poses)
    nodes, pairs = Pose(position, normalised(quaternion)), np.array([[0, 1]], np.int32)
    result = distances.between(table, nodes, sizes, pairs, with_witnesses=with_witnesses)
    return jax.tree.map(lambda field: field[0], result)
