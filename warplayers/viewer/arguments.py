"""Checks what `view` is given to draw, and brings each array to the axes `(examples, frames, items, numbers)`.

An axis of examples or of frames has the length 1 where the array is the same for all.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from warplayers._support.arrays import is_traced
from warplayers._support.checks import brief
from warplayers._support.rollout import Rollout
from warplayers.dynamics import Contacts
from warplayers.geometry import Pose
from warplayers.particles import ParticleSystem
from warplayers.raycast import RayHits
from warplayers.robot import Robot
from warplayers.shapes import Mesh

Vectors = Float[np.ndarray, "#B #T N 3"]
Quaternions = Float[np.ndarray, "#B #T N 4"]


class Arrays:
    """Reads the arrays of one call, which must agree on the numbers of examples and of frames."""

    def __init__(self) -> None:
        self.examples = self.frames = 1
        self._counted_by = {"examples": "", "frames": ""}
        self._axes_of_q: tuple[int, ...] = ()

    def configurations(self, robot: Robot, given: Any) -> Float[np.ndarray, "B T nq"]:
        if given is None:
            given = next(iter(robot.keyframes.values()), robot.neutral)
        q = _numbers("q", _field(given, "q"))
        if q.shape[-1:] != (robot.nq,) or q.ndim > 3:
            raise ValueError(
                f"view: 'q' has shape {q.shape}, but {robot.name!r} needs ({robot.nq},), (T, {robot.nq}) for a "
                f"trajectory, or (B, T, {robot.nq}) for several."
            )
        self._axes_of_q = q.shape[:-1]
        return self._counted("q", q[..., None, :])[:, :, 0]

    def targets(self, given: Any) -> tuple[Vectors, Quaternions | None]:
        if isinstance(given, Pose):
            return self.poses("targets", given)
        return self._items("targets", _numbers("targets", given)), None

    def poses(self, name: str, given: Any, count: int | None = None) -> tuple[Vectors, Quaternions]:
        if not isinstance(given, Pose):
            raise TypeError(f"view: '{name}' must be a wl.Pose(position, quaternion), but is {brief(given)}.")
        position = self._items(f"{name}.position", _numbers(name, given.position), count)
        quaternion = self._items(f"{name}.quaternion", _numbers(name, given.quaternion), count, size=4)
        if position.shape[2] != quaternion.shape[2] and 1 not in (position.shape[2], quaternion.shape[2]):
            raise ValueError(
                f"view: '{name}' has {position.shape[2]} positions, but {quaternion.shape[2]} quaternions."
            )
        length = np.linalg.norm(quaternion, axis=-1, keepdims=True)
        if not length.all():
            raise ValueError(f"view: '{name}' has a quaternion of zeros. No rotation is (0, 0, 0, 1).")
        axes = np.broadcast_shapes(position.shape[:3], quaternion.shape[:3])
        return np.broadcast_to(position, (*axes, 3)), np.broadcast_to(quaternion / length, (*axes, 4))

    def forces(self, robot: Robot, given: Any) -> tuple[Vectors, Vectors | None]:
        """The force on each link, and its torque about the link's origin if that is known."""
        count = len(robot.links)
        if not isinstance(given, Contacts):
            return self._items("forces", _numbers("forces", given), count), None
        force, torque = (self._items("forces", _numbers("forces", x), count) for x in (given.force, given.torque))
        return force, torque

    def points(self, given: Any) -> Vectors:
        """A point that is not finite is not drawn, and so stands for a ray that missed."""
        if not isinstance(given, RayHits):
            return self._items("points", _numbers("points", given), must_be_finite=False)
        position = _numbers("points", given.position)
        points = np.where(np.asarray(given.hit)[..., None], position, np.nan)
        # A camera or a lidar has two axes of its own. A list of rays has one, which shows if the rest are those of q.
        leading, count = points.shape[:-3], len(self._axes_of_q)
        if len(leading) < count and points.shape[:-2] == self._axes_of_q:
            leading = self._axes_of_q
        return self._items("points", points.reshape(*leading, -1, 3), must_be_finite=False)

    def cloth(self, given: Any) -> tuple[ParticleSystem | Mesh, Vectors]:
        model, positions = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
        if not isinstance(model, ParticleSystem | Mesh):
            raise TypeError(
                f"view: 'cloth' must be a pair of a wl.ParticleSystem or a wl.Mesh and its positions, but is "
                f"{brief(given)}.\nPass cloth=(system, x), where x may also be a state or a rollout."
            )
        rest = model.vertices if isinstance(model, Mesh) else model.positions
        positions = rest if positions is None else _field(positions, "x")
        return model, self._items("cloth", _numbers("cloth", positions), len(rest))

    def _items(
        self, name: str, array: np.ndarray, count: int | None = None, *, size: int = 3, must_be_finite: bool = True
    ) -> Float[np.ndarray, "#B #T N size"]:
        """Checks that the array holds `count` items, or any number for None, of `size` numbers each."""
        items = np.atleast_2d(array)
        if items.shape[-1] != size or items.ndim > 4 or count not in (None, items.shape[-2]):
            one = f"{'N' if count is None else count}, {size}"
            raise ValueError(
                f"view: '{name}' has shape {array.shape}, but must have shape ({one}), (T, {one}) to change with "
                f"time, or (B, T, {one}) for several examples."
            )
        return self._counted(name, items, must_be_finite)

    def _counted(
        self, name: str, items: Float[np.ndarray, "... N size"], must_be_finite: bool = True
    ) -> Float[np.ndarray, "#B #T N size"]:
        """Adds the leading axes that are missing, and compares their lengths with those of the earlier arrays."""
        items = items.reshape((1,) * (4 - items.ndim) + items.shape)
        for what, length in zip(("examples", "frames"), items.shape, strict=False):
            known = getattr(self, what)
            if length == 0:
                raise ValueError(f"view: '{name}' has no {what}, so there is nothing to show.")
            if 1 not in (length, known) and length != known:
                raise ValueError(
                    f"view: '{name}' has {length} {what}, but '{self._counted_by[what]}' has {known}.\n"
                    "Give each array the axes (B, T, ...), with a length of 1 where it stays the same."
                )
            if length > known:
                setattr(self, what, length)
                self._counted_by[what] = name
        if must_be_finite and not np.isfinite(items).all():
            is_finite = np.isfinite(items).all(axis=(2, 3))
            frame, example = np.argwhere(~is_finite.T)[0]  # The earliest frame, in whichever example.
            place = f"frame {frame}" + (f" of example {example}" if len(items) > 1 else "")
            fix = f"\nTo see what led there, pass only the first {frame} frames." if frame else ""
            raise ValueError(f"view: '{name}' must be finite, but is not in {place}.{fix}")
        return items


def _field(given: Any, name: str) -> Any:
    """The array itself; or that field of a state, a keyframe or a solution; or the same of a rollout's trajectory."""
    given = given.trajectory if isinstance(given, Rollout) else given
    return getattr(given, name, given)


def _numbers(name: str, given: Any) -> Float[np.ndarray, "..."]:
    """A copy, so that the picture stays as it is whatever the caller does next."""
    if is_traced(given):
        raise TypeError(
            f"view: '{name}' is traced. Call view outside jax.jit, jax.vmap and jax.grad, on their results."
        )
    try:
        array = np.asarray(given)
        if jax.numpy.isdtype(array.dtype, ("real floating", "integral")):
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    hint = "\nOf the pair that a rollout with has_aux gives, q is the first." if type(given) is tuple else ""
    raise TypeError(f"view: '{name}' must be an array of real numbers, but is {brief(given)}.{hint}")
