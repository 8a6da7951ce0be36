# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The contacts of a ball or an ellipsoid with a scene's mesh. They are not differentiated.

They are the local minima of the distance to the mesh. Each triangle offers its closest point, a *touch*. That is
*shadowed* if it lies no higher than the plane that touches the mesh at another, which leaves one point on a flat or a
convex mesh, however it is cut up. An ellipsoid is first squeezed into a ball, with the mesh, which keeps what touches.
"""

import functools

import warp as wp

from warplayers.collision.contacts.candidate_kernels import Candidate
from warplayers.collision.contacts.point_kernels import ALIKE, SHARES, Point, feature_of, point_between
from warplayers.collision.contacts.triangle_kernels import (
    ORIENTED,
    Foot,
    Triangle,
    foot_on,
    mesh_points_function,
    region_near,
    triangle_functions,
)
from warplayers.collision.convex_kernels import INFINITY, ONE, TINY, ZERO, Shape, unit
from warplayers.shapes.kernel_types import ELLIPSOID
from warplayers.shapes.search_kernels import CAPACITY

MOST_TOUCHES = 8
"""Of one ball with one mesh. In a socket that fits it, the deepest count."""


@wp.struct
class Touch:
    foot: Foot  # From the ball's centre, once squeezed.
    direction: wp.vec3d  # Towards that.
    distance: wp.float64


@wp.func
def squeezing(ball: Shape) -> wp.mat33d:
    """The matrix that shrinks an ellipsoid to a ball of its least semi-axis."""
    if ball.kind != ELLIPSOID:
        return wp.identity(3, wp.float64)
    half = wp.max(ball.half, wp.vec3d(wp.float64(1e-4) * ball.reach + TINY))
    return wp.diag(wp.cw_div(wp.vec3d(wp.min(half)), half)) * wp.transpose(ball.rotation)


@wp.func
def squeezed(points: wp.mat33d, centre: wp.vec3d, ball: Shape, squeeze: wp.mat33d) -> wp.mat33d:
    offsets = points - wp.matrix_from_rows(centre, centre, centre)
    if ball.kind == ELLIPSOID:
        return offsets * wp.transpose(squeeze)
    return offsets


@wp.func
def touch_on(triangle: Triangle, outward: wp.vec3d, ball: Shape, squeeze: wp.mat33d) -> Touch:
    foot = foot_on(squeezed(triangle.points, ball.position, ball, squeeze), triangle.corners, wp.vec3d())
    distance = wp.length(foot.point)
    if distance > wp.float64(1e-6) * triangle.noise:
        return Touch(foot, foot.point / distance, distance)
    # The centre lies on the triangle, so only that can say which way is out.
    return Touch(Foot(foot.point, 3, triangle.corners), -unit(outward * wp.inverse(squeeze)), distance)


@wp.func
def is_shadowed(touch: Touch, other: Touch, noise: wp.float64) -> bool:
    return wp.dot(touch.foot.point, other.direction) >= other.distance - noise


@wp.func
def with_touch(touches: wp.array[Touch], count: int, new: Touch, noise: wp.float64) -> int:
    """Adds it unless a nearer one shadows it, and drops those that it shadows."""
    for index in range(count):
        if new.distance >= touches[index].distance and is_shadowed(new, touches[index], noise):
            return count
    kept, farthest = int(0), int(0)
    for index in range(count):
        if not is_shadowed(touches[index], new, noise):
            touches[kept] = touches[index]
            farthest = wp.where(touches[kept].distance > touches[farthest].distance, kept, farthest)
            kept += 1
    if kept < MOST_TOUCHES:
        touches[kept] = new
        return kept + 1
    if new.distance < touches[farthest].distance:
        touches[farthest] = new
    return kept


@wp.func
def has_border(touches: wp.array[Touch], count: int) -> bool:
    """Whether any lies on an edge or a vertex of its triangle."""
    for index in range(count):
        if touches[index].foot.count < 3:
            return True
    return False


@wp.func
def without_borders_of(points: wp.mat33d, own: Touch, noise: wp.float64, touches: wp.array[Touch], count: int) -> int:
    """Drops the points that lie on this triangle, and are not its closest."""
    kept = int(0)
    for index in range(count):
        touch = touches[index]
        is_farther = touch.foot.count < 3 and touch.distance > own.distance + noise
        if not is_farther or wp.length(foot_on(points, wp.vec3i(), touch.foot.point).point - touch.foot.point) > noise:
            touches[kept] = touch
            kept += 1
    return kept


@wp.func
def with_shares(patch: wp.array[Candidate], count: int, limit: wp.float64) -> int:
    """Keeps the points within `limit`, and those that share their weight."""
    kept, shares = int(0), bool(False)
    for index in range(count):
        is_kept = patch[index].point.distance <= limit
        for other in range(count):
            is_alike = other != index and wp.dot(patch[index].point.normal, patch[other].point.normal) > ALIKE
            if is_alike and patch[other].point.distance <= limit:
                is_kept = True
                shares = True
        patch[index].point.weight = wp.where(is_kept, ONE, ZERO)
    for index in range(count):
        if patch[index].point.weight > ZERO:
            patch[kept] = patch[index]
            kept += 1
    for index in range(wp.where(shares, kept, 0)):
        patch[index].feature.rules = SHARES
        patch[index].feature.rivals = wp.vec2i(index, kept - 1 - index)
    return kept


@functools.cache
def ball_function(real: type) -> wp.Function:
    functions = triangle_functions(real)
    Meshes, triangle_at, facing = functions.Meshes, functions.triangle_at, functions.facing
    start_walk, walked, nearest_to = functions.start_walk, functions.walked, functions.nearest_to
    is_sunk, corners_of = functions.is_sunk, functions.corners_of
    mesh_points = mesh_points_function(real)

    @wp.func(inline=False)
    def ball_patch(ball: Shape, mesh: Shape, meshes: Meshes, limit: wp.float64, patch: wp.array[Candidate]) -> int:
        """Fills `patch`, and gives its count."""
        centre, squeeze = ball.position, squeezing(ball)
        # A point that shares the weight of one within the limit is no farther than this.
        reach = (ball.reach + limit) / ALIKE
        face = nearest_to(meshes, mesh, centre, reach)
        triangle = triangle_at(meshes, mesh, face)
        outward = facing(meshes, mesh, triangle, centre)
        first = touch_on(triangle, outward, ball, squeeze)
        if face >= 0 and first.foot.count == 3 and meshes.sides[mesh.index] == ORIENTED:
            is_inside = wp.dot(outward, first.direction * squeeze) > ZERO
        else:
            is_inside = is_sunk(meshes, mesh, centre)
        if is_inside and face < 0:
            face = nearest_to(meshes, mesh, centre, INFINITY)
            triangle = triangle_at(meshes, mesh, face)
            first = touch_on(triangle, facing(meshes, mesh, triangle, centre), ball, squeeze)
        if face < 0:
            return 0

        touches, count = wp.zeros(MOST_TOUCHES, dtype=Touch), int(1)
        if is_inside:
            if first.distance > wp.float64(1e-6) * triangle.noise:
                first.direction = -first.direction
            if ball.kind == ELLIPSOID:
                first.foot.count = 3
                first.foot.corners = triangle.corners
        touches[0] = first
        if not is_inside:
            region, noise = region_near(centre, mesh, reach), wp.float64(4.0) * triangle.noise
            if ball.kind != ELLIPSOID:  # The walk leaves out all that the nearest point shadows.
                region.normal = -first.direction * mesh.rotation
                region.height = wp.dot(region.normal, region.lower) - first.distance + noise
            stack = wp.zeros(CAPACITY, dtype=int)
            # A point on a border may have outlived the neighbour that shadows it, which a second walk finds.
            turn = int(0)
            while turn == 0 or (turn == 1 and count > 1 and has_border(touches, count)):
                walk = walked(meshes, region, stack, start_walk(meshes, mesh, stack))
                while walk.face >= 0:
                    is_sound, corners = corners_of(meshes, walk.face)
                    if is_sound:
                        offsets = mesh_points(meshes.scene.vertices, mesh, corners)
                        points = squeezed(offsets, centre - mesh.position, ball, squeeze)
                        foot = foot_on(points, corners, wp.vec3d())
                        distance = wp.length(foot.point)
                        touch = Touch(foot, foot.point / distance, distance)
                        if turn == 1:
                            count = without_borders_of(points, touch, noise, touches, count)
                        elif distance <= reach and distance > wp.float64(1e-6) * noise:
                            count = with_touch(touches, count, touch, noise)
                    walk = walked(meshes, region, stack, walk)
                turn += 1

        for index in range(count):
            foot, normal = touches[index].foot, touches[index].direction
            feature = feature_of(foot.count, wp.vec3i(), foot.corners, normal, 0, 1.0)
            gap = wp.dot(foot.point, normal) - ball.radius
            point = Point(gap, normal, centre + ball.radius * normal, wp.vec2d(), ONE)
            if ball.kind == ELLIPSOID:
                feature.guess = wp.vec3f(unit(normal * squeeze))
                on_mesh = mesh_points(meshes.scene.vertices, mesh, foot.corners)
                point = point_between(ball, mesh, feature, wp.mat33d(), on_mesh)
                feature.guess = wp.vec3f(point.normal)
            patch[index] = Candidate(feature, point)
        return with_shares(patch, count, limit)

    return ball_patch
