import numpy as np
import pytest

from examples.retarget import PARTS, RATE, ROUTINE, main, person
from tests.viewer.recording import Recording


def check(metrics):
    assert metrics["converged"] == 1 and metrics["planted_mm"] < 1 and metrics["step_rad"] < 0.35
    # The proportions differ, so the keypoints are followed but cannot be reached.
    assert 20 < metrics["mean_mm"] < 60


@pytest.mark.slow
def test_the_humanoid_follows_the_person_with_its_feet_planted(tmp_path):
    check(main(["--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")]))
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "targets"}


@pytest.mark.slow
def test_the_g1_does_too(shared, tmp_path):
    links = ["hip={side}_hip_roll_link", "knee={side}_knee_link", "foot={side}_ankle_roll_link"]
    links += ["shoulder={side}_shoulder_roll_link", "elbow={side}_elbow_link", "hand={side}_wrist_yaw_link"]
    urdf = shared / "robots" / "g1_29dof.urdf"
    check(main(["--urdf", str(urdf), "--links", *links, "--output", str(tmp_path / "picture.png")]))


def test_the_person_walks_on_feet_that_do_not_slide():
    motion = person(round(2.5 * ROUTINE * RATE), pelvis_height=0.95)
    steps = np.linalg.norm(np.diff(motion.position, axis=0), axis=-1)
    assert steps[motion.planted[1:] & motion.planted[:-1]].max() < 1e-9
    assert set(motion.planted.sum(axis=1)) == {1, 2}
    assert steps.max() < 0.15 and steps[:, PARTS == "foot"].sum(axis=0).min() > 10


@pytest.mark.parametrize(("entry", "message"), [("tail=chest", "PART=LINK"), ("hand={side}_paw", "left_paw")])
def test_a_wrong_mapping_is_named(entry, message, capsys):
    with pytest.raises(SystemExit):
        main(["--links", entry])
    assert message in capsys.readouterr().err.splitlines()[-1]
