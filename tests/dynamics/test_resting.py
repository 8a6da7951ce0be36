"""Bodies rest on each other and on a scene's shapes, whether those are primitives or meshes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import ConvexHull

import warplayers as wl
from tests.dynamics.bodies import (
    ALONG_X,
    ALONG_Y,
    BALL,
    CAPSULE,
    CUBE,
    CUBE_HULL,
    CYLINDER,
    DT,
    FIRM,
    INERTIA,
    UPRIGHT,
    assert_at_rest,
    assert_still,
    dropped,
)

PLANK = wl.Collider("box", (0.6, 0.1, 0.02))


def block(size, position, as_mesh):
    if as_mesh:
        return wl.Collider("mesh", mesh=wl.Mesh.box(size), position=position)
    return wl.Collider("box", size, position=position)


def hull(points):
    return wl.Collider("mesh", mesh=wl.Mesh(points, ConvexHull(points).simplices))


either_way = pytest.mark.parametrize("as_mesh", [False, True], ids=["primitive", "mesh"])


@pytest.mark.slow
@pytest.mark.parametrize("cube", [CUBE, CUBE_HULL], ids=["box", "hull"])
@pytest.mark.parametrize("base", [None, False, True], ids=["ground", "primitive", "mesh"])
def test_three_aligned_cubes_stand_still(cube, base):
    options = {} if base is None else {"scene": wl.Scene([block((0.1, 0.1, 0.1), (0, 0, -0.05), base)])}
    paths = dropped([(cube, (0, 0, height), UPRIGHT) for height in (0.05, 0.15, 0.25)], 2.0, **options)
    assert_at_rest(paths, moved=2e-3)
    assert np.abs(paths.position[..., :2]).max() < 1e-5


def test_a_crooked_tower_of_cubes_and_cylinders_stands_still():
    shapes = [CUBE, CYLINDER, CYLINDER, CUBE_HULL]
    bodies = [(shape, (0.008 * i, -0.005 * i, 0.05 + 0.1 * i), (0, 0, 0.4 * i)) for i, shape in enumerate(shapes)]
    assert_at_rest(dropped(bodies, 3.0, scene=wl.Scene([wl.Collider("plane")]), **FIRM), moved=1e-3)


@pytest.mark.slow
@either_way
@pytest.mark.parametrize(
    ("collider", "position", "turn", "support"),
    [
        (CUBE, (0.19, 0.18, 0.05), (0, 0, 0.3), (0.4, 0.4, 0.1)),
        (CUBE_HULL, (0.19, 0.0, 0.05), UPRIGHT, (0.4, 0.4, 0.1)),
        (CUBE, (0.003, 0.002, 0.05), (0, 0, 0.3), (0.03, 0.03, 0.1)),
        (PLANK, (0.01, 0.0, 0.01), (0, 0, 0.3), (0.05, 0.4, 0.1)),
        (CYLINDER, (0.18, 0.0, 0.05), UPRIGHT, (0.4, 0.4, 0.1)),
        (CYLINDER, (0.002, 0.0, 0.05), UPRIGHT, (0.03, 0.03, 0.1)),
        (CYLINDER, (0.18, 0.0, 0.05), ALONG_X, (0.4, 0.4, 0.1)),
        (CAPSULE, (0.17, 0.0, 0.03), ALONG_X, (0.4, 0.4, 0.1)),
        (CAPSULE, (0.01, 0.0, 0.03), ALONG_X, (0.08, 0.4, 0.1)),
    ],
    ids=[
        "a cube over a corner",
        "a hull over an edge",
        "a cube on a post",
        "a plank across a beam",
        "a cylinder over an edge",
        "a cylinder on a post",
        "a lying cylinder over an edge",
        "a capsule over an edge",
        "a capsule across a beam",
    ],
)
def test_a_body_that_overhangs_stays(collider, position, turn, support, as_mesh):
    scene = wl.Scene([block(support, (0, 0, -0.05), as_mesh)])
    assert_at_rest(dropped([(collider, position, turn)], 2.0, scene=scene, **FIRM))


@either_way
def test_a_cube_whose_centre_is_past_the_edge_falls(as_mesh):
    scene = wl.Scene([block((0.4, 0.4, 0.1), (0, 0, -0.05), as_mesh)])
    assert dropped([(CUBE, (0.205, 0, 0.05), UPRIGHT)], 1.5, scene=scene).position[-1, 0, 2] < -0.5


@pytest.mark.slow
@either_way
@pytest.mark.parametrize(("collider", "thickness"), [(PLANK, 0.01), (wl.Collider("capsule", (0.02, 0.6)), 0.02)])
def test_a_body_lies_across_the_noses_of_stairs(collider, thickness, as_mesh):
    steps = [block((0.2, 1.0, 0.08), (0.2 * i + 0.1, 0, 0.08 * i - 0.04), as_mesh) for i in range(-1, 2)]
    angle = np.arctan2(0.08, 0.2)
    turn = (0, -angle + (collider is not PLANK) * np.pi / 2, 0)
    position = thickness * np.array([-np.sin(angle), 0, np.cos(angle)])
    assert_at_rest(dropped([(collider, position, turn)], 1.5, scene=wl.Scene(steps), **FIRM))


def test_a_capsule_lies_along_two_others():
    rails = [wl.Collider("capsule", (0.03, 0.2), position=(0, y, 0), quaternion=(0, 1, 0, 1)) for y in (-0.036, 0.036)]
    assert_at_rest(dropped([(CAPSULE, (0.02, 0, 0.048), ALONG_X)], 1.5, scene=wl.Scene(rails), **FIRM))


@either_way
def test_a_lying_cylinder_rolls_straight_on(as_mesh):
    scene = wl.Scene([block((2.0, 1.0, 0.1), (0.5, 0.1, -0.05), as_mesh)])
    paths = dropped([(CYLINDER, (0, 0, 0.05), ALONG_Y)], 1.5, velocity=(0.5, 0, 0), scene=scene)
    # It slides until it rolls, which keeps its angular momentum about the line of contact.
    np.testing.assert_allclose(paths.velocity[-300:, 0], [(0.5 / (1 + INERTIA / 0.05**2), 0, 0)] * 300, atol=2e-3)


@either_way
def test_thrown_polyhedra_and_cylinders_come_to_rest_on_a_face(as_mesh):
    rng = np.random.default_rng(0)
    ring = np.exp(2j * np.pi * np.arange(32) / 32)
    drum = hull(np.array([(0.06 * z.real, 0.06 * z.imag, height) for z in ring for height in (-0.02, 0.02)]))
    rock = rng.normal(size=(30, 3))
    rock = hull(0.06 * rock / np.linalg.norm(rock, axis=1, keepdims=True) * (1.0, 0.8, 0.5))
    shapes = [CUBE, CUBE_HULL, rock, drum, wl.Collider("cylinder", (0.06, 0.04))]
    bodies = [(shape, (0.6 * i - 1.2, 0, 0.3), 0.3 * rng.normal(size=3)) for i, shape in enumerate(shapes)]
    paths = dropped(bodies, 4.0, scene=wl.Scene([block((4.0, 4.0, 0.1), (0, 0, -0.05), as_mesh)]))
    assert_still(paths)
    np.testing.assert_allclose(paths.position[-1, [0, 1, 3, 4], 2], (0.05, 0.05, 0.02, 0.02), atol=5e-4)


def test_rocks_that_sink_by_more_than_their_facets_do_not_tremble():
    rng = np.random.default_rng(0)
    points = [rng.normal(size=(count, 3)) for count in (30, 500)]
    rocks = [hull(0.07 * each / np.linalg.norm(each, axis=1, keepdims=True) * (1.0, 0.8, 0.4)) for each in points]
    bodies = [(rock, (0.3 * i, 0, 0.05), 0.2 * rng.normal(size=3)) for i, rock in enumerate(rocks)]
    drag = {"free_body0": 0.01, "free_body1": 0.01}
    assert_still(dropped(bodies, 5.0, damping=drag, contact_stiffness=2e4))


@pytest.mark.slow
@either_way
@pytest.mark.parametrize("collider", [BALL, CUBE, CAPSULE], ids=["ball", "cube", "capsule"])
def test_a_body_comes_to_rest_in_the_corner_of_a_room(collider, as_mesh):
    scene = wl.Scene([block(np.where(axis, 0.1, 1.0), np.where(axis, -0.05, 0.45), as_mesh) for axis in np.eye(3) > 0])
    gravity, resting = (-5.0, -6.0, -7.0), (0.03, 0.03, 0.13) if collider is CAPSULE else (0.05, 0.05, 0.05)
    paths = dropped(
        [(collider, np.add(resting, 0.02), UPRIGHT)], 2.0, scene=scene, gravity=gravity, friction=0.0, **FIRM
    )
    np.testing.assert_allclose(paths.position[-1, 0], resting, atol=5e-4)
    assert np.abs(paths.velocity[-100:]).max() < 2e-4


@pytest.mark.slow
@either_way
def test_a_fast_small_ball_does_not_pass_through_a_thin_wall(as_mesh):
    scene = wl.Scene([block((0.002, 1.0, 1.0), (0.5, 0, 0), as_mesh)])
    bead = wl.Collider("sphere", (0.01,))
    paths = dropped([(bead, (0, 0.01, 0.03), UPRIGHT)], 0.1, velocity=(20, 0, 0), scene=scene, contact_stiffness=1e7)
    assert 0.48 < paths.position[:, 0, 0].max() < 0.5


@pytest.mark.parametrize("pad", [wl.Collider("box", (0.01, 0.04, 0.04)), wl.Collider("box", (0.01, 0.1, 0.1))])
@pytest.mark.parametrize("cube", [CUBE, CUBE_HULL], ids=["box", "hull"])
def test_two_pads_hold_a_cube_up(cube, pad):
    links = [wl.Link(name, mass=0.2, inertia=(1e-4,) * 3, colliders=[pad]) for name in ("left", "right")]
    joints = [wl.Joint(f"to_{link.name}", "prismatic", None, link.name, axis=(1, 0, 0)) for link in links]
    links.append(wl.Link("cube", mass=1.0, inertia=(INERTIA,) * 3, colliders=[cube]))
    robot = wl.Robot(links, [*joints, wl.Joint("free", "floating", None, "cube")])
    state = wl.RigidBodyState(jnp.array([-0.055, 0.055, 0, 0, 0, 0, 0, 0, 1]), jnp.zeros(8))
    drive = {"kp": {"to_left": 400.0, "to_right": 400.0}, "kd": {"to_left": 20.0, "to_right": 20.0}}
    target = state.q.at[:2].set(0.0)
    step = lambda state, _: (wl.rigid_body_step(robot, state, dt=DT, ground=False, target=target, **drive), None)
    state, _ = jax.jit(lambda state: jax.lax.scan(step, state, length=1000))(state)
    np.testing.assert_allclose(state.q[2:], (0, 0, 0, 0, 0, 0, 1), atol=1e-3)
    assert np.abs(state.v).max() < 1e-3
