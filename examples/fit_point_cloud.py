"""Fits a sphere's vertices to a noisy point cloud with outliers, through the `ClosestPoint` layer.

Two terms pull. Each point of the cloud should lie on the surface, and each vertex should lie near the cloud, which
draws the surface into hollows that no point would pull it into.

    python examples/fit_point_cloud.py
    python examples/fit_point_cloud.py --mesh spot.obj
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
from warplayers.equinox import ClosestPoint

NOISE = 0.015
"""The deviation of each coordinate, as a share of the shape's radius."""
OUTLIERS = 0.02
POINTS_PER_STEP = 4096
STIFFNESS = 0.1
"""The weight of roughness beside the misfit."""


def starfish() -> wl.Mesh:
    sphere = wl.Mesh.sphere(subdivisions=5)
    x, y, z = sphere.vertices.T
    arms = 1 + 0.4 * np.cos(5 * np.arctan2(y, x)) * (1 - z * z) ** 2
    return wl.Mesh(np.stack([arms * x, arms * y, 0.45 * z + 0.15 * arms**2 * (1 - z * z)], axis=1), sphere.faces)


def on_surface(mesh: wl.Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points that are spread evenly over the triangles."""
    corners = mesh.vertices[mesh.faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    chosen = corners[rng.choice(len(corners), count, p=areas / areas.sum())]
    return np.einsum("nc,ncd->nd", rng.dirichlet([1, 1, 1], count), chosen)


def scanned(mesh: wl.Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    points = on_surface(mesh, count, rng) + rng.normal(0, NOISE, (count, 3))
    return np.where(rng.random((count, 1)) < OUTLIERS, rng.uniform(-1, 1, (count, 3)), points)


def without_strays(cloud: np.ndarray) -> np.ndarray:
    """Drops the points whose neighbours are unusually far away."""
    reach = np.asarray(wl.nearest_neighbors(cloud, cloud, k=9).distance[:, -1])
    return cloud[reach < 2 * np.median(reach)]


def among_neighbours(values: jax.Array, faces: np.ndarray) -> jax.Array:
    """For each vertex, the mean of `values` over the vertices next to it."""
    sums = jnp.zeros_like(values).at[faces].add(values[np.roll(faces, 1, axis=1)])
    return sums / np.bincount(faces.ravel())[:, None]


@eqx.filter_jit
def fit(layer: ClosestPoint, cloud: jax.Array, steps: int) -> ClosestPoint:
    faces = layer.mesh_or_scene.faces
    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, steps, alpha=0.02), b1=0.7, b2=0.9)

    def loss(layer, points):
        vertices = layer.physical()["vertices"]
        to_surface = layer(points).distance
        # Noise averages out in the mean of a few points.
        patch = cloud[wl.nearest_neighbors(cloud, vertices, k=6).index].mean(axis=1)
        misfit = optax.huber_loss(to_surface, delta=NOISE).mean()
        misfit += 0.3 * optax.huber_loss(vertices - patch, delta=NOISE).mean()
        # With this factor it is about the same for a coarse mesh and a fine one.
        roughness = len(vertices) * jnp.sum((vertices - among_neighbours(vertices, faces)) ** 2)
        return misfit / NOISE + STIFFNESS * NOISE**2 * roughness

    def blurred(update):
        return jax.lax.fori_loop(0, 3, lambda _, x: (x + among_neighbours(x, faces)) / 2, update)

    def step(carry, key):
        layer, state = carry
        gradient = jax.grad(loss)(layer, jax.random.choice(key, cloud, (POINTS_PER_STEP,)))
        updates, state = optimiser.update(gradient, state)
        # Neighbours move together, or the mesh would fold over itself.
        return (optax.apply_updates(layer, jax.tree.map(blurred, updates)), state), None

    return jax.lax.scan(step, (layer, optimiser.init(layer)), jax.random.split(jax.random.key(0), steps))[0][0]


def gap_between(first: wl.Mesh, second: wl.Mesh, rng: np.random.Generator) -> float:
    """The mean distance from either surface to the other."""
    pairs = (first, second), (second, first)
    return float(np.mean([np.abs(wl.closest_point(a, on_surface(b, 10_000, rng)).distance) for a, b in pairs]))


def draw(cloud: np.ndarray, meshes: dict[str, wl.Mesh], path: Path) -> None:
    camera = wl.DepthCamera(300, 300, fov=np.radians(40))
    pose = camera.look_at([1.9, 0.4, 2.3], [0, 0, 0])
    figure = Figure(figsize=(3 * (1 + len(meshes)), 3.2), layout="constrained")
    panels = figure.subplots(1, 1 + len(meshes), subplot_kw={"xticks": [], "yticks": []})
    seen = np.asarray(pose.inverse().apply(cloud))
    seen = seen[np.argsort(-seen[:, 2])]
    panels[0].scatter(
        *(seen[:, :2] / seen[:, 2:] * camera.focal + camera.center).T, c=-seen[:, 2], s=0.5, cmap="copper"
    )
    panels[0].set(title="cloud", xlim=(0, camera.width), ylim=(camera.height, 0), aspect="equal")
    for panel, (name, mesh) in zip(panels[1:], meshes.items(), strict=True):
        hits = camera.cast(mesh, pose)
        shade = np.where(hits.hit, np.abs(hits.normal @ pose.rotation[:, 2]), np.nan)
        panel.imshow(shade, cmap="copper", vmin=0, vmax=1.05)
        panel.set_title(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="the shape to scan, as a mesh file (default: a starfish)")
    parser.add_argument("--quick", action="store_true", help="fit a coarse sphere to fewer points")
    parser.add_argument("--output", type=Path, default=Path("fit_point_cloud.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the fit and the cloud in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        shape = wl.Mesh.load(args.mesh) if args.mesh else starfish()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    centred = shape.vertices - (shape.vertices.min(axis=0) + shape.vertices.max(axis=0)) / 2
    shape = wl.Mesh(centred / np.linalg.norm(centred, axis=1).max(), shape.faces)

    subdivisions, count, steps = (3, 10_000, 250) if args.quick else (4, 30_000, 400)
    rng = np.random.default_rng(0)
    cloud = scanned(shape, count, rng)
    kept = without_strays(cloud)
    sphere = wl.Mesh.sphere(subdivisions=subdivisions)
    start = wl.Mesh(sphere.vertices * np.ptp(kept, axis=0) / 2, sphere.faces)
    layer = fit(ClosestPoint(start, learn="vertices"), jnp.asarray(kept), steps)
    fitted = wl.Mesh(layer.physical()["vertices"], start.faces)

    before, error = gap_between(start, shape, rng), gap_between(fitted, shape, rng)
    noise = float(np.abs(wl.closest_point(shape, kept).distance).mean())
    print(
        f"The fit lies {error:.2%} of the shape's radius from the true surface, from {before:.1%} at the start. "
        f"The cloud's own points lie {noise:.2%} from it."
    )
    draw(cloud, {"start": start, "fit": fitted, "truth": shape}, args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        wl.view(scene=fitted, path=args.view or None, points=cloud)
    return {"before": before, "error": error, "noise": noise}


if __name__ == "__main__":
    main()
