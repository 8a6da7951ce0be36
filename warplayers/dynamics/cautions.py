"""The step's warnings: of what it leaves out or makes up, and of gradients that it cannot resolve."""

import functools
import math
import weakref
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from warplayers._support import checks
from warplayers._support.arguments import warn
from warplayers._support.arrays import is_traced
from warplayers.dynamics.ground import Ground, leaves_planes
from warplayers.dynamics.plan import NO_REBOUND
from warplayers.dynamics.world import (
    NO_SCENE,
    Surroundings,
    body_numbers,
    can_be_simulated,
    find_candidates,
    links_that_fall_through,
)
from warplayers.robot import Robot

_WIDEST_PHASE = 0.5
"""In radians of a contact's swing. With more in one substep, a damped bounce depends on where in that it begins."""

_MOST_ADDED_DAMPING = 0.05
"""As a share of a joint's own."""

_RESTING_POINTS = {"sphere": 1, "ellipsoid": 1, "capsule": 2}
"""A face is as stiff as four."""


def substeps_for_bounces(robot: Robot, around: Surroundings, dt: Any, stiffness: Any, mass: Any) -> int:
    """How many the gradient of the shortest damped bounce needs; or 1, if there is none or it cannot be known."""
    if not 0 < around.ground.dissipation < NO_REBOUND or is_traced((dt, stiffness)):
        return 1
    mass = robot._tables.links.mass if mass is None or is_traced(mass) else np.asarray(mass)
    bodies, touching = body_numbers(robot), find_candidates(robot, around).colliders
    carried = np.bincount(bodies, mass)[bodies[robot.collider_links]]
    points = np.array([_RESTING_POINTS.get(collider.shape, 4) for collider in robot.colliders])
    touching = touching[carried[touching] > 0]
    squared_frequencies = (points * np.asarray(stiffness))[touching] / carried[touching]
    phase = float(dt) * math.sqrt(squared_frequencies.max(initial=0.0))
    return math.ceil(phase / _WIDEST_PHASE) if math.isfinite(phase) else 1


def warning_of_short_bounces(owner: str, robot: Robot, needed: int, result: Any) -> Any:
    """A step's result, which warns when it is differentiated."""
    message = (
        f"an impact of robot {robot.name!r} may last so few substeps that the gradient of a bounce has the wrong "
        f"sign.\nPass substeps={needed} for this dt, or lower 'contact_stiffness'."
    )
    return _warning_when_differentiated(owner, robot, message, result)


def spring_stiffness(robot: Robot, kp: Any, *, has_servos: bool) -> Float[np.ndarray, " nv"]:
    """Of what is known to pull each joint towards a position: its spring, the PD gain and its position servos."""
    stiffness = robot._tables.velocities.stiffness.copy()
    if kp is not None and not is_traced(kp):
        stiffness += np.asarray(kp)
    for actuator in robot.actuators if has_servos else ():
        if actuator.joint in robot.joint_names:
            of_joint = stiffness[robot.v_slice(actuator.joint)]
            of_joint -= min(actuator.bias[1], 0.0) * np.square(actuator.gear[: len(of_joint)])
    return stiffness


def warning_of_added_damping(owner: str, robot: Robot, added: np.ndarray, nominal: Any, damping: Any) -> Any:
    """`damping`, which warns when it is differentiated if a fit of it would be far off. The step adds `added` to it."""
    nominal = robot._tables.velocities.damping if is_traced(nominal) else np.asarray(nominal)
    excess = added - _MOST_ADDED_DAMPING * nominal
    if excess.max() <= 0:
        return damping
    worst = excess.argmax()
    joint = next(name for name in robot.joint_names if worst < robot.v_slice(name).stop)
    message = (
        f"a servo, a PD gain or a spring adds its stiffness times the substep to a joint's damping: {added[worst]:.3g} "
        f"to the {nominal[worst]:.3g} of {joint!r}. A 'damping' that is fitted to MuJoCo or to a real robot is too low "
        "by that much.\nAdd it back, or raise 'substeps'."
    )
    return _warning_when_differentiated(owner, robot, message, damping)


def _warning_when_differentiated(owner: str, robot: Robot, message: str, value: Any) -> Any:
    def warn_and_pass_on(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
        warn_once(owner, robot, message)
        return primals[0], tangents[0]

    watched = jax.custom_jvp(lambda value: value)
    watched.defjvp(warn_and_pass_on)
    return watched(value)


def warn_of_made_up_floor(owner: str, robot: Robot, ground: Ground | bool | None, around: Surroundings) -> None:
    if leaves_planes(ground) and around.ground.height is not None and robot._is_from_mjcf:
        candidates = find_candidates(robot, around)
        if candidates.touches[candidates.pair_count :].any():
            message = f"the file of robot {robot.name!r} has no floor, but the step puts one at z = 0.\n"
            warn_once(owner, robot, message + "Pass ground=True to keep it, or ground=False to do without.")


def warn_of_falling_through(owner: str, robot: Robot, ground: Ground | bool | None, around: Surroundings) -> None:
    has_ground = around.ground.height is not None
    has_scene = around.scene != NO_SCENE and ground is not False
    if (has_ground or has_scene) and (links := links_that_fall_through(robot)):
        warn_once(
            owner,
            robot,
            f"in robot {robot.name!r}, link {checks.listed(links, 3)} can fall and carries no collider, "
            f"so it passes through the {'ground' if has_ground else 'scene'}.\n"
            "Give it a wl.Collider, or a <collision> in its URDF file. If it is meant to fly, pass ground=False.",
        )


def warn_of_omissions(owner: str, robot: Robot) -> None:
    if omitted := _omissions(robot):
        warn_once(owner, robot, f"robot {robot.name!r} has what the step does not simulate: {omitted}.")


_warned: weakref.WeakValueDictionary[tuple[int, str], Robot] = weakref.WeakValueDictionary()


def warn_once(owner: str, robot: Robot, message: str) -> None:
    """Warns once for each robot that was loaded, however often a layer is rebuilt or a function is called."""
    if (id(robot), message) not in _warned:
        warn(f"{owner}: {message}")
        _warned[id(robot), message] = robot


@functools.lru_cache(maxsize=256)
def _omissions(robot: Robot) -> str:
    colliders = [
        (robot.link_names[link], each) for link, each in zip(robot.collider_links, robot.colliders, strict=True)
    ]
    unknown = {link: None for link, each in colliders if not can_be_simulated(each) and not each._missing_file}
    phrases = [f"colliders whose shape is not known (on {checks.listed(unknown, 3)})"] if unknown else []
    if missing := dict.fromkeys(each._missing_file for _, each in colliders if each._missing_file):
        phrases.append(f"meshes whose files were not found ({checks.listed(missing, 3)})")
    return "; ".join([*phrases, *robot.unsupported])
