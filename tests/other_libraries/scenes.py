"""Small scenes that make Newton and mujoco_warp launch many of their kernels. Each gives what was recorded."""

import functools

import numpy as np
import warp as wp

from tests.other_libraries.recording import recording


def _newton_model(*, bodies=True, soft=True):
    import newton

    builder = newton.ModelBuilder()
    tilt = wp.quat_rpy(0.1, 0.2, 0.3)
    if bodies:
        links = [builder.add_link(xform=wp.transform((0.3 * k, 0.0, 0.08), tilt)) for k in range(5)]
        frames = {"parent_xform": wp.transform((0.15, 0.01, 0.0), tilt), "child_xform": wp.transform((-0.15, 0.0, 0.0))}
        drive = {"target_ke": 3.0, "target_kd": 0.1}
        axes = [newton.ModelBuilder.JointDofConfig(axis=axis) for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
        joints = [
            builder.add_joint_free(links[0]),
            builder.add_joint_revolute(links[0], links[1], axis=(0, 1, 0), **frames, **drive),
            builder.add_joint_prismatic(links[1], links[2], axis=(1, 0, 0), **frames, **drive),
            builder.add_joint_ball(links[0], links[3], **frames),
            builder.add_joint_d6(links[3], links[4], linear_axes=axes[:1], angular_axes=axes, **frames),
        ]
        builder.add_articulation(joints)
        builder.add_shape_box(links[0], hx=0.1, hy=0.08, hz=0.09)
        builder.add_shape_capsule(links[1], radius=0.05, half_height=0.1)
        for link in links[2:]:
            builder.add_shape_sphere(link, radius=0.09)
    if soft:
        placed = {"rot": tilt, "vel": wp.vec3(0.1, 0.0, -0.1), "cell_x": 0.1, "cell_y": 0.1}
        builder.add_cloth_grid(pos=wp.vec3(0.0, 1.0, 0.03), dim_x=3, dim_y=3, mass=0.1, add_springs=True, **placed)
        material = {"density": 100.0, "k_mu": 100.0, "k_lambda": 100.0, "k_damp": 0.1}
        builder.add_soft_grid(pos=wp.vec3(0.0, 2.0, 0.03), dim_x=1, dim_y=1, dim_z=1, cell_z=0.1, **placed, **material)
    builder.add_ground_plane()
    builder.color()
    return builder.finalize()


def _shake(array, size):
    if array is not None and array.size:
        noise = np.random.default_rng(0).uniform(-size, size, array.numpy().shape)
        array.assign(array.numpy() + noise.astype(np.float32))


def _newton_state(model):
    import newton

    state = model.state()
    for array, size in ((state.joint_qd, 0.3), (state.particle_q, 0.01), (state.particle_qd, 0.1)):
        _shake(array, size)
    if model.joint_count:
        q = state.joint_q.numpy()
        q[7:9], q[9:13], q[13:] = (0.2, 0.02), wp.quat_rpy(0.3, 0.1, -0.2), (0.01, 0.1, -0.2, 0.3)
        state.joint_q.assign(q)
        newton.eval_fk(model, state.joint_q, state.joint_qd, state)
    return state


def newton_kinematics():
    import newton

    model = _newton_model(soft=False)
    with recording(model) as launches:
        state = _newton_state(model)
        newton.eval_ik(model, state, wp.zeros_like(state.joint_q), wp.zeros_like(state.joint_qd))
        newton.eval_jacobian(model, state)
        newton.eval_mass_matrix(model, state)
    return launches


def _newton_solver(name, **parts):
    import newton

    model = _newton_model(**parts)
    solver, control = getattr(newton.solvers, name)(model), model.control()
    state, following = _newton_state(model), model.state()
    _shake(control.joint_f, 0.1)
    pipeline = newton.CollisionPipeline(model)
    contacts = pipeline.contacts()
    pipeline.collide(state, contacts)
    with recording(solver) as launches:
        solver.step(state, following, control, contacts, 1e-4)
    return launches


MJCF = """
<mujoco>
  <option timestep="0.002"/>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <body pos="0 0 0.095" euler="3 2 10">
      <freejoint/>
      <geom type="box" size="0.1 0.08 0.1"/>
      <site name="trunk" pos="0.02 0 0.1"/>
      <body pos="0.2 0 -0.01" euler="5 10 0">
        <joint name="hip" axis="0 1 0" range="2 40" damping="0.1" stiffness="1" frictionloss="0.01"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 -0.02" size="0.05"/>
        <body pos="0.3 0 0">
          <joint axis="0 0 1"/>
          <joint name="shin" type="slide" axis="1 0 0"/>
          <geom size="0.06"/>
          <site name="foot" pos="0.01 0.02 0"/>
        </body>
      </body>
    </body>
    <body pos="-0.17 0.01 0.078"><freejoint/><geom size="0.08"/></body>
  </worldbody>
  <tendon><spatial name="cord" stiffness="2"><site site="trunk"/><site site="foot"/></spatial></tendon>
  <actuator><position joint="hip" kp="3"/><motor joint="shin"/><motor tendon="cord"/></actuator>
  <sensor><accelerometer site="trunk"/><gyro site="trunk"/><framepos objtype="site" objname="foot"/></sensor>
</mujoco>
"""


def mujoco_warp_step():
    import mujoco
    import mujoco_warp

    host = mujoco.MjModel.from_xml_string(MJCF)
    state, random = mujoco.MjData(host), np.random.default_rng(0)
    state.qvel, state.ctrl = random.uniform(-0.3, 0.3, host.nv), random.uniform(-0.3, 0.3, host.nu)
    mujoco.mj_step(host, state, 3)
    with wp.ScopedDevice("cpu"):
        model, data = mujoco_warp.put_model(host), mujoco_warp.put_data(host, state, nworld=2)
    with recording(model) as launches:
        mujoco_warp.step(model, data)
    return launches


SCENES = {
    "kinematics": newton_kinematics,
    "semi-implicit": functools.partial(_newton_solver, "SolverSemiImplicit"),
    "featherstone": functools.partial(_newton_solver, "SolverFeatherstone"),
    "xpbd": functools.partial(_newton_solver, "SolverXPBD"),
    "vbd": functools.partial(_newton_solver, "SolverVBD", bodies=False),
    "mujoco_warp": mujoco_warp_step,
}
