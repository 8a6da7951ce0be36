# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator"
"""The mass matrix in sparse form, and its L^T D L factors.

The degrees of freedom form an elimination tree, which is the robot's own unless mimic joints tie branches together.
A row holds one entry for each ancestor, from the root down, and then its diagonal. Factoring fills in no others.
Row k lies between `rows[k]` and `rows[k + 1]`.
"""

from typing import Any

import warp as wp

from warplayers.dynamics.structs import Sparsity


@wp.func
def compose_mass_matrix(
    tree: wp.array[Any], sparsity: Sparsity, mass: wp.array[Any], posed: Any, subtrees: Any, matrix: wp.array[Any]
):
    """The composite rigid body algorithm. `subtrees` sums the bodies below each node, in the world's axes."""
    for i in range(tree.shape[0] - 1, 0, -1):
        parent = tree[i].parent
        total = subtrees.mass[i] + mass[i]
        moment = subtrees.moment[i] + posed.moment[i]
        inertia = subtrees.inertia[i] + posed.inertia[i]
        offset = posed.offset[i]
        shifted = moment + total * offset
        # The parallel axis theorem, in a form that needs no division by the mass.
        second_moment = wp.outer(offset, shifted) + wp.outer(moment, offset)
        subtrees.inertia[parent] += inertia + wp.diag(type(offset)(wp.trace(second_moment))) - second_moment
        subtrees.moment[parent] += shifted
        subtrees.mass[parent] += total

        spin = posed.spin_axis[i]
        slide = posed.slide_axis[i]
        torque = inertia * spin + wp.cross(moment, slide)
        force = total * slide + wp.cross(spin, moment)
        dof = tree[i].v_index
        j = int(i)
        while j > 0:
            coupling = wp.dot(posed.spin_axis[j], torque) + wp.dot(posed.slide_axis[j], force)
            # A mimic joint and its leader meet on the diagonal, which then takes the coupling from both sides.
            if j != i and tree[j].v_index == dof:
                coupling += coupling
            matrix[sparsity.address[dof, tree[j].v_index]] += coupling
            torque += wp.cross(posed.offset[j], force)
            j = tree[j].parent


@wp.func
def factor_and_solve(sparsity: Sparsity, matrix: wp.array[Any], x: wp.array[Any]):
    """Replaces `matrix` with its factors, and `x` with the matrix's inverse times `x`."""
    rows, entries = sparsity.rows, sparsity.entries
    for row in range(x.shape[0] - 1, -1, -1):
        start = rows[row]
        diagonal = rows[row + 1] - 1
        dof = entries[diagonal].column
        inverse = x.dtype(1.0) / matrix[diagonal]
        value = x[dof]
        for e in range(diagonal - 1, start - 1, -1):
            entry = entries[e]
            ratio = matrix[e] * inverse
            shift = entry.diagonal - e
            for k in range(start, e + 1):
                matrix[k + shift] -= ratio * matrix[k]
            matrix[e] = ratio
            x[entry.column] -= ratio * value
        x[dof] = value * inverse
    for row in range(x.shape[0]):
        diagonal = rows[row + 1] - 1
        known = x.dtype(0.0)
        for e in range(rows[row], diagonal):
            known += matrix[e] * x[entries[e].column]
        x[entries[diagonal].column] -= known
