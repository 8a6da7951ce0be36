"""The layers, as nnx modules."""

from warplayers.nnx._dynamics import *
from warplayers.nnx._kernel import *
from warplayers.nnx._kinematics import *
from warplayers.nnx._particles import *
from warplayers.nnx._raycast import *
