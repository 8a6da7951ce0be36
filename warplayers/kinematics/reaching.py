"""Inverse kinematics for targets alone: it calls the solver, and differentiates by the implicit function theorem."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support.custom_rules import keeping_rule
from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import normalised
from warplayers.kinematics.arguments import effective_offsets, in_one_precision
from warplayers.kinematics.chain import Chain, Terms, periodic_entries
from warplayers.kinematics.forward import assemble_jacobians, node_poses
from warplayers.kinematics.restarts import Goal, Model, search
from warplayers.kinematics.settings import Settings
from warplayers.kinematics.targets import inner_limits, is_rotation, length, link_errors, rate_of_q, usable_start
from warplayers.robot import Robot
from warplayers.robot.tables import Motion, in_precision


class _Problem(NamedTuple):
    """What the solution depends on differentiably."""

    position: Float[jax.Array, "L 3"]
    quaternion: Float[jax.Array, "L 4"] | None
    joint_origins: Float[jax.Array, "J 7"] | None
    joint_offsets: Float[jax.Array, " nq"] | None


@functools.partial(jax.jit, static_argnums=(0, 1))
def reach(chain: Chain, settings: Settings, *arrays: jax.Array | None) -> tuple[jax.Array, ...]:
    """The fields of an `IKResult`, from `position`, `quaternion`, `initial`, `joint_origins` and `joint_offsets`."""
    position, quaternion, initial, *geometry = on_common_mesh(in_one_precision(*arrays))
    # A target that cannot be used is replaced before any arithmetic, so that no NaN reaches a gradient.
    valid = jnp.isfinite(jnp.sum(position * position))
    if quaternion is not None:
        valid &= is_rotation(quaternion).all()
        quaternion = normalised(jnp.where(valid, quaternion, 1).reshape(-1, 4))
    problem = _Problem(jnp.where(valid, position, 0).reshape(-1, 3), quaternion, *geometry)

    start = usable_start(chain.robot, initial, position.dtype)
    q, converged, iterations = _solve(chain, settings, *jax.lax.stop_gradient((problem, start)), valid)
    if chain.moves:
        q = _differentiable(chain, settings, problem, q, converged)
    q = jnp.where(chain.columns.is_solved, q, start)

    errors = chain.select(_errors(chain, problem, q))
    distance, angle = (jnp.where(valid, length(error), jnp.inf) for error in (errors[..., :3], errors[..., 3:]))
    return q, converged, distance, jnp.zeros_like(angle) if quaternion is None else angle, iterations


def _solve(
    chain: Chain, settings: Settings, problem: _Problem, start: jax.Array, valid: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    dtype, columns = start.dtype, chain.columns
    lower, upper = inner_limits(chain.robot, dtype)
    # The kernel knows no offsets: it solves for q + offsets, between limits that are moved to match.
    offsets = problem.joint_offsets
    shift = np.zeros_like(lower) if offsets is None else effective_offsets(chain.robot, offsets)
    restart_range = np.zeros(chain.robot.nq, dtype)
    restart_range[columns.q_index[columns.motion == Motion.REVOLUTE]] = math.pi
    model = Model(
        nodes=in_precision(chain.nodes, dtype),
        origins=chain.origins(problem.joint_origins, dtype),
        terms=in_precision(_terms_in_columns(chain), dtype),
        unknowns={"motion": columns.motion, "q_index": columns.q_index},
        lower=lower + shift,
        upper=upper + shift,
        restart_range=restart_range,
    )
    goal = Goal(
        position=problem.position,
        quaternion=np.zeros((0, 4), dtype) if problem.quaternion is None else problem.quaternion,
        initial=start + shift,
        tolerance=settings.position_tolerance,
        rotation_weight=settings.rotation_weight,
        max_iterations=settings.max_iterations,
        is_valid=valid,
    )
    shifted, converged, iterations = search(model, goal, attempts=settings.restarts + 1)
    q = jnp.clip(shifted - shift, lower, upper)
    # A joint that the kernel left on a limit must be exactly there, whatever the rounding of the shift.
    q = jnp.where(shifted <= lower + shift, lower, jnp.where(shifted >= upper + shift, upper, q))
    return _nearest_turns(chain.robot, jnp.where(jnp.isfinite(q), q, start), start), converged, iterations


def _nearest_turns(robot: Robot, q: jax.Array, start: jax.Array) -> jax.Array:
    """`q` with the whole turns that bring it nearest to `start` within the limits."""
    lower, upper = inner_limits(robot, q.dtype)
    turn = 2 * math.pi
    turns = jnp.clip(jnp.round((start - q) / turn), jnp.ceil((lower - q) / turn), jnp.floor((upper - q) / turn))
    return jnp.where(periodic_entries(robot), jnp.clip(q + turn * turns, lower, upper), q)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(
    chain: Chain, settings: Settings, problem: _Problem, q: jax.Array, converged: jax.Array
) -> jax.Array:
    """The solver's `q`, with the derivatives that it has as a function of `problem`."""
    return q


@_differentiable.defjvp
def _differentiable_jvp(
    chain: Chain, settings: Settings, primals: tuple, tangents: tuple
) -> tuple[jax.Array, jax.Array]:
    # At a solution, error(q, problem) = 0. To stay at one, J dv + (d error / d problem) d problem = 0, and the
    # least-norm dv follows from the pseudo-inverse. This rule is itself differentiable, which gives second order.
    problem, _, converged = primals
    q, columns = keeping_rule(functools.partial(_differentiable, chain, settings), *primals), chain.columns
    weights = np.ones(3, q.dtype)
    if problem.quaternion is not None:
        weights = np.repeat([1.0, settings.rotation_weight], 3).astype(q.dtype)
    _, drift = jax.jvp(lambda problem: _errors(chain, problem, q), (problem,), tangents[:1])
    drift = (drift[:, : len(weights)] * weights[None]).ravel()

    lower, upper = inner_limits(chain.robot, q.dtype)
    free = converged & ((lower < q) & (q < upper))[columns.q_index]
    poses = node_poses(chain, q, problem.joint_origins, problem.joint_offsets)
    jacobian = assemble_jacobians(chain, _terms_in_columns(chain), len(free), poses)
    jacobian = (jacobian[:, : len(weights)] * weights[None, :, None]).reshape(-1, len(free))
    inverse = jnp.linalg.pinv(jnp.where(free[None], jacobian, 0))
    dv = -jnp.matmul(inverse, drift, precision="highest")
    return q, rate_of_q(columns, q, dv)


def _errors(chain: Chain, problem: _Problem, q: jax.Array) -> jax.Array:
    return link_errors(chain, q, *problem)


@functools.lru_cache(maxsize=256)
def _terms_in_columns(chain: Chain) -> Terms:
    """The chain's terms, with its `columns` in place of the entries of v."""
    return chain.terms._replace(column=np.searchsorted(chain.columns.v_index, chain.terms.column).astype(np.int32))
