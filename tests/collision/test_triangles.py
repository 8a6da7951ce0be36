"""A convex shape against a scene's triangle mesh."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision import convex
from tests.collision.convex import KINDS, collider
from warplayers.collision.hulls import hull_of

pytestmark = pytest.mark.usefixtures("x64")

_ball = wl.Mesh.sphere(subdivisions=1)
LUMP = wl.Mesh(_ball.vertices * np.random.default_rng(0).uniform(0.6, 1.2, (len(_ball.vertices), 1)), _ball.faces)
HILLS = wl.Mesh.terrain(np.random.default_rng(0).uniform(-0.2, 0.2, (7, 7)), 0.6)
SIZES = np.array([[0.2, 0.3, 0.15]])


@functools.cache
def floating(kind):
    return wl.Robot([wl.Link("body", colliders=[collider(kind)])], [wl.Joint("free", "floating", None, "body")])


def measured(kind, q, scene, sizes=SIZES):
    one = lambda q: wl.scene_distance(floating(kind), q, scene, collider_sizes=sizes, with_witnesses=True)
    return jax.tree.map(lambda field: np.asarray(field[:, 0]), jax.vmap(one)(q))


def random_poses(count, spread=0.7):
    rng = np.random.default_rng(1)
    return np.hstack([spread * rng.normal(size=(count, 3)), Rotation.random(count, rng=rng).as_quat()])


def inner_ball(kind, q):
    if kind == "mesh":
        hull = hull_of(convex.ROCK)
        return q[:, :3] + Rotation.from_quat(q[:, 3:]).apply(hull.centre), hull.inner_radius
    return q[:, :3], {"sphere": 0.2, "capsule": 0.2, "cylinder": 0.15}.get(kind, 0.075)


def by_brute_force(kind, q, mesh):
    """The least distance to a triangle. Each is a hull on a robot's base, and so takes no part in a tree."""
    triangles = [wl.Collider("mesh", mesh=wl.Mesh(corners, [])) for corners in mesh.vertices[mesh.faces]]
    links = [wl.Link("body", colliders=[collider(kind)]), wl.Link("base", colliders=triangles)]
    robot = wl.Robot(links, [wl.Joint("free", "floating", "base", "body")])
    sizes = np.tile(SIZES, (len(robot.colliders), 1))
    return jax.vmap(lambda q: wl.self_distance(robot, q, collider_sizes=sizes))(q).min(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [LUMP, HILLS], ids=["closed", "terrain"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_least_over_the_triangles_and_the_inner_ball(kind, mesh):
    q = random_poses(60)
    found, (centres, radius) = measured(kind, q, mesh), inner_ball(kind, q)
    of_ball, of_triangles = wl.closest_point(mesh, centres).distance - radius, by_brute_force(kind, q, mesh)
    assert (of_ball < of_triangles).sum() > 3 and (of_triangles < 0).sum() > 3 and (found.distance > 0).sum() > 3
    np.testing.assert_allclose(found.distance, np.minimum(of_ball, of_triangles), atol=1e-8)
    if kind == "sphere":
        np.testing.assert_allclose(found.distance, of_ball, atol=1e-12)
    np.testing.assert_allclose(wl.closest_point(mesh, found.point_b).distance, 0, atol=1e-7)
    np.testing.assert_allclose(found.point_b - found.point_a, found.distance[:, None] * found.normal, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_depth_is_continuous_on_a_path_through_a_mesh(kind):
    q = np.tile(random_poses(1), (2001, 1))
    q[:, :3] = np.linspace((-1.5, -0.3, 0.1), (1.5, 0.2, -0.1), len(q))
    distance = measured(kind, q, LUMP).distance
    assert distance[0] > 0 and distance[-1] > 0 and distance[1000] < -0.4
    assert np.abs(np.diff(distance)).max() <= np.linalg.norm(q[1, :3] - q[0, :3]) + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_upright_on_a_flat_terrain_over_its_vertices_and_edges(kind):
    half = {"sphere": 0.2, "capsule": 0.35, "cylinder": 0.15}.get(kind, 0.075)
    places = [(x, y, z) for x, y in [(0, 0), (0.5, 0), (0.5, 0.5), (0.25, 0.1)] for z in (0.5, half, half - 0.03, 0)]
    q = np.hstack([places, np.tile((0, 0, 0, 1), (len(places), 1))])
    floor = wl.Mesh.terrain(np.zeros((5, 5)))
    found, is_shallow = measured(kind, q, floor), (q[:, 2] > 0) | (kind == "sphere")
    np.testing.assert_allclose(found.distance[is_shallow], q[is_shallow, 2] - half, atol=1e-9)
    np.testing.assert_allclose(found.normal[is_shallow], np.tile((0, 0, -1), (is_shallow.sum(), 1)), atol=1e-7)
    assert (found.distance[~is_shallow] < -0.07).all()


@pytest.mark.slow
def test_a_mesh_is_placed_by_its_pose_and_a_plane_meets_its_lowest_vertex():
    pose = {"position": (0.3, -0.2, 2), "quaternion": (0.5, 0.5, -0.5, 0.5)}
    scene, q = wl.Scene([wl.Collider("mesh", mesh=LUMP, **pose)]), random_poses(60)
    moved = Rotation.from_quat(pose["quaternion"]).apply(np.array(LUMP.vertices)) + pose["position"]
    heights = np.einsum("nvi,ni->nv", moved - q[:, None, :3], Rotation.from_quat(q[:, 3:]).apply((0, 0, 1)))
    np.testing.assert_allclose(measured("plane", q, scene).distance, heights.min(axis=1), atol=1e-12)
    q[:, 2] += 2
    for ours, expected in zip(measured("box", q, scene), measured("box", q, wl.Mesh(moved, LUMP.faces)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.slow
def test_triangles_without_area_count_as_their_edges():
    mesh = wl.Mesh([(0, 0, 0), (1, 0, 0), (2, 0, 0), (0, 0, 3)], [(0, 1, 2), (3, 3, 3)])
    q = np.array([(1.5, 1, 0, 0, 0, 0, 1), (0, 0, 4, 0, 0, 0, 1), (1, 0, 0, 0, 0, 0, 1.0)])
    for kind, expected in (("sphere", (0.8, 0.8, -0.2)), ("box", (0.85, 0.925, -0.075))):
        np.testing.assert_allclose(measured(kind, q, mesh).distance, expected, atol=1e-12)
        total = lambda q, kind=kind: wl.scene_distance(floating(kind), q, mesh, collider_sizes=SIZES).sum()
        assert jnp.isfinite(jax.vmap(jax.grad(total))(q)).all()
