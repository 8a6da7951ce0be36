"""Random kernels under random compositions of transformations give what their twins give, or are refused.

WARPLAYERS_RANDOM_KERNELS sets the seeds for a long run: `500` for the first 500, or `500:600`. With `-s`, the counts
are printed at the end.
"""

import collections
import os
import random
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.reverse_mode.random_kernels import THREADS, WIDTH, kernel_and_twin

SEEDS = range(*map(int, os.environ.get("WARPLAYERS_RANDOM_KERNELS", "4").split(":")))
SIZE = 2 * THREADS + 1
DIRECTION = np.cos(np.arange(SIZE))


def pushed(f):
    return lambda z: jax.jvp(f, (z,), (z * DIRECTION,))[1]


def pulled(f):
    return lambda z: jax.vjp(f, z)[1](z * DIRECTION)[0]


# Each takes a function from vectors of SIZE to the same, and gives another. The second of a pair is for the twin: it
# means the same, but compiles next to nothing.
DERIVATIVES = {
    "grad": (lambda f: lambda z: jax.grad(lambda at: f(at) @ (z * DIRECTION))(z), pulled),
    "vjp": (pulled, pulled),
    "jacrev": (lambda f: lambda z: jax.jacrev(f)(z) @ (z * DIRECTION), pushed),
    "jvp": (pushed, pushed),
    "jacfwd": (lambda f: lambda z: (z * DIRECTION) @ jax.jacfwd(f)(z), pulled),
    "linearize": (lambda f: lambda z: jax.linearize(f, z)[1](z * DIRECTION), pushed),
}
REVERSE = {"grad", "vjp", "jacrev"}
OTHERS = {
    "jit": (jax.jit, lambda f: f),
    "checkpoint": (jax.checkpoint, lambda f: f),
    "vmap": (
        lambda f: lambda z: jnp.subtract(*jax.vmap(f)(jnp.stack([z, 0.7 * z]))),
        lambda f: lambda z: f(z) - f(0.7 * z),
    ),
    "scan": (
        lambda f: lambda z: jax.lax.scan(lambda z, _: (jnp.sin(f(z)), None), z, length=2)[0],
        lambda f: lambda z: jnp.sin(f(jnp.sin(f(z)))),
    ),
}


@pytest.fixture(scope="module")
def counts():
    counts = collections.Counter()
    yield counts
    print(f"\n{len(SEEDS)} kernels: {dict(sorted(counts.items()))}")


def on_vectors(function, seed):
    """Some inputs are held constant, since the adjoint is made for those that are not."""
    numbers = np.random.default_rng(seed)
    index, count = numbers.integers(THREADS, size=THREADS), numbers.permutation(THREADS) % (WIDTH + 1)
    mixing, held = numbers.normal(size=(SIZE, THREADS * (3 + WIDTH))) / 4, numbers.integers(6)

    def wrapped(z):
        parts = [z[:THREADS], z[THREADS], z[THREADS + 1 :]]
        x, w, state = (jax.lax.stop_gradient(part) if i == held else part for i, part in enumerate(parts))
        results = function(x, w, index.astype(np.int32), count.astype(np.int32), state)
        return mixing @ jnp.concatenate([result.ravel() for result in results])

    return wrapped


def compositions(seed):
    choose = random.Random(seed)
    for derivatives in ([choose.choice(sorted(REVERSE))], choose.choices(list(DERIVATIVES), k=choose.randint(1, 2))):
        names = derivatives + choose.sample(list(OTHERS), choose.randint(0, 2))
        yield choose.sample(names, len(names))


@pytest.mark.parametrize("seed", SEEDS)
def test_equal_or_refused(seed, tmp_path, x64, counts):
    source, twin = kernel_and_twin(seed)
    (tmp_path / "kernel.py").write_text(source)
    module = runpy.run_path(str(tmp_path / "kernel.py"), run_name=f"random_kernel_{seed}")
    outputs = {"y": None, "rows": (THREADS, WIDTH), "total": None}
    op = wl.kernel_op(module["generated"], inout="state", outputs=outputs)
    z = np.random.default_rng(seed).uniform(-1, 1.5, SIZE)
    for names in ([], *compositions(seed)):
        ours, theirs = on_vectors(op, seed), on_vectors(twin, seed)
        for name in names:
            first, second = (DERIVATIVES | OTHERS)[name]
            ours, theirs = first(ours), second(theirs)
        order = sum(name in DERIVATIVES for name in names)
        try:
            result = ours(jnp.asarray(z))
        except NotImplementedError as refusal:
            # Nothing else here is beyond the adjoint, and nothing is beyond forward mode.
            assert "this read of 'rows'" in str(refusal) and REVERSE & set(names), source
            counts[f"order {order} refused"] += 1
            continue
        expected = theirs(jnp.asarray(z))
        tolerance = 1e-9 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(result, expected, 0, tolerance, equal_nan=False, err_msg=f"{names}\n{source}")
        counts[f"order {order} equal"] += 1
