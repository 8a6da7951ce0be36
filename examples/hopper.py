"""Trains a one-legged hopper to move forward, by backpropagation through contact.

The policy sees the state and a clock, and sets the targets of a PD drive on the joints that have motors.
Gradients through many impacts explode, so each update differentiates a short window, and clips each run's gradient on
its own. The runs go on from one window to the next after a small shove, and start again once they fall.

    python examples/hopper.py
    python examples/hopper.py --mjcf half_cheetah.xml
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
from tqdm import trange

import warplayers as wl
from warplayers.equinox import ForwardKinematics, RigidBodyStep

DT, BATCH = 0.02, 16
PERIOD, WINDOW = 20, 40  # Of a hop and of a gradient, in steps. Each window starts the clock again.
SPEED, LIFT = 1.0, 0.1  # To aim for, in m/s and m.
TRIAL = 10.0  # In seconds.


def clock(steps: int) -> np.ndarray:
    phase = 2 * np.pi * np.arange(steps) / PERIOD
    return np.column_stack([np.sin(phase), np.cos(phase)])


class Task:
    """The simulation, and what a policy sees of it and pays for."""

    def __init__(self, robot: wl.Robot):
        gains = {motor.joint: abs(motor.gear) for motor in robot.motors}
        self.robot, self.driven = robot, np.array([robot.q_slice(joint).start for joint in gains])
        # On soft ground, where friction sets in gently, a gradient says more about what a larger change would do.
        self.physics = RigidBodyStep(
            robot,
            DT,
            kp=gains,
            kd={joint: gain / 40 for joint, gain in gains.items()},
            ground=wl.Ground(smoothing=0.01, slip=0.1),
            contact_stiffness=3e4,
        )
        # The first of these links is the torso.
        self.kinematics = ForwardKinematics(robot, [link.name for link in robot.links if link.mass > 0])
        self.standing = np.asarray(self.kinematics(robot.neutral).position)
        self.height = self.standing[0, 2]

    def start(self, key: jax.Array) -> wl.RigidBodyState:
        return wl.RigidBodyState(jnp.asarray(self.robot.neutral), 0.3 * jax.random.normal(key, (self.robot.nv,)))

    def observe(self, state: wl.RigidBodyState, time: jax.Array) -> jax.Array:
        pose = self.kinematics(state.q)
        rise, tilt = pose.position[0, 2:] - self.height, pose.rotation[0, 2, :2]
        return jnp.concatenate([5 * rise, 2 * tilt, 2 * state.q[self.driven], state.v / 4, time])

    def run(self, policy: eqx.nn.MLP, state: wl.RigidBodyState, steps: int) -> wl.Rollout:
        """Its trajectory holds each step's configuration, poses and action."""

        def step(state: wl.RigidBodyState, action: jax.Array) -> wl.RigidBodyState:
            return self.physics(state, target=jnp.asarray(self.robot.neutral).at[self.driven].add(action))

        act = lambda state, time: jnp.tanh(policy(self.observe(state, time)))
        record = lambda state, action: (state.q, self.kinematics(state.q), action)
        return wl.rollout(step, state, clock(steps), policy=act, record=record, checkpoint=False)

    def cost(self, poses: wl.Pose, actions: jax.Array) -> jax.Array:
        x, _, z = jnp.unstack(poses.position - self.standing, axis=-1)
        speed = (x[-1, 0] - x[-1 - PERIOD, 0]) / (DT * PERIOD)  # Over the window's last hop.
        # All links rise with the clock, and the high ones crouch in between.
        rhythm = z - LIFT * np.maximum(clock(WINDOW)[:, :1], -self.standing[:, 2] / self.height)
        # Without the first term, the cheapest way to gain speed within one window is to dive.
        posture = 30 * jnp.mean((x[:, -1] - x[:, 0]) ** 2) + 20 * jnp.mean(1 - poses.rotation[:, 0, 2, 2])
        return (speed - SPEED) ** 2 + 100 * jnp.mean(rhythm**2) + posture + jnp.mean(jnp.diff(actions, axis=0) ** 2)

    def has_fallen(self, poses: wl.Pose) -> jax.Array:
        return (poses.position[..., 0, 2] < 0.55 * self.height) | (poses.rotation[..., 0, 2, 2] < 0.5)


def train(policy: eqx.nn.MLP, task: Task, updates: int, key: jax.Array) -> tuple[eqx.nn.MLP, np.ndarray]:
    optimiser = optax.adam(optax.cosine_decay_schedule(6e-3, updates, 0.02), b1=0.7, b2=0.95)

    def learn_from_window(policy: eqx.nn.MLP, state: wl.RigidBodyState, key: jax.Array) -> tuple:
        def loss(policy: eqx.nn.MLP) -> tuple:
            final, (_, poses, actions) = task.run(policy, state, WINDOW)
            return task.cost(poses, actions), final

        (value, final), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(policy)
        gradient = optax.tree.scale(1 / (1 + optax.tree.norm(gradient)), gradient)
        luck, start, shove = jax.random.split(key, 3)
        final = final._replace(v=final.v + 0.2 * jax.random.normal(shove, final.v.shape))
        is_over = task.has_fallen(task.kinematics(final.q)) | jax.random.bernoulli(luck, 0.1)
        return gradient, value, optax.tree.where(is_over, task.start(start), final)

    @eqx.filter_jit
    def update(policy: eqx.nn.MLP, moments: optax.OptState, states: wl.RigidBodyState, key: jax.Array) -> tuple:
        keys = jax.random.split(key, BATCH + 1)
        gradients, values, states = jax.vmap(lambda *args: learn_from_window(policy, *args))(states, keys[1:])
        changes, moments = optimiser.update(jax.tree.map(lambda x: x.mean(0), gradients), moments)
        return eqx.apply_updates(policy, changes), moments, states, keys[0], values.mean()

    moments, history = optimiser.init(eqx.filter(policy, eqx.is_array)), []
    states = jax.vmap(task.start)(jax.random.split(jax.random.fold_in(key, 0), BATCH))
    for _ in (progress := trange(updates, unit="update")):
        policy, moments, states, key, value = update(policy, moments, states, key)
        history.append(float(value))
        progress.set_postfix_str(f"cost {history[-1]:.3f}", refresh=False)
    return policy, np.array(history)


@eqx.filter_jit
def trial(policy: eqx.nn.MLP, task: Task, key: jax.Array) -> tuple[jax.Array, wl.Pose, jax.Array, jax.Array]:
    """For 32 fresh starts and each step: q, the poses, the distance before any fall, and whether there was one."""

    def one(key: jax.Array) -> tuple[jax.Array, wl.Pose, jax.Array, jax.Array]:
        q, poses, _ = task.run(policy, task.start(key), round(TRIAL / DT)).trajectory
        fallen, x = jnp.cumsum(task.has_fallen(poses)) > 0, poses.position[:, 0, 0]
        return q, poses, jnp.cumsum(jnp.where(fallen, 0, jnp.diff(x, prepend=x[0]))), fallen

    return jax.vmap(one)(jax.random.split(key, 32))


def draw(robot: wl.Robot, history: np.ndarray, poses: wl.Pose, distance: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["curve", "distance"], ["strobe", "strobe"]])
    axes["curve"].semilogy(history, linewidth=0.8)
    axes["curve"].set(xlabel="update", ylabel="mean cost", title="Training")
    axes["distance"].plot(DT * np.arange(distance.shape[1]), distance.T, color="C0", alpha=0.4, linewidth=0.8)
    axes["distance"].set(xlabel="time (s)", ylabel="distance (m)", title="Fresh starts")
    frames = jax.tree.map(lambda x: x[0, : round(5 / DT) : 13], (poses.position, np.asarray(poses.rotation)))
    links = [link for link in robot.links if link.mass > 0]
    for link, positions, rotations in zip(links, *(x.swapaxes(0, 1) for x in frames), strict=True):
        for shape in (shape for shape in link.colliders if shape.shape == "capsule"):
            half = np.asarray(wl.Pose(shape.position, np.array(shape.quaternion)).rotation)[:, 2] * shape.size[1] / 2
            x, _, z = (positions[:, None] + (shape.position + np.array([half, -half])) @ rotations.mT).T
            axes["strobe"].set_prop_cycle(color=["tab:blue", "tab:orange"])
            axes["strobe"].plot(x, z, linewidth=4, solid_capstyle="round", alpha=0.8)
    axes["strobe"].axhline(0, color="black", linewidth=0.8)
    axes["strobe"].set(aspect="equal", xlabel="x (m)", title="The first five seconds")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mjcf", type=Path, help="a walker with motors, facing +x (default: the sample hopper)")
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--output", type=Path, default=Path("hopper.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show four runs in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_mjcf(args.mjcf) if args.mjcf else wl.Robot.sample("hopper")
        if not robot.motors:
            parser.error(f"{robot.name!r} has no motors.")
        task = Task(robot)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    policy_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    inputs = jax.eval_shape(lambda key: task.observe(task.start(key), jnp.zeros(2)), test_key).size
    policy = eqx.nn.MLP(inputs, len(task.driven), 32, depth=2, activation=jax.nn.elu, key=policy_key)
    before = float(np.asarray(trial(policy, task, test_key)[2])[:, -1].mean())
    policy, history = train(policy, task, 800 if args.quick else 3000, train_key)
    q, poses, distance, fallen = jax.tree.map(np.asarray, trial(policy, task, test_key))

    metrics = {
        "before_m": before,
        "distance_m": float(distance[:, -1].mean()),
        "upright": float(1 - fallen[:, -1].mean()),
    }
    print(
        f"In {TRIAL:g} s from {len(distance)} fresh starts, {robot.name!r} covers {metrics['distance_m']:.1f} m "
        f"on average ({before:.1f} m untrained), and {metrics['upright']:.0%} of the runs never fall."
    )
    draw(robot, history, poses, distance, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(robot, q[:4], DT, path=args.view or None)
    return metrics


if __name__ == "__main__":
    main()
