"""Particles joined by springs: ropes, cloth and soft shells."""

from warplayers._rollout import Rollout, rollout

__all__ = ["Rollout", "rollout"]
