"""`closest_point` on meshes: distances and sides, against libigl."""

import dataclasses
import itertools
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.collision import twin
from tests.raycast.twin import blob

BLOB, SPHERE, BOX = blob(), wl.Mesh.sphere(subdivisions=2), wl.Mesh.box(2.0)


def assert_as_libigl(mesh, points, tolerance=1e-6):
    near, size = jax.device_get(wl.closest_point(mesh, points)), twin.size_of(mesh)
    np.testing.assert_allclose(np.abs(near.distance), twin.unsigned(mesh, points), rtol=0, atol=tolerance * size)
    winding = np.abs(twin.winding(mesh, points))
    is_clear = (np.abs(winding - 0.5) > 1e-4) & (np.abs(near.distance) > 1e-6 * size)
    assert is_clear.mean() > 0.9
    np.testing.assert_array_equal((near.distance < 0)[is_clear], (winding > 0.5)[is_clear])
    rebuilt = near.position + near.distance[:, None] * near.normal
    np.testing.assert_allclose(rebuilt, points, rtol=0, atol=2 * tolerance * size)
    np.testing.assert_allclose(np.linalg.norm(near.normal, axis=1), 1, rtol=1e-6)
    return near


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_dented_ball_at_any_scale(scale):
    mesh = wl.Mesh((BLOB.vertices * scale).astype(np.float32), BLOB.faces)
    near = assert_as_libigl(mesh, twin.points_round(mesh))
    assert 0.2 < np.mean(near.distance < 0) < 0.6 and not near.mesh.any()
    for position, face in zip(near.position[::40], near.face[::40], strict=True):
        assert twin.unsigned(wl.Mesh(mesh.vertices, mesh.faces[[face]]), [position]) < 1e-6 * scale


@pytest.mark.slow
def test_float64(x64):
    near = assert_as_libigl(BLOB, twin.points_round(BLOB, dtype=np.float64), 1e-13)
    assert near.distance.dtype == near.normal.dtype == np.float64


@pytest.mark.parametrize("name", ["spot", "spot_control_mesh"])
def test_real_meshes(shared, name):
    mesh = wl.Mesh.load(shared / "meshes" / f"{name}.obj")
    assert_as_libigl(mesh, twin.points_round(mesh))


def test_the_side_beside_sharp_edges_and_vertices():
    rng = np.random.default_rng(0)
    spiky = wl.Mesh((SPHERE.vertices * rng.choice([0.2, 1, 5], (162, 1))).astype(np.float32), SPHERE.faces)
    ends = spiky.vertices[spiky.faces[rng.integers(320, size=2000), :2]]
    on = ends[:, 0] + (ends[:, 1] - ends[:, 0]) * rng.uniform(size=(2000, 1)) * rng.integers(2, size=(2000, 1))
    assert_as_libigl(spiky, (on + rng.normal(size=on.shape) * 10 ** rng.uniform(-3.5, -1, (2000, 1))).astype("f"))


def test_a_grid_of_points_in_line_with_the_vertices_edges_and_faces():
    points = np.float32(list(itertools.product(np.arange(-1.5, 2, 0.25), repeat=3)))
    excess = np.abs(points) - 1
    expected = np.linalg.norm(np.maximum(excess, 0), axis=1) + np.minimum(excess.max(axis=1), 0)
    np.testing.assert_allclose(wl.closest_point(BOX, points).distance, expected, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_on_the_surface_the_normal_points_out_and_is_the_gradient(order):
    mesh = wl.Mesh(SPHERE.vertices, SPHERE.faces[:, ::order])
    corners = mesh.vertices[mesh.faces]
    points = np.float32([*mesh.vertices, *corners[:, :2].mean(axis=1), *corners.mean(axis=1)])
    near = wl.closest_point(mesh, points)
    assert np.abs(near.distance).max() < 2e-7 and np.sum(near.normal * points, axis=1).min() > 0.9
    gradient = jax.grad(lambda points: wl.closest_point(mesh, points).distance.sum())(points)
    np.testing.assert_allclose(gradient, near.normal, atol=1e-6)


def without(mesh, is_cut):
    return wl.Mesh(mesh.vertices, mesh.faces[~is_cut(mesh.vertices[mesh.faces].mean(axis=1))])


def as_soup(mesh):
    return wl.Mesh(mesh.vertices[mesh.faces].reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3))


FLAWED = {
    "a hole": without(SPHERE, lambda centre: centre[:, 2] > 0.7),
    "a hemisphere": without(SPHERE, lambda centre: centre[:, 2] < 0),
    "a tube": without(SPHERE, lambda centre: np.abs(centre[:, 0]) > 0.7),
    "many holes": without(BLOB, lambda centre: np.random.default_rng(0).random(len(centre)) < 0.1),
    "an open box": without(BOX, lambda centre: centre[:, 2] < -0.9),
    "overlapping parts": twin.joined(SPHERE, wl.Mesh(BLOB.vertices + 0.5, BLOB.faces)),
    "a cavity": twin.joined(BOX, wl.Mesh(SPHERE.vertices / 2, SPHERE.faces[:, ::-1])),
    "inside out": wl.Mesh(BLOB.vertices, BLOB.faces[:, ::-1]),
    "flipped faces and a hole": wl.Mesh(BLOB.vertices, np.concatenate([BLOB.faces[:5, ::-1], BLOB.faces[6:]])),
    "a shallow lid": without(wl.Mesh.box([1.2, 0.8, 0.1]), lambda centre: centre[:, 2] < -0.04),
    "a shallow cap": without(SPHERE, lambda centre: centre[:, 2] < 0.7),
    "doubled faces": wl.Mesh(BLOB.vertices, np.concatenate([BLOB.faces[:40], BLOB.faces])),
    "faces with no area": wl.Mesh(BLOB.vertices, np.concatenate([BLOB.faces[:, [0, 0, 1]], [[3, 3, 3]], BLOB.faces])),
    "a soup": as_soup(BLOB),
    "a soup with a hole": as_soup(without(SPHERE, lambda centre: centre[:, 1] > 0.7)),
    "slivers": wl.Mesh(BLOB.vertices * [1, 3e-4, 1e-2] @ np.linalg.qr(np.vander([1, 2, 3.0]))[0], BLOB.faces),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FLAWED)
def test_a_flawed_mesh_has_the_side_of_its_winding_number(name):
    assert_as_libigl(FLAWED[name], twin.points_round(FLAWED[name]))


def flipped(mesh, share):
    is_flipped = np.random.default_rng(0).random((len(mesh.faces), 1)) < share
    return wl.Mesh(mesh.vertices, np.where(is_flipped, mesh.faces[:, ::-1], mesh.faces))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_watertight_mesh_encloses_its_inside_whichever_way_its_faces_point(share):
    mesh, points = flipped(BLOB, share), twin.points_round(BLOB)
    for geometry, vertices in ((mesh, None), (as_soup(mesh), None), (mesh, BLOB.vertices)):
        found = wl.closest_point(geometry, points, vertices).distance
        np.testing.assert_allclose(found, twin.signed(BLOB, points), atol=2e-6)


def test_a_mesh_whose_inside_cannot_be_told_gets_a_warning():
    double_sided = lambda mesh: wl.Mesh(mesh.vertices, np.concatenate([mesh.faces, mesh.faces[:, ::-1]]))
    with pytest.warns(UserWarning, match=r"in shape 1, Mesh\(8 vertices, 24 faces\) has each face from both sides"):
        wl.closest_point(wl.Scene([BOX, double_sided(BOX)]), [0, 0, 0])
    with pytest.warns(UserWarning, match="has holes, and many faces that disagree"):
        wl.closest_point(flipped(FLAWED["a hole"], 0.3), [0, 0, 0])
    with warnings.catch_warnings(action="error"):
        assert wl.closest_point(double_sided(wl.Mesh.terrain(np.eye(2)[[0, 0]])), [0, 0, -9]).distance > 0


def test_a_grid_of_points_under_the_rim_of_an_open_box():
    mesh = FLAWED["an open box"]
    points = np.float32(list(itertools.product(np.arange(-1.5, 2, 0.5), np.arange(-1.5, 2, 0.5), [-3, -0.7, 0.2, 2])))
    np.testing.assert_allclose(wl.closest_point(mesh, points).distance, twin.signed(mesh, points), atol=1e-6)


def test_moving_the_vertices_of_a_soup_tears_its_seams():
    soup = as_soup(SPHERE)
    corners = soup.vertices.reshape(-1, 3, 3)
    shrunk = (0.9 * corners + 0.1 * corners.mean(axis=1, keepdims=True)).reshape(-1, 3).astype(np.float32)
    points = twin.points_round(soup)
    expected = twin.signed(wl.Mesh(shrunk, soup.faces), points)
    np.testing.assert_allclose(wl.closest_point(soup, points, shrunk).distance, expected, atol=1e-6)
    assert len(soup.arrays().topology.rims.edges) == 960 and np.ptp(soup.arrays().topology.rims.at_rest.span) == 0


TERRAINS = {
    "flat": np.zeros((5, 5)),
    "rough": np.random.default_rng(0).normal(0, 1, (5, 5)),
    "a deep pit": np.pad(np.full((3, 3), -9.0), 1),
}


@pytest.mark.parametrize("name", TERRAINS)
def test_what_is_under_a_terrain_is_inside(name):
    terrain = wl.Mesh.terrain(TERRAINS[name])
    points = np.random.default_rng(1).uniform([-3, -3, -15], [3, 3, 5], (2000, 3)).astype(np.float32)
    is_under = wl.ray_cast(terrain, points, [0, 0, 1]).hit
    expected = np.where(is_under, -1, 1) * twin.unsigned(terrain, points)
    np.testing.assert_allclose(wl.closest_point(terrain, points).distance, expected, atol=1e-5)


@pytest.mark.parametrize("facing", [*np.eye(3), *-np.eye(3)], ids=str)
def test_a_terrain_that_its_vertices_turn_has_its_inside_behind_it(facing):
    terrain = wl.Mesh.terrain(0.2 * TERRAINS["rough"])
    turn = np.stack([np.roll(facing, 1), np.cross(facing, np.roll(facing, 1)), facing])
    points = twin.points_round(terrain)
    turned = wl.closest_point(terrain, (points @ turn).astype("f"), (terrain.vertices @ turn).astype("f"))
    np.testing.assert_allclose(turned.distance, wl.closest_point(terrain, points).distance, atol=1e-6)
    assert 0.2 < np.mean(turned.distance < 0) < 0.6


def under(mesh, points, up):
    return np.where(wl.ray_cast(mesh, points, up).hit, -1, 1) * twin.unsigned(mesh, points)


def test_a_terrain_stays_one_when_its_vertices_move_or_y_is_up():
    pit = wl.Mesh.terrain(TERRAINS["a deep pit"])
    points = twin.points_round(pit)
    moved = wl.Mesh(np.float32(pit.vertices + np.random.default_rng(0).normal(0, 0.02, (25, 3))), pit.faces)
    found = wl.closest_point(pit, points, moved.vertices).distance
    np.testing.assert_allclose(found, under(moved, points, [0, 0, 1]), atol=1e-5)
    found = wl.closest_point(wl.Mesh(pit.vertices[:, [1, 2, 0]], pit.faces), points[:, [1, 2, 0]]).distance
    np.testing.assert_allclose(found, under(pit, points, [0, 0, 1]), atol=1e-5)


def test_which_meshes_are_terrains():
    floor = wl.Mesh.terrain(np.zeros((4, 2)))
    stairs = [(x, y, z) for x, z in [(0, 0), (1, 0), (1, 1), (2, 1)] for y in (0, 1)]
    with_a_stray = wl.Mesh([*floor.vertices, (9, 9, 9)], floor.faces)
    assert floor.is_terrain and wl.Mesh(stairs, floor.faces).is_terrain and with_a_stray.is_terrain
    wall, ceiling = wl.Mesh(floor.vertices[:, [1, 2, 0]], floor.faces), wl.Mesh(floor.vertices, floor.faces[:, ::-1])
    assert not any(mesh.is_terrain for mesh in (wall, ceiling, BOX, wl.Mesh([], []), *FLAWED.values()))


def test_a_terrain_can_be_declared_or_denied():
    floor = wl.Mesh.terrain(np.zeros((2, 2)), 9.0)
    merged = twin.joined(floor, wl.Mesh(BOX.vertices + np.array([0, 0, 2]), BOX.faces))
    world = wl.Mesh(merged.vertices, merged.faces, is_terrain=True)
    points = [[0.1, 0, 2], [0.1, 0, 0.25], [0.1, 0, -5], [3, 0, -5]]
    np.testing.assert_allclose(wl.closest_point(world, points).distance, [-0.9, 0.25, -5, -5], atol=1e-6)
    sheet = wl.Mesh(floor.vertices, floor.faces, is_terrain=False)
    assert wl.closest_point(wl.Scene([sheet]), [0, 0, -5]).distance == 5
    assert pickle.loads(pickle.dumps(world)) == world != merged
    assert sheet != floor == wl.Mesh(floor.vertices, floor.faces, is_terrain=True)
    with pytest.raises(TypeError, match="'is_terrain' must be True, False or None"):
        wl.Mesh(floor.vertices, floor.faces, "z")


def test_a_real_terrain(shared):
    mesh = wl.Mesh.load(shared / "meshes" / "mountain.obj")
    points = twin.points_round(mesh)
    expected = under(mesh, points, [0, 1, 0])
    np.testing.assert_allclose(wl.closest_point(mesh, points).distance, expected, atol=1e-6 * twin.size_of(mesh))


def test_far_and_non_finite_points():
    points = np.float32([[1e6, 0, 0], [0, -1e30, 1e30], [np.nan, 0, 0], [0, np.inf, 0], [0, 0, 0.5]])
    near = wl.closest_point(BOX, points)
    np.testing.assert_allclose(near.distance, [1e6 - 1, 2**0.5 * 1e30, np.nan, np.nan, -0.5], rtol=1e-6)
    assert near.mesh.tolist() == [0, 0, -1, -1, 0] and np.isnan(near.position[2:4]).all()
    total = lambda vertices: jnp.nansum(wl.closest_point(BOX, points, vertices).distance)
    assert np.isfinite(jax.grad(total)(jnp.asarray(BOX.vertices))).all()


def test_a_non_finite_vertex_spoils_every_result():
    vertices = jnp.asarray(BLOB.vertices).at[7, 1].set(jnp.nan)
    assert np.isnan(wl.closest_point(BLOB, np.eye(3), vertices).distance).all()


def test_no_surface_and_no_points():
    near = wl.closest_point(wl.Mesh([], []), np.ones((2, 4, 3)))
    assert near.distance.shape == (2, 4) and np.isposinf(near.distance).all() and (near.mesh == -1).all()
    assert wl.closest_point(BOX, np.ones((0, 3))).normal.shape == (0, 3)
    assert wl.closest_point(BOX, [0, 0, 3]).distance.tolist() == 2


@pytest.mark.parametrize("seed", range(3))
def test_scrambled_arrays_cannot_lead_it_astray(seed):
    rng, arrays = np.random.default_rng(seed), FLAWED["a hole"].arrays()
    wild = lambda like: rng.choice(np.int32([0, 1, 2, -1, -2, 2**31 - 1, -(2**31)]), like.shape)
    rims = jax.tree.map(wild, arrays.topology.rims)
    topology = arrays.topology._replace(children=wild(arrays.topology.children), rims=rims)
    points = twin.points_round(SPHERE)
    found = wl.closest_point(dataclasses.replace(arrays, topology=topology), points).distance
    assert (np.abs(found) >= twin.unsigned(FLAWED["a hole"], points) - 1e-6).all()


def test_arrays_that_version_0_1_0_pickled_serve_rays_and_name_the_fix_for_points():
    arrays = BOX.arrays()
    old = dataclasses.replace(arrays, topology=type(arrays.topology)(*arrays.topology[:6]))
    del vars(old)["solids"], vars(old)["colliders"]
    old = pickle.loads(pickle.dumps(old, 0).replace(b"warplayers.shapes.tree", b"warplayers.raycast.tree"))
    assert wl.ray_cast(old, [0, 0, 3], [0, 0, -1]).distance == 2
    with pytest.raises(ValueError, match=r"Call arrays\(\) on the Mesh"):
        wl.closest_point(old, [0, 0, 3])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"mesh_or_scene": "spot.obj"}, TypeError, "'mesh_or_scene' must be a Mesh or a Scene, but is a str"),
        ({"mesh_or_scene": wl.Collider("sphere", 1)}, TypeError, r"wl.Scene\(\[collider\]\)"),
        ({"mesh_or_scene": wl.Robot.sample("arm")}, TypeError, "robot_scene"),
        ({"mesh_or_scene": jax.tree.map(lambda x: x[None], BOX.arrays())}, ValueError, "no longer what arrays"),
        ({"points": np.ones((4, 2))}, ValueError, r"'points' has the shape \(4, 2\)"),
        ({"vertices": np.ones((4, 3))}, ValueError, r"'vertices' has the shape \(4, 3\)"),
        ({"poses": wl.Pose(np.ones((2, 3)), np.ones((2, 4)))}, ValueError, "use a Scene"),
        ({"sizes": np.ones(3)}, ValueError, "To scale a mesh, pass vertices="),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        wl.closest_point(**({"mesh_or_scene": BOX, "points": np.ones((4, 3))} | arguments))
