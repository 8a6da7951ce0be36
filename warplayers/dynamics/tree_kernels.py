# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator"
"""The Newton-Euler sweeps over an aligned tree, and their adjoints. `structs.py` describes the arguments.

Node 0 is the world, and every other node has one degree of freedom along or about its own z axis. All vectors are
in the world's axes but refer to their node's origin. So they pass between nodes without a rotation, and float32
loses nothing on a light finger of a robot that is far from the origin.
"""

from typing import Any

import warp as wp

from warplayers.robot.tables import Motion


@wp.func
def ball_quaternion(q: wp.array[Any], first: int):
    return wp.quaternion(q[first], q[first + 1], q[first + 2], q[first + 3])


@wp.func
def pose_nodes(tree: wp.array[Any], q: wp.array[Any], posed: Any):
    """In the precision of `posed`."""
    posed.axes[0] = posed.axes.dtype(tree[0].origin_axes)
    for i in range(1, tree.shape[0]):
        node = tree[i]
        parent_axes = posed.axes[node.parent]
        axes = type(parent_axes)(node.origin_axes) * parent_axes
        offset = posed.offset.dtype(node.origin_position) * parent_axes
        value, multiplier = offset.dtype(q[node.q_index]), offset.dtype(node.multiplier)
        if node.motion == Motion.PRISMATIC:
            slide = multiplier * axes[2]
            posed.slide_axis[i] = slide
            offset += slide * value
        else:
            if node.motion == Motion.REVOLUTE:
                angle = multiplier * value
                cosine = wp.cos(angle)
                sine = wp.sin(angle)
                axes = wp.matrix_from_rows(
                    cosine * axes[0] + sine * axes[1], cosine * axes[1] - sine * axes[0], axes[2]
                )
            elif node.motion == Motion.SPHERICAL:
                turn = wp.quaternion(ball_quaternion(q, node.q_index), dtype=offset.dtype)
                axes = wp.transpose(wp.quat_to_matrix(turn / wp.length(turn))) * axes
            posed.spin_axis[i] = multiplier * axes[2]
        posed.axes[i] = axes
        posed.offset[i] = offset
        posed.position[i] = posed.position[node.parent] + offset


@wp.func
def turn_bodies(bodies: Any, posed: Any):
    """Turns the nodes' first moments of mass and their inertias into the world's axes."""
    for i in range(1, bodies.mass.shape[0]):
        axes = posed.axes[i]
        posed.inertia[i] = wp.transpose(axes) * bodies.inertia[i] * axes
        posed.moment[i] = bodies.moment[i] * axes


@wp.func
def accelerate(
    tree: wp.array[Any], mass: wp.array[Any], gravity: Any, v: wp.array[Any], a: wp.array[Any], posed: Any, moving: Any
):
    """Finds each node's motion, and the wrench that its own mass needs for that motion."""
    moving.acceleration[0] = -gravity
    for i in range(1, tree.shape[0]):
        node = tree[i]
        rate = v[node.v_index]
        change = a[node.v_index]
        spin = posed.spin_axis[i]
        slide = posed.slide_axis[i]
        offset = posed.offset[i]
        omega = moving.omega[node.parent]
        alpha = moving.alpha[node.parent]
        swept = wp.cross(omega, offset) + slide * (rate + rate)
        linear = moving.acceleration[node.parent] + wp.cross(alpha, offset) + wp.cross(omega, swept) + slide * change
        alpha += spin * change + wp.cross(moving.omega[node.carrier], spin * rate)
        omega += spin * rate
        moving.omega[i] = omega
        moving.alpha[i] = alpha
        moving.acceleration[i] = linear
        moment = posed.moment[i]
        inertia = posed.inertia[i]
        moving.wrench.angular[i] = inertia * alpha + wp.cross(omega, inertia * omega) + wp.cross(moment, linear)
        moving.wrench.linear[i] = mass[i] * linear + wp.cross(alpha, moment) + wp.cross(omega, wp.cross(omega, moment))


@wp.func
def spread(tree: wp.array[Any], posed: Any, rates: wp.array[Any], twists: Any):
    """Stores in `twists` how the nodes move at the joint rates `rates`."""
    for i in range(1, tree.shape[0]):
        node = tree[i]
        angular = twists.angular[node.parent]
        rate = angular.dtype(rates[node.v_index])
        linear = twists.linear[node.parent] + wp.cross(angular, posed.offset[i])
        twists.angular[i] = angular + posed.spin_axis[i] * rate
        twists.linear[i] = linear + posed.slide_axis[i] * rate


@wp.func
def gather(tree: wp.array[Any], posed: Any, wrenches: Any, efforts: wp.array[Any]):
    """The transpose of `spread`: sums `wrenches` over subtrees, and adds the joints' share to `efforts`."""
    for i in range(tree.shape[0] - 1, 0, -1):
        node = tree[i]
        torque = wrenches.angular[i]
        force = wrenches.linear[i]
        efforts[node.v_index] += wp.dot(posed.spin_axis[i], torque) + wp.dot(posed.slide_axis[i], force)
        wrenches.angular[node.parent] += torque + wp.cross(posed.offset[i], force)
        wrenches.linear[node.parent] += force


@wp.func
def point_velocity(twists: Any, node: int, arm: Any):
    return twists.linear[node] + wp.cross(twists.angular[node], arm)


@wp.func
def add_force(wrenches: Any, node: int, arm: Any, force: Any):
    wrenches.angular[node] += wp.cross(arm, force)
    wrenches.linear[node] += force


@wp.func
def apply_loads(points: wp.array[Any], loads: Any, posed: Any, wrenches: Any):
    """Takes from `wrenches` what the external `loads` on the nodes' `points` supply."""
    for k in range(points.shape[0]):
        node = points[k].node
        add_force(wrenches, node, points[k].position * posed.axes[node], -loads.linear[k])
        wrenches.angular[node] -= loads.angular[k]


@wp.func
def loads_adjoint(points: wp.array[Any], loads: Any, posed: Any, virtual: Any, adj: Any, adj_loads: Any):
    """Differentiates minus the power of the loads on the twists `virtual`."""
    for k in range(points.shape[0]):
        node = points[k].node
        arm = points[k].position * posed.axes[node]
        adj.turn[node] += wp.cross(arm, wp.cross(virtual.angular[node], loads.linear[k]))
        adj_loads.linear[k] -= point_velocity(virtual, node, arm)
        adj_loads.angular[k] -= virtual.angular[node]


@wp.func
def power_adjoint(tree: wp.array[Any], posed: Any, rates: wp.array[Any], twists: Any, wrenches: Any, adj: Any):
    """How the power of gathered `wrenches` on the `twists` of `rates` depends on the joints' axes and offsets."""
    for i in range(1, tree.shape[0]):
        node = tree[i]
        force = wrenches.linear[i]
        turn = wp.cross(posed.spin_axis[i], wrenches.angular[i]) + wp.cross(posed.slide_axis[i], force)
        adj.turn[i] += turn * rates[node.v_index]
        adj.offset[i] += wp.cross(force, twists.angular[node.parent])


@wp.func
def inertia_adjoint(mass: wp.array[Any], posed: Any, moving: Any, virtual: Any, adj: Any, adj_bodies: Any):
    """Differentiates the power of each node's own wrench (see `accelerate`) on its twist in `virtual`."""
    for i in range(1, mass.shape[0]):
        angular = virtual.angular[i]
        linear = virtual.linear[i]
        omega = moving.omega[i]
        alpha = moving.alpha[i]
        acceleration = moving.acceleration[i]
        moment = posed.moment[i]
        axes = posed.axes[i]
        inertia = posed.inertia[i]
        # The inertia enters the power as angular . (I alpha) + gyro . (I omega).
        gyro = wp.cross(angular, omega)
        swing = wp.cross(linear, omega)
        i_angular = inertia * angular
        i_omega = inertia * omega
        i_gyro = inertia * gyro
        centripetal = wp.cross(wp.cross(omega, moment), linear) + wp.cross(moment, swing)
        adj.omega[i] = wp.cross(i_omega, angular) + i_gyro + centripetal
        adj.alpha[i] = i_angular + wp.cross(moment, linear)
        adj.acceleration[i] = mass[i] * linear + wp.cross(angular, moment)
        pull = wp.cross(linear, alpha) + wp.cross(acceleration, angular) + wp.cross(swing, omega)
        turn = wp.cross(inertia * alpha, angular) + wp.cross(i_angular, alpha)
        adj.turn[i] += turn + wp.cross(i_omega, gyro) + wp.cross(i_gyro, omega) + wp.cross(moment, pull)
        adj_bodies.mass[i] += wp.dot(linear, acceleration)
        adj_bodies.moment[i] += axes * pull
        adj_bodies.inertia[i] += wp.outer(axes * angular, axes * alpha) + wp.outer(axes * gyro, axes * omega)


@wp.func
def motion_adjoint(
    tree: wp.array[Any],
    v: wp.array[Any],
    a: wp.array[Any],
    posed: Any,
    moving: Any,
    adj: Any,
    adj_v: wp.array[Any],
    adj_a: wp.array[Any],
):
    """Runs `accelerate` in reverse. The gradient for gravity is then minus `adj.acceleration[0]`."""
    for i in range(tree.shape[0] - 1, 0, -1):
        node = tree[i]
        parent = node.parent
        rate = v[node.v_index]
        change = a[node.v_index]
        spin = posed.spin_axis[i]
        slide = posed.slide_axis[i]
        offset = posed.offset[i]
        omega = moving.omega[parent]
        by_omega = adj.omega[i]
        by_alpha = adj.alpha[i]
        by_linear = adj.acceleration[i]
        swept = wp.cross(omega, offset) + slide * (rate + rate)
        by_swept = wp.cross(by_linear, omega)
        by_spin_rate = by_omega + wp.cross(by_alpha, moving.omega[node.carrier])
        by_slide_rate = by_swept + by_swept
        adj.acceleration[parent] += by_linear
        adj.alpha[parent] += by_alpha + wp.cross(offset, by_linear)
        adj.omega[parent] += by_omega + wp.cross(swept, by_linear) + wp.cross(offset, by_swept)
        adj.omega[node.carrier] += wp.cross(spin * rate, by_alpha)
        adj_v[node.v_index] += wp.dot(spin, by_spin_rate) + wp.dot(slide, by_slide_rate)
        adj_a[node.v_index] += wp.dot(spin, by_alpha) + wp.dot(slide, by_linear)
        adj.offset[i] += wp.cross(by_linear, moving.alpha[parent]) + wp.cross(by_swept, omega)
        turn = wp.cross(spin, by_spin_rate * rate + by_alpha * change)
        adj.turn[i] += turn + wp.cross(slide, by_slide_rate * rate + by_linear * change)


@wp.func
def pose_adjoint(tree: wp.array[Any], q: wp.array[Any], posed: Any, adj: Any, adj_q: wp.array[Any]):
    """Runs `pose_nodes` in reverse."""
    for i in range(tree.shape[0] - 1, 0, -1):
        node = tree[i]
        parent = node.parent
        turn = adj.turn[i]
        by_position = adj.position[i]
        by_offset = adj.offset[i] + by_position
        adj.position[parent] += by_position
        adj.turn[parent] += turn + wp.cross(posed.offset[i], by_offset)
        if node.motion == Motion.SPHERICAL:
            # A change dq turns the child, in its own axes, by twice the vector part of conj(q) dq / |q|^2.
            quaternion = ball_quaternion(q, node.q_index)
            local = posed.axes[i] * (turn + turn) / wp.length_sq(quaternion)
            by_quaternion = quaternion * wp.quaternion(local, q.dtype(0.0))
            for k in range(4):
                adj_q[node.q_index + k] += by_quaternion[k]
        elif node.motion != Motion.FIXED:
            adj_q[node.q_index] += wp.dot(posed.spin_axis[i], turn) + wp.dot(posed.slide_axis[i], by_offset)
