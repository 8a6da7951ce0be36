"""The logic of the kinematics layers, free of any framework."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from warplayers._layers.spec import Params, normalise_learn
from warplayers._support.arguments import set_fields
from warplayers._support.arrays import as_jax, precision
from warplayers.geometry import quaternion_from_rotation_vector, quaternion_multiply
from warplayers.kinematics.arguments import effective_offsets
from warplayers.kinematics.chain import Links, normalise_links
from warplayers.kinematics.forward import forward_kinematics
from warplayers.kinematics.inverse import IKResult, Settings, checked_settings, inverse_kinematics
from warplayers.robot import Robot


@dataclasses.dataclass(frozen=True)
class _GeometrySpec:
    """Links of a robot whose geometry may be learned. Both layers store it alike, so they can share parameters."""

    owner: ClassVar[str]
    robot: Robot
    links: Links
    learn: tuple[str, ...]

    def __post_init__(self) -> None:
        set_fields(
            self,
            links=normalise_links(self.owner, self.robot, self.links),
            learn=normalise_learn(self.owner, self.learn, ("joint_origins", "joint_offsets")),
        )

    def initial_params(self) -> dict[str, jax.Array]:
        shapes = {"joint_origins": (len(self.robot.joints), 6), "joint_offsets": (self.robot.nq,)}
        return {name: jnp.zeros(shapes[name]) for name in self.learn}

    def physical(self, params: Params) -> dict[str, jax.Array]:
        nominal = {"joint_origins": as_jax(_joint_origins(self.robot)), "joint_offsets": jnp.zeros(self.robot.nq)}
        return nominal | self._learned(params)

    def _learned(self, params: Params) -> dict[str, Any]:
        values = {}
        if "joint_origins" in self.learn:
            # Parameters in half precision must not round the robot's own geometry.
            correction = as_jax(params["joint_origins"], precision(params["joint_origins"]))
            nominal = _joint_origins(self.robot).astype(correction.dtype)
            quaternion = quaternion_multiply(nominal[:, 3:], quaternion_from_rotation_vector(correction[:, 3:]))
            values["joint_origins"] = jnp.concatenate([nominal[:, :3] + correction[:, :3], quaternion], axis=1)
        if "joint_offsets" in self.learn:
            values["joint_offsets"] = effective_offsets(self.robot, params["joint_offsets"])
        return values


@dataclasses.dataclass(frozen=True)
class ForwardKinematicsSpec(_GeometrySpec):
    owner = "ForwardKinematics"

    def apply(self, params: Params, *arrays: ArrayLike, function: Callable[..., Any] = forward_kinematics) -> Any:
        return function(self.robot, *arrays, self.links, **self._learned(params))


@dataclasses.dataclass(frozen=True)
class InverseKinematicsSpec(_GeometrySpec):
    owner = "InverseKinematics"
    position_tolerance: float
    rotation_tolerance: float
    max_iterations: int
    restarts: int

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, **dataclasses.asdict(checked_settings(self.owner, **self._options())))

    def apply(
        self, params: Params, position: ArrayLike, quaternion: ArrayLike | None, initial: ArrayLike | None
    ) -> IKResult:
        options = self._options() | self._learned(params)
        return inverse_kinematics(self.robot, self.links, position, quaternion, initial, **options)

    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)}


@functools.lru_cache(maxsize=256)
def _joint_origins(robot: Robot) -> np.ndarray:
    return np.reshape([(*joint.position, *joint.quaternion) for joint in robot.joints], (-1, 7))
