"""The kinematics layers, as Equinox modules."""

from typing import Any

import jax
from jax.typing import ArrayLike

from warplayers._declarations import layers as declared
from warplayers.equinox._base import SpecLayer
from warplayers.kinematics import Pose
from warplayers.kinematics.layer import ForwardKinematicsSpec, InverseKinematicsSpec


class ForwardKinematics(declared.ForwardKinematics, SpecLayer[ForwardKinematicsSpec]):
    def __call__(self, q: ArrayLike, *, key: jax.Array | None = None) -> Pose:
        return super().__call__(q)


class InverseKinematics(declared.InverseKinematics, SpecLayer[InverseKinematicsSpec]):
    def __call__(
        self,
        position: ArrayLike,
        quaternion: ArrayLike | None = None,
        initial: ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
        **options: Any,
    ) -> Any:
        return super().__call__(position, quaternion, initial, **options)
