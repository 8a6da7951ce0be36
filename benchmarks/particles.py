"""A cloth of 32 by 32 particles for 100 steps, against the same step in plain JAX over an edge list.

The cloth has neighbour, shear and bend springs, two pinned corners and no obstacles. The gradient is that of the last
positions by every stiffness and the first state. The peer is written in several ways, each compiled with and without
XLA's fusion emitters, and its best time is reported.

warplayers finds that a grid's springs lie in a few bands, along which it loads whole vectors. The rows for shuffled
particles show the same cloth without that structure, as any other graph runs.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import warplayers as wl
from benchmarks.harness import Row, best_times, report

SIDE, STEPS, DT = 32, 100, 1e-3
CLOTH = wl.ParticleSystem.cloth(SIDE, SIDE, stiffness=200.0, damping=0.05, pinned=[0, SIDE - 1])


def shuffled(system: wl.ParticleSystem) -> wl.ParticleSystem:
    order = np.random.default_rng(0).permutation(len(system.positions))
    springs = np.argsort(order)[system.springs]
    return system.replace(positions=system.positions[order], pinned=system.pinned[order], springs=springs, faces=())


def our_step(system: wl.ParticleSystem, stiffness: jax.Array, state: wl.ParticleState) -> wl.ParticleState:
    return wl.particle_step(system, state, dt=DT, stiffness=stiffness)


def plain_step(
    system: wl.ParticleSystem, stiffness: jax.Array, state: wl.ParticleState, *, one_scatter: bool = False
) -> wl.ParticleState:
    x, v = state
    first, second = system.springs.T
    span = x[second] - x[first]
    length = jnp.linalg.norm(span, axis=1)
    direction = span / length[:, None]
    rate = jnp.sum((v[second] - v[first]) * direction, axis=1)
    pull = (stiffness * (length - system.rest_length) + system.damping * rate)[:, None] * direction
    if one_scatter:
        force = jax.ops.segment_sum(jnp.concatenate([pull, -pull]), np.concatenate([first, second]), len(x))
    else:
        force = jnp.zeros_like(x).at[first].add(pull).at[second].add(-pull)
    v = jnp.where(system.pinned[:, None], 0.0, v + DT * (force / system.mass[:, None] + system.gravity))
    return wl.ParticleState(x + DT * v, v)


def simulate(step: Callable, system: wl.ParticleSystem, stiffness: jax.Array, state: wl.ParticleState) -> jax.Array:
    return jax.lax.scan(lambda state, _: (step(system, stiffness, state), None), state, length=STEPS)[0].x


def gradient(step: Callable, system: wl.ParticleSystem, stiffness: jax.Array, state: wl.ParticleState) -> tuple:
    return jax.grad(lambda *args: jnp.sum(simulate(step, system, *args) ** 2), (0, 1))(stiffness, state)


def compare(name: str, system: wl.ParticleSystem, targets: tuple[float | None, float | None]) -> Iterator[Row]:
    # A crumpled start, so that every spring works and every gradient is far from zero.
    x, v = system.initial_state()
    state = wl.ParticleState(x + 0.002 * jax.random.normal(jax.random.key(0), x.shape), v)
    args = system, jnp.asarray(system.stiffness), state
    steps = [plain_step, functools.partial(plain_step, one_scatter=True)]
    works = {
        "forward": (simulate, steps),
        "with gradient": (gradient, [*steps, jax.checkpoint(plain_step, prevent_cse=False)]),
    }

    for (work, (run, peers)), target in zip(works.items(), targets, strict=True):
        compiled = {"ours": jax.jit(functools.partial(run, our_step)).lower(*args).compile()}
        for number, step in enumerate(peers):
            lowered = jax.jit(functools.partial(run, step)).lower(*args)
            for emitters in (True, False):
                compiled[f"{number}, {emitters=}"] = lowered.compile({"xla_cpu_use_fusion_emitters": emitters})
        ours = jax.tree.leaves(compiled["ours"](*args))
        for peer in compiled.values():
            for left, right in zip(ours, jax.tree.leaves(peer(*args)), strict=True):
                np.testing.assert_allclose(left, right, atol=2e-3 * np.abs(right).max())
        times = best_times({key: functools.partial(call, *args) for key, call in compiled.items()})
        our_time = times.pop("ours")
        yield Row(f"{name}, {work}", "plain JAX over an edge list", our_time, min(times.values()), target)


def main() -> None:
    name = f"cloth, {SIDE} by {SIDE}, {STEPS} steps"
    report([*compare(name, CLOTH, (4, 3)), *compare(f"{name}, particles shuffled", shuffled(CLOTH), (4, 3))])


if __name__ == "__main__":
    main()
