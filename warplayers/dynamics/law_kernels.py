# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, return-value, valid-type"
# mypy: disable-error-code="call-arg"
"""The laws of contact and friction, in float64. Each gives a force from the velocity at the *end* of the step.

Hunt and Crossley's push is `stiffness * ramp(depth) * (1 + dissipation * speed)`. Sampled once a step, an impact's
outcome would depend on where in the step it fell, and the gradient would follow that ripple and not the motion. So the
spring's force is its mean over the *span* of depths that the step passes through: the change of its energy over the
change of depth. With a span from the last step's start to this one's end, that conserves energy exactly. A law that
dissipates much needs no such *memory*, and its span leans to the step's end, which stills a stiff contact's ringing.

Friction is `-grip * sliding / sqrt(|sliding|^2 + slip^2)`, where the *grip* is the coefficient times the last step's
push. With that one lag each force is the gradient of a convex function of the velocity, so a step has one solution.
"""

import warp as wp

ZERO, HALF, ONE, TWO, THREE = (wp.float64(x) for x in (0.0, 0.5, 1.0, 2.0, 3.0))

LEAN = wp.float64(0.2)
"""The share of the step, at its start, that a span without memory leaves out."""

LONGEST_STRIDE = wp.float64(0.01)
"""In metres or radians. A faster point is solved as closely as one that moves this far in a step."""


@wp.struct
class Law:
    width: wp.float64  # The depth over which the stiffness rises from zero.
    dissipation: wp.float64
    memory: wp.float64  # The share of the last step that the span takes in.


@wp.struct
class Push:
    """For a unit of stiffness, with its derivatives."""

    value: wp.float64
    by_depth: wp.float64
    by_first_speed: wp.float64
    by_speed: wp.float64
    by_dt: wp.float64
    by_dissipation: wp.float64


@wp.func
def relative_change(change_sq: wp.float64, speed_sq: wp.float64, slip: wp.float64, dt: wp.float64) -> wp.float64:
    """The square of a velocity's change, as a share of that velocity."""
    fastest = LONGEST_STRIDE / dt
    return change_sq / (wp.min(speed_sq, fastest * fastest) + slip * slip)


@wp.func
def cube_slope(a: wp.float64, b: wp.float64) -> wp.vec3d:
    """The slope of max(x, 0)^3 between `a` and `b`, and its derivatives by those."""
    high = wp.max(a, b)
    low = wp.min(a, b)
    share = wp.where(high > ZERO, high, ZERO) / wp.where(high > ZERO and low <= ZERO, high - low, ONE)
    by_low = high * share * share
    by_high = THREE * high * share - by_low
    partly = wp.vec3d(high * high * share, wp.where(a > b, by_high, by_low), wp.where(a > b, by_low, by_high))
    return wp.where(low > ZERO, wp.vec3d(a * (a + b) + b * b, a + a + b, a + b + b), partly)


@wp.func
def present_share(law: Law) -> wp.float64:
    """The share of this step that the span takes in."""
    return ONE - LEAN * (ONE - law.memory)


@wp.func
def push_of(law: Law, depth: wp.float64, first_speed: wp.float64, speed: wp.float64, dt: wp.float64) -> Push:
    """At `depth`, which grew at `first_speed` in the last step and grows at `speed` in this one."""
    lean = ONE - present_share(law)
    start_speed = lean * speed - law.memory * first_speed
    start = depth + dt * start_speed
    end = depth + dt * speed
    # The ramp is max(x, 0) with its corner rounded over the width: the slope of a difference of two cubes.
    spring = (cube_slope(start, end) - cube_slope(start - law.width, end - law.width)) * (
        ONE / (wp.float64(6.0) * law.width)
    )
    # The damper is 1 + dissipation * speed wherever that exceeds a quarter, and falls smoothly to zero below.
    raised = wp.float64(1.25) + law.dissipation * speed
    slope = wp.clamp(raised + raised, ZERO, ONE)
    damper = slope * (raised - wp.float64(0.25) * slope)
    by_start = spring[1] * damper
    by_end = spring[2] * damper
    return Push(
        spring[0] * damper,
        by_start + by_end,
        -dt * law.memory * by_start,
        dt * (lean * by_start + by_end) + spring[0] * slope * law.dissipation,
        start_speed * by_start + speed * by_end,
        spring[0] * slope * speed,
    )


@wp.func
def last_push(law: Law, depth: wp.float64, speed: wp.float64, dt: wp.float64) -> Push:
    """That of the step which led to this depth and speed. It is exact for a law without memory."""
    push = push_of(law, depth - dt * speed, speed, speed, dt)
    by_speed = push.by_speed + push.by_first_speed - dt * push.by_depth
    return Push(push.value, push.by_depth, ZERO, by_speed, push.by_dt - speed * push.by_depth, push.by_dissipation)


@wp.func
def has_touched(law: Law, depth: wp.float64, speed: wp.float64, dt: wp.float64) -> bool:
    """Whether the span of `last_push` reaches the surface."""
    return depth > wp.min(dt * (present_share(law) + law.memory) * speed, ZERO)
