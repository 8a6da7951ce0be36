"""The logic of the `CollisionDistance` layer, free of any framework."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Float

from warplayers._layers.shapes import NAMES, LearnedShapes
from warplayers._layers.spec import Params, normalise_learn
from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.arrays import as_jax
from warplayers.geometry import Pose
from warplayers.kinematics.arguments import checked_configuration
from warplayers.kinematics.distances import scene_distance, self_distance
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.shapes import Mesh, Scene
from warplayers.shapes.placed import AnyScene

_OWNER = "CollisionDistance"


class Distances(NamedTuple):
    """A robot's signed distances, in metres. Under `jax.jit`, a field that is not used is not computed.

    Attributes:
        to_scene: `(C,)`, from each of `robot.colliders` to the scene. Infinite if there is no scene.
        to_self: `(P,)`, between the colliders of each of `robot.collision_pairs`.
    """

    to_scene: Float[jax.Array, "*batch C"]
    to_self: Float[jax.Array, "*batch P"]

    @property
    def clearance(self) -> jax.Array:
        """The least of them all, for each example. Infinite where nothing can collide."""
        return jnp.minimum(*(jnp.min(distances, axis=-1, initial=jnp.inf) for distances in self))


@dataclasses.dataclass(frozen=True)
class CollisionDistanceSpec:
    robot: Robot
    scene: Mesh | Scene | None
    learn: tuple[str, ...]
    ignore_base: bool

    def __post_init__(self) -> None:
        check_robot(_OWNER, self.robot)
        set_fields(self, learn=normalise_learn(_OWNER, self.learn, NAMES))
        set_fields(self, ignore_base=checks.flag(self.ignore_base, f"{_OWNER}: 'ignore_base'"))
        self._shapes.check()

    @property
    def _shapes(self) -> LearnedShapes:
        return LearnedShapes(_OWNER, self.robot, self.scene, self.learn)

    def initial_params(self) -> dict[str, jax.Array]:
        return self._shapes.initial_params()

    def physical(self, params: Params) -> dict[str, jax.Array]:
        return {"collider_sizes": as_jax(self.robot.collider_sizes)} | self._shapes.physical(params)

    def apply(self, params: Params, q: ArrayLike, poses: Pose | None, scene: AnyScene | None) -> Distances:
        q = checked_configuration(_OWNER, "q", self.robot, q)
        own: dict[str, Any] = self._shapes.collider_arguments(params)
        to_self = self_distance(self.robot, q, **own)
        if surroundings := self._shapes.scene_arguments(params, poses, scene):
            to_scene = scene_distance(self.robot, q, **surroundings, **own, ignore_base=self.ignore_base)
            return Distances(to_scene, to_self)
        nothing = jnp.where(jnp.isfinite(q).all(), jnp.inf, jnp.nan).astype(to_self.dtype)
        return Distances(jnp.full(len(self.robot.colliders), nothing), to_self)
