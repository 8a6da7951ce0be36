"""What a saved page holds, and where."""

import io
import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import warplayers as wl
from tests.viewer.recording import box

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CUBE = np.array([[-0.2] * 3, [0.2] * 3])
UP = np.array([0.0, 0.0, 1.0])
TUMBLER = """
<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0  0.3 0 0  0 0.2 0  0 0 0.1" scale="1 2 3"/></asset>
  <worldbody>
    <geom type="plane" size="0 0 1" pos="0 0 -0.5" rgba="0 1 0 1"/>
    <geom type="box" size="0.1 0.2 0.3" pos="2 0 0" contype="0" conaffinity="0" rgba="0 0 1 1"/>
    <body name="a" pos="0 0 1">
      <freejoint/>
      <geom name="a" {geom} pos="0.1 0.2 0.3" euler="10 20 30"/>
      <body name="b" pos="0.5 0 0">
        <joint type="ball"/><geom name="b" type="box" size="0.1 0.2 0.3" pos="0 0.4 0"/>
      </body>
    </body>
  </worldbody>
</mujoco>"""


def reach_in_mujoco(model, data, name, directions):
    """How far the geom reaches along each direction: a distant wall's place, less its distance."""
    reaches = []
    for direction in directions:
        data.mocap_pos[0] = 10 * direction
        mujoco.mju_quatZ2Vec(data.mocap_quat[0], -direction)
        mujoco.mj_kinematics(model, data)
        reaches.append(10 - mujoco.mj_geomDistance(model, data, model.geom("wall").id, model.geom(name).id, 20, None))
    return reaches


@pytest.mark.parametrize(
    "geom",
    [
        'type="sphere" size="0.2"',
        'type="capsule" size="0.1 0.3"',
        'type="cylinder" size="0.1 0.3"',
        'type="ellipsoid" size="0.1 0.2 0.3"',
        'type="mesh" mesh="wedge"',
    ],
)
def test_each_shape_is_where_mujoco_has_it_in_each_frame(saved, geom):
    text = TUMBLER.format(geom=geom)
    robot = wl.Robot.from_mjcf(io.StringIO(text))
    wall = '<body mocap="true"><geom name="wall" type="plane" size="0 0 1"/></body></worldbody>'
    model = mujoco.MjModel.from_xml_string(text.replace("</worldbody>", wall))
    data, q = mujoco.MjData(model), robot.random_configuration(0, 3)
    directions = np.random.default_rng(0).normal(size=(12, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    page = saved(robot, q, 0.5)
    assert page.duration == 1.5
    for frame in range(3):
        data.qpos = robot.to_qpos(q[frame])
        for link in "ab":
            reach = (page.vertices(f"/robot/{link}", 0.5 * frame)[0] @ directions.T).max(axis=0)
            # The facets of a round shape lie inside it, by up to 2% of its radius.
            assert_allclose(reach, reach_in_mujoco(model, data, link, directions), atol=0.006)


def test_a_files_floor_and_decoration_are_drawn_unless_a_scene_replaces_them(saved):
    robot = wl.Robot.from_mjcf(io.StringIO(TUMBLER.format(geom='size="0.1"')))
    copy = pickle.loads(pickle.dumps(robot))
    for same in (robot, copy, robot.replace(name="other"), robot.replace(scene=copy.scene)):
        page = saved(same)
        (floor,) = page.nodes("/scene/plane")
        assert floor["plane_color"] == [0, 255, 0] and floor["position"] == [0, 0, -0.5]
        assert_allclose(box(page.vertices("/scene/shapes")), [[1.9, -0.2, -0.3], [2.1, 0.2, 0.3]], atol=1e-6)
    scene = wl.Scene([wl.Collider("box", (0.4, 0.4, 0.4))])
    for page in (saved(robot, scene=scene), saved(robot.replace(scene=scene))):
        assert page.nodes("/scene/plane") == []
        assert_allclose(box(page.vertices("/scene/shapes")), CUBE, atol=1e-6)


def test_visuals_come_first_then_colliders_then_a_skeleton(saved, lift):
    page = saved(lift, [1.0])
    assert_allclose(box(page.vertices("/robot/")), CUBE + UP, atol=1e-6)
    assert page.nodes("/robot/")[0]["batched_colors"].tolist() == [255, 0, 0]
    assert_allclose(box(saved(lift, [1.0], colliders=True).vertices("/robot/")), CUBE / 2 + UP, atol=1e-6)
    joint = wl.Joint("elbow", "revolute", "upper", "lower", position=(0, 0, 2))
    bare = wl.Robot([wl.Link("upper"), wl.Link("lower")], [joint])
    assert_allclose(box(saved(bare).vertices("/robot/upper")), [[0, 0, 0], [0, 0, 2]], atol=0.05)


def robot_with_a_mesh(folder):
    (folder / "robot.urdf").write_text(
        '<robot name="r"><link name="a">'
        '<visual><geometry><mesh filename="shell.obj" scale="2 2 2"/></geometry></visual>'
        '<collision><geometry><box size="0.4 0.4 0.4"/></geometry></collision></link></robot>'
    )
    return wl.Robot.from_urdf(folder / "robot.urdf")


def test_a_mesh_file_is_scaled_and_keeps_its_materials(saved, tmp_path):
    (tmp_path / "shell.mtl").write_text("newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    (tmp_path / "shell.obj").write_text(
        "mtllib shell.mtl\nv 0 0 0\nv 1 0 0\nv 0 2 0\nv 0 0 3\nusemtl red\nf 1 2 3\nusemtl blue\nf 1 2 4\n"
    )
    page = saved(robot_with_a_mesh(tmp_path))
    assert_allclose(box(page.vertices("/robot/")), [[0, 0, 0], [2, 4, 6]])
    assert sorted(node["batched_colors"].tolist() for node in page.nodes("/robot/")) == [[0, 0, 255], [255, 0, 0]]


@pytest.mark.parametrize(("content", "cause"), [(None, "was not found"), ("f 1 2 3", "cannot be read")])
def test_a_missing_or_broken_mesh_gives_one_warning_and_its_collider(saved, tmp_path, content, cause):
    if content:
        (tmp_path / "shell.obj").write_text(content)
    with pytest.warns(UserWarning, match=f"view: A mesh cannot be shown.*'shell.obj' {cause}") as warnings:
        page = saved(robot_with_a_mesh(tmp_path))
    assert [warning.filename for warning in warnings if "conftest" in warning.filename] and len(warnings) == 1
    assert_allclose(box(page.vertices("/robot/")), CUBE, atol=1e-6)


def test_a_missing_mesh_of_an_mjcf_files_world_is_named(saved):
    asset = '<asset><mesh name="room" file="room.stl"/></asset>'
    world = '<geom type="mesh" mesh="room" contype="0" conaffinity="0"/><body><freejoint/><geom size="1"/></body>'
    robot = wl.Robot.from_mjcf(io.StringIO(f"<mujoco>{asset}<worldbody>{world}</worldbody></mujoco>"))
    with pytest.warns(UserWarning, match="room.stl"):
        saved(robot)


def test_the_examples_of_a_batch_stand_apart_with_their_own_scenery_and_targets(saved, lift):
    heights, table = np.array([0.5, 1.0, 1.5]), wl.Collider("box", (1, 1, 0.1))
    page = saved(lift, heights[:, None, None], scene=table, targets=heights[:, None, None, None] * UP)
    cubes, tables, targets = (
        np.array([box(copy).mean(axis=0) for copy in page.vertices(prefix)])
        for prefix in ("/robot/", "/scene/", "/targets/")
    )
    assert_allclose(cubes - tables, heights[:, None] * UP, atol=1e-6)
    assert_allclose(targets, cubes, atol=1e-6)
    assert min(np.abs(tables[a] - tables[b]).max() for a, b in ((0, 1), (0, 2), (1, 2))) > 1
    together = saved(lift, heights[:, None, None], spacing=0).vertices("/robot/")
    assert_allclose(together.mean(axis=1), heights[:, None] * UP, atol=1e-6)


SLOPE = wl.Collider("plane", quaternion=(0.2, 0, 0, 1))


@pytest.mark.parametrize("ground", [wl.Mesh.terrain(np.eye(3)), SLOPE], ids=["terrain", "slope"])
def test_a_batch_shares_uneven_ground(saved, lift, ground):
    page = saved(lift, np.ones((3, 1, 1)), scene=ground)
    assert len(page.nodes("/scene/")) == 1
    assert_allclose(box(page.vertices("/robot/")), CUBE + UP, atol=1e-6)


def test_examples_that_are_moved_apart_take_their_slopes_along(saved, lift):
    page = saved(lift, np.ones((2, 1, 1)), scene=SLOPE, spacing=3)
    slopes = [node["position"] for node in page.nodes("/scene/")]
    assert_allclose(page.vertices("/robot/").mean(axis=1) - slopes, [UP, UP], atol=1e-6)
    assert np.linalg.norm(np.subtract(*slopes)) == 3


def test_poses_replace_those_of_the_scenes_shapes(saved):
    scene = wl.Scene([wl.Collider("box", (0.4, 0.4, 0.4), position=(5, 5, 5)), wl.Collider("plane")])
    position = np.array([[UP, -UP], [2 * UP, -2 * UP]])
    page = saved(dt=1, scene=scene, poses=wl.Pose(position, scene.poses.quaternion))
    for time in (0, 1):
        assert_allclose(box(page.vertices("/scene/shape", time)), CUBE + position[time, 0], atol=1e-6)
        assert page.nodes("/scene/plane", time)[0]["position"] == position[time, 1].tolist()


def test_an_arrow_lies_on_its_forces_line_and_grows_with_it(saved, lift):
    force = np.array([[0 * UP, 10 * UP], [0 * UP, 20 * UP]])
    corner = np.array([0.15, -0.1, -0.2])
    page = saved(lift, [1.0], 1, forces=wl.Contacts(force, np.cross(corner, force), np.zeros((2, 1))))
    weak, strong = (box(page.vertices("/forces/", time)) for time in (0, 1))
    assert_allclose([*weak.mean(axis=0)[:2], weak[0, 2]], corner + UP, atol=1e-6)
    assert np.ptp(strong[:, 2]) == pytest.approx(2 * np.ptp(weak[:, 2]), rel=1e-5)
    downwards = box(saved(lift, [1.0], forces=-force[0]).vertices("/forces/"))
    assert downwards[1, 2] == pytest.approx(1) and downwards[0, 2] < 0.9


@pytest.mark.slow
def test_a_lidars_misses_are_left_out_of_each_frame(saved, lift):
    floor, lidar, heights = wl.Scene([wl.Collider("plane")]), wl.Lidar([-np.pi / 4, 0.3], 8), jnp.array([1.0, 2.0, 3.0])
    hits = jax.vmap(lambda height: lidar.cast(floor, wl.Pose(height * UP, jnp.eye(4)[3])))(heights)
    rays = jax.tree.map(lambda field: field.reshape(3, 16, *field.shape[3:]), hits)
    for page in (saved(dt=1, points=hits), saved(lift, np.ones((3, 1)), 1, points=rays)):
        for time, height in enumerate(heights):
            points = page.nodes("/points/", time)[0]["points"].reshape(-1, 3)
            assert_allclose(np.linalg.norm(points, axis=1), [height] * 8, rtol=1e-5)


def test_cloth_and_ropes_follow_their_positions(saved):
    cloth = wl.ParticleSystem.cloth(3, 4, spheres=[(0, 0, -1, 0.2)])
    x = np.stack([cloth.positions, cloth.positions + UP])
    page = saved(dt=1, cloth=(cloth, x))
    (sheet,) = page.nodes("/cloth/", 1)
    assert_allclose(sheet["vertices"].reshape(-1, 3)[sheet["faces"]], x[1][cloth.faces.ravel()], atol=1e-6)
    assert_allclose(box(page.vertices("/scene/")), CUBE - UP, atol=1e-6)
    rope = wl.ParticleSystem.rope((0, 0, 0), (1, 0, 0), 3)
    (lines,) = saved(cloth=(rope, rope.initial_state())).nodes("/cloth/")
    assert_allclose(lines["points"].reshape(-1, 2, 3), rope.positions[rope.springs])


def test_the_camera_follows_a_robot_that_travels_far(saved, lift):
    q = np.linspace([0.0], [50.0], 101)
    assert_allclose(saved(lift, q, 0.1).nodes("", 10)[0]["position"], -50 * UP / 2, atol=1e-3)
    assert not any(saved(lift, q, 0.1, follow=False).nodes("", 10)[0]["position"])


@pytest.mark.parametrize("side", [1, -1])
def test_the_camera_does_not_start_behind_a_wall(saved, lift, side):
    table, wall = wl.Collider("box", (3, 3, 0.1)), wl.Collider("box", (0.1, 2, 2), position=(side, 0, 1))
    assert side * saved(lift, [0.5], scene=wl.Scene([table, wall])).camera[0] < 0


def test_a_long_rollout_is_thinned_but_keeps_its_time_and_its_end(saved, lift):
    q = np.linspace([0.0], [1.0], 20_000)
    page = saved(lift, wl.Rollout(None, wl.RigidBodyState(q, 0 * q)), 0.001)
    assert page.duration == pytest.approx(20) and 60 <= len(page.times) / 20 < 70
    assert_allclose(box(page.vertices("/robot/", 20)), CUBE + UP, atol=1e-6)


@pytest.mark.parametrize("name", ["panda", "go1_rough"])
def test_a_real_scene_has_its_links_where_mujoco_has_them(saved, shared, name):
    path = shared / "scenes" / name / "scene.xml"
    robot, model = wl.Robot.from_mjcf(path), mujoco.MjModel.from_xml_path(str(path))
    data, page = mujoco.MjData(model), saved(robot)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    nodes = page.nodes("/robot/")
    assert len(nodes) >= 11 and page.nodes("/scene/")
    for node in nodes:
        body = data.body(node["name"].removeprefix("/world/robot/").rpartition(" ")[0])
        assert_allclose(node["batched_positions"], body.xpos, atol=1e-5)
        assert abs(node["batched_wxyzs"] @ body.xquat) == pytest.approx(1, abs=1e-5)
