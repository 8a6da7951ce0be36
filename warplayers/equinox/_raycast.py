"""The ray cast, as an Equinox module."""

import jax
from jax.typing import ArrayLike

from warplayers._declarations import layers as declared
from warplayers.equinox._base import SpecLayer
from warplayers.geometry import Pose
from warplayers.raycast import RayHits
from warplayers.raycast.layer import RayCastSpec


class RayCast(declared.RayCast, SpecLayer[RayCastSpec]):
    def __call__(
        self, origins: ArrayLike, directions: ArrayLike, poses: Pose | None = None, *, key: jax.Array | None = None
    ) -> RayHits:
        return super().__call__(origins, directions, poses)
