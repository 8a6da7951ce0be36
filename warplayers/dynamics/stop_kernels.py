# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator"
"""Stops: the one-sided forces of the ground and of joint limits.

A stop is a sphere on a node that meets the plane z = 0, or one end of a joint's range. Either has a depth, and a
velocity whose z is the speed at which it comes free. Its force depends on the velocity at the end of the step:

    push     = stiffness * ramp(depth - dt * z) * ramp(1 - dissipation * z)       (Hunt and Crossley's law)
    friction = -load * sliding / sqrt(|sliding|^2 + slip^2)

`load` is the coefficient of friction times the push at the start of the step. With that one lag the force is the
gradient of a convex function of the velocity, so a step has one solution, and Newton's method finds it.
"""

from typing import Any

import warp as wp

from warplayers.dynamics.matrix_kernels import COLUMN, DIAGONAL, factor_and_solve
from warplayers.dynamics.tree_kernels import (
    ADJ_POSITION,
    ADJ_TURN,
    ADJ_TWIST,
    ADJ_TWIST_CHANGE,
    AXES,
    COORDINATE,
    DOF,
    OFFSET,
    PARENT,
    POSITION,
    SLIDE_AXIS,
    SPIN_AXIS,
    TWIST,
    TWIST_CHANGE,
    VIRTUAL_TWIST,
    WRENCH,
    add_force,
    point_velocity,
)

# The columns of `stop_table`. NODE is a sphere's node, or minus the node of a limit. Between START and END,
# `stop_entries` has the degrees of freedom that move the stop, as a run of one row of the mass matrix, and the scratch
# array `jacobian` has the velocity that each of them gives it.
NODE, START, END = range(3)
# The columns of `stop_shape`. A limit's POINT is (0, 0, 1) at the lower end and (0, 0, -1) at the upper, and its
# radius is the bound times that sign.
POINT, LAW = range(2)
RADIUS, WIDTH, DISSIPATION = range(3)
# The columns of the scratch array `stops`, and the entries of GRIP.
ARM, GRIP, VELOCITY, VELOCITY_CHANGE = range(4)
STOP_COLUMNS = 4
DEPTH, LOAD, STIFFNESS = range(3)

SEARCH_STEPS = 30
# A line search ends where the slope has fallen to this share of its first value.
FLAT_ENOUGH = 0.1


@wp.func
def ramp(x: Any, width: Any):
    """max(x, 0) with its corner rounded between 0 and `width`, and its slope."""
    slope = wp.clamp(x / width, type(x)(0.0), type(x)(1.0))
    return slope * (x - slope * width * type(x)(0.5)), slope


@wp.func
def pressure(depth: Any, speed: Any, law: Any):
    """The push per unit of stiffness, then its derivatives by the depth and by the `speed` of going deeper."""
    spring, spring_slope = ramp(depth, law[WIDTH])
    # This ramp is 1 + dissipation * speed wherever that exceeds a quarter.
    damper, damper_slope = ramp(type(depth)(1.25) + law[DISSIPATION] * speed, type(depth)(0.5))
    return type(law)(spring * damper, spring_slope * damper, spring * damper_slope * law[DISSIPATION])


@wp.func
def is_engaged(velocity: Any, grip: Any, dt: Any):
    """Whether a stop touches at the start of the step or at its end."""
    return grip[DEPTH] > wp.min(dt * velocity[2], type(dt)(0.0))


@wp.func
def stop_force(velocity: Any, grip: Any, law: Any, dt: Any, slip: Any):
    """The force on a stop that ends the step at `velocity`, and minus its Jacobian."""
    push = grip[STIFFNESS] * pressure(grip[DEPTH] - dt * velocity[2], -velocity[2], law)
    speed = wp.sqrt(velocity[0] * velocity[0] + velocity[1] * velocity[1] + slip * slip)
    direction = type(law)(velocity[0], velocity[1], type(dt)(0.0)) / speed
    drag = grip[LOAD] / speed
    resistance = wp.diag(type(law)(drag, drag, dt * push[1] + push[2])) - wp.outer(drag * direction, direction)
    return type(law)(-drag * velocity[0], -drag * velocity[1], push[0]), resistance


@wp.func
def stop_velocity(tree: wp.array[Any], node: int, arm: Any, rates: wp.array[Any], twist: int, nodes: wp.array2d[Any]):
    """A stop's velocity at the joint rates `rates`, which have been spread to the columns `twist`."""
    if node < 0:
        return arm * rates[tree[-node][DOF]]
    return point_velocity(node, arm, twist, nodes)


@wp.func
def place_stops(
    tree: wp.array[Any],
    stop_table: wp.array[Any],
    stop_shape: wp.array2d[Any],
    stiffness: wp.array[Any],
    friction: wp.array[Any],
    q: wp.array[Any],
    v: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
    stops: wp.array2d[Any],
):
    """Finds where the stops are at the start of the step, and how they move. `v` has been spread to TWIST."""
    zero = q.dtype(0.0)
    for s in range(stop_table.shape[0]):
        node = stop_table[s][NODE]
        arm = stop_shape[s, POINT]
        law = stop_shape[s, LAW]
        depth = zero
        if node < 0:
            depth = law[RADIUS] - arm[2] * q[tree[-node][COORDINATE]]
        else:
            arm = arm * frames[node, AXES] - nodes.dtype(zero, zero, law[RADIUS])
            depth = -nodes[node, POSITION][2] - arm[2]
        velocity = stop_velocity(tree, node, arm, v, TWIST, nodes)
        load = zero
        if depth > zero:
            load = friction[s] * stiffness[s] * pressure(depth, -velocity[2], law)[0]
        stops[s, ARM] = arm
        stops[s, GRIP] = nodes.dtype(depth, load, stiffness[s])
        stops[s, VELOCITY] = velocity


@wp.func
def enlist_stops(
    tree: wp.array[Any],
    address: wp.array2d[int],
    stop_table: wp.array[Any],
    stop_entries: wp.array[Any],
    a: wp.array[Any],
    dt: Any,
    margin: Any,
    nodes: wp.array2d[Any],
    stops: wp.array2d[Any],
    jacobian: wp.array[Any],
    listed: wp.array[int],
):
    """Marks more stops as `listed`, which are all that the solver looks at, and returns how many.

    A stop joins them if it touches, or would at the accelerations `a` (spread to TWIST_CHANGE) and `margin` more speed.
    Marks, unlike a list of indices, let every example in a vector of lanes be at the same stop.
    """
    count = int(0)
    for s in range(listed.shape[0]):
        if listed[s] != 0:
            continue
        node = stop_table[s][NODE]
        arm = stops[s, ARM]
        velocity = stops[s, VELOCITY] + dt * stop_velocity(tree, node, arm, a, TWIST_CHANGE, nodes)
        if is_engaged(velocity - stops.dtype(margin), stops[s, GRIP], dt):
            listed[s] = 1
            count += 1
            stops[s, VELOCITY] = velocity
            last = stop_table[s][END] - 1
            deepest = stop_entries[last]
            if node < 0:
                jacobian[last] = arm
            while node > 0:
                i = last - deepest[DIAGONAL] + address[deepest[COLUMN], tree[node][DOF]]
                jacobian[i] += wp.cross(nodes[node, SPIN_AXIS], arm) + nodes[node, SLIDE_AXIS]
                arm += nodes[node, OFFSET]
                node = tree[node][PARENT]
    return count


@wp.func
def linearise_stops(
    stop_table: wp.array[Any],
    stop_entries: wp.array[Any],
    stop_shape: wp.array2d[Any],
    dt: Any,
    slip: Any,
    stops: wp.array2d[Any],
    jacobian: wp.array[Any],
    listed: wp.array[int],
    with_efforts: bool,
    matrix: wp.array[Any],
    efforts: wp.array[Any],
):
    """Adds the stops' joint efforts to `efforts`, and minus their Jacobian by the accelerations to `matrix`.

    All is computed in the matrix's precision.
    """
    for s in range(listed.shape[0]):
        if listed[s] != 0 and is_engaged(stops[s, VELOCITY], stops[s, GRIP], dt):
            velocity = wp.vector(stops[s, VELOCITY], dtype=matrix.dtype)
            grip = wp.vector(stops[s, GRIP], dtype=matrix.dtype)
            law = wp.vector(stop_shape[s, LAW], dtype=matrix.dtype)
            force, resistance = stop_force(velocity, grip, law, matrix.dtype(dt), matrix.dtype(slip))
            stop = stop_table[s]
            for i in range(stop[START], stop[END]):
                entry = stop_entries[i]
                rate = wp.vector(jacobian[i], dtype=matrix.dtype)
                if with_efforts:
                    efforts[entry[COLUMN]] += wp.dot(rate, force)
                response = resistance * (matrix.dtype(dt) * rate)
                shift = entry[DIAGONAL] - i
                for j in range(stop[START], i + 1):
                    matrix[j + shift] += wp.dot(wp.vector(jacobian[j], dtype=matrix.dtype), response)


@wp.func
def solve_linearised(
    rows: wp.array[int],
    entries: wp.array[Any],
    address: wp.array2d[int],
    stop_table: wp.array[Any],
    stop_entries: wp.array[Any],
    stop_shape: wp.array2d[Any],
    dt: Any,
    slip: Any,
    stops: wp.array2d[Any],
    jacobian: wp.array[Any],
    listed: wp.array[int],
    matrix: wp.array[Any],
    residual: wp.array[Any],
    with_efforts: bool,
    least_pivot: Any,
    hessian: wp.array[Any],
    floor: wp.array[Any],
    x: wp.array[Any],
):
    """Solves (`matrix` + the stops' resistance) x = the stops' efforts - `residual`, in the precision of `x`.

    The efforts count only `with_efforts`, and `hessian` and `floor` are room to work in. Returns the right side times
    `x`, or -1 if a pivot fell below the share `least_pivot` of what the stops added to its diagonal.
    """
    for e in range(matrix.shape[0]):
        hessian[e] = x.dtype(matrix[e])
    for k in range(x.shape[0]):
        x[k] = -x.dtype(residual[k])
    linearise_stops(stop_table, stop_entries, stop_shape, dt, slip, stops, jacobian, listed, with_efforts, hessian, x)
    has_stops = bool(False)
    for k in range(x.shape[0]):
        added = hessian[address[k, k]] - x.dtype(matrix[address[k, k]])
        floor[k] = x.dtype(least_pivot) * added
        has_stops = has_stops or added > x.dtype(0.0)
    product, has_failed = factor_and_solve(rows, entries, hessian, floor, x)
    return type(dt)(wp.where(has_failed and has_stops, x.dtype(-1.0), wp.abs(product)))


@wp.func
def measure_change(
    stop_table: wp.array[Any],
    stop_entries: wp.array[Any],
    change: wp.array[Any],
    dt: Any,
    slip: Any,
    stops: wp.array2d[Any],
    jacobian: wp.array[Any],
    listed: wp.array[int],
):
    """Stores what the accelerations `change` add to the stops' velocities.

    Returns the largest squared relative change at a stop that is engaged before or after it, or -1 if none is.
    """
    largest = type(dt)(-1.0)
    for s in range(listed.shape[0]):
        if listed[s] == 0:
            continue
        added = stops.dtype()
        for i in range(stop_table[s][START], stop_table[s][END]):
            added += jacobian[i] * change[stop_entries[i][COLUMN]]
        added *= dt
        stops[s, VELOCITY_CHANGE] = added
        velocity = stops[s, VELOCITY]
        grip = stops[s, GRIP]
        if is_engaged(velocity, grip, dt) or is_engaged(velocity + added, grip, dt):
            largest = wp.max(largest, wp.length_sq(added) / (wp.length_sq(velocity) + slip * slip))
    return largest


@wp.func
def search_line(
    first_slope: Any,
    body_slope: Any,
    body_curvature: Any,
    stop_shape: wp.array2d[Any],
    dt: Any,
    slip: Any,
    stops: wp.array2d[Any],
    listed: wp.array[int],
):
    """The share of a Newton step, at most 1, that about minimises the step's convex function.

    The bodies' part of that function is quadratic. Its slope is searched for a root by Newton's method in a bracket.
    """
    zero = type(dt)(0.0)
    low = type(dt)(0.0)
    high = type(dt)(1.0)
    length = type(dt)(1.0)
    flat = type(dt)(FLAT_ENOUGH) * wp.abs(first_slope)
    for attempt in range(SEARCH_STEPS):
        slope = body_slope + length * body_curvature
        curvature = body_curvature + zero
        for s in range(listed.shape[0]):
            if listed[s] == 0:
                continue
            added = stops[s, VELOCITY_CHANGE]
            velocity = stops[s, VELOCITY] + length * added
            if is_engaged(velocity, stops[s, GRIP], dt):
                force, resistance = stop_force(velocity, stops[s, GRIP], stop_shape[s, LAW], dt, slip)
                slope -= wp.dot(force, added) / dt
                curvature += wp.dot(added, resistance * added) / dt
        if not wp.abs(slope) > flat or (attempt == 0 and slope < zero):
            return length
        if slope < zero:
            low = length
        else:
            high = length
        length -= slope / curvature
        if not (low < length and length < high):
            length = type(dt)(0.5) * (low + high)
    return length


@wp.func
def stops_adjoint(
    tree: wp.array[Any],
    stop_table: wp.array[Any],
    stop_shape: wp.array2d[Any],
    friction: wp.array[Any],
    v: wp.array[Any],
    a: wp.array[Any],
    virtual: wp.array[Any],
    dt: Any,
    slip: Any,
    nodes: wp.array2d[Any],
    stops: wp.array2d[Any],
    listed: wp.array[int],
    adj_q: wp.array[Any],
    adj_v: wp.array[Any],
    adj_dt: wp.array[Any],
    adj_stiffness: wp.array[Any],
    adj_friction: wp.array[Any],
):
    """Differentiates minus the power of the stops' forces on the joint rates `virtual`, at fixed accelerations."""
    zero = type(dt)(0.0)
    up = nodes.dtype(zero, zero, type(dt)(1.0))
    for s in range(listed.shape[0]):
        if listed[s] == 0:
            continue
        velocity = stops[s, VELOCITY]
        grip = stops[s, GRIP]
        node = stop_table[s][NODE]
        arm = stops[s, ARM]
        law = stop_shape[s, LAW]
        moved = stop_velocity(tree, node, arm, virtual, VIRTUAL_TWIST, nodes)
        force, resistance = stop_force(velocity, grip, law, dt, slip)
        first = pressure(grip[DEPTH], -stop_velocity(tree, node, arm, v, TWIST, nodes)[2], law)
        last = pressure(grip[DEPTH] - dt * velocity[2], -velocity[2], law)
        sliding = velocity - up * velocity[2]
        by_load = wp.dot(moved, sliding) / wp.sqrt(wp.length_sq(sliding) + slip * slip)
        # Each of these holds the derivatives by the stiffness, by the depth and by the speed of going deeper.
        by_first = first * (by_load * friction[s])
        by_both = by_first - last * moved[2]
        adj_stiffness[s] += by_both[0]
        adj_friction[s] += by_load * grip[STIFFNESS] * first[0]
        by_depth = grip[STIFFNESS] * by_both[1]
        by_end = resistance * moved
        gained = stop_velocity(tree, node, arm, a, TWIST_CHANGE, nodes)
        adj_dt[0] += wp.dot(by_end, gained) + grip[STIFFNESS] * last[1] * velocity[2] * moved[2]
        by_start = by_end - up * (grip[STIFFNESS] * by_first[2])
        if node < 0:
            adj_q[tree[-node][COORDINATE]] -= arm[2] * by_depth
            adj_v[tree[-node][DOF]] += arm[2] * by_start[2]
        else:
            add_force(node, arm, -force, WRENCH, nodes)
            add_force(node, arm, by_start, ADJ_TWIST, nodes)
            add_force(node, arm, dt * by_end, ADJ_TWIST_CHANGE, nodes)
            by_arm = wp.cross(nodes[node, VIRTUAL_TWIST], force) + wp.cross(by_start, nodes[node, TWIST])
            by_arm += wp.cross(dt * by_end, nodes[node, TWIST_CHANGE]) - up * by_depth
            nodes[node, ADJ_TURN] += wp.cross(arm + up * law[RADIUS], by_arm)
            nodes[node, ADJ_POSITION] -= up * by_depth
