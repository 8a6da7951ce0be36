import jax
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import models
from tests.dynamics.models import at_rest, simulate
from tests.dynamics.oracles import assert_close, convex_root, coriolis_rule
from warplayers.dynamics import advance, solver_kernels

pytestmark = pytest.mark.filterwarnings("ignore:.*does not simulate", "ignore:.*settotalmass")

G = 9.81
BLOCK = models.body(wl.Collider("box", (0.4, 0.3, 0.1)))
BALL = models.body(wl.Collider("sphere", 0.1), inertia=0.4 * 2.0 * 0.1**2)


def placed(height, v=(0.0,) * 6):
    return wl.RigidBodyState(np.array([0, 0, height, 0, 0, 0, 1.0]), np.array(v, float))


def heights(robot, q):
    """Of the lowest point of each sphere, capsule and box, from forward kinematics."""
    pose, found = wl.forward_kinematics(robot, q), []
    for link, position, rotation in zip(robot.links, np.array(pose.position), np.array(pose.rotation), strict=True):
        for shape in link.colliders:
            up = np.abs(rotation[2] @ np.array(wl.Pose(np.zeros(3), np.array(shape.quaternion)).rotation))
            centre = position[2] + rotation[2] @ shape.position
            if shape.shape == "box":
                found.append(centre - up @ shape.size / 2)
            elif shape.shape in ("sphere", "capsule"):
                found.append(centre - shape.size[0] - up[2] * sum(shape.size[1:]) / 2)
    return np.array(found)


def go2(shared, height):
    robot = wl.Robot.from_urdf(shared / "robots" / "go2.urdf", floating_base=True)
    bends = {"hip": 0.0, "thigh": 0.9, "calf": -1.8}
    q = robot.configuration({name: bends[name.split("_")[1]] for name in robot.joint_names[1:]})
    q[2] = height
    return robot, q, {"kp": 60.0, "kd": 2.0, "target": q}


def assert_at_rest_on_the_ground(robot, states, margin=0.0):
    assert np.isfinite(states.q).all()
    last = states.v[-len(states.v) // 10 :]
    assert np.abs(last).max() < 5e-3, "it moves"
    assert np.abs(np.diff(last, axis=0)).max() < 2e-4, "it jitters"
    assert -1.5e-3 < heights(robot, states.q[-1]).min() - margin < 0


@pytest.mark.slow
@pytest.mark.parametrize("dt", [0.002, 0.01])
@pytest.mark.parametrize(("name", "margin"), [("ant", 0.02), ("hopper", 0.002), ("half_cheetah", 0.0)])
def test_walkers_land_and_come_to_rest(shared, name, margin, dt):
    pytest.importorskip("mujoco")
    robot = wl.Robot.from_mjcf(shared / "robots" / f"{name}.xml")
    assert_at_rest_on_the_ground(robot, simulate(robot, at_rest(robot), round(10 / dt), dt=dt), margin)


@pytest.mark.parametrize("dt", [0.002, 0.01])
def test_go2_lands_and_stands(shared, dt):
    robot, q, drive = go2(shared, 0.45)
    states = simulate(robot, at_rest(robot, q), round(4 / dt), dt=dt, **drive)
    assert_at_rest_on_the_ground(robot, states)
    assert 0.25 < states.q[-1, 2] < 0.29
    assert states.q[-1, 6] > 0.999


@pytest.mark.parametrize("dt", [0.002, 0.02])
def test_a_robot_that_starts_under_the_ground_comes_out_gently(shared, dt):
    robot, q, drive = go2(shared, -0.2)
    states = simulate(robot, at_rest(robot, q), round(8 / dt), dt=dt, **drive)
    assert_at_rest_on_the_ground(robot, states)
    assert states.q[:, 2].max() < 0.35


@pytest.mark.parametrize(
    "collider",
    [
        wl.Collider("capsule", (0.05, 0.3), position=(0.02, 0, 0), quaternion=(0.5, 0.1, 0.2, 0.8)),
        wl.Collider("box", (0.3, 0.2, 0.1), position=(0.02, 0.01, 0), quaternion=(0.5, 0.1, 0.2, 0.8)),
    ],
    ids=lambda collider: collider.shape,
)
def test_a_thrown_shape_comes_to_rest(collider):
    robot = models.body(collider)
    states = simulate(robot, placed(0.5, (1, 0, -20, 3, -2, 5)), 1000, dt=0.01, damping={"free": 0.05})
    assert_at_rest_on_the_ground(robot, states)


def test_the_stiffness_sets_the_depth():
    ground = wl.Ground(0.3, smoothing=1e-3)
    states = simulate(BALL, placed(0.4), 300, dt=0.01, ground=ground, contact_stiffness=2000.0)
    assert 0.4 - states.q[-1, 2] == pytest.approx(2.0 * G / 2000.0 + 1e-3 / 2, rel=1e-3)


def test_a_block_slides_as_far_as_coulombs_law_says():
    states = simulate(BLOCK, placed(0.0495, (1.2, 1.6, 0, 0, 0, 0)), 1000, dt=0.001, friction=0.4)
    np.testing.assert_allclose(states.q[-1, :2], np.array([0.6, 0.8]) * 2.0**2 / (2 * 0.4 * G), rtol=0.01)


def test_a_block_on_a_slope_holds_or_slides_by_its_friction():
    angle = 0.4
    normal = np.array([np.sin(angle), 0, np.cos(angle)])
    state = at_rest(BLOCK, [*(0.0495 * normal), 0, np.sin(angle / 2), 0, np.cos(angle / 2)])
    run = lambda friction: simulate(BLOCK, state, 200, dt=0.005, ground=wl.Ground(normal=normal), friction=friction)
    assert np.abs(run(0.6).v[-1]).max() < wl.Ground().slip * 1.01
    assert np.linalg.norm(run(0.3).v[-1, :3]) == pytest.approx(G * (np.sin(angle) - 0.3 * np.cos(angle)), rel=0.01)


def test_a_sliding_ball_ends_up_rolling_at_five_sevenths_of_its_speed():
    v = simulate(BALL, placed(0.099, (1.4, 0, 0, 0, 0, 0)), 200, dt=0.002).v[-1]
    np.testing.assert_allclose(v, [1.0, 0, 0, 0, 10.0, 0], rtol=1e-3, atol=1e-3)


def test_the_ground_is_there_by_default_only_for_a_robot_that_can_fall():
    joint = wl.Joint("hinge", "continuous", None, "bob", position=(0, 0, 0.5), axis=(0, 1, 0))
    bob = wl.Link("bob", mass=1.0, center_of_mass=(1, 0, 0), colliders=[wl.Collider("sphere", 0.1, position=(1, 0, 0))])
    robot = wl.Robot([bob], [joint])
    assert simulate(robot, at_rest(robot), 200, dt=0.01).q.max() > 3.0
    assert simulate(robot, at_rest(robot), 200, dt=0.01, ground=True).q[-1] == pytest.approx(np.arcsin(0.4), abs=2e-3)
    assert simulate(BALL, placed(0.2), 100, dt=0.01, ground=False).q[-1, 2] < -4.0


@pytest.mark.slow
@pytest.mark.parametrize("dissipation", [0.5, 2.0, 5.0])
def test_the_solver_finds_the_forces_of_the_documented_law(x64, dissipation):
    """Checks the balance of forces after one step from random states, with Jacobians from the kinematics."""
    generator, dt, ground = np.random.default_rng(0), 0.01, wl.Ground(dissipation=dissipation, slip=0.01)
    tangle = models.tangle_with_spheres(radius=0.3)
    links = [link.name for link in tangle.links if link.colliders]
    rounded = lambda x, width: np.where(x > width, x - width / 2, np.maximum(x, 0) ** 2 / (2 * width))
    memory = np.clip((3 - dissipation) / 2, 0, 1)

    def push(depth, before, rising):
        start, end = depth + dt * (memory * before - 0.2 * (1 - memory) * rising), depth - dt * rising
        # Simpson's rule is exact on each of the ramp's pieces.
        ends = np.sort([start, end, *(np.clip(x, *np.sort([start, end], 0)) for x in (0, ground.smoothing))], 0)
        low, middle, high = (rounded(x, ground.smoothing) for x in (ends[:-1], (ends[:-1] + ends[1:]) / 2, ends[1:]))
        mean = (np.diff(ends, axis=0) * (low + 4 * middle + high) / 6).sum(0) / abs(end - start)
        return 3e4 * mean * rounded(1.25 - dissipation * rising, 0.5)

    options = {"dt": dt, "ground": ground, "limits": False, "contact_stiffness": 3e4, "friction": 0.8}
    turns = np.ones(tangle.nv, bool)
    turns[[0, 1, tangle.v_slice("reach").start, *range(tangle.nv)[tangle.v_slice("loose")][:3]]] = False
    rest = np.zeros(tangle.nv)

    def check(q, v):
        """Returns how many spheres touch, and whether the step took all its stages."""
        matrix, weight = np.array(wl.mass_matrix(tangle, q)), np.array(wl.inverse_dynamics(tangle, q, rest, rest))
        bias = lambda v: np.array(wl.inverse_dynamics(tangle, q, v, rest, gravity=(0, 0, 0)))
        jacobian = np.array(wl.link_jacobian(tangle, q, links))
        jacobian = jacobian[:, :3] + np.cross(jacobian[:, 3:], [0, 0, -0.3], axisa=1, axisc=1)
        depth, before = 0.3 - np.array(wl.forward_kinematics(tangle, q, links).position)[:, 2], jacobian @ v
        last = push(depth + dt * before[:, 2], before[:, 2], before[:, 2])

        def forces(end):
            after = jacobian @ end
            drag = 0.8 * last / np.sqrt((after[:, :2] ** 2).sum(1) + (ground.slip / 10) ** 2)
            return np.column_stack([-drag[:, None] * after[:, :2], push(depth, before[:, 2], after[:, 2])])

        def imbalance(end, efforts):
            return matrix @ (end - v) / dt + weight + efforts - np.einsum("sk,skj->j", forces(end), jacobian)

        end = np.array(wl.rigid_body_step(tangle, wl.RigidBodyState(q, v), **options).v)
        solve = lambda efforts, brakes: convex_root(lambda end: imbalance(end, efforts + brakes * end), end)
        coriolis, brakes, has_missed = coriolis_rule(tangle, bias, solve, v, dt, turns)
        np.testing.assert_allclose(imbalance(end, coriolis + brakes * end), 0, atol=1e-7 * (1 + abs(forces(end)).max()))
        return (forces(end)[:, 2] > 0).sum(), has_missed

    speeds = lambda: generator.standard_normal(tangle.nv) * generator.choice([0.01, 1.0, 10.0])
    touching, staged = np.sum([check(q, speeds()) for q in tangle.random_configuration(generator, 40)], axis=0)
    assert touching > 80 and 5 < staged < 35


@pytest.mark.slow
def test_float32_follows_float64_through_hard_contact(shared, x64):
    robot, q, drive = go2(shared, 0.4)
    v = 3 * np.random.default_rng(0).standard_normal(robot.nv)
    states = simulate(robot, wl.RigidBodyState(q, v), 300, dt=0.005, **drive)
    step = jax.vmap(lambda state: wl.rigid_body_step(robot, state, dt=0.005, **drive).v)
    single = jax.tree.map(np.float32, states)
    assert_close(step(single), step(jax.tree.map(np.float64, single)), 1e-4)


@pytest.mark.slow
def test_a_hard_step_from_deep_in_the_ground_is_solved(shared, x64):
    """Here Newton's method needs many iterations, and float32 cannot hold its matrix."""
    robot = wl.Robot.from_urdf(shared / "robots" / "g1_inspire_hands.urdf", floating_base=True)
    generator = np.random.default_rng(0)
    q, v = robot.random_configuration(generator, 40), generator.standard_normal((40, robot.nv))
    q[:, 2] = 0.1
    step = jax.vmap(lambda q, v: wl.rigid_body_step(robot, wl.RigidBodyState(q, v), dt=0.05).v)
    double, single = step(q, v), step(np.float32(q), np.float32(v))
    matrices = np.array(jax.vmap(lambda q: wl.mass_matrix(robot, q))(q))
    energy = lambda v: np.einsum("bi,bij,bj->b", v, matrices, v)
    assert (energy(single - double) < 1e-5 * energy(double)).all()


@pytest.mark.slow
def test_a_step_that_is_not_solved_gives_nan(monkeypatch):
    monkeypatch.setattr(solver_kernels, "NEWTON_ITERATIONS", 2)
    monkeypatch.setattr(solver_kernels, "_kernels", solver_kernels._kernels.__wrapped__)
    monkeypatch.setattr(advance, "step_dynamics_op", solver_kernels.step_dynamics_op.__wrapped__)
    robot = models.body(wl.Collider("sphere", 0.1), mass=3.0)  # One that JAX has not traced.
    flying, landing = (wl.rigid_body_step(robot, placed(z, (1, 0, -1, 0, 0, 0)), dt=0.01).v for z in (1.0, 0.099))
    assert flying[2] == pytest.approx(-1 - 0.01 * G)
    assert np.isnan(landing).all()
