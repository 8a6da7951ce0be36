"""`Mesh`: immutable triangles that are static to JAX."""

import functools
import hashlib
import math
import numbers
import os
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from warplayers._support import rounding
from warplayers.shapes import rim, simple_meshes, terrain, tree
from warplayers.shapes.files import read_triangles
from warplayers.shapes.kernel_types import PRECISIONS
from warplayers.shapes.tree import MeshArrays, Topology


class StaticGeometry:
    """What meshes and scenes share: they are values, and they keep their tree once it is built."""

    _digest: bytes

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(
            f"A {type(self).__name__} is immutable. Build a new one, or pass vertices= where it is used."
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def arrays(self, dtype: DTypeLike | None = None) -> MeshArrays:
        """The same geometry as a pytree, to pass through `jax.jit` as an argument instead of compiling it in.

        Args:
            dtype: the precision of the rays or points that it will meet, float32 or float64. The default is JAX's.
                The other precision works too, but pays for fitting the tree again at every call.
        """
        precision = np.dtype(jax.dtypes.canonicalize_dtype(float if dtype is None else dtype))
        if precision not in PRECISIONS:
            raise TypeError(f"{type(self).__name__}.arrays: 'dtype' must be float32 or float64, but is {precision}.")
        cache = vars(self).setdefault("_arrays", {})
        # A caller may have donated the last ones to a jitted function.
        if precision not in cache or any(leaf.is_deleted() for leaf in jax.tree.leaves(cache[precision])):
            cache[precision] = self._build_arrays(precision)
        return cache[precision]

    def _build_arrays(self, precision: np.dtype) -> MeshArrays:
        raise NotImplementedError

    @property
    def _detail(self) -> float:
        """The length of a typical feature, in metres, beside which rounding is judged."""
        raise NotImplementedError


@jax.tree_util.register_static
class Mesh(StaticGeometry):
    """A triangle mesh. It is immutable, compares by content, and is static to JAX.

    Its tree is built when it is first used.

    Args:
        vertices: `(V, 3)`, in metres. They must be concrete; traced ones go to `vertices=` where it is used.
        faces: `(F, 3)` indices of vertices, counter-clockwise as seen from the side that the normal points to.
        is_terrain: whether all that lies under it is inside. By default that is detected.

    Attributes:
        vertices: a read-only float64 copy.
        faces: a read-only int32 copy.
    """

    vertices: Float[np.ndarray, "V 3"]
    faces: Int[np.ndarray, "F 3"]
    _declared_terrain: bool | None = None  # None if it is as detected, so that such meshes are equal.

    def __init__(self, vertices: ArrayLike, faces: ArrayLike, is_terrain: bool | None = None) -> None:
        if is_terrain is not None and not isinstance(is_terrain, bool | np.bool_):
            raise TypeError(f"Mesh: 'is_terrain' must be True, False or None, but is a {type(is_terrain).__name__}.")
        vertices = _rows_of_three("vertices", vertices, "fiu", "real numbers").astype(np.float64, order="C")
        faces = _rows_of_three("faces", faces, "iu", "integers")
        if not np.isfinite(vertices).all():
            row = np.flatnonzero(~np.isfinite(vertices).all(axis=1))[0]
            raise ValueError(f"Mesh: 'vertices' must be finite, but vertex {row} is {vertices[row].tolist()}.")
        if faces.size and (faces.min() < 0 or faces.max() >= len(vertices)):
            row = np.flatnonzero(((faces < 0) | (faces >= len(vertices))).any(axis=1))[0]
            raise ValueError(
                f"Mesh: face {row} is {faces[row].tolist()}, which is out of range for {len(vertices)} vertices.\n"
                "Indices in 'faces' count from 0."
            )
        vertices += 0.0  # -0.0 becomes 0.0, so that equal meshes have equal bytes
        vars(self).update(vertices=read_only(vertices), faces=read_only(faces.astype(np.int32, order="C")))
        if is_terrain is not None and is_terrain != terrain.detected_up(self.vertices, self.faces).any():
            vars(self).update(_declared_terrain=bool(is_terrain))

    @property
    def is_terrain(self) -> bool:
        """Whether all that lies under it is inside, however deep. Any other mesh encloses its inside.

        A height field over a rectangle is detected as a terrain if it faces up along z, or along y without being flat.
        Another that is declared to be one takes the axis that it faces most as up.
        """
        return bool(self._up.any())

    @classmethod
    def load(cls, path: str | os.PathLike[str], scale: float = 1.0) -> "Mesh":
        """Reads an OBJ, STL, PLY, OFF or glTF file; with the `mesh` extra, also COLLADA and the rest of `trimesh`'s.

        Polygons become triangles, and several objects become one mesh, each where the file places it. OBJ and PLY
        files keep their vertices and their order. In other formats, vertices at the same place become one, so that
        the surface holds together when they move. Axes stay as in the file. Lengths are multiplied by `scale`, and
        by the unit that a COLLADA file states.
        """
        if not isinstance(scale, numbers.Real) or not 0 < float(scale) < math.inf:
            raise ValueError(f"Mesh.load: 'scale' must be one positive number, but is {scale!r}.")
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                f"Mesh.load: 'path' must be a file's path, but is a {type(path).__name__}.\n"
                "Save the data under a name that ends in its format, such as 'part.stl'."
            )
        vertices, faces = read_triangles(Path(path).expanduser())
        try:
            return cls(vertices * scale, faces)
        except ValueError as error:
            raise ValueError(f"Mesh.load: '{path}' holds an invalid mesh.\n{error}") from None

    @classmethod
    def sphere(cls, radius: float = 1.0, subdivisions: int = 3) -> "Mesh":
        """A closed sphere round the origin, of `20 * 4**subdivisions` triangles. `radius` is in metres."""
        return cls(*simple_meshes.sphere(radius, subdivisions))

    @classmethod
    def box(cls, size: ArrayLike = 1.0) -> "Mesh":
        """A closed box round the origin. `size` is its full extent in metres: one number, or one for each axis."""
        return cls(*simple_meshes.box(size))

    @classmethod
    def terrain(cls, heights: ArrayLike, spacing: float = 1.0) -> "Mesh":
        """A surface centred on the z axis, whose height is `heights[i, j]` at the i-th x and the j-th y.

        `heights` is `(X, Y)`, and `spacing` is the distance between neighbouring samples, both in metres.
        """
        return cls(*simple_meshes.terrain(heights, spacing))

    def __repr__(self) -> str:
        return f"Mesh({len(self.vertices)} vertices, {len(self.faces)} faces)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vertices, self.faces, self._declared_terrain)

    @functools.cached_property
    def _digest(self) -> bytes:  # type: ignore[override]
        digests = [hashlib.sha256(array.reshape(-1).data).digest() for array in (self.vertices, self.faces)]
        return b"".join([*digests, bytes([self._declared_terrain is None])])

    @functools.cached_property
    def _up(self) -> Int[np.ndarray, "3"]:
        """The signed axis that a terrain faces, or zero."""
        if self._declared_terrain is None:
            return terrain.detected_up(self.vertices, self.faces)
        return terrain.facing(self.vertices, self.faces) if self._declared_terrain else np.zeros(3, np.int32)

    @functools.cached_property
    def _fault_of_sides(self) -> str | None:
        """Why its inside cannot be told from its outside, if it cannot."""
        assert self._topology.rims is not None
        fault = None if self.is_terrain else rim.fault_of_sides(self.vertices, self.faces, self._topology.rims)
        return None if fault is None else f"{self!r} {fault}"

    @functools.cached_property
    def _topology(self) -> Topology:
        return tree.build(self.vertices, self.faces, lambda: self._up)

    @functools.cached_property
    def _detail(self) -> float:
        sample = self.faces[:: len(self.faces) // 1000 + 1]
        corners = self.vertices[sample] / 4  # Quarters have differences that cannot overflow.
        sizes = np.ptp(corners, axis=1).max(axis=1)
        return 4 * float(np.median(sizes[sizes > 0])) if sizes.any() else math.inf

    def _check_precision(self, precision: np.dtype) -> None:
        if np.abs(self.vertices).max(initial=0.0) > np.finfo(precision).max:
            raise ValueError(f"{self!r} has vertices too large for {precision}. Rescale it, or use float64.")
        if precision == np.float32:
            rounding.warn_if_far(f"The vertices of {self!r}", self.vertices, self._detail)

    def _build_arrays(self, precision: np.dtype) -> MeshArrays:
        self._check_precision(precision)
        return tree.fit_now(self._topology, self.vertices, precision, is_scene=False)


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array.view()  # unlike its owner, a view cannot be made writeable again


def _rows_of_three(name: str, value: ArrayLike, kinds: str, content: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"Mesh: '{name}' is traced, but the tree is built from concrete arrays.\n"
            "Build the mesh from NumPy arrays, and give moving vertices to ray_cast(mesh, ..., vertices=vertices)."
        ) from None
    except ValueError:
        raise ValueError(f"Mesh: every row of '{name}' must have 3 entries, but they differ in length.") from None
    if array.shape in ((0,), (0, 3)):
        return np.zeros((0, 3), np.int32)
    if array.ndim != 2 or array.shape[1] != 3:
        hint = "\nSplit polygons into triangles first, as Mesh.load does." if name == "faces" else ""
        raise ValueError(f"Mesh: '{name}' must have the shape ({name[0].upper()}, 3), but has {array.shape}.{hint}")
    if array.dtype.kind not in kinds:
        raise TypeError(f"Mesh: '{name}' must hold {content}, but has the type {array.dtype}.")
    return array
