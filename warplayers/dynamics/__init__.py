"""Differentiable dynamics of articulated rigid bodies."""

from warplayers.dynamics.equations import forward_dynamics, inverse_dynamics, mass_matrix
from warplayers.dynamics.ground import Ground
from warplayers.dynamics.state import Contacts, RigidBodyState
from warplayers.dynamics.step import rigid_body_step

__all__ = [
    "Contacts",
    "Ground",
    "RigidBodyState",
    "forward_dynamics",
    "inverse_dynamics",
    "mass_matrix",
    "rigid_body_step",
]
