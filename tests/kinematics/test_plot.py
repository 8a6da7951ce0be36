import numpy as np
import pytest
from matplotlib.figure import Figure

import warplayers as wl
from tests.kinematics import reference


def test_links_are_drawn_where_they_are():
    robot = reference.menagerie()
    q = robot.random_configuration(0)
    ax = wl.plot_robot(robot, q, ax=Figure().add_subplot(projection="3d"), frames="tip")
    positions = reference.poses(robot, q, robot.link_names)[0]
    _, markers, *axes = (np.transpose(line.get_data_3d()) for line in ax.lines)
    np.testing.assert_allclose(markers, positions, atol=1e-5)
    directions = np.array([(end - start) / np.linalg.norm(end - start) for start, end in axes])
    np.testing.assert_allclose(directions.T, reference.poses(robot, q, ["tip"])[1][0], atol=1e-4)
    lower, upper = np.transpose([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()])
    assert (lower < positions).all() and (positions < upper).all()
    np.testing.assert_allclose(upper - lower, (upper - lower)[0])


@pytest.mark.parametrize(
    ("shape", "size", "half_extents"),
    [
        ("sphere", (0.1,), (0.1, 0.1, 0.1)),
        ("capsule", (0.1, 0.4), (0.1, 0.1, 0.3)),
        ("cylinder", (0.1, 0.4), (0.1, 0.1, 0.2)),
        ("box", (0.2, 0.4, 0.6), (0.1, 0.2, 0.3)),
        ("ellipsoid", (0.2, 0.4, 0.6), (0.1, 0.2, 0.3)),
    ],
)
def test_colliders_have_their_size(shape, size, half_extents):
    robot = wl.Robot([wl.Link("body", colliders=[wl.Collider(shape, size), wl.Collider("mesh")])])
    ax = wl.plot_robot(robot, ax=Figure().add_subplot(projection="3d"))
    np.testing.assert_allclose([*ax.xy_dataLim.max, ax.zz_dataLim.xmax], half_extents, atol=1e-6)


def test_flat_axes_are_refused():
    with pytest.raises(ValueError, match="projection='3d'"):
        wl.plot_robot(reference.menagerie(), ax=Figure().add_subplot())
