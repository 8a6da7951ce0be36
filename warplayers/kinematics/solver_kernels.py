# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, type-var"
"""Inverse kinematics by Levenberg-Marquardt, within joint limits and with restarts.

The error is a list of *blocks* of three rows: each link has one for its position and, if asked, one for its rotation.
An update is `J^T (J J^T + damping I)^-1 error`, which is of least norm. Its matrix is only 6 by 6 for one link.

A *run* is a range of consecutive attempts. Thread `t` of `n` makes runs `t`, `t + n` and so on, until one converges.
restarts.py chooses the runs and the threads, and picks the answer.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.kinematics.frame_kernels import copy, place_nodes, quaternion_at, store_unit, term_twist, types_in
from warplayers.robot.tables import Motion

# An attempt that is within the tolerances goes on to this fraction of them. It costs about one more iteration, and
# makes the result smooth enough for its implicit derivative to describe it.
POLISH = 0.01
# An attempt is given up after this many iterations in a row that each leave more than SLOW of the squared error.
PATIENCE, SLOW = 4, 0.9
# The damping is this factor times the squared error. The factor falls after a good update, and rises after a bad one.
FIRST_FACTOR, FALL, RISE = 0.5, 0.5, 5.0
# The score of a run that converged. It is below any squared error.
CONVERGED = -1.0


@wp.struct
class Unknown:
    """A column of the Jacobian, as in the `Columns` of chain.py."""

    motion: int
    q_index: int


@wp.struct
class Schedule:
    run_starts: wp.array[int]  # The first attempt of each run, and then the number of attempts.
    threads: wp.array[int]  # Only its length counts. A static argument would compile again for each.


@functools.cache
def solver_op(dtype: np.dtype, has_thread_axis: bool) -> Op:
    """With `has_thread_axis`, each thread's arrays end in an axis of threads, so that a GPU's accesses coalesce.

    Without it there must be one thread. That is for the CPU, whose lanes cannot interleave an array that is sliced.
    """
    types = types_in(dtype)
    real, vec3, quat, transform = types.real, types.vec3, types.quat, types.transform
    Node, Term, Poses, mat33 = types.Node, types.Term, types.Poses, wp.types.matrix((3, 3), real)
    rounding = float(np.finfo(dtype).eps)
    List, Table = (wp.array2d, wp.array3d) if has_thread_axis else (wp.array, wp.array2d)

    @wp.struct
    class Model:
        nodes: wp.array[Node]
        origins: wp.array[transform]
        terms: wp.array[Term]
        unknowns: wp.array[Unknown]
        lower: wp.array[real]  # For each entry of q, as are the next two.
        upper: wp.array[real]
        restart_range: wp.array[real]  # How far a restart strays where there is no limit.

    @wp.struct
    class Goal:
        position: wp.array[vec3]
        quaternion: wp.array[quat]  # Empty, for positions only.
        initial: wp.array[real]
        tolerance: real
        rotation_weight: real  # In metres per radian.
        max_iterations: int
        is_valid: bool  # Otherwise no attempt is made.

    @wp.struct
    class Found:
        best: List[real]  # Each thread's best configuration.
        scores: wp.array[real]  # For each run: CONVERGED, or the least squared error of its thread so far.
        iterations: wp.array[int]  # For each run.

    @wp.struct
    class Work:
        q: List[real]
        trial: List[real]
        position: List[vec3]
        quaternion: List[quat]
        error: List[vec3]
        solution: List[vec3]
        jacobian: Table[vec3]
        factor: Table[mat33]
        held: List[int]  # For each column, whether it stays at its limit.
        needless: wp.array[int]  # The number of runs after the first that is known to have converged.

    @wp.func
    def own_list(lists: List[Any], thread: int) -> Any:
        if wp.static(has_thread_axis):
            return lists[:, thread]
        else:
            return lists

    @wp.func
    def own_table(tables: Table[Any], thread: int) -> Any:
        if wp.static(has_thread_axis):
            return tables[:, :, thread]
        else:
            return tables

    @wp.func
    def rotation_between(start: quat, end: quat) -> vec3:
        turn = end * wp.quat_inverse(start)
        axis = vec3(turn[0], turn[1], turn[2])
        sine = wp.length(axis)
        if sine == real(0.0):
            return axis
        return axis * (wp.sign(turn[3]) * real(2.0) * wp.atan2(sine, wp.abs(turn[3])) / sine)

    @wp.func
    def inverse_cholesky(a: mat33, least: real) -> mat33:
        """The inverse of the lower Cholesky factor. No pivot is below `least`, were it not for rounding."""
        d0 = real(1.0) / wp.sqrt(wp.max(a[0, 0], least))
        l10 = a[1, 0] * d0
        l20 = a[2, 0] * d0
        d1 = real(1.0) / wp.sqrt(wp.max(a[1, 1] - l10 * l10, least))
        l21 = (a[2, 1] - l20 * l10) * d1
        d2 = real(1.0) / wp.sqrt(wp.max(a[2, 2] - l20 * l20 - l21 * l21, least))
        w10 = -l10 * d0 * d1
        zero = real(0.0)
        return mat33(d0, zero, zero, w10, d1, zero, -(l20 * d0 + l21 * w10) * d2, -l21 * d1 * d2, d2)

    @wp.func
    def solve_damped(
        jacobian: wp.array2d[vec3],
        held: wp.array[int],
        error: wp.array[vec3],
        damping: real,
        factor: wp.array2d[mat33],
        solution: wp.array[vec3],
    ) -> None:
        """Solves `(J J^T + damping I) solution = error` without the held columns, by Cholesky on 3 by 3 blocks."""
        blocks = error.shape[0]
        for i in range(blocks):
            remainder = error[i]
            for j in range(i + 1):
                block = mat33()
                for column in range(jacobian.shape[0]):
                    if held[column] == 0:
                        block += wp.outer(jacobian[column, i], jacobian[column, j])
                for k in range(j):
                    block -= factor[i, k] * wp.transpose(factor[j, k])
                if j < i:
                    factor[i, j] = block * wp.transpose(factor[j, j])
                    remainder -= factor[i, j] * solution[j]
                else:  # The diagonal is stored inverted.
                    least = damping + real(rounding) * wp.trace(block)
                    factor[i, i] = inverse_cholesky(block + wp.diag(vec3(least)), wp.max(least, damping))
            solution[i] = factor[i, i] * remainder
        for countdown in range(blocks):
            i = blocks - 1 - countdown
            remainder = solution[i]
            for j in range(i + 1, blocks):
                remainder -= wp.transpose(factor[j, i]) * solution[j]
            solution[i] = wp.transpose(factor[i, i]) * remainder

    @wp.func
    def project(jacobian: wp.array2d[vec3], column: int, vector: wp.array[vec3]) -> real:
        """One entry of `J^T vector`."""
        total = real(0.0)
        for i in range(vector.shape[0]):
            total += wp.dot(jacobian[column, i], vector[i])
        return total

    @wp.func
    def random_start(model: Model, attempt: int, q: wp.array[real]) -> None:
        """A random start. It depends on the attempt alone, so an example's result does not depend on its batch."""
        random = wp.rand_init(attempt)
        for column in range(model.unknowns.shape[0]):
            unknown = model.unknowns[column]
            start = unknown.q_index
            if unknown.motion == Motion.SPHERICAL:
                x, y, z, w = wp.randn(random), wp.randn(random), wp.randn(random), wp.randn(random)
                store_unit(q, start, quat(real(x), real(y), real(z), real(w)))
            elif unknown.motion != Motion.FIXED:
                lower, upper = model.lower[start], model.upper[start]
                if not wp.isfinite(upper - lower):
                    lower = wp.max(lower, q[start] - model.restart_range[start])
                    upper = wp.min(upper, q[start] + model.restart_range[start])
                q[start] = wp.min(lower + real(wp.randf(random)) * (upper - lower), upper)

    # The answer does not depend on the order of the atomics, so a user's deterministic mode need not refuse them.
    options = {"deterministic": wp.DeterministicMode.NOT_GUARANTEED}

    @wp.kernel(enable_backward=False, module="unique", module_options=options)
    def inverse_kinematics(model: Model, goal: Goal, schedule: Schedule, work: Work, found: Found) -> None:
        thread = wp.tid()
        best, q, trial = own_list(found.best, thread), own_list(work.q, thread), own_list(work.trial, thread)
        poses = Poses(own_list(work.position, thread), own_list(work.quaternion, thread))
        error, solution = own_list(work.error, thread), own_list(work.solution, thread)
        jacobian, factor = own_table(work.jacobian, thread), own_table(work.factor, thread)
        held = own_list(work.held, thread)

        links = goal.position.shape[0]
        columns = model.unknowns.shape[0]
        runs = found.scores.shape[0]
        threads = schedule.threads.shape[0]
        allowed = goal.tolerance * goal.tolerance
        best_cost = real(wp.inf)
        copy(goal.initial, best)
        run = wp.where(goal.is_valid, thread, runs)
        attempt = schedule.run_starts[run]
        iteration = int(0)
        cost = real(wp.inf)
        worst = real(wp.inf)  # The largest squared error of a block.
        damping_factor = real(FIRST_FACTOR / FALL)
        slow_iterations = int(0)
        # One loop serves all attempts, so that an example starts again without waiting for the other lanes.
        while run < runs:
            if wp.static(has_thread_axis):
                # A plain read could go on seeing a stale value in a GPU's cache.
                if threads > 1 and run >= runs - wp.atomic_max(work.needless, 0, 0):
                    break
            if iteration == 0:
                copy(goal.initial, trial)
                if attempt > 0:
                    random_start(model, attempt, trial)

            place_nodes(model.nodes, model.origins, trial, poses)
            # `solution` holds the trial's error for now, as `error` is needed again if the trial fails.
            for link in range(links):
                solution[link] = goal.position[link] - poses.position[link]
            for link in range(goal.quaternion.shape[0]):
                turn = rotation_between(poses.quaternion[link], goal.quaternion[link])
                solution[links + link] = goal.rotation_weight * turn
            trial_cost = real(0.0)
            trial_worst = real(0.0)
            for i in range(solution.shape[0]):
                trial_cost += wp.length_sq(solution[i])
                trial_worst = wp.max(trial_worst, wp.length_sq(solution[i]))

            slow_iterations = wp.where(trial_cost < real(SLOW) * cost, 0, slow_iterations + 1)
            improved = trial_cost < cost
            if improved:
                cost = trial_cost
                worst = trial_worst
                copy(trial, q)
            is_hopeless = iteration == 0 and not improved  # Not even the start has a finite error.
            is_polished = worst <= real(POLISH * POLISH) * allowed
            if is_hopeless or is_polished or slow_iterations == PATIENCE or iteration == goal.max_iterations:
                if cost < best_cost or worst <= allowed:
                    best_cost = cost
                    copy(q, best)
                found.iterations[run] = found.iterations[run] + iteration
                found.scores[run] = wp.where(worst <= allowed, real(CONVERGED), best_cost)
                if worst <= allowed:
                    if wp.static(has_thread_axis):
                        wp.atomic_max(work.needless, 0, runs - 1 - run)
                    break
                attempt += 1
                if attempt == schedule.run_starts[run + 1]:
                    run = wp.min(run + threads, runs)
                    attempt = schedule.run_starts[run]
                iteration = 0
                cost = real(wp.inf)
                worst = real(wp.inf)
                damping_factor = real(FIRST_FACTOR / FALL)
                slow_iterations = 0
                continue

            damping_factor *= wp.where(improved, real(FALL), real(RISE))
            if improved:
                for i in range(error.shape[0]):
                    error[i] = solution[i]
                    for column in range(columns):
                        jacobian[column, i] = vec3()
                for i in range(model.terms.shape[0]):
                    term = model.terms[i]
                    linear, angular = term_twist(term, poses)
                    link = term.link_row
                    column = term.column
                    jacobian[column, link] = jacobian[column, link] + linear
                    if goal.quaternion.shape[0] > 0:
                        jacobian[column, links + link] = jacobian[column, links + link] + goal.rotation_weight * angular

            # A joint that is at a limit and would move beyond it is held, and the others move without it.
            for column in range(columns):
                held[column] = 0
            unsettled = bool(True)
            while unsettled:
                solve_damped(jacobian, held, error, damping_factor * cost, factor, solution)
                unsettled = bool(False)
                for column in range(columns):
                    unknown = model.unknowns[column]
                    start = unknown.q_index
                    if unknown.motion == Motion.SPHERICAL:
                        x = project(jacobian, column, solution)
                        y = project(jacobian, column + 1, solution)
                        z = project(jacobian, column + 2, solution)
                        store_unit(trial, start, quaternion_at(q, start) * quat(x, y, z, real(2.0)))
                    elif unknown.motion != Motion.FIXED and held[column] == 0:
                        free = q[start] + project(jacobian, column, solution)
                        trial[start] = wp.clamp(free, model.lower[start], model.upper[start])
                        if trial[start] == q[start] and (free < model.lower[start] or free > model.upper[start]):
                            held[column] = 1
                            unsettled = True
            iteration += 1

    def for_each_thread(*lengths: Callable[[Any, Any], int]) -> Callable[..., tuple[int, ...]]:
        def shape(model: Any, goal: Any, schedule: Any) -> tuple[int, ...]:
            own = tuple(length(model, goal) for length in lengths)
            return own + schedule.threads.shape if has_thread_axis else own

        return shape

    return kernel_op(
        inverse_kinematics,
        outputs={"found": lambda schedule: schedule.run_starts.shape[0] - 1, "found.best": for_each_thread(_nq)},
        dim=lambda schedule: schedule.threads.shape,
        scratch={
            "work.q": for_each_thread(_nq),
            "work.trial": for_each_thread(_nq),
            "work.position": for_each_thread(_nodes),
            "work.quaternion": for_each_thread(_nodes),
            "work.error": for_each_thread(_blocks),
            "work.solution": for_each_thread(_blocks),
            "work.jacobian": for_each_thread(_columns, _blocks),
            "work.factor": for_each_thread(_blocks, _blocks),
            "work.held": for_each_thread(_columns),
            "work.needless": 1,
        },
        check_bounds=False,
    )


def _nq(model: Any, goal: Any) -> int:
    return goal.initial.shape[0]


def _nodes(model: Any, goal: Any) -> int:
    return model.nodes.shape[0]


def _blocks(model: Any, goal: Any) -> int:
    return goal.position.shape[0] + goal.quaternion.shape[0]


def _columns(model: Any, goal: Any) -> int:
    return model.unknowns.shape[0]
