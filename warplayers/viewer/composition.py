"""Makes one drawing of all that `view` is given."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from warplayers._support.checks import brief
from warplayers.robot import Robot
from warplayers.shapes import Collider, Mesh, Scene
from warplayers.viewer import contents
from warplayers.viewer.arguments import Arrays
from warplayers.viewer.drawing import Drawing, Floor, span
from warplayers.viewer.looks import Looks, shapes_of


class Given(NamedTuple):
    """The arguments of `view` that are drawn, as the caller gave them."""

    robot: Robot | None
    q: Any
    scene: Any
    poses: Any
    targets: Any
    forces: Any
    points: Any
    cloth: Any


def compose(given: Given, looks: Looks) -> tuple[Drawing, Float[np.ndarray, "#B #T nq"] | None]:
    """The drawing, and the checked `q`, which is None without a robot."""
    _check_combination(given)
    robot, q, arrays, drawing = given.robot, None, Arrays(), Drawing()
    if robot is not None:
        q = arrays.configurations(robot, given.q)
        contents.add_robot(drawing, looks, robot, q)

    if given.scene is not None:
        shapes = shapes_of(given.scene)
    elif robot is None:
        shapes = ()
    elif given.poses is not None and robot.scene is not None:
        shapes = shapes_of(robot.scene)  # The poses are those of its colliders, and not of its visuals.
    else:
        shapes = looks.scenery(robot)
    poses = None if given.poses is None else arrays.poses("poses", given.poses, len(shapes))
    contents.add_scenery(drawing, looks, shapes, poses)

    if given.cloth is not None:
        contents.add_cloth(drawing, looks, *arrays.cloth(given.cloth))
    if given.points is not None:
        contents.add_points(drawing, arrays.points(given.points))
    if robot is not None and not shapes and not drawing.floors:
        drawing.floors.append(Floor(color=None))
    targets = None if given.targets is None else arrays.targets(given.targets)
    forces = None if robot is None or given.forces is None else arrays.forces(robot, given.forces)

    # Balls and arrows are sized by the rest, so they come last.
    drawing.examples, drawing.frames = arrays.examples, arrays.frames
    drawing.size = span(drawing.subject()[0, 0]) or 1.0
    if targets is not None:
        contents.add_targets(drawing, *targets)
    if forces is not None:
        contents.add_forces(drawing, *forces)
    looks.warn_of_faults()
    return drawing, q


def _check_combination(given: Given) -> None:
    if given.scene is not None and not isinstance(given.scene, Scene | Mesh | Collider):
        raise TypeError(
            f"view: 'scene' must be a wl.Scene, a wl.Mesh or a wl.Collider, but is {brief(given.scene)}.\n"
            "In place of scene.arrays(), pass the scene itself."
        )
    for name in ("q", "forces"):
        if given.robot is None and getattr(given, name) is not None:
            raise ValueError(f"view: '{name}' belongs to a robot, but 'robot' is None. Pass the robot first.")
    if all(part is None for part in (given.robot, given.scene, given.targets, given.points, given.cloth)):
        raise ValueError("view: there is nothing to show. Give a robot, or scene=, points= or cloth=.")
    has_scene = given.scene is not None or (given.robot is not None and given.robot.scene is not None)
    if given.poses is not None and not has_scene:
        raise ValueError("view: 'poses' places the shapes of 'scene', but there is none. To move the robot, use q.")
