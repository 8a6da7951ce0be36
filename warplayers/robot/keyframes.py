"""`Keyframe`, and how keyframes follow the edits of a robot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.checks import Numbers
from warplayers._support.transforms import Vector
from warplayers.robot.actuators import Actuator
from warplayers.robot.joint_order import independent_joints
from warplayers.robot.parts import JOINT_SIZES, Arguments, Joint, neutral_value
from warplayers.robot.tables import frozen


@dataclass(frozen=True, eq=False, repr=False)
class Keyframe:
    """A state of a robot with its controls, as read-only float64 arrays.

    Attributes:
        q: (nq,) the configuration.
        v: (nv,) the velocity. If it is left out, the robot fills in zeros.
        control: One for each of `robot.actuators`. Likewise.
    """

    q: Numbers
    v: Numbers = ()
    control: Numbers = ()

    def __post_init__(self) -> None:
        for field in ("q", "v", "control"):
            value = getattr(self, field)
            array = np.asarray(value, object)
            if array.ndim > 1:
                raise ValueError(f"Keyframe: '{field}' must be one flat vector, but is {checks.brief(value)}.")
            set_fields(self, **{field: frozen(checks.numbers(value, array.size, f"Keyframe: '{field}'"))})

    def _values(self) -> tuple[Vector, ...]:
        return tuple(tuple(array.tolist()) for array in (self.q, self.v, self.control))

    def __repr__(self) -> str:
        return "Keyframe(q={}, v={}, control={})".format(*self._values())

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if isinstance(other, Keyframe) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._values()


class Layout(NamedTuple):
    """Whose entries a keyframe holds."""

    joints: Sequence[Joint]  # The independent ones, in the order of q.
    actuators: Sequence[Actuator]

    @classmethod
    def of(cls, robot: Arguments) -> "Layout":
        return cls(independent_joints(robot["joints"], robot["joint_order"]), robot["actuators"])

    def neutral(self) -> Keyframe:
        q = [x for joint in self.joints for x in neutral_value(joint)]
        nv = sum(JOINT_SIZES[joint.type].nv for joint in self.joints)
        return Keyframe(q, np.zeros(nv), np.zeros(len(self.actuators)))

    def labels(self) -> tuple[list[Any], ...]:
        """What each entry of q, of v and of the controls is. A joint that changes its size is another joint."""
        sizes = {joint.name: JOINT_SIZES[joint.type] for joint in self.joints}
        q = [(name, size, entry) for name, size in sizes.items() for entry in range(size.nq)]
        v = [(name, size, entry) for name, size in sizes.items() for entry in range(size.nv)]
        return q, v, [actuator.name for actuator in self.actuators]


def checked_keyframes(keyframes: Any, layout: Layout) -> dict[str, Keyframe]:
    if keyframes is None:
        return {}
    if not isinstance(keyframes, Mapping) or not all(isinstance(each, Keyframe) for each in keyframes.values()):
        raise TypeError(f"Robot: 'keyframes' must map names to wl.Keyframe, but is {checks.brief(keyframes)}.")
    if not keyframes:
        return {}
    neutral, result = layout.neutral(), {}
    for name, given in keyframes.items():
        v = given.v if len(given.v) else neutral.v
        control = given.control if len(given.control) else neutral.control
        keyframe = Keyframe(given.q, v, control)
        for field, meaning in (("q", "robot.nq"), ("v", "robot.nv"), ("control", "one for each actuator")):
            found, needed = len(getattr(keyframe, field)), len(getattr(neutral, field))
            if found != needed:
                raise ValueError(
                    f"Robot: keyframe {checks.brief(name)} has {found} entries in '{field}', "
                    f"but needs {needed} ({meaning})."
                )
        result[checks.name(name, "A keyframe's name")] = keyframe
    return result


def rearranged(keyframes: Mapping[str, Keyframe], old: Layout, new: Layout) -> dict[str, Keyframe]:
    """Each entry goes with its joint's or its actuator's name. New joints are neutral, and new controls zero."""
    if not keyframes:
        return {}
    parts = list(zip(old.labels(), new.labels(), new.neutral()._values(), strict=True))
    result = {}
    for name, keyframe in keyframes.items():
        vectors = []
        for values, (old_labels, new_labels, defaults) in zip(keyframe._values(), parts, strict=True):
            known = dict(zip(old_labels, values, strict=True))
            vectors.append([known.get(label, default) for label, default in zip(new_labels, defaults, strict=True)])
        result[name] = Keyframe(*vectors)
    return result


def side_by_side(
    first: Mapping[str, Keyframe], first_layout: Layout, second: Mapping[str, Keyframe], second_layout: Layout
) -> dict[str, Keyframe]:
    """The keyframes of two robots as one. A robot that has none of some name is neutral in it."""
    first_neutral, second_neutral, result = first_layout.neutral(), second_layout.neutral(), {}
    for name in {**first, **second}:
        halves = first.get(name, first_neutral)._values(), second.get(name, second_neutral)._values()
        result[name] = Keyframe(*(a + b for a, b in zip(*halves, strict=True)))
    return result
