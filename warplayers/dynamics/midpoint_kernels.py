# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type"
"""Coriolis and gyroscopic forces that add no energy.

Taken at the step's start they turn the velocity along a tangent, which lengthens it. So the step first finds the
*drift*, the acceleration that these forces alone would give, and then takes them at the velocity halfway along that.
This is the implicit midpoint rule up to the fourth power of the angle that a joint turns in a step. Two terms of that
order make the error a loss, at any speed:

- The velocity is taken a little past halfway, the more so the faster that tree's joints turn.
- A joint gets a *brake*, an implicit damper, that grows with the square of the angle by which the drift deflects it.
  It slows the velocity ahead too. A balanced wheel has no drift, and so no brake, however fast it spins.
"""

from typing import Any

import warp as wp

BRAKE = 100.0
"""The share of a joint's speed that a step takes away, over the square of its deflection."""


@wp.func
def lead_of(turning: Any, dt: Any):
    """How far along the drift to look, in steps, and its derivative by the squared angles `dt^2 * turning`."""
    inverse = type(dt)(1.0) / (type(dt)(1.0) + dt * dt * turning)
    return type(dt)(1.0) - type(dt)(0.5) * inverse, type(dt)(0.5) * inverse * inverse


@wp.func
def braking_of(joint: Any, drift: Any, dt: Any):
    """The share of the joint's speed that its brake takes in a step, over `dt` and the drift."""
    return wp.where(joint.turns, type(dt)(BRAKE) * (dt * drift) * dt * dt, type(dt)(0.0))


@wp.func
def look_ahead(joints: wp.array[Any], inputs: Any, drift: wp.array[Any], ahead: Any):
    """Fills `ahead`, which must start at zero."""
    dt = inputs.dt[0]
    for k in range(joints.shape[0]):
        if joints[k].turns:
            ahead.turning[joints[k].tree] += inputs.v[k] * inputs.v[k]
    for k in range(joints.shape[0]):
        lead, _slope = lead_of(ahead.turning[joints[k].tree], dt)
        rate = braking_of(joints[k], drift[k], dt) * drift[k]
        ahead.v[k] = (inputs.v[k] + dt * lead * drift[k]) / (type(dt)(1.0) + dt * rate)
        ahead.brake[k] = joints[k].inertia * rate


@wp.func
def look_ahead_adjoint(joints: wp.array[Any], inputs: Any, outputs: Any, ahead: Any, back: Any, adj_inputs: Any):
    """From `back.adj_v`, for the velocity ahead, and the brakes' virtual power, to `back.adj_v` and `adj_drift`."""
    dt = inputs.dt[0]
    two = type(dt)(2.0)
    for k in range(joints.shape[0]):
        joint, drift, virtual = joints[k], outputs.drift[k], back.virtual_rates[k]
        lead, slope = lead_of(ahead.turning[joint.tree], dt)
        braking = braking_of(joint, drift, dt)
        by_sum = back.adj_v[k] / (type(dt)(1.0) + dt * braking * drift)
        by_angles = by_sum * dt * drift * slope
        back.adj_turning[joint.tree] += by_angles * dt * dt
        by_share = -by_sum * ahead.v[k]
        by_rate = by_share * dt + virtual * joint.inertia * (inputs.v[k] + dt * outputs.a[k])
        back.adj_drift[k] = by_sum * dt * lead + two * by_rate * braking
        back.adj_v[k] = by_sum + virtual * ahead.brake[k]
        by_dt = by_sum * lead * drift + two * by_angles * dt * ahead.turning[joint.tree]
        by_dt += (by_share + type(dt)(3.0) * by_rate / dt) * braking * drift
        adj_inputs.dt[0] += by_dt + virtual * ahead.brake[k] * outputs.a[k]
    for k in range(joints.shape[0]):
        if joints[k].turns:
            back.adj_v[k] += two * inputs.v[k] * back.adj_turning[joints[k].tree]
