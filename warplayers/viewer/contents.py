"""Adds to a drawing each kind of thing that `view` shows."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from warplayers.kinematics import forward_kinematics
from warplayers.particles import ParticleSystem
from warplayers.robot import Robot
from warplayers.shapes import Collider, Mesh, Visual
from warplayers.viewer.arguments import Quaternions, Vectors
from warplayers.viewer.drawing import UNTURNED, Body, Cloud, Drawing, Floor, rotated, span
from warplayers.viewer.looks import SCENERY, Looks, at_origin, is_terrain
from warplayers.viewer.surfaces import Shape, Surface, arrow, merged, primitive, rod

# Colours, as RGBA.
_FLOOR, _CLOTH = (0.9, 0.91, 0.93, 1.0), (0.2, 0.5, 0.75, 1.0)
_TARGET, _FORCE, _POINT = (0.1, 0.75, 0.3, 0.8), (0.9, 0.15, 0.5, 1.0), (0.9, 0.15, 0.1, 1.0)
# Shares of the drawing's size.
_TARGET_RADIUS, _AXIS_LENGTH, _ARROW_RADIUS, _TYPICAL_ARROW = 0.02, 0.1, 0.008, 0.3
_SAMPLED_VERTICES = 256


def link_poses(robot: Robot, q: Float[np.ndarray, "B T nq"]) -> tuple[Vectors, Quaternions]:
    axes = q.shape[:2]
    poses = jax.vmap(lambda q: forward_kinematics(robot, q))(q.reshape(axes[0] * axes[1], robot.nq))
    position, quaternion = (np.asarray(part, np.float64).reshape(*axes, len(robot.links), -1) for part in poses)
    if not np.isfinite(position).all() or not np.isfinite(quaternion).all():
        raise ValueError("view: 'q' gives poses that are not finite. Does it hold a quaternion of zeros?")
    return position, quaternion


def add_robot(drawing: Drawing, looks: Looks, robot: Robot, q: Float[np.ndarray, "B T nq"]) -> None:
    position, quaternion = link_poses(robot, q)
    surfaces = looks.of_links(robot, span(position[0, 0]) or 1.0)
    for index, name in enumerate(robot.link_names):
        drawing.links.append(Body(name, surfaces[index], position[:, :, [index]], quaternion[:, :, [index]]))


def add_scenery(
    drawing: Drawing, looks: Looks, shapes: Sequence[Shape], poses: tuple[Vectors, Quaternions] | None = None
) -> None:
    """Shapes that stay where they are become one body."""

    def surfaces(shapes: Sequence[Shape]) -> list[Surface]:
        found, _ = looks.read(shapes, SCENERY)
        return merged(found)

    drawing.has_terrain |= any(map(is_terrain, shapes))
    for index, shape in enumerate(shapes):
        pose = None if poses is None else (poses[0][:, :, [index]], poses[1][:, :, [index]])
        if not isinstance(shape, Mesh) and shape.shape == "plane":
            own_pose = np.reshape(shape.position, (1, 1, 1, 3)), np.reshape(shape.quaternion, (1, 1, 1, 4))
            color = shape.color if isinstance(shape, Visual) else None
            drawing.floors.append(Floor(color or _FLOOR, *(pose or own_pose)))
        elif pose is not None:
            drawing.scenery.append(Body(f"shape {index}", surfaces([at_origin(shape)]), *pose))
    if poses is None:
        drawing.scenery.append(Body("shapes", surfaces(shapes)))


def add_cloth(drawing: Drawing, looks: Looks, model: ParticleSystem | Mesh, positions: Vectors) -> None:
    faces = model.faces if len(model.faces) else None
    lines = model.springs if isinstance(model, ParticleSystem) and len(model.springs) else None
    drawing.cloth.append(Cloud("cloth", positions, _CLOTH, faces, lines))
    if isinstance(model, ParticleSystem):
        obstacles = [Collider("sphere", row[3], position=row[:3]) for row in model.spheres]
        for row in model.planes:
            normal = row[:3] / np.linalg.norm(row[:3])
            obstacles.append(Collider("plane", position=row[3] * normal, quaternion=_turning_z_to(normal)))
        add_scenery(drawing, looks, obstacles)


def add_points(drawing: Drawing, points: Vectors) -> None:
    drawing.points.append(Cloud("points", points, _POINT))


def add_targets(drawing: Drawing, position: Vectors, quaternion: Quaternions | None) -> None:
    """A ball for each, with red, green and blue axes if it has an orientation."""
    radius, axes = _TARGET_RADIUS * drawing.size, np.eye(3).tolist()
    surfaces = [Surface(*primitive("sphere", (radius,)), _TARGET)]
    if quaternion is not None:
        length = _AXIS_LENGTH * drawing.size
        surfaces += [Surface(*rod(tuple(length * x for x in axis), radius / 4), (*axis, 1.0)) for axis in axes]
    if position.size:
        drawing.targets.append(Body("targets", surfaces, position, UNTURNED if quaternion is None else quaternion))


def add_forces(drawing: Drawing, force: Vectors, torque: Vectors | None) -> None:
    """An arrow for each link that is ever pushed. All have one scale, which a few hard impacts do not decide."""
    strength = np.linalg.norm(force, axis=-1, keepdims=True)
    is_pushed = strength > 0
    if not is_pushed.any():
        return
    direction = np.where(is_pushed, force / np.where(is_pushed, strength, 1), (0, 0, 1))
    length = strength * _TYPICAL_ARROW * drawing.size / np.quantile(strength[is_pushed], 0.9)
    # A short arrow is thinner too, and so keeps its shape as it vanishes.
    radius = np.minimum(_ARROW_RADIUS * drawing.size, length / 10)
    pushed = np.flatnonzero(is_pushed.any(axis=(0, 1, 3)))
    tails = []
    for index in pushed:
        link = drawing.links[index]
        if torque is None:
            tails.append(link.position)
        else:
            tails.append(_point_of_action(link, force[:, :, [index]], torque[:, :, [index]]))
    position = np.concatenate(np.broadcast_arrays(*tails), axis=2)
    scale = np.concatenate([radius, radius, length], axis=-1)[:, :, pushed]
    surfaces = [Surface(*arrow(), _FORCE)]
    drawing.arrows.append(Body("forces", surfaces, position, _turning_z_to(direction[:, :, pushed]), scale))


def _point_of_action(link: Body, force: Vectors, torque: Vectors) -> Vectors:
    """The point on the force's line of action that is level with the link's rear, as seen along the force.

    The torque about the link's origin fixes that line. A contact pushes, so it is where the line enters the link.
    """
    strength = np.maximum(np.linalg.norm(force, axis=-1, keepdims=True), 1e-30)
    direction = force / strength
    nearest = link.position + np.cross(direction, torque) / strength
    if not link.surfaces:
        return nearest
    vertices = link.vertices()
    stride = len(vertices) // _SAMPLED_VERTICES + 1
    link_from_world = link.quaternion * (-1, -1, -1, 1)
    rear = (rotated(link_from_world, direction) @ vertices[::stride].T).min(axis=-1, keepdims=True)
    return nearest + rear * direction


def _turning_z_to(direction: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 4"]:
    """The shortest turn from the z axis to each unit vector; a half turn about x for one that points down."""
    x, y, z = np.moveaxis(direction, -1, 0)
    points_down = z < 1e-9 - 1
    quaternion = np.where(points_down[..., None], (1, 0, 0, 0), np.stack([-y, x, np.zeros_like(z), 1 + z], axis=-1))
    return quaternion / np.linalg.norm(quaternion, axis=-1, keepdims=True)
