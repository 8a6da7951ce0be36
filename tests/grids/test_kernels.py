"""The ways in which a kernel can take a grid, and what is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda
from tests.forward_mode import checks
from tests.grids.kernels import POINTS, RADIUS, bump, bumps, density, density_kernel, density_op, twin
from tests.lanes.watch import kinds_of_lanes, launches
from tests.layers.frameworks import NAMES, layers, split

X = POINTS[0]
on_the_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it needs the CPU's lanes or order of sums")


@wp.struct
class Fluid:
    grid: wp.uint64
    points: wp.array[wp.vec3]


@wp.func
def product_around(fluid: Fluid, x: wp.vec3):
    """Its trips do not commute, so the adjoint keeps copies of the query."""
    query = wp.hash_grid_query(fluid.grid, x, RADIUS)
    product, j = float(1.0), int(0)
    while wp.hash_grid_query_next(query, j):
        product *= 1.0 + 0.1 * bump(x - fluid.points[j], RADIUS)
    return product


@wl.kernel_op
@wp.kernel
def product(fluid: Fluid, out: wp.array[float]):
    out[wp.tid()] = product_around(fluid, fluid.points[wp.tid()])


@pytest.mark.slow
def test_a_while_loop_in_a_function_over_a_field():
    ours = lambda x: product({"grid": wl.hash_grid(x, RADIUS), "points": x})
    theirs = lambda x: jnp.prod(1 + 0.1 * bumps(x), axis=1)
    assert_close(gradient_of(ours)(X), gradient_of(theirs)(X))
    checks.check(ours, theirs, X, derivatives=[checks.forward_over_reverse], tolerance=2e-4)
    compile_for_cuda(gradient_of(ours), X)


@pytest.mark.slow
def test_a_backward_kernel():
    @wp.kernel
    def backward(grid: wp.uint64, points: wp.array[wp.vec3], adj_out: wp.array[float], adj_points: wp.array[wp.vec3]):
        i = wp.hash_grid_point_id(grid, wp.tid())
        for j in wp.hash_grid_query(grid, points[i], RADIUS):
            offset = points[i] - points[j]
            w = wp.max(1.0 - wp.length_sq(offset) / (RADIUS * RADIUS), 0.0)
            adj_points[i] -= (adj_out[i] + adj_out[j]) * 6.0 * w * w / (RADIUS * RADIUS) * offset

    op = wl.kernel_op(density_kernel, backward=backward)
    assert_close(gradient_of(lambda x: op(wl.hash_grid(x, RADIUS), x, RADIUS))(X), gradient_of(twin)(X))


@wp.func
def count_around(grid: wp.uint64, points: wp.array[wp.vec3], x: wp.vec3):
    count = int(0)
    for j in wp.hash_grid_query(grid, x, RADIUS, 7):
        count += int(wp.length(x - points[j]) < RADIUS)
    return count


def test_one_function_queries_warps_grid_and_ours():
    @wl.kernel_op(static="fixed")
    @wp.kernel
    def both(x: wp.array[wp.vec3], walls: wp.array[wp.vec3], moving: wp.uint64, fixed: wp.uint64, out: wp.array[int]):
        i = wp.hash_grid_point_id(fixed, wp.tid())
        out[i] = count_around(moving, x, x[i]) + 100 * count_around(fixed, walls, x[i])

    walls, fixed = POINTS[1], wp.HashGrid(8, 8, 8)
    fixed.build(wp.array(walls, wp.vec3), RADIUS)
    near = lambda points: (np.linalg.norm(X[:, None] - points, axis=2) < RADIUS).sum(axis=1)
    np.testing.assert_array_equal(both(X, walls, wl.hash_grid(X, RADIUS), fixed), near(X) + 100 * near(walls))


def test_a_snippet_may_query_it():
    @wp.func_native("""
        wp::hash_grid_query_f query = wp::hash_grid_query(grid, wp::vec3(), 9.0f);
        int total = 0, j;
        while (wp::hash_grid_query_next(query, j))
            total += j;
        return total;""")
    def total(grid: wp.uint64) -> int: ...

    @wl.kernel_op(dim=1)
    @wp.kernel
    def sum_of_indices(grid: wp.uint64, out: wp.array[int]):
        out[0] = total(grid)

    assert sum_of_indices(wl.hash_grid(X, RADIUS)) == sum(range(len(X)))


@pytest.mark.slow
@on_the_cpu
@pytest.mark.parametrize("of_threads", [True, False])
def test_in_lanes(of_threads):
    op = wl.kernel_op(density_kernel, log_size=1 + of_threads)  # One that nothing has lowered.
    ours = jax.vmap(lambda x: op(wl.hash_grid(x, RADIUS), x, RADIUS))
    with launches(forced=True, of_threads=of_threads) as seen:
        assert_close(jax.jit(gradient_of(ours))(POINTS), gradient_of(jax.vmap(twin))(POINTS))
    assert kinds_of_lanes(seen)[-2:] == [0 if of_threads else "examples"] * 2


def test_threads_that_write_at_their_points_are_shared_out_and_others_are_not():
    @wp.kernel
    def mixed(first: wp.uint64, second: wp.uint64, points: wp.array[wp.vec3], out: wp.array[float]):
        i = wp.hash_grid_point_id(first, wp.tid())
        total = float(0.0)
        for j in wp.hash_grid_query(first, points[i], 0.1):
            total += points[j][0]
        out[i] = total
        out[wp.hash_grid_point_id(second, wp.tid())] = total

    @wp.kernel
    def summed(first: wp.uint64, second: wp.uint64, points: wp.array[wp.vec3], out: wp.array[float]):
        i = wp.hash_grid_point_id(first, wp.tid())
        for j in wp.hash_grid_query(first, points[i], 0.1):
            out[i + wp.tid()] = points[j][0]

    points = np.random.default_rng(0).random((20_000, 3), np.float32)
    grid = wl.hash_grid(points, 0.1)
    assert "The call is not threaded" not in density_op.explain(grid, points, 0.1)
    for kernel in (mixed, summed):
        assert "The call is not threaded" in wl.kernel_op(kernel).explain(grid, grid, points)


@on_the_cpu
def test_the_same_bits_every_time():
    points = np.random.default_rng(0).random((5000, 3), np.float32)
    run = jax.jit(gradient_of(lambda x: density(x, 0.1)))
    first = run(points)
    for _ in range(3):
        jax.tree.map(np.testing.assert_array_equal, run(points), first)


@pytest.mark.parametrize("framework", NAMES)
def test_a_layer_takes_it_as_an_input_or_as_config(framework):
    grid, radius = wl.hash_grid(X, RADIUS), {"radius": jnp.float32(RADIUS)}
    for config, inputs in (({}, (grid, X)), ({"grid": grid}, (X,))):
        layer = split(layers(framework).KernelLayer(density_kernel, radius, config), *inputs)
        gradient = jax.jit(jax.grad(lambda params, *inputs, layer=layer: layer(params, *inputs).sum()))
        assert_close(gradient(layer.params, *inputs), jax.grad(lambda radius: twin(X, radius).sum())(RADIUS))


def test_an_altered_grid_is_an_error_or_does_no_harm():
    grid, random = wl.hash_grid(X, RADIUS), np.random.default_rng(0)
    extremes, outcomes = np.array([-(2**31), -1, 0, 1, 39, 63, 2**30, 2**31 - 1, 0x7F800000], np.int32), set()
    for trial in range(400):
        table = np.array(grid.table)
        places = random.integers(0, 13 if trial % 2 else len(table), 3)
        table[places] = random.choice(extremes, 3)
        try:
            jax.block_until_ready(density_op(jax.tree.unflatten(jax.tree.structure(grid), [table]), X, RADIUS))
            outcomes.add("ran")
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            kinds = ("is no longer what wl.hash_grid returned", "out of range", "but the grid has")
            outcomes.add(next(kind for kind in kinds if kind in str(error)))
    assert len(outcomes) == (4 if jax.default_backend() == "cpu" else 1)  # A GPU gives NaN in place of an error.


@pytest.mark.parametrize("change", [lambda t: t.astype(jnp.bfloat16), lambda t: t[0], lambda t: None])
def test_a_leaf_of_another_type_is_refused(change):
    with pytest.raises(TypeError, match="'grid' is no longer what wl.hash_grid returned"):
        density_op(jax.tree.map(change, wl.hash_grid(X, RADIUS)), X, RADIUS)


def test_what_is_refused():
    grid = wl.hash_grid(X, RADIUS)

    @wl.kernel_op
    @wp.kernel
    def closest(mesh: wp.uint64, points: wp.array[wp.vec3], out: wp.array[int]):
        out[wp.tid()] = wp.mesh_query_point_no_sign(mesh, points[wp.tid()], 1.0).face

    @wl.function_op
    def launched(grid: wp.uint64, points: wp.array[wp.vec3], out: wp.array[float]):
        wp.launch(density_kernel, len(points), [grid, points, RADIUS, out])

    with pytest.raises(TypeError, match=r"'mesh' is a grid from wl.hash_grid, .* as a wp.Mesh.\n.*mesh_query_point"):
        closest(grid, X)
    with pytest.raises(TypeError, match=r"'grid' is a grid from wl.hash_grid, .* Make the kernel a kernel_op"):
        launched(grid, X)
    with pytest.raises(TypeError, match=r"'grid' is static, but got a grid .* Take 'grid' out of the static="):
        wl.kernel_op(density_kernel, static="grid")(grid, X, RADIUS)
    with pytest.raises(TypeError, match=r"'points' is a grid from wl.hash_grid, so its annotation must be wp.uint64"):
        density_op(grid, grid, RADIUS)
    with pytest.raises(ValueError, match=r"but one hash grid takes 1 axis.\nTo run a batch, use jax.vmap"):
        density_op(jax.vmap(wl.hash_grid, (0, None))(POINTS, RADIUS), X, RADIUS)


def test_a_warning_where_float32_rounds_the_points():
    with pytest.warns(UserWarning, match=r"hash_grid: 'points' lie 5e\+06 m from the origin"):
        wl.hash_grid(np.float64(X) + 5e6, RADIUS)


@pytest.mark.parametrize(
    ("points", "cell_size", "message"),
    [
        (POINTS, 1.0, r"'points' has shape \(4, 40, 3\).*\nTo run a batch"),
        (X[:, :2], 1.0, r"'points' has shape \(40, 2\).*\nGive points in a plane"),
        (X, 0.0, "'cell_size' must be positive"),
        (X, np.nan, "'cell_size' must be finite"),
        (X, [1.0, 1.0, 1.0], "'cell_size' has shape"),
    ],
)
def test_bad_arguments(points, cell_size, message):
    with pytest.raises(ValueError, match=message):
        wl.hash_grid(points, cell_size)


def test_habits_from_warp_get_the_fix():
    with pytest.raises(TypeError, match=r"Convert it with wp.to_jax"):
        wl.hash_grid(wp.zeros(4, wp.vec3, device="cpu"), 1.0)
    with pytest.raises(AttributeError, match="Pass the grid itself"):
        _ = wl.hash_grid(np.ones((4, 3)), 1.0).id


@wp.kernel
def count_in_a_periodic_box(grid: wp.uint64, x: wp.array[wp.vec3], radius: float, out: wp.array[int]):
    i = wp.tid()
    for image in range(27):
        moved = x[i] + wp.vec3(float(image % 3 - 1), float(image // 3 % 3 - 1), float(image // 9 - 1))
        for j in wp.hash_grid_query(grid, moved, radius):
            out[i] += int(wp.length(moved - x[j]) < radius)


def test_a_periodic_box_by_querying_its_images():
    x = np.random.default_rng(0).random((300, 3), np.float32)
    offsets = (x[:, None] - x + 0.5) % 1 - 0.5
    found = wl.kernel_op(count_in_a_periodic_box)(wl.hash_grid(x, 0.2), x, 0.2)
    np.testing.assert_array_equal(found, (np.linalg.norm(offsets, axis=-1) < 0.2).sum(axis=1))
