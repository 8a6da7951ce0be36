"""`scene_distance` and `self_distance`, against `shape_distance` on every pair, and against `closest_point`."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.collision.convex import KINDS
from tests.collision.robots import random_collider, with_shapes
from tests.cuda import compile_for_cuda
from tests.raycast.twin import blob

ARM = wl.Robot.sample("arm")
MIXED, BALLS = with_shapes(ARM, KINDS), with_shapes(ARM, ["sphere"])
Q = ARM.random_configuration(np.random.default_rng(0), 16)


def primitives(seed, kinds=KINDS[:-1]):
    rng = np.random.default_rng(seed)
    return [random_collider(kind, rng, size=(0.1, 0.4), spread=0.35) for kind in kinds]


FLOOR = wl.Collider("plane", position=(0, 0, -0.3), quaternion=(0.1, 0, 0, 1))
SCENE = wl.Scene([*primitives(1), FLOOR])
BLOB = wl.Mesh(0.25 * blob().vertices, blob().faces)
WITH_MESH = wl.Scene([*primitives(1), wl.Collider("mesh", mesh=BLOB, position=(0, 0.1, 0.6), quaternion=(1, 2, 3, 4))])


def collider_poses(robot):
    links = jax.vmap(lambda q: wl.forward_kinematics(robot, q))(Q)
    own = wl.Pose(*(np.array([getattr(each, name) for each in robot.colliders]) for name in wl.Pose._fields))
    return jax.tree.map(np.asarray, jax.tree.map(lambda part: part[:, robot.collider_links], links) @ own)


def of_pair(a, b, pose_a, pose_b):
    poses = wl.Pose(*(np.stack(np.broadcast_arrays(*parts), axis=1) for parts in zip(pose_a, pose_b, strict=True)))
    return jax.vmap(lambda poses: wl.shape_distance(a, b, poses, with_witnesses=True))(poses)


def at(poses, index):
    return jax.tree.map(lambda part: part[..., index, :], poses)


@pytest.mark.slow
@pytest.mark.parametrize("robot", [MIXED, BALLS], ids=["mixed", "spheres"])
def test_each_collider_gets_its_nearest_shape(robot, x64):
    found = jax.vmap(lambda q: wl.scene_distance(robot, q, SCENE, with_witnesses=True))(Q)
    assert (found.distance < 0).any() and len(np.unique(found.shape)) == len(SCENE)
    np.testing.assert_allclose(jax.vmap(lambda q: wl.scene_distance(robot, q, SCENE))(Q), found.distance, atol=1e-12)
    poses = collider_poses(robot)
    for i, own in enumerate(robot.colliders):
        each = [of_pair(own, other, at(poses, i), at(SCENE.poses, j)) for j, other in enumerate(SCENE.meshes)]
        nearest = np.argmin([pair.distance for pair in each], axis=0)
        assert np.array_equal(found.shape[:, i], nearest)
        for field in range(4):
            expected = np.array([pair[field] for pair in each])[nearest, np.arange(len(Q))]
            np.testing.assert_allclose(found[field][:, i], expected, atol=1e-8)


@pytest.mark.parametrize("robot", [MIXED, BALLS], ids=["mixed", "spheres"])
def test_each_pair_gets_its_distance(robot, x64):
    found = jax.vmap(lambda q: wl.self_distance(robot, q, with_witnesses=True))(Q)
    np.testing.assert_allclose(jax.vmap(lambda q: wl.self_distance(robot, q))(Q), found.distance, atol=1e-12)
    poses = collider_poses(robot)
    assert found.distance.shape == (len(Q), len(robot.collision_pairs)) and found.distance.size
    for index, (i, j) in enumerate(robot.collision_pairs):
        expected = of_pair(robot.colliders[i], robot.colliders[j], at(poses, i), at(poses, j))
        assert (found.shape[:, index] == j).all()
        for field in range(4):
            np.testing.assert_allclose(found[field][:, index], expected[field], atol=1e-8)


def everything(robot, scene):
    """A function of every array that the distances take, and those arrays."""

    def distances(arrays):
        own = {name: arrays[name] for name in ("q", "collider_sizes", "joint_origins", "joint_offsets")}
        changes = {name: arrays[name] for name in ("poses", "sizes", "vertices") if name in arrays}
        return jnp.hstack([wl.scene_distance(robot, scene=scene, **own, **changes), wl.self_distance(robot, **own)])

    arrays = {"q": Q[3], "collider_sizes": robot.collider_sizes, "poses": scene.poses, "sizes": scene.sizes}
    arrays |= {"joint_origins": np.array([(*joint.position, *joint.quaternion) for joint in robot.joints])}
    arrays |= {"joint_offsets": np.zeros(robot.nq)} | ({"vertices": scene.vertices} if len(scene.vertices) else {})
    return distances, jax.tree.map(jnp.array, arrays)


SETTINGS = {"mixed": (MIXED, WITH_MESH), "spheres": (BALLS, SCENE)}


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_first_and_second_derivatives_match_finite_differences(name, x64):
    one, arrays = everything(*SETTINGS[name])
    rng = np.random.default_rng(0)
    arrays["q"] = jnp.asarray(Q)

    def distances(arrays):
        return jax.vmap(lambda q: one(arrays | {"q": q}))(arrays["q"])

    weights = rng.normal(size=jax.eval_shape(distances, arrays).shape)
    both = lambda arrays: (distances(arrays), jax.grad(lambda x: (weights * distances(x)).sum())(arrays))
    with_tangents = jax.jit(lambda arrays, direction: jax.jvp(both, (arrays,), (direction,)))
    for key in arrays:
        direction = jax.tree.map(np.zeros_like, arrays)
        direction[key] = jax.tree.map(lambda part: rng.normal(size=part.shape), arrays[key])
        (_, gradient), tangents = with_tangents(arrays, direction)
        steps = (jax.tree.map(lambda x, d, h=h: x + h * d, arrays, direction) for h in (1e-7, -1e-7))
        expected = jax.tree.map(lambda a, b: (a - b) / 2e-7, *(with_tangents(step, direction)[0] for step in steps))
        assert np.abs(tangents[0]).max() > 0.1
        for found, wanted in zip(*map(jax.tree.leaves, (tangents, expected)), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=key)
        reverse = sum(map(jnp.vdot, *map(jax.tree.leaves, (gradient, direction))))
        np.testing.assert_allclose(reverse, (weights * tangents[0]).sum(), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_float32_and_bad_numbers(name):
    distances, arrays = everything(*SETTINGS[name])
    with jax.enable_x64(True):
        exact = distances(everything(*SETTINGS[name])[1])
    compiled, count = jax.jit(distances), len(MIXED.colliders)
    assert compiled(arrays).dtype == np.float32
    np.testing.assert_allclose(compiled(arrays), exact, atol=2e-6)
    for key, value in arrays.items():
        for bad in (np.nan, np.inf, *([-1] if "sizes" in key else [])):
            changed = jax.tree.map(lambda part, bad=bad: part.at[(0,) * part.ndim].set(bad), value)
            found = compiled(arrays | {key: changed})
            assert np.isnan(found[:count]).all(), (key, bad)
            assert np.isnan(found[count:]).all() != (key in ("poses", "sizes", "vertices"))


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_the_kernels_compile_for_cuda(name):
    distances, arrays = everything(*SETTINGS[name])
    kernels = " ".join(compile_for_cuda(jax.value_and_grad(lambda arrays: distances(arrays).sum()), arrays))
    wanted = ("search_scene", "touch_pairs") if name == "mixed" else ("search_for_spheres", "between_spheres")
    assert all(kernel in kernels for kernel in wanted)


@pytest.mark.slow
def test_the_callback_gives_the_same(lowering):
    distances = lambda q: jnp.hstack([wl.scene_distance(BALLS, q, SCENE), wl.self_distance(MIXED, q)])
    wl.check_gradients(distances, jnp.float32(Q[0]))


@pytest.mark.slow
def test_spheres_have_finite_derivatives_on_surfaces_and_at_centres():
    joint = wl.Joint("free", "floating", None, "ball")
    robot = wl.Robot([wl.Link("ball", colliders=[wl.Collider("sphere", 0.25)])], [joint])
    shapes = [wl.Collider(kind, size) for kind, size in [("sphere", 1), ("capsule", (1, 1)), ("cylinder", (1, 2))]]
    shapes += [wl.Collider(kind, (2, 2, 2)) for kind in ("box", "ellipsoid")]
    points = np.float32([(1, 0, 0), (0, 0, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 0, 3)])

    def distance(point, scene):
        return wl.scene_distance(robot, jnp.hstack([point, 0, 0, 0, 1]), scene)[0]

    both = lambda point, scene: (jax.grad(distance)(point, scene), jax.hessian(distance)(point, scene))
    both = jax.jit(jax.vmap(both, (0, None)))
    for shape in shapes:
        gradients, hessians = both(points, wl.Scene([shape]).arrays())
        assert np.isfinite(gradients).all() and np.isfinite(hessians).all(), shape
        np.testing.assert_allclose(gradients[np.array([0, -1])], [(1, 0, 0), (0, 0, 1)], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("robot", [MIXED, BALLS], ids=["mixed", "spheres"])
@pytest.mark.parametrize("with_meshes", [False, True])
def test_each_example_has_its_own_scene(robot, with_meshes):
    scenes = [wl.Scene(primitives(seed, KINDS[seed % 3 : seed + 1])) for seed in range(4)]
    if with_meshes:
        scenes[1:3] = BLOB, wl.Scene([wl.Mesh.terrain(np.eye(4) / 8, 0.5), *WITH_MESH.meshes])
    stacked, traces = wl.stack_scenes(scenes), []

    def distances(q, scene):
        traces.append(scene)
        found = wl.scene_distance(robot, q, scene, with_witnesses=True)
        return found.distance, found.shape, jax.grad(lambda q: wl.scene_distance(robot, q, scene).sum())(q)

    batched, q = jax.jit(jax.vmap(distances)), np.float32(Q[:4])
    batched(q, wl.stack_scenes(scenes[::-1]))
    found = batched(q, stacked)
    assert len(traces) == 1
    for row, scene in enumerate(scenes):
        for ours, expected in zip(found, distances(q[row], scene), strict=True):
            np.testing.assert_allclose(ours[row], expected, atol=1e-5)


@pytest.mark.slow
def test_stacked_scenes_serve_points_rays_and_moved_vertices():
    scenes = [BLOB, WITH_MESH, SCENE]
    stacked, points = wl.stack_scenes(scenes), np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32) / 2

    def queries(scene, vertices=None):
        hits = wl.ray_cast(scene, points, points[::-1], vertices=vertices)
        return wl.closest_point(scene, points, vertices).distance, hits.distance

    expected = np.array([queries(scene) for scene in scenes]).swapaxes(0, 1)
    np.testing.assert_allclose(jax.vmap(queries)(stacked), expected, atol=1e-5)
    np.testing.assert_allclose(jax.vmap(queries)(stacked, stacked.vertices), expected, atol=1e-5)
    with pytest.raises(TypeError, match=r"'scenes\[1\]' must be a Mesh or a Scene"):
        wl.stack_scenes([SCENE, FLOOR])
    with pytest.raises(TypeError, match="must be a sequence of scenes"):
        wl.stack_scenes(SCENE)
    with pytest.raises(ValueError, match="is empty"):
        wl.stack_scenes([])


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_each_device_has_its_own_scenes(axis_type):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    batch = np.float32(Q[:4]), wl.stack_scenes([wl.Scene(primitives(seed)) for seed in range(4)])
    total = lambda q, scene: wl.scene_distance(BALLS, q, scene).sum() + wl.self_distance(MIXED, q).sum()
    function = jax.jit(jax.vmap(jax.value_and_grad(total)))
    expected = function(*batch)
    grid = jax.make_mesh((2,), ("x",), (getattr(jax.sharding.AxisType, axis_type),), devices=jax.devices()[:2])
    with jax.set_mesh(grid):
        found = function(*jax.device_put(batch, jax.P("x")))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_another_robot_is_a_scene():
    other = wl.robot_scene(BALLS, np.float32(Q[1]), colliders=True)
    found = wl.scene_distance(BALLS, np.float32(Q[0]), other)
    centres, radii = collider_poses(BALLS).position, BALLS.collider_sizes[:, 0]
    gaps = np.linalg.norm(centres[0][:, None] - centres[1], axis=-1) - radii[:, None] - radii
    np.testing.assert_allclose(found, gaps.min(axis=1), atol=1e-6)


@pytest.mark.slow
def test_nothing_to_collide():
    bare = wl.Robot([wl.Link("only")])
    assert wl.scene_distance(bare, np.zeros(0), SCENE).shape == wl.self_distance(bare, np.zeros(0)).shape == (0,)
    lone = wl.Robot([wl.Link("only", colliders=[wl.Collider("box", (1, 1, 1))])])
    assert wl.self_distance(lone, np.zeros(0), with_witnesses=True).normal.shape == (0, 3)
    assert wl.scene_distance(lone, np.zeros(0), wl.Scene([wl.Collider("plane")])).tolist() == [-0.5]
    nothing = wl.scene_distance(MIXED, Q[0], wl.Mesh([], []), with_witnesses=True)
    assert (nothing.distance == np.inf).all() and (nothing.shape == -1).all()
    assert not jax.grad(lambda q: wl.scene_distance(MIXED, q, wl.Mesh([], [])).min())(Q[0]).any()


@pytest.mark.slow
@pytest.mark.parametrize("robot", [MIXED, BALLS], ids=["mixed", "spheres"])
def test_the_base_can_be_ignored(robot):
    is_base = robot.collider_links == 0
    assert is_base.any() and not is_base.all()
    whole, found = wl.scene_distance(robot, Q[0], SCENE), wl.scene_distance(robot, Q[0], SCENE, ignore_base=True)
    np.testing.assert_array_equal(found, np.where(is_base, np.inf, whole))
    np.testing.assert_array_equal(wl.equinox.CollisionDistance(robot, SCENE, ignore_base=True)(Q[0]).to_scene, found)
    assert np.isnan(wl.scene_distance(robot, Q[0] * np.nan, SCENE, ignore_base=True)).all()

    witnesses = lambda scene, **options: wl.scene_distance(robot, Q[0], scene, with_witnesses=True, **options)
    for ours, kept, nothing in zip(
        witnesses(SCENE, ignore_base=True), witnesses(SCENE), witnesses(wl.Mesh([], [])), strict=True
    ):
        np.testing.assert_array_equal(ours[~is_base], kept[~is_base])
        np.testing.assert_array_equal(ours[is_base], nothing[is_base])

    least = lambda poses: wl.scene_distance(robot, Q[0], SCENE, poses, ignore_base=True).min()
    by_hand = lambda poses: wl.scene_distance(robot, Q[0], SCENE, poses)[~is_base].min()
    ours, expected = (jax.grad(function)(SCENE.poses).position for function in (least, by_hand))
    assert expected.any()
    np.testing.assert_array_equal(ours, expected)


def test_bad_arguments():
    with pytest.raises(TypeError, match="'ignore_base' must be True or False"):
        wl.scene_distance(MIXED, Q[0], SCENE, ignore_base="yes")
    with pytest.raises(TypeError, match="'robot' must be a wl.Robot"):
        wl.self_distance(SCENE, Q[0])
    with pytest.raises(TypeError, match=r"'scene' must be a Mesh or a Scene(.|\n)*wl.Scene\(\[collider\]\)"):
        wl.scene_distance(MIXED, Q[0], FLOOR)
    with pytest.raises(ValueError, match="use jax.vmap"):
        wl.scene_distance(MIXED, Q, SCENE)
    with pytest.raises(ValueError, match="use jax.vmap"):
        wl.scene_distance(MIXED, Q[0], wl.stack_scenes([SCENE, SCENE]))
    with pytest.raises(ValueError, match="'collider_sizes' has shape"):
        wl.self_distance(MIXED, Q[0], collider_sizes=np.ones(3))
    with pytest.raises(ValueError, match="'collider_sizes' must not be negative"):
        wl.self_distance(MIXED, Q[0], collider_sizes=-MIXED.collider_sizes)
    with pytest.raises(ValueError, match="collider 0 has a shape of a kind that cannot be read"):
        wl.scene_distance(wl.Robot([wl.Link("only", colliders=[wl.Collider("other")])]), np.zeros(0), SCENE)
    urdf = '<robot name="r"><link name="a"><collision><geometry><mesh filename="lost.stl"/></geometry></collision>'
    with pytest.raises(FileNotFoundError, match="lost.stl"):
        wl.scene_distance(wl.Robot.from_urdf(io.StringIO(urdf + "</link></robot>")), np.zeros(0), SCENE)


@pytest.mark.slow
def test_the_panda_matches_pinocchio(shared, x64):
    pin = pytest.importorskip("pinocchio")
    from benchmarks.distances import pinocchio_models
    from benchmarks.planning import load_panda, load_problems

    robot, scene = load_panda(spheres=False), load_problems()[250].scene
    model, geometry = pinocchio_models(robot, scene)
    data, placed = model.createData(), geometry.createData()
    for request in placed.distanceRequests:
        request.gjk_tolerance = request.epa_tolerance = 1e-10
        request.gjk_max_iterations = request.epa_max_iterations = 1000
    for q in robot.random_configuration(np.random.default_rng(0), 50):
        pin.computeDistances(model, data, geometry, placed, q)
        each = [result.min_distance for result in placed.distanceResults]
        to_scene, to_self = np.split(each, [len(robot.colliders) * len(scene)])
        np.testing.assert_allclose(
            wl.scene_distance(robot, q, scene), to_scene.reshape(-1, len(scene)).min(1), atol=1e-6
        )
        np.testing.assert_allclose(wl.self_distance(robot, q), to_self, atol=1e-6)
