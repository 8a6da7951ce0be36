"""Hands a problem to the solver's kernel, gives its answer derivatives, and checks it."""

import dataclasses
import functools
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Real

from warplayers._support.arrays import as_jax, precision
from warplayers._support.custom_rules import keeping_rule
from warplayers._support.sharding import on_common_mesh, unsplit
from warplayers.collision.tables import obstacles
from warplayers.kinematics.chain import Chain, build_chain
from warplayers.kinematics.distances import scene_distance, self_distance
from warplayers.kinematics.fitting.arguments import Avoidance, Preferences
from warplayers.kinematics.fitting.derivative import Operands, linear_motion
from warplayers.kinematics.fitting.problem import Goal, problem_of, usable_goal
from warplayers.kinematics.fitting.solver_kernels import solver_op
from warplayers.kinematics.fitting.tables import Task, build_tables
from warplayers.kinematics.settings import Settings
from warplayers.kinematics.targets import length, link_errors, within_limits
from warplayers.shapes import MeshArrays, placed
from warplayers.shapes.placed import Changes, are_sizes_sound

ROOM_FOR_CONTACTS = 24
"""In one step, beyond one for each column."""


class _Request(NamedTuple):
    """The caller's arrays."""

    position: Real[jax.Array, "*links 3"]
    quaternion: Real[jax.Array, "*links 4"] | None
    initial: Real[jax.Array, " nq"] | None
    joint_origins: Real[jax.Array, "J 7"] | None
    joint_offsets: Real[jax.Array, " nq"] | None
    preferences: Preferences | None
    margin: Real[jax.Array, ""]
    changes: Changes
    collider_sizes: Real[jax.Array, "C 3"] | None


@dataclasses.dataclass(frozen=True)
class _Solver:
    """All that is static."""

    task: Task
    settings: Settings
    is_best_fit: bool
    has_start: bool
    has_triangles: bool


def fit(
    chain: Chain,
    settings: Settings,
    position: jax.Array,
    quaternion: jax.Array | None,
    initial: jax.Array | None,
    joint_origins: jax.Array | None,
    joint_offsets: jax.Array | None,
    preferences: Preferences | None,
    avoidance: Avoidance | None,
) -> tuple[jax.Array, ...]:
    """The fields of an `IKSolution`."""
    if avoidance is None:
        avoidance = Avoidance(
            scene=None,
            self_collision=False,
            ignore_base=False,
            margin=as_jax(0.0),
            changes=Changes(None, None, None),
            collider_sizes=None,
        )
    shapes = avoidance.margin, avoidance.changes, avoidance.collider_sizes
    request = _Request(position, quaternion, initial, joint_origins, joint_offsets, preferences, *shapes)
    robot, arrays = chain.robot, None
    if avoidance.scene is not None and robot.colliders:
        arrays = placed.arrays_of(avoidance.scene, avoidance.changes, _precision(request))
    task = Task(
        robot,
        chain.links,
        chain.is_folded,
        has_center_of_mass=preferences is not None and preferences.com_target is not None,
        has_scene=arrays is not None,
        has_self_collision=avoidance.self_collision and len(robot.collision_pairs) > 0,
        ignore_base=avoidance.ignore_base,
    )
    has_start = initial is not None or (preferences is not None and preferences.rest is not None)
    has_triangles = arrays is not None and len(arrays.topology.faces) > 0
    return _fit(_Solver(task, settings, preferences is not None, has_start, has_triangles), request, arrays)


def _precision(request: _Request) -> np.dtype:
    """A plain number for a weight or the margin follows the arrays."""
    return precision([leaf for leaf in jax.tree.leaves(request) if not jax.typeof(leaf).weak_type])


@functools.partial(jax.jit, static_argnums=0)
def _fit(solver: _Solver, request: _Request, arrays: MeshArrays | None) -> tuple[jax.Array, ...]:
    task, settings, dtype = solver.task, solver.settings, _precision(request)
    robot, tables = task.robot, build_tables(task)
    request = on_common_mesh(jax.tree.map(lambda array: unsplit(array).astype(dtype), request), arrays)
    geometry = request.joint_origins, request.joint_offsets
    goal = usable_goal(robot, settings, request.position, request.quaternion, request.initial, request.preferences)
    goal = on_common_mesh(goal)
    scene = None if arrays is None else placed.place(arrays, request.changes, dtype)
    colliders = tables.colliders.struct(dtype, request.collider_sizes if task.can_collide else None)
    is_valid = goal.is_valid & jnp.isfinite(request.margin) & are_sizes_sound(colliders["kinds"], colliders["sizes"])
    if scene is not None:
        is_valid &= scene.is_sound

    world = {"bodies": tables.bodies, "colliders": colliders, "scene": obstacles(scene, dtype)}
    q, converged, iterations = _optimum(solver, Operands(goal, *geometry, world, request.margin), is_valid)
    # A joint that moves nothing which matters has no column, and only `rest` can pull on it.
    q = jnp.where(tables.chain.columns.is_solved, q, jnp.where(goal.rest.weights != 0, goal.rest.targets, goal.start))
    q = jnp.where(is_valid, within_limits(robot, q), goal.start)

    distance, angle = _errors(task, goal, q, *geometry)
    clearance = _clearance(task, request, arrays, q)
    converged &= is_valid & (clearance >= request.margin)
    if not solver.is_best_fit:
        converged &= (distance <= settings.position_tolerance).all() & (angle <= settings.rotation_tolerance).all()
    return q, converged, distance, angle, iterations, clearance


def _errors(task: Task, goal: Goal, q: jax.Array, *geometry: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    chain, has_rotations = build_chain(task.robot, task.links, task.is_folded), len(goal.rotation.targets) > 0
    errors = link_errors(chain, q, goal.position.targets, goal.rotation.targets if has_rotations else None, *geometry)
    distance, angle = jnp.where(goal.position.is_usable, length(errors[:, :3]), jnp.inf), length(errors[:, 3:])
    if has_rotations:
        angle = jnp.where(goal.rotation.is_usable, angle, jnp.inf)
    return chain.select(distance), chain.select(angle)


def _clearance(task: Task, request: _Request, arrays: MeshArrays | None, q: jax.Array) -> jax.Array:
    """By the public functions, so that `converged` means what a user would check."""
    names = ("joint_origins", "joint_offsets", "collider_sizes")
    own = {name: getattr(request, name) for name in names}
    distances = []
    if arrays is not None:
        changes = request.changes._asdict()
        distances.append(scene_distance(task.robot, q, arrays, **changes, **own, ignore_base=task.ignore_base))
    if task.has_self_collision:
        distances.append(self_distance(task.robot, q, **own))
    return functools.reduce(jnp.minimum, [each.min(initial=jnp.inf) for each in distances], jnp.array(jnp.inf, q.dtype))


def _solve(solver: _Solver, operands: Operands, is_valid: jax.Array, *, with_response: bool) -> tuple[tuple, Any]:
    """`q`, whether it converged, and the iterations; and the kernel's `Response`."""
    goal, joint_origins, joint_offsets, world, margin = operands
    settings, tables = solver.settings, build_tables(solver.task)
    options = {
        "attempts": jnp.where(is_valid, np.int32(settings.restarts + 1), np.int32(0)),
        "max_iterations": settings.max_iterations,
        "position_tolerance": settings.position_tolerance,
        "rotation_tolerance": settings.rotation_tolerance,
        "margin": margin,
        "is_best_fit": solver.is_best_fit,
        "has_start": solver.has_start,
    }
    contacts = ROOM_FOR_CONTACTS + len(tables.chain.columns.q_index) if solver.task.can_collide else 0
    # An array with no data, whose shape sizes those of the kernel without being compiled in.
    room = np.zeros((contacts, int(with_response), 0), np.int32)
    op = solver_op(margin.dtype, solver.task.can_collide, solver.has_triangles)
    found, response = op(tables.layout, problem_of(tables, goal, joint_origins, joint_offsets), world, options, room)
    q = jnp.where(jnp.isfinite(found["q"]).all(), found["q"], goal.start)
    return (q, found["converged"][0] != 0, found["iterations"][0]), response


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(solver: _Solver, operands: Operands, is_valid: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return _solve(solver, operands, is_valid, with_response=False)[0]


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(solver: _Solver, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    leaves, structure = jax.tree.flatten(primals[0])
    changes = {i: change for i, change in enumerate(jax.tree.leaves(tangents[0])) if type(change) is not SymbolicZero}
    is_float = [jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves]
    leaves = [keeping_rule(_without_derivative, leaf) if is_float[i] else leaf for i, leaf in enumerate(leaves)]
    found, response = _solve(solver, jax.tree.unflatten(structure, leaves), primals[1], with_response=True)

    def motion(varied: dict[int, jax.Array]) -> jax.Array:
        given = jax.tree.unflatten(structure, [varied.get(i, leaf) for i, leaf in enumerate(leaves)])
        return linear_motion(build_tables(solver.task), solver.has_triangles, given, found[0], response)

    _, dq = jax.jvp(motion, ({i: leaves[i] for i in changes},), (changes,))
    no_change = np.zeros((), jax.dtypes.float0)
    return found, (dq, no_change, no_change)


@jax.custom_jvp
def _without_derivative(value: jax.Array) -> jax.Array:
    return value


@_without_derivative.defjvp
def _refuse_second_derivative(primals: tuple, tangents: tuple) -> NoReturn:
    raise NotImplementedError(
        "inverse_kinematics: a best fit, or a solution that keeps clear, has first derivatives only.\n"
        "For the curvature of a loss, use the Gauss-Newton matrix that jax.jacobian gives."
    )
