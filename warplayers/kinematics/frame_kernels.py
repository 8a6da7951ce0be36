# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator"
"""What the kinematics kernels share: the table of steps, and the algebra of one step.

A *step* places one frame: `world_from_frame = world_from_parent * origin * motion(q)`.
"""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
import warp as wp

# The kinds of step.
FIXED, HINGE, SLIDE, BALL = range(4)
# The entries of a step's integer row: its kind; where its frame and its parent's are stored (-1 is the world);
# where its coordinates start in q and in v; and whether its origin may have a rotation.
KIND, SLOT, PARENT, COORDINATE, COLUMN, TILTED = range(6)
Row = wp.types.vector(6, wp.int32)
# A step's motion row holds its axis, and then these: it moves by `multiplier * q[coordinate] + offset`.
MULTIPLIER, OFFSET = 3, 4
# A *term* is what one velocity of one step adds to one link's Jacobian. Its row is a step's row, with the kind HINGE
# or SLIDE, and with the link's slot in place of the parent's.
LINK = PARENT


@functools.cache
def frame_algebra(dtype: np.dtype) -> Any:
    """Warp types and functions in one precision."""
    real = wp.dtype_from_numpy(dtype)
    vec3, quat = wp.types.vector(3, real), wp.types.quaternion(real)
    transform, Motion = wp.types.transformation(real), wp.types.vector(5, real)

    @wp.func
    def axis_of(motion: Motion) -> vec3:
        return vec3(motion[0], motion[1], motion[2])

    @wp.func
    def quaternion_at(q: wp.array[real], start: int) -> quat:
        return quat(q[start], q[start + 1], q[start + 2], q[start + 3])

    @wp.func
    def rotated(rotation: quat, v: vec3) -> vec3:
        """`wp.quat_rotate` for a quaternion of unit length, in fewer operations."""
        axis = vec3(rotation[0], rotation[1], rotation[2])
        half_change = wp.cross(axis, rotation[3] * v + wp.cross(axis, v))
        return v + half_change + half_change

    @wp.func
    def torque_of(adjoint: quat, rotation: quat) -> vec3:
        """The gradient for a small turn applied after `rotation`, given the gradient for its four numbers."""
        product = adjoint * wp.quat_inverse(rotation)
        return real(0.5) * vec3(product[0], product[1], product[2])

    @wp.func
    def adjoint_of(torque: vec3, rotation: quat) -> quat:
        """The inverse of `torque_of`. It has no part along `rotation`, which stays of unit length."""
        twice = torque + torque
        return quat(twice[0], twice[1], twice[2], real(0.0)) * rotation

    @wp.func
    def place_frames(
        steps: wp.array[Row],
        motions: wp.array[Motion],
        origins: wp.array[transform],
        q: wp.array[real],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
    ) -> None:
        # The first loop turns each frame on its parent. Unlike the second's, its trips do not wait for each other.
        for i in range(steps.shape[0]):
            step = steps[i]
            motion = motions[i]
            if step[KIND] == HINGE:
                angle = motion[MULTIPLIER] * q[step[COORDINATE]] + motion[OFFSET]
                turn = wp.quat_from_axis_angle(axis_of(motion), angle)
                if step[TILTED] != 0:
                    turn = wp.transform_get_rotation(origins[i]) * turn
                quaternions[step[SLOT]] = turn
            elif step[KIND] == BALL:
                ball = quaternion_at(q, step[COORDINATE])
                quaternions[step[SLOT]] = wp.transform_get_rotation(origins[i]) * (ball / wp.length(ball))
            else:
                quaternions[step[SLOT]] = wp.transform_get_rotation(origins[i])
        for i in range(steps.shape[0]):
            step = steps[i]
            slot = step[SLOT]
            position = wp.transform_get_translation(origins[i])
            if step[KIND] == SLIDE:
                travel = motions[i][MULTIPLIER] * q[step[COORDINATE]] + motions[i][OFFSET]
                position += rotated(quaternions[slot], travel * axis_of(motions[i]))
            if step[PARENT] < 0:
                positions[slot] = position
            else:
                parent = quaternions[step[PARENT]]
                positions[slot] = positions[step[PARENT]] + rotated(parent, position)
                quaternions[slot] = parent * quaternions[slot]

    @wp.func
    def term_twist(term: Row, axis: vec3, positions: wp.array[vec3], quaternions: wp.array[quat]) -> tuple[vec3, vec3]:
        """The linear and angular velocity that a term gives its link, in the world's axes."""
        direction = rotated(quaternions[term[SLOT]], axis)
        if term[KIND] == SLIDE:
            return direction, vec3()
        return wp.cross(direction, positions[term[LINK]] - positions[term[SLOT]]), direction

    return SimpleNamespace(
        types=(real, vec3, quat, transform, Motion),
        axis_of=axis_of,
        quaternion_at=quaternion_at,
        rotated=rotated,
        torque_of=torque_of,
        adjoint_of=adjoint_of,
        place_frames=place_frames,
        term_twist=term_twist,
    )
