# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""Makes one *floor* of fixed shapes, or of a mesh's parts, whose faces are flush. It is not differentiated.

A collider that rests on one shape has sunk in, and so would meet the buried side of the next. If all its points on the
floor's plane are *carried*, which is to lie well within the floor, then those are its contacts, each with the shape
that it is over. If it only rests on a part, the shapes keep their own points, less those on their sides.
A floor may face any way, so a wall of blocks is one too.
"""

import functools

import warp as wp

from warplayers.collision.contacts.candidate_kernels import MOST_POINTS, Candidate, Pair
from warplayers.collision.contacts.face_kernels import Faces, extreme_face, extreme_point, spanning_corners
from warplayers.collision.contacts.list_kernels import Encounter, listed
from warplayers.collision.contacts.normal_kernels import nearest_features
from warplayers.collision.contacts.patch_kernels import patch_on_plane
from warplayers.collision.contacts.point_kernels import DEEPEST, words
from warplayers.collision.contacts.triangle_kernels import (
    foot_on,
    in_frame,
    region_near,
    region_round,
    triangle_functions,
)
from warplayers.collision.convex_kernels import (
    HULL,
    INFINITY,
    ONE,
    ZERO,
    Hulls,
    Shape,
    axis_of,
    perpendicular,
    side_of,
    sphere_at,
    unit,
)
from warplayers.shapes.kernel_types import BOX, CYLINDER, MESH, PLANE
from warplayers.shapes.search_kernels import CAPACITY

MOST_TILES = 64
"""Of the shapes that are near one collider. More are taken that many at a time."""

LEEWAY, LEEWAY_SHARE = wp.float64(1e-3), wp.float64(0.05)
"""How far beside a shape a point still counts as over it: in metres, and over the collider's reach."""

FLUSH = wp.float64(0.2)
"""By how much the heights of a floor's shapes may differ, over the leeway."""

SAG = wp.float64(2.0)
"""How much deeper than its carried points a resting collider may reach, over the leeway."""

LEVEL_COSINE = wp.float64(1.0 - 1e-7)
"""Between the normals of a floor and of a face in it."""

ABOVE, IN_FLOOR, BELOW = range(3)
"""Where a shape's highest point lies."""


@wp.struct
class Floor:
    up: wp.vec3d
    height: wp.float64
    leeway: wp.float64


@wp.struct
class Tile:
    """A scene's shape, or a collider on the world, that is near the collider."""

    row: int
    rules: int  # SWAPPED, or 0.
    shape: Shape
    margin: wp.float64
    floor: Floor  # The plane of the face that it turns towards the collider's centre,
    distance: wp.float64  # and how far it is from that centre. Infinite, unless that floor is yet to be tried.
    level: int  # Beside the floor that is being tried.
    buried_in: wp.vec3d  # The normal of the floor that hides its sides, or zero.
    is_listed: bool  # Whether that floor's points stand in for its own.


@wp.struct
class Footing:
    """The face of a floor that is under a point."""

    tile: int  # Or -1, if there is none.
    corners: wp.vec3i
    cost: wp.float64  # The least wins.


@wp.func(inline=True)
def no_footing() -> Footing:
    return Footing(-1, wp.vec3i(), INFINITY)


@wp.func
def hull_face_towards(
    shape: Shape, hulls: Hulls, faces: Faces, point: wp.vec3d, limit: wp.float64
) -> tuple[wp.vec3d, wp.float64, wp.float64]:
    """Of the faces at the closest point's corner, that which `point` is highest above."""
    nearest = nearest_features(sphere_at(point, ZERO, shape.rotation), shape, hulls, wp.vec3d(), limit)
    if not nearest.distance <= limit:
        return wp.vec3d(), ZERO, INFINITY
    vertex, up = nearest.feature.b[0], wp.vec3d()
    for entry in range(faces.vertex_starts[vertex], faces.vertex_starts[vertex + 1]):
        normal = shape.rotation * wp.vec3d(faces.normals[faces.at_vertices[entry]])
        up = wp.where(wp.dot(normal - up, nearest.normal) < ZERO, normal, up)
    if up == wp.vec3d():
        return up, ZERO, INFINITY
    up = unit(up)
    return up, wp.dot(up, point + nearest.distance * nearest.normal), wp.max(nearest.distance, ZERO)


@wp.func(inline=False)
def convex_face_towards(
    shape: Shape, hulls: Hulls, faces: Faces, point: wp.vec3d, limit: wp.float64
) -> tuple[wp.vec3d, wp.float64, wp.float64]:
    """A flat face's normal and height, and the shape's distance. That is infinite if there is no such face."""
    if shape.kind == HULL:
        return hull_face_towards(shape, hulls, faces, point, limit)
    if shape.kind == PLANE:
        up = axis_of(shape, 2)
        return up, wp.dot(up, shape.position), wp.dot(up, point - shape.position)
    local = in_frame(shape, point)
    excess = wp.abs(local) - shape.half
    if shape.kind == CYLINDER:
        excess = wp.vec3d(wp.length(wp.vec2d(local[0], local[1])) - shape.half[0], -INFINITY, excess[2])
    axis = int(wp.argmax(excess))
    up = axis_of(shape, axis) * side_of(local[axis])
    is_flat = shape.kind == BOX or (shape.kind == CYLINDER and axis == 2)
    distance = wp.where(is_flat, wp.length(wp.max(excess, wp.vec3d())), INFINITY)
    return up, wp.dot(up, shape.position) + shape.half[axis], distance


@wp.func
def convex_top(shape: Shape, hulls: Hulls, up: wp.vec3d, point: wp.vec3d) -> wp.float64:
    """The greatest height along `up`. A level plane has that which it has under `point`."""
    if shape.kind == PLANE:
        if wp.dot(axis_of(shape, 2), up) < LEVEL_COSINE:
            return INFINITY
        return wp.dot(up, point) - wp.dot(axis_of(shape, 2), point - shape.position)
    _corner, top = extreme_point(shape, hulls, up)
    return wp.dot(up, top) + shape.radius


@wp.func
def cost_of(floor: Floor, shape: Shape, aside: wp.float64, rise: wp.float64) -> wp.float64:
    """The shape that a point is over carries it. Of several the highest does, and then the smallest, as a mat would."""
    if aside > floor.leeway or wp.abs(rise) > FLUSH * floor.leeway:
        return INFINITY
    return aside - rise + wp.float64(1e-5) * wp.min(shape.reach, ONE)


@wp.func
def convex_footing(floor: Floor, shape: Shape, hulls: Hulls, faces: Faces, point: wp.vec3d) -> Footing:
    """For a point in the floor's plane."""
    lift = wp.float64(4.0) * floor.leeway
    up, height, distance = convex_face_towards(shape, hulls, faces, point + lift * floor.up, lift + lift)
    if distance == INFINITY or wp.dot(up, floor.up) < LEVEL_COSINE:
        return no_footing()
    rise, corners = height - wp.dot(up, point), wp.vec3i(0, 1, 2)
    if shape.kind != PLANE:
        corners = spanning_corners(extreme_face(shape, hulls, faces, up))
    aside = wp.sqrt(wp.max(distance * distance - (lift - rise) * (lift - rise), ZERO))
    return Footing(-1, corners, cost_of(floor, shape, aside, rise))


@functools.cache
def floors_function(real: type, has_triangles: bool) -> wp.Function:
    functions = triangle_functions(real)
    Meshes, triangle_at, facing = functions.Meshes, functions.triangle_at, functions.facing
    start_walk, walked, nearest_to = functions.start_walk, functions.walked, functions.nearest_to
    is_sunk = functions.is_sunk

    @wp.func
    def mesh_face_towards(
        meshes: Meshes, mesh: Shape, point: wp.vec3d, limit: wp.float64
    ) -> tuple[wp.vec3d, wp.float64, wp.float64]:
        """Of the triangles that meet at the closest point, that which `point` is highest above."""
        triangle = triangle_at(meshes, mesh, nearest_to(meshes, mesh, point, limit))
        if triangle.normal == wp.vec3d():
            return wp.vec3d(), ZERO, INFINITY
        foot, up = foot_on(triangle.points, triangle.corners, point), facing(meshes, mesh, triangle, point)
        if foot.count < 3:
            region, stack = region_near(foot.point, mesh, triangle.noise), wp.zeros(CAPACITY, dtype=int)
            walk = walked(meshes, region, stack, start_walk(meshes, mesh, stack))
            while walk.face >= 0:
                other = triangle_at(meshes, mesh, walk.face)
                outward = facing(meshes, mesh, other, point)
                is_there = wp.abs(wp.dot(outward, foot.point - other.points[0])) <= triangle.noise
                up = wp.where(is_there and wp.dot(outward - up, point - foot.point) > ZERO, outward, up)
                walk = walked(meshes, region, stack, walk)
        return up, wp.dot(up, foot.point), wp.length(foot.point - point)

    @wp.func
    def face_towards(
        meshes: Meshes, hulls: Hulls, faces: Faces, shape: Shape, point: wp.vec3d, limit: wp.float64
    ) -> tuple[wp.vec3d, wp.float64, wp.float64]:
        if wp.static(has_triangles):
            if shape.kind == MESH:
                return mesh_face_towards(meshes, shape, point, limit)
        return convex_face_towards(shape, hulls, faces, point, limit)

    @wp.func(inline=False)
    def reaches_above(
        meshes: Meshes, mesh: Shape, bound: Shape, limit: wp.float64, up: wp.vec3d, height: wp.float64
    ) -> bool:
        """Whether a triangle near the bound does."""
        region, stack = region_round(bound, mesh, limit), wp.zeros(CAPACITY, dtype=int)
        region.normal = up * mesh.rotation
        region.height = height - wp.dot(up, mesh.position)
        return walked(meshes, region, stack, start_walk(meshes, mesh, stack)).face >= 0

    @wp.func
    def level_of(meshes: Meshes, hulls: Hulls, floor: Floor, shape: Shape, bound: Shape, limit: wp.float64) -> int:
        """ABOVE, IN_FLOOR or BELOW. Of a mesh, only the part near the bound counts."""
        lower, upper = floor.height - FLUSH * floor.leeway, floor.height + FLUSH * floor.leeway
        if shape.kind != MESH:
            top = convex_top(shape, hulls, floor.up, bound.position)
            return wp.where(top <= upper, wp.where(top < lower, BELOW, IN_FLOOR), ABOVE)
        if wp.static(has_triangles):
            is_above = reaches_above(meshes, shape, bound, limit, floor.up, upper)
            if not is_above and not is_sunk(meshes, shape, bound.position):
                return wp.where(reaches_above(meshes, shape, bound, limit, floor.up, lower), IN_FLOOR, BELOW)
        return ABOVE

    @wp.func
    def mesh_footing(meshes: Meshes, floor: Floor, mesh: Shape, point: wp.vec3d) -> Footing:
        region, stack = region_near(point, mesh, floor.leeway), wp.zeros(CAPACITY, dtype=int)
        best = no_footing()
        walk = walked(meshes, region, stack, start_walk(meshes, mesh, stack))
        while walk.face >= 0:
            triangle = triangle_at(meshes, mesh, walk.face)
            if wp.abs(wp.dot(triangle.normal, floor.up)) >= LEVEL_COSINE:
                offset = foot_on(triangle.points, triangle.corners, point).point - point
                rise = wp.dot(offset, floor.up)
                cost = cost_of(floor, mesh, wp.length(offset - rise * floor.up), rise)
                if cost < best.cost:
                    best = Footing(-1, triangle.corners, cost)
            walk = walked(meshes, region, stack, walk)
        return best

    @wp.func(inline=False)
    def footing_at(
        meshes: Meshes, hulls: Hulls, faces: Faces, floor: Floor, tiles: wp.array[Tile], count: int, near: wp.vec3d
    ) -> Footing:
        """The best of the tiles' footings for the point of the floor's plane that is under `near`."""
        point, best = near + (floor.height - wp.dot(floor.up, near)) * floor.up, no_footing()
        for index in range(count):
            if tiles[index].level == IN_FLOOR:
                shape = tiles[index].shape
                footing = convex_footing(floor, shape, hulls, faces, point)
                if wp.static(has_triangles):
                    if shape.kind == MESH:
                        footing = mesh_footing(meshes, floor, shape, point)
                if footing.cost < best.cost:
                    best = Footing(index, footing.corners, footing.cost)
        return best

    @wp.func(inline=False)
    def carrier_of(
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        floor: Floor,
        tiles: wp.array[Tile],
        count: int,
        point: wp.vec3d,
    ) -> Footing:
        """A point that is nearer to the floor's border than to its top has come in from the side, and has none."""
        depth = wp.max(floor.height - wp.dot(floor.up, point), ZERO)
        aside, turn = (depth + floor.leeway) * perpendicular(floor.up), int(0)
        while turn < 4:
            if footing_at(meshes, hulls, faces, floor, tiles, count, point + aside).tile < 0:
                return no_footing()
            aside = wp.cross(floor.up, aside)
            turn += 1
        return footing_at(meshes, hulls, faces, floor, tiles, count, point)

    @wp.func
    def with_floor(
        encounter: Encounter,
        shape: Shape,
        floor: Floor,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        limit: wp.float64,
        tiles: wp.array[Tile],
        count: int,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Lists the floor's points if all are carried, and marks its tiles. It gives the list's new count."""
        points, owners = wp.zeros(MOST_POINTS, dtype=Candidate), wp.zeros(MOST_POINTS, dtype=int)
        pair = Pair(shape, shape, -floor.up, limit, limit)
        found = patch_on_plane(pair, hulls, faces, wp.vec3i(), -floor.height, points)
        is_whole, deepest, deepest_carried = bool(found > 0), wp.float64(0.0), wp.float64(-wp.inf)
        for index in range(found):
            point = points[index].point
            footing = carrier_of(meshes, hulls, faces, floor, tiles, count, point.on_a)
            is_whole = is_whole and footing.tile >= 0
            deepest = wp.max(deepest, -point.distance)
            if footing.tile >= 0:
                deepest_carried = wp.max(deepest_carried, wp.max(-point.distance, ZERO))
            if points[index].feature.rules == DEEPEST:  # It shares a row with its rival.
                footing = Footing(owners[index - 1], points[index - 1].feature.b, ZERO)
            owners[index] = footing.tile
            points[index].feature.b = footing.corners
        # On a beam, all its corners hang over.
        if deepest_carried < ZERO and carrier_of(meshes, hulls, faces, floor, tiles, count, shape.centre).tile >= 0:
            deepest_carried = ZERO
        if deepest > deepest_carried + SAG * floor.leeway:
            return start

        total = int(start)
        for tile in range(count):
            if tiles[tile].level != ABOVE:
                tiles[tile].buried_in = floor.up
                tiles[tile].distance = INFINITY
            if is_whole and tiles[tile].level == IN_FLOOR:
                own, kept = encounter, int(0)
                own.row = tiles[tile].row
                own.rules = tiles[tile].rules
                for index in range(found):
                    if owners[index] == tile:
                        patch[kept] = points[index]
                        kept += 1
                total = listed(own, patch, kept, records, total)
                tiles[tile].is_listed = True
        return total

    @wp.func
    def with_floors(
        encounter: Encounter,
        shape: Shape,
        bound: Shape,
        meshes: Meshes,
        hulls: Hulls,
        faces: Faces,
        travel: wp.float64,
        tiles: wp.array[Tile],
        count: int,
        patch: wp.array[Candidate],
        records: wp.array[words],
        start: int,
    ) -> int:
        """Tries each tile's face as a floor, the nearest first. `travel` is how far the step can take a point."""
        leeway = wp.min(LEEWAY, LEEWAY_SHARE * shape.reach)
        for index in range(count):
            reach = shape.reach + tiles[index].margin + travel
            up, height, distance = face_towards(meshes, hulls, faces, tiles[index].shape, shape.centre, reach)
            tiles[index].floor = Floor(up, height, leeway)
            can_be_floor = distance <= reach and wp.dot(up, shape.centre) > height
            tiles[index].distance = wp.where(can_be_floor, distance, INFINITY)
        total = int(start)
        while True:
            first = int(0)
            for index in range(1, count):
                first = wp.where(tiles[index].distance < tiles[first].distance, index, first)
            if tiles[first].distance == INFINITY:
                break
            tiles[first].distance = INFINITY
            floor, own, members = tiles[first].floor, encounter, int(0)
            own.margin = tiles[first].margin
            limit = own.margin + travel
            for index in range(count):
                tile, level = tiles[index], int(ABOVE)
                if tile.margin == own.margin and tile.buried_in == wp.vec3d():
                    level = level_of(meshes, hulls, floor, tile.shape, bound, limit)
                tiles[index].level = level
                members += int(level != ABOVE)
                if level == IN_FLOOR and wp.dot(tile.floor.up, floor.up) >= LEVEL_COSINE:
                    tiles[index].distance = INFINITY
            if tiles[first].level == IN_FLOOR and (members > 1 or tiles[first].shape.kind == MESH):
                total = with_floor(own, shape, floor, meshes, hulls, faces, limit, tiles, count, patch, records, total)
        return total

    return with_floors
