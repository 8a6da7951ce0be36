"""The particle layer, as an Equinox module."""

import jax
from jax.typing import ArrayLike

from warplayers._declarations import layers as declared
from warplayers.equinox._base import SpecLayer
from warplayers.particles import ParticleState
from warplayers.particles.step import ParticleStepSpec


class ParticleStep(declared.ParticleStep, SpecLayer[ParticleStepSpec]):
    def __call__(
        self,
        state: ParticleState,
        force: ArrayLike | None = None,
        actuation: ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
    ) -> ParticleState:
        return super().__call__(state, force, actuation)
