"""The distance layers, as Equinox modules."""

import jax
from jax.typing import ArrayLike

from warplayers._declarations import layers as declared
from warplayers.collision import ClosestPoints
from warplayers.collision.layer import ClosestPointSpec
from warplayers.equinox._base import SpecLayer
from warplayers.geometry import Pose
from warplayers.kinematics.distance_layer import CollisionDistanceSpec, Distances
from warplayers.shapes.placed import AnyScene


class ClosestPoint(declared.ClosestPoint, SpecLayer[ClosestPointSpec]):
    def __call__(self, points: ArrayLike, poses: Pose | None = None, *, key: jax.Array | None = None) -> ClosestPoints:
        return super().__call__(points, poses)


class CollisionDistance(declared.CollisionDistance, SpecLayer[CollisionDistanceSpec]):
    def __call__(
        self, q: ArrayLike, poses: Pose | None = None, scene: AnyScene | None = None, *, key: jax.Array | None = None
    ) -> Distances:
        return super().__call__(q, poses, scene)
