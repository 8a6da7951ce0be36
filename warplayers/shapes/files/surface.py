"""What every reader returns, and the steps from a file's objects to it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

NO_TRIANGLES = "It holds no triangles. Rays cannot hit points or lines."

Color = tuple[float, float, float, float]


class Surface(NamedTuple):
    """Triangles. `runs` covers the faces in order, with a colour and a length for each run of them."""

    vertices: Float[np.ndarray, "V 3"]
    faces: Int[np.ndarray, "F 3"]
    runs: list[tuple[Color | None, int]]


def of_one_color(vertices: np.ndarray, faces: np.ndarray, color: Color | None = None) -> Surface:
    return Surface(vertices, faces, [(color, len(faces))])


def as_color(values: Iterable[Any]) -> Color | None:
    """Three or four numbers as a colour. Anything else gives none, since a bad colour must not stop the triangles."""
    try:
        numbers = np.array([*map(float, values)])
    except (TypeError, ValueError):
        return None
    if len(numbers) not in (3, 4) or np.isnan(numbers).any():
        return None
    red, green, blue, *opacity = numbers.clip(0, 1).tolist()
    return red, green, blue, opacity[0] if opacity else 1.0


def check_indices(indices: np.ndarray, count: int) -> None:
    if (wrong := indices[(indices < 0) | (indices >= count)]).size:
        raise ValueError(f"A face has the index {wrong[0]}, which is out of range for {count} vertices.")


def in_single_precision(vertices: np.ndarray) -> np.ndarray:
    """Coordinates from a text, rounded to its float32, unless that would distort a shape far from the origin."""
    rounded = vertices.astype(np.float32).astype(float)
    if len(vertices) and np.abs(rounded - vertices).max() > 1e-5 * np.ptp(vertices, axis=0).max():
        return vertices
    return rounded


def placed(surface: Surface, transform: Float[np.ndarray, "4 4"]) -> Surface:
    """The surface under a transform. Its faces still look outwards after a mirror."""
    vertices, faces, runs = surface
    is_mirrored = np.linalg.det(transform[:3, :3]) < 0
    return Surface(vertices @ transform[:3, :3].T + transform[:3, 3], faces[:, ::-1] if is_mirrored else faces, runs)


def welded(objects: Iterable[Surface]) -> Surface:
    """One surface. It keeps the first of each set of equal vertices, in order, and drops those that no face uses."""
    objects = [surface for surface in objects if len(surface.faces)]
    if not objects:
        raise ValueError(NO_TRIANGLES)
    starts = np.cumsum([0, *(len(surface.vertices) for surface in objects)])
    vertices = np.concatenate([surface.vertices for surface in objects])
    faces = np.concatenate([surface.faces + start for surface, start in zip(objects, starts, strict=False)])

    used = np.flatnonzero(np.bincount(faces.ravel()))
    order = used[np.lexsort(vertices[used].T)]  # stable, so each set of equals starts with its first
    ordered = vertices[order]
    is_first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    is_kept = np.zeros(len(vertices), bool)
    is_kept[order[is_first]] = True
    # Those that are kept get new numbers, and then every other takes that of the first of its set.
    renumbered = np.cumsum(is_kept) - 1
    renumbered[order] = renumbered[order[is_first]][np.cumsum(is_first) - 1]
    runs = [run for surface in objects for run in surface.runs]
    return Surface(vertices[is_kept].astype(float), renumbered[faces], runs)
