"""A robot as the kernels see it: a tree of nodes with one degree of freedom each, in NumPy tables."""

import functools
from typing import NamedTuple

import numpy as np

from warplayers.dynamics.tree_kernels import BALL, BALL_AXIS, DOF, HINGE, PARENT, SLIDE
from warplayers.robot import Robot
from warplayers.robot.tables import Motion
from warplayers.robot.transforms import Vector, from_axis_angle, plane_axes, rotate

X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


class Mount(NamedTuple):
    """Where a frame is fixed in a node."""

    node: int
    rotation: np.ndarray  # (3, 3) node from frame.
    position: np.ndarray  # (3,)

    def moved(self, position: Vector, quaternion: Vector) -> "Mount":
        rotation = self.rotation @ rotation_matrix(quaternion)
        return Mount(self.node, rotation, self.position + self.rotation @ position)


class Tree(NamedTuple):
    """`tree_kernels` and `matrix_kernels` name the columns. There are N nodes, counting the world."""

    joints: np.ndarray  # (N, 5)
    origin_axes: np.ndarray  # (N, 3, 3) the rows are a node's axes in its parent, before it moves.
    origin_position: np.ndarray  # (N, 3)
    gain: np.ndarray  # (N,) a mimic joint's multiplier.
    rows: np.ndarray  # (nv + 1,)
    entries: np.ndarray  # (E, 2) the mass matrix's stored entries.
    address: np.ndarray  # (nv, nv) each one's index in `entries`.
    mounts: tuple[Mount, ...]  # For each of the robot's frames.


def rotation_matrix(quaternion: Vector) -> np.ndarray:
    return np.array([rotate(quaternion, axis) for axis in (X, Y, Z)]).T


def axes_along(z: Vector) -> np.ndarray:
    """(3, 3) whose rows are a right-handed frame that ends with `z`."""
    return np.array([*plane_axes(z), z])


@functools.lru_cache(maxsize=256)
def build_tree(robot: Robot, up: Vector = Z, height: float = 0.0) -> Tree:
    """The nodes of `robot`, in a world that is moved so that the plane `up . x = height` becomes z = 0."""
    frames = robot._tables.frames
    nodes = [((0, 0, SLIDE, 0, 0), np.eye(3), np.zeros(3), 0.0)]

    def add(on: Mount, kind: int, axis: Vector, coordinate: int, dof: int, gain: float, carrier: int) -> Mount:
        axes = axes_along(axis)
        nodes.append(((on.node, carrier, kind, coordinate, dof), axes @ on.rotation.T, on.position, gain))
        return Mount(len(nodes) - 1, axes, np.zeros(3))

    mounts: list[Mount] = []
    world = Mount(0, axes_along(up), np.array([0.0, 0.0, -height]))
    for f, parent in enumerate(frames.parent):
        mount = (world if parent < 0 else mounts[parent]).moved(frames.position[f], frames.quaternion[f])
        motion, coordinate, dof = frames.motion[f], frames.q_index[f], frames.v_index[f]
        axis, gain, offset = tuple(frames.axis[f]), frames.multiplier[f], frames.offset[f]
        if motion == Motion.REVOLUTE:
            mount = mount.moved((0.0, 0.0, 0.0), from_axis_angle(axis, offset))
            mount = add(mount, HINGE, axis, coordinate, dof, gain, mount.node)
        elif motion == Motion.PRISMATIC:
            mount = mount.moved(offset * frames.axis[f], (0.0, 0.0, 0.0, 1.0))
            mount = add(mount, SLIDE, axis, coordinate, dof, gain, mount.node)
        elif motion != Motion.FIXED:
            if motion == Motion.FLOATING:
                for axis in (X, Y, Z):
                    mount = add(mount, SLIDE, axis, coordinate, dof, 1.0, mount.node)
                    coordinate, dof = coordinate + 1, dof + 1
            carrier = mount.node
            # z comes first, so that the node that applies the quaternion has the frame's own axes.
            for kind, axis, k in ((BALL, Z, 2), (BALL_AXIS, X, 0), (BALL_AXIS, Y, 1)):
                mount = add(mount, kind, axis, coordinate, dof + k, 1.0, carrier)
        mounts.append(mount)

    joints, origin_axes, origin_position, gains = map(np.array, zip(*nodes, strict=True))
    joints = joints.astype(np.int32)
    return Tree(joints, origin_axes, origin_position, gains, *_sparsity(joints, robot.nv), tuple(mounts))


def chain(joints: np.ndarray, node: int) -> list[int]:
    """A node and its ancestors, without the world."""
    nodes = []
    while node > 0:
        nodes.append(node)
        node = joints[node, PARENT]
    return nodes


def _sparsity(joints: np.ndarray, nv: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lays out the mass matrix by eliminating its degrees of freedom symbolically, from the leaves inwards."""
    dofs = joints[:, DOF].tolist()
    order = list(dict.fromkeys(dofs[1:]))
    rank = {dof: k for k, dof in enumerate(order)}
    earlier: list[set[int]] = [set() for _ in order]
    for node in range(1, len(joints)):
        for ancestor in chain(joints, node):
            first, last = sorted((rank[dofs[node]], rank[dofs[ancestor]]))
            earlier[last] |= {first} - {last}
    parent = [-1] * nv
    for k in reversed(range(nv)):
        if earlier[k]:
            parent[k] = max(earlier[k])
            earlier[parent[k]] |= earlier[k] - {parent[k]}

    lineages: list[list[int]] = []
    rows, entries = [0], []
    address = np.zeros((nv, nv), np.int32)
    for k in range(nv):
        lineages.append([*(lineages[parent[k]] if parent[k] >= 0 else ()), k])
        rows.append(rows[k] + len(lineages[k]))
        for entry, column in enumerate(lineages[k], rows[k]):
            address[order[k], order[column]] = address[order[column], order[k]] = entry
            entries.append((order[column], rows[column + 1] - 1))
    return np.array(rows, np.int32), np.array(entries, np.int32), address


def shared_row(tree: Tree, node: int) -> np.ndarray:
    """The entries of the shortest row of the mass matrix that holds every degree of freedom that moves `node`."""
    dofs = tree.joints[chain(tree.joints, node), DOF]
    row = np.searchsorted(tree.rows, tree.address[dofs, dofs].max(), side="right")
    return tree.entries[tree.rows[row - 1] : tree.rows[row]]
