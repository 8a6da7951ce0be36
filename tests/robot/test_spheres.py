"""`Robot.with_spheres`, against dense samples of the true shapes and against coal."""

import dataclasses
import io
import itertools
import pickle
import warnings

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.robot.test_collision_pairs import link_pairs
from warplayers.robot import sphere_overlaps

POSE = {"position": (0.3, -0.2, 0.1), "quaternion": (0.1, 0.5, -0.3, 0.8)}
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def mesh_of(points):
    """Only a mesh's vertices count, so any faces do."""
    points = np.asarray(points, float)
    faces = (np.arange(len(points))[:, None] + np.arange(3)) % len(points)
    return wl.Collider("mesh", mesh=wl.Mesh(points, faces), **POSE)


def one_link(*colliders):
    return wl.Robot([wl.Link("a", colliders=colliders)])


def directions(count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def extreme_points(collider):
    """Points of the true shape, whose hull is the shape or very nearly."""
    size, around = np.array(collider.size), directions(5000)
    ends = np.outer(np.resize((-0.5, 0.5), len(around)), (0, 0, 1))
    if collider.shape == "mesh":
        points = collider.mesh.vertices
    elif collider.shape == "box":
        points = CORNERS * size
    elif collider.shape == "ellipsoid":
        points = around * size / 2
    elif collider.shape == "capsule":
        points = around * size[0] + ends * size[1]
    else:
        points = around * (1, 1, 0) / np.linalg.norm(around[:, :2], axis=1, keepdims=True) * size[0] + ends * size[1]
    return Rotation.from_quat(collider.quaternion).apply(np.array(points)) + collider.position


def solid_points(collider, count=30_000):
    """Its corners, and points on its edges, on its faces and inside it."""
    random, points = np.random.default_rng(1), extreme_points(collider)
    triangles = ConvexHull(np.tile(points, (2, 1)), qhull_options="QJ").simplices % len(points)
    groups = [points[random.choice(triangles, count)][:, :corners] for corners in (2, 3)]
    groups += [random.choice(points, (count, corners)) for corners in (2, 4)]
    means = [np.einsum("nc,ncx->nx", random.dirichlet(np.ones(g.shape[1]), count), g) for g in groups]
    return np.concatenate([points, *means])


def arrays(spheres):
    return np.array([sphere.position for sphere in spheres]), np.array([sphere.size[0] for sphere in spheres])


def assert_covers(spheres, colliders):
    centers, radii = arrays(spheres)
    for collider in colliders:
        assert (cdist(solid_points(collider), centers) - radii).min(axis=1).max() <= 0


def support(collider, towards):
    """How far the true shape reaches in each direction."""
    size, local = np.array(collider.size), Rotation.from_quat(collider.quaternion).inv().apply(towards)
    if collider.shape == "ellipsoid":
        return towards @ collider.position + np.linalg.norm(local * size / 2, axis=1)
    if collider.shape in ("capsule", "cylinder"):
        across = 1 if collider.shape == "capsule" else np.linalg.norm(local[:, :2], axis=1)
        return towards @ collider.position + size[0] * across + size[1] / 2 * np.abs(local[:, 2])
    return (towards @ extreme_points(collider).T).max(axis=1)


def convex_overshoot(spheres, collider):
    """The most by which a sphere's support exceeds the shape's. It can only fall short of the truth."""
    centers, radii = arrays(spheres)
    normals = ConvexHull(np.tile(extreme_points(collider), (2, 1)), qhull_options="QJ").equations[:, :3]
    towards = np.concatenate([directions(5000, 2), normals])
    return (towards @ centers.T + radii - support(collider, towards)[:, None]).max()


SHAPES = {
    "box": wl.Collider("box", (0.1, 0.2, 0.3), **POSE),
    "plate": wl.Collider("box", (1, 0.5, 1e-4), **POSE),
    "rod": wl.Collider("cylinder", (0.002, 2), **POSE),
    "disc": wl.Collider("cylinder", (0.3, 0), **POSE),
    "can": wl.Collider("cylinder", (0.1, 0.2), **POSE),
    "capsule": wl.Collider("capsule", (0.05, 0.4), **POSE),
    "ellipsoid": wl.Collider("ellipsoid", (0.1, 0.2, 0.4), **POSE),
    "tiny": wl.Collider("box", (1e-5, 2e-5, 3e-5), **POSE),
    "far": wl.Collider("box", (10, 20, 3), position=(1e4, 0, 0)),
    "cloud": mesh_of(np.random.default_rng(0).normal(size=(200, 3))),
    "triangle": mesh_of([(0, 0, 0), (1, 0, 0), (0, 0.1, 0)]),
    "line": mesh_of([(0, 0, 0), (1, 1, 1), (3, 3, 3)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("name", SHAPES)
def test_spheres_cover_a_shape_and_overshoot_as_reported(name, count):
    robot = one_link(SHAPES[name]).with_spheres(count)
    assert [collider.shape for collider in robot.colliders] == ["sphere"] * count
    assert_covers(robot.colliders, [SHAPES[name]])
    measured = convex_overshoot(robot.colliders, SHAPES[name])
    assert measured <= robot.sphere_overshoot <= 1.1 * measured


@pytest.mark.parametrize("point", [wl.Collider("box", (0, 0, 0), **POSE), mesh_of(np.zeros((3, 3)))])
def test_a_point_is_covered(point):
    robot = one_link(point).with_spheres(3)
    centers, radii = arrays(robot.colliders)
    assert (np.linalg.norm(centers - point.position, axis=1) <= radii).any()
    assert len(radii) == 3 and robot.sphere_overshoot < 1e-9


@pytest.mark.parametrize(
    ("size", "count", "least"),
    [
        ((1, 1, 1), 1, (3**0.5 - 1) / 2),
        ((1, 0, 0), 10, 1 / 20),
        ((1, 1, 0), 4, 2**0.5 / 4),
        ((1, 1, 0), 7, 1 / (1 + 7**0.5)),
    ],
)
def test_overshoot_is_near_the_known_optimum(size, count, least):
    assert least <= one_link(wl.Collider("box", size)).with_spheres(count).sphere_overshoot < 1.07 * least


def test_spheres_go_where_the_overshoot_is_worst():
    links = [wl.Link(name, colliders=[wl.Collider("box", (length, 0, 0))]) for name, length in (("a", 1), ("b", 3))]
    robot = wl.Robot(links, [wl.Joint("j", "revolute", "a", "b")]).with_spheres(8)
    assert [len(link.colliders) for link in robot.links] == [2, 6]


def coal_distances(points, colliders):
    """From each point to the nearest collider."""
    coal = pytest.importorskip("coal")
    hulls = []
    for collider in colliders:
        vertices = coal.StdVec_Vec3s()
        vertices.extend(list(extreme_points(collider)))
        hulls.append(coal.Convex.convexHull(vertices, False, "Qt"))
    dot, request = coal.Sphere(1e-9), coal.DistanceRequest()
    request.gjk_tolerance, request.enable_signed_distance = 1e-10, False

    def distance(hull, point):
        return coal.distance(hull, coal.Transform3s(), dot, coal.Transform3s(point), request, coal.DistanceResult())

    return np.array([min(distance(hull, point) for hull in hulls) for point in points])


def coal_overshoot(spheres, colliders, count):
    centers, radii = arrays(spheres)
    return coal_distances((centers[:, None] + radii[:, None, None] * directions(count)).reshape(-1, 3), colliders).max()


UNIONS = {
    "slices": [wl.Collider("box", (1, 1, 0.25), position=(0, 0, z / 4)) for z in range(4)],
    "corner": [wl.Collider("box", (1, 0.2, 0.2)), wl.Collider("box", (0.2, 1, 0.2), position=(0.4, 0.4, 0))],
    "apart": [wl.Collider("box", (0.1, 0.1, 0.1), position=(x, 0, 0)) for x in (-1, 1)],
    "twice": [SHAPES["box"]] * 2,
}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", UNIONS)
def test_a_link_s_colliders_are_covered_together(name, count):
    robot = one_link(*UNIONS[name]).with_spheres(count)
    assert len(robot.colliders) == count
    assert_covers(robot.colliders, UNIONS[name])
    measured = coal_overshoot(robot.colliders, UNIONS[name], 2000)
    assert measured <= robot.sphere_overshoot <= 1.1 * measured


@pytest.mark.slow
def test_the_panda(shared):
    panda = wl.Robot.from_urdf(shared / "planning/panda/panda.urdf", srdf=shared / "planning/panda/panda.srdf")
    with warnings.catch_warnings(action="error"):
        robot = panda.with_spheres(60)
    assert len(robot.colliders) == 60 and link_pairs(robot) == link_pairs(panda)
    links = [
        (ours.colliders, own.colliders) for ours, own in zip(robot.links, panda.links, strict=True) if own.colliders
    ]
    for spheres, colliders in links:
        assert_covers(spheres, colliders)
    measured = max(coal_overshoot(spheres, colliders, 300) for spheres, colliders in links)
    assert measured <= robot.sphere_overshoot <= min(1.03 * measured, 0.025)


def test_all_else_stays_and_the_overshoot_is_carried():
    ball, floor = wl.Collider("sphere", 0.01, friction=0.1), wl.Collider("plane")
    boxes = [wl.Collider("box", (0.1, 0.1, 0.1), position=(x, 0, 0), friction=x) for x in (1, 2)]
    links = [
        wl.Link("a", colliders=[floor]),
        wl.Link("b", mass=2, inertia=(1, 2, 2), colliders=[boxes[0], ball, boxes[1]], visuals=[wl.Visual("sphere", 1)]),
    ]
    original = wl.Robot(links, [wl.Joint("j", "revolute", "a", "b")])
    robot = original.with_spheres(3)
    assert robot.colliders[:2] == (floor, ball) and robot == original.with_spheres(np.int64(3))
    assert sorted((round(c.position[0]), c.friction) for c in robot.colliders[2:]) == [(1, 1), (2, 2)]
    restored = [dataclasses.replace(new, colliders=old.colliders) for new, old in zip(robot.links, links, strict=True)]
    assert robot.replace(links=restored) == original
    assert original.sphere_overshoot == 0.0 == robot.replace(links=restored).sphere_overshoot
    assert robot.with_spheres(10) == robot
    copies = [pickle.loads(pickle.dumps(robot)), robot.replace(name="x"), robot.lock_joints("j")]
    copies += [robot.attach(original, prefix="x"), original.attach(robot, prefix="x")]
    assert {copy.sphere_overshoot for copy in copies} == {robot.sphere_overshoot} != {0.0}


def test_spheres_keep_an_mjcf_file_s_masks_and_pairs():
    pytest.importorskip("mujoco")
    text = """<mujoco><default><geom type="box" size=".1 .1 .1" contype="0" conaffinity="0"/></default><worldbody>
      <body name="a"><freejoint/><geom name="a" pos="0 1 0"/><geom pos="0 2 0" contype="1"/></body>
      <body name="b" pos="3 0 0"><freejoint/><geom name="b"/></body>
      <body name="c" pos="6 0 0"><freejoint/><geom conaffinity="1"/></body>
    </worldbody><contact><pair geom1="a" geom2="b"/></contact></mujoco>"""
    original = wl.Robot.from_mjcf(io.StringIO(text))
    assert link_pairs(original.with_spheres(3)) == link_pairs(original) == {"a-b", "a-c"}
    robot = original.with_spheres(4)
    partners = {round(robot.colliders[a].position[1]): robot.collider_links[b] for a, b in robot.collision_pairs}
    assert partners == {1: 1, 2: 2} and len(robot.collision_pairs) == 2


SHEET = wl.Collider("box", (1, 1, 0))


def sandwich(gap, travel, lower=SHEET):
    """A plate that slides above another, two joints away."""
    links = [wl.Link("a", colliders=[lower]), wl.Link("b"), wl.Link("c", colliders=[wl.Collider("box", (1, 1, 0.1))])]
    lift = wl.Joint("lift", "prismatic", "b", "c", position=(0, 0, gap + 0.05), axis=(0, 0, 1), limits=(0, travel))
    return wl.Robot(links, [wl.Joint("turn", "continuous", "a", "b", axis=(0, 0, 1)), lift])


@pytest.mark.parametrize("lower", [SHEET, wl.Collider("plane"), wl.Collider("sphere", 0.05)])
def test_links_whose_spheres_always_overlap_are_excluded_with_a_warning(lower):
    with pytest.warns(UserWarning, match=r"no longer checked: \('a', 'c'\)"):
        robot = sandwich(0.1, 0.1, lower).with_spheres(2 - (lower.shape == "plane"))
    assert robot.excluded_pairs == (("a", "c"),) and not len(robot.collision_pairs)


def test_links_that_overlap_only_at_times_are_still_checked():
    with pytest.warns(UserWarning, match=r"still checked.*\('a', 'c'\)"):
        assert link_pairs(sandwich(0.1, 1.4).with_spheres(2)) == {"a-c"}


@pytest.mark.parametrize("gap", [-0.05, 2])
def test_links_that_always_touched_or_never_do_get_no_warning(gap):
    with warnings.catch_warnings(action="error"):
        assert link_pairs(sandwich(gap, 0.01).with_spheres(2)) == {"a-c"}


@pytest.mark.slow
def test_the_g1_can_be_free_of_collision(shared):
    pytest.importorskip("mujoco")
    with pytest.warns(UserWarning, match="no longer checked.*left_three_link"):
        robot = wl.Robot.from_mjcf(shared / "scenes/g1/scene.xml").with_spheres(70)
    (local, radii), links, (a, b) = arrays(robot.colliders), robot.collider_links, robot.collision_pairs.T

    def depths(q):
        positions, rotations = sphere_overlaps._link_poses(robot._tables, q)
        centers = positions[:, links] + np.einsum("ncij,cj->nci", rotations[:, links], local)
        return np.maximum(radii[a] + radii[b] - np.linalg.norm(centers[:, a] - centers[:, b], axis=2), 0).sum(axis=1)

    random, q = np.random.default_rng(0), robot.neutral
    for _ in range(40):
        is_changed = (random.random((100, robot.nq)) < 0.08) & np.isfinite(robot.lower_limits)
        tried = np.where(is_changed, robot.random_configuration(random, 100), q)
        q = tried[depths(tried).argmin()]
    assert depths(q[None]) == 0


def test_host_poses_match_forward_kinematics(x64):
    kinds = ("floating", "planar", "spherical", "prismatic", "revolute", "fixed")
    joints = [wl.Joint(kind, kind, f"{i}", f"{i + 1}", axis=(1, 2, 3), **POSE) for i, kind in enumerate(kinds)]
    joints.append(wl.Joint("follower", "revolute", "6", "7", mimic="revolute", multiplier=2, offset=0.3))
    robot = wl.Robot([wl.Link(f"{i}") for i in range(8)], joints)
    q = robot.random_configuration(0, 1)
    (positions, rotations), expected = sphere_overlaps._link_poses(robot._tables, q), wl.forward_kinematics(robot, q[0])
    np.testing.assert_allclose(positions[0], expected.position, atol=1e-12)
    np.testing.assert_allclose(rotations[0], Rotation.from_quat(np.array(expected.quaternion)).as_matrix(), atol=1e-12)


@pytest.mark.parametrize(
    ("count", "error", "message"),
    [
        (1, ValueError, "is 1, but .*own 1 .*\nAsk for at least 2"),
        (-3, ValueError, "\nAsk for at least 2"),
        (10**6, ValueError, "limit for this robot is 1001"),
        (2.0, TypeError, "must be an integer"),
        (True, TypeError, "must be an integer"),
    ],
)
def test_bad_counts(count, error, message):
    with pytest.raises(error, match=f"with_spheres: 'count'.*{message}"):
        one_link(SHAPES["box"], wl.Collider("sphere", 1)).with_spheres(count)


def test_what_has_no_geometry_is_refused():
    with pytest.raises(ValueError, match="link 'a' has a collider of the shape \"other\""):
        one_link(wl.Collider("other")).with_spheres(1)
    text = (
        '<robot><link name="a"><collision><geometry><mesh filename="gone.stl"/></geometry></collision></link></robot>'
    )
    with pytest.raises(FileNotFoundError, match=r"with_spheres: link 'a'.*gone\.stl"):
        wl.Robot.from_urdf(io.StringIO(text)).with_spheres(1)
