# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The solver's kernel: attempts from several starts, then the refinement of the best. A thread serves an example."""

import functools
import math

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.kinematics.fitting import scratch
from warplayers.kinematics.fitting.contact_kernels import contact_functions
from warplayers.kinematics.fitting.descent_kernels import (
    SETTLED,
    TOO_FAR,
    Outcome,
    descent_functions,
    expect_present_errors,
    forget_forces,
)
from warplayers.kinematics.fitting.response_kernels import record_function, response_struct
from warplayers.kinematics.fitting.stage_kernels import (
    DONE,
    FIRST_RUNG,
    LAST_RUNG,
    MIDDLE_RUNG,
    PROBE,
    RECORD,
    STIFF,
    Scales,
    find_scales,
    ladder_stage,
    needs_no_refinement,
    search_stage,
)
from warplayers.kinematics.fitting.structs import (
    Layout,
    Problem,
    Work,
    problem_struct,
    real,
    world_struct,
)
from warplayers.kinematics.fitting.target_kernels import (
    BYSTANDER_MASS,
    is_scalar,
    load_problem,
    measure,
)
from warplayers.kinematics.frame_kernels import copy, quaternion_at, store_unit
from warplayers.robot.tables import Motion

WARM = 0.5
"""A best fit whose first attempt turns no joint by more than this, in radians, keeps that answer."""
NEAR_ATTEMPTS = 8
"""Only from this attempt on does a random start range over all of the limits."""
BETTER = 0.99
"""The share of the best merit that a later attempt must beat, so that mirror images do not take turns."""


@wp.func
def random_start(layout: Layout, problem: Problem, attempt: int, q: wp.array[real]) -> None:
    """A random start. It depends on the attempt alone, so an example's result does not depend on its batch.

    The first few stray less from `q`, so that a solution near it is found before one far away.
    """
    random, spread = wp.rand_init(attempt), wp.min(real(attempt) / real(NEAR_ATTEMPTS), real(1.0))
    for c in range(layout.columns.shape[0]):
        column = layout.columns[c]
        i = column.q_index
        # A bystander may be what is stuck, but it had better stay.
        if column.is_bystander and attempt % 4 != 0:
            continue
        if column.motion == Motion.SPHERICAL:
            x, y, z, w = wp.randn(random), wp.randn(random), wp.randn(random), wp.randn(random)
            turn = wp.quatd(wp.normalize(wp.quat(x, y, z, wp.abs(w))))
            store_unit(q, i, quaternion_at(q, i) * wp.lerp(wp.quat_identity(real), turn, spread))
        elif is_scalar(column):
            lower, upper = problem.lower[i], problem.upper[i]
            if not wp.isfinite(upper - lower):
                reach = wp.where(column.motion == Motion.REVOLUTE, real(math.pi), real(0.0))
                lower, upper = wp.max(lower, q[i] - reach), wp.min(upper, q[i] + reach)
            q[i] = wp.clamp(wp.lerp(q[i], wp.lerp(lower, upper, real(wp.randf(random))), spread), lower, upper)


@wp.func
def take_nearest_turns(layout: Layout, problem: Problem, q: wp.array[real]) -> bool:
    """Those nearest to `initial`, even if `rest` would spin a joint round. Says whether any changed."""
    has_changed, turn = bool(False), real(2.0 * math.pi)
    for c in range(layout.columns.shape[0]):
        if layout.columns[c].is_periodic:
            i = layout.columns[c].q_index
            fewest, most = wp.ceil((problem.lower[i] - q[i]) / turn), wp.floor((problem.upper[i] - q[i]) / turn)
            turns = wp.clamp(wp.rint((problem.initial[i] - q[i]) / turn), fewest, most)
            if turns != real(0.0):
                q[i] = wp.clamp(q[i] + turns * turn, problem.lower[i], problem.upper[i])
                has_changed = True
    return has_changed


@wp.func
def is_near_initial(layout: Layout, work: Work) -> bool:
    for c in range(layout.columns.shape[0]):
        if not layout.columns[c].is_free_shift and wp.abs(work.posture.from_initial[c]) > real(WARM):
            return False
    return True


@wp.func
def are_targets_met(work: Work, position_tolerance: real, rotation_tolerance: real) -> bool:
    links, rotations = work.problem.position.shape[0], work.problem.quaternion.shape[0]
    for block in range(work.posture.errors.shape[0]):
        tolerance = wp.where(block >= links and block < links + rotations, rotation_tolerance, position_tolerance)
        if work.problem.weights[block] != real(0.0) and not wp.length(work.posture.errors[block]) <= tolerance:
            return False
    return True


@functools.cache
def solver_op(dtype: np.dtype, can_collide: bool, has_triangles: bool) -> Op:
    """`room` has no data. Its shape is `(contacts, responses, 0)`, with one response or none."""
    narrow = wp.dtype_from_numpy(dtype)
    Given, World = problem_struct(dtype), world_struct(dtype)
    evaluate, descend = descent_functions(dtype, can_collide, has_triangles)
    Response, record_response = response_struct(dtype), record_function(dtype, has_triangles)
    find_balls = contact_functions(dtype, has_triangles).find_balls
    rounding = float(np.finfo(dtype).eps)

    @wp.struct
    class Options:
        attempts: int
        max_iterations: int
        position_tolerance: narrow
        rotation_tolerance: narrow
        margin: narrow
        is_best_fit: bool
        has_start: bool  # Whether the caller chose where the first attempt starts.

    @wp.struct
    class Found:
        q: wp.array[narrow]
        converged: wp.array[int]
        iterations: wp.array[int]

    @wp.func
    def counted(outcome: Outcome, found: Found) -> Outcome:
        found.iterations[0] = found.iterations[0] + outcome.iterations
        return outcome

    @wp.func
    def are_met(options: Options, work: Work) -> bool:
        return are_targets_met(work, real(options.position_tolerance), real(options.rotation_tolerance))

    @wp.func
    def make_attempt(
        layout: Layout,
        world: World,
        options: Options,
        scales: Scales,
        attempt: int,
        to_beat: real,
        work: Work,
        found: Found,
    ) -> Outcome:
        """Gives an infinite merit if it is given up before it has looked at the obstacles."""
        copy(work.problem.initial, work.q)
        if attempt > 0:
            random_start(layout, work.problem, attempt, work.q)
        reached_merit = real(2.0) * scales.tolerance * scales.tolerance * real(work.problem.weights.shape[0])
        hopeless_merit = wp.where(options.is_best_fit, to_beat, reached_merit)
        # The first attempt keeps to its side of the obstacles. The others reach the targets first, which is cheaper.
        has_contacts = bool(wp.static(can_collide) and attempt == 0)
        outcome, is_stiff = Outcome(), bool(False)
        # The descents are: without contacts; again, if whole turns were taken; on soft contacts; and on stiff ones.
        for _descent in range(4):
            stage = search_stage(scales, has_contacts, hopeless_merit, work)
            if is_stiff:
                stage.compliance = real(STIFF) / scales.stiffest
                stage.is_warm = True
            else:
                stage.may_be_near = options.is_best_fit and options.has_start and attempt == 0
                forget_forces(work)
                # On soft contacts, a robot that rests on one may slide to another optimum.
                if (
                    has_contacts
                    and stage.may_be_near
                    and evaluate(layout, world, stage, work.q, work).overlap < real(1e-3)
                ):
                    stage.compliance = real(STIFF) / scales.stiffest
            outcome = counted(descend(layout, world, stage, work), found)
            if is_stiff:
                break
            if take_nearest_turns(layout, work.problem, work.q):
                outcome.last_step = real(0.0)
                if outcome.rest_cost > real(0.0):
                    continue
            if wp.static(can_collide) and not has_contacts:
                has_contacts = True
                if not outcome.merit < to_beat:
                    outcome.merit = real(wp.inf)
                    break
            elif outcome.merit < hopeless_merit and outcome.overlap > real(1e-6):
                is_stiff = True
            else:
                break
        return outcome

    @wp.func
    def search(layout: Layout, world: World, options: Options, scales: Scales, work: Work, found: Found) -> Outcome:
        """Leaves the best attempt's answer in `work.q`."""
        best = Outcome()
        best.merit = real(wp.inf)
        copy(work.problem.initial, work.best)
        for attempt in range(options.attempts):
            outcome = make_attempt(layout, world, options, scales, attempt, real(BETTER) * best.merit, work, found)
            is_clear = wp.isfinite(outcome.merit) and outcome.overlap < real(1e-5)
            is_at_rest = outcome.rest_cost <= scales.tolerance * scales.tolerance * scales.typical
            is_enough = is_clear and are_met(options, work) and is_at_rest
            if options.is_best_fit and attempt == 0 and is_clear and outcome.status == SETTLED:
                is_warm = options.has_start and is_near_initial(layout, work)
                is_enough = is_enough or is_warm or outcome.misfit <= real(0.1) * outcome.rest_cost
            if is_enough or outcome.merit < real(BETTER) * best.merit:
                best = outcome
                copy(work.q, work.best)
                best.status = wp.where(is_enough, SETTLED, outcome.status)
            if is_enough:
                return best
        copy(work.best, work.q)
        forget_forces(work)
        best.last_step = real(0.0)
        return best

    @wp.func
    def refine(
        layout: Layout,
        world: World,
        options: Options,
        scales: Scales,
        best: Outcome,
        work: Work,
        found: Found,
        response: Response,
    ) -> None:
        """Takes the best attempt to the true optimum, and records its response if there is room for that."""
        phase, rounds, is_own_initial = int(PROBE), int(0), bool(False)
        if wp.static(not can_collide):
            if options.is_best_fit and needs_no_refinement(layout, scales, best, work):
                found.converged[0] = 1
                phase = wp.where(response.pulls.shape[0] > 0, RECORD, DONE)
        while phase != DONE:
            stage = ladder_stage(scales, best.force, phase, wp.static(can_collide), work)
            outcome = descend(layout, world, stage, work)
            if phase == RECORD:
                if stage.has_conflict:
                    expect_present_errors(work)
                if outcome.status == TOO_FAR:
                    share = wp.where(is_own_initial, real(0.0), real(1.0))
                    record_response(layout, world, share * stage.pull, share * stage.pull_rate, work, response)
                break
            counted(outcome, found)
            is_clear = outcome.overlap < stage.clearance - scales.margin
            is_met = are_met(options, work)
            is_found = is_clear and outcome.status == SETTLED
            is_worse = outcome.misfit + outcome.rest_cost > real(1.01) * best.merit and not is_met
            is_unsure = phase == PROBE and outcome.status != SETTLED
            if phase == FIRST_RUNG or phase == MIDDLE_RUNG:
                phase += 1
            elif is_unsure or (rounds < 3 and take_nearest_turns(layout, work.problem, work.q)):
                phase = FIRST_RUNG
                rounds += 1
            elif (
                not is_own_initial
                and best.status == SETTLED
                and best.overlap < real(1e-5)
                and (is_worse or not is_found)
            ):
                # On its way towards `initial` it lost the optimum. The attempt's own answer has to do.
                copy(work.best, work.q)
                copy(work.best, work.problem.initial)
                forget_forces(work)
                is_own_initial = True
                phase = LAST_RUNG
            else:
                found.converged[0] = int(wp.where(options.is_best_fit, is_found, is_clear and is_met))
                phase = wp.where(found.converged[0] != 0 and response.pulls.shape[0] > 0, RECORD, DONE)

    @wp.kernel(enable_backward=False, module="unique")
    def fit_configuration(
        layout: Layout,
        given: Given,
        world: World,
        options: Options,
        room: wp.array3d[int],
        work: Work,
        found: Found,
        response: Response,
    ) -> None:
        load_problem(given, work.problem)
        if wp.static(can_collide):
            find_balls(world, work.contacts)
        for c in range(layout.columns.shape[0]):
            work.program.scales[c] = wp.where(layout.columns[c].is_bystander, real(BYSTANDER_MASS), real(1.0))
        copy(work.problem.initial, work.q)
        copy(work.problem.initial, work.trial)
        if wp.static(can_collide):  # For the slack.
            measure(layout, work.problem, work.q, work.posture)
        scales = find_scales(work.problem)
        scales.soft_compliance = wp.where(options.is_best_fit, real(0.01), real(1.0)) / scales.stiffest
        scales.margin = real(options.margin)
        scales.rounding = real(rounding)
        scales.tolerance = real(options.position_tolerance)
        scales.max_iterations = options.max_iterations

        best = search(layout, world, options, scales, work, found)
        if wp.isfinite(best.merit):
            refine(layout, world, options, scales, best, work, found, response)
        for i in range(work.q.shape[0]):
            found.q[i] = narrow(work.q[i] - work.problem.offsets[i])

    return kernel_op(
        fit_configuration,
        outputs=scratch.SOLVER_OUTPUTS,
        scratch=scratch.SOLVER_WORK,
        dim=1,
        check_bounds=False,
        vectorize=False,
    )
