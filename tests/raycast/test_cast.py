"""What a ray hits, by either form of the search."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.raycast import twin
from warplayers.shapes import native

pytestmark = pytest.mark.usefixtures("search_form")

BLOB = twin.blob()
TRIANGLE = wl.Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])


def expected_hits(mesh, origins, directions, *limits):
    return twin.in_float64(twin.cast, mesh.vertices, mesh.faces, origins, directions, *limits)


@pytest.mark.slow
def test_a_hit_and_a_miss_by_hand():
    hits = wl.ray_cast(TRIANGLE, [0.25, 0.5, 2], [[0, 0, -7], [0, 0, 1]], far=9.0)
    expected = wl.RayHits(
        hit=[True, False],
        distance=[2, 9],
        position=[[0.25, 0.5, 0], [0, 0, 0]],
        normal=[[0, 0, 1], [0, 0, 0]],
        face=[0, -1],
        barycentric=[[0.25, 0.25, 0.5], [0, 0, 0]],
        mesh=[0, -1],
    )
    assert [field.tolist() for field in hits] == list(expected)
    assert [field.dtype.name for field in hits] == ["bool", *["float32"] * 3, "int32", "float32", "int32"]


@pytest.mark.slow
def test_every_field_matches_the_twin():
    origins, directions = twin.rays()
    hits = wl.ray_cast(BLOB, origins, directions)
    assert 0.4 < hits.hit.mean() < 0.9
    twin.assert_close(hits, expected_hits(BLOB, origins, directions), 1e-6)


@pytest.mark.slow
def test_float64(x64):
    origins, directions = twin.rays(dtype=np.float64)
    hits = wl.ray_cast(BLOB, origins, directions)
    assert hits.distance.dtype == np.float64
    twin.assert_close(hits, expected_hits(BLOB, origins, directions), 1e-12)


def test_near_and_far_for_each_ray():
    origins, directions = twin.rays()
    near, far = np.sort(np.random.default_rng(2).uniform(0, 4, (2, twin.RAYS)).astype(np.float32), axis=0)
    hits = wl.ray_cast(BLOB, origins, directions, near=near, far=far)
    twin.assert_close(hits, expected_hits(BLOB, origins, directions, near, far), 1e-6)


@pytest.mark.parametrize(("near", "far", "hit"), [(2, 2, True), (2.000001, 3, False), (0, 1.999999, False)])
def test_both_limits_are_included(near, far, hit):
    assert wl.ray_cast(TRIANGLE, [0.25, 0.5, 2], [[0, 0, -7], [0, 0, 1]], near=near, far=far).hit[0] == hit


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_rays_of_any_shape(shape):
    hits = wl.ray_cast(TRIANGLE, [0.25, 0.5, 2], np.broadcast_to([0, 0, -1.0], (*shape, 3)))
    assert hits.position.shape == (*shape, 3)
    np.testing.assert_array_equal(hits.distance, np.full(shape, 2, np.float32), strict=True)


def test_directions_of_extreme_length():
    origins, directions = twin.rays()
    expected = wl.ray_cast(BLOB, origins, directions)
    for length in (2.0**-100, 2.0**100):
        twin.assert_close(wl.ray_cast(BLOB, origins, directions * length), expected, 1e-6)


def test_zero_and_non_finite_rays_miss():
    origins, directions = np.zeros((twin.RAYS, 3), np.float32), twin.rays()[1]
    directions[0] = 0
    for row, value in enumerate(np.repeat([np.nan, np.inf, -np.inf], 3)):
        directions[1 + row, row % 3] = origins[10 + row, row % 3] = value
    hits = wl.ray_cast(BLOB, origins, directions, far=50.0)
    assert hits.hit[19:].all()
    for field, value in zip(hits, (False, 50, 0, 0, -1, 0, -1), strict=True):
        assert (np.asarray(field)[:19] == value).all()


def hard_rays(mesh, origin):
    """At every vertex, at points of every edge, and along the axes with both signs of zero."""
    corners = mesh.vertices[mesh.faces]
    share = np.random.default_rng(0).uniform(size=(len(corners), 3, 1))
    edges = [(w * corners + (1 - w) * np.roll(corners, 1, axis=1)).reshape(-1, 3) for w in (0.5, share)]
    return np.concatenate([np.concatenate([mesh.vertices, *edges]) - origin, np.eye(3), -np.eye(3)])


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1.0, 1e3, 1e6])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:.*from the origin")
def test_no_ray_escapes_a_closed_mesh(scale, precision):
    sphere = wl.Mesh.sphere(subdivisions=2)
    cube = sphere.vertices / np.abs(sphere.vertices).max(axis=1, keepdims=True)  # its boxes have no thickness
    with jax.enable_x64(precision == np.float64):
        for vertices in (sphere.vertices, cube, BLOB.vertices):
            for centre, offset in (0.0, 0.0), (0.0, np.array([0.1, -0.2, 0.3])), (100.0, 0.125):
                mesh = wl.Mesh(((vertices + centre) * scale).astype(precision), sphere.faces)
                origin = (np.full(3, centre + offset) * scale).astype(precision)
                directions = hard_rays(mesh, origin).astype(precision)
                distance = np.asarray(wl.ray_cast(mesh, origin, directions).distance)
                assert np.isfinite(distance).all()
                if vertices is sphere.vertices:  # convex, so the point aimed at is the point hit
                    np.testing.assert_allclose(distance[:-6], np.linalg.norm(directions[:-6], axis=1), rtol=1e-6)


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_results_scale_with_the_scene(scale):
    origins, directions = twin.rays()
    hits = wl.ray_cast(wl.Mesh(BLOB.vertices * scale, BLOB.faces), origins * scale, directions)
    expected = wl.ray_cast(BLOB, origins, directions)
    twin.assert_close(
        hits, expected._replace(distance=expected.distance * scale, position=expected.position * scale), 0
    )


def test_vertical_rays_on_a_grid_hit_its_samples():
    heights = np.random.default_rng(0).uniform(size=(8, 12)).astype(np.float32)
    mesh = wl.Mesh.terrain(heights, 0.1)
    hits = wl.ray_cast(mesh, mesh.vertices * [1, 1, 0] + [0, 0, 2], np.tile([0, -0.0, -1], (96, 1)))
    np.testing.assert_allclose(hits.distance, 2 - heights.ravel(), rtol=1e-6)


@pytest.mark.parametrize("far", [np.inf, 0.0, -0.0])
def test_rays_that_start_on_the_surface(far):
    """They hit it at a distance of 0 or -0, and the rays that share their thread are not disturbed."""
    floor = wl.Mesh.terrain(np.zeros((33, 33)))
    origins, directions = twin.rays()
    origins[::3], origins[::2, 2] = np.round(origins[::3]), 0
    hits = wl.ray_cast(floor, origins, directions, far=far)
    expected = -origins[:, 2] / directions[:, 2] * np.linalg.norm(directions, axis=1)
    reach = np.abs(origins - (origins[:, 2] / directions[:, 2])[:, None] * directions).max(axis=1)
    np.testing.assert_allclose(
        hits.distance, np.where((expected >= 0) & (reach < 16), expected, far).clip(0, far), 1e-6
    )
    assert hits.hit[::2].all()


def test_a_lattice_matches_exact_arithmetic():
    """With small integers, most rays start on a triangle, graze an edge, lie in a plane, or meet a tie."""
    rng = np.random.default_rng(0)
    vertices, faces = rng.integers(-3, 4, (60, 3)), rng.integers(0, 60, (100, 3))
    origins, directions = rng.integers(-3, 4, (2000, 1, 3)), rng.integers(-2, 3, (2000, 1, 3))
    a, b, c = vertices[faces.T]
    p, q = np.cross(directions, c - a), np.cross(origins - a, b - a)
    parts = np.sum([(b - a) * p, (origins - a) * p, directions * q, (c - a) * q], axis=-1)
    size, u, v, t = parts * np.sign(parts[0])
    t = np.where((size > 0) & (u >= 0) & (v >= 0) & (u + v <= size) & (t >= 0), t / np.maximum(size, 1), np.inf)
    hit = np.isfinite(t).any(axis=1)

    hits = wl.ray_cast(wl.Mesh(vertices, faces), origins[:, 0], directions[:, 0])
    np.testing.assert_array_equal(hits.face, np.where(hit, t.argmin(axis=1), -1))
    expected = t[hit].min(axis=1) * np.linalg.norm(directions[hit, 0], axis=1)
    np.testing.assert_allclose(np.asarray(hits.distance)[hit], expected, rtol=1e-6)


def test_degenerate_triangles_are_never_hit():
    vertices = np.array([[0, 0, 0], [1, 2, 3], [2, 4, 6], [0, 0, 0]], float)
    mesh = wl.Mesh(vertices, [[0, 0, 0], [0, 1, 1], [0, 1, 2], [0, 3, 2]])
    origins = np.round(twin.rays()[0] * 8)
    for target in (vertices[0], vertices[1], vertices[1] / 2):
        assert not wl.ray_cast(mesh, origins, target - origins).hit.any()


def test_an_empty_mesh_gives_misses():
    hits = wl.ray_cast(wl.Mesh([], []), *twin.rays(), far=3.0)
    assert not hits.hit.any() and (hits.distance == 3).all() and (hits.face == -1).all()


def depth_of(children):
    level, depth = np.zeros(1, int), 0
    while level.size:
        level, depth = children[level][children[level] > 0], depth + 1
    return depth


def test_a_million_coincident_triangles():
    mesh = wl.Mesh(TRIANGLE.vertices, np.tile(TRIANGLE.faces, (1_000_000, 1)))
    hits = wl.ray_cast(mesh.arrays(), [0.25, 0.5, 2], [[0, 0, -1], [0, 0, 1]])
    assert hits.face.tolist() == [0, -1] and hits.distance[0] == 2
    # The build passes over each triangle a fixed number of times for each level.
    assert depth_of(np.asarray(mesh.arrays().topology.children)) <= 7


def test_triangles_that_lure_the_build_into_a_chain():
    sizes = 1.07 ** np.arange(-500, 500)
    corners = (TRIANGLE.vertices + np.array([0, 0, 1])) * sizes[:, None, None]
    mesh = wl.Mesh(corners.reshape(-1, 3).astype(np.float32), np.arange(3000).reshape(-1, 3))
    assert depth_of(np.asarray(mesh.arrays().topology.children)) <= native.MAX_DEPTH
    hits = wl.ray_cast(mesh, 0.97 * sizes[:, None] * [0.2, 0.2, 1], [0.2, 0.2, 1])
    np.testing.assert_array_equal(hits.face, np.arange(1000))


@pytest.mark.parametrize("name", ["spot", "spot_control_mesh", "mountain"])
def test_real_meshes_match_embree(shared, name):
    pytest.importorskip("embreex")
    from embreex.mesh_construction import TriangleMesh
    from embreex.rtcore_scene import EmbreeScene

    mesh = wl.Mesh.load(shared / "meshes" / f"{name}.obj")
    size = np.ptp(mesh.vertices, axis=0)
    origins, directions = twin.rays(count=20_000)
    origins, directions = origins * size / 2 + mesh.vertices.mean(axis=0), directions * size
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins, directions = origins.astype(np.float32), directions.astype(np.float32)
    scene = EmbreeScene()
    TriangleMesh(scene, mesh.vertices.astype(np.float32), np.array(mesh.faces))
    expected = scene.run(origins, directions, output=True)

    hits = jax.device_get(wl.ray_cast(mesh, origins, directions))
    assert 0.2 < hits.hit.mean() < 0.9
    np.testing.assert_array_equal(hits.hit, expected["primID"] >= 0)
    # Embree works in float32, so it may give a ray at an edge to the neighbour.
    same = hits.hit & (hits.face == expected["primID"])
    assert hits.hit.sum() - same.sum() <= 2
    # Embree's own normals lose digits with distance, so they settle only the side.
    a, b, c = mesh.vertices.astype(np.float32).astype(float)[mesh.faces[expected["primID"][same]].T]
    normal = np.cross(b - a, c - a)
    np.testing.assert_allclose(hits.normal[same], normal / np.linalg.norm(normal, axis=1, keepdims=True), atol=1e-7)
    assert (np.sum(hits.normal[same] * expected["Ng"][same], axis=1) > 0).all()
    np.testing.assert_allclose(hits.distance[hits.hit], expected["tfar"][hits.hit], atol=1e-5 * size.max())
    weights = np.stack([expected["u"], expected["v"]], axis=1)
    assert np.quantile(np.abs(hits.barycentric[same, 1:] - weights[same]), 0.99) < 1e-4


def test_no_ray_escapes_spot(shared):
    mesh = wl.Mesh.load(shared / "meshes" / "spot.obj")
    origin = np.array([0, 0, 0.2])
    assert wl.ray_cast(mesh, origin, hard_rays(mesh, origin)).hit.all()


def test_corrupt_arrays_cannot_lead_the_search_astray():
    arrays = BLOB.arrays()
    for children in (0, 10**9, -(10**9)):
        topology = arrays.topology._replace(children=jnp.full_like(arrays.topology.children, children))
        assert not wl.ray_cast(dataclasses.replace(arrays, topology=topology), *twin.rays()).hit.any()


def without_roots(arrays):
    nothing = np.zeros(0, np.int32)
    return dataclasses.replace(arrays, topology=arrays.topology._replace(roots=nothing, first_faces=nothing))


RAY = np.ones((4, 3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"mesh": (BLOB.vertices, BLOB.faces)}, TypeError, "must be a Mesh or a Scene, but is a tuple"),
        ({"mesh": jax.tree.map(lambda x: x[None], TRIANGLE.arrays())}, ValueError, r"no longer what arrays\(\)"),
        ({"mesh": without_roots(TRIANGLE.arrays())}, ValueError, r"no longer what arrays\(\)"),
        ({"origins": np.ones((4, 2))}, ValueError, r"'origins' has the shape \(4, 2\)"),
        ({"origins": np.ones((5, 3))}, ValueError, "do not broadcast"),
        ({"directions": "up"}, TypeError, "'directions' must be an array of numbers"),
        ({"directions": RAY * 1j}, TypeError, "'directions' must hold real numbers"),
        ({"vertices": RAY}, ValueError, r"'vertices' has the shape \(4, 3\), but the mesh's have \(3, 3\)"),
        ({"vertices": np.ones((2, 3, 3))}, ValueError, "jax.vmap"),
        ({"near": -1.0}, ValueError, "0 <= near <= far"),
        ({"near": 2.0, "far": 1.0}, ValueError, "0 <= near <= far"),
        ({"near": "1"}, ValueError, "0 <= near <= far"),
        ({"far": np.nan}, ValueError, "0 <= near <= far"),
        ({"far": np.ones(5)}, ValueError, r"'far' has the shape \(5,\)"),
        ({"poses": np.eye(4)}, TypeError, "must be a wl.Pose"),
        ({"poses": wl.Pose(RAY, np.ones((4, 4)))}, ValueError, "use a Scene"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        wl.ray_cast(**({"mesh": TRIANGLE, "origins": RAY, "directions": RAY} | arguments))
