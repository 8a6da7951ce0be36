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
# The entries of a step's integer row: its kind; where its frame and its parent's are stored (-1 is the world); and
# where its coordinates start in q and in v.
KIND, SLOT, PARENT, COORDINATE, COLUMN = range(5)
Step = wp.types.vector(5, wp.int32)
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
    single = real is wp.float32

    @wp.func
    def rotate(rotation: quat, vector: vec3) -> vec3:
        axis = vec3(rotation[0], rotation[1], rotation[2])
        twice = wp.cross(axis + axis, vector)
        return vector + rotation[3] * twice + wp.cross(axis, twice)

    @wp.func
    def turn(axis: vec3, angle: real) -> quat:
        half = real(0.5) * angle
        if wp.static(single):
            # Within half a turn, Chebyshev fits are exact to float32 and several times cheaper than the C library.
            t = half * half
            if t < 2.56:
                s = -0.16666667 + t * (8.3333327e-3 + t * (-1.9841065e-4 + t * (2.753489e-6 - t * 2.4044434e-8)))
                c = -0.5 + t * (4.1666658e-2 + t * (-1.3888624e-3 + t * (2.4772546e-5 - t * 2.6251312e-7)))
                sine = half + half * t * s
                return quat(axis[0] * sine, axis[1] * sine, axis[2] * sine, 1.0 + t * c)
        sine = wp.sin(half)
        return quat(axis[0] * sine, axis[1] * sine, axis[2] * sine, wp.cos(half))

    @wp.func
    def axis_of(motion: Motion) -> vec3:
        return vec3(motion[0], motion[1], motion[2])

    @wp.func
    def quaternion_at(q: wp.array[real], start: int) -> quat:
        return quat(q[start], q[start + 1], q[start + 2], q[start + 3])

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
        steps: wp.array[Step],
        motions: wp.array[Motion],
        origins: wp.array[transform],
        q: wp.array[real],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
    ) -> None:
        for i in range(steps.shape[0]):
            step = steps[i]
            motion = motions[i]
            position = wp.transform_get_translation(origins[i])
            rotation = wp.transform_get_rotation(origins[i])
            if step[KIND] == HINGE:
                rotation = rotation * turn(axis_of(motion), motion[MULTIPLIER] * q[step[COORDINATE]] + motion[OFFSET])
            elif step[KIND] == SLIDE:
                travel = motion[MULTIPLIER] * q[step[COORDINATE]] + motion[OFFSET]
                position = position + rotate(rotation, axis_of(motion) * travel)
            elif step[KIND] == BALL:
                ball = quaternion_at(q, step[COORDINATE])
                rotation = rotation * (ball / wp.length(ball))
            if step[PARENT] >= 0:
                parent = quaternions[step[PARENT]]
                position = positions[step[PARENT]] + rotate(parent, position)
                rotation = parent * rotation
            positions[step[SLOT]] = position
            quaternions[step[SLOT]] = rotation

    @wp.func
    def term_twist(term: Step, axis: vec3, positions: wp.array[vec3], quaternions: wp.array[quat]) -> tuple[vec3, vec3]:
        """The linear and angular velocity that a term gives its link, in the world's axes."""
        direction = rotate(quaternions[term[SLOT]], axis)
        if term[KIND] == SLIDE:
            return direction, vec3()
        return wp.cross(direction, positions[term[LINK]] - positions[term[SLOT]]), direction

    return SimpleNamespace(
        types=(real, vec3, quat, transform, Motion),
        rotate=rotate,
        axis_of=axis_of,
        quaternion_at=quaternion_at,
        torque_of=torque_of,
        adjoint_of=adjoint_of,
        place_frames=place_frames,
        term_twist=term_twist,
    )
