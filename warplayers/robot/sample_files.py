"""Reads the robots that come with the package, from the folder `samples`."""

import math
from importlib import resources

from warplayers._support import checks
from warplayers.robot.parts import Arguments, Motor
from warplayers.robot.urdf import read_urdf

_SAMPLES = ("arm", "cartpole", "hopper")


def read_sample(name: str) -> Arguments:
    if name not in _SAMPLES:
        raise ValueError(f"There is no sample robot {checks.brief(name)}. The choices are {checks.listed(_SAMPLES)}.")
    with resources.files(__package__).joinpath("samples", f"{name}.urdf").open("rb") as file:
        parts = read_urdf(file, floating_base=False, package_dirs=[])
    driven = [joint for joint in parts["joints"] if math.isfinite(joint.effort_limit)]
    motors = [Motor(joint.name, joint.name, gear=joint.effort_limit, control_range=(-1, 1)) for joint in driven]
    return parts | {"motors": motors}
