"""Lanes that share their candidates give what one thread at a time gives."""

import jax
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.watch import launches
from tests.point_sets import COUNT, SETS

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="lanes are the CPU's")


@wp.func
def noted(digest: int, j: int):
    """It tells the candidates, and their order."""
    return 31 * digest + j + 1


@wp.kernel
def with_jumps(grid: wp.uint64, other: wp.uint64, x: wp.array[wp.vec3], radius: float, out: wp.array[int]):
    i = wp.hash_grid_point_id(grid, wp.tid())
    digest, trips = int(0), int(0)
    if i % 7 != 0:
        for j in wp.hash_grid_query(grid, x[i], radius * float(i % 3)):
            trips += 1
            if (i + j) % 5 == 0:
                continue
            if (i + j) % 61 == 0:
                break
            if (i + j) % 97 == 0:
                return
            digest = noted(digest, j)
    out[i] = noted(digest, trips)


@wp.kernel
def nested(grid: wp.uint64, other: wp.uint64, x: wp.array[wp.vec3], radius: float, out: wp.array[int]):
    i = wp.hash_grid_point_id(grid, wp.tid())
    query, j, digest = wp.hash_grid_query(grid, x[i], radius), int(-1), int(0)
    while wp.hash_grid_query_next(query, j):
        if j % 32 == i % 32:
            for k in wp.hash_grid_query(grid, x[j], radius):
                digest = noted(digest, k)
    out[i] = noted(digest, j)


@wp.kernel
def resumed(grid: wp.uint64, other: wp.uint64, x: wp.array[wp.vec3], radius: float, out: wp.array[int]):
    """Only its second loop may sweep."""
    i = wp.hash_grid_point_id(grid, wp.tid())
    query, j, digest = wp.hash_grid_query(grid, x[i], radius), int(-1), int(0)
    while wp.hash_grid_query_next(query, j):
        if (i + j) % 4 == 0:
            break
    while wp.hash_grid_query_next(query, j):
        digest = noted(digest, j)
    out[i] = digest


@wp.kernel
def either_grid(grid: wp.uint64, other: wp.uint64, x: wp.array[wp.vec3], radius: float, out: wp.array[int]):
    i = wp.hash_grid_point_id(grid, wp.tid())
    chosen, digest = grid, int(0)
    if i % 2 == 0:
        chosen = other
    for j in wp.hash_grid_query(chosen, x[i], radius):
        digest = noted(digest, j)
    out[i] = digest


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "sweeps"), [(with_jumps, 1), (nested, 2), (resumed, 1), (either_grid, 0)])
def test_each_lane_gets_its_own_candidates_in_its_own_order(kernel, sweeps):
    in_lanes, scalar = (jax.jit(wl.kernel_op(kernel, vectorize=flag)) for flag in (True, False))
    with launches(forced=True) as seen:
        for name, points in SETS.items():
            points = points.astype(np.float32)
            for cell_size, radius in ((0.25, 0.25), (0.1, 0.3), (0.02, 0.9)):
                args = wl.hash_grid(points, cell_size), wl.hash_grid(points[::-1], 0.4), points, radius
                expected = scalar(*args)
                np.testing.assert_array_equal(in_lanes(*args), expected, err_msg=name)
                assert (name, cell_size) != ("uniform", 0.25) or len(np.unique(expected)) > COUNT / 3
    (code,) = (launch.program.vectorised for launch, _ in seen if launch.program.way.lanes)
    assert [step.operation for step in code.unit.kernel.instructions].count("sweep") == sweeps
