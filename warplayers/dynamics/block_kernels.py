# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type, type-var"
"""The step's symmetric matrix in blocks of 3 by 3, and its Cholesky factors, in float64. `blocks.py` lays it out.

A contact between two bodies couples two branches of the tree, so the layout has room for every coupling that may
arise. Marks say which of its entries are *used*, and the others are skipped. Marks, unlike lists, let all the examples
in a vector of lanes be at the same entry. A row's *reach* is how far from the diagonal its farthest mark is. Nothing
beyond that is read or even cleared, so bodies that lie apart cost no more together than alone.
"""

import functools
from types import SimpleNamespace
from typing import Any

import warp as wp

from warplayers.dynamics.law_kernels import ONE, ZERO


@wp.func
def in_block(dofs: wp.vec3i, values: wp.array[Any], padding: wp.float64) -> wp.vec3d:
    """The three of `values`, which has an entry for each velocity, that belong to a block."""
    block = wp.vec3d(padding)
    for k in range(3):
        if dofs[k] >= 0:
            block[k] = wp.float64(values[dofs[k]])
    return block


@wp.func
def copy_mass_matrix(blocks: Any, matrix: wp.array[Any], masses: wp.array[wp.mat33d]):
    """From `matrix`, in the layout of `matrix_kernels` and with a zero at its end."""
    for e in range(masses.shape[0]):
        place = blocks.masses[e]
        block = wp.mat33d()
        for i in range(3):
            for j in range(3):
                block[i, j] = wp.float64(matrix[place.sources[i, j]])
        masses[e] = block


@wp.func
def set_diagonal(blocks: Any, matrix: wp.array[Any], added: wp.array[Any], masses: wp.array[wp.mat33d]):
    """Makes the diagonal of `masses` that of `matrix` plus `added`. The rest is the same in every stage."""
    for row in range(blocks.dofs.shape[0]):
        e = blocks.entry_masses[blocks.sparsity.rows[row + 1] - 1]
        place, extra = blocks.masses[e], in_block(blocks.dofs[row], added, ONE)
        for k in range(3):
            masses[e][k, k] = wp.float64(matrix[place.sources[k, k]]) + extra[k]


@wp.func
def multiply_masses(blocks: Any, masses: wp.array[wp.mat33d], x: wp.array[wp.vec3d], y: wp.array[wp.vec3d]):
    """Stores the product in `y`. A row's diagonal comes before its other entries, and after all earlier rows."""
    for e in range(masses.shape[0]):
        place = blocks.masses[e]
        block = masses[e]
        product = block * x[place.column]
        if place.row == place.column:
            y[place.row] = product
        else:
            y[place.row] += product
            y[place.column] += x[place.row] * block


@wp.func
def inverse_root(a: wp.mat33d) -> wp.mat33d:
    """The lower triangular R for which R a R' is the identity. Rounding alone can make a pivot negative."""
    x = ONE / wp.sqrt(wp.abs(a[0, 0]))
    yx = a[1, 0] * x
    zx = a[2, 0] * x
    y = ONE / wp.sqrt(wp.abs(a[1, 1] - yx * yx))
    zy = (a[2, 1] - zx * yx) * y
    z = ONE / wp.sqrt(wp.abs(a[2, 2] - zx * zx - zy * zy))
    below = -yx * x * y
    return wp.mat33d(x, ZERO, ZERO, below, y, ZERO, -(zx * x + zy * below) * z, -zy * y * z, z)


@functools.cache
def block_functions(has_marks: bool) -> SimpleNamespace:
    """Without marks, every entry is used."""

    @wp.func
    def is_used(system: Any, e: int):
        if wp.static(has_marks):
            return system.is_used[e] != 0
        else:
            return True

    @wp.func
    def is_beyond(system: Any, row: int, distance: int):
        if wp.static(has_marks):
            return distance > system.reach[row]
        else:
            return False

    @wp.func
    def extend_reach(system: Any, row: int, diagonal: int, distance: int):
        if distance > system.reach[row]:
            for e in range(diagonal - distance, diagonal - system.reach[row]):
                system.is_used[e] = 0
                system.hessian[e] = wp.mat33d()
            system.reach[row] = distance

    @wp.func
    def use(blocks: Any, system: Any, row: int, column: int):
        """Marks an entry on or below the diagonal, and returns its place."""
        e = blocks.sparsity.address[row, column]
        if wp.static(has_marks):
            diagonal = blocks.sparsity.rows[row + 1] - 1
            extend_reach(system, row, diagonal, diagonal - e)
            system.is_used[e] = 1
        return e

    @wp.func
    def couple(blocks: Any, system: Any, members: wp.array2d[int], c: int, count: int):
        """Marks the entries between the first `count` blocks of `members[c]`."""
        first = int(members[c, 0])
        for i in range(count):
            first = wp.min(first, members[c, i])
        for i in range(count):
            use(blocks, system, members[c, i], first)
        for i in range(count):
            for j in range(i):
                system.is_used[blocks.sparsity.address[members[c, i], members[c, j]]] = 1

    @wp.func
    def use_masses(blocks: Any, system: Any):
        if wp.static(has_marks):
            for e in range(blocks.masses.shape[0]):
                use(blocks, system, blocks.masses[e].row, blocks.masses[e].column)

    @wp.func
    def start_from_masses(blocks: Any, system: Any):
        rows = blocks.sparsity.rows
        for row in range(system.x.shape[0]):
            diagonal = rows[row + 1] - 1
            for e in range(diagonal, rows[row] - 1, -1):
                if is_beyond(system, row, diagonal - e):
                    break
                if blocks.entry_masses[e] >= 0:
                    system.hessian[e] = system.masses[blocks.entry_masses[e]]
                elif is_used(system, e):
                    system.hessian[e] = wp.mat33d()

    @wp.func
    def eliminate(blocks: Any, system: Any, row: int):
        """Takes a row, whose entries are scaled, from the earlier rows that it is coupled to."""
        hessian, start, diagonal = system.hessian, blocks.sparsity.rows[row], blocks.sparsity.rows[row + 1] - 1
        for e in range(diagonal - 1, start - 1, -1):
            if is_beyond(system, row, diagonal - e):
                break
            if is_used(system, e):
                entry = blocks.sparsity.entries[e]
                share, shift = -wp.transpose(hessian[e]), entry.diagonal - e
                system.x[entry.column] += share * system.x[row]
                if wp.static(has_marks):
                    extend_reach(system, entry.column, entry.diagonal, system.reach[row] - (diagonal - e))
                for k in range(e, start - 1, -1):
                    if is_beyond(system, row, diagonal - k):
                        break
                    if is_used(system, k):
                        hessian[k + shift] += share * hessian[k]
                        if wp.static(has_marks):
                            system.is_used[k + shift] = 1

    @wp.func
    def factor_and_solve(blocks: Any, system: Any):
        """Replaces `hessian` with its factors, and `x` with its inverse times `x`. Returns the old `x` dot the new."""
        rows, entries, hessian, x = blocks.sparsity.rows, blocks.sparsity.entries, system.hessian, system.x
        product = wp.float64(0.0)
        for row in range(x.shape[0] - 1, -1, -1):
            diagonal = rows[row + 1] - 1
            root = inverse_root(hessian[diagonal])
            value = root * x[row]
            hessian[diagonal] = root
            x[row] = value
            product += wp.dot(value, value)
            for e in range(diagonal - 1, rows[row] - 1, -1):
                if is_beyond(system, row, diagonal - e):
                    break
                if is_used(system, e):
                    hessian[e] = root * hessian[e]
            eliminate(blocks, system, row)
        for row in range(x.shape[0]):
            diagonal = rows[row + 1] - 1
            rest = x[row]
            for e in range(diagonal - 1, rows[row] - 1, -1):
                if is_beyond(system, row, diagonal - e):
                    break
                if is_used(system, e):
                    rest -= hessian[e] * x[entries[e].column]
            x[row] = rest * hessian[diagonal]
        return product

    return SimpleNamespace(
        use=use,
        couple=couple,
        use_masses=use_masses,
        start_from_masses=start_from_masses,
        factor_and_solve=factor_and_solve,
    )
