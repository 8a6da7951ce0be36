"""The vertices and faces of a few simple shapes, with their normals pointing out or up."""

import itertools
import numbers

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike


def sphere(radius: float, subdivisions: int) -> tuple[Float[np.ndarray, "V 3"], Int[np.ndarray, "F 3"]]:
    if not _is_length(radius) or not isinstance(subdivisions, numbers.Integral) or subdivisions < 0:
        raise ValueError(
            f"Mesh.sphere: needs one radius > 0 and an integer subdivisions >= 0, but got {radius} and {subdivisions}."
        )
    golden = (1 + 5**0.5) / 2
    vertices = np.array([np.roll([0, a, b * golden], turn) for turn in range(3) for a in (-1, 1) for b in (-1, 1)])
    # An icosahedron's faces are the triples of vertices that are all one edge, of length 2, apart.
    triples = np.array(list(itertools.combinations(range(12), 3)))
    sides = np.linalg.norm(vertices[triples] - vertices[np.roll(triples, 1, axis=1)], axis=-1)
    faces = triples[np.isclose(sides, 2).all(axis=1)]
    faces = np.where(np.linalg.det(vertices[faces])[:, None] > 0, faces, faces[:, ::-1])
    vertices /= np.linalg.norm(vertices, axis=1, keepdims=True)

    # Each triangle becomes four, with a new vertex over the middle of each edge. An edge is known by one integer.
    for _ in range(subdivisions):
        ends = np.sort(np.stack([faces, np.roll(faces, -1, axis=1)], axis=-1), axis=-1)
        edges, edge_of_side = np.unique(ends[..., 0] * len(vertices) + ends[..., 1], return_inverse=True)
        middles = vertices[edges // len(vertices)] + vertices[edges % len(vertices)]
        a, b, c = faces.T
        ab, bc, ca = len(vertices) + edge_of_side.reshape(-1, 3).T
        faces = np.stack([a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca], axis=1).reshape(-1, 3)
        vertices = np.concatenate([vertices, middles / np.linalg.norm(middles, axis=1, keepdims=True)])
    return radius * vertices, faces


def box(size: ArrayLike) -> tuple[Float[np.ndarray, "V 3"], Int[np.ndarray, "F 3"]]:
    extent = np.asarray(size, float)
    if extent.shape not in ((), (3,)) or not (extent > 0).all():
        raise ValueError(f"Mesh.box: 'size' must be one positive number or three, but is {size!r}.")
    vertices = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * extent
    sides = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    return vertices, _halves(sides)


def terrain(heights: ArrayLike, spacing: float) -> tuple[Float[np.ndarray, "V 3"], Int[np.ndarray, "F 3"]]:
    z = np.asarray(heights, float)
    if z.ndim != 2 or min(z.shape) < 2 or not _is_length(spacing):
        raise ValueError(
            f"Mesh.terrain: needs 'heights' of at least 2 by 2 and one spacing > 0, but got {z.shape} and {spacing}."
        )
    x, y = np.meshgrid(*((np.arange(count) - (count - 1) / 2) * spacing for count in z.shape), indexing="ij")
    index = np.arange(z.size).reshape(z.shape)
    cells = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1)
    return np.stack([x, y, z], axis=-1).reshape(-1, 3), _halves(cells)


def _is_length(value: float) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu" and 0 < value < np.inf


def _halves(quadrilaterals: np.ndarray) -> np.ndarray:
    return quadrilaterals[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
