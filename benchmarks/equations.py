"""Inverse and forward dynamics of the Unitree G1, for 4,096 random states, beside a Python loop over Pinocchio.

The base is fixed, and neither side has armature. Pinocchio runs `rnea` and `aba` in float64, and none of its results
is copied out while it is timed. Ours are `jit(vmap(...))` in float32.
"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pinocchio

import warplayers as wl
from benchmarks.harness import DATA, Row, best_times, report

BATCH, TARGET = 4096, 10
G1 = DATA / "robots" / "g1_29dof.urdf"


def rows() -> Iterator[Row]:
    robot, model = wl.Robot.from_urdf(G1), pinocchio.buildModelFromUrdf(str(G1))
    data, generator = model.createData(), np.random.default_rng(0)
    order = [robot.v_slice(name).start for name in model.names[1:]]
    arrays = robot.random_configuration(generator, BATCH), *generator.standard_normal((2, BATCH, robot.nv))
    states = list(zip(*(np.ascontiguousarray(np.asarray(array)[:, order], float) for array in arrays), strict=True))

    def loop(algorithm):
        for state in states:
            algorithm(model, data, *state)

    for function, algorithm in ((wl.inverse_dynamics, pinocchio.rnea), (wl.forward_dynamics, pinocchio.aba)):
        batched = jax.jit(jax.vmap(functools.partial(function, robot, armature=0.0)))
        ours = functools.partial(batched, *(jnp.asarray(array, jnp.float32) for array in arrays))
        expected = np.array([algorithm(model, data, *state).copy() for state in states])
        np.testing.assert_allclose(np.asarray(ours())[:, order], expected, 0, 1e-3 * np.abs(expected).max())
        times = best_times({"ours": ours, "peer": functools.partial(loop, algorithm)})
        work = f"{function.__name__.replace('_', ' ')}, G1, batch {BATCH:,}"
        yield Row(work, "Pinocchio loop", times["ours"], times["peer"], TARGET)


if __name__ == "__main__":
    if G1.is_file():
        report(rows())
    else:
        print(f"Skipped the equations of motion: there is no {G1}. Set WARPLAYERS_TEST_DATA.")
