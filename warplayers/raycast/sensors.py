"""Range sensors: patterns of rays that follow a differentiable pose. All are immutable, and static to JAX."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from warplayers._support import rounding
from warplayers._support.arguments import set_fields
from warplayers._support.arrays import checked_pose, is_traced, precision, vectors
from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import Pose, normalised, quaternion_multiply, quaternion_rotate
from warplayers.raycast import arguments
from warplayers.raycast.cast import RayHits, ray_cast
from warplayers.shapes.placed import Geometry, RobotScene


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Sensor:
    near: float = 0.0
    far: float = math.inf

    def __post_init__(self) -> None:
        near, far = arguments.fixed_range(type(self).__name__, self.near, self.far)
        set_fields(self, near=near, far=far)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a measurement."""
        raise NotImplementedError

    def rays(self, pose: Pose) -> tuple[jax.Array, jax.Array]:
        """The origins, in metres, and the directions of the sensor at `pose`: `(*shape, 3)` each, in the world."""
        origins, directions = self._rays(self._checked(pose))
        return jnp.broadcast_to(origins, (*self.shape, 3)), jnp.broadcast_to(directions, (*self.shape, 3))

    def cast(
        self,
        mesh: Geometry | RobotScene,
        pose: Pose,
        vertices: Real[ArrayLike, "V 3"] | None = None,
        *,
        poses: Pose | None = None,
        sizes: Real[ArrayLike, "M 3"] | None = None,
    ) -> RayHits:
        """The hits of the sensor at `pose`, with fields of its `shape`. The rest is as for `ray_cast`."""
        pose = self._checked(pose)
        origins, directions = self._rays(pose)
        directions = jnp.broadcast_to(directions, (*self.shape, 3))
        return ray_cast(
            mesh, origins, directions, vertices, *self._limits(pose.position.dtype), poses=poses, sizes=sizes
        )

    def _rays(self, pose: Pose) -> tuple[jax.Array, jax.Array]:
        """Origins and directions that broadcast to `(*shape, 3)`."""
        raise NotImplementedError

    def _limits(self, dtype: np.dtype) -> tuple[ArrayLike, ArrayLike]:
        """`near` and `far` as distances along the rays."""
        return self.near, self.far

    def _pose_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The leading axes that a pose may have."""
        return ((),)

    def _checked(self, pose: Pose) -> Pose:
        position, quaternion = checked_pose(type(self).__name__, "pose", pose)
        rounding.warn_if_rounded(type(self).__name__, "pose.position", pose[0])
        if position.shape[:-1] not in self._pose_shapes():
            expected = " or ".join(str((*shape, 3)) for shape in self._pose_shapes())
            raise ValueError(
                f"{type(self).__name__}: 'pose.position' has the shape {position.shape}, but must have {expected}.\n"
                "To run a batch, use jax.vmap."
            )
        dtype = precision(position, quaternion)
        return Pose(position.astype(dtype), normalised(quaternion.astype(dtype)))

    def _count(self, name: str, value: Any) -> int:
        if not isinstance(value, numbers.Integral) or int(value) < 1:
            raise ValueError(f"{type(self).__name__}: '{name}' must be a positive integer, but is {value!r}.")
        return int(value)

    def _pair(self, name: str, value: Any, *, positive: bool = False) -> tuple[float, float]:
        pair = np.asarray(value, float)
        if pair.shape not in ((), (2,)) or not np.isfinite(pair).all() or (positive and pair.min() <= 0):
            kind = "positive" if positive else "finite"
            raise ValueError(f"{type(self).__name__}: '{name}' must be one {kind} number or two, but is {value!r}.")
        first, second = np.broadcast_to(pair, 2).tolist()
        return first, second


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class DepthCamera(_Sensor):
    """A pinhole camera with OpenCV's axes: x to the right, y down, z forward. Images are `(height, width)`.

    Args:
        width: in pixels.
        height: in pixels.
        fov: the horizontal field of view in radians, for square pixels. The default is 60 degrees.
        focal: `(fx, fy)` in pixels, or one number for both, in place of `fov`.
        center: `(cx, cy)` in pixels, where the first pixel's centre is `(0, 0)`. The default is the image's middle.
        near: the least depth that it sees, in metres along z.
        far: the greatest.
    """

    width: int
    height: int
    focal: tuple[float, float]
    center: tuple[float, float]

    def __init__(
        self,
        width: int,
        height: int,
        fov: float | None = None,
        *,
        focal: float | Sequence[float] | None = None,
        center: Sequence[float] | None = None,
        near: float = 0.0,
        far: float = math.inf,
    ) -> None:
        super().__init__(near=near, far=far)
        width, height = self._count("width", width), self._count("height", height)
        if focal is None:
            fov = math.pi / 3 if fov is None else fov
            if not 0 < fov < math.pi:
                raise ValueError(f"DepthCamera: 'fov' must be between 0 and pi, in radians, but is {fov}.")
            focal = width / 2 / math.tan(fov / 2)
        elif fov is not None:
            raise ValueError("DepthCamera: give 'fov' or 'focal', not both.")
        center = self._pair("center", ((width - 1) / 2, (height - 1) / 2) if center is None else center)
        set_fields(self, width=width, height=height, focal=self._pair("focal", focal, positive=True), center=center)

    @property
    def shape(self) -> tuple[int, int]:
        """`(height, width)`."""
        return self.height, self.width

    @staticmethod
    def look_at(position: ArrayLike, target: ArrayLike) -> Pose:
        """The pose of an upright camera at `position` that faces `target`, both `(..., 3)`, where z is up.

        A camera that looks straight up or down has its x axis along the world's. A `target` equal to `position` is an
        error. If they are traced, so that this cannot be checked, the camera looks down.
        """
        given = position, target
        position = vectors("DepthCamera.look_at", "position", position)
        target = vectors("DepthCamera.look_at", "target", target)
        for name, point in zip(("position", "target"), given, strict=True):
            rounding.warn_if_rounded("DepthCamera.look_at", name, point)
        dtype = precision(position, target)
        position, target = jnp.broadcast_arrays(position.astype(dtype), target.astype(dtype))
        if not is_traced(given):
            start, end = (np.asarray(point, dtype) for point in given)
            if (start == end).all(axis=-1).any():
                raise ValueError(
                    f"DepthCamera.look_at: 'target' is at 'position' in {dtype}, so there is no direction to look in.\n"
                    "Move one of them."
                )
        sight = target - position
        sight = jnp.where((sight == 0).all(axis=-1, keepdims=True), jnp.array([0, 0, -1], dtype), sight)
        x, y, z = jnp.unstack(normalised(sight), axis=-1)
        vertical = x * x + y * y == 0
        y = jnp.where(vertical, 1, y)
        pan = jnp.arctan2(-x, y)
        tilt = -jnp.arctan2(jnp.where(vertical, 0, jnp.hypot(x, y)), z)
        return Pose(position, quaternion_multiply(_turn(2, pan), _turn(0, tilt)))

    def depth(
        self,
        mesh: Geometry | RobotScene,
        pose: Pose,
        vertices: Real[ArrayLike, "V 3"] | None = None,
        *,
        poses: Pose | None = None,
        sizes: Real[ArrayLike, "M 3"] | None = None,
    ) -> Float[jax.Array, "height width"]:
        """The depth image `(height, width)`: metres along the camera's z axis, and `far` where it sees nothing."""
        hits = self.cast(mesh, pose, vertices, poses=poses, sizes=sizes)
        return jnp.where(hits.hit, hits.distance / self._stretch(hits.distance.dtype), self.far)

    def _slopes(self, dtype: np.dtype) -> tuple[Float[jax.Array, "1 width"], Float[jax.Array, "height 1"]]:
        """x / z for each column, and y / z for each row."""
        x = (np.arange(self.width) - self.center[0]) / self.focal[0]
        y = (np.arange(self.height) - self.center[1]) / self.focal[1]
        return jnp.asarray(x[None, :], dtype), jnp.asarray(y[:, None], dtype)

    def _stretch(self, dtype: np.dtype) -> Float[jax.Array, "height width"]:
        """Each pixel's distance for a depth of 1."""
        x, y = self._slopes(dtype)
        return jnp.sqrt(1 + x * x + y * y)

    def _rays(self, pose: Pose) -> tuple[jax.Array, jax.Array]:
        x, y = self._slopes(pose.position.dtype)
        right, down, forward = pose.rotation.T[:, None, None]
        return pose.position, x[..., None] * right + (y[..., None] * down + forward)

    def _limits(self, dtype: np.dtype) -> tuple[ArrayLike, ArrayLike]:
        def along_rays(depth: float) -> ArrayLike:
            # Zero and infinity stay one number, which all rays share.
            return depth * self._stretch(dtype) if 0 < depth < math.inf else depth

        return along_rays(self.near), along_rays(self.far)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Lidar(_Sensor):
    """A lidar that spins about its z axis, with x forward and y to the left. Scans are `(beams, columns)`.

    Column `j` points `2 pi j / columns` counter-clockwise from x. A pose may have a leading axis of `columns`, for a
    sensor that moves while it spins.

    Args:
        elevations: each beam's angle above the xy plane, in radians.
        columns: the samples in one turn.
        near: the least range that it sees, in metres.
        far: the greatest.
    """

    elevations: Sequence[float] | np.ndarray = (0.0,)
    columns: int = 360

    def __post_init__(self) -> None:
        super().__post_init__()
        angles = np.atleast_1d(np.asarray(self.elevations, float))
        # The slack lets a right angle through that was rounded to float32.
        if angles.ndim != 1 or angles.size == 0 or not (np.abs(angles) <= math.pi / 2 + 1e-6).all():
            raise ValueError(
                f"Lidar: 'elevations' must be a sequence of angles from -pi/2 to pi/2, in radians, but is {angles}."
            )
        set_fields(self, elevations=tuple(angles.tolist()), columns=self._count("columns", self.columns))

    @property
    def shape(self) -> tuple[int, int]:
        """`(beams, columns)`."""
        return len(self.elevations), self.columns

    def ranges(
        self,
        mesh: Geometry | RobotScene,
        pose: Pose,
        vertices: Real[ArrayLike, "V 3"] | None = None,
        *,
        poses: Pose | None = None,
        sizes: Real[ArrayLike, "M 3"] | None = None,
    ) -> Float[jax.Array, "beams columns"]:
        """The scan `(beams, columns)`: metres along each ray, and `far` where it meets nothing."""
        return self.cast(mesh, pose, vertices, poses=poses, sizes=sizes).distance

    def _pose_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (), (self.columns,)

    def _rays(self, pose: Pose) -> tuple[jax.Array, jax.Array]:
        dtype = pose.position.dtype
        azimuth = np.arange(self.columns) * (2 * np.pi / self.columns)
        level = np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)], axis=-1)
        outward = quaternion_rotate(pose.quaternion, level.astype(dtype))[None]
        up = pose.rotation[..., 2].reshape(1, -1, 3)
        elevation = np.reshape(self.elevations, (-1, 1, 1))
        return pose.position, np.cos(elevation).astype(dtype) * outward + np.sin(elevation).astype(dtype) * up


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class HeightScan(_Sensor):
    """A level grid of rays that point down the world's z axis. Scans are `(rows, columns)`.

    The grid is centred on the pose and turns with its heading, but ignores roll and pitch. Rows run forward along
    the pose's x axis, and columns to the left.

    Args:
        rows: the samples from back to front.
        columns: the samples from right to left.
        spacing: between samples, in metres: one number, or one for rows and one for columns.
        lift: how far above the pose the rays start, in metres. Ground above that is not seen.
        near: the least distance from there that it sees, in metres.
        far: the greatest.
    """

    rows: int
    columns: int
    spacing: float | Sequence[float] = 0.1
    lift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isfinite(self.lift):
            raise ValueError(f"HeightScan: 'lift' must be finite, but is {self.lift}.")
        rows, columns = self._count("rows", self.rows), self._count("columns", self.columns)
        spacing = self._pair("spacing", self.spacing, positive=True)
        set_fields(self, rows=rows, columns=columns, spacing=spacing, lift=float(self.lift))

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, columns)`."""
        return self.rows, self.columns

    def heights(
        self,
        mesh: Geometry | RobotScene,
        pose: Pose,
        vertices: Real[ArrayLike, "V 3"] | None = None,
        *,
        poses: Pose | None = None,
        sizes: Real[ArrayLike, "M 3"] | None = None,
    ) -> Float[jax.Array, "rows columns"]:
        """The ground's z in the world `(rows, columns)`, in metres. A miss gives the z at which its ray ends."""
        hits = self.cast(mesh, pose, vertices, poses=poses, sizes=sizes)
        top = on_common_mesh(self._checked(pose).position[2].astype(hits.distance.dtype) + self.lift, hits)
        return jnp.where(hits.hit, top, lax.stop_gradient(top)) - hits.distance

    def _rays(self, pose: Pose) -> tuple[jax.Array, jax.Array]:
        dtype = pose.position.dtype
        along, across = np.broadcast_to(self.spacing, 2)
        ahead = ((np.arange(self.rows) - (self.rows - 1) / 2) * along).astype(dtype)[:, None]
        left = ((np.arange(self.columns) - (self.columns - 1) / 2) * across).astype(dtype)[None, :]
        heading = pose.rotation[:2, 0]
        # A pose whose x axis is vertical has no heading.
        cos, sin = normalised(jnp.where(jnp.all(heading == 0), jnp.array([1, 0], dtype), heading))
        along_x, along_y = cos * ahead - sin * left, sin * ahead + cos * left
        offsets = jnp.pad(jnp.stack([along_x, along_y], axis=-1), ((0, 0), (0, 0), (0, 1)), constant_values=self.lift)
        return pose.position[None, None] + offsets, jnp.array([0, 0, -1], dtype)


def _turn(axis: int, angle: jax.Array) -> jax.Array:
    """The quaternion of a turn about one axis."""
    sine, cosine = jnp.sin(angle / 2), jnp.cos(angle / 2)
    # Not constant zeros, which JAX cannot stack with what a `vmap` splits along an Explicit mesh axis.
    parts = [0 * cosine] * 3 + [cosine]
    parts[axis] = sine
    return jnp.stack(parts, axis=-1)
