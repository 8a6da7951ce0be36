"""Retargets a person's motion to a humanoid of other proportions, with one best fit a frame.

Even when scaled to the robot's legs, the person's keypoints cannot all be reached. Weights say which matter: a foot on
the ground counts far more than the rest, so it does not slide. Each frame starts from the answer to the one before.

    python examples/retarget.py
    python examples/retarget.py --urdf g1_29dof.urdf --links pelvis=pelvis hip={side}_hip_roll_link \\
        knee={side}_knee_link foot={side}_ankle_roll_link shoulder={side}_shoulder_roll_link \\
        elbow={side}_elbow_link hand={side}_wrist_yaw_link
"""

import argparse
import functools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

import warplayers as wl

RATE = 30  # Frames a second.
SIDES = {"left": 1, "right": -1}
WEIGHTS = {"pelvis": 2.0, "hip": 1.0, "knee": 1.0, "foot": 5.0, "shoulder": 1.0, "elbow": 1.0, "hand": 2.0}
PLANTED_WEIGHT, REST_WEIGHT = 50.0, 0.1
KEYPOINTS = [("pelvis", "")] + [(part, side) for side in SIDES for part in WEIGHTS if part != "pelvis"]
PARTS = np.array([part for part, _ in KEYPOINTS])
ROTATION_WEIGHTS = 0.5 * (PARTS == "pelvis") + 2.0 * (PARTS == "foot")
BONES = ([3, 2, 1, 0, 7, 8, 9], [6, 5, 4, 10, 11, 12], [4, 0, 10])  # Lines through the keypoints, for the picture.
THIGH, UPPER_ARM, FOREARM, STANDING = 0.44, 0.33, 0.29, 0.95  # The person, in metres. A shin is as long as a thigh.
ROUTINE = 11.0  # The seconds that it takes to walk, reach and squat.


class Motion(NamedTuple):
    """The targets of each frame and keypoint. A planted foot is at height zero."""

    position: np.ndarray  # (frames, keypoints, 3)
    quaternion: np.ndarray  # (frames, keypoints, 4)
    weight: np.ndarray  # (frames, keypoints), of the positions.

    @property
    def planted(self) -> np.ndarray:
        return (PARTS == "foot") & (self.position[..., 2] == 0)


def ramp(t: np.ndarray, start: float, duration: float) -> np.ndarray:
    """Rises from 0 to 1, with no jump in speed or acceleration."""
    x = np.clip((t - start) / duration, 0, 1)
    return x**3 * (10 - 15 * x + 6 * x**2)


def pointing(angle: np.ndarray) -> np.ndarray:
    """Unit vectors that swing from straight down to forward."""
    return np.stack([np.sin(angle), np.zeros_like(angle), -np.cos(angle)], axis=-1)


def person(frames: int, pelvis_height: float) -> Motion:
    """Stands in for motion capture: a person who walks round a circle, and stops to reach up and to squat.

    The person is scaled as a whole, so that the pelvis is `pelvis_height` above the ankles when the legs are straight.
    """
    x, y, z = np.eye(3)
    routines, t = np.divmod(np.arange(frames) / RATE, ROUTINE)
    walk, reach, squat = (ramp(t, up, 1) - ramp(t, down, 1) for up, down in ((0, 4.6), (5.6, 7), (8.2, 9.7)))
    travel, lift = {}, {}
    for side, first, strides in (("left", 0.5, (0.5, 1, 1, 1)), ("right", 1.1, (1, 1, 1, 0.5))):
        swings = np.array([ramp(t, first + 1.2 * number, 0.5) for number in range(4)])
        travel[side] = sum(strides) * routines + strides @ swings
        lift[side] = 0.35 * np.sum(swings * (1 - swings), axis=0)

    def on_circle(distance):
        heading = Rotation.from_rotvec(np.outer(distance / 5, z))
        return heading.apply(-5 * y), heading

    ground, heading = on_circle(gaussian_filter1d((travel["left"] + travel["right"]) / 2, 0.2 * RATE, mode="nearest"))
    pelvis = ground + np.outer(STANDING - 0.02 - 0.05 * walk - 0.35 * squat, z)
    pelvis -= heading.apply(np.outer(0.15 * squat, x))
    stride = gaussian_filter1d(travel["left"] - travel["right"], 0.1 * RATE)
    trunk = heading * Rotation.from_rotvec(np.outer(0.15 * reach + 0.6 * squat, y) + np.outer(0.3 * stride, z))
    position, rotation = {("pelvis", ""): pelvis}, {("pelvis", ""): heading}
    for side, sign in SIDES.items():
        ground, rotation["foot", side] = on_circle(travel[side])
        foot = ground + rotation["foot", side].apply(0.12 * sign * y) + np.outer(lift[side], z)
        hip = pelvis + heading.apply(0.1 * sign * y - (STANDING - 2 * THIGH) * z)
        forward = np.cross(foot - hip, heading.apply(y))
        forward /= np.linalg.norm(forward, axis=1, keepdims=True)
        knee = (hip + foot) / 2 + forward * np.sqrt(THIGH**2 - np.sum((foot - hip) ** 2, axis=1, keepdims=True) / 4)
        raised = -sign * stride + 1.6 * squat + (2.2 if side == "right" else 0.3) * reach
        shoulder = pelvis + trunk.apply(0.23 * sign * y + 0.45 * z)
        elbow = shoulder + UPPER_ARM * trunk.apply(pointing(raised))
        hand = elbow + FOREARM * trunk.apply(pointing(raised + 0.6 - 0.3 * reach))
        points = {"hip": hip, "knee": knee, "foot": foot, "shoulder": shoulder, "elbow": elbow, "hand": hand}
        position |= {(part, side): point for part, point in points.items()}

    positions = np.stack([position[key] for key in KEYPOINTS], axis=1)
    quaternions = np.stack([rotation.get(key, heading).as_quat() for key in KEYPOINTS], axis=1)
    # A foot's weight grows as it nears the ground, since a sudden change would jerk the leg.
    contact = (PARTS == "foot") * np.exp(-positions[..., 2] / 0.01)
    weights = (1 - contact) * [WEIGHTS[part] for part in PARTS] + contact * PLANTED_WEIGHT
    return Motion(positions * pelvis_height / STANDING, quaternions, weights)


def humanoid() -> wl.Robot:
    """A robot with short arms and narrow shoulders. Its links are named after the keypoints."""
    links, joints = [wl.Link("pelvis")], [wl.Joint("base", "floating", None, "pelvis")]

    def add(name, parent, position, **limits):
        """A link on one hinge for each axis that has limits."""
        links.append(wl.Link(name))
        for axis, limit in limits.items():
            direction = np.eye(3)["xyz".index(axis)]
            joints.append(
                wl.Joint(f"{name}_{axis}", "revolute", parent, name, position=position, axis=direction, limits=limit)
            )
            position = (0, 0, 0)

    add("chest", "pelvis", (0, 0, 0.05), z=(-1, 1), y=(-0.3, 0.8))
    for side, sign in SIDES.items():
        add(f"{side}_hip", "pelvis", (0, 0.08 * sign, -0.08), y=(-2.3, 0.8), x=(-0.6, 0.6), z=(-0.8, 0.8))
        add(f"{side}_knee", f"{side}_hip", (0, 0, -0.27), y=(0.05, 2.5))
        add(f"{side}_foot", f"{side}_knee", (0, 0, -0.33), y=(-1, 0.7), x=(-0.4, 0.4))
        add(f"{side}_shoulder", "chest", (0, 0.12 * sign, 0.27), y=(-3, 1), x=(-1.2, 1.2), z=(-1.5, 1.5))
        add(f"{side}_elbow", f"{side}_shoulder", (0, 0, -0.19), y=(-2.4, -0.05))
        add(f"{side}_hand", f"{side}_elbow", (0, 0, -0.17), z=(-1.5, 1.5))
    return wl.Robot(links, joints, name="humanoid")


def link_names(mapping: Mapping[str, str]) -> tuple[str, ...]:
    """The link of each keypoint, from that of each part."""
    return tuple(mapping[part].replace("{side}", side) for part, side in KEYPOINTS)


def pelvis_height(robot: wl.Robot, links: Sequence[str]) -> float:
    heights = np.asarray(wl.forward_kinematics(robot, robot.neutral, links).position)[:, 2]
    return float(heights[0] - heights[PARTS == "foot"].mean())


@functools.partial(jax.jit, static_argnums=(0, 1))
def retarget(robot: wl.Robot, links: tuple[str, ...], motion: Motion) -> wl.IKSolution:
    """The best fit of every frame. The robot's floating base must come first in `q`."""

    def fit(previous, frame):
        found = wl.inverse_kinematics(
            robot,
            links,
            frame.position,
            frame.quaternion,
            initial=previous,
            position_weight=frame.weight,
            rotation_weight=ROTATION_WEIGHTS,
            rest=robot.neutral,
            rest_weight=REST_WEIGHT,
            restarts=0,  # A better fit far from the previous frame would be a jump.
        )
        return found.q, found

    start = jnp.concatenate([motion.position[0, 0], motion.quaternion[0, 0], robot.neutral[7:]])
    return jax.lax.scan(fit, start, motion)[1]


def draw(robot: wl.Robot, links: Sequence[str], motion: Motion, found: wl.IKSolution, file: Path) -> None:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(4, 3))
    reached = np.asarray(jax.vmap(lambda q: wl.forward_kinematics(robot, q, links).position)(found.q))
    moments = {"Stride": 2.25, "Swing": 3.15, "Reach": 6.8, "Squat": 9.5}
    for ax, (name, seconds) in zip(top.subplots(1, 4, sharex=True, sharey=True), moments.items(), strict=True):
        frame = round(seconds * RATE)
        # Seen from ahead and to the right, wherever the person is on the circle.
        camera = Rotation.from_quat(motion.quaternion[frame, 0]) * Rotation.from_euler("z", 0.6)
        for label, points, colour in (("person, scaled", motion.position, "darkgrey"), (robot.name, reached, "C0")):
            across, _, up = camera.inv().apply(points[frame] - motion.position[frame, 0] * (1, 1, 0)).T
            lines = [ax.plot(across[bone], up[bone], "o-", color=colour, linewidth=2.5)[0] for bone in BONES]
            lines[0].set_label(label)
        planted = motion.planted[frame]
        ax.plot(across[planted], up[planted], "s", color="C3", markersize=9, label="planted foot")
        ax.set(title=f"{name}, at {seconds:.1f} s", aspect="equal", xlabel="m")
    top.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)

    errors, joints = bottom.subplots(1, 2)
    times, millimetres = np.arange(len(reached)) / RATE, 1000 * found.position_error
    for part in ("hand", "shoulder", "knee", "pelvis"):
        errors.semilogy(times, millimetres[:, part == PARTS].max(axis=1), label=part)
    errors.semilogy(times, np.max(millimetres * motion.planted, axis=1), color="black", label="planted foot")
    errors.set(xlabel="time (s)", ylabel="distance from the keypoint (mm)")
    errors.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, fontsize="small")
    joints.plot(times, found.q[:, 7:], linewidth=1)
    joints.set(xlabel="time (s)", ylabel="joint angles (rad)")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--urdf", type=Path, help="a humanoid whose pelvis and feet have x forward and z up")
    parser.add_argument("--links", nargs="+", default=[], metavar="PART=LINK", help=f"for each of {', '.join(WEIGHTS)}")
    parser.add_argument("--output", type=Path, default=Path("retarget.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the motion in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    mapping = {part: part if part == "pelvis" else "{side}_" + part for part in WEIGHTS}
    for entry in args.links:
        part, _, link = entry.partition("=")
        if part not in WEIGHTS or not link:
            parser.error(f"--links takes PART=LINK, with a part among {', '.join(WEIGHTS)}, but got {entry!r}.")
        mapping[part] = link
    links = link_names(mapping)
    try:
        robot = wl.Robot.from_urdf(args.urdf, floating_base=True) if args.urdf else humanoid()
        motion = person(round(ROUTINE * RATE), pelvis_height(robot, links))
    except (OSError, ValueError) as error:
        parser.error(str(error))

    jax.block_until_ready(retarget(robot, links, motion))  # This compiles.
    began = time.perf_counter()
    found = jax.device_get(retarget(robot, links, motion))
    seconds = time.perf_counter() - began

    millimetres, frames = 1000 * found.position_error, len(found.q)
    planted, step = millimetres[motion.planted].max(), np.abs(np.diff(found.q[:, 7:], axis=0)).max()
    print(
        f"Retargeted {frames} frames to {robot.name!r} in {1000 * seconds:.0f} ms; {found.converged.sum()} converged."
    )
    for part in WEIGHTS:
        errors = millimetres[:, part == PARTS]
        print(f"{part:>9}: {errors.mean():5.1f} mm from its keypoint on average, and {errors.max():5.1f} mm at most")
    print(f"Planted feet stay within {planted:.2f} mm. No joint turns by more than {step:.2f} rad in a frame.")
    draw(robot, links, motion, found, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(robot, found.q, 1 / RATE, path=args.view or None, targets=motion.position)
    return {
        "converged": float(found.converged.mean()),
        "mean_mm": float(millimetres.mean()),
        "planted_mm": float(planted),
        "step_rad": float(step),
    }


if __name__ == "__main__":
    main()
