"""Random kernels under random compositions of transformations give what their twins give, with lanes and without.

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
from tests.lanes.watch import kinds_of_lanes, launches
from tests.reverse_mode.random_kernels import THREADS, WIDTH, random_kernel

SEEDS = range(*map(int, os.environ.get("WARPLAYERS_RANDOM_KERNELS", "6").split(":")))
SIZE = 2 * THREADS + 1
DIRECTION = np.cos(np.arange(SIZE))
# Of the examples of a vmap, which are enough for lanes.
SCALES, WEIGHTS = np.array([1, 0.7, -0.4, 0.2]), np.array([1, -1, 0.5, 0.3])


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
BATCHED = {"vmap", "jacrev", "jacfwd"}
OTHERS = {
    "jit": (jax.jit, lambda f: f),
    "checkpoint": (jax.checkpoint, lambda f: f),
    "vmap": (
        lambda f: lambda z: WEIGHTS @ jax.vmap(f)(SCALES[:, None] * z),
        lambda f: lambda z: sum(weight * f(scale * z) for weight, scale in zip(WEIGHTS, SCALES, strict=True)),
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


def op_of(kernel, seed, folder, **options):
    (folder / "kernel.py").write_text(kernel.source)
    module = runpy.run_path(str(folder / "kernel.py"), run_name=f"random_kernel_{seed}")
    outputs, scratch = {"narrow": None, "y": None, "rows": (THREADS, WIDTH), "total": None}, {"work": (THREADS, WIDTH)}
    options |= {"inout": ("state", "cells"), "outputs": outputs, "scratch": scratch, "block_dim": kernel.block_dim}
    return wl.kernel_op(module["generated"], **options)


def on_vectors(function, seed):
    """Some inputs are held constant, since the adjoint is made for those that are not."""
    numbers = np.random.default_rng(seed)
    index, count = numbers.integers(THREADS, size=THREADS), numbers.permutation(THREADS) % (WIDTH + 1)
    mixing, held = numbers.normal(size=(SIZE, THREADS * (5 + 2 * WIDTH))) / 4, numbers.integers(6)

    def wrapped(z):
        parts = [z[:THREADS], z[THREADS], z[THREADS + 1 :]]
        x, w, state = (jax.lax.stop_gradient(part) if i == held else part for i, part in enumerate(parts))
        cells = {
            "grad": jnp.cos(state),
            "data": jnp.outer(state, np.arange(1.0, 4.0) / 3),
            "ptr": count.astype(np.int32),
        }
        results = jax.tree.leaves(function(x, w, index.astype(np.int32), count.astype(np.int32), state, cells))
        return mixing @ jnp.concatenate([result.ravel() for result in results if result.dtype.kind == "f"])

    return wrapped


def compositions(seed, has_tiles):
    """Tiles have first derivatives in reverse mode only."""
    choose = random.Random(seed)
    first, second = [choose.choice(sorted(REVERSE))], choose.choices(list(DERIVATIVES), k=choose.randint(1, 2))
    for derivatives in (first, [choose.choice(sorted(REVERSE))] if has_tiles else second):
        names = derivatives + choose.sample(list(OTHERS), choose.randint(0, 2))
        yield choose.sample(names, len(names))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_equals_its_twin(seed, tmp_path, x64, counts):
    # A GPU keeps no order among threads.
    kernel = random_kernel(seed, can_meet=jax.default_backend() == "cpu")
    source, twin = kernel.source, kernel.twin
    ops = [op_of(kernel, seed, tmp_path, vectorize=vectorize) for vectorize in (True, False)]
    z = np.random.default_rng(seed).uniform(-1, 1.5, SIZE)
    for names in ([], *compositions(seed, bool(kernel.block_dim))):
        ours, theirs = [on_vectors(op, seed) for op in ops], on_vectors(twin, seed)
        for name in names:
            first, second = (DERIVATIVES | OTHERS)[name]
            ours, theirs = list(map(first, ours)), second(theirs)
        order = sum(name in DERIVATIVES for name in names)
        with launches(forced=True, of_threads=BATCHED.isdisjoint(names)) as seen:
            in_lanes = ours[0](jnp.asarray(z))
        one_by_one, expected = ours[1](jnp.asarray(z)), theirs(jnp.asarray(z))
        # A derivative is rounded wherever it passes through a float32, in an order that the two do not share.
        tolerance = (1e-5 if kernel.has_float32 and order else 1e-9) * max(1, np.abs(expected).max())
        for result, way in ((one_by_one, "without lanes"), (in_lanes, "with lanes")):
            np.testing.assert_allclose(
                result, expected, 0, tolerance, equal_nan=False, err_msg=f"{names} {way}\n{source}"
            )
        counts.update(f"launches with lanes along {kind}" for kind in kinds_of_lanes(seen))
        counts[f"order {order}"] += 1
