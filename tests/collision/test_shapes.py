"""`shape_distance` for every pair of convex shapes: against coal, and against their support functions."""

import itertools

import jax
import numpy as np
import pytest
from scipy.spatial import ConvexHull

import warplayers as wl
from tests.collision import convex
from tests.collision.convex import KINDS, ROCK, aligned_cases, measured, random_cases
from warplayers.collision.hulls import hull_of
from warplayers.shapes.collider import SHAPE_SIZES

pytestmark = pytest.mark.usefixtures("x64")

CUBE = wl.Mesh.box(0.5)
PAIRS = list(itertools.combinations_with_replacement(KINDS, 2))
for_each_pair = pytest.mark.parametrize("kinds", PAIRS, ids="-".join)


def assert_right(cases, tolerance=1e-6):
    for fault, sizes in convex.faults(cases, measured(cases)).items():
        assert (sizes < tolerance).all(), f"{fault}, by {sizes.max()} in case {sizes.argmax()} of {cases.kinds}"


def joined(*parts):
    return convex.Cases(parts[0].kinds, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))


def coal_shape(coal, kind, size):
    if kind == "mesh":
        corners = ROCK.vertices[np.unique(ROCK.faces)]
        points, triangles = coal.StdVec_Vec3s(), coal.StdVec_Triangle()
        points.extend(list(corners))
        triangles.extend([coal.Triangle(*map(int, face)) for face in ConvexHull(corners).simplices])
        return coal.Convex(points, triangles)
    if kind == "plane":
        return coal.Halfspace(np.array([0.0, 0, 1]), 0)
    return getattr(coal, kind.title())(*(size / 2 if kind == "ellipsoid" else size[: SHAPE_SIZES[kind]]))


def by_coal(cases):
    coal = pytest.importorskip("coal")
    request = coal.DistanceRequest()
    request.gjk_tolerance = request.epa_tolerance = 1e-10
    request.gjk_max_iterations = request.epa_max_iterations = 1000
    for positions, rotations, sizes in zip(cases.position, cases.rotation, cases.sizes, strict=True):
        shapes = [coal_shape(coal, kind, size) for kind, size in zip(cases.kinds, sizes, strict=True)]
        poses, result = list(map(coal.Transform3s, rotations, positions)), coal.DistanceResult()
        yield coal.distance(shapes[0], poses[0], shapes[1], poses[1], request, result), np.array(result.normal)


@for_each_pair
def test_random_poses_match_coal(kinds):
    cases = joined(random_cases(kinds, 60, 0), random_cases(kinds[::-1], 60, 1, spread=0.08)._replace(kinds=kinds))
    found, disputed = measured(cases), 0
    assert (found.distance < 0).sum() > 20 and (found.distance > 0).sum() > 10
    for index, (distance, normal) in enumerate(by_coal(cases)):
        if abs(distance - found.distance[index]) > 1e-6:
            disputed += 1
            judged = convex.optimised(cases.take([index]), [normal, found.normal[index]])
            assert abs(found.distance[index] - judged) < 1e-6
    assert disputed < len(found.distance) / 3  # coal is wrong most often for a sphere deep in a cylinder.


@pytest.mark.parametrize("kind", KINDS)
def test_a_plane_matches_coal(kind):
    cases = random_cases(("plane", kind), 24, 0)
    distances, normals = map(np.array, zip(*by_coal(cases), strict=True))
    mirrored = convex.Cases(cases.kinds[::-1], *(array[:, ::-1] for array in cases[1:]))
    found, other_way = measured(cases), measured(mirrored)
    np.testing.assert_allclose([found.distance, other_way.distance], [distances] * 2, atol=1e-6)
    np.testing.assert_allclose([found.normal, -other_way.normal], [normals] * 2, atol=1e-6)
    np.testing.assert_allclose(((found.point_a - cases.position[:, 0]) * normals).sum(axis=1), 0, atol=1e-12)


def test_two_planes_overlap_without_end_unless_they_face_each_other():
    floor, ceiling = wl.Collider("plane"), wl.Collider("plane", position=(1, 2, 3), quaternion=(1, 0, 0, 0))
    assert wl.shape_distance(floor, ceiling) == 3
    assert wl.shape_distance(floor, wl.Collider("plane", position=(0, 0, 3))) == -np.inf
    assert wl.shape_distance(floor, wl.Collider("plane", quaternion=(1, 0, 0, 1))) == -np.inf


@pytest.mark.slow
@for_each_pair
def test_parallel_concentric_and_nested(kinds):
    kinds = tuple(CUBE if kind == "mesh" else kind for kind in kinds)
    noises = (0, 0, 1e-12, 1e-8, 1e-5, 1e-3)
    parts = [aligned_cases(kinds, 16, seed, noise) for seed, noise in enumerate(noises)]
    assert_right(joined(*parts, random_cases(kinds, 24, 0, spread=1e-5)))


@pytest.mark.slow
@for_each_pair
def test_touching_thin_and_of_no_size(kinds):
    rng = np.random.default_rng(0)
    cases = random_cases(kinds, 120, 2, spread=0.1)
    cases.sizes[40:] *= rng.choice([1, 1, 1e-2, 1e-4, 1e-7, 0], (80, 2, 3))
    found = measured(cases)
    gaps = rng.choice([0, 0, 1e-13, -1e-13, 1e-10, -1e-10, 1e-8, -1e-8], 60)
    cases.position[:60, 1] += (gaps - found.distance[:60])[:, None] * found.normal[:60]
    assert_right(cases)


@for_each_pair
def test_the_scale_and_the_place_do_not_matter(kinds):
    cases = random_cases(kinds, 120, 3, spread=0.15)
    expected = measured(cases).distance
    far = cases._replace(position=cases.position + np.array([1e6, -2e6, 3e5]))
    np.testing.assert_allclose(measured(far).distance, expected, atol=1e-8)
    for factor in (1e-6, 1e4) if "mesh" not in kinds else ():
        scaled = cases._replace(position=factor * cases.position, sizes=factor * cases.sizes)
        np.testing.assert_allclose(measured(scaled).distance / factor, expected, atol=1e-8)


@pytest.mark.slow
def test_float32():
    for kinds in PAIRS:
        cases = joined(random_cases(kinds, 60, 4, spread=0.15), aligned_cases(kinds, 60, 4))
        with jax.enable_x64(False):
            found = measured(cases, np.float32)
        assert found.distance.dtype == found.normal.dtype == np.float32
        np.testing.assert_allclose(found.distance, measured(cases).distance, atol=1e-6)


def odd_meshes():
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 3)) / 8
    grid = np.indices((5, 5, 5)).reshape(3, -1).T / 8
    clouds = {"point": [(0.1, 0.2, 0.3)], "line": np.outer(rng.normal(size=9), (0.1, 0.2, 0)), "flat": flat}
    clouds |= {"grid": grid, "nearly flat": flat + 1e-9 * rng.normal(size=flat.shape)}
    return {name: wl.Mesh(points, []) for name, points in clouds.items()} | {"ball": wl.Mesh.sphere(0.3)}


@pytest.mark.slow
@pytest.mark.parametrize("name", odd_meshes())
def test_any_mesh_has_a_hull(name):
    mesh = odd_meshes()[name]
    for other in ("box", "ellipsoid"):
        assert_right(random_cases((mesh, other), 16, 0, spread=0.2))
    hull = hull_of(mesh)
    heights = ((mesh.vertices - hull.centre) @ convex.directions().T).max(axis=0)
    assert hull.inner_radius - 1e-12 <= heights.min() and heights.max() <= hull.outer_radius + 1e-12


def test_shapes_keep_their_own_poses_and_sizes():
    box = wl.Collider("box", (2, 4, 6), position=(1, 0, 0), quaternion=(0, 0, 1, 1))
    found = wl.shape_distance(box, wl.Collider("sphere", 0.5, position=(5, 0.25, 0)), with_witnesses=True)
    np.testing.assert_allclose(np.hstack(found), [1.5, 3, 0.25, 0, 4.5, 0.25, 0, 1, 0, 0, 1], atol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_bad_numbers_give_nan(bad):
    cases = random_cases(("cylinder", "mesh"), 120, 0, spread=0.1)
    cases.sizes[0, 0, 1] = bad
    cases.position[1, 1, 0] = bad if bad != -1 else np.nan
    cases.quaternion[2, 1] = bad if bad != -1 else 0
    cases.sizes[3, 1] = cases.sizes[3, 0, 2] = bad  # Neither shape has these.
    found = measured(cases)
    assert all(np.isnan(field[:3]).all() and np.isfinite(field[3:]).all() for field in found[:4])
    assert found.shape[:4].tolist() == [-1, -1, -1, 1]


def test_bad_arguments():
    ball = wl.Collider("sphere", 1)
    with pytest.raises(TypeError, match="'b' must be a wl.Collider, but is a Mesh"):
        wl.shape_distance(ball, CUBE)
    with pytest.raises(ValueError, match="a pose for a and a pose for b"):
        wl.shape_distance(ball, ball, wl.Pose(np.zeros(3), np.ones(4)))
    with pytest.raises(ValueError, match="'sizes' must not be negative"):
        wl.shape_distance(ball, ball, sizes=-np.ones((2, 3)))
    with pytest.raises(ValueError, match="collider 1 is a mesh with no vertices"):
        wl.shape_distance(ball, wl.Collider("mesh", mesh=wl.Mesh([], [])))
