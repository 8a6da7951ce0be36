"""Every kind of argument, and every way to define a kernel."""

import dataclasses
import gc
import linecache
import pickle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda

pytestmark = pytest.mark.usefixtures("lowering")

WIDTHS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]


def define(source, name):
    """Runs `source` as a notebook does a cell."""
    file = f"<cell-{hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"wp": wp, "__name__": "notebook"}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


@pytest.mark.slow
def test_all_widths_as_arrays_and_by_value(x64):
    inputs = "".join(f"x_{w}: wp.array[wp.{w}], k_{w}: wp.{w}, y_{w}: wp.array[wp.{w}], " for w in WIDTHS)
    body = "".join(f"    y_{w}[i] = x_{w}[i] * k_{w}\n" for w in WIDTHS)
    source = f"@wp.kernel\ndef widths({inputs}):\n    i = wp.tid()\n{body}"
    op = wl.kernel_op(define(source, "widths"), outputs=[f"y_{w}" for w in WIDTHS])
    largest = {w: (np.iinfo(w).max // 3 if "int" in w else 1 + np.finfo(w).eps) for w in WIDTHS}
    arrays = {f"x_{w}": np.array([[1, largest[w]], [0, 2]], w) for w in WIDTHS}
    factors = {f"k_{w}": 3 for w in WIDTHS}
    for result, x in zip(jax.vmap(lambda a: op(**a, **factors))(arrays), arrays.values(), strict=True):
        np.testing.assert_array_equal(result, x * x.dtype.type(3), strict=True)

    floats = {f"{kind}_{w}": jnp.ones((2,) * (kind == "x"), w) * 2 for w in WIDTHS[-3:] for kind in "xk"}
    rest = {name: x[0] for name, x in arrays.items()} | factors
    gradients = jax.grad(lambda floats: sum(y.sum().astype(float) for y in op(**rest | floats)[-3:]))(floats)
    for name, gradient in gradients.items():
        np.testing.assert_array_equal(gradient, floats[name] * (1 if name[0] == "x" else 2), strict=True)


@wl.kernel_op(outputs=("out", "kept"))
@wp.kernel
def geometry(
    points: wp.array[wp.vec3],
    mask: wp.array[bool],
    frames: wp.array[wp.transform],
    turn: wp.quat,
    shear: wp.mat33,
    cell: wp.vec2i,
    flip: bool,
    out: wp.array[wp.vec3],
    kept: wp.array[bool],
):
    i = wp.tid()
    kept[i] = mask[i] != flip
    if mask[i]:
        out[i] = wp.transform_point(frames[i], wp.quat_rotate(turn, shear @ points[i])) * float(cell[1])


def rotated(quaternion, v):
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    return v * (2 * w * w - 1) + 2 * w * jnp.cross(axis, v) + 2 * axis * jnp.sum(axis * v, -1, keepdims=True)


@pytest.mark.slow
def test_vectors_matrices_quaternions_transforms_and_bools():
    random, mask = np.random.default_rng(0), np.array([True, False, True])
    quaternions = Rotation.random(4, rng=random).as_quat()
    frames = np.concatenate([random.normal(size=(3, 3)), quaternions[:3]], 1)
    args = [jnp.asarray(a) for a in (random.normal(size=(3, 3)), frames, quaternions[3], random.normal(size=(3, 3)))]

    def ours(points, frames, turn, shear):
        return geometry(points, mask, frames, turn, shear, (5, 2), True).out

    def twin(points, frames, turn, shear):
        return 2 * mask[:, None] * (frames[:, :3] + rotated(frames[:, 3:], rotated(turn, points @ shear.T)))

    assert_close(gradient_of(ours)(*args), gradient_of(twin)(*args))
    result = geometry(args[0], mask, frames, wp.quat_identity(), wp.mat33(np.eye(3)), wp.vec2i(0, 2), flip=True)
    assert_close(result.out, twin(args[0], args[1], jnp.eye(4)[3], jnp.eye(3)))
    assert result.kept.tolist() == [False, True, False]
    compile_for_cuda(gradient_of(ours), *args)


@wp.struct
class Spring:
    stiffness: float
    axis: wp.vec2


@wp.struct
class Body:
    spring: Spring
    count: int
    x: wp.array[wp.vec2]
    force: wp.array[float]


@wp.func
def pull(body: Body, i: int):
    return body.spring.stiffness * wp.dot(body.spring.axis, body.x[i])


@wl.kernel_op
@wp.kernel
def forces(body: Body, out: wp.array[float]):
    i = wp.tid()
    out[i] = pull(body, i) * body.force[i] * float(body.count)


@wl.kernel_op(inout="body")
@wp.kernel
def add_forces(body: Body):
    i = wp.tid()
    body.force[i] += pull(body, i)


class BodyTuple(NamedTuple):
    spring: Any
    count: Any
    x: Any
    force: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class BodyClass:
    spring: Any
    count: Any
    x: Any
    force: Any


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dict, BodyTuple, BodyClass])
def test_structs_are_pytrees(kind):
    args = jnp.float32(2.0), jnp.array([1.0, -3.0]), jnp.arange(12.0).reshape(2, 3, 2), jnp.array([1.0, 2.0, 3.0])

    def ours(stiffness, axis, x, force):
        body = kind(spring={"stiffness": stiffness, "axis": axis}, count=3, x=x, force=force)
        updated = add_forces(body)
        assert type(updated) is kind
        return forces(body), updated["force"] if kind is dict else updated.force

    def twin(stiffness, axis, x, force):
        return 3 * stiffness * (x @ axis) * force, force + stiffness * (x @ axis)

    assert_close(*(gradient_of(jax.vmap(f, (None, None, 0, None)))(*args) for f in (ours, twin)))


@wp.kernel
def scale(x: wp.array[Any], factor: Any, out: wp.array[Any]):
    i = wp.tid()
    out[i] = x[i] * factor


@pytest.mark.slow
def test_generic_kernels_take_their_types_from_the_call(x64):
    op = wl.kernel_op(scale)
    for x, factor in [(jnp.ones(2, jnp.float32), 2.5), (jnp.ones((2, 3), jnp.float64), 2.5)]:
        assert_close(op(x, factor), x * factor)
    assert_close(op(jnp.arange(2, dtype=jnp.int16), 3), jnp.array([0, 3], jnp.int16))
    assert jax.grad(lambda k: op(jnp.ones((2, 3)), k).sum())(2.5) == 6


def test_an_overload_settles_what_shapes_cannot():
    @wp.kernel
    def square(x: wp.array[Any], out: wp.array[Any]):
        i = wp.tid()
        out[i] = x[i] * x[i]

    typed = wp.overload(square, [wp.array[wp.quat], wp.array[wp.quat]])
    for kernel in (square, typed):
        assert wl.kernel_op(kernel)(jnp.array([[1.0, 0, 0, 0]])).tolist() == [[0, 0, 0, -1]]


@wl.kernel_op(outputs={"total": 1})
@wp.kernel
def total_of(x: wp.array(dtype=float), gain: float = 2.0, total: wp.array(dtype=float) = None):
    wp.atomic_add(total, 0, gain * x[wp.tid()])


@pytest.mark.parametrize("x", [[1, 2], (1.0, 2.0), np.array([1.0, 2.0]), np.array([1, 0, 2], np.float32)[::2]])
def test_numpy_arrays_python_numbers_and_defaults(x):
    assert [total_of(x)[0], total_of(x, 3)[0], total_of(gain=np.float32(4), x=x)[0]] == [6, 9, 12]


def test_empty_arrays_and_batches():
    value, (gradient, by_gain) = gradient_of(total_of)(jnp.ones(0), 2.0)
    assert (value, gradient.shape, by_gain) == (0, (0,), 0)
    value, (gradient, by_gain) = gradient_of(jax.vmap(total_of, (0, None)))(jnp.ones((0, 3)), 2.0)
    assert (value, gradient.shape, by_gain) == (0, (0, 3), 0)

    @wl.kernel_op
    @wp.kernel
    def count(x: wp.array[float], empty: wp.array2d[float], out: wp.array[int]):
        out[wp.tid()] = empty.shape[0] + 10 * empty.shape[1]

    assert jax.vmap(count)(jnp.ones((2, 1)), jnp.ones((2, 0, 3))).tolist() == [[30], [30]]


@wl.kernel_op(dim=lambda count: count, static="count")
@wp.kernel
def noise(seed: int, spread: float, count: int, out: wp.array[float]):
    i = wp.tid()
    state = wp.rand_init(seed, i)
    first = wp.randn(state)
    out[i] = spread * first * wp.randn(state)


@pytest.mark.slow
def test_a_random_key_seeds_a_kernel():
    keys = jax.random.split(jax.random.key(0), 3)
    draws = jax.vmap(lambda key: noise(key, 1.0, 4000))(keys)
    np.testing.assert_array_equal(draws[1], noise(keys[1], 1.0, 4000))
    np.testing.assert_array_equal(draws[1], noise(jax.random.key_data(keys[1]), 1.0, 4000))
    assert np.abs(np.cov(draws) - np.eye(3)).max() < 0.15
    assert_close(jax.grad(lambda spread: noise(keys[0], spread, 4000)[7])(2.0), draws[0, 7])


def test_jit_finds_a_static_argument_that_is_passed_by_position():
    np.testing.assert_array_equal(jax.jit(noise, static_argnames="count")(7, 1.0, 4000), noise(7, 1.0, 4000))


@wp.kernel
def fill(out: wp.array[float]):
    out[wp.tid()] = 1.0


def fill_by_launch(out: wp.array[float]):
    wp.launch(fill, out.shape, [out])


def test_an_op_is_pickled_by_its_own_name_or_by_its_kernels():
    for op in (noise, wl.kernel_op(fill, dim=3), wl.function_op(fill_by_launch, dim=3)):
        assert pickle.loads(pickle.dumps(op)) == op
    with pytest.raises(pickle.PicklingError, match="fill: .*globals of a module"):
        pickle.dumps(wl.kernel_op(wp.kernel(fill.func, module="unique")))


@wp.func
def rounded(x: float):
    return wp.round(x)


@wp.func_grad(rounded)
def straight_through(x: float, adj_ret: float):
    wp.adjoint[x] += adj_ret


def test_func_grad_is_honoured():
    @wl.kernel_op
    @wp.kernel
    def quantise(x: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        out[i] = rounded(x[i]) * x[i]

    assert jax.grad(lambda x: quantise(x).sum())(jnp.array([1.25, 2.75])).tolist() == [2.25, 5.75]


@pytest.mark.slow
def test_closures_of_one_name_stay_apart():
    def make(offset):
        @wp.func
        def shift(x: float):
            return x + offset

        @wp.kernel
        def shifted(x: wp.array[float], out: wp.array[float]):
            out[wp.tid()] = shift(x[wp.tid()]) * wp.static(offset + 1.0)

        return wl.kernel_op(shifted)

    first, second = make(1.0), make(2.0)
    gc.collect()
    assert jax.jit(lambda x: [op(x)[0] for op in (first, second, first)])(jnp.ones(1)) == [4, 9, 4]


def test_a_notebook_cell_that_is_run_again_with_changes():
    cell = "from __future__ import annotations\n@wp.kernel\ndef cell(x: wp.array[float], y: wp.array(dtype=float)):\n"
    old = wl.kernel_op(define(cell + "    y[wp.tid()] = 2.0 * x[wp.tid()]\n", "cell"))
    new = wl.kernel_op(define(cell + "    y[wp.tid()] = 3.0 * x[wp.tid()]\n", "cell"))
    assert [op(jnp.ones(1))[0] for op in (old, new, old)] == [2, 3, 2]


def test_static_values_are_constants():
    @wl.kernel_op(static=("radius", "offset", "negate"))
    @wp.kernel
    def window(x: wp.array[float], radius: int, offset: wp.vec2, negate: bool, out: wp.array[float]):
        i = wp.tid()
        total = offset[1]
        for j in range(-radius, radius + 1):
            total += x[wp.clamp(i + j, 0, x.shape[0] - 1)]
        out[i] = wp.where(negate, -total, total)

    x = jnp.arange(4.0)
    assert window(x, 1, (0.0, 0.5), False).tolist() == [1.5, 3.5, 6.5, 8.5]
    assert window(x, np.int64(0), wp.vec2(0.0, 1.0), True).tolist() == [-1, -2, -3, -4]


def test_static_values_can_size_arrays_choose_code_and_be_assigned_to():
    @wl.kernel_op(static=("size", "left", "step"))
    @wp.kernel
    def counted(x: wp.array[float], size: int, left: int, step: wp.vec2, out: wp.array[float]):
        i = wp.tid()
        local = wp.zeros(size, dtype=float)
        if wp.static(size > 1):
            local[1] = x[i]
        while left > 0:
            step[0] += 1.0
            left -= 1
        out[i] = local[size - 1] + step[0]

    assert [counted(jnp.ones(2), size, 3, (1.0, 0.0)).tolist() for size in (1, 2)] == [[4, 4], [5, 5]]


def test_a_global_that_changes_cannot_set_a_gradient_apart_from_its_value():
    source = "GAIN = 2.0\n@wp.kernel\ndef gained(x: wp.array[float], y: wp.array[float]):\n    y[0] = GAIN * x[0]\n"
    source += "@wp.kernel\ndef back(adj_x: wp.array[float], adj_y: wp.array[float]):\n    adj_x[0] += GAIN * adj_y[0]\n"
    kernel = define(source, "gained")
    scope = kernel.func.__globals__
    ops = [wl.kernel_op(kernel, outputs={"y": 1}, backward=backward) for backward in (None, scope["back"])]
    assert [op(jnp.ones(1))[0] for op in ops] == [2, 2]
    scope["GAIN"] = 3.0
    assert [jax.value_and_grad(lambda x, op=op: op(x)[0])(jnp.ones(1)) for op in ops] == [(2, 2), (2, 2)]
