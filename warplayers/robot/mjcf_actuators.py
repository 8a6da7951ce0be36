"""Reads an MJCF file's actuators."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from warplayers._support.transforms import ZERO
from warplayers.robot.actuators import Actuator, as_motor
from warplayers.robot.mjcf_couplings import wraps
from warplayers.robot.mjcf_file import MjcfFile, range_if
from warplayers.robot.parts import UNLIMITED, Motor

FILTERS = ("filter", "filterexact")
# MuJoCo can disable the groups from 0 to this one.
_LAST_GROUP = 30


def read_actuators(file: MjcfFile) -> Iterator[Actuator]:
    """One for each entry of `ctrl`."""
    model = file.model
    for actuator in range(model.nactuator):
        is_described = obstacle(file, actuator) is None
        for entry in range(model.actuator_ctrlnum[actuator]):
            result = _actuator(file, actuator, entry) if is_described else _idle(file, actuator, entry)
            if file.is_disabled("clampctrl"):
                result = replace(result, control_range=UNLIMITED)
            if is_described and model.actuator_actlimited[actuator] and model.actuator_actnum[actuator]:
                # Without its lag, a filter's activation is its control.
                result = replace(
                    result, control_range=np.clip(result.control_range, *model.actuator_actrange[actuator])
                )
            if is_switched_off(file, actuator):
                result = replace(result, gain=ZERO, bias=ZERO)
            if file.is_disabled("actuation"):
                result = replace(result, force_range=UNLIMITED)
            yield result


def read_motors(file: MjcfFile) -> Iterator[Motor]:
    """The actuators whose force is a multiple of their control, on a hinge or a slide, whatever the flags say."""
    model = file.model
    for actuator in range(model.nactuator):
        is_plain = _types(file, actuator) == ("none", "fixed", "none") and model.actuator_plugin[actuator] < 0
        if not is_plain or file.transmissions[actuator] != "joint":
            continue
        is_scalar = file.joint_type(model.actuator_trnid[actuator, 0]) in ("prismatic", "revolute")
        if is_scalar and (motor := as_motor(_actuator(file, actuator, 0))):
            yield motor


def is_switched_off(file: MjcfFile, actuator: int) -> bool:
    group = int(file.model.actuator_group[actuator])
    is_in_disabled_group = 0 <= group <= _LAST_GROUP and bool(file.model.opt.disableactuator & (1 << group))
    return is_in_disabled_group or file.is_disabled("actuation")


def obstacle(file: MjcfFile, actuator: int) -> str | None:
    """The phrase for why no `Actuator` can stand for it, or None if one can."""
    model, transmission = file.model, file.transmissions[actuator]
    dynamics, gain, bias = types = _types(file, actuator)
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


def _types(file: MjcfFile, actuator: int) -> tuple[str, str, str]:
    """Those of its dynamics, its gain and its bias."""
    model = file.model
    return (
        file.word("mjtDyn", model.actuator_dyntype[actuator]),
        file.word("mjtGain", model.actuator_gaintype[actuator]),
        file.word("mjtBias", model.actuator_biastype[actuator]),
    )


def _idle(file: MjcfFile, actuator: int, entry: int) -> Actuator:
    model, name = file.model, file.name("actuator", actuator)
    if model.actuator_ctrlnum[actuator] > 1:
        name = f"{name}:{file.mujoco.mj_actuatorInputName(model, actuator, entry) or entry}"
    control = model.actuator_ctrladr[actuator] + entry
    control_range = range_if(model.actuator_ctrllimited[control], model.actuator_ctrlrange[control])
    return Actuator(name, gain=ZERO, control_range=control_range)


def _actuator(file: MjcfFile, actuator: int, entry: int) -> Actuator:
    model = file.model
    _, gain_type, bias_type = _types(file, actuator)
    gain = model.actuator_gainprm[actuator, : 3 if gain_type == "affine" else 1]
    bias = model.actuator_biasprm[actuator, :3] if bias_type == "affine" else ZERO
    if gain_type == "pid":
        # Its force is a sum over its controls, so each can be an actuator. The first has the feedback.
        gains = {"pos": -bias[1], "vel": -bias[2], "ff": 1.0}
        gain, bias = gains[file.mujoco.mj_actuatorInputName(model, actuator, entry)], ZERO if entry else bias
    return replace(
        _idle(file, actuator, entry),
        **_target(file, actuator),
        gear=model.actuator_gear[model.actuator_outadr[actuator]],
        gain=gain,
        bias=bias,
        force_range=range_if(model.actuator_forcelimited[actuator], model.actuator_forcerange[actuator]),
    )


def _target(file: MjcfFile, actuator: int) -> dict[str, Any]:
    transmission, (first, second) = file.transmissions[actuator], file.model.actuator_trnid[actuator]
    if transmission == "site":
        return {"site": file.site_name(first), "reference_site": file.site_name(second) if second >= 0 else None}
    return {transmission: file.name(transmission, first)}
