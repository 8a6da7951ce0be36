import dataclasses
import warnings

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import warplayers as wl
from tests.collision.robots import with_shapes
from tests.cuda import compile_for_cuda
from tests.kinematics import reference
from tests.kinematics.optimum import assert_derivatives, residuals, xarm
from tests.layers.frameworks import NAMES, layers, split

ARM = wl.Robot.sample("arm")
Q = np.array([0.3, 0.6, -0.4, 1.1, 0.5, 0.8, -0.2])
TOOL = reference.poses(ARM, Q, ["tool"])[0][0]
ELBOW = reference.poses(ARM, Q, ["link4"])[0][0]
BOX = wl.Collider("box", (0.3, 0.4, 0.3), position=(0.5, 0, 0.35), quaternion=(0.05, 0.1, 0.2, 1))
INSIDE = np.array([0.5, 0.02, 0.44])


def clearance(robot, q, scene, **changes):
    return min(wl.scene_distance(robot, q, scene, **changes).min(), wl.self_distance(robot, q).min())


@pytest.mark.slow
@pytest.mark.parametrize("spheres", [True, False], ids=["spheres", "meshes"])
def test_motion_bench_makers_goals_are_solved_by_coals_verdict(shared, spheres):
    pytest.importorskip("coal")
    from benchmarks import planning

    robot, problems = planning.load_panda(spheres=spheres), planning.load_problems()[::7]
    targets = jax.vmap(lambda q: wl.forward_kinematics(robot, q, "panda_hand"))(np.array([p.goal for p in problems]))
    batch = targets, np.array([p.start for p in problems]), wl.stack_scenes([p.scene for p in problems])

    def solve(target, start, scene):
        return wl.inverse_kinematics(robot, "panda_hand", *target, start, scene=scene, self_collision=True)

    found, blind = (
        jax.vmap(solve)(*batch),
        jax.vmap(lambda t, q: wl.inverse_kinematics(robot, "panda_hand", *t, q))(*batch[:2]),
    )
    judges = [planning.Judge(problem, spheres=spheres) for problem in problems]
    assert found.converged.all() and all(judge.is_free(q) for judge, q in zip(judges, found.q, strict=True))
    assert not all(judge.is_free(q) for judge, q in zip(judges, blind.q, strict=True))
    reached = jax.vmap(lambda q: wl.forward_kinematics(robot, q, "panda_hand"))(found.q)
    assert np.abs(wl.pose_error(reached, targets)).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("margin", [0.0, 0.02])
def test_the_elbow_moves_round_an_obstacle_and_no_farther(margin):
    scene, target = (
        wl.Scene([wl.Collider("sphere", 0.05, position=ELBOW + 0.02)]),
        wl.forward_kinematics(ARM, Q, "tool"),
    )
    found = wl.inverse_kinematics(ARM, "tool", *target, Q, scene=scene, self_collision=True, margin=margin)
    assert clearance(ARM, Q, scene) < -0.05 and found.converged and found.position_error < 1e-5
    assert margin <= found.clearance == clearance(ARM, found.q, scene) < margin + 1e-5


@pytest.mark.slow
def test_the_robot_keeps_clear_of_itself():
    goals = ARM.random_configuration(0, 300)
    distances = jax.vmap(lambda q: wl.self_distance(ARM, q).min())
    targets = jax.vmap(lambda q: wl.forward_kinematics(ARM, q, "tool").position)(goals[distances(goals) < 0.01])
    solve = lambda **options: jax.vmap(lambda x: wl.inverse_kinematics(ARM, "tool", x, **options))(targets)
    found = solve(self_collision=True, margin=0.005)
    assert (distances(solve().q) < 0).any() and found.converged.any()
    np.testing.assert_allclose(found.clearance, distances(found.q), atol=1e-7)
    np.testing.assert_array_equal(found.converged, (found.clearance >= 0.005) & (found.position_error <= 1e-4))


@pytest.mark.slow
def test_a_best_fit_against_an_obstacle_is_scipys_constrained_optimum(x64):
    scene, terms = wl.Scene([BOX]), {"rest": Q, "rest_weight": 0.1}
    found = wl.inverse_kinematics(ARM, "tool", INSIDE, scene=scene, margin=0.01, restarts=0, **terms)
    cost = lambda q: np.sum(residuals(ARM, ["tool"], q, INSIDE, **terms) ** 2)
    gaps = {"type": "ineq", "fun": lambda q: np.asarray(wl.scene_distance(ARM, q, scene)) - 0.01}
    expected = minimize(cost, found.q + 0.01, method="SLSQP", jac="3-point", constraints=gaps, tol=1e-14)
    assert found.converged and found.position_error > 0.05
    np.testing.assert_allclose(found.q, expected.x, atol=2e-5)


@pytest.mark.slow
def test_derivatives_of_a_solution_that_touches(x64):
    scene = wl.Scene([wl.Collider("ellipsoid", (0.1, 0.15, 0.2), position=ELBOW + np.array([0.02, 0.08, 0.02]))])
    arguments = {"position": TOOL, "initial": Q, "poses": scene.poses, "sizes": scene.sizes, "margin": 0.01}
    arguments |= {"collider_sizes": ARM.collider_sizes, "joint_origins": reference.nominal_origins(ARM)}
    solve = lambda given: wl.inverse_kinematics(ARM, "tool", scene=scene, restarts=0, **given)
    assert abs(solve(arguments).clearance - 0.01) < 1e-7
    assert_derivatives(solve, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sphere", "capsule", "box", "cylinder", "ellipsoid", "mesh"])
def test_derivatives_of_a_best_fit_that_presses_on_a_box(x64, kind):
    """Flat shapes come to rest on an edge or a face, where the distance has a kink."""
    robot, scene = with_shapes(ARM, [kind]), wl.Scene([BOX])
    arguments = {"position": INSIDE, "rest": Q, "rest_weight": 0.05, "position_weight": 1.0, "poses": scene.poses}
    solve = lambda given: wl.inverse_kinematics(robot, "tool", scene=scene, margin=0.01, restarts=0, **given)
    found = solve(arguments)
    assert abs(found.clearance - 0.01) < 1e-7
    # From `rest`, which is deep in the box, the slightest change may lead to another local optimum.
    assert_derivatives(lambda given: solve(given | {"initial": found.q + 0.01}), arguments)


@pytest.mark.slow
def test_derivatives_against_the_robot_itself(x64):
    robot, links = with_shapes(reference.menagerie(), ["capsule", "ellipsoid"]), ["finger", "fork"]
    start = robot.random_configuration(0)
    ends = reference.poses(robot, start, links)[0]
    targets = 0.05 * ends + 0.95 * ends.mean(axis=0)  # At one point, the base would be free to turn every way.
    arguments = {"position": targets, "rest": start, "margin": 0.05, "joint_origins": reference.nominal_origins(robot)}
    options = {"initial": start, "self_collision": True, "rest_weight": 0.05, "restarts": 0}
    solve = lambda given: wl.inverse_kinematics(robot, links, **options, **given)
    assert abs(solve(arguments).clearance - 0.05) < 1e-7
    assert_derivatives(solve, arguments)


@pytest.mark.slow
def test_a_ball_settles_in_a_groove_of_one_mesh(x64):
    """The mesh has one distance, and yet both walls hold the ball."""
    joints = [
        wl.Joint("x", "prismatic", "base", "cart", axis=(1, 0, 0)),
        wl.Joint("z", "prismatic", "cart", "ball", axis=(0, 0, 1)),
    ]
    robot = wl.Robot(
        [wl.Link("base"), wl.Link("cart"), wl.Link("ball", colliders=[wl.Collider("sphere", 0.1)])], joints
    )
    groove = wl.Mesh.terrain([[1, 1], [0, 0], [1, 1]])
    solve = lambda given: wl.inverse_kinematics(robot, "ball", [0.05, 0, -0.3], None, [0.3, 0.9], **options, **given)
    options = {"position_weight": 1.0, "scene": groove, "restarts": 0}
    np.testing.assert_allclose(solve({}).q, [0, 0.1 * np.sqrt(2)], atol=1e-7)
    vertices = groove.vertices + [0, 0, 0.02] * groove.vertices[:, :1]
    moved = lambda given: solve(
        {"vertices": vertices + given["shift"][np.array([0, 0, 1, 1, 2, 2])] * np.array([1, 0, 1])}
    )
    assert_derivatives(moved, {"shift": np.zeros((3, 3))})


@pytest.mark.slow
def test_the_result_says_what_was_missed():
    solve = jax.jit(lambda x, scene: wl.inverse_kinematics(ARM, "tool", x, scene=scene, margin=0.01))
    scene = wl.Scene([BOX]).arrays()
    for target in (INSIDE, np.array([3.0, 0, 0.5]), np.array([1e15, 0, 0])):
        found = solve(target, scene)
        assert not found.converged and found.position_error > 0.05 and found.iterations < 101 * 200
        assert found.clearance >= 0.01 or target[0] > 1e3
    buried = solve(TOOL, wl.Scene([wl.Collider("box", (9, 9, 9))]).arrays())
    assert not buried.converged and buried.clearance < -1 and np.isfinite(buried.q).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["position", "margin", "poses", "sizes", "collider_sizes"])
def test_nan_does_not_converge(name):
    scene = wl.Scene([BOX])
    good = {
        "position": np.array([0.5, 0, 0.7]),
        "margin": 0.01,
        "poses": scene.poses,
        "sizes": scene.sizes,
        "collider_sizes": ARM.collider_sizes,
    }
    solve = jax.jit(lambda given: wl.inverse_kinematics(ARM, "tool", scene=scene, self_collision=True, **given))
    found = solve(good | {name: jax.tree.map(lambda value: np.nan * value, good[name])})
    assert solve(good).converged and not found.converged and found.iterations == 0
    np.testing.assert_array_equal(found.q, ARM.neutral)


@pytest.mark.slow
def test_a_base_on_the_floor_is_named_and_can_be_ignored():
    floor = wl.Scene([wl.Collider("plane")])
    solve = lambda **options: wl.inverse_kinematics(ARM, "tool", TOOL, scene=floor, margin=0.01, **options)
    with pytest.warns(UserWarning, match=f"link '{ARM.link_names[0]}', which no joint moves.*\n.*ignore_base=True"):
        found = jax.jit(solve)()
    assert not found.converged and abs(found.clearance) < 1e-6 and found.position_error < 1e-5
    with warnings.catch_warnings(action="error"):
        found = solve(ignore_base=True)
    assert found.converged and found.clearance == wl.scene_distance(ARM, found.q, floor)[1:].min()


@pytest.mark.slow
def test_a_joint_that_moves_no_target_gives_way_only_if_it_must():
    wrist = reference.poses(ARM, Q, ["link5"])[0][0]
    solve = lambda scene: wl.inverse_kinematics(ARM, "link5", wrist, initial=Q, scene=scene)
    at_the_tool = wl.Scene([wl.Collider("sphere", 0.02, position=TOOL)])
    found = solve(at_the_tool)
    assert clearance(ARM, Q, at_the_tool) < 0 and found.converged
    assert np.abs(found.q[5:] - Q[5:]).max() < 0.01 < np.abs(found.q[:5] - Q[:5]).max()
    held = ARM.lock_joints(dict(zip(ARM.joint_names[:5], Q, strict=False)))
    found = wl.inverse_kinematics(held, "link5", wrist, initial=Q[5:], scene=at_the_tool)
    assert found.converged and abs(found.q[0] - Q[5]) > 0.1


@pytest.mark.slow
def test_a_warm_start_slides_smoothly_over_an_obstacle():
    scene = wl.Scene([wl.Collider("sphere", 0.15, position=(0.5, 0, 0.3))])
    targets = np.float32([[0.5, y, 0.4] for y in np.linspace(-0.3, 0.3, 300)])
    rest = np.float32([0, 0.4, 0, 1.3, 0, 1.2, 0])

    def step(q, target):
        found = wl.inverse_kinematics(ARM, "tool", target, None, q, rest=rest, rest_weight=0.05, scene=scene)
        return found.q, found

    _, found = jax.lax.scan(step, rest, targets)
    assert found.converged.all() and (found.clearance < 1e-5).sum() > 50
    assert np.abs(np.diff(found.q, axis=0)).max() < 0.05


@pytest.mark.slow
def test_a_best_fit_that_rests_on_a_box_stays_when_it_is_solved_again(x64):
    robot, scene = xarm(), wl.Scene([wl.Collider("box", (0.25, 0.4, 0.3), position=(0.45, 0, 0.3))])
    options = {"rest": robot.neutral, "scene": scene, "margin": 0.005, "restarts": 5}
    solve = jax.vmap(lambda target, start: wl.inverse_kinematics(robot, "link7", target, None, start, **options))
    targets = np.random.default_rng(5).normal((0.4, 0, 0.3), 0.15, (100, 3))
    first = solve(targets, np.tile(robot.neutral, (100, 1)))
    is_resting = first.converged & (first.clearance < 0.00501)
    assert is_resting.sum() > 40
    np.testing.assert_allclose(solve(targets, first.q).q[is_resting], first.q[is_resting], atol=1e-5)


@pytest.mark.slow
def test_each_example_has_its_own_scene_and_its_own_answer():
    scenes = [wl.Scene([wl.Collider("sphere", 0.05, position=ELBOW + 0.02)]), wl.Scene([BOX, BOX])]
    solve = lambda scene: wl.inverse_kinematics(ARM, "tool", TOOL, initial=Q, scene=scene)
    together = jax.vmap(solve)(wl.stack_scenes(scenes))
    assert together.converged.all()
    np.testing.assert_allclose(together.q, [solve(scene).q for scene in scenes], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_the_layer_learns_its_scene(framework):
    scene = wl.Scene([BOX])
    module = layers(framework).InverseKinematics(ARM, "tool", learn=("poses", "joint_offsets"), restarts=0, scene=scene)
    layer = split(module, np.float32(INSIDE))
    options = {"rest": np.float32(Q), "margin": 0.01}
    found = jax.grad(lambda params: layer(params, np.float32(INSIDE), **options).position_error)(layer.params)

    def direct(shift):
        poses = wl.Pose(*map(np.float32, scene.poses)) @ wl.Pose(shift, np.float32([[0, 0, 0, 1]]))
        return wl.inverse_kinematics(
            ARM, "tool", INSIDE, scene=scene, poses=poses, restarts=0, **options
        ).position_error

    expected = jax.grad(direct)(np.zeros((1, 3), np.float32))
    by_poses = next(leaf for leaf in jax.tree.leaves(found) if leaf.shape == (1, 6))
    assert np.abs(expected).max() > 0.5
    np.testing.assert_allclose(by_poses[:, :3], expected, atol=1e-4)


@pytest.mark.slow
def test_a_robot_without_colliders_is_warned_of():
    bare = ARM.replace(links=[dataclasses.replace(link, colliders=()) for link in ARM.links])
    with pytest.warns(UserWarning, match="has no colliders, so it avoids nothing"):
        found = wl.inverse_kinematics(bare, "tool", TOOL, scene=wl.Scene([BOX]), self_collision=True)
    assert found.converged and found.clearance == np.inf


@pytest.mark.slow
def test_a_missing_mesh_is_named(tmp_path):
    collision = '<collision><geometry><mesh filename="gone.stl"/></geometry></collision>'
    joint = '<joint name="j" type="continuous"><parent link="a"/><child link="b"/></joint>'
    (tmp_path / "r.urdf").write_text(
        f'<robot name="r"><link name="a"/><link name="b">{collision}</link>{joint}</robot>'
    )
    robot = wl.Robot.from_urdf(tmp_path / "r.urdf")
    assert wl.inverse_kinematics(robot, "b", np.zeros(3), position_weight=1.0).converged
    with pytest.raises((ValueError, FileNotFoundError), match="(?s)inverse_kinematics.*gone.stl"):
        wl.inverse_kinematics(robot, "b", np.zeros(3), scene=wl.Scene([BOX]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scene": BOX}, TypeError, "Put it in one"),
        ({"self_collision": 1}, TypeError, "'self_collision' must be True or False"),
        ({"sizes": np.ones((1, 3))}, ValueError, "'sizes' changes the shapes of 'scene', but there is none"),
        ({"self_collision": True, "margin": np.zeros(2)}, ValueError, "'margin' has shape"),
        ({"self_collision": True, "collider_sizes": np.ones((2, 3))}, ValueError, "'collider_sizes' has shape"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        wl.inverse_kinematics(ARM, "tool", TOOL, **options)


@pytest.mark.slow
def test_cuda():
    box = wl.Mesh.box(0.1)
    loss = lambda x: wl.inverse_kinematics(ARM, "tool", TOOL, scene=box, vertices=x, ignore_base=True).q.sum()
    names = " ".join(compile_for_cuda(jax.grad(loss), np.float32(box.vertices)))
    assert "fit_configuration" in names and "touch_active_pairs" in names
