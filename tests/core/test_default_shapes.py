"""A default shape that is likely not what the kernel needs gives one warning."""

import warnings

import jax.numpy as jnp
import pytest
import warp as wp

import warplayers as wl

Floats = wp.array[float]


def gather(table: Floats, index: wp.array[int], y: Floats):
    y[wp.tid()] = table[index[wp.tid()]]


def product(x: Floats, matrix: wp.array2d[float], y: Floats):
    for j in range(x.shape[0]):
        y[wp.tid()] += matrix[wp.tid(), j] * x[j]


def transposed_product(x: Floats, matrix: wp.array2d[float], y: Floats):
    for j in range(matrix.shape[1]):
        y[j] += matrix[wp.tid(), j] * x[wp.tid()]


def relative(gains: Floats, x: Floats, y: Floats):
    y[wp.tid()] = gains[0] * (x[wp.tid()] - x[0])


def halves(gains: Floats, x: Floats, y: Floats):
    i = wp.tid()
    y[i] = gains[i] * x[i] * x[i + gains.shape[0]]


def segments(x: Floats, starts: wp.array[int], y: Floats):
    y[wp.tid()] = x[wp.tid()] * float(starts[wp.tid() + 1] - starts[wp.tid()])


@pytest.mark.parametrize(
    ("body", "args", "message", "option"),
    [
        (gather, (jnp.ones(2), jnp.zeros(5, int)), r"follows 'table'.*'index'.*\(5,\).*dim=", {"dim": 5}),
        (product, (jnp.ones(2), jnp.ones((5, 2))), r"follows 'x'.*'matrix'.*\(5, 2\).*dim=", {"dim": 5}),
        (relative, (jnp.ones(1), jnp.ones(5)), r"follows 'gains'.*'x'.*\(5,\).*dim=", {"dim": 5}),
        (transposed_product, (jnp.ones(5), jnp.ones((5, 2))), "along 'matrix'.*outputs=", {"outputs": {"y": 2}}),
    ],
)
def test_it_warns_once_at_the_callers_line_and_the_option_ends_it(body, args, message, option):
    op = wl.kernel_op(wp.kernel(body))
    with pytest.warns(UserWarning, match=f"{body.__name__}: .*{message}") as caught:
        op(*args)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        op(*args)
        wl.kernel_op(wp.kernel(body), **option)(*args)


@pytest.mark.filterwarnings("error")
def test_an_array_that_is_only_as_much_longer_as_the_kernel_reaches_is_no_cause():
    assert wl.kernel_op(wp.kernel(segments))(jnp.ones(3), jnp.array([0, 1, 3, 6])).tolist() == [1, 2, 3]
    assert wl.kernel_op(wp.kernel(halves))(jnp.ones(2), jnp.arange(4.0)).tolist() == [0, 3]
