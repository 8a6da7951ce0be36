"""Makes the kernels' `Problem` of the caller's arrays.

What cannot be used is replaced before any arithmetic, so that no NaN reaches a gradient.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float

from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import normalised
from warplayers.kinematics.arguments import effective_offsets
from warplayers.kinematics.chain import quaternion_entries
from warplayers.kinematics.fitting.arguments import Preferences
from warplayers.kinematics.fitting.tables import Tables
from warplayers.kinematics.settings import Settings
from warplayers.kinematics.targets import inner_limits, is_rotation, usable_rotations, usable_start
from warplayers.robot import Robot
from warplayers.robot.tables import in_precision


class Targets(NamedTuple):
    """Targets of one kind, with a row for each. A stand-in has taken the place of any that is not usable."""

    targets: Float[jax.Array, "rows ..."]
    weights: Float[jax.Array, " rows"]
    is_usable: Bool[jax.Array, " rows"]
    is_valid: Bool[jax.Array, ""]  # Whether all that has a weight is usable.


class Goal(NamedTuple):
    position: Targets
    rotation: Targets
    center_of_mass: Targets  # A row for each of x, y and z, or none.
    rest: Targets  # A row for each entry of q.
    start: Float[jax.Array, " nq"]
    is_start_usable: Bool[jax.Array, ""]

    @property
    def mass_weight(self) -> jax.Array:
        """(1,) or (0,): a block has one weight, and that of the centre of mass is the largest of its three."""
        return lax.stop_gradient(jnp.abs(self.center_of_mass.weights).reshape(-1, 3).max(axis=1))

    @property
    def mass_axes(self) -> jax.Array:
        """(1, 3) or (0, 3): its three, over that."""
        weights = lax.stop_gradient(self.center_of_mass.weights).reshape(-1, 3)
        return weights / jnp.where(self.mass_weight == 0, 1, self.mass_weight)[:, None]

    @property
    def is_valid(self) -> jax.Array:
        targets = self.position.is_valid & self.rotation.is_valid & self.center_of_mass.is_valid
        return targets & self.rest.is_valid & self.is_start_usable


def usable_goal(
    robot: Robot,
    settings: Settings,
    position: jax.Array,
    quaternion: jax.Array | None,
    initial: jax.Array | None,
    preferences: Preferences | None,
) -> Goal:
    dtype = position.dtype
    one, nothing = jnp.ones((), dtype), jnp.zeros(0, dtype)
    if preferences is None:
        preferences = Preferences(
            position_weight=one,
            rotation_weight=one * settings.rotation_weight,
            rest=None,
            rest_weight=one,
            com_target=None,
            com_weight=one,
        )
    position, quaternion = position.reshape(-1, 3), (nothing if quaternion is None else quaternion).reshape(-1, 4)
    com = nothing if preferences.com_target is None else preferences.com_target
    rotations = _targets(quaternion, preferences.rotation_weight, is_rotation(quaternion))
    return Goal(
        position=_targets(position, preferences.position_weight, jnp.isfinite(jnp.sum(position * position, axis=1))),
        rotation=rotations._replace(targets=normalised(rotations.targets)),
        center_of_mass=_targets(com, preferences.com_weight, jnp.isfinite(com * com)),
        rest=_rest(robot, preferences.rest, preferences.rest_weight),
        start=usable_start(robot, preferences.rest if initial is None else initial, dtype),
        is_start_usable=jnp.array(True) if initial is None else _is_usable(robot, initial).all(),
    )


def _targets(targets: jax.Array, weights: jax.Array, is_usable: jax.Array, stand_in: Any = 1) -> Targets:
    weights = jnp.broadcast_to(weights, is_usable.shape) if len(targets) else jnp.zeros(0, targets.dtype)
    is_valid = ((is_usable & jnp.isfinite(weights)) | (weights == 0)).all()
    usable = jnp.where(is_usable[:, None] if targets.ndim == 2 else is_usable, targets, stand_in)
    return Targets(usable, jnp.where(jnp.isfinite(weights), weights, 0), is_usable, is_valid)


def _rest(robot: Robot, rest: jax.Array | None, weights: jax.Array) -> Targets:
    neutral = robot.neutral.astype(weights.dtype)
    if rest is None:
        return _targets(jnp.asarray(neutral), jnp.zeros_like(neutral), jnp.ones(robot.nq, bool))
    slices = [robot.q_slice(name) for name in robot.joint_names]
    joint_of = np.repeat(np.arange(len(slices)), [entries.stop - entries.start for entries in slices])
    is_floating = np.array([robot._independent(name).type == "floating" for name in robot.joint_names], bool)
    weights = jnp.where(is_floating, 0, weights)[joint_of]
    terms = _targets(rest, weights, _is_usable(robot, rest), stand_in=neutral)
    return terms._replace(targets=usable_rotations(robot, terms.targets))


def _is_usable(robot: Robot, q: jax.Array) -> jax.Array:
    is_usable = jnp.isfinite(q)
    for entries in quaternion_entries(robot):
        is_usable &= is_rotation(q[entries]) | ~np.isin(np.arange(robot.nq), entries)
    return is_usable


def problem_of(
    tables: Tables, goal: Goal, joint_origins: jax.Array | None, joint_offsets: jax.Array | None
) -> dict[str, Any]:
    robot, dtype = tables.chain.robot, goal.start.dtype
    lower, upper = inner_limits(robot, dtype)
    return {
        "nodes": in_precision(tables.chain.nodes, dtype),
        "origins": tables.chain.origins(joint_origins, dtype),
        "mass_shares": tables.mass_shares.astype(dtype),
        "mass_centers": tables.mass_centers.astype(dtype),
        "offsets": np.zeros_like(lower) if joint_offsets is None else effective_offsets(robot, joint_offsets),
        "lower": lower,
        "upper": upper,
        "initial": goal.start,
        "rest": goal.rest.targets,
        "rest_weights": goal.rest.weights[tables.chain.columns.q_index],
        "position": goal.position.targets,
        "quaternion": goal.rotation.targets,
        "center_of_mass": goal.center_of_mass.targets.reshape(-1, 3),
        "mass_axes": goal.mass_axes,
        "weights": jnp.concatenate(on_common_mesh([goal.position.weights, goal.rotation.weights, goal.mass_weight])),
    }
