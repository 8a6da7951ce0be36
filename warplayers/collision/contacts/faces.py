"""The flat faces of convex hulls, as polygons of a few corners."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from warplayers.collision.hulls import hull_of
from warplayers.shapes import Mesh

MOST_CORNERS = 8
"""Of a face. Each may become a contact point."""

_FLATNESS = 5e-4
"""How far a face's vertices may lie from its plane, over the hull's radius."""

_LEAST_COSINE = math.cos(0.05)
"""Between the normals of a face's triangles."""


class HullFaces(NamedTuple):
    normals: np.ndarray  # (F, 3)
    counts: np.ndarray  # (F,) how many corners each has
    corners: np.ndarray  # Vertices, one face after another, anticlockwise as seen from outside.
    weights: np.ndarray  # The exterior angle at each of those, in right angles, and at most 1.
    at_vertices: np.ndarray  # (N, 2) a vertex and a face that it lies on, in the order of the vertices


@functools.lru_cache(maxsize=256)
def faces_of(mesh: Mesh) -> HullFaces:
    """The vertices are those of `hull_of(mesh)`."""
    hull = hull_of(mesh)
    points = hull.vertices - hull.centre
    normals, members = _flat_parts(points, _FLATNESS * hull.outer_radius)
    outlines = [_outline(points, normal, vertices) for normal, vertices in zip(normals, members, strict=True)]
    kept = [face for face, outline in enumerate(outlines) if len(outline) >= 3]
    counts = np.array([len(outlines[face]) for face in kept], np.int64)
    corners = np.array([vertex for face in kept for vertex in outlines[face]], np.int64)
    at_vertices = sorted((vertex, number) for number, face in enumerate(kept) for vertex in members[face])
    weights = np.minimum(_exterior_angles(points[corners], counts) / (np.pi / 2), 1.0)
    return HullFaces(normals[kept], counts, corners, weights, np.array(at_vertices, np.int64).reshape(-1, 2))


def _flat_parts(points: np.ndarray, tolerance: float) -> tuple[np.ndarray, list[list[int]]]:
    """The normal and the vertices of each. Parts grow from the largest triangles, and a triangle stays in order."""
    try:
        solid = ConvexHull(points)
    except QhullError:  # It has no volume, so it is one polygon with two sides.
        normal = np.linalg.eigh(points.T @ points)[1][:, 0]
        return np.array([normal, -normal]), [list(range(len(points)))] * 2
    a, b, c = points[solid.simplices.T]
    areas = np.cross(b - a, c - a)
    is_outward = np.sum(areas * solid.equations[:, :3], axis=1) >= 0
    triangles = np.where(is_outward[:, None], solid.simplices, solid.simplices[:, ::-1]).tolist()
    planes, neighbours, places = solid.equations.tolist(), solid.neighbors.tolist(), points.tolist()

    def lies_in(triangle: int, plane: list[float]) -> bool:
        x, y, z, offset = plane
        own = planes[triangle]
        if x * own[0] + y * own[1] + z * own[2] < _LEAST_COSINE:
            return False
        corners = (places[vertex] for vertex in triangles[triangle])
        return all(x * p[0] + y * p[1] + z * p[2] + offset >= -tolerance for p in corners)

    is_taken, seeds, members = [False] * len(triangles), [], []
    for seed in np.argsort(-np.linalg.norm(areas, axis=1), kind="stable").tolist():
        if is_taken[seed]:
            continue
        is_taken[seed], part = True, [seed]
        for triangle in part:
            for neighbour in neighbours[triangle]:
                if not is_taken[neighbour] and lies_in(neighbour, planes[seed]):
                    is_taken[neighbour] = True
                    part.append(neighbour)
        seeds.append(seed)
        members.append(list(dict.fromkeys(vertex for triangle in part for vertex in triangles[triangle])))
    return solid.equations[seeds, :3], members


def _outline(points: np.ndarray, normal: np.ndarray, vertices: list[int]) -> list[int]:
    """The convex polygon round these vertices, less the corners that add the least area."""
    if len(vertices) == 3 and len(points) > 3:
        return vertices
    # Leaving out the normal's largest coordinate projects the polygon, which keeps the ratios of its areas.
    axis = int(np.abs(normal).argmax())
    axes = [(axis + 1) % 3, (axis + 2) % 3] if normal[axis] > 0 else [(axis + 2) % 3, (axis + 1) % 3]
    places = dict(zip(vertices, points[vertices][:, axes].tolist(), strict=True))

    def area(first: int, second: int, third: int) -> float:
        (ax, ay), (bx, by), (cx, cy) = places[first], places[second], places[third]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    def chain(ordered: list[int]) -> list[int]:
        kept: list[int] = []
        for vertex in ordered:
            while len(kept) > 1 and area(kept[-2], kept[-1], vertex) <= 0:
                kept.pop()
            kept.append(vertex)
        return kept[:-1]

    from_left = sorted(vertices, key=lambda vertex: places[vertex])
    outline = chain(from_left) + chain(from_left[::-1])
    while len(outline) > 3:
        gains = [area(outline[i - 1], vertex, outline[(i + 1) % len(outline)]) for i, vertex in enumerate(outline)]
        is_straight = min(gains) < _FLATNESS * max(gains)
        if len(outline) <= MOST_CORNERS and not is_straight:
            break
        del outline[gains.index(min(gains))]
    return outline


def _exterior_angles(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    starts, lengths = np.repeat(np.cumsum(counts) - counts, counts), np.repeat(counts, counts)
    place = np.arange(len(corners)) - starts
    arriving = corners - corners[starts + (place - 1) % lengths]
    leaving = corners[starts + (place + 1) % lengths] - corners
    return np.arctan2(np.linalg.norm(np.cross(arriving, leaving), axis=1), np.sum(arriving * leaving, axis=1))


def face_tables(meshes: Sequence[Mesh]) -> dict[str, np.ndarray]:
    """The struct `Faces`, whose vertices are numbered as in `hull_tables`."""
    parts, vertex_count, face_count = [], 0, 0
    for mesh in meshes:
        own = faces_of(mesh)
        first = np.array([vertex_count, face_count])
        parts.append(own._replace(corners=own.corners + vertex_count, at_vertices=own.at_vertices + first))
        vertex_count, face_count = vertex_count + len(hull_of(mesh).vertices), face_count + len(own.counts)
    nothing = HullFaces(np.zeros((0, 3)), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros((0, 2)))
    faces = HullFaces(*map(np.concatenate, zip(nothing, *parts, strict=True)))
    return {
        "vertex_starts": np.searchsorted(faces.at_vertices[:, 0], np.arange(vertex_count + 1)).astype(np.int32),
        "at_vertices": faces.at_vertices[:, 1].astype(np.int32),
        "normals": faces.normals.astype(np.float32),
        "starts": np.cumsum([0, *faces.counts]).astype(np.int32),
        "corners": faces.corners.astype(np.int32),
        "weights": faces.weights.astype(np.float32),
    }
