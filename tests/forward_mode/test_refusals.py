"""What cannot take dual numbers runs on plain values if no derivative reaches it, and is otherwise refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import along, check, forward_over_reverse, twice_forward

POINTS = np.float32([[0.2, 0.3, 1.0], [0.5, 0.1, 2.0], [0.25, 0.25, 1.2]])
WEIGHTS = np.float32([0.9, -1.4, 0.6])
CORNERS = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0]])


@pytest.fixture(scope="module")
def mesh():
    return wp.Mesh(wp.array(CORNERS, dtype=wp.vec3), wp.array([0, 1, 2], dtype=int))


def refused(derivative, function, *args, match):
    with pytest.raises(NotImplementedError, match=match) as caught:
        derivative(function)(*args)
    assert f'File "{__file__}", line' in str(caught.value)


@wp.kernel
def drop(points: wp.array[wp.vec3], weights: wp.array[float], mesh: wp.uint64, out: wp.array[wp.vec3]):
    i = wp.tid()
    hit = wp.mesh_query_ray(mesh, points[i], wp.vec3(0.0, 0.0, -1.0), 10.0)
    foot = wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v)
    sign, face, u, v = float(0.0), int(0), float(0.0), float(0.0)
    wp.mesh_query_point(mesh, points[i], 10.0, sign, face, u, v)
    out[i] = (foot + hit.normal * hit.t + wp.mesh_get_point(mesh, i) * v) * weights[i] * weights[i]


@pytest.mark.parametrize("derivative", [along, twice_forward, forward_over_reverse])
def test_a_mesh_query_is_refused(derivative, mesh):
    op = wl.kernel_op(drop, static="mesh")
    refused(derivative, lambda p: op(p, WEIGHTS, mesh), POINTS, match=r"drop: .* the mesh query wp\.mesh_query_ray")


@pytest.mark.slow
def test_a_mesh_query_that_no_derivative_reaches_gives_constants(mesh):
    op = wl.kernel_op(drop, static="mesh")
    check(lambda w: op(POINTS, w, mesh), lambda w: (POINTS + CORNERS * POINTS[:, :1]) * w[:, None] ** 2, WEIGHTS)
    np.testing.assert_array_equal(mesh.points.numpy(), CORNERS)
    compile_for_cuda(along(lambda w: op(POINTS, w, mesh)), WEIGHTS)


@wp.func
def put(target: wp.array[wp.vec3], value: wp.vec3):
    target[0] = value


@wp.func
def height(mesh: wp.uint64, point: wp.vec3):
    return wp.mesh_query_ray(mesh, point, wp.vec3(0.0, 0.0, -1.0), 10.0).t


@wp.struct
class Probe:
    point: wp.vec3


@wp.kernel
def roundabout(weights: wp.array[float], mesh: wp.uint64, route: int, out: wp.array[float]):
    """Each route takes the weight to the query in a way that is easy to miss."""
    i = wp.tid()
    point = wp.vec3(0.2, 0.2, 1.0)
    if wp.static(route == 0):
        point[2] = weights[i]
    if wp.static(route == 1):
        local = wp.zeros(shape=(1, 1), dtype=wp.vec3)
        put(local[0], point * weights[i])
        point = local[0, 0]
    if wp.static(route == 2):
        probe = Probe()
        probe.point.z = weights[i]
        point = probe.point
    if wp.static(route == 3):
        angle = float(0.0)
        wp.quat_to_axis_angle(wp.quat(weights[i], 0.0, 0.0, 1.0), point, angle)
    for _ in range(weights.shape[0]):
        out[i] += height(mesh, point)
        if wp.static(route == 4):
            point = point * weights[i]


@pytest.mark.slow
@pytest.mark.parametrize("route", range(5))
def test_a_derivative_is_followed_to_the_query(route, mesh):
    op = wl.kernel_op(roundabout, static=("mesh", "route"))
    refused(along, lambda w: op(w, mesh, route), WEIGHTS, match=r"roundabout: .* wp\.mesh_query_ray")


@wp.kernel
def mesh_points(weights: wp.array[float], mesh: wp.uint64, out: wp.array[wp.vec3]):
    i = wp.tid()
    out[i] = wp.mesh_get(mesh).points[i] * weights[i]


@wp.kernel
def aliased(weights: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.array(ptr=weights.ptr, shape=(3,), dtype=float)[i]


@wp.kernel
def from_address(weights: wp.array[float], mesh: wp.uint64, out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.array(ptr=mesh, shape=(3,), dtype=float)[i] * weights[i]


def test_floats_in_other_memory_are_never_read_as_duals(mesh):
    op = wl.kernel_op(mesh_points, static="mesh")
    refused(along, lambda w: op(w, mesh), WEIGHTS, match="mesh_points: .* the field 'points'")
    refused(along, wl.kernel_op(aliased), WEIGHTS, match="aliased: .* the field 'ptr'")
    op = wl.kernel_op(from_address, static="mesh")
    refused(along, lambda w: op(w, mesh), WEIGHTS, match=r"from_address: .* wp\.array")


@wp.kernel
def density(points: wp.array[wp.vec3], grid: wp.uint64, out: wp.array[float]):
    i = wp.tid()
    for j in wp.hash_grid_query(grid, points[i], 0.5):
        distance_sq = wp.length_sq(points[i] - points[j])
        if distance_sq < 0.25:
            out[i] += wp.exp(-distance_sq)


@pytest.mark.slow
def test_a_query_for_neighbours_needs_no_derivative():
    def twin(points):
        distance_sq = jnp.sum((points[:, None] - points) ** 2, axis=-1)
        return jnp.sum(jnp.exp(-distance_sq) * (distance_sq < 0.25), axis=1)

    grid = wp.HashGrid(8, 8, 8)
    grid.build(wp.array(POINTS, dtype=wp.vec3), 0.5)
    op = wl.kernel_op(density, static="grid")
    check(lambda points: op(points, grid), twin, POINTS)


@wp.kernel
def sampled(points: wp.array[wp.vec3], weights: wp.array[float], volume: wp.uint64, out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.volume_sample(volume, points[i], wp.Volume.LINEAR, dtype=float) * weights[i]


def test_a_volume_query_is_refused():
    op = wl.kernel_op(sampled, static="volume")
    # Volumes are built on CUDA alone. Nothing runs before the refusal.
    lowered = lambda derivative: lambda x: jax.jit(derivative).lower(x)
    match = r"sampled: .* the volume query wp\.volume_sample"
    refused(lowered, along(lambda p: op(p, WEIGHTS, 0)), POINTS, match=match)
    compile_for_cuda(along(lambda w: op(POINTS, w, 0)), WEIGHTS)


@wp.kernel
def tiled(x: wp.array[float], out: wp.array[float]):
    wp.tile_store(out, wp.tile_sum(wp.tile_load(x, shape=3)))


@pytest.mark.parametrize("derivative", [along, forward_over_reverse])
def test_tiles_are_refused(derivative):
    op = wl.kernel_op(tiled, outputs={"out": 1}, dim=1)
    refused(derivative, op, WEIGHTS, match=r"tiled: .* tiles, and so not wp\.tile_load")


@wp.func_native("wp::float32 y = x; return y * y;", "adj_x += 2.0f * x * adj_ret;")
def native_square(x: float) -> float: ...


@wp.func_native("return n ^ 1;")
def native_flip(n: int) -> int: ...


@wp.func_native("return values[i];")
def native_read(values: wp.array[float], i: int) -> float: ...


@wp.kernel
def snippets(x: wp.array[float], weights: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = native_square(x[i]) * float(native_flip(i)) * wp.sin(weights[i])


@wp.kernel
def snippet_of_array(x: wp.array[float], weights: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = native_read(x, i) * weights[i]


@wp.func
def native_cube(x: float):
    return native_square(x) * x


@wp.kernel(enable_backward=False)
def slope_of_snippet(x: wp.array[float], weights: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.grad(native_cube)(x[i]) * weights[i]


@wp.kernel(enable_backward=False)
def slope_of_snippet_itself(x: wp.array[float], weights: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.grad(native_square)(x[i]) * weights[i]


@pytest.mark.parametrize("kernel", [slope_of_snippet, slope_of_snippet_itself])
def test_wp_grad_of_a_snippet_is_refused_even_at_a_constant(kernel):
    refused(along, lambda w: wl.kernel_op(kernel)(WEIGHTS, w), WEIGHTS, match="the native snippet 'native_square'")


def test_a_native_snippet_is_refused():
    refused(along, wl.kernel_op(snippets), WEIGHTS, WEIGHTS, match="snippets: .* the native snippet 'native_square'")
    op = wl.kernel_op(snippet_of_array)
    refused(along, lambda w: op(WEIGHTS, w), WEIGHTS, match="snippet_of_array: .* the native snippet 'native_read'")


def test_a_native_snippet_that_no_derivative_reaches_runs():
    op = wl.kernel_op(snippets)
    check(lambda w: op(WEIGHTS, w), lambda w: WEIGHTS**2 * np.float32([1, 0, 3]) * jnp.sin(w), WEIGHTS)


@wp.kernel
def bits(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    wp.expect_near(x[i], x[i], 0.1)
    if i < 0:
        wp.printf("%f\n", x[i])
        print(wp.vec2(x[i]))
    power_of_two = wp.cast(wp.cast(x[i], wp.uint32) & wp.uint32(0x7F800000), wp.float32)
    out[i] = x[i] * x[i] * power_of_two


def test_bit_casts_and_prints_see_plain_values():
    check(wl.kernel_op(bits), lambda x: x * x * np.float32([0.5, 1, 0.5]), WEIGHTS)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.hessian, lambda f: jax.jacfwd(jax.jacfwd(f))])
def test_third_derivatives_are_refused(outer, inner):
    with pytest.raises(NotImplementedError, match="bits: third derivatives"):
        outer(inner(wl.kernel_op(bits)))(WEIGHTS)
