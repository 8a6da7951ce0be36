"""A cloth of 32 by 32 particles for 100 steps, against the same step in plain JAX over an edge list.

The peer is written in several ways, and compiled with and without XLA's fusion emitters. Its best time is reported.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import warplayers as wl
from benchmarks.harness import Row, best_times, report

SIDE, STEPS, DT = 32, 100, 1e-3
CLOTH = wl.ParticleSystem.cloth(SIDE, SIDE, stiffness=200.0, damping=0.05, pinned=[0, SIDE - 1])


def our_step(stiffness: jax.Array, state: wl.ParticleState) -> wl.ParticleState:
    return wl.particle_step(CLOTH, state, dt=DT, stiffness=stiffness)


def plain_step(stiffness: jax.Array, state: wl.ParticleState, *, one_scatter: bool) -> wl.ParticleState:
    x, v = state
    first, second = CLOTH.springs.T
    span = x[second] - x[first]
    length = jnp.linalg.norm(span, axis=1)
    direction = span / length[:, None]
    rate = jnp.sum((v[second] - v[first]) * direction, axis=1)
    pull = (stiffness * (length - CLOTH.rest_length) + CLOTH.damping * rate)[:, None] * direction
    if one_scatter:
        force = jax.ops.segment_sum(jnp.concatenate([pull, -pull]), np.concatenate([first, second]), len(x))
    else:
        force = jnp.zeros_like(x).at[first].add(pull).at[second].add(-pull)
    v = jnp.where(CLOTH.pinned[:, None], 0.0, v + DT * (force / CLOTH.mass[:, None] + CLOTH.gravity))
    return wl.ParticleState(x + DT * v, v)


def simulate(step: Callable, stiffness: jax.Array, state: wl.ParticleState) -> jax.Array:
    return jax.lax.scan(lambda state, _: (step(stiffness, state), None), state, length=STEPS)[0].x


def gradient(step: Callable, stiffness: jax.Array, state: wl.ParticleState) -> tuple:
    return jax.grad(lambda *args: jnp.sum(simulate(step, *args) ** 2), (0, 1))(stiffness, state)


def main() -> None:
    # A crumpled start, so that every spring works and every gradient is far from zero.
    x, v = CLOTH.initial_state()
    args = jnp.asarray(CLOTH.stiffness), wl.ParticleState(x + 0.002 * jax.random.normal(jax.random.key(0), x.shape), v)
    steps = {f"scatters={2 - one}": functools.partial(plain_step, one_scatter=one) for one in (False, True)}

    rows = []
    for work, run, target in (("forward", simulate, 4), ("with gradient", gradient, 3)):
        variants = (
            steps if run is simulate else steps | {"remat": jax.checkpoint(steps["scatters=2"], prevent_cse=False)}
        )
        compiled = {"ours": jax.jit(functools.partial(run, our_step)).lower(*args).compile()}
        for name, step in variants.items():
            lowered = jax.jit(functools.partial(run, step)).lower(*args)
            for emitters in (True, False):
                compiled[f"{name}, {emitters=}"] = lowered.compile({"xla_cpu_use_fusion_emitters": emitters})
        ours = jax.tree.leaves(compiled["ours"](*args))
        for peer in compiled.values():
            for left, right in zip(ours, jax.tree.leaves(peer(*args)), strict=True):
                np.testing.assert_allclose(left, right, atol=2e-3 * np.abs(right).max())
        times = best_times({name: functools.partial(call, *args) for name, call in compiled.items()})
        our_time = times.pop("ours")
        name = f"cloth, {SIDE} by {SIDE}, {len(CLOTH.springs)} springs, {STEPS} steps, {work}"
        rows.append(Row(name, "plain JAX over an edge list", our_time, min(times.values()), target))
    report(rows)


if __name__ == "__main__":
    main()
