"""Rollouts of a 7-joint arm and of the ant, against MJX and against MuJoCo in C.

Every side runs 256 different rollouts of 32 steps, with the same time step and the same controls. JAX code is
`jit(vmap(scan(step)))` in float32, and the gradient is for the first state and every control. MuJoCo runs in float64
on one thread for each core, and has no such gradient.

- The arm is the sample one, at 2 ms, with armature and implicit damping. No side has limits or contact, so all differ
  only in when they take the Coriolis forces. The final states and the gradients are checked to agree to 0.5%, and our
  states to lie within 0.01% of the mean of MuJoCo's Euler and implicit integrators, which take them early and late.
- The ant is Gymnasium's, at its own 10 ms, and starts on its feet. The contact models differ: ours is a smooth penalty
  that is solved to convergence, and MuJoCo's is a soft constraint. So only the mean height is compared. MJX gets its
  cheapest differentiable settings: Euler, one Newton iteration and one of line search. MuJoCo in C gets the same.

MJX is run with and without XLA's fusion emitters, and its better time is reported. They can make it a thousand times
slower, so that trial has a process of its own, which gives up, and leaves out the gradient, once they have taken twice
as long. Compile times include tracing. Ours are taken in a new process with an empty kernel cache.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness import RESULT, Row, best_times, in_new_process, report
from benchmarks.rollouts import (
    ANT,
    Case,
    ant,
    arm,
    check_agreement,
    first_call,
    gradient,
    inputs,
    mjx_step,
    our_step,
    simulate,
)

BATCH = 256
CASES = {"arm": arm, "ant": ant}
TARGETS = {"arm": (5, 10, 6), "ant": (1.5, 5, 1.5)}
"""Against MJX, forward and with the gradient, and against MuJoCo in C."""


def mujoco_rollout(case: Case, *, is_implicit: bool = False) -> Callable[[], tuple]:
    import mujoco
    from mujoco import rollout

    model, threads = case.mujoco_model(), os.cpu_count() or 1
    if is_implicit:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
    pool, data = rollout.Rollout(nthread=threads), [mujoco.MjData(model) for _ in range(threads)]
    first = np.column_stack([np.zeros(BATCH), case.mujoco_q, case.v])
    kind = mujoco.mjtState.mjSTATE_CTRL if case.has_contact else mujoco.mjtState.mjSTATE_QFRC_APPLIED

    def run() -> tuple:
        last = pool.rollout(model, data, first, case.controls, control_spec=kind.value)[0][:, -1]
        return last[:, 1 : 1 + model.nq], last[:, 1 + model.nq :]

    return run


def check_midway(case: Case, ours: tuple) -> None:
    early, late = (mujoco_rollout(case, is_implicit=is_implicit)() for is_implicit in (False, True))
    for own, *theirs in zip(ours, early, late, strict=True):
        np.testing.assert_allclose(own, np.mean(theirs, axis=0), atol=1e-4 * np.abs(theirs).max())


def first_mjx_call(run: Callable, case: Case, emitters: bool) -> tuple[Callable, Any, float]:
    return first_call(run, mjx_step(case), inputs(case, case.mujoco_q), xla_cpu_use_fusion_emitters=emitters)


def print_our_compile_time(name: str) -> None:
    case = CASES[name](BATCH)
    print(RESULT, first_call(gradient, our_step(case), inputs(case, case.q))[2])


def print_mjx_times_with_emitters(name: str, *rivals: str) -> None:
    """Prints the time to run and to compile, forward and then with the gradient, until one is far behind its rival."""
    for run, rival in zip((simulate, gradient), map(float, rivals), strict=True):
        call, result, compile_time = first_mjx_call(run, CASES[name](BATCH), emitters=True)
        deadline = time.perf_counter() + 2 * rival
        while not result[0].is_ready():
            if time.perf_counter() > deadline:
                os._exit(0)  # Nothing else stops a running executable.
            time.sleep(0.01)
        print(RESULT, best_times({"MJX": call}, rounds=3)["MJX"], compile_time, flush=True)


def compare(name: str) -> Iterator[Row]:
    case, times, mjx_times = CASES[name](BATCH), [], []
    for run in (simulate, gradient):
        ours, our_result, _ = first_call(run, our_step(case), inputs(case, case.q))
        mjx, _, compile_time = first_mjx_call(run, case, emitters=False)
        peers = {"MJX": mjx} | ({"MuJoCo": mujoco_rollout(case)} if run is simulate else {})
        for peer in peers.values():
            check_agreement(case, run, our_result, peer())
        if run is simulate and not case.has_contact:
            check_midway(case, our_result)
        times.append(best_times({"ours": ours} | peers, rounds=3))
        mjx_times.append([times[-1]["MJX"], compile_time])
    for k, other in enumerate(in_new_process(print_mjx_times_with_emitters, name, *(t["MJX"] for t in times))):
        mjx_times[k] = list(map(min, mjx_times[k], other))
    ((cold,),) = in_new_process(print_our_compile_time, name)

    title, targets = case.description, TARGETS[name]
    yield Row(f"{title}, forward", "MJX", times[0]["ours"], mjx_times[0][0], targets[0])
    yield Row(f"{title}, forward", "MuJoCo in C", times[0]["ours"], times[0]["MuJoCo"], targets[2])
    yield Row(f"{title}, with gradient", "MJX", times[1]["ours"], mjx_times[1][0], targets[1])
    yield Row(f"{case.title}, compiling the first gradient", "MJX", cold, mjx_times[1][1], 2)


def main() -> None:
    names = sys.argv[1:] or list(CASES)
    if "ant" in names and not ANT.is_file():
        print("Skipping the ant: robots/ant.xml is in neither ../shared nor WARPLAYERS_TEST_DATA.", file=sys.stderr)
        names.remove("ant")
    report([row for name in names for row in compare(name)])


if __name__ == "__main__":
    main()
