import dataclasses
import pickle
import struct

import numpy as np
import pytest

import warplayers as wl
from tests.robot.mesh_files import obj, saved
from tests.robot.mjcf_texts import BALL, FLOOR, body, both, flags, mjcf, mjcf_text, mujoco

POSE = 'pos="0.1 -0.2 0.3" euler="5 10 40"'
# A ray could meet the side of a tilted height field, and ours have none.
LEVEL = 'pos="0.1 -0.2 0.3" euler="0 0 40"'
FAR_BALL = body(attributes='pos="0 0 99"')
ELEVATION = np.random.default_rng(0).uniform(0, 9, (4, 6))


def assert_rays_agree(scene, model, count=200):
    """Rays from above meet the scene where they meet MuJoCo's geoms, which is so for some and not for all."""
    data, down = mujoco.MjData(model), np.array([0.0, 0.0, -1.0])
    mujoco.mj_forward(model, data)
    origins = np.random.default_rng(0).uniform((-1.5, -1.5, 5), (1.5, 1.5, 5), (count, 3))
    theirs = np.array(
        [mujoco.mj_ray(model, data, start, down, None, 1, -1, np.zeros(1, np.int32)) for start in origins]
    )
    ours = wl.ray_cast(scene, np.float32(origins), np.float32(down))
    np.testing.assert_array_equal(ours.hit, theirs >= 0)
    np.testing.assert_allclose(np.asarray(ours.distance)[theirs >= 0], theirs[theirs >= 0], atol=1e-4)
    assert (theirs >= 0).sum() > 3


@pytest.mark.parametrize(
    "world",
    [
        f'<geom type="box" size="0.3 0.5 0.7" {POSE}/><geom type="capsule" size="0.2" fromto="1 1 0 -1 1 1"/>',
        f'<body {POSE}><body {POSE}><geom type="plane" size="0 0 1" {POSE}/></body></body>',
        f'<geom type="hfield" hfield="h" {LEVEL}/>',
        f'<body mocap="true" {LEVEL}><geom type="hfield" hfield="h" pos="0.2 0 0"/></body>',
    ],
)
def test_scenery_lies_where_mujocos_does(world):
    elevation = " ".join(map(str, ELEVATION.ravel()))
    asset = f'<asset><hfield name="h" nrow="4" ncol="6" size="1.2 0.8 0.3 1e-9" elevation="{elevation}"/></asset>'
    robot, model, _ = both(world + FAR_BALL, asset)
    assert_rays_agree(robot.scene, model)
    assert len(robot.colliders) == 1 and robot.unsupported == ()
    assert all(shape.mesh.is_terrain for shape in robot.scene.meshes if shape.shape == "mesh")


def terrain_file(folder, content):
    asset = '<asset><hfield file="terrain.bin" size="1.2 0.8 0.3 0.1"/></asset>'
    world = f'<geom name="hill" type="hfield" hfield="terrain"/>{FAR_BALL}'
    return saved(folder, {"scene.xml": mjcf_text(world, asset)} | ({"terrain.bin": content} if content else {}))


def test_a_height_field_from_a_file(tmp_path):
    path = terrain_file(tmp_path, struct.pack("<2i24f", 4, 6, *ELEVATION.ravel()))
    assert_rays_agree(wl.Robot.from_mjcf(path).scene, mujoco.MjModel.from_xml_path(str(path)))


@pytest.mark.parametrize("content", [None, b"not a height field"])
def test_a_height_field_that_cannot_be_read_is_named(tmp_path, content):
    robot = wl.Robot.from_mjcf(terrain_file(tmp_path, content))
    assert (robot.scene, robot.unsupported) == (None, ("scenery whose file is absent or unreadable ('hill')",))


# A cube's corners round a dent: the faces pass through the last vertex, which the hull does not have.
CORNERS = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)] + [[0.5, 0.5, 0.2]])
CUP = np.array([[0, 2, 6], [0, 6, 4], [0, 1, 3], [0, 3, 2], [4, 6, 7], [4, 7, 5], [0, 4, 5], [0, 5, 1], [2, 3, 7],
                [2, 7, 6], [1, 5, 8], [5, 7, 8], [7, 3, 8], [3, 1, 8]])  # fmt: skip


@pytest.mark.parametrize("is_inline", [False, True])
def test_a_mesh_is_its_convex_hull(tmp_path, is_inline):
    inline = f'vertex="{" ".join(map(str, CORNERS.ravel()))}" face="{" ".join(map(str, CUP.ravel()))}"'
    source = inline if is_inline else 'file="cup.obj"'
    text = mjcf_text(f'<geom type="mesh" mesh="cup" {POSE}/>{FAR_BALL}', f'<asset><mesh name="cup" {source}/></asset>')
    robot = wl.Robot.from_mjcf(saved(tmp_path, {"scene.xml": text, "cup.obj": obj(CORNERS, CUP)}))
    pickled = pickle.dumps(robot)
    (tmp_path / "cup.obj").unlink()
    _, box, _ = both(f'<frame {POSE}><geom type="box" size="0.5 0.5 0.5" pos="0.5 0.5 0.5"/></frame>{FAR_BALL}')
    assert pickle.loads(pickled) == robot
    assert_rays_agree(pickle.loads(pickled).scene, box)
    hull = robot.scene.meshes[0].mesh
    assert np.linalg.det(hull.vertices[hull.faces]).sum() / 6 == pytest.approx(1), "its faces point outwards"


def test_an_absent_mesh_is_named():
    robot = mjcf(f'{FLOOR}<geom name="rock" type="mesh" mesh="m"/>{body()}', '<asset><mesh file="m.stl"/></asset>')
    assert [shape.shape for shape in robot.scene.meshes] == ["plane"]
    assert robot.unsupported == ("scenery whose file is absent or unreadable ('rock')",)


@pytest.mark.parametrize(
    ("world", "rest"),
    [
        ("", ""),
        ('<geom size="1" contype="0" conaffinity="0"/>', ""),
        ('<geom size="1" contype="2" conaffinity="2"/>' * 2, ""),
        (f"<body>{BALL}</body>", ""),
        (FLOOR, flags("contact")),
    ],
)
def test_what_touches_nothing_or_belongs_to_a_link_is_no_scenery(world, rest):
    assert mjcf(world + body(), rest).scene is None


def test_senseless_numbers_that_mujoco_takes_still_load():
    robot = mjcf('<geom type="plane" size="1 1 1" friction="-1"/>' + body(), '<option timestep="0"/>')
    assert (robot.scene.meshes[0].friction, robot.timestep) == (0, None)


def test_scenes_differ_if_they_touch_different_things():
    floor = '<geom type="plane" size="1 1 1" {}/>'
    plain, firm = (mjcf(floor.format(attribute) + body()) for attribute in ("", 'priority="1"'))
    assert plain.scene.meshes == firm.scene.meshes and plain.scene != firm.scene
    assert plain != plain.replace(scene=firm.scene)


ROOM = FLOOR + '<geom size="1" pos="1 0 0"/>' + body()


def test_attached_scenery_moves_with_a_static_mount():
    table = mjcf('<body pos="0 0 1" euler="0 0 90"><body name="top" pos="1 0 0"/></body>' + FLOOR + body("b"))
    joined = table.attach(mjcf(ROOM), "top", "x", position=(0, 0, 0.5))
    assert [shape.shape for shape in joined.scene.meshes] == ["plane", "plane", "sphere"]
    np.testing.assert_allclose(joined.scene.poses.position, [(0, 0, 0), (0, 1, 1.5), (0, 2, 1.5)], atol=1e-12)
    assert joined.unsupported == ()


def test_robots_side_by_side_share_one_floor():
    room = mjcf(ROOM)
    pair = room.attach(room, prefix="x", position=(5, 0, 0), quaternion=(0, 0, 1, 0))
    np.testing.assert_allclose(pair.scene.poses.position, [(0, 0, 0), (1, 0, 0), (4, 0, 0)], atol=1e-12)


def test_a_bare_mesh_moves_with_its_mount():
    room = mjcf(body()).replace(scene=wl.Scene([wl.Mesh.box()]))
    (moved,) = wl.Robot.sample("arm").attach(room, position=(1, 2, 3)).scene.meshes
    assert dataclasses.replace(moved, position=(0, 0, 0)) == wl.Collider("mesh", mesh=wl.Mesh.box())
    assert moved.position == (1, 2, 3)


def test_what_an_attached_robot_cannot_bring_is_named():
    arm, other = wl.Robot.sample("arm"), mjcf(ROOM, '<option gravity="0 0 -1" timestep="0.001"/>')
    joined = arm.replace(timestep=0.01).attach(other, "tool")
    assert (joined.scene, joined.gravity, joined.timestep) == (None, None, 0.001)
    assert joined.unsupported == (
        "the gravity (0.0, 0.0, -1.0) of the attached robot 'MuJoCo Model'",
        "the scenery of 'MuJoCo Model', which is attached to the moving link 'tool'",
    )
    assert arm.attach(mjcf(body()), "tool").unsupported == ()
