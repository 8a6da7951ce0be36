"""Other people's scenes, from their own files and in float32, beside MuJoCo."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not simulate. fluid forces.$", "error:rigid_body_step(?!.*fluid)"
)

FALLING = ("cassie", "g1", "go1_rough")
STANDING = ("iiwa", "panda", "robotiq_2f85", "allegro", "go1", "skydio_x2")


def in_mujoco(path, qpos, controls, steps, **options):
    model, ends = mujoco.MjModel.from_xml_path(str(path)), []
    for name, value in options.items():
        setattr(model.opt, name, value)
    for control in controls:
        data = mujoco.MjData(model)
        data.qpos, data.ctrl = qpos, control
        mujoco.mj_step(model, data, steps)
        ends.append(data.qpos.copy())
    return np.array(ends)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STANDING, *FALLING])
def test_a_scene_moves_as_in_mujoco_and_has_a_gradient(shared, name):
    path = shared / "scenes" / name / "scene.xml"
    robot, model = wl.Robot.from_mjcf(path), mujoco.MjModel.from_xml_path(str(path))
    key = next(iter(robot.keyframes.values()), None)
    q, control = (robot.neutral, np.zeros(model.nu)) if key is None else (key.q, key.control)
    spans = np.where(model.actuator_ctrllimited, np.diff(model.actuator_ctrlrange)[:, 0], 1.0)
    # A drone has no feedback, and turns over under the change that suits the rest.
    controls = control + (0.001 if name == "skydio_x2" else 0.005) * spans * np.random.default_rng(0).uniform(
        -1, 1, (4, model.nu)
    )
    steps = round((0.3 if name in FALLING else 1.0) / robot.timestep)

    def end(control):
        start = wl.RigidBodyState(jnp.float32(q), jnp.zeros(robot.nv))
        final = wl.rigid_body_step(robot, start, control=control, substeps=steps).q
        return jnp.sin(final).sum(), final

    gradients, ours = jax.jit(jax.vmap(jax.grad(end, has_aux=True)))(jnp.float32(controls))
    assert np.isfinite(gradients).all() and gradients.any()
    errors = np.abs(robot.to_qpos(np.asarray(ours)) - in_mujoco(path, robot.to_qpos(q), controls, steps))
    assert errors[:, model.jnt_qposadr[model.jnt_type > 1]].max(initial=0) < 0.05
    if model.jnt_type[0] == 0:
        assert errors[:, 2].max() < 0.03
