"""Two arguments that are one array."""

import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.forward_mode.checks import check
from tests.reverse_mode.comparison import numbers

Rows = wp.array2d[float]


@wp.kernel
def propagate(gain: float, v_in: Rows, v_out: Rows):
    i = wp.tid()
    for j in range(1, v_in.shape[1]):
        v_out[i, j] = gain * v_in[i, j - 1] * v_in[i, j]


@pytest.mark.slow
def test_a_write_under_one_name_is_read_under_the_other(lowering):
    op, v = wl.kernel_op(propagate, alias={"v_in": "v_out"}), numbers(2, 4)
    twin = lambda gain, v: jnp.cumprod(v, 1) * gain ** jnp.arange(4.0)
    assert (op.input_names, op.output_names) == (("gain", "v_in"), ("v_out",))
    array = wp.array(v)
    wp.launch(propagate, 2, [0.9, array, array])
    assert_close(op(0.9, v), array.numpy())
    assert_close(*(gradient_of(f)(np.float32(0.9), v) for f in (op, twin)))
    check(op, twin, np.float32(0.9), v)
    np.testing.assert_array_equal(v, numbers(2, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alias": {"v_in": "w"}}, "alias= names 'w'"),
        ({"alias": {"v_in": "v_in"}}, "'v_in'"),
        ({"alias": ("v_in", "v_out")}, "alias="),
        ({"alias": {"v_in": "gain"}}, "cannot be one array"),
        ({"alias": {"v_in": "v_out"}, "static": "v_in"}, "'v_in'"),
    ],
)
def test_a_bad_alias_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=f"propagate: .*{message}"):
        op = wl.kernel_op(propagate, **options)
        op(*(0.9 if name == "gain" else numbers(2, 4) for name in op.input_names))
