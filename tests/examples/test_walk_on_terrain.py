from pathlib import Path

import mujoco
import numpy as np
import pytest

import warplayers as wl
from examples import walk_on_terrain
from examples.walk_on_terrain import Task, main, mujoco_model, random_heights
from tests.viewer.recording import Recording

QUADRUPED = Path(walk_on_terrain.__file__).with_name("quadruped.xml")


@pytest.mark.slow
def test_the_quadruped_learns_to_cross_a_new_terrain(tmp_path):
    metrics = main(["--quick", "--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["untrained"]["distance_m"] < 0.5
    assert metrics["trained"]["distance_m"] > 4.0
    assert metrics["trained"]["falls"] < walk_on_terrain.TRIALS / 2
    assert metrics["in MuJoCo"]["distance_m"] > 3.0
    assert metrics["scan blanked"]["distance_m"] < metrics["trained"]["distance_m"]
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "points"}


def test_mujoco_gets_the_same_terrain():
    task = Task(wl.Robot.from_mjcf(QUADRUPED), random_heights(3))
    model = mujoco_model(QUADRUPED, task)
    world = mujoco.MjData(model)
    mujoco.mj_forward(model, world)
    origins = np.random.default_rng(0).uniform((1, -11, 1), (11, 11, 1), (100, 3))
    down = np.array([0.0, 0.0, -1.0])
    depths = [mujoco.mj_ray(model, world, origin, down, None, True, -1, None) for origin in origins]
    np.testing.assert_allclose(task.ground_under(origins), 1 - np.array(depths), atol=1e-5)


def test_a_robot_with_motors_in_place_of_servos_is_refused(tmp_path, capsys):
    text = QUADRUPED.read_text().replace('<position kp="80"', "<motor").replace("<position", "<motor")
    (tmp_path / "motors.xml").write_text(text)
    with pytest.raises(SystemExit):
        main(["--mjcf", str(tmp_path / "motors.xml")])
    assert "a servo on each joint" in capsys.readouterr().err
