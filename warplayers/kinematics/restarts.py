"""Shares the attempts of inverse kinematics among threads, and picks the answer that one thread would have found.

An attempt depends on its number alone. The answer is that of the first attempt to converge, or else of the first with
the least error, and the iterations are those of all attempts up to the one that converged. A thread gives up only once
an earlier attempt than its own has converged. So all that the answer needs is always done, whatever the timing.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers.kinematics.batch_size import call_with_batch_size
from warplayers.kinematics.chain import Nodes, Terms
from warplayers.kinematics.solver_kernels import CONVERGED, solver_op

# About as many of the solver's threads as a large GPU runs at once. More would queue, with work that may be needless.
MOST_THREADS = 2**15
# Enough for the default restarts. Few targets that can be reached take more.
MOST_THREADS_OF_AN_EXAMPLE = 128
# With many links, the threads' matrices run out of room first.
MOST_MATRIX_BYTES = 2**28


class Model(NamedTuple):
    """The struct of this name in `solver_kernels.py`."""

    nodes: Nodes
    origins: np.ndarray | jax.Array
    terms: Terms
    unknowns: dict[str, np.ndarray]
    lower: np.ndarray | jax.Array
    upper: np.ndarray | jax.Array
    restart_range: np.ndarray


class Goal(NamedTuple):
    """The struct of this name in `solver_kernels.py`."""

    position: jax.Array
    quaternion: np.ndarray | jax.Array
    initial: jax.Array
    tolerance: float
    rotation_weight: float
    max_iterations: int
    is_valid: jax.Array


class Answer(NamedTuple):
    q: Float[jax.Array, " nq"]
    converged: Bool[jax.Array, ""]
    iterations: Int[jax.Array, ""]


def search(model: Model, goal: Goal, attempts: int) -> Answer:
    """The same answer in any batch. It has no derivative, so stop the gradients of the inputs."""
    operands, structure = jax.tree.flatten((model, goal))

    def one_after_another(*operands: Any) -> Answer:
        model, goal = jax.tree.unflatten(structure, operands)
        return _one_after_another(model, goal, attempts)

    def side_by_side(examples: int, *operands: Any) -> Answer:
        model, goal = jax.tree.unflatten(structure, operands)
        return _side_by_side(model, goal, attempts, _thread_count(model, goal, attempts, examples))

    return jax.lax.platform_dependent(
        cpu=lambda: one_after_another(*operands),
        default=lambda: Answer(*call_with_batch_size(side_by_side, operands, typed_like=one_after_another)),
    )


def _one_after_another(model: Model, goal: Goal, attempts: int) -> Answer:
    found = solver_op(goal.initial.dtype, has_thread_axis=False)(model, goal, _schedule(attempts, threads=1))
    return Answer(found["best"], found["scores"][0] == CONVERGED, found["iterations"][0])


def _thread_count(model: Model, goal: Goal, attempts: int, examples: int) -> int:
    """For each example. A power of two keeps examples in step with warps, unless there are fewer attempts."""
    rows = 3 * (len(goal.position) + len(goal.quaternion))
    matrix_bytes = rows * (rows + len(model.unknowns["motion"])) * goal.initial.dtype.itemsize
    room = min(MOST_THREADS, MOST_MATRIX_BYTES // max(matrix_bytes, 1))
    threads = MOST_THREADS_OF_AN_EXAMPLE
    while threads > 1 and threads * examples > room:
        threads //= 2
    return min(threads, attempts)


def _side_by_side(model: Model, goal: Goal, attempts: int, threads: int) -> Answer:
    found = solver_op(goal.initial.dtype, has_thread_axis=True)(model, goal, _schedule(attempts, threads))
    best, scores, iterations = found["best"], found["scores"], found["iterations"]
    runs, least = np.arange(len(scores), dtype=np.int32), scores.min()
    # Ties go to the first. A run that was given up or never begun has any score, but follows one that converged.
    chosen = jnp.where(scores == least, runs, runs[-1]).min()
    converged = least == CONVERGED
    is_counted = ~converged | (runs <= chosen)
    is_chosen_thread = np.arange(threads, dtype=np.int32) == chosen % threads
    # A maximum and not a gather, so that no partitioner has cause to collect a sharded batch.
    q = jnp.max(jnp.where(is_chosen_thread[None], best, -jnp.inf), axis=1)
    return Answer(q, converged, jnp.sum(jnp.where(is_counted, iterations, 0), dtype=np.int32))


def _schedule(attempts: int, threads: int) -> dict[str, np.ndarray]:
    return {"run_starts": _run_starts(attempts, threads), "threads": np.zeros(threads, np.int32)}


def _run_starts(attempts: int, threads: int) -> np.ndarray:
    """The first attempt of each run, and then `attempts`.

    The kernel keeps a record of each run. Early runs are single attempts, as the first success is likely among them.
    Later rounds double in length, so that a thread has some thirty records at most.
    """
    if threads == 1:
        return np.array([0, attempts], np.int32)
    starts = [0]
    while (done := starts[-1]) < attempts:
        length = min(max(done // threads, 1), math.ceil((attempts - done) / threads))
        end = min(done + length * threads, attempts)
        starts += [*range(done + length, end, length), end]
    return np.array(starts, np.int32)
