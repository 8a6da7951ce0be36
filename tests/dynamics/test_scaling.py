"""Large robots: their set-up grows no faster than they do, and their results are right."""

import cProfile
import dataclasses
import functools
import io
import pstats

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from benchmarks.scaling import WORKS, urdf
from tests.dynamics.oracles import assert_close
from warplayers.dynamics.inertia import typical_diagonal
from warplayers.dynamics.sparsity import build_sparsity


def load(links, children=1):
    return wl.Robot.from_urdf(io.StringIO(urdf(links, children)), floating_base=True)


def with_balls(robot):
    """Every other hinge becomes a ball joint, and the others get two motors each."""
    joints = [
        dataclasses.replace(joint, type="spherical", limits=(-np.inf, np.inf)) if i % 2 else joint
        for i, joint in enumerate(robot.joints)
    ]
    hinges = [joint.name for joint in joints if joint.type == "revolute"]
    return robot.replace(joints=joints, motors=[wl.Motor(f"motor{i}", name) for i, name in enumerate(hinges * 2)])


def python_calls(function):
    profile = cProfile.Profile()
    profile.runcall(function)
    return pstats.Stats(profile).total_calls


def assert_linear(count):
    count(4)  # Fills the caches that do not depend on the robot.
    small, medium, large = map(count, (20, 120, 220))
    assert large - medium < 1.05 * (medium - small)


@pytest.mark.slow
@pytest.mark.parametrize("children", [1, 3])
@pytest.mark.parametrize("name", WORKS)
def test_python_calls_grow_linearly(name, children):
    def trace(links):
        robot = load(links, children)
        gradient = jax.grad(lambda q, v: WORKS[name](robot, q, v).sum())
        jax.eval_shape(gradient, robot.neutral, np.zeros(robot.nv))

    assert_linear(lambda links: python_calls(functools.partial(trace, links)))


def test_a_rigid_mjcf_assembly_loads_in_linear_time():
    pytest.importorskip("mujoco")

    def count(links):
        parts = '<body><geom size="0.1"/></body>' * links
        text = f"<mujoco><worldbody><body><freejoint/>{parts}</body></worldbody></mujoco>"
        return python_calls(lambda: wl.Robot.from_mjcf(io.StringIO(text)))

    assert_linear(count)


def driven_step(robot, q, target, mass):
    state, control = wl.RigidBodyState(q, np.ones(robot.nv)), mass[0] * np.ones(len(robot.motors))
    return wl.rigid_body_step(robot, state, dt=0.01, kp=1.0, target=target, control=control, mass=mass).q


def test_ball_joints_add_no_operations():
    def operations(links):
        robot = with_balls(load(links))
        step = jax.jit(functools.partial(driven_step, robot))
        text = step.lower(robot.neutral, robot.neutral, np.ones(links)).as_text()
        # Newer versions of JAX merge equal constants, so how many there are depends on the shapes.
        return text.count("stablehlo.") - text.count("stablehlo.constant")

    assert operations(20) == operations(60)


def test_many_ball_joints_turn_by_their_own_velocities(x64):
    robot, generator = with_balls(load(20)), np.random.default_rng(0)
    before = robot.random_configuration(generator)
    after, v = wl.rigid_body_step(robot, wl.RigidBodyState(before, generator.normal(size=robot.nv)), dt=0.01)
    for joint in robot.joints[1:]:
        q, change = before[robot.q_slice(joint.name)], 0.01 * v[robot.v_slice(joint.name)]
        if joint.type == "spherical":
            expected = wl.geometry.quaternion_multiply(q, wl.geometry.quaternion_from_rotation_vector(change))
        else:
            expected = q + change
        assert_close(after[robot.q_slice(joint.name)], expected, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("links", [3, 20])
def test_ball_joints_on_an_explicit_mesh(links):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    robot = with_balls(load(links))
    loss = lambda mass: driven_step(robot, robot.neutral, robot.neutral, mass).sum()
    batched = jax.jit(jax.vmap(jax.value_and_grad(loss)))
    masses = jnp.outer(jnp.array([1.0, 2.0]), jnp.ones(links))
    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    spread = batched(jax.device_put(masses, jax.NamedSharding(mesh, jax.P("batch"))))
    for found, expected in zip(spread, batched(masses), strict=True):
        assert_close(np.asarray(found), np.asarray(expected), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("children", [1, 3])
def test_a_thousand_links_obey_newton_and_euler(children, x64):
    # Pinocchio cannot be the reference: its memory is cubic in the number of joints.
    robot, generator = load(1000, children), np.random.default_rng(0)
    q, a, rest = robot.random_configuration(generator), generator.normal(size=robot.nv), np.zeros(robot.nv)
    jacobians = np.asarray(wl.link_jacobian(robot, q))
    twists = jacobians @ a
    assert_close(twists, np.concatenate(wl.link_velocity(robot, q, a), axis=1), 1e-10)
    # Each link is a ball of 1 kg and 0.01 kg m^2 about its origin.
    inertial = np.einsum("lij,li->j", jacobians, twists * np.repeat([1.0, 0.01], 3))
    torque = inertial + 9.81 * jacobians[:, 2].sum(0)
    assert_close(np.asarray(wl.mass_matrix(robot, q)) @ a, inertial, 1e-10)
    assert_close(wl.inverse_dynamics(robot, q, rest, a), torque, 1e-10)
    assert_close(wl.forward_dynamics(robot, q, rest, torque), a, 1e-4)


def test_a_long_chain_names_its_one_weightless_link():
    robot = load(1000)
    robot = robot.replace(links=[*robot.links[:-1], wl.Link("link999")])
    with pytest.raises(ValueError, match="moving link 'link999' has no inertia against its joint 'joint999',"):
        wl.forward_dynamics(robot, robot.neutral, np.zeros(robot.nv), np.zeros(robot.nv))


def test_the_typical_diagonal_counts_mimic_joints(x64):
    robot, generator = wl.Robot.from_urdf(io.StringIO(urdf(30, 2))), np.random.default_rng(0)
    joints = [
        dataclasses.replace(joint, mimic=f"joint{generator.choice([1, 8, 29])}", multiplier=generator.normal())
        if i % 3 == 2
        else joint
        for i, joint in enumerate(robot.joints)
    ]
    robot = robot.replace(joints=joints)
    typical = 0.3 + 0.1 * np.sin(1.0 + np.arange(robot.nv))
    assert_close(typical_diagonal(robot), np.diag(wl.mass_matrix(robot, typical)), 1e-12)


def test_inverse_dynamics_lays_out_no_mass_matrix():
    robot, before = load(10), build_sparsity.cache_info()
    jax.eval_shape(functools.partial(WORKS["inverse_dynamics"], robot), robot.neutral, np.zeros(robot.nv))
    assert build_sparsity.cache_info() == before
