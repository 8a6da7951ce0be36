"""What every query does with a scene and with the `vertices=`, `poses=` and `sizes=` that change it.

Known values are checked, and refused. Traced ones cannot be, so a query computes whether they are *sound*: finite, with
no zero quaternion and no negative size.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Real

from warplayers._support import rounding
from warplayers._support.arguments import warn
from warplayers._support.arrays import checked_pose, is_traced, shaped, vectors
from warplayers._support.sharding import unsplit
from warplayers.geometry import Pose, normalised, quaternion_to_matrix
from warplayers.shapes import tree
from warplayers.shapes.collider import SHAPE_SIZES, Collider
from warplayers.shapes.kernel_types import KINDS
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.scene import Scene
from warplayers.shapes.tree import MeshArrays

Geometry = Mesh | Scene | MeshArrays


class RobotScene(NamedTuple):
    """A robot's shapes, followed by those of its surroundings. Rays, sensors and `closest_point` take it as a scene.

    Attributes:
        scene: the shapes. It is the same for every configuration, and means nothing without `poses`.
        poses: `(M, 3)` and `(M, 4)`, where they are in the world.
        link: `(M,)`, int32, each shape's index in `robot.link_names`, or -1 for the surroundings.
    """

    scene: Scene
    poses: Pose
    link: Int[jax.Array, " M"]


AnyScene = Geometry | RobotScene


class Changes(NamedTuple):
    """What replaces a scene's own values. None keeps them."""

    vertices: Real[jax.Array, "V 3"] | None
    poses: Pose | None
    sizes: Real[jax.Array, "M 3"] | None


def not_a_scene(owner: str, name: str, value: object) -> TypeError:
    fix = "Make one with wl.Mesh(vertices, faces), wl.Mesh.load(path) or wl.Scene(shapes)."
    if isinstance(value, Collider):
        fix = "Put it in one: wl.Scene([collider])."
    elif type(value).__name__ == "Robot":
        fix = "wl.robot_scene(robot, q) gives a robot's scene."
    elif isinstance(value, MeshArrays):
        fix = "Here it must be static, so pass the Mesh or the Scene itself, and not its arrays()."
    elif isinstance(value, RobotScene):
        fix = "Give its .scene here, and its .poses as poses=."
    return TypeError(f"{owner}: '{name}' must be a Mesh or a Scene, but is a {type(value).__name__}.\n{fix}")


def with_poses(geometry: Geometry | RobotScene, poses: Pose | None) -> tuple[Geometry, Pose | None]:
    """Takes a `RobotScene` apart. Poses that the caller gave come before its own."""
    if not isinstance(geometry, RobotScene):
        return geometry, poses
    return geometry.scene, geometry.poses if poses is None else poses


def checked_points(owner: str, name: str, value: ArrayLike, geometry: Geometry, finest: float = 1.0) -> jax.Array:
    """An argument of `(..., 3)` points in or near `geometry`. `finest` is the least detail that they must resolve."""
    points = vectors(owner, name, value)
    detail = np.inf if isinstance(geometry, MeshArrays) else max(geometry._detail, finest)
    rounding.warn_if_rounded(owner, name, value, detail)
    return points


def checked_changes(owner: str, name: str, geometry: Geometry, vertices: Any, poses: Any, sizes: Any) -> Changes:
    """Checks `geometry`, which is the argument `name`, too."""
    if not isinstance(geometry, Geometry):
        raise not_a_scene(owner, name, geometry)
    if isinstance(geometry, MeshArrays):
        tree.check_arrays(owner, name, geometry)
    return Changes(
        None if vertices is None else _checked_vertices(owner, geometry, vertices),
        checked_poses(owner, geometry, poses),
        None if sizes is None else _checked_sizes(owner, geometry, sizes),
    )


def shapes_axis(geometry: Geometry) -> tuple[int, ...]:
    """The leading shape of `poses=` and `sizes=`: `(M,)` for a scene, and `()` for a lone mesh."""
    if isinstance(geometry, MeshArrays):
        return geometry.topology.roots.shape if geometry.is_scene else ()
    return (len(geometry),) if isinstance(geometry, Scene) else ()


def _checked_vertices(owner: str, geometry: Geometry, value: ArrayLike) -> jax.Array:
    vertices = checked_points(owner, "vertices", value, geometry, finest=0.0)
    own = geometry.vertex_bits if isinstance(geometry, MeshArrays) else geometry.vertices
    if vertices.shape != own.shape:
        hint = "To run a batch, use jax.vmap." if vertices.ndim > 2 else "Start from mesh.vertices."
        if isinstance(geometry, MeshArrays) and geometry.is_scene and vertices.ndim == 2:
            hint += " In scene.arrays() equal meshes share their vertices; to move those apart, pass the scene itself."
        raise ValueError(
            f"{owner}: 'vertices' has the shape {vertices.shape}, but the mesh's have {own.shape}.\n{hint}"
        )
    return vertices


def checked_poses(owner: str, geometry: Geometry, value: Any) -> Pose | None:
    if value is None:
        return None
    poses, shapes = checked_pose(owner, "poses", value), shapes_axis(geometry)
    checked_points(owner, "poses.position", value[0], geometry)
    if poses.position.shape[:-1] != shapes:
        raise ValueError(
            f"{owner}: 'poses' has the shapes {poses.position.shape} and {poses.quaternion.shape}, but one pose for "
            f"each shape makes {(*shapes, 3)} and {(*shapes, 4)}.\nTo run a batch, use jax.vmap. "
            "To place several meshes, use a Scene."
        )
    return poses


def _checked_sizes(owner: str, geometry: Geometry, value: ArrayLike) -> jax.Array:
    shapes = shapes_axis(geometry)
    if not shapes:
        raise ValueError(f"{owner}: 'sizes' is for a scene's primitives. To scale a mesh, pass vertices=.")
    sizes = shaped(owner, "sizes", value, (*shapes, 3), "a row for each shape, as in scene.sizes")
    kinds = geometry._kinds if isinstance(geometry, Scene) else None
    if isinstance(geometry, MeshArrays) and geometry.colliders is not None:
        kinds = geometry.colliders.kinds  # type: ignore[assignment]
    if kinds is not None:
        refuse_negative_sizes(owner, "sizes", kinds, value, "Start from scene.sizes.")
    return sizes


def refuse_negative_sizes(owner: str, name: str, kinds: Int[ArrayLike, " M"], sizes: Any, fix: str) -> None:
    """Checks the entries that shapes of these kinds have, unless they are traced."""
    if is_traced((sizes, kinds)):
        return
    used = np.asarray(sizes)[is_size(np.asarray(kinds))]
    if (used < 0).any():
        raise ValueError(f"{owner}: '{name}' must not be negative, but has {np.nanmin(used)}. {fix}")


def is_size(kinds: Any) -> Any:
    """`(M, 3)`: which entries of `sizes` shapes of these kinds have."""
    # Not a table, which JAX cannot index along an Explicit mesh axis.
    counts: Any = sum((kinds == kind) * SHAPE_SIZES[name] for kind, name in enumerate(KINDS))
    return counts[:, None] > np.arange(3, dtype=np.int32)[None]


def are_sizes_sound(kinds: Any, sizes: Float[jax.Array, "M 3"]) -> Bool[jax.Array, ""]:
    used = jnp.where(is_size(kinds), sizes, 0)
    return (jnp.isfinite(used) & (used >= 0)).all()


def check_sides(owner: str, name: str, geometry: Geometry) -> None:
    """For a query that tells inside from outside."""
    if isinstance(geometry, MeshArrays):
        if geometry.topology.rims is None:
            raise ValueError(
                f"{owner}: '{name}' was saved by version 0.1.0, whose arrays do not say where a mesh is open.\n"
                "Call arrays() on the Mesh or the Scene again."
            )
    elif fault := geometry._fault_of_sides:
        warn(
            f"{owner}: {fault}, so points inside it may get positive distances.\n"
            "Keep one of each face, and turn them all outward: in trimesh, with unique_faces() and fix_normals()."
        )


def arrays_of(geometry: Geometry, changes: Changes, dtype: np.dtype) -> MeshArrays:
    """The arrays that a query takes. They leave out what MJCF files say of contact, so that it causes no new trace."""
    if isinstance(geometry, Scene) and changes.vertices is not None:
        geometry = geometry._deformable
    arrays = geometry if isinstance(geometry, MeshArrays) else geometry.arrays(dtype)
    return tree.with_file_shapes(arrays, tree.FileShapes())


@dataclasses.dataclass(frozen=True)
class Placed:
    """A scene with its changes made, in one precision. The dicts are the structs of `kernel_types.py`."""

    arrays: MeshArrays
    vertices: Float[jax.Array, "V 3"]
    frames: dict[str, jax.Array]
    primitives: dict[str, jax.Array] | None
    changes: Changes

    @property
    def has_triangles(self) -> bool:
        return len(self.arrays.topology.faces) > 0

    @property
    def tree(self) -> dict[str, Any]:
        topology = self.arrays.topology
        return {
            "roots": topology.roots,
            "children": topology.children,
            "leaf_faces": topology.leaf_faces,
            "box_bits": self.arrays.box_bits,
            "corner_bits": self.arrays.corner_bits,
        }

    @property
    def solids(self) -> dict[str, Any]:
        """For a scene with triangles, whose arrays have passed `check_sides`."""
        arrays, rims = self.arrays, self.arrays.topology.rims
        assert rims is not None
        runs = rims.at_rest if self.changes.vertices is None else rims.when_moved
        solids = arrays.solids or tree.solids_of(arrays, rims.edges, runs)
        openings = {"rims": runs.span, "is_watertight": runs.is_watertight, "rim_edges": rims.edges}
        return solids._asdict() | openings | {"vertex_bits": arrays.vertex_bits}

    @property
    def is_sound(self) -> Bool[jax.Array, ""]:
        """False for a change that is not finite, a zero quaternion or a negative size.

        The searches would leave such a shape out, and it would read as free space.
        """
        is_sound = jnp.array(True)
        if self.changes.vertices is not None:
            is_sound &= jnp.isfinite(self.vertices).all()
        if self.changes.poses is not None:
            is_sound &= jnp.isfinite(self.frames["positions"]).all() & jnp.isfinite(self.frames["rotations"]).all()
        if self.changes.sizes is not None and self.primitives is not None:
            is_sound &= are_sizes_sound(self.primitives["kinds"], self.primitives["sizes"])
        return is_sound


def place(arrays: MeshArrays, changes: Changes, dtype: np.dtype) -> Placed:
    """Makes the changes. Call it under `jax.jit`, where what a query does not use is not computed."""
    colliders, own_dtype = arrays.colliders, arrays.dtype
    vertices, poses, sizes = jax.tree.map(lambda array: unsplit(array).astype(dtype), changes)

    def numbers(bits: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(bits, own_dtype).astype(dtype)

    must_fit = vertices is not None or own_dtype != dtype
    vertices = numbers(arrays.vertex_bits) if vertices is None else vertices
    if must_fit:
        arrays = tree.fit(arrays.topology, vertices, arrays.is_scene)

    primitives = None
    if colliders is not None:
        poses = Pose(numbers(colliders.position_bits), numbers(colliders.quaternion_bits)) if poses is None else poses
        if len(colliders.primitives):
            sizes = numbers(colliders.size_bits) if sizes is None else sizes
            primitives = {"shapes": colliders.primitives, "kinds": colliders.kinds, "sizes": sizes}
    return Placed(arrays, vertices, _frames(poses, len(arrays.topology.roots), dtype), primitives, changes)


def _frames(poses: Pose | None, count: int, dtype: np.dtype) -> dict[str, jax.Array]:
    if poses is None:
        rotations = jnp.broadcast_to(jnp.eye(3, dtype=dtype), (count, 3, 3))
        return {"positions": jnp.zeros((count, 3), dtype), "rotations": rotations}
    rotations = quaternion_to_matrix(normalised(poses.quaternion.reshape(count, 4)))
    return {"positions": poses.position.reshape(count, 3), "rotations": rotations}
