"""No name that a user chooses is mistaken for another, or for one of ours."""

from typing import Any

import jax.numpy as jnp
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import check, forward_over_reverse
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats = wp.array[float]


def assert_equals_twin(op, twin, *args):
    assert_close(op(*args), twin(*map(jnp.asarray, args)))
    assert_same_gradient(op, twin, *args)
    check(op, twin, *args)


@wp.func
def square(a: Any):
    return a * a


@wp.func
def size(a: float):
    return wp.sin(a)


@wp.func
def size(a: wp.vec2):  # noqa: F811
    return a[0] * a[1]


def scaled_by(factor):
    @wp.func
    def scaled(a: float):
        return factor * a * a

    return scaled


@pytest.mark.slow
def test_instances_of_generic_and_overloaded_functions_and_of_closures():
    twice, thrice = scaled_by(2.0), scaled_by(3.0)

    @wl.kernel_op
    @wp.kernel
    def instances(x: Floats, y: Floats):
        i = wp.tid()
        generic = square(x[i]) + float(square(i)) + float(square(wp.float64(x[i]))) + square(wp.mat22(x[i]))[0, 1]
        y[i] = generic + size(x[i]) * size(wp.vec2(x[i], 3.0)) + twice(x[i]) * wp.sin(thrice(x[i]))

    def twin(x):
        return 4 * x * x + jnp.arange(3) ** 2 + 3 * x * jnp.sin(x) + 2 * x * x * jnp.sin(3 * x * x)

    assert_equals_twin(instances, twin, numbers(3))


@wp.struct
class Named:
    grad: float
    data: float
    shape: wp.vec2
    ptr: float
    var_1: float
    flags: float
    other: float


@wp.func
def fault(thread: Named, adj_thread: float, var_0: float):
    return thread.grad * thread.data * adj_thread + thread.shape[1] * thread.ptr + thread.var_1 * var_0


@wp.kernel
def named(data: Floats, var_1: Named, log: float, v0: Floats, example: Floats):
    i = wp.tid()
    grad, shape = data[i] * data[i], var_1.shape * v0[i]
    ptr = Named(grad, var_1.grad, shape, var_1.data, var_1.ptr, var_1.flags, var_1.other)
    ptr.data *= var_1.var_1
    example[i] = fault(ptr, log, grad) + ptr.flags * ptr.other


@pytest.mark.slow
def test_fields_arguments_and_variables():
    def call(function):
        names = ("grad", "data", "ptr", "var_1", "flags", "other")
        return lambda x, s: function(x, dict(zip(names, s, strict=False), shape=s[6:]), s[0], jnp.cos(x))

    def twin(x, s, log, v):
        first = x * x * s["grad"] * s["var_1"] * log + s["shape"][1] * v * s["data"]
        return first + s["ptr"] * x * x + s["flags"] * s["other"]

    assert_equals_twin(call(wl.kernel_op(named)), call(twin), numbers(3), numbers(8))
    compile_for_cuda(forward_over_reverse(call(wl.kernel_op(named))), numbers(3), numbers(8))


def test_two_structs_of_one_name():
    def struct_of(kind):
        @wp.struct
        class Box:
            item: kind

        return Box

    Number, Pair = struct_of(float), struct_of(wp.vec2)

    @wl.kernel_op
    @wp.kernel
    def boxes(x: Floats, y: Floats):
        i = wp.tid()
        y[i] = Number(x[i]).item * wp.length_sq(Pair(wp.vec2(x[i], 2.0)).item)

    assert_equals_twin(boxes, lambda x: x * (x * x + 4), numbers(3))


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
def test_warps_jets(order):
    Jet = (wp.JetSpace, wp.JetSpace2)[order - 1](2)

    @wl.kernel_op
    @wp.kernel
    def slopes(x: wp.array[wp.vec2], y: Floats):
        i = wp.tid()
        a, b = Jet.seed(x[i][0], x[i][1])
        result = wp.sin(a * b) + a * a * a
        y[i] = result.value + result.grad[0]
        if wp.static(order == 2):
            y[i] += result.hess[0, 0]

    def twin(x):
        a, b = x.T
        return jnp.sin(a * b) + a**3 + b * jnp.cos(a * b) + 3 * a * a + (order - 1) * (6 * a - b * b * jnp.sin(a * b))

    assert_equals_twin(slopes, twin, numbers(3, 2))
