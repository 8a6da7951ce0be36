"""The ground plane, which robots it is there for, and the defaults of their contacts."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers.dynamics.aligned_tree import Z, align_tree
from warplayers.dynamics.inertia import moving_mass
from warplayers.robot import Joint, Robot
from warplayers.robot.contact_filter import meets_ground
from warplayers.robot.contact_laws import DEFAULT_FRICTION
from warplayers.robot.tables import Motion, frozen

# N/m for each kilogram of the robot: one point that carries the whole weight sinks in by half a millimetre.
STIFFNESS_PER_MASS = 2e4


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Ground:
    """The plane `normal . x = height` that a robot rests on, and the shape of the force at every contact of a step.

    Stiffness and friction belong to the colliders: see `contact_stiffness` and `friction` of `rigid_body_step`.

    Attributes:
        height: Along the normal, in metres. None sets the force's shape alone, and leaves the planes as by default.
        normal: (3,) points out of the ground. It is normalised.
        dissipation: In s/m. The push grows by this share for each m/s of approach, so nothing rebounds faster than
            about its inverse.
        smoothing: The depth over which the stiffness rises from zero to its full value, in metres.
        slip: The sliding speed at which friction reaches 99.5% of its full value, in m/s. A body that should stick
            creeps at up to about this speed, and at 6% of it under half the load that friction holds.
    """

    height: float | None = 0.0
    normal: Any = Z
    _: dataclasses.KW_ONLY
    dissipation: float = 5.0
    smoothing: float = 1e-3
    slip: float = 1e-3

    def __post_init__(self) -> None:
        set_fields(
            self,
            height=None if self.height is None else checks.number(self.height, "Ground: 'height'"),
            normal=checks.unit(self.normal, 3, "Ground: 'normal'"),
            dissipation=checks.non_negative(self.dissipation, "Ground: 'dissipation'"),
        )
        for name in ("smoothing", "slip"):
            value = checks.number(getattr(self, name), f"Ground: '{name}'")
            if value < 1e-6:
                raise ValueError(f"Ground: '{name}' must be at least 1e-6, but is {value}.")
            set_fields(self, **{name: value})


def choose_ground(robot: Robot, ground: Ground | bool | None, *, has_scene: bool) -> tuple[Ground, bool]:
    """The ground in force, and whether an MJCF file's own planes stay."""
    if isinstance(ground, bool):
        return Ground(0.0 if ground else None), False
    if leaves_planes(ground):
        height = 0.0 if _falling_dofs(robot) and not has_scene else None
        return dataclasses.replace(ground or Ground(), height=height), True
    assert ground is not None
    return ground, False


def leaves_planes(ground: Ground | bool | None) -> bool:
    """Whether the argument says nothing of which planes there are."""
    return ground is None or (isinstance(ground, Ground) and ground.height is None)


@functools.lru_cache(maxsize=256)
def _falling_dofs(robot: Robot) -> frozenset[int]:
    """The slides that have no limits and are not level."""
    nodes = align_tree(robot).nodes
    axes = [np.eye(3)]
    dofs = set()
    for node in range(1, len(nodes.parent)):
        axes.append(nodes.origin_axes[node] @ axes[nodes.parent[node]])
        limits = robot.lower_limits[nodes.q_index[node]], robot.upper_limits[nodes.q_index[node]]
        if nodes.motion[node] == Motion.PRISMATIC and np.isinf(limits).all() and abs(axes[-1][2, 2]) > 1e-3:
            dofs.add(int(nodes.v_index[node]))
    return frozenset(dofs)


def _dofs_of_joints(robot: Robot) -> dict[Joint, range]:
    return {robot._joints_by_name[name]: range(robot.nv)[robot.v_slice(name)] for name in robot.joint_names}


def falling_joints(robot: Robot) -> list[Joint]:
    """Those that let their child fall without end."""
    return [joint for joint, dofs in _dofs_of_joints(robot).items() if _falling_dofs(robot).intersection(dofs)]


@functools.lru_cache(maxsize=256)
def base_dofs(robot: Robot) -> Bool[np.ndarray, " nv"]:
    """Marks the joints of a link that is free to fall, and planar joints."""
    dofs = _dofs_of_joints(robot)
    free = {joint.child for joint in falling_joints(robot)} | {joint.child for joint in dofs if joint.type == "planar"}
    return np.isin(np.arange(robot.nv), [dof for joint, own in dofs.items() if joint.child in free for dof in own])


@functools.lru_cache(maxsize=256)
def ground_colliders(robot: Robot) -> np.ndarray:
    """The indices in `robot.colliders` of all but MJCF geoms that pass through the floor.

    Checkpoints hold a row of `friction` and `contact_stiffness` for each of these.
    """
    return frozen([index for index, collider in enumerate(robot.colliders) if meets_ground(collider)], np.int32)


@functools.lru_cache(maxsize=256)
def collider_defaults(robot: Robot) -> dict[str, np.ndarray]:
    """`friction` and `contact_stiffness`, for each of `robot.colliders`."""
    friction = np.array([DEFAULT_FRICTION if each.friction is None else each.friction for each in robot.colliders])
    return {"friction": friction, "contact_stiffness": np.full(len(friction), STIFFNESS_PER_MASS * moving_mass(robot))}
