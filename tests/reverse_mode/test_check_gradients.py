import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.reverse_mode.comparison import numbers

Floats = wp.array[float]


@wp.kernel
def wave(x: Floats, gain: float, repeats: int, y: Floats):
    i = wp.tid()
    y[i] = float(repeats) * wp.sin(gain * x[i])


@wp.kernel
def slightly_wrong(x: Floats, gain: float, repeats: int, adj_y: Floats, adj_x: Floats, adj_gain: Floats):
    i = wp.tid()
    slope = float(repeats) * wp.cos(gain * x[i]) * adj_y[i]
    adj_x[i] += slope * gain
    wp.atomic_add(adj_gain, 0, slope * x[i] * 1.05)


@pytest.mark.slow
def test_right_gradients_pass():
    wl.check_gradients(wl.kernel_op(wave), numbers(50), 3.0, 2)


def test_names_the_input_and_the_size_of_the_error():
    op = wl.kernel_op(wave, backward=slightly_wrong)
    with pytest.raises(AssertionError) as error:
        wl.check_gradients(op, numbers(50), 3.0, 2)
    head, forward, differences = str(error.value).splitlines()
    assert "wave" in head
    assert forward.startswith("  gain: ") and "forward mode" in forward and "(4.76% off)" in forward
    assert differences.startswith("  gain: ") and "finite differences" in differences
    wl.check_gradients(op, numbers(50), 3.0, 2, tolerance=0.2)


def skewed(factor):
    @jax.custom_vjp
    def identity(x):
        return x

    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (factor * cotangent,))
    return identity


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_differences_alone_at_any_scale(scale):
    def function(factor):
        return lambda params: {"y": jnp.tanh(params["a"] / scale) * skewed(factor)(params["b"]), "n": 3}

    params = {"a": numbers(200) * scale, "b": numbers(200, seed=1) * scale}
    wl.check_gradients(function(1.0), params)
    with pytest.raises(AssertionError, match=r"wrong for\n  params\['b'\]: [^\n]*finite differences[^\n]*$"):
        wl.check_gradients(function(1.03), params)


def test_float64_is_stricter(x64):
    x = np.linspace(0, 1, 5)
    wl.check_gradients(jnp.exp, x)
    with pytest.raises(AssertionError):
        wl.check_gradients(lambda x: jnp.exp(skewed(1.0001)(x)), x)


@pytest.mark.parametrize(("factor", "message"), [(0.0, r"100\.00% off"), (np.nan, "3 entries that are not finite")])
def test_lost_gradients(factor, message):
    with pytest.raises(AssertionError, match=message):
        wl.check_gradients(skewed(factor), numbers(3))


def test_nothing_to_check_is_an_error():
    with pytest.raises(ValueError, match="floating-point"):
        wl.check_gradients(jnp.sin, 3)
    with pytest.raises(ValueError, match="not finite"):
        wl.check_gradients(jnp.log, -1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (jnp.log, np.float32([1e-7, 1e-3, 1, 10])),
        (lambda x: jnp.linalg.norm(x[1:] - x[:-1], axis=1), 100 + 0.1 * numbers(5, 3)),
        (lambda x: (x + 1000).sum() - 5000, numbers(5)),
        (lambda x: 1 - jnp.cos(x), 0.01 * numbers(4)),
        (lambda x: jnp.minimum(x[0], x[1]), np.float32([1, np.inf])),
    ],
    ids=["mixed sizes", "far from the origin", "cancellation", "flat", "infinite entry"],
)
def test_functions_that_are_hard_on_differences(function, x):
    right, wrong = (jax.jit(lambda x, factor=factor: function(skewed(factor)(x))) for factor in (1.0, 1.2))
    for seed in range(3):
        wl.check_gradients(right, x, seed=seed)
        with pytest.raises(AssertionError, match="finite differences"):
            wl.check_gradients(wrong, x, seed=seed)


def test_says_when_it_cannot_tell():
    with pytest.warns(UserWarning, match="unchecked for x.*float64"):
        wl.check_gradients(jax.jit(lambda x: jnp.sin(1e8 * skewed(1.0)(x))), numbers(3))


@pytest.mark.parametrize("option", ["static", "nondiff"])
def test_an_ops_inputs_without_a_gradient_are_left_alone(option):
    wl.check_gradients(wl.kernel_op(wave, **{option: "gain"}), numbers(50), 3.0, 2)


def test_the_function_is_not_traced_for_each_step():
    op, traces = wl.kernel_op(wave), []

    def rolled_out(x):
        traces.append(x)
        return jax.lax.scan(lambda x, _: (op(x, 0.5, 2), None), x, length=3)[0]

    wl.check_gradients(rolled_out, numbers(5))
    assert len(traces) == 2  # For reverse mode, and for all the rest.


def test_a_function_may_branch_on_values():
    def branching(op):
        return lambda x, gain: op(x, gain, 2) if gain > 0 else x

    wl.check_gradients(branching(wl.kernel_op(wave)), numbers(50), 3.0)
    with pytest.raises(AssertionError, match="gain: along a random direction"):
        wl.check_gradients(branching(wl.kernel_op(wave, backward=slightly_wrong)), numbers(50), 3.0)


def test_a_function_may_build_static_config():
    def cast(origins):
        mesh = wl.Mesh(2 * jnp.eye(3), [(0, 1, 2)])
        return wl.ray_cast(mesh, origins, jnp.ones((1, 3))).distance

    with pytest.raises(TypeError, match="traced"):
        jax.jit(cast)(jnp.zeros((1, 3)))
    wl.check_gradients(cast, jnp.full((1, 3), 0.1))
