"""What can touch what in a step, and by which law.

*Scenery* is the scene's shapes and the ground. Each side of a pair *offers* a coefficient of friction, and the greater
or the lesser of the two holds.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers._support.transforms import Vector, rotate
from warplayers.dynamics.aligned_tree import AlignedTree, Z, align_tree
from warplayers.dynamics.ground import Ground, collider_defaults, falling_joints
from warplayers.robot import Collider, Robot
from warplayers.robot.contact_laws import Laws, ground_laws, pair_laws, scenery_laws
from warplayers.robot.couplings import LOOP_CLOSURES
from warplayers.robot.topology import depth_first
from warplayers.shapes import Scene
from warplayers.shapes.tree import FileShape

_HULLS_OF_SPHERES = ("sphere", "capsule", "box")
_NO_FRICTION_OFFERED = 1e30


class Outline(NamedTuple):
    """What is static of a scene that is given as arrays."""

    shape_count: int
    from_files: tuple[FileShape, ...] = ()

    def stand_in(self) -> Scene:
        """A scene with the same laws, but for the friction that `with_scene_friction` adds."""
        shapes = [Collider("sphere", 0.0)] * max(self.shape_count, 1)
        for each in self.from_files:
            kind, size = ("plane", ()) if each.is_plane else ("sphere", (0.0,))
            shapes[each.place] = Collider(kind, size, friction=each.friction, _filter=each.contact_filter)
        return Scene(shapes)


NO_SCENE = Outline(0)


class Surroundings(NamedTuple):
    """The static part of a step's world."""

    ground: Ground  # Its law holds for every contact. Its height is None if there is no such plane.
    scene: Scene | Outline
    has_file_planes: bool
    self_collision: bool | None
    has_changes: bool  # Whether any pose, size or vertex is replaced.
    has_one_friction: bool  # Whether the caller gave one number for all colliders.


class Candidates(NamedTuple):
    """A row for each pair of colliders that may touch; then, for each collider, for each shape and for the ground."""

    pair_count: int
    touches: Bool[np.ndarray, " R"]  # Whether the two may touch at all.
    first: Int[np.ndarray, " R"]
    second: Int[np.ndarray, " R"]  # A collider; against scenery, the first again.
    friction: Float[np.ndarray, "R 5"]  # As in the struct `Pairs`.
    spin: Float[np.ndarray, "R 2"]  # Torsional and rolling friction.
    margin: Float[np.ndarray, " R"]

    @property
    def colliders(self) -> np.ndarray:
        """The indices of those that may touch anything."""
        return np.union1d(self.first[self.touches], self.second[self.touches])


class Plane(NamedTuple):
    normal: Vector
    height: float


def has_geometry(collider: Collider) -> bool:
    return collider.shape != "other" and not (collider.shape == "mesh" and collider._source is None)


def can_be_simulated(collider: Collider) -> bool:
    return has_geometry(collider) and not collider._missing_file


@functools.lru_cache(maxsize=256)
def links_that_fall_through(robot: Robot) -> tuple[str, ...]:
    """Those that can fall, while nothing that they carry has a collider or is tied to anything.

    Those of MJCF files are left out, since they fall in MuJoCo too. A collider that is of no use has its own warning.
    """
    held = {link.name for link in robot.links if link.colliders}
    held |= {
        link for each in robot.equalities if each.type in LOOP_CLOSURES for link in (each.first, each.second) if link
    }
    tied_sites = {site for tendon in robot.tendons for site in tendon.sites}
    held |= {site.link for site in robot.sites if site.name in tied_sites and site.link}
    for link, series in reversed(depth_first(robot.links, robot.joints)):
        joints = [robot.joints[index] for index in series]
        if link in held and joints and joints[0].parent and all(joint.type != "floating" for joint in joints):
            held.add(joints[0].parent)
    loose = [joint.child for joint in falling_joints(robot) if joint.child not in held and not joint._is_from_mjcf]
    return tuple(dict.fromkeys(loose))


@functools.lru_cache(maxsize=64)
def find_candidates(robot: Robot, around: Surroundings) -> Candidates:
    count = len(robot.colliders)
    is_known = np.array([can_be_simulated(collider) for collider in robot.colliders], bool)
    default = collider_defaults(robot)["friction"]

    def offer(colliders: np.ndarray, nominal: np.ndarray) -> list[np.ndarray]:
        """A share and a base. A collider's friction is that against the ground, and its other pairs' scales with it."""
        if around.has_one_friction:
            return [np.ones(len(colliders)), np.zeros(len(colliders))]
        own = default[colliders]
        return [np.where(own > 0, nominal / np.where(own > 0, own, 1.0), 1.0), np.where(own > 0, 0.0, nominal)]

    laws, chosen = _chosen_pairs(robot, around.self_collision)
    chosen &= is_known[robot.collision_pairs].all(axis=1)
    laws = Laws(*(column[chosen] for column in laws))
    first, second = robot.collision_pairs[chosen].T
    sides = [*offer(first, laws.first_sliding), *offer(second, laws.second_sliding)]
    friction = np.column_stack([*sides, np.where(laws.is_from_file, 1.0, -1.0)])

    scenery = _laws_on_scene_and_ground(robot, around)
    owners = np.repeat(np.arange(count), scenery.touches.shape[1])
    scenery = Laws(*(column.ravel() for column in scenery))
    is_moving = collider_mounts(robot, align_tree(robot))[0] > 0
    own_side = offer(owners, np.where(scenery.is_from_file, scenery.sliding, scenery.first_sliding))
    other_side = np.minimum(np.where(scenery.is_from_file, np.inf, scenery.second_sliding), _NO_FRICTION_OFFERED)
    scenery_friction = np.column_stack([*own_side, np.zeros(len(owners)), other_side, np.full(len(owners), -1.0)])
    return Candidates(
        pair_count=len(first),
        touches=np.concatenate([np.ones(len(first), bool), scenery.touches & (is_known & is_moving)[owners]]),
        first=np.concatenate([first, owners]).astype(np.int32),
        second=np.concatenate([second, owners]).astype(np.int32),
        friction=np.concatenate([friction, scenery_friction]),
        spin=np.concatenate([np.column_stack([each.torsional, each.rolling]) for each in (laws, scenery)]),
        margin=np.concatenate([laws.margin, scenery.margin]),
    )


def with_scene_friction(
    model: dict[str, Any], robot: Robot, frictions: Float[jax.Array, " M"] | None
) -> dict[str, Any]:
    """The struct `Model` for a list of contacts, with the friction that the shapes of the scene offer."""
    if frictions is None:
        return model
    table = model["pairs"]["friction"]
    offers = jnp.tile(jnp.pad(frictions, (0, 1), constant_values=np.inf), len(robot.colliders))
    offers = jnp.pad(offers, (len(table) - len(offers), 0), constant_values=np.inf)
    is_other_side = np.arange(5)[None] == 3  # The second side's base.
    table = jnp.where(is_other_side, jnp.minimum(table, offers[:, None]), table)
    return model | {"pairs": model["pairs"] | {"friction": table}}


@functools.lru_cache(maxsize=256)
def body_numbers(robot: Robot) -> Int[np.ndarray, " L"]:
    """The same for links that hang together, and not by a floating joint."""
    bodies: dict[str, str] = {}
    for link, series in depth_first(robot.links, robot.joints):
        joints = [robot.joints[index] for index in series]
        is_apart = not joints or joints[0].parent is None or any(joint.type == "floating" for joint in joints)
        bodies[link] = link if is_apart else bodies[joints[0].parent or link]
    return np.unique([bodies[link] for link in robot.link_names], return_inverse=True)[1]


def _chosen_pairs(robot: Robot, self_collision: bool | None) -> tuple[Laws, np.ndarray]:
    """The laws of `robot.collision_pairs`, and which of those count."""
    laws = pair_laws(robot)
    first, second = body_numbers(robot)[robot.collider_links[robot.collision_pairs]].T
    collides_within_body = laws.is_from_file if self_collision is None else self_collision
    return laws, laws.touches & ((first != second) | collides_within_body)


def _laws_on_scene_and_ground(robot: Robot, around: Surroundings) -> Laws:
    """Each field is (C, M + 1), with the ground last."""
    scene = around.scene.stand_in() if isinstance(around.scene, Outline) else around.scene
    laws = scenery_laws(robot, scene)
    if not around.has_file_planes:
        laws = laws._replace(touches=laws.touches & ~np.array([is_file_plane(shape) for shape in scene.meshes]))
    on_ground = ground_laws(robot)
    on_ground = on_ground._replace(
        touches=on_ground.touches & (around.ground.height is not None), is_from_file=np.ones_like(on_ground.touches)
    )
    if around.scene == NO_SCENE:
        # Its stand-in has one shape, since a scene cannot be empty.
        laws = Laws(*(column[:, :0] for column in laws))
    return Laws(*(np.column_stack([own, last]) for own, last in zip(laws, on_ground, strict=True)))


def is_file_plane(shape: Any) -> bool:
    return isinstance(shape, Collider) and shape.shape == "plane" and shape._filter is not None


def collider_mounts(
    robot: Robot, tree: AlignedTree
) -> tuple[Int[np.ndarray, " C"], Float[np.ndarray, "C 3 3"], Float[np.ndarray, "C 3"]]:
    """The colliders' nodes, and their rotations and positions on those."""
    frames = robot._tables.links.frame[robot.collider_links]
    mounts = {
        index: tree.mounts[frame].moved(collider.position, collider.quaternion)
        for index, (frame, collider) in enumerate(zip(frames, robot.colliders, strict=True))
    }
    return AlignedTree(tree.nodes, mounts).stacked_mounts(mounts)


def lone_plane(robot: Robot, around: Surroundings) -> Plane | None:
    """The plane, if nothing can happen but that spheres, capsules and boxes meet one. Any, if nothing touches."""
    candidates = find_candidates(robot, around)
    rows = np.flatnonzero(candidates.touches)
    if not len(rows):
        return Plane(Z, 0.0)
    are_simple = all(robot.colliders[index].shape in _HULLS_OF_SPHERES for index in candidates.first[rows])
    if candidates.pair_count or around.has_changes or candidates.spin[rows].any() or not are_simple:
        return None
    shape_count = len(candidates.touches) // len(robot.colliders) - 1
    shapes = set((rows % (shape_count + 1)).tolist())
    if shapes == {shape_count}:
        assert around.ground.height is not None
        return Plane(around.ground.normal, around.ground.height)
    shape = around.scene.meshes[shapes.pop()] if isinstance(around.scene, Scene) else None
    if shapes or not isinstance(shape, Collider) or shape.shape != "plane":
        return None
    normal = rotate(shape.quaternion, Z)
    return Plane(normal, float(np.dot(normal, shape.position)))


def spheres_of(collider: Collider) -> tuple[Float[np.ndarray, "S 3"], float]:
    """The centres and the radius of the spheres whose convex hull the collider is. A plane meets those first."""
    if collider.shape == "box":
        return np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * collider.size, 0.0
    if collider.shape == "capsule":
        return np.outer((-0.5, 0.5), Z) * collider.size[1], collider.size[0]
    return np.zeros((1, 3)), collider.size[0]
