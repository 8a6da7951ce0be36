"""Convex hulls of meshes, laid out so that a kernel finds the farthest vertex along a direction in a few steps.

Each face of a cube round the origin is cut into a grid of *cells*. A cell lists every vertex that may be the farthest
along a direction through it. Unlike a walk over the hull's edges, that cannot stall on a flat face, and it serves
meshes without volume too.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import ConvexHull, QhullError

from warplayers.shapes import Mesh

MOST_SPLITS = 6
"""How often the cells are halved at most, which gives 64 by 64 on each face."""

CELLS_PER_VERTEX = 4


class Hull(NamedTuple):
    vertices: Float[np.ndarray, "V 3"]
    side: int  # The cells along an edge of the cube.
    counts: Int[np.ndarray, " cells"]  # The length of each cell's list. There are 6 * side * side.
    candidates: Int[np.ndarray, " candidates"]  # The lists, one after another.
    centre: Float[np.ndarray, "3"]  # A point inside.
    inner_radius: float  # Of the largest ball round the centre that lies inside.
    outer_radius: float


@functools.lru_cache(maxsize=256)
def hull_of(mesh: Mesh) -> Hull:
    """The hull of the vertices that the mesh's faces use, or of all if it has no faces. It must have a vertex."""
    points = np.unique(mesh.vertices[np.unique(mesh.faces)] if len(mesh.faces) else mesh.vertices, axis=0)
    centre, inner_radius = points.mean(axis=0), 0.0
    try:
        solid = ConvexHull(points - centre)
    except QhullError:  # It has no volume, and the cells see to the points that are not corners.
        pass
    else:
        # The centre moves to the centroid: the mean of the tetrahedra over the faces, weighted by their volumes.
        corners = solid.points[solid.simplices]
        volumes = np.abs(np.linalg.det(corners))
        shift = volumes @ corners.sum(axis=1) / (4 * volumes.sum()) if volumes.sum() > 0 else np.zeros(3)
        inner_radius = max(0.0, -float((solid.equations[:, :3] @ shift + solid.equations[:, 3]).max()))
        points, centre = points[solid.vertices], centre + shift
    points = points[_z_order(points - centre)]
    outer_radius = float(np.linalg.norm(points - centre, axis=1).max())
    return Hull(points, *_cells(points - centre), centre, inner_radius, outer_radius)


def _z_order(offsets: Float[np.ndarray, "V 3"]) -> Int[np.ndarray, " V"]:
    """Sorts by Morton code, so that vertices which are near each other mostly share lines of the processor's cache."""
    coordinates = (511 * (1 + offsets / (np.abs(offsets).max() or 1.0))).astype(int)  # Of ten bits each.
    keys = np.zeros(len(offsets), int)
    for bit in range(10):
        for axis in range(3):
            keys |= ((coordinates[:, axis] >> bit) & 1) << (3 * bit + axis)
    return np.argsort(keys, kind="stable")


def _cells(points: Float[np.ndarray, "V 3"]) -> tuple[int, Int[np.ndarray, " cells"], Int[np.ndarray, " candidates"]]:
    """A hull's `side`, `counts` and `candidates`.

    Cell `(face * side + i) * side + j` holds the directions `(i-th, j-th, 1)`, on the axes that `_on_face` gives. Each
    face starts as one cell that lists every vertex. A round cuts each cell into four, and drops what is beaten there.
    """
    side = 1
    face, vertex = (index.ravel() for index in np.indices((6, len(points))))
    i, j = np.zeros_like(face), np.zeros_like(face)
    on_faces = np.stack([_on_face(points, each) for each in range(6)])
    for _ in range(MOST_SPLITS):
        side *= 2
        face, vertex = np.tile(face, 4), np.tile(vertex, 4)
        i = np.concatenate([2 * i, 2 * i, 2 * i + 1, 2 * i + 1])
        j = np.concatenate([2 * j, 2 * j + 1, 2 * j, 2 * j + 1])
        order = np.argsort((face * side + i) * side + j, kind="stable")
        face, vertex, i, j = face[order], vertex[order], i[order], j[order]
        cell = (face * side + i) * side + j
        x, y, z = on_faces[face, vertex].T
        heights = [x * (2 * (i + u) / side - 1) + y * (2 * (j + v) / side - 1) + z for u in (0, 1) for v in (0, 1)]
        kept = ~_is_beaten(np.stack(heights, axis=1), cell)
        face, vertex, i, j, cell = face[kept], vertex[kept], i[kept], j[kept], cell[kept]
        if 6 * side * side >= CELLS_PER_VERTEX * len(points):
            break
    return side, np.bincount(cell), vertex


def _on_face(points: Float[np.ndarray, "V 3"], face: int) -> Float[np.ndarray, "V 3"]:
    """The coordinates along a face of the cube, and then that out of it."""
    axis, sign = face // 2, -1 if face % 2 else 1
    return np.stack([points[:, (axis + 1) % 3], points[:, (axis + 2) % 3], sign * points[:, axis]], axis=1)


def _is_beaten(heights: Float[np.ndarray, "rows 4"], cell: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Whether another vertex is as far along all four corners of the cell, and so along every direction between."""
    rows, starts = np.arange(len(cell)), np.flatnonzero(np.diff(cell, prepend=-1))
    is_beaten = np.zeros(len(cell), bool)
    # The rivals that are tried are the cell's farthest vertex at each of its corners, and at its middle.
    for score in (*heights.T, heights.sum(axis=1)):
        is_best = score == np.maximum.reduceat(score, starts)[cell]
        rival = heights[np.maximum.reduceat(np.where(is_best, rows, -1), starts)[cell]]
        is_beaten |= (rival >= heights).all(axis=1) & (rival > heights).any(axis=1)
    return is_beaten


def hull_tables(hulls: Sequence[Hull]) -> dict[str, np.ndarray]:
    """The struct `Hulls`. Its floats are the bits of float64, so that they pass through JAX in either x64 mode."""

    def joined(parts: Sequence[np.ndarray], *row: int) -> np.ndarray:
        return np.concatenate([np.zeros((0, *row)), *parts])

    first_vertices = np.cumsum([0, *(len(hull.vertices) for hull in hulls)])
    first_cells = np.cumsum([0, *(len(hull.counts) for hull in hulls)])
    if first_vertices[-1] > 2**24:  # Features hold a vertex's number in a float32.
        raise ValueError(f"The colliders' hulls have {first_vertices[-1]} vertices, of at most {2**24}. Simplify them.")
    candidates = [hull.candidates + first for hull, first in zip(hulls, first_vertices, strict=False)]
    grids = [(first, hull.side) for hull, first in zip(hulls, first_cells, strict=False)]
    balls = [(*hull.centre, hull.inner_radius, hull.outer_radius) for hull in hulls]
    return {
        "vertex_bits": joined([hull.vertices for hull in hulls], 3).view(np.uint32),
        "ball_bits": np.array(balls, np.float64).reshape(-1, 5).view(np.uint32),
        "grids": np.array(grids, np.int32).reshape(-1, 2),
        **_in_rows(joined([hull.counts for hull in hulls]).astype(int), joined(candidates).astype(np.int32)),
    }


def _in_rows(counts: Int[np.ndarray, " cells"], candidates: Int[np.ndarray, " candidates"]) -> dict[str, np.ndarray]:
    """Each cell's list as a chain of rows of four, of which the first is in `cells` and the others are in `further`.

    A row has three candidates and a link to the next. The last has four, and repeats the list's last to fill up.
    """
    row_counts = np.maximum((counts + 1) // 3, 1)
    cell = np.repeat(np.arange(len(counts)), row_counts)
    number = np.arange(len(cell)) - (np.cumsum(row_counts) - row_counts)[cell]  # Which of its chain each row is.
    ends = np.cumsum(counts)
    firsts = (ends - counts)[cell] + 3 * number
    rows = candidates[np.minimum(firsts[:, None] + np.arange(4), ends[cell, None] - 1)]
    has_next = number + 1 < row_counts[cell]
    rows[has_next, 3] = ~np.arange(np.count_nonzero(has_next))
    return {"cells": rows[number == 0], "further": rows[number > 0]}
