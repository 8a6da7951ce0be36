"""Calibrates an arm: recovers its real geometry from noisy measurements of where its tool is.

The "real" robot is the nominal one with every joint origin and encoder zero slightly off. A `ForwardKinematics` layer
learns corrections to both, and an `InverseKinematics` layer then uses them to command the real robot.

    python examples/calibration.py
    python examples/calibration.py --urdf ur5.urdf --link tool0
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import warplayers as wl
from warplayers.equinox import ForwardKinematics, InverseKinematics

LEARN = ("joint_origins", "joint_offsets")
SHIFT, TILT, ENCODER_ERROR, NOISE = 2e-3, 5e-3, 1e-2, 1e-4  # Standard deviations, in metres and radians.


def perturbed(nominal: ForwardKinematics, random: np.random.Generator) -> ForwardKinematics:
    spreads = {"joint_origins": [SHIFT] * 3 + [TILT] * 3, "joint_offsets": ENCODER_ERROR}
    params = {name: jnp.asarray(random.normal(0, spreads[name], zero.shape)) for name, zero in nominal.params.items()}
    return ForwardKinematics(nominal.robot, nominal.links, LEARN, params=params)


@jax.jit
def positions(model: ForwardKinematics, qs: jax.Array) -> jax.Array:
    return jax.vmap(model)(qs).position


@eqx.filter_jit
def calibrate(model: ForwardKinematics, qs: jax.Array, measured: jax.Array, steps: int) -> ForwardKinematics:
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-3, steps))

    def step(carry, _):
        model, state = carry
        gradients = jax.grad(lambda model: jnp.mean((1000 * (positions(model, qs) - measured)) ** 2))(model)
        updates, state = optimiser.update(gradients, state)
        return (optax.apply_updates(model, updates), state), None

    return jax.lax.scan(step, (model, optimiser.init(model)), length=steps)[0][0]


@jax.jit
def commands(model: ForwardKinematics, targets: jax.Array) -> jax.Array:
    """The configurations that reach the targets, were the robot as `model` believes."""
    return jax.vmap(InverseKinematics(model.robot, model.links, LEARN, params=model.params))(targets).q


def draw(before: np.ndarray, after: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="error of the tool's position (mm)", ylabel="fresh configurations")
    ax.hist([before, after], np.geomspace(1e-3, 100, 60), histtype="stepfilled", label=["nominal", "calibrated"])
    ax.axvline(1000 * NOISE, color="gray", linestyle="--", label="measurement noise")
    ax.legend(loc="upper center")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="a robot's file (default: the sample 7-joint arm)")
    parser.add_argument("--link", default="tool", help="the link whose position is measured (default: tool)")
    parser.add_argument("--quick", action="store_true", help="use fewer measurements and steps")
    parser.add_argument("--output", type=Path, default=Path("calibration.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show some measurements in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("arm")
        nominal = ForwardKinematics(robot, args.link, learn=LEARN)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    random = np.random.default_rng(0)
    count, steps = (100, 600) if args.quick else (500, 3000)
    real = perturbed(nominal, random)
    qs, fresh = robot.random_configuration(random, count), robot.random_configuration(random, 1000)
    measured = positions(real, qs) + random.normal(0, NOISE, (count, 3))
    calibrated = calibrate(nominal, qs, measured, steps)

    # Many geometries move the tool alike, so the parameters are judged by their predictions.
    truth, metrics, errors = np.asarray(positions(real, fresh)), {}, {}
    print(f"Calibrated {robot.name!r} from {count} positions with {1000 * NOISE:g} mm of noise on each axis.")
    for stage, model in (("before", nominal), ("after", calibrated)):
        errors[stage] = 1000 * np.linalg.norm(positions(model, fresh) - truth, axis=1)
        misses = 1000 * np.linalg.norm(positions(real, commands(model, truth)) - truth, axis=1)
        metrics |= {f"{stage}_mm": float(errors[stage].mean()), f"reach_{stage}_mm": float(misses.mean())}
        print(f"{stage:>6}: predictions are off by {errors[stage].mean():.3f} mm, commands by {misses.mean():.3f} mm")
    draw(errors["before"], errors["after"], args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(robot, qs[:20], 0.5, path=args.view or None, targets=measured[:20, None], points=measured)
    return metrics


if __name__ == "__main__":
    main()
