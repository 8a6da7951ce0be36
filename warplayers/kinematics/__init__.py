"""Poses, Jacobians and inverse kinematics of a `Robot`."""

from warplayers.geometry import Pose

__all__ = ["Pose"]
