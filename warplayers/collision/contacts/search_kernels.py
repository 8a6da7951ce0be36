# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The op that lists the contact points' features. It is not differentiated.

It goes through the entries of who may touch whom. Only the pairs that pass the broad phase are placed in the world.
"""

import functools
from collections.abc import Callable
from typing import Any

import warp as wp

from warplayers.collision.contacts.bound_kernels import BLOCK, bound_functions
from warplayers.collision.contacts.candidate_kernels import MOST_POINTS, Candidate
from warplayers.collision.contacts.face_kernels import Faces
from warplayers.collision.contacts.list_kernels import LIKELY_SPEED, SPARE_SPEED, Encounter, greatest_approach, listed
from warplayers.collision.contacts.mesh_kernels import mesh_function
from warplayers.collision.contacts.patch_kernels import convex_patch
from warplayers.collision.contacts.point_kernels import SWAPPED, words
from warplayers.collision.contacts.seam_kernels import MOST_TILES, Tile, floors_function
from warplayers.collision.contacts.shape_kernels import shape_functions
from warplayers.collision.contacts.slot_kernels import lowest_bit
from warplayers.collision.contacts.triangle_kernels import meshes_struct
from warplayers.collision.convex_kernels import HULL, INFINITY, Shape
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, PLANE, SPHERE

NO_TRIANGLES, BALLS_ON_TRIANGLES, ANY_ON_TRIANGLES = range(3)
"""What a search can do with a scene's meshes. Each takes longer to compile than the one before."""

SINGLY, TILES, LAST_TILES = range(3)
"""An entry's role. The partners that do not move are a slot's *tiles*: their entries follow each other, and are taken
together, as they may make a floor."""

_ORDER = (SPHERE, CAPSULE, ELLIPSOID, CYLINDER, HULL, BOX, PLANE, MESH)
_RANKS = sum(rank << (3 * kind) for rank, kind in enumerate(_ORDER))
"""Three bits for each kind, as a kernel cannot index a tuple."""


@wp.func
def rank_of(shape: Shape) -> int:
    """The rounder shape of a pair is a, and the flatter b."""
    return (_RANKS >> (3 * shape.kind)) & 7


@functools.cache
def search_op(real: type, triangles: int) -> Callable[..., Any]:
    vec3 = wp.types.vector(3, real)
    Shapes, Nodes, Velocities, numbers_in, placed_shape = shape_functions(real)
    Bounds, Bound, box_rows, placed_rows, place_bounds, bound_at, near_in_block, near_in_scene, are_apart, as_box = (
        bound_functions(real)
    )
    Meshes, with_mesh = meshes_struct(real), mesh_function(real, triangles == ANY_ON_TRIANGLES)
    with_floors = floors_function(real, triangles != NO_TRIANGLES)

    @wp.struct
    class Partners:
        """See tables.py."""

        entries: wp.array[wp.vec4i]
        rows: wp.array2d[int]

    @wp.struct
    class World:
        shapes: Shapes
        faces: Faces
        meshes: Meshes
        nodes: Nodes
        velocities: Velocities

    @wp.func
    def twist_of(world: World, number: int) -> tuple[wp.vec3d, wp.vec3d]:
        """A shape's velocity at the world's origin, and its spin. The scene's shapes are at rest."""
        if number >= world.shapes.nodes.shape[0]:
            return wp.vec3d(), wp.vec3d()
        node = world.shapes.nodes[number]
        spin = wp.vec3d(world.velocities.angular[node])
        return wp.vec3d(world.velocities.linear[node]) - wp.cross(spin, wp.vec3d(world.nodes.position[node])), spin

    @wp.func(inline=False)
    def with_row(
        world: World,
        dt: real,
        row: int,
        hint: vec3,
        buried_in: wp.vec3d,
        bound: Bound,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Lists a row's contacts, and gives the list's new count.

        `hint` is a guess of the normal, or zero. With a scene's shape, `bound` is the collider's.
        """
        numbers = numbers_in(world.shapes, row)
        first = placed_shape(world.shapes, world.nodes, numbers[0])
        second = placed_shape(world.shapes, world.nodes, numbers[1])
        is_swapped = rank_of(first) > rank_of(second)
        a, b = wp.where(is_swapped, second, first), wp.where(is_swapped, first, second)
        linear_a, angular_a = twist_of(world, wp.where(is_swapped, numbers[1], numbers[0]))
        linear_b, angular_b = twist_of(world, wp.where(is_swapped, numbers[0], numbers[1]))
        margin, rules = wp.float64(world.shapes.margins[row]), wp.where(is_swapped, SWAPPED, 0)
        encounter = Encounter(row, rules, margin, wp.float64(dt), linear_a - linear_b, angular_a - angular_b, buried_in)
        speed = greatest_approach(encounter, a, b)
        limit = margin + encounter.dt * (speed + wp.float64(SPARE_SPEED))
        # A plane has no contact with a plane or a mesh, nor has any shape whose pose or velocity is not finite.
        if a.kind == PLANE or not limit + wp.abs(wp.dot(a.position, b.position)) < INFINITY:
            return start
        if wp.static(triangles != NO_TRIANGLES):
            if b.kind == MESH:
                box = as_box(bound, a.reach)
                b.reach = a.reach
                return with_mesh(
                    encounter, a, box, b, world.meshes, world.shapes.hulls, world.faces, limit, patch, records, start
                )
        if b.kind == MESH:  # It has no triangles.
            return start
        likely = margin + encounter.dt * (speed + wp.float64(LIKELY_SPEED))
        guess = wp.vec3d(wp.where(is_swapped, -hint, hint))
        count = convex_patch(a, b, world.shapes.hulls, world.faces, guess, likely, limit, patch)
        return listed(encounter, patch, count, records, start)

    @wp.func(inline=False)
    def with_tiles(
        world: World,
        dt: real,
        number: int,
        rows: wp.array[int],
        count: int,
        bound: Bound,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """As `with_row`, for this collider's rows with shapes that do not move."""
        tiles, total = wp.zeros(MOST_TILES, dtype=Tile), int(start)
        for index in range(count):
            numbers = numbers_in(world.shapes, rows[index])
            tiles[index].row = rows[index]
            tiles[index].rules = wp.where(numbers[0] == number, 0, SWAPPED)
            other = numbers[0] + numbers[1] - number
            tiles[index].shape = placed_shape(world.shapes, world.nodes, other)
            tiles[index].margin = wp.float64(world.shapes.margins[rows[index]])
        shape = placed_shape(world.shapes, world.nodes, number)
        linear, angular = twist_of(world, number)
        encounter = Encounter(0, 0, wp.float64(0.0), wp.float64(dt), linear, angular, wp.vec3d())
        travel = encounter.dt * (greatest_approach(encounter, shape, shape) + wp.float64(SPARE_SPEED))
        if travel + shape.reach < INFINITY:
            box = as_box(bound, shape.reach)
            total = with_floors(
                encounter, shape, box, world.meshes, world.shapes.hulls, world.faces, travel, tiles, count, patch,
                records, total,
            )  # fmt: skip
        for index in range(count):
            if not tiles[index].is_listed:
                row, buried_in = rows[index], tiles[index].buried_in
                total = with_row(world, dt, row, vec3(), buried_in, bound, patch, records, total)
        return total

    @wp.func
    def may_have_seams(world: World, row: int) -> bool:
        """A mesh may be made of several solids. A ball rolls over their seams anyway."""
        if wp.static(triangles == ANY_ON_TRIANGLES):
            if row >= world.shapes.pairs.shape[0]:
                numbers = numbers_in(world.shapes, row)
                kind, index = world.shapes.colliders.kinds[numbers[0]], numbers[1] - world.shapes.nodes.shape[0]
                return world.shapes.scene.kinds[index] == MESH and kind != SPHERE and kind != ELLIPSOID
        return False

    @wp.kernel
    def search_contacts(
        world: World,
        bounds: Bounds,
        partners: Partners,
        scene_boxes: wp.array[box_rows],
        dt: real,
        room: wp.array[wp.uint8],
        placed: wp.array[placed_rows],
        records: wp.array[words],
        rows: wp.array[int],
        count: wp.array[int],
    ) -> None:
        """`room` only gives the list its length."""
        place_bounds(bounds, world.nodes, world.velocities, dt, placed)
        patch, total = wp.zeros(MOST_POINTS, dtype=Candidate), int(0)
        tile_rows, tile_count = wp.zeros(MOST_TILES, dtype=int), int(0)
        for entry in range(partners.entries.shape[0]):
            slot, block, allowed = partners.entries[entry][0], partners.entries[entry][1], partners.entries[entry][2]
            if block >= 0:
                near = allowed & near_in_block(placed, slot, block)
            else:
                near = allowed & near_in_scene(placed, slot, scene_boxes, ~block)
            if near == 0 and tile_count == 0:
                continue
            number, role = bounds.colliders[slot], partners.entries[entry][3]
            while near != 0:
                index = lowest_bit(near)
                near &= near - 1
                row, normal = partners.rows[entry, index], vec3()
                if block >= 0:
                    other, margin = block * BLOCK + index, world.shapes.margins[row]
                    numbers = wp.vec2i(number, bounds.colliders[other])
                    first, second = bound_at(placed, slot), bound_at(placed, other)
                    is_apart, normal = are_apart(world.shapes, world.nodes, numbers, first, second, margin, dt)
                    if is_apart:
                        continue
                if role == SINGLY:
                    hint = wp.where(world.shapes.pairs[row][0] == number, normal, -normal)
                    total = with_row(world, dt, row, hint, wp.vec3d(), Bound(), patch, records, total)
                else:
                    tile_rows[tile_count] = row
                    tile_count += 1
            if tile_count > 0 and (role == LAST_TILES or tile_count > MOST_TILES - BLOCK):
                bound = bound_at(placed, slot)
                if tile_count > 1 or may_have_seams(world, tile_rows[0]):
                    total = with_tiles(world, dt, number, tile_rows, tile_count, bound, patch, records, total)
                else:
                    total = with_row(world, dt, tile_rows[0], vec3(), wp.vec3d(), bound, patch, records, total)
                tile_count = int(0)
        count[0] = total
        for index in range(wp.min(total, records.shape[0])):
            rows[index] = records[index][0]

    return kernel_op(
        search_contacts,
        dim=1,
        outputs={"records": lambda room: room.shape, "rows": lambda room: room.shape, "count": 1},
        scratch={"placed": lambda bounds: bounds.blocks.shape},
        uninitialized=("placed",),
        check_bounds=False,
        vectorize=False,
    )
