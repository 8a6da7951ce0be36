"""`RayCast` in each framework."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import warplayers as wl
import warplayers.equinox
import warplayers.linen
import warplayers.nnx
from tests.raycast import twin

BLOB, RAYS = twin.blob(), twin.rays()
OFFSETS = np.random.default_rng(0).normal(0, 0.02, BLOB.vertices.shape).astype(np.float32)


def in_equinox(**config):
    layer = warplayers.equinox.RayCast(BLOB, **config)
    params, rest = eqx.partition(layer, eqx.is_array)
    return params, lambda params: eqx.combine(params, rest)(*RAYS, key=None), lambda p: eqx.combine(p, rest).physical()


def in_linen(**config):
    layer = warplayers.linen.RayCast(BLOB, **config)
    params = jax.jit(layer.init)(jax.random.key(0), *RAYS)
    return params, lambda params: layer.apply(params, *RAYS), lambda params: layer.apply(params, method="physical")


def in_nnx(**config):
    graph, params = nnx.split(warplayers.nnx.RayCast(BLOB, **config))
    return params, lambda params: nnx.merge(graph, params)(*RAYS), lambda params: nnx.merge(graph, params).physical()


@pytest.fixture(params=[in_equinox, in_linen, in_nnx])
def build(request):
    return request.param


def test_by_default_nothing_is_learned(build):
    params, apply, physical = build(near=0.5, far=2.0)
    assert not jax.tree.leaves(params)
    twin.assert_close(apply(params), wl.ray_cast(BLOB, *RAYS, near=0.5, far=2.0), 0)
    np.testing.assert_array_equal(physical(params)["vertices"], BLOB.vertices)


@pytest.mark.slow
def test_learned_vertices_are_offsets(build):
    params, apply, physical = build(learn=("vertices",))
    ((path, start),) = jax.tree.leaves_with_path(params)
    assert "params" in jax.tree_util.keystr(path) and "'vertices'" in jax.tree_util.keystr(path)
    assert start.shape == BLOB.vertices.shape and not start.any()

    params = jax.tree.map(lambda _: jnp.asarray(OFFSETS), params)
    moved = BLOB.vertices.astype(np.float32) + OFFSETS
    np.testing.assert_array_equal(physical(params)["vertices"], moved)
    (gradient,) = jax.tree.leaves(twin.quick_jit(jax.grad(lambda params: twin.score(apply(params))))(params))
    twin.assert_close(gradient, twin.in_float64(twins_gradient, moved, *RAYS), 1e-5)


@jax.grad
def twins_gradient(vertices, origins, directions):
    return twin.score(twin.cast(vertices, BLOB.faces, origins, directions))


def test_a_layer_places_a_scene():
    layer = warplayers.equinox.RayCast(wl.Scene([wl.Mesh.box()] * 2))
    hits = layer([0, 0, 0], np.eye(3), wl.Pose(np.array([[0, 2.0, 0], [3, 0, 0]]), np.array([0, 0, 0, 1.0])))
    assert hits.mesh.tolist() == [1, 0, -1] and hits.distance.tolist() == [2.5, 1.5, np.inf]


@pytest.mark.parametrize("framework", [warplayers.equinox, warplayers.linen, warplayers.nnx])
def test_bad_config(framework):
    with pytest.raises(ValueError, match="Did you mean 'vertices'"):
        framework.RayCast(BLOB, learn=("vertexes",))
    with pytest.raises(ValueError, match="near <= far"):
        framework.RayCast(BLOB, near=2.0, far=1.0)
    with pytest.raises(TypeError, match="must be a Mesh or a Scene"):
        framework.RayCast("spot.obj")
