# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator"
"""The mass matrix in sparse form, and its L^T D L factors.

The degrees of freedom form an elimination tree, which is the robot's own unless mimic joints tie branches together.
A row holds one entry for each ancestor, from the root down, and then its diagonal. Factoring fills in no others.
Row k lies between `rows[k]` and `rows[k + 1]`.
"""

from typing import Any

import warp as wp

from warplayers.dynamics.tree_kernels import (
    DOF,
    INERTIA,
    MOMENT,
    OFFSET,
    PARENT,
    SLIDE_AXIS,
    SPIN_AXIS,
    SUBTREE_INERTIA,
    SUBTREE_MASS,
    SUBTREE_MOMENT,
)

# The columns of `entries`: the degree of freedom of an entry's column, and where the diagonal of that one lies.
COLUMN, DIAGONAL = range(2)


@wp.func
def compose_mass_matrix(
    tree: wp.array[Any],
    address: wp.array2d[int],
    mass: wp.array[Any],
    frames: wp.array2d[Any],
    nodes: wp.array2d[Any],
    matrix: wp.array[Any],
):
    """The composite rigid body algorithm."""
    for i in range(tree.shape[0] - 1, 0, -1):
        parent = tree[i][PARENT]
        total = nodes[i, SUBTREE_MASS][0] + mass[i]
        moment = nodes[i, SUBTREE_MOMENT] + nodes[i, MOMENT]
        inertia = frames[i, SUBTREE_INERTIA] + frames[i, INERTIA]
        offset = nodes[i, OFFSET]
        shifted = moment + total * offset
        # The parallel axis theorem, in a form that needs no division by the mass.
        second_moment = wp.outer(offset, shifted) + wp.outer(moment, offset)
        frames[parent, SUBTREE_INERTIA] += inertia + wp.diag(nodes.dtype(wp.trace(second_moment))) - second_moment
        nodes[parent, SUBTREE_MOMENT] += shifted
        nodes[parent, SUBTREE_MASS] += nodes.dtype(total)

        spin = nodes[i, SPIN_AXIS]
        slide = nodes[i, SLIDE_AXIS]
        torque = inertia * spin + wp.cross(moment, slide)
        force = total * slide + wp.cross(spin, moment)
        dof = tree[i][DOF]
        j = int(i)
        while j > 0:
            coupling = wp.dot(nodes[j, SPIN_AXIS], torque) + wp.dot(nodes[j, SLIDE_AXIS], force)
            # A mimic joint and its leader meet on the diagonal, which then takes the coupling from both sides.
            if j != i and tree[j][DOF] == dof:
                coupling += coupling
            matrix[address[dof, tree[j][DOF]]] += coupling
            torque += wp.cross(nodes[j, OFFSET], force)
            j = tree[j][PARENT]


@wp.func
def multiply(rows: wp.array[int], entries: wp.array[Any], matrix: wp.array[Any], x: wp.array[Any], y: wp.array[Any]):
    """Stores the matrix times `x` in `y`."""
    for row in range(x.shape[0]):
        diagonal = rows[row + 1] - 1
        dof = entries[diagonal][COLUMN]
        value = x[dof]
        total = matrix[diagonal] * value
        for e in range(rows[row], diagonal):
            column = entries[e][COLUMN]
            total += matrix[e] * x[column]
            y[column] += matrix[e] * value
        y[dof] = total


@wp.func
def factor_and_solve(
    rows: wp.array[int], entries: wp.array[Any], matrix: wp.array[Any], floor: wp.array[Any], x: wp.array[Any]
):
    """Replaces `matrix` with its factors, and `x` with the matrix's inverse times `x`.

    Returns the product of the old `x` and the new, and whether a pivot was below the `floor` of its degree of freedom.
    """
    failed = bool(False)
    product = x.dtype(0.0)
    for row in range(x.shape[0] - 1, -1, -1):
        start = rows[row]
        diagonal = rows[row + 1] - 1
        dof = entries[diagonal][COLUMN]
        inverse = x.dtype(1.0) / matrix[diagonal]
        failed = failed or matrix[diagonal] < floor[dof]
        value = x[dof]
        for e in range(diagonal - 1, start - 1, -1):
            entry = entries[e]
            ratio = matrix[e] * inverse
            shift = entry[DIAGONAL] - e
            for k in range(start, e + 1):
                matrix[k + shift] -= ratio * matrix[k]
            matrix[e] = ratio
            x[entry[COLUMN]] -= ratio * value
        x[dof] = value * inverse
        product += value * value * inverse
    for row in range(x.shape[0]):
        diagonal = rows[row + 1] - 1
        known = x.dtype(0.0)
        for e in range(rows[row], diagonal):
            known += matrix[e] * x[entries[e][COLUMN]]
        x[entries[diagonal][COLUMN]] -= known
    return product, failed


@wp.func
def dot(x: wp.array[Any], y: wp.array[Any]):
    total = x.dtype(0.0)
    for k in range(x.shape[0]):
        total += x[k] * y[k]
    return total
