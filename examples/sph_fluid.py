"""Learns the viscosity of a fluid from one noisy snapshot, by backpropagation through 100 steps of its simulation.

A column of fluid collapses in a tank. The simulation is smoothed-particle hydrodynamics (SPH), in two ordinary Warp
kernels that find each particle's neighbours with `wp.hash_grid_query`. Each step builds the grid again, inside `jit`.

    python examples/sph_fluid.py
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import warp as wp
from matplotlib.figure import Figure
from tqdm import trange

import warplayers as wl

STEPS, DT = 100, 0.003
TANK, COLUMN = np.array([1.0, 0.15, 1.0]), np.array([0.3, 0.15, 0.4])
"""Their sizes in m. Both have a corner at the origin."""
SOUND_SPEED, WALL_STIFFNESS = 5.0, 4e4
"""In m/s, and in m/s² for each metre that a particle is inside a wall."""
TRUE_VISCOSITY, FIRST_GUESS = 0.01, 0.05
"""Kinematic, in m²/s. A much thicker fluid would need shorter steps."""
NOISE = 0.002
"""Of each recorded coordinate, in m."""


@wp.func
def wendland(q: float):
    """The weight of a neighbour, at a distance of `q` times the radius. Its integral over the unit ball is 1."""
    square = (1.0 - q) * (1.0 - q)
    return 21.0 / (2.0 * wp.pi) * square * square * (1.0 + 4.0 * q)


@wp.func
def wendland_slope_over_q(q: float):
    return -210.0 / wp.pi * (1.0 - q) * (1.0 - q) * (1.0 - q)


@wl.kernel_op
@wp.kernel
def relative_density(grid: wp.uint64, x: wp.array[wp.vec3], radius: float, volume: float, out: wp.array[float]):
    """It is 1 where each particle has `volume` to itself."""
    i = wp.hash_grid_point_id(grid, wp.tid())
    total = float(0.0)
    for j in wp.hash_grid_query(grid, x[i], radius):
        offset = x[i] - x[j]
        if wp.length_sq(offset) < radius * radius:
            total += wendland(wp.length(offset) / radius)
    out[i] = total * volume / radius**3.0


@wl.kernel_op
@wp.kernel
def fluid_acceleration(
    grid: wp.uint64,
    x: wp.array[wp.vec3],
    v: wp.array[wp.vec3],
    pressure: wp.array[float],
    viscosity: float,
    radius: float,
    volume: float,
    out: wp.array[wp.vec3],
):
    """`pressure` is divided by the density."""
    i = wp.hash_grid_point_id(grid, wp.tid())
    total = wp.vec3()
    for j in wp.hash_grid_query(grid, x[i], radius):
        offset = x[i] - x[j]
        if wp.length_sq(offset) < radius * radius:
            q = wp.length(offset) / radius
            push = (pressure[i] + pressure[j]) * offset
            total += wendland_slope_over_q(q) * (2.0 * viscosity * (v[i] - v[j]) - push)
    out[i] = total * volume / radius**5.0


def column(spacing: float) -> np.ndarray:
    """Particles on a lattice, slightly shaken."""
    counts = np.round(COLUMN / spacing).astype(int)
    cells = np.indices(counts).reshape(3, -1).T
    return ((cells + np.random.default_rng(0).uniform(0.45, 0.55, cells.shape)) * spacing).astype(np.float32)


def simulate(viscosity: jax.Array, spacing: float) -> jax.Array:
    """The particles' positions `(STEPS, N, 3)` after each step."""
    radius, volume = 2 * spacing, spacing**3

    def step(state, _):
        x, v = state
        grid = wl.hash_grid(x, radius)
        # The fluid resists being squeezed, but not being pulled apart.
        pressure = SOUND_SPEED**2 * jnp.maximum(relative_density(grid, x, radius, volume) - 1.03, 0)
        walls = WALL_STIFFNESS * (jnp.clip(x, spacing / 2, TANK - spacing / 2) - x)
        v += DT * (fluid_acceleration(grid, x, v, pressure, viscosity, radius, volume) + walls - 9.81 * jnp.eye(3)[2])
        x += DT * v
        return (x, v), x

    start = jnp.asarray(column(spacing))
    return jax.lax.scan(step, (start, jnp.zeros_like(start)), length=STEPS)[1]


def fit(error: Callable[[jax.Array], jax.Array], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The viscosity at each training step, and the error that it gave."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, steps), b1=0.5, b2=0.8)

    @jax.jit
    def update(logarithm, state):
        value, gradient = jax.value_and_grad(lambda logarithm: error(jnp.exp(logarithm)))(logarithm)
        change, state = optimiser.update(gradient, state)
        return logarithm + change, state, value

    logarithm, viscosities, errors = jnp.log(jnp.float32(FIRST_GUESS)), [], []
    state = optimiser.init(logarithm)
    for _ in (progress := trange(steps, unit="step")):
        viscosities.append(float(jnp.exp(logarithm)))
        logarithm, state, value = update(logarithm, state)
        errors.append(float(value))
        progress.set_postfix_str(f"viscosity {viscosities[-1]:.4f}", refresh=False)
    return np.array(viscosities), np.array(errors)


def draw(snapshot: np.ndarray, fluids: dict[str, np.ndarray], viscosities: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplot_mosaic([[title, "curve"] for title in fluids], width_ratios=(1.5, 1))
    for title, x in fluids.items():
        panels[title].scatter(*snapshot[:, [0, 2]].T, s=22, color="lightgrey", label="snapshot")
        panels[title].scatter(*x[:, [0, 2]].T, s=3, label="simulation")
        panels[title].set(title=title, xlim=(0, TANK[0]), ylim=(0, 0.7 * COLUMN[2]), aspect="equal", ylabel="z (m)")
    panels[title].set_xlabel("x (m)")
    panels[title].legend(loc="upper right")
    panels["curve"].semilogy(viscosities)
    panels["curve"].axhline(TRUE_VISCOSITY, color="grey", linestyle="--", label="true")
    panels["curve"].set(xlabel="training step", ylabel="m²/s", title="Viscosity")
    panels["curve"].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="fit a coarse fluid briefly")
    parser.add_argument("--output", type=Path, default=Path("sph_fluid.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the fitted fluid in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    spacing, steps = (0.05, 20) if args.quick else (0.03, 30)

    run = jax.jit(lambda viscosity: simulate(viscosity, spacing)[-1])
    snapshot = run(TRUE_VISCOSITY)
    snapshot += NOISE * jax.random.normal(jax.random.key(0), snapshot.shape)
    viscosities, errors = fit(lambda viscosity: jnp.sqrt(jnp.mean((run(viscosity) - snapshot) ** 2)), steps)

    found = float(viscosities[-1])
    print(
        f"{len(snapshot):,} particles, {STEPS} steps: the viscosity went from {FIRST_GUESS:g} to {found:.4f} m²/s, and "
        f"the true one is {TRUE_VISCOSITY:g}. The error of the positions fell from {1000 * errors[0]:.1f} mm to "
        f"{1000 * errors[-1]:.2f} mm, with {1000 * NOISE:g} mm of noise."
    )
    fluids = {"First guess": np.asarray(run(FIRST_GUESS)), "Fitted": np.asarray(run(found))}
    draw(np.asarray(snapshot), fluids, viscosities, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(dt=DT, scene=wl.Collider("plane"), path=args.view or None, points=simulate(found, spacing))
    return {"viscosity": found, "before_mm": 1000 * errors[0], "after_mm": 1000 * errors[-1]}


if __name__ == "__main__":
    main()
