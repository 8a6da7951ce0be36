"""NVIDIA Warp kernels as differentiable JAX operations."""

from warplayers.core import Op, function_op, kernel_op
from warplayers.dynamics import Ground, RigidBodyState, forward_dynamics, inverse_dynamics, mass_matrix, rigid_body_step
from warplayers.kinematics import (
    IKResult,
    Pose,
    Twist,
    forward_kinematics,
    inverse_kinematics,
    link_jacobian,
    link_velocity,
    plot_robot,
    pose_error,
)
from warplayers.particles import ParticleState, ParticleSystem, Rollout, particle_step, rollout
from warplayers.raycast import DepthCamera, HeightScan, Lidar, Mesh, MeshArrays, RayHits, Scene, ray_cast
from warplayers.robot import Collider, Joint, Link, Motor, Robot, Site

__all__ = [
    "Collider",
    "DepthCamera",
    "Ground",
    "HeightScan",
    "IKResult",
    "Joint",
    "Lidar",
    "Link",
    "Mesh",
    "MeshArrays",
    "Motor",
    "Op",
    "ParticleState",
    "ParticleSystem",
    "Pose",
    "RayHits",
    "RigidBodyState",
    "Robot",
    "Rollout",
    "Scene",
    "Site",
    "Twist",
    "forward_dynamics",
    "forward_kinematics",
    "function_op",
    "inverse_dynamics",
    "inverse_kinematics",
    "kernel_op",
    "link_jacobian",
    "link_velocity",
    "mass_matrix",
    "particle_step",
    "plot_robot",
    "pose_error",
    "ray_cast",
    "rigid_body_step",
    "rollout",
]
