# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""A *descent*: sequential quadratic programming with a trust region, from `work.q` to the local optimum.

It lowers the *merit*, which is the cost plus the energy of the contacts' springs. Weights that differ much make narrow,
curved valleys, which a straight step leaves. So a step that disappoints is first *corrected*: the same program is
solved again, with what the trial showed of the curvature.
"""

import functools

import numpy as np
import warp as wp

from warplayers.kinematics.fitting.contact_kernels import contact_functions, keep_obstacles, keep_pushes
from warplayers.kinematics.fitting.hessian_kernels import correct_gradient, extrapolate, find_hessian
from warplayers.kinematics.fitting.program_kernels import (
    activate_pushing,
    choose_holds,
    expected_gain,
    factorise,
    solve_factorised,
    solve_program,
)
from warplayers.kinematics.fitting.structs import ALL, LISTED, SEEN, Layout, Work, real, world_struct
from warplayers.kinematics.fitting.target_kernels import (
    advance,
    find_gradient,
    find_twists,
    is_scalar,
    measure,
    pull_stiffness,
    rest_stiffness,
    stiffness,
)
from warplayers.kinematics.frame_kernels import copy

LARGEST_RADIUS = 1.0
"""Of the trust region: the most that a column changes in one step, in radians or metres."""
MOST_CORRECTIONS, MOST_FACTORISATIONS, MOST_NUDGES = 3, 40, 3
PATIENCE, SLOW = 4, 0.9
"""A descent may be given up after so many steps in a row that each leave more than this share of the merit."""

BRISK = 0.01
"""While a step gains this share of the merit, the next is Gauss and Newton's. Far from the optimum Newton's own matrix
is seldom convex, and makes the path erratic."""

NEAR_STEP = 0.3
"""A descent that may start near the optimum takes Newton's matrix after any step that is shorter."""
LIGHT = 0.01
"""Its first damping is only this share of the misfit, most of which may be there to stay."""

SETTLED, UNSETTLED, TOO_FAR = 0, 1, 2


@wp.struct
class Stage:
    """The settings of one descent."""

    pull: real
    pull_rate: real  # Its derivative in the sum of the errors' forces.
    least_damping: real  # It stands in for the pull where there is none.
    has_contacts: bool
    clearance: real
    compliance: real
    is_warm: bool  # Whether it goes on from the last descent, with that one's forces.
    may_be_near: bool  # Whether it starts where the caller chose, which is often the answer to a like problem.
    has_conflict: bool  # Whether the errors' forces are far above what the pull or the last step leaves.
    max_iterations: int
    least_step: real  # With a pull, it has settled at a step that is shorter.
    least_gain: real  # Without, at one that gains less, or a millionth of the merit.
    longest_first_step: real  # Beyond that it ends at once, with TOO_FAR.
    hopeless_merit: real  # Only above that is it given up for being slow.


@wp.struct
class Outcome:
    status: int
    iterations: int
    merit: real
    misfit: real
    rest_cost: real
    overlap: real  # The most by which a pair is nearer than the clearance.
    force: real  # The sum of the forces of the errors.
    # If it has just settled with a plain Newton step, that step's length and damping. Otherwise both are zero.
    last_step: real
    last_damping: real


@wp.struct
class Plan:
    """What is known of `program.step`."""

    damping: real
    length: real
    gain: real
    force: real  # The sum of all forces, and so the scale of the curvature.
    is_whole: bool  # Or else it was cut to the radius.
    is_convex: bool  # Or else the damping had to make it so.
    is_held_back: bool  # Whether a constraint was held that no longer pushes.


@wp.func
def longest(step: wp.array[real]) -> real:
    length = real(0.0)
    for c in range(step.shape[0]):
        length = wp.max(length, wp.abs(step[c]))
    return length


@wp.func
def total_force(stage: Stage, work: Work) -> real:
    force = stage.pull + stage.least_damping
    for block in range(work.curvature.expected.shape[0]):
        force += stiffness(work.problem, block) * wp.length(work.curvature.expected[block])
    for k in range(work.active.counts[ALL]):
        force += work.program.pushes[k]
    return force


@wp.func
def damping_for(radius: real, length: real, work: Work) -> real:
    """How much more would shorten the step to the radius: one step of Moré and Sorensen's iteration."""
    step, scales, product = work.program.step, work.program.scales, work.active.free_step
    square, softness = real(0.0), real(0.0)
    for c in range(step.shape[0]):
        product[c] = scales[c] * step[c]
        square += product[c] * step[c]
    solve_factorised(work.active.factor, product)
    for c in range(step.shape[0]):
        softness += scales[c] * step[c] * product[c]
    return square / softness * (length / radius - real(1.0))


@wp.func
def plan_step(layout: Layout, stage: Stage, radius: real, damping: real, work: Work) -> Plan:
    """Solves the program, with as much more damping as makes it convex and its step short enough."""
    program, active = work.program, work.active
    plan = Plan(damping, real(wp.inf), real(0.0), total_force(stage, work), True, True, False)
    choose_holds(program, stage.compliance, real(1e4) * plan.force, active)
    shortenings = int(0)
    for _trial in range(MOST_FACTORISATIONS):
        curvature = factorise(program, plan.damping + stage.least_damping, active)
        if not curvature > real(0.0):
            plan.is_convex = False
            plan.damping += wp.max(real(0.3) * (plan.damping + stage.pull), real(-2.0) * curvature)
            continue
        activate_pushing(program, stage.compliance, active)
        solve_program(program, stage.compliance, active)
        plan.length = longest(program.step)
        if plan.length <= real(1.5) * radius or shortenings == 3:
            break
        plan.damping += damping_for(radius, plan.length, work)
        shortenings += 1
    extrapolate(layout, work.problem, work.slopes, program.step, work.curvature, work.curvature.expected)
    if plan.length > real(1.5) * radius and wp.isfinite(plan.length):
        for c in range(program.step.shape[0]):
            program.step[c] = program.step[c] * (radius / plan.length)
        plan.length = radius
        plan.is_whole = False
    plan.gain = expected_gain(program, stage.compliance, active.counts[ALL])
    for k in range(active.counts[ALL]):
        if active.holds[k] > real(0.0) and program.pushes[k] == real(0.0):
            plan.is_held_back = True
    return plan


@wp.func
def has_settled(stage: Stage, plan: Plan, merit: real) -> bool:
    if plan.is_held_back or not plan.is_whole:
        return False
    # A tie is worth so little that only the step's length shows whether it has been broken.
    if stage.pull > real(0.0):
        return plan.length <= stage.least_step and plan.damping <= stage.pull
    return wp.abs(plan.gain) + plan.damping * plan.length <= stage.least_gain + real(1e-6) * merit


@wp.func
def make_trial(layout: Layout, is_whole: bool, work: Work) -> None:
    """A joint whose limit is active lands exactly on it."""
    advance(layout, work.q, work.program.step, work.trial)
    for c in range(layout.columns.shape[0]):
        if is_scalar(layout.columns[c]):
            i = layout.columns[c].q_index
            lower, upper = work.problem.lower[i], work.problem.upper[i]
            work.trial[i] = wp.clamp(work.trial[i], lower, upper)
            if is_whole and work.program.pushes[c] > real(0.0):
                work.trial[i] = wp.where(work.program.rows[c, c] > real(0.0), lower, upper)


@wp.func
def shift_base(layout: Layout, work: Work) -> bool:
    """Slides straight to targets that are far away. Many short steps would first stretch every limb towards them."""
    for c in range(layout.columns.shape[0]):
        slope, curvature = work.program.gradient[c], work.program.hessian[c, c]
        if (
            layout.columns[c].is_free_shift
            and curvature > real(0.0)
            and wp.abs(slope) > real(LARGEST_RADIUS) * curvature
        ):
            i = layout.columns[c].q_index
            work.q[i] = work.q[i] - slope / curvature
            return True
    return False


@wp.func
def nudge(layout: Layout, seed: int, work: Work) -> None:
    """Off a saddle, such as a straight arm whose target lies on its line."""
    random = wp.rand_init(seed)
    for c in range(layout.columns.shape[0]):
        work.program.step[c] = real(wp.randf(random, -0.02, 0.02)) / work.program.scales[c]
    make_trial(layout, False, work)
    copy(work.trial, work.q)


@wp.func
def forget_errors(work: Work) -> None:
    for block in range(work.curvature.expected.shape[0]):
        work.curvature.expected[block] = wp.vec3d()


@wp.func
def expect_present_errors(work: Work) -> None:
    """A step that breaks a tie turns conflicting forces, so those expected after it would not fit the present poses."""
    for block in range(work.curvature.expected.shape[0]):
        work.curvature.expected[block] = work.posture.errors[block]


@wp.func
def forget_forces(work: Work) -> None:
    forget_errors(work)
    for c in range(work.program.step.shape[0]):
        work.program.pushes[c] = real(0.0)
    work.contacts.counts[SEEN] = 0
    work.contacts.counts[LISTED] = 0


@functools.cache
def descent_functions(dtype: np.dtype, can_collide: bool, has_triangles: bool) -> tuple[wp.Function, wp.Function]:
    """`evaluate` and `descend`."""
    World = world_struct(dtype)
    contacts = contact_functions(dtype, has_triangles)
    find_near_pairs, list_contacts = contacts.find_near_pairs, contacts.list_contacts
    add_contact_curvature, correct_gaps = contacts.add_contact_curvature, contacts.correct_gaps

    @wp.func(inline=False)
    def evaluate(layout: Layout, world: World, stage: Stage, q: wp.array[real], work: Work) -> Outcome:
        posture = work.posture
        measure(layout, work.problem, q, posture)
        outcome = Outcome()
        for block in range(posture.errors.shape[0]):
            square = wp.length_sq(posture.errors[block])
            outcome.misfit += real(0.5) * stiffness(work.problem, block) * square
            outcome.force += stiffness(work.problem, block) * wp.sqrt(square)
        for c in range(layout.columns.shape[0]):
            from_rest, from_initial = posture.from_rest[c], posture.from_initial[c]
            outcome.rest_cost += real(0.5) * rest_stiffness(work.problem, c) * from_rest * from_rest
            outcome.merit += (
                real(0.5) * pull_stiffness(layout, work.problem, c, stage.pull) * from_initial * from_initial
            )
        outcome.merit += outcome.misfit + outcome.rest_cost
        if wp.static(can_collide):
            if stage.has_contacts:
                overlaps = find_near_pairs(world, posture.poses, stage.clearance, work.contacts)
                outcome.merit += real(0.5) * overlaps.squares / stage.compliance
                outcome.overlap = overlaps.worst
        return outcome

    @wp.func
    def linearise(layout: Layout, world: World, stage: Stage, work: Work) -> None:
        """At `work.q`, which must have been evaluated last."""
        program, problem = work.program, work.problem
        find_twists(layout, problem, work.posture, work.slopes)
        find_gradient(layout, problem, work.posture, stage.pull, work.slopes)
        copy(work.slopes.gradient, program.gradient)
        for c in range(layout.columns.shape[0]):
            i = layout.columns[c].q_index
            program.room_below[c] = work.q[i] - problem.lower[i]
            program.room_above[c] = problem.upper[i] - work.q[i]
        count = layout.columns.shape[0]
        if wp.static(can_collide):
            if stage.has_contacts:
                poses = work.posture.poses
                count += list_contacts(layout, world, poses, work.slopes, stage.clearance, work.contacts, program)
        work.active.counts[ALL] = count

    @wp.func
    def find_program_hessian(layout: Layout, world: World, stage: Stage, is_newton: bool, work: Work) -> None:
        if not is_newton:
            forget_errors(work)
        find_hessian(layout, work.problem, work.posture, work.slopes, stage.pull, work.curvature, work.program.hessian)
        if wp.static(can_collide):
            if is_newton:
                add_contact_curvature(layout, world, work.posture.poses, work.slopes, work.contacts, work.program)

    @wp.func
    def try_step(layout: Layout, world: World, stage: Stage, plan: Plan, wanted_merit: real, work: Work) -> Outcome:
        """Leaves `work.trial` evaluated."""
        outcome = Outcome()
        outcome.merit = real(wp.inf)
        for correction in range(MOST_CORRECTIONS + 1):
            last_merit = outcome.merit
            make_trial(layout, plan.is_whole, work)
            outcome = evaluate(layout, world, stage, work.trial, work)
            is_improving = outcome.merit - wanted_merit < real(0.5) * (last_merit - wanted_merit)
            if outcome.merit <= wanted_merit or not is_improving or not plan.is_whole or correction == MOST_CORRECTIONS:
                break
            correct_gradient(layout, work.problem, work.posture, work.slopes, work.curvature, work.program)
            if wp.static(can_collide):
                correct_gaps(world, work.posture.poses, stage.clearance, work.contacts, work.program)
            solve_program(work.program, stage.compliance, work.active)
        return outcome

    @wp.func(inline=False)
    def descend(layout: Layout, world: World, stage: Stage, work: Work) -> Outcome:
        """Leaves `work.q` evaluated."""
        now, damping, radius = Outcome(), real(0.0), real(LARGEST_RADIUS)
        status, iterations, slow_steps, nudges = int(UNSETTLED), int(0), int(0), int(0)
        is_evaluated, is_cold, is_over = bool(False), bool(not stage.is_warm), bool(False)
        is_newton = bool(stage.is_warm)
        while True:
            if not is_evaluated:
                now = evaluate(layout, world, stage, work.q, work)
            if is_over or iterations == stage.max_iterations or not wp.isfinite(now.merit):
                break
            if is_cold:
                damping = now.misfit * wp.where(stage.may_be_near, real(LIGHT), real(1.0))
                is_cold = False
            is_first = iterations == 0
            iterations += 1
            linearise(layout, world, stage, work)
            plan = Plan()
            # The last stage's forces only serve to find this one's.
            for _plan in range(wp.where(is_first and stage.is_warm, 2, 1)):
                if is_first and stage.has_conflict:
                    expect_present_errors(work)
                find_program_hessian(layout, world, stage, is_newton, work)
                plan = plan_step(layout, stage, radius, damping, work)
            keep_pushes(work.program, False, work.contacts)
            if not wp.isfinite(plan.length + plan.gain):
                break
            if is_first and plan.length > stage.longest_first_step:
                status = TOO_FAR
                break

            # After a jump, it starts afresh.
            has_jumped = not stage.is_warm and iterations <= 6 and shift_base(layout, work)
            is_on_ridge = not plan.is_convex and plan.damping > real(1e-4) * plan.force
            if is_on_ridge and plan.length < real(1e-6) and nudges < MOST_NUDGES:
                nudges += 1
                nudge(layout, nudges, work)
                has_jumped = True
            if has_jumped:
                forget_forces(work)
                is_evaluated = False
                is_cold = True
                continue

            # The step is taken if it gains a hundredth of what the program expects, give or take the rounding.
            is_last = has_settled(stage, plan, now.merit) and not is_on_ridge and (stage.is_warm or not is_first)
            noise = real(1e-14) * now.merit + real(1e-13) * plan.force + real(1e-24) / stage.compliance + real(1e-28)
            trial = try_step(layout, world, stage, plan, now.merit - real(0.5) * plan.gain + noise, work)
            gain = now.merit - trial.merit
            is_evaluated = gain + noise >= real(0.01) * wp.max(plan.gain, real(0.0))
            slow_steps = wp.where(trial.merit < real(SLOW) * now.merit, 0, slow_steps + 1)
            if is_evaluated:
                if is_last and is_newton and plan.is_convex:
                    trial.last_step = plan.length
                    trial.last_damping = plan.damping + stage.least_damping
                is_near = stage.may_be_near and plan.is_convex and plan.length < real(NEAR_STEP)
                is_newton = stage.is_warm or is_near or gain < real(BRISK) * now.merit
                now = trial
                copy(work.trial, work.q)
                keep_pushes(work.program, True, work.contacts)
            else:
                keep_obstacles(work.contacts, stage.clearance)

            # The trust region shrinks after a poor step, and grows after a good one.
            if gain + noise < real(0.25) * wp.max(plan.gain, real(0.0)):
                radius = real(0.4) * plan.length
            elif gain + noise > real(0.5) * plan.gain:
                radius = wp.min(wp.max(radius, real(2.0) * plan.length), real(LARGEST_RADIUS))
            status = wp.where(is_last, SETTLED, UNSETTLED)
            is_hopeless = slow_steps >= PATIENCE and now.merit > stage.hopeless_merit
            is_over = is_last or is_hopeless or not radius > real(1e-13)
            damping = plan.damping * wp.min(plan.length / radius, real(1.0))
        now.status = status
        now.iterations = iterations
        return now

    return evaluate, descend
