"""NVIDIA Warp kernels as differentiable JAX operations."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from warplayers.collision import ClosestPoints, Witnesses, closest_point, shape_distance
from warplayers.core import HashGrid, Op, check_gradients, function_op, hash_grid, kernel_op
from warplayers.dynamics import (
    Contacts,
    Ground,
    RigidBodyState,
    forward_dynamics,
    inverse_dynamics,
    mass_matrix,
    rigid_body_step,
)
from warplayers.kinematics import (
    Distances,
    IKResult,
    IKSolution,
    Pose,
    RobotScene,
    Twist,
    center_of_mass,
    forward_kinematics,
    inverse_kinematics,
    link_jacobian,
    link_velocity,
    plot_robot,
    pose_error,
    robot_scene,
    scene_distance,
    self_distance,
)
from warplayers.particles import ParticleState, ParticleSystem, Rollout, particle_step, rollout
from warplayers.raycast import DepthCamera, HeightScan, Lidar, Mesh, MeshArrays, RayHits, Scene, ray_cast
from warplayers.robot import Actuator, Collider, Equality, Joint, Keyframe, Link, Motor, Robot, Site, Tendon, Visual
from warplayers.shapes import Neighbors, nearest_neighbors, stack_scenes
from warplayers.viewer import Viewer, view

__version__ = "0.2.0"

__all__ = [
    "Actuator",
    "ClosestPoints",
    "Collider",
    "Contacts",
    "DepthCamera",
    "Distances",
    "Equality",
    "Ground",
    "HashGrid",
    "HeightScan",
    "IKResult",
    "IKSolution",
    "Joint",
    "Keyframe",
    "Lidar",
    "Link",
    "Mesh",
    "MeshArrays",
    "Motor",
    "Neighbors",
    "Op",
    "ParticleState",
    "ParticleSystem",
    "Pose",
    "RayHits",
    "RigidBodyState",
    "Robot",
    "RobotScene",
    "Rollout",
    "Scene",
    "Site",
    "Tendon",
    "Twist",
    "Viewer",
    "Visual",
    "Witnesses",
    "center_of_mass",
    "check_gradients",
    "closest_point",
    "forward_dynamics",
    "forward_kinematics",
    "function_op",
    "hash_grid",
    "inverse_dynamics",
    "inverse_kinematics",
    "kernel_op",
    "link_jacobian",
    "link_velocity",
    "mass_matrix",
    "nearest_neighbors",
    "particle_step",
    "plot_robot",
    "pose_error",
    "ray_cast",
    "rigid_body_step",
    "robot_scene",
    "rollout",
    "scene_distance",
    "self_distance",
    "shape_distance",
    "stack_scenes",
    "view",
]

# Pickles of version 0.1.0 name these modules.
_sys.modules["warplayers._frozen"] = _importlib.import_module("warplayers._layers.frozen")
_sys.modules["warplayers._rollout"] = _importlib.import_module("warplayers._support.rollout")
_sys.modules["warplayers.raycast.mesh"] = _importlib.import_module("warplayers.shapes")
_sys.modules["warplayers.raycast.tree"] = _importlib.import_module("warplayers.shapes.tree")

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a framework's layers when they are first used, as in `wl.equinox.RayCast`."""
        if name not in ("equinox", "linen", "nnx"):
            raise AttributeError(f"module 'warplayers' has no attribute {name!r}")
        return _importlib.import_module(f"warplayers.{name}")
