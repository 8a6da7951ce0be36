# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The op that lists the contact points' features. It is not differentiated.

Each collider has a *bound*: a box with a radius, which turns with it. Round that and the way that it goes in this step
and the last lies a box along the world's axes. Those are kept in *blocks*, so that one vector instruction compares a
collider with a whole block. Pairs whose boxes meet are tested by their bounds, and only those that pass are placed.
"""

import functools
from collections.abc import Callable
from typing import Any

import warp as wp

from warplayers.collision.contacts.face_kernels import Faces
from warplayers.collision.contacts.list_kernels import LIKELY_SPEED, SPARE_SPEED, Encounter, greatest_approach, listed
from warplayers.collision.contacts.mesh_kernels import mesh_function
from warplayers.collision.contacts.patch_kernels import MOST_POINTS, Candidate, convex_patch
from warplayers.collision.contacts.point_kernels import SWAPPED, words
from warplayers.collision.contacts.seam_kernels import MOST_TILES, Tile, floors_function
from warplayers.collision.contacts.shape_kernels import shape_functions
from warplayers.collision.contacts.slot_kernels import lowest_bit, slots_function
from warplayers.collision.contacts.triangle_kernels import meshes_struct
from warplayers.collision.convex_kernels import HULL, INFINITY, Shape
from warplayers.core import kernel_op
from warplayers.shapes.kernel_types import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, PLANE, SPHERE

BLOCK = 16

NO_TRIANGLES, BALLS_ON_TRIANGLES, ANY_ON_TRIANGLES = range(3)
"""What a search can do with a scene's meshes. Each takes longer to compile than the one before."""

_ORDER = (SPHERE, CAPSULE, ELLIPSOID, CYLINDER, HULL, BOX, PLANE, MESH)
_RANKS = sum(rank << 3 * kind for rank, kind in enumerate(_ORDER))


@wp.func
def rank_of(shape: Shape) -> int:
    """The rounder shape of a pair is a, and the flatter b."""
    return _RANKS >> 3 * shape.kind & 7


@functools.cache
def search_op(real: type, triangles: int) -> Callable[..., Any]:
    vec3, vec4, mat33 = wp.types.vector(3, real), wp.types.vector(4, real), wp.types.matrix((3, 3), real)
    box_corners, box_rows = wp.types.matrix((2, 3), real), wp.types.matrix((6, BLOCK), real)
    frame = wp.types.matrix((5, 4), real)
    Shapes, Nodes, numbers_in, placed_shape = shape_functions(real)
    Meshes, with_mesh = meshes_struct(real), mesh_function(real, triangles == ANY_ON_TRIANGLES)
    with_floors = floors_function(real, triangles != NO_TRIANGLES)
    slots_in = slots_function(real, BLOCK, 2, False)
    rounding = 1e-6 if real is wp.float32 else 1e-14

    @wp.struct
    class Bounds:
        """See tables.py."""

        colliders: wp.array[int]
        centres: wp.array[vec3]
        axes: wp.array[mat33]
        extents: wp.array[vec4]
        margins: wp.array[real]

    @wp.struct
    class Partners:
        """See tables.py."""

        entries: wp.array[wp.vec3i]
        rows: wp.array2d[int]

    @wp.struct
    class Velocities:
        linear: wp.array[vec3]
        angular: wp.array[vec3]

    @wp.struct
    class Work:
        corners: wp.array[box_corners]  # Of each slot's box: the lower, and then the upper.
        boxes: wp.array[box_rows]  # The same, with a column for each slot of a block.
        # Each bound's axes, with its half extents; its centre, with its radius; and how far the centre goes in the
        # step, with how far turning takes any other point.
        frames: wp.array[frame]

    @wp.func
    def part(rows: frame, index: int) -> vec3:
        return vec3(rows[index, 0], rows[index, 1], rows[index, 2])

    @wp.func
    def joined(vector: vec3, last: real) -> vec4:
        return vec4(vector[0], vector[1], vector[2], last)

    @wp.func
    def place_bound(
        shapes: Shapes, bounds: Bounds, nodes: Nodes, velocities: Velocities, dt: real, work: Work, slot: int
    ) -> None:
        node = shapes.nodes[bounds.colliders[slot]]
        node_axes, extents, spin = nodes.axes[node], bounds.extents[slot], velocities.angular[node]
        axes, arm = bounds.axes[slot] * node_axes, bounds.centres[slot] * node_axes
        centre, travel = nodes.position[node] + arm, dt * (velocities.linear[node] + wp.cross(spin, arm))
        half = vec3(extents[0], extents[1], extents[2])
        swing = dt * wp.sqrt(wp.length_sq(spin) * wp.length_sq(half)) + real(rounding) * wp.max(wp.abs(centre))
        work.frames[slot] = wp.matrix_from_rows(
            joined(axes[0], half[0]),
            joined(axes[1], half[1]),
            joined(axes[2], half[2]),
            joined(centre, extents[3]),
            joined(travel, swing),
        )
        extent = wp.abs(axes[0]) * half[0] + wp.abs(axes[1]) * half[1] + wp.abs(axes[2]) * half[2]
        extent += vec3(extents[3] + swing + bounds.margins[slot] + dt * real(SPARE_SPEED))
        lower, upper = centre - extent - wp.abs(travel), centre + extent + wp.abs(travel)
        total = centre + extent + travel
        if not wp.abs(total[0] + total[1] + total[2]) < real(wp.inf):
            lower = vec3(real(wp.nan))
            upper = vec3(real(wp.nan))
        work.corners[slot] = wp.matrix_from_rows(lower, upper)
        for axis in range(3):
            work.boxes[slot // BLOCK][axis, slot % BLOCK] = lower[axis]
            work.boxes[slot // BLOCK][3 + axis, slot % BLOCK] = upper[axis]

    @wp.func(inline=True)
    def meeting(block: box_rows, box: box_corners) -> int:
        """A bit for each of the block's boxes that meets this one. A NaN meets none."""
        return slots_in(block, box[0], box[1], real(0.0), vec3(), real(0.0))

    @wp.func
    def half_of(bound: frame) -> vec3:
        return vec3(bound[0, 3], bound[1, 3], bound[2, 3])

    @wp.func
    def axes_of(bound: frame) -> mat33:
        return wp.matrix_from_rows(part(bound, 0), part(bound, 1), part(bound, 2))

    @wp.func
    def as_box(bound: frame, reach: wp.float64) -> Shape:
        centre, rotation = wp.vec3d(part(bound, 3)), wp.mat33d(wp.transpose(axes_of(bound)))
        return Shape(BOX, 0, wp.vec3d(half_of(bound)), wp.float64(bound[3, 3]), centre, rotation, centre, reach)

    @wp.func
    def gap_between(first: frame, second: frame) -> real:
        """No more than the distance of two bounds."""
        offset, turn = part(second, 3) - part(first, 3), axes_of(first) * wp.transpose(axes_of(second))
        spread = wp.matrix_from_rows(wp.abs(turn[0]), wp.abs(turn[1]), wp.abs(turn[2]))
        gaps_first = wp.abs(axes_of(first) * offset) - half_of(first) - spread * half_of(second)
        gaps_second = wp.abs(axes_of(second) * offset) - half_of(second) - half_of(first) * spread
        square = wp.max(wp.length_sq(wp.max(gaps_first, vec3())), wp.length_sq(wp.max(gaps_second, vec3())))
        return wp.sqrt(square) - first[3, 3] - second[3, 3]

    @wp.func
    def twist_of(shapes: Shapes, nodes: Nodes, velocities: Velocities, number: int) -> tuple[wp.vec3d, wp.vec3d]:
        if number >= shapes.nodes.shape[0]:
            return wp.vec3d(), wp.vec3d()
        node = shapes.nodes[number]
        spin = wp.vec3d(velocities.angular[node])
        return wp.vec3d(velocities.linear[node]) - wp.cross(spin, wp.vec3d(nodes.position[node])), spin

    @wp.func(inline=False)
    def with_row(
        shapes: Shapes,
        faces: Faces,
        meshes: Meshes,
        nodes: Nodes,
        velocities: Velocities,
        dt: real,
        row: int,
        buried_in: wp.vec3d,
        bound: frame,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Lists a row's contacts, and gives the list's new count. With a scene's shape, `bound` is the collider's."""
        numbers = numbers_in(shapes, row)
        first, second = placed_shape(shapes, nodes, numbers[0]), placed_shape(shapes, nodes, numbers[1])
        is_swapped = rank_of(first) > rank_of(second)
        a, b = wp.where(is_swapped, second, first), wp.where(is_swapped, first, second)
        linear_a, angular_a = twist_of(shapes, nodes, velocities, wp.where(is_swapped, numbers[1], numbers[0]))
        linear_b, angular_b = twist_of(shapes, nodes, velocities, wp.where(is_swapped, numbers[0], numbers[1]))
        margin, rules = wp.float64(shapes.margins[row]), wp.where(is_swapped, SWAPPED, 0)
        encounter = Encounter(row, rules, margin, wp.float64(dt), linear_a - linear_b, angular_a - angular_b, buried_in)
        speed = greatest_approach(encounter, a, b)
        limit = margin + encounter.dt * (speed + wp.float64(SPARE_SPEED))
        if a.kind == PLANE or not limit + wp.abs(wp.dot(a.position, b.position)) < INFINITY:
            return start
        if wp.static(triangles != NO_TRIANGLES):
            if b.kind == MESH:
                box = as_box(bound, a.reach)
                b.reach = a.reach
                return with_mesh(encounter, a, box, b, meshes, shapes.hulls, faces, limit, patch, records, start)
        if b.kind == MESH:  # It has no triangles.
            return start
        likely = margin + encounter.dt * (speed + wp.float64(LIKELY_SPEED))
        count = convex_patch(a, b, shapes.hulls, faces, likely, limit, patch)
        return listed(encounter, patch, count, records, start)

    @wp.func(inline=False)
    def with_tiles(
        shapes: Shapes,
        faces: Faces,
        meshes: Meshes,
        nodes: Nodes,
        velocities: Velocities,
        dt: real,
        rows: wp.array[int],
        count: int,
        bound: frame,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """As `with_row`, for one collider's rows with several of the scene's shapes."""
        tiles, total = wp.zeros(MOST_TILES, dtype=Tile), int(start)
        for index in range(count):
            tiles[index].row = rows[index]
            tiles[index].shape = placed_shape(shapes, nodes, numbers_in(shapes, rows[index])[1])
            tiles[index].margin = wp.float64(shapes.margins[rows[index]])
        number = numbers_in(shapes, rows[0])[0]
        shape = placed_shape(shapes, nodes, number)
        linear, angular = twist_of(shapes, nodes, velocities, number)
        encounter = Encounter(0, 0, wp.float64(0.0), wp.float64(dt), linear, angular, wp.vec3d())
        travel = encounter.dt * (greatest_approach(encounter, shape, shape) + wp.float64(SPARE_SPEED))
        if travel + shape.reach < INFINITY:
            box = as_box(bound, shape.reach)
            total = with_floors(
                encounter, shape, box, meshes, shapes.hulls, faces, travel, tiles, count, patch, records, total
            )
        for index in range(count):
            if not tiles[index].is_listed:
                row, buried_in = rows[index], tiles[index].buried_in
                total = with_row(
                    shapes, faces, meshes, nodes, velocities, dt, row, buried_in, bound, patch, records, total
                )
        return total

    @wp.kernel
    def search_contacts(
        shapes: Shapes,
        faces: Faces,
        bounds: Bounds,
        partners: Partners,
        scene_boxes: wp.array[box_rows],
        meshes: Meshes,
        nodes: Nodes,
        velocities: Velocities,
        dt: real,
        room: wp.array[wp.uint8],
        work: Work,
        records: wp.array[words],
        rows: wp.array[int],
        count: wp.array[int],
    ) -> None:
        for slot in range(bounds.colliders.shape[0]):
            place_bound(shapes, bounds, nodes, velocities, dt, work, slot)
        patch, total = wp.zeros(MOST_POINTS, dtype=Candidate), int(0)
        tile_rows, tile_count, entry_count = wp.zeros(MOST_TILES, dtype=int), int(0), partners.entries.shape[0]
        for entry in range(entry_count):
            slot, block, allowed = partners.entries[entry][0], partners.entries[entry][1], partners.entries[entry][2]
            if block >= 0:
                near = allowed & meeting(work.boxes[block], work.corners[slot])
                while near != 0:
                    index = lowest_bit(near)
                    near &= near - 1
                    row, bound, other = (
                        partners.rows[entry, index],
                        work.frames[slot],
                        work.frames[block * BLOCK + index],
                    )
                    closing = wp.length(part(bound, 4) - part(other, 4)) + bound[4, 3] + other[4, 3]
                    if not gap_between(bound, other) > shapes.margins[row] + closing + dt * real(SPARE_SPEED):
                        total = with_row(
                            shapes, faces, meshes, nodes, velocities, dt, row, wp.vec3d(), bound, patch, records, total
                        )
                continue

            # A slot's entries for the scene follow each other, and their shapes are taken together.
            near = allowed & meeting(scene_boxes[~block], work.corners[slot])
            while near != 0:
                tile_rows[tile_count] = partners.rows[entry, lowest_bit(near)]
                tile_count += 1
                near &= near - 1
            if tile_count == 0:
                continue
            if entry + 1 < entry_count and tile_count <= MOST_TILES - BLOCK:
                if partners.entries[entry + 1][0] == slot and partners.entries[entry + 1][1] < 0:
                    continue
            bound = work.frames[slot]
            if tile_count == 1:
                total = with_row(
                    shapes, faces, meshes, nodes, velocities, dt, tile_rows[0], wp.vec3d(), bound, patch, records, total
                )
            else:
                total = with_tiles(
                    shapes, faces, meshes, nodes, velocities, dt, tile_rows, tile_count, bound, patch, records, total
                )
            tile_count = int(0)
        count[0] = total
        for index in range(wp.min(total, records.shape[0])):
            rows[index] = records[index][0]

    return kernel_op(
        search_contacts,
        dim=1,
        outputs={"records": lambda room: room.shape, "rows": lambda room: room.shape, "count": 1},
        scratch={
            "work.boxes": lambda bounds: -(-bounds.colliders.shape[0] // BLOCK),
            "work": lambda bounds: bounds.colliders.shape,
        },
        check_bounds=False,
        vectorize=False,
    )
