"""The links' inertial properties: merged into nodes, checked, and corrected by learned parameters."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support import checks
from warplayers.dynamics.aligned_tree import AlignedTree, Nodes, align_tree
from warplayers.robot import Robot
from warplayers.robot.tables import Motion

# For each property that a caller gives in place of the robot's own, which links have any.
Presence = tuple[tuple[str, tuple[bool, ...]], ...]
_STAND_INS = {"mass": np.array(1.0), "center_of_mass": np.array([0.07, 0.11, 0.13]), "inertia": 0.01 * np.eye(3)}


class Bodies(NamedTuple):
    """What each node carries, in its own frame and about its origin."""

    mass: Any  # (N,)
    moment: Any  # (N, 3) the mass times the centre of mass.
    inertia: Any  # (N, 3, 3)


def merge_links(
    robot: Robot, tree: AlignedTree, mass: Any = None, center_of_mass: Any = None, inertia: Any = None
) -> Bodies:
    """Sums the links of each node. NumPy arrays stay NumPy arrays, so a nominal robot costs nothing at run time."""
    links = robot._tables.links
    mass = links.mass if mass is None else mass
    center_of_mass = links.center_of_mass if center_of_mass is None else center_of_mass
    inertia = links.inertia if inertia is None else (inertia + inertia.mT) / 2
    node, rotation, position = tree.stacked_mounts(links.frame)
    center = position + (rotation * center_of_mass[:, None, :]).sum(-1)
    moment = mass[:, None] * center
    turned = matrix_product(matrix_product(rotation, inertia), rotation.mT)
    inertia = turned + _complement(moment[:, :, None] * center[:, None, :])  # The parallel axis theorem.
    return Bodies(*(summed_into(len(tree.nodes.parent), node, part) for part in (mass, moment, inertia)))


def summed_into(count: int, rows: np.ndarray, values: Any) -> Any:
    """`zeros(count).at[rows].add(values)` as a gather, which suits NumPy arrays and Explicit mesh axes too."""
    sizes = np.bincount(rows, minlength=count)
    filled = np.arange(sizes.max()) < sizes[:, None]
    source = np.zeros(filled.shape, np.int32)
    source[filled] = np.argsort(rows, kind="stable")
    return (values[source] * np.expand_dims(filled, tuple(range(2, values.ndim + 1)))).sum(1)


def matrix_product(a: Any, b: Any) -> Any:
    # Not `@`, which a GPU rounds to TensorFloat-32 by default.
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def _trace_times_identity(matrix: Any) -> Any:
    return (matrix[..., 0, 0] + matrix[..., 1, 1] + matrix[..., 2, 2])[..., None, None] * np.eye(3)


def _complement(second_moment: Any) -> Any:
    """The inertia of a mass distribution with this second moment."""
    return _trace_times_identity(second_moment) - second_moment


def _second_moment(inertia: Float[np.ndarray, "L 3 3"]) -> Float[np.ndarray, "L 3 3"]:
    return _trace_times_identity(inertia) / 2 - inertia


def deformed_inertia(
    inertia: Float[np.ndarray, "L 3 3"], correction: Float[jax.Array, "L 6"]
) -> Float[jax.Array, "L 3 3"]:
    """The inertias of bodies stretched by `exp(correction[:, :3])` and sheared by `correction[:, 3:]`.

    A deformed body is still a body, so no correction breaks the triangle inequality.
    """
    x, y, z = jnp.unstack(jnp.expm1(correction[:, :3]), axis=1)
    xy, xz, yz = jnp.unstack(correction[:, 3:], axis=1)
    zero = jnp.zeros_like(x)
    strain = jnp.stack([x, xy, xz, zero, y, yz, zero, zero, z], axis=1).reshape(-1, 3, 3)
    # As a change, so that zero gives back the nominal inertia to the last bit.
    change = matrix_product(strain, _second_moment(inertia))
    return inertia + _complement(change + change.mT + matrix_product(change, strain.mT))


def unphysical_links(robot: Robot) -> list[str]:
    """The links whose inertia no real body could have."""
    spread = np.linalg.eigvalsh(_second_moment(robot._tables.links.inertia))
    broken = spread[:, 0] < -1e-6 * np.abs(spread).max(axis=1)
    return [name for name, is_broken in zip(robot.link_names, broken, strict=True) if is_broken]


def _cross_matrices(vectors: Float[np.ndarray, "N 3"]) -> Float[np.ndarray, "N 3 3"]:
    """They take the cross products of `vectors` with what they multiply."""
    return np.cross(np.eye(3), vectors[:, None, :])


def _spatial_inertias(bodies: Bodies) -> Float[np.ndarray, "N 6 6"]:
    """For twists whose angular part comes first."""
    coupling = _cross_matrices(bodies.moment)
    return np.block([[bodies.inertia, coupling], [coupling.mT, bodies.mass[:, None, None] * np.eye(3)]])


def _typical_transforms(nodes: Nodes) -> Float[np.ndarray, "N 6 6"]:
    """From a parent's twist to its node's, in a pose where no two joints line up by chance."""
    value = nodes.multiplier * (0.3 + 0.1 * np.sin(1.0 + nodes.v_index))
    angle = np.where(nodes.motion == Motion.REVOLUTE, value, 0.0)[:, None]
    slide = np.where(nodes.motion == Motion.PRISMATIC, value, 0.0)[:, None]
    x, y, z = nodes.origin_axes.swapaxes(0, 1)
    axes = np.stack([np.cos(angle) * x + np.sin(angle) * y, np.cos(angle) * y - np.sin(angle) * x, z], axis=1)
    lever = _cross_matrices(nodes.origin_position + slide * z)
    return np.block([[axes, np.zeros_like(axes)], [axes @ lever.mT, axes]])


def _pivots(
    nodes: Nodes, bodies: Bodies, armature: Float[np.ndarray, " nv"], least: Float[np.ndarray, " nv"]
) -> Float[np.ndarray, " nv"]:
    """The inertia that each degree of freedom meets in the typical pose, while those beyond it give way.

    One whose pivot is not above `least` is held instead. These are the pivots of Gaussian elimination on the mass
    matrix, which the articulated body algorithm finds without forming it: from the leaves inwards, a subtree's kinetic
    energy is a quadratic form in its root's twist. The K velocities that mimic joints share stay in that form as
    further variables, and are eliminated last.
    """
    parents, motions, dofs = nodes.parent.tolist(), nodes.motion.tolist(), nodes.v_index.tolist()
    shared = np.flatnonzero(np.bincount(dofs[1:]) > 1)
    index = {dof: k for k, dof in enumerate(shared.tolist())}
    forms = np.pad(_spatial_inertias(bodies), ((0, 0), (0, 0), (0, len(shared))))  # (N, 6, 6 + K)
    among_shared = np.diag(armature[shared])
    transforms, pivots = _typical_transforms(nodes), np.zeros(len(armature))
    for node in range(len(dofs) - 1, 0, -1):
        form, dof, multiplier = forms[node], dofs[node], nodes.multiplier[node]
        axis = 5 if motions[node] == Motion.PRISMATIC else 2  # In a twist: along z, or about it.
        momentum = multiplier * form[axis]
        if (k := index.get(dof)) is not None:
            among_shared[k] += momentum[6:]
            among_shared[:, k] += momentum[6:]
            among_shared[k, k] += multiplier * momentum[axis]
            form[:, 6 + k] += momentum[:6]
        else:
            pivots[dof] = multiplier * momentum[axis] + armature[dof]
            if pivots[dof] > least[dof]:
                ratio = momentum / pivots[dof]
                form -= np.outer(momentum[:6], ratio)
                coupled = np.flatnonzero(momentum[6:])
                among_shared[coupled] -= np.outer(momentum[6 + coupled], ratio[6:])
        form[:, :6] = form[:, :6] @ transforms[node]
        forms[parents[node]] += transforms[node].T @ form
    for dof in reversed(dict.fromkeys(dof for dof in dofs[1:] if dof in index)):
        row = among_shared[index[dof]].copy()
        pivots[dof] = row[index[dof]]
        if pivots[dof] > least[dof]:
            coupled = np.flatnonzero(row)
            among_shared[coupled] -= np.outer(row[coupled], row / pivots[dof])
    return pivots


def _diagonal(robot: Robot, bodies: Bodies) -> Float[np.ndarray, " nv"]:
    return _pivots(align_tree(robot).nodes, bodies, np.zeros(robot.nv), least=np.full(robot.nv, np.inf))


@functools.lru_cache(maxsize=256)
def moving_mass(robot: Robot) -> float:
    mounts, links = align_tree(robot).mounts, robot._tables.links
    return float(sum(mass for frame, mass in zip(links.frame, links.mass, strict=True) if mounts[frame].node))


@functools.lru_cache(maxsize=256)
def typical_diagonal(robot: Robot) -> Float[np.ndarray, " nv"]:
    """The diagonal of the mass matrix in the typical pose."""
    return _diagonal(robot, merge_links(robot, align_tree(robot)))


def check_inertia(owner: str, robot: Robot, armature: Any, links: Mapping[str, Any]) -> None:
    """Refuses a robot with a motion that nothing resists. Traced values are taken to be other than zero."""

    def rows_with_any(array: Any) -> tuple[bool, ...]:
        if isinstance(array, jax.core.Tracer):
            return (True,) * len(array)
        return tuple(bool(row.any()) for row in np.asarray(array))

    _check_inertia(owner, robot, rows_with_any(armature), tuple((name, rows_with_any(x)) for name, x in links.items()))


@functools.lru_cache(maxsize=256)
def _check_inertia(owner: str, robot: Robot, has_armature: tuple[bool, ...], present: Presence) -> None:
    tree = align_tree(robot)
    bodies = merge_links(robot, tree, **{name: np.multiply.outer(has, _STAND_INS[name]) for name, has in present})
    # The size of the terms that make up the diagonal, which tells a pivot from their rounding error.
    largest = np.abs(bodies.inertia).max(axis=(1, 2), keepdims=True)
    size = np.abs(_diagonal(robot, Bodies(bodies.mass, np.zeros_like(bodies.moment), largest * np.eye(3))))
    least = 1e-12 * size
    resisted = _pivots(tree.nodes, bodies, np.where(has_armature, 1.0 + size, 0.0), least) > least
    slices = robot._tables.v_slices
    joints = [j for j in robot.joints if j.name in slices and not resisted[slices[j.name]].all()]
    if joints:
        raise ValueError(
            f"{owner}: the moving link {checks.listed(dict.fromkeys(joint.child for joint in joints))} has no inertia "
            f"against its joint {checks.listed(joint.name for joint in joints)}, so its acceleration is undefined.\n"
            "Give the link a mass and an inertia, give the joint an armature, or lock it with robot.lock_joints."
        )
