"""How long a substep may be.

A mode with the angular frequency w and the damping rate g stays bounded under semi-implicit Euler while
`h² w² + 2 h g < 4`. Here w² and g are the largest eigenvalues of the stiffness and damping matrices over the masses.
"""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from warplayers._support.arguments import warn

if TYPE_CHECKING:
    from warplayers.particles.system import ParticleSystem

# Just under the limit, the fastest mode is bounded but swings many times too far.
_MARGIN = 0.9


def warn_if_unstable(owner: str, system: "ParticleSystem", dt: float, substeps: int) -> None:
    substep = dt / substeps
    if substep < system.stable_dt or substep < (limit := _initial_limit(system)):
        return
    warn(
        f"{owner}: a substep of {substep:.3g} s is past these springs' stability limit of {limit:.3g} s, so the "
        f"simulation will blow up.\nUse substeps={math.floor(dt / (_MARGIN * system.stable_dt)) + 1} with dt={dt:g}, "
        "or softer springs, less damping or heavier particles."
    )


def safe_substep(system: "ParticleSystem") -> float:
    """A lower bound of the limit in every shape: Gershgorin's, as if all of a particle's springs lay in one line."""
    ends = system.springs.ravel()
    # A spring between two free particles adds to the diagonal and beside it; one to a pin only to the diagonal.
    weight = np.where(system.pinned[system.springs[:, ::-1].ravel()], 1.0, 2.0)

    def bound(coefficient: np.ndarray) -> float:
        total = np.bincount(ends, weight * np.repeat(coefficient, 2), len(system.mass))
        return float(np.max(np.where(system.pinned, 0.0, total / system.mass)))

    return _longest_substep(bound(system.stiffness), bound(system.damping))


@functools.lru_cache(maxsize=8)
def _initial_limit(system: "ParticleSystem") -> float:
    """The limit for small motions round the initial positions."""
    span = system.positions[system.springs[:, 1]] - system.positions[system.springs[:, 0]]
    length = np.linalg.norm(span, axis=1)
    inverse = np.divide(1.0, length, out=np.zeros_like(length), where=length > 0.0)
    direction = span * inverse[:, None]
    # A stretched spring also resists across its line, like a string.
    across = system.stiffness * np.clip(1.0 - system.rest_length * inverse, 0.0, 1.0)
    return _longest_substep(
        _largest_eigenvalue(system, direction, system.stiffness, across),
        _largest_eigenvalue(system, direction, system.damping, np.zeros_like(across)),
    )


def _largest_eigenvalue(
    system: "ParticleSystem",
    direction: Float[np.ndarray, "S 3"],
    along: Float[np.ndarray, " S"],
    across: Float[np.ndarray, " S"],
) -> float:
    """Of `M^-1/2 K M^-1/2` for the free particles, where each spring has one coefficient along it and one across."""
    from scipy.sparse.linalg import LinearOperator, eigsh  # Slow to import, and seldom needed.

    first, second = system.springs.T
    scale = np.where(system.pinned, 0.0, 1.0 / np.sqrt(system.mass))[:, None]

    def multiply(flat: np.ndarray) -> np.ndarray:
        motion = scale * flat.reshape(-1, 3)
        relative = motion[second] - motion[first]
        stretch = np.sum(relative * direction, axis=1)
        force = across[:, None] * relative + ((along - across) * stretch)[:, None] * direction
        total = [np.bincount(second, axis, len(scale)) - np.bincount(first, axis, len(scale)) for axis in force.T]
        return (scale * np.stack(total, axis=1)).ravel()

    start = np.random.default_rng(0).normal(size=system.positions.size)
    if not multiply(start).any():
        return 0.0
    operator = LinearOperator((start.size, start.size), multiply, dtype=float)
    return float(eigsh(operator, k=1, v0=start, tol=1e-3, return_eigenvectors=False)[0])


def _longest_substep(frequency_squared: float, damping_rate: float) -> float:
    """The positive root of `h² w² + 2 h g = 4`, in a form that holds for `w = 0` too."""
    rate = damping_rate + math.sqrt(damping_rate**2 + 4.0 * frequency_squared)
    return 4.0 / rate if rate > 0.0 else math.inf
