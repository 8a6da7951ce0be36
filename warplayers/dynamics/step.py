"""One step of a robot's motion, with drives, springs, limits and contact."""

from collections.abc import Mapping
from typing import Any

from jax.typing import ArrayLike
from jaxtyping import Real

from warplayers.dynamics import arguments
from warplayers.dynamics.arguments import GRAVITY
from warplayers.dynamics.ground import Ground
from warplayers.dynamics.inertia import check_inertia
from warplayers.dynamics.settings import Settings, check_model, check_settings, check_timing, take_step
from warplayers.dynamics.state import RigidBodyState  # Released pickles look for it here.
from warplayers.geometry import Pose
from warplayers.robot import Robot
from warplayers.shapes.placed import AnyScene


def rigid_body_step(
    robot: Robot,
    state: RigidBodyState,
    torque: Real[ArrayLike, " nv"] | None = None,
    *,
    dt: Real[ArrayLike, ""] | None = None,
    substeps: int = 1,
    control: ArrayLike | None = None,
    target: Real[ArrayLike, " nq"] | None = None,
    target_velocity: Real[ArrayLike, " nv"] | None = None,
    external: Mapping[str, ArrayLike] | None = None,
    gravity: Any = GRAVITY,
    ground: Ground | bool | None = None,
    scene: AnyScene | None = None,
    poses: Pose | None = None,
    vertices: Real[ArrayLike, "V 3"] | None = None,
    sizes: ArrayLike | None = None,
    collider_sizes: Real[ArrayLike, "C 3"] | None = None,
    self_collision: bool | None = None,
    limits: bool = True,
    saturate: bool = False,
    kp: Any = None,
    kd: Any = None,
    actuator_gain: ArrayLike | None = None,
    actuator_bias: ArrayLike | None = None,
    mass: Real[ArrayLike, " L"] | None = None,
    center_of_mass: Real[ArrayLike, "L 3"] | None = None,
    inertia: Real[ArrayLike, "L 3 3"] | None = None,
    armature: Any = None,
    damping: Any = None,
    joint_friction: Any = None,
    friction: Any = None,
    contact_stiffness: Any = None,
    max_contacts: int | None = None,
    with_contacts: bool = False,
) -> Any:
    """Advances a robot by `dt` seconds of semi-implicit Euler, in `substeps` equal parts.

    Damping, springs, drives, limits and contact act at the end of each part, so no stiffness makes them unstable.
    The torque, the actuators, the PD drive and the external forces add up, and each is held over the step.

    `kp`, `kd`, `armature`, `damping` and `joint_friction` each take an array (nv,), a mapping from joint names to
    numbers, or one number for all joints but those of a free base. `friction` and `contact_stiffness` take one number,
    or one for each of `robot.colliders`. The entries of MJCF geoms that pass through the floor may all be left out.

    Args:
        robot: The robot.
        state: Its configuration and velocity. The result has their precision.
        torque: (nv,) the joints' efforts, in N m and N.
        dt: The length of the whole step, in seconds. Default: `substeps` times an MJCF file's `robot.timestep`.
        substeps: The number of equal parts. Static.
        control: One for each of `robot.actuators`, as MuJoCo's `ctrl`. Or one for each of `robot.motors`, and then the
            other actuators stay off, as all do with no control. A joint's sum is clipped to `robot.effort_limits`.
        target: (nq,) the configuration that the drive `kp * (target - q) + kd * (target_velocity - v)` pulls to.
        target_velocity: (nv,) zero by default.
        external: By the name of a link or a site, a force (3,) on its origin in N, or that and then a torque (6,) in
            N m. Both are in the world's axes.
        gravity: (3,) in m/s^2. If it is left out, an MJCF file's own holds.
        ground: A `Ground`, or True for `Ground()`, in place of an MJCF file's planes; or False for no plane. By default
            there is one if there is no scene and the robot can fall: if it has a floating base, or another way to
            slide downwards without limit. Static.
        scene: What the robot touches, in place of `robot.scene`: a `Mesh`, a `Scene`, or the `arrays()` of either.
        poses: Where the scene's shapes are, as for `ray_cast`.
        vertices: (V, 3) in place of those of the scene's meshes, in metres.
        sizes: The sizes of the scene's primitives, as for `ray_cast`.
        collider_sizes: (C, 3) in place of `robot.collider_sizes`, in metres.
        self_collision: Whether all of `robot.collision_pairs` collide. By default those of one MJCF file do. Bodies
            that hang separately from the world always do. Static.
        limits: Whether joints and tendons stop at their limits. Static.
        saturate: Whether `torque` and the PD drive, too, are clipped to `robot.effort_limits`. Static.
        kp: The drive's stiffness, in N m/rad and N/m.
        kd: The drive's damping, in N m s/rad and N s/m.
        actuator_gain: (A, 3) in place of the `gain` of each of `robot.actuators`; or (A,) for its first column.
        actuator_bias: Likewise, in place of their `bias`.
        mass: (L,) in place of the links' own, as in `forward_dynamics`.
        center_of_mass: (L, 3) likewise.
        inertia: (L, 3, 3) likewise.
        armature: In place of the joints' own, in kg m^2 and kg.
        damping: In place of the joints' own, in N m s/rad and N s/m.
        joint_friction: The efforts of dry friction, in N m and N; True for the joints' own, or False for none. By
            default an MJCF file's apply, and a URDF's do not.
        friction: In place of the colliders' own coefficients, which default to 1.
        contact_stiffness: Of each point that touches, in N/m. Default: 20,000 for each kilogram of the robot.
        max_contacts: The room for points that touch, or nearly. A step that needs more gives NaN, and says so. Static.
        with_contacts: Whether to return `Contacts` too. Static.

    Returns:
        The next `RigidBodyState`; or `with_contacts`, that and the `Contacts`.
    """
    owner = "rigid_body_step"
    dt, substeps = check_timing(owner, robot, dt, substeps)
    settings = check_settings(Settings(owner, robot, substeps, ground, limits, self_collision, saturate, max_contacts))
    model = check_model(
        owner, robot, gravity=gravity, kp=kp, kd=kd, armature=armature, damping=damping, joint_friction=joint_friction,
        friction=friction, contact_stiffness=contact_stiffness, actuator_gain=actuator_gain,
        actuator_bias=actuator_bias,
    )  # fmt: skip
    links = arguments.link_properties(owner, robot, mass, center_of_mass, inertia)
    check_inertia(owner, robot, model.values["armature"], links)
    model = model._replace(values=model.values | links | {"dt": dt})
    drives = {"torque": torque, "control": control, "target": target, "target_velocity": target_velocity}
    shapes = {"scene": scene, "poses": poses, "vertices": vertices, "sizes": sizes, "collider_sizes": collider_sizes}
    return take_step(settings, model, state, drives | {"external": external}, shapes, with_contacts)
