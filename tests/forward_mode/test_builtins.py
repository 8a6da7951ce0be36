"""Every built-in, against finite differences and against reverse mode."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.forward_mode import table
from tests.forward_mode.checks import along, assert_close, forward_over_reverse, loss, twice_forward
from warplayers.core import builtins, frontend, warp_internals
from warplayers.core.frontend.types import parameter_types

TABLES = {"float64": table.EVERY_WIDTH + table.SPECIAL, "float32": table.SINGLE}
STEPS = {"float64": 2e-4, "float32": 5e-3}
DIFFERENCE_ERRORS = {"float64": 1e-8, "float32": 1e-3}
ROUNDING_ERRORS = {"float64": 1e-10, "float32": 3e-5, "float16": 2e-2}


@functools.cache
def derivative(method, cases, width):
    """For each case, its derivative along u, or its second derivative along u and v."""
    op = table.op_of(cases, width)
    x, u, v = table.point(len(cases), width), *(table.direction(len(cases), width, seed) for seed in (0, 1))

    def function(x):
        # The sine makes the cotangent depend on x, which gives linear built-ins a second derivative to get right.
        return jnp.sin(op(**x))

    def forward(f, direction):
        return jax.jit(lambda x: jax.jvp(f, (x,), (direction,))[1])

    def differences(f, direction):
        def at(x, n):
            return np.float64(f({name: x[name] + n * STEPS[width] * direction[name] for name in x}))

        return lambda x: (8 * (at(x, 1) - at(x, -1)) - (at(x, 2) - at(x, -2))) / (12 * STEPS[width])

    def reverse(x):
        gradient = jax.grad(lambda x: function(x).sum())(x)
        flat = lambda tree: jnp.concatenate([tree[name].reshape(len(cases), -1) for name in x], axis=1)
        return jnp.sum(flat(gradient) * flat(u), axis=1)

    methods = {
        "forward": forward(function, u),
        "reverse": jax.jit(reverse),
        "differences": differences(jax.jit(function), u),
        "forward over forward": forward(forward(function, u), v),
        "forward over reverse": forward(reverse, v),
        "differences over forward": differences(forward(function, u), v),
    }
    with jax.enable_x64(True):
        return np.float64(methods[method](x))


def assert_each_close(cases, found, expected, tolerance):
    is_right = np.isclose(found, expected, rtol=tolerance, atol=tolerance) & (expected != 0)
    assert not [f"{cases[k]}: {found[k]} against {expected[k]}" for k in np.flatnonzero(~is_right)]


@pytest.mark.slow
@pytest.mark.parametrize("width", TABLES)
@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("forward", "differences"),
        ("forward", "reverse"),
        ("forward over forward", "differences over forward"),
        ("forward over forward", "forward over reverse"),
    ],
)
def test_every_case(method, reference, width):
    found, expected = (derivative(name, TABLES[width], width) for name in (method, reference))
    tolerance = (DIFFERENCE_ERRORS if "differences" in reference else ROUNDING_ERRORS)[width]
    assert_each_close(TABLES[width], found, expected, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "cases"), [("float32", table.EVERY_WIDTH), ("float16", table.SCALARS)], ids=["32", "16"]
)
def test_narrower_floats_agree_with_float64(width, cases):
    expected = derivative("differences", TABLES["float64"], "float64")[: len(cases)]
    assert_each_close(cases, derivative("forward", cases, width), expected, ROUNDING_ERRORS[width])


@pytest.mark.slow
def test_the_rules_compile_for_cuda():
    own_rules = ("svd2", "eig3", "slerp", "wp.noise", "edge_edge", "inverse(M)", "erfinv", "**", "%", "atan2")
    cases = tuple(next(c for c in table.EVERY_WIDTH + table.SINGLE if rule in c) for rule in own_rules)
    op = table.op_of(cases, "float32")
    compile_for_cuda(forward_over_reverse(lambda x: op(**x)), table.point(len(cases), "float32"))


def test_the_tables_hold_every_built_in_that_takes_duals():
    used = set()
    for width, cases in TABLES.items():
        kernel = table.kernel_of(cases, width)
        used |= frontend.translate(kernel, parameter_types(kernel), {}).operations
    carried = {name for name, row in builtins.TABLE.items() if row.duals == "carries" and not row.is_flat}
    carried &= set(warp_internals.context.builtin_functions)
    in_test_language = {name for name in carried if name.startswith("atomic_")}
    never_emitted = {n for n in carried if n.endswith("_copy") or n.startswith(("transform_add", "transform_sub"))}
    assert len(carried) > 100
    assert carried - used - in_test_language - never_emitted == set()


@wp.kernel
def factors(A: wp.array[wp.mat33], values: wp.array[float], rotation: wp.array[wp.mat33], normal: wp.array[float]):
    i = wp.tid()
    U, S, V = wp.svd3(A[i])
    Q, D = wp.eig3(A[i] * wp.transpose(A[i]))
    values[i] = S[0] * S[1] * S[2] + wp.dot(D, wp.vec3(1.0))
    rotation[i] = U * wp.transpose(V)
    normal[i] = wp.dot(Q[:, wp.int32(wp.argmin(D))], wp.vec3(1.0)) ** 2.0


@pytest.mark.slow
def test_repeated_singular_values_give_the_derivative_or_nan():
    op, A = wl.kernel_op(factors, outputs=("values", "rotation", "normal")), jnp.diag(jnp.float32([2, 2, 1]))[None]
    twins = {
        "values": lambda A: jnp.linalg.det(A) + jnp.sum(A * A, axis=(1, 2)),
        # Inverse iteration, which converges although the other two eigenvalues are equal.
        "normal": lambda A: (lambda n: n.sum(1) ** 2 / jnp.sum(n * n, axis=1))(
            jnp.linalg.matrix_power(jnp.linalg.inv(A @ A.mT), 16)[:, :, 2]
        ),
    }
    for first_order in (along, lambda f: jax.grad(loss(f))):
        for name, twin in twins.items():
            assert_close(jax.jit(first_order(lambda A, n=name: getattr(op(A), n)))(A), jax.jit(first_order(twin))(A))
        assert np.isnan(first_order(lambda A: op(A).rotation)(A)).any()
    assert np.isnan(twice_forward(lambda A: op(A).values)(A)).all()
