"""Trains a layer over a Warp kernel on several processes, with `jax.distributed`.

The kernel paints a picture from coloured blobs. Each process holds one strip of the target picture and never sees the
rest. `shard_map` runs the kernel where the data is, and the processes exchange only gradients.

    python examples/data_parallel.py
    python examples/data_parallel.py --processes 4 --image photo.png

That starts the processes on this machine's CPU, talking over loopback. For several machines, run one on each:

    python examples/data_parallel.py --processes 2 --coordinator HOST:PORT --process-id 0
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import warp as wp
from jax.experimental import multihost_utils
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

import warplayers as wl
from warplayers.equinox import KernelModule


@wp.kernel
def paint(
    pixels: wp.array[wp.vec2],
    centers: wp.array[wp.vec2],
    shapes: wp.array[wp.mat22],
    colors: wp.array[wp.vec3],
    picture: wp.array[wp.vec3],
):
    pixel, blob = wp.tid()
    offset = 8.0 * (shapes[blob] @ (pixels[pixel] - centers[blob]))
    squared = wp.dot(offset, offset)
    if squared < 1.0:
        wp.atomic_add(picture, pixel, (1.0 - squared) * (1.0 - squared) * colors[blob])


class Blobs(KernelModule):
    op = wl.kernel_op(
        paint,
        dim=lambda pixels, centers: (pixels.shape[0], centers.shape[0]),
        outputs={"picture": lambda pixels: pixels.shape[0]},
    )
    centers: jax.Array
    shapes: jax.Array
    colors: jax.Array


def first_model(count: int) -> Blobs:
    """From a fixed seed, so that every process starts from the same one."""
    centers = np.random.default_rng(0).uniform(size=(count, 2))
    shapes = np.tile(np.eye(2) * np.sqrt(count) / 16, (count, 1, 1))
    return Blobs(*(np.asarray(values, np.float32) for values in (centers, shapes, np.zeros((count, 3)))))


def load_picture(path: Path | None, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The place `(side**2, 2)` and the colour `(side**2, 3)` of each pixel, row by row."""
    y, x = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    if path:
        colors = np.asarray(Image.open(path).convert("RGB").resize((side, side))) / 255
    else:
        spiral = np.sin(2 * np.arctan2(y - 0.5, x - 0.5) + 16 * np.hypot(x - 0.5, y - 0.5))
        colors = colormaps["viridis"](0.5 + 0.5 * spiral)[..., :3]
    return np.stack([x, y], axis=-1).reshape(-1, 2).astype(np.float32), colors.reshape(-1, 3).astype(np.float32)


def train(model: Blobs, pixels: np.ndarray, colors: np.ndarray, steps: int) -> tuple[Blobs, np.ndarray]:
    """`pixels` and `colors` are this process's own."""
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    split, replicated = (jax.NamedSharding(mesh, spec) for spec in (jax.P("data"), jax.P()))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("data")), out_specs=jax.P())
    def loss(model, data):
        pixels, colors = data
        return jax.lax.pmean(jnp.mean((model(pixels) - colors) ** 2), "data")

    @jax.jit
    def fit(model, data):
        def step(carry, _):
            model, state = carry
            value, gradient = jax.value_and_grad(loss)(model, data)
            updates, state = optimiser.update(gradient, state)
            return (optax.apply_updates(model, updates), state), value

        (model, _), losses = jax.lax.scan(step, (model, optimiser.init(model)), length=steps)
        return model, losses

    data = jax.make_array_from_process_local_data(split, (pixels, colors))
    model = jax.make_array_from_process_local_data(replicated, model)
    return jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), fit(model, data))


def draw(target: np.ndarray, painted: np.ndarray, losses: np.ndarray, side: int, path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, colors, title in ((left, target, "Target"), (middle, painted, "Painted by the layer")):
        axes.imshow(colors.reshape(side, side, 3).clip(0, 1), extent=(0, 1, 1, 0))
        axes.set(title=title, xticks=[], yticks=[])
    for index in range(count := jax.process_count()):
        left.axhline(index / count, color="white")
        left.text(0.02, index / count + 0.02, f"process {index}", va="top", backgroundcolor="white")
    right.semilogy(losses)
    right.set(xlabel="training step", ylabel="mean squared error", title="Loss")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def work(args: argparse.Namespace) -> dict[str, float]:
    """What each process does."""
    jax.distributed.initialize(args.coordinator, args.processes, args.process_id, cluster_detection_method="deactivate")
    side, blobs, steps = (32, 96, 300) if args.quick else (96, 256, 600)
    side += -side % jax.device_count()
    pixels, colors = load_picture(args.image, side)
    own = (np.split(values, args.processes)[args.process_id] for values in (pixels, colors))
    model, losses = train(first_model(blobs), *own, steps)

    replicas = jax.tree.leaves(multihost_utils.process_allgather(model))
    painted = np.asarray(model(pixels))
    metrics = {
        "first_loss": float(losses[0]),
        "loss": float(np.mean((painted - colors) ** 2)),
        "drift": max(float(np.ptp(copies, axis=0).max()) for copies in replicas),
    }
    if args.process_id == 0:
        print(
            f"{blobs} blobs, {jax.process_count()} processes: the mean squared error over the whole picture fell from "
            f"{metrics['first_loss']:.3f} to {metrics['loss']:.5f}. The replicas differ by {metrics['drift']:g}."
        )
        draw(colors, painted, losses, side, args.output)
        print(f"Saved {args.output}.")
        if args.metrics:
            args.metrics.write_text(json.dumps(metrics))
    jax.distributed.shutdown()
    return metrics


def run_on_loopback(arguments: Sequence[str], count: int, timeout: float = 3600.0) -> None:
    """Runs `python *arguments --coordinator ... --process-id ...` `count` times, and ends them all if one fails."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_BIND_ADDRESS": address,  # By default it listens on every interface.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    deadline, processes = time.monotonic() + timeout, []
    with contextlib.ExitStack() as stack:
        for index in range(count):
            command = [sys.executable, *arguments, "--coordinator", address, "--process-id", str(index)]
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(processes[-1].kill)
        while (codes := [process.poll() for process in processes]) != [0] * count:
            if any(codes) or time.monotonic() > deadline:
                raise RuntimeError(f"The processes failed or ran out of time. Their exit codes: {codes}.")
            time.sleep(0.1)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image", type=Path, help="the picture to fit (default: a spiral)")
    parser.add_argument("--processes", type=int, default=2, help="how many take part (default: 2)")
    parser.add_argument("--coordinator", help="HOST:PORT of process 0, to join processes that you start yourself")
    parser.add_argument("--process-id", type=int, help="this one's number among them")
    parser.add_argument("--quick", action="store_true", help="fit a small picture briefly")
    parser.add_argument("--output", type=Path, default=Path("data_parallel.png"), help="the picture to write")
    parser.add_argument("--metrics", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.processes < 1:
        parser.error("--processes must be at least 1.")
    if (args.coordinator is None) != (args.process_id is None):
        parser.error("--coordinator and --process-id go together.")
    try:
        load_picture(args.image, 1)
    except OSError as error:
        parser.error(str(error))

    if args.coordinator:
        return work(args)
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder) / "metrics.json"
        run_on_loopback([__file__, *argv, "--metrics", str(metrics)], args.processes)
        return json.loads(metrics.read_text())


if __name__ == "__main__":
    main()
