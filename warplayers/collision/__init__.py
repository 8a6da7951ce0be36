"""Signed distances from points to shapes, and between shapes; and in `contacts/`, the physics step's contact points."""

from warplayers.collision.closest import ClosestPoints, closest_point
from warplayers.collision.distances import Witnesses
from warplayers.collision.two_shapes import shape_distance

__all__ = ["ClosestPoints", "Witnesses", "closest_point", "shape_distance"]
