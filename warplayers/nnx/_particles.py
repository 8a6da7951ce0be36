from collections.abc import Sequence

from jax.typing import ArrayLike

from warplayers.nnx._base import SpecLayer
from warplayers.particles import ParticleState, ParticleSystem
from warplayers.particles.step import ParticleStepSpec

__all__ = ["ParticleStep"]


class ParticleStep(SpecLayer[ParticleStepSpec]):
    """Advances `N` particles with `S` springs by `dt`, as `wl.particle_step` does.

    Args:
        system: The particles, springs and obstacles.
        dt: The duration of one call, in s.
        substeps: The number of equal parts that a step is taken in.
        learn: Any of "stiffness", "damping" and "rest_length" `(S,)`, and "mass" and "friction" `(N,)`. Each parameter
            is the logarithm of a factor on the system's value, and starts at zero.
    """

    system: ParticleSystem
    dt: float
    substeps: int = 1
    learn: str | Sequence[str] = ()

    def __call__(
        self, state: ParticleState, force: ArrayLike | None = None, actuation: ArrayLike | None = None
    ) -> ParticleState:
        """The next state, under `force` `(N, 3)` in N, with the rest lengths scaled by `1 + actuation` `(S,)`."""
        return self._run(state, force, actuation)
