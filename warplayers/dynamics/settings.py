"""Checks what a step is given, for the function and the layer alike."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from warplayers._support import checks
from warplayers._support.arguments import normalise_timing
from warplayers._support.arrays import is_traced, precision
from warplayers.collision.tables import checked_collider_sizes
from warplayers.dynamics import arguments, cautions
from warplayers.dynamics.advance import Static, advance, collider_kinds
from warplayers.dynamics.ground import Ground, choose_ground, collider_defaults
from warplayers.dynamics.row_values import actuator_defaults
from warplayers.dynamics.rows import Choices
from warplayers.dynamics.state import RigidBodyState
from warplayers.dynamics.world import NO_SCENE, Outline, Surroundings
from warplayers.robot import Robot
from warplayers.robot.actuators import as_motor
from warplayers.robot.model import check_robot
from warplayers.shapes import Mesh, Scene, placed
from warplayers.shapes.tree import MeshArrays


class Settings(NamedTuple):
    """The static arguments that the function and the layer share."""

    owner: str
    robot: Robot
    substeps: int
    ground: Ground | bool | None
    limits: bool
    self_collision: bool | None
    saturate: bool
    max_contacts: int | None


class Model(NamedTuple):
    values: dict[str, Any]  # Arrays, by the names of the arguments.
    has_one_friction: bool
    rubbing: tuple[int, ...]  # The velocities that may have dry friction.
    given_stiffness: Any  # The contacts', before a layer has learned any.
    given_damping: Any  # The joints', likewise.


def check_timing(owner: str, robot: Any, dt: Any, substeps: Any) -> tuple[Any, int]:
    check_robot(owner, robot)
    if dt is None and robot.timestep is None:
        raise TypeError(f"{owner}: 'dt' is needed, as robot {robot.name!r} has no time step of its own. Pass dt=0.002.")
    length, substeps = normalise_timing(owner, robot.timestep if dt is None else dt, substeps)
    return substeps * length if dt is None else length, substeps


def check_settings(settings: Settings) -> Settings:
    owner, robot = settings.owner, settings.robot
    if robot.nv == 0:
        raise ValueError(
            f"{owner}: robot {robot.name!r} has no joint that moves.\n"
            "To free its base, load it with floating_base=True."
        )
    names = ["limits", "saturate"] + ([] if settings.self_collision is None else ["self_collision"])
    flags: dict[str, Any] = {name: checks.flag(getattr(settings, name), f"{owner}: '{name}'") for name in names}
    if not isinstance(settings.ground, Ground | bool | None):
        given = checks.brief(settings.ground)
        hint = " Pass a terrain as scene=." if isinstance(settings.ground, placed.AnyScene) else ""
        raise TypeError(f"{owner}: 'ground' must be a wl.Ground, True, False or None, but is {given}.{hint}")
    most = settings.max_contacts
    if most is not None and (not isinstance(most, numbers.Integral) or int(most) < 1):
        raise ValueError(
            f"{owner}: 'max_contacts' must be a Python integer of at least 1, but is {checks.brief(most)}.\n"
            "Under jax.jit, make it static."
        )
    return settings._replace(**flags)


def check_model(owner: str, robot: Robot, **given: Any) -> Model:
    """Gravity, the gains that are given, and the joints' and colliders' properties."""
    joints = robot._tables.velocities
    values = {"gravity": arguments.gravity_vector(owner, robot, given["gravity"])}
    for name in ("kp", "kd"):
        if given[name] is not None:
            values[name] = arguments.per_velocity(owner, name, given[name], robot, np.zeros(robot.nv))
    for name in ("armature", "damping"):
        values[name] = arguments.per_velocity(owner, name, given[name], robot, getattr(joints, name))
    for name, default in collider_defaults(robot).items():
        values[name] = arguments.per_collider(owner, name, given[name], robot, default)
    for name, default in actuator_defaults(robot).items():
        if given[name] is not None:
            values[name] = arguments.per_actuator(owner, name, given[name], default)

    dry = given["joint_friction"]
    if isinstance(dry, bool):
        dry = joints.friction if dry else np.zeros(robot.nv)
    dry = arguments.per_velocity(owner, "joint_friction", dry, robot, joints.friction * robot._applied_friction)
    values["joint_friction"] = dry
    rubbing = np.arange(robot.nv) if isinstance(dry, jax.core.Tracer) else np.flatnonzero(np.asarray(dry))
    # Only within a file does a pair have another friction than its colliders have on the ground.
    has_one_friction = robot._is_from_mjcf and given["friction"] is not None and arguments.is_number(given["friction"])
    return Model(values, has_one_friction, tuple(rubbing.tolist()), values["contact_stiffness"], values["damping"])


def surroundings(settings: Settings, model: Model, scene: Any, *, has_changes: bool) -> Surroundings:
    """`scene` is the one in force."""
    if isinstance(scene, MeshArrays):
        scene = _outline(settings.owner, scene)
    elif isinstance(scene, Mesh):
        scene = Scene([scene])
    ground, has_file_planes = choose_ground(settings.robot, settings.ground, has_scene=scene is not None)
    scene = NO_SCENE if scene is None else scene
    return Surroundings(ground, scene, has_file_planes, settings.self_collision, has_changes, model.has_one_friction)


def _outline(owner: str, arrays: MeshArrays) -> Outline:
    from_files = () if arrays.colliders is None else arrays.colliders.from_files.shapes
    if from_files is None:
        raise ValueError(
            f"{owner}: 'scene' is from a stack of scenes whose shapes from MJCF files differ in their order, masks, "
            "margins or friction, and a step is compiled for those.\n"
            "Begin every scene with the same file's shapes, as in wl.Scene([*robot.scene.meshes, *others]), and make "
            "the others with wl.Collider. Or step through each scene apart."
        )
    return Outline(len(arrays.topology.roots), from_files)


def take_step(
    settings: Settings, model: Model, state: Any, drives: dict[str, Any], shapes: dict[str, Any], with_contacts: Any
) -> Any:
    """Checks the inputs of one step, and takes it. `shapes` has the arguments for the scene and the colliders."""
    owner, robot = settings.owner, settings.robot
    with_contacts = checks.flag(with_contacts, f"{owner}: 'with_contacts'")
    if not isinstance(state, RigidBodyState):
        hint = " With with_contacts=True a step gives a pair: pass on its first." if _is_pair(state) else ""
        raise TypeError(f"{owner}: 'state' must be a wl.RigidBodyState(q, v), but is a {type(state).__name__}.{hint}")
    state = RigidBodyState(
        arguments.configuration(owner, "state.q", state.q, robot), arguments.velocity(owner, "state.v", state.v, robot)
    )
    load_frames, loads = _check_external(owner, robot, drives["external"])
    values = model.values
    drives = _check_drives(owner, robot, values, drives) | {"loads": loads}
    if (sizes := checked_collider_sizes(owner, collider_kinds(robot), shapes.get("collider_sizes"))) is not None:
        values = values | {"collider_sizes": sizes}
    scene, changes = _check_scene(owner, robot, shapes)
    around = surroundings(settings, model, scene, has_changes=bool(jax.tree.leaves((changes, sizes))))
    cautions.warn_of_omissions(owner, robot)
    cautions.warn_of_made_up_floor(owner, robot, settings.ground, around)
    cautions.warn_of_falling_through(owner, robot, settings.ground, around)
    if is_traced(values["damping"]) and not is_traced(values["dt"]):
        stiffness = cautions.spring_stiffness(robot, values.get("kp"), has_servos="control" in drives)
        added = stiffness * float(values["dt"]) / settings.substeps
        damping = cautions.warning_of_added_damping(owner, robot, added, model.given_damping, values["damping"])
        values = values | {"damping": damping}
    choices = Choices(settings.limits, "control" in drives, settings.saturate, model.rubbing)
    static = Static(owner, robot, settings.substeps, around, choices, settings.max_contacts, load_frames, with_contacts)
    arrays = None
    if scene is not None and static.plan.tables is not None:
        arrays = placed.arrays_of(scene, changes, precision(state)), changes
        if isinstance(scene, MeshArrays) and scene.colliders is not None:
            values = values | {"scene_friction": lax.bitcast_convert_type(scene.colliders.friction_bits, scene.dtype)}
    result = advance(static, values, state, drives, arrays)
    needed = cautions.substeps_for_bounces(robot, around, values["dt"], model.given_stiffness, values.get("mass"))
    return result if settings.substeps >= needed else cautions.warning_of_short_bounces(owner, robot, needed, result)


def _is_pair(state: Any) -> bool:
    return isinstance(state, tuple) and len(state) == 2 and isinstance(state[0], RigidBodyState)


def _check_scene(owner: str, robot: Robot, shapes: dict[str, Any]) -> tuple[Any, Any]:
    scene = robot.scene if shapes.get("scene") is None else shapes["scene"]
    if scene is None:
        if given := [name for name in ("poses", "vertices", "sizes") if shapes.get(name) is not None]:
            raise ValueError(f"{owner}: '{given[0]}' changes the shapes of a scene, but there is none. Pass scene=.")
        return None, None
    scene, poses = placed.with_poses(scene, shapes.get("poses"))
    changes = placed.checked_changes(owner, "scene", scene, shapes.get("vertices"), poses, shapes.get("sizes"))
    placed.check_sides(owner, "scene", scene)
    return scene, changes


def _check_drives(owner: str, robot: Robot, model: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    drives = {}
    if given["torque"] is not None:
        torque = arguments.real_array(owner, "torque", given["torque"])
        for noun, drivers in (("motor", robot.motors), ("actuator", robot.actuators)):
            if drivers and len(drivers) != robot.nv and torque.shape == (len(drivers),):
                raise ValueError(
                    f"{owner}: 'torque' has one entry for each {noun}, but needs one for each of {robot.nv} "
                    f"velocities.\nTo drive the {noun}s, pass it as control=..."
                )
        drives["torque"] = arguments.velocity(owner, "torque", torque, robot)
    drives |= _check_control(owner, robot, model, given["control"])
    has_target, has_gain = given["target"] is not None, "kp" in model
    if has_target != has_gain:
        raise ValueError(f"{owner}: a PD drive needs both the gain 'kp' and a 'target', but only one is given.")
    if has_target:
        drives["target"] = arguments.configuration(owner, "target", given["target"], robot)
    if given["target_velocity"] is not None:
        if "kd" not in model:
            raise ValueError(f"{owner}: 'target_velocity' has no effect without the gain 'kd'.")
        drives["target_velocity"] = arguments.velocity(owner, "target_velocity", given["target_velocity"], robot)
    return drives


def _check_control(owner: str, robot: Robot, model: dict[str, Any], control: Any) -> dict[str, Any]:
    """Motors alone need no rows of the solver's, so their control has a name of its own."""
    gains = [name for name in ("actuator_gain", "actuator_bias") if name in model]
    motors, actuators = len(robot.motors), len(robot.actuators)
    if control is not None:
        control = arguments.real_array(owner, "control", control)
        overruled = _overruled_motors(robot)
        if control.shape == (motors,) and not (motors == actuators and (gains or overruled)):
            if overruled:
                message = (
                    f"the file of robot {robot.name!r} switches off motor {checks.listed(overruled, 3)} or its control "
                    "range, but a 'control' for the motors alone passes that over.\n"
                    "Give one entry for each of robot.actuators."
                )
                cautions.warn_once(owner, robot, message)
            if not gains:
                return {"motor_control": control}
        else:
            meaning = "one for each motor" if motors == actuators else "one for each of robot.actuators"
            if 0 < motors < actuators:
                meaning += f". It may also have one for each of the {motors} motors"
            return {"control": arguments.shaped(owner, "control", control, (actuators,), meaning)}
    if gains:
        raise ValueError(f"{owner}: '{gains[0]}' has no effect without a 'control' for each of robot.actuators.")
    return {}


@functools.lru_cache(maxsize=256)
def _overruled_motors(robot: Robot) -> tuple[str, ...]:
    """An MJCF file's flags change the actuators, and leave the motors as they are."""
    actuators = {actuator.name: actuator for actuator in robot.actuators}
    return tuple(motor.name for motor in robot.motors if as_motor(actuators[motor.name]) != motor)


def _check_external(owner: str, robot: Robot, external: Any) -> tuple[tuple[int, ...], list[Any]]:
    if external is None:
        return (), []
    if not isinstance(external, Mapping):
        raise TypeError(f"{owner}: 'external' must map link names to forces, but is a {type(external).__name__}.")
    loads = []
    for link, load in external.items():
        name = f"external[{link!r}]"
        load = arguments.real_array(owner, name, load)
        size = 3 if load.shape[-1:] == (3,) else 6
        loads.append(arguments.shaped(owner, name, load, (size,), "a force, and optionally a torque"))
    return tuple(map(robot._frame, external)), loads
