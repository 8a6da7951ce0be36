"""A brute-force ray cast in jax.numpy, which shares no code with the product, and rays to try it on."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import warplayers as wl

RAYS = 96

# These tests are small, so compiling them takes far longer than running them.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def _solve(corners, origins, units):
    """Moeller and Trumbore's test: u, v, t."""
    first, second = corners[..., 1, :] - corners[..., 0, :], corners[..., 2, :] - corners[..., 0, :]
    offset = origins - corners[..., 0, :]
    p, q = jnp.cross(units, second), jnp.cross(offset, first)
    determinant = jnp.sum(first * p, -1)
    return (jnp.sum(x, -1) / determinant for x in (offset * p, units * q, second * q))


@jax.jit
def cast(vertices, faces, origins, directions, near=0.0, far=jnp.inf):
    origins, directions = jnp.broadcast_arrays(origins, directions)
    units = directions / jnp.linalg.norm(directions, axis=-1, keepdims=True)
    u, v, t = _solve(vertices[faces][None], origins[:, None], units[:, None])
    valid = (u >= 0) & (v >= 0) & (u + v <= 1) & (t >= jnp.reshape(near, (-1, 1))) & (t <= jnp.reshape(far, (-1, 1)))
    hit, face = valid.any(axis=1), jnp.argmin(jnp.where(valid, t, jnp.inf), axis=1).astype(jnp.int32)

    corners = vertices[faces[face]]
    u, v, t = _solve(corners, origins, units)
    weights = jnp.stack([1 - u - v, u, v], axis=-1)
    normal = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    masked = lambda field: jnp.where(hit[:, None], field, 0)
    return wl.RayHits(
        hit=hit,
        distance=jnp.where(hit, t, far),
        position=masked(jnp.sum(weights[..., None] * corners, axis=1)),
        normal=masked(normal / jnp.linalg.norm(normal, axis=-1, keepdims=True)),
        face=jnp.where(hit, face, -1),
        barycentric=masked(weights),
        mesh=jnp.where(hit, 0, -1),
    )


def cast_scene(scene, vertices, poses, origins, directions):
    """Moves every vertex into the world, and casts at the soup."""
    vertex_counts, face_counts = np.array([(len(m.vertices), len(m.faces)) for m in scene.meshes]).T
    numbers = np.arange(len(scene.meshes))
    owner, face_owner = np.repeat(numbers, vertex_counts), jnp.asarray(np.repeat(numbers, face_counts))
    starts = np.cumsum(vertex_counts) - vertex_counts
    faces = np.concatenate([m.faces + start for m, start in zip(scene.meshes, starts, strict=True)])
    quaternion = (poses.quaternion / jnp.linalg.norm(poses.quaternion, axis=-1, keepdims=True))[owner]
    axis, w = quaternion[:, :3], quaternion[:, 3:]
    world = vertices + 2 * jnp.cross(axis, jnp.cross(axis, vertices) + w * vertices) + poses.position[owner]
    hits = cast(world, faces, origins, directions)
    mesh = jnp.where(hits.hit, face_owner[hits.face], -1)
    first_face = jnp.asarray(np.cumsum(face_counts) - face_counts)[mesh]
    return hits._replace(mesh=mesh, face=jnp.where(hits.hit, hits.face - first_face, -1))


def blob():
    """A closed, dented mesh of 320 faces, whose vertices float32 holds exactly."""
    sphere = wl.Mesh.sphere(subdivisions=2)
    x, y, z = sphere.vertices.T
    vertices = sphere.vertices * (1 + 0.25 * np.sin(4 * x + 1) * np.cos(3 * y - z))[:, None]
    return wl.Mesh(vertices.astype(np.float32), sphere.faces)


def rays(seed=0, count=RAYS, dtype=np.float32):
    """Rays of all lengths, from inside and outside the blob. About a third miss."""
    rng = np.random.default_rng(seed)
    origins = rng.normal(size=(count, 3)) * 1.5
    directions = (rng.normal(size=(count, 3)) * 0.6 - origins) * 10 ** rng.uniform(-0.5, 1, (count, 1))
    return origins.astype(dtype), directions.astype(dtype)


def score(hits):
    """A number that depends on every differentiable field."""
    weights = np.random.default_rng(1).normal(size=(hits.hit.size, 10)).astype(hits.distance.dtype)
    fields = [jnp.where(hits.hit, hits.distance, 0)[..., None], hits.position, hits.normal, hits.barycentric]
    return jnp.sum(jnp.sin(jnp.concatenate(fields, axis=-1).reshape(-1, 10)) * weights)


def assert_close(found, expected, tolerance):
    """Integers must be equal. Floats must agree to `tolerance` times the largest finite entry of their array."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape
        if ours.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=False)
        else:
            np.testing.assert_array_equal(ours, theirs)


def in_float64(function, *args):
    """The twin is the reference, so it gets the better arithmetic."""
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: np.asarray(x, np.float64) if np.asarray(x).dtype.kind == "f" else x, args)
        return jax.device_get(quick_jit(function)(*wide))
