"""No kernel overflows its stack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import programs_of
from tests.forward_mode.checks import along, assert_close, forward_over_reverse, loss, twice_forward
from tests.reverse_mode.comparison import numbers

Floats = wp.array[float]
DERIVATIVES = [lambda f: jax.grad(loss(f)), along, twice_forward, forward_over_reverse]


@wp.func
def relaxed(start: float, n: int):
    u = wp.zeros(shape=32000, dtype=float)
    u[0] = start
    for _sweep in range(n):
        for j in range(1, n):
            u[j] = wp.sin(u[j - 1]) + 0.1 * u[j] * u[j]
    return u[n - 1]


@wl.kernel_op
@wp.kernel
def relax(x: Floats, n: int, y: Floats):
    y[wp.tid()] = relaxed(x[wp.tid()], n)


def relax_twin(x):
    u = [x, 0.0, 0.0, 0.0]
    for j in (1, 2, 3) * 4:
        u[j] = jnp.sin(u[j - 1]) + 0.1 * u[j] * u[j]
    return u[3]


@pytest.mark.slow
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("lowering", ["native"], indirect=True)
def test_the_largest_local_array_in_a_loop(derivative, lowering):
    if jax.default_backend() != "cpu" and derivative in (twice_forward, forward_over_reverse):
        pytest.skip("CUDA refuses so large a stack")
    assert_close(*(jax.jit(derivative(f))(numbers(64)) for f in (lambda x: relax(x, 4), relax_twin)))


@pytest.mark.parametrize("lowering", ["portable"], indirect=True)
def test_what_would_not_fit_on_cuda_goes_into_the_log_or_is_refused(lowering):
    assert_close(*(jax.grad(loss(f))(numbers(2)) for f in (lambda x: relax(x, 4), relax_twin)))
    with pytest.raises(ValueError, match=r"(?s)relax: .* over dual numbers needs [\d,]+ bytes of stack.*scratch="):
        programs_of(twice_forward(lambda x: relax(x, 4)), numbers(2))


Large = wp.types.matrix((96, 96), float)


@pytest.mark.slow
@pytest.mark.parametrize("lowering", ["native"], indirect=True)
def test_large_matrices_in_nested_loops(lowering):
    @wl.kernel_op
    @wp.kernel(module="unique", module_options={"optimization_level": 1})
    def nested(x: Floats, n: int, y: Floats):
        i = wp.tid()
        a, b, c = Large(x[i]), Large(0.5), Large(0.25)
        for _ in range(n):
            for _ in range(n):
                a = wp.cw_mul(a, b) + c
                b = wp.cw_mul(b, c) + a * 0.1
                c = wp.cw_mul(c, a)
        y[i] = a[3, 4] + b[4, 3] + c[0, 0]

    def twin(a, b=0.5, c=0.25):
        for _ in range(4):
            a = a * b + c
            b = b * c + a * 0.1
            c = c * a
        return a + b + c

    assert_close(*(jax.jit(forward_over_reverse(f))(numbers(2)) for f in (lambda x: nested(x, 2), twin)))


def test_larger_local_arrays_are_refused():
    @wl.kernel_op
    @wp.kernel
    def huge(x: Floats, y: Floats):
        y[0] = wp.zeros(shape=10_000_000, dtype=float)[int(x[0])]

    with pytest.raises(ValueError, match=r"(?s)huge: its local arrays take 40,000,000 bytes.*scratch="):
        huge(np.ones(1, np.float32))


@pytest.mark.parametrize("lowering", ["native"], indirect=True)
def test_calls_that_are_never_inlined_share_their_stack(lowering):
    def op_with(inline):
        @wp.func(inline=inline)
        def large(x: float):
            return wp.zeros(shape=32000, dtype=float)[int(x)]

        def caller(number):
            @wp.func
            def call(x: float):
                return large(x + number)

            return call

        first, second, third, fourth = map(caller, (1.0, 2.0, 3.0, 4.0))

        @wl.kernel_op
        @wp.kernel
        def four_calls(x: Floats, y: Floats):
            y[wp.tid()] = first(x[0]) + second(x[0]) + third(x[0]) + fourth(x[0])

        return four_calls

    assert programs_of(op_with(False), numbers(2))
    with pytest.raises(ValueError, match="bytes of stack"):
        programs_of(op_with(None), numbers(2))
