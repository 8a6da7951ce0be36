"""The ray cast, as a Flax NNX module."""

from warplayers._declarations import layers as declared
from warplayers.nnx._base import SpecLayer
from warplayers.raycast.layer import RayCastSpec


class RayCast(declared.RayCast, SpecLayer[RayCastSpec]):
    pass
