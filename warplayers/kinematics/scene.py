"""A robot as a `Scene`, for rays and closest points."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from warplayers._support.arrays import as_jax, precision
from warplayers._support.sharding import on_common_mesh
from warplayers.geometry import Pose
from warplayers.kinematics.arguments import Configuration, checked_configuration
from warplayers.kinematics.forward import forward_kinematics
from warplayers.robot import Robot
from warplayers.robot.model import check_robot
from warplayers.shapes import Collider, Mesh, Scene, Visual, placed
from warplayers.shapes.placed import RobotScene


def robot_scene(
    robot: Robot,
    q: Configuration,
    scene: Mesh | Scene | None = None,
    poses: Pose | None = None,
    *,
    colliders: bool = False,
) -> RobotScene:
    """A robot in one configuration, for a camera, a lidar or `closest_point`. Gradients reach `q` and `poses`.

    A mesh file that is missing is an error, since a sensor would otherwise see through its link.

    Args:
        robot: The robot.
        q: `(nq,)` its configuration.
        scene: Its surroundings.
        poses: Where their shapes are, in place of `scene.poses`.
        colliders: Whether to take the links' colliders. By default it takes their visuals, and the colliders of a link
            that has none. Either way, a mesh counts with its own triangles, and not as a convex hull.
    """
    check_robot("robot_scene", robot)
    q = checked_configuration("robot_scene", "q", robot, q)
    if scene is None and poses is not None:
        raise ValueError(
            "robot_scene: 'poses' places the shapes of 'scene', but there is none. To move the robot, use q."
        )
    if scene is not None:
        if not isinstance(scene, Mesh | Scene):
            raise placed.not_a_scene("robot_scene", "scene", scene)
        poses = placed.checked_poses("robot_scene", scene, poses)

    whole, link = _shapes(robot, scene, bool(colliders))
    count, dtype = np.count_nonzero(link >= 0), precision(q, poses)
    names = [robot.link_names[index] for index in link[:count]]
    own = Pose(*(as_jax(part, dtype) for part in whole.poses))
    q, own, poses = on_common_mesh((q, own, poses))
    on_links = forward_kinematics(robot, q.astype(dtype), names) @ jax.tree.map(lambda part: part[:count], own)
    others = jax.tree.map(lambda part: part[count:], own) if poses is None else poses

    def joined(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.concatenate([first, second.astype(dtype).reshape(-1, first.shape[-1])])

    return RobotScene(whole, jax.tree.map(joined, on_links, others), jnp.asarray(link))


@functools.lru_cache(maxsize=16)
def _shapes(robot: Robot, surroundings: Mesh | Scene | None, colliders: bool) -> tuple[Scene, Int[np.ndarray, " M"]]:
    """The scene, in which the robot's shapes have their poses on their links; and each shape's link, or -1.

    It is cached, because a scene keeps its tree.
    """
    shapes: list[Mesh | Collider] = []
    links = []
    for index, link in enumerate(robot.links):
        for shape in link.colliders if colliders else link.visuals or link.colliders:
            shapes.append(_as_collider(f"robot_scene: link {link.name!r}", shape))
            links.append(index)
    if not shapes:
        wanted = "colliders" if colliders else "visuals or colliders"
        raise ValueError(f"robot_scene: robot {robot.name!r} has no {wanted}. Give its links some.")
    if surroundings is not None:
        shapes += surroundings.meshes if isinstance(surroundings, Scene) else [surroundings]
    return Scene(shapes), np.array(links + [-1] * (len(shapes) - len(links)), np.int32)


def _as_collider(owner: str, shape: Collider | Visual) -> Collider:
    if shape.shape == "other":
        raise ValueError(f"{owner} has a shape of a kind that cannot be read, such as a height field. Remove it.")
    mesh = shape._required_mesh(owner) if shape.shape == "mesh" else None
    if mesh is not None and mesh.is_terrain:  # A cover or a label on a link has no ground under it.
        mesh = Mesh(mesh.vertices, mesh.faces, is_terrain=False)
    return Collider(shape.shape, shape.size, position=shape.position, quaternion=shape.quaternion, mesh=mesh)
