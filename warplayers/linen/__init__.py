"""The layers, as linen modules."""

from warplayers.linen._dynamics import *
from warplayers.linen._kernel import *
from warplayers.linen._kinematics import *
from warplayers.linen._particles import *
from warplayers.linen._raycast import *
