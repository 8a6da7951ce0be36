"""Identifies an arm's masses and joint damping from a noisy recording of its motion.

The "real" arm is the model with each mass and damping off by a hidden factor. It follows a smooth path under a PD
drive. Levenberg-Marquardt then fits the layer's parameters, so that short rollouts from the recorded states repeat what
was recorded after them. Its Jacobian comes from forward mode through the step.

    python examples/identify_arm.py
    python examples/identify_arm.py --urdf kuka_iiwa.urdf
"""

import argparse
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from matplotlib.figure import Figure

import warplayers as wl
from warplayers.equinox import RigidBodyStep

DT, WINDOW = 0.005, 20
NOISE = wl.RigidBodyState(q=1e-5, v=1e-3)  # Of the sensors, in rad and rad/s.
DOUBT = 0.3  # How far the model may be off, as the logarithm of a factor.

# The recording is this step's own, so it has the damping that the step adds. Keep the warning for a real one.
warnings.filterwarnings("ignore", ".*adds its stiffness times the substep")


def build_model(robot: wl.Robot) -> RigidBodyStep:
    """A step whose drive is as stiff as each joint's load calls for."""
    inertia = np.diag(wl.mass_matrix(robot, robot.random_configuration(0), armature=True))
    damping = np.array(
        [joint.damping or 0.1 for name in robot.joint_names for joint in robot.joints if joint.name == name]
    )
    return RigidBodyStep(robot, DT, learn=("mass", "damping"), kp=200 * inertia, kd=5 * inertia, damping=damping)


def smooth_path(robot: wl.Robot, steps: int, generator: np.random.Generator) -> np.ndarray:
    """(steps, nq) a sum of sines for each joint, in the middle of its range."""
    lower, upper = np.clip([robot.lower_limits, robot.upper_limits], -np.pi, np.pi)
    rates, phases = generator.uniform(0.5, 5.0, (3, robot.nq)), generator.uniform(0, 2 * np.pi, (3, robot.nq))
    waves = np.sin(DT * np.arange(steps)[:, None, None] * rates + phases).mean(axis=1)
    return (lower + upper) / 2 + 0.3 * (upper - lower) * waves


@eqx.filter_jit
def follow(step: RigidBodyStep, state: wl.RigidBodyState, targets: jax.Array) -> wl.RigidBodyState:
    return wl.rollout(lambda state, target: step(state, target=target), state, targets, checkpoint=False).trajectory


def record(arm: RigidBodyStep, targets: np.ndarray, generator: np.random.Generator) -> wl.RigidBodyState:
    states = follow(arm, wl.RigidBodyState(targets[0], np.zeros(arm.robot.nv)), targets)
    return jax.tree.map(lambda x, noise: np.asarray(x) + noise * generator.standard_normal(x.shape), states, NOISE)


def misses(model: RigidBodyStep, states: wl.RigidBodyState, targets: jax.Array) -> jax.Array:
    """How far the velocities are from the recorded ones, when the model runs each window from its recorded start."""
    states, targets = jax.tree.map(lambda x: x.reshape(-1, WINDOW, x.shape[-1]), (states, targets))
    starts = jax.tree.map(lambda x: x[:, 0], states)
    return jax.vmap(follow, (None, 0, 0))(model, starts, targets[:, 1:]).v - states.v[:, 1:]


@eqx.filter_jit
def identify(model: RigidBodyStep, states: wl.RigidBodyState, targets: jax.Array) -> RigidBodyStep:
    # The second term keeps at its nominal value what the recording says nothing about, such as the base's mass.
    def residuals(model: RigidBodyStep, _: None) -> tuple:
        return misses(model, states, targets) / NOISE.v, jax.tree.map(lambda x: x / DOUBT, model.params)

    solver = optx.LevenbergMarquardt(rtol=1e-3, atol=1e-3)
    return optx.least_squares(residuals, solver, model, max_steps=30, throw=False).value


def moving_links(robot: wl.Robot) -> np.ndarray:
    """(L,) marks the links with a mass whose centre the joints can move. No other mass shows in a recording."""
    slopes = jax.jacfwd(lambda mass: jnp.trace(wl.mass_matrix(robot, robot.random_configuration(0), mass=mass)))
    mass = np.array([link.mass for link in robot.links])
    return (np.asarray(slopes(mass)) > 1e-4) & (mass > 0)


def draw(
    values: dict[str, dict[str, np.ndarray]], names: dict[str, list], runs: dict[str, np.ndarray], path: Path
) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    *bars, curves = figure.subplots(1, 3)
    for axes, quantity, unit in zip(bars, ("mass", "damping"), ("kg", "N m s/rad"), strict=True):
        places = np.arange(len(names[quantity]))
        for shift, (label, value) in enumerate(values.items(), -1):
            axes.bar(places + 0.28 * shift, value[quantity], 0.28, label=label)
        axes.set_xticks(places, names[quantity], rotation=45, ha="right")
        axes.set(ylabel=unit, title=quantity.capitalize())
    bars[0].legend()
    for (label, q), style in zip(runs.items(), ("-", "-", "--"), strict=True):
        curves.plot(DT * np.arange(len(q)), q, style, label=label)
    curves.set(xlabel="time (s)", ylabel="rad", title="The worst joint, on a fresh path")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="an arm's file (default: the sample 7-joint arm)")
    parser.add_argument("--quick", action="store_true", help="use a short recording")
    parser.add_argument("--output", type=Path, default=Path("identify_arm.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the three models in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("arm")
        if robot.nq != len(robot.joint_names):
            parser.error(f"every joint of an arm has one coordinate, but {robot.name!r} has others.")
        nominal = build_model(robot)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    generator, steps = np.random.default_rng(0), 800 if args.quick else 4000
    hidden = {name: jnp.asarray(generator.uniform(-DOUBT, DOUBT, x.shape)) for name, x in nominal.params.items()}
    real = dataclasses.replace(nominal, params=hidden)
    targets, fresh = smooth_path(robot, steps, generator), smooth_path(robot, steps, generator)
    models = {
        "nominal": nominal,
        "real": real,
        "identified": identify(nominal, record(real, targets, generator), targets),
    }

    seen = {"mass": moving_links(robot), "damping": slice(None)}
    names = {"mass": list(np.array(robot.link_names)[seen["mass"]]), "damping": list(robot.joint_names)}
    values = {
        label: {key: np.asarray(model.physical()[key])[seen[key]] for key in seen} for label, model in models.items()
    }
    start = wl.RigidBodyState(fresh[0], np.zeros(robot.nv))
    runs = {label: np.asarray(follow(model, start, fresh).q) for label, model in models.items()}
    metrics = {}
    for label in ("nominal", "identified"):
        errors = {key: float(np.abs(values[label][key] / values["real"][key] - 1).mean()) for key in seen}
        errors["path"] = float(np.sqrt(np.mean((runs[label] - runs["real"]) ** 2)))
        metrics |= {f"{label}_{key}": error for key, error in errors.items()}
        print(
            f"The {label} model is off by {errors['mass']:.2%} in mass, {errors['damping']:.2%} in damping, "
            f"and {1000 * errors['path']:.3g} mrad over a fresh path of {steps * DT:g} s."
        )
    worst = np.abs(runs["nominal"] - runs["real"]).mean(axis=0).argmax()
    draw(values, names, {label: q[:600, worst] for label, q in runs.items()}, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(robot, np.stack(list(runs.values())), DT, path=args.view or None)
    return metrics


if __name__ == "__main__":
    main()
