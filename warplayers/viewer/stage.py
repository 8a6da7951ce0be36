"""Puts a drawing into viser's scene, and moves it from frame to frame."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from warplayers._support.transforms import Vector
from warplayers.viewer.arguments import Quaternions, Vectors
from warplayers.viewer.drawing import Body, Cloud, Drawing, Floor, in_frames, span
from warplayers.viewer.layout import FIELD_OF_VIEW, Layout
from warplayers.viewer.server import Server

# A saved page keeps at least this many frames a second, and is thinned only towards this many in all.
_SAVED_RATE, _SAVED_FRAMES = 60, 1000
_DOT_SIZE, _ROPE_WIDTH = 0.015, 0.008  # Shares of the drawing's size.
_CLEAR = (1.0, 1.0, 1.0, 0.0)


class Stage:
    """The nodes of viser's scene. Each holds the copies for all examples, so a batch takes no further messages."""

    def __init__(self, server: Server, drawing: Drawing, layout: Layout) -> None:
        self.server, self.drawing, self._layout = server, drawing, layout
        self._movers: list[Callable[[int], None]] = []  # Each brings some nodes to a given frame.
        self._world = server.scene.add_frame("/world", show_axes=False)
        self.groups: dict[str, Any] = {}

        self._links = [self._add_body("robot", index, body) for index, body in enumerate(drawing.links)]
        for group, bodies in (("scene", drawing.scenery), ("targets", drawing.targets), ("forces", drawing.arrows)):
            for index, body in enumerate(bodies):
                self._add_body(group, index, body)
        for index, floor in enumerate(drawing.floors):
            self._add_floor(index, floor)
        for cloud in (*drawing.cloth, *drawing.points):
            self._add_cloud(cloud)

        # viser's own light comes from straight above, and leaves the relief of a terrain flat.
        server.scene.add_light_directional("/light", intensity=1.5, position=(1.0, -0.3, 0.35))
        camera = server.initial_camera
        camera.position, camera.look_at, camera.fov = layout.eye, layout.focus, FIELD_OF_VIEW
        camera.near, camera.far = drawing.size / 50, 100 * float(np.linalg.norm(layout.eye - layout.focus))

    def show(self, frame: int) -> None:
        with self.server.atomic():
            self._world.position = -self._layout.track[frame]
            for move in self._movers:
                move(frame)

    def pose_links(self, position: Vectors, quaternion: Quaternions) -> None:
        """Moves the robot to where no frame has it."""
        with self.server.atomic():
            for index, nodes in enumerate(self._links):
                body = Body("", [], position[:, :, [index]], quaternion[:, :, [index]])
                _assign(nodes, self._copies(body, 0))

    def page(self, dt: float) -> str:
        """An HTML page that plays by itself. Of a long motion it leaves out frames that no screen has time to show."""
        frames, recording = self.drawing.frames, self.server.get_scene_serializer()
        frames_per_refresh = int(1 / (_SAVED_RATE * dt))
        stride = max(1, min(frames_per_refresh, math.ceil(frames / _SAVED_FRAMES)))
        if frames > 1:
            for before, frame in itertools.pairwise([*range(0, frames - 1, stride), frames - 1]):
                recording.insert_sleep((frame - before) * dt)
                self.show(frame)
            recording.insert_sleep(dt)  # The last frame is seen too, before the page starts again.
        return recording.as_html()

    def _path(self, group: str, name: str) -> str:
        if group not in self.groups:
            self.groups[group] = self.server.scene.add_frame(f"/world/{group}", show_axes=False)
        return f"/world/{group}/{name.replace('/', '_')}"

    def _per_example(
        self, array: Float[np.ndarray, "#B #T N size"], frame: int, *, is_position: bool = False
    ) -> Float[np.ndarray, "#B N size"]:
        """A frame's values for each example. What is the same for examples that stand in one place is there once."""
        values, offsets = in_frames(array, frame), self._layout.offsets[:, None]
        if not offsets.any():
            return values
        return values + offsets if is_position else np.broadcast_to(values, (len(offsets), *values.shape[1:]))

    def _copies(self, body: Body, frame: int) -> dict[str, np.ndarray]:
        """The properties of a body's nodes in one frame."""
        values = {
            "batched_positions": self._per_example(body.position, frame, is_position=True),
            "batched_wxyzs": np.roll(self._per_example(body.quaternion, frame), 1, axis=-1),
        }
        if body.scale is not None:
            values["batched_scales"] = self._per_example(body.scale, frame)
        axes = np.broadcast_shapes(*(value.shape[:2] for value in values.values()))
        return {
            name: np.broadcast_to(value, (*axes, value.shape[2])).reshape(-1, value.shape[2]).astype(np.float32)
            for name, value in values.items()
        }

    def _add_body(self, group: str, index: int, body: Body) -> list[Any]:
        nodes = [
            self.server.scene.add_batched_meshes_simple(
                self._path(group, f"{body.name} ({index}.{number})"),
                surface.vertices.astype(np.float32),
                surface.faces.astype(np.uint32),
                batched_colors=_rgb(_linear(surface.color)),
                opacity=surface.color[3] if surface.color[3] < 1 else None,
                flat_shading=not surface.is_smooth,
                side="double",  # Files are often wound either way.
                # A mesh with two sides lies wholly in its own shadow, where the robot's would not show.
                cast_shadow=group != "scene",
                lod="off",
                **self._copies(body, 0),  # type: ignore[arg-type]
            )
            for number, surface in enumerate(body.surfaces)
        ]
        if nodes and any(x is not None and x.shape[1] > 1 for x in (body.position, body.quaternion, body.scale)):
            self._movers.append(lambda frame: _assign(nodes, self._copies(body, frame)))
        return nodes

    def _add_floor(self, index: int, floor: Floor) -> None:
        plane = Body("", [], floor.position, floor.quaternion)
        copies = 1 if floor.is_shared else len(self._copies(plane, 0)["batched_positions"])
        for copy in range(copies):
            self._add_grid(f"plane {index}.{copy}", plane, copy, floor.color or _CLEAR)

    def _add_grid(self, name: str, plane: Body, copy: int, color: Vector) -> None:
        def pose(frame: int) -> dict[str, np.ndarray]:
            copies = self._copies(plane, frame)
            return {"position": copies["batched_positions"][copy], "wxyz": copies["batched_wxyzs"][copy]}

        cell = 10.0 ** round(math.log10(self.drawing.size / 5))
        node = self.server.scene.add_grid(
            self._path("scene", name),
            infinite_grid=True,
            fade_distance=4 * float(np.linalg.norm(self._layout.eye - self._layout.focus)),
            cell_size=cell,
            section_size=10 * cell,
            cell_color=(205, 208, 214),
            section_color=(160, 165, 175),
            plane_color=_rgb(color),
            plane_opacity=0.7 * color[3],
            shadow_opacity=0.25,
            **pose(0),  # type: ignore[arg-type]
        )
        if plane.position.shape[1] > 1:
            self._movers.append(lambda frame: _assign([node], pose(frame)))

    def _add_cloud(self, cloud: Cloud) -> None:
        scene, path, color = self.server.scene, self._path(cloud.name, cloud.name), _rgb(cloud.color)

        def geometry(frame: int) -> dict[str, np.ndarray]:
            points = self._per_example(cloud.points, frame, is_position=True).astype(np.float32)
            if cloud.faces is not None:
                return {"vertices": points.reshape(-1, 3)}
            if cloud.lines is not None:
                return {"points": points[:, cloud.lines].reshape(-1, 2, 3)}
            return {"points": points[np.isfinite(points).all(axis=-1)]}

        node: Any
        (first,) = geometry(0).values()
        if cloud.faces is not None:
            starts = np.arange(0, len(first), cloud.points.shape[2])
            faces = (cloud.faces + starts[:, None, None]).reshape(-1, 3)
            node = scene.add_mesh_simple(path, first, faces, color=color, side="double")
        elif cloud.lines is not None:
            node = scene.add_line_segments(path, first, color, thickness=_ROPE_WIDTH * self.drawing.size)
        else:
            # Dense points on a surface are about this far apart, and larger dots would hide it.
            gap = span(cloud.points[0]) / math.sqrt(max(cloud.points.shape[2], 1))
            size = min(_DOT_SIZE * self.drawing.size, gap / 5 or math.inf)
            node = scene.add_point_cloud(path, first, color, point_size=size, point_shape="circle", precision="float32")
        if cloud.points.shape[1] > 1:
            self._movers.append(lambda frame: _assign([node], geometry(frame)))


def _assign(nodes: list[Any], properties: dict[str, np.ndarray]) -> None:
    for node in nodes:
        for name, value in properties.items():
            setattr(node, name, value)


def _linear(color: Vector) -> Vector:
    """viser takes the colours of batched meshes as amounts of light, and all others as sRGB, as files give them."""
    return tuple(x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in color)


def _rgb(color: Vector) -> tuple[int, int, int]:
    red, green, blue = (round(255 * x) for x in color[:3])
    return red, green, blue
