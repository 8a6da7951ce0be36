"""The kinematics layers, as Flax Linen modules."""

from warplayers._declarations import layers as declared
from warplayers.kinematics.layer import ForwardKinematicsSpec, InverseKinematicsSpec
from warplayers.linen._base import SpecLayer


class ForwardKinematics(declared.ForwardKinematics, SpecLayer[ForwardKinematicsSpec]):
    pass


class InverseKinematics(declared.InverseKinematics, SpecLayer[InverseKinematicsSpec]):
    pass
