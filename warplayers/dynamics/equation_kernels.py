# mypy: disable-error-code="index, arg-type, no-untyped-def, valid-type, attr-defined, name-defined"
"""Inverse and forward dynamics and the mass matrix, as ops. One thread serves one example."""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.dynamics.matrix_kernels import compose_mass_matrix, factor_and_solve
from warplayers.dynamics.structs import Sparsity, types_in
from warplayers.dynamics.tree_kernels import (
    accelerate,
    gather,
    inertia_adjoint,
    motion_adjoint,
    pose_adjoint,
    pose_nodes,
    power_adjoint,
    spread,
    turn_bodies,
)


def _per_velocity(inputs: Any) -> tuple[int, ...]:
    return inputs.v.shape


def _per_node(tree: Any) -> tuple[int, ...]:
    return tree.shape


@functools.cache
def _newton_euler(dtype: np.dtype) -> tuple[Any, ...]:
    """The structs that inverse and forward dynamics share, the sweeps that find the efforts, and their adjoint."""
    types = types_in(dtype)
    real, Node = types.real, types.Node

    @wp.struct
    class Inputs:
        bodies: types.Bodies
        gravity: wp.array[types.vec3]  # One element, as a struct's numbers get no gradient from a `backward`.
        q: wp.array[real]
        v: wp.array[real]

    @wp.struct
    class Work:
        posed: types.Posed
        moving: types.Moving

    @wp.struct
    class BackwardWork:
        virtual_twist: types.Spatial
        adj: types.Adjoints
        unused: wp.array[real]

    @wp.func
    def add_efforts(tree: wp.array[Node], inputs: Inputs, a: wp.array[real], work: Work, efforts: wp.array[real]):
        pose_nodes(tree, inputs.q, work.posed)
        turn_bodies(inputs.bodies, work.posed)
        accelerate(tree, inputs.bodies.mass, inputs.gravity[0], inputs.v, a, work.posed, work.moving)
        gather(tree, work.posed, work.moving.wrench, efforts)

    # The cotangent times the efforts is the power of the nodes' wrenches, with the cotangent as the joint rates.
    @wp.func
    def efforts_adjoint(
        tree: wp.array[Node],
        inputs: Inputs,
        a: wp.array[real],
        virtual: wp.array[real],
        work: Work,
        back: BackwardWork,
        adj_inputs: Inputs,
        adj_a: wp.array[real],
    ):
        spread(tree, work.posed, virtual, back.virtual_twist)
        power_adjoint(tree, work.posed, virtual, back.virtual_twist, work.moving.wrench, back.adj)
        inertia_adjoint(inputs.bodies.mass, work.posed, work.moving, back.virtual_twist, back.adj, adj_inputs.bodies)
        motion_adjoint(tree, inputs.v, a, work.posed, work.moving, back.adj, adj_inputs.v, adj_a)
        pose_adjoint(tree, inputs.q, work.posed, back.adj, adj_inputs.q)
        adj_inputs.gravity[0] -= back.adj.acceleration[0]

    return Inputs, Work, BackwardWork, add_efforts, efforts_adjoint


_SCRATCH = {"work": _per_node, "back": _per_node, "back.unused": _per_velocity}


@functools.cache
def inverse_dynamics_op(dtype: np.dtype) -> Op:
    """The joint efforts that give the accelerations `a`."""
    real, Node = types_in(dtype).real, types_in(dtype).Node
    Inputs, Work, BackwardWork, add_efforts, efforts_adjoint = _newton_euler(dtype)

    @wp.kernel(enable_backward=False, module="unique")
    def inverse_dynamics(tree: wp.array[Node], inputs: Inputs, a: wp.array[real], work: Work, torque: wp.array[real]):
        add_efforts(tree, inputs, a, work, torque)

    @wp.kernel(enable_backward=False, module="unique")
    def inverse_dynamics_backward(
        tree: wp.array[Node],
        inputs: Inputs,
        a: wp.array[real],
        work: Work,
        back: BackwardWork,
        adj_torque: wp.array[real],
        adj_inputs: Inputs,
        adj_a: wp.array[real],
    ):
        add_efforts(tree, inputs, a, work, back.unused)
        efforts_adjoint(tree, inputs, a, adj_torque, work, back, adj_inputs, adj_a)

    return kernel_op(
        inverse_dynamics,
        outputs={"torque": _per_velocity},
        dim=1,
        nondiff="tree",
        backward=inverse_dynamics_backward,
        scratch=_SCRATCH,
        check_bounds=False,
    )


@functools.cache
def forward_dynamics_op(dtype: np.dtype) -> Op:
    """The accelerations that `torque` gives, with `armature` on the mass matrix's diagonal.

    By the implicit function theorem, its gradient is that of inverse dynamics, with the cotangent `-M^-1 adj_a`.
    """
    types = types_in(dtype)
    real, Node = types.real, types.Node
    Inputs, Work, BackwardWork, add_efforts, efforts_adjoint = _newton_euler(dtype)

    @wp.struct
    class System:
        subtrees: types.Bodies
        matrix: wp.array[real]
        x: wp.array[real]

    @wp.func
    def solve(
        tree: wp.array[Node], sparsity: Sparsity, inputs: Inputs, armature: wp.array[real], work: Work, system: System
    ):
        compose_mass_matrix(tree, sparsity, inputs.bodies.mass, work.posed, system.subtrees, system.matrix)
        for k in range(armature.shape[0]):
            system.matrix[sparsity.address[k, k]] += armature[k]
        factor_and_solve(sparsity, system.matrix, system.x)

    @wp.kernel(enable_backward=False, module="unique")
    def forward_dynamics(
        tree: wp.array[Node],
        sparsity: Sparsity,
        inputs: Inputs,
        armature: wp.array[real],
        torque: wp.array[real],
        work: Work,
        system: System,
        a: wp.array[real],
    ):
        add_efforts(tree, inputs, a, work, system.x)
        for k in range(a.shape[0]):
            system.x[k] = torque[k] - system.x[k]
        solve(tree, sparsity, inputs, armature, work, system)
        for k in range(a.shape[0]):
            a[k] = system.x[k]

    @wp.kernel(enable_backward=False, module="unique")
    def forward_dynamics_backward(
        tree: wp.array[Node],
        sparsity: Sparsity,
        inputs: Inputs,
        armature: wp.array[real],
        work: Work,
        system: System,
        back: BackwardWork,
        a: wp.array[real],
        adj_a: wp.array[real],
        adj_inputs: Inputs,
        adj_armature: wp.array[real],
        adj_torque: wp.array[real],
    ):
        add_efforts(tree, inputs, a, work, back.unused)
        for k in range(a.shape[0]):
            system.x[k] = -adj_a[k]
        solve(tree, sparsity, inputs, armature, work, system)
        for k in range(a.shape[0]):
            adj_torque[k] -= system.x[k]
            adj_armature[k] += system.x[k] * a[k]
        efforts_adjoint(tree, inputs, a, system.x, work, back, adj_inputs, back.unused)

    system = {"system": _per_node, "system.matrix": lambda sparsity: sparsity.entries.shape, "system.x": _per_velocity}
    return kernel_op(
        forward_dynamics,
        outputs={"a": _per_velocity},
        dim=1,
        nondiff="tree",
        backward=forward_dynamics_backward,
        scratch=_SCRATCH | system,
        check_bounds=False,
    )


@functools.cache
def mass_matrix_op(dtype: np.dtype) -> Op:
    """The dense mass matrix. Its caller supplies the derivative."""
    types = types_in(dtype)
    real, Node, Bodies = types.real, types.Node, types.Bodies

    @wp.struct
    class Work:
        posed: types.Posed
        subtrees: Bodies
        matrix: wp.array[real]

    @wp.kernel(enable_backward=False, module="unique")
    def mass_matrix(
        tree: wp.array[Node], sparsity: Sparsity, bodies: Bodies, q: wp.array[real], work: Work, dense: wp.array2d[real]
    ):
        pose_nodes(tree, q, work.posed)
        turn_bodies(bodies, work.posed)
        compose_mass_matrix(tree, sparsity, bodies.mass, work.posed, work.subtrees, work.matrix)
        for row in range(sparsity.rows.shape[0] - 1):
            dof = sparsity.entries[sparsity.rows[row + 1] - 1].column
            for e in range(sparsity.rows[row], sparsity.rows[row + 1]):
                dense[dof, sparsity.entries[e].column] = work.matrix[e]
                dense[sparsity.entries[e].column, dof] = work.matrix[e]

    return kernel_op(
        mass_matrix,
        outputs={"dense": lambda sparsity: sparsity.address.shape},
        dim=1,
        scratch={"work": _per_node, "work.matrix": lambda sparsity: sparsity.entries.shape},
        check_bounds=False,
    )
