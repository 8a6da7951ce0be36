# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The settings of the solver's descents, made from the problem's own scales.

Attempts have no pull and soft contacts, which makes wide valleys. The refinement is a continuation: it goes
down a *ladder* of stages, its *rungs*, to the true pull and stiff contacts, each starting near its own optimum.
"""

import warp as wp

from warplayers.kinematics.fitting.descent_kernels import Outcome, Stage, longest
from warplayers.kinematics.fitting.program_kernels import solve_factorised
from warplayers.kinematics.fitting.structs import Layout, Problem, Work, real
from warplayers.kinematics.fitting.target_kernels import pull_stiffness, stiffness

STIFF = 1e-6
"""The compliance of a contact that all but holds, times the stiffest target's stiffness."""

FIRST_RUNG, MIDDLE_RUNG, LAST_RUNG, PROBE, RECORD, DONE = range(6)
"""The phases of the refinement. It begins with the probe, a few short steps on the last rung, which serve unless there
is a tie to break. Recording takes no step, and leaves the factors at the optimum."""


@wp.struct
class Scales:
    """What the stages are made from. Stiffnesses are squared weights."""

    stiffest: real
    softest: real
    typical: real  # Their geometric mean.
    soft_compliance: real
    margin: real
    rounding: real  # Of the caller's precision.
    tolerance: real
    max_iterations: int


@wp.func
def find_scales(problem: Problem) -> Scales:
    stiffest, softest = real(0.0), real(wp.inf)
    for block in range(problem.weights.shape[0]):
        if stiffness(problem, block) > real(0.0):
            stiffest = wp.max(stiffest, stiffness(problem, block))
            softest = wp.min(softest, stiffness(problem, block))
    scales = Scales()
    scales.stiffest = wp.where(stiffest > real(0.0), stiffest, real(1.0))
    scales.softest = wp.min(softest, scales.stiffest)
    scales.typical = wp.sqrt(scales.stiffest * scales.softest)
    return scales


@wp.func
def slack(scales: Scales, work: Work) -> real:
    """How far beyond the margin to aim, so that the answer is still clear when rounded to the caller's precision."""
    extent = real(1.0)
    for row in range(work.posture.poses.position.shape[0]):
        extent = wp.max(extent, wp.max(wp.abs(work.posture.poses.position[row])))
    return real(1e-8) + real(16.0) * scales.rounding * extent


@wp.func
def search_stage(scales: Scales, has_contacts: bool, hopeless_merit: real, work: Work) -> Stage:
    stage = Stage()
    stage.least_damping = real(1e-8) * scales.typical
    stage.has_contacts = has_contacts
    stage.clearance = scales.margin + slack(scales, work)
    stage.compliance = scales.soft_compliance
    stage.max_iterations = scales.max_iterations
    stage.least_gain = wp.min(real(1e-10), real(0.01) * scales.tolerance * scales.tolerance) * scales.typical
    stage.longest_first_step = real(wp.inf)
    stage.hopeless_merit = hopeless_merit
    return stage


@wp.func
def pull_against_rounding(scales: Scales, force: real) -> tuple[real, real]:
    """What outweighs the torques that rounding the model gives a force, and its derivative in the force.

    It stays far below the softest target, so that a heavy one which is out of reach does not make it bend the others.
    """
    usual_rate, least_rate = real(1e-8) + real(8.0) * scales.rounding, real(5e-12)
    most = real(1e-6) * scales.softest
    if usual_rate * force <= most:
        return usual_rate * force, usual_rate
    if least_rate * force >= most:
        return least_rate * force, least_rate
    return most, real(0.0)


@wp.func
def ladder_stage(scales: Scales, force: real, phase: int, has_contacts: bool, work: Work) -> Stage:
    """The last pull is as small as can be."""
    stage = search_stage(scales, has_contacts, real(wp.inf), work)
    least_pull = wp.min(real(1e-9), real(1e-3) * scales.tolerance) * scales.typical
    more_pull, rate = pull_against_rounding(scales, force)
    stage.pull = wp.max(least_pull, real(1e-13) * scales.stiffest) + more_pull
    stage.compliance = real(1e-10) / (scales.stiffest + force)
    stage.least_damping = real(0.0)
    # A step leaves an error of about its square. Times the force, that must be small beside the pull.
    stage.least_step = wp.where(scales.rounding > real(1e-10), real(1e-6), real(1e-7))
    stage.is_warm = True
    stage.has_conflict = force > real(1e-5) * scales.typical
    stage.pull_rate = wp.where(stage.has_conflict, rate, real(0.0))
    if phase == FIRST_RUNG:
        stage.pull = wp.max(stage.pull, real(1e-4) * scales.typical)
        stage.compliance = scales.soft_compliance
        stage.least_step = real(1e-3)
    elif phase == MIDDLE_RUNG:
        stage.pull = wp.max(stage.pull, real(3e-7) * scales.typical)
        stage.compliance = real(STIFF) / scales.stiffest
        stage.least_step = real(1e-3)
    elif phase == LAST_RUNG:
        # A file's 1.5708 for a right angle tilts a tie, and the way down that curved valley is long.
        stage.max_iterations = 4 * wp.min(stage.max_iterations, 1 << 28)
    elif phase == PROBE:
        stage.longest_first_step = real(1e-3)
        stage.max_iterations = wp.min(stage.max_iterations, 4)
    elif phase == RECORD:
        stage.longest_first_step = real(-1.0)
        stage.max_iterations = 1
    return stage


@wp.func
def needs_no_refinement(layout: Layout, scales: Scales, best: Outcome, work: Work) -> bool:
    """Whether the latest attempt's last step left only rounding, and there is no tie. It ignores contacts."""
    if not (best.last_step > real(0.0) and best.last_step * best.last_step <= scales.rounding):
        return False
    last_rung = ladder_stage(scales, best.force, LAST_RUNG, False, work)
    # What the pull would do, and what the damping held back. Along a tie, it is the whole way to `initial`.
    move = work.active.free_step
    for c in range(move.shape[0]):
        pull = pull_stiffness(layout, work.problem, c, last_rung.pull + best.last_damping)
        held_back = best.last_damping * work.program.scales[c] * work.program.step[c]
        move[c] = pull * work.posture.from_initial[c] - held_back
    solve_factorised(work.active.factor, move)
    return longest(move) <= last_rung.least_step
