# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""Solves the quadratic program of one step, by Lawson and Hanson's active set method on its dual.

A contact is a stiff spring: its pair may overlap by `compliance` times the sum of the pair's pushes. So a program
always has a solution, and a pair costs what its deepest contact does, however many it has.

The method needs a positive definite Hessian, which an optimum promises only along its active constraints. So those that
were active in the last step are *held* by a further spring. It is slack if they stay active.
"""

import warp as wp

from warplayers.kinematics.fitting.structs import ACTIVE, ALL, ActiveSet, Program, real
from warplayers.kinematics.frame_kernels import copy

NO_PAIR = -1
ROUNDING = 1e-14


@wp.func
def dot(a: wp.array[real], b: wp.array[real]) -> real:
    total = real(0.0)
    for i in range(a.shape[0]):
        total += a[i] * b[i]
    return total


@wp.func
def add_multiple(total: wp.array[real], factor: real, other: wp.array[real]) -> None:
    for i in range(total.shape[0]):
        total[i] = total[i] + factor * other[i]


@wp.func
def row_times(program: Program, constraint: int, step: wp.array[real]) -> real:
    if constraint < step.shape[0]:
        return program.rows[constraint, constraint] * step[constraint]
    return dot(program.rows[constraint], step)


@wp.func
def is_one_pair(program: Program, first: int, second: int) -> bool:
    return program.pairs[first] != NO_PAIR and program.pairs[first] == program.pairs[second]


@wp.func
def choose_limit(program: Program, column: int, is_lower: bool) -> None:
    program.rows[column, column] = wp.where(is_lower, real(1.0), real(-1.0))
    program.gaps[column] = wp.where(is_lower, program.room_below[column], program.room_above[column])
    program.pairs[column] = NO_PAIR


@wp.func
def choose_holds(program: Program, compliance: real, stiffness: real, active: ActiveSet) -> None:
    """Holds the constraints that pushed in the last step, and still touch."""
    columns = program.step.shape[0]
    for k in range(active.counts[ALL]):
        active.holds[k] = real(0.0)
        if program.pushes[k] > real(0.0) and k < columns:
            choose_limit(program, k, program.rows[k, k] > real(0.0))
            active.holds[k] = wp.where(program.gaps[k] == real(0.0), stiffness, real(0.0))
        elif program.pushes[k] > real(0.0):
            overlap = real(0.0)
            for other in range(columns, active.counts[ALL]):
                if is_one_pair(program, k, other):
                    overlap += compliance * program.pushes[other]
            active.held_gaps[k] = -overlap
            if program.gaps[k] + overlap < real(1e-3):
                active.holds[k] = wp.min(stiffness, real(0.1) / compliance)


@wp.func
def curvature_at_pivot(program: Program, k: int, active: ActiveSet) -> real:
    """A pivot is the curvature along a direction that the factor's later rows give. This is for unit length."""
    direction = active.free_step
    direction[k] = real(1.0)
    square = real(program.scales[k])
    for j in range(k + 1, direction.shape[0]):
        total = real(0.0)
        for i in range(k, j):
            total -= active.factor[j, i] * direction[i]
        direction[j] = total
        square += program.scales[j] * total * total
    return active.factor[k, k] / square


@wp.func(inline=False)
def factorise(program: Program, damping: real, active: ActiveSet) -> real:
    """`L^T D L`, from the last column, which keeps the zeros between branches.

    Gives 1; or, if the matrix is not positive definite, its curvature along a direction that shows it.
    """
    factor = active.factor
    columns = factor.shape[0]
    for i in range(columns):
        for j in range(i):
            factor[i, j] = program.hessian[i, j]
        factor[i, i] = program.hessian[i, i] + damping * program.scales[i] + active.holds[i]
    for k in range(columns, active.counts[ALL]):
        if active.holds[k] > real(0.0):
            for i in range(columns):
                share = active.holds[k] * program.rows[k, i]
                for j in range(i + 1):
                    factor[i, j] = factor[i, j] + share * program.rows[k, j]
    for k in range(columns - 1, -1, -1):
        if not factor[k, k] > real(0.0):
            return curvature_at_pivot(program, k, active)
        inverse = real(1.0) / factor[k, k]
        factor[k, k] = inverse
        for i in range(k - 1, -1, -1):
            share = factor[k, i] * inverse
            if share != real(0.0):
                for j in range(i + 1):
                    factor[i, j] = factor[i, j] - share * factor[k, j]
                factor[k, i] = share
    return real(1.0)


@wp.func(inline=False)
def solve_factorised(factor: wp.array2d[real], x: wp.array[real]) -> None:
    """Multiplies `x` by the inverse of the factorised matrix."""
    for k in range(x.shape[0] - 1, -1, -1):
        value = x[k]
        if value != real(0.0):
            for i in range(k):
                x[i] = x[i] - factor[k, i] * value
            x[k] = value * factor[k, k]
    for k in range(x.shape[0]):
        total = real(x[k])
        for i in range(k):
            total -= factor[k, i] * x[i]
        x[k] = total


@wp.func(inline=False)
def factorise_coupling(program: Program, compliance: real, start: int, active: ActiveSet) -> None:
    """The rows from `start` on. The diagonal is stored inverted."""
    coupling = active.coupling
    for i in range(start, active.counts[ACTIVE]):
        for j in range(i + 1):
            entry = row_times(program, active.constraints[j], active.responses[i])
            if is_one_pair(program, active.constraints[i], active.constraints[j]):
                entry += compliance
            remainder = real(entry)
            for k in range(j):
                remainder -= coupling[i, k] * coupling[j, k]
            if j < i:
                coupling[i, j] = remainder * coupling[j, j]
            else:
                coupling[i, i] = real(1.0) / wp.sqrt(wp.max(remainder, real(ROUNDING) * entry))


@wp.func(inline=False)
def activate(program: Program, compliance: real, constraint: int, active: ActiveSet) -> None:
    slot = active.counts[ACTIVE]
    active.counts[ACTIVE] = slot + 1
    active.constraints[slot] = constraint
    copy(program.rows[constraint], active.responses[slot])
    solve_factorised(active.factor, active.responses[slot])
    factorise_coupling(program, compliance, slot, active)


@wp.func
def release(program: Program, compliance: real, slot: int, active: ActiveSet) -> None:
    last = active.counts[ACTIVE] - 1
    program.pushes[active.constraints[slot]] = real(0.0)
    active.constraints[slot] = active.constraints[last]
    copy(active.responses[last], active.responses[slot])
    active.counts[ACTIVE] = last
    factorise_coupling(program, compliance, slot, active)


@wp.func
def activate_pushing(program: Program, compliance: real, active: ActiveSet) -> None:
    """A new factor needs new responses. Most of what was active will be again."""
    active.counts[ACTIVE] = 0
    for k in range(active.counts[ALL]):
        if program.pushes[k] > real(0.0):
            activate(program, compliance, k, active)


@wp.func
def find_free_step(program: Program, active: ActiveSet) -> None:
    for c in range(program.step.shape[0]):
        active.free_step[c] = -program.gradient[c]
    for k in range(active.counts[ALL]):
        if active.holds[k] > real(0.0):
            add_multiple(active.free_step, active.holds[k] * (active.held_gaps[k] - program.gaps[k]), program.rows[k])
    solve_factorised(active.factor, active.free_step)


@wp.func
def find_wanted_pushes(program: Program, active: ActiveSet) -> None:
    count, coupling, wanted = active.counts[ACTIVE], active.coupling, active.wanted
    for i in range(count):
        k = active.constraints[i]
        total = -program.gaps[k] - row_times(program, k, active.free_step)
        for j in range(i):
            total -= coupling[i, j] * wanted[j]
        wanted[i] = total * coupling[i, i]
    for i in range(count - 1, -1, -1):
        total = real(wanted[i])
        for j in range(i + 1, count):
            total -= coupling[j, i] * wanted[j]
        wanted[i] = total * coupling[i, i]


@wp.func
def move_pushes(program: Program, active: ActiveSet) -> int:
    """Moves them towards the wanted ones until one is zero, and gives its slot; or all the way, and gives -1."""
    share, blocking = real(1.0), int(-1)
    for i in range(active.counts[ACTIVE]):
        push = program.pushes[active.constraints[i]]
        if active.wanted[i] < real(0.0) and push <= share * (push - active.wanted[i]):
            share = push / (push - active.wanted[i])
            blocking = i
    for i in range(active.counts[ACTIVE]):
        k = active.constraints[i]
        program.pushes[k] = wp.max(program.pushes[k] + share * (active.wanted[i] - program.pushes[k]), real(0.0))
    return blocking


@wp.func
def find_step(program: Program, active: ActiveSet) -> None:
    copy(active.free_step, program.step)
    for i in range(active.counts[ACTIVE]):
        add_multiple(program.step, active.wanted[i], active.responses[i])


@wp.func
def most_violated(program: Program, compliance: real, active: ActiveSet) -> int:
    """The inactive constraint that the step breaks by most, or -1."""
    columns = program.step.shape[0]
    least, found = real(-ROUNDING), int(-1)
    for k in range(active.counts[ALL]):
        if k < columns:
            gap = wp.min(program.room_below[k] + program.step[k], program.room_above[k] - program.step[k])
        else:
            gap = program.gaps[k] + dot(program.rows[k], program.step)
        if gap < least:
            for i in range(active.counts[ACTIVE]):
                if active.constraints[i] == k:
                    gap = real(wp.inf)
                elif is_one_pair(program, k, active.constraints[i]):
                    gap += compliance * active.wanted[i]
            if gap < least:
                least = gap
                found = k
    if found >= 0 and found < columns:
        choose_limit(program, found, program.step[found] < real(0.0))
    return found


@wp.func(inline=False)
def solve_program(program: Program, compliance: real, active: ActiveSet) -> None:
    """Starts from the active constraints and their pushes, so it is quick after a change of the gaps."""
    find_free_step(program, active)
    copy(active.free_step, program.step)
    newest = int(-1)
    for _change in range(3 * active.counts[ALL]):
        find_wanted_pushes(program, active)
        blocking = move_pushes(program, active)
        if blocking >= 0:
            is_rounding = active.constraints[blocking] == newest
            release(program, compliance, blocking, active)
            if is_rounding:  # The last step stands.
                break
            newest = -1
            continue
        find_step(program, active)
        newest = most_violated(program, compliance, active)
        if newest < 0:
            break
        activate(program, compliance, newest, active)


@wp.func(inline=False)
def penalty(program: Program, compliance: real, count: int, share: real) -> real:
    """The energy of the contacts' springs after this share of the step."""
    columns = program.step.shape[0]
    total = real(0.0)
    for k in range(columns, count):
        gap = program.gaps[k] + share * dot(program.rows[k], program.step)
        for other in range(columns, count):
            if gap < real(0.0) and other != k and is_one_pair(program, k, other):
                other_gap = program.gaps[other] + share * dot(program.rows[other], program.step)
                if other_gap < gap or (other_gap == gap and other < k):
                    gap = real(0.0)
        total += wp.min(gap, real(0.0)) * wp.min(gap, real(0.0))
    return real(0.5) * total / compliance


@wp.func
def expected_gain(program: Program, compliance: real, count: int) -> real:
    """How far the step lowers the cost and the contacts' energy, by the program without its damping and its holds."""
    step = program.step
    change = real(0.0)
    for i in range(step.shape[0]):
        slope = program.gradient[i] + real(0.5) * program.hessian[i, i] * step[i]
        for j in range(i):
            slope += program.hessian[i, j] * step[j]
        change += slope * step[i]
    return penalty(program, compliance, count, real(0.0)) - penalty(program, compliance, count, real(1.0)) - change
