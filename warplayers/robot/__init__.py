"""Robot descriptions, and the readers of URDF and MJCF."""

from warplayers.robot.actuators import Actuator
from warplayers.robot.couplings import Equality, Tendon
from warplayers.robot.keyframes import Keyframe
from warplayers.robot.model import Robot
from warplayers.robot.parts import Collider, Joint, Link, Motor, Site, Visual

__all__ = [
    "Actuator",
    "Collider",
    "Equality",
    "Joint",
    "Keyframe",
    "Link",
    "Motor",
    "Robot",
    "Site",
    "Tendon",
    "Visual",
]
