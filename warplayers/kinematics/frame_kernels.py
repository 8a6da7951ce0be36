# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator"
"""What the kinematics kernels share: their structs, and the algebra of the nodes of `robot/tree.py`."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
import warp as wp

from warplayers.robot.tables import Motion
from warplayers.robot.tree import WORLD


@functools.cache
def types_in(dtype: np.dtype) -> Any:
    """The Warp types of one precision. A function that serves both takes them as `Any`."""
    real = wp.dtype_from_numpy(dtype)
    vec3, quat, transform = wp.types.vector(3, real), wp.types.quaternion(real), wp.types.transformation(real)

    @wp.struct
    class Node:
        motion: int
        row: int  # Where its results are stored.
        parent_row: int
        q_index: int
        v_index: int
        is_tilted: bool  # Whether its origin may have a rotation.
        axis: vec3
        multiplier: real
        offset: real

    @wp.struct
    class Term:
        """What one velocity of one node adds to one link's Jacobian."""

        slides: bool
        node_row: int
        link_row: int
        column: int
        axis: vec3  # In the node's frame, times a mimic joint's multiplier.

    @wp.struct
    class Poses:
        position: wp.array[vec3]
        quaternion: wp.array[quat]

    return SimpleNamespace(real=real, vec3=vec3, quat=quat, transform=transform, Node=Node, Term=Term, Poses=Poses)


def per_node(nodes: Any) -> tuple[int, ...]:
    return nodes.shape


@wp.func
def quaternion_at(q: wp.array[Any], start: int) -> Any:
    return wp.quaternion(q[start], q[start + 1], q[start + 2], q[start + 3])


@wp.func
def store_unit(q: wp.array[Any], start: int, rotation: Any) -> None:
    unit = wp.normalize(rotation)
    for k in range(4):
        q[start + k] = unit[k]


@wp.func
def copy(source: wp.array[Any], destination: wp.array[Any]) -> None:
    for i in range(source.shape[0]):
        destination[i] = source[i]


@wp.func
def vector_part(quaternion: Any) -> Any:
    return wp.vector(quaternion[0], quaternion[1], quaternion[2])


@wp.func
def rotated(rotation: Any, v: Any) -> Any:
    """`wp.quat_rotate` for a quaternion of unit length, in fewer operations."""
    axis = vector_part(rotation)
    half_change = wp.cross(axis, rotation[3] * v + wp.cross(axis, v))
    return v + half_change + half_change


@wp.func
def torque_of(adjoint: Any, rotation: Any) -> Any:
    """The gradient for a small turn applied after `rotation`, given the gradient for its four numbers."""
    return rotation.dtype(0.5) * vector_part(adjoint * wp.quat_inverse(rotation))


@wp.func
def adjoint_of(torque: Any, rotation: Any) -> Any:
    """The inverse of `torque_of`. It has no part along `rotation`, which stays of unit length."""
    return wp.quaternion(torque + torque, torque.dtype(0.0)) * rotation


@wp.func
def place_nodes(nodes: wp.array[Any], origins: wp.array[Any], q: wp.array[Any], poses: Any) -> None:
    # The first loop turns each node on its parent. Unlike the second's, its trips do not wait for each other.
    for i in range(nodes.shape[0]):
        node = nodes[i]
        if node.motion == Motion.REVOLUTE:
            turn = wp.quat_from_axis_angle(node.axis, node.multiplier * q[node.q_index] + node.offset)
            if node.is_tilted:
                turn = wp.transform_get_rotation(origins[i]) * turn
            poses.quaternion[node.row] = turn
        elif node.motion == Motion.SPHERICAL:
            ball = quaternion_at(q, node.q_index)
            poses.quaternion[node.row] = wp.transform_get_rotation(origins[i]) * (ball / wp.length(ball))
        else:
            poses.quaternion[node.row] = wp.transform_get_rotation(origins[i])
    for i in range(nodes.shape[0]):
        node = nodes[i]
        position = wp.transform_get_translation(origins[i])
        if node.motion == Motion.PRISMATIC:
            travel = node.multiplier * q[node.q_index] + node.offset
            position += rotated(poses.quaternion[node.row], travel * node.axis)
        if node.parent_row == WORLD:
            poses.position[node.row] = position
        else:
            parent = poses.quaternion[node.parent_row]
            poses.position[node.row] = poses.position[node.parent_row] + rotated(parent, position)
            poses.quaternion[node.row] = parent * poses.quaternion[node.row]


@wp.func
def term_twist(term: Any, poses: Any) -> Any:
    """The linear and angular velocity that a term gives its link, in the world's axes."""
    direction = rotated(poses.quaternion[term.node_row], term.axis)
    if term.slides:
        return direction, type(direction)()
    return wp.cross(direction, poses.position[term.link_row] - poses.position[term.node_row]), direction
