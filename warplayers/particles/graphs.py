"""Where the particles and springs of a rope, a cloth and a mesh go."""

import numbers

import numpy as np
from jaxtyping import Float, Int

Springs = Int[np.ndarray, "_ 2"]


def rope(
    start: Float[np.ndarray, "3"], end: Float[np.ndarray, "3"], count: int
) -> tuple[Float[np.ndarray, "N 3"], Springs]:
    """Positions and springs."""
    _check_count("count", count)
    index = np.arange(count)
    return np.linspace(start, end, count), _join(index[:-1], index[1:])


def cloth(
    rows: int, columns: int, size: Float[np.ndarray, "2"]
) -> tuple[Float[np.ndarray, "N 3"], Int[np.ndarray, "F 3"], list[Springs]]:
    """Positions round the origin, faces, and the springs of each kind: neighbours, shear and bend."""
    _check_count("rows", rows)
    _check_count("columns", columns)
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, columns) * size[0], np.linspace(-0.5, 0.5, rows) * size[1])
    positions = np.stack([x, y, np.zeros_like(x)], axis=-1).reshape(-1, 3)
    grid = np.arange(rows * columns).reshape(rows, columns)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    kinds = [
        np.concatenate([_join(grid[:, :-1], grid[:, 1:]), _join(grid[:-1], grid[1:])]),
        np.concatenate([_join(a, c), _join(b, d)]),
        np.concatenate([_join(grid[:, :-2], grid[:, 2:]), _join(grid[:-2], grid[2:])]),
    ]
    return positions, np.concatenate([_join(a, b, c), _join(a, c, d)]), kinds


def mesh(faces: Int[np.ndarray, "F 3"]) -> list[Springs]:
    """The springs of each kind: the edges, and those across each edge that two triangles share."""
    # Each row is an edge of a triangle, lower index first, and the corner that faces it.
    sides = np.concatenate([np.roll(faces, shift, axis=1) for shift in range(3)])
    sides[:, :2].sort(axis=1)
    sides = np.unique(sides[sides[:, 0] != sides[:, 1]], axis=0)
    edges = np.unique(sides[:, :2], axis=0)

    shared = np.all(sides[:-1, :2] == sides[1:, :2], axis=1)
    across = _join(sides[:-1, 2][shared], sides[1:, 2][shared])
    # Two far corners that an edge joins already need no second spring.
    pairs, first_seen = np.unique(np.concatenate([edges, across]), axis=0, return_index=True)
    return [edges, pairs[first_seen >= len(edges)]]


def _join(*corners: np.ndarray) -> np.ndarray:
    return np.stack([corner.ravel() for corner in corners], axis=1)


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, numbers.Integral) or count < 2:
        raise ValueError(
            f"ParticleSystem: '{name}' counts particles and must be an integer of 2 or more, not {count!r}."
        )
