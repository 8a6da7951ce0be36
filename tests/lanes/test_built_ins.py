"""Every built-in, and each of its derivatives, gives in lanes the bits that it gives one thread at a time.

WARPLAYERS_ALL_KERNELS=1 adds the combinations that are left out for time.
"""

import os

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.forward_mode import table
from tests.lanes.watch import kinds_of_lanes, launches

POINTS = 19
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e30, 1e-30]
# The decompositions run lane by lane, as others here do, and take long to compile.
MATRICES = tuple(case for case in table.MATRICES if ", " not in case.split(" = ")[0] or " = " not in case)
TABLES = {
    "scalars": table.SCALARS,
    "vectors": table.VECTORS,
    # In float64 or as duals, one kernel of them all has more variables than lanes may keep on the stack.
    "matrices": MATRICES[::2],
    "more matrices": MATRICES[1::2],
    "rotations": table.ROTATIONS,
    "float32 only": tuple(case for case in table.SINGLE if "noise" not in case),
}


def points(count, width, seed):
    """Ordinary numbers of both signs, and in a third of the lanes ties, zeros, and numbers that are not finite."""
    random, found = np.random.default_rng(seed), {}
    for name, (_, shape) in table.OPERANDS.items():
        values = random.uniform(-0.5, 1, (count, POINTS, *shape))
        values[:, :5] = random.choice(EDGES, values[:, :5].shape)
        values[:, 5] = 0
        found[name] = values.astype(width)
    return found


def value(op, x, u):
    return op(**x)


def pulled(op, x, u):
    return jax.vjp(lambda x: op(**x), x)[1](u["a"])[0]


def pushed(op, x, u):
    return jax.jvp(lambda x: op(**x), (x,), (u,))[1]


def pushed_twice(op, x, u):
    return jax.jvp(lambda x: pushed(op, x, u), (x,), (u,))[1]


def pulled_and_pushed(op, x, u):
    return jax.jvp(lambda x: pulled(op, x, u), (x,), (u,))[1]


RUNS = [(name, "float32", run) for name in TABLES for run in (value, pulled)]
# Over duals, the composites are the same templates again.
RUNS += [("scalars", "float32", pushed), ("vectors", "float32", pushed), ("scalars", "float32", pulled_and_pushed)]
RUNS += [("scalars", "float64", pulled)]
SLOW_RUNS = [(name, "float32", pushed) for name in ("matrices", "more matrices", "rotations", "float32 only")]
SLOW_RUNS += [("scalars", "float32", pushed_twice), ("vectors", "float64", pulled)]
SLOW_RUNS += [(name, "float64", value) for name in list(TABLES)[:-1]]
RUNS += SLOW_RUNS if os.environ.get("WARPLAYERS_ALL_KERNELS") else []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "width", "run"), RUNS)
def test_the_same_bits(name, width, run, x64):
    cases = TABLES[name]
    x = points(len(cases), width, 0)
    u = {key: np.nan_to_num(values).clip(-2, 2) for key, values in points(len(cases), width, 1).items()}
    kernel = table.kernel_of(cases, width, at_many_points=True)
    with launches(forced=True) as seen:
        found = jax.jit(run, static_argnums=0)(wl.kernel_op(kernel, check_bounds=False), x, u)
    assert set(kinds_of_lanes(seen)) == {1}
    expected = jax.jit(run, static_argnums=0)(wl.kernel_op(kernel, check_bounds=False, vectorize=False), x, u)
    differing = {
        case: (ours[k], theirs[k])
        for ours, theirs in zip(*(map(np.asarray, jax.tree.leaves(tree)) for tree in (found, expected)), strict=True)
        for k, case in enumerate(cases)
        if not np.array_equal(ours[k], theirs[k], equal_nan=True)
    }
    assert not differing, "\n".join(differing)
