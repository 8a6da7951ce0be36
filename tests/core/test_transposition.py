"""An op that is linear in an argument serves as the operator of a solver."""

import jax
import jax.numpy as jnp
import lineax
import pytest
import warp as wp
from jax.scipy.sparse import linalg

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.reverse_mode.comparison import numbers

Floats = wp.array[float]


@wp.func
def upwind(speed: float, behind: float, here: float):
    if speed > 0.0:
        return wp.sin(speed) * (here - behind)
    return 0.0


@wp.kernel
def advect(speed: Floats, u: Floats, out: Floats):
    i = wp.tid()
    out[i] = 2.0 * u[i] + upwind(speed[i], u[i - 1], u[i]) / (1.0 + speed[i])


@wl.function_op
def launches(speed: Floats, u: Floats, out: Floats):
    wp.launch(advect, len(u), [speed, u, out])


def twin(speed, u):
    return 2 * u + jnp.sin(speed) * (u - jnp.roll(u, 1)) / (1 + speed)


def with_lineax(solver):
    def solve(operator, b):
        return lineax.linear_solve(lineax.FunctionLinearOperator(operator, jax.eval_shape(lambda: b)), b, solver).value

    return solve


SOLVERS = {
    "gmres": lambda operator, b: linalg.gmres(operator, b, tol=1e-7)[0],
    "bicgstab": lambda operator, b: linalg.bicgstab(operator, b, tol=1e-7)[0],
    "lineax gmres": with_lineax(lineax.GMRES(1e-5, 1e-5)),
    "lineax normal": with_lineax(lineax.Normal(lineax.CG(1e-6, 1e-6))),
    "lineax lu": with_lineax(lineax.LU()),
}


def solved_directly(speed, b):
    return jnp.linalg.solve(jax.jacfwd(twin, 1)(speed, b), b)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solve_and_its_gradient(solver):
    op = wl.kernel_op(advect)
    ours = lambda speed, b: SOLVERS[solver](lambda u: op(speed, u), b)
    assert_close(*(jax.jit(gradient_of(f))(numbers(6), numbers(6, seed=1)) for f in (ours, solved_directly)), 1e-4)


def test_a_function_as_the_operator():
    ours = lambda speed, b: SOLVERS["bicgstab"](lambda u: launches(speed, u), b)
    assert_close(*(jax.jit(gradient_of(f))(numbers(6), numbers(6, seed=1)) for f in (ours, solved_directly)), 1e-4)


def transposed(function):
    return lambda speed, y: jax.linear_transpose(lambda u: function(speed, u), y)(y)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "shape"),
    [
        (transposed, (6,)),
        (lambda f: transposed(transposed(f)), (6,)),
        (lambda f: transposed(jax.vmap(f, (None, 0))), (2, 6)),
    ],
    ids=["once", "twice", "batched"],
)
def test_the_transpose_and_its_gradient(transform, shape, lowering):
    assert_close(
        *(gradient_of(transform(f))(numbers(6), numbers(*shape, seed=1)) for f in (wl.kernel_op(advect), twin))
    )


def test_an_argument_in_which_it_is_not_linear_is_refused():
    u = numbers(6)
    with pytest.raises(NotImplementedError, match=r"(?s)advect: .* linear in 'speed' here.*if speed > 0.0"):
        jax.linear_transpose(lambda speed: wl.kernel_op(advect)(speed, u), u)(u)
    with pytest.raises(Exception, match="launches: it cannot be transposed: either it is not linear in 'speed'"):
        jax.block_until_ready(jax.linear_transpose(lambda speed: launches(speed, u), u)(u))
