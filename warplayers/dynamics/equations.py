"""The bare equations of motion: `mass_matrix(q) @ acceleration + bias(q, v) = torque`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._support.arrays import precision
from warplayers.dynamics import arguments
from warplayers.dynamics.aligned_tree import AlignedTree, align_tree
from warplayers.dynamics.arguments import GRAVITY
from warplayers.dynamics.equation_kernels import forward_dynamics_op, inverse_dynamics_op, mass_matrix_op
from warplayers.dynamics.inertia import Bodies, check_inertia, merge_links
from warplayers.dynamics.sparsity import build_sparsity
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.robot.tables import in_precision


def forward_dynamics(
    robot: Robot,
    q: Real[ArrayLike, " nq"],
    v: Real[ArrayLike, " nv"],
    torque: Real[ArrayLike, " nv"],
    *,
    gravity: Any = GRAVITY,
    armature: Any = None,
    mass: Real[ArrayLike, " L"] | None = None,
    center_of_mass: Real[ArrayLike, "L 3"] | None = None,
    inertia: Real[ArrayLike, "L 3 3"] | None = None,
) -> Float[jax.Array, " nv"]:
    """The acceleration that `torque` gives a robot: the inverse of `inverse_dynamics`.

    These are the bare rigid-body equations. Damping, springs, limits and contact belong to `rigid_body_step`.

    A floating joint's six velocities are the rate of its position, in its parent's frame (for a floating base, the
    world's), and then the angular velocity in the child's frame. A spherical joint's three are the latter. An
    acceleration is the rate of these numbers, and a torque is whatever makes `torque @ v` the power.

    Args:
        robot: The robot.
        q: (nq,) the configuration, in radians and metres. Quaternions are xyzw, and are normalised.
        v: (nv,) the velocity, in rad/s and m/s.
        torque: (nv,) the joints' efforts, in N m and N.
        gravity: (3,) in the world's frame, in m/s^2. If it is left out, an MJCF file's own holds.
        armature: (nv,) inertia to add to the mass matrix's diagonal, or True for the robot's own. Default: none.
        mass: (L,) in place of the links' own, in the order of `robot.link_names`, in kg.
        center_of_mass: (L, 3) likewise, each in its link's frame, in metres.
        inertia: (L, 3, 3) likewise, about the centres of mass and along the links' axes, in kg m^2.

    Returns:
        (nv,) in rad/s^2 and m/s^2.
    """
    owner = "forward_dynamics"
    q, armature, links = _check_model(owner, robot, q, armature, mass, center_of_mass, inertia)
    v, torque = arguments.velocity(owner, "v", v, robot), arguments.velocity(owner, "torque", torque, robot)
    gravity = arguments.gravity_vector(owner, robot, gravity)
    if robot.nv == 0:
        return jnp.zeros(0, precision(q, v, torque))
    check_inertia(owner, robot, armature, links)
    return _forward_dynamics(robot, q, v, torque, gravity, armature, links)


def inverse_dynamics(
    robot: Robot,
    q: Real[ArrayLike, " nq"],
    v: Real[ArrayLike, " nv"],
    acceleration: Real[ArrayLike, " nv"],
    *,
    gravity: Any = GRAVITY,
    armature: Any = None,
    mass: Real[ArrayLike, " L"] | None = None,
    center_of_mass: Real[ArrayLike, "L 3"] | None = None,
    inertia: Real[ArrayLike, "L 3 3"] | None = None,
) -> Float[jax.Array, " nv"]:
    """The torque (nv,), in N m and N, that gives a robot the `acceleration` (nv,), in rad/s^2 and m/s^2.

    It is the inverse of `forward_dynamics`, which describes the other arguments and the velocity convention.
    """
    owner = "inverse_dynamics"
    q, armature, links = _check_model(owner, robot, q, armature, mass, center_of_mass, inertia)
    v, a = arguments.velocity(owner, "v", v, robot), arguments.velocity(owner, "acceleration", acceleration, robot)
    gravity = arguments.gravity_vector(owner, robot, gravity)
    if robot.nv == 0:
        return jnp.zeros(0, precision(q, v, a))
    return _inverse_dynamics(robot, q, v, a, gravity, armature, links)


def mass_matrix(
    robot: Robot,
    q: Real[ArrayLike, " nq"],
    *,
    armature: Any = None,
    mass: Real[ArrayLike, " L"] | None = None,
    center_of_mass: Real[ArrayLike, "L 3"] | None = None,
    inertia: Real[ArrayLike, "L 3 3"] | None = None,
) -> Float[jax.Array, "nv nv"]:
    """The symmetric matrix M (nv, nv), in kg m^2 and kg, for which `v @ M @ v / 2` is the kinetic energy.

    `forward_dynamics` describes the arguments and the velocity convention.
    """
    q, armature, links = _check_model("mass_matrix", robot, q, armature, mass, center_of_mass, inertia)
    if robot.nv == 0:
        return jnp.zeros((0, 0), precision(q))
    return _mass_matrix(robot, q, armature, links)


def _check_model(owner: str, robot: Robot, q: Any, armature: Any, *links: Any) -> tuple[Any, Any, dict[str, Any]]:
    check_robot(owner, robot)
    if isinstance(armature, bool):
        armature = robot._tables.velocities.armature if armature else None
    return (
        arguments.configuration(owner, "q", q, robot),
        arguments.per_velocity(owner, "armature", armature, robot, np.zeros(robot.nv)),
        arguments.link_properties(owner, robot, *links),
    )


def cast(dtype: np.dtype, *arrays: Any) -> list[jax.Array]:
    return [jnp.asarray(array, dtype) for array in arrays]


def _as_inputs(dtype: np.dtype, bodies: Bodies, **arrays: Any) -> dict[str, Any]:
    return {"bodies": Bodies(*cast(dtype, *bodies))} | {name: jnp.asarray(x, dtype) for name, x in arrays.items()}


@functools.partial(jax.jit, static_argnums=0)
def _forward_dynamics(robot: Robot, q: Any, v: Any, torque: Any, gravity: Any, armature: Any, links: dict) -> jax.Array:
    tree, dtype = align_tree(robot), precision(q, v, torque)
    inputs = _as_inputs(dtype, merge_links(robot, tree, **links), gravity=gravity[None], q=q, v=v)
    nodes = in_precision(tree.nodes, dtype)
    return forward_dynamics_op(dtype)(nodes, build_sparsity(robot), inputs, *cast(dtype, armature, torque))


def _newton_euler(tree: AlignedTree, bodies: Bodies, gravity: Any, q: jax.Array, v: Any, a: Any) -> jax.Array:
    inputs = _as_inputs(q.dtype, bodies, gravity=gravity[None], q=q, v=v)
    return inverse_dynamics_op(q.dtype)(in_precision(tree.nodes, q.dtype), inputs, jnp.asarray(a, q.dtype))


def efforts_at_rest(
    tree: AlignedTree, bodies: Bodies, gravity: Any, q: Float[jax.Array, " nq"]
) -> Float[jax.Array, " nv"]:
    """The joint efforts that hold the bodies against gravity."""
    still = np.zeros(tree.nodes.v_index.max() + 1)
    return _newton_euler(tree, bodies, gravity, q, still, still)


@functools.partial(jax.jit, static_argnums=0)
def _inverse_dynamics(robot: Robot, q: Any, v: Any, a: Any, gravity: Any, armature: Any, links: dict) -> jax.Array:
    tree = align_tree(robot)
    q, a, armature = cast(precision(q, v, a), q, a, armature)
    return _newton_euler(tree, merge_links(robot, tree, **links), gravity, q, v, a) + armature * a


@functools.partial(jax.jit, static_argnums=0)
def _mass_matrix(robot: Robot, q: Any, armature: Any, links: dict) -> jax.Array:
    q, armature, *bodies = cast(precision(q), q, armature, *merge_links(robot, align_tree(robot), **links))
    return _composite_bodies(robot, Bodies(*bodies), q) + jnp.diag(armature)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _composite_bodies(robot: Robot, bodies: Bodies, q: Float[jax.Array, " nq"]) -> Float[jax.Array, "nv nv"]:
    return mass_matrix_op(q.dtype)(in_precision(align_tree(robot).nodes, q.dtype), build_sparsity(robot), bodies, q)


@_composite_bodies.defjvp
def _composite_bodies_jvp(robot: Robot, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # Each column is the inverse dynamics of a unit acceleration, at rest and without gravity.
    def columns(bodies: Bodies, q: jax.Array) -> jax.Array:
        column = functools.partial(_newton_euler, align_tree(robot), bodies, np.zeros(3), q, np.zeros(robot.nv))
        return jax.vmap(column)(jnp.eye(robot.nv, dtype=q.dtype))

    return _composite_bodies(robot, *primals), jax.jvp(columns, primals, tangents)[1]
