# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type, attr-defined"
"""Coriolis and gyroscopic forces that add no energy.

Taken at the step's start they turn the velocity along a tangent, which lengthens it. So they are taken at the velocity
*ahead*, half a step along a *guess* of the acceleration: the implicit midpoint rule. The step is solved in *stages*.
The first guesses zero, and each next one adds the last one's *miss*, which is its solution less its guess. From the
second stage on, a small miss counts as none. If the second has none, as in most steps, it is the last.

What error is left may be a gain, so two terms of its order make it a loss. Neither acts in steady motion.

- A joint has a *brake*, an implicit damper that grows with the squares of the misses.
- A lone free body looks a little past halfway. Its forces are purely gyroscopic, so that takes energy at every step.

`stages[s, k]` is a stage's acceleration, rounded, and then what the rounding took from it.
"""

from typing import Any

import warp as wp

STAGE_COUNT = 5
FIRST, SECOND, LAST = 0, 1, STAGE_COUNT - 1

ALLOWED_MISS = 3e-4
"""In radians or metres: an acceleration times dt^2, as are the misses and the guess in the next two."""

FIRST_BRAKING, SECOND_BRAKING, LAST_BRAKING = 0.5, 10.0, 1e3
"""A brake takes these shares of the speed, times the squares of the first, the second and the last miss.

The first offsets the error of two stages, for all but a lone body. The others act in the last stage, on a joint that
the step hardly follows.
"""

TAMING = 10.0
"""The velocity ahead is divided by 1 plus this times the square of the guess, which keeps the stages bounded."""

LEAD, LEAST_ANGLE = 0.5, 1e-3
"""A lone body looks past halfway by this times half the angle that it turns in a step. The least rounds a corner."""


@wp.func
def miss_of(stages: wp.array2d[Any], guesses: wp.array2d[Any], number: int, k: int, dt: Any):
    gap, allowed = stages[number, k][0] - guesses[number, k], type(dt)(ALLOWED_MISS) / (dt * dt)
    return wp.where(number == FIRST, gap, gap - wp.clamp(gap, -allowed, allowed))


@wp.func
def make_guesses(stages: wp.array2d[Any], number: int, dt: Any, guesses: wp.array2d[Any]):
    """Stores those of a stage after the first, and returns whether the one before it missed."""
    has_missed = bool(False)
    for k in range(guesses.shape[1]):
        miss = miss_of(stages, guesses, number - 1, k, dt)
        guesses[number, k] = guesses[number - 1, k] + miss
        has_missed = has_missed or miss != type(dt)(0.0)
    return has_missed


@wp.func
def sum_turning(joints: wp.array[Any], v: wp.array[Any], turning: wp.array[Any]):
    """Adds each lone body's squared rate of turn to `turning`."""
    for k in range(joints.shape[0]):
        if joints[k].lone_body >= 0:
            turning[joints[k].lone_body] += v[k] * v[k]


@wp.func
def lead_of(joint: Any, turning: wp.array[Any], dt: Any):
    """How far ahead to look, in steps, and its derivative by the squared angle `dt^2 * turning`."""
    lead, slope = type(dt)(0.5), type(dt)(0.0)
    if joint.lone_body >= 0:
        angle = wp.sqrt(dt * dt * turning[joint.lone_body] + type(dt)(LEAST_ANGLE * LEAST_ANGLE))
        inverse = type(dt)(1.0) / (type(dt)(1.0) + type(dt)(LEAD) * angle)
        lead = type(dt)(1.0) - type(dt)(0.5) * inverse
        slope = type(dt)(0.25 * LEAD) * inverse * inverse / angle
    return lead, slope


@wp.func
def taming_of(joint: Any, guess: Any, dt: Any):
    """The divisor of the velocity ahead, and its derivative by `dt^2 * guess`."""
    deflection = wp.where(joint.turns, dt * dt * guess, type(dt)(0.0))
    return type(dt)(1.0) + type(dt)(TAMING) * deflection * deflection, type(dt)(2.0 * TAMING) * deflection


@wp.func
def look_ahead(joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], number: int, work: Any):
    """Fills `v` and `brakes` of `work.stage`, given the guesses up to this stage's."""
    dt, guesses = inputs.dt[0], work.guesses
    for k in range(joints.shape[0]):
        joint, guess = joints[k], guesses[number, k]
        lead, _by_angle = lead_of(joint, work.turning, dt)
        taming, _by_deflection = taming_of(joint, guess, dt)
        work.stage.v[k] = (inputs.v[k] + dt * lead * guess) / taming
        squares = type(dt)(0.0)
        if number != FIRST and joint.lone_body < 0:
            squares = type(dt)(FIRST_BRAKING) * guesses[SECOND, k] * guesses[SECOND, k]
        if number == LAST:
            second, last = miss_of(stages, guesses, SECOND, k, dt), miss_of(stages, guesses, LAST - 1, k, dt)
            squares += type(dt)(SECOND_BRAKING) * second * second + type(dt)(LAST_BRAKING) * last * last
        work.stage.brakes[k] = joint.braked_inertia * dt * dt * dt * squares


@wp.func
def look_ahead_adjoint(
    joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], number: int, work: Any, back: Any, adj_inputs: Any
):
    """Passes on `back.adj_v`, for the velocity ahead, and minus the brakes' power on `back.virtual_rates`.

    Then `back.adj_v` is zero again, and `back.virtual_rates` is the gradient for the solution of the stage before.
    """
    dt, guesses, stage = inputs.dt[0], work.guesses, work.stage
    zero, two = type(dt)(0.0), type(dt)(2.0)
    for k in range(joints.shape[0]):
        joint, guess, virtual = joints[k], guesses[number, k], back.virtual_rates[k]
        lead, lead_slope = lead_of(joint, work.turning, dt)
        taming, taming_slope = taming_of(joint, guess, dt)
        by_sum = back.adj_v[k] / taming
        back.adj_v[k] = zero
        adj_inputs.v[k] += by_sum + virtual * stage.brakes[k]
        if number == FIRST:
            continue
        by_deflection = -by_sum * stage.v[k] * taming_slope
        by_guess = back.adj_guess[k] + (by_sum * lead + by_deflection * dt) * dt
        by_dt = (by_sum * lead + two * dt * by_deflection) * guess
        if joint.lone_body >= 0:
            by_angle = by_sum * dt * guess * lead_slope
            back.adj_turning[joint.lone_body] += by_angle * dt * dt
            by_dt += two * dt * by_angle * work.turning[joint.lone_body]

        by_brake = virtual * (inputs.v[k] + dt * stage.a[k])
        by_dt += stage.brakes[k] * (virtual * stage.a[k] + type(dt)(3.0) * by_brake / dt)
        by_square = two * by_brake * joint.braked_inertia * dt * dt * dt
        if joint.lone_body < 0:
            back.adj_misses[FIRST, k] += by_square * type(dt)(FIRST_BRAKING) * guesses[SECOND, k]
        if number == LAST:
            second, last = miss_of(stages, guesses, SECOND, k, dt), miss_of(stages, guesses, LAST - 1, k, dt)
            back.adj_misses[SECOND, k] += by_square * type(dt)(SECOND_BRAKING) * second
            back.adj_misses[LAST - 1, k] += by_square * type(dt)(LAST_BRAKING) * last

        before = number - 1
        miss = miss_of(stages, guesses, before, k, dt)
        by_miss = wp.where(before == FIRST or miss != zero, by_guess + back.adj_misses[before, k], zero)
        back.virtual_rates[k] = by_miss
        back.adj_guess[k] = by_guess - by_miss
        adj_inputs.dt[0] += by_dt + two * by_miss * (stages[before, k][0] - guesses[before, k] - miss) / dt


@wp.func
def turning_adjoint(joints: wp.array[Any], v: wp.array[Any], adj_turning: wp.array[Any], adj_v: wp.array[Any]):
    for k in range(joints.shape[0]):
        if joints[k].lone_body >= 0:
            adj_v[k] += (v[k] + v[k]) * adj_turning[joints[k].lone_body]
