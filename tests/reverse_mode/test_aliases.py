"""Storage that is reached in more than one way, against forward mode, which needs no analysis to be right."""

import jax
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.reverse_mode.comparison import numbers

Floats, Rows = wp.array[float], wp.array2d[float]


@wp.func
def bumped(values: Floats, length: int):
    values[0] = values[0] * values[length - 1]
    return wp.length(wp.vec2(values[0], 1.0))


def loaded_after_a_write(x: Rows, flags: wp.array[bool], gain: float, y: Floats):
    t = wp.zeros(shape=2, dtype=float)
    t[0] = x[0, 0]
    t[1] = gain
    y[0] = t[0] * bumped(t, 2)
    first, second = y[0], t[1]
    y[0] = x[1, 1] * first
    y[1] = first * second


def branch_on_an_element(x: Rows, flags: wp.array[bool], gain: float, y: Floats):
    s = float(0.0)
    for j in reversed(range(x.shape[1])):
        if flags[j]:
            term = x[0, j] * gain
        else:
            term = wp.sin(x[1, j])
            gain *= term
        s += term if flags[-1] else term * x[0, j]
    y[0] = s * gain


def rebound_arrays(x: Rows, flags: wp.array[bool], gain: float, y: Floats):
    t = wp.zeros(shape=(2, 3), dtype=float)
    source = x[0]
    for step in range(x.shape[1]):
        target = t[step % 2]
        for j in range(x.shape[1]):
            target[j] = wp.sin(source[j] * source[(j + 1) % 3] * gain)
        source = target
    either = wp.where(flags[1], t[0], x[1, ::2])
    y[1] = source[0] * source[2] * either[1]


@wp.struct
class Bundle:
    inputs: Floats
    gain: float


@wp.func
def product(bundle: Bundle, j: int):
    return bundle.inputs[j] * bundle.inputs[j + 1] * bundle.gain


def arrays_in_a_local_struct(x: Rows, flags: wp.array[bool], gain: float, y: Floats):
    bundle = Bundle(x[0], gain)
    y[0] = product(bundle, 0)
    bundle.inputs = x[1]
    bundle.gain *= x[0, 2]
    y[1] = product(bundle, 1)


def results_among_arguments(x: Rows, flags: wp.array[bool], gain: float, y: Floats):
    q, r = wp.mat33(), wp.mat33()
    m = wp.diag(wp.vec3(2.0, 3.0, gain))
    pose = wp.transform_identity()
    for j in range(x.shape[1]):
        m[j, 0] += x[0, j]
        m[1:, 1] = wp.vec2(2.0 + x[1, j], r[0, 1])
        wp.qr3(m, q, r)
        pose.p += q[0] * r[2, 2]
        pose.q = wp.quat_rpy(pose[0], 0.1, x[0, j])
    y[0] = wp.transform_point(pose, r[0])[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [loaded_after_a_write, branch_on_an_element, rebound_arrays, arrays_in_a_local_struct, results_among_arguments],
)
def test_both_modes_agree(body):
    op = wl.kernel_op(wp.kernel(body), outputs={"y": 2}, dim=1)
    function = lambda x, gain: op(x, np.array([True, False, False]), gain)
    reverse, forward = (jax.jit(mode(function, (0, 1)))(numbers(2, 3), 0.8) for mode in (jax.jacrev, jax.jacfwd))
    for got, expected in zip(reverse, forward, strict=True):
        assert np.any(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def test_read_that_may_be_of_an_output_is_not_taken_for_its_zero():
    @wl.kernel_op(dim=1)
    @wp.kernel
    def either(x: Floats, y: Floats):
        source = wp.where(x[0] > 0.0, x, y)
        y[0] = source[0] * source[0]

    slope = jax.grad(lambda x: either(x)[0])
    assert [slope(np.float32([x]))[0] for x in (3, -3)] == [6, 0]
