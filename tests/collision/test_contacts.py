"""Contact points between convex shapes."""

import functools
import itertools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision import convex
from tests.collision.contact_worlds import FLOOR, World, deepest, load_of, turned
from warplayers.collision.contacts import contact_tables
from warplayers.collision.contacts.list_kernels import SPARE_SPEED

pytestmark = pytest.mark.usefixtures("x64")

CUBE = wl.Collider("box", (0.2, 0.2, 0.2))
CUBE_HULL = wl.Collider("mesh", mesh=wl.Mesh.box(0.2))
CAPSULE = wl.Collider("capsule", (0.05, 0.3))
CYLINDER = wl.Collider("cylinder", (0.05, 0.2))
LYING = turned(0, np.pi / 2, 0)
PAIRS = list(itertools.combinations_with_replacement(convex.KINDS, 2))


@functools.cache
def two_shapes(kinds):
    return World([convex.collider(kind) for kind in kinds])


def barely_overlapping(cases):
    """Moves each second shape along the normal, until it is between 0.5 mm clear and 3 mm deep."""
    found = convex.measured(cases)
    wanted = np.random.default_rng(0).uniform(-3e-3, 5e-4, len(found.distance))
    position = cases.position.copy()
    position[:, 1] += (wanted - found.distance)[:, None] * found.normal
    return cases._replace(position=position)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
@pytest.mark.parametrize("noise", [None, 0.0, 1e-3])
def test_the_deepest_point_has_the_depth_of_the_overlap_and_all_lie_in_both_shapes(kinds, noise):
    cases = convex.random_cases(kinds, 200, 1) if noise is None else convex.aligned_cases(kinds, 200, 1, noise)
    cases = barely_overlapping(cases)
    found = two_shapes(kinds).many(cases.position, cases.rotation, sizes=cases.sizes)
    depth = -convex.measured(cases).distance
    np.testing.assert_allclose(deepest(found)[depth > 0], depth[depth > 0], atol=1e-5)
    # Across a gap, a point's own normal may be askew to the pair's by as much as 25 degrees.
    np.testing.assert_allclose(deepest(found)[depth < 0], depth[depth < 0], rtol=0.1, atol=1e-5)
    assert (np.where(found.depth > deepest(found)[:, None] - 1e-3, found.weight, 0).sum(axis=1) > 0.1).all()

    examples, points = np.nonzero(found.depth > 0)
    at = cases.take(examples)
    half_step = (found.depth[..., None] * found.normal / 2)[examples, points]
    for side, sign in enumerate((-1, 1)):
        witness = found.point[examples, points] + sign * half_step
        reach = convex.reach_from(at, side, witness, np.broadcast_to(convex.directions(200), (len(witness), 206, 3)))
        assert reach.min() > -1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("collider", "rotation", "height", "places"),
    [
        (wl.Collider("sphere", (0.1,)), np.eye(3), 0.1, [(0, 0)]),
        (CAPSULE, LYING, 0.05, [(-0.15, 0), (0.15, 0)]),
        (CYLINDER, LYING, 0.05, [(-0.1, 0), (0.1, 0)]),
        (CUBE, np.eye(3), 0.1, list(itertools.product((-0.1, 0.1), repeat=2))),
        (CUBE_HULL, np.eye(3), 0.1, list(itertools.product((-0.1, 0.1), repeat=2))),
        (wl.Collider("ellipsoid", (0.2, 0.4, 0.6)), LYING, 0.1, [(0, 0)]),
    ],
)
def test_a_shape_rests_on_the_ground_on_its_lowest_points(collider, rotation, height, places):
    found = World([collider], ground=FLOOR).many([[0, 0, height - 1e-3]], rotation)
    count = len(places)
    assert found.count[0, 0] == count
    np.testing.assert_allclose(sorted(found.point[0, :count].round(9).tolist()), [(*xy, -1e-3) for xy in places])
    np.testing.assert_allclose(found.weight[0, :count], 1)
    np.testing.assert_allclose(load_of(found).force[0], (0, 0, 1e-3 * count), atol=1e-12)
    assert not any(part[0, count:].any() for part in found[1:])


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [(CUBE, CUBE), (CUBE_HULL, CUBE_HULL), (CUBE, CUBE_HULL)])
@pytest.mark.parametrize("noise", [0, 1e-12, 1e-9, 1e-6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_aligned_cubes_push_with_four_corners_whatever_the_rounding(shapes, noise, dtype):
    rng = np.random.default_rng(0)
    position = np.array([[0, 0, 0.199], [0, 0, 0]]) + noise * rng.normal(size=(200, 2, 3))
    rotation = turned(*noise * rng.normal(size=(3, 200, 2)))
    force, torque = load_of(World(shapes).many(position, rotation, dtype=dtype))
    np.testing.assert_allclose(force, np.tile((0, 0, 4e-3), (200, 1)), atol=3e-5)
    np.testing.assert_allclose(torque, 0, atol=2e-6)


def sweep(start, end, start_turn, end_turn, count=10001):
    """Poses of a first shape that moves over a second at the origin."""
    share = np.linspace(0, 1, count)[:, None]
    position, rotation = np.zeros((count, 2, 3)), np.tile(np.eye(3), (count, 2, 1, 1))
    position[:, 0] = (1 - share) * start + share * end
    rotation[:, 0] = Rotation.from_rotvec((1 - share) * start_turn + share * end_turn).as_matrix()
    return position, rotation


SWEEPS = {
    "a cube turns on a cube": (CUBE, CUBE, 0.199, (0, 0), (0, 0), 0.0, 1.7, np.eye(3), np.eye(3)),
    "a cube slides to the edge": (CUBE, CUBE_HULL, 0.199, (0, 0), (0.09, 0.07), 0.4, 0.4, np.eye(3), np.eye(3)),
    "a cylinder slides to the edge": (CYLINDER, CUBE, 0.199, (0, 0), (0.09, 0.07), 0, 1, np.eye(3), np.eye(3)),
    "a capsule turns on a cube": (CAPSULE, CUBE, 0.149, (0, 0), (0.09, 0.07), 0.0, 3.0, LYING, np.eye(3)),
    "a capsule turns on a capsule": (CAPSULE, CAPSULE, 0.099, (0, 0), (0.02, 0), -0.2, 0.4, LYING, LYING),
    "a capsule slides along a capsule": (CAPSULE, CAPSULE, 0.099, (-0.1, 0), (0.1, 0), 0.0, 0.0, LYING, LYING),
    "a cylinder turns on a cube": (CYLINDER, CUBE, 0.149, (0, 0), (0.05, 0.03), 0.0, 3.0, LYING, np.eye(3)),
    "a cylinder turns on a cylinder": (CYLINDER, CYLINDER, 0.099, (0, 0), (0.02, 0), -0.2, 0.4, LYING, LYING),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_the_force_does_not_jump(name):
    top, bottom, height, start, end, first_yaw, last_yaw, top_turn, bottom_turn = SWEEPS[name]
    position, rotation = sweep((*start, height), (*end, height), (0, 0, first_yaw), (0, 0, last_yaw))
    force = load_of(World([top, bottom]).many(position, rotation @ np.stack([top_turn, bottom_turn]))).force
    assert force[:, 2].min() > 0.99e-3
    assert np.abs(np.diff(force, axis=0)).max() < 0.1e-3


@pytest.mark.slow
def test_a_cylinder_tips_from_its_cap_to_its_rim_without_a_jump():
    tilt = np.linspace(-0.2, 0.2, 4001)
    height = 0.1 * np.cos(tilt) + 0.05 * np.abs(np.sin(tilt)) - 1e-3
    position, rotation = np.outer(height, (0, 0, 1)), turned(0.6 * tilt, 0.8 * tilt, 0)
    on_ground = load_of(World([CYLINDER], ground=FLOOR).many(position, rotation)).force
    slab = wl.Collider("box", (1, 1, 1), position=(0, 0, -0.5))
    np.testing.assert_allclose(load_of(World([CYLINDER], [slab]).many(position, rotation)).force, on_ground, atol=1e-7)
    np.testing.assert_allclose(on_ground[[0, 2000], 2], (1e-3, 4e-3))
    assert np.abs(np.diff(on_ground, axis=0)).max() < 0.05e-3


@pytest.mark.slow
def test_a_fine_hull_loses_at_most_a_fifth_of_a_millimetre_but_none_of_a_large_face():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 3))
    points *= 0.1 / np.linalg.norm(points, axis=1, keepdims=True)
    points[:, 2] = np.maximum(points[:, 2], -0.06)
    rotation = np.concatenate([np.eye(3)[None], Rotation.random(500, rng=rng).as_matrix()])
    position = np.outer(-(rotation[:, 2] @ points.T).min(axis=1) - 1e-3, (0, 0, 1))
    found = World([wl.Collider("mesh", mesh=wl.Mesh(points, []))], ground=FLOOR).many(position, rotation)
    assert (deepest(found) <= 1e-3 + 1e-12).all() and (deepest(found) > 0.75e-3).all()
    assert np.isclose(found.depth[0], 1e-3, atol=1e-12).sum() == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "floor", [{"ground": FLOOR}, {"scene": [wl.Collider("box", (1, 1, 1), position=(0, 0, -0.5))]}]
)
def test_a_hull_rocks_from_face_to_face_without_a_jump(floor):
    ball = wl.Mesh.sphere(0.1, 2)
    rotation = turned(*np.outer((0.8, 0.5, 0.1), np.linspace(0, 1, 4001)))
    position = np.outer(-(rotation[:, 2] @ ball.vertices.T).min(axis=1) - 1e-3, (0, 0, 1))
    force = load_of(World([wl.Collider("mesh", mesh=ball)], **floor).many(position, rotation)).force
    assert np.ptp(force[:, 2]) > 1e-3 and np.abs(np.diff(force, axis=0)).max() < 0.03e-3


@pytest.mark.slow
def test_a_plane_is_a_collider_only_on_the_world():
    def tables(node):
        poses = np.zeros((2, 3)), np.tile(np.eye(3), (2, 1, 1))
        nothing = np.zeros((2, 1))
        return contact_tables(
            "test", [wl.Collider("plane"), CUBE], [node, 1], *poses, [(0, 1)], [0.0], nothing, nothing
        )

    world = World([CUBE])
    world.tables = tables(0)
    found = world.many([[0, 0, 0.099]])
    np.testing.assert_allclose(load_of(found).force[0], (0, 0, -4e-3), atol=1e-12)
    np.testing.assert_allclose(found.point[0, :4, 2], -0.5e-3)
    assert world.tables.most_contacts == 4
    with pytest.raises(ValueError, match="collider 0 is a plane on a link that moves"):
        tables(1)


@pytest.mark.slow
def test_only_points_that_the_step_can_reach_or_has_just_left_are_listed():
    wall = wl.Collider("box", (0.001, 1, 1))
    world = World([wl.Collider("sphere", (0.005,))], [wall])
    velocity = np.array([[0, 0, 0], [60, 0, 0], [40, 0, 0], [-60, 0, 0], [-40, 0, 0], [0, 60, 0]])[:, None]
    found = world.many(np.tile((-0.1055, 0, 0), (6, 1)), velocity=velocity)
    assert found.count.ravel().tolist() == [0, 1, 0, 1, 0, 0]
    np.testing.assert_allclose(found.depth[1, 0], -0.1)


@pytest.mark.slow
def test_a_margin_adds_to_the_depth():
    found = World([CUBE, CAPSULE], margin=0.02).many([[[0, 0, 0], [0.16, 0, 0]]])
    np.testing.assert_allclose(deepest(found), 0.01)


@pytest.mark.slow
def test_a_crowd_has_a_point_for_each_pair_of_balls_that_overlap():
    rng = np.random.default_rng(0)
    radii, centres = rng.uniform(0.03, 0.08, 100), rng.uniform(0, 1, (100, 3))
    scene = [wl.Collider("sphere", (radius,), position=at) for radius, at in zip(radii[60:], centres[60:], strict=True)]
    world = World([wl.Collider("sphere", (radius,)) for radius in radii[:60]], scene, FLOOR, capacity=80)
    found = world.many(centres[None, :60])
    depths = radii[:, None] + radii - np.linalg.norm(centres[:, None] - centres, axis=2)
    by_row = np.concatenate([depths[*world.pairs.T], np.c_[depths[:60, 60:], radii[:60] - centres[:60, 2]].ravel()])
    rows = found.row[0, : found.count[0, 0]]
    assert len(rows) > 20 and sorted(rows) == np.flatnonzero(by_row > -0.002 * SPARE_SPEED).tolist()
    np.testing.assert_allclose(found.depth[0, : len(rows)], by_row[rows], atol=1e-12)


@pytest.mark.slow
def test_the_count_goes_on_past_a_full_list():
    found = World([CUBE], ground=FLOOR, capacity=3).find(np.array([[0, 0, 0.099]]), np.eye(3)[None])
    assert found.count[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_pose_that_is_not_finite_spares_the_other_bodies(bad):
    world = World([CUBE, CUBE_HULL, CYLINDER], [convex.collider("ellipsoid")], FLOOR)
    position, rotation = np.tile([[3, 0, 0.099], [0, 0, 0], [0, 0, 0]], (2, 1, 1)), np.tile(np.eye(3), (2, 3, 1, 1))
    position[0, 1:], rotation[1, 1:, 0] = bad, bad
    found = jax.vmap(world.find)(position, rotation)
    assert ((found.row == 3 + 1) & (found.depth > 0)).sum(axis=1).tolist() == [4, 4]
