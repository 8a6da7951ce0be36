"""The logic of the kinematics layers, free of any framework."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from warplayers._layers import shapes as learned_shapes
from warplayers._layers.shapes import LearnedShapes
from warplayers._layers.spec import Params, normalise_learn
from warplayers._support.arguments import set_fields
from warplayers._support.arrays import as_jax, precision
from warplayers.geometry import quaternion_from_rotation_vector, quaternion_multiply
from warplayers.kinematics.arguments import effective_offsets
from warplayers.kinematics.chain import Links, normalise_links
from warplayers.kinematics.forward import forward_kinematics
from warplayers.kinematics.inverse import inverse_kinematics
from warplayers.kinematics.settings import Settings, checked_settings
from warplayers.robot import Robot
from warplayers.shapes import Mesh, Scene


@dataclasses.dataclass(frozen=True)
class _GeometrySpec:
    """Links of a robot whose geometry may be learned. Both layers store it alike, so they can share parameters."""

    owner: ClassVar[str]
    choices: ClassVar[tuple[str, ...]] = ("joint_origins", "joint_offsets")
    robot: Robot
    links: Links
    learn: tuple[str, ...]

    def __post_init__(self) -> None:
        set_fields(
            self,
            links=normalise_links(self.owner, self.robot, self.links),
            learn=normalise_learn(self.owner, self.learn, self.choices),
        )

    def initial_params(self) -> dict[str, jax.Array]:
        shapes = {"joint_origins": (len(self.robot.joints), 6), "joint_offsets": (self.robot.nq,)}
        return {name: jnp.zeros(shapes[name]) for name in self.learn if name in shapes}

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
    choices = (*_GeometrySpec.choices, *learned_shapes.NAMES)
    position_tolerance: float
    rotation_tolerance: float
    max_iterations: int
    restarts: int
    scene: Mesh | Scene | None = None  # The default also serves a pickle of version 0.1.0.

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, **dataclasses.asdict(checked_settings(self.owner, **self._options())))
        self._shapes.check()

    @property
    def _shapes(self) -> LearnedShapes:
        return LearnedShapes(self.owner, self.robot, self.scene, self.learn)

    def initial_params(self) -> dict[str, jax.Array]:
        return super().initial_params() | self._shapes.initial_params()

    def physical(self, params: Params) -> dict[str, jax.Array]:
        return super().physical(params) | self._shapes.physical(params)

    def apply(self, params: Params, *targets: Any, poses: Any = None, scene: Any = None, **options: Any) -> Any:
        for name in self.learn:
            if name in options:
                raise ValueError(f"{self.owner}: '{name}' is given, but the layer learns it. Leave one of the two out.")
        shapes = self._shapes.collider_arguments(params) | self._shapes.scene_arguments(params, poses, scene)
        arguments: dict[str, Any] = self._options() | options | self._learned(params) | shapes
        return inverse_kinematics(self.robot, self.links, *targets, **arguments)

    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)}


@functools.lru_cache(maxsize=256)
def _joint_origins(robot: Robot) -> Float[np.ndarray, "J 7"]:
    return np.reshape([(*joint.position, *joint.quaternion) for joint in robot.joints], (-1, 7))
