"""A drawing of a robot, with matplotlib."""

from typing import Any

import numpy as np
from jaxtyping import Float

from warplayers._support.extras import require
from warplayers.geometry import quaternion_to_matrix
from warplayers.kinematics.arguments import Configuration
from warplayers.kinematics.chain import Links
from warplayers.kinematics.forward import forward_kinematics
from warplayers.robot import Collider, Robot
from warplayers.robot.model import check_robot


def plot_robot(
    robot: Robot,
    q: Configuration | None = None,
    *,
    ax: Any = None,
    frames: Links = (),
    colliders: bool = True,
    color: Any = "C0",
) -> Any:
    """Draws a robot as a skeleton from link to link, to scale. It needs matplotlib.

    Args:
        robot: The robot.
        q: `(nq,)` its configuration. Default: `robot.neutral`.
        ax: 3-D axes to draw on, whose view grows to hold what is there already. Default: those of a new figure.
        frames: Links or sites whose x, y and z axes are drawn, in red, green and blue.
        colliders: Whether to draw the links' collision shapes, meshes aside.
        color: A matplotlib colour.

    Returns:
        The axes, in metres.
    """
    pyplot = require("matplotlib.pyplot", extra="examples", needed_by="plot_robot")
    check_robot("plot_robot", robot)
    if ax is not None and getattr(ax, "name", None) != "3d":
        raise ValueError("plot_robot: 'ax' must be 3-D axes. Make them with figure.add_subplot(projection='3d').")
    q = robot.neutral if q is None else q
    poses = forward_kinematics(robot, q)
    positions, rotations = np.asarray(poses.position), np.asarray(poses.rotation)
    if not np.isfinite(positions).all():
        raise ValueError("plot_robot: 'q' must be finite.")
    ax = pyplot.figure().add_subplot(projection="3d") if ax is None else ax

    at = dict(zip(robot.link_names, positions, strict=True))
    gap = np.full(3, np.nan)
    bones = [(at[joint.parent], at[joint.child], gap) for joint in robot.joints if joint.parent is not None]
    if bones:  # An empty line would stretch the view to the unit cube.
        ax.plot(*np.reshape(bones, (-1, 3)).T, color=color, linewidth=2.5, solid_capstyle="round")
    ax.plot(*positions.T, "o", color=color, markerfacecolor="white", markersize=4)

    for link, position, rotation in zip(robot.links, positions, rotations, strict=True):
        for collider in link.colliders if colliders else ():
            if collider.size:
                local = _surface(collider) @ np.asarray(quaternion_to_matrix(collider.quaternion)).T + collider.position
                ax.plot_surface(*np.moveaxis(local @ rotation.T + position, -1, 0), color=color, alpha=0.2, linewidth=0)

    if frames is None:
        frames = robot.link_names
    frames = [frames] if isinstance(frames, str) else list(frames)
    if frames:
        shown = forward_kinematics(robot, q, frames)
        length = 0.1 * (np.ptp(positions, axis=0).max() or 1.0)
        for position, rotation in zip(np.asarray(shown.position), np.asarray(shown.rotation), strict=True):
            for axis, shade in zip(rotation.T, ("tab:red", "tab:green", "tab:blue"), strict=True):
                ax.plot(*np.transpose([position, position + length * axis]), color=shade, linewidth=1.5)

    extent = np.array([ax.xy_dataLim.intervalx, ax.xy_dataLim.intervaly, ax.zz_dataLim.intervalx])
    radius = 0.55 * (np.ptp(extent, axis=1).max() or 1.0)
    x, y, z = ((middle - radius, middle + radius) for middle in extent.mean(axis=1))
    ax.set(xlim=x, ylim=y, zlim=z, xlabel="x (m)", ylabel="y (m)", zlabel="z (m)", box_aspect=(1, 1, 1))
    ax.locator_params(nbins=5)
    return ax


def _surface(collider: Collider) -> Float[np.ndarray, "rings around 3"]:
    """A grid of points on the shape, in its own frame."""
    if collider.shape == "box":
        square = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)])
        rings = [[(x * scale, y * scale, z) for x, y in square] for scale, z in ((0, -1), (1, -1), (1, 1), (0, 1))]
        return np.array(rings) * collider.size / 2
    around = np.linspace(0, 2 * np.pi, 13)
    if collider.shape == "cylinder":
        profile = np.array([(0, -1), (1, -1), (1, 1), (0, 1)]) * (collider.size[0], collider.size[1] / 2)
    else:
        radius = 1.0 if collider.shape == "ellipsoid" else collider.size[0]
        half = collider.size[1] / 2 if collider.shape == "capsule" else 0.0
        lower_cap = [(latitude, -half) for latitude in np.linspace(-np.pi / 2, 0, 4)]
        upper_cap = [(latitude, half) for latitude in np.linspace(0, np.pi / 2, 4)]
        profile = np.array([(radius * np.cos(angle), radius * np.sin(angle) + z) for angle, z in lower_cap + upper_cap])
    grid = np.array([[(r * np.cos(angle), r * np.sin(angle), z) for angle in around] for r, z in profile])
    return grid * collider.size / 2 if collider.shape == "ellipsoid" else grid
