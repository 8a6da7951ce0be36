"""Trains a network to reach target positions, through the Warp kinematics layer.

The network never sees a joint angle to copy. It proposes angles, `ForwardKinematics` says where the link ends up, and
the gradient of the miss flows back through the kernel.

    python examples/inverse_kinematics.py
    python examples/inverse_kinematics.py --urdf panda.urdf --link panda_hand
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import warplayers as wl
from warplayers.equinox import ForwardKinematics

BATCH = 256
STEPS_PER_REPORT = 50


class Reacher(eqx.Module):
    """Maps a target position to a configuration within the joint limits."""

    network: eqx.nn.MLP
    kinematics: ForwardKinematics
    centre: tuple[float, ...] = eqx.field(static=True)
    radius: float = eqx.field(static=True)

    def __init__(self, kinematics: ForwardKinematics, targets: np.ndarray, width: int, key: jax.Array):
        self.network = eqx.nn.MLP(3, kinematics.robot.nq, width, depth=3, activation=jax.nn.silu, key=key)
        self.kinematics = kinematics
        self.centre, self.radius = tuple(targets.mean(0).tolist()), float(targets.std(0).mean())

    def __call__(self, target: jax.Array) -> jax.Array:
        robot = self.kinematics.robot
        output = self.network((target - jnp.array(self.centre)) / self.radius)
        limited = np.isfinite(robot.lower_limits) & np.isfinite(robot.upper_limits)
        lower, upper = np.where(limited, [robot.lower_limits, robot.upper_limits], 0)
        q = jnp.where(limited, lower + (upper - lower) * jax.nn.sigmoid(output), robot.neutral + output)
        return jnp.clip(q, robot.lower_limits, robot.upper_limits)


def misses(model: Reacher, targets: jax.Array) -> jax.Array:
    """The distances in metres between the targets and where the model puts the link."""
    reached = jax.vmap(lambda target: model.kinematics(model(target)).position)(targets)
    return optax.safe_norm(reached - targets, 1e-6, axis=1)


@eqx.filter_jit
def reachable_targets(kinematics: ForwardKinematics, key: jax.Array, count: int) -> jax.Array:
    return jax.vmap(kinematics)(kinematics.robot.random_configuration(key, count)).position


def train(model: Reacher, steps: int, key: jax.Array) -> tuple[Reacher, np.ndarray]:
    optimiser = optax.adam(optax.warmup_cosine_decay_schedule(0.0, 1e-2, steps // 20, steps), b2=0.99)
    params, static = eqx.partition(model, eqx.is_array)

    def step(carry, key):
        params, state = carry
        targets = reachable_targets(model.kinematics, key, BATCH)
        loss, gradients = jax.value_and_grad(lambda params: misses(eqx.combine(params, static), targets).mean())(params)
        updates, state = optimiser.update(gradients, state)
        return (optax.apply_updates(params, updates), state), loss

    @jax.jit
    def some_steps(carry, report):
        return jax.lax.scan(step, carry, jax.random.split(jax.random.fold_in(key, report), STEPS_PER_REPORT))

    carry, history = (params, optimiser.init(params)), []
    progress = trange(-(-steps // STEPS_PER_REPORT), unit="step", unit_scale=STEPS_PER_REPORT)
    for report in progress:
        carry, losses = some_steps(carry, report)
        history.append(np.mean(np.asarray(losses)))
        progress.set_postfix_str(f"miss {1000 * history[-1]:.1f} mm", refresh=False)
    return eqx.combine(carry[0], static), np.array(history)


def last_link(robot: wl.Robot) -> str:
    """The link with the most turning joints above it, and among those the one that is furthest out."""
    jacobians = np.asarray(jax.vmap(lambda q: wl.link_jacobian(robot, q))(robot.random_configuration(0, 64)))
    turning_joints = jacobians[0, :, 3:].any(axis=1).sum(axis=1)
    leverage = np.square(jacobians[:, :, :3]).sum(axis=(0, 2, 3))
    return robot.link_names[np.lexsort((leverage, turning_joints))[-1]]


def only_moving(robot: wl.Robot, link: str) -> wl.Robot:
    """The robot with the joints locked that do not move the link, which the network would leave at any angle."""
    jacobian = np.asarray(wl.link_jacobian(robot, robot.neutral, link))
    return robot.lock_joints([name for name in robot.joint_names if not jacobian[:, robot.v_slice(name)].any()])


def draw(model: Reacher, history: np.ndarray, targets: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    curve, scene = figure.add_subplot(121), figure.add_subplot(122, projection="3d")
    curve.semilogy(STEPS_PER_REPORT * np.arange(1, len(history) + 1), 1000 * history)
    curve.set(xlabel="training step", ylabel="mean miss (mm)", title="Loss")
    curve.grid(alpha=0.3, which="both")
    for i, target in enumerate(targets):
        scene.plot(*target, "*", color=f"C{i}", markeredgecolor="black", markersize=15, zorder=10)
        wl.plot_robot(model.kinematics.robot, model(target), ax=scene, color=f"C{i}")
    scene.set_title("The network's answers to fresh targets")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="a robot's file (default: the sample 7-joint arm)")
    parser.add_argument("--link", help="the link that reaches (default: the end of the longest chain)")
    parser.add_argument("--quick", action="store_true", help="train a small network briefly")
    parser.add_argument("--output", type=Path, default=Path("inverse_kinematics.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show a tour of targets in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("arm")
        link = args.link or last_link(robot)
        kinematics = ForwardKinematics(only_moving(robot, link), link)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    targets = np.asarray(reachable_targets(kinematics, test_key, 4096))
    if np.ptp(targets, axis=0).max() < 1e-6:
        parser.error(f"no joint moves the link {link!r}. Choose another with --link.")
    print(f"Teaching {robot.name!r} to reach with {link!r}.")

    width, steps = (48, 600) if args.quick else (128, 8000)
    model = Reacher(kinematics, targets, width, model_key)
    before = 1000 * np.asarray(eqx.filter_jit(misses)(model, targets))
    model, history = train(model, steps, train_key)
    after = 1000 * np.asarray(eqx.filter_jit(misses)(model, targets))

    metrics = {"before_mm": float(before.mean()), "mean_mm": float(after.mean()), "median_mm": float(np.median(after))}
    print(
        f"Error on {len(targets):,} fresh targets: mean {metrics['mean_mm']:.1f} mm, "
        f"median {metrics['median_mm']:.1f} mm (mean {metrics['before_mm']:.0f} mm before training)."
    )
    draw(model, history, targets[:3], args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        tour = np.concatenate([np.linspace(start, end, 45) for start, end in itertools.pairwise(targets[:9])])
        wl.view(kinematics.robot, jax.vmap(model)(tour), 1 / 30, path=args.view or None, targets=tour[:, None])
    return metrics


if __name__ == "__main__":
    main()
