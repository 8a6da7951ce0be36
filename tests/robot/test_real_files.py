"""The robots and the quirks of the shared test data."""

import json

import numpy as np
import pytest

import warplayers as wl
from tests.robot.oracles import assert_matches_mujoco, assert_matches_pinocchio
from tests.robot.twin import poses

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")

URDF = [
    *("allegro_right", "anymal_c", "baxter", "bullet_humanoid", "cartpole", "g1_29dof", "g1_inspire_hands", "go2"),
    *("kinova_gen3_2f85", "kinova_jaco", "kuka_iiwa", "leap_right", "panda", "pr2", "robotiq_85", "ur10e", "ur5"),
]
MJCF = ["ant", "cassie", "half_cheetah", "hopper", "humanoid", "shadow_right", "xarm7_gripper"]
VALID_QUIRKS = [
    *("axis_not_unit", "axis_origin_missing", "bom_encoding", "continuous_no_limit", "extras_ignored"),
    *("fixed_links_kept", "floating_joint", "joint_order", "mimic_chain", "mimic_scale_offset", "odd_numbers"),
    *("planar_joint", "zero_rotation"),
]
INVALID_QUIRKS = ["duplicate_link", "mimic_unknown", "two_roots", "xacro_macro_only", "xacro_unexpanded"]


def assert_expected_poses(robot, path):
    expected = json.loads(path.read_text())
    assert robot.joint_names == tuple(expected["joint_names"])
    assert robot.link_names == tuple(expected["link_names"])
    for case in expected["cases"]:
        actual, frames = poses(robot, robot.configuration(case["q"])), case["links"] | case.get("sites", {})
        assert actual.keys() == frames.keys()
        for name, pose in frames.items():
            wanted = np.column_stack([pose["rotation"], pose["position"]])
            np.testing.assert_allclose(actual[name][:3], wanted, rtol=0, atol=1e-8, err_msg=name)


def test_no_file_is_left_out(shared):
    assert {path.stem for path in (shared / "robots/expected").glob("*.json")} == {*URDF, *MJCF}
    assert {path.stem for path in (shared / "urdf-quirks").glob("*.urdf")} == {*VALID_QUIRKS, *INVALID_QUIRKS}


@pytest.mark.parametrize("name", URDF)
def test_urdf_poses(shared, name):
    assert_expected_poses(wl.Robot.from_urdf(shared / f"robots/{name}.urdf"), shared / f"robots/expected/{name}.json")


@pytest.mark.parametrize("name", MJCF)
def test_mjcf_poses(shared, name):
    pytest.importorskip("mujoco")
    assert_expected_poses(wl.Robot.from_mjcf(shared / f"robots/{name}.xml"), shared / f"robots/expected/{name}.json")


@pytest.mark.parametrize("name", VALID_QUIRKS)
def test_quirk_poses(shared, name):
    path = shared / f"urdf-quirks/{name}.urdf"
    assert_expected_poses(wl.Robot.from_urdf(path), path.with_suffix(".json"))


@pytest.mark.parametrize("name", INVALID_QUIRKS)
@pytest.mark.parametrize("floating_base", [False, True])
def test_quirk_errors(shared, name, floating_base):
    path = shared / f"urdf-quirks/{name}.urdf"
    with pytest.raises(ValueError) as error:
        wl.Robot.from_urdf(path, floating_base)
    before, file, cause = str(error.value).partition(str(path))
    assert (before, file) == ("", str(path))
    for word in json.loads(path.with_suffix(".json").read_text())["must_mention"]:
        assert word in cause


# Pinocchio does not read spherical joints from URDF.
@pytest.mark.parametrize("name", [name for name in URDF if name != "bullet_humanoid"])
def test_urdf_matches_pinocchio(shared, name):
    path = shared / f"robots/{name}.urdf"
    assert_matches_pinocchio(wl.Robot.from_urdf(path, floating_base=True), path)


@pytest.mark.parametrize("name", MJCF)
def test_mjcf_matches_mujoco(shared, name):
    mujoco = pytest.importorskip("mujoco")
    path = shared / f"robots/{name}.xml"
    spec = mujoco.MjSpec.from_file(str(path))
    if spec.meshes:
        # The files that use meshes state their inertias, and the meshes are absent.
        for element in (*spec.geoms, *spec.meshes, *spec.materials, *spec.textures):
            spec.delete(element)
    assert_matches_mujoco(wl.Robot.from_mjcf(path), spec.compile())


def test_real_scenes_leave_out_only_fluid_forces(shared):
    pytest.importorskip("mujoco")
    robots = {path.parent.name: wl.Robot.from_mjcf(path) for path in shared.glob("scenes/*/scene.xml")}
    assert len(robots) == 9 and all(len(robot.scene) == 1 for robot in robots.values())
    left_out = {name: robot.unsupported for name, robot in robots.items() if robot.unsupported}
    assert left_out == {"robotiq_2f85": ("fluid forces",), "skydio_x2": ("fluid forces",)}
