"""Hand-written rules inside a kernel, and the built-ins whose adjoint Warp lacks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats, Ints = wp.array[float], wp.array[int]


def test_frac_and_mod():
    @wl.kernel_op
    @wp.kernel
    def remainders(a: Floats, b: Floats, y: wp.array[wp.vec2]):
        i = wp.tid()
        y[i] = wp.vec2(wp.frac(a[i]), a[i] % b[i]) + wp.vec2(a[i], -a[i]) % wp.vec2(b[i], 0.7)

    def twin(a, b):
        return jnp.stack([jnp.fmod(a, 1) + jnp.fmod(a, b), jnp.fmod(a, b) + jnp.fmod(-a, 0.7)], -1)

    assert_same_gradient(remainders, twin, numbers(4) * 5, numbers(4, seed=1))


def test_a_quotient_of_half_floats_takes_a_scaled_loss():
    @wl.kernel_op
    @wp.kernel
    def quotient(a: wp.array[wp.float16], b: wp.array[wp.float16], y: wp.array[wp.float16]):
        i = wp.tid()
        y[i] = a[i] / b[i]

    a, b = jnp.array([0, 1e-3], jnp.float16), jnp.full(2, 1e-2, jnp.float16)
    (found,) = jax.vjp(lambda b: quotient(a, b), b)[1](jnp.full(2, 1024, jnp.float16))
    assert jnp.allclose(found, jnp.array([0, -10240]), rtol=2e-3)


@wp.func_native("return 3.0f * x;")
def tripled(x: float) -> float: ...


@wp.func_native("return 2.0f * x;", adj_snippet="adj_x += 2.0f * adj_ret;")
def doubled(x: float) -> float: ...


@wp.kernel
def snippets(a: Floats, b: Floats, y: Floats):
    i = wp.tid()
    y[i] = doubled(a[i]) * tripled(b[i])


def test_snippet_is_refused_only_where_a_gradient_reaches_it():
    op, x = wl.kernel_op(snippets), numbers(3)
    assert_same_gradient(lambda a: op(a, x), lambda a: 6 * a * x, x)
    with pytest.raises(NotImplementedError, match=r"(?s)snippets: .*native snippet tripled.*adj_snippet"):
        jax.grad(lambda b: op(x, b).sum())(x)


@wp.func
def gathered(values: Floats, index: int):
    return values[index]


@wp.func_grad(gathered)
def adj_gathered(values: Floats, index: int, adj_result: float):
    wp.adjoint[values][index] += 10.0 * adj_result


@wp.func
def rounded(x: float):
    return wp.round(x)


@wp.func_grad(rounded)
def adj_rounded(x: float, adj_result: float):
    wp.adjoint[x] += adj_result


def test_rules_are_followed_in_a_loop():
    @wl.kernel_op(dim=1)
    @wp.kernel
    def ruled(x: Floats, y: Floats):
        p = float(1.0)
        for j in range(x.shape[0]):
            p *= rounded(gathered(x, j))
        y[0] = p

    np.testing.assert_array_equal(jax.grad(lambda x: ruled(x)[0])(np.float32([2.1, 3.9, 3.2])), [120, 60, 80])


@wp.func
def put_exp(x: float, y: Floats, j: int):
    y[j] = wp.exp(x)


@wp.func_grad(put_exp)
def adj_put_exp(x: float, y: Floats, j: int):
    wp.adjoint[x] += y[j] * wp.adjoint[y][j]
    wp.adjoint[y][j] = 0.0


def test_a_rule_reads_what_its_function_wrote_in_that_trip():
    @wl.kernel_op(dim=1, outputs={"y": 2})
    @wp.kernel
    def overwritten(x: Floats, at: Ints, y: Floats):
        for j in range(x.shape[0]):
            put_exp(x[j], y, at[j])

    twin = lambda x, at: jnp.exp(x[jnp.array([2, 1])])
    assert_same_gradient(overwritten, twin, numbers(3), np.int32([0, 1, 0]))


def test_a_rule_reads_an_output_that_each_trip_uses_again():
    @wl.kernel_op(dim=1, outputs={"work": 1, "total": 1})
    @wp.kernel
    def summed(x: Floats, work: Floats, total: Floats):
        for j in range(x.shape[0]):
            put_exp(x[j], work, 0)
            total[0] += work[0]

    assert_same_gradient(lambda x: summed(x).total, lambda x: jnp.exp(x).sum(keepdims=True), numbers(3))


@wp.func
def reserve(count: Ints, slots: Ints, i: int):
    slot = wp.atomic_add(count, 0, 1)
    slots[i] = slot
    return slot


@wp.func_replay(reserve)
def replay_reserve(count: Ints, slots: Ints, i: int):
    return slots[i]


def test_replay_rule_recovers_an_atomic_result():
    @wl.kernel_op(outputs={"count": 1, "slots": None, "kept": None})
    @wp.kernel
    def compact(x: Floats, count: Ints, slots: Ints, kept: Floats):
        i = wp.tid()
        if x[i] > 1.0:
            kept[reserve(count, slots, i)] = x[i] * x[i]

    x = np.float32([2, 0.5, 3])
    result, pull_back = jax.vjp(lambda x: compact(x).kept, x)
    np.testing.assert_array_equal(pull_back(result)[0], [16, 0, 54])


@pytest.mark.slow
def test_mesh_queries():
    corners = np.float32([[-9, -9, 2], [9, -9, 3], [0, 9, 4]])
    mesh = wp.Mesh(wp.array(corners, dtype=wp.vec3), wp.array([0, 1, 2], dtype=int))

    @wl.kernel_op(static="mesh")
    @wp.kernel
    def probe(origins: wp.array[wp.vec3], directions: wp.array[wp.vec3], mesh: wp.uint64, y: wp.array[wp.vec4]):
        i = wp.tid()
        hit = wp.mesh_query_ray(mesh, origins[i], directions[i], 100.0)
        near = wp.mesh_query_point(mesh, origins[i], 100.0)
        if hit.result and near.result:
            landed = wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v)
            nearest = wp.mesh_eval_position(mesh, near.face, near.u, near.v)
            y[i] = wp.vec4(hit.t, landed[0], nearest[0], nearest[1] * hit.normal[2])

    def twin(origins, directions):
        normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
        normal /= np.linalg.norm(normal)
        height = (corners[0] - origins) @ normal
        t, nearest = height / (directions @ normal), origins + height[:, None] * normal
        y = jnp.stack([t, origins[:, 0] + t * directions[:, 0], nearest[:, 0], nearest[:, 1] * normal[2]], -1)
        return jnp.where(t[:, None] > 0, y, 0)

    origins, directions = numbers(3, 3) - 1, np.float32([[0.1, 0.2, 1], [0.3, -0.1, 2], [0, 0, -1]])
    assert_same_gradient(lambda *rays: probe(*rays, mesh), twin, origins, directions, tolerance=1e-4)
    compile_for_cuda(jax.grad(lambda x: probe(x, directions, mesh).sum()), origins)


@wp.func_native("y[i] = x[i] * x[i];", adj_snippet="adj_x[i] += 2.0f * x[i] * adj_y[i];")
def store_square(x: Floats, i: int, y: Floats): ...


def test_snippet_that_writes_the_output():
    @wl.kernel_op
    @wp.kernel
    def squares(x: Floats, y: Floats):
        store_square(x, wp.tid(), y)

    assert_same_gradient(squares, jnp.square, numbers(3))


@wp.func_native("y[i] += 1.0f; return y[i];", adj_snippet="")
def counted(i: int, y: Floats) -> float: ...


def test_trust_does_not_replay_a_write():
    @wl.kernel_op(outputs=("visits", "y"), trust_adjoint=True)
    @wp.kernel
    def weighted(x: Floats, visits: Floats, y: Floats):
        i = wp.tid()
        visits[i] = 1.0
        y[i] = x[i] * counted(i, visits)

    with pytest.raises(NotImplementedError, match="replay_snippet") as refusal:
        jax.grad(lambda x: weighted(x).y.sum())(numbers(3))
    assert "trust_adjoint" not in str(refusal.value)


def test_a_result_without_a_cotangent_is_no_obstacle():
    @wl.kernel_op(outputs=("y", "z"))
    @wp.kernel
    def two(x: Floats, y: Floats, z: Floats):
        i = wp.tid()
        y[i] = x[i] * x[i]
        z[i] = tripled(x[i])

    assert_same_gradient(lambda x: two(x).y, jnp.square, numbers(3))


def bits(x: Floats, y: wp.array[wp.vec2h]):
    y[0] = wp.cast(x[0], wp.vec2h)


def raw_pointer(x: Floats, y: Floats):
    y[0] = wp.array(ptr=x.ptr, shape=(1,), dtype=float)[0]


def octaves(x: Floats, y: wp.array[wp.vec2]):
    y[0] = wp.curlnoise(wp.rand_init(1), wp.vec2(0.3, 0.4), wp.uint32(2), 2.0, x[0])


def exchanged(x: Floats, y: Floats):
    wp.atomic_cas(y, 0, 0.0, x[0])


def slope(x: Floats, y: Floats):
    y[0] = wp.grad(wp.sin)(x[0])


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        (bits, "wp.cast"),
        (raw_pointer, "raw pointer"),
        (octaves, "curlnoise"),
        (exchanged, "atomic_cas"),
        (slope, "wp.grad"),
    ],
)
def test_what_has_no_adjoint_is_refused(body, construct):
    op = wl.kernel_op(wp.kernel(body), dim=1)
    with pytest.raises(NotImplementedError, match=rf"{body.__name__}: .*{construct}"):
        jax.make_jaxpr(jax.grad(lambda x: op(x).sum().astype(float)))(numbers(1))


def test_product_with_a_constant_transform():
    @wl.kernel_op
    @wp.kernel
    def tip(pose: wp.array[wp.transform], position: wp.array[wp.vec3]):
        i = wp.tid()
        position[i] = wp.transform_get_translation(pose[i] * wp.transform(wp.vec3(1.0, 2.0, 3.0), wp.quat_identity()))

    def twin(pose):
        offset, v, w = jnp.array([1.0, 2.0, 3.0]), pose[:, 3:6], pose[:, 6:]
        return pose[:, :3] + offset * (2 * w * w - 1) + 2 * w * jnp.cross(v, offset) + 2 * v * (v @ offset)[:, None]

    assert_same_gradient(tip, twin, numbers(2, 7))


@pytest.mark.slow
def test_volume_sampling():
    @wl.kernel_op(static="volume")
    @wp.kernel
    def descend(points: wp.array[wp.vec3], volume: wp.uint64, steps: int, ends: wp.array[wp.vec3]):
        i = wp.tid()
        p = points[i]
        slope = wp.vec3()
        for _ in range(steps):
            height = wp.volume_sample_grad_f(volume, p, wp.Volume.LINEAR, slope)
            p -= 0.1 * height * slope
        ends[i] = p * wp.volume_sample_f(volume, p, wp.Volume.LINEAR)

    grid = numbers(8, 8, 8)

    def twin(p):
        height = lambda p: jax.scipy.ndimage.map_coordinates(grid, p, order=1)
        p = jax.lax.fori_loop(0, 2, lambda _, p: p - 0.1 * height(p) * jax.grad(height)(p), p)
        return p * height(p)

    volume = wp.Volume.load_from_numpy(grid, device=wp.device_from_jax(jax.devices()[0]))
    assert_same_gradient(lambda points: descend(points, volume, 2), jax.vmap(twin), 3 * numbers(2, 3))


def through_a_volume(x: Floats, handle: wp.uint64, y: Floats):
    wp.volume_store_f(handle, 1, 1, 1, x[0])
    y[0] = wp.volume_lookup_f(handle, 1, 1, 1)


def through_a_mesh(x: Floats, handle: wp.uint64, y: Floats):
    points = wp.mesh_get(handle).points
    points[0] = wp.vec3(x[0])
    y[0] = wp.mesh_eval_position(handle, 0, 0.2, 0.3)[0]


@pytest.mark.parametrize(
    ("body", "line"),
    [(through_a_volume, "wp.volume_store_f"), (through_a_mesh, "points[0] =")],
)
def test_memory_without_a_gradient_is_refused(body, line):
    x = numbers(1)
    mesh = wp.Mesh(wp.array(numbers(3, 3), dtype=wp.vec3), wp.array([0, 1, 2], dtype=int))
    handle = mesh if body is through_a_mesh else wp.Volume.load_from_numpy(numbers(4, 4, 4))
    op = wl.kernel_op(wp.kernel(body), static="handle", dim=1)
    with pytest.raises(NotImplementedError) as refusal:
        jax.make_jaxpr(jax.grad(lambda x: op(x, handle)[0]))(x)
    assert all(part in str(refusal.value) for part in (f"{body.__name__}:", __file__, line, "backward="))
