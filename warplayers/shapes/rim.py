"""A mesh's *rim*: its boundary edges, along which it is open, directed as the faces beside them run."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Runs(NamedTuple):
    span: Int[np.ndarray, "meshes 2"]  # Each mesh's range of the edges.
    is_watertight: Int[np.ndarray, " meshes"]  # 1 if it has no hole, only faces that disagree on which side is out.


class Rims(NamedTuple):
    """The rims of one mesh or of several. A *seam* is where faces meet at equal vertices that they do not share."""

    edges: Int[np.ndarray, "edges 2"]  # Indices of vertices.
    at_rest: Runs  # what is open where the vertices are
    when_moved: Runs  # that and the seams, which moving the vertices may tear


def find(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"]) -> Rims:
    with_seams = _unmatched(faces.ravel(), faces[:, [1, 2, 0]].ravel())
    whole = _run(with_seams, 0)
    without_seams = _unmatched(*_welded(vertices, with_seams).T)
    if np.array_equal(without_seams, with_seams):
        return Rims(with_seams, whole, whole)
    return Rims(np.concatenate([with_seams, without_seams]), _run(without_seams, len(with_seams)), whole)


def merge(rims: list[Rims], first_vertices: list[int], trees: list[int]) -> Rims:
    """One numbering for several meshes' rims. `trees` picks one for each row of the result."""
    starts = np.cumsum([0, *(len(rim.edges) for rim in rims)]).tolist()

    def joined(runs: list[Runs]) -> Runs:
        spans = np.concatenate([runs[tree].span + starts[tree] for tree in trees])
        return Runs(spans, np.concatenate([runs[tree].is_watertight for tree in trees]))

    edges = np.concatenate([rim.edges + first for rim, first in zip(rims, first_vertices, strict=True)])
    return Rims(edges, joined([rim.at_rest for rim in rims]), joined([rim.when_moved for rim in rims]))


def fault_of_sides(vertices: Float[np.ndarray, "V 3"], faces: Int[np.ndarray, "F 3"], rims: Rims) -> str | None:
    """Why the mesh's inside cannot be told, if it cannot."""
    edges = rims.edges[slice(*rims.at_rest.span[0])]
    if len(edges):
        # An edge is listed twice where both faces beside it run the same way.
        doubled = np.count_nonzero((edges[1:] == edges[:-1]).all(axis=1))
        is_confused = doubled > 0.1 * len(faces) and not rims.at_rest.is_watertight[0]
        return "has holes, and many faces that disagree on which side is out" if is_confused else None
    if not len(faces):
        return None
    corners = vertices[faces.T] / 2 - vertices[faces[0, 0]] / 2  # Halves, whose difference cannot overflow.
    a, b, c = corners / (np.abs(corners).max() or 1.0)
    # A flat mesh has nothing but zeros here, and needs no inside.
    volumes = np.sum(a * np.cross(b, c), axis=1)
    spread = np.abs(volumes).sum()
    return "has each face from both sides" if spread > 1e-4 and abs(volumes.sum()) < 1e-9 * spread else None


def _run(edges: Int[np.ndarray, "edges 2"], start: int) -> Runs:
    # Between two faces that disagree an edge is listed twice, and at a hole once.
    is_watertight = len(edges) > 0 and np.array_equal(edges[::2], edges[1::2])
    return Runs(np.array([[start, start + len(edges)]], np.int32), np.array([is_watertight], np.int32))


def _unmatched(starts: Int[np.ndarray, " edges"], ends: Int[np.ndarray, " edges"]) -> Int[np.ndarray, "left 2"]:
    """The edges that are left when each cancels one that runs the other way. Equal ones lie side by side."""
    # One integer for each edge sorts faster than rows do: its lower vertex, its higher one, and a bit for "it rises".
    lower, higher = np.minimum(starts, ends).astype(np.int64), np.maximum(starts, ends).astype(np.int64)
    keys = (lower << 32) | (higher << 1) | (starts < ends)
    keys = np.sort(keys[starts != ends])
    # For each pair of vertices, how many more of its edges rise than fall.
    firsts = np.flatnonzero(np.diff(keys >> 1, prepend=-1))
    surplus = np.add.reduceat(2 * (keys & 1) - 1, firsts)
    is_open = surplus != 0
    keys, surplus = keys[firsts[is_open]], surplus[is_open]
    rising = np.stack([keys >> 32, (keys & 0xFFFFFFFF) >> 1], axis=1).astype(np.int32)
    return np.repeat(np.where(surplus[:, None] > 0, rising, rising[:, ::-1]), np.abs(surplus), axis=0)


def _welded(vertices: Float[np.ndarray, "V 3"], edges: Int[np.ndarray, "edges 2"]) -> Int[np.ndarray, "edges 2"]:
    """The edges, with one index for all vertices at one place."""
    used = np.flatnonzero(np.bincount(edges.ravel(), minlength=len(vertices)))
    # They are sorted by a hash of their coordinates, since sorting rows would take ten times as long. Where two points
    # get one hash, a seam may stay open, which is harmless.
    bits = vertices[used].view(np.uint64)
    keys = (bits ^ (bits >> 32)) @ np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
    used = used[np.argsort(keys)]
    is_first = np.ones(len(used), bool)
    is_first[1:] = (vertices[used[1:]] != vertices[used[:-1]]).any(axis=1)
    canonical = np.zeros(len(vertices), np.int32)
    canonical[used] = used[is_first][np.cumsum(is_first) - 1]
    return canonical[edges]
