"""Poses, Jacobians and velocities of links, and the centre of mass."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._support.arrays import shaped
from warplayers.geometry import Pose
from warplayers.kinematics.arguments import (
    Configuration,
    JointOrigins,
    check_has_mass,
    checked_configuration,
    checked_geometry,
    effective_offsets,
    in_one_precision,
)
from warplayers.kinematics.chain import Chain, Links, Terms, build_chain, normalise_links
from warplayers.kinematics.pose_kernels import center_of_mass_op, pose_op
from warplayers.kinematics.velocity_kernels import jacobian_op, velocity_op
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.robot.tables import in_precision


class Twist(NamedTuple):
    """The velocity of one frame or of many, along the world's axes.

    Attributes:
        linear: `(..., 3)` the velocity of the frame's origin, in m/s.
        angular: `(..., 3)` in rad/s.
    """

    linear: Float[jax.Array, "*links 3"]
    angular: Float[jax.Array, "*links 3"]


def forward_kinematics(
    robot: Robot,
    q: Configuration,
    links: Links = None,
    *,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
) -> Pose:
    """The poses of links in the world.

    Args:
        robot: The robot.
        q: `(nq,)` its configuration, in radians and metres. Quaternions in it are normalised.
        links: Names of links or sites; one bare name, which drops the `L` axis; or None for `robot.link_names`.
            Only the joints above these links are computed.
        joint_origins: `(len(robot.joints), 7)` a position in metres and an xyzw quaternion for each of
            `robot.joints`, in place of the robot's own.
        joint_offsets: `(nq,)` added to `q`. The entries of quaternions have no effect.

    Returns:
        `position` `(L, 3)` in metres and `quaternion` `(L, 4)`, differentiable in every array argument.
    """
    return _poses(*_checked("forward_kinematics", robot, q, links, joint_origins, joint_offsets))


def link_jacobian(
    robot: Robot,
    q: Configuration,
    links: Links = None,
    *,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
) -> Float[jax.Array, "*links 6 nv"]:
    """The geometric Jacobians of links, `(L, 6, nv)`. The arguments are those of `forward_kinematics`.

    Times a velocity `v`, the first three rows give the velocity of the link's origin in m/s and the last three its
    angular velocity in rad/s, both along the world's axes (Pinocchio's `LOCAL_WORLD_ALIGNED`).
    """
    return _jacobians(*_checked("link_jacobian", robot, q, links, joint_origins, joint_offsets))


def link_velocity(
    robot: Robot,
    q: Configuration,
    v: Real[ArrayLike, " nv"],
    links: Links = None,
    *,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
) -> Twist:
    """The velocities of links: `link_jacobian(...) @ v`, without forming the Jacobians.

    `v` has shape `(nv,)`, in rad/s and m/s. A spherical joint's is its angular velocity in the child's frame; a
    floating joint's is the rate of its position, and then that. The other arguments are those of
    `forward_kinematics`.

    Returns:
        `linear` `(L, 3)` in m/s and `angular` `(L, 3)` in rad/s, along the world's axes.
    """
    arguments = _checked("link_velocity", robot, q, links, joint_origins, joint_offsets)
    return _velocities(*arguments, shaped("link_velocity", "v", v, (robot.nv,), f"the velocities of {robot.name!r}"))


def center_of_mass(
    robot: Robot,
    q: Configuration,
    *,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
) -> Float[jax.Array, "3"]:
    """The centre of mass of all the robot's links, `(3,)` in the world, in metres.

    Links that are fixed to the world count too, as in MuJoCo's `subtree_com[0]`; Pinocchio leaves them out. The
    arguments are those of `forward_kinematics`.
    """
    owner = "center_of_mass"
    check_robot(owner, robot)
    check_has_mass(owner, robot)
    massive = [name for name, mass in zip(robot.link_names, robot._tables.links.mass, strict=True) if mass > 0]
    return _center_of_mass(*_checked(owner, robot, q, massive, joint_origins, joint_offsets))


def node_poses(
    chain: Chain,
    q: Float[jax.Array, " nq"],
    joint_origins: Float[jax.Array, "J 7"] | None,
    joint_offsets: Float[jax.Array, " nq"] | None = None,
) -> Pose:
    """The poses of all the chain's nodes. The arrays must have one precision."""
    if joint_offsets is not None:
        q = q + effective_offsets(chain.robot, joint_offsets)
    return Pose(**pose_op(q.dtype)(in_precision(chain.nodes, q.dtype), chain.origins(joint_origins, q.dtype), q))


def assemble_jacobians(chain: Chain, terms: Terms, columns: int, poses: Pose) -> Float[jax.Array, "L 6 columns"]:
    """From the chain's terms, or from a copy of them whose columns are renumbered."""
    dtype = poses.position.dtype
    if not chain.moves:
        return jnp.zeros((chain.link_count, 6, columns), dtype)
    layout = np.zeros((chain.link_count, columns, 0), np.int32)
    return jacobian_op(dtype)(in_precision(terms, dtype), layout, poses)


def _checked(
    owner: str,
    robot: Robot,
    q: Configuration,
    links: Links,
    joint_origins: JointOrigins | None,
    joint_offsets: Configuration | None,
) -> tuple[Chain, jax.Array, jax.Array | None, jax.Array | None]:
    chain = build_chain(robot, normalise_links(owner, robot, links), joint_origins is None)
    geometry = checked_geometry(owner, robot, joint_origins, joint_offsets)
    return chain, checked_configuration(owner, "q", robot, q), *geometry


@functools.partial(jax.jit, static_argnums=0)
def _poses(chain: Chain, *arrays: jax.Array | None) -> Pose:
    return jax.tree.map(chain.select, node_poses(chain, *in_one_precision(*arrays)))


@functools.partial(jax.jit, static_argnums=0)
def _jacobians(chain: Chain, *arrays: jax.Array | None) -> jax.Array:
    poses = node_poses(chain, *in_one_precision(*arrays))
    return chain.select(assemble_jacobians(chain, chain.terms, chain.robot.nv, poses))


@functools.partial(jax.jit, static_argnums=0)
def _velocities(chain: Chain, *arrays: jax.Array | None) -> Twist:
    q, joint_origins, joint_offsets, v = in_one_precision(*arrays)
    poses = node_poses(chain, q, joint_origins, joint_offsets)
    twists = velocity_op(q.dtype)(in_precision(chain.nodes, q.dtype), poses, v)
    return jax.tree.map(chain.select, Twist(**twists))


@functools.partial(jax.jit, static_argnums=0)
def _center_of_mass(chain: Chain, *arrays: jax.Array | None) -> jax.Array:
    poses = node_poses(chain, *in_one_precision(*arrays))
    links, dtype = chain.robot._tables.links, poses.position.dtype
    has_mass = links.mass > 0
    share, center = links.mass[has_mass] / links.mass.sum(), links.center_of_mass[has_mass]
    return center_of_mass_op(dtype)(share.astype(dtype), center.astype(dtype), poses)[0]
