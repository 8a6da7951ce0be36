"""Every built-in at zeros, ties and identities, in both modes."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.forward_mode import table

CASES = table.EVERY_WIDTH + table.SPECIAL
USUAL = {name: rows[0] for name, rows in table.point(1, "float64").items()}
ZEROS = {name: np.zeros_like(value) for name, value in USUAL.items()}
IDENTITIES = {name: np.eye(len(USUAL[name])) for name in "ABNM"} | {
    name: np.eye(len(USUAL[name]))[-1] for name in "pqXY"
}
POINTS = {
    "zeros": ZEROS,
    "ones": {name: np.ones_like(value) for name, value in USUAL.items()},
    "identities": IDENTITIES,
    "identities and zeros": ZEROS | IDENTITIES,
    "the other identity": {"p": -IDENTITIES["p"]},
    "half turns": {"p": np.eye(4)[0], "A": np.diag([1.0, -1, -1])},
    "ties": {second: USUAL[first] for first, second in ("ab", "ac", "uv", "uw", "pq", "AB", "XY", "st")},
    "first is zero": {"a": 0.0, "u": ZEROS["u"]},
    "second is zero": {"b": 0.0, "v": ZEROS["v"]},
    "one": {"a": 1.0},
    "negative": {"a": -1.0, "b": 2.0},
}
# These choose among values by a test that a tie decides, so the two sides of a difference can agree by chance.
JUMPS = re.compile(r"nonzero|copysign|==|eig3|smoothstep")


@functools.cache
def functions():
    op = table.op_of(CASES, "float64")
    value = lambda x: op(**x)
    forward = lambda x, direction: jax.jvp(value, (x,), (direction,))[1]
    return jax.jit(value), jax.jit(forward), jax.jit(jax.grad(lambda x: value(x).sum()))


@pytest.mark.slow
@pytest.mark.parametrize("point", POINTS)
def test_both_modes_give_the_slope_where_there_is_one_and_agree_elsewhere(point, x64):
    value, push_forward, pull_back = functions()
    x, u = table.for_each_case(USUAL | POINTS[point], len(CASES), "float64"), table.direction(len(CASES), "float64", 0)
    here, gradient, forward = np.array(value(x)), pull_back(x), np.array(push_forward(x, u))
    with np.errstate(all="ignore"):
        reverse = sum((np.array(gradient[name]) * u[name]).reshape(len(CASES), -1).sum(1) for name in x)
        slopes = [(np.array(value({n: x[n] + h * u[n] for n in x})) - here) / h for h in (1e-7, -1e-7, 1e-6)]
    is_close = functools.partial(np.isclose, rtol=1e-4, atol=1e-4)
    is_smooth = is_close(slopes[0], slopes[1]) & is_close(slopes[0], slopes[2]) & np.isfinite(slopes[0])
    is_right = is_close(forward, slopes[0]) & is_close(reverse, slopes[0])
    agree = is_close(forward, reverse) | (~np.isfinite(forward) & ~np.isfinite(reverse))
    judged = np.isfinite(here) & np.array([not JUMPS.search(case) for case in CASES])
    assert (judged & is_smooth).sum() > 150
    wrong = np.flatnonzero(judged & ~np.where(is_smooth, is_right, agree))
    assert not [f"{CASES[k]}: {forward[k]} and {reverse[k]} against {slopes[0][k]}" for k in wrong]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_powers_equal_those_of_jax(mode):
    @wl.kernel_op
    @wp.kernel
    def power(x: wp.array[float], n: wp.array[float], y: wp.array[float]):
        y[wp.tid()] = x[wp.tid()] ** n[wp.tid()]

    x, n = (grid.ravel() for grid in jnp.meshgrid(jnp.float32([-1.5, 0, 1, 2]), jnp.float32([0, 1, 2, 3, 2.5])))
    for argument in (0, 1):
        each = lambda f, k=argument: jax.vmap(mode(f, k))(x[:, None], n[:, None]).ravel()
        # JAX gives NaN for the slope of x ** 0.0 at zero, though not for that of x ** 0.
        expected = jnp.where((x == 0) & (n == 0), 0, each(jnp.power))
        np.testing.assert_allclose(each(power), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_rotation_vector_at_the_identity_and_a_test_of_its_angle(mode, dtype, x64):
    real = getattr(wp, dtype)
    quaternion, vector = wp.types.quaternion(real), wp.types.vector(3, real)

    @wl.kernel_op
    @wp.kernel(module="unique")
    def logarithm(q: wp.array[quaternion], y: wp.array[vector]):
        axis, angle = wp.quat_to_axis_angle(q[0])
        y[0] = axis * angle
        if angle > real(0.0):
            y[0] = axis

    identity = jnp.array([[0, 0, 0, 1]], dtype)
    assert not logarithm(identity).any()
    np.testing.assert_array_equal(mode(logarithm)(identity)[0, :, 0], 2 * np.eye(3, 4))
