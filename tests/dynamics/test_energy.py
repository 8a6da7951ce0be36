"""Nothing gains energy by itself, and a bounce has the gradient of its true motion."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import warplayers as wl
from tests.dynamics import models
from tests.dynamics.models import at_rest, simulate

pytestmark = pytest.mark.filterwarnings("ignore:.*does not simulate")

INERTIA = np.array([0.003, 0.0005, 0.0032])
BRICK = wl.Robot([wl.Link("brick", mass=0.4, inertia=INERTIA)], [wl.Joint("free", "floating", None, "brick")])
SPINS = np.array([[9.0, 12.0, 0.0], [1.0, 1.0, 15.0], [15.0, 1.0, 1.0], [1.0, 15.0, 1.0]])
ALONE = {"ground": False, "gravity": (0, 0, 0), "limits": False}


def tumbled(spin, dt, steps):
    return simulate(BRICK, wl.RigidBodyState(BRICK.neutral, np.r_[0, 0, 0, spin]), steps, dt=dt, **ALONE).v[:, 3:]


@pytest.mark.slow
@pytest.mark.parametrize(("dt", "least"), [(0.002, 0.98), (0.02, 0.0), (0.1, 0.0)])
@pytest.mark.parametrize("spin", SPINS)
def test_a_tumbling_body_gains_no_energy(x64, spin, dt, least):
    energy = (INERTIA * tumbled(spin, dt, 2500) ** 2).sum(1) / (INERTIA * spin**2).sum()
    assert least < energy[-1] < 1
    assert energy.max() < 1 + (15 * dt) ** 4


@pytest.mark.slow
def test_a_tumbling_body_follows_eulers_equations(x64):
    euler = lambda _, spin: np.cross(INERTIA * spin, spin) / INERTIA
    true = solve_ivp(euler, (0, 1), SPINS[0], rtol=1e-10, atol=1e-10).y[:, -1]
    coarse, fine = (np.abs(tumbled(SPINS[0], 1 / steps, steps)[-1] - true).max() for steps in (1000, 2000))
    assert coarse < 0.02 and fine < coarse / 3.5


def test_a_balanced_wheel_keeps_any_speed():
    np.testing.assert_allclose(tumbled([0, 0, 500.0], 0.01, 2500)[-1], [0, 0, 500], atol=1e-3)


@pytest.fixture(scope="module")
def g1(shared):
    return wl.Robot.from_urdf(shared / "robots" / "g1_29dof.urdf", floating_base=True)


def flailing_gains(g1, dt, speed, steps):
    """The energy at the end over that at the start, for 16 starts."""
    generator = np.random.default_rng(0)
    q, v = g1.random_configuration(generator, 16), speed * generator.standard_normal((16, g1.nv))
    # Seen from a frame that moves with it, or the least error in its momentum would count as energy.
    matrices = np.asarray(jax.vmap(lambda q: wl.mass_matrix(g1, q))(q))
    v[:, :3] -= np.einsum("bij,bj->bi", matrices[:, :3], v) / matrices[:, :1, 0]
    # The velocity belongs to the middle of the step that led to q.
    middle = lambda q, v: wl.rigid_body_step(g1, wl.RigidBodyState(q, -v), dt=dt / 2, armature=1e6, **ALONE).q
    energy = jax.vmap(lambda q, v: v @ wl.mass_matrix(g1, middle(q, v)) @ v)
    run = lambda q, v: wl.rigid_body_step(g1, wl.RigidBodyState(q, v), dt=steps * dt, substeps=steps, **ALONE)
    return np.asarray(energy(*jax.vmap(run)(q, v)) / energy(q, v))


@pytest.mark.slow
@pytest.mark.parametrize(("dt", "speed"), [(0.002, 5.0), (0.01, 3.0), (0.01, 20.0)])
def test_a_flailing_humanoid_gains_no_energy(g1, dt, speed):
    assert flailing_gains(g1, dt, speed, 500).max() < 1


@pytest.mark.slow
def test_slow_flailing_keeps_its_energy_but_for_a_ripple_of_the_second_order(g1):
    coarse, fine, later = (flailing_gains(g1, dt, 1.0, n) for dt, n in ((0.002, 500), (0.001, 1000), (0.002, 5000)))
    assert coarse.min() > 0.98
    assert np.abs(fine - 1).max() < np.abs(coarse - 1).max() / 3.5
    assert later.max() < coarse.max() and np.median(later) < 1


@pytest.mark.slow
@pytest.mark.parametrize("dt", [0.01, 0.05])
def test_a_limp_humanoid_falls_and_lies(g1, dt):
    start = lambda height: wl.RigidBodyState(jnp.asarray(g1.neutral).at[2].set(height), jnp.zeros(g1.nv))
    fall = lambda height: wl.rigid_body_step(g1, start(height), dt=300 * dt, substeps=300)
    q, v = jax.vmap(fall)(jnp.linspace(0.8, 1.1, 16))
    assert np.isfinite(v).all() and (q[:, 2] < 0.4).all()


def test_a_pendulum_keeps_its_swing(x64):
    bob = wl.Link("bob", mass=1.0, center_of_mass=(0.3, 0, 0), inertia=(1e-3,) * 3)
    robot = wl.Robot([bob], [wl.Joint("hinge", "continuous", None, "bob", axis=(0, 1, 0))])
    assert simulate(robot, at_rest(robot), 5000, dt=0.002).q[-1000:].max() == pytest.approx(np.pi, abs=1e-3)


def rods(count):
    """A chain of hinged rods, each of 1 kg and 0.5 m, and its energy above hanging."""
    rod = {"mass": 1.0, "center_of_mass": (0, 0, -0.25), "inertia": (1 / 48, 1 / 48, 1e-4)}
    names = [f"rod{k}" for k in range(count)]
    joints = [
        wl.Joint(f"pin{k}", "continuous", parent, name, axis=(0, 1, 0), position=(0, 0, -0.5))
        for k, (parent, name) in enumerate(zip([None, *names], names, strict=False))
    ]

    def energy(q, v):
        angles, rates, within = np.cumsum(q, 1), np.cumsum(v, 1), 0.5 * np.tri(count, k=-1).T + 0.25 * np.eye(count)
        speeds_sq = ((rates * np.cos(angles)) @ within) ** 2 + ((rates * np.sin(angles)) @ within) ** 2
        return (speeds_sq / 2 + rates**2 / 96 + 9.81 * (1 - np.cos(angles)) @ within).sum(1)

    return wl.Robot([wl.Link(name, **rod) for name in names], joints), energy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "dt", "seconds", "least"),
    [(2, 0.001, 60, 0.99), (2, 0.002, 60, 0.96), (2, 0.005, 10, 0.88), (2, 0.01, 4, 0.7), (3, 0.001, 20, 0.97)],
)
def test_a_chaotic_pendulum_gains_no_energy_and_loses_little(count, dt, seconds, least):
    robot, energy = rods(count)
    start = np.array([3.0, 0.3, 0.0])[:count] + 0.1 * np.random.default_rng(0).standard_normal((16, count))
    swing = lambda q: wl.rigid_body_step(robot, wl.RigidBodyState(q, 0 * q), dt=seconds, substeps=round(seconds / dt))
    q, v = map(np.asarray, jax.vmap(swing)(start))
    kept = energy(q - dt / 2 * v, v) / energy(start, 0 * start)
    assert least < kept.min() and kept.max() < 1


def flung(**hinge):
    """A weight on an arm of 0.3 m, which swings out from an upright axle."""
    links = [wl.Link("axle"), wl.Link("arm", mass=1.0, center_of_mass=(0, 0, -0.3), inertia=(1e-3,) * 3)]
    swing = wl.Joint("swing", "revolute", "axle", "arm", axis=(0, 1, 0), **hinge)
    return wl.Robot(links, [wl.Joint("turn", "continuous", None, "axle", axis=(0, 0, 1)), swing])


@pytest.mark.parametrize("dt", [0.002, 0.01])
def test_a_conical_pendulum_keeps_its_angle(dt):
    speed = np.sqrt(9.81 / 0.3 / np.cos(1.0))
    start = wl.RigidBodyState(np.array([0.0, 1.0]), np.array([speed, 0.0]))
    q, v = simulate(flung(limits=(-3.0, 3.0)), start, round(10 / dt), dt=dt)
    np.testing.assert_allclose([q[-1, 1], v[-1, 0]], [1.0, speed], rtol=1e-4)


@pytest.mark.parametrize("dt", [0.002, 0.01])
def test_an_arm_that_is_flung_against_its_stop_keeps_whirling(dt):
    start = wl.RigidBodyState(np.array([0.0, 0.8]), np.array([10.0, 0.0]))
    v = simulate(flung(limits=(0.0, 0.8)), start, round(10 / dt), dt=dt, gravity=(0, 0, 0)).v
    assert v[-1, 0] == pytest.approx(v[len(v) // 10, 0], rel=1e-4) and 9.9 < v[-1, 0] < 10


BALL = models.body(wl.Collider("sphere", 0.1))


def true_height(start, dissipation, time):
    """By the continuous law."""
    ramp = lambda x, width: x - width / 2 if x > width else max(x, 0) ** 2 / (2 * width)
    motion = lambda _, y: [y[1], 2e4 * ramp(0.1 - y[0], 1e-3) * ramp(1.25 - dissipation * y[1], 0.5) - 9.81]
    return solve_ivp(motion, (0, time), [start, 0], rtol=1e-9, atol=1e-11, max_step=1e-3).y[0, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dissipation", "time"), [(0.0, 0.36), (0.1, 0.4), (0.5, 0.36), (1.0, 0.34), (2.0, 0.33), (5.0, 0.31)]
)
def test_a_bounce_has_the_true_gradient_wherever_in_a_step_it_falls(dissipation, time):
    def height(start):
        state = wl.RigidBodyState(jnp.asarray(BALL.neutral).at[2].set(start), jnp.zeros(6))
        ground = wl.Ground(dissipation=dissipation)
        return wl.rigid_body_step(BALL, state, dt=time, substeps=round(time / 0.002), ground=ground).q[2]

    # These land over two whole steps.
    heights, slopes = jax.vmap(jax.value_and_grad(height))(jnp.linspace(0.5, 0.512, 48))
    low, high = (true_height(start, dissipation, time) for start in (0.5, 0.512))
    np.testing.assert_allclose(heights[::47], [low, high], atol=0.005)
    # At the default the ball hardly rebounds, and stops within two steps.
    np.testing.assert_allclose(slopes, (high - low) / 0.012, rtol=0.35 if dissipation < 5 else 0.6)


@pytest.mark.slow
@pytest.mark.parametrize("dissipation", [0.0, 0.5])
def test_a_ball_bounces_off_a_table_as_it_does_off_a_plane(dissipation):
    def heights_and_slopes(**world):
        def height(start):
            state = wl.RigidBodyState(jnp.asarray(BALL.neutral).at[2].set(start), jnp.zeros(6))
            return wl.rigid_body_step(BALL, state, dt=0.36, substeps=180, **world).q[2]

        return jax.vmap(jax.value_and_grad(height))(jnp.linspace(0.5, 0.512, 48))

    table = wl.Scene([wl.Collider("box", (1.0, 1.0, 0.2), position=(0.0, 0.0, -0.1))])
    on_plane = heights_and_slopes(ground=wl.Ground(dissipation=dissipation))
    on_table = heights_and_slopes(ground=wl.Ground(None, dissipation=dissipation), scene=table)
    np.testing.assert_allclose(on_table[0], on_plane[0], atol=1e-5)
    np.testing.assert_allclose(on_table[1], on_plane[1], rtol=0.01)


@pytest.mark.slow
def test_the_gradient_of_too_short_a_bounce_warns_and_the_advice_mends_it():
    ball, ground = models.body(wl.Collider("sphere", 0.1)), wl.Ground(dissipation=1.0)

    def height(start, substeps):
        state = wl.RigidBodyState(jnp.asarray(ball.neutral).at[2].set(start), jnp.zeros(6))
        options = {"dt": 0.002, "substeps": substeps, "ground": ground, "contact_stiffness": 2e5}
        return wl.rollout(lambda state: wl.rigid_body_step(ball, state, **options), state, length=200).final.q[2]

    assert true_height(0.512, 1.0, 0.4) > true_height(0.5, 1.0, 0.4)
    starts, slopes = jnp.linspace(0.5, 0.512, 48), jax.vmap(jax.grad(height), (0, None))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        height(0.5, 1)
        assert (slopes(starts, 2) > 0).all()
    with pytest.warns(UserWarning, match=r"wrong sign\.\nPass substeps=2"):
        assert (slopes(starts, 1) < 0).any()


@pytest.mark.parametrize(
    ("shape", "mass", "substeps"), [(wl.Collider("sphere", 0.1), 0.01, 6), (wl.Collider("box", (0.1,) * 3), 1.0, 2)]
)
def test_a_light_body_and_a_face_need_more_substeps_for_any_gradient(shape, mass, substeps):
    """The default stiffness is for both bodies together."""
    heavy = wl.Link("heavy", mass=1.0, inertia=(1, 1, 1), colliders=[wl.Collider("sphere", 0.1)])
    links = [heavy, wl.Link("other", mass=mass, inertia=(1, 1, 1), colliders=[shape])]
    robot = wl.Robot(links, [wl.Joint(f"free_{link.name}", "floating", None, link.name) for link in links])
    step = lambda torque: wl.rigid_body_step(robot, at_rest(robot), torque, dt=0.002, ground=wl.Ground(dissipation=1.0))
    with pytest.warns(UserWarning, match=f"Pass substeps={substeps} "):
        jax.eval_shape(jax.grad(lambda torque: step(torque).v[2]), jnp.zeros(12))


@pytest.mark.slow
def test_friction_in_an_impact_takes_the_share_that_coulomb_gives_it(x64):
    start = wl.RigidBodyState(np.array([0, 0, 0.11, 0, 0, 0, 1]), np.array([20.0, 0, -3, 0, 0, 0]))
    v = simulate(BALL, start, 100, dt=0.002, friction=0.5, gravity=(0, 0, 0)).v[-1]
    assert v[2] > 0 and 20 - v[0] == pytest.approx(0.5 * (3 + v[2]), rel=1e-6)


def test_a_box_at_half_its_friction_limit_hardly_creeps():
    box = models.body(wl.Collider("box", (0.4, 0.3, 0.1)))
    q = simulate(box, at_rest(box, [0, 0, 0.0495, 0, 0, 0, 1]), 5500, dt=0.002, external={"body": [9.81, 0, 0]}).q
    assert 0 < q[-1, 0] - q[499, 0] < 1e-3
