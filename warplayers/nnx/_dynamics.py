"""The rigid-body layer, as a Flax NNX module."""

from warplayers._declarations import layers as declared
from warplayers.dynamics.layer import RigidBodyStepSpec
from warplayers.nnx._base import SpecLayer


class RigidBodyStep(declared.RigidBodyStep, SpecLayer[RigidBodyStepSpec]):
    pass
