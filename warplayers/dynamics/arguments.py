"""Checks of the arguments that the functions and the layer share."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support import checks
from warplayers._support.arrays import of_shape, replaced
from warplayers.dynamics.ground import base_dofs, ground_colliders
from warplayers.robot import Robot

GRAVITY = (0.0, 0.0, -9.81)


def real_array(owner: str, name: str, value: Any) -> Any:
    """`value` as a real array. Unless it is JAX's, that is a new NumPy one, whose values can be checked under `jit`.

    It must be new: JAX remembers the precision that it gave a NumPy array, even after x64 mode is switched.
    """
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
    try:
        array = jnp.asarray(value) if traced else np.array(value)
        real = jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)
    except (TypeError, ValueError):
        real = False
    if not real:
        raise TypeError(f"{owner}: '{name}' must be an array of real numbers, but is {checks.brief(value)}.")
    return array


def shaped(owner: str, name: str, value: Any, shape: tuple[int, ...], meaning: str) -> Any:
    return of_shape(owner, name, real_array(owner, name, value), shape, meaning)


def configuration(owner: str, name: str, value: Any, robot: Robot) -> Any:
    return shaped(owner, name, value, (robot.nq,), f"the nq coordinates of robot {robot.name!r}")


def velocity(owner: str, name: str, value: Any, robot: Robot) -> Any:
    return shaped(owner, name, value, (robot.nv,), f"one entry for each of the nv velocities of robot {robot.name!r}")


def gravity_vector(owner: str, robot: Robot, value: Any) -> Any:
    """An MJCF file's own takes the place of the default."""
    if value is GRAVITY and robot.gravity:
        value = robot.gravity
    return shaped(owner, "gravity", value, (3,), "a vector in m/s^2")


def non_negative(owner: str, name: str, array: Any) -> Any:
    if not isinstance(array, jax.core.Tracer):
        values = np.asarray(array)
        if not (valid := np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"{owner}: '{name}' must be finite and not negative, but holds {values[~valid][0]}.")
    return array


def _non_negative_number(owner: str, name: str, value: Any) -> Any:
    return non_negative(owner, name, shaped(owner, name, value, (), "a number"))


def is_number(value: Any) -> bool:
    return not isinstance(value, list | tuple | Mapping) and np.ndim(value) == 0


def per_velocity(owner: str, name: str, value: Any, robot: Robot, default: Float[np.ndarray, " nv"]) -> Any:
    """(nv,) from an array, a mapping by joint name, or one number for every joint but those of the base."""
    if value is None:
        return default.copy()
    if is_number(value):
        base = base_dofs(robot)
        # Products with masks, here and below, serve NumPy's arrays and JAX's alike, and keep each what it is.
        value = np.where(base, default, 0) + ~base * _non_negative_number(owner, name, value)
    elif isinstance(value, Mapping):
        given, value = value, default
        for joint, number in given.items():
            chosen = np.zeros(robot.nv, bool)
            chosen[robot.v_slice(joint)] = True
            value = ~chosen * value + chosen * shaped(owner, f"{name}[{joint!r}]", number, (), "a number")
    return non_negative(owner, name, velocity(owner, name, value, robot))


def per_collider(owner: str, name: str, value: Any, robot: Robot, default: Float[np.ndarray, " C"]) -> Any:
    """(C,) from one number, or from an array for all colliders or for `ground_colliders`."""
    if value is None:
        return default.copy()
    if is_number(value):
        value = np.ones_like(default) * _non_negative_number(owner, name, value)
    array = real_array(owner, name, value)
    if array.shape == default.shape:
        return non_negative(owner, name, array)
    rows, meaning = ground_colliders(robot), "one entry for each collider"
    if len(rows) < len(default):
        meaning += f" that can touch the floor. It may also have one for each of all {len(default)}"
    return with_rows(default, rows, non_negative(owner, name, of_shape(owner, name, array, rows.shape, meaning)))


def with_rows(array: np.ndarray, rows: np.ndarray, values: Any) -> Any:
    """A copy with these rows replaced, which is NumPy's if `values` is."""
    if isinstance(values, jax.Array):
        return replaced(array.copy(), rows, values) if len(rows) else array.copy()
    array = array.copy()
    array[rows] = values
    return array


def per_actuator(owner: str, name: str, value: Any, default: Float[np.ndarray, "A 3"]) -> Any:
    """(A, 3) from that, or from its first column."""
    array = real_array(owner, name, value)
    if array.shape == default.shape[:1]:
        is_first = np.arange(3)[None] == 0
        array = array[:, None] * is_first + default * ~is_first
    meaning = "a row of three for each of robot.actuators. It may also have only the first column"
    array = of_shape(owner, name, array, default.shape, meaning)
    if not isinstance(array, jax.core.Tracer) and not np.isfinite(array).all():
        raise ValueError(f"{owner}: '{name}' must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return array


def link_properties(owner: str, robot: Robot, mass: Any, center_of_mass: Any, inertia: Any) -> dict[str, Any]:
    """Those of the three that are given, by name."""
    given = {"mass": (mass, ()), "center_of_mass": (center_of_mass, (3,)), "inertia": (inertia, (3, 3))}
    properties = {
        name: shaped(owner, name, value, (len(robot.links), *row), "one row for each of robot.link_names")
        for name, (value, row) in given.items()
        if value is not None
    }
    if mass is not None:
        non_negative(owner, "mass", properties["mass"])
    return properties
