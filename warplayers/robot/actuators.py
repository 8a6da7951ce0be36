"""`Actuator`, and how a robot's motors stay among its actuators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.checks import Numbers
from warplayers._support.transforms import ZERO, Vector
from warplayers.robot.parts import UNLIMITED, Motor


@dataclass(frozen=True)
class Actuator:
    """Turns one control into a force on a joint, a tendon or a site. With none of these it does nothing.

    The force is `dot(gain, terms) * control + dot(bias, terms)`, with `terms = (1, length, velocity)`. The length is
    the joint's or the tendon's value times the gear, and the force acts back through the gear. So a position servo has
    `gain=kp` and `bias=(0, -kp, -kd)`.

    Attributes:
        name: Unique among the robot's actuators.
        joint: A joint of any type but fixed or planar. A spherical one's length is its rotation vector along the gear,
            and a floating one's is zero.
        tendon: A tendon's name.
        site: A site's name. The gear is then a force and a torque along its axes, and the length is zero.
        reference_site: A site to push against. The length is then the pose of `site` in its frame, along the gear.
        gear: (6,) one number for a tendon or a joint with one coordinate, three for a spherical joint, and six for a
            floating joint or a site. Fewer numbers are filled up with zeros.
        gain: (3,) likewise filled up.
        bias: (3,) likewise.
        control_range: `(lower, upper)` that the control is clipped to.
        force_range: `(lower, upper)` that the force is clipped to, before the gear.
    """

    name: str
    _: KW_ONLY
    joint: str | None = None
    tendon: str | None = None
    site: str | None = None
    reference_site: str | None = None
    gear: Numbers = 1.0
    gain: Numbers = (1.0, 0.0, 0.0)
    bias: Numbers = ZERO
    control_range: Numbers = UNLIMITED
    force_range: Numbers = UNLIMITED

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "An actuator's name"))
        owner = f"actuator {checks.brief(self.name)}"
        for field in ("joint", "tendon", "site", "reference_site"):
            if getattr(self, field) is not None:
                set_fields(self, **{field: checks.name(getattr(self, field), f"{owner}: '{field}'")})
        set_fields(
            self,
            gear=_filled_up(self.gear, 6, f"{owner}: 'gear'"),
            gain=_filled_up(self.gain, 3, f"{owner}: 'gain'"),
            bias=_filled_up(self.bias, 3, f"{owner}: 'bias'"),
            control_range=checks.interval(self.control_range, f"{owner}: 'control_range'"),
            force_range=checks.interval(self.force_range, f"{owner}: 'force_range'"),
        )
        targets = [field for field in ("joint", "tendon", "site") if getattr(self, field) is not None]
        if len(targets) > 1:
            raise ValueError(f"{owner} is given {checks.listed(targets)}, but acts on only one. Make one for each.")
        if self.reference_site is not None and self.site is None:
            raise ValueError(f"{owner} has a 'reference_site' but no 'site'. Name the site that it moves.")


def _filled_up(value: Any, count: int, what: str) -> Vector:
    given = np.asarray(value, object).size
    if not 1 <= given <= count:
        raise ValueError(f"{what} must be 1 to {count} numbers, but is {checks.brief(value)}.")
    return checks.numbers(value, given, what) + (0.0,) * (count - given)


def as_actuator(motor: Motor) -> Actuator:
    return Actuator(motor.name, joint=motor.joint, gear=motor.gear, control_range=motor.control_range)


def as_motor(actuator: Actuator) -> Motor | None:
    """None unless its force is a multiple of its control, on a joint."""
    gain, control_range = actuator.gain[0], actuator.control_range
    if actuator.joint is None or any(actuator.gain[1:]) or any(actuator.bias):
        return None
    if gain:
        control_range = np.clip(control_range, *sorted(force / gain for force in actuator.force_range))
    return Motor(actuator.name, actuator.joint, gear=gain * actuator.gear[0], control_range=control_range)


def check_motors_are_actuators(motors: Sequence[Motor], actuators: Sequence[Actuator]) -> None:
    by_name = {actuator.name: actuator for actuator in actuators}
    for motor in motors:
        if motor.name not in by_name or not _does_the_same(by_name[motor.name], motor):
            raise ValueError(
                f"Robot: motor {checks.brief(motor.name)} has no actuator of its name that does the same.\n"
                "Give only one of 'motors' and 'actuators'; robot.replace keeps the other in step."
            )
    names = dict.fromkeys(motor.name for motor in motors)
    if [name for name in by_name if name in names] != list(names):
        raise ValueError(
            "Robot: 'motors' and 'actuators' differ in their order. Put the motors in the actuators' order."
        )


def _does_the_same(actuator: Actuator, motor: Motor) -> bool:
    """An MJCF file's flags may switch an actuator or its clipping off, and leave its motor as it is."""
    if actuator.joint == motor.joint and not any(actuator.gain) and not any(actuator.bias):
        return True
    if actuator.control_range == UNLIMITED:
        actuator = replace(actuator, control_range=motor.control_range)
    return as_motor(actuator) == motor


def actuators_after(actuators: Sequence[Actuator], old: Sequence[Motor], new: Sequence[Motor]) -> list[Actuator]:
    """The actuators once the motors are `new`. These take their namesakes' places in turn, or else come last."""
    by_name, unchanged = {actuator.name: actuator for actuator in actuators}, set(old)
    waiting = iter([by_name[motor.name] if motor in unchanged else as_actuator(motor) for motor in new])
    old_names, new_names = {motor.name for motor in old}, {motor.name for motor in new}
    result = []
    for actuator in actuators:
        if actuator.name in new_names:
            result.append(next(waiting))
        elif actuator.name not in old_names:
            result.append(actuator)
    return [*result, *waiting]


def motors_after(motors: Sequence[Motor], old: Sequence[Actuator], new: Sequence[Actuator]) -> list[Motor]:
    """The motors once the actuators are `new`: those whose actuator is still there, and is still a motor."""
    by_name, unchanged = {motor.name: motor for motor in motors}, set(old)
    namesakes = [actuator for actuator in new if actuator.name in by_name]
    found = [by_name[actuator.name] if actuator in unchanged else as_motor(actuator) for actuator in namesakes]
    return [motor for motor in found if motor and motor.joint == by_name[motor.name].joint]
