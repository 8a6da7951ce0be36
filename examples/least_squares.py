"""Levenberg-Marquardt from Optimistix, at its default settings, through Warp kernels.

The solver needs forward-mode derivatives, which Warp does not have and warplayers adds. It fits twice: the constants of
a pendulum, through a kernel written here; and an arm's encoder offsets, through `ForwardKinematics`.

    python examples/least_squares.py
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import warp as wp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import warplayers as wl
from warplayers.equinox import ForwardKinematics

SOLVER = optx.LevenbergMarquardt(rtol=1e-4, atol=1e-5)


@wl.kernel_op
@wp.kernel
def swing(times: wp.array[float], start: float, length: float, damping: float, steps: int, angles: wp.array[float]):
    """The angle at each time of a damped pendulum that is let go at the angle `start`."""
    i = wp.tid()
    dt = times[i] / float(steps)
    angle = start
    speed = float(0.0)
    for _ in range(steps):
        angle += 0.5 * dt * speed
        speed -= dt * (9.81 / length * wp.sin(angle) + damping * speed)
        angle += 0.5 * dt * speed
    angles[i] = angle


def fit_pendulum(count: int, random: np.random.Generator, ax: Axes) -> float:
    """Returns the largest relative error of the three constants."""
    truth, guess = {"start": 1.2, "length": 0.8, "damping": 0.4}, {"start": 0.7, "length": 1.0, "damping": 1.0}
    times = jnp.linspace(0.0, 4.0, count)
    measured = swing(times, **truth, steps=200) + random.normal(0, 0.01, count)

    solution = optx.least_squares(lambda constants, _: swing(times, **constants, steps=200) - measured, SOLVER, guess)

    found = ", ".join(f"{name} {solution.value[name]:.3f} (truly {value})" for name, value in truth.items())
    print(f"Pendulum, in {solution.stats['num_steps']} steps: {found}")
    ax.plot(times, measured, ".", color="gray", label="measured")
    ax.plot(times, swing(times, **guess, steps=200), "--", label="first guess")
    ax.plot(times, swing(times, **solution.value, steps=200), label="fit")
    ax.set(xlabel="time (s)", ylabel="angle (rad)", title="Through your own kernel")
    return max(abs(float(solution.value[name]) / value - 1) for name, value in truth.items())


def fit_offsets(
    robot: wl.Robot, link: str, count: int, random: np.random.Generator, ax: Axes
) -> tuple[float, np.ndarray, wl.Pose]:
    """Returns the largest error of an offset in radians, the corrected configurations, and the measured poses."""
    qs = robot.random_configuration(random, count)
    truth = random.normal(0, 0.05, robot.nq) * np.any(wl.link_jacobian(robot, qs[0], link), axis=0)
    poses = jax.vmap(lambda q: wl.forward_kinematics(robot, q, link))(qs + truth)
    measured = wl.Pose(*(part + random.normal(0, 2e-4, part.shape) for part in poses))

    # The layer is the unknown: its only leaves are what it learns.
    layer = ForwardKinematics(robot, link, learn="joint_offsets")
    solution = optx.least_squares(lambda layer, _: wl.pose_error(jax.vmap(layer)(qs), measured), SOLVER, layer)

    found = np.asarray(solution.value.physical()["joint_offsets"])
    error = float(np.abs(found - truth).max())
    print(
        f"Offsets of up to {abs(truth).max():.3f} rad, in {solution.stats['num_steps']} steps: off by {error:.5f} rad"
    )
    ax.bar(np.arange(robot.nq), truth, color="lightgray", label="truth")
    ax.plot(found, "o", color="C1", label="fit")
    ax.set(xlabel="entry of q", ylabel="offset (rad)", title="Through ForwardKinematics")
    return error, qs + found, measured


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="the file of an arm on a fixed base (default: the sample arm)")
    parser.add_argument("--link", default="tool", help="the link whose pose is measured (default: tool)")
    parser.add_argument("--quick", action="store_true", help="use fewer measurements")
    parser.add_argument("--output", type=Path, default=Path("least_squares.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the fitted arm in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("arm")
        wl.forward_kinematics(robot, robot.neutral, args.link)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if robot.nq != robot.nv:
        parser.error(f"{robot.name!r} has a floating or spherical joint, which has no encoder offset. Lock it first.")

    random, count = np.random.default_rng(0), 50 if args.quick else 200
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    pendulum_error = fit_pendulum(count, random, left)
    offset_error, corrected, measured = fit_offsets(robot, args.link, count, random, right)
    left.legend()
    right.legend()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output, dpi=100)
    print(f"Saved {args.output}.")
    if args.view is not None:
        targets = wl.Pose(*(part[:, None] for part in measured))
        wl.view(robot, corrected, 0.5, path=args.view or None, targets=targets)
    return {"pendulum_relative_error": pendulum_error, "offset_error_rad": offset_error}


if __name__ == "__main__":
    main()
