"""Turns colliders, visuals and meshes into coloured triangles."""

import contextlib
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from warplayers._support.transforms import Vector, plane_axes, rotation_matrix
from warplayers.shapes import Collider, Mesh, Visual
from warplayers.shapes.sources import MeshSource

Shape = Collider | Visual | Mesh
Triangles = tuple[Float[np.ndarray, "V 3"], Int[np.ndarray, "F 3"]]

_SEGMENTS = 24  # Round a full circle.


class Surface(NamedTuple):
    """Triangles of one colour. Only a smooth surface has its shading blended across edges."""

    vertices: Float[np.ndarray, "V 3"]
    faces: Int[np.ndarray, "F 3"]
    color: Vector
    is_smooth: bool = True


def _local_surfaces(shape: Shape, default: Vector) -> list[Surface]:
    """The shape in its own frame. A plane has no triangles, and a mesh file that cannot be read is an error."""
    if isinstance(shape, Mesh):
        return [Surface(shape.vertices, shape.faces, default, is_smooth=False)]
    if shape.shape in ("plane", "other"):
        return []
    color = shape._color if isinstance(shape, Visual) else default  # None leaves it to the mesh's file.
    if shape.shape != "mesh":
        return [Surface(*primitive(shape.shape, shape.size), color or default, is_smooth=shape.shape != "box")]
    if color is None and isinstance(shape._source, MeshSource) and (parts := _colored_parts(shape._source, default)):
        return parts
    mesh = shape._required_mesh("view")
    mesh_color = shape.color if isinstance(shape, Visual) else None
    return _local_surfaces(mesh, mesh_color or default)


def _colored_parts(source: MeshSource, default: Vector) -> list[Surface]:
    """A surface for each material of the file. Empty if it is gone, since a pickle may still hold its triangles."""
    parts = []
    with contextlib.suppress(OSError, ValueError):
        parts = source.file.read_parts() if source.file else []
    if not all(np.isfinite(part.vertices).all() for part in parts):
        return []
    matrix, offset = np.array(source.transform)[:, :3], np.array(source.transform)[:, 3]
    return [
        Surface(part.vertices @ matrix.T + offset, part.faces, part.color or default, is_smooth=False) for part in parts
    ]


def placed_surfaces(shape: Shape, default: Vector) -> list[Surface]:
    """The shape in the frame of its link or its scene."""
    surfaces = _local_surfaces(shape, default)
    if isinstance(shape, Mesh):
        return surfaces
    rotation = rotation_matrix(shape.quaternion)
    return [surface._replace(vertices=surface.vertices @ rotation.T + shape.position) for surface in surfaces]


def merged(surfaces: Iterable[Surface]) -> list[Surface]:
    """One surface for each look, since a browser pays for every object that it draws."""
    groups: dict[tuple[Vector, bool], list[Triangles]] = {}
    for surface in surfaces:
        if len(surface.faces):
            groups.setdefault((surface.color, surface.is_smooth), []).append((surface.vertices, surface.faces))
    return [Surface(*_joined(group), *look) for look, group in groups.items()]


def _joined(pieces: list[Triangles]) -> Triangles:
    vertices, faces = zip(*pieces, strict=True)
    starts = np.cumsum([0, *map(len, vertices[:-1])])
    return np.concatenate(vertices), np.concatenate([each + start for each, start in zip(faces, starts, strict=True)])


def primitive(shape: str, size: Vector) -> Triangles:
    if shape == "box":
        cube = Mesh.box()
        return cube.vertices * size, cube.faces
    if shape == "cylinder":
        radius, top = size[0], size[1] / 2
        return _with_sharp_rims([(0, -top), (radius, -top), (radius, top), (0, top)])
    if shape == "capsule":
        return _capsule(*size)
    vertices, faces = _capsule(1.0, 0.0)
    return vertices * (size[0] if shape == "sphere" else np.array(size) / 2), faces


def arrow() -> Triangles:
    """From the origin to a height of 1 along z. Its shaft has a radius of 1."""
    return _with_sharp_rims([(0, 0), (1, 0), (1, 0.75), (2.2, 0.75), (0, 1)])


def rod(end: Vector, radius: float) -> Triangles:
    """A capsule from the origin to `end`."""
    length = float(np.linalg.norm(end))
    vertices, faces = _capsule(radius, length)
    along = tuple(np.divide(end, length)) if length else (0.0, 0.0, 1.0)
    return vertices @ np.array([*plane_axes(along), along]) + np.divide(end, 2), faces


def _capsule(radius: float, length: float) -> Triangles:
    latitudes = np.linspace(0, np.pi / 2, _SEGMENTS // 4 + 1)
    upper = np.column_stack([radius * np.cos(latitudes), length / 2 + radius * np.sin(latitudes)])
    lower = upper[::-1] * (1, -1)
    return _revolved(np.concatenate([lower, upper if length else upper[1:]]))


def _with_sharp_rims(outline: list[tuple[float, float]]) -> Triangles:
    """Each piece of the outline gets vertices of its own, so that no shading is blended round a corner."""
    return _joined([_revolved(np.array(piece, float)) for piece in itertools.pairwise(outline)])


def _revolved(outline: Float[np.ndarray, "P 2"]) -> Triangles:
    """The surface that a line of points `(radius, z)` sweeps about the z axis."""
    radius, z = outline.T[:, :, None]
    angle = np.linspace(0, 2 * np.pi, _SEGMENTS, endpoint=False)
    vertices = np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), z), axis=-1)
    index = np.arange(len(outline) * _SEGMENTS).reshape(-1, _SEGMENTS)
    beside = np.roll(index, -1, axis=1)
    faces = np.stack([index[:-1], beside[:-1], beside[1:], index[:-1], beside[1:], index[1:]], axis=-1)
    return vertices.reshape(-1, 3), faces.reshape(-1, 3)
