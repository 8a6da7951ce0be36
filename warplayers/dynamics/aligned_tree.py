"""The robot's tree in the coordinates that make the Newton-Euler sweeps cheap.

Each node of `robot/tree.py` is turned so that it moves along or about its own z axis, and a ball becomes three nodes,
one for each velocity. Node 0 is the world.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from warplayers._support.transforms import NO_ROTATION, ZERO, Vector, from_axis_angle, plane_axes, rotate, scaled
from warplayers.robot import Robot
from warplayers.robot.tables import Motion, unstacked
from warplayers.robot.tree import AXES, WORLD, build_tree

X, Y, Z = AXES


class Nodes(NamedTuple):
    """An array of the kernels' `Node`."""

    parent: Int[np.ndarray, " N"]
    carrier: Int[np.ndarray, " N"]
    motion: Int[np.ndarray, " N"]
    q_index: Int[np.ndarray, " N"]
    v_index: Int[np.ndarray, " N"]
    multiplier: Float[np.ndarray, " N"]
    origin_axes: Float[np.ndarray, "N 3 3"]
    origin_position: Float[np.ndarray, "N 3"]


class AlignedMount(NamedTuple):
    """Where something is fixed on an aligned node."""

    node: int
    rotation: Float[np.ndarray, "3 3"]
    position: Float[np.ndarray, "3"]

    def moved(self, position: Vector, quaternion: Vector) -> "AlignedMount":
        rotation = np.array([rotate(quaternion, axis) for axis in AXES]).T
        return AlignedMount(self.node, self.rotation @ rotation, self.position + self.rotation @ position)


class AlignedTree(NamedTuple):
    nodes: Nodes
    mounts: Mapping[int, AlignedMount]  # For each of the robot's frames.

    def path(self, node: int) -> list[int]:
        """The nodes that move this one, from itself towards the world."""
        nodes = []
        while node:
            nodes.append(node)
            node = int(self.nodes.parent[node])
        return nodes

    def stacked_mounts(
        self, frames: Iterable[int]
    ) -> tuple[Int[np.ndarray, " F"], Float[np.ndarray, "F 3 3"], Float[np.ndarray, "F 3"]]:
        """The frames' nodes, rotations and positions."""
        mounts = [self.mounts[frame] for frame in frames]
        return (
            np.array([mount.node for mount in mounts], np.int32),
            np.reshape([mount.rotation for mount in mounts], (-1, 3, 3)),
            np.reshape([mount.position for mount in mounts], (-1, 3)),
        )


def axes_along(z: Vector) -> Float[np.ndarray, "3 3"]:
    """The rows are a right-handed frame that ends with `z`."""
    return np.array([*plane_axes(z), z])


@functools.lru_cache(maxsize=256)
def align_tree(robot: Robot, up: Vector = Z, height: float = 0.0) -> AlignedTree:
    """The world is moved too, so that the plane `up . x = height` becomes z = 0."""
    tree = build_tree(robot)
    rows: list[tuple] = [(0, 0, Motion.FIXED, 0, 0, 0.0, np.eye(3), np.zeros(3))]

    def add(on: AlignedMount, axis: Vector, carrier: int, *joint: float) -> AlignedMount:
        axes = axes_along(axis)
        rows.append((on.node, carrier, *joint, axes @ on.rotation.T, on.position))
        return AlignedMount(len(rows) - 1, axes, np.zeros(3))

    of_nodes = {WORLD: AlignedMount(0, axes_along(up), np.array([0.0, 0.0, -height]))}
    for index, node in enumerate(unstacked(tree.nodes)):
        mount = of_nodes[node.parent].moved(node.position, node.quaternion)
        carrier = mount.node
        if node.motion == Motion.SPHERICAL:
            # z comes first, so that the node that applies the quaternion has the frame's own axes.
            for motion, k in ((Motion.SPHERICAL, 2), (Motion.FIXED, 0), (Motion.FIXED, 1)):
                mount = add(mount, AXES[k], carrier, motion, node.q_index, node.v_index + k, 1.0)
        else:
            if node.motion == Motion.REVOLUTE:
                mount = mount.moved(ZERO, from_axis_angle(node.axis, node.offset))
            else:
                mount = mount.moved(scaled(node.axis, node.offset), NO_ROTATION)
            mount = add(mount, node.axis, carrier, node.motion, node.q_index, node.v_index, node.multiplier)
        of_nodes[index] = mount

    columns = map(np.array, zip(*rows, strict=True))
    nodes = Nodes(*(column.astype(np.int32) if column.dtype.kind == "i" else column for column in columns))
    mounts = {frame: of_nodes[on.node].moved(on.position, on.quaternion) for frame, on in tree.mounts.items()}
    return AlignedTree(nodes, mounts)
