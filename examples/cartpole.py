"""Trains a policy to swing a pole up and balance it, by backpropagation through the physics step.

There is no reward to estimate and nothing to explore: the gradient of the cost flows back through every step of each
rollout, and into the network. The horizon and the cost suit a pole of roughly half a metre.

    python examples/cartpole.py
    python examples/cartpole.py --urdf my_cartpole.urdf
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
from warplayers.equinox import RigidBodyStep

# Gradients of a falling pole grow exponentially, so training looks less than a second ahead.
DT, HORIZON, BATCH = 0.025, 32, 16


class Controller(eqx.Module):
    """Maps the cart's position, the pole's angle and their rates to a push on the cart."""

    network: eqx.nn.MLP
    force: float = eqx.field(static=True)

    def __call__(self, state: wl.RigidBodyState) -> jax.Array:
        (x, angle), (speed, spin) = state
        push = self.network(jnp.array([x, jnp.sin(angle), jnp.cos(angle), speed / 2, spin / 5]))
        return jnp.array([self.force * jnp.tanh(push), 0.0])


def cost(state: wl.RigidBodyState, topple: float) -> jax.Array:
    """`topple` is the pole's angular acceleration when it is level."""
    (x, angle), (speed, spin) = state
    # Zero if the pole would just coast up to the top. It makes a swing pay within the horizon.
    energy = spin**2 / (4 * topple) + (jnp.cos(angle) - 1) / 2
    return jnp.sqrt(1.02 - jnp.cos(angle)) + 2 * energy**2 + 0.1 * (x + speed / 2) ** 2 + 0.002 * spin**2


def training_states(key: jax.Array) -> wl.RigidBodyState:
    """At every angle, but most often near the top, where the policy must be exact."""
    x, lean, speed, spin = jax.random.uniform(key, (4, BATCH), minval=-1, maxval=1)
    return wl.RigidBodyState(
        jnp.column_stack([x, np.pi * lean**3]), jnp.column_stack([speed, (4 * lean**2 + 0.5) * spin])
    )


def hanging_states(key: jax.Array) -> wl.RigidBodyState:
    q, v = jax.random.uniform(key, (2, 256, 2), minval=-0.4, maxval=0.4)
    return wl.RigidBodyState(q + np.array([0, np.pi]), v)


def train(policy: Controller, step: RigidBodyStep, updates: int, key: jax.Array) -> tuple[Controller, np.ndarray]:
    adam = optax.adam(optax.cosine_decay_schedule(1e-2, updates), b2=0.99)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), adam)
    topple = float(wl.forward_dynamics(step.robot, [0, np.pi / 2], [0, 0], [0, 0])[1])

    def loss(policy: Controller, states: wl.RigidBodyState) -> jax.Array:
        record = lambda state, _: cost(state, topple)
        run = lambda state: wl.rollout(step, state, policy=policy, length=HORIZON, record=record, checkpoint=False)
        return jax.vmap(run)(states).trajectory.mean()

    @eqx.filter_jit
    def update(policy: Controller, moments: optax.OptState, key: jax.Array) -> tuple:
        key, draw = jax.random.split(key)
        value, gradients = eqx.filter_value_and_grad(loss)(policy, training_states(draw))
        changes, moments = optimiser.update(gradients, moments)
        return eqx.apply_updates(policy, changes), moments, key, value

    moments, history = optimiser.init(eqx.filter(policy, eqx.is_array)), []
    for _ in (progress := trange(updates, unit="update")):
        policy, moments, key, value = update(policy, moments, key)
        history.append(float(value))
        progress.set_postfix_str(f"cost {history[-1]:.3f}", refresh=False)
    return policy, np.array(history)


@eqx.filter_jit
def from_hanging(policy: Controller, step: RigidBodyStep, key: jax.Array) -> jax.Array:
    """The configurations (256, steps, 2) of five seconds from starts with the pole down."""
    run = lambda state: wl.rollout(step, state, policy=policy, length=round(5 / DT), checkpoint=False).trajectory.q
    return jax.vmap(run)(hanging_states(key))


def share_balanced(q: np.ndarray) -> float:
    """Of the runs, those whose pole is within 10 degrees of upright for all of the last second."""
    return float(np.mean(np.cos(q[:, -round(1 / DT) :, 1]).min(axis=1) > np.cos(np.radians(10))))


def draw(history: np.ndarray, q: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    curve, heights, strobe = figure.subplots(1, 3)
    curve.plot(history, linewidth=0.8)
    curve.set(xlabel="update", ylabel="mean cost", title="Training")
    heights.plot(DT * np.arange(1, q.shape[1] + 1), np.cos(q[:24, :, 1]).T, color="C0", alpha=0.4, linewidth=0.8)
    heights.set(xlabel="time (s)", ylabel="cosine of the angle", title="Fresh starts")
    frames = q[0, : round(2 / DT) : 2]
    for (x, angle), shade in zip(frames, np.linspace(0.1, 1, len(frames)), strict=True):
        strobe.plot([x, x + 0.6 * np.sin(angle)], [0, 0.6 * np.cos(angle)], color="C1", alpha=shade)
    strobe.axhline(0, color="black", linewidth=0.8)
    strobe.set(aspect="equal", xlabel="x (m)", title="The first two seconds")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="a slide and then a hinge that is upright at 0 (default: the sample)")
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--output", type=Path, default=Path("cartpole.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show six runs in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        robot = wl.Robot.from_urdf(args.urdf) if args.urdf else wl.Robot.sample("cartpole")
        step = RigidBodyStep(robot, DT)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if robot.nq != 2:
        parser.error(f"a cart-pole has two joints, but {robot.name!r} has {robot.nq} coordinates.")

    policy_key, train_key, test_key = jax.random.split(jax.random.key(0), 3)
    force = 16.0 * sum(link.mass for link in robot.links)  # About 1.6 times the weight.
    policy = Controller(eqx.nn.MLP(5, "scalar", 32, depth=2, activation=jnp.tanh, key=policy_key), force)
    before = share_balanced(np.asarray(from_hanging(policy, step, test_key)))
    policy, history = train(policy, step, 1200 if args.quick else 3000, train_key)
    q = np.asarray(from_hanging(policy, step, test_key))

    metrics = {"balanced_before": before, "balanced": share_balanced(q)}
    print(f"Swung up and balanced from {metrics['balanced']:.0%} of {len(q)} fresh starts ({before:.0%} untrained).")
    draw(history, q, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(robot, q[:6], DT, path=args.view or None)
    return metrics


if __name__ == "__main__":
    main()
