"""Batches, several devices, and CUDA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.raycast import twin

BLOB = twin.blob()
BATCH = 2
# So far from the mesh's own vertices that a tree fitted to those would miss them.
VERTICES = np.stack([BLOB.vertices[:, [1, 2, 0]] * [1.5, 1, 0.5] + 0.4, -1.25 * BLOB.vertices]).astype(np.float32)
ORIGINS, DIRECTIONS = (np.stack(pair) for pair in zip(twin.rays(0), twin.rays(1), strict=True))


def total(hits):
    return jnp.sum(jnp.where(hits.hit, hits.distance, 0) ** 2)


def loss(vertices, origins, directions, mesh=BLOB):
    return total(wl.ray_cast(mesh, origins, directions, vertices))


@jax.jit
@jax.value_and_grad
def twin_results(vertices, origins, directions):
    return total(twin.cast(vertices, BLOB.faces, origins, directions))


def expected(vertices=(0, 1), rays=(0, 1)):
    """The twin's loss and gradient for each pair of a set of vertices and a set of rays."""
    pairs = zip(vertices, rays, strict=True)
    results = [twin.in_float64(twin_results, VERTICES[i], ORIGINS[j], DIRECTIONS[j]) for i, j in pairs]
    return jax.tree.map(lambda *x: np.stack(x), *results)


def test_vmap_over_rays():
    found = jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0, 0)))(VERTICES[0], ORIGINS, DIRECTIONS)
    twin.assert_close(found, expected(vertices=(0, 0)), 1e-5)


def test_vmap_over_both():
    found = jax.jit(jax.vmap(jax.value_and_grad(loss)))(VERTICES, ORIGINS, DIRECTIONS)
    twin.assert_close(found, expected(), 1e-5)


def test_vmap_over_single_rays():
    rays = ORIGINS[0], DIRECTIONS[0]
    twin.assert_close(jax.vmap(lambda *ray: wl.ray_cast(BLOB, *ray))(*rays), wl.ray_cast(BLOB, *rays), 1e-7)


def devices():
    if jax.device_count() < BATCH:
        pytest.skip("needs two devices")
    return jax.devices()[:BATCH]


def test_pmap():
    found = jax.pmap(jax.value_and_grad(loss), devices=devices())(VERTICES, ORIGINS, DIRECTIONS)
    twin.assert_close(found, expected(), 1e-5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_shard_map_sums_the_gradient_of_shared_vertices(axis_type):
    grid = jax.make_mesh((BATCH,), ("rays",), (axis_type,), devices=devices())
    each = lambda *x: jax.lax.psum(loss(*x), "rays")
    sharded = jax.shard_map(each, mesh=grid, in_specs=(P(), P("rays"), P("rays")), out_specs=P())
    rays = jax.device_put((ORIGINS, DIRECTIONS), NamedSharding(grid, P("rays")))
    with jax.set_mesh(grid):
        found = jax.jit(jax.value_and_grad(sharded))(VERTICES[0], *rays)
    twin.assert_close(found, jax.tree.map(lambda x: x.sum(axis=0), expected(vertices=(0, 0))), 1e-5)


def test_rays_that_are_sharded_explicitly():
    grid = jax.make_mesh((BATCH,), ("rays",), devices=devices())
    rays = jax.device_put((ORIGINS, DIRECTIONS), NamedSharding(grid, P("rays")))
    with jax.set_mesh(grid):
        found = jax.jit(lambda *rays: wl.ray_cast(BLOB, *rays))(*rays)
    twin.assert_close(found, wl.ray_cast(BLOB, ORIGINS, DIRECTIONS), 1e-6)


SPLITS = {
    "a later axis": (P(None, "rays"), P(None, "rays"), P()),
    "only directions": (P(), P("rays"), P()),
    "only origins": (P(None, "rays"), P(), P()),
    "different axes": (P("rays"), P(None, "rays"), P()),
    "the vertices too": (P(None, "rays"), P(), P("rays")),
}
SCENE = wl.Scene([BLOB, wl.Collider("box", (1, 2, 3), position=(1, 0, 0))])


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("geometry", [BLOB, SCENE], ids=["mesh", "scene"])
def test_any_explicit_split_of_one_call(split, geometry):
    def results(origins, directions, vertices):
        far = 5 + jnp.abs(directions[..., 0])
        cast = lambda *x: wl.ray_cast(geometry, *x, far=far)
        return cast(origins, directions, vertices), jax.grad(lambda *x: twin.score(cast(*x)), (0, 1, 2))(
            origins, directions, vertices
        )

    grid, inputs = jax.make_mesh((BATCH,), ("rays",), devices=devices()), (ORIGINS, DIRECTIONS, VERTICES[0])
    whole = twin.quick_jit(results)(*inputs)
    with jax.set_mesh(grid):
        found = twin.quick_jit(results)(*jax.device_put(inputs, tuple(NamedSharding(grid, x) for x in SPLITS[split])))
    twin.assert_close(found, whole, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mapped", ["vertices", "positions", "origins", "directions"])
@pytest.mark.parametrize("geometry", [BLOB, SCENE], ids=["mesh", "scene"])
def test_vmap_of_grad_along_an_explicit_axis_with_all_else_shared(mapped, geometry):
    def score(x):
        poses = wl.Pose(x["positions"], jnp.array([0.1, 0.2, 0.3, 1]))
        return twin.score(wl.ray_cast(geometry, x["origins"], x["directions"], x["vertices"], poses=poses))

    positions = ORIGINS[:, :2] if geometry is SCENE else ORIGINS[:, 0]
    batches = {"vertices": VERTICES, "positions": positions / 9, "origins": ORIGINS[:, 0], "directions": DIRECTIONS}
    shared = {name: batch[0] for name, batch in batches.items()}
    function = twin.quick_jit(jax.vmap(lambda own: jax.grad(score)(shared | {mapped: own})))
    grid, whole = jax.make_mesh((BATCH,), ("x",), devices=devices()), function(batches[mapped])
    with jax.set_mesh(grid):
        twin.assert_close(function(jax.device_put(batches[mapped], NamedSharding(grid, P("x")))), whole, 1e-5)


def test_strict_promotion():
    pose = wl.Pose(jnp.ones(3), jnp.ones(4))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for measure in (
            wl.DepthCamera(4, 3, far=2.0).depth,
            wl.Lidar([0, 1, 1], 4).ranges,
            wl.HeightScan(3, 4).heights,
        ):
            assert jax.eval_shape(measure, BLOB, pose, VERTICES[0], poses=pose).shape == (3, 4)


def test_arrays_pass_through_jit_and_are_not_compiled_in():
    inputs = VERTICES[0], ORIGINS[0], DIRECTIONS[0]
    traced = jax.jit(jax.value_and_grad(loss)).trace(*inputs, BLOB.arrays())
    assert not traced.jaxpr.consts
    found = traced.lower().compile()(*inputs, BLOB.arrays())
    twin.assert_close(found, jax.tree.map(lambda x: x[0], expected()), 1e-5)


def test_a_mesh_may_first_be_used_inside_a_trace():
    mesh = wl.Mesh(BLOB.vertices * 2, BLOB.faces)
    distance = lambda origins: wl.ray_cast(mesh, origins, DIRECTIONS[0]).distance
    twin.assert_close(jax.jit(distance)(ORIGINS[0] * 2), 2 * wl.ray_cast(BLOB, ORIGINS[0], DIRECTIONS[0]).distance, 0)
    assert not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(mesh.arrays()))


@pytest.mark.parametrize("seed", range(5))
def test_scrambled_vertices_make_the_worst_tree_but_the_same_hits(seed):
    vertices, rays = np.random.default_rng(seed).permutation(VERTICES[1]), twin.rays(seed)
    expected = twin.in_float64(twin.cast, vertices, BLOB.faces, *rays)
    twin.assert_close(wl.ray_cast(BLOB, *rays, vertices), expected, 1e-6)


def test_triangles_with_a_non_finite_corner_are_left_out():
    vertices = VERTICES[0].copy()
    vertices[::10, 1], vertices[5::20, 2] = np.nan, np.inf
    sound = np.isfinite(vertices[BLOB.faces]).all(axis=(1, 2))
    found = wl.ray_cast(BLOB, ORIGINS[0], DIRECTIONS[0], vertices)
    expected = twin.in_float64(twin.cast, VERTICES[0], BLOB.faces[sound], ORIGINS[0], DIRECTIONS[0])
    twin.assert_close(found._replace(face=None), expected._replace(face=None), 1e-6)


@pytest.mark.slow
def test_vmap_over_vertices(lowering):
    found = twin.quick_jit(jax.vmap(jax.value_and_grad(loss), (0, None, None)))(VERTICES, ORIGINS[0], DIRECTIONS[0])
    twin.assert_close(found, expected(rays=(0, 0)), 1e-5)


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    scene = wl.Scene([BLOB])

    def score(vertices, position, origins, directions):
        poses = wl.Pose(position, jnp.ones((1, 4)))
        return twin.score(wl.ray_cast(scene, origins, directions, vertices, poses=poses))

    inputs = VERTICES[0], ORIGINS[0, :1], ORIGINS[0], DIRECTIONS[0]
    text = " ".join(compile_for_cuda(jax.value_and_grad(score, argnums=range(4)), *inputs))
    assert "search_faces" in text and "fit_nodes" in text
