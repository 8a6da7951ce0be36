"""Reads an MJCF file's actuators."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from warplayers._support.transforms import ZERO, Vector
from warplayers.robot.actuators import Actuator, as_motor
from warplayers.robot.mjcf_couplings import wraps
from warplayers.robot.mjcf_file import MjcfFile, range_if
from warplayers.robot.parts import SCALAR_JOINTS, UNLIMITED, Motor

FILTERS = ("filter", "filterexact")
# MuJoCo can disable the groups from 0 to this one.
_LAST_GROUP = 30


class ActuatorTypes(NamedTuple):
    """MuJoCo's dyntype, gaintype and biastype."""

    dynamics: str
    gain: str
    bias: str


def read_actuators(file: MjcfFile) -> Iterator[Actuator]:
    """One for each entry of `ctrl`."""
    model = file.model
    for actuator in range(model.nactuator):
        is_described = why_unsupported(file, actuator) is None
        for entry in range(model.actuator_ctrlnum[actuator]):
            result = _actuator(file, actuator, entry) if is_described else _idle(file, actuator, entry)
            if file.is_disabled("clampctrl"):
                result = replace(result, control_range=UNLIMITED)
            if is_described and model.actuator_actlimited[actuator] and model.actuator_actnum[actuator]:
                # Without its lag, a filter's activation is its control.
                control_range = np.clip(result.control_range, *model.actuator_actrange[actuator])
                result = replace(result, control_range=control_range)
            if is_switched_off(file, actuator):
                result = replace(result, gain=ZERO, bias=ZERO)
            if file.is_disabled("actuation"):
                result = replace(result, force_range=UNLIMITED)
            yield result


def read_motors(file: MjcfFile) -> Iterator[Motor]:
    """The actuators whose force is a multiple of their control, on a hinge or a slide, whatever the flags say."""
    model = file.model
    for actuator in range(model.nactuator):
        is_plain = types_of(file, actuator) == ("none", "fixed", "none") and model.actuator_plugin[actuator] < 0
        if not is_plain or file.transmissions[actuator] != "joint":
            continue
        is_scalar = file.joint_type(model.actuator_trnid[actuator, 0]) in SCALAR_JOINTS
        if is_scalar and (motor := as_motor(_actuator(file, actuator, 0))):
            yield motor


def is_switched_off(file: MjcfFile, actuator: int) -> bool:
    group = int(file.model.actuator_group[actuator])
    is_in_disabled_group = 0 <= group <= _LAST_GROUP and bool(file.model.opt.disableactuator & (1 << group))
    return is_in_disabled_group or file.is_disabled("actuation")


def why_unsupported(file: MjcfFile, actuator: int) -> str | None:
    """The phrase for why no `Actuator` can stand for it, or None if one can."""
    model, transmission = file.model, file.transmissions[actuator]
    dynamics, gain, bias = types = types_of(file, actuator)
    by_transmission = {
        "body": "adhesion actuators",
        "slidercrank": "slider-crank actuators",
        "jointinparent": "jointinparent actuators on ball or free joints",
        "so3": "orientation servos",
    }
    by_type = {"muscle": "muscles", "dcmotor": "DC motors", "user": "actuators that need a user's callback"}
    if model.actuator_plugin[actuator] >= 0:
        return "actuator plugins"
    for name, phrase in by_type.items():
        if name in types:
            return phrase
    if transmission in by_transmission:
        return by_transmission[transmission]
    if transmission == "tendon" and wraps(file, model.actuator_trnid[actuator, 0]):
        return "actuators on tendons that wrap"
    if dynamics in ("integrator", "pid"):
        return "actuators that integrate or limit their slew"
    if gain == "pid" and model.actuator_ctrlnum[actuator] > 1 and model.actuator_forcelimited[actuator]:
        return "PID actuators with one force range for several controls"
    is_known = transmission in ("joint", "tendon", "site") and dynamics in ("none", *FILTERS)
    is_affine = gain in ("fixed", "affine", "pid") and bias in ("none", "affine")
    return None if is_known and is_affine else "actuators of an unknown kind"


def types_of(file: MjcfFile, actuator: int) -> ActuatorTypes:
    model = file.model
    return ActuatorTypes(
        file.enum_name("mjtDyn", model.actuator_dyntype[actuator]),
        file.enum_name("mjtGain", model.actuator_gaintype[actuator]),
        file.enum_name("mjtBias", model.actuator_biastype[actuator]),
    )


def gear_of(file: MjcfFile, actuator: int) -> Float[np.ndarray, "6"]:
    return file.model.actuator_gear[file.model.actuator_outadr[actuator]]


def control_range_of(file: MjcfFile, actuator: int, entry: int = 0) -> Vector:
    """`entry` counts among the actuator's own controls."""
    control = file.model.actuator_ctrladr[actuator] + entry
    return range_if(file.model.actuator_ctrllimited[control], file.model.actuator_ctrlrange[control])


def force_range_of(file: MjcfFile, actuator: int) -> Vector:
    return range_if(file.model.actuator_forcelimited[actuator], file.model.actuator_forcerange[actuator])


def _idle(file: MjcfFile, actuator: int, entry: int) -> Actuator:
    """It holds the control's place, and does nothing."""
    model, name = file.model, file.name("actuator", actuator)
    if model.actuator_ctrlnum[actuator] > 1:
        name = f"{name}:{file.mujoco.mj_actuatorInputName(model, actuator, entry) or entry}"
    return Actuator(name, gain=ZERO, control_range=control_range_of(file, actuator, entry))


def _actuator(file: MjcfFile, actuator: int, entry: int) -> Actuator:
    model, types = file.model, types_of(file, actuator)
    gain = model.actuator_gainprm[actuator, :3] if types.gain == "affine" else model.actuator_gainprm[actuator, 0]
    bias = model.actuator_biasprm[actuator, :3] if types.bias == "affine" else ZERO
    if types.gain == "pid":
        # Its force is a sum over its controls, so each can be an actuator. The first has the feedback.
        gains = {"pos": -bias[1], "vel": -bias[2], "ff": 1.0}
        gain = gains[file.mujoco.mj_actuatorInputName(model, actuator, entry)]
        if entry > 0:
            bias = ZERO
    return replace(
        _idle(file, actuator, entry),
        **_target(file, actuator),
        gear=gear_of(file, actuator),
        gain=gain,
        bias=bias,
        force_range=force_range_of(file, actuator),
    )


def _target(file: MjcfFile, actuator: int) -> dict[str, Any]:
    transmission, (first, second) = file.transmissions[actuator], file.model.actuator_trnid[actuator]
    if transmission == "site":
        return {"site": file.site_name(first), "reference_site": file.site_name(second) if second >= 0 else None}
    return {transmission: file.name(transmission, first)}
