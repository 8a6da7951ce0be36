"""The description of a set of particles and springs."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from warplayers._support.arguments import set_fields, suggestion
from warplayers.particles import graphs, stability
from warplayers.particles.checks import indices, number, per_element, rows, vector

QUANTITIES = ("stiffness", "damping", "rest_length", "mass", "friction")
"""What can be learned, and passed to `particle_step` as an array."""


class ParticleState(NamedTuple):
    """Where the particles are and how they move."""

    x: Float[jax.Array, "N 3"]
    """Positions `(N, 3)`, in m."""
    v: Float[jax.Array, "N 3"]
    """Velocities `(N, 3)`, in m/s."""


@jax.tree_util.register_static
class ParticleSystem:
    """`N` point masses joined by `S` damped springs, and the obstacles round them.

    It is immutable, static to JAX, and compares by content. Every argument is kept as a read-only attribute, with one
    value for each particle or spring where a single number was given.

    Args:
        positions: The initial positions `(N, 3)`, in m.
        springs: The two particles of each spring, `(S, 2)` indices.
        mass: Of each particle, a number or `(N,)`, in kg.
        stiffness: A number or `(S,)`, in N/m.
        damping: Along each spring, a number or `(S,)`, in N s/m.
        rest_length: A number or `(S,)`, in m. By default the springs are at rest in `positions`.
        pinned: The particles that stay where the state has them: indices, or a boolean mask `(N,)`.
        gravity: `(3,)`, in m/s².
        drag: The rate at which the air takes a particle's velocity, in 1/s.
        planes: Rows `(nx, ny, nz, height)`. Particles stay on the side that the normal points to, at least `height` m
            from the origin along it. `[(0, 0, 1, 0)]` is the ground.
        spheres: Rows `(x, y, z, radius)`, in m. Particles stay outside.
        friction: The Coulomb coefficient against planes and spheres, a number or `(N,)`.
        radius: The distance that particles keep from planes and spheres, in m.
        faces: Triangles `(F, 3)` for drawing or ray casting. The step does not use them.
    """

    positions: Float[np.ndarray, "N 3"]
    springs: Int[np.ndarray, "S 2"]
    mass: Float[np.ndarray, " N"]
    stiffness: Float[np.ndarray, " S"]
    damping: Float[np.ndarray, " S"]
    rest_length: Float[np.ndarray, " S"]
    pinned: Bool[np.ndarray, " N"]
    gravity: Float[np.ndarray, "3"]
    drag: float
    planes: Float[np.ndarray, "planes 4"]
    spheres: Float[np.ndarray, "spheres 4"]
    friction: Float[np.ndarray, " N"]
    radius: float
    faces: Int[np.ndarray, "F 3"]

    def __init__(
        self,
        positions: ArrayLike,
        springs: ArrayLike = (),
        *,
        mass: ArrayLike = 0.01,
        stiffness: ArrayLike = 100.0,
        damping: ArrayLike = 0.0,
        rest_length: ArrayLike | None = None,
        pinned: ArrayLike = (),
        gravity: ArrayLike = (0.0, 0.0, -9.81),
        drag: float = 0.0,
        planes: ArrayLike = (),
        spheres: ArrayLike = (),
        friction: ArrayLike = 0.5,
        radius: float = 0.0,
        faces: ArrayLike = (),
    ) -> None:
        positions = rows("positions", positions, 3)
        if not len(positions):
            raise ValueError("ParticleSystem: 'positions' is empty, but a system needs at least one particle.")
        springs = indices("springs", springs, 2, len(positions))
        if (loops := np.flatnonzero(springs[:, 0] == springs[:, 1])).size:
            raise ValueError(
                f"ParticleSystem: spring {loops[0]} joins particle {springs[loops[0], 0]} to itself.\n"
                "Remove it from 'springs'."
            )
        if rest_length is None:
            rest_length = np.linalg.norm(positions[springs[:, 1]] - positions[springs[:, 0]], axis=1)
        values = {
            "positions": positions,
            "springs": springs,
            "mass": per_element("mass", mass, len(positions), "particle", positive=True),
            "stiffness": per_element("stiffness", stiffness, len(springs), "spring"),
            "damping": per_element("damping", damping, len(springs), "spring"),
            "rest_length": per_element("rest_length", rest_length, len(springs), "spring"),
            "pinned": _pinned_mask(pinned, len(positions)),
            "gravity": vector("gravity", gravity),
            "drag": number("drag", drag),
            "planes": rows("planes", planes, 4),
            "spheres": rows("spheres", spheres, 4),
            "friction": per_element("friction", friction, len(positions), "particle"),
            "radius": number("radius", radius),
            "faces": indices("faces", faces, 3, len(positions)),
        }
        for value in values.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        set_fields(self, **values)
        if not np.all(np.any(self.planes[:, :3], axis=1)):
            raise ValueError("ParticleSystem: a row of 'planes' has a zero normal. The ground is (0, 0, 1, 0).")
        if np.any(self.spheres[:, 3] <= 0.0):
            raise ValueError(
                "ParticleSystem: a row of 'spheres' is (x, y, z, radius), and the radius must be positive."
            )

    @classmethod
    def rope(cls, start: ArrayLike, end: ArrayLike, count: int, **options: Any) -> Self:
        """`count` particles in a line from `start` to `end` (each `(3,)`, in m), each joined to the next.

        `options` are those of the constructor, such as `pinned=[0]`.
        """
        return cls(*graphs.rope(vector("start", start), vector("end", end), count), **options)

    @classmethod
    def cloth(
        cls,
        rows: int,
        columns: int,
        *,
        size: float | Sequence[float] = 1.0,
        center: ArrayLike = (0.0, 0.0, 0.0),
        shear: float = 1.0,
        bend: float = 0.1,
        **options: Any,
    ) -> Self:
        """A level grid. Particle `row * columns + column` has its column along x and its row along y.

        Args:
            rows: The number of particles along y.
            columns: The number of particles along x.
            size: The extent along x and y, or one number for both, in m.
            center: The middle of the grid `(3,)`, in m.
            shear: The stiffness and damping of the springs along the cells' diagonals, as a fraction of those of the
                springs between neighbours. Zero leaves them out.
            bend: The same for the springs that skip a particle.
            options: Those of the constructor. The springs are ordered: neighbours, shear, bend.
        """
        extent = per_element("size", size, 2, "axis", positive=True)
        positions, faces, kinds = graphs.cloth(rows, columns, extent)
        shares = (1.0, number("shear", shear), number("bend", bend))
        return cls._from_kinds(positions + vector("center", center), faces, kinds, shares, options)

    @classmethod
    def from_mesh(cls, vertices: ArrayLike, faces: ArrayLike, *, bend: float = 0.1, **options: Any) -> Self:
        """A particle at each vertex of a triangle mesh, and a spring along each edge.

        Args:
            vertices: `(N, 3)`, in m. Triangles hold together only where they share vertices.
            faces: `(F, 3)` indices.
            bend: The stiffness and damping of the springs that join the far corners of two triangles with a common
                edge, as a fraction of those of the edges. Zero leaves them out.
            options: Those of the constructor. The springs are ordered: edges, bend.
        """
        vertices = rows("vertices", vertices, 3)
        faces = indices("faces", faces, 3, len(vertices))
        return cls._from_kinds(vertices, faces, graphs.mesh(faces), (1.0, number("bend", bend)), options)

    @classmethod
    def _from_kinds(
        cls,
        positions: np.ndarray,
        faces: np.ndarray,
        kinds: Sequence[np.ndarray],
        shares: Sequence[float],
        options: dict[str, Any],
    ) -> Self:
        """`kinds` has the springs of each kind, and `shares` the factor on that kind's stiffness and damping."""
        share = np.repeat(shares, [len(kind) for kind in kinds])
        system = cls(positions, np.concatenate(kinds)[share > 0.0], faces=faces, **options)
        share = share[share > 0.0]
        return system.replace(stiffness=system.stiffness * share, damping=system.damping * share)

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed, such as `system.replace(**layer.physical())`.

        Rest lengths stay as they are when `positions` changes, unless `rest_length=None` is given too.
        """
        arguments = self._arguments()
        for name in changes:
            if name not in arguments:
                raise TypeError(f"ParticleSystem has no argument {name!r}.{suggestion(name, arguments)}")
        return type(self)(**(arguments | changes))

    def initial_state(self) -> ParticleState:
        """The particles at rest in `positions`, in float32, or in float64 when JAX's x64 mode is on."""
        x = jnp.asarray(self.positions.copy())
        return ParticleState(x, jnp.zeros_like(x))

    @functools.cached_property
    def stable_dt(self) -> float:
        """A substep, in s, below which the springs are stable in any shape. The true limit can be a little longer."""
        return stability.safe_substep(self)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ParticleSystem.__annotations__}

    @functools.cached_property
    def _digest(self) -> bytes:
        digest = hashlib.blake2b(digest_size=16)
        for value in self._arguments().values():
            digest.update(repr(np.shape(value)).encode())
            digest.update(np.asarray(value).tobytes())
        return digest.digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ParticleSystem) and self._digest == other._digest

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"ParticleSystem is immutable. For a changed copy, call system.replace({name}=...).")

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because copied arrays would come back writable.
        return functools.partial(type(self), **self._arguments()), ()

    def __repr__(self) -> str:
        return f"ParticleSystem({len(self.positions)} particles, {len(self.springs)} springs)"


def _pinned_mask(pinned: ArrayLike, count: int) -> np.ndarray:
    given = np.array(sorted(pinned) if isinstance(pinned, set | frozenset) else pinned)
    if given.dtype == bool:
        if given.shape != (count,):
            raise ValueError(f"ParticleSystem: as a mask, 'pinned' needs the shape ({count},), but has {given.shape}.")
        return given
    if given.size and (given.dtype.kind not in "iu" or given.ndim > 1 or given.min() < -count or given.max() >= count):
        raise ValueError(
            f"ParticleSystem: 'pinned' takes a boolean mask or a list of indices below {count}, but got {pinned!r}."
        )
    mask = np.zeros(count, bool)
    mask[given.astype(int)] = True
    return mask
