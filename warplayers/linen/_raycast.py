"""The ray cast, as a Flax Linen module."""

from warplayers._declarations import layers as declared
from warplayers.linen._base import SpecLayer
from warplayers.raycast.layer import RayCastSpec


class RayCast(declared.RayCast, SpecLayer[RayCastSpec]):
    pass
