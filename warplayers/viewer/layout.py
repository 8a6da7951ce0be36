"""Where the examples of a batch stand, and where the camera looks from."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from warplayers.viewer.drawing import Drawing, bounds, in_frames, span

FIELD_OF_VIEW = math.radians(40)
_ELEVATION = math.radians(22)
# From the robot's front right, unless scenery stands there.
_AZIMUTHS = np.radians([-55, -145, 145, 55])
_STEADYING = 0.3  # In seconds. The camera does not follow motion that is quicker than this.


class Layout(NamedTuple):
    """Places in the world, in metres.

    Attributes:
        offsets: How far each example is moved from where its arrays put it.
        track: What the camera follows. A saved page cannot move its camera, so the world moves the other way.
        eye: Where the camera starts.
        focus: What it looks at.
    """

    offsets: Float[np.ndarray, "B 3"]
    track: Float[np.ndarray, "T 3"]
    eye: Float[np.ndarray, " 3"]
    focus: Float[np.ndarray, " 3"]


def lay_out(drawing: Drawing, dt: float, spacing: float | None, follow: bool | None) -> Layout:
    subject, scenery = drawing.subject(), drawing.outline(drawing.scenery)
    with_targets = np.concatenate([subject, drawing.outline(drawing.targets)], axis=2)
    whole = np.concatenate([with_targets, scenery], axis=2)
    # Copies of a terrain, a slope or a wall would hide each other's robots.
    if spacing is None and (drawing.has_terrain or not all(floor.is_shared for floor in drawing.floors)):
        spacing = 0.0
    offsets = _offsets(whole, drawing.size, spacing)
    track = _track(drawing, dt, follow)

    if track.any():
        seen = subject - track[drawing.sampled_frames, None]
        # The others may go elsewhere, so the first example's motion stands for theirs.
        seen = seen[:1] + offsets[:, None, None]
    else:
        is_scenery_near = span(whole) < 3 * span(with_targets)
        seen = (whole if is_scenery_near else with_targets) + offsets[:, None, None]
    focus = bounds(seen).mean(axis=0)
    distance = 0.55 * max(span(seen), drawing.size) / math.tan(FIELD_OF_VIEW / 2)
    return Layout(offsets, track, focus + distance * _camera_direction(subject, drawing), focus)


def _offsets(points: Float[np.ndarray, "B S N 3"], size: float, spacing: float | None) -> Float[np.ndarray, "B 3"]:
    """A grid that is about square, in whose cells no example reaches another."""
    count = len(points)
    if spacing is None:
        extent = np.ptp(bounds(points), axis=0)[:2]
        cell = extent + 0.25 * size
    else:
        cell = np.full(2, spacing)
    along_y = math.ceil(math.sqrt(count * cell[0] / cell[1])) if cell.all() else count
    row, column = np.divmod(np.arange(count), along_y)
    return np.column_stack([-row * cell[0], column * cell[1], np.zeros(count)])


def _track(drawing: Drawing, dt: float, follow: bool | None) -> Float[np.ndarray, "T 3"]:
    still = np.zeros((drawing.frames, 3))
    if not drawing.links or follow is False:
        return still
    frames = np.arange(drawing.frames)
    # The median stays with the robot when an object that it holds flies off.
    middle = np.median([in_frames(link.position, frames)[0, :, 0] for link in drawing.links], axis=0)
    if follow is None and span(middle) < 2 * drawing.size:
        return still
    # Mirrored through its ends, a steady motion stays steady up to them.
    width = min(_STEADYING / dt, drawing.frames / 8)
    margin = math.ceil(4 * width)
    extended = np.pad(middle, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
    steady = gaussian_filter1d(extended, width, axis=0)[margin:-margin]
    return steady - steady[0]


def _camera_direction(subject: Float[np.ndarray, "B S N 3"], drawing: Drawing) -> Float[np.ndarray, " 3"]:
    """The direction from the focus to the camera: the first that does not point at scenery as high as the subject."""
    headings = np.column_stack([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)])
    heading, middle = headings[0], bounds(subject).mean(axis=0)
    scenery = np.concatenate([np.zeros((0, 3)), *(body.first_vertices() for body in drawing.scenery)])
    high = scenery[scenery[:, 2] > middle[2]]
    if (drawing.links or drawing.cloth) and len(high) and not drawing.has_terrain:
        to_scenery = (bounds(high).mean(axis=0) - middle)[:2]
        is_clear = headings @ to_scenery < 0.02 * drawing.size
        heading = headings[is_clear.argmax()]
    return np.append(math.cos(_ELEVATION) * heading, math.sin(_ELEVATION))
