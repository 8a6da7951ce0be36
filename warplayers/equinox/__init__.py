"""The layers, as equinox modules."""

from warplayers.equinox._dynamics import *
from warplayers.equinox._kernel import *
from warplayers.equinox._kinematics import *
from warplayers.equinox._particles import *
from warplayers.equinox._raycast import *
