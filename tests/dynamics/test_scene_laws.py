"""A scene's friction, margins and masks hold in its arrays, and no body falls through what it should touch."""

import dataclasses
import io

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import bodies, models

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

G = 9.81
BLOCK = models.body(wl.Collider("box", (0.4, 0.3, 0.1), friction=0.7))
SLIDING = wl.RigidBodyState(np.array([0, 0, 0.0495, 0, 0, 0, 1]), np.array([3.0, 0, 0, 0, 0, 0]))


def table(friction):
    return wl.Collider("box", (8, 8, 1), position=(0, 0, -0.5), friction=friction)


def felt_friction(scene, robot=BLOCK):
    return (3 - wl.rigid_body_step(robot, SLIDING, dt=0.2, substeps=100, scene=scene).v[0]) / (0.2 * G)


@pytest.mark.slow
def test_scenes_that_differ_in_friction_share_a_trace_and_keep_their_own():
    traces = []
    felt = jax.jit(lambda arrays: (traces.append(None), felt_friction(arrays))[1])
    found = [felt(wl.Scene([table(friction)]).arrays()) for friction in (0.05, 0.3, 0.9, None)]
    np.testing.assert_allclose(found, [0.05, 0.3, 0.7, 0.7], rtol=0.01)
    assert len(traces) == 1


def test_each_of_a_stack_has_its_own_friction():
    aside = wl.Collider("sphere", 1, position=(0, 5, 0), friction=0.0)
    scenes = [[table(0.05)], [aside, table(0.3)], [table(None), aside]]
    found = jax.vmap(felt_friction)(wl.stack_scenes(map(wl.Scene, scenes)))
    np.testing.assert_allclose(found, [0.05, 0.3, 0.7], rtol=0.01)


def test_a_stack_keeps_its_friction_on_an_explicit_mesh():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    stack = wl.stack_scenes([wl.Scene([table(friction)]) for friction in (0.05, 0.3)])
    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        found = jax.jit(jax.vmap(felt_friction))(jax.device_put(stack, jax.NamedSharding(mesh, jax.P("batch"))))
    np.testing.assert_allclose(found, [0.05, 0.3], rtol=0.01)


def test_a_scenes_friction_leaves_the_ground_and_the_robots_own_pairs_alone():
    pile = BLOCK.attach(BLOCK, prefix="upper_", position=(0, 0, 0.0995))
    start = wl.RigidBodyState(np.tile(SLIDING.q, 2), np.concatenate([np.zeros(6), SLIDING.v / 3]))
    ice = wl.Scene([wl.Collider("sphere", 1, position=(0, 5, 0), friction=0.0)]).arrays()
    v = wl.rigid_body_step(pile, start, dt=0.1, substeps=100, scene=ice, ground=True).v
    np.testing.assert_allclose([v[0], v[6]], [0, 1 - 0.7 * G * 0.1], atol=0.02)


# The box falls through the shelf and slides on the floor, and the ball stays on the shelf, a margin above it.
SHELF = """<mujoco><option cone="elliptic"/><worldbody>
  <geom type="plane" size="5 5 1" friction="{friction}" priority="1"/>
  <geom type="box" size="4 1 .01" pos="0 0 .2" contype="2" conaffinity="2" margin=".03"/>
  <body pos="0 0 .27"><freejoint/><geom type="box" size=".1 .1 .05"/></body>
  <body pos="-1 0 .3"><freejoint/><geom size=".05" contype="3"/></body>
</worldbody></mujoco>"""
THROWN = np.eye(12)[0] * 2


def shelf(friction=0.1):
    pytest.importorskip("mujoco")
    return wl.Robot.from_mjcf(io.StringIO(SHELF.format(friction=friction)))


def thrown(robot, scene, **options):
    return wl.rigid_body_step(robot, wl.RigidBodyState(robot.neutral, THROWN), substeps=400, scene=scene, **options)


def test_a_files_masks_margins_and_priorities_hold_in_arrays_and_stacks():
    mujoco, robot = pytest.importorskip("mujoco"), shelf()
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(SHELF.format(friction=0.1)))
    data.qvel = THROWN
    mujoco.mj_step(model, data, 400)
    others = [[], [wl.Collider("sphere", 1, position=(0, 5, 0))]]
    stack = wl.stack_scenes([wl.Scene([*robot.scene.meshes, *more]) for more in others])
    step = jax.jit(lambda scene: thrown(robot, scene))
    for q, v in (step(robot.scene.arrays()), *zip(*jax.vmap(step)(stack), strict=True)):
        np.testing.assert_allclose([q[2], q[9]], data.qpos[[2, 9]], atol=2e-3)
        assert v[0] == pytest.approx(2 - 0.1 * G * 0.8, abs=0.01)


def test_a_ground_takes_the_place_of_a_files_plane_in_arrays():
    robot = shelf()
    assert thrown(robot, robot.scene.arrays(), ground=wl.Ground(-0.2)).q[2] == pytest.approx(-0.15, abs=2e-3)


def test_a_stack_of_different_files_serves_rays_and_is_refused_by_the_step():
    robot = shelf()
    floor, board = robot.scene.meshes
    for other in (
        shelf(0.5).scene,
        wl.Scene([board, floor]),
        wl.Scene([dataclasses.replace(floor, friction=2), board]),
    ):
        stack = wl.stack_scenes([robot.scene, other])
        distances = jax.vmap(lambda scene: wl.ray_cast(scene, [0, 0, 1.0], [0, 0, -1.0]).distance)(stack)
        np.testing.assert_allclose(distances, 0.79, atol=1e-6)
        with pytest.raises(ValueError, match=r"(?s)'scene' is from a stack.*MJCF.*robot\.scene\.meshes"):
            jax.vmap(lambda scene: thrown(robot, scene))(stack)


def assert_it_rests(robot, q):
    end = wl.rigid_body_step(robot, models.at_rest(robot, q), dt=0.1, substeps=50)
    np.testing.assert_allclose(end.q, q, atol=2e-3)


@pytest.mark.parametrize("shape", [wl.Collider("cylinder", (0.05, 0.1)), wl.Collider("box", (0.1, 0.1, 0.1))])
def test_the_usual_room_holds_a_body_that_stands_on_many_faces(shape):
    feet = [dataclasses.replace(shape, position=(0.2 * x, 0.2 * y, 0)) for x in range(-4, 5) for y in range(-3, 4)]
    assert_it_rests(models.body(*feet, wl.Collider("ellipsoid", (0.01,) * 3)), [0, 0, 0.05, 0, 0, 0, 1])


def test_the_usual_room_holds_a_tight_pile():
    q = [(0.1 * x, 0.1 * y, 0.05 + 0.1 * z, 0, 0, 0, 1) for x, y, z in np.ndindex(4, 4, 3)]
    assert_it_rests(bodies.free_bodies(*[bodies.CUBE] * len(q)), np.ravel(q))


def test_the_usual_room_holds_a_wall_of_bodies_in_a_plane():
    cubes = bodies.free_bodies(*[bodies.CUBE] * 25)
    robot = cubes.replace(joints=[dataclasses.replace(each, type="planar", axis=(1, 0, 0)) for each in cubes.joints])
    assert_it_rests(robot, np.ravel([(0.1 * y, 0.05 + 0.1 * z, 0) for y, z in np.ndindex(5, 5)]))


GHOST = wl.Robot(
    [wl.Link("hull", mass=1.0, inertia=(1, 1, 1)), wl.Link("leg", mass=1.0, inertia=(1, 1, 1))],
    [wl.Joint("free", "floating", None, "hull"), wl.Joint("hip", "continuous", "hull", "leg")],
)


def trace(robot, **options):
    jax.eval_shape(lambda: wl.rigid_body_step(robot, models.at_rest(robot), dt=0.01, **options))


@pytest.mark.parametrize("options", [{}, {"ground": True}, {"scene": wl.Scene([table(None)])}])
@pytest.mark.parametrize("beside", [False, True])
def test_a_body_that_can_fall_and_has_no_collider_gets_one_warning(options, beside):
    robot = BLOCK.attach(GHOST.replace(joints=GHOST.joints), prefix="a_") if beside else GHOST.replace()
    with pytest.warns(UserWarning, match=r"(?s)link '(a_)?hull' can fall.*no collider.*ground=False") as caught:
        for _ in range(2):
            trace(robot, **options)
    assert [warning.filename for warning in caught] == [__file__]


def test_no_warning_of_a_fall_that_is_meant_or_that_something_stops():
    hull, leg = GHOST.links
    trace(GHOST.replace(), ground=False)
    trace(GHOST.lock_joints("free"), ground=True)
    trace(GHOST.replace(links=[hull, dataclasses.replace(leg, colliders=[wl.Collider("sphere", 0.1)])]))
    trace(GHOST.replace(equalities=[wl.Equality("hook", "connect", "leg")]))
