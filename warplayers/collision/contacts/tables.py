"""What the search needs to know of the colliders and of who may touch whom, in NumPy."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from warplayers._support.transforms import NO_ROTATION, ZERO
from warplayers.collision.contacts.ball_kernels import MOST_TOUCHES
from warplayers.collision.contacts.bound_kernels import BLOCK
from warplayers.collision.contacts.candidate_kernels import MOST_POINTS
from warplayers.collision.contacts.face_kernels import MOST_NEIGHBOURS
from warplayers.collision.contacts.faces import MOST_CORNERS, face_tables
from warplayers.collision.contacts.ridge_kernels import MOST_MARKS
from warplayers.collision.contacts.search_kernels import LAST_TILES, SINGLY, TILES
from warplayers.collision.contacts.thinning import thinned
from warplayers.collision.hulls import hull_of
from warplayers.collision.tables import collider_table
from warplayers.shapes import Collider, Mesh
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, KINDS, PLANE, SPHERE

_ENDLESS = 1e15
"""The radius of a plane's bound."""

_UNUSED = Collider("sphere", (0.0,))


@dataclasses.dataclass(frozen=True, eq=False)
class ContactTables:
    """The dicts are the kernels' structs, in float64.

    A *row* is a pair's index, or `P + c * (M + 1) + m` for collider `c` and the scene's shape `m`. A *slot* is an index
    among the colliders that can touch anything.

    Attributes:
        shapes: `Shapes`, without the scene.
        faces: `Faces`.
        used: Each slot's collider.
        bounds: As `bound_kernels.py` has them, less what the collider's size adds.
        size_gains: What each number of the size adds.
        partners: Each entry has a slot, a block of slots or the complement of a block of the scene's shapes, a bit for
            each in that block that it may touch, and a role. It has their rows too.
        scene_count: M.
        has_corners: Whether anything but a sphere or an ellipsoid may touch the scene's shapes.
        most_contacts: An upper bound on their count.
    """

    shapes: dict[str, Any]
    faces: dict[str, np.ndarray]
    used: Int[np.ndarray, " slots"]
    bounds: Float[np.ndarray, "slots 17"]
    size_gains: Float[np.ndarray, "slots 17 3"]
    partners: dict[str, np.ndarray]
    scene_count: int
    has_corners: bool
    most_contacts: int


def contact_tables(
    owner: str,
    colliders: Sequence[Collider],
    nodes: ArrayLike,
    positions: ArrayLike,
    rotations: ArrayLike,
    pairs: ArrayLike,
    pair_margins: ArrayLike,
    shape_touches: ArrayLike,
    shape_margins: ArrayLike,
) -> ContactTables:
    """Reads the mesh files of the colliders that can touch anything, and builds their hulls, so keep the result.

    Args:
        owner: The function that errors name.
        colliders: C of them.
        nodes: `(C,)`, the rigid node that each is on. Node 0 is the world.
        positions: `(C, 3)`, each collider's whole pose on its node,
        rotations: `(C, 3, 3)`, with its own position and quaternion.
        pairs: `(P, 2)`, the colliders that may touch each other,
        pair_margins: `(P,)`, and from what distance.
        shape_touches: `(C, M + 1)`, whether each may touch the scene's M shapes, and the ground,
        shape_margins: `(C, M + 1)`, and from what distance.
    """
    nodes, pairs = np.asarray(nodes, np.int32), np.asarray(pairs, np.int32).reshape(-1, 2)
    positions, rotations = np.reshape(positions, (-1, 3)).astype(float), np.reshape(rotations, (-1, 3, 3)).astype(float)
    touches = np.asarray(shape_touches, bool)
    pair_margins, shape_margins = np.asarray(pair_margins, float), np.asarray(shape_margins, float)

    is_used = np.count_nonzero(touches, axis=1) > 0
    is_used[pairs.ravel()] = True
    used = np.flatnonzero(is_used)
    colliders = [
        _simplified(owner, each) if wanted else _UNUSED for each, wanted in zip(colliders, is_used, strict=True)
    ]
    table = collider_table(owner, colliders, [(node, ZERO, NO_ROTATION) for node in nodes])
    moving_planes = np.flatnonzero((table.kinds == PLANE) & (nodes != 0))
    if len(moving_planes):
        raise ValueError(
            f"{owner}: collider {moving_planes[0]} is a plane on a link that moves, but a plane has no end.\n"
            "Replace it with a box."
        )
    meshes = {
        int(index): each._required_mesh(owner)
        for index, each in zip(table.hull_indices, colliders, strict=True)
        if index >= 0
    }

    margins = np.where(touches, shape_margins, 0.0).max(axis=1)
    np.maximum.at(margins, pairs.ravel(), np.repeat(pair_margins, 2))
    bounds, size_gains = _bounds(
        table.kinds[used], [meshes.get(index) for index in table.hull_indices[used]], positions[used], rotations[used]
    )
    return ContactTables(
        shapes={
            "colliders": {"kinds": table.kinds, "positions": positions, "rotations": rotations, "sizes": table.sizes},
            "nodes": nodes,
            "hull_indices": table.hull_indices,
            "hulls": table.hulls,
            "pairs": pairs,
            "margins": np.concatenate([pair_margins, shape_margins.ravel()]),
        },
        faces=face_tables([meshes[index] for index in range(len(meshes))]),
        used=used.astype(np.int32),
        bounds=np.column_stack([bounds, margins[used]]),
        size_gains=np.pad(size_gains, ((0, 0), (12, 1), (0, 0))),  # Axes, centre and margin gain nothing.
        partners=_partners(np.cumsum(is_used) - 1, nodes, pairs, touches),
        scene_count=touches.shape[1] - 1,
        has_corners=not np.isin(table.kinds[touches[:, :-1].any(axis=1)], (SPHERE, ELLIPSOID, PLANE)).all(),
        most_contacts=_most_contacts(table.kinds, pairs, touches),
    )


def _simplified(owner: str, collider: Collider) -> Collider:
    return Collider("mesh", mesh=thinned(collider._required_mesh(owner))) if collider.shape == "mesh" else collider


def _bounds(
    kinds: Int[np.ndarray, " slots"],
    meshes: Sequence[Mesh | None],
    positions: Float[np.ndarray, "slots 3"],
    rotations: Float[np.ndarray, "slots 3 3"],
) -> tuple[Float[np.ndarray, "slots 16"], Float[np.ndarray, "slots 4 3"]]:
    """The axes, centres and extents side by side; and the gains of the extents, which end with the radius."""
    gains = np.zeros((len(KINDS), 4, 3))
    gains[[SPHERE, CAPSULE], 3, 0] = 1.0
    gains[[CAPSULE, CYLINDER], 2, 1] = 0.5
    gains[CYLINDER, :2, 0] = 1.0
    gains[[BOX, ELLIPSOID], :3] = np.eye(3) / 2
    centres, axes, extents = positions.copy(), rotations.transpose(0, 2, 1).copy(), np.zeros((len(kinds), 4))
    extents[kinds == PLANE, 3] = _ENDLESS
    for slot, mesh in enumerate(meshes):
        if mesh is not None:
            centre, own_axes, extents[slot, :3] = _box_round(hull_of(mesh).vertices)
            centres[slot] += rotations[slot] @ centre
            axes[slot] = own_axes @ axes[slot]
    return np.column_stack([axes.reshape(-1, 9), centres, extents]), gains[kinds]


def _box_round(
    points: Float[np.ndarray, "V 3"],
) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """The centre, the axes as rows, and the half extents: along the points' own axes or their principal ones."""
    offsets = points - points.mean(axis=0)
    choices = np.eye(3), np.linalg.eigh(offsets.T @ offsets)[1].T
    axes = min(choices, key=lambda axes: np.ptp(points @ axes.T, axis=0).prod())
    lower, upper = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
    return (lower + upper) / 2 @ axes, axes, (upper - lower) / 2


def _partners(
    slots: Int[np.ndarray, " C"],
    nodes: Int[np.ndarray, " C"],
    pairs: Int[np.ndarray, "P 2"],
    touches: Bool[np.ndarray, "C M+1"],
) -> dict[str, np.ndarray]:
    """The struct `Partners`. The rows of one slot, with one role and with partners in one block, make an entry."""
    colliders, shapes = np.nonzero(touches)
    # The collider that moves comes first, or else the one with the lower number.
    is_fixed = nodes[pairs] == 0
    ordered = slots[np.take_along_axis(pairs, np.argsort(pairs + len(nodes) * is_fixed, axis=1), axis=1)]
    own = np.concatenate([ordered[:, 0], slots[colliders]])
    roles = np.concatenate([np.where(is_fixed.sum(axis=1) == 1, TILES, SINGLY), np.full(len(shapes), TILES)])
    blocks = np.concatenate([ordered[:, 1] // BLOCK, ~(shapes // BLOCK)])
    columns = np.concatenate([ordered[:, 1], shapes]) % BLOCK
    rows = np.concatenate([np.arange(len(pairs)), len(pairs) + colliders * touches.shape[1] + shapes])

    # A pair that is given again needs an entry of its own.
    order = np.lexsort((columns, blocks, roles, own))
    own, roles, blocks, columns, rows = (array[order] for array in (own, roles, blocks, columns, rows))
    is_new = np.diff(np.stack([own, roles, blocks, columns]), prepend=-1).any(axis=0)
    first_of_equals = np.maximum.accumulate(np.where(is_new, np.arange(len(rows)), 0))
    repeats = np.arange(len(rows)) - first_of_equals

    keys, entry = np.unique(np.stack([own, roles, blocks, repeats], axis=1), axis=0, return_inverse=True)
    entry_slots, entry_roles, entry_blocks, _ = keys.T
    is_last = (entry_roles == TILES) & (np.diff(entry_slots, append=-1) != 0)
    bits = np.bincount(entry.ravel(), weights=1 << columns, minlength=len(keys))
    entries = np.column_stack([entry_slots, entry_blocks, bits, np.where(is_last, LAST_TILES, entry_roles)])
    table = np.zeros((len(keys), BLOCK), np.int32)
    table[entry.ravel(), columns] = rows
    return {"entries": entries.astype(np.int32), "rows": table}


def _most_contacts(
    kinds: Int[np.ndarray, " C"], pairs: Int[np.ndarray, "P 2"], touches: Bool[np.ndarray, "C M+1"]
) -> int:
    most_on_plane = MOST_CORNERS + MOST_NEIGHBOURS + 1
    is_smooth = np.isin(kinds, (SPHERE, ELLIPSOID))
    on_plane = np.select(
        [is_smooth, kinds == CAPSULE, kinds == BOX, kinds == CYLINDER], [1, 2, 4, MOST_CORNERS + 1], most_on_plane
    )
    on_mesh = np.select([is_smooth, kinds == PLANE], [MOST_TOUCHES, most_on_plane], MOST_POINTS + MOST_MARKS)
    first, second = kinds[pairs].T
    between = np.select(
        [is_smooth[pairs].any(axis=1), first == PLANE, second == PLANE, (first == BOX) & (second == BOX)],
        [1, on_plane[pairs[:, 1]], on_plane[pairs[:, 0]], 9],
        MOST_POINTS,
    )
    return int(between.sum() + on_plane @ touches[:, -1] + on_mesh @ touches[:, :-1].sum(axis=1))
