# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The cost of a configuration and its gradient."""

from typing import Any

import warp as wp

from warplayers.kinematics.fitting.structs import (
    NO_AXIS,
    Column,
    Layout,
    Node,
    Posture,
    Problem,
    Slopes,
    Twist,
    Wrench,
    real,
)
from warplayers.kinematics.frame_kernels import place_nodes, quaternion_at, rotated, store_unit, vector_part
from warplayers.robot.tables import Motion

BYSTANDER_MASS = 1e3
"""How much harder the pull is on a joint that moves no target, so that it gives way only where the others cannot."""


@wp.func
def widen(source: wp.array[Any], destination: wp.array[real]) -> None:
    for i in range(source.shape[0]):
        destination[i] = real(source[i])


@wp.func
def load_problem(given: Any, problem: Problem) -> None:
    """Axes and quaternions get unit length again, or the slopes would be right to only the caller's precision."""
    for i in range(given.nodes.shape[0]):
        node, wide = given.nodes[i], Node()
        wide.motion = node.motion
        wide.is_tilted = node.is_tilted
        wide.row = node.row
        wide.parent_row = node.parent_row
        wide.q_index = node.q_index
        wide.axis = wp.normalize(wp.vec3d(node.axis))
        wide.multiplier = real(node.multiplier)
        wide.offset = real(node.offset)
        problem.nodes[i] = wide
        position = wp.vec3d(wp.transform_get_translation(given.origins[i]))
        problem.origins[i] = wp.transformd(
            position, wp.normalize(wp.quatd(wp.transform_get_rotation(given.origins[i])))
        )
    for i in range(given.mass_centers.shape[0]):
        problem.mass_centers[i] = wp.vec3d(given.mass_centers[i])
    for i in range(given.offsets.shape[0]):
        offset = real(given.offsets[i])
        problem.offsets[i] = offset
        problem.lower[i] = real(given.lower[i]) + offset
        problem.upper[i] = real(given.upper[i]) + offset
        problem.initial[i] = real(given.initial[i]) + offset
        problem.rest[i] = real(given.rest[i]) + offset
    for i in range(given.position.shape[0]):
        problem.position[i] = wp.vec3d(given.position[i])
    for i in range(given.quaternion.shape[0]):
        problem.quaternion[i] = wp.quatd(given.quaternion[i])
    for i in range(given.center_of_mass.shape[0]):
        problem.center_of_mass[i] = wp.vec3d(given.center_of_mass[i])
        problem.mass_axes[i] = wp.vec3d(given.mass_axes[i])
    widen(given.mass_shares, problem.mass_shares)
    widen(given.rest_weights, problem.rest_weights)
    widen(given.weights, problem.weights)


@wp.func
def is_scalar(column: Column) -> bool:
    return column.motion == Motion.REVOLUTE or column.motion == Motion.PRISMATIC


@wp.func
def vector_at(values: wp.array[real], start: int) -> wp.vec3d:
    return wp.vec3d(values[start], values[start + 1], values[start + 2])


@wp.func
def advance(layout: Layout, q: wp.array[real], step: wp.array[real], moved: wp.array[real]) -> None:
    """Sets the entries of `moved` that have a column."""
    for c in range(layout.columns.shape[0]):
        column = layout.columns[c]
        if is_scalar(column):
            moved[column.q_index] = q[column.q_index] + step[c]
        elif column.motion == Motion.SPHERICAL:
            turn = wp.quaternion(vector_at(step, c), real(2.0))
            store_unit(moved, column.q_index, quaternion_at(q, column.q_index) * turn)


@wp.func
def rotation_vector(turn: wp.quatd) -> wp.vec3d:
    """`turn` may have any length. Near zero, a series takes the place of 0/0."""
    axis, cosine = vector_part(turn), turn[3]
    square = wp.length_sq(axis)
    if square < real(1e-10) * cosine * cosine:
        return axis * (real(2.0) / cosine * (real(1.0) - square / (real(3.0) * cosine * cosine)))
    sine = wp.sqrt(square)
    return axis * (wp.sign(cosine) * real(2.0) * wp.atan2(sine, wp.abs(cosine)) / sine)


@wp.func
def difference(layout: Layout, q: wp.array[real], anchor: wp.array[real], step: wp.array[real]) -> None:
    """The `step` from `anchor` to `q`."""
    for c in range(layout.columns.shape[0]):
        column = layout.columns[c]
        start = column.q_index
        if is_scalar(column):
            step[c] = q[start] - anchor[start]
        elif column.motion == Motion.SPHERICAL:
            turn = rotation_vector(wp.quat_inverse(quaternion_at(anchor, start)) * quaternion_at(q, start))
            for k in range(3):
                step[c + k] = turn[k]


@wp.func
def mass_point(layout: Layout, problem: Problem, posture: Posture, index: int) -> wp.vec3d:
    row = layout.mass_rows[index]
    return posture.poses.position[row] + rotated(posture.poses.quaternion[row], problem.mass_centers[index])


@wp.func(inline=False)
def measure(layout: Layout, problem: Problem, q: wp.array[real], posture: Posture) -> None:
    place_nodes(problem.nodes, problem.origins, q, posture.poses)
    links = problem.position.shape[0]
    for link in range(links):
        posture.errors[link] = posture.poses.position[link] - problem.position[link]
    for link in range(problem.quaternion.shape[0]):
        turn = posture.poses.quaternion[link] * wp.quat_inverse(problem.quaternion[link])
        posture.errors[links + link] = rotation_vector(turn)
    if problem.center_of_mass.shape[0] > 0:
        error = wp.vec3d()
        for i in range(layout.mass_rows.shape[0]):
            error += problem.mass_shares[i] * (mass_point(layout, problem, posture, i) - problem.center_of_mass[0])
        posture.errors[posture.errors.shape[0] - 1] = wp.cw_mul(problem.mass_axes[0], error)
    difference(layout, q, problem.rest, posture.from_rest)
    difference(layout, q, problem.initial, posture.from_initial)


@wp.func
def stiffness(problem: Problem, block: int) -> real:
    return problem.weights[block] * problem.weights[block]


@wp.func
def rest_stiffness(problem: Problem, column: int) -> real:
    return problem.rest_weights[column] * problem.rest_weights[column]


@wp.func
def pull_stiffness(layout: Layout, problem: Problem, column: int, pull: real) -> real:
    """A column that `rest` pulls on has no tie to break."""
    if problem.rest_weights[column] != real(0.0):
        return real(0.0)
    return wp.where(layout.columns[column].is_bystander, real(BYSTANDER_MASS) * pull, pull)


@wp.func
def velocity_at(twist: Twist, lever: wp.vec3d) -> wp.vec3d:
    return twist.linear + wp.cross(twist.angular, lever)


@wp.func
def find_twists(layout: Layout, problem: Problem, posture: Posture, slopes: Slopes) -> None:
    center = posture.poses.position[0]
    slopes.center[0] = center
    for a in range(layout.axes.shape[0]):
        node = problem.nodes[layout.axes[a].node]
        local = node.multiplier * node.axis
        if node.motion == Motion.SPHERICAL:
            local = wp.identity(3, real)[layout.axes[a].component]
        direction = rotated(posture.poses.quaternion[node.row], local)
        if node.motion == Motion.PRISMATIC:
            slopes.twists[a] = Twist(wp.vec3d(), direction)
        else:
            slopes.twists[a] = Twist(direction, wp.cross(posture.poses.position[node.row] - center, direction))
    for link in range(slopes.levers.shape[0]):
        slopes.levers[link] = posture.poses.position[link] - center


@wp.func
def add_wrench(slopes: Slopes, axis: int, force: wp.vec3d, torque: wp.vec3d) -> None:
    if axis != NO_AXIS:
        wrench = slopes.wrenches[axis]
        wrench.force += force
        wrench.torque += torque
        slopes.wrenches[axis] = wrench


@wp.func
def add_force(slopes: Slopes, axis: int, force: wp.vec3d, point: wp.vec3d) -> None:
    add_wrench(slopes, axis, force, wp.cross(point - slopes.center[0], force))


@wp.func
def add_link_forces(layout: Layout, problem: Problem, slopes: Slopes) -> None:
    """Half a squared angle has the rotation vector for its gradient, so a rotation's force is a plain torque."""
    links = problem.position.shape[0]
    for link in range(links):
        force = slopes.forces[link]
        torque = wp.cross(slopes.levers[link], force)
        if problem.quaternion.shape[0] > 0:
            torque += slopes.forces[links + link]
        add_wrench(slopes, layout.last_axis[link], force, torque)


@wp.func
def take_wrenches(layout: Layout, slopes: Slopes, efforts: wp.array[real]) -> None:
    """Adds what the wrenches do at each column, and leaves them zero."""
    for a in range(layout.axes.shape[0] - 1, -1, -1):
        axis, twist, wrench = layout.axes[a], slopes.twists[a], slopes.wrenches[a]
        effort = wp.dot(twist.linear, wrench.force) + wp.dot(twist.angular, wrench.torque)
        efforts[axis.column] = efforts[axis.column] + effort
        add_wrench(slopes, axis.previous, wrench.force, wrench.torque)
        slopes.wrenches[a] = Wrench()


@wp.func
def find_gradient(layout: Layout, problem: Problem, posture: Posture, pull: real, slopes: Slopes) -> None:
    """Leaves the gradient of the cost in `slopes.gradient`. `find_twists` must have run."""
    blocks = posture.errors.shape[0]
    for block in range(blocks):
        slopes.forces[block] = stiffness(problem, block) * posture.errors[block]
    add_link_forces(layout, problem, slopes)
    for i in range(layout.mass_rows.shape[0]):
        force = problem.mass_shares[i] * wp.cw_mul(problem.mass_axes[0], slopes.forces[blocks - 1])
        add_force(slopes, layout.last_axis[layout.mass_rows[i]], force, mass_point(layout, problem, posture, i))
    for c in range(layout.columns.shape[0]):
        to_rest = rest_stiffness(problem, c) * posture.from_rest[c]
        slopes.gradient[c] = to_rest + pull_stiffness(layout, problem, c, pull) * posture.from_initial[c]
    take_wrenches(layout, slopes, slopes.gradient)
