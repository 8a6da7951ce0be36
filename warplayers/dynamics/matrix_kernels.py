# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def"
"""The mass matrix in sparse form, and its L^T D L factors.

The degrees of freedom form an elimination tree, which is the robot's own unless mimic joints tie branches together.
A row holds one entry for each ancestor, from the root down, and then its diagonal. Factoring fills in no others.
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

# The columns of `entries`: an entry's row and column, and where the rows of those two degrees of freedom lie.
ROW, COLUMN, ROW_START, COLUMN_START, DIAGONAL = range(5)


@wp.func
def add_coupling(tree: wp.array[Any], address: wp.array2d[int], i: int, j: int, value: Any, matrix: wp.array[Any]):
    """Adds the coupling of node `i` with its ancestor `j`, and of `j` with `i`, to a symmetric matrix."""
    dof = tree[i][DOF]
    total = value
    if i != j and dof == tree[j][DOF]:
        total = value + value
    matrix[address[dof, tree[j][DOF]]] += total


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
        j = int(i)
        while j > 0:
            coupling = wp.dot(nodes[j, SPIN_AXIS], torque) + wp.dot(nodes[j, SLIDE_AXIS], force)
            add_coupling(tree, address, i, j, coupling, matrix)
            torque += wp.cross(nodes[j, OFFSET], force)
            j = tree[j][PARENT]


@wp.func
def multiply(entries: wp.array[Any], matrix: wp.array[Any], x: wp.array[Any], product: wp.array[Any]):
    for e in range(entries.shape[0]):
        entry = entries[e]
        if e == entry[ROW_START]:
            product[entry[ROW]] = x.dtype(0.0)
        product[entry[ROW]] += matrix[e] * x[entry[COLUMN]]
        if e != entry[DIAGONAL]:
            product[entry[COLUMN]] += matrix[e] * x[entry[ROW]]


@wp.func
def factor_and_solve(entries: wp.array[Any], matrix: wp.array[Any], x: wp.array[Any]):
    """Replaces `matrix` with its factors, and `x` with the matrix's inverse times `x`."""
    for e in range(entries.shape[0] - 1, -1, -1):
        entry = entries[e]
        if e != entry[DIAGONAL]:
            ratio = matrix[e] / matrix[entry[DIAGONAL]]
            start = entry[ROW_START]
            shift = entry[COLUMN_START] - start
            for k in range(start, e + 1):
                matrix[k + shift] -= ratio * matrix[k]
            matrix[e] = ratio
            x[entry[COLUMN]] -= ratio * x[entry[ROW]]
    known = x.dtype(0.0)
    for e in range(entries.shape[0]):
        entry = entries[e]
        if e != entry[DIAGONAL]:
            known += matrix[e] * x[entry[COLUMN]]
        else:
            x[entry[ROW]] = x[entry[ROW]] / matrix[e] - known
            known = x.dtype(0.0)
