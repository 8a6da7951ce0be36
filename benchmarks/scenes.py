"""Real MJCF scenes, with their own actuators, contacts and time step, against MuJoCo in C and MJX.

Every side runs 256 rollouts of 32 steps. Each rollout has its own controls, within 2% of their range of the first
keyframe's. It starts from where its own simulator has taken the keyframe after a random time of up to a second, so
that the batch holds robots that land, stand, fall and lie. MJX starts from MuJoCo's states.

MuJoCo runs as its file sets it up, in float64 on one thread for each core. MJX gets its cheapest differentiable
settings, one Newton iteration and four of line search, where we solve every step to convergence. The gradient is for
the first state and every control. The contact laws differ, so only the joints' median distance is compared.

MJX runs in a process of its own, with and without XLA's fusion emitters, and its better time is reported. A run that
takes over `PATIENCE` is given up. Compile times include tracing, and ours are with an empty kernel cache.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import rollout

import warplayers as wl
from benchmarks.harness import DATA, RESULT, Row, best_times, in_new_process, report
from benchmarks.rollouts import STEPS, first_call, gradient, simulate

BATCH = 256
NAMES = ("panda", "go1", "go1_rough", "allegro", "g1")
PATIENCE = 1200
"""In seconds."""


class Case(NamedTuple):
    model: mujoco.MjModel
    robot: wl.Robot
    controls: np.ndarray  # (BATCH, STEPS, nu)
    waits: np.ndarray  # The steps that each rollout takes before it is timed.
    qpos: np.ndarray  # The keyframe's.

    @property
    def joints(self) -> np.ndarray:
        return self.model.jnt_qposadr[self.model.jnt_type >= mujoco.mjtJoint.mjJNT_SLIDE.value]


def load(name: str) -> Case:
    path, generator = DATA / "scenes" / name / "scene.xml", np.random.default_rng(0)
    model = mujoco.MjModel.from_xml_path(str(path))
    qpos, control = (model.key_qpos[0], model.key_ctrl[0]) if model.nkey else (model.qpos0, 0.0)
    spans = np.where(model.actuator_ctrllimited, np.diff(model.actuator_ctrlrange)[:, 0], 1.0)
    controls = control + 0.02 * spans * generator.uniform(-1, 1, (BATCH, 1, model.nu))
    waits = generator.integers(round(1 / model.opt.timestep), size=BATCH)
    return Case(model, wl.Robot.from_mjcf(path), controls.repeat(STEPS, axis=1), waits, qpos)


def our_step(case: Case) -> Callable:
    return lambda state, control: tuple(wl.rigid_body_step(case.robot, wl.RigidBodyState(*state), control=control))


def our_inputs(case: Case) -> list[jax.Array]:
    def waited(control: jax.Array, wait: jax.Array) -> tuple:
        first = jnp.float32(case.robot.from_qpos(case.qpos)), jnp.zeros(case.robot.nv)
        return jax.lax.fori_loop(0, wait, lambda _, state: our_step(case)(state, control), first)

    controls = jnp.float32(case.controls)
    return [*jax.jit(jax.vmap(waited))(controls[:, 0], case.waits), controls]


def mujoco_states(case: Case) -> np.ndarray:
    """The time, `qpos` and `qvel`."""
    states = []
    for control, wait in zip(case.controls[:, 0], case.waits, strict=True):
        data = mujoco.MjData(case.model)
        data.qpos, data.ctrl = case.qpos, control
        mujoco.mj_step(case.model, data, int(wait))
        states.append(np.r_[0.0, data.qpos, data.qvel])
    return np.array(states)


def mujoco_rollout(case: Case) -> Callable[[], np.ndarray]:
    threads, first = os.cpu_count() or 1, mujoco_states(case)
    pool, data = rollout.Rollout(nthread=threads), [mujoco.MjData(case.model) for _ in range(threads)]
    return lambda: pool.rollout(case.model, data, first, case.controls)[0][:, -1, 1:]


def print_our_compile_time(name: str) -> None:
    case = load(name)
    q, v = jnp.float32(np.tile(case.robot.from_qpos(case.qpos), (BATCH, 1))), jnp.zeros((BATCH, case.robot.nv))
    print(RESULT, first_call(gradient, our_step(case), [q, v, jnp.float32(case.controls)])[2])


def print_mjx_times(name: str, emitters: str, *rivals: str) -> None:
    """Prints the time to run and to compile, forward and then with the gradient, until one is far behind its rival."""
    from mujoco import mjx

    case = load(name)
    states = jnp.float32(mujoco_states(case))
    case.model.opt.iterations, case.model.opt.ls_iterations = 1, 4
    try:
        model = mjx.put_model(case.model, impl="jax")
        blank = mjx.make_data(model, impl="jax")
    except NotImplementedError as error:
        print(f"MJX does not run {name}: {error}", file=sys.stderr)
        return

    def step(state: tuple, control: jax.Array) -> tuple:
        data = mjx.step(model, blank.replace(qpos=state[0], qvel=state[1], ctrl=control))
        return data.qpos, data.qvel

    args = [states[:, 1 : 1 + model.nq], states[:, 1 + model.nq :], jnp.float32(case.controls)]
    for run, rival in zip((simulate, gradient), map(float, rivals), strict=True):
        call, result, compile_time = first_call(run, step, args, xla_cpu_use_fusion_emitters=emitters == "True")
        start = time.perf_counter()
        while not result[0].is_ready():
            if time.perf_counter() > start + 2 * rival:
                os._exit(0)  # Nothing else stops a running executable.
            time.sleep(0.01)
        once = time.perf_counter() - start
        try:
            jax.block_until_ready(result)
        except jax.errors.JaxRuntimeError as error:
            print(f"MJX does not run {name}: {error}", file=sys.stderr)
            return
        print(RESULT, once if once > 20 else best_times({"MJX": call}, rounds=2)["MJX"], compile_time, flush=True)


def mjx_times(name: str) -> list[list[float]]:
    """As many of the forward run and the gradient as MJX manages."""
    best: list[list[float]] = []
    for emitters in (False, True):
        rivals = [*(seconds for seconds, _ in best), PATIENCE, PATIENCE][:2]
        found = in_new_process(print_mjx_times, name, emitters, *rivals, patience=PATIENCE)
        best = [list(map(min, *both)) for both in zip(best, found, strict=False)] + best[len(found) :]
        best = best or found
        if not best:
            break
    return best


def compare(name: str, *, with_mjx: bool) -> Iterator[Row]:
    case = load(name)
    title, args = f"{name}, batch {BATCH}, {STEPS} steps", our_inputs(case)
    forward, backward = (first_call(run, our_step(case), args)[0] for run in (simulate, gradient))
    peer = mujoco_rollout(case)
    apart = np.abs(case.robot.to_qpos(np.asarray(forward()[0]))[:, case.joints] - peer()[:, case.joints])
    assert np.median(apart) < 0.05 and all(np.isfinite(array).all() for array in (*forward(), *backward()))
    times = best_times({"forward": forward, "gradient": backward, "MuJoCo": peer}, rounds=4)
    yield Row(f"{title}, forward", "MuJoCo in C", times["forward"], times["MuJoCo"], 1)
    theirs = mjx_times(name) if with_mjx else []
    if theirs:
        yield Row(f"{title}, forward", "MJX", times["forward"], theirs[0][0], 5)
    if len(theirs) > 1:
        yield Row(f"{title}, with gradient", "MJX", times["gradient"], theirs[1][0], 10)
        ((cold,),) = in_new_process(print_our_compile_time, name)
        yield Row(f"{name}, compiling the first gradient", "MJX", cold, theirs[1][1], 1)


def main() -> None:
    """Takes the names of scenes, and --no-mjx."""
    if not (DATA / "scenes").is_dir():
        print("Skipping the scenes: they are in neither ../shared nor WARPLAYERS_TEST_DATA.", file=sys.stderr)
        return
    names = [name for name in sys.argv[1:] if name != "--no-mjx"] or NAMES
    rows = [row for name in names for row in compare(name, with_mjx="--no-mjx" not in sys.argv)]
    in_c = np.log([(row.our_seconds, row.peer_seconds) for row in rows if row.peer == "MuJoCo in C"])
    report([*rows, Row("their geometric mean, forward", "MuJoCo in C", *np.exp(in_c.mean(0)).tolist(), 2)])


if __name__ == "__main__":
    main()
