"""Free bodies of one collider each, for the tests of contact points."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

import warplayers as wl
from warplayers.collision.contacts import contact_tables, find_contacts
from warplayers.shapes import placed

FLOOR = ((0.0, 0.0, 1.0), 0.0)
CAPACITY = 48


class World:
    """Body `i` is node `i + 1`. All bodies may touch each other, the scene and the ground."""

    def __init__(self, colliders, scene=None, ground=None, margin=0.0, capacity=CAPACITY):
        self.scene = wl.Scene(scene) if isinstance(scene, list) else scene
        self.ground, self.capacity, count = ground, capacity, len(colliders)
        self.pairs = np.array(list(itertools.combinations(range(count), 2))).reshape(-1, 2)
        touches = np.ones((count, 1 + len(self.scene or ())), bool)
        self.tables = contact_tables(
            "test",
            colliders,
            np.arange(count) + 1,
            np.zeros((count, 3)),
            np.tile(np.eye(3), (count, 1, 1)),
            self.pairs,
            np.full(len(self.pairs), margin),
            touches,
            margin * touches,
        )

    def find(self, position, rotation, velocity=None, dt=0.002, sizes=None, changes=(None, None, None)):
        """For one example: `(B, 3)`, `(B, 3, 3)` and `(B, 3)`."""
        dtype = position.dtype
        still = jnp.zeros((len(position) + 1, 3), dtype)
        motion = {
            "position": still.at[1:].set(position),
            "axes": jnp.concatenate([jnp.eye(3, dtype=dtype)[None], rotation.transpose(0, 2, 1)]),
            "linear": still if velocity is None else still.at[1:].set(velocity),
            "angular": still,
        }
        scene, changes = None, placed.Changes(*changes)
        if self.scene is not None:
            scene = placed.place(placed.arrays_of(self.scene, changes, dtype), changes, dtype)
        options = {"scene": scene, "ground": self.ground, "collider_sizes": sizes, "capacity": self.capacity}
        return find_contacts(self.tables, motion, dt, **options)

    @functools.cached_property
    def _batched(self):
        return jax.jit(jax.vmap(lambda *args: self.find(*args[:3], sizes=args[3])))

    def many(self, position, rotation=None, velocity=None, sizes=None, dtype=np.float64):
        """For N examples. One body needs no axis of its own."""
        position = np.asarray(position, dtype).reshape(len(position), -1, 3)
        rotation = np.eye(3) if rotation is None else rotation
        if np.ndim(rotation) == 3 and position.shape[1] == 1:
            rotation = rotation[:, None]
        rotation = np.broadcast_to(rotation, (*position.shape, 3)).astype(dtype)
        velocity = np.broadcast_to(0.0 if velocity is None else velocity, position.shape).astype(dtype)
        found = jax.tree.map(np.asarray, self._batched(position, rotation, velocity, sizes))
        assert (found.count <= min(self.capacity, self.tables.most_contacts)).all()
        return found


class Load(NamedTuple):
    force: np.ndarray
    torque: np.ndarray


def load_of(found, about=0.0):
    """What the points of each example push the first shapes with, at unit stiffness."""
    forces = (found.weight * np.maximum(found.depth, 0))[..., None] * found.normal
    arms = found.point - np.reshape(about, (-1, 1, 3)) if np.ndim(about) else found.point
    return Load(forces.sum(axis=-2), np.cross(arms, forces).sum(axis=-2))


def deepest(found):
    """-infinity for an example with no points."""
    return np.where(found.weight > 0, found.depth, -np.inf).max(axis=-1)


def turned(*rotation_vector):
    """`(..., 3, 3)`, from three numbers or arrays."""
    return Rotation.from_rotvec(np.stack(np.broadcast_arrays(*rotation_vector), axis=-1)).as_matrix()


def unwelded(mesh):
    return wl.Mesh(mesh.vertices[mesh.faces.ravel()], np.arange(mesh.faces.size).reshape(-1, 3))


def terrain(height_at, cells=20, spacing=0.05):
    x, y = np.meshgrid(*[(np.arange(cells + 1) - cells / 2) * spacing] * 2, indexing="ij")
    flat = wl.Mesh.terrain(0 * x, spacing)
    x, y = (flat.vertices - flat.vertices.mean(axis=0)).T[:2]
    return wl.Mesh(np.column_stack([x, y, height_at(x, y) + 0 * x]), flat.faces, is_terrain=True)
