# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type"
"""Coriolis and gyroscopic forces that add no energy.

Taken at the step's start they turn the velocity along a tangent, which lengthens it. So the step is solved in *stages*:

    PREDICT   with these forces at the step's start;
    CORRECT   with them at the velocity *ahead*, halfway to the predicted one;
    BRAKE     as the last, with an implicit damper on each joint that the two left far apart. Most steps have none.

That is the implicit midpoint rule, with an error that may be a gain. So the velocity is taken a little past halfway,
which makes the error a loss, and the brakes do so for a joint that whips round faster than the step can follow. In
steady motion the velocity ahead is the present one, so nothing is lost.

`stages[s, k]` is a stage's acceleration, rounded, and then what the rounding took from it.
"""

from typing import Any

import warp as wp

PREDICT, CORRECT, BRAKE = range(3)
STAGE_COUNT = 3

LEAD, LEAST_ANGLE = 0.5, 1e-3
"""The look ahead passes halfway by this times half the angle that a tree's joints turn. The least rounds a corner."""

TAMING = 10.0
"""Where the prediction deflects a joint by x radians, the velocity ahead is divided by 1 plus this times x^2."""

ALLOWED_GAP, BRAKING = 3e-4, 1e4
"""A brake takes this share of a joint's speed, times the square of the radians by which the gap exceeds that."""


@wp.func
def lead_of(turning: Any, dt: Any):
    """How far ahead to look, in steps, and its derivative by the squared angles `dt^2 * turning`."""
    angle = wp.sqrt(dt * dt * turning + type(dt)(LEAST_ANGLE * LEAST_ANGLE))
    inverse = type(dt)(1.0) / (type(dt)(1.0) + type(dt)(LEAD) * angle)
    return type(dt)(1.0) - type(dt)(0.5) * inverse, type(dt)(0.25 * LEAD) * inverse * inverse / angle


@wp.func
def taming_of(joint: Any, predicted: Any, dt: Any):
    """The divisor of the velocity ahead, and its derivative by the deflection `dt^2 * predicted`."""
    deflection = wp.where(joint.turns, dt * dt * predicted, type(dt)(0.0))
    return type(dt)(1.0) + type(dt)(TAMING) * deflection * deflection, type(dt)(2.0 * TAMING) * deflection


@wp.func
def look_ahead(joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], ahead: Any):
    """Fills `ahead.v` and `ahead.turning`, which must start at zero."""
    dt = inputs.dt[0]
    for k in range(joints.shape[0]):
        if joints[k].turns:
            ahead.turning[joints[k].tree] += inputs.v[k] * inputs.v[k]
    for k in range(joints.shape[0]):
        predicted = stages[PREDICT, k][0]
        lead, _by_angles = lead_of(ahead.turning[joints[k].tree], dt)
        taming, _by_deflection = taming_of(joints[k], predicted, dt)
        ahead.v[k] = (inputs.v[k] + dt * lead * predicted) / taming


@wp.func
def look_ahead_adjoint(
    joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], ahead: Any, back: Any, adj_inputs: Any
):
    """From `back.adj_v`, for the velocity ahead, to `back.adj_v` for the present one and to `back.adj_stages`."""
    dt = inputs.dt[0]
    two = type(dt)(2.0)
    for k in range(joints.shape[0]):
        joint, predicted = joints[k], stages[PREDICT, k][0]
        lead, lead_slope = lead_of(ahead.turning[joint.tree], dt)
        taming, taming_slope = taming_of(joint, predicted, dt)
        by_sum = back.adj_v[k] / taming
        by_angles = by_sum * dt * predicted * lead_slope
        by_deflection = -by_sum * ahead.v[k] * taming_slope
        back.adj_v[k] = by_sum
        back.adj_turning[joint.tree] += by_angles * dt * dt
        back.adj_stages[PREDICT, k] += (by_sum * lead + by_deflection * dt) * dt
        by_square = by_angles * ahead.turning[joint.tree] + by_deflection * predicted
        adj_inputs.dt[0] += by_sum * lead * predicted + two * dt * by_square
    for k in range(joints.shape[0]):
        if joints[k].turns:
            back.adj_v[k] += two * inputs.v[k] * back.adj_turning[joints[k].tree]


@wp.func
def gap_of(joint: Any, stages: wp.array2d[Any], k: int, dt: Any):
    """The angle between where the first two stages leave a joint, and the part of that which is not allowed."""
    gap = wp.where(joint.turns, dt * dt * (stages[CORRECT, k][0] - stages[PREDICT, k][0]), type(dt)(0.0))
    return gap, gap - wp.clamp(gap, -type(dt)(ALLOWED_GAP), type(dt)(ALLOWED_GAP))


@wp.func
def find_brakes(joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], brakes: wp.array[Any]):
    """Stores each joint's damping, and returns whether any has some."""
    dt = inputs.dt[0]
    has_any = bool(False)
    for k in range(joints.shape[0]):
        _gap, excess = gap_of(joints[k], stages, k, dt)
        brakes[k] = joints[k].inertia * type(dt)(BRAKING) * excess * excess / dt
        has_any = has_any or brakes[k] > type(dt)(0.0)
    return has_any


@wp.func
def brakes_adjoint(
    joints: wp.array[Any], inputs: Any, stages: wp.array2d[Any], brakes: wp.array[Any], back: Any, adj_inputs: Any
):
    """Differentiates minus the brakes' power on `back.virtual_rates`."""
    dt = inputs.dt[0]
    two = type(dt)(2.0)
    for k in range(joints.shape[0]):
        virtual, a = back.virtual_rates[k], stages[BRAKE, k][0]
        gap, excess = gap_of(joints[k], stages, k, dt)
        by_brake = virtual * (inputs.v[k] + dt * a)
        by_gap = by_brake * joints[k].inertia * two * type(dt)(BRAKING) * excess / dt
        back.adj_stages[CORRECT, k] += by_gap * dt * dt
        back.adj_stages[PREDICT, k] -= by_gap * dt * dt
        adj_inputs.v[k] += virtual * brakes[k]
        adj_inputs.dt[0] += virtual * brakes[k] * a + (two * by_gap * gap - by_brake * brakes[k]) / dt
