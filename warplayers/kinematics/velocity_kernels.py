# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator"
"""Jacobians and link velocities, from the frames that forward kinematics has placed."""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import kernel_op
from warplayers.kinematics.frame_kernels import (
    BALL,
    COLUMN,
    FIXED,
    KIND,
    LINK,
    MULTIPLIER,
    PARENT,
    SLIDE,
    SLOT,
    Row,
    frame_algebra,
)


@functools.cache
def jacobian_op(dtype: np.dtype) -> Any:
    """`layout` is an empty array of shape (links, nv, 0): it sizes the result without compiling sizes in."""
    algebra = frame_algebra(dtype)
    real, vec3, quat, _, _ = algebra.types
    adjoint_of, term_twist = algebra.adjoint_of, algebra.term_twist

    @wp.kernel(enable_backward=False, module="unique")
    def link_jacobian(
        terms: wp.array[Row],
        axes: wp.array[vec3],
        layout: wp.array3d[wp.int32],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
        jacobian: wp.array3d[real],
    ) -> None:
        for i in range(terms.shape[0]):
            term = terms[i]
            link = term[LINK]
            column = term[COLUMN]
            linear, angular = term_twist(term, axes[i], positions, quaternions)
            for k in range(3):  # Mimic joints add to their leader's column.
                jacobian[link, k, column] = jacobian[link, k, column] + linear[k]
                jacobian[link, k + 3, column] = jacobian[link, k + 3, column] + angular[k]

    @wp.kernel(enable_backward=False, module="unique")
    def link_jacobian_backward(
        terms: wp.array[Row],
        axes: wp.array[vec3],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
        adj_jacobian: wp.array3d[real],
        adj_positions: wp.array[vec3],
        adj_quaternions: wp.array[quat],
    ) -> None:
        for i in range(terms.shape[0]):
            term = terms[i]
            link = term[LINK]
            slot = term[SLOT]
            j = term[COLUMN]
            direction = wp.quat_rotate(quaternions[slot], axes[i])
            adj_linear = vec3(adj_jacobian[link, 0, j], adj_jacobian[link, 1, j], adj_jacobian[link, 2, j])
            adj_direction = adj_linear
            if term[KIND] != SLIDE:
                adj_angular = vec3(adj_jacobian[link, 3, j], adj_jacobian[link, 4, j], adj_jacobian[link, 5, j])
                adj_direction = adj_angular + wp.cross(positions[link] - positions[slot], adj_linear)
                adj_lever = wp.cross(adj_linear, direction)
                adj_positions[link] += adj_lever
                adj_positions[slot] += -adj_lever
            adj_quaternions[slot] += adjoint_of(wp.cross(direction, adj_direction), quaternions[slot])

    return kernel_op(
        link_jacobian,
        outputs={"jacobian": lambda layout: (layout.shape[0], 6, layout.shape[1])},
        dim=1,
        nondiff=("axes",),
        backward=link_jacobian_backward,
        check_bounds=False,
    )


@functools.cache
def velocity_op(dtype: np.dtype) -> Any:
    algebra = frame_algebra(dtype)
    real, vec3, quat, _, Motion = algebra.types
    axis_of, adjoint_of = algebra.axis_of, algebra.adjoint_of

    @wp.func
    def local_rate(step: Row, motion: Motion, v: wp.array[real]) -> vec3:
        """The step's own angular or linear velocity, in its own axes."""
        start = step[COLUMN]
        if step[KIND] == BALL:
            return vec3(v[start], v[start + 1], v[start + 2])
        return axis_of(motion) * (motion[MULTIPLIER] * v[start])

    @wp.kernel(enable_backward=False, module="unique")
    def link_velocity(
        steps: wp.array[Row],
        motions: wp.array[Motion],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
        v: wp.array[real],
        linear: wp.array[vec3],
        angular: wp.array[vec3],
    ) -> None:
        for i in range(steps.shape[0]):
            step = steps[i]
            slot = step[SLOT]
            parent = step[PARENT]
            velocity = vec3()
            spin = vec3()
            if parent >= 0:
                spin = angular[parent]
                velocity = linear[parent] + wp.cross(spin, positions[slot] - positions[parent])
            if step[KIND] != FIXED:
                rate = wp.quat_rotate(quaternions[slot], local_rate(step, motions[i], v))
                if step[KIND] == SLIDE:
                    velocity = velocity + rate
                else:
                    spin = spin + rate
            linear[slot] = velocity
            angular[slot] = spin

    @wp.kernel(enable_backward=False, module="unique")
    def link_velocity_backward(
        steps: wp.array[Row],
        motions: wp.array[Motion],
        positions: wp.array[vec3],
        quaternions: wp.array[quat],
        v: wp.array[real],
        angular: wp.array[vec3],
        adj_linear: wp.array[vec3],
        adj_angular: wp.array[vec3],
        adj_positions: wp.array[vec3],
        adj_quaternions: wp.array[quat],
        adj_v: wp.array[real],
    ) -> None:
        for countdown in range(steps.shape[0]):
            i = steps.shape[0] - 1 - countdown
            step = steps[i]
            motion = motions[i]
            slot = step[SLOT]
            parent = step[PARENT]
            adj_velocity = adj_linear[slot]
            adj_spin = adj_angular[slot]
            if step[KIND] != FIXED:
                rotation = quaternions[slot]
                adj_rate = wp.where(step[KIND] == SLIDE, adj_velocity, adj_spin)
                rate = wp.quat_rotate(rotation, local_rate(step, motion, v))
                adj_quaternions[slot] += adjoint_of(wp.cross(rate, adj_rate), rotation)
                adj_local = wp.quat_rotate(wp.quat_inverse(rotation), adj_rate)
                if step[KIND] == BALL:
                    for k in range(3):
                        adj_v[step[COLUMN] + k] += adj_local[k]
                else:
                    adj_v[step[COLUMN]] += motion[MULTIPLIER] * wp.dot(axis_of(motion), adj_local)
            if parent >= 0:
                lever = positions[slot] - positions[parent]
                adj_linear[parent] = adj_linear[parent] + adj_velocity
                adj_angular[parent] = adj_angular[parent] + adj_spin + wp.cross(lever, adj_velocity)
                adj_lever = wp.cross(adj_velocity, angular[parent])
                adj_positions[slot] += adj_lever
                adj_positions[parent] += -adj_lever

    def per_step(steps: Any) -> int:
        return steps.shape[0]

    return kernel_op(
        link_velocity,
        outputs={"linear": per_step, "angular": per_step},
        dim=1,
        nondiff=("motions",),
        backward=link_velocity_backward,
        check_bounds=False,
    )
