"""The rigid-body layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax.typing import ArrayLike

from warplayers.dynamics import Ground, RigidBodyState
from warplayers.dynamics.arguments import GRAVITY
from warplayers.dynamics.layer import RigidBodyStepSpec
from warplayers.nnx._base import SpecLayer
from warplayers.robot import Robot

__all__ = ["RigidBodyStep"]


class RigidBodyStep(SpecLayer[RigidBodyStepSpec]):
    """Advances a robot by `dt` seconds, in `substeps` equal parts.

    `wl.rigid_body_step` gives the shape and the unit of every field and input.

    `learn` takes any of "mass", "center_of_mass", "inertia", "armature", "damping", "friction" and
    "contact_stiffness". Each is stored as a correction that starts at zero, and `physical()` gives the values.
    """

    robot: Robot
    dt: float
    substeps: int = 1
    learn: str | Sequence[str] = ()
    gravity: Any = GRAVITY
    ground: Ground | bool | None = None
    limits: bool = True
    kp: Any = None
    kd: Any = None
    armature: Any = None
    damping: Any = None
    friction: Any = None
    contact_stiffness: Any = None

    def __call__(
        self,
        state: RigidBodyState,
        torque: ArrayLike | None = None,
        *,
        control: ArrayLike | None = None,
        target: ArrayLike | None = None,
        target_velocity: ArrayLike | None = None,
        external: Mapping[str, ArrayLike] | None = None,
    ) -> RigidBodyState:
        """The next state, under the sum of `torque` (nv,), the motors, the PD drive and the external forces."""
        return self._run(state, torque, control, target, target_velocity, external)
