"""The work of a step, on inputs that have been checked."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from warplayers._support.arrays import one_or_nan, precision
from warplayers._support.rollout import rollout
from warplayers._support.sharding import on_common_mesh
from warplayers.collision.contacts import find_contacts
from warplayers.dynamics.aligned_tree import Z, align_tree, axes_along
from warplayers.dynamics.equations import cast, efforts_at_rest
from warplayers.dynamics.inertia import Bodies, merge_links, summed_into
from warplayers.dynamics.integration import displaced, displacement, driven_target
from warplayers.dynamics.measures import Posture
from warplayers.dynamics.midpoint_kernels import STAGE_COUNT
from warplayers.dynamics.motion_kernels import check_room, link_wrenches_op, node_motion_op
from warplayers.dynamics.plan import Plan, build_plan
from warplayers.dynamics.row_values import clipped, held_terms, row_efforts, row_inputs
from warplayers.dynamics.rows import Choices
from warplayers.dynamics.solver_kernels import step_dynamics_op
from warplayers.dynamics.state import Contacts, RigidBodyState
from warplayers.dynamics.world import Surroundings, with_scene_friction
from warplayers.robot import Robot
from warplayers.robot.tables import in_precision
from warplayers.shapes import placed
from warplayers.shapes.kernel_types import KINDS


class Static(NamedTuple):
    """The part of a step that is static to JAX."""

    owner: str
    robot: Robot
    substeps: int
    around: Surroundings
    choices: Choices
    max_contacts: int | None
    load_frames: tuple[int, ...]
    with_contacts: bool

    @property
    def plan(self) -> Plan:
        return build_plan(self.owner, self.robot, self.around, self.choices, self.max_contacts)


@functools.partial(jax.jit, static_argnums=0)
def advance(static: Static, model: dict[str, Any], state: RigidBodyState, drives: dict[str, Any], scene: Any) -> Any:
    """`scene` is None, or its arrays and their changes."""
    robot, plan, dtype = static.robot, static.plan, precision(state)
    state, model, drives = jax.tree.map(lambda x: jnp.asarray(x, dtype), (state, model, drives))
    state, model, drives = on_common_mesh((state, model, drives), scene)
    if scene is not None:
        scene = placed.place(scene[0], on_common_mesh(scene[1], state), dtype)
    dt = model["dt"] / static.substeps
    links = {name: model[name] for name in ("mass", "center_of_mass", "inertia") if name in model}
    solver_model = with_scene_friction(plan.model_in(dtype, static.load_frames), robot, model.get("scene_friction"))
    fixed = _world_loads(plan, model["gravity"], drives["loads"]) | {
        "bodies": Bodies(*cast(dtype, *merge_links(robot, plan.tree, **links))),
        "dt": dt[None],
        "stiffness": model["contact_stiffness"],
        "friction": model["friction"],
    }
    terms = held_terms(robot, plan.rows, model, drives.get("control"), dt)

    # A spring k and a damper c that act at the end of a substep pull with -k x - (c + dt k) (v + dt a).
    stiffness, rest = cast(dtype, robot._tables.velocities.stiffness, robot._tables.coordinates.spring_reference)
    drive_slope = jnp.zeros(robot.nv, dtype) + model.get("kd", 0) + dt * model.get("kp", 0)
    # A drive that saturates is a row of the solver's instead. This mask leaves it out here.
    is_unclipped = ~np.isin(np.arange(robot.nv), plan.rows.terms.saturated)
    viscosity = model["damping"] + dt * jnp.maximum(stiffness, 0) + is_unclipped * drive_slope
    fixed["diagonal"] = model["armature"] + dt * viscosity
    held = _held_torque(robot, model, drives, dtype)
    target = driven_target(robot, model["kp"], drives["target"]) if "kp" in model else None

    def substep(state: RigidBodyState) -> tuple[RigidBodyState, Contacts | None]:
        q, v = state
        drive = held if target is None else held - model["kp"] * displacement(robot, q, target)
        torque = is_unclipped * drive - viscosity * v + _gravity_compensation(robot, model["gravity"], links, q)
        if robot._tables.velocities.stiffness.any():
            torque -= stiffness * displacement(robot, q, rest)
        rows = row_inputs(plan.rows, terms, Posture(robot, q), v, drive, drive_slope)
        motion = None
        if plan.tables is not None or (static.with_contacts and len(plan.links)):
            motion = node_motion_op(dtype)(in_precision(plan.tree.nodes, dtype), q, lax.stop_gradient(v))
        found, validity = _find_contacts(static, motion, dt, scene, model.get("collider_sizes"))
        inputs = fixed | {"q": q, "v": v, "torque": torque * validity, "rows": rows, "contacts": found}
        solved = step_dynamics_op(dtype, plan.kind, static.with_contacts)(solver_model, inputs, STAGE_COUNT)
        v = v + dt * solved["a"]
        state = RigidBodyState(displaced(robot, q, dt * v), v)
        if not static.with_contacts:
            return state, None
        effort = is_unclipped * (drive - drive_slope * v)
        effort += row_efforts(robot, plan.rows, rows["jacobian"], solved["row_forces"])
        force, torque = _link_wrenches(static, motion, found, solved["contact_forces"])
        return state, Contacts(force, torque, effort)

    if static.substeps == 1:
        state, contacts = substep(state)
    else:
        result, each = rollout(substep, state, length=static.substeps, checkpoint=False, has_aux=True)
        state, contacts = result.final, jax.tree.map(lambda values: values.mean(0), each)
    return (state, contacts) if static.with_contacts else state


def _world_loads(plan: Plan, gravity: Float[jax.Array, "3"], given: list[jax.Array]) -> dict[str, Any]:
    """Gravity and the external loads, along the axes of the tree's world."""
    # Not a stack, which JAX cannot batch along an Explicit mesh axis when some of its rows are shared.
    loads = jnp.zeros((len(given), 2, 3), gravity.dtype)
    for row, load in zip(np.eye(len(given), dtype=gravity.dtype), given, strict=True):
        loads += row[:, None, None] * jnp.pad(load, (0, 6 - len(load))).reshape(2, 3)
    if plan.up != Z:
        gravity, loads = (_turned(axes_along(plan.up), vectors) for vectors in (gravity, loads))
    return {"gravity": gravity[None], "loads": {"linear": loads[:, 0], "angular": loads[:, 1]}}


def _turned(rotation: Float[np.ndarray, "3 3"], vectors: Float[jax.Array, "*batch 3"]) -> Float[jax.Array, "*batch 3"]:
    rotation = np.expand_dims(rotation.astype(vectors.dtype), tuple(range(vectors.ndim - 1)))
    return (rotation * vectors[..., None, :]).sum(-1)


def _held_torque(
    robot: Robot, model: dict[str, Any], drives: dict[str, Any], dtype: np.dtype
) -> Float[jax.Array, " nv"]:
    torque = drives.get("torque", jnp.zeros(robot.nv, dtype))
    if "target_velocity" in drives:
        torque += model["kd"] * drives["target_velocity"]
    if "motor_control" in drives:
        motors = robot._tables.motors
        gear, lower, upper, most = cast(dtype, motors.gear, motors.lower, motors.upper, robot.effort_limits)
        efforts = summed_into(robot.nv, motors.v_index, gear * clipped(drives["motor_control"], lower, upper))
        torque += clipped(efforts, -most, most)
    return torque


def _gravity_compensation(robot: Robot, gravity: Float[jax.Array, "3"], links: dict[str, Any], q: jax.Array) -> Any:
    shares = np.array([link.gravity_compensation for link in robot.links], q.dtype)
    if not shares.any():
        return 0.0
    lifted = links | {"mass": shares * links.get("mass", robot._tables.links.mass)}
    return efforts_at_rest(align_tree(robot), merge_links(robot, align_tree(robot), **lifted), gravity, q)


def _find_contacts(static: Static, motion: Any, dt: jax.Array, scene: Any, sizes: Any) -> tuple[dict[str, Any], Any]:
    """The struct `ContactList`; and 1, or NaN if contacts may be missing from it."""
    plan, ground = static.plan, static.around.ground
    if plan.tables is None:
        numbers, vectors = np.zeros(0, dt.dtype), np.zeros((0, 3), dt.dtype)
        indices = {"count": np.zeros(1, np.int32), "row": np.zeros(0, np.int32)}
        return indices | {"point": vectors, "normal": vectors, "depth": numbers, "weight": numbers}, 1.0
    motion = motion | {name: lax.stop_gradient(motion[name]) for name in ("linear", "angular")}
    plane = None if ground.height is None else (ground.normal, ground.height)
    found = find_contacts(
        plan.tables, motion, dt, scene=scene, ground=plane, collider_sizes=sizes, capacity=plan.capacity
    )
    is_sound = check_room(found.count, plan.capacity)[0]
    if scene is not None:
        is_sound &= scene.is_sound
    if sizes is not None:
        is_sound &= placed.are_sizes_sound(collider_kinds(static.robot), sizes)
    return found._asdict(), one_or_nan(is_sound, dt.dtype)


def collider_kinds(robot: Robot) -> Int[np.ndarray, " C"]:
    """One that cannot be read has no size, as a mesh has none."""
    return np.array([KINDS.index(each.shape if each.shape in KINDS else "mesh") for each in robot.colliders], np.int32)


def _link_wrenches(static: Static, motion: Any, found: dict[str, Any], forces: jax.Array) -> tuple[jax.Array, ...]:
    robot, plan, dtype = static.robot, static.plan, forces.dtype
    if not len(forces):
        zeros = jnp.zeros((len(robot.links), 3), dtype)
        return zeros, zeros

    def in_world(nodes: np.ndarray, points: np.ndarray) -> jax.Array:
        return motion["position"][nodes] + (points.astype(dtype)[:, :, None] * motion["axes"][nodes]).sum(1)

    if plan.tables is None:
        spheres, rows = plan.model["spheres"], np.arange(len(forces), dtype=np.int32)
        points = in_world(plan.model["pairs"]["first_node"], spheres["centre"])
        points -= np.outer(spheres["radius"], Z).astype(dtype)
    else:
        rows, points = found["row"], found["point"]
    if plan.model["is_spin"].any():
        # Each contact has two slots, and the second holds the torque against its spin.
        forces, torques = forces[::2], forces[1::2]
    else:
        torques = jnp.zeros_like(forces)
    nodes, _, origins = plan.tree.stacked_mounts(robot._tables.links.frame)
    sums = link_wrenches_op(dtype)(rows, plan.links, points, forces, torques, in_world(nodes, origins))
    return tuple(sums if plan.up == Z else (_turned(axes_along(plan.up).T, vectors) for vectors in sums))
