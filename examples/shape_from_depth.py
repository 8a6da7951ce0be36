"""Fits a sphere's vertices to depth images of a shape, through the `RayCast` layer.

Silhouettes carry no gradient, so the sphere starts round the shape and shrinks on to it. Where a pixel sees both, their
distances should agree. Where it sees the sphere alone, the sphere is in the way and is pushed back.

    python examples/shape_from_depth.py
    python examples/shape_from_depth.py --mesh spot.obj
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
from warplayers.equinox import RayCast

Rays = tuple[jax.Array, jax.Array]
VIEWS_PER_STEP = 6
TOLERANCE = 0.02
"""Misfits beyond this share of the shape's radius all pull equally hard."""
STIFFNESS = 0.02
"""The weight of roughness beside the misfit."""


def gourd() -> wl.Mesh:
    sphere = wl.Mesh.sphere(subdivisions=5)
    x, y, z = sphere.vertices.T
    ribs = 0.13 * np.cos(6 * np.arctan2(y, x)) * (1 - z * z)
    return wl.Mesh(sphere.vertices * (1 + ribs - 0.4 * z**8)[:, None] * [1, 1, 0.8], sphere.faces)


def views(size: int, viewpoints: np.ndarray) -> Rays:
    """The rays of cameras that face the unit sphere from the given directions: `(views, size, size, 3)` each."""
    camera = wl.DepthCamera(size, size, fov=np.radians(40))
    positions = 3 * viewpoints / np.linalg.norm(viewpoints, axis=1, keepdims=True)
    return jax.jit(jax.vmap(lambda position: camera.rays(camera.look_at(position, np.zeros(3)))))(positions)


def misfit(layer: RayCast, rays: Rays, measured: jax.Array) -> jax.Array:
    hits = layer(*rays)
    target = jnp.minimum(measured, 10.0)  # far behind the shape, where a pixel sees nothing
    loss = optax.huber_loss(jnp.where(hits.hit, hits.distance - target, 0), delta=TOLERANCE)
    # A grazing ray's distance changes wildly with the surface. This measures along the normal instead.
    facing = jax.lax.stop_gradient(jnp.abs(jnp.sum(hits.normal * rays[1], axis=-1)))
    return jnp.mean(facing * loss) / TOLERANCE


def smoothed(values: jax.Array, faces: np.ndarray, rounds: int) -> jax.Array:
    """Each vertex's value, averaged with those of its neighbours."""
    counts = np.bincount(faces.ravel())[:, None]

    def average(_, values):
        return jnp.zeros_like(values).at[faces].add(values[faces].mean(axis=1, keepdims=True)) / counts

    return jax.lax.fori_loop(0, rounds, average, values)


@eqx.filter_jit
def fit(layer: RayCast, rays: Rays, measured: jax.Array, steps: int) -> RayCast:
    faces = layer.mesh.faces
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, steps, alpha=0.02), b1=0.7, b2=0.9)

    def loss(layer, chosen):
        vertices = layer.physical()["vertices"]
        roughness = jnp.sum((vertices - smoothed(vertices, faces, 1)) ** 2)
        return misfit(layer, (rays[0][chosen], rays[1][chosen]), measured[chosen]) + STIFFNESS * roughness

    def step(carry, number):
        layer, state = carry
        chosen = (number * VIEWS_PER_STEP + jnp.arange(VIEWS_PER_STEP)) % len(measured)
        updates, state = optimiser.update(jax.grad(loss)(layer, chosen), state)
        # Neighbours move together, or the mesh would fold over itself.
        updates = jax.tree.map(lambda update: smoothed(update, faces, 2), updates)
        return (optax.apply_updates(layer, updates), state), None

    return jax.lax.scan(step, (layer, optimiser.init(layer)), jnp.arange(steps))[0][0]


def compare(found: wl.RayHits, truth: wl.RayHits) -> tuple[float, float]:
    """The mean error of the distance where both are seen, and the overlap of their silhouettes."""
    both = found.hit & truth.hit
    return float(np.abs(found.distance[both] - truth.distance[both]).mean()), both.sum() / (found.hit | truth.hit).sum()


def draw(rows: dict[str, wl.RayHits], directions: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(2 * len(directions), 2 * len(rows)), layout="constrained")
    for row, (name, hits) in zip(figure.subplots(len(rows), len(directions)), rows.items(), strict=True):
        shades = np.where(hits.hit, np.abs(np.sum(hits.normal * directions, axis=-1)), np.nan)
        for axes, shade in zip(row, shades, strict=True):
            axes.imshow(shade, cmap="copper", vmin=0, vmax=1.05)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="an OBJ, STL, PLY or glTF file (default: a gourd)")
    parser.add_argument("--quick", action="store_true", help="fit a coarse sphere to small images")
    parser.add_argument("--output", type=Path, default=Path("shape_from_depth.png"), help="the picture to write")
    parser.add_argument(
        "--view", nargs="?", const="", metavar="HTML", help="show the fit and the truth in 3D, or save that as a page"
    )
    args = parser.parse_args(argv)
    try:
        shape = wl.Mesh.load(args.mesh) if args.mesh else gourd()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    centred = shape.vertices - (shape.vertices.min(axis=0) + shape.vertices.max(axis=0)) / 2
    shape = wl.Mesh(centred / np.linalg.norm(centred, axis=1).max(), shape.faces)

    subdivisions, size, steps = (3, 32, 120) if args.quick else (4, 80, 500)
    rng = np.random.default_rng(0)
    rays, fresh = views(size, rng.normal(size=(47, 3))), views(2 * size, rng.normal(size=(4, 3)))
    measured = jax.jit(lambda rays: wl.ray_cast(shape, *rays).distance)(rays)
    sphere = RayCast(wl.Mesh.sphere(1.02, subdivisions), learn=("vertices",))
    layers = {"start": sphere, "fit": fit(sphere, rays, measured, steps), "truth": RayCast(shape)}

    hits = {name: jax.device_get(layer(*fresh)) for name, layer in layers.items()}
    (before, _), (error, overlap) = (compare(hits[name], hits["truth"]) for name in ("start", "fit"))
    print(
        f"Final error in fresh views: {error:.2%} of the shape's radius, from {before:.1%}. "
        f"The silhouettes overlap by {overlap:.1%}."
    )
    draw(hits, np.asarray(fresh[1]), args.output)
    print(f"Saved {args.output}.")
    if args.view is not None:
        fitted = wl.Mesh(layers["fit"].physical()["vertices"], sphere.mesh.faces)
        wl.view(scene=fitted, path=args.view or None, points=hits["truth"].position[hits["truth"].hit])
    return {"before": before, "error": error, "overlap": float(overlap)}


if __name__ == "__main__":
    main()
