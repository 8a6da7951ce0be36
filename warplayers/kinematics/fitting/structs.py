# mypy: disable-error-code="valid-type, type-arg, name-defined"
"""The structs of the fitting kernels.

The errors are *blocks* of three numbers: a position for each link, then a rotation for each if any is asked for, then
the centre of mass if that is. A *column* is a velocity that the solver may change. An *axis* is one way in which a node
moves: a ball has three, and a mimic joint's shares its leader's column.
"""

import functools
from typing import Any

import numpy as np
import warp as wp

from warplayers.collision.convex_kernels import Contact, Features
from warplayers.collision.pair_types import colliders_struct, obstacles_struct
from warplayers.kinematics.frame_kernels import types_in

real = wp.float64
_WIDE = types_in(np.dtype(np.float64))
Node, Poses = _WIDE.Node, _WIDE.Poses

NO_AXIS = -1
ALL, ACTIVE = 0, 1
"""The entries of `ActiveSet.counts`."""
SEEN, LISTED = 0, 1
"""The entries of `Contacts.counts`."""


@wp.struct
class Axis:
    node: int
    component: int  # Which of a ball's three it is.
    column: int
    previous: int  # The next axis towards the root, which has a lower index.


@wp.struct
class Column:
    motion: int  # Of a ball's three, the first is SPHERICAL and the others are FIXED.
    q_index: int
    is_periodic: bool  # Whether a whole turn changes nothing.
    is_free_shift: bool  # Whether it slides without a limit, as a floating base does.
    is_bystander: bool  # Whether it moves only colliders, and no target.


@wp.struct
class Layout:
    axes: wp.array[Axis]
    columns: wp.array[Column]
    last_axis: wp.array[int]  # For each row of the poses, the axis nearest above it.
    mass_rows: wp.array[int]  # The row of each link that has mass.


@functools.cache
def problem_struct(dtype: np.dtype) -> Any:
    """The kernels take one in the caller's precision, and copy it to one in float64."""
    types = types_in(dtype)

    @wp.struct
    class Problem:
        nodes: wp.array[types.Node]
        origins: wp.array[types.transform]
        mass_shares: wp.array[types.real]
        mass_centers: wp.array[types.vec3]
        # For each entry of q. The copy adds the offsets to the others, since the solver knows only q + offsets.
        offsets: wp.array[types.real]
        lower: wp.array[types.real]
        upper: wp.array[types.real]
        initial: wp.array[types.real]
        rest: wp.array[types.real]
        rest_weights: wp.array[types.real]  # For each column.
        position: wp.array[types.vec3]
        quaternion: wp.array[types.quat]  # Empty, or one for each link.
        center_of_mass: wp.array[types.vec3]  # Empty, or one.
        mass_axes: wp.array[types.vec3]  # Likewise: what its error is multiplied by, along each axis.
        weights: wp.array[types.real]  # For each block.

    return Problem


Problem = problem_struct(np.dtype(np.float64))


@wp.struct
class Posture:
    """What follows from one configuration."""

    poses: Poses
    errors: wp.array[wp.vec3d]  # For each block: what is, less what should be.
    from_rest: wp.array[real]  # For each column, as is the next.
    from_initial: wp.array[real]


@wp.struct
class Twist:
    """The motion of a body, with the velocity of its point at `Slopes.center`."""

    angular: wp.vec3d
    linear: wp.vec3d


@wp.struct
class Wrench:
    """Forces on a body, with their torque about `Slopes.center`."""

    force: wp.vec3d
    torque: wp.vec3d


@wp.struct
class Slopes:
    """The first derivatives at one configuration."""

    center: wp.array[wp.vec3d]  # One point on the robot, so that levers stay short however far away it is.
    twists: wp.array[Twist]  # For each axis, at unit speed.
    levers: wp.array[wp.vec3d]  # For each link, from the centre.
    mass_rates: wp.array[wp.vec3d]  # For each column, the rate of the centre of mass's error.
    forces: wp.array[wp.vec3d]  # For each block, the misfit's gradient with respect to its error.
    wrenches: wp.array[Wrench]  # For each axis: room to sum forces.
    gradient: wp.array[real]  # For each column.


@wp.struct
class Load:
    """What the targets below an axis add up to, as in the composite rigid body algorithm.

    To first order, the misfit of a step is the kinetic energy of bodies with the squared weights for masses.
    """

    mass: real
    moment: wp.vec3d
    inertia: wp.mat33d
    force: wp.vec3d
    force_moment: wp.mat33d  # The sum of outer(lever, force).
    torque: wp.vec3d  # That of the rotations alone.


@wp.struct
class Curvature:
    """What the Hessian is made from."""

    errors: wp.array[wp.vec3d]  # For each block, at the configuration of the slopes.
    expected: wp.array[wp.vec3d]  # For each block, after the latest step, to first order.
    motions: wp.array[Twist]  # For each axis, its body's in that step.
    loads: wp.array[Load]  # For each axis.
    bends: wp.array[wp.vec3d]  # For each axis: the gradient of its effort with respect to a turn of an axis above it.


@wp.struct
class Program:
    """A quadratic program for one step. Its *constraints* are a limit for each column, and then the contacts."""

    hessian: wp.array2d[real]  # Its lower triangle.
    gradient: wp.array[real]
    # For each column: its share of the damping, and how far it is from its limits.
    scales: wp.array[real]
    room_below: wp.array[real]
    room_above: wp.array[real]
    # For each constraint, which asks that `gap + row . step >= 0`.
    rows: wp.array2d[real]
    gaps: wp.array[real]
    pairs: wp.array[int]  # Which pair of shapes a contact is on.
    pushes: wp.array[real]  # Its Lagrange multiplier.
    step: wp.array[real]


@wp.struct
class ActiveSet:
    """The work of solving a `Program`."""

    counts: wp.array[int]  # Of all constraints, and of the active ones.
    factor: wp.array2d[real]
    holds: wp.array[real]  # For each constraint, the stiffness of a spring that holds it; or zero.
    held_gaps: wp.array[real]  # For each constraint, the gap at which that spring is slack.
    free_step: wp.array[real]
    # For each active constraint.
    constraints: wp.array[int]
    responses: wp.array2d[real]  # The step that a unit push makes.
    coupling: wp.array2d[real]  # The Cholesky factor of the gaps that unit pushes make.
    wanted: wp.array[real]  # The pushes that would close all these gaps.


@wp.struct
class Bodies:
    """The colliders by link, and the pairs of colliders by pair of links. What no joint can part is left out."""

    starts: wp.array[int]  # Each link's first collider, and then their number.
    moving: wp.array[int]  # The links that the scene counts for.
    pairs: wp.array[wp.vec2i]
    pair_links: wp.array[wp.vec2i]
    pair_starts: wp.array[int]  # For each of `pair_links` its first pair, and then their number.


@functools.cache
def world_struct(dtype: np.dtype) -> Any:
    precision = wp.dtype_from_numpy(dtype)

    @wp.struct
    class World:
        bodies: Bodies
        colliders: colliders_struct(precision)
        scene: obstacles_struct(precision)

    return World


@wp.struct
class Pair:
    """Two shapes, and where they are nearest."""

    collider: int
    other: int  # A collider, or the complement of a shape of the scene.
    features: Features


@wp.struct
class Entry:
    """One contact in a list of them."""

    pair: Pair
    contact: Contact
    push: real
    age: int  # The steps since it last pushed, or was its pair's nearest.


@wp.struct
class Ball:
    """A bounding sphere."""

    center: wp.vec3d
    radius: real


@wp.struct
class Contacts:
    # Balls round each collider and then round each link: on their links, and in the world.
    own_balls: wp.array[Ball]
    balls: wp.array[Ball]
    counts: wp.array[int]  # Of the next two.
    seen: wp.array[Entry]  # The near pairs of the latest configuration.
    listed: wp.array[Entry]  # The program's contacts. It has room for as many again.


@wp.struct
class Work:
    q: wp.array[real]
    trial: wp.array[real]
    best: wp.array[real]
    problem: Problem
    posture: Posture
    slopes: Slopes
    curvature: Curvature
    program: Program
    active: ActiveSet
    contacts: Contacts
