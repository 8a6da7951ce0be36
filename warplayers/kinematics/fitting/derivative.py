"""The derivative of the optimum, by the implicit function theorem.

An optimum is a balance: the forces of the errors, the springs to `rest` and `initial`, and the pushes of the active
constraints leave no effort at any column, and those constraints have no gap. Change the problem with `q` and the pushes
held, and these *loads* change. The optimum then moves so as to restore the balance.

The solver records that *response*, from its Hessian and in float64. So all that is differentiated here is the loads.
They are kept apart as forces on bodies, and not summed into efforts: a tie makes the response to an effort so large
that the rounding of the sum would swamp it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from warplayers._support.arrays import replaced
from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import Pose, quaternion_conjugate, quaternion_multiply, quaternion_to_rotation_vector
from warplayers.kinematics.chain import Columns
from warplayers.kinematics.error import pose_error
from warplayers.kinematics.fitting.problem import Goal
from warplayers.kinematics.fitting.response_kernels import touch_op
from warplayers.kinematics.fitting.tables import Tables
from warplayers.kinematics.forward import assemble_jacobians, node_poses
from warplayers.kinematics.targets import rate_of_q
from warplayers.robot.tables import Motion


class Operands(NamedTuple):
    """All that the optimum depends on."""

    goal: Goal
    joint_origins: Float[jax.Array, "J 7"] | None
    joint_offsets: Float[jax.Array, " nq"] | None
    world: dict[str, Any]
    margin: Float[jax.Array, ""]


def linear_motion(
    tables: Tables, has_triangles: bool, operands: Operands, q: jax.Array, response: dict[str, Any]
) -> jax.Array:
    """A function of `operands` whose value means nothing, but whose first derivative is that of the optimum `q`."""
    goal, columns = operands.goal, tables.chain.columns
    poses = node_poses(tables.chain, q, operands.joint_origins, operands.joint_offsets)
    efforts = goal.rest.weights[columns.q_index] ** 2 * _difference(columns, q, goal.rest.targets)
    efforts += response["pulls"] * _difference(columns, q, goal.start)
    if operands.joint_origins is not None or operands.joint_offsets is not None:
        efforts += _efforts_of_held_loads(tables, goal, poses, response)
    dv = _applied(response["to_efforts"], efforts)
    dv += _applied(response["to_forces"], _forces(tables, goal, poses, response["forces"]))

    if len(response["points"]):
        distance, normal, point = touch_op(q.dtype, has_triangles)(response["pairs"], operands.world, poses)
        force = jnp.sum(response["contact_forces"] * lax.stop_gradient(normal), axis=1, keepdims=True) * normal
        dv += _applied(response["to_contact_forces"], force)
        dv += _applied(response["to_contact_torques"], jnp.cross(point - response["points"], force))
        dv += _applied(response["to_gaps"], distance - operands.margin)
    return rate_of_q(columns, q, dv)


def _applied(response: jax.Array, loads: jax.Array) -> Float[jax.Array, " columns"]:
    """How far the loads move each column. `response` has their shape after its first axis."""
    return jnp.matmul(response.reshape(len(response), loads.size), loads.ravel(), precision="highest")


def _difference(
    columns: Columns, q: Float[jax.Array, " nq"], anchor: Float[jax.Array, " nq"]
) -> Float[jax.Array, " columns"]:
    """For each column, as the kernels' `difference`."""
    steps = (q - anchor)[columns.q_index]
    balls = np.flatnonzero(columns.motion == Motion.SPHERICAL)
    if not len(balls):
        return steps
    entries = columns.q_index[balls, None] + np.arange(4)
    turns = quaternion_to_rotation_vector(quaternion_multiply(quaternion_conjugate(anchor[entries]), q[entries]))
    return replaced(steps, (balls[:, None] + np.arange(3)).ravel(), turns.ravel())


def _mass_points(tables: Tables, poses: Pose) -> Float[jax.Array, "masses 3"]:
    own = jax.tree.map(lambda part: part[tables.layout["mass_rows"]], poses)
    return own.apply(tables.mass_centers.astype(poses.position.dtype))


def _forces(
    tables: Tables, goal: Goal, poses: Pose, at_optimum: Float[jax.Array, "blocks 3"]
) -> Float[jax.Array, "blocks 3"]:
    """A sum that has the derivative of `stiffness * error`, as the product rule gives it.

    The term for a weight scales the solver's own force, as an error that is found here may be mostly rounding.
    """
    links = jax.tree.map(lambda part: part[: len(goal.position.targets)], poses)
    errors, weights = [links.position - goal.position.targets], [goal.position.weights[:, None].repeat(3, axis=1)]
    if len(goal.rotation.targets):
        errors.append(pose_error(links, Pose(goal.position.targets, goal.rotation.targets))[:, 3:])
        weights.append(goal.rotation.weights[:, None].repeat(3, axis=1))
    if len(goal.center_of_mass.targets):
        shares = tables.mass_shares.astype(poses.position.dtype)
        error = jnp.sum(shares[:, None] * _mass_points(tables, poses), axis=0) - goal.center_of_mass.targets
        # The kernels' error of the centre of mass is scaled along each axis, so its force is scaled back.
        errors.append(error[None] / jnp.where(goal.mass_axes == 0, 1, goal.mass_axes))
        weights.append(goal.center_of_mass.weights[None])
    stiffness = jnp.concatenate(weights) ** 2
    held = lax.stop_gradient(stiffness)
    return held * jnp.concatenate(errors) + at_optimum / jnp.where(held == 0, 1, held) * stiffness


def _efforts_of_held_loads(
    tables: Tables, goal: Goal, poses: Pose, response: dict[str, Any]
) -> Float[jax.Array, " columns"]:
    """Even forces that stay as they are give other efforts once the joints lie elsewhere."""
    chain, dtype, count = tables.chain, poses.position.dtype, len(goal.position.targets)
    rows, points, forces = [jnp.arange(count)], [poses.position[:count]], [response["forces"][:count]]
    if len(goal.center_of_mass.targets):
        rows.append(jnp.asarray(tables.layout["mass_rows"]))
        points.append(_mass_points(tables, poses))
        forces.append(tables.mass_shares.astype(dtype)[:, None] * (goal.mass_axes * response["forces"][-1:]))
    if len(response["points"]):
        for colliders, sign in ((response["pairs"]["collider"], 1), (response["pairs"]["other"], -1)):
            # The scene's side matches no collider, and so no row.
            is_own = colliders[:, None] == np.arange(len(tables.colliders.rows), dtype=np.int32)[None]
            rows.append(jnp.max(jnp.where(is_own, tables.colliders.rows[None], -1), axis=1))
            points.append(response["points"])
            forces.append(sign * response["contact_forces"])
    rows, points, forces = on_common_mesh((rows, points, forces))
    is_on = jnp.concatenate(rows)[None, :, None] == np.arange(chain.link_count)[:, None, None]
    on_links = jnp.where(is_on, jnp.concatenate(forces)[None], 0)
    levers = jnp.concatenate(points)[None] - poses.position[: chain.link_count, None]
    turning = response["forces"][count : count + len(goal.rotation.targets)]
    torques = jnp.cross(levers, on_links).sum(axis=1) + jnp.pad(turning, ((0, chain.link_count - len(turning)), (0, 0)))
    wrenches = jnp.concatenate([on_links.sum(axis=1), torques], axis=1)
    jacobians = assemble_jacobians(chain, chain.terms, chain.robot.nv, poses)
    return jnp.sum(jacobians * wrenches[..., None], axis=(0, 1))[chain.columns.v_index]
