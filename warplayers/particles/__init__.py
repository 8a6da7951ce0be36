"""Particles joined by springs: ropes, cloth and soft shells."""

from warplayers._support.rollout import Rollout, rollout
from warplayers.particles.step import particle_step
from warplayers.particles.system import ParticleState, ParticleSystem

__all__ = ["ParticleState", "ParticleSystem", "Rollout", "particle_step", "rollout"]
