"""The rigid-body layer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jax.typing import ArrayLike

from warplayers.dynamics import Ground, RigidBodyState
from warplayers.dynamics.arguments import GRAVITY
from warplayers.dynamics.layer import RigidBodyStepSpec
from warplayers.geometry import Pose
from warplayers.linen._base import SpecLayer
from warplayers.robot import Robot
from warplayers.shapes import Mesh, Scene
from warplayers.shapes.placed import AnyScene

__all__ = ["RigidBodyStep"]


class RigidBodyStep(SpecLayer[RigidBodyStepSpec]):
    """Advances a robot by `dt` seconds, in `substeps` equal parts.

    `wl.rigid_body_step` gives the shape and the unit of every field and input.

    `learn` takes any of "mass", "center_of_mass", "inertia", "armature", "damping", "friction", "contact_stiffness",
    "joint_friction", "actuator_gain", "actuator_bias", "collider_sizes", and the scene's "vertices", "poses" and
    "sizes". Each is stored as a correction that starts at zero, and `physical()` gives the values.
    """

    robot: Robot
    dt: float | None = None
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
    scene: Mesh | Scene | None = dataclasses.field(default=None, kw_only=True)
    self_collision: bool | None = dataclasses.field(default=None, kw_only=True)
    saturate: bool = dataclasses.field(default=False, kw_only=True)
    joint_friction: Any = dataclasses.field(default=None, kw_only=True)
    actuator_gain: Any = dataclasses.field(default=None, kw_only=True)
    actuator_bias: Any = dataclasses.field(default=None, kw_only=True)
    max_contacts: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        state: RigidBodyState,
        torque: ArrayLike | None = None,
        *,
        control: ArrayLike | None = None,
        target: ArrayLike | None = None,
        target_velocity: ArrayLike | None = None,
        external: Mapping[str, ArrayLike] | None = None,
        poses: Pose | None = None,
        scene: AnyScene | None = None,
        with_contacts: bool = False,
    ) -> Any:
        """The next state, and `with_contacts` the `Contacts` too. `scene` takes the place of the layer's own."""
        drives = {"torque": torque, "control": control, "target": target, "target_velocity": target_velocity}
        return self._run(state, poses, scene, with_contacts, external=external, **drives)
