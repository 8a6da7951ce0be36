"""Reads mesh files. Whatever changes a file's triangles or their places is either read, or refused by its name.

OBJ, STL, PLY, OFF and glTF have readers here, because `trimesh` and Assimp both misread valid files of them in silence.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from warplayers.shapes.files import dae, gltf, obj, off, other_formats, ply, stl
from warplayers.shapes.files.surface import Color, Surface

_READERS = {
    ".dae": dae.read,
    ".glb": gltf.read,
    ".gltf": gltf.read,
    ".obj": obj.read,
    ".off": off.read,
    ".ply": ply.read,
    ".stl": stl.read,
}


class Part(NamedTuple):
    """Triangles of one colour: red, green, blue and opacity from 0 to 1, or `None` if the file gives none."""

    vertices: Float[np.ndarray, "V 3"]
    faces: Int[np.ndarray, "F 3"]
    color: Color | None


def read_triangles(path: Path) -> tuple[Float[np.ndarray, "V 3"], Int[np.ndarray, "F 3"]]:
    """The vertices and faces of every object in a file, in the file's world frame."""
    surface = _read(path)
    return surface.vertices, surface.faces


def read_parts(path: Path) -> list[Part]:
    """The triangles of `read_triangles`, in one part for each colour of the file's materials."""
    vertices, faces, runs = _read(path)
    numbers = {color: number for number, color in enumerate(dict.fromkeys(color for color, _ in runs))}
    if len(numbers) == 1:
        return [Part(vertices, faces, runs[0][0])]
    part_of_face = np.repeat([numbers[color] for color, _ in runs], [length for _, length in runs])
    parts = []
    for color, number in numbers.items():
        used, renumbered = np.unique(faces[part_of_face == number], return_inverse=True)
        parts.append(Part(vertices[used], renumbered.reshape(-1, 3), color))
    return parts


def _read(path: Path) -> Surface:
    if not path.is_file():
        raise FileNotFoundError(f"Mesh.load: there is no file '{path}'.")
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if not start:
            raise ValueError("The file is empty.")
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("It is only a Git LFS pointer. Fetch the mesh with 'git lfs pull'.")
        # Coordinates that are not finite get their own error from `Mesh`.
        with np.errstate(invalid="ignore", over="ignore"):
            return _READERS.get(path.suffix.lower(), other_formats.read)(path)
    except (ImportError, PermissionError, Warning):
        raise
    except Exception as error:  # a damaged file meets errors of any type
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"Mesh.load: cannot read '{path}' as a mesh.\n{cause}") from error
