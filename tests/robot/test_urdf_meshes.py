"""A URDF's meshes and visuals: where they are found, what they hold, and when they are read."""

import copy
import dataclasses
import io
import os
import pickle
import re
import shutil
import sys

import jax
import numpy as np
import pytest

import warplayers as wl
from tests.example_robots import example_share
from tests.robot.mesh_files import FACES, VERTICES, obj, saved, stl
from tests.robot.oracles import assert_shape_matches_pinocchio, pinocchio_shapes, placed, volume
from tests.robot.twin import joint_xml, urdf, urdf_text
from warplayers.robot import Visual

# pycollada sets the shapes of arrays, which NumPy 2.5 deprecates.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Setting the shape on a NumPy array:DeprecationWarning")

INERTIAL = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'
BALL = '<geometry><sphere radius="1"/></geometry>'


def with_meshes(*names, scale="1 1 1"):
    """A robot whose link "b" has each mesh as a collider and as a visual."""
    geometries = [f'<geometry><mesh filename="{name}" scale="{scale}"/></geometry>' for name in names]
    shapes = "".join(f"<collision>{geometry}</collision><visual>{geometry}</visual>" for geometry in geometries)
    return urdf_text(f'<link name="b">{INERTIAL}{shapes}</link>', joint_xml(), links="a")


def with_visuals(*visuals, rest=""):
    link = "".join(f"<visual>{visual}</visual>" for visual in visuals)
    return urdf(f'<link name="a">{link}</link>', rest, links=()).links[0].visuals


def collider_of(robot):
    return robot.links[1].colliders[0]


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, {"arm/robot.urdf": with_meshes("part.obj"), "arm/part.obj": obj()})


@pytest.fixture
def reads(monkeypatch):
    """The mesh files that have been read."""
    paths, load = [], wl.Mesh.load
    monkeypatch.setattr(wl.Mesh, "load", lambda path: paths.append(path) or load(path))
    return paths


@pytest.mark.parametrize(
    ("name", "place", "package_dirs"),
    [
        ("part.obj", "ws/arm/urdf/part.obj", []),
        ("../meshes/part.obj", "ws/arm/meshes/part.obj", []),
        (r"..\meshes\part.obj", "ws/arm/meshes/part.obj", []),
        ("meshes/part.obj", "ws/arm/meshes/part.obj", []),
        ("meshes/part.obj", "share/meshes/part.obj", ["share"]),
        ("{root}/a b/part.obj", "a b/part.obj", []),
        ("file://{root}/a%20b/part.obj", "a b/part.obj", []),
        ("file://localhost{root}/a b/part.obj", "a b/part.obj", []),
        ("file://../meshes/part.obj", "ws/arm/meshes/part.obj", []),
        ("file:{root}/a%20b/part.obj", "a b/part.obj", []),
        ("package://part.obj", "ws/arm/urdf/part.obj", []),
        ("package:///a%20b.obj", "share/a b.obj", ["share"]),
        ("package://arm/meshes/part.obj", "ws/arm/meshes/part.obj", []),
        ("package:///arm/meshes/a%20b.obj", "ws/arm/meshes/a b.obj", []),
        ("model://arm/meshes/part.obj", "ws/arm/meshes/part.obj", []),
        ("package://meshes/part.obj", "ws/arm/urdf/meshes/part.obj", []),
        ("package://hand/part.obj", "ws/hand/part.obj", []),
        ("package://hand/part.obj", "share/hand/part.obj", ["share"]),
        ("package://hand/part.obj", "share/hand/part.obj", ["ws", "share/hand"]),
        ("package://renamed/meshes/part.obj", "ws/arm/meshes/part.obj", []),
    ],
)
def test_where_a_mesh_is_found(tmp_path, monkeypatch, name, place, package_dirs):
    saved(tmp_path, {"ws/arm/urdf/robot.urdf": with_meshes(name.format(root=tmp_path)), place: obj()})
    monkeypatch.chdir(tmp_path)
    robot = wl.Robot.from_urdf("ws/arm/urdf/robot.urdf", package_dirs=package_dirs)
    monkeypatch.chdir("ws")
    assert collider_of(robot).mesh == robot.links[1].visuals[0].mesh == wl.Mesh(VERTICES, FACES)


def test_package_dirs_come_first(tmp_path):
    files = {"arm/a.urdf": with_meshes("package://arm/a.obj"), "arm/a.obj": obj(), "new/arm/a.obj": obj(2 * VERTICES)}
    robot = wl.Robot.from_urdf(saved(tmp_path, files), package_dirs=tmp_path / "new")
    np.testing.assert_array_equal(collider_of(robot).mesh.vertices, 2 * VERTICES)


def test_one_packages_mesh_does_not_pass_for_anothers(tmp_path):
    text = with_meshes("package://arm/base.obj", "package://hand/base.obj")
    files = {"main/a.urdf": text, "main/base.obj": obj(), "main/package.xml": "<package><name>arm</name></package>"}
    arm, hand = wl.Robot.from_urdf(saved(tmp_path, files)).links[1].colliders
    assert (arm.mesh, hand._missing_file) == (wl.Mesh(VERTICES, FACES), "package://hand/base.obj")


def test_a_linked_or_open_file_finds_its_meshes(path, tmp_path, monkeypatch):
    (tmp_path / "link.urdf").symlink_to(path)
    expected = wl.Robot.from_urdf(path)
    with path.open() as file:
        assert wl.Robot.from_urdf(file) == wl.Robot.from_urdf(tmp_path / "link.urdf") == expected
    monkeypatch.chdir(path.parent)
    assert wl.Robot.from_urdf(io.StringIO(path.read_text())) == expected


def test_bad_package_dirs(path):
    with pytest.raises(TypeError, match="'package_dirs' must be a folder or a sequence"):
        wl.Robot.from_urdf(path, package_dirs={"arm": "folder"})
    with pytest.warns(UserWarning, match="'package_dirs' holds '.*typo', which is not a folder"):
        wl.Robot.from_urdf(path, package_dirs=[path.parent / "typo"])


@pytest.mark.parametrize("scale", ["2", "1 2 3", "1 -2 3", "-1 -1 0.5", "-1 -1 -1"])
def test_a_scaled_mesh_still_faces_outwards(tmp_path, scale):
    path = saved(tmp_path, {"robot.urdf": with_meshes("part.obj", scale=scale), "part.obj": obj()})
    collider, factors = collider_of(wl.Robot.from_urdf(path)), np.broadcast_to(np.array(scale.split(), float), 3)
    np.testing.assert_array_equal(collider.mesh.vertices, VERTICES * factors)
    assert volume(placed(collider)) == pytest.approx(abs(volume(VERTICES[FACES]) * factors.prod()))


def test_colours():
    materials = [
        '<material name="red"/>',
        '<material name="red"><color rgba="0 0 1 0.5"/></material>',
        '<material name="later"/>',
        '<material name="later"><color rgba="0 1 0"/></material>',
        '<material name=""><color rgba="1 1 0 1"/></material>',
        *('<material name=""/>', '<material name="unknown"/>', ""),
    ]
    red = '<material name="red"><color rgba="1 0 0 1"/></material>'
    assert [visual.color for visual in with_visuals(*(BALL + material for material in materials), rest=red)] == [
        *((1, 0, 0, 1), (0, 0, 1, 0.5), (0, 1, 0, 1), (0, 1, 0, 1), (1, 1, 0, 1), None, None, None)
    ]


def test_a_visual_with_no_colour_takes_its_files_main_one(tmp_path):
    faces = "usemtl small\nf 1 3 2\nusemtl large\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    files = {
        "robot.urdf": with_meshes("part.obj"),
        "part.obj": b"mtllib part.mtl\n" + obj(faces=()) + faces.encode(),
        "part.mtl": "newmtl small\nKd 1 0 0\nnewmtl large\nKd 0 0 1\n",
    }
    (visual,) = wl.Robot.from_urdf(saved(tmp_path, files)).links[1].visuals
    pickled = pickle.dumps(visual)
    shutil.rmtree(tmp_path)
    assert visual.color == pickle.loads(pickled).color == (0, 0, 1, 1)
    assert dataclasses.replace(visual, color=(0, 1, 0)).color == (0, 1, 0, 1)


def test_an_edit_to_a_shared_material_file_is_seen(tmp_path):
    files = {"robot.urdf": with_meshes("part.obj"), "part.obj": b"mtllib material.mtl\nusemtl a\n" + obj()}
    path = saved(tmp_path, files | {"material.mtl": "newmtl a\nKd 1 0 0"})
    (before,) = wl.Robot.from_urdf(path).links[1].visuals
    assert before.color == (1, 0, 0, 1)
    saved(tmp_path, {"material.mtl": "newmtl a\nKd 0 0 1"})
    assert wl.Robot.from_urdf(path).links[1].visuals[0].color == (0, 0, 1, 1)


def test_a_fault_in_a_links_looks_is_only_a_warning():
    with pytest.warns(UserWarning, match="(?s)colour is left out.*255.*visual of 'a' is left out.*<box size"):
        visuals = with_visuals(
            '<geometry><box size="1"/></geometry>', f'{BALL}<material><color rgba="255 0 0 1"/></material>'
        )
    assert visuals == (Visual("sphere", 1),)


def test_no_mesh_is_read_until_it_is_used(tmp_path, reads, monkeypatch):
    monkeypatch.setitem(sys.modules, "collada", None)
    path = saved(tmp_path, {"robot.urdf": with_meshes("part.dae"), "part.dae": "<COLLADA/>"})
    robot = wl.Robot.from_urdf(path)
    link = robot.links[1]
    assert robot == wl.Robot.from_urdf(path) == robot.replace(links=copy.deepcopy(robot.links))
    assert len({link, dataclasses.replace(link)}) == 1 and "part.dae" in repr(link)
    assert [dataclasses.replace(shape) for shape in (*link.colliders, *link.visuals)] == [
        *link.colliders,
        *link.visuals,
    ]
    jax.eval_shape(jax.jit(lambda robot, q: wl.forward_kinematics(robot, q)), robot, robot.neutral)
    assert robot.attach(robot, "b", "second_").lock_joints("j").nq == 1
    assert reads == []
    with pytest.raises(ImportError, match=re.escape("warplayers[mesh]")):
        _ = collider_of(robot).mesh
    assert pickle.loads(pickle.dumps(robot)) == robot


def test_a_collider_is_rebuilt_from_its_fields_unread(path, reads):
    collider = collider_of(wl.Robot.from_urdf(path))
    rebuilt = wl.Collider(**dataclasses.asdict(collider))
    assert rebuilt == collider and not reads
    assert rebuilt.mesh == wl.Mesh(VERTICES, FACES)


def test_a_file_is_read_once(tmp_path, reads):
    files = {
        "a.urdf": with_meshes("p.stl", "./p.stl"),
        "b.urdf": with_meshes("p.stl", "p.stl", scale="2"),
        "p.stl": stl(),
    }
    saved(tmp_path, files)
    links = [wl.Robot.from_urdf(tmp_path / name).links[1] for name in ("a.urdf", "b.urdf")]
    meshes = [shape.mesh for link in links for shape in (*link.colliders, *link.visuals)]
    assert len(reads) == 1 and len(set(map(id, meshes))) == 2


def test_robots_with_different_meshes_share_no_trace(path):
    reach = jax.jit(lambda robot: collider_of(robot).mesh.vertices.max())
    part, robots = path.with_name("part.obj"), []
    for height in (3.0, 4.0, 5.0):
        # Neither the size nor the time of the last write gives these edits away.
        part.write_bytes(obj(np.where(VERTICES == 3, height, VERTICES)))
        os.utime(part, (0, 0))
        robots.append(wl.Robot.from_urdf(path))
        assert reach(robots[-1]) == height
    path.write_text(with_meshes("part.obj", scale="2"))
    assert reach(wl.Robot.from_urdf(path)) == 10
    assert [collider_of(robot).mesh.vertices.max() for robot in robots] == [3, 4, 5]
    built = [wl.Robot([wl.Link("a", visuals=[Visual("mesh", mesh=wl.Mesh.box(size))])]) for size in (1, 1, 2)]
    assert built[0] == built[1] != built[2]


def test_an_edit_before_the_first_use_is_reported(path):
    robot = wl.Robot.from_urdf(path)
    path.with_name("part.obj").write_bytes(obj(10 * VERTICES))
    with pytest.warns(UserWarning, match="part.obj' has changed since its robot was loaded"):
        np.testing.assert_array_equal(collider_of(robot).mesh.vertices, 10 * VERTICES)


def test_a_pickle_holds_the_triangles(path):
    path.write_text(with_meshes("part.obj", scale="1 2 3"))
    robot = wl.Robot.from_urdf(path)
    pickled = pickle.dumps(robot)
    shutil.rmtree(path.parent)
    opened = pickle.loads(pickled)
    assert opened == robot and hash(opened) == hash(robot) and opened.links == robot.links
    assert collider_of(opened).mesh == opened.links[1].visuals[0].mesh == wl.Mesh(VERTICES * (1, 2, 3), FACES)
    assert opened.links[1].visuals[0].color is None


@pytest.mark.parametrize(
    ("name", "scale", "error", "message"),
    [
        (
            "package://hand/a.stl",
            "1",
            FileNotFoundError,
            "'hand/a.stl' was looked for in '{root}/share', in '{root}' and",
        ),
        ("a.stl", "1", FileNotFoundError, "looked for in '{root}', '{root}/share'"),
        ("share", "1", FileNotFoundError, "not found"),
        ("file://{root}/a.stl", "1", FileNotFoundError, "not found at '{root}/a.stl'"),
        ("https://meshes.invalid/a.stl", "1", FileNotFoundError, "is a URL, and nothing is fetched"),
        ("share/damaged.stl", "1", ValueError, "cannot be read(?s:.*){root}/share/damaged.stl"),
        ("share/damaged.stl", "1,5", ValueError, "line 3.*<mesh scale='1,5'>"),
        ("$(find arm)/a.stl", "1", ValueError, "Run xacro"),
    ],
)
def test_a_bad_mesh_stops_only_what_needs_it(tmp_path, name, scale, error, message):
    name = name.format(root=tmp_path)
    path = saved(tmp_path, {"robot.urdf": with_meshes(name, scale=scale), "share/damaged.stl": "?"})
    robot = pickle.loads(pickle.dumps(wl.Robot.from_urdf(path, package_dirs=[tmp_path / "share"])))
    for shape in (collider_of(robot), robot.links[1].visuals[0]):
        with pytest.raises(
            error, match=f"^distance: the mesh '{re.escape(name)}' .*{message.format(root=tmp_path)}"
        ) as e:
            dataclasses.replace(shape, position=(1, 2, 3))._required_mesh("distance")
        assert error is ValueError or "package_dirs=" in str(e.value)
        with pytest.warns(UserWarning, match=f"mesh is None: the mesh '{re.escape(name)}'") as caught:
            assert shape.mesh is None and shape.mesh is None
        assert [warning.filename for warning in caught] == [__file__]


def test_a_mesh_that_goes_missing_is_named(path):
    robot = wl.Robot.from_urdf(path)
    path.with_name("part.obj").unlink()
    with pytest.raises(FileNotFoundError, match="'part.obj' was at '.*arm/part.obj'.*is gone"):
        collider_of(robot)._required_mesh("distance")


def test_a_file_that_goes_after_its_first_use_keeps_its_mesh(path):
    (visual,) = wl.Robot.from_urdf(path).links[1].visuals
    mesh = visual.mesh
    path.with_name("part.obj").unlink()
    with pytest.warns(UserWarning, match="colours of the mesh 'part.obj' cannot be read"):
        assert (visual.mesh, visual.color) == (mesh, None)


def test_the_step_warns_once_of_a_missing_mesh(tmp_path):
    robot = wl.Robot.from_urdf(saved(tmp_path, {"robot.urdf": with_meshes("absent.stl")}))
    state = wl.RigidBodyState(robot.neutral, robot.neutral)
    with pytest.warns(UserWarning, match=r"meshes whose files were not found \('absent.stl'\)") as caught:
        for _ in range(2):
            jax.eval_shape(lambda: wl.rigid_body_step(robot, state, dt=0.01, ground=True))
    assert len(caught) == 1


def test_the_step_refuses_a_plane_on_a_link_that_moves():
    link = wl.Link("b", mass=1.0, inertia=(1, 1, 1), colliders=[wl.Collider("plane")])
    robot = wl.Robot([link], [wl.Joint("hinge", "continuous", None, "b")])
    with pytest.raises(ValueError, match=r"(?s)a plane on a link that moves.*Replace it with a box"):
        wl.rigid_body_step(robot, wl.RigidBodyState(robot.neutral, robot.neutral), dt=0.01, ground=True)


@pytest.fixture(scope="module")
def examples():
    return example_share()


@pytest.mark.slow
def test_every_example_robot_finds_its_meshes_with_no_warning(examples):
    # These have no links, mimic a joint that they lack, and name files in /usr.
    broken = ("ur3.urdf", "alex_psyonic_hands.urdf", "romeo_laas_small.urdf")
    paths = [path for path in (examples / "example-robot-data").rglob("*.urdf") if path.name not in broken]
    links = [link for path in paths for link in wl.Robot.from_urdf(path).links]
    shapes = [shape for link in links for shape in (*link.colliders, *link.visuals) if shape.shape == "mesh"]
    assert len(shapes) > 2000 and {shape._missing_file for shape in shapes} == {None}


# Pinocchio garbles the faces of files that have several parts, so these have none such.
@pytest.mark.parametrize("name", ["double_pendulum.urdf", "finger_edu.urdf", "hyq_no_sensors.urdf"])
def test_example_robots_match_pinocchio(examples, name):
    pytest.importorskip("collada")
    (path,) = (examples / "example-robot-data").rglob(name)
    compared = list(pinocchio_shapes(wl.Robot.from_urdf(path), path, [examples]))
    assert len(compared) > 5
    for arguments in compared:
        assert_shape_matches_pinocchio(*arguments)
