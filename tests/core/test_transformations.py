"""Every kind of kernel under compositions of JAX's transformations, against its twin."""

import jax
import jax.numpy as jnp
import pytest

from tests.core.cases import CASES, assert_close, gradient_of
from tests.cuda import compile_for_cuda


def batch_of(x, size, axis=0):
    return jnp.stack([x * (1 + 0.1 * i) for i in range(size)], axis)


def first_mapped(f):
    """The other operands are shared."""
    return lambda x, *rest: jax.vmap(lambda x: f(x, *rest), in_axes=-1)(batch_of(x, 3, -1))


def last_mapped(f):
    return lambda *args: jax.vmap(lambda x: f(*args[:-1], x), out_axes=-1)(batch_of(args[-1], 2))


def all_mapped(f):
    return lambda *args: jax.vmap(f)(*(batch_of(x, 2) for x in args))


def scanned(f):
    def step(args, factor):
        result = f(*args)
        return tuple(x * factor + 0.1 * jnp.sin(jax.tree.leaves(result)[0].mean()) for x in args), result

    return lambda *args: jax.lax.scan(step, args, jnp.array([0.9, 1.1]))[1]


def branched(f):
    return lambda *args: jax.lax.cond(args[0].mean() > 1.05, f, lambda *args: f(*(0.5 * x for x in args)), *args)


def jacobian_of(f):
    return lambda *args: jax.jacrev(f, range(len(args)))(*args)


COMPOSITIONS = {
    "grad": [gradient_of],
    "jacrev": [jacobian_of],
    "grad of nested vmap": [gradient_of, first_mapped, last_mapped],
    "vmap of grad of vmap": [last_mapped, gradient_of, first_mapped],
    "vmap of jacrev": [all_mapped, jacobian_of],
    "grad of scan of checkpoint": [gradient_of, scanned, jax.checkpoint],
    "grad of vmap of cond of jit": [gradient_of, all_mapped, branched, jax.jit],
}


@pytest.fixture(autouse=True)
def strict():
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_compositions_equal_the_twin(name, lowering):
    case = CASES[name]
    args = case.arguments()
    assert_close(case.op(*args), case.twin(*args))

    def everything(function):
        results = {}
        for label, transformations in COMPOSITIONS.items():
            composed = function
            for transformation in reversed(transformations):
                composed = transformation(composed)
            results[label] = composed(*args)
        return results

    actual, expected = (jax.jit(everything, static_argnums=0)(f) for f in (case.op, case.twin))
    for label in COMPOSITIONS:
        assert_close(actual[label], expected[label])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gather", "inout"])
def test_compositions_work_without_jit(name):
    case = CASES[name]
    ours, twin = (last_mapped(gradient_of(first_mapped(f))) for f in (case.op, case.twin))
    assert_close(ours(*case.arguments()), twin(*case.arguments()))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_compiles_for_cuda_with_one_launch_for_each_batch(name):
    case = CASES[name]
    assert len(compile_for_cuda(gradient_of(jax.vmap(jax.vmap(case.op))), *case.arguments(2, 3))) == 2
