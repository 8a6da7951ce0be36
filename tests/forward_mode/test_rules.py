"""wp.func_grad and wp.grad. Each rule differs from its function's derivative, so that ignoring it would show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import along, check, forward_over_reverse, twice_forward

X = np.float32([0.9, 1.4, 0.6, -1.1])


@wp.func
def rounded(x: float):
    return wp.round(x)


@wp.func_grad(rounded)
def _(x: float, adj_y: float):
    wp.adjoint[x] += (wp.cos(x) + rounded(x)) * adj_y


@jax.custom_jvp
def rounded_twin(x):
    return jnp.round(x)


rounded_twin.defjvps(lambda dx, _, x: (jnp.cos(x) + rounded_twin(x)) * dx)


@wp.func
def square_of_rounded(x: float):
    return rounded(x) * rounded(x * x)


@wp.kernel
def straight_through(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = square_of_rounded(x[i]) * x[i]


@pytest.mark.slow
def test_a_rule_that_calls_its_own_function():
    check(wl.kernel_op(straight_through), lambda x: rounded_twin(x) * rounded_twin(x * x) * x, X)


@wp.struct
class Gains:
    first: float
    axis: int


@wp.func
def spread(v: wp.vec2, gains: Gains, order: wp.array[int]):
    return wp.vec3(v[0], v[1], gains.first), v[order[gains.axis]]


@wp.func_grad(spread)
def _(v: wp.vec2, gains: Gains, order: wp.array[int], adj_w: wp.vec3, adj_s: float):
    # The gradients of v[0] * v[1], gains.first ** 3 and v[order[axis]] ** 2.
    wp.adjoint[v] += wp.vec2(v[1], v[0]) * adj_w[0] + wp.vec2(0.0, 2.0 * v[order[gains.axis]]) * adj_s
    wp.adjoint[gains.first] += 3.0 * gains.first * gains.first * adj_w[2]


@wp.kernel
def several_results(v: wp.array[wp.vec2], gain: float, order: wp.array[int], out: wp.array[wp.vec3]):
    i = wp.tid()
    w, s = spread(v[i], Gains(gain, 0), order)
    out[i] = w * s


@pytest.mark.slow
def test_a_rule_of_vectors_structs_and_several_results():
    @jax.custom_jvp
    def spread_twin(v, gain):
        return jnp.append(v, gain), v[1]

    @spread_twin.defjvp
    def _(primals, tangents):
        slopes = lambda v, gain: (jnp.stack([v[0] * v[1], 0.0, gain**3]), v[1] ** 2)
        return spread_twin(*primals), jax.jvp(slopes, primals, tangents)[1]

    op = wl.kernel_op(several_results)
    function = lambda v, gain: op(v, gain, np.int32([1, 0]))
    twin = jax.vmap(lambda v, gain: jnp.multiply(*spread_twin(v, gain)), (0, None))
    check(function, twin, X.reshape(2, 2), np.float32(0.7))
    compile_for_cuda(twice_forward(function), X.reshape(2, 2), np.float32(0.7))


@wp.func
def lookup(table: wp.array[float], i: int):
    return table[i]


@wp.func_grad(lookup)
def _(table: wp.array[float], i: int, adj_y: float):
    wp.adjoint[table][i] += 2.0 * adj_y


@wp.kernel
def looked_up(x: wp.array[float], table: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = lookup(table, i) * x[i] * x[i]


@pytest.mark.parametrize("derivative", [along, forward_over_reverse])
def test_a_rule_of_an_array_is_refused(derivative):
    with pytest.raises(NotImplementedError, match=r"looked_up: .* the wp.func_grad rule of 'lookup'"):
        derivative(wl.kernel_op(looked_up))(X, X)


def test_a_rule_that_no_derivative_reaches_is_no_obstacle():
    op = wl.kernel_op(looked_up)
    check(lambda x: op(x, X), lambda x: X * x * x, X[::-1])


@wp.func
def energy(x: float):
    return wp.sin(x) * x * x


@wp.kernel(enable_backward=False)
def force(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.grad(energy)(x[i]) + wp.grad(wp.tanh)(x[i]) + wp.grad(rounded)(x[i])


def test_wp_grad_is_differentiated():
    twin = jax.vmap(jax.grad(lambda x: jnp.sin(x) * x * x + jnp.tanh(x) + rounded_twin(x)))
    check(wl.kernel_op(force), twin, X, derivatives=(along, twice_forward))
