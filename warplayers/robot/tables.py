"""A robot as flat, read-only arrays (float64 and int32), for the packages that compute on it.

Every kind of joint is reduced to one form, a tree of frames:

    world_from_frame[f] = world_from_frame[parent[f]] * (position[f], quaternion[f]) * motion(f, q)

Frames are in depth-first order, so a parent comes before its children and a subtree is contiguous.
Each link and each site has a frame. Other frames are hidden: a planar joint is two prismatic frames and a
revolute one, joints in series have a frame each, and a joint's anchor adds a fixed frame that steps back from it.
"""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from warplayers._support.transforms import IDENTITY, NO_ROTATION, ZERO, Transform, Vector, compose, plane_axes, scaled
from warplayers.robot.parts import JOINT_SIZES, SCALAR_JOINTS, UNLIMITED, Joint, Link, Motor, Site, neutral_value
from warplayers.robot.topology import Drive, depth_first, resolve_mimics

Table = TypeVar("Table")


class Motion(IntEnum):
    """What a frame does after its origin. With `i = q_index`, `value = multiplier * q[i] + offset`."""

    FIXED = 0
    REVOLUTE = 1  # Turns by `value` about `axis`.
    PRISMATIC = 2  # Slides by `value` along `axis`.
    SPHERICAL = 3  # Turns by q[i:i+4]. Its 3 velocities are angular, in the moved frame.
    FLOATING = 4  # Moves by q[i:i+3], then turns by q[i+3:i+7]. Its 6 velocities are d(q[i:i+3])/dt, then as above.


class Frames(NamedTuple):
    parent: Int[np.ndarray, " F"]  # -1 for the world; several frames may have it.
    motion: Int[np.ndarray, " F"]  # A Motion.
    position: Float[np.ndarray, "F 3"]
    quaternion: Float[np.ndarray, "F 4"]  # Unit, xyzw.
    axis: Float[np.ndarray, "F 3"]  # Unit where it is used, and else zero.
    q_index: Int[np.ndarray, " F"]  # -1 if fixed. A mimic joint has its leader's.
    v_index: Int[np.ndarray, " F"]  # Likewise.
    multiplier: Float[np.ndarray, " F"]  # Other than 1 only for mimic joints.
    offset: Float[np.ndarray, " F"]  # Other than 0 only for mimic joints and joints with a reference.
    joint: Int[np.ndarray, " F"]  # The index in `robot.joints` of the joint whose origin this frame holds, or -1.


class Frame(NamedTuple):
    """One row of `Frames`."""

    parent: int
    motion: int
    position: Vector
    quaternion: Vector
    axis: Vector = ZERO
    q_index: int = -1
    v_index: int = -1
    multiplier: float = 1.0
    offset: float = 0.0
    joint: int = -1


class Links(NamedTuple):
    """In the order of `robot.link_names`."""

    frame: Int[np.ndarray, " L"]
    mass: Float[np.ndarray, " L"]
    center_of_mass: Float[np.ndarray, "L 3"]  # In the link's frame.
    inertia: Float[np.ndarray, "L 3 3"]  # About the centre of mass, along the link's axes.


class Coordinates(NamedTuple):
    """One row for each entry of q."""

    neutral: Float[np.ndarray, " nq"]
    lower: Float[np.ndarray, " nq"]  # -inf where there is no limit, as for quaternions.
    upper: Float[np.ndarray, " nq"]
    spring_reference: Float[np.ndarray, " nq"]


class Velocities(NamedTuple):
    """One row for each entry of v. A leader's row includes what its mimic joints add, except their limits."""

    armature: Float[np.ndarray, " nv"]
    damping: Float[np.ndarray, " nv"]
    friction: Float[np.ndarray, " nv"]
    stiffness: Float[np.ndarray, " nv"]
    effort_limit: Float[np.ndarray, " nv"]  # inf where there is none.
    velocity_limit: Float[np.ndarray, " nv"]


class Motors(NamedTuple):
    """Motor `m` adds `gear[m] * clip(control[m], lower[m], upper[m])` to `torque[v_index[m]]`."""

    v_index: Int[np.ndarray, " motors"]
    gear: Float[np.ndarray, " motors"]
    lower: Float[np.ndarray, " motors"]
    upper: Float[np.ndarray, " motors"]


class Tables(NamedTuple):
    frames: Frames
    links: Links
    coordinates: Coordinates
    velocities: Velocities
    motors: Motors
    frame_of: Mapping[str, int]  # By the name of a link or a site.
    q_slices: Mapping[str, slice]  # By the name of an independent joint, in order.
    v_slices: Mapping[str, slice]
    drives: Mapping[str, Drive]  # By the name of a moving joint.


def frozen(values: Any, dtype: type = np.float64, row: tuple[int, ...] = ()) -> np.ndarray:
    """An array over immutable bytes, which not even `setflags` can make writable."""
    return np.frombuffer(np.asarray(values, dtype).tobytes(), dtype).reshape(-1, *row)


def stacked(rows: Sequence[Frame]) -> Frames:
    columns = {}
    # An example row gives each column its type and shape, even if there are no rows.
    for name, example in Frame(-1, Motion.FIXED, *IDENTITY)._asdict().items():
        dtype = np.int32 if isinstance(example, int) else np.float64
        columns[name] = frozen([getattr(row, name) for row in rows], dtype, np.shape(example))
    return Frames(**columns)


def unstacked(frames: Frames) -> list[Frame]:
    columns: list[Any] = [column.tolist() if column.ndim == 1 else map(tuple, column.tolist()) for column in frames]
    return [Frame(*row) for row in zip(*columns, strict=True)]


def build_tables(
    links: Sequence[Link],
    joints: Sequence[Joint],
    sites: Sequence[Site],
    motors: Sequence[Motor],
    independent: Sequence[Joint],
) -> Tables:
    """`independent` holds the joints of q, in order."""
    q_slices = _slices({joint.name: JOINT_SIZES[joint.type].nq for joint in independent})
    v_slices = _slices({joint.name: JOINT_SIZES[joint.type].nv for joint in independent})
    drives = resolve_mimics(joints)
    frames, frame_of = _frames(links, joints, sites, drives, q_slices, v_slices)
    coordinates, velocities = _joint_properties(joints, independent, drives, q_slices, v_slices)
    motor_drives = [drives[motor.joint] for motor in motors]
    return Tables(
        frames,
        Links(
            frozen([frame_of[link.name] for link in links], np.int32),
            frozen([link.mass for link in links]),
            frozen([link.center_of_mass for link in links], row=(3,)),
            frozen([link.inertia for link in links], row=(3, 3)),
        ),
        coordinates,
        velocities,
        Motors(
            frozen([v_slices[drive.leader].start for drive in motor_drives], np.int32),
            frozen([motor.gear * drive.multiplier for motor, drive in zip(motors, motor_drives, strict=True)]),
            frozen([motor.control_range[0] for motor in motors]),
            frozen([motor.control_range[1] for motor in motors]),
        ),
        MappingProxyType(frame_of),
        MappingProxyType(q_slices),
        MappingProxyType(v_slices),
        MappingProxyType(drives),
    )


def _slices(lengths: Mapping[str, int]) -> dict[str, slice]:
    slices, start = {}, 0
    for name, length in lengths.items():
        slices[name] = slice(start, start + length)
        start += length
    return slices


def _motions(joint: Joint) -> list[tuple[Motion, Vector]]:
    if joint.type == "planar":
        first, second = plane_axes(joint.axis)
        return [(Motion.PRISMATIC, first), (Motion.PRISMATIC, second), (Motion.REVOLUTE, joint.axis)]
    if joint.type in SCALAR_JOINTS:
        return [(Motion.PRISMATIC if joint.type == "prismatic" else Motion.REVOLUTE, joint.axis)]
    return [(Motion[joint.type.upper()], ZERO)]


def _frames(
    links: Sequence[Link],
    joints: Sequence[Joint],
    sites: Sequence[Site],
    drives: Mapping[str, Drive],
    q_slices: Mapping[str, slice],
    v_slices: Mapping[str, slice],
) -> tuple[Frames, dict[str, int]]:
    rows: list[Frame] = []
    frame_of: dict[str, int] = {}
    sites_on: dict[str | None, list[Site]] = {}
    for site in sites:
        sites_on.setdefault(site.link, []).append(site)

    def add_fixed(parent: int, origin: Transform, joint_index: int = -1) -> int:
        rows.append(Frame(parent, Motion.FIXED, *origin, joint=joint_index))
        return len(rows) - 1

    def add_joint(parent: int, origin: Transform, joint_index: int) -> int:
        joint = joints[joint_index]
        if joint.type == "fixed":
            return add_fixed(parent, origin, joint_index)
        leader, multiplier, offset = drives[joint.name]
        offset -= joint.reference
        if not (math.isfinite(multiplier) and math.isfinite(offset)):
            raise ValueError(f"joint {joint.name!r}: its chain of mimic joints overflows.")
        for part, (motion, axis) in enumerate(_motions(joint)):
            indices = q_slices[leader].start + part, v_slices[leader].start + part
            rows.append(Frame(parent, motion, *origin, axis, *indices, multiplier, offset, joint_index))
            parent, origin, joint_index = len(rows) - 1, IDENTITY, -1
        return parent

    for link, series in depth_first(links, joints):
        parent_link = joints[series[0]].parent if series else None
        frame = -1 if parent_link is None else frame_of[parent_link]
        from_anchor = IDENTITY
        for index in series:
            joint = joints[index]
            anchor = ZERO if joint.type in ("fixed", "prismatic") else joint.anchor
            origin = compose(from_anchor, (joint.position, joint.quaternion), (anchor, NO_ROTATION))
            frame = add_joint(frame, origin, index)
            from_anchor = (scaled(anchor, -1.0), NO_ROTATION)
        # A link shares its last joint's frame, unless that lies at an anchor.
        shares_frame = series and from_anchor == IDENTITY
        frame_of[link] = frame if shares_frame else add_fixed(frame, from_anchor)
        for site in sites_on.get(link, ()):
            frame_of[site.name] = add_fixed(frame_of[link], (site.position, site.quaternion))
    for site in sites_on.get(None, ()):
        frame_of[site.name] = add_fixed(-1, (site.position, site.quaternion))
    return stacked(rows), frame_of


def _joint_properties(
    joints: Sequence[Joint],
    independent: Sequence[Joint],
    drives: Mapping[str, Drive],
    q_slices: Mapping[str, slice],
    v_slices: Mapping[str, slice],
) -> tuple[Coordinates, Velocities]:
    q_rows: list[tuple] = []
    v_rows: list[tuple] = []
    for joint in independent:
        neutral = neutral_value(joint)
        limits = joint.limits if joint.type in SCALAR_JOINTS else UNLIMITED
        q_rows += [(x, *limits, rest) for x, rest in zip(neutral, joint.spring_reference or neutral, strict=True)]
        row = (joint.armature, joint.damping, joint.friction, joint.stiffness, joint.effort_limit, joint.velocity_limit)
        v_rows += [row] * JOINT_SIZES[joint.type].nv
    coordinates = Coordinates(*np.reshape(q_rows, (-1, len(Coordinates._fields))).T)
    velocities = Velocities(*np.reshape(v_rows, (-1, len(Velocities._fields))).T)

    # A follower moves at `multiplier` times its leader's speed, and its effort acts on the leader by the same factor.
    for joint in joints:
        if not joint.mimic:
            continue
        leader, multiplier, offset = drives[joint.name]
        q, v = q_slices[leader].start, v_slices[leader].start
        velocities.armature[v] += joint.armature * multiplier * multiplier
        velocities.damping[v] += joint.damping * multiplier * multiplier
        velocities.friction[v] += joint.friction * abs(multiplier)
        if stiffness := joint.stiffness * multiplier * multiplier:
            # Two springs on one coordinate are one spring, at rest at their weighted mean.
            rest = ((joint.spring_reference or neutral_value(joint))[0] - offset) / multiplier
            velocities.stiffness[v] += stiffness
            if velocities.stiffness[v] == 0:
                raise ValueError(f"joint {joint.name!r}: its spring cancels that of {leader!r}. Remove or change one.")
            gap = rest - coordinates.spring_reference[q]
            coordinates.spring_reference[q] += gap * stiffness / velocities.stiffness[v]
    return Coordinates(*map(frozen, coordinates)), Velocities(*map(frozen, velocities))


def in_precision(table: Table, dtype: np.dtype) -> Table:
    """A pytree, with its arrays of floats as a kernel of that precision takes them."""

    def converted(leaf: Any) -> Any:
        return leaf.astype(dtype) if isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.kind == "f" else leaf

    return jax.tree.map(converted, table)
