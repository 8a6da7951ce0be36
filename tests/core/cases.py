"""Kernels of every access pattern, each with a `jax.numpy` twin. All arguments of a case are differentiable."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl


class Case(NamedTuple):
    op: Callable
    twin: Callable
    shapes: tuple

    def arguments(self, *batch, seed=0):
        random = np.random.default_rng(seed)
        return tuple(jnp.asarray(random.uniform(0.5, 1.5, batch + shape), jnp.float32) for shape in self.shapes)


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def loss_of(function):
    """A number that depends on every element of the result, each in its own way."""

    def loss(*args):
        leaves = jax.tree.leaves(function(*args))
        return sum(
            jnp.sum(y * jnp.cos(jnp.arange(y.size, dtype=y.dtype) + i).reshape(y.shape)) for i, y in enumerate(leaves)
        )

    return loss


def gradient_of(function):
    return lambda *args: jax.value_and_grad(loss_of(function), range(len(args)))(*args)


@wl.kernel_op(dim=lambda index: index.shape)
@wp.kernel
def gather(x: wp.array[float], index: wp.array[int], gain: float, out: wp.array[float]):
    i = wp.tid()
    out[i] = gain * x[index[i]] * x[index[i]]


@wl.kernel_op(outputs={"out": lambda bins: bins}, static="bins")
@wp.kernel
def scatter(x: wp.array[float], index: wp.array[int], bins: int, out: wp.array[float]):
    i = wp.tid()
    wp.atomic_add(out, index[i] % bins, wp.sin(x[i]))


@wl.kernel_op
@wp.kernel
def stencil(image: wp.array2d[float], out: wp.array2d[float]):
    i, j = wp.tid()
    if i == 0 or j == image.shape[1] - 1:
        return
    out[i, j] = image[i - 1, j] * image[i, j + 1] + float(i)


@wl.kernel_op(outputs={"out": lambda x: x.shape})
@wp.kernel
def views(x: wp.array3d[float], out: wp.array3d[float]):
    i, j = wp.tid()
    plane = x[i]
    row = plane[j]
    target = out[i, j]
    target[0] = row[0] * row[1]
    target[1] = plane[0, 1] * row[1]


@wp.func
def deposit(total: wp.array[float], copy: wp.array[float], i: int, value: float):
    wp.atomic_add(total, 0, value)
    copy[i] = value * value
    return 2.0 * value


@wl.kernel_op(outputs={"total": 1, "copy": None, "twice": None})
@wp.kernel
def helper(total: wp.array[float], x: wp.array[float], copy: wp.array[float], twice: wp.array[float]):
    i = wp.tid()
    twice[i] = deposit(total, copy, i, wp.exp(x[i])) * x[i]


@wl.kernel_op(dim=lambda a, b: (a.shape[0], b.shape[0], b.shape[1]))
@wp.kernel
def outer(a: wp.array[float], b: wp.array2d[float], out: wp.array3d[float]):
    i, j, k = wp.tid()
    out[i, j, k] = a[i] * b[j, k]


@wl.kernel_op
@wp.kernel
def four_axes(x: wp.array4d[wp.vec3], axis: wp.vec3, out: wp.array4d[float]):
    i, j, k, m = wp.tid()
    out[i, j, k, m] = wp.dot(x[i, j, k, m], axis) * float(1 + i + 2 * j + 3 * k + 4 * m)


@wl.kernel_op(inout=("position",), outputs="speed")
@wp.kernel
def advance(position: wp.array[wp.vec2], velocity: wp.array[wp.vec2], dt: float, speed: wp.array[float]):
    i = wp.tid()
    speed[i] = wp.length(velocity[i])
    position[i] = position[i] * position[i][0] + dt * velocity[i]


@wp.kernel
def damped_backward(
    x: wp.array[float],
    rate: float,
    out: wp.array[float],
    adj_out: wp.array[float],
    adj_x: wp.array[float],
    adj_rate: wp.array[float],
):
    i = wp.tid()
    adj_x[i] += rate * out[i] * adj_out[i]
    adj_rate[0] += x[i] * out[i] * adj_out[i]


@wl.kernel_op(backward=damped_backward)
@wp.kernel
def damped(x: wp.array[float], rate: float, out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.exp(rate * x[i])


INDEX = np.array([2, 0, 1, 1, 4], np.int32)


def _four_axes_twin(x, axis):
    i, j, k, m = jnp.indices(x.shape[:4])
    return (x @ axis) * (1 + i + 2 * j + 3 * k + 4 * m).astype(x.dtype)


CASES = {
    "gather": Case(lambda x, gain: gather(x, INDEX, gain), lambda x, gain: gain * x[INDEX] ** 2, ((6,), ())),
    "scatter": Case(lambda x: scatter(x, INDEX, 4), lambda x: jnp.zeros(4).at[INDEX % 4].add(jnp.sin(x)), ((5,),)),
    "stencil": Case(
        stencil, lambda x: jnp.pad(x[:-1, :-1] * x[1:, 1:] + jnp.arange(1.0, 3)[:, None], ((1, 0), (0, 1))), ((3, 4),)
    ),
    "views": Case(
        views, lambda x: jnp.stack([x[..., 0], jnp.broadcast_to(x[:, :1, 1], (2, 3))], -1) * x[..., 1:], ((2, 3, 2),)
    ),
    "helper": Case(helper, lambda x: (jnp.exp(x).sum(keepdims=True), jnp.exp(2 * x), 2 * jnp.exp(x) * x), ((3,),)),
    "outer": Case(outer, lambda a, b: a[:, None, None] * b[None], ((2,), (3, 4))),
    "four_axes": Case(four_axes, _four_axes_twin, ((2, 1, 3, 2, 3), (3,))),
    "inout": Case(advance, lambda x, v, dt: (x * x[:, :1] + dt * v, jnp.linalg.norm(v, axis=1)), ((3, 2), (3, 2), ())),
    "backward": Case(damped, lambda x, rate: jnp.exp(rate * x), ((4,), ())),
}
