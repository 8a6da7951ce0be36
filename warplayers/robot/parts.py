"""The parts that a robot is described by. Each checks its own values and stores them as tuples."""

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.checks import Numbers
from warplayers._support.transforms import NO_ROTATION, ZERO, Vector
from warplayers.shapes.collider import Collider, Visual

Arguments = dict[str, Any]  # Those of the constructor of `Robot`, by name.


class JointSize(NamedTuple):
    """How many entries a joint has in q and in v."""

    nq: int
    nv: int


UNLIMITED = (-math.inf, math.inf)
JOINT_SIZES = {
    "revolute": JointSize(1, 1),
    "continuous": JointSize(1, 1),
    "prismatic": JointSize(1, 1),
    "fixed": JointSize(0, 0),
    "floating": JointSize(7, 6),
    "planar": JointSize(3, 3),
    "spherical": JointSize(4, 3),
}
WELD = "#weld"  # The names of the fixed joints that no file names start with this.
SCALAR_JOINTS = ("revolute", "continuous", "prismatic")
QUATERNION_JOINTS = ("floating", "spherical")  # Their last four entries of q are a quaternion.


@dataclass(frozen=True)
class Link:
    """A rigid body. With the defaults it is a massless frame.

    Attributes:
        name: Unique among the robot's links and sites.
        mass: In kilograms.
        center_of_mass: (3,) in the link's frame, in metres.
        inertia: (3, 3) about the centre of mass, along the link's axes, in kg m^2. Three numbers give a
            diagonal matrix. It is used as given, even if no real body could have it.
        colliders: The link's `Collider`s.
        visuals: The link's `Visual`s.
        gravity_compensation: The share of its weight that the simulation lifts, at its centre of mass.
    """

    name: str
    _: KW_ONLY
    mass: float = 0.0
    center_of_mass: Numbers = ZERO
    inertia: Numbers = ZERO
    colliders: Any = ()
    visuals: Any = ()
    gravity_compensation: float = 0.0

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "A link's name"))
        owner = f"link {checks.brief(self.name)}"
        set_fields(
            self,
            mass=checks.non_negative(self.mass, f"{owner}: 'mass'"),
            center_of_mass=checks.numbers(self.center_of_mass, 3, f"{owner}: 'center_of_mass'"),
            inertia=_inertia(self.inertia, f"{owner}: 'inertia'"),
            colliders=checks.instances(self.colliders, Collider, f"{owner}: 'colliders'"),
            visuals=checks.instances(self.visuals, Visual, f"{owner}: 'visuals'"),
            gravity_compensation=checks.number(self.gravity_compensation, f"{owner}: 'gravity_compensation'"),
        )


def _inertia(value: Any, what: str) -> tuple[Vector, ...]:
    if not hasattr(value, "__len__") or np.asarray(value, object).shape not in ((3,), (3, 3)):
        raise ValueError(f"{what} must have shape (3, 3), or (3,) for a diagonal, but is {checks.brief(value)}.")
    if all(np.ndim(row) == 0 for row in value):
        matrix = np.diag(checks.numbers(value, 3, what))
    else:
        matrix = np.array([checks.numbers(row, 3, what) for row in value])
    if (matrix != matrix.T).any():
        halves = matrix / 2  # Their sum cannot overflow.
        if np.abs(halves - halves.T).max() > 1e-5 * np.abs(halves).max():
            raise ValueError(f"{what} must be symmetric, but is {matrix.tolist()}.")
        matrix = halves + halves.T + 0.0  # As in `checks.numbers`, adding zero turns -0.0 into 0.0.
    return tuple(map(tuple, matrix.tolist()))


@dataclass(frozen=True)
class Joint:
    """Places a child link on its parent: first the fixed origin, then the joint's motion.

    Joints that share both their parent and their child act in series, in the order given.
    A joint's value is in radians or metres, and its effort in N m or N.

    Attributes:
        name: Unique among the robot's joints.
        type: "revolute", "continuous", "prismatic", "fixed", "floating", "planar" or "spherical".
        parent: The parent link's name, or None for the world.
        child: The child link's name.
        position: (3,) the origin in the parent's frame, in metres.
        quaternion: (4,) the origin's orientation in the parent's frame, xyzw.
        axis: (3,) the axis of motion in the origin's frame, or a planar joint's normal. It is normalised.
        anchor: (3,) the point that the joint turns about, in the origin's frame, in metres.
        limits: `(lower, upper)` of a revolute or prismatic joint.
        angle_limit: The largest angle by which a spherical joint turns from its origin, about any axis.
        margin: In simulation, `limits` and `angle_limit` begin to act this much sooner.
        limit_stiffness: The most effort that they push back with, per unit beyond them. The step has its own bound too.
        effort_limit: The largest effort.
        velocity_limit: The largest speed.
        reference: The value at which a one-coordinate joint has not moved from its origin.
        neutral: The joint's entries in `Robot.neutral`. Default: no motion.
        armature: Inertia added to each of the joint's velocities, in kg m^2 or kg.
        damping: Effort per unit of velocity.
        friction: The effort of dry friction.
        stiffness: The joint spring's effort per unit of displacement. A negative one pushes away.
        spring_reference: The joint's entries of `q` at which the spring is at rest. Default: `neutral`.
        mimic: A joint to follow. This joint then has no entry in `q`, and its value is
            `multiplier * leader + offset`. Ignored on a fixed joint.
        multiplier: See `mimic`.
        offset: See `mimic`.
    """

    name: str
    type: str
    parent: str | None
    child: str
    _: KW_ONLY
    position: Numbers = ZERO
    quaternion: Numbers = NO_ROTATION
    axis: Numbers = (1.0, 0.0, 0.0)
    anchor: Numbers = ZERO
    limits: Numbers = UNLIMITED
    angle_limit: float = math.inf
    margin: float = 0.0
    limit_stiffness: float = math.inf
    effort_limit: float = math.inf
    velocity_limit: float = math.inf
    reference: float = 0.0
    neutral: Numbers = None
    armature: float = 0.0
    damping: float = 0.0
    friction: float = 0.0
    stiffness: float = 0.0
    spring_reference: Numbers = None
    mimic: str | None = None
    multiplier: float = 1.0
    offset: float = 0.0
    # An MJCF joint's dry friction is simulated by default. A URDF's is too often a placeholder.
    _is_from_mjcf: bool = dataclasses.field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "A joint's name"))
        owner = f"joint {checks.brief(self.name)}"
        set_fields(
            self, type=checks.name(self.type, f"{owner}: 'type'"), child=checks.name(self.child, f"{owner}: 'child'")
        )
        if self.type not in JOINT_SIZES:
            hint = checks.suggestion(self.type, [*JOINT_SIZES])
            raise ValueError(f"{owner} has the unknown type {checks.brief(self.type)}. {hint}")
        if self.parent is not None:
            set_fields(self, parent=checks.name(self.parent, f"{owner}: 'parent'"))
        checks.store_pose(self, owner)
        if self.type in (*SCALAR_JOINTS, "planar"):
            axis = checks.unit(self.axis, 3, f"{owner}: 'axis'")
        else:  # It has no use for one, and files often give it zeros.
            axis = checks.numbers(self.axis, 3, f"{owner}: 'axis'")
        set_fields(
            self,
            axis=axis,
            anchor=checks.numbers(self.anchor, 3, f"{owner}: 'anchor'"),
            limits=checks.interval(self.limits, f"{owner}: 'limits'"),
        )
        for field in ("reference", "multiplier", "offset", "margin", "stiffness"):
            set_fields(self, **{field: checks.number(getattr(self, field), f"{owner}: '{field}'")})
        bounds = ("angle_limit", "limit_stiffness", "effort_limit", "velocity_limit")
        for field in (*bounds, "armature", "damping", "friction"):
            value = checks.non_negative(getattr(self, field), f"{owner}: '{field}'", infinite=field in bounds)
            set_fields(self, **{field: value})
        for field in ("neutral", "spring_reference"):
            if getattr(self, field) is not None:
                set_fields(self, **{field: joint_value(self, getattr(self, field), f"{owner}: '{field}'")})
        if self.mimic is not None:
            set_fields(self, mimic=None if self.type == "fixed" else checks.name(self.mimic, f"{owner}: 'mimic'"))

        if self.limits != UNLIMITED and self.type not in ("revolute", "prismatic"):
            raise ValueError(f"{owner} is {self.type}, but only revolute and prismatic joints take 'limits'.")
        if self.angle_limit != math.inf and self.type != "spherical":
            raise ValueError(f"{owner} is {self.type}, but only spherical joints take 'angle_limit'.")
        if self.type not in SCALAR_JOINTS and (self.mimic or self.reference):
            field = "mimic" if self.mimic else "reference"
            raise ValueError(f"{owner} is {self.type}, but only joints with one coordinate take '{field}'.")


def joint_value(joint: Joint, value: Any, what: str) -> Vector:
    """Checks a joint's entries of q, and normalises its quaternion."""
    entries = checks.numbers(value, JOINT_SIZES[joint.type].nq, what)
    if joint.type in QUATERNION_JOINTS:
        return entries[:-4] + checks.unit(entries[-4:], 4, f"{what}: the quaternion")
    return entries


def neutral_value(joint: Joint) -> Vector:
    if joint.neutral is not None:
        return joint.neutral
    unmoved = {"fixed": (), "floating": ZERO + NO_ROTATION, "planar": ZERO, "spherical": NO_ROTATION}
    return unmoved.get(joint.type, (joint.reference,))


@dataclass(frozen=True)
class Site:
    """A named frame on a link, which can be asked for wherever a link can.

    Attributes:
        name: Unique among the robot's links and sites.
        link: The name of the link that carries it, or None for the world.
        position: (3,) in the link's frame, in metres.
        quaternion: (4,) in the link's frame, xyzw.
    """

    name: str
    link: str | None
    _: KW_ONLY
    position: Numbers = ZERO
    quaternion: Numbers = NO_ROTATION

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "A site's name"))
        owner = f"site {checks.brief(self.name)}"
        if self.link is not None:
            set_fields(self, link=checks.name(self.link, f"{owner}: 'link'"))
        checks.store_pose(self, owner)


@dataclass(frozen=True)
class Motor:
    """Turns one control into the effort `gear * clip(control, *control_range)` on a joint.

    Attributes:
        name: Unique among the robot's motors.
        joint: The name of a revolute, continuous or prismatic joint.
        gear: N m or N per unit of control.
        control_range: `(lower, upper)` of the control.
    """

    name: str
    joint: str
    _: KW_ONLY
    gear: float = 1.0
    control_range: Numbers = UNLIMITED

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "A motor's name"))
        owner = f"motor {checks.brief(self.name)}"
        set_fields(
            self,
            joint=checks.name(self.joint, f"{owner}: 'joint'"),
            gear=checks.number(self.gear, f"{owner}: 'gear'"),
            control_range=checks.interval(self.control_range, f"{owner}: 'control_range'"),
        )
