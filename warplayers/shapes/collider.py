"""`Collider` and `Visual`: a primitive or a mesh, with a pose.

`dataclasses.replace` reads every field and passes it to the constructor. What may lie in a file that is yet to be read
is therefore a property, and the constructors also take the private fields behind it.
"""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.checks import Numbers
from warplayers._support.transforms import NO_ROTATION, ZERO, Vector
from warplayers.shapes.mesh import Mesh, read_only
from warplayers.shapes.sources import MeshSource

# For each shape, how many numbers give its size.
SHAPE_SIZES = {"plane": 0, "sphere": 1, "capsule": 2, "cylinder": 2, "box": 3, "ellipsoid": 3, "mesh": 0, "other": 0}


class _NotGiven:
    """Means None, except that `dataclasses.replace` keeps the old value."""

    def __repr__(self) -> str:
        return "None"


_NOT_GIVEN: Any = _NotGiven()


@dataclass(frozen=True, init=False, repr=False)
class _PlacedShape:
    shape: str
    size: Numbers = ()
    _: KW_ONLY
    position: Numbers = ZERO
    quaternion: Numbers = NO_ROTATION
    _source: Mesh | MeshSource | None = None

    def _store(self, shape: str, size: Numbers, position: Numbers, quaternion: Numbers, mesh: Any, source: Any) -> None:
        kind = type(self).__name__.lower()
        if isinstance(shape, Mesh) or isinstance(size, Mesh):
            raise TypeError(f'A mesh is passed by name: wl.{type(self).__name__}("mesh", mesh=mesh).')
        if checks.name(shape, f"A {kind}'s 'shape'") not in SHAPE_SIZES:
            raise ValueError(f"Unknown {kind} shape {shape!r}. {checks.suggestion(shape, [*SHAPE_SIZES])}")
        owner = f"{shape} {kind}"
        if mesh is not _NOT_GIVEN:
            source = _checked_mesh(mesh, shape, owner)
        set_fields(self, shape=str(shape), size=_checked_size(size, shape, owner))
        set_fields(self, position=position, quaternion=quaternion, _source=source if shape == "mesh" else None)
        checks.store_pose(self, owner)

    @property
    def mesh(self) -> Mesh | None:
        """The triangles of the shape "mesh", in its own frame and with their scale applied; else None.

        A robot's mesh file is read at the first use; COLLADA needs the `mesh` extra. One that is missing or unreadable
        gives None, and a warning that says why.
        """
        if isinstance(self._source, MeshSource):
            return self._source.mesh(f"{type(self).__name__}.mesh is None")
        return self._source

    def _required_mesh(self, owner: str) -> Mesh:
        """The mesh, or an error from `owner` that names the file, where it was looked for, and the fix."""
        if isinstance(self._source, MeshSource):
            return self._source.required_mesh(owner)
        if self._source is None:
            raise ValueError(
                f"{owner}: a {self.shape} {type(self).__name__.lower()} has no mesh.\n"
                f'Give it one with wl.{type(self).__name__}("mesh", mesh=mesh), or load its robot from its file again.'
            )
        return self._source

    @property
    def _missing_file(self) -> str | None:
        """The name of a mesh that its robot's file gives, and that was not found."""
        return self._source.name if isinstance(self._source, MeshSource) and self._source.file is None else None

    @property
    def _digest(self) -> bytes:
        """Equal for equal shapes and for no others. It reads no file."""
        names = [field.name for field in dataclasses.fields(self) if field.compare and field.name != "_source"]
        values = [getattr(self, name) for name in names]
        source = b"" if self._source is None else self._source._digest
        return hashlib.sha256(repr((type(self).__name__, values, source)).encode()).digest()

    def _described(self, **own: Any) -> str:
        values = {name: getattr(self, name) for name in ("shape", "size", "position", "quaternion")} | own
        if self._source is not None:
            values["mesh"] = self._source
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in values.items())})"


def _checked_mesh(mesh: Any, shape: str, owner: str) -> Mesh | None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(
            f"{owner}: 'mesh' must be a wl.Mesh, but is {checks.brief(mesh)}.\n"
            "Make one with wl.Mesh(vertices, faces) or wl.Mesh.load(path)."
        )
    if mesh is not None and shape != "mesh":
        raise ValueError(f"{owner}: only the shape \"mesh\" takes 'mesh'. Change the shape, or leave the mesh out.")
    return mesh


def _checked_size(size: Any, shape: str, owner: str) -> Vector:
    try:
        lengths = checks.numbers(size, SHAPE_SIZES[shape], f"{owner}: 'size'")
    except ValueError:
        reasons = {"plane": "A plane has no edge: for a slab, use a box.", "mesh": "Scale the mesh's vertices instead."}
        if shape not in reasons:
            raise
        raise ValueError(f"{owner}: 'size' must be left out, but is {checks.brief(size)}. {reasons[shape]}") from None
    return tuple(checks.non_negative(length, f"{owner}: 'size'") for length in lengths)


@dataclass(frozen=True, init=False, repr=False, kw_only=True, match_args=False)
class Collider(_PlacedShape):
    """A shape with a pose, on a link or in a `Scene`.

    Attributes:
        shape: "plane", "sphere", "capsule", "cylinder", "box", "ellipsoid" or "mesh". A plane has no edge, and is
            solid below its normal, which is its z axis. "other" only records that a file had such a collider.
        size: In metres: a sphere's radius; `(radius, length)` of a cylinder or a capsule, which lie along z
            (the length leaves out the caps); the three full extents of a box or an ellipsoid.
        position: (3,) the shape's centre, or a mesh's origin, in the link's or the scene's frame, in metres.
        quaternion: (4,) its orientation in that frame, xyzw.
        friction: Its coefficient of friction against the ground, or None for the simulation's default.
        mesh: The `Mesh` of the shape "mesh".
    """

    friction: float | None = None
    # A robot's notes, which are no part of the shape: an MJCF geom's `ContactFilter`, and how far a covering sphere
    # reaches outside what it covers.
    _filter: Any = dataclasses.field(default=None, compare=False)
    _overshoot: float = dataclasses.field(default=0.0, compare=False)

    def __init__(
        self,
        shape: str,
        size: Numbers = (),
        *,
        position: Numbers = ZERO,
        quaternion: Numbers = NO_ROTATION,
        friction: float | None = None,
        mesh: Mesh | None = _NOT_GIVEN,
        _source: Mesh | MeshSource | None = None,
        _filter: Any = None,
        _overshoot: float = 0.0,
    ) -> None:
        self._store(shape, size, position, quaternion, mesh, _source)
        if friction is not None:
            friction = checks.non_negative(friction, f"{shape} collider: 'friction'")
        set_fields(self, friction=friction, _filter=_filter, _overshoot=_overshoot)

    @property
    def _digest(self) -> bytes:
        """Two scenes of the same shapes differ if their files let them touch different things."""
        shape = super()._digest
        return shape if self._filter is None else hashlib.sha256(shape + repr(self._filter).encode()).digest()

    def __repr__(self) -> str:
        return self._described(friction=self.friction)


@dataclass(frozen=True, init=False, repr=False, kw_only=True, match_args=False)
class Visual(_PlacedShape):
    """A shape that shows what a link looks like, and that touches nothing.

    Attributes:
        shape, size, mesh: As a `Collider`'s.
        position: (3,) the shape's centre, or a mesh's origin, in the link's frame, in metres.
        quaternion: (4,) its orientation in that frame, xyzw.
        color: Red, green, blue and opacity, from 0 to 1. Three numbers give an opaque colour.
    """

    _color: Vector | None = None

    def __init__(
        self,
        shape: str,
        size: Numbers = (),
        *,
        position: Numbers = ZERO,
        quaternion: Numbers = NO_ROTATION,
        color: Numbers = _NOT_GIVEN,
        mesh: Mesh | None = _NOT_GIVEN,
        _source: Mesh | MeshSource | None = None,
        _color: Vector | None = None,
    ) -> None:
        self._store(shape, size, position, quaternion, mesh, _source)
        if color is not _NOT_GIVEN:
            _color = None if color is None else checks.color(color, f"{shape} visual: 'color'")
        set_fields(self, _color=_color)

    @property
    def color(self) -> Vector | None:
        """(4,) the colour that was given; else that of its mesh file which covers the most area; else None."""
        if self._color is None and isinstance(self._source, MeshSource):
            return self._source.color("Visual.color is None")
        return self._color

    def __repr__(self) -> str:
        return self._described(color=self._color)


def size_table(shapes: Sequence[Mesh | Collider]) -> Float[np.ndarray, "shapes 3"]:
    """Each shape's size, filled up with zeros to a row of three."""
    sizes = np.zeros((len(shapes), 3))
    for row, shape in zip(sizes, shapes, strict=True):
        if isinstance(shape, Collider):
            row[: len(shape.size)] = shape.size
    return read_only(sizes)
