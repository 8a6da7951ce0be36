"""Turns the values of locked joints into constants in tendons, actuators and equalities."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from warplayers._support.checks import brief
from warplayers._support.transforms import Vector
from warplayers.robot.actuators import Actuator
from warplayers.robot.couplings import LOOP_CLOSURES, Equality, Tendon, shifted
from warplayers.robot.locking import lock, with_followers
from warplayers.robot.parts import SCALAR_JOINTS, Arguments, neutral_value

# A double root comes out of the companion matrix with an imaginary part of about the square root of rounding.
_NEARLY_REAL = 1e-6


def locked_arguments(robot: Arguments, values: Mapping[str, Vector]) -> Arguments:
    """The arguments that change when the joints in `values` are fixed at these entries of q, with their followers.

    A tendon's length then counts only its joints that still move. Whatever uses that length is shifted to match.
    """
    locked = with_followers(robot["joints"], values)
    joints = lock(robot["joints"], values)
    lost_length = {
        tendon.name: sum(coefficient * locked[name][0] for name, coefficient in tendon.joints if name in locked)
        for tendon in robot["tendons"]
    }
    shortened = [_shortened(tendon, locked, lost_length[tendon.name]) for tendon in robot["tendons"]]
    tendons = {tendon.name: tendon for tendon in shortened if tendon}
    actuators = [
        _on_shorter_tendon(actuator, lost_length[actuator.tendon]) if actuator.tendon else actuator
        for actuator in robot["actuators"]
        if actuator.joint not in locked and (actuator.tendon is None or actuator.tendon in tendons)
    ]

    # For each joint and tendon: the part of its value that is now constant, and the rest at neutral, if it still moves.
    constants = {"joint": {name: value[0] for name, value in locked.items()}, "tendon": lost_length}
    moving = {joint.name: neutral_value(joint)[0] for joint in joints if joint.type in SCALAR_JOINTS}
    lengths = {name: sum(c * moving[joint] for joint, c in tendon.joints) for name, tendon in tendons.items()}
    neutrals = {"joint": moving, "tendon": lengths}
    equalities, unsupported = [], list(robot["unsupported"])
    for equality in robot["equalities"]:
        if equality.type in LOOP_CLOSURES:
            equalities.append(equality)
        elif equality.first in neutrals[equality.type] or equality.second in neutrals[equality.type]:
            if rest := _with_constants(equality, constants[equality.type], neutrals[equality.type]):
                equalities.append(rest)
            elif len(equality.coefficients) > 1:
                unsupported.append(f"an equality that cannot hold with its joint locked ({brief(equality.name)})")
    return {
        "joints": joints,
        "motors": [motor for motor in robot["motors"] if motor.joint not in locked],
        "actuators": actuators,
        "tendons": list(tendons.values()),
        "equalities": equalities,
        "unsupported": unsupported,
    }


def _shortened(tendon: Tendon, locked: Mapping[str, Vector], lost_length: float) -> Tendon | None:
    """None if nothing of it moves."""
    joints = [(name, coefficient) for name, coefficient in tendon.joints if name not in locked]
    if not joints and not tendon.sites:
        return None
    limits, spring_range = ([x - lost_length for x in bounds] for bounds in (tendon.limits, tendon.spring_range))
    return replace(tendon, joints=joints, limits=limits, spring_range=spring_range)


def _on_shorter_tendon(actuator: Actuator, lost_length: float) -> Actuator:
    lost = actuator.gear[0] * lost_length
    gain, bias = ((terms[0] + terms[1] * lost, *terms[1:]) for terms in (actuator.gain, actuator.bias))
    return replace(actuator, gain=gain, bias=bias)


def _with_constants(
    equality: Equality, constants: Mapping[Any, float], neutral: Mapping[Any, float]
) -> Equality | None:
    """The equality on what still moves, which `neutral` holds. None if no value of that satisfies it."""
    first, second = equality.first, equality.second
    coefficients = shifted(equality.coefficients, constants.get(second, 0.0), -constants.get(first, 0.0))
    if first in neutral and second in neutral:
        return replace(equality, coefficients=coefficients)
    if first in neutral:
        return replace(equality, second=None, coefficients=coefficients[0])
    roots = [root.real for root in np.roots(coefficients[::-1]).tolist() if abs(root.imag) < _NEARLY_REAL]
    if not roots:
        return None
    root = min(roots, key=lambda x: abs(x - neutral[second]))
    # Its spring now acts on the second's value, through the polynomial's slope.
    slope = float(Polynomial(coefficients).deriv()(root))
    scale = slope**2 or 1.0
    stiffness, damping = equality.stiffness * scale, equality.damping * scale
    return replace(equality, first=second, second=None, coefficients=root, stiffness=stiffness, damping=damping)
