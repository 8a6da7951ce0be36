"""Trains an arm to push a box to a goal, by backpropagation through contact.

The policy sees the box, the goal and the tip of a rod on the arm, and moves the tip's target over the table. Inverse
kinematics turns that into the targets of a PD drive. The rod starts on any side of the box, which is turned at random.
Each update differentiates a short window on a soft contact law. New goals are then tried with the default law.

    python examples/push_box.py
    python examples/push_box.py --urdf panda.urdf --link panda_link8
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from tqdm import trange

import warplayers as wl

DT, BATCH = 0.1, 16  # The policy's period in seconds, and the runs in an update.
WINDOW, EPISODE = 10, 50  # Of a gradient and of a trial, in periods of the policy.
TOP_SPEED = 0.3  # Of the rod's target along each axis, in m/s.
BOX_SIZE, BOX_MASS, FRICTION = np.array([0.1, 0.1, 0.06]), 0.5, 0.4
ROD_RADIUS, ROD_LENGTH, TIP_HEIGHT = 0.015, 0.15, 0.025
MIDDLE, DOWN = np.array([0.5, 0.0]), np.array([0.0, 1.0, 0.0, 0.0])  # Of the workspace, and the rod's orientation.
WORKSPACE = 0.25  # How far the rod may go from the middle along each axis, in metres.
TOLERANCE = 0.02  # The miss that counts as a success, in metres.
SOFT_CONTACT = {"ground": wl.Ground(smoothing=0.005, slip=0.02), "contact_stiffness": 2e3, "substeps": 4}
DEFAULT_CONTACT = {"ground": True, "substeps": 25}


class World(NamedTuple):
    state: wl.RigidBodyState
    tip_target: jax.Array  # (2,) on the table.
    goal: jax.Array  # (2,) for the box's centre.


def add_rod_and_box(arm: wl.Robot, link: str) -> wl.Robot:
    """The rod lies along the link's z axis. It is all of the arm that collides."""
    shaft = wl.Collider("capsule", (ROD_RADIUS, ROD_LENGTH), position=(0, 0, ROD_LENGTH / 2), friction=FRICTION)
    rod = wl.Robot([wl.Link("rod", colliders=[shaft])], sites=[wl.Site("tip", "rod", position=(0, 0, ROD_LENGTH))])
    inertia = BOX_MASS / 12 * (np.sum(BOX_SIZE**2) - BOX_SIZE**2)
    solid = wl.Collider("box", BOX_SIZE, friction=FRICTION)
    box = wl.Robot(
        [wl.Link("box", mass=BOX_MASS, inertia=inertia, colliders=[solid])], [wl.Joint("box", "floating", None, "box")]
    )
    links = [dataclasses.replace(each, colliders=(), gravity_compensation=1.0) for each in arm.links]
    return arm.replace(links=links).attach(rod, link).attach(box)


def direction(angle: jax.Array) -> jax.Array:
    return jnp.array([jnp.cos(angle), jnp.sin(angle)])


def soft_norm(vectors: jax.Array, rounding: float) -> jax.Array:
    return jnp.sqrt(jnp.sum(vectors**2, axis=-1) + rounding**2)


class Task:
    """The simulation, and what a policy sees of it and pays for."""

    def __init__(self, arm: wl.Robot, link: str):
        if arm.nq != len(arm.joint_names):
            raise ValueError(f"every joint of an arm has one coordinate, but {arm.name!r} has others.")
        self.robot = add_rod_and_box(arm, link)
        self.arm = self.robot.lock_joints(["box"])
        middle = np.clip([arm.lower_limits, arm.upper_limits], -np.pi, np.pi).mean(axis=0)
        ready = wl.inverse_kinematics(
            self.arm, "tip", np.append(MIDDLE, TIP_HEIGHT), DOWN, rest=middle, rest_weight=1e-3
        )
        if ready.position_error > 0.005 or ready.rotation_error > 0.05:
            raise ValueError(f"{arm.name!r} cannot point the z axis of {link!r} down at {MIDDLE} m on the table.")
        self.ready = np.asarray(ready.q)
        inertia = np.diag(wl.mass_matrix(self.arm, self.ready, armature=True))
        self.kp = dict(zip(arm.joint_names, 2000 * np.maximum(inertia, 0.1).astype(float), strict=True))
        self.kd = {joint: gain / 25 for joint, gain in self.kp.items()}

    def reach(self, tip: jax.Array) -> jax.Array:
        position = jnp.append(tip, TIP_HEIGHT)
        return wl.inverse_kinematics(self.arm, "tip", position, DOWN, initial=self.ready, restarts=0).q

    def start(self, key: jax.Array) -> World:
        place_key, length_key, angle_key = jax.random.split(key, 3)
        yaw, to_tip, to_goal = jax.random.uniform(angle_key, (3,), maxval=2 * np.pi)
        push = jax.random.uniform(length_key, minval=0.08, maxval=0.2) * direction(to_goal)
        box = MIDDLE - push / 2 + jax.random.uniform(place_key, (2,), minval=-0.03, maxval=0.03)
        tip = box + 0.11 * direction(to_tip)
        pose = jnp.array([*box, BOX_SIZE[2] / 2, 0, 0, jnp.sin(yaw / 2), jnp.cos(yaw / 2)])
        state = wl.RigidBodyState(jnp.concatenate([self.reach(tip), pose]), jnp.zeros(self.robot.nv))
        return World(state, tip, box + push)

    def locate(self, q: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The tip's place on the table, the box's place, and its yaw."""
        tip, box = wl.forward_kinematics(self.robot, q, "tip"), wl.forward_kinematics(self.robot, q, "box")
        return tip.position[:2], box.position[:2], jnp.arctan2(box.rotation[1, 0], box.rotation[0, 0])

    def act(self, policy: eqx.nn.MLP, world: World) -> jax.Array:
        """The velocity of the tip's target. The policy's axes point outwards from the box, and round it."""
        tip, box, yaw = self.locate(world.state.q)
        radius, remaining = soft_norm(tip - box, 0.005), soft_norm(world.goal - box, 0.005)
        bearing = jnp.arctan2(tip[1] - box[1], tip[0] - box[0])
        axes = jnp.stack([direction(bearing), direction(bearing + np.pi / 2)])
        to_goal, lag = axes @ (world.goal - box) / (remaining + 0.02), 20 * axes @ (world.tip_target - tip)
        face = 0.5 * direction(4 * (yaw - bearing))  # A square looks the same after each quarter turn.
        lengths = jnp.array([10 * remaining, 30 * (radius - 0.08)])

        def decide(mirror: np.ndarray) -> jax.Array:
            return mirror * policy(jnp.concatenate([mirror * to_goal, lengths, mirror * face, mirror * lag]))

        # A mirrored scene gets the mirrored action. Otherwise the policy tends to circle one way, whatever the goal.
        return TOP_SPEED * jnp.tanh((decide(np.array([1, 1])) + decide(np.array([1, -1]))) / 2) @ axes

    def run(self, policy: eqx.nn.MLP, world: World, steps: int, **physics) -> wl.Rollout:
        """Its trajectory holds each step's configuration and action."""

        def step(world: World, velocity: jax.Array) -> World:
            tip_target = jnp.clip(world.tip_target + DT * velocity, MIDDLE - WORKSPACE, MIDDLE + WORKSPACE)
            target = jnp.asarray(self.robot.neutral).at[: self.arm.nq].set(self.reach(tip_target))
            state = wl.rigid_body_step(self.robot, world.state, dt=DT, target=target, kp=self.kp, kd=self.kd, **physics)
            return World(state, tip_target, world.goal)

        act = lambda world: self.act(policy, world)
        record = lambda world, velocity: (world.state.q, velocity)
        return wl.rollout(step, world, policy=act, length=steps, record=record, checkpoint=False)

    def cost(self, q: jax.Array, velocities: jax.Array, goal: jax.Array) -> jax.Array:
        tip, box, _ = jax.vmap(self.locate)(q)
        miss = soft_norm(goal - box, 0.005)
        # Until the rod touches the box, the miss has no gradient. So while the box is far from the goal, the rod also
        # pays for being on the wrong side of it, and for straying from an orbit that closes in on the right side.
        radius = soft_norm(tip - box, 0.005)
        wrongness = 1 + jnp.sum((tip - box) * (goal - box), axis=-1) / (radius * miss)
        orbit = 0.06 + 0.05 * jnp.tanh(8 * wrongness)
        guidance = jnp.minimum(miss / 0.05, 1) * (wrongness + 600 * (radius - orbit) ** 2)
        return jnp.mean(30 * miss + guidance) + 2 * jnp.mean(jnp.diff(velocities, axis=0) ** 2)


def train(policy: eqx.nn.MLP, task: Task, updates: int, key: jax.Array) -> tuple[eqx.nn.MLP, np.ndarray]:
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, updates, 0.02), b1=0.7, b2=0.95)

    def learn_from_window(policy: eqx.nn.MLP, world: World, key: jax.Array) -> tuple:
        def loss(policy: eqx.nn.MLP) -> tuple:
            final, trajectory = task.run(policy, world, WINDOW, **SOFT_CONTACT)
            return task.cost(*trajectory, world.goal), final

        (value, final), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(policy)
        # A push that slips off a corner has a huge gradient, which must not outvote the other runs.
        gradient = optax.tree.scale(1 / (1 + optax.tree.norm(gradient)), gradient)
        luck, start = jax.random.split(key)
        is_lost = jnp.abs(task.locate(final.state.q)[1] - MIDDLE).max() > WORKSPACE - 0.05
        is_over = is_lost | jax.random.bernoulli(luck, 0.3)
        return gradient, value, optax.tree.where(is_over, task.start(start), final)

    @eqx.filter_jit
    def update(policy: eqx.nn.MLP, moments: optax.OptState, worlds: World, key: jax.Array) -> tuple:
        keys = jax.random.split(key, BATCH + 1)
        gradients, values, worlds = jax.vmap(lambda *args: learn_from_window(policy, *args))(worlds, keys[1:])
        changes, moments = optimiser.update(jax.tree.map(lambda x: x.mean(0), gradients), moments)
        return eqx.apply_updates(policy, changes), moments, worlds, keys[0], values.mean()

    moments, history = optimiser.init(eqx.filter(policy, eqx.is_array)), []
    worlds = jax.jit(jax.vmap(task.start))(jax.random.split(jax.random.fold_in(key, 0), BATCH))
    for _ in (progress := trange(updates, unit="update")):
        policy, moments, worlds, key, value = update(policy, moments, worlds, key)
        history.append(float(value))
        progress.set_postfix_str(f"cost {history[-1]:.3f}", refresh=False)
    return policy, np.array(history)


@eqx.filter_jit
def trial(policy: eqx.nn.MLP, task: Task, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each key: the configurations of a new episode from its start, and its goal."""

    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        world = task.start(key)
        q, _ = task.run(policy, world, EPISODE, **DEFAULT_CONTACT).trajectory
        return jnp.vstack([world.state.q, q]), world.goal

    return jax.vmap(one)(keys)


def draw_box(axes: Axes, place: np.ndarray, yaw: float, **style: object) -> None:
    corner, (length, width) = place - BOX_SIZE[:2] / 2, BOX_SIZE[:2]
    axes.add_patch(Rectangle(corner, length, width, angle=np.degrees(yaw), rotation_point="center", **style))


def draw(task: Task, history: np.ndarray, q: np.ndarray, goals: np.ndarray, misses: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(15, 6), layout="constrained")
    figure.supxlabel("The first four trials from above: the rod's path from its dot in blue, and the goal in green")
    axes = figure.subplot_mosaic(
        "raabb;r0123", per_subplot_kw={"r": {"projection": "3d"}}, width_ratios=[1.6, 1, 1, 1, 1]
    )
    wl.plot_robot(task.robot, q[0, -1], ax=axes["r"], colliders=True).set_title("The end of the first trial")
    axes["a"].plot(history, linewidth=0.8)
    axes["a"].set(xlabel="update", ylabel="mean cost", title="Training")
    axes["b"].plot(DT * np.arange(misses.shape[1]), 100 * misses.T, color="C0", alpha=0.2, linewidth=0.8)
    axes["b"].set(xlabel="time (s)", ylabel="from the box to the goal (cm)", title="New goals", ylim=0)
    tips, boxes, yaws = map(np.asarray, jax.jit(jax.vmap(jax.vmap(task.locate)))(q[:4]))
    low, high = MIDDLE - WORKSPACE, MIDDLE + WORKSPACE
    for index, (tip, box, yaw) in enumerate(zip(tips, boxes, yaws, strict=True)):
        table = axes[str(index)]
        draw_box(table, box[0], yaw[0], fill=False, color="grey", linestyle="--")
        draw_box(table, box[-1], yaw[-1], color="C1", alpha=0.5)
        table.add_patch(Circle(goals[index], TOLERANCE, color="C2"))
        table.plot(*box.T, color="C1")
        table.plot(*tip.T, color="C0", marker="o", markevery=[0])
        table.set(aspect="equal", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="the file of an arm with about 1 m of reach (default: the sample)")
    parser.add_argument("--link", default="tool", help="the link that holds the rod along its z axis (default: tool)")
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--output", type=Path, default=Path("push_box.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show four trials in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        arm = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("arm")
        task = Task(arm, args.link)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    policy_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    untrained = eqx.nn.MLP(8, 2, 64, depth=2, activation=jax.nn.elu, key=policy_key)
    policy, history = train(untrained, task, 120 if args.quick else 800, train_key)
    test_keys = jax.random.split(test_key, 32 if args.quick else 256)

    metrics = {}
    print(f"{arm.name!r} has {EPISODE * DT:g} s to push the box to each of {len(test_keys)} new goals:")
    for label, candidate in {"untrained": untrained, "trained": policy}.items():
        q, goals = map(np.asarray, trial(candidate, task, test_keys))
        misses = np.linalg.norm(q[..., task.robot.q_slice("box")][..., :2] - goals[:, None], axis=-1)
        median, share = float(np.median(misses[:, -1])), float(np.mean(misses[:, -1] < TOLERANCE))
        metrics |= {f"{label}_miss_m": median, f"{label}_success": share}
        print(f"  {label:<10}{share:6.1%} end within {100 * TOLERANCE:g} cm; the median miss is {100 * median:.1f} cm")
    draw(task, history, q, goals, misses, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        targets = np.pad(goals[:4], ((0, 0), (0, 1)), constant_values=BOX_SIZE[2])[:, None, None]
        with_shapes = task.robot.replace(links=[*arm.links, *task.robot.links[len(arm.links) :]])
        wl.view(with_shapes, q[:4], DT, path=args.view or None, targets=targets)
    return metrics


if __name__ == "__main__":
    main()
