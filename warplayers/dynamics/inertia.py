"""The links' inertial properties: merged into nodes, checked, and corrected by learned parameters."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from warplayers.dynamics.tree import Tree, Z, build_tree, chain, rotation_matrix
from warplayers.dynamics.tree_kernels import DOF, HINGE, KIND, PARENT, SLIDE
from warplayers.robot import Robot, checks
from warplayers.robot.transforms import from_axis_angle

# For each property that a caller gives in place of the robot's own, which links have any.
Presence = tuple[tuple[str, tuple[bool, ...]], ...]
_STAND_INS = {"mass": np.array(1.0), "center_of_mass": np.array([0.07, 0.11, 0.13]), "inertia": 0.01 * np.eye(3)}


class Bodies(NamedTuple):
    """What each node carries, in its own frame and about its origin."""

    mass: Any  # (N,)
    moment: Any  # (N, 3) the mass times the centre of mass.
    inertia: Any  # (N, 3, 3)


def merge_links(robot: Robot, tree: Tree, mass: Any = None, center_of_mass: Any = None, inertia: Any = None) -> Bodies:
    """Sums the links of each node. NumPy arrays stay NumPy arrays, so a nominal robot costs nothing at run time."""
    links = robot._tables.links
    mass = links.mass if mass is None else mass
    center_of_mass = links.center_of_mass if center_of_mass is None else center_of_mass
    inertia = links.inertia if inertia is None else (inertia + inertia.mT) / 2
    node, rotation, position = map(np.array, zip(*(tree.mounts[frame] for frame in links.frame), strict=True))
    center = position + (rotation * center_of_mass[:, None, :]).sum(-1)
    moment = mass[:, None] * center
    inertia = _product(_product(rotation, inertia), rotation.mT) + _complement(moment[:, :, None] * center[:, None, :])
    owns = (np.arange(len(tree.joints))[:, None] == node).astype(float)
    return Bodies((owns * mass).sum(1), (owns[..., None] * moment).sum(1), (owns[..., None, None] * inertia).sum(1))


def _product(a: Any, b: Any) -> Any:
    # Not `@`, which a GPU rounds to TensorFloat-32 by default.
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def _trace_times_identity(matrix: Any) -> Any:
    return (matrix[..., 0, 0] + matrix[..., 1, 1] + matrix[..., 2, 2])[..., None, None] * np.eye(3)


def _complement(second_moment: Any) -> Any:
    """The inertia of a mass distribution with this second moment."""
    return _trace_times_identity(second_moment) - second_moment


def _second_moment(inertia: np.ndarray) -> np.ndarray:
    return _trace_times_identity(inertia) / 2 - inertia


def deformed_inertia(inertia: np.ndarray, correction: jax.Array) -> jax.Array:
    """The inertias (L, 3, 3) of bodies stretched by `exp(correction[:, :3])` and sheared by `correction[:, 3:]`.

    A deformed body is still a body, so no correction breaks the triangle inequality.
    """
    x, y, z = jnp.unstack(jnp.expm1(correction[:, :3]), axis=1)
    xy, xz, yz = jnp.unstack(correction[:, 3:], axis=1)
    zero = jnp.zeros_like(x)
    strain = jnp.stack([x, xy, xz, zero, y, yz, zero, zero, z], axis=1).reshape(-1, 3, 3)
    # As a change, so that zero gives back the nominal inertia to the last bit.
    change = _product(strain, _second_moment(inertia))
    return inertia + _complement(change + change.mT + _product(change, strain.mT))


def unphysical_links(robot: Robot) -> list[str]:
    """The links whose inertia no real body could have."""
    spread = np.linalg.eigvalsh(_second_moment(robot._tables.links.inertia))
    broken = spread[:, 0] < -1e-6 * np.abs(spread).max(axis=1)
    return [name for name, is_broken in zip(robot.link_names, broken, strict=True) if is_broken]


@functools.lru_cache(maxsize=256)
def typical_mass_matrix(robot: Robot, present: Presence = ()) -> tuple[np.ndarray, np.ndarray]:
    """The mass matrix where no two joints line up by chance, and the size (nv,) of the terms on its diagonal."""
    tree = build_tree(robot)
    bodies = merge_links(robot, tree, **{name: np.multiply.outer(has, _STAND_INS[name]) for name, has in present})
    count = len(tree.joints)
    axes, position = np.tile(np.eye(3), (count, 1, 1)), np.zeros((count, 3))
    matrix, size = np.zeros((robot.nv, robot.nv)), np.zeros(robot.nv)
    for i in range(1, count):
        parent, kind = tree.joints[i, [PARENT, KIND]]
        value = tree.gain[i] * (0.3 + 0.1 * np.sin(1.0 + tree.joints[i, DOF]))
        axes[i] = tree.origin_axes[i] @ axes[parent]
        position[i] = position[parent] + tree.origin_position[i] @ axes[parent] + (kind == SLIDE) * value * axes[i, 2]
        if kind == HINGE:
            axes[i] = rotation_matrix(from_axis_angle(Z, value)).T @ axes[i]

        angular, linear = np.zeros((2, robot.nv, 3))
        for j in chain(tree.joints, i):
            axis, dof = tree.gain[j] * axes[j, 2], tree.joints[j, DOF]
            slides = tree.joints[j, KIND] == SLIDE
            angular[dof] += 0 if slides else axis
            linear[dof] += axis if slides else np.cross(axis, position[i] - position[j])
        angular, linear = angular @ axes[i].T, linear @ axes[i].T
        coupling = linear @ np.cross(angular, bodies.moment[i]).T
        matrix += bodies.mass[i] * linear @ linear.T + coupling + coupling.T + angular @ bodies.inertia[i] @ angular.T
        size += bodies.mass[i] * (linear**2).sum(1) + np.abs(bodies.inertia[i]).max() * (angular**2).sum(1)
    return matrix, size


def check_inertia(owner: str, robot: Robot, armature: Any, links: Mapping[str, Any]) -> None:
    """Refuses a robot with a motion that nothing resists. Traced values are taken to be other than zero."""

    def rows_with_any(array: Any) -> tuple[bool, ...]:
        if isinstance(array, jax.core.Tracer):
            return (True,) * len(array)
        return tuple(bool(row.any()) for row in np.asarray(array))

    _check_inertia(owner, robot, rows_with_any(armature), tuple((name, rows_with_any(x)) for name, x in links.items()))


@functools.lru_cache(maxsize=256)
def _check_inertia(owner: str, robot: Robot, has_armature: tuple[bool, ...], present: Presence) -> None:
    matrix, size = typical_mass_matrix(robot, present)
    matrix = matrix + np.diag(np.multiply(has_armature, 1.0 + size))
    weightless = set()
    for dof in reversed(dict.fromkeys(build_tree(robot).joints[1:, DOF].tolist())):
        if matrix[dof, dof] > 1e-12 * size[dof]:
            matrix = matrix - np.outer(matrix[dof], matrix[dof]) / matrix[dof, dof]
        else:
            weightless.add(dof)
    slices = robot._tables.v_slices
    joints = [j for j in robot.joints if j.name in slices and weightless & set(range(robot.nv)[slices[j.name]])]
    if joints:
        raise ValueError(
            f"{owner}: the moving link {checks.listed(dict.fromkeys(joint.child for joint in joints))} has no inertia "
            f"against its joint {checks.listed(joint.name for joint in joints)}, so its acceleration is undefined.\n"
            "Give the link a mass and an inertia, give the joint an armature, or lock it with robot.lock_joints."
        )
