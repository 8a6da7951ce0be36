# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="type-var"
"""Rays at a scene's primitives: a search without gradients, and the differentiable hit on what it found.

A primitive's surface is made of *pieces*: the two walls across an axis, which are pieces 0, 1 and 2; a round body; and
a capsule's caps. A line is inside a piece over one interval of distances, and inside a primitive over one too.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import warp as wp

from warplayers.core import kernel_op
from warplayers.raycast.cast_kernels import rays_struct
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, PLANE, frames_struct, primitives_struct
from warplayers.shapes.primitive_kernels import primitive_functions

BODY, LOWER_CAP, UPPER_CAP = 3, 4, 5


class PrimitiveOps(NamedTuple):
    search: Callable[..., Any]
    hit: Callable[..., Any]


@functools.cache
def primitive_ops(real: type) -> PrimitiveOps:
    vec2, vec3 = wp.types.vector(2, real), wp.types.vector(3, real)
    Rays, Frames, Primitives = rays_struct(real), frames_struct(real), primitives_struct(real)
    functions = primitive_functions(real)
    half_extents, is_sound = functions.half_extents, functions.is_sound

    @wp.struct
    class Found:
        shape: wp.array[int]  # -1 for a miss
        piece: wp.array[int]
        is_exit: wp.array[int]  # 0 where the ray enters the primitive, and 1 where it leaves

    @wp.struct
    class Hits:
        distance: wp.array[real]
        normal: wp.array[vec3]

    @wp.func
    def unit(vector: vec3) -> vec3:
        scaled = vector / wp.max(wp.abs(vector))
        return scaled / wp.length(scaled)

    @wp.func
    def all_or_nothing(is_inside: bool) -> vec2:
        """The interval of a line that runs along a piece."""
        return wp.where(is_inside, vec2(real(-wp.inf), real(wp.inf)), vec2(real(wp.inf), real(-wp.inf)))

    @wp.func
    def between_walls(half: real, start: real, rate: real) -> vec2:
        if rate == real(0.0):
            return all_or_nothing(wp.abs(start) <= half)
        ahead = wp.sign(rate) * half
        return vec2((-ahead - start) / rate, (ahead - start) / rate)

    @wp.func
    def to_unit_sphere(kind: int, piece: int, half: vec3) -> tuple[vec3, vec3]:
        """The centre of a round piece, and the factors that make it a unit sphere, or a unit cylinder along z."""
        factors = vec3(real(1.0) / half[0], real(1.0) / half[1], real(0.0))
        centre = vec3()
        if piece != BODY:
            factors[2] = factors[0]
            centre[2] = wp.where(piece == LOWER_CAP, -half[2], half[2])
        elif kind != CAPSULE and kind != CYLINDER:
            factors[2] = real(1.0) / half[2]
        return centre, factors

    @wp.func
    def inside_piece(kind: int, piece: int, half: vec3, origin: vec3, direction: vec3) -> vec2:
        """Where the line enters and leaves. If it does not, the first is the greater, or they are NaN."""
        if piece < BODY:
            return between_walls(half[piece], origin[piece], direction[piece])
        centre, factors = to_unit_sphere(kind, piece, half)
        start, rate = wp.cw_mul(origin - centre, factors), wp.cw_mul(direction, factors)
        square = wp.dot(rate, rate)
        if square == real(0.0):
            return all_or_nothing(wp.dot(start, start) <= real(1.0))
        # Measuring from the line's nearest point to the centre keeps a distant origin from cancelling.
        middle = -wp.dot(start, rate) / square
        room = real(1.0) - wp.length_sq(start + middle * rate)
        if not room >= real(0.0):
            return all_or_nothing(False)
        # At a tangent the root's slope would be infinite.
        reach = wp.sqrt((room + real(1e-30)) / square)
        return vec2(middle - reach, middle + reach)

    @wp.func
    def inside_primitive(kind: int, half: vec3, origin: vec3, direction: vec3) -> tuple[vec2, wp.vec2i]:
        """The interval, and the piece at each of its ends. A plane counts as a wall with no thickness."""
        first = wp.where(kind == BOX or kind == PLANE, 2, BODY)
        interval, pieces = inside_piece(kind, first, half, origin, direction), wp.vec2i(first)
        for axis in range(3):
            if (kind == BOX and axis < 2) or (kind == CYLINDER and axis == 2):
                walls = between_walls(half[axis], origin[axis], direction[axis])
                if walls[0] > interval[0]:
                    interval[0] = walls[0]
                    pieces[0] = axis
                if walls[1] < interval[1]:
                    interval[1] = walls[1]
                    pieces[1] = axis
        if kind == CAPSULE and interval[0] <= interval[1]:
            for end in range(2):
                height = origin[2] + interval[end] * direction[2]
                if wp.abs(height) > half[2]:
                    pieces[end] = wp.where(height < real(0.0), LOWER_CAP, UPPER_CAP)
                    interval[end] = inside_piece(kind, pieces[end], half, origin, direction)[end]
        return interval, pieces

    @wp.kernel
    def search_primitives(rays: Rays, primitives: Primitives, frames: Frames, found: Found) -> None:
        ray = wp.tid()
        # An array with a single entry serves every ray.
        origin = rays.origins[wp.min(ray, rays.origins.shape[0] - 1)]
        direction = unit(rays.directions[ray])
        near = rays.near[wp.min(ray, rays.near.shape[0] - 1)]
        best = real(rays.far[wp.min(ray, rays.far.shape[0] - 1)])
        best_shape, best_piece, best_is_exit = int(-1), int(0), int(0)
        for index in range(primitives.shapes.shape[0]):
            shape = primitives.shapes[index]
            kind = primitives.kinds[shape]
            half = half_extents(kind, primitives.sizes[shape])
            rotation = frames.rotations[shape]
            start, along = (origin - frames.positions[shape]) * rotation, direction * rotation
            interval, pieces = inside_primitive(kind, half, start, along)
            is_exit = interval[0] < wp.max(near, real(0.0))
            distance = wp.where(is_exit, interval[1], interval[0])
            # Zero times a number is finite just when the number is, so one test covers the ray and the distance.
            is_valid = is_sound(half) and wp.isfinite(wp.dot(start * real(0.0), along) + distance)
            is_first = distance < best or (distance == best and best_shape < 0)
            if is_valid and is_first and interval[0] <= interval[1] and distance >= wp.max(near, real(0.0)):
                best = distance
                best_shape = shape
                best_piece = wp.where(is_exit, pieces[1], pieces[0])
                best_is_exit = int(is_exit)
        found.shape[ray] = best_shape
        found.piece[ray] = best_piece
        found.is_exit[ray] = best_is_exit

    @wp.kernel
    def hit_primitives(
        origins: wp.array[vec3],
        directions: wp.array[vec3],
        found: Found,
        primitives: Primitives,
        frames: Frames,
        hits: Hits,
    ) -> None:
        ray = wp.tid()
        shape = found.shape[ray]
        if shape >= 0:
            kind, piece, is_exit = primitives.kinds[shape], found.piece[ray], found.is_exit[ray] != 0
            half = half_extents(kind, primitives.sizes[shape])
            rotation = frames.rotations[shape]
            start, along = (origins[ray] - frames.positions[shape]) * rotation, unit(directions[ray]) * rotation
            interval = inside_piece(kind, piece, half, start, along)
            distance = wp.where(is_exit, interval[1], interval[0])
            normal = vec3()
            if kind == PLANE:
                normal[2] = real(1.0)
            elif piece < BODY:
                normal[piece] = wp.where(is_exit == (along[piece] > real(0.0)), real(1.0), real(-1.0))
            else:
                centre, factors = to_unit_sphere(kind, piece, half)
                normal = unit(wp.cw_mul(wp.cw_mul(start + distance * along - centre, factors), factors))
            hits.distance[ray] = distance
            hits.normal[ray] = rotation * normal

    return PrimitiveOps(
        search=kernel_op(search_primitives, dim=lambda rays: rays.directions.shape[0]),
        hit=kernel_op(hit_primitives, vectorize=False),
    )
