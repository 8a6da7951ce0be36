"""The built-in layers' fields, calls and docstrings. A spec with the same fields does each one's work."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from warplayers._declarations.base import Declaration
from warplayers.collision import ClosestPoints
from warplayers.dynamics import Ground, RigidBodyState
from warplayers.dynamics.arguments import GRAVITY
from warplayers.geometry import Pose
from warplayers.kinematics import Distances, Twist, link_jacobian, link_velocity
from warplayers.kinematics.settings import Settings
from warplayers.particles import ParticleState, ParticleSystem
from warplayers.raycast import RayHits
from warplayers.robot import Robot
from warplayers.shapes import Mesh, Scene
from warplayers.shapes.placed import AnyScene


class ForwardKinematics(Declaration):
    """The poses of a robot's links: `wl.forward_kinematics` as a layer.

    Args:
        robot: The robot.
        links: Names of links or sites; one bare name, which drops the `L` axis; or None for every link.
        learn: Any of "joint_origins" (`(len(robot.joints), 6)`: a shift in metres and a rotation vector in radians)
            and "joint_offsets" (`(nq,)`, added to `q`). Each is a parameter that starts at zero.
    """

    robot: Robot
    links: str | Sequence[str] | None = None
    learn: str | Sequence[str] = ()

    def __call__(self, q: ArrayLike) -> Pose:
        """From `q` `(nq,)`: `position` `(L, 3)` in metres and `quaternion` `(L, 4)`, xyzw."""
        return self._run(q)

    def jacobian(self, q: ArrayLike) -> jax.Array:
        """`wl.link_jacobian` with this layer's geometry: `(L, 6, nv)`."""
        return self._run(q, function=link_jacobian)

    def velocity(self, q: ArrayLike, v: ArrayLike) -> Twist:
        """`wl.link_velocity` with this layer's geometry: `linear` in m/s and `angular` in rad/s, `(L, 3)` each."""
        return self._run(q, v, function=link_velocity)


class InverseKinematics(Declaration):
    """A configuration that puts links at targets: `wl.inverse_kinematics` as a layer.

    Args:
        robot: The robot.
        links: Names of links or sites, or one bare name, which drops the `L` axis.
        learn: As for `ForwardKinematics`, whose parameters fit this layer too; and as for `CollisionDistance`.
        position_tolerance: The distance from its target that counts as reached, in metres.
        rotation_tolerance: The same for the angle, in radians.
        max_iterations: The most steps of one attempt.
        restarts: The most further attempts, each from a random configuration.
        scene: What the robot must keep clear of, or None.
    """

    robot: Robot
    links: str | Sequence[str]
    learn: str | Sequence[str] = ()
    position_tolerance: float = Settings.position_tolerance
    rotation_tolerance: float = Settings.rotation_tolerance
    max_iterations: int = Settings.max_iterations
    restarts: int = Settings.restarts
    scene: Mesh | Scene | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self, position: ArrayLike, quaternion: ArrayLike | None = None, initial: ArrayLike | None = None, **options: Any
    ) -> Any:
        """Solves for `position` `(L, 3)` in metres and, if given, `quaternion` `(L, 4)`, from `initial` `(nq,)`.

        `options` are further keywords of `wl.inverse_kinematics`, such as weights, `margin`, or another `scene`.
        """
        return self._run(position, quaternion, initial, **options)


class RigidBodyStep(Declaration):
    """Advances a robot by `dt` seconds, in `substeps` equal parts.

    `wl.rigid_body_step` gives the shape and the unit of every field and input. An MJCF file's own `gravity`, time step
    and scenery hold unless others are given.

    `learn` takes any of "mass", "center_of_mass", "inertia", "armature", "damping", "friction", "contact_stiffness",
    "joint_friction", "actuator_gain", "actuator_bias", "collider_sizes", and the scene's "vertices", "poses" and
    "sizes". Each is stored as a correction that starts at zero, and `physical()` gives the values.
    """

    robot: Robot
    dt: float | None = None
    substeps: int = 1
    learn: str | Sequence[str] = ()
    gravity: Any = GRAVITY
    ground: Ground | bool | None = None
    limits: bool = True
    kp: Any = None
    kd: Any = None
    armature: Any = None
    damping: Any = None
    friction: Any = None
    contact_stiffness: Any = None
    scene: Mesh | Scene | None = dataclasses.field(default=None, kw_only=True)
    self_collision: bool | None = dataclasses.field(default=None, kw_only=True)
    saturate: bool = dataclasses.field(default=False, kw_only=True)
    joint_friction: Any = dataclasses.field(default=None, kw_only=True)
    actuator_gain: Any = dataclasses.field(default=None, kw_only=True)
    actuator_bias: Any = dataclasses.field(default=None, kw_only=True)
    max_contacts: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        state: RigidBodyState,
        torque: ArrayLike | None = None,
        *,
        control: ArrayLike | None = None,
        target: ArrayLike | None = None,
        target_velocity: ArrayLike | None = None,
        external: Mapping[str, ArrayLike] | None = None,
        poses: Pose | None = None,
        scene: AnyScene | None = None,
        with_contacts: bool = False,
    ) -> Any:
        """The next state, and `with_contacts` the `Contacts` too. `scene` takes the place of the layer's own."""
        drives = {"torque": torque, "control": control, "target": target, "target_velocity": target_velocity}
        return self._run(state, poses, scene, with_contacts, external=external, **drives)


class ParticleStep(Declaration):
    """Advances `N` particles with `S` springs by `dt`, as `wl.particle_step` does.

    Args:
        system: The particles, springs and obstacles.
        dt: The duration of one call, in s.
        substeps: The number of equal parts that a step is taken in.
        learn: Any of "stiffness", "damping" and "rest_length" `(S,)`, and "mass" and "friction" `(N,)`. Each parameter
            is the logarithm of a factor on the system's value, and starts at zero.
    """

    system: ParticleSystem
    dt: float
    substeps: int = 1
    learn: str | Sequence[str] = ()

    def __call__(
        self, state: ParticleState, force: ArrayLike | None = None, actuation: ArrayLike | None = None
    ) -> ParticleState:
        """The next state, under `force` `(N, 3)` in N, with the rest lengths scaled by `1 + actuation` `(S,)`."""
        return self._run(state, force, actuation)


class RayCast(Declaration):
    """Casts rays at a mesh or a scene, as `wl.ray_cast` does.

    Args:
        mesh: A `Mesh` or a `Scene`.
        near: The least distance of a hit, in metres.
        far: The greatest, and the distance of a miss.
        learn: Any of these, each a parameter that starts at zero. `"vertices"`: offsets `(V, 3)`, in metres.
            `"poses"`: a shift and a rotation vector `(M, 6)` in each shape's own frame. `"sizes"`: the logarithms of
            factors `(M, 3)`.
    """

    mesh: Mesh | Scene
    near: float = 0.0
    far: float = math.inf
    learn: str | Sequence[str] = ()

    def __call__(self, origins: ArrayLike, directions: ArrayLike, poses: Pose | None = None) -> RayHits:
        """The first hits of rays `(R, 3)`, with the shapes placed at `poses`."""
        return self._run(origins, directions, poses)


class ClosestPoint(Declaration):
    """Signed distances to a mesh or a scene, as `wl.closest_point` gives them.

    Args:
        mesh_or_scene: A `Mesh` or a `Scene`.
        learn: Any of `"vertices"`, `"poses"` and `"sizes"`, stored as in `RayCast`.
    """

    mesh_or_scene: Mesh | Scene
    learn: str | Sequence[str] = ()

    def __call__(self, points: ArrayLike, poses: Pose | None = None) -> ClosestPoints:
        """The closest points to `points` `(..., 3)`, with the shapes placed at `poses`."""
        return self._run(points, poses)


class CollisionDistance(Declaration):
    """A robot's signed distances, as `wl.scene_distance` and `wl.self_distance` give them.

    Args:
        robot: The robot.
        scene: A `Mesh` or a `Scene`; or None, if each call brings its own or only the robot's own distances count.
        learn: Any of the scene's `"vertices"`, `"poses"` and `"sizes"`, stored as in `RayCast`; and
            `"collider_sizes"`, stored as `(C, 3)` logarithms of factors on `robot.collider_sizes`.
        ignore_base: Whether the colliders that no joint moves are infinitely far from the scene, as for a robot that
            stands on a table.
    """

    robot: Robot
    scene: Mesh | Scene | None = None
    learn: str | Sequence[str] = ()
    ignore_base: bool = dataclasses.field(default=False, kw_only=True)

    def __call__(self, q: ArrayLike, poses: Pose | None = None, scene: AnyScene | None = None) -> Distances:
        """The distances in the configuration `q` `(nq,)`, with the scene's shapes placed at `poses`.

        `scene` takes the place of the layer's own, provided that nothing of that is learned.
        """
        return self._run(q, poses, scene)
