"""The flat faces of convex hulls, as polygons of a few corners."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import ConvexHull, QhullError

from warplayers.collision.hulls import hull_of
from warplayers.shapes import Mesh

MOST_CORNERS = 8
"""Of a face. Each may become a contact point."""

_FLATNESS = 5e-4
"""How far a face's vertices may lie from its plane, over the hull's radius."""

_LEAST_COSINE = math.cos(0.05)
"""Between the normals of a face's triangles."""


_Points = Float[np.ndarray, "V 3"]
_Normal = Float[np.ndarray, "3"]


class HullFaces(NamedTuple):
    normals: Float[np.ndarray, "F 3"]
    counts: Int[np.ndarray, " F"]  # How many corners each has.
    corners: Int[np.ndarray, " corners"]  # Vertices, one face after another, anticlockwise as seen from outside.
    weights: Float[np.ndarray, " corners"]  # Its vertex's, unless the face has lost corners.
    vertex_weights: Float[np.ndarray, " V"]  # The exterior angle in its largest face, in right angles and at most 1.
    at_vertices: Int[np.ndarray, "_ 2"]  # A vertex and a face that it lies on, in the order of the vertices.
    edges: Int[np.ndarray, "_ 2"]  # Likewise, a vertex and one that is next to it round a face.


_NO_FACES = HullFaces(
    normals=np.zeros((0, 3)),
    counts=np.zeros(0, int),
    corners=np.zeros(0, int),
    weights=np.zeros(0),
    vertex_weights=np.zeros(0),
    at_vertices=np.zeros((0, 2), int),
    edges=np.zeros((0, 2), int),
)


@functools.lru_cache(maxsize=256)
def faces_of(mesh: Mesh) -> HullFaces:
    """The vertices are those of `hull_of(mesh)`."""
    hull = hull_of(mesh)
    points = hull.vertices - hull.centre
    parts = [(normal, vertices, _outline(points, normal, vertices)) for normal, vertices in _flat_parts(points)]
    parts = [part for part in parts if len(part[2]) >= 3]
    outlines = [outline for _, _, outline in parts]
    short = [_shortened(points, outline) for outline in outlines]

    # A vertex has one weight in all its faces, so that the force does not jump as the hull rocks from one to the next.
    vertices, firsts = np.unique(_joined(outlines), return_index=True)
    vertex_weights = np.zeros(len(points))
    vertex_weights[vertices] = _right_angles(points, outlines)[firsts]
    counts = np.array([len(outline) for outline in short], np.int64)
    is_whole = np.repeat(counts == [len(outline) for outline in outlines], counts)
    weights = np.where(is_whole, vertex_weights[_joined(short)], _right_angles(points, short))

    at_vertices = sorted((vertex, face) for face, (_, members, _) in enumerate(parts) for vertex in members)
    normals = np.array([normal for normal, _, _ in parts]).reshape(-1, 3)
    edges = np.column_stack([_joined(outlines), _next_corners(outlines)])
    edges = np.unique(np.concatenate([edges, edges[:, ::-1]]), axis=0)
    return HullFaces(
        normals, counts, _joined(short), weights, vertex_weights, np.array(at_vertices).reshape(-1, 2), edges
    )


def largest_outlines(points: _Points, count: int) -> Int[np.ndarray, " corners"]:
    """The corners of that many of the largest faces of the points' hull."""
    parts = itertools.islice(_flat_parts(points), count)
    return _joined([_shortened(points, _outline(points, *part)) for part in parts])


def _joined(outlines: list[list[int]]) -> Int[np.ndarray, " corners"]:
    return np.array([vertex for outline in outlines for vertex in outline], np.int64)


def _next_corners(outlines: list[list[int]]) -> Int[np.ndarray, " corners"]:
    return _joined([[*outline[1:], outline[0]] for outline in outlines])


def _flat_parts(points: _Points) -> Iterator[tuple[_Normal, list[int]]]:
    """The normal and the vertices of each. Parts grow from the largest triangles, and a triangle stays in order."""
    try:
        solid = ConvexHull(points)
    except QhullError:  # It has no volume, so it is one polygon with two sides.
        normal = np.linalg.eigh(points.T @ points)[1][:, 0]
        yield from ((side, list(range(len(points)))) for side in (normal, -normal))
        return
    tolerance = _FLATNESS * float(np.linalg.norm(points, axis=1).max())
    a, b, c = points[solid.simplices.T]
    areas = np.cross(b - a, c - a)
    is_outward = np.sum(areas * solid.equations[:, :3], axis=1) >= 0
    triangles = np.where(is_outward[:, None], solid.simplices, solid.simplices[:, ::-1]).tolist()
    planes, neighbours, coordinates = solid.equations.tolist(), solid.neighbors.tolist(), points.tolist()

    def lies_in(triangle: int, plane: list[float]) -> bool:
        x, y, z, offset = plane
        own = planes[triangle]
        if x * own[0] + y * own[1] + z * own[2] < _LEAST_COSINE:
            return False
        corners = (coordinates[vertex] for vertex in triangles[triangle])
        return all(x * p[0] + y * p[1] + z * p[2] + offset >= -tolerance for p in corners)

    is_taken = [False] * len(triangles)
    for seed in np.argsort(-np.linalg.norm(areas, axis=1), kind="stable").tolist():
        if is_taken[seed]:
            continue
        is_taken[seed], part = True, [seed]
        for triangle in part:  # It grows on the way.
            for neighbour in neighbours[triangle]:
                if not is_taken[neighbour] and lies_in(neighbour, planes[seed]):
                    is_taken[neighbour] = True
                    part.append(neighbour)
        yield solid.equations[seed, :3], list(dict.fromkeys(vertex for each in part for vertex in triangles[each]))


def _outline(points: _Points, normal: _Normal, vertices: list[int]) -> list[int]:
    """The convex polygon round these vertices, by Andrew's monotone chain."""
    if len(vertices) == 3 and len(points) > 3:
        return vertices
    # Leaving out the normal's largest coordinate projects the polygon.
    axis = int(np.abs(normal).argmax())
    axes = [(axis + 1) % 3, (axis + 2) % 3] if normal[axis] > 0 else [(axis + 2) % 3, (axis + 1) % 3]
    coordinates = dict(zip(vertices, points[vertices][:, axes].tolist(), strict=True))

    def area(first: int, second: int, third: int) -> float:
        (ax, ay), (bx, by), (cx, cy) = coordinates[first], coordinates[second], coordinates[third]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    def chain(ordered: list[int]) -> list[int]:
        kept: list[int] = []
        for vertex in ordered:
            while len(kept) > 1 and area(kept[-2], kept[-1], vertex) <= 0:
                kept.pop()
            kept.append(vertex)
        return kept[:-1]

    from_left = sorted(vertices, key=lambda vertex: coordinates[vertex])
    return chain(from_left) + chain(from_left[::-1])


def _shortened(points: _Points, outline: list[int]) -> list[int]:
    """Less the corners that add the least area, while there are too many or one is nearly straight."""
    kept = list(outline)
    while len(kept) > 3:
        corners = points[kept]
        sides = corners - np.roll(corners, 1, axis=0)
        gains = np.linalg.norm(np.cross(sides, np.roll(sides, -1, axis=0)), axis=1)
        if len(kept) <= MOST_CORNERS and gains.min() >= _FLATNESS * gains.max():
            break
        del kept[gains.argmin()]
    return kept


def _right_angles(points: _Points, outlines: list[list[int]]) -> Float[np.ndarray, " corners"]:
    """The exterior angle at each corner, one outline after another, in right angles and at most 1."""
    corners = points[_joined(outlines)]
    arriving = corners - points[_joined([[outline[-1], *outline[:-1]] for outline in outlines])]
    leaving = points[_next_corners(outlines)] - corners
    angles = np.arctan2(np.linalg.norm(np.cross(arriving, leaving), axis=1), np.sum(arriving * leaving, axis=1))
    return np.minimum(angles / (np.pi / 2), 1.0)


def face_tables(meshes: Sequence[Mesh]) -> dict[str, np.ndarray]:
    """The struct `Faces`, whose vertices are numbered as in `hull_tables`."""
    parts, vertex_count, face_count = [], 0, 0
    for mesh in meshes:
        own = faces_of(mesh)
        first = np.array([vertex_count, face_count])
        parts.append(
            own._replace(
                corners=own.corners + vertex_count, at_vertices=own.at_vertices + first, edges=own.edges + vertex_count
            )
        )
        vertex_count, face_count = vertex_count + len(hull_of(mesh).vertices), face_count + len(own.counts)
    faces = HullFaces(*map(np.concatenate, zip(_NO_FACES, *parts, strict=True)))
    return {
        "vertex_starts": np.searchsorted(faces.at_vertices[:, 0], np.arange(vertex_count + 1)).astype(np.int32),
        "at_vertices": faces.at_vertices[:, 1].astype(np.int32),
        "edge_starts": np.searchsorted(faces.edges[:, 0], np.arange(vertex_count + 1)).astype(np.int32),
        "edge_ends": faces.edges[:, 1].astype(np.int32),
        "normals": faces.normals.astype(np.float32),
        "starts": np.cumsum([0, *faces.counts]).astype(np.int32),
        "corners": faces.corners.astype(np.int32),
        "weights": faces.weights.astype(np.float32),
        "vertex_weights": faces.vertex_weights.astype(np.float32),
    }
