# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, valid-type"
"""The kernels of rigid-body dynamics, as ops. One thread serves one example."""

import functools
from collections.abc import Callable
from typing import Any

import warp as wp

from warplayers.core import kernel_op
from warplayers.dynamics.matrix_kernels import (
    COLUMN,
    compose_mass_matrix,
    dot,
    multiply,
)
from warplayers.dynamics.stop_kernels import (
    NODE,
    STOP_COLUMNS,
    VELOCITY,
    VELOCITY_CHANGE,
    enlist_stops,
    measure_change,
    place_stops,
    search_line,
    solve_linearised,
    stops_adjoint,
)
from warplayers.dynamics.tree_kernels import (
    ADJ_ACCELERATION,
    ADJ_TWIST,
    ADJ_TWIST_CHANGE,
    FRAME_COLUMNS,
    NODE_COLUMNS,
    TWIST,
    TWIST_CHANGE,
    VIRTUAL_TWIST,
    WRENCH,
    accelerate,
    apply_loads,
    gather,
    inertia_adjoint,
    loads_adjoint,
    motion_adjoint,
    place,
    power_adjoint,
    spread,
)

Node = wp.types.vector(5, wp.int32)

NEWTON_STEPS = 200
# The solver starts with the stops that this much more speed would engage. It only saves work, and changes no result.
NEAR_SPEED = 0.5
# Newton's method ends with a step that changes no stop's velocity by more than this share, and leaves its square.
TOLERANCE = {wp.float32: 1e-3, wp.float64: 1e-7}
# A stop can outweigh a light link by more than float32 holds. A pivot below this share of the stops' part of its
# diagonal says so, and that linear system is then solved again in float64.
LEAST_PIVOT = {wp.float32: 1e-4, wp.float64: 0.0}

_TREE_SCRATCH = {
    "frames": lambda tree: (tree.shape[0], FRAME_COLUMNS),
    "nodes": lambda tree: (tree.shape[0], NODE_COLUMNS),
}


@functools.cache
def inverse_dynamics_op(real: type) -> Callable[..., Any]:
    """The joint efforts that give the accelerations `a`."""
    vec3, mat33 = wp.types.vector(3, real), wp.types.matrix((3, 3), real)

    @wp.kernel(enable_backward=False, module="unique")
    def inverse_dynamics(
        tree: wp.array[Node],
        origin_axes: wp.array[mat33],
        origin_position: wp.array[vec3],
        gain: wp.array[real],
        mass: wp.array[real],
        moment: wp.array[vec3],
        inertia: wp.array[mat33],
        gravity: wp.array[vec3],
        q: wp.array[real],
        v: wp.array[real],
        a: wp.array[real],
        frames: wp.array2d[mat33],
        nodes: wp.array2d[vec3],
        torque: wp.array[real],
    ):
        place(tree, origin_axes, origin_position, gain, moment, inertia, q, frames, nodes)
        accelerate(tree, mass, gravity[0], v, a, frames, nodes)
        gather(tree, WRENCH, nodes, torque)

    @wp.kernel(enable_backward=False, module="unique")
    def inverse_dynamics_backward(
        tree: wp.array[Node],
        origin_axes: wp.array[mat33],
        origin_position: wp.array[vec3],
        gain: wp.array[real],
        mass: wp.array[real],
        moment: wp.array[vec3],
        inertia: wp.array[mat33],
        gravity: wp.array[vec3],
        q: wp.array[real],
        v: wp.array[real],
        a: wp.array[real],
        frames: wp.array2d[mat33],
        nodes: wp.array2d[vec3],
        work: wp.array[real],
        adj_torque: wp.array[real],
        adj_mass: wp.array[real],
        adj_moment: wp.array[vec3],
        adj_inertia: wp.array[mat33],
        adj_gravity: wp.array[vec3],
        adj_q: wp.array[real],
        adj_v: wp.array[real],
        adj_a: wp.array[real],
    ):
        # The cotangent times the torque is the power of the nodes' wrenches, with the cotangent as the joint rates.
        place(tree, origin_axes, origin_position, gain, moment, inertia, q, frames, nodes)
        accelerate(tree, mass, gravity[0], v, a, frames, nodes)
        gather(tree, WRENCH, nodes, work)
        spread(tree, adj_torque, VIRTUAL_TWIST, nodes)
        power_adjoint(tree, adj_torque, VIRTUAL_TWIST, WRENCH, nodes)
        inertia_adjoint(mass, frames, nodes, adj_mass, adj_moment, adj_inertia)
        motion_adjoint(tree, q, v, a, frames, nodes, adj_q, adj_v, adj_a)
        adj_gravity[0] -= nodes[0, ADJ_ACCELERATION]

    return kernel_op(
        inverse_dynamics,
        outputs={"torque": lambda v: v.shape},
        dim=1,
        nondiff=("origin_axes", "origin_position", "gain"),
        backward=inverse_dynamics_backward,
        scratch=_TREE_SCRATCH | {"work": lambda v: v.shape},
        check_bounds=False,
    )


@functools.cache
def mass_matrix_op(real: type) -> Callable[..., Any]:
    """The dense mass matrix. Its caller supplies the derivative."""
    vec3, mat33 = wp.types.vector(3, real), wp.types.matrix((3, 3), real)

    @wp.kernel(enable_backward=False, module="unique")
    def mass_matrix(
        tree: wp.array[Node],
        origin_axes: wp.array[mat33],
        origin_position: wp.array[vec3],
        gain: wp.array[real],
        rows: wp.array[int],
        entries: wp.array[wp.vec2i],
        address: wp.array2d[int],
        mass: wp.array[real],
        moment: wp.array[vec3],
        inertia: wp.array[mat33],
        q: wp.array[real],
        frames: wp.array2d[mat33],
        nodes: wp.array2d[vec3],
        matrix: wp.array[real],
        dense: wp.array2d[real],
    ):
        place(tree, origin_axes, origin_position, gain, moment, inertia, q, frames, nodes)
        compose_mass_matrix(tree, address, mass, frames, nodes, matrix)
        for row in range(rows.shape[0] - 1):
            dof = entries[rows[row + 1] - 1][COLUMN]
            for e in range(rows[row], rows[row + 1]):
                dense[dof, entries[e][COLUMN]] = matrix[e]
                dense[entries[e][COLUMN], dof] = matrix[e]

    return kernel_op(
        mass_matrix,
        outputs={"dense": lambda address: address.shape},
        dim=1,
        scratch=_TREE_SCRATCH | {"matrix": lambda entries: entries.shape[0]},
        check_bounds=False,
    )


@functools.cache
def forward_dynamics_op(real: type) -> Callable[..., Any]:
    """The accelerations `a` that zero the residual

        inverse_dynamics(q, v, a) + diagonal * a - torque - (the loads' efforts) - (the stops' efforts at v + dt * a).

    By the implicit function theorem, the gradient is that of inverse dynamics and the stops alone, taken with the
    cotangent `virtual = -H^-1 adj_a`, where H is the residual's Jacobian by `a`. No iteration is differentiated.
    """
    vec3, mat33 = wp.types.vector(3, real), wp.types.matrix((3, 3), real)
    tolerance, least_pivot, is_single = TOLERANCE[real], LEAST_PIVOT[real], real is wp.float32
    squared_tolerance = tolerance**2

    @wp.kernel(enable_backward=False, module="unique")
    def forward_dynamics(
        tree: wp.array[Node],
        origin_axes: wp.array[mat33],
        origin_position: wp.array[vec3],
        gain: wp.array[real],
        rows: wp.array[int],
        entries: wp.array[wp.vec2i],
        address: wp.array2d[int],
        stop_table: wp.array[wp.vec3i],
        stop_entries: wp.array[wp.vec2i],
        stop_shape: wp.array2d[vec3],
        load_node: wp.array[int],
        load_point: wp.array[vec3],
        dt: real,
        slip: real,
        mass: wp.array[real],
        moment: wp.array[vec3],
        inertia: wp.array[mat33],
        gravity: wp.array[vec3],
        stiffness: wp.array[real],
        friction: wp.array[real],
        diagonal: wp.array[real],
        q: wp.array[real],
        v: wp.array[real],
        torque: wp.array[real],
        loads: wp.array2d[vec3],
        frames: wp.array2d[mat33],
        nodes: wp.array2d[vec3],
        stops: wp.array2d[vec3],
        jacobian: wp.array[vec3],
        listed: wp.array[int],
        matrix: wp.array[real],
        hessian: wp.array[real],
        wide_hessian: wp.array[wp.float64],
        wide_step: wp.array[wp.float64],
        wide_work: wp.array[wp.float64],
        residual: wp.array[real],
        step: wp.array[real],
        work: wp.array[real],
        a: wp.array[real],
    ):
        place(tree, origin_axes, origin_position, gain, moment, inertia, q, frames, nodes)
        accelerate(tree, mass, gravity[0], v, a, frames, nodes)
        apply_loads(load_node, load_point, loads, frames, nodes)
        gather(tree, WRENCH, nodes, residual)
        compose_mass_matrix(tree, address, mass, frames, nodes, matrix)
        dofs = a.shape[0]
        for k in range(dofs):
            residual[k] -= torque[k]
            matrix[address[k, k]] += diagonal[k]
        # The spheres come first, and limits need no twists.
        has_spheres = stop_table.shape[0] > 0 and stop_table[0][NODE] > 0
        if has_spheres:
            spread(tree, v, TWIST, nodes)
        place_stops(tree, stop_table, stop_shape, stiffness, friction, q, v, frames, nodes, stops)
        near = real(NEAR_SPEED)
        enlist_stops(tree, address, stop_table, stop_entries, a, dt, near, nodes, stops, jacobian, listed)

        # `residual` leaves out the stops, so it is linear in `a`.
        whole_steps = int(0)
        change = real(0.0)
        for _iteration in range(NEWTON_STEPS):
            descent = solve_linearised(
                rows, entries, address, stop_table, stop_entries, stop_shape, dt, slip, stops, jacobian, listed,
                matrix, residual, True, real(least_pivot), hessian, work, step,
            )  # fmt: skip
            if wp.static(is_single) and descent < real(0.0):
                descent = solve_linearised(
                    rows, entries, address, stop_table, stop_entries, stop_shape, dt, slip, stops, jacobian, listed,
                    matrix, residual, True, real(0.0), wide_hessian, wide_work, wide_step,
                )  # fmt: skip
                for k in range(dofs):
                    step[k] = real(wide_step[k])
            if descent < real(0.0):
                change = real(1.0)
                break
            multiply(rows, entries, matrix, step, work)
            change = measure_change(stop_table, stop_entries, step, dt, slip, stops, jacobian, listed)
            is_small = not change > real(squared_tolerance)
            length = real(1.0)
            if not is_small:
                slope, curvature = dot(step, residual), dot(step, work)
                length = search_line(-descent, slope, curvature, stop_shape, dt, slip, stops, listed)
            whole_steps = wp.where(length < real(1.0), 0, whole_steps + 1)
            for s in range(listed.shape[0]):
                if listed[s] != 0:
                    stops[s, VELOCITY] += length * stops[s, VELOCITY_CHANGE]
            for k in range(dofs):
                a[k] += length * step[k]
                residual[k] += length * work[k]

            # Forward mode differentiates this loop. Two whole steps at the end make two derivatives exact.
            if change < real(0.0) or (is_small and whole_steps > 1):
                if has_spheres:
                    spread(tree, a, TWIST_CHANGE, nodes)
                more = enlist_stops(
                    tree, address, stop_table, stop_entries, a, dt, real(0.0), nodes, stops, jacobian, listed
                )
                if more == 0:
                    return
                whole_steps = 0

        # Rounding can keep the last digits moving. Anything more is no solution, and must not pass for one.
        if change > real(tolerance):
            for k in range(dofs):
                a[k] *= real(wp.nan)

    @wp.kernel(enable_backward=False, module="unique")
    def forward_dynamics_backward(
        tree: wp.array[Node],
        origin_axes: wp.array[mat33],
        origin_position: wp.array[vec3],
        gain: wp.array[real],
        rows: wp.array[int],
        entries: wp.array[wp.vec2i],
        address: wp.array2d[int],
        stop_table: wp.array[wp.vec3i],
        stop_entries: wp.array[wp.vec2i],
        stop_shape: wp.array2d[vec3],
        load_node: wp.array[int],
        load_point: wp.array[vec3],
        dt: real,
        slip: real,
        mass: wp.array[real],
        moment: wp.array[vec3],
        inertia: wp.array[mat33],
        gravity: wp.array[vec3],
        stiffness: wp.array[real],
        friction: wp.array[real],
        diagonal: wp.array[real],
        q: wp.array[real],
        v: wp.array[real],
        loads: wp.array2d[vec3],
        frames: wp.array2d[mat33],
        nodes: wp.array2d[vec3],
        stops: wp.array2d[vec3],
        jacobian: wp.array[vec3],
        listed: wp.array[int],
        matrix: wp.array[real],
        hessian: wp.array[real],
        wide_hessian: wp.array[wp.float64],
        wide_step: wp.array[wp.float64],
        wide_work: wp.array[wp.float64],
        step: wp.array[real],
        work: wp.array[real],
        a: wp.array[real],
        adj_a: wp.array[real],
        adj_dt: wp.array[real],
        adj_mass: wp.array[real],
        adj_moment: wp.array[vec3],
        adj_inertia: wp.array[mat33],
        adj_gravity: wp.array[vec3],
        adj_stiffness: wp.array[real],
        adj_friction: wp.array[real],
        adj_diagonal: wp.array[real],
        adj_q: wp.array[real],
        adj_v: wp.array[real],
        adj_torque: wp.array[real],
        adj_loads: wp.array2d[vec3],
    ):
        # Here `step` holds the cotangent `virtual`, and `work` takes what is not needed.
        place(tree, origin_axes, origin_position, gain, moment, inertia, q, frames, nodes)
        accelerate(tree, mass, gravity[0], v, a, frames, nodes)
        compose_mass_matrix(tree, address, mass, frames, nodes, matrix)
        for k in range(a.shape[0]):
            matrix[address[k, k]] += diagonal[k]
        has_spheres = stop_table.shape[0] > 0 and stop_table[0][NODE] > 0
        if has_spheres:
            spread(tree, v, TWIST, nodes)
            spread(tree, a, TWIST_CHANGE, nodes)
        place_stops(tree, stop_table, stop_shape, stiffness, friction, q, v, frames, nodes, stops)
        enlist_stops(tree, address, stop_table, stop_entries, a, dt, real(0.0), nodes, stops, jacobian, listed)
        descent = solve_linearised(
            rows, entries, address, stop_table, stop_entries, stop_shape, dt, slip, stops, jacobian, listed,
            matrix, adj_a, False, real(least_pivot), hessian, work, step,
        )  # fmt: skip
        if wp.static(is_single) and descent < real(0.0):
            solve_linearised(
                rows, entries, address, stop_table, stop_entries, stop_shape, dt, slip, stops, jacobian, listed,
                matrix, adj_a, False, real(0.0), wide_hessian, wide_work, wide_step,
            )  # fmt: skip
            for k in range(a.shape[0]):
                step[k] = real(wide_step[k])
        spread(tree, step, VIRTUAL_TWIST, nodes)

        for k in range(a.shape[0]):
            adj_torque[k] -= step[k]
            adj_diagonal[k] += step[k] * a[k]
        apply_loads(load_node, load_point, loads, frames, nodes)
        loads_adjoint(load_node, load_point, loads, frames, nodes, adj_loads)
        stops_adjoint(
            tree, stop_table, stop_shape, friction, v, a, step, dt, slip, nodes, stops, listed,
            adj_q, adj_v, adj_dt, adj_stiffness, adj_friction,
        )  # fmt: skip
        if has_spheres:
            gather(tree, ADJ_TWIST, nodes, adj_v)
            power_adjoint(tree, v, TWIST, ADJ_TWIST, nodes)
            gather(tree, ADJ_TWIST_CHANGE, nodes, work)
            power_adjoint(tree, a, TWIST_CHANGE, ADJ_TWIST_CHANGE, nodes)
        gather(tree, WRENCH, nodes, work)
        power_adjoint(tree, step, VIRTUAL_TWIST, WRENCH, nodes)
        inertia_adjoint(mass, frames, nodes, adj_mass, adj_moment, adj_inertia)
        motion_adjoint(tree, q, v, a, frames, nodes, adj_q, adj_v, work)
        adj_gravity[0] -= nodes[0, ADJ_ACCELERATION]

    return kernel_op(
        forward_dynamics,
        outputs={"a": lambda v: v.shape},
        dim=1,
        nondiff=("origin_axes", "origin_position", "gain", "stop_shape", "load_point", "slip"),
        backward=forward_dynamics_backward,
        scratch=_TREE_SCRATCH
        | {
            "stops": lambda stop_table: (stop_table.shape[0], STOP_COLUMNS),
            "listed": lambda stop_table: stop_table.shape,
        }
        | {"jacobian": lambda stop_entries: stop_entries.shape}
        | dict.fromkeys(("matrix", "hessian", "wide_hessian"), lambda entries: entries.shape[0])
        | dict.fromkeys(("residual", "step", "work", "wide_step", "wide_work"), lambda v: v.shape),
        check_bounds=False,
    )
