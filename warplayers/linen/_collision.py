"""The distance layers, as Flax Linen modules."""

from warplayers._declarations import layers as declared
from warplayers.collision.layer import ClosestPointSpec
from warplayers.kinematics.distance_layer import CollisionDistanceSpec
from warplayers.linen._base import SpecLayer


class ClosestPoint(declared.ClosestPoint, SpecLayer[ClosestPointSpec]):
    pass


class CollisionDistance(declared.CollisionDistance, SpecLayer[CollisionDistanceSpec]):
    pass
