"""All that is drawn, as NumPy arrays whose first two axes count the examples and the frames, or have a length of 1."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from warplayers._support.transforms import NO_ROTATION, Vector
from warplayers.viewer.arguments import Quaternions, Vectors
from warplayers.viewer.surfaces import Surface

ORIGIN, UNTURNED = np.zeros((1, 1, 1, 3)), np.reshape(NO_ROTATION, (1, 1, 1, 4))
_SAMPLED_FRAMES = 64


class Body(NamedTuple):
    """N copies of some rigid surfaces. `scale` stretches each along its own axes."""

    name: str
    surfaces: list[Surface]
    position: Vectors = ORIGIN
    quaternion: Quaternions = UNTURNED
    scale: Vectors | None = None

    def vertices(self) -> Float[np.ndarray, "V 3"]:
        """Those of all its surfaces, in its own frame."""
        return np.concatenate([np.zeros((0, 3)), *(surface.vertices for surface in self.surfaces)])

    def first_vertices(self) -> Float[np.ndarray, "V 3"]:
        """Where those of the first copy are, in the first frame of the first example."""
        return self.position[0, 0, 0] + rotated(self.quaternion[0, 0, 0], self.vertices())

    def corners(self, frames: Int[np.ndarray, " S"]) -> Float[np.ndarray, "#B S corners 3"]:
        """Of the box round each copy, in those frames."""
        if not self.surfaces:
            return np.zeros((1, len(frames), 0, 3))
        vertices = self.vertices()
        is_upper = np.indices((2, 2, 2), bool).reshape(3, 8).T
        box = np.where(is_upper, vertices.max(axis=0), vertices.min(axis=0))
        position, quaternion = (in_frames(x, frames)[..., None, :] for x in (self.position, self.quaternion))
        corners = position + rotated(quaternion, box)
        return corners.reshape(*corners.shape[:2], -1, 3)


class Cloud(NamedTuple):
    """Points that move freely. They are drawn as a sheet if they have faces, as ropes if lines, and else as dots."""

    name: str
    points: Vectors
    color: Vector
    faces: Int[np.ndarray, "F 3"] | None = None
    lines: Int[np.ndarray, "L 2"] | None = None


class Floor(NamedTuple):
    """A plane without an edge. With no colour it is only a grid for reference."""

    color: Vector | None
    position: Vectors = ORIGIN
    quaternion: Quaternions = UNTURNED

    @property
    def is_shared(self) -> bool:
        """Whether one copy serves all examples wherever they stand: it is level, and the same for each."""
        is_level = np.allclose(rotated(self.quaternion, np.array([0.0, 0.0, 1.0]))[..., :2], 0, atol=1e-6)
        return is_level and bool((self.position[..., 2] == self.position[:1, ..., 2]).all())


@dataclasses.dataclass
class Drawing:
    """What one call of `view` shows.

    Attributes:
        size: Of the robot, or else of what is shown, in metres. Thicknesses and the camera's distance follow it.
        links: One body for each link of the robot.
        has_terrain: Whether the scenery holds one.
    """

    examples: int = 1
    frames: int = 1
    size: float = 1.0
    links: list[Body] = dataclasses.field(default_factory=list)
    scenery: list[Body] = dataclasses.field(default_factory=list)
    floors: list[Floor] = dataclasses.field(default_factory=list)
    targets: list[Body] = dataclasses.field(default_factory=list)
    arrows: list[Body] = dataclasses.field(default_factory=list)
    cloth: list[Cloud] = dataclasses.field(default_factory=list)
    points: list[Cloud] = dataclasses.field(default_factory=list)
    has_terrain: bool = False

    @property
    def sampled_frames(self) -> Int[np.ndarray, " S"]:
        """Enough to tell where things go."""
        return np.linspace(0, self.frames - 1, min(self.frames, _SAMPLED_FRAMES)).round().astype(int)

    def outline(self, parts: Sequence[Body | Cloud]) -> Float[np.ndarray, "B S points 3"]:
        """Points that span these parts in each of the sampled frames."""
        frames = self.sampled_frames
        points = [part.corners(frames) if isinstance(part, Body) else in_frames(part.points, frames) for part in parts]
        axes = (self.examples, len(frames))
        for_each_example = [np.broadcast_to(each, (*axes, *each.shape[2:])) for each in points]
        return np.concatenate([np.zeros((*axes, 0, 3)), *for_each_example], axis=2)

    def subject(self) -> Float[np.ndarray, "B S points 3"]:
        """The outline of what the viewer is there to show: the robot and the cloth, else the scenery and the rest."""
        points = self.outline([*self.links, *self.cloth])
        return points if points.size else self.outline([*self.scenery, *self.points, *self.targets])


def in_frames(
    array: Float[np.ndarray, "#B #T N size"], frames: int | Int[np.ndarray, " S"]
) -> Float[np.ndarray, "#B ... N size"]:
    """`array[:, frames]`, where an array with one frame has it at all times."""
    return array[:, np.minimum(frames, array.shape[1] - 1)]


def rotated(quaternion: Float[np.ndarray, "... 4"], vector: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 3"]:
    """In NumPy, since JAX would compile again for each shape."""
    twice = 2 * np.cross(quaternion[..., :3], vector)
    return vector + quaternion[..., 3:] * twice + np.cross(quaternion[..., :3], twice)


def bounds(points: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "2 3"]:
    """The lower and the upper corner of the box round the finite points; zeros if there are none."""
    points = points[np.isfinite(points).all(axis=-1)]
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros((2, 3))


def span(points: Float[np.ndarray, "... 3"]) -> float:
    """The diagonal of that box."""
    return float(np.linalg.norm(np.ptp(bounds(points), axis=0)))
