"""How a step's time grows with the bodies and with a terrain's triangles, against MuJoCo in C.

- Boxes lie side by side on a plane, each a free body that could touch any other.
- A box, a capsule and a ball lie on a bumpy height field. Its cells are 5 cm wide at any size.

Both sides read the same MJCF text, let the bodies settle, and then run 16 rollouts of 32 steps. MuJoCo runs in float64
on one thread for each core. The bodies' mean heights are checked to agree.
"""

import functools
import io
import os

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import rollout

import warplayers as wl
from benchmarks.harness import Row, best_times, report
from benchmarks.rollouts import STEPS, simulate

BATCH = 16
SETTLING_STEPS = 200
CELL = 0.05
BOX = 'type="box" size=".1 .08 .05"'


def world(floor: str, shapes: list[str], assets: str = "") -> str:
    side = int(np.ceil(np.sqrt(len(shapes))))
    places = (f"{0.3 * (k % side)} {0.3 * (k // side)} .065" for k in range(len(shapes)))
    bodies = (f'<body pos="{at}"><freejoint/><geom {shape}/></body>' for at, shape in zip(places, shapes, strict=True))
    return f"<mujoco><asset>{assets}</asset><worldbody><geom {floor}/>{''.join(bodies)}</worldbody></mujoco>"


def boxes(count: int) -> tuple[str, str]:
    return f"{count:,} boxes on a plane", world('type="plane" size="0 0 1"', [BOX] * count)


def terrain(cells: int) -> tuple[str, str]:
    wave = np.cos(10 * CELL * (np.arange(cells + 1) - cells / 2))
    heights, half = " ".join(f"{height:.4f}" for height in np.outer(wave, wave).ravel()), CELL * cells / 2
    field = f'<hfield name="f" nrow="{cells + 1}" ncol="{cells + 1}" size="{half} {half} .01 1" elevation="{heights}"/>'
    shapes = [BOX, 'type="capsule" size=".05 .05" euler="90 0 0"', 'size=".05"']
    return f"3 bodies on {2 * cells**2:,} triangles", world('type="hfield" hfield="f"', shapes, field)


def compare(title: str, text: str) -> Row:
    model, robot = mujoco.MjModel.from_xml_string(text), wl.Robot.from_mjcf(io.StringIO(text))
    settled = mujoco.MjData(model)
    mujoco.mj_step(model, settled, SETTLING_STEPS)
    first, threads = np.tile(np.r_[0.0, settled.qpos, settled.qvel], (BATCH, 1)), os.cpu_count() or 1
    pool, data = rollout.Rollout(nthread=threads), [mujoco.MjData(model) for _ in range(threads)]
    theirs = lambda: pool.rollout(model, data, first, nstep=STEPS)[0][:, -1, 1 : 1 + model.nq]

    start = wl.RigidBodyState(jnp.float32(robot.neutral), jnp.zeros(robot.nv))
    states = [jnp.tile(array, (BATCH, 1)) for array in wl.rigid_body_step(robot, start, substeps=SETTLING_STEPS)]
    step = lambda state, _: tuple(wl.rigid_body_step(robot, wl.RigidBodyState(*state)))
    ours = functools.partial(jax.jit(functools.partial(simulate, step)), *states, jnp.zeros((BATCH, STEPS)))

    np.testing.assert_allclose(
        robot.to_qpos(np.asarray(ours()[0]))[:, 2::7].mean(), theirs()[:, 2::7].mean(), atol=3e-3
    )
    times = best_times({"ours": ours, "MuJoCo": theirs}, rounds=3)
    return Row(f"{title}, batch {BATCH}, {STEPS} steps", "MuJoCo in C", times["ours"], times["MuJoCo"])


def main() -> None:
    cases = [*map(boxes, (10, 100, 1000)), *map(terrain, (30, 100, 1000))]
    report([compare(*case) for case in cases])


if __name__ == "__main__":
    main()
