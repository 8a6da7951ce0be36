"""Leaves out the vertices of a fine hull that hardly add to it.

A compliant contact is about a millimetre deep. On a fine hull, dozens of vertices lie within that, and each would
be a contact point.
"""

import functools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import ConvexHull, QhullError

from warplayers.collision.contacts.faces import largest_outlines
from warplayers.shapes import Mesh

MOST_LOSS, MOST_LOSS_SHARE = 2e-4, 0.01
"""How far a vertex that is left out may lie outside the hull's faces: in metres, and over the hull's radius."""

_FEW_VERTICES = 64
"""A hull with no more stays as it is."""

_KEPT_FACES = 12
"""The largest faces keep their corners, so that the hull lies on them at the same height and angle."""


@functools.lru_cache(maxsize=256)
def thinned(mesh: Mesh) -> Mesh:
    """Vertices whose hull stands in for that of the mesh."""
    points = mesh.vertices[np.unique(mesh.faces)] if len(mesh.faces) else mesh.vertices
    if len(points) <= _FEW_VERTICES:
        return mesh
    try:
        points = points[ConvexHull(points - points.mean(axis=0)).vertices]
        offsets = points - points.mean(axis=0)
        is_kept = np.full(len(points), len(points) <= _FEW_VERTICES)
        is_kept[[*offsets.argmin(axis=0), *offsets.argmax(axis=0), *largest_outlines(offsets, _KEPT_FACES)]] = True
        loss = min(MOST_LOSS, MOST_LOSS_SHARE * np.linalg.norm(offsets, axis=1).max())
        while len(outside := _farthest_outside(offsets, is_kept, loss)):
            is_kept[outside] = True
    except QhullError:  # It has no volume.
        return mesh
    return Mesh(points[is_kept], [])


def _farthest_outside(
    points: Float[np.ndarray, "V 3"], is_kept: Bool[np.ndarray, " V"], loss: float
) -> Int[np.ndarray, " outside"]:
    """For each face of the kept points' hull, the farthest of the points that lie most above it, if over `loss`."""
    planes, left = ConvexHull(points[is_kept]).equations, np.flatnonzero(~is_kept)
    faces, heights = np.zeros(len(left), int), np.zeros(len(left))
    # In blocks, so that the heights of all points over all faces need not fit in memory.
    for block in np.array_split(np.arange(len(left)), 1 + len(left) * len(planes) // 2**22):
        above = points[left[block]] @ planes[:, :3].T + planes[:, 3]
        faces[block], heights[block] = above.argmax(axis=1), above.max(axis=1)
    order = np.argsort(-heights, kind="stable")[: np.count_nonzero(heights > loss)]
    _, first_of_each_face = np.unique(faces[order], return_index=True)
    return left[order[first_of_each_face]]
