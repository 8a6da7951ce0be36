"""What touches what, with which friction, and the forces that the step reports."""

import dataclasses
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics import bodies, models
from tests.dynamics.models import at_rest
from tests.dynamics.oracles import assert_close
from tests.layers.frameworks import NAMES, layers, split

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

G = 9.81
BALL, BLOCK = models.body(wl.Collider("sphere", 0.1)), models.body(wl.Collider("box", (0.4, 0.3, 0.1)))
TABLE = wl.Collider("box", (8, 8, 1), position=(0, 0, -0.5))
FLOOR = '<geom name="floor" type="plane" size="9 9 1"/>'


def from_text(body):
    pytest.importorskip("mujoco")
    return wl.Robot.from_mjcf(io.StringIO(f'<mujoco><option timestep="0.001"/>{body}</mujoco>'))


def ball(geom="", floor=FLOOR, z=0.1):
    return f'<worldbody>{floor}<body name="b" pos="0 0 {z}"><freejoint/><geom size=".1" {geom}/></body></worldbody>'


def rod(joint="", floor=""):
    geom = '<geom type="capsule" fromto="0 0 0 .5 0 0" size=".02"/>'
    return f'<worldbody>{floor}<body pos="0 0 .2"><joint name="j" axis="0 1 0" {joint}/>{geom}</body></worldbody>'


def after(robot, seconds, v=None, q=None, **options):
    state = at_rest(robot, q) if v is None else at_rest(robot, q)._replace(v=np.array(v, float))
    return wl.rigid_body_step(robot, state, dt=seconds, substeps=round(seconds / 0.002), **options)


PAIR = '<contact><pair geom1="floor" geom2="g" friction="0.1 0.1 0 0 0"/></contact>'
FILES = {
    "an arm over the file's floor": (rod('damping=".1"', FLOOR), 0),
    "a floor below zero": (ball(floor='<geom type="plane" size="9 9 1" pos="0 0 -1"/>'), 0),
    "a tilted floor": (ball(floor='<geom type="plane" size="9 9 1" euler="5 0 0"/>'), 0),
    "a table in a static body": (ball(floor=FLOOR + '<body><geom type="box" size=".5 .5 .4"/></body>', z=0.6), 0),
    "a table in the world": (ball(floor=FLOOR + '<geom type="cylinder" size=".5 .4"/>', z=0.6), 0),
    "the floor is excluded": (ball() + '<contact><exclude body1="world" body2="b"/></contact>', 0),
    "a geom's margin": (ball('margin=".05"', z=0.15), 0),
    "rolling friction": (ball('condim="6" friction="1 .005 .005"'), [1, 0, 0, 0, 10, 0]),
    "torsional friction": (ball('condim="4" friction="1 .003"'), [0, 0, 0, 0, 0, 5]),
    "no friction": (ball('condim="1" priority="1"'), [1, 0, 0, 0, 0, 0]),
    "a pair's friction": (ball('name="g" contype="0" conaffinity="0"') + PAIR, [3, 0, 0, 0, 0, 0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_small_file_moves_as_in_mujoco(name):
    mujoco, (body, v) = pytest.importorskip("mujoco"), FILES[name]
    robot = from_text(body)
    firm = (
        '<option timestep="0.001" cone="elliptic" noslip_iterations="20"/><default><geom solref="0.004 1"/></default>'
    )
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(f"<mujoco>{firm}{body}</mujoco>"))
    data.qvel = v
    q = wl.rigid_body_step(robot, wl.RigidBodyState(robot.neutral, data.qvel.copy()), substeps=1000).q
    mujoco.mj_step(model, data, 1000)
    np.testing.assert_allclose(robot.to_qpos(q)[:3], data.qpos[:3], atol=0.005)
    np.testing.assert_allclose(robot.to_qpos(q)[3:], data.qpos[3:], atol=0.03)


@pytest.mark.slow
def test_a_file_without_a_floor_gets_the_plane_and_one_warning():
    robot = from_text(ball(floor=""))
    with pytest.warns(UserWarning, match="(?s)has no floor.*ground=False") as caught:
        heights = [after(robot, 0.5).q[2] for _ in range(2)]
    assert [warning.filename for warning in caught] == [__file__]
    assert heights[0] == after(robot, 0.5, ground=True).q[2] > 0.098
    assert after(robot, 0.5, ground=False).q[2] < -1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "beside", "over"),
    [
        ({}, -1.0, 0.4),
        ({"ground": True}, 0.0, 0.4),
        ({"ground": wl.Ground(-2.0)}, -2.0, 0.4),
        ({"ground": wl.Ground(None, dissipation=9.0)}, -1.0, 0.4),
        ({"ground": False}, None, 0.4),
        ({"scene": wl.Scene([TABLE])}, 0.0, 0.0),
        ({"scene": wl.Scene([TABLE]), "ground": wl.Ground(0.2)}, 0.2, 0.2),
    ],
)
def test_ground_and_scene_take_the_place_of_the_files(options, beside, over):
    robot = from_text(ball(floor='<geom type="plane" size="9 9 1" pos="0 0 -1"/><geom type="box" size=".5 .5 .4"/>'))
    first, second = (after(robot, 1.2, q=[x, 0, 0.6, 0, 0, 0, 1], **options).q[2] - 0.1 for x in (2, 0))
    assert first < -6 if beside is None else first == pytest.approx(beside, abs=2e-3)
    assert second == pytest.approx(over, abs=2e-3)


def test_a_scene_removes_the_default_plane_and_a_law_alone_does_not():
    assert after(BALL, 1.0, ground=wl.Ground(None, slip=0.1)).q[2] > 0.09
    scene = wl.Scene([dataclasses.replace(TABLE, position=(9, 0, 0))])
    assert after(BALL, 0.5, scene=scene).q[2] < -1


def folding_arm():
    """Its last link falls onto its base."""
    rod = wl.Collider("capsule", (0.05, 0.4), position=(0.3, 0, 0), quaternion=(0, 1, 0, 1))
    links = [wl.Link("base", colliders=[TABLE]), wl.Link("post", mass=1.0, inertia=(1, 1, 1))]
    links.append(wl.Link("rod", mass=1.0, center_of_mass=(0.3, 0, 0), inertia=(0.01,) * 3, colliders=[rod]))
    swing = wl.Joint("swing", "continuous", "post", "rod", position=(0, 0, 0.3), axis=(0, 1, 0))
    return wl.Robot(links, [wl.Joint("turn", "continuous", "base", "post", axis=(0, 0, 1)), swing])


@pytest.mark.slow
def test_a_robot_collides_with_itself_only_if_asked_or_if_its_file_says_so():
    assert after(folding_arm(), 0.4).q[1] > 1.2
    assert after(folding_arm(), 0.4, self_collision=True).q[1] == pytest.approx(np.arcsin(0.5), abs=0.01)
    text = (
        '<worldbody><body><geom type="box" size="1 1 .5" pos="0 0 -.5"/><body pos="0 0 .3">{}</body></body></worldbody>'
    )
    robot = from_text(text.format('<joint axis="0 1 0"/><geom type="capsule" fromto=".1 0 0 .5 0 0" size=".05"/>'))
    assert after(robot, 0.4).q[0] == pytest.approx(np.arcsin(0.5), abs=0.01)
    assert after(robot, 0.4, self_collision=False).q[0] > 1.2


@pytest.mark.parametrize("self_collision", [None, False])
def test_bodies_that_hang_apart_always_collide(self_collision):
    both = folding_arm().attach(BALL, position=(2, 0, 0.3))
    assert after(both, 0.6, ground=False, self_collision=self_collision).q[4] == pytest.approx(-0.2, abs=2e-3)


def with_friction(shape, friction):
    return dataclasses.replace(shape, friction=friction)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "tables", "given", "expected"),
    [
        (None, None, None, 1.0),
        (0.3, None, None, 0.3),
        (None, 0.2, None, 0.2),
        (0.3, 0.6, None, 0.3),
        (0.3, 0.6, 0.9, 0.6),
    ],
)
def test_the_lesser_friction_holds(own, tables, given, expected):
    robot, scene = models.body(with_friction(BLOCK.colliders[0], own)), wl.Scene([with_friction(TABLE, tables)])
    v = after(robot, 0.2, [3, 0, 0, 0, 0, 0], [0, 0, 0.0495, 0, 0, 0, 1], scene=scene, friction=given).v
    assert (3 - v[0]) / (0.2 * G) == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_one_friction_replaces_a_files_and_the_colliders_own_scale_it():
    scenery = FLOOR.replace("/>", ' pos="0 0 -1"/>') + '<geom type="box" size="4 4 .5" pos="0 0 -.5" friction=".4"/>'
    robot = from_text(ball('type="box" friction=".2"', scenery, z=0.0495).replace('size=".1"', 'size=".2 .2 .05"'))
    start = at_rest(robot)._replace(v=np.array([3.0, 0, 0, 0, 0, 0]))
    layer = layers("equinox").RigidBodyStep(robot, 0.2, 100, learn="friction")
    halved = dataclasses.replace(layer, params={"friction": jnp.log(jnp.array([0.5]))})
    given = (None, 0.1, [robot.colliders[0].friction], halved.physical()["friction"])
    ends = [after(robot, 0.2, start.v, friction=friction) for friction in given]
    ends += [layer(start), halved(start), dataclasses.replace(layer, friction=0.1)(start)]
    expected = [0.4, 0.1, 0.4, 0.2, 0.4, 0.2, 0.1]
    np.testing.assert_allclose([(3 - end.v[0]) / (0.2 * G) for end in ends], expected, rtol=0.01)


@pytest.mark.parametrize(("slab", "expected"), [('condim="1" priority="1"', 0.0), ('friction=".3"', 0.5)])
def test_the_colliders_own_friction_changes_no_pair(slab, expected):
    scenery = FLOOR + f'<body><geom type="box" size="4 4 .5" {slab}/></body>'
    robot = from_text(ball('type="box" friction=".5"', scenery, z=0.5495).replace('size=".1"', 'size=".2 .2 .05"'))
    v = after(robot, 0.2, [3, 0, 0, 0, 0, 0], friction=[collider.friction for collider in robot.colliders]).v
    assert (3 - v[0]) / (0.2 * G) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_a_list_of_contacts_gives_what_the_lone_plane_gives(x64):
    robot, ground = wl.Robot.sample("hopper"), wl.Ground(0.01, (0.1, 0, 1))
    start = wl.RigidBodyState(np.array([0.02, 0, 0.01, -0.1, 0.2, -0.11]), np.array([-1, 1, 0.2, 0.5, -0.4, 0.1]))
    plain, listed = (
        wl.rigid_body_step(robot, start, dt=0.2, substeps=40, ground=ground, with_contacts=True, **options)
        for options in ({}, {"collider_sizes": robot.collider_sizes})
    )
    assert plain[1].force.max() > 50
    for left, right in zip(*map(jax.tree.leaves, (listed, plain)), strict=True):
        np.testing.assert_allclose(left, right, atol=1e-8)


@pytest.mark.slow
def test_a_heap_moves_alike_in_any_order_of_its_bodies(x64):
    """The order decides how far from its diagonal the solver's matrix is coupled, and what factoring fills in."""
    generator, robot = np.random.default_rng(0), bodies.free_bodies(*[bodies.BALL] * 12)
    places = 0.098 * np.argwhere(np.ones((2, 3, 2))) + [0, 0, 0.049] + generator.uniform(-1e-3, 1e-3, (12, 3))
    q, v = np.column_stack([places, np.tile([0, 0, 0, 1], (12, 1))]), 0.1 * generator.standard_normal((12, 6))
    orders = np.array([generator.permutation(12) for _ in range(8)])
    step = lambda q, v: wl.rigid_body_step(robot, wl.RigidBodyState(q.ravel(), v.ravel()), dt=0.004, substeps=2).v
    expected = np.array(step(q, v)).reshape(12, 6)
    assert_close(jax.vmap(step)(q[orders], v[orders]).reshape(8, 12, 6), expected[orders], 1e-9)
    assert np.abs(expected - v)[:, :2].max() > 0.05


@pytest.mark.slow
def test_at_rest_the_forces_and_torques_balance_the_weight():
    upper = wl.Link("upper", mass=0.5, inertia=(0.01,) * 3, colliders=[wl.Collider("box", (0.1, 0.1, 0.1))])
    lower = dataclasses.replace(BLOCK.links[0], center_of_mass=(0.05, 0, 0))
    joints = [*BLOCK.joints, wl.Joint("loose", "floating", None, "upper"), wl.Joint("fixed", "fixed", None, "table")]
    robot = wl.Robot([lower, upper, wl.Link("table", colliders=[TABLE])], joints)
    step = lambda state: wl.rigid_body_step(robot, state, dt=0.01, substeps=2, ground=False, with_contacts=True)
    start = at_rest(robot, [1, 0, 0.05, 0, 0, 0, 1, 1, 0.08, 0.15, 0, 0, 0, 1])
    result, contacts = wl.rollout(step, start, length=110, has_aux=True)
    assert contacts.force.shape == contacts.torque.shape == (110, 3, 3) and result.trajectory.q.shape == (110, 14)
    np.testing.assert_allclose(contacts.force[-1], np.outer([2, 0.5, -2.5], [0, 0, G]), atol=0.01)
    torques = [[0, -0.1, 0], [0, 0, 0], [-0.04, 2.6, 0]]
    np.testing.assert_allclose(contacts.torque[-1], G * np.array(torques), atol=0.01)
    assert not contacts.effort.any()


@pytest.mark.slow
def test_the_forces_are_the_change_of_momentum_and_include_the_torque_against_spin(x64):
    robot = from_text(ball('condim="6" friction="1 .02 .01"', FLOOR.replace("/>", ' euler="5 3 0"/>'), z=0.099))
    mass, inertia, v = robot.links[0].mass, robot.links[0].inertia[0][0], np.array([1, 0, -0.1, 0, 3, 9])
    end, contacts = wl.rigid_body_step(robot, at_rest(robot)._replace(v=v), with_contacts=True)
    assert_close(contacts.force[0], mass * ((end.v - v)[:3] / 0.001 + np.array([0, 0, G])), 1e-9)
    assert_close(contacts.torque[0], inertia * (end.v - v)[3:] / 0.001, 1e-9)
    assert contacts.torque[0, 2] < -0.1


@pytest.mark.slow
def test_each_example_may_have_its_own_poses_sizes_and_terrain():
    rest = lambda **scene: after(BALL, 0.6, q=[0.1, 0.2, 0.5, 0, 0, 0, 1], **scene).q[2] - 0.1
    heights, table = jnp.array([-0.2, 0.0, 0.1, 0.3]), wl.Scene([TABLE])
    sheet = wl.Mesh([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]])
    raised = lambda points, height: jnp.asarray(points) + height * jnp.array([[0.0, 0, 1]])
    stacked = wl.stack_scenes([wl.Scene([wl.Mesh(raised(sheet.vertices, z), sheet.faces)]) for z in heights])
    for found in (
        jax.vmap(lambda z: rest(scene=table, poses=table.poses._replace(position=raised(table.poses[0], z))))(heights),
        jax.vmap(lambda z: rest(scene=table, sizes=raised(table.sizes, 2 * z)))(heights),
        jax.vmap(lambda z: rest(scene=table, collider_sizes=jnp.array([[1.0, 0, 0]]) * (0.1 + z)))(heights[1:]),
        jax.vmap(lambda z: rest(scene=sheet, vertices=raised(sheet.vertices, z)))(heights),
        jax.vmap(lambda arrays: rest(scene=arrays))(stacked),
    ):
        np.testing.assert_allclose(found, heights[-len(found) :], atol=2e-3)


def test_too_many_contacts_give_nan_and_a_message(capfd):
    step = lambda most: after(BLOCK, 0.01, q=[0, 0, 0.0495, 0, 0, 0, 1], scene=wl.Scene([TABLE]), max_contacts=most)
    assert np.isfinite(step(4).v).all() and "max_contacts" not in "".join(capfd.readouterr())
    assert np.isnan(step(3).v).all()
    assert "".join(capfd.readouterr()).count("max_contacts") == 1


def test_a_scene_that_is_not_finite_gives_nan():
    table = wl.Scene([TABLE])
    poses = table.poses._replace(position=np.full((1, 3), np.nan))
    assert np.isnan(after(BALL, 0.01, scene=table, poses=poses).v).all()


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
def test_a_layer_learns_of_its_scene_and_its_actuators(framework):
    robot = from_text(
        rod('damping=".1" frictionloss=".01"', FLOOR) + '<actuator><position joint="j" kp="9"/></actuator>'
    )
    learn = ("joint_friction", "actuator_gain", "actuator_bias", "poses", "collider_sizes")
    state, inputs = at_rest(robot, [0.37]), {"control": np.array([0.5]), "with_contacts": True}
    layer = split(layers(framework).RigidBodyStep(robot, substeps=5, learn=learn), method="physical")
    params = jax.tree.map(lambda x: x + 0.001, layer.params)
    physical = {name: value for name, value in layer(params, method="physical").items() if name in learn}
    physical["poses"] = wl.Pose(physical["poses"][:, :3], physical["poses"][:, 3:])
    expected = wl.rigid_body_step(robot, state, substeps=5, **inputs, **physical)
    assert_close(layer(params, state, **inputs)[1].force, expected[1].force, 1e-6)
    gradients = jax.grad(lambda params: layer(params, state, **inputs)[0].v[0])(params)
    assert [bool(leaf.any()) for leaf in jax.tree.leaves(gradients)] == [True] * len(learn)


def step(robot=BALL, **options):
    return wl.rigid_body_step(robot, at_rest(robot), **{"dt": 0.01} | options)


HOPPER = wl.Robot.sample("hopper")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: step(dt=None), TypeError, "'dt' is needed"),
        (lambda: step(scene=TABLE), TypeError, r"wl.Scene\(\[collider\]\)"),
        (lambda: step(ground=wl.Scene([TABLE])), TypeError, "as scene="),
        (lambda: step(vertices=np.zeros((3, 3))), ValueError, "'vertices' changes the shapes of a scene"),
        (lambda: step(collider_sizes=[[-1.0, 0, 0]]), ValueError, "'collider_sizes' must not be negative"),
        (lambda: step(self_collision="yes"), TypeError, "'self_collision' must be True or False"),
        (lambda: step(max_contacts=0), ValueError, "'max_contacts' must be a Python integer"),
        (lambda: step(joint_friction=-1.0), ValueError, "'joint_friction' must be finite and not negative"),
        (lambda: step(HOPPER, actuator_gain=np.ones(3)), ValueError, "no effect without a 'control'"),
        (lambda: step(HOPPER, actuator_bias=np.ones((3, 10))), ValueError, "a row of three for each"),
        (lambda: step(HOPPER, actuator_gain=[1, np.nan, 1]), ValueError, "'actuator_gain' must be finite"),
        (lambda: wl.rigid_body_step(BALL, step(with_contacts=True), dt=0.01), TypeError, "pass on its first"),
        (lambda: wl.rollout(lambda _: step(), at_rest(BALL), length=2, has_aux=True), TypeError, "with_contacts=True"),
        (lambda: layers("equinox").RigidBodyStep(BALL, 0.01, learn="poses"), ValueError, "Give it a scene"),
        (lambda: layers("equinox").RigidBodyStep(BALL, 0.01, learn="actuator_gain"), ValueError, "has no actuator"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
