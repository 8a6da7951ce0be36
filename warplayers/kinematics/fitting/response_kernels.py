# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The kernels' part of the derivative, which `derivative.py` explains."""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.collision.convex_kernels import NOTHING
from warplayers.collision.pair_types import nodes_struct
from warplayers.core import Op, kernel_op
from warplayers.kinematics.fitting.contact_kernels import contact_functions
from warplayers.kinematics.fitting.hessian_kernels import add_efforts, find_motions, motion_of
from warplayers.kinematics.fitting.program_kernels import find_free_step, find_step, find_wanted_pushes
from warplayers.kinematics.fitting.structs import ACTIVE, ALL, Layout, Pair, Work, real, world_struct
from warplayers.kinematics.fitting.target_kernels import pull_stiffness, stiffness, velocity_at
from warplayers.kinematics.frame_kernels import copy


@functools.cache
def response_struct(dtype: np.dtype) -> Any:
    narrow = wp.dtype_from_numpy(dtype)
    vec3 = wp.types.vector(3, narrow)

    @wp.struct
    class Response:
        """All zero if there is no optimum."""

        # The loads at the optimum.
        forces: wp.array[vec3]  # For each block.
        pulls: wp.array[narrow]  # For each column, the pull's stiffness.
        pairs: wp.array[Pair]  # For each active contact, as are the next two.
        points: wp.array[vec3]
        contact_forces: wp.array[vec3]  # On `b`.
        # How far each column moves for a unit more of a load.
        to_efforts: wp.array2d[narrow]
        to_forces: wp.array2d[vec3]
        to_contact_forces: wp.array2d[vec3]
        to_contact_torques: wp.array2d[vec3]
        to_gaps: wp.array2d[narrow]

    return Response


@wp.func
def respond(work: Work) -> None:
    """Makes `program.step` the response to the efforts in `program.gradient`."""
    find_free_step(work.program, work.active)
    find_wanted_pushes(work.program, work.active)
    find_step(work.program, work.active)


@wp.func
def find_drift(layout: Layout, pull_rate: real, drift: wp.array[real], work: Work) -> None:
    """The pull grows with the sum of the errors' forces. This is how far a unit more of that sum moves each column.

    It is zero unless the pull vies with the cost, as where a tie is only nearly one.
    """
    for c in range(layout.columns.shape[0]):
        work.program.gradient[c] = pull_stiffness(layout, work.problem, c, pull_rate) * work.posture.from_initial[c]
    respond(work)
    copy(work.program.step, drift)


@wp.func
def find_force_gradient(layout: Layout, work: Work) -> None:
    """Leaves the gradient of the sum of the errors' forces in `slopes.gradient`."""
    slopes = work.slopes
    for block in range(slopes.forces.shape[0]):
        slopes.forces[block] = stiffness(work.problem, block) * wp.normalize(work.curvature.expected[block])
    for c in range(layout.columns.shape[0]):
        slopes.gradient[c] = real(0.0)
    add_efforts(layout, work.problem, slopes, slopes.gradient)


@functools.cache
def record_function(dtype: np.dtype, has_triangles: bool) -> wp.Function:
    narrow = wp.dtype_from_numpy(dtype)
    vec3 = wp.types.vector(3, narrow)
    World, Response = world_struct(dtype), response_struct(dtype)
    axes_of = contact_functions(dtype, has_triangles).axes_of

    @wp.func
    def record_row(layout: Layout, world: World, row: int, work: Work, response: Response) -> None:
        """The Jacobian of the conditions is symmetric, so a column's row is what a unit effort at it moves."""
        step, slopes, curvature = work.program.step, work.slopes, work.curvature
        columns, links = step.shape[0], slopes.levers.shape[0]
        find_motions(layout, slopes, step, curvature)
        mass_velocity = wp.vec3d()
        for c in range(columns):
            response.to_efforts[row, c] = narrow(step[c])
            mass_velocity += step[c] * slopes.mass_rates[c]
        for link in range(links):
            motion = motion_of(curvature, layout.last_axis[link])
            response.to_forces[row, link] = vec3(velocity_at(motion, slopes.levers[link]))
            if work.problem.quaternion.shape[0] > 0:
                response.to_forces[row, links + link] = vec3(motion.angular)
        if work.problem.center_of_mass.shape[0] > 0:
            response.to_forces[row, response.forces.shape[0] - 1] = vec3(mass_velocity)
        for slot in range(work.active.counts[ACTIVE]):
            k = work.active.constraints[slot] - columns
            if k >= 0:
                entry = work.contacts.listed[k]
                axes = axes_of(layout, world, entry.pair.collider, entry.pair.other)
                a, b = motion_of(curvature, axes[0]), motion_of(curvature, axes[1])
                lever = entry.contact.point_b - slopes.center[0]
                # A contact's force opposes the cost's gradient, so its sign is the other.
                response.to_contact_forces[row, k] = vec3(velocity_at(a, lever) - velocity_at(b, lever))
                response.to_contact_torques[row, k] = vec3(a.angular - b.angular)
                response.to_gaps[row, k] = narrow(-work.active.wanted[slot])

    @wp.func(inline=False)
    def record_response(
        layout: Layout, world: World, pull: real, pull_rate: real, work: Work, response: Response
    ) -> None:
        """The program must have been solved at the optimum."""
        program, active = work.program, work.active
        columns = program.step.shape[0]
        for block in range(response.forces.shape[0]):
            response.forces[block] = vec3(stiffness(work.problem, block) * work.curvature.expected[block])
        for k in range(columns, active.counts[ALL]):
            if program.pushes[k] > real(0.0):
                entry = work.contacts.listed[k - columns]
                response.pairs[k - columns] = entry.pair
                response.points[k - columns] = vec3(entry.contact.point_b)
                response.contact_forces[k - columns] = vec3(program.pushes[k] * entry.contact.normal)
        for k in range(active.counts[ALL]):
            program.gaps[k] = real(0.0)
            active.held_gaps[k] = real(0.0)
        drift = work.trial
        find_drift(layout, pull_rate, drift, work)
        find_force_gradient(layout, work)
        for row in range(columns):
            response.pulls[row] = narrow(pull_stiffness(layout, work.problem, row, pull))
            # A load changes the sum of the forces by moving the robot, and a force does so by itself too.
            for c in range(columns):
                program.gradient[c] = wp.where(c == row, real(1.0), real(0.0)) + drift[row] * work.slopes.gradient[c]
            respond(work)
            record_row(layout, world, row, work, response)
            for block in range(response.forces.shape[0]):
                direct = vec3(drift[row] * wp.normalize(work.curvature.expected[block]))
                response.to_forces[row, block] = response.to_forces[row, block] + direct

    return record_response


@functools.cache
def touch_op(dtype: np.dtype, has_triangles: bool) -> Op:
    """The differentiable contacts of some pairs, and zeros for those that have no features."""
    narrow = wp.dtype_from_numpy(dtype)
    vec3 = wp.types.vector(3, narrow)
    World, Nodes = world_struct(dtype), nodes_struct(narrow)
    touch_pair = contact_functions(dtype, has_triangles).touch_pair

    @wp.kernel(enable_backward=False, module="unique")
    def touch_active_pairs(
        pairs: wp.array[Pair],
        world: World,
        nodes: Nodes,
        distance: wp.array[narrow],
        normal: wp.array[vec3],
        point: wp.array[vec3],
    ) -> None:
        k = wp.tid()
        pair = pairs[k]
        if pair.features.count != NOTHING:
            contact = touch_pair(world, nodes, pair)
            distance[k] = narrow(contact.distance)
            normal[k] = vec3(contact.normal)
            point[k] = vec3(contact.point_b)

    outputs = ("distance", "normal", "point")
    return kernel_op(touch_active_pairs, outputs=outputs, nondiff="pairs", check_bounds=False, vectorize=False)
