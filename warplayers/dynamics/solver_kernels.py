# mypy: disable-error-code="index, arg-type, no-untyped-def, valid-type, attr-defined, name-defined, operator"
"""The accelerations of one step, as an op. One thread serves one example.

It finds the `a` that zeroes the residual

    inverse_dynamics(q, v ahead, a) + diagonal * a - torque - (the loads' efforts)
        - (the efforts of the brakes, the rows and the contacts at the velocity v + dt * a).

That is the gradient of a convex function, which Newton's method minimises. A contact can outweigh a light link by more
than float32 holds, so only the sweeps over the tree are in the state's precision, and the rest is in float64.

It does so in *stages*, which find the velocity ahead and the brakes: see `midpoint_kernels.py`. Each starts from the
solution of the one before.

By the implicit function theorem, a stage's gradient is that of its residual alone, taken with the cotangent
`virtual = -H^-1 adj_a`, where H is the residual's Jacobian by `a`. No iteration is differentiated.
"""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.dynamics.block_kernels import block_functions, copy_mass_matrix, in_block, multiply_masses, set_diagonal
from warplayers.dynamics.contact_adjoint_kernels import contacts_adjoint_function
from warplayers.dynamics.contact_kernels import IDLE, contact_functions
from warplayers.dynamics.law_kernels import HALF, ONE, ZERO
from warplayers.dynamics.matrix_kernels import compose_mass_matrix
from warplayers.dynamics.midpoint_kernels import (
    FIRST,
    LAST,
    SECOND,
    look_ahead,
    look_ahead_adjoint,
    make_guesses,
    sum_turning,
    turning_adjoint,
)
from warplayers.dynamics.row_kernels import (
    activate_rows,
    advance_rows,
    measure_rows,
    row_functions,
    rows_adjoint,
    rows_along,
)
from warplayers.dynamics.solver_structs import (
    SCRATCH,
    UNINITIALIZED,
    per_row,
    per_slot,
    per_stage,
    per_velocity,
    solver_types,
)
from warplayers.dynamics.structs import types_in
from warplayers.dynamics.tree_kernels import (
    accelerate,
    apply_loads,
    gather,
    inertia_adjoint,
    loads_adjoint,
    motion_adjoint,
    pose_adjoint,
    pose_nodes,
    power_adjoint,
    spread,
    turn_bodies,
)

NEWTON_ITERATIONS = 200
# Whole updates mostly get there sooner than a line search, which after these makes sure that they do.
BOLD_ITERATIONS = 6
# The solver starts with what this much more speed would engage. That changes no result, but saves work.
NEAR_SPEED = wp.float64(0.5)
# Newton's method ends with an update that changes no row's or contact's velocity by more than this share, and leaves
# its square.
TOLERANCE = {wp.float32: 1e-3, wp.float64: 1e-7}
# Of the first stage's error, the result keeps only about the share that is the angle turned in a step.
FIRST_TOLERANCE = {wp.float32: 1e-2, wp.float64: 1e-7}
SEARCH_TRIES = 30
# A line search ends where the slope has fallen to this share of its first value.
FLAT_ENOUGH = wp.float64(0.1)

FREE, ON_PLANE, LISTED = range(3)
"""What a kernel is built for: no rows or contacts; rows, and spheres on a plane; rows, and a list of contacts."""


@functools.cache
def _kernels(dtype: np.dtype, kind: int) -> tuple[wp.Kernel, wp.Kernel]:
    real, types = types_in(dtype).real, solver_types(dtype)
    vec2 = wp.types.vector(2, real)
    Model, Inputs, Outputs = types.Model, types.Inputs, types.Outputs
    Work, BackwardWork = types.Work, types.BackwardWork
    is_nonlinear, has_list, tolerance = kind != FREE, kind == LISTED, wp.float64(TOLERANCE[real])
    first_tolerance = wp.float64(FIRST_TOLERANCE[real])
    blocks, contacts = block_functions(has_list), contact_functions(has_list)
    use_masses, start_from_masses = blocks.use_masses, blocks.start_from_masses
    factor_and_solve = blocks.factor_and_solve
    linearise_rows, contacts_adjoint = row_functions(has_list).linearise_rows, contacts_adjoint_function(has_list)
    activate_contacts, linearise_contacts = contacts.activate_contacts, contacts.linearise_contacts
    measure_contacts, contacts_along = contacts.measure_contacts, contacts.contacts_along
    advance_contacts = contacts.advance_contacts

    @wp.func
    def prepare(model: Model, inputs: Inputs, work: Work):
        pose_nodes(model.tree, inputs.q, work.posed)
        turn_bodies(inputs.bodies, work.posed)
        compose_mass_matrix(model.tree, model.sparsity, inputs.bodies.mass, work.posed, work.subtrees, work.matrix)
        copy_mass_matrix(model.blocks, work.matrix, work.system.masses)
        use_masses(model.blocks, work.system)
        sum_turning(model.joints, inputs.v, work.turning)
        if wp.static(kind == ON_PLANE) and model.spheres.shape[0] > 0:
            spread(model.tree, work.posed, inputs.v, work.first_twist)

    @wp.func
    def set_up(model: Model, inputs: Inputs, stages: wp.array2d[vec2], number: int, work: Work):
        """Finds a stage's masses, and the wrenches and efforts that `work.stage.a` needs."""
        stage = work.stage
        look_ahead(model.joints, inputs, stages, number, work)
        for k in range(inputs.v.shape[0]):
            stage.diagonal[k] = inputs.diagonal[k] + inputs.dt[0] * stage.brakes[k]
            stage.efforts[k] = stage.brakes[k] * inputs.v[k] - inputs.torque[k]
        set_diagonal(model.blocks, work.matrix, stage.diagonal, work.system.masses)
        accelerate(model.tree, inputs.bodies.mass, inputs.gravity[0], stage.v, stage.a, work.posed, work.moving)
        apply_loads(model.load_points, inputs.loads, work.posed, work.moving.wrench)
        gather(model.tree, work.posed, work.moving.wrench, stage.efforts)

    @wp.func
    def unpack(model: Model, blocked: wp.array[wp.vec3d], values: wp.array[real]):
        for k in range(values.shape[0]):
            place = model.blocks.places[k]
            values[k] = real(blocked[place[0]][place[1]])

    @wp.func
    def activate(model: Model, inputs: Inputs, margin: wp.float64, is_afresh: bool, work: Work):
        """Takes in the rows and contacts that act at `work.a`, which `work.stage.a` rounds, and counts the new ones."""
        for b in range(work.a.shape[0]):
            first = in_block(model.blocks.dofs[b], inputs.v, ZERO)
            work.first_velocity[b] = first
            work.velocity[b] = first + wp.float64(inputs.dt[0]) * work.a[b]
        if wp.static(kind == ON_PLANE) and model.spheres.shape[0] > 0:
            spread(model.tree, work.posed, work.stage.a, work.twist_change)
        count = activate_rows(model, inputs, margin, is_afresh, work)
        return count + activate_contacts(model, inputs, margin, is_afresh, work)

    @wp.func
    def solve_linearised(model: Model, inputs: Inputs, is_forward: bool, is_last: bool, seeds: Outputs, work: Work):
        """Leaves `-H^-1 (residual - efforts)` in `work.system.x`, and returns the descent along that."""
        start_from_masses(model.blocks, work.system)
        for b in range(work.a.shape[0]):
            work.system.x[b] = -work.residual[b]
        if wp.static(is_nonlinear):
            linearise_rows(model, inputs, is_forward, is_last, seeds.row_forces, work)
            linearise_contacts(model, inputs, is_forward, is_last, seeds.contact_forces, work)
        return factor_and_solve(model.blocks, work.system)

    @wp.func
    def search_line(model: Model, inputs: Inputs, descent: wp.float64, work: Work):
        """The share of a Newton update, at most 1, that about minimises the step's convex function.

        The bodies' part of that is quadratic. Its slope is searched for a root by Newton's method in a bracket.
        """
        body_slope, body_curvature = wp.float64(0.0), wp.float64(0.0)
        for b in range(work.a.shape[0]):
            body_slope += wp.dot(work.system.x[b], work.residual[b])
            body_curvature += wp.dot(work.system.x[b], work.residual_change[b])
        low, high, length = wp.float64(0.0), wp.float64(1.0), wp.float64(1.0)
        for attempt in range(SEARCH_TRIES):
            held = rows_along(model, inputs, length, work) + contacts_along(model, inputs, length, work)
            held /= wp.float64(inputs.dt[0])
            slope = body_slope + length * body_curvature + held[0]
            if not wp.abs(slope) > FLAT_ENOUGH * descent or (attempt == 0 and slope < ZERO):
                return length
            if slope < ZERO:
                low = length
            else:
                high = length
            length -= slope / (body_curvature + held[1])
            if not (low < length and length < high):
                length = HALF * (low + high)
        return length

    @wp.func
    def take_update(model: Model, inputs: Inputs, descent: wp.float64, is_careful: bool, work: Work):
        """Returns the squared relative change of a whole update, or -1 if nothing is engaged; and the share taken."""
        multiply_masses(model.blocks, work.system.masses, work.system.x, work.residual_change)
        change = wp.max(measure_rows(model, inputs, work), measure_contacts(model, inputs, work))
        length = wp.float64(1.0)
        if is_careful and change > tolerance * tolerance:
            length = search_line(model, inputs, descent, work)
        advance_rows(model, length, work)
        advance_contacts(model, inputs, length, work)
        for b in range(work.a.shape[0]):
            work.residual[b] += length * work.residual_change[b]
        return change, length

    @wp.func
    def minimise(model: Model, inputs: Inputs, number: int, outputs: Outputs, work: Work):
        """Moves `work.a` to the stage's accelerations, and returns whether they solve it.

        `endings` counts the updates in a row that were small enough to end on. After enough of them it looks for rows
        and contacts that have come to act, and ends if there are none.
        """
        # Forward mode differentiates this loop. Two whole updates at the end make two derivatives exact. The forces are
        # those before the last update, so they need one more. In float32 the first stage's last update may count
        # for the second, which ends that soon only if it has changed next to nothing.
        is_first = number == FIRST
        whole_updates, endings = int(wp.static(real is wp.float32) and number == SECOND), int(0)
        has_forces = outputs.row_forces.shape[0] + outputs.contact_forces.shape[0] > 0
        least_endings = 1 + int(has_forces and not is_first)
        allowed = wp.where(is_first, first_tolerance, tolerance)
        change, looks_for_more = wp.float64(-1.0), bool(is_first)
        for iteration in range(NEWTON_ITERATIONS):
            if wp.static(is_nonlinear) and looks_for_more:
                unpack(model, work.a, work.stage.a)
                margin = wp.where(iteration == 0, NEAR_SPEED, ZERO)
                if activate(model, inputs, margin, False, work) == 0 and endings > 0:
                    return True
                whole_updates, endings = 0, 0
            descent = solve_linearised(model, inputs, True, False, outputs, work)
            length = wp.float64(1.0)
            if wp.static(is_nonlinear):
                change, length = take_update(model, inputs, descent, iteration >= BOLD_ITERATIONS, work)
            for b in range(work.a.shape[0]):
                work.a[b] += length * work.system.x[b]
            if wp.static(not is_nonlinear):
                return True
            whole_updates = wp.where(length < ONE, 0, whole_updates + 1)
            has_ended = change < ZERO or (not change > allowed * allowed and whole_updates > 1)
            endings = wp.where(has_ended, endings + 1, 0)
            looks_for_more = endings >= least_endings
        # Rounding can keep the last digits moving, so here the squared change need only meet the plain tolerance.
        # Anything more is no solution, and must not pass for one.
        return not change > tolerance

    @wp.func
    def store_stage(model: Model, number: int, work: Work, stages: wp.array2d[vec2]):
        for k in range(stages.shape[1]):
            place = model.blocks.places[k]
            a = work.a[place[0]][place[1]]
            stages[number, k] = vec2(real(a), real(a - wp.float64(real(a))))

    @wp.func
    def load_stage(model: Model, number: int, work: Work, stages: wp.array2d[vec2]):
        for k in range(stages.shape[1]):
            place, parts = model.blocks.places[k], stages[number, k]
            block = work.a[place[0]]
            for i in range(3):
                block[i] = wp.where(place[1] == i, wp.float64(parts[0]) + wp.float64(parts[1]), block[i])
            work.a[place[0]] = block
            work.stage.a[k] = parts[0]

    @wp.kernel(enable_backward=False, module="unique")
    def step_dynamics(model: Model, inputs: Inputs, stage_count: int, work: Work, outputs: Outputs):
        prepare(model, inputs, work)
        is_solved = bool(True)
        for number in range(stage_count):
            if number != FIRST:
                has_missed = make_guesses(outputs.stages, number, inputs.dt[0], work.guesses)
                if number == SECOND + 1 and not has_missed:
                    break
            for k in range(outputs.a.shape[0]):
                work.stage.a[k] = real(0.0)
            set_up(model, inputs, outputs.stages, number, work)
            goes_on = wp.static(is_nonlinear) and number != FIRST  # A linear residual needs no start.
            if goes_on:
                multiply_masses(model.blocks, work.system.masses, work.a, work.residual_change)
            for b in range(work.a.shape[0]):
                work.residual[b] = in_block(model.blocks.dofs[b], work.stage.efforts, ZERO)
                if goes_on:
                    work.residual[b] += work.residual_change[b]
                else:
                    work.a[b] = wp.vec3d()
            is_solved = minimise(model, inputs, number, outputs, work) and is_solved
            store_stage(model, number, work, outputs.stages)

        poison = wp.where(is_solved, ONE, wp.float64(wp.nan))
        for b in range(work.a.shape[0]):
            work.a[b] = poison * work.a[b]
        store_stage(model, LAST, work, outputs.stages)
        unpack(model, work.a, outputs.a)
        if wp.static(is_nonlinear):
            for r in range(outputs.row_forces.shape[0]):
                outputs.row_forces[r] = real(poison * work.rows.force[r])
            for c in range(outputs.contact_forces.shape[0]):
                if work.modes[c] != IDLE:
                    outputs.contact_forces[c] = outputs.contact_forces.dtype(poison * work.contacts.force[c])

    @wp.kernel(enable_backward=False, module="unique")
    def step_dynamics_backward(
        model: Model,
        inputs: Inputs,
        stage_count: int,
        work: Work,
        back: BackwardWork,
        outputs: Outputs,
        adj_outputs: Outputs,
        adj_inputs: Inputs,
    ):
        tree, posed, stage = model.tree, work.posed, work.stage
        prepare(model, inputs, work)
        last = int(LAST)
        for number in range(SECOND, stage_count):
            has_missed = make_guesses(outputs.stages, number, inputs.dt[0], work.guesses)
            if number == SECOND + 1 and not has_missed:
                last = SECOND
                break
        for k in range(stage.a.shape[0]):
            back.virtual_rates[k] = adj_outputs.a[k]
        for visit in range(stage_count):
            number = LAST - visit
            if number > last:
                continue
            is_last = number == last
            load_stage(model, wp.where(is_last, LAST, number), work, outputs.stages)
            for b in range(work.a.shape[0]):
                work.residual[b] = in_block(model.blocks.dofs[b], back.virtual_rates, ZERO)
            set_up(model, inputs, outputs.stages, number, work)
            if wp.static(is_nonlinear):
                activate(model, inputs, ZERO, True, work)
            solve_linearised(model, inputs, False, is_last, adj_outputs, work)
            unpack(model, work.system.x, back.virtual_rates)
            spread(tree, posed, back.virtual_rates, back.virtual_twist)

            power_adjoint(tree, posed, back.virtual_rates, back.virtual_twist, work.moving.wrench, back.adj)
            inertia_adjoint(inputs.bodies.mass, posed, work.moving, back.virtual_twist, back.adj, adj_inputs.bodies)
            motion_adjoint(tree, stage.v, stage.a, posed, work.moving, back.adj, back.adj_v, stage.efforts)
            loads_adjoint(model.load_points, inputs.loads, posed, back.virtual_twist, back.adj, adj_inputs.loads)
            if wp.static(is_nonlinear):
                rows_adjoint(model, inputs, is_last, adj_outputs.row_forces, work, back, adj_inputs)
                contacts_adjoint(model, inputs, is_last, adj_outputs.contact_forces, work, back, adj_inputs)
            for k in range(stage.a.shape[0]):
                adj_inputs.torque[k] -= back.virtual_rates[k]
                adj_inputs.diagonal[k] += back.virtual_rates[k] * stage.a[k]
            look_ahead_adjoint(model.joints, inputs, outputs.stages, number, work, back, adj_inputs)

        adj_inputs.gravity[0] -= back.adj.acceleration[0]
        unpack(model, back.adj_velocity, stage.efforts)
        for k in range(stage.a.shape[0]):
            adj_inputs.v[k] += stage.efforts[k]
        turning_adjoint(model.joints, inputs.v, back.adj_turning, adj_inputs.v)
        pose_adjoint(tree, inputs.q, posed, back.adj, adj_inputs.q)

    return step_dynamics, step_dynamics_backward


@functools.cache
def step_dynamics_op(dtype: np.dtype, kind: int, with_forces: bool) -> Op:
    """Its `stage_count` must be `STAGE_COUNT`. As a constant, that would have the loop written out for each stage."""
    forward, backward = _kernels(dtype, kind)
    outputs: dict[str, Any] = {"outputs": per_velocity, "outputs.stages": per_stage}
    for name, shape in (("row_forces", per_row), ("contact_forces", per_slot)):
        outputs[f"outputs.{name}"] = shape if with_forces else 0
    return kernel_op(
        forward,
        outputs=outputs,
        dim=1,
        nondiff="model",
        backward=backward,
        scratch=SCRATCH,
        uninitialized=UNINITIALIZED,
        check_bounds=False,
    )
