"""Several meshes, each at a pose."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.raycast import twin

BOX, BALL = wl.Mesh.box([1.0, 0.5, 0.75]), wl.Mesh.sphere(0.5, subdivisions=1)
# More than one group of eight, with repeats and an empty mesh.
SCENE = wl.Scene([BOX, BALL, wl.Mesh([], []), BOX, BALL, BOX, BOX, BOX, BALL, BOX])
_rng = np.random.default_rng(3)
POSES = wl.Pose(1.5 * _rng.normal(size=(10, 3)).astype(np.float32), _rng.normal(size=(10, 4)).astype(np.float32))
VERTICES = (SCENE.vertices + _rng.normal(0, 0.02, SCENE.vertices.shape)).astype(np.float32)
_origins = 2 * twin.rays()[0]
_targets = POSES.position[np.arange(twin.RAYS) % 10] + _rng.normal(0, 0.3, _origins.shape).astype(np.float32)
RAYS = _origins, _targets - _origins


def test_hits_match_the_twin(search_form):
    expected = twin.in_float64(lambda *x: twin.cast_scene(SCENE, *x), SCENE.vertices, POSES, *RAYS)
    assert set(expected.mesh) == {-1, *range(10)} - {2}
    twin.assert_close(wl.ray_cast(SCENE, *RAYS, poses=POSES), expected, 2e-5)


@twin.quick_jit
@jax.grad
def gradients(inputs):
    vertices, poses, *rays = inputs
    return twin.score(wl.ray_cast(SCENE, *rays, vertices, poses=poses))


@pytest.mark.slow
def test_gradients_match_the_twin():
    theirs = lambda x: twin.score(twin.cast_scene(SCENE, *x))
    inputs = (VERTICES, POSES, *RAYS)
    twin.assert_close(gradients(inputs), twin.in_float64(jax.grad(theirs), inputs), 1e-4)


def test_a_batch_of_poses_through_arrays(search_form):
    cast = lambda scene, poses: wl.ray_cast(scene, *RAYS, poses=poses)
    batch = jax.tree.map(lambda x: np.stack([x, x[::-1]]), POSES)
    found = jax.jit(jax.vmap(cast, (None, 0)))(SCENE.arrays(), batch)
    for index in range(2):
        expected = cast(SCENE, jax.tree.map(lambda x, index=index: x[index], batch))
        twin.assert_close(jax.tree.map(lambda x, index=index: x[index], found), expected, 1e-5)


def test_a_lone_mesh_takes_one_pose(search_form):
    quarter_turn = np.array([0, 0, 0.5**0.5, 0.5**0.5])
    hits = wl.ray_cast(BOX, [0, 0, 0], [1, 0, 0], poses=wl.Pose(np.array([3.0, 0, 0]), quarter_turn))
    np.testing.assert_allclose([hits.distance, *hits.normal], [2.75, -1, 0, 0], atol=1e-6)
    assert hits.mesh == 0


def test_without_poses_meshes_stay_where_they_are(search_form):
    hits = wl.ray_cast(wl.Scene([BOX, wl.Mesh(BOX.vertices * 4, BOX.faces)]), [0, 0, 0], np.eye(3), near=0.4)
    assert hits.mesh.tolist() == [0, 1, 1] and hits.distance.tolist() == [0.5, 1, 1.5]


def test_a_mesh_with_a_non_finite_pose_is_not_hit(search_form):
    position = POSES.position.copy()
    position[0] = np.nan
    hits = wl.ray_cast(SCENE, *RAYS, poses=POSES._replace(position=position))
    position[0] = 1e6
    twin.assert_close(hits, wl.ray_cast(SCENE, *RAYS, poses=POSES._replace(position=position)), 0)


@pytest.mark.parametrize("entry", [0.0, np.nan, np.inf])
def test_a_quaternion_that_is_no_rotation_gives_misses_and_zero_gradients(entry):
    poses = POSES._replace(quaternion=np.where(np.arange(10)[:, None] == 0, np.float32(entry), POSES.quaternion))
    assert (wl.ray_cast(SCENE, *RAYS, poses=poses).mesh != 0).all()
    for gradient in gradients((VERTICES, poses, *RAYS))[1]:
        assert np.isfinite(gradient).all() and gradient[1:].any() and not gradient[0].any()


def test_a_batch_of_poses_along_an_explicit_mesh_axis():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    batch = jax.tree.map(lambda x: np.stack([x[::-1], x]), POSES)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",))):
        cast = twin.quick_jit(jax.vmap(lambda poses: wl.ray_cast(SCENE, *RAYS, poses=poses)))
        found = jax.device_get(cast(jax.device_put(batch, jax.P("batch"))))
    twin.assert_close(jax.tree.map(lambda x: x[1], found), wl.ray_cast(SCENE, *RAYS, poses=POSES), 1e-5)


def test_no_ray_escapes_a_placed_mesh(search_form):
    scene = wl.Scene([BALL] * 10)
    poses = POSES._replace(position=POSES.position + 10 * np.arange(10, dtype=np.float32)[:, None])
    unit = jnp.asarray(poses.quaternion / np.linalg.norm(poses.quaternion, axis=1, keepdims=True))
    at_vertices = np.einsum("mij,vj->vmi", wl.Pose(poses.position, unit).rotation, BALL.vertices)
    hits = wl.ray_cast(scene, poses.position, at_vertices, poses=poses)
    assert (hits.mesh == np.arange(10)).all()
    np.testing.assert_allclose(hits.distance, 0.5, rtol=1e-5)


def test_a_robots_links_drive_a_scene():
    robot = wl.Robot.sample("arm")
    q = np.asarray(robot.random_configuration(0))
    links = robot.link_names[-2:]
    scene = wl.Scene([wl.Mesh([], []), wl.Mesh.terrain(np.zeros((2, 2)), 100.0)])  # the last link's xy plane
    origin = np.float32([0.1, 0.2, 2.0])

    def both(q):
        poses = wl.forward_kinematics(robot, q, links)
        normal = poses.rotation[1, :, 2]
        hits = wl.ray_cast(scene, origin, np.float32([[1, 1, 1], [-1, -1, -1]]), poses=poses)
        to_plane = jnp.abs(normal @ (poses.position[1] - origin) / normal.sum()) * 3**0.5
        return hits.distance.min(), to_plane

    found, expected = twin.quick_jit(jax.jacrev(both))(q)
    assert np.abs(expected).max() > 0.1
    twin.assert_close(found, expected, 1e-4)


def test_equal_meshes_share_one_tree():
    assert wl.Scene([BALL] * 50).arrays().vertices.shape == BALL.vertices.shape


def test_bad_scenes():
    with pytest.raises(TypeError, match="sequence of Mesh"):
        wl.Scene(BOX)
    with pytest.raises(ValueError, match="is empty"):
        wl.Scene([])
    with pytest.raises(ValueError, match=r"one pose for each shape makes \(2, 3\) and \(2, 4\)"):
        wl.ray_cast(wl.Scene([BOX, BALL]), *RAYS, poses=POSES)
    with pytest.raises(ValueError, match="pass the scene itself"):
        wl.ray_cast(SCENE.arrays(), *RAYS, VERTICES)
