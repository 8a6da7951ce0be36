"""Fits a cloth's stiffness to a noisy recording of its motion, by backpropagation through the simulation.

A cloth hangs in gusts of wind. It has a weak patch, and is softer all over than the first guess. The stiffness is
modelled as a smooth field, and found from the positions of the particles alone.

    python examples/cloth_stiffness.py
    python examples/cloth_stiffness.py --mesh shirt.obj
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection
from tqdm import trange

import warplayers as wl
from warplayers.equinox import ParticleStep

FRAMES, FRAME_TIME = 40, 0.02
NOISE = 0.001
"""Of each recorded coordinate, in m."""
MASS, FIRST_GUESS = 0.25, 40.0
"""Of the whole cloth in kg, and of an edge in N/m."""


def hanging_cloth(side: int, path: Path | None) -> wl.ParticleSystem:
    """About a metre across, and pinned along its top."""
    if path:
        mesh = wl.Mesh.load(path)
        vertices = (mesh.vertices - mesh.vertices.mean(axis=0)) / np.ptp(mesh.vertices, axis=0).max()
        cloth = wl.ParticleSystem.from_mesh(vertices, mesh.faces, stiffness=FIRST_GUESS, damping=0.02, bend=0.3)
        # A curved shell buckles chaotically, which no gradient can see through, unless it is held well and calmed.
        held, drag = 0.15, 8.0
    else:
        cloth = wl.ParticleSystem.cloth(side, side, stiffness=FIRST_GUESS, damping=0.02, shear=0.3)
        cloth = cloth.replace(positions=cloth.positions[:, [0, 2, 1]])
        held, drag = 0.02, 0.5
    height = cloth.positions[:, 2]
    return cloth.replace(mass=MASS / len(height), pinned=height > height.max() - held, drag=drag)


def spread_points(points: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """`count` of the points, each as far as can be from those before it, and the widest gap that they leave."""
    chosen, distance = [], np.full(len(points), np.inf)
    for _ in range(count):
        chosen.append(points[np.argmax(distance)])
        distance = np.minimum(distance, np.linalg.norm(points - chosen[-1], axis=1))
    return np.array(chosen), max(distance.max(), 0.01)


def bumps(points: np.ndarray, centers: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-np.sum((points[:, None] - centers) ** 2, axis=-1) / (2 * width**2))


def record(step: ParticleStep, log_factor: jax.Array) -> jax.Array:
    """The positions `(FRAMES, N, 3)` of the cloth, with each spring's stiffness scaled by `exp(log_factor)`."""
    step = eqx.tree_at(lambda step: step.params["stiffness"], step, log_factor)
    time, height = FRAME_TIME * np.arange(FRAMES)[:, None], step.system.positions[:, 2]
    gusts = np.stack([6 * np.sin(9 * time + 3 * height), 9 * np.sin(5 * time - 4 * height), 0 * time * height], axis=-1)
    return wl.rollout(step, step.system.initial_state(), gusts * step.system.mass[:, None]).trajectory.x


def fit(error: Callable[[jax.Array], jax.Array], size: int, steps: int) -> tuple[jax.Array, np.ndarray]:
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps), b1=0.8, b2=0.9)

    @jax.jit
    def update(knots, state):
        value, gradient = jax.value_and_grad(error)(knots)
        updates, state = optimiser.update(gradient, state)
        # A bound on the stiffness keeps the simulation stable, whatever the optimiser tries.
        return jnp.minimum(knots + updates, 0.5), state, value

    knots, history = jnp.zeros(size), []
    state = optimiser.init(knots)
    for _ in (progress := trange(steps, unit="step")):
        knots, state, value = update(knots, state)
        history.append(float(value))
        progress.set_postfix_str(f"error {1000 * history[-1]:.2f} mm", refresh=False)
    return knots, np.array(history)


def draw(lines: np.ndarray, fields: dict[str, np.ndarray], history: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    norm = Normalize(fields["True stiffness"].min(), fields["True stiffness"].max())
    for place, (title, stiffness) in enumerate(fields.items(), 1):
        axes = figure.add_subplot(1, 3, place, projection="3d", elev=10, azim=-70)
        springs = axes.add_collection3d(Line3DCollection(lines, array=stiffness, norm=norm, linewidths=1.5))
        axes.set_title(title)
        axes.set_box_aspect(np.ptp(lines, axis=(0, 1)), zoom=1.25)
        axes.set_axis_off()
    figure.colorbar(springs, ax=axes, label="N/m", shrink=0.7)
    curve = figure.add_subplot(133)
    curve.semilogy(1000 * history)
    curve.axhline(1000 * NOISE, color="grey", linestyle="--", label="noise")
    curve.set(xlabel="training step", ylabel="RMS error (mm)", title="Distance from the recording")
    curve.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="a mesh of a few hundred vertices, z up (default: a sheet)")
    parser.add_argument("--quick", action="store_true", help="fit a coarse cloth briefly")
    parser.add_argument("--output", type=Path, default=Path("cloth_stiffness.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the fitted cloth in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    side, knot_count, steps = (12, 64, 150) if args.quick else (24, 81, 250)
    try:
        cloth = hanging_cloth(side, args.mesh)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    step = ParticleStep(cloth, FRAME_TIME, math.ceil(1.5 * FRAME_TIME / cloth.stable_dt), learn="stiffness")

    middles = cloth.positions[cloth.springs].mean(axis=1)
    patch = middles[np.argmin(np.linalg.norm(middles - (0.15, 0.0, 0.1), axis=1))]
    truth = -0.7 - 1.2 * bumps(middles, patch[None], 0.17)[:, 0]
    recording = jax.jit(record)(step, truth)
    recording += NOISE * jax.random.normal(jax.random.key(0), recording.shape)

    blend = bumps(middles, *spread_points(middles, knot_count))
    blend /= blend.sum(axis=1, keepdims=True)
    knots, history = fit(
        lambda knots: jnp.sqrt(jnp.mean((record(step, blend @ knots) - recording) ** 2)), knot_count, steps
    )

    found = blend @ np.asarray(knots)
    before, after = (100 * float(np.median(np.abs(np.expm1(guess - truth)))) for guess in (0.0, found))
    print(
        f"{cloth}: the median error of the stiffness fell from {before:.0f}% to {after:.1f}%, and that of the motion "
        f"from {1000 * history[0]:.1f} mm to {1000 * history[-1]:.2f} mm, with {1000 * NOISE:g} mm of noise."
    )
    edges = cloth.stiffness == FIRST_GUESS
    fields = {"True stiffness": FIRST_GUESS * np.exp(truth[edges]), "Fitted": FIRST_GUESS * np.exp(found[edges])}
    draw(np.asarray(recording[FRAMES // 2])[cloth.springs[edges]], fields, history, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(dt=FRAME_TIME, path=args.view or None, cloth=(cloth, jax.jit(record)(step, found)), points=recording)
    return {"before_percent": before, "stiffness_percent": after, "motion_mm": 1000 * history[-1]}


if __name__ == "__main__":
    main()
