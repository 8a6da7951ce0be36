"""`ClosestPoint` and `CollisionDistance` in each framework, and what they and `RayCast` learn of a scene."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.collision import twin
from tests.collision.robots import with_shapes
from tests.layers.frameworks import NAMES, layers, split
from tests.raycast.twin import assert_close, blob, quick_jit, rays
from tests.shapes import primitives

SCENE, RAYS = primitives.mixed(blob()), rays()
POINTS, EVERYTHING = RAYS[0], ("vertices", "poses", "sizes")
_rng = np.random.default_rng(0)
SHAPES = {"poses": (7, 6), "sizes": (7, 3), "vertices": (162, 3)}
CORRECTIONS = {name: _rng.normal(0, 0.02, shape).astype(np.float32) for name, shape in SHAPES.items()}


def corrected(poses):
    """The arguments that `CORRECTIONS` stand for."""
    shift, turn = np.split(np.float64(CORRECTIONS["poses"]), 2, axis=1)
    rotation = Rotation.from_quat(np.array(poses.quaternion))
    poses = wl.Pose(poses.position + rotation.apply(shift), (rotation * Rotation.from_rotvec(turn)).as_quat())
    sizes = SCENE.sizes * np.exp(CORRECTIONS["sizes"])
    return {"vertices": SCENE.vertices + CORRECTIONS["vertices"], "poses": poses, "sizes": sizes}


def with_corrections(params):
    name_of = lambda path: next(name for name in CORRECTIONS if name in jax.tree_util.keystr(path))
    return jax.tree.map_with_path(lambda path, _: jnp.asarray(CORRECTIONS[name_of(path)]), params)


@pytest.mark.parametrize("framework", NAMES)
def test_a_new_layer_is_the_function(framework):
    for learn in ((), EVERYTHING):
        layer = split(layers(framework).ClosestPoint(SCENE, learn=learn), POINTS)
        assert [leaf.shape for leaf in jax.tree.leaves(layer.params)] == [SHAPES[name] for name in sorted(learn)]
        assert_close(layer(layer.params, POINTS)[::4], wl.closest_point(SCENE, POINTS)[::4], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_what_the_corrections_mean(framework):
    layer = split(layers(framework).ClosestPoint(SCENE, learn=EVERYTHING), POINTS)
    params, changes = with_corrections(layer.params), corrected(SCENE.poses)
    assert_close(layer(params, POINTS).distance, wl.closest_point(SCENE, POINTS, **changes).distance, 1e-6)
    assert_close(layer(params, method="physical"), changes | {"poses": np.concatenate(changes["poses"], axis=1)}, 1e-6)
    gradients = quick_jit(jax.grad(lambda params: twin.score(layer(params, POINTS))))(params)
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("framework", NAMES)
def test_learned_poses_correct_those_that_are_given(framework):
    given = jax.tree.map(lambda part: np.roll(part, 1, axis=0), SCENE.poses)
    layer = split(layers(framework).RayCast(SCENE, learn=EVERYTHING), *RAYS)
    expected = wl.ray_cast(SCENE, *RAYS, **corrected(given)).distance
    assert_close(layer(with_corrections(layer.params), *RAYS, given).distance, expected, 1e-5)


@pytest.mark.slow
def test_a_lone_mesh_learns_one_pose():
    layer = layers("equinox").ClosestPoint(wl.Mesh.box(), learn="poses")
    gradient = jax.grad(lambda layer: layer([2.0, 0.1, 0.3]).distance)(layer).params["poses"]
    np.testing.assert_allclose(gradient, [-1, 0, 0, 0, -0.3, 0.1], atol=1e-6)


@pytest.mark.parametrize("framework", NAMES)
def test_bad_config(framework):
    with pytest.raises(ValueError, match="Did you mean 'poses'"):
        layers(framework).ClosestPoint(SCENE, learn="pose")
    with pytest.raises(ValueError, match="cannot learn 'sizes'"):
        layers(framework).ClosestPoint(blob(), learn="sizes")
    with pytest.raises(ValueError, match="cannot learn 'vertices'"):
        layers(framework).ClosestPoint(primitives.mixed(), learn="vertices")
    with pytest.raises(TypeError, match="'mesh_or_scene' must be a Mesh or a Scene"):
        layers(framework).ClosestPoint(SCENE.arrays())


ROBOT = with_shapes(wl.Robot.sample("arm"), ["sphere"])
OBSTACLES, Q = primitives.mixed(), np.linspace(-1, 1, 7, dtype=np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_a_new_distance_layer_is_the_functions_and_learns(framework):
    layer = split(layers(framework).CollisionDistance(ROBOT, OBSTACLES, learn=("poses", "sizes", "collider_sizes")), Q)
    expected = wl.scene_distance(ROBOT, Q, OBSTACLES), wl.self_distance(ROBOT, Q)
    found = layer(layer.params, Q)
    assert_close(tuple(found), expected, 1e-6)
    assert found.clearance == pytest.approx(np.hstack(expected).min(), abs=1e-6)
    gradients = layer.named(quick_jit(jax.grad(lambda params: jnp.hstack(layer(params, Q)).sum()))(layer.params))
    assert gradients["poses"].any() and gradients["sizes"].any()
    uses = 1 + np.bincount(ROBOT.collision_pairs.ravel())
    assert_close(gradients["collider_sizes"], -uses[:, None] * ROBOT.collider_sizes, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_a_call_brings_its_own_scene_or_poses(framework):
    layer = split(layers(framework).CollisionDistance(ROBOT), Q)
    assert (layer(layer.params, Q).to_scene == np.inf).all() and np.isnan(
        layer(layer.params, np.nan * Q).to_scene
    ).all()
    scenes = [OBSTACLES, wl.Scene(OBSTACLES.meshes[:2])]
    found = jax.vmap(lambda scene: layer(layer.params, Q, scene=scene))(wl.stack_scenes(scenes))
    assert_close(found.to_scene, np.array([wl.scene_distance(ROBOT, Q, scene) for scene in scenes]), 1e-6)
    assert found.clearance.shape == (2,)
    with pytest.raises(ValueError, match=r"(?s)^CollisionDistance: 'q' has shape.*vmap"):
        layer(layer.params, Q[None])
    with pytest.raises(ValueError, match=r"'poses' places the shapes of a scene.*Pass it as scene="):
        layer(layer.params, Q, OBSTACLES)

    layer = split(layers(framework).CollisionDistance(ROBOT, OBSTACLES, learn="poses"), Q)
    poses = jax.tree.map(lambda part: np.roll(part, 1, axis=0), OBSTACLES.poses)
    assert_close(layer(layer.params, Q, poses).to_scene, wl.scene_distance(ROBOT, Q, OBSTACLES, poses), 1e-6)
    with pytest.raises(ValueError, match="'scene' is given, but the layer learns"):
        layer(layer.params, Q, scene=OBSTACLES)


@pytest.mark.parametrize("framework", NAMES)
def test_bad_config_of_distances(framework):
    with pytest.raises(ValueError, match="cannot learn 'poses', as 'scene' is None"):
        layers(framework).CollisionDistance(ROBOT, learn="poses")
    with pytest.raises(ValueError, match="cannot learn 'collider_sizes'"):
        layers(framework).CollisionDistance(with_shapes(ROBOT, ["mesh"]), learn="collider_sizes")
    with pytest.raises(TypeError, match="'robot' must be a wl.Robot"):
        layers(framework).CollisionDistance(OBSTACLES, ROBOT)
