# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The Hessian of the cost, and what a step does to the errors.

Besides the Gauss-Newton term, the Hessian has the curvature of each error times its force. Those forces are the ones
expected after the latest step. So the method is Gauss-Newton's where the targets can be met, and Newton's where not.

An axis `j` turns each axis `i` below it. So the second derivative of a point is `cross(angular_j, velocity_i)`, and
that of a rotation vector is `cross(angular_j, angular_i) / 2`. Each is `angular_j` times something that belongs to `i`
alone: its *bend*.
"""

import warp as wp

from warplayers.kinematics.fitting.structs import (
    NO_AXIS,
    Curvature,
    Layout,
    Load,
    Posture,
    Problem,
    Program,
    Slopes,
    Twist,
    real,
)
from warplayers.kinematics.fitting.target_kernels import (
    add_link_forces,
    mass_point,
    pull_stiffness,
    rest_stiffness,
    stiffness,
    take_wrenches,
    vector_at,
    velocity_at,
)
from warplayers.kinematics.frame_kernels import copy
from warplayers.robot.tables import Motion


@wp.func
def angle_hessian(turn: wp.vec3d) -> wp.mat33d:
    """That of half the squared angle of the rotation vector `turn`, with respect to a further turn."""
    square = wp.length_sq(turn)
    loss = real(1.0 / 12.0)
    if square > real(1e-6):
        half = real(0.5) * wp.sqrt(square)
        loss = (real(1.0) - half / wp.tan(half)) / square
    return wp.diag(wp.vec3d(real(1.0) - loss * square)) + loss * wp.outer(turn, turn)


@wp.func
def add_entry(hessian: wp.array2d[real], layout: Layout, first: int, second: int, value: real) -> None:
    """Adds a value for two axes, and so for their reverse. With a mimic joint, both may fall on the diagonal."""
    i, j = layout.axes[first].column, layout.axes[second].column
    copies = wp.where(i == j and first != second, real(2.0), real(1.0))
    hessian[wp.max(i, j), wp.min(i, j)] = hessian[wp.max(i, j), wp.min(i, j)] + copies * value


@wp.func
def add_load(curvature: Curvature, axis: int, load: Load) -> None:
    if axis != NO_AXIS:
        total = curvature.loads[axis]
        total.mass += load.mass
        total.moment += load.moment
        total.inertia += load.inertia
        total.force += load.force
        total.force_moment += load.force_moment
        total.torque += load.torque
        curvature.loads[axis] = total


@wp.func
def link_load(problem: Problem, posture: Posture, slopes: Slopes, curvature: Curvature, link: int) -> Load:
    lever, mass = slopes.levers[link], stiffness(problem, link)
    load = Load()
    load.mass = mass
    load.moment = mass * lever
    load.inertia = mass * (wp.diag(wp.vec3d(wp.length_sq(lever))) - wp.outer(lever, lever))
    load.force = mass * curvature.expected[link]
    load.force_moment = wp.outer(lever, load.force)
    if problem.quaternion.shape[0] > 0:
        block = problem.position.shape[0] + link
        load.inertia += stiffness(problem, block) * angle_hessian(posture.errors[block])
        load.torque = stiffness(problem, block) * curvature.expected[block]
    return load


@wp.func
def find_mass_rates(layout: Layout, problem: Problem, posture: Posture, slopes: Slopes, curvature: Curvature) -> None:
    """Leaves each axis's load with the share of the mass below it, and that share's moment."""
    for a in range(layout.axes.shape[0]):
        curvature.loads[a] = Load()
    for c in range(layout.columns.shape[0]):
        slopes.mass_rates[c] = wp.vec3d()
    for i in range(layout.mass_rows.shape[0]):
        load = Load()
        load.mass = problem.mass_shares[i]
        load.moment = load.mass * (mass_point(layout, problem, posture, i) - slopes.center[0])
        add_load(curvature, layout.last_axis[layout.mass_rows[i]], load)
    for a in range(layout.axes.shape[0] - 1, -1, -1):
        axis, twist, below = layout.axes[a], slopes.twists[a], curvature.loads[a]
        rate = below.mass * twist.linear + wp.cross(twist.angular, below.moment)
        slopes.mass_rates[axis.column] = slopes.mass_rates[axis.column] + wp.cw_mul(problem.mass_axes[0], rate)
        add_load(curvature, axis.previous, below)


@wp.func
def bend_of(twist: Twist, force: wp.vec3d, force_moment: wp.mat33d) -> wp.vec3d:
    return wp.cross(twist.linear, force) + force_moment * twist.angular - wp.trace(force_moment) * twist.angular


@wp.func
def add_center_of_mass(
    layout: Layout, problem: Problem, posture: Posture, slopes: Slopes, curvature: Curvature, hessian: wp.array2d[real]
) -> None:
    """Its error couples all columns, so it is no load. Its curvature goes into the bends."""
    block = posture.errors.shape[0] - 1
    find_mass_rates(layout, problem, posture, slopes, curvature)
    force = stiffness(problem, block) * wp.cw_mul(problem.mass_axes[0], curvature.expected[block])
    for a in range(layout.axes.shape[0]):
        below = curvature.loads[a]
        curvature.bends[a] = bend_of(slopes.twists[a], below.mass * force, wp.outer(below.moment, force))
    for i in range(layout.columns.shape[0]):
        rate = stiffness(problem, block) * slopes.mass_rates[i]
        for j in range(i + 1):
            hessian[i, j] = hessian[i, j] + wp.dot(rate, slopes.mass_rates[j])


@wp.func
def add_springs(layout: Layout, problem: Problem, posture: Posture, pull: real, hessian: wp.array2d[real]) -> None:
    for c in range(layout.columns.shape[0]):
        to_rest, to_initial = rest_stiffness(problem, c), pull_stiffness(layout, problem, c, pull)
        if layout.columns[c].motion == Motion.SPHERICAL:
            block = to_rest * angle_hessian(vector_at(posture.from_rest, c))
            block += to_initial * angle_hessian(vector_at(posture.from_initial, c))
            for i in range(3):
                for j in range(3):
                    hessian[c + i, c + j] = hessian[c + i, c + j] + block[i, j]
        elif layout.columns[c].motion != Motion.FIXED:
            hessian[c, c] = hessian[c, c] + to_rest + to_initial


@wp.func(inline=False)
def find_hessian(
    layout: Layout,
    problem: Problem,
    posture: Posture,
    slopes: Slopes,
    pull: real,
    curvature: Curvature,
    hessian: wp.array2d[real],
) -> None:
    for i in range(hessian.shape[0]):
        for j in range(hessian.shape[1]):
            hessian[i, j] = real(0.0)
    for block in range(posture.errors.shape[0]):
        curvature.errors[block] = posture.errors[block]
    for a in range(layout.axes.shape[0]):
        curvature.bends[a] = wp.vec3d()
    add_springs(layout, problem, posture, pull, hessian)
    if problem.center_of_mass.shape[0] > 0:
        add_center_of_mass(layout, problem, posture, slopes, curvature, hessian)

    for a in range(layout.axes.shape[0]):
        curvature.loads[a] = Load()
    for link in range(problem.position.shape[0]):
        add_load(curvature, layout.last_axis[link], link_load(problem, posture, slopes, curvature, link))
    for a in range(layout.axes.shape[0] - 1, -1, -1):
        twist, load = slopes.twists[a], curvature.loads[a]
        bend = bend_of(twist, load.force, load.force_moment) + real(0.5) * wp.cross(twist.angular, load.torque)
        curvature.bends[a] = curvature.bends[a] + bend
        add_load(curvature, layout.axes[a].previous, load)

    for a in range(layout.axes.shape[0]):
        twist, load, bend = slopes.twists[a], curvature.loads[a], curvature.bends[a]
        linear = load.mass * twist.linear + wp.cross(twist.angular, load.moment)
        angular = load.inertia * twist.angular + wp.cross(load.moment, twist.linear) + bend
        above = int(a)
        while above != NO_AXIS:
            other = slopes.twists[above]
            value = wp.dot(other.linear, linear) + wp.dot(other.angular, angular)
            if layout.axes[above].node == layout.axes[a].node:  # No axis of a ball is above another.
                value += real(0.5) * (wp.dot(twist.angular, curvature.bends[above]) - wp.dot(other.angular, bend))
            add_entry(hessian, layout, a, above, value)
            above = layout.axes[above].previous


@wp.func
def motion_of(curvature: Curvature, axis: int) -> Twist:
    if axis == NO_AXIS:
        return Twist()
    return curvature.motions[axis]


@wp.func
def find_motions(layout: Layout, slopes: Slopes, step: wp.array[real], curvature: Curvature) -> None:
    for a in range(layout.axes.shape[0]):
        speed, twist, above = (
            step[layout.axes[a].column],
            slopes.twists[a],
            motion_of(curvature, layout.axes[a].previous),
        )
        curvature.motions[a] = Twist(above.angular + speed * twist.angular, above.linear + speed * twist.linear)


@wp.func(inline=False)
def extrapolate(
    layout: Layout,
    problem: Problem,
    slopes: Slopes,
    step: wp.array[real],
    curvature: Curvature,
    errors: wp.array[wp.vec3d],
) -> None:
    """The `errors` after a step, to first order."""
    find_motions(layout, slopes, step, curvature)
    links = problem.position.shape[0]
    for link in range(links):
        motion = motion_of(curvature, layout.last_axis[link])
        errors[link] = curvature.errors[link] + velocity_at(motion, slopes.levers[link])
        if problem.quaternion.shape[0] > 0:
            turn = curvature.errors[links + link]
            change = angle_hessian(turn) * motion.angular + real(0.5) * wp.cross(motion.angular, turn)
            errors[links + link] = turn + change
    if problem.center_of_mass.shape[0] > 0:
        block = curvature.errors.shape[0] - 1
        error = wp.vec3d(curvature.errors[block])
        for c in range(step.shape[0]):
            error += step[c] * slopes.mass_rates[c]
        errors[block] = error


@wp.func
def add_efforts(layout: Layout, problem: Problem, slopes: Slopes, efforts: wp.array[real]) -> None:
    """Adds what `slopes.forces` do at each column. `find_hessian` must have left the centre of mass's rates."""
    for c in range(efforts.shape[0]):
        efforts[c] = efforts[c] + wp.dot(slopes.mass_rates[c], slopes.forces[slopes.forces.shape[0] - 1])
    add_link_forces(layout, problem, slopes)
    take_wrenches(layout, slopes, efforts)


@wp.func
def correct_gradient(
    layout: Layout, problem: Problem, trial: Posture, slopes: Slopes, curvature: Curvature, program: Program
) -> None:
    """Adds to the errors what the trial showed beyond first order, so that the next step makes up for it."""
    extrapolate(layout, problem, slopes, program.step, curvature, slopes.forces)
    for block in range(trial.errors.shape[0]):
        slopes.forces[block] = stiffness(problem, block) * (trial.errors[block] - slopes.forces[block])
    copy(slopes.gradient, program.gradient)
    add_efforts(layout, problem, slopes, program.gradient)
