# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a step: it finds the near pairs, and makes them the program's constraints.

A pair's distance has kinks, as where a box tips from one corner to the next, and optima like to lie in them. So a pair
keeps its earlier features as further contacts, for as long as they stay on their shapes and push.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from warplayers.collision.convex_kernels import NOTHING, Contact, Shape
from warplayers.collision.pairs_kernels import pair_functions
from warplayers.kinematics.fitting.hessian_kernels import add_entry
from warplayers.kinematics.fitting.program_kernels import dot
from warplayers.kinematics.fitting.structs import (
    LISTED,
    NO_AXIS,
    SEEN,
    Ball,
    Contacts,
    Entry,
    Layout,
    Pair,
    Poses,
    Program,
    Slopes,
    real,
    world_struct,
)
from warplayers.kinematics.fitting.target_kernels import velocity_at
from warplayers.kinematics.frame_kernels import rotated

NEAR_GAP = 0.005
"""How far beyond the margin a pair becomes a constraint, in metres. A farther one has to spoil a step first."""
MOST_AGE = 2
"""The steps for which a pair keeps earlier features that do not push."""


class ContactFunctions(NamedTuple):
    find_balls: wp.Function
    find_near_pairs: wp.Function
    touch_pair: wp.Function
    axes_of: wp.Function
    list_contacts: wp.Function
    add_contact_curvature: wp.Function
    correct_gaps: wp.Function


@wp.struct
class Overlaps:
    """By how much the pairs are nearer than they should be."""

    squares: real
    worst: real


@wp.func
def is_same_pair(first: Pair, second: Pair) -> bool:
    return first.collider == second.collider and first.other == second.other


@wp.func
def are_near(first: Ball, second: Ball, limit: real) -> bool:
    reach = wp.max(first.radius + second.radius + limit, real(0.0))
    return wp.length_sq(first.center - second.center) <= reach * reach


@wp.func
def add_seen(contacts: Contacts, entry: Entry) -> None:
    """A full list keeps the deepest. The others still count in the cost, and come in once they are the deepest."""
    count = contacts.counts[SEEN]
    if count < contacts.seen.shape[0]:
        contacts.seen[count] = entry
        contacts.counts[SEEN] = count + 1
        return
    farthest = int(0)
    for k in range(count):
        if contacts.seen[k].contact.distance > contacts.seen[farthest].contact.distance:
            farthest = k
    if entry.contact.distance < contacts.seen[farthest].contact.distance:
        contacts.seen[farthest] = entry


@wp.func
def carry_over(contacts: Contacts, old: Entry, limit: real) -> None:
    """Adds an earlier contact to those seen, or else hands its push to the one that has taken its place."""
    heir, is_new = int(-1), bool(old.contact.is_valid and old.age <= MOST_AGE)
    for k in range(contacts.counts[SEEN]):
        if is_same_pair(contacts.seen[k].pair, old.pair):
            contact = contacts.seen[k].contact
            is_same_place = wp.length_sq(contact.point_a - old.contact.point_a) < real(1e-12)
            is_same = is_same_place and wp.length_sq(contact.normal - old.contact.normal) < real(1e-10)
            if heir < 0 or is_same:
                heir = k
            is_new = is_new and not is_same
            limit = wp.min(limit, contact.distance)
    # Features that claim to be nearer than the nearest have turned to face the wrong way.
    if is_new and old.contact.distance >= limit - real(1e-9):
        add_seen(contacts, old)
    elif heir >= 0:
        contacts.seen[heir].push = contacts.seen[heir].push + old.push


@wp.func
def keep_pushes(program: Program, has_moved: bool, contacts: Contacts) -> None:
    for k in range(contacts.counts[LISTED]):
        push = program.pushes[program.step.shape[0] + k]
        contacts.listed[k].push = push
        contacts.listed[k].age = wp.where(push > real(0.0), 0, contacts.listed[k].age + int(has_moved))


@wp.func
def keep_obstacles(contacts: Contacts, clearance: real) -> None:
    """Lists what spoiled a step, so that the next goes round it."""
    for k in range(contacts.counts[SEEN]):
        if contacts.seen[k].contact.distance < clearance:
            contacts.listed[contacts.counts[LISTED]] = contacts.seen[k]
            contacts.counts[LISTED] = contacts.counts[LISTED] + 1


@wp.func
def next_axis(layout: Layout, ends: wp.vec2i) -> tuple[int, real, wp.vec2i]:
    """Climbs from two bodies towards their common ancestor: an axis, how it moves `b` from `a`, and the new ends."""
    if ends[0] > ends[1]:
        return ends[0], real(-1.0), wp.vec2i(layout.axes[ends[0]].previous, ends[1])
    return ends[1], real(1.0), wp.vec2i(ends[0], layout.axes[ends[1]].previous)


@wp.func
def motion_at(slopes: Slopes, axis: int, sign: real, point: wp.vec3d) -> wp.spatial_vectord:
    """The velocity of the point, and then the angular velocity."""
    twist = slopes.twists[axis]
    v, w = velocity_at(twist, point - slopes.center[0]), twist.angular
    return sign * wp.spatial_vectord(v[0], v[1], v[2], w[0], w[1], w[2])


@wp.func
def add_pair_curvature(
    layout: Layout,
    slopes: Slopes,
    axes: wp.vec2i,
    entry: Entry,
    curvature: wp.spatial_matrixd,
    hessian: wp.array2d[real],
) -> None:
    """Seen from `a`, `b` hangs on one chain: up the axes of `a`, backwards, and down its own."""
    normal, point = entry.contact.normal, entry.contact.point_b
    outer = wp.vec2i(axes)
    while outer[0] != outer[1]:
        inner = wp.vec2i(outer)
        axis, sign, outer = next_axis(layout, outer)
        motion = motion_at(slopes, axis, sign, point)
        response = curvature * motion
        while inner[0] != inner[1]:
            other, other_sign, inner = next_axis(layout, inner)
            other_motion = motion_at(slopes, other, other_sign, point)
            if_before = wp.dot(normal, wp.cross(wp.spatial_bottom(motion), wp.spatial_top(other_motion)))
            if_after = wp.dot(normal, wp.cross(wp.spatial_bottom(other_motion), wp.spatial_top(motion)))
            bend = wp.where(sign < real(0.0), if_before, if_after)
            if layout.axes[other].node == layout.axes[axis].node:
                bend = real(0.5) * (if_before + if_after)
            add_entry(hessian, layout, axis, other, -entry.push * (wp.dot(other_motion, response) + bend))


@functools.cache
def contact_functions(dtype: np.dtype, has_triangles: bool) -> ContactFunctions:
    World = world_struct(dtype)
    pairs = pair_functions(wp.dtype_from_numpy(dtype), has_triangles)
    collider_shape, scene_shape, lower_bound = pairs.collider_shape, pairs.scene_shape, pairs.lower_bound
    nearest, touch, curvature = pairs.nearest, pairs.touch, pairs.curvature

    @wp.func
    def find_balls(world: World, contacts: Contacts) -> None:
        count = world.colliders.kinds.shape[0]
        for link in range(world.bodies.starts.shape[0] - 1):
            start, end = world.bodies.starts[link], world.bodies.starts[link + 1]
            center = wp.vec3d()
            for i in range(start, end):
                shape = collider_shape(world.colliders, i, wp.vec3d(), wp.quat_identity(real))
                contacts.own_balls[i] = Ball(shape.centre, shape.reach)
                center += shape.centre / real(end - start)
            radius = real(0.0)
            for i in range(start, end):
                radius = wp.max(radius, wp.length(contacts.own_balls[i].center - center) + contacts.own_balls[i].radius)
            contacts.own_balls[count + link] = Ball(center, radius)

    @wp.func
    def shape_of(world: World, poses: Any, index: int) -> Shape:
        if index < 0:
            return scene_shape(world.scene, ~index)
        row = world.colliders.rows[index]
        quaternion = wp.normalize(wp.quatd(poses.quaternion[row]))
        return collider_shape(world.colliders, index, wp.vec3d(poses.position[row]), quaternion)

    @wp.func
    def axes_of(layout: Layout, world: World, collider: int, other: int) -> wp.vec2i:
        axes = wp.vec2i(layout.last_axis[world.colliders.rows[collider]], NO_AXIS)
        if other >= 0:
            axes[1] = layout.last_axis[world.colliders.rows[other]]
        return axes

    @wp.func(inline=False)
    def touch_pair(world: World, poses: Any, pair: Pair) -> Contact:
        a, b = shape_of(world, poses, pair.collider), shape_of(world, poses, pair.other)
        return touch(a, b, pair.features, world.colliders, world.scene)

    @wp.func(inline=False)
    def measure_pair(
        world: World, poses: Poses, collider: int, other: int, clearance: real, overlaps: Overlaps, contacts: Contacts
    ) -> Overlaps:
        a, b = shape_of(world, poses, collider), shape_of(world, poses, other)
        features, _distance = nearest(a, b, world.colliders, world.scene, clearance + real(NEAR_GAP))
        if features.count == NOTHING:
            return overlaps
        contact = touch(a, b, features, world.colliders, world.scene)
        add_seen(contacts, Entry(Pair(collider, other, features), contact, real(0.0), 0))
        overlap = wp.max(clearance - contact.distance, real(0.0))
        return Overlaps(overlaps.squares + overlap * overlap, wp.max(overlaps.worst, overlap))

    @wp.func
    def place_ball(contacts: Contacts, index: int, position: wp.vec3d, quaternion: wp.quatd) -> None:
        own = contacts.own_balls[index]
        contacts.balls[index] = Ball(position + rotated(quaternion, own.center), own.radius)

    @wp.func(inline=True)
    def is_near_scene(world: World, shape: int, ball: Ball, limit: real) -> bool:
        return lower_bound(world.scene, shape, ball.center) - ball.radius <= limit

    @wp.func
    def find_near_pairs(world: World, poses: Poses, clearance: real, contacts: Contacts) -> Overlaps:
        """Fills `contacts.seen`. The balls round the links, and then those round the colliders, rule most pairs out."""
        count, limit = world.colliders.kinds.shape[0], clearance + real(NEAR_GAP)
        overlaps = Overlaps()
        contacts.counts[SEEN] = 0
        for link in range(world.bodies.starts.shape[0] - 1):
            start, end = world.bodies.starts[link], world.bodies.starts[link + 1]
            row = world.colliders.rows[start]
            place_ball(contacts, count + link, poses.position[row], poses.quaternion[row])
            for i in range(start, end):
                place_ball(contacts, i, poses.position[row], poses.quaternion[row])
        for shape in range(world.scene.kinds.shape[0]):
            for index in range(world.bodies.moving.shape[0]):
                link = world.bodies.moving[index]
                start, end = world.bodies.starts[link], world.bodies.starts[link + 1]
                if is_near_scene(world, shape, contacts.balls[count + link], limit):
                    for i in range(start, end):
                        if is_near_scene(world, shape, contacts.balls[i], limit):
                            overlaps = measure_pair(world, poses, i, ~shape, clearance, overlaps, contacts)
        for group in range(world.bodies.pair_links.shape[0]):
            links = world.bodies.pair_links[group]
            if are_near(contacts.balls[count + links[0]], contacts.balls[count + links[1]], limit):
                for index in range(world.bodies.pair_starts[group], world.bodies.pair_starts[group + 1]):
                    pair = world.bodies.pairs[index]
                    if are_near(contacts.balls[pair[0]], contacts.balls[pair[1]], limit):
                        overlaps = measure_pair(world, poses, pair[0], pair[1], clearance, overlaps, contacts)
        return overlaps

    @wp.func
    def list_contacts(
        layout: Layout,
        world: World,
        poses: Poses,
        slopes: Slopes,
        clearance: real,
        contacts: Contacts,
        program: Program,
    ) -> int:
        """Fills the program's rows from the pairs last seen, which must be at these poses. Gives their number."""
        for k in range(contacts.counts[LISTED]):
            old = contacts.listed[k]
            old.contact = touch_pair(world, poses, old.pair)
            carry_over(contacts, old, clearance + real(NEAR_GAP))
        columns, count = program.step.shape[0], contacts.counts[SEEN]
        contacts.counts[LISTED] = count
        for k in range(count):
            entry = contacts.seen[k]
            contacts.listed[k] = entry
            program.gaps[columns + k] = entry.contact.distance - clearance
            program.pushes[columns + k] = entry.push
            first = int(0)
            while not is_same_pair(contacts.seen[first].pair, entry.pair):
                first += 1
            program.pairs[columns + k] = first
            row = program.rows[columns + k]
            for c in range(columns):
                row[c] = real(0.0)
            ends = axes_of(layout, world, entry.pair.collider, entry.pair.other)
            while ends[0] != ends[1]:
                axis, sign, ends = next_axis(layout, ends)
                velocity = wp.spatial_top(motion_at(slopes, axis, sign, entry.contact.point_b))
                row[layout.axes[axis].column] = row[layout.axes[axis].column] + wp.dot(entry.contact.normal, velocity)
        return count

    @wp.func
    def add_contact_curvature(
        layout: Layout, world: World, poses: Poses, slopes: Slopes, contacts: Contacts, program: Program
    ) -> None:
        for k in range(contacts.counts[LISTED]):
            if program.pushes[program.step.shape[0] + k] > real(0.0):
                entry = contacts.listed[k]
                entry.push = program.pushes[program.step.shape[0] + k]
                a, b = shape_of(world, poses, entry.pair.collider), shape_of(world, poses, entry.pair.other)
                own = curvature(a, b, entry.pair.features, entry.contact, world.colliders, world.scene)
                axes = axes_of(layout, world, entry.pair.collider, entry.pair.other)
                add_pair_curvature(layout, slopes, axes, entry, wp.spatial_matrixd(own), program.hessian)

    @wp.func
    def correct_gaps(world: World, trial: Poses, clearance: real, contacts: Contacts, program: Program) -> None:
        """As `correct_gradient` does for the errors."""
        for k in range(contacts.counts[LISTED]):
            constraint = program.step.shape[0] + k
            gap = touch_pair(world, trial, contacts.listed[k].pair).distance - clearance
            program.gaps[constraint] = gap - dot(program.rows[constraint], program.step)

    return ContactFunctions(
        find_balls, find_near_pairs, touch_pair, axes_of, list_contacts, add_contact_curvature, correct_gaps
    )
