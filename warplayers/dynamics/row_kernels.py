# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type, call-arg"
"""Rows: forces along one direction in the space of velocities, which depend on the *rate* along it at the step's end.

A row has *terms*, each with an offset and a slope. `rows.py` says what they stand for, and `solver_structs.py` has the
structs.

    DRIVE   clip(sum of clip(offset - slope * rate))     actuators, tendons' springs, equalities
    DRY     -offset * rate / sqrt(rate^2 + slip^2)       dry friction
    STOP    slope * push, at the depth `offset`          limits
"""

import functools
from types import SimpleNamespace
from typing import Any

import warp as wp

from warplayers.dynamics.block_kernels import block_functions
from warplayers.dynamics.law_kernels import ONE, ZERO, Law, Push, push_of, relative_change

DRIVE, DRY, STOP = range(3)

SLIP = wp.float64(1e-3)
"""In rad/s or m/s. A joint that dry friction holds creeps at up to about this rate."""


@wp.func
def stop_push(row: Any, depth: wp.float64, rate: wp.float64, dt: wp.float64) -> Push:
    """Nothing leaves a stop faster than about the inverse of its dissipation, so that falls at a great depth."""
    easing = wp.float64(row.return_rate) * depth * wp.float64(row.dissipation)
    law = Law(wp.float64(row.width), wp.float64(row.dissipation) / wp.max(easing, ONE), ZERO)
    push = push_of(law, depth, ZERO, -rate, dt)
    if easing > ONE:
        push.by_depth -= push.by_dissipation * law.dissipation / depth
    return push


@wp.func
def rate_of(model: Any, inputs: Any, row: Any, x: wp.array[wp.vec3d]):
    total = wp.float64(0.0)
    for e in range(row.start, row.end):
        total += wp.dot(wp.vec3d(inputs.rows.jacobian[e]), x[model.row_blocks[e]])
    return total


@wp.func
def is_within(value: wp.float64, bounds: Any):
    return value >= wp.float64(bounds[0]) and value <= wp.float64(bounds[1])


@wp.func
def clipped(value: wp.float64, bounds: Any):
    """A value on its bound keeps its derivative."""
    lower, upper = wp.float64(bounds[0]), wp.float64(bounds[1])
    return wp.where(value < lower, lower, wp.where(value > upper, upper, value))


@wp.func
def term_force(inputs: Any, term: int, rate: wp.float64):
    return wp.float64(inputs.rows.offset[term]) - wp.float64(inputs.rows.slope[term]) * rate


@wp.func
def smooth_speed(rate: wp.float64):
    return wp.sqrt(rate * rate + SLIP * SLIP)


@wp.func
def row_force(model: Any, inputs: Any, row: Any, rate: wp.float64, direction: wp.float64, is_exact: bool):
    """The force, and minus its derivative. Unless that `is_exact`, friction's leans on the guessed `direction`."""
    force = wp.float64(0.0)
    resistance = wp.float64(0.0)
    if row.kind == DRIVE:
        for term in range(row.first_term, row.end_term):
            own = term_force(inputs, term, rate)
            force += clipped(own, model.term_bounds[term])
            resistance += wp.where(is_within(own, model.term_bounds[term]), wp.float64(inputs.rows.slope[term]), ZERO)
        resistance = wp.where(is_within(force, row.bounds), resistance, ZERO)
        force = clipped(force, row.bounds)
    elif row.kind == DRY:
        inverse = ONE / smooth_speed(rate)
        drag = wp.float64(inputs.rows.offset[row.first_term]) * inverse
        force = -drag * rate
        resistance = drag * (ONE - wp.where(is_exact, rate * inverse, direction) * rate * inverse)
    else:
        depth, stiffness = wp.float64(inputs.rows.offset[row.first_term]), wp.float64(inputs.rows.slope[row.first_term])
        push = stop_push(row, depth, rate, wp.float64(inputs.dt[0]))
        force = stiffness * push.value
        resistance = stiffness * push.by_speed
    return force, resistance


@wp.func
def activate_rows(model: Any, inputs: Any, margin: wp.float64, is_afresh: bool, work: Any):
    """Marks more rows as active, and returns how many. A stop is, if `margin` more speed would engage it.

    If `is_afresh`, those that are active already start again from `work.velocity` too.
    """
    state = work.rows
    count = int(0)
    for r in range(model.rows.shape[0]):
        is_active = state.is_active[r] != 0
        if is_afresh or not is_active:
            row = model.rows[r]
            rate = rate_of(model, inputs, row, work.velocity)
            reach = wp.float64(inputs.dt[0]) * wp.max(margin - rate, ZERO)
            if is_active or row.kind != STOP or wp.float64(inputs.rows.offset[row.first_term]) + reach > ZERO:
                state.is_active[r] = 1
                state.rate[r] = rate
                if row.kind == DRY:
                    state.direction[r] = rate / smooth_speed(rate)
                count += 1
    return count


@wp.func
def measure_rows(model: Any, inputs: Any, work: Any):
    """Stores what the Newton update adds to the rates. Returns the largest squared relative change, or -1 if none."""
    state, dt = work.rows, wp.float64(inputs.dt[0])
    largest = wp.float64(-1.0)
    for r in range(model.rows.shape[0]):
        if state.is_active[r] != 0:
            change = dt * rate_of(model, inputs, model.rows[r], work.system.x)
            state.change[r] = change
            largest = wp.max(largest, relative_change(change * change, state.rate[r] * state.rate[r], SLIP, dt))
    return largest


@wp.func
def rows_along(model: Any, inputs: Any, length: wp.float64, work: Any):
    """The rows' part of the slope and the curvature at this share of the Newton update, times dt."""
    state = work.rows
    total = wp.vec2d()
    for r in range(model.rows.shape[0]):
        if state.is_active[r] != 0:
            change = state.change[r]
            force, resistance = row_force(model, inputs, model.rows[r], state.rate[r] + length * change, ZERO, True)
            total += wp.vec2d(-force, resistance * change) * change
    return total


@wp.func
def advance_rows(model: Any, length: wp.float64, work: Any):
    state = work.rows
    for r in range(model.rows.shape[0]):
        if state.is_active[r] != 0:
            rate = state.rate[r]
            change = length * state.change[r]
            state.rate[r] = rate + change
            if model.rows[r].kind == DRY:
                inverse = ONE / smooth_speed(rate)
                guess = (rate + change * (ONE - state.direction[r] * rate * inverse)) * inverse
                state.direction[r] = wp.clamp(guess, -ONE, ONE)


@wp.func
def rows_adjoint(model: Any, inputs: Any, is_last: bool, seeds: Any, work: Any, back: Any, adj_inputs: Any):
    """Differentiates minus the forces' power on the virtual rates, less `seeds` in the last stage, at a fixed `a`."""
    real = adj_inputs.dt
    dt = wp.float64(inputs.dt[0])
    for r in range(model.rows.shape[0]):
        if work.rows.is_active[r] == 0:
            continue
        row = model.rows[r]
        rate = work.rows.rate[r]
        force, resistance = row_force(model, inputs, row, rate, ZERO, True)
        moved = rate_of(model, inputs, row, work.system.x)
        if is_last and seeds.shape[0] > 0:
            moved -= wp.float64(seeds[r])
        first = row.first_term
        if row.kind == DRIVE:
            total = wp.float64(0.0)
            for term in range(first, row.end_term):
                total += clipped(term_force(inputs, term, rate), model.term_bounds[term])
            for term in range(first, row.end_term):
                if is_within(total, row.bounds) and is_within(term_force(inputs, term, rate), model.term_bounds[term]):
                    adj_inputs.rows.offset[term] -= real.dtype(moved)
                    adj_inputs.rows.slope[term] += real.dtype(moved * rate)
        elif row.kind == DRY:
            adj_inputs.rows.offset[first] += real.dtype(moved * rate / smooth_speed(rate))
        else:
            push = stop_push(row, wp.float64(inputs.rows.offset[first]), rate, dt)
            by_push = -moved * wp.float64(inputs.rows.slope[first])
            adj_inputs.rows.offset[first] += real.dtype(by_push * push.by_depth)
            adj_inputs.rows.slope[first] -= real.dtype(moved * push.value)
            adj_inputs.dt[0] += real.dtype(by_push * push.by_dt)
        by_rate = resistance * moved
        for e in range(row.start, row.end):
            block = model.row_blocks[e]
            jacobian = inputs.rows.jacobian[e]
            adj_inputs.rows.jacobian[e] += type(jacobian)(by_rate * work.velocity[block] - force * work.system.x[block])
            back.adj_velocity[block] += by_rate * wp.vec3d(jacobian)
            adj_inputs.dt[0] += real.dtype(by_rate * wp.dot(wp.vec3d(jacobian), work.a[block]))


@functools.cache
def row_functions(has_marks: bool) -> SimpleNamespace:
    use = block_functions(has_marks).use

    @wp.func
    def linearise_rows(model: Any, inputs: Any, is_forward: bool, is_last: bool, seeds: wp.array[Any], work: Any):
        """Adds the rows' resistance to the Hessian, and their efforts to `x`.

        In the backward pass, `x` gets minus what the forces' cotangents add to the accelerations'. Those are `seeds`
        in the last stage, unless that is empty.
        """
        state, system = work.rows, work.system
        dt = wp.float64(inputs.dt[0])
        for r in range(model.rows.shape[0]):
            if state.is_active[r] == 0:
                continue
            row = model.rows[r]
            force, resistance = row_force(model, inputs, row, state.rate[r], state.direction[r], False)
            if not is_forward:
                force = ZERO
                if is_last and seeds.shape[0] > 0:
                    force = dt * resistance * wp.float64(seeds[r])
            state.force[r] = force
            for i in range(row.start, row.end):
                block = model.row_blocks[i]
                jacobian = wp.vec3d(inputs.rows.jacobian[i])
                system.x[block] += jacobian * force
                for j in range(row.start, i + 1):
                    e = use(model.blocks, system, block, model.row_blocks[j])
                    system.hessian[e] += wp.outer(jacobian * (dt * resistance), wp.vec3d(inputs.rows.jacobian[j]))

    return SimpleNamespace(linearise_rows=linearise_rows)
