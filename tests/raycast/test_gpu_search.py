"""The GPU's form of the search against the CPU's, where float32 is hard pressed, and how often it needs float64.

test_cast.py and test_scenes.py hold both forms against the twin, exact arithmetic and Embree.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import programs_of
from tests.raycast import forms, twin
from warplayers.core import kernel_op
from warplayers.raycast import cast_kernels
from warplayers.shapes import native, tree
from warplayers.shapes.kernel_types import frames_struct, tree_struct

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU runs both forms")

BLOB = twin.blob()
RAYS = 20_000


def assert_forms_agree(mesh, origins, directions, **options):
    """The same faces, at distances that differ at most by a rare last digit. Returns the hits."""
    expected = jax.device_get(wl.ray_cast(mesh, origins, directions, **options))
    with forms.searching_with(forms.gpu_search):
        found = jax.device_get(wl.ray_cast(mesh, origins, directions, **options))
    np.testing.assert_array_equal(found.mesh, expected.mesh)
    np.testing.assert_array_equal(found.face, expected.face)
    np.testing.assert_array_max_ulp(found.distance, expected.distance, 1)
    assert np.mean(found.distance != expected.distance) < 1e-3
    return found


def at_edges(corners, rng):
    """Points at the vertices of triangles, on their edges, and off those by every small share of their size."""
    a, b, c = rng.permuted(np.tile(np.arange(3), (RAYS, 1)), axis=1).T
    faces = rng.integers(len(corners), size=RAYS)
    along = rng.uniform(size=(RAYS, 1)) * (rng.uniform(size=(RAYS, 1)) < 0.8)
    across = rng.integers(-1, 2, (RAYS, 1)) * 10 ** rng.uniform(-8, -3, (RAYS, 1))
    apex = corners[faces, a]
    return apex + along * (corners[faces, b] - apex) + across * (corners[faces, c] - apex)


def rays_at(targets, spread, rng, dtype=np.float32):
    origins = (targets + rng.normal(size=targets.shape) * spread).astype(dtype)
    return origins, (targets - origins).astype(dtype)


def random_poses(count, rng, spread=1.5, dtype=np.float32):
    return wl.Pose((spread * rng.normal(size=(count, 3))).astype(dtype), rng.normal(size=(count, 4)).astype(dtype))


def placed(mesh, poses):
    """The corners of every face of `mesh` at every pose."""
    unit = poses.quaternion / np.linalg.norm(poses.quaternion, axis=1, keepdims=True)
    rotations = np.asarray(wl.Pose(poses.position, jnp.asarray(unit)).rotation, float)
    corners = np.einsum("mij,fcj->mfci", rotations, mesh.vertices[mesh.faces]) + poses.position[:, None, None]
    return corners.reshape(-1, 3, 3)


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-6, 1.0, 1e6, 1e12, 1e30])
@pytest.mark.parametrize("spread", [1e-4, 2.0, 1e3, 1e6])
def test_rays_at_edges_from_near_and_far_at_any_scale(scale, spread):
    rng = np.random.default_rng(0)
    mesh = wl.Mesh((BLOB.vertices * scale).astype(np.float32), BLOB.faces)
    hits = assert_forms_agree(mesh, *rays_at(at_edges(mesh.vertices[mesh.faces], rng), spread * scale, rng))
    assert hits.hit.mean() > 0.9


@pytest.mark.parametrize("squash", [(1, 1, 1e-6), (1, 1e-3, 1e-3), (1, 1e-6, 1e-6)])
def test_thin_shells_and_slivers(squash):
    rng = np.random.default_rng(1)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    mesh = wl.Mesh((BLOB.vertices * squash @ turn).astype(np.float32), BLOB.faces)
    hits = assert_forms_agree(mesh, *rays_at(at_edges(mesh.vertices[mesh.faces], rng), 1.0, rng))
    assert hits.hit.mean() > 0.5


def test_rays_that_graze_their_face():
    rng = np.random.default_rng(2)
    a, b, c = BLOB.vertices[BLOB.faces[rng.integers(len(BLOB.faces), size=RAYS)].T]
    tilt = np.cross(b - a, c - a) * 10 ** rng.uniform(-7, 0, (RAYS, 1))
    directions = ((b - a) * rng.normal(size=(RAYS, 1)) + (c - a) * rng.normal(size=(RAYS, 1)) + tilt).astype(np.float32)
    assert assert_forms_agree(BLOB, ((a + b + c) / 3 - directions).astype(np.float32), directions).hit.mean() > 0.5


@pytest.mark.parametrize("jitter", [0.0, 1e-7, 1e-6, 1e-5])
def test_coincident_and_nearly_coincident_faces(jitter):
    rng = np.random.default_rng(3)
    layers = np.concatenate([BLOB.vertices + rng.normal(0, jitter, BLOB.vertices.shape) for _ in range(9)])
    faces = rng.permutation(np.concatenate([BLOB.faces + layer * len(BLOB.vertices) for layer in range(9)]))
    hits = assert_forms_agree(wl.Mesh(layers.astype(np.float32), faces), *twin.rays(count=RAYS))
    assert len(set(faces[hits.face[hits.hit], 0] // len(BLOB.vertices))) == 9


@pytest.mark.parametrize("limit", ["near", "far"])
def test_limits_within_a_few_digits_of_the_hit(limit):
    rays = twin.rays(count=RAYS)
    first = jax.device_get(wl.ray_cast(BLOB, *rays))
    steps = np.random.default_rng(4).integers(-4, 5, RAYS, np.int32)
    distance = (np.where(first.hit, first.distance, np.float32(1)).view(np.int32) + steps).view(np.float32)
    hits = assert_forms_agree(BLOB, *rays, **{limit: distance})
    assert 0.4 < np.mean(hits.face[first.hit] == first.face[first.hit]) < 0.6


@pytest.mark.parametrize("near", [0.0, 1e-7])
def test_rays_that_bounce_off_the_surface(near):
    first = wl.ray_cast(BLOB, np.zeros(3, np.float32), twin.rays(count=RAYS)[1])
    hits = assert_forms_agree(BLOB, first.position, twin.rays(1, RAYS)[1], near=near)
    assert 0.1 < np.mean(hits.face == first.face) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("apart", "spread"), [(1.5, 2.0), (1.5, 1e4), (1e3, 2.0)])
def test_rays_at_the_edges_of_posed_meshes(apart, spread):
    rng = np.random.default_rng(5)
    poses = random_poses(19, rng, apart)
    hits = assert_forms_agree(
        wl.Scene([BLOB] * 19), *rays_at(at_edges(placed(BLOB, poses), rng), spread, rng), poses=poses
    )
    assert set(hits.mesh) >= set(range(19))


@pytest.mark.parametrize(("jitter", "winners"), [(0.0, 1), (1e-7, 15), (1e-5, 15)])
def test_coincident_and_nearly_coincident_meshes(jitter, winners):
    rng = np.random.default_rng(6)
    poses = jax.tree.map(lambda x, y: x + np.float32(jitter) * y, random_poses(1, rng, 0.1), random_poses(19, rng))
    hits = assert_forms_agree(wl.Scene([BLOB] * 19), *twin.rays(count=RAYS), poses=poses)
    assert len(set(hits.mesh[hits.hit])) >= winners and (jitter or hits.mesh.max() == 0)


@pytest.mark.slow
def test_float64(x64):
    rng = np.random.default_rng(8)
    poses = random_poses(19, rng, dtype=np.float64)
    poses = jax.tree.map(lambda x: x[np.arange(19) % 12], poses)
    rays = rays_at(placed(BLOB, poses).mean(axis=1), 2.0, rng, np.float64)
    hits = assert_forms_agree(wl.Scene([BLOB] * 19), *rays, poses=poses)
    assert hits.distance.dtype == np.float64 and set(hits.mesh) == set(range(12))


def test_the_deepest_tree_fills_the_stack():
    """A chain of nodes, each of which holds one leaf and the next node. A ray from below goes down the whole chain."""
    levels = native.MAX_DEPTH
    count = levels + 1
    level, slots = np.arange(levels), (levels, native.WIDTH)
    children, spans, leaf_faces = np.zeros(slots, np.int32), np.zeros((*slots, 2), np.int32), np.full((count, 8), -1)
    children[:, 0], children[:, 1], children[-1, 1] = ~level, level + 1, ~levels
    spans[:, 0, 0], spans[:, 0, 1], spans[:, 1, 0], spans[:, 1, 1] = level, level + 1, level + 1, count
    leaf_faces[:, 0] = np.arange(count)
    # All have the unit square as their box, but each covers more of it than the one below.
    heights, shares = -np.arange(count), np.linspace(0, 0.9, count)
    corners = [[[1, 0, z], [0, 1, z], [x, x, z]] for z, x in zip(heights, shares / 2, strict=True)]
    faces, zero = np.arange(3 * count, dtype=np.int32).reshape(-1, 3), np.zeros(1, np.int32)
    topology = tree.Topology(faces, children, spans, leaf_faces.astype(np.int32), zero, zero)
    arrays = tree.fit_now(topology, np.reshape(corners, (-1, 3)), np.dtype(np.float32), False)

    diagonal = shares / 2 + 0.005
    origins = np.stack([diagonal, diagonal, np.full(count, -100)], axis=1).astype(np.float32)
    np.testing.assert_array_equal(assert_forms_agree(arrays, origins, [0, 0, 1]).face, np.arange(count))


@pytest.mark.parametrize("seed", range(4))
def test_scrambled_arrays_cannot_lead_it_astray(seed):
    """Links that form loops, in boxes that hold everything, overflow the stack."""
    rng, arrays = np.random.default_rng(seed), wl.Scene([BLOB] * 19).arrays()
    nodes, leaves = len(arrays.topology.children), len(arrays.topology.leaf_faces)
    copies = 20  # enough nodes that the visits outlast the stack
    children = rng.integers(-leaves - seed, copies * nodes + seed, (copies * nodes, native.WIDTH), np.int32)
    topology = arrays.topology._replace(
        children=children,
        spans=np.tile(arrays.topology.spans, (copies, 1, 1)),
        roots=rng.choice(np.int32([0, 1, -1, 2**31 - 1, -(2**31)]), 19),
    )
    boxes = np.tile(np.float32([-9, -9, -9, 9, 9, 9])[:, None], (copies * nodes, 1, native.WIDTH))
    arrays = dataclasses.replace(arrays, topology=topology, box_bits=boxes.view(np.uint32))
    with forms.searching_with(forms.gpu_search):
        hits = jax.device_get(wl.ray_cast(arrays, *twin.rays()))
    assert hits.hit.any() and hits.face.max() < len(BLOB.faces)
    assert (hits.distance >= wl.ray_cast(BLOB, *twin.rays()).distance * (1 - 1e-6)).all()


def test_its_outputs_need_no_zeroing():
    programs = programs_of(lambda *rays: wl.ray_cast(BLOB, *rays).distance, *twin.rays())
    (search,) = (program for program in programs if "search_faces" in program.name)
    assert [slot.is_overwritten for slot in search.slots if slot.use == "fill"] == [True] * 3


@functools.cache
def counting_search(real, for_cpu):
    """The GPU's search, which gives as each ray's distance the number of its steps in float64."""
    first_hit = cast_kernels.gpu_search_function(real)
    Rays, Tree, Frames = cast_kernels.rays_struct(real), tree_struct(real), frames_struct(real)

    @wp.struct
    class Found:
        distance: wp.array[float]
        face: wp.array[int]
        mesh: wp.array[int]

    @wp.kernel
    def count_float64_uses(rays: Rays, tree: Tree, frames: Frames, world_boxes: wp.array3d[float], found: Found):
        ray = wp.tid()
        distance, face, mesh, count = float(0.0), int(0), int(0), int(0)
        first_hit(ray, rays, tree, frames, world_boxes, distance, face, mesh, count)
        found.distance[ray] = float(count)
        found.face[ray] = face
        found.mesh[ray] = mesh

    return kernel_op(count_float64_uses, dim=lambda rays: rays.directions.shape[0], check_bounds=False)


def float64_share(mesh, origins, directions, **options):
    """Of the rays, of which a good part must hit."""
    with forms.searching_with(counting_search):
        hits = jax.device_get(wl.ray_cast(mesh, origins, directions, **options))
    assert hits.hit.mean() > 0.3
    return np.mean(hits.distance > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subdivisions", "spread", "scale"), [(2, 2, 1), (6, 2, 1), (2, 300, 1), (2, 2, 1e-6), (2, 2, 1e6)]
)
def test_few_ordinary_rays_need_float64(subdivisions, spread, scale):
    rng = np.random.default_rng(9)
    rays = rays_at(rng.normal(0, 0.5 * scale, (RAYS, 3)), spread * scale, rng)
    assert float64_share(wl.Mesh.sphere(scale, subdivisions), *rays) < 1e-3


@pytest.mark.parametrize("is_turned", [True, False])
def test_few_rays_need_float64_in_a_scene(is_turned):
    """Without a turn, a ray's start in a mesh's frame often lies exactly between two floats."""
    rng = np.random.default_rng(10)
    poses = random_poses(19, rng)
    if not is_turned:
        poses = poses._replace(quaternion=np.tile(np.float32([0, 0, 0, 1]), (19, 1)))
    assert float64_share(wl.Scene([BLOB] * 19), *twin.rays(count=RAYS), poses=poses) < 1e-3


@pytest.mark.slow
def test_few_of_a_cameras_rays_need_float64(shared):
    camera = wl.DepthCamera(200, 100, fov=0.7)
    rays = camera.rays(camera.look_at([2.0, 1.0, 1.5], [0.0, 0.0, 0.2]))
    assert float64_share(wl.Mesh.load(shared / "meshes" / "spot.obj"), *rays) < 1e-3


def test_rays_through_vertices_do_need_float64():
    assert float64_share(BLOB, np.zeros(3, np.float32), BLOB.vertices.astype(np.float32)) == 1


def test_a_start_that_cancels_in_a_meshs_frame_needs_float64():
    """Each ray starts on an axis of its mesh, so two of its coordinates there are what rounding has left."""
    rng = np.random.default_rng(7)
    scene, poses = wl.Scene([BLOB]), random_poses(1, rng, 0.01)
    axis = placed(wl.Mesh([[1.0, 0, 0]], [[0, 0, 0]]), poses)[0, 0] - poses.position
    origins = (poses.position + axis * rng.uniform(-0.5, 0.5, (RAYS, 1))).astype(np.float32)
    rays = origins, twin.rays(count=RAYS)[1]
    assert assert_forms_agree(scene, *rays, poses=poses).hit.all()
    assert float64_share(scene, *rays, poses=poses) > 0.1
