"""Recovers a depth camera's pose from one noisy image of a known mesh.

Each Gauss-Newton step renders the mesh from the current guess, and takes the Jacobian of every pixel by the six
degrees of freedom in forward mode. Silhouettes carry no gradient, so the guess must be near enough for the two images
to overlap.

    python examples/sensor_pose.py
    python examples/sensor_pose.py --mesh spot.obj
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import warplayers as wl
from warplayers.geometry import quaternion_conjugate, quaternion_from_rotation_vector, quaternion_multiply

NOISE = 0.002
"""Of each pixel, as a share of the mesh's radius."""


def hills() -> wl.Mesh:
    x, y = np.meshgrid(*[np.linspace(-2, 2, 81)] * 2, indexing="ij")
    return wl.Mesh.terrain(0.3 * np.sin(2 * x) * np.cos(1.5 * y + 0.5) + 0.08 * np.sin(3 * x * y), spacing=0.05)


def moved(pose: wl.Pose, step: jax.Array) -> wl.Pose:
    """`pose` after a shift by `step[:3]` and a turn by the rotation vector `step[3:]`."""
    turn = quaternion_from_rotation_vector(step[3:])
    return wl.Pose(pose.position + step[:3], quaternion_multiply(turn, pose.quaternion))


def recover(
    camera: wl.DepthCamera, mesh: wl.Mesh, image: jax.Array, guess: wl.Pose, radius: float, steps: int
) -> wl.Pose:
    """The pose after each step."""
    units = np.repeat([radius, 1.0], 3)  # so that shifts and turns weigh alike, whatever the mesh's size

    def residuals(step, pose):
        depth = camera.depth(mesh, moved(pose, units * step))
        overlap = jnp.isfinite(depth) & jnp.isfinite(image)
        residual = jnp.where(overlap, depth - image, 0).ravel() / radius
        return residual, residual

    def improve(pose, tolerance):
        jacobian, residual = jax.jacfwd(residuals, has_aux=True)(jnp.zeros(6), pose)
        # Pixels that see another surface in each image, or that graze one, must not steer the fit.
        weights = 1 / (1 + (residual / tolerance) ** 2) / (1e-6 + jnp.sum(jacobian[:, :3] ** 2, axis=1))
        weighted = jacobian.T * weights
        pose = moved(pose, -units * jnp.linalg.solve(weighted @ jacobian + 1e-3 * jnp.eye(6), weighted @ residual))
        return pose, pose

    return jax.lax.scan(improve, guess, np.geomspace(0.2, 5 * NOISE, steps))[1]


def errors(poses: wl.Pose, truth: wl.Pose) -> tuple[np.ndarray, np.ndarray]:
    """In millimetres and in degrees."""
    turns = np.asarray(jax.jit(quaternion_multiply)(poses.quaternion, quaternion_conjugate(truth.quaternion)))
    angles = 2 * np.arctan2(np.linalg.norm(turns[:, :3], axis=1), np.abs(turns[:, 3]))
    return 1000 * np.linalg.norm(np.subtract(poses.position, truth.position), axis=1), np.degrees(angles)


def draw(image: np.ndarray, before: np.ndarray, after: np.ndarray, millimetres: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(13, 2.9), layout="constrained")
    measured, *misfits, curve = figure.subplots(1, 4)
    figure.colorbar(measured.imshow(image), label="m", shrink=0.8)
    measured.set(title="Measured depth", xticks=[], yticks=[])
    differences = [np.ma.masked_invalid(depth) - np.ma.masked_invalid(image) for depth in (before, after)]
    limit = np.quantile(np.abs(differences[0].compressed()), 0.9)
    for axes, difference, name in zip(misfits, differences, ("the guess", "the result"), strict=True):
        shown = axes.imshow(difference, cmap="coolwarm", vmin=-limit, vmax=limit)
        axes.set(title=f"Misfit of {name}", xticks=[], yticks=[])
    figure.colorbar(shown, label="m", shrink=0.8)
    curve.semilogy(millimetres, "o-")
    curve.set(xlabel="step", ylabel="mm", title="Error of the position")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="an OBJ, STL, PLY or glTF file (default: a patch of hills)")
    parser.add_argument("--quick", action="store_true", help="use a small image")
    parser.add_argument("--output", type=Path, default=Path("sensor_pose.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show each step in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        mesh = wl.Mesh.load(args.mesh) if args.mesh else hills()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    lower, upper = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
    centre, radius = (lower + upper) / 2, float(np.linalg.norm(upper - lower)) / 2
    camera = wl.DepthCamera(*((64, 48) if args.quick else (320, 240)))
    noise = np.random.default_rng(0).normal(0, NOISE * radius, camera.shape)

    @jax.jit
    def experiment(noise):
        truth = camera.look_at(centre + radius * np.array([1.1, -0.6, 0.9]), centre)
        image = camera.depth(mesh, truth) + noise
        guess = moved(truth, np.array([0.08 * radius, 0.06 * radius, -0.05 * radius, 0.06, -0.05, 0.07]))
        steps = recover(camera, mesh, image, guess, radius, steps=12)
        poses = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), guess, steps)
        first_and_last = jax.tree.map(lambda field: field[np.array([0, -1])], poses)
        return truth, image, poses, jax.vmap(lambda pose: camera.depth(mesh, pose))(first_and_last)

    truth, image, poses, renders = jax.device_get(experiment(noise))
    millimetres, degrees = errors(poses, truth)
    print(
        f"Final error: {millimetres[-1]:.3g} mm and {degrees[-1]:.3g} degrees, from {millimetres[0]:.3g} mm and "
        f"{degrees[0]:.3g} degrees, with {1000 * NOISE * radius:.3g} mm of noise in each pixel."
    )
    draw(image, *renders, millimetres, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        # The points that the camera sees, placed by each step's pose, settle on the mesh.
        hits = camera.cast(mesh, truth)
        seen = truth.inverse().apply(hits.position[hits.hit])
        points = jax.vmap(lambda pose: pose.apply(seen))(poses)
        wl.view(dt=0.4, scene=mesh, path=args.view or None, points=points)
    names = ("before_mm", "error_mm", "before_degrees", "error_degrees")
    return dict(zip(names, [*millimetres[[0, -1]].tolist(), *degrees[[0, -1]].tolist()], strict=True))


if __name__ == "__main__":
    main()
