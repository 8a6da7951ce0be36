# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator"
"""Forward kinematics and its adjoint. One thread serves one example."""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import kernel_op
from warplayers.kinematics.frame_kernels import (
    BALL,
    COORDINATE,
    HINGE,
    KIND,
    MULTIPLIER,
    OFFSET,
    PARENT,
    SLIDE,
    SLOT,
    Row,
    frame_algebra,
)


@functools.cache
def pose_op(dtype: np.dtype) -> Any:
    algebra = frame_algebra(dtype)
    real, vec3, quat, transform, Motion = algebra.types
    axis_of, quaternion_at, rotated = algebra.axis_of, algebra.quaternion_at, algebra.rotated
    torque_of, adjoint_of, place_frames = algebra.torque_of, algebra.adjoint_of, algebra.place_frames

    @wp.kernel(enable_backward=False, module="unique")
    def forward_kinematics(
        steps: wp.array[Row],
        motions: wp.array[Motion],
        origins: wp.array[transform],
        q: wp.array[real],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
    ) -> None:
        place_frames(steps, motions, origins, q, positions, quaternions)

    # The gradient for a frame's pose acts like a force and a torque on that frame, and the gradient for a joint is
    # the effort that those of its subtree put on it. So one sweep from the leaves does it, with no sine or cosine.
    @wp.kernel(enable_backward=False, module="unique")
    def forward_kinematics_backward(
        steps: wp.array[Row],
        motions: wp.array[Motion],
        origins: wp.array[transform],
        q: wp.array[real],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
        forces: wp.array[vec3],
        torques: wp.array[vec3],
        adj_positions: wp.array[vec3],
        adj_quaternions: wp.array[quat],
        adj_origins: wp.array[transform],
        adj_q: wp.array[real],
    ) -> None:
        for i in range(steps.shape[0] - 1, -1, -1):
            step = steps[i]
            motion = motions[i]
            slot = step[SLOT]
            start = step[COORDINATE]
            rotation = quaternions[slot]
            force = forces[slot] + adj_positions[slot]
            torque = torques[slot] + torque_of(adj_quaternions[slot], rotation)

            origin_torque = torque
            if step[KIND] == HINGE:
                adj_q[start] += motion[MULTIPLIER] * wp.dot(rotated(rotation, axis_of(motion)), torque)
            elif step[KIND] == SLIDE:
                direction = rotated(rotation, axis_of(motion))
                adj_q[start] += motion[MULTIPLIER] * wp.dot(direction, force)
                origin_torque = torque + (motion[MULTIPLIER] * q[start] + motion[OFFSET]) * wp.cross(direction, force)
            elif step[KIND] == BALL:
                ball = quaternion_at(q, start)
                local = real(2.0) / wp.length_sq(ball) * rotated(wp.quat_inverse(rotation), torque)
                adj_ball = ball * quat(local[0], local[1], local[2], real(0.0))
                for k in range(4):
                    adj_q[start + k] += adj_ball[k]

            parent = step[PARENT]
            to_parent = quat(real(0.0), real(0.0), real(0.0), real(1.0))
            if parent >= 0:
                to_parent = wp.quat_inverse(quaternions[parent])
                forces[parent] = forces[parent] + force
                torques[parent] = torques[parent] + torque + wp.cross(positions[slot] - positions[parent], force)
            adj_rotation = adjoint_of(rotated(to_parent, origin_torque), wp.transform_get_rotation(origins[i]))
            adj_origins[i] += transform(rotated(to_parent, force), adj_rotation)

    def per_step(steps: Any) -> int:
        return steps.shape[0]

    return kernel_op(
        forward_kinematics,
        outputs={"positions": per_step, "quaternions": per_step},
        dim=1,
        nondiff=("motions",),
        backward=forward_kinematics_backward,
        scratch={"forces": per_step, "torques": per_step},
        check_bounds=False,
    )
