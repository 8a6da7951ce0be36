import dataclasses
import io

import numpy as np
import pytest

import warplayers as wl
from examples.trajectory import CLEAR, ROUNDS, main, plan
from tests.viewer.recording import Recording

# A ball of radius 0.1 that slides in the square from -1 to 1.
SLIDER = """
<robot name="slider">
  <link name="base"/>
  <link name="carriage"/>
  <link name="ball"><collision><geometry><sphere radius="0.1"/></geometry></collision></link>
  <joint name="x" type="prismatic">
    <parent link="base"/><child link="carriage"/><axis xyz="1 0 0"/><limit lower="-1" upper="1"/>
  </joint>
  <joint name="y" type="prismatic">
    <parent link="carriage"/><child link="ball"/><axis xyz="0 1 0"/><limit lower="-1" upper="1"/>
  </joint>
</robot>
"""
START, GOAL = np.array([-0.8, 0.6]), np.array([0.8, 0.6])


def plan_past_a_wall(lowest):
    """The wall is thin, and runs along y from `lowest` to the upper limit."""
    wall = wl.Collider("box", (0.01, 1 - lowest, 1), position=(0, (1 + lowest) / 2, 0))
    return plan(wl.Robot.from_urdf(io.StringIO(SLIDER)), wl.Scene([wall]).arrays(), START, GOAL)


@pytest.mark.slow
def test_the_sample_arm_changes_compartments(tmp_path):
    metrics = main(["--output", str(tmp_path / "picture.png"), "--view", str(tmp_path / "view.html")])
    assert metrics["straight_mm"] < -10 and metrics["clearance_mm"] >= 1
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert Recording(tmp_path / "view.html").groups == {"robot", "scene", "points"}


@pytest.mark.slow
def test_a_path_is_smooth_and_goes_the_long_way_where_a_limit_bars_the_short_one():
    path, clearance, _ = plan_past_a_wall(lowest=0.0)
    np.testing.assert_allclose(path[[0, -1]], [START, GOAL], atol=1e-6)
    assert np.abs(path).max() <= 1 + 1e-6

    beyond = np.maximum(np.abs(path - (0, 0.5)) - (0.005, 0.5), 0)
    assert clearance == pytest.approx(np.linalg.norm(beyond, axis=1).min() - 0.1, abs=1e-5)
    assert clearance >= CLEAR

    speeds = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert speeds[[0, -1]].max() < 0.05 * speeds.max()
    assert np.linalg.norm(np.diff(path, 2, axis=0), axis=1).max() < 0.1 * speeds.max()


@pytest.mark.slow
def test_it_says_when_there_is_no_way():
    found = plan_past_a_wall(lowest=-1.0)
    assert found.clearance < 0 and found.rounds == ROUNDS


@pytest.mark.slow
def test_coal_accepts_the_pandas_paths_and_no_false_ones(shared):
    from benchmarks.planning import load_problems
    from benchmarks.trajectories import run, solves

    problems = load_problems()[::100]
    outcomes = run(problems)
    assert len({each.family for each in outcomes}) == 7 and all(each.solved for each in outcomes)

    caged = next(problem for problem in problems if problem.family == "cage")
    straight = np.array([caged.start, caged.goal])
    assert not solves(caged, straight)
    unhindered = dataclasses.replace(caged, obstacles=[])
    assert solves(unhindered, straight)
    assert not solves(unhindered, straight[::-1])
    beyond_a_limit = caged.start + 3 * np.eye(7)[0]
    assert not solves(unhindered, np.array([caged.start, beyond_a_limit, caged.start, caged.goal]))
