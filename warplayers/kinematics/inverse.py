"""`inverse_kinematics`: its arguments and its results. `reaching.py` and `fitting/` have the two solvers."""

from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Real

from warplayers._support.arrays import shaped
from warplayers.geometry import Pose
from warplayers.kinematics.arguments import Configuration, JointOrigins, checked_configuration, checked_geometry
from warplayers.kinematics.chain import Links, build_chain, normalise_links
from warplayers.kinematics.fitting import arguments as fitting_arguments
from warplayers.kinematics.fitting.arguments import COM_WEIGHT, REST_WEIGHT
from warplayers.kinematics.fitting.solve import fit
from warplayers.kinematics.reaching import reach
from warplayers.kinematics.settings import Settings, checked_settings
from warplayers.robot import Robot
from warplayers.shapes.placed import AnyScene


class IKResult(NamedTuple):
    """What `inverse_kinematics` found.

    Attributes:
        q: `(nq,)` finite and within the limits: a solution, or else the configuration that came nearest.
        converged: `()` whether every link is within the tolerances.
        position_error: `(L,)` the distances left, in metres; infinite if a target is not finite.
        rotation_error: `(L,)` the angles left, in radians; likewise, and zero if no rotation was asked for.
        iterations: `()` the number of steps taken, over all attempts.
    """

    q: Float[jax.Array, " nq"]
    converged: Bool[jax.Array, ""]
    position_error: Float[jax.Array, "*links"]
    rotation_error: Float[jax.Array, "*links"]
    iterations: Int[jax.Array, ""]


class IKSolution(NamedTuple):
    """What `inverse_kinematics` found, given a weight, `rest`, `com_target` or something to avoid.

    Attributes:
        q: `(nq,)` finite and within the limits: a solution, or else the nearest that was found, clear if it could be.
        converged: `()` whether `clearance` is at least the margin, and every link is within the tolerances. In a best
            fit, an optimum that is clear is enough, however far the links are from their targets: read the errors.
        position_error: `(L,)` as in `IKResult`, without the weights.
        rotation_error: `(L,)` likewise.
        iterations: `()` likewise.
        clearance: `()` the least signed distance, in metres. It is infinite where nothing can collide.
    """

    q: Float[jax.Array, " nq"]
    converged: Bool[jax.Array, ""]
    position_error: Float[jax.Array, "*links"]
    rotation_error: Float[jax.Array, "*links"]
    iterations: Int[jax.Array, ""]
    clearance: Float[jax.Array, ""]


def inverse_kinematics(
    robot: Robot,
    links: Links,
    position: Real[ArrayLike, "*links 3"],
    quaternion: Real[ArrayLike, "*links 4"] | None = None,
    initial: Configuration | None = None,
    *,
    position_tolerance: float = Settings.position_tolerance,
    rotation_tolerance: float = Settings.rotation_tolerance,
    max_iterations: int = Settings.max_iterations,
    restarts: int = Settings.restarts,
    joint_origins: JointOrigins | None = None,
    joint_offsets: Configuration | None = None,
    position_weight: ArrayLike | None = None,
    rotation_weight: ArrayLike | None = None,
    rest: Configuration | None = None,
    rest_weight: ArrayLike = REST_WEIGHT,
    com_target: Real[ArrayLike, "3"] | None = None,
    com_weight: ArrayLike = COM_WEIGHT,
    scene: AnyScene | None = None,
    self_collision: bool = False,
    margin: ArrayLike = 0.0,
    ignore_base: bool = False,
    poses: Pose | None = None,
    vertices: Real[ArrayLike, "V 3"] | None = None,
    sizes: Real[ArrayLike, "M 3"] | None = None,
    collider_sizes: Real[ArrayLike, "C 3"] | None = None,
) -> Any:
    """Finds a configuration within the joint limits that puts links at target positions or poses.

    With a weight, `rest` or `com_target` it is a *best fit*: it minimises the sum of the squared, weighted errors.
    With `scene` or `self_collision` the answer keeps clear. Either way it is a local optimum, with ties broken
    towards `initial`, and `q` has that optimum's first derivatives in every array.

    A best fit is `converged` once it has found its optimum, even if a target is out of reach. To know whether the
    targets were met, compare `position_error` and `rotation_error` with your tolerances.

    With targets alone, the derivative of `q` is the least-norm motion that keeps the links on target, with joints at a
    limit held there. Derivatives are zero where the solver did not converge.

    Args:
        robot: The robot.
        links: Names of links or sites, or one bare name, which drops the `L` axis from targets and errors.
        position: `(L, 3)` the targets in the world, in metres.
        quaternion: `(L, 4)` their orientations, xyzw; or None to leave the orientations free.
        initial: `(nq,)` where the first attempt starts. Default: `rest`, or else `robot.neutral`. It is clipped to the
            limits. Joints that nothing asks to move keep this value, and each joint takes the turn nearest to it.
        position_tolerance: The distance from its target that counts as reached, in metres.
        rotation_tolerance: The same for the angle, in radians. Unless it is a best fit, errors are weighed by these.
        max_iterations: The most steps of one attempt. Refining the answer may take several times as many.
        restarts: The most further attempts, each from a random configuration. Pass 0 to stay near `initial`.
        joint_origins: As for `forward_kinematics`.
        joint_offsets: As for `forward_kinematics`. The limits apply to `q` without them.
        position_weight: One number, or `(L,)`, that multiplies the distances in metres. None is 1. A target whose
            weight is zero may be NaN.
        rotation_weight: The same for the angles, in radians.
        rest: `(nq,)` a posture to stay near. It does not pull on a floating base.
        rest_weight: One number, or one for each of `robot.joint_names`, that multiplies their distances from `rest`.
        com_target: `(3,)` a target for `center_of_mass`, in the world, in metres.
        com_weight: One number, or `(3,)` for x, y and z, that multiplies its error.
        scene: What the colliders must keep clear of, as for `scene_distance`.
        self_collision: Whether `robot.collision_pairs` must keep apart too.
        margin: The least distance that counts as clear, in metres.
        ignore_base: Whether to leave out the scene's distance to colliders that no joint moves, as on a table.
        poses: Where the scene's shapes are, as for `scene_distance`.
        vertices: Likewise, its meshes' vertices.
        sizes: Likewise, its primitives' sizes.
        collider_sizes: Likewise, in place of `robot.collider_sizes`.

    Returns:
        An `IKResult`; or an `IKSolution`, if any argument from `position_weight` on differs from its default.
    """
    owner = "inverse_kinematics"
    links = normalise_links(owner, robot, links)
    chain = build_chain(robot, links, joint_origins is None)
    settings = checked_settings(
        owner,
        position_tolerance=position_tolerance,
        rotation_tolerance=rotation_tolerance,
        max_iterations=max_iterations,
        restarts=restarts,
    )
    each = "for the one bare link name" if isinstance(links, str) else "for each name in 'links'"
    position = shaped(owner, "position", position, (*chain.link_axis, 3), f"a position {each}")
    if quaternion is not None:
        quaternion = shaped(owner, "quaternion", quaternion, (*chain.link_axis, 4), f"an xyzw quaternion {each}")
    if initial is not None:
        initial = checked_configuration(owner, "initial", robot, initial)
    geometry = checked_geometry(owner, robot, joint_origins, joint_offsets)
    preferences = fitting_arguments.checked_preferences(
        chain, quaternion is not None, position_weight, rotation_weight, rest, rest_weight, com_target, com_weight
    )
    avoidance = fitting_arguments.checked_avoidance(
        robot, scene, self_collision, ignore_base, margin, (vertices, poses, sizes), collider_sizes
    )
    if preferences is None and avoidance is None:
        return IKResult(*reach(chain, settings, position, quaternion, initial, *geometry))
    return IKSolution(*fit(chain, settings, position, quaternion, initial, *geometry, preferences, avoidance))
