"""The particle step, as a plain function and as the spec of a layer."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._layers.spec import Params, normalise_learn
from warplayers._support.arguments import normalise_timing, set_fields
from warplayers._support.arrays import as_jax, is_traced, precision, real_array
from warplayers._support.rollout import rollout
from warplayers._support.sharding import on_common_mesh
from warplayers.particles.layout import spring_layout
from warplayers.particles.motion_kernels import integrate_op
from warplayers.particles.spring_kernels import spring_force_op
from warplayers.particles.stability import warn_if_unstable
from warplayers.particles.system import QUANTITIES, ParticleState, ParticleSystem


def particle_step(
    system: ParticleSystem,
    state: ParticleState,
    force: Real[ArrayLike, "*#N 3"] | None = None,
    actuation: Real[ArrayLike, "*#S"] | None = None,
    *,
    dt: ArrayLike,
    substeps: int = 1,
    stiffness: ArrayLike | None = None,
    damping: ArrayLike | None = None,
    rest_length: ArrayLike | None = None,
    mass: ArrayLike | None = None,
    friction: ArrayLike | None = None,
) -> ParticleState:
    """Advances `N` particles with `S` springs by `dt`, with semi-implicit Euler.

    It is differentiable in every array and in `dt`, and computes in the precision of `state`. A substep past the
    stability limit gets a warning, unless one of the values that decide the limit is traced.

    Args:
        system: The particles, springs and obstacles.
        state: Positions in m and velocities in m/s, each `(N, 3)`.
        force: External forces `(N, 3)`, or `(3,)` for the same on each particle, in N.
        actuation: The relative change of each rest length, a number or `(S,)`: -0.1 shortens a spring by a tenth.
        dt: The duration of the whole step, in s.
        substeps: The number of equal parts that the step is taken in.
        stiffness: In place of the system's, a number or `(S,)`, in N/m.
        damping: In place of the system's, a number or `(S,)`, in N s/m.
        rest_length: In place of the system's, a number or `(S,)`, in m.
        mass: In place of the system's, a number or `(N,)`, in kg.
        friction: In place of the system's, a number or `(N,)`.

    Returns:
        The next state.
    """
    owner = "particle_step"
    _check_system(owner, system)
    duration, substeps = normalise_timing(owner, dt, substeps)
    given = zip(QUANTITIES, (stiffness, damping, rest_length, mass, friction), strict=True)
    overrides = {name: value for name, value in given if value is not None}
    known = {name: value for name, value in overrides.items() if not is_traced(value)}
    actual = system.replace(**known) if known else system
    if not is_traced((duration, stiffness, damping, mass)):
        warn_if_unstable(owner, actual, duration, substeps)
    return _step(owner, system, state, force, actuation, overrides, duration, substeps)


@dataclasses.dataclass(frozen=True)
class ParticleStepSpec:
    """The logic of the `ParticleStep` layers. Each parameter is the logarithm of a factor on the system's value."""

    system: ParticleSystem
    dt: float
    substeps: int
    learn: tuple[str, ...]

    def __post_init__(self) -> None:
        owner = "ParticleStep"
        _check_system(owner, self.system)
        if is_traced(self.dt):
            raise TypeError(f"{owner}: 'dt' is traced, but a layer's config is static.\nUse wl.particle_step instead.")
        dt, substeps = normalise_timing(owner, self.dt, self.substeps)
        set_fields(self, dt=dt, substeps=substeps, learn=normalise_learn(owner, self.learn, QUANTITIES))
        for name in self.learn:
            if not getattr(self.system, name).any():
                raise ValueError(
                    f"{owner}: cannot learn {name!r}: what is learned is a factor, and the system's value is zero.\n"
                    f"Give the system a first guess, with system.replace({name}=...)."
                )
        warn_if_unstable(owner, self.system, dt, substeps)

    def initial_params(self) -> dict[str, jax.Array]:
        return {name: jnp.zeros(getattr(self.system, name).shape) for name in self.learn}

    def physical(self, params: Params) -> dict[str, jax.Array]:
        return {name: as_jax(getattr(self.system, name)) for name in QUANTITIES} | self._learned(params)

    def apply(
        self, params: Params, state: ParticleState, force: ArrayLike | None, actuation: ArrayLike | None
    ) -> ParticleState:
        return _step(
            "ParticleStep", self.system, state, force, actuation, self._learned(params), self.dt, self.substeps
        )

    def _learned(self, params: Params) -> dict[str, jax.Array]:
        return {name: jnp.exp(params[name]) * as_jax(getattr(self.system, name)) for name in self.learn}


def _check_system(owner: str, system: object) -> None:
    if not isinstance(system, ParticleSystem):
        raise TypeError(f"{owner}: 'system' must be a wl.ParticleSystem, but got a {type(system).__name__}.")


def _step(
    owner: str,
    system: ParticleSystem,
    state: ParticleState,
    force: ArrayLike | None,
    actuation: ArrayLike | None,
    overrides: Mapping[str, ArrayLike],
    dt: ArrayLike,
    substeps: int,
) -> ParticleState:
    """Checks every shape, because the kernels check no bounds."""
    if not isinstance(state, tuple) or len(state) != 2:
        raise TypeError(
            f"{owner}: 'state' must be a wl.ParticleState(x, v), but got a {type(state).__name__}.\n"
            "system.initial_state() makes one."
        )

    def checked(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> jax.Array:
        array = real_array(owner, name, value)
        if array.shape not in shapes:
            is_batch = array.shape[1:] == shapes[0]
            raise ValueError(
                f"{owner}: '{name}' has the shape {array.shape}, but {system} takes {' or '.join(map(str, shapes))}."
                + ("\nTo run a batch, use jax.vmap." if is_batch else "")
            )
        return array

    points = system.positions.shape
    state = ParticleState(checked("state.x", state[0], points), checked("state.v", state[1], points))
    arrays = {name: checked(name, value, getattr(system, name).shape, ()) for name, value in overrides.items()}
    if force is not None:
        arrays["force"] = checked("force", force, points, (3,))
    if actuation is not None:
        arrays["actuation"] = checked("actuation", actuation, system.rest_length.shape, ())
    return _advance(system, substeps, state, dt, arrays)


@functools.partial(jax.jit, static_argnames=("system", "substeps"))
def _advance(
    system: ParticleSystem, substeps: int, state: ParticleState, dt: jax.Array, arrays: dict[str, jax.Array]
) -> ParticleState:
    dtype = precision(state)
    real = wp.dtype_from_numpy(dtype)

    def quantity(name: str) -> Any:
        """The caller's, or else the system's."""
        nominal = getattr(system, name).astype(dtype)
        return jnp.broadcast_to(arrays[name].astype(dtype), nominal.shape) if name in arrays else nominal

    stiffness, damping, rest_length, mass, friction = map(quantity, QUANTITIES)
    if "actuation" in arrays:
        rest_length = rest_length * (1.0 + arrays["actuation"].astype(dtype))
    layout, colliders = spring_layout(system), _colliders(system).astype(dtype)
    springs = {"stiffness": stiffness, "damping": damping, "rest_length": rest_length}
    springs = {name: layout.arrange(values) for name, values in springs.items()}
    slots = {"is_used": layout.spring >= 0, "ends": layout.ends}
    model = {
        "pinned": system.pinned,
        "colliders": colliders,
        "plane_count": len(system.planes),
        "gravity": system.gravity.astype(dtype),
        "drag": system.drag,
    }
    spring_force, integrate = spring_force_op(real, layout.is_banded), integrate_op(real, len(colliders) > 0)
    dt = dt.astype(dtype) / substeps

    def substep(state: ParticleState) -> ParticleState:
        if layout.is_banded:
            second = ParticleState(*(_padded(each, layout.overhang) for each in state))
            forces = spring_force(slots, {"first": state, "second": second, **springs})
            # Flat, for the same reason as in `_padded`.
            force = (forces["on_first"].ravel() + forces["on_second"].ravel()[: state.x.size]).reshape(-1, 3)
        else:
            unused = dict.fromkeys(("x", "v"), np.zeros((0, 3), dtype))
            force = spring_force(slots, {"first": state, "second": unused, **springs})["on_first"]
        if "force" in arrays:
            force += jnp.broadcast_to(arrays["force"].astype(dtype), force.shape)
        particles = {"x": state.x, "v": state.v, "force": force, "mass": mass, "friction": friction}
        return ParticleState(**integrate(model, particles, dt))

    state = ParticleState(state.x.astype(dtype), state.v.astype(dtype))
    if substeps == 1:
        return substep(state)
    return rollout(substep, on_common_mesh(state, (arrays, dt)), length=substeps, checkpoint=False).final


def _padded(vectors: Float[jax.Array, "N 3"], rows: int) -> Float[jax.Array, "padded 3"]:
    """XLA vectorises along the last axis alone, so this pads a flat array."""
    return jnp.pad(vectors.ravel(), (0, 3 * rows)).reshape(-1, 3)


def _colliders(system: ParticleSystem) -> Float[np.ndarray, "colliders 4"]:
    """The planes, with unit normals, and then the spheres, all grown by the particles' radius."""
    colliders = np.concatenate([system.planes, system.spheres])
    colliders[: len(system.planes), :3] /= np.linalg.norm(system.planes[:, :3], axis=1, keepdims=True)
    colliders[:, 3] += system.radius
    return colliders
