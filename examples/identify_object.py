"""Identifies a box's mass and friction from a noisy recording of one push, which MuJoCo simulates.

A finger on a rail shoves the box off its centre, so that it slides, turns and coasts to rest. A camera tracks the box,
and a load cell reads the force on the finger. The motion alone says little about the mass, and the steady force only
gives mass times friction. Levenberg-Marquardt fits both, with a Jacobian from forward mode through the whole push.
MuJoCo's box skips a little as it slides, so no fit gets down to the sensors' noise, and a few percent of error remain.

    python examples/identify_object.py
    python examples/identify_object.py --mass 0.8 --friction 0.45
"""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optimistix as optx
from matplotlib.figure import Figure

import warplayers as wl

DT, SUBSTEPS, SAMPLES = 0.02, 10, 60  # The sensors' period in seconds, the steps in it, and the recording's length.
STROKE, PUSH_TIME = 0.3, 0.6  # In m and s.
SCENE = """
<mujoco>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic"/>
  <worldbody>
    <!-- A contact takes the greater friction, unless one geom has priority. -->
    <geom type="plane" size="0 0 1" friction="0"/>
    <body name="finger" pos="-0.095 0.008 0.02">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom size="0.015" mass="0.3" friction="0.3" priority="1"/>
    </body>
    <body name="box" pos="0 0 0.025">
      <freejoint/>
      <geom type="box" size="0.08 0.1 0.025" mass="{mass}" friction="{friction}"/>
    </body>
  </worldbody>
  <actuator><position joint="rail" kp="2000" kv="60"/></actuator>
</mujoco>
"""


class Box(NamedTuple):
    mass: float  # In kg.
    friction: float  # Against the table.


class Recording(NamedTuple):
    position: jax.Array  # (SAMPLES, 2) of the box on the table, in m.
    heading: jax.Array  # (SAMPLES,) in rad.
    force: jax.Array  # (SAMPLES,) with which the finger pushes, as its mean over a period, in N.


GUESS = Box(mass=1.0, friction=0.5)
HIDDEN = [Box(0.4, 0.25), Box(2.5, 0.15), Box(1.7, 0.7)]
NOISE = Recording(position=0.001, heading=0.01, force=0.2)


def scene_of(box: Box) -> str:
    return SCENE.format(timestep=DT / SUBSTEPS, **box._asdict())


def finger_targets() -> np.ndarray:
    """(SAMPLES, 1) a stroke that gains speed and stops dead, so that the box goes on alone."""
    progress = np.minimum(DT * np.arange(1, SAMPLES + 1) / PUSH_TIME, 1)
    return STROKE * progress[:, None] ** 2


def read_sensors(q: jax.Array, force: jax.Array) -> Recording:
    box = wl.Pose(q[:, 1:4], q[:, 4:8])
    return Recording(box.position[:, :2], jnp.arctan2(box.rotation[:, 1, 0], box.rotation[:, 0, 0]), force)


def record_in_mujoco(robot: wl.Robot, box: Box, generator: np.random.Generator) -> Recording:
    model = mujoco.MjModel.from_xml_string(scene_of(box))
    world = mujoco.MjData(model)
    qpos, force = np.zeros((SAMPLES, model.nq)), np.zeros(SAMPLES)
    for sample, target in enumerate(finger_targets()):
        world.ctrl = target
        for _ in range(SUBSTEPS):
            mujoco.mj_step(model, world)
            force[sample] -= world.qfrc_constraint[0] / SUBSTEPS
        qpos[sample] = world.qpos
    exact = read_sensors(robot.from_qpos(qpos), force)
    return jax.tree.map(lambda x, noise: np.asarray(x) + noise * generator.standard_normal(x.shape), exact, NOISE)


@jax.jit
def push(robot: wl.Robot, box: Box) -> tuple[jax.Array, wl.Contacts]:
    """The configuration and the contact forces at each sample."""
    finger_link, box_link = robot.links
    physics = {
        "mass": jnp.array([finger_link.mass, box.mass]),
        "inertia": jnp.array([finger_link.inertia, box.mass / box_link.mass * np.asarray(box_link.inertia)]),
        "friction": jnp.array([finger_link.colliders[0].friction, box.friction]),
    }

    def step(state: wl.RigidBodyState, target: jax.Array) -> tuple[wl.RigidBodyState, wl.Contacts]:
        return wl.rigid_body_step(robot, state, control=target, substeps=SUBSTEPS, with_contacts=True, **physics)

    at_rest = wl.RigidBodyState(jnp.asarray(robot.neutral), jnp.zeros(robot.nv))
    states, contacts = wl.rollout(step, at_rest, finger_targets(), has_aux=True, checkpoint=False)
    return states.trajectory.q, contacts


def predict(robot: wl.Robot, box: Box) -> Recording:
    q, contacts = push(robot, box)
    return read_sensors(q, -contacts.force[:, 0, 0])


@jax.jit
def identify(robot: wl.Robot, recording: Recording) -> Box:
    # Logarithms keep the mass and the friction positive.
    def residuals(logarithms: Box, _: None) -> Recording:
        predicted = predict(robot, jax.tree.map(jnp.exp, logarithms))
        return jax.tree.map(lambda ours, theirs, noise: (ours - theirs) / noise, predicted, recording, NOISE)

    solver = optx.LevenbergMarquardt(rtol=1e-3, atol=1e-3)
    fit = optx.least_squares(residuals, solver, jax.tree.map(jnp.log, GUESS), max_steps=40, throw=False)
    return jax.tree.map(jnp.exp, fit.value)


def misfit(predicted: Recording, recording: Recording) -> float:
    """The root mean square of the errors, in units of the noise: about 1 where the model explains the recording."""
    errors = [(ours - theirs) / noise for ours, theirs, noise in zip(predicted, recording, NOISE, strict=True)]
    return float(np.sqrt(np.mean(np.concatenate(errors, axis=None) ** 2)))


def draw(guessed: Recording, fits: dict[Box, tuple[Recording, Recording]], path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.supxlabel("Dots are MuJoCo's recording, and lines are the identified model")
    panels, time = figure.subplots(1, 3), DT * np.arange(1, SAMPLES + 1)

    def plot(recording: Recording, style: str, **options: object) -> None:
        for axes, curve in zip(panels, (recording.position[:, 0], recording.heading, recording.force), strict=True):
            axes.plot(time, curve, style, **options)

    plot(guessed, "--", color="grey", label="the first guess")
    for index, (box, (recording, predicted)) in enumerate(fits.items()):
        plot(recording, ".", color=f"C{index}", markersize=4)
        plot(predicted, "-", color=f"C{index}", linewidth=1, label=f"{box.mass:g} kg, friction {box.friction:g}")
    titles = {"m": "The box's travel", "rad": "Its turn", "N": "The finger's force"}
    for axes, (unit, title) in zip(panels, titles.items(), strict=True):
        axes.set(xlabel="time (s)", ylabel=unit, title=title)
    panels[0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[Box, Box]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mass", type=float, help="the hidden mass in kg, with --friction (default: three boxes)")
    parser.add_argument("--friction", type=float, help="the hidden friction, with --mass")
    parser.add_argument("--quick", action="store_true", help="identify only the first of the three boxes")
    parser.add_argument("--output", type=Path, default=Path("identify_object.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the first push in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    boxes = HIDDEN[:1] if args.quick else HIDDEN
    if args.mass is not None or args.friction is not None:
        boxes = [Box(args.mass, args.friction)]
        if not all(value is not None and 0 < value < np.inf for value in boxes[0]):
            parser.error("give both --mass and --friction, as positive numbers.")

    # The model is built from the guess, so it learns of the hidden values only through the recording.
    robot, generator = wl.Robot.from_mjcf(io.StringIO(scene_of(GUESS))), np.random.default_rng(0)
    print(f"From a guess of {GUESS.mass:g} kg and a friction of {GUESS.friction:g}:")
    found, fits = {}, {}
    for box in boxes:
        recording = record_in_mujoco(robot, box, generator)
        found[box] = jax.tree.map(float, identify(robot, recording))
        predicted = predict(robot, found[box])
        fits[box] = recording, predicted
        print(
            f"  mass {found[box].mass:.3f} kg (true {box.mass:g}), friction {found[box].friction:.3f} "
            f"(true {box.friction:g}), with errors of {misfit(predicted, recording):.1f} times the sensors' noise"
        )
    draw(predict(robot, GUESS), fits, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        q, contacts = push(robot, found[boxes[0]])
        wl.view(robot, q, DT, path=args.view or None, forces=contacts)
    return found


if __name__ == "__main__":
    main()
