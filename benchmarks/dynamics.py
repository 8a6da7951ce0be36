"""Rollouts of a 7-joint arm and of the ant, against MJX and against MuJoCo in C.

Every side runs 256 different rollouts of 32 steps, with the same time step and the same controls. JAX code is
`jit(vmap(scan(step)))` in float32, and the gradient is for the first state and every control. MuJoCo runs in float64
on one thread for each core, and has no such gradient.

- The arm is the sample one, at 2 ms, with armature and implicit damping. No side has limits or contact, so all compute
  the same thing, and the final states and the gradients are checked to be equal.
- The ant is Gymnasium's, at its own 10 ms, and starts on its feet. The contact models differ: ours is a smooth penalty
  that is solved to convergence, and MuJoCo's is a soft constraint. So only the mean height is compared. MJX gets its
  cheapest differentiable settings: Euler, one Newton iteration and one of line search. MuJoCo in C gets the same.

MJX is run with and without XLA's fusion emitters, and its better time is reported. They can make it a thousand times
slower, so that trial has a process of its own, which gives up, and leaves out the gradient, once they have taken twice
as long. Compile times include tracing. Ours are taken in a new process with an empty kernel cache.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import warplayers as wl
from benchmarks.harness import DATA, Row, best_times, report

BATCH, STEPS = 256, 32
RESULT = "seconds:"
ANT = DATA / "robots" / "ant.xml"


class Case(NamedTuple):
    title: str
    robot: wl.Robot
    dt: float
    has_contact: bool
    q: np.ndarray
    v: np.ndarray
    controls: np.ndarray
    targets: tuple[float, float, float]
    """Against MJX, forward and with the gradient, and against MuJoCo in C."""


def arm() -> Case:
    robot, generator = wl.Robot.sample("arm"), np.random.default_rng(0)
    q, v = robot.random_configuration(generator, BATCH), generator.standard_normal((BATCH, robot.nv))
    return Case(
        "7-joint arm", robot, 0.002, False, q, v, generator.standard_normal((BATCH, STEPS, robot.nv)), (5, 10, 6)
    )


def ant() -> Case:
    robot, generator = wl.Robot.from_mjcf(ANT), np.random.default_rng(0)
    q = np.tile([0, 0, 0.555, 0, 0, 0, 1, 0, 1, 0, -1, 0, -1, 0, 1], (BATCH, 1))
    q[:, 7:] += generator.uniform(-0.02, 0.02, (BATCH, 8))
    v, controls = 0.1 * generator.standard_normal((BATCH, robot.nv)), generator.uniform(-0.1, 0.1, (BATCH, STEPS, 8))
    return Case("ant with contact", robot, 0.01, True, q, v, controls, (1.5, 5, 1.5))


CASES = {"arm": arm, "ant": ant}


def our_step(case: Case) -> Callable:
    def step(state: tuple, control: jax.Array) -> tuple:
        drive = {"control": control} if case.has_contact else {"torque": control, "limits": False}
        return tuple(wl.rigid_body_step(case.robot, wl.RigidBodyState(*state), dt=case.dt, **drive))

    return step


def mujoco_model(case: Case) -> Any:
    import mujoco

    if case.has_contact:
        model = mujoco.MjModel.from_xml_path(str(ANT))
        model.geom_margin = 0.0  # We have none, and with the file's the ant would stand 2 cm higher.
        model.opt.iterations, model.opt.ls_iterations = 1, 1
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP.value
    else:
        model = mujoco.MjModel.from_xml_string(
            resources.files("warplayers.robot").joinpath("samples/arm.urdf").read_text()
        )
        model.dof_armature = [joint.armature for joint in case.robot.joints if joint.type != "fixed"]
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    model.opt.timestep, model.opt.integrator = case.dt, mujoco.mjtIntegrator.mjINT_EULER
    return model


def mjx_step(case: Case) -> Callable:
    from mujoco import mjx

    model = mjx.put_model(mujoco_model(case))
    blank = mjx.make_data(model)

    # Only the state is carried from step to step, so that XLA drops all that the next state does not need.
    def step(state: tuple, control: jax.Array) -> tuple:
        drive = {"ctrl" if case.has_contact else "qfrc_applied": control}
        data = mjx.step(model, blank.replace(qpos=state[0], qvel=state[1], **drive))
        return data.qpos, data.qvel

    return step


def mujoco_rollout(case: Case) -> Callable[[], tuple]:
    import mujoco
    from mujoco import rollout

    model, threads = mujoco_model(case), os.cpu_count() or 1
    pool, data = rollout.Rollout(nthread=threads), [mujoco.MjData(model) for _ in range(threads)]
    first = np.column_stack([np.zeros(BATCH), mujoco_configuration(case), case.v])
    kind = mujoco.mjtState.mjSTATE_CTRL if case.has_contact else mujoco.mjtState.mjSTATE_QFRC_APPLIED

    def run() -> tuple:
        last = pool.rollout(model, data, first, case.controls, control_spec=kind.value)[0][:, -1]
        return last[:, 1 : 1 + model.nq], last[:, 1 + model.nq :]

    return run


def mujoco_configuration(case: Case) -> np.ndarray:
    return case.q[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 15)]] if case.has_contact else case.q


def simulate(step: Callable, q: jax.Array, v: jax.Array, controls: jax.Array) -> tuple:
    return jax.vmap(lambda *args: jax.lax.scan(lambda *args: (step(*args), None), *args)[0])((q, v), controls)


def gradient(step: Callable, *args: jax.Array) -> tuple:
    return jax.grad(lambda *args: sum(jnp.sum(x * x) for x in simulate(step, *args)), (0, 1, 2))(*args)


def inputs(case: Case, q: np.ndarray) -> list[jax.Array]:
    return [jnp.asarray(x, jnp.float32) for x in (q, case.v, case.controls)]


def first_call(run: Callable, step: Callable, args: list[jax.Array], **options: bool) -> tuple[Callable, Any, float]:
    """`run` compiled and with its arguments bound, its result, which may not be ready, and the time so far."""
    start = time.perf_counter()
    call = functools.partial(jax.jit(functools.partial(run, step), compiler_options=options), *args)
    return call, call(), time.perf_counter() - start


def first_mjx_call(run: Callable, case: Case, emitters: bool) -> tuple[Callable, Any, float]:
    return first_call(
        run, mjx_step(case), inputs(case, mujoco_configuration(case)), xla_cpu_use_fusion_emitters=emitters
    )


def print_our_compile_time(name: str) -> None:
    case = CASES[name]()
    print(RESULT, first_call(gradient, our_step(case), inputs(case, case.q))[2])


def print_mjx_times_with_emitters(name: str, *rivals: str) -> None:
    """Prints the time to run and to compile, forward and then with the gradient, until one is far behind its rival."""
    for run, rival in zip((simulate, gradient), map(float, rivals), strict=True):
        call, result, compile_time = first_mjx_call(run, CASES[name](), emitters=True)
        deadline = time.perf_counter() + 2 * rival
        while not result[0].is_ready():
            if time.perf_counter() > deadline:
                os._exit(0)  # Nothing else stops a running executable.
            time.sleep(0.01)
        print(RESULT, best_times({"MJX": call}, rounds=3)["MJX"], compile_time, flush=True)


def in_new_process(function: Callable, *args: object) -> list[list[float]]:
    """The results that `function` prints, when it starts with every cache cold."""
    program = f"from benchmarks.dynamics import *; {function.__name__}(*sys.argv[1:])"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"WARP_CACHE_PATH": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        command = [sys.executable, "-c", program, *map(str, args)]
        lines = subprocess.run(
            command, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines()
    return [[float(word) for word in line.split()[1:]] for line in lines if line.startswith(RESULT)]


def check_agreement(case: Case, run: Callable, ours: tuple, theirs: tuple) -> None:
    if not case.has_contact:
        for left, right in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(left, right, atol=1e-3 * np.abs(right).max())
    elif run is simulate:
        np.testing.assert_allclose(np.mean(ours[0][:, 2]), np.mean(theirs[0][:, 2]), atol=0.03)
    assert all(np.isfinite(array).all() for array in ours)


def compare(name: str) -> Iterator[Row]:
    case, times, mjx_times = CASES[name](), [], []
    for run in (simulate, gradient):
        ours, our_result, _ = first_call(run, our_step(case), inputs(case, case.q))
        mjx, _, compile_time = first_mjx_call(run, case, emitters=False)
        peers = {"MJX": mjx} | ({"MuJoCo": mujoco_rollout(case)} if run is simulate else {})
        for peer in peers.values():
            check_agreement(case, run, our_result, peer())
        times.append(best_times({"ours": ours} | peers, rounds=3))
        mjx_times.append([times[-1]["MJX"], compile_time])
    for k, other in enumerate(in_new_process(print_mjx_times_with_emitters, name, *(t["MJX"] for t in times))):
        mjx_times[k] = list(map(min, mjx_times[k], other))
    ((cold,),) = in_new_process(print_our_compile_time, name)

    title = f"{case.title}, batch {BATCH}, {STEPS} steps of {1000 * case.dt:g} ms"
    yield Row(f"{title}, forward", "MJX", times[0]["ours"], mjx_times[0][0], case.targets[0])
    yield Row(f"{title}, forward", "MuJoCo in C", times[0]["ours"], times[0]["MuJoCo"], case.targets[2])
    yield Row(f"{title}, with gradient", "MJX", times[1]["ours"], mjx_times[1][0], case.targets[1])
    yield Row(f"{case.title}, compiling the first gradient", "MJX", cold, mjx_times[1][1], 2)


def main() -> None:
    names = sys.argv[1:] or list(CASES)
    if "ant" in names and not ANT.is_file():
        print("Skipping the ant: robots/ant.xml is in neither ../shared nor WARPLAYERS_TEST_DATA.", file=sys.stderr)
        names.remove("ant")
    report([row for name in names for row in compare(name)])


if __name__ == "__main__":
    main()
