"""The numbers of the rows in one step, as the solver takes them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from warplayers._support.arrays import replaced
from warplayers.dynamics.blocks import group_velocities
from warplayers.dynamics.inertia import summed_into
from warplayers.dynamics.integration import taken
from warplayers.dynamics.measures import Posture
from warplayers.dynamics.rows import Rows
from warplayers.robot import Robot
from warplayers.robot.tables import in_precision

_LEAST_INERTIA = -1e-7
"""An actuator's negative slope acts at the step's start, as it could leave the step without a solution. Only so much of
it as adds this inertia stays, which spares a gain of zero a kink."""


class Terms(NamedTuple):
    """As in `rows.Term`, with an entry for each term."""

    base: Any
    by_length: Any
    slope: Any
    explicit_slope: Any  # The part that acts at the step's start, or None.


def clipped(value: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """Unlike `jnp.clip`, this keeps the whole gradient of a value that lies exactly on its bound."""
    return jnp.where(value < lower, lower, jnp.where(value > upper, upper, value))


def actuator_defaults(robot: Robot) -> dict[str, np.ndarray]:
    return {
        "actuator_gain": np.reshape([actuator.gain for actuator in robot.actuators], (-1, 3)),
        "actuator_bias": np.reshape([actuator.bias for actuator in robot.actuators], (-1, 3)),
    }


def held_terms(robot: Robot, rows: Rows, model: dict[str, Any], control: Any, dt: jax.Array) -> Terms:
    """What stays the same through a step's substeps."""
    terms: Any = in_precision(rows.terms, dt.dtype)
    base, by_length, slope, explicit_slope = terms.base, terms.by_length, terms.firmness + dt * terms.stiffness, None
    if len(rubbing := np.flatnonzero(terms.rubbing >= 0)):
        base = replaced(base, rubbing, model["joint_friction"][terms.rubbing[rubbing]])
    if not len(driven := np.flatnonzero(terms.actuator >= 0)):
        return Terms(base, by_length, slope, explicit_slope)

    own = {name: value.astype(dt.dtype) for name, value in actuator_defaults(robot).items()}
    gain, bias = (model.get(name, value) for name, value in own.items())
    control = clipped(control, *np.array([actuator.control_range for actuator in robot.actuators], dt.dtype).T)
    is_servo = isinstance(gain, np.ndarray) and not gain[:, 1:].any()
    # The force is these three times 1, the actuator's length, and its velocity.
    parts = [gain[:, 0] * control + bias[:, 0]]
    parts += [bias[:, k] if is_servo else gain[:, k] * control + bias[:, k] for k in (1, 2)]
    force, per_length, per_velocity = (taken(part, terms.actuator[driven]) for part in parts)
    gear, shift = terms.gear[driven], terms.shift[driven]
    own_slope = -gear * gear * (per_velocity + dt * per_length)
    if not (is_servo and isinstance(bias, np.ndarray) and (bias[:, 1:] <= 0).all()):
        explicit = jnp.minimum(own_slope - _LEAST_INERTIA / dt, 0)
        own_slope, explicit_slope = own_slope - explicit, replaced(np.zeros_like(terms.base), driven, explicit)
    return Terms(
        replaced(base, driven, gear * (force + per_length * shift)),
        replaced(by_length, driven, jnp.asarray(gear * gear * per_length)),
        replaced(slope, driven, own_slope),
        explicit_slope,
    )


def row_inputs(
    rows: Rows, terms: Terms, posture: Posture, v: jax.Array, drive: Any, drive_slope: Any
) -> dict[str, Any]:
    """The struct `Rows`. A joint's own drive, if it saturates, has the effort `drive - drive_slope * v`."""
    q, constant = posture.q, posture.constant
    dofs = group_velocities(posture.robot).dofs[rows.entry_blocks]
    lengths: Any = constant(rows.constants)
    # XLA hands a sum over an axis to a library, which takes longer to call than these few columns take to add.
    for weights, coordinates in zip(constant(rows.weights).T, rows.coordinates.T, strict=True):
        lengths = lengths + weights * taken(q, coordinates)
    jacobian: Any = constant(rows.jacobian)
    if rows.curved:
        own_lengths, jacobians = zip(*(measure.evaluate(posture) for measure in rows.curved), strict=True)
        entries = slice(len(jacobian), None)
        # Only as much of them as their rows have room for. Padding is the index -1, and so the zero at the end.
        dense = jnp.pad(jnp.stack([posture.varying(row) for row in jacobians]), ((0, 0), (0, 1)))
        own_entries = dense[rows.entry_rows[entries, None] - len(lengths), dofs[entries]]
        jacobian = jnp.concatenate([posture.varying(jacobian), own_entries])
        lengths = jnp.concatenate([posture.varying(lengths), jnp.stack([posture.varying(x) for x in own_lengths])])
    offset, slope = terms.base + terms.by_length * taken(lengths, rows.term_rows), terms.slope
    if terms.explicit_slope is not None:
        rates = summed_into(len(lengths), rows.entry_rows, (jacobian * (dofs >= 0) * v[dofs]).sum(1))
        offset -= terms.explicit_slope * taken(rates, rows.term_rows)
    of_terms = np.asarray(rows.terms.saturated)
    if len(saturated := np.flatnonzero(of_terms >= 0)):
        offset = replaced(offset, saturated, drive[of_terms[saturated]])
        slope = replaced(slope, saturated, drive_slope[of_terms[saturated]])
    return {"jacobian": jacobian, "offset": offset, "slope": slope}


def row_efforts(robot: Robot, rows: Rows, jacobian: Any, forces: jax.Array) -> Any:
    """(nv,) those of the rows that drive the robot."""
    dofs = group_velocities(robot).dofs[rows.entry_blocks]
    entries, places = np.nonzero((dofs >= 0) & rows.is_effort[rows.entry_rows, None])
    if not len(entries):
        return 0.0
    return summed_into(robot.nv, dofs[entries, places], jacobian[entries, places] * forces[rows.entry_rows[entries]])
