"""The particle layer, as a Flax Linen module."""

from warplayers._declarations import layers as declared
from warplayers.linen._base import SpecLayer
from warplayers.particles.step import ParticleStepSpec


class ParticleStep(declared.ParticleStep, SpecLayer[ParticleStepSpec]):
    pass
