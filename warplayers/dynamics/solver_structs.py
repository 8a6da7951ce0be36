# mypy: disable-error-code="valid-type, name-defined, attr-defined"
"""The structs of the step's solver, and the shapes of its scratch. `plan.py` fills the model."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
import warp as wp

from warplayers.dynamics.midpoint_kernels import STAGE_COUNT
from warplayers.dynamics.structs import Sparsity, types_in


@wp.struct
class MassBlock:
    """A block of the mass matrix that is not zero."""

    row: int
    column: int
    sources: wp.types.matrix((3, 3), wp.int32)  # Its numbers' places in the layout of `matrix_kernels`.


@wp.struct
class Blocks:
    dofs: wp.array[wp.vec3i]  # Indices into v, or -1 for padding.
    places: wp.array[wp.vec2i]  # For each velocity, its block and its place in that.
    node_places: wp.array[wp.vec2i]
    masses: wp.array[MassBlock]
    sparsity: Sparsity  # Of the Hessian, with blocks for entries.
    entry_masses: wp.array[int]  # For each of those, its place in `masses`, or -1.


@wp.struct
class System:
    masses: wp.array[wp.mat33d]
    hessian: wp.array[wp.mat33d]
    is_used: wp.array[int]
    reach: wp.array[int]  # For each row.
    x: wp.array[wp.vec3d]


@wp.struct
class RowState:
    is_active: wp.array[int]
    rate: wp.array[wp.float64]
    change: wp.array[wp.float64]  # By a whole Newton update.
    direction: wp.array[wp.float64]
    force: wp.array[wp.float64]


@functools.cache
def solver_types(dtype: np.dtype) -> SimpleNamespace:
    types = types_in(dtype)
    real, vec3, Spatial = types.real, types.vec3, types.Spatial
    vec2, vec5, mat33 = wp.types.vector(2, real), wp.types.vector(5, real), wp.types.matrix((3, 3), real)

    @wp.struct
    class Joint:
        """What `midpoint_kernels` knows of a velocity."""

        turns: bool
        lone_body: int  # For the turning of a free body that carries no other, its first such velocity. Else -1.
        braked_inertia: real  # In a typical pose, or zero if it has no brake.

    @wp.struct
    class Point:
        node: int
        position: vec3

    @wp.struct
    class Row:
        kind: int
        start: int  # Its range in `row_blocks` and in the Jacobian.
        end: int
        first_term: int
        end_term: int
        bounds: vec2
        width: real  # This and the next two are a stop's law.
        dissipation: real
        return_rate: real

    @wp.struct
    class Sphere:
        centre: vec3
        radius: real
        margin: real

    @wp.struct
    class Pairs:
        """What may touch: an entry for each sphere, or for each `row` of a list."""

        first: wp.array[int]  # Colliders. Against scenery, both are the same.
        second: wp.array[int]
        first_node: wp.array[int]
        second_node: wp.array[int]
        block_count: wp.array[int]  # Of its Jacobian.
        spin_block_count: wp.array[int]
        # Each side offers a share of its collider's friction plus a base. Then 1 if the greater holds, or else -1.
        friction: wp.array[vec5]
        spin: wp.array[vec2]  # Torsional and rolling friction.

    @wp.struct
    class Model:
        """What has no gradient."""

        tree: wp.array[types.Node]
        sparsity: Sparsity
        blocks: Blocks
        joints: wp.array[Joint]
        load_points: wp.array[Point]
        rows: wp.array[Row]
        row_blocks: wp.array[int]  # In rising order within a row.
        term_bounds: wp.array[vec2]
        pairs: Pairs
        spheres: wp.array[Sphere]
        sphere_blocks: wp.array2d[int]  # Its second axis is as long as any slot's Jacobian, for a list too.
        is_spin: wp.array[bool]  # For each of the slots that a listed contact has.
        width: real
        dissipation: real
        memory: real
        slip: real

    @wp.struct
    class Rows:
        jacobian: wp.array[vec3]
        offset: wp.array[real]
        slope: wp.array[real]

    @wp.struct
    class ContactList:
        count: wp.array[int]
        row: wp.array[int]
        point: wp.array[vec3]
        normal: wp.array[vec3]
        depth: wp.array[real]
        weight: wp.array[real]

    @wp.struct
    class Inputs:
        bodies: types.Bodies
        gravity: wp.array[vec3]  # This and `dt` have one element: a `backward` gives a struct's numbers no gradient.
        dt: wp.array[real]
        stiffness: wp.array[real]  # For each collider, as is `friction`.
        friction: wp.array[real]
        diagonal: wp.array[real]
        q: wp.array[real]
        v: wp.array[real]
        torque: wp.array[real]
        loads: Spatial  # For each of `load_points`.
        rows: Rows
        contacts: ContactList

    @wp.struct
    class Outputs:
        a: wp.array[real]
        stages: wp.array2d[vec2]  # It serves the backward pass, and must not be differentiated.
        # These are empty unless they are wanted.
        row_forces: wp.array[real]
        contact_forces: wp.array[vec3]

    @wp.struct
    class ContactState:
        depth: wp.array[wp.float64]
        first_speed: wp.array[wp.float64]  # Of going deeper, at the step's start.
        stiffness: wp.array[wp.float64]
        grip: wp.array[wp.float64]
        velocity: wp.array[wp.vec3d]
        change: wp.array[wp.vec3d]  # By a whole Newton update.
        direction: wp.array[wp.vec3d]
        force: wp.array[wp.vec3d]
        jacobian: wp.array2d[mat33]
        # The rest is for a list.
        normal: wp.array[wp.vec3d]
        across: wp.array[wp.float64]
        along: wp.array[wp.float64]
        block_count: wp.array[int]
        blocks: wp.array2d[int]

    @wp.struct
    class Stage:
        """The equations of the stage at hand. Each field has an entry for each velocity."""

        v: wp.array[real]
        a: wp.array[real]
        brakes: wp.array[real]
        diagonal: wp.array[real]
        efforts: wp.array[real]

    @wp.struct
    class Work:
        posed: types.Posed
        moving: types.Moving
        subtrees: types.Bodies
        first_twist: Spatial  # Of v.
        twist_change: Spatial  # Of a.
        matrix: wp.array[real]  # The mass matrix.
        turning: wp.array[real]  # By `lone_body`.
        guesses: wp.array2d[real]
        stage: Stage
        rows: RowState
        modes: wp.array[int]  # For each slot.
        contacts: ContactState
        system: System
        # The rest is in blocks.
        a: wp.array[wp.vec3d]
        first_velocity: wp.array[wp.vec3d]
        velocity: wp.array[wp.vec3d]  # At the step's end, as of the last activation.
        residual: wp.array[wp.vec3d]  # It leaves out rows and contacts, so it is linear in `a`.
        residual_change: wp.array[wp.vec3d]  # By a whole Newton update.

    @wp.struct
    class BackwardWork:
        virtual_twist: Spatial
        adj: types.Adjoints
        virtual_rates: wp.array[real]
        adj_v: wp.array[real]  # For the stage's.
        adj_guess: wp.array[real]
        adj_misses: wp.array2d[real]
        adj_turning: wp.array[real]
        adj_velocity: wp.array[wp.vec3d]  # In blocks.

    return SimpleNamespace(Model=Model, Inputs=Inputs, Outputs=Outputs, Work=Work, BackwardWork=BackwardWork)


def per_velocity(inputs: Any) -> tuple[int, ...]:
    return inputs.v.shape


def per_stage(inputs: Any) -> tuple[int, ...]:
    return STAGE_COUNT, *inputs.v.shape


def per_row(model: Any) -> tuple[int, ...]:
    return model.rows.shape


def per_slot(model: Any, inputs: Any) -> tuple[int, ...]:
    return (model.spheres.shape[0] or inputs.contacts.row.shape[0] * model.is_spin.shape[0],)


def _per_node(model: Any) -> tuple[int, ...]:
    return model.tree.shape


def _per_block(model: Any) -> tuple[int, ...]:
    return model.blocks.dofs.shape


def _per_jacobian_block(model: Any, inputs: Any) -> tuple[int, ...]:
    return *per_slot(model, inputs), model.sphere_blocks.shape[1]


SCRATCH = {
    "work": _per_node,
    "work.matrix": lambda model: model.sparsity.entries.shape[0] + 1,
    "work.turning": per_velocity,
    "work.guesses": per_stage,
    "work.stage": per_velocity,
    "work.rows": per_row,
    "work.modes": per_slot,
    "work.contacts": per_slot,
    "work.contacts.jacobian": _per_jacobian_block,
    "work.contacts.blocks": _per_jacobian_block,
    "work.system": lambda model: model.blocks.sparsity.entries.shape,
    "work.system.masses": lambda model: model.blocks.masses.shape,
    **{f"work.{name}": _per_block for name in ("system.x", "system.reach", "a", "first_velocity", "velocity")},
    **{f"work.{name}": _per_block for name in ("residual", "residual_change")},
    "back": _per_node,
    **{f"back.{name}": per_velocity for name in ("virtual_rates", "adj_v", "adj_guess", "adj_turning")},
    "back.adj_misses": per_stage,
    "back.adj_velocity": _per_block,
}

UNINITIALIZED = (
    *("work.contacts", "work.system.masses", "work.system.x", "work.residual", "work.residual_change"),
    *("work.system.hessian", "work.system.is_used"),
    *("work.posed.axes", "work.posed.offset", "work.posed.moment", "work.posed.inertia", "work.moving.wrench"),
)
"""The large parts of the scratch that are written before anything that counts is read from them."""
