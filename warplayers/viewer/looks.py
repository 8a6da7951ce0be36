"""Chooses what stands for each link and for the scenery: visuals, else colliders, else a skeleton."""

import dataclasses
from collections.abc import Sequence

from warplayers._support.arguments import warn
from warplayers._support.transforms import NO_ROTATION, ZERO, Vector
from warplayers.robot import Robot
from warplayers.shapes import Collider, Mesh, Scene, Visual
from warplayers.viewer.surfaces import Shape, Surface, merged, placed_surfaces, rod

# The colours of what has none of its own, as RGBA.
VISUAL, COLLIDER, BONE = (0.62, 0.64, 0.68, 1.0), (0.25, 0.47, 0.8, 1.0), (0.4, 0.44, 0.52, 1.0)
SCENERY = (0.48, 0.43, 0.35, 1.0)
_BONE_RADIUS = 0.015  # As a share of the robot's size.


class Looks:
    """Reads shapes, and notes those that cannot be read, so that one warning can name them all.

    Args:
        colliders: Whether to pass over the visuals.
    """

    def __init__(self, colliders: bool) -> None:
        self._colliders = colliders
        self._faults: dict[str, None] = {}

    def of_links(self, robot: Robot, size: float) -> list[list[Surface]]:
        """For each link, its surfaces in its own frame. `size` is the span of the links' origins."""
        surfaces = [self._best(link.visuals, link.colliders) for link in robot.links]
        bones, has_shapes = _bones(robot), any(surfaces)
        for index, link in enumerate(robot.links):
            # Among links that have shapes, one without a shape or a mass is a mere frame.
            is_body = link.mass > 0 or link.visuals or link.colliders or not has_shapes
            if is_body and not surfaces[index] and not (self._colliders and has_shapes):
                radius = _BONE_RADIUS * size
                surfaces[index] = [Surface(*rod(end, radius), BONE) for end in bones[link.name]]
                if not has_shapes or surfaces[index]:
                    surfaces[index].append(Surface(*rod(ZERO, 1.6 * radius), COLLIDER))
        return [merged(each) for each in surfaces]

    def scenery(self, robot: Robot) -> Sequence[Shape]:
        """The shapes of the robot's own floor and scenery."""
        colliders = robot.scene.meshes if robot.scene else ()
        visuals = () if self._colliders else robot._scenery_visuals
        # A file may hide all but its floor, and then the robot would seem to touch thin air.
        if all(shape.shape == "plane" for shape in visuals) and len(colliders) > len(visuals):
            return colliders
        _, all_read = self.read(visuals, SCENERY)
        return visuals if all_read else colliders

    def read(self, shapes: Sequence[Shape], color: Vector) -> tuple[list[Surface], bool]:
        """The surfaces of those shapes that can be read, and whether all can."""
        surfaces, all_read = [], True
        for shape in shapes:
            try:
                surfaces += placed_surfaces(shape, color)
            except (OSError, ValueError, ImportError) as error:
                self._faults[str(error).removeprefix("view: ")] = None
                all_read = False
        return surfaces, all_read

    def warn_of_faults(self) -> None:
        if self._faults:
            count = "A mesh" if len(self._faults) == 1 else f"{len(self._faults)} meshes"
            warn(
                f"view: {count} cannot be shown, so colliders or a skeleton stand in where they can. "
                f"The first: {next(iter(self._faults))}"
            )

    def _best(self, visuals: Sequence[Visual], colliders: Sequence[Collider]) -> list[Surface]:
        shown, all_read = self.read(() if self._colliders else visuals, VISUAL)
        if shown and all_read:
            return shown
        of_colliders, _ = self.read(colliders, COLLIDER)
        return of_colliders or shown


def _bones(robot: Robot) -> dict[str, list[Vector]]:
    """For each link, the points in its frame at which its children hang; or for a leaf, its centre of mass."""
    first_joints = {joint.child: joint for joint in reversed(robot.joints)}
    ends: dict[str, list[Vector]] = {link.name: [] for link in robot.links}
    for joint in first_joints.values():
        if joint.parent is not None and joint.type != "floating":
            ends[joint.parent].append(joint.position)
    for link in robot.links:
        if not ends[link.name]:
            ends[link.name].append(link.center_of_mass)
    return {name: [end for end in points if end != ZERO] for name, points in ends.items()}


def shapes_of(scene: Scene | Mesh | Collider) -> Sequence[Shape]:
    return scene.meshes if isinstance(scene, Scene) else [scene]


def at_origin(shape: Shape) -> Shape:
    return shape if isinstance(shape, Mesh) else dataclasses.replace(shape, position=ZERO, quaternion=NO_ROTATION)


def is_terrain(shape: Shape) -> bool:
    mesh = shape if isinstance(shape, Mesh) else shape._source
    return isinstance(mesh, Mesh) and mesh.is_terrain
