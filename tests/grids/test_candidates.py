"""Which points a query yields, against all pairs in NumPy and against wp.HashGrid."""

import jax
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.grids.kernels import density, density_kernel, visits
from tests.point_sets import COUNT, SETS, distances
from warplayers.core.grids import build


def check(points, queries, cell_size, radius):
    """Returns how many candidates there were."""
    seen = np.asarray(visits(wl.hash_grid(points, cell_size), queries, queries.dtype.type(radius), len(points)))
    with np.errstate(over="ignore"):
        apart = distances(queries, points.astype(queries.dtype))
    assert seen.max(initial=0) <= 1
    assert seen[(apart <= queries.dtype.type(radius)) & (apart < np.inf)].all()
    assert not seen[~np.isfinite(queries).all(axis=1)].any() and not seen[:, ~np.isfinite(points).all(axis=1)].any()
    return seen.sum()


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_every_neighbour_is_yielded_once(name):
    points = SETS[name].astype(np.float32)
    nearby = points + np.random.default_rng(1).normal(0, 0.3, points.shape).astype(np.float32)
    for cell_size in (1e-30, 0.02, 0.25, 3.0, 1e30):
        for radius in (0.0, 0.06, 0.25, 0.7, 1.3, 50.0, 1e31, np.inf):
            assert check(points, points, cell_size, radius) >= np.isfinite(points).all(axis=1).sum()
            check(points, nearby, cell_size, radius)


@pytest.mark.slow
@pytest.mark.parametrize("of_grid", [np.float32, np.float64])
@pytest.mark.parametrize("of_query", [np.float16, np.float32, np.float64])
def test_the_query_may_have_another_precision(of_grid, of_query, x64):
    for name, points in SETS.items():
        with np.errstate(over="ignore"):
            queries = points.astype(of_grid).astype(of_query)
        for size in (1e-5, 0.25):
            check(points.astype(of_grid), queries, size, size if name == "negative" else 0.25)


def test_what_the_kernel_rounds_to_the_radius_is_a_candidate():
    """The second point lies outside the query's box, and in another cell. But its distance is 1 in float32."""
    points = np.array([[1, 0, 0], [-1e-9, 0, 0]], np.float32)
    assert points[0, 0] - points[1, 0] == 1
    assert visits(wl.hash_grid(points, 1.0), points, 1.0, 2).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1), None])
@pytest.mark.parametrize("outlier", [0.0, 1e30])
def test_a_query_has_few_candidates_whatever_the_shape(shape, outlier):
    """There is a point to a cell. With no shape, they are far from each other."""
    count, random = 2**14, np.random.default_rng(0)
    points = random.random((count, 3)) * (np.multiply(shape, count ** (1 / sum(shape))) if shape else 1e30)
    points[-1] = outlier
    points = points.astype(np.float32)
    assert check(points, points[:40], 1.0, 1.0) / 40 < 50


def test_float64_points_far_from_the_origin_keep_their_cells(x64):
    points = 1e13 + 20 * np.random.default_rng(0).random((8000, 3))
    assert check(points, points[:40], 1.0, 1.0) / 40 < 30


@pytest.mark.slow
def test_the_candidates_are_those_of_warps_grid():
    points, theirs = SETS["uniform"].astype(np.float32), wp.HashGrid(32, 32, 32)
    theirs.build(wp.array(points, wp.vec3), 0.3)
    seen, total = wp.zeros((COUNT, COUNT), int), wp.zeros(COUNT)
    queries = wp.array(1.3 * points, wp.vec3)
    wp.launch(visits._settings.kernel, COUNT, [wp.uint64(theirs.id), queries, 0.2, COUNT, seen])
    np.testing.assert_array_equal(visits(wl.hash_grid(points, 0.3), 1.3 * points, 0.2, COUNT), seen.numpy())
    wp.launch(density_kernel, COUNT, [theirs.id, wp.array(points, wp.vec3), 0.3, total])
    np.testing.assert_allclose(density(points, 0.3), total.numpy(), rtol=1e-6)


@pytest.mark.parametrize("radius", [-1.0, np.nan])
def test_a_radius_that_holds_nothing(radius):
    points = SETS["uniform"].astype(np.float32)
    assert check(points, points, 0.25, radius) == 0


@pytest.mark.parametrize("cell_size", [0.0, -1.0, np.nan, np.inf, 1e-45])
def test_a_traced_cell_size_that_makes_no_sense_changes_no_result(cell_size):
    points = SETS["uniform"].astype(np.float32)
    seen = visits(jax.jit(wl.hash_grid)(points, cell_size), points, 0.25, COUNT)
    assert seen.max() == 1 and np.asarray(seen)[distances(points, points) <= 0.25].all()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_hardly_any_points(count):
    points = np.zeros((count, 3), np.float32)
    assert check(points, np.zeros((3, 3), np.float32), 1.0, 1.0) == 3 * count
    assert density(points).tolist() == [count] * count


def test_nan_in_every_point_is_no_work():
    points = np.full((2**14, 3), np.nan, np.float32)
    assert check(points, np.concatenate([points[:20], np.zeros((20, 3), np.float32)]), 1.0, np.inf) == 0


@pytest.mark.parametrize("count", [100, 2**20, 2**20 + 1])
def test_memory_is_linear(count):
    (table,) = jax.tree.leaves(jax.eval_shape(wl.hash_grid, jax.ShapeDtypeStruct((count, 3), np.float32), 1e-9))
    assert table.size * table.dtype.itemsize <= 20 * count + 100


@pytest.mark.parametrize("name", ["uniform", "coincident", "outliers", "not finite"])
def test_the_build_for_a_gpu_gives_the_same_table(name):
    points = SETS[name].astype(np.float32)
    table = build.sorted_in_parallel(*build.header_and_buckets(points, np.float32(0.25), 1024), 1024)
    np.testing.assert_array_equal(table, wl.hash_grid(points, 0.25).table, strict=True)
    assert sorted(table[-COUNT:].tolist()) == list(range(COUNT))
