"""Optimises a smooth, collision-free trajectory with optax, through the gradients of the signed distances.

A trajectory is a cubic B-spline that starts and ends at rest. It lies within the hull of its control points, so
clipping those to the joint limits keeps all of it within them. Gradient descent cannot take a path round the other
side of an obstacle, so several first guesses descend at once, and new ones follow until a path is clear.

    python examples/trajectory.py
    python examples/trajectory.py --urdf panda.urdf --srdf panda.srdf --link panda_grasptarget --spheres 100
"""

import argparse
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy.interpolate import BSpline

import warplayers as wl

CONTROLS, SAMPLES = 12, 512  # A spline's control points, and the configurations that are returned and checked.
STRIDE = 16  # A step of descent looks at every 16th sample.
DRAWN, KEPT, STEPS, ROUNDS = 64, 4, 100, 20  # Each round draws guesses, and descends from the cheapest.
MARGIN, CLEAR = 0.02, 0.001  # In metres: coming nearer than the first has a cost, and nearer than the second fails.
SMOOTHING = 0.1  # The weight of the squared accelerations.
BLUE, BEIGE, RED = (0.3, 0.6, 0.95), (0.95, 0.85, 0.7), (1, 0.15, 0.1)

KNOTS = np.pad(np.linspace(0, 1, CONTROLS - 2), 3, mode="edge")
BASIS = BSpline(KNOTS, np.eye(CONTROLS), 3)(np.linspace(0, 1, SAMPLES))  # (SAMPLES, CONTROLS)


class Plan(NamedTuple):
    path: np.ndarray  # (SAMPLES, nq), evenly spaced in time.
    clearance: float  # The least distance along it, in metres. Below CLEAR if no clear path was found.
    rounds: int


@functools.partial(jax.jit, static_argnums=0)
def distances(robot: wl.Robot, scene: wl.MeshArrays, path: jax.Array) -> jax.Array:
    """For each configuration, the distances of the robot's colliders to the scene and to each other."""
    return jax.vmap(lambda q: jnp.concatenate([wl.scene_distance(robot, q, scene), wl.self_distance(robot, q)]))(path)


@functools.partial(jax.jit, static_argnums=0)
def descend(robot: wl.Robot, scene: wl.MeshArrays, start: jax.Array, goal: jax.Array, key: jax.Array) -> jax.Array:
    """One round. Returns (KEPT, SAMPLES, nq) paths, the cheapest first."""

    def with_ends(inner):
        # A repeated control point brings the spline to rest.
        return jnp.vstack([start, start, inner, goal, goal])

    def cost(inner, offset):
        controls = with_ends(inner)
        path = (BASIS @ controls).reshape(-1, STRIDE, robot.nq)[:, offset]
        intrusions = jax.nn.relu(MARGIN - distances(robot, scene, path))
        collision = optax.huber_loss(intrusions / MARGIN).sum(axis=1).mean()
        return collision + SMOOTHING * jnp.sum(jnp.diff(controls, 2, axis=0) ** 2)

    def guess(key):
        """A detour from the straight line, towards a random configuration."""
        via_key, size_key = jax.random.split(key)
        along = np.linspace(0, 1, CONTROLS - 2)[1:-1, None]
        detour = jax.random.uniform(size_key) * (robot.random_configuration(via_key) - (start + goal) / 2)
        inner = start + along * (goal - start) + np.sin(np.pi * along) * detour
        return jnp.clip(inner, robot.lower_limits, robot.upper_limits)

    def cheapest_first(inners):
        return inners[jnp.argsort(jax.vmap(cost, (0, None))(inners, STRIDE // 2))]

    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, STEPS), b2=0.9)

    def step(carry, offset):
        inners, state = carry
        updates, state = optimiser.update(jax.vmap(jax.grad(cost), (0, None))(inners, offset), state)
        return (jnp.clip(optax.apply_updates(inners, updates), robot.lower_limits, robot.upper_limits), state), None

    guess_key, offset_key = jax.random.split(key)
    inners = cheapest_first(jax.vmap(guess)(jax.random.split(guess_key, DRAWN)))[:KEPT]
    # The samples shift from step to step, so that the path cannot slip through an obstacle between two of them.
    offsets = jax.random.randint(offset_key, STEPS, 0, STRIDE)
    (inners, _), _ = jax.lax.scan(step, (inners, optimiser.init(inners)), offsets)
    return BASIS @ jax.vmap(with_ends)(cheapest_first(inners))


def plan(
    robot: wl.Robot, scene: wl.MeshArrays, start: np.ndarray, goal: np.ndarray, spheres: wl.Robot | None = None
) -> Plan:
    """The first clear path that is found, or else the one that collides least.

    `spheres` is the robot with cheaper colliders, for the descent. The check always uses the robot's own.
    """
    best = Plan(np.linspace(start, goal, SAMPLES), -np.inf, 0)
    for attempt in range(ROUNDS):
        for path in np.asarray(descend(spheres or robot, scene, start, goal, jax.random.key(attempt))):
            clearance = float(np.min(distances(robot, scene, path)))
            if clearance > best.clearance:
                best = Plan(path, clearance, attempt + 1)
            if clearance >= CLEAR:
                return best
    return best._replace(rounds=ROUNDS)


def shelf() -> wl.Scene:
    """Two compartments side by side, over two more, in front of the robot."""
    boards = [wl.Collider("box", (0.3, 0.82, 0.02), position=(0.65, 0, z)) for z in (0.15, 0.45, 0.75)]
    walls = [wl.Collider("box", (0.3, 0.02, 0.78), position=(0.65, y, 0.35)) for y in (-0.4, 0, 0.4)]
    back = wl.Collider("box", (0.02, 0.82, 0.8), position=(0.81, 0, 0.36))
    floor = wl.Collider("box", (1.4, 1.4, 0.02), position=(0.3, 0, -0.04))  # The base must not touch it.
    return wl.Scene([*boards, *walls, back, floor])


def photograph(robot: wl.Robot, q: np.ndarray, scene: wl.Scene, trail: np.ndarray) -> np.ndarray:
    """A ray-cast image of the robot in the scene, with a bead at each point of the trail."""
    beads = [wl.Collider("sphere", 0.008, position=point) for point in trail]
    world = wl.robot_scene(robot, q, wl.Scene([*scene.meshes, *beads]), colliders=True)
    colours = np.array([BLUE] * len(robot.colliders) + [BEIGE] * len(scene) + [RED] * len(beads))
    camera = wl.DepthCamera(500, 500, fov=0.45)
    hits = jax.device_get(camera.cast(world, camera.look_at((-1.6, -1.4, 0.9), (0.4, 0, 0.37))))
    brightness = 0.7 + 0.3 * hits.normal @ (-0.3, -0.5, 0.8)
    return np.where(hits.hit[..., None], brightness[..., None] * colours[hits.mesh], 1)


def draw(
    robot: wl.Robot, link: str, scene: wl.Scene, path: np.ndarray, gaps: dict[str, np.ndarray], file: Path
) -> None:
    figure = Figure(figsize=(11, 7), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(4, 3))
    trail = np.asarray(jax.vmap(lambda q: wl.forward_kinematics(robot, q, link).position)(path[::8]))
    moments = {"Start": path[0], "Halfway": path[SAMPLES // 2], "Goal": path[-1]}
    for ax, (name, q) in zip(top.subplots(1, 3), moments.items(), strict=True):
        ax.imshow(photograph(robot, q, scene, trail))
        ax.set(title=name, xticks=[], yticks=[])

    joints, clearance = bottom.subplots(1, 2)
    times = np.linspace(0, 1, SAMPLES)
    joints.plot(times, path)
    joints.set(xlabel="share of the duration", ylabel="joint angles (rad)")
    for name, gap in gaps.items():
        clearance.plot(times, 1000 * gap, label=name)
    clearance.axhline(0, color="black", linewidth=0.8)
    clearance.set(xlabel="share of the duration", ylabel="clearance (mm)")
    clearance.legend()
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="the file of an arm with about 1 m of reach (default: the sample)")
    parser.add_argument("--srdf", type=Path, help="the file that lists its pairs of links that never collide")
    parser.add_argument("--link", default="tool", help="the link that moves between compartments (default: tool)")
    parser.add_argument("--spheres", type=int, help="descend on this many spheres, which is faster than on meshes")
    parser.add_argument("--output", type=Path, default=Path("trajectory.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the path in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    if args.srdf and not args.urdf:
        parser.error("--srdf needs the --urdf that it belongs to.")
    scene = shelf()
    try:
        robot = wl.Robot.from_urdf(args.urdf, srdf=args.srdf) if args.urdf else wl.Robot.sample("arm")
        if not robot.colliders or robot.nq != robot.nv:
            raise ValueError("the robot needs colliders, and may have no floating or spherical joint.")
        spheres = robot.with_spheres(args.spheres) if args.spheres else None
        start, goal = (
            wl.inverse_kinematics(robot, args.link, target, scene=scene, self_collision=True, margin=MARGIN / 2)
            for target in np.array([(0.72, -0.2, 0.25), (0.72, 0.15, 0.55)])
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not (start.converged and goal.converged):
        parser.error(f"{args.link!r} cannot reach into the shelf without a collision. Does the robot need an --srdf?")

    began = time.perf_counter()
    found = plan(robot, scene.arrays(), start.q, goal.q, spheres)
    seconds = time.perf_counter() - began

    paths = {"straight line": np.linspace(start.q, goal.q, SAMPLES), "optimised": found.path}
    gaps = {name: np.min(np.asarray(distances(robot, scene.arrays(), path)), axis=1) for name, path in paths.items()}
    outcome = "Found a" if found.clearance >= CLEAR else "Found no"
    print(f"{outcome} clear path for {robot.name!r} in {found.rounds} round(s) and {seconds:.1f} s, with compilation.")
    for name, path in paths.items():
        length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        print(f"{name:>13}: clearance {1000 * gaps[name].min():6.1f} mm, length {length:.2f} rad")
    draw(robot, args.link, scene, found.path, gaps, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        trail = jax.vmap(lambda q: wl.forward_kinematics(robot, q, args.link).position)(found.path[::8])
        wl.view(robot, found.path, 4 / SAMPLES, scene, path=args.view or None, points=trail)
    return {"straight_mm": 1000 * float(gaps["straight line"].min()), "clearance_mm": 1000 * found.clearance}


if __name__ == "__main__":
    main()
