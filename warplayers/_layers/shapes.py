"""What a layer can learn of a robot's colliders and of the scene that they meet."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from warplayers._layers import scene as learned_scene
from warplayers._layers.spec import Params
from warplayers._support.arrays import as_jax, precision
from warplayers.geometry import Pose
from warplayers.robot import Robot
from warplayers.shapes import Mesh, Scene
from warplayers.shapes.placed import AnyScene

OF_SCENE = ("vertices", "poses", "sizes")
NAMES = (*OF_SCENE, "collider_sizes")


@dataclasses.dataclass(frozen=True)
class LearnedShapes:
    """Names in `learn` that are not among `NAMES` are the layer's own business."""

    owner: str
    robot: Robot
    scene: Mesh | Scene | None
    learn: tuple[str, ...]

    def check(self) -> None:
        if self.scene is not None:
            learned_scene.checked_learn(self.owner, "scene", self.scene, self._of_scene)
        elif self._of_scene:
            raise ValueError(f"{self.owner}: cannot learn {self._of_scene[0]!r}, as 'scene' is None. Give it a scene.")
        if "collider_sizes" in self.learn and not self.robot.collider_sizes.any():
            raise ValueError(
                f"{self.owner}: cannot learn 'collider_sizes', as robot {self.robot.name!r} has no collider with a "
                "size.\nA mesh has none. robot.with_spheres(count) replaces meshes with spheres."
            )

    @property
    def _of_scene(self) -> tuple[str, ...]:
        return tuple(name for name in self.learn if name in OF_SCENE)

    def initial_params(self) -> dict[str, jax.Array]:
        params = {} if self.scene is None else learned_scene.initial_params(self.scene, self._of_scene)
        if "collider_sizes" in self.learn:
            params["collider_sizes"] = jnp.zeros(self.robot.collider_sizes.shape)
        return params

    def physical(self, params: Params) -> dict[str, jax.Array]:
        """The scene's vertices, and what else is learned."""
        values = {} if self.scene is None else learned_scene.physical(self.scene, self._of_scene, params)
        return values | self.collider_arguments(params)

    def collider_arguments(self, params: Params) -> dict[str, jax.Array]:
        if "collider_sizes" not in self.learn:
            return {}
        # Parameters in half precision must not round the nominal sizes.
        logarithms = params["collider_sizes"].astype(precision(params["collider_sizes"]))
        return {"collider_sizes": as_jax(self.robot.collider_sizes, logarithms.dtype) * jnp.exp(logarithms)}

    def scene_arguments(self, params: Params, poses: Pose | None, scene: AnyScene | None) -> dict[str, Any]:
        """`scene` and its changes, for a call that may bring its own; or nothing."""
        if scene is not None:
            if self._of_scene:
                raise ValueError(
                    f"{self.owner}: 'scene' is given, but the layer learns {self._of_scene} of its own scene.\n"
                    "Pass poses= to move that scene, or build a layer that learns nothing of it."
                )
            return {"scene": scene, "poses": poses}
        if self.scene is not None:
            return {"scene": self.scene} | learned_scene.changes(self.owner, self.scene, self._of_scene, params, poses)
        if poses is not None:
            fix = "Pass it as scene=." if isinstance(poses, AnyScene) else "Give the layer or the call a scene."
            raise ValueError(f"{self.owner}: 'poses' places the shapes of a scene, but there is none. {fix}")
        return {}
