"""`find_contacts`: a search without gradients, then the contact points on the features that it has listed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from warplayers._support.sharding import unsplit
from warplayers.collision.contacts.bound_kernels import BLOCK
from warplayers.collision.contacts.search_kernels import (
    ANY_ON_TRIANGLES,
    BALLS_ON_TRIANGLES,
    NO_TRIANGLES,
    search_op,
)
from warplayers.collision.contacts.tables import ContactTables
from warplayers.collision.contacts.touch_kernels import touch_op
from warplayers.collision.contacts.triangle_kernels import ORIENTED, SHEET, SOLID
from warplayers.collision.tables import obstacles
from warplayers.robot.tables import in_precision
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, PLANE, PRECISIONS, SPHERE
from warplayers.shapes.placed import Placed

Plane = tuple[Sequence[float], float]


class ContactList(NamedTuple):
    """K contact points. Those from `count` on are zero.

    Attributes:
        count: `(1,)`, int32. It is over K if the list is too short, and the rest then means nothing.
        row: `(K,)`, int32: `p` for `pairs[p]`, or `P + c * (M + 1) + m` for collider `c` and the scene's shape `m`.
        point: `(K, 3)`, in the world: midway between two colliders, or on the collider against a shape.
        normal: `(K, 3)`, the direction in which the first of the two is pushed.
        depth: `(K,)`, the margin less the signed distance.
        weight: `(K,)`, the point's share of the stiffness.
    """

    count: jax.Array  # type: ignore[assignment]
    row: jax.Array
    point: jax.Array
    normal: jax.Array
    depth: jax.Array
    weight: jax.Array


def find_contacts(
    tables: ContactTables,
    motion: Mapping[str, jax.Array],
    dt: ArrayLike,
    *,
    scene: Placed | None = None,
    ground: Plane | None = None,
    collider_sizes: jax.Array | None = None,
    capacity: int,
) -> ContactList:
    """The points at which shapes touch, or may within `dt`, for one example.

    A shape whose pose, velocity or size is not finite touches nothing, so the caller must see to those.

    Args:
        tables: From `contact_tables`.
        motion: For the N nodes: `position` `(N, 3)`; `axes` `(N, 3, 3)`, as rows; and the velocity of the origin and
            the spin, `linear` and `angular`, `(N, 3)`. All are along the world's axes.
        dt: The length of the step.
        scene: Its M shapes are those that the tables were made for.
        ground: The normal and the height of a plane.
        collider_sizes: `(C, 3)`, in place of the colliders' own.
        capacity: K.
    """
    dtype = np.dtype(motion["position"].dtype)
    real, scenery = PRECISIONS[dtype].real, obstacles(scene, dtype)
    if scene is not None and len(scenery["kinds"]) != tables.scene_count:
        raise ValueError(
            f"The contact tables are for {tables.scene_count} shapes, but the scene has {len(scenery['kinds'])}."
        )
    shapes, bounds, gains = in_precision((tables.shapes, tables.bounds, tables.size_gains), dtype)
    if collider_sizes is not None:
        shapes["colliders"]["sizes"] = unsplit(collider_sizes).astype(dtype)
    shapes["scene"] = _with_ground(None if scene is None else scenery, tables.scene_count, ground, dtype)

    triangles = NO_TRIANGLES
    if scene is not None and scene.has_triangles:
        triangles = ANY_ON_TRIANGLES if tables.has_corners else BALLS_ON_TRIANGLES
    nodes = {name: motion[name] for name in ("position", "axes")}
    world = {
        "shapes": shapes,
        "faces": tables.faces,
        "meshes": {"scene": scenery, "sides": _sides(scene, scenery["solids"]["up"])},
        "nodes": nodes,
        "velocities": {name: motion[name] for name in ("linear", "angular")},
    }
    sized, boxes = _sized_bounds(tables.used, shapes, bounds, gains), _scene_boxes(shapes["scene"], scenery["solids"])
    operands = world, sized, tables.partners, boxes, jnp.asarray(dt, dtype)
    records, rows, count = search_op(real, triangles)(*lax.stop_gradient(operands), np.zeros(capacity, np.uint8))
    return ContactList(count, rows, **touch_op(real)(records, count, shapes, nodes, scenery["vertices"]))


def _module_of(*arrays: Any) -> Any:
    """NumPy for constants, which XLA might otherwise work out again in every step."""
    return np if all(isinstance(array, np.ndarray) for array in jax.tree.leaves(arrays)) else jnp


def _in_blocks(rows: Any) -> Any:
    """`(N, R)` as `(blocks, R, BLOCK)`."""
    padded = _module_of(rows).pad(rows, ((0, -len(rows) % BLOCK), (0, 0)))
    return padded.reshape(-1, BLOCK, rows.shape[1]).transpose(0, 2, 1)


def _sized_bounds(used: np.ndarray, shapes: dict[str, Any], bounds: np.ndarray, gains: np.ndarray) -> dict[str, Any]:
    """The struct `Bounds`."""
    sizes = shapes["colliders"]["sizes"][used][:, None]
    rows = bounds + (gains * _module_of(sizes).where(gains > 0, sizes, 0)).sum(axis=2)
    return {"colliders": used, "nodes": shapes["nodes"][used], "blocks": _in_blocks(rows)}


def _with_ground(scenery: dict[str, Any] | None, count: int, ground: Plane | None, dtype: np.dtype) -> dict[str, Any]:
    """The struct `Group`. A mesh with no triangles stands in for whatever is absent."""
    absent = 1 + count if scenery is None else 1
    kinds, positions = np.full(absent, MESH, np.int32), np.zeros((absent, 3), dtype)
    rotations = np.tile(np.eye(3, dtype=dtype), (absent, 1, 1))
    if ground is not None:
        normal = np.asarray(ground[0], float)
        first = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
        first /= np.linalg.norm(first)
        kinds[-1], positions[-1] = PLANE, ground[1] * normal
        rotations[-1] = np.stack([first, np.cross(normal, first), normal], axis=1)
    last = {"kinds": kinds, "positions": positions, "rotations": rotations, "sizes": np.zeros((absent, 3), dtype)}
    if scenery is None:
        return last
    own = {"kinds": scenery["kinds"], "sizes": scenery["sizes"], **scenery["frames"]}
    return jax.tree.map(_followed_by, own, last)


def _followed_by(rows: Any, last: np.ndarray) -> Any:
    """Under `vmap` on an Explicit mesh, JAX cannot transpose a concatenation with a constant."""
    if isinstance(rows, np.ndarray):
        return np.concatenate([rows, last])
    others = [(0, 0)] * (last.ndim - 1)
    return jnp.pad(rows, [(0, len(last)), *others]) + np.pad(last, [(len(rows), 0), *others])


def _scene_boxes(scene: dict[str, Any], solids: dict[str, Any]) -> Any:
    """`(blocks, 6, BLOCK)`: the lower and the upper corners of boxes along the world's axes, round the shapes."""
    xp = _module_of(scene, solids)
    kinds, sizes, rotations = scene["kinds"][:, None], scene["sizes"], scene["rotations"]
    dtype, count = sizes.dtype, len(sizes)
    radius, half_length = sizes[:, :1], sizes[:, 1:2] / 2
    upright = xp.concatenate([radius, radius, xp.where(kinds == CAPSULE, half_length + radius, half_length)], axis=1)
    half = xp.where((kinds == BOX) | (kinds == ELLIPSOID), sizes / 2, xp.where(kinds == SPHERE, radius, 0))
    half = xp.where((kinds == CAPSULE) | (kinds == CYLINDER), upright, half)

    # A plane and a terrain have no end along `up`, and a plane none across it either.
    centre, up = xp.zeros_like(half), xp.where(kinds == PLANE, np.array([[0, 0, 1]], dtype), 0)
    is_absent = kinds == MESH
    if len(solids["up"]):
        pad = lambda array: xp.pad(array, ((0, 1), (0, 0)))
        lower, upper = (pad(lax.bitcast_convert_type(solids[name], dtype)) for name in ("lower_bits", "upper_bits"))
        has_triangles = (
            is_absent & (lower <= upper).all(axis=1, keepdims=True) & (np.arange(count) < count - 1)[:, None]
        )
        centre, half = (
            xp.where(has_triangles, (lower + upper) / 2, 0),
            xp.where(has_triangles, (upper - lower) / 2, half),
        )
        up, is_absent = xp.where(has_triangles, pad(solids["up"]).astype(dtype), up), is_absent & ~has_triangles
    centre = scene["positions"] + (rotations * centre[:, None]).sum(axis=2)
    extent, up = (xp.abs(rotations) * half[:, None]).sum(axis=2), (rotations * up[:, None]).sum(axis=2)
    is_across = (kinds == PLANE) & ((rotations[:, :, 0] != 0) | (rotations[:, :, 1] != 0))
    lower = xp.where(is_across | (up > 0), -np.inf, centre - extent)
    upper = xp.where(is_across | (up < 0), np.inf, centre + extent)
    corners = xp.concatenate([xp.where(is_absent, np.inf, lower), xp.where(is_absent, -np.inf, upper)], axis=1)
    return _in_blocks(corners.astype(dtype))


def _sides(scene: Placed | None, up: Any) -> Any:
    """What each mesh has of an inside. An open one has none, or a ball in a bowl would be pushed through it."""
    if scene is None or not scene.has_triangles:
        return np.zeros(0, np.int32)
    rims = scene.arrays.topology.rims
    assert rims is not None
    span, is_watertight = rims.at_rest
    is_oriented = (span[:, 0] == span[:, 1]) | (up != 0).any(axis=1)
    return jnp.where(is_oriented, ORIENTED, jnp.where(is_watertight != 0, SOLID, SHEET)).astype(np.int32)
