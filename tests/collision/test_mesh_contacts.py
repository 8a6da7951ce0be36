"""Contact points with a scene's triangles."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision import convex
from tests.collision.contact_worlds import FLOOR, World, deepest, load_of, terrain, turned, unwelded

pytestmark = pytest.mark.usefixtures("x64")

BALL = wl.Collider("sphere", (0.05,))
CUBE = wl.Collider("box", (0.2, 0.2, 0.2))
LYING = turned(0, np.pi / 2, 0)
RESTING = {  # A collider, how it is turned, and the height of its centre.
    "sphere": (BALL, np.eye(3), 0.05),
    "capsule": (wl.Collider("capsule", (0.05, 0.3)), LYING, 0.05),
    "box": (CUBE, np.eye(3), 0.1),
    "hull": (wl.Collider("mesh", mesh=wl.Mesh.box(0.2)), np.eye(3), 0.1),
    "upright cylinder": (wl.Collider("cylinder", (0.1, 0.2)), np.eye(3), 0.1),
    "wheel": (wl.Collider("cylinder", (0.1, 0.05)), LYING, 0.1),
    "ellipsoid": (wl.Collider("ellipsoid", (0.1, 0.2, 0.3)), LYING, 0.05),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESTING)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_flat_mesh_pushes_as_the_ground_does(name, dtype):
    collider, rotation, height = RESTING[name]
    rng, slope = np.random.default_rng(0), turned(0.2, -0.3, 0.5)
    flat = terrain(lambda x, y: 0.0)
    mesh = unwelded(wl.Mesh((flat.vertices @ slope.T).astype(np.float32), flat.faces))
    places = np.column_stack([rng.uniform(-0.2, 0.2, (400, 2)), height - rng.uniform(1e-4, 1e-2, 400)])
    places[:100, :2] = (places[:100, :2] / 0.025).round() * 0.025  # Over edges and vertices.
    yaw = np.where(np.arange(400) < 100, 0, rng.uniform(0, 6, 400))
    poses = places @ slope.T, slope @ turned(0, 0, yaw) @ rotation
    found = World([collider], [mesh]).many(*poses, dtype=dtype)
    expected = World([collider], ground=(slope[:, 2], 0.0)).many(*poses, dtype=dtype)
    for own, other in zip(load_of(found, poses[0]), load_of(expected, poses[0]), strict=True):
        np.testing.assert_allclose(own, other, atol=2e-6)
    assert (found.count <= expected.count + (name == "upright cylinder")).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", convex.KINDS)
def test_the_deepest_point_on_a_box_mesh_is_that_on_the_box(kind):
    cases = convex.random_cases((kind, "box"), 300, 2)
    cases.sizes[:, 1], cases.position[:, 1], cases.quaternion[:, 1] = (0.3, 0.4, 0.5), 0, (0, 0, 0, 1)
    near = convex.measured(cases)
    depth = np.random.default_rng(0).uniform(1e-4, 2e-3, 300)
    cases.position[:, 0] += (near.distance + depth)[:, None] * near.normal
    depth = -convex.measured(cases).distance
    world = World([convex.collider(kind)], [wl.Mesh.box((0.3, 0.4, 0.5))])
    found = world.many(cases.position[:, 0], cases.rotation[:, 0], sizes=cases.sizes[:, :1])
    # A corner that has sunk in beside an edge is measured from a face, and not along the shortest way out.
    assert np.median(deepest(found) - depth) < 1e-9
    assert ((deepest(found) > depth / 2) & (deepest(found) < 2 * depth)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", RESTING)
@pytest.mark.parametrize("slope", [0.05, 0.5])
def test_on_rough_ground_the_deepest_point_is_that_of_the_deepest_triangle(name, slope):
    collider, rotation, height = RESTING[name]
    rng = np.random.default_rng(0)
    mesh = terrain(lambda x, y: slope * 0.05 * rng.normal(size=x.shape))
    quaternion = Rotation.from_matrix(turned(*rng.normal(size=(3, 200)) * [[0.1], [0.1], [2]]) @ rotation).as_quat()
    position = np.column_stack([rng.uniform(-0.25, 0.25, (200, 2)), np.full(200, height + 0.2)])
    robot = wl.Robot([wl.Link("body", colliders=[collider])], [wl.Joint("free", "floating", None, "body")])
    distance = jax.jit(jax.vmap(lambda q: wl.scene_distance(robot, q, mesh)[0]))
    for _ in range(30):
        position[:, 2] -= np.asarray(distance(np.c_[position, quaternion])) + 3e-4
    found = World([collider], [mesh]).many(position, Rotation.from_quat(quaternion).as_matrix())
    np.testing.assert_allclose(deepest(found), 3e-4, atol=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0.01, 0.1, 0.3, 1.0])
def test_a_ball_crosses_a_valley_and_a_ridge_with_no_jump_in_force(slope):
    x = np.linspace(-1.2, 1.2, 2401) * 0.05 * min(slope, 0.1)
    for sign in (1, -1):
        mesh = unwelded(terrain(lambda x, y, sign=sign: sign * slope * np.abs(x), cells=4))
        height = 0.049 * np.hypot(1, slope) + slope * np.abs(x) if sign > 0 else np.sqrt(0.049**2 - x**2)
        force = load_of(World([BALL], [mesh]).many(np.column_stack([x, 0 * x + 0.01, height]))).force
        assert np.abs(np.diff(force, axis=0)).max() < 2e-5
        np.testing.assert_allclose(force[1200, :2], 0, atol=1e-9)
        if slope <= 0.01 or sign < 0:
            np.testing.assert_allclose(np.linalg.norm(force, axis=1), 1e-3, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sphere", "box"])
def test_the_floor_and_both_walls_of_a_room_push(name):
    collider, _, size = RESTING[name]
    box = wl.Mesh.box(2.0)
    room = wl.Mesh(box.vertices[:, :] + 1.0, box.faces[:-2, ::-1])  # It is open at one side, and so has no inside.
    depths = np.array([1e-3, 2e-3, 3e-3])
    corner = 2.0 * (1 - room.vertices[box.faces[-2:]].mean(axis=(0, 1)).round() // 2)
    inward = np.where(corner > 0, -1, 1)
    force = load_of(World([collider], [room]).many([corner + inward * (size - depths)])).force
    np.testing.assert_allclose(force[0], inward * depths * (1 if name == "sphere" else 4))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["box", "hull"])
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-7, 1e-5])
def test_a_cube_on_an_equal_mesh_has_four_corners_whatever_the_rounding(name, noise):
    rng = np.random.default_rng(0)
    position, rotation = (0, 0, 0.199) + noise * rng.normal(size=(300, 3)), turned(*noise * rng.normal(size=(3, 300)))
    force, torque = load_of(World([RESTING[name][0]], [wl.Mesh.box(0.2)]).many(position, rotation))
    np.testing.assert_allclose(force, np.outer(4 * (0.2 - position[:, 2]), (0, 0, 1)), atol=2e-5)
    np.testing.assert_allclose(torque, 0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(0.6, 0.5, 0.2), (0.05, 0.04, 0.2), (0.03, 0.9, 0.2)], ids=["table", "post", "beam"])
@pytest.mark.parametrize("name", ["box", "hull"])
def test_a_box_mesh_carries_a_cube_as_the_box_does(size, name):
    rng = np.random.default_rng(0)
    position = np.column_stack([rng.uniform(-0.5, 0.5, (500, 2)) * size[:2], np.full(500, 0.1999)])
    poses, collider = (position, turned(0, 0, rng.uniform(0, 6, 500))), RESTING[name][0]
    found, expected = (
        World([collider], [shape]).many(*poses) for shape in (wl.Mesh.box(size), wl.Collider("box", size))
    )
    for own, other in zip(load_of(found, position), load_of(expected, position), strict=True):
        np.testing.assert_allclose(own, other, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", RESTING)
@pytest.mark.parametrize("mesh", [wl.Mesh.box((3.0, 3.0, 1.0)), terrain(lambda x, y: 0.5)], ids=["closed", "terrain"])
def test_a_shape_whose_centre_is_inside_is_pushed_out(name, mesh):
    collider, rotation, height = RESTING[name]
    found = World([collider], [mesh]).many([[0.01, 0.02, 0.1], [0.01, 0.02, 0.5]], rotation)
    np.testing.assert_allclose(deepest(found), [0.4 + height, height])
    assert np.allclose(found.normal[found.weight > 0], (0, 0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", RESTING)
def test_a_sheet_pushes_from_both_sides(name):
    collider, rotation, height = RESTING[name]
    flat = terrain(lambda x, y: 0.0)
    sheet = wl.Mesh(flat.vertices, flat.faces, is_terrain=False)
    force = load_of(World([collider], [sheet]).many(np.outer((1, -1), (0.01, 0.02, height - 1e-3)), rotation)).force
    expected = load_of(World([collider], ground=FLOOR).many([[0, 0, height - 1e-3]], rotation)).force[0]
    np.testing.assert_allclose(force, [expected, -expected], atol=1e-12)


@pytest.mark.slow
def test_a_capsule_crosses_rough_ground_with_no_jump_in_force():
    rng = np.random.default_rng(0)
    mesh = terrain(lambda x, y: 0.002 * rng.normal(size=x.shape))
    position = np.linspace((-0.1, -0.03, 0.051), (0.1, 0.04, 0.051), 8001)
    force = load_of(World([RESTING["capsule"][0]], [mesh]).many(position, turned(0, 0, 0.3) @ LYING)).force
    assert np.abs(np.diff(force, axis=0)).max() < 0.03 * force[:, 2].mean()


@pytest.mark.slow
def test_a_cube_on_a_fine_dome_has_few_points_that_still_carry_it():
    dome = terrain(lambda x, y: -(x * x + y * y) / 4, cells=80, spacing=0.004)
    found = World([CUBE], [dome]).many([[0, 0, 0.0995]])
    assert 4 <= found.count[0, 0] <= 16
    force, torque = load_of(found)
    assert force[0, 2] > 2e-4 and np.abs(torque).max() < 0.02 * force[0, 2]
