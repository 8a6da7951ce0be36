"""Trains a quadruped to trot over rough ground that it senses with a ray cast, by backpropagation through contact.

The policy sees its own state, a clock and a scan of the heights around it, and sets the targets of the servos. As for
the hopper, each update differentiates a short window on a soft contact law, and clips each run's gradient on its own.
The policy is then judged on a new terrain with the default law, and in MuJoCo. To show what the scan is worth, it also
walks with its scan blanked, and against a second policy that was trained without one. On this terrain it is worth
little: the policy relies on it and reaches a lower cost, but one that never had it walks as far, and falls no more.

    python examples/walk_on_terrain.py
    python examples/walk_on_terrain.py --mjcf go1/scene.xml
"""

import argparse
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import warplayers as wl

DT, BATCH = 0.02, 16  # The policy's period in seconds, and the runs in an update.
PERIOD, WINDOW = 20, 20  # Of a stride and of a gradient, in periods of the policy. Each window starts the clock again.
SPEED, LIFT = 0.8, 0.08  # To aim for, in m/s and m.
REACH = 0.8  # How far the policy may move a servo's target from the standing pose, in rad.
TRIAL, TRIALS = 8.0, 64  # The length of a trial in seconds, and their number.
SIDE, SPACING, RELIEF = 24.0, 0.2, 0.14  # The terrain's width, its grid and its range of heights, in metres.
SCAN = wl.HeightScan(rows=9, columns=3, spacing=(0.1, 0.12), lift=0.5, far=2.0)
SOFT_CONTACT = {"ground": wl.Ground(height=None, smoothing=0.01, slip=0.1), "contact_stiffness": 2e4, "substeps": 2}


class Trials(NamedTuple):
    q: np.ndarray  # (TRIALS, steps, nq)
    distance: np.ndarray  # (TRIALS,) along x, before any fall.
    has_fallen: np.ndarray  # (TRIALS,)
    tilt: float  # The trunk's mean angle from the vertical before any fall, in degrees.


def random_heights(seed: int) -> np.ndarray:
    samples = round(SIDE / SPACING) + 1
    return np.random.default_rng(seed).uniform(0, RELIEF, (samples, samples))


def clock(steps: int) -> np.ndarray:
    phase = 2 * np.pi * np.arange(1, steps + 1) / PERIOD
    return np.column_stack([np.sin(phase), np.cos(phase)])


def find_feet(robot: wl.Robot, standing: np.ndarray) -> list[tuple[str, wl.Collider]]:
    """The four lowest spheres, each with its link's name."""
    spheres = [(link.name, shape) for link in robot.links for shape in link.colliders if shape.shape == "sphere"]
    if len(spheres) < 4:
        raise ValueError(f"{robot.name!r} needs four spheres for feet, but has {len(spheres)}.")
    heights = [wl.forward_kinematics(robot, standing, link).apply(shape.position)[2] for link, shape in spheres]
    return [spheres[index] for index in np.argsort(heights)[:4]]


class Task:
    """A robot on one terrain, and what a policy sees of it and pays for."""

    def __init__(self, robot: wl.Robot, heights: np.ndarray, is_blind: bool = False):
        has_servos = len(robot.actuators) == robot.nv - 6 and not robot.motors
        if not (has_servos and robot.keyframes and robot.joints[0].type == "floating"):
            raise ValueError(f"{robot.name!r} needs a free base, a servo on each joint, and a keyframe to stand in.")
        self.robot, self.heights, self.is_blind = robot, heights, is_blind
        self.terrain = wl.Mesh.terrain(heights, SPACING)
        self.substeps = math.ceil(DT / robot.timestep)
        self.standing = next(iter(robot.keyframes.values()))
        self.foot_links, self.foot_spheres = zip(*find_feet(robot, self.standing.q), strict=True)
        self.stance = np.asarray(self.soles(self.standing.q)) - self.standing.q[:3]
        self.height = -self.stance[:, 2].mean()
        self.diagonal = np.sign(self.stance[:, 0] * self.stance[:, 1])

    def soles(self, q: jax.Array) -> jax.Array:
        """(4, 3) the lowest point of each foot."""
        links = wl.forward_kinematics(self.robot, q, self.foot_links)
        centres = links.apply(np.array([sphere.position for sphere in self.foot_spheres]))
        return centres - np.array([(0, 0, sphere.size[0]) for sphere in self.foot_spheres])

    def ground_under(self, points: jax.Array) -> jax.Array:
        above = jnp.asarray(points).at[..., 2].set(1.0)
        return 1.0 - wl.ray_cast(self.terrain, above, jnp.array([0.0, 0.0, -1.0]), far=2.0).distance

    def start(self, key: jax.Array) -> wl.RigidBodyState:
        """Just above the ground, somewhere that leaves room to walk."""
        place_key, velocity_key = jax.random.split(key)
        place = SIDE * jax.random.uniform(place_key, (2,), minval=jnp.array([-0.4, -0.3]), maxval=jnp.array([0.0, 0.3]))
        q = jnp.asarray(self.standing.q).at[:2].set(place)
        soles = self.soles(q)
        q = q.at[2].add(0.015 + jnp.max(self.ground_under(soles) - soles[:, 2]))
        return wl.RigidBodyState(q, 0.1 * jax.random.normal(velocity_key, (self.robot.nv,)))

    def observe(self, state: wl.RigidBodyState, time: jax.Array) -> jax.Array:
        trunk = wl.Pose(state.q[:3], state.q[3:7])
        # The scan's slope under the robot's motion is rough, and would only add noise to the gradient.
        scan = jax.lax.stop_gradient(SCAN.heights(self.terrain, trunk)).ravel()
        relief = jnp.zeros_like(scan) if self.is_blind else scan - scan.mean()
        ahead, _, up = trunk.rotation
        velocity, spin = state.v[:3] @ trunk.rotation, state.v[3:6]
        joints = state.q[7:] - self.standing.q[7:]
        return jnp.concatenate(
            [3 * up[:2], 2 * ahead[1:2], velocity, spin / 3, 2 * joints, state.v[6:] / 15, 10 * relief, 2 * time]
        )

    def act(self, policy: eqx.nn.MLP, state: wl.RigidBodyState, time: jax.Array) -> jax.Array:
        return self.standing.control + REACH * jnp.tanh(policy(self.observe(state, time)))

    def run(self, policy: eqx.nn.MLP, state: wl.RigidBodyState, steps: int, **physics) -> wl.Rollout:
        """Its trajectory holds each step's state and control."""

        def step(state: wl.RigidBodyState, control: jax.Array) -> wl.RigidBodyState:
            return wl.rigid_body_step(self.robot, state, dt=DT, control=control, scene=self.terrain, **physics)

        act = lambda state, time: self.act(policy, state, time)
        record = lambda state, control: (state, control)
        return wl.rollout(step, state, clock(steps), policy=act, record=record, checkpoint=False)

    def cost(self, states: wl.RigidBodyState, controls: jax.Array) -> jax.Array:
        trunk, soles = wl.Pose(states.q[:, :3], states.q[:, 3:7]), jax.vmap(self.soles)(states.q)
        ground = jax.lax.stop_gradient(self.ground_under(soles))
        # The diagonal pairs of feet take turns to rise from the ground under them.
        lift = LIFT * np.maximum(clock(WINDOW)[:, :1] * self.diagonal, 0)
        rhythm = jnp.mean((soles[..., 2] - ground - lift) ** 2)
        height = jnp.mean((trunk.position[:, 2] - ground.mean(axis=1) - self.height) ** 2)
        speed = jnp.mean((states.v[:, 0] - SPEED) ** 2 + states.v[:, 1] ** 2)
        turn = jnp.mean(3 - jnp.trace(trunk.rotation, axis1=1, axis2=2))
        spread = jnp.mean(((soles - trunk.position[:, None]) @ trunk.rotation - self.stance)[..., :2] ** 2)
        jerk = jnp.mean(jnp.diff(controls, axis=0) ** 2)
        wobble = jnp.mean(states.v[:, 3:6] ** 2)
        return speed + 200 * rhythm + 50 * height + 5 * turn + 10 * spread + jerk + 0.05 * wobble

    def is_down(self, q: jax.Array) -> jax.Array:
        """A robot that kneels or leans far over counts too: no short window would teach it to get up."""
        trunk = wl.Pose(q[..., :3], q[..., 3:7])
        clearance = trunk.position[..., 2] - self.ground_under(trunk.position)
        return (clearance < 0.45 * self.height) | (trunk.rotation[..., 2, 2] < np.cos(np.radians(30)))


def new_policy(task: Task, key: jax.Array) -> eqx.nn.MLP:
    """One that starts by standing nearly still."""
    inputs = jax.eval_shape(lambda key: task.observe(task.start(key), jnp.zeros(2)), key).size
    policy = eqx.nn.MLP(inputs, len(task.robot.actuators), 64, depth=2, activation=jax.nn.elu, key=key)
    return eqx.tree_at(lambda policy: policy.layers[-1], policy, optax.tree.scale(0.1, policy.layers[-1]))


def train(policy: eqx.nn.MLP, task: Task, updates: int, key: jax.Array) -> tuple[eqx.nn.MLP, np.ndarray]:
    optimiser = optax.adam(optax.cosine_decay_schedule(4e-3, updates, 0.02), b1=0.7, b2=0.95)

    def learn_from_window(policy: eqx.nn.MLP, state: wl.RigidBodyState, key: jax.Array) -> tuple:
        def loss(policy: eqx.nn.MLP) -> tuple:
            final, trajectory = task.run(policy, state, WINDOW, **SOFT_CONTACT)
            return task.cost(*trajectory), final

        (value, final), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(policy)
        gradient = optax.tree.scale(1 / (1 + optax.tree.norm(gradient)), gradient)
        luck, start, shove = jax.random.split(key, 3)
        final = final._replace(v=final.v + 0.1 * jax.random.normal(shove, final.v.shape))
        is_near_edge = jnp.abs(final.q[:2]).max() > SIDE / 2 - 2
        is_over = task.is_down(final.q) | is_near_edge | jax.random.bernoulli(luck, 0.05)
        return gradient, value, optax.tree.where(is_over, task.start(start), final)

    @eqx.filter_jit
    def update(policy: eqx.nn.MLP, moments: optax.OptState, states: wl.RigidBodyState, key: jax.Array) -> tuple:
        keys = jax.random.split(key, BATCH + 1)
        gradients, values, states = jax.vmap(lambda *args: learn_from_window(policy, *args))(states, keys[1:])
        changes, moments = optimiser.update(jax.tree.map(lambda x: x.mean(0), gradients), moments)
        return eqx.apply_updates(policy, changes), moments, states, keys[0], values.mean()

    moments, history = optimiser.init(eqx.filter(policy, eqx.is_array)), []
    states = jax.jit(jax.vmap(task.start))(jax.random.split(jax.random.fold_in(key, 0), BATCH))
    for _ in (progress := trange(updates, unit="update")):
        policy, moments, states, key, value = update(policy, moments, states, key)
        history.append(float(value))
        progress.set_postfix_str(f"cost {history[-1]:.3f}", refresh=False)
    return policy, np.array(history)


@eqx.filter_jit
def walk(policy: eqx.nn.MLP, task: Task, starts: wl.RigidBodyState) -> jax.Array:
    """(TRIALS, steps, nq) with the default contact law, at the file's time step."""
    run = lambda start: task.run(policy, start, round(TRIAL / DT), substeps=task.substeps)
    states, _ = jax.vmap(run)(starts).trajectory
    return states.q


def mujoco_model(path: Path, task: Task) -> mujoco.MjModel:
    """The file's robot, whose floor keeps its friction and takes the shape of the task's terrain."""
    spec = mujoco.MjSpec.from_file(str(path))
    scenery = spec.worldbody.geoms
    if len(scenery) != 1:
        raise ValueError(f"{path} needs a floor and no other scenery, but its world has {len(scenery)} geoms.")
    lowest, rise = task.heights.min(), np.ptp(task.heights)
    # MuJoCo's rows run along y, and its elevations from 0 to 1.
    elevations = (task.heights.T - lowest) / rise
    rows, columns = elevations.shape
    size = (SIDE / 2, SIDE / 2, rise, 1.0)
    spec.add_hfield(name="rough_ground", size=size, nrow=rows, ncol=columns, userdata=elevations.ravel())
    floor = scenery[0]
    floor.type, floor.hfieldname, floor.pos = mujoco.mjtGeom.mjGEOM_HFIELD, "rough_ground", (0, 0, lowest)
    spec.option.timestep = DT / task.substeps
    return spec.compile()


def walk_in_mujoco(policy: eqx.nn.MLP, task: Task, starts: wl.RigidBodyState, model: mujoco.MjModel) -> np.ndarray:
    """As `walk`. MuJoCo moves the robot, and the scan is still ours."""
    worlds = [mujoco.MjData(model) for _ in starts.q]
    for world, qpos, qvel in zip(worlds, np.asarray(task.robot.to_qpos(starts.q)), np.asarray(starts.v), strict=True):
        world.qpos, world.qvel = qpos, qvel

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, None))
    def act(qpos: jax.Array, qvel: jax.Array, time: jax.Array) -> jax.Array:
        return task.act(policy, wl.RigidBodyState(task.robot.from_qpos(qpos), qvel), time)

    visited = []
    for time in clock(round(TRIAL / DT)):
        controls = act(np.array([world.qpos for world in worlds]), np.array([world.qvel for world in worlds]), time)
        for world, control in zip(worlds, np.asarray(controls), strict=True):
            world.ctrl = control
            mujoco.mj_step(model, world, nstep=task.substeps)
        visited.append(np.array([world.qpos for world in worlds]))
    return np.asarray(task.robot.from_qpos(np.stack(visited, axis=1)))


def judge(task: Task, q: np.ndarray) -> Trials:
    q = np.asarray(q)
    if not np.isfinite(q).all():
        raise FloatingPointError("A trial did not stay finite.")
    has_fallen = np.cumsum(np.asarray(jax.jit(task.is_down)(q)), axis=1) > 0
    advance = np.diff(q[..., 0], prepend=q[:, :1, 0])
    uprightness = np.asarray(wl.Pose(q[..., :3], q[..., 3:7]).rotation)[..., 2, 2]
    tilt = np.degrees(np.arccos(np.minimum(uprightness[~has_fallen], 1)).mean())
    return Trials(q, np.where(has_fallen, 0, advance).sum(axis=1), has_fallen[:, -1], float(tilt))


def photograph(task: Task, configurations: np.ndarray) -> np.ndarray:
    """An RGB image of the robot at each of the configurations, by ray casting."""
    camera = wl.DepthCamera(1100, 300, fov=np.radians(42), far=30.0)
    middle = configurations[:, :3].mean(axis=0) - (0, 0, 0.1)
    viewpoint = camera.look_at(middle + np.array([0.0, -5.0, 1.6]), middle)

    @jax.jit
    def see(q: jax.Array) -> tuple[jax.Array, jax.Array]:
        world = wl.robot_scene(task.robot, q, task.terrain)
        hits = camera.cast(world, viewpoint)
        is_robot = jnp.asarray(world.link)[hits.mesh] >= 0
        colour = jnp.where(is_robot[..., None], jnp.array([0.2, 0.5, 0.9]), jnp.array([0.9, 0.8, 0.65]))
        light = 0.3 + 0.7 * jnp.clip(hits.normal @ jnp.array([0.5, -0.4, 0.76]), 0, 1)
        return hits.distance, jnp.where(hits.hit[..., None], light[..., None] * colour, 1.0)

    depths, images = (np.array(views) for views in zip(*map(see, configurations), strict=True))
    return np.take_along_axis(images, depths.argmin(axis=0)[None, ..., None], axis=0)[0]


def draw(task: Task, histories: dict[str, np.ndarray], results: dict[str, Trials], path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["curve", "distance"], ["strobe", "strobe"]])
    for label, history in histories.items():
        axes["curve"].semilogy(history, linewidth=0.6, label=label)
    axes["curve"].set(xlabel="update", ylabel="mean cost", title="Training")
    axes["curve"].legend()
    axes["distance"].boxplot(
        [trials.distance for trials in results.values()],
        tick_labels=[f"{label}\nfalls: {trials.has_fallen.sum()}" for label, trials in results.items()],
    )
    axes["distance"].set(ylabel="distance (m)", title=f"{TRIALS} trials of {TRIAL:g} s on a new terrain")
    axes["strobe"].imshow(photograph(task, results["trained"].q[0, round(1 / DT) :: round(0.9 / DT)][:5]))
    axes["strobe"].set(title="The first trial, every 0.9 s", xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--mjcf",
        type=Path,
        default=Path(__file__).with_name("quadruped.xml"),
        help="a quadruped with servos on a floor, which stands facing +x in its first keyframe (default: our own)",
    )
    parser.add_argument("--quick", action="store_true", help="train briefly, and only with the scan")
    parser.add_argument("--output", type=Path, default=Path("walk_on_terrain.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the first trial in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    seen, unseen = random_heights(0), random_heights(1)
    try:
        robot = wl.Robot.from_mjcf(args.mjcf)
        test, blind_test = Task(robot, unseen), Task(robot, unseen, is_blind=True)
        model = mujoco_model(args.mjcf, test)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    policy_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    updates, untrained, histories = 400 if args.quick else 1800, new_policy(test, policy_key), {}
    policy, histories["trained"] = train(untrained, Task(robot, seen), updates, train_key)
    starts = jax.jit(jax.vmap(test.start))(jax.random.split(test_key, TRIALS))
    walks = {
        "untrained": walk(untrained, test, starts),
        "trained": walk(policy, test, starts),
        "in MuJoCo": walk_in_mujoco(policy, test, starts, model),
        "scan blanked": walk(policy, blind_test, starts),
    }
    if not args.quick:
        blind, histories["trained blind"] = train(untrained, Task(robot, seen, is_blind=True), updates, train_key)
        walks["trained blind"] = walk(blind, blind_test, starts)

    results, metrics = {label: judge(test, q) for label, q in walks.items()}, {}
    print(f"{robot.name!r} aims to cover {SPEED * TRIAL:g} m in {TRIAL:g} s, from {TRIALS} starts on a new terrain:")
    for label, trials in results.items():
        distance, falls = float(trials.distance.mean()), int(trials.has_fallen.sum())
        metrics[label] = {"distance_m": distance, "falls": falls}
        print(f"  {label:<14}{distance:5.2f} m on average, falls: {falls:2}, mean tilt: {trials.tilt:.1f} degrees")
    draw(test, histories, results, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        q = results["trained"].q[0]
        scans = jax.vmap(lambda q: SCAN.cast(test.terrain, wl.Pose(q[:3], q[3:7])))(q)
        wl.view(robot, q, DT, test.terrain, path=args.view or None, points=scans)
    return metrics


if __name__ == "__main__":
    main()
