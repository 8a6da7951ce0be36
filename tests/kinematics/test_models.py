"""Real robots and awkward files, against poses from Pinocchio and MuJoCo."""

import json

import numpy as np
import pytest

import warplayers as wl


def check_poses(robot, cases):
    for case in cases:
        expected = case["links"] | case.get("sites", {})
        poses = wl.forward_kinematics(robot, robot.configuration(case["q"]), list(expected))
        assert poses.position.dtype == np.float32
        for field in ("position", "rotation"):
            wanted = [pose[field] for pose in expected.values()]
            np.testing.assert_allclose(getattr(poses, field), wanted, rtol=0, atol=2e-5, err_msg=robot.name)


@pytest.mark.parametrize(
    ("suffix", "read", "count"), [("urdf", wl.Robot.from_urdf, 17), ("xml", wl.Robot.from_mjcf, 7)]
)
def test_real_robots(shared, suffix, read, count):
    paths = sorted((shared / "robots").glob(f"*.{suffix}"))
    assert len(paths) >= count
    for path in paths:
        check_poses(read(path), json.loads((path.parent / "expected" / f"{path.stem}.json").read_text())["cases"])


def test_quirks(shared):
    paths = sorted((shared / "urdf-quirks").glob("*.urdf"))
    assert len(paths) >= 18
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        if "cases" in expected:
            check_poses(wl.Robot.from_urdf(path), expected["cases"])
            continue
        with pytest.raises(ValueError, match=path.name) as error:
            wl.Robot.from_urdf(path)
        assert all(word in str(error.value) for word in expected["must_mention"])
