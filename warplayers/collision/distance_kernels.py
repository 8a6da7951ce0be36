# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value"
"""The kernels of the distances between any shapes: a search, and the contact on what it found.

A thread serves one collider, or one pair. `nodes` has the poses of the nodes that the colliders are on.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import warp as wp

from warplayers.collision.convex_kernels import INFINITY, NOTHING, Contact, Features, Shape
from warplayers.collision.pair_types import colliders_struct, nodes_struct, obstacles_struct
from warplayers.collision.pairs_kernels import pair_functions
from warplayers.core import kernel_op


class DistanceOps(NamedTuple):
    search: Callable[..., Any]
    touch: Callable[..., Any]


@functools.cache
def _contacts_struct(real: type) -> type:
    vec3 = wp.types.vector(3, real)

    @wp.struct
    class Contacts:
        distance: wp.array[real]
        point_a: wp.array[vec3]
        point_b: wp.array[vec3]
        normal: wp.array[vec3]

    return Contacts


@functools.cache
def _shared_functions(real: type, has_triangles: bool) -> tuple[wp.Function, wp.Function]:
    vec3 = wp.types.vector(3, real)
    Colliders, Nodes, Contacts = colliders_struct(real), nodes_struct(real), _contacts_struct(real)
    collider_shape = pair_functions(real, has_triangles).collider_shape

    @wp.func(inline=True)
    def placed_collider(colliders: Colliders, nodes: Nodes, i: int) -> Shape:
        row = colliders.rows[i]
        return collider_shape(colliders, i, wp.vec3d(nodes.position[row]), wp.quatd(nodes.quaternion[row]))

    @wp.func
    def store(contacts: Contacts, i: int, contact: Contact) -> None:
        contacts.distance[i] = real(contact.distance)
        contacts.point_a[i] = vec3(contact.point_a)
        contacts.point_b[i] = vec3(contact.point_b)
        contacts.normal[i] = vec3(contact.normal)

    return placed_collider, store


@functools.cache
def scene_ops(real: type, has_triangles: bool) -> DistanceOps:
    """For each collider, and the scene's shape that is nearest to it, which is -1 if the scene is empty."""
    Colliders, Nodes, Obstacles = colliders_struct(real), nodes_struct(real), obstacles_struct(real)
    Contacts = _contacts_struct(real)
    functions = pair_functions(real, has_triangles)
    scene_shape, lower_bound = functions.scene_shape, functions.lower_bound
    nearest, touch = functions.nearest, functions.touch
    placed_collider, store = _shared_functions(real, has_triangles)

    @wp.kernel
    def search_scene(
        colliders: Colliders, nodes: Nodes, scene: Obstacles, shape: wp.array[int], features: wp.array[Features]
    ) -> None:
        i = wp.tid()
        a = placed_collider(colliders, nodes, i)
        count = scene.kinds.shape[0]
        # The likeliest shape goes first, so that its distance rules most of the others out.
        likeliest, least = int(0), wp.float64(wp.inf)
        for j in range(count):
            bound = lower_bound(scene, j, a.centre)
            likeliest = wp.where(bound < least, j, likeliest)
            least = wp.min(bound, least)
        best, best_shape, best_distance = Features(), int(-1), wp.float64(wp.inf)
        for turn in range(count):
            # After the likeliest come the others, in their order.
            j = wp.where(turn == 0, likeliest, wp.where(turn <= likeliest, turn - 1, turn))
            if not lower_bound(scene, j, a.centre) - a.reach >= best_distance:
                found, distance = nearest(a, scene_shape(scene, j), colliders, scene, best_distance)
                if found.count != NOTHING and distance < best_distance:
                    best = found
                    best_shape = j
                    best_distance = distance
        shape[i] = best_shape
        features[i] = best

    @wp.kernel
    def touch_scene(
        colliders: Colliders,
        nodes: Nodes,
        scene: Obstacles,
        shape: wp.array[int],
        features: wp.array[Features],
        contacts: Contacts,
    ) -> None:
        i = wp.tid()
        a, b = placed_collider(colliders, nodes, i), scene_shape(scene, wp.max(shape[i], 0))
        store(contacts, i, touch(a, b, features[i], colliders, scene))

    options: dict[str, Any] = {"dim": lambda colliders: colliders.kinds.shape, "check_bounds": False}
    return DistanceOps(
        kernel_op(search_scene, outputs=("shape", "features"), vectorize=False, **options),
        kernel_op(touch_scene, nondiff="features", vectorize=False, **options),
    )


@functools.cache
def pair_ops(real: type) -> DistanceOps:
    """For pairs of colliders. They take an empty scene."""
    Colliders, Nodes, Obstacles = colliders_struct(real), nodes_struct(real), obstacles_struct(real)
    Contacts = _contacts_struct(real)
    functions = pair_functions(real, False)
    nearest, touch = functions.nearest, functions.touch
    placed_collider, store = _shared_functions(real, False)

    @wp.kernel
    def search_pairs(
        pairs: wp.array[wp.vec2i], colliders: Colliders, nodes: Nodes, scene: Obstacles, features: wp.array[Features]
    ) -> None:
        i = wp.tid()
        a, b = placed_collider(colliders, nodes, pairs[i][0]), placed_collider(colliders, nodes, pairs[i][1])
        found, _distance = nearest(a, b, colliders, scene, INFINITY)
        features[i] = found

    @wp.kernel
    def touch_pairs(
        pairs: wp.array[wp.vec2i],
        colliders: Colliders,
        nodes: Nodes,
        scene: Obstacles,
        features: wp.array[Features],
        contacts: Contacts,
    ) -> None:
        i = wp.tid()
        a, b = placed_collider(colliders, nodes, pairs[i][0]), placed_collider(colliders, nodes, pairs[i][1])
        store(contacts, i, touch(a, b, features[i], colliders, scene))

    return DistanceOps(
        kernel_op(search_pairs, check_bounds=False, vectorize=False),
        kernel_op(touch_pairs, nondiff="features", check_bounds=False, vectorize=False),
    )
