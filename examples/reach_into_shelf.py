"""Trains a network to reach into a shelf without touching it or itself, through the gradients of signed distances.

The network never sees a joint angle to copy. It proposes angles, `ForwardKinematics` says how far they miss the
target, and `CollisionDistance` how near they come to a collision. A second network, trained on the miss alone, shows
what the distances add.

    python examples/reach_into_shelf.py
    python examples/reach_into_shelf.py --urdf panda_spherized.urdf --srdf panda.srdf --link panda_grasptarget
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
from warplayers.equinox import CollisionDistance, ForwardKinematics

BATCH = 128
MARGIN = 0.01  # In metres. Coming nearer than this has a cost.
TOLERANCE = 0.01  # A target counts as reached within this distance.
MIDDLE = np.array([0.62, 0, 0.45])  # Of the four compartments.
BLUE, BEIGE, GREEN, RED = (0.3, 0.6, 0.95), (0.95, 0.85, 0.7), (0.1, 0.75, 0.3), (1, 0.15, 0.1)


def shelf() -> wl.Scene:
    """Two compartments side by side, over two more, in front of the robot."""
    boards = [wl.Collider("box", (0.3, 0.82, 0.02), position=(0.65, 0, z)) for z in (0.15, 0.45, 0.75)]
    walls = [wl.Collider("box", (0.3, 0.02, 0.78), position=(0.65, y, 0.35)) for y in (-0.4, 0, 0.4)]
    back = wl.Collider("box", (0.02, 0.82, 0.8), position=(0.81, 0, 0.36))
    floor = wl.Collider("box", (1.4, 1.4, 0.02), position=(0.3, 0, -0.04))  # The base must not touch it.
    return wl.Scene([*boards, *walls, back, floor])


def random_targets(key: jax.Array, count: int) -> jax.Array:
    """Points 5 to 19 cm deep in any compartment, and at least 6 cm from its sides."""
    compartment_key, point_key = jax.random.split(key)
    centres = MIDDLE + jax.random.rademacher(compartment_key, (count, 3)) * np.array([0, 0.2, 0.15])
    return centres + jax.random.uniform(point_key, (count, 3), minval=-1) * np.array([0.07, 0.13, 0.08])


class Reacher(eqx.Module):
    """Maps a target position to a configuration within the joint limits."""

    network: eqx.nn.MLP
    kinematics: ForwardKinematics
    distance: CollisionDistance

    def __init__(self, robot: wl.Robot, link: str, scene: wl.Scene, key: jax.Array):
        self.network = eqx.nn.MLP(3, robot.nq, width_size=96, depth=3, activation=jax.nn.silu, key=key)
        self.kinematics = ForwardKinematics(robot, link)
        self.distance = CollisionDistance(robot, scene)

    def __call__(self, target: jax.Array) -> jax.Array:
        robot = self.kinematics.robot
        limits = np.array([robot.lower_limits, robot.upper_limits])
        lower, upper = np.nan_to_num(limits, neginf=-np.pi, posinf=np.pi)
        return lower + (upper - lower) * jax.nn.sigmoid(self.network((target - MIDDLE) / 0.15))


@eqx.filter_jit
def attempts(model: Reacher, targets: jax.Array) -> tuple[jax.Array, wl.Distances]:
    """How far the model misses each target, and its distances to the shelf and to itself, in metres."""
    q = jax.vmap(model)(targets)
    misses = optax.safe_norm(jax.vmap(model.kinematics)(q).position - targets, 1e-6, axis=1)
    return misses, jax.vmap(model.distance)(q)


@eqx.filter_jit
def train(model: Reacher, caution: jax.Array, steps: int, key: jax.Array) -> Reacher:
    """`caution` weighs the intrusions into the margin against the miss."""
    optimiser = optax.adam(optax.warmup_cosine_decay_schedule(0.0, 1e-2, steps // 20, steps), b2=0.99)
    params, static = eqx.partition(model, eqx.is_array)

    def loss(params, targets):
        misses, distances = attempts(eqx.combine(params, static), targets)
        intrusions = jax.nn.relu(MARGIN - jnp.hstack([distances.to_scene, distances.to_self]))
        return jnp.mean(misses + caution * intrusions.sum(axis=1))

    def step(carry, number):
        params, state = carry
        # The targets start in front of the shelf and slide in. An arm that is led in through the openings is less
        # likely to be caught on the wrong side of a board, from where no gradient would bring it back.
        outside = 0.25 * jax.nn.relu(1 - 3 * number / steps)
        targets = random_targets(jax.random.fold_in(key, number), BATCH).at[:, 0].subtract(outside)
        updates, state = optimiser.update(jax.grad(loss)(params, targets), state)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(step, (params, optimiser.init(params)), jnp.arange(steps))
    return eqx.combine(params, static)


def photograph(robot: wl.Robot, q: jax.Array, scene: wl.Scene, marks: np.ndarray, good: np.ndarray) -> np.ndarray:
    """A ray-cast image of the robot in the scene, with a bead at each mark."""
    beads = [wl.Collider("sphere", 0.008, position=point) for point in marks]
    world = wl.robot_scene(robot, q, wl.Scene([*scene.meshes, *beads]), colliders=True)
    colours = np.array([BLUE] * len(robot.colliders) + [BEIGE] * len(scene) + [GREEN if g else RED for g in good])
    camera = wl.DepthCamera(500, 500, fov=0.45)
    hits = jax.device_get(camera.cast(world, camera.look_at((-1.6, -1.4, 0.9), (0.4, 0, 0.37))))
    brightness = 0.7 + 0.3 * hits.normal @ (-0.3, -0.5, 0.8)
    return np.where(hits.hit[..., None], brightness[..., None] * colours[hits.mesh], 1)


def draw(models: dict[str, Reacher], scene: wl.Scene, targets: jax.Array, path: Path) -> None:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    figure.supxlabel("Fresh targets: green if reached and clear, and red if not")
    shown = MIDDLE + np.array([0.05, -0.2, -0.12])
    for ax, (name, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
        misses, distances = attempts(model, targets)
        good = np.asarray((misses < TOLERANCE) & (distances.clearance > 0))
        ax.imshow(photograph(model.kinematics.robot, model(shown), scene, np.asarray(targets[:300]), good[:300]))
        ax.set(title=f"Trained {name}: {good.mean():.1%}", xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="the file of an arm with about 1 m of reach (default: the sample)")
    parser.add_argument("--srdf", type=Path, help="the file that lists its pairs of links that never collide")
    parser.add_argument("--link", default="tool", help="the link that reaches (default: tool)")
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--output", type=Path, default=Path("reach_into_shelf.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show four reaches in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    if args.srdf and not args.urdf:
        parser.error("--srdf needs the --urdf that it belongs to.")
    model_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    scene, targets = shelf(), random_targets(test_key, 4096)
    try:
        robot = wl.Robot.from_urdf(args.urdf, srdf=args.srdf) if args.urdf else wl.Robot.sample("arm")
        if not robot.colliders or robot.nq != robot.nv:
            raise ValueError("the robot needs colliders, and may have no floating or spherical joint.")
        untrained = Reacher(robot, args.link, scene, model_key)
        untrained.distance(robot.neutral)  # This reads the meshes, and fails if one is missing.
    except (OSError, ValueError) as error:
        parser.error(str(error))

    print(f"Teaching {robot.name!r} to reach with {args.link!r}, and testing it on {len(targets):,} fresh targets.")
    models, metrics = {}, {}
    for name, caution in {"on the miss alone": 0.0, "with distances": 1.0}.items():
        models[name] = train(untrained, jnp.array(caution), 400 if args.quick else 2000, train_key)
        misses, distances = attempts(models[name], targets)
        reached, clear = misses < TOLERANCE, distances.clearance > 0
        metrics[name] = {"reached": float(reached.mean()), "clear": float(clear.mean())}
        print(
            f"Trained {name}: {(reached & clear).mean():.1%} are reached and clear.\n"
            f"  {reached.mean():.1%} are within {1000 * TOLERANCE:g} mm. "
            f"Miss: mean {1000 * misses.mean():.1f} mm, worst {1000 * misses.max():.1f} mm.\n"
            f"  {clear.mean():.1%} are clear. Least distance: {1000 * distances.to_scene.min():.1f} mm to the scene, "
            f"{1000 * distances.to_self.min(initial=np.inf):.1f} mm to itself."
        )
    draw(models, scene, targets, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        q = jax.vmap(models["with distances"])(targets[:4])
        wl.view(robot, q[:, None], scene=scene, path=args.view or None, targets=targets[:4, None, None])
    return metrics


if __name__ == "__main__":
    main()
