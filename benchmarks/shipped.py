"""Calls that between them launch every kernel of the library, each on the project's own models and in a batch."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl
from warplayers import equinox as layers


class Work(NamedTuple):
    """`call(shared, *example)` gives arrays. The examples share the layer's parameters, as they do in training."""

    call: Callable[..., Any]
    shared: Any
    examples: tuple[Any, ...]

    def values(self, shared: Any, examples: tuple[Any, ...]) -> Any:
        return jax.vmap(lambda example: self.call(shared, *example))(examples)

    def with_gradients(self, shared: Any, examples: tuple[Any, ...]) -> Any:
        def loss(*arguments: Any) -> tuple[jax.Array, Any]:
            values = self.values(*arguments)
            floats = [leaf for leaf in jax.tree.leaves(values) if jnp.issubdtype(leaf.dtype, jnp.floating)]
            return sum(jnp.sin(jnp.where(jnp.isfinite(leaf), leaf, 0)).sum() for leaf in floats), values

        gradients, values = jax.grad(loss, (0, 1), has_aux=True)(shared, examples)
        return values, gradients


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


def _states(robot: wl.Robot, batch: int) -> tuple[np.ndarray, np.ndarray]:
    return robot.random_configuration(np.random.default_rng(0), batch), _normal(batch, robot.nv)


def kinematics(batch: int) -> Work:
    arm = wl.Robot.sample("arm")
    layer = layers.ForwardKinematics(arm, learn=("joint_origins", "joint_offsets"))
    return Work(lambda layer, q, v: (layer(q), layer.jacobian(q), layer.velocity(q, v)), layer, _states(arm, batch))


def inverse_kinematics(batch: int) -> Work:
    arm = wl.Robot.sample("arm")
    targets = jax.vmap(lambda q: wl.forward_kinematics(arm, q, "tool"))(_states(arm, batch)[0])
    layer = layers.InverseKinematics(arm, "tool", learn="joint_origins")
    return Work(lambda layer, *target: layer(*target), layer, tuple(targets))


def best_fit_among_obstacles(batch: int) -> Work:
    arm = wl.Robot.sample("arm")
    scene = wl.Scene([wl.Collider("box", (0.3, 0.3, 0.3), position=(0.5, 0, 0.4))])
    layer = layers.InverseKinematics(arm, "tool", learn="poses", restarts=0, scene=scene)
    rest = np.array([0.1, 0.3, 0.1, 1.0, 0.1, 0.5, 0.1])
    targets = np.array([0.45, 0, 0.52]) + 0.02 * _normal(batch, 3)
    return Work(lambda layer, target: layer(target, rest=rest, self_collision=True)[:4], layer, (targets,))


def equations_of_motion(batch: int) -> Work:
    arm = wl.Robot.sample("arm")

    def call(mass: jax.Array, q: jax.Array, v: jax.Array) -> tuple[jax.Array, ...]:
        torque = wl.inverse_dynamics(arm, q, v, v, mass=mass)
        return torque, wl.forward_dynamics(arm, q, v, 0.9 * torque, mass=mass), wl.mass_matrix(arm, q, mass=mass)

    return Work(call, np.array([link.mass for link in arm.links]), _states(arm, batch))


def rigid_body_step(batch: int) -> Work:
    hopper = wl.Robot.sample("hopper")
    layer = layers.RigidBodyStep(hopper, dt=0.005, ground=True, learn=("mass", "friction"))
    q, v = hopper.neutral + 0.1 * _normal(batch, hopper.nq), _normal(batch, hopper.nv)
    return Work(lambda layer, *state: layer(wl.RigidBodyState(*state)), layer, (q, v))


def step_in_a_world(batch: int) -> Work:
    """A ball and a brick that touch each other and a terrain."""
    shapes = {"ball": wl.Collider("sphere", 0.1), "brick": wl.Collider("box", (0.3, 0.2, 0.1))}
    links = [wl.Link(name, mass=1.0, inertia=(0.01,) * 3, colliders=[shape]) for name, shape in shapes.items()]
    robot = wl.Robot(links, [wl.Joint(f"free_{name}", "floating", None, name) for name in shapes])
    terrain = wl.Mesh.terrain(0.002 * _normal(5, 5), 0.25)
    layer = layers.RigidBodyStep(robot, dt=0.005, scene=terrain, learn=("mass", "vertices", "collider_sizes"))
    q = np.array([0.02, 0.03, 0.19, 0, 0, 0, 1, 0.01, 0.02, 0.045, 0, 0, 0, 1]) + 0.001 * _normal(batch, robot.nq)
    call = lambda layer, *state: layer(wl.RigidBodyState(*state), with_contacts=True)
    return Work(call, layer, (q, 0.1 * _normal(batch, robot.nv)))


def _particles(system: wl.ParticleSystem, batch: int) -> Work:
    layer = layers.ParticleStep(system, dt=0.5 * system.stable_dt, learn=("stiffness", "mass"))
    x, v = system.positions + 0.01 * _normal(batch, *system.positions.shape), _normal(batch, *system.positions.shape)
    return Work(lambda layer, *state: layer(wl.ParticleState(*state)), layer, (x, v))


def cloth(batch: int) -> Work:
    return _particles(wl.ParticleSystem.cloth(8, 8), batch)


def shell(batch: int) -> Work:
    """Its springs follow no grid, and so take other kernels."""
    ball = wl.Mesh.sphere(subdivisions=1)
    return _particles(wl.ParticleSystem.from_mesh(ball.vertices, ball.faces), batch)


def _rays(batch: int) -> tuple[np.ndarray, np.ndarray]:
    origins = np.array([0, 0, 4]) + 0.1 * _normal(batch, 256, 3)
    return origins, 0.5 * _normal(batch, 256, 3)[:, ::-1] - origins


def ray_cast(batch: int) -> Work:
    layer = layers.RayCast(wl.Mesh.sphere(), learn="vertices")
    return Work(lambda layer, *rays: layer(*rays), layer, _rays(batch))


def ray_cast_in_a_scene(batch: int) -> Work:
    scene = wl.Scene([wl.Mesh.sphere(0.5), wl.Mesh.box()])
    poses = wl.Pose(np.array([[0.5, 0, 1], [-0.3, 0, 0]]), np.array([[0, 0, 0, 1], [0.6, 0, 0, 0.8]]))
    return Work(lambda poses, *rays: wl.ray_cast(scene, *rays, poses=poses), poses, _rays(batch))


def _mixed_scene() -> wl.Scene:
    return wl.Scene(
        [
            wl.Mesh.sphere(0.5),
            wl.Collider("plane", position=(0, 0, -1)),
            wl.Collider("capsule", (0.2, 0.6), position=(0.7, 0, 0)),
            wl.Collider("ellipsoid", (0.4, 0.9, 0.6), position=(-0.7, 0.2, 0)),
        ]
    )


def ray_cast_at_primitives(batch: int) -> Work:
    layer = layers.RayCast(_mixed_scene(), learn=("poses", "sizes"))
    return Work(lambda layer, *rays: layer(*rays), layer, _rays(batch))


def closest_point(batch: int) -> Work:
    layer = layers.ClosestPoint(_mixed_scene(), learn=("vertices", "poses", "sizes"))
    return Work(lambda layer, points: layer(points), layer, (0.6 * _normal(batch, 256, 3),))


def _clearances(kinds: list[wl.Collider], scene: wl.Scene, learn: tuple[str, ...], batch: int) -> Work:
    arm = wl.Robot.sample("arm")
    links = [dataclasses.replace(link, colliders=(shape,)) for link, shape in zip(arm.links, itertools.cycle(kinds))]
    layer = layers.CollisionDistance(wl.Robot(links, arm.joints), scene, learn=learn)
    return Work(lambda layer, q: layer(q), layer, _states(arm, batch)[:1])


def collision_distance(batch: int) -> Work:
    shapes = [wl.Collider("cylinder", (0.04, 0.1)), wl.Collider("mesh", mesh=wl.Mesh.sphere(0.05, 1))]
    shapes = [dataclasses.replace(shape, position=(0.01, 0.02, 0.03), quaternion=(1, 2, 3, 4)) for shape in shapes]
    return _clearances(shapes, _mixed_scene(), ("vertices", "poses", "sizes", "collider_sizes"), batch)


def distance_of_spheres(batch: int) -> Work:
    sphere = wl.Collider("sphere", 0.05, position=(0.01, 0.02, 0.03))
    return _clearances([sphere], wl.Scene(_mixed_scene().meshes[1:]), ("poses", "sizes", "collider_sizes"), batch)


def nearest_neighbors(batch: int) -> Work:
    return Work(functools.partial(wl.nearest_neighbors, k=4), _normal(300, 3), (_normal(batch, 64, 3),))


@wl.kernel_op
@wp.kernel
def crowding(grid: wp.uint64, points: wp.array[Any], radius: Any, out: wp.array[Any]):
    """Generic, as the tests run each work in float64."""
    i = wp.hash_grid_point_id(grid, wp.tid())
    for j in wp.hash_grid_query(grid, points[i], radius):
        offset = points[j] - points[i]
        out[i] += offset * wp.max(radius * radius - wp.length_sq(offset), type(radius)(0.0))


def hash_grid(batch: int) -> Work:
    def call(radius: jax.Array, points: jax.Array) -> jax.Array:
        return crowding(wl.hash_grid(points, radius), points, radius)

    return Work(call, np.array(0.6), (_normal(batch, 300, 3),))


WORKS = (
    kinematics,
    inverse_kinematics,
    best_fit_among_obstacles,
    equations_of_motion,
    rigid_body_step,
    step_in_a_world,
    cloth,
    shell,
    ray_cast,
    ray_cast_in_a_scene,
    ray_cast_at_primitives,
    closest_point,
    collision_distance,
    distance_of_spheres,
    nearest_neighbors,
    hash_grid,
)
