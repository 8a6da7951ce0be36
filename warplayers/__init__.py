"""NVIDIA Warp kernels as differentiable JAX operations."""

from warplayers.core import *
from warplayers.dynamics import *
from warplayers.kinematics import *
from warplayers.particles import *
from warplayers.raycast import *
from warplayers.robot import *
