"""Launches that are large enough for the native lowering to split, and calls from several Python threads."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.core.cases import CASES, assert_close, gather, gradient_of, scatter, stencil
from warplayers.core.lowering import cpu, schedule

SIZE = 200_000
RANDOM = np.random.default_rng(0)
X, INDEX = RANDOM.uniform(0.5, 1.5, SIZE).astype(np.float32), RANDOM.integers(0, 5000, SIZE, np.int32)


def summed_gradient_of(function):
    return lambda *args: (function(*args), jax.grad(lambda *a: jnp.sum(function(*a)), range(len(args)))(*args))


def stencil_twin(x):
    return jnp.pad(x[:-1, :-1] * x[1:, 1:] + jnp.arange(1.0, len(x))[:, None], ((1, 0), (0, 1)))


LARGE = {
    "gather": (lambda x, k: gather(x, INDEX, k), lambda x, k: k * x[INDEX] ** 2, (X[:5000], 1.5)),
    "scatter": (lambda x: scatter(x, INDEX, 5000), lambda x: jnp.zeros(5000).at[INDEX].add(jnp.sin(x)), (X,)),
    "stencil": (stencil, stencil_twin, (X.reshape(500, -1),)),
    "backward": (CASES["backward"].op, CASES["backward"].twin, (X[:30_001], 0.5)),
    "shared operand": (
        lambda x, k: jax.vmap(gather, (None, 0, None))(x, INDEX.reshape(2000, -1), k),
        lambda x, k: k * x[INDEX.reshape(2000, -1)] ** 2,
        (X[:5000], 1.5),
    ),
    "few examples": (jax.vmap(stencil), jax.vmap(stencil_twin), (X.reshape(5, 100, -1),)),
}


@pytest.mark.slow
@pytest.mark.parametrize("lowering", ["native"], indirect=True)
@pytest.mark.parametrize("name", LARGE)
def test_a_split_launch_is_right_and_repeats_bit_for_bit(name, lowering, monkeypatch):
    ours, twin, args = LARGE[name]
    splits = []
    monkeypatch.setattr(schedule, "_cores", lambda: 3)
    monkeypatch.setattr(cpu, "schedule", lambda launch: splits.append(schedule.schedule(launch)) or splits[-1])
    function = jax.jit(summed_gradient_of(ours))
    first = function(*args)
    assert_close(first, summed_gradient_of(twin)(*args))
    if jax.default_backend() != "cpu":
        pytest.skip("a GPU has no chunks, and its additions have no fixed order")
    assert max(split.chunks for split in splits) > 1
    for _ in range(10):
        jax.tree.map(np.testing.assert_array_equal, function(*args), first)


@pytest.mark.slow
def test_calls_from_several_python_threads(lowering):
    def work(number):
        case = CASES[("gather", "stencil", "inout")[number % 3]]
        args = case.arguments(2, seed=number)
        assert_close(*(gradient_of(jax.vmap(f))(*args) for f in (case.op, case.twin)))
        assert_close(gather(X, INDEX, float(number)), number * X[INDEX] ** 2)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(18)))
