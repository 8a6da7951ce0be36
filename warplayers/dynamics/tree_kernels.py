# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator"
"""The Newton-Euler sweeps over a tree of nodes, and their adjoints.

Node 0 is the world, and every other node has one degree of freedom along or about its own z axis. All vectors are
in the world's axes but refer to their node's origin. So they pass between nodes without a rotation, and float32
loses nothing on a light finger of a robot that is far from the origin.
"""

from typing import Any

import warp as wp

# The columns of `tree`. A node's carrier is the node that its joint is mounted on: its parent, except within a ball.
PARENT, CARRIER, KIND, COORDINATE, DOF = range(5)
# The kinds of node. A ball joint is a BALL, which applies the quaternion, and two BALL_AXIS nodes, which never turn.
SLIDE, HINGE, BALL, BALL_AXIS = range(4)

# The columns of the scratch array `frames`. The rows of AXES are the node's axes.
AXES, INERTIA, SUBTREE_INERTIA = range(3)
FRAME_COLUMNS = 3

# The columns of the scratch array `nodes`. One of the two joint axes is zero, and the other includes a mimic's gain.
SPIN_AXIS, SLIDE_AXIS, OFFSET, POSITION, MOMENT, OMEGA, ALPHA, ACCELERATION = range(8)
# A twist or a wrench takes two columns: the angular part, then the linear one.
WRENCH, TWIST, TWIST_CHANGE = range(8, 14, 2)
SUBTREE_MASS, SUBTREE_MOMENT = range(14, 16)
VIRTUAL_TWIST, ADJ_TWIST, ADJ_TWIST_CHANGE = range(16, 22, 2)
# ADJ_TURN is the gradient for a small rotation of the node: the sum of x cross adj_x over what is fixed in it.
ADJ_OMEGA, ADJ_ALPHA, ADJ_ACCELERATION, ADJ_OFFSET, ADJ_POSITION, ADJ_TURN = range(22, 28)
NODE_COLUMNS = 28


@wp.func
def ball_quaternion(q: wp.array[Any], first: int):
    return wp.quaternion(q[first], q[first + 1], q[first + 2], q[first + 3])


@wp.func
def place(
    tree: wp.array[Any],
    origin_axes: wp.array[Any],
    origin_position: wp.array[Any],
    gain: wp.array[Any],
    moment: wp.array[Any],
    inertia: wp.array[Any],
    q: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
):
    """Poses the nodes, and turns their first moments of mass and their inertias into the world's axes."""
    frames[0, AXES] = origin_axes[0]
    for i in range(1, tree.shape[0]):
        joint = tree[i]
        parent = joint[PARENT]
        parent_axes = frames[parent, AXES]
        axes = origin_axes[i] * parent_axes
        offset = origin_position[i] * parent_axes
        value = q[joint[COORDINATE]]
        if joint[KIND] == SLIDE:
            slide = gain[i] * axes[2]
            nodes[i, SLIDE_AXIS] = slide
            offset += slide * value
        else:
            if joint[KIND] == HINGE:
                angle = gain[i] * value
                cosine = wp.cos(angle)
                sine = wp.sin(angle)
                axes = wp.matrix_from_rows(
                    cosine * axes[0] + sine * axes[1], cosine * axes[1] - sine * axes[0], axes[2]
                )
            elif joint[KIND] == BALL:
                turn = ball_quaternion(q, joint[COORDINATE])
                axes = wp.transpose(wp.quat_to_matrix(turn / wp.length(turn))) * axes
            nodes[i, SPIN_AXIS] = gain[i] * axes[2]
        frames[i, AXES] = axes
        frames[i, INERTIA] = wp.transpose(axes) * inertia[i] * axes
        nodes[i, OFFSET] = offset
        nodes[i, POSITION] = nodes[parent, POSITION] + offset
        nodes[i, MOMENT] = moment[i] * axes


@wp.func
def accelerate(
    tree: wp.array[Any],
    mass: wp.array[Any],
    gravity: Any,
    v: wp.array[Any],
    a: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
):
    """Finds each node's motion, and adds the wrench that its own mass needs for that motion to WRENCH."""
    nodes[0, ACCELERATION] = -gravity
    for i in range(1, tree.shape[0]):
        joint = tree[i]
        parent = joint[PARENT]
        rate = v[joint[DOF]]
        change = a[joint[DOF]]
        spin = nodes[i, SPIN_AXIS]
        slide = nodes[i, SLIDE_AXIS]
        offset = nodes[i, OFFSET]
        omega = nodes[parent, OMEGA]
        alpha = nodes[parent, ALPHA]
        swept = wp.cross(omega, offset) + slide * (rate + rate)
        linear = nodes[parent, ACCELERATION] + wp.cross(alpha, offset) + wp.cross(omega, swept) + slide * change
        alpha += spin * change + wp.cross(nodes[joint[CARRIER], OMEGA], spin * rate)
        omega += spin * rate
        nodes[i, OMEGA] = omega
        nodes[i, ALPHA] = alpha
        nodes[i, ACCELERATION] = linear
        moment = nodes[i, MOMENT]
        inertia = frames[i, INERTIA]
        nodes[i, WRENCH] += inertia * alpha + wp.cross(omega, inertia * omega) + wp.cross(moment, linear)
        nodes[i, WRENCH + 1] += mass[i] * linear + wp.cross(alpha, moment) + wp.cross(omega, wp.cross(omega, moment))


@wp.func
def spread(tree: wp.array[Any], rates: wp.array[Any], twist: int, nodes: wp.array2d[Any]):
    """Stores in the columns `twist` how the nodes move at the joint rates `rates`."""
    for i in range(1, tree.shape[0]):
        joint = tree[i]
        rate = rates[joint[DOF]]
        angular = nodes[joint[PARENT], twist]
        linear = nodes[joint[PARENT], twist + 1] + wp.cross(angular, nodes[i, OFFSET])
        nodes[i, twist] = angular + nodes[i, SPIN_AXIS] * rate
        nodes[i, twist + 1] = linear + nodes[i, SLIDE_AXIS] * rate


@wp.func
def gather(tree: wp.array[Any], wrench: int, nodes: wp.array2d[Any], efforts: wp.array[Any]):
    """The transpose of `spread`: sums the columns `wrench` over subtrees, and adds the joints' share to `efforts`."""
    for i in range(tree.shape[0] - 1, 0, -1):
        joint = tree[i]
        torque = nodes[i, wrench]
        force = nodes[i, wrench + 1]
        efforts[joint[DOF]] += wp.dot(nodes[i, SPIN_AXIS], torque) + wp.dot(nodes[i, SLIDE_AXIS], force)
        nodes[joint[PARENT], wrench] += torque + wp.cross(nodes[i, OFFSET], force)
        nodes[joint[PARENT], wrench + 1] += force


@wp.func
def point_velocity(node: int, arm: Any, twist: int, nodes: wp.array2d[Any]):
    return nodes[node, twist + 1] + wp.cross(nodes[node, twist], arm)


@wp.func
def add_force(node: int, arm: Any, force: Any, wrench: int, nodes: wp.array2d[Any]):
    nodes[node, wrench] += wp.cross(arm, force)
    nodes[node, wrench + 1] += force


@wp.func
def apply_loads(
    load_node: wp.array[int],
    load_point: wp.array[Any],
    loads: wp.array2d[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
):
    """Takes from WRENCH what external forces `loads[:, 0]` and torques `loads[:, 1]` supply."""
    for k in range(load_node.shape[0]):
        node = load_node[k]
        add_force(node, load_point[k] * frames[node, AXES], -loads[k, 0], WRENCH, nodes)
        nodes[node, WRENCH] -= loads[k, 1]


@wp.func
def loads_adjoint(
    load_node: wp.array[int],
    load_point: wp.array[Any],
    loads: wp.array2d[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
    adj_loads: wp.array2d[Any],
):
    """Differentiates minus the power of the loads on VIRTUAL_TWIST."""
    for k in range(load_node.shape[0]):
        node = load_node[k]
        arm = load_point[k] * frames[node, AXES]
        nodes[node, ADJ_TURN] += wp.cross(arm, wp.cross(nodes[node, VIRTUAL_TWIST], loads[k, 0]))
        adj_loads[k, 0] -= point_velocity(node, arm, VIRTUAL_TWIST, nodes)
        adj_loads[k, 1] -= nodes[node, VIRTUAL_TWIST]


@wp.func
def power_adjoint(tree: wp.array[Any], rates: wp.array[Any], twist: int, wrench: int, nodes: wp.array2d[Any]):
    """How the power of gathered wrenches on the twists of `rates` depends on the joints' axes and offsets."""
    for i in range(1, tree.shape[0]):
        joint = tree[i]
        force = nodes[i, wrench + 1]
        turn = wp.cross(nodes[i, SPIN_AXIS], nodes[i, wrench]) + wp.cross(nodes[i, SLIDE_AXIS], force)
        nodes[i, ADJ_TURN] += turn * rates[joint[DOF]]
        nodes[i, ADJ_OFFSET] += wp.cross(force, nodes[joint[PARENT], twist])


@wp.func
def inertia_adjoint(
    mass: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
    adj_mass: wp.array[Any],
    adj_moment: wp.array[Any],
    adj_inertia: wp.array[Any],
):
    """Differentiates the power of each node's own wrench (see `accelerate`) on its VIRTUAL_TWIST."""
    for i in range(1, mass.shape[0]):
        angular = nodes[i, VIRTUAL_TWIST]
        linear = nodes[i, VIRTUAL_TWIST + 1]
        omega = nodes[i, OMEGA]
        alpha = nodes[i, ALPHA]
        acceleration = nodes[i, ACCELERATION]
        moment = nodes[i, MOMENT]
        axes = frames[i, AXES]
        inertia = frames[i, INERTIA]
        # The inertia enters the power as angular . (I alpha) + gyro . (I omega).
        gyro = wp.cross(angular, omega)
        swing = wp.cross(linear, omega)
        i_angular = inertia * angular
        i_omega = inertia * omega
        i_gyro = inertia * gyro
        centripetal = wp.cross(wp.cross(omega, moment), linear) + wp.cross(moment, swing)
        nodes[i, ADJ_OMEGA] = wp.cross(i_omega, angular) + i_gyro + centripetal
        nodes[i, ADJ_ALPHA] = i_angular + wp.cross(moment, linear)
        nodes[i, ADJ_ACCELERATION] = mass[i] * linear + wp.cross(angular, moment)
        pull = wp.cross(linear, alpha) + wp.cross(acceleration, angular) + wp.cross(swing, omega)
        turn = wp.cross(inertia * alpha, angular) + wp.cross(i_angular, alpha)
        nodes[i, ADJ_TURN] += turn + wp.cross(i_omega, gyro) + wp.cross(i_gyro, omega) + wp.cross(moment, pull)
        adj_mass[i] += wp.dot(linear, acceleration)
        adj_moment[i] += axes * pull
        adj_inertia[i] += wp.outer(axes * angular, axes * alpha) + wp.outer(axes * gyro, axes * omega)


@wp.func
def motion_adjoint(
    tree: wp.array[Any],
    q: wp.array[Any],
    v: wp.array[Any],
    a: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
    adj_q: wp.array[Any],
    adj_v: wp.array[Any],
    adj_a: wp.array[Any],
):
    """Runs `accelerate` and `place` in reverse, from the adjoint columns of `nodes` to the joints."""
    for i in range(tree.shape[0] - 1, 0, -1):
        joint = tree[i]
        parent = joint[PARENT]
        dof = joint[DOF]
        rate = v[dof]
        change = a[dof]
        spin = nodes[i, SPIN_AXIS]
        slide = nodes[i, SLIDE_AXIS]
        offset = nodes[i, OFFSET]
        omega = nodes[parent, OMEGA]
        by_omega = nodes[i, ADJ_OMEGA]
        by_alpha = nodes[i, ADJ_ALPHA]
        by_linear = nodes[i, ADJ_ACCELERATION]
        swept = wp.cross(omega, offset) + slide * (rate + rate)
        by_swept = wp.cross(by_linear, omega)
        by_spin_rate = by_omega + wp.cross(by_alpha, nodes[joint[CARRIER], OMEGA])
        by_slide_rate = by_swept + by_swept
        nodes[parent, ADJ_ACCELERATION] += by_linear
        nodes[parent, ADJ_ALPHA] += by_alpha + wp.cross(offset, by_linear)
        nodes[parent, ADJ_OMEGA] += by_omega + wp.cross(swept, by_linear) + wp.cross(offset, by_swept)
        nodes[joint[CARRIER], ADJ_OMEGA] += wp.cross(spin * rate, by_alpha)
        adj_v[dof] += wp.dot(spin, by_spin_rate) + wp.dot(slide, by_slide_rate)
        adj_a[dof] += wp.dot(spin, by_alpha) + wp.dot(slide, by_linear)

        by_position = nodes[i, ADJ_POSITION]
        by_offset = nodes[i, ADJ_OFFSET] + wp.cross(by_linear, nodes[parent, ALPHA]) + wp.cross(by_swept, omega)
        by_offset += by_position
        turn = nodes[i, ADJ_TURN] + wp.cross(spin, by_spin_rate * rate + by_alpha * change)
        turn += wp.cross(slide, by_slide_rate * rate + by_linear * change)
        nodes[parent, ADJ_POSITION] += by_position
        nodes[parent, ADJ_TURN] += turn + wp.cross(offset, by_offset)
        first = joint[COORDINATE]
        if joint[KIND] == BALL:
            # A change dq turns the child, in its own axes, by twice the vector part of conj(q) dq / |q|^2.
            quaternion = ball_quaternion(q, first)
            local = frames[i, AXES] * (turn + turn) / wp.length_sq(quaternion)
            by_quaternion = quaternion * wp.quaternion(local, q.dtype(0.0))
            for k in range(4):
                adj_q[first + k] += by_quaternion[k]
        elif joint[KIND] != BALL_AXIS:
            adj_q[first] += wp.dot(spin, turn) + wp.dot(slide, by_offset)
