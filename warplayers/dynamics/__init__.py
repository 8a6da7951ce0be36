"""Differentiable dynamics of articulated rigid bodies."""

from warplayers.dynamics.equations import forward_dynamics, inverse_dynamics, mass_matrix
from warplayers.dynamics.ground import Ground
from warplayers.dynamics.step import RigidBodyState, rigid_body_step

__all__ = ["Ground", "RigidBodyState", "forward_dynamics", "inverse_dynamics", "mass_matrix", "rigid_body_step"]
