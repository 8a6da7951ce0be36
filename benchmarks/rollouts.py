"""Batches of rollouts, and the same robots in MuJoCo. `benchmarks.dynamics` gives the method."""

import functools
import time
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import warplayers as wl
from benchmarks.harness import DATA

STEPS = 32
ANT = DATA / "robots" / "ant.xml"


class Case(NamedTuple):
    title: str
    robot: wl.Robot
    dt: float
    q: np.ndarray
    v: np.ndarray
    controls: np.ndarray
    mujoco_q: np.ndarray
    load_in_mujoco: Callable[[], mujoco.MjModel]
    height_index: int | None = None
    """Of a robot that stands on the ground, the coordinate of `q` that is its height."""

    @property
    def has_contact(self) -> bool:
        return self.height_index is not None

    @property
    def description(self) -> str:
        return f"{self.title}, batch {len(self.q):,}, {STEPS} steps of {1000 * self.dt:g} ms"

    def mujoco_model(self) -> mujoco.MjModel:
        model = self.load_in_mujoco()
        if self.has_contact:
            model.opt.iterations, model.opt.ls_iterations = 1, 1
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP.value
        else:
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
        model.opt.timestep, model.opt.integrator = self.dt, mujoco.mjtIntegrator.mjINT_EULER
        return model


def sample_urdf(name: str) -> str:
    return resources.files("warplayers.robot").joinpath(f"samples/{name}.urdf").read_text()


def arm_in_mujoco(robot: wl.Robot) -> mujoco.MjModel:
    model = mujoco.MjModel.from_xml_string(sample_urdf("arm"))
    model.dof_armature = [joint.armature for joint in robot.joints if joint.type != "fixed"]
    return model


def arm(batch: int) -> Case:
    robot, generator = wl.Robot.sample("arm"), np.random.default_rng(0)
    q, v = robot.random_configuration(generator, batch), generator.standard_normal((batch, robot.nv))
    torques = generator.standard_normal((batch, STEPS, robot.nv))
    return Case("7-joint arm", robot, 0.002, q, v, torques, q, functools.partial(arm_in_mujoco, robot))


def ant(batch: int) -> Case:
    robot, generator = wl.Robot.from_mjcf(ANT), np.random.default_rng(0)
    q = np.tile([0, 0, 0.555, 0, 0, 0, 1, 0, 1, 0, -1, 0, -1, 0, 1], (batch, 1))
    q[:, 7:] += generator.uniform(-0.02, 0.02, (batch, 8))
    v, controls = 0.1 * generator.standard_normal((batch, robot.nv)), generator.uniform(-0.1, 0.1, (batch, STEPS, 8))
    scalar_first = q[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 15)]]
    load = functools.partial(mujoco.MjModel.from_xml_path, str(ANT))
    return Case("ant with contact", robot, 0.01, q, v, controls, scalar_first, load, height_index=2)


def hopper_in_mujoco(robot: wl.Robot) -> mujoco.MjModel:
    """The URDF, and what MuJoCo does not read from one: a floor, armature and motors."""
    spec = mujoco.MjSpec.from_string(sample_urdf("hopper"))
    # MuJoCo splits the planar joint into two slides and a hinge. These axes make them our rise, forward and pitch.
    for joint, axis in zip(spec.joints[:3], ((0, 0, 1), (1, 0, 0), (0, 1, 0)), strict=True):
        joint.axis = axis
    for geom in spec.geoms:
        geom.conaffinity = 0  # As with us, links touch the floor and not each other.
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    armatures = {joint.name: joint.armature for joint in robot.joints}
    for motor in robot.motors:
        spec.joint(motor.joint).armature = armatures[motor.joint]
        actuator = spec.add_actuator(target=motor.joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.gear[0] = motor.gear
    return spec.compile()


def hopper(batch: int) -> Case:
    robot, generator = wl.Robot.sample("hopper"), np.random.default_rng(0)
    q = np.zeros((batch, robot.nq))
    q[:, 3:] += generator.uniform(-0.02, 0.02, (batch, 3))
    v, controls = 0.1 * generator.standard_normal((batch, robot.nv)), generator.uniform(-0.1, 0.1, (batch, STEPS, 3))
    load = functools.partial(hopper_in_mujoco, robot)
    return Case("hopper with contact", robot, 0.01, q, v, controls, q, load, height_index=0)


def our_step(case: Case) -> Callable:
    def step(state: tuple, control: jax.Array) -> tuple:
        drive = {"control": control} if case.has_contact else {"torque": control, "limits": False}
        return tuple(wl.rigid_body_step(case.robot, wl.RigidBodyState(*state), dt=case.dt, **drive))

    return step


def mjx_step(case: Case) -> Callable:
    from mujoco import mjx

    model = mjx.put_model(case.mujoco_model(), impl="jax")
    blank = mjx.make_data(model, impl="jax")

    # Only the state is carried from step to step, so that XLA drops all that the next state does not need.
    def step(state: tuple, control: jax.Array) -> tuple:
        drive = {"ctrl" if case.has_contact else "qfrc_applied": control}
        data = mjx.step(model, blank.replace(qpos=state[0], qvel=state[1], **drive))
        return data.qpos, data.qvel

    return step


def simulate(step: Callable, q: jax.Array, v: jax.Array, controls: jax.Array) -> tuple:
    return jax.vmap(lambda *args: jax.lax.scan(lambda *args: (step(*args), None), *args)[0])((q, v), controls)


def gradient(step: Callable, *args: jax.Array) -> tuple:
    return jax.grad(lambda *args: sum(jnp.sum(x * x) for x in simulate(step, *args)), (0, 1, 2))(*args)


def first_call(run: Callable, step: Callable, args: list[jax.Array], **options: bool) -> tuple[Callable, Any, float]:
    """`run` compiled and with its arguments bound, its result, which may not be ready, and the time so far."""
    start = time.perf_counter()
    call = functools.partial(jax.jit(functools.partial(run, step), compiler_options=options), *args)
    return call, call(), time.perf_counter() - start


def inputs(case: Case, q: np.ndarray) -> list[jax.Array]:
    return [jnp.asarray(x, jnp.float32) for x in (q, case.v, case.controls)]


def check_agreement(case: Case, run: Callable, ours: tuple, theirs: tuple) -> None:
    if not case.has_contact:
        # MuJoCo's Euler takes the Coriolis forces at a step's start, and we at its middle.
        for left, right in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(left, right, atol=5e-3 * np.abs(right).max())
    elif run is simulate:
        our_height, their_height = (np.mean(q[:, case.height_index]) for q in (ours[0], theirs[0]))
        np.testing.assert_allclose(our_height, their_height, atol=0.03)
    assert all(np.isfinite(array).all() for array in ours)
