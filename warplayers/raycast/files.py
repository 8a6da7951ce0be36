"""Reads mesh files through `trimesh`."""

from pathlib import Path

import numpy as np

from warplayers._extras import require


def read_triangles(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of every object in a file, in the file's world frame."""
    trimesh = require("trimesh", extra="mesh", needed_by="Mesh.load")
    if not path.is_file():
        raise FileNotFoundError(f"Mesh.load: there is no file '{path}'.")
    try:
        # Processing would drop non-finite vertices in silence, and merge those that are merely close.
        scene = trimesh.load_scene(path, process=False, skip_materials=True, maintain_order=True)
    except ImportError:
        raise
    except Exception as error:
        raise ValueError(f"Mesh.load: cannot read '{path}' as a mesh: {type(error).__name__}: {error}") from error

    vertices, faces, count = [], [], 0
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        part = scene.geometry[name]
        if not isinstance(part, trimesh.Trimesh) or len(part.faces) == 0:
            continue
        if part.faces.min() < 0 or part.faces.max() >= len(part.vertices):
            raise ValueError(f"Mesh.load: '{path}' has a face index out of range for {len(part.vertices)} vertices.")
        points, triangles = _weld(np.asarray(part.vertices), np.asarray(part.faces))
        mirrored = np.linalg.det(transform[:3, :3]) < 0
        vertices.append(points @ transform[:3, :3].T + transform[:3, 3])
        faces.append(count + (triangles[:, ::-1] if mirrored else triangles))
        count += len(points)
    if not faces:
        raise ValueError(f"Mesh.load: '{path}' holds no triangles. Rays cannot hit points or lines.")
    return np.concatenate(vertices), np.concatenate(faces)


def _weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the first of each set of equal vertices, in the file's order, and drops those that no face uses."""
    used = np.unique(faces)
    _, first, inverse = np.unique(vertices[used], axis=0, return_index=True, return_inverse=True)
    kept = np.sort(first)
    renumbered = np.zeros(len(vertices), np.int64)
    renumbered[used] = np.searchsorted(kept, first)[inverse.reshape(-1)]
    return vertices[used[kept]], renumbered[faces]
