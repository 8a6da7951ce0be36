"""Kinematics beside plain JAX, MJX, Pinocchio and Newton: `python -m benchmarks.kinematics`.

The robots are the Unitree G1 (39 links, 29 joints) and the Panda (13 links, 7 joints, fingers locked), read from
../shared/robots or from WARPLAYERS_TEST_DATA. All sides but Pinocchio use float32, and all are checked to agree.

- *forward* gives the position and orientation of every link, for a batch of random configurations.
- *gradient* is the value and gradient of the squared distances from every link to a point.
- Plain JAX and MJX are compiled with and without XLA's fusion emitters, and the better time counts. One case
  is left out: with them, MJX's forward pass of the Panda takes about 80 ms for each configuration.
- *compile* is XLA's time for the gradient, with Warp's kernel cache warm. Tracing and lowering are not part of it.
- *IK* is the time per solved pose, among random reachable poses of the Panda's hand. Solved means within 1 mm, 0.01 rad
  and the limits. warplayers runs at its defaults, which ask for more. Newton, whose CPU launches use one thread, runs
  at a setting that is cheap per solved pose and at one that solves nearly all.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl
from benchmarks import kinematics_peers as peers
from benchmarks.harness import DATA, Row, best_times, report

FILES = {"G1": "g1_29dof.urdf", "Panda": "panda.urdf"}
TARGETS = {"forward": 10.0, "Pinocchio": 5.0, "gradient": 8.0, "compile": 10.0}  # For the G1 at batch 4,096.
XLA_OPTIONS = ({}, {"xla_cpu_use_fusion_emitters": False})


def load(path: Path) -> wl.Robot:
    robot = wl.Robot.from_urdf(path)
    return robot.lock_joints([name for name in robot.joint_names if "finger" in name])


def forward(kinematics: peers.Kinematics) -> Callable:
    return jax.vmap(kinematics)


def gradient(kinematics: peers.Kinematics) -> Callable:
    return jax.value_and_grad(lambda q: jnp.sum((jax.vmap(kinematics)(q)[0] - 0.25) ** 2))


def compiled(function: Callable, q: jax.Array, options: dict) -> tuple[Callable[[], object], float]:
    """The call, and the seconds that XLA took to compile it."""
    lowered = jax.jit(lambda q: function(q)).lower(q)
    start = time.perf_counter()
    executable = lowered.compile(options)
    return functools.partial(executable, q), time.perf_counter() - start


def check_agreement(ours: tuple, theirs: tuple, side: str) -> None:
    np.testing.assert_allclose(theirs[0], ours[0], rtol=1e-4, atol=1e-5, err_msg=side)
    if not isinstance(ours, wl.Pose):
        np.testing.assert_allclose(theirs[1], ours[1], atol=1e-4, err_msg=side)
    else:
        rotation = wl.Pose(theirs[0], jnp.roll(theirs[1], -1, -1)).rotation if side == "MJX" else theirs[1]
        np.testing.assert_allclose(rotation, ours.rotation, atol=1e-5, err_msg=side)


def forward_rows(name: str, path: Path, batch: int) -> Iterator[Row]:
    robot = load(path)
    q = jnp.asarray(robot.random_configuration(0, batch), jnp.float32)
    sides = {"plain JAX": peers.plain_jax(robot), "MJX": peers.mujoco_xla(robot)}
    label, targets = f"kinematics, {name}, batch {batch:,}", TARGETS if (name, batch) == ("G1", 4096) else {}
    for work in (forward, gradient):
        compiled(work(functools.partial(wl.forward_kinematics, robot)), q, {})  # It warms Warp's kernel cache.
        ours, our_compile = compiled(work(functools.partial(wl.forward_kinematics, robot)), q, {})
        calls, compile_times = {"ours": ours}, dict.fromkeys(sides, np.inf)
        for side, kinematics in sides.items():
            for i, options in enumerate(XLA_OPTIONS):
                if (name, side, work, options) == ("Panda", "MJX", forward, {}):
                    continue
                calls[f"{side} {i}"], seconds = compiled(work(kinematics), q, options)
                compile_times[side] = min(compile_times[side], seconds)
                check_agreement(ours(), calls[f"{side} {i}"](), side)
        if work is forward:
            calls["Pinocchio"] = peers.pinocchio_loop(robot, path, np.asarray(q))
            np.testing.assert_allclose(calls["Pinocchio"]()(), ours().position[-1], atol=1e-5)

        times, kind = best_times(calls, rounds=4, seconds=0.1), work.__name__
        for side in sides:
            best = min(seconds for call, seconds in times.items() if call.startswith(side))
            yield Row(f"{label}, {kind}", side, times["ours"], best, targets.get(kind))
        if work is forward:
            yield Row(f"{label}, {kind}", "Pinocchio loop", times["ours"], times["Pinocchio"], targets.get("Pinocchio"))
        elif batch > 1:
            yield Row(f"{label}, compile", "MJX", our_compile, compile_times["MJX"], targets.get("compile"))


def inverse_rows(path: Path, link: str = "panda_hand", count: int = 256) -> Iterator[Row]:
    robot = load(path)
    place = jax.jit(jax.vmap(lambda q: wl.forward_kinematics(robot, q, link)))
    targets = place(robot.random_configuration(0, count))
    solve = jax.jit(jax.vmap(lambda target: wl.inverse_kinematics(robot, link, *target).q))
    calls = {"ours": lambda: solve(targets)}
    for seeds, iterations in ((1, 12), (16, 16)):
        side = f"Newton, {seeds} x {iterations} steps"
        calls[side] = peers.newton_ik(robot, link, targets, seeds, iterations)

    solved = {}
    for side, call in calls.items():
        errors = np.linalg.norm(np.reshape(wl.pose_error(place(call()), targets), (-1, 2, 3)), axis=-1)
        solved[side] = int((errors < (1e-3, 1e-2)).all(axis=1).sum())
    each = {side: seconds / solved[side] for side, seconds in best_times(calls, rounds=3).items()}
    scores = {side: f"{solved[side] / count:.1%} solved, {1 / each[side]:,.0f} a second" for side in calls}
    for side in list(calls)[1:]:
        yield Row(
            f"IK, Panda, per solved pose ({scores['ours']})", f"{side} ({scores[side]})", each["ours"], each[side]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*FILES, "IK"], default=[*FILES, "IK"])
    parser.add_argument("--batch", nargs="+", type=int, default=[4096, 1])
    args = parser.parse_args()
    folder = DATA / "robots"
    if missing := [file for file in FILES.values() if not (folder / file).is_file()]:
        print(f"Skipped kinematics: {folder} lacks {' and '.join(missing)}. Set WARPLAYERS_TEST_DATA to its parent.")
        return

    jax.config.update("jax_platforms", "cpu")
    wp.config.log_level = wp.LOG_WARNING
    rows: list[Row] = []
    for name in args.only:
        if name == "IK":
            rows += inverse_rows(folder / FILES["Panda"])
        else:
            rows += [row for batch in args.batch for row in forward_rows(name, folder / FILES[name], batch)]
    report(rows)


if __name__ == "__main__":
    main()
