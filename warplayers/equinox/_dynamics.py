"""The rigid-body layer, as an Equinox module."""

from collections.abc import Mapping
from typing import Any

import jax
from jax.typing import ArrayLike

from warplayers._declarations import layers as declared
from warplayers.dynamics import RigidBodyState
from warplayers.dynamics.layer import RigidBodyStepSpec
from warplayers.equinox._base import SpecLayer
from warplayers.geometry import Pose
from warplayers.shapes.placed import AnyScene


class RigidBodyStep(declared.RigidBodyStep, SpecLayer[RigidBodyStepSpec]):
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
        key: jax.Array | None = None,
    ) -> Any:
        return super().__call__(
            state,
            torque,
            control=control,
            target=target,
            target_velocity=target_velocity,
            external=external,
            poses=poses,
            scene=scene,
            with_contacts=with_contacts,
        )
