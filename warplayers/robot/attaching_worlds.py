"""Joins what two robots say of their worlds: the scenery, gravity and the time step."""

from dataclasses import replace

import numpy as np

from warplayers._support.checks import brief
from warplayers._support.transforms import IDENTITY, Transform, compose, rotate
from warplayers.robot.pairs import static_links
from warplayers.robot.parts import Arguments, Joint
from warplayers.shapes.collider import Collider
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.scene import Scene

_DEFAULT_GRAVITY = (0.0, 0.0, -9.81)
# In metres, and in radians.
_COINCIDENT = 1e-9


def joined_worlds(robot: Arguments, other: Arguments, link: str | None, pose: Transform) -> tuple[Arguments, list[str]]:
    """The combined robot's `scene` and `timestep`, and phrases for what is left out. Gravity stays the first's."""
    timesteps = [each["timestep"] for each in (robot, other) if each["timestep"] is not None]
    scene, left_out = robot["scene"], []
    gravity = robot["gravity"] or _DEFAULT_GRAVITY
    if other["gravity"] is not None and other["gravity"] != gravity:
        left_out.append(f"the gravity {other['gravity']} of the attached robot {brief(other['name'])}")
    if other["scene"] is not None:
        if link is None or link in static_links(robot["links"], robot["joints"]):
            own = () if scene is None else scene.meshes
            mount = compose(_static_pose(robot["joints"], link), pose)
            added = [_moved(shape, mount) for shape in other["scene"].meshes]
            # One floor twice would be twice as stiff.
            added = [shape for shape in added if not any(_is_same_plane(shape, each) for each in own)]
            scene = Scene([*own, *added])
        else:
            left_out.append(
                f"the scenery of {brief(other['name'])}, which is attached to the moving link {brief(link)}"
            )
    # Without visuals, a scene that has grown is shown by its colliders.
    visuals = robot["_scenery_visuals"] if scene == robot["scene"] else ()
    return {"scene": scene, "_scenery_visuals": visuals, "timestep": min(timesteps, default=None)}, left_out


def _static_pose(joints: list[Joint], link: str | None) -> Transform:
    """The pose in the world of a link that no joint moves."""
    pose = IDENTITY
    while series := [joint for joint in joints if joint.child == link]:
        pose = compose(*((joint.position, joint.quaternion) for joint in series), pose)
        link = series[0].parent
    return pose


def _moved(shape: Collider | Mesh, pose: Transform) -> Collider | Mesh:
    if pose == IDENTITY:
        return shape
    collider = Collider("mesh", mesh=shape) if isinstance(shape, Mesh) else shape
    position, quaternion = compose(pose, (collider.position, collider.quaternion))
    return replace(collider, position=position, quaternion=quaternion)


def _is_same_plane(first: Collider | Mesh, second: Collider | Mesh) -> bool:
    if isinstance(first, Mesh) or isinstance(second, Mesh) or not first.shape == second.shape == "plane":
        return False
    normal, other_normal = (np.array(rotate(plane.quaternion, (0.0, 0.0, 1.0))) for plane in (first, second))
    gap = normal @ np.subtract(first.position, second.position)
    return bool(abs(gap) < _COINCIDENT and np.abs(normal - other_normal).max() < _COINCIDENT)
