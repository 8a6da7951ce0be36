"""`nearest_neighbors` against a sort of all pairs, SciPy's tree, and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from scipy.spatial import cKDTree

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda
from tests.forward_mode import checks
from tests.point_sets import SETS, squares
from warplayers.shapes.neighbors import search_kernels, tree, tree_kernels

RANDOM = np.random.default_rng(0)
POINTS, QUERIES = RANDOM.normal(size=(4, 40, 3)).astype(np.float32), RANDOM.normal(size=(4, 8, 3)).astype(np.float32)


def all_pairs(points, queries, k, radius=np.inf):
    apart = np.pad(squares(queries, points), ((0, 0), (0, k)), constant_values=np.inf)
    index = np.argsort(apart, axis=1, kind="stable")[:, :k]
    with np.errstate(over="ignore"):
        distance = np.sqrt(np.take_along_axis(apart, index, axis=1)).astype(points.dtype)
    is_found = (distance <= points.dtype.type(radius)) & (distance < np.inf)
    return np.where(is_found, index, -1).astype(np.int32), np.where(is_found, distance, np.inf)


def check(points, queries, k, radius=np.inf):
    found = wl.nearest_neighbors(points, queries, k, radius)
    for ours, theirs in zip(found, all_pairs(points, queries, k, radius), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def queries_for(points):
    """Among the points, near them, and far away."""
    offsets = np.random.default_rng(1).normal(size=(100, 3)) * np.geomspace(0.01, 1e30, 100)[:, None]
    return np.concatenate(
        [points[:100], points[100:200] + offsets.astype(points.dtype), 0 * offsets[:1]], dtype=points.dtype
    )


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_neighbours_are_exact_and_ties_go_to_the_lower_index(name, dtype):
    points = SETS[name].astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        for k, radius in ((1, np.inf), (9, np.inf), (9, 0.25), (9, 0.0), (search_kernels.LONGEST_SORTED + 1, 0.5)):
            check(points, queries_for(points), k, radius)


@pytest.mark.slow
def test_the_tree_for_a_gpu_gives_the_same_neighbours():
    build = jax.jit(tree.build_by_sorting, static_argnums=1)
    for points in (points.astype(np.float32) for points in SETS.values()):
        queries = queries_for(points)
        built = tree.in_blocks(build(*tree.padded(points)))
        found = search_kernels.search_op(points.dtype, 9)(queries, np.inf, built)["index"]
        expected, _ = all_pairs(points.astype(np.float64), queries, 9)
        np.testing.assert_array_equal(np.where(found == tree_kernels.NO_INDEX, -1, found), expected)


@pytest.mark.parametrize("build", [tree.build_by_selection, tree.build_by_sorting])
def test_siblings_do_not_overlap(build):
    """Any tree gives right results, but only this makes the search fast."""
    build = jax.jit(build, static_argnums=1)
    for points in SETS.values():
        built = build(*tree.padded(points.astype(np.float32)))
        assert (built["upper"][2::2] <= built["lower"][3::2]).any(axis=1).all()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_many_points_against_scipy(size):
    points, queries = np.random.default_rng(size).normal(size=(2, 5000, size)).astype(np.float32)
    distance, index = cKDTree(points).query(queries, 40)
    found = wl.nearest_neighbors(points, queries, 40)
    np.testing.assert_allclose(found.distance, distance, rtol=1e-7)
    # SciPy breaks ties as it finds them, so the points are compared by how far they are.
    reach = lambda index: np.linalg.norm(np.float64(points)[index] - queries[:, None], axis=-1)
    np.testing.assert_array_equal(reach(found.index), reach(index))
    assert (np.diff(np.sort(found.index), axis=1) > 0).all()


@pytest.mark.parametrize("count", [0, 1, 16, 17, 33])
def test_fewer_points_than_are_asked_for(count):
    check(POINTS[0, :count], QUERIES[0], 20)


@pytest.mark.parametrize("count", [100, 200, 400, 1000])
def test_every_depth_of_the_tree(count):
    check(RANDOM.normal(size=(count, 3)).astype(np.float32), QUERIES[0], 70)


@pytest.mark.parametrize("shape", [(), (0,), (2, 4)])
def test_any_leading_axes(shape):
    queries = QUERIES[0, : np.prod(shape, dtype=int)]
    found = wl.nearest_neighbors(POINTS[0], queries.reshape(*shape, 3), 2)
    assert_close(found, [array.reshape(*shape, 2) for array in all_pairs(POINTS[0], queries, 2)])


def test_a_radius_that_is_a_returned_distance_holds_that_neighbour():
    search = jax.jit(jax.vmap(lambda query, radius: wl.nearest_neighbors(POINTS[0], query, 3, radius).index))
    queries, (index, distance) = POINTS[1], all_pairs(POINTS[0], POINTS[1], 3)
    np.testing.assert_array_equal(search(queries, distance[:, 2]), index)
    np.testing.assert_array_equal(search(queries, np.nextafter(distance[:, 2], 0)), np.where([1, 1, 0], index, -1))
    assert (search(queries, np.resize(np.float32([-1, np.nan]), 40)) == -1).all()


def ours(points, queries):
    return wl.nearest_neighbors(points, queries, 3).distance


def twin(points, queries):
    return jnp.sort(jnp.linalg.norm(queries[:, None] - points, axis=-1), axis=1)[:, :3]


@pytest.mark.slow
def test_every_derivative_equals_the_twins(lowering):
    assert_close(gradient_of(ours)(POINTS[0], QUERIES[0]), gradient_of(twin)(POINTS[0], QUERIES[0]))
    if lowering == "native":
        checks.check(ours, twin, POINTS[0], QUERIES[0])


@pytest.mark.slow
def test_finite_differences_in_a_plane(x64):
    wl.check_gradients(jax.jit(ours), np.float64(POINTS[0, :, :2]), np.float64(QUERIES[0, :, :2]))


@pytest.mark.slow
def test_a_distance_that_is_zero_or_missing_has_no_gradient():
    points = np.float32([[0, 0, 0], [3, 4, 0], [np.nan, 0, 0], [90, 0, 0]])
    queries = np.float32([[0, 0, 0], [np.inf, 0, 0]])
    total = lambda *args: wl.nearest_neighbors(*args, k=5, radius=10.0).distance.sum()
    expected = np.float32([[0, 0, 0], [0.6, 0.8, 0], [0, 0, 0], [0, 0, 0]]), np.float32([[-0.6, -0.8, 0], [0, 0, 0]])
    for derivative in (jax.grad, jax.jacfwd):
        assert_close(derivative(total, (0, 1))(points, queries), expected)
    assert np.isfinite(jax.hessian(total)(points, queries)).all()


@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None)])
def test_vmap(axes):
    args = [array if axis == 0 else array[0] for array, axis in zip((POINTS, QUERIES), axes, strict=True)]
    assert_close(gradient_of(jax.vmap(ours, axes))(*args), gradient_of(jax.vmap(twin, axes))(*args))


@pytest.mark.slow
@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharding(kind):
    layouts = [
        (lambda f: jax.vmap(f), (POINTS, QUERIES), (P("data"), P("data"))),
        (lambda f: jax.vmap(f, (None, 0)), (POINTS[0], QUERIES), (P(), P("data"))),
        (lambda f: f, (POINTS[0], QUERIES[0]), (P("data"), P("data"))),
    ]
    expected = [gradient_of(wrap(twin))(*args) for wrap, args, _ in layouts]
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices()[:4])):
        found = [jax.jit(gradient_of(wrap(ours)))(*jax.device_put(args, specs)) for wrap, args, specs in layouts]
        assert_close(found, expected)
        later_axis = jax.device_put(QUERIES, P(None, "data"))
        assert_close(jax.jit(gradient_of(ours))(POINTS[0], later_axis), expected[1])
        mapped = jax.shard_map(ours, in_specs=(P(), P("data")), out_specs=P("data"))
        assert_close(jax.jit(gradient_of(mapped))(POINTS[0], jax.device_put(QUERIES, P("data"))), expected[1])


@pytest.mark.slow
def test_on_cuda_nothing_is_left_to_one_thread():
    names = " ".join(compile_for_cuda(gradient_of(ours), POINTS[0], QUERIES[0]))
    assert "search_point_tree" in names and "neighbor_distances_adjoint" in names and "build" not in names


def test_a_warning_where_float32_rounds_the_points():
    with pytest.warns(UserWarning, match=r"nearest_neighbors: 'queries' lie 5e\+06 m from the origin"):
        wl.nearest_neighbors(POINTS[0] + 5e6, np.float64(QUERIES[0]) + 5e6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POINTS, QUERIES), r"'points' has shape \(4, 40, 3\).*\nTo run a batch"),
        ((np.ones((5, 4)), np.ones(4)), r"'points' has shape \(5, 4\).*\nGive each point a row"),
        ((POINTS[0], QUERIES[..., :2]), "'queries' has the shape"),
        ((POINTS[0], QUERIES, 0), "'k' must be a Python integer"),
        ((POINTS[0], QUERIES, 0.5), "'k' must be a Python integer"),
        ((POINTS[0], QUERIES, 1, -1.0), "'radius' must not be negative"),
        ((POINTS[0], QUERIES, 1, np.nan), "'radius' must not be NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        wl.nearest_neighbors(*arguments)
